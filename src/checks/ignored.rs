//! Fields of the spec that never reach a node.

use serde_json::Value;

use super::context::{Context, Family, Karpenter, Report, is_common, kubelet_path};
use super::kubelet::is_field;
use super::values::NOT_READY;
use crate::spec::{self, Path};
use crate::text;

pub fn kubelet_overridden(class: &Context, report: &mut Report) {
    let overriding: Vec<_> =
        class.pools.iter().filter(|pool| pool.old_kubelet.is_some()).map(|pool| &pool.name).collect();
    if class.karpenter == Karpenter::V1_0 && class.kubelet_fields().next().is_some() && !overriding.is_empty() {
        report.warn(
            &Path::spec().key("kubelet"),
            format!(
                "is ignored by nodes of NodePool {}, because the NodePool's annotation \
                 compatibility.karpenter.sh/v1beta1-kubelet-conversion overrides it. Move those settings into the \
                 class, then remove the annotation.",
                text::list(overriding)
            ),
        );
    }
}

/// With `Custom`, `kubelet` is still right to have: Karpenter schedules by it. It is wrong only where userData does
/// not tell the node the same.
pub fn kubelet_not_passed(class: &Context, report: &mut Report) {
    if class.family != Family::Custom || class.kubelet_fields().next().is_none() {
        return;
    }
    // Flags, YAML, JSON and TOML spell one name as max-pods, maxPods and MAX_PODS. EC2 takes no more than 16 KB.
    let script = text::clip(class.user_data, 1 << 15);
    let script: Vec<_> = script.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let script = script.join("\n").to_ascii_lowercase().replace(['-', '_'], "");
    let missing = class.kubelet_fields().filter(|(field, value)| !is_set_in(&script, field, value));
    let missing: Vec<_> = missing.map(|(field, _)| text::clip(field, 64)).collect();
    if !missing.is_empty() {
        report.warn(
            &Path::spec().key("kubelet"),
            format!(
                "is not passed to nodes with amiFamily Custom, and userData does not set the same {}. Set the same \
                 values in userData.",
                text::list(missing)
            ),
        );
    }
}

/// Whether `script` names the setting and has each of its values, or takes the value from a variable.
fn is_set_in(script: &str, field: &str, value: &Value) -> bool {
    let field = field.to_ascii_lowercase();
    let names = match field.as_str() {
        "clusterdns" => vec!["clusterdns", "dnsclusterip"],
        other => vec![other.strip_suffix("percent").unwrap_or(other)],
    };
    let mut mentions = names.iter().flat_map(|name| script.split(name).skip(1)).peekable();
    let is_variable = |after: &str| after.trim_start_matches(['=', ':', ' ', '"', '\'']).starts_with('$');
    mentions.peek().is_some() && (mentions.any(is_variable) || has_values(script, value))
}

fn has_values(script: &str, value: &Value) -> bool {
    let word = match value {
        Value::Array(items) => return items.iter().take(8).all(|item| has_values(script, item)),
        Value::Object(map) => return map.values().take(8).all(|item| has_values(script, item)),
        Value::String(text) => text.to_ascii_lowercase().replace(['-', '_'], ""),
        other => other.to_string(),
    };
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '.';
    script.match_indices(&word).any(|(index, _)| {
        let (before, from) = script.split_at(index);
        !before.ends_with(in_word) && !from.split_at(word.len()).1.starts_with(in_word)
    })
}

pub fn cluster_dns_truncated(class: &Context, report: &mut Report) {
    let takes_one = matches!(class.family, Family::Al2 | Family::Bottlerocket | Family::Windows);
    if takes_one && spec::items(class.spec, "/kubelet/clusterDNS").len() > 1 {
        let effect = if class.validates_kubelet() { NOT_READY } else { "the others are no fallback" };
        report.hold_if(
            class.validates_kubelet(),
            &kubelet_path("clusterDNS"),
            format!(
                "has several entries, and {} nodes use only the first, so {effect}. Keep one entry, or use AL2023.",
                class.family.name()
            ),
        );
    }
}

pub fn by_family(class: &Context, report: &mut Report) {
    let family = class.family.name();
    for (field, _) in class.kubelet_fields().filter(|(field, _)| is_dropped(class, field)) {
        let effect = if class.validates_kubelet() { format!(", so {NOT_READY}") } else { String::new() };
        let advice = format!("is not passed to {family} nodes{effect}. Remove it, or use AL2023.");
        report.hold_if(class.validates_kubelet(), &kubelet_path(field), advice);
    }

    let sets_up_disks = match class.family {
        Family::Windows | Family::Ubuntu | Family::Custom => false,
        Family::Bottlerocket => class.karpenter > Karpenter::V1_0,
        Family::Al2 | Family::Al2023 | Family::Unknown => true,
    };
    if !sets_up_disks && class.spec.get("instanceStorePolicy").is_some() {
        let script = class.user_data.to_ascii_lowercase();
        let by_hand =
            ["raid", "mdadm", "local-disks", "localstorage", "ephemeral", "nvme", "bootstrap-co", "storagepool"];
        if !by_hand.iter().any(|word| script.contains(word)) {
            report.warn(
                &Path::spec().key("instanceStorePolicy"),
                format!(
                    "makes Karpenter count the instance store as ephemeral storage, but it does not set those disks \
                     up on {family} nodes. Set them up in userData, or remove the field."
                ),
            );
        }
    }
}

fn is_dropped(class: &Context, field: &str) -> bool {
    let is_soft = ["evictionSoft", "evictionSoftGracePeriod", "evictionMaxPodGracePeriod"].contains(&field);
    match class.family {
        Family::Al2023 | Family::Custom | Family::Unknown => false,
        Family::Bottlerocket if field == "podsPerCore" => true,
        Family::Bottlerocket if is_soft => class.karpenter == Karpenter::V1_0,
        _ => class.validates_kubelet() && !is_common(field) && is_field(field),
    }
}
