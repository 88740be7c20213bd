//! `thaw`: lets Karpenter go on after a freeze.

use super::{ClassNodes, RIGHTS, Scope, sentences};
use crate::api::{DesiredNodeClass, WaveState};
use crate::class::Reason;
use crate::cli::{Connection, Failure, confirm, diagnose, print};
use crate::health::{Holder, Node, Reasons};
use crate::manifests;
use crate::text::{self, count};

/// End a freeze, so that Karpenter and the waves go on replacing nodes
///
/// It also lifts the holds that a deleted DesiredNodeClass has left on nodes.
#[derive(clap::Args)]
#[command(after_help = format!("Example:\n  nodeclass-keeper thaw gpu\n\n{RIGHTS}; list on desirednodeclasses.
Exit status: 0 once the holds are lifted, 1 if you declined, 2 for an error."))]
pub struct Options {
    /// The EC2NodeClasses [default: all]
    #[arg(value_name = "NAME", value_parser = manifests::check_name)]
    names: Vec<String>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(Options { names, yes }: Options, connection: &Connection) -> Result<u8, Failure> {
    let scope = Scope::open(names, connection).await?;
    let resources = scope.resources().await?;
    if resources.is_none() {
        diagnose(
            "warning",
            "you may not list desirednodeclasses, so holds for waves stay even if their resource has gone",
        );
    }
    let keeper = |name: &str| resources.as_ref()?.get(name);
    let thawed = |name: &str, reasons: Reasons| Reasons {
        freeze: None,
        waves: reasons.waves.filter(|_| resources.is_none() || keeper(name).is_some()),
    };
    let fleets = scope.read().await?;
    let line = |(name, fleet): (&String, &ClassNodes)| {
        let words = describe(fleet, |reasons| thawed(name, reasons), keeper(name))?;
        Some(text::one_line(&format!("{name}: {words}")) + "\n")
    };
    let lines: String = fleets.iter().filter_map(line).collect();
    if lines.is_empty() {
        let in_waves: usize =
            fleets.values().map(|fleet| fleet.tally(|_, node| node.hold.reasons.waves.is_some())).sum();
        let note = "Held for later waves, which thaw does not skip";
        return print(&format!("Nothing is frozen.{}\n", sentences([(in_waves, note)]))).map(|()| 0);
    }
    print(&lines)?;
    if !confirm("Thaw?", yes)? {
        return Ok(1);
    }
    // Terraform deletes and creates a resource on each edit, and a question may stand on a screen for minutes.
    let now = scope.resources().await?.unwrap_or_default();
    if let Some(name) = fleets.keys().find(|name| now.contains_key(*name) && keeper(name).is_none()) {
        return Err(format!("nothing was done: the DesiredNodeClass {name} has come meanwhile. Run the command again"));
    }
    // While a class is frozen, the operator holds its nodes again.
    scope.set_freezes(&fleets, |_| None).await.map_err(|why| format!("no hold was lifted: {why}"))?;
    scope.hold(scope.read().await?, |fleet, _, reasons| thawed(&fleet.name, reasons)).await?;
    print("Thawed.\n").map(|()| 0)
}

/// Returns None if the class has nothing to thaw.
fn describe(
    fleet: &ClassNodes,
    thawed: impl Fn(Reasons) -> Reasons,
    keeper: Option<&DesiredNodeClass>,
) -> Option<String> {
    let is_touched = |node: &Node| thawed(node.hold.reasons) != node.hold.reasons;
    let is_freed = |node: &Node| thawed(node.hold.reasons).is_empty() && node.hold.holder != Holder::Others;
    let touched = fleet.tally(|_, node| is_touched(node));
    if touched == 0 && !fleet.is_frozen() {
        return None;
    }
    let drifted = |test: &dyn Fn(&Node) -> bool| fleet.tally(|claim, node| fleet.is_drifted(claim) && test(node));
    let released = drifted(&|node| is_touched(node) && is_freed(node));
    let in_waves = drifted(&|node| thawed(node.hold.reasons).waves.is_some());
    let abandoned =
        fleet.tally(|_, node| node.hold.reasons.waves.is_some() && thawed(node.hold.reasons).waves.is_none());
    let status = keeper.and_then(|desired| desired.status.as_ref());

    let mut words = format!("this thaws {}.", count(touched, "node"));
    words += &sentences([(abandoned, "Held by a DesiredNodeClass that has gone")]);
    if released > 0 {
        words +=
            &format!(" Karpenter may then replace {} at once, within its budgets.", count(released, "drifted node"));
    }
    if in_waves > 0 {
        let nodes = count(in_waves, "drifted node");
        words += &match status.and_then(|status| status.rollout.as_ref()).map(|wave| wave.state) {
            Some(WaveState::Halted) => format!(" The rollout is halted, and still holds {nodes}."),
            Some(WaveState::Paused) => format!(" The resource is paused, and its waves still hold {nodes}."),
            _ => format!(
                " The waves then go on, and replace {nodes}. Unless a wave is baking or awaits approval, the next goes within seconds."
            ),
        };
    }
    if status.and_then(|status| status.held.as_deref()) == Some(Reason::Frozen.as_str()) {
        words += " A change of the template has been waiting. It then goes through the gate, and may replace nodes.";
    } else if released + in_waves == 0 {
        words += " That frees no drifted node.";
    }
    Some(words)
}
