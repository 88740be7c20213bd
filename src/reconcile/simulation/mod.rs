//! [`step`](super::step) against a model of the API server, so that a seed fixes the whole interleaving.
//!
//! `FAULTS=100000 cargo test --release --lib simulation -- --nocapture` makes a long run. `SEED` repeats one seed, or
//! with `FAULTS` says where to begin.

mod accidents;
mod checker;
mod fleet;
mod holds;
mod nodes;
mod outside;
mod people;
mod process;
mod releases;
mod server;
mod verdicts;
mod waves;

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::class::{Lifecycle, Record};
use checker::Checker;
use people::{Git, Team};
use process::Process;
use server::Server;

/// How many faults one seed meets before it must converge.
const FAULTS_IN_A_LIFE: usize = 40;

struct Simulation {
    random: fastrand::Rng,
    server: Server,
    /// More than one are as many leaders.
    processes: Vec<Process>,
    git: Git,
    checker: Checker,
    faults: BTreeMap<&'static str, usize>,
}

impl Simulation {
    fn new(seed: u64, team: Team) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let git = Git::new(&mut random, team);
        let mut server = Server { grants_rollout_rights: team.has_waves(), ..Server::default() };
        server.fleet.has_budgets = random.bool();
        let (processes, checker) = (vec![Process::start(&server)], Checker::new(seed, &git));
        let mut simulation = Self { random, server, processes, git, checker, faults: BTreeMap::new() };
        simulation.sync_git();
        simulation.come_to_rest();
        simulation.server.replace_all_nodes();
        if team.has_waves() {
            simulation.grow_fleet();
        }
        simulation.come_to_rest();
        // The first spec succeeds, so that there is a stable one.
        simulation.rest_for(160);
        simulation
    }

    /// Runs one seed from its start until it has converged.
    fn live(seed: u64, team: Team) -> Self {
        let mut simulation = Self::new(seed, team);
        while simulation.faults.values().sum::<usize>() < FAULTS_IN_A_LIFE {
            simulation.tick();
        }
        simulation.converge();
        simulation
    }

    fn tick(&mut self) {
        self.server.now += SignedDuration::from_millis(self.random.i64(1..400));
        self.server.run_pods();
        self.checker.note_nodes(&self.server, &self.git);
        let index = self.random.usize(..self.processes.len());
        let (process, random) = (&mut self.processes[index], &mut self.random);
        let fault = match random.u8(0..100) {
            0..22 => return process.watch(&self.server, random),
            22..32 => return process.wake(&self.server),
            32..72 => return process.serve(&mut self.server, &mut self.checker, random),
            72..78 => return self.server.run_karpenter(random),
            78..87 if self.git.team.has_waves() => return self.act_in_waves(),
            87..91 if self.git.team == Team::InWaves => return self.happen_in_waves(),
            87..91 if self.git.team == Team::Following => return self.happen_to_releases(),
            78..87 => return self.act(),
            87..91 => return self.happen(),
            91..94 => process.lose_answer(&mut self.server, &mut self.checker, random),
            94..96 => process.fail_request(random),
            // Its requests are on their way, and may yet land.
            96..98 => {
                let dead = std::mem::replace(process, Process::start(&self.server));
                dead.die(&mut self.server, &mut self.checker, random);
                Some("crash")
            }
            _ if self.processes.len() == 1 => {
                self.processes.push(Process::start(&self.server));
                Some("second leader")
            }
            _ => {
                self.processes.remove(index).die(&mut self.server, &mut self.checker, random);
                Some("leader deposed")
            }
        };
        fault.into_iter().for_each(|fault| self.count(fault));
    }

    fn count(&mut self, fault: &'static str) {
        self.checker.log(fault);
        *self.faults.entry(fault).or_default() += 1;
    }

    /// Lets every process see all there is and do all that it wants, with no fault, for some seconds.
    fn run_for(&mut self, seconds: i64) {
        let end = self.server.now + SignedDuration::from_secs(seconds);
        for _ in 0..2000 {
            let before = self.server.version;
            self.server.run_pods();
            self.checker.note_nodes(&self.server, &self.git);
            for process in &mut self.processes {
                process.catch_up(&mut self.server, &mut self.checker, &mut self.random);
            }
            if self.server.version == before {
                match self.processes.iter().map(Process::wakes_at).min().filter(|time| *time <= end) {
                    Some(time) => self.server.now = self.server.now.max(time),
                    None => return self.server.now = self.server.now.max(end),
                }
            } else {
                // Requests take time. Two leaders agree only through status, which is written after a short delay.
                self.server.now += SignedDuration::from_millis(20);
            }
        }
        self.checker.fail("it never stops writing");
    }

    fn come_to_rest(&mut self) {
        for seconds in [3, 3, 3, 3, 45, 45] {
            self.rest_for(seconds);
        }
    }

    fn rest_for(&mut self, seconds: i64) {
        self.server.tend();
        self.run_for(seconds);
        self.checker.at_quiet_moment(&self.server);
    }

    fn end_second_lease(&mut self) {
        self.processes.drain(1..).for_each(|dead| dead.die(&mut self.server, &mut self.checker, &mut self.random));
    }

    /// With the faults over, a good template that is approved must land, and then nothing be written.
    fn converge(&mut self) {
        self.end_second_lease();
        self.set_things_right();
        for _ in 0..3 {
            self.come_to_rest();
            self.approve();
        }
        if self.git.team.has_waves() {
            if self.git.team == Team::Following {
                self.follow_a_good_release();
            }
            self.finish_waves();
            // Pods are watched for ten minutes more.
            self.run_for(700);
        } else {
            self.server.replace_all_nodes();
        }
        self.come_to_rest();
        let at_rest = self.server.version;
        self.run_for(700);
        self.checker.at_rest(&self.server, &self.git, at_rest);
    }
}

