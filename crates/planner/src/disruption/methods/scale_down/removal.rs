//! Which nodes to remove, and why the others stay.

use std::collections::BTreeSet;

use model::{Code, OperationType, Reason};
use scheduling::NodeId;

use crate::{
    disruption::{
        controller::{DisruptionCommand, DisruptionController},
        methods::{
            scale_down::{
                candidates::{self, Candidate},
                consolidation::{search::SwapCandidate, swaps},
                limits::{ScaleDownLimits, delay},
                worth::Effort,
            },
            unregistered,
        },
    },
    eviction::blockers,
    plan::{builder::PlanBuilder, disruption_reason::is_for_cost},
    simulation::{headroom::PlaceholderPods, relocation::Spreads},
    state::{
        cluster::surplus,
        node::{NodePhase, StateNode},
    },
};

/// Returns the unneeded nodes. Their unneeded timers run, and new pods avoid them.
pub(crate) fn plan<'a>(
    controller: &mut DisruptionController<'_, 'a>,
    placeholders: &'a [PlaceholderPods],
    seeks_savings: bool,
    builder: &mut PlanBuilder,
) -> BTreeSet<NodeId> {
    let cluster_state = controller.cluster_state;
    unregistered::clean_up(cluster_state, builder);
    let must_shrink =
        cluster_state.node_pools().any(|(_, pool)| surplus(cluster_state, pool, pool.staying()).is_some())
            || cluster_state.not_at_rest().any(|(_, state_node)| matches!(state_node.phase, NodePhase::NeverUsable(_)));
    if !seeks_savings && !must_shrink {
        let is_unneeded = |&node_id: &NodeId| {
            let state_node = &cluster_state.nodes[node_id];
            state_node.node.unneeded_since().is_some()
                && !controller.simulation.promised[node_id]
                && state_node.operation.is_none()
                && cluster_state.pool_of(state_node).is_some_and(|pool| pool.unmanaged_reason.is_none())
        };
        return cluster_state.not_at_rest().map(|(node_id, _)| node_id).filter(is_unneeded).collect();
    }
    controller.simulation.place_placeholders(cluster_state, placeholders);
    let mut unneeded = BTreeSet::new();
    let mut keep = |builder: &mut PlanBuilder, node_id: NodeId, reason: Reason, timer_runs: bool| {
        let node = cluster_state.nodes[node_id].node;
        // These reasons are short-lived and often caused by our own drains, so they do not reset the node's timer.
        let passing = matches!(
            reason.code,
            Code::IncompleteView
                | Code::ProviderUnavailable
                | Code::PdbBlocks
                | Code::LastReadyReplica
                | Code::RolloutUnderWay
        );
        if timer_runs || (passing && node.unneeded_since().is_some()) {
            unneeded.insert(node_id);
        }
        builder.plan.kept.push((node.name.clone(), reason));
    };

    let mut candidates = Vec::new();
    // Only commands show why a well-used node stays, and their plans mark no node as being at rest.
    let is_well_used = |own: &StateNode<'_>| candidates::is_well_used(cluster_state, own);
    for node_id in (0..cluster_state.nodes.len())
        .filter(|&at| must_shrink || !cluster_state.nodes.rests_well_used(at, is_well_used))
    {
        match candidates::assess(cluster_state, &controller.pdbs, node_id, builder) {
            Ok(candidate) => candidates.push(candidate),
            Err(reason) => keep(builder, node_id, reason, false),
        }
    }
    let order = candidates::in_order(cluster_state, &candidates, &[]);

    // Pods move to the nodes that are least likely to be removed.
    let mut may_go = vec![false; cluster_state.nodes.len()];
    candidates.iter().for_each(|candidate| may_go[candidate.node_id] = true);
    let mut others = if candidates.is_empty() { Vec::new() } else { controller.simulation.usable(cluster_state) };
    others.retain(|&node_id| {
        !may_go[node_id] && cluster_state.nodes.unless_at_rest(node_id).is_none_or(|own| own.operation.is_none())
    });
    let destinations_for = |order: &[&Candidate<'_>]| {
        let last_to_go = order
            .iter()
            .rev()
            .map(|candidate| candidate.node_id)
            .filter(|&node_id| cluster_state.nodes[node_id].phase == NodePhase::Usable);
        Vec::from_iter(others.iter().copied().chain(last_to_go))
    };
    let destinations = destinations_for(&order);
    controller.simulation.forget_hints();

    let (mut down_limits, mut started, mut swap_candidates) =
        (ScaleDownLimits::new(cluster_state, builder), Vec::new(), Vec::new());
    let mut empty_left = vec![0; cluster_state.pools.len()];
    order
        .iter()
        .filter(|candidate| candidate.is_empty())
        .for_each(|candidate| empty_left[cluster_state.pools[candidate.pool].owner] += 1);
    // The nodes whose pods no longer fit elsewhere, and the destinations as they will be once their timers are cleared.
    let (mut needed_again, mut next_destinations) = (Vec::new(), None);
    for candidate in order {
        let (node_id, state_node, simulation) =
            (candidate.node_id, &cluster_state.nodes[candidate.node_id], &mut controller.simulation);
        let proof = down_limits.cause(cluster_state, candidate).and_then(|cause| {
            if simulation.promised[node_id] {
                return Err(Reason::new(Code::NeededForPods, "pods that are pending or moving will need it"));
            }
            let kept = cluster_state.history.kept_for_headroom.get(cluster_state.pools[candidate.pool].name());
            if cause.code == Code::Empty
                && kept.is_some_and(|kept| empty_left[cluster_state.pools[candidate.pool].owner] <= *kept)
            {
                let message = "each time that such a node was removed, another was bought for headroom";
                return Err(Reason::new(Code::Headroom, message));
            }
            let now = builder.now;
            // Headroom does not keep a pool above its size or maximum.
            let moves = |pod: &model::Pod| {
                blockers::needs_new_place(cluster_state, pod, now)
                    && (is_for_cost(cause.code) || !PlaceholderPods::is(pod))
            };
            let spreads = if is_for_cost(cause.code) { Spreads::Kept } else { Spreads::Required };
            // Start no timer that the next scan would clear, or two nodes could pass one back and forth.
            if !needed_again.is_empty() && state_node.node.unneeded_since().is_none() {
                let next = next_destinations.get_or_insert_with(|| {
                    destinations_for(&candidates::in_order(cluster_state, &candidates, &needed_again))
                });
                simulation.try_relocate(node_id, moves, next, spreads).map_err(|stuck| stuck.reason())?;
            }
            let mut moved = simulation.relocate(node_id, moves, &destinations, spreads);
            // Marking a node unneeded changes the candidate order, which can make its pods stop fitting. Retry in the
            // earlier order before clearing the timer.
            if moved.is_err() && state_node.node.unneeded_since().is_some() {
                let as_before = destinations_for(&candidates::in_order(cluster_state, &candidates, &[node_id]));
                if as_before != destinations {
                    simulation.forget_hints();
                    moved = simulation.relocate(node_id, moves, &as_before, spreads);
                    simulation.forget_hints();
                }
                if moved.is_err() {
                    needed_again.push(node_id);
                    next_destinations = None;
                }
            }
            moved.map(|_| cause).map_err(|stuck| stuck.reason())
        });
        let cause = match proof {
            Ok(cause) => cause,
            Err(reason)
                if cluster_state.consolidates(state_node)
                    && candidate.saving.is_ok()
                    && matches!(
                        reason.code,
                        Code::NoPlaceToMovePods | Code::ZoneSpread | Code::SpotShare | Code::SpotConcentration
                    ) =>
            {
                let effort = Effort::of(cluster_state, candidate.pods.iter().copied());
                swap_candidates.push(SwapCandidate {
                    candidate: candidate.clone(),
                    effort,
                    reason,
                    is_unneeded: false,
                });
                continue;
            }
            Err(reason) => {
                keep(builder, node_id, reason, false);
                continue;
            }
        };

        down_limits.remove(cluster_state, candidate);
        empty_left[cluster_state.pools[candidate.pool].owner] -= u32::from(candidate.is_empty());
        let (code, command) =
            (cause.code, DisruptionCommand::new(node_id, candidate.pool, OperationType::Remove, cause));
        match delay(cluster_state, candidate, code, builder).or_else(|| controller.delay(&command, builder)) {
            // Keep an existing timer. A timer puts a node first in line, so clearing it here would make two nodes pass
            // it back and forth.
            Some(reason) => {
                keep(builder, node_id, reason, is_for_cost(code) || state_node.node.unneeded_since().is_some())
            }
            None => {
                started.extend(is_for_cost(code).then_some(node_id));
                controller.start(command, builder);
            }
        }
    }
    if !swap_candidates.is_empty() {
        swaps::plan(controller, &mut down_limits, &mut swap_candidates, builder);
    }
    for SwapCandidate { candidate, reason, is_unneeded, .. } in swap_candidates {
        keep(builder, candidate.node_id, reason, is_unneeded);
    }
    if let Some(time) = cluster_state.next_saving.get() {
        builder.reached(time);
    }
    // Keep the timers of these nodes, in case their operations fail to be stored.
    unneeded.extend(started);
    unneeded
}
