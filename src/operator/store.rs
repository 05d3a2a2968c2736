//! `sandboxrun init-store`: makes the bundled store's keys in the cluster, so that no rendering of the chart holds them.

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

const SECRET: &str = "sandboxrun-store";

pub async fn init() -> anyhow::Result<()> {
    let secrets = Api::<Secret>::default_namespaced(kube::Client::try_default().await?);
    let secret = secrets.get(SECRET).await.context("cannot read the store's Secret")?;
    if secret.data.is_some_and(|data| data.contains_key("AWS_SECRET_ACCESS_KEY")) {
        return Ok(());
    }
    let [id, key] = rand::random::<[[u8; 20]; 2]>().map(hex::encode);
    let patch = json!({
        "metadata": {"resourceVersion": secret.metadata.resource_version},
        "stringData": {"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key},
    });
    secrets
        .patch(SECRET, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .context("cannot write the store's Secret")?;
    Ok(())
}
