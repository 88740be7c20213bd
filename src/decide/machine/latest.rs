//! Answers that are ahead of the watches, so that no step acts on what was there before the operator's own write.
//!
//! They are kept apart from the cache, and only for moments. An answer that arrives after a relist may be about a
//! class that has been deleted since, and no event would ever take it out again.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Call, Request};
use crate::api::DesiredNodeClass;
use crate::decide::Snapshot;
use crate::decide::backoff::later;
use crate::karpenter::Class;

const TRUSTED_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Latest {
    class: Option<Sighting>,
    desired: Option<Arc<DesiredNodeClass>>,
}

struct Sighting {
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
                self.class = Some(Sighting { class: class.clone(), version, expires: later(now, TRUSTED_FOR) });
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
        self.class.take_if(|sighting| sighting.version <= watched || sighting.expires <= cached.now);
        self.desired.take_if(|desired| version(desired) <= version(&cached.desired));
        let mut seen = cached.clone();
        if let Some(sighting) = &self.class {
            seen.class.clone_from(&sighting.class);
        }
        if let Some(desired) = &self.desired {
            seen.desired = desired.clone();
        }
        seen
    }

    pub(super) fn expires(&self) -> Option<Timestamp> {
        self.class.as_ref().map(|sighting| sighting.expires)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::record::Record;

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
    }
}
