//! Arithmetic on times that cannot overflow.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// Returns `time + span`.
pub fn later(time: Timestamp, span: impl Into<jiff::TimestampArithmetic>) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// The server stores a `Time` in whole seconds. A finer one would look like a change at every comparison.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// Rounds down to the millisecond, which is fine enough to put rollouts in order and short enough to read.
pub fn whole_millis(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// Remembers the earliest time at which a decision may change with no event.
#[derive(Clone, Copy, Debug)]
pub struct Alarm {
    now: Timestamp,
    pub next: Option<Timestamp>,
}

impl Alarm {
    pub fn new(now: Timestamp) -> Self {
        Self { now, next: None }
    }

    /// Returns whether `time` has come. If it has not, there is another look when it does.
    pub fn has_passed(&mut self, time: Timestamp) -> bool {
        self.set(Some(time));
        time <= self.now
    }

    pub fn set(&mut self, time: Option<Timestamp>) {
        self.next = self.next.into_iter().chain(time.filter(|time| *time > self.now)).min();
    }
}
