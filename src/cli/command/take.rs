//! `take`: an AMI release before its time, or a skipped one again.

use super::recipient::{Recipient, state};
use super::{Several, all_acted};
use crate::api::{Candidate, CandidateState, DesiredNodeClass};
use crate::class::Command;
use crate::class::follows_releases;
use crate::cli::{Failure, confirm, diagnose, print};

use crate::karpenter::ami::Version;
use crate::releases::ReleaseHistory;
use crate::text::{self, one_line};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub several: Several,
    /// The release, such as v20251120 [default: the newest, unless it was skipped]
    #[arg(long, value_name = "VERSION", value_parser = version)]
    release: Option<Version>,
}

fn version(text: &str) -> Result<Version, &'static str> {
    let bare = text.split_once('@').map_or(text, |(_, version)| version);
    Version::parse(bare).ok_or("write a version such as v20251120 or v1.47.0")
}

pub async fn take(recipients: &[Recipient<'_>], Options { several, release }: &Options) -> Result<bool, Failure> {
    let mut all = Vec::new();
    for recipient in recipients.iter().filter(|it| !several.all || it.desired.spec.rollout.releases.is_some()) {
        match candidate(&recipient.desired, release.as_ref()) {
            Ok(candidate) => all.push((recipient, candidate)),
            Err(why) if several.all => diagnose("warning", &why),
            Err(why) => return Err(why),
        }
    }
    if all.is_empty() {
        return Err("no class has a release to take".into());
    }
    for (recipient, Candidate { version, state, message, .. }) in &all {
        print(&format!("{}: {version} is {state:?}. {}\n", recipient.desired.name(), one_line(message)))?;
    }
    print("Taking it makes it due now. It must still pass the gate, and wait for any class that goes first.\n")?;
    Ok(confirm("Take it?", several.yes)? && all_acted(all.iter().map(|(recipient, it)| give(recipient, it))).await?)
}

pub fn candidates(desired: &DesiredNodeClass) -> &[Candidate] {
    desired.status.as_ref().and_then(|status| status.releases.as_ref()).map_or(&[], |releases| &releases.candidates)
}

fn candidate<'a>(desired: &'a DesiredNodeClass, wanted: Option<&Version>) -> Result<&'a Candidate, Failure> {
    let (name, all) = (desired.name(), candidates(desired));
    if !follows_releases(&desired.spec) {
        return Err(format!("{name} follows no releases. That takes spec.rollout.releases, and an alias with @latest"));
    }
    let found = match wanted {
        Some(wanted) => all.iter().find(|it| Version::parse(&it.version).as_ref() == Some(wanted)),
        None => all.iter().find(|it| it.state != CandidateState::Withdrawn),
    };
    let Some(found @ Candidate { version, message, .. }) = found else {
        let seen = text::list(all.iter().map(|it| format!("{} ({:?})", it.version, it.state)));
        return Err(match seen.is_empty() {
            true => {
                format!("{name} has seen no newer release. Karpenter may take a day to show one. {}", state(desired))
            }
            false => format!("{name} has no such candidate. It has {seen}"),
        });
    };
    match found.state {
        CandidateState::Withdrawn | CandidateState::Incomplete => {
            Err(format!("{name} cannot take {version}. {message}"))
        }
        CandidateState::Skipped if wanted.is_none() => {
            Err(format!("{name} has skipped {version}. {message} To try it again, add --release {version}"))
        }
        _ => Ok(found),
    }
}

pub async fn give(recipient: &Recipient<'_>, Candidate { version, .. }: &Candidate) -> Result<bool, Failure> {
    let subject = |desired: &DesiredNodeClass| ReleaseHistory::of(desired)?.take_name(version);
    let given = subject(&recipient.desired).ok_or_else(|| recipient.has_changed())?;
    recipient.give(Command::Take(&given), |now| subject(now).as_ref() != Some(&given)).await
}
