//! The operator at rest in a large and busy cluster, and then through a whole rollout and its rollback.

use std::time::{Duration, Instant};

use crate::crowd::{self, PODS_PER_NODE};
use crate::fleet::{LONG, spread};
use crate::harness::{Operator, Release, Value, World, condition, json, within};
use crate::profile::{cpu, memory, steps};

const CHANGES_PER_SECOND: u32 = 20;
const REST: Duration = Duration::from_secs(120);

/// `ROLLOUT_NODES` sets another size than 1,000 nodes.
pub fn run() {
    let nodes = std::env::var("ROLLOUT_NODES").map_or(1000, |nodes| nodes.parse().unwrap());
    let world = &World::new(Release::V1_14);
    println!("rollout: {nodes} nodes, {} pods", nodes * PODS_PER_NODE);
    world.grant_rollout_rights();
    let operator = Operator::start(world, &world.url, &[]);
    world.keep("default", json!({}), json!({}));
    crowd::add_teams(world);
    let class = crowd::add_pool(world, "default");
    spread(0..nodes, |index| crowd::add_node(world, &class, index, &[]));
    let wait = |what: &str, test: &dyn Fn(&Value) -> bool| {
        within(LONG, || test(&world.dnc("default")).then_some(()).ok_or(what.into()));
    };
    wait("nodes are missing", &|dnc| dnc["status"]["nodes"]["total"] == nodes);
    std::thread::sleep(Duration::from_secs(5));
    at_rest(world, &operator, nodes);
    let at_rest = memory(&operator.process, "VmHWM");
    let added = || memory(&operator.process, "VmHWM") - at_rest;

    let start = Instant::now();
    world.declare("default", json!({"tags": {"rolled": "once"}}), json!({}));
    world.karpenter().answering_lookups(|| wait("not written", &|dnc| dnc["status"]["history"][0].is_object()));
    println!("  the change is written after {:.1?}", start.elapsed());
    world.karpenter().stamp("default");
    let (class, start, before) = (world.class("default"), Instant::now(), steps(&operator));
    spread(0..nodes, |index| {
        crowd::add_node(world, &class, nodes + index, &[]);
        crowd::remove_node(world, index);
    });
    wait("not rolled out", &|dnc| condition(dnc, "RolledOut")["status"] == "True");
    let (seconds, count) = (steps(&operator).0 - before.0, steps(&operator).1 - before.1);
    println!(
        "  every node and pod is replaced in {:.0?}; a step takes {:.1} ms",
        start.elapsed(),
        1e3 * seconds / count
    );
    println!(
        "  added to the peak: {:.1} MiB; status has {} kB",
        added(),
        world.dnc("default")["status"].to_string().len() / 1000
    );

    let mut abort = world.command(Operator::binary());
    world.karpenter().answering_lookups(|| abort.args(["abort", "default", "--yes"]).output().unwrap());
    world.synced("default", "Aborted");
    world.karpenter().stamp("default");
    let start = Instant::now();
    let tainted =
        || world.audit().iter().filter(|it| it.starts_with("patch /api/v1/nodes/") && it.ends_with("200")).count();
    within(LONG, || {
        std::thread::sleep(Duration::from_secs(1));
        (tainted() >= nodes).then_some(()).ok_or("not tainted".into())
    });
    println!(
        "  after an abort, every node is tainted in {:.0?}; added to the peak: {:.1} MiB",
        start.elapsed(),
        added()
    );
    let begins_a_list =
        |it: &&String| it.starts_with("list") && !it.contains("continue=") && !it.contains("nodeName%3D");
    println!("  lists of all pods: {}", world.pod_reads().iter().filter(begins_a_list).count());
}

/// Changes pods at a steady rate, and prints what that costs the operator. One change in four replaces its pod.
fn at_rest(world: &World, operator: &Operator, nodes: usize) {
    let (start, cpu_before, requests_before) = (Instant::now(), cpu(&operator.process), world.audit().len());
    let mut changes = 0;
    for turn in (0..).take_while(|_| start.elapsed() < REST) {
        let (node, app) = (turn * 37 % nodes, turn % PODS_PER_NODE);
        if turn % 4 == 0 {
            crowd::remove_pod(world, node, app);
            crowd::add_pod(world, node, app);
            changes += 3;
        } else {
            crowd::set_pod_status(world, node, app, 1 + turn / (nodes * 3));
            changes += 1;
        }
        let due = Duration::from_secs(1) * changes / CHANGES_PER_SECOND;
        std::thread::sleep(due.saturating_sub(start.elapsed()));
    }
    let share = (cpu(&operator.process) - cpu_before).div_duration_f64(start.elapsed());
    let requests = world.audit().split_off(requests_before);
    println!(
        "  at rest, with {:.0} pod changes a second: peak memory {:.1} MiB; {:.2}% of a core; requests but watches: {}",
        f64::from(changes) / start.elapsed().as_secs_f64(),
        memory(&operator.process, "VmHWM"),
        100.0 * share,
        requests.iter().filter(|request| !request.starts_with("watch")).count()
    );
}
