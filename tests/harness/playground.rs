//! The cluster of docs/tutorial.md: one class with eight nodes, the operator, and commands for a person's shell.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use super::{Ailment, Fleet, Operator, assets};

/// `publish-ami` asks for a release with a ConfigMap, and [`Playground::publish_amis_until`] answers in it.
const PUBLISH_AMI: &str = r#"#!/bin/sh
case "$#:$1:$2" in
2:good:v[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9] | 2:bad:v[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]) ;;
*) echo "usage: publish-ami good|bad VERSION, with a version such as v20251001" >&2; exit 2 ;;
esac
kubectl --namespace aws create configmap "$2" --from-literal "quality=$1" >/dev/null || exit 1
kubectl --namespace aws wait "configmap/$2" --for 'jsonpath={.data.published}=true' >/dev/null || exit 1
echo "Published al2023@$2, which is $1."
"#;

pub struct Playground {
    _operator: Operator,
    pub fleet: Fleet,
    /// A shell that sources this file has the cluster's kubeconfig and commands, and an empty folder to work in.
    pub environment: PathBuf,
}

impl Playground {
    /// The class `web` is applied as any tool would, and has no DesiredNodeClass yet.
    pub fn start() -> Self {
        let fleet = Fleet::stand_in().with_rollout_rights();
        fleet.apply_file("deploy/preflight/rbac.yaml");
        fleet.apply_file("deploy/protect/policy.yaml");
        fleet.api.apply("git", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "aws"}})).unwrap();
        let operator = Operator::start(&fleet, &fleet.url, &["--leader-elect"]);

        fleet.api.apply("git", &fleet.manifest("web", json!({"blockDeviceMappings": null}))).unwrap();
        fleet.set_budget("web", "100%");
        fleet.workload("cart", 8, json!({}));
        fleet.established(8);

        let environment = write_environment(&fleet, &operator);
        Self { _operator: operator, fleet, environment }
    }

    /// Answers the command `publish-ami` for as long as someone may run it.
    pub fn publish_amis_until(&self, is_over: impl Fn() -> bool) {
        while !is_over() {
            self.publish_amis();
            thread::sleep(Duration::from_millis(200));
        }
    }

    /// Publishes each release that has been asked for. On the nodes of a bad one, the pods of `cart` crash.
    fn publish_amis(&self) {
        let requests = self.fleet.api.list("/api/v1/namespaces/aws/configmaps");
        for request in requests.iter().filter(|it| it["data"]["published"].is_null()) {
            let version = request["metadata"]["name"].as_str().unwrap();
            self.fleet.release_ailing(
                version,
                "cart",
                (request["data"]["quality"] == "bad").then_some(Ailment::Crashes),
            );
            let url = format!("/api/v1/namespaces/aws/configmaps/{version}");
            self.fleet.api.merge("aws", &url, &json!({"data": {"published": "true"}})).unwrap();
        }
    }
}

fn write_environment(fleet: &Fleet, operator: &Operator) -> PathBuf {
    let [bin, work, environment] = ["bin", "work", "env"].map(|name| fleet.folder().join(name));
    [&bin, &work].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    symlink(assets::binary("kubectl"), bin.join("kubectl")).unwrap();
    symlink(Operator::binary(), bin.join("nodeclass-keeper")).unwrap();
    fs::write(bin.join("publish-ami"), PUBLISH_AMI).unwrap();
    fs::set_permissions(bin.join("publish-ami"), fs::Permissions::from_mode(0o755)).unwrap();

    let (kubeconfig, address) = (fleet.admin_kubeconfig(), &operator.address);
    let [kubeconfig, bin, work] = [&kubeconfig, &bin, &work].map(|path| path.display());
    let exports = format!("KUBECONFIG='{kubeconfig}' PATH='{bin}':\"$PATH\" METRICS=http://{address}/metrics");
    fs::write(&environment, format!("export {exports}\ncd '{work}'\n")).unwrap();
    environment
}
