//! Judges every version of every class that etcd stored, knowing only what the run itself did.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::*;

const PREFIX: &str = "/registry/karpenter.k8s.aws/ec2nodeclasses/";

/// What the run has done, by etcd revision.
#[derive(Default)]
pub struct Writes {
    /// For each class, the specs that were permitted, in order, each with the revision of its declaration.
    pub permitted: BTreeMap<String, Vec<(u64, Value)>>,
    /// The run's own writes to classes.
    pub own: BTreeSet<u64>,
    /// The uids of the classes that the run deleted.
    pub deleted: BTreeSet<String>,
    /// For each class, the revisions at which it and its resource were restored from a backup.
    pub restored: BTreeMap<String, BTreeSet<u64>>,
}

pub fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// Watches etcd itself, which unlike the API server is never restarted and so misses no version.
pub struct Checker {
    watch: Recording,
    versions: Vec<(u64, Value)>,
}

#[derive(Default)]
struct History {
    previous: Value,
    /// Which of the permitted specs the operator last wrote, and with which tag.
    written: usize,
    tag: Option<(Value, Value)>,
}

impl Checker {
    pub fn start(world: &World) -> Self {
        let (key, end) = (BASE64_STANDARD.encode(PREFIX), BASE64_STANDARD.encode(format!("{PREFIX}~")));
        let request = json!({"create_request": {"key": key, "range_end": end}}).to_string();
        let watch = Api::new(&world.etcd_url, None, None)
            .stream(http::Request::post("/v3/watch").body(request.into()).unwrap());
        Self { watch, versions: Vec::new() }
    }

    /// How many versions it has seen, and every broken invariant up to the version `last`.
    pub fn verdict(&mut self, writes: &Writes, last: u64) -> (usize, Vec<String>) {
        until(|| self.collect(), |seen| *seen >= last);
        let (mut histories, mut broken) = (BTreeMap::<&str, History>::new(), Vec::new());
        for (revision, class) in &self.versions {
            let name = class["metadata"]["name"].as_str().unwrap();
            let history = histories.entry(name).or_default();
            // A restored resource takes the tag as it finds it, and the run may have damaged that.
            if writes.restored.get(name).is_some_and(|restores| restores.contains(revision)) {
                history.tag = None;
            }
            if !writes.own.contains(revision) {
                let permitted = writes.permitted.get(name).map_or(&[][..], Vec::as_slice);
                let faults = history.judge(class, *revision, permitted, &writes.deleted);
                broken.extend(faults.into_iter().map(|fault| format!("{name} at {revision}: {fault}")));
            }
            history.previous = class.clone();
        }
        (self.versions.len(), broken)
    }

    fn collect(&mut self) -> u64 {
        for (_, response) in self.watch.take() {
            for pair in response["result"]["events"].as_array().into_iter().flatten().map(|event| &event["kv"]) {
                let Some(value) = pair["value"].as_str() else { continue };
                let class = serde_json::from_slice(&BASE64_STANDARD.decode(value).unwrap()).unwrap();
                self.versions.push((pair["mod_revision"].as_str().unwrap().parse().unwrap(), class));
            }
        }
        self.versions.last().map_or(0, |(revision, _)| *revision)
    }
}

/// A stored spec without what the server and the operator may add.
pub fn as_declared(spec: &Value) -> Value {
    merged(spec.clone(), json!({"metadataOptions": null, "tags": {TAG: null}}))
}

impl History {
    fn judge(
        &mut self,
        class: &Value,
        revision: u64,
        permitted: &[(u64, Value)],
        deleted: &BTreeSet<String>,
    ) -> Vec<String> {
        let mut faults = Vec::new();
        let (before, now) = (&self.previous["metadata"], &class["metadata"]);
        let karpenters = |metadata: &Value| {
            [metadata["finalizers"].clone(), metadata["annotations"]["karpenter.k8s.aws/ec2nodeclass-hash"].clone()]
        };
        match before["uid"].as_str() {
            Some(uid) if now["uid"] != uid => faults.extend((!deleted.contains(uid)).then(|| "the uid changed".into())),
            Some(_) if karpenters(before) != karpenters(now) => faults.push("Karpenter's marks changed".into()),
            _ => {}
        }
        let spec = as_declared(&class["spec"]);
        let is_it = |(declared, template): &(u64, Value)| *declared < revision && *template == spec;
        match permitted.iter().skip(self.written).position(is_it) {
            Some(ahead) => self.written += ahead,
            None if permitted.iter().any(is_it) => faults.push(format!("an older template came back: {spec}")),
            None => faults.push(format!("not a whole, permitted template: {spec}")),
        }
        let tag = class["spec"]["tags"][TAG].clone();
        if self.tag.as_ref().is_some_and(|(old_spec, old_tag)| *old_spec == spec && *old_tag != tag) {
            faults.push("the rollout tag moved without a template change".into());
        }
        self.tag = Some((spec, tag));
        faults
    }
}
