//! Vacancies: the places on a swap's new nodes that are kept for the pods of the old nodes.

use std::collections::BTreeMap;

use model::{Pod, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::NodeId;

use crate::state::{cluster::ClusterState, slots::Slot};

#[derive(Clone, Default)]
pub(crate) struct Vacancies {
    by_kind: FxHashMap<Symbol, Vec<NodeId>>,
    pub node_ids: FxHashSet<NodeId>,
}

impl Vacancies {
    pub fn add(&mut self, node_id: NodeId, places: &BTreeMap<Symbol, u32>) {
        for (kind, pods) in places.iter().filter(|(_, pods)| **pods > 0) {
            self.node_ids.insert(node_id);
            self.by_kind.entry(kind.clone()).or_default().extend(std::iter::repeat_n(node_id, *pods as usize));
        }
    }

    pub fn of(&mut self, pod: &Pod) -> Option<&mut Vec<NodeId>> {
        if self.node_ids.is_empty() { None } else { self.by_kind.get_mut(&pod.layout_key()) }
    }
}

/// The places that the slots of swaps still have free, by kind of pod.
pub(crate) fn vacancies(
    cluster_state: &ClusterState<'_>,
    slots: &[Slot<'_>],
    assignments: &[(&Pod, usize)],
) -> Vacancies {
    let mut vacancies = Vacancies::default();
    for (at, slot, node_id) in
        slots.iter().enumerate().filter_map(|(at, slot)| Some((at, slot, slot.node_id.filter(|_| slot.is_for_swap)?)))
    {
        let mut places = slot.pods.clone();
        for pod in cluster_state.nodes[node_id]
            .pods
            .iter()
            .chain(assignments.iter().filter(|(_, own)| *own == at).map(|(pod, _)| *pod))
        {
            places.entry(pod.layout_key()).and_modify(|pods| *pods = pods.saturating_sub(1));
        }
        vacancies.add(node_id, &places);
    }
    vacancies
}
