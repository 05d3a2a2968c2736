//! The keys' ConfigMaps, and what else the cluster knows of a key.
//!
//! A key's ConfigMap is immutable, so a rotation deletes it and creates it again. The record of the revocation is
//! written first, so a rotation that fails at any step can be repeated.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use sandboxrun_api::{SandboxRun, SandboxWorkspace, labels};
use sandboxrun_client::key::{self, Key};
use sandboxrun_client::{explain, found, retried};
use serde::de::DeserializeOwned;

pub struct Records(pub Api<ConfigMap>);

/// A key that has not been revoked. It may have expired.
pub struct Current {
    pub key: Key,
    uid: Option<String>,
}

impl Records {
    async fn get(&self, name: &str) -> Result<Option<ConfigMap>> {
        found(retried(|| self.0.get(name)).await).map_err(explain)
    }

    pub async fn current(&self, id: &str) -> Result<Option<Current>> {
        let Some(stored) = self.get(&key::object_name(id)).await? else { return Ok(None) };
        let key = Key::read(&stored).with_context(|| {
            format!("ConfigMap {} is damaged or from a later release; upgrade, or delete it", stored.name_any())
        })?;
        Ok(Some(Current { key, uid: stored.uid() }))
    }

    pub async fn revoked(&self, id: &str) -> Result<Option<Key>> {
        Ok(self.get(&key::revoked_name(id)).await?.as_ref().and_then(Key::read_revoked))
    }

    pub async fn all_current(&self) -> Result<Vec<Key>> {
        let stored = self.0.list(&ListParams::default().labels(key::LABEL)).await.map_err(explain)?;
        Ok(stored.iter().filter_map(Key::read).collect())
    }

    /// Every key that was ever revoked or rotated.
    pub async fn all_revoked(&self) -> Result<Vec<Key>> {
        let stored = self.0.list(&ListParams::default().labels(key::REVOKED_LABEL)).await.map_err(explain)?;
        Ok(stored.iter().filter_map(Key::read_revoked).collect())
    }

    pub async fn create(&self, key: &Key) -> Result<()> {
        let stored = key.stored();
        let params = PostParams::default();
        let Err(error) = retried(|| self.0.create(&params, &stored)).await else { return Ok(()) };
        match self.current(&key.id).await {
            // An attempt whose answer was lost has worked.
            Ok(Some(current)) if current.key == *key => Ok(()),
            Ok(Some(_)) => Err(anyhow!("someone else has just rotated key {}", key.id)),
            _ => Err(explain(error)),
        }
    }

    /// Records whose the key is. A key's account never changes, so an earlier record is only brought up to date.
    pub async fn remember(&self, key: &Key) -> Result<()> {
        let record = key.stored_as_revoked();
        let params = PostParams::default();
        let name = record.name_any();
        let written = match retried(|| self.0.replace(&name, &params, &record)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => self.0.create(&params, &record).await,
            replaced => replaced,
        };
        written.map(drop).map_err(explain)
    }

    /// The UID makes the API server refuse this if the key has been rotated since it was read.
    pub async fn delete(&self, current: &Current) -> Result<()> {
        let name = key::object_name(&current.key.id);
        let this_one = Preconditions { uid: current.uid.clone(), resource_version: None };
        let params = DeleteParams::default().preconditions(this_one);
        found(self.0.delete(&name, &params).await).map(drop).map_err(explain)
    }

    /// The namespace of each key that has workspaces or runs, by its id. Only these name a key whose ConfigMap was
    /// deleted with no record.
    pub async fn owners(&self, namespace: Option<&str>) -> Result<BTreeMap<String, String>> {
        let mut owners = self.owners_of::<SandboxRun>(namespace).await?;
        owners.extend(self.owners_of::<SandboxWorkspace>(namespace).await?);
        Ok(owners)
    }

    async fn owners_of<K>(&self, namespace: Option<&str>) -> Result<BTreeMap<String, String>>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let client = self.0.clone().into_client();
        let objects: Api<K> = match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        let mut owners = BTreeMap::new();
        let mut params = ListParams::default().limit(500);
        loop {
            let page = objects.list_metadata(&params).await.map_err(explain)?;
            for object in &page.items {
                let id = object.annotations().get(labels::CALLER).and_then(|caller| key::id_of_caller(caller));
                owners.extend(id.map(str::to_owned).zip(object.namespace()));
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(owners);
            }
        }
    }
}
