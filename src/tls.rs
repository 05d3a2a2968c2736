//! The cryptography of every TLS connection in the process.

use rustls::NamedGroup;

/// Installs the process's cryptography, unless a provider is already installed.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is what kube and object_store use here")]
pub fn install_provider() {
    let mut provider = rustls::crypto::ring::default_provider();
    // Each exec stream is a new connection, and P-384, which would come first, costs both ends many times as much.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    let _ = provider.install_default();
}
