//! What is remembered as having failed.

use serde_json::json;

use super::story::told;
use super::trial::parse;
use crate::api::ChangedValue;
use crate::rollout::{Rollout, failed};

#[test]
fn a_release_has_failed_if_its_latest_try_alone_did() {
    for (story, expected) in [
        ("v2", ""),
        ("v2+", ""),
        ("v2!", "v2"),
        ("v2! back+", "v2"),
        ("v2* back", "v2"),
        ("v2 back", "v2"),
        ("v2+* back=1", "v2"),
        ("v2! back+ v3! back+", "v2 v3"),
        ("v2! v3", "v2"),
        ("v2! v3+", "v2"),
        ("v2! v3! back", "v2 v3"),
        ("v2 v3", ""),
        ("v2 pool! back", "v2"),
        // It was not at fault, or has succeeded since.
        ("v2~", ""),
        ("v2!? back!", ""),
        ("v2! back+ v2+", ""),
        // A commit was tried with it.
        ("role=x v2! back", ""),
        ("v2 role=x! back", ""),
        ("role=x v2! back+ v2! back", "v2"),
        ("role=x+ v2! back", "v2"),
    ] {
        let history = told(&format!("adopt+ {story}"));
        let found: Vec<_> = failed::releases(&history).iter().map(|(alias, _)| &alias["al2023@".len()..]).collect();
        assert_eq!(found.join(" "), expected, "{story}");
    }
}

#[test]
fn a_template_has_failed_until_it_succeeds() {
    for (story, template, expected) in [
        ("role=x", "role=x", None),
        ("role=x back", "role=x", None),
        ("role=x!", "role=x", Some(2)),
        ("role=x* back+", "role=x", Some(2)),
        ("role=x! back+", "role=y", None),
        ("role=x! back+ role=x", "role=x", Some(2)),
        ("role=x! back+ role=x! back+", "role=x", Some(4)),
        ("role=x! back+ role=x+", "role=x", None),
        ("role=x!? back!", "role=x", None),
        // Neither a NodePool's edit nor a rollback that fails counts against the template.
        ("role=x+ pool!", "role=x", None),
        ("role=x! back!", "adopt", None),
    ] {
        let history = told(&format!("adopt+ {story}"));
        assert_eq!(failed::template(&history, template).map(Rollout::number), expected, "{story}");
    }
}

#[test]
fn a_failed_change_is_found_in_any_template_that_still_has_it() {
    for (story, edits, expected) in [
        ("role=x! back+", "role=x", Some(2)),
        ("role=x! back+", "role=x tags=y", Some(2)),
        ("role=x! back+", "role=y", None),
        ("role=x! back+", "tags=y", None),
        // The class still has it.
        ("role=x!", "tags=y", Some(2)),
        ("role=x! tags=y", "tags=z", Some(2)),
        ("role=x!", "role=y", None),
        ("role=x! role=y", "tags=z", None),
        // It never failed, was not at fault, or has succeeded since.
        ("role=x back+", "role=x", None),
        ("role=x!? back!", "role=x", None),
        ("role=x! back+ role=x+ role=y+", "role=x", None),
        // Two values of userData look alike once they are hidden.
        ("userData=hidden! back+", "userData=hidden", None),
    ] {
        let value = |(field, after)| parse(&json!({"path": format!("spec.{field}"), "after": after}));
        let values: Vec<ChangedValue> = edits.split(' ').filter_map(|edit| edit.split_once('=')).map(value).collect();
        let history = told(&format!("adopt+ {story}"));
        assert_eq!(failed::change_in(&history, &values).map(Rollout::number), expected, "{story}, then {edits}");
    }
}
