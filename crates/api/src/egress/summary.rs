//! A run's `status.egress`: its requests through the proxy, counted by destination and outcome.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// Limit: The allowed destinations in `status.egress`, and as many that are not.
const MAX_ENTRIES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EgressSummary {
    /// Requests and tunnels, whatever became of them.
    pub requests: u64,
    /// How many of them were denied, or cut at a limit.
    pub denied: u64,
    /// Bytes sent to hosts.
    pub sent_bytes: u64,
    /// Bytes received from hosts.
    pub received_bytes: u64,
    /// One entry for each destination and outcome: the first 16 that were allowed, and the first 16 that were not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 2 * MAX_ENTRIES))]
    pub destinations: Vec<Destination>,
    /// Some entries were left out. The totals still count them.
    #[serde(skip_serializing_if = "is_default")]
    pub truncated: bool,
    /// A proxy restarted during the run or did not answer, so requests may be missing here. Its log has them.
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Destination {
    /// The host and port that the code asked for; empty if it named no valid one.
    #[schemars(length(max = 261))]
    pub host: String,
    /// Allowed; Denied, by the policy or at a limit; or Failed, if it was allowed and did not work.
    pub decision: Decision,
    /// The route that matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub route: Option<String>,
    /// The cause and the remedy, unless it was allowed.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512))]
    pub message: String,
    /// How many requests and tunnels had this outcome.
    pub requests: u64,
    /// Bytes sent to the host.
    pub sent_bytes: u64,
    /// Bytes received from the host.
    pub received_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Decision {
    Allowed,
    #[default]
    Denied,
    Failed,
}

impl Destination {
    fn is_allowed(&self) -> bool {
        self.decision == Decision::Allowed
    }

    fn has_same_outcome(&self, other: &Self) -> bool {
        self.host == other.host
            && self.decision == other.decision
            && self.route == other.route
            && self.message == other.message
    }
}

impl EgressSummary {
    /// Adds `new` to the totals, and to the list if there is room.
    pub fn add(&mut self, new: Destination) {
        self.requests += new.requests;
        if new.decision == Decision::Denied {
            self.denied += new.requests;
        }
        self.sent_bytes += new.sent_bytes;
        self.received_bytes += new.received_bytes;

        self.add_to_list(new);
    }

    /// Adds what another replica of the proxy saw of the same run.
    pub fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        self.denied += other.denied;
        self.sent_bytes += other.sent_bytes;
        self.received_bytes += other.received_bytes;
        self.truncated |= other.truncated;
        self.incomplete |= other.incomplete;

        for destination in other.destinations {
            self.add_to_list(destination);
        }
    }

    fn add_to_list(&mut self, new: Destination) {
        if let Some(listed) = self.destinations.iter_mut().find(|listed| listed.has_same_outcome(&new)) {
            listed.requests += new.requests;
            listed.sent_bytes += new.sent_bytes;
            listed.received_bytes += new.received_bytes;
            return;
        }

        // Allowed entries are counted separately, so that many of them cannot keep a denial off the list.
        let alike = self.destinations.iter().filter(|listed| listed.is_allowed() == new.is_allowed()).count();
        if alike < MAX_ENTRIES {
            self.destinations.push(new);
        } else {
            self.truncated = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowed_requests_cannot_crowd_a_denial_out_of_a_summary() {
        let entry = |host: String, decision| Destination { host, decision, requests: 1, ..Destination::default() };
        let mut summary = EgressSummary::default();
        for n in 0..100 {
            summary.add(entry(format!("{n}.example.com:443"), Decision::Allowed));
        }
        summary.add(entry("other.test:443".into(), Decision::Denied));
        summary.merge(summary.clone());

        assert_eq!((summary.requests, summary.denied, summary.truncated), (202, 2, true));
        assert_eq!(summary.destinations.len(), MAX_ENTRIES + 1);
        assert_eq!(summary.destinations[MAX_ENTRIES].requests, 2);
    }
}
