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
pub(super) mod v1;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Change, DesiredNodeClass, PastChange, Status};
use crate::decide::preflight::Preflight;
use crate::decide::record::revision::Revision;

const FORMAT: &str = "v2:";

/// All that the operator must not forget about one class.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The uid of the `DesiredNodeClass`. A status that was restored or copied onto another one has enforced nothing.
    pub keeper: String,
    pub lifecycle: Lifecycle,
    pub preflight: Option<Box<Preflight>>,
    pub history: Vec<PastChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Lifecycle {
    /// This resource has enforced nothing, and so repairs nothing.
    #[default]
    Unkept,
    /// A revision has been let through and stored here, and its write to the class is not known to have landed.
    Applying(Box<Applying>),
    /// The class is repaired to the revision in force.
    Keeping(Keeping),
    /// People may have edited the class since this revision was enforced, and may have meant it.
    Paused(Keeping),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applying {
    pub next: Keeping,
    pub purpose: Purpose,
    /// None if the stored spec stays as it is.
    pub change: Option<Arc<Change>>,
    /// It may alter nodes, and so begins a rollout.
    pub starts_rollout: bool,
    /// What the gate compared `next` with.
    pub premise: Premise,
    /// Where to return if the server refuses the write after all.
    pub prior: Lifecycle,
    /// Who asked for it.
    pub manager: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Create,
    Adopt,
    Update,
    /// The template has gone back to the previous spec.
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
    /// What an abort goes back to.
    pub previous: Option<Previous>,
    pub stage: Stage,
    /// The latest change of spec.
    pub change: Option<Arc<Change>>,
    /// When the spec last changed in a way that may replace nodes.
    pub since: Option<Timestamp>,
    /// Changes since then that running nodes will not get.
    pub missed: Option<Missed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    pub revision: Arc<Revision>,
    /// When the class left it. Going back spares the nodes from before then.
    pub until: Timestamp,
}

/// A spec that a revert may restore, as far as the mark can hold it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub fingerprint: String,
    /// When the class left it.
    pub until: Timestamp,
}

/// How far the latest change that may replace nodes has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Stage {
    /// It has reached every node, or there has been none.
    #[default]
    Steady,
    /// Until it ends, a template whose spec is in `from` goes round the gate. The fleet came from the last of them.
    RollingOut { rollout: Rollout, from: Vec<Origin>, was_ready: bool },
    /// It is rolling out, and there is no free way back: it is a way back itself, or was edited by hand since.
    Settling(Rollout),
    /// The class has gone back, and stays there while the template has one of these drift hashes: that of the aborted
    /// change, or that of a later one which was waiting at the gate then, and most likely has the same fault.
    Aborted { rollout: Rollout, template: String, waiting: Option<String>, why: String },
}

/// What it takes to tell whether Karpenter has noticed a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub time: Timestamp,
    /// Karpenter's hash on the class at that time, if the change must move it.
    pub outdated: Option<Stamp>,
    /// Nothing on the class will show when Karpenter has judged the change.
    pub unhashed: bool,
}

/// Karpenter's hash, and a digest of the stored spec that it stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub hash: Option<String>,
    pub spec: String,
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
    pub(super) fn landed(&self) -> Option<&Keeping> {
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
        let previous = self.latest().and_then(|keeping| keeping.previous.as_ref()).map(|it| &it.revision);
        let own = previous.into_iter().chain(self.latest().map(|keeping| &keeping.in_force));
        match self {
            Self::Applying(applying) => own.cloned().chain(applying.prior.revisions()).collect(),
            _ => own.cloned().collect(),
        }
    }
}

impl Stage {
    pub fn rollout(&self) -> Option<&Rollout> {
        match self {
            Self::Steady => None,
            Self::RollingOut { rollout, .. } | Self::Settling(rollout) | Self::Aborted { rollout, .. } => Some(rollout),
        }
    }

    pub(super) fn rollout_mut(&mut self) -> Option<&mut Rollout> {
        match self {
            Self::Steady => None,
            Self::RollingOut { rollout, .. } | Self::Settling(rollout) | Self::Aborted { rollout, .. } => Some(rollout),
        }
    }

    /// When the class left the spec with this fingerprint, if a revert may restore that.
    pub(super) fn left(&self, fingerprint: &str) -> Option<Timestamp> {
        let Self::RollingOut { from, .. } = self else { return None };
        from.iter().find(|origin| origin.fingerprint == fingerprint).map(|origin| origin.until)
    }

    pub(super) fn is_steady(&self) -> bool {
        *self == Self::Steady
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<P> {
    keeper: String,
    #[serde(rename = "phase")]
    lifecycle: P,
}

impl Record {
    /// The record in the resource's own status. One that is garbled, or another resource's, is no record.
    pub fn of(desired: &DesiredNodeClass) -> Self {
        let keeper = desired.uid().to_owned();
        let Some(status) = &desired.status else { return Self { keeper, ..Self::default() } };
        let lifecycle = status.record.as_deref().and_then(|text| match text.strip_prefix(FORMAT) {
            Some(encoded) => {
                decode::<Stored<Lifecycle>>(encoded).filter(|it| it.keeper == keeper).map(|it| it.lifecycle)
            }
            None => v1::decode(desired.name(), text).map(Lifecycle::Keeping),
        });
        Self {
            keeper,
            lifecycle: lifecycle.unwrap_or_default(),
            preflight: status.preflight_record.as_deref().and_then(|json| serde_json::from_str(json).ok()),
            history: status.history.clone(),
        }
    }

    /// `status` with this record in it. The admission policy protects a class only while there is a `record`.
    pub(super) fn stored_in(&self, status: Status) -> Status {
        // Base64 keeps `userData` out of `kubectl describe`, dashboards and diffs. It is not encryption.
        let encode = || serde_json::to_vec(&Stored { keeper: self.keeper.clone(), lifecycle: &self.lifecycle }).ok();
        let record = self.lifecycle.latest().and_then(|_| encode());
        Status {
            record: record.map(|json| format!("{FORMAT}{}", BASE64_STANDARD.encode(json))),
            preflight_record: self.preflight_record(),
            history: self.history.clone(),
            ..status
        }
    }

    /// Whether status has the pre-flight as it now stands.
    pub(super) fn is_preflight_stored(&self, desired: &DesiredNodeClass) -> bool {
        desired.status.as_ref().is_some_and(|status| status.preflight_record == self.preflight_record())
    }

    fn preflight_record(&self) -> Option<String> {
        serde_json::to_string(self.preflight.as_ref()?).ok()
    }
}

fn decode<T: serde::de::DeserializeOwned>(base64: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_STANDARD.decode(base64).ok()?).ok()
}
