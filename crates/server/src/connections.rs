//! The memory of the service's connections.
//!
//! Anyone can open a connection, so one that serves no caller may be closed to make room. Those that never served a
//! caller go first, and then those that have been idle for longest.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

use super::problem::Problem;

/// Limit: The percentage of a service replica's memory that its connections may take, each 24 to 128 KiB.
const PERCENT: u64 = 20;
/// A connection's task and its least buffers.
const PLAIN_BYTES: u64 = 24 << 10;
const TLS_BYTES: u64 = 48 << 10;
/// The most that its buffers grow by.
const GROWN_BYTES: u64 = 64 << 10;
/// A request that waits.
const REQUEST_BYTES: u64 = 16 << 10;
/// Limit: The open requests of a caller that is still served once open requests take 70% of the connections' memory.
const FEW_REQUESTS: usize = 16;

pub struct Connections {
    most: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The bytes of the connections that serve a caller, and of the others.
    serving: u64,
    idle: u64,
    /// In the order in which they are closed.
    closable: BTreeMap<Rank, (u64, CancellationToken)>,
    sequence: u64,
}

/// Whether the connection has served a caller, and when it became idle.
type Rank = (bool, u64);

pub struct Connection {
    all: Arc<Connections>,
    least_bytes: u64,
    pub evicted: CancellationToken,
    /// Locked after the state of all.
    own: Mutex<Own>,
}

#[derive(Default)]
struct Own {
    rank: Rank,
    /// More than one if the next request begins before the last answer has been sent.
    requests: usize,
    read_lately: u64,
    grown: u64,
}

/// Keeps the connection from being closed to make room.
pub struct Serving(Arc<Connection>);

impl Connections {
    /// `limit` is that of the whole process.
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { most: limit / 100 * PERCENT, state: Mutex::default() })
    }

    pub fn add(self: &Arc<Self>, has_tls: bool) -> Arc<Connection> {
        let least_bytes = if has_tls { TLS_BYTES } else { PLAIN_BYTES };
        let connection =
            Connection { all: self.clone(), least_bytes, evicted: CancellationToken::new(), own: Mutex::default() };
        connection.change(|state, own| own.rank = state.next_rank(false));
        Arc::new(connection)
    }
}

impl State {
    fn next_rank(&mut self, has_served: bool) -> Rank {
        self.sequence += 1;
        (has_served, self.sequence)
    }

    /// Idle connections that have served a caller leave a tenth to new ones, which have yet to show their tokens.
    fn make_room(&mut self, most: u64) {
        while self.serving + self.idle > most {
            let served = self.closable.range((true, 0)..).next().map(|(rank, _)| *rank);
            let few = usize::try_from(most / 10 / TLS_BYTES).unwrap_or(usize::MAX);
            let has_many_new = self.closable.range(..(true, 0)).nth(few).is_some();
            let first = self.closable.keys().next().copied();
            let rank = served.filter(|_| !has_many_new).or(first);
            let Some((bytes, evicted)) = rank.and_then(|rank| self.closable.remove(&rank)) else { return };
            self.idle -= bytes;
            evicted.cancel();
        }
    }
}

impl Connection {
    /// `open` is how many requests the caller has open, with this one.
    pub fn serve(self: &Arc<Self>, open: usize) -> Result<Serving, Problem> {
        let percent = self.all.state.lock().serving * 100 / self.all.most.max(1);
        if percent >= 90 {
            return Err(Problem::unavailable("this replica has too many requests open; try again"));
        }
        if percent >= 70 && open > FEW_REQUESTS {
            return Err(Problem::too_many(format!(
                "while this replica is busy, a caller may have {FEW_REQUESTS} requests and streams open; wait for some to end"
            )));
        }
        self.change(|_, own| own.requests += 1);
        Ok(Serving(self.clone()))
    }

    fn note_read(&self, bytes: usize) {
        let has_grown = {
            let mut own = self.own.lock();
            own.read_lately += bytes as u64;
            own.grown < own.wanted()
        };
        if has_grown {
            self.change(|_, own| own.grown = own.grown.max(own.wanted()));
        }
    }

    fn bytes(&self, own: &Own) -> u64 {
        self.least_bytes + own.grown + if own.requests > 0 { REQUEST_BYTES } else { 0 }
    }

    fn change(&self, change: impl FnOnce(&mut State, &mut Own)) {
        let mut state = self.all.state.lock();
        let mut own = self.own.lock();
        self.uncount(&mut state, &own);
        change(&mut state, &mut own);
        let bytes = self.bytes(&own);
        if own.requests > 0 {
            state.serving += bytes;
        } else if !self.evicted.is_cancelled() {
            state.idle += bytes;
            state.closable.insert(own.rank, (bytes, self.evicted.clone()));
        }
        state.make_room(self.all.most);
    }

    fn uncount(&self, state: &mut State, own: &Own) {
        if own.requests > 0 {
            state.serving -= self.bytes(own);
        } else if let Some((bytes, _)) = state.closable.remove(&own.rank) {
            state.idle -= bytes;
        }
    }
}

impl Own {
    /// A buffer doubles as it fills, and stays that large.
    fn wanted(&self) -> u64 {
        (2 * self.read_lately).min(GROWN_BYTES)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.uncount(&mut self.all.state.lock(), &self.own.lock());
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.change(|state, own| {
            own.requests -= 1;
            own.read_lately = 0;
            own.rank = state.next_rank(true);
        });
    }
}

/// A stream that tells its connection how much is read from it.
pub struct Metered<S>(pub S, pub Arc<Connection>);

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        std::task::ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.note_read(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    /// Otherwise hyper would copy each chunk of an answer, and free the original with its reservation too early.
    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_unfinished_headers_closes_only_its_own_connections() {
        let all = Connections::new(512 << 20);
        let [serving, kept_alive] = [(); 2].map(|()| all.add(false));
        let request = serving.serve(1).unwrap();
        drop(kept_alive.serve(1).unwrap());

        let flood: Vec<_> = (0..8000).map(|_| all.add(false)).inspect(|new| new.note_read(31_000)).collect();
        let open = flood.iter().filter(|connection| !connection.evicted.is_cancelled()).count();
        assert!((1000..1300).contains(&open), "{open}");
        assert!([&serving, &kept_alive, &flood[7999]].iter().all(|connection| !connection.evicted.is_cancelled()));

        drop((flood, request, serving, kept_alive));
        let state = all.state.lock();
        assert_eq!((state.serving, state.idle, state.closable.len()), (0, 0, 0));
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
