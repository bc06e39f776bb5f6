//! The largest cluster that Kubernetes supports.

pub const NODES: u64 = 5000;
pub const PODS: u64 = 150_000;
pub const CONTAINERS: u64 = 300_000;
pub const PODS_ON_A_NODE: u64 = 110;
/// From this share of one of the first three, it is time to warn.
pub const NEAR_PERCENT: u64 = 80;
