//! Listening on IPv6 and IPv4 alike.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::{TcpListener, TcpSocket};

/// Listens on a port of every address.
pub async fn on_port(port: u16) -> io::Result<TcpListener> {
    on((Ipv6Addr::UNSPECIFIED, port).into()).await
}

/// The address `[::]` takes IPv4 connections too, and is replaced by `0.0.0.0` on a kernel without IPv6.
pub async fn on(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    };

    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
