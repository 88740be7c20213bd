//! A team that rolls out in waves, and what happens to its nodes meanwhile.

use jiff::SignedDuration;
use serde_json::json;

use super::Simulation;
use super::fleet::{BAD_FOR_ARM, Boot, CRASHING, Node, PLACES, UNREADY};
use super::nodes::DO_NOT_DISRUPT;
use super::server::merged;
use crate::api::Wave;
use crate::class::{Command, rollouts};

/// These are the bakes of the two waves in [`plan`].
pub const BAKES: [SignedDuration; 2] = [SignedDuration::from_secs(20), SignedDuration::from_secs(30)];

/// Returns the waves: one node, then half of them, and then the rest.
pub fn plan(random: &mut fastrand::Rng) -> Vec<Wave> {
    let approval = random.choice(["Automatic", "Manual"]);
    serde_json::from_value(json!([{"nodes": 1, "bake": "20s"}, {"nodes": "50%", "bake": "30s", "approval": approval}]))
        .unwrap()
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
            0..2 => self.commit("good edit", json!({"context": unique.to_string(), "amiSelectorTerms": null})),
            2 => {
                let name =
                    format!("{}-{unique}", self.random.choice([CRASHING, CRASHING, BAD_FOR_ARM, UNREADY]).unwrap());
                self.commit("bad edit", json!({"amiSelectorTerms": [{"name": name}]}))
            }
            3 => self.abort_or_retry(),
            4..7 => self.move_waves_on(),
            7 => self.hold_by_hand(),
            8 => {
                self.delete_resource();
                self.sync_git();
                return self.count("resource deleted");
            }
            9 => {
                self.server.edit_class(json!({"context": "damaged"}));
                return self.count("damage");
            }
            10..16 => {
                self.server.replace_unheld();
                self.rest_for(6);
                "Karpenter and the operator do all that they can"
            }
            _ => {
                self.server.now += SignedDuration::from_secs(6);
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

    /// A person runs `retry` on a halted rollout, or `approve` on a wave that waits.
    pub(super) fn move_waves_on(&mut self) -> &'static str {
        let history = self.server.rollouts();
        if let Some(halted) = history.latest().filter(|rollout| rollout.is_halted()) {
            self.give(Command::LiftHalt(&halted.moment()));
            return "retry the waves";
        }
        self.approve_wave()
    }

    pub(super) fn approve_wave(&mut self) -> &'static str {
        let history = self.server.rollouts();
        let Some(rollout) = history.under_way() else { return "no wave waits" };
        let Some(wave) = rollout.awaited_approval(&self.git.spec.rollout.waves) else { return "no wave waits" };
        self.checker.holds.approved();
        self.give(Command::ApproveWave(&rollouts::wave_name(rollout, wave)));
        "approve the wave"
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
                machine.free_since = version;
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

    /// With the faults over, the waves must take a good template to every node that no person holds, and leave no hold
    /// or taint.
    pub(super) fn finish_waves(&mut self) {
        let is_ours = |node: &Node| {
            node.machine
                .as_ref()
                .is_some_and(|it| it.annotations.to_string().contains("waves=") || !it.taints.is_empty())
        };
        for _ in 0..40 {
            self.move_waves_on();
            self.replace_all_that_may_go();
            if !self.server.fleet.nodes.iter().any(|node| self.server.is_drifted(node) || is_ours(node)) {
                return;
            }
        }
        self.checker.fail_in(&self.server, "the waves never end, or leave a hold or a taint");
    }
}
