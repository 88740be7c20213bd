//! What each release stored opens whole, and an upgrade replaces no node.

use crate::rollback::abort;
use crate::support::*;

// Objects as the binary of that commit left them. The files are never edited: clusters hold objects like these.
const RECORD_V1: &str = include_str!("upgrade-de83f3d.json");
const RECORD_V2: &str = include_str!("upgrade-28997f2.json");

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
    let stored: Vec<Value> = serde_json::from_str(RECORD_V1).unwrap();
    stored.iter().for_each(|object| put_back(&world, object));
    (world, stored)
}

fn versions(classes: &[Value]) -> Vec<(Value, Value)> {
    classes.iter().map(|it| (it["spec"].clone(), it["metadata"]["generation"].clone())).collect()
}

#[track_caller]
fn wait_for_migration(world: &World, name: &str) {
    until(|| world.dnc(name)["status"]["record"].to_string(), |record| record.starts_with("\"v4:"));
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

/// Each class is named for its state. It began with the harness's usual spec, and its change was to `changed`.
#[test]
fn rollouts_of_record_v2_open_whole_and_keep_their_rollback() {
    let world = World::new(V1_14);
    let changed = merged(disk("60Gi"), json!({"ipPrefixCount": 1}));
    // Only the operator is upgraded here. AMIs for an older Kubernetes than the server's would rightly give a warning.
    let stored = RECORD_V2.replace("-1.32-", &format!("-1.{}-", world.minor_version()));
    let stored: Vec<Value> = serde_json::from_str(&stored).unwrap();
    stored.iter().for_each(|object| world.put_into_etcd(object));
    world.apply_file("deploy/preflight/rbac.yaml");
    let scratch = stored.iter().rfind(|it| it["metadata"]["labels"][PREFLIGHT_LABEL].is_string()).unwrap();
    let ready =
        json!({"type": "Ready", "status": "True", "lastTransitionTime": scratch["metadata"]["creationTimestamp"]});
    let node = json!({"metadata": {"name": scratch["status"]["nodeName"]}, "status": {"conditions": [ready]}});
    world.api.create("kubelet", &merged(node, json!({"apiVersion": "v1", "kind": "Node"}))).unwrap();
    let (classes, claims) = (world.api.list(&world.classes()), world.api.list(&world.nodes("nodeclaims")));
    let first = world.class("reverted")["spec"].take();

    // Whatever passes for a failure could now be acted on.
    let resources = || stored.iter().filter(|object| object["kind"] == "DesiredNodeClass");
    let name_of = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    for name in resources().map(name_of) {
        world.api.merge("git", &world.dnc_url(&name), &json!({"spec": {"rollout": {"onFailure": "Abort"}}})).unwrap();
    }
    let _operator = world.operator();
    for old in resources() {
        let name = &name_of(old);
        wait_for_migration(&world, name);
        for type_ in ["Synced", "RolledOut", "NodesHealthy", "Stalled"] {
            world.reaches(name, type_, condition(old, type_)["reason"].as_str().unwrap());
        }
        let new = world.dnc(name);
        for field in ["driftHash", "history", "change/hash", "change/preflight/state", "nodes/failures"] {
            let pointer = format!("/status/{field}");
            assert_eq!(new.pointer(&pointer), old.pointer(&pointer), "{name}: {field}");
        }
    }
    world.resource("let-go").with(changed).keep();
    world.settle();
    assert_eq!(versions(&world.api.list(&world.classes())), versions(&classes));
    assert_eq!(world.api.list(&world.nodes("nodeclaims")), claims);
    assert_has(
        &world.warns("failing", &["AbortUnavailable", "RolloutBlocked"]),
        &["before the operator was upgraded", "abort failing"],
    );

    run(world.command(Operator::binary()).args(["resume", "paused"]), "").ok();
    assert_has(&abort(&world, "held").ok(), &["Aborting cancels it"]);
    for name in ["rolling", "corrected", "paused", "held", "failing", "done"] {
        world.karpenter().answering_lookups(|| abort(&world, name)).ok();
        assert_eq!(world.class(name)["spec"], first, "{name}");
    }
    let reverted = world.karpenter().answering_lookups(|| world.resource("let-go").manual().keep());
    assert_eq!(reverted["spec"], first);
    for name in ["aborted", "reverted"] {
        assert_has(&abort(&world, name).err, &["cannot be aborted"]);
    }
}
