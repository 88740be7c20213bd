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
    /// so a shorter one changes nothing.
    pub fn after(&self, earlier: Self) -> Self {
        if earlier.has_ended(self.since) {
            return self.clone();
        }
        if earlier.outlasts(self) || (earlier.until == self.until && self.reason.is_none()) {
            return earlier;
        }
        Self { reason: self.reason.clone().or(earlier.reason), ..self.clone() }
    }

    pub fn outlasts(&self, other: &Self) -> bool {
        self.until.unwrap_or(Timestamp::MAX) > other.until.unwrap_or(Timestamp::MAX)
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
        let since = Timestamp::from_second(if by == "ada" { 1 } else { 3 }).unwrap();
        Freeze { since, by: Some(by.into()), reason: reason.map(String::from), until }
    }

    #[test]
    fn a_second_freeze_can_lengthen_the_first_or_give_a_reason_and_a_shorter_one_changes_nothing() {
        for (first, second, reason, expected) in [
            (None, Some(9), Some("sale"), freeze("ada", Some("outage"), None)),
            (Some(9), Some(5), None, freeze("ada", Some("outage"), Some(9))),
            (None, None, None, freeze("ada", Some("outage"), None)),
            (None, None, Some("sale"), freeze("bob", Some("sale"), None)),
            (Some(5), Some(9), None, freeze("bob", Some("outage"), Some(9))),
            (Some(5), None, Some("sale"), freeze("bob", Some("sale"), None)),
        ] {
            assert_eq!(freeze("bob", reason, second).after(freeze("ada", Some("outage"), first)), expected);
        }
    }

    #[test]
    fn a_freeze_inherits_nothing_from_one_that_has_ended() {
        let second = freeze("bob", None, Some(9));
        assert_eq!(second.after(freeze("ada", Some("outage"), Some(2))), second);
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
