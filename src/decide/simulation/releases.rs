//! A team that follows AMI releases, and the invariants about those. They go by what AWS has published, and when.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Simulation;
use super::fleet::{BAD, BAD_FOR_ARM, CRASHING, UNREADY};
use super::server::Server;
use crate::api::{CandidateState, WaveState};
use crate::decide::Reason;
use crate::decide::lifecycle::order::Order;
use crate::decide::record::{Applying, Purpose, Record};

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
    in_force: Option<(String, Value)>,
    /// Those that an abort has taken off the class, and those that AWS had taken back at a quiet moment.
    aborted: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
    /// Those that a person has asked for.
    ordered: BTreeSet<String>,
    /// The one that a person has written into the alias.
    by_hand: Option<String>,
    pub judged: Vec<&'static str>,
}

impl Pins {
    pub fn let_through(&mut self, server: &Server, applying: &Applying) -> Result<(), &'static str> {
        let spec = &applying.next.in_force.template.spec;
        let Some(new) = version(spec) else { return Ok(()) };
        if new == "latest" {
            return Err("a class was given @latest");
        }
        let before = self.in_force.replace((new.into(), spec["context"].clone()));
        let Some((old, context)) = before.filter(|(old, _)| old != new && self.by_hand.as_deref() != Some(new)) else {
            return Ok(());
        };
        let is_forced = server.fleet.published.0.iter().all(|(version, _)| *version != old);
        if applying.purpose == Purpose::Revert && context == spec["context"] && !is_forced {
            return Err("a release was reverted, though no commit had brought it");
        }
        // A resource that goes while its write is on the way leaves the class as it was.
        if matches!(applying.purpose, Purpose::Abort | Purpose::Revert) || version(&server.class["spec"]) == Some(new) {
            return Ok(());
        }
        let since = server.fleet.published.0.iter().find(|(version, _)| version == new).map(|(_, since)| *since);
        let is_ordered = self.ordered.contains(new);
        self.judged.push(if is_ordered { "release by order" } else { "release" });
        if self.withdrawn.contains(new) {
            Err("a release was taken that AWS had taken back")
        } else if since.is_some_and(|since| server.now < since + MIN_AGE) && !is_ordered {
            Err("a release was taken before its time")
        } else if self.aborted.contains(new) && !is_ordered {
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
        if is_abort && old != new {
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
                "a release is taken back"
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

    /// One that is not would be held at the gate as `Aborted`, and page someone.
    fn expect_aborted_releases_to_be_skipped(&mut self) {
        let status = self.server.desired.as_ref().and_then(|it| it.status.clone()).unwrap_or_default();
        let Pins { aborted, ordered, .. } = &self.checker.pins;
        let candidates = status.releases.map(|releases| releases.candidates).unwrap_or_default();
        let mut due = candidates.iter().filter(|it| it.state == CandidateState::Due);
        if due.any(|it| aborted.contains(&it.version) && !ordered.contains(&it.version)) {
            self.checker.fail("a release that was aborted is due again");
        }
    }

    fn publish(&mut self, fault: u64) {
        let version = format!("v{}", 20_250_000 + 10 * self.server.next_version() + fault);
        self.checker.log(format!("{version} is published at {}", self.server.now));
        self.server.fleet.published.0.push((version, self.server.now));
        self.checker.holds.committed(&self.server);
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
        let ledger = self.server.desired.as_ref().and_then(|desired| Record::of(desired).releases);
        if let Some(order) = ledger.and_then(|ledger| ledger.order_for(&version)) {
            self.checker.log(format!("take {version}"));
            self.checker.pins.ordered.insert(version);
            self.give(Order::Take(&order));
        }
    }

    /// Writes the latest release into the alias, until the class has it.
    fn pin_by_hand(&mut self) {
        let version = self.server.fleet.published.latest().to_owned();
        self.checker.log(format!("{version} is pinned by hand"));
        self.checker.pins.judged.push("release pinned by hand");
        self.checker.pins.by_hand = Some(version.clone());
        for alias in [&format!("al2023@{version}"), LATEST] {
            Arc::make_mut(&mut self.git.spec.template).spec["amiSelectorTerms"][0]["alias"] = alias.into();
            self.sync_git();
            self.come_to_rest();
            self.retry();
            self.come_to_rest();
        }
    }

    /// With the faults over, a good release must reach the class, with no command about it. That mends a bad one which
    /// had no way back, too, unless a commit is stuck on it: a release waits for a commit.
    pub(super) fn follow_a_good_release(&mut self) {
        self.come_to_rest();
        self.expect_aborted_releases_to_be_skipped();
        self.publish(0);
        for round in 0..60 {
            let rollout = self.server.desired.as_ref().and_then(|it| it.status.as_ref()?.rollout.as_ref());
            let awaits_pods = rollout.is_some_and(|it| it.state == WaveState::AwaitingPods);
            let is_aborted = self.held(Reason::Aborted).is_some();
            if round >= 30 && (is_aborted || awaits_pods) && fault(&self.server.class["spec"]) != Some("") {
                self.pin_by_hand();
            } else if is_aborted {
                // A commit that landed on a bad release has gone back with it, and is held until a person asks again.
                self.retry();
            }
            if self.waves().halted().is_none() {
                self.order_waves_on();
            }
            self.replace_all_that_may_go();
            if version(&self.server.class["spec"]) == Some(self.server.fleet.published.latest()) {
                return;
            }
        }
        let status = self.server.desired.as_ref().and_then(|it| it.status.clone()).unwrap_or_default();
        self.checker.fail(&format!("the last release is not taken: {:?} {:#?}", status.releases, status.conditions));
    }
}
