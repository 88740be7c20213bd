//! Sources by a path of theirs. A repository may have tens of thousands, so none is compared with every other.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};

use super::source::Source;

/// A source's position among all.
pub type Id = usize;

#[derive(Default)]
pub struct Index(BTreeMap<PathBuf, Vec<Id>>);

impl Index {
    pub fn by(key: impl Fn(&Source) -> &Path, all: &[Source]) -> Self {
        let mut index = Self::default();
        all.iter().enumerate().for_each(|(id, source)| index.0.entry(key(source).into()).or_default().push(id));
        index
    }

    pub fn at(&self, path: &Path) -> impl Iterator<Item = Id> + use<'_> {
        self.0.get(path).into_iter().flatten().copied()
    }

    /// At `path` or below it.
    pub fn under(&self, path: &Path) -> Vec<Id> {
        let from = self.0.range::<Path, _>((Included(path), Unbounded));
        from.take_while(|(it, _)| it.starts_with(path)).flat_map(|(_, ids)| ids).copied().collect()
    }
}
