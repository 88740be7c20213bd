//! An AMI, a family and a Kubernetes version that do not fit together.

use jiff::civil::Date;
use serde_json::Value;

use super::context::{Context, Family, Karpenter, Report, entries};
use crate::spec::Path;
use crate::text;

/// The last Kubernetes version with an AL2 AMI, and the first with one for Windows Server 2025.
const LAST_AL2: u32 = 32;
const FIRST_WINDOWS_2025: u32 = 35;
/// How many minor versions a kubelet may lag the API server.
const SKEW: u32 = 3;

/// A field of the selector terms, wherever it is set.
fn terms<'a>(class: &Context<'a>, field: &'static str) -> impl Iterator<Item = (Path, &'a str)> + use<'a> {
    class.list("amiSelectorTerms").filter_map(move |(path, term)| Some((path.key(field), term.get(field)?.as_str()?)))
}

/// At v1beta1, a class with no terms gets the family's latest AMI.
fn has_default_ami(class: &Context) -> bool {
    class.karpenter == Karpenter::V0 && class.passes_kubelet() && class.list("amiSelectorTerms").next().is_none()
}

/// One of AWS's EKS-optimized AMIs, known by its name or its SSM parameter.
struct Image {
    path: Path,
    /// As `amiFamily` spells it.
    family: &'static str,
    kubernetes_minor: Option<u32>,
}

/// How AWS's names begin, the more particular first.
const NAMES: [(&str, &str); 11] = [
    ("amazon-eks-node-al2023-", "AL2023"),
    ("amazon-eks-node-1.", "AL2"),
    ("amazon-eks-arm64-node-1.", "AL2"),
    ("amazon-eks-gpu-node-1.", "AL2"),
    ("bottlerocket-aws-k8s-", "Bottlerocket"),
    ("/aws/service/bottlerocket/aws-k8s-", "Bottlerocket"),
    ("/aws/service/eks/optimized-ami/*/amazon-linux-2023/", "AL2023"),
    ("/aws/service/eks/optimized-ami/*/amazon-linux-2", "AL2"),
    ("*Windows_Server-2019-English-", "Windows2019"),
    ("*Windows_Server-2022-English-", "Windows2022"),
    ("*Windows_Server-2025-English-", "Windows2025"),
];

/// How the names of AWS's other AMIs begin, which have nothing with which to join a cluster.
const WITHOUT_KUBELET: [&str; 6] = [
    "al2023-ami-",
    "amzn2-ami-",
    "bottlerocket-aws-ecs-",
    "Windows_Server-*-Base",
    "/aws/service/ami-amazon-linux-latest/",
    "/aws/service/ecs/",
];

fn begins_with(name: &str, pattern: &str) -> bool {
    text::matches(&format!("{pattern}*"), name)
}

/// The names and SSM parameters that the selector terms spell out.
fn declared_names<'a>(class: &Context<'a>) -> impl Iterator<Item = (Path, &'a str)> + use<'a> {
    terms(class, "name").chain(terms(class, "ssmParameter"))
}

/// Returns the declared names and those of the AMIs that Karpenter has found, each with the term that selects it. An
/// alias is left out, because it always stands for AMIs of the right family and version.
fn names<'a>(class: &Context<'a>) -> Vec<(Path, &'a str)> {
    let resolved = class.resolved("amiSelectorTerms").filter(|_| terms(class, "alias").next().is_none());
    let found = resolved.into_iter().flat_map(|resolved| &resolved.amis).map(|ami| {
        let by_id = terms(class, "id").find(|(_, id)| *id == ami.id);
        let term = by_id.or_else(|| terms(class, "name").find(|(_, name)| text::matches(name, &ami.name)));
        let term = term
            .or_else(|| terms(class, "ssmParameter").next().filter(|_| class.list("amiSelectorTerms").count() == 1));
        (term.map_or_else(|| Path::spec().key("amiSelectorTerms"), |(path, _)| path), ami.name.as_str())
    });
    declared_names(class).chain(found).collect()
}

