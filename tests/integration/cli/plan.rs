mod base;
mod plain;
mod sources;
mod terraform;

use crate::support::*;

fn pool(name: &str, class: &str, edit: Value) -> Value {
    let reference = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": class});
    let disruption = json!({"consolidateAfter": "1m", "budgets": [{"nodes": "10%"}]});
    let template = json!({"spec": {"nodeClassRef": reference, "requirements": []}});
    let spec = merged(json!({"template": template, "disruption": disruption}), edit);
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec})
}

fn class(name: &str, edit: Value) -> Value {
    let spec = merged(spec(V1_14), edit);
    json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": name}, "spec": spec})
}

fn tainted() -> Value {
    json!({"template": {"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}}})
}

fn lines(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("{document}\n")).collect()
}

#[test]
fn plan_shows_every_kind_of_change_with_nothing_installed_and_stores_nothing() {
    let world = World::without_keeper(V1_14);
    for name in ["blocked", "edited", "same"] {
        world.api.apply("git", &world.manifest(name, json!({"userData": "old", "context": "x"}))).unwrap();
    }
    for (node, pool) in [("n1", "p1"), ("n2", "p1"), ("n3", "p2")] {
        world.karpenter().launch(node, "edited", pool);
    }
    let hostile = "a|b `c` @team <img src=x>\n# \u{1b}[31m\u{202e}";
    let edit = merged(disk("53G"), json!({"userData": user_data(), "tags": {"a|b": hostile}}));
    let input = lines(&[
        desired(V1_14, "same", json!({"userData": "old", "context": "x"}), none()),
        desired(V1_14, "edited", edit, json!({"adoption": "Overwrite", "rollout": {"approval": "Manual"}})),
        desired(V1_14, "blocked", json!({"userData": "old"}), none()),
        desired(V1_14, "new", json!({"blockDeviceMappings": null}), none()),
    ]);
    let before = world.api.list(&world.classes());
    for format in ["text", "markdown", "json"] {
        let ran = world.cli(&["plan", "-f", "-", "-o", format, "--cluster-name=prod"], &input);
        assert_eq!((ran.code, ran.err.as_str()), (1, ""));
        assert!(!ran.out.contains(SECRET) && !ran.out.contains(['\u{1b}', '\u{202e}']));
        insta::assert_snapshot!(format, ran.out);
    }
    assert_eq!(world.api.list(&world.classes()), before);

    let coloured = |variable: &str| {
        let mut command = world.command(Operator::binary());
        run(command.args(["plan", "-f", "-"]).env("CLICOLOR_FORCE", "1").env(variable, "1"), &input)
            .out
            .contains('\u{1b}')
    };
    assert_eq!([coloured("UNRELATED"), coloured("NO_COLOR")], [true, false]);
}

#[test]
fn the_exit_status_tells_changes_from_replacements_and_errors() {
    let world = World::without_keeper(V1_14);
    world.api.apply("git", &world.manifest("a", none())).unwrap();
    world.karpenter().launch("node", "a", "pool");
    let labelled = json!({"template": {"metadata": {"labels": {"team": "ml"}}}});
    for (dnc, expected, says) in [
        (desired(V1_14, "a", none(), none()), [0, 0], "adopt, with no change"),
        (desired(V1_14, "a", none(), labelled), [1, 0], "replaces no nodes"),
        (desired(V1_14, "b", none(), none()), [1, 0], "b: create"),
        (
            desired(V1_14, "a", json!({"ipPrefixCount": 1}), json!({"adoption": "Overwrite"})),
            [1, 1],
            "replaces 1 node in 1 NodePool",
        ),
        (desired(V1_14, "a", disk("60Gi"), json!({"mode": "Observe"})), [1, 0], "Diverged"),
        (desired(V1_14, "a", disk("60"), none()), [2, 2], "spec.blockDeviceMappings[0].ebs.volumeSize"),
        (desired(V0_33, "a", none(), none()), [2, 2], "ApiVersionMismatch"),
    ] {
        let ran = ["change", "replace"].map(|on| world.cli(&["plan", "-f", "-", "--fail-on", on], &dnc.to_string()));
        assert_eq!([ran[0].code, ran[1].code], expected, "{ran:?}");
        assert_has(&ran[0].out, &[says]);
    }
}

#[test]
fn plan_is_right_on_a_stale_class_and_its_hash_approves_the_change() {
    let world = World::new(V1_0);
    world.born_at_v1beta1("a");
    world.api.apply("bare", &world.manifest("a", json!({"amiFamily": "AL2023"}))).unwrap();
    world.karpenter().launch("node", "a", "pool");
    let edit = merged(disk("60Gi"), json!({"amiFamily": "AL2023"}));
    let options =
        |hash: &Value| json!({"adoption": "Overwrite", "rollout": {"approval": "Manual", "approvedHash": hash}});
    let plan = |hash: &Value| {
        let input = desired(V1_0, "a", edit.clone(), options(hash)).to_string();
        world.cli(&["plan", "-f", "-", "-o", "json"], &input).json()["classes"][0].take()
    };

    let held = plan(&Value::Null);
    let size = json!([{"path": "spec.blockDeviceMappings[0].ebs.volumeSize", "before": "50Gi", "after": "60Gi"}]);
    assert_eq!((&held["differences"], &held["hold"]["reason"]), (&size, &json!("AwaitingApproval")));
    assert_eq!(plan(&held["hash"])["hold"], Value::Null);

    let _operator = world.operator();
    world.keep("a", edit.clone(), options(&held["hash"]));
    assert_eq!(world.dnc("a")["status"]["change"]["reasons"], held["reasons"]);
    assert_eq!(plan(&Value::Null)["action"], "none");
    world.api.merge("on-call", &world.dnc_url("a"), &json!({"spec": {"mode": "Observe"}})).unwrap();
    assert_eq!(plan(&Value::Null)["warnings"][0]["reason"], "Paused");

    // An apply leaves what another manager has set, unless the manifest names it.
    let allow = json!({"annotations": {"nodeclass-keeper.dev/allow": "AMINotPinned"}});
    world.api.merge("on-call", &world.dnc_url("a"), &json!({"metadata": allow, "spec": {"protect": true}})).unwrap();
    assert_eq!(plan(&Value::Null)["settings"], json!([]));
    let named = desired(V1_0, "a", edit.clone(), json!({"protect": false, "adoption": "Overwrite"})).to_string();
    let weakened = ["Guard weakened: spec.protect", "Guard weakened: spec.rollout.approval"];
    assert_has(&world.cli(&["plan", "-f", "-"], &named).out, &weakened);
}

#[test]
fn a_revert_counts_only_the_nodes_since_and_a_pause_counts_none() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    let plan = |edit, options| {
        let input = desired(V1_14, "a", edit, options).to_string();
        world.cli(&["plan", "-f", "-", "--dry-run=client", "-o", "json"], &input).json()
    };
    world.keep("a", none(), none());
    world.karpenter().stamp("a");
    let launched = ["old-1", "old-2"].map(|name| world.karpenter().launch(name, "a", "pool"));
    // Creation times are whole seconds.
    let second = |time: jiff::Timestamp| time.as_second();
    let last = second(launched[1]["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap());
    until(|| second(jiff::Timestamp::now()), |now| *now > last);
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| *total == 2);
    world.keep("a", disk("60Gi"), none());
    world.karpenter().stamp("a");
    world.karpenter().launch("new", "a", "pool");
    assert_eq!([plan(none(), none())["nodes"].take(), plan(disk("70Gi"), none())["nodes"].take()], [1, 3]);

    let observe = json!({"mode": "Observe"});
    world.keep("a", disk("60Gi"), observe.clone());
    let by_hand = json!({"amiSelectorTerms": [{"alias": "al2023@v20251001"}]});
    world.damage("a", by_hand.clone());
    let matching = plan(merged(disk("60Gi"), by_hand), observe.clone());
    assert_eq!((&matching["changes"], &matching["classes"][0]["reasons"]), (&json!(false), &json!([])), "{matching}");
    assert_eq!(plan(disk("70Gi"), observe)["nodes"], 0);

    let pause =
        json!({"metadata": {"annotations": {"nodeclass-keeper.dev/paused": "now"}}, "spec": {"mode": "Enforce"}});
    world.api.merge("on-call", &world.dnc_url("a"), &pause).unwrap();
    assert_has(&plan(disk("70Gi"), none())["classes"][0]["warnings"].to_string(), &["Paused", "resume a"]);

    // Undoing a hand edit replaces only the node that was launched from it.
    operator.process.kill();
    world.damage("a", json!({"tags": {"by": "hand"}}));
    world.karpenter().stamp("a");
    world.karpenter().launch("by-hand", "a", "pool");
    assert_eq!(plan(disk("60Gi"), none())["nodes"], 1);
}

#[test]
fn read_only_and_offline_plans_give_the_impacts_that_the_server_gives() {
    compare_with_the_server(V1_14, &["default", "gpu"]);
    compare_with_the_server(V0_33, &["v1beta1"]);
}

/// Each example is left as it is and edited, both as a plain class and as a template.
fn compare_with_the_server(release: Release, examples: &[&str]) {
    let world = World::without_keeper(release);
    world.apply_file("examples/gitops/plan-role.yaml");
    let kubeconfig = world.kubeconfig(&world.url, &world.token_of("default", "nodeclass-plan"), "default");
    let edits = [
        none(),
        disk("60Gi"),
        json!({"metadataOptions": {"httpTokens": "required"}}),
        json!({"metadataOptions": {"httpPutResponseHopLimit": 2}}),
        json!({"ipPrefixCount": 1}),
        json!({"amiSelectorTerms": [{"alias": "al2023@v20251001"}]}),
        json!({"subnetSelectorTerms": [{"id": "subnet-0123"}]}),
        json!({"tags": {"team": "ml"}, "kubelet": null}),
        json!({"userdata": "x"}),
    ];
    let with = |name: &str, spec: Value| {
        let mut plain = world.manifest(name, none());
        plain["spec"] = spec;
        plain
    };
    let read = |name| read_yaml(repo(&format!("examples/{name}.yaml")))[0]["spec"]["template"]["spec"].take();
    // The small CRDs of the tests lack some fields of the examples. The released ones must take them all.
    let fits = |spec: &Value| {
        std::env::var_os("KARPENTER_CRDS").is_some() || world.api.apply("git", &with("probe", spec.clone())).is_ok()
    };
    let specs = examples.iter().map(read).filter(fits);
    let (mut base, mut new) = (Vec::new(), Vec::new());
    for (old, edit) in specs.chain([spec(release)]).flat_map(|spec| edits.iter().map(move |edit| (spec.clone(), edit)))
    {
        for is_kept in [false, true] {
            let name = format!("c{}", base.len());
            base.push(with(&name, old.clone()));
            world.api.apply("git", &with(&name, old.clone())).unwrap();
            let mut kept = desired(release, &name, none(), json!({"adoption": "Overwrite"}));
            kept["spec"]["template"]["spec"] = merged(old.clone(), edit.clone());
            new.push(if is_kept { kept } else { with(&name, merged(old.clone(), edit.clone())) });
        }
    }
    let (base, crds) = (world.file("base.json", &lines(&base)), world.file("crds.json", &lines(&release.crds())));
    let [base, crds, kubeconfig] = [&base, &crds, &kubeconfig].map(|path| path.to_str().unwrap());
    let plan = |flags: &[&str]| world.cli(&[&["plan", "-f", "-", "-o", "json"], flags].concat(), &lines(&new));
    let impacts = |ran: Ran| -> Vec<Value> {
        let classes = ran.json()["classes"].as_array().unwrap().clone();
        let judged = classes.into_iter().filter(|it| it["action"] != "delete");
        judged.map(|it| json!([it["name"], it["accepted"], it["impact"], it["reasons"], it["differences"]])).collect()
    };

    let server = impacts(plan(&[]));
    for impact in ["None", "MayReplace", "Replace"] {
        assert!(server.iter().any(|it| it[1] == true && it[2] == impact), "{impact}");
    }
    let read_only = until(|| plan(&["--kubeconfig", kubeconfig, "--dry-run=client"]), |ran| !ran.out.is_empty());
    assert_has(&read_only.out, &["did you mean userData?", "admission webhooks"]);
    assert_eq!(impacts(read_only), server);
    assert_eq!(impacts(plan(&["--base", base, "--crd", crds])), server);
    assert_has(&plan(&["--kubeconfig", kubeconfig]).err, &["cannot patch", "--dry-run client"]);
}

#[test]
fn it_refuses_just_the_waves_that_the_api_server_does() {
    let world = World::new(V1_14);
    let amounts =
        [json!(1), json!("12"), json!("100%"), json!(0), json!("0%"), json!("101%"), json!(0.25), json!("1 node")];
    let waves = amounts.into_iter().map(|nodes| json!([{"nodes": nodes}]));
    let others = [json!([{"nodes": 1, "bake": "1d"}]), json!([{"bake": "1m"}]), json!(vec![json!({"nodes": 1}); 11])];
    for (index, waves) in waves.chain(others).enumerate() {
        let resource = desired(V1_14, "a", none(), json!({"rollout": {"waves": waves}}));
        let planned = world.cli(&["plan", "-f", "-"], &resource.to_string());
        let is_named = planned.code == 2 && planned.err.contains("spec.rollout.waves");
        assert_eq!([is_named, world.api.apply("git", &resource).is_err()], [index >= 3; 2], "{waves}: {planned:?}");
    }
}
