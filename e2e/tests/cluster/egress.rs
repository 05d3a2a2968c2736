//! Mode Proxy, with real clients in real sandboxes.

use sandboxrun_api::egress::Decision;
use sandboxrun_api::{Reason, RunStatus};
use sandboxrun_e2e::{Internet, SYSTEM, TestNamespace, created, eventually, kubectl, merged};
use serde_json::{Value, json};

async fn policy(ns: &TestNamespace, base: &str, egress: Value) -> String {
    ns.policy_like(base, json!({"networkModes": ["None", "Proxy"], "egress": egress})).await
}

/// Returns each entry of the summary, as `host decision message`.
fn outcomes(status: &RunStatus) -> String {
    let summary = status.egress.as_ref().unwrap_or_else(|| panic!("{status:#?}"));
    summary
        .destinations
        .iter()
        .map(|entry| format!("{} {:?} {}", entry.host, entry.decision, entry.message))
        .collect::<Vec<_>>()
        .join("\n")
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

fn proxy_log() -> String {
    kubectl(&format!("-n {SYSTEM} logs deployment/sandboxrun-proxy"), "").ok()
}

const CURL_PIP_AND_PYTHON: &str = r#"
import subprocess, sys, urllib.request, requests
for url in "http://api.test/", "https://api.test/":
    subprocess.run(["curl", "-sS", url], check=True)
    print(urllib.request.urlopen(url).read().decode() + requests.get(url).text, end="")
subprocess.run("pip install -q --index-url https://api.test/simple --target /tmp/site top".split(), check=True)
sys.path.append("/tmp/site")
import top
print(top.WORD)
try:
    urllib.request.urlopen("https://other.test/")
except OSError as error:
    print(error)
"#;

const NODE: &str = r#"
const get = (url) => new Promise((done) => require(url.split(":")[0]).get(url, (answer) => answer.on("data", done)));
(async () => {
  require("http").createServer((_, answer) => answer.end("local\n")).listen(8080, "127.0.0.1");
  for (const url of ["http://api.test/", "https://api.test/", "http://127.0.0.1:8080/"]) {
    process.stdout.write((await (await fetch(url)).text()) + (await get(url)));
  }
  for (const url of ["https://uncertified.test/", "https://other.test/"]) {
    await fetch(url).catch((error) => console.log(error.cause.code ?? error.cause.message));
  }
  process.exit();
})();
"#;

#[tokio::test]
async fn ordinary_clients_reach_an_allowed_host_with_no_set_up() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let denial = "403 sandboxrun proxy: this host is not allowed";
    for kernel in TestNamespace::kernels() {
        let policy = policy(&ns, &kernel, json!({"allow": [{"host": "api.test"}, {"host": "uncertified.test"}]})).await;
        let python = ns.run(internet.run(&policy, "python", CURL_PIP_AND_PYTHON)).await;
        assert!(python.stdout.starts_with(&("hello\n".repeat(6) + "compiled\n")), "{python:#?}");
        assert_has(&python.stdout, &[denial]);
        assert_has(&outcomes(&python), &["other.test:443 Denied", "api.test:80 Allowed", "api.test:443 Allowed"]);

        let node = ns.run(internet.run(&policy, "node", NODE)).await;
        let expected = "hello\n".repeat(4) + "local\nlocal\nERR_TLS_CERT_ALTNAME_INVALID\n" + denial;
        assert!(node.stdout.starts_with(&expected), "{node:#?}");
    }
}

const DIRECT: &str = r#"
import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    with socket.socket() as stream:
        stream.settimeout(3)
        print(port, stream.connect_ex((host, int(port))) == 0)
try:
    query = bytes([0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]) + b"\x06leaked\x04test\0\0\x01\0\x01"
    socket.socket(type=socket.SOCK_DGRAM).sendto(query, (host, 53))
    socket.gethostbyname("leaked.test")
except OSError:
    print("no DNS")
"#;

#[tokio::test]
async fn a_sandbox_reaches_the_proxys_port_and_nothing_else() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let address =
        format!("-n {SYSTEM} get pods -l app.kubernetes.io/component=proxy -o jsonpath={{.items[0].status.podIP}}");
    let proxy = kubectl(&address, "").ok();
    let targets = [
        format!("{proxy}:3128"),
        format!("{proxy}:3129"),
        format!("{}:443", Internet::PUBLIC),
        format!("{}:80", Internet::NAMESERVER),
    ];
    assert!(targets.iter().all(|target| std::net::TcpStream::connect(target).is_ok()), "the node reaches each target");
    for kernel in TestNamespace::kernels() {
        let policy = policy(&ns, &kernel, json!({"allow": [{"host": Internet::PUBLIC}]})).await;
        let status = ns.run(merged(internet.run(&policy, "python", DIRECT), &json!({"args": targets}))).await;
        assert_eq!(status.stdout, "3128 True\n3129 False\n443 False\n80 False\nno DNS\n", "{status:#?}");
        assert_eq!(status.egress, None);
    }
    assert_eq!(internet.seen("leaked.test"), [] as [Value; 0]);
}

