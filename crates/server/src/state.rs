//! What all requests to one replica share.

use std::sync::Arc;

use sandboxrun_budget::MemoryBudget;
use tokio_util::sync::CancellationToken;

use crate::auth::authenticator::Authenticator;
use crate::buckets::Buckets;
use crate::idempotency::UsedKeys;
use crate::limits::CallerLimits;
use crate::watches::Watches;

pub struct Replica {
    /// This client has the service's own identity.
    pub kube_client: kube::Client,
    pub authenticator: Authenticator,
    pub limits: CallerLimits,
    pub budget: Arc<MemoryBudget>,
    pub watches: Watches,
    pub buckets: Buckets,
    pub used_keys: UsedKeys,
    pub allowed_origins: Vec<String>,
    /// This is cancelled when the process is told to stop. Whoever waits then gets an answer, and asks another replica.
    pub closing: CancellationToken,
}
