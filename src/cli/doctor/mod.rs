//! `doctor`: reads the cluster, and hands each object to the findings about it.

mod report;
mod stored;
mod webhooks;

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use self::report::{ClassHolds, Report, render};
use super::{Connection, Failure, failure, print, print_json, workloads};
use crate::NAME;
use crate::api::DesiredNodeClass;
use crate::cluster::{Cluster, Error, Kind, Resource};
use crate::explain::findings::{self, Examined, Finding, NotChecked};
use crate::explain::holds::Keeper;
use crate::explain::inventory::Workloads;
use crate::explain::operator::{self, Absence};
use crate::explain::scratch;
use crate::karpenter::{self, Class, Crd, NodePool, Usage};

/// Check EC2NodeClasses, NodePools and DesiredNodeClasses for faults, such as lost fields or nodes that cannot launch
///
/// Nothing needs to be installed in the cluster, and nothing is written without --fix.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nodeclass-keeper doctor
  nodeclass-keeper doctor --fix

Rights: get on Karpenter's CRDs; list on ec2nodeclasses, nodepools and nodeclaims; for --fix, patch on the first two.
Without list on mutatingwebhookconfigurations, desirednodeclasses, nodeclassrollouts, leases, nodes, pods, poddisruptionbudgets, deployments \
and events, it says what it could not check.
Exit status: 0 if no findings are left, 1 if some are, 2 for an error. A note is no finding.")]
pub struct Options {
    /// Migrate stale managedFields entries in place. No spec is changed
    #[arg(long)]
    fix: bool,
    /// The format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub async fn run(options: Options, connection: &Connection) -> Result<u8, Failure> {
    let (cluster, _) = connection.open_with_karpenter().await?;
    let report = examine(&cluster, options.fix, connection.flags()).await.map_err(failure(&cluster))?;
    match options.output {
        Format::Text => print(&render(&report))?,
        Format::Json => print_json(&report)?,
    }
    Ok(report.findings.iter().any(|finding| !finding.fixed).into())
}

/// One of Karpenter's CRDs: whole, and what is kept of it elsewhere.
struct Installed {
    definition: Value,
    crd: Crd,
}

struct Examination<'a> {
    cluster: &'a Cluster,
    fix: bool,
    cluster_flags: String,
    report: Report,
}

async fn examine(cluster: &Cluster, fix: bool, cluster_flags: String) -> Result<Report, Error> {
    let mut examination = Examination { cluster, fix, cluster_flags, report: Report::default() };
    let classes = examination.classes().await?;
    examination.pools(&classes).await?;
    examination.installed(Kind::NODE_CLAIM).await?;
    Ok(examination.report)
}

