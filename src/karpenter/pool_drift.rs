//! Which nodes an edit of a NodePool replaces.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::blind_spot::unpaired;
use super::requirement::{self, Combined, Requirement};
use super::{Class, NodeClaim, NodePool, Stage, pool_hash};
use crate::api::{Impact, Metadata, PathImpact};
use crate::spec::{self, Difference, Path, duration};
use crate::text;

pub const HASH: &str = "karpenter.sh/nodepool-hash";
pub const HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";

/// Returns the NodePool's hash that is stamped on a NodePool or a NodeClaim.
pub(super) fn hash_on(metadata: &crate::meta::Meta) -> Option<Box<str>> {
    super::versioned(metadata.annotation(HASH_VERSION), metadata.annotation(HASH)).map(Into::into)
}

/// A NodeClaim with all that its NodePool is compared with, which is more than the operator keeps.
pub struct Member {
    pub claim: Arc<NodeClaim>,
    labels: BTreeMap<String, String>,
    pool_hash: Option<String>,
}

impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
        }
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let Wire { mut metadata } = serde_json::from_str(raw.get()).map_err(D::Error::custom)?;
        let current = |(key, value): (String, String)| (requirement::current_key(&key).to_owned(), value);
        Ok(Self {
            claim: serde_json::from_str(raw.get()).map_err(D::Error::custom)?,
            pool_hash: metadata.annotations.remove(HASH),
            labels: metadata.labels.into_iter().map(current).collect(),
        })
    }
}

impl Member {
    /// Until its launch a NodeClaim lacks most labels, and they cannot count against it.
    fn meets(&self, key: &str, requirements: &Combined) -> bool {
        let value = self.labels.get(key).map(String::as_str);
        (value.is_none() && self.claim.stage == Stage::Pending) || requirements.admits(value)
    }
}

/// A NodePool as it is stored, before or after an edit.
#[derive(Clone, Copy)]
pub struct Pool<'a> {
    pub metadata: &'a Metadata,
    pub spec: &'a Value,
}

/// The effects, gravest first, and those of the pool's `members` that they replace or may. Those are none if NodeClaims
/// cannot be read.
pub fn predict(old: Pool, new: Pool, members: Option<&[&Member]>) -> (Vec<PathImpact>, Option<Vec<Arc<NodeClaim>>>) {
    let differences = spec::diff(&Path::spec(), &as_decoded(new.spec), &as_decoded(old.spec));
    let mut effects: Vec<_> = differences.iter().map(|difference| effect(difference, old)).collect();
    if old.metadata.annotation(NodePool::OLD_KUBELET) != new.metadata.annotation(NodePool::OLD_KUBELET) {
        let path = Path::new(["metadata", "annotations", NodePool::OLD_KUBELET]).to_string();
        let reason = "on Karpenter 1.0 it takes the place of the class's kubelet, and nodes drift if the two differ";
        effects.push(PathImpact { path, impact: Impact::MayReplace, reason: reason.into() });
    }
    let has = |impact| effects.iter().any(|effect| effect.impact == impact);
    let (old_hash, new_hash) = (pool_hash::hash(old.spec), pool_hash::hash(new.spec));
    let is_hash_known = old.metadata.annotation(HASH) == Some(&old_hash) && old_hash != new_hash;
    let is_spared = |member: &Member| is_hash_known && member.pool_hash.as_ref() == Some(&new_hash);
    let staying = || members.into_iter().flatten().filter(|member| member.claim.deleted_at.is_none());
    let is_reached = |member: &Member| has(Impact::MayReplace) || (has(Impact::Replace) && !is_spared(member));
    let mut replaced: BTreeSet<_> = staying().filter(|it| is_reached(it)).map(|it| &it.claim.name).collect();

    let (old_list, new_list) = (requirements(old.spec).unwrap_or_default(), requirements(new.spec).unwrap_or_default());
    let (before, after, any) = (requirement::by_key(&old_list), requirement::by_key(&new_list), Combined::default());
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (before, after) = (before.get(key).unwrap_or(&any), after.get(key).unwrap_or(&any));
        if before == after {
            continue;
        }
        let excluded: Vec<_> = staying().filter(|it| it.meets(key, before) && !it.meets(key, after)).collect();
        let (impact, reason) = match (members, excluded.len()) {
            _ if !after.is_narrower_than(before) => (Impact::None, "every node that met it still does".into()),
            (None, _) => (Impact::MayReplace, "nodes whose label does not meet it are replaced".into()),
            (Some(_), 0) => (Impact::None, "no running node stops meeting it".into()),
            (Some(_), n) => (Impact::Replace, format!("it excludes {}", text::count(n, "running node"))),
        };
        replaced.extend(excluded.iter().map(|member| &member.claim.name));
        effects.push(PathImpact {
            path: Path::new(["spec", "template", "spec", "requirements", key]).to_string(),
            impact,
            reason,
        });
    }
    effects.sort_by_key(|effect| std::cmp::Reverse(effect.impact));
    let claims =
        members.map(|_| staying().filter(|it| replaced.contains(&it.claim.name)).map(|it| it.claim.clone()).collect());
    (effects, claims)
}

