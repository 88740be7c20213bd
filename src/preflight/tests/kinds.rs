//! Which nodes a pre-flight boots, and what each is like.

use super::*;
use crate::karpenter::label::{CAPACITY_TYPE, GPU_MAKER, ZONE};

fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

#[test]
fn each_ami_in_use_gets_one_node_after_the_other() {
    let mut trial = Trial::resolved(&["arm64", "amd64", "arm64"]);
    for (start, arch, verdict) in [(0, "amd64", Running), (200, "arm64", Passed)] {
        assert_eq!(trial.wanted()["spec"]["requirements"][0]["values"], json!([arch]));
        assert_eq!(trial.boot(start), verdict);
        assert!(matches!(trial.requests()[0], ScratchRequest::DeleteClaim(_)));
    }
    assert_eq!(trial.status().message, "2 kinds of node, from ami-amd64, ami-arm64, joined and stayed ready.");
}

#[test]
fn node_pools_share_a_node_only_if_they_ask_the_same_of_it() {
    let labelled = |team| json!({"metadata": {"labels": {"team": team}}});
    for (isolation, nodes, words) in
        [(Isolation::Cordon, 2, "Not tried: NodePool idle,"), (Isolation::Taint, 1, "the labels of NodePool c")]
    {
        let mut trial = Trial::new(Check::Node, &[]);
        let of = |pool| node("amd64", "m5.large", json!({"metadata": {"labels": {"karpenter.sh/nodepool": pool}}}));
        trial.seen.usage.claims = Some(["a", "b", "c"].map(of).into());
        trial.seen.usage.pools =
            [("a", "x"), ("b", "x"), ("c", "y"), ("idle", "z")].map(|(name, team)| pool(name, labelled(team))).into();
        trial.isolation = isolation;
        trial.class_is(condition("Ready", "True", "Ready"));
        assert_eq!((1..9).find(|n| trial.boot(200 * n) == Passed), Some(nodes));
        assert!(trial.status().message.contains(words), "{:?}", trial.status());
    }
}

#[test]
fn a_node_that_its_node_pool_no_longer_allows_stands_for_its_successor() {
    let mut trial = Trial::new(Check::Node, &[]);
    let arm = requirement(ARCH, "In", &["arm64"]);
    trial.seen.usage.claims = Some(vec![node("amd64", "m5.large", json!({}))]);
    trial.seen.usage.pools = vec![pool("pool", json!({"spec": {"requirements": [arm]}}))];
    trial.class_is(condition("Ready", "True", "Ready"));
    assert_eq!(
        trial.wanted()["spec"]["requirements"],
        json!([arm, arm, requirement(CAPACITY_TYPE, "NotIn", &["spot"])])
    );
}

#[test]
fn a_node_that_no_ami_suits_fails_the_change() {
    let status = Trial::resolved(&["amd64", "riscv"]).status();
    assert!(status.state == Failed && status.message.contains("like any.riscv"), "{status:?}");
}

#[test]
fn a_class_with_no_launched_node_passes_and_says_that_none_was_booted() {
    let mut trial = Trial::new(Check::Node, &[]);
    trial.seen.usage.claims = Some(vec![parse(json!({"metadata": {"labels": {"karpenter.sh/nodepool": "pool"}}}))]);
    trial.class_is(condition("Ready", "True", "Ready"));
    assert!(trial.status().state == Passed && trial.status().message.contains("none was booted"));
}

#[test]
fn the_scratch_node_is_like_the_real_ones_and_takes_none_of_their_pods() {
    let gpu = |kind| {
        let requests = json!({"cpu": "1", "nvidia.com/gpu": "4"});
        node(
            "amd64",
            kind,
            json!({"metadata": {"labels": {GPU_MAKER: "nvidia"}}, "spec": {"resources": {"requests": requests}}}),
        )
    };
    let (zone, taint) = (requirement(ZONE, "In", &["b"]), |key| json!({"key": key, "effect": "NoSchedule"}));
    let spec = json!({
        "requirements": [zone, requirement("tier", "In", &["1", "2"])], "terminationGracePeriod": "1h",
        "taints": [taint("gpu")], "startupTaints": [taint("cni")],
    });
    let pool = json!({
        "metadata": {"name": "pool", "annotations": {NodePool::OLD_KUBELET: "{}"}},
        "spec": {"template": {"metadata": {"labels": {"team": "ml"}}, "spec": spec}},
    });
    let [(tainted, class), (cordoned, _)] = [Isolation::Taint, Isolation::Cordon].map(|isolation| {
        let mut trial = Trial::new(Check::Node, &[]);
        trial.seen.usage =
            Usage { claims: Some(vec![gpu("g5.xlarge"), gpu("g6.xlarge")]), pools: vec![parse(pool.clone())] };
        trial.isolation = isolation;
        trial.class_is(condition("Ready", "True", "Ready"));
        (trial.wanted(), trial.seen.scratch.classes[0].name.clone())
    });
    let mut expected = json!({
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": class},
        "requirements": [
            requirement(ARCH, "In", &["amd64"]),
            zone,
            requirement(CAPACITY_TYPE, "NotIn", &["spot"]),
            requirement(INSTANCE_TYPE, "In", &["g5.xlarge", "g6.xlarge"]),
        ],
        "taints": [our_taint()], "expireAfter": "1620s", "terminationGracePeriod": "1h",
    });
    let mut labels = json!({PREFLIGHT_LABEL: "a", "node.kubernetes.io/exclude-from-external-load-balancers": "true"});
    assert_eq!((&tainted["spec"], &tainted["metadata"]["labels"]), (&expected, &labels));
    assert_eq!(tainted["metadata"]["annotations"], json!({NodePool::OLD_KUBELET: "{}"}));

    let more = json!({
        "resources": {"requests": {"nvidia.com/gpu": "1"}},
        "taints": [taint("gpu"), our_taint()], "startupTaints": [taint("cni")],
    });
    json_patch::merge(&mut expected, &more);
    assert_eq!(cordoned["spec"], expected);
    json_patch::merge(&mut labels, &json!({"team": "ml", "tier": "1"}));
    assert_eq!(cordoned["metadata"]["labels"], labels);
}
