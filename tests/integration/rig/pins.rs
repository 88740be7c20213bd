//! The operator writes no spec whose alias has stopped resolving, since that would stop every launch.

#[cfg(feature = "rig-tests")]
use super::{command, preflight::generation, preflight::leaves_nothing};
use crate::support::*;

#[cfg(feature = "rig-tests")]
#[test]
fn a_harmless_change_is_blocked_after_a_control_plane_upgrade_and_launches_go_on() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    let before = fleet.keep("web", disk("1024Gi"), none());
    fleet.set_budget("web", "0");
    fleet.scale("web", "amd64", 1);
    fleet.steady(1);
    fleet.aws(|aws| {
        aws.move_kubernetes(1);
        aws.publish("al2023@v20251015")
    });

    fleet.declare("web", disk("1Ti"), none());
    let message = fleet.message("web", "PinNotResolving");
    assert_has(&message, &["al2023@v20250915 does not resolve", "Change the alias to al2023@v20251015"]);
    assert_eq!(condition(&fleet.dnc("web"), "Stalled")["status"], "True");
    assert_eq!(fleet.class("web")["spec"], before["spec"]);
    fleet.scale("web", "amd64", 2);
    fleet.steady(2);

    fleet.keep("web", merged(disk("1Ti"), json!({"amiSelectorTerms": [{"alias": "al2023@v20251015"}]})), none());
    fleet.reaches("web", "Ready", "InSync");
    leaves_nothing(fleet, &["web"]);
}

#[cfg(feature = "rig-tests")]
#[test]
fn a_withdrawn_pin_blocks_a_change_an_abort_and_a_revert_until_it_resolves_again() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    fleet.populate("web", none(), 1, "0");
    fleet.populate("other", none(), 1, "0");
    fleet.established(2);
    let release = fleet.release_ami("v20251001", None);
    fleet.keep("web", release, none());
    let withdrawn: Vec<_> = fleet.aws(|aws| aws.images.extract_if(.., |image| image.alias == ALIAS).collect());

    fleet.declare("other", disk("60Gi"), none());
    let aborted = command(fleet, &["abort", "web", "--yes"]);
    assert_has(
        &aborted.err,
        &["cannot be rolled back", "would stop every launch", "Revert the change in Git, and in the same"],
    );
    assert_eq!(aborted.code, 1);
    fleet.declare("web", none(), none());
    for class in ["web", "other"] {
        assert_has(&fleet.message(class, "PinNotResolving"), &["al2023@v20250915 does not resolve"]);
    }
    assert_eq!(["web", "other"].map(|class| generation(fleet, class)), [2, 1]);

    fleet.aws(|aws| drop(aws.images.splice(..0, withdrawn)));
    for class in ["web", "other"] {
        fleet.synced(class, "InSync");
        assert_eq!(fleet.class(class)["spec"]["amiSelectorTerms"][0]["alias"], ALIAS);
    }
    leaves_nothing(fleet, &["web", "other"]);
}

#[cfg(feature = "rig-tests")]
#[test]
fn a_pin_is_looked_up_after_its_approval_and_a_deprecated_one_is_a_warning() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    let manual = json!({"rollout": {"approval": "Manual", "preflight": {"check": "Class"}}});
    fleet.populate("web", manual.clone(), 1, "0");
    fleet.established(1);
    fleet.declare("web", fleet.release_ami("v20251001", None), manual);
    fleet.synced("web", "AwaitingApproval");
    fleet.aws(|aws| aws.images.retain(|image| image.alias != "al2023@v20251001"));
    command(fleet, &["approve", "web", "--yes"]).ok();
    assert_has(&fleet.message("web", "PinNotResolving"), &["Change the alias to al2023@v20250915"]);

    fleet.aws(|aws| aws.images.iter_mut().for_each(|image| image.deprecated = true));
    assert_has(&fleet.warns("web", &["AMIDeprecated"]), &["v20250915"]);
    for name in ["doctor", "status"] {
        assert_has(&command(fleet, &[name]).out, &["AMIDeprecated"]);
    }
}

/// Returns a kept class that has an AMI, under a Karpenter that acts only when it is told to.
fn resolved_class(world: &World) -> Value {
    world.keep("a", none(), none());
    world.karpenter().stamp("a");
    resolve(world, "a");
    world.reaches("a", "Ready", "InSync");
    world.class("a")
}

fn resolve(world: &World, class: &str) {
    let status = json!({"amis": [{"id": "ami-1", "requirements": []}], "instanceProfile": "prod_123"});
    world.api.merge("karpenter", &(world.class_url(class) + "/status"), &json!({"status": status})).unwrap();
}

fn scratch_classes(world: &World) -> Vec<Value> {
    world.api.list(&format!("{}?labelSelector={PREFLIGHT_LABEL}", world.classes()))
}

#[test]
#[ignore = "slow"]
fn a_lookup_leaves_nothing_where_karpenter_cannot_delete_a_class() {
    let world = &World::new(V1_14);
    let _operator = world.operator();
    resolved_class(world);
    world.declare("a", json!({"userData": user_data()}), none());
    let scratch = until(|| scratch_classes(world), |all| all.len() == 1).remove(0);
    let spec = &scratch["spec"];
    assert_eq!(json!([spec["role"], spec["userData"], spec["instanceProfile"]]), json!([null, null, "prod_123"]));

    let name = scratch["metadata"]["name"].as_str().unwrap();
    resolve(world, name);
    world.karpenter().stamp(name);
    world.synced("a", "InSync");
    until(|| scratch_classes(world), Vec::is_empty);
}

#[test]
#[ignore = "slow"]
fn a_silent_karpenter_blocks_a_change_but_not_a_repair_or_the_cure_of_a_class_that_launches_nothing() {
    let world = &World::new(V1_14);
    let _operator = world.operator();
    let before = resolved_class(world);
    world.declare("a", disk("60Gi"), none());
    assert_has(&world.message("a", "PreflightInconclusive"), &["may not be running", "allow: PinNotResolving"]);
    assert_eq!(world.class("a")["spec"], before["spec"]);

    world.allow("a", "PinNotResolving");
    world.synced("a", "InSync");
    world.warns("a", &[]);
    world.allow("a", Value::Null);

    // Karpenter has not reported on the spec that was just written.
    let written = world.class("a");
    world.declare("a", none(), none());
    world.synced("a", "Preflight");
    world.damage("a", lose_dns());
    world.restored(&written);
    world.restored(&before);
}
