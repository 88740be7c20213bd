//! When a pod has crashed or turned unready, and how long it had lasted each time.
//!
//! Lapses that follow each other closely are one *spell* of trouble. What counts as close depends on the class, and the
//! pod cache serves them all. So it keeps enough to find the latest spell for any limit: each lapse whose run was longer
//! than every run since. That is a handful, however long a pod has been flapping.

use jiff::{SignedDuration, Timestamp};

const MOST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lapse {
    pub at: Timestamp,
    /// How long the pod had been ready, or its container had run.
    pub run: SignedDuration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Lapses {
    first: Option<Timestamp>,
    /// These are in order of time, and so their runs get shorter.
    kept: Vec<Lapse>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spell {
    pub began: Timestamp,
    pub latest: Timestamp,
    /// A long run came before it. Otherwise the pod has been in trouble since soon after its start.
    pub follows_long_run: bool,
    /// The longest run that ended in it, other than one so long that it began the spell.
    pub longest_run: SignedDuration,
    /// The longest run between two of its lapses. It is zero for a pod that went down and has stayed down.
    pub longest_comeback: SignedDuration,
}

impl Lapses {
    /// Returns the lapses of a pod whose status shows the latest. `has_earlier` says that there were others.
    pub fn ending_in(latest: Lapse, has_earlier: bool) -> Self {
        let earlier = latest.at.checked_sub(latest.run.max(SignedDuration::from_secs(1))).ok();
        Self { first: earlier.filter(|_| has_earlier).or(Some(latest.at)), kept: vec![latest] }
    }

    pub fn latest(&self) -> Option<Lapse> {
        self.kept.last().copied()
    }

    pub fn push(&mut self, lapse: Lapse) {
        self.first.get_or_insert(lapse.at);
        self.kept.retain(|earlier| earlier.run > lapse.run);
        self.kept.truncate(MOST - 1);
        self.kept.push(lapse);
    }

    /// Returns the latest spell. A run of at least `limit` lies between any two.
    pub fn spell(&self, limit: SignedDuration) -> Option<Spell> {
        let (first, latest) = (self.first?, self.latest()?.at);
        let long_run = self.kept.iter().rfind(|lapse| lapse.run >= limit);
        let (began, follows_long_run) = (long_run.map_or(first, |lapse| lapse.at), long_run.is_some());
        let longest = |after: Option<Timestamp>| {
            self.kept.iter().find(|it| it.run < limit && Some(it.at) > after).map(|it| it.run).unwrap_or_default()
        };
        Some(Spell {
            began,
            latest,
            follows_long_run,
            longest_run: longest(None),
            longest_comeback: longest(Some(began)),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rollout::tests::trial::at;
    use crate::spec::arbitrary::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

        #[test]
        fn the_few_that_are_kept_give_the_same_spell_as_all_would(runs in prop::collection::vec(0..15i64, 1..60), limit in 1..16i64) {
            let lapse = |index: usize| Lapse { at: at(100 * index as i64), run: SignedDuration::from_secs(runs[index]) };
            let mut lapses = Lapses::default();
            (0..runs.len()).for_each(|index| lapses.push(lapse(index)));
            let began = runs.iter().rposition(|run| *run >= limit).unwrap_or(0);
            let longest = |from: usize| SignedDuration::from_secs(runs[from..].iter().copied().filter(|run| *run < limit).max().unwrap_or(0));
            let (latest, longest_run, longest_comeback) = (lapse(runs.len() - 1).at, longest(began), longest(began + 1));
            let expected = Spell { began: lapse(began).at, latest, follows_long_run: runs[began] >= limit, longest_run, longest_comeback };
            prop_assert_eq!(lapses.spell(SignedDuration::from_secs(limit)), Some(expected));
        }
    }
}
