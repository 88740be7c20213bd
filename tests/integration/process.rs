//! The operator as a process: probes, deadlines, signals and leadership.

use crate::support::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/nodeclass-keeper/leases/nodeclass-keeper";

#[test]
fn readiness_follows_the_watches_and_repairs_resume_after_an_outage() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let mut operator = Operator::start(&world, &proxy.url, &[]);
    let kept = world.keep("a", none(), none());
    assert_eq!([operator.probe("/readyz"), operator.probe("/healthz")], [200, 200]);
    assert_eq!(operator.metric(concat!("build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"}")), Some(1.0));
    assert!(operator.metric("reconcile_duration_seconds_count") > Some(0.0));

    proxy.set(Fault::Answer(500));
    until(|| operator.probe("/readyz"), |code| *code == 503);
    world.api.delete(&world.class_url("a")).unwrap();
    proxy.set(Fault::None);
    world.restored(&kept);
    until(|| operator.probe("/readyz"), |code| *code == 200);

    proxy.set(Fault::Hang);
    assert_eq!(operator.process.terminate().code(), Some(0));
    assert!(operator.process.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[test]
fn a_request_that_hangs_meets_its_deadline_and_is_retried() {
    let world = World::new(V1_14);
    let operator = Operator::start(&world, &world.url, &["--request-timeout=1"]);
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = std::sync::Mutex::new(held);
    let slow = Webhook::admission(&world, move |class| {
        if class["metadata"]["name"] == "a" {
            let _ = tokio::task::block_in_place(|| held.lock().unwrap().recv());
        }
        Ok(json!([{"op": "add", "path": "/spec/context", "value": "seen"}]))
    });
    world.admit(&slow, none(), |probe| probe.as_ref().is_ok_and(|class| class["spec"]["context"] == "seen"));
    world.declare("a", none(), none());
    assert_has(&world.message("a", "ApiError"), &["did not answer within 1 s"]);
    assert_eq!(condition(&world.dnc("a"), "Stalled")["status"], "False");
    assert!(operator.metric(r#"reconcile_errors_total{reason="ApiError"}"#) > Some(0.0));
    world.keep("other", none(), none());
    drop(release);
    world.synced("a", "InSync");
}

#[test]
fn watches_that_never_start_and_writes_that_always_conflict_do_not_pass_in_silence() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    proxy.set_for("watch=true", Fault::Hang);
    let _operator = Operator::start(&world, &proxy.url, &["--request-timeout=1"]);
    let kept = world.keep("a", none(), none());
    world.damage("a", lose_dns());
    world.restored(&kept);

    proxy.set_for("/ec2nodeclasses/a?", Fault::Answer(409));
    world.damage("a", lose_dns());
    assert_has(&world.message("a", "ApiError"), &["every write conflicts"]);
    proxy.set(Fault::None);
    world.restored(&kept);
}

#[test]
fn a_pause_counts_even_if_no_watch_has_delivered_it() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let operator = Operator::start(&world, &proxy.url, &[]);
    let kept = ["deleted", "damaged"].map(|name| world.keep(name, none(), none()));
    let pause = |name: &str, edit: &dyn Fn()| {
        world.declare(name, none(), json!({"mode": "Observe"}));
        let requests = world.audit().len();
        edit();
        let reads_it = |request: &String| request.starts_with("get ") && request.contains(&world.dnc_url(name));
        until(|| world.audit().split_off(requests), |requests| requests.iter().any(reads_it));
        requests
    };

    proxy.set_for("/desirednodeclasses?", Fault::Hang);
    let start = pause("deleted", &|| drop(world.api.delete(&world.class_url("deleted")).unwrap()));
    proxy.set_for("/desirednodeclasses?", Fault::Answer(503));
    until(|| operator.probe("/readyz"), |code| *code == 503);
    pause("damaged", &|| drop(world.damage("damaged", lose_dns())));
    proxy.set(Fault::None);
    for name in kept.iter().map(|class| class["metadata"]["name"].as_str().unwrap()) {
        world.synced(name, "Diverged");
        assert_eq!(world.class_writes_since(start, name), [""; 0]);
    }
}

#[test]
fn an_edit_made_during_a_pause_counts_even_if_no_watch_has_delivered_it() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let _operator = Operator::start(&world, &proxy.url, &[]);
    let in_mode = |mode: &str| json!({"mode": mode, "rollout": {"approval": "Manual"}});
    world.keep("a", none(), in_mode("Enforce"));
    world.karpenter().stamp("a");
    world.karpenter().launch("node", "a", "pool");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |nodes| nodes == 1);
    world.declare("a", none(), in_mode("Observe"));
    until(|| world.dnc("a")["status"]["observedGeneration"].take(), |generation| generation == 2);

    proxy.set_for("/ec2nodeclasses?", Fault::Hang);
    let edited = world.damage("a", json!({"context": "hotfix"}));
    world.declare("a", none(), in_mode("Enforce"));
    until(|| world.dnc("a")["status"]["observedGeneration"].take(), |generation| generation == 3);
    proxy.set(Fault::None);
    world.synced("a", "AwaitingApproval");
    assert_eq!(world.class("a")["spec"], edited["spec"]);
}

#[test]
fn a_warm_standby_takes_over_after_a_stop_and_after_a_kill() {
    let world = World::new(V1_14);
    let replica = || Operator::start(&world, &world.url, &["--leader-elect"]);
    let mut first = replica();
    let kept = world.keep("a", none(), none());
    let mut second = replica();
    until(|| second.probe("/readyz"), |code| *code == 200);
    assert!(first.leads() && !second.leads());
    assert!(!second.metrics().contains("nodeclass=\""));

    let leases = world.api.record(LEASE.trim_end_matches("/nodeclass-keeper"));
    assert!(first.process.terminate().success());
    until(|| second.leads(), |leads| *leads);
    let freed = leases.through(&world.api.get(LEASE)).iter().any(|lease| lease["spec"]["holderIdentity"].is_null());
    assert!(freed, "a clean stop frees the lease");

    let third = replica();
    second.process.kill();
    world.damage("a", lose_dns());
    world.restored(&kept);
    assert!(third.leads());
}

#[test]
#[ignore = "slow"]
fn a_leader_that_is_cut_off_stops_before_another_starts() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let cut_off = Operator::start(&world, &proxy.url, &["--leader-elect"]);
    world.keep("a", none(), none());
    let standby = Operator::start(&world, &world.url, &["--leader-elect"]);

    proxy.set(Fault::Hang);
    until(|| standby.leads(), |leads| *leads);
    assert!(!cut_off.leads() && !cut_off.metrics().contains("nodeclass=\""));
    let logged = |operator: &Operator, message: &str| {
        let log = operator.process.log();
        let line: Value = serde_json::from_str(log.lines().find(|line| line.contains(message)).unwrap()).unwrap();
        line["timestamp"].as_str().unwrap().to_owned()
    };
    assert!(logged(&cut_off, "lost the lease") < logged(&standby, "leading"));

    proxy.set(Fault::None);
    drop(standby);
    world.keep("a", disk("60Gi"), none());
    assert!(cut_off.leads());
}
