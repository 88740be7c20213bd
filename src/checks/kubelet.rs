//! The rules for `kubelet` that Karpenter 1.15 has taken out of its CRD, and applies only after the write.

use serde_json::Value;

use super::context::{Context, Report, entries, kubelet_path};
use super::parse::cel;
use super::values::NOT_READY;
use crate::spec::{Path, duration, schema};

#[derive(Clone, Copy)]
enum Type {
    Boolean,
    Integer,
    LongInteger,
    Number,
    Text,
    Duration,
    List,
    TextList,
    Map,
    TextMap,
    BooleanMap,
    /// An integer, or a CEL expression.
    IntegerOrText,
}

/// The top-level fields of the kubelet's configuration in Kubernetes 1.37, which Karpenter 1.15 decodes into.
const FIELDS: [(Type, &str); 12] = [
    (
        Type::Boolean,
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach enableDebugFlagsHandler \
         enableDebuggingHandlers enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
         failCgroupV1 failSwapOn kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
         mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault \
         serializeImagePulls serverTLSBootstrap singleProcessOOMKill",
    ),
    (
        Type::Integer,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS evictionMaxPodGracePeriod healthzPort \
         imageGCHighThresholdPercent imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst \
         kubeAPIQPS maxParallelImagePulls nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj \
         podsPerCore port readOnlyPort registryBurst registryPullQPS",
    ),
    (Type::LongInteger, "maxOpenFiles podPidsLimit"),
    (Type::Number, "memoryThrottlingFactor"),
    (
        Type::Text,
        "address apiVersion cgroupDriver cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
         containerLogMaxSize containerRuntimeEndpoint contentType cpuManagerPolicy hairpinMode healthzBindAddress \
         imagePullCredentialsVerificationPolicy imageServiceEndpoint kind kubeReservedCgroup kubeletCgroups \
         memoryManagerPolicy memoryReservationPolicy podCIDR podLogsDir providerID reservedSystemCPUs resolvConf \
         showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup tlsCertFile \
         tlsMinVersion tlsPrivateKeyFile topologyManagerPolicy topologyManagerScope volumePluginDir",
    ),
    (
        Type::Duration,
        "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod evictionPressureTransitionPeriod \
         fileCheckFrequency httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency \
         nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods \
         streamingConnectionIdleTimeout syncFrequency volumeStatsAggPeriod",
    ),
    (Type::List, "registerWithTaints reservedMemory shutdownGracePeriodByPodPriority tlsCurvePreferences"),
    (
        Type::TextList,
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable preloadedImagesVerificationAllowlist tlsCipherSuites",
    ),
    (
        Type::Map,
        "authentication authorization crashLoopBackOff logging memorySwap staticPodURLHeader tracing \
         userNamespaces",
    ),
    (
        Type::TextMap,
        "cpuManagerPolicyOptions defaultPodSysctls evictionHard evictionMinimumReclaim evictionSoft \
         evictionSoftGracePeriod kubeReserved qosReserved systemReserved topologyManagerPolicyOptions",
    ),
    (Type::BooleanMap, "featureGates"),
    (Type::IntegerOrText, "maxPods"),
];

const SIGNALS: &str =
    "memory.available, nodefs.available, nodefs.inodesFree, imagefs.available, imagefs.inodesFree, pid.available";
const RESOURCES: &str = "cpu, memory, ephemeral-storage, pid";

impl Type {
    /// What `value` should have been, if it is not of this type.
    fn wanted(self, value: &Value) -> Option<&'static str> {
        let (fits, name) = match self {
            Self::Boolean => (value.is_boolean(), "true or false, without quotes"),
            Self::Integer => {
                (value.as_i64().is_some_and(|n| i32::try_from(n).is_ok()), "a 32-bit whole number, without quotes")
            }
            Self::LongInteger => (value.is_i64(), "a whole number, without quotes"),
            Self::IntegerOrText => {
                (value.is_i64() || value.as_str().is_some_and(|text| !cel::is_no_expression(text)), "a whole number")
            }
            Self::Number => (value.is_number(), "a number"),
            Self::Text => (value.is_string(), "text in quotes"),
            Self::Duration => (value.as_str().and_then(duration::parse).is_some(), "a duration such as 90s"),
            Self::List => (value.is_array(), "a list"),
            Self::TextList => {
                (value.as_array().is_some_and(|list| list.iter().all(Value::is_string)), "a list of text")
            }
            Self::Map => (value.is_object(), "a map"),
            Self::BooleanMap => (
                value.as_object().is_some_and(|map| map.values().all(Value::is_boolean)),
                "a map of true or false, without quotes",
            ),
            Self::TextMap => {
                (value.as_object().is_some_and(|map| map.values().all(Value::is_string)), "a map with values in quotes")
            }
        };
        (!fits).then_some(name)
    }
}

