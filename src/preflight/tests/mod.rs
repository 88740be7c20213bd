mod kinds;
mod trial;

use serde_json::Value;

use self::trial::Trial;
use super::scratch::{Inspection, ScratchRequest, requests};
use super::*;
use crate::api::PreflightState::{Failed, Inconclusive, Passed, Running};
use crate::api::{DesiredNodeClass, PAUSED, PREFLIGHT_LABEL, PreflightCheck as Check, Status};
use crate::class::Command;
use crate::gate::State;
use crate::karpenter::label::{ARCH, INSTANCE_TYPE};
use crate::karpenter::{NodeClaim, NodePool, Usage};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_000_000 + second).unwrap()
}

fn parse<T: serde::de::DeserializeOwned>(object: Value) -> Arc<T> {
    Arc::new(serde_json::from_str(&object.to_string()).unwrap())
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"type": type_, "status": status, "reason": reason, "message": "in its words"})
}

/// Of the NodePool `pool`, unless `edit` says otherwise.
fn node(arch: &str, kind: &str, edit: Value) -> Arc<NodeClaim> {
    let labels = json!({"karpenter.sh/nodepool": "pool", ARCH: arch, INSTANCE_TYPE: kind});
    let mut claim = json!({"metadata": {"name": kind, "labels": labels}, "status": {"conditions": initialized()}});
    json_patch::merge(&mut claim, &edit);
    parse(claim)
}

fn pool(name: &str, template: Value) -> Arc<NodePool> {
    parse(json!({"metadata": {"name": name}, "spec": {"template": template}}))
}

fn alone(scratch: NodeReport) -> Inspected {
    Inspected { scratch, real: NodeReport::default() }
}

/// Each DaemonSet with whether its pod is ready.
fn running(daemon_sets: &[(&str, bool)], resources: &[&str]) -> NodeReport {
    let pod = |&(name, is_ready): &(&str, bool)| ReadyState {
        what: format!("pod {name}"),
        daemon_set: Some(name.into()),
        is_ready,
        ..ReadyState::default()
    };
    let resources = resources.iter().map(|name| name.to_string()).collect();
    NodeReport { scheduling: None, members: daemon_sets.iter().map(pod).collect(), resources }
}

fn our_taint() -> Value {
    json!({"key": PREFLIGHT_LABEL, "effect": "NoSchedule"})
}

fn initialized() -> [Value; 1] {
    [condition("Initialized", "True", "Initialized")]
}

#[test]
fn a_class_that_is_not_ready_fails_once_that_has_lasted() {
    let outdated = json!({"type": "Ready", "status": "True", "observedGeneration": 0});
    for (ready, ends, verdict, words) in [
        (condition("Ready", "False", "SubnetsNotFound"), 10, Failed, "SubnetsNotFound: in its words."),
        (condition("Ready", "Unknown", "Waiting"), 120, Failed, "alias version that does not exist"),
        (condition("Other", "True", ""), 120, Inconclusive, "Is it running?"),
        (outdated, 120, Inconclusive, "Is it running?"),
    ] {
        let mut trial = Trial::new(Check::Class, &["amd64"]);
        trial.class_is(ready);
        trial.assert_ends(ends, verdict, words);
    }
}

#[test]
fn a_scratch_class_that_comes_late_gets_its_full_time() {
    let mut trial = Trial::new(Check::Class, &["amd64"]);
    trial.look(100);
    trial.class_is(condition("Ready", "False", "ProfileNotFound"));
    assert_eq!([109, 110].map(|second| trial.look(second)), [Running, Failed]);
}

