//! The bad changes. What one does to machines and pods is simulated: each tells the account, and then makes the change.

use std::time::Duration;

use super::stage::{CLASS, Guards, LONG, POOLS, Stage};
use crate::harness::{Account, Ailment, Boot, Mishap, Resource, Value, condition, json, until, within};

pub struct Bad {
    pub name: &'static str,
    pub target: Target,
    pub script: fn(&Stage),
}

/// What it may cost with every guard on.
#[derive(Clone, Copy)]
pub enum Target {
    /// Nothing, since it never reaches a real node.
    NoNode,
    /// One node of each NodePool, and nobody's sleep.
    FirstWave,
    /// No gate is in its way, so Karpenter may take what its budget allows before the nodes are held.
    FirstWaveAndBudget,
    /// A known limit, which is measured so that it can be reported.
    None,
}

/// The line of `userData` that does the harm.
const HARM: &str = "tune-node";
/// The DNS server of nodes whose class names none.
const DEFAULT_DNS: &str = "10.100.0.10";

pub const CATALOGUE: &[Bad] = &[
    // The longest first, since the others can run meanwhile.
    Bad {
        name: "Pods crash 11 minutes after the last node is replaced",
        target: Target::None,
        script: fails_much_later,
    },
    Bad { name: "Pods crash only in the last wave", target: Target::None, script: fails_after_the_bakes },
    Bad { name: "Only a workload that the first wave did not run crashes", target: Target::None, script: fails_rarely },
    kept_out("Commit: a misspelled `kubelet` field", |it| it.commit(json!({"kubelet": {"clusterDns": ["10.0.0.10"]}}))),
    kept_out("Commit: MIME that Karpenter cannot parse", |it| {
        it.commit(
            json!({"userData": "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\n#!/bin/sh\n"}),
        )
    }),
    kept_out("Commit: no subnet in one NodePool's zone", |it| it.commit(subnets(&["subnet-a", "subnet-b"]))),
    kept_out("Commit: a security group that does not exist", |it| {
        it.commit(json!({"securityGroupSelectorTerms": [{"tags": {"karpenter.sh/discovery": "prd"}}]}))
    }),
    kept_out("Commit: an AMI version that does not exist", |it| {
        it.commit(json!({"amiSelectorTerms": [{"alias": "al2023@v20240807"}]}))
    }),
    kept_out("Commit: a subnet with no route", |it| {
        let subnet = |aws: &Account| Resource { id: "subnet-e".into(), tags: [].into(), ..aws.subnets[2].clone() };
        it.aws(|aws| aws.subnets.push(subnet(aws)));
        it.aws(|aws| aws.fail("subnet-e", Boot::NeverRegisters));
        it.commit(subnets(&["subnet-a", "subnet-b", "subnet-e"]));
    }),
    kept_out("Commit: instances end as they boot", |it| {
        tune(it, |aws| aws.fail(HARM, Boot::Suffers(Mishap::Terminated)))
    }),
    kept_out("Commit: a DaemonSet never gets ready", |it| tune(it, |aws| aws.fail(HARM, Boot::DaemonsNeverReady))),
    in_a_wave("Commit: the test node joins, and one NodePool's nodes do not", |it| {
        tune(it, |aws| aws.fail(&format!("{HARM} && nodepool=batch"), Boot::StaysNotReady))
    }),
    in_a_wave("Commit: every application crashes", |it| {
        tune(it, |aws| POOLS.iter().for_each(|pool| aws.afflict(HARM, pool.workload, Ailment::Crashes)))
    }),
    in_a_wave("Commit: pods under a PodDisruptionBudget never get ready", |it| {
        tune(it, |aws| aws.afflict(HARM, "shop", Ailment::NeverReady))
    }),
    kept_out("Release: EC2 refuses the AMI", |it| it.publish(|aws, [amd64, _]| aws.fail(amd64, Boot::Refused))),
    kept_out("Release: arm64 nodes never join", |it| {
        it.publish(|aws, [_, arm64]| aws.fail(arm64, Boot::NeverRegisters))
    }),
    in_a_wave("Release: the node agent reports a kernel bug", |it| {
        it.publish(|aws, [amd64, _]| aws.fail(amd64, Boot::AgentComplains))
    }),
    in_a_wave("Release: one application gets no network", |it| {
        it.publish(|aws, [amd64, _]| aws.afflict(amd64, "worker", Ailment::NoSandbox))
    }),
    kept_out("By hand: an edit that crashes every pod", |it| {
        it.aws(|aws| aws.afflict(HARM, "", Ailment::Crashes));
        it.begin(|| it.api.merge("kubectl-edit", &it.class_url(CLASS), &json!({"spec": tuned()})));
    }),
    kept_out("By hand: the class is deleted", |it| it.begin(|| it.api.delete(&it.class_url(CLASS)))),
    kept_out("A write of Karpenter's loses `clusterDNS`", |it| {
        it.aws(|aws| aws.afflict(DEFAULT_DNS, "", Ailment::Crashes));
        let karpenter = it.api_as(&it.token_of("kube-system", "karpenter"));
        it.begin(|| karpenter.merge("karpenter", &it.class_url(CLASS), &json!({"spec": {"kubelet": null}})));
    }),
    Bad { name: "A NodePool edit crashes its pods", target: Target::FirstWaveAndBudget, script: edit_a_node_pool },
    Bad { name: "A control-plane upgrade crashes every pod", target: Target::FirstWaveAndBudget, script: upgrade },
];

