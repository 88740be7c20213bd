//! Format `v1:` of the record. It was stored twice: in status, and in an annotation on the class.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::v3::{Keeping, Lag, Rollout, State};
use crate::api::{Change, Template};
use crate::class::{Missed, Revision, stored};
use crate::karpenter::{Class, tag};

/// The operator removes it in the write that sets the mark.
pub const ANNOTATION: &str = "nodeclass-keeper.dev/record";

#[derive(Deserialize)]
struct Record {
    name: String,
    revision: u64,
    template: Arc<Template>,
    ignore: Vec<String>,
    additions: Value,
    tag: tag::State,
    change: Option<Change>,
    rollout: Option<Lag>,
    missed: Option<Missed>,
}

const FORMAT: &str = "v1:";

pub fn is(text: &str) -> bool {
    text.starts_with(FORMAT)
}

pub fn decode(name: &str, text: &str) -> Option<Keeping> {
    let is_whole = |old: &Record| old.name == name && old.template.spec.is_object() && old.additions.is_object();
    let Record { revision, template, ignore, additions, tag, change, rollout, missed, .. } =
        stored::decode(text.strip_prefix(FORMAT)?).filter(is_whole)?;
    // This format did not remember ignored values.
    let ignored = ignore.is_empty().then(|| json!({}));
    let revision = Revision { number: revision, template, ignore, additions, ignored, tag, ..Revision::default() };
    Some(Keeping {
        in_force: Arc::new(revision.sealed()),
        // Nor did it note the end of a rollout, or the spec before it.
        rollout: rollout.map_or_else(Rollout::default, |lag| Rollout {
            state: State::Proven,
            since: Some(lag.time),
            lag: Some(lag),
            ..Rollout::default()
        }),
        change,
        missed,
    })
}

/// The copy on the class. Whoever may write the class may have put it there, so no value is ever taken from it.
pub fn on(class: &Class) -> Option<Keeping> {
    decode(&class.name, class.metadata.annotation(ANNOTATION)?)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::karpenter::Release;

    /// It is never edited: clusters hold records like it.
    const STORED: &str = include_str!("v1.json");

    fn stored() -> String {
        format!("v1:{}", BASE64_STANDARD.encode(STORED))
    }

    #[test]
    fn a_stored_record_opens_whole_and_keeps_its_tag() {
        let Keeping { in_force, rollout, change, missed, .. } = decode("gpu", &stored()).unwrap();
        let Lag { time, rest } = rollout.lag.unwrap();
        let lag = json!({"time": time, "outdated": rest.outdated, "unhashed": rest.unhashed});
        let opened = json!({
            "name": "gpu", "revision": in_force.number, "template": in_force.template, "ignore": in_force.ignore,
            "additions": in_force.additions, "tag": in_force.tag, "change": change, "rollout": lag,
            "missed": missed,
        });
        assert_eq!(opened, serde_json::from_str::<Value>(STORED).unwrap());
        assert_eq!(in_force.tag.tag().as_deref(), Some("h3284980cb38edde"));
        let reverted = in_force.tag.after(&in_force.template.spec, &json!({}), Release::of(None, "v1"), true);
        assert_eq!(reverted.tag(), None);
    }

    #[test]
    fn a_garbled_or_foreign_record_is_no_record() {
        assert!(decode("copy-of-gpu", &stored()).is_none());
        for text in ["", "v1:", "v1:!", "v1:e30=", &stored().replace("v1:", "v9:")] {
            assert!(decode("gpu", text).is_none(), "{text}");
        }
    }
}
