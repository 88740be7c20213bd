//! `cleanup`: removes what an operator that has been uninstalled leaves behind.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{ClassNodes, Fleets, Scope, or_empty};
use crate::NAME;
use crate::api::DesiredNodeClass;
use crate::cli::{Connection, Failure, confirm, diagnose, failure, print, storage_version};
use crate::cluster::{Cluster, Error, Kind};
use crate::explain::operator;
use crate::health::{Node, ROLLBACK_TAINT, Reasons};
use crate::karpenter::{self, Class, NodeClaim};
use crate::text::{self, count};

/// Karpenter gets this long to finish deleting scratch objects.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL_EVERY: Duration = Duration::from_secs(1);

/// Remove the holds, taints, scratch objects and finalizers that an uninstalled operator has left
///
/// A drifted node stays held unless you pass --release-drifted, because Karpenter would replace it with no waves and no
/// rollback. No spec changes, and your DesiredNodeClasses and their rollouts stay.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  helm uninstall nodeclass-keeper --namespace nodeclass-keeper && nodeclass-keeper cleanup

Rights: those of thaw; list on leases; delete on ec2nodeclasses and nodeclaims; patch on desirednodeclasses.
Exit status: 0 once nothing is left, 1 if you declined or something is left, such as a drifted node's hold, 2 for an error.")]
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
    let cluster = connection.open(5).await?;
    // The finalizers must go even if Karpenter has gone first. Its kinds are then not found at any version.
    let version = storage_version(&cluster).await?.unwrap_or("v1".into());
    let scope = Scope { cluster, version, names: Vec::new() };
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

    let terminating = Leftovers::wait_until_gone(&scope).await?;

    let left = describe_what_is_left(&fleets, &terminating, &connection.flags());
    if left.is_empty() {
        return print("Nothing is left.\n").map(|()| 0);
    }
    print(&left.iter().map(|line| text::one_line(line) + "\n").collect::<String>()).map(|()| 1)
}

fn describe_what_is_left(fleets: &Fleets, terminating: &[String], flags: &str) -> Vec<String> {
    let list = |test: fn(&Node) -> bool| {
        let counts = fleets.values().map(|fleet| (fleet, fleet.tally(|_, node| test(node))));
        let counts = counts.filter(|(_, nodes)| *nodes > 0);
        text::list(counts.map(|(fleet, nodes)| format!("{} of {}", count(nodes, "drifted node"), fleet.name)))
    };
    let (held, tainted) = (list(is_held), list(|node| node.has_taint(ROLLBACK_TAINT)));
    let mut lines = Vec::new();
    if !held.is_empty() {
        lines.push(format!("Still held, and so neither replaced nor consolidated: {held}."));
        lines.push(format!(
            "`{NAME} cleanup --release-drifted{flags}` lets them go. To keep them, give the class back their spec and run \
             this again."
        ));
    }
    if !tainted.is_empty() {
        lines.push(format!("Still tainted by a rollback, until Karpenter replaces them: {tainted}."));
    }
    if !terminating.is_empty() {
        lines.push(format!(
            "Karpenter has yet to finish deleting {}. If a class stays, it probably lacks iam:ListInstanceProfiles.",
            text::list(terminating)
        ));
    }
    lines
}

/// An operator would put everything back. One that has lost its rights before it stopped could not give up its Lease, which
/// then looks held for a while.
async fn wait_for_operator_to_end(cluster: &Cluster) -> Result<(), Failure> {
    let first = match cluster.leases().await {
        Err(Error::Denied(_)) => {
            diagnose("warning", "you may not list leases, so nothing shows whether the operator has stopped");
            return Ok(());
        }
        other => other.map_err(failure(cluster))?,
    };
    while operator::is_leading(&first, Timestamp::now()) {
        tokio::time::sleep(POLL_EVERY).await;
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
            or_empty(cluster.scratch_claims(Kind::NODE_CLAIM.at(version))),
            or_empty(cluster.list::<Class>(Kind::CLASS.at(version)))
        )
        .map_err(failure(cluster))?;
        claims.retain(|claim| claim.preflight_of.is_some());
        classes.retain(Class::is_scratch);
        let resources = scope.resources().await?.ok_or("nothing was done: you may not list desirednodeclasses")?;
        Ok(Self {
            claims,
            classes,
            resources: resources.into_values().filter(DesiredNodeClass::has_finalizer).collect(),
        })
    }

    /// Returns the names of the NodeClaims and classes that Karpenter has not let go in time.
    async fn wait_until_gone(scope: &Scope) -> Result<Vec<String>, Failure> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let Self { claims, classes, .. } = Self::read(scope).await?;
            let names: Vec<_> =
                claims.into_iter().map(|it| it.name).chain(classes.into_iter().map(|it| it.name)).collect();
            if names.is_empty() || Instant::now() >= deadline {
                return Ok(names);
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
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
