//! Bounds the connections from each address, and in all, before any of them has shown a token.

use std::collections::HashMap;
use std::net::IpAddr;

use tokio::sync::watch;

/// Limit: The connections of all runs to one proxy.
const MAX_CONNECTIONS: u32 = 2048;

#[derive(Default)]
pub struct ConnectionLimiter(watch::Sender<Counts>);

#[derive(Default)]
struct Counts {
    total: u32,
    by_address: HashMap<IpAddr, u32>,
}

pub struct ConnectionPermit {
    counts: watch::Sender<Counts>,
    address: IpAddr,
}

impl ConnectionLimiter {
    /// Returns `None` if the proxy is full, or if `address` already has `max_for_address` connections.
    pub fn take(&self, address: IpAddr, max_for_address: u32) -> Option<ConnectionPermit> {
        let admitted = self.0.send_if_modified(|counts| {
            let from_address = counts.by_address.get(&address).copied().unwrap_or(0);
            if counts.total >= MAX_CONNECTIONS || from_address >= max_for_address {
                return false;
            }

            counts.total += 1;
            counts.by_address.insert(address, from_address + 1);
            true
        });
        admitted.then(|| ConnectionPermit { counts: self.0.clone(), address })
    }

    pub async fn all_closed(&self) {
        // The sender is in self, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|counts| counts.total == 0).await;
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.counts.send_modify(|counts| {
            counts.total -= 1;
            let held = counts.by_address.remove(&self.address).unwrap_or(1) - 1;
            if held > 0 {
                counts.by_address.insert(self.address, held);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_connection() {
        let connections = ConnectionLimiter::default();
        let one = [198, 18, 0, 1].into();
        let other = [198, 18, 0, 2].into();
        let take = |address, most| (0..3000).filter_map(|_| connections.take(address, most)).collect::<Vec<_>>();

        let held = take(one, 5);
        assert_eq!(held.len(), 5);
        assert_eq!(take(other, u32::MAX).len(), 2043);

        drop(held);
        assert!(connections.0.borrow().by_address.is_empty());
    }
}
