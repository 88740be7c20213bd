//! A team that rolls out in waves, and the invariants about holds. Those go by the clock and by what the nodes did.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Simulation;
use super::fleet::{BAD_FOR_ARM, Boot, CRASHING, Node, Origin, PLACES, Place, UNREADY, is};
use super::nodes::{DO_NOT_DISRUPT, Machine};
use super::server::{Server, merged};
use crate::api::Wave;
use crate::decide::lifecycle::order::Order;
use crate::decide::record::{Applying, Purpose, Record};
use crate::decide::rollout::Waves;

/// One node, 20 s, half, 30 s, and the rest.
pub fn plan(random: &mut fastrand::Rng) -> Vec<Wave> {
    let approval = random.choice(["Automatic", "Manual"]);
    serde_json::from_value(json!([{"nodes": 1, "bake": "20s"}, {"nodes": "50%", "bake": "30s", "approval": approval}]))
        .unwrap()
}

#[derive(Default)]
pub struct Holds {
    /// Since a change was last let through.
    tallies: BTreeMap<(Place, Origin), Tally>,
    is_going_back: bool,
    /// The seconds in which nothing shows which spec a node was launched from: from when a change is let through until
    /// it is written, and for ten more after a way back.
    gaps: Vec<RangeInclusive<i64>>,
    let_through_at: Option<Timestamp>,
    /// The resource, and the pods that crashed when it came. It cannot know that they have ever worked, so as many
    /// crashes on new nodes tell it nothing.
    keeper: String,
    crashing_already: usize,
    /// For a change that has been let through and not written: the nodes that were there when it was committed.
    must_be_held: Vec<String>,
    at_commit: Vec<String>,
    /// The spec that the operator wrote last.
    written: Value,
    pub judged: Vec<&'static str>,
}

/// The replacement of one group's nodes by those of one origin.
#[derive(Default)]
struct Tally {
    old: BTreeSet<String>,
    /// Those that the operator has let go, and nobody has held again. Where damage to the class has left no new
    /// node, those that have gone have tried nothing, and do not count.
    released: BTreeSet<String>,
    first_joined: Option<Timestamp>,
}

impl Holds {
    /// Called after anything that may have happened.
    pub fn observe(&mut self, server: &Server) {
        for node in server.fleet.nodes.iter().filter(|node| node.boot == Boot::Joined && !server.class.is_null()) {
            let tally = self.tallies.entry((node.place, server.origin(node.place))).or_default();
            if server.is_drifted(node) {
                tally.old.insert(node.name.clone());
            } else {
                tally.first_joined.get_or_insert(server.now);
            }
        }
        for ((place, origin), Tally { released, .. }) in &mut self.tallies {
            let is_new = |node: &Node| node.boot == Boot::Joined && node.place == *place && node.origin == *origin;
            released.retain(|name| match server.fleet.nodes.iter().find(|node| node.name == *name) {
                Some(node) => !node.machine.as_ref().is_some_and(Machine::is_held),
                None => server.fleet.nodes.iter().any(is_new),
            });
        }
    }

    pub fn committed(&mut self, server: &Server) {
        self.at_commit = server.fleet.nodes.iter().map(|node| node.name.clone()).collect();
    }

    /// A person has taken `do-not-disrupt` off a node since the commit. The write may come before news of that.
    fn lifted_by_hand(&mut self, node: &str) {
        self.at_commit.retain(|name| name != node);
        self.must_be_held.retain(|name| name != node);
    }

    pub fn let_through(&mut self, server: &Server, keeper: &str, applying: &Applying) {
        if std::mem::replace(&mut self.keeper, keeper.into()) != keeper {
            self.crashing_already = server.fleet.nodes.iter().filter(|node| is(&node.spec, CRASHING)).count();
        }
        if applying.starts_rollout {
            self.let_through_at.get_or_insert(server.now);
            self.tallies.clear();
            self.is_going_back = matches!(applying.purpose, Purpose::Abort | Purpose::Revert);
            self.must_be_held = if self.is_going_back { Vec::new() } else { std::mem::take(&mut self.at_commit) };
        }
    }

