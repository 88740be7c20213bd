//! What `doctor` has found, and how it reads.

use std::fmt::Write as _;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::explain::findings::{Finding, NotChecked};
use crate::explain::holds::Holds;
use crate::rollout::holds::HoldReason;
use crate::{karpenter, text};

/// Its JSON form is public interface.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node_classes: usize,
    pub node_pools: usize,
    pub findings: Vec<Finding>,
    /// These are worth knowing, and do not change the exit status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Finding>,
    pub not_checked: Vec<NotChecked>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<ClassHolds>,
}

#[derive(Serialize)]
pub struct ClassHolds {
    pub class: String,
    #[serde(flatten)]
    pub holds: Holds,
}

pub fn render(report: &Report) -> String {
    let mut out = String::new();
    let findings = report.findings.iter().map(|finding| match finding.fixed {
        true => (AnsiColor::Green, "fixed", finding),
        false => (AnsiColor::Yellow, "found", finding),
    });
    let notes = report.notes.iter().map(|note| (AnsiColor::Cyan, "note", note));
    for (colour, state, Finding { kind, name, reason, message, fixed, .. }) in findings.chain(notes) {
        let (colour, bold) = (colour.on_default(), Style::new().bold());
        let message = if *fixed {
            "Migrated in place. Apply your manifest again to restore anything already lost."
        } else {
            message
        };
        let _ = writeln!(
            out,
            "{colour}{state}{colour:#} {bold}{kind}/{name}{bold:#}: {reason}\n  {}\n",
            text::one_line(message)
        );
    }
    // The others need a person, and so are findings.
    for ClassHolds { class, holds } in report.holds.iter().filter(|it| it.holds.reason == HoldReason::Waves) {
        let (colour, bold) = (AnsiColor::Cyan.on_default(), Style::new().bold());
        let (kind, message) = (karpenter::KIND, text::one_line(&holds.message));
        let _ = writeln!(out, "{colour}held{colour:#} {bold}{kind}/{class}{bold:#}\n  {message}.\n");
    }
    for NotChecked { what, message } in &report.not_checked {
        let colour = AnsiColor::Yellow.on_default();
        let _ = writeln!(out, "{colour}not checked{colour:#} {what}\n  {}\n", text::one_line(message));
    }
    let fixed = report.findings.iter().filter(|finding| finding.fixed).count();
    let verdict = match (report.findings.len() - fixed, fixed) {
        (0, 0) if report.not_checked.is_empty() => "healthy".into(),
        (0, 0) => "no findings".into(),
        (left, 0) => text::count(left, "finding"),
        (left, fixed) => format!("{fixed} fixed, {left} left"),
    };
    let (classes, pools) =
        (text::count(report.node_classes, karpenter::KIND), text::count(report.node_pools, "NodePool"));
    let gaps = if report.not_checked.is_empty() { "" } else { ", but not everything was checked" };
    out + &format!("Examined {classes} and {pools}: {verdict}{gaps}.\n")
}
