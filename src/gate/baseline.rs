//! What a new template is compared with. Prediction, rollout tag and approval all start from here.

use std::sync::Arc;

use serde_json::Value;

use crate::class::{Keeping, Mark, Precondition, Record, Revision, Snapshot, lifecycle};
use crate::karpenter::{Class, tag};

pub struct Baseline<'a> {
    pub source: Source<'a>,
    /// The spec that nodes are taken to have. None if there is no class, and no record of what it was.
    pub spec: Option<Value>,
    /// What was enforced before, by this resource or an earlier one of its name.
    pub past: Option<Mark>,
    pub tag: tag::State,
    /// The digest of the spec that a rollback from `spec` writes.
    pub stable: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// This resource is enforcing it, so whatever else the class holds is damage.
    Current(&'a Keeping),
    /// The class was kept before, and is as it was left.
    Resumed(&'a Class),
    /// The class was kept before, and has been edited since.
    Edited(&'a Class),
    /// The class has never been kept.
    Foreign(&'a Class),
    Missing,
}

/// The one rule: what this resource enforces, or else the class as it stands.
pub fn baseline<'a>(record: &'a Record, seen: &'a Snapshot) -> Baseline<'a> {
    let remembered = record.lifecycle.latest().map(|keeping| Mark::new(&record.keeper, keeping, seen.class()));
    if let Some(keeping) = lifecycle::current(record, seen) {
        let (spec, tag) = (Some(keeping.current.spec(seen.class())), keeping.current.tag.clone());
        return Baseline::new(Source::Current(keeping), spec, remembered, tag);
    }
    let Some(class) = seen.class() else {
        let tag = remembered.as_ref().map(|past| past.tag.clone()).unwrap_or_default();
        return Baseline::new(Source::Missing, None, remembered, tag);
    };

    let carried = Mark::on(class);
    let own = carried.clone().filter(|mark| mark.was_written_on(class));
    // Of two with the same number `max_by_key` gives the last, so status wins.
    let past = own.into_iter().chain(remembered).max_by_key(|mark| mark.revision);
    // The tag is taken as found. Its history, even from a copied mark, is of use only if it leads to that tag.
    let history =
        past.iter().chain(&carried).map(|mark| &mark.tag).find(|it| it.tag().as_deref() == tag::read(&class.spec));
    let tag = history.cloned().unwrap_or_else(|| tag::State::inherit(&class.spec));
    let source = match &past {
        Some(past) if past.describes(class) => Source::Resumed(class),
        Some(_) => Source::Edited(class),
        None => Source::Foreign(class),
    };
    Baseline::new(source, Some(class.spec.clone()), past, tag)
}

impl<'a> Baseline<'a> {
    fn new(source: Source<'a>, spec: Option<Value>, past: Option<Mark>, tag: tag::State) -> Self {
        // After an edit by hand, rolling back to where the change began would undo the edit too.
        let is_as_left = matches!(source, Source::Current(_) | Source::Resumed(_));
        let stable = past.as_ref().filter(|_| is_as_left).and_then(|mark| mark.stable.clone());
        Self { source, spec, past, tag, stable }
    }

    pub fn precondition(&self) -> Precondition {
        match self.source {
            Source::Current(_) => Precondition::Current,
            Source::Resumed(class) | Source::Edited(class) | Source::Foreign(class) => Precondition::live(Some(class)),
            Source::Missing => Precondition::live(None),
        }
    }

    /// Returns the baseline as the target of a rollback.
    pub fn revision(&self, seen: &Snapshot) -> Option<Arc<Revision>> {
        match self.source {
            Source::Current(keeping) => Some(Revision::clone(&keeping.current).sealed().into()),
            Source::Resumed(class) | Source::Edited(class) | Source::Foreign(class) => {
                Some(Revision::as_found(class, seen.api_version(), self.tag.clone(), &seen.desired.spec.ignore).into())
            }
            Source::Missing => None,
        }
    }
}
