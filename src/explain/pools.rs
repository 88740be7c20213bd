//! Whether each NodePool can launch a node: by the checks, and by what Karpenter says of it.

use jiff::Timestamp;

use super::inventory::Workloads;
use super::objects::Event;
use super::report::Launching;
use crate::checks::fit::{self, Offer};
use crate::karpenter::{Class, NodePool, Usage};
use crate::text;

pub const NO_INSTANCE_TYPES: &str = "NoCompatibleInstanceTypes";
pub const NO_CAPACITY: &str = "InsufficientCapacityError";

/// A class with its NodePools.
#[derive(Clone, Copy)]
pub struct Pools<'a> {
    pub class: Option<&'a Class>,
    pub usage: &'a Usage,
    pub allow: &'a str,
    pub workloads: &'a Workloads,
    pub now: Timestamp,
}

impl Pools<'_> {
    pub fn launching(&self, pool: &NodePool) -> Launching {
        let offer = self.class.map(Offer::of).unwrap_or_default();
        let misfit = fit::obstacle(pool, &offer, self.usage, self.allow).map(|misfit| misfit.message());
        let refusal = pool.refusal.as_ref().map(|why| format!("{why} (Ready=False)"));
        let event = self.latest_event(pool);
        let is_fault = event.is_some_and(|event| !self.may_lack_capacity(pool, event));
        let event = event.map(|event| format!("{} ({NO_INSTANCE_TYPES})", text::clip(&event.message, 300)));
        let verdict = refusal.as_ref().or(event.as_ref().filter(|_| is_fault));
        let relayed =
            verdict.map(|words| format!("NodePool {} can launch no node. Karpenter says: {words}.", pool.name));
        Launching { cannot_launch: misfit.or(relayed), karpenter_says: refusal.or(event) }
    }

    /// Karpenter's word that nothing meets the NodePool, unless an edit or a launch has come since.
    fn latest_event(&self, pool: &NodePool) -> Option<&Event> {
        let events =
            self.workloads.recent(NO_INSTANCE_TYPES, self.now).filter(|it| it.involved_object.name == pool.name);
        let event = events.max_by_key(|event| event.last_timestamp)?;
        let writes = pool.last_write.clone().into_iter().chain(self.class.and_then(Class::last_write));
        let own = self.usage.claims_of(pool);
        let latest = writes.map(|write| write.time).chain(own.map(|claim| claim.created)).max();
        (event.last_timestamp > latest).then_some(event)
    }

    /// Karpenter says the same when instances have run out or a reservation is full, and neither is a fault.
    fn may_lack_capacity(&self, pool: &NodePool, event: &Event) -> bool {
        pool.needs_reservation()
            || self.workloads.recent(NO_CAPACITY, event.last_timestamp.unwrap_or(self.now)).next().is_some()
    }
}
