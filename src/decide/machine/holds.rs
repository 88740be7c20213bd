//! The holds' lane: it holds nodes, moves the waves on, and lifts what they have released.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Request, Step};
use crate::decide::backoff::{Backoff, later};
use crate::decide::clearing::Readings;
use crate::decide::holds::{self, HoldRequest};
use crate::decide::record::mark::Mark;
use crate::decide::record::{Lifecycle, Record};
use crate::decide::rollout::waves::{self, Context};
use crate::decide::{Error, Problem, Reason, Task};
use crate::health::{HoldPatch, PodView};
use crate::text;

/// How many nodes one request holds, and lifts. A failure stops the next request, and not one that is on its way.
const HOLD_BATCH: usize = 250;
const LIFT_BATCH: usize = 24;
/// A Node is not patched again before the watch has had this long to show the result.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// Rights may be missing for days.
const RIGHTS_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct HoldLane {
    is_busy: bool,
    readings: Readings,
    /// By Node: the version that it was patched from, and when that no longer counts.
    patched: BTreeMap<String, (String, Timestamp)>,
    failures: u32,
    retry_at: Option<Timestamp>,
    /// One that a person must mend.
    refusal: Option<String>,
}

impl Step<'_> {
    /// Why the change that has passed the gate cannot be written yet, if its nodes are not all held.
    pub(super) fn hold_before_change(&mut self) -> Option<Problem> {
        self.state.record.holding.get_or_insert(self.seen.now);
        if let Some(why) = self.waves_unavailable() {
            let message = format!("{why} The change waits for that, or for spec.rollout.waves to be removed.");
            return Some(Problem::new(Reason::WavesUnavailable, message));
        }
        let message = "The old nodes are being held, so that the change reaches them in waves.";
        self.awaits_holds().then(|| Problem::new(Reason::HoldingNodes, message))
    }

    /// Whether the nodes are being held for a change, and not all are yet.
    pub(super) fn awaits_holds(&self) -> bool {
        let (seen, record) = (self.seen, &self.state.record);
        let is_known = seen.is_complete && seen.usage.claims.is_some() && seen.pod_view.nodes().is_some();
        let is_pending = |stamp| !is_known || holds::before_change(stamp, seen).next().is_some();
        record.holding.is_some_and(is_pending) && self.waves_unavailable().is_none()
    }

    /// Whether status says that the nodes are held for this very change.
    pub(super) fn is_holding_stored(&self) -> bool {
        self.state.record.holding == Record::of(&self.seen.desired).holding
    }

    pub(super) fn is_patching_holds(&self) -> bool {
        self.state.holds.as_ref().is_some_and(|lane| lane.is_busy)
    }

    fn waves_unavailable(&self) -> Option<String> {
        let refusal = self.state.holds.as_ref().and_then(|lane| lane.refusal.as_deref());
        let why = if let PodView::Denied = self.seen.pod_view { Some("may not read Nodes and Pods") } else { refusal }?;
        Some(format!(
            "No node can be held for waves: the operator {why}. Set the chart value rollouts.enabled, on Kubernetes \
             1.30 or later."
        ))
    }

    pub(super) fn pace_nodes(&mut self) {
        let seen = self.seen;
        // A pause may not have reached the record yet.
        let is_active = seen.is_complete && !seen.desired.is_paused();
        let request = (is_active && holds::are_in_play(&self.state.record, seen)).then(|| self.next_hold_request());
        match request {
            Some(request) => request.into_iter().for_each(|request| self.send_holds(request)),
            None => drop(self.state.holds.take_if(|lane| !lane.is_busy && lane.retry_at <= Some(seen.now))),
        }
        let unavailable = self.waves_unavailable().filter(|_| !seen.desired.spec.rollout.waves.is_empty());
        self.state.findings.iter_mut().for_each(|findings| findings.waves_unavailable = unavailable.clone());
    }

    fn next_hold_request(&mut self) -> Option<HoldRequest> {
        let (seen, record) = (self.seen, &self.state.record);
        // The answer brings the next look.
        if self.is_patching_holds() {
            return None;
        }
        // Until status says that they are for a change, another leader would lift them.
        if record.holding.is_some() && !self.is_holding_stored() {
            return None;
        }
        let missing = holds::to_set(record, seen);
        if !missing.is_empty() {
            return self.batch(missing, HOLD_BATCH).map(HoldRequest::Set);
        }
        let (state, plan) = (&mut self.state, &seen.desired.spec.rollout.waves);
        let is_class_in_order =
            state.findings.as_ref().is_some_and(|it| it.problems.range(..Task::Deletion).next().is_none());
        let is_free = !state.is_busy && is_class_in_order && state.record.holding.is_none();
        let (Lifecycle::Keeping(keeping), true) = (&mut state.record.lifecycle, is_free) else { return None };
        let (facts, lane) = (keeping.facts(seen.facts()), state.holds.get_or_insert_default());
        let verdict = &keeping.judge(&state.record.evidence, facts);
        let needs = waves::follow(&mut keeping.rollout, Context { plan, verdict, readings: &lane.readings, facts });
        let is_known = keeping.rollout.knows_its_leftovers(facts);
        let outdated = if is_known { holds::to_lift(&keeping.rollout, verdict, seen) } else { Vec::new() };
        lane.refusal.take_if(|_| outdated.is_empty() && needs.unread.is_empty() && lane.retry_at <= Some(seen.now));
        self.wake(needs.recheck);
        let lift = self.batch(outdated, LIFT_BATCH).filter(|_| self.are_waves_stored()).map(HoldRequest::Lift);
        lift.or((!needs.unread.is_empty()).then_some(HoldRequest::Inspect(needs.unread)))
    }

    /// Whoever comes next must know what has been released: the next leader from status, and the next resource from the
    /// mark.
    fn are_waves_stored(&self) -> bool {
        let (stored, mark) = (Record::of(&self.seen.desired), self.seen.class().and_then(Mark::on));
        let (Lifecycle::Keeping(ours), Lifecycle::Keeping(theirs)) = (&self.state.record.lifecycle, &stored.lifecycle)
        else {
            return false;
        };
        stored.holding.is_none()
            && (ours.in_force.number, &ours.rollout.waves) == (theirs.in_force.number, &theirs.rollout.waves)
            && mark.is_some_and(|mark| mark.rollout.waves == ours.rollout.waves.for_mark())
    }

    /// The first few of `patches` that have not just been sent.
    fn batch(&mut self, mut patches: Vec<HoldPatch>, size: usize) -> Option<Vec<HoldPatch>> {
        let lane = self.state.holds.get_or_insert_default();
        lane.patched.retain(|_, (_, until)| *until > self.seen.now);
        patches.retain(|it| lane.patched.get(&it.node).is_none_or(|(version, _)| *version != it.resource_version));
        patches.truncate(size);
        let expiry = lane.patched.values().map(|(_, until)| *until).max();
        self.wake(expiry);
        Some(patches).filter(|patches| !patches.is_empty())
    }

    fn send_holds(&mut self, request: HoldRequest) {
        let lane = self.state.holds.get_or_insert_default();
        let retry_at = lane.retry_at;
        if retry_at <= Some(self.seen.now) {
            lane.is_busy = true;
            self.send(Request::Holds(request));
        }
        self.wake(retry_at);
    }

    pub(super) fn holds_answered(&mut self, request: HoldRequest, result: Result<Answer, Error>) {
        let (lane, now) = (self.state.holds.get_or_insert_default(), self.seen.now);
        (lane.is_busy, lane.refusal) = (false, None);
        let pause = match (request, result) {
            (_, Ok(Answer::Blocks(found))) => {
                return lane.readings.extend(found.into_iter().map(|(node, blocks)| (node, (now, blocks))));
            }
            (HoldRequest::Set(patches) | HoldRequest::Lift(patches), Ok(_)) => {
                lane.failures = 0;
                return lane
                    .patched
                    .extend(patches.into_iter().map(|it| (it.node, (it.resource_version, later(now, WATCH_LAG)))));
            }
            (request, Err(error @ (Error::Denied(_) | Error::Refused(_)))) => {
                let what =
                    if let HoldRequest::Inspect(_) = request { "list PodDisruptionBudgets" } else { "patch Nodes" };
                lane.refusal = Some(format!("may not {what} ({})", text::clip(&error.to_string(), 200)));
                RIGHTS_PAUSE
            }
            // The watch is about to deliver whatever got in the way.
            (_, Ok(_) | Err(Error::Conflict | Error::NotFound)) => Backoff::PASSING.first,
            (_, Err(error)) => {
                self.effects.push(Effect::Failed(error.passing()));
                let asked_for = if let Error::Throttled { wait, .. } = error { wait } else { Duration::ZERO };
                lane.failures = lane.failures.saturating_add(1);
                Backoff::PASSING.wait(lane.failures, now).max(asked_for)
            }
        };
        lane.retry_at = Some(later(now, pause));
    }
}
