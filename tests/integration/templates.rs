//! Good templates are stored as typed. Bad ones change nothing.

use crate::support::*;

#[test]
fn the_examples_apply_and_become_ready() {
    for release in Release::ALL {
        let world = World::new(release);
        let _operator = world.operator();
        for file in if release == V0_33 { &["v1beta1"][..] } else { &["default", "gpu"] } {
            let path = repo(&format!("examples/{file}.yaml"));
            run(world.kubectl().args(["apply", "--server-side", "-f"]).arg(&path), "").ok();
            let example = read_yaml(path).remove(0);
            let name = example["metadata"]["name"].as_str().unwrap();
            world.synced(name, "InSync");
            world.karpenter().stamp(name);
            world.reaches(name, "Ready", "InSync");
            let stored = merged(world.class(name)["spec"].take(), json!({"metadataOptions": null}));
            assert_eq!(stored, example["spec"]["template"]["spec"]);
        }
        let table = run(world.kubectl().args(["get", "dnc"]), "").ok();
        assert_has(&table, &["STATUS", "STALLED", "DRIFTED", "InSync   False"]);
    }
}

#[test]
fn the_recommended_resource_is_the_readmes_and_finds_its_own_ami() {
    let [readme, example] =
        ["README.md", "examples/recommended.yaml"].map(|path| std::fs::read_to_string(repo(path)).unwrap());
    assert!(readme.contains(example.split_once('\n').unwrap().1));

    let fleet = Fleet::stand_in().with_rollout_rights();
    let _operator = fleet.operator();
    fleet.apply_file("examples/recommended.yaml");
    fleet.reaches("default", "Ready", "InSync");
    assert_eq!(fleet.class("default")["spec"]["amiSelectorTerms"], json!([{"alias": ALIAS}]));
}

#[test]
fn values_pass_through_exactly() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let bytes = "a \u{85} b\u{2028} \u{7f}\u{feff}\r\n\t\"<&>\\ 😀 \n\n";
    let typed = json!({
        "userData": bytes, "tags": {}, "blockDeviceMappings": [], "detailedMonitoring": false, "ipPrefixCount": 0,
        "kubelet": {"clusterDNS": ["10.0.0.2", "10.0.0.1"]},
    });
    let mut dnc = desired(V1_14, "a", typed.clone(), none());
    dnc["spec"]["template"]["spec"]["context"] = Value::Null;
    world.api.create("git", &dnc).unwrap();
    world.synced("a", "InSync");
    let class = world.class("a");
    assert_eq!(merged(class["spec"].clone(), json!({"metadataOptions": null})), merged(spec(V1_14), typed));
    world.damage("a", json!({"userData": null, "tags": null, "blockDeviceMappings": null, "ipPrefixCount": null}));
    world.restored(&class);
}

#[test]
fn an_invalid_template_is_explained_and_the_current_spec_stays() {
    for release in [V0_33, V1_1] {
        let world = World::new(release);
        let mut operator = world.operator();
        let good = json!({"userData": user_data(), "tags": {"team": "ml"}});
        let kept = world.keep("a", good.clone(), none());
        let mapping = |mapping: Value| json!({"blockDeviceMappings": [mapping]});
        let misplaced = mapping(json!({"deviceName": "/dev/xvda", "volumeSize": "50Gi"}));
        let mistakes = [
            (misplaced, ["spec.blockDeviceMappings[0].volumeSize", "no such field|not declared"]),
            (json!({"subnetSelectorTerms": {"id": "subnet-1"}}), ["spec.subnetSelectorTerms", "array|expected list"]),
            (disk("50"), ["spec.blockDeviceMappings[0].ebs.volumeSize", "should match"]),
            (json!({"userData": [user_data()]}), ["spec.userData", "string"]),
            (json!({"tags": {TAG: "x"}}), [TAG, "set by the operator"]),
            (json!({"userData": "x".repeat(700_000)}), ["spec.template", "the limit is 65536"]),
            (json!({"role": "other"}), ["spec.role", "immutable"]),
        ];
        for (edit, [path, cause]) in mistakes {
            let edit = merged(merged(good.clone(), json!({"context": "half"})), edit);
            for name in if path == "spec.role" { &["a"][..] } else { &["a", "new"] } {
                world.declare(name, edit.clone(), none());
                let message = world.message(name, "InvalidTemplate");
                assert!(message.contains(path) && cause.split('|').any(|cause| message.contains(cause)), "{message}");
                assert!(!world.dnc(name)["status"].to_string().contains(SECRET), "{message}");
            }
        }
        assert_eq!(condition(&world.dnc("a"), "Stalled")["status"], "True");
        assert_eq!((world.class("a"), world.class("new")), (kept.clone(), Value::Null));
        assert!(!format!("{} {:?}", operator.process.log(), world.events("a")).contains(SECRET));

        operator.process.kill();
        world.damage("a", json!({"tags": null}));
        let _operator = world.operator();
        world.restored(&kept);
        world.synced("a", "InvalidTemplate");
    }
}

#[test]
fn the_current_spec_restores_a_class_deleted_while_the_operator_was_down() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    // The largest template there may be.
    let large = json!({"template": {"metadata": {"annotations": {"note": "x".repeat(64_000)}}}});
    let kept = world.keep("a", none(), large);
    operator.process.kill();
    world.declare("a", json!({"kubelet": {"clusterDns": []}}), none());
    world.api.delete(&world.class_url("a")).unwrap();
    let _operator = world.operator();
    world.restored(&kept);
    world.synced("a", "InvalidTemplate");
}

#[test]
fn user_data_stays_out_of_a_webhooks_refusal_and_out_of_differences() {
    let world = World::new(V1_14);
    let operator = world.operator();
    world.api.apply("git", &world.manifest("old", json!({"userData": format!("old {SECRET}")}))).unwrap();
    world.declare("old", json!({"userData": user_data()}), none());
    assert_eq!(world.synced("old", "AdoptionBlocked")["status"]["differences"][0]["path"], "spec.userData");

    let gossip = Webhook::admission(&world, |class| Err(format!("not allowed: {}", class["spec"])));
    world.admit(&gossip, none(), Result::is_err);
    world.declare("new", json!({"userData": user_data()}), none());
    assert_has(&world.message("new", "InvalidTemplate"), &["policy.example.com", "not allowed", "[redacted]"]);
    world.event("new", "InvalidTemplate");
    for name in ["old", "new"] {
        let told = format!(
            "{} {:?} {} {}",
            world.dnc(name)["status"],
            world.events(name),
            operator.process.log(),
            operator.metrics()
        );
        assert!(!told.contains("s3cr3t") && !told.contains("t0ken"), "{told}");
    }
}

#[test]
fn an_object_too_deep_to_parse_harms_no_other() {
    let world = World::new(V1_14);
    let deep = desired(V1_14, "deep", json!({"deep": "DEEP"}), none()).to_string();
    let deep = deep.replace("\"DEEP\"", &format!("{}1{}", "{\"a\":".repeat(300), "}".repeat(300)));
    world.api.text("POST", &world.dncs(), "application/json", deep).unwrap();
    assert_eq!(
        world.api.apply("git", &desired(V1_14, "a", none(), none())).unwrap()["status"]["observedGeneration"],
        -1
    );

    let _operator = world.operator();
    world.synced("a", "InSync");
    assert_has(&world.event("deep", "InvalidTemplate"), &["32 levels"]);
}
