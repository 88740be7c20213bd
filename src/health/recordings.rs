//! Replays what a real kubelet wrote about 25 workloads, for 20 minutes each.
//!
//! `tests/kubelet` has the watch events of kubelet 1.34 with containerd 1.6, cut down to the fields that are read. Each line
//! has its second, and a pod, a deleted pod or an Event. `SECRET` stands where a container's or a probe's output would.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Clock, HealthState, PodCache};
use crate::rollout::tests::trial::parse;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kubelet");

/// Returns the first second at which a pod fails, what is said of it then, and whether all are steady in the end.
fn replay(name: &str) -> (Option<(i64, String)>, bool) {
    let text = std::fs::read_to_string(format!("{FOLDER}/{name}.jsonl")).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let first = lines.iter().find(|line| line["pod"].is_object()).unwrap();
    let created: Timestamp = parse(&first["pod"]["metadata"]["creationTimestamp"]);
    let (mut cache, mut failure, mut is_steady) = (PodCache::default(), None, false);
    for second in 0..=1200 {
        for line in lines.iter().filter(|line| line["t"] == second) {
            match [&line["pod"], &line["deleted"]] {
                [pod @ Value::Object(_), _] => cache.pods.set(parse(pod)),
                [_, pod @ Value::Object(_)] => cache.pods.remove(parse(pod)),
                _ => cache.note_event(parse(&line["event"])),
            };
        }
        let now = created + SignedDuration::from_secs(second - first["t"].as_i64().unwrap());
        let clock = Clock::new(now, SignedDuration::from_mins(10));
        let pods = || ["node2", "node3", "node4"].into_iter().flat_map(|node| cache.pods_on(node));
        let failing = pods().find(|pod| pod.state(clock).0 == HealthState::Failing).and_then(|it| it.trouble.as_ref());
        failure = failure.or(failing.map(|trouble| (second, cache.explain(trouble).reason.into())));
        is_steady = pods().next().is_some() && pods().all(|pod| pod.is_steady(clock));
    }
    assert!(!format!("{cache:?}").contains("SECRET"), "{name}");
    (failure, is_steady)
}

const GOOD: [&str; 5] = ["healthy", "crash-3-times", "waits-45s-by-crashing", "slow-main", "slow-sidecar"];

/// Each with the minute in which it fails, and its real cause.
const BAD: [(&str, i64, &str); 20] = [
    ("cni", 10, "FailedCreatePodSandBox: plugin type="),
    ("crash-180s", 13, "last exit 1 Error"),
    ("crash-60s", 8, "last exit 1 Error"),
    ("disk-pressure", 0, "Evicted by the kubelet. The node is low on disk"),
    ("evicted-limit", 2, "Evicted by the kubelet. The pod has used more storage than its limit"),
    ("exec-format", 3, "5 restarts, last exit 1 Error"),
    ("exit-0", 3, "5 restarts, last exit 0 Completed"),
    ("exit-1", 2, "5 restarts, last exit 1 Error"),
    ("flap-30-30", 10, "The readiness probe of main fails"),
    ("init-fails", 3, "(init container init, 5 restarts"),
    ("liveness", 3, "The liveness probe of main fails"),
    ("missing-configmap", 10, "FailedMount: volume x does not mount, since its configmap is missing"),
    ("missing-image", 10, "ErrImageNeverPull"),
    ("missing-secret", 10, "FailedMount: volume x does not mount, since its secret is missing"),
    ("missing-secret-env", 10, "CreateContainerConfigError"),
    ("never-ready", 10, "The readiness probe of main fails"),
    ("no-such-file", 3, "StartError"),
    ("sidecar-exit-0", 3, "(sidecar sidecar, 5 restarts, last exit 0 Completed)"),
    ("sidecar-exit-1", 3, "(sidecar sidecar, 5 restarts, last exit 1 Error)"),
    ("sysctl", 0, "SysctlForbidden (the kubelet rejects the pod)"),
];

#[test]
fn a_pod_that_is_slow_or_crashes_a_few_times_at_its_start_never_fails() {
    assert_eq!(std::fs::read_dir(FOLDER).unwrap().count(), GOOD.len() + BAD.len());
    for name in GOOD {
        assert_eq!(replay(name), (None, true), "{name}");
    }
}

#[test]
fn every_other_fails_with_its_real_cause_and_is_not_steady_in_the_end() {
    let wrong = BAD.into_iter().map(|(name, minute, cause)| (name, minute, cause, replay(name))).filter(
        |(_, minute, cause, found)| {
            found.1 || found.0.as_ref().is_none_or(|(second, said)| second / 60 != *minute || !said.contains(cause))
        },
    );
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}
