//! Predictions, and changes that wait for a person.

use crate::support::*;

fn manual(hash: &Value) -> Value {
    json!({"rollout": {"approval": "Manual", "approvedHash": hash}})
}

/// Keeps class `a` under manual approval, with two nodes.
fn with_nodes(world: &World, edit: Value, options: Value) -> Value {
    world.keep("a", edit, merged(manual(&Value::Null), options));
    world.karpenter().stamp("a");
    ["one", "two"].iter().for_each(|name| drop(world.karpenter().launch(name, "a", "pool")));
    until(|| world.dnc("a")["status"]["nodes"]["total"].take(), |total| total == 2);
    world.class("a")
}

fn held(world: &World, edit: Value, approved: &Value) -> Value {
    world.declare("a", edit, manual(approved));
    world.synced("a", "AwaitingApproval")["status"]["change"].take()
}

#[test]
fn a_change_waits_for_its_own_hash_while_repairs_go_on() {
    let world = World::new(V1_14);
    let mut operator = world.operator();
    let approved = with_nodes(&world, none(), none());

    let first = held(&world, disk("100Gi"), &Value::Null);
    assert_eq!((&first["impact"], &first["nodes"]), (&json!("Replace"), &json!(2)));
    assert_eq!(first["paths"], json!(["spec.blockDeviceMappings[0].ebs.volumeSize"]));
    assert_has(&world.message("a", "AwaitingApproval"), &[first["hash"].as_str().unwrap()]);
    world.reaches("a", "RolledOut", "TemplateNotApplied");
    let second = held(&world, disk("200Gi"), &first["hash"]);

    for damage in [lose_dns(), disk("200Gi")] {
        world.damage("a", damage);
        world.restored(&approved);
    }
    // As Terraform does on each edit. That lifts no hold, and leaves the hash as it was.
    operator.process.kill();
    world.undeclare("a");
    let _operator = world.operator();
    assert_eq!(held(&world, disk("200Gi"), &Value::Null)["hash"], second["hash"]);
    assert_eq!(world.class("a")["spec"], approved["spec"]);

    let class = world.keep("a", disk("200Gi"), manual(&second["hash"]));
    assert_eq!(class["spec"], merged(approved["spec"].clone(), disk("200Gi")));
    let status = world.dnc("a")["status"].take();
    assert_eq!((&status["change"], &status["driftHash"]), (&second, &second["hash"]));
}

#[test]
fn predictions_are_made_after_server_defaults() {
    let world = World::new(V1_14);
    world.retype("hibernation", json!({"type": "boolean"}), json!(true));
    let _operator = world.operator();
    let mapping = |name: &str| json!({"deviceName": name, "ebs": {"volumeSize": "50Gi"}});
    let disks = |first, second| json!({"blockDeviceMappings": [mapping(first), mapping(second)]});
    let base = with_nodes(&world, disks("a", "b"), none());

    let spelled_out = merged(disks("a", "b"), json!({"metadataOptions": {"httpTokens": "required"}}));
    assert_eq!(world.keep("a", spelled_out, manual(&Value::Null))["spec"], base["spec"]);
    world.keep("a", disks("b", "a"), manual(&Value::Null));
    let change = world.dnc("a")["status"]["change"].take();
    assert_eq!((&change["impact"], &change["nodes"]), (&json!("None"), &json!(0)));

    for (edit, impact, reason) in [
        (json!({"tags": {}}), "Replace", "identical"),
        (json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]}), "MayReplace", "AWS"),
        (json!({"hibernation": true}), "MayReplace", "unknown"),
        (json!({"ipPrefixCount": 1}), "Replace", "rollout tag"),
    ] {
        let change = held(&world, merged(disks("b", "a"), edit), &Value::Null);
        assert_eq!((&change["impact"], change["reasons"].as_array().unwrap().len()), (&json!(impact), 1));
        assert_has(&change["reasons"][0].to_string(), &[reason]);
    }

    world.api.delete(&world.nodes("nodeclaims")).unwrap();
    world.synced("a", "InSync");
}

