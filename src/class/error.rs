//! What the API server's refusals mean.

use std::time::Duration;

use kube::core::Status;
use serde_json::Value;

use super::{Problem, Reason};
use crate::spec::redact;
use crate::text;

/// A failed request, by what can be done about it. No variant holds `userData`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the object changed while it was being written")]
    Conflict,
    #[error("the API server does not serve this resource")]
    NotFound,
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
    /// The stored object is what the apply stumbles over, not the applied one.
    #[error("{0}")]
    Unappliable(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unavailable(String),
    /// Unavailable, and the server has said for how long.
    #[error("{message}")]
    Throttled { message: String, wait: Duration },
}

/// No `Retry-After` puts off a repair for longer.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Error {
    /// `specs` are those whose secrets the message could be quoting.
    pub fn unreachable(cause: &str, specs: &[&Value]) -> Self {
        Self::Unavailable(format!("cannot reach the API server: {}", tidy(cause, specs)))
    }

    pub fn from_status(status: &Status, retry_after: Option<Duration>, specs: &[&Value]) -> Self {
        let says = |phrase: &str| status.message.contains(phrase);
        let causes = || status.details.iter().flat_map(|details| &details.causes);
        let message = || explain(status, specs);
        let is_denial = says("denied the request") || says("denied request");
        match status.code {
            // A webhook chooses the code of its denial. With 429 or 5xx it is about itself, and not about the object.
            code if is_denial && code != 429 && code < 500 => Self::Refused(message()),
            // The server answers an apply's mistakes with 500, so the code alone cannot tell whose fault it is.
            500 if says("failed to create typed patch object") => Self::Refused(message()),
            500 if says("failed to create typed live object") || says("invalid group/version") => {
                Self::Unappliable(message())
            }
            409 => Self::Conflict,
            422 if causes().any(|cause| cause.field == "metadata.uid") => Self::Conflict,
            404 => Self::NotFound,
            400 | 413 | 422 => Self::Refused(message()),
            401 => Self::Denied("the API server does not accept these credentials; log in again".into()),
            403 => Self::Denied(message()),
            code => {
                let message = format!("the API server answered {code}: {}", message());
                match retry_after {
                    Some(wait) => Self::Throttled { message, wait: wait.min(LONGEST_WAIT) },
                    None => Self::Unavailable(message),
                }
            }
        }
    }

    pub fn passing(&self) -> Problem {
        Problem::new(Reason::ApiError, format!("A request failed and is being retried: {self}"))
    }

    /// How a failed dry run or write of a new template is reported.
    pub fn about_template(&self) -> Problem {
        let Self::Refused(why) = self else { return self.passing() };
        let advice = match why.contains("delete and recreate") || why.contains("immutable") {
            true => {
                ". Do not delete a class that has nodes: it would launch none until they have all gone. Declare the new \
                 spec under another name, point the NodePools at it, and delete this one once they have moved."
            }
            false => "",
        };
        let why = if advice.is_empty() { why } else { why.trim_end_matches('.') };
        Problem::new(Reason::InvalidTemplate, format!("The API server refuses the template: {why}{advice}"))
    }

    /// Returns why changes wait while rollouts cannot be read or written.
    pub fn about_rollouts(&self) -> Problem {
        let why = match self {
            Self::NotFound => "the CRD nodeclassrollouts.nodeclass-keeper.dev is not installed".into(),
            Self::Denied(why) | Self::Refused(why) => text::clip(why, 300),
            _ => return self.passing(),
        };
        let message = format!(
            "Repairs go on, but changes, waves and rollbacks wait, because rollouts cannot be stored: {why}. Run `helm \
             upgrade` with this release's chart, or apply its crds/ and deploy/."
        );
        Problem::new(Reason::RolloutsUnavailable, message)
    }

    pub fn about_abort(&self) -> Problem {
        Problem::new(
            Reason::InvalidTemplate,
            format!(
                "The class cannot be rolled back: the API server refuses the stable spec: {self}. A new template still goes ahead."
            ),
        )
    }

    pub fn about_repair(&self) -> Problem {
        let Self::Refused(why) = self else { return self.passing() };
        let message = format!("The class is not repaired, because the API server now refuses the current spec: {why}");
        Problem::new(Reason::InvalidTemplate, message)
    }
}

/// The paths and causes in a refusal, without the copy of the object that some refusals come wrapped in.
fn explain(status: &Status, specs: &[&Value]) -> String {
    if let Some((_, unknown)) = status.message.rsplit_once("strict decoding error: ") {
        return format!(
            "{}: the installed CRD has no such field there; check its spelling and indentation",
            tidy(unknown, specs)
        );
    }
    if let Some((_, mistakes)) =
        status.message.strip_prefix("failed to create typed patch object").and_then(|m| m.split_once("): "))
    {
        return tidy(
            mistakes
                .replace("errors:\n", "")
                .replace("\n ", ";")
                .replace(" .spec", " spec")
                .trim_start_matches([' ', '.']),
            specs,
        );
    }
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let causes = causes.filter(|cause| !cause.field.is_empty() && !cause.message.contains("rules were not checked"));
    let causes: Vec<_> = causes.map(|cause| format!("{}: {}", cause.field, tidy(&cause.message, specs))).collect();
    if causes.is_empty() { tidy(&status.message, specs) } else { causes.join("; ") }
}

fn tidy(message: &str, specs: &[&Value]) -> String {
    // An apply's type errors print the value as a Go struct.
    let plain = message.trim().replace("&value.valueUnstructured{Value:", "{").replace("got &{", "got {");
    text::one_line(&text::clip(&redact::message(&plain, specs), 2048))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_object_is_the_templates_fault() {
        let denied = "admission webhook \"policy\" denied the request: no";
        for (code, message, expected) in [
            (400, denied, Reason::InvalidTemplate),
            (403, denied, Reason::InvalidTemplate),
            (429, denied, Reason::ApiError),
            (503, denied, Reason::ApiError),
            (403, "cannot patch resource", Reason::ApiError),
            (500, "failed to create typed patch object (x): .spec.a: field not declared", Reason::InvalidTemplate),
            (500, "failed calling webhook", Reason::ApiError),
        ] {
            let error = Error::from_status(&Status::failure(message, "").with_code(code), None, &[]);
            assert_eq!(error.about_template().reason, expected, "{code} {message}");
        }
    }

    #[test]
    fn advice_to_delete_the_class_comes_with_the_safe_way() {
        let refusal = Error::Refused("You must delete and recreate this node class if you want to change this.".into());
        assert!(refusal.about_template().message.contains("change this. Do not delete a class that has nodes"));
    }
}
