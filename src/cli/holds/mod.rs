//! `freeze` and `thaw`: stop Karpenter from replacing nodes, and let it go on. They write Nodes, and need no operator.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use serde_json::json;

use super::{Connection, Failure, confirm, diagnose, failure, print};
use crate::api::{DesiredNodeClass, FROZEN};
use crate::class::Mark;
use crate::class::Reason;
use crate::cluster::{Cluster, Error, Kind, Resource};
use crate::health::{HoldPatch, Holder, Node, Reasons};
use crate::karpenter::{self, Class, NodeClaim, Release, Usage};
use crate::manifests;
use crate::rollout::{Facts, Fleet, History, holds};
use crate::text::{self, count};
use crate::time::whole_seconds;
use crate::{COMMANDS_MANAGER, NAME};

/// A Node that changes between its reading and its patch is read again.
const ROUNDS: usize = 8;

const RIGHTS: &str = "Rights: get on Karpenter's CRDs; list on ec2nodeclasses, nodeclaims and nodes; patch on nodes, and on \
                      the ec2nodeclasses that are kept";

/// Stop Karpenter from replacing or consolidating the nodes of these classes
///
/// Each node gets karpenter.sh/do-not-disrupt. No operator is needed, and nothing that lives in Git is edited. A class
/// that a DesiredNodeClass keeps also takes no change, apart from a rollback.
#[derive(clap::Args)]
#[command(after_help = format!("Examples:\n  nodeclass-keeper freeze\n  nodeclass-keeper freeze gpu\n\n{RIGHTS}.
Exit status: 0 once every node is held, 2 for an error."))]
pub struct Freeze {
    /// The EC2NodeClasses [default: all]
    #[arg(value_name = "NAME", value_parser = manifests::check_name)]
    names: Vec<String>,
}