#[test]
fn a_node_claim_that_does_not_join_ends_in_time_and_is_deleted() {
    let unlaunched = |reason| vec![condition("Launched", "Unknown", reason)];
    let absent = vec![condition("Launched", "True", ""), condition("Registered", "Unknown", "NodeNotFound")];
    for (conditions, ends, verdict, words) in [
        (unlaunched("AMINotFound"), 0, Failed, "AMINotFound: in its words."),
        (unlaunched("InsufficientFreeAddressesInSubnet"), 0, Inconclusive, "InsufficientFreeAddresses"),
        (unlaunched("InstanceProfileNameInvalid"), 28, Inconclusive, "InstanceProfileNameInvalid"),
        (unlaunched("AwaitingReconciliation"), 28, Inconclusive, "did not launch"),
        (absent, 600, Failed, "(i-1) did not register in time: NodeNotFound"),
    ] {
        Trial::launched(&["amd64"], &conditions).after_a_dud().assert_ends(ends, verdict, words);
    }
}

#[test]
fn only_a_launch_error_of_no_known_kind_fails_by_coming_back() {
    for (reason, third) in [("LaunchFailed", Failed), ("InsufficientInstanceCapacity", Inconclusive)] {
        let (mut trial, mut names) = (Trial::resolved(&["amd64"]), BTreeSet::new());
        let verdicts = [0, 300, 600].map(|second| {
            trial.seen.scratch.claims.clear();
            trial.look(second);
            names.insert(trial.wanted()["metadata"]["name"].to_string());
            trial.claim_has(&[condition("Launched", "Unknown", reason)]);
            trial.look(second)
        });
        assert_eq!((verdicts, names.len()), ([Inconclusive, Inconclusive, third], 3), "{reason}");
    }
}

#[test]
fn the_third_instance_that_ends_fails_it_and_no_node_claim_that_had_none() {
    for (launched, third, words) in [("True", Failed, "(i-1, i-1, i-1)"), ("Unknown", Inconclusive, "no capacity")] {
        let mut trial = Trial::resolved(&["amd64"]);
        let verdicts = [0, 300, 600].map(|second| {
            trial.look(second);
            trial.claim_has(&[condition("Launched", launched, "AwaitingReconciliation")]);
            assert_eq!(trial.look(second), Running);
            trial.seen.scratch.claims.clear();
            trial.look(second + 10)
        });
        assert_eq!(verdicts, [Inconclusive, Inconclusive, third]);
        assert!(trial.status().message.contains(words), "{:?}", trial.status());
    }
}

#[test]
fn after_an_hour_with_no_verdict_a_person_is_called_and_it_goes_on() {
    let mut trial = Trial::launched(&["amd64"], &[condition("Launched", "Unknown", "VCPULimitExceeded")]);
    let mut reason_at = |second| {
        trial.look(second);
        trial.seen.scratch.claims.clear();
        problem(trial.state.preflight.as_deref(), Check::Node, &trial.seen).unwrap().reason
    };
    assert_eq!(
        [0, 3599, 3600].map(&mut reason_at),
        [Reason::Preflight, Reason::Preflight, Reason::PreflightInconclusive]
    );
    assert!(trial.status().message.contains("VCPULimitExceeded"));
    assert_eq!(trial.boot(3600), Passed);

    let mut blind = Trial::resolved(&["amd64"]);
    blind.seen.usage.claims = None;
    assert_eq!([0, 3600].map(|second| blind.look(second)), [Running, Inconclusive]);
    assert_eq!([599, 600].map(|second| Trial::resolved(&["amd64"]).look(second)), [Running, Inconclusive]);
}

#[test]
fn a_refused_dry_run_fails_the_change_only_if_the_current_spec_passes_it() {
    let (refused, ready) = (condition("Ready", "False", "RunInstancesAuthCheckFailed"), condition("Ready", "True", ""));
    for (check, control, verdict, words) in [
        (Check::Class, &ready, Failed, "AuthCheckFailed"),
        (Check::Class, &refused, Passed, "Not tried: a dry run"),
        (Check::Node, &refused, Inconclusive, "m5.large"),
    ] {
        let mut trial = Trial::new(check, &["amd64"]);
        trial.seen.class = Some(parse(json!({"spec": {"role": "old"}, "status": {"conditions": [ready]}})));
        trial.class_is(refused.clone());
        assert_eq!((trial.look(10), &trial.wanted()["spec"]["role"]), (Running, &json!("old")));
        let control = trial.create(json!({"conditions": [control]}));
        trial.seen.scratch.classes.push(parse(control));
        assert!(trial.look(11) == verdict && trial.status().message.contains(words), "{:?}", trial.status());
    }
}

