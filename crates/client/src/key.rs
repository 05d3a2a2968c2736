//! An API key, and the ConfigMap that holds its hash. A key is `sbr_ID_SECRET`, and its id alone names its caller.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Every key's ConfigMap has this label.
pub const LABEL: &str = "sandboxrun.dev/key";
/// The ConfigMap that says whose a revoked key was has this label. The service never reads that ConfigMap.
pub const REVOKED_LABEL: &str = "sandboxrun.dev/revoked-key";
pub const PREFIX: &str = "sbr_";
const CALLER_PREFIX: &str = "key:";
const ENTRY: &str = "key.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    format: u32,
    pub id: String,
    /// This is the hash of the whole token. The token has 256 random bits, so a slow hash would add nothing.
    sha256: String,
    pub namespace: String,
    pub service_account: String,
    /// The secret was made at this time.
    pub created_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    pub description: String,
}

impl Key {
    /// Gives the record to store, and the token to hand out.
    pub fn generate(
        namespace: String,
        service_account: String,
        expires_at: Option<Timestamp>,
        description: String,
    ) -> (Self, String) {
        let id = hex::encode(rand::random::<[u8; 8]>());
        Self { description, ..Self::without_secret(id, namespace, service_account) }.rotated(expires_at)
    }

    /// Gives a record that no token opens.
    pub fn without_secret(id: String, namespace: String, service_account: String) -> Self {
        Self {
            format: FORMAT,
            id,
            sha256: String::new(),
            namespace,
            service_account,
            created_at: None,
            expires_at: None,
            description: String::new(),
        }
    }

    /// Gives the same caller's record with a new secret, and the token to hand out.
    pub fn rotated(self, expires_at: Option<Timestamp>) -> (Self, String) {
        let token = format!("{PREFIX}{}_{}", self.id, hex::encode(rand::random::<[u8; 32]>()));
        let sha256 = hex::encode(Sha256::digest(&token));
        (Self { sha256, created_at: Some(Timestamp::now()), expires_at, ..self }, token)
    }

    pub fn stored(&self) -> ConfigMap {
        ConfigMap { immutable: Some(true), ..self.config_map(object_name(&self.id), LABEL) }
    }

    /// Gives what stays of the key once it is revoked, so that it can still be rotated.
    pub fn stored_as_revoked(&self) -> ConfigMap {
        Self { sha256: String::new(), ..self.clone() }.config_map(revoked_name(&self.id), REVOKED_LABEL)
    }

    fn config_map(&self, name: String, label: &str) -> ConfigMap {
        let labels = Some([(label.into(), String::new())].into());
        ConfigMap {
            metadata: ObjectMeta { name: Some(name), labels, ..ObjectMeta::default() },
            data: Some([(ENTRY.into(), serde_json::json!(self).to_string())].into()),
            ..ConfigMap::default()
        }
    }

    /// Gives `None` for a record of a later format, which may limit the key in a way that this release would miss.
    pub fn read(stored: &ConfigMap) -> Option<Self> {
        Self::parse(stored, LABEL).filter(|key| stored.name_any() == object_name(&key.id))
    }

    pub fn read_revoked(stored: &ConfigMap) -> Option<Self> {
        Self::parse(stored, REVOKED_LABEL).filter(|key| stored.name_any() == revoked_name(&key.id))
    }

    fn parse(stored: &ConfigMap, label: &str) -> Option<Self> {
        let mut key: Self = serde_json::from_str(stored.data.as_ref()?.get(ENTRY)?).ok()?;
        key.created_at = key.created_at.or(stored.creation_timestamp().map(|time| time.0));
        let is_live = stored.metadata.deletion_timestamp.is_none() && stored.labels().contains_key(label);
        (key.format == FORMAT && is_live).then_some(key)
    }

    /// The time that comparing two hashes takes tells nothing about the key.
    pub fn is_opened_by(&self, token: &str) -> bool {
        hex::encode(Sha256::digest(token)) == self.sha256
    }
}

pub fn object_name(id: &str) -> String {
    format!("sandboxrun-key-{id}")
}

pub fn revoked_name(id: &str) -> String {
    format!("sandboxrun-revoked-key-{id}")
}

/// Gives the name that the audit log, runs and workspaces have for the caller of the key with this id.
pub fn caller(id: &str) -> String {
    format!("{CALLER_PREFIX}{id}")
}

/// Gives the id of the key, if `caller` is a key's.
pub fn id_of_caller(caller: &str) -> Option<&str> {
    caller.strip_prefix(CALLER_PREFIX).filter(|id| is_id(id))
}

/// Gives the id in a token that has the form of a key.
pub fn id_in(token: &str) -> Option<&str> {
    let (id, _secret) = token.strip_prefix(PREFIX)?.split_once('_')?;
    is_id(id).then_some(id)
}

pub fn is_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use sandboxrun_fixtures::{lost, released};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_is_stored_opens_again_and_does_not_hold_the_secret() {
        let (key, token) = Key::generate("team".into(), "agent".into(), Some(Timestamp::UNIX_EPOCH), String::new());
        let stored = key.stored();

        assert_eq!(Key::read(&stored), Some(key.clone()));
        assert_eq!(id_in(&token), Some(&*key.id));
        assert!(key.is_opened_by(&token));
        assert!(!key.is_opened_by(&token[..token.len() - 1]));
        assert!(!format!("{stored:?}").contains(&token[21..]));
        assert_eq!(Key::read(&Key { format: 2, ..key }.stored()), None);
        assert_eq!(id_in("sbr_../../../secrets_x"), None);
    }

    #[test]
    fn a_released_key_opens_whole_and_with_its_token_alone() {
        for stored in released("key.json") {
            let token = stored["revokedToken"].as_str().unwrap();
            let key = Key::read(&serde_json::from_value(stored["configMap"].clone()).unwrap()).unwrap();
            let record: Value =
                serde_json::from_str(stored["configMap"]["data"]["key.json"].as_str().unwrap()).unwrap();
            assert_eq!(lost(&record, &json!(key)), [""; 0]);
            assert_eq!(id_in(token), Some(&*key.id));
            assert!(key.is_opened_by(token));
            assert!(!key.is_opened_by(&token[..token.len() - 1]));
        }
    }
}
