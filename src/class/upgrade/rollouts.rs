//! The rollouts that say what a record of format `v3:` and its `status.history` said.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::v3::{self, Activity, State};
use crate::api::{
    Change, DesiredNodeClass, Evidence, Group, GroupProgress, GroupStep, Impact, LaunchSource, NodeClassRolloutSpec,
    Outcome, PastChange, Phase, RolloutCause, Source, Verb,
};
use crate::class::rollouts;
use crate::rollout::{self, Facts, Fleet, History, Launch, Rollout};
use crate::time::later;
use crate::{NAME, karpenter, spec};

/// Who did it was not recorded.
pub(super) const UNKNOWN: &str = "unknown";
const SECOND: SignedDuration = SignedDuration::from_secs(1);

pub struct Stored<'a> {
    pub keeping: &'a v3::Keeping,
    /// These are the entries of `status.history`, newest first.
    pub past: &'a [PastChange],
    pub regressions: &'a [v3::Regression],
}

impl Stored<'_> {
    /// Returns the rollouts, oldest first.
    pub fn rollouts(&self, desired: Option<&DesiredNodeClass>, launches: &[Launch], facts: Facts) -> Vec<Rollout> {
        let old = &self.keeping.rollout;
        let mut all = self.past_rollouts(facts.now);
        self.add_latest_change(&mut all);
        self.keep_stable_spec(&mut all, facts);
        self.keep_abort(&mut all);

        let has_waves = desired.is_some_and(|desired| !desired.spec.rollout.waves.is_empty());
        let is_watched = old.watch.as_ref().is_some_and(|watch| watch.other_drift.is_empty());
        let has_ended = matches!(old.state, State::Proven | State::Done) && !is_watched;
        if let Some(change) = all.iter_mut().rfind(|it| it.status.started_at.is_some()) {
            if self.keeping.in_force.number > 0 {
                change.spec.set_revision_from(rollouts::spec_of(change.spec.cause, &self.keeping.in_force, None));
            }
            if old.state == State::Proven && !has_waves {
                change.status.groups = groups_without_waves(facts);
            }
            if old.state == State::Done {
                change.status.rolled_out_at = change.status.started_at;
            }
            if has_ended {
                change.succeed(if old.state == State::Done { change.started_at() } else { facts.now });
            } else {
                (change.status.phase, change.status.ended_at) = (Phase::Progressing, None);
                change.status.karpenter_lag = old.lag.as_ref().map(|lag| lag.rest.clone());
                change.status.rolled_out_at.take_if(|_| old.state != State::Done);
            }
        }
        if has_ended && !old.waves.groups.is_empty() {
            all.push(self.outside_rollout(&all, facts));
        }
        if let Some(latest) = all.iter_mut().rfind(|it| it.is_under_way()) {
            self.keep_progress(latest, facts);
        }
        self.leave_failure_to_a_person(&mut all, launches, facts);
        all
    }

    fn past_rollouts(&self, now: Timestamp) -> Vec<Rollout> {
        let old = &self.keeping.rollout;
        let first =
            self.past.last().map(|past| past.time.0).into_iter().chain(old.taken_back.as_ref().map(|it| it.from));
        let first = first.chain(old.since).chain((!old.waves.groups.is_empty()).then_some(old.waves.began)).min();
        let adoption = spec_for(RolloutCause::Adoption, None);
        let mut all = vec![Rollout::succeeded(adoption, later(first.unwrap_or(now), -SECOND))];
        let (mut past, mut previous) = (self.past.iter().rev().peekable(), None);
        while let Some(entry) = past.next() {
            let PastChange { time, hash, manager, impact, paths, values, outcome } = entry.clone();
            let (time, ended) = (time.0, past.peek().map_or(now, |next| next.time.0));
            let change = Change { hash, impact, paths, values, nodes: None, reasons: Vec::new(), preflight: None };
            let change = self.keeping.change.clone().filter(|it| it.hash == change.hash).unwrap_or(change);
            let cause = match previous {
                Some(Outcome::Reverted) => RolloutCause::Rollback,
                _ if manager == NAME => RolloutCause::Release,
                _ => RolloutCause::Template,
            };
            let spec = NodeClassRolloutSpec { requested_by: Some(manager), ..spec_for(cause, Some(change)) };
            let mut rollout = Rollout::starting(spec, time);
            match outcome {
                Outcome::RollingOut => {}
                Outcome::RolledOut => rollout = Rollout::succeeded(rollout.spec, time),
                Outcome::Superseded => rollout.give_way(Phase::Superseded, "superseded", ended),
                Outcome::Reverted => rollout.give_way(Phase::RolledBack, "reverted", ended),
                Outcome::Aborted => {
                    rollout.record_action(Verb::Abort, UNKNOWN, None, time);
                    rollout.set_message("It was aborted.");
                    rollout.end(Phase::RolledBack, ended);
                }
            }
            if impact == Impact::None && outcome == Outcome::RolledOut {
                rollout.status.started_at = None;
            } else {
                previous = Some(outcome);
            }
            all.push(rollout);
            // An abort had no entry of its own, and so no time.
            if outcome == Outcome::Aborted {
                all.push(Rollout::succeeded(rollback(), later(ended, -SECOND).max(time)));
            }
        }
        all
    }

    /// A mark has no history, and neither has format `v1:`.
    fn add_latest_change(&self, all: &mut Vec<Rollout>) {
        let old = &self.keeping.rollout;
        let Some(since) = old.since else { return };
        let is_going_back = matches!(old.state, State::GoingBack | State::Aborted { .. });
        let latest = all.iter_mut().rfind(|it| it.status.started_at.is_some() && it.changes_class());
        if let Some(latest) = latest.filter(|latest| latest.is_rollback() || !is_going_back) {
            latest.status.started_at = Some(since);
            if latest.is_rollback() && latest.spec.requested_by.is_none() {
                latest.spec.change = self.keeping.change.clone().or(latest.spec.change.take());
            }
            return;
        }
        let change = self.keeping.change.clone().unwrap_or_else(unknown_change);
        if !is_going_back {
            return all.push(Rollout::starting(spec_for(RolloutCause::Template, Some(change)), since));
        }
        let from = old.taken_back.as_ref().map_or(since, |taken_back| taken_back.from);
        let mut undone = Rollout::starting(spec_for(RolloutCause::Template, None), from);
        undone.give_way(Phase::RolledBack, "undone", since);
        all.extend([undone, Rollout::starting(spec_for(RolloutCause::Rollback, Some(change)), since)]);
    }

    fn keep_stable_spec(&self, all: &mut [Rollout], facts: Facts) {
        let Some(good) = &self.keeping.rollout.last_good else { return };
        let template = good.revision.as_ref().map(|revision| spec::drift_hash(&revision.template.spec));
        let mut earlier = all.iter_mut().rev().filter(|it| it.status.started_at.is_some()).skip(1);
        let Some(stable) = earlier.find(|it| it.has_succeeded() || Some(&it.spec.template_hash) == template.as_ref())
        else {
            return;
        };
        if let Some(revision) = &good.revision {
            let own = rollouts::spec_of(stable.spec.cause, revision, stable.spec.change.clone());
            stable.spec = NodeClassRolloutSpec { requested_by: stable.spec.requested_by.clone(), ..own };
        }
        stable.spec.spec_digest = good.digest();
        stable.succeed(good.left);
        let images = facts.usage.claims().flat_map(|claim| &claim.image);
        let resolved = facts.class.into_iter().flat_map(|class| &class.resolved.amis).map(|ami| &ami.id);
        stable.status.launches_from = good.traits.as_ref().map(|traits| LaunchSource {
            class_hash: karpenter::versioned(traits.hash_version.as_deref(), Some(&traits.hash)),
            amis: images.chain(resolved).filter(|id| traits.amis.contains(&spec::digest(json!(id)))).cloned().collect(),
            ami_version: good.release.as_ref().map(|release| release.version.clone()),
            kubernetes_minor: good.release.as_ref().map(|release| release.kubernetes_minor),
            ..LaunchSource::default()
        });
    }

    fn keep_abort(&self, all: &mut Vec<Rollout>) {
        let old = &self.keeping.rollout;
        let Some(undone) = all.iter_mut().rfind(|it| it.status.phase == Phase::RolledBack) else { return };
        let since = old.since.unwrap_or_default();
        match &old.state {
            State::Aborted { template, waiting, why } => {
                if undone.abort().is_none() {
                    undone.record_action(Verb::Abort, UNKNOWN, None, since);
                }
                undone.status.blocks_template = true;
                undone.spec.template_hash.clone_from(template);
                undone.set_message(why);
                all.extend(waiting.clone().map(|hash| rejected(hash, since)));
            }
            _ if old.taken_back.as_ref().is_some_and(|it| it.was_bad) && !undone.is_bad() => {
                undone.status.evidence.push(Evidence::failing(Source::Class, "the class", "It had failed.".into()));
            }
            _ => {}
        }
    }

    /// Waves that went on after a change had ended were for something else that had drifted nodes.
    fn outside_rollout(&self, all: &[Rollout], facts: Facts) -> Rollout {
        let waves = &self.keeping.rollout.waves;
        let (cause, summary) = match facts.usage.claims().find(|claim| claim.is_drifted_by_pool()) {
            Some(claim) => {
                (RolloutCause::NodePool, format!("NodePool {} was edited", claim.pool.as_deref().unwrap_or_default()))
            }
            None => (RolloutCause::Other, "Nodes drifted with no change of the class".into()),
        };
        let before =
            all.iter().rfind(|it| it.status.started_at.is_some()).map(|it| it.spec.clone()).unwrap_or_default();
        let spec = NodeClassRolloutSpec { cause, summary, change: None, requested_by: None, ..before };
        // The first new node may be older than the waves, but is younger than every old one.
        let newest_old = waves.groups.values().map(|position| later(position.old_until, SECOND)).max();
        Rollout::starting(spec, newest_old.unwrap_or(waves.began).min(waves.began))
    }

    fn keep_progress(&self, rollout: &mut Rollout, facts: Facts) {
        let old = &self.keeping.rollout;
        if !old.waves.groups.is_empty() {
            rollout.status.groups = groups(&old.waves, facts);
        }
        if old.waves.approved > 0 {
            rollout.record_action(Verb::ApproveWave, UNKNOWN, Some(old.waves.approved), old.waves.began);
        }
        rollout.status.baseline = Some(old.baseline().into());
        rollout.status.evidence.extend(self.regressions.iter().map(|v3::Regression { workload, group, message }| {
            Evidence {
                group: Some(group.clone()),
                workload: Some(*workload),
                ..Evidence::failing(Source::Workloads, "A workload", message.clone())
            }
        }));
        match &old.waves.halt {
            Some(halt) => rollout.halt(&halt.why),
            None => self.regressions.iter().take(1).for_each(|regression| rollout.halt(&regression.message)),
        }
    }

    /// An upgrade never replaces a node. So `onFailure` does not act on a failure that the release before had let stand.
    fn leave_failure_to_a_person(&self, all: &mut [Rollout], launches: &[Launch], facts: Facts) {
        let old = &self.keeping.rollout;
        let mut history = History::default();
        all.iter().for_each(|rollout| history.add(rollout.clone()));
        let is_failing = rollout::assess(Fleet::new(&history, facts), launches).is_failing();
        let was_due_for_abort = old.state == State::Failed && !old.is_inherited;
        let latest = all.iter_mut().rfind(|rollout| rollout.is_under_way());
        if let Some(baseline) = latest.and_then(|rollout| rollout.status.baseline.as_mut()) {
            Arc::make_mut(baseline).failing_at_upgrade = is_failing && !was_due_for_abort;
        }
    }
}

