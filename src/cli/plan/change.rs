//! What a plan is asked about: manifests and, where it is known, what they were before.

use std::path::PathBuf;

use super::declared::Declared;
use super::entry::Entry;
use super::{removal, sources};
use crate::cli::Failure;

pub struct Change {
    pub declared: Declared,
    pub base: Option<Declared>,
    /// The entries that take no judging, such as deletions.
    pub settled: Vec<Entry>,
}

impl Change {
    pub fn read(paths: &[PathBuf], base: &[PathBuf]) -> Result<Self, Failure> {
        let (input, sources) = sources::read(paths)?;
        let mut declared = Declared::new(input, sources).without_mistakes()?;
        if base.is_empty() {
            declared.require_any()?;
            return Ok(Self { declared, base: None, settled: Vec::new() });
        }
        let (input, sources) = sources::read(base)?;
        // A mistake in the base is no failure, or it would fail the pull request that corrects it.
        let base = Declared::new(input, sources);
        declared.require_any().or_else(|nothing| base.require_any().map_err(|_| nothing))?;
        declared.list_only_changes_since(&base);
        Ok(Self { settled: removal::entries(&base, &declared), declared, base: Some(base) })
    }
}
