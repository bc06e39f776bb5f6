//! Bin packing with priced bins of several sizes. This layer knows nothing about Kubernetes.

mod exact;
pub(crate) mod solutions;
pub(crate) mod solver;
