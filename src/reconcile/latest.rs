//! Answers that are ahead of the watches, so that no step acts on what was there before the operator's own write.
//!
//! They are kept apart from the cache, and only for moments. An answer that arrives after a relist may be about a
//! class that has been deleted since, and no event would ever take it out again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Call, Request};
use crate::api::DesiredNodeClass;
use crate::class::Snapshot;
use crate::karpenter::Class;
use crate::rollout::{History, Rollout, RolloutWrite};
use crate::time::later;

const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// A rollout that has been deleted since does no harm, while one that goes back in time could undo a decision.
const ROLLOUT_TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Latest {
    class: Option<LatestClass>,
    desired: Option<Arc<DesiredNodeClass>>,
    /// Each rollout by its name, or None if it was deleted, with when that stops counting.
    rollouts: BTreeMap<String, (Option<Arc<Rollout>>, Timestamp)>,
}

struct LatestClass {
    class: Option<Arc<Class>>,
    /// It is newer than whatever the watch has delivered below this.
    version: u64,
    expires: Timestamp,
}

/// For custom resources, a resourceVersion is a number that rises with every write.
fn number(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or_default()
}

fn version(desired: &DesiredNodeClass) -> u64 {
    desired.metadata.resource_version.as_deref().map_or(0, number)
}

impl Latest {
    pub(super) fn learn(&mut self, call: &Call, answer: &Answer, now: Timestamp) {
        match (&call.request, answer) {
            (Request::ReadClass | Request::WriteClass(_), Answer::Class(class)) => {
                let version = match (class, &call.class) {
                    (Some(class), _) => number(&class.resource_version),
                    (None, asked_about) => asked_about.as_ref().map_or(0, |gone| number(&gone.resource_version) + 1),
                };
                self.class = Some(LatestClass { class: class.clone(), version, expires: later(now, TRUSTED_FOR) });
            }
            (Request::WriteRollout(RolloutWrite::Delete(gone)), _) => {
                self.rollouts.insert(gone.name().into(), (None, later(now, ROLLOUT_TRUSTED_FOR)));
            }
            (_, Answer::Rollout(stored)) => {
                self.rollouts.insert(stored.name().into(), (Some(stored.clone()), later(now, ROLLOUT_TRUSTED_FOR)));
            }
            (_, Answer::Resource(Some(desired))) if desired.uid() == call.desired.uid() => {
                self.desired = self.desired.take().into_iter().chain([desired.clone()]).max_by_key(|it| version(it));
            }
            _ => {}
        }
    }

    /// `cached`, with whatever is known to be newer.
    pub(super) fn over(&mut self, cached: &Snapshot) -> Snapshot {
        let watched = cached.class().map_or(cached.classes_seen_to, |class| number(&class.resource_version));
        self.class.take_if(|latest| latest.version <= watched || latest.expires <= cached.now);
        self.desired.take_if(|desired| version(desired) <= version(&cached.desired));
        let mut seen = cached.clone();
        if let Some(latest) = &self.class {
            seen.class.clone_from(&latest.class);
        }
        if let Some(desired) = &self.desired {
            seen.desired = desired.clone();
        }
        let version = |rollout: &Rollout| rollout.metadata.resource_version.as_deref().map_or(0, number);
        self.rollouts.retain(|name, (answered, expires)| {
            let is_ahead = match (&*answered, cached.rollouts.get(name)) {
                (Some(answered), watched) => watched.is_none_or(|watched| version(watched) < version(answered)),
                (None, watched) => watched.is_some(),
            };
            is_ahead && *expires > cached.now
        });
        if !self.rollouts.is_empty() {
            let watched = cached.rollouts.iter().filter(|rollout| !self.rollouts.contains_key(rollout.name()));
            let answered = self.rollouts.values().flat_map(|(rollout, _)| rollout);
            seen.rollouts = History::new(cached.desired.name(), watched.chain(answered).cloned());
        }
        seen
    }

    /// A write has shown that the rollout of this name is not as it was last answered.
    pub(super) fn forget_rollout(&mut self, name: &str) {
        self.rollouts.remove(name);
    }

    /// Returns when the next answer stops counting. No event comes then if its object has been deleted.
    pub(super) fn expires(&self) -> Option<Timestamp> {
        let of_rollouts = self.rollouts.values().map(|(_, expires)| *expires);
        self.class.iter().map(|latest| latest.expires).chain(of_rollouts).min()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::class::Record;

    #[test]
    fn an_answer_that_the_watch_never_confirms_is_forgotten() {
        let at = |seconds| {
            let now = Timestamp::from_second(seconds).unwrap();
            Snapshot::of(DesiredNodeClass::new("a", Default::default()), Arc::default(), None, Default::default(), now)
        };
        let class = serde_json::from_value(json!({"metadata": {"resourceVersion": "7"}})).unwrap();
        let mut latest = Latest::default();
        latest.learn(
            &Call::new(Request::ReadClass, &Record::default(), &at(0)),
            &Answer::Class(Some(class)),
            at(0).now,
        );
        assert_eq!([4, 5].map(|seconds| latest.over(&at(seconds)).class.is_some()), [true, false]);

        let mut rollout = Rollout::starting(Default::default(), at(5).now);
        (rollout.metadata.name, rollout.spec.class) = ("a-1".into(), "a".into());
        let write = Request::WriteRollout(RolloutWrite::Create(rollout.clone().into()));
        latest.learn(&Call::new(write, &Record::default(), &at(5)), &Answer::Rollout(rollout.into()), at(5).now);
        assert_eq!(latest.expires(), Some(at(65).now));
        assert_eq!([64, 65].map(|seconds| latest.over(&at(seconds)).rollouts.get("a-1").is_some()), [true, false]);
    }
}
