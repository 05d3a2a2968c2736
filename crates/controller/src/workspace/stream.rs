//! The delivery that sends files over the pod's exec stream, in both directions.

mod load;
mod save;

use std::sync::Arc;

use futures::future::BoxFuture;
pub use load::{load, restore};
pub use save::StreamSave;

use super::delivery::{Base, Delivery, LoadError, Save};
use super::snapshots::Snapshots;
use crate::sandbox::Link;

pub struct StreamDelivery {
    pub snapshots: Arc<Snapshots>,
}

impl Delivery for StreamDelivery {
    fn left_to_load(&self, link: &Link, base: &Base) -> &'static str {
        match link.loaded {
            Some(loaded) if loaded == base.snapshot => "nothing",
            Some(_) => "changes",
            None => "all",
        }
    }

    fn load<'a>(&'a self, link: &'a mut Link, base: &'a Base) -> BoxFuture<'a, Result<(), LoadError>> {
        Box::pin(load(&self.snapshots, link, base))
    }

    fn begin_save(&self, base: Base) -> Box<dyn Save + '_> {
        Box::new(StreamSave::new(&self.snapshots, base))
    }
}
