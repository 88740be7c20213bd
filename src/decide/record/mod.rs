//! The lifecycle of a class as named states. Status stores them, and is the only source of truth.
//!
//! ```text
//!             the gate             the write lands
//!   Unkept ───────────► Applying ─────────────────► Keeping ◄──────────┐ the class is as it was left
//!                        ▲    ▲                      │   │             │
//!                        │    └──────────────────────┘   └────────► Paused
//!                        │     the gate, or an abort       Observe     │
//!                        └─────────────────────────────────────────────┘ the gate, from the class as it stands
//! ```
//!
//! Every later release must read what this one writes: add only optional fields.

pub mod mark;
pub mod revision;
mod stored;
pub(super) mod v1;
mod v2;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Change, PastChange};
use crate::decide::Task;
use crate::decide::after::Wait;
use crate::decide::preflight::Preflight;
use crate::decide::record::revision::Revision;
use crate::decide::releases::Ledger;
use crate::decide::rollout::{self, Evidence, Facts, Rollout, Verdict};
use crate::karpenter::Class;

/// All that the operator must not forget about one class.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The uid of the `DesiredNodeClass`. A status that was restored or copied onto another one has enforced nothing.
    pub keeper: String,
    pub lifecycle: Lifecycle,
    pub evidence: Evidence,
    /// The drift hash of the template, if that was aborted at the gate.
    pub cancelled: Option<String>,
    /// Since when the nodes are being held for a change that has passed the gate, and has yet to land.
    pub holding: Option<Timestamp>,
    /// That of the template, for the classes that go first.
    pub wait: Option<Box<Wait>>,
    pub releases: Option<Box<Ledger>>,
    pub preflight: Option<Box<Preflight>>,
    pub history: Vec<PastChange>,
}

/// `K` is for reading an earlier format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Lifecycle<K = Keeping> {
    /// This resource has enforced nothing, and so repairs nothing.
    #[default]
    Unkept,
    /// A revision has been let through and stored here, and its write to the class is not known to have landed.
    Applying(Box<Applying<K>>),
    /// The class is repaired to the revision in force.
    Keeping(K),
    /// People may have edited the class since this revision was enforced, and may have meant it.
    Paused(K),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applying<K = Keeping> {
    pub next: K,
    pub purpose: Purpose,
    /// None if the stored spec stays as it is.
    pub change: Option<Arc<Change>>,
    /// It may alter nodes, and so begins a rollout.
    pub starts_rollout: bool,
    /// What the gate compared `next` with.
    pub premise: Premise,
    /// Where to return if the server refuses the write after all.
    pub prior: Lifecycle<K>,
    /// Who asked for it.
    pub manager: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Create,
    Adopt,
    Update,
    /// The template has gone back to the last good spec.
    Revert,
    /// The class goes back, and the template does not.
    Abort,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Premise {
    /// The revision in force, so whatever else the class holds is damage.
    InForce,
    /// The class as it stood, by a digest of its uid and spec, or its absence. If it has changed since, the gate
    /// has judged another change than the write would make.
    Live(Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keeping {
    pub in_force: Arc<Revision>,
    pub rollout: Rollout,
    /// The latest change of spec.
    pub change: Option<Arc<Change>>,
    /// Changes that running nodes will not get.
    pub missed: Option<Missed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    pub time: Timestamp,
    pub paths: Vec<String>,
}

impl Lifecycle {
    /// What this resource has let through last, whether or not it has landed or is enforced now.
    pub fn latest(&self) -> Option<&Keeping> {
        match self {
            Self::Unkept => None,
            Self::Applying(applying) => Some(&applying.next),
            Self::Keeping(keeping) | Self::Paused(keeping) => Some(keeping),
        }
    }

    /// What is known to have reached the class last.
    pub fn landed(&self) -> Option<&Keeping> {
        match self {
            Self::Applying(applying) => applying.prior.landed(),
            other => other.latest(),
        }
    }

    pub(super) fn landed_revision(&self) -> u64 {
        self.landed().map_or(0, |keeping| keeping.in_force.number)
    }

    /// Every revision that it holds, and so whose `userData` a server could quote.
    pub(super) fn revisions(&self) -> Vec<Arc<Revision>> {
        let last_good = self.latest().and_then(|keeping| keeping.rollout.last_good.as_ref()?.revision.as_ref());
        let own = last_good.into_iter().chain(self.latest().map(|keeping| &keeping.in_force));
        match self {
            Self::Applying(applying) => own.cloned().chain(applying.prior.revisions()).collect(),
            _ => own.cloned().collect(),
        }
    }
}

impl Applying {
    pub fn task(&self) -> Task {
        if self.purpose == Purpose::Abort { Task::Abort } else { Task::Template }
    }
}

impl Keeping {
    /// The verdict on this revision's rollout.
    pub fn judge(&self, evidence: &Evidence, facts: Facts) -> Verdict {
        rollout::judge(&self.rollout, evidence, self.facts(facts))
    }

    pub fn facts<'a>(&self, facts: Facts<'a>) -> Facts<'a> {
        Facts { is_edited: !self.is_on(facts.class), ..facts }
    }

    /// Whether the class has just this spec.
    pub fn is_on(&self, class: Option<&Class>) -> bool {
        class.is_some_and(|class| self.in_force.spec(Some(class)) == class.spec)
    }
}

impl Record {
    /// The verdict on what has reached the class last. A resource that has enforced nothing judges it as it stands.
    pub fn judge(&self, facts: Facts) -> Verdict {
        match self.lifecycle.landed() {
            Some(keeping) => keeping.judge(&self.evidence, facts),
            None => rollout::judge(&Rollout::default(), &self.evidence, facts),
        }
    }
}
