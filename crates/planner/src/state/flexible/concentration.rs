//! Finds the workloads whose replicas are all on one spot offering, which the provider may reclaim all at once.

use model::{Kind, Owner, Pod, PodRole, Snapshot, Symbol};
use rustc_hash::FxHashMap;

use crate::state::{node::StateNode, pool::PoolState, state_nodes::StateNodes};

/// The workload that the pod is a replica of. A Job serves no traffic.
pub(crate) fn workload(pod: &Pod) -> Option<(&Symbol, &Owner)> {
    let is_replica =
        |owner: &&Owner| owner.kind != Some(Kind::Job) && pod.role == PodRole::Ordinary && pod.released.is_none();
    pod.owner.as_ref().filter(is_replica).map(|owner| (&pod.key.namespace, owner))
}

/// The one spot offering that all of these places have, if they are at least one.
pub(crate) fn sole_offering(mut places: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    places.next()?.filter(|first| places.all(|other| other == Some(*first)))
}

/// Marks one pod of each such workload, on the node that it should leave.
pub(crate) fn mark<'a>(state_nodes: &mut StateNodes<'a>, pools: &[PoolState<'a>], snapshot: &Snapshot) {
    // By workload and offering: how many Ready replicas it has there, and the first of them with its node.
    let mut counts = FxHashMap::<_, (u32, &'a Pod, usize)>::default();
    for (at, group) in pools.iter().enumerate().filter(|(_, group)| group.diversifies()) {
        for &node_id in group.node_ids.iter().filter(|&&node_id| state_nodes[node_id].notice.is_none()) {
            let pods = state_nodes[node_id].pods.iter().filter(|pod| pod.ready && !snapshot.is_terminating(pod));
            for (pod, workload) in pods.filter_map(|pod| Some((pod, workload(pod)?))) {
                counts.entry((workload, at)).or_insert((0, pod, node_id)).0 += 1;
            }
        }
    }
    for (((namespace, owner), _), (ready, pod, node_id)) in counts {
        let wanted = || pod.controller().and_then(|id| snapshot.controllers.get(&id)).map(|own| own.replicas);
        if ready > 1 && wanted() == Some(ready) && snapshot.pods.of_owner(namespace, owner).count() == ready as usize {
            let StateNode { concentrated, is_at_rest, .. } = &mut state_nodes[node_id];
            concentrated.insert(concentrated.partition_point(|other| **other < pod.key), &pod.key);
            *is_at_rest = false;
        }
    }
}
