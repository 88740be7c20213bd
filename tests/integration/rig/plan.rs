//! What `plan` counts for an edit of a NodePool, against what real Karpenter then drifts.

use fastrand::Rng;

use crate::support::*;

const POOLS: usize = 14;
const ROUNDS: usize = 15;
/// Each pool has this many nodes of each architecture.
const NODES: [(&str, usize); 2] = [("amd64", 2), ("arm64", 1)];

#[test]
fn plan_counts_the_nodes_that_karpenter_drifts_for_each_node_pool_edit_and_its_revert() {
    let fleet = Fleet::real();
    for class in ["a", "b"] {
        fleet.api.apply("git", &fleet.manifest(class, none())).unwrap();
    }
    let mut rng = Rng::with_seed(14);
    let originals: Vec<_> = (0..POOLS).map(|index| launch(&fleet, &format!("pool-{index}"), index, &NODES)).collect();
    let sentinel = launch(&fleet, "sentinel", 0, &[("amd64", 1)]);
    fleet.steady(POOLS * 3 + 1);

    let mut seen = [0; 4];
    for _ in 0..ROUNDS {
        let edited: Vec<_> = originals.iter().map(|pool| edit(&mut rng, pool)).collect();
        let predicted = plan(&fleet, &edited);
        predicted.iter().for_each(|nodes| seen[*nodes] += 1);
        let flipped = merged(sentinel.clone(), json!({"spec": {"template": {"metadata": {"labels": {"flip": "1"}}}}}));
        apply_and_expect(&fleet, &edited, &predicted, (&flipped, 1));

        // No node has been replaced, so a revert replaces none, whatever the edit was.
        assert_eq!(plan(&fleet, &originals), [0; POOLS], "{edited:?}");
        apply_and_expect(&fleet, &originals, &[0; POOLS], (&sentinel, 0));
    }
    assert!(seen.iter().all(|edits| *edits >= 5), "edits by the nodes that they replace: {seen:?}");
}

/// Returns the manifest of a NodePool whose budget lets no node go.
fn launch(fleet: &Fleet, name: &str, index: usize, nodes: &[(&str, usize)]) -> Value {
    let taints =
        json!([{"key": "x", "effect": "PreferNoSchedule"}, {"key": "y", "value": "1", "effect": "NoSchedule"}]);
    let template = match index % 3 {
        0 => none(),
        1 => json!({"metadata": {"labels": {"tier": "5"}}, "spec": {"taints": taints}}),
        _ => {
            json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"expireAfter": "Never", "terminationGracePeriod": "1h"}})
        }
    };
    let stored = fleet.node_pool(name, "a", json!({"template": template, "disruption": {"budgets": [{"nodes": "0"}]}}));
    for (arch, replicas) in nodes {
        let selector = json!({"karpenter.sh/nodepool": name, "kubernetes.io/arch": arch});
        let spec = json!({"nodeSelector": selector, "tolerations": [{"operator": "Exists"}]});
        fleet.workload(&format!("{name}-{arch}"), *replicas, json!({"spec": spec}));
    }
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": stored["spec"]})
}

fn plan(fleet: &Fleet, pools: &[Value]) -> Vec<usize> {
    let input: String = pools.iter().map(|pool| format!("{pool}\n")).collect();
    let ran =
        run(fleet.command(Operator::binary()).args(["plan", "-f", "-", "-o", "json", "--request-timeout=60"]), input);
    assert!(ran.code < 2, "{ran:?}");
    let entries = ran.json()["nodePools"].as_array().unwrap().clone();
    let nodes =
        |pool: &Value| entries.iter().find(|it| it["name"] == pool["metadata"]["name"]).unwrap()["nodes"].as_u64();
    pools.iter().map(|pool| nodes(pool).unwrap() as usize).collect()
}