#[test]
fn no_interleaving_of_people_and_faults_breaks_an_invariant() {
    simulate(Team::Meddling, 1200, &["repair", "change", "rollback", "deletion"]);
}

#[test]
fn no_rollout_is_misjudged() {
    simulate(Team::RollingOut, 320, &["failure", "success", "automatic rollback", "rollback to a known spec"]);
}

#[test]
fn no_healthy_node_goes_outside_a_wave() {
    simulate(
        Team::InWaves,
        120,
        &[
            "write behind holds",
            "rollback behind holds",
            "release in the second wave",
            "release in a rollback",
            "release after an approval",
            "waves after a node pre-flight",
        ],
    );
}

#[test]
fn no_release_is_taken_early_twice_or_after_it_was_withdrawn() {
    simulate(Team::Following, 160, &["release"]);
}

#[test]
fn two_leaders_that_have_each_made_a_repair_come_to_rest() {
    let mut simulation = Simulation::new(0, Team::RollingOut);
    let mut leaders = Vec::new();
    for field in ["role", "context"] {
        simulation.server.edit_class(serde_json::json!({field: "damaged"}));
        simulation.come_to_rest();
        leaders.push(std::mem::replace(&mut simulation.processes[0], Process::start(&simulation.server)));
    }
    simulation.processes = leaders;
    let at_rest = simulation.server.version;
    simulation.come_to_rest();
    assert_eq!(simulation.server.version, at_rest);
    assert_eq!(simulation.server.desired.unwrap().status.unwrap().last_reassertion.unwrap().paths, ["spec.context"]);
}

#[test]
fn a_commit_does_not_stop_an_abort_that_is_stored_and_not_yet_written() {
    let mut simulation = Simulation::new(0, Team::InWaves);
    simulation.commit("edit", serde_json::json!({"context": "aborted"}));
    simulation.rest_for(3);
    assert_eq!(simulation.abort_or_retry(), "abort");
    let is_stored =
        |server: &Server| matches!(Record::of(server.desired.as_ref().unwrap()).lifecycle, Lifecycle::Applying(_));
    while !is_stored(&simulation.server) {
        let Simulation { processes, server, checker, random, .. } = &mut simulation;
        processes[0].watch(server, random);
        processes[0].serve(server, checker, random);
    }
    assert_eq!(simulation.server.class["spec"]["context"], "aborted");

    simulation.commit("edit", serde_json::json!({"context": "mended"}));
    simulation.processes[0] = Process::start(&simulation.server);
    simulation.come_to_rest();
    assert_eq!(simulation.server.class["spec"]["context"], "mended");
}

