//! No failure passes in silence, is blamed on the template, or hides another.

use std::time::{Duration, Instant};

use crate::support::*;

#[test]
fn a_hold_hides_neither_a_fight_nor_a_dropped_field() {
    let world = World::new(V1_14);
    let operator = world.operator();
    let kept = ["fought", "dropped"].map(|name| {
        let kept = world.resource(name).manual().keep_with_a_node();
        world.resource(name).manual().with(json!({"context": "held"})).held();
        kept
    });
    for _ in 0..6 {
        world.damage("fought", disk("20Gi"));
        world.restored(&kept[0]);
    }
    assert_has(&world.message("fought", "Contested"), &["rival", "blocked too, as AwaitingApproval"]);
    assert_eq!(operator.metric(r#"held{nodeclass="fought",reason="AwaitingApproval"}"#), Some(1.0));

    let dropper = Webhook::admission(&world, |class| {
        let is_current = class["spec"]["context"].is_null() && has_dns(class);
        Ok(if is_current { json!([{"op": "remove", "path": "/spec/kubelet/clusterDNS"}]) } else { json!([]) })
    });
    world.admit(&dropper, none(), |probe| probe.as_ref().is_ok_and(|class| !has_dns(class)));
    world.damage("dropped", lose_dns());
    assert_eq!(world.synced("dropped", "FieldsNotPersisted")["status"]["held"], "AwaitingApproval");
}

#[test]
fn a_webhook_in_trouble_is_not_the_templates_fault() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    for code in [429, 500] {
        let webhook = Webhook::denying(&world, code);
        world.admit(&webhook, none(), |probe| probe.as_ref().is_err_and(|refusal| refusal.code == code));
        let name = format!("class-{code}");
        world.resource(&name).declare();
        assert_has(&world.message(&name, "ApiError"), &["denied the request"]);
    }
}

#[test]
fn no_repair_is_tried_again_before_the_server_said_to() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    let _operator = Operator::start(&world, &proxy.url, &[]);
    let kept = world.resource("a").keep();
    proxy.set_for("/ec2nodeclasses/a?", Fault::RetryAfter(3));
    let before = Instant::now();
    world.damage("a", lose_dns());
    until(|| proxy.struck(), |requests| *requests > 0);
    proxy.set(Fault::None);
    world.restored(&kept);
    assert!(before.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_watch_that_gets_404_is_reported() {
    let world = World::new(V1_14);
    let proxy = Proxy::start(&world);
    proxy.set_for("/v1/ec2nodeclasses?", Fault::Answer(404));
    let operator = Operator::start(&world, &proxy.url, &[]);
    world.resource("a").declare();
    assert_has(&world.message("a", "ApiError"), &["does not serve"]);
    assert_has(&operator.process.log(), &["cannot watch"]);
    proxy.set(Fault::None);
    world.synced("a", "InSync");
}

#[test]
fn an_invalid_template_declares_no_series() {
    let world = World::new(V1_14);
    let operator = world.operator();
    world.resource("a").with((0..500).map(|n| (format!("key{n}"), n)).collect()).declare();
    world.synced("a", "InvalidTemplate");
    assert!(!operator.metrics().contains("key499"));
}

#[test]
fn kubectl_describe_lists_events_in_order() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let kept = world.resource("a").keep();
    world.damage("a", lose_dns());
    world.restored(&kept);
    world.resource("a").with(disk("60Gi")).keep();
    world.resource("a").with(disk("60")).declare();
    world.event("a", "InvalidTemplate");
    let described = run(world.kubectl().args(["describe", "dnc", "a"]), "").ok();
    let events = described.split_once("\nEvents:").unwrap().1;
    let reasons: Vec<_> = events.lines().skip(3).filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(reasons, ["Created", "Reasserted", "Updated", "InvalidTemplate"], "{events}");
}
