//! A NodePool's `spec.disruption.budgets`, as they bear on drifted nodes.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::schedule::{SEARCH_DAYS, Schedule};
use crate::spec::duration;

/// Enough for a week of windows of one minute, the shortest that there are.
const MOST_WINDOWS: usize = 12_000;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// A count, or a percentage of the NodePool's initialized nodes.
    nodes: String,
    schedule: Option<String>,
    duration: Option<String>,
    /// Absent means every reason, but an empty list means none.
    reasons: Option<Vec<String>>,
}

/// How many of a NodePool's nodes may be disrupted at once for drift, and the budget that decides it.
#[derive(Debug, PartialEq)]
pub struct Limit<'a> {
    pub nodes: u32,
    pub budget: &'a Budget,
}

/// When drifted nodes may next go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    At(Timestamp),
    Never,
    /// The search gave up among very many short windows.
    Unknown,
}

/// The lowest active budget of a NodePool with this many initialized nodes. None if nothing limits drift.
///
/// Karpenter fails closed: a budget that it cannot read allows nothing, whichever reasons it names.
pub fn limit(budgets: &[Budget], initialized: u32, now: Timestamp) -> Option<Limit<'_>> {
    let limits = budgets.iter().filter_map(|budget| match budget.rule() {
        Some(rule) => {
            let applies = budget.covers_drift() && rule.active(now) != Active::No;
            applies.then(|| Limit { nodes: rule.allows(initialized), budget })
        }
        None => Some(Limit { nodes: 0, budget }),
    });
    // Among equals, the one that will still be there when the others have ended.
    limits.min_by_key(|limit| (limit.nodes, limit.budget.is_readable(), limit.budget.schedule.is_some()))
}

/// The `nodes` of each budget that limits drift at `time`.
pub fn amounts(budgets: &[Budget], time: Timestamp) -> Vec<&str> {
    let applies = |it: &&Budget| it.covers_drift() && it.rule().is_some_and(|rule| rule.active(time) != Active::No);
    budgets.iter().filter(applies).map(|budget| budget.nodes.as_str()).collect()
}

/// The first moment from `now` on when no budget of zero is active.
pub fn next_opening(budgets: &[Budget], now: Timestamp) -> Opening {
    next_without(budgets, now, |rule| rule.amount == 0)
}

/// The first moment from `now` on when no budget at all limits drift.
pub fn next_gap(budgets: &[Budget], now: Timestamp) -> Opening {
    next_without(budgets, now, |_| true)
}

fn next_without(budgets: &[Budget], now: Timestamp, counts: fn(&Rule) -> bool) -> Opening {
    if !budgets.iter().all(Budget::is_readable) {
        return Opening::Never;
    }
    let rules = budgets.iter().filter(|budget| budget.covers_drift()).filter_map(Budget::rule);
    let closing: Vec<Rule> = rules.filter(counts).collect();
    let is_weekly = closing.iter().all(|rule| rule.window.is_none_or(|(schedule, _)| schedule.is_weekly()));
    let period = SignedDuration::from_hours(24 * if is_weekly { 7 } else { i64::from(SEARCH_DAYS) });
    let mut time = now;
    for _ in 0..MOST_WINDOWS {
        match closing.iter().map(|rule| rule.active(time)).max().unwrap_or(Active::No) {
            Active::No => return Opening::At(time),
            Active::Until(end) if end.duration_since(now) <= period => time = end,
            Active::Until(_) | Active::Always => return Opening::Never,
        }
    }
    Opening::Unknown
}

/// Whether no drifted node can ever go: a budget of zero is active at all times, alone or in turns with others.
pub fn never_allow_drift(budgets: &[Budget]) -> bool {
    // Schedules repeat, so any start gives the same answer.
    next_opening(budgets, Timestamp::UNIX_EPOCH) == Opening::Never
}

