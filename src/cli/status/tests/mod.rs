mod fixture;

use serde_json::{Value, json};

use self::fixture::*;
use super::pods::PodBlock;
use super::render::{Detail, render};
use super::report::{BlockerReason, Report, State};
use crate::karpenter::HASH;

/// One class with one NodePool.
fn one(class: &[Value], pool: &[Value]) -> Cluster {
    Cluster::default().class("a", class).pool("p", pool)
}

fn budget(budget: Value) -> Value {
    json!({"spec": {"disruption": {"budgets": [budget]}}})
}

fn booting(seconds_ago: i64) -> [Value; 2] {
    let unregistered = "Registered=Unknown:NodeNotFound:Node not registered with cluster";
    [with(&["Launched=True", unregistered]), created(seconds_ago)]
}

fn history(seconds_ago: i64, path: &str, outcome: &str) -> Value {
    let change = json!({
        "time": ago(seconds_ago), "hash": "5d41402a", "manager": "argocd-controller", "impact": "Replace",
        "paths": [path], "outcome": outcome,
    });
    json!({"status": {"history": [change]}})
}

fn deleted(seconds_ago: i64) -> Value {
    json!({"metadata": {"deletionTimestamp": ago(seconds_ago)}})
}

fn tight_budget() -> PodBlock {
    PodBlock::Budget { name: "shop/postgres".into(), healthy: 3, required: 3 }
}

fn text(report: &Report, detail: Detail) -> String {
    anstream::adapter::strip_str(&render(report, detail)).to_string()
}

/// Eight classes and 495 NodeClaims, on a bad day.
fn bad_day() -> Report {
    let amis = |id, name| json!({"status": {"amis": [{"id": id, "name": name}]}});
    let image = |id| json!({"status": {"imageID": id}});
    let (old, new) = ("ami-0a1b2c3d4e5f60718", "ami-0f9e8d7c6b5a40312");
    let [unregistered, recent] = booting(12 * MINUTE);
    let office_hours = budget(json!({"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}));
    Cluster::default()
        .class("default", &[amis(new, "platform-2026-03-11"), changed(crate::NAME, 14 * MINUTE)])
        .desired(&[history(14 * MINUTE, "spec.amiSelectorTerms", "RollingOut")])
        .pool("general", &[])
        .claims(147, &[drifted("AMIDrift"), image(old)])
        .claims(5, &[unregistered, recent, image(new)])
        .pool("spot", &[])
        .claims(60, &[drifted("AMIDrift"), image(old)])
        .class("batch", &[amis("ami-05c4b3a2918070f6e", "")])
        .pool("batch", &[office_hours])
        .claims(90, &[drifted("AMIDrift"), image(old)])
        .class("data", &[])
        .pool("data", &[changed("helm", 200 * MINUTE)])
        .claims(21, &[])
        .claims(3, &[drifted("NodePoolDrifted")])
        .pod(3, &tight_budget())
        .class("web", &[changed("terraform", 25 * MINUTE)])
        .pool("web", &[])
        .claims(48, &[])
        .claims(4, &booting(40))
        .claims(4, &[with(&["Initialized=True", "Drifted=True:NodeClassDrift", "DisruptionReason=True"])])
        .claims(30, &[drifted("NodeClassDrift")])
        .class("arm", &[])
        .pool("arm", &[])
        .claims(40, &[])
        .pool("arm-spot", &[])
        .claims(20, &[])
        .class("gpu", &[])
        .pool("gpu", &[])
        .claims(14, &[])
        .class("system", &[])
        .pool("system", &[])
        .claims(9, &[])
        .class("windows", &[])
        .report()
}

#[test]
fn a_bad_day_fits_one_screen_and_is_the_manuals_example() {
    let overview = text(&bad_day(), Detail::Overview);
    assert!(overview.lines().count() <= 40, "{overview}");
    assert!(include_str!("../../../../docs/status.md").contains(&overview), "docs/status.md should show:\n{overview}");
}

#[test]
fn the_json_keeps_its_names() {
    let mut report = bad_day();
    report.classes.truncate(2);
    insta::assert_snapshot!("json", serde_json::to_string_pretty(&report).unwrap());
}

#[test]
fn the_overview_leaves_out_what_a_name_shows() {
    let stuck = |cluster: Cluster, n| {
        let block = PodBlock::Budget { name: format!("shop/db-{n}"), healthy: n, required: n };
        cluster.claims(1, &[drifted("AMIDrift")]).pod(1, &block)
    };
    let report = (1..=9).fold(one(&[], &[]), stuck).claims(41, &booting(DAY)).report();
    let [overview, full] = [Detail::Overview, Detail::Full].map(|detail| text(&report, detail));
    assert!(overview.contains("and 6 more: see `status a`") && !overview.contains("kubectl delete"), "{overview}");
    assert!(full.contains("shop/db-9") && full.contains(" p-00049\n"), "{full}");
}

#[test]
fn words_from_the_cluster_cannot_drive_the_terminal() {
    let report = one(&[changed("\u{1b}[2J\n", DAY)], &[]).report();
    assert!(render(&report, Detail::Full).contains(r"by \u{1b}[2J\n: "));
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
        (one(&[changed("git", DAY), unseen.clone()], &[]), State::Pending),
        (one(&[], &[changed("git", DAY), unseen.clone()]), State::Pending),
        (one(&[], &[]).desired(std::slice::from_ref(&unseen)), State::Pending),
        (one(&[with(&[])], &[]), State::Pending),
        (one(&[changed("git", 30)], &[]).claims(1, &[]), State::Pending),
        (one(&[changed("git", 30)], &[]).claims(1, &[created(20)]), State::Done),
        (one(&[changed("git", 90)], &[]).claims(1, &[]), State::Done),
        (one(&[], &[changed("git", 5)]).claims(1, &[]), State::Pending),
        // The operator's write may be a repair, and it says itself when a change has yet to settle.
        (one(&[changed(crate::NAME, 30)], &[]).claims(1, &[]).desired(&[]), State::Done),
        (one(&[], &[]).desired(&[with(&["Synced=True", "RolledOut=False:AwaitingKarpenter"])]), State::Pending),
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

    let failure = json!({"name": "gone", "created": ago(20 * MINUTE), "reason": "NodeNotFound", "message": ""});
    let memory = json!({"status": {"nodes": {"total": 0, "drifted": 0, "failures": [failure]}}});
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
        report.causes[0].message.contains("has not changed")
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

#[test]
fn a_pause_shows_even_where_no_node_is_left_to_replace() {
    let paused = json!({"status": {"warnings": [{"reason": "Paused", "message": ""}]}});
    let report = one(&[], &[]).claims(1, &[]).desired(&[paused]).report();
    assert_eq!(report.classes[0].state, State::Done);
    assert!(text(&report, Detail::Overview).contains("`nodeclass-keeper resume a`"));
}
