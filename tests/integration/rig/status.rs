//! What `status` says, beside what Karpenter's real controllers do.

#![cfg(feature = "rig-tests")]

use std::collections::BTreeMap;
use std::time::Duration;

use crate::support::*;

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const POOL: &str = "karpenter.sh/nodepool";
/// Karpenter writes one `DisruptionBlocked` about an object in two minutes, and every new NodeClaim gets one.
const NEXT_EVENT: Duration = Duration::from_secs(240);

pub fn status(fleet: &Fleet, args: &[&str]) -> Ran {
    run(fleet.command(Operator::binary()).args(["status", "a"]).args(args), "")
}

/// Waits until the report on the class passes `test`, and returns it. `--nocapture` shows its text.
#[track_caller]
pub fn reports(fleet: &Fleet, args: &[&str], test: impl Fn(&Value) -> bool) -> Value {
    let class = within(NEXT_EVENT, || {
        let class = status(fleet, &[&["-o", "json"], args].concat()).json()["classes"][0].take();
        if test(&class) { Ok(class) } else { Err(format!("{class:#}")) }
    });
    println!("{}", status(fleet, args).out);
    class
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn blocker<'a>(class: &'a Value, reason: &str) -> Option<&'a Value> {
    items(&class["blockers"]).iter().find(|blocker| blocker["reason"] == reason)
}

pub fn set_class(fleet: &Fleet, edit: Value) {
    fleet.api.apply("terraform", &fleet.manifest("a", edit)).unwrap();
}

pub fn budgets(list: Value) -> Value {
    json!({"disruption": {"budgets": list}})
}

pub fn claims_of(fleet: &Fleet, pool: &str) -> Vec<Value> {
    fleet.claims().into_iter().filter(|claim| claim["metadata"]["labels"][POOL] == pool).collect()
}

/// Waits until Karpenter has said, in an Event about this object, that it will not disrupt it.
#[track_caller]
fn karpenter_says(fleet: &Fleet, object: &str, words: &str) {
    within(NEXT_EVENT, || {
        let events = fleet.api.list("/api/v1/events?fieldSelector=reason%3DDisruptionBlocked");
        let about_it = events.iter().filter(|event| event["involvedObject"]["name"] == object);
        let said: Vec<_> = about_it.map(|event| text(&event["message"]).to_lowercase()).collect();
        said.iter().any(|message| message.contains(words)).then_some(()).ok_or(format!("{object}: {said:?}"))
    });
}

/// Waits until Karpenter and `status` both give `reason` for all of the `nodes`, and returns the report.
#[track_caller]
fn names_cause(fleet: &Fleet, nodes: usize, reason: &str, particulars: &[&str]) -> Value {
    until(|| fleet.drift(), |reasons| *reasons == vec![reason; nodes]);
    let report = reports(fleet, &[], |class| class["state"] == "Blocked");
    let [cause] = items(&report["causes"]) else { panic!("{report:#}") };
    assert_eq!((text(&cause["reason"]), &cause["count"]), (reason, &json!(nodes)));
    assert_has(text(&cause["message"]), particulars);
    report
}

#[test]
fn status_names_each_cause_of_drift_as_karpenter_does() {
    let fleet = &Fleet::real();
    let class = |edit| set_class(fleet, merged(json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]}), edit));
    let pool = |edit| drop(fleet.node_pool("general", "a", merged(budgets(json!([{"nodes": "0"}])), edit)));
    class(none());
    pool(none());
    fleet.workload("intel", 1, none());
    fleet.workload("arm", 1, json!({"spec": {"nodeSelector": {"kubernetes.io/arch": "arm64"}}}));
    fleet.steady(2);
    status(fleet, &[]).ok();
    let names = |reason: &str, particulars: &[&str]| names_cause(fleet, 2, reason, particulars);
    let undo = || {
        class(none());
        pool(none());
        until(|| fleet.drift(), Vec::is_empty);
    };

    let old = fleet.aws(|aws| ["amd64", "arm64"].map(|arch| aws.ami(ALIAS, arch)));
    let new = fleet.aws(|aws| aws.publish("al2023@v20251015"));
    let [intel, arm] = [0, 1].map(|arch| format!("{} -> {}", old[arch], new[arch]));
    names("AMIDrift", &["with no edit of the class", &intel, &arm]);
    fleet.aws(|aws| aws.images.retain(|image| !new.contains(&image.id)));
    undo();

    let other = json!([{"tags": {"karpenter.sh/discovery": "other"}}]);
    for (edit, reason, particular) in [
        (json!({"securityGroupSelectorTerms": other}), "SecurityGroupDrift", "other security groups: now sg-3"),
        (json!({"subnetSelectorTerms": other}), "SubnetDrift", "no longer selected: in test-zone-1"),
        (disk("60Gi"), "NodeClassDrift", "the class's spec changed"),
    ] {
        class(edit);
        assert_eq!(status(fleet, &[]).code, 3, "done before Karpenter has found {reason}");
        assert_eq!(names(reason, &[particular])["changes"][0]["manager"], "terraform");
        undo();
    }

    let larger = json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["m5.xlarge"]}]);
    for (template, reason, particular) in [
        (json!({"spec": {"requirements": larger}}), "RequirementsDrifted", "instance-type In m5.xlarge"),
        (json!({"metadata": {"labels": {"team": "a"}}}), "NodePoolDrifted", "template changed: general"),
    ] {
        pool(json!({"template": template}));
        let report = names(reason, &[particular]);
        assert!(items(&report["changes"]).iter().any(|change| change["name"] == "general"), "{report:#}");
        undo();
    }

    class(json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"name": "no-such-image"}]}));
    let report = reports(fleet, &[], |class| class["state"] == "NotReady");
    assert_has(text(&report["message"]), &["did not match any AMIs", "AMINotFound"]);
    assert_eq!(status(fleet, &[]).code, 1);
}

