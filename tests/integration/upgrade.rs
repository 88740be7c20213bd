//! What release 0.1 stored opens whole, and an upgrade replaces no node.

use crate::support::*;

/// Objects as that release's binary left them. The file is never edited: clusters hold objects like these.
const STORED: &str = include_str!("upgrade-de83f3d.json");

/// Puts an object back as it was, status and managedFields included.
fn put_back(world: &World, stored: &Value) {
    let volatile = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    world.api.create("restore", &merged(stored.clone(), json!({"metadata": volatile}))).unwrap();
    let url = Api::url(stored);
    let status = merged(
        stored["status"].clone(),
        json!({"observedGeneration": (stored["kind"] == "DesiredNodeClass").then_some(-1)}),
    );
    world.api.merge("restore", &format!("{url}/status"), &json!({"status": status})).unwrap();
    world
        .api
        .merge("restore", &url, &json!({"metadata": {"managedFields": stored["metadata"]["managedFields"]}}))
        .unwrap();
}

fn left_by_release_0_1() -> (World, Vec<Value>) {
    let world = World::new(V1_14);
    let stored: Vec<Value> = serde_json::from_str(STORED).unwrap();
    stored.iter().for_each(|object| put_back(&world, object));
    (world, stored)
}

#[track_caller]
fn wait_for_migration(world: &World, name: &str) {
    until(|| world.dnc(name)["status"]["record"].to_string(), |record| record.starts_with("\"v3:"));
}

#[test]
fn objects_of_release_0_1_open_whole_and_no_spec_moves() {
    let (world, stored) = left_by_release_0_1();
    let before = world.api.list(&world.classes());
    let requests = world.audit().len();
    let _operator = world.operator();
    for old in stored.iter().filter(|object| object["kind"] == "DesiredNodeClass") {
        let name = old["metadata"]["name"].as_str().unwrap();
        let reason = condition(old, "Synced")["reason"].as_str().unwrap();
        wait_for_migration(&world, name);
        let new = world.synced(name, reason);
        assert_eq!(new["status"]["driftHash"], old["status"]["driftHash"], "{name}");
        assert_eq!(new["status"]["change"]["hash"], old["status"]["change"]["hash"], "{name}");
        assert_eq!(world.class(name)["metadata"]["annotations"]["nodeclass-keeper.dev/record"], Value::Null);
        let writes = world.class_writes_since(requests, &format!("{name}?"));
        assert_eq!(writes.len(), 1, "{name}: the mark, once: {writes:#?}");
    }
    let missed = json!({"ipPrefixCount": 1});
    world.resource("let-go").with(missed).keep();
    let versions = |classes: &[Value]| -> Vec<_> {
        classes.iter().map(|it| (it["spec"].clone(), it["metadata"]["generation"].clone())).collect()
    };
    assert_eq!(versions(&world.api.list(&world.classes())), versions(&before));

    for name in ["held", "invalid", "ignoring"] {
        let kept = world.class(name);
        world.damage(name, lose_dns());
        world.restored(&kept);
    }
    for name in ["tagged", "let-go"] {
        assert!(world.class(name)["spec"]["tags"][TAG].is_string());
        assert_eq!(world.resource(name).keep()["spec"]["tags"], Value::Null, "a revert takes the tag of {name} back");
    }
}

/// The mark says whether a rollout is under way, and only the nodes can tell that this one has ended.
#[test]
fn while_the_nodes_are_being_listed_damage_is_repaired_and_the_mark_waits() {
    let (world, _) = left_by_release_0_1();
    let kept = world.class("in-sync");
    world.damage("in-sync", lose_dns());
    let proxy = Proxy::start(&world);
    proxy.set_for("/nodeclaims?", Fault::Hang);
    let _operator = Operator::start(&world, &proxy.url, &[]);
    world.restored(&kept);

    proxy.set(Fault::None);
    wait_for_migration(&world, "tagged");
    world.settle();
    let writes = world.class_writes_since(0, "tagged?");
    assert_eq!(writes.len(), 1, "{writes:#?}");
}
