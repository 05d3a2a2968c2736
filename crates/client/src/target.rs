//! Makes a client from the options and the environment. With a kubeconfig, it acts as kubectl would, or says why not.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use kube::Config;
use kube::config::{AuthInfo, ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use sandboxrun_api::is_name;

use crate::client::Client;
use crate::cluster::errors::explain_login;
use crate::service::backend::ServiceBackend;

/// The options that choose a cluster and a namespace, as kubectl spells them.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The namespace of the runs. Default: the context's, or the pod's own.
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use.
    #[arg(long)]
    pub context: Option<String>,
    /// The kubeconfig file. Default: $KUBECONFIG, ~/.kube/config, or the pod's service account.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl Target {
    /// Uses the service if `SANDBOXRUN_URL` is set and no option names a cluster, and otherwise the cluster.
    pub async fn client(&self) -> Result<Client> {
        if self.context.is_none()
            && self.kubeconfig.is_none()
            && let Some(service) = ServiceBackend::from_environment()?
        {
            ensure!(
                self.namespace.is_none(),
                "with SANDBOXRUN_URL the token chooses the namespace; leave out --namespace"
            );
            return Ok(Client::with_backend(Arc::new(service)));
        }
        self.connect().await
    }

    /// Uses the cluster, even if `SANDBOXRUN_URL` is set.
    pub async fn connect(&self) -> Result<Client> {
        let mut config =
            self.load().await.map_err(|error| anyhow!("{error}; check --kubeconfig, $KUBECONFIG and --context"))?;
        config.connect_timeout = Some(Duration::from_secs(10));

        check_proxy(&config)?;
        check_impersonation(&config.auth_info)?;
        check_oidc(&config.auth_info, Timestamp::now())?;
        if !std::io::stdin().is_terminal() {
            keep_stdin_from_plugin(&mut config.auth_info)?;
        }

        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        ensure!(is_name(&namespace), "{namespace:?} is not the name of a namespace");

        Client::new(config, &namespace).map_err(|error| match error {
            kube::Error::Auth(cause) => explain_login(&cause),
            other => anyhow!(other).context("the kubeconfig cannot be used"),
        })
    }

    /// A kubeconfig that exists and is faulty is an error. `Config::infer` would go on as the pod's service account.
    async fn load(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if self.context.is_some() || has_kubeconfig() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await?,
        })
    }
}

fn has_kubeconfig() -> bool {
    match std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => std::env::split_paths(&paths).any(|path| path.exists()),
        None => std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists()),
    }
}

fn check_proxy(config: &Config) -> Result<()> {
    let Some(url) = &config.proxy_url else { return Ok(()) };
    let is_socks = url.scheme_str().is_some_and(|scheme| scheme.starts_with("socks"));
    let has_login = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
    ensure!(
        !(is_socks && has_login),
        "a SOCKS proxy that needs a login is not supported; use one without, or an HTTP proxy"
    );
    Ok(())
}

fn check_impersonation(user: &AuthInfo) -> Result<()> {
    let mut names = user.impersonate.iter().chain(user.impersonate_groups.iter().flatten());
    ensure!(
        names.all(|name| name.is_ascii()),
        "the kubeconfig's `as` or `as-groups` is not ASCII, which this client cannot send; log in as that user instead"
    );
    Ok(())
}

/// Standard input holds code, a batch or an MCP client's requests, which a plugin that prompts would read instead.
fn keep_stdin_from_plugin(user: &mut AuthInfo) -> Result<()> {
    let Some(plugin) = &mut user.exec else { return Ok(()) };
    ensure!(
        plugin.interactive_mode != Some(ExecInteractiveMode::Always),
        "the kubeconfig's exec plugin has interactiveMode: Always, and standard input is no terminal; set IfAvailable \
         and log in once with kubectl, or use a token"
    );
    plugin.interactive_mode = Some(ExecInteractiveMode::Never);
    Ok(())
}

/// A refresh can use the refresh token up, and only kubectl writes the new one back to the kubeconfig.
fn check_oidc(user: &AuthInfo, now: Timestamp) -> Result<()> {
    let Some(provider) = user.auth_provider.as_ref().filter(|provider| provider.name == "oidc") else { return Ok(()) };
    let has_expired = |token: &String| expiry_of(token).is_some_and(|expiry| expiry <= now.as_second());
    if provider.config.get("id-token").is_none_or(has_expired) {
        bail!(
            "the id-token of the kubeconfig's `auth-provider: oidc` is missing or has expired, and only kubectl can \
             renew it; run any kubectl command first, or change to an exec plugin such as kubelogin"
        );
    }
    Ok(())
}

/// Gives a JWT's expiry in seconds since 1970. The signature is not checked.
fn expiry_of(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    claims["exp"].as_i64()
}
