//! Bounds the connections from each address, and in all, before any of them has shown a token.

use std::collections::HashMap;
use std::net::IpAddr;

use tokio::sync::watch;

/// Limit: The connections of all runs to one proxy.
const MAX_CONNECTIONS: u32 = 2048;

#[derive(Default)]
pub struct ConnectionLimiter(watch::Sender<Taken>);

#[derive(Default)]
struct Taken {
    total: u32,
    by_address: HashMap<IpAddr, u32>,
}

pub struct ConnectionPermit {
    taken: watch::Sender<Taken>,
    address: IpAddr,
}

impl ConnectionLimiter {
    pub fn take(&self, address: IpAddr, most: u32) -> Option<ConnectionPermit> {
        let admitted = self.0.send_if_modified(|taken| {
            let room = taken.total < MAX_CONNECTIONS && taken.by_address.get(&address).is_none_or(|held| *held < most);
            if room {
                taken.total += 1;
                *taken.by_address.entry(address).or_default() += 1;
            }
            room
        });
        admitted.then(|| ConnectionPermit { taken: self.0.clone(), address })
    }

    pub async fn emptied(&self) {
        // The sender is in self, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(|taken| taken.total == 0).await;
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.taken.send_modify(|taken| {
            taken.total -= 1;
            let held = taken.by_address.remove(&self.address).unwrap_or(1) - 1;
            taken.by_address.extend((held > 0).then_some((self.address, held)));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_connection() {
        let (connections, one, other) = (ConnectionLimiter::default(), [198, 18, 0, 1].into(), [198, 18, 0, 2].into());
        let take = |address, most| (0..3000).filter_map(|_| connections.take(address, most)).collect::<Vec<_>>();
        let held = take(one, 5);
        assert_eq!((held.len(), take(other, u32::MAX).len()), (5, 2043));
        drop(held);
        assert!(connections.0.borrow().by_address.is_empty());
    }
}
