//! Finds the pools that fit each pod group and at what cost, and sorts the hardest groups to place first.

use std::{cmp::Reverse, rc::Rc};

use rustc_hash::FxHashMap;
use scheduling::{Cluster, NodeId};

use crate::{
    packing::demand::PodEquivalenceGroup,
    state::{cluster::ClusterState, devices, template::dominant_share},
};

/// By pool: whether one such pod fits on a new node. And the cost of such a pod on the pool where it is cheapest.
fn of_group(
    cluster_state: &ClusterState<'_>,
    cluster: &mut Cluster<'_>,
    pod_group: &PodEquivalenceGroup<'_>,
    samples: &[NodeId],
) -> (Rc<[bool]>, f64) {
    let (pools, shape, filter_state) =
        (&cluster_state.pools, pod_group.shape(), cluster.pre_filter(&pod_group.pod_info));
    let new_nodes = || pools.iter().zip(samples);
    let mut hostable =
        Vec::from_iter(new_nodes().map(|(pool, &own)| pool.template.is_known() && filter_state.has_room(own)));

    // A pool without a price must not make a pod look cheap, but must still rank large pods above small pods.
    let unknown_price = if pools.iter().any(|pool| pool.template.price.is_some()) { 1e9 } else { 1.0 };
    let values = new_nodes().zip(&hostable).filter(|(_, hostable)| **hostable).map(|((pool, &node_id), _)| {
        let claimed = match devices::count(&pool.template.base().devices) {
            0 => 0.0,
            devices => cluster_state.snapshot.devices.least_for(shape) as f64 / devices as f64,
        };
        let price = pool.template.weight.map_or(unknown_price, |price| price.0.max(1) as f64);
        price * dominant_share(&shape.requests, cluster.free(node_id)).max(claimed)
    });
    let value = values.fold(1e12, f64::min);

    for (at, special) in pools.iter().enumerate().filter(|(_, pool)| pool.is_special) {
        let is_ordinary = |other: &&usize| !pools[**other].is_special && pools[**other].exclusion.is_none();
        hostable[at] &= !pools[special.owner].groups.iter().filter(is_ordinary).any(|&other| hostable[other]);
    }
    (hostable.into(), value)
}

/// `samples` has an empty new node of each pool.
pub(super) fn appraise(
    cluster_state: &ClusterState<'_>,
    cluster: &mut Cluster<'_>,
    pod_groups: &mut [PodEquivalenceGroup<'_>],
    samples: &[NodeId],
) {
    let mut by_size = FxHashMap::<_, (usize, (Rc<[bool]>, f64))>::default();
    for pod_group in pod_groups.iter_mut() {
        let (shape, next) = (pod_group.shape(), by_size.len());
        (pod_group.hostable, pod_group.value) = if cluster.needs_only_resources(&pod_group.pod_info) {
            let new = || (next, of_group(cluster_state, cluster, pod_group, samples));
            let (class, appraisal) = by_size.entry((&shape.requests, &shape.filter)).or_insert_with(new);
            pod_group.size_class = Some(*class);
            appraisal.clone()
        } else {
            of_group(cluster_state, cluster, pod_group, samples)
        };
    }
    pod_groups.sort_by_cached_key(|pod_group| {
        let (shape, choices) = (pod_group.shape(), pod_group.hostable.iter().filter(|hostable| **hostable).count());
        // Pods with a pod affinity come after the pods they follow. Positive floats sort in the order of their bits.
        (Reverse(shape.priority), !shape.affinity.is_empty(), choices, Reverse(pod_group.value.to_bits()))
    });
}
