//! A cluster full of classes and NodeClaims, with one contender keeping them.

use std::collections::HashMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::harness::{Operator, Process, Recording, Release, Value, World, condition, json, merged, within};

pub const LONG: Duration = Duration::from_secs(1200);

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Keeper,
    Baseline,
}

pub struct Fleet {
    pub world: World,
    pub classes: usize,
    pub claims: usize,
    contender: Contender,
    next: AtomicUsize,
}

pub fn name(index: usize) -> String {
    format!("class-{index}")
}

/// Runs `job` for each index on a few threads.
pub fn spread(indexes: std::ops::Range<usize>, job: impl Fn(usize) + Sync) {
    spread_over(4, indexes, job);
}

pub fn spread_over(threads: usize, indexes: std::ops::Range<usize>, job: impl Fn(usize) + Sync) {
    std::thread::scope(|scope| {
        for lane in 0..threads {
            let (indexes, job) = (indexes.clone(), &job);
            scope.spawn(move || indexes.skip(lane).step_by(threads).for_each(job));
        }
    });
}

impl Fleet {
    pub fn new(contender: Contender, classes: usize, claims: usize) -> Self {
        let fleet = Self { world: World::new(Release::V1_14), classes, claims, contender, next: 0.into() };
        fleet.fill();
        fleet
    }

    /// Leaves every class kept and stamped.
    fn fill(&self) {
        let Self { ref world, classes, claims, .. } = *self;
        let contender = self.spawn();
        spread(0..classes, |index| self.declare(&name(index)));
        spread(0..classes, |index| {
            within(LONG, || world.class(&name(index)).is_object().then_some(()).ok_or("no class".into()));
            world.karpenter().stamp(&name(index));
        });
        drop(contender);
        spread(0..claims, |index| self.launch(index, &world.class(&name(index % classes))));
        if self.contender == Contender::Keeper {
            let _keeper = self.spawn();
            let settled = |dnc: &Value| condition(dnc, "Ready")["status"] == "True";
            within(LONG, || {
                std::thread::sleep(Duration::from_secs(1));
                let all = world.api.list(&world.dncs());
                let nodes: u64 = all.iter().filter_map(|dnc| dnc["status"]["nodes"]["total"].as_u64()).sum();
                (all.iter().all(settled) && nodes == claims as u64).then_some(()).ok_or("not ready".into())
            });
        }
    }

    pub fn declare(&self, name: &str) {
        let user_data = format!(
            "#!/bin/bash\n# {name}\n{}",
            "echo 'one line of the bootstrap script' >> /var/log/boot.log\n".repeat(34)
        );
        self.world.declare(
            name,
            json!({"userData": user_data, "tags": {"team": "platform", "env": "prod"}}),
            json!({}),
        );
    }

    /// A NodeClaim with the labels, requirements and status that Karpenter gives one.
    fn launch(&self, index: usize, class: &Value) {
        let labels: Value = (0..25).map(|n| (format!("example.com/instance-property-{n}"), "some-value")).collect();
        let types: Vec<_> = (0..60).map(|n| format!("m7i.{n}xlarge")).collect();
        let requirements = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types}]);
        let claim = self.world.karpenter().node_claim(&format!("node-{index}"), class, "pool");
        let claim = merged(claim, json!({"metadata": {"labels": labels}, "spec": {"requirements": requirements}}));
        self.world.api.apply("karpenter", &claim).unwrap();
        self.set_drifted(index, false);
    }

    pub fn set_drifted(&self, index: usize, drifted: bool) {
        let types = ["Launched", "Registered", "Initialized", "ConsistentStateFound", "Ready", "Drifted"];
        let condition = |type_| json!({"type": type_, "status": "True", "reason": type_, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let room = json!({"cpu": "16", "memory": "62Gi", "ephemeral-storage": "50Gi", "pods": "234"});
        let status = json!({
            "conditions": types.into_iter().take(5 + usize::from(drifted)).map(condition).collect::<Vec<_>>(),
            "capacity": room, "allocatable": room, "imageID": "ami-0123456789abcdef0",
            "providerID": format!("aws:///eu-west-1a/i-{index:017x}"), "nodeName": format!("ip-{index}.eu-west-1.compute.internal"),
        });
        let url = format!("{}/node-{index}/status", self.world.nodes("nodeclaims"));
        self.world.api.merge("karpenter", &url, &json!({"status": status})).unwrap();
    }

    fn spawn(&self) -> Process {
        match self.contender {
            Contender::Keeper => Process::spawn(
                self.command(Operator::binary()).args(["run", "--listen=127.0.0.1:0"]),
                &self.world.file("log", ""),
            ),
            Contender::Baseline => Process::spawn(
                self.command(std::env::current_exe().unwrap()).arg("baseline"),
                &self.world.file("log", ""),
            ),
        }
    }

    fn command(&self, program: std::path::PathBuf) -> Command {
        let mut command = self.world.command(program);
        command
            .env("KUBECONFIG", self.world.kubeconfig(&self.world.url, &self.world.operator_token, "nodeclass-keeper"));
        command
    }

    /// Starts the baseline, and waits until it has applied every class once.
    pub fn start_baseline(&self) -> Process {
        let before = self.world.audit().len();
        let process = self.spawn();
        within(LONG, || (self.world.audit().len() >= before + self.classes).then_some(()).ok_or("starting".into()));
        process
    }

    /// Starts the operator, and returns it with the time until it has been through every class.
    pub fn start_keeper(&self) -> (Operator, Duration) {
        let start = Instant::now();
        let operator = Operator::start(&self.world, &self.world.url, &[]);
        within(LONG, || {
            (operator.metrics().matches("keeper_synced{").count() >= self.classes)
                .then_some(())
                .ok_or("starting".into())
        });
        (operator, start.elapsed())
    }

    /// Removes `kubelet.clusterDNS` from the next class in turn, and returns the time between the damaged version
    /// and the repaired one as they arrive on `watch`.
    pub fn damage_one(&self, watch: &Recording) -> Duration {
        let class = name(self.next.fetch_add(1, Ordering::Relaxed) % self.classes);
        let damaged = self.world.damage(&class, json!({"kubelet": {"clusterDNS": null}}));
        let generation = damaged["metadata"]["generation"].as_u64().unwrap();
        let mut arrivals = HashMap::new();
        within(LONG, || {
            // Not sooner: parsing would take a core from the repair.
            std::thread::sleep(Duration::from_millis(15));
            for (time, event) in
                watch.take().into_iter().filter(|(_, event)| event["object"]["metadata"]["name"] == class)
            {
                arrivals.entry(event["object"]["metadata"]["generation"].as_u64().unwrap()).or_insert(time);
            }
            arrivals
                .get(&(generation + 1))
                .map(|repaired| *repaired - arrivals[&generation])
                .ok_or("not repaired".into())
        })
    }
}
