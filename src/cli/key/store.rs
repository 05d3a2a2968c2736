//! The keys' ConfigMaps, and what else the cluster knows of a key.
//!
//! A key's ConfigMap is immutable, so a rotation deletes it and creates it again. The record of the revocation is
//! written first, so a rotation that fails at any step can be repeated.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use sandboxrun_api::{SandboxRun, SandboxWorkspace, labels};
use sandboxrun_client::key::{self, Key};
use sandboxrun_client::{explain, found, retried};
use serde::de::DeserializeOwned;

pub const UNKNOWN_KEY: &str = "there is no key with that id; `sandboxrun key list --all` shows them";

pub struct KeyStore {
    config_maps: Api<ConfigMap>,
    /// Runs and workspaces are searched in this namespace, or in all if there is none.
    agent_namespace: Option<String>,
}

/// A key that has not been revoked. It may have expired.
pub struct CurrentKey {
    pub key: Key,
    uid: Option<String>,
}

impl KeyStore {
    pub fn new(client: Client, system_namespace: &str, agent_namespace: Option<String>) -> Self {
        Self { config_maps: Api::namespaced(client, system_namespace), agent_namespace }
    }

    pub fn client(&self) -> Client {
        self.config_maps.clone().into_client()
    }

    async fn get(&self, name: &str) -> Result<Option<ConfigMap>> {
        found(retried(|| self.config_maps.get(name)).await).map_err(explain)
    }

    pub async fn current(&self, id: &str) -> Result<Option<CurrentKey>> {
        let Some(stored) = self.get(&key::object_name(id)).await? else { return Ok(None) };
        let key = Key::read(&stored).with_context(|| {
            format!("ConfigMap {} is damaged or from a later release; upgrade, or delete it", stored.name_any())
        })?;
        Ok(Some(CurrentKey { key, uid: stored.uid() }))
    }

    pub async fn revoked(&self, id: &str) -> Result<Option<Key>> {
        Ok(self.get(&key::revoked_name(id)).await?.as_ref().and_then(Key::read_revoked))
    }

    pub async fn all_current(&self) -> Result<Vec<Key>> {
        let stored = self.config_maps.list(&ListParams::default().labels(key::LABEL)).await.map_err(explain)?;
        Ok(stored.iter().filter_map(Key::read).collect())
    }

    /// Returns every key that was ever revoked or rotated.
    pub async fn all_revoked(&self) -> Result<Vec<Key>> {
        let stored = self.config_maps.list(&ListParams::default().labels(key::REVOKED_LABEL)).await.map_err(explain)?;
        Ok(stored.iter().filter_map(Key::read_revoked).collect())
    }

    pub async fn create(&self, key: &Key) -> Result<()> {
        let stored = key.stored();
        let params = PostParams::default();
        let Err(error) = retried(|| self.config_maps.create(&params, &stored)).await else { return Ok(()) };
        match self.current(&key.id).await {
            // An earlier attempt created it, and only the answer was lost.
            Ok(Some(current)) if current.key == *key => Ok(()),
            Ok(Some(_)) => Err(anyhow!("someone else has just rotated key {}", key.id)),
            _ => Err(explain(error)),
        }
    }

    /// Keeps the key's account and description for a later rotation. A key's account never changes, so an earlier record is only brought up to date.
    pub async fn record_revocation(&self, key: &Key) -> Result<()> {
        let record = key.stored_as_revoked();
        let params = PostParams::default();
        let name = record.name_any();
        let written = match retried(|| self.config_maps.replace(&name, &params, &record)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => self.config_maps.create(&params, &record).await,
            replaced => replaced,
        };
        written.map(drop).map_err(explain)
    }

    /// The UID makes the API server refuse this if the key has been rotated since it was read.
    pub async fn delete(&self, current: &CurrentKey) -> Result<()> {
        let name = key::object_name(&current.key.id);
        let this_one = Preconditions { uid: current.uid.clone(), resource_version: None };
        let params = DeleteParams::default().preconditions(this_one);
        found(self.config_maps.delete(&name, &params).await).map(drop).map_err(explain)
    }

    /// Maps the id of each key that has workspaces or runs to their namespace. If a key's ConfigMap was deleted by hand,
    /// nothing else names that key.
    pub async fn owners(&self) -> Result<BTreeMap<String, String>> {
        let mut owners = self.owners_of::<SandboxRun>().await?;
        owners.extend(self.owners_of::<SandboxWorkspace>().await?);
        Ok(owners)
    }

    async fn owners_of<K>(&self) -> Result<BTreeMap<String, String>>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let client = self.client();
        let objects: Api<K> = match &self.agent_namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };

        let mut owners = BTreeMap::new();
        let mut params = ListParams::default().limit(500);
        loop {
            let page = objects.list_metadata(&params).await.map_err(explain)?;
            for object in &page.items {
                let id = object.annotations().get(labels::CALLER).and_then(|caller| key::id_of_caller(caller));
                if let Some(id) = id
                    && let Some(namespace) = object.namespace()
                {
                    owners.insert(id.to_owned(), namespace);
                }
            }

            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(owners);
            }
        }
    }
}