fn spec_for(cause: RolloutCause, change: Option<Change>) -> NodeClassRolloutSpec {
    let is_alias = |value: &&crate::api::ChangedValue| value.path.ends_with("].alias");
    let alias = change.iter().flat_map(|change| &change.values).find(is_alias).and_then(|value| value.after.as_deref());
    let release = alias.map(|json| json.trim_matches('"').to_owned()).filter(|alias| !alias.ends_with("@latest"));
    NodeClassRolloutSpec {
        cause,
        summary: rollouts::summary(cause, release.as_deref(), change.as_ref()),
        template_hash: change.as_ref().map(|change| change.hash.clone()).unwrap_or_default(),
        release,
        change,
        ..NodeClassRolloutSpec::default()
    }
}

fn unknown_change() -> Change {
    let (hash, paths, values, reasons) = Default::default();
    Change { hash, impact: Impact::MayReplace, paths, values, nodes: None, reasons, preflight: None }
}

fn rollback() -> NodeClassRolloutSpec {
    spec_for(RolloutCause::Rollback, Some(unknown_change()))
}

/// Returns a change that was aborted at the gate.
pub fn rejected(template_hash: String, time: Timestamp) -> Rollout {
    let spec = NodeClassRolloutSpec { template_hash, ..spec_for(RolloutCause::Template, None) };
    let mut rollout = Rollout { spec, ..Rollout::default() };
    rollout.request_abort(UNKNOWN, time);
    rollout.set_message("It was aborted before it was written.");
    rollout.end(Phase::Rejected, time);
    rollout
}

