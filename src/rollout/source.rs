//! What the nodes of a rollout are launched from, in the terms in which a NodeClaim says so of itself.

use std::collections::BTreeSet;

use super::Facts;
use crate::api::{LaunchSource, PoolSource};
use crate::karpenter::ami::{self, Alias};
use crate::karpenter::{self, HASH, HASH_VERSION, NodeClaim, hashes_differ};

impl LaunchSource {
    /// Returns what a node would be launched from now.
    pub fn of(facts: Facts) -> Self {
        let pool = |pool: &karpenter::NodePool| PoolSource {
            name: pool.name.clone(),
            hash: pool.hash.as_deref().map(String::from),
            template: pool.template.clone(),
        };
        let node_pools = facts.usage.pools.iter().map(|it| pool(it)).collect();
        let Some(class) = facts.class else { return Self { node_pools, ..Self::default() } };
        let version = Alias::of(&class.spec).and_then(|alias| ami::running(alias.family, class, facts.usage));
        Self {
            class_hash: karpenter::versioned(class.metadata.annotation(HASH_VERSION), class.metadata.annotation(HASH)),
            amis: class.resolved.amis.iter().map(|ami| ami.id.clone()).collect(),
            ami_version: version.map(|version| version.to_string()),
            kubernetes_minor: ami::built_for(class),
            security_groups: class.resolved.security_groups.iter().map(|group| group.id.clone()).collect(),
            node_pools,
        }
    }

    pub fn pool(&self, name: &str) -> Option<&PoolSource> {
        self.node_pools.iter().find(|pool| pool.name == name)
    }

    /// Whether nothing that the NodeClaim says of itself contradicts this source.
    pub fn fits(&self, claim: &NodeClaim) -> bool {
        let class_hash = self.class_hash.as_deref().and_then(|hash| hash.split_once('/'));
        let has_other_class = class_hash.zip(claim.hash.as_deref()).is_some_and(|((version, ours), theirs)| {
            claim.hash_version.as_deref().unwrap_or_default() == version && ours != theirs
        });
        let has_other_image = claim.image.as_ref().is_some_and(|ami| !self.amis.is_empty() && !self.amis.contains(ami));
        let pool_hash = claim.pool.as_deref().and_then(|name| self.pool(name)?.hash.as_deref());
        !has_other_class && !has_other_image && !hashes_differ(pool_hash, claim.pool_hash.as_deref())
    }

    /// Whether both launch the same nodes, as far as both tell. A NodePool that only one has makes no difference.
    pub fn is_like(&self, other: &Self) -> bool {
        let agree = |a: &BTreeSet<String>, b: &BTreeSet<String>| a.is_empty() || b.is_empty() || a == b;
        !hashes_differ(self.class_hash.as_deref(), other.class_hash.as_deref())
            && agree(&self.amis, &other.amis)
            && agree(&self.security_groups, &other.security_groups)
            && !self.has_other_pool(other)
    }

    /// Whether a NodePool that both have was edited between them.
    pub fn has_other_pool(&self, other: &Self) -> bool {
        self.shared_pools(other).any(|(ours, theirs)| ours.template != theirs.template)
    }

    /// Whether Karpenter's hash of a NodePool that both have differs between them.
    pub fn has_other_pool_hash(&self, other: &Self) -> bool {
        self.shared_pools(other).any(|(ours, theirs)| hashes_differ(ours.hash.as_deref(), theirs.hash.as_deref()))
    }

    fn shared_pools<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a PoolSource, &'a PoolSource)> {
        self.node_pools.iter().filter_map(|ours| Some((ours, other.pool(&ours.name)?)))
    }

    /// Takes on a change that has drifted no node.
    ///
    /// No NodeClaim shows its security groups or its NodePool's requirements, so Karpenter may yet find nodes drifted by
    /// those. They stay as they were until it has had its time, and then still tell what has changed.
    pub fn followed_by(&self, mut present: Self, facts: Facts) -> Self {
        if facts.usage.pooled().next().is_none() {
            return present;
        }
        if !self.security_groups.is_empty() {
            present.security_groups.clone_from(&self.security_groups);
        }
        for pool in &mut present.node_pools {
            let written = facts.usage.pool(Some(&pool.name)).and_then(|it| it.last_write.as_ref());
            let is_recent = written.is_some_and(|it| facts.now.duration_since(it.time) < facts.release.notices_within);
            if let Some(known) = self.pool(&pool.name).filter(|_| is_recent) {
                pool.template.clone_from(&known.template);
            }
        }
        present
    }
}
