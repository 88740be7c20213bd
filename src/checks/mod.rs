//! Classes that the API server accepts, and whose nodes cannot work or will not be as declared.
//!
//! One table serves `plan`, `doctor` and status, and [`fit`] has another for a class with its NodePools.
//! A finding is [`Severity::Unsafe`] only where Karpenter's own code shows that launches stop. What rests on EC2, an AMI
//! or the kubelet is a warning, however likely it is.

mod ami;
mod context;
mod disks;
pub mod fit;
mod ignored;
mod kubelet;
#[cfg(all(test, feature = "rig-tests"))]
mod parity;
mod parse;
mod security_groups;
#[cfg(test)]
mod tests;
mod user_data;
mod values;

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use self::context::{Context, Report};
use crate::api::{ALLOW, Warning};
use crate::karpenter::warnings::PIN_NOT_RESOLVING;
use crate::karpenter::{Class, NodePool, Release};
use crate::spec::schema;
use crate::text;

/// One class, and what is known of the cluster around it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// An EC2NodeClass's spec, as stored.
    pub spec: &'a Value,
    /// The class as it is in the cluster. Its status shows what the selector terms stand for, where `spec` has the same.
    pub live: Option<&'a Class>,
    pub release: &'a Release,
    /// 33 for Kubernetes 1.33. Without it, checks of the version find nothing.
    pub kubernetes_minor: Option<u32>,
    /// The NodePools that name the class.
    pub pools: &'a [Arc<NodePool>],
    pub manual_approval: bool,
    /// The value of the annotation [`ALLOW`], or "".
    pub allow: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    /// Likely to stop launches or joins, or a setting that never reaches nodes.
    Warning,
    /// Certain to stop them. A template that introduces it is blocked at the gate.
    Unsafe,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub reason: &'static str,
    pub severity: Severity,
    /// The field, such as `spec.userData`.
    pub path: String,
    /// What is wrong and what to write instead. It begins with `path`, and never quotes `userData`.
    pub message: String,
}

impl From<Finding> for Warning {
    fn from(finding: Finding) -> Self {
        Self::new(finding.reason, finding.message)
    }
}

type Check = fn(&Context, &mut Report);

/// Every check, by its reason. The reasons are public interface, and docs/reference/checks.md has a row for each.
const CHECKS: [(&str, Check); 26] = [
    // Values that pass the CRD, and that Karpenter or the kubelet cannot read.
    ("DurationInvalid", values::durations),
    ("QuantityInvalid", values::quantities),
    ("NumberTooLarge", values::large_numbers),
    ("ClusterDNSInvalid", values::cluster_dns),
    ("KubeletInvalid", kubelet::invalid),
    ("AliasInvalid", ami::alias_invalid),
    ("VolumeSizeInBytes", disks::size_in_bytes),
    ("BlockDeviceInvalid", disks::mapping_invalid),
    // userData that its AMI family cannot use.
    ("UserDataInvalid", user_data::invalid),
    ("UserDataWrongFormat", user_data::wrong_format),
    ("UserDataTooLarge", user_data::too_large),
    ("UnregisteredTaintMissing", user_data::unregistered_taint),
    ("MetadataEndpointDisabled", user_data::metadata_endpoint),
    // Settings that the family ignores, or that Karpenter overwrites.
    ("UserDataOverwritten", user_data::overwritten),
    ("UserDataIgnored", user_data::ignored),
    ("KubeletOverridden", ignored::kubelet_overridden),
    ("KubeletNotPassed", ignored::kubelet_not_passed),
    ("ClusterDNSTruncated", ignored::cluster_dns_truncated),
    ("SettingIgnored", ignored::by_family),
    // An AMI, a family, a disk layout and a Kubernetes version that do not fit together.
    ("AMIVersionUnsupported", ami::version_unsupported),
    ("AMIFamilyMismatch", ami::family_mismatch),
    ("AMINotPinned", ami::not_pinned),
    ("VolumeTooSmall", disks::too_small),
    ("WrongVolumeSized", disks::wrong_volume_sized),
    ("RootVolumeMisplaced", disks::root_volume_misplaced),
    // Nodes that work, and that break something else.
    ("SeveralClusterSecurityGroups", security_groups::several_cluster_tags),
];

/// Findings go into status, which must stay small whatever the spec holds.
const MOST_PER_CHECK: usize = 4;

