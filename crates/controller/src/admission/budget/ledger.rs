//! What a policy's runs have spent and reserved. A ledger is stored as JSON, which later releases must be able to read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sandboxrun_api::plan::Money;
use sandboxrun_api::{Budget, BudgetLimits, Quantity};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const DEFAULT_WINDOW_SECONDS: u32 = 3600;
/// Settled runs are summed for each requester over this fraction of the window, which bounds the ledger's size.
const SLICES: i64 = 60;
/// Limit: A policy's ledger, which must fit a ConfigMap.
const MAX_BYTES: usize = 768 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    format: u32,
    /// Each requester and charge, by run UID. One that is never settled, because the run and the controller both went,
    /// stays charged in full.
    reserved: BTreeMap<String, (String, Charge)>,
    /// The charges of the runs that have ended, by requester.
    settled: BTreeMap<String, Vec<Charge>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Charge {
    /// This time, in Unix seconds, is no earlier than the end of the runs that the charge stands for.
    at: i64,
    runs: u64,
    cost: Money,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { format: FORMAT, reserved: BTreeMap::new(), settled: BTreeMap::new() }
    }
}

pub struct Reservation<'a> {
    pub run_uid: &'a str,
    pub requester: &'a str,
    pub most: Money,
    /// The latest that the run can end.
    pub ends_by: Timestamp,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Overspent {
    #[error("the run could cost {most}, above all {limit} of {whose}; lower its timeout, CPU or memory")]
    TooCostly { most: Money, limit: Money, whose: String },
    #[error("{whose} allows {limit} in {window} s and is spent; it returns at {returns} at the latest")]
    Spent { whose: String, limit: String, window: i64, returns: Timestamp },
    #[error("the policy's ledger is full; spread its requesters over more policies, or shorten its window")]
    LedgerFull,
}

fn window(budget: &Budget) -> i64 {
    budget.window_seconds.unwrap_or(DEFAULT_WINDOW_SECONDS).into()
}

impl Ledger {
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().filter(|ledger: &Self| ledger.format == FORMAT)
    }

    /// Reserving again for the same run replaces its reservation.
    pub fn reserve(&mut self, budget: &Budget, run: &Reservation, now: Timestamp) -> Result<(), Overspent> {
        self.expire(now.as_second() - window(budget));
        self.reserved.remove(run.run_uid);

        let own = format!("the budget of {:?}", run.requester);
        check(&budget.per_requester, self.charges(Some(run.requester)), run.most, window(budget), &own)?;
        check(&budget.total, self.charges(None), run.most, window(budget), "the policy's total budget")?;
        if serde_json::json!(self).to_string().len() > MAX_BYTES {
            return Err(Overspent::LedgerFull);
        }

        let charge = Charge { at: run.ends_by.as_second() + 1, runs: 1, cost: run.most };
        self.reserved.insert(run.run_uid.to_owned(), (run.requester.to_owned(), charge));
        Ok(())
    }

    /// Turns a reservation into a charge, or with no `cost` into nothing. A second call changes nothing.
    pub fn settle(&mut self, budget: &Budget, run_uid: &str, cost: Option<Money>, now: Timestamp) {
        let Some((requester, _)) = self.reserved.remove(run_uid) else { return };
        let Some(cost) = cost else { return };

        let slice = (window(budget) / SLICES).max(1);
        let at = (now.as_second() / slice + 1) * slice;
        let charges = self.settled.entry(requester).or_default();
        match charges.last_mut().filter(|last| last.at == at) {
            Some(last) => {
                last.runs += 1;
                last.cost.0 = last.cost.0.saturating_add(cost.0);
            }
            None => charges.push(Charge { at, runs: 1, cost }),
        }
    }

    fn expire(&mut self, oldest: i64) {
        self.reserved.retain(|_, (_, charge)| charge.at > oldest);
        for charges in self.settled.values_mut() {
            charges.retain(|charge| charge.at > oldest);
        }
        self.settled.retain(|_, charges| !charges.is_empty());
    }

    /// Returns the charges of one requester, or of all.
    fn charges(&self, of: Option<&str>) -> Vec<Charge> {
        let reserved = self.reserved.values().map(|(requester, charge)| (requester, charge));
        let settled =
            self.settled.iter().flat_map(|(requester, charges)| charges.iter().map(move |charge| (requester, charge)));
        reserved
            .chain(settled)
            .filter(|(requester, _)| of.is_none_or(|of| of == *requester))
            .map(|(_, charge)| *charge)
            .collect()
    }
}

