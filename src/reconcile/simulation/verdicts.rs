//! The invariants about success, failure and rollback, judged from what the nodes really did.
//!
//! An operator that has crashed or lags cannot have seen everything. So a change must have succeeded, or a failure be
//! known, only once that has been so during a quiet moment.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::checker::as_declared;
use super::fleet::{Boot, Node, Origin, PLACES, Place, index};
use super::releases;
use super::server::Server;
use crate::class::mark;

pub const JOIN_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// A wave may still be baking when the last old node has gone, and Karpenter gets time to notice a change.
const SUCCEEDS_WITHIN: SignedDuration = SignedDuration::from_secs(150);

#[derive(Default)]
pub struct Verdicts {
    /// The operator has let this change through last.
    change: Change,
    /// A rollback may land on these specs: several where the nodes leave it open, and any after edits by hand.
    stable: Option<Vec<Value>>,
    /// A change of the class's spec, or of what nodes are launched from, makes failures old news.
    world: (Value, [Origin; 3]),
    /// This resource was there at the last quiet moment.
    keeper: String,
    calm_since: Option<Timestamp>,
    failing: Vec<Place>,
    /// This has an entry for each time that an invariant has had something to judge.
    pub judged: Vec<&'static str>,
}

#[derive(Default)]
struct Change {
    spec: Value,
    /// These nodes were there when it was let through.
    earlier_nodes: BTreeSet<String>,
    /// A healthy node has run it since then, and half of the old nodes have gone.
    tried_since: Option<Timestamp>,
    /// Every node has run it since this quiet moment, and nothing has gone wrong.
    well_since: Option<Timestamp>,
    has_succeeded: bool,
    may_have_succeeded: bool,
    /// It may be a rollback, which is to a spec that has succeeded before.
    may_be_rollback: bool,
}

fn identity(spec: &Value) -> Value {
    json!([as_declared(spec), releases::version(spec)])
}

impl Verdicts {
    /// This is called after anything that may have happened.
    pub fn observe(&mut self, server: &Server) {
        let world = (server.class["spec"].clone(), server.origins(&server.class["spec"]));
        if self.world != world {
            (self.world, self.calm_since, self.failing) = (world, None, Vec::new());
            self.change.well_since = None;
        }
        // A new resource has only the class and its mark to go by.
        let is_intact = server.class["metadata"]["annotations"][mark::ANNOTATION].is_string()
            && server.class["spec"] == self.change.spec;
        if !is_intact && server.desired.as_ref().is_none_or(|desired| desired.uid() != self.keeper) {
            self.forget();
        }
        if !self.is_all_well(server) {
            self.change.well_since = None;
        }

        let nodes = &server.fleet.nodes;
        let is_left = |node: &&Node| self.change.earlier_nodes.contains(&node.name) && !self.is_current(node);
        let is_half_gone = 2 * nodes.iter().filter(is_left).count() <= self.change.earlier_nodes.len();
        if is_half_gone && nodes.iter().any(|node| node.is_healthy() && self.is_current(node)) {
            self.change.tried_since.get_or_insert(server.now);
        }
        self.change.may_have_succeeded |= self.change.tried_since.is_some_and(|it| it + JOIN_TIMEOUT <= server.now);
    }

    /// Something has been lost that says which spec is the stable one.
    pub fn forget(&mut self) {
        (self.stable, self.change) = (None, Change::default());
    }

    pub fn may_be_rollback(&self) -> bool {
        self.change.may_be_rollback || self.change.spec.is_null()
    }

    fn is_current(&self, node: &Node) -> bool {
        node.origin == self.world.1[index(node.place)]
    }

    /// Whether the class is kept on the spec of the change, and every node runs it well.
    fn is_all_well(&self, server: &Server) -> bool {
        let nodes = &server.fleet.nodes;
        let is_tried =
            |place| nodes.iter().any(|it| it.place == place && !self.change.earlier_nodes.contains(&it.name));
        server.desired.as_ref().is_some_and(|desired| !desired.is_paused() && !desired.is_deleting())
            && self.change.spec == server.class["spec"]
            && server.fleet.outage.is_none()
            && server.readiness(&self.change.spec) == "True"
            && nodes.iter().all(|node| node.is_healthy() && self.is_current(node))
            && PLACES.into_iter().all(is_tried)
    }