const ADDRESSES: &str = r#"
get() { curl -sS -o /dev/null -w '%{http_code} ' "$@"; }
get https://rebind.wild.test/; get https://rebind.wild.test/unreached
get http://internal.test/; get http://internal.wild.test/unreached; get http://mapped.wild.test/unreached
get --request-target http://3221226005/unreached http://api.test/
get http://walled.test/unreached
get -L 'http://a.wild.test/redirect?http://internal.wild.test/unreached'
get -L 'http://a.wild.test/redirect?http://unlisted.test/unreached'
get -k --connect-to other.test:443:a.wild.test:443 https://other.test/unreached
get http://narrowed.test/unreached
"#;

#[tokio::test]
async fn no_name_spelling_or_redirect_leads_to_a_refused_address() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let named = |host, address| json!({"host": host, "privateRanges": [format!("{address}/32")]});
    let allow = json!([
        {"host": "*.wild.test"}, {"host": "narrowed.test"}, {"host": Internet::INTERNAL},
        named("internal.test", Internet::INTERNAL), named("walled.test", Internet::NAMESERVER),
    ]);
    let policy = policy(&ns, "default", json!({"allow": allow})).await;
    let narrowed = json!({"network": {"allow": ["*.wild.test", "internal.test", "walled.test", Internet::INTERNAL]}});
    let status = ns.run(merged(internet.run(&policy, "bash", ADDRESSES), &narrowed)).await;
    assert_eq!(status.stdout, "200 000 200 403 403 403 502 403 403 000 403 ", "{status:#?}");
    assert_has(
        &outcomes(&status),
        &[
            "rebind.wild.test:443 Allowed",
            "rebind.wild.test:443 Denied the host's address is in a cluster range",
            "mapped.wild.test:80 Denied the host's address is in a cluster range",
            "192.0.2.21:80 Denied the host's address is in a cluster range",
            "walled.test:80 Failed cannot connect",
            "unlisted.test:80 Denied this host is not allowed",
            "a.wild.test:443 Denied the TLS server name",
            "narrowed.test:80 Denied",
        ],
    );
    assert_eq!(internet.seen(r#""path": "/unreached"#), [] as [Value; 0]);
    assert_eq!(internet.seen(r#""lookup": "unlisted.test"#), [] as [Value; 0]);

    let wider = ns.run(merged(internet.run(&policy, "bash", ""), &json!({"network": {"allow": ["*.test"]}}))).await;
    assert_eq!(wider.known_reason(), Some(Reason::Denied));
    assert_has(&wider.message, &["*.test", "*.wild.test:443"]);
}

const ROUTES: &str = r#"
get() { curl -sS -o /dev/null -w '%{http_code} ' --path-as-is "$@"; }
get -H 'Authorization: mine' -H 'Host: other.test' -d sent 'http://route.test/x/../v1/items?q=private-query'
get -L 'http://route.test/v1/redirect?http://api.test/after-route'
get http://route.test/v1/../admin; get http://route.test/v1/..%2fadmin; get -X DELETE http://route.test/v1/admin
get https://route.test/v1/admin
get http://route.test/unverified/admin; get http://route.test/unlisted/admin
env; cat /proc/*/environ
"#;

#[tokio::test]
async fn a_route_adds_its_secret_upstream_and_nowhere_else() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let secret = "correct-horse-battery";
    let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "route-test", "namespace": SYSTEM}, "stringData": {"key": format!("{secret}\r\n")}});
    let _secret = created(&object);
    let route = |name: &str, change: Value| {
        let route = json!({
            "name": name, "host": "route.test", "methods": ["GET", "POST"], "pathPrefix": format!("/{name}"),
            "scheme": "Bearer", "secret": {"name": "route-test", "key": "key"}, "caBundle": internet.ca(),
        });
        merged(route, &change)
    };
    let routes = [
        route("v1", json!({})),
        route("unverified", json!({"caBundle": null})),
        route("unlisted", json!({"secret": {"name": "sandboxrun-storage"}})),
    ];
    let policy = policy(&ns, "default", json!({"allow": [{"host": "api.test"}], "routes": routes})).await;
    let (requester, client) = ns.account("agent", "use", &[&policy]).await;
    let spec = merged(internet.run(&policy, "bash", ROUTES), &json!({"requester": requester}));
    let name = ns.try_submit(&client, spec).await.unwrap();
    let status = ns.finished(&name).await;
    assert!(status.stdout.starts_with("200 200 403 403 403 000 502 502 "), "{status:#?}");
    assert_has(&outcomes(&status), &["Failed the host's certificate", "is not in the chart's proxy.secrets"]);

    let credited = internet.seen(secret);
    let paths: Vec<_> = credited.iter().map(|request| &request["path"]).collect();
    assert_eq!(paths, ["/v1/items?q=private-query", "/v1/redirect?http://api.test/after-route"]);
    let Value::Object(first) = &credited[0] else { panic!() };
    assert_eq!(
        (&first["tls"], &first["body"], &first["headers"]["host"]),
        (&json!(true), &json!("sent"), &json!("route.test"))
    );
    assert_eq!(first["headers"]["authorization"], format!("Bearer {secret}"));
    assert_eq!((internet.seen("admin").len(), internet.seen("proxy-authorization").len()), (0, 0));

    let lines = eventually("the proxy has logged each request", async || {
        let lines: Vec<Value> =
            proxy_log().lines().filter(|line| line.contains(&name)).map(|line| line.parse().unwrap()).collect();
        (lines.len() == 9).then_some(lines)
    })
    .await;
    let line = lines.iter().find(|line| line["method"] == "POST").unwrap();
    let expected = json!({"requester": requester, "destination": "route.test:80", "route": "v1", "path": "/v1/items", "decision": "Allowed"});
    assert_eq!(merged(line.clone(), &expected), *line);
    assert!(line["sent"].as_u64() > Some(0) && line["received"].as_u64() > Some(0), "{line}");
    let token = status.stdout.split("http://run:").nth(1).unwrap().split('@').next().unwrap();
    let log = proxy_log();
    assert!(![secret, token, "private-query"].iter().any(|hidden| log.contains(hidden)), "{log}");
    assert!(!json!(status).to_string().contains(secret));
}

#[tokio::test]
async fn a_warm_pods_token_is_no_use_to_another_run() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let runtimes = [ns.runtime("bash", json!({"warmProxyPods": 1})).await];
    let change = json!({"networkModes": ["Proxy"], "egress": {"allow": [{"host": "api.test"}]}, "runtimes": runtimes});
    let policy = ns.policy(change).await;
    ns.warmed(&policy).await;
    let holder = ns
        .submit(internet.run(&policy, "bash", "curl -sSf -o /dev/null api.test && echo $http_proxy && sleep 100"))
        .await;
    let holding = ns.until(&holder, |status| status.stdout.ends_with('\n')).await;
    assert!(holding.sandbox.unwrap().warm);

    let code = format!(
        "for proxy in {} $http_proxy; do curl -s -o /dev/null -w '%{{http_code}} ' -x $proxy api.test; done",
        holding.stdout.trim()
    );
    let thief = ns.run(internet.run(&policy, "bash", &code)).await;
    assert_eq!(thief.stdout, "407 200 ", "{thief:#?}");

    ns.edit(&ns.client, &holder, json!({"cancel": true})).await.unwrap();
    let summary = ns.finished(&holder).await.egress.unwrap();
    assert_eq!((summary.requests, summary.destinations[0].decision), (1, Decision::Allowed));
}

#[tokio::test]
async fn a_policy_with_an_invalid_rule_is_refused_when_it_is_applied() {
    let ns = TestNamespace::new().await;
    let base = ns.spec_of("default").await;
    let route = json!({"name": "r", "host": "api.test", "methods": ["GET"], "pathPrefix": "/v1/.well-known", "secret": {"name": "s", "key": "k"}});
    let routes = |change: Value| json!({"routes": [merged(route.clone(), &change)]});
    let ranges = |range| json!({"allow": [{"host": "api.test", "privateRanges": [range]}]});
    for good in [routes(json!({})), ranges("10.1.0.0/16"), json!({"limits": {"transferSize": "1Mi"}})] {
        ns.try_policy(merged(base.clone(), &json!({"egress": good}))).await.unwrap();
    }
    for (egress, expected) in [
        (json!({"allow": [{"host": "https://api.test"}]}), "allow[0].host"),
        (json!({"allow": [{"host": "*"}]}), "allow[0].host"),
        (json!({"allow": [{"host": "api.test", "ports": [0]}]}), "ports[0]"),
        (ranges("10.1.0.0"), "write a range like"),
        (ranges("fe80::/64"), "never allowed"),
        (routes(json!({"host": "*.api.test"})), "no wildcard"),
        (routes(json!({"methods": ["TRACE"]})), "methods[0]"),
        (routes(json!({"pathPrefix": "/v1/../x"})), "pathPrefix"),
        (routes(json!({"header": "Host"})), "cannot carry a credential"),
        (json!({"limits": {"transferSize": "500m"}}), "at least 1Ki"),
    ] {
        assert_has(&ns.try_policy(merged(base.clone(), &json!({"egress": egress}))).await.unwrap_err(), &[expected]);
    }
}

#[tokio::test]
async fn a_client_that_ignores_the_proxy_gets_a_hint_and_one_that_waits_to_be_asked_for_its_token_is_not_denied() {
    let ns = TestNamespace::new().await;
    let internet = Internet::shared();
    let policy = policy(&ns, "default", json!({"allow": [{"host": "api.test"}]})).await;
    let status =
        ns.run(internet.run(&policy, "python", "import urllib3; urllib3.request('GET', 'https://api.test/')")).await;
    assert!(matches!(&status.hints[..], [hint] if hint.contains("ProxyManager")), "{status:#?}");
    // git sets this option of libcurl's.
    let status = ns.run(internet.run(&policy, "bash", "curl -sS --proxy-anyauth https://api.test/")).await;
    assert_eq!((&*status.stdout, outcomes(&status).trim()), ("hello\n", "api.test:443 Allowed"));
    assert_has(&proxy_log(), &[r#""decision":"Challenged""#]);
}
