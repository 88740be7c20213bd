//! The scratch lane: the requests of a pre-flight.

use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Request, Step};
use crate::decide::backoff::later;
use crate::decide::preflight::scratch::{self, Chore, Inspection};
use crate::decide::{Error, Karpenter, lifecycle};

/// A chore is not done again before the watch has had time to show its result. It is also how often a Node is read,
/// and how often a NodeClaim asks whether it may launch.
const PAUSE: Duration = Duration::from_secs(2);
/// Rights may be missing for days.
const RIGHTS_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Chores {
    is_busy: bool,
    recent: Vec<(Chore, Timestamp)>,
}

impl Step<'_> {
    pub(super) fn run_preflight(&mut self) {
        let (state, seen) = (&mut self.state, self.seen);
        if !matches!(seen.karpenter, Karpenter::Installed(_)) || !seen.is_complete {
            return;
        }
        // An unlaunched NodeClaim must go in time, even while a request about the class hangs.
        lifecycle::advance_preflight(&mut state.record, seen);
        let preflight = state.record.preflight.as_deref();
        state.preflight_spec.take_if(|_| preflight.is_none());
        state.chores.recent.retain(|(_, again)| *again > seen.now);
        let chores = scratch::chores(preflight, state.preflight_spec.as_deref(), seen).into_iter();
        let mut chores = chores.filter(|chore| match chore {
            // The next leader must know of it, or would delete it as left over.
            Chore::LaunchClaim(_) => state.record.is_preflight_stored(&seen.desired),
            // While the gate waits for an answer, it may yet ask for the very class that looks left over: after a
            // restart that came before status had the pre-flight, or between its two checks. It would then find it on
            // its way out, and the attempt would be lost.
            _ => !state.is_busy || !chore.is_cleanup() || chore.frees_karpenter(seen),
        });
        let next = chores.find(|chore| state.chores.recent.iter().all(|(recent, _)| recent != chore));
        let times = [preflight.and_then(|it| it.deadline(seen)), state.chores.recent.iter().map(|(_, at)| *at).min()];
        if let Some(chore) = next.filter(|_| !state.chores.is_busy) {
            state.chores.is_busy = true;
            self.send(Request::Scratch(chore));
        }
        times.into_iter().for_each(|time| self.wake(time));
    }

    pub(super) fn chore_done(&mut self, chore: Chore, result: Result<Answer, Error>) {
        let (state, seen) = (&mut self.state, self.seen);
        state.chores.is_busy = false;
        // The template may have changed while the request was under way, and its answer is then about another.
        let wanted = scratch::chores(state.record.preflight.as_deref(), state.preflight_spec.as_deref(), seen);
        let preflight =
            state.record.preflight.as_deref_mut().filter(|_| !chore.is_cleanup() && wanted.contains(&chore));
        let pause = if chore == Chore::Inspect(Inspection::Rights) { RIGHTS_PAUSE } else { PAUSE };
        let wait = if let Err(Error::Throttled { wait, .. }) = &result { pause.max(*wait) } else { pause };
        match (result, preflight) {
            (Ok(Answer::Done), Some(preflight)) => preflight.provided(seen.now),
            (Ok(Answer::Node(report)), Some(preflight)) => preflight.inspected(&report, seen),
            (Err(error @ (Error::Denied(_) | Error::Refused(_))), Some(preflight)) => {
                preflight.hindered(&error, seen.now)
            }
            // It exists already, or has gone already.
            (Ok(_) | Err(Error::Conflict | Error::NotFound), _) => {}
            (Err(error), _) => self.effects.push(Effect::Failed(error.passing())),
        }
        state.chores.recent.push((chore, later(seen.now, wait)));
    }
}
