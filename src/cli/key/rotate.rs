//! `sandboxrun key rotate`: gives a key a new secret under the same id, so that it keeps what it owns.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use sandboxrun_client::key::{self, Key};

use super::store::{KeyStore, UNKNOWN_KEY};
use super::{accounts, expiry};
use crate::terminal::{note, print};

pub async fn run(
    store: &KeyStore,
    id: &str,
    asked_expiry: Option<Timestamp>,
    service_account: Option<String>,
) -> Result<()> {
    let current = store.current(id).await?;
    let recorded = match &current {
        Some(current) => Some(current.key.clone()),
        None => store.revoked(id).await?,
    };
    let old = match recorded {
        Some(key) => key,
        None => recover(store, id, service_account.clone()).await?,
    };
    ensure!(
        service_account.is_none_or(|name| name == old.service_account),
        "key {id} acts as {}, and that cannot change; leave out --service-account",
        old.service_account
    );

    if let Some(current) = &current {
        store.record_revocation(&old).await?;
        store.delete(current).await.with_context(|| format!("key {id} is not rotated; run this again"))?;
    }

    let expires_at = asked_expiry.or_else(|| expiry::renewed(&old));
    let (key, token) = old.rotated(expires_at);
    store.create(&key).await.with_context(|| format!("the old secret of key {id} is revoked; run this again"))?;

    note(&format!(
        "key {id} is rotated (expires: {}); keep it now, because it cannot be shown again",
        expiry::describe(key.expires_at)
    ));
    Ok(print(&token)?)
}

/// Rebuilds a key whose ConfigMap was deleted, from the runs and workspaces that still name it.
async fn recover(store: &KeyStore, id: &str, service_account: Option<String>) -> Result<Key> {
    let namespace = store.owners().await?.remove(id).context(UNKNOWN_KEY)?;
    let client = store.client();

    let service_account = if let Some(name) = service_account {
        accounts::check(client, &namespace, &name).await?;
        name
    } else if let Some([only]) = accounts::list(client, &namespace).await.as_deref() {
        only.clone()
    } else {
        bail!(
            "key {id} was deleted with no record of its account; name the one in namespace {namespace} with \
             --service-account. The audit log has it as the requester of the caller {}",
            key::caller(id)
        )
    };
    Ok(Key::without_secret(id.to_owned(), namespace, service_account))
}
