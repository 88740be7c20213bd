use super::offline;
use crate::support::*;

#[test]
fn import_prints_a_tidy_template_that_adopts_with_no_change() {
    let world = World::new(V1_14);
    let marks = json!({
        "labels": {"team": "ml", "app.kubernetes.io/managed-by": "Helm", "kustomize.toolkit.fluxcd.io/name": "a"},
        "annotations": {"note": "yes", "meta.helm.sh/release-name": "a", "argocd.argoproj.io/tracking-id": "a"},
    });
    let manifest = merged(
        world.manifest("a", json!({"userData": user_data(), "tags": {TAG: "inherited"}})),
        json!({"metadata": marks}),
    );
    run(world.kubectl().args(["apply", "-f", "-"]), manifest.to_string()).ok();
    world.karpenter().stamp("a");
    let before = world.class("a");
    let owner = json!({"apiVersion": "nodeclass-keeper.dev/v1", "kind": "DesiredNodeClass", "name": "b", "uid": "b"});
    let scratch = json!({"metadata": {"labels": {"nodeclass-keeper.dev/preflight": "b"}, "ownerReferences": [owner]}});
    world.api.apply("git", &merged(world.manifest("b-preflight-1", none()), scratch)).unwrap();

    let imported = world.cli(&["import"], "").ok();
    insta::assert_snapshot!("import", imported);
    assert_eq!(run(&mut offline(&["import", "-f", "-"]), before.to_string()).ok(), imported);
    assert_eq!(world.cli(&["plan", "-f", "-"], &imported).code, 0);
    let _operator = world.operator();
    run(world.kubectl().args(["apply", "-f", "-"]), &imported).ok();
    world.synced("a", "InSync");
    assert_eq!(world.class("a")["metadata"]["generation"], 1);

    let missing = world.cli(&["import", "a", "b"], "");
    assert_eq!((missing.code, missing.out.as_str()), (2, ""));
    assert_has(&missing.err, &["no EC2NodeClass named b"]);
}

#[test]
fn a_class_that_was_let_go_and_edited_comes_back_as_it_stands() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    world.keep("a", none(), none());
    world.keep("a", json!({"ipPrefixCount": 1}), none());
    world.undeclare("a");
    let edited = world.damage("a", json!({"ipPrefixCount": 2, "context": "by hand"}));

    run(world.kubectl().args(["apply", "-f", "-"]), world.cli(&["import", "a"], "").ok()).ok();
    world.synced("a", "InSync");
    assert_eq!(world.class("a")["metadata"]["generation"], edited["metadata"]["generation"]);
}

#[test]
fn import_warns_that_it_leaves_out_the_settings_of_a_kept_class() {
    let import = |key: &str| {
        let metadata = json!({"name": "a", "annotations": {format!("nodeclass-keeper.dev/{key}"): "x"}});
        let class = json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": metadata, "spec": spec(V1_14)});
        run(&mut offline(&["import", "-f", "-"]), class.to_string()).err
    };
    assert_has(&import("drift-hash"), &["replace only its spec.template"]);
    assert_eq!(import("allow"), "");
}

#[test]
fn import_warns_of_a_kubelet_that_may_be_lost() {
    let world = World::without_keeper(V1_0);
    world.born_at_v1beta1("old");
    world.api.apply("git", &world.manifest("sound", lose_dns())).unwrap();
    let ran = world.cli(&["import"], "");
    assert_eq!((ran.code, ran.err.lines().count()), (0, 1));
    assert_has(&ran.err, &["warning: old: may already have lost spec.kubelet"]);
}

#[test]
fn import_says_what_it_leaves_out_and_when_it_writes_user_data() {
    let class = "apiVersion: karpenter.k8s.aws/v1\nkind: EC2NodeClass\nmetadata: {name: a}\nspec:\n";
    let import = |text: String| run(&mut offline(&["import", "-f", "-"]), text);
    assert_eq!(import(format!("{class}  context: 'a # b'\n")).err, "");
    let pool = "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {name: general}\n";
    let ran = import(format!("{class}  userData: |  # joins\n    #!/bin/sh \u{202e}\n---\n{pool}"));
    assert_has(
        &ran.err,
        &["leaves out NodePool general", "leaves out the comments in standard input", "userData of a"],
    );
    assert_has(&ran.ok(), &["\\u202e"]);
    for spec in ["", "  {}\n"] {
        let ran = import(format!("{class}{spec}"));
        assert_eq!((ran.code, ran.out.as_str()), (2, ""));
    }
}

#[test]
fn kubectl_reads_imported_text_back_byte_for_byte() {
    let awkward = [
        "no",
        "y",
        "0755",
        "1e3",
        "1_000",
        "1:30",
        "2024-01-01",
        "~",
        "",
        " a",
        "a ",
        "a: b",
        "a #b",
        "- a",
        "<<",
        "=",
        "😀",
        "a\n",
        "a\nb",
        "a\n\n\n",
        "\n\na\n",
        "  a\nb\n",
        "\ta\n",
        "a \n \nb \n",
        "a\n ",
        "a\r\nb\r\n",
        "a\n---\nb\n",
        "\n",
        "a\u{85}b\n",
        "a\u{2028}b\n",
        "\u{feff}a\n",
        "\u{7f}\u{1b}[0m\n",
    ];
    let spec: Value =
        awkward.iter().map(|text| (*text, json!([text, {"text": text}]))).filter(|(key, _)| *key != "<<").collect();
    let class =
        json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "a"}, "spec": spec});
    let imported = run(&mut offline(&["import", "-f", "-"]), class.to_string()).ok();
    assert_eq!(super::input::as_kubectl_reads(imported.as_bytes())["spec"]["template"]["spec"], spec);
}
