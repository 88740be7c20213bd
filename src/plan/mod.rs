//! What applying manifests would change, and which nodes that replaces.
//!
//! A `change` comes from `sources` or from `terraform`. `declared` is what it asks for, and `before` what that is compared
//! with. The `planner` has each object judged by `desired`, `plain` or `removal`, which gives an `entry` of the `report`,
//! then the changes in `aws`, each pair by `fit`, and each replacement by `pace` and `blockers`. `text` and `markdown` show that.
//! Every request goes through the trait in `server`.

mod apply;
mod aws;
mod before;
mod blockers;
mod change;
mod crds;
mod declared;
mod defaults;
mod desired;
mod entry;
mod fit;
pub mod markdown;
mod object;
mod pace;
mod plain;
mod planner;
mod releases;
mod removal;
mod report;
mod server;
mod settings;
mod sources;
mod terraform;
pub mod text;

use jiff::Timestamp;

pub use change::Change;
pub use crds::Crds;
pub use report::Report;
pub use server::{ApiServer, List, why_not_listed};

use crate::Failure;
use crate::class::Error;
use before::Before;
use declared::Declared;
use planner::Planner;

pub struct Options<'a> {
    /// These CRDs were given as files. Their schemas take the place of the cluster's.
    pub crds: Crds,
    /// Whether the cluster answers dry runs. Otherwise the CRDs do.
    pub asks_server: bool,
    pub field_manager: Option<&'a str>,
    pub cluster_name: Option<String>,
}

/// Why no plan could be made.
pub enum NoPlan {
    /// The CRDs are missing or do not agree, and the message says what to do.
    Unusable(Failure),
    /// The cluster could not be read.
    Read(Error),
    /// A dry run gave no verdict.
    DryRun(Error),
}

/// Compares `change` with `cluster`, or with its own base if there is no cluster.
pub async fn make(change: Change, cluster: Option<&impl ApiServer>, options: Options<'_>) -> Result<Report, NoPlan> {
    let Change { mut declared, base, settled, not_checked, sensitive } = change;
    let (before, crds) = match cluster {
        Some(cluster) => {
            let installed = Crds::installed(cluster).await?;
            let mut before = Before::in_cluster(cluster, &installed, &declared).await.map_err(NoPlan::Read)?;
            before.not_checked.extend(before.possible_deletions(&declared).filter(|_| base.is_none()));
            let crds = installed.with_schemas_of(options.crds).map_err(NoPlan::Unusable)?;
            declared.set_aside_other_versions(&crds);
            (before, crds)
        }
        None => {
            let blank = Declared::default();
            let base = base.as_ref().unwrap_or(&blank);
            declared.set_aside_what_base_cannot_tell(base);
            declared.set_aside_other_versions(&options.crds);
            (Before::in_files(base, &declared, &options.crds), options.crds)
        }
    };
    let planner = Planner {
        declared: &declared,
        base: base.as_ref(),
        before: &before,
        crds: &crds,
        cluster,
        server: cluster.filter(|_| options.asks_server),
        manager: options.field_manager,
        now: Timestamp::now(),
    };
    let mut report = planner.report(options.cluster_name, settled).await.map_err(NoPlan::DryRun)?;
    report.not_checked.extend(not_checked);
    sensitive.hide_in(&mut report);
    Ok(report)
}
