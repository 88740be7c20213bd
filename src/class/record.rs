//! The lifecycle of a class as named states, which the resource's status stores.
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

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Revision, Task};
use crate::karpenter::Class;
use crate::rollout::{History, Launch, Rollout};

/// What the operator must not forget about one class, apart from its rollouts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The uid of the `DesiredNodeClass`. A status that was restored or copied onto another one has enforced nothing.
    pub keeper: String,
    pub lifecycle: Lifecycle,
    /// The rollouts of writes that have landed, until their objects exist. So a repair never waits for those.
    pub unrecorded: Vec<Rollout>,
    /// The few NodeClaims that decide whether each group's nodes join.
    pub launches: Vec<Launch>,
    /// Since when the nodes are being held for a write that has yet to land.
    pub holding: Option<Timestamp>,
    /// Status is in the format of an earlier release, whose rollout has yet to become an object.
    pub needs_import: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Lifecycle {
    /// This resource has enforced nothing, and so repairs nothing.
    #[default]
    Unkept,
    /// A revision has been let through and stored here, and its write to the class is not known to have landed.
    Applying(Box<Applying>),
    /// The class is repaired to the current revision.
    Keeping(Keeping),
    /// People may have edited the class since this revision was enforced, and may have meant it.
    Paused(Keeping),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applying {
    pub next: Keeping,
    pub purpose: Purpose,
    /// The rollouts that begin when the write lands.
    pub rollouts: Vec<Rollout>,
    /// What the gate compared `next` with.
    pub precondition: Precondition,
    /// Where to return if the server refuses the write after all.
    pub prior: Lifecycle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Create,
    Adopt,
    Update,
    /// The template has been reverted to the stable spec.
    Revert,
    /// The class is rolled back, while the template still asks for the change.
    Abort,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Precondition {
    /// The gate went by the current revision, so whatever else the class holds is damage.
    Current,
    /// The gate went by the class as it stood: this is a digest of its uid and spec, or None if it was missing. If it
    /// has changed since, the gate has judged another change than the write would make.
    Live(Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keeping {
    pub current: Arc<Revision>,
    /// The digest of the spec that a rollback writes. A rollout's object holds that spec, and this vouches for it.
    pub stable: Option<String>,
    /// Changes that running nodes will not get.
    pub missed: Option<Missed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    pub time: Timestamp,
    pub paths: Vec<String>,
}

impl Record {
    /// Returns the stored rollouts with those that have yet to be stored.
    pub fn history(&self, stored: &History) -> History {
        let mut history = stored.clone();
        self.unrecorded.iter().for_each(|rollout| history.add(rollout.clone()));
        history.end_earlier();
        history
    }

    /// Whether the class has another spec than the one that has reached it last.
    pub fn is_edited(&self, class: Option<&Class>) -> bool {
        self.lifecycle.landed().is_some_and(|keeping| !keeping.is_on(class))
    }
}

impl Lifecycle {
    /// Returns what this resource has let through last, whether or not it has landed or is enforced now.
    pub fn latest(&self) -> Option<&Keeping> {
        match self {
            Self::Unkept => None,
            Self::Applying(applying) => Some(&applying.next),
            Self::Keeping(keeping) | Self::Paused(keeping) => Some(keeping),
        }
    }

    /// Returns what is known to have reached the class last.
    pub fn landed(&self) -> Option<&Keeping> {
        match self {
            Self::Applying(applying) => applying.prior.landed(),
            other => other.latest(),
        }
    }

    pub fn landed_revision(&self) -> u64 {
        self.landed().map_or(0, |keeping| keeping.current.number)
    }

    pub fn is_applying(&self) -> bool {
        matches!(self, Self::Applying(_))
    }

    /// Returns every revision that it holds, and so whose `userData` a server could quote.
    pub fn revisions(&self) -> Vec<Arc<Revision>> {
        [self.latest(), self.landed()].into_iter().flatten().map(|keeping| keeping.current.clone()).collect()
    }
}

impl Applying {
    pub fn task(&self) -> Task {
        if self.purpose == Purpose::Abort { Task::Abort } else { Task::Template }
    }

    pub fn is_rollback(&self) -> bool {
        matches!(self.purpose, Purpose::Revert | Purpose::Abort)
    }
}

impl Precondition {
    pub fn live(class: Option<&Class>) -> Self {
        Self::Live(class.map(|class| crate::spec::digest(serde_json::json!([class.uid, class.spec]))))
    }
}

impl Keeping {
    /// Whether the class has just this spec.
    pub fn is_on(&self, class: Option<&Class>) -> bool {
        class.is_some_and(|class| self.current.spec(Some(class)) == class.spec)
    }
}
