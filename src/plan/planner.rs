//! Judges every manifest, with dry runs on the server or against the CRDs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::apply::{self, Applied};
use super::aws::AwsChange;
use super::before::Before;
use super::blockers::{self, Residents};
use super::crds::Crds;
use super::declared::Declared;
use super::entry::{Action, Entry};
use super::object::{Object, version_of};
use super::pace::{self, Pool};
use super::plain::{self, Edit};
use super::report::Report;
use super::server::ApiServer;
use super::{defaults, desired, fit, releases, removal, settings};
use crate::api::{DesiredNodeClass, PAUSED, Wave};
use crate::class::Error;
use crate::class::earlier::{self, Earlier};
use crate::class::write::set;
use crate::class::{Problem, Reason, Snapshot, Write};
use crate::gate::{self, DryRuns};
use crate::karpenter::{Class, Kind, Usage};
use crate::manifests::{CLASS, DESIRED, GroupKind, POOL};
use crate::rollout::History;

pub struct Planner<'a, S> {
    pub declared: &'a Declared,
    pub base: Option<&'a Declared>,
    pub before: &'a Before,
    pub crds: &'a Crds,
    pub cluster: Option<&'a S>,
    /// Who answers dry runs, if not the CRDs.
    pub server: Option<&'a S>,
    pub manager: Option<&'a str>,
    pub now: Timestamp,
}

/// Of two with one name, the later.
fn by_name<'a>(pools: impl Iterator<Item = &'a Object>) -> BTreeMap<&'a str, Pool<'a>> {
    pools.filter_map(|pool| Some((pool.name.as_str(), Pool::of(pool)?))).collect()
}

