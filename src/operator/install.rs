//! `sandboxrun install-crds`: the chart's hook. Helm installs a chart's `crds/` folder once and never upgrades it.

use anyhow::Context;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};

pub async fn run() -> anyhow::Result<()> {
    let api = Api::<CustomResourceDefinition>::all(Client::try_default().await?);
    for crd in sandboxrun_api::crd::all() {
        let name = crd["metadata"]["name"].as_str().context("a CRD has a name")?;
        let params = PatchParams::apply("sandboxrun").force();
        api.patch(name, &params, &Patch::Apply(&crd)).await.with_context(|| format!("cannot apply the CRD {name}"))?;
        println!("applied {name}");
    }
    Ok(())
}
