//! Mutating webhooks that see classes at v1beta1.
//!
//! The API server converts a class to the version that a webhook is registered at, applies the webhook's patch, and
//! converts the result back. v1beta1 has no `kubelet`, so the write succeeds without it. Karpenter's own defaulting
//! webhook from before 1.0 is such a one, and a GitOps tool that does not prune leaves it behind.

use serde_json::Value;

use crate::explain::findings::Finding;
use crate::{karpenter, spec, text};

const OLD: &str = "v1beta1";

/// Whether classes have a `kubelet`, and their CRD still has the version without one.
pub fn can_lose_kubelet(definition: &Value, storage_version: &str) -> bool {
    let has_old = spec::items(definition, "/spec/versions").iter().any(|version| field(version, "name") == OLD);
    has_old && storage_version != OLD
}

pub fn drops_kubelet(configuration: &Value) -> Option<Finding> {
    let at_fault = spec::items(configuration, "/webhooks").iter().filter(|webhook| gets_converted_classes(webhook));
    let names: Vec<_> = at_fault.map(|webhook| field(webhook, "name")).collect();
    let message = format!(
        "The webhook {} is registered for EC2NodeClasses at {OLD} and not at v1, so each write that it patches loses \
         spec.kubelet without an error. Register it at v1, or delete it if it is left from a Karpenter before 1.0.",
        text::list(&names)
    );
    let name = configuration.pointer("/metadata/name")?.as_str()?;
    (!names.is_empty()).then(|| Finding::new("MutatingWebhookConfiguration", name, "WebhookDropsKubelet", message))
}

/// A rule for v1 wins over one for v1beta1, operation by operation. With `Exact` there is no conversion at all.
fn gets_converted_classes(webhook: &Value) -> bool {
    let rules = spec::items(webhook, "/rules");
    let takes = |operation, version| rules.iter().any(|rule| matches(rule, operation, version));
    field(webhook, "matchPolicy") != "Exact"
        && ["CREATE", "UPDATE"].into_iter().any(|operation| takes(operation, OLD) && !takes(operation, "v1"))
}

fn matches(rule: &Value, operation: &str, version: &str) -> bool {
    let has = |list, wanted: &[&str]| {
        spec::items(rule, list).iter().filter_map(Value::as_str).any(|item| item == "*" || wanted.contains(&item))
    };
    has("/operations", &[operation])
        && has("/apiGroups", &[karpenter::GROUP])
        && has("/apiVersions", &[version])
        && has("/resources", &["ec2nodeclasses", "ec2nodeclasses/*", "*/*"])
        && field(rule, "scope") != "Namespaced"
}

fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object.get(name).and_then(Value::as_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_webhook_that_is_sent_converted_classes_is_at_fault() {
        let rule = |edit: Value| {
            let mut rule = json!({
                "apiGroups": ["karpenter.k8s.aws"], "apiVersions": ["v1beta1"], "resources": ["ec2nodeclasses"],
                "operations": ["CREATE", "UPDATE"],
            });
            json_patch::merge(&mut rule, &edit);
            rule
        };
        for (policy, edits, expected) in [
            ("Equivalent", vec![json!({})], true),
            ("Exact", vec![json!({})], false),
            ("Equivalent", vec![json!({"apiGroups": ["*"], "resources": ["*/*"], "operations": ["*"]})], true),
            ("Equivalent", vec![json!({"apiVersions": ["*"]})], false),
            ("Equivalent", vec![json!({}), json!({"apiVersions": ["v1"]})], false),
            ("Equivalent", vec![json!({}), json!({"apiVersions": ["v1"], "operations": ["CREATE"]})], true),
            ("Equivalent", vec![json!({"apiGroups": ["karpenter.sh"]})], false),
            ("Equivalent", vec![json!({"resources": ["ec2nodeclasses/status"]})], false),
            ("Equivalent", vec![json!({"operations": ["DELETE"]})], false),
            ("Equivalent", vec![json!({"scope": "Namespaced"})], false),
        ] {
            let webhook = json!({"matchPolicy": policy, "rules": edits.into_iter().map(rule).collect::<Vec<_>>()});
            assert_eq!(gets_converted_classes(&webhook), expected, "{webhook}");
        }
    }
}