    pub fn written(&mut self, server: &Server) -> Result<(), &'static str> {
        if std::mem::replace(&mut self.written, server.class["spec"].clone()) == self.written {
            return Ok(());
        }
        let end = server.now.as_second() + if self.is_going_back { 10 } else { 0 };
        self.gaps.extend(self.let_through_at.take().map(|time| time.as_second()..=end));
        let due = std::mem::take(&mut self.must_be_held);
        let machines = server.fleet.nodes.iter().filter(|node| due.contains(&node.name)).flat_map(|node| &node.machine);
        self.judged.extend(machines.clone().next().map(|_| "write behind holds"));
        machines
            .into_iter()
            .all(|it| it.is_held())
            .then_some(())
            .ok_or("a change was written before its nodes were held")
    }

    /// The operator has patched Nodes, which were as in `before`.
    pub fn patched(&mut self, before: &[Node], server: &Server) -> Result<(), &'static str> {
        self.observe(server);
        for (node, earlier) in server.fleet.nodes.iter().zip(before) {
            let (Some(machine), Some(earlier)) = (&node.machine, &earlier.machine) else { continue };
            if machine.is_theirs && !machine.is_held() {
                return Err("a person's hold was lifted");
            }
            let is_in_gap = self.gaps.iter().any(|gap| gap.contains(&node.created.as_second()));
            let is_left_over = self.is_going_back && (node.spec != self.written || is_in_gap);
            let tally = self.tallies.entry((node.place, server.origin(node.place))).or_default();
            if !machine.is_held()
                && earlier.is_held()
                && server.is_drifted(node)
                && !is_left_over
                && server.class["spec"] == self.written
            {
                tally.released.insert(node.name.clone());
                let (wave, allowed) = match tally.first_joined.map_or(0, |it| server.now.duration_since(it).as_secs()) {
                    ..20 => ("release in the first wave", 1),
                    20..50 => ("release in the second wave", tally.old.len().div_ceil(2)),
                    50.. => ("later release", usize::MAX),
                };
                self.judged.push(wave);
                let is_crashing = is(&server.class["spec"], CRASHING);
                let tried = tally.released.len().saturating_sub(if is_crashing { self.crashing_already } else { 0 });
                if tried > allowed {
                    return Err("more nodes were released than the wave allows");
                }
                if is_crashing && tried > 1 {
                    return Err("a change that crashes pods got past its first wave");
                }
            }
        }
        Ok(())
    }
}

impl Simulation {
    pub(super) fn grow_fleet(&mut self) {
        PLACES
            .into_iter()
            .chain(PLACES.into_iter().take(1))
            .cycle()
            .take(8)
            .for_each(|place| _ = self.server.launch(place));
    }

    pub(super) fn act_in_waves(&mut self) {
        let unique = self.server.next_version();
        let what = match self.random.u8(0..30) {
            0..2 => self.commit_in_waves("good edit", json!({"context": unique.to_string(), "amiSelectorTerms": null})),
            2 => {
                let name =
                    format!("{}-{unique}", self.random.choice([CRASHING, CRASHING, BAD_FOR_ARM, UNREADY]).unwrap());
                self.commit_in_waves("bad edit", json!({"amiSelectorTerms": [{"name": name}]}))
            }
            3 => self.order_abort_or_retry(),
            4..7 => self.order_waves_on(),
            7 => self.hold_by_hand(),
            8 => {
                self.delete_resource();
                self.sync_git();
                return self.count("resource deleted");
            }
            9 => {
                self.server.patch_class(json!({"spec": {"context": "damaged"}}));
                return self.count("damage");
            }
            10..16 => {
                self.server.replace_unheld();
                self.rest_for(6);
                "Karpenter and the operator do all that they can"
            }
            _ => {
                self.server.now += jiff::SignedDuration::from_secs(6);
                "six seconds pass"
            }
        };
        self.checker.log(what);
    }

