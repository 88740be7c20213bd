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
        None => last_bake_begins(rollout, declared, fleet)?,
    };
    Some(later(last_bake_begins, fleet.facts.join_timeout).max(fleet.facts.now))
}

/// The last bake begins once every group is in its last wave, and the budgets have let half of all nodes go.
fn last_bake_begins(rollout: &Rollout, declared: &[Wave], fleet: Fleet) -> Option<Timestamp> {
    let old = groups::old_nodes(fleet);
    let (mut begins, mut gone, mut last_waves) = (None, 0, Vec::new());
    for progress in &rollout.status.groups {
        let old = old.get(&progress.group).map_or(&[][..], Vec::as_slice);
        let (entered, gone_before) = waves_end(progress, old, rollout, declared, fleet);
        begins = begins.max(Some(entered));
        gone += gone_before;
        last_waves.push((budget_opens(progress, entered, fleet), progress.total.saturating_sub(gone_before)));
    }
    last_waves.sort();
    for (opens, nodes) in last_waves {
        if 2 * gone < rollout.total() && nodes > 0 {
            begins = begins.max(Some(opens));
            gone += nodes;
        }
    }
    begins
}

/// Returns the first moment from `time` on at which the budgets of a group's NodePool let a node go.
fn budget_opens(progress: &GroupProgress, time: Timestamp, fleet: Fleet) -> Timestamp {
    let budgets = fleet.facts.usage.pool(progress.group.pool.as_deref()).map_or(&[][..], |pool| &pool.budgets);
    match budget::next_opening(budgets, time) {
        Opening::At(opens) => opens,
        _ => time,
    }
}

/// Returns when a group can enter the last wave, and how many of its nodes have gone by then.
fn waves_end(
    progress: &GroupProgress,
    old: &[Old],
    rollout: &Rollout,
    declared: &[Wave],
    fleet: Fleet,
) -> (Timestamp, usize) {
    let mut time = fleet.facts.now;
    // Failing nodes wait for no wave.
    let mut gone = progress.replaced + old.iter().filter(|old| clearing::shows_failure(old.claim, fleet)).count();
    let mut step = progress.step;
    if step == GroupStep::LastWave {
        return (time, gone);
    }
    for wave in rollout.waves(declared).iter().skip(progress.wave.saturating_sub(1)) {
        if step == GroupStep::Waiting && gone >= progress.total {
            break;
        }
        let quota = progress.quota(wave);
        if gone < quota {
            time = budget_opens(progress, time, fleet);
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
    (time, gone)
}
