//! When a rollout can succeed at the earliest.

use jiff::Timestamp;

use super::groups::{self, Old};
use crate::api::{GroupProgress, GroupStep, Phase, Wave};
use crate::karpenter::budget::{self, Opening};
use crate::rollout::{Fleet, Rollout, clearing};
use crate::time::later;

/// Returns when the rollout under way would succeed if nodes were replaced in no time and waves were approved at once.
///
/// There is no such time while the rollout is halted or frozen, or before it has a node to replace or to bake.
pub fn earliest_finish(fleet: Fleet, declared: &[Wave]) -> Option<Timestamp> {
    let rollout = fleet.history.under_way().filter(|it| it.status.phase == Phase::Progressing)?;
    let last_bake_begins = match rollout.status.last_bake_since {
        Some(since) => since,
        None if fleet.is_frozen() => return None,
        None => {
            let old = groups::old_nodes(fleet);
            let of_group = |it: &GroupProgress| {
                waves_end(it, old.get(&it.group).map_or(&[], Vec::as_slice), rollout, declared, fleet)
            };
            rollout.status.groups.iter().map(of_group).max()?
        }
    };
    Some(later(last_bake_begins, fleet.facts.join_timeout).max(fleet.facts.now))
}

/// Returns when a group can enter the last wave.
fn waves_end(progress: &GroupProgress, old: &[Old], rollout: &Rollout, declared: &[Wave], fleet: Fleet) -> Timestamp {
    let (facts, mut time) = (fleet.facts, fleet.facts.now);
    if progress.step == GroupStep::LastWave {
        return time;
    }
    let budgets = facts.usage.pool(progress.group.pool.as_deref()).map_or(&[][..], |pool| &pool.budgets);
    // Failing nodes wait for no wave.
    let mut gone = progress.replaced + old.iter().filter(|old| clearing::shows_failure(old.claim, fleet)).count();
    let mut step = progress.step;
    for wave in rollout.waves(declared).iter().skip(progress.wave.saturating_sub(1)) {
        if step == GroupStep::Waiting && gone >= progress.total {
            break;
        }
        let quota = wave.share_of(progress.total);
        if gone < quota
            && let Opening::At(opens) = budget::next_opening(budgets, time)
        {
            time = opens;
        }
        gone = gone.max(quota);
        // A rollback bakes only for the sake of the nodes that it has yet to replace.
        if rollout.is_rollback() && gone >= progress.total {
            break;
        }
        let bake_begins = progress.since.filter(|_| step == GroupStep::Baking).unwrap_or(time);
        time = time.max(later(bake_begins, wave.bake()));
        step = GroupStep::Waiting;
    }
    time
}
