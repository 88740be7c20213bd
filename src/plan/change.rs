//! What a plan is asked about: manifests and, where it is known, what they were before.

use std::path::PathBuf;

use super::declared::Declared;
use super::entry::Entry;
use super::removal::{self, Pruning};
use super::sources::{self, Files};
use super::terraform::{self, Sensitive};
use crate::Failure;

#[derive(Default)]
pub struct Change {
    pub declared: Declared,
    pub base: Option<Declared>,
    /// The entries that take no judging, such as deletions.
    pub settled: Vec<Entry>,
    pub not_checked: Vec<String>,
    pub sensitive: Sensitive,
}

impl Change {
    pub fn read(paths: &[PathBuf], base: &[PathBuf]) -> Result<Self, Failure> {
        let files = sources::read(paths)?;
        if !files.terraform_plans.is_empty() && files.sources.is_empty() && base.is_empty() {
            return terraform::change(&files.terraform_plans);
        }
        let mut declared = Declared::new(without_terraform(files)?).without_mistakes()?;
        if base.is_empty() {
            declared.require_any()?;
            return Ok(Self { declared, ..Self::default() });
        }
        // A mistake in the base is no failure, or it would fail the pull request that corrects it.
        let base = Declared::new(without_terraform(sources::read(base)?)?);
        if declared.is_blank() && base.is_blank() {
            declared.require_any()?;
        }
        declared.list_only_changes_since(&base);
        if base.is_blank() {
            declared.doubt_creations();
        }
        let settled = removal::entries(&base, &declared, Pruning::UpToTheTool);
        Ok(Self { declared, base: Some(base), settled, ..Self::default() })
    }
}

fn without_terraform(files: Files) -> Result<Files, Failure> {
    match files.terraform_plans.first() {
        Some((file, _)) => Err(format!(
            "{file}: a Terraform plan has its own base. Give it by itself, with no other files and no --base"
        )),
        None => Ok(files),
    }
}