fn image((path, name): (Path, &str)) -> Option<Image> {
    let (_, family) = NAMES.iter().find(|(pattern, _)| begins_with(name, pattern))?;
    let minor = name.split(['-', '/']).find_map(|word| word.strip_prefix("1.").filter(|minor| minor.len() == 2));
    Some(Image { path, family, kubernetes_minor: minor.and_then(|minor| minor.parse().ok()) })
}

fn images(class: &Context) -> impl Iterator<Item = Image> {
    names(class).into_iter().filter_map(image)
}

/// The family of the AMIs, if they are all AWS's own. Anyone else's may be laid out, and boot, in any way.
pub fn stock_family(class: &Context) -> Option<Family> {
    if let Some((_, alias)) = terms(class, "alias").next() {
        return alias.split('@').next().map(Family::named);
    }
    if has_default_ami(class) {
        return Some(class.family);
    }
    let families: Vec<_> = declared_names(class)
        .filter_map(image)
        .map(|image| Family::named(&image.family.to_ascii_lowercase()))
        .collect();
    let first = families.first().copied()?;
    let all =
        families.len() == class.list("amiSelectorTerms").count() && families.iter().all(|family| *family == first);
    all.then_some(first)
}

pub fn alias_invalid(class: &Context, report: &mut Report) {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    for (path, alias) in terms(class, "alias") {
        let Some((family, version)) = alias.split_once('@') else { continue };
        if version.contains('@') {
            report.hold(&path, "has a second @, on which Karpenter exits. Write family@version.");
            continue;
        }
        let (is_version, example) = match Family::named(family) {
            Family::Al2 | Family::Al2023 => {
                (version.strip_prefix('v').is_some_and(|date| date.len() == 8 && is_number(date)), "v20240807")
            }
            Family::Bottlerocket => {
                let release = version.trim_start_matches('v').split('-').next().unwrap_or_default();
                (release.split('.').count() == 3 && release.split('.').all(is_number), "v1.47.0")
            }
            _ => continue,
        };
        if !is_version && version != "latest" {
            let advice = format!(
                "is not how AWS names a release, so it will find no AMI. Write one such as {family}@{example}."
            );
            report.warn(&path, advice);
        }
    }
}

pub fn version_unsupported(class: &Context, report: &mut Report) {
    let Some(minor) = class.kubernetes_minor else { return };
    let no_al2 = format!("asks for AL2, which has no AMI for Kubernetes 1.{minor}. Use AL2023 or Bottlerocket.");
    for (path, alias) in terms(class, "alias") {
        if alias.starts_with("al2@") && minor > LAST_AL2 {
            report.hold(&path, &no_al2);
        } else if alias.starts_with("windows2025@") && minor < FIRST_WINDOWS_2025 {
            let advice = format!("needs Kubernetes 1.{FIRST_WINDOWS_2025}, and this is 1.{minor}. Use windows2022.");
            report.hold(&path, advice);
        }
    }
    if has_default_ami(class) && class.family == Family::Al2 && minor > LAST_AL2 {
        report.warn(&Path::spec().key("amiFamily"), &no_al2);
    }
    for Image { path, family, kubernetes_minor } in images(class) {
        match kubernetes_minor {
            Some(built) if family == "AL2" && built > LAST_AL2 => {
                report.warn(
                    &path,
                    format!("names an AL2 AMI, and AWS made none after Kubernetes 1.{LAST_AL2}. Use AL2023."),
                );
            }
            Some(built) if built > minor || built + SKEW < minor => report.warn(
                &path,
                format!(
                    "names an AMI for Kubernetes 1.{built}, and this is 1.{minor}. A kubelet may be {SKEW} versions \
                     older than the API server, and never newer. Use an AMI for 1.{minor}."
                ),
            ),
            _ => {}
        }
    }
}

