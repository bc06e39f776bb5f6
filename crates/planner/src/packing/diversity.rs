//! Keeps a packing from putting all of a workload's replicas on one spot offering.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    packing::demand::PodEquivalenceGroup,
    state::{
        cluster::ClusterState,
        flexible::concentration::{sole_offering, workload},
    },
};

struct Workload {
    pod_groups: Vec<usize>,
    /// How many of its pods are to be placed.
    pods: usize,
    /// The spot offering of the replicas that stay where they are. `None` if there are no such replicas.
    staying: Option<usize>,
}

/// The workloads that could end up on one spot offering, by pod group.
#[derive(Default)]
pub(crate) struct Diversity {
    workloads: Vec<Workload>,
    positions: FxHashMap<usize, usize>,
}

impl Diversity {
    pub fn of(cluster_state: &ClusterState<'_>, pod_groups: &[PodEquivalenceGroup<'_>]) -> Self {
        let (mut diversity, mut members) = (Self::default(), FxHashMap::<_, Vec<usize>>::default());
        if !cluster_state.pools.iter().any(|group| group.diversifies()) {
            return diversity;
        }
        for (at, pod_group) in pod_groups.iter().enumerate() {
            workload(pod_group.pods[0]).into_iter().for_each(|own| members.entry(own).or_default().push(at));
        }
        for ((namespace, owner), own) in members {
            let pods = own.iter().flat_map(|&at| &pod_groups[at].pods);
            let moving = FxHashSet::from_iter(pods.clone().filter(|pod| pod.node.is_some()).map(|pod| &pod.key));
            let others = cluster_state.snapshot.pods.of_owner(namespace, owner);
            let mut places = others
                .filter(|pod| !moving.contains(&pod.key) && !cluster_state.snapshot.is_terminating(pod))
                .filter_map(|pod| Some(&cluster_state.nodes[*cluster_state.nodes.index.get(pod.node.as_ref()?)?]))
                .map(|state_node| cluster_state.spot_offering(state_node.pool))
                .peekable();
            let (is_alone, pods) = (places.peek().is_none(), pods.count());
            let staying = sole_offering(places);
            if staying.is_some() || (is_alone && pods > 1) {
                diversity.positions.extend(own.iter().map(|&at| (at, diversity.workloads.len())));
                diversity.workloads.push(Workload { pod_groups: own, pods, staying });
            }
        }
        diversity
    }

    /// The most pods of the group that one spot node should take.
    pub fn most_per_node(&self, pod_group: usize) -> u32 {
        let own = self.positions.get(&pod_group).map(|&at| &self.workloads[at]).filter(|own| own.staying.is_none());
        own.map_or(u32::MAX, |own| own.pods.div_ceil(2) as u32)
    }

    /// If the group's next pod is its workload's last: the spot offering that all the others are on. `placed` has the
    /// pod group and the spot offering of each placement.
    pub fn forbidden(
        &self,
        pod_group: usize,
        pod_groups: &[PodEquivalenceGroup<'_>],
        placed: impl Iterator<Item = (usize, impl Fn() -> Option<usize>)>,
    ) -> Option<usize> {
        let at = *self
            .positions
            .get(&pod_group)
            .filter(|_| pod_groups[pod_group].placed + 1 == pod_groups[pod_group].pods.len())?;
        let own = &self.workloads[at];
        if own.pod_groups.iter().map(|&member| pod_groups[member].placed).sum::<usize>() + 1 != own.pods {
            return None;
        }
        let placed = placed.filter(|(member, _)| {
            *member == pod_group || (own.pod_groups.len() > 1 && self.positions.get(member) == Some(&at))
        });
        sole_offering(
            own.staying.map(Some).into_iter().chain(placed.take(own.pods - 1).map(|(_, offering)| offering())),
        )
    }
}
