//! Holding 1,000 nodes before a change, beside the same patches from a bare client, and repairs meanwhile.

use std::time::{Duration, Instant};

use crate::crowd;
use crate::figures::quantiles;
use crate::fleet::{Contender, Fleet, LONG, spread, spread_over};
use crate::harness::{DO_NOT_DISRUPT, HOLD, Value, json, within};
use crate::sample;

const NODES: usize = 1000;
const ROUNDS: usize = 5;
/// As many as the operator has on their way.
const AT_ONCE: usize = 8;

pub fn run() {
    let fleet = &Fleet::new(Contender::Keeper, 100, 0);
    let (world, options) = (&fleet.world, json!({"rollout": {"waves": [{"nodes": 1}]}}));
    println!("holds: {NODES} nodes, beside 100 classes that are damaged in turn");
    world.grant_rollout_rights();
    let (_operator, _) = fleet.start_keeper();
    world.keep("default", json!({}), options.clone());
    let class = crowd::prepare(world);
    spread(0..NODES, |index| crowd::add_empty_node(world, &class, index, &[]));
    within(LONG, || (world.dnc("default")["status"]["nodes"]["total"] == NODES).then_some(()).ok_or("nodes".into()));

    let (api, watch) = (&world.api_as(&world.operator_token), world.api.record(&world.classes()));
    let annotate = |annotations: Value| {
        let patch = json!({"metadata": {"annotations": annotations}}).to_string();
        spread_over(AT_ONCE, 0..NODES, |index| {
            let url = format!("/api/v1/nodes/{}?fieldManager=nodeclass-keeper", crowd::node_name(index));
            api.text("PATCH", &url, "application/merge-patch+json", patch.clone()).unwrap();
        });
    };
    let with_repairs = |job: &(dyn Fn() + Sync)| {
        let timed = std::thread::scope(|scope| {
            let start = Instant::now();
            let worker = scope.spawn(move || (job(), start.elapsed()).1);
            let repairs: Vec<_> =
                std::iter::from_fn(|| (!worker.is_finished()).then(|| sample(fleet, &watch))).collect();
            (worker.join().unwrap(), repairs)
        });
        annotate(json!({DO_NOT_DISRUPT: null, HOLD: null}));
        std::thread::sleep(Duration::from_secs(3));
        timed
    };
    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for round in (0..ROUNDS).map(|round| round.to_string()) {
        ours.push(with_repairs(&|| {
            world.declare("default", json!({"tags": {"round": round}}), options.clone());
            while world.class("default")["spec"]["tags"]["round"] != round {
                std::thread::sleep(Duration::from_millis(100));
            }
        }));
        // The operator leaves a freeze be.
        bare.push(with_repairs(&|| {
            annotate(json!({DO_NOT_DISRUPT: "true", HOLD: "freeze=2026-01-01T00:00:00.123456Z"}))
        }));
    }
    let [ours, bare] = [ours, bare].map(|rounds| {
        let (times, repairs): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        (quantiles(times)[0], repairs.concat().len(), quantiles(repairs.concat())[0])
    });
    println!(
        "  from the edit to its write {:.2?}; bare patches {:.2?}; ratio {:.2}",
        ours.0,
        bare.0,
        ours.0.div_duration_f64(bare.0)
    );
    println!(
        "  repair meanwhile, median of {}: {:.1?}; of {} during the bare patches: {:.1?}",
        ours.1, ours.2, bare.1, bare.2
    );
}
