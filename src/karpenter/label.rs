//! The labels by which Karpenter describes a node.

pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const RESERVATION: &str = "karpenter.k8s.aws/capacity-reservation-id";
pub const RESERVATION_TYPE: &str = "karpenter.k8s.aws/capacity-reservation-type";
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const FAMILY: &str = "karpenter.k8s.aws/instance-family";
pub const CATEGORY: &str = "karpenter.k8s.aws/instance-category";
pub const GENERATION: &str = "karpenter.k8s.aws/instance-generation";
pub const SIZE: &str = "karpenter.k8s.aws/instance-size";
pub const GPUS: &str = "karpenter.k8s.aws/instance-gpu-count";
pub const GPU_MAKER: &str = "karpenter.k8s.aws/instance-gpu-manufacturer";
pub const ACCELERATORS: &str = "karpenter.k8s.aws/instance-accelerator-count";

/// Whether Karpenter takes its value from the instance. That of any other label is the NodePool's own choice.
pub fn is_well_known(key: &str) -> bool {
    [ARCH, OS, WINDOWS_BUILD, ZONE, ZONE_ID, CAPACITY_TYPE, INSTANCE_TYPE, "topology.kubernetes.io/region"]
        .contains(&key)
        || key.starts_with("karpenter.k8s.aws/")
}
