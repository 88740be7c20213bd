use jiff::SignedDuration;
use serde_json::{Value, json};

use super::HealthState::*;
use super::*;
use crate::rollout::tests::trial::{at, merge, parse};

/// A pod that came to its node at second 0, with `container` as the status of its one container.
fn pod(is_ready: bool, container: Value) -> Value {
    let ready =
        json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": at(0)});
    let mut status = json!({"name": "main", "ready": is_ready});
    merge(&mut status, container);
    json!({
        "metadata": {"namespace": "a", "name": "b", "ownerReferences": [{"kind": "StatefulSet", "name": "db", "uid": "1"}]},
        "spec": {"nodeName": "n"},
        "status": {"startTime": at(0), "conditions": [ready], "containerStatuses": [status]},
    })
}

fn with(mut pod: Value, edit: Value) -> Value {
    merge(&mut pod, edit);
    pod
}

fn waiting(reason: &str, restarts: u32) -> Value {
    json!({"state": {"waiting": {"reason": reason}}, "restartCount": restarts})
}

fn pod_cache(pod: &Value) -> PodCache {
    let mut pod_cache = PodCache::default();
    pod_cache.pods.set(parse(pod));
    pod_cache
}

fn health(pod_cache: &PodCache, second: i64) -> Option<HealthState> {
    let clock = Clock { now: at(second), join_timeout: SignedDuration::from_mins(10) };
    pod_cache.pods_on("n").next().map(|health| health.state(clock).0)
}

#[test]
fn each_kind_of_trouble_gets_its_own_time() {
    let running = |restarts| json!({"state": {"running": {"startedAt": at(0)}}, "restartCount": restarts});
    let ran = |seconds: i64| json!({"lastState": {"terminated": {"startedAt": at(-seconds), "finishedAt": at(0)}}});
    let probe = json!({"spec": {"containers": [{"startupProbe": {"periodSeconds": 10, "failureThreshold": 90}}]}});
    let init = |status: Value| {
        with(pod(false, waiting("PodInitializing", 0)), json!({"status": {"initContainerStatuses": [status]}}))
    };
    for (pod, before, second, after) in [
        (pod(true, running(0)), Well, 1, Well),
        (pod(false, running(0)), Starting, 600, Failing),
        (with(pod(false, running(0)), probe), Starting, 1500, Failing),
        (with(pod(false, running(0)), json!({"status": {"startTime": at(-60)}})), Unwell, 600, Failing),
        (pod(false, waiting("ContainerCreating", 0)), Starting, 600, Failing),
        (pod(false, waiting("ImagePullBackOff", 0)), Unwell, 600, Failing),
        (pod(false, waiting("CreateContainerError", 0)), Unwell, 120, Failing),
        (pod(false, waiting("CrashLoopBackOff", 2)), Unwell, 600, Failing),
        (pod(false, waiting("CrashLoopBackOff", 3)), Unwell, 2, Failing),
        (pod(false, with(waiting("CrashLoopBackOff", 30), ran(599))), Unwell, 2, Failing),
        (pod(false, with(waiting("CrashLoopBackOff", 30), ran(600))), Unwell, 600, Failing),
        (pod(true, running(3)), Unwell, 30, Well),
        (pod(true, running(4)), Failing, 30, Well),
        (pod(true, with(running(4), ran(180))), Failing, 360, Well),
        (with(pod(false, json!({})), json!({"status": {"phase": "Failed", "reason": "AppArmor"}})), Unwell, 2, Failing),
        (init(waiting("CrashLoopBackOff", 3)), Unwell, 2, Failing),
        (init(json!({"state": {"terminated": {"exitCode": 0}}, "restartCount": 9})), Starting, 600, Failing),
    ] {
        assert_eq!([second - 1, second].map(|it| health(&pod_cache(&pod), it)), [Some(before), Some(after)], "{pod}");
    }
}

