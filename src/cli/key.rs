//! `sandboxrun key`: API keys for the HTTP service.

mod records;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Span, Timestamp, tz::TimeZone};
use k8s_openapi::api::rbac::v1::Role;
use kube::{Api, Client};
use sandboxrun_api::is_name;
use sandboxrun_client::key::{self, Key};
use sandboxrun_client::{Target, found};
use serde::Serialize;

use self::records::Records;
use super::options::Format;
use super::outcome::print_json;
use crate::terminal::{note, print, table};

const UNKNOWN: &str = "there is no key with that id; `sandboxrun key list --all` shows them";
/// The least that a rotated key lasts by default, so that there is time to hand it over.
const SHORTEST_LIFE: SignedDuration = SignedDuration::from_hours(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Makes a key and prints it. Only its hash is stored, so it cannot be shown again.
    Create {
        /// The service account that the key acts as, in the namespace of -n. The chart's agents must list it.
        service_account: String,
        /// When the key stops working, such as 12h or 90d. Default: never.
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Span>,
        /// What the key is for.
        #[arg(long, default_value = "")]
        description: String,
        #[command(flatten)]
        place: Place,
    },
    /// Lists the keys, without their secrets.
    List {
        /// Adds the revoked keys, and the deleted ones that still have workspaces or runs.
        #[arg(long)]
        all: bool,
        /// json prints an array.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
        #[command(flatten)]
        place: Place,
    },
    /// Gives a key a new secret and prints it. Its workspaces, runs and files stay, even if it has expired or was revoked.
    ///
    /// The old secret stops working within 5 s.
    Rotate {
        /// The key's id, or the key itself.
        id: String,
        /// When the new secret stops working, such as 90d. Default: it lasts as long as the old one, and at least 1h.
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Span>,
        /// The account that the key acted as. Needed only if its ConfigMap was deleted, and its namespace has several.
        #[arg(long, value_name = "NAME")]
        service_account: Option<String>,
        #[command(flatten)]
        place: Place,
    },
    /// Revokes a key. It stops working within 5 s, its runs go on, and `rotate` can still replace it.
    Revoke {
        /// The key's id, or the key itself.
        id: String,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
struct Place {
    /// The namespace of the chart's release, which holds the keys.
    #[arg(long, value_name = "NAMESPACE", default_value = "sandboxrun-system")]
    system_namespace: String,
    #[command(flatten)]
    target: Target,
}

impl Place {
    async fn records(&self) -> Result<Records> {
        ensure!(is_name(&self.system_namespace), "{:?} is not the name of a namespace", self.system_namespace);
        Ok(Records(Api::namespaced(self.target.connect().await?.kube_client(), &self.system_namespace)))
    }
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Create { service_account, expires_in, description, place } => {
            create(&place, service_account, expires_in, description).await
        }
        Command::List { all, output, place } => list(&place, all, output).await,
        Command::Rotate { id, expires_in, service_account, place } => {
            rotate(&place, id_in(&id)?, expires_in, service_account).await
        }
        Command::Revoke { id, place } => revoke(&place, id_in(&id)?).await,
    }
}

/// From an id, a key, or a caller as the audit log names it.
fn id_in(given: &str) -> Result<&str> {
    let given = given.trim();
    let id = key::id_in(given).or(key::id_of_caller(given)).unwrap_or(given);
    ensure!(key::is_id(id), UNKNOWN);
    Ok(id)
}

fn expiry(expires_in: Option<Span>) -> Result<Option<Timestamp>> {
    let Some(span) = expires_in else { return Ok(None) };
    ensure!(span.is_positive(), "--expires-in must be in the future, such as 90d");
    let time = Timestamp::now().to_zoned(TimeZone::UTC).checked_add(span).context("--expires-in is too long")?;
    Ok(Some(time.timestamp()))
}

fn shown(expires_at: Option<Timestamp>) -> String {
    expires_at.map_or_else(|| "never".to_owned(), |time| format!("{time:.0}"))
}

/// The accounts that the service may act as. `None` for someone who may not read the Role that says so.
async fn accounts(client: Client, namespace: &str) -> Option<Vec<String>> {
    let role = found(Api::<Role>::namespaced(client, namespace).get("sandboxrun-server").await).ok()?;
    let rules = role.and_then(|role| role.rules).unwrap_or_default();
    Some(rules.into_iter().filter_map(|rule| rule.resource_names).flatten().collect())
}

async fn check_account(client: Client, namespace: &str, service_account: &String) -> Result<()> {
    ensure!(
        accounts(client, namespace).await.is_none_or(|listed| listed.contains(service_account)),
        "the service cannot act as {namespace}/{service_account}; set the chart's server.enabled, and list it in agents"
    );
    Ok(())
}

async fn create(place: &Place, service_account: String, expires_in: Option<Span>, description: String) -> Result<()> {
    ensure!(description.len() <= 256, "the description may take 256 bytes; shorten it");
    let expires_at = expiry(expires_in)?;
    let records = place.records().await?;
    let client = records.0.clone().into_client();
    let namespace = place.target.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    check_account(client, &namespace, &service_account).await?;

    let (key, token) = Key::generate(namespace, service_account, expires_at, description);
    records.create(&key).await?;
    note(&format!("key {} is made; keep it now, because it cannot be shown again", key.id));
    Ok(print(&token)?)
}

async fn revoke(place: &Place, id: &str) -> Result<()> {
    let records = place.records().await?;
    if let Some(current) = records.current(id).await? {
        // A leaked key must stop working even if the record cannot be written. Its workspaces still name it.
        if let Err(error) = records.remember(&current.key).await {
            note(&format!("the key's account and description are not kept: {error:#}"));
        }
        records.delete(&current).await?;
    } else {
        ensure!(records.revoked(id).await?.is_some(), UNKNOWN);
    }
    Ok(print(&format!("{id} revoked"))?)
}

async fn rotate(place: &Place, id: &str, expires_in: Option<Span>, service_account: Option<String>) -> Result<()> {
    let asked_expiry = expiry(expires_in)?;
    let records = place.records().await?;
    let current = records.current(id).await?;
    let recorded = match &current {
        Some(current) => Some(current.key.clone()),
        None => records.revoked(id).await?,
    };
    let old = match recorded {
        Some(key) => key,
        None => recover(place, &records, id, service_account.clone()).await?,
    };
    ensure!(
        service_account.is_none_or(|name| name == old.service_account),
        "key {id} acts as {}, and that cannot change; leave out --service-account",
        old.service_account
    );

    if let Some(current) = &current {
        records.remember(&old).await?;
        records.delete(current).await.with_context(|| format!("key {id} is not rotated; run this again"))?;
    }
    let expires_at = asked_expiry.or_else(|| renewed_expiry(&old));
    let (key, token) = old.rotated(expires_at);
    records.create(&key).await.with_context(|| format!("the old secret of key {id} is revoked; run this again"))?;
    note(&format!(
        "key {id} is rotated (expires: {}); keep it now, because it cannot be shown again",
        shown(key.expires_at)
    ));
    Ok(print(&token)?)
}

/// A key that had to expire must not become one that never does.
fn renewed_expiry(old: &Key) -> Option<Timestamp> {
    let now = Timestamp::now();
    let life = old.expires_at?.duration_since(old.created_at.unwrap_or(now)).max(SHORTEST_LIFE);
    Some(now.checked_add(life).unwrap_or(Timestamp::MAX))
}

/// The record of a key whose ConfigMap was deleted.
async fn recover(place: &Place, records: &Records, id: &str, service_account: Option<String>) -> Result<Key> {
    let namespace = records.owners(place.target.namespace.as_deref()).await?.remove(id).context(UNKNOWN)?;
    let client = records.0.clone().into_client();
    let service_account = if let Some(name) = service_account {
        check_account(client, &namespace, &name).await?;
        name
    } else if let Some([only]) = accounts(client, &namespace).await.as_deref() {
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

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    key: Key,
    state: &'static str,
}

async fn list(place: &Place, all: bool, output: Format) -> Result<()> {
    let records = place.records().await?;
    // Each later source knows a key better, and replaces its entry.
    let mut keys = BTreeMap::new();
    let mut add = |key: Key, state| keys.insert(key.id.clone(), Listed { key, state });
    if all {
        match records.owners(place.target.namespace.as_deref()).await {
            Ok(owners) => {
                for (id, namespace) in owners {
                    add(Key::without_secret(id, namespace, String::new()), "deleted");
                }
            }
            Err(error) => note(&format!("deleted keys are not listed: {error:#}")),
        }
        for key in records.all_revoked().await? {
            add(key, "revoked");
        }
    }
    for key in records.all_current().await? {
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
    let row = |Listed { key, state }| {
        let account = format!("{}/{}", key.namespace, key.service_account);
        [key.id, account, shown(key.expires_at), state.to_owned(), key.description]
    };
    Ok(print(&table(["ID", "ACTS AS", "EXPIRES", "STATE", "DESCRIPTION"], keys.into_iter().map(row)))?)
}
