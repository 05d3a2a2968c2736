//! The record of used idempotency keys, which outlasts their runs.
//!
//! A key is recorded as pending before its run is created, and as used afterwards. The record is spread over a fixed
//! number of ConfigMaps of bounded size, and each write drops the expired keys of its ConfigMap, so nothing has to sweep.

use std::time::Duration;

use axum::http::StatusCode;
use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use sandboxrun_client::found;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::problem::Problem;

/// Limit: How long the service remembers an idempotency key.
pub const LONGEST_WINDOW: Duration = Duration::from_hours(24);
/// Limit: The idempotency keys in each of the service's 256 ConfigMaps. A caller may fill three quarters of what others leave.
const KEYS_PER_SHARD: usize = 2048;
/// A write is repeated for this long while other requests change the same ConfigMap.
const CONTENTION_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(15)).with_jitter().without_max_times();
const LABEL: &str = "sandboxrun.dev/idempotency";
/// This entry of a ConfigMap holds the keys. A later format takes another name.
const FORMAT_1: &str = "keys.v1";

pub struct UsedKeys(Api<ConfigMap>);

/// One caller's key.
pub struct KeyId {
    shard: u8,
    caller: [u8; 4],
    key: [u8; 8],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KeyRecord {
    caller: [u8; 4],
    key: [u8; 8],
    /// The time is in seconds since 1970.
    expires_at: i64,
    state: KeyState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyState {
    /// The run was created.
    Used,
    /// A request is creating the run, or ended without knowing whether it had.
    Pending {
        /// The time is in seconds since 1970.
        since: i64,
        /// These are the first bytes of the request's hash.
        request: [u8; 4],
        /// This is set once a second request has relied on the record.
        is_shared: bool,
    },
}

impl KeyId {
    pub fn new(caller: &str, key: &[u8]) -> Self {
        let caller = Sha256::digest(caller);
        let key = Sha256::new().chain_update(caller).chain_update(key).finalize();
        Self { shard: key[31], caller: first_bytes(&caller), key: first_bytes(&key) }
    }

    fn is_in(&self, entry: &KeyRecord) -> bool {
        entry.caller == self.caller && entry.key == self.key
    }
}

pub fn first_bytes<const N: usize>(hash: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| hash[index])
}

impl UsedKeys {
    pub fn new(client: Client) -> Self {
        Self(Api::default_namespaced(client))
    }

    /// Records a new key as pending and gives `None`, or gives the state of one that is known.
    pub async fn reserve(&self, id: &KeyId, request: [u8; 4], window: Duration) -> Result<Option<KeyState>, Problem> {
        self.update(id, |shard| shard.reserve(id, request, window)).await
    }

    pub async fn confirm(&self, id: &KeyId) -> Result<(), Problem> {
        self.update(id, |shard| {
            for entry in shard.entries.iter_mut().filter(|entry| id.is_in(entry)) {
                entry.state = KeyState::Used;
            }
            Ok(())
        })
        .await
    }

    /// Only the request that reserved the key may release it, once it knows that it has created nothing.
    pub async fn release(&self, id: &KeyId) -> Result<(), Problem> {
        self.update(id, |shard| {
            shard.release(id);
            Ok(())
        })
        .await
    }

    async fn update<T>(&self, id: &KeyId, edit: impl Fn(&mut Shard) -> Result<T, Problem>) -> Result<T, Problem> {
        let began = Instant::now();
        let may_retry =
            |error: &UpdateError| matches!(error, UpdateError::Conflict) && began.elapsed() < CONTENTION_TIMEOUT;
        let attempt = || self.update_once(id, &edit);
        attempt.retry(BACKOFF).when(may_retry).await.map_err(|error| match error {
            UpdateError::Conflict => Problem::too_many("too many requests are recording an Idempotency-Key; try again"),
            UpdateError::Failed(problem) => problem,
        })
    }

    async fn update_once<T>(
        &self,
        id: &KeyId,
        edit: impl Fn(&mut Shard) -> Result<T, Problem>,
    ) -> Result<T, UpdateError> {
        let mut stored = self.read(id.shard).await.map_err(|error| unavailable(&error))?;
        let mut shard = Shard::read(&stored, Timestamp::now().as_second()).map_err(UpdateError::Failed)?;

        let before = shard.entries.clone();
        let outcome = edit(&mut shard).map_err(UpdateError::Failed)?;
        if shard.entries == before {
            return Ok(outcome);
        }

        shard.write(&mut stored);
        match self.0.replace(&stored.name_any(), &PostParams::default(), &stored).await {
            Ok(_) => Ok(outcome),
            Err(kube::Error::Api(status)) if status.code == 409 => Err(UpdateError::Conflict),
            Err(error) => Err(unavailable(&error)),
        }
    }

