//! Waves: which old nodes may go now.
//!
//! Each group goes through the waves by itself, and starts its next one only when the others have ended theirs:
//!
//! ```text
//!   Waiting ─► Replacing ─► AwaitingPods ─► Baking ─► Waiting ─► … ─► LastWave
//!                  ▲             │
//!                  └─────────────┘ no pod was tried, so one more node goes
//! ```
//!
//! | Module | Answers |
//! |---|---|
//! | `groups` | Which groups are there, and which old nodes has each? |
//! | `progress` | How far has one group come? |
//! | `choice` | Which of its nodes go next? |
//! | `trial` | Do its new nodes run their pods? |
//! | `finish` | When can the last wave end? |

mod choice;
mod finish;
mod groups;
mod progress;
pub(super) mod trial;

use jiff::Timestamp;

pub use self::finish::earliest_finish;
use self::progress::Turn;
use super::{Assessment, Context, Fleet, History, Rollout};
use crate::api::{Evidence, GroupProgress, GroupStep, Phase, Wave, WaveStart};
use crate::health::PodView;
use crate::time::{Alarm, whole_millis};

/// Counts the old nodes of each group. A group that is new starts before the first wave.
pub(super) fn count(history: &mut History, context: Context) {
    let Some(latest) = history.latest().filter(|it| it.is_under_way() || it.replaced() < it.total()) else { return };
    let (old, mut next) = (groups::old_nodes(Fleet::new(history, context.facts)), latest.clone());
    let groups = &mut next.status.groups;
    for group in old.keys().filter(|_| latest.is_under_way()) {
        if groups.iter().all(|progress| progress.group != *group) {
            let step = if context.settings.waves.is_empty() { GroupStep::LastWave } else { GroupStep::Waiting };
            groups.push(GroupProgress { group: group.clone(), wave: 1, step, ..GroupProgress::default() });
        }
    }
    for progress in groups.iter_mut() {
        let before = progress.total;
        progress.count(old.get(&progress.group).map_or(&[], Vec::as_slice));
        // A group skips the waves that have no node to guard. They are due again if more nodes turn out to be old.
        let has_skipped = progress.step == GroupStep::LastWave && progress.wave <= context.settings.waves.len();
        if has_skipped && progress.total > before && latest.is_under_way() {
            progress.step = GroupStep::Waiting;
        }
    }
    if next.replaced() > latest.replaced() {
        next.status.last_replaced_at = Some(whole_millis(context.facts.now));
    }
    let groups = &mut next.status.groups;
    // With no waves declared, someone has decided to let the nodes go. A halt must still be lifted by hand.
    if latest.status.phase == Phase::Progressing && latest.waves(&context.settings.waves).is_empty() {
        groups.iter_mut().filter(|it| it.step != GroupStep::LastWave).for_each(GroupProgress::start_last_wave);
    }
    history.replace_latest(next);
}

/// Moves each group on. Returns the nodes that must be read before any can be chosen.
pub(super) fn follow(
    history: &mut History,
    assessment: &Assessment,
    context: Context,
    alarm: &mut Alarm,
) -> Vec<String> {
    let Some(latest) = history.latest().filter(|it| it.status.phase == Phase::Progressing) else { return Vec::new() };
    let (facts, waves) = (context.facts, latest.waves(&context.settings.waves));
    let fleet = Fleet::new(history, facts);
    let (old, mut next, mut unread) = (groups::old_nodes(fleet), latest.clone(), Vec::new());

    // A group with no old node left still has its bake, unless nothing can come of that or the spec is the stable one.
    let skips_bake = latest.is_rollback() || matches!(facts.pod_view, PodView::Denied);
    for progress in next.status.groups.iter_mut().filter(|it| !old.contains_key(&it.group)) {
        if skips_bake || matches!(progress.step, GroupStep::Waiting | GroupStep::LastWave) {
            progress.start_last_wave();
        }
    }

    if !fleet.is_frozen() && facts.pod_view.cache().is_some() && !fleet.may_inherit_failure() {
        start_due(&mut next, waves);
        let mut turn = Turn { rollout: latest, fleet, assessment, context, alarm, unread: &mut unread };
        let mut passed = Vec::new();
        for progress in &mut next.status.groups {
            let old = old.get(&progress.group).map_or(&[][..], Vec::as_slice);
            passed.extend(progress.follow(waves, old, &mut turn));
        }
        for evidence in passed {
            next.status.evidence.retain(|earlier| !earlier.is_like(&evidence));
            next.status.evidence.push(evidence);
        }
    }
    let is_awaited = !fleet.is_frozen() && !next.is_half_replaced() && assessment.stuck().is_none();
    for progress in next.status.groups.iter_mut().filter(|it| it.step == GroupStep::LastWave) {
        progress.note_standstill(old.get(&progress.group).filter(|_| is_awaited).map_or(&[], Vec::as_slice), facts.now);
    }
    note_wave_start(&mut next, waves, facts.now);

    history.replace_latest(next);
    unread
}

