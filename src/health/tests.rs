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
    pod_cache.pods_on("n").last().map(|health| health.state(clock(second)).0)
}

fn clock(second: i64) -> Clock {
    Clock::new(at(second), SignedDuration::from_mins(10))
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
        (pod(true, running(0)), Steady, 1, Steady),
        (pod(false, running(0)), Starting, 600, Failing),
        (with(pod(false, running(0)), probe), Starting, 1500, Failing),
        (with(pod(false, running(0)), json!({"status": {"startTime": at(-60)}})), Unsteady, 600, Failing),
        (pod(false, waiting("ContainerCreating", 0)), Starting, 600, Failing),
        (pod(false, waiting("ImagePullBackOff", 0)), Unsteady, 600, Failing),
        // A large image unpacks for minutes, and a GPU's driver loads for as long.
        (pod(false, waiting("CreateContainerError", 0)), Unsteady, 600, Failing),
        (pod(false, waiting("CrashLoopBackOff", 4)), Unsteady, 599, Failing),
        (pod(false, waiting("CrashLoopBackOff", 5)), Unsteady, 1, Failing),
        (pod(false, with(waiting("CrashLoopBackOff", 30), ran(600))), Unsteady, 600, Failing),
        (pod(true, running(5)), Unsteady, 30, Steady),
        (pod(true, with(running(1), ran(180))), Unsteady, 360, Steady),
        (pod(true, with(running(1), ran(600))), Unsteady, 30, Steady),
        (pod(true, with(running(6), ran(180))), Failing, 360, Steady),
        (
            with(pod(false, json!({})), json!({"status": {"phase": "Failed", "reason": "AppArmor"}})),
            Failing,
            600,
            Steady,
        ),
        (init(waiting("CrashLoopBackOff", 5)), Unsteady, 1, Failing),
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
    ] {
        let mut pod_cache = pod_cache(&pod(true, json!({})));
        assert!(pod_cache.pods.set(parse(&with(pod(false, waiting("CrashLoopBackOff", 9)), edit.clone()))));
        assert_eq!(health(&pod_cache, 60), None, "{edit}");
    }
}

/// Reports a pod that turns ready and unready at these seconds, beginning with ready.
fn flapped(seconds: &[i64]) -> PodCache {
    let mut pod_cache = PodCache::default();
    for (index, second) in seconds.iter().enumerate() {
        let mut pod = pod(index % 2 == 0, json!({"state": {"running": {}}}));
        pod["status"]["conditions"][0]["lastTransitionTime"] = json!(at(*second));
        pod_cache.pods.set(parse(&pod));
    }
    pod_cache
}

#[test]
fn after_a_lapse_a_pod_must_last_twice_as_long_as_it_had() {
    for (changes, before, second, after) in [
        (&[0, 3, 17][..], Unsteady, 47, Steady),
        (&[0, 180, 190], Unsteady, 550, Steady),
        (&[0, 180, 190, 193, 200], Unsteady, 560, Steady),
        (&[0, 5000, 5010], Unsteady, 5040, Steady),
        (&[0, 5000, 5010, 5400], Unsteady, 5600, Failing),
        (&[0, 300, 310, 610, 620, 920, 930], Failing, 1530, Steady),
    ] {
        let states = [second - 1, second].map(|it| health(&flapped(changes), it));
        assert_eq!(states, [Some(before), Some(after)], "{changes:?}");
    }
}

#[test]
fn a_pod_that_flaps_slowly_is_flaky_while_it_is_steady() {
    let pod_cache = flapped(&[0, 5000, 5010, 5900, 5910]);
    let pod = pod_cache.pods_on("n").next().unwrap();
    let found = [6000, 7690].map(|second| (pod.is_steady(clock(second)), pod.is_flaky(clock(second))));
    assert_eq!(found, [(true, true), (true, false)]);
}

#[test]
fn a_fresh_list_keeps_the_history_of_a_pod() {
    let mut pod_cache = flapped(&[0, 180, 190]);
    pod_cache.pods.relist(flapped(&[190]).pods);
    assert_eq!(health(&pod_cache, 500), Some(Unsteady));
}

#[test]
fn a_kubelet_that_keeps_ending_pods_fails_them_although_they_are_deleted() {
    let mut pod_cache = PodCache::default();
    let states = ["a", "b", "c"].map(|name| {
        let edit = json!({"metadata": {"name": name}, "status": {"phase": "Failed", "reason": "OutOfcpu"}});
        let ended = with(pod(false, json!({})), edit);
        pod_cache.pods.set(parse(&ended));
        pod_cache.pods.remove(parse(&ended));
        health(&pod_cache, 60).unwrap()
    });
    assert_eq!(states, [Steady, Steady, Failing]);
    pod_cache.remove_node("n");
    assert_eq!(health(&pod_cache, 60), None);
}

#[test]
fn strimzi_has_its_revision_in_an_annotation() {
    let key = |revision| {
        let pod = with(pod(true, json!({})), json!({"metadata": {"annotations": {"strimzi.io/revision": revision}}}));
        pod_cache(&pod).pods_on("n").next().unwrap().workload
    };
    assert_ne!(key("1a"), key("2b"));
}

#[test]
fn other_peoples_text_stays_text_and_no_message_of_a_container_is_kept() {
    let end = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "secret"}});
    let state = json!({"waiting": {"reason": format!("Crash\u{1b}[2J{}", "!".repeat(9999)), "message": "secret"}});
    let spec = json!({"spec": {"containers": [{"args": ["secret"], "env": [{"name": "A", "value": "secret"}]}]}});
    let pod_cache = pod_cache(&with(pod(false, json!({"state": state, "lastState": end})), spec));
    let told = pod_cache.pods_on("n").next().unwrap().trouble.as_ref().unwrap().told("n", "It fails");
    assert!(told.starts_with(r"It fails. Pod a/b on n: Crash\u{1b}[2J!") && told.len() < 280, "{told}");
    assert!(!format!("{pod_cache:?}").contains("secret"));
}

#[test]
fn the_error_of_a_sandbox_is_quoted_without_its_addresses() {
    let mut pod_cache = pod_cache(&pod(false, waiting("ContainerCreating", 0)));
    let message = r#"failed to get sandbox image "pause": proxy http://ada:secret@proxy:3128 refused"#;
    let subject = json!({"namespace": "a", "name": "b"});
    pod_cache
        .note_event(parse(&json!({"involvedObject": subject, "reason": "FailedCreatePodSandBox", "message": message})));
    let reason = pod_cache.explain(pod_cache.pods_on("n").next().unwrap().trouble.as_ref().unwrap()).reason;
    assert!(reason.ends_with("FailedCreatePodSandBox: proxy <URL> refused"), "{reason}");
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
        assert_eq!((node.is_ready(), !node.faults.is_empty()), (true, is_bad), "{type_} {status}");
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