fn fields() -> impl Iterator<Item = (&'static str, Type)> {
    FIELDS.iter().flat_map(|(type_, names)| names.split(' ').map(|name| (name, *type_)))
}

pub fn is_field(name: &str) -> bool {
    fields().any(|(known, _)| known == name)
}

pub fn invalid(class: &Context, report: &mut Report) {
    if class.kubelet("maxPods").and_then(Value::as_i64) == Some(0) {
        report
            .warn(&kubelet_path("maxPods"), "is 0, so Karpenter finds room for no pod. Remove it to get the default.");
    }
    if !class.validates_kubelet() {
        return;
    }
    unknown_fields(class, report);
    if class.kubelet("maxPods").and_then(Value::as_str).is_some_and(|text| text.parse::<i64>().is_ok()) {
        report.warn(
            &kubelet_path("maxPods"),
            format!("is in quotes, so {NOT_READY} unless its feature gate NodeClassCEL is on. Remove the quotes."),
        );
    }
    let mut refuse =
        |path: Path, fault: &str, cure: &str| report.hold(&path, format!("{fault}, so {NOT_READY}. {cure}."));
    for (name, type_) in fields() {
        if let Some(wanted) = class.kubelet(name).and_then(|value| type_.wanted(value)) {
            refuse(kubelet_path(name), "has the wrong type", &format!("Write {wanted}"));
        }
    }
    if class.kubelet("registerWithTaints").is_some() {
        refuse(kubelet_path("registerWithTaints"), "is Karpenter's to set", "Put the taints in the NodePool");
    }
    let signals = ["evictionHard", "evictionSoft", "evictionSoftGracePeriod", "evictionMinimumReclaim"];
    let reserved = ["kubeReserved", "systemReserved"];
    for (field, keys) in
        signals.map(|field| (field, SIGNALS)).into_iter().chain(reserved.map(|field| (field, RESOURCES)))
    {
        for (key, _) in entries(class.kubelet(field)).filter(|(key, _)| !keys.split(", ").any(|known| known == *key)) {
            let key = crate::text::clip(key, 64);
            refuse(kubelet_path(field).key(&key), "is an unknown key", &format!("Use one of {keys}"));
        }
    }
    for field in reserved {
        for (key, _) in class.kubelet_map(field).filter(|(_, value)| value.starts_with('-')) {
            refuse(kubelet_path(field).key(key), "is negative", "Remove the sign");
        }
    }
    for (field, other) in [("evictionSoft", "evictionSoftGracePeriod"), ("evictionSoftGracePeriod", "evictionSoft")] {
        for (signal, _) in class.kubelet_map(field) {
            if class.kubelet(other).and_then(|map| map.get(signal)).is_none() {
                refuse(kubelet_path(field).key(signal), &format!("has no entry in {other}"), "Add one");
            }
        }
    }
    let number = |field| class.kubelet(field).and_then(Value::as_i64);
    let [high, low] = ["imageGCHighThresholdPercent", "imageGCLowThresholdPercent"];
    for field in [high, low].into_iter().filter(|field| number(field).is_some_and(|n| !(0..=100).contains(&n))) {
        refuse(kubelet_path(field), "is no percentage", "Write 0 to 100");
    }
    if number(high).zip(number(low)).is_some_and(|(high, low)| high <= low) {
        refuse(kubelet_path(high), &format!("is not above {low}"), "Raise it");
    }
    for field in ["maxPods", "podsPerCore", "evictionMaxPodGracePeriod"] {
        if number(field).is_some_and(i64::is_negative) {
            refuse(kubelet_path(field), "is negative", "Remove the sign");
        }
    }
}

/// A later Karpenter may know more fields and keep its hash version, so only a misspelling is certain.
fn unknown_fields(class: &Context, report: &mut Report) {
    for (name, _) in class.kubelet_fields().filter(|(name, _)| !is_field(name)).take(8) {
        match schema::nearest(name, fields().map(|(name, _)| name)) {
            Some(meant) => {
                report.hold(&kubelet_path(name), format!("is no kubelet field, so {NOT_READY}. Did you mean {meant}?"));
            }
            None => report.warn(
                &kubelet_path(name),
                "is no kubelet field that Karpenter 1.15 knows, and it calls such a class not ready. Remove it.",
            ),
        }
    }
}
