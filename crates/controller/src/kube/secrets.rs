//! The Secrets that policies name. Each is read when it is needed, so that a rotation needs no restart.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube::{Api, Client};

/// These messages reach a run's status, so none quotes a Secret's value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    #[error("Secret {0} is missing; create it")]
    Missing(String),
    #[error("the controller may not read Secret {0}; list it in the chart's values")]
    Forbidden(String),
    #[error("Secret {0} could not be read ({1}); try again")]
    Unreadable(String, Box<kube::Error>),
    #[error("Secret {0} has no key {1}; add it")]
    NoKey(String, &'static str),
}

#[derive(Clone)]
pub struct Secrets {
    api: Api<k8s_openapi::api::core::v1::Secret>,
    namespace: String,
}

pub struct Secret {
    /// The name includes the namespace.
    pub name: String,
    data: BTreeMap<String, ByteString>,
}

impl Secrets {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), namespace: namespace.to_owned() }
    }

    pub async fn read(&self, name: &str) -> Result<Secret, SecretError> {
        let found = self.api.get(name).await;
        let name = format!("{}/{name}", self.namespace);
        match found {
            Ok(secret) => Ok(Secret { name, data: secret.data.unwrap_or_default() }),
            Err(kube::Error::Api(status)) if status.code == 404 => Err(SecretError::Missing(name)),
            Err(kube::Error::Api(status)) if status.code == 403 => Err(SecretError::Forbidden(name)),
            Err(error) => Err(SecretError::Unreadable(name, error.into())),
        }
    }
}

impl Secret {
    /// Returns a value without the line end that one from a file often has.
    pub fn text(&self, key: &str) -> Option<String> {
        let bytes = &self.data.get(key)?.0;
        let text = sandboxrun_api::text::decode(bytes)?;
        Some(text.trim_end_matches(['\r', '\n']).to_owned())
    }

    pub fn needed(&self, key: &'static str) -> Result<String, SecretError> {
        self.text(key).ok_or_else(|| SecretError::NoKey(self.name.clone(), key))
    }
}
