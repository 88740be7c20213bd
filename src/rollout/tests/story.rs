//! Histories that are told in words, with one word for each rollout.

use std::sync::Arc;

use serde_json::json;

use super::trial::{at, parse};
use crate::api::{Change, Evidence, NodeClassRolloutSpec, Phase, RolloutCause, Source};
use crate::rollout::{History, Rollout, RolloutWrite};

pub fn change(path: &str) -> Change {
    parse(&json!({"hash": "", "impact": "MayReplace", "paths": [path], "reasons": []}))
}

/// Returns the history of the class `a`, whose rollouts begin 100 s apart.
///
/// | Word | Rollout | Suffix | It then |
/// |---|---|---|---|
/// | `adopt` | the adoption | `+` | succeeds |
/// | `role=x` | a commit that sets one field | `!` | fails |
/// | `v2` | a release | `~` | has a failure that is unrelated |
/// | `pool` | an edit of a NodePool | `*` | is aborted |
/// | `back`, `back=1` | a rollback, and one to `a-1` | `?` | turns out not to be at fault |
/// | `gate=x` | a commit at the gate, of the template `role=x` | | |
pub fn told(words: &str) -> History {
    let mut history = History::new("a", []);
    for (word, second) in words.split_whitespace().zip((0..).step_by(100)) {
        tell(&mut history, word, second);
    }
    history
}

pub fn tell(history: &mut History, word: &str, second: i64) {
    let (kind, suffixes) = word.split_at(word.find(['+', '!', '~', '*', '?']).unwrap_or(word.len()));
    let mut rollout = Rollout::starting(spec(kind, history), at(second));
    if kind.starts_with("gate") {
        rollout.status = Default::default();
    } else {
        rollout.spec.write_id = Some(second.to_string());
        rollout.status.baseline = Some(Arc::default());
    }
    history.add(rollout);
    for suffix in suffixes.chars() {
        let latest = history.latest_mut().unwrap();
        match suffix {
            '+' => latest.succeed(at(second + 50)),
            '*' => latest.request_abort("ada", at(second + 60)),
            '?' => latest.status.not_at_fault = true,
            _ => fail(latest, suffix == '~'),
        }
    }
}

pub fn fail(rollout: &mut Rollout, unrelated: bool) {
    rollout.halt("It broke.");
    rollout
        .status
        .evidence
        .push(Evidence { unrelated, ..Evidence::failing(Source::Class, "the class", "It broke".into()) });
}

/// The word itself serves as the template's hash, and as the digest of its spec.
fn spec(kind: &str, history: &History) -> NodeClassRolloutSpec {
    let of = |cause, template: &str, change| NodeClassRolloutSpec {
        cause,
        change,
        summary: template.into(),
        template_hash: template.into(),
        spec_digest: template.into(),
        revision: Some(json!(template).into()),
        ..Default::default()
    };
    match kind.split_once('=').unwrap_or((kind, "")) {
        ("adopt", _) => of(RolloutCause::Adoption, kind, None),
        ("pool", _) => history.unchanged_class(RolloutCause::NodePool, kind.into()),
        ("back", number) => {
            let target = history.get(&format!("a-{number}")).map(Arc::as_ref).or(history.stable()).unwrap();
            let spec = of(RolloutCause::Rollback, &target.spec.spec_digest, Some(change("spec.role")));
            NodeClassRolloutSpec { rollback_to: Some(target.name().into()), ..spec }
        }
        ("gate", value) => spec(&format!("role={value}"), history),
        (version, "") => NodeClassRolloutSpec {
            release: Some(format!("al2023@{version}")),
            ..of(RolloutCause::Release, kind, Some(change("spec.amiSelectorTerms[0].alias")))
        },
        (field, value) => {
            let path = format!("spec.{field}");
            let values = parse(&json!([{"path": path, "after": value}]));
            of(RolloutCause::Template, kind, Some(Change { values, ..change(&path) }))
        }
    }
}

/// Returns the phases of all rollouts, in the order of their numbers.
pub fn phases(history: &History) -> Vec<Phase> {
    let mut all: Vec<_> = history.iter().collect();
    all.sort_by_key(|rollout| rollout.number());
    all.iter().map(|rollout| rollout.status.phase).collect()
}

/// Returns what is stored after at most so many of the writes that lead from `stored` to `wanted`.
pub fn stored_after(wanted: &History, stored: &History, writes: usize) -> History {
    let mut stored = stored.clone();
    for _ in 0..writes.min(100) {
        let (name, kept) = match wanted.next_write(&stored) {
            Some(RolloutWrite::Create(it) | RolloutWrite::Update(it)) => {
                (it.name().to_owned(), Some(parse(&json!(it))))
            }
            Some(RolloutWrite::Delete(it)) => (it.name().to_owned(), None),
            None => break,
        };
        stored = History::new("a", stored.iter().filter(|it| it.name() != name).cloned().chain(kept));
    }
    stored
}