/// Whether no drifted node may go now, and some may once a schedule has moved on.
pub fn awaits_window(budgets: &[Budget], now: Timestamp) -> bool {
    matches!(next_opening(budgets, now), Opening::At(time) if time > now)
}

impl Budget {
    /// The CRD's pattern lets through schedules that Karpenter then refuses.
    pub fn is_readable(&self) -> bool {
        self.rule().is_some()
    }

    pub fn has_schedule(&self) -> bool {
        self.schedule.is_some()
    }

    fn covers_drift(&self) -> bool {
        self.reasons.as_ref().is_none_or(|reasons| reasons.iter().any(|reason| reason == "Drifted"))
    }

    fn rule(&self) -> Option<Rule> {
        let window = match (&self.schedule, &self.duration) {
            (None, None) => None,
            (schedule, length) => {
                Some((Schedule::parse(schedule.as_deref()?)?, duration::parse(length.as_deref().unwrap_or("0"))?))
            }
        };
        let percentage = self.nodes.strip_suffix('%');
        Some(Rule {
            amount: percentage.unwrap_or(&self.nodes).parse().ok()?,
            is_percentage: percentage.is_some(),
            window,
        })
    }
}

/// As one would look for it in the NodePool: `nodes: 0, schedule: "0 9 * * 1-5", duration: 8h`.
impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "nodes: {}", self.nodes)?;
        self.schedule.iter().try_for_each(|schedule| write!(f, ", schedule: \"{schedule}\""))?;
        self.duration.iter().try_for_each(|duration| write!(f, ", duration: {duration}"))
    }
}

/// A budget that Karpenter can read.
struct Rule {
    amount: u64,
    is_percentage: bool,
    window: Option<(Schedule, SignedDuration)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Active {
    No,
    Until(Timestamp),
    Always,
}

impl Rule {
    fn allows(&self, initialized: u32) -> u32 {
        let nodes =
            if self.is_percentage { self.amount.saturating_mul(initialized.into()).div_ceil(100) } else { self.amount };
        nodes.try_into().unwrap_or(u32::MAX)
    }

