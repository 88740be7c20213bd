//! The operator's work on one `DesiredNodeClass`, as one pure function: [`step`].
//!
//! It takes what is remembered and what has just happened, and returns what to remember and what to do. Requests
//! travel in five lanes, one at a time in each, so that no status write, pre-flight, hold or clearing up is ever in the
//! way of a repair. The process may end between any two of them: each is guarded, and whatever must outlive it is in the
//! [`Record`].

mod answers;
mod clearing;
mod enforce;
mod holds;
mod latest;
mod pace;
mod report;
mod request;
mod scratch;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

pub use request::{Answer, Call, ClassWrite, Lane, Request};

use crate::api::{DesiredNodeClass, Status};
use crate::decide::backoff::later;
use crate::decide::machine::pace::Pace;
use crate::decide::record::Record;
use crate::decide::status::Findings;
use crate::decide::{DryRuns, Error, Karpenter, Notice, Problem, Problems, Snapshot, Task, releases};
use crate::spec::Difference;
use clearing::ClearingLane;
use holds::HoldLane;
use latest::Latest;
use report::Reporting;
use scratch::ScratchLane;

/// Every class is looked at this often, in case some event never came.
const RESYNC: Duration = Duration::from_secs(300);

/// How long news of its nodes can wait, after a look at a class or a write of its status: half a second for each thousand.
/// A step costs time for every NodeClaim, so at a fixed rate ten times the nodes would be a hundred times the work.
pub fn rest(seen: &Snapshot) -> Duration {
    Duration::from_micros(500).saturating_mul(seen.usage.total().unwrap_or(0))
}

#[derive(Debug)]
pub enum Event {
    /// Something in the snapshot has changed.
    Changed,
    /// The time of the last [`Effect::WakeAt`] has come.
    Timer,
    /// The turn that [`Effect::AskTurn`] asked for.
    Turn,
    Answered(Box<Call>, Result<Answer, Error>),
}

#[derive(Debug)]
pub enum Effect {
    /// Make the request, and come back with [`Event::Answered`].
    Send(Box<Call>),
    /// Status has only routine news, which classes take turns at reporting.
    AskTurn,
    /// Watch Pods, until a step no longer says so.
    ReadPods,
    /// Takes the place of the one before.
    WakeAt(Timestamp),
    /// Log it, and create an Event.
    Announce(Notice),
    /// Log it, and count it.
    Failed(Problem),
    /// Count what a repair has undone.
    Repaired(Vec<Difference>),
    /// Set the gauges.
    Measured(Box<Status>),
}

/// What is remembered between steps. Only `record` matters after a restart, and status has that.
#[derive(Default)]
pub struct Memory {
    record: Record,
    /// The resource whose status has `record`, while that is [shelved](Memory::shelve).
    shelved_in: Option<Arc<DesiredNodeClass>>,
    latest: Latest,
    /// The generation and the CRD that `attempts` holds for.
    basis: Option<(Option<i64>, Karpenter)>,
    attempts: Attempts,
    /// A request about the class is on its way.
    is_busy: bool,
    /// A read has shown that the resource is deleted, or is another one by now. The watch has until then to say
    /// which; a proxy's 404 must not end the work for good.
    superseded_until: Option<Timestamp>,
    /// The resource was read from the server, or written, after the class was seen at this version.
    confirmed_for: Option<String>,
    /// Conflicts since the last success.
    conflicts: u8,
    /// The version that the operator's last write gave the class, and how many of its own writes led up to that.
    own_write: (String, u8),
    repairs: Pace,
    tidying: Pace,
    /// Whose write the latest repair undid, where that is known.
    rival: Option<String>,
    upgrading_since: Option<Timestamp>,
    /// The spec that the gate wants tried in a pre-flight.
    preflight_spec: Option<Arc<Value>>,
    scratch: ScratchLane,
    /// A change has passed the gate, and is written once it is known how the workloads do without it.
    awaits_precedent: bool,
    clearing: Option<Box<ClearingLane>>,
    holds: Option<Box<HoldLane>>,
    /// None until the first look at this generation has ended.
    findings: Option<Findings>,
    reporting: Reporting,
}

/// What has been tried, and is not tried again before `retry_at`.
#[derive(Default)]
struct Attempts {
    dry_runs: DryRuns,
    failed: Problems,
    /// A request achieved nothing while the class had this version, so sending it again would be a loop. With no problem
    /// for [`Task::Class`], only ownership could not be settled, which harms no node.
    futile_at: Option<String>,
    /// An apply has failed in a way that a JSON patch may not.
    apply_fails: bool,
    failures: u32,
    retry_at: Option<Timestamp>,
    /// The server has asked, with `Retry-After`, that what failed is not tried again before then.
    not_before: Option<Timestamp>,
}

