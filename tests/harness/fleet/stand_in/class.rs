//! A class's hash, finalizer and status.

use serde_json::{Value, json};

use super::{awaited, passed, verdict, with_ready};
use crate::harness::fleet::objects::*;
use crate::harness::fleet::{Account, Resource};
use crate::harness::{Release, condition, karpenter};

const USER_DATA_LIMIT: usize = 16384;

pub fn reconcile(client: &Client, account: &Account, class: &mut Value, claims: &[Value]) {
    if is_deleted(class) {
        if !claims.iter().any(|claim| claim["spec"]["nodeClassRef"]["name"] == name(class)) {
            client.patch(class, json!({"metadata": {"finalizers": null}}));
        }
        return;
    }
    let metadata = json!({"annotations": hash(class), "finalizers": ["karpenter.k8s.aws/termination"]});
    client.patch(class, json!({"metadata": metadata}));
    let status = status(account, class);
    client.patch(class, json!({"status": status}));
}

/// The annotations for the class, and for each claim that is launched from it.
pub fn hash(class: &Value) -> Value {
    karpenter::annotations(Release::V1_14, &class["spec"])
}

pub fn user_data(class: &Value) -> String {
    format!("{}\n# kubelet: {}\n", text(&class["spec"]["userData"]), class["spec"]["kubelet"])
}

fn status(account: &Account, class: &Value) -> Value {
    let spec = &class["spec"];
    let subnets = select(&account.subnets, &spec["subnetSelectorTerms"]);
    let subnets: Vec<_> = subnets.map(|subnet| json!({"id": subnet.id, "zone": subnet.zone})).collect();
    let groups = select(&account.security_groups, &spec["securityGroupSelectorTerms"]);
    let groups: Vec<_> = groups.map(|group| json!({"id": group.id, "name": group.name})).collect();
    let mut amis = amis(account, &spec["amiSelectorTerms"]);

    let resolved = |found: &[Value], one: &str, reason: &str| match found {
        [] => {
            verdict(class, &format!("{one}sReady"), "False", reason, &format!("{one}Selector did not match any {one}s"))
        }
        _ => passed(class, &format!("{one}sReady")),
    };
    // An alias that does not exist is an error, which leaves the AMIs and their condition as they were.
    let amis_ready = if amis.is_empty() && spec["amiSelectorTerms"][0]["alias"].is_string() {
        amis = items(&class["status"]["amis"]).to_vec();
        Some(condition(class, "AMIsReady").clone()).filter(Value::is_object).unwrap_or(awaited(class, "AMIsReady"))
    } else {
        resolved(&amis, "AMI", "AMINotFound")
    };
    let mut conditions = vec![
        amis_ready,
        resolved(&subnets, "Subnet", "SubnetsNotFound"),
        resolved(&groups, "SecurityGroup", "SecurityGroupsNotFound"),
        passed(class, "InstanceProfileReady"),
    ];
    conditions.push(validation(class, &conditions));
    let some = |list: Vec<Value>| (!list.is_empty()).then_some(list);
    json!({
        "amis": some(amis), "subnets": some(subnets), "securityGroups": some(groups),
        "instanceProfile": spec.get("instanceProfile").unwrap_or(&spec["role"]), "conditions": with_ready(class, conditions),
    })
}

fn validation(class: &Value, dependencies: &[Value]) -> Value {
    const TYPE: &str = "ValidationSucceeded";
    let unmet = ["False", "Unknown"].into_iter().find(|status| dependencies.iter().any(|one| one["status"] == *status));
    match unmet {
        Some(status) => verdict(class, TYPE, status, "DependenciesNotReady", "the selectors have not resolved"),
        None if user_data(class).len() > USER_DATA_LIMIT => {
            verdict(class, TYPE, "False", "UserDataSizeLimitExceeded", "the user data is too large")
        }
        None => passed(class, TYPE),
    }
}

/// The newest match for each architecture.
fn amis(account: &Account, terms: &Value) -> Vec<Value> {
    let newest = |arch: &str| {
        let exists = |image: &Resource| terms[0]["alias"].is_null() || account.is_for_this_cluster(image);
        let image = select(&account.images, terms).filter(|image| image.arch == arch && exists(image)).last()?;
        let requirement = json!({"key": "kubernetes.io/arch", "operator": "In", "values": [arch]});
        Some(json!({"id": image.id, "name": image.name, "requirements": [requirement]}))
    };
    ["amd64", "arm64"].into_iter().filter_map(newest).collect()
}

fn select<'a>(resources: &'a [Resource], terms: &'a Value) -> impl Iterator<Item = &'a Resource> {
    let like = |pattern: &str, value: &str| {
        pattern.strip_suffix('*').map_or(pattern == value, |start| value.starts_with(start))
    };
    let matches = move |resource: &Resource, field: &str, wanted: &Value| match field {
        "id" => *wanted == resource.id,
        "name" => like(text(wanted), &resource.name),
        "alias" => like(&text(wanted).replace("@latest", "@*"), &resource.alias),
        "tags" => wanted
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, pattern)| resource.tags.get(key).is_some_and(|value| like(text(pattern), value))),
        other => other == "owner",
    };
    resources.iter().filter(move |resource| {
        let mut terms = items(terms).iter().filter_map(Value::as_object);
        terms.any(|term| term.iter().all(|(field, wanted)| matches(resource, field, wanted)))
    })
}