/// End a freeze, and lift the holds of a DesiredNodeClass that has gone
#[derive(clap::Args)]
#[command(after_help = format!("Example:\n  nodeclass-keeper thaw gpu\n\n{RIGHTS}; list on desirednodeclasses.
Exit status: 0 once the holds are lifted, 1 if you declined, 2 for an error."))]
pub struct Thaw {
    /// The EC2NodeClasses [default: all]
    #[arg(value_name = "NAME", value_parser = manifests::check_name)]
    names: Vec<String>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

/// One class, with those of its NodeClaims that are not being deleted.
#[derive(Default)]
struct ClassNodes {
    class: Option<Class>,
    /// A DesiredNodeClass has kept it.
    is_kept: bool,
    /// The NodeClaims that a rollback is to be rid of.
    rolled_back: HashSet<String>,
    nodes: Vec<(NodeClaim, Node)>,
    /// How many have no Node yet.
    launching: usize,
}

/// The classes that a command is about.
struct Scope {
    cluster: Cluster,
    version: String,
    names: Vec<String>,
}

pub async fn freeze(Freeze { names }: Freeze, connection: &Connection) -> Result<(), Failure> {
    let (cluster, version) = connection.open_with_karpenter().await?;
    let (scope, since) = (Scope { cluster, version, names }, whole_seconds(Timestamp::now()).0);
    let frozen = |_: &str, reasons: Reasons| Reasons { freeze: reasons.freeze.or(Some(since)), ..reasons };
    let fleets = scope.read().await?;
    // The nodes are held even if a class cannot be written.
    let marked = scope.mark_classes(&fleets, Some(since)).await;
    let fleets = scope.hold(fleets, frozen).await?;
    marked?;
    for (name, fleet) in &fleets {
        print(&format!("{}\n", text::one_line(&format!("{name}: {}", fleet.describe_freeze()))))?;
    }
    let arguments: String = scope.names.iter().map(|name| format!(" {name}")).chain([connection.flags()]).collect();
    print(&format!(
        "No hold stops a scale-up, an expiry or an interruption, and a node that comes later is not held.\n\
         `{NAME} thaw{arguments}` ends the freeze.\n"
    ))
}

pub async fn thaw(Thaw { names, yes }: Thaw, connection: &Connection) -> Result<u8, Failure> {
    let (cluster, version) = connection.open_with_karpenter().await?;
    let scope = Scope { cluster, version, names };
    let resources = scope.resources().await?;
    if resources.is_none() {
        diagnose(
            "warning",
            "you may not list desirednodeclasses, so holds for waves stay even if their resource has gone",
        );
    }
    let keeper = |name: &str| resources.as_ref()?.get(name);
    let thawed = |name: &str, reasons: Reasons| Reasons {
        freeze: None,
        waves: reasons.waves.filter(|_| resources.is_none() || keeper(name).is_some()),
    };
    let fleets = scope.read().await?;
    let describe = |(name, fleet): (&String, &ClassNodes)| {
        let words = fleet.describe_thaw(|reasons| thawed(name, reasons), keeper(name))?;
        Some(text::one_line(&format!("{name}: {words}")) + "\n")
    };
    let lines: String = fleets.iter().filter_map(describe).collect();
    if lines.is_empty() {
        let in_waves: usize =
            fleets.values().map(|fleet| fleet.tally(|_, node| node.hold.reasons.waves.is_some())).sum();
        let note = "Held for waves, which this lifts only once their DesiredNodeClass is deleted";
        return print(&format!("Nothing is frozen.{}\n", sentences([(in_waves, note)]))).map(|()| 0);
    }
    print(&lines)?;
    if !confirm("Thaw?", yes)? {
        return Ok(1);
    }
    // Terraform deletes and creates a resource on each edit, and a question may stand on a screen for minutes.
    let now = scope.resources().await?.unwrap_or_default();
    if let Some(name) = fleets.keys().find(|name| now.contains_key(*name) && keeper(name).is_none()) {
        return Err(format!("nothing was done: the DesiredNodeClass {name} has come meanwhile. Run the command again"));
    }
    let fleets = scope.hold(fleets, thawed).await?;
    scope.mark_classes(&fleets, None).await?;
    print("Thawed.\n").map(|()| 0)
}

impl Scope {
    /// By name. None if they may not be listed.
    async fn resources(&self) -> Result<Option<BTreeMap<String, DesiredNodeClass>>, Failure> {
        let all = match self.cluster.all_desired().await {
            Err(Error::Denied(_)) => return Ok(None),
            Err(Error::NotFound) => Vec::new(),
            listed => listed.map_err(failure(&self.cluster))?,
        };
        Ok(Some(all.into_iter().map(|desired| (desired.name().to_owned(), desired)).collect()))
    }

    async fn read(&self) -> Result<BTreeMap<String, ClassNodes>, Failure> {
        let (cluster, mut nodes) = (&self.cluster, HashMap::new());
        let keep = |node: Node| drop(nodes.insert(node.name.clone(), node));
        // Karpenter has always moved its kinds to a new version together.
        let (classes, claims, ()) = tokio::try_join!(
            cluster.list::<Class>(Kind::CLASS.at(&self.version)),
            cluster.list::<NodeClaim>(Kind::NODE_CLAIM.at(&self.version)),
            cluster.for_each(Resource::NODE, Cluster::pages().limit(100), keep),
        )
        .map_err(failure(cluster))?;

        let classes = classes.into_iter().filter(|class| !class.is_scratch());
        let mut fleets: BTreeMap<_, _> = classes
            .map(|class| {
                (
                    class.name.clone(),
                    ClassNodes { is_kept: Mark::own(&class).is_some(), class: Some(class), ..ClassNodes::default() },
                )
            })
            .collect();
        for claim in claims.into_iter().filter(|claim| claim.preflight_of.is_none() && claim.deleted_at.is_none()) {
            let Some(fleet) = claim.class.clone().map(|name| fleets.entry(name).or_default()) else { continue };
            match claim.node.as_ref().and_then(|name| nodes.remove(name)) {
                Some(node) => fleet.nodes.push((claim, node)),
                None => fleet.launching += 1,
            }
        }
        if let Some(name) = self.names.iter().find(|name| !fleets.contains_key(*name)) {
            let others = if fleets.is_empty() { "none".into() } else { text::list(fleets.keys()) };
            return Err(format!(
                "nothing was done: {} has no {} {name}. It has {others}",
                cluster.url(),
                karpenter::KIND
            ));
        }
        fleets.retain(|name, _| self.names.is_empty() || self.names.contains(name));
        // A freeze must work in an incident whatever else does not. The operator lifts a hold that stops a rollback.
        let is_any_kept = fleets.values().any(|fleet| fleet.is_kept);
        let rollouts = if is_any_kept { cluster.rollouts(None).await.unwrap_or_default() } else { Vec::new() };
        for (name, fleet) in fleets.iter_mut().filter(|(_, fleet)| fleet.is_kept) {
            fleet.find_rolled_back(&History::new(name, rollouts.iter().cloned()), &self.version);
        }
        Ok(fleets)
    }

