//! Leader election. It saves work, but safety never rests on it: every write that matters names a resourceVersion.
//!
//! kube-lease-manager's standby sleeps until the lease would expire, so it cannot take over from a clean shutdown at once.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{self, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::config::Config;

const NAME: &str = "sandboxrun-controller";
const STANDBY_POLL: Duration = Duration::from_millis(500);

pub struct Lease {
    api: Api<v1::Lease>,
    identity: String,
    seconds: u32,
    renewed_at: Mutex<Option<Instant>>,
    /// The version last seen, and since when. Expiry is judged by this process's clock alone.
    seen: Mutex<Option<(Option<String>, Instant)>>,
}

impl Lease {
    /// `client` must have connections of its own, so that no other work can delay a renewal.
    pub fn new(client: Client, config: &Config) -> Self {
        Self {
            api: Api::namespaced(client, &config.system_namespace),
            identity: config.identity.clone(),
            seconds: config.lease_seconds,
            renewed_at: Mutex::new(None),
            seen: Mutex::new(None),
        }
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub async fn acquire(&self) {
        while !self.take().await {
            sleep(STANDBY_POLL).await;
        }
    }

    /// Renews the lease for ever.
    pub async fn keep(self: Arc<Self>) {
        loop {
            sleep(self.duration() / 5).await;
            self.exit_unless_held();
            self.take().await;
        }
    }

    pub fn is_held(&self) -> bool {
        self.renewed_at.lock().is_some_and(|at| at.elapsed() < self.duration())
    }

    /// Whether the API server has shown this process the lease, which a standby needs to be of use.
    pub fn has_been_read(&self) -> bool {
        self.seen.lock().is_some() || self.is_held()
    }

    pub fn exit_unless_held(&self) {
        if !self.is_held() {
            tracing::error!("the lease ran out; exiting, to start again as a standby");
            std::process::exit(1);
        }
    }

    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            if let Some(spec) = lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
            {
                spec.holder_identity = None;
                self.api.replace(NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(Duration::from_secs(2), release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; the next leader waits for it to run out");
        }
    }

    async fn take(&self) -> bool {
        let began = Instant::now();
        match timeout(self.duration() / 2, self.try_take()).await {
            Ok(Ok(true)) => {
                *self.renewed_at.lock() = Some(began);
                return true;
            }
            Ok(Ok(false)) => *self.renewed_at.lock() = None,
            Ok(Err(error)) => tracing::warn!(%error, "cannot take or renew the lease"),
            Err(_) => tracing::warn!("cannot take or renew the lease in time"),
        }
        false
    }

    async fn try_take(&self) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: i32::try_from(self.seconds).ok(),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.api.get_opt(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            return self.api.create(&PostParams::default(), &v1::Lease { metadata, spec }).await.map(|_| true);
        };
        if self.is_anothers(&lease) {
            return Ok(false);
        }
        self.api.replace(NAME, &PostParams::default(), &v1::Lease { spec, ..lease }).await.map(|_| true)
    }

    fn is_anothers(&self, lease: &v1::Lease) -> bool {
        let version = &lease.metadata.resource_version;
        let mut seen = self.seen.lock();
        let since = seen.take().filter(|(known, _)| known == version).map_or_else(Instant::now, |(_, since)| since);
        *seen = Some((version.clone(), since));
        let spec = lease.spec.clone().unwrap_or_default();
        let term = Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs().into());
        spec.holder_identity.is_some_and(|holder| !holder.is_empty() && holder != self.identity)
            && since.elapsed() < term
    }
}
