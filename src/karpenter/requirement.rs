//! Karpenter's scheduling requirements, judged against a node's labels.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

/// Deprecated keys, and those that Karpenter takes them for.
const RENAMED: [(&str, &str); 6] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.ebs.csi.aws.com/zone", "topology.kubernetes.io/zone"),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// How many values of the key the instance types of one launch must have between them.
    #[serde(skip_serializing)]
    pub min_values: Option<usize>,
}

impl Requirement {
    pub fn one_of(key: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let values = values.into_iter().map(Into::into).collect();
        Self { key: key.into(), operator: "In".into(), values, min_values: None }
    }

    /// Whether a node whose label `key` is `value` meets it.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let number = |text: &str| text.parse::<i64>().ok();
        let order = || Some(number(value?)?.cmp(&number(self.values.first()?)?));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            "Gte" => order().is_some_and(|order| order.is_ge()),
            "Lte" => order().is_some_and(|order| order.is_le()),
            _ => false,
        }
    }
}

pub fn current_key(key: &str) -> &str {
    RENAMED.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new)
}

/// All of a NodePool's requirements on one key, which Karpenter intersects before it judges a node.
#[derive(Debug, Default, PartialEq)]
pub struct Combined<'a>(Vec<&'a Requirement>);

pub type ByKey<'a> = BTreeMap<&'a str, Combined<'a>>;

pub fn by_key<'a>(requirements: impl IntoIterator<Item = &'a Requirement>) -> ByKey<'a> {
    let mut combined = ByKey::new();
    requirements.into_iter().for_each(|it| combined.entry(current_key(&it.key)).or_default().0.push(it));
    combined
}

/// Whether a node may have this value for `key`. With no requirement on it, any will do.
pub fn admits(wanted: &ByKey, key: &str, value: Option<&str>) -> bool {
    wanted.get(key).is_none_or(|combined| combined.admits(value))
}

/// Such as `In m5, c5 and NotIn c5`.
impl fmt::Display for Combined<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let one = |it: &&Requirement| format!("{} {}", it.operator, text::list(&it.values)).trim_end().to_owned();
        f.write_str(&text::clip(&self.0.iter().map(one).collect::<Vec<_>>().join(" and "), 160))
    }
}

impl<'a> Combined<'a> {
    /// The values that it admits, if it lists them.
    pub fn listed(&self) -> Option<Vec<&'a str>> {
        let listed = self.0.iter().find(|it| it.operator == "In")?;
        Some(listed.values.iter().map(String::as_str).filter(|value| self.admits(Some(value))).collect())
    }

    pub fn min_values(&self) -> Option<usize> {
        self.0.iter().filter_map(|it| it.min_values).max()
    }

    /// Whether there is any value that it admits.
    pub fn admits_some(&self) -> bool {
        samples(&self.0).any(|value| self.admits(Some(&value)))
    }

    /// Whether a node with this value of the label is free of drift.
    ///
    /// A node without the label passes if the intersection reads as `NotIn` or `DoesNotExist`, which is not the same
    /// as passing each requirement: `Exists` with `NotIn` reads as `NotIn`, and a contradiction as `DoesNotExist`.
    pub fn admits(&self, value: Option<&str>) -> bool {
        if value.is_some() || self.0.is_empty() {
            return self.0.iter().all(|requirement| requirement.admits(value));
        }
        let with = |operator: &'static str| self.0.iter().filter(move |it| it.operator == operator);
        if let Some(listed) = with("In").chain(with("DoesNotExist")).next() {
            return !listed.values.iter().any(|value| self.admits(Some(value)));
        }
        let bounds = |operator, step: i64| {
            with(operator).filter_map(move |it| Some(it.values.first()?.parse::<i64>().ok()?.saturating_add(step)))
        };
        let (least, most) =
            (bounds("Gt", 1).chain(bounds("Gte", 0)).max(), bounds("Lt", -1).chain(bounds("Lte", 0)).min());
        let is_within = |value: &String| {
            let range = least.unwrap_or(i64::MIN)..=most.unwrap_or(i64::MAX);
            least.or(most).is_none() || value.parse().is_ok_and(|number| range.contains(&number))
        };
        least.zip(most).is_some_and(|(least, most)| least > most)
            || with("NotIn").flat_map(|it| &it.values).any(is_within)
    }

    /// Whether some node that `earlier` admits is not admitted any more.
    pub fn is_narrower_than(&self, earlier: &Self) -> bool {
        let mut values = samples(&self.0).chain(samples(&earlier.0)).map(Some).chain([None]);
        values.any(|value| earlier.admits(value.as_deref()) && !self.admits(value.as_deref()))
    }
}

/// Values that no requirement names all fare alike, apart from those on either side of a bound. So these few stand for
/// them all.
fn samples(requirements: &[&Requirement]) -> impl Iterator<Item = String> {
    let named = requirements.iter().flat_map(|it| it.values.iter().cloned());
    let numbers = named.clone().filter_map(|value| value.parse::<i64>().ok());
    let beside = numbers.flat_map(|n| [n.saturating_sub(1), n.saturating_add(1)]).map(|n| n.to_string());
    named.chain(beside).chain(["any other".into()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Vec<Requirement> {
        let one = |text: &str| {
            let mut words = text.split_whitespace();
            Requirement { operator: words.next().unwrap().into(), ..Requirement::one_of("k", words) }
        };
        text.split_terminator(',').map(one).collect()
    }

    #[test]
    fn a_missing_label_is_judged_by_the_intersection() {
        for (text, expected) in [
            ("In a", false),
            ("Exists, NotIn a", true),
            ("In a, In b", true),
            ("In a b, NotIn a", false),
            ("Gt 4, Lt 5", true),
            ("Gt 4, NotIn 2", false),
            ("Gt 4, NotIn 8", true),
            ("NotIn", false),
        ] {
            assert_eq!(by_key(&parse(text))["k"].admits(None), expected, "{text}");
        }
    }

    #[test]
    fn only_an_edit_that_could_exclude_a_node_is_narrower() {
        for (old, new, expected) in [
            ("In a", "In b a", false),
            ("In a b", "In a", true),
            ("Gt 4", "Gte 5", false),
            ("Gt 4", "Gt 5", true),
            ("In 8", "Lt 9", false),
            ("NotIn a", "Exists", true),
            ("", "NotIn a", true),
            ("In a", "", false),
        ] {
            let (before, after) = (parse(old), parse(new));
            let [before, after] = [&before, &after].map(|all| by_key(all).remove("k").unwrap_or_default());
            assert_eq!(after.is_narrower_than(&before), expected, "{old} -> {new}");
        }
    }

    #[test]
    fn a_missing_label_meets_only_the_negative_operators() {
        for (operator, expected) in [
            ("In", [true, false, false]),
            ("NotIn", [false, true, true]),
            ("Exists", [true, true, false]),
            ("DoesNotExist", [false, false, true]),
            ("Gt", [false, true, false]),
            ("Lte", [true, false, false]),
        ] {
            let requirement = Requirement { operator: operator.into(), ..Requirement::one_of("cpu", ["4"]) };
            assert_eq!([Some("4"), Some("16"), None].map(|value| requirement.admits(value)), expected, "{operator}");
        }
    }
}
