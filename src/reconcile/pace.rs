//! Fights. Each spec write briefly stops scale-up, so two writers must not undo each other at full speed.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::later;

const WINDOW: Duration = Duration::from_secs(60);
const IMMEDIATE: usize = 5;
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// The recent writes of one kind to one class.
#[derive(Debug, Default)]
pub struct Pace {
    /// At most [`IMMEDIATE`], newest first.
    writes: Vec<Timestamp>,
    /// Set during a fight.
    delay: Option<Duration>,
}

impl Pace {
    /// A write is needed. Returns the time that it must wait for, if it must wait.
    pub fn postpone(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.contested_until(now).is_none() {
            let recent = self.writes.iter().filter(|write| later(**write, WINDOW) > now).count();
            self.delay = (recent >= IMMEDIATE).then_some(FIRST_DELAY);
        }
        Some(later(*self.writes.first()?, self.delay?)).filter(|due| *due > now)
    }

    pub fn wrote(&mut self, now: Timestamp) {
        self.writes.insert(0, now);
        self.writes.truncate(IMMEDIATE);
        self.delay = self.delay.map(|delay| (delay * 2).min(LONGEST_DELAY));
    }

    /// During a fight, when it will count as over if nothing more happens.
    pub fn contested_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.delay.and(self.writes.first()).map(|last| later(*last, WINDOW)).filter(|end| *end > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Damages the class `gap` seconds after each repair, and returns how long each repair waited.
    fn waits(pace: &mut Pace, now: &mut Timestamp, gap: u64, rounds: usize) -> Vec<u64> {
        let round = |_| {
            let damaged = *now + Duration::from_secs(gap);
            *now = pace.postpone(damaged).unwrap_or(damaged);
            assert_eq!(pace.postpone(*now), None);
            pace.wrote(*now);
            now.duration_since(damaged).unsigned_abs().as_secs()
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn five_repairs_are_immediate_then_it_backs_off_until_a_quiet_minute() {
        let (mut pace, mut now) = (Pace::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(waits(&mut pace, &mut now, 0, 5), [0; 5]);
        assert_eq!(pace.contested_until(now), None);
        assert_eq!(waits(&mut pace, &mut now, 0, 8), [1, 2, 4, 8, 16, 30, 30, 30]);
        assert_eq!(pace.contested_until(now), Some(now + WINDOW));
        now += WINDOW;
        assert_eq!(pace.contested_until(now), None);
        assert_eq!(waits(&mut pace, &mut now, 0, 6), [0, 0, 0, 0, 0, 1]);
    }

    #[test]
    fn occasional_damage_is_never_a_fight() {
        let (mut pace, mut now) = (Pace::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(waits(&mut pace, &mut now, 13, 50), [0; 50]);
        assert_eq!(pace.contested_until(now), None);
    }
}
