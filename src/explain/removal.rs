//! The NodeClaims that go only if someone deletes them, and the failing pods behind that.

use std::collections::{BTreeMap, BTreeSet};

use super::inventory::Workloads;
use crate::health::{HealthState, Trouble};
use crate::karpenter::{NodeClaim, Stage};
use crate::rollout::clearing::{self, Exit};
use crate::rollout::{Assessment, Fleet};

#[derive(Default)]
pub struct Stuck {
    /// Of any spec, oldest first.
    pub never_initialized: Vec<String>,
    /// Drifted ones that are NotReady, or held only by their own failing pods.
    pub held_by_failure: Vec<String>,
    /// By PodDisruptionBudget: a pod that has used it up.
    pub spent_budgets: BTreeMap<String, Trouble>,
}

impl Stuck {
    pub fn find(fleet: Fleet, assessment: &Assessment, workloads: &Workloads) -> Self {
        let (facts, left) = (fleet.facts, clearing::never_initialized(fleet));
        let is_overdue = |claim: &&NodeClaim| {
            let is_late = facts.now.duration_since(claim.created) >= facts.join_timeout;
            claim.stage != Stage::Initialized && (is_late || left.contains(claim))
        };
        let present = facts.usage.claims().filter(|claim| claim.deleted_at.is_none());
        let names = |claims: Vec<&NodeClaim>| claims.into_iter().map(|claim| claim.name.clone()).collect();
        let never_initialized = names(present.clone().filter(is_overdue).collect());
        let Some(pod_cache) = facts.pod_view.cache() else { return Self { never_initialized, ..Self::default() } };

        // While the current spec fails, whatever replaces a node is no better.
        let is_safe = assessment.current_failures().next().is_none();
        let is_held = |claim: &&NodeClaim| {
            let blocks = claim.node.as_ref().and_then(|node| workloads.pod_blocks.get(node));
            let (fault, node) = (clearing::fault(claim, fleet), workloads.node(claim));
            claim.stage == Stage::Initialized
                && claim.drift_reason(facts.class).is_some()
                && clearing::exit(claim, fault, node, blocks.unwrap_or(&BTreeSet::new())) == Exit::ByDeletion
        };
        let held_by_failure = names(present.filter(|_| is_safe).filter(is_held).collect());

        let pods = facts.usage.claims().flat_map(|claim| &claim.node).flat_map(|node| pod_cache.pods_on(node));
        let spent = pods.filter(|health| health.state(facts.clock()).0 >= HealthState::Unsteady).filter_map(|health| {
            let trouble = health.trouble.as_ref()?;
            Some((trouble.budget.as_deref()?.into(), (**trouble).clone()))
        });
        Self { never_initialized, held_by_failure, spent_budgets: spent.collect() }
    }

    pub fn command(&self, cluster_flags: &str) -> Option<String> {
        let names = [&self.never_initialized[..], &self.held_by_failure].concat();
        (!names.is_empty()).then(|| format!("kubectl{cluster_flags} delete nodeclaim {}", names.join(" ")))
    }
}
