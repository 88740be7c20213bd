//! Whole rollouts in a simulated cluster that is busy, and how often their verdict is right.
//!
//! `cargo bench -- verdict` prints the table, and `docs/measurements/verdict.md` has the method. To follow one rollout, run
//! `SEED=7 BAD=DiskTooSmall NOISE=1 cargo test --lib busy::one -- --ignored --nocapture`.

mod cluster;
mod cost;
mod fault;
mod karpenter;
mod kubelet;
mod noise;
mod operator;
mod table;

use cluster::Cluster;
use cost::Cost;
use fault::{Fault, KINDS, Kind};
use karpenter::{ARM, POOLS};
use operator::Operator;

/// The operator looks, and everything else acts, once in so many seconds.
const TICK: i64 = 15;
/// The cluster has run for this long when its class is changed.
const WARM_UP: i64 = 3600;
/// A rollout that has not ended by then never will.
const LONGEST: i64 = 8 * 3600;
/// Nobody answers a page. A bad rollout that has been stalled for this long has been stopped.
const STOPPED_AFTER: i64 = 1800;

#[derive(Clone, Copy, Debug)]
struct Case {
    seed: u64,
    nodes: usize,
    /// How many times the assumed noise there is.
    noise: f64,
    bad: Option<Kind>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Succeeded,
    RolledBack,
    Open,
}

#[derive(Debug)]
struct Outcome {
    end: End,
    seconds: i64,
    /// The first message with which a resource was `Stalled`, other than in the moment of its rollback.
    paged: Option<String>,
    /// The most old nodes that a group has lost beyond the wave that first ran an affected workload.
    lost_beyond: usize,
}

impl Cluster {
    fn tick(&mut self, noise: f64) {
        let since = self.now;
        self.now += TICK;
        self.make_noise(noise, TICK);
        self.mend(since);
        self.run_fault(since);
        self.run_karpenter(since);
        self.run_workloads();
    }
}

impl Case {
    fn warm_up(self) -> Cluster {
        let mut cluster = Cluster::new(self.seed, self.nodes, self.noise == 0.0);
        cluster.fault = self.bad.map(|kind| Fault::plant(kind, &mut cluster));
        cluster.now = -WARM_UP;
        for (pool, (.., share)) in POOLS.into_iter().enumerate() {
            (0..self.nodes * share / 100).for_each(|_| _ = cluster.launch(pool));
        }
        cluster.now += 90;
        cluster.run_karpenter(-WARM_UP);
        while cluster.now < 0 {
            cluster.tick(self.noise);
        }
        if self.bad == Some(Kind::CrashesOnArmWhichHasSpareNodes) {
            for _ in 0..3 {
                let (spare, now) = (cluster.launch(ARM), cluster.now);
                cluster.edit_node(spare, |node| (node.created, node.joins_at) = (now - 60, now));
            }
        }
        cluster.duds = (5.0 * self.noise) as u32;
        cluster
    }

    /// `watch` is called after each look.
    fn run_with(self, mut watch: impl FnMut(&mut Cluster, &[Operator])) -> Outcome {
        let mut cluster = self.warm_up();
        let judged = cluster.fault.as_ref().map_or(0, Fault::class);
        let mut operators: Vec<_> = (0..=judged).map(|class| Operator::change(class, &mut cluster)).collect();
        let (mut paged, mut stalled_since, mut cost) = (None, None, Cost::default());
        let end = loop {
            cluster.tick(self.noise);
            operators.iter_mut().for_each(|operator| operator.look(&mut cluster));
            watch(&mut cluster, &operators);

            cost.follow(&cluster, &operators);
            let operator = &operators[judged];
            if operator.rollout().abort().is_some() {
                break End::RolledBack;
            } else if operator.rollout().has_succeeded() {
                break End::Succeeded;
            }
            paged = paged.or(operator.stalled.clone());
            stalled_since = operator.stalled.as_ref().map(|_| stalled_since.unwrap_or(cluster.now));
            let is_stopped =
                self.bad.is_some() && stalled_since.is_some_and(|since| cluster.now - since > STOPPED_AFTER);
            if is_stopped || cluster.now > LONGEST {
                break End::Open;
            }
        };
        Outcome { end, seconds: cluster.now, paged, lost_beyond: cost.lost_beyond(&cluster) }
    }

    fn run(self) -> Outcome {
        self.run_with(|_, _| {})
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} cannot be {value}")))
}

#[test]
#[ignore = "it prints one rollout, for a person to read"]
fn one() {
    let bad = std::env::var("BAD").ok().map(|name| KINDS.into_iter().find(|it| format!("{it:?}") == name).unwrap());
    let case = Case { seed: setting("SEED", 0), nodes: setting("NODES", 100), noise: setting("NOISE", 1.0), bad };
    let mut said = [String::new(), String::new()];
    let outcome = case.run_with(|cluster, operators| {
        cluster.fault.iter().filter(|_| cluster.now == TICK).for_each(|fault| println!("{fault:?}"));
        for (operator, said) in operators.iter().zip(&mut said) {
            let status = &operator.rollout().status;
            let subject = status.evidence.iter().rev().find_map(|evidence| evidence.workload);
            let count = subject.and_then(|key| status.baseline.as_ref()?.workloads.get(&key));
            let line =
                format!("{:?} {:?} {} {count:?} {:?}", status.wave, status.replaced, status.message, status.not_judged);
            if std::mem::replace(said, line.clone()) != line {
                println!(
                    "{:>5} s, class {}, exposed {:?}: {line}",
                    cluster.now,
                    operator.class,
                    cluster.exposed_pools()
                );
            }
        }
    });
    println!("{outcome:?}");
    assert_eq!(outcome.end == End::Succeeded, bad.is_none());
}
