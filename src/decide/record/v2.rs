//! Format `v2:` of the record, and the `stage` of the marks that went with it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::revision::Revision;
use super::{Applying, Lifecycle, Missed};
use crate::api::Change;
use crate::decide::rollout::{Lag, LastGood, Rollout, RolloutState};

pub const FORMAT: &str = "v2:";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keeping {
    in_force: Arc<Revision>,
    previous: Option<Previous>,
    stage: Stage,
    change: Option<Arc<Change>>,
    since: Option<Timestamp>,
    missed: Option<Missed>,
}

/// Where an abort led.
#[derive(Deserialize)]
struct Previous {
    revision: Arc<Revision>,
    until: Timestamp,
}

/// Where a revert led.
#[derive(Deserialize)]
pub struct Origin {
    fingerprint: String,
    until: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Stage {
    Steady,
    /// The fleet came from the last of `from`.
    RollingOut {
        rollout: Lag,
        from: Vec<Origin>,
        was_ready: bool,
    },
    Settling(Lag),
    Aborted {
        rollout: Lag,
        template: String,
        waiting: Option<String>,
        why: String,
    },
}

pub fn migrate(old: Lifecycle<Keeping>) -> Lifecycle {
    match old {
        Lifecycle::Unkept => Lifecycle::Unkept,
        Lifecycle::Keeping(keeping) => Lifecycle::Keeping(keeping.migrate()),
        Lifecycle::Paused(keeping) => Lifecycle::Paused(keeping.migrate()),
        Lifecycle::Applying(applying) => {
            let Applying { next, purpose, change, starts_rollout, premise, prior, manager } = *applying;
            let (next, prior) = (next.migrate(), migrate(prior));
            Lifecycle::Applying(Applying { next, purpose, change, starts_rollout, premise, prior, manager }.into())
        }
    }
}

impl Keeping {
    fn migrate(self) -> super::Keeping {
        let Self { in_force, previous, stage, change, since, missed } = self;
        let staged = stage.migrate();
        let by_revert = staged.last_good.clone();
        let was_ready = by_revert.as_ref().is_none_or(|good| good.was_ready);
        let by_abort = previous.map(|Previous { revision, until }| LastGood {
            was_ready,
            ..LastGood::left_at(until, revision.fingerprint.clone(), Some(revision))
        });
        super::Keeping {
            in_force,
            rollout: Rollout { since, last_good: by_abort.or(by_revert), is_inherited: staged.is_open(), ..staged },
            change,
            missed,
        }
    }
}

impl Stage {
    /// That format did not say what was proven. The nodes do, at the first verdict.
    pub fn migrate(self) -> Rollout {
        let (state, lag, last_good) = match self {
            Self::Steady => return Rollout::default(),
            Self::RollingOut { rollout, mut from, was_ready } => {
                let good = |it: Origin| LastGood { was_ready, ..LastGood::left_at(it.until, it.fingerprint, None) };
                (RolloutState::Unproven, rollout, from.pop().map(good))
            }
            Self::Settling(rollout) => (RolloutState::GoingBack, rollout, None),
            Self::Aborted { rollout, template, waiting, why } => {
                (RolloutState::Aborted { template, waiting, why }, rollout, None)
            }
        };
        Rollout { state, since: Some(lag.time), lag: Some(lag), last_good, ..Rollout::default() }
    }
}
