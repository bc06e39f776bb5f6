//! Which spot offering each node of the simulation has, so that a move does not gather a workload on one of them.

use model::Pod;
use scheduling::{NodeId, PodInfo};

use crate::{
    simulation::{cluster::SchedulingSimulation, relocation::Move},
    state::{
        cluster::ClusterState,
        flexible::concentration::{sole_offering, workload},
    },
};

#[derive(Default)]
pub(crate) struct SpotOfferings {
    by_group: Vec<Option<usize>>,
    by_node: Vec<Option<usize>>,
    node_index: crate::state::node_index::NodeIndex,
}

impl SpotOfferings {
    pub fn of(cluster_state: &ClusterState<'_>) -> Self {
        if !cluster_state.pools.iter().any(|group| group.diversifies()) {
            return Self::default();
        }
        let mut by_node = vec![None; cluster_state.nodes.len()];
        for (at, group) in cluster_state.groups().filter(|(_, group)| group.diversifies()) {
            group.node_ids.iter().for_each(|&node_id| by_node[node_id] = Some(at));
        }
        Self {
            by_group: (0..cluster_state.pools.len()).map(|at| cluster_state.spot_offering(Some(at))).collect(),
            by_node,
            node_index: cluster_state.nodes.index.clone(),
        }
    }
}

impl<'a> SchedulingSimulation<'a> {
    pub fn spot_offering(&self, node_id: NodeId) -> Option<usize> {
        let upcoming = || *self.spot.by_group.get(self.upcoming.iter().find(|(own, _)| *own == node_id)?.1)?;
        self.spot.by_node.get(node_id).copied().unwrap_or_else(upcoming)
    }

    /// If the pod is the last of its workload to leave `source`: the one spot offering that all the others are on. A
    /// replica on another node that is being emptied could end up anywhere, so it does not count as being elsewhere.
    pub fn offering_of_siblings(
        &self,
        pod: &'a Pod,
        source: NodeId,
        moving: &[(&'a Pod, PodInfo)],
        moved: &[Move<'a>],
    ) -> Option<usize> {
        let own @ (namespace, owner) = workload(pod).filter(|_| !self.spot.by_group.is_empty())?;
        if moving[moved.len() + 1..].iter().any(|(later, _)| workload(later) == Some(own)) {
            return None;
        }
        let siblings = self.pods.of_owner(namespace, owner).filter(|other| other.stops_by.is_none());
        let nodes = siblings.filter_map(|other| self.spot.node_index.get(other.node.as_ref()?).copied());
        let staying = nodes.filter(|&node_id| node_id != source && !self.closed[node_id]);
        let arrived = moved.iter().filter(|step| workload(step.pod) == Some(own)).map(|step| step.node_id);
        sole_offering(staying.chain(arrived).map(|node_id| self.spot_offering(node_id)))
    }
}
