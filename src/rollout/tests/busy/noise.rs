//! What goes wrong in a busy cluster, whatever its nodes are launched from. The rates are assumptions.

use super::cluster::{Cluster, DAEMON_SETS, Workload};
use super::karpenter::POOLS;
use super::kubelet::{Behavior, CRASHES_AT_ONCE, NEVER, crashes_every};

pub const FLAPPING: [Behavior; 4] =
    [Behavior::Flaps { up: 40, down: 20 }, Behavior::Flaps { up: 3, down: 14 }, crashes_every(60), crashes_every(180)];
const BAD_RELEASES: [Behavior; 4] = [CRASHES_AT_ONCE, Behavior::NeverReady, crashes_every(60), crashes_every(180)];

/// These are for each hour, in a cluster of 100 nodes.
const RELEASES: f64 = 30.0;
const JOBS: f64 = 60.0;
const SCALINGS: f64 = 120.0;
const CONSOLIDATIONS: f64 = 12.0;
const INTERRUPTIONS: f64 = 1.0;
const OUTAGES: f64 = 1.0 / (7.0 * 24.0);
/// A pod restarts once in 20 days, and a burst has three restarts on average.
const BURSTS_OF_A_POD: f64 = 1.0 / (20.0 * 24.0 * 3.0);

type Event = fn(&mut Cluster);

impl Cluster {
    /// Lets `seconds` of noise happen, at `level` times the assumed rates.
    pub fn make_noise(&mut self, level: f64, seconds: i64) {
        let hours = level * seconds as f64 / 3600.0;
        let scale = hours * self.nodes.len() as f64 / 100.0;
        let events: [(f64, Event); 6] = [
            (RELEASES, Self::release),
            (JOBS, Self::run_job),
            (SCALINGS, Self::scale),
            (CONSOLIDATIONS, |cluster| {
                cluster.random.choice(0..POOLS.len()).into_iter().for_each(|it| cluster.consolidate(it))
            }),
            (INTERRUPTIONS, Self::interrupt),
            (OUTAGES, |cluster| cluster.any_deployment().into_iter().for_each(|it| cluster.take_down(it))),
        ];
        for (rate, event) in events {
            for _ in 0..(rate * scale + self.random.f64()) as usize {
                event(self);
            }
        }
        for workload in self.workloads.iter_mut().filter(|workload| workload.kind != "Job") {
            if self.random.f64() < BURSTS_OF_A_POD * hours * workload.shakiness * workload.pods.len() as f64 {
                let position = self.random.usize(..workload.pods.len());
                let times = (1..).find(|_| self.random.u8(..3) == 0).unwrap();
                let burst = Behavior::Crashes { run: self.random.i64(0..60), times };
                workload
                    .pods
                    .get_mut(position)
                    .filter(|pod| pod.next_at == NEVER && pod.is_ready())
                    .into_iter()
                    .for_each(|pod| pod.turn(burst, self.now));
            }
        }
    }

    /// Ends the outages, and reverts the bad releases, whose time is up. `since` is when this last ran.
    pub fn mend(&mut self, since: i64) {
        for index in 0..self.workloads.len() {
            let workload = &mut self.workloads[index];
            if workload.reverted_at <= self.now {
                workload.reverted_at = NEVER;
                workload.revisions.push(workload.revisions[0]);
            }
            if since < workload.down_until && workload.down_until <= self.now {
                self.turn_pods(None, |pod| pod.workload == index);
            }
        }
    }

    fn any_deployment(&mut self) -> Option<usize> {
        let count = self.workloads.iter().filter(|workload| workload.is_deployment()).count();
        self.random.choice(DAEMON_SETS..DAEMON_SETS + count)
    }

    /// One release in fifty is bad, and its team reverts it after half an hour.
    fn release(&mut self) {
        let Some(index) = self.any_deployment() else { return };
        let bad = self.random.choice(BAD_RELEASES).filter(|_| self.random.u8(..50) == 0);
        let workload = &mut self.workloads[index];
        workload.revisions.push(bad.unwrap_or(workload.revisions[0]));
        workload.reverted_at = bad.map_or(NEVER, |_| self.now + 1800);
    }

    fn run_job(&mut self) {
        let mut job = Workload::new("Job", 1, vec![self.random.usize(..POOLS.len())]);
        job.revisions = vec![Behavior::Job { run: self.random.i64(30..600), fails: self.random.u8(..20) == 0 }];
        self.workloads.push(job);
        self.create_pod(self.workloads.len() - 1, 0);
    }

    fn scale(&mut self) {
        let Some(index) = self.any_deployment() else { return };
        let usual = self.workloads[index].usual_replicas;
        self.workloads[index].replicas = self.random.usize(usual - usual * 3 / 10..=usual + usual * 3 / 10);
    }

    /// One interruption in five comes with no notice, and its node is NotReady for three minutes.
    fn interrupt(&mut self) {
        let Some(id) = self.random.choice(self.nodes.keys()).copied() else { return };
        let node = self.nodes.get_mut(&id).unwrap();
        match self.random.u8(..5) {
            0 if node.has_joined => (node.dies_at, node.ends_at) = (self.now + 1, self.now + 180),
            _ => node.ends_at = self.now,
        }
    }

    /// An application goes down on every node, for 5 to 60 minutes.
    pub fn take_down(&mut self, index: usize) {
        self.workloads[index].down_until = self.now + self.random.i64(300..3600);
        self.turn_pods(Some(CRASHES_AT_ONCE), |pod| pod.workload == index);
    }
}
