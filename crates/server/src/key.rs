//! An API key, and the ConfigMap that holds its hash. A key is `sbr_ID_SECRET`.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The label of every key's ConfigMap.
pub const LABEL: &str = "sandboxrun.dev/key";
pub const PREFIX: &str = "sbr_";
const ENTRY: &str = "key.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    format: u32,
    pub id: String,
    /// Of the whole key. It has 256 random bits, so a slow hash would add nothing.
    sha256: String,
    pub namespace: String,
    pub service_account: String,
    pub expires_at: Option<Timestamp>,
    pub description: String,
}

impl Key {
    /// The record to store, and the key itself.
    pub fn generate(
        namespace: String,
        service_account: String,
        expires_at: Option<Timestamp>,
        description: String,
    ) -> (Self, String) {
        let id = hex::encode(rand::random::<[u8; 8]>());
        let token = format!("{PREFIX}{id}_{}", hex::encode(rand::random::<[u8; 32]>()));
        let sha256 = hex::encode(Sha256::digest(&token));
        (Self { format: FORMAT, id, sha256, namespace, service_account, expires_at, description }, token)
    }

    pub fn stored(&self) -> ConfigMap {
        let (name, labels) = (Some(object_name(&self.id)), Some([(LABEL.into(), String::new())].into()));
        let data = Some([(ENTRY.into(), serde_json::json!(self).to_string())].into());
        ConfigMap {
            metadata: ObjectMeta { name, labels, ..ObjectMeta::default() },
            data,
            immutable: Some(true),
            binary_data: None,
        }
    }

    /// `None` for a record of a later format, which may limit the key in a way that this release would miss.
    pub fn read(stored: &ConfigMap) -> Option<Self> {
        let key: Self = serde_json::from_str(stored.data.as_ref()?.get(ENTRY)?).ok()?;
        let is_live = stored.metadata.deletion_timestamp.is_none() && stored.labels().contains_key(LABEL);
        (key.format == FORMAT && is_live && stored.name_any() == object_name(&key.id)).then_some(key)
    }

    /// The time that comparing two hashes takes tells nothing about the key.
    pub fn is_opened_by(&self, token: &str) -> bool {
        hex::encode(Sha256::digest(token)) == self.sha256
    }
}

pub fn object_name(id: &str) -> String {
    format!("sandboxrun-key-{id}")
}

/// The id in text that has the form of a key.
pub fn id_in(token: &str) -> Option<&str> {
    let (id, _secret) = token.strip_prefix(PREFIX)?.split_once('_')?;
    (id.len() == 16 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_stored_opens_again_and_does_not_hold_the_secret() {
        let (key, token) = Key::generate("team".into(), "agent".into(), Some(Timestamp::UNIX_EPOCH), String::new());
        let stored = key.stored();
        assert_eq!((Key::read(&stored), id_in(&token)), (Some(key.clone()), Some(&*key.id)));
        assert!(key.is_opened_by(&token) && !key.is_opened_by(&token[..token.len() - 1]));
        assert!(!format!("{stored:?}").contains(&token[21..]));
        assert_eq!(Key::read(&Key { format: 2, ..key }.stored()), None);
        assert_eq!(id_in("sbr_../../../secrets_x"), None);
    }
}
