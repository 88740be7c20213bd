//! Plans in Terraform's format. `tools::terraform` has those of the real one.

use super::super::offline;
use super::{class, pool};
use crate::support::*;

fn plan(type_: &str, actions: &[&str], change: Value) -> Ran {
    let change = merged(change, json!({"actions": actions}));
    let plan = json!({
        "format_version": "1.2",
        "terraform_version": "1.15.0",
        "variables": {"token": {"value": SECRET}},
        "configuration": {"root_module": {"variables": {"token": {"sensitive": true}}}},
        "resource_changes": [{"address": "module.nodes.it", "type": type_, "change": change}],
    });
    run(&mut offline(&["plan", "-f", "-", "--fail-on=replace"]), plan.to_string())
}

#[test]
fn what_leaves_the_state_or_stays_as_it_is_replaces_nothing() {
    let body = pool("p", "a", none()).to_string();
    let release = json!({"before": {"chart": "karpenter"}, "after": {"chart": "karpenter"}});
    let crd = json!({"yaml_body": V1_14.crds()[2].to_string()});
    for (type_, actions, change, code) in [
        ("kubectl_manifest", &["delete"][..], json!({"before": {"yaml_body": body}}), 1),
        ("kubectl_manifest", &["delete"], json!({"before": {"yaml_body": body, "apply_only": true}}), 0),
        ("kubectl_manifest", &["forget"], json!({"before": {"yaml_body": body}}), 0),
        ("kubectl_manifest", &["delete", "create"], json!({"before": crd, "after": crd}), 1),
        ("helm_release", &["no-op"], release.clone(), 0),
        ("helm_release", &["update"], release, 1),
        ("aws_sqs_queue", &["create"], json!({"after": {"name": "karpenter"}}), 0),
        ("aws_sqs_queue", &["create"], json!({"after": {"name": "orders"}}), 2),
    ] {
        let ran = plan(type_, actions, change);
        assert_eq!(ran.code, code, "{type_} {actions:?}: {ran:?}");
    }
}

#[test]
fn neither_a_rotated_secret_nor_one_in_a_mistake_is_shown() {
    let tagged = |value: &str| json!({"yaml_body": class("a", json!({"tags": {"t": value}})).to_string()});
    let ran = plan("kubectl_manifest", &["update"], json!({"before": tagged("retired"), "after": tagged(SECRET)}));
    assert_has(&ran.out, &["spec.tags.t: [redacted] -> [redacted]"]);

    let mistaken = desired(V1_14, "a", none(), json!({"ignore": [SECRET]}));
    let ran = plan("kubernetes_manifest", &["create"], json!({"after": {"manifest": mistaken}}));
    assert_has(&ran.err, &["module.nodes.it: spec.ignore: \"[redacted]\" is not a JSON pointer"]);
}

#[test]
fn an_unknown_value_of_a_template_may_replace_nodes() {
    let unknown = json!({"spec": {"template": {"spec": {"role": true}}}});
    let change = json!({
        "before": {"manifest": desired(V1_14, "a", json!({"role": "old"}), json!({"protect": true}))},
        "after": {"manifest": desired(V1_14, "a", json!({"role": null}), json!({"protect": false}))},
        "after_unknown": {"manifest": unknown},
    });
    let ran = plan("kubernetes_manifest", &["update"], change);
    let lines = ["~ spec.role: \"old\" -> (known after apply)", "~ spec.protect: true -> false", "May replace nodes"];
    assert_has(&ran.out, &lines);
    assert_eq!(ran.code, 1);
}

/// A plan that changes one resource of AWS's, and leaves these manifests as they are.
fn aws_plan(manifests: &[Value], type_: &str, actions: &str, change: &Value) -> String {
    let unchanged = |manifest: &Value| {
        let change = json!({"actions": ["no-op"], "before": {"manifest": manifest}, "after": {"manifest": manifest}});
        json!({"address": "kubernetes_manifest.it", "type": "kubernetes_manifest", "change": change})
    };
    let change = merged(change.clone(), json!({"actions": Vec::from_iter(actions.split(' '))}));
    let changed = json!({"address": format!("{type_}.it"), "type": type_, "change": change});
    let all: Vec<_> = manifests.iter().map(unchanged).chain([changed]).collect();
    json!({"format_version": "1.2", "terraform_version": "1.15.0", "resource_changes": all}).to_string()
}

