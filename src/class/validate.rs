//! The few rules about a template that are the operator's own. All others are the API server's.

use serde_json::Value;

use super::{Problem, Reason};
use crate::api::{PREFIX, Spec};
use crate::karpenter::{self, tag};
use crate::spec::{self, Pointer};

/// Status holds up to four templates, and an object at most 1.5 MiB. EC2 takes 16 KB of user data.
const MAX_TEMPLATE_BYTES: usize = 64 * 1024;
const MAX_DEPTH: usize = 32;

/// Why `spec` is refused without asking the server. `live` is the spec of the class, if there is one.
pub fn validate(spec: &Spec, live: Option<&Value>) -> Result<(), Problem> {
    let refuse = |message: String| Err(Problem::new(Reason::InvalidTemplate, message));
    let template = &spec.template;
    if !template.spec.is_object() || spec::depth(&template.spec) > MAX_DEPTH {
        return refuse(format!("spec.template.spec must be an object nested at most {MAX_DEPTH} levels deep."));
    }
    let bytes = serde_json::to_vec(template).map_or(0, |json| json.len());
    if bytes > MAX_TEMPLATE_BYTES {
        return refuse(format!(
            "spec.template is {bytes} bytes as JSON, and the limit is {MAX_TEMPLATE_BYTES}. Have userData download \
             large files instead of holding them."
        ));
    }
    if template.spec.get("tags").is_some_and(|tags| tags.get(tag::KEY).is_some()) {
        return refuse(format!("spec.tags[{:?}] is set by the operator. Remove it from the template.", tag::KEY));
    }
    if let Some(key) = template.metadata.annotations.keys().find(|key| is_reserved(key)) {
        return refuse(format!(
            "metadata.annotations[{key:?}] is set by the operator or by Karpenter. Remove it from the template."
        ));
    }
    spec.ignore.iter().try_for_each(|text| pointer(text, spec, live))
}

/// Whether an annotation of the class has another writer than the template.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with(PREFIX) || key.starts_with(karpenter::HASH)
}

pub fn pointer(text: &str, spec: &Spec, live: Option<&Value>) -> Result<(), Problem> {
    let enclosing = |within| Pointer::parse(text)?.enclosing_list(within);
    let Some(list) = [Some(&spec.template.spec), live].into_iter().flatten().find_map(enclosing) else { return Ok(()) };
    let message =
        format!("spec.ignore: {text:?} points into a list, and a list has one owner. Ignore all of {list:?} instead.");
    Err(Problem::new(Reason::InvalidTemplate, message))
}
