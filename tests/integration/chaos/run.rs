use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::checker::{Checker, Writes, as_declared, revision};
use super::faults::{Faults, Kind};
use crate::support::*;

/// The last one needs approval, and has a node.
pub const CLASSES: [&str; 4] = ["a", "b", "c", "manual"];

pub struct Run {
    pub faults: Faults,
    checker: Checker,
    pub world: World,
    random: fastrand::Rng,
    writes: Writes,
    /// For each class, the `Synced` reason that its latest template calls for.
    expected: BTreeMap<&'static str, &'static str>,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        // With a watch cache, compacting etcd would expire no watch.
        let world = World::on(Plane::start(&["--watch-cache=false"]), V1_0).with_keeper().with_karpenter();
        let (faults, checker) = (Faults::new(&world, seed), Checker::start(&world));
        let (random, (writes, expected)) = (fastrand::Rng::with_seed(seed), Default::default());
        let mut run = Self { faults, checker, world, random, writes, expected };
        CLASSES.into_iter().for_each(|name| run.edit(name));
        run
    }

    pub fn start_operator(&mut self) {
        self.faults.start_operator(&self.world);
        self.converge(Duration::from_secs(60));
        self.world.karpenter().launch("node", "manual", "pool");
        until(|| self.world.dnc("manual")["status"]["nodes"]["total"].take(), |total| total == 1);
    }

    pub fn fault(&mut self) {
        let kind = self.faults.deal();
        // Most faults meet an operator that is at work, and some one that is still recovering.
        if self.random.u8(0..4) > 0 {
            self.world.settle();
        }
        match kind {
            Kind::Kill | Kind::RestartApiServer => self.act(),
            Kind::Restore => {
                let name = self.random.choice(CLASSES).unwrap();
                self.restore(name);
            }
            _ => {}
        }
        self.faults.begin(kind, &self.world);
        (0..self.random.u8(2..6)).for_each(|_| self.act());
        self.faults.end(kind, &self.world);
        self.act();
        self.faults.depose();
    }

    /// Does one thing that people and other controllers do, then pauses so that faults strike at varied points.
    pub fn act(&mut self) {
        let name = self.random.choice(CLASSES).unwrap();
        let url = self.world.class_url(name);
        let damage =
            [lose_dns(), disk("1Gi"), json!({"context": "x"}), json!({"tags": null}), json!({"tags": {TAG: "x"}})];
        let (damage, stamp) = (self.random.choice(damage).unwrap(), self.random.u32(..).to_string());
        let karpenters = json!({"finalizers": ["karpenter.k8s.aws/termination"], "annotations": {"karpenter.k8s.aws/ec2nodeclass-hash": stamp}});
        match self.random.u8(0..17) {
            0..6 => self.edit(name),
            6..9 => self.write("rival", &url, json!({"spec": damage})),
            9 => self.write(
                "rival",
                &url,
                json!({"metadata": {"annotations": {"nodeclass-keeper.dev/drift-hash": null}, "managedFields": [{}]}}),
            ),
            10 | 11 => self.write(
                "old-client",
                &url.replace("/v1/", "/v1beta1/"),
                json!({"metadata": {"labels": {"n": stamp}}}),
            ),
            12..15 => self.write("karpenter", &url, json!({"metadata": karpenters})),
            15 => self.copy_onto(name),
            _ => self.delete(name),
        }
        std::thread::sleep(Duration::from_millis(self.random.u64(0..60)));
    }

    fn edit(&mut self, name: &'static str) {
        let first = !self.expected.contains_key(name);
        let dns = self.random.choice([[DNS, "10.0.0.10"], ["10.0.0.10", DNS]]).unwrap();
        let mut edit = json!({"amiFamily": "AL2023", "kubelet": {"clusterDNS": dns}, "tags": {"edit": self.random.u32(..).to_string()}});
        if self.random.bool() {
            edit["userData"] = user_data().into();
        }
        let (reason, options) = match self.random.u8(0..4) {
            0 if !first => ("InvalidTemplate", json!({"template": {"spec": {"kubelet": {"clusterDns": []}}}})),
            1 | 2 if !first && name == "manual" => ("AwaitingApproval", json!({"rollout": {"approval": "Manual"}})),
            _ if first => ("InSync", json!({"adoption": "Overwrite"})),
            _ => ("InSync", none()),
        };
        let dnc = self.world.api.apply("git", &desired(V1_0, name, edit, options)).unwrap();
        self.expected.insert(name, reason);
        if reason == "InSync" {
            self.writes
                .permitted
                .entry(name.into())
                .or_default()
                .push((revision(&dnc), dnc["spec"]["template"]["spec"].clone()));
        }
    }

    /// A write that fails, because the class is missing or the webhook is down, has not happened.
    fn write(&mut self, manager: &str, url: &str, patch: Value) {
        let Ok(before) = self.world.api.try_get(url) else { return };
        // Guarded, so that a write that changes nothing cannot claim a version that the operator wrote.
        let guarded = merged(patch, json!({"metadata": {"resourceVersion": before["metadata"]["resourceVersion"]}}));
        if let Ok(after) = self.world.api.merge(manager, url, &guarded) {
            self.writes.own.extend(Some(revision(&after)).filter(|after| *after != revision(&before)));
        }
    }

    fn delete(&mut self, name: &str) {
        let url = self.world.class_url(name);
        let Ok(answer) = self.world.api.delete(&url) else { return };
        let uid = answer["metadata"]["uid"].as_str().or(answer["details"]["uid"].as_str());
        self.writes.deleted.insert(uid.unwrap().into());
        if answer["metadata"]["deletionTimestamp"].is_string() {
            self.writes.own.insert(revision(&answer));
            self.world.karpenter().finalize(name);
        }
    }

    /// Applies a dump of another class over this one, the operator's annotations included.
    fn copy_onto(&mut self, name: &str) {
        let Ok(other) = self.world.api.try_get(&self.world.class_url(self.random.choice(CLASSES).unwrap())) else {
            return;
        };
        let dump = json!({"metadata": {"annotations": other["metadata"]["annotations"]}, "spec": other["spec"]});
        self.write("kubectl", &self.world.class_url(name), dump);
    }

    /// Both objects come back from a backup with new uids: the class with its mark, and the resource with or without
    /// its status. Neither counts as kept, so a person then declares what is to be.
    fn restore(&mut self, name: &'static str) {
        let (class, dnc) = (until(|| self.world.class(name), Value::is_object), self.world.dnc(name));
        let anew = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
        self.world.undeclare(name);
        self.world.settle();
        self.delete(name);
        let restored = self.world.api.create("velero", &merged(class, anew.clone())).unwrap();
        self.writes.own.insert(revision(&restored));
        self.writes.restored.entry(name.into()).or_default().insert(revision(&restored));
        self.world.api.apply("git", &merged(merged(dnc.clone(), anew), json!({"status": null}))).unwrap();
        if self.random.bool() {
            let status = json!({"status": merged(dnc["status"].clone(), json!({"observedGeneration": -1}))});
            self.world.api.merge("velero", &(self.world.dnc_url(name) + "/status"), &status).unwrap();
        }
        self.world.settle();

        self.expected.remove(name);
        self.edit(name);
        let declared = &self.writes.permitted[name].last().unwrap().1;
        until(|| as_declared(&self.world.class(name)["spec"]), |spec| spec == declared);
    }

    /// Waits until every class is a permitted template, the latest where that can be applied, and status says so.
    pub fn converge(&self, limit: Duration) -> Duration {
        let start = Instant::now();
        let check = |name: &str| {
            let (class, dnc, permitted) = (self.world.class(name), self.world.dnc(name), &self.writes.permitted[name]);
            let (expected, reason) = (self.expected[name], &condition(&dnc, "Synced")["reason"]);
            // A template that was replaced by a bad one before the operator saw it never becomes the stable one.
            let candidates = if expected == "InSync" { &permitted[permitted.len() - 1..] } else { permitted };
            let whole = candidates.iter().any(|(_, spec)| *spec == as_declared(&class["spec"]));
            let truthful = dnc["status"]["observedGeneration"] == dnc["metadata"]["generation"]
                && dnc["status"]["driftHash"] == class["metadata"]["annotations"]["nodeclass-keeper.dev/drift-hash"]
                // The run's damage is a fight, which by contract is reported until a minute after its last repair.
                && (reason == expected || reason == "Contested")
                && dnc["status"]["held"].as_str().unwrap_or("InSync") == expected
                && (expected != "InSync" || dnc["status"]["differences"].is_null());
            (whole && truthful)
                .then_some(())
                .ok_or(format!("{name} should be {expected}: {}\n{}", class["spec"], dnc["status"]))
        };
        within(limit, || CLASSES.into_iter().try_for_each(check));
        start.elapsed()
    }

    pub fn verdict(&mut self) -> (usize, Vec<String>) {
        let last = self.world.api.list(&self.world.classes()).iter().map(revision).max().unwrap();
        self.checker.verdict(&self.writes, last)
    }
}
