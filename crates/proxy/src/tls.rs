//! The verified TLS that the proxy speaks to a host on the code's behalf.

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::metered::MeteredStream;
use super::refusal::Refusal;
use super::target::Host;

static PUBLIC_AUTHORITIES: LazyLock<Option<Arc<ClientConfig>>> =
    LazyLock::new(|| Some(Arc::new(builder()?.with_platform_verifier().ok()?.with_no_client_auth())));

/// Trusts `ca_bundle` alone if there is one, and else the image's public authorities.
pub async fn connect(
    stream: MeteredStream,
    host: &Host,
    ca_bundle: Option<&str>,
) -> Result<TlsStream<MeteredStream>, Refusal> {
    let config = match ca_bundle {
        Some(pem) => trusting(pem).ok_or("the route's caBundle is not PEM certificates; tell the policy's owner"),
        None => PUBLIC_AUTHORITIES
            .clone()
            .ok_or("the proxy's image has no certificate authorities; tell the cluster's owner"),
    };
    let name = match host {
        Host::Name(name) => {
            ServerName::try_from(name.clone()).map_err(|_| Refusal::failed("TLS cannot name this host"))?
        }
        Host::Address(address) => (*address).into(),
    };

    let connected = TlsConnector::from(config.map_err(Refusal::failed)?).connect(name, stream).await;
    connected.map_err(|error| {
        // The library's message is not passed on, because it quotes the names in the host's certificate.
        Refusal::failed(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                "the host's certificate is expired, for another name, or from an authority that the proxy does not trust"
            }
            _ => "the TLS handshake with the host failed; check that its port speaks TLS 1.2 or 1.3",
        })
    })
}

fn trusting(pem: &str) -> Option<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    let pem = sandboxrun_api::text::decode(pem.as_bytes())?;
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate.ok()?).ok()?;
    }
    if roots.is_empty() {
        return None;
    }

    Some(Arc::new(builder()?.with_root_certificates(roots).with_no_client_auth()))
}

fn builder() -> Option<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(CryptoProvider::get_default()?.clone())
        .with_safe_default_protocol_versions()
        .ok()
}