/// What is wrong with the class, the unsafe first, without the reasons that it allows.
pub fn run(subject: &Subject) -> Vec<Finding> {
    let mut findings: Vec<_> =
        by_check(subject).into_iter().flat_map(|found| found.into_iter().take(MOST_PER_CHECK)).collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings.extend(unknown_reasons(subject.allow));
    findings
}

/// The unsafe findings that the spec `before` does not already have.
///
/// A class that is already broken must stay open to edits, so an old fault holds nothing. It is the same fault if
/// it has the same reason and field, even when an edit has moved it to another line, or another place in its list.
pub fn introduced(subject: &Subject, before: Option<&Value>) -> Vec<Finding> {
    let holds = |subject: &Subject| -> Vec<Finding> {
        by_check(subject).into_iter().flatten().filter(|finding| finding.severity == Severity::Unsafe).collect()
    };
    let identity = |finding: &Finding| (finding.reason, finding.path.replace(|c: char| c.is_ascii_digit(), ""));
    let mut found = holds(subject);
    if let Some(spec) = before.filter(|_| !found.is_empty()) {
        let mut old: Vec<_> = holds(&Subject { spec, ..*subject }).iter().map(identity).collect();
        found.retain(|finding| {
            let finding = identity(finding);
            old.iter().position(|old| *old == finding).map(|index| old.swap_remove(index)).is_none()
        });
    }
    found.truncate(MOST_PER_CHECK * 2);
    found
}

/// Returns a finding about the AMIs or security groups that `subject` selects, unless `before` has the same one.
/// Karpenter calls such a class ready, so a class pre-flight asks for this too.
pub fn misselected(subject: &Subject, before: &Subject) -> Option<Finding> {
    const REASONS: [&str; 3] = ["AMIVersionUnsupported", "AMIFamilyMismatch", "SeveralClusterSecurityGroups"];
    let old = run(before);
    let is_new = |finding: &Finding| old.iter().all(|old| old.message != finding.message);
    run(subject).into_iter().find(|finding| REASONS.contains(&finding.reason) && is_new(finding))
}

/// The findings of each check that is not allowed, the unsafe first.
fn by_check(subject: &Subject) -> Vec<Vec<Finding>> {
    let class = Context::new(subject.spec, subject.release, subject.pools);
    let class = Context {
        live: subject.live,
        kubernetes_minor: subject.kubernetes_minor,
        manual_approval: subject.manual_approval,
        ..class
    };
    let wanted = CHECKS.iter().filter(|(reason, _)| !is_allowed(subject.allow, reason));
    let run = |&(reason, check): &(&'static str, Check)| {
        let mut report = Report::default();
        check(&class, &mut report);
        let finding = |(severity, path, message)| Finding { reason, severity, path, message };
        let holds = report.holds.into_iter().map(|(path, message)| (Severity::Unsafe, path, message));
        let warnings = report.warnings.into_iter().map(|(path, message)| (Severity::Warning, path, message));
        holds.chain(warnings).map(finding).collect()
    };
    wanted.map(run).collect()
}

/// Whether the value of the annotation [`ALLOW`] lists this reason.
pub fn is_allowed(allow: &str, reason: &str) -> bool {
    allowed(allow).any(|allowed| allowed == reason)
}

fn allowed(allow: &str) -> impl Iterator<Item = &str> {
    allow.split(|c: char| c == ',' || c.is_whitespace()).filter(|reason| !reason.is_empty()).take(4 * CHECKS.len())
}

/// A misspelled reason allows nothing, and its author would wonder why the hold stays.
fn unknown_reasons(allow: &str) -> Option<Finding> {
    let reasons = || CHECKS.iter().map(|(reason, _)| *reason).chain(fit::reasons()).chain([PIN_NOT_RESOLVING]);
    let describe = |word: &str| match schema::nearest(word, reasons()) {
        Some(meant) => format!("{:?} (did you mean {meant}?)", text::clip(word, 64)),
        None => format!("{:?}", text::clip(word, 64)),
    };
    let unknown: Vec<_> = allowed(allow).filter(|word| !reasons().any(|reason| reason == *word)).take(4).collect();
    let path = format!("metadata.annotations[{ALLOW:?}]");
    (!unknown.is_empty()).then(|| Finding {
        reason: "AllowMatchesNothing",
        severity: Severity::Warning,
        message: format!(
            "{path} names no check with {}, so that allows nothing. Correct or remove it.",
            text::list(unknown.into_iter().map(describe))
        ),
        path,
    })
}