    /// No hold can outrun drift from outside, so the operator gets its moment.
    pub(super) fn happen_in_waves(&mut self) {
        let (place, expiring) =
            (self.random.choice(PLACES).unwrap(), self.random.usize(..self.server.fleet.nodes.len()));
        let what = match self.random.u8(0..12) {
            choice @ 0..2 => {
                self.rest_for(1);
                self.server.fleet.releases += u32::from(choice == 0);
                self.server.fleet.pool_edits += 2 * u32::from(choice == 1);
                self.rest_for(1);
                if choice == 0 { "the AMIs move" } else { "a NodePool is edited" }
            }
            2 if self.server.fleet.nodes.len() < 16 => {
                self.server.launch(place);
                "a scale-up"
            }
            3 if self.server.is_drifted(&self.server.fleet.nodes[expiring]) => {
                if self.server.launch(self.server.fleet.nodes[expiring].place) == Some(Boot::Joined) {
                    self.server.fleet.nodes.remove(expiring);
                }
                "a node expires"
            }
            _ => return,
        };
        self.count(what);
    }

    fn commit_in_waves(&mut self, what: &'static str, edit: Value) -> &'static str {
        self.checker.holds.committed(&self.server);
        self.commit(what, edit)
    }

    pub(super) fn waves(&self) -> Waves {
        let record = self.server.desired.as_ref().map(Record::of).unwrap_or_default();
        record.lifecycle.latest().map(|it| it.rollout.waves.clone()).unwrap_or_default()
    }

    pub(super) fn order_waves_on(&mut self) -> &'static str {
        let waves = self.waves();
        match (waves.halted(), waves.awaited_approval(&self.git.spec.rollout.waves)) {
            (Some(halt), _) => self.give(Order::LiftHalt(&halt)),
            (_, Some(wave)) => self.give(Order::ApproveWave(&wave)),
            _ => return "no wave waits",
        }
        "approve or retry the wave"
    }

    fn hold_by_hand(&mut self) -> &'static str {
        let (version, index) = (self.server.next_version(), self.random.usize(..self.server.fleet.nodes.len()));
        let node = &mut self.server.fleet.nodes[index];
        if let Some(machine) = &mut node.machine {
            machine.is_theirs ^= true;
            let edit = json!({DO_NOT_DISRUPT: machine.is_theirs.then_some("true")});
            machine.annotations = merged(machine.annotations.take(), edit);
            machine.store(&node.name, version);
            if !machine.is_held() {
                self.checker.holds.lifted_by_hand(&node.name);
            }
        }
        "a person sets or lifts their hold"
    }

    /// Nodes that never joined, or that a person holds, are deleted.
    pub(super) fn replace_all_that_may_go(&mut self) {
        let is_theirs = |node: &Node| node.machine.as_ref().is_some_and(|it| it.is_theirs);
        self.server.fleet.nodes.retain(|node| node.boot == Boot::Joined && !is_theirs(node));
        self.server.replace_unheld();
        self.rest_for(20);
    }

    /// With the faults over, the waves must take a good template to every node that no person holds, and leave no hold.
    pub(super) fn finish_waves(&mut self) {
        let is_ours =
            |node: &Node| node.machine.as_ref().is_some_and(|it| it.annotations.to_string().contains("waves="));
        for _ in 0..40 {
            self.order_waves_on();
            self.replace_all_that_may_go();
            if !self.server.fleet.nodes.iter().any(|node| self.server.is_drifted(node) || is_ours(node)) {
                return;
            }
        }
        let status = self.server.desired.as_ref().and_then(|it| it.status.clone()).unwrap_or_default();
        self.checker
            .fail(&format!("the waves never end, or leave a hold: {:?} {:#?}", status.rollout, status.conditions));
    }
}