    /// Gives each node the reasons that are `wanted` for its class, and returns the fleets once they all have them.
    async fn hold(
        &self,
        mut fleets: BTreeMap<String, ClassNodes>,
        wanted: impl Fn(&str, Reasons) -> Reasons,
    ) -> Result<BTreeMap<String, ClassNodes>, Failure> {
        let unfinished = |why| format!("{why}. Some nodes may have been written: `{NAME} status` shows which");
        for _ in 0..ROUNDS {
            let mut patches: Vec<_> =
                fleets.iter().flat_map(|(name, fleet)| fleet.patches(|reasons| wanted(name, reasons))).collect();
            if patches.is_empty() {
                return Ok(fleets);
            }
            // Karpenter is about to begin on a drifted one.
            patches.sort_by_key(|(is_drifted, _)| !is_drifted);
            let patches: Vec<_> = patches.into_iter().map(|(_, patch)| patch).collect();
            let patched = self.cluster.patch_holds(&patches, COMMANDS_MANAGER).await;
            patched.map_err(failure(&self.cluster)).map_err(unfinished)?;
            fleets = self.read().await.map_err(unfinished)?;
        }
        Err(unfinished(format!(
            "{}: nodes keep coming, or something undoes the patches. Try again",
            self.cluster.url()
        )))
    }

    /// Freezes the classes that are kept, or thaws all. One that is not kept lives in Git.
    async fn mark_classes(
        &self,
        fleets: &BTreeMap<String, ClassNodes>,
        since: Option<Timestamp>,
    ) -> Result<(), Failure> {
        let is_due = |fleet: &&ClassNodes| {
            if since.is_some() { fleet.is_kept && !fleet.is_frozen() } else { fleet.is_frozen() }
        };
        for class in fleets.values().filter(is_due).flat_map(|fleet| &fleet.class) {
            let patch = json!({"metadata": {"annotations": {FROZEN: since}}});
            let written = self.cluster.merge(Kind::CLASS.at(&self.version), &class.name, patch, COMMANDS_MANAGER).await;
            let context = |why| format!("the nodes were written, but not {} {}: {why}", karpenter::KIND, class.name);
            written.map_err(failure(&self.cluster)).map_err(context)?;
        }
        Ok(())
    }
}

impl ClassNodes {
    fn is_drifted(&self, claim: &NodeClaim) -> bool {
        claim.drift_reason(self.class.as_ref()).is_some()
    }

    fn is_frozen(&self) -> bool {
        self.class.as_ref().is_some_and(Class::is_frozen)
    }

    fn is_rolled_back(&self, claim: &NodeClaim) -> bool {
        self.rolled_back.contains(&claim.name)
    }

