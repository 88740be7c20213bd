//! `userData` that its AMI family cannot use, or that Karpenter undoes.
//!
//! userData may hold secrets. A message gives a line and a column, and only names from this program's own tables.

mod bottlerocket;
mod format;
mod node_config;
mod size;
mod style;

use serde_json::Value;

#[cfg(all(test, feature = "rig-tests"))]
pub use self::bottlerocket::keys as bottlerocket_keys;
pub use self::format::wrong_format;
pub use self::size::too_large;
use super::context::{Context, Family, Karpenter, Report};
use super::parse::{self, Document, Position};
use crate::spec::Path;

fn path() -> Path {
    Path::spec().key("userData")
}

pub fn invalid(class: &Context, report: &mut Report) {
    match &class.document {
        Document::Broken(error) => report.hold(
            &path(),
            format!(
                "cannot be parsed by Karpenter, so no node launches. At {}: {}.",
                Position(class.user_data, error.offset),
                error.advice
            ),
        ),
        Document::Toml(root) => bottlerocket::invalid(class, root, report),
        _ => node_config::invalid(class, report),
    }
}

pub fn overwritten(class: &Context, report: &mut Report) {
    match (&class.document, class.family) {
        (Document::Toml(root), _) => bottlerocket::overwritten(class, root, report),
        (_, Family::Al2023) => node_config::overwritten(class, report),
        (_, Family::Al2 | Family::Ubuntu | Family::Windows) => undone_by_bootstrap(class, report),
        _ => {}
    }
}

/// Karpenter runs the AMI's bootstrap script after the user's commands, and always gives it a DNS address.
fn undone_by_bootstrap(class: &Context, report: &mut Report) {
    let script = class.user_data;
    let find = |test: &dyn Fn(&str) -> bool| {
        let found = parse::lines(script).find(|(_, line)| !line.starts_with('#') && test(line));
        found.map(|(offset, _)| Position(script, offset))
    };
    let call = match class.family {
        Family::Windows => find(&|line| line.starts_with('&') && line.contains("EKSBootstrap")),
        _ => bootstrap_call(script),
    };
    let declared = class.spec.pointer("/kubelet/clusterDNS/0").and_then(Value::as_str);
    let sets_other_dns = |line: &str| {
        let assigns = line.split(".clusterDNS").skip(1).any(|after| after.trim_start().starts_with('='));
        assigns && line.contains("kubelet-config.json") && declared.is_none_or(|address| !line.contains(address))
    };
    if let Some(call) = call {
        let advice = format!(
            "runs the bootstrap script at {call}, and Karpenter runs it again with its own DNS and kubelet arguments. \
             Put them in {}, or use amiFamily: Custom.",
            kubelet_home(class, "")
        );
        report.warn(&path(), advice);
    } else if let Some(edit) = find(&sets_other_dns) {
        let advice = format!(
            "sets clusterDNS at {edit}, which the bootstrap script then overwrites. Move it to {}.",
            kubelet_home(class, "clusterDNS")
        );
        report.warn(&path(), advice);
    }
}

/// Where a script runs AL2's bootstrap script, as against editing or mentioning it.
fn bootstrap_call(script: &str) -> Option<Position<'_>> {
    let is_call = |line: &str| {
        line.split_whitespace().find(|word| !["sudo", "exec", "bash", "sh"].contains(word))
            == Some("/etc/eks/bootstrap.sh")
    };
    parse::lines(script).find(|(_, line)| is_call(line)).map(|(offset, _)| Position(script, offset))
}

/// Where Karpenter takes a kubelet setting from, or all of them if `field` is "".
fn kubelet_home(class: &Context, field: &str) -> String {
    let home = if class.karpenter == Karpenter::V0 { "the NodePool's kubelet" } else { "spec.kubelet" };
    if field.is_empty() { home.into() } else { format!("{home}.{field}") }
}

pub fn ignored(class: &Context, report: &mut Report) {
    match &class.document {
        Document::Toml(root) => bottlerocket::ignored(class, root, report),
        Document::Mime(parts) if parts.is_empty() => {
            // An archive with nothing in it is a template's way to say "no userData".
            let is_content = |line: &str| !line.is_empty() && !line.starts_with("--");
            let mut body = parse::lines(class.user_data).skip_while(|(_, line)| !line.is_empty());
            if let Some((offset, _)) = body.find(|(_, line)| is_content(line)) {
                report.warn(
                    &path(),
                    format!(
                        "has no MIME part, so Karpenter drops all of it, from {}. Begin each part with `--` and the \
                         boundary exactly as the Content-Type header has it, not indented.",
                        Position(class.user_data, offset)
                    ),
                );
            }
        }
        Document::Mime(parts) if class.family == Family::Al2023 => {
            if let Some(part) = parts.iter().find(|part| part.encoding == "base64") {
                report.warn(
                    &path(),
                    format!(
                        "has a base64 part at {}. For AL2023 Karpenter drops the Content-Transfer-Encoding header, so \
                         the node never decodes it. Write the part as plain text.",
                        Position(class.user_data, part.offset)
                    ),
                );
            }
        }
        _ => {}
    }
}

/// Karpenter 1.0 refuses to register a node without the taint. Later releases log that, and go on. The AMI itself
/// may set it, so this is not certain.
pub fn unregistered_taint(class: &Context, report: &mut Report) {
    let is_needed = class.family == Family::Custom && class.karpenter == Karpenter::V1_0;
    if is_needed && !class.user_data.contains("karpenter.sh/unregistered") {
        report.warn(
            &path(),
            "does not register the taint karpenter.sh/unregistered:NoExecute. With amiFamily Custom nothing else \
             does, and Karpenter 1.0 does not accept a node without it. Add it to the kubelet's --register-with-taints.",
        );
    }
}

pub fn metadata_endpoint(class: &Context, report: &mut Report) {
    let endpoint = class.spec.pointer("/metadataOptions/httpEndpoint").and_then(Value::as_str);
    if endpoint == Some("disabled") && class.passes_kubelet() {
        report.warn(
            &Path::spec().key("metadataOptions").key("httpEndpoint"),
            "is disabled, so a node can read neither its userData nor its credentials, and will not join. Enable it. \
             To keep pods out, set httpPutResponseHopLimit: 1.",
        );
    }
}
