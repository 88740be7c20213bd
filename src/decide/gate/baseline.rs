//! What a new template is compared with. Prediction, rollout tag and approval all start from here.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::decide::record::mark::Mark;
use crate::decide::record::revision::Revision;
use crate::decide::record::{Keeping, Lifecycle, Premise, Record, Stage};
use crate::decide::{Snapshot, progress};
use crate::karpenter::{Class, tag};
use crate::spec;

pub struct Baseline<'a> {
    pub source: Source<'a>,
    /// The spec that nodes are taken to have. None if there is no class, and no record of what it was.
    pub spec: Option<Value>,
    /// What was enforced before, by this resource or an earlier one of its name.
    pub past: Option<Mark>,
    pub tag: tag::State,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// This resource is enforcing it, so whatever else the class holds is damage.
    InForce(&'a Keeping),
    /// The class was kept before, and is as it was left.
    Resumed(&'a Class),
    /// The class was kept before, and has been edited since.
    Edited(&'a Class),
    /// The class has never been kept.
    Foreign(&'a Class),
    Missing,
}

/// What this resource may write to the class, if anything. A revision counts from when it is stored ahead.
pub fn in_force<'a>(record: &'a Record, seen: &Snapshot) -> Option<&'a Keeping> {
    let keeping = match &record.lifecycle {
        Lifecycle::Keeping(keeping) => keeping,
        Lifecycle::Applying(applying) => &applying.next,
        Lifecycle::Unkept | Lifecycle::Paused(_) => return None,
    };
    let revision = &keeping.in_force;
    // Any other version passes through conversion, and has other defaults.
    let is_stored_version = revision.template.api_version == seen.api_version();
    // Creating the class without the values that others had set would replace every node.
    let is_whole = seen.class.is_some() || revision.ignored.is_some() || !seen.may_have_nodes();
    (is_stored_version && is_whole).then_some(keeping)
}

/// The one rule: what is in force here, or else the class as it stands.
pub fn baseline<'a>(record: &'a Record, seen: &'a Snapshot) -> Baseline<'a> {
    let remembered = record.lifecycle.latest().map(|keeping| Mark::new(&record.keeper, keeping, seen.class()));
    if let Some(keeping) = in_force(record, seen) {
        let (spec, tag) = (Some(keeping.in_force.spec(seen.class())), keeping.in_force.tag.clone());
        return Baseline { source: Source::InForce(keeping), spec, past: remembered, tag };
    }
    let Some(class) = seen.class() else {
        let tag = remembered.as_ref().map(|past| past.tag.clone()).unwrap_or_default();
        return Baseline { source: Source::Missing, spec: None, past: remembered, tag };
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
    Baseline { source, spec: Some(class.spec.clone()), past, tag }
}

impl Baseline<'_> {
    pub fn premise(&self) -> Premise {
        match self.source {
            Source::InForce(_) => Premise::InForce,
            Source::Resumed(class) | Source::Edited(class) | Source::Foreign(class) => premise_of(Some(class)),
            Source::Missing => premise_of(None),
        }
    }

    /// The rollout that is under way, and with it the way round the gate. After an edit by hand, going back to where
    /// it began would undo that edit too. And a mark tells of the moment when its resource went, which may be long ago.
    pub fn stage(&self, seen: &Snapshot) -> Stage {
        let stage = self.past.as_ref().map(|past| past.stage.clone()).unwrap_or_default();
        let Stage::RollingOut { rollout, .. } = &stage else { return stage };
        let as_marked = || Keeping { stage: stage.clone(), since: Some(rollout.time), ..Keeping::default() };
        match self.source {
            Source::Edited(_) | Source::Missing => Stage::Settling(rollout.clone()),
            Source::Resumed(_) if progress::is_over(&as_marked(), seen) => Stage::Steady,
            _ => stage,
        }
    }

    /// The baseline as a revision to go back to.
    pub fn revision(&self, seen: &Snapshot) -> Option<Arc<Revision>> {
        match self.source {
            Source::InForce(keeping) => Some(Revision::clone(&keeping.in_force).sealed().into()),
            Source::Resumed(class) | Source::Edited(class) | Source::Foreign(class) => {
                Some(Revision::as_found(class, seen.api_version(), self.tag.clone(), &seen.desired.spec.ignore).into())
            }
            Source::Missing => None,
        }
    }
}

pub fn premise_of(class: Option<&Class>) -> Premise {
    Premise::Live(class.map(|class| spec::digest(json!([class.uid, class.spec]))))
}
