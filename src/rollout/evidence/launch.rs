//! What became of a NodeClaim, kept beyond its life and through any outage.
//!
//! The resource's status stores these, because launches fail at rest too. Every later release must read what this one
//! stores, so add only optional fields.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::Group;
use crate::karpenter::{self, NodeClaim};
use crate::rollout::Facts;

/// One NodeClaim, and how it fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub(super) name: String,
    pub(super) created: Timestamp,
    pub(super) group: Group,
    #[serde(alias = "fate")]
    pub(super) outcome: Outcome,
    /// None where that was not recorded.
    pub(super) source: Option<LaunchedFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Joined,
    /// With what it would be lost to if it were gone at the next look. Lack of capacity is no loss.
    Joining(Option<Why>),
    /// It went at that time, before it could initialize.
    Lost(Why, Timestamp),
    Failed(Why),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Why {
    pub reason: String,
    pub message: String,
    /// EC2 has refused the launch for its spec.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blames_spec: bool,
}

/// What a NodeClaim was launched from. Once either has been edited, it says nothing about the next one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LaunchedFrom {
    /// Karpenter's hash.
    class: Option<String>,
    /// See [`karpenter::NodePool::template`].
    pool: Option<String>,
}

impl LaunchedFrom {
    /// Of a NodeClaim that fits the class. It has a hash of its own only once launched, and the class has none while it is
    /// missing.
    pub fn of(claim: &NodeClaim, group: &Group, facts: Facts) -> Self {
        let now = Self::now(group, facts);
        Self { class: now.class.or_else(|| claim.hash.clone()), ..now }
    }

    fn now(group: &Group, facts: Facts) -> Self {
        Self {
            class: facts.class.and_then(|class| class.metadata.annotation(karpenter::HASH)).map(String::from),
            pool: facts.usage.pool(group.pool.as_deref()).map(|pool| pool.template.clone()),
        }
    }
}

impl Launch {
    /// Returns a launch of which only the group is known. With a reason and a message it has failed, and else it joined.
    pub fn reported(name: &str, created: Timestamp, group: Group, failure: Option<(&str, &str)>) -> Self {
        let why =
            failure.map(|(reason, message)| Why { reason: reason.into(), message: message.into(), blames_spec: false });
        Self { name: name.into(), created, group, outcome: why.map_or(Outcome::Joined, Outcome::Failed), source: None }
    }

    pub fn has_joined(&self) -> bool {
        self.outcome == Outcome::Joined
    }

    /// With what `edit` makes of Karpenter's message, if it has one.
    pub(super) fn with_message(&self, edit: impl FnOnce(&str) -> String) -> Self {
        let mut launch = self.clone();
        if let Outcome::Joining(Some(why)) | Outcome::Lost(why, _) | Outcome::Failed(why) = &mut launch.outcome {
            why.message = edit(&why.message);
        }
        launch
    }

    /// Whether a NodeClaim like it would be launched from the same again. What cannot be read now has not changed.
    pub(super) fn is_relevant(&self, facts: Facts) -> bool {
        let now = LaunchedFrom::now(&self.group, facts);
        let has_same_source = self.source.as_ref().is_none_or(|then| {
            then.class.as_ref().zip(now.class.as_ref()).is_none_or(|(then, now)| then == now)
                && (then.pool == now.pool || !facts.pools_are_listed)
        });
        has_same_source && !self.group.ami.as_ref().zip(facts.class).is_some_and(|(ami, class)| class.has_dropped(ami))
    }
}
