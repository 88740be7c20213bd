//! `cleanup`: removes what an operator that has been uninstalled leaves behind.

use std::time::Duration;

use jiff::Timestamp;

use super::{ClassNodes, Fleets, Scope};
use crate::NAME;
use crate::api::DesiredNodeClass;
use crate::cli::{Connection, Failure, confirm, diagnose, failure, print};
use crate::cluster::{Cluster, Error, Kind};
use crate::explain::operator;
use crate::health::{Node, ROLLBACK_TAINT, Reasons};
use crate::karpenter::{self, Class, NodeClaim};
use crate::text::{self, count};

/// Remove the holds, taints, scratch objects and finalizers that an uninstalled operator has left
///
/// A drifted node stays held unless you pass --release-drifted, because Karpenter would replace it with no waves and no
/// rollback. No spec changes, and your DesiredNodeClasses and their rollouts stay.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  helm uninstall nodeclass-keeper --namespace nodeclass-keeper && nodeclass-keeper cleanup

Rights: those of thaw; list on leases; delete on ec2nodeclasses and nodeclaims; patch on desirednodeclasses.
Exit status: 0 once nothing is left, 1 if you declined or drifted nodes stay held, 2 for an error.")]
pub struct Options {
    /// Lift the holds of drifted nodes too, so that Karpenter replaces them as fast as its budgets allow
    #[arg(long)]
    release_drifted: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

/// What the operator has created or added to, apart from nodes.
struct Leftovers {
    claims: Vec<NodeClaim>,
    classes: Vec<Class>,
    /// With no operator to remove their finalizer, these could never be deleted.
    resources: Vec<DesiredNodeClass>,
}

pub async fn run(Options { release_drifted, yes }: Options, connection: &Connection) -> Result<u8, Failure> {
    let scope = Scope::open(Vec::new(), connection).await?;
    wait_for_operator_to_end(&scope.cluster).await?;
    let (fleets, leftovers) = (scope.read().await?, Leftovers::read(&scope).await?);
    let stays_held = |fleet: &ClassNodes, claim: &NodeClaim| !release_drifted && fleet.may_be_drifted(claim);

    let steps: Vec<_> = describe_nodes(&fleets, stays_held).chain(leftovers.describe()).collect();
    print(&steps.iter().map(|step| text::one_line(step) + "\n").collect::<String>())?;
    if !steps.is_empty() && !confirm("Clean up?", yes)? {
        return Ok(1);
    }
    scope.set_freezes(&fleets, |_| None).await?;
    let wanted = |fleet: &ClassNodes, claim: &NodeClaim, reasons| {
        if stays_held(fleet, claim) { reasons } else { Reasons::default() }
    };
    let fleets = scope.hold(scope.read().await?, wanted).await?;
    remove_taints(&scope.cluster, &fleets).await.map_err(failure(&scope.cluster))?;
    leftovers.remove(&scope).await.map_err(failure(&scope.cluster))?;

    let held = fleets.values().map(|fleet| (fleet, fleet.tally(|_, node| is_held(node)))).filter(|(_, held)| *held > 0);
    let held = text::list(held.map(|(fleet, held)| format!("{} of {}", count(held, "drifted node"), fleet.name)));
    if held.is_empty() {
        return print("Nothing is left.\n").map(|()| 0);
    }
    let flags = connection.flags();
    print(&format!(
        "Still held, and so neither replaced nor consolidated: {}.\nGive the class back the spec of those nodes and run \
         this again, or let them go with `{NAME} cleanup --release-drifted{flags}`.\n",
        text::one_line(&held)
    ))
    .map(|()| 1)
}

/// An operator would put everything back. One that has lost its rights before it stopped could not give up its Lease, which
/// then looks held for a while.
async fn wait_for_operator_to_end(cluster: &Cluster) -> Result<(), Failure> {
    let Ok(first) = cluster.leases().await else {
        diagnose("warning", "leases cannot be listed, so nothing shows whether the operator has stopped");
        return Ok(());
    };
    while operator::is_leading(&first, Timestamp::now()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let leases = cluster.leases().await.map_err(failure(cluster))?;
        if !operator::is_leading(&leases, Timestamp::now()) {
            break;
        }
        if leases != first {
            return Err("nothing was done: the operator is still running. Uninstall it first".into());
        }
    }
    Ok(())
}

fn is_held(node: &Node) -> bool {
    !node.hold.reasons.is_empty()
}

/// A drifted node with the taint of a rollback is of the bad change, and must get no pods until it goes.
fn has_needless_taint(fleet: &ClassNodes, claim: &NodeClaim, node: &Node) -> bool {
    node.has_taint(ROLLBACK_TAINT) && !fleet.may_be_drifted(claim)
}

fn describe_nodes(
    fleets: &Fleets,
    stays_held: impl Fn(&ClassNodes, &NodeClaim) -> bool,
) -> impl Iterator<Item = String> {
    fleets.values().filter_map(move |fleet| {
        let is_lifted = |claim: &NodeClaim, node: &Node| is_held(node) && !stays_held(fleet, claim);
        let lifted = fleet.tally(is_lifted);
        let drifted = fleet.tally(|claim, node| is_lifted(claim, node) && fleet.may_be_drifted(claim));
        let tainted = fleet.tally(|claim, node| has_needless_taint(fleet, claim, node));
        let steps = [
            fleet.is_frozen().then(|| "ends the freeze".into()),
            (lifted > 0)
                .then(|| format!("lifts {}, which releases {}", count(lifted, "hold"), count(drifted, "drifted node"))),
            (tainted > 0).then(|| format!("removes the taint of a rollback from {}", count(tainted, "node"))),
        ];
        let steps: Vec<String> = steps.into_iter().flatten().collect();
        (!steps.is_empty()).then(|| format!("{}: this {}.", fleet.name, steps.join(", and ")))
    })
}

async fn remove_taints(cluster: &Cluster, fleets: &Fleets) -> Result<(), Error> {
    for fleet in fleets.values() {
        for (_, node) in fleet.nodes.iter().filter(|(claim, node)| has_needless_taint(fleet, claim, node)) {
            let others: Vec<_> = node.taints.iter().filter(|taint| taint.key != ROLLBACK_TAINT).cloned().collect();
            cluster.set_taints(&node.name, &node.resource_version, &others).await?;
        }
    }
    Ok(())
}

impl Leftovers {
    async fn read(scope: &Scope) -> Result<Self, Failure> {
        let (cluster, version) = (&scope.cluster, &scope.version);
        let (mut claims, mut classes) = tokio::try_join!(
            cluster.scratch_claims(Kind::NODE_CLAIM.at(version)),
            cluster.list::<Class>(Kind::CLASS.at(version))
        )
        .map_err(failure(cluster))?;
        claims.retain(|claim| claim.preflight_of.is_some() && claim.deleted_at.is_none());
        classes.retain(|class| class.is_scratch() && class.deleted_at.is_none());
        let resources = scope.resources().await?.ok_or("nothing was done: you may not list desirednodeclasses")?;
        Ok(Self {
            claims,
            classes,
            resources: resources.into_values().filter(DesiredNodeClass::has_finalizer).collect(),
        })
    }

    fn describe(&self) -> impl Iterator<Item = String> {
        let claims = self.claims.iter().map(|claim| format!("NodeClaim {}: this deletes it.", claim.name));
        let classes = self.classes.iter().map(|class| format!("{} {}: this deletes it.", karpenter::KIND, class.name));
        let resources = self.resources.iter().map(|desired| {
            format!(
                "DesiredNodeClass {}: this removes its finalizer, so that deleting it leaves its class.",
                desired.name()
            )
        });
        claims.chain(classes).chain(resources)
    }

    async fn remove(&self, Scope { cluster, version, .. }: &Scope) -> Result<(), Error> {
        let claims = self.claims.iter().map(|claim| (Kind::NODE_CLAIM, &claim.name));
        for (kind, name) in claims.chain(self.classes.iter().map(|class| (Kind::CLASS, &class.name))) {
            match cluster.delete(kind.at(version), name).await {
                Ok(()) | Err(Error::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        for desired in &self.resources {
            cluster.set_finalizer(desired, false, &[&desired.spec.template.spec]).await?;
        }
        Ok(())
    }
}
