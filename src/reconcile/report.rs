//! The status lane: when to write status, and whose record counts.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Effect, Event, Notice, Request, Step, status};
use crate::api::{DesiredNodeClass, Reassertion, Status};
use crate::backoff::Backoff;
use crate::class::{Error, Lifecycle, Problem, Reason};
use crate::gate::State;
use crate::time::later;

/// Status waits this long, so that it takes in Karpenter's reaction and leaves the API server to the repair.
const WINDOW: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Reporting {
    due: Option<Timestamp>,
    turn: Turn,
    is_sending: bool,
    failures: u32,
    /// Only until status has it, or two leaders would each keep writing their own.
    last_reassertion: Option<Reassertion>,
    /// Digests of the record as status held it when last seen, and as this process last sent it.
    stored: u64,
    sent: u64,
    /// The digest of the latest write that the server accepted. An older CRD drops the fields that it does not know, so
    /// such a write can change nothing, and must not be repeated for ever.
    accepted: u64,
}

#[derive(Default, PartialEq)]
enum Turn {
    #[default]
    NotAsked,
    Asked,
    Granted,
}

/// What an event means for status.
#[derive(Clone, Copy)]
pub(super) enum Cue {
    Soon,
    Now,
    Turn,
}

impl Cue {
    pub(super) fn of(event: &Event) -> Self {
        match event {
            Event::Changed | Event::Answered(..) => Self::Soon,
            Event::Timer => Self::Now,
            Event::Turn => Self::Turn,
        }
    }
}

fn record_digest(status: Option<&Status>) -> u64 {
    let mut hasher = DefaultHasher::new();
    status.map_or([&None; 3], |it| [&it.record, &it.rollout_record, &it.preflight_record]).hash(&mut hasher);
    hasher.finish()
}

fn write_digest(before: &DesiredNodeClass, status: &Status) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&before.metadata.resource_version, serde_json::to_vec(status).ok()).hash(&mut hasher);
    hasher.finish()
}

impl Reporting {
    pub(super) fn of(desired: &DesiredNodeClass) -> Self {
        Self { stored: record_digest(desired.status.as_ref()), ..Self::default() }
    }

    pub(super) fn is_sending(&self) -> bool {
        self.is_sending
    }

    pub(super) fn stored(&mut self, status: &Status) {
        self.stored = record_digest(Some(status));
        self.sent = 0;
    }

    pub(super) fn reasserted(&mut self, reassertion: Reassertion) {
        self.last_reassertion = Some(reassertion);
    }

    pub(super) fn last_reassertion(&self) -> Option<Reassertion> {
        self.last_reassertion.clone()
    }
}

impl Step<'_> {
    /// Status is the source of truth. If its record has changed, and not by this process's own report, another leader
    /// has moved on or a write has landed whose answer was lost. Either way it takes the place of the one in memory.
    pub(super) fn follow_stored_record(&mut self) {
        let (state, stored) = (&mut self.state, record_digest(self.seen.desired.status.as_ref()));
        if std::mem::replace(&mut state.reporting.stored, stored) == stored || stored == state.reporting.sent {
            return;
        }
        let theirs = State::of(&self.seen.desired);
        // A status that has been wiped undoes nothing that this resource has enforced.
        if theirs.record.lifecycle != Lifecycle::Unkept
            || !matches!(state.stored.record.lifecycle, Lifecycle::Keeping(_) | Lifecycle::Paused(_))
        {
            state.stored = theirs;
        }
        state.reporting.sent = 0;
    }

    pub(super) fn report(&mut self, cue: Cue) {
        let (is_patching_holds, is_storing_rollouts) = (self.is_patching_holds(), self.is_storing_rollouts());
        let rollouts_problem = self.rollouts_problem();
        let (reporting, now) = (&mut self.state.reporting, self.seen.now);
        let due = *reporting.due.get_or_insert(if let Cue::Soon = cue { later(now, WINDOW) } else { now });
        if let Cue::Turn = cue {
            reporting.turn = Turn::Granted;
        }
        // Status is a view of the rollouts, so whoever acts on it finds them stored.
        let is_free = !self.state.is_busy
            && !is_storing_rollouts
            && !self.state.stored.record.needs_import
            && !reporting.is_sending
            && self.seen.is_complete;
        let Some(findings) = self.state.findings.as_ref().filter(|_| is_free && due <= now) else {
            return self.wake(Some(due));
        };
        reporting.due = None;

        let status = status::status(self.seen, &self.state.stored, findings, rollouts_problem.as_ref());
        self.effects.push(Effect::Measured(status.clone().into()));
        let stored = self.seen.desired.status.as_ref();
        let is_routine = stored.is_some_and(|stored| status::is_routine(stored, &status));
        let is_written = stored == Some(&status) || reporting.accepted == write_digest(&self.seen.desired, &status);
        match (is_written, is_routine, &reporting.turn) {
            (true, _, Turn::Granted) => reporting.turn = Turn::NotAsked,
            (true, ..) | (false, true, Turn::Asked) => {}
            // The count changes with each patch, and writing it would slow them by a third.
            (false, true, Turn::NotAsked) if is_patching_holds => {}
            (false, true, Turn::NotAsked) => {
                reporting.turn = Turn::Asked;
                self.effects.push(Effect::AskTurn);
            }
            (false, false, _) | (false, true, Turn::Granted) => {
                if reporting.turn == Turn::Granted {
                    reporting.turn = Turn::NotAsked;
                }
                reporting.is_sending = true;
                reporting.sent = record_digest(Some(&status));
                self.send(Request::WriteStatus(status.into()));
            }
        }
    }

    pub(super) fn status_written(&mut self, before: &DesiredNodeClass, status: &Status, result: Result<Answer, Error>) {
        let (reporting, now) = (&mut self.state.reporting, self.seen.now);
        reporting.is_sending = false;
        let Err(error) = result else {
            reporting.failures = 0;
            reporting.accepted = write_digest(before, status);
            reporting.due = Some(later(now, super::rest(self.seen).max(WINDOW)));
            reporting.last_reassertion.take_if(|it| status.last_reassertion.as_ref() == Some(it));
            return self.effects.extend(Notice::of_status(before.status.as_ref(), status, now).map(Effect::Announce));
        };
        let asked_for = if let Error::Throttled { wait, .. } = error { wait } else { Duration::ZERO };
        reporting.due = Some(later(now, Backoff::PASSING.wait(reporting.failures, now).max(asked_for)));
        reporting.failures = reporting.failures.saturating_add(1);
        // After a conflict, the watch is about to deliver whatever got in the way.
        if !matches!(error, Error::Conflict | Error::NotFound) {
            self.effects.push(Effect::Failed(Problem::new(Reason::ApiError, format!("Cannot report: {error}"))));
        }
    }
}