/// That no node drifts cannot be waited for. Karpenter looks at NodeClaims in the order of the edits, so the sentinel
/// is edited once the others have been hashed, and its NodeClaim tells that theirs have been looked at.
fn apply_and_expect(fleet: &Fleet, pools: &[Value], expected: &[usize], (sentinel, drifted): (&Value, usize)) {
    let drift = || {
        let claims = fleet.claims();
        let count = |pool: &Value| {
            let is_drifted = |claim: &&Value| {
                let reason = condition(claim, "Drifted")["reason"].as_str().unwrap_or_default();
                claim["metadata"]["labels"]["karpenter.sh/nodepool"] == pool["metadata"]["name"]
                    && ["NodePoolDrifted", "RequirementsDrifted"].contains(&reason)
            };
            claims.iter().filter(is_drifted).count()
        };
        (pools.iter().map(count).collect::<Vec<_>>(), count(sentinel))
    };
    let agrees = |sentinel_drift: usize| {
        let (found, sentinel) = drift();
        let wrong = (0..pools.len()).filter(|index| found[*index] != expected[*index]);
        let wrong: Vec<_> = wrong.map(|i| format!("{} drifted, not {}: {}", found[i], expected[i], pools[i])).collect();
        if wrong.is_empty() && sentinel == sentinel_drift { Ok(()) } else { Err(wrong.join("\n")) }
    };
    pools.iter().for_each(|pool| drop(fleet.api.apply("git", pool).unwrap()));
    eventually(|| agrees(1 - drifted));
    fleet.api.apply("git", sentinel).unwrap();
    eventually(|| agrees(drifted));
}

/// One or two edits, most of them to requirements.
fn edit(rng: &mut Rng, pool: &Value) -> Value {
    let mut pool = pool.clone();
    for _ in 0..rng.usize(1..=2) {
        if rng.u8(..5) < 3 {
            let added = requirements(rng);
            pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap().extend(added);
            continue;
        }
        let (x, y) = (
            json!({"key": "x", "effect": "PreferNoSchedule"}),
            json!({"key": "y", "value": "1", "effect": "NoSchedule"}),
        );
        let templates = [
            json!({"spec": {"taints": [y, x]}}),
            json!({"spec": {"taints": [x]}}),
            json!({"spec": {"taints": null}}),
            json!({"spec": {"startupTaints": []}}),
            json!({"spec": {"startupTaints": [{"key": "z", "effect": "NoExecute"}]}}),
            json!({"spec": {"expireAfter": "43200m"}}),
            json!({"spec": {"expireAfter": null}}),
            json!({"spec": {"expireAfter": "Never"}}),
            json!({"spec": {"terminationGracePeriod": "60m"}}),
            json!({"spec": {"nodeClassRef": {"name": "b"}}}),
            json!({"metadata": {}}),
            json!({"metadata": {"labels": {}}}),
            json!({"metadata": {"labels": {"tier": "5"}}}),
            json!({"metadata": {"annotations": {"a": "c"}}}),
        ];
        let others = [json!({"weight": 10}), json!({"limits": {"cpu": 1000}})];
        let all: Vec<_> = templates.into_iter().map(|it| json!({"template": it})).chain(others).collect();
        pool = merged(pool, json!({"spec": rng.choice(all).unwrap()}));
    }
    pool
}

/// One or two on one key, which the nodes have with different values, have alike, or lack.
fn requirements(rng: &mut Rng) -> Vec<Value> {
    let keys = [
        ("kubernetes.io/arch", ["amd64", "arm64", "s390x"]),
        ("beta.kubernetes.io/arch", ["amd64", "arm64", "s390x"]),
        ("karpenter.k8s.aws/instance-generation", ["4", "5", "6"]),
        ("karpenter.k8s.aws/instance-category", ["c", "m", "r"]),
        ("tier", ["4", "5", "6"]),
        ("example.com/absent", ["1", "2", "3"]),
    ];
    let (key, values) = rng.choice(keys).unwrap();
    let operators = ["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"];
    let usable = if values[0].parse::<u8>().is_ok() { operators.len() } else { 6 };
    let count = rng.usize(1..=2);
    let one = |_| {
        let operator = operators[rng.usize(..usable)];
        let count = match operator {
            "In" | "NotIn" => rng.usize(1..=2),
            "Exists" | "DoesNotExist" => 0,
            _ => 1,
        };
        json!({"key": key, "operator": operator, "values": rng.choose_multiple(values, count)})
    };
    (0..count).map(one).collect()
}