/// A group that is blocked holds up no other: its NodePool's budget may be closed until the weekend.
fn start_due(rollout: &mut Rollout, waves: &[Wave]) {
    let moving = rollout.status.groups.iter().filter(|it| it.blocked_since.is_none() && it.step != GroupStep::LastWave);
    let slowest = moving.map(|progress| progress.wave).min();
    let mut groups = std::mem::take(&mut rollout.status.groups);
    for progress in groups.iter_mut().filter(|it| it.step == GroupStep::Waiting && Some(it.wave) <= slowest) {
        match progress.wave_in(waves) {
            None => progress.start_last_wave(),
            Some(wave) if rollout.needs_approval(progress.wave, wave) => {}
            Some(_) => progress.step = GroupStep::Replacing,
        }
    }
    rollout.status.groups = groups;
}

fn note_wave_start(rollout: &mut Rollout, waves: &[Wave], now: Timestamp) {
    let begun = rollout.status.groups.iter().filter(|it| it.step != GroupStep::Waiting && it.replaced < it.total);
    let number = |it: &GroupProgress| if it.step == GroupStep::LastWave { waves.len() + 1 } else { it.wave };
    let wave = begun.map(number).max();
    if let Some(wave) = wave.filter(|wave| rollout.status.waves.iter().all(|known| known.wave < *wave)) {
        rollout.status.waves.push(WaveStart { wave, started_at: whole_millis(now) });
    }
}

/// Returns what keeps a bake from beginning or ending at `moment`.
pub(super) fn awaited(assessment: &Assessment, moment: Timestamp) -> Option<&Evidence> {
    assessment.evidence.iter().find(|it| it.holds_up(moment))
}

/// Whether Karpenter is replacing an old node now, whose pods have yet to be tried.
pub(super) fn is_replacing(fleet: Fleet, alarm: &mut Alarm) -> bool {
    let old = groups::old_nodes(fleet);
    let mut leaving = old.values().flatten().filter(|old| old.is_leaving());
    leaving.any(|old| old.lingers_at().is_none_or(|time| !alarm.has_passed(time)))
}

impl Rollout {
    /// Returns the first wave that a group waits to have approved.
    pub fn awaited_approval(&self, declared: &[Wave]) -> Option<usize> {
        let needs_approval = |it: &&GroupProgress| {
            it.step == GroupStep::Waiting
                && it.wave_in(self.waves(declared)).is_some_and(|wave| self.needs_approval(it.wave, wave))
        };
        self.status.groups.iter().filter(needs_approval).map(|progress| progress.wave).min()
    }

    /// Returns since when no old node has been leaving, if that is so in every group that has one left.
    pub fn standstill(&self) -> Option<Timestamp> {
        let left = self.status.groups.iter().filter(|it| it.replaced < it.total);
        left.map(|it| it.blocked_since).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn is_stuck(&self) -> bool {
        self.status.evidence.iter().any(Evidence::is_stuck)
    }

    /// Whether `promote` has a wait to end: a bake, pods that do not come back, or a wave that is blocked.
    pub fn can_be_promoted(&self) -> bool {
        let is_waiting = match self.is_in_last_wave() {
            true => self.status.last_bake_since.is_some() || self.standstill().is_some(),
            false => self.status.groups.iter().any(GroupProgress::is_waiting_in_wave),
        };
        self.status.phase == Phase::Progressing && (is_waiting || self.is_stuck())
    }

    /// Ends that wait. In the last wave the rollout has then succeeded, unless most of its nodes were only held for pods.
    pub fn promote(&mut self, now: Timestamp) {
        if self.is_in_last_wave() && (self.is_half_replaced() || !self.is_stuck()) {
            return self.succeed(now);
        }
        self.status.groups.iter_mut().filter(|it| it.is_waiting_in_wave()).for_each(GroupProgress::end_wave);
    }
}
