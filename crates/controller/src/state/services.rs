//! The addresses of the chart's Services. A sandbox has no DNS, so it is given numbers.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

const PROXY: &str = "sandboxrun-proxy";
const CACHED_FOR: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("cannot read the Service {0}/{PROXY}: {1}")]
    Api(String, Box<kube::Error>),
    #[error("the Service {0}/{PROXY} is missing; set the chart's proxy.enabled")]
    Missing(String),
}

pub struct Services {
    api: Api<Service>,
    namespace: String,
    proxy: Mutex<Option<(SocketAddr, Instant)>>,
}

impl Services {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), namespace: namespace.to_owned(), proxy: Mutex::default() }
    }

    /// The first port of the proxy's Service, at its IPv4 address if it has one.
    pub async fn proxy(&self) -> Result<SocketAddr, ServiceError> {
        if let Some((address, _)) = self.proxy.lock().filter(|(_, at)| at.elapsed() < CACHED_FOR) {
            return Ok(address);
        }

        let service =
            self.api.get_opt(PROXY).await.map_err(|error| ServiceError::Api(self.namespace.clone(), error.into()))?;
        let address = service.and_then(first_port).ok_or_else(|| ServiceError::Missing(self.namespace.clone()))?;
        *self.proxy.lock() = Some((address, Instant::now()));
        Ok(address)
    }
}

fn first_port(service: Service) -> Option<SocketAddr> {
    let spec = service.spec?;
    let addresses = spec.cluster_ips?.into_iter().filter_map(|address| address.parse().ok());
    let address = addresses.min_by_key(IpAddr::is_ipv6)?;
    let port = spec.ports?.first()?.port.try_into().ok()?;
    Some(SocketAddr::new(address, port))
}
