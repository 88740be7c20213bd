//! Changes in AWS that drift nodes with no change of a manifest. `terraform` finds them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::{Impact, PathImpact};
use crate::karpenter;
use crate::{spec, text};

pub const AMIS: &str = "amiSelectorTerms";

/// What a plan does to one resource.
#[derive(Clone, Debug)]
pub struct AwsChange {
    pub type_: String,
    pub address: String,
    pub effect: Effect,
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// The cluster gets another version of Kubernetes.
    Upgrade,
    /// The cluster is deleted, or replaced.
    NewCluster,
    /// A resource comes, goes or changes that the selector terms in `field` could select.
    Selection { field: &'static str, before: Option<Selectable>, after: Option<Selectable>, is_replaced: bool },
}

/// What a selector term can ask of a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selectable {
    /// These are by the key of a term, such as `id` or `name`.
    pub attributes: BTreeMap<&'static str, Text>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Text {
    Known(String),
    /// Only its beginning is known before the apply, and that may be empty.
    StartsWith(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Tags {
    #[default]
    Unknown,
    All(BTreeMap<String, Text>),
    /// The resource has this tag, and the plan does not show its others.
    One(String, Text),
}

/// Whether a term selects a resource. Every key of a term must match, so the least of their answers counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Selected {
    No,
    Perhaps,
    Yes,
}

impl AwsChange {
    /// Returns how it bears on the nodes of a class with this spec, if it does.
    pub fn impact_on(&self, spec: &Value) -> Option<PathImpact> {
        let (path, what) = match &self.effect {
            // At v1beta1, a class with no terms gets the family's AMI for the cluster's version.
            Effect::Upgrade
                if karpenter::alias(spec).is_some() || spec::items(spec, "/amiSelectorTerms").is_empty() =>
            {
                (
                    format!("spec.{AMIS}"),
                    "gets another version of Kubernetes, for which the class resolves to other AMIs",
                )
            }
            Effect::Upgrade => return None,
            Effect::NewCluster => ("spec".into(), "is deleted, and no node of it can join another cluster"),
            Effect::Selection { field, before, after, is_replaced } => {
                let terms =
                    spec.get(field).map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
                let [was, is] = [before, after].map(|side| {
                    let selected = side.iter().flat_map(|it| terms.iter().map(|term| it.is_selected_by(term)));
                    selected.max().unwrap_or(Selected::No)
                });
                let what = match (was, is) {
                    (Selected::No, Selected::No) => return None,
                    (Selected::Yes, Selected::Yes) if !is_replaced => return None,
                    (Selected::No, Selected::Yes) => "becomes one of those that the class selects",
                    (Selected::Yes, Selected::No) => "stops being one of those that the class selects",
                    (Selected::Yes, Selected::Yes) => "is replaced, and the class selects it",
                    _ => "changes, and the class may select it before or after",
                };
                (format!("spec.{field}"), what)
            }
        };
        Some(PathImpact { path, impact: Impact::MayReplace, reason: format!("{} {what}", self.address) })
    }
}

impl Selectable {
    fn is_selected_by(&self, term: &Value) -> Selected {
        let asked_for = ["id", "name", "ssmParameter"].into_iter().filter_map(|key| {
            let pattern = term.get(key)?.as_str()?;
            let pattern = if key == "ssmParameter" { parameter_name(pattern) } else { pattern };
            Some(self.attributes.get(key).map_or(Selected::No, |text| text.matches(pattern)))
        });
        let tags = term.get("tags").and_then(Value::as_object).map(|wanted| match &self.tags {
            Tags::Unknown => Selected::Perhaps,
            Tags::One(key, _) if !wanted.contains_key(key) => Selected::No,
            known => {
                let missing = if let Tags::All(_) = known { Selected::No } else { Selected::Perhaps };
                let one = |(key, pattern): (&String, &Value)| {
                    known.get(key).map_or(missing, |text| text.matches(pattern.as_str().unwrap_or_default()))
                };
                wanted.iter().map(one).min().unwrap_or(Selected::No)
            }
        });
        asked_for.chain(tags).min().unwrap_or(Selected::No)
    }
}

/// Returns one spelling for the name of an SSM parameter and for its ARN.
pub fn parameter_name(name_or_arn: &str) -> &str {
    name_or_arn.split_once(":parameter/").map_or(name_or_arn, |(_, name)| name).trim_start_matches('/')
}

impl Tags {
    fn get(&self, key: &str) -> Option<&Text> {
        match self {
            Self::Unknown => None,
            Self::All(tags) => tags.get(key),
            Self::One(own, value) => (own == key).then_some(value),
        }
    }
}

impl Text {
    /// EC2's patterns have `*` for any text, and `?` for at most one character.
    fn matches(&self, pattern: &str) -> Selected {
        let literal = pattern.split(['*', '?']).next().unwrap_or_default();
        match self {
            Self::Known(known) if text::matches(pattern, known) => Selected::Yes,
            Self::Known(known) if text::matches(&pattern.replace('?', "*"), known) => Selected::Perhaps,
            Self::StartsWith(start) if literal.starts_with(start) => Selected::Perhaps,
            Self::StartsWith(start) if literal != pattern && start.starts_with(literal) => Selected::Perhaps,
            _ => Selected::No,
        }
    }
}
