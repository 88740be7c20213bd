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
}
