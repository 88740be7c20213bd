//! A plan as a comment on a pull request: the verdict, what needs attention, one table, what an approver looks
//! for, and the details folded.

use std::cmp::Reverse;

use serde_json::Value;

use super::entry::{Action, Entry, Line};
use super::report::{Report, Urgency};
use super::text::{changed_lines, headline, notes, pace, pools, shown, title};
use crate::spec;
use crate::text::{self, one_line};

/// A comment on GitHub holds 65,536 characters. The rest is for whoever posts it.
const COMMENT_BYTES: usize = 60_000;
/// For each of an alert, the table, the gist and one entry's details, so that none of them crowds out the others.
const PART_BYTES: usize = 12_000;

pub fn render(report: &Report) -> String {
    let cluster =
        report.cluster.as_deref().map(|name| format!(" for {}", code(&text::clip(name, 200)))).unwrap_or_default();
    let mut out = format!("### nodeclass-keeper plan{cluster}\n\n**{}** {}\n", report.verdict(), report.tally());

    let attention = |urgency| {
        report.attention(urgency).into_iter().map(|(label, entries)| {
            format!("> - **{label}**: {}\n", text::list(entries.into_iter().map(|entry| code(&title(entry)))))
        })
    };
    let not_judged = report
        .not_judged
        .iter()
        .map(|it| format!("> - **Not judged**: {}: {}\n", code(&format!("{} {}", it.kind, it.name)), code(&it.reason)));
    let cautions = attention(Urgency::Caution).chain(not_judged).collect();
    for (alert, lines) in [("CAUTION", cautions), ("NOTE", Vec::from_iter(attention(Urgency::Routine)))] {
        if !lines.is_empty() {
            out += &format!("\n> [!{alert}]\n{}", within(PART_BYTES, lines, "> - "));
        }
    }

    let is_worth_a_row =
        |it: &&Entry| it.changes() || it.action != Action::None || !it.accepted || !it.warnings.is_empty();
    let mut entries: Vec<_> = report.entries().filter(is_worth_a_row).collect();
    entries.sort_by_key(|it| (it.attention.is_empty(), Reverse(it.nodes.unwrap_or(u32::MAX))));
    if !entries.is_empty() {
        out += "\n| Object | Change | NodePools (nodes) | Pace | Attention |\n|---|---|---|---|---|\n";
        out += &within(PART_BYTES, entries.iter().map(|entry| row(entry)).collect(), "\n");
    }
    let gists = within(PART_BYTES, entries.iter().filter_map(|entry| gist(entry)).collect(), "- ");
    if !gists.is_empty() {
        out += &format!("\n{gists}");
    }
    let gaps: String = report.not_checked.iter().map(|gap| format!("\n<sub>Not checked: {gap}.</sub>\n")).collect();
    let room = COMMENT_BYTES.saturating_sub(out.len() + gaps.len());
    out + &within(room, entries.into_iter().filter_map(details).collect(), "\n") + &gaps
}

/// As many of `parts` as fit in `bytes`, and then a line that begins with `lead` and says how many do not.
fn within(bytes: usize, parts: Vec<String>, lead: &str) -> String {
    let mut out = String::new();
    for (position, part) in parts.iter().enumerate() {
        if out.len() + part.len() > bytes {
            return format!("{out}{lead}{} more left out for length; `-o text` shows all.\n", parts.len() - position);
        }
        out += part;
    }
    out
}

fn row(entry: &Entry) -> String {
    let others =
        entry.warnings.iter().filter(|it| !entry.attention.iter().any(|label| label.contains(&it.reason))).count();
    let others = (others > 0).then(|| text::count(others, "warning"));
    let attention: Vec<_> = entry.attention.iter().map(|label| format!("**{label}**")).chain(others).collect();
    cells([
        format!("{} {}", entry.kind, code(&entry.name)),
        headline(entry),
        pools(entry, code),
        pace(entry, code),
        attention.join(", "),
    ])
}

/// The old and the new AMI, and the hash to approve.
fn gist(entry: &Entry) -> Option<String> {
    let terms = entry.differences.iter().filter(|line| line.path.starts_with("spec.amiSelectorTerms"));
    let side = |of: fn(&Line) -> &Option<Value>| {
        let words = terms.clone().flat_map(of).flat_map(spec::values).filter_map(Value::as_str);
        Some(text::list(words.map(|word| code(&text::clip(word, 200))))).filter(|list| !list.is_empty())
    };
    let ami = match (side(|line| &line.before), side(|line| &line.after)) {
        (Some(old), Some(new)) => Some(format!("AMI {old} → {new}")),
        (Some(old), None) => Some(format!("AMI terms lose {old}")),
        (None, new) => new.filter(|_| entry.action != Action::Create).map(|new| format!("AMI terms gain {new}")),
    };
    let hash = (entry.needs_approval && entry.hold.is_some() && !entry.hash.is_empty())
        .then(|| format!("hash to approve {}", code(&entry.hash)));
    let parts: Vec<_> = ami.into_iter().chain(hash).collect();
    (!parts.is_empty()).then(|| format!("- {}: {}\n", code(&title(entry)), parts.join("; ")))
}

fn details(entry: &Entry) -> Option<String> {
    let value = |value: &Option<Value>| value.as_ref().map(|value| code(&shown(value))).unwrap_or_default();
    let lines = entry.differences.iter().chain(entry.settings.iter().map(|setting| &setting.line));
    let rows = lines.map(|line| {
        let lines = changed_lines(line).map(|lines| format!(" ({lines})")).unwrap_or_default();
        cells([code(&line.path), value(&line.before), value(&line.after) + &lines])
    });
    let rows = within(PART_BYTES / 2, rows.collect(), "\n");
    let table = if rows.is_empty() { rows } else { format!("| Field | Before | After |\n|---|---|---|\n{rows}\n") };
    // A message quotes users and webhooks. In a code span it can hold no link, mention or markup.
    let notes = notes(entry).into_iter().map(|(label, message)| format!("- **{label}**: {}\n", code(&message)));
    let effects = entry.reasons.iter().map(|it| format!("- **{:?}** {}: {}\n", it.impact, code(&it.path), it.reason));
    let body = table + &within(PART_BYTES / 2, notes.chain(effects).collect(), "- ");
    // The name has been checked, so it has no markup.
    let Entry { kind, name, .. } = entry;
    (!body.is_empty())
        .then(|| format!("\n<details><summary>{kind} <code>{name}</code></summary>\n\n{body}\n</details>\n"))
}

fn cells<const N: usize>(cells: [String; N]) -> String {
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

/// A code span that `text` cannot close.
fn code(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    format!("{fence}{pad}{}{pad}{fence}", one_line(text))
}
