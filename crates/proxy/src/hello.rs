//! Checks that a tunnel's TLS ClientHello is for the host that the tunnel was allowed to.

use rustls::server::Acceptor;

use super::refusal::Refusal;
use super::target::Host;

/// Every TLS connection starts with this byte.
pub const HANDSHAKE: u8 = 0x16;
/// Limit: A TLS ClientHello in a tunnel.
const MAX_BYTES: usize = 16 << 10;

/// Reads a ClientHello in whatever pieces it arrives.
#[derive(Default)]
pub struct ClientHelloReader {
    acceptor: Acceptor,
    size: usize,
}

impl ClientHelloReader {
    /// Returns whether the hello is now complete, or fails if it is not for `host`. A client sends no server name when
    /// it connects to an address, so a hello for an address must have none.
    pub fn feed(&mut self, mut bytes: &[u8], host: &Host) -> Result<bool, Refusal> {
        let invalid = || Refusal::denied("the tunnel did not begin with a TLS ClientHello of at most 16 KiB");
        while !bytes.is_empty() {
            self.size += self.acceptor.read_tls(&mut bytes).map_err(|_| invalid())?;
            let Some(accepted) = self.acceptor.accept().map_err(|_| invalid())? else {
                if self.size > MAX_BYTES {
                    return Err(invalid());
                }
                continue;
            };

            return match (host, accepted.client_hello().server_name()) {
                (Host::Name(wanted), Some(named)) if named.strip_suffix('.').unwrap_or(named) == wanted => Ok(true),
                (Host::Address(_), None) => Ok(true),
                _ => Err(Refusal::denied("the TLS server name must be the host that the tunnel was opened to")),
            };
        }
        Ok(false)
    }
}

#[cfg(test)]
pub mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;

    /// Returns what a real client sends first.
    pub fn hello(name: &str) -> Vec<u8> {
        #[allow(deprecated, reason = "the provider that main installs")]
        let config = rustls::ClientConfig::builder().with_root_certificates(rustls::RootCertStore::empty());
        let name = name.to_owned().try_into().unwrap();
        let mut bytes = Vec::new();
        rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), name)
            .unwrap()
            .write_tls(&mut bytes)
            .unwrap();
        bytes
    }

    #[test]
    fn the_server_name_must_be_the_host() {
        let name = Host::Name("a.test".into());
        let address = Host::Address([203, 0, 113, 7].into());
        let passes = |named, host| ClientHelloReader::default().feed(&hello(named), host) == Ok(true);
        assert!(passes("A.test", &name) && passes("203.0.113.7", &address));
        assert!(!passes("b.test", &name) && !passes("203.0.113.7", &name) && !passes("a.test", &address));
        assert!(ClientHelloReader::default().feed(b"SSH-2.0-OpenSSH\r\n", &name).is_err());
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn cutting_a_hello_into_records_and_reads_changes_nothing(record in 5..200_usize, read in 1..200_usize, good: bool) {
            let whole = hello(if good { "a.test" } else { "b.test" });
            let frame = |part: &[u8]| [&whole[..3], &[0, u8::try_from(part.len()).unwrap()], part].concat();
            let records: Vec<u8> = whole[5..].chunks(record).flat_map(frame).collect();
            let mut reader = ClientHelloReader::default();
            let mut steps = records.chunks(read).map(|part| reader.feed(part, &Host::Name("a.test".into())));
            prop_assert_eq!(steps.find(|step| *step != Ok(false)).unwrap().is_ok(), good);
        }
    }
}
