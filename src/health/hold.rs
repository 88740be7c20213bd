//! A hold: `karpenter.sh/do-not-disrupt` on a Node, with an annotation of ours that says why.
//!
//! ```yaml
//! karpenter.sh/do-not-disrupt: "true"
//! nodeclass-keeper.dev/hold: freeze=2026-03-01T03:00:00Z,waves=2026-03-01T02:58:07.113Z
//! ```
//!
//! People set `do-not-disrupt` too, and theirs must outlast ours. Every later release must read what this one writes.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Node;
use crate::meta::Meta;
use crate::ownership::Owners;
use crate::spec::Path;
use crate::{COMMANDS_MANAGER, NAME};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const ANNOTATION: &str = "nodeclass-keeper.dev/hold";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hold {
    pub holder: Holder,
    pub reasons: Reasons,
}

/// Whose `do-not-disrupt` is on the Node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Holder {
    #[default]
    Nobody,
    Us,
    /// It came without our annotation, or another field manager has set it too.
    Others,
}

/// Why we hold the Node, each with since when.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reasons {
    pub freeze: Option<Timestamp>,
    pub waves: Option<Timestamp>,
}

/// It applies only if the Node is still at that version, so it never undoes what its writer has not seen.
#[derive(Clone, Debug, PartialEq)]
pub struct HoldPatch {
    pub node: String,
    pub resource_version: String,
    /// None removes one.
    pub annotations: BTreeMap<&'static str, Option<String>>,
}

impl Hold {
    pub(super) fn of(metadata: &Meta) -> Self {
        let ours = metadata.annotation(ANNOTATION);
        let holder = match (metadata.annotation(DO_NOT_DISRUPT), ours) {
            (Some("true"), Some(_)) if !has_other_owner(metadata) => Holder::Us,
            (Some("true"), _) => Holder::Others,
            _ => Holder::Nobody,
        };
        Self { holder, reasons: ours.map(Reasons::parse).unwrap_or_default() }
    }

    /// Whether Karpenter leaves the Node be.
    pub fn is_on(&self) -> bool {
        self.holder != Holder::Nobody
    }
}

fn has_other_owner(metadata: &Meta) -> bool {
    let path = Path::new(["metadata", "annotations", DO_NOT_DISRUPT]);
    let owners = Owners::of(metadata.managed_fields.as_deref());
    owners.owning(&path).any(|manager| ![NAME, COMMANDS_MANAGER].contains(&manager))
}

impl Reasons {
    /// Whatever is not for waves counts as a freeze, which only a person lifts.
    fn parse(text: &str) -> Self {
        let mut reasons = Self::default();
        for part in text.split(',') {
            let (reason, since) = part.split_once('=').unwrap_or((part, ""));
            let slot = if reason == "waves" { &mut reasons.waves } else { &mut reasons.freeze };
            *slot = Some(since.parse().unwrap_or_default());
        }
        reasons
    }

    fn spell(self) -> Option<String> {
        let all = [("freeze", self.freeze), ("waves", self.waves)];
        let parts: Vec<_> =
            all.into_iter().filter_map(|(reason, since)| Some(format!("{reason}={}", since?))).collect();
        (!parts.is_empty()).then(|| parts.join(","))
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl Node {
    /// What leaves it held for just these reasons. None if it is, or if someone else had held it first.
    pub fn hold_for(&self, reasons: Reasons) -> Option<HoldPatch> {
        let do_not_disrupt = match (self.hold.holder, reasons.is_empty()) {
            (Holder::Nobody, false) => Some(Some("true".into())),
            _ if reasons == self.hold.reasons => return None,
            (Holder::Others, _) if self.hold.reasons.is_empty() => return None,
            (Holder::Us, true) => Some(None),
            (Holder::Us | Holder::Others | Holder::Nobody, _) => None,
        };
        let mut annotations = BTreeMap::from([(ANNOTATION, reasons.spell())]);
        annotations.extend(do_not_disrupt.map(|value| (DO_NOT_DISRUPT, value)));
        Some(HoldPatch { node: self.name.clone(), resource_version: self.resource_version.clone(), annotations })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEEP: &str = DO_NOT_DISRUPT;
    const FREEZE: &str = "freeze=1970-01-01T00:00:00Z";
    const WAVES: &str = "waves=1970-01-01T00:00:00Z";

    fn node(annotations: &Value, managers: &[&str]) -> Node {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{KEEP}"): {}}}});
        let entries: Vec<_> = managers.iter().map(|it| json!({"manager": it, "fieldsV1": fields})).collect();
        let node = json!({"metadata": {"annotations": annotations, "managedFields": entries}});
        serde_json::from_str(&node.to_string()).unwrap()
    }

    #[test]
    fn only_our_own_hold_is_changed_or_lifted() {
        let both = &*format!("{FREEZE},{WAVES}");
        let ours = |reasons| json!({KEEP: "true", ANNOTATION: reasons});
        for (before, managers, wanted, after) in [
            (json!({}), &[][..], Some(WAVES), ours(WAVES)),
            (json!({KEEP: "false"}), &["kubectl"], Some(WAVES), ours(WAVES)),
            (json!({ANNOTATION: WAVES}), &[], Some(WAVES), ours(WAVES)),
            (ours(WAVES), &[NAME], Some(both), ours(both)),
            (ours(both), &[COMMANDS_MANAGER], Some(FREEZE), ours(FREEZE)),
            (ours(WAVES), &[NAME], None, json!({})),
            (json!({KEEP: "false", ANNOTATION: WAVES}), &["kubectl"], None, json!({KEEP: "false"})),
            // Someone else's: from before ours, and from during it.
            (json!({KEEP: "true"}), &["kubectl"], Some(WAVES), json!({KEEP: "true"})),
            (json!({KEEP: "true"}), &[NAME], None, json!({KEEP: "true"})),
            (ours(WAVES), &[NAME, "kubectl"], None, json!({KEEP: "true"})),
        ] {
            let (wanted, mut patched) = (wanted.map(Reasons::parse).unwrap_or_default(), before.clone());
            if let Some(patch) = node(&before, managers).hold_for(wanted) {
                json_patch::merge(&mut patched, &json!(patch.annotations));
            }
            assert_eq!(patched, after, "{before} {managers:?} {wanted:?}");
            assert_eq!(node(&after, managers).hold_for(wanted), None, "{after} is patched again");
        }
    }

    #[test]
    fn a_reason_that_is_not_understood_is_a_freeze() {
        for text in ["", "freeze", "freeze=yesterday", "mine"] {
            assert_eq!(Reasons::parse(text).spell().as_deref(), Some(FREEZE), "{text}");
        }
    }
}
