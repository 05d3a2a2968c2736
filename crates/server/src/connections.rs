//! The memory of the service's connections.
//!
//! Anyone can open a connection, so one that serves no caller may be closed to make room. Those that never served a
//! caller go first, and then those that have been idle for longest.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::problem::Problem;

/// Limit: The percentage of a service replica's memory that its connections may take, each 24 to 128 KiB.
const PERCENT: u64 = 20;
/// A connection's task and its smallest buffers take this much.
const PLAIN_BYTES: u64 = 24 << 10;
const TLS_BYTES: u64 = 48 << 10;
/// Its buffers grow by at most this much.
const GROWN_BYTES: u64 = 64 << 10;
/// A request that waits takes this much more.
const REQUEST_BYTES: u64 = 16 << 10;
/// Limit: The open requests of a caller that is still served once open requests take 70% of the connections' memory.
const FEW_REQUESTS: usize = 16;

pub struct Connections {
    max_bytes: u64,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    /// The connections that serve a caller take this many bytes.
    serving: u64,
    /// The other connections take this many.
    idle: u64,
    closable: BTreeMap<Rank, IdleConnection>,
    sequence: u64,
}

struct IdleConnection {
    bytes: u64,
    evicted: CancellationToken,
}

/// Idle connections are closed in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_served: bool,
    /// This counts up as connections become idle.
    sequence: u64,
}

const FIRST_SERVED: Rank = Rank { has_served: true, sequence: 0 };

pub struct Connection {
    all: Arc<Connections>,
    least_bytes: u64,
    pub evicted: CancellationToken,
    /// This is locked after the totals, and never before them.
    usage: Mutex<ConnectionUsage>,
}

#[derive(Default)]
struct ConnectionUsage {
    rank: Rank,
    /// There is more than one if the next request begins before the last answer has been sent.
    requests: usize,
    read_lately: u64,
    grown: u64,
}

/// While this exists, the connection is not closed to make room.
pub struct Serving(Arc<Connection>);

impl Connections {
    /// `limit` is that of the whole process.
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { max_bytes: limit / 100 * PERCENT, totals: Mutex::default() })
    }

    pub fn add(self: &Arc<Self>, has_tls: bool) -> Arc<Connection> {
        let least_bytes = if has_tls { TLS_BYTES } else { PLAIN_BYTES };
        let connection =
            Connection { all: self.clone(), least_bytes, evicted: CancellationToken::new(), usage: Mutex::default() };
        connection.update(|totals, usage| usage.rank = totals.next_rank(false));
        Arc::new(connection)
    }
}

impl Totals {
    fn next_rank(&mut self, has_served: bool) -> Rank {
        self.sequence += 1;
        Rank { has_served, sequence: self.sequence }
    }

    /// Idle connections that have served a caller leave a tenth to new ones, which have yet to show their tokens.
    fn make_room(&mut self, max_bytes: u64) {
        while self.serving + self.idle > max_bytes {
            let kept_for_new = usize::try_from(max_bytes / 10 / TLS_BYTES).unwrap_or(usize::MAX);
            let has_many_new = self.closable.range(..FIRST_SERVED).nth(kept_for_new).is_some();
            let oldest_served = self.closable.range(FIRST_SERVED..).next().map(|(rank, _)| *rank);

            let closed = match oldest_served {
                Some(rank) if !has_many_new => self.closable.remove(&rank),
                _ => self.closable.pop_first().map(|(_, connection)| connection),
            };
            let Some(closed) = closed else { return };
            self.idle -= closed.bytes;
            closed.evicted.cancel();
        }
    }
}

impl Connection {
    /// `open` is how many requests the caller has open, with this one.
    pub fn serve(self: &Arc<Self>, open: usize) -> Result<Serving, Problem> {
        let percent = self.all.totals.lock().serving * 100 / self.all.max_bytes.max(1);
        if percent >= 90 {
            return Err(Problem::unavailable("this replica has too many requests open; try again"));
        }
        if percent >= 70 && open > FEW_REQUESTS {
            return Err(Problem::too_many(format!(
                "while this replica is busy, a caller may have {FEW_REQUESTS} requests and streams open; wait for some to end"
            )));
        }
        self.update(|_, usage| usage.requests += 1);
        Ok(Serving(self.clone()))
    }

    pub fn note_read(&self, bytes: usize) {
        let has_grown = {
            let mut usage = self.usage.lock();
            usage.read_lately += bytes as u64;
            usage.grown < usage.wanted()
        };
        if has_grown {
            self.update(|_, usage| usage.grown = usage.grown.max(usage.wanted()));
        }
    }

    fn bytes(&self, usage: &ConnectionUsage) -> u64 {
        self.least_bytes + usage.grown + if usage.requests > 0 { REQUEST_BYTES } else { 0 }
    }

    fn update(&self, change: impl FnOnce(&mut Totals, &mut ConnectionUsage)) {
        let mut totals = self.all.totals.lock();
        let mut usage = self.usage.lock();

        self.uncount(&mut totals, &usage);
        change(&mut totals, &mut usage);

        let bytes = self.bytes(&usage);
        if usage.requests > 0 {
            totals.serving += bytes;
        } else if !self.evicted.is_cancelled() {
            totals.idle += bytes;
            totals.closable.insert(usage.rank, IdleConnection { bytes, evicted: self.evicted.clone() });
        }
        totals.make_room(self.all.max_bytes);
    }

    fn uncount(&self, totals: &mut Totals, usage: &ConnectionUsage) {
        if usage.requests > 0 {
            totals.serving -= self.bytes(usage);
        } else if let Some(IdleConnection { bytes, .. }) = totals.closable.remove(&usage.rank) {
            totals.idle -= bytes;
        }
    }
}

impl ConnectionUsage {
    /// A buffer doubles as it fills, and stays that large.
    fn wanted(&self) -> u64 {
        (2 * self.read_lately).min(GROWN_BYTES)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.uncount(&mut self.all.totals.lock(), &self.usage.lock());
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.update(|totals, usage| {
            usage.requests -= 1;
            usage.read_lately = 0;
            usage.rank = totals.next_rank(true);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_unfinished_headers_closes_only_its_own_connections() {
        let all = Connections::new(512 << 20);
        let serving = all.add(false);
        let kept_alive = all.add(false);
        let request = serving.serve(1).unwrap();
        drop(kept_alive.serve(1).unwrap());

        let flood: Vec<_> = (0..8000).map(|_| all.add(false)).inspect(|new| new.note_read(31_000)).collect();
        let open = flood.iter().filter(|connection| !connection.evicted.is_cancelled()).count();
        assert!((1000..1300).contains(&open), "{open}");
        assert!([&serving, &kept_alive, &flood[7999]].iter().all(|connection| !connection.evicted.is_cancelled()));

        drop((flood, request, serving, kept_alive));
        let totals = all.totals.lock();
        assert_eq!((totals.serving, totals.idle, totals.closable.len()), (0, 0, 0));
    }

    #[test]
    fn callers_with_many_open_requests_or_idle_connections_leave_room_for_a_new_one() {
        let all = Connections::new(512 << 20);
        let busy: Vec<_> = std::iter::from_fn(|| all.add(false).serve(512).ok()).take(8000).collect();
        assert!((1500..2000).contains(&busy.len()), "{}", busy.len());
        let _idle: Vec<_> = (0..8000).map(|_| all.add(false)).inspect(|new| drop(new.serve(1).unwrap())).collect();

        let new: Vec<_> = (0..100).map(|_| all.add(false)).collect();
        assert!(new.iter().all(|connection| !connection.evicted.is_cancelled() && connection.serve(1).is_ok()));
    }
}
