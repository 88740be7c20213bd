//! The resources of the AWS provider that decide what a class launches.

use serde_json::Value;

use super::resource::{UNKNOWN, fill_unknown, has_action};
use crate::plan::aws::{AMIS, Effect, Selectable, Tags, Text, parameter_name};

const CLUSTER: &str = "aws_eks_cluster";
const TAG: &str = "aws_ec2_tag";
const PARAMETER: &str = "aws_ssm_parameter";

/// The field of a class that selects each kind of resource, how its ids begin, and its types in Terraform.
const SELECTED: [(&str, &str, &[&str]); 5] = [
    ("securityGroupSelectorTerms", "sg-", &["aws_security_group", "aws_default_security_group"]),
    ("subnetSelectorTerms", "subnet-", &["aws_subnet", "aws_default_subnet"]),
    (AMIS, "ami-", &["aws_ami", "aws_ami_copy", "aws_ami_from_instance", PARAMETER]),
    ("capacityReservationSelectorTerms", "cr-", &["aws_ec2_capacity_reservation"]),
    ("placementGroupSelector", "pg-", &["aws_placement_group"]),
];

pub fn is_relevant(type_: &str) -> bool {
    [CLUSTER, TAG].contains(&type_) || SELECTED.iter().any(|(.., types)| types.contains(&type_))
}

/// Returns nothing for a change that no class could notice, such as a new rule in a security group.
pub fn effects(type_: &str, change: &Value, has_default_tags: bool) -> Vec<Effect> {
    let is_deleted = has_action(change, "delete");
    if !(is_deleted || has_action(change, "create") || has_action(change, "update")) {
        return Vec::new();
    }
    let side = |name: &str| change.get(name).filter(|values| values.is_object()).cloned();
    // What Terraform forgets stays in AWS.
    let (before, mut after) = (side("before").filter(|_| !has_action(change, "forget")), side("after"));
    after.iter_mut().zip(change.get("after_unknown")).for_each(|(values, mask)| fill_unknown(values, mask));
    let differs =
        |key: &str| before.as_ref().zip(after.as_ref()).is_some_and(|(old, new)| old.get(key) != new.get(key));
    if type_ == CLUSTER {
        let upgrade = differs("version").then_some(Effect::Upgrade);
        return Vec::from_iter(if is_deleted { Some(Effect::NewCluster) } else { upgrade });
    }

    let is_replaced = match type_ {
        PARAMETER => ["value", "insecure_value", "value_wo_version"].into_iter().any(differs),
        TAG => differs("resource_id"),
        _ => is_deleted,
    };
    let fields = SELECTED.iter().filter(|(_, prefix, types)| {
        let may_tag_one =
            |values: &Value| text(values, "resource_id").is_some_and(|id| id == UNKNOWN || id.starts_with(prefix));
        types.contains(&type_) || (type_ == TAG && before.iter().chain(&after).any(may_tag_one))
    });
    let [old, new] =
        [&before, &after].map(|side| side.as_ref().map(|values| selectable(type_, values, has_default_tags)));
    let selection = |field| Effect::Selection { field, before: old.clone(), after: new.clone(), is_replaced };
    fields.filter(|_| is_replaced || old != new).map(|(field, ..)| selection(field)).collect()
}

fn text<'a>(values: &'a Value, key: &str) -> Option<&'a str> {
    values.get(key)?.as_str()
}

fn known_or(text: &str, start: Option<&str>) -> Text {
    match text {
        UNKNOWN => Text::StartsWith(start.filter(|start| *start != UNKNOWN).unwrap_or_default().into()),
        _ => Text::Known(text.into()),
    }
}

fn selectable(type_: &str, values: &Value, has_default_tags: bool) -> Selectable {
    let name = text(values, "name").map(|name| known_or(name, text(values, "name_prefix")));
    // No class can name an id that does not exist yet.
    let id = text(values, "placement_group_id").or(text(values, "id")).filter(|id| *id != UNKNOWN);
    let (attributes, tags) = match (type_, text(values, "key")) {
        (TAG, Some(key)) if key != UNKNOWN => {
            (Vec::new(), Tags::One(key.into(), known_or(text(values, "value").unwrap_or_default(), None)))
        }
        (TAG, _) => (Vec::new(), Tags::Unknown),
        (PARAMETER, _) => {
            let name = text(values, "name").map(|name| known_or(parameter_name(name), None));
            (vec![("ssmParameter", name)], Tags::All(Default::default()))
        }
        _ => (vec![("name", name), ("id", id.map(|id| Text::Known(id.into())))], tags(values, has_default_tags)),
    };
    let attributes = attributes.into_iter().filter_map(|(key, text)| Some((key, text?))).collect();
    Selectable { attributes, tags }
}

/// `tags_all` adds the provider's default tags, and is unknown even for a new resource that has no tag.
fn tags(values: &Value, has_default_tags: bool) -> Tags {
    let is_unknown = |key| text(values, key) == Some(UNKNOWN);
    if is_unknown("tags") || (has_default_tags && is_unknown("tags_all")) {
        return Tags::Unknown;
    }
    let all = ["tags_all", "tags"].into_iter().filter_map(|key| values.get(key)?.as_object()).flatten();
    Tags::All(all.filter_map(|(key, value)| Some((key.clone(), known_or(value.as_str()?, None)))).collect())
}
