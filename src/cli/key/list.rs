//! `sandboxrun key list`: each key and its state, without its secret.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use sandboxrun_client::key::Key;
use serde::Serialize;

use super::expiry;
use super::store::KeyStore;
use crate::cli::format::{Format, print_json};
use crate::terminal::{note, print, table};

#[derive(Serialize)]
struct ListedKey {
    #[serde(flatten)]
    key: Key,
    state: &'static str,
}

pub async fn run(store: &KeyStore, all: bool, output: Format) -> Result<()> {
    // Each source below is more current than the one before, so its entry replaces the earlier one.
    let mut keys = BTreeMap::new();
    let mut add = |key: Key, state| keys.insert(key.id.clone(), ListedKey { key, state });
    if all {
        match store.owners().await {
            Ok(owners) => {
                for (id, namespace) in owners {
                    add(Key::without_secret(id, namespace, String::new()), "deleted");
                }
            }
            Err(error) => note(&format!("deleted keys are not listed: {error:#}")),
        }
        for key in store.all_revoked().await? {
            add(key, "revoked");
        }
    }
    for key in store.all_current().await? {
        let has_expired = key.expires_at.is_some_and(|time| time <= Timestamp::now());
        add(key, if has_expired { "expired" } else { "active" });
    }

    let keys: Vec<_> = keys.into_values().collect();
    if output == Format::Json {
        return print_json(&keys);
    }
    if !all {
        note("--all lists revoked keys too");
    }

    let row = |ListedKey { key, state }| {
        let account = format!("{}/{}", key.namespace, key.service_account);
        [key.id, account, expiry::describe(key.expires_at), state.to_owned(), key.description]
    };
    Ok(print(&table(["ID", "ACTS AS", "EXPIRES", "STATE", "DESCRIPTION"], keys.into_iter().map(row)))?)
}
