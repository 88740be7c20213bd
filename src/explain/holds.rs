//! The holds of ours on a class's nodes, by what they wait for.

use std::collections::BTreeMap;

use serde::Serialize;

use super::few;
use crate::api::DesiredNodeClass;
use crate::karpenter::Freeze;
use crate::rollout::Fleet;
use crate::rollout::holds::{self, HoldReason};
use crate::{NAME, text};

/// Its JSON form is public interface.
#[derive(Debug, Serialize)]
pub struct Holds {
    pub reason: HoldReason,
    pub nodes: Vec<String>,
    /// Who froze the class, why and until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freeze: Option<Freeze>,
    /// What they wait for, and what a person can do.
    pub message: String,
}

/// The DesiredNodeClass of a class.
#[derive(Clone, Copy)]
pub enum Keeper<'a> {
    Found(&'a DesiredNodeClass),
    Missing,
    /// Resources could not be listed.
    Unknown,
}

impl<'a> Keeper<'a> {
    pub fn new(desired: Option<&'a DesiredNodeClass>, were_listed: bool) -> Self {
        desired.map_or(if were_listed { Self::Missing } else { Self::Unknown }, Self::Found)
    }

    pub fn keeps(self) -> bool {
        match self {
            Self::Found(desired) => desired.is_keeping(),
            Self::Missing => false,
            Self::Unknown => true,
        }
    }
}

/// `arguments` are the class's name and the flags for a command that is suggested.
pub fn find(fleet: Fleet, keeper: Keeper, arguments: &str) -> Vec<Holds> {
    let (class, claims, pod_view) = (fleet.facts.class, fleet.facts.usage.claims(), fleet.facts.pod_view);
    let (mut by_reason, mut unheld) = (BTreeMap::<_, Vec<_>>::new(), 0);
    by_reason.extend(class.filter(|class| class.is_frozen()).map(|_| (HoldReason::Freeze, Vec::new())));

    for (claim, node) in
        claims.filter(|claim| claim.deleted_at.is_none()).filter_map(|it| Some((it, pod_view.node(it)?)))
    {
        HoldReason::of(node.hold, keeper.keeps())
            .for_each(|it| by_reason.entry(it).or_default().push(node.name.clone()));
        unheld += usize::from(!node.hold.is_on() && !holds::is_rolled_back(claim, fleet));
    }
    let has_old_nodes = fleet.facts.usage.claims().any(|claim| claim.deleted_at.is_none() && fleet.is_old(claim));
    let command = |verb| format!("`{NAME} {verb} {arguments}`");
    let describe = |(reason, mut nodes): (_, Vec<String>)| {
        nodes.sort();
        let which = if nodes.is_empty() { String::new() } else { format!(" ({})", few(&nodes)) };
        let freeze = class.filter(|_| reason == HoldReason::Freeze).and_then(Freeze::of);
        let why = match (reason, keeper) {
            (HoldReason::Waves, _) if has_old_nodes => "held for later waves".into(),
            (HoldReason::Waves, _) => "held until Karpenter has checked for drift".into(),
            (HoldReason::Freeze, _) => {
                let is_timed = freeze.as_ref().is_some_and(|freeze| freeze.until.is_some());
                let sooner = if is_timed { ", or until its time is up" } else { "" };
                let mut parts = vec![format!("frozen until {}{sooner}", command("thaw"))];
                parts.extend(freeze.as_ref().map(Freeze::to_string));
                if freeze.as_ref().is_some_and(|freeze| freeze.has_ended(fleet.facts.now)) {
                    parts.push(
                        "that time has passed, and no operator with the chart value rollouts.enabled has ended it"
                            .into(),
                    );
                } else if unheld > 0 {
                    parts.push(format!(
                        "{unheld} not held, until an operator holds them or {} is run again",
                        command("freeze")
                    ));
                }
                parts.join("; ")
            }
            (HoldReason::Abandoned, Keeper::Found(_)) => {
                "held for waves, which wait until the DesiredNodeClass is resumed or its template is applied".into()
            }
            (HoldReason::Abandoned, _) => {
                format!(
                    "held for waves by a DesiredNodeClass that has gone; create it again, or run {}",
                    command("thaw")
                )
            }
        };
        Holds { reason, freeze, message: format!("{}{which} {why}", text::count(nodes.len(), "node")), nodes }
    };
    by_reason.into_iter().map(describe).collect()
}
