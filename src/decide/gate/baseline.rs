//! What a new template is compared with. Prediction, rollout tag and approval all start from here.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::decide::Snapshot;
use crate::decide::record::mark::Mark;
use crate::decide::record::revision::Revision;
use crate::decide::record::{Keeping, Lifecycle, Premise, Record};
use crate::decide::rollout::{self, Facts, Rollout, Verdict};
use crate::karpenter::{Class, tag};
use crate::spec;

pub struct Baseline<'a> {
    pub source: Source<'a>,
    /// The spec that nodes are taken to have. None if there is no class, and no record of what it was.
    pub spec: Option<Value>,
    /// What was enforced before, by this resource or an earlier one of its name.
    pub past: Option<Mark>,
    pub tag: tag::State,
    /// The rollout of `spec`, and the verdict on it.
    pub rollout: Rollout,
    pub verdict: Verdict,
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

impl Source<'_> {
    pub fn facts<'a>(self, seen: &'a Snapshot) -> Facts<'a> {
        match self {
            Self::InForce(keeping) => keeping.facts(seen.facts()),
            _ => seen.facts(),
        }
    }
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
        return Baseline::new(Source::InForce(keeping), spec, remembered, tag, record, seen);
    }
    let Some(class) = seen.class() else {
        let tag = remembered.as_ref().map(|past| past.tag.clone()).unwrap_or_default();
        return Baseline::new(Source::Missing, None, remembered, tag, record, seen);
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
    Baseline::new(source, Some(class.spec.clone()), past, tag, record, seen)
}

impl<'a> Baseline<'a> {
    fn new(
        source: Source<'a>,
        spec: Option<Value>,
        past: Option<Mark>,
        tag: tag::State,
        record: &Record,
        seen: &Snapshot,
    ) -> Self {
        // A mark tells of the moment when its resource went, which may be long ago, so the nodes are asked again.
        let own = record
            .lifecycle
            .latest()
            .filter(|it| past.as_ref().is_some_and(|past| past.revision == it.in_force.number));
        let mut rollout =
            own.map(|it| &it.rollout).or(past.as_ref().map(|it| &it.rollout)).cloned().unwrap_or_default();
        if let Source::Edited(_) | Source::Missing = source {
            // Going back to where the change began would undo the edit too.
            rollout.last_good = None;
        }
        let verdict = rollout::judge(&rollout, &record.evidence, source.facts(seen));
        rollout.follow(&verdict);
        Self { source, spec, past, tag, rollout, verdict }
    }

    pub fn premise(&self) -> Premise {
        match self.source {
            Source::InForce(_) => Premise::InForce,
            Source::Resumed(class) | Source::Edited(class) | Source::Foreign(class) => premise_of(Some(class)),
            Source::Missing => premise_of(None),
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
