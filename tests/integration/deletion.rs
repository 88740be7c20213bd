//! Letting go, deleting, and classes that someone else deletes.

use crate::support::*;

fn delete_policy() -> Value {
    json!({"deletionPolicy": "Delete"})
}

#[test]
fn delete_waits_for_node_pools_and_node_claims() {
    for release in [V0_33, V1_14] {
        let world = World::new(release);
        let _operator = world.operator();
        let kept = world.keep("a", none(), delete_policy());
        let pool = world.karpenter().node_pool("pool", "a", none());
        let claim = world.karpenter().launch("node", "a", "pool");
        world.api.delete(&world.dnc_url("a")).unwrap();
        let says = |text| {
            until(
                || condition(&world.reaches("a", "Ready", "DeletionBlocked"), "Ready").to_string(),
                |ready| ready.contains(text),
            )
        };

        says("used by NodePool pool and 1 NodeClaim.");
        world.event("a", "DeletionBlocked");
        world.damage("a", disk("20Gi"));
        world.restored(&kept);
        world.api.delete(&Api::url(&pool)).unwrap();
        says("used by 1 NodeClaim.");
        world.api.delete(&Api::url(&claim)).unwrap();
        until(|| (world.dnc("a"), world.class("a")), |(dnc, class)| dnc.is_null() && class.is_null());
    }
}

#[test]
fn only_a_managed_class_under_delete_is_ever_deleted() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let finalizers = |name| world.dnc(name)["metadata"]["finalizers"].take();
    world.api.apply("git", &world.manifest("foreign", disk("1Gi"))).unwrap();
    world.declare("foreign", none(), delete_policy());
    for name in ["switched", "paused", "rescued"] {
        world.keep(name, none(), delete_policy());
    }
    world.keep("orphaned", none(), none());
    assert_eq!(finalizers("orphaned"), Value::Null);
    for name in ["foreign", "switched", "paused", "rescued"] {
        until(|| finalizers(name), |found| *found == json!(["nodeclass-keeper.dev/delete-class"]));
    }
    let before = world.api.list(&world.classes());

    world.keep("switched", none(), none());
    until(|| finalizers("switched"), Value::is_null);
    world.keep("paused", none(), merged(delete_policy(), json!({"mode": "Observe"})));
    ["foreign", "switched", "paused", "orphaned"].iter().for_each(|name| world.undeclare(name));

    world.karpenter().launch("node", "rescued", "pool");
    world.api.delete(&world.dnc_url("rescued")).unwrap();
    world.reaches("rescued", "Ready", "DeletionBlocked");
    world.declare("rescued", none(), none());
    until(|| world.dnc("rescued"), Value::is_null);
    assert_eq!(world.api.list(&world.classes()), before);
}

#[test]
fn a_terminating_class_is_not_ready_and_comes_back_once_it_has_gone() {
    let world = World::new(V1_0);
    let _operator = world.operator();
    let kept = world.keep("a", none(), none());
    world.karpenter().stamp("a");
    ["one", "two"].iter().for_each(|name| drop(world.karpenter().launch(name, "a", "pool")));
    world.reaches("a", "Ready", "InSync");

    world.api.delete(&world.class_url("a")).unwrap();
    until(|| world.message("a", "ClassTerminating"), |message| message.contains("2 NodeClaims"));
    assert_eq!(condition(&world.class("a"), "Ready")["status"], "True");
    assert_eq!(condition(&world.dnc("a"), "Ready")["status"], "False");
    assert_eq!(world.class("a")["metadata"]["finalizers"], json!(["karpenter.k8s.aws/termination"]));

    world.api.delete(&world.nodes("nodeclaims")).unwrap();
    until(
        || world.message("a", "ClassTerminating"),
        |message| message.contains("finalizer karpenter.k8s.aws/termination"),
    );
    world.karpenter().finalize("a");
    world.synced("a", "InSync");
    assert_ne!(world.restored(&kept)["metadata"]["uid"], kept["metadata"]["uid"]);
}
