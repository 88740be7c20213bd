//! AL2023's NodeConfig. Karpenter puts its own after the user's, and on the node the later one wins.

use serde_json::Value;

use super::size::LIMIT;
use super::style::Style;
use super::{kubelet_home, path};
use crate::checks::context::{Context, Family, Karpenter, Report, entries};
use crate::checks::kubelet::is_field;
use crate::checks::parse::yaml::first_document;
use crate::checks::parse::{self, Document, Position};

pub const MEDIA_TYPE: &str = "application/node.eks.aws";

/// What Karpenter makes of userData that is not MIME. Anything that reads as a YAML map, or as no YAML at all, it
/// labels a NodeConfig.
#[derive(Clone, Copy, PartialEq)]
pub enum Sniffed {
    NodeConfig,
    OtherYaml,
    Script,
}

pub fn sniff(text: &str) -> Sniffed {
    match first_document(text) {
        Ok(document) if is_node_config(&document) => Sniffed::NodeConfig,
        Ok(Value::Object(_) | Value::Null) => Sniffed::OtherYaml,
        _ => Sniffed::Script,
    }
}

fn is_node_config(document: &Value) -> bool {
    let field = |name| document.get(name).and_then(Value::as_str).unwrap_or_default();
    field("kind") == "NodeConfig" && field("apiVersion").starts_with("node.eks.aws/")
}

/// The texts that were written as NodeConfigs, each with its offset. Karpenter passes on no more than fit in EC2.
fn written<'a>(class: &Context<'a>) -> Vec<(usize, &'a str)> {
    let text = class.user_data;
    match &class.document {
        _ if class.family != Family::Al2023 || text.len() > LIMIT => Vec::new(),
        Document::Mime(parts) => {
            let plain = parts.iter().filter(|part| !["base64", "quoted-printable"].contains(&part.encoding.as_str()));
            plain.filter(|part| part.media_type == MEDIA_TYPE).map(|part| (part.body_offset, part.body)).collect()
        }
        Document::Text if Style::of(text) == Style::NodeConfig => vec![(0, text)],
        _ => Vec::new(),
    }
}

pub fn invalid(class: &Context, report: &mut Report) {
    const FAILS: &str = "nodeadm fails and the node does not join";
    for (start, text) in written(class) {
        let (offset, fault, effect) = match first_document(text) {
            Ok(document) if is_node_config(&document) => continue,
            Ok(_) => (0, "lacks `apiVersion: node.eks.aws/v1alpha1` or `kind: NodeConfig`", FAILS),
            Err(offset) if matches!(class.document, Document::Mime(_)) => (offset, "is not YAML", FAILS),
            Err(offset) => (offset, "is not YAML", "Karpenter labels it a shell script and nodes get none of it"),
        };
        let at = Position(class.user_data, start + offset);
        report.warn(&path(), format!("has a NodeConfig that {fault} at {at}, so {effect}. Correct it there."));
    }
}

pub fn overwritten(class: &Context, report: &mut Report) {
    // Only from 1.0 is it known whose NodeConfig comes last.
    if class.karpenter == Karpenter::V0 {
        return;
    }
    for (start, text) in written(class) {
        let Ok(document) = first_document(text) else { continue };
        for (field, value) in entries(document.pointer("/spec/kubelet/config")) {
            let cure = match (field, class.kubelet(field)) {
                ("registerWithTaints", _) => "Put the taints in the NodePool".into(),
                (_, Some(declared)) if is_field(field) && conflicts(value, declared) => {
                    format!("Keep only {}", kubelet_home(class, field))
                }
                // Karpenter always writes these two, from the kube-dns Service and the instance type if need be.
                ("clusterDNS" | "maxPods", None) => format!("Move it to {}", kubelet_home(class, field)),
                _ => continue,
            };
            let line = parse::lines(text).find(|(_, line)| !line.starts_with('#') && line.contains(field));
            let at = Position(class.user_data, start + line.map_or(0, |(offset, _)| offset));
            report.warn(&path(), format!("sets {field} at {at}, which Karpenter's own NodeConfig overwrites. {cure}."));
        }
    }
}

/// Maps are merged key by key. Anything else is replaced.
fn conflicts(written: &Value, declared: &Value) -> bool {
    match (written, declared) {
        (Value::Object(written), Value::Object(declared)) => {
            written.iter().any(|(key, value)| declared.get(key).is_some_and(|other| conflicts(value, other)))
        }
        _ => written != declared,
    }
}
