//! Which pool, group and machine each node belongs to.

use model::{Node, OfferingRef, well_known};

use crate::{
    plan::mode::PlanMode,
    state::{node_index::NodeIndex, pool::PoolState},
};

/// The position of a machine's group among the pools, and that of the machine in its group.
#[derive(Clone, Copy)]
pub(crate) struct MachineMatch(u32, u32);

impl MachineMatch {
    pub fn group(self) -> usize {
        self.0 as usize
    }

    pub fn position(self) -> usize {
        self.1 as usize
    }
}

/// By node: its machine.
pub(crate) fn match_machines(index: &NodeIndex, pools: &[PoolState<'_>]) -> Vec<Option<MachineMatch>> {
    let mut matches = vec![None; index.by_name.len()];
    for (pool, at) in pools.iter().zip(0..).filter(|(pool, _)| !pool.is_duplicate()) {
        for (machine, position) in pool.group.iter().flat_map(|group| &group.machines).zip(0..) {
            // If two nodes have the same providerID, neither is matched to the machine.
            if let Some(node_id) = machine.provider_id.as_ref().and_then(|id| index.only_with(id)) {
                matches[node_id] = Some(MachineMatch(at, position));
            }
        }
    }
    matches
}

/// The group of a node that matches no machine. The first `node_pools` of `pools` are the NodePools.
pub(crate) fn group_by_labels(
    node: &Node,
    pools: &[PoolState<'_>],
    node_pools: usize,
    mode: PlanMode,
) -> Option<usize> {
    let label = node.labels.get(well_known::POOL_LABEL);
    let at = pools[..node_pools].binary_search_by(|pool| Some(pool.name()).cmp(&label)).ok().or_else(|| {
        let group = node.foreign_pool.as_ref().filter(|_| mode == PlanMode::Preview)?;
        pools.iter().position(|pool| pool.group_name == *group)
    })?;
    let pool = &pools[at];
    let offering = pool.is_flexible().then(|| OfferingRef::of_node(node, &pool.group_name)).flatten();
    let within = offering.and_then(|own| pool.groups.iter().copied().find(|&at| pools[at].group_name == own.group));
    within.or(Some(at))
}
