//! Reasons to doubt that the operator is doing what its user takes it to do.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ami::{self, Alias};
use super::impact::is_known_field;
use super::{Class, HASH_VERSION, Release, Usage};
use crate::api::Warning;
use crate::spec::Pointer;
use crate::text;

pub const PIN_NOT_RESOLVING: &str = "PinNotResolving";

/// Pointers in `ignore` that are probably misspelled, and so leave enforced what they were meant to free.
pub fn idle_pointers(ignore: &[String], spec: &Value) -> Option<Warning> {
    let is_idle = |pointer: Pointer| !is_known_field(pointer.field()) && spec.get(pointer.field()).is_none();
    let idle: Vec<_> = ignore.iter().filter(|text| Pointer::parse(text).is_some_and(is_idle)).collect();
    let message =
        format!("spec.ignore: {} names no known field of an EC2NodeClass. Check its spelling.", text::list(&idle));
    (!idle.is_empty()).then(|| Warning::new("IgnoreMatchesNothing", message))
}

/// Reasons to doubt a prediction for this class.
pub fn doubts(class: &Class, release: &Release, usage: &Usage) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let Some(version) = class.metadata.annotation(HASH_VERSION) else { return warnings };
    if Release::known(version).is_none() {
        warnings.push(Warning::new(
            "UnknownKarpenterVersion",
            format!(
                "Karpenter's hash version {:?} is unknown, so changes are judged as for the newest known one, {} \
                 (Karpenter {}). Upgrade nodeclass-keeper.",
                text::clip(version, 32),
                release.hash_version,
                release.name
            ),
        ));
    }
    if is_upgrading(class, usage) {
        warnings.push(Warning::new(
            "KarpenterUpgrading",
            "Some NodeClaims carry another hash version than the class. Karpenter is about to stamp them as current, \
             so an edit made now may never reach them. The operator delays its changes for up to five minutes.",
        ));
    }
    warnings
}

/// Returns the warnings about the AMIs of a class that has `spec`, or is to get it.
pub fn about_amis(class: &Class, spec: &Value, kubernetes_minor: Option<u32>) -> Vec<Warning> {
    pin_not_resolving(class, spec, kubernetes_minor).into_iter().chain(deprecated(class, spec)).collect()
}

fn deprecated(class: &Class, spec: &Value) -> Option<Warning> {
    let amis = class.resolved.amis.iter().filter(|ami| ami.deprecated && class.selects_as(spec, "amiSelectorTerms"));
    let names: BTreeSet<_> = amis.map(|ami| format!("{} ({})", ami.id, text::clip(&ami.name, 128))).collect();
    let message = format!(
        "Karpenter marks {} deprecated. AWS does that to an old AMI and to a release that it withdraws, and may then \
         remove it. Move the class to a newer one.",
        text::list(&names)
    );
    (!names.is_empty()).then(|| Warning::new("AMIDeprecated", message))
}

fn pin_not_resolving(class: &Class, spec: &Value, kubernetes_minor: Option<u32>) -> Option<Warning> {
    let (alias, minor) = (Alias::of(spec).filter(|it| Some(*it) == Alias::of(&class.spec))?, kubernetes_minor?);
    let message = format!(
        "{alias} still stands for AMIs of Kubernetes 1.{}, and this is 1.{minor}. Unless the control plane was upgraded \
         in the last ten minutes, AWS has no such release for 1.{minor}, and a write of the class's spec would \
         stop every launch. The operator writes no change meanwhile, but cannot stop other writers. Change the alias to a version that exists for \
         1.{minor}. spec.rollout.releases does that by itself.",
        ami::outdated_pin(class, minor)?
    );
    Some(Warning::new(PIN_NOT_RESOLVING, message))
}

/// Whether Karpenter is stamping the class and its NodeClaims with a new hash version.
pub fn is_upgrading(class: &Class, usage: &Usage) -> bool {
    let Some(version) = class.metadata.annotation(HASH_VERSION) else { return false };
    usage.claims().any(|claim| claim.hash_version.as_deref().is_some_and(|launched| launched != version))
}
