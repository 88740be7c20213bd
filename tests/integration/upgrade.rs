//! What release 0.1 stored opens whole, and an upgrade replaces no node.

use crate::support::*;

/// Objects as that release's binary left them. The file is never edited: clusters hold objects like these.
const STORED: &str = include_str!("upgrade-0.1.json");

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

#[test]
fn objects_of_release_0_1_open_whole_and_no_spec_moves() {
    let world = World::new(V1_14);
    let stored: Vec<Value> = serde_json::from_str(STORED).unwrap();
    stored.iter().for_each(|object| put_back(&world, object));
    let before = world.api.list(&world.classes());
    let requests = world.audit().len();
    let _operator = world.operator();
    for old in stored.iter().filter(|object| object["kind"] == "DesiredNodeClass") {
        let name = old["metadata"]["name"].as_str().unwrap();
        let reason = condition(old, "Synced")["reason"].as_str().unwrap();
        until(|| world.dnc(name)["status"]["record"].to_string(), |record| record.starts_with("\"v2:"));
        let new = world.synced(name, reason);
        assert_eq!(new["status"]["driftHash"], old["status"]["driftHash"], "{name}");
        assert_eq!(new["status"]["change"]["hash"], old["status"]["change"]["hash"], "{name}");
        assert_eq!(world.class(name)["metadata"]["annotations"]["nodeclass-keeper.dev/record"], Value::Null);
        assert_eq!(world.class_writes_since(requests, &format!("{name}?")).len(), 1, "{name}: the mark, once");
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
