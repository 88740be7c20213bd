//! What Karpenter does by itself. The operator's reading of nodes rests on these facts.

use std::time::Duration;

use super::command;
use crate::support::*;

on_both!(
    a_class_says_what_its_selectors_resolve_to,
    a_claim_says_where_its_machine_is_stuck,
    a_claim_goes_when_its_machine_has_a_mishap,
    a_pinned_alias_stops_launches_at_the_first_write_after_a_control_plane_upgrade,
    a_drifted_claim_names_its_cause,
    a_drifted_node_stays_until_its_pod_may_go,
);

fn plain_class(fleet: &Fleet, name: &str, edit: Value) {
    fleet.api.apply("git", &fleet.manifest(name, edit)).unwrap();
}

/// Waits until a condition of the object has this status and reason, and returns the object.
#[track_caller]
fn shows(fleet: &Fleet, url: &str, type_: &str, status: &str, reason: &str) -> Value {
    let matches = |condition: &Value| condition["status"] == status && condition["reason"] == reason;
    until(|| fleet.api.get(url), |object| matches(condition(object, type_)))
}

fn ready_class(fleet: &Fleet, name: &str, edit: Value) -> Value {
    plain_class(fleet, name, edit);
    shows(fleet, &fleet.class_url(name), "Ready", "True", "Ready")
}

fn ids(resources: &Value) -> Vec<&str> {
    let mut ids: Vec<_> = resources.as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

fn budget(nodes: &str) -> Value {
    json!({"disruption": {"budgets": [{"nodes": nodes}]}})
}

fn a_class_says_what_its_selectors_resolve_to(fleet: &Fleet) {
    let amis = fleet.aws(|aws| [aws.ami(ALIAS, "amd64"), aws.ami(ALIAS, "arm64")]);
    let private = json!([{"tags": {"tier": "private"}}]);
    let by_name = json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"name": "amazon-eks-node-al2023-*"}], "subnetSelectorTerms": private});
    let by_id = json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"id": amis[0]}, {"id": amis[1]}]});
    for (name, edit) in [("alias", none()), ("name", by_name), ("id", by_id)] {
        let status = &ready_class(fleet, name, edit)["status"];
        assert_eq!(ids(&status["amis"]), amis, "{name}");
        assert_eq!(ids(&status["subnets"]), ["subnet-a", "subnet-b", "subnet-c"]);
        assert_eq!(ids(&status["securityGroups"]), ["sg-1", "sg-2"]);
    }

    let nothing = json!([{"tags": {"tier": "none"}}]);
    for (type_, reason, edit) in [
        ("AMIsReady", "AMINotFound", json!({"amiFamily": "AL2023", "amiSelectorTerms": nothing})),
        ("SubnetsReady", "SubnetsNotFound", json!({"subnetSelectorTerms": nothing})),
        ("SecurityGroupsReady", "SecurityGroupsNotFound", json!({"securityGroupSelectorTerms": nothing})),
        (
            "ValidationSucceeded",
            "UserDataSizeLimitExceeded",
            json!({"userData": format!("#!/bin/sh\n#{}", "x".repeat(16384))}),
        ),
    ] {
        let name = reason.to_lowercase();
        plain_class(fleet, &name, edit);
        let class = shows(fleet, &fleet.class_url(&name), type_, "False", reason);
        assert_eq!(condition(&class, "Ready")["reason"], "UnhealthyDependents");
        assert_has(condition(&class, "Ready")["message"].as_str().unwrap(), &[&format!("{type_}=False")]);
    }

    for name in ["alias", "new"] {
        plain_class(fleet, name, json!({"amiSelectorTerms": [{"alias": "al2023@v19990101"}]}));
        shows(fleet, &fleet.class_url(name), "Ready", "Unknown", "ReconcilingDependents");
    }
}

