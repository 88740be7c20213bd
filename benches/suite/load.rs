//! What else goes on in a busy cluster while repairs are measured.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::fleet::{Fleet, LONG, name};
use crate::harness::{Api, json, within};

const ON_TRIAL: usize = 3;

type Job<'a> = (Duration, &'a (dyn Fn(usize) + Sync));

/// Runs `measure` while each job runs at its period. Their ticks go on from one call to the next.
fn during<T>(jobs: &[Job], ticks: &[AtomicUsize], measure: impl FnOnce() -> T) -> T {
    let done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for ((period, job), tick) in jobs.iter().zip(ticks) {
            scope.spawn(move || {
                let start = Instant::now();
                for round in (1..).take_while(|_| !done.load(Ordering::Relaxed)) {
                    job(tick.fetch_add(1, Ordering::Relaxed));
                    std::thread::sleep((*period * round).saturating_sub(start.elapsed()));
                }
            });
        }
        let result = measure();
        done.store(true, Ordering::Relaxed);
        result
    })
}

pub struct Load<'a> {
    fleet: &'a Fleet,
    ticks: [AtomicUsize; 4],
}

impl<'a> Load<'a> {
    /// Declares ten invalid templates, and the classes that the load works on.
    pub fn on(fleet: &'a Fleet) -> Self {
        let world = &fleet.world;
        (0..10).for_each(|n| {
            world.declare(&format!("load-invalid-{n}"), json!({"kubelet": {"clusterDns": []}}), json!({}))
        });
        for name in
            (0..ON_TRIAL).map(|n| format!("load-tried-{n}")).chain(["load-fought".into(), "load-failing".into()])
        {
            fleet.declare(&name);
            within(LONG, || world.class(&name).is_object().then_some(()).ok_or("no class".into()));
        }
        world.declare("load-failing", json!({"context": "bad"}), json!({}));
        Self { fleet, ticks: Default::default() }
    }

    /// Runs `measure` during 50 NodeClaim updates a second and one fight. Each second, too, a change starts its class
    /// pre-flight, and a NodeClaim of a rollout fails.
    pub fn during<T>(&self, measure: impl FnOnce() -> T) -> T {
        let (fleet, world) = (self.fleet, &self.fleet.world);
        let fight = |_| drop(world.damage("load-fought", json!({"tags": {"team": "rival"}})));
        let preflight = |tick: usize| {
            let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": jiff::Timestamp::now()});
            for scratch in world.api.list(&format!("{}?labelSelector=nodeclass-keeper.dev/preflight", world.classes()))
            {
                let url = format!("{}/status", world.class_url(scratch["metadata"]["name"].as_str().unwrap()));
                drop(world.api.merge("karpenter", &url, &json!({"status": {"conditions": [ready]}})));
            }
            let options = json!({"rollout": {"preflight": {"check": "Class"}}});
            world.declare(&format!("load-tried-{}", tick % ON_TRIAL), json!({"context": tick.to_string()}), options);
        };
        let fail = |tick: usize| {
            fail_a_claim(fleet, &format!("load-failed-{tick}"), "load-failing");
            drop(world.api.delete(&format!("{}/load-failed-{}", world.nodes("nodeclaims"), tick.wrapping_sub(3))));
        };
        let second = Duration::from_secs(1);
        during(
            &[(second / 50, &|tick| churn(fleet, tick)), (second / 5, &fight), (second, &preflight), (second, &fail)],
            &self.ticks,
            measure,
        )
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        let world = &self.fleet.world;
        for collection in [world.dncs(), world.nodes("nodeclaims"), world.classes()] {
            let is_ours =
                |object: &&serde_json::Value| object["metadata"]["name"].as_str().unwrap().starts_with("load-");
            world
                .api
                .list(&collection)
                .iter()
                .filter(is_ours)
                .for_each(|object| drop(world.api.delete(&Api::url(object))));
        }
    }
}

fn churn(fleet: &Fleet, tick: usize) {
    fleet.set_drifted(tick % fleet.claims, (tick / fleet.claims).is_multiple_of(2));
}

fn fail_a_claim(fleet: &Fleet, claim: &str, class: &str) {
    let world = &fleet.world;
    let claim =
        world.api.apply("karpenter", &world.karpenter().node_claim(claim, &world.class(class), "pool")).unwrap();
    let refused = json!({"type": "Launched", "status": "Unknown", "reason": "AMINotFound", "message": "", "lastTransitionTime": jiff::Timestamp::now()});
    world
        .api
        .merge("karpenter", &(Api::url(&claim) + "/status"), &json!({"status": {"conditions": [refused]}}))
        .unwrap();
}

/// While NodeClaims of every class change, 50 a second: for each of 30 failures, the time until status shows it.
pub fn time_to_show_failures(fleet: &Fleet) -> Vec<Duration> {
    let sample = |index: usize| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(500..1500)));
        let class = name(index * 31 % fleet.classes);
        fail_a_claim(fleet, &format!("failed-{index}"), &class);
        let failed = Instant::now();
        within(LONG, || {
            (fleet.world.dnc(&class)["status"]["nodes"]["failed"] == 1).then_some(()).ok_or("not shown".into())
        });
        failed.elapsed()
    };
    during(&[(Duration::from_millis(20), &|tick| churn(fleet, tick))], &[0.into()], || (0..30).map(sample).collect())
}