    async fn read(&self, shard: u8) -> kube::Result<ConfigMap> {
        let name = format!("sandboxrun-idempotency-{shard:02x}");
        if let Some(stored) = found(self.0.get(&name).await)? {
            return Ok(stored);
        }
        // RBAC can limit an apply to these names. With a plain create, the service could make API keys too.
        let labels = Some([(LABEL.into(), String::new())].into());
        let metadata = ObjectMeta { name: Some(name.clone()), labels, ..ObjectMeta::default() };
        let empty = ConfigMap { metadata, ..ConfigMap::default() };
        self.0.patch(&name, &PatchParams::apply("sandboxrun-server"), &Patch::Apply(empty)).await
    }
}

enum UpdateError {
    /// Another request changed the ConfigMap first.
    Conflict,
    Failed(Problem),
}

fn unavailable(error: &kube::Error) -> UpdateError {
    tracing::warn!(%error, "cannot record an idempotency key");
    UpdateError::Failed(Problem::unavailable("the cluster cannot record the Idempotency-Key; try again"))
}

/// The keys of one ConfigMap that have not expired.
struct Shard {
    entries: Vec<KeyRecord>,
    /// The time is in seconds since 1970.
    now: i64,
}

impl Shard {
    fn read(stored: &ConfigMap, now: i64) -> Result<Self, Problem> {
        let entries = match &stored.binary_data {
            None => Some(Vec::new()),
            Some(data) => data.get(FORMAT_1).and_then(|bytes| postcard::from_bytes::<Vec<KeyRecord>>(&bytes.0).ok()),
        };
        let mut entries = entries.ok_or_else(|| {
            let name = stored.name_any();
            let detail = format!("ConfigMap {name} is damaged or from a later release; tell the cluster's owner");
            Problem::new(StatusCode::BAD_GATEWAY, detail)
        })?;
        entries.retain(|entry| entry.expires_at >= now);
        Ok(Self { entries, now })
    }

    fn write(&self, stored: &mut ConfigMap) {
        let bytes = postcard::to_stdvec(&self.entries).expect("a vector has a length");
        stored.binary_data = Some([(FORMAT_1.into(), ByteString(bytes))].into());
    }

    fn reserve(&mut self, id: &KeyId, request: [u8; 4], window: Duration) -> Result<Option<KeyState>, Problem> {
        if let Some(entry) = self.entries.iter_mut().find(|entry| id.is_in(entry)) {
            if let KeyState::Pending { is_shared, .. } = &mut entry.state {
                *is_shared = true;
            }
            return Ok(Some(entry.state));
        }

        let own = self.entries.iter().filter(|entry| entry.caller == id.caller).count();
        let free = KEYS_PER_SHARD.saturating_sub(self.entries.len());
        if own >= 3 * free {
            return Err(Problem::too_many(
                "the service remembers too many of this caller's idempotency keys; wait for some to expire, and send \
                 an Idempotency-Window no longer than your retries",
            ));
        }

        self.entries.push(KeyRecord {
            caller: id.caller,
            key: id.key,
            expires_at: self.now.saturating_add_unsigned(window.as_secs()),
            state: KeyState::Pending { since: self.now, request, is_shared: false },
        });
        Ok(None)
    }

    fn release(&mut self, id: &KeyId) {
        self.entries.retain(|entry| {
            let is_unshared = matches!(entry.state, KeyState::Pending { is_shared: false, .. });
            !(id.is_in(entry) && is_unshared)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;

    fn empty() -> Shard {
        Shard::read(&ConfigMap::default(), NOW).unwrap()
    }

    fn stored(shard: &Shard) -> ConfigMap {
        let mut stored = ConfigMap::default();
        shard.write(&mut stored);
        stored
    }

    #[test]
    fn a_key_is_known_for_a_day_and_only_to_its_caller() {
        let mut shard = empty();
        shard.reserve(&KeyId::new("a", b"one"), [0; 4], LONGEST_WINDOW).unwrap();
        let is_known = |caller, later| {
            let mut shard = Shard::read(&stored(&shard), NOW + later).unwrap();
            shard.reserve(&KeyId::new(caller, b"one"), [0; 4], LONGEST_WINDOW).unwrap().is_some()
        };
        assert!(is_known("a", 660) && is_known("a", 86_400));
        assert!(!is_known("a", 86_401) && !is_known("b", 0));
    }

    #[test]
    fn a_key_that_a_second_request_relies_on_is_not_released() {
        for requests in [1, 2] {
            let mut shard = empty();
            let id = KeyId::new("a", b"one");
            for _ in 0..requests {
                shard.reserve(&id, [0; 4], LONGEST_WINDOW).unwrap();
            }
            shard.release(&id);
            assert_eq!(shard.entries.len(), requests - 1);
        }
    }

    #[test]
    fn callers_that_fill_their_shares_leave_room_for_the_next_and_the_size_stays_bounded() {
        let mut shard = empty();
        let taken = ["a", "b", "c"].map(|caller| {
            let ids = (0..3000_u32).map(|number| KeyId::new(caller, &number.to_le_bytes()));
            ids.take_while(|id| shard.reserve(id, [0; 4], LONGEST_WINDOW).is_ok()).count()
        });
        assert_eq!(taken, [1536, 384, 96]);
        assert!(stored(&shard).binary_data.unwrap()[FORMAT_1].0.len() < 64 << 10);
    }

    #[test]
    fn format_1_is_read_and_another_is_not_taken_for_an_empty_record() {
        let read = |name: &str, bytes: &[u8]| {
            let binary_data = Some([(name.into(), ByteString(bytes.into()))].into());
            Shard::read(&ConfigMap { binary_data, ..ConfigMap::default() }, 0).map(|shard| shard.entries)
        };
        let entry = KeyRecord { caller: *b"call", key: *b"key-hash", expires_at: 5, state: KeyState::Used };
        assert_eq!(read("keys.v1", b"\x01callkey-hash\x0a\x00").unwrap(), [entry]);
        assert!(read("keys.v2", b"\0").is_err() && read("keys.v1", b"\x01call").is_err());
    }
}
