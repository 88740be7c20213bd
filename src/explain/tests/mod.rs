pub mod fixture;

use serde_json::json;

use self::fixture::*;
use super::report::{BlockerReason, State};
use crate::api::Phase;
use crate::health::eviction::{PodBlock, Shortage};
use crate::karpenter::HASH;
use crate::rollout::Launch;

#[test]
fn the_json_keeps_its_names() {
    let mut report = bad_day();
    report.classes.truncate(2);
    insta::assert_snapshot!("json", serde_json::to_string_pretty(&report).unwrap());
}

#[test]
fn drift_that_karpenter_has_yet_to_mark_is_pending() {
    let arm_only = json!([{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]);
    let none = json!({});
    for (class, pool, reason) in [
        (json!({"metadata": {"annotations": {HASH: "next"}}}), none.clone(), "NodeClassDrift"),
        (json!({"status": {"amis": [{"id": "ami-next"}]}}), none.clone(), "AMIDrift"),
        (none.clone(), json!({"metadata": {"annotations": {"karpenter.sh/nodepool-hash": "x"}}}), "NodePoolDrifted"),
        (none.clone(), json!({"spec": {"template": {"spec": {"requirements": arm_only}}}}), "RequirementsDrifted"),
    ] {
        let report = one(&[class], &[pool]).claims(1, &[]).first();
        assert_eq!((report.state, report.causes[0].reason.as_str()), (State::Pending, reason));
    }
}

#[test]
fn a_change_is_pending_until_everyone_has_had_time_to_see_it() {
    let unseen = json!({"metadata": {"generation": 3}});
    for (index, (cluster, expected)) in [
        (one(&[changed("git", MINUTE), unseen.clone()], &[]), State::Pending),
        (one(&[changed("git", DAY), unseen.clone()], &[]), State::NotReady),
        (one(&[], &[changed("git", DAY), unseen.clone()]), State::Pending),
        (one(&[], &[]).desired(std::slice::from_ref(&unseen)), State::Pending),
        (one(&[with(&[])], &[]), State::Pending),
        (one(&[changed("git", 30)], &[]).claims(1, &[]), State::Pending),
        (one(&[changed("git", 30)], &[]).claims(1, &[created(20)]), State::Done),
        (one(&[changed("git", 90)], &[]).claims(1, &[]), State::Done),
        (one(&[], &[changed("git", 5)]).claims(1, &[]), State::Pending),
        // The operator's write may be a repair, and its record says when a change has yet to settle.
        (one(&[changed(crate::NAME, 30)], &[]).claims(1, &[]).desired(&[]), State::Done),
        (one(&[changed("tool", 30)], &[]).claims(1, &[]).desired(&[]).candidate(DAY, Phase::Progressing), State::Done),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(cluster.first().state, expected, "case {index}");
    }
}

#[test]
fn a_failure_waits_for_a_fix_just_made_but_not_for_a_controller_that_is_down() {
    let state = |seconds_ago| {
        let unseen = [changed("git", seconds_ago), json!({"metadata": {"generation": 3}})];
        one(&unseen, &[]).claims(1, &booting(DAY)).first().state
    };
    assert_eq!([state(5), state(10 * MINUTE)], [State::Pending, State::NodesNotJoining]);
}

#[test]
fn a_scale_up_is_done_but_the_first_nodes_must_join() {
    assert_eq!(one(&[], &[]).claims(1, &[]).claims(30, &booting(40)).first().state, State::Done);
    assert_eq!(one(&[], &[]).claims(30, &booting(40)).first().state, State::RollingOut);
}

#[test]
fn the_operators_verdicts_set_the_state_and_the_exit_status() {
    for (reason, stalled, expected, exit_status) in [
        ("Aborted", "True", State::Aborted, 1),
        ("UnsafeTemplate", "True", State::Stalled, 1),
        ("PreflightFailed", "True", State::Stalled, 1),
        ("AwaitingApproval", "True", State::Held, 3),
        ("Preflight", "False", State::Held, 3),
        ("ApiError", "False", State::Pending, 3),
        ("Diverged", "True", State::Done, 0),
    ] {
        let conditions = with(&[&format!("Synced=False:{reason}"), &format!("Stalled={stalled}")]);
        let report = one(&[], &[]).desired(&[conditions]).report();
        assert_eq!((report.classes[0].state, report.exit_status()), (expected, exit_status), "{reason}");
    }
}

#[test]
fn the_operator_lends_its_join_timeout_and_its_memory_of_failures() {
    let patient = json!({"spec": {"rollout": {"joinTimeout": "14m"}}});
    assert_eq!(one(&[], &[]).claims(1, &booting(12 * MINUTE)).desired(&[patient]).first().state, State::RollingOut);

    let failure = Launch::reported("gone", ago(20 * MINUTE), Default::default(), Some(("NodeNotFound", "")));
    let memory = json!({"status": {"rolloutRecord": json!({"keeper": "", "launches": [failure]}).to_string()}});
    let report = one(&[], &[]).desired(&[memory]).first();
    assert_eq!((report.state, report.failures[0].count), (State::NodesNotJoining, 1));
}

#[test]
fn a_class_that_cannot_launch_nodes_is_not_ready() {
    let finalizer = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let elsewhere = json!({"spec": {"template": {"spec": {"nodeClassRef": {"name": "typo"}}}}});
    for (cluster, words) in [
        (one(&[deleted(DAY), finalizer], &[]), "the finalizer example.com/hold"),
        (one(&[with(&["Ready=Unknown:AwaitingReconciliation"])], &[]), "AwaitingReconciliation"),
        (one(&[], &[elsewhere]), "does not exist"),
    ] {
        let report = cluster.first();
        assert!(report.state == State::NotReady && report.message.contains(words), "{report:?}");
    }
}

#[test]
fn a_budget_is_used_up_only_by_nodes_that_do_not_move() {
    let reasons = |seconds_ago, pods: usize| {
        let cluster = one(&[], &[budget(json!({"nodes": "1"}))]).claims(5, &[drifted("AMIDrift")]);
        let report = cluster.claims(1, &[drifted("AMIDrift"), deleted(seconds_ago)]).pod(pods, &tight_budget()).first();
        (report.state, report.blockers.iter().map(|blocker| blocker.reason).collect::<Vec<_>>())
    };
    use BlockerReason::*;
    assert_eq!(reasons(MINUTE, 0), (State::RollingOut, vec![]));
    assert_eq!(reasons(MINUTE, 1), (State::Blocked, vec![BudgetUsedUp, PodDisruptionBudget]));
    assert_eq!(reasons(DAY, 0), (State::Blocked, vec![BudgetUsedUp, NodeTerminating]));
}

#[test]
fn with_a_grace_period_pods_hold_only_the_drain_and_only_until_it_ends() {
    let graceful = |edit| {
        let edits = [drifted("AMIDrift"), json!({"spec": {"terminationGracePeriod": "1h0m0s"}}), edit];
        one(&[], &[]).claims(1, &edits).pod(1, &tight_budget()).first().blockers
    };
    assert_eq!(graceful(json!({})), []);
    assert_eq!(graceful(deleted(20 * MINUTE))[0].until, Some(ago(-40 * MINUTE)));
}

#[test]
fn an_event_counts_only_while_it_is_news() {
    let state = |seconds_ago, launched_ago| {
        let mut cluster = one(&[], &[]).claims(1, &[drifted("AMIDrift")]).claims(1, &[created(launched_ago)]);
        let event = json!({
            "involvedObject": {"name": "p-x7k2q"}, "reason": "InsufficientCapacityError", "lastTimestamp": ago(seconds_ago),
        });
        cluster.workloads.events.push(serde_json::from_value(event).unwrap());
        cluster.first().state
    };
    assert_eq!(
        [state(60, DAY), state(60, 30), state(900, DAY)],
        [State::Blocked, State::RollingOut, State::RollingOut]
    );
}

#[test]
fn aws_is_blamed_only_if_a_drifted_node_is_newer_than_the_last_change() {
    let is_blamed = |changed_ago| {
        let report = one(&[changed("git", changed_ago)], &[]).claims(1, &[drifted("AMIDrift")]).first();
        report.causes[0].message.contains("with no edit of the class")
    };
    assert_eq!([is_blamed(2 * DAY), is_blamed(DAY / 2)], [true, false]);
}

#[test]
fn a_class_is_not_done_while_its_node_pool_has_nodes_of_another() {
    let former = json!({"spec": {"nodeClassRef": {"name": "old"}}});
    let cluster = Cluster::default().class("old", &[]).class("new", &[]).pool("p", &[]);
    let report = cluster.claims(1, &[drifted("NodePoolDrifted"), former]).report();
    assert_eq!(report.classes.iter().map(|class| class.state).collect::<Vec<_>>(), [State::RollingOut; 2]);
}

#[test]
fn an_abort_is_a_change_of_the_class_and_outlasts_a_passing_error() {
    let aborted = [history(20 * MINUTE, "spec.amiSelectorTerms", "Aborted"), json!({"status": {"held": "Aborted"}})];
    let cluster = one(&[changed(crate::NAME, 5 * MINUTE)], &[]).claims(1, &[drifted("AMIDrift"), created(9 * MINUTE)]);
    let report = cluster.desired(&[&aborted[..], &[with(&["Synced=False:ApiError"])]].concat()).first();
    assert_eq!(
        (report.state, report.causes[0].message.as_str()),
        (State::Aborted, "the class resolves to another AMI")
    );
}

fn event(reason: &str, about: &str, seconds_ago: i64) -> super::objects::Event {
    let event = json!({"involvedObject": {"name": about}, "reason": reason, "lastTimestamp": ago(seconds_ago)});
    serde_json::from_value(event).unwrap()
}

#[test]
fn karpenters_word_that_a_node_pool_has_no_instance_type_counts_unless_it_is_old_or_for_capacity() {
    let state = |pool: &[_], others: &[&str], claims| {
        let mut cluster = one(&[], pool).claims(claims, &[created(30)]);
        cluster.workloads.events.push(event("NoCompatibleInstanceTypes", "p", MINUTE));
        cluster.workloads.events.extend(others.iter().map(|reason| event(reason, "q-x7k2q", 8 * MINUTE + 30)));
        let report = cluster.first();
        (report.state, report.node_pools[0].launching.karpenter_says.is_some())
    };
    assert_eq!(state(&[], &[], 0), (State::NotReady, true));
    assert_eq!(state(&[], &["InsufficientCapacityError"], 0), (State::Done, true));
    assert_eq!(state(&[changed("git", 30)], &[], 0), (State::Done, false));
    assert_eq!(state(&[], &[], 1), (State::Done, false));
}

#[test]
fn a_node_that_leaves_is_not_current_and_says_why() {
    let chosen = |reason| with(&["Initialized=True", &format!("DisruptionReason=True:{reason}")]);
    let expiring = |after| json!({"spec": {"expireAfter": after}});
    let annotation = "karpenter.sh/nodeclaim-termination-timestamp";
    let ends = |seconds_ago| json!({"metadata": {"annotations": {annotation: ago(seconds_ago)}}});
    for (edits, interruption, expected) in [
        (vec![chosen("Underutilized")], None, Some("Underutilized")),
        (vec![chosen("Unhealthy")], None, Some("Unhealthy")),
        (vec![deleted(MINUTE), expiring("23h")], None, Some("Expired")),
        (vec![deleted(MINUTE), expiring("23h"), drifted("AMIDrift")], None, Some("Expired")),
        (vec![deleted(MINUTE), expiring("720h"), ends(-DAY)], None, Some("Deleted")),
        (vec![deleted(MINUTE), ends(MINUTE)], None, Some("Unhealthy")),
        (vec![deleted(MINUTE)], Some("SpotInterrupted"), Some("SpotInterrupted")),
        (vec![deleted(MINUTE)], Some("InstanceTerminating"), Some("InstanceTerminating")),
        (vec![deleted(2 * MINUTE), drifted("AMIDrift")], Some("InstanceTerminating"), None),
    ] {
        let mut cluster = one(&[], &[]).claims(1, &edits);
        cluster.workloads.events.extend(interruption.map(|reason| event(reason, "p-00000", MINUTE)));
        let report = cluster.first();
        assert_eq!((report.leaving.first().map(|it| &*it.reason), report.nodes.current), (expected, 0), "{edits:?}");
    }
}

#[test]
fn a_drain_is_stuck_if_its_budget_has_no_slack_or_it_has_lasted() {
    let state = |seconds_ago, shortage| {
        let block = PodBlock::Budget { name: "shop/db".into(), healthy: 2, required: 2, shortage };
        one(&[], &[]).claims(1, &[deleted(seconds_ago)]).pod(1, &block).first().state
    };
    assert_eq!(state(MINUTE, Shortage::NoSlack), State::Blocked);
    assert_eq!(state(MINUTE, Shortage::OtherPods), State::Done);
    assert_eq!(state(DAY, Shortage::OtherPods), State::Blocked);
}

#[test]
fn an_edit_is_the_cause_only_of_nodes_that_are_older_and_drifted_soon_after() {
    let is_unrelated = |changed_ago, reason, marked_ago| {
        let mut claim = drifted(reason);
        claim["status"]["conditions"][1]["lastTransitionTime"] = json!(ago(marked_ago));
        one(&[changed("git", changed_ago)], &[]).claims(1, &[claim]).first().changes[0].is_unrelated
    };
    assert!(!is_unrelated(10 * MINUTE, "AMIDrift", 9 * MINUTE));
    assert!(!is_unrelated(10 * MINUTE, "AMIDrift", 60 * MINUTE));
    assert!(is_unrelated(60 * MINUTE, "AMIDrift", MINUTE));
    assert!(is_unrelated(2 * DAY, "AMIDrift", 2 * DAY));
    assert!(is_unrelated(10 * MINUTE, "NodePoolDrifted", 9 * MINUTE));
}
