//! Detects many nodes failing together, which points to a cause that replacing the nodes would not fix.

use std::{collections::BTreeMap, time::Duration};

use model::{Code, Reason, Symbol};

use crate::{
    plan::builder::PlanBuilder,
    state::{node::StateNode, pool::PoolState, state_nodes::StateNodes},
};

/// A node without a provider may be a leftover Node object. After this long NotReady, the node is no longer counted.
const ABANDONED_AFTER: Duration = Duration::from_hours(1);

/// A user's request may start during a mass failure, and must not end the mass failure merely by starting.
fn counts_as_failed(state_node: &StateNode<'_>) -> bool {
    let request = state_node.operation.filter(|operation| operation.spec.cause == Code::Requested);
    let failed_before =
        request.zip(state_node.unhealthy.as_ref()).is_some_and(|(own, (_, since))| *since < own.spec.started);
    state_node.has_failed() || (failed_before && !state_node.machine_is_deleting())
}

fn is_mass_failure(zone: Option<&Symbol>, failed: usize, all: usize) -> bool {
    (failed > 3 && failed * 3 >= all) || (zone.is_none() && failed >= 2 && failed * 2 > all)
}

/// The zones in which nodes are failing together. `None` is the whole cluster.
pub(crate) fn failing_places<'a>(
    state_nodes: &StateNodes<'a>,
    pools: &[PoolState<'a>],
    builder: &mut PlanBuilder,
) -> BTreeMap<Option<&'a Symbol>, Reason> {
    if state_nodes.samples().filter(|(state_node, _)| counts_as_failed(state_node)).count() < 2 {
        return BTreeMap::new();
    }
    let mut counts: BTreeMap<Option<&Symbol>, (usize, usize)> = BTreeMap::new();
    for (state_node, nodes) in state_nodes.samples().filter(|(own, _)| !own.machine_is_gone && !own.is_virtual()) {
        if state_node.is_reclaimed(state_node.pool.map(|pool| &pools[pool].config)) {
            continue;
        }
        let is_unmanaged = state_node.pool.is_none_or(|pool| pools[pool].spec.provider.is_none());
        if is_unmanaged && !state_node.node.ready && builder.reached(state_node.node.ready_changed + ABANDONED_AFTER) {
            continue;
        }
        for place in [None].into_iter().chain(state_node.node.zone().map(Some)) {
            let (failed, all) = counts.entry(place).or_default();
            *failed += usize::from(counts_as_failed(state_node));
            *all += nodes as usize;
        }
    }
    counts.retain(|zone, (failed, all)| is_mass_failure(*zone, *failed, *all));
    let described = counts.into_iter().map(|(zone, (failed, all))| {
        let place = zone.map_or("the cluster".into(), |zone| format!("zone {zone}"));
        (zone, Reason::new(Code::MassFailure, format!("{failed} of {all} nodes in {place} are unhealthy")))
    });
    described.collect()
}
