//! `status`: why Karpenter is replacing nodes, and why it is stuck.
//!
//! `read` takes an inventory of the cluster, [`explain`] turns it into a report, and `render` into text.

mod read;
mod render;
mod watch;

use jiff::SignedDuration;

use self::read::Reader;
use self::render::Detail;
use super::{Connection, Failure, failure, print, print_json};
use crate::explain::{self, Query};
use crate::spec::duration;

/// Show how each class and its nodes are doing, what is wrong, and what to do next
///
/// Nothing needs to be installed in the cluster, and nothing is written.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  nodeclass-keeper status
  nodeclass-keeper status default
  nodeclass-keeper status default --watch --timeout 2h

Rights: get on Karpenter's CRDs; list on ec2nodeclasses, nodepools and nodeclaims. With list on desirednodeclasses, \
nodeclassrollouts, leases, nodes, pods, poddisruptionbudgets, deployments and events it says more.
Exit status: 0 if every rollout is done; 1 if nodes do not join, workloads fail on them, a class is not ready, waves are \
halted, or a change was aborted or refused; 2 for an error; 3 if a rollout is unfinished.")]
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
    /// How long a new node may take to join before it counts as failed [default: the DesiredNodeClass's, else 10m]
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

pub async fn run(options: Options, connection: &Connection) -> Result<u8, Failure> {
    let Options { names, output, watch, timeout, join_timeout } = options;
    let query = Query { names, join_timeout, cluster_flags: connection.flags() };
    let (cluster, class_version) = connection.open_with_karpenter().await?;
    let mut reader = Reader::new(&cluster, class_version).await?;
    let report = if watch {
        watch::watch(&mut reader, &query, output, timeout.map(SignedDuration::unsigned_abs)).await?
    } else {
        explain::report(&reader.read(&query).await.map_err(failure(&cluster))?, &query)?
    };
    let detail = if query.names.is_empty() { Detail::Overview } else { Detail::Full };
    match output {
        Format::Text => print(&render::render(&report, detail))?,
        Format::Json => print_json(&report)?,
    }
    Ok(report.exit_status())
}
