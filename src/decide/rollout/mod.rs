//! How a change fares on the nodes, from its write until every node has it.
//!
//! ```text
//!   a change is written ─► Unproven ─► Proven ─► Done     each of the three ◄─► Failed
//!
//!   a revert ─────────────────────► GoingBack ─► Done
//!   an abort ─► Aborted ─ Git agrees ───┘
//! ```
//!
//! The record stores a [`Rollout`], and the [`Evidence`] that its nodes have given. [`judge`] is the one function that
//! says how it stands: the operator acts on that verdict, and every command prints it.
//!
//! | | Asks |
//! |---|---|
//! | `lag` | Has Karpenter noticed the change? |
//! | `launch` | Can the class, and each of its NodePools, launch a node? |
//! | `joining` | Do the nodes of each group join? |
//! | `workloads` | Do the pods run on them, as they did on older nodes? |
//! | [`waves`] | Which old nodes may go now? |
//! | `blame` | Which change is a failure down to? |
//! | `last_good` | Where does the way back lead, and which nodes does it spare? |
//! | `leftovers` | Which nodes does it leave behind? |
//!
//! Every later release must read what this one stores: add only optional fields.

mod blame;
mod evidence;
mod joining;
mod lag;
mod last_good;
mod launch;
mod leftovers;
#[cfg(test)]
pub mod tests;
mod verdict;
pub mod waves;
mod workloads;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use blame::Suspect;
pub use evidence::{Evidence, Launch};
pub use lag::Lag;
pub use last_good::{LastGood, NoWayBack};
pub use launch::{REST_OF_COMMIT, Readiness};
pub use leftovers::TakenBack;
pub use verdict::{Failure, FailureKind, Progress, Verdict, judge};
pub use waves::Waves;
pub use workloads::watch::Watch;

use crate::health::{Clock, PodView};
use crate::karpenter::{Class, Release, Usage};

/// The latest change of a class that alters nodes. The default is that of a class which has had none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    pub state: RolloutState,
    /// When the change was written. Older nodes say nothing about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Lag>,
    /// Where an abort or a revert leads. There is none after a way back, so the class never alternates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<LastGood>,
    /// The NodeClaims for which it is `Failed`. Unlike the evidence they reach the mark, and so the next resource.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Launch>,
    /// It was failing when an upgrade took it over from a release with another verdict. An upgrade never replaces a
    /// node, so `onFailure: Abort` leaves it to a person.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_inherited: bool,
    /// None once the change is proven for workloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<Watch>,
    /// Set from a way back until its nodes have gone, also through later changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_back: Option<TakenBack>,
    /// They are for all drifted nodes, whether or not the change has drifted them.
    #[serde(skip_serializing_if = "Waves::is_blank")]
    pub waves: Waves,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RolloutState {
    /// Most of its nodes have yet to join. A change that no node has tried stays so, however long.
    Unproven,
    /// Most have joined, and old nodes are left.
    Proven,
    #[default]
    Done,
    /// It fails somewhere where it is not yet proven.
    Failed,
    /// The class is back on its last good spec, and nodes of the change are left.
    GoingBack,
    /// The same, but the template has not gone back. It is held while it has one of these drift hashes: that of the
    /// aborted change, or that of a later one which was at the gate then, and most likely has the same fault.
    Aborted { template: String, waiting: Option<String>, why: String },
}

/// What can be seen of a class and its nodes.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub class: Option<&'a Class>,
    /// Someone has edited the class, so what its nodes do now is neither to the change's credit nor its fault.
    pub is_edited: bool,
    pub usage: &'a Usage,
    /// Otherwise a NodePool that `usage` lacks may still exist.
    pub pools_are_listed: bool,
    pub pod_view: &'a PodView,
    /// The reasons of checks that are passed over.
    pub allow: &'a str,
    pub release: &'a Release,
    pub join_timeout: SignedDuration,
    pub now: Timestamp,
}

