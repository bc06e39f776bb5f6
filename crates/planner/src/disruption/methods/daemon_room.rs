//! Makes room for a DaemonSet pod that does not fit on a new node, because other pods got there first.
//!
//! That happens if the DaemonSet selects a label that the node gets late. The node is cordoned first, so that no other
//! pod takes the room.

use std::cmp::Reverse;

use model::{Code, Effect, Pod, Reason, Resources, Taint, Time, well_known};
use rustc_hash::FxHashMap;
use scheduling::NodeId;

use crate::{
    disruption::{
        budget::BudgetClass,
        controller::{DisruptionController, is_free},
    },
    eviction::{blockers, evictor::EvictOptions, pdb::managed_budget, policy::DrainPolicy, surge},
    plan::{builder::PlanBuilder, mode::PlanMode},
    simulation::relocation::Spreads,
    state::{
        daemons::WAIT_FOR_DAEMONS,
        node::{NodePhase, StateNode},
    },
};

/// A pod that would not be evicted to save money is not evicted for this either.
pub(super) const POLICY: DrainPolicy = DrainPolicy { deletes: false, ..DrainPolicy::FOR_COST };

/// Returns the nodes to cordon, each with the time at which the cordon ends.
pub(crate) fn plan(
    controller: &mut DisruptionController<'_, '_>,
    builder: &mut PlanBuilder,
) -> FxHashMap<NodeId, Time> {
    let (cluster_state, mut cordons) = (controller.cluster_state, FxHashMap::default());
    let is_refused = |pod: &&Pod| pod.unschedulable && pod.nominated_node.is_none();
    let mut refused = Vec::from_iter(cluster_state.snapshot.pods.pending_daemons().filter(is_refused));
    refused.dedup_by(|one, other| (&one.shape, &one.owner) == (&other.shape, &other.owner));
    if refused.is_empty() || cluster_state.mode == PlanMode::Preview {
        return cordons;
    }
    let daemon_sets = std::collections::BTreeSet::from_iter(refused.iter().filter_map(|pod| pod.controller()));
    let is_new = |at: &NodeId| {
        cluster_state.now < cluster_state.nodes.created(*at) + cluster_state.settings.max_node_provision_time
    };
    for node_id in (0..cluster_state.nodes.len()).filter(is_new) {
        let state_node = &cluster_state.nodes[node_id];
        let (node, end) =
            (state_node.node, state_node.node.meta.created + cluster_state.settings.max_node_provision_time);
        if state_node.phase != NodePhase::Usable || !is_free(state_node, builder) {
            continue;
        }
        if daemon_sets.iter().all(|owner| state_node.pods.has_pod_of(&owner.key)) {
            continue;
        }
        let mut daemons = Vec::from_iter(refused.iter().copied().filter(|pod| could_join(pod, state_node)));
        daemons.dedup_by_key(|pod| pod.controller());
        let Some(daemon) = daemons.first().filter(|_| !builder.reached(end)) else { continue };
        let stored = node.state.as_ref().and_then(|state| state.daemons_until);

        let mut free = node.allocatable.clone();
        free.add(&state_node.pods.requests, -1);
        daemons.iter().for_each(|pod| free.add(&pod.shape.requests, -1));
        if is_enough(&free) {
            let until = stored.map(|until| until.min(builder.now + WAIT_FOR_DAEMONS));
            cordons.extend(until.filter(|until| !builder.reached(*until)).map(|until| (node_id, until)));
            continue;
        }
        let stopping = state_node.pods.iter().filter(|pod| cluster_state.snapshot.is_terminating(pod));
        stopping.for_each(|pod| free.add(&pod.shape.requests, 1));
        let Some(victims) = choose_victims(controller, node_id, free, builder) else { continue };
        cordons.insert(node_id, end);
        let reason = Reason::new(Code::RoomForDaemonSet, format!("to make room for {} on {}", daemon.key, node.name));
        let evict_options = evict_options(reason, "RoomForDaemonSet");
        for pod in victims.into_iter().filter(|_| node.cordoned && stored.is_some()) {
            if controller.pdbs.spend(pod, Some(Time::default()), true).is_ok() {
                evict_options.remove(pod, builder);
            }
        }
    }
    cordons
}