#[test]
fn a_pod_that_is_ending_or_has_no_like_says_nothing() {
    for edit in [
        json!({"metadata": {"deletionTimestamp": at(0)}}),
        json!({"metadata": {"ownerReferences": []}}),
        json!({"metadata": {"ownerReferences": [{"kind": "Node"}]}}),
        json!({"spec": {"restartPolicy": "OnFailure"}}),
        json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}}),
    ] {
        let mut pod_cache = pod_cache(&pod(true, json!({})));
        assert!(pod_cache.pods.set(parse(&with(pod(false, waiting("CrashLoopBackOff", 9)), edit.clone()))));
        assert_eq!(health(&pod_cache, 60), None, "{edit}");
    }
}

#[test]
fn a_sandbox_is_a_failure_once_it_still_cannot_be_created_after_two_minutes() {
    for (container, failed_at, expected) in [
        (waiting("ContainerCreating", 0), 119, Starting),
        (waiting("ContainerCreating", 0), 120, Failing),
        (json!({"state": {"running": {}}}), 120, Starting),
    ] {
        let mut pod_cache = pod_cache(&pod(false, container));
        let event = json!({"involvedObject": {"namespace": "a", "name": "b"}, "lastTimestamp": at(failed_at)});
        pod_cache.note_sandbox(parse(&event));
        assert_eq!(health(&pod_cache, 300), Some(expected));
    }
}

#[test]
fn other_peoples_text_stays_text_and_no_message_of_a_container_is_kept() {
    let end = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "secret"}});
    let state = json!({"waiting": {"reason": format!("Crash\u{1b}[2J{}", "!".repeat(9999)), "message": "secret"}});
    let spec = json!({"spec": {"containers": [{"args": ["secret"], "env": [{"name": "A", "value": "secret"}]}]}});
    let pod_cache = pod_cache(&with(pod(false, json!({"state": state, "lastState": end})), spec));
    let told = pod_cache.pods_on("n").next().unwrap().trouble.as_ref().unwrap().told("n", "It fails");
    assert!(told.starts_with(r"It fails. Pod a/b on n: Crash\u{1b}[2J!") && told.len() < 200, "{told}");
    assert!(!format!("{pod_cache:?}").contains("secret"));
}

#[test]
fn each_agents_conditions_are_read_its_own_way() {
    for (type_, status, is_bad) in [
        ("KernelReady", "False", true),
        ("KernelReady", "Unknown", false),
        ("KernelDeadlock", "True", true),
        ("KernelDeadlock", "False", false),
        ("NTPProblem", "True", true),
        ("MemoryPressure", "True", false),
        ("SysctlChanged", "True", false),
    ] {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"type": type_, "status": status}]);
        let node: Node = parse(&json!({"status": {"conditions": conditions}}));
        assert_eq!((node.is_ready(), node.health[1].trouble.is_some()), (true, is_bad), "{type_} {status}");
    }
}

#[test]
fn a_deployment_went_down_with_the_new_nodes_only_if_its_revision_is_older_than_they_are() {
    for (reason, completed, down, expected) in [
        ("NewReplicaSetAvailable", 0, 150, true),
        ("NewReplicaSetAvailable", 101, 150, false),
        ("NewReplicaSetAvailable", 0, 99, false),
        ("NewReplicaSetAvailable", 0, 201, false),
        ("ProgressDeadlineExceeded", 0, 150, false),
    ] {
        let conditions = json!([
            {"type": "Progressing", "status": "True", "reason": reason, "lastUpdateTime": at(completed)},
            {"type": "Available", "status": "False", "lastTransitionTime": at(down)},
        ]);
        let mut pod_cache = PodCache::default();
        pod_cache.note_deployment(parse(
            &json!({"metadata": {"namespace": "a", "name": "b"}, "status": {"conditions": conditions}}),
        ));
        assert_eq!(pod_cache.went_down("Deployment a/b", at(100), at(200)), expected, "{reason} {completed} {down}");
    }
}

#[test]
fn the_stored_digest_of_a_workload_stays_as_it_is() {
    assert_eq!(json!(Key::of(&["abc"])), json!(0xba78_16bf_u32));
    assert_eq!(json!(pod_cache(&pod(true, json!({}))).pods_on("n").next().unwrap().workload), json!(0x4355_a46b_u32));
}