#[test]
fn status_names_the_reservation_placement_group_or_instance_type_that_a_node_has_lost() {
    let fleet = &Fleet::real();
    let in_zone = |id: &str| Resource { id: id.into(), zone: "test-zone-1a".into(), ..Resource::default() };
    let group = |id: &str| vec![Resource { id: id.into(), name: "spread".into(), ..Resource::default() }];
    let select = |id: &str| {
        let terms = json!([{"id": id}]);
        set_class(
            fleet,
            json!({"capacityReservationSelectorTerms": terms, "placementGroupSelector": {"name": "spread"}}),
        );
    };
    fleet.aws(|aws| {
        aws.reservations = vec![in_zone("cr-1"), in_zone("cr-2")];
        aws.placement_groups = group("pg-1");
    });
    select("cr-1");
    let reserved = json!([{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["reserved"]}]);
    let template = json!({"template": {"spec": {"requirements": reserved}}});
    fleet.node_pool("general", "a", merged(budgets(json!([{"nodes": "0"}])), template));
    fleet.workload("web", 1, none());
    fleet.steady(1);

    select("cr-2");
    names_cause(fleet, 1, "CapacityReservationDrift", &["reservation is no longer selected: cr-1"]);
    select("cr-1");

    // The selector is hashed, so this cause takes a new group under the old name.
    fleet.aws(|aws| aws.placement_groups = group("pg-2"));
    names_cause(fleet, 1, "PlacementGroupDrift", &["another placement group", "launched in pg-1"]);

    // Karpenter looks for a node's instance type only once the node is an hour old.
    fleet.aws(|aws| {
        aws.retired_types.push("m5.large".into());
        aws.hours_passed = 2;
    });
    names_cause(fleet, 1, "InstanceTypeNotFound", &["no longer offered: m5.large"]);
}

#[test]
fn status_names_the_missing_node_pool_of_a_drifted_node() {
    let fleet = &Fleet::real();
    set_class(fleet, none());
    fleet.node_pool("general", "a", budgets(json!([{"nodes": "0"}])));
    fleet.workload("web", 1, none());
    let before = fleet.steady(1).remove(0);
    set_class(fleet, disk("60Gi"));
    until(|| fleet.drift(), |reasons| reasons.len() == 1);

    run(fleet.kubectl().args(["delete", "nodepool", "general", "--cascade=orphan"]), "").ok();
    let report = reports(fleet, &[], |class| blocker(class, "NodePoolMissing").is_some());
    assert_eq!((text(&report["state"]), &report["blockers"][0]["objects"]), ("Blocked", &json!(["general"])));
    assert_eq!(fleet.instances()[0].id, before.id);

    fleet.node_pool("general", "a", none());
    fleet.steady_with(1, |instance| instance.volumes_gib == [60]);
}

