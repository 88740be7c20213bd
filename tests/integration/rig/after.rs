//! A class waits for those that go first. Karpenter, the scheduler and the controllers are real.

use super::command;
use super::preflight::generation;
use crate::support::*;

fn after(earlier: &[&str], approval: &str) -> Value {
    json!({"rollout": {"onFailure": "Abort", "approval": approval, "after": earlier, "joinTimeout": "20s"}})
}

/// Waits until the class is blocked for others with these words, and returns whether it is stalled.
#[track_caller]
fn waits(fleet: &Fleet, class: &str, words: &str) -> bool {
    let says = |dnc: &Value| condition(dnc, "Synced")["message"].as_str().unwrap().contains(words);
    condition(&until(|| fleet.synced(class, "AwaitingOthers"), says), "Stalled")["status"] == "True"
}

#[test]
fn the_later_class_is_spared_even_when_its_manifest_comes_first() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    fleet.populate("batch", after(&[], "Automatic"), 2, "1");
    fleet.populate("web", after(&["batch"], "Automatic"), 2, "100%");
    fleet.established(4);
    let (class, nodes) = (fleet.class("web"), fleet.current("web"));

    let bad = fleet.release_ami("v20251001", Some(Boot::Refused));
    fleet.declare("web", bad.clone(), after(&["batch"], "Automatic"));
    assert!(!waits(fleet, "web", "in case the same commit"));
    assert_eq!(command(fleet, &["status", "web"]).code, 3);
    fleet.declare("batch", bad.clone(), after(&[], "Automatic"));
    fleet.synced("batch", "Aborted");
    assert!(waits(fleet, "web", "A change of batch has failed"));

    // The earlier class looks finished again, which must not pass for a go-ahead.
    fleet.declare("batch", none(), after(&[], "Automatic"));
    fleet.reaches("batch", "RolledOut", "NodesCurrent");
    fleet.settle();
    assert!(waits(fleet, "web", "retry web"));
    assert_eq!((&fleet.class("web")["spec"], fleet.current("web")), (&class["spec"], nodes));

    // The fault lay outside, and is mended.
    fleet.aws(|aws| aws.faults.clear());
    fleet.set_budget("batch", "0");
    fleet.keep("batch", bad, after(&[], "Automatic"));
    command(fleet, &["retry", "web"]).ok();
    assert!(!waits(fleet, "web", "waits for batch, which is rolling out"));
    assert_eq!(generation(fleet, "web"), 1);
    fleet.set_budget("batch", "100%");
    let ami = fleet.aws(|aws| aws.ami("al2023@v20251001", "amd64"));
    fleet.steady_with(4, |instance| instance.image == ami);
}

#[test]
fn one_commit_to_three_classes_takes_one_approval_and_a_cycle_or_a_missing_class_holds() {
    let fleet = &Fleet::real();
    let _operator = fleet.operator();
    let classes: [(_, &[_]); 4] = [("a", &[]), ("b", &["a"]), ("c", &["d"]), ("d", &["c"])];
    classes.iter().for_each(|(class, earlier)| fleet.populate(class, after(earlier, "Manual"), 1, "100%"));
    fleet.established(4);
    assert_has(&fleet.warns("c", &["OrderBroken"]), &["cycle: c waits for d, and d for c"]);
    assert_has(&command(fleet, &["approve", "--all", "--yes"]).err, &["no change or wave of any class"]);

    for (class, earlier) in &classes[..3] {
        fleet.declare(class, disk("60Gi"), after(earlier, "Manual"));
        fleet.synced(class, "AwaitingApproval");
    }
    assert_has(&command(fleet, &["approve", "a", "d", "--yes"]).err, &["no change or wave of d awaits"]);
    assert_has(&command(fleet, &["approve", "b", "c", "b", "--yes"]).ok(), &["b: done", "c: done"]);
    assert!(!waits(fleet, "b", "waits for a, which has a change that is blocked as AwaitingApproval"));
    assert!(waits(fleet, "c", "cycle"));
    fleet.undeclare("d");
    assert!(waits(fleet, "c", "names d, which has no DesiredNodeClass"));
    assert_has(&command(fleet, &["approve", "--all", "--yes"]).ok(), &["a: done"]);
    fleet.synced("b", "InSync");
    assert_eq!(fleet.current("a").len(), 1);
    assert_eq!(["a", "b", "c"].map(|class| generation(fleet, class)), [2, 2, 1]);
}
