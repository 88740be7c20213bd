use super::gitops::argo_health;
use crate::support::*;

const FILES: &str = "deploy/helm/nodeclass-keeper/files";

#[test]
fn prometheus_pages_when_nodes_do_not_join_and_then_for_the_abort() {
    let fleet = &Fleet::stand_in();
    let operator = fleet.operator();
    let prometheus = Prometheus::start(fleet, &[&operator.address]);
    fleet.keep("a", none(), none());
    fleet.node_pool("general", "a", json!({"disruption": {"budgets": [{"nodes": "10%"}]}}));
    fleet.workload("web", 20, none());
    fleet.steady(20);
    prometheus.answered("nodeclass_keeper_nodes == 20 and nodeclass_keeper_nodes_healthy == 1");
    prometheus.answered("nodeclass_keeper_class_ready == 1 and nodeclass_keeper_node_pools == 1");
    prometheus.pages(&[]);

    let alias = "al2023@v20251015";
    fleet.aws(|aws| aws.publish(alias).map(|image| aws.fail(&image, Boot::NeverRegisters)));
    fleet.declare("a", json!({"amiSelectorTerms": [{"alias": alias}]}), json!({"rollout": {"joinTimeout": "10s"}}));
    prometheus.answered(r#"nodeclass_keeper_drift{nodepool="general", reason="AMIDrift"} == 20"#);
    prometheus.pages(&["NodeClassNodesNotJoining"]);

    run(fleet.command(Operator::binary()).args(["abort", "a", "--yes"]), "").ok();
    prometheus.pages(&["NodeClassChangeAborted"]);
    fleet.declare("a", none(), none());
    prometheus.pages(&[]);
}

#[test]
fn prometheus_pages_and_argo_cd_and_flux_see_a_failure_when_workloads_fail() {
    let fleet = Fleet::stand_in().with_rollout_rights();
    let operator = fleet.operator();
    let prometheus = Prometheus::start(&fleet, &[&operator.address]);
    fleet.populate("a", none(), 2, "1");
    fleet.established(2);
    prometheus.answered("nodeclass_keeper_workloads_healthy == 1");

    let (edit, ami) = fleet.release_ailing("v20251001", "", Some(Ailment::Crashes));
    fleet.keep("a", edit, none());
    prometheus.pages(&["NodeClassWorkloadsFailing"]);
    let dnc = fleet.reaches("a", "WorkloadsHealthy", "WorkloadsFailing");
    assert_has(&argo_health(&dnc, 0), &["Degraded", &ami, "CrashLoopBackOff"]);
    // What kstatus, which Flux uses, calls Failed.
    assert_eq!(["Reconciling", "Stalled"].map(|type_| &condition(&dnc, type_)["status"]), ["False", "True"]);

    fleet.declare("a", none(), none());
    prometheus.pages(&[]);
    assert_has(&argo_health(&fleet.reaches("a", "Ready", "InSync"), 0), &["Healthy"]);
}

#[test]
fn prometheus_alerts_on_the_first_reassertion_and_answers_every_dashboard_query() {
    let world = World::new(V1_14);
    world.grant_rollout_rights();
    let operator = world.operator();
    let prometheus = Prometheus::start(&world, &[&operator.address]);
    let answered = |query: &str| prometheus.answered(query);

    let kept = world.keep("gpu", none(), json!({"protect": true}));
    answered(r#"nodeclass_keeper_reassertions_total{field="kubelet.clusterDNS"} == 0"#);
    let firing = r#"ALERTS{alertname="NodeClassFieldReasserted", alertstate="firing"}"#;
    assert_eq!(prometheus.query(firing).len(), 0);
    world.damage("gpu", lose_dns());
    let alerts = answered(firing);
    let labels: Vec<_> = alerts
        .iter()
        .map(|alert| ["nodeclass", "field", "cause"].map(|label| alert["metric"][label].clone()))
        .collect();
    assert_eq!(labels, [["gpu", "kubelet.clusterDNS", "lost"]]);

    // A field that the class never had has no series until it is counted.
    world.damage("gpu", json!({"context": "x"}));
    world.restored(&kept);
    answered(&firing.replace('}', r#", field="context", cause="added"}"#));

    world.karpenter().stamp("gpu");
    world.karpenter().launch("node", "gpu", "pool");
    world.keep("gpu", disk("60Gi"), json!({"protect": true}));
    world.karpenter().stamp("gpu");
    let dashboard: Value =
        serde_json::from_str(&std::fs::read_to_string(repo(FILES).join("dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let variable = variable.strip_prefix("label_values(").unwrap().strip_suffix(", nodeclass)").unwrap();
    for expression in targets.map(|target| target["expr"].as_str().unwrap()).chain([variable]) {
        answered(&expression.replace("$nodeclass", ".*").replace("$__rate_interval", "5m"));
    }
    run(world.command("promtool").args(["check", "metrics"]), operator.metrics()).ok();
}

#[test]
fn every_alert_has_a_runbook_section_and_unit_tests_and_is_in_the_prometheus_rule() {
    let rules = read_yaml(repo(FILES).join("alerts.yaml")).remove(0);
    let manifests = read_yaml(repo("deploy/monitoring/monitoring.yaml"));
    assert_eq!(manifests.iter().find(|object| object["kind"] == "PrometheusRule").unwrap()["spec"], rules);
    let [runbook, tests] =
        ["docs/runbook.md", "tests/alerts.yaml"].map(|path| std::fs::read_to_string(repo(path)).unwrap());
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert_has(&runbook, &[&format!("## {name}\n")]);
        assert_has(&tests, &[&format!("alertname: {name}")]);
        assert_eq!(rule["annotations"]["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
    }
    run(std::process::Command::new("promtool").args(["test", "rules"]).arg(repo("tests/alerts.yaml")), "").ok();
}

#[test]
fn the_chart_gives_alerts_a_runbook_address_and_tells_clusters_apart() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &str| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name)
    };
    let tool = |name: &str| {
        let mut command = std::process::Command::new(name);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", folder.path());
        command
    };
    let url = "https://example.com/run%20book?at=$1";
    let values = json!({"prometheusRule": {"enabled": true, "runbookUrl": url, "clusterLabels": ["cluster"], "alertLabels": {"team": "nodes"}}});
    let mut helm = tool("helm");
    helm.args(["template", "--kube-version=1.34.0", "--show-only=templates/monitoring.yaml", "--values=-"]);
    let rendered = run(helm.arg(repo(FILES).join("..")), values.to_string()).ok();
    let rules = read_yaml(write("rendered.yaml", &rendered)).remove(0)["spec"].take();
    write("rules.yaml", &rules.to_string());

    // The class has one name in both clusters. What is so in the west must not hide what is wrong in the east.
    let series = [
        ("leader", "west", ""),
        ("stalled", "west", ""),
        ("sync_state", "west", r#", reason="AwaitingApproval""#),
        ("stalled", "east", ""),
    ];
    let series = series.map(|(name, cluster, more)| {
        json!({"series": format!(r#"nodeclass_keeper_{name}{{cluster="{cluster}", nodeclass="a"{more}}}"#), "values": "1x30"})
    });
    let gone = json!({"series": r#"nodeclass_keeper_leader{cluster="east"}"#, "values": "1x5 stale"});
    let firing = [
        r#"{alertname="NodeClassStalled", cluster="east", team="nodes"}"#,
        r#"{alertname="NodeClassKeeperNoLeader", cluster="east", team="nodes"}"#,
    ];
    let check = json!({
        "expr": r#"count by (alertname, cluster, team) (ALERTS{alertstate="firing"})"#, "eval_time": "20m",
        "exp_samples": firing.map(|labels| json!({"labels": labels, "value": 1})),
    });
    let inputs = [&series[..], &[gone]].concat();
    let tests = json!({"rule_files": ["rules.yaml"], "tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}]});
    run(tool("promtool").args(["test", "rules"]).arg(write("tests.yaml", &tests.to_string())), "").ok();

    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let link = format!("{url}#{}", rule["alert"].as_str().unwrap().to_lowercase());
        assert_eq!([&rule["annotations"]["runbook"], &rule["annotations"]["runbook_url"]], [&json!(link); 2]);
        let expression = rule["expr"].as_str().unwrap();
        let groupings = expression.matches("by (").count() + expression.matches("on (").count();
        assert!(groupings > 0 && expression.matches("(cluster, ").count() == groupings, "{expression}");
    }
}
