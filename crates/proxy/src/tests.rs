//! The proxy's sockets, on loopback. Names, routes and real clients are tested on the cluster.

use std::net::{Ipv4Addr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use sandboxrun_api::egress::{Decision, EgressSummary};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::net::{TcpSocket, TcpStream};

use super::hello::tests::hello;
use super::*;

/// A proxy that allows one host, and that host's listener.
struct Fixture {
    proxy: Arc<Proxy>,
    address: SocketAddr,
    upstream: TcpListener,
    host: SocketAddr,
}

impl Fixture {
    async fn new() -> Self {
        #[allow(deprecated, reason = "the provider that main installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listener = bind().await;
        let upstream = bind().await;
        let address = listener.local_addr().unwrap();
        let host = upstream.local_addr().unwrap();

        // Only a route would use this client.
        let client = kube::Config::new(format!("http://{host}").parse().unwrap()).try_into().unwrap();
        let proxy = Proxy::new(client, address::AddressFilter::new(&[], &[]), upstream::UpstreamProxy::default());
        tokio::spawn(server::serve(proxy.clone(), listener));
        Self { proxy, address, upstream, host }
    }

    async fn with_run(limits: Value) -> Self {
        let fixture = Self::new().await;
        fixture.begin("token", &limits, &["127.0.0.1/32"]);
        fixture
    }

    fn begin(&self, token: &str, limits: &Value, ranges: &[&str]) {
        let allow = json!([{"host": "127.0.0.1", "ports": [self.host.port()], "privateRanges": ranges}]);
        let egress = json!({"allow": allow, "limits": limits});
        let access = json!({"uid": "u", "namespace": "n", "name": "r", "token": token, "issued": "2026-01-01T00:00:00Z", "grant": egress});
        self.proxy.runs.begin(token, serde_json::from_value(access).unwrap(), Ipv4Addr::LOCALHOST.into());
    }

    async fn send_from(&self, from: [u8; 4], token: &str, line: &str, rest: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((from, 0).into()).unwrap();
        let mut stream = socket.connect(self.address).await.unwrap();

        let line = line.replace("HOST", &self.host.to_string());
        let login = BASE64_STANDARD.encode(format!("run:{token}"));
        let request = format!("{line} HTTP/1.1\r\nproxy-authorization: Basic {login}\r\n{rest}");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    async fn send(&self, line: &str, rest: &str) -> TcpStream {
        self.send_from([127, 0, 0, 1], "token", line, rest).await
    }

    async fn accept(&self) -> TcpStream {
        soon(self.upstream.accept()).await.unwrap().0
    }

    /// Returns both ends of a tunnel through which nothing has been sent.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        let mut client = self.send("CONNECT HOST", "\r\n").await;
        assert!(head(&mut client).await.starts_with("HTTP/1.1 200"));
        (client, self.accept().await)
    }

    async fn tunnel(&self) -> (TcpStream, TcpStream) {
        let (mut client, mut server) = self.connect().await;
        let hello = hello("127.0.0.1");
        client.write_all(&hello).await.unwrap();
        soon(server.read_exact(&mut vec![0; hello.len()])).await.unwrap();
        (client, server)
    }

    async fn close(&self) -> EgressSummary {
        self.proxy.runs.with_token("token").unwrap().close().await
    }

    async fn denials(&self) -> String {
        let denied = self.close().await.destinations.into_iter().filter(|entry| entry.decision == Decision::Denied);
        denied.map(|entry| entry.message + "\n").collect()
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(20), future).await.unwrap()
}

async fn head(stream: &mut TcpStream) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(soon(stream.read_u8()).await.unwrap());
    }
    String::from_utf8(head).unwrap()
}

/// Returns all that arrives before the connection is closed or reset.
async fn rest(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = soon(stream.read_to_end(&mut bytes)).await;
    bytes
}

