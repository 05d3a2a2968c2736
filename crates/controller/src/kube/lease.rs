//! Leader election. It saves work, but safety never rests on it: every write that matters names a resourceVersion.
//!
//! kube-lease-manager's standby sleeps until the lease would expire, so it cannot take over from a clean shutdown at once.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{self, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::config::Config;

const NAME: &str = "sandboxrun-controller";
const STANDBY_POLL: Duration = Duration::from_millis(500);
/// How long a process that finds the lease left in its own name waits, so that a standby takes it instead.
const STANDBY_FIRST: Duration = Duration::from_secs(2);
/// The lease's annotation that holds [`Crashes`].
const CRASHES: &str = "sandboxrun.dev/crashes";
/// Limit: How long a leader must last to end a series of crashes.
const STABLE_AFTER: Duration = Duration::from_secs(30);

/// The leaders before this one that ended without releasing the lease, one soon after the other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crashes {
    pub count: u32,
    /// When the first of them was found to be gone.
    pub since: Timestamp,
}

impl Crashes {
    fn noted_in(lease: &v1::Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(CRASHES)?).ok()
    }

    fn one_more(earlier: Option<Self>) -> Self {
        match earlier {
            Some(earlier) => Self { count: earlier.count + 1, ..earlier },
            None => Self { count: 1, since: Timestamp::now() },
        }
    }
}

pub struct Lease {
    api: Api<v1::Lease>,
    identity: String,
    seconds: u32,
    renewed_at: Mutex<Option<Instant>>,
    /// The version last seen, and since when. Expiry is judged by this process's clock alone.
    seen: Mutex<Option<(Option<String>, Instant)>>,
    /// When this process first wrote its name into the lease, and the crashes that it found there.
    claimed: Mutex<Option<(Instant, Option<Crashes>)>>,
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
            claimed: Mutex::new(None),
        }
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    /// Returns once this process leads, with the crashes that came just before.
    pub async fn acquire(self: Arc<Self>) -> Option<Crashes> {
        loop {
            match timeout(self.duration(), self.give_up_inherited()).await {
                Ok(Ok(true)) => break sleep(STANDBY_FIRST).await,
                Ok(Ok(false)) => break,
                Ok(Err(error)) => tracing::warn!(%error, "cannot read the lease"),
                Err(_) => tracing::warn!("cannot read the lease in time"),
            }
            sleep(STANDBY_POLL).await;
        }

        while !self.take().await {
            sleep(STANDBY_POLL).await;
        }
        self.claimed.lock().and_then(|(_, crashes)| crashes)
    }

    /// A container that was restarted has the name of the leader that crashed in it. Were it to lead at once, a fault of its
    /// pod or its node would keep the standby out for ever.
    async fn give_up_inherited(&self) -> kube::Result<bool> {
        let found = self.api.get_opt(NAME).await?;
        let Some(mut lease) = found.filter(|lease| holder(lease) == Some(&self.identity)) else { return Ok(false) };

        let crashes = Crashes::one_more(Crashes::noted_in(&lease));
        note_crashes(&mut lease, Some(crashes));
        lease.spec.get_or_insert_default().holder_identity = None;
        self.api.replace(NAME, &PostParams::default(), &lease).await.map(|_| true)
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

    /// A leader that `has_failed` counts as one that crashed.
    pub async fn release(&self, has_failed: bool) {
        let release = async {
            let mut lease = self.api.get(NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                lease.spec.get_or_insert_default().holder_identity = None;
                let crashes = has_failed.then(|| Crashes::one_more(Crashes::noted_in(&lease)));
                note_crashes(&mut lease, crashes);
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
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });

        let Some(mut lease) = self.api.get_opt(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            return self.api.create(&PostParams::default(), &v1::Lease { metadata, spec }).await.map(|_| true);
        };
        if self.is_held_by_another(&lease) {
            return Ok(false);
        }

        let crashes = self.crashes_to_note(&lease);
        note_crashes(&mut lease, crashes);
        self.api.replace(NAME, &PostParams::default(), &v1::Lease { spec, ..lease }).await.map(|_| true)
    }

    /// `lease` is this process's own, or is free to be taken.
    fn crashes_to_note(&self, lease: &v1::Lease) -> Option<Crashes> {
        let mut claimed = self.claimed.lock();
        let earlier = Crashes::noted_in(lease);
        match holder(lease) {
            Some(own) if *own == self.identity => {}
            Some(_) => *claimed = Some((Instant::now(), Some(Crashes::one_more(earlier)))),
            None => *claimed = Some((Instant::now(), earlier)),
        }

        let (claimed_at, crashes) = (*claimed)?;
        if claimed_at.elapsed() < STABLE_AFTER { crashes } else { None }
    }

    fn is_held_by_another(&self, lease: &v1::Lease) -> bool {
        let version = &lease.metadata.resource_version;
        let mut seen = self.seen.lock();
        let since = match seen.take() {
            Some((known, since)) if known == *version => since,
            _ => Instant::now(),
        };
        *seen = Some((version.clone(), since));

        let spec = lease.spec.clone().unwrap_or_default();
        let term = Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs().into());
        holder(lease).is_some_and(|holder| *holder != self.identity) && since.elapsed() < term
    }
}

fn holder(lease: &v1::Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

fn note_crashes(lease: &mut v1::Lease, crashes: Option<Crashes>) {
    match crashes {
        Some(crashes) => lease.annotations_mut().insert(CRASHES.into(), serde_json::json!(crashes).to_string()),
        None => lease.annotations_mut().remove(CRASHES),
    };
}
