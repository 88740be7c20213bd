//! Dry runs. Deciding stays pure by asking for one and being run again with the answer.

use serde_json::{Value, json};

use crate::class::{Problem, Target, Write};
use crate::karpenter::Class;
use crate::spec;

/// A dry run that is needed before anything can be decided.
#[derive(Debug)]
pub struct Question {
    key: String,
    pub target: Target,
    pub write: Write,
}

/// The answers so far: for each target, what the server adds to it or why it will not do.
#[derive(Clone, Debug, Default)]
pub struct DryRuns(Vec<(String, Result<Value, Problem>)>);

impl DryRuns {
    /// A decision needs at most two answers: without and with a new rollout tag.
    const KEPT: usize = 2;

    pub fn verdict(&self, target: Target, class: Option<&Class>) -> Result<&Result<Value, Problem>, Box<Question>> {
        // With the uid, a template refused for an immutable field is tried afresh once the class has been deleted.
        let key = spec::digest(json!([class.map(|class| &class.uid), target.metadata, target.spec]));
        match self.0.iter().find(|(asked, _)| *asked == key) {
            Some((_, verdict)) => Ok(verdict),
            None => Err(Box::new(Question { key, write: Write::dry_run(&target, class), target })),
        }
    }

    pub fn answer(&mut self, question: &Question, response: Result<&Class, Problem>) {
        self.0.insert(0, (question.key.clone(), response.and_then(|stored| question.target.check(stored))));
        self.0.truncate(Self::KEPT);
    }

    pub fn failure(&self) -> Option<&Problem> {
        self.0.iter().find_map(|(_, verdict)| verdict.as_ref().err())
    }
}