fn a_claim_says_where_its_machine_is_stuck(fleet: &Fleet) {
    fleet.daemon_set("agent", none());
    let launch = |name: &str, boot: Boot| {
        let marker = format!("# fault: {name}");
        fleet.aws(|aws| aws.fail(&marker, boot));
        ready_class(fleet, name, json!({"userData": format!("#!/bin/sh\n{marker}\n")}));
        Api::url(&fleet.standalone_claim(name, name, none()))
    };
    let absent = launch("absent", Boot::NeverRegisters);
    let broken = launch("broken", Boot::StaysNotReady);
    let slow = launch("slow", Boot::JoinsAfter(Duration::from_secs(3)));
    let agentless = launch("agentless", Boot::DaemonsNeverReady);
    let refused = launch("refused", Boot::Refused);

    shows(fleet, &refused, "Launched", "Unknown", "AMIAuthorizationFailure");
    shows(fleet, &broken, "Initialized", "Unknown", "NodeNotReady");
    for (claim, ready) in [(slow, "True"), (agentless, "False")] {
        let node = &shows(fleet, &claim, "Initialized", "True", "Initialized")["status"]["nodeName"];
        let is_agent = |pod: &Value| pod["spec"]["nodeName"] == *node && condition(pod, "Ready")["status"] == ready;
        until(|| fleet.pods(), |pods| pods.iter().any(is_agent));
    }
    shows(fleet, &absent, "Launched", "True", "Launched");
    shows(fleet, &absent, "Registered", "Unknown", "NodeNotFound");
    fleet.api.delete(&refused).unwrap();

    fleet.aws(|aws| aws.no_capacity = true);
    let unlucky = Api::url(&fleet.standalone_claim("unlucky", "slow", none()));
    until(|| fleet.api.get(&unlucky), Value::is_null);
    let is_news =
        |event: &Value| event["involvedObject"]["name"] == "unlucky" && event["reason"] == "InsufficientCapacityError";
    until(|| fleet.api.list("/api/v1/events").iter().any(is_news), |found| *found);
    fleet.aws(|aws| aws.no_capacity = false);
    shows(fleet, &Api::url(&fleet.standalone_claim("lucky", "slow", none())), "Launched", "True", "Launched");
}

fn a_claim_goes_when_its_machine_has_a_mishap(fleet: &Fleet) {
    ready_class(fleet, "a", none());
    let mishaps = [Mishap::Terminated, Mishap::SpotInterrupted, Mishap::Impaired];
    (0..=mishaps.len()).for_each(|n| drop(fleet.standalone_claim(&format!("claim-{n}"), "a", none())));
    let instances = fleet.steady(mishaps.len() + 1);
    instances.iter().zip(mishaps).for_each(|(instance, mishap)| fleet.suffer(instance, mishap));
    assert_eq!(fleet.steady(1)[0].id, instances[mishaps.len()].id);
}

fn a_pinned_alias_stops_launches_at_the_first_write_after_a_control_plane_upgrade(fleet: &Fleet) {
    let latest = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]});
    fleet.aws(|aws| {
        aws.move_kubernetes(-1);
        aws.publish(ALIAS)
    });
    let (pinned, _) = (ready_class(fleet, "pinned", none()), ready_class(fleet, "latest", latest));
    fleet.aws(|aws| {
        aws.move_kubernetes(1);
        aws.images.retain(|image| image.kubernetes != aws.kubernetes_version);
        aws.publish("al2023@v20251015")
    });
    let name = format!("amazon-eks-node-al2023-arm64-standard-1.{}-v20251015", fleet.minor_version());
    until(|| fleet.class("latest")["status"]["amis"].to_string(), |amis| amis.contains(&name));
    assert_eq!(fleet.class("pinned")["status"], pinned["status"]);

    let findings = command(fleet, &["doctor", "-o", "json"]).json()["findings"].take();
    let traps = findings.as_array().unwrap().iter().filter(|it| it["reason"] == "PinNotResolving");
    assert_eq!(Vec::from_iter(traps.map(|it| &it["name"])), ["pinned"]);
    assert_has(&command(fleet, &["status"]).out, &["Warning  PinNotResolving: al2023@v20250915 still stands for"]);
    let attention = |manifest: Value| {
        let file = fleet.file("pinned.json", &manifest.to_string());
        command(fleet, &["plan", "-o", "json", "-f", file.to_str().unwrap()]).out.matches("\"PinNotResolving\"").count()
    };
    let (bump, overwrite) =
        (json!({"amiSelectorTerms": [{"alias": "al2023@v20251015"}]}), json!({"adoption": "Overwrite"}));
    assert_eq!(attention(fleet.manifest("pinned", none())), 1, "a warning");
    assert_eq!(attention(fleet.manifest("pinned", disk("60Gi"))), 2, "a warning that the summary names");
    assert_eq!(attention(desired(fleet.release, "pinned", disk("60Gi"), overwrite)), 2);
    assert_eq!(attention(fleet.manifest("pinned", bump)), 0);
    let _operator = fleet.operator();
    fleet.declare("pinned", none(), json!({"mode": "Observe"}));
    fleet.warns("pinned", &["PinNotResolving"]);

    plain_class(fleet, "pinned", disk("60Gi"));
    shows(fleet, &fleet.class_url("pinned"), "Ready", "Unknown", "ReconcilingDependents");
}

