//! What a rollout's nodes have shown, kept beyond the life of their NodeClaims and through any outage.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Facts;
use super::workloads::Shown;
use crate::api::Nodes;
use crate::karpenter::label::ARCH;
use crate::karpenter::resolved::Ami;
use crate::karpenter::{self, Class, NodeClaim};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    /// That of the rollout which it is about. It counts for no other.
    pub(super) since: Option<Timestamp>,
    /// The few NodeClaims that decide how each group stands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) launches: Vec<Launch>,
    /// The groups in which most nodes have joined.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) proven: BTreeSet<Group>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unready: Option<Unready>,
    #[serde(skip_serializing_if = "Shown::is_blank")]
    pub(super) workloads: Shown,
}

/// The nodes of one NodePool with one AMI. Until its launch a NodeClaim shows no AMI, and at most the architecture that
/// it asks for, so its group includes every one that it may end up in.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    /// None for standalone NodeClaims.
    pub pool: Option<String>,
    pub ami: Option<String>,
    pub arch: Option<String>,
}

/// One NodeClaim, and how it fared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub(super) name: String,
    pub(super) created: Timestamp,
    pub(super) group: Group,
    pub(super) fate: Fate,
    /// None where that was not recorded.
    pub(super) source: Option<LaunchedFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Fate {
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
}

/// What a NodeClaim was launched from. Once either has been edited, it says nothing about the next one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LaunchedFrom {
    /// Karpenter's hash.
    class: Option<String>,
    /// See [`karpenter::NodePool::template`].
    pool: Option<String>,
}

/// The NodePools and AMIs as they were when the change was proven. It is not to blame for one that has changed since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Scope {
    pools: BTreeSet<String>,
    amis: BTreeSet<String>,
}

/// Since when Karpenter has not called this generation of the class ready.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Unready {
    pub generation: i64,
    pub since: Timestamp,
}

impl Evidence {
    /// From `status.nodes`, which is where releases with the record format `v2:` remembered failures. It names no
    /// NodePool, but a NodeClaim's name begins with that of its own.
    pub fn from_counts(nodes: &Nodes, since: Option<Timestamp>) -> Self {
        let mut launches = Vec::new();
        for failure in &nodes.failures {
            let group = Group { pool: failure.name.rsplit_once('-').map(|(pool, _)| pool.into()), ..Group::default() };
            let launch = |name: &str, created, fate| Launch {
                name: name.into(),
                created,
                group: group.clone(),
                fate,
                source: None,
            };
            let why = Why { reason: failure.reason.clone(), message: failure.message.clone() };
            launches.push(launch(&failure.name, failure.created.0, Fate::Failed(why)));
            launches.extend(nodes.last_joined.as_ref().map(|time| launch("", time.0, Fate::Joined)));
        }
        Self { since, launches, ..Self::default() }
    }

    /// The NodeClaims that have not joined, with nothing that could be a value of the spec.
    pub(super) fn failed_without_values(&self) -> Vec<Launch> {
        let bare = |why: &Why| Why { reason: why.reason.clone(), message: "Karpenter's message was not kept".into() };
        let failed = |launch: &Launch| {
            let fate = match &launch.fate {
                Fate::Failed(why) => Fate::Failed(bare(why)),
                Fate::Lost(why, time) => Fate::Lost(bare(why), *time),
                Fate::Joined | Fate::Joining(_) => return None,
            };
            Some(Launch { group: launch.group.of_any_ami(), fate, ..launch.clone() })
        };
        self.launches.iter().filter_map(failed).collect()
    }

    /// A failure that is still there to be seen counts again at the next look.
    pub fn forget_failures(&mut self) {
        self.launches.retain(|launch| launch.fate == Fate::Joined);
        self.workloads.regressions.clear();
    }

    pub fn is_blank(&self) -> bool {
        *self == Self { since: self.since, ..Self::default() }
    }
}

impl Group {
    /// An old node belongs with the nodes that replace it, so it is the AMI that it would get now that counts.
    pub fn of(claim: &NodeClaim, class: Option<&Class>) -> Self {
        let due = class.and_then(|class| class.resolved.ami_for(claim)).map(|ami| &ami.id);
        let ami = claim.image.as_ref().map(|own| due.unwrap_or(own).clone());
        Self { pool: claim.pool.clone(), ami, arch: claim.label(ARCH).map(String::from) }
    }

    pub fn includes(&self, other: &Self) -> bool {
        let admits = |ours: &Option<String>, theirs| ours.is_none() || ours == theirs;
        self.pool == other.pool && admits(&self.ami, &other.ami) && admits(&self.arch, &other.arch)
    }

    pub fn of_any_ami(&self) -> Self {
        Self { ami: None, ..self.clone() }
    }

    pub fn may_boot(&self, ami: &Ami) -> bool {
        let fits = |arch: &String| ami.requirements.iter().filter(|it| it.key == ARCH).all(|it| it.admits(Some(arch)));
        self.ami.as_ref().map_or_else(|| self.arch.as_ref().is_none_or(fits), |id| *id == ami.id)
    }

    /// Such as "NodePool general with ami-0a1b (arm64)".
    pub fn describe(&self) -> String {
        let pool = self.pool.as_ref().map_or("no NodePool".into(), |pool| format!("NodePool {pool}"));
        let ami = self.ami.as_ref().map(|ami| format!(" with {ami}")).unwrap_or_default();
        let arch = self.arch.as_ref().map(|arch| format!(" ({arch})")).unwrap_or_default();
        format!("{pool}{ami}{arch}")
    }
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
    /// With what `edit` makes of Karpenter's message, if it has one.
    pub(super) fn with_message(&self, edit: impl FnOnce(&str) -> String) -> Self {
        let mut launch = self.clone();
        if let Fate::Joining(Some(why)) | Fate::Lost(why, _) | Fate::Failed(why) = &mut launch.fate {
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

impl Scope {
    pub fn now(facts: Facts) -> Self {
        Self {
            pools: facts.usage.pools.iter().map(|pool| pool.template.clone()).collect(),
            amis: facts.class.iter().flat_map(|class| &class.resolved.amis).map(|ami| ami.id.clone()).collect(),
        }
    }

    pub fn has(&self, group: &Group, facts: Facts) -> bool {
        let now = Self::now(facts);
        facts.usage.pool(group.pool.as_deref()).is_some_and(|pool| self.pools.contains(&pool.template))
            && group.ami.as_ref().map_or(now.amis.is_subset(&self.amis), |ami| self.amis.contains(ami))
    }
}
