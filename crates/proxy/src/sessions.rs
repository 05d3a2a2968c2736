//! The runs that the proxy knows, by token and by address.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandboxrun_api::egress::Pass;
use tokio::sync::watch;

use super::refusal::Refusal;
use super::session::Session;

/// The code can make its first request before the watch has shown the proxy its pass.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// How long the controller can still get the summary of a run whose pod is gone.
const AFTERLIFE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Sessions(watch::Sender<Known>);

#[derive(Default)]
struct Known {
    by_pod: HashMap<String, Arc<Session>>,
    by_address: HashMap<IpAddr, Arc<Session>>,
    /// Keeps ended sessions too, so that a late event cannot bring one back.
    by_token: HashMap<String, Arc<Session>>,
    departed: std::collections::VecDeque<(Instant, String)>,
}

impl Sessions {
    /// A pod's first pass is its only one.
    pub fn begin(&self, pod: &str, pass: Pass, address: IpAddr) {
        self.0.send_if_modified(|known| {
            if known.by_pod.contains_key(pod) || known.by_token.contains_key(&pass.token) {
                return false;
            }
            let session = Arc::new(Session::new(pass, address));
            known.by_pod.insert(pod.to_owned(), session.clone());
            known.by_token.insert(session.pass.token.clone(), session.clone());
            if let Some(earlier) = known.by_address.insert(address, session) {
                earlier.ended.cancel();
            }
            true
        });
    }

    pub fn end(&self, pod: &str) {
        self.0.send_if_modified(|known| {
            known.end(pod);
            false
        });
    }

    pub fn end_all_but(&self, pods: &HashSet<String>) {
        let gone: Vec<_> = self.0.borrow().by_pod.keys().filter(|pod| !pods.contains(*pod)).cloned().collect();
        for pod in gone {
            self.end(&pod);
        }
    }

    pub fn at(&self, address: IpAddr) -> Option<Arc<Session>> {
        self.0.borrow().by_address.get(&address).cloned()
    }

    pub fn with_token(&self, token: &str) -> Option<Arc<Session>> {
        self.0.borrow().by_token.get(token).cloned()
    }

    /// The live run that has both this token and this address.
    pub async fn authenticate(&self, address: IpAddr, token: Option<&str>) -> Result<Arc<Session>, Refusal> {
        let token = token.ok_or_else(Refusal::challenge)?;
        let mut changes = self.0.subscribe();
        // A timeout leaves the token unknown, which is refused below.
        let _ = tokio::time::timeout(WATCH_LAG, changes.wait_for(|known| known.by_token.contains_key(token))).await;
        self.with_token(token)
            .filter(|session| session.address == address && !session.ended.is_cancelled())
            .ok_or_else(|| Refusal::unknown("the token is not that of the run in this pod; use the URL in $http_proxy"))
    }
}

impl Known {
    fn end(&mut self, pod: &str) {
        if let Some(session) = self.by_pod.remove(pod) {
            session.ended.cancel();
            if self.by_address.get(&session.address).is_some_and(|current| Arc::ptr_eq(current, &session)) {
                self.by_address.remove(&session.address);
            }
            self.departed.push_back((Instant::now(), session.pass.token.clone()));
        }
        while let Some((_, token)) = self.departed.pop_front_if(|(since, _)| since.elapsed() > AFTERLIFE) {
            self.by_token.remove(&token);
        }
    }
}
