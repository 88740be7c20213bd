//! The resources that an instance type has, and that a plugin must register on its node.

pub const ACCELERATORS: [&str; 5] =
    ["nvidia.com/gpu", "amd.com/gpu", "aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "habana.ai/gaudi"];

/// Any other comes from a NodeOverlay, which Karpenter applies only to the NodeClaims of a NodePool.
pub fn is_known(resource: &str) -> bool {
    ACCELERATORS.contains(&resource) || resource.starts_with("vpc.amazonaws.com/")
}
