//! What the product began with, from the lost field to a pod's resolv.conf.

use super::web::*;
use crate::support::*;

super::in_lab!(a_lost_cluster_dns_comes_back_fires_the_alert_and_reaches_the_next_pod);

fn a_lost_cluster_dns_comes_back_fires_the_alert_and_reaches_the_next_pod(lab: &Lab) {
    let address = |pod: &Value| format!("{}:8080", pod["status"]["podIP"].as_str().unwrap());
    let pods = lab.operators();
    let prometheus = Prometheus::start(lab, &[&address(&pods[0]), &address(&pods[1])]);
    web(lab, none());
    let kept = lab.class("web");
    prometheus.answered(r#"nodeclass_keeper_reassertions_total{field="kubelet.clusterDNS"} == 0"#);
    let alert = r#"ALERTS{alertname="NodeClassFieldReasserted", alertstate="firing"}"#;
    assert!(prometheus.query(alert).is_empty());

    assert!(!has_dns(&lab.damage("web", lose_dns())));
    lab.restored(&kept);
    assert_eq!(prometheus.answered(alert)[0]["metric"]["field"], "kubelet.clusterDNS");

    cart(lab, 1, "cat /etc/resolv.conf");
    assert_has(&lab.log(&lab.pods_of("cart")[0]), &[&format!("nameserver {DNS}\n")]);
    // The kubelet registered with what Karpenter gave it. Karpenter adds labels and taints too, but as another manager.
    let node = lab.api.get(&format!("/api/v1/nodes/{}", lab.instances()[0].id));
    let managers = node["metadata"]["managedFields"].as_array().unwrap();
    let of_kubelet: String = managers.iter().filter(|it| it["manager"] == "kubelet").map(Value::to_string).collect();
    assert_has(&of_kubelet, &["f:karpenter.sh/nodepool", "f:providerID"]);
    assert_has(&node["spec"]["taints"].to_string(), &["applications"]);

    // The namespace really enforces the level that the operator's pods have passed.
    let root = merged(pods[0]["spec"].clone(), json!({"securityContext": {"runAsUser": 0}, "priority": null}));
    let metadata = json!({"name": "root", "namespace": "nodeclass-keeper"});
    let refusal =
        lab.api.create("test", &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": root}));
    assert_has(&refusal.unwrap_err().message, &["violates PodSecurity \"restricted"]);
}
