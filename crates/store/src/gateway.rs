//! Classifies each S3 request, reserves room for it if it writes, and forwards it to SeaweedFS.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::body::Body;
use crate::refusal::Refusal;
use crate::request::{Operation, classify};
use crate::seaweed::Seaweed;
use crate::space::{DiskReservation, DiskUsage, Space};

/// SeaweedFS marks an object's bytes as deleted a second or two after it has answered.
const DELETION_DELAY: Duration = Duration::from_secs(5);

pub struct Gateway {
    access_key_id: String,
    pub space: Space,
    pub seaweed: Seaweed,
    pub refused_writes: AtomicU64,
    /// Each request that may change the store wakes [`Gateway::reclaim_space`].
    changed: Notify,
}

impl Gateway {
    pub fn new(access_key_id: String, space: Space) -> Self {
        Self {
            access_key_id,
            space,
            seaweed: Seaweed::new(),
            refused_writes: AtomicU64::new(0),
            changed: Notify::new(),
        }
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let _reservation = match self.admit(&head).await {
            Ok(reservation) => reservation,
            Err(refusal) => {
                if !head.headers.contains_key(EXPECT) {
                    discard(body).await;
                }
                return refusal.answer();
            }
        };

        let forwarded = self.seaweed.forward(Request::from_parts(head, body)).await;
        forwarded.unwrap_or_else(|error| unavailable(error).answer())
    }

    async fn admit(&self, head: &Parts) -> Result<Option<DiskReservation<'_>>, Refusal> {
        let operation = classify(head, &self.access_key_id)?;
        if operation != Operation::Read {
            self.changed.notify_one();
        }

        let reserved = match operation {
            Operation::Read | Operation::Delete => return Ok(None),
            Operation::Write(bytes) => self.space.reserve(bytes, DiskUsage::room).await,
            Operation::Bookkeeping(bytes) => self.space.reserve(bytes, DiskUsage::room_for_bookkeeping).await,
            Operation::Copy(source) => {
                let bytes = self.seaweed.size_of(&source).await.map_err(unavailable)?;
                self.space.reserve(bytes, DiskUsage::room).await
            }
        };
        let Some(reservation) = reserved.map_err(unavailable)? else {
            self.refused_writes.fetch_add(1, Ordering::Relaxed);
            return Err(Refusal::Full);
        };
        Ok(Some(reservation))
    }

    /// Frees deleted bytes sooner than SeaweedFS would, the fuller the store is. An idle store does nothing here.
    pub async fn reclaim_space(&self) {
        let mut refused_before = 0;
        loop {
            sleep(DELETION_DELAY).await;
            let refused = self.refused_writes.load(Ordering::Relaxed);
            if refused > refused_before {
                tracing::warn!(writes = refused - refused_before, "the store is full; raise store.size in the chart");
            }
            if let Err(error) = self.compact(refused > refused_before).await {
                tracing::warn!(error = format!("{error:#}"), "cannot free the space of deleted objects");
            }

            refused_before = refused;
            self.changed.notified().await;
        }
    }

    /// Freeing a hundredth of a file means copying the rest, which pays only when nothing else can be written.
    async fn compact(&self, has_refused: bool) -> anyhow::Result<()> {
        let usage = self.space.measure().await?;
        if has_refused || usage.room() <= usage.capacity() / 20 {
            self.seaweed.compact(0.01).await?;
        } else if usage.room() <= usage.capacity() / 3 {
            self.seaweed.compact(0.1).await?;
        }
        Ok(())
    }
}

fn unavailable(error: impl Into<anyhow::Error>) -> Refusal {
    tracing::warn!(error = format!("{:#}", error.into()), "cannot serve a request");
    Refusal::Unavailable
}

/// Reads a refused body. Otherwise a client that is still sending would see a broken connection in place of the refusal,
/// and try again.
async fn discard(body: Incoming) {
    let mut body = Limited::new(body, 256 << 20);
    let read_to_end = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = timeout(Duration::from_secs(20), read_to_end).await;
}