fn check(
    limits: &BudgetLimits,
    mut charges: Vec<Charge>,
    most: Money,
    window: i64,
    whose: &str,
) -> Result<(), Overspent> {
    let max_runs = limits.max_runs.map_or(u64::MAX, u64::from);
    let max_cost = Money(limits.max_cost.as_ref().map_or(u64::MAX, Quantity::nanos));
    if most > max_cost {
        return Err(Overspent::TooCostly { most, limit: max_cost, whose: whose.to_owned() });
    }

    // Going from the newest charge back, the first that does not fit beside this run is the one that must age out.
    charges.sort_by_key(|charge| std::cmp::Reverse(charge.at));
    let mut runs = 1;
    let mut cost = most.0;
    for charge in charges {
        runs += charge.runs;
        cost = cost.saturating_add(charge.cost.0);
        if runs > max_runs || cost > max_cost.0 {
            let limit = if runs > max_runs { format!("{max_runs} runs") } else { format!("a cost of {max_cost}") };
            let returns = Timestamp::from_second(charge.at + window).unwrap_or(Timestamp::MAX);
            return Err(Overspent::Spent { whose: whose.to_owned(), limit, window, returns });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use sandboxrun_fixtures::{lost, released};
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn budget(value: Value) -> Budget {
        serde_json::from_value(value).unwrap()
    }

    fn reserve(
        ledger: &mut Ledger,
        budget: &Budget,
        run_uid: &str,
        requester: &str,
        now: i64,
    ) -> Result<(), Overspent> {
        ledger.reserve(
            budget,
            &Reservation { run_uid, requester, most: Money(4_000_000_000), ends_by: at(now + 30) },
            at(now),
        )
    }

    #[test]
    fn a_reservation_holds_the_whole_cost_until_it_is_settled_once() {
        let mut ledger = Ledger::default();
        let budget = budget(json!({"windowSeconds": 60, "total": {"maxCost": "9"}}));
        for uid in ["a", "b", "b"] {
            assert_eq!(reserve(&mut ledger, &budget, uid, "x", 0), Ok(()));
        }
        assert!(reserve(&mut ledger, &budget, "c", "y", 0).unwrap_err().to_string().contains("a cost of 9 in 60 s"));
        ledger.settle(&budget, "a", Some(Money(1_000_000_000)), at(5));
        ledger.settle(&budget, "a", Some(Money(1_000_000_000)), at(5));
        assert_eq!(reserve(&mut ledger, &budget, "c", "y", 6), Ok(()));
        assert!(reserve(&mut ledger, &budget, "d", "y", 6).is_err());
        ledger.settle(&budget, "c", None, at(7));
        assert_eq!(reserve(&mut ledger, &budget, "d", "y", 7), Ok(()));
    }

    #[test]
    fn the_denial_names_the_very_second_at_which_the_budget_returns() {
        let mut ledger = Ledger::default();
        let budget = budget(json!({"windowSeconds": 60, "perRequester": {"maxRuns": 2}}));
        for (uid, now) in [("a", 0), ("b", 20)] {
            reserve(&mut ledger, &budget, uid, "x", now).unwrap();
            ledger.settle(&budget, uid, Some(Money(0)), at(now));
        }
        assert!(
            reserve(&mut ledger, &budget, "c", "x", 60)
                .unwrap_err()
                .to_string()
                .contains("returns at 1970-01-01T00:01:01Z")
        );
        assert_eq!(reserve(&mut ledger, &budget, "other", "y", 60), Ok(()));
        assert_eq!(reserve(&mut ledger, &budget, "c", "x", 61), Ok(()));
    }

    #[test]
    fn a_run_that_could_never_fit_is_told_to_lower_its_limits() {
        let denial = reserve(&mut Ledger::default(), &budget(json!({"total": {"maxCost": "3"}})), "a", "x", 0)
            .unwrap_err()
            .to_string();
        assert!(denial.contains("could cost 4, above all 3"), "{denial}");
    }

    #[test]
    fn a_released_ledger_opens_whole_and_a_later_format_is_refused() {
        for mut stored in released("ledger.json") {
            assert_eq!(lost(&stored, &json!(Ledger::parse(&stored.to_string()).unwrap())), [""; 0]);
            stored["format"] = json!(FORMAT + 1);
            assert_eq!(Ledger::parse(&stored.to_string()), None);
        }
    }
}
