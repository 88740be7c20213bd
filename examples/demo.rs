//! `cargo run --example demo` shows two things on a real API server: a lost field and its cure, and a bad AMI that stops
//! at one node of ten. With `-- --keep` it starts the cluster of docs/tutorial.md instead.

#[path = "../tests/harness/mod.rs"]
mod harness;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use harness::{Ailment, Fleet, Operator, Playground, Release, Value, World, json, until};

/// Shows nodeclass-keeper ending the loss of kubelet.clusterDNS, and stopping a bad AMI
#[derive(Parser)]
struct Options {
    /// Start the tutorial's cluster instead, and keep it running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    // Cargo builds no binary for an example, so under the name nodeclass-keeper the demo is that binary.
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("nodeclass-keeper")) {
        return nodeclass_keeper::main();
    }
    if Options::parse().keep {
        keep_a_cluster();
        return ExitCode::SUCCESS;
    }
    a_lost_field();
    a_bad_ami();
    println!("\nTo do this yourself, follow docs/tutorial.md.");
    ExitCode::SUCCESS
}

fn keep_a_cluster() {
    println!("Starting etcd, kube-apiserver and the operator on loopback. Karpenter, AWS and the nodes are simulated.");
    let playground = Playground::start();
    println!("The cluster runs until you press Ctrl-C. To use it, run this in another terminal:\n");
    println!("    source {}", playground.environment.display());
    playground.publish_amis_until(|| false);
}

fn a_lost_field() {
    println!("Starting etcd and kube-apiserver on loopback. They and the operator are real.");
    println!("Karpenter and AWS are not running. Standing in for Karpenter 1.0 are its CRDs (small copies, unless");
    println!("KARPENTER_CRDS is set), a conversion webhook that loses `kubelet` as Karpenter's does, and its stamps.");
    let world = World::new(Release::V1_0);
    let edit = |n: u32| json!({"tags": {"edit": n.to_string()}});
    let dns = |class: &Value| class["spec"]["kubelet"].get("clusterDNS").map_or("LOST".into(), Value::to_string);

    println!("\n1. A class from before Karpenter 1.0 gets plain server-side applies, each with kubelet.clusterDNS.");
    world.born_at_v1beta1("default");
    for n in 1..=3 {
        let class = world.api.apply("pipeline", &world.manifest("default", edit(n))).unwrap();
        println!("   apply {n}: HTTP 200, clusterDNS {}", dns(&class));
    }

    println!("\n2. The operator starts, and a DesiredNodeClass takes the class over. The edits go on.");
    let operator = Operator::start(&world, &world.url, &["--leader-elect"]);
    for n in 4..=6 {
        let class = world.keep("default", edit(n), json!({"adoption": "Overwrite"}));
        println!("   edit {n}: clusterDNS {}", dns(&class));
    }

    println!("\n3. Someone removes the field by hand.");
    let versions = world.api.record(&world.classes());
    world.damage("default", json!({"kubelet": null}));
    let mut seen = Vec::new();
    until(
        || {
            seen.extend(versions.take());
            seen.len()
        },
        |count| *count >= 2,
    );
    for (time, event) in &seen {
        println!("   +{:.0?}: clusterDNS {}", *time - seen[0].0, dns(&event["object"]));
    }
    println!("   Event   {}", world.event("default", "Reasserted"));
    for line in operator.metrics().lines().filter(|line| line.contains("reassertions_total{") && !line.ends_with(" 0"))
    {
        println!("   Metric  {line}");
    }
}

fn a_bad_ami() {
    println!("\nA second cluster. Karpenter 1.14, EC2 and the kubelets are stand-ins that launch and replace nodes.");
    let fleet = Fleet::stand_in().with_rollout_rights();
    fleet.apply_file("deploy/preflight/rbac.yaml");
    let _operator = fleet.operator();
    let waves = json!([{"nodes": "1", "bake": "15m"}, {"nodes": "25%", "bake": "30m"}]);
    let preflight = json!({"check": "Node", "soak": "1s"});
    let options = json!({"rollout": {"onFailure": "Abort", "preflight": preflight, "waves": waves}});

    println!(
        "\n4. The class `web` has ten nodes, a budget of 100%, a node pre-flight, and waves: 1 node, 15m, then 25%."
    );
    fleet.populate("web", options.clone(), 10, "100%");
    fleet.established(10);
    let (old, before) = (fleet.instances(), fleet.class("web"));

    println!("\n5. The template moves to an AMI whose nodes join, and on which the application's pods crash.");
    let (edit, ami) = fleet.release_ailing("v20251001", "web-amd64", Some(Ailment::Crashes));
    fleet.declare("web", edit, options);
    fleet.event("web", "Updated");
    println!("   pre-flight: {}", fleet.dnc("web")["status"]["change"]["preflight"]["state"].as_str().unwrap());
    for reason in ["HoldingNodes", "WaveReplacing", "SecondTry", "Aborted"] {
        println!("   {}", fleet.event("web", reason));
    }

    println!("\n6. With no person involved, the class is back, the bad nodes have gone, and every pod is ready.");
    fleet.restored(&before);
    fleet.steady_with(10, |instance| instance.image != ami);
    println!("   {} of the 10 old nodes were never touched", fleet.left_of(&old));
    assert_eq!(fleet.left_of(&old), 9);
}
