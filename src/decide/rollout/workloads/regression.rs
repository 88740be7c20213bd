//! A workload that fails on a group's new nodes and not on older ones: in words, and for how long it is remembered.

use serde::{Deserialize, Serialize};

use super::presence::{self, Case, Present, Tally};
use crate::decide::rollout::evidence::Group;
use crate::health::Key;
use crate::text;

/// How many are remembered and told. A broken AMI has hundreds.
const LISTED: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Regression {
    pub(super) workload: Key,
    pub group: Group,
    pub message: String,
    /// It had run there for ten minutes, so this has another cause than the change.
    pub was_proven: bool,
}

impl Regression {
    /// Under which the precedent has it.
    pub(super) fn key(&self) -> Key {
        self.workload.and(presence::arch_key(self.group.arch.as_deref()))
    }

    /// Whether the workload is still down on such nodes, or is well there. None if it has no pod there that tells.
    pub(super) fn lasts(&self, present: &Present) -> Option<bool> {
        let like = self.group.of_any_ami();
        let there = present.iter().filter(|(group, _)| like.includes(group));
        let tallies = there.filter_map(|(_, workloads)| Some(workloads.get(&self.workload)?.tally));
        tallies.filter(|tally| tally.well + tally.down() > 0).map(|tally| tally.down() > 0).max()
    }

    fn is_like(&self, other: &Self) -> bool {
        self.workload == other.workload && self.group == other.group
    }
}

/// The earliest come first, in the latest words. Those that are the change's own are never crowded out.
pub(super) fn merged(mut all: Vec<Regression>, mut current: Vec<Regression>) -> Vec<Regression> {
    current.sort_by(|a, b| a.message.cmp(&b.message));
    for regression in &mut all {
        if let Some(index) = current.iter().position(|new| new.is_like(regression)) {
            *regression = current.remove(index);
        }
    }
    all.extend(current);
    all.sort_by_key(|regression| regression.was_proven);
    all.truncate(LISTED);
    all
}

pub(super) fn describe(Case { trouble, node, .. }: &Case, group: &Group, new: Tally, older: Option<&Tally>) -> String {
    let (failing, total, group) = (new.failing, new.total() as usize, group.describe());
    let before = |they| match older {
        Some(older) => format!("{} of {} well on older nodes", older.well, older.total()),
        None => format!("{they} worked before the change"),
    };
    trouble.told(
        node,
        &match &trouble.workload {
            Some(workload) => {
                let pods = text::count(total, "pod");
                format!(
                    "{workload} fails on new nodes of {group}: {failing} of {pods} failing there, and {}",
                    before("it")
                )
            }
            None => format!(
                "New nodes of {group} join and then break: {failing} of {total} failing, and {}",
                before("nodes")
            ),
        },
    )
}
