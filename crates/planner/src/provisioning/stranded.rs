//! Starts replacements for the pods that Kubernetes leaves on dead nodes.

use model::{Code, Pod, Reason, Symbol};
use rustc_hash::FxHashMap;

use crate::{
    eviction::surge,
    plan::{builder::PlanBuilder, step::Step},
    state::{cluster::ClusterState, stranded_pods::may_act},
};

/// Makes a Deployment start another pod for each stranded pod that now has room elsewhere. The old pod is not stopped,
/// since it may still be serving, and it returns to its ReplicaSet if its node recovers.
pub(crate) fn replace_stranded(cluster_state: &ClusterState<'_>, pods: &[&Pod], builder: &mut PlanBuilder) {
    let mut released = FxHashMap::<(&Symbol, &Symbol), u32>::default();
    for pod in cluster_state.snapshot.pods.released().filter(|pod| !cluster_state.snapshot.is_terminating(pod)) {
        pod.released.iter().for_each(|own| *released.entry((&pod.key.namespace, &own.replica_set)).or_default() += 1);
    }
    // Limit the releases per ReplicaSet. If the replacements' nodes die too, the pods may be the cause.
    let may_release = |pod: &&&Pod| {
        let replicas =
            pod.controller().and_then(|id| cluster_state.snapshot.controllers.get(&id)).map_or(0, |own| own.replicas);
        let so_far = pod.owner.as_ref().and_then(|owner| released.get(&(&pod.key.namespace, &owner.name)));
        so_far.is_none_or(|count| count / 2 < replicas)
            && surge::asks_to_surge(cluster_state.snapshot, pod) != Some(false)
    };
    for pod in pods.iter().filter(may_release) {
        let state_node =
            pod.node.as_ref().and_then(|node| cluster_state.nodes.index.get(node)).map(|&at| &cluster_state.nodes[at]);
        let release = state_node
            .filter(|state_node| state_node.notice.is_none() && may_act(cluster_state, state_node))
            .and(surge::release(cluster_state.snapshot, pod).ok());
        if let Some(release) = release {
            let reason = Reason::new(Code::NotReady, "its node is not Ready, and Kubernetes has not evicted it");
            builder.act(Step::ReleasePod { pod: pod.key.clone(), uid: pod.uid.clone(), release }, reason, Vec::new());
        }
    }
}
