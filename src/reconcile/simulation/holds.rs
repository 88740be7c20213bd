//! The invariant about waves: no healthy node goes outside one, whatever the path. It goes by the clock, by what people
//! have approved and by what the nodes did.
//!
//! The operator has four ways to let a node go, and each counts against the same wave:
//!
//! - it lifts the hold of an old node;
//! - it deletes the NodeClaim;
//! - it writes a spec that drifts a node which it has not held;
//! - it leaves an old node with no hold, although it has had a quiet moment.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::fleet::{BAD, BAD_FOR_ARM, Boot, CRASHING, Node, Origin, PLACES, UNREADY, index, is};
use super::nodes::Machine;
use super::server::Server;
use super::waves::BAKES;
use crate::api::Approval;

/// The operator leaves a Node be for this long after it has patched it.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub struct Holds {
    /// The operator wrote this spec last. Any other spec on the class is damage.
    written: Value,
    /// Nodes are to be launched from these, in each place. A change of any begins a new rollout.
    origins: [Origin; 3],
    tallies: [Tally; 3],
    is_approved: bool,
    is_rollback: bool,
    /// An abort has taken this spec off the class at this time, and the class has not changed since.
    aborted: Option<(Value, Timestamp)>,
    /// The operator had seen the Nodes up to this version when it let the latest change through.
    nodes_seen: u64,
    pub judged: Vec<&'static str>,
}

/// The replacement of the old nodes in one place.
#[derive(Default)]
struct Tally {
    old: BTreeSet<String>,
    /// The operator has let these healthy nodes go, and nobody has held them again.
    released: BTreeSet<String>,
    /// The bakes of the first and the second wave can have begun no earlier than this.
    bakes_since: [Option<Timestamp>; 2],
}

impl Tally {
    /// Returns how many waves can have ended.
    fn waves_ended(&self, now: Timestamp) -> usize {
        let has_ended = |(since, bake): &(Option<Timestamp>, SignedDuration)| since.is_some_and(|it| it + *bake <= now);
        self.bakes_since.into_iter().zip(BAKES).filter(has_ended).count()
    }

    fn quota(&self, waves_ended: usize) -> usize {
        [1, self.old.len().div_ceil(2), usize::MAX][waves_ended]
    }
}

fn is_held(node: &Node) -> bool {
    node.machine.as_ref().is_some_and(Machine::is_held)
}

impl Holds {
    fn is_old(&self, node: &Node) -> bool {
        node.boot != Boot::Refused && node.origin != self.origins[index(node.place)]
    }

    /// This is called after anything that may have happened.
    pub fn observe(&mut self, server: &Server) {
        let origins = server.origins(&self.written);
        if origins != self.origins {
            (self.origins, self.tallies, self.is_approved) = (origins, Default::default(), false);
            self.aborted = None;
        }
        for place in PLACES {
            let nodes = server.fleet.nodes.iter().filter(|node| node.place == place);
            let (old, new): (Vec<_>, Vec<_>) = nodes.partition(|node| self.is_old(node));
            let has_new = new.iter().any(|node| node.boot == Boot::Joined);
            let tally = &mut self.tallies[index(place)];
            tally.old.extend(old.iter().map(|node| node.name.clone()));
            // Where damage to the class has left no new node, those that have gone have tried nothing.
            tally.released.retain(|name| old.iter().find(|node| node.name == *name).map_or(has_new, |it| !is_held(it)));

            // A failing node waits for no wave, and takes the place of a healthy one in it.
            let gone = tally.old.len() - old.iter().filter(|node| node.is_healthy()).count();
            let wave = tally.waves_ended(server.now);
            if wave < BAKES.len() && has_new && gone >= tally.quota(wave) {
                tally.bakes_since[wave].get_or_insert(server.now);
            }
        }
    }

    /// A person has approved the wave that waits.
    pub fn approved(&mut self) {
        self.is_approved = true;
    }

    /// The rollout must have succeeded by now, so whatever drifts later starts with the first wave.
    pub fn succeeded(&mut self) {
        (self.tallies, self.is_approved, self.is_rollback) = (Default::default(), false, false);
    }

    pub fn let_through(&mut self, nodes_seen: u64) {
        self.nodes_seen = nodes_seen;
    }

