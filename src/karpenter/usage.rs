//! What uses one class.

use std::sync::Arc;

use jiff::Timestamp;

use super::{NodeClaim, NodePool};

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// None while NodeClaims cannot be read.
    pub claims: Option<Vec<Arc<NodeClaim>>>,
    pub pools: Vec<Arc<NodePool>>,
}

impl Usage {
    pub fn claims(&self) -> impl Iterator<Item = &NodeClaim> + Clone {
        self.claims.iter().flatten().map(Arc::as_ref)
    }

    /// Those that Karpenter replaces when they drift. A standalone NodeClaim stays as it is.
    pub fn pooled(&self) -> impl Iterator<Item = &NodeClaim> + Clone {
        self.claims().filter(|claim| claim.pool.is_some())
    }

    pub fn claims_of(&self, pool: &NodePool) -> impl Iterator<Item = &NodeClaim> + Clone {
        self.claims().filter(|claim| claim.pool.as_ref() == Some(&pool.name))
    }

    pub fn pool(&self, name: Option<&str>) -> Option<&NodePool> {
        self.pools.iter().map(Arc::as_ref).find(|pool| Some(&*pool.name) == name)
    }

    pub fn total(&self) -> Option<u32> {
        self.claims.as_ref().map(|claims| claims.len().try_into().unwrap_or(u32::MAX))
    }

    /// Creation times are whole seconds, so a NodeClaim of the same second counts as older.
    pub fn any_launched_before(&self, time: Timestamp) -> bool {
        self.pooled().any(|claim| claim.created.as_second() <= time.as_second())
    }
}
