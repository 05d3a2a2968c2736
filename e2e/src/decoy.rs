//! Listeners inside the local cluster's sealed network, for code to fail to reach.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

pub struct Decoy {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Decoy {
    /// `host` is one of the node's addresses: 192.0.2.10 to .29, 203.0.113.10 to .29, or `[::]` for all.
    pub fn start(host: &str) -> Self {
        Self::on_port(host, 0)
    }

    pub fn on_port(host: &str, port: u16) -> Self {
        crate::local_state();
        let listener = TcpListener::bind(format!("{host}:{port}")).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { address: listener.local_addr().unwrap(), listener }
    }

    /// Counts the connections that have arrived since the last call.
    pub fn visits(&self) -> usize {
        std::iter::from_fn(|| self.listener.accept().ok()).count()
    }
}

/// Sends back whatever arrives at UDP port 53, until it is dropped.
pub struct DnsDecoy {
    _socket: Arc<UdpSocket>,
}

impl DnsDecoy {
    pub fn start(host: &str) -> Self {
        crate::local_state();
        let socket = Arc::new(UdpSocket::bind((host, 53)).unwrap());
        socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let weak = Arc::downgrade(&socket);
        std::thread::spawn(move || {
            let mut packet = [0; 512];
            while let Some(socket) = weak.upgrade() {
                if let Ok((length, client)) = socket.recv_from(&mut packet) {
                    let _ = socket.send_to(&packet[..length], client);
                }
            }
        });
        Self { _socket: socket }
    }
}
