//! How fast each NodePool lets a change replace its nodes, by its budgets and limits.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::entry::Entry;
use super::object::Object;
use crate::api::Warning;
use crate::explain::few;
use crate::karpenter::NodePool;
use crate::karpenter::budget::{self, Opening};
use crate::spec::quantity;

/// The reasons of warnings: the rollout cannot finish by itself, or it only has to wait.
pub const BLOCKED: &str = "RolloutBlocked";
pub const WAITS: &str = "RolloutWaits";

/// A NodePool that can be read.
pub struct Pool<'a> {
    pub object: &'a Object,
    pub read: Arc<NodePool>,
}

/// Its JSON form is public interface.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pace {
    pub node_pool: String,
    /// How many of the nodes that are replaced may go together. None if they cannot be counted.
    pub at_once: Option<usize>,
    /// When the first may go, if that is later.
    pub from: Option<Timestamp>,
    pub summary: String,
}

impl<'a> Pool<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        Some(Self { object, read: object.as_pool().ok()?.into() })
    }

    /// When a drifted node can next be replaced. None for never.
    pub fn opens(&self, now: Timestamp) -> Option<Timestamp> {
        match budget::next_opening(&self.read.budgets, now) {
            _ if self.lack_of_room().is_some() => None,
            Opening::At(time) => Some(time),
            Opening::Unknown => Some(Timestamp::MAX),
            Opening::Never => None,
        }
    }

    /// Whether there is ever a time at which no budget limits drift. Budgets came with v0.34, whose CRD gives every
    /// NodePool one; before, drifted nodes went one by one.
    pub fn has_gap(&self, now: Timestamp) -> bool {
        !self.is_before_budgets() && matches!(budget::next_gap(&self.read.budgets, now), Opening::At(_))
    }

    fn is_before_budgets(&self) -> bool {
        self.read.budgets.is_empty() && self.object.version() == "v1beta1"
    }

    /// Why its limits let no replacement launch, in words that follow its name. Use may reach a limit, and not pass it.
    pub fn lack_of_room(&self) -> Option<String> {
        let text = |amount: &Value| amount.as_str().map_or_else(|| amount.to_string(), String::from);
        let exceeded = |(name, limit): (&String, &Value)| {
            let limit = text(limit);
            let (most, used) = (quantity::parse(&limit)?, self.object.in_use.get(name).map(text));
            let excess = used.filter(|used| quantity::parse(used) > Some(most)).map(|used| format!(" and uses {used}"));
            let excess = excess.or((most == 0.0).then(String::new))?;
            Some(format!("has limits.{name} of {limit}{excess}, so no replacement can launch. Raise the limit"))
        };
        let mut limits = self.object.spec.get("limits").and_then(Value::as_object).into_iter().flatten();
        self.read.is_static_at_limit.then(|| NodePool::AT_LIMIT.into()).or_else(|| limits.find_map(exceeded))
    }
}

/// A NodePool's initialized nodes, which its budgets are reckoned from.
pub struct Size<'a> {
    pub nodes: u32,
    /// Each of these uses up one of what the budget allows.
    pub unready: Vec<&'a str>,
}

/// Adds the pace at which `entry` replaces its `nodes` in `pool`, and what is amiss with that.
pub fn judge(entry: &mut Entry, pool: &Pool, nodes: Option<usize>, size: &Size, now: Timestamp) {
    let NodePool { name, budgets, .. } = &*pool.read;
    let lack = pool.lack_of_room();
    lack.iter().for_each(|why| entry.alert(Warning::new(BLOCKED, format!("NodePool {name} {why}."))));
    if pool.is_before_budgets() {
        return;
    }
    let opening = budget::next_opening(budgets, now);
    closed(&pool.read, opening, now).into_iter().for_each(|warning| entry.alert(warning));
    unlimited(&pool.read, now).filter(|_| nodes != Some(1)).into_iter().for_each(|warning| entry.alert(warning));

    let stopped = Pace { node_pool: name.clone(), at_once: Some(0), from: None, summary: "no node can go".into() };
    let (Opening::At(time), None) = (opening, lack) else { return entry.pace.push(stopped) };
    let limit = budget::limit(budgets, size.nodes, time);
    let room = limit.as_ref().map(|limit| (limit.nodes as usize).saturating_sub(size.unready.len()));
    if let Some(limit) = limit.as_ref().filter(|_| room == Some(0) && !size.unready.is_empty()) {
        let message =
            format!("The budget of NodePool {name} ({}) is used up by NotReady {}.", limit.budget, few(&size.unready));
        entry.alert(Warning::new(BLOCKED, message));
        return entry.pace.push(stopped);
    }
    let at_once = nodes.map(|nodes| room.map_or(nodes, |room| nodes.min(room)));
    let speed = match (limit, at_once) {
        (None, _) => "all at once, as no budget applies".into(),
        (Some(limit), Some(at_once)) => format!("{at_once} at once (budget {})", limit.budget),
        (Some(_), None) => format!("at most {} at once", budget::amounts(budgets, time).join(" and ")),
    };
    let from = Some(time).filter(|time| *time > now);
    let summary = from.map_or(speed.clone(), |time| format!("none before {}, then {speed}", shown(time)));
    entry.pace.push(Pace { node_pool: name.clone(), at_once, from, summary });
}

fn closed(pool: &NodePool, opening: Opening, now: Timestamp) -> Option<Warning> {
    let budget = budget::limit(&pool.budgets, 1, now)?.budget;
    let (reason, until) = match opening {
        _ if !budget.is_readable() => (BLOCKED, "as Karpenter cannot read its schedule. Correct that".into()),
        Opening::Never => (BLOCKED, "ever. Raise it, or give it a schedule or other reasons".into()),
        Opening::At(time) if time <= now => return None,
        Opening::At(time) => (WAITS, format!("before {}", shown(time))),
        Opening::Unknown => (WAITS, "for now".into()),
    };
    Some(Warning::new(
        reason,
        format!("A budget of NodePool {} ({budget}) lets no drifted node go, {until}.", pool.name),
    ))
}

pub fn unlimited(pool: &NodePool, now: Timestamp) -> Option<Warning> {
    let Opening::At(time) = budget::next_gap(&pool.budgets, now) else { return None };
    let when = if time > now { format!("from {}", shown(time)) } else { "now".into() };
    let cure = match pool.budgets.iter().any(budget::Budget::has_schedule) {
        true => {
            "A schedule says when its budget applies, and outside it there is no limit. Add a budget with no schedule"
        }
        false => "Add a budget that has no reasons, or has Drifted among them",
    };
    let name = &pool.name;
    Some(Warning::new(
        "NoBudget",
        format!("No budget of NodePool {name} applies to drift {when}, so all its nodes can go at once. {cure}."),
    ))
}

pub fn shown(time: Timestamp) -> String {
    time.strftime("%F %R UTC").to_string()
}
