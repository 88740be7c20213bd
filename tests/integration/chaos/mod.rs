//! A seeded run of edits, damage and faults. `FAULTS=1000 SEED=7 cargo test chaos::a_run` makes a long one.
//!
//! The seed fixes what the run does. How that interleaves with the operator is up to the machine.

#[path = "../../../benches/suite/baseline.rs"]
mod baseline;
mod checker;
mod faults;
#[cfg(feature = "rig-tests")]
mod rollouts;
mod run;

use std::time::Duration;

use crate::support::*;
use run::Run;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn a_run_of_faults_breaks_no_invariant() {
    let (seed, faults) = (number("SEED", 1), number("FAULTS", 40));
    let mut run = Run::new(seed);
    run.start_operator();
    for fault in 0..faults {
        run.fault();
        if fault % 100 == 99 || fault + 1 == faults {
            let took = run.converge(Duration::from_secs(60));
            let (versions, broken) = run.verdict();
            assert_eq!(broken, [""; 0], "SEED={seed} FAULTS={}", fault + 1);
            println!("{} faults, {versions} stored versions, converged in {took:.1?}", fault + 1);
        }
    }
    println!("{:?}", run.faults.struck);
}

/// Status is written ahead, so the class is never at a template that a successor would not know.
#[test]
fn a_template_reaches_the_class_only_once_status_has_it() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let operator = Operator::start(&world, &proxy.url, &[]);
    let first = world.resource("a").keep();
    proxy.set_for("/status", Fault::Answer(503));
    world.resource("a").with(disk("70Gi")).declare();
    until(|| proxy.struck(), |requests| *requests >= 3);
    world.damage("a", lose_dns());
    world.restored(&first);

    // The write ahead passes, and no status after it.
    drop(operator);
    proxy.set_for("/status", Fault::StopAfter(1));
    let operator = Operator::start(&world, &proxy.url, &[]);
    let second = until(|| world.class("a"), |class| class["spec"] != first["spec"]);
    drop(operator);
    world.resource("a").with(json!({"kubelet": {"clusterDns": []}})).declare();
    world.api.delete(&world.class_url("a")).unwrap();
    let _operator = world.operator();
    world.synced("a", "InvalidTemplate");
    world.restored(&second);
}

#[test]
fn the_checker_catches_the_bare_loop() {
    let mut run = Run::new(1);
    let bare = RUNTIME.spawn(baseline::run(run.world.api.0.clone()));
    until(|| run.world.api.list(&run.world.classes()).len(), |classes| *classes == run::CLASSES.len());
    (0..40).for_each(|_| run.act());
    let (_, broken) = run.verdict();
    bare.abort();
    assert!(broken.iter().any(|fault| fault.contains("not a whole, permitted template")), "{broken:?}");
}
