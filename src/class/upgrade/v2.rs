//! Format `v2:` of the record, and the `stage` of the marks that went with it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::v3::{self, Applying, Lag, LastGood, Lifecycle, Rollout, State};
use crate::api::{Change, Group, Nodes};
use crate::class::{Missed, Revision};
use crate::rollout::Launch;

pub const FORMAT: &str = "v2:";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keeping {
    in_force: Arc<Revision>,
    previous: Option<Previous>,
    stage: Stage,
    change: Option<Change>,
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
    fn migrate(self) -> v3::Keeping {
        let Self { in_force, previous, stage, change, since, missed } = self;
        let staged = stage.migrate();
        let by_revert = staged.last_good.clone();
        let was_ready = by_revert.as_ref().is_none_or(|good| good.was_ready);
        let by_abort = previous.map(|Previous { revision, until }| LastGood {
            was_ready,
            ..left_at(until, revision.fingerprint.clone(), Some(revision))
        });
        v3::Keeping {
            in_force,
            rollout: Rollout {
                since,
                last_good: by_abort.or(by_revert),
                is_inherited: staged.state == State::Unproven,
                ..staged
            },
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
                let good = |it: Origin| LastGood { was_ready, ..left_at(it.until, it.fingerprint, None) };
                (State::Unproven, rollout, from.pop().map(good))
            }
            Self::Settling(rollout) => (State::GoingBack, rollout, None),
            Self::Aborted { rollout, template, waiting, why } => {
                (State::Aborted { template, waiting, why }, rollout, None)
            }
        };
        Rollout { state, since: Some(lag.time), lag: Some(lag), last_good, ..Rollout::default() }
    }
}

fn left_at(left: Timestamp, fingerprint: String, revision: Option<Arc<Revision>>) -> LastGood {
    LastGood { fingerprint, revision, left, was_ready: true, ..LastGood::default() }
}

/// This format remembered failures in `status.nodes`. That names no NodePool, but a NodeClaim's name begins with that of
/// its own.
pub fn launches(nodes: &Nodes) -> Vec<Launch> {
    let mut launches = Vec::new();
    for failure in &nodes.failures {
        let group = Group { pool: failure.name.rsplit_once('-').map(|(pool, _)| pool.into()), ..Group::default() };
        launches.extend(nodes.last_joined.as_ref().map(|time| Launch::reported("", time.0, group.clone(), None)));
        launches.push(Launch::reported(
            &failure.name,
            failure.created.0,
            group,
            Some((&failure.reason, &failure.message)),
        ));
    }
    launches
}
