//! Does the alias of a spec still resolve?
//!
//! Where Karpenter cannot look an alias up, the class keeps its old AMIs and stays ready, until the next write of its spec
//! stops every launch. A new class has no old AMIs to keep. So just before such a write, the alias is looked up on one.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::scratch::{ScratchRequest, class_named, class_object};
use crate::api::ALLOW;
use crate::class::{Problem, Reason, Snapshot};
use crate::karpenter::ami::{self, Image};
use crate::karpenter::warnings::PIN_NOT_RESOLVING;
use crate::karpenter::{self, Class, scratch};
use crate::spec;
use crate::time::later;
use crate::{NAME, checks};

/// Karpenter gets this long to try again after a lookup has failed, as when AWS throttles it.
const GRACE: SignedDuration = SignedDuration::from_secs(5);
/// Karpenter reports on a new class within seconds, if it is running.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// An alias that resolved longer ago than this is looked up again.
const FRESH: SignedDuration = SignedDuration::from_mins(2);

/// One lookup of an alias. Nothing of it is stored, because a new leader needs a fresh answer anyway.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub alias: String,
    since: Timestamp,
    /// The spec of its scratch class.
    spec: Value,
}

impl Lookup {
    /// Returns the lookup that must pass before `spec` is written. A class that has never had an AMI has no launches to lose.
    pub fn before_writing(spec: &Value, seen: &Snapshot) -> Option<Self> {
        let class = seen.class().filter(|class| class.spec != *spec && !class.resolved.amis.is_empty())?;
        let alias = karpenter::alias(spec).filter(|_| !checks::is_allowed(seen.allow(), PIN_NOT_RESOLVING))?;
        // Only the alias matters. The rest stays, so that the copy passes whatever admission policy the class does. With
        // the class's own instance profile, Karpenter creates nothing in IAM for it.
        let mut spec = spec.clone();
        json_patch::merge(&mut spec, &json!({"userData": null}));
        if let Some(profile) = &class.instance_profile {
            json_patch::merge(&mut spec, &json!({"role": null, "instanceProfile": profile}));
        }
        Some(Self { alias: alias.into(), since: seen.now, spec })
    }

    pub fn is_outdated(&self, seen: &Snapshot) -> bool {
        self.resolves(seen) == Some(true) && seen.now >= later(self.since, FRESH)
    }

    /// Returns whether the alias resolves, once that is known.
    pub fn outcome(&self, seen: &Snapshot) -> Option<bool> {
        self.resolves(seen).filter(|resolves| *resolves || seen.now >= later(self.since, GRACE))
    }

    /// Returns why the spec cannot be written, or cannot be yet. `refusal` is why the scratch class could not be created.
    pub fn problem(&self, is_rollback: bool, refusal: Option<&str>, seen: &Snapshot) -> Option<Problem> {
        let is_late = seen.now >= later(self.since, PATIENCE);
        let (alias, name) = (&self.alias, self.class_name(seen));
        match self.outcome(seen) {
            Some(true) => None,
            Some(false) => Some(Problem::new(Reason::PinNotResolving, self.not_resolving(is_rollback, seen))),
            // The current spec may be what has stopped Karpenter, and its cure must not wait for Karpenter.
            None if is_late && !seen.class().is_some_and(Class::is_ready) => None,
            None if is_late => {
                let why = match refusal {
                    Some(refusal) => format!("the scratch class {name} cannot be created: {refusal}"),
                    None => format!("Karpenter has not reported on the scratch class {name}, and may not be running"),
                };
                let message = format!(
                    "Nothing shows whether {alias} still resolves, because {why}. The class is unchanged. To write it \
                     unchecked, annotate this resource with {ALLOW}: {PIN_NOT_RESOLVING}"
                );
                Some(Problem::new(Reason::PreflightInconclusive, message))
            }
            None => {
                Some(Problem::new(Reason::Preflight, format!("Karpenter is looking up {alias} on a scratch class.")))
            }
        }
    }

    fn not_resolving(&self, is_rollback: bool, seen: &Snapshot) -> String {
        let amis = self.of_latest().class(seen).into_iter().flat_map(|class| &class.resolved.amis);
        let advice = match amis.filter_map(Image::of).max_by(|a, b| a.version.cmp(&b.version)) {
            Some(Image { family, version, .. }) if seen.pinned.is_some() => format!(
                "{family}@{version} does. The class takes the next release that is due, or this one after \
                 `{NAME} take {} --release {version}`.",
                seen.desired.name()
            ),
            Some(Image { family, version, .. }) if is_rollback => format!(
                "Revert the change in Git, and in the same commit give the alias a version that resolves. The latest is \
                 {family}@{version}."
            ),
            Some(Image { family, version, .. }) => format!("Change the alias to {family}@{version}, which does."),
            None => "No release of its family is known to resolve. Karpenter's log has the cause.".into(),
        };
        let write = if is_rollback { "The rollback" } else { "Writing the spec" };
        format!(
            "{write} would stop every launch, so the class is unchanged: {} does not resolve to any AMI for this \
             cluster. {advice}",
            self.alias
        )
    }

    /// Returns when a failed lookup counts, and when silence does.
    pub fn deadlines(&self) -> [Timestamp; 2] {
        [GRACE, PATIENCE].map(|wait| later(self.since, wait))
    }

    /// Returns the name of each scratch class that it needs, with the request that creates it if it is missing.
    pub(super) fn classes(&self, seen: &Snapshot) -> Vec<(String, Option<ScratchRequest>)> {
        let latest = self.of_latest();
        // The lookup of `@latest` finds a version to name in place of one that has failed.
        let needs_latest = self.resolves(seen) == Some(false) && latest.alias != self.alias;
        let describe = |lookup: &Self| {
            let name = lookup.class_name(seen);
            let create = || ScratchRequest::CreateLookup(class_object(&name, &lookup.spec, seen));
            (name.clone(), class_named(&name, seen).is_none().then(create))
        };
        [self].into_iter().chain(needs_latest.then_some(&latest)).map(describe).collect()
    }

    /// Returns None until Karpenter has reported on the scratch class.
    fn resolves(&self, seen: &Snapshot) -> Option<bool> {
        self.class(seen).filter(|class| class.has_verdict()).map(|class| !class.resolved.amis.is_empty())
    }

    fn of_latest(&self) -> Self {
        let mut spec = self.spec.clone();
        ami::set_version(&mut spec, ami::LATEST);
        Self { alias: karpenter::alias(&spec).unwrap_or_default().into(), since: self.since, spec }
    }

    fn class<'a>(&self, seen: &'a Snapshot) -> Option<&'a Class> {
        class_named(&self.class_name(seen), seen)
    }

    fn class_name(&self, seen: &Snapshot) -> String {
        scratch::name(seen.desired.name(), &spec::digest(json!([self.alias, self.since])))
    }
}
