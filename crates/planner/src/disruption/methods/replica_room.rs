//! Makes room for one pod of a workload whose Ready replicas are all on nodes that are about to be reclaimed.
//!
//! A new machine may take longer than the notice. So a running node is reserved for the pod, and gives up pods of
//! workloads that can spare them. Those wait for the new machines instead.

use std::collections::BTreeMap;

use model::{Code, Pod, Reason, Resources, Symbol, Time};
use rustc_hash::FxHashSet;
use scheduling::{Cluster, NodeId, NodeInfo};

use crate::{
    disruption::{
        controller::{DisruptionController, is_free},
        methods::daemon_room::{self, POLICY},
    },
    eviction::blockers,
    plan::{builder::PlanBuilder, mode::PlanMode},
    provisioning::steering::{self, Steering},
    state::{cluster::ClusterState, flexible::concentration::workload, node::NodePhase, node_config::reserved_taint},
};

type Workload<'a> = (&'a Symbol, &'a model::Owner);

fn siblings<'a>(cluster_state: &ClusterState<'a>, (namespace, owner): Workload<'a>) -> impl Iterator<Item = &'a Pod> {
    let snapshot = cluster_state.snapshot;
    snapshot.pods.of_owner(namespace, owner).filter(|pod| !snapshot.is_terminating(pod))
}

/// One pending pod of each workload that has no replica elsewhere, with the time at which the workload goes down.
fn endangered<'a>(cluster_state: &ClusterState<'a>) -> Vec<(&'a Pod, Time)> {
    let mut deadlines = BTreeMap::new();
    for (state_node, notice) in cluster_state.not_at_rest().filter_map(|(_, own)| Some((own, own.notice?))) {
        for own in cluster_state.interrupted_pods(state_node).filter(|pod| pod.ready).filter_map(workload) {
            deadlines
                .entry((own.0, &own.1.name))
                .and_modify(|(_, last): &mut (_, Time)| *last = notice.deadline.max(*last))
                .or_insert((own, notice.deadline));
        }
    }
    let waiting = |(own, deadline): (Workload<'a>, Time)| {
        let is_safe = siblings(cluster_state, own).any(|pod| pod.node.is_some() && !cluster_state.is_interrupted(pod));
        let pending = siblings(cluster_state, own).filter(|pod| pod.unschedulable && pod.nominated_node.is_none());
        Some((pending.min_by_key(|pod| (pod.created, &pod.key)).filter(|_| !is_safe)?, deadline))
    };
    deadlines.into_values().filter_map(waiting).collect()
}

/// What the node lacks for the pod once its terminating pods are gone, as negative amounts.
fn left_after(cluster_state: &ClusterState<'_>, node_id: NodeId, pod: &Pod) -> Resources {
    let state_node = &cluster_state.nodes[node_id];
    let mut free = state_node.node.allocatable.clone();
    let staying = state_node.pods.iter().filter(|own| !cluster_state.snapshot.is_terminating(own));
    staying.chain([pod]).for_each(|own| free.add(&own.shape.requests, -1));
    free
}

fn victims<'a>(
    controller: &DisruptionController<'_, 'a>,
    node_id: NodeId,
    (pod, deadline): (&Pod, Time),
    spent: &FxHashSet<Workload<'a>>,
    builder: &mut PlanBuilder,
) -> Option<Vec<&'a Pod>> {
    let (cluster_state, mut seen) = (controller.cluster_state, spent.clone());
    let can_spare = |victim: &'a Pod, own: Workload<'a>| {
        let ready = siblings(cluster_state, own).filter(|other| other.ready);
        let (going, safe): (Vec<_>, Vec<_>) = ready.partition(|other| cluster_state.is_interrupted(other));
        // A PDB counts the replicas that are about to be lost as healthy.
        safe.len() > 1 && (going.is_empty() || !controller.pdbs.is_covered(victim))
    };
    let mut movable = daemon_room::movable(controller, node_id, builder);
    movable.retain(|victim| {
        victim.shape.priority <= pod.shape.priority
            && cluster_state.now + victim.options.grace < deadline
            && workload(victim).is_some_and(|own| can_spare(victim, own) && seen.insert(own))
    });
    daemon_room::fewest(movable, left_after(cluster_state, node_id, pod))
}

fn fits_without(cluster: &mut Cluster<'_>, pod: &Pod, node_id: NodeId, victims: &[&Pod]) -> bool {
    let (own, others) = (cluster.pod_info(pod), Vec::from_iter(victims.iter().map(|victim| cluster.pod_info(victim))));
    others.iter().for_each(|other| cluster.unplace(other, node_id));
    let fits = cluster.pre_filter(&own).fits(node_id);
    others.iter().for_each(|other| cluster.place(other, node_id));
    fits
}

pub(crate) fn plan<'a>(
    controller: &mut DisruptionController<'_, 'a>,
    steering: &mut Steering,
    builder: &mut PlanBuilder,
) {
    let (cluster_state, mut spent) = (controller.cluster_state, FxHashSet::default());
    if cluster_state.mode == PlanMode::Preview || cluster_state.halt.is_some() || !cluster_state.settings.steering {
        return;
    }
    let mut as_it_is = None;
    for (pod, deadline) in endangered(cluster_state) {
        let slot = Symbol::from(format!("room-{:08x}", model::stable_hash([pod.uid.as_str()]) as u32));
        if builder.reached(deadline) || !steering::can_enter(cluster_state, pod, &slot) {
            continue;
        }
        let is_held = |node_id: &NodeId| cluster_state.nodes[*node_id].node.taints.contains(&reserved_taint(&slot));
        let held = (0..cluster_state.nodes.len()).find(is_held);
        let mut options = Vec::new();
        for node_id in held.map_or(0..cluster_state.nodes.len(), |node_id| node_id..node_id + 1) {
            let state_node = &cluster_state.nodes[node_id];
            let is_open = state_node.phase == NodePhase::Usable
                && is_free(state_node, builder)
                && (held.is_some() || !state_node.is_reserved())
                && !steering.reservations.get(&node_id).is_some_and(|own| own.is_reserved)
                && blockers::veto(cluster_state, state_node, POLICY).is_none();
            let Some(victims) =
                is_open.then(|| victims(controller, node_id, (pod, deadline), &spent, builder)).flatten()
            else {
                continue;
            };
            // The simulation has moved the other replicas already, and the scheduler counts a spread where they are now.
            let snapshot = cluster_state.snapshot;
            let cluster = match pod.shape.spreads.is_empty() {
                true => &mut controller.simulation.cluster,
                false => as_it_is.get_or_insert_with(|| Cluster::of(snapshot, |_, node| NodeInfo::of(node, snapshot))),
            };
            if held.is_some() || (!victims.is_empty() && fits_without(cluster, pod, node_id, &victims)) {
                options.push((node_id, victims));
            }
            if options.last().is_some_and(|(_, victims)| victims.len() <= 1) {
                break;
            }
        }
        let Some((node_id, victims)) = options.into_iter().min_by_key(|(_, victims)| victims.len()) else { continue };
        steering.reserve_for(pod, node_id, &slot);
        controller.simulation.promised[node_id] = true;
        spent.extend(victims.iter().copied().filter_map(workload));
        let message = format!("to make room for {}, whose other replicas are being reclaimed", pod.key);
        let evict_options = daemon_room::evict_options(Reason::new(Code::RoomForReplica, message), "RoomForReplica");
        for victim in victims.into_iter().filter(|_| held.is_some() && pod.reservations.contains(&slot)) {
            if controller.pdbs.spend(victim, None, true).is_ok() {
                evict_options.remove(victim, builder);
            }
        }
    }
}