/// Those of `members` that have drifted already, and that the edit does not make current again.
pub fn still_drifted(old: Pool, new: Pool, members: &[&Member], class: Option<&Class>) -> Vec<Arc<NodeClaim>> {
    let (list, hash) = (requirements(new.spec).unwrap_or_default(), pool_hash::hash(new.spec));
    let (wanted, is_edited) = (requirement::by_key(&list), old.spec.get("template") != new.spec.get("template"));
    let is_restored = |member: &Member| {
        let fits = member.pool_hash.as_ref() == Some(&hash) && wanted.iter().all(|(key, it)| member.meets(key, it));
        is_edited && fits && member.claim.is_drifted_by_pool() && member.claim.drift_from_class(class).is_none()
    };
    let waits = |member: &Member| member.claim.deleted_at.is_none() && member.claim.drift_reason(class).is_some();
    members.iter().filter(|it| waits(it) && !is_restored(it)).map(|member| member.claim.clone()).collect()
}

pub fn requirements(spec: &Value) -> Result<Vec<Requirement>, serde_json::Error> {
    spec.pointer("/template/spec/requirements").map_or(Ok(Vec::new()), Vec::deserialize)
}

/// The hash version on the NodePool, if this table is not for it.
pub fn unknown_hash_version(metadata: &Metadata) -> Option<&str> {
    metadata.annotation(HASH_VERSION).filter(|version| !["v1", "v2", "v3"].contains(version))
}

/// The spec without `requirements`, with one spelling for all that Karpenter cannot tell apart. An empty list or map
/// stays: Go tells it from none, and so does the hash.
fn as_decoded(spec: &Value) -> Value {
    let mut spec = spec.clone();
    json_patch::merge(&mut spec, &json!({"template": {"metadata": {}, "spec": {"requirements": null}}}));
    let without_blanks = |value: &Value| {
        let mut value = value.clone();
        value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| field != ""));
        value.sort_all_objects();
        value
    };
    for list in ["taints", "startupTaints", "kubelet/clusterDNS"] {
        if let Some(Value::Array(items)) = spec.pointer_mut(&format!("/template/spec/{list}")) {
            *items = unpaired(items.iter().map(|item| without_blanks(item).to_string()))
                .into_iter()
                .map(Value::from)
                .collect();
        }
    }
    for field in ["expireAfter", "terminationGracePeriod"] {
        if let Some(value) = spec.pointer_mut(&format!("/template/spec/{field}"))
            && let Some(length) = value.as_str().and_then(duration::parse)
        {
            *value = length.as_nanos().to_string().into();
        }
    }
    spec
}

