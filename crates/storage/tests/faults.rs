//! A bucket's bad answers. Its stand-in is a server on loopback that gives scripted ones.
#![cfg(test)]

use sandboxrun_api::storage::Storage;
use sandboxrun_storage::Bucket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The bucket's server gives each answer once, and the last for ever. An answer is a status and S3's error code.
async fn bucket(answers: Vec<(u16, &'static str)>) -> Bucket {
    #[allow(deprecated, reason = "the provider that main installs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Some(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move {
        for (status, code) in answers.iter().chain(answers.last().into_iter().cycle()) {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(stream.read_u8().await.unwrap());
            }

            let body = format!("<Error><Code>{code}</Code><AWSAccessKeyId>SECRET</AWSAccessKeyId></Error>");
            let head = format!("HTTP/1.1 {status} X\r\netag: a\r\nconnection: close\r\ncontent-length: {}", body.len());
            stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
        }
    });
    Bucket::open(&Storage { bucket: "runs".into(), endpoint, ..Storage::default() }, |_| Some("a".into())).unwrap()
}

#[tokio::test]
async fn a_write_outlasts_errors_and_throttling() {
    let answers = [(503, "SlowDown"), (500, "InternalError"), (429, ""), (503, ""), (502, ""), (503, ""), (200, "")];
    assert_eq!(bucket(answers.into()).await.write("key".into()).finish().await.unwrap(), "key");
}

#[tokio::test]
async fn a_message_keeps_the_error_code_alone_and_blames_the_credentials_only_if_they_are_at_fault() {
    assert!(bucket(vec![(404, "NoSuchKey")]).await.read("key").await.unwrap().is_none());
    for (answer, expected) in [
        ((403, "AccessDenied"), "the object has probably expired"),
        ((403, "InvalidAccessKeyId"), "refused the credentials (InvalidAccessKeyId)"),
        ((404, "NoSuchBucket"), "does not exist (NoSuchBucket)"),
        ((400, "ExpiredToken"), "400 Bad Request: ExpiredToken"),
    ] {
        let message = bucket(vec![answer]).await.read("key").await.err().unwrap().to_string();
        assert!(message.contains(expected) && !message.contains("SECRET"), "{message}");
    }
    let refusal = bucket(vec![(403, "AccessDenied")]).await.write("key".into()).finish().await.unwrap_err();
    assert!(refusal.to_string().contains("refused the credentials (AccessDenied)"), "{refusal}");
}