impl<S: ApiServer> Planner<'_, S> {
    pub async fn report(&self, cluster: Option<String>, mut entries: Vec<Entry>) -> Result<Report, Error> {
        let Self { declared, before, now, .. } = *self;
        // NodePools come first, because a class's nodes are replaced under the budgets that this plan leaves.
        let pool_edit = |pool| self.edit(Kind::NODE_POOL, pool, before.pools.get(&pool.name).cloned());
        let pool_edits = Self::all(declared.pools.values().map(pool_edit)).await?;
        let deleted: BTreeSet<_> =
            entries.iter().filter(|it| it.action == Action::Delete).map(|it| (it.kind, it.name.clone())).collect();
        let is_deleted = |(_, kind): GroupKind, name: &str| deleted.contains(&(kind, name.into()));
        let edited = pool_edits.iter().filter_map(|edit| edit.stored.as_ref().ok());
        let pools = by_name(before.pools.values().filter(|pool| !is_deleted(POOL, &pool.name)).chain(edited));
        let by_class = self.usage(&pools);
        let usage = |name: &str| by_class.get(name).cloned().unwrap_or_else(|| self.unused());
        entries.extend(pool_edits.iter().map(|edit| plain::pool::entry(edit, declared, before, now)));

        entries.extend(Self::all(declared.desired.values().map(|it| self.desired(it, usage(it.name())))).await?);
        let class_edit = |class| self.edit(Kind::CLASS, class, before.classes.get(&class.name).map(Object::from));
        for edit in Self::all(declared.classes.values().map(class_edit)).await? {
            let name = &edit.manifest.name;
            let keeper = declared
                .desired
                .get(name)
                .or(before.desired.get(name).filter(|_| before.is_cluster && !is_deleted(DESIRED, name)));
            entries.push(plain::class::entry(&edit, keeper, before, &usage(name)));
        }
        let mut entries: Vec<_> = entries.into_iter().map(|entry| self.with_recreation(entry)).collect();
        judge_aws_changes(&declared.aws, before, &mut entries);
        if let Some(members) = &before.members {
            entries.iter_mut().for_each(|entry| entry.count(members));
        }
        if self.crds.class.is_none() {
            entries.iter_mut().filter(|entry| entry.kind != POOL.1).for_each(Entry::hide_unknown_fields);
        }
        let mut not_checked = self.not_checked(&pool_edits);
        not_checked.extend(fit::judge(&mut entries, &by_class, declared, before));
        not_checked.extend(self.foresee(&mut entries, &pools).await);
        Ok(Report::new(cluster, entries, declared.not_judged.clone(), not_checked))
    }

    /// Returns the results of `jobs`, in their order.
    async fn all<T>(jobs: impl Iterator<Item = impl Future<Output = Result<T, Error>>>) -> Result<Vec<T>, Error> {
        stream::iter(jobs).buffered(S::AT_ONCE).try_collect().await
    }

    fn with_recreation(&self, entry: Entry) -> Entry {
        let installed = self.base.and_then(|base| base.desired.get(&entry.name)).filter(|_| entry.kind == DESIRED.1);
        match self.declared.recreated.contains(&(entry.kind.into(), entry.name.clone())) {
            true => removal::recreation(entry, installed.map(|it| it.spec.deletion_policy)),
            false => entry,
        }
    }

    /// Says how each replacement will go under `pools`. Returns what could not be checked.
    async fn foresee(&self, entries: &mut [Entry], pools: &BTreeMap<&str, Pool<'_>>) -> Vec<String> {
        let mut drifting: Vec<_> = entries.iter_mut().filter(|it| it.replaces_nodes() && !it.is_removal).collect();
        let claims = drifting.iter().flat_map(|entry| entry.claims.iter().flatten());
        let residents = match self.cluster {
            Some(cluster) => Residents::read(cluster, &claims.filter_map(|it| it.node.as_deref()).collect()).await,
            None => Residents::default(),
        };
        let (old, members) = (by_name(self.before.pools.values()), self.before.members.as_deref().unwrap_or_default());
        for entry in &mut drifting {
            entry.waves = entry.waves.take().or_else(|| self.waves_for_outside_cause(entry));
            for (name, nodes) in entry.by_node_pool.clone() {
                let size = residents.size_of(&name, members);
                pools.get(name.as_str()).into_iter().for_each(|it| pace::judge(entry, it, nodes, &size, self.now));
            }
            blockers::judge(entry, &residents, &old, pools, self.now);
        }
        let blind = "whether pods, their budgets or limits below use stop the rollout: only a cluster shows that";
        let blind = (self.cluster.is_none() && !drifting.is_empty()).then(|| blind.into());
        residents.not_checked.into_iter().chain(blind).collect()
    }

    /// The operator paces whatever drifts the nodes of a class that it keeps, and not only a change of its template.
    fn waves_for_outside_cause(&self, entry: &Entry) -> Option<String> {
        let class = if entry.kind == POOL.1 {
            self.before.pools.get(&entry.name)?.as_pool().ok()?.class?
        } else {
            let class = self.before.classes.get(&entry.name)?;
            self.declared.aws.iter().find_map(|change| change.impact_on(&class.spec)).map(|_| class.name.clone())?
        };
        let is_paused = self.before.desired.get(&class).is_some_and(|it| it.annotation(PAUSED).is_some());
        Wave::describe_all(&self.resource(&class).filter(|it| !it.is_paused() && !is_paused)?.spec.rollout.waves)
    }

    fn not_checked(&self, pool_edits: &[Edit]) -> Vec<String> {
        let mut gaps = self.before.not_checked.clone();
        let rules = "the CRDs' validation rules (CEL), immutable fields, and admission webhooks and policies";
        if self.server.is_none() {
            gaps.push(format!("{rules}: only a dry run on the server judges those"));
        } else if pool_edits.iter().any(|edit| edit.was_denied) {
            gaps.push(format!("for NodePools, {rules}: these credentials cannot dry-run a NodePool"));
        }
        let has_classes = !(self.declared.classes.is_empty() && self.declared.desired.is_empty());
        for (kind, is_used, (_, name)) in
            [(Kind::CLASS, has_classes, CLASS), (Kind::NODE_POOL, !pool_edits.is_empty(), POOL)]
        {
            if is_used && self.crds.of(kind).is_none() {
                gaps.push(format!("unknown keys and wrong values of {name}: pass --crd"));
            }
        }
        gaps
    }

    fn unused(&self) -> Usage {
        Usage { claims: self.before.members.as_ref().map(|_| Vec::new()), pools: Vec::new() }
    }

    /// By class: the NodeClaims that there are, and the NodePools as this plan leaves them.
    fn usage(&self, pools: &BTreeMap<&str, Pool>) -> BTreeMap<String, Usage> {
        let mut by_class = BTreeMap::new();
        for pool in pools.values().map(|pool| pool.read.clone()) {
            let Some(class) = pool.class.clone() else { continue };
            by_class.entry(class).or_insert_with(|| self.unused()).pools.push(pool);
        }
        for claim in self.before.members.iter().flatten().map(|member| &member.claim) {
            let Some(class) = claim.class.clone() else { continue };
            by_class.entry(class).or_insert_with(|| self.unused()).claims.get_or_insert_default().push(claim.clone());
        }
        by_class
    }

    /// Runs the operator's own review, answering its questions and carrying out none of it.
    async fn desired(&self, manifest: &DesiredNodeClass, usage: Usage) -> Result<Entry, Error> {
        let name = manifest.name();
        let (installed, class) = (self.before.desired.get(name), self.before.classes.get(name).cloned());
        let crd = self.crds.for_operator(version_of(&manifest.spec.template.api_version));
        let live = installed.filter(|_| self.before.is_cluster);
        let applied = self.before.desired_objects.get(name).zip(self.declared.as_written(DESIRED, name));
        let applied = applied.map(|(live, written)| apply::apply(live, &written, self.manager).object);
        let mut merged = applied.map_or_else(|| manifest.clone(), |it| desired::with_settings_of(manifest, &it));
        let settings = settings::changes(installed, &merged);
        let pause = live.and_then(|live| desired::pause(live, manifest, merged.spec.mode));
        // The plan is of what happens once a pause by hand has ended.
        merged.spec.mode = manifest.spec.mode;
        let (manifest, template) = (&merged, &manifest.spec.template);
        let defaulted = self.crds.with_defaults(Kind::CLASS, version_of(&template.api_version), &template.spec);
        let restored = installed.and_then(|it| defaults::restored(&it.spec.template.spec, &template.spec, &defaulted));
        let mut seen = Snapshot::of(desired::applied(manifest, live), crd, class, usage, self.now);
        seen.kubernetes_minor = self.before.kubernetes_minor;
        let rollouts =
            |name: &str| History::new(name, self.before.rollouts.iter().filter(|it| it.spec.class == name).cloned());
        (seen.rollouts, seen.rollouts_error) = (rollouts(name), self.before.rollouts_error.clone());
        seen.earlier = earlier::gather(&seen.desired, |name| {
            Some(Earlier { desired: self.resource(name)?, rollouts: rollouts(name) })
        });
        let unpinning = live.and_then(|live| releases::unpinning(live, manifest));
        let (mut dry_runs, mut was_dry_run) = (DryRuns::default(), false);
        // Two dry runs at most, and room for Karpenter's writes to get in the way.
        for _ in 0..8 {
            let question = match gate::forecast(&seen, &dry_runs) {
                Ok(forecast) => {
                    let mut entry = desired::entry(&seen, forecast, manifest, settings);
                    entry.warnings.extend(restored);
                    pause.into_iter().chain(unpinning).for_each(|it| entry.alert(it));
                    return Ok(Entry { was_dry_run, ..releases::without_unknown_hash(entry, &seen) });
                }
                Err(question) => question,
            };
            let Some(cluster) = self.server else {
                let target = &question.target;
                let stored = self
                    .crds
                    .dry_run(Kind::CLASS, seen.storage_version(), &target.spec)
                    .map(|it| Class::of(name, target.metadata.clone(), it));
                dry_runs.answer(&question, stored.as_ref().map_err(|why| Problem::new(Reason::InvalidTemplate, why)));
                continue;
            };
            was_dry_run = true;
            let quotable: Vec<_> = seen.class.iter().flat_map(|class| class.quotable()).collect();
            match cluster.dry_run(seen.storage_version(), &question, &quotable).await {
                Ok(stored) => dry_runs.answer(&question, Ok(&stored)),
                Err(error @ Error::Refused(_)) => dry_runs.answer(&question, Err(error.about_template())),
                Err(Error::Conflict | Error::NotFound) => {
                    let found = cluster.classes_named(seen.storage_version(), &BTreeSet::from([name])).await?;
                    seen.class = found.into_iter().find(|class| class.name == name).map(Arc::new);
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::Conflict)
    }

    /// The DesiredNodeClass of this name once the plan is applied. One that cannot be looked up is taken to exist.
    fn resource(&self, name: &str) -> Option<Arc<DesiredNodeClass>> {
        let is_removed = self.base.is_some_and(|base| base.has(DESIRED, name)) && !self.declared.has(DESIRED, name);
        let unread = (!self.before.has_read_desired).then(|| DesiredNodeClass::new(name, Default::default()));
        let installed = self.before.desired.get(name).cloned().or(unread).filter(|_| !is_removed);
        self.declared.desired.get(name).cloned().or(installed).map(Arc::new)
    }

    /// What the server would store for a plain manifest.
    async fn edit<'a>(&self, kind: Kind, manifest: &'a Object, live: Option<Object>) -> Result<Edit<'a>, Error> {
        let Applied { object, manager, is_server_side, earlier } = match &live {
            Some(live) => apply::apply(live, manifest, self.manager),
            None => Applied { object: manifest.clone(), manager: None, is_server_side: false, earlier: None },
        };
        let in_base = self
            .base
            .and_then(|base| if kind == Kind::CLASS { &base.classes } else { &base.pools }.get(&manifest.name));
        let earlier = in_base.map(|it| it.spec.clone()).or(earlier);
        let spec = self.crds.with_defaults(kind, manifest.version(), &object.spec);
        let is_same = live.as_ref().is_some_and(|live| live.spec == spec && live.metadata == object.metadata);
        let answer = match self.server.filter(|_| !is_same) {
            Some(cluster) => Some(self.ask(cluster, kind, &object, live.is_some()).await),
            None => None,
        };
        // Those who may write classes and only read NodePools must still get a plan.
        let was_denied = kind == Kind::NODE_POOL && matches!(answer, Some(Err(Error::Denied(_))));
        let was_dry_run = answer.is_some() && !was_denied;
        let spec = match answer.filter(|_| was_dry_run) {
            Some(Ok(stored)) => Ok(stored.spec),
            Some(Err(Error::Refused(why))) => Err(format!("The API server refuses it: {why}")),
            Some(Err(error)) => return Err(error),
            None if is_same && self.before.is_cluster => Ok(spec),
            None => self.crds.dry_run(kind, manifest.version(), &spec),
        };
        let declared = self.crds.with_defaults(kind, manifest.version(), &manifest.spec);
        let stored = spec.map(|spec| Object { spec, ..object });
        Ok(Edit { manifest, declared, earlier, live, stored, manager, is_server_side, was_dry_run, was_denied })
    }

    async fn ask(&self, cluster: &S, kind: Kind, object: &Object, exists: bool) -> Result<Object, Error> {
        let Object { api_version, name, metadata, spec, .. } = object;
        let write = if exists {
            let labels = set(&["metadata", "labels"], json!(metadata.labels));
            let annotations = set(&["metadata", "annotations"], json!(metadata.annotations));
            Write::Rewrite(json_patch::Patch(vec![set(&["spec"], spec.clone()), labels, annotations]))
        } else {
            let (_, kind) = if kind == Kind::CLASS { CLASS } else { POOL };
            let mut whole = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
            json_patch::merge(&mut whole, &json!({"metadata": apply::shown(metadata)}));
            Write::Apply(whole)
        };
        let quotable = self.before.classes.get(name).into_iter().flat_map(Class::quotable);
        let specs: Vec<&Value> = quotable.chain([spec]).collect();
        cluster.try_write(kind, object.version(), name, &write, &specs).await
    }
}

/// Adds what `changes` do to each class that exists. One that has no entry yet gets one.
fn judge_aws_changes(changes: &[AwsChange], before: &Before, entries: &mut Vec<Entry>) {
    for class in before.classes.values().filter(|class| !class.is_scratch()) {
        let position = entries.iter().position(|entry| entry.name == class.name && entry.kind != POOL.1);
        // A change of the class's own may be blocked at the gate, so the spec before it counts as well.
        let specs = [Some(&class.spec), position.and_then(|index| entries.get(index)?.spec.as_ref())];
        let impact = |change: &AwsChange| specs.iter().flatten().find_map(|spec| change.impact_on(spec));
        let effects: Vec<_> = changes.iter().filter_map(impact).collect();
        if effects.is_empty() {
            continue;
        }
        let kind = if before.desired.contains_key(&class.name) { DESIRED } else { CLASS };
        let entry = position.map_or_else(|| Entry::new(kind, &class.name), |index| entries.remove(index));
        entries.push(entry.also_reaching_all(effects));
    }
}
