//! `userData` that Karpenter passes on without complaint, and that was written for another AMI family.

use super::node_config::{self, Sniffed};
use super::style::Style;
use super::{bootstrap_call, path};
use crate::checks::ami::stock_family;
use crate::checks::context::{Context, Family, Report};
use crate::checks::parse::{self, Document, Position, mime};

pub fn wrong_format(class: &Context, report: &mut Report) {
    let fault = match (class.family, &class.document) {
        (Family::Custom, _) => custom(class),
        (Family::Windows, Document::Text) => windows(class.user_data),
        (Family::Al2 | Family::Al2023 | Family::Ubuntu, Document::Text) => single_part(class),
        (_, Document::Mime(parts)) => archive(class, parts),
        _ => None,
    };
    if let Some(fault) = fault.or_else(|| written_for_al2(class)) {
        report.warn(&path(), fault);
    }
}

fn foreign(style: Style, family: Family) -> String {
    let wanted = match family {
        Family::Al2023 => "a NodeConfig, a shell script, or MIME with both",
        Family::Bottlerocket => "TOML settings",
        Family::Windows => "PowerShell",
        _ => "a shell script, or MIME",
    };
    format!("is {}, which {} nodes cannot use. Write {wanted}.", style.name(), family.name())
}

/// Karpenter wraps text that is not MIME in one part, and chooses the part's type itself.
fn single_part(class: &Context) -> Option<String> {
    let style = Style::of(class.user_data);
    let sniffed = if class.family == Family::Al2023 { node_config::sniff(class.user_data) } else { Sniffed::Script };
    Some(match (style, sniffed) {
        (_, Sniffed::NodeConfig) => return None,
        // UserDataInvalid has that.
        (Style::NodeConfig, _) if class.family == Family::Al2023 => return None,
        (Style::Mime, _) => {
            "is not taken for MIME by Karpenter, so its parts never run. Begin it with `MIME-Version:`, \
                             in that case and with nothing before it."
                .into()
        }
        (Style::Toml | Style::NodeConfig | Style::PowerShell, _) => foreign(style, class.family),
        (_, Sniffed::OtherYaml) => {
            "reads as YAML, so Karpenter labels it a NodeConfig. It is not one, so nodeadm fails \
                                    and the node does not join. Wrap it in MIME, in a part with its own Content-Type."
                .into()
        }
        // The cloud-init of newer systems looks at the text of a script part, and finds the cloud-config.
        (Style::CloudConfig, _) if class.family == Family::Al2 => {
            "is a cloud-config, which Karpenter labels a shell script. Wrap it in MIME, as a text/cloud-config part."
                .into()
        }
        (Style::Unknown, _) if has_commands(class.user_data) => {
            "does not begin with #! at line 1, column 1, so cloud-init cannot run it. Begin it with #!/bin/bash.".into()
        }
        _ => return None,
    })
}

fn has_commands(script: &str) -> bool {
    !script.starts_with("#cloud-") && parse::lines(script).any(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn archive(class: &Context, parts: &[mime::Part]) -> Option<String> {
    parts.iter().find_map(|part| {
        let at = Position(class.user_data, part.offset);
        let is_labelled = part.media_type == node_config::MEDIA_TYPE;
        match (class.family, Style::of(part.body)) {
            (Family::Al2023, Style::NodeConfig) if !is_labelled => Some(format!(
                "has a NodeConfig at {at} that nodeadm passes over. Give the part `Content-Type: {}`.",
                node_config::MEDIA_TYPE
            )),
            (Family::Al2 | Family::Ubuntu, _) if is_labelled => {
                Some(format!("has a NodeConfig at {at}, which only AL2023 reads. Remove the part, or use AL2023."))
            }
            (_, Style::Toml) => Some(format!("has a part at {at} that {}", foreign(Style::Toml, class.family))),
            _ => None,
        }
    })
}

/// Files that only AL2 has, each with its counterpart on AL2023.
const AL2_FILES: [(&str, &str); 2] = [
    ("/etc/kubernetes/kubelet/kubelet-config.json", "/etc/kubernetes/kubelet/config.json"),
    ("/etc/eks/containerd/containerd-config.toml", "/etc/containerd/config.toml"),
];

fn written_for_al2(class: &Context) -> Option<String> {
    if class.family != Family::Al2023 && stock_family(class) != Some(Family::Al2023) {
        return None;
    }
    let script = class.user_data;
    // A script that serves both systems tests for the file, and so names it twice.
    if let Some(call) = bootstrap_call(script).filter(|_| script.matches("/etc/eks/bootstrap.sh").count() == 1) {
        return Some(format!(
            "runs AL2's bootstrap.sh at {call}, which does not work on AL2023. Put its settings in a NodeConfig."
        ));
    }
    AL2_FILES.iter().find_map(|(file, counterpart)| {
        let names_it = |line: &str| !line.starts_with('#') && line.split(" #").take(1).any(|code| code.contains(file));
        let (offset, _) = parse::lines(script).find(|(_, line)| names_it(line))?;
        let at = Position(script, offset);
        // A script that serves both systems names both files, or has a NodeConfig beside it and tests for the file.
        let is_guarded =
            script.contains("NodeConfig") && ["[ -f ", "[ -e ", "test -f "].iter().any(|it| script.contains(it));
        (!script.contains(counterpart) && !is_guarded).then(|| {
            format!("names AL2's {file} at {at}, which AL2023 does not read. Put its settings in a NodeConfig.")
        })
    })
}

fn windows(text: &str) -> Option<String> {
    match Style::of(text) {
        Style::PowerShell => Some(
            "has its own <powershell> tags, and Karpenter puts it inside another pair, before the command that joins \
             the node. Remove the tags."
                .into(),
        ),
        Style::Script if text.lines().next().is_some_and(|line| line.contains("pwsh")) => None,
        Style::Unknown => None,
        other => Some(foreign(other, Family::Windows)),
    }
}

/// With `Custom` Karpenter adds nothing, so on one of AWS's own AMIs userData alone must join the node.
fn custom(class: &Context) -> Option<String> {
    let (family, style) = (stock_family(class)?, Style::of(class.user_data));
    let fits = match family {
        _ if class.user_data.trim().is_empty() => {
            return Some(format!(
                "is empty, and with amiFamily Custom Karpenter adds nothing, so nodes will not join. Use the family \
                 of the AMI, {}, or write userData that joins them.",
                family.name()
            ));
        }
        _ if style == Style::Unknown => true,
        Family::Bottlerocket => style == Style::Toml,
        Family::Windows => style == Style::PowerShell,
        Family::Al2023 => !matches!(style, Style::Toml | Style::PowerShell),
        _ => !matches!(style, Style::Toml | Style::PowerShell | Style::NodeConfig),
    };
    (!fits).then(|| foreign(style, family))
}