#[tokio::test]
async fn a_request_reaches_its_host_framed_anew_and_without_the_token() {
    let fixture = Fixture::with_run(json!({})).await;
    let sent = "host: other.test\r\nconnection: close\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    let mut client = fixture.send("GET http://HOST//a/../b?q=1", sent).await;
    let mut server = fixture.accept().await;
    let mut lines: Vec<_> = head(&mut server).await.trim().lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["GET //a/../b?q=1 HTTP/1.1", &format!("host: {}", fixture.host), "transfer-encoding: chunked"]);
    assert_eq!(head(&mut server).await, "2\r\nhi\r\n0\r\n\r\n");
    server.write_all(b"HTTP/1.1 302 Found\r\nlocation: /next\r\ncontent-length: 2\r\n\r\nok").await.unwrap();
    assert!(head(&mut client).await.starts_with("HTTP/1.1 302"));
    assert_eq!(rest(&mut client).await, b"ok");

    let summary = fixture.close().await;
    assert_eq!((summary.requests, summary.denied, summary.received_bytes), (1, 0, 60));
}

#[tokio::test]
async fn a_token_works_only_from_its_own_pod_while_its_run_lives() {
    let fixture = Fixture::new().await;
    let status = async |from, token| {
        head(&mut fixture.send_from(from, token, "CONNECT HOST", "\r\n").await).await[9..12].to_owned()
    };
    // The request comes before the watch has shown the pod's annotation.
    let (early, ()) = tokio::join!(status([127, 0, 0, 1], "token"), async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        fixture.begin("token", &json!({}), &["127.0.0.1/32"]);
    });
    assert_eq!(early, "200");
    assert_eq!(status([127, 0, 0, 2], "token").await, "407");
    // The next pod at that address has its own egress, which does not name loopback.
    fixture.begin("next", &json!({}), &[]);
    assert_eq!(status([127, 0, 0, 1], "token").await, "407");
    assert_eq!(status([127, 0, 0, 1], "next").await, "403");
}

#[tokio::test]
async fn a_tunnel_carries_every_byte_and_a_half_close() {
    let fixture = Fixture::with_run(json!({})).await;
    let (mut client, mut server) = fixture.tunnel().await;
    client.shutdown().await.unwrap();
    assert_eq!(rest(&mut server).await, b"");
    let bytes: Vec<u8> = (0..1_000_000_u32).flat_map(u32::to_le_bytes).collect();
    let write = async {
        server.write_all(&bytes).await.unwrap();
        server.shutdown().await.unwrap();
    };
    assert!(tokio::join!(rest(&mut client), write).0 == bytes);
    assert_eq!(fixture.close().await.received_bytes, 4_000_000);
}

#[tokio::test]
async fn a_tunnel_passes_on_nothing_but_tls_for_its_host_and_decided_http() {
    let fixture = Fixture::with_run(json!({})).await;
    for first in
        [hello("other.test"), b"SSH-2.0-OpenSSH\r\n\r\n".to_vec(), b"CONNECT a.test:443 HTTP/1.1\r\n\r\n".to_vec()]
    {
        let (mut client, mut server) = fixture.connect().await;
        client.write_all(&first).await.unwrap();
        assert_eq!(rest(&mut server).await, b"");
        rest(&mut client).await;
    }
    let _client =
        fixture.send("CONNECT HOST", "\r\nGET http://other.test/x HTTP/1.1\r\nhost: other.test\r\n\r\n").await;
    drop(fixture.accept().await);
    assert_eq!(head(&mut fixture.accept().await).await, format!("GET /x HTTP/1.1\r\nhost: {}\r\n\r\n", fixture.host));

    let denials = fixture.denials().await;
    assert!(["TLS server name", "only TLS", "cannot hold"].iter().all(|part| denials.contains(part)), "{denials}");
}

#[tokio::test]
async fn the_end_of_a_run_closes_its_connections() {
    let fixture = Fixture::with_run(json!({})).await;
    let (client, server) = fixture.tunnel().await;
    let waiting = fixture.send("GET http://HOST/", "\r\n").await;
    let silent = fixture.accept().await;
    fixture.proxy.runs.end("token");
    for mut stream in [client, server, waiting, silent] {
        rest(&mut stream).await;
    }

    let summary = fixture.close().await;
    assert_eq!((summary.requests, summary.incomplete), (2, false));
}