impl<'a> Facts<'a> {
    /// Of Karpenter's objects, all read just now.
    pub fn of(
        class: Option<&'a Class>,
        usage: &'a Usage,
        release: &'a Release,
        join_timeout: SignedDuration,
        now: Timestamp,
    ) -> Self {
        Self {
            class,
            is_edited: false,
            usage,
            pools_are_listed: true,
            pod_view: &PodView::Unread,
            allow: "",
            release,
            join_timeout,
            now,
        }
    }

    /// What pods and nodes are judged by.
    pub fn clock(&self) -> Clock {
        let taken = self.pod_view.cache().and_then(|pod_cache| pod_cache.taken);
        Clock { now: taken.unwrap_or(self.now), join_timeout: self.join_timeout }
    }
}

impl RolloutState {
    /// These names are public interface.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unproven => "Unproven",
            Self::Proven => "Proven",
            Self::Done => "Done",
            Self::Failed => "Failed",
            Self::GoingBack => "GoingBack",
            Self::Aborted { .. } => "Aborted",
        }
    }

    /// In words that follow "the change".
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Unproven => "is unproven: most of its nodes have yet to join",
            Self::Proven => "is rolling out, and most of its nodes have joined",
            Self::Done => "has finished rolling out",
            Self::Failed => "has failed",
            Self::GoingBack | Self::Aborted { .. } => "has been taken back",
        }
    }
}

impl Rollout {
    /// Whether the change has yet to end well or to be taken back.
    pub fn is_open(&self) -> bool {
        matches!(self.state, RolloutState::Unproven | RolloutState::Proven | RolloutState::Failed)
    }

    /// Whether the spec in force is a good one to come back to: most nodes have joined from it and it has not failed,
    /// or there is nothing before it.
    pub fn is_good(&self) -> bool {
        self.last_good.is_none() || !matches!(self.state, RolloutState::Unproven | RolloutState::Failed)
    }

    pub fn is_going_back(&self) -> bool {
        matches!(self.state, RolloutState::GoingBack | RolloutState::Aborted { .. })
    }

    pub fn calls_for_abort(&self) -> bool {
        self.state == RolloutState::Failed && !self.is_inherited
    }

    /// The spec that a revert may restore without passing the gate.
    pub fn free_revert(&self, verdict: &Verdict) -> Option<&LastGood> {
        let is_over = verdict.state == RolloutState::Done && (verdict.watch.is_none() || self.own_watch().is_none());
        self.last_good.as_ref().filter(|good| !good.has_pin_in_doubt() && (!is_over || !verdict.failures.is_empty()))
    }

    /// Takes on the state that a verdict has found.
    pub fn follow(&mut self, verdict: &Verdict) {
        self.state = verdict.state.clone();
        self.watch = verdict.watch.clone();
        self.taken_back = verdict.taken_back.clone();
        self.lag.take_if(|_| self.state == RolloutState::Done);
        if self.state != RolloutState::Failed {
            self.failed.clear();
            self.is_inherited &= verdict.nodes.is_none();
        } else if self.failed.is_empty() {
            self.failed = verdict.evidence.failed_without_values();
        }
    }

    /// Why the template with this drift hash is held, if it was aborted.
    pub fn has_aborted(&self, declared: &str) -> Option<&str> {
        let RolloutState::Aborted { template, waiting, why } = &self.state else { return None };
        (template == declared || waiting.as_deref() == Some(declared)).then_some(why)
    }

    /// The template agrees with the class again, so there is nothing left to hold.
    pub fn end_abort(&mut self) {
        if let RolloutState::Aborted { .. } = self.state {
            self.state = RolloutState::GoingBack;
        }
    }

    /// With no value of any spec, as the mark may hold it.
    pub fn without_values(&self) -> Self {
        let last_good = self.last_good.clone().map(|it| LastGood { revision: None, ..it });
        Self {
            last_good,
            watch: self.watch.as_ref().map(Watch::for_mark),
            waves: self.waves.for_mark(),
            ..self.clone()
        }
    }

    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}
