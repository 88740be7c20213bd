//! A good AMI reaches every node in waves, whatever else goes on.

use super::pod_history::PodHistory;
use super::web::*;
use crate::harness::lab::{Ami, OPERATOR_PODS};
use crate::support::*;

super::in_lab!(
    a_good_ami_rolls_out_in_waves_within_every_pod_disruption_budget,
    a_good_ami_passes_with_a_slow_sidecar_a_pod_that_crashes_at_first_and_a_node_that_dies,
    no_node_goes_early_when_the_leader_is_evicted_and_the_chart_is_upgraded,
);

const RELEASE: &str = "v20251001";

#[track_caller]
fn succeeds(lab: &Lab, nodes: usize) {
    let rollout = lab.rollout("web", "Template", "Succeeded");
    assert_eq!(releases(lab, "cart"), vec![RELEASE; nodes]);
    assert!(rollout["status"]["failedAt"].is_null(), "{rollout}");
    until(|| lab.held(), Vec::is_empty);
}

fn a_good_ami_rolls_out_in_waves_within_every_pod_disruption_budget(lab: &Lab) {
    let waves = json!([{"nodes": 1, "bake": "10s"}, {"nodes": "50%", "bake": "10s"}]);
    let options = merged(guarded("10s"), json!({"rollout": {"waves": waves}}));
    web(lab, options.clone());
    let old = cart(lab, 4, "");
    deploy(lab, "search", 3, container("main", "10m", "sleep 2"), none());
    until(|| lab.ready("search"), |ready| *ready == 3);
    lab.established(4);
    let mut pods = PodHistory::record(lab);

    lab.declare("web", lab.release(Ami::good(RELEASE)), options);
    for (wave, left) in [(1, 3), (2, 2)] {
        lab.wave("web", wave, "Baking");
        assert_eq!(releases(lab, "cart").iter().filter(|release| *release == "first").count(), left);
    }
    succeeds(lab, 4);
    assert_eq!((lab.left_of(&old), releases(lab, "search")), (0, vec![RELEASE.into(); 3]));
    assert_eq!(["cart", "search"].map(|app| pods.fewest_ready(app)), [3, 2]);
    pods.confirms(ailments::being_created);
    pods.confirms(|pod| ailments::status(pod, Some(Ailment::NeverReady)));
    pods.confirms(|pod| ailments::status(pod, None));
    pods.confirms(ailments::killed);
}

fn a_good_ami_passes_with_a_slow_sidecar_a_pod_that_crashes_at_first_and_a_node_that_dies(lab: &Lab) {
    web(lab, guarded("1h"));
    // The sidecar takes longer than joinTimeout, as its startup probe allows.
    let probe = json!({"httpGet": {"path": "/release", "port": 8080}, "periodSeconds": 2, "failureThreshold": 45});
    let sidecar =
        merged(container("proxy", "10m", "sleep 50"), json!({"restartPolicy": "Always", "startupProbe": probe}));
    let main = json!({"name": "main", "image": lab::BUSYBOX, "resources": {"requests": {"cpu": "1200m"}}});
    deploy(lab, "cart", 2, main, json!({"initContainers": [sidecar]}));
    lab.steady(2);
    // Each pod of this one crashes twice, as if it waited for DNS. Its volume remembers how often.
    let crashes = container("main", "500m", "echo >>/scratch/starts; [ $(wc -l </scratch/starts) -gt 2 ]");
    deploy(lab, "search", 2, crashes, none());
    until(|| lab.ready("search"), |ready| *ready == 2);
    // A pod that has crashed counts as having worked once it has been steady.
    lab.established(2);
    let (old, mut pods) = (lab.instances(), PodHistory::record(lab));

    lab.declare("web", lab.release(Ami::good(RELEASE)), guarded("1h"));
    lab.wave("web", 1, "Baking");
    let runs_cart = |it: &Instance| lab.pods_of("cart").iter().any(|pod| pod["spec"]["nodeName"] == it.id);
    let new = lab.instances().into_iter().find(|it| it.image != old[0].image && runs_cart(it)).unwrap();
    lab.kill(&new);
    lab.event("web", "SecondTry");
    until(|| lab.left_of(std::slice::from_ref(&new)), |left| *left == 0);
    lab.wave("web", 1, "Baking");
    assert_eq!((lab.left_of(&old), lab.ready("cart")), (1, 2));
    pods.confirms(|pod| ailments::on_dead_node(ailments::status(pod, None)));

    lab.set_rollout("web", guarded("5s")["rollout"].take());
    succeeds(lab, 2);
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].clone();
    assert_eq!(lab.pods_of("search").iter().map(restarts).collect::<Vec<_>>(), [2, 2]);
}

fn no_node_goes_early_when_the_leader_is_evicted_and_the_chart_is_upgraded(lab: &Lab) {
    let leader = || {
        let lease = lab.api.get("/apis/coordination.k8s.io/v1/namespaces/nodeclass-keeper/leases/nodeclass-keeper");
        lease["spec"]["holderIdentity"].as_str().unwrap_or_default().split('_').next().unwrap().to_owned()
    };
    let names = |pods: Vec<Value>| pods.iter().map(|pod| pod["metadata"]["name"].clone()).collect::<Vec<_>>();
    web(lab, guarded("1h"));
    let old = cart(lab, 3, "");
    lab.keep("web", lab.release(Ami::good(RELEASE)), guarded("1h"));
    lab.wave("web", 1, "Replacing");
    let held = until(|| lab.held(), |held| held.len() == 2);
    let nodes = lab.api.record("/api/v1/nodes");

    let first = leader();
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}});
    lab.api.post(&format!("{OPERATOR_PODS}/{first}/eviction"), &eviction).unwrap();
    until(leader, |next| !next.is_empty() && *next != first);
    let baking = lab.wave("web", 1, "Baking");

    let before = names(lab.operators());
    lab.helm("upgrade", "--set log.level=debug --wait");
    let after = names(lab.operators());
    assert!(after.iter().all(|pod| !before.contains(pod)), "{before:?} {after:?}");
    until(leader, |leader| after.contains(&json!(leader)));
    lab.settle();
    assert_eq!(lab.wave("web", 1, "Baking")["bakeEnds"], baking["bakeEnds"]);

    // A last write shows that the watch has seen every version until now.
    let label = json!({"metadata": {"labels": {"seen": "true"}}});
    let last = lab.api.merge("test", &format!("/api/v1/nodes/{}", held[0]), &label).unwrap();
    for node in nodes.through(&last).iter().filter(|node| held.iter().any(|it| node["metadata"]["name"] == *it)) {
        assert_eq!(node["metadata"]["annotations"][DO_NOT_DISRUPT], "true", "{node}");
    }
    assert_eq!((lab.left_of(&old), lab.held()), (2, held));
    lab.set_rollout("web", guarded("5s")["rollout"].take());
    succeeds(lab, 3);
}