/// A group whose key no longer matches the cluster is left out, and so starts from the first wave, as it would have.
fn groups(waves: &v3::Waves, facts: Facts) -> Vec<GroupProgress> {
    let security_groups: BTreeSet<_> =
        facts.class.iter().flat_map(|it| &it.resolved.security_groups).map(|it| &it.id).collect();
    let hashed = facts.class.map(|class| rollout::hashed_part(&class.spec));
    let present: BTreeSet<_> = facts.usage.pooled().map(|claim| Group::of(claim, facts.class)).collect();
    let progress = |group: Group| {
        let template = facts.usage.pool(group.pool.as_deref()).map(|pool| &pool.template);
        let spelled = json!({"pool": group.pool, "ami": group.ami, "arch": group.arch});
        let position = waves.groups.get(&spec::digest(json!([spelled, template, security_groups, hashed])))?;
        let (step, since) = match position.activity {
            Activity::Waiting => (GroupStep::Waiting, None),
            Activity::Replacing => (GroupStep::Replacing, None),
            Activity::Arriving(since) => (GroupStep::AwaitingPods, Some(since)),
            Activity::Baking(since) => (GroupStep::Baking, Some(since)),
            Activity::Rest => (GroupStep::LastWave, None),
        };
        Some(GroupProgress {
            group,
            wave: position.wave + 1,
            step,
            since,
            total: position.size,
            replaced: position.gone,
            at_least: Some(position.at_least).filter(|nodes| *nodes > 0),
            released: position.released.clone(),
            ..GroupProgress::default()
        })
    };
    present.into_iter().filter_map(progress).collect()
}

/// Without waves nothing was counted, so each node that is not drifted counts as replaced.
fn groups_without_waves(facts: Facts) -> Vec<GroupProgress> {
    let mut groups = BTreeMap::<Group, GroupProgress>::new();
    for claim in facts.usage.pooled() {
        let group = Group::of(claim, facts.class);
        let fresh =
            || GroupProgress { group: group.clone(), wave: 1, step: GroupStep::LastWave, ..GroupProgress::default() };
        let progress = groups.entry(group.clone()).or_insert_with(fresh);
        progress.total += 1;
        progress.replaced += usize::from(claim.drift_reason(facts.class).is_none());
    }
    groups.into_values().collect()
}