#[test]
fn a_node_that_does_not_initialize_fails_with_what_is_missing_on_it() {
    let broken = [condition("Registered", "True", ""), condition("Initialized", "Unknown", "ResourceNotRegistered")];
    let mut trial = Trial::launched(&["amd64"], &broken).after_a_dud();
    let report = Inspected { scratch: running(&[], &[]), real: running(&[("a/plugin", true)], &[]) };
    assert_eq!([599, 600].map(|second| (trial.report(second, &report), trial.look(second)).1), [Running, Failed]);
    let message = trial.status().message;
    assert!(
        message.contains("(i-1) was not initialized in time: ResourceNotRegistered") && message.contains("a/plugin")
    );
}

#[test]
fn the_scratch_node_must_do_as_well_as_a_real_one_and_no_better() {
    const GPU: &str = "nvidia.com/gpu";
    let (well, ill) = ([("a", true)], [("a", false)]);
    for (isolation, scratch, real, verdict, words) in [
        (Isolation::Cordon, running(&ill, &[]), running(&well, &[]), Failed, "pod a did not get ready"),
        (Isolation::Cordon, running(&ill, &[]), running(&ill, &[]), Passed, "DaemonSet a, which is not ready"),
        (Isolation::Cordon, running(&well, &[]), running(&well, &[GPU]), Failed, "the device nvidia.com/gpu"),
        (Isolation::Cordon, running(&well, &[GPU]), running(&well, &[GPU, "example.com/a"]), Passed, "stayed ready."),
        (Isolation::Taint, running(&[], &[]), running(&well, &[GPU]), Passed, "DaemonSet a; the device nvidia.com/gpu"),
    ] {
        let mut trial = Trial::new(Check::Node, &["amd64"]).after_a_dud();
        trial.isolation = isolation;
        trial.class_is(condition("Ready", "True", "Ready"));
        trial.claim_has(&initialized());
        let report = Inspected { scratch, real };
        [0, 600].iter().for_each(|second| drop(trial.report(*second, &report)));
        assert!(trial.look(600) == verdict && trial.status().message.contains(words), "{:?}", trial.status());
    }
}

#[test]
fn the_taint_goes_only_under_a_cordon_and_the_time_to_join_runs_from_then() {
    let report = |spec: Value| {
        let scheduling = Some(("7".into(), serde_json::from_value(spec).unwrap()));
        alone(NodeReport { scheduling, members: vec![ReadyState::default()], ..NodeReport::default() })
    };
    let mut trial = Trial::new(Check::Node, &["amd64"]).after_a_dud();
    trial.isolation = Isolation::Cordon;
    trial.class_is(condition("Ready", "True", "Ready"));
    trial.claim_has(&initialized());
    let other = json!({"key": "other", "effect": "NoSchedule"});
    let mut patch_for = |spec| match trial.report(900, &report(spec)) {
        Some(ScratchRequest::PatchNode(_, mut patch)) => patch["spec"].take(),
        _ => Value::Null,
    };
    assert_eq!(patch_for(json!({"taints": [our_taint(), other]})), json!({"unschedulable": true}));
    assert_eq!(patch_for(json!({"taints": [our_taint(), other], "unschedulable": true})), json!({"taints": [other]}));
    assert_eq!(patch_for(json!({"taints": [other], "unschedulable": true})), Value::Null);
    assert_eq!([1499, 1500].map(|second| trial.inspect(second, &[(false, 0)])), [Running, Failed]);

    let mut bare = Trial::launched(&["amd64"], &initialized());
    bare.report(1, &report(json!({})));
    assert!(bare.look(1) == Failed && bare.status().message.contains("lacks its taint"));
}