#[test]
fn taking_back_an_ignored_path_needs_an_approval_of_its_own() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    with_nodes(&world, none(), json!({"ignore": ["/spec/context"]}));
    let theirs = world.damage("a", json!({"context": "theirs"}));
    let change = held(&world, none(), &world.dnc("a")["status"]["driftHash"]);
    assert_eq!(world.class("a")["spec"], theirs["spec"]);
    assert_eq!(world.keep("a", none(), manual(&change["hash"]))["spec"]["context"], Value::Null);
}

#[test]
fn a_fix_made_by_hand_while_paused_is_not_reverted_once_git_has_it() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    with_nodes(&world, none(), none());
    world.keep("a", none(), merged(manual(&Value::Null), json!({"mode": "Observe"})));
    // Karpenter sees one half of it. The other would move the rollout tag.
    let fix = merged(disk("100Gi"), json!({"ipPrefixCount": 1}));
    let fixed = world.damage("a", fix.clone());
    world.synced("a", "Diverged");
    let resumed = world.keep("a", fix, manual(&Value::Null));
    assert_eq!(resumed["metadata"]["generation"], fixed["metadata"]["generation"]);
    assert_has(&world.warns("a", &["ChangeNotRolledOut"]), &["spec.ipPrefixCount"]);
}

#[test]
fn a_held_template_does_not_undo_what_was_edited_while_the_class_had_no_keeper() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    with_nodes(&world, none(), none());
    world.undeclare("a");
    world.settle();
    // A value that was a server default when the class was let go.
    let hops = || json!({"metadataOptions": {"httpPutResponseHopLimit": 2}});
    let edited = world.damage("a", hops());

    world.declare("a", merged(hops(), json!({"kubelet": {"maxpods": 9}})), manual(&Value::Null));
    assert_has(&world.message("a", "InvalidTemplate"), &["maxpods", "not repaired"]);
    let edit = merged(hops(), json!({"kubelet": {"maxPods": 9}}));
    let change = held(&world, edit.clone(), &Value::Null);
    assert_eq!(change["paths"], json!(["spec.kubelet.maxPods"]));
    assert_eq!(world.class("a")["metadata"]["generation"], edited["metadata"]["generation"]);
    assert_eq!(world.keep("a", edit, manual(&change["hash"]))["spec"]["kubelet"]["maxPods"], 9);
}

#[test]
fn an_old_approval_does_not_cover_what_the_server_has_begun_to_add() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let kept = with_nodes(&world, none(), none());
    let approved = world.dnc("a")["status"]["driftHash"].take();
    let policy = Webhook::admission(&world, |_| Ok(json!([{"op": "add", "path": "/spec/context", "value": "added"}])));
    world.admit(&policy, none(), |probe| probe.as_ref().is_ok_and(|class| class["spec"]["context"] == "added"));

    let labelled = |hash| merged(manual(hash), json!({"template": {"metadata": {"labels": {"team": "x"}}}}));
    world.declare("a", none(), labelled(&approved));
    let change = world.synced("a", "AwaitingApproval")["status"]["change"].take();
    assert_eq!((&change["paths"], &world.class("a")["spec"]), (&json!(["spec.context"]), &kept["spec"]));
    assert_eq!(world.keep("a", none(), labelled(&change["hash"]))["spec"]["context"], "added");
}

#[test]
fn an_approval_left_in_git_does_not_cover_a_later_return_to_its_template() {
    let world = World::new(V1_14);
    let _operator = world.operator();
    let resource = world.resource("a").manual();
    resource.keep_with_a_node();
    let resource = resource.approving(&resource.with(disk("60Gi")).held()["hash"]);
    resource.with(disk("60Gi")).keep();
    resource.with(disk("70Gi")).held();
    run(world.command(Operator::binary()).args(["approve", "a", "--yes"]), "").ok();
    world.synced("a", "InSync");
    world.api.delete(&world.nodes("nodeclaims")).unwrap();
    world.add_node("a");
    until(|| world.dnc("a")["status"]["history"][0]["outcome"].take(), |outcome| outcome == "RolledOut");

    let again = resource.with(disk("60Gi"));
    let hash = again.held()["hash"].take();
    world.undeclare("a");
    assert_eq!(again.held()["hash"], hash);
    again.approving(&hash).keep();
}
