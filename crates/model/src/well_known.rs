//! Label, taint and annotation keys with a fixed meaning.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const LEGACY_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const LEGACY_REGION: &str = "failure-domain.beta.kubernetes.io/region";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const LEGACY_INSTANCE_TYPE: &str = "beta.kubernetes.io/instance-type";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

pub const GPU: &str = "nvidia.com/gpu";

/// Every key under this prefix belongs to Poolwright.
pub const PREFIX: &str = "poolwright.dev/";
pub const POOL_LABEL: &str = "poolwright.dev/pool";
pub const STATE_ANNOTATION: &str = "poolwright.dev/state";
pub const UNNEEDED_TAINT: &str = "poolwright.dev/unneeded";
pub const REMOVING_TAINT: &str = "poolwright.dev/removing";

/// How Kapsule, EKS, eksctl, GKE, AKS, Karpenter and Cluster API name a node's pool.
pub const FOREIGN_POOL_LABELS: [&str; 8] = [
    "k8s.scaleway.com/pool-name",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "cluster.x-k8s.io/deployment-name",
];