    /// The operator has written the class. `is_rollback` says that it may have rolled back to the stable spec.
    pub fn written(&mut self, server: &Server, is_rollback: bool) -> Result<(), &'static str> {
        let origins = self.origins.clone();
        let is_first = std::mem::replace(&mut self.written, server.class["spec"].clone()).is_null();
        self.observe(server);
        if is_first || origins == self.origins {
            return Ok(());
        }
        self.is_rollback = is_rollback;
        // No operator can hold a node that it has yet to hear of, or know that a person has just lifted their hold.
        let is_known = |node: &Node| node.machine.as_ref().is_some_and(|it| it.free_since <= self.nodes_seen);
        let due: Vec<_> =
            server.fleet.nodes.iter().filter(|it| it.is_healthy() && self.is_old(it) && is_known(it)).collect();
        if !due.is_empty() {
            self.judged.push(if is_rollback { "rollback behind holds" } else { "write behind holds" });
        }
        if due.into_iter().all(is_held) { Ok(()) } else { Err("a spec was written before its nodes were held") }
    }

    /// The write that has just landed was an abort of this spec.
    pub fn aborted(&mut self, spec: &Value, now: Timestamp) {
        self.aborted = Some((spec.clone(), now));
    }

    /// The operator has patched Nodes or deleted a NodeClaim. `before` has the nodes as they were.
    pub fn acted_on_nodes(&mut self, before: &[Node], server: &Server) -> Result<(), &'static str> {
        for earlier in before {
            let now = server.fleet.nodes.iter().find(|node| node.name == earlier.name);
            let is_let_go = now.is_none_or(|node| is_held(earlier) && !is_held(node));
            if is_let_go && earlier.machine.as_ref().is_some_and(|machine| machine.is_theirs) {
                return Err("a person's hold was lifted or passed over");
            }
            if now.is_none() {
                self.judged.push("NodeClaim deleted");
                if !self.is_old(earlier) && earlier.is_healthy() {
                    return Err("a healthy node of the current spec was deleted");
                }
            }
            if is_let_go && self.is_old(earlier) {
                self.release(earlier, server)?;
            }
        }
        Ok(())
    }

    /// Every process has seen all there is, and has done all that it wants.
    pub fn at_quiet_moment(&mut self, server: &Server) -> Result<(), &'static str> {
        self.observe(server);
        if server.desired.as_ref().is_none_or(|it| it.is_paused() || it.is_deleting()) {
            return Ok(());
        }
        // After a repair, the nodes that were launched from the damage cannot go before Karpenter has marked them.
        for node in server.fleet.nodes.iter().filter(|node| node.is_marked() && !is_held(node)) {
            if self.is_old(node) {
                self.release(node, server)?;
            }
        }
        self.expect_failing_nodes_to_be_free(server)
    }

    /// Failing nodes never wait for a wave of the rollback, unless the spec that would replace them fails too.
    fn expect_failing_nodes_to_be_free(&mut self, server: &Server) -> Result<(), &'static str> {
        let Some((aborted, since)) = &self.aborted else { return Ok(()) };
        let is_resolved =
            server.class["status"]["conditions"][0]["observedGeneration"] == server.class["metadata"]["generation"];
        let is_good = [BAD, BAD_FOR_ARM, CRASHING, UNREADY].iter().all(|fault| !is(&self.written, fault));
        if !is_resolved || !is_good || server.class["spec"] != self.written || server.now < *since + WATCH_LAG {
            return Ok(());
        }
        let failing = server.fleet.nodes.iter().filter(|node| !node.is_healthy() && node.spec == *aborted);
        for machine in failing.flat_map(|node| &node.machine).filter(|machine| !machine.is_theirs) {
            self.judged.push("failing node in a rollback");
            if machine.is_held() {
                return Err("a failing node waits for a wave of the rollback");
            }
        }
        Ok(())
    }

    fn release(&mut self, node: &Node, server: &Server) -> Result<(), &'static str> {
        let tally = &mut self.tallies[index(node.place)];
        if !node.is_healthy() || !tally.released.insert(node.name.clone()) {
            return Ok(());
        }
        let wave = tally.waves_ended(server.now);
        self.judged.push(["release in the first wave", "release in the second wave", "later release"][wave]);
        self.judged.extend(self.is_rollback.then_some("release in a rollback"));
        if tally.released.len() > tally.quota(wave) {
            return Err("a healthy node was let go outside a wave");
        }
        if tally.released.len() == 1 {
            return Ok(());
        }
        if is(&self.written, CRASHING) {
            return Err("a change that crashes pods got past its first wave");
        }
        let waves = server.desired.iter().flat_map(|desired| &desired.spec.rollout.waves);
        if waves.into_iter().any(|wave| wave.approval == Approval::Manual) && !self.is_rollback {
            self.judged.push("release after an approval");
            if !self.is_approved {
                return Err("a wave began that nobody had approved");
            }
        }
        Ok(())
    }
}
