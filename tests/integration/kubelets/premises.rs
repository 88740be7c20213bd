//! A lab is as strict as the other scenarios assume.

use super::web::*;
use crate::support::*;

super::in_lab!(kubelets_register_by_themselves_and_the_operators_namespace_is_restricted);

fn kubelets_register_by_themselves_and_the_operators_namespace_is_restricted(lab: &Lab) {
    let nodes = lab.api.record("/api/v1/nodes");
    web(lab, none());
    let machine = cart(lab, 1, "").remove(0);
    // Karpenter adds labels and taints too, so only the Node's first version shows what the kubelet brought.
    let mut versions = nodes.take().into_iter().map(|(_, mut event)| event["object"].take());
    let node = versions.find(|node| node["metadata"]["name"] == machine.id).unwrap();
    assert_eq!(node["metadata"]["managedFields"][0]["manager"], "kubelet");
    assert_eq!(node["metadata"]["labels"]["karpenter.sh/nodepool"], "web");
    assert_has(&node["spec"]["taints"].to_string(), &["applications", "karpenter.sh/unregistered"]);

    let as_root = json!({"securityContext": {"runAsUser": 0}, "priority": null});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "root", "namespace": "nodeclass-keeper"},
        "spec": merged(lab.operators()[0]["spec"].take(), as_root),
    });
    assert_has(&lab.api.create("test", &pod).unwrap_err().message, &["violates PodSecurity \"restricted"]);
}
