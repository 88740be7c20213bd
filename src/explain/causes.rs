//! Why nodes are drifted, with the particulars that Karpenter's reason leaves out.

use std::collections::BTreeSet;

use super::inventory::ClassView;
use super::objects::Claim;
use super::report::Tally;
use super::{few, tally};
use crate::karpenter::drift;
use crate::karpenter::label::{INSTANCE_TYPE, RESERVATION, ZONE};

/// The reasons that come from what selector terms resolve to, which AWS can change by itself.
const RESOLVED: [&str; 5] =
    ["AMIDrift", "SecurityGroupDrift", "SubnetDrift", "CapacityReservationDrift", "PlacementGroupDrift"];
const PLACEMENT_GROUP: &str = "karpenter.k8s.aws/placement-group-id";

/// The commonest first.
pub fn causes(view: &ClassView) -> Vec<Tally> {
    let drifted = view.drifted().map(|claim| (claim.drift.as_deref().unwrap_or_default(), claim));
    tally(drifted, |reason, claims| {
        let mut message = drift::in_words(reason).to_owned();
        if RESOLVED.contains(&reason) && is_unchanged_since_launch(view, claims) {
            message += ", with no edit of the class";
        }
        let particulars: BTreeSet<_> = claims.iter().flat_map(|claim| particulars(view, claim, reason)).collect();
        if !particulars.is_empty() {
            message += &format!(": {}", few(particulars));
        }
        message
    })
}

/// Whether one of these was launched from the very spec that the class has now, so that no edit can be the cause.
fn is_unchanged_since_launch(view: &ClassView, claims: &[&Claim]) -> bool {
    let never_edited = view.class.filter(|class| class.generation == 1);
    let created = never_edited.map(|class| class.created);
    created.is_some_and(|created| claims.iter().any(|claim| claim.created >= created))
        || view.changed().is_some_and(|changed| claims.iter().any(|claim| claim.created > changed))
}

fn particulars(view: &ClassView, claim: &Claim, reason: &str) -> Vec<String> {
    let resolved = view.class.map(|class| &class.resolved);
    let pool = claim.pool.as_ref().and_then(|name| view.inventory.pools.get(name));
    let label = |key| claim.more.metadata.label(key);
    match reason {
        // Karpenter gives only the first cause, and a changed spec often brings another AMI too.
        "AMIDrift" | "NodeClassDrift" | "NodeClassDrifted" => {
            let images = claim.image.as_ref().zip(resolved.and_then(|resolved| resolved.ami_for(claim)));
            let change = images.filter(|(old, new)| **old != new.id).map(|(old, new)| match new.name.as_str() {
                "" => format!("{old} -> {}", new.id),
                name => format!("{old} -> {} ({name})", new.id),
            });
            change.into_iter().collect()
        }
        "SecurityGroupDrift" => {
            let groups = resolved.map(|resolved| &resolved.security_groups).filter(|groups| !groups.is_empty());
            groups.map(|groups| format!("now {}", few(groups.iter().map(|group| &group.id)))).into_iter().collect()
        }
        "SubnetDrift" => label(ZONE).map(|zone| format!("in {zone}")).into_iter().collect(),
        "CapacityReservationDrift" => label(RESERVATION).map(String::from).into_iter().collect(),
        "PlacementGroupDrift" => label(PLACEMENT_GROUP).map(|id| format!("launched in {id}")).into_iter().collect(),
        "InstanceTypeNotFound" => label(INSTANCE_TYPE).map(String::from).into_iter().collect(),
        "NodePoolDrifted" => claim.pool.iter().cloned().collect(),
        "RequirementsDrifted" => pool.map_or_else(Vec::new, |pool| {
            let phrase = |(key, wanted, value): (_, _, Option<_>)| match value {
                Some(value) => format!("{} wants {key} {wanted}, and they have {value}", pool.name),
                None => format!("{} wants {key} {wanted}, and they lack that label", pool.name),
            };
            claim.unmet_requirements(pool).map(phrase).collect()
        }),
        // A reason from a newer Karpenter has no words of ours.
        _ if drift::in_words(reason) == drift::in_words("") => vec![reason.into()],
        _ => Vec::new(),
    }
}
