//! The commands that set and lift holds. They write Nodes themselves, and need no operator.

pub mod cleanup;
pub mod freeze;
pub mod thaw;

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;

use super::{Connection, Failure, failure};
use crate::api::DesiredNodeClass;
use crate::class::Mark;
use crate::cluster::{Cluster, Error, Kind, Resource};
use crate::health::{HoldPatch, Node, Reasons};
use crate::karpenter::{self, Class, Freeze, NodeClaim, Release, Usage};
use crate::rollout::{Facts, Fleet, History, holds};
use crate::{COMMANDS_MANAGER, NAME, text};

/// An object that changes between its reading and its patch is read again.
const ROUNDS: usize = 8;

const RIGHTS: &str = "Rights: get on Karpenter's CRDs; list on nodeclaims; get, list and patch on ec2nodeclasses; list and patch on nodes";

/// The classes are by name.
type Fleets = BTreeMap<String, ClassNodes>;

/// One class, with those of its NodeClaims that are not being deleted.
#[derive(Default)]
struct ClassNodes {
    name: String,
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

impl Scope {
    async fn open(names: Vec<String>, connection: &Connection) -> Result<Self, Failure> {
        let (cluster, version) = connection.open_with_karpenter().await?;
        Ok(Self { cluster, version, names })
    }

    /// Returns the DesiredNodeClasses by name, or None if they may not be listed.
    async fn resources(&self) -> Result<Option<BTreeMap<String, DesiredNodeClass>>, Failure> {
        let all = match or_empty(self.cluster.all_desired()).await {
            Err(Error::Denied(_)) => return Ok(None),
            listed => listed.map_err(failure(&self.cluster))?,
        };
        Ok(Some(all.into_iter().map(|desired| (desired.name().to_owned(), desired)).collect()))
    }

    async fn read(&self) -> Result<Fleets, Failure> {
        let (cluster, mut nodes) = (&self.cluster, HashMap::new());
        let keep = |node: Node| drop(nodes.insert(node.name.clone(), node));
        // Karpenter has always moved its kinds to a new version together.
        let (classes, claims, ()) = tokio::try_join!(
            or_empty(cluster.list::<Class>(Kind::CLASS.at(&self.version))),
            or_empty(cluster.list::<NodeClaim>(Kind::NODE_CLAIM.at(&self.version))),
            cluster.for_each(Resource::NODE, Cluster::pages().limit(100), keep),
        )
        .map_err(failure(cluster))?;

        let mut fleets = Fleets::new();
        for class in classes.into_iter().filter(|class| !class.is_scratch()) {
            let (name, is_kept) = (class.name.clone(), Mark::own(&class).is_some());
            fleets.insert(name.clone(), ClassNodes { name, is_kept, class: Some(class), ..ClassNodes::default() });
        }
        for claim in claims.into_iter().filter(|claim| claim.preflight_of.is_none() && claim.deleted_at.is_none()) {
            let Some(name) = claim.class.clone() else { continue };
            let fleet = fleets.entry(name.clone()).or_insert(ClassNodes { name, ..ClassNodes::default() });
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

    /// Gives each node the reasons that are `wanted` for it, and returns the fleets once they all have them.
    async fn hold(
        &self,
        mut fleets: Fleets,
        wanted: impl Fn(&ClassNodes, &NodeClaim, Reasons) -> Reasons,
    ) -> Result<Fleets, Failure> {
        let unfinished = |why| format!("{why}. Some nodes may have been written: `{NAME} status` shows which");
        for _ in 0..ROUNDS {
            let mut patches: Vec<_> = fleets
                .values()
                .flat_map(|fleet| fleet.patches(|claim, reasons| wanted(fleet, claim, reasons)))
                .collect();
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

    /// Gives each class the freeze that is `wanted` in place of the one that it has. One that fails stops no other.
    async fn set_freezes(
        &self,
        fleets: &Fleets,
        wanted: impl Fn(Option<Freeze>) -> Option<Freeze>,
    ) -> Result<(), Failure> {
        let mut first_failure = None;
        for class in fleets.values().flat_map(|fleet| &fleet.class) {
            if let Err(error) = self.set_freeze(class.clone(), &wanted).await {
                let why = failure(&self.cluster)(error);
                first_failure.get_or_insert(format!(
                    "{} {} could not be annotated: {why}",
                    karpenter::KIND,
                    class.name
                ));
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    async fn set_freeze(
        &self,
        mut class: Class,
        wanted: impl Fn(Option<Freeze>) -> Option<Freeze>,
    ) -> Result<(), Error> {
        for _ in 0..ROUNDS {
            let freeze = wanted(Freeze::of(&class));
            if freeze == Freeze::of(&class) {
                return Ok(());
            }
            let patch = Freeze::patch(freeze.as_ref(), &class);
            match self.cluster.merge(Kind::CLASS.at(&self.version), &class.name, patch, COMMANDS_MANAGER).await {
                Err(Error::Conflict) => {}
                written => return written,
            }
            class = self.cluster.class(&self.version, &class.name).await?.ok_or(Error::NotFound)?;
        }
        Err(Error::Conflict)
    }
}

impl ClassNodes {
    fn is_drifted(&self, claim: &NodeClaim) -> bool {
        claim.drift_reason(self.class.as_ref()).is_some()
    }

    /// Karpenter may have yet to say what a write of the class has drifted.
    fn may_be_drifted(&self, claim: &NodeClaim) -> bool {
        self.is_drifted(claim) || self.class.as_ref().is_some_and(Class::is_ahead_of_karpenter)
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

    /// Returns the patches, each with whether its node is drifted. A node of a change that was rolled back gets no new hold.
    fn patches(&self, wanted: impl Fn(&NodeClaim, Reasons) -> Reasons) -> Vec<(bool, HoldPatch)> {
        let patch = |(claim, node): &(_, Node)| {
            let reasons =
                Some(wanted(claim, node.hold.reasons)).filter(|it| it.is_empty() || !self.is_rolled_back(claim))?;
            Some((self.is_drifted(claim), node.hold_for(reasons)?))
        };
        self.nodes.iter().filter_map(patch).collect()
    }

    fn tally(&self, test: impl Fn(&NodeClaim, &Node) -> bool) -> usize {
        self.nodes.iter().filter(|(claim, node)| test(claim, node)).count()
    }
}

/// A kind whose CRD is not installed has no objects.
async fn or_empty<T>(list: impl Future<Output = Result<Vec<T>, Error>>) -> Result<Vec<T>, Error> {
    match list.await {
        Err(Error::NotFound) => Ok(Vec::new()),
        listed => listed,
    }
}

/// Returns a sentence for each note that counts a node.
fn sentences<'a>(notes: impl IntoIterator<Item = (usize, &'a str)>) -> String {
    notes.into_iter().filter(|(nodes, _)| *nodes > 0).map(|(nodes, note)| format!(" {note}: {nodes}.")).collect()
}
