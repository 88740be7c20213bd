//! Our reading of text against Karpenter's own, on seeded mutations of texts that work.

use fastrand::Rng;
use serde_json::{Value, json};

use super::parse::mime;
use super::tests::{V1_15, class, subject};
use super::{Finding, Severity, run};
use crate::harness::{Release, Rig, merged};
use crate::spec::{duration, quantity};

const ROUNDS: usize = 3000;

fn rig() -> Rig {
    Rig::start(Release::of_rig())
}

fn findings(spec: &Value) -> Vec<Finding> {
    run(&subject(Release::of_rig().hash_version(), spec))
}

fn object(spec: &Value) -> Value {
    json!({"metadata": {"name": "a"}, "spec": merged(json!({"role": "node"}), spec.clone())})
}

/// The userData that Karpenter gives EC2.
fn render(rig: &Rig, spec: &Value) -> Result<String, String> {
    let template = rig.call("render", &object(spec));
    assert!(!template.as_ref().is_err_and(|error| error == "the rig has ended"), "{spec}");
    template.map(|template| template["UserData"].as_str().unwrap().into())
}

fn holds(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Unsafe)
}

/// `text` after up to three slips of the hand: a line or a character lost, repeated or replaced, or an early end.
fn mutated(rng: &mut Rng, text: &str, pieces: &[&str]) -> String {
    let mut text = text.to_owned();
    for _ in 0..rng.usize(1..=3) {
        let at = text.floor_char_boundary(rng.usize(..=text.len()));
        let start = text[..at].rfind('\n').map_or(0, |index| index + 1);
        let end = text[at..].find('\n').map_or(text.len(), |index| at + index + 1);
        let piece = *rng.choice(pieces).unwrap();
        match rng.u8(..8) {
            0 => text.replace_range(start..end, ""),
            1 => text.insert_str(start, text.clone().get(start..end).unwrap()),
            2 => text.replace_range(at..text.ceil_char_boundary((at + 1).min(text.len())), ""),
            3 => text.insert_str(at, piece),
            4 => text.insert_str(start, piece),
            5 => text.insert_str(text.floor_char_boundary(end.saturating_sub(1)), piece),
            6 => text.truncate(*rng.choice(&[at, end]).unwrap()),
            _ => text = text.replacen('\n', "\r\n", rng.usize(..20)),
        }
    }
    text
}

/// Fails unless our verdict equals Karpenter's for every text, and both verdicts came up often.
#[track_caller]
fn compare(texts: impl Iterator<Item = String>, verdicts: impl Fn(&str) -> (bool, bool)) {
    let (mut counts, mut differing) = ([0; 2], Vec::new());
    for text in texts {
        let (ours, karpenters) = verdicts(&text);
        counts[usize::from(karpenters)] += 1;
        if ours != karpenters {
            differing.push(format!("ours {ours}, Karpenter's {karpenters}: {text:?}"));
        }
    }
    differing.sort_by_key(String::len);
    assert!(differing.is_empty(), "{} differ:\n{}", differing.len(), differing[..differing.len().min(15)].join("\n"));
    assert!(counts.iter().all(|count| *count >= 20), "{counts:?}");
}

const ARCHIVE: &str = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"cut\"\n\n--cut\n\
    Content-Type: text/x-shellscript\n\n#!/bin/sh\nls\n--cut\nContent-Type: text/plain;\n charset=utf-8\n\nend\n--cut--\n";
const MIME_PIECES: &[&str] =
    &["\n", "\n", " ", "\t", "\r", ":", ";", "\"", "-", "--", "--cut", "=", "é", "\\", "/", "\u{1}", "; a=b", "\u{a0}"];

#[test]
fn mime_is_held_exactly_where_karpenter_fails() {
    let (rig, mut rng) = (rig(), Rng::with_seed(1));
    for family in ["al2", "al2023"] {
        let cut_short = ARCHIVE.match_indices('\n').map(|(end, _)| format!("{}\n ", &ARCHIVE[..end]));
        compare((0..ROUNDS).map(|_| mutated(&mut rng, ARCHIVE, MIME_PIECES)).chain(cut_short), |text| {
            let spec = class(family, json!({"userData": text}));
            (holds(&findings(&spec)), render(&rig, &spec).is_err())
        });
    }
}