    fn active(&self, time: Timestamp) -> Active {
        // For a date that never comes Karpenter's parser answers with the year 1, which Karpenter takes for a window
        // that has begun.
        let end = self.window.and_then(|(schedule, duration)| schedule.latest(time)?.checked_add(duration).ok());
        match end {
            Some(end) if end > time => Active::Until(end),
            Some(_) => Active::No,
            None => Active::Always,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::spec::arbitrary::seeded;

    const WEDNESDAY: &str = "2026-03-11T10:30:00Z";

    fn budgets(list: &Value) -> Vec<Budget> {
        serde_json::from_value(list.clone()).unwrap()
    }

    fn closed(schedule: &str, duration: &str) -> Value {
        json!({"nodes": "0", "schedule": schedule, "duration": duration})
    }

    #[test]
    fn the_lowest_active_budget_for_drift_decides() {
        for (list, expected) in [
            (json!([]), None),
            (json!([{"nodes": "10%"}]), Some((3, 0))),
            (json!([{"nodes": "10%"}, {"nodes": "2"}]), Some((2, 1))),
            (
                json!([{"nodes": "5"}, {"nodes": "0", "reasons": ["Empty"]}, {"nodes": "0", "reasons": []}]),
                Some((5, 0)),
            ),
            (json!([{"nodes": "5"}, {"nodes": "0%", "reasons": ["Empty", "Drifted"]}]), Some((0, 1))),
            (json!([{"nodes": "5"}, closed("0 9 * * mon-fri", "1h31m0s")]), Some((0, 1))),
            (json!([{"nodes": "5"}, closed("0 9 * * mon-fri", "90m")]), Some((5, 0))),
            (json!([closed("@daily", "12h"), {"nodes": "0"}]), Some((0, 1))),
            (json!([{"nodes": "9", "schedule": "0 0 * * 7", "duration": "1h", "reasons": ["Empty"]}]), Some((0, 0))),
        ] {
            let budgets = budgets(&list);
            let expected = expected.map(|(nodes, index)| Limit { nodes, budget: &budgets[index] });
            assert_eq!(limit(&budgets, 21, WEDNESDAY.parse().unwrap()), expected, "{list}");
        }
    }

    #[test]
    fn outside_the_schedules_nothing_limits_drift() {
        let one = |schedule| json!({"nodes": "1", "schedule": schedule, "duration": "12h"});
        for (list, gap) in [
            (json!([]), Some(WEDNESDAY)),
            (json!([{"nodes": "1", "reasons": ["Empty"]}, one("0 12 * * *")]), Some(WEDNESDAY)),
            (json!([one("0 0 * * *"), closed("0 12 * * *", "1h")]), Some("2026-03-11T13:00:00Z")),
            (json!([one("0 0 * * *"), one("0 12 * * *")]), None),
            (json!([one("0 0 * * *"), {"nodes": "100%"}]), None),
        ] {
            let expected = gap.map_or(Opening::Never, |time| Opening::At(time.parse().unwrap()));
            assert_eq!(next_gap(&budgets(&list), WEDNESDAY.parse().unwrap()), expected, "{list}");
        }
    }

    #[test]
    fn a_window_opens_when_the_last_budget_of_zero_ends() {
        for (list, opens) in [
            (json!([{"nodes": "1"}]), WEDNESDAY),
            (json!([closed("0 9 * * mon-fri", "8h")]), "2026-03-11T17:00:00Z"),
            (json!([closed("0 9 * * mon-fri", "8h"), closed("0 16 * * *", "4h")]), "2026-03-11T20:00:00Z"),
            (json!([closed("0 0 * * mon-fri", "24h")]), "2026-03-14T00:00:00Z"),
            (json!([closed("@hourly", "59m")]), "2026-03-11T10:59:00Z"),
            (json!([closed("0 0 * 1-11 *", "24h")]), "2026-12-01T00:00:00Z"),
        ] {
            let opening = next_opening(&budgets(&list), WEDNESDAY.parse().unwrap());
            assert_eq!(opening, Opening::At(opens.parse().unwrap()), "{list}");
            assert!(!never_allow_drift(&budgets(&list)), "{list}");
        }
    }

    #[test]
    fn budgets_that_leave_no_gap_never_allow_drift() {
        for list in [
            json!([{"nodes": "10%"}, {"nodes": "0"}]),
            json!([{"nodes": "0%", "reasons": ["Drifted"]}]),
            json!([closed("@daily", "24h")]),
            json!([closed("* * * * *", "1m")]),
            json!([closed("@monthly", "744h")]),
            json!([closed("0 0 * * mon-fri", "24h"), closed("0 0 * * sat", "48h")]),
            json!([closed("0 0 30 2 *", "1h")]),
            json!([closed("0 0 * * sat-sun", "1h")]),
        ] {
            assert!(never_allow_drift(&budgets(&list)), "{list}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_opening_is_the_first_minute_that_allows_a_node(
            windows in prop::collection::vec(("(0|15|\\*/20) (\\*|9|8-12|\\*/3) \\* \\* (\\*|3|1-5)", 1..200u32), 1..3),
        ) {
            let list = windows.iter().map(|(schedule, minutes)| closed(schedule, &format!("{minutes}m"))).collect();
            let (budgets, now) = (budgets(&list), WEDNESDAY.parse::<Timestamp>().unwrap());
            let end = now + SignedDuration::from_hours(6);
            let mut minutes = (0..360).map(|minute| now + SignedDuration::from_mins(minute));
            let opening = match next_opening(&budgets, now) {
                Opening::At(time) if time < end => Some(time),
                _ => None,
            };
            prop_assert_eq!(opening, minutes.find(|time| limit(&budgets, 10, *time).is_none()));
        }
    }
}