/// One NodePool for each blocker, and one change that drifts them all.
#[test]
fn status_names_what_holds_each_node_and_lifting_just_that_ends_the_rollout() {
    let fleet = &Fleet::real();
    set_class(fleet, none());
    let protected = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}});
    let pools = ["free", "zero", "window", "invalid", "sick", "pdb", "twice", "pod", "node", "full", "grace"];
    for pool in pools {
        let grace = json!({"template": {"spec": {"terminationGracePeriod": "1h"}}});
        fleet.node_pool(pool, "a", if pool == "grace" { grace } else { none() });
        let pod = if ["pod", "grace"].contains(&pool) { protected.clone() } else { none() };
        fleet.workload(pool, 1, merged(pod, json!({"spec": {"nodeSelector": {POOL: pool}}})));
    }
    fleet.steady(pools.len());
    fleet.aws(|aws| aws.next_faults.push_back(Boot::StaysNotReady));
    fleet.node_pool("broken", "a", none());
    fleet.workload("broken", 1, json!({"spec": {"nodeSelector": {POOL: "broken"}}}));
    until(|| claims_of(fleet, "broken"), |claims| claims.iter().any(|claim| claim["status"]["nodeName"].is_string()));
    let old: BTreeMap<_, _> =
        pools.into_iter().chain(["broken"]).map(|pool| (pool, claims_of(fleet, pool).remove(0))).collect();
    let (claim, node) = (|pool| text(&old[pool]["metadata"]["name"]), |pool| text(&old[pool]["status"]["nodeName"]));
    let pod = |app: &str| {
        let pod = fleet.pods().into_iter().find(|pod| pod["metadata"]["labels"]["app"] == app).unwrap();
        text(&pod["metadata"]["name"]).to_owned()
    };
    let annotate = |url: String, value: Value| {
        fleet.api.merge("person", &url, &json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}})).unwrap();
    };

    let opened = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(5);
    let daily = opened.strftime("%-M %-H * * *").to_string();
    fleet.node_pool("zero", "a", budgets(json!([{"nodes": "50%"}, {"nodes": "0", "reasons": ["Drifted"]}])));
    fleet.node_pool("window", "a", budgets(json!([{"nodes": "0", "schedule": daily, "duration": "2h"}])));
    fleet.node_pool("invalid", "a", budgets(json!([{"nodes": "9", "schedule": "0 0 * * 7", "duration": "1h"}])));
    fleet.node_pool("sick", "a", budgets(json!([{"nodes": "1"}])));
    fleet.aws(|aws| aws.fail(node("sick"), Boot::StaysNotReady));
    fleet.node_pool("full", "a", json!({"limits": {"cpu": "1"}}));
    fleet.pod_budget("pdb", json!({"maxUnavailable": 0}));
    let first = fleet.pod_budget("twice", json!({"maxUnavailable": 1}));
    let metadata = json!({"name": "twice-more", "namespace": "default"});
    let second = json!({"apiVersion": "policy/v1", "kind": first["kind"], "metadata": metadata, "spec": first["spec"]});
    fleet.api.apply("git", &second).unwrap();
    annotate(format!("/api/v1/nodes/{}", node("node")), json!("true"));
    until(
        || fleet.api.get(&format!("/api/v1/nodes/{}", node("sick"))),
        |node| condition(node, "Ready")["status"] == "False",
    );

    set_class(fleet, disk("60Gi"));
    let report = reports(fleet, &[], |class| class["state"] == "Blocked" && class["nodes"]["drifted"] == 11);
    let brief = |blocker: &Value| format!("{} {}", text(&blocker["reason"]), blocker["objects"]).replace('"', "");
    let mut named: Vec<_> = items(&report["blockers"]).iter().map(brief).collect();
    let mut expected = [
        "Budget [zero]".into(),
        "Budget [window]".into(),
        "BudgetInvalid [invalid]".into(),
        "BudgetUsedUp [sick]".into(),
        "PodDisruptionBudget [default/pdb]".into(),
        "OverlappingPodDisruptionBudgets [default/twice,default/twice-more]".into(),
        format!("PodDoNotDisrupt [default/{}]", pod("pod")),
        format!("PodDoNotDisrupt [default/{}]", pod("grace")),
        format!("NodeNotInitialized [{}]", claim("broken")),
        format!("NodeDoNotDisrupt [{}]", node("node")),
        format!("PodsUnschedulable [default/{}]", pod("full")),
    ];
    named.sort();
    expected.sort();
    assert_eq!(named, expected);
    assert_has(text(&blocker(&report, "PodsUnschedulable").unwrap()["message"]), &["exceed limits"]);
    let window = items(&report["blockers"]).iter().find(|blocker| blocker["objects"][0] == "window").unwrap();
    let closes = opened + jiff::SignedDuration::from_hours(2);
    assert_eq!(window["until"], closes.strftime("%Y-%m-%dT%H:%M:00Z").to_string());

    for (object, words) in [
        ("zero", "blocking budget"),
        ("window", "blocking budget"),
        ("invalid", "blocking budget"),
        (claim("pdb"), "pdb prevents pod evictions"),
        (claim("twice"), "multiple pdbs"),
        (claim("pod"), "do-not-disrupt"),
        (claim("node"), "do-not-disrupt"),
        (claim("broken"), "isn't initialized"),
        (claim("full"), "not all pods would schedule"),
    ] {
        karpenter_says(fleet, object, words);
    }
    // Only the grace period has let Karpenter start on a node, and its drain now waits for the pod.
    for (pool, before) in &old {
        let now = fleet.api.get(&Api::url(before));
        assert_eq!(now.is_null(), *pool == "free", "{pool}");
        assert_eq!(now["metadata"]["deletionTimestamp"].is_string(), *pool == "grace", "{pool}");
    }

    for pool in ["zero", "window", "invalid", "full"] {
        fleet.node_pool(pool, "a", none());
    }
    fleet.api.delete(&Api::url(&old["broken"])).unwrap();
    fleet.aws(|aws| aws.faults.clear());
    fleet.pod_budget("pdb", json!({"maxUnavailable": 1}));
    fleet.api.delete(&Api::url(&second)).unwrap();
    annotate(format!("/api/v1/nodes/{}", node("node")), Value::Null);
    for app in ["pod", "grace"] {
        annotate(format!("/api/v1/namespaces/default/pods/{}", pod(app)), Value::Null);
    }
    println!("{}", status(fleet, &["--watch", "--timeout=5m"]).ok());
    assert!(fleet.instances().iter().all(|instance| instance.volumes_gib == [60]));
}

