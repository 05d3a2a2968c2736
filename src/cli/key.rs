//! `sandboxrun key`: API keys for the HTTP service.

use anyhow::{Context, Result, ensure};
use jiff::{Span, Timestamp, tz::TimeZone};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::Role;
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use sandboxrun_api::is_name;
use sandboxrun_client::{Target, explain};
use sandboxrun_server::key::{self, Key};

use super::options::Format;
use super::outcome::print_json;
use crate::terminal::{note, print, table};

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
        /// json prints an array.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
        #[command(flatten)]
        place: Place,
    },
    /// Deletes a key. It stops working within 5 s, and its runs go on.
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
    async fn keys(&self) -> Result<Api<ConfigMap>> {
        ensure!(is_name(&self.system_namespace), "{:?} is not the name of a namespace", self.system_namespace);
        Ok(Api::namespaced(self.target.connect().await?.client(), &self.system_namespace))
    }
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Create { service_account, expires_in, description, place } => {
            create(&place, service_account, expires_in, description).await
        }
        Command::List { output, place } => {
            let stored = place.keys().await?.list(&ListParams::default().labels(key::LABEL)).await.map_err(explain)?;
            let keys: Vec<_> = stored.iter().filter_map(Key::read).collect();
            if output == Format::Json {
                return print_json(&keys);
            }
            let row = |key: Key| {
                let expires = key.expires_at.map_or_else(|| "never".to_owned(), |time| format!("{time:.0}"));
                [key.id, format!("{}/{}", key.namespace, key.service_account), expires, key.description]
            };
            Ok(print(&table(["ID", "ACTS AS", "EXPIRES", "DESCRIPTION"], keys.into_iter().map(row)))?)
        }
        Command::Revoke { id, place } => {
            let id = key::id_in(id.trim()).unwrap_or(id.trim());
            let unknown = "there is no key with that id; `sandboxrun key list` shows them";
            ensure!(is_name(id), unknown);
            match place.keys().await?.delete(&key::object_name(id), &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => anyhow::bail!(unknown),
                other => other.map_err(explain)?,
            };
            Ok(print(&format!("{id} revoked"))?)
        }
    }
}

async fn create(place: &Place, service_account: String, expires_in: Option<Span>, description: String) -> Result<()> {
    ensure!(description.len() <= 256, "the description may take 256 bytes; shorten it");
    ensure!(expires_in.is_none_or(Span::is_positive), "--expires-in must be in the future, such as 90d");
    let expires_at = expires_in.map(|span| Timestamp::now().to_zoned(TimeZone::UTC).checked_add(span)).transpose();
    let expires_at = expires_at.context("--expires-in is too long")?.map(|time| time.timestamp());
    let client = place.keys().await?.into_client();
    let namespace = place.target.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
    // This Role is what lets the service act as an account. Someone who may not read it gets the key unchecked.
    if let Ok(role) = Api::<Role>::namespaced(client.clone(), &namespace).get_opt("sandboxrun-server").await {
        let rules = role.and_then(|role| role.rules).unwrap_or_default();
        let mut listed = rules.into_iter().filter_map(|rule| rule.resource_names).flatten();
        ensure!(
            listed.any(|name| name == service_account),
            "the service cannot act as {namespace}/{service_account}; set the chart's server.enabled, and list it in agents"
        );
    }
    let (key, token) = Key::generate(namespace, service_account, expires_at, description);
    let keys = Api::namespaced(client, &place.system_namespace);
    keys.create(&PostParams::default(), &key.stored()).await.map_err(explain)?;
    note(&format!("key {} is made; keep it now, because it cannot be shown again", key.id));
    Ok(print(&token)?)
}
