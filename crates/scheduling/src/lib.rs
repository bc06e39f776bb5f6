//! A model of kube-scheduler's default profile: where a pod fits, why it does not, and which node it would get.
//!
//! A [`Cluster`] is a simulation in which nodes and pods can be added and removed. Pods of one shape share their work:
//! selectors are evaluated once per shape, node filters are bitsets, and the counts behind affinity and spread are
//! updated as pods move instead of being recounted.

mod cache;
mod cluster;
mod devices;
mod failure;
mod filter;
mod fit;
mod made_nodes;
mod node_info;
mod score;
mod template_nodes;
mod topology;
mod volumes;

pub use cache::ClusterCache;
pub use cluster::{Cluster, PodInfo};
pub use failure::FilterFailure;
pub use filter::FilterState;
pub use fit::{FitResult, NewNode, judge};
pub use node_info::{NodeId, NodeInfo};
pub use template_nodes::TemplateNodes;
