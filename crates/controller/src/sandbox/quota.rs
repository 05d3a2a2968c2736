//! A ResourceQuota's refusal of a pod. The API server gives the amounts only in its message.

use std::fmt;

use sandboxrun_api::Quantity;

#[derive(Debug)]
pub struct QuotaRefusal {
    message: String,
    /// This lists only the resources that the pod would exceed.
    exceeded: Vec<Exceeded>,
}

/// The amounts are in thousandths of the resource's unit.
#[derive(Debug, PartialEq)]
struct Exceeded {
    resource: String,
    requested: u64,
    used: u64,
    limit: u64,
}

impl QuotaRefusal {
    /// Returns `None` if this refusal is not that of a full quota.
    pub fn parse(refusal: &str) -> Option<Self> {
        let message = &refusal[refusal.find("exceeded quota")?..];
        let pairs = |label: &str| {
            let list = message.split_once(label).and_then(|(_, rest)| rest.split(", ").next()).unwrap_or_default();
            list.split(',').filter_map(|pair| pair.split_once('='))
        };
        let amount = |label, resource| {
            let (_, amount) = pairs(label).find(|(name, _)| *name == resource)?;
            Quantity::parse_millis(amount)
        };

        let exceeded = pairs("requested: ").map(|(resource, _)| {
            let [requested, used, limit] =
                ["requested: ", "used: ", "limited: "].map(|label| amount(label, resource).unwrap_or(0));
            Exceeded { resource: resource.to_owned(), requested, used, limit }
        });
        Some(Self { message: message.to_owned(), exceeded: exceeded.collect() })
    }

    /// Whether the refusal would stand even with no other pod there. A limit of 0 is a pause, and passes.
    pub fn is_above_whole_quota(&self) -> bool {
        self.exceeded.iter().any(|amounts| amounts.limit > 0 && amounts.requested > amounts.limit)
    }

    /// Whether a smaller pod might have been admitted.
    pub fn leaves_room(&self) -> bool {
        !self.exceeded.is_empty() && self.exceeded.iter().all(|amounts| amounts.used < amounts.limit)
    }

    /// Each resource by the quota's name for it, with the thousandths that would have to be freed.
    pub fn shortfall(&self) -> impl Iterator<Item = (&str, u64)> {
        self.exceeded.iter().map(|amounts| {
            (amounts.resource.as_str(), amounts.requested.saturating_add(amounts.used).saturating_sub(amounts.limit))
        })
    }
}

impl fmt::Display for QuotaRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn refusal(limited: &str) -> QuotaRefusal {
        let amounts = "requested: limits.cpu=4,pods=1, used: limits.cpu=1,pods=1";
        QuotaRefusal::parse(&format!("pods \"a\" is forbidden: exceeded quota: q, {amounts}, limited: {limited}"))
            .unwrap()
    }

    #[test]
    fn a_pod_larger_than_the_quota_is_told_from_a_full_quota() {
        assert!(refusal("limits.cpu=3500m,pods=9").is_above_whole_quota());
        assert!(!refusal("limits.cpu=8,pods=0").is_above_whole_quota());
        let full = refusal("limits.cpu=4,pods=1");
        assert!(!full.is_above_whole_quota() && !full.leaves_room());
        assert_eq!(full.shortfall().collect::<Vec<_>>(), [("limits.cpu", 1000), ("pods", 1000)]);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn the_amounts_are_read_whatever_surrounds_them(name in "[a-zé=-]{0,9}", used in 0..99_u64, limit in 0..99_u64) {
            let said = format!("{name} exceeded quota: {name}, requested: cpu=99, used: cpu={used}, limited: cpu={limit}");
            let refusal = QuotaRefusal::parse(&said).unwrap();
            prop_assert_eq!(refusal.shortfall().collect::<Vec<_>>(), [("cpu", (99 + used - limit) * 1000)]);
            prop_assert_eq!(refusal.leaves_room(), used < limit);
            prop_assert!(QuotaRefusal::parse(&name).is_none());
        }
    }
}