    fn find_rolled_back(&mut self, history: &History, storage_version: &str) {
        let claims = self.nodes.iter().map(|(claim, _)| claim.clone().into()).collect();
        let (class, usage) = (self.class.as_ref(), Usage { claims: Some(claims), pools: Vec::new() });
        let join_timeout = crate::api::RolloutSpec::default().join_timeout();
        let facts = Facts::of(class, &usage, Release::of(class, storage_version), join_timeout, Timestamp::now());
        let rolled_back = usage.claims().filter(|claim| holds::is_rolled_back(claim, Fleet::new(history, facts)));
        self.rolled_back = rolled_back.map(|claim| claim.name.clone()).collect();
    }

    /// Each with whether its node is drifted. A hold on a node of a change that was rolled back is only ever lifted.
    fn patches(&self, wanted: impl Fn(Reasons) -> Reasons) -> Vec<(bool, HoldPatch)> {
        let patch = |(claim, node): &(_, Node)| {
            let reasons = Some(wanted(node.hold.reasons)).filter(|it| it.is_empty() || !self.is_rolled_back(claim))?;
            Some((self.is_drifted(claim), node.hold_for(reasons)?))
        };
        self.nodes.iter().filter_map(patch).collect()
    }

    fn tally(&self, test: impl Fn(&NodeClaim, &Node) -> bool) -> usize {
        self.nodes.iter().filter(|(claim, node)| test(claim, node)).count()
    }

    fn describe_freeze(&self) -> String {
        let frozen = |node: &Node| node.hold.reasons.freeze.is_some();
        let (all, drifted) =
            (self.tally(|_, node| frozen(node)), self.tally(|it, node| frozen(node) && self.is_drifted(it)));
        let changes = if self.is_kept { " Changes of its template wait." } else { "" };
        let notes = [
            (
                self.tally(|_, node| !frozen(node) && node.hold.holder == Holder::Others),
                "Left as they are, with someone else's do-not-disrupt",
            ),
            (self.tally(|claim, _| self.is_rolled_back(claim)), "Of a change that was rolled back, and so still to go"),
            (self.tally(|_, node| node.is_chosen()), "Being replaced already, which goes on"),
            (self.launching, "Still launching, so run this again"),
        ];
        format!("{} frozen, {drifted} drifted.{changes}{}", count(all, "node"), sentences(notes))
    }

    /// None if there is nothing to thaw.
    fn describe_thaw(&self, thawed: impl Fn(Reasons) -> Reasons, keeper: Option<&DesiredNodeClass>) -> Option<String> {
        let is_touched = |node: &Node| thawed(node.hold.reasons) != node.hold.reasons;
        let is_freed = |node: &Node| thawed(node.hold.reasons).is_empty() && node.hold.holder != Holder::Others;
        let touched = self.tally(|_, node| is_touched(node));
        if touched == 0 && !self.is_frozen() {
            return None;
        }
        let released = self.tally(|claim, node| is_touched(node) && is_freed(node) && self.is_drifted(claim));
        let is_in_waves = |node: &Node| thawed(node.hold.reasons).waves.is_some();
        let notes = [
            (
                self.tally(|_, node| node.hold.reasons.waves.is_some() && !is_in_waves(node)),
                "Held by a resource that has gone",
            ),
            (self.tally(|_, node| is_in_waves(node)), "Left to the waves, which go on"),
        ];
        let held = keeper.and_then(|desired| desired.status.as_ref()?.held.as_deref());
        let change = if held == Some(Reason::Frozen.as_str()) {
            " A change of its template goes on through the gate."
        } else {
            ""
        };
        let (touched, released) = (count(touched, "node"), count(released, "drifted node"));
        Some(format!("thawing {touched} releases {released} for Karpenter to replace.{}{change}", sentences(notes)))
    }
}

/// Those that count any node.
fn sentences<'a>(notes: impl IntoIterator<Item = (usize, &'a str)>) -> String {
    notes.into_iter().filter(|(nodes, _)| *nodes > 0).map(|(nodes, note)| format!(" {note}: {nodes}.")).collect()
}
