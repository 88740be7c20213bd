//! The class lane: from top to bottom, the next request that the class needs.

use std::ops::ControlFlow::{self, Break, Continue};

use serde_json::Value;

use super::request::version_of;
use super::status::{self, Findings};
use super::{AtGate, ClassWrite, Request, Step};
use crate::api::PreflightCheck;
use crate::class::deletion::{self, Disposal};
use crate::class::{
    Applying, Karpenter, Keeping, Lifecycle, Mark, Precondition, Problem, Purpose, Reason, Target, Task, Write,
    lifecycle, rollback, target,
};
use crate::gate::{self, Context, Review, State};
use crate::karpenter::{Usage, warnings};
use crate::preflight;
use crate::spec::Difference;
use crate::time::later;

/// A creation is followed by its mark, and a JSON patch by an apply. Any more of that is a fight with the server.
const FOLLOW_UPS: u8 = 2;

/// `Break` once a request has been sent, or there is nothing to do but wait.
type Flow = ControlFlow<()>;

impl Step<'_> {
    pub(super) fn enforce(&mut self) {
        if self.state.is_busy {
            return;
        }

        let mut findings =
            Findings { last_reassertion: self.state.reporting.last_reassertion(), ..Findings::default() };
        if self.work(&mut findings).is_continue() {
            self.stop_holding_unless_needed(&findings);
            self.end_unneeded_lookups();
            self.state.findings = Some(findings);
            self.state.confirmed_for = None;
            self.state.attempts.schedule_retry(self.seen.now);
        }
        self.wake(self.state.attempts.retry_at);
    }

    /// Nodes stay held for a change from when it has passed the gate until it has landed, or no longer passes.
    fn stop_holding_unless_needed(&mut self, findings: &Findings) {
        let is_waiting =
            findings.problems.values().any(|it| matches!(it.reason, Reason::HoldingNodes | Reason::WavesUnavailable));
        let is_applying = matches!(self.state.stored.record.lifecycle, Lifecycle::Applying(_));
        if self.seen.is_complete && !is_waiting && !is_applying {
            self.state.stored.record.holding = None;
        }
    }

    fn work(&mut self, findings: &mut Findings) -> Flow {
        match &self.seen.karpenter {
            Karpenter::Unknown => return Break(()),
            Karpenter::Unreachable(error) => findings.note(Task::Class, Some(error.passing())),
            Karpenter::Missing => {
                let message = "The CRD ec2nodeclasses.karpenter.k8s.aws is not installed. Install Karpenter; nothing else is needed.";
                findings.note(Task::Template, Some(Problem::new(Reason::KarpenterMissing, message)));
                self.release(findings, None)?;
            }
            Karpenter::Installed(_) => {
                self.note_waits();
                self.resume()?;
                self.release(findings, None)?;
                // A template that passes the gate is newer than any reason to roll back.
                self.review(findings)?;
                self.abort(findings)?;
                self.write_class(findings)?;
                self.keep_finalizer(findings)?;
            }
        }
        // Before this, the gate has not had its say.
        let has_news = findings.problems.keys().any(|task| *task != Task::Template);
        if self.seen.is_complete || has_news { Continue(()) } else { Break(()) }
    }

    fn note_waits(&mut self) {
        self.wake(self.state.stored.wait.as_ref().map(|wait| wait.commit_is_whole()));
        let is_upgrading = self.seen.class().is_some_and(|class| warnings::is_upgrading(class, &self.seen.usage));
        self.state.upgrading_since = is_upgrading.then(|| self.state.upgrading_since.unwrap_or(self.seen.now));
        self.wake(self.state.upgrading_since.map(|since| later(since, gate::UPGRADE_PATIENCE)));
    }

    /// The answer to this read is what ends a pause.
    fn resume(&mut self) -> Flow {
        if lifecycle::may_resume(&self.state.stored.record, self.seen) && self.outage().is_none() {
            return self.request(Request::ReadClass);
        }
        Continue(())
    }

    /// Ends the work for a resource that is being deleted, unless its class must be kept a while longer. `listed` is
    /// what uses the class according to the server: a deleted class launches no nodes, so the cache is not taken at
    /// its word.
    pub(super) fn release(&mut self, findings: &mut Findings, listed: Option<&Usage>) -> Flow {
        if !self.seen.desired.is_deleting() {
            return Continue(());
        }
        let request = match deletion::disposal(&self.state.stored.record, self.seen, listed.unwrap_or(&self.seen.usage))
        {
            Disposal::Wait(why) => {
                findings.deletion_blocked = Some(why);
                return Continue(());
            }
            Disposal::Delete if listed.is_some() => Request::DeleteClass,
            Disposal::Delete if self.is_confirmed() => Request::ReadUsage,
            Disposal::Delete => Request::ReadResource,
            Disposal::Orphan if self.seen.desired.has_finalizer() => Request::SetFinalizer(false),
            Disposal::Orphan => return Break(()),
        };
        match self.outage() {
            None => self.attempt(Task::Deletion, request, findings),
            outage => {
                findings.note(Task::Class, outage);
                Continue(())
            }
        }
    }

    fn abort(&mut self, findings: &mut Findings) -> Flow {
        let Some((applying, replaces_nodes)) = rollback::after_abort(&self.state.stored.record, self.seen) else {
            return Continue(());
        };
        let goes_in_waves = replaces_nodes && !self.seen.desired.spec.rollout.waves.is_empty();
        if !self.seen.is_complete {
            return Continue(());
        }
        if let Some(problem) = self.prepare(&applying, goes_in_waves) {
            findings.note(Task::Abort, Some(problem));
            return Continue(());
        }
        self.write_ahead(applying, findings)
    }

    /// Takes the current template to the gate.
    fn review(&mut self, findings: &mut Findings) -> Flow {
        let (seen, state) = (self.seen, &self.state);
        // A revert lands as it was stored, even if the template asks for more: that is a change of its own.
        let is_reverting =
            matches!(&state.stored.record.lifecycle, Lifecycle::Applying(it) if it.purpose == Purpose::Revert);
        if !seen.is_complete || is_reverting {
            return Continue(());
        }
        // A pause must show what resuming would do, so it is judged as its end would be.
        let resumed = seen
            .desired
            .is_paused()
            .then(|| State { record: lifecycle::resumed(&state.stored.record, seen), ..state.stored.clone() });
        let context = Context {
            state: resumed.as_ref().unwrap_or(&state.stored),
            dry_runs: &state.attempts.dry_runs,
            upgrading_since: state.upgrading_since,
            is_forecast: seen.desired.is_paused(),
        };
        let (outcome, cause) = match gate::review(seen, context) {
            Err(_) if self.outage().is_some() => {
                findings.note(Task::Template, self.outage());
                return Continue(());
            }
            Err(question) => return self.request(Request::DryRun(question)),
            Ok(Review::Current) => return Continue(()),
            Ok(Review::Refused(problem)) => {
                findings.note(Task::Template, Some(problem));
                return Continue(());
            }
            Ok(Review::Judged { baseline, proposal, block }) => {
                findings.pending = proposal.change();
                let differences = proposal.target.differences(seen.class());
                findings.differences = status::open_differences(&differences, seen.class());
                if seen.desired.is_paused() {
                    findings.note(Task::Template, Problem::diverged(&differences, seen.class.is_some()));
                    return Continue(());
                }
                let outcome = match block {
                    None => Ok((gate::accept(&state.stored, &baseline, &proposal, seen), proposal.goes_in_waves(seen))),
                    Some(block) => Err((block, proposal.target.spec)),
                };
                (outcome, gate::cause(&state.stored.record, &baseline, seen))
            }
        };
        let problem = match outcome {
            Ok((applying, goes_in_waves)) => {
                let Some(problem) = self.prepare(&applying, goes_in_waves) else {
                    return self.write_ahead(applying, findings);
                };
                problem
            }
            Err((block, _)) if block.needs == PreflightCheck::None => block.problem,
            Err((block, spec)) => match self.look_up_alias_before_preflight(&spec) {
                Some(problem) => problem,
                None => {
                    let stored = &mut self.state.stored;
                    self.state.preflight_spec = Some(spec.into());
                    let before = stored.preflight.clone();
                    preflight::begin(&mut stored.preflight, block.needs, &stored.record, seen);
                    // It has started, or has even passed at once: the gate may now say something else.
                    if stored.preflight != before {
                        return self.review(findings);
                    }
                    block.problem
                }
            },
        };
        let preflight = self.state.stored.preflight.as_ref().map(|preflight| preflight.status(seen));
        findings.pending.iter_mut().for_each(|change| change.preflight.clone_from(&preflight));
        // An aborted template has its rollout already.
        let change = findings.pending.clone().filter(|_| problem.reason != Reason::Aborted);
        self.at_gate = change.map(|change| AtGate { cause, change, why: problem.message.clone() });
        findings.note(Task::Template, Some(problem));
        Continue(())
    }

    /// A pre-flight would take minutes to fail on an alias that does not resolve, and would name no other. But a release
    /// that the operator has chosen is to fail there, so that it is skipped.
    fn look_up_alias_before_preflight(&mut self, spec: &Value) -> Option<Problem> {
        let keeps_alias = self.seen.class().is_some_and(|class| class.selects_as(spec, "amiSelectorTerms"));
        let takes_a_release = self.seen.pinned.is_some() && !keeps_alias;
        if self.state.stored.preflight.is_some() || takes_a_release {
            return None;
        }
        self.look_up_alias(spec, false)
    }

    /// Returns why a change or a rollback cannot be written yet. Its alias must resolve, and then its nodes must be held.
    fn prepare(&mut self, applying: &Applying, goes_in_waves: bool) -> Option<Problem> {
        let is_rollback = applying.is_rollback();
        // There is no lookup while the rights to hold nodes are missing, or it would be repeated for days.
        let lacks_rights = goes_in_waves && !is_rollback && self.waves_unavailable().is_some();
        let spec = applying.next.current.spec(self.seen.class());
        if !lacks_rights && let Some(problem) = self.look_up_alias(&spec, is_rollback) {
            return Some(problem);
        }
        match (goes_in_waves, is_rollback) {
            (false, _) => None,
            (true, true) => self.hold_before_rollback(),
            (true, false) => self.hold_before_change(),
        }
    }

    /// Stores a revision in status before it goes to the class. That write is guarded, so it also proves that this is
    /// the latest template, and that no other leader has moved on.
    fn write_ahead(&mut self, applying: Applying, findings: &mut Findings) -> Flow {
        let (task, applying) = (applying.task(), Box::new(applying));
        if self.state.reporting.is_sending() && self.failure(task).is_none() {
            return Break(());
        }
        if self.awaits_rollouts(&applying) {
            let Some(problem) = self.rollouts_problem() else { return Break(()) };
            findings.note(task, Some(problem));
            return Continue(());
        }
        let mut ahead = self.state.stored.clone();
        ahead.record.lifecycle = Lifecycle::Applying(applying.clone());
        let status = ahead.stored_in(self.seen.desired.status.clone().unwrap_or_default());
        self.attempt(task, Request::WriteAhead { status: status.into(), applying }, findings)
    }

    /// Brings the class to the current revision: a repair, or the write of one that has been stored ahead.
    fn write_class(&mut self, findings: &mut Findings) -> Flow {
        let (seen, record) = (self.seen, &self.state.stored.record);
        let Some(keeping) = lifecycle::current(record, seen) else {
            let is_news =
                |hold: &&mut Problem| !matches!(hold.reason, Reason::AdoptionBlocked | Reason::ClassTerminating);
            if let Some(hold) = findings
                .problems
                .get_mut(&Task::Template)
                .filter(is_news)
                .filter(|_| seen.class.is_some() && !seen.desired.is_paused())
            {
                hold.message.insert_str(0, "The class is not repaired until this template goes ahead. ");
            }
            return Continue(());
        };
        let target = self.target(keeping);
        let differences = target.differences(seen.class());
        if findings.pending.is_none() {
            findings.differences = status::open_differences(&differences, seen.class());
        }
        let damage = self.damage(&differences);
        let Some(write) = Write::plan(&target, seen.class(), &differences, self.state.attempts.apply_fails) else {
            findings.note(Task::Class, self.contested());
            return Continue(());
        };
        let (revision, is_new) = (keeping.current.number, matches!(record.lifecycle, Lifecycle::Applying(_)));
        // Nodes may have come since the revision was stored. Holds that were not stored with it are for a later one.
        let is_rollback = matches!(&record.lifecycle, Lifecycle::Applying(it) if it.is_rollback());
        if is_new && !is_rollback && self.awaits_holds() && self.is_holding_stored() {
            return Break(());
        }
        if self.state.attempts.futile_at.is_some() || (!is_new && self.must_wait(&damage)) {
            findings.note(Task::Class, self.failure(Task::Class).or(self.contested()));
            return Continue(());
        }
        // Another leader, or a watch that lags, could have this one undo a newer revision or miss a pause. Where the
        // class bears the mark of this very revision, its resourceVersion rules that out, and a repair is one request.
        let may_be_stale =
            seen.class.is_none() || differences.iter().any(target::is_in_mark) || !seen.desired_is_watched;
        if may_be_stale && !self.is_confirmed() {
            return self.request(Request::ReadResource);
        }
        self.request(Request::WriteClass(ClassWrite { write, target, revision, damage }.into()))
    }

    fn target(&self, keeping: &Keeping) -> Target {
        let (record, class) = (&self.state.stored.record, self.seen.class());
        let target = Target::new(self.seen.desired.name(), &keeping.current, class);
        let earlier = match &record.lifecycle {
            Lifecycle::Applying(applying) => {
                applying.prior.latest().map(|prior| Mark::new("", prior, class)).or_else(|| class.and_then(Mark::own))
            }
            _ => None,
        };
        let mut mark = Mark::new(&record.keeper, keeping, class);
        mark.releases = self.state.stored.releases.as_ref().map(|history| serde_json::json!(history.for_mark()));
        if self.seen.rollouts.latest().is_none() {
            mark.earlier = class.and_then(Mark::own).map(|own| own.earlier).unwrap_or_default();
        }
        target.replacing(earlier.as_ref()).marked(&mark)
    }

    /// Those of `differences` that others have made. Under a new revision, they are where the class departs from the
    /// one before it too.
    fn damage(&self, differences: &[Difference]) -> Vec<Difference> {
        let mut damage: Vec<_> = differences.iter().filter(|it| !target::is_in_mark(it)).cloned().collect();
        if let Lifecycle::Applying(applying) = &self.state.stored.record.lifecycle {
            let prior = applying.prior.latest().filter(|_| applying.precondition == Precondition::Current);
            let target = prior.map(|prior| Target::new(self.seen.desired.name(), &prior.current, self.seen.class()));
            let from_prior = target.map(|target| target.differences(self.seen.class())).unwrap_or_default();
            damage.retain(|difference| from_prior.contains(difference));
        }
        damage
    }

    fn must_wait(&mut self, damage: &[Difference]) -> bool {
        let (own_version, in_a_row) = &self.state.own_write;
        let follows_own_write = *own_version == version_of(self.seen.class()) && *in_a_row <= FOLLOW_UPS;
        let due = match damage {
            [] if follows_own_write => None,
            // What the mark is to say depends on the rollouts and on the watch class.
            [] if !self.seen.is_complete => return true,
            [] => self.state.tidying.postpone(self.seen.now),
            _ => self.state.repairs.postpone(self.seen.now),
        };
        self.wake(due);
        due.is_some()
    }

    fn contested(&mut self) -> Option<Problem> {
        let until = self.state.repairs.contested_until(self.seen.now);
        self.wake(until);
        until.map(|_| Problem::contested(self.state.rival.as_deref()))
    }

    fn keep_finalizer(&mut self, findings: &mut Findings) -> Flow {
        let desired = &self.seen.desired;
        let is_right = desired.is_deleting() || deletion::wants_finalizer(desired) == desired.has_finalizer();
        if is_right {
            return Continue(());
        }
        self.attempt(Task::Deletion, Request::SetFinalizer(deletion::wants_finalizer(desired)), findings)
    }

    fn is_confirmed(&self) -> bool {
        self.state.confirmed_for == Some(version_of(self.seen.class()))
    }

    fn failure(&self, task: Task) -> Option<Problem> {
        self.state.attempts.failed.get(&task).cloned()
    }

    /// A failure that any further request about the class would meet too.
    fn outage(&self) -> Option<Problem> {
        self.failure(Task::Class).filter(|problem| problem.reason == Reason::ApiError)
    }

    /// Makes the request, unless its task has failed and waits for its next try.
    fn attempt(&mut self, task: Task, request: Request, findings: &mut Findings) -> Flow {
        let Some(problem) = self.failure(task) else { return self.request(request) };
        findings.note(task, Some(problem));
        Continue(())
    }

    pub(super) fn request(&mut self, request: Request) -> Flow {
        self.send(request);
        Break(())
    }
}