#[test]
fn plan_foresees_what_stops_karpenter_and_what_a_lifted_budget_releases() {
    let fleet = Fleet::real();
    fleet.api.apply("git", &fleet.manifest("a", none())).unwrap();
    let tainted = json!({"template": {"spec": {"taints": [{"key": "new", "effect": "NoSchedule"}]}}});
    let labelled = json!({"template": {"metadata": {"labels": {"edited": "1"}}}});
    let budget = |nodes: &str| json!({"disruption": {"budgets": [{"nodes": nodes}]}});
    let protected = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    let cases = [
        ("budget", none(), merged(labelled.clone(), budget("0")), "(nodes: 0) lets no drifted node go"),
        ("free", none(), labelled.clone(), ""),
        ("limit", none(), merged(labelled.clone(), json!({"limits": {"cpu": 3}})), "limits.cpu of 3 and uses 4"),
        ("pdb", none(), labelled.clone(), "On 2 nodes: PodDisruptionBudget default/pdb allows no eviction"),
        ("protected", protected, labelled, "On 2 nodes: karpenter.sh/do-not-disrupt is on pod default/protected-"),
        ("taint", none(), tainted, "for the new taint new of NodePool taint. No other NodePool"),
    ];
    let mut edited = Vec::new();
    for (name, pod, edit, _) in &cases {
        let spec = merged(fleet.node_pool(name, "a", none())["spec"].take(), edit.clone());
        edited.push(
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": spec}),
        );
        fleet.workload(
            name,
            2,
            merged(pod.clone(), json!({"spec": {"nodeSelector": {"karpenter.sh/nodepool": name}}})),
        );
    }
    fleet.steady(cases.len() * 2);
    let pdb = Api::url(&fleet.pod_budget("pdb", json!({"maxUnavailable": 0})));
    until(|| fleet.api.get(&pdb)["status"]["currentHealthy"].take(), |healthy| healthy == 2);
    let plan = |pools: &[Value]| {
        let input: String = pools.iter().map(|pool| format!("{pool}\n")).collect();
        run(fleet.command(Operator::binary()).args(["plan", "-f", "-", "-o", "json"]), input).json()["nodePools"].take()
    };
    let entries = plan(&edited);
    for ((name, .., says), entry) in cases.iter().zip(entries.as_array().unwrap()) {
        assert_has(&entry["warnings"].to_string(), &[says]);
        assert_eq!(
            entry["attention"],
            if *name == "free" { json!([]) } else { json!(["RolloutBlocked"]) },
            "{entry:#}"
        );
        assert_eq!(entry["pace"][0]["atOnce"], if ["budget", "limit"].contains(name) { 0 } else { 2 });
    }

    let first: Vec<_> = fleet.claims().iter().map(|claim| claim["metadata"]["name"].clone()).collect();
    let left = |pool: &str| {
        let is_left = |it: &&Value| {
            it["metadata"]["labels"]["karpenter.sh/nodepool"] == pool && first.contains(&it["metadata"]["name"])
        };
        fleet.claims().iter().filter(is_left).count()
    };
    edited.iter().for_each(|pool| drop(fleet.api.apply("git", pool).unwrap()));
    until(|| (left("free"), fleet.drift().len()), |it| *it == (0, 10));

    let lifted = merged(edited[0].clone(), json!({"spec": budget("1")}));
    let undone = merged(lifted.clone(), json!({"spec": {"template": {"metadata": null}}}));
    let raised = merged(edited[2].clone(), json!({"spec": {"limits": {"cpu": 100}}}));
    for (pool, nodes) in [(&lifted, 2), (&undone, 0), (&raised, 2), (&edited[0], 0)] {
        assert_eq!(plan(std::slice::from_ref(pool))[0]["nodes"], nodes, "{pool}");
    }
    fleet.api.apply("git", &lifted).unwrap();
    until(|| left("budget"), |left| *left == 0);
    assert_eq!(["limit", "pdb", "protected", "taint"].map(left), [2; 4]);

    // With no CRD at hand, the defaults are those that the real ones add.
    let reference = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "a"});
    let mut bare = edited[0].clone();
    bare["metadata"]["name"] = "bare".into();
    bare["spec"] = json!({"template": {"spec": {"nodeClassRef": reference, "requirements": []}}});
    let all = [bare, fleet.manifest("bare", none())];
    let stored: String = all.iter().map(|it| format!("{}\n", fleet.api.apply("git", it).unwrap())).collect();
    let mut command = fleet.command(Operator::binary());
    command.args(["plan", "-f", "-", "--base"]).arg(fleet.file("stored.json", &stored));
    assert_has(&run(&mut command, format!("{}\n{}", all[0], all[1])).ok(), &["0 to change"]);
}
