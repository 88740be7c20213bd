//! Good changes, during which something else goes wrong.

use std::ops::{Deref, RangeInclusive};
use std::thread::sleep;
use std::time::Duration;

use super::stage::{LONG, POOLS, Stage};
use crate::harness::{Ailment, Boot, Instance, Mishap, Value, json, merged, until, within};

pub const SEEDS: RangeInclusive<u64> = 1..=5;
/// By seed, how many old nodes have gone when the noise starts: in the pre-flight, in the first wave, in its bake, in
/// the second wave, and in the rest.
const MOMENTS: [usize; 5] = [0, 1, 3, 5, 15];

pub struct Innocent {
    pub name: &'static str,
    /// False for a known limit, which is measured so that it can be reported.
    pub must_finish: bool,
    script: fn(&mut Rehearsal),
}

impl Innocent {
    pub fn play(&self, stage: &Stage, seed: u64) {
        let random =
            fastrand::Rng::with_seed(self.name.bytes().fold(seed, |sum, byte| sum.rotate_left(5) ^ u64::from(byte)));
        let moment = MOMENTS[(seed as usize + MOMENTS.len() - 1) % MOMENTS.len()];
        (self.script)(&mut Rehearsal { stage, moment, random });
        stage.await_losses(stage.old.len());
    }
}

pub const CATALOGUE: &[Innocent] = &[
    noise("A new node and an old one are interrupted", |it| {
        it.roll();
        for is_old in [false, true] {
            let machine = it.pick_machine(is_old);
            it.suffer(&machine, Mishap::SpotInterrupted);
        }
    }),
    noise("An instance is interrupted before it joins", |it| {
        it.roll();
        it.aws(|aws| aws.next_faults.push_back(Boot::Suffers(Mishap::SpotInterrupted)));
    }),
    noise("EC2 has no capacity for longer than `joinTimeout`", |it| {
        it.roll();
        it.aws(|aws| aws.no_capacity = true);
        sleep(Duration::from_secs(45));
        it.aws(|aws| aws.no_capacity = false);
    }),
    noise("Four nodes take half of `joinTimeout` to join", |it| {
        it.roll();
        it.aws(|aws| aws.next_faults.extend([Boot::JoinsAfter(Duration::from_secs(20)); 4]));
    }),
    noise("Pods start more slowly than a bake lasts, or restart once", |it| {
        it.roll();
        it.aws(|aws| aws.afflict("", "cache", Ailment::StartsSlowly(Duration::from_secs(12))));
        it.aws(|aws| aws.afflict("", "worker", Ailment::RestartsOnce));
    }),
    noise("An application has a bad release of its own", |it| {
        it.bystander("app", 8, "10m", json!({}));
        it.roll();
        it.aws(|aws| aws.afflict("", "v2", Ailment::Crashes));
        it.bystander("app", 8, "10m", json!({"metadata": {"labels": {"version": "v2"}}}));
    }),
    noise("A workload has always crashed", |it| {
        it.aws(|aws| aws.afflict("", "broken", Ailment::Crashes));
        it.bystander("broken", 8, "10m", json!({}));
        let started = || it.pods_of("broken").iter().filter(|pod| pod["status"]["startTime"].is_string()).count();
        until(started, |pods| *pods == 8);
        it.roll();
    }),
    noise("Jobs fail, and some pods fit on no node", |it| {
        it.roll();
        it.aws(|aws| aws.afflict("", "job", Ailment::Exits));
        (0..3).for_each(|n| it.job(&format!("job-{n}"), json!({"metadata": {"labels": {"kind": "job"}}})));
        it.bystander("huge", 2, "500", json!({}));
    }),
    noise("An outage crashes one application everywhere", |it| {
        it.roll();
        let workload = it.random.choice(&POOLS).unwrap().workload;
        it.aws(|aws| aws.afflict("", workload, Ailment::Crashes));
        sleep(Duration::from_secs(20));
        it.aws(|aws| aws.ailments.clear());
    }),
    noise("An application scales up and down", |it| {
        it.roll();
        let pool = it.random.choice(&POOLS).unwrap();
        it.scale_to(pool, pool.nodes + 4);
        sleep(Duration::from_secs(15));
        it.scale_to(pool, pool.nodes - 2);
    }),
    noise("The operator is killed five times", |it| {
        it.roll();
        for _ in 0..5 {
            it.restart_operator();
            sleep(Duration::from_millis(it.random.u64(500..5000)));
        }
    }),
    noise("The API server restarts", |it| {
        it.roll();
        it.restart_apiserver();
    }),
    Innocent {
        name: "One instance is a dud that never joins",
        must_finish: false,
        script: |it| {
            it.roll();
            it.aws(|aws| aws.next_faults.push_back(Boot::NeverRegisters));
        },
    },
];

const fn noise(name: &'static str, script: fn(&mut Rehearsal)) -> Innocent {
    Innocent { name, must_finish: true, script }
}

/// A stage, and the seed that makes the choices on it.
struct Rehearsal<'a> {
    stage: &'a Stage,
    /// One of [`MOMENTS`].
    moment: usize,
    random: fastrand::Rng,
}

impl Deref for Rehearsal<'_> {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        self.stage
    }
}

impl Rehearsal<'_> {
    /// Makes a good change, by a commit or a release, and returns when it is time for the noise.
    fn roll(&mut self) {
        if self.random.bool() {
            self.publish(|_, _| {});
        } else {
            self.commit(json!({"tags": {"team": "platform"}}));
        }
        self.await_losses(self.moment);
        sleep(Duration::from_millis(self.random.u64(..2000)));
    }

    fn pick_machine(&mut self, is_old: bool) -> Instance {
        within(LONG, || {
            let machines: Vec<_> = self.instances().into_iter().filter(|it| self.is_old(&it.id) == is_old).collect();
            self.random.choice(machines).ok_or("no such machine".into())
        })
    }

    /// A Deployment whose pods do not count as down.
    fn bystander(&self, name: &str, pods: usize, cpu: &str, edit: Value) {
        self.deployment(name, pods, cpu, merged(json!({"metadata": {"labels": {"noise": "true"}}}), edit));
    }
}
