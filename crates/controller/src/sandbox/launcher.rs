//! What is needed to start pods. `launch`, `resize` and `claim` each add their methods.

use std::collections::HashSet;
use std::sync::Arc;

use kube::Client;
use tokio::time::Instant;

use super::{Pods, Prover, Transport, Warnings};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::state::{Nodes, StateWatch};

pub struct Launcher {
    pub config: Arc<Config>,
    pub client: Client,
    pub pods: Arc<Pods>,
    pub warnings: Warnings,
    /// The Events that say that an image is being pulled.
    pub pulls: Warnings,
    pub prover: Prover,
    pub transport: Arc<dyn Transport>,
    pub nodes: Arc<Nodes>,
    pub state: StateWatch,
    pub metrics: Arc<Metrics>,
    /// The UID of the pods' owner, and when it was read.
    pub owner: parking_lot::Mutex<Option<(String, Instant)>>,
    /// The images in which a pod has found a supervisor of another build. Only policies name images, so there are few.
    pub other_builds: parking_lot::Mutex<HashSet<String>>,
}
