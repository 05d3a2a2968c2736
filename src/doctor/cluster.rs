//! The cluster that `doctor` examines. The other files of this folder add the checks as its methods.

use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;

pub const CONTROLLER: &str = "sandboxrun-controller";
/// This is the remedy for any object of the chart that is missing or was edited.
pub const REINSTALL: &str = "`helm upgrade --install` with the chart restores it";

pub struct Cluster<'a> {
    pub kube_client: kube::Client,
    pub system_namespace: &'a str,
    pub pods_namespace: &'a str,
}

impl Cluster<'_> {
    pub async fn controller_deployment(&self) -> kube::Result<Option<Deployment>> {
        Api::namespaced(self.kube_client.clone(), self.system_namespace).get_opt(CONTROLLER).await
    }
}