fn judged(plan: String) -> Ran {
    run(&mut offline(&["plan", "-f", "-", "--fail-on=replace"]), plan)
}

fn tagged(id: &str, cluster: &str) -> Value {
    let tags = json!({"karpenter.sh/discovery": cluster});
    json!({"id": id, "name": "nodes", "tags": tags, "tags_all": tags})
}

fn created(values: Value, unknown: Value) -> Value {
    json!({"after": merged(values, json!({"id": null})), "after_unknown": merged(json!({"id": true}), unknown)})
}

fn upgrade() -> Value {
    json!({"before": {"version": "1.33"}, "after": {"version": "1.34"}})
}

#[test]
fn a_change_in_aws_may_replace_the_nodes_of_just_the_classes_that_notice_it() {
    let arn = "arn:aws:ssm:eu-west-1:111122223333:parameter/amis/gpu";
    let by_name = json!({
        "amiFamily": "AL2023", "amiSelectorTerms": [{"ssmParameter": "/golden"}, {"ssmParameter": arn}, {"name": "golden-*"}],
        "securityGroupSelectorTerms": [{"name": "workers-*"}, {"id": "sg-9"}], "subnetSelectorTerms": [{"id": "subnet-9"}],
    });
    let classes = [class("tags", none()), class("names", by_name)];
    let update = |before: &Value, edit| json!({"before": before, "after": merged(before.clone(), edit)});
    let (ours, theirs) = (tagged("sg-1", "prod"), tagged("sg-2", "other"));
    let replaced = |before: Value| merged(created(before.clone(), none()), json!({"before": before}));
    let tag = |id, value| json!({"resource_id": id, "key": "karpenter.sh/discovery", "value": value});
    let prefixed = |prefix| created(json!({"name_prefix": prefix}), json!({"name": true, "tags_all": true}));
    for (type_, actions, change, expected) in [
        ("aws_eks_cluster", "update", upgrade(), "tags"),
        ("aws_eks_cluster", "update", update(&json!({"version": "1.33"}), json!({"tags": {"a": "b"}})), ""),
        ("aws_eks_cluster", "create", created(json!({"version": "1.34"}), none()), ""),
        ("aws_eks_cluster", "delete create", upgrade(), "names tags"),
        ("aws_security_group", "create", created(ours.clone(), none()), "tags"),
        ("aws_security_group", "create", created(theirs.clone(), none()), ""),
        ("aws_security_group", "create", created(json!({"name": "db"}), json!({"tags_all": true})), ""),
        ("aws_security_group", "create", created(json!({"name": "db"}), json!({"tags": true})), "tags"),
        ("aws_security_group", "create", prefixed("workers-"), "names"),
        ("aws_security_group", "create", prefixed("db-"), ""),
        ("aws_security_group", "delete create", replaced(ours.clone()), "tags"),
        ("aws_security_group", "create delete", replaced(tagged("sg-9", "other")), "names"),
        ("aws_security_group", "delete create", replaced(theirs.clone()), ""),
        ("aws_security_group", "delete", json!({"before": ours}), "tags"),
        ("aws_security_group", "forget", json!({"before": ours}), ""),
        ("aws_security_group", "update", update(&ours, tagged("sg-1", "other")), "tags"),
        ("aws_security_group", "update", update(&theirs, json!({"tags": null, "tags_all": ours["tags"]})), "tags"),
        ("aws_security_group", "update", update(&ours, json!({"tags_all": {"owner": "ada"}, "ingress": [{}]})), ""),
        ("aws_subnet", "create", created(tagged("", "prod"), none()), "tags"),
        ("aws_subnet", "delete create", replaced(tagged("subnet-9", "prod")), "names tags"),
        ("aws_subnet", "update", update(&tagged("subnet-1", "prod"), json!({"tags": null, "tags_all": null})), "tags"),
        ("aws_ec2_tag", "create", created(tag("sg-1", "prod"), none()), "tags"),
        ("aws_ec2_tag", "delete", json!({"before": tag("subnet-1", "prod")}), "tags"),
        ("aws_ec2_tag", "create", created(tag("vpc-1", "prod"), none()), ""),
        ("aws_ec2_tag", "create", created(tag("sg-1", "other"), none()), ""),
        (
            "aws_ssm_parameter",
            "update",
            update(&json!({"name": "/golden", "value": "a"}), json!({"value": "b"})),
            "names",
        ),
        ("aws_ssm_parameter", "update", update(&json!({"name": "/other", "value": "a"}), json!({"value": "b"})), ""),
        (
            "aws_ssm_parameter",
            "update",
            update(&json!({"name": "/amis/gpu", "value": "a"}), json!({"value": "b"})),
            "names",
        ),
        (
            "aws_ssm_parameter",
            "update",
            update(&json!({"name": "/golden", "value_wo_version": 1}), json!({"value_wo_version": 2})),
            "names",
        ),
        ("aws_ami_copy", "create", created(json!({"name": "golden-2"}), none()), "names"),
    ] {
        let ran = judged(aws_plan(&classes, type_, actions, &change));
        let reached = ran
            .out
            .lines()
            .filter_map(|it| it.strip_prefix("EC2NodeClass ")?.strip_suffix(": apply, may replace its nodes"));
        assert_eq!(Vec::from_iter(reached).join(" "), expected, "{type_} {actions} {change}: {ran:?}");
        assert_eq!((ran.code, ran.out.contains(type_)), (!expected.is_empty() as i32, !expected.is_empty()), "{ran:?}");
    }
}

