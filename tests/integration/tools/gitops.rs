use crate::support::*;

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(text) => format!("[====[{text}]====]"),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(map) => {
            table(map.iter().map(|(key, value)| format!("[ {} ]={}", lua(&json!(key)), lua(value))).collect())
        }
        other => other.to_string(),
    }
}

/// What Argo CD makes of the resource, `minutes` from now.
pub(super) fn argo_health(dnc: &Value, minutes: u32) -> String {
    let script = std::fs::read_to_string(repo("examples/gitops/argocd/health.lua")).unwrap();
    // Argo CD gives a script no string library, and `os` only through `require`, with only the clock.
    let clock = format!(
        "local now = os.time() + {minutes} * 60\npackage.loaded.os = {{date = os.date, time = function() return now end}}"
    );
    let program = format!(
        "obj = {}\n{clock}\nstring, table, os = nil\nlocal h = (function()\n{script}\nend)()\nprint(h.status, h.message)",
        lua(dnc)
    );
    run(std::process::Command::new("lua").arg("-"), program).ok()
}

#[test]
fn the_argo_cd_health_check_reads_real_statuses_and_never_waits_for_a_commit() {
    let world = World::new(V1_14);
    let health = |dnc: Value| argo_health(&dnc, 0);
    world.declare("a", none(), none());
    assert_has(&health(world.dnc("a")), &["Progressing", "Waiting for nodeclass-keeper"]);
    let mut operator = world.operator();
    let unanswered = world.reaches("a", "Ready", "AwaitingKarpenter");
    assert_has(&argo_health(&unanswered, 0), &["Progressing", "Karpenter"]);
    assert_has(&argo_health(&unanswered, 11), &["Degraded", "Karpenter"]);
    world.karpenter().stamp("a");
    world.karpenter().launch("node", "a", "pool");
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 1);
    assert_has(&health(world.reaches("a", "Ready", "InSync")), &["Healthy"]);
    world.declare("a", disk("60"), none());
    assert_has(&health(world.synced("a", "InvalidTemplate")), &["Degraded", "volumeSize"]);
    world.declare("a", disk("60Gi"), json!({"rollout": {"approval": "Manual"}}));
    assert_has(&argo_health(&world.synced("a", "AwaitingApproval"), 3 * 24 * 60), &["Healthy", "approvedHash"]);
    run(world.command(Operator::binary()).arg("freeze"), "").ok();
    assert_has(&argo_health(&world.synced("a", "Frozen"), 24 * 60), &["Healthy", "thaw"]);
    run(world.command(Operator::binary()).args(["thaw", "--yes"]), "").ok();
    world.declare("a", disk("60Gi"), json!({"rollout": {"after": ["later-wave"]}}));
    assert_has(&argo_health(&world.synced("a", "AwaitingOthers"), 24 * 60), &["Healthy", "the same commit"]);
    world.declare("a", disk("60Gi"), json!({"mode": "Observe"}));
    assert_has(&health(world.synced("a", "Diverged")), &["Healthy", "paused"]);
    world.declare("absent", none(), json!({"mode": "Observe"}));
    assert_has(&health(world.synced("absent", "Diverged")), &["Degraded", "does not exist"]);
    world.keep("a", none(), none());
    operator.process.kill();
    world.declare("a", disk("70Gi"), none());
    assert_has(&health(world.dnc("a")), &["Progressing"]);

    let site = world.folder().join("site");
    run(world.command("cp").arg("-r").arg(repo("examples/gitops/argocd")).arg(world.folder()), "").ok();
    std::fs::create_dir(&site).unwrap();
    std::fs::write(site.join("cm.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: argocd-cm}}").unwrap();
    std::fs::write(site.join("kustomization.yaml"), "{resources: [cm.yaml], components: [../argocd]}").unwrap();
    let built = run(world.kubectl().arg("kustomize").arg(site), "").ok();
    assert_has(&built, &["health.nodeclass-keeper.dev_DesiredNodeClass: |", "name: argocd-cm\n"]);
}

