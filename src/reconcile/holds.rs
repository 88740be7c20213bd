//! The holds' lane: it holds nodes, and lifts the holds of those that may go.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Request, Step};
use crate::backoff::Backoff;
use crate::class::{Error, Lifecycle, Problem, Reason, Task, rollouts, stored_part};
use crate::health::{HoldPatch, PodView};
use crate::rollout::Rollout;
use crate::rollout::holds::{self, HoldRequest};
use crate::text;
use crate::time::later;

/// How many nodes one request holds, and lifts. A failure stops the next request, and not one that is on its way.
const HOLD_BATCH: usize = 250;
const LIFT_BATCH: usize = 24;
/// A Node is not patched again before the watch has had this long to show the result.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// Rights may be missing for days.
const RIGHTS_PAUSE: Duration = Duration::from_secs(15);

/// A rollback waits no longer than this for its holds.
const ROLLBACK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct HoldLane {
    is_busy: bool,

    /// By Node: the version that it was patched from, and when that no longer counts.
    patched: BTreeMap<String, (String, Timestamp)>,
    failures: u32,
    retry_at: Option<Timestamp>,
    /// Why the API server refused the last request, if a person must grant a right.
    refusal: Option<String>,
}

impl Step<'_> {
    /// Why the change that has passed the gate cannot be written yet, if its nodes are not all held.
    pub(super) fn hold_before_change(&mut self) -> Option<Problem> {
        self.state.stored.record.holding.get_or_insert(self.seen.now);
        if let Some(why) = self.waves_unavailable() {
            let message = format!("{why} The change waits for that, or for spec.rollout.waves to be removed.");
            return Some(Problem::new(Reason::WavesUnavailable, message));
        }
        let message = "The old nodes are being held, so that the change reaches them in waves.";
        self.awaits_holds().then(|| Problem::new(Reason::HoldingNodes, message))
    }

    /// Returns why a rollback cannot be written yet. Its healthy nodes go in waves too, but it is not given up for that.
    pub(super) fn hold_before_rollback(&mut self) -> Option<Problem> {
        let since = *self.state.stored.record.holding.get_or_insert(self.seen.now);
        // A new leader gets the whole time, however long ago the last one began.
        let gives_up = later(since.max(self.state.complete_since.unwrap_or(since)), ROLLBACK_PATIENCE);
        self.wake(Some(gives_up));
        let message = "The nodes are being held, so that the rollback reaches the healthy ones in waves.";
        (self.seen.now < gives_up && self.awaits_holds()).then(|| Problem::new(Reason::HoldingNodes, message))
    }

    /// Whether the nodes are being held for a change, and not all are yet.
    pub(super) fn awaits_holds(&self) -> bool {
        let (seen, record) = (self.seen, &self.state.stored.record);
        let is_known = seen.is_complete && seen.usage.claims.is_some() && seen.pod_view.nodes().is_some();
        let is_pending = |stamp| !is_known || holds::before_change(stamp, seen.facts()).next().is_some();
        record.holding.is_some_and(is_pending) && self.waves_unavailable().is_none()
    }

    /// Whether status says that the nodes are held for this very change.
    pub(super) fn is_holding_stored(&self) -> bool {
        self.state.stored.record.holding == stored_part(&self.seen.desired, "holding")
    }

    pub(super) fn is_patching_holds(&self) -> bool {
        self.state.holds.as_ref().is_some_and(|lane| lane.is_busy)
    }

    pub(super) fn waves_unavailable(&self) -> Option<String> {
        let refusal = self.state.holds.as_ref().and_then(|lane| lane.refusal.as_deref());
        let why = if let PodView::Denied = self.seen.pod_view { Some("may not read Nodes and Pods") } else { refusal }?;
        Some(format!(
            "No node can be held for waves: the operator {why}. Set the chart value rollouts.enabled, on Kubernetes \
             1.30 or later."
        ))
    }

    /// `unread` are the nodes that a wave must know more of before it can choose among them.
    pub(super) fn pace_nodes(&mut self, unread: Vec<String>) {
        let seen = self.seen;
        // A pause may not have reached the record yet, and the answer to a request brings the next look.
        if seen.is_complete && !seen.desired.is_paused() && !self.is_patching_holds() {
            match self.next_hold_request(unread) {
                Some(request) => self.send_holds(request),
                None => {
                    drop(self.state.holds.take_if(|lane| lane.patched.is_empty() && lane.retry_at <= Some(seen.now)))
                }
            }
        }
        if seen.history.under_way().is_none() {
            self.state.readings.clear();
        }
        let unavailable = self.waves_unavailable().filter(|_| !seen.desired.spec.rollout.waves.is_empty());
        self.state.findings.iter_mut().for_each(|findings| findings.waves_unavailable = unavailable.clone());
    }

    fn next_hold_request(&mut self, unread: Vec<String>) -> Option<HoldRequest> {
        let (seen, record) = (self.seen, &self.state.stored.record);
        let (fleet, settings) = (seen.fleet(), &seen.desired.spec.rollout);
        if let Some(stamp) = record.holding {
            // Until status says that they are for a change, another leader would lift them.
            let missing = holds::before_change(stamp, seen.facts()).filter(|_| self.is_holding_stored()).collect();
            return self.batch(missing, HOLD_BATCH).map(HoldRequest::Set);
        }
        // A class that has had rollouts keeps its waves while a new resource, or one that resumes, waits at the gate.
        let is_keeping = matches!(record.lifecycle, Lifecycle::Keeping(_));
        let is_taking_over = !record.lifecycle.is_applying() && !seen.desired.is_deleting();
        if !(is_keeping || (is_taking_over && seen.history.latest().is_some())) {
            return None;
        }
        let missing = holds::to_set(fleet, settings, &seen.assessment);
        if !missing.is_empty() || !is_keeping {
            return self.batch(missing, HOLD_BATCH).map(HoldRequest::Set);
        }
        let findings = self.state.findings.as_ref();
        let is_class_in_order = findings.is_some_and(|it| it.problems.range(..Task::Deletion).next().is_none());
        let may_lift =
            !self.state.is_busy && is_class_in_order && self.is_holding_stored() && self.is_latest_rollout_stored();
        let outdated = if may_lift { holds::to_lift(fleet, settings, &seen.assessment) } else { Vec::new() };
        let lift = self.batch(outdated, LIFT_BATCH).map(HoldRequest::Lift);
        lift.or((!unread.is_empty()).then_some(HoldRequest::Inspect(unread)))
    }

    /// Whoever comes next, a leader or a resource, must know what has been released and rolled back.
    pub(super) fn is_latest_rollout_stored(&self) -> bool {
        let (ours, stored) = (self.seen.history.latest(), self.seen.rollouts.latest());
        let is_same = |(a, b): (&Rollout, &Rollout)| {
            (a.name(), a.status.phase, &a.status.groups) == (b.name(), b.status.phase, &b.status.groups)
        };
        rollouts::are_writable(&self.state.stored.record, self.seen) && ours.zip(stored).is_some_and(is_same)
    }

    /// The first few of `patches` that have not just been sent.
    fn batch(&mut self, mut patches: Vec<HoldPatch>, size: usize) -> Option<Vec<HoldPatch>> {
        if patches.is_empty() && self.state.holds.is_none() {
            return None;
        }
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
                return self.state.readings.extend(found.into_iter().map(|(node, blocks)| (node, (now, blocks))));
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
