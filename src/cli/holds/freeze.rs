//! `freeze`: stops Karpenter from replacing nodes.

use jiff::{SignedDuration, Timestamp};

use super::{ClassNodes, RIGHTS, Scope, sentences};
use crate::cli::{Connection, Failure, diagnose, print};
use crate::health::{Holder, Node, Reasons};
use crate::karpenter::Freeze;
use crate::spec::duration;
use crate::text::{self, count};
use crate::time::{later, whole_seconds};
use crate::{NAME, manifests};

const MAX_REASON_BYTES: usize = 200;

/// Stop Karpenter from replacing or consolidating the nodes of these classes
///
/// Each node gets karpenter.sh/do-not-disrupt, broken ones included. The operator writes no change to a frozen class,
/// but it still repairs it and rolls it back.
///
/// The command works without the operator. Nodes that join later are held, and --for ends the freeze, only if an
/// operator runs with the chart value rollouts.enabled.
#[derive(clap::Args)]
#[command(after_help = format!("Examples:\n  nodeclass-keeper freeze\n  nodeclass-keeper freeze gpu --for 2h --reason INC-4312\n\n{RIGHTS}.
Exit status: 0 once every node is held, 2 for an error."))]
pub struct Options {
    /// The EC2NodeClasses [default: all]
    #[arg(value_name = "NAME", value_parser = manifests::check_name)]
    names: Vec<String>,
    /// How long it lasts, such as 90m or 48h. A freeze that would last longer is not shortened [default: until thaw]
    #[arg(long = "for", value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<SignedDuration>,
    /// Why, for whoever finds the freeze
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    let lifetime = duration::parse(text).filter(|it| *it >= SignedDuration::from_secs(1));
    lifetime.ok_or("write a time in hours, minutes and seconds, such as 90m or 48h")
}

fn reason(text: &str) -> Result<String, String> {
    (text.len() <= MAX_REASON_BYTES).then(|| text.into()).ok_or(format!("it may have at most {MAX_REASON_BYTES} bytes"))
}

pub async fn run(Options { names, lifetime, reason }: Options, connection: &Connection) -> Result<(), Failure> {
    let (scope, since) = (Scope::open(names, connection).await?, whole_seconds(Timestamp::now()).0);
    // The record of who did it is no reason to fail in an incident.
    let (fleets, by) = tokio::join!(scope.read(), scope.cluster.user());
    let (fleets, until) = (fleets?, lifetime.map(|lifetime| later(since, lifetime)));
    let freeze = Freeze { since, by: by.ok().flatten(), reason: reason.filter(|it| !it.trim().is_empty()), until };

    // The nodes are held even if a class cannot be written.
    let annotated =
        scope.set_freezes(&fleets, |earlier| Some(earlier.map_or(freeze.clone(), |it| freeze.after(it)))).await;
    let frozen = |_: &_, _: &_, reasons: Reasons| Reasons { freeze: reasons.freeze.or(Some(since)), ..reasons };
    scope.hold(fleets, frozen).await?;
    let fleets = scope.read().await?;
    if let Err(why) = annotated {
        let why = format!("the nodes are held, but later ones will not be, and only `thaw` ends the freeze: {why}");
        if lifetime.is_some() || fleets.values().any(|fleet| fleet.is_kept && !fleet.is_frozen()) {
            return Err(why);
        }
        diagnose("warning", &why);
    }
    for fleet in fleets.values() {
        print(&format!("{}\n", text::one_line(&format!("{}: {}", fleet.name, describe(fleet, &freeze)))))?;
    }
    let arguments: String = scope.names.iter().map(|name| format!(" {name}")).chain([connection.flags()]).collect();
    let on_time = if lifetime.is_some() { ", and to end the freeze on time" } else { "" };
    print(&format!(
        "A freeze does not stop a scale-up, an expiry or an interruption.\n\
         It takes an operator with the chart value rollouts.enabled to hold a node that comes later{on_time}.\n\
         `{NAME} thaw{arguments}` ends the freeze. If you undo a bad change, thaw at once: broken nodes are frozen too.\n"
    ))
}

fn describe(fleet: &ClassNodes, asked: &Freeze) -> String {
    let frozen = |node: &Node| node.hold.reasons.freeze.is_some();
    let (all, drifted) =
        (fleet.tally(|_, node| frozen(node)), fleet.tally(|it, node| frozen(node) && fleet.is_drifted(it)));
    let changes = if fleet.is_kept { " Changes of its template wait." } else { "" };
    let notes = [
        (
            fleet.tally(|_, node| !frozen(node) && node.hold.holder == Holder::Others),
            "Already held by someone else's do-not-disrupt",
        ),
        (fleet.tally(|claim, _| fleet.is_rolled_back(claim)), "Not frozen, because a rollback is replacing them"),
        (fleet.tally(|_, node| node.is_chosen()), "Too late to stop, because Karpenter has begun to replace them"),
        (fleet.launching, "Still launching, and so not held yet"),
    ];
    let record = match fleet.class.as_ref().and_then(Freeze::of) {
        Some(freeze) if freeze.outlasts(asked) => {
            format!(". An earlier freeze lasts longer, and stands ({freeze})")
        }
        Some(freeze) => format!(" ({freeze})"),
        None => String::new(),
    };
    format!("{} frozen, {drifted} drifted{record}.{changes}{}", count(all, "node"), sentences(notes))
}
