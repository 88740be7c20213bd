//! The invariants about rollouts, judged from what the nodes really did.
//!
//! An operator that has crashed or lags cannot have seen everything. So a change counts as proven, or a failure as
//! known, only once that has been so during a quiet moment.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::checker::as_declared;
use super::fleet::{Boot, Node, Origin, PLACES, Place};
use super::server::Server;

#[derive(Default)]
pub struct Rollouts {
    /// The change that was let through last.
    change: Change,
    /// Where an abort may land: several where the nodes leave it open, and any where others have had a hand in.
    last_good: Option<Vec<Value>>,
    /// The resource, the class's spec and what nodes are launched from. Any change of those makes failures old news.
    world: (Option<String>, Value, Vec<Origin>),
    calm_since: Option<Timestamp>,
    failing: Vec<Place>,
    /// How often each invariant has had something to judge.
    pub judged: Vec<&'static str>,
}

#[derive(Default)]
struct Change {
    keeper: String,
    spec: Value,
    /// At a quiet moment, most nodes had joined from it in every group.
    is_proven: bool,
    /// At some moment most may have, or it is a way back and needs no proof.
    may_be_good: bool,
}

impl Rollouts {
    /// Called after anything that may have happened.
    pub fn observe(&mut self, server: &Server) {
        let keeper = server.desired.as_ref().and_then(|desired| desired.metadata.uid.clone());
        let world = (keeper, server.class["spec"].clone(), PLACES.map(|place| server.origin(place)).into());
        if self.world != world {
            (self.world, self.calm_since, self.failing) = (world, None, Vec::new());
        }
        let joined = server.fleet.nodes.iter().filter(|node| node.boot == Boot::Joined);
        let fitting = joined.clone().filter(|node| self.is_current(node)).count();
        self.change.may_be_good |= 2 * fitting > joined.count();
    }

    fn is_current(&self, node: &Node) -> bool {
        PLACES.iter().zip(&self.world.2).any(|(place, origin)| *place == node.place && *origin == node.origin)
    }

    /// A revision has been stored, and is about to be written.
    pub fn let_through(
        &mut self,
        server: &Server,
        keeper: &str,
        spec: &Value,
        abort: Option<bool>,
    ) -> Result<(), &'static str> {
        (self.calm_since, self.failing) = (None, Vec::new());
        let is_undisturbed = self.change.keeper == keeper && self.change.spec == server.class["spec"];
        if let Some(was_asked_for) = abort {
            if !was_asked_for && self.change.is_proven && self.change.keeper == keeper {
                return Err("a proven change was taken back by itself");
            }
            self.judged.extend((!was_asked_for).then_some("abort by itself"));
            if let Some(last_good) = self.last_good.as_ref().filter(|_| self.change.keeper == keeper) {
                self.judged.push("way back to a known spec");
                if !last_good.contains(&as_declared(spec)) {
                    return Err("a way back did not land on the last good spec");
                }
            }
        } else if is_undisturbed && *spec == self.change.spec {
            return Ok(());
        }
        let is_back = abort.is_some() || self.last_good.as_ref().is_none_or(|all| all.contains(&as_declared(spec)));
        let left = as_declared(&self.change.spec);
        match (&mut self.last_good, &self.change) {
            _ if !is_undisturbed => self.last_good = None,
            (_, Change { is_proven: true, .. }) => self.last_good = Some(vec![left]),
            (Some(all), Change { may_be_good: true, .. }) => all.push(left),
            _ => {}
        }
        self.change = Change { keeper: keeper.into(), spec: spec.clone(), is_proven: false, may_be_good: is_back };
        Ok(())
    }

    /// Every process has seen all there is, and has done all that it wants.
    pub fn at_quiet_moment(&mut self, server: &Server) -> Result<(), &'static str> {
        let Some(desired) = server.desired.as_ref().filter(|it| !it.is_deleting() && !server.class.is_null()) else {
            return Ok(());
        };
        let calm_since = *self.calm_since.get_or_insert(server.now);
        let is_new = |node: &Node| node.created > calm_since + SignedDuration::from_secs(1);
        let visible = server.fleet.usage().claims.map_or(&[][..], |_| &server.fleet.nodes);
        let at = |place: Place| visible.iter().filter(move |node| node.place == place);

        let is_proven =
            |place| 2 * at(place).filter(|it| it.boot == Boot::Joined && is_new(it)).count() > at(place).count();
        let is_kept =
            !desired.is_paused() && self.change.spec == server.class["spec"] && self.change.keeper == desired.uid();
        let is_ready = server.readiness(&server.class["spec"]);
        self.change.is_proven |= is_kept && is_ready == "True" && PLACES.into_iter().all(is_proven);

        self.failing
            .extend(PLACES.into_iter().filter(|place| at(*place).any(|it| it.boot == Boot::Refused && is_new(it))));
        let answered: Vec<_> =
            server.fleet.joined.iter().filter(|node| self.is_current(node)).map(|it| it.place).collect();
        self.failing.retain(|place| !answered.contains(place));
        let is_judged =
            server.class["status"]["conditions"][0]["observedGeneration"] == server.class["metadata"]["generation"];
        let is_overdue = server.now > calm_since + desired.spec.rollout.join_timeout() + SignedDuration::from_secs(1);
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
