use std::process::{Command, Stdio};

pub use crate::harness::Release::*;
pub use crate::harness::*;

pub const TAG: &str = "nodeclass-keeper.dev/rollout";
pub const SECRET: &str = "s3cr3t-b00tstrap-t0ken";

pub fn none() -> Value {
    json!({})
}

pub fn user_data() -> String {
    format!("#!/bin/bash\nexport TOKEN=\"{SECRET}\" && join <args>\n")
}

pub fn disk(size: &str) -> Value {
    json!({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": size, "volumeType": "gp3"}}]})
}

pub fn lose_dns() -> Value {
    json!({"kubelet": null})
}

pub fn has_dns(class: &Value) -> bool {
    class["spec"]["kubelet"]["clusterDNS"] == json!([DNS])
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// What a program printed, and its exit status.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut stdin, input.as_ref()).unwrap();
    std::io::Seek::rewind(&mut stdin).unwrap();
    let output = command.stdin(Stdio::from(stdin)).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}\n{}", self.out, self.err);
        self.out
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

impl World {
    /// The operator's writes, after the first `skip` of its requests, that could have changed the class.
    pub fn class_writes_since(&self, skip: usize, name: &str) -> Vec<String> {
        let mut writes = self.writes_since(skip);
        writes.retain(|write| write.contains(&self.class_url(name)) && !write.contains("dryRun"));
        writes
    }

    /// Takes another resource through a whole pass and report. What the operator was going to do before has then
    /// been done, which is how a test shows that it does nothing.
    pub fn settle(&self) {
        let never_applied = json!({"template": {"apiVersion": "karpenter.k8s.aws/v0"}});
        self.declare("sentinel", json!({"context": fastrand::u64(..).to_string()}), never_applied);
        self.synced("sentinel", "ApiVersionMismatch");
    }

    /// Deletes a DesiredNodeClass and waits until it has gone.
    pub fn undeclare(&self, name: &str) {
        self.api.delete(&self.dnc_url(name)).unwrap();
        until(|| self.dnc(name), Value::is_null);
    }

    /// Waits until the warnings have exactly these reasons, and returns them as text.
    #[track_caller]
    pub fn warns(&self, name: &str, reasons: &[&str]) -> String {
        let has = |warnings: &Value| {
            warnings.as_array().into_iter().flatten().map(|w| w["reason"].as_str().unwrap()).eq(reasons.iter().copied())
        };
        until(|| self.dnc(name)["status"]["warnings"].take(), has).to_string()
    }

    /// Puts `webhook` in front of every write to a class, and waits until `is_active` says so of a probe with `edit`.
    pub fn admit(&self, webhook: &Webhook, edit: Value, is_active: impl Fn(&Result<Value, Refusal>) -> bool) -> String {
        let rule = json!({"apiGroups": ["karpenter.k8s.aws"], "apiVersions": ["*"], "resources": ["ec2nodeclasses"], "operations": ["CREATE", "UPDATE"]});
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "policy"},
            "webhooks": [{
                "name": "policy.example.com", "clientConfig": webhook.client_config, "rules": [rule],
                "sideEffects": "None", "admissionReviewVersions": ["v1"],
            }],
        });
        self.api.apply("git", &configuration).unwrap();
        let _ = until(|| self.probe(edit.clone()), is_active);
        Api::url(&configuration)
    }
}

/// Makes two tests of each function of a [`Fleet`]: `NAME::stand_in`, and `NAME::real` with the feature `rig-tests`.
macro_rules! on_both {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn stand_in() {
                super::$scenario(&crate::harness::Fleet::stand_in());
            }

            #[cfg(feature = "rig-tests")]
            #[test]
            fn real() {
                super::$scenario(&crate::harness::Fleet::real());
            }
        }
    )+};
}
pub(crate) use on_both;