#[test]
fn argo_cd_and_flux_see_a_failure_when_nodes_do_not_join() {
    let fleet = Fleet::stand_in();
    let _operator = fleet.operator();
    fleet.aws(|aws| aws.fail("# broken", Boot::Refused));
    let broken = json!({"userData": "#!/bin/sh\n# broken\n"});
    fleet.keep("a", broken.clone(), none());
    fleet.node_pool("general", "a", none());
    fleet.workload("web", 1, none());
    let dnc = fleet.reaches("a", "NodesHealthy", "NodesNotJoining");
    assert_has(&argo_health(&dnc, 0), &["Degraded", "AMIAuthorizationFailure"]);
    // What kstatus, which Flux uses, calls Failed.
    assert_eq!(["Reconciling", "Stalled"].map(|type_| &condition(&dnc, type_)["status"]), ["False", "True"]);

    // A state that is Healthy by itself must not hide them.
    fleet.declare("a", merged(broken, disk("60Gi")), json!({"mode": "Observe"}));
    assert_has(&argo_health(&fleet.synced("a", "Diverged"), 0), &["Degraded", "AMIAuthorizationFailure"]);
}

#[test]
fn no_sync_waits_for_a_bake_or_for_the_approval_of_a_wave() {
    let fleet = Fleet::stand_in().with_rollout_rights();
    let _operator = fleet.operator();
    let waves = |bake| json!({"rollout": {"waves": [{"nodes": 1, "bake": bake}, {"nodes": 2, "approval": "Manual"}]}});
    fleet.populate("a", waves("9h"), 3, "100%");
    fleet.established(3);
    if fleet.minor_version() < 30 {
        fleet.declare("a", disk("60Gi"), waves("9h"));
        return assert_has(&argo_health(&fleet.synced("a", "WavesUnavailable"), 0), &["Degraded"]);
    }
    for (bake, wave, state) in [("9h", 1, "Baking"), ("1s", 2, "AwaitingApproval")] {
        fleet.keep("a", disk("60Gi"), waves(bake));
        fleet.wave("a", wave, state);
        let dnc = fleet.dnc("a");
        assert_has(&argo_health(&dnc, 8 * 60), &["Healthy"]);
        // What kstatus calls Current.
        assert_eq!(["Reconciling", "Stalled"].map(|type_| &condition(&dnc, type_)["status"]), ["False", "False"]);
    }
}

#[test]
fn a_pause_survives_the_applies_of_argo_cd_and_flux() {
    const PAUSED: &str = "nodeclass-keeper.dev/paused";
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.keep("a", none(), none());
    run(world.command(Operator::binary()).args(["pause", "a"]), "").ok();

    // Flux takes over, and so removes, the fields of each manager whose name starts with one of these.
    let undone = ["kubectl", "before-first-apply", "kustomize-controller"];
    let managers = world.dnc("a")["metadata"]["managedFields"].take();
    let owner = managers.as_array().unwrap().iter().find(|it| it["fieldsV1"].to_string().contains(PAUSED)).unwrap();
    assert!(!undone.iter().any(|prefix| owner["manager"].as_str().unwrap().starts_with(prefix)), "{owner}");

    let manifest = desired(V1_14, "a", none(), json!({"mode": "Enforce"})).to_string();
    for flags in [&[][..], &["--server-side", "--force-conflicts", "--field-manager=kustomize-controller"]] {
        run(world.kubectl().args(["apply", "-f", "-"]).args(flags), &manifest).ok();
        assert!(world.dnc("a")["metadata"]["annotations"][PAUSED].is_string(), "{flags:?}");
    }
}

