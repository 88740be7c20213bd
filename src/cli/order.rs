//! The commands that tell the operator something with no commit. Each sets one annotation, and waits for its effect.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Connection, Failure, confirm, diagnose, failure, input, print};
use crate::api::{Change, ChangedValue, DesiredNodeClass, Mode, PAUSED, WaveState};
use crate::cluster::{Cluster, Kind};
use crate::decide::lifecycle::order::Order;
use crate::decide::lifecycle::{self, Undo};
use crate::decide::record::{Lifecycle, Record};
use crate::decide::rollout::Waves;
use crate::decide::{Reason, Snapshot};
use crate::karpenter::Crd;
use crate::text::{self, one_line};

/// Longer than a handover to a standby takes.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_EVERY: Duration = Duration::from_millis(200);

const PAUSE: &str = " The operator writes nothing to the class, so nothing will abort a change. Karpenter goes on replacing \
                     nodes: `freeze` stops that.";

const FOOTER: &str = "Rights: get and patch on desirednodeclasses; for abort, also those of status.
Exit status: 0 once the operator has acted, 1 if you declined or it has not acted within 30 s, 2 for an error.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Approve the change or the wave that waits, and no other
    #[command(after_help = format!("Example:\n  nodeclass-keeper approve gpu\n\n{FOOTER}"))]
    Approve(Confirmed),
    /// Undo the newest change: cancel one that waits at the gate, or else go back to the last good spec
    #[command(after_help = format!("Example:\n  nodeclass-keeper abort gpu --yes\n\n{FOOTER}"))]
    Abort(Confirmed),
    /// Lift an abort or a halt, or run a failed pre-flight again
    #[command(after_help = format!("Example:\n  nodeclass-keeper retry gpu\n\n{FOOTER}"))]
    Retry(Named),
    /// Stop all writes to a class and lift its protection, in a way that Argo CD and Flux leave alone
    ///
    /// Karpenter goes on replacing nodes, and nothing will abort a change.
    #[command(after_help = format!("Example:\n  nodeclass-keeper pause gpu\n\n{FOOTER}"))]
    Pause(Named),
    /// End a pause. An edit made by hand meanwhile is undone as a change, unless the template has it too
    #[command(after_help = format!("Example:\n  nodeclass-keeper resume gpu\n\n{FOOTER}"))]
    Resume(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The DesiredNodeClass
    #[arg(value_parser = input::check_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Confirmed {
    #[command(flatten)]
    named: Named,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

/// The resource as it was read, and where.
struct Recipient {
    cluster: Cluster,
    desired: DesiredNodeClass,
    record: Record,
}

pub async fn run(command: Command, connection: &Connection) -> Result<u8, Failure> {
    let (Command::Approve(Confirmed { named, .. })
    | Command::Abort(Confirmed { named, .. })
    | Command::Retry(named)
    | Command::Pause(named)
    | Command::Resume(named)) = &command;
    let cluster = connection.open(5).await?;
    let desired = cluster.desired(&named.name).await.map_err(failure(&cluster))?;
    let missing =
        || format!("{}: there is no DesiredNodeClass {}. `kubectl get dnc` lists them", cluster.url(), named.name);
    let desired = desired.ok_or_else(missing)?;
    let recipient = Recipient { record: Record::of(&desired), cluster, desired };
    let has_acted = match command {
        Command::Approve(options) => approve(&recipient, options.yes).await?,
        Command::Abort(options) => abort(&recipient, options.yes).await?,
        Command::Retry(_) => retry(&recipient).await?,
        Command::Pause(_) => pause(&recipient).await?,
        Command::Resume(_) => resume(&recipient).await?,
    };
    Ok((!has_acted).into())
}

async fn approve(recipient: &Recipient, yes: bool) -> Result<bool, Failure> {
    let desired = &recipient.desired;
    let change = desired.status.as_ref().and_then(|status| status.change.as_ref());
    let change = change.filter(|_| is_held(desired, Reason::AwaitingApproval));
    let Some(change) = change else { return approve_wave(recipient, yes).await };
    print(&describe(desired.name(), change))?;
    if !confirm("Approve it?", yes)? {
        return Ok(false);
    }
    recipient.give(Order::Approve(&change.hash), |now| !is_held(now, Reason::AwaitingApproval)).await
}

async fn approve_wave(recipient: &Recipient, yes: bool) -> Result<bool, Failure> {
    let (desired, name) = (&recipient.desired, recipient.desired.name());
    let awaited = |it: &DesiredNodeClass| waves(it).awaited_approval(&it.spec.rollout.waves);
    let status =
        desired.status.as_ref().and_then(|it| it.rollout.as_ref()).filter(|it| it.state == WaveState::AwaitingApproval);
    let nothing = || format!("no change or wave of {name} awaits approval. {}", state(desired));
    let (status, wave) = status.zip(awaited(desired)).ok_or_else(nothing)?;
    print(&format!("{name}: {}\n", one_line(&status.to_string())))?;
    Ok(confirm("Start it?", yes)?
        && recipient.give(Order::ApproveWave(&wave), |now| awaited(now).as_ref() != Some(&wave)).await?)
}

fn waves(desired: &DesiredNodeClass) -> Waves {
    Record::of(desired).lifecycle.latest().map(|keeping| keeping.rollout.waves.clone()).unwrap_or_default()
}

fn describe(name: &str, change: &Change) -> String {
    let nodes = change.nodes.map_or("its nodes".into(), |nodes| text::count(nodes as usize, "node"));
    let reasons =
        change.reasons.iter().map(|it| one_line(&format!("  {:?}: {}: {}", it.impact, it.path, it.reason)) + "\n");
    let (values, reasons) = (lines(&change.values), reasons.collect::<String>());
    format!("{name}: the held change {} replaces up to {nodes}.\n{values}{reasons}", change.hash)
}

async fn abort(recipient: &Recipient, yes: bool) -> Result<bool, Failure> {
    let (cluster, name) = (&recipient.cluster, recipient.desired.name());
    let crd: Arc<Crd> = cluster.crd(Kind::CLASS).await.map_err(failure(cluster))?.unwrap_or_default();
    let class = cluster.class(crd.storage_version(), name).await.map_err(failure(cluster))?;
    let usage = cluster.usage().await.map_err(failure(cluster))?(name);
    let seen = Snapshot::of(recipient.desired.clone(), crd, class, usage, Timestamp::now());
    match lifecycle::undo(&seen).map_err(|why| format!("{name} cannot be aborted: {why}"))? {
        Undo::Cancel { template, values, earlier } => {
            print(&format!("{name}: a change waits at the gate, and has not been written.\n{}", lines(&values)))?;
            print("Aborting cancels it. The class is not written, and no node is replaced for that.\n")?;
            if let Some(state) = earlier {
                print(&format!(
                    "The change before it {}. It stays, unless you run abort once more.\n",
                    state.describe()
                ))?;
            }
            let is_cancelled = |now: &_| {
                let record = Record::of(now);
                record.cancelled.is_some() && !matches!(record.lifecycle, Lifecycle::Applying(_))
            };
            Ok(confirm("Cancel it?", yes)? && recipient.give(Order::Cancel(&template), is_cancelled).await?)
        }
        Undo::GoBack { values, state, replaced, uninitialized, spared } => {
            print(&format!(
                "{name}: the latest change {}. Going back to the last good spec sets:\n{}",
                state.describe(),
                lines(&values)
            ))?;
            print(&format!("Of its nodes, that replaces at most {replaced} and spares {spared}.\n"))?;
            if uninitialized > 0 {
                print(&format!(
                    "Not initialized: {uninitialized} of those, which Karpenter will not replace. See `nodeclass-keeper status {name}`.\n"
                ))?;
            }
            let aborted = recipient.record.lifecycle.latest().map(|keeping| keeping.in_force.number);
            let is_back = |now: &_| matches!(Record::of(now).lifecycle, Lifecycle::Keeping(it) if Some(it.in_force.number) > aborted && it.rollout.last_good.is_none());
            Ok(confirm("Go back?", yes)? && recipient.give(Order::Abort, is_back).await?)
        }
    }
}

fn lines(values: &[ChangedValue]) -> String {
    values.iter().map(|value| format!("  {}\n", one_line(&value.to_string()))).collect()
}

async fn retry(recipient: &Recipient) -> Result<bool, Failure> {
    let desired = &recipient.desired;
    let failed_attempt = |record: &Record| record.preflight.as_ref()?.failed_attempt();
    let is_aborted = |it: &DesiredNodeClass| is_held(it, Reason::Aborted) || Record::of(it).cancelled.is_some();
    if is_aborted(desired) {
        let template = crate::spec::drift_hash(&desired.spec.template.spec);
        recipient.give(Order::LiftAbort(&template), |now| !is_aborted(now)).await
    } else if let Some(attempt) = failed_attempt(&recipient.record) {
        recipient.give(Order::Rerun(&attempt), |now| failed_attempt(&Record::of(now)).as_ref() != Some(&attempt)).await
    } else if let Some(halt) = waves(desired).halted() {
        recipient.give(Order::LiftHalt(&halt), |now| waves(now).halted().as_ref() != Some(&halt)).await
    } else {
        Err(format!("{} is not aborted or halted, and has no failed pre-flight. {}", desired.name(), state(desired)))
    }
}

async fn pause(recipient: &Recipient) -> Result<bool, Failure> {
    let since = Timestamp::now().strftime("%FT%TZ").to_string();
    let has_stopped = |now: &_| matches!(Record::of(now).lifecycle, Lifecycle::Paused(_) | Lifecycle::Unkept);
    recipient.annotate((PAUSED, Some(&since)), None, has_stopped).await
}

async fn resume(recipient: &Recipient) -> Result<bool, Failure> {
    if recipient.desired.spec.mode == Mode::Observe {
        return Err(format!(
            "{} has spec.mode Observe. Set it to Enforce where it is declared",
            recipient.desired.name()
        ));
    }
    // The record stays paused while the undoing of an edit is held at the gate.
    let has_resumed = |now: &DesiredNodeClass| match now.status.as_ref().and_then(|status| status.held.as_deref()) {
        Some(held) => held != Reason::Diverged.as_str(),
        None => !matches!(Record::of(now).lifecycle, Lifecycle::Paused(_)),
    };
    recipient.annotate((PAUSED, None), None, has_resumed).await
}

impl Recipient {
    async fn give(&self, order: Order<'_>, has_acted: impl Fn(&DesiredNodeClass) -> bool) -> Result<bool, Failure> {
        // A question may stand on a screen for minutes. The operator would ignore an order about what has moved on
        // since, and whatever it did next would pass for the answer.
        let (name, token) = (self.desired.name(), order.token(&self.desired, &self.record));
        let now = self.cluster.desired(name).await.map_err(failure(&self.cluster))?;
        let is_as_shown = |now: &DesiredNodeClass| {
            now.metadata.generation == self.desired.metadata.generation && order.token(now, &Record::of(now)) == token
        };
        if !now.as_ref().is_some_and(is_as_shown) {
            return Err(format!("nothing was done: {name} has changed meanwhile. Run the command again"));
        }
        self.annotate((order.annotation(), Some(&token)), Some(order), has_acted).await
    }

    /// Sets the annotation `key`, or removes it, and waits for the effect.
    async fn annotate(
        &self,
        (key, value): (&str, Option<&str>),
        order: Option<Order<'_>>,
        has_acted: impl Fn(&DesiredNodeClass) -> bool,
    ) -> Result<bool, Failure> {
        let (cluster, name) = (&self.cluster, self.desired.name());
        let overridden = order.and_then(Order::overrides).map(|key| (key, None));
        cluster
            .annotate(&self.desired, overridden.into_iter().chain([(key, value)]).collect())
            .await
            .map_err(failure(cluster))?;
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while tokio::time::Instant::now() < deadline {
            tokio::time::sleep(POLL_EVERY).await;
            let Some(now) = cluster.desired(name).await.map_err(failure(cluster))? else { continue };
            if has_acted(&now) {
                let paused = if now.is_paused() { PAUSE } else { "" };
                return print(&format!("{name}: done.{paused} {}\n", state(&now))).map(|()| true);
            }
            if order.is_some_and(|order| !order.is_given(&now, &Record::of(&now))) {
                let message =
                    format!("{name} moved on before the operator could act, so that came to nothing. {}", state(&now));
                diagnose("warning", &message);
                return Ok(false);
            }
        }
        let message = format!(
            "the annotation {key} is {}, but the operator has not acted on it yet. It will once it can: check that it \
             runs. {}",
            if value.is_some() { "set" } else { "removed" },
            cluster.desired(name).await.map_err(failure(cluster))?.as_ref().map(state).unwrap_or_default()
        );
        diagnose("warning", &message);
        Ok(false)
    }
}

fn is_held(desired: &DesiredNodeClass, reason: Reason) -> bool {
    let status = desired.status.as_ref().filter(|_| desired.is_observed());
    status.is_some_and(|status| status.held.as_deref() == Some(reason.as_str()))
}

fn state(desired: &DesiredNodeClass) -> String {
    let status = desired.status.as_ref().filter(|_| desired.is_observed());
    match status.and_then(|status| status.condition("Synced")) {
        Some(synced) => {
            let wave = status.and_then(|status| status.rollout.as_ref()).map(|wave| format!(" {wave}"));
            one_line(&format!("It is {}: {}{}", synced.reason, synced.message, wave.unwrap_or_default()))
        }
        None => "The operator has not looked at its latest edit.".into(),
    }
}
