//! A freeze, as the annotations of its class record it. Every later release must read what this one writes.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::Class;
use crate::api::FROZEN;
use crate::text;

const BY: &str = "nodeclass-keeper.dev/frozen-by";
const REASON: &str = "nodeclass-keeper.dev/frozen-reason";
const UNTIL: &str = "nodeclass-keeper.dev/frozen-until";

/// Its JSON form is public interface.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Freeze {
    pub since: Timestamp,
    /// The user that the command gave for itself.
    pub by: Option<String>,
    pub reason: Option<String>,
    /// None means that it lasts until `thaw`.
    pub until: Option<Timestamp>,
}

impl Freeze {
    pub fn of(class: &Class) -> Option<Self> {
        let text = |key| class.metadata.annotation(key).map(|text| text::clip(text, 256));
        Some(Self {
            since: text(FROZEN)?.parse().unwrap_or_default(),
            by: text(BY),
            reason: text(REASON),
            until: text(UNTIL).and_then(|time| time.parse().ok()),
        })
    }

    /// Returns the merge patch that leaves a class with this freeze, or with none. It applies only to the class as it was read.
    pub fn patch(freeze: Option<&Self>, class: &Class) -> Value {
        let annotations = json!({
            FROZEN: freeze.map(|it| it.since),
            BY: freeze.and_then(|it| it.by.as_ref()),
            REASON: freeze.and_then(|it| it.reason.as_ref()),
            UNTIL: freeze.and_then(|it| it.until),
        });
        json!({"metadata": {"resourceVersion": class.resource_version, "annotations": annotations}})
    }

    /// Returns the freeze that follows when this one is asked for on top of `earlier`. Someone may be relying on that one,
    /// so it is never shortened.
    pub fn after(&self, earlier: Self) -> Self {
        let lasts_longer = earlier.until.is_some_and(|end| self.until.is_none_or(|until| until > end));
        match (lasts_longer, &self.reason) {
            (false, None) => earlier,
            _ => Self {
                since: earlier.since,
                by: self.by.clone(),
                reason: self.reason.clone().or(earlier.reason),
                until: if lasts_longer { self.until } else { earlier.until },
            },
        }
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

/// Such as `ada froze it at 2026-03-01 03:00 UTC, until 2026-03-01 05:00 UTC, for "INC-4312"`.
impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = |time: Timestamp| time.strftime("%F %R UTC");
        write!(f, "{} froze it at {}", text::one_line(self.by.as_deref().unwrap_or("someone")), shown(self.since))?;
        self.until.map_or(Ok(()), |until| write!(f, ", until {}", shown(until)))?;
        self.reason.as_ref().map_or(Ok(()), |reason| write!(f, ", for \"{}\"", text::one_line(reason)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn freeze(by: &str, reason: Option<&str>, until: Option<i64>) -> Freeze {
        let until = until.map(|second| Timestamp::from_second(second).unwrap());
        Freeze { by: Some(by.into()), reason: reason.map(String::from), until, ..Freeze::default() }
    }

    #[test]
    fn a_second_freeze_can_lengthen_the_first_or_give_a_reason_and_never_shortens_it() {
        for (first, second, expected) in [
            (None, Some(9), ("ada", None)),
            (None, None, ("ada", None)),
            (Some(9), Some(5), ("ada", Some(9))),
            (Some(5), Some(9), ("bob", Some(9))),
            (Some(5), None, ("bob", None)),
        ] {
            let earlier = freeze("ada", Some("outage"), first);
            assert_eq!(
                freeze("bob", None, second).after(earlier.clone()),
                freeze(expected.0, Some("outage"), expected.1)
            );
            assert_eq!(freeze("bob", Some("sale"), second).after(earlier), freeze("bob", Some("sale"), expected.1));
        }
    }

    #[test]
    fn a_freeze_of_the_last_release_lasts_until_it_is_thawed() {
        let class =
            serde_json::from_value(json!({"metadata": {"annotations": {FROZEN: "2026-03-01T03:00:00Z"}}})).unwrap();
        let read = Freeze::of(&class).unwrap();
        assert_eq!(
            (read.to_string().as_str(), read.has_ended(Timestamp::MAX)),
            ("someone froze it at 2026-03-01 03:00 UTC", false)
        );
    }
}
