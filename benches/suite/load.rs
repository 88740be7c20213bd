//! What else goes on in a busy cluster while repairs are measured.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::crowd;
use crate::fleet::{Fleet, LONG, name, spread};
use crate::harness::{ALIAS, Api, HOLD, Value, json, within};

const ON_TRIAL: usize = 3;
/// The number of the first node that only comes and goes.
const PASSING_NODES: usize = 200_000;
const ROLLING: &str = "load-rolling";
/// The nodes of that class. It has more than are replaced while the load runs.
const ROLLING_NODES: std::ops::Range<usize> = 100_000..100_050;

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
    /// The class in waves, as it has been changed.
    rolling: Value,
    ticks: [AtomicUsize; 5],
}

impl<'a> Load<'a> {
    /// Declares ten invalid templates, and the classes that the load works on.
    pub fn on(fleet: &'a Fleet) -> Self {
        let world = &fleet.world;
        (0..10).for_each(|n| {
            world.declare(&format!("load-invalid-{n}"), json!({"kubelet": {"clusterDns": []}}), json!({}))
        });
        let tried = (0..ON_TRIAL).map(|n| format!("load-tried-{n}"));
        for name in tried.chain(["load-fought", "load-failing", ROLLING].map(String::from)) {
            world.declare(&name, json!({}), json!({}));
            fleet.await_class(&name);
        }
        fleet.declare("load-failing", json!({"context": "bad"}), unguarded(json!({})));

        let before = crowd::add_pool(world, ROLLING);
        crowd::add_teams(world);
        spread(ROLLING_NODES, |index| crowd::add_node(world, &before, index, &[]));
        let waves: Value = (1..10).map(|n| json!({"nodes": format!("{n}0%"), "bake": "2s"})).collect();
        fleet.declare(ROLLING, json!({}), unguarded(json!({"onFailure": "Abort", "waves": waves})));
        let is_written = || world.class(ROLLING)["spec"].get("userData").map(drop).ok_or("not written".into());
        world.karpenter().answering_lookups(|| within(LONG, is_written));
        Self { fleet, rolling: crowd::resolve(world, ROLLING), ticks: Default::default() }
    }

    /// Runs `measure` during 50 NodeClaim updates a second and one fight. Each second, too, a change starts its class
    /// pre-flight, and a NodeClaim of a rollout fails. Every three, a node of a rollout in waves is replaced.
    pub fn during<T>(&self, measure: impl FnOnce() -> T) -> T {
        let (fleet, world) = (self.fleet, &self.fleet.world);
        let fight = |_| drop(fleet.damage("load-fought", json!({"tags": {"team": "rival"}})));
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
        let jobs: [Job; 5] = [
            (second / 50, &|tick| churn(fleet, tick)),
            (second / 5, &fight),
            (second, &preflight),
            (second, &fail),
            (second * 3, &|tick| self.replace_a_node(tick)),
        ];
        during(&jobs, &self.ticks, measure)
    }

    /// One that is released, if there is one. If not, one goes as if it had expired, so that both contenders meet the
    /// same load.
    fn replace_a_node(&self, tick: usize) {
        let world = &self.fleet.world;
        let url = format!("/api/v1/nodes?resourceVersion=0&labelSelector=karpenter.sh/nodepool%3D{ROLLING}");
        let nodes = world.api.list(&url);
        let find = |index| nodes.iter().find(|node| node["metadata"]["name"] == crowd::node_name(index));
        let old = ROLLING_NODES.filter_map(|index| Some((index, find(index)?)));
        let (index, _) = old.min_by_key(|(_, node)| node["metadata"]["annotations"][HOLD].is_string()).unwrap();
        crowd::add_node(world, &self.rolling, ROLLING_NODES.end + tick, &[]);
        crowd::remove_node(world, index);
    }

    /// Such as "wave 7, Baking".
    pub fn progress(&self) -> String {
        let rollout = self.fleet.world.dnc(ROLLING)["status"]["rollout"].take();
        format!("wave {}, {}", rollout["wave"], rollout["state"].as_str().expect("waves"))
    }
}

/// The options of a class that has a pin of its own and no pre-flight, with these for its rollout.
pub fn unguarded(rollout: Value) -> Value {
    let mut options = json!({"releases": null, "preflight": null, "onFailure": "Report", "waves": []});
    options.as_object_mut().unwrap().extend(rollout.as_object().cloned().unwrap_or_default());
    json!({"rollout": options, "template": {"spec": {"amiSelectorTerms": [{"alias": ALIAS}]}}})
}

/// Nodes come and go in one class after another: a NodeClaim is created, joins, and is deleted after the next has come.
/// Drift would not do, since each drifted node begins waves of its own.
fn churn(fleet: &Fleet, tick: usize) {
    let (world, node) = (&fleet.world, PASSING_NODES + tick / 3);
    match tick % 3 {
        0 => crowd::add_claim(world, &fleet.stamped[node % fleet.classes], node),
        1 => crowd::set_joined(world, node, &[]),
        _ => drop(world.api.delete(&crowd::claim_url(world, node - 1))),
    }
}

pub fn fail_a_claim(fleet: &Fleet, claim: &str, class: &str) {
    let world = &fleet.world;
    let claim = world.api.apply("karpenter", &world.karpenter().node_claim(claim, &world.class(class), class)).unwrap();
    let message = format!("creating instance: api error InvalidAMIID.NotFound, RequestID: {:x}", fastrand::u128(..));
    let refused = json!({"type": "Launched", "status": "Unknown", "reason": "AMINotFound", "message": message, "lastTransitionTime": jiff::Timestamp::now()});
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
