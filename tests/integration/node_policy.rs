//! The admission policy that comes with `rollouts.enabled`.

use crate::support::*;

const CORDON: &str = "nodeclass-keeper.dev/cordon";
const KEEP: &str = DO_NOT_DISRUPT;

#[test]
fn the_operator_may_write_only_its_own_holds_taints_and_cordon_to_a_node() {
    let world = World::on(Plane::start(&[]), V1_14).with_keeper();
    world.grant_rollout_rights();
    let operator = world.api_as(&world.operator_token);
    let annotated = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    let taint = |key: &str, effect: &str| json!({"key": key, "effect": effect});
    let [not_ready, ours] =
        ["node.kubernetes.io/not-ready", "nodeclass-keeper.dev/x"].map(|key| taint(key, "NoSchedule"));
    let tainted = |taints: &[&Value]| json!({"spec": {"taints": taints}});
    let cordon = |is: Option<bool>, by: Value| merged(json!({"spec": {"unschedulable": is}}), json!({"metadata": by}));
    for (name, edit) in [
        ("plain", none()),
        ("declined", annotated(json!({KEEP: "false"}))),
        ("foreign", json!({"metadata": {"labels": null}})),
        ("theirs", merged(annotated(json!({KEEP: "true"})), json!({"spec": {"unschedulable": true}}))),
        (
            "ours",
            merged(
                annotated(json!({KEEP: "true", HOLD: "", CORDON: ""})),
                json!({"spec": {"unschedulable": true, "taints": [ours]}}),
            ),
        ),
    ] {
        let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": "a"}, "annotations": {"note": "a"}, "finalizers": ["a.b/c"]});
        world
            .api
            .create("kubelet", &merged(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}), edit))
            .unwrap();
    }
    let write = |node: &str, patch: &Value| {
        operator.send("PATCH", &format!("/api/v1/nodes/{node}?dryRun=All"), "application/merge-patch+json", patch)
    };
    if world.minor_version() < 30 {
        return assert_eq!(write("plain", &tainted(&[&not_ready, &ours])).unwrap_err().code, 403);
    }
    let labelled = json!({"metadata": {"labels": {"a": "b"}}});
    until(
        || write("plain", &labelled).map_err(|it| it.message),
        |it| it.as_ref().is_err_and(|why| why.contains("nothing of a Node")),
    )
    .unwrap_err();

    let uncordon = json!({"spec": {"unschedulable": null}});
    for (node, patch, is_allowed) in [
        ("plain", tainted(&[&not_ready, &ours]), true),
        ("ours", tainted(&[&not_ready]), true),
        ("plain", annotated(json!({KEEP: "true", HOLD: "wave"})), true),
        ("declined", annotated(json!({KEEP: "true", HOLD: "wave"})), true),
        ("ours", annotated(json!({KEEP: null, HOLD: null})), true),
        ("plain", cordon(Some(true), json!({"annotations": {CORDON: ""}})), true),
        ("ours", uncordon.clone(), true),
        ("foreign", tainted(&[&not_ready, &ours]), false),
        ("plain", tainted(&[&ours]), false),
        ("plain", tainted(&[&not_ready, &taint("other", "NoSchedule")]), false),
        ("plain", tainted(&[&not_ready, &taint("nodeclass-keeper.dev/x", "NoExecute")]), false),
        ("plain", annotated(json!({KEEP: "true"})), false),
        ("theirs", annotated(json!({KEEP: null})), false),
        ("theirs", annotated(json!({HOLD: "mine now"})), false),
        ("plain", cordon(Some(true), none()), false),
        ("theirs", uncordon, false),
        ("theirs", annotated(json!({CORDON: "mine now"})), false),
        ("plain", annotated(json!({"note": "b"})), false),
        ("plain", annotated(json!({"note": null})), false),
        ("plain", annotated(json!({"other": "b"})), false),
        ("plain", json!({"metadata": {"labels": null}}), false),
        ("plain", json!({"metadata": {"finalizers": null}}), false),
        (
            "plain",
            json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "a"}]}}),
            false,
        ),
        ("plain", json!({"spec": {"providerID": "aws:///a/i-1"}}), false),
        ("plain", json!({"spec": {"podCIDR": "10.0.0.0/24"}}), false),
    ] {
        let answer = write(node, &patch).map(drop);
        let is_refusal = answer.as_ref().is_err_and(|it| it.code == 403 && it.message.contains("the operator may"));
        assert!(if is_allowed { answer.is_ok() } else { is_refusal }, "{node} {patch}: {answer:?}");
    }
    assert_eq!(operator.merge("a", "/api/v1/nodes/plain/status", &none()).unwrap_err().code, 403);
    assert_eq!(operator.delete("/api/v1/nodes/plain").unwrap_err().code, 403);
    world.api.merge("admin", "/api/v1/nodes/plain", &labelled).unwrap();
}
