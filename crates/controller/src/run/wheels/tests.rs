//! The mirror's stand-in is a server on loopback that gives scripted answers.

use std::sync::Arc;

use futures::TryStreamExt;
use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const FILE: &str = "demo-1.0+cpu-py3-none-any.whl";
const LINK: &str = "demo-1.0%2Bcpu-py3-none-any.whl";

struct Server {
    origin: String,
    requests: Arc<Mutex<Vec<String>>>,
}

/// Each answer is a status with its headers, and a body.
async fn serve(answers: &[(&str, &str)]) -> Server {
    #[allow(deprecated, reason = "the provider that main installs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server { origin: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
    let answers: Vec<_> =
        answers.iter().map(|(head, body)| format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}")).collect();
    let requests = server.requests.clone();
    tokio::spawn(async move {
        for answer in answers {
            let mut stream = listener.accept().await.unwrap().0;
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap().into());
            }
            requests.lock().push(request);
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    server
}

impl Server {
    async fn fetch(&self) -> Result<Vec<u8>, WheelError> {
        let mirror = format!("{}/simple", self.origin);
        let sha256 = hex::encode(Sha256::digest("wheel"));
        let wheel = Wheel { name: "demo".into(), filename: FILE.into(), mirror, sha256 };
        let login = Login { username: "a".into(), password: "b".into() };
        Ok(Wheels::default().fetch(&wheel, Some(&login)).await?.try_collect::<Vec<_>>().await?.concat())
    }
}

#[tokio::test]
async fn a_wheel_is_found_on_any_page_that_pip_reads() {
    let older = "<a href=\"/files/demo-0.9-py3-none-any.whl\">old</a>".repeat(9000);
    let json = "200 OK\r\ncontent-type: application/vnd.pypi.simple.v1+json";
    for (head, page) in [
        ("200 OK", format!("{older}<a href='../../f/{LINK}?a=1&amp;b=2#x'>")),
        (
            "200 OK",
            format!(
                "<BASE href=/f/><!-- <a href=/old/{LINK}> --><A data-requires-python='>=3' HREF=\" {LINK}?a=1&#38;b=2\n\">"
            ),
        ),
        (
            json,
            format!(
                r#"{{"meta": {{}}, "files": [{{"filename": "{FILE}", "url": "/f/{LINK}?a=1&b=2", "hashes": {{}}}}]}}"#
            ),
        ),
    ] {
        let server = serve(&[(head, &page), ("200 OK", "wheel")]).await;
        assert_eq!(server.fetch().await.unwrap(), b"wheel");
        let requests = server.requests.lock();
        assert!(requests[0].contains("user-agent: sandboxrun/") && requests[0].contains("v1+json"), "{requests:?}");
        assert!(requests[1].starts_with(&format!("GET /f/{LINK}?a=1&b=2 ")), "{requests:?}");
    }
}

#[tokio::test]
async fn errors_throttling_and_a_download_that_breaks_off_are_outlasted() {
    let page = format!("<a href={LINK}>");
    let busy = ("429 X\r\nretry-after: 0", "");
    let answers =
        [("503 X", ""), busy, ("200 OK", &page), busy, ("200 OK\r\ncontent-length: 5", "whe"), ("200 OK", "wheel")];
    assert_eq!(serve(&answers).await.fetch().await.unwrap(), b"wheel");
}

#[tokio::test]
async fn the_login_goes_to_the_mirror_and_follows_neither_a_link_nor_a_redirect_elsewhere() {
    let other = serve(&[("200 OK", "wheel"); 2]).await;
    let elsewhere = format!("<a href={}/{LINK}>", other.origin);
    let here = format!("<a href={LINK}>");
    let redirect = format!("302 X\r\nlocation: {}/signed", other.origin);
    let mirror = serve(&[("200 OK", &elsewhere), ("200 OK", &here), (&redirect, "")]).await;
    assert!(mirror.fetch().await.is_ok() && mirror.fetch().await.is_ok());
    let logins = |server: &Server| server.requests.lock().iter().filter(|head| head.contains("Basic YTpi")).count();
    assert_eq!((logins(&mirror), logins(&other)), (3, 0));
}

#[tokio::test]
async fn each_failure_names_the_package_and_the_cause() {
    let page = format!("<a href={LINK}>");
    for (answers, expected) in [
        (&[("200 OK", &*page), ("200 OK", "other")][..], "package \"demo\" was altered"),
        (&[("200 OK", "<a href=demo-2.whl>")], "does not list demo-1.0"),
        (&[("404 X", "")], "\"demo\" could not be fetched from the policy's mirror: it answered 404"),
        (&[("401 X", "")], "packages.secretName"),
        (&[("503 X\r\nretry-after: 0", ""); 6], "it answered 503"),
    ] {
        let message = serve(answers).await.fetch().await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn a_link_is_found_among_any_text_and_only_by_its_whole_name(mut noise in any::<Vec<u8>>()) {
        noise.retain(|byte| *byte != b'<');
        let find = |name: &str| {
            let page = [&noise, format!("<a title={FILE} HREF=\"/x/{name}#sha256=0\">").as_bytes(), &noise].concat();
            index::in_html(&*page, "http://mirror.test/".parse().unwrap(), FILE).unwrap().map(String::from)
        };
        prop_assert_eq!(find(FILE), Some(format!("http://mirror.test/x/{FILE}#sha256=0")));
        prop_assert_eq!(find(&format!("not{FILE}")), None);
        prop_assert_eq!(find(&format!("{FILE}.metadata")), None);
    }
}
