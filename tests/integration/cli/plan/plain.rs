//! EC2NodeClasses and NodePools, against a cluster.

use super::{class, lines, pool, tainted};
use crate::support::*;

fn plan(world: &World, manifests: &[Value], format: &str) -> Ran {
    world.cli(&["plan", "-f", "-", "--fail-on=replace", "--cluster-name=prod", "-o", format], &lines(manifests))
}

fn reasons(entry: &Value) -> Vec<&str> {
    entry["warnings"].as_array().unwrap().iter().map(|warning| warning["reason"].as_str().unwrap()).collect()
}

#[test]
fn classes_and_node_pools_are_judged_as_their_own_tool_would_apply_them() {
    let world = World::new(V1_14);
    let requires = |values: Value| {
        let requirement = json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": values});
        json!({"template": {"spec": {"requirements": [requirement]}}})
    };
    let general = pool("general", "default", requires(json!(["on-demand", "spot"])));
    for object in [class("default", json!({"context": "x"})), general.clone(), pool("batch", "default", none())] {
        world.api.apply("git", &object).unwrap();
    }
    world.karpenter().stamp("default");
    for (node, pool, capacity) in [("a", "general", "spot"), ("b", "general", "on-demand"), ("c", "batch", "spot")] {
        let claim = world.karpenter().launch(node, "default", pool);
        let labels = json!({"metadata": {"labels": {"karpenter.sh/capacity-type": capacity}}});
        world.api.merge("karpenter", &Api::url(&claim), &labels).unwrap();
    }
    let on_demand = pool("general", "default", requires(json!(["on-demand"])));
    let tagged = class("default", json!({"context": "x", "tags": {"team": "ml"}}));
    insta::assert_snapshot!("plain_text", plan(&world, &[tagged.clone(), on_demand.clone()], "text").out);
    let closed = merged(tainted(), json!({"disruption": {"budgets": [{"nodes": "0"}]}}));
    let all = [tagged, on_demand.clone(), pool("batch", "default", closed)];
    insta::assert_snapshot!("plain_markdown", plan(&world, &all, "markdown").out);

    assert_has(
        &plan(&world, std::slice::from_ref(&general), "text").out,
        &["Not checked: deletions: NodePool batch is"],
    );

    world.damage("default", json!({"tags": {"cost": "theirs"}}));
    let kept = class("default", json!({"context": "x"}));
    for (manifest, nodes, warnings) in [
        (general, 0, &[][..]),
        (on_demand, 1, &[]),
        (pool("batch", "default", tainted()), 1, &[]),
        (pool("batch", "typo", none()), 1, &["ClassMissing"]),
        (
            pool("new", "default", json!({"template": {"spec": {"nodeClassRef": {"group": "karpenter.sh"}}}})),
            0,
            &["ClassMissing"],
        ),
        (kept.clone(), 0, &["FieldsKept"]),
        (class("default", none()), 3, &["FieldsKept"]),
        (merged(kept.clone(), json!({"spec": {"ipPrefixCount": 1}})), 0, &["FieldsKept", "ChangeNotRolledOut"]),
    ] {
        let ran = plan(&world, std::slice::from_ref(&manifest), "json");
        let report = ran.json();
        let entry = &report[if manifest["kind"] == "NodePool" { "nodePools" } else { "classes" }][0];
        assert_eq!(
            (&report["nodes"], &reasons(entry)[..], ran.code),
            (&json!(nodes), warnings, nodes.min(1)),
            "{report:#}"
        );
    }

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "sick", "labels": {"karpenter.sh/nodepool": "batch"}}});
    world.api.apply("kubelet", &node).unwrap();
    let status = format!("{}/c/status", world.nodes("nodeclaims"));
    world.api.merge("karpenter", &status, &json!({"status": {"nodeName": "sick"}})).unwrap();
    let stuck = plan(&world, &[pool("batch", "default", tainted())], "text").out;
    assert_has(&stuck, &["Pace: no node can go", "(nodes: 10%) is used up by NotReady sick"]);

    // A revert in the middle of a rollout.
    world.api.apply("git", &class("default", json!({"context": "y"}))).unwrap();
    world.karpenter().stamp("default");
    world.karpenter().launch("d", "default", "batch");
    assert_eq!(plan(&world, std::slice::from_ref(&kept), "json").json()["nodes"], 1);

    world.declare("default", json!({"context": "y"}), none());
    assert_has(&plan(&world, &[kept], "text").out, &["! OperatorWillUndo: EC2NodeClass default", "spec.context"]);

    world.api.apply("git", &class("spelled", json!({"metadataOptions": {"httpTokens": "required"}}))).unwrap();
    let restored = plan(&world, &[class("spelled", none())], "text").ok();
    assert_has(&restored, &["as a default comes back", ": spec.metadataOptions.httpTokens is \"required\". For"]);

    // kubectl keeps a copy of what it applied, with its userData.
    run(world.kubectl().args(["apply", "-f", "-"]), class("other", json!({"userData": user_data()})).to_string()).ok();
    let ran = plan(&world, &[class("other", none())], "text");
    assert_has(&ran.out, &["- spec.userData: 0 lines added, 2 removed"]);
    assert!(!ran.out.contains(SECRET) && !ran.out.contains("last-applied"), "{ran:?}");
}

#[test]
fn stale_managed_fields_and_old_api_versions_give_no_all_clear() {
    let world = World::without_keeper(V1_0);
    world.born_at_v1beta1("a");
    let manifest = world.manifest("a", json!({"amiFamily": "AL2023"}));
    world.api.apply("git", &manifest).unwrap();
    world.karpenter().launch("node", "a", "pool");
    let ran = world.cli(&["plan", "-f", "-", "--field-manager=git"], &manifest.to_string());
    assert_has(&ran.out, &["! StaleManagedFields: EC2NodeClass a", "May replace up to 1 node"]);
    assert!(!has_dns(&world.api.apply("git", &manifest).unwrap()), "the apply was to lose the field");

    let ran = plan(&world, &[merged(manifest, json!({"apiVersion": "karpenter.k8s.aws/v1beta1"}))], "text");
    assert_has(&ran.out, &["Not judged: EC2NodeClass a", "No all-clear"]);
    assert_eq!(ran.code, 1);
}
