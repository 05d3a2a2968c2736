//! The runs that the proxy knows, by token and by address.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandboxrun_api::egress::RunAccess;
use tokio::sync::watch;

use super::refusal::Refusal;
use super::run::TrackedRun;

/// The code can make its first request before the watch has shown the proxy its pod's annotation.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// A run is kept this long after its pod has gone, so that the controller can still get its summary.
const KEEP_ENDED: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct TrackedRuns(watch::Sender<Index>);

#[derive(Default)]
struct Index {
    by_pod: HashMap<String, Arc<TrackedRun>>,
    by_address: HashMap<IpAddr, Arc<TrackedRun>>,
    /// This keeps ended runs too, so that a late event cannot bring one back.
    by_token: HashMap<String, Arc<TrackedRun>>,
    /// These are the tokens of the ended runs, each with the time of its end, oldest first.
    ended_tokens: VecDeque<(Instant, String)>,
}

impl TrackedRuns {
    /// Only a pod's first annotation counts, so a later edit cannot widen what its run may reach.
    pub fn begin(&self, pod: &str, access: RunAccess, address: IpAddr) {
        self.0.send_if_modified(|index| {
            if index.by_pod.contains_key(pod) || index.by_token.contains_key(&access.token) {
                return false;
            }

            let run = Arc::new(TrackedRun::new(access, address));
            index.by_pod.insert(pod.to_owned(), run.clone());
            index.by_token.insert(run.access.token.clone(), run.clone());
            if let Some(earlier) = index.by_address.insert(address, run) {
                earlier.ended.cancel();
            }
            true
        });
    }

    pub fn end(&self, pod: &str) {
        self.0.send_if_modified(|index| {
            index.end(pod);
            // Receivers wait only for new runs, so none is woken.
            false
        });
    }

    pub fn end_all_but(&self, pods: &HashSet<String>) {
        let gone: Vec<_> = self.0.borrow().by_pod.keys().filter(|pod| !pods.contains(*pod)).cloned().collect();
        for pod in gone {
            self.end(&pod);
        }
    }

    pub fn at(&self, address: IpAddr) -> Option<Arc<TrackedRun>> {
        self.0.borrow().by_address.get(&address).cloned()
    }

    pub fn with_token(&self, token: &str) -> Option<Arc<TrackedRun>> {
        self.0.borrow().by_token.get(token).cloned()
    }

    /// Returns the live run that has both this token and this address.
    pub async fn authenticate(&self, address: IpAddr, token: Option<&str>) -> Result<Arc<TrackedRun>, Refusal> {
        let token = token.ok_or_else(Refusal::challenge)?;
        let mut changes = self.0.subscribe();
        // A timeout leaves the token unknown, which is refused below.
        let _ = tokio::time::timeout(WATCH_LAG, changes.wait_for(|index| index.by_token.contains_key(token))).await;

        match self.with_token(token) {
            Some(run) if run.address == address && !run.ended.is_cancelled() => Ok(run),
            _ => Err(Refusal::unauthenticated(
                "the token is not that of the run in this pod; use the URL in $http_proxy",
            )),
        }
    }
}

impl Index {
    fn end(&mut self, pod: &str) {
        if let Some(run) = self.by_pod.remove(pod) {
            run.ended.cancel();
            if self.by_address.get(&run.address).is_some_and(|current| Arc::ptr_eq(current, &run)) {
                self.by_address.remove(&run.address);
            }
            self.ended_tokens.push_back((Instant::now(), run.access.token.clone()));
        }

        while let Some((_, token)) = self.ended_tokens.pop_front_if(|(since, _)| since.elapsed() > KEEP_ENDED) {
            self.by_token.remove(&token);
        }
    }
}
