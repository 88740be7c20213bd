//! `approve`: the change or the wave that waits, in one class or in several.

use super::recipient::{Recipient, is_blocked_as, state};
use super::{Several, all_acted, lines};
use crate::api::{Change, WaveState};
use crate::class::Command;
use crate::class::{Reason, rollouts};
use crate::cli::{Failure, confirm, diagnose, print};
use crate::rollout::Rollout;
use crate::text::{self, one_line};

enum Awaited<'a> {
    Change(&'a Change),
    /// The rollout, the number of the wave, and how that stands.
    Wave(Box<Rollout>, usize, String),
}

/// Nothing is approved unless every class that was named has something to approve.
pub async fn approve(recipients: &[Recipient<'_>], options: &Several) -> Result<bool, Failure> {
    let mut all = Vec::new();
    for recipient in recipients {
        let (desired, name) = (&recipient.desired, recipient.desired.name());
        match awaited(recipient).await? {
            Some(awaited) => all.push((recipient, awaited)),
            None if !options.all => {
                return Err(format!("no change or wave of {name} awaits approval. {}", state(desired)));
            }
            None if !desired.is_observed() || is_blocked_as(desired, Reason::Preflight) => {
                diagnose("warning", &format!("{name} is left out, and may yet ask for approval. {}", state(desired)));
            }
            None => {}
        }
    }
    let question = match all.as_slice() {
        [] => return Err("no change or wave of any class awaits approval".into()),
        [(_, Awaited::Change(_))] => "Approve it?".into(),
        [(_, Awaited::Wave(..))] => "Start it?".into(),
        several => format!("Approve all {}?", several.len()),
    };
    for (recipient, awaited) in &all {
        print(&match awaited {
            Awaited::Change(change) => describe(recipient.desired.name(), change),
            Awaited::Wave(.., status) => format!("{}: {}\n", recipient.desired.name(), one_line(status)),
        })?;
    }
    Ok(confirm(&question, options.yes)? && all_acted(all.iter().map(|(recipient, it)| give(recipient, it))).await?)
}

async fn awaited<'a>(recipient: &'a Recipient<'_>) -> Result<Option<Awaited<'a>>, Failure> {
    let desired = &recipient.desired;
    let Some(status) = &desired.status else { return Ok(None) };
    if let Some(change) = status.change.as_ref().filter(|_| is_blocked_as(desired, Reason::AwaitingApproval)) {
        return Ok(Some(Awaited::Change(change)));
    }
    let Some(wave) = status.rollout.as_ref().filter(|it| it.state == WaveState::AwaitingApproval) else {
        return Ok(None);
    };
    let history = recipient.rollouts().await?;
    let number = history.under_way().and_then(|rollout| rollout.awaited_approval(&desired.spec.rollout.waves));
    Ok(history
        .under_way()
        .zip(number)
        .map(|(rollout, number)| Awaited::Wave(rollout.clone().into(), number, wave.to_string())))
}

async fn give(recipient: &Recipient<'_>, awaited: &Awaited<'_>) -> Result<bool, Failure> {
    match awaited {
        Awaited::Change(change) => {
            recipient.give(Command::Approve(&change.hash), |now| !is_blocked_as(now, Reason::AwaitingApproval)).await
        }
        Awaited::Wave(rollout, wave, _) => {
            recipient.give_to_rollout(Command::ApproveWave(&rollouts::wave_name(rollout, *wave)), rollout).await
        }
    }
}

fn describe(name: &str, change: &Change) -> String {
    let nodes = change.nodes.map_or("its nodes".into(), |nodes| text::count(nodes as usize, "node"));
    let reasons =
        change.reasons.iter().map(|it| one_line(&format!("  {:?}: {}: {}", it.impact, it.path, it.reason)) + "\n");
    let (values, reasons) = (lines(&change.values), reasons.collect::<String>());
    format!("{name}: the pending change {} replaces up to {nodes}.\n{values}{reasons}", change.hash)
}