    /// Whether the change has succeeded, and nothing has drifted a node for as long as it takes a rollout to succeed.
    pub fn is_at_rest(&self, now: Timestamp) -> bool {
        self.change.well_since.is_some_and(|since| since + SUCCEEDS_WITHIN <= now)
    }

    /// A revision has been stored, and is about to be written. For an abort, `abort` says whether a person asked for it.
    pub fn let_through(&mut self, server: &Server, spec: &Value, abort: Option<bool>) -> Result<(), &'static str> {
        self.observe(server);
        (self.calm_since, self.failing) = (None, Vec::new());
        let is_undisturbed = self.change.spec == server.class["spec"];
        if let Some(was_asked_for) = abort {
            if !was_asked_for && self.change.has_succeeded {
                return Err("a change that had succeeded was rolled back automatically");
            }
            self.judged.extend((!was_asked_for).then_some("automatic rollback"));
            if let Some(stable) = &self.stable {
                self.judged.push("rollback to a known spec");
                if !stable.contains(&identity(spec)) {
                    return Err("a rollback did not land on the stable spec");
                }
            }
        } else if is_undisturbed && *spec == self.change.spec {
            return Ok(());
        }
        let may_be_rollback = abort.is_some() || self.stable.as_ref().is_none_or(|all| all.contains(&identity(spec)));
        let left = identity(&self.change.spec);
        match (&mut self.stable, &self.change) {
            _ if abort.is_some() => self.stable = Some(vec![identity(spec)]),
            _ if !is_undisturbed => self.stable = None,
            (_, Change { has_succeeded: true, .. }) => self.stable = Some(vec![left]),
            (Some(all), Change { may_have_succeeded: true, .. } | Change { may_be_rollback: true, .. }) => {
                all.push(left)
            }
            _ => {}
        }
        let earlier_nodes = server.fleet.nodes.iter().map(|node| node.name.clone()).collect();
        self.change = Change { spec: spec.clone(), earlier_nodes, may_be_rollback, ..Change::default() };
        Ok(())
    }

    /// Every process has seen all there is, and has done all that it wants.
    pub fn at_quiet_moment(&mut self, server: &Server) -> Result<(), &'static str> {
        let Some(desired) = server.desired.as_ref().filter(|it| !it.is_deleting() && !server.class.is_null()) else {
            return Ok(());
        };
        // Only a rollout under way keeps a failure whose NodeClaims have gone. Otherwise that ends with the resource.
        let Change { spec, may_have_succeeded, may_be_rollback, .. } = &self.change;
        let is_under_way = *spec == server.class["spec"] && !may_have_succeeded && !may_be_rollback;
        if std::mem::replace(&mut self.keeper, desired.uid().into()) != desired.uid() && !is_under_way {
            self.failing.clear();
        }
        let calm_since = *self.calm_since.get_or_insert(server.now);
        let is_new = |node: &Node| node.created > calm_since + SignedDuration::from_secs(1);
        let visible = server.fleet.usage().claims.map_or(&[][..], |_| &server.fleet.nodes);
        let at = |place: Place| visible.iter().filter(move |node| node.place == place);

        if self.is_all_well(server) {
            self.change.well_since.get_or_insert(server.now);
        }
        if self.is_at_rest(server.now) && !std::mem::replace(&mut self.change.has_succeeded, true) {
            self.judged.push("success");
        }

        let is_ready = server.readiness(&server.class["spec"]);
        self.failing
            .extend(PLACES.into_iter().filter(|place| at(*place).any(|it| it.boot == Boot::Refused && is_new(it))));
        let answered: Vec<_> =
            server.fleet.joined.iter().filter(|node| self.is_current(node)).map(|it| it.place).collect();
        self.failing.retain(|place| !answered.contains(place));
        let is_judged =
            server.class["status"]["conditions"][0]["observedGeneration"] == server.class["metadata"]["generation"];
        let is_overdue = server.now > calm_since + JOIN_TIMEOUT + SignedDuration::from_secs(1);
        if self.failing.is_empty() && !(is_judged && (is_ready == "False" || (is_ready == "Unknown" && is_overdue))) {
            return Ok(());
        }
        self.judged.push("failure");
        let is_true =
            |type_| desired.status.as_ref().and_then(|it| it.condition(type_)).is_some_and(|it| it.status == "True");
        if is_true("RolledOut") || !is_true("Stalled") {
            Err("a failed change does not read as failed")
        } else {
            Ok(())
        }
    }
}
