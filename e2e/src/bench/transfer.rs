//! Bytes through the proxy, and from a bucket through the controller.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use sandboxrun_e2e::Process;
use sandboxrun_e2e::{BucketServer, CliFixture, Internet, SYSTEM, controller, merged};
use serde_json::json;

use crate::baseline::Reused;
use crate::timer::Timer;
use sandboxrun_e2e::report::{Target, figure, percentile, ratio, times};

/// Prints the seconds that each of three downloads took. With a proxy it is a tunnel, as any `https` request would be.
fn download(options: &str) -> String {
    format!(
        "import subprocess
for _ in range(3):
    said = subprocess.check_output('curl -sSfk -o /dev/null -w %{{size_download}}:%{{time_total}} {options} https://api.test/megabytes?100'.split())
    size, seconds = said.decode().split(':')
    assert size == '100000000', size
    print(seconds)"
    )
}

const TUNNELS: &str = "import base64, os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ['HTTPS_PROXY'])
token = base64.b64encode(f'{proxy.username}:{proxy.password}'.encode()).decode()
tunnels = [socket.create_connection((proxy.hostname, proxy.port)) for _ in range(1)]
while True:
    tunnels[-1].sendall(f'CONNECT api.test:80 HTTP/1.1\\r\\nProxy-Authorization: Basic {token}\\r\\n\\r\\n'.encode())
    assert b' 200 ' in tunnels[-1].recv(999)
    tunnels[-1].sendall(b'GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n')
    assert b' 200 ' in tunnels[-1].recv(999)
    if len(tunnels) == 500:
        break
    tunnels.append(socket.create_connection((proxy.hostname, proxy.port)))
print(len(tunnels))";

pub async fn egress(timer: &Timer) {
    let ns = &timer.ns;
    let internet = Internet::shared();
    let reused = Reused::start(timer, "python").await;
    let egress = json!({"allow": [{"host": "api.test", "ports": [80, 443]}], "limits": {"connections": 512}});
    let policy = ns.policy(json!({"networkModes": ["Proxy"], "egress": egress})).await;
    let seconds =
        |lines: String| lines.lines().map(|line| Duration::from_secs_f64(line.parse().unwrap())).collect::<Vec<_>>();
    let mut proxied = Vec::new();
    let mut direct = Vec::new();
    for _ in 0..3 {
        timer.quiet().await;
        direct.extend(seconds(reused.output(&download(&format!("--resolve api.test:443:{}", Internet::PUBLIC))).await));
        proxied.extend(seconds(timer.run(internet.run(&policy, "python", &download(""))).await.1.stdout));
    }
    let rates = [proxied, direct].map(|times| 100.0 / percentile(&times, 50).as_secs_f64());
    ratio("100 MB over TLS through the proxy, p50 of 9; direct", rates, "MB/s", Target::AtLeast(0.7));

    let pods = Api::<Pod>::namespaced(ns.client.clone(), SYSTEM);
    let proxy = Process::of(
        &pods.list(&ListParams::default().labels("app.kubernetes.io/component=proxy")).await.unwrap().items[0],
    )
    .await;
    assert_eq!(timer.run(internet.run(&policy, "python", TUNNELS)).await.1.stdout, "500\n");
    figure("Proxy's peak memory, 500 open tunnels", proxy.peak_mib(), "MiB", Target::AtMost(64.0));
}

pub async fn storage(timer: &Timer) {
    let ns = &timer.ns;
    let bucket = BucketServer::start("192.0.2.28");
    let policy = ns.policy(json!({"storage": bucket.storage()})).await;
    let mut cli = CliFixture::of_administrator(ns);
    bucket.give_credentials(&mut cli);
    let leader = Process::of(&controller::leader(&ns.client).await).await;
    leader.reset_peak();
    let mut spent = Vec::new();
    for megabytes in [400, 40] {
        // The command line uploads the file. The timed run names the same object.
        let line = format!("sandboxrun run --policy {policy} -f in --scratch-size 512Mi -o json --command -- true");
        let first = cli.sh(&format!("head -c {megabytes}000000 /dev/urandom > in && {line}")).json();
        timer.quiet().await;
        let spec = merged(first["spec"].clone(), &json!({"command": ["stat", "-c%s", "in"], "requester": null}));
        let (time, status) = timer.run(spec).await;
        assert_eq!(status.stdout, format!("{megabytes}000000\n"));
        spent.push(time);
    }
    times("A cold run with a 400 MB input; 40 MB", [spent[0], spent[1]], Target::AtMost(12.0));
    figure("Controller's peak memory meanwhile", leader.peak_mib(), "MiB", Target::AtMost(96.0));
}