/// One step under way.
struct Step<'a> {
    state: Memory,
    seen: &'a Snapshot,
    effects: Vec<Effect>,
    wake_at: Timestamp,
}

pub fn step(mut state: Memory, event: Event, cached: &Snapshot) -> (Memory, Vec<Effect>) {
    if let Some(desired) = state.shelved_in.take() {
        state.record = Record::of(&desired);
    }
    if state.record.keeper != cached.desired.uid() {
        state = Memory {
            record: Record::of(&cached.desired),
            reporting: Reporting::of(&cached.desired),
            ..Memory::default()
        };
    }
    // An answer for an earlier resource of this name is of no use to this one.
    let event = match event {
        Event::Answered(call, _) if call.desired.uid() != state.record.keeper => Event::Changed,
        other => other,
    };
    if let Event::Answered(call, Ok(answer)) = &event {
        state.latest.learn(call, answer, cached.now);
    }
    let seen = state.latest.over(cached);
    let mut step = Step { state, seen: &seen, effects: Vec::new(), wake_at: later(seen.now, RESYNC) };
    step.wake(step.state.latest.expires());

    let cue = report::Cue::of(&event);
    if let Event::Answered(call, result) = event {
        step.take_answer(*call, result);
    }
    step.follow_stored_record();

    // What has just happened may change which release the template means, and all that follows goes by that.
    let Step { mut state, effects, wake_at, .. } = step;
    releases::follow(&mut state.record, &seen);
    let seen = seen.resolved(&state.record);
    let mut step = Step { state, seen: &seen, effects, wake_at };
    step.wake(releases::next_look(&step.state.record, &seen));
    step.forget_outdated_attempts();
    step.state.superseded_until.take_if(|until| *until <= seen.now);
    step.wake(step.state.superseded_until);
    if step.state.superseded_until.is_none() {
        step.enforce();
        step.run_preflight();
        step.pace_nodes();
        step.clear_up();
        step.report(cue);
    }
    step.ask_for_pods();
    step.effects.push(Effect::WakeAt(step.wake_at));
    (step.state, step.effects)
}

impl Memory {
    /// Lets go of the record until the next step, if `desired` has all of it. Parsed, it is a quarter of what a class takes.
    pub fn shelve(&mut self, desired: &Arc<DesiredNodeClass>) {
        if !self.is_busy && self.record == Record::of(desired) {
            (self.record, self.shelved_in) = (Record::default(), Some(desired.clone()));
        }
    }
}

impl Step<'_> {
    fn wake(&mut self, time: Option<Timestamp>) {
        self.wake_at = time.filter(|time| *time > self.seen.now).map_or(self.wake_at, |time| time.min(self.wake_at));
    }

    fn send(&mut self, request: Request) {
        self.state.is_busy |= request.lane() == Lane::Class;
        self.effects.push(Effect::Send(Call::new(request, &self.state.record, self.seen).into()));
    }

    /// An edit of the resource, of the CRD or of the class may cure what failed, and so may time.
    fn forget_outdated_attempts(&mut self) {
        let (state, seen) = (&mut self.state, self.seen);
        let basis = Some((seen.desired.metadata.generation, seen.karpenter.clone()));
        if state.basis != basis {
            state.basis = basis;
            state.findings = None;
            state.attempts = Attempts::default();
        } else if state.attempts.retry_at.is_some_and(|due| due <= seen.now) {
            state.attempts = Attempts { failures: state.attempts.failures, ..Attempts::default() };
        }
        let (version, may_go) = (request::version_of(seen.class()), state.attempts.not_before <= Some(seen.now));
        if may_go && state.attempts.futile_at.as_ref().is_some_and(|futile| *futile != version) {
            state.attempts.forget_class();
        }
    }
}

impl Attempts {
    fn class_failed(&mut self, version: String, problem: Option<Problem>) {
        self.forget_class();
        self.futile_at = Some(version);
        self.failed.extend(problem.map(|problem| (Task::Class, problem)));
    }

    fn forget_class(&mut self) {
        self.futile_at = None;
        self.failed.remove(&Task::Class);
    }

    /// Sets the time at which to try again whatever has failed.
    fn schedule_retry(&mut self, now: Timestamp) {
        let problems = self.failed.values().chain(self.dry_runs.failure());
        let Some(backoff) = problems.map(|problem| problem.reason.backoff()).min_by_key(|backoff| backoff.first) else {
            self.failures = 0;
            self.retry_at = None;
            return;
        };
        if self.retry_at.is_none_or(|due| due > later(now, backoff.longest)) {
            self.retry_at = Some(backoff.until(self.failures, now)).max(self.not_before);
            self.failures = self.failures.saturating_add(1);
        }
    }
}
