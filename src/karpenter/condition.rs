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
        let named = |other: &&Condition| ready.message.contains(&format!("{}={}", other.type_, other.status));
        let failed = self.0.iter().filter(|other| other.type_ != "Ready" && !other.is_true()).filter(named);
        let cause = failed.min_by_key(|other| (!other.is_false(), other.reason == "DependenciesNotReady"));
        Some(match cause {
            Some(cause) => Condition {
                reason: cause.reason.clone(),
                message: format!("{}={}: {}", cause.type_, cause.status, cause.message),
                ..ready.clone()
            },
            None => ready.clone(),
        })
    }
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
}