fn effect(difference: &Difference, old: Pool) -> PathImpact {
    let length = |value: &Option<Value>| value.as_ref()?.as_str().and_then(duration::parse);
    let count = |value: &Option<Value>| value.as_ref()?.as_u64();
    let (want, have) = (&difference.want, &difference.have);
    let (impact, reason) = match difference.path.keys().get(1..).unwrap_or_default() {
        ["template", "spec", "kubelet", "kubeReserved" | "systemReserved", _]
            if want.is_some() && have.is_some() && old.metadata.annotation(HASH_VERSION) != Some("v2") =>
        {
            (Impact::MayReplace, "Karpenter hashes this amount only from v0.36; before, running nodes keep the old one")
        }
        ["template", "metadata", "labels" | "annotations", ..]
        | ["template", "spec", "taints" | "startupTaints" | "nodeClassRef" | "kubelet", ..]
        | ["template", "spec", "expireAfter" | "terminationGracePeriod"] => {
            (Impact::Replace, "Karpenter hashes this field")
        }
        // Only v1beta1 has it here, where it applies to running nodes.
        ["disruption", "expireAfter"] if length(want).is_some_and(|new| length(have).is_none_or(|old| new < old)) => {
            (Impact::MayReplace, "nodes that are older than this expire")
        }
        ["replicas"] if count(want) < count(have) => (Impact::MayReplace, "the nodes beyond this number are removed"),
        ["disruption" | "limits" | "weight" | "replicas", ..] | ["template", "spec", "resources", ..] => {
            (Impact::None, "this field drifts no node")
        }
        _ => (Impact::MayReplace, "this field is unknown to this version of nodeclass-keeper"),
    };
    PathImpact { path: difference.path.to_string(), impact, reason: reason.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(edit: Value) -> Value {
        let taints = json!([{"key": "a", "effect": "NoSchedule"}, {"key": "b", "effect": "NoSchedule"}]);
        let mut template = json!({"spec": {"nodeClassRef": {"name": "a"}, "expireAfter": "720h", "taints": taints}});
        json_patch::merge(&mut template, &edit);
        json!({"template": template})
    }

    fn member(name: &str, arch: &str, template: &Value) -> Member {
        let annotations = json!({HASH: pool_hash::hash(template)});
        let metadata = json!({"name": name, "labels": {"kubernetes.io/arch": arch}, "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "status": {"providerID": "i-1"}})).unwrap()
    }

    fn replaced(old: &Value, new: &Value, members: &[Member]) -> Vec<String> {
        let metadata = &Metadata { annotations: [(HASH.into(), pool_hash::hash(old))].into(), ..Metadata::default() };
        let members: Vec<_> = members.iter().collect();
        let (_, claims) = predict(Pool { metadata, spec: old }, Pool { metadata, spec: new }, Some(&members));
        claims.unwrap().iter().map(|claim| claim.name.clone()).collect()
    }

    #[test]
    fn an_edit_replaces_the_nodes_that_karpenter_would_drift() {
        let old = pool(json!({}));
        let members = [member("x86", "amd64", &old), member("arm", "arm64", &old)];
        let reordered =
            json!([{"key": "b", "effect": "NoSchedule", "value": ""}, {"key": "a", "effect": "NoSchedule"}]);
        let arm = json!([{"key": "beta.kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]);
        for (edit, expected) in [
            (json!({"spec": {"taints": reordered, "expireAfter": "43200m"}, "metadata": {}}), &[][..]),
            (json!({"spec": {"requirements": arm}}), &["x86"]),
            (json!({"spec": {"requirements": arm, "taints": null}}), &["x86", "arm"]),
            (json!({"spec": {"startupTaints": []}}), &["x86", "arm"]),
            (json!({"spec": {"nodeClassRef": {"name": "b"}}}), &["x86", "arm"]),
            (json!({"spec": {"newField": 1}}), &["x86", "arm"]),
        ] {
            assert_eq!(replaced(&old, &pool(edit.clone()), &members), expected, "{edit}");
        }
    }

    #[test]
    fn a_revert_spares_the_nodes_from_before_the_change() {
        let (first, second) = (pool(json!({})), pool(json!({"metadata": {"labels": {"team": "ml"}}})));
        let members = [member("old", "amd64", &first), member("new", "amd64", &second)];
        assert_eq!(replaced(&second, &first, &members), ["new"]);
    }
}
