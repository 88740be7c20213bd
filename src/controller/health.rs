//! What the probes answer.

use std::time::{Duration, Instant};

use super::cache::SyncState;

/// After this long without a watch, a fresh process is worth a try.
const BLIND_LIMIT: Duration = Duration::from_secs(300);

/// The watches without which no repair happens, by name.
pub type Essentials<'a> = [(&'static str, &'a SyncState); 2];

/// Ready means able to repair now. A standby is ready, and so is an operator that waits for Karpenter's CRD.
pub fn readiness(watches: Essentials) -> Result<(), String> {
    watches.into_iter().try_for_each(|(name, sync)| match sync {
        SyncState::Pending => Err(format!("{name} have not been listed yet")),
        SyncState::Failed(_, error) => Err(format!("cannot watch {name}: {error}")),
        SyncState::Synced | SyncState::Stale(_) | SyncState::NotInstalled => Ok(()),
    })
}

pub fn liveness(watches: Essentials, now: Instant) -> Result<(), String> {
    watches.into_iter().try_for_each(|(name, sync)| match sync {
        SyncState::Failed(since, error) if now.duration_since(*since) >= BLIND_LIMIT => {
            Err(format!("no watch on {name} for {} s: {error}", now.duration_since(*since).as_secs()))
        }
        _ => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Error;

    #[test]
    fn a_lost_watch_fails_readiness_at_once_and_liveness_later() {
        let start = Instant::now();
        for (sync, seconds, ready, alive) in [
            (SyncState::Pending, 0, false, true),
            (SyncState::NotInstalled, 999, true, true),
            (SyncState::Failed(start, Error::NotFound), 299, false, true),
            (SyncState::Failed(start, Error::NotFound), 300, false, false),
        ] {
            let watches = [("a", &SyncState::Synced), ("b", &sync)];
            let now = start + Duration::from_secs(seconds);
            assert_eq!((readiness(watches).is_ok(), liveness(watches, now).is_ok()), (ready, alive), "{sync:?}");
        }
    }
}
