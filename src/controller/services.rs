//! The addresses of the chart's Services. A sandbox has no DNS, so it is given numbers.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::Api;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Cluster;

pub const PROXY: &str = "sandboxrun-proxy";
const FRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Services {
    known: Mutex<HashMap<&'static str, (SocketAddr, Instant)>>,
}

impl Services {
    /// The Service's first port, at its IPv4 address if it has one.
    pub async fn address(&self, cluster: &Cluster, name: &'static str) -> Result<SocketAddr, String> {
        if let Some((address, _)) = self.known.lock().get(name).filter(|(_, at)| at.elapsed() < FRESH) {
            return Ok(*address);
        }
        let namespace = &cluster.config.system_namespace;
        let service = Api::<Service>::namespaced(cluster.client.clone(), namespace).get_opt(name).await;
        let service = service.map_err(|error| format!("cannot read the Service {namespace}/{name}: {error}"))?;
        let address = service
            .and_then(first_port)
            .ok_or_else(|| format!("the Service {namespace}/{name} is missing; set the chart's proxy.enabled"))?;
        self.known.lock().insert(name, (address, Instant::now()));
        Ok(address)
    }
}

fn first_port(service: Service) -> Option<SocketAddr> {
    let spec = service.spec?;
    let address = spec.cluster_ips?.iter().filter_map(|address| address.parse().ok()).min_by_key(IpAddr::is_ipv6)?;
    Some(SocketAddr::new(address, spec.ports?.first()?.port.try_into().ok()?))
}
