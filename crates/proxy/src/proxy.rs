//! The state that all of the proxy's connections share.

use std::sync::Arc;
use std::time::Instant;

use kube::Api;

use super::address::AddressFilter;
use super::limiter::ConnectionLimiter;
use super::runs::TrackedRuns;
use super::secrets::Secrets;
use super::upstream::UpstreamProxy;

pub struct Proxy {
    pub filter: AddressFilter,
    pub upstream: UpstreamProxy,
    pub runs: TrackedRuns,
    pub secrets: Secrets,
    pub connections: ConnectionLimiter,
    pub started: Instant,
}

impl Proxy {
    pub fn new(client: kube::Client, filter: AddressFilter, upstream: UpstreamProxy) -> Arc<Self> {
        Arc::new(Self {
            filter,
            upstream,
            runs: TrackedRuns::default(),
            secrets: Secrets::new(Api::default_namespaced(client)),
            connections: ConnectionLimiter::default(),
            started: Instant::now(),
        })
    }
}
