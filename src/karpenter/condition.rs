use jiff::Timestamp;
use serde::Deserialize;

/// A condition of one of Karpenter's objects, a Node or a Pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status == "False"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(Condition::is_true)
    }

    /// `Ready`, in the words of the condition that keeps it from being True. Its own only name that condition, as
    /// in "AMIsReady=False", and leave out the cause.
    pub(super) fn ready_with_cause(&self) -> Option<Condition> {
        let ready = self.get("Ready")?;
        // When Karpenter meets an error it leaves the condition as it was for the spec before, most likely True.
        let is_decided = |it: &Condition| it.observed_generation == ready.observed_generation && it.status != "Unknown";
        let named = |other: &&Condition| ready.message.contains(&format!("{}={}", other.type_, other.status));
        let unmet = self.0.iter().filter(|other| other.type_ != "Ready" && !(other.is_true() && is_decided(other)));
        let is_consequence = |it: &Condition| it.type_ == "ValidationSucceeded";
        let cause = unmet
            .filter(named)
            .min_by_key(|it| (it.reason == "DependenciesNotReady", !is_decided(it), is_consequence(it)));
        let (reason, message) = match cause {
            Some(cause) if is_decided(cause) => (&cause.reason, format!("{}=False: {}", cause.type_, cause.message)),
            Some(cause) => (&ready.reason, format!("{}=Unknown: {}", cause.type_, likely_cause(&cause.type_))),
            None if ready.status == "Unknown" => {
                let words = ready.message.trim_end_matches('.');
                let hint = "If that lasts, Karpenter's log has the cause, such as an alias version that does not exist";
                (&ready.reason, if words.is_empty() { hint.into() } else { format!("{words}. {hint}") })
            }
            None => return Some(ready.clone()),
        };
        Some(Condition { reason: reason.clone(), message, ..ready.clone() })
    }
}

/// Why a condition of a class stays undecided. Karpenter says that only in its log.
fn likely_cause(type_: &str) -> String {
    let cause = match type_ {
        "AMIsReady" => "the alias version does not exist for this version of Kubernetes",
        "InstanceProfileReady" => "the role does not exist",
        "ValidationSucceeded" => {
            "EC2 refuses a trial launch, as with an instanceProfile that does not exist or a volume smaller than its snapshot"
        }
        _ => "AWS answers with an error",
    };
    format!("if that lasts, most likely {cause}. Karpenter's log has the error")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ready_takes_the_words_of_the_first_cause_and_not_of_what_waits_for_it() {
        let conditions: Conditions = serde_json::from_value(json!([
            {"type": "ValidationSucceeded", "status": "False", "reason": "DependenciesNotReady"},
            {"type": "AMIsReady", "status": "False", "reason": "AMINotFound", "message": "did not match any AMIs"},
            {"type": "Ready", "status": "False", "message": "ValidationSucceeded=False, AMIsReady=False"},
        ]))
        .unwrap();
        let ready = conditions.ready_with_cause().unwrap();
        assert_eq!((&*ready.reason, &*ready.message), ("AMINotFound", "AMIsReady=False: did not match any AMIs"));
    }

    #[test]
    fn a_condition_that_was_left_from_the_spec_before_is_undecided_whatever_it_says() {
        for (type_, status, words) in [
            ("AMIsReady", "True", "AMIsReady=Unknown: if that lasts, most likely the alias version does not exist"),
            ("AMIsReady", "False", "AMIsReady=Unknown: if that lasts, most likely the alias version does not exist"),
            ("InstanceProfileReady", "True", "the role does not exist"),
        ] {
            let message = format!("ValidationSucceeded=True, {type_}={status}");
            let conditions: Conditions = serde_json::from_value(json!([
                {"type": "ValidationSucceeded", "status": "True", "observedGeneration": 1},
                {"type": type_, "status": status, "observedGeneration": 1},
                {"type": "Ready", "status": "Unknown", "message": message, "observedGeneration": 2},
            ]))
            .unwrap();
            let ready = conditions.ready_with_cause().unwrap();
            assert!(ready.message.contains(words), "{ready:?}");
        }
    }
}
