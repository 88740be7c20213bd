//! How the objects of a pre-flight and the watch classes of AMI releases are named, and told from all others.

use super::ami;
use crate::api::{PREFLIGHT_LABEL, RELEASES_LABEL};
use crate::meta::Meta;

const INFIX: &str = "-preflight-";
const WATCH_PREFIX: &str = "nodeclass-keeper-releases-";
const ID_LENGTH: usize = 10;

/// At most 63 characters, since Karpenter makes a label's value of a class's name. `id` is a digest.
pub fn name(resource: &str, id: &str) -> String {
    format!("{}{INFIX}{}", prefix(resource, 42), prefix(id, ID_LENGTH))
}

/// The value of the label [`PREFLIGHT_LABEL`].
pub fn label(resource: &str) -> &str {
    prefix(resource, 63)
}

pub fn watch_name(family: &str) -> String {
    format!("{WATCH_PREFIX}{family}")
}

/// The AMI family whose watch class has this name.
pub fn watched_by(class: &str) -> Option<&'static str> {
    ami::family(class.strip_prefix(WATCH_PREFIX)?)
}

/// The same, if the class has the label too. The operator deletes such a class.
pub(super) fn family_of(meta: &Meta) -> Option<&'static str> {
    watched_by(&meta.name).filter(|family| meta.label(RELEASES_LABEL) == Some(family))
}

fn prefix(name: &str, length: usize) -> &str {
    name.get(..length).unwrap_or(name).trim_end_matches(['.', '-'])
}

/// The DesiredNodeClass whose pre-flight an object is part of.
///
/// The operator deletes such objects, so the label alone will not do: someone may have copied a scratch class to keep it
/// under a name of their own. `--cascade=orphan` takes the owner away, and then only the exact name tells.
pub(super) fn resource_of(meta: &Meta) -> Option<String> {
    let (label, (_, id)) = (meta.label(PREFLIGHT_LABEL)?, meta.name.rsplit_once(INFIX)?);
    let is_named_by_us = || {
        id.len() == ID_LENGTH && id.bytes().skip(1).all(|byte| byte.is_ascii_hexdigit()) && meta.name == name(label, id)
    };
    let owner = meta.owner_references.iter().find(|owner| owner.kind == "DesiredNodeClass");
    owner.map(|owner| owner.name.clone()).or_else(|| is_named_by_us().then(|| label.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_orphan_is_still_scratch_and_a_copy_under_another_name_is_not() {
        let long = format!("{}.{}", "a".repeat(41), "b".repeat(99));
        let id = crate::spec::digest(json!(1));
        for (object, labelled, owner, expected) in [
            (name("web", &id), "web", None, Some("web")),
            (name(&long, &id), label(&long), Some(&long), Some(long.as_str())),
            (name("copy", &id), "web", None, None),
            ("web-preflight-to-look-at".into(), "web", None, None),
        ] {
            let owners = Vec::from_iter(owner.map(|name| json!({"kind": "DesiredNodeClass", "name": name})));
            let meta = json!({"name": object, "labels": {PREFLIGHT_LABEL: labelled}, "ownerReferences": owners});
            assert_eq!(resource_of(&serde_json::from_value(meta).unwrap()).as_deref(), expected, "{object}");
        }
    }
}
