//! `plan`: its arguments, its output and its exit status.

use std::path::{Path, PathBuf};

use super::{Connection, Failure, diagnose, failure, print, print_json};
use crate::cluster::{Cluster, Error};
use crate::plan::{self, Change, Crds, NoPlan, Report, markdown, text};

/// Show what applying DesiredNodeClasses, EC2NodeClasses and NodePools would change, and how many nodes it would replace
///
/// Nothing is stored, and the operator need not be installed.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nodeclass-keeper plan -f clusters/prod/
  kustomize build overlays/prod | nodeclass-keeper plan -f - --dry-run client -o markdown --fail-on replace
  nodeclass-keeper plan -f clusters/prod/ --base ../main/clusters/prod/ --crd crds/
  terraform show -json tfplan | nodeclass-keeper plan -f -

Rights: get on Karpenter's CRDs; get and list on ec2nodeclasses and desirednodeclasses; list on nodeclaims and \
nodepools, and where it may on pods, poddisruptionbudgets and nodes. A dry run on the server also needs patch and create \
on ec2nodeclasses. With --base or a Terraform plan, no cluster is needed.
Exit status: 0 for no change, 1 for changes or an object that is not judged, 2 for an error or a refused manifest.")]
pub struct Options {
    /// Files, folders or - for standard input, with manifests or the output of `terraform show -json`
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// The same files before the change. They are compared instead of the cluster, or with --dry-run as well as it
    #[arg(long, value_name = "PATH", num_args = 1..)]
    base: Vec<PathBuf>,
    /// Who validates each change against the cluster, and adds its defaults [default: server, unless there is a base]
    #[arg(long, value_name = "WHERE")]
    dry_run: Option<DryRun>,
    /// Karpenter's CRDs, for --base or in place of the cluster's for --dry-run client
    #[arg(long, value_name = "PATH", num_args = 1..)]
    crd: Vec<PathBuf>,
    /// The tool that applies EC2NodeClasses and NodePools [default: for each, the manager of most of its spec]
    #[arg(long, value_name = "NAME")]
    field_manager: Option<String>,
    /// What the plan calls the cluster [default: its name in the kubeconfig]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The format of the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// What makes the exit status 1
    #[arg(long, value_name = "WHAT", default_value = "change")]
    fail_on: FailOn,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    /// The API server, with its rules and webhooks. That takes the rights of a write
    Server,
    /// This command, from the CRD. That takes only the rights to read
    Client,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, clap::ValueEnum)]
enum FailOn {
    /// Any change
    Change,
    /// Only a change that replaces nodes, or may, or that stops launches
    Replace,
}

pub async fn run(options: Options, connection: &Connection) -> Result<u8, Failure> {
    let paths = [&options.files, &options.base, &options.crd].into_iter().flatten();
    if paths.filter(|path| *path == Path::new("-")).count() > 1 {
        return Err("standard input can be read only once. Give - for one path, and files for the others".into());
    }
    let report = report(&options, connection).await?;
    match options.output {
        Format::Text => print(&text::render(&report))?,
        Format::Markdown => print(&markdown::render(&report))?,
        Format::Json => print_json(&report)?,
    }
    let refused = crate::text::list(report.entries().filter(|entry| !entry.accepted).map(|entry| &entry.name));
    if !refused.is_empty() {
        diagnose("error", &format!("the manifest of {refused} cannot be applied; the plan says why"));
        return Ok(2);
    }
    let fails = match options.fail_on {
        FailOn::Change => report.changes,
        FailOn::Replace => report.replaces_nodes || report.entries().any(|entry| entry.is_unsafe),
    };
    Ok((fails || !report.not_judged.is_empty()).into())
}

async fn report(options: &Options, connection: &Connection) -> Result<Report, Failure> {
    let change = Change::read(&options.files, &options.base)?;
    let needs_cluster = change.base.is_none() || options.dry_run.is_some();
    let asks_server = needs_cluster && options.dry_run != Some(DryRun::Client);
    if asks_server && !options.crd.is_empty() {
        return Err("the server judges by its own CRDs. Leave out --crd, or add --dry-run client or --base".into());
    }
    if !needs_cluster && options.field_manager.is_some() {
        return Err("only a cluster has field managers. Leave out --field-manager, or add --dry-run".into());
    }
    let crds = Crds::read(&options.crd)?;
    let cluster = if needs_cluster { Some(connection.open(5).await?) } else { None };
    let cluster = cluster.as_ref();
    let in_kubeconfig = || cluster.map(|it| it.name(connection.kubeconfig.as_deref(), connection.context.as_deref()));
    let cluster_name = options.cluster_name.clone().or_else(in_kubeconfig);
    let options = plan::Options { crds, asks_server, field_manager: options.field_manager.as_deref(), cluster_name };
    plan::make(change, cluster, options).await.map_err(|why| with_advice(why, cluster))
}

fn with_advice(why: NoPlan, cluster: Option<&Cluster>) -> Failure {
    match (why, cluster) {
        (NoPlan::Unusable(message), _) => message,
        (NoPlan::DryRun(error @ Error::Denied(_)), Some(cluster)) => {
            format!("{}: {error}. A dry run takes the rights of a write; --dry-run client needs none", cluster.url())
        }
        (NoPlan::Read(error) | NoPlan::DryRun(error), Some(cluster)) => failure(cluster)(error),
        (NoPlan::Read(error) | NoPlan::DryRun(error), None) => error.to_string(),
    }
}