#[test]
fn tags_that_are_unknown_may_be_selected_only_if_the_provider_has_default_tags() {
    let change = created(json!({"name": "other"}), json!({"tags_all": true}));
    let plan = aws_plan(&[class("a", none())], "aws_security_group", "create", &change);
    for (expressions, code) in [(json!({"region": {}}), 0), (json!({"default_tags": [{"tags": {}}]}), 1)] {
        let configuration = json!({"configuration": {"provider_config": {"aws": {"expressions": expressions}}}});
        let ran = judged(merged(serde_json::from_str(&plan).unwrap(), configuration).to_string());
        assert_eq!(ran.code, code, "{ran:?}");
    }
}

#[test]
fn with_no_class_in_the_state_a_change_in_aws_is_judged_only_beside_a_cluster() {
    let world = World::new(V1_14);
    world.api.apply("argocd", &world.manifest("a", none())).unwrap();
    world.declare("a", none(), json!({"rollout": {"waves": [{"nodes": 1}]}}));
    world.karpenter().launch("node", "a", "p");
    for (type_, actions, change, code) in [
        ("aws_eks_cluster", "update", upgrade(), 1),
        ("aws_security_group", "create", created(tagged("", "prod"), none()), 1),
        ("aws_security_group", "create", created(tagged("", "other"), none()), 0),
        ("aws_security_group", "delete", json!({"before": {"id": "sg-1", "name": "for karpenter.sh"}}), 0),
    ] {
        let plan = aws_plan(&[], type_, actions, &change);
        let alone = judged(plan.clone());
        assert_has(&alone.out, &[&format!("Not judged: {type_} {type_}.it"), "Add --dry-run client", "No all-clear"]);
        let beside = world.cli(&["plan", "-f", "-", "--fail-on=replace", "--dry-run=client"], &plan);
        let says = ["a: apply, may replace its nodes", "Waves: 1 node", "May replace up to 1 node"];
        assert_has(&beside.out, if code == 1 { &says } else { &["Replaces no nodes."] });
        assert_eq!((alone.code, beside.code), (1, code));
    }
}
