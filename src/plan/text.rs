//! A plan for a terminal, and the phrases that it shares with Markdown.

use std::collections::BTreeMap;

use anstyle::{AnsiColor, Style};
use serde_json::Value;

use super::defaults;
use super::entry::{Action, Entry, Line};
use super::report::{Report, Urgency};
use super::terraform::UNKNOWN;
use crate::api::{Impact, PreflightCheck};
use crate::manifests::DESIRED;
use crate::spec::redact::REDACTED;
use crate::text::{self, one_line};

pub fn render(report: &Report) -> String {
    let paint = |style: Style, text: &str| format!("{style}{}{style:#}", one_line(text));
    let colour = |colour: AnsiColor, text: &str| paint(colour.on_default(), text);
    let mut lines = Vec::new();
    for entry in report.entries() {
        lines.push(paint(Style::new().bold(), &format!("{}: {}", title(entry), headline(entry))));
        for line in entry.differences.iter().chain(entry.settings.iter().map(|setting| &setting.line)) {
            let (sign, hue) = match (&line.before, &line.after) {
                (None, _) => ('+', AnsiColor::Green),
                (_, None) => ('-', AnsiColor::Red),
                _ => ('~', AnsiColor::Yellow),
            };
            lines.push(colour(hue, &format!("  {sign} {}: {}", line.path, values(line))));
        }
        lines
            .extend(entry.reasons.iter().map(|it| one_line(&format!("  {:?}: {}: {}", it.impact, it.path, it.reason))));
        for (label, message) in notes(entry) {
            lines.push(format!("  {} {}", colour(AnsiColor::Cyan, &format!("{label}:")), one_line(&message)));
        }
        lines.push(String::new());
    }
    lines.extend(report.not_checked.iter().map(|gap| one_line(&format!("Not checked: {gap}."))));
    let alarm = AnsiColor::Red.on_default().bold();
    lines.extend(
        report
            .not_judged
            .iter()
            .map(|it| paint(alarm, &format!("Not judged: {} {}: {}.", it.kind, it.name, it.reason))),
    );
    lines.push(format!("{} {}", report.tally(), report.verdict()));
    for (urgency, style) in [(Urgency::Caution, alarm), (Urgency::Routine, Style::new().bold())] {
        for (label, entries) in report.attention(urgency) {
            lines.push(paint(style, &format!("! {label}: {}", text::list(entries.into_iter().map(title)))));
        }
    }
    lines.join("\n") + "\n"
}

/// A DesiredNodeClass goes by its name alone.
pub fn title(entry: &Entry) -> String {
    if entry.kind == DESIRED.1 { entry.name.clone() } else { format!("{} {}", entry.kind, entry.name) }
}

pub fn headline(entry: &Entry) -> String {
    let summary = &entry.summary;
    match entry.action {
        _ if !entry.accepted => summary.clone(),
        Action::None if entry.impact != Impact::None => format!("apply, {summary}"),
        Action::None
            if entry.settings.is_empty() && entry.warnings.iter().any(|it| it.reason == defaults::RESTORED) =>
        {
            "no change, as a default comes back".into()
        }
        Action::None if entry.settings.is_empty() => "no change".into(),
        Action::None => "change of settings".into(),
        Action::Adopt if entry.differences.is_empty() => "adopt, with no change".into(),
        Action::Adopt => format!("adopt, {summary}"),
        Action::Update => format!("update, {summary}"),
        Action::Create if entry.impact == Impact::None => "create".into(),
        Action::Create => format!("create, {summary}"),
        Action::Delete if entry.impact == Impact::None => "delete".into(),
        Action::Delete => format!("delete, {summary}"),
    }
}

/// All else that there is to say of an entry, each with a label.
pub fn notes(entry: &Entry) -> Vec<(String, String)> {
    let mut notes = Vec::new();
    if entry.kind != crate::manifests::POOL.1 && !entry.by_node_pool.is_empty() {
        notes.push(("NodePools".into(), pools(entry, str::to_owned)));
    }
    if !entry.pace.is_empty() {
        notes.push((
            if entry.waves.is_some() { "Pace within a wave" } else { "Pace" }.into(),
            pace(entry, str::to_owned),
        ));
    }
    if entry.was_dry_run && entry.accepted && !entry.differences.is_empty() {
        notes.push(("Dry run".into(), "accepted".into()));
    }
    match entry.preflight {
        PreflightCheck::None => {}
        PreflightCheck::Class => {
            notes.push(("Pre-flight".into(), "Karpenter must first call a copy of the class ready".into()))
        }
        PreflightCheck::Node => {
            notes.push(("Pre-flight".into(), "a node must first boot from a copy of the class".into()))
        }
    }
    notes.extend(entry.waves.clone().map(|waves| ("Waves".into(), waves)));
    notes.extend((!entry.after.is_empty()).then(|| ("After".into(), text::list(&entry.after))));
    if entry.needs_approval && !entry.hash.is_empty() {
        notes.push((if entry.hold.is_some() { "Hash to approve" } else { "Approved" }.into(), entry.hash.clone()));
    }
    notes.extend(entry.hold.iter().map(|hold| (entry.label(hold), hold.message.clone())));
    let losses = entry.settings.iter().filter_map(|it| Some(format!("{}: {}", it.line.path, it.weakens?)));
    notes.extend(losses.map(|loss| ("Guard weakened".into(), loss)));
    let is_said = |message: &str| entry.hold.as_ref().is_some_and(|hold| hold.message.contains(message));
    let warnings = entry.warnings.iter().filter(|warning| !is_said(&warning.message));
    notes.extend(warnings.map(|warning| (format!("Warning ({})", warning.reason), warning.message.clone())));
    notes
}

/// The NodePools that lose nodes, those that lose most first.
pub fn pools(entry: &Entry, quote: fn(&str) -> String) -> String {
    let mut pools: Vec<_> = entry.by_node_pool.iter().collect();
    pools.sort_by_key(|(_, nodes)| std::cmp::Reverse(**nodes));
    text::list(
        pools.into_iter().map(|(name, nodes)| quote(name) + &nodes.map(|n| format!(" ({n})")).unwrap_or_default()),
    )
}

/// How fast they go. NodePools that go alike are told together.
pub fn pace(entry: &Entry, quote: fn(&str) -> String) -> String {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    entry.pace.iter().for_each(|pace| alike.entry(&pace.summary).or_default().push(quote(&pace.node_pool)));
    let is_for_all = alike.len() == 1 && entry.pace.len() == entry.by_node_pool.len();
    let told = |(summary, pools): (&String, Vec<String>)| match is_for_all {
        true if pools.len() == 1 => quote(summary),
        true => format!("{} in each", quote(summary)),
        false => format!("{}: {}", text::list(pools), quote(summary)),
    };
    alike.into_iter().map(told).collect::<Vec<_>>().join("; ")
}

fn values(line: &Line) -> String {
    match (changed_lines(line), line.before.as_ref().map(shown), line.after.as_ref().map(shown)) {
        (Some(lines), ..) => format!("{lines} {REDACTED}"),
        (_, Some(before), Some(after)) => format!("{before} -> {after}"),
        (_, before, after) => before.or(after).unwrap_or_default(),
    }
}

pub fn changed_lines(line: &Line) -> Option<String> {
    line.lines.as_ref().map(|lines| format!("{} added, {} removed", text::count(lines.added, "line"), lines.removed))
}

pub fn shown(value: &Value) -> String {
    let stand_in = [REDACTED, UNKNOWN].into_iter().find(|it| value == it);
    stand_in.map_or_else(|| text::clip(&value.to_string(), 2000), String::from)
}
