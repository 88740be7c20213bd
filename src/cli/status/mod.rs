//! `status`: why Karpenter is replacing nodes, and why it is stuck.
//!
//! `read` takes a snapshot of the cluster, `explain` turns it into a report, and `render` into text.

mod blockers;
mod causes;
mod explain;
mod objects;
mod pods;
mod read;
mod render;
mod report;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod watch;

use std::fmt::Display;

use jiff::SignedDuration;

use self::read::Reader;
use self::render::Detail;
use super::{Connection, Failure, failure, print, print_json};
use crate::spec::duration;

/// Show why Karpenter is replacing nodes, and what holds it up
///
/// Nothing needs to be installed in the cluster, and nothing is written.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nodeclass-keeper status
  nodeclass-keeper status default
  nodeclass-keeper status default --watch --timeout 2h

Rights: get on Karpenter's CRDs; list on ec2nodeclasses, nodepools and nodeclaims. With list on desirednodeclasses, \
nodes, pods, poddisruptionbudgets and events it says more.
Exit status: 0 if every rollout is done; 1 if nodes do not join, a class is not ready, or a change was aborted or \
refused; 2 for an error; 3 if a rollout is unfinished.")]
pub struct Options {
    /// The EC2NodeClasses to show in full [default: all, in brief]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Show progress until every rollout is done or one fails, and then the report
    #[arg(short, long)]
    watch: bool,
    /// Stop watching after this long, such as 90m [default: never]
    #[arg(long, value_name = "DURATION", requires = "watch", value_parser = positive_duration)]
    timeout: Option<SignedDuration>,
    /// A NodeClaim that is not Initialized by then has failed [default: the DesiredNodeClass's, else 10m]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    join_timeout: Option<SignedDuration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn positive_duration(text: &str) -> Result<SignedDuration, &'static str> {
    duration::parse(text).filter(SignedDuration::is_positive).ok_or("write a duration such as 90s, 10m or 1h30m")
}

/// What was asked for.
#[derive(Default)]
struct Request {
    /// Empty for every class.
    names: Vec<String>,
    join_timeout: Option<SignedDuration>,
    /// `--kubeconfig` and `--context` as they were given. A suggested command without them would go to another
    /// cluster.
    cluster_flags: String,
}

impl Request {
    fn includes(&self, class: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| name == class)
    }
}

pub async fn run(options: Options, connection: &Connection) -> Result<u8, Failure> {
    let Options { names, output, watch, timeout, join_timeout } = options;
    let request = Request { names, join_timeout, cluster_flags: cluster_flags(connection) };
    let (cluster, class_version) = connection.open_with_karpenter().await?;
    let mut reader = Reader::new(&cluster, class_version).await?;
    let report = if watch {
        watch::watch(&mut reader, &request, output, timeout.map(SignedDuration::unsigned_abs)).await?
    } else {
        explain::report(&reader.read(&request).await.map_err(failure(&cluster))?, &request)?
    };
    let detail = if request.names.is_empty() { Detail::Overview } else { Detail::Full };
    match output {
        Format::Text => print(&render::render(&report, detail))?,
        Format::Json => print_json(&report)?,
    }
    Ok(report.exit_status())
}

fn cluster_flags(connection: &Connection) -> String {
    let kubeconfig = connection.kubeconfig.as_ref().map(|path| path.to_string_lossy());
    let flags = [("kubeconfig", kubeconfig.as_deref()), ("context", connection.context.as_deref())];
    let quoted = |word: &str| match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag}={}", quoted(value?)))).collect()
}

/// The first two items, and how many more there are: a line has room for no more.
fn few(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(2).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
