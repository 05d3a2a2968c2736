//! What the bundled store needs from the cluster: its keys, and a claim that can grow.

use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Secret};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

const NAME: &str = "sandboxrun-store";
const CLAIM: &str = "data-sandboxrun-store-0";

/// Makes the keys in the cluster, so that no rendering of the chart holds them.
pub async fn init() -> anyhow::Result<()> {
    let secrets = Api::<Secret>::default_namespaced(Client::try_default().await?);
    let secret = secrets.get(NAME).await.context("cannot read the store's Secret")?;
    if secret.data.is_some_and(|data| data.contains_key("AWS_SECRET_ACCESS_KEY")) {
        return Ok(());
    }

    let id = hex::encode(rand::random::<[u8; 20]>());
    let key = hex::encode(rand::random::<[u8; 20]>());
    let patch = json!({
        "metadata": {"resourceVersion": secret.metadata.resource_version},
        "stringData": {"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": key},
    });
    secrets
        .patch(NAME, &PatchParams::default(), &Patch::Merge(patch))
        .await
        .context("cannot write the store's Secret")?;
    Ok(())
}

#[derive(clap::Args)]
pub struct Resize {
    /// The chart's store.size, such as 50Gi.
    size: String,
}

pub async fn resize(args: &Resize) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    grow_claim(&client, &args.size).await?;
    delete_outdated_stateful_set(&client, &args.size).await
}

async fn grow_claim(client: &Client, size: &str) -> anyhow::Result<()> {
    let claims = Api::<PersistentVolumeClaim>::default_namespaced(client.clone());
    let Some(claim) = claims.get_opt(CLAIM).await.context("cannot read the store's claim")? else { return Ok(()) };

    let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
    match claims.patch(CLAIM, &PatchParams::default(), &Patch::Merge(patch)).await {
        Ok(_) => println!("the claim {CLAIM} asks for {size}"),
        // The claim is larger already, or has no volume yet.
        Err(kube::Error::Api(status)) if status.code == 422 => println!("the claim {CLAIM} stays: {}", status.message),
        Err(kube::Error::Api(status)) if status.code == 403 => {
            if !is_folder(client, claim).await? {
                bail!(
                    "the store cannot grow to {size}: {}. Set allowVolumeExpansion on its StorageClass, or put \
                     store.size back",
                    status.message
                );
            }
            println!("the store's volume is a folder, so it needs no resizing");
        }
        Err(error) => return Err(error).context("cannot resize the store's claim"),
    }
    Ok(())
}

/// Returns whether the volume is a plain folder. Nothing enforces such a volume's size, so it can grow without a resize.
async fn is_folder(client: &Client, claim: PersistentVolumeClaim) -> anyhow::Result<bool> {
    let Some(name) = claim.spec.and_then(|spec| spec.volume_name) else { return Ok(false) };
    let volume =
        Api::<PersistentVolume>::all(client.clone()).get(&name).await.context("cannot read the store's volume")?;
    Ok(volume.spec.is_some_and(|spec| spec.host_path.is_some() || spec.local.is_some() || spec.nfs.is_some()))
}

/// A StatefulSet's claim template cannot change. So one with another size is deleted, and the upgrade creates it again.
/// Its pod goes on running, and the new StatefulSet adopts it.
async fn delete_outdated_stateful_set(client: &Client, size: &str) -> anyhow::Result<()> {
    let sets = Api::<StatefulSet>::default_namespaced(client.clone());
    let Some(set) = sets.get_opt(NAME).await.context("cannot read the store's StatefulSet")? else { return Ok(()) };
    if json!(set.spec)["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] == size {
        return Ok(());
    }

    sets.delete(NAME, &DeleteParams::orphan()).await.context("cannot delete the store's StatefulSet")?;
    for _ in 0..240 {
        if sets.get_opt(NAME).await?.is_none() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    bail!("the StatefulSet {NAME} is still being deleted after two minutes; look at its finalizers, and upgrade again")
}
