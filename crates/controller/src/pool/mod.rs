//! Warm pools: proven, never-used pods with their streams open.

mod demand;
mod pools;
mod reconcile;
mod reserved;
mod room;
mod state;
mod warm;

pub use pools::{Need, Pools, ROOM_KEPT_FOR};
pub use reconcile::Reconciler;
pub use reserved::ReserveRequest;
pub use warm::START_TIMEOUT;
