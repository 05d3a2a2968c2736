//! What the stages of a bound run hand to each other.

use std::time::Duration;

use sandboxrun_api::{NetworkMode, Reason};
use tokio::time::Instant;

use super::object::Run;
use super::result::{self, Collected};
use crate::outcome::Outcome;
use crate::sandbox::{Claim, Link, PodEnd, PodGuard};

/// A run that has its pod.
pub struct Bound {
    pub pod: PodGuard,
    pub claim: Claim,
    /// When the run was bound.
    pub since: Instant,
}

/// What the process that has just bound a run still holds, and a later leader must fetch again.
pub struct JustBound {
    pub link: Link,
    pub with_payload: Run,
}

/// What finishing a run needs of its payload, which is dropped once the job is sent.
#[derive(Default)]
pub struct SpecFacts {
    pub result_schema: Option<String>,
    pub ends_in_value: bool,
}

/// A run whose code has ended, and whose result is not written yet.
pub struct Ended {
    pub bound: Box<Bound>,
    pub link: Option<Link>,
    pub collected: Collected,
    pub spec: SpecFacts,
    /// Why the controller ended the run, if it did.
    pub stop: Option<Outcome>,
    pub wall_time: Duration,
}

impl Ended {
    /// Whether the code may still be running, or has a network. The pod's deletion then does not wait.
    pub fn may_still_act(&self) -> bool {
        self.stop.is_some() || self.bound.claim.plan.mode != NetworkMode::None
    }
}

/// The outcome of a run whose pod ended before its final frame.
pub fn pod_ended(end: PodEnd, code_was_sent: bool) -> Outcome {
    match end {
        PodEnd::OutOfMemory => result::out_of_memory(),
        PodEnd::Removed(how) | PodEnd::Exited(how) => pod_lost(&how, code_was_sent),
    }
}

/// `how` continues a sentence that begins with "the pod".
pub fn pod_lost(how: &str, code_was_sent: bool) -> Outcome {
    if code_was_sent {
        Outcome::new(Reason::SandboxLost, format!("the pod {how}; the code may have run, so it is not run again"))
    } else {
        Outcome::new(Reason::StartFailed, format!("the pod {how}; the code had not started, so create the run again"))
    }
}