pub fn family_mismatch(class: &Context, report: &mut Report) {
    let Some(declared) = class.spec.get("amiFamily").and_then(Value::as_str) else { return };
    if !class.passes_kubelet() {
        return;
    }
    // All Windows families write the same userData.
    for image in images(class).filter(|image| Family::named(&image.family.to_ascii_lowercase()) != class.family) {
        report.warn(
            &image.path,
            format!(
                "names an AMI of the family {0}, which cannot read the userData that Karpenter writes for {1}, so its \
                 nodes will not join. Set amiFamily: {0}, or select an AMI for {1}.",
                image.family,
                text::clip(declared, 32)
            ),
        );
    }
    for (path, _) in names(class).iter().filter(|(_, name)| WITHOUT_KUBELET.iter().any(|it| begins_with(name, it))) {
        report.warn(
            path,
            "names an AMI that is not optimized for EKS and has no kubelet, so its nodes will not join. Select an \
             EKS-optimized one, as an alias does.",
        );
    }
}

/// Whether a name has a date, a whole version or a commit in it, such as `v20251120`, `v1.47.0` or `9f3ab1c`.
fn names_a_release(name: &str) -> bool {
    let words = |is_part: fn(char) -> bool| name.split(move |c| !is_part(c));
    let is_date = |text: &str| {
        let begins_with = |(length, format)| text.get(..length).is_some_and(|it| Date::strptime(format, it).is_ok());
        [(8, "%Y%m%d"), (10, "%F")].into_iter().any(begins_with)
    };
    let mut years = name.match_indices("20").map(|(start, _)| name.split_at(start));
    let has_date = years.any(|(before, rest)| !before.ends_with(char::is_numeric) && is_date(rest));

    let mut versions: Vec<Vec<u32>> = words(|c| c.is_ascii_digit() || c == '.')
        .map(|word| word.split('.').map_while(|number| number.parse().ok()).collect())
        .collect();
    // The first version that could be one of Kubernetes is taken for it, and many AMIs share that.
    if let Some(kubernetes) = versions.iter_mut().find(|version| matches!(version[..], [1, 20..100, ..])) {
        kubernetes.clear();
    }
    let is_commit = |word: &str| {
        word.len() >= 7 && word.chars().all(|c| c.is_ascii_hexdigit()) && word.contains(char::is_alphabetic)
    };
    has_date || versions.iter().any(|version| version.len() >= 3) || words(char::is_alphanumeric).any(is_commit)
}

/// Of the AMIs that such a term matches, Karpenter takes the newest.
fn matches_later_amis(term: &Value) -> bool {
    let name = term.get("name").and_then(Value::as_str);
    let tags: Vec<_> = entries(term.get("tags")).filter_map(|(_, value)| value.as_str()).collect();
    let is_open = name.map_or(!tags.is_empty(), |name| name.contains(['*', '?']));
    is_open && !name.into_iter().chain(tags).any(names_a_release)
}

/// Most classes follow the latest AMI, and work. It is a fault only where someone means to approve each replacement.
pub fn not_pinned(class: &Context, report: &mut Report) {
    if !class.manual_approval {
        return;
    }
    let aliases = terms(class, "alias").filter(|(_, alias)| alias.ends_with("@latest")).map(|(path, alias)| {
        let follow = "Pin the alias to a version, or set spec.rollout.releases to take each release through the gate";
        (path, if alias.starts_with("windows") { "Select the AMI by id" } else { follow })
    });
    let moves =
        |name: &str| name.starts_with("/aws/") && ["/recommended/", "latest/"].iter().any(|step| name.contains(step));
    let parameters = terms(class, "ssmParameter").filter(|(_, name)| moves(name));
    let default = has_default_ami(class).then(|| (Path::spec().key("amiFamily"), "Add amiSelectorTerms with an id"));
    let parameters = parameters.map(|(path, _)| (path, "Name one version's parameter"));
    let patterns = class.list("amiSelectorTerms").filter(|(_, term)| matches_later_amis(term));
    let patterns = patterns.map(|(path, _)| (path, "Give the AMI's whole name, or its id"));
    for (path, cure) in aliases.chain(parameters).chain(patterns).chain(default) {
        report.warn(
            &path,
            format!(
                "follows the latest AMI, so each release replaces nodes with no change of spec, and approval: Manual is not asked. {cure}."
            ),
        );
    }
}
