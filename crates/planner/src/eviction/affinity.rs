//! Pods that a required pod affinity keeps on the same node. A *follower* must run beside its *leader*.

use model::{Pod, PodRole, Pods, Snapshot};

/// The pods on the same node that this pod must run beside, directly or through other leaders.
pub(crate) fn leaders<'a>(pods: &'a Pods, pod: &Pod) -> Vec<&'a Pod> {
    let Some(node) = pod.node.as_ref().filter(|_| !pod.shape.affinity.is_empty()) else { return Vec::new() };
    let (mut found, mut rest): (Vec<&Pod>, Vec<&Pod>) = pods.on(node).iter().partition(|other| follows(pod, other));
    let mut at = 0;
    while let Some(&leader) = found.get(at) {
        found.extend(rest.extract_if(.., |other| follows(leader, other)));
        at += 1;
    }
    found
}

/// Selects the pod and those that must go to the same node: its leaders, and replicas that need one another.
pub(crate) fn together_with<'a>(pods: &'a Pods, pod: &'a Pod) -> impl Fn(&Pod) -> bool + 'a {
    let leaders = leaders(pods, pod);
    move |other| {
        let is_needed = pod.needs_to_be_beside(other) || leaders.iter().any(|leader| leader.key == other.key);
        other.key == pod.key || (other.role == PodRole::Ordinary && is_needed)
    }
}

fn follows(pod: &Pod, other: &Pod) -> bool {
    pod.needs_to_be_beside(other) && !other.needs_to_be_beside(pod)
}

/// A leader of this pod that is moving between nodes. This pod's destination is unknown until the leader is bound.
pub(crate) fn moving_leader<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<&'a Pod> {
    pod.node.as_ref().filter(|_| !pod.shape.affinity.is_empty())?;
    let leaders = leaders(&snapshot.pods, pod);
    let leaving = leaders.iter().copied().filter(|other| snapshot.is_terminating(other) || other.released.is_some());
    let pending = snapshot.pods.pending().filter(|other| !other.unschedulable && !other.gated);
    let is_followed = |other: &&Pod| follows(pod, other) || leaders.iter().any(|leader| follows(leader, other));
    leaving.chain(pending.filter(is_followed)).next()
}

/// Whether the pod's workload must share one node, so that no replica can start elsewhere until all have stopped.
pub(crate) fn moves_with_its_siblings(snapshot: &Snapshot, pod: &Pod) -> bool {
    let mut siblings = pod.owner.iter().flat_map(|owner| snapshot.pods.of_owner(&pod.key.namespace, owner));
    let shares_devices = snapshot.devices.pinning_claim(&pod.shape).is_some();
    (shares_devices || pod.needs_to_be_beside(pod))
        && siblings.all(|other| other.node.is_none() || other.node == pod.node)
}
