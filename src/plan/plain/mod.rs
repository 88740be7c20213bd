//! The entries of EC2NodeClasses and NodePools, which their own tool applies with no gate.

pub mod class;
pub mod pool;

use serde_json::{Value, json};

use super::entry::{Action, Entry, Line};
use super::object::Object;
use super::{apply, defaults};
use crate::api::{Impact, PathImpact, Warning};
use crate::class::{Problem, Reason};
use crate::manifests::{GroupKind, POOL};
use crate::ownership::tracking;
use crate::spec::{self, Path};
use crate::text;

/// A manifest, and what applying it would do to its object.
pub struct Edit<'a> {
    pub manifest: &'a Object,
    /// The manifest's spec with its defaults.
    pub declared: Value,
    /// The spec of the manifest before this one, if that is known.
    pub earlier: Option<Value>,
    pub live: Option<Object>,
    /// Or why the server would not store it.
    pub stored: Result<Object, String>,
    pub manager: Option<String>,
    pub is_server_side: bool,
    pub was_dry_run: bool,
    pub was_denied: bool,
}

fn may_replace(path: &str, reason: &str) -> PathImpact {
    PathImpact { path: path.into(), impact: Impact::MayReplace, reason: reason.into() }
}

fn refusal(kind: GroupKind, edit: &Edit, why: &str) -> Entry {
    let hold = Some(Problem::new(Reason::InvalidTemplate, why).into());
    Entry { hold, ..Entry::new(kind, &edit.manifest.name) }.refused()
}

/// The entry with its differences. `view` gives a spec as it is best read.
fn changes(kind: GroupKind, edit: &Edit, stored: &Object, view: fn(&Value) -> Value) -> Entry {
    let nothing = Object { spec: json!({}), ..Object::default() };
    let live = edit.live.as_ref().unwrap_or(&nothing);
    let mut differences = spec::diff(&Path::spec(), &view(&stored.spec), &view(&live.spec));
    differences.extend(spec::diff(
        &Path::new(["metadata"]),
        &apply::shown(&stored.metadata),
        &apply::shown(&live.metadata),
    ));
    let action = match edit.live {
        None => Action::Create,
        Some(_) if differences.is_empty() => Action::None,
        Some(_) => Action::Update,
    };
    // Were the guess at the tool wrong, these would be removed, and the plan would have shown nothing.
    let kept = spec::diff(&Path::spec(), &edit.declared, &stored.spec);
    let kept = text::list(kept.iter().filter(|it| it.want.is_none()).map(|it| &it.path));
    let message = format!(
        "{kept} is not in the manifest, and stays because {} did not set it. If another tool applies this manifest, \
         pass --field-manager.",
        edit.manager.as_deref().unwrap_or("its tool")
    );
    let mut entry = Entry {
        action,
        differences: differences.iter().map(Line::from).collect(),
        warnings: (edit.live.is_some() && !kept.is_empty())
            .then(|| Warning::new("FieldsKept", message))
            .into_iter()
            .collect(),
        applied_by: edit.manager.clone(),
        was_dry_run: edit.was_dry_run,
        ..Entry::new(kind, &stored.name)
    };
    let restored = edit.earlier.as_ref().and_then(|it| defaults::restored(it, &edit.manifest.spec, &edit.declared));
    entry.warnings.extend(restored);
    hook(kind, edit.manifest).into_iter().for_each(|warning| entry.alert(warning));
    entry
}

fn hook(kind: GroupKind, manifest: &Object) -> Option<Warning> {
    let (tool, key) = tracking::hook(&manifest.metadata)?;
    let loss = match kind {
        POOL => "That removes all its nodes, whatever its budgets allow",
        _ => "That waits until its nodes have gone, and it launches none meanwhile",
    };
    let message = format!(
        "Its annotation {key} makes it a hook, which {tool} deletes and creates again whenever the hook runs. {loss}. \
         Make it an ordinary manifest."
    );
    Some(Warning::new("RecreatedAsHook", message))
}