impl Examination<'_> {
    async fn installed(&mut self, kind: Kind) -> Result<Option<Installed>, Error> {
        let Some(definition) = self.cluster.crd::<Value>(kind).await? else { return Ok(None) };
        let crd: Crd = serde_json::from_value(definition.clone()).unwrap_or_default();
        self.report.findings.extend(stored::old_stored_versions(kind, &crd));
        Ok(Some(Installed { definition, crd }))
    }

    async fn classes(&mut self) -> Result<Vec<Class>, Error> {
        let Some(installed) = self.installed(Kind::CLASS).await? else { return Ok(Vec::new()) };
        let version = installed.crd.storage_version();
        if webhooks::can_lose_kubelet(&installed.definition, version) {
            let loss = "A webhook registered at v1beta1 could be dropping spec.kubelet";
            let listed = self.cluster.list::<Value>(Resource::MUTATING_WEBHOOKS).await;
            let configurations = self.optional(listed, Resource::MUTATING_WEBHOOKS, "webhooks", loss);
            self.report.findings.extend(configurations.iter().filter_map(webhooks::drops_kubelet));
        }
        let loss = "What the operator reports of each class was left out";
        let listed = self.cluster.all_desired().await;
        let were_listed = matches!(listed, Ok(_) | Err(Error::NotFound));
        let declared = self.optional(listed, Resource::DESIRED, "DesiredNodeClasses", loss);
        self.operator(&declared).await;
        let listed = if declared.is_empty() { Ok(Vec::new()) } else { self.cluster.rollouts(None).await };
        let may_list = matches!(listed, Ok(_) | Err(Error::NotFound));
        let loss = "Nodes that a rollback has left behind were not looked for";
        let rollouts = Some(self.optional(listed, Resource::ROLLOUT, "NodeClassRollouts", loss)).filter(|_| may_list);
        let usage = self.cluster.usage().await?;
        let kubernetes_minor = self.cluster.kubernetes_minor().await.ok().flatten();
        if kubernetes_minor.is_none() {
            let message = "The API server does not give its version, so AMIs were not compared with it.".into();
            self.report.not_checked.push(NotChecked { what: "Kubernetes version", message });
        }

        let mut classes: Vec<Class> = self.cluster.list(Kind::CLASS.at(version)).await?;
        self.scratch(&classes, &usage, were_listed.then_some(&declared));
        // A pre-flight's copy is there to fail. Its DesiredNodeClass reports on it.
        classes.retain(|class| !class.is_scratch());
        let usages: Vec<_> = classes.iter().map(|class| usage(&class.name)).collect();
        let workloads = &self.workloads(&usages).await;
        for (class, usage) in classes.iter().zip(&usages) {
            self.storage(Kind::CLASS, karpenter::KIND, class, &installed).await;
            let desired = declared.iter().find(|desired| desired.name() == class.name);
            let cluster_flags = &self.cluster_flags;
            let (keeper, rollouts) = (Keeper::new(desired, were_listed), rollouts.as_deref());
            let examined = Examined {
                class,
                desired,
                rollouts,
                keeper,
                storage_version: version,
                usage,
                workloads,
                cluster_flags,
            };
            let (found, holds, open) = examined.findings(kubernetes_minor, Timestamp::now());
            self.report.findings.extend(found);
            self.report.not_checked.extend(open);
            self.report.holds.extend(holds.into_iter().map(|holds| ClassHolds { class: class.name.clone(), holds }));
        }
        for desired in &declared {
            let has_class = classes.iter().any(|class| class.name == desired.name());
            let reported = findings::reported(desired, has_class, &self.report.findings);
            self.report.findings.extend(reported.findings);
            self.report.notes.extend(reported.notes);
        }
        self.report.not_checked.extend(findings::not_judged(&classes, version));
        self.report.node_classes = classes.len();
        Ok(classes)
    }

    /// Karpenter keeps a class for as long as it has a NodeClaim, so the classes lead to them all.
    fn scratch(&mut self, classes: &[Class], usage: impl Fn(&str) -> Usage, declared: Option<&[DesiredNodeClass]>) {
        let usages: Vec<_> = classes.iter().filter(|it| it.preflight_of.is_some()).map(|it| usage(&it.name)).collect();
        let claims = usages.iter().flat_map(Usage::claims);
        let left = scratch::left_behind(classes.iter(), claims, declared.map(|all| all.iter()), Timestamp::now());
        self.report
            .findings
            .extend(left.into_iter().map(|it| Finding::new(it.kind, &it.name, "ScratchObjectLeft", it.message)));
    }

    async fn workloads(&mut self, usages: &[Usage]) -> Workloads {
        let managed: HashSet<_> = usages.iter().flat_map(Usage::claims).filter_map(|it| it.node.as_deref()).collect();
        let found = match (managed.is_empty(), usages.iter().all(|usage| usage.pools.is_empty())) {
            (true, true) => Workloads::default(),
            (true, false) => workloads::read_without_nodes(self.cluster).await,
            (false, _) => workloads::read(self.cluster, &managed, false).await,
        };
        let lacking = found.not_read.iter().map(|it| NotChecked { what: it.resource, message: it.message.clone() });
        self.report.not_checked.extend(lacking);
        found
    }

    async fn operator(&mut self, declared: &[DesiredNodeClass]) {
        let leases = if declared.is_empty() { None } else { self.cluster.leases().await.ok() };
        match operator::absence(declared, leases.as_deref(), Timestamp::now()) {
            Some(Absence { is_certain: true, message }) => {
                self.report.findings.push(Finding::new("Lease", NAME, "OperatorNotRunning", message));
            }
            Some(Absence { message, .. }) => self.report.not_checked.push(NotChecked { what: "operator", message }),
            None => {}
        }
    }

    async fn pools(&mut self, classes: &[Class]) -> Result<(), Error> {
        let Some(installed) = self.installed(Kind::NODE_POOL).await? else { return Ok(()) };
        let resource = Kind::NODE_POOL.at(installed.crd.storage_version());
        // A NodePool has all that the findings about storage read of a class.
        for object in &self.cluster.list::<Class>(resource).await? {
            self.storage(Kind::NODE_POOL, findings::NODE_POOL, object, &installed).await;
        }
        let pools: Vec<NodePool> = self.cluster.list(resource).await?;
        self.report.findings.extend(pools.iter().flat_map(|pool| findings::pool_findings(pool, classes)));
        self.report.node_pools = pools.len();
        Ok(())
    }

    async fn storage(&mut self, kind: Kind, noun: &'static str, object: &Class, installed: &Installed) {
        let version = installed.crd.storage_version();
        if let Some(mut finding) = stored::stale_entries(noun, object, kind.at(version)) {
            if self.fix {
                stored::fix(self.cluster, kind.at(version), object, &mut finding).await;
            }
            self.report.findings.push(finding);
        }
        self.report.findings.extend(stored::misfits(noun, object, &installed.definition, version));
    }

    /// Does without a list that a role written for an earlier release has no right to. `loss` says what is unknown then.
    fn optional<T>(
        &mut self,
        listed: Result<Vec<T>, Error>,
        resource: Resource,
        what: &'static str,
        loss: &str,
    ) -> Vec<T> {
        let cause = match listed {
            Ok(objects) => return objects,
            Err(Error::NotFound) => return Vec::new(),
            Err(Error::Denied(_)) => format!("Grant list on {} to check that", resource.plural()),
            Err(other) => format!("They could not be listed: {other}"),
        };
        self.report.not_checked.push(NotChecked { what, message: format!("{loss}. {cause}.") });
        Vec::new()
    }
}