pub(super) fn evict_options(reason: Reason, event: &'static str) -> EvictOptions<'static> {
    EvictOptions {
        reason,
        event: Some(event),
        grace: &|pod| pod.options.grace,
        deletes: false,
        broken_before: &|_| None,
        keeps_one_ready: true,
        surges: false,
    }
}

/// Whether the DaemonSet's pod is meant for the node, and only room is in the way.
fn could_join(daemon: &Pod, state_node: &StateNode<'_>) -> bool {
    let (node, shape) = (state_node.node, &daemon.shape);
    let mut taken = state_node.pods.with_attachments().flat_map(|pod| &pod.shape.host_ports);
    shape.filter.selects(&node.name, &node.labels)
        && shape.filter.untolerated(&node.taints).is_none()
        && shape.anti_affinity.is_empty()
        && daemon.controller().is_some_and(|owner| !state_node.pods.has_pod_of(&owner.key))
        && !taken.any(|port| shape.host_ports.iter().any(|own| own.conflicts_with(port)))
}

fn is_enough(free: &Resources) -> bool {
    free.iter().all(|(_, amount)| amount >= 0)
}

/// The node's pods that could be evicted now without an outage, those that matter least first.
pub(super) fn movable<'a>(
    controller: &DisruptionController<'_, 'a>,
    node_id: NodeId,
    builder: &mut PlanBuilder,
) -> Vec<&'a Pod> {
    let (cluster_state, pdbs) = (controller.cluster_state, &controller.pdbs);
    let state_node = &cluster_state.nodes[node_id];
    let mut movable = Vec::from_iter(state_node.pods.iter().filter(|pod| {
        blockers::needs_new_place(cluster_state, pod, cluster_state.now)
            && surge::surge(cluster_state.snapshot, pod).is_none()
            && (blockers::of_pod(cluster_state, pdbs, state_node, pod, POLICY, builder))
                .or_else(|| blockers::outage(cluster_state, pdbs, pod))
                .or_else(|| pdbs.is_spent(pod).or_else(|| pdbs.is_only_ready(pod)).or_else(|| pdbs.is_last_ready(pod)))
                .is_none()
    }));
    movable.sort_by_key(|pod| (pod.shape.priority, pod.shape.requests.bulk(), Reverse(pod.created)));
    movable
}

/// Few of the pods, whose requests make up for the negative amounts in `free`.
pub(super) fn fewest(mut movable: Vec<&Pod>, mut free: Resources) -> Option<Vec<&Pod>> {
    let mut victims = Vec::new();
    while !is_enough(&free) {
        let helps = |pod: &&Pod| free.iter().any(|(name, amount)| amount < 0 && pod.shape.requests.get(name) > 0);
        let suffices = |pod: &&Pod| free.iter().all(|(name, amount)| amount + pod.shape.requests.get(name) >= 0);
        let victim = movable.remove(movable.iter().position(suffices).or_else(|| movable.iter().rposition(helps))?);
        free.add(&victim.shape.requests, 1);
        victims.push(victim);
    }
    Some(victims)
}

/// Few and small pods whose eviction leaves nothing short, and that have somewhere to go.
fn choose_victims<'a>(
    controller: &mut DisruptionController<'_, 'a>,
    node_id: NodeId,
    free: Resources,
    builder: &mut PlanBuilder,
) -> Option<Vec<&'a Pod>> {
    let cluster_state = controller.cluster_state;
    let (state_node, planned) = (&cluster_state.nodes[node_id], Some(BudgetClass::Planned));
    if is_enough(&free) {
        return Some(Vec::new());
    }
    let activity = POLICY.disruption_reason.activity();
    let refusal = (cluster_state.halt.clone())
        .or_else(|| blockers::veto(cluster_state, state_node, POLICY))
        .or_else(|| controller.node_budget.refusal(cluster_state, node_id, planned, activity, builder));
    // A database's operator may answer a cordon with a failover.
    let is_watched = state_node.pods.iter().any(|pod| managed_budget(cluster_state.snapshot, pod).is_some());
    (refusal.is_none() && !is_watched).then_some(())?;

    let cordon = Taint::new(well_known::UNSCHEDULABLE_TAINT, "", Effect::NoSchedule);
    let mut movable = movable(controller, node_id, builder);
    movable.retain(|pod| !pod.shape.filter.tolerates(&cordon));
    let victims = fewest(movable, free)?;
    let (simulation, is_victim) =
        (&mut controller.simulation, |pod: &Pod| victims.iter().any(|own| own.key == pod.key));
    let destinations = simulation.usable(cluster_state);
    simulation.relocate_or_grow(cluster_state, node_id, is_victim, &destinations, Spreads::Required).ok()?;
    controller.node_budget.take(cluster_state, node_id, planned);
    Some(victims)
}
