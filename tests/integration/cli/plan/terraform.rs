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