#[test]
fn good_nodes_from_between_two_aborts_go_in_waves() {
    let mut simulation = Simulation::new(0, Team::InWaves);
    let change_and_abort = |simulation: &mut Simulation, context: &str| {
        simulation.commit("edit", serde_json::json!({"context": context}));
        simulation.come_to_rest();
        simulation.server.launch(fleet::PLACES[0]);
        assert_eq!(simulation.abort_or_retry(), "abort");
        simulation.come_to_rest();
    };
    change_and_abort(&mut simulation, "one");
    (0..4).for_each(|_| _ = simulation.server.launch(fleet::PLACES[0]));
    simulation.server.fleet.releases += 1;
    simulation.come_to_rest();
    change_and_abort(&mut simulation, "two");

    let is_held = |node: &&fleet::Node| node.machine.as_ref().is_some_and(nodes::Machine::is_held);
    assert!(simulation.server.fleet.nodes.iter().rev().skip(1).take(4).filter(is_held).count() >= 3);
}

#[test]
fn a_release_is_taken_once_it_is_old_enough() {
    let mut simulation = Simulation::new(0, Team::Following);
    simulation.publish(0);
    (0..20).for_each(|_| simulation.rest_for(3));
    assert_eq!(simulation.checker.pins.judged, ["release"]);
}

#[test]
fn a_release_that_crashes_pods_is_rolled_back_and_not_taken_again() {
    let mut simulation = Simulation::new(0, Team::Following);
    simulation.publish(3);
    for _ in 0..60 {
        simulation.rest_for(3);
        simulation.server.replace_unheld();
    }
    assert_eq!(simulation.checker.pins.judged, ["release", "release aborted"]);
}

#[test]
fn a_crashing_node_that_karpenter_cannot_drain_is_deleted_in_the_rollback() {
    let mut simulation = Simulation::new(0, Team::Following);
    simulation.server.fleet.has_budgets = true;
    simulation.commit("bad edit", serde_json::json!({"context": fleet::CRASHING}));
    for _ in 0..20 {
        simulation.rest_for(3);
        simulation.server.replace_unheld();
    }
    assert!(simulation.checker.holds.judged.contains(&"NodeClaim deleted"));
    assert!(simulation.server.fleet.nodes.iter().all(fleet::Node::is_healthy));
}

/// `expected` is what the checker must have had to judge.
fn simulate(team: Team, default_faults: usize, expected: &[&str]) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<usize>().unwrap());
    let faults = number("FAULTS").unwrap_or(if number("SEED").is_some() { 1 } else { default_faults });
    let seeds = (number("SEED").unwrap_or(0)..).take(faults.div_ceil(FAULTS_IN_A_LIFE));
    let (mut faults, mut writes) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    let mut failed = Vec::new();
    for seed in seeds {
        let Ok(simulation) = std::panic::catch_unwind(|| Simulation::live(seed as u64, team)) else {
            failed.push(seed);
            continue;
        };
        simulation.faults.into_iter().for_each(|(fault, count)| *faults.entry(fault).or_default() += count);
        let judged = simulation.checker.verdicts.judged.into_iter().chain(simulation.checker.holds.judged);
        let judged = judged.chain(simulation.checker.pins.judged);
        judged.for_each(|kind| *writes.entry(kind).or_default() += 1);
        simulation.checker.writes.into_iter().for_each(|(kind, count)| *writes.entry(kind).or_default() += count);
    }
    println!("{team:?}\nfaults: {faults:?}\njudged: {writes:?}");
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    for kind in expected.iter().filter(|_| number("SEED").is_none()) {
        assert!(writes.contains_key(kind), "the run has met no {kind}, and so proves nothing about it");
    }
}
