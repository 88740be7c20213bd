//! `plan` for many changed classes, beside a bare dry run of each, one after another.

use std::time::{Duration, Instant};

use crate::figures::quantiles;
use crate::fleet::{name, spread};
use crate::harness::{Operator, Release, Value, World, desired, json};

const ROUNDS: usize = 7;

/// `PLAN_CLASSES` sets another size than 300 classes, each of which has three nodes.
pub fn run() {
    let classes = std::env::var("PLAN_CLASSES").map_or(300, |classes| classes.parse().unwrap());
    let world = World::new(Release::V1_14);
    println!("plan: {classes} changed classes; Kubernetes {}", world.api.get("/version")["gitVersion"]);
    spread(0..classes, |index| {
        let name = name(index);
        let class = world.api.apply("git", &world.manifest(&name, json!({}))).unwrap();
        world.declare(&name, json!({}), json!({}));
        for node in 0..3 {
            let claim = world.karpenter().node_claim(&format!("{name}-{node}"), &class, &name);
            world.api.create("karpenter", &claim).unwrap();
        }
    });
    let (edit, options) = (json!({"tags": {"team": "ml"}}), json!({"adoption": "Overwrite"}));
    let manifest = |index| format!("{}\n", desired(world.release, &name(index), edit.clone(), options.clone()));
    let file = world.file("classes.json", &(0..classes).map(manifest).collect::<String>());

    let bare = || {
        let start = Instant::now();
        for name in (0..classes).map(name) {
            let url = format!("{}?fieldManager=git&dryRun=All", world.class_url(&name));
            world
                .api
                .send("PATCH", &url, "application/apply-patch+yaml", &world.manifest(&name, edit.clone()))
                .unwrap();
        }
        start.elapsed()
    };
    let plan = |dry_run: &str| {
        let (mut command, start) = (world.command(Operator::binary()), Instant::now());
        let output = command.args(["plan", "-o", "json", "--dry-run", dry_run, "-f"]).arg(&file).output().unwrap();
        let time = start.elapsed();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(report["nodes"], classes * 3);
        time
    };
    // In turns, so that all meet the same noise.
    let rounds: Vec<[Duration; 3]> = (0..ROUNDS).map(|_| [bare(), plan("server"), plan("client")]).collect();
    let [bare, server, client] = [0, 1, 2].map(|which| quantiles(rounds.iter().map(|it| it[which]).collect())[0]);
    println!("  dry runs one after another: median {bare:.2?}");
    for (dry_run, time) in [("server", server), ("client", client)] {
        println!("  --dry-run {dry_run}: median {time:.2?}; ratio {:.2}", time.div_duration_f64(bare));
    }
}
