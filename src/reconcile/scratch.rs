//! The scratch lane: the requests of a pre-flight or a lookup, and the one that creates a watch class.

use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Request, Step};
use crate::class::{Error, Karpenter};
use crate::preflight::scratch::{self, Inspection, ScratchRequest};
use crate::preflight::{self, Preflight};
use crate::releases::watch;
use crate::time::later;

/// A request is not made again before the watch has had time to show its result. It is also how often a Node is read,
/// and how often a NodeClaim asks whether it may launch.
const PAUSE: Duration = Duration::from_secs(2);
/// Rights may be missing for days.
const RIGHTS_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct ScratchLane {
    is_busy: bool,
    recent: Vec<(ScratchRequest, Timestamp)>,
    /// The write that the latest reading of the scratch node has called for.
    patch: Option<ScratchRequest>,
    /// Why the watch class could not be created.
    watch_refusal: Option<String>,
}

impl Step<'_> {
    pub(super) fn run_preflight(&mut self) {
        let (state, seen) = (&mut self.state, self.seen);
        if !matches!(seen.karpenter, Karpenter::Installed(_)) || !seen.is_complete {
            return;
        }
        // An unlaunched NodeClaim must go in time, even while a request about the class hangs.
        preflight::advance(&mut state.stored.preflight, &state.stored.record, seen);
        let preflight = state.stored.preflight.as_deref();
        state.preflight_spec.take_if(|_| preflight.is_none());
        state.scratch.recent.retain(|(_, again)| *again > seen.now);
        let requests =
            scratch::requests(preflight, state.preflight_spec.as_deref(), &state.lookups.running, seen).into_iter();
        let requests = requests.chain(watch::missing(seen).map(ScratchRequest::CreateWatch));
        state.findings.iter_mut().for_each(|findings| findings.watch_refusal = state.scratch.watch_refusal.clone());
        let mut requests = requests.filter(|request| match request {
            // The next leader must know of each object of a pre-flight, or would delete it as left over.
            ScratchRequest::CreateClass(_) | ScratchRequest::LaunchClaim(_) => {
                state.stored.is_preflight_stored(&seen.desired)
            }
            // Between the two checks of a pre-flight its class looks left over, and the gate may ask for it again as soon as
            // its request is answered. The gate would then find the class on its way out, and the attempt would be lost.
            _ => !state.is_busy || !request.is_cleanup() || request.frees_karpenter(seen),
        });
        let is_due = |request: &ScratchRequest| state.scratch.recent.iter().all(|(recent, _)| recent != request);
        let next = state.scratch.patch.take().filter(|_| preflight.is_some()).or_else(|| requests.find(is_due));
        let times = [preflight.and_then(|it| it.deadline(seen)), state.scratch.recent.iter().map(|(_, at)| *at).min()];
        if let Some(request) = next.filter(|_| !state.scratch.is_busy) {
            state.scratch.is_busy = true;
            self.send(Request::Scratch(request));
        }
        times.into_iter().for_each(|time| self.wake(time));
        scratch::terminating(seen).for_each(|(_, due)| self.wake(Some(due)));
    }

    pub(super) fn scratch_answered(&mut self, request: ScratchRequest, result: Result<Answer, Error>) {
        let (state, seen) = (&mut self.state, self.seen);
        state.scratch.is_busy = false;
        // The template may have changed while the request was under way, and its answer is then about another.
        let wanted = scratch::requests(state.stored.preflight.as_deref(), state.preflight_spec.as_deref(), &[], seen);
        let is_wanted = |preflight: &Preflight| match &request {
            ScratchRequest::PatchNode(node, _) => preflight.node(seen) == Some(node),
            _ => !request.is_cleanup() && wanted.contains(&request),
        };
        let preflight = state.stored.preflight.as_deref_mut().filter(|preflight| is_wanted(preflight));
        let refusal = match &result {
            Err(Error::Denied(why) | Error::Refused(why)) => Some(why.clone()),
            _ => None,
        };
        let needs_person = match request {
            ScratchRequest::CreateWatch(_) => {
                state.scratch.watch_refusal = refusal;
                true
            }
            ScratchRequest::CreateLookup(_) => {
                state.lookups.refusal = refusal;
                state.lookups.refusal.is_some()
            }
            _ => request == ScratchRequest::Inspect(Inspection::Rights),
        };
        let pause = if needs_person && result.is_err() { RIGHTS_PAUSE } else { PAUSE };
        let wait = if let Err(Error::Throttled { wait, .. }) = &result { pause.max(*wait) } else { pause };
        match (result, preflight) {
            (Ok(Answer::Done), Some(preflight)) => preflight.provided(seen.now),
            (Ok(Answer::Rights(isolation)), Some(preflight)) => preflight.permitted(isolation),
            (Ok(Answer::Node(report)), Some(preflight)) => state.scratch.patch = preflight.inspected(&report, seen),
            (Err(error @ (Error::Denied(_) | Error::Refused(_))), Some(preflight)) => {
                preflight.hindered(&request, &error, seen.now)
            }
            // It exists already, or has gone already.
            (Ok(_) | Err(Error::Conflict | Error::NotFound), _) => {}
            (Err(error), _) => self.effects.push(Effect::Failed(error.passing())),
        }
        state.scratch.recent.push((request, later(seen.now, wait)));
    }
}