fn a_drifted_claim_names_its_cause(fleet: &Fleet) {
    let latest = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]});
    ready_class(fleet, "a", latest.clone());
    fleet.node_pool("general", "a", budget("0"));
    fleet.workload("intel", 1, none());
    fleet.workload("arm", 1, json!({"spec": {"nodeSelector": {"kubernetes.io/arch": "arm64"}}}));
    fleet.standalone_claim("alone", "a", json!({"taints": [{"key": "alone", "effect": "NoSchedule"}]}));
    fleet.steady(3);
    let drifts = |expected: &[&str]| drop(until(|| fleet.drift(), |reasons| reasons == expected));

    let other = json!([{"tags": {"karpenter.sh/discovery": "other"}}]);
    let [intel, _] = fleet.aws(|aws| [aws.ami(ALIAS, "amd64"), aws.ami(ALIAS, "arm64")]);
    let arm = fleet.aws(|aws| aws.add_image("own", "arm64"));
    for (edit, expected) in [
        (disk("60Gi"), ["NodeClassDrift"; 2].as_slice()),
        (json!({"securityGroupSelectorTerms": other}), &["SecurityGroupDrift"; 2]),
        (json!({"subnetSelectorTerms": other}), &["SubnetDrift"; 2]),
        (json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"id": intel}, {"id": arm}]}), &["AMIDrift"]),
    ] {
        plain_class(fleet, "a", merged(latest.clone(), edit));
        drifts(expected);
        plain_class(fleet, "a", latest.clone());
        drifts(&[]);
    }

    fleet.aws(|aws| aws.publish("al2023@v20251015"));
    drifts(&["AMIDrift"; 2]);
    let elsewhere = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.xlarge"]}]);
    fleet.node_pool("general", "a", merged(budget("0"), json!({"template": {"spec": {"requirements": elsewhere}}})));
    drifts(&["RequirementsDrifted"; 2]);
    fleet.node_pool("general", "a", merged(budget("0"), json!({"template": {"metadata": {"labels": {"team": "a"}}}})));
    drifts(&["NodePoolDrifted"; 2]);
}

fn a_drifted_node_stays_until_its_pod_may_go(fleet: &Fleet) {
    ready_class(fleet, "a", none());
    fleet.node_pool("general", "a", none());
    fleet.workload("free", 1, none());
    fleet.workload("held", 1, none());
    fleet.pod_budget("held", json!({"maxUnavailable": 0}));
    fleet.steady(2);
    let held = || fleet.pods().into_iter().find(|pod| pod["metadata"]["labels"]["app"] == "held").unwrap();
    let before = held();

    plain_class(fleet, "a", disk("60Gi"));
    let disks = || fleet.instances().iter().map(|instance| instance.volumes_gib[0]).collect::<Vec<_>>();
    until(disks, |disks| *disks == [50, 60]);
    assert_eq!(held()["metadata"]["uid"], before["metadata"]["uid"]);

    fleet.pod_budget("held", json!({"maxUnavailable": 1}));
    fleet.steady_with(2, |instance| instance.volumes_gib == [60]);
}
