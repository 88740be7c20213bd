//! An AMI that breaks what runs on it is rolled back and cleared up, with no person.

use super::pod_history::PodHistory;
use super::web::*;
use crate::harness::lab::Ami;
use crate::support::*;

super::in_lab!(
    an_ami_that_crashes_one_workload_is_rolled_back,
    an_ami_whose_disk_is_too_small_is_rolled_back,
    an_ami_with_a_broken_cni_is_rolled_back,
);

const RELEASE: &str = "v20251001";

/// Rolls the AMI out to three nodes, whose `cart` runs `script` first. Returns the failure's message, and what
/// became of the pods.
#[track_caller]
fn is_rolled_back(lab: &Lab, script: &str, ami: Ami) -> (String, PodHistory) {
    web(lab, guarded("60s"));
    let old = cart(lab, 3, script);
    // This one is on every node, and needs nothing of it but a network.
    let agent = json!({"containers": [{"name": "main", "image": lab::BUSYBOX}]});
    let on_web = json!({"nodeSelector": {"karpenter.sh/nodepool": "web"}});
    lab.daemon_set("agent", json!({"spec": merged(agent, on_web)}));
    until(|| lab.ready("agent"), |ready| *ready == 3);
    lab.established(3);
    let (stable, mut pods) = (lab.class("web"), PodHistory::record(lab));

    lab.declare("web", lab.release(ami), guarded("60s"));
    let failed = lab.rollout("web", "Template", "RolledBack");
    lab.synced("web", "Aborted");
    assert_eq!(lab.class("web")["spec"], stable["spec"]);

    // Karpenter may have launched a spare node meanwhile, so the nodes are not counted.
    lab.rollout("web", "Rollback", "Succeeded");
    until(|| lab.instances(), |all| all.iter().all(|instance| instance.image == old[0].image));
    until(|| (releases(lab, "cart"), lab.ready("agent")), |(carts, agents)| *carts == ["first"; 3] && *agents >= 3);
    until(|| lab.held(), Vec::is_empty);
    let is_left_over = |object: &Value| {
        let id = object["spec"]["providerID"].as_str().or(object["status"]["providerID"].as_str()).unwrap_or_default();
        let has_machine = lab.instances().iter().any(|instance| id.ends_with(&instance.id));
        !has_machine || object["spec"]["taints"].to_string().contains("nodeclass-keeper.dev/taken-back")
    };
    let nodes = || lab.api.list("/api/v1/nodes?labelSelector=karpenter.sh/nodepool");
    until(|| [nodes(), lab.claims()].concat(), |objects| !objects.iter().any(is_left_over));
    assert_eq!((lab.left_of(&old), pods.fewest_ready("cart")), (2, 2));
    (failed["status"]["message"].as_str().unwrap().into(), pods)
}

fn an_ami_that_crashes_one_workload_is_rolled_back(lab: &Lab) {
    let (message, mut pods) =
        is_rolled_back(lab, "[ $(ulimit -n) -ge 4096 ]", Ami { open_files: 1024, ..Ami::good(RELEASE) });
    assert_has(&message, &["Deployment default/cart fails on new nodes", "last exit 1"]);
    pods.confirms(|pod| ailments::status(pod, Some(Ailment::Crashes)));
}

fn an_ami_whose_disk_is_too_small_is_rolled_back(lab: &Lab) {
    // The cache fits on the small disk, and leaves less than the tenth that the kubelet keeps free.
    let fill_cache = "dd if=/dev/zero of=/scratch/cache bs=1M count=90";
    let (message, _) = is_rolled_back(lab, fill_cache, Ami { disk_mib: 100, ..Ami::good(RELEASE) });
    assert_has(&message, &["fails on new nodes", "Evicted"]);
}

fn an_ami_with_a_broken_cni_is_rolled_back(lab: &Lab) {
    let (message, mut pods) = is_rolled_back(lab, "", Ami { has_ipam_plugin: false, ..Ami::good(RELEASE) });
    assert_has(&message, &["fails on new nodes", "FailedCreatePodSandBox"]);
    pods.confirms_at_deletion(|pod| ailments::status(pod, Some(Ailment::NoSandbox)));
}
