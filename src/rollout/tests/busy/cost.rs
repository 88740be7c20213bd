//! How many old nodes a bad change costs, beyond the wave that first ran an affected workload.

use super::cluster::Cluster;
use super::fault::Fault;
use super::karpenter::POOLS;
use super::operator::Operator;
use crate::api::GroupStep;

#[derive(Default)]
pub struct Cost {
    /// The wave that first ran an affected workload.
    wave: Option<usize>,
    /// For each NodePool, how many old nodes that wave takes, and whether the number is final.
    allowed: [(usize, bool); 4],
}

/// Returns the wave that the NodePool began last, its step, and how many old nodes will have gone at its end.
fn progress(operators: &[Operator], pool: usize) -> Option<(usize, GroupStep, usize)> {
    let operator = operators.get(POOLS[pool].1)?;
    let group = operator.rollout().status.groups.iter().find(|it| it.group.pool.as_deref() == Some(POOLS[pool].0))?;
    let wave = (group.wave - usize::from(group.step == GroupStep::Waiting)).max(1);
    let declared = operator.settings.waves.get(wave - 1).filter(|_| group.step != GroupStep::LastWave);
    Some((wave, group.step, declared.map_or(usize::MAX, |wave| group.quota(wave))))
}

fn lost(cluster: &Cluster, pool: usize) -> usize {
    let draining = cluster.nodes.values().filter(|it| it.pool == pool && it.is_replaced && it.deleted_at.is_some());
    cluster.replaced[pool] + draining.count()
}

impl Cost {
    /// A wave grows while its pods fit on old nodes. That is part of the wave only until the group has met the fault.
    pub fn follow(&mut self, cluster: &Cluster, operators: &[Operator]) {
        let exposed = cluster.exposed_pools();
        // A workload that strays onto a new node in mid-bake was not run by that wave.
        let running = exposed.iter().filter_map(|pool| progress(operators, *pool));
        let mut running = running.filter(|(_, step, _)| !matches!(step, GroupStep::Baking | GroupStep::Waiting));
        let is_first = self.wave.is_none();
        self.wave = self.wave.or(running.next().map(|(wave, ..)| wave));
        for (pool, (allowed, is_final)) in self.allowed.iter_mut().enumerate().filter(|_| self.wave.is_some()) {
            let Some((wave, _, due)) = progress(operators, pool) else { continue };
            if is_first || (!*is_final && Some(wave) <= self.wave) {
                (*allowed, *is_final) =
                    (due.max(lost(cluster, pool)), exposed.contains(&pool) && Some(wave) >= self.wave);
            }
        }
    }

    /// Returns the most that any group of the class with the bad change has lost.
    pub fn lost_beyond(&self, cluster: &Cluster) -> usize {
        let class = cluster.fault.as_ref().map(Fault::class).filter(|_| self.wave.is_some());
        let allowed = self.allowed.iter().enumerate().filter(|(pool, _)| Some(POOLS[*pool].1) == class);
        allowed.map(|(pool, (allowed, _))| lost(cluster, pool).saturating_sub(*allowed)).max().unwrap_or(0)
    }
}