#[test]
fn status_names_what_keeps_replacements_from_launching_or_joining() {
    let fleet = &Fleet::real();
    set_class(fleet, none());
    fleet.node_pool("general", "a", none());
    fleet.workload("web", 1, none());
    let before = fleet.steady(1).remove(0);
    let script = |marker: &str| json!({"userData": format!("#!/bin/sh\n# {marker}\n")});

    // A NodeClaim of another class that cannot launch stops this one's rollout.
    fleet.aws(|aws| aws.fail("# refused", Boot::Refused));
    fleet.api.apply("git", &fleet.manifest("other", script("refused"))).unwrap();
    until(|| fleet.class("other"), |class| condition(class, "Ready")["status"] == "True");
    let refused = Api::url(&fleet.standalone_claim("refused", "other", none()));
    until(|| fleet.api.get(&refused), |claim| condition(claim, "Launched")["reason"] == "AMIAuthorizationFailure");
    set_class(fleet, script("broken"));
    until(|| fleet.drift(), |reasons| reasons.len() == 1);
    let report = reports(fleet, &[], |class| class["state"] == "Blocked");
    assert_eq!(blocker(&report, "NodeClaimNotLaunched").unwrap()["objects"], json!(["refused"]));
    assert_eq!(claims_of(fleet, "general").len(), 1);

    fleet.aws(|aws| aws.no_capacity = true);
    fleet.api.delete(&refused).unwrap();
    let report = reports(fleet, &[], |class| blocker(class, "InsufficientCapacity").is_some());
    assert_eq!(blocker(&report, "InsufficientCapacity").unwrap()["objects"], json!(["general"]));
    assert_eq!((text(&report["state"]), &report["failures"]), ("Blocked", &json!([])));

    fleet.aws(|aws| {
        aws.fail("# broken", Boot::StaysNotReady);
        aws.no_capacity = false;
    });
    let impatient = ["--join-timeout=3s"];
    let report = reports(fleet, &impatient, |class| class["failures"][0]["reason"] == "NodeNotReady");
    assert_eq!((text(&report["state"]), status(fleet, &impatient).code), ("NodesNotJoining", 1));
    let stranded = text(&report["neverInitialized"][0]);

    // A revert spares the old node, and leaves the broken one.
    set_class(fleet, none());
    let report = reports(fleet, &impatient, |class| class["state"] == "Blocked" && class["nodes"]["current"] == 1);
    assert_eq!(blocker(&report, "NodeNotInitialized").unwrap()["objects"], json!([stranded]));
    run(fleet.kubectl().args(text(&report["removeCommand"]).split(' ').skip(1)), "").ok();
    reports(fleet, &[], |class| class["nodes"]["drifted"] == 0);
    assert_eq!(fleet.instances()[0].id, before.id);
}