const fn kept_out(name: &'static str, script: fn(&Stage)) -> Bad {
    Bad { name, target: Target::NoNode, script }
}

const fn in_a_wave(name: &'static str, script: fn(&Stage)) -> Bad {
    Bad { name, target: Target::FirstWave, script }
}

fn subnets(ids: &[&str]) -> Value {
    json!({"subnetSelectorTerms": ids.iter().map(|id| json!({"id": id})).collect::<Value>()})
}

fn tuned() -> Value {
    json!({"userData": format!("#!/bin/bash\n{HARM}\n")})
}

fn tune(stage: &Stage, harm: impl FnOnce(&mut Account)) {
    stage.aws(harm);
    stage.commit(tuned());
}

fn edit_a_node_pool(stage: &Stage) {
    stage.aws(|aws| aws.afflict(HARM, "worker", Ailment::Crashes));
    stage.begin(|| {
        stage.edit_pool(&POOLS[1], json!({"template": {"metadata": {"labels": {"profile": HARM}}}}));
        Ok(())
    });
}

/// The alias, pinned or not, then stands for other AMIs.
fn upgrade(stage: &Stage) {
    stage.begin(|| {
        stage.aws(|aws| {
            aws.move_kubernetes(1);
            aws.publish(crate::harness::ALIAS).iter().for_each(|ami| aws.afflict(ami, "", Ailment::Crashes));
        });
        Ok(())
    });
}

fn fails_after_the_bakes(stage: &Stage) {
    stage.commit(tuned());
    stage.await_losses(POOLS.iter().map(|pool| pool.nodes.div_ceil(4)).sum::<usize>() + 1);
    stage.aws(|aws| aws.afflict(HARM, "worker", Ailment::Crashes));
}

fn fails_much_later(stage: &Stage) {
    stage.commit(tuned());
    stage.await_losses(stage.old.len());
    // To Karpenter alone, any time is like another.
    std::thread::sleep(Duration::from_secs(if stage.guards == Guards::All { 660 } else { 10 }));
    stage.aws(|aws| aws.afflict(HARM, "worker", Ailment::Crashes));
}

/// Four workloads have one pod each, on four nodes. The change is bad for one that is still on an old node when the
/// first wave bakes.
fn fails_rarely(stage: &Stage) {
    let names = ["billing", "ledger", "mailer", "reports"];
    let apart = json!({"labelSelector": {"matchLabels": {"kind": "single"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    let spec = json!({"affinity": affinity, "nodeSelector": {"karpenter.sh/nodepool": "batch"}});
    for name in names {
        stage.deployment(name, 1, "10m", json!({"metadata": {"labels": {"kind": "single"}}, "spec": spec}));
    }
    let is_ready = |pod: &&Value| condition(pod, "Ready")["status"] == "True";
    until(|| stage.pods_of("single").iter().filter(is_ready).count(), |ready| *ready == names.len());

    stage.commit(tuned());
    let is_baking = || stage.guards == Guards::None || stage.resource()["status"]["rollout"]["state"] == "Baking";
    within(LONG, || is_baking().then_some(()).ok_or("no bake".into()));
    let pods = stage.pods_of("single");
    let untried = pods.iter().find(|pod| stage.is_old(pod["spec"]["nodeName"].as_str().unwrap_or_default())).unwrap();
    stage.aws(|aws| aws.afflict(HARM, untried["metadata"]["labels"]["app"].as_str().unwrap(), Ailment::Crashes));
}
