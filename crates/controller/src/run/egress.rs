//! The controller's side of the proxy: a run's access, the variables that point clients at the proxy, and the summary.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::ListParams;
use sandboxrun_api::egress::{CONTROL_PORT, Decision, Egress, EgressSummary, ProxyReport, RunAccess};
use sandboxrun_api::text::{excerpt, stored_json_len};
use tokio::time::{Instant, timeout_at};

use super::object::Run;

const PROXY_PODS: &str = "app.kubernetes.io/name=sandboxrun,app.kubernetes.io/component=proxy";
/// How long a run's end waits for the proxies' summaries.
const SUMMARY_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_SUMMARY_BYTES: usize = 16 << 10;

pub fn access(run: &Run, egress: Egress) -> RunAccess {
    RunAccess {
        uid: run.uid().to_owned(),
        namespace: run.namespace().to_owned(),
        name: run.name().to_owned(),
        requester: run.spec.requester.clone(),
        token: hex::encode(rand::random::<[u8; 24]>()),
        issued: Time(Timestamp::now()),
        egress,
    }
}

/// The variables that make ordinary clients use the proxy.
pub fn env(proxy: SocketAddr, access: &RunAccess) -> BTreeMap<String, String> {
    let url = format!("http://run:{}@{proxy}", access.token);
    // The module is in the variable itself, so that it works in any image.
    let node = format!("--import=data:text/javascript;base64,{}", BASE64_STANDARD.encode(include_str!("egress.mjs")));
    let mut env = BTreeMap::from([("NODE_OPTIONS".to_owned(), node)]);
    for (name, value) in [("http_proxy", url.as_str()), ("https_proxy", &url), ("no_proxy", "localhost,127.0.0.1")] {
        // curl reads only the lower case of the first, and some clients only the upper.
        env.insert(name.to_owned(), value.to_owned());
        env.insert(name.to_ascii_uppercase(), value.to_owned());
    }
    env
}

/// Ends the run at every proxy, and adds up what they saw. Returns `None` if the code is known to have asked for nothing.
pub async fn summary(client: &kube::Client, system_namespace: &str, access: &RunAccess) -> Option<EgressSummary> {
    let deadline = Instant::now() + SUMMARY_TIMEOUT;
    let age = Timestamp::now().duration_since(access.issued.0).unsigned_abs();
    let proxies = timeout_at(deadline, proxies(client, system_namespace)).await.unwrap_or_default();
    let ask = async |address| {
        let report = timeout_at(deadline, close(address, access)).await.unwrap_or_else(|late| Err(late.into()));
        report.inspect_err(|error| tracing::warn!(%address, %error, "a proxy gave no summary")).ok()
    };
    let total = add_up(futures::future::join_all(proxies.into_iter().map(ask)).await, age);
    (total != EgressSummary::default()).then_some(total)
}

async fn proxies(client: &kube::Client, namespace: &str) -> Vec<IpAddr> {
    // The API server's cache will do, because a proxy that is too new to be there has seen nothing of this run.
    let running = ListParams::default().labels(PROXY_PODS).fields("status.phase=Running").match_any();
    let pods = Api::<Pod>::namespaced(client.clone(), namespace).list(&running).await;
    let pods = pods.inspect_err(|error| tracing::warn!(%error, "cannot list the proxies"));
    pods.into_iter().flatten().filter_map(|pod| pod.status?.pod_ip?.parse().ok()).collect()
}

async fn close(proxy: IpAddr, access: &RunAccess) -> anyhow::Result<ProxyReport> {
    let stream = tokio::net::TcpStream::connect((proxy, CONTROL_PORT)).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = hyper::Request::post("/close").header("host", "proxy").header("token", &access.token);
    let exchange = async move {
        let response = sender.send_request(request.body(Empty::<bytes::Bytes>::new())?).await?;
        anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
        let body = Limited::new(response.into_body(), 1 << 16).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    tokio::join!(exchange, connection).0
}

fn add_up(reports: Vec<Option<ProxyReport>>, age: Duration) -> EgressSummary {
    let mut total = EgressSummary { incomplete: reports.is_empty(), ..EgressSummary::default() };
    for report in reports {
        total.incomplete |= report.as_ref().is_none_or(|report| Duration::from_millis(report.uptime_millis) < age);
        total.merge(report.unwrap_or_default().summary);
    }

    // The proxy handles hostile input, so its texts are cleaned as the code's are.
    for entry in &mut total.destinations {
        entry.host = excerpt(&entry.host, 261);
        entry.message = excerpt(&entry.message, 512);
        entry.route = entry.route.as_deref().map(|route| excerpt(route, 63));
    }

    // What went wrong comes first, and is the last to be left out.
    total.destinations.sort_by_key(|entry| entry.decision == Decision::Allowed);
    while stored_json_len(&serde_json::json!(total)) > MAX_SUMMARY_BYTES {
        total.destinations.pop();
        total.truncated = true;
    }
    total
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::egress::Destination;

    use super::*;

    #[test]
    fn a_summary_is_incomplete_unless_every_proxy_saw_the_whole_run() {
        let up = |uptime_millis| Some(ProxyReport { uptime_millis, ..ProxyReport::default() });
        let incomplete = |reports| add_up(reports, Duration::from_secs(5)).incomplete;
        assert!(!incomplete(vec![up(6000), up(9000)]));
        assert!(incomplete(vec![up(6000), up(4000)]));
        assert!(incomplete(vec![up(6000), None]));
        assert!(incomplete(Vec::new()));
    }

    #[test]
    fn a_summary_is_safe_and_fits_whatever_a_proxy_says() {
        let mut summary = EgressSummary::default();
        for n in 0..40 {
            let decision = if n < 20 { Decision::Allowed } else { Decision::Denied };
            let host = format!("{n}\x1b");
            let message = "<".repeat(900);
            summary.add(Destination { host, decision, message, requests: 1, ..Destination::default() });
        }
        let total = add_up(vec![Some(ProxyReport { summary, uptime_millis: 1 })], Duration::ZERO);
        assert!(stored_json_len(&serde_json::json!(total)) <= MAX_SUMMARY_BYTES);
        assert_eq!((total.requests, total.truncated, &*total.destinations[0].host), (40, true, "20\u{fffd}"));
    }
}
