//! The last good spec: the latest that most nodes have joined from and that has not failed, or else the first one kept.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::evidence::Group;
use super::leftovers::Respite;
use super::{Facts, Readiness, Rollout, Verdict, launch};
use crate::api::Impact;
use crate::decide::record::revision::Revision;
use crate::karpenter::ami::{self, Alias, Version};
use crate::karpenter::{self, Class, HASH, HASH_VERSION, NodeClaim, Prediction};
use crate::spec;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastGood {
    /// By this a revert to it is known.
    pub fingerprint: String,
    /// What an abort writes. None if it was an earlier resource of this name that had it: the mark holds no value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Arc<Revision>>,
    /// When the class left it.
    pub left: Timestamp,
    /// Whether the class could launch then, the templates of the NodePools that could, and the groups whose nodes did not
    /// join. A change is not to blame for what was broken before it.
    pub was_ready: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failing: Vec<Group>,
    /// The spec in force differs from it in nothing that reaches a node but its AMIs.
    #[serde(default)]
    pub only_amis_differ: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traits: Option<Traits>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<AmiRelease>,
    /// If nodes of a change that was taken back were left then: the times since in which good ones were launched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub respites: Vec<Respite>,
}

/// What the alias of a spec stood for when the class left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AmiRelease {
    version: Version,
    is_pinned: bool,
    kubernetes_minor: u32,
    /// The class has moved on to another version of both. Nothing shows whether this one exists for the new Kubernetes,
    /// and if it does not, writing it stops every launch.
    is_in_doubt: bool,
}

/// What a node that was launched from a spec shows of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traits {
    hash: String,
    hash_version: Option<String>,
    /// Digests of the ids.
    amis: BTreeSet<String>,
}

/// Why there can be no abort.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoWayBack {
    NoEarlierSpec,
    Recreated,
    OtherApiVersion,
    PinInDoubt,
}

impl fmt::Display for NoWayBack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NoEarlierSpec => {
                "no earlier spec is recorded that its nodes have run, or the class has gone back to it already. Change \
                 the template in Git instead"
            }
            Self::Recreated => {
                "the resource was deleted and created again, and the last good spec went with its status. Revert the \
                 commit instead, which needs no approval while the change is rolling out or failing. For an AMI release, \
                 write the version before it into the alias"
            }
            Self::PinInDoubt => {
                "Kubernetes has been upgraded since the last good spec, and if its AMI version does not exist for the new \
                 one, going back would stop every launch. Write a version that exists into the alias instead"
            }
            Self::OtherApiVersion => {
                "the last good spec is of another API version than the cluster stores. Change the template in Git instead"
            }
        })
    }
}

impl LastGood {
    /// For a spec that the class is about to leave. `verdict` is on that spec.
    pub fn leaving(revision: Arc<Revision>, rollout: &Rollout, verdict: &Verdict, facts: Facts) -> Self {
        let is_unstamped = rollout.lag.as_ref().is_some_and(|lag| lag.is_unstamped(facts));
        let judged = facts.class.filter(|_| verdict.readiness == Readiness::Ready && !is_unstamped && !facts.is_edited);
        let traits = judged.and_then(|class| {
            Some(Traits {
                hash: class.metadata.annotation(HASH)?.into(),
                hash_version: class.metadata.annotation(HASH_VERSION).map(String::from),
                amis: class.resolved.amis.iter().map(|ami| digest(&ami.id)).collect(),
            })
        });
        let release = Alias::of(&revision.template.spec).zip(judged).and_then(|(alias, class)| {
            let (version, kubernetes_minor) = (ami::running(alias.family, class, facts.usage)?, ami::built_for(class)?);
            Some(AmiRelease { version, is_pinned: !alias.is_latest(), kubernetes_minor, is_in_doubt: false })
        });
        let can_launch = |pool| launch::obstacle(pool, facts).is_none();
        Self {
            fingerprint: revision.fingerprint.clone(),
            revision: Some(revision),
            left: facts.now,
            was_ready: !matches!(verdict.readiness, Readiness::NotReady(_)),
            pools: facts.usage.pools.iter().filter(|pool| can_launch(pool)).map(|pool| pool.template.clone()).collect(),
            failing: verdict.failures.iter().filter_map(|failure| Some(failure.group.as_ref()?.of_any_ami())).collect(),
            only_amis_differ: false,
            traits,
            release,
            respites: rollout.taken_back.as_ref().map(|it| it.respites_until(facts.now)).unwrap_or_default(),
        }
    }