#[test]
fn mime_has_the_parts_that_karpenter_passes_on() {
    let (rig, mut rng) = (rig(), Rng::with_seed(2));
    let bodies = |parts: &[mime::Part]| parts.iter().map(|part| part.body.replace('\r', "")).collect::<Vec<_>>();
    let go = if Release::of_rig() >= Release::V1_15 { mime::Go::From1_27 } else { mime::Go::Before1_27 };
    let mut compared = 0;
    for text in (0..ROUNDS).map(|_| mutated(&mut rng, ARCHIVE, MIME_PIECES)).filter(|text| mime::is_announced(text)) {
        let Ok(ours) = mime::parse(&text, go) else { continue };
        let rendered = render(&rig, &class("al2023", json!({"userData": text}))).unwrap();
        let rendered = mime::parse(&rendered, go).unwrap();
        assert_eq!(bodies(&ours), bodies(rendered.split_last().unwrap().1), "{text:?}");
        compared += 1;
    }
    assert!(compared > ROUNDS / 10, "{compared}");
}

#[test]
fn toml_is_held_exactly_where_karpenter_fails() {
    let text = "[settings.kubernetes]\nevent-qps = 1_0 # ten\nallowed-unsafe-sysctls = [\"a\", 'b']\n\
        node-labels = { a = \"\\tb\" }\nseccomp-default = true\nlog-level = 2\n[settings.kubernetes.static-pods.\"a.b\"]\n\
        manifest = '''\nx'''\n[settings.other]\nratio = 1.5\n[[settings.list]]\nday = 2024-02-29\n";
    let pieces = [
        "\n",
        " ",
        "\"",
        "'",
        "=",
        ".",
        ",",
        "[",
        "]",
        "{",
        "}",
        "#",
        "\\",
        "-",
        "0",
        "é",
        "\u{feff}",
        "\u{1}",
        "99999999999999999999",
    ];
    let (rig, mut rng) = (rig(), Rng::with_seed(3));
    compare((0..2 * ROUNDS).map(|_| mutated(&mut rng, text, &pieces)), |text| {
        let spec = class("bottlerocket", json!({"userData": text}));
        (holds(&findings(&spec)), render(&rig, &spec).is_err())
    });
}

/// Every key of `settings.kubernetes` that we know, with a value of every type.
#[test]
fn each_bottlerocket_key_has_the_type_that_karpenter_gives_it() {
    let values = [
        "'a'",
        "1",
        "-1",
        "1.5",
        "true",
        "['a']",
        "[1]",
        "{a = 'b'}",
        "{a = ['b']}",
        "{a = {enabled = true}}",
        "{a = {enabled = 1}}",
    ];
    let texts = super::user_data::bottlerocket_keys()
        .chain(["unknown"])
        .flat_map(|key| values.map(|value| format!("[settings.kubernetes]\n{key} = {value}\n")));
    let rig = rig();
    compare(texts, |text| {
        let spec = class("bottlerocket", json!({"userData": text}));
        // A class does not show whether its release is 1.12 or 1.14, so a key that came between them only warns.
        let is_invalid = findings(&spec).iter().any(|finding| finding.reason == "UserDataInvalid");
        (is_invalid, render(&rig, &spec).is_err())
    });
}

#[test]
fn text_is_taken_for_a_node_config_where_karpenter_takes_it_for_one() {
    let lines = [
        "set -e",
        "echo a: b",
        "echo \"a: b\"",
        "# note",
        "",
        "cat <<E",
        "key: value",
        "  nested: 1",
        "E",
        "A=${B:-c}",
        "if [ -f a ]; then",
        "fi",
        "- item",
        "---",
        "[ -d a ] || exit",
        "url=http://a:80/",
        "{ ls; }",
        "\tls",
        "a: 'b' c",
    ];
    let (rig, mut rng) = (rig(), Rng::with_seed(4));
    let script =
        |_| (0..rng.usize(..4)).fold("#!/bin/sh\n".to_owned(), |text, _| text + rng.choice(lines).unwrap() + "\n");
    compare((0..ROUNDS / 3).map(script), |text| {
        let spec = class("al2023", json!({"userData": text}));
        let is_labelled = !render(&rig, &spec).unwrap().contains("text/x-shellscript");
        let warns = findings(&spec).iter().any(|found| found.message.contains("labels it a NodeConfig"));
        // We stay silent where only the reach of Go's look-ahead decides. We may never warn wrongly.
        let may_miss = text.contains(['\t', '|']) && (text.contains("{ ls") || text.contains("  nested"));
        (warns || (may_miss && is_labelled), is_labelled)
    });
}

