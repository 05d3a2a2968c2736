//! The controller's flags. The chart sets each from its values.

use std::net::{IpAddr, SocketAddr};

use sandboxrun_api::Quantity;

#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// The controller's own namespace, which holds the lease, the ledgers, the canary and the proxy.
    #[arg(long, default_value = "sandboxrun-system")]
    pub system_namespace: String,
    /// The namespace of sandbox pods.
    #[arg(long, default_value = "sandboxrun-pods")]
    pub sandbox_namespace: String,
    /// This replica's name in the lease.
    #[arg(long, env = "POD_NAME")]
    pub identity: String,
    /// How long a leader that has stopped renewing keeps the lease.
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(3..=25))]
    pub lease_seconds: u32,
    /// The image from which the supervisor is copied into images that lack it.
    #[arg(long, env = "SUPERVISOR_IMAGE")]
    pub supervisor_image: String,
    /// On a shared kernel, mounts the supervisor as an image volume instead of copying it with an init container.
    #[arg(long)]
    pub image_volumes: bool,
    /// A RuntimeClass under which the supervisor is mounted in that way. May be repeated.
    #[arg(long, value_name = "NAME")]
    pub image_volume_class: Vec<String>,
    /// The pull policy of sandbox pods.
    #[arg(long, default_value = "IfNotPresent")]
    pub image_pull_policy: String,
    /// A pull Secret in the sandbox namespace. May be repeated.
    #[arg(long)]
    pub image_pull_secret: Vec<String>,
    /// The CPU that a sandbox pod requests, if below its limit.
    #[arg(long)]
    pub cpu_request: Option<Quantity>,
    /// The memory that a sandbox pod requests, if below its limit.
    #[arg(long)]
    pub memory_request: Option<Quantity>,
    /// A TCP port on which every node listens, to prove that a pod cannot reach its own.
    #[arg(long, default_value_t = 10250)]
    pub node_port: u16,
    /// A DNS server that code must not reach, beside the cluster's own, which the controller finds. May be repeated.
    #[arg(long, value_name = "ADDRESS")]
    pub dns_server: Vec<IpAddr>,
    /// How often a warm pod's network is proven again.
    #[arg(long, default_value_t = 60)]
    pub reprove_seconds: u64,
    /// The age at which a warm pod is replaced.
    #[arg(long, default_value_t = 3600)]
    pub warm_max_age_seconds: u64,
    /// The most runs that may wait in the queue.
    #[arg(long, default_value_t = 10000)]
    pub max_queued: usize,
    /// The most runs of one namespace that may wait in the queue.
    #[arg(long, default_value_t = 2500)]
    pub max_queued_per_namespace: usize,
    /// How many bytes of run objects may be written to etcd in a minute.
    #[arg(long, default_value = "128Mi")]
    pub status_bytes_per_minute: Quantity,
    /// The HTTP service in the controller's namespace, as the API server's proxy names it: SCHEME:NAME:PORT.
    #[arg(long)]
    pub service: Option<String>,
    /// The bytes of memory that the process may use, from which its budget for work on snapshots follows.
    #[arg(long, env = "MEMORY_LIMIT", default_value_t = 512 << 20)]
    pub memory_limit: u64,
    /// An installation that is gone for good, whose snapshots in the bucket this one may delete. May be repeated.
    #[arg(long, value_name = "UID")]
    pub retired_installation: Vec<String>,
    /// What tells this installation from others on the same bucket. The leader reads it from the cluster.
    #[arg(skip)]
    pub installation: String,
    /// Where /healthz, /readyz and /metrics are served. `[::]` takes IPv4 too.
    #[arg(long, default_value = "[::]:8080")]
    pub listen: SocketAddr,
}