    /// For a spec of which nothing is known but when the class left it.
    pub fn left_at(left: Timestamp, fingerprint: String, revision: Option<Arc<Revision>>) -> Self {
        Self { fingerprint, revision, left, was_ready: true, ..Self::default() }
    }

    /// Notes whether the control plane has been upgraded since.
    pub fn follow_kubernetes(&mut self, class: &Class) {
        let pin = Alias::of(&class.spec).and_then(Alias::pin);
        if let Some(release) = self.release.as_mut().filter(|it| pin.as_ref() != Some(&it.version)) {
            release.is_in_doubt |= ami::built_for(class) > Some(release.kubernetes_minor);
        }
    }

    pub(super) fn has_pin_in_doubt(&self) -> bool {
        self.release.as_ref().is_some_and(|release| release.is_pinned && release.is_in_doubt)
    }

    /// The version that its nodes had, if it was on `@latest`.
    pub fn latest_then(&self) -> Option<&Version> {
        self.release.as_ref().filter(|release| !release.is_pinned && !release.is_in_doubt).map(|it| &it.version)
    }

    /// As the way back from `spec`.
    pub fn behind(self, spec: &Value, facts: Facts) -> Self {
        let change = self.revision.as_ref().map(|it| karpenter::predict(facts.release, &it.spec(facts.class), spec));
        Self { only_amis_differ: change.as_ref().is_some_and(is_of_amis_only), ..self }
    }

    /// Whether Karpenter is certain to leave this node be once the class is back. `back` is what going there changes.
    pub fn spares(&self, claim: &NodeClaim, back: &Prediction) -> bool {
        let is_older = claim.created.as_second() < self.left.as_second();
        let Some(traits) =
            self.traits.as_ref().filter(|it| claim.hash.is_some() && it.hash_version == claim.hash_version)
        else {
            return is_older;
        };
        let has_its_ami =
            claim.image.as_ref().filter(|_| !traits.amis.is_empty()).map(|it| traits.amis.contains(&digest(it)));
        // A node shows its hash and its AMI, but not its subnet or its security groups.
        let is_as_good = has_its_ami == Some(true) && is_of_amis_only(back) && claim.drift.is_none();
        claim.hash.as_ref() == Some(&traits.hash) && has_its_ami != Some(false) && (is_older || is_as_good)
    }
}

impl Rollout {
    /// The last good spec, and what an abort would write.
    pub fn way_back(&self, api_version: &str) -> Result<(&LastGood, &Revision), NoWayBack> {
        let good = self.last_good.as_ref().ok_or(NoWayBack::NoEarlierSpec)?;
        if good.has_pin_in_doubt() {
            return Err(NoWayBack::PinInDoubt);
        }
        let revision = good.revision.as_deref().ok_or(NoWayBack::Recreated)?;
        (revision.template.api_version == api_version).then_some((good, revision)).ok_or(NoWayBack::OtherApiVersion)
    }

    /// Whether the group's nodes are launched just as from the last good spec, as when only another architecture's AMI
    /// has changed.
    pub(super) fn leaves_alone(&self, group: &Group, facts: Facts) -> bool {
        let traits = self.last_good.as_ref().filter(|good| good.only_amis_differ).and_then(|good| good.traits.as_ref());
        let mut amis =
            facts.class.iter().flat_map(|class| &class.resolved.amis).filter(|ami| group.may_boot(ami)).peekable();
        traits.is_some_and(|traits| amis.peek().is_some() && amis.all(|ami| traits.amis.contains(&digest(&ami.id))))
    }
}

fn is_of_amis_only(change: &Prediction) -> bool {
    change.missed.is_empty()
        && change.effects.iter().all(|it| it.impact == Impact::None || it.path.starts_with("spec.amiSelectorTerms"))
}

fn digest(ami: &str) -> String {
    spec::digest(ami.into())
}