#[tokio::test]
async fn transfer_size_cuts_tunnels_and_requests_alike() {
    for tunnel in [true, false] {
        let fixture = Fixture::with_run(json!({"transferSize": "100k"})).await;
        let (mut client, mut server) = if tunnel {
            fixture.tunnel().await
        } else {
            (fixture.send("GET http://HOST/", "\r\n").await, fixture.accept().await)
        };
        if !tunnel {
            head(&mut server).await;
        }
        let answer = [b"HTTP/1.1 200 OK\r\ncontent-length: 999999\r\n\r\n".as_slice(), &vec![0; 999_999]].concat();
        assert!(tokio::join!(rest(&mut client), server.write_all(&answer)).0.len() < 101_000);
        assert!(
            head(&mut fixture.send("CONNECT HOST", "\r\n").await)
                .await
                .contains("429 sandboxrun proxy: the run reached")
        );
        assert_eq!(fixture.close().await.denied, 2);
    }
}

#[tokio::test]
async fn connections_idle_time_headers_and_requests_have_limits() {
    let fixture = Fixture::with_run(json!({"connections": 1, "idleSeconds": 2, "requests": 4})).await;
    let (mut client, _server) = fixture.tunnel().await;
    assert!(head(&mut fixture.send("CONNECT HOST", "\r\n").await).await.contains("connections of 1"));
    rest(&mut client).await;
    let large = rest(&mut fixture.send("GET http://HOST/", &format!("x: {}\r\n\r\n", "x".repeat(40_000))).await).await;
    assert!(large.starts_with(b"HTTP/1.1 431"));
    assert!(head(&mut fixture.send("CONNECT 127.0.0.2:1", "\r\n").await).await.contains("403"));
    assert!(head(&mut fixture.send("CONNECT HOST", "\r\n").await).await.contains("requests of 4"));
    assert_eq!(rest(&mut TcpStream::connect(fixture.address).await.unwrap()).await, b"");

    let denials = fixture.denials().await;
    assert!(!denials.contains("idleSeconds") && denials.contains("32 KiB"), "{denials}");
}

#[tokio::test]
async fn a_tunnel_that_idles_after_its_use_was_allowed_and_a_host_that_never_answers_has_failed() {
    let fixture = Fixture::with_run(json!({"idleSeconds": 1})).await;
    let (mut used, mut server) = fixture.tunnel().await;
    let (mut unanswered, _silent) = fixture.tunnel().await;

    server.write_all(&[0; 1000]).await.unwrap();
    assert_eq!(rest(&mut used).await.len(), 1000);
    assert_eq!(rest(&mut unanswered).await.len(), 0);

    let summary = fixture.close().await;
    let mut ends: Vec<_> = summary.destinations.iter().map(|entry| (entry.received_bytes, entry.decision)).collect();
    ends.sort_by_key(|(bytes, _)| *bytes);
    assert_eq!((summary.denied, &ends[..]), (0, &[(0, Decision::Failed), (1000, Decision::Allowed)][..]));
}

#[tokio::test]
async fn a_request_without_a_token_is_a_denial_only_if_none_with_the_token_follows() {
    let fixture = Fixture::with_run(json!({})).await;
    for host in [fixture.host.to_string(), "127.0.0.2:1".to_owned()] {
        let mut client = TcpStream::connect(fixture.address).await.unwrap();
        client.write_all(format!("CONNECT {host} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
        assert!(rest(&mut client).await.starts_with(b"HTTP/1.1 407"));
    }
    let _tunnel = fixture.tunnel().await;

    let summary = fixture.close().await;
    let entries: Vec<_> = summary.destinations.iter().map(|entry| (entry.host.clone(), entry.decision)).collect();
    assert_eq!(entries, [(fixture.host.to_string(), Decision::Allowed), ("127.0.0.2:1".into(), Decision::Denied)]);
    assert_eq!((summary.requests, summary.denied), (2, 1));
}

#[tokio::test]
async fn the_control_port_cannot_be_reached_through_the_proxy() {
    let Fixture { proxy, upstream, host, .. } = Fixture::new().await;
    tokio::spawn(control::serve(proxy, upstream));
    let mut stream = TcpStream::connect(host).await.unwrap();
    stream.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").await.unwrap();
    assert_eq!(rest(&mut stream).await, b"");
}