#[test]
fn user_data_is_held_only_above_the_size_that_karpenter_can_launch_and_warned_of_below_it() {
    let rig = rig();
    for (family, template) in [
        ("al2", "#!/bin/sh\nFILL"),
        ("al2023", "#!/bin/sh\nFILL"),
        ("al2023", &ARCHIVE.replace("\nls", "\nFILL")),
        ("bottlerocket", "[settings]\nmotd = 'FILL' # passed over"),
        ("windows2022", "FILL"),
        ("custom", "FILL"),
    ] {
        let spec = |fill: usize| class(family, json!({"userData": template.replace("FILL", &"x".repeat(fill))}));
        let most = 16384 - render(&rig, &spec(1)).unwrap().len() + 1;
        let found = |fill| findings(&spec(fill));
        assert!(render(&rig, &spec(most)).is_ok() && !holds(&found(most)), "{family} is held at {most}");
        assert!(render(&rig, &spec(most + 1)).is_err() && !found(most + 1).is_empty(), "{family} passes at {most} + 1");
        assert!(holds(&found(most + 400)) && found(most - 600).is_empty(), "{family} is far off {most}");
    }
}

#[test]
fn quantities_and_durations_parse_where_karpenter_decodes_them() {
    // The last release to decode a grace period as it reads the class.
    let (rig, mut rng) = (Rig::start(Release::V1_14), Rng::with_seed(5));
    let decodes = |spec: Value| rig.call("hash", &object(&spec)).is_ok();
    let mut words = |pieces: &[&str]| -> Vec<String> {
        (0..ROUNDS).map(|_| (0..rng.usize(..5)).map(|_| *rng.choice(pieces).unwrap()).collect()).collect()
    };
    let pieces = ["0", "1", "15", ".", "+", "-", "e", "E", "i", "k", "K", "m", "n", "Gi", "Ti", "Pi", "P", "B", "%"];
    compare(words(&pieces).into_iter(), |text| {
        (quantity::parse(text).is_some(), decodes(json!({"blockDeviceMappings": [{"ebs": {"volumeSize": text}}]})))
    });
    compare(
        words(&["0", "1", "90", ".", "+", "-", "s", "m", "h", "d", "ms", "µs", " ", "9999999"]).into_iter(),
        |text| (duration::parse(text).is_some(), decodes(json!({"kubelet": {"evictionSoftGracePeriod": {"a": text}}}))),
    );
}

/// Every field that Karpenter's decoder has, with a value of every type, on each family.
#[test]
fn a_free_form_kubelet_is_held_exactly_where_karpenter_calls_the_class_not_ready() {
    let rig = Rig::start(Release::V1_15);
    let fields: Vec<String> = serde_json::from_value(rig.call("kubeletFields", &Value::Null).unwrap()).unwrap();
    let values = json!([true, 0, 1, -1, 101, 1.5, 1u64 << 31, "1", "1s", [], {}]);
    let typed =
        fields.iter().flat_map(|field| values.as_array().unwrap().iter().map(move |value| json!({field: value})));

    let maps = ["evictionHard", "evictionSoft", "evictionSoftGracePeriod", "evictionMinimumReclaim", "kubeReserved"];
    let amounts = ["", "0", "1", "-1", "5%", "101%", "-1%", "1Gi", "1GB", "1e1.5", "90s", "-90s"];
    let soft = json!({"evictionSoft": {"pid.available": "5%"}, "evictionSoftGracePeriod": {"pid.available": "1m"}});
    let mut others = vec![
        json!({"clusterDNS": ["10.0.0.10", "10.0.0.11"]}),
        json!({"clusterDNS": [1]}),
        json!({"clusterDns": ["10.0.0.10"]}),
        json!({"featureGates": {"NodeSwap": true}}),
        json!({"featureGates": {"NodeSwap": "true"}}),
        json!({"kubeReserved": {"cpu": 1}}),
        json!({"kubeReserved": {"memory": "11 * max_pods"}, "maxPods": "vcpus * 8"}),
    ];
    others.extend([69, 70].map(|low| json!({"imageGCHighThresholdPercent": 70, "imageGCLowThresholdPercent": low})));
    for text in
        ["", " ", "110", " 110", "1.5", "1e2", "0x10", "10U", "1 Gi", "1,5Gi", "1_000", "5 %", "9 % 5", "2 * vcpus"]
    {
        others.extend([json!({"maxPods": text}), json!({"systemReserved": {"memory": text}})]);
    }
    for (map, key) in maps.into_iter().flat_map(|map| ["pid.available", "memory"].map(|key| (map, key))) {
        others.extend(amounts.map(|amount| merged(soft.clone(), json!({map: {key: amount}}))));
    }

    let kubelets: Vec<_> = typed.chain(others).map(|kubelet| kubelet.to_string()).collect();
    for family in ["al2023", "al2", "bottlerocket", "windows2022", "custom"] {
        compare(kubelets.iter().cloned(), |text| {
            let spec = class(family, json!({"kubelet": text.parse::<Value>().unwrap()}));
            (holds(&run(&subject(V1_15, &spec))), rig.call("validate", &object(&spec)).unwrap().is_string())
        });
    }
}
