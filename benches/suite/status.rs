//! `status` on a large cluster whose every node is drifted, beside a bare paged list of its pods.

use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::crowd::{self, PODS_PER_NODE};
use crate::figures::quantiles;
use crate::fleet::spread;
use crate::harness::{Operator, Process, Release, Value, World, json};
use crate::profile::try_memory;

const ROUNDS: usize = 7;

/// `STATUS_NODES` sets another size than 1,000 nodes.
pub fn run() {
    let nodes = std::env::var("STATUS_NODES").map_or(1000, |nodes| nodes.parse().unwrap());
    let world = World::new(Release::V1_14);
    println!(
        "status: {nodes} nodes, {} pods; Kubernetes {}",
        nodes * PODS_PER_NODE,
        world.api.get("/version")["gitVersion"]
    );
    world.api.apply("git", &world.manifest("default", json!({}))).unwrap();
    crowd::add_teams(&world);
    let class = crowd::add_pool(&world, "default");
    spread(0..nodes, |index| crowd::add_node(&world, &class, index, &["Drifted"]));
    // In turns, so that both meet the same noise.
    let (mut bare, mut ours, mut peak, mut bytes) = (Vec::new(), Vec::new(), 0f64, 0);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        bytes = list_pods(&world);
        bare.push(start.elapsed());
        let (time, memory) = status(&world, nodes);
        ours.push(time);
        peak = peak.max(memory);
    }
    let ([ours, _], [bare, _]) = (quantiles(ours), quantiles(bare));
    println!(
        "  median {ours:.2?}; a paged list of the pods ({} MB) {bare:.2?}; ratio {:.2}",
        bytes / 1_000_000,
        ours.div_duration_f64(bare)
    );
    println!("  peak memory {peak:.1} MiB");
}

/// Pages of 500, as kubectl asks for them. Returns how many bytes they had.
fn list_pods(world: &World) -> usize {
    #[derive(Deserialize)]
    struct Page {
        metadata: kube::core::ListMeta,
    }
    let (mut bytes, mut token) = (0, String::new());
    loop {
        let url = format!("/api/v1/pods?limit=500&continue={token}");
        let text = world.api.text("GET", &url, "application/json", String::new()).unwrap();
        bytes += text.len();
        token = serde_json::from_str::<Page>(&text).unwrap().metadata.continue_.unwrap_or_default();
        if token.is_empty() {
            return bytes;
        }
    }
}

/// The time and the peak memory of one run, which must have found the pod that holds each node.
fn status(world: &World, nodes: usize) -> (Duration, f64) {
    let mut command = world.command(Operator::binary());
    command.args(["status", "-o", "json"]);
    let (log, start) = (world.file("status.json", ""), Instant::now());
    let (mut process, mut peak) = (Process::spawn(&mut command, &log), 0.0);
    while process.exited().is_none() {
        peak = try_memory(&process, "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    let time = start.elapsed();
    let report: Value = serde_json::from_str(&process.log()).unwrap_or_else(|_| panic!("{}", process.log_tail()));
    assert_eq!((&report["notRead"], &report["classes"][0]["blockers"][0]["count"]), (&json!([]), &json!(nodes)));
    (time, peak)
}
