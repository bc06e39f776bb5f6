//! Warns as the cluster nears the largest size that Kubernetes supports.

use model::{Code, Reason, supported};

use crate::{plan::builder::PlanBuilder, state::cluster::ClusterState};

/// Counts machines on order too. The message has no live count, since each change would cause a status write.
pub(crate) fn warning(cluster_state: &ClusterState<'_>, builder: &PlanBuilder) -> Option<Reason> {
    let (pods, ordered) =
        (&cluster_state.snapshot.pods, builder.plan.launches.iter().map(|launch| u64::from(launch.nodes)));
    let sizes = [
        ("nodes", u64::from(cluster_state.totals().nodes) + ordered.sum::<u64>(), supported::NODES),
        ("pods", pods.len() as u64, supported::PODS),
        ("containers", pods.containers(), supported::CONTAINERS),
    ];
    let near = sizes.into_iter().filter(|(_, count, most)| count * 100 >= most * supported::NEAR_PERCENT);
    let mut parts = Vec::from_iter(near.map(|(what, count, most)| match count > most {
        true => format!("more than {most} {what}"),
        false => format!("{}% or more of {most} {what}", supported::NEAR_PERCENT),
    }));
    // Kubelets allow exactly this many pods by default, so warn only above the limit, not near it.
    let is_crowded = pods.crowded_nodes().any(|node| cluster_state.nodes.index.get(node).is_some());
    parts.extend(is_crowded.then(|| format!("more than {} pods on a node", supported::PODS_ON_A_NODE)));
    let message = format!("the cluster is near or beyond what Kubernetes supports, with {}", parts.join(" and "));
    (!parts.is_empty()).then(|| Reason::new(Code::ClusterLimits, message))
}