#[test]
fn one_node_that_fails_is_an_accident_and_its_successor_decides() {
    let absent = [condition("Launched", "True", ""), condition("Registered", "Unknown", "NodeNotFound")];
    let second_try = || {
        let mut trial = Trial::launched(&["amd64"], &absent);
        assert_eq!(trial.look(600), Running);
        assert!(trial.status().message.contains("second try. The scratch node for NodePool pool"));
        assert!(matches!(trial.requests()[0], ScratchRequest::DeleteClaim(_)));
        trial.seen.scratch.claims.clear();
        trial.look(600);
        trial
    };
    assert_eq!(second_try().boot(610), Passed);
    let mut trial = second_try();
    trial.claim_has(&absent);
    trial.assert_ends(1200, Failed, "The second try failed too.");
}

#[test]
fn a_daemon_set_has_the_time_that_its_startup_probe_allows() {
    let pod = serde_json::from_value(json!({
        "metadata": {"creationTimestamp": at(0), "ownerReferences": [{"kind": "DaemonSet", "name": "a"}]},
        "spec": {"nodeName": "scratch", "containers": [{"startupProbe": {"periodSeconds": 10, "failureThreshold": 70}}]},
    }));
    let members = Vec::from_iter(ReadyState::of_daemon(&pod.unwrap()));
    let report = alone(NodeReport { members, ..NodeReport::default() });
    let mut trial = Trial::launched(&["amd64"], &initialized()).after_a_dud();
    assert_eq!([1299, 1300].map(|second| (trial.report(second, &report), trial.look(second)).1), [Running, Failed]);
}

#[test]
fn a_node_claim_that_is_never_seen_is_inconclusive() {
    let mut trial = Trial::launched(&["amd64"], &[]);
    trial.seen.scratch.claims.clear();
    assert_eq!([4, 5].map(|second| trial.look(second)), [Running, Inconclusive]);
}

