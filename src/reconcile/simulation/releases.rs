//! A team that follows AMI releases, and the invariants about those. They go by what AWS has published, and when.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Simulation;
use super::fleet::{BAD, BAD_FOR_ARM, CRASHING, UNREADY};
use super::server::Server;
use crate::api::CandidateState;
use crate::class::{Applying, Command, Purpose, Reason};
use crate::releases::ReleaseHistory;

pub const MIN_AGE: SignedDuration = SignedDuration::from_secs(25);
pub const LATEST: &str = "al2023@latest";
/// The last digit of a version says what is wrong with it.
const FAULTS: [&str; 5] = ["", BAD, BAD_FOR_ARM, CRASHING, UNREADY];

/// What AWS offers, oldest first, each since when.
pub struct Published(pub Vec<(String, Timestamp)>);

impl Default for Published {
    fn default() -> Self {
        Self(vec![("v20250000".into(), Timestamp::default())])
    }
}

impl Published {
    pub fn latest(&self) -> &str {
        &self.0.last().unwrap().0
    }
}

/// None unless the spec has an alias.
pub fn version(spec: &Value) -> Option<&str> {
    spec["amiSelectorTerms"][0]["alias"].as_str()?.strip_prefix("al2023@")
}

pub fn fault(spec: &Value) -> Option<&'static str> {
    Some(FAULTS[version(spec)?.chars().last()?.to_digit(10)? as usize])
}

#[derive(Default)]
pub struct Pins {
    /// The version that was let through last, and the spec around it.
    current: Option<(String, Value)>,
    /// Those that an abort has taken off the class, and those that AWS had withdrawn at a quiet moment.
    aborted: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
    /// Those that a person has asked for.
    asked_for: BTreeSet<String>,
    pub judged: Vec<&'static str>,
}

impl Pins {
    pub fn let_through(&mut self, server: &Server, applying: &Applying) -> Result<(), &'static str> {
        let spec = &applying.next.current.template.spec;
        let Some(new) = version(spec) else { return Ok(()) };
        if new == "latest" {
            return Err("a class was given @latest");
        }
        let before = self.current.replace((new.into(), spec["context"].clone()));
        let Some((old, context)) = before.filter(|(old, _)| old != new) else {
            return Ok(());
        };
        let is_forced = server.fleet.published.0.iter().all(|(version, _)| *version != old);
        if applying.purpose == Purpose::Revert && context == spec["context"] && !is_forced {
            return Err("a release was reverted, though no commit had brought it");
        }
        // A resource that goes while its write is on the way leaves the class as it was.
        if applying.is_rollback() || version(&server.class["spec"]) == Some(new) {
            return Ok(());
        }
        let since = server.fleet.published.0.iter().find(|(version, _)| version == new).map(|(_, since)| *since);
        let is_asked_for = self.asked_for.contains(new);
        self.judged.push(if is_asked_for { "release by command" } else { "release" });
        if self.withdrawn.contains(new) {
            Err("a release was taken that AWS had withdrawn")
        } else if since.is_some_and(|since| server.now < since + MIN_AGE) && !is_asked_for {
            Err("a release was taken before its time")
        } else if self.aborted.contains(new) && !is_asked_for {
            Err("a release that was aborted came back by itself")
        } else if context != spec["context"] && !is_forced {
            Err("a release and a commit went in one change")
        } else {
            Ok(())
        }
    }

    /// The operator has written the class, which was as in `before`.
    pub fn written(&mut self, before: &Value, server: &Server, is_abort: bool) {
        let (old, new) = (version(&before["spec"]), version(&server.class["spec"]));
        // A release that has failed together with a commit is tried again alone.
        if is_abort && old != new && before["spec"]["context"] == server.class["spec"]["context"] {
            self.aborted.extend(old.map(String::from));
            self.judged.push("release aborted");
        }
    }
}

impl Simulation {
    pub(super) fn happen_to_releases(&mut self) {
        let what = match self.random.u8(0..12) {
            0..4 => {
                let fault = self.random.choice([0, 0, 0, 1, 2, 3, 3, 4]).unwrap();
                self.publish(fault);
                "a release"
            }
            // The operator must have seen it as the latest, and then the one before, to know.
            4 if self.server.fleet.published.0.len() > 1 && self.server.desired.is_some() => {
                self.rest_for(1);
                let (version, _) = self.server.fleet.published.0.pop().unwrap();
                self.rest_for(1);
                self.checker.pins.withdrawn.insert(version);
                "a release is withdrawn"
            }
            5 => return self.take(),
            9 => {
                let what = if self.random.bool() { self.toggle_ignore() } else { self.pause_for_a_moment() };
                return self.checker.log(what);
            }
            6..9 => {
                self.server.replace_unheld();
                self.rest_for(15);
                return self.expect_aborted_releases_to_be_skipped();
            }
            _ => return self.happen_in_waves(),
        };
        self.count(what);
    }

    /// One that is not would be blocked at the gate as `Aborted`, and page someone.
    fn expect_aborted_releases_to_be_skipped(&mut self) {
        let status = self.server.desired.as_ref().and_then(|it| it.status.clone()).unwrap_or_default();
        let Pins { aborted, asked_for, .. } = &self.checker.pins;
        let candidates = status.releases.map(|releases| releases.candidates).unwrap_or_default();
        let mut due = candidates.iter().filter(|it| it.state == CandidateState::Due);
        if due.any(|it| aborted.contains(&it.version) && !asked_for.contains(&it.version)) {
            self.checker.fail("a release that was aborted is due again");
        }
    }

    pub(super) fn publish(&mut self, fault: u64) {
        let version = format!("v{}", 20_250_000 + 10 * self.server.next_version() + fault);
        self.checker.log(format!("{version} is published at {}", self.server.now));
        self.server.fleet.published.0.push((version, self.server.now));
    }

    fn pause_for_a_moment(&mut self) -> &'static str {
        for _ in 0..2 {
            self.toggle_pause();
            self.rest_for(1);
        }
        "a short pause"
    }

    fn take(&mut self) {
        let version = self.server.fleet.published.latest().to_owned();
        let history = self.server.desired.as_ref().and_then(ReleaseHistory::of);
        if let Some(name) = history.and_then(|history| history.take_name(&version)) {
            self.checker.log(format!("take {version}"));
            self.checker.pins.asked_for.insert(version);
            self.give(Command::Take(&name));
        }
    }

    /// With the faults over, a good release must reach the class, with no command about it. That also mends a bad one for
    /// which there was no rollback.
    pub(super) fn follow_a_good_release(&mut self) {
        self.come_to_rest();
        self.expect_aborted_releases_to_be_skipped();
        self.publish(0);
        for _ in 0..60 {
            if self.held(Reason::Aborted).is_some() {
                // A commit that landed on a bad release was rolled back with it, and is blocked until a person asks again.
                self.retry();
            }
            self.approve_wave();
            self.replace_all_that_may_go();
            if version(&self.server.class["spec"]) == Some(self.server.fleet.published.latest()) {
                return;
            }
        }
        let releases = self.server.desired.as_ref().and_then(|it| it.status.as_ref()?.releases.as_ref());
        self.checker.fail_in(&self.server, &format!("the last release is not taken: {releases:?}"));
    }
}
