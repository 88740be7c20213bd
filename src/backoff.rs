//! How long to wait before trying again. Every retry in the operator uses this.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;

use crate::time::later;

/// Waits that double from `first` and never exceed `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// For a failure that passes by itself, such as an outage.
    pub const PASSING: Self = Self { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_secs(first), longest: Duration::from_secs(longest) }
    }

    /// The wait after `failures` earlier failures. Jitter, seeded by the time so that a decision stays a function of
    /// its input, keeps a thousand classes that failed together from coming back together.
    pub fn wait(self, failures: u32, now: Timestamp) -> Duration {
        // Jitter adds up to as much again.
        let waits = ExponentialBuilder::new().with_min_delay(self.first / 2).with_max_delay(self.longest / 2);
        let waits = waits.without_max_times().with_jitter().with_jitter_seed(now.as_nanosecond() as u64);
        waits.build().nth(failures.min(32) as usize).unwrap_or(self.longest)
    }

    pub fn until(self, failures: u32, now: Timestamp) -> Timestamp {
        later(now, self.wait(failures, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_differ_between_callers() {
        for (failures, at_most) in [(0, 2.0), (1, 4.0), (3, 16.0), (4, 30.0), (u32::MAX, 30.0)] {
            let wait = |n| Backoff::seconds(2, 30).wait(failures, Timestamp::from_second(n).unwrap()).as_secs_f32();
            let waits: Vec<_> = (0..20).map(wait).collect();
            assert!(waits.iter().all(|wait| (at_most / 2.0..=at_most).contains(wait)), "{failures}: {waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