#[test]
fn a_class_that_is_a_helm_hook_survives_the_advice_where_a_keep_annotation_does_not_save_it() {
    let world = World::new(V1_14);
    let chart = world.folder().join("classes");
    let template = chart.join("templates/class.yaml");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: classes, version: 1.0.0}").unwrap();
    let annotations = json!({"helm.sh/hook": "post-install,post-upgrade", "helm.sh/resource-policy": "keep"});
    let hook = merged(world.manifest("a", none()), json!({"metadata": {"annotations": annotations}}));
    std::fs::write(&template, format!("{hook:#}")).unwrap();
    let helm = |args: &[&str]| {
        run(world.command("helm").current_dir(world.folder()).args(args), "").ok();
        world.class("a")["metadata"]["uid"].as_str().unwrap().to_owned()
    };
    let upgrade = ["upgrade", "--install", "classes", "./classes"];
    let (installed, upgraded) = (helm(&upgrade), helm(&upgrade));
    assert_ne!(installed, upgraded);

    let _operator = world.operator();
    world.keep("a", none(), none());
    assert_has(&world.warns("a", &["OldOwnerMayDelete"]), &["as a hook", "Remove its old manifest"]);
    std::fs::remove_file(template).unwrap();
    assert_eq!([helm(&upgrade), helm(&["uninstall", "classes"])], [upgraded.as_str(); 2]);
    run(world.kubectl().args(["annotate", "ec2nodeclass", "a", "helm.sh/hook-"]), "").ok();
    world.warns("a", &[]);
}

#[test]
fn the_workflow_plans_a_hand_over_and_a_deletion_with_and_without_a_cluster() {
    let world = World::new(V1_14);
    world.apply_file("examples/gitops/plan-role.yaml");
    let keep = json!({"metadata": {"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}});
    let class = merged(world.manifest("a", none()), keep);
    world.api.apply("git", &class).unwrap();
    let pool = world.karpenter().node_pool("batch", "a", none());
    world.karpenter().launch("node", "a", "batch");

    let checkout = world.folder().join("checkout");
    std::fs::create_dir_all(checkout.join("clusters/prod")).unwrap();
    let commit = |manifests: String| {
        std::fs::write(checkout.join("clusters/prod/all.yaml"), manifests).unwrap();
        let script = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm edit";
        run(world.command("sh").args(["-c", script]).current_dir(&checkout), "").ok();
    };
    let workflow = read_yaml(repo("examples/gitops/github/plan.yaml")).remove(0);
    let step = workflow["jobs"]["plan"]["steps"].as_array().unwrap().iter().find(|it| it["id"] == "plan").unwrap();
    let comment = |kubeconfig: &str| {
        let temp = tempfile::tempdir().unwrap();
        let path = format!("{}:{}", Operator::binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut bash = world.command("bash");
        bash.args(["-e", "-c", step["run"].as_str().unwrap()]).current_dir(&checkout).env("PATH", path);
        bash.envs(workflow["env"].as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap())));
        bash.envs(["GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT"].map(|name| (name, temp.path().join(name))));
        run(bash.env("RUNNER_TEMP", temp.path()).env("PLAN_KUBECONFIG", kubeconfig), "").ok();
        std::fs::read_to_string(temp.path().join("plan.md")).unwrap()
    };
    let reader = world.kubeconfig(&world.url, &world.token_of("default", "nodeclass-plan"), "default");
    let reader = std::fs::read_to_string(reader).unwrap();

    commit(format!("{pool}\n---\n{class}"));
    let imported = run(world.command(Operator::binary()).arg("import"), "").ok();
    commit(format!("{pool}\n---\n{imported}"));
    for kubeconfig in ["", &reader] {
        let comment = until(|| comment(kubeconfig), |it| !it.contains("failed"));
        assert_has(&comment, &["**Replaces no nodes.**", "adopt, with no change", "**Deleted**: `EC2NodeClass a`"]);
    }
    commit(imported);
    assert_has(&comment(""), &["**Replaces nodes, which could not be counted.**"]);
    assert_has(&comment(&reader), &["**Replaces up to 1 node in 1 NodePool.**", "delete, removes all its nodes"]);
}