#[test]
fn the_soak_passes_only_if_everything_stayed_ready_throughout() {
    const WELL: (bool, i64) = (true, 50);
    type Reading = (i64, &'static [(bool, i64)]);
    let cases: [(&str, &[Reading], _); 9] = [
        ("not yet over", &[(50, &[WELL]), (169, &[WELL])], Running),
        ("over", &[(50, &[WELL]), (170, &[WELL])], Passed),
        ("first seen long after", &[(5000, &[WELL])], Running),
        ("never ready", &[(599, &[(false, 40)]), (600, &[(false, 40)])], Failed),
        ("a lapse that lasts", &[(50, &[WELL]), (60, &[(false, 55)]), (660, &[(false, 55)])], Failed),
        ("a lapse between two readings starts it again", &[(50, &[WELL]), (170, &[(true, 99)])], Running),
        ("a new pod starts it again", &[(50, &[WELL]), (170, &[WELL, (true, 110)])], Running),
        (
            "a pod that keeps being replaced",
            &[(50, &[WELL]), (99, &[(true, 91)]), (149, &[(true, 141)]), (199, &[(true, 191)])],
            Failed,
        ),
        ("a new pod has time to start", &[(590, &[WELL]), (700, &[WELL, (false, 699)])], Running),
    ];
    for (name, readings, verdict) in cases {
        let mut trial = Trial::launched(&["amd64"], &initialized()).after_a_dud();
        let last = readings.iter().map(|(second, pods)| trial.inspect(*second, pods)).last();
        assert_eq!((last, trial.cleans_up()), (Some(verdict), verdict != Running), "{name}");
    }
}

#[test]
fn the_longest_name_still_makes_a_label_value() {
    let mut trial = Trial::new(Check::Class, &[]);
    trial.desired().metadata.name = Some(format!("{}.{}-{}", "a".repeat(41), "b".repeat(20), "c".repeat(190)));
    let metadata = &trial.wanted()["metadata"];
    let (name, label) = (metadata["name"].as_str().unwrap(), metadata["labels"][PREFLIGHT_LABEL].as_str().unwrap());
    assert!(name.len() <= 63 && name.contains("a-preflight-"), "{name}");
    assert!(label.len() <= 63 && label.ends_with('b'), "{label}");
}

#[test]
fn nothing_is_launched_unless_it_can_be_watched_and_has_its_class() {
    let mut blind = Trial::resolved(&["amd64"]);
    blind.seen.usage.claims = None;
    assert_eq!((blind.look(1), blind.requests()), (Running, Vec::new()));

    let mut bereft = Trial::resolved(&["amd64"]);
    bereft.seen.scratch.classes.clear();
    bereft.look(1);
    assert_eq!(bereft.wanted()["kind"], "EC2NodeClass");
}

#[test]
fn without_rights_it_stays_failed_and_creates_nothing_until_they_are_there() {
    let (mut trial, denied) = (Trial::resolved(&["amd64"]), Error::Denied("no".into()));
    trial.preflight().hindered(&ScratchRequest::Inspect(Inspection::Rights), &denied, at(0));
    assert!(trial.look(1) == Failed && trial.cleans_up());
    assert!(trial.status().message.contains("preflight.enabled=true"));
    trial.seen.scratch = Default::default();
    for second in [60, 6000] {
        assert_eq!((trial.look(second), trial.requests()), (Failed, vec![ScratchRequest::Inspect(Inspection::Rights)]));
        let before = trial.state.clone();
        trial.preflight().hindered(&ScratchRequest::Inspect(Inspection::Rights), &denied, at(second));
        assert_eq!(trial.state, before);
    }
    trial.preflight().permitted(Isolation::Taint);
    assert_eq!((trial.look(6001), &trial.wanted()["kind"]), (Running, &json!("EC2NodeClass")));
}

#[test]
fn a_failure_stays_until_that_very_attempt_is_retried() {
    let refused = [condition("Launched", "Unknown", "AMINotFound")];
    let mut trial = Trial::launched(&["amd64"], &refused);
    assert_eq!([0, 100_000].map(|second| trial.look(second)), [Failed; 2]);
    let attempt = trial.preflight().failed_attempt().unwrap();
    let order = (
        Command::Rerun(&attempt).annotation().into(),
        Command::Rerun(&attempt).token(&trial.seen.desired, &trial.state.record),
    );
    trial.desired().metadata.annotations = Some([order].into());
    assert_eq!(trial.look(100_001), Running);
    trial.class_is(condition("Ready", "True", "Ready"));
    trial.claim_has(&refused);
    assert_eq!([100_002, 100_003].map(|second| trial.look(second)), [Failed; 2]);
}

#[test]
fn it_ends_with_its_objects_when_anything_that_it_is_about_changes() {
    type Edit = fn(&mut Trial);
    let edits: [(Edit, bool); 7] = [
        (|trial| Arc::make_mut(&mut trial.desired().spec.template).spec["role"] = "other".into(), true),
        (|trial| trial.desired().spec.ignore.push("/spec/tags".into()), true),
        (|trial| trial.desired().spec.rollout.preflight.check = Check::Class, true),
        (|trial| trial.desired().metadata.annotations = Some([(PAUSED.into(), String::new())].into()), true),
        (|trial| trial.state.record.keeper = "another".into(), true),
        (|trial| trial.desired().spec.rollout.join_timeout = "5m".into(), false),
        (|trial| trial.desired().spec.rollout.approved_hash = "abc".into(), false),
    ];
    for (index, (edit, ends)) in edits.into_iter().enumerate() {
        let mut trial = Trial::launched(&["amd64"], &initialized());
        edit(&mut trial);
        advance(&mut trial.state.preflight, &trial.state.record, &trial.seen);
        assert_eq!((trial.state.preflight.is_none(), trial.cleans_up()), (ends, ends), "edit {index}");
    }
}

#[test]
fn a_node_claim_that_can_no_longer_be_watched_is_deleted_and_tried_again() {
    let mut trial = Trial::launched(&["amd64"], &[]);
    let (claims, scratch) = (trial.seen.usage.claims.take(), trial.seen.scratch.claims.remove(0));
    assert_eq!((trial.look(6), trial.requests()), (Running, vec![ScratchRequest::DeleteClaim(scratch.name.clone())]));
    assert!(trial.requests()[0].frees_karpenter(&trial.seen));
    trial.seen.usage.claims = claims;
    assert_eq!(trial.look(7), Inconclusive);
}
