//! `sandboxrun key`: API keys for the HTTP service.

mod accounts;
mod expiry;
mod list;
mod rotate;
mod store;

use anyhow::{Result, ensure};
use jiff::Span;
use sandboxrun_api::is_name;
use sandboxrun_client::Target;
use sandboxrun_client::key::{self, Key};

use self::store::{KeyStore, UNKNOWN_KEY};
use super::format::Format;
use crate::terminal::{note, print};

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
        location: KeyLocation,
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
        location: KeyLocation,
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
        location: KeyLocation,
    },
    /// Revokes a key. It stops working within 5 s, its runs go on, and `rotate` can still replace it.
    Revoke {
        /// The key's id, or the key itself.
        id: String,
        #[command(flatten)]
        location: KeyLocation,
    },
}

#[derive(clap::Args)]
struct KeyLocation {
    /// The namespace of the chart's release, which holds the keys.
    #[arg(long, value_name = "NAMESPACE", default_value = "sandboxrun-system")]
    system_namespace: String,
    #[command(flatten)]
    target: Target,
}

impl KeyLocation {
    async fn open(&self) -> Result<KeyStore> {
        ensure!(is_name(&self.system_namespace), "{:?} is not the name of a namespace", self.system_namespace);
        let client = self.target.connect().await?.kube_client();
        Ok(KeyStore::new(client, &self.system_namespace, self.target.namespace.clone()))
    }
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Create { service_account, expires_in, description, location } => {
            create(&location, service_account, expires_in, description).await
        }
        Command::List { all, output, location } => list::run(&location.open().await?, all, output).await,
        Command::Rotate { id, expires_in, service_account, location } => {
            let id = parse_id(&id)?;
            let expires_at = expiry::from_now(expires_in)?;
            rotate::run(&location.open().await?, id, expires_at, service_account).await
        }
        Command::Revoke { id, location } => revoke(&location, parse_id(&id)?).await,
    }
}

/// Accepts a key's id, the key itself, or the caller's name that the audit log has for the key.
fn parse_id(given: &str) -> Result<&str> {
    let given = given.trim();
    let id = key::id_in(given).or(key::id_of_caller(given)).unwrap_or(given);
    ensure!(key::is_id(id), UNKNOWN_KEY);
    Ok(id)
}

async fn create(
    location: &KeyLocation,
    service_account: String,
    expires_in: Option<Span>,
    description: String,
) -> Result<()> {
    ensure!(description.len() <= 256, "the description may take 256 bytes; shorten it");
    let expires_at = expiry::from_now(expires_in)?;

    let store = location.open().await?;
    let client = store.client();
    let namespace = location.target.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    accounts::check(client, &namespace, &service_account).await?;

    let (key, token) = Key::generate(namespace, service_account, expires_at, description);
    store.create(&key).await?;
    note(&format!("key {} is made; keep it now, because it cannot be shown again", key.id));
    Ok(print(&token)?)
}

async fn revoke(location: &KeyLocation, id: &str) -> Result<()> {
    let store = location.open().await?;
    if let Some(current) = store.current(id).await? {
        // A leaked key must stop working even if the record cannot be written. Its workspaces still name it.
        if let Err(error) = store.record_revocation(&current.key).await {
            note(&format!("the key's account and description are not kept: {error:#}"));
        }
        store.delete(&current).await?;
    } else {
        ensure!(store.revoked(id).await?.is_some(), UNKNOWN_KEY);
    }
    Ok(print(&format!("{id} revoked"))?)
}
