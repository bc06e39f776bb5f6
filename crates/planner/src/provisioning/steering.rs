//! Makes the scheduler follow a packing. Otherwise it spreads out the small pods, and leaves no room for the large
//! pods.
//!
//! A new node gets a taint with its slot as the value, and the pods meant for the node get the toleration. The
//! scheduler still binds every pod, and may choose any node that has room.

use std::time::Duration;

use model::{Code, Pod, Reason, Spread, Symbol, Time, well_known};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::NodeId;

use crate::{
    eviction::blockers,
    plan::{builder::PlanBuilder, mode::PlanMode, step::Step},
    provisioning::batch::Batch,
    simulation::vacancies::Vacancies,
    state::{
        cluster::ClusterState,
        slots::{Slot, reservation},
    },
};

/// How long a usable node stays reserved for its pods. This is twice the scheduler's longest backoff.
const WAIT_FOR_PODS: Duration = Duration::from_secs(20);
/// The same wait while other nodes of the packing are missing, since a spread keeps some pods pending until they join.
const WAIT_FOR_NODES: Duration = Duration::from_mins(5);
/// The same wait for a swap's new node, whose pods must first be drained from the old nodes.
const WAIT_FOR_DRAINS: Duration = Duration::from_mins(5);
/// How long steering pauses in a namespace after the API server refuses a toleration there, as an admission policy may.
pub const STEERING_PAUSE: Duration = Duration::from_mins(10);
/// The most tolerations that steering adds to one pod, because a toleration cannot be removed again.
const MOST_PER_POD: usize = 4;
/// The most pods that one plan steers. The next plan would replace any more before they were sent.
const PODS_PER_PLAN: usize = 4096;

/// The slot and the reservation to record on a new node.
pub(crate) struct Reservation {
    pub slot: Symbol,
    pub is_reserved: bool,
    pub until: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Steering {
    pub reservations: FxHashMap<NodeId, Reservation>,
    steps: Vec<Step>,
}

fn is_refused(cluster_state: &ClusterState<'_>, pod: &Pod) -> bool {
    cluster_state
        .snapshot
        .reservations_refused
        .get(&pod.key.namespace)
        .is_some_and(|time| cluster_state.now < *time + STEERING_PAUSE)
}

/// Whether the pod has the slot's toleration, or can get it.
pub(crate) fn can_enter(cluster_state: &ClusterState<'_>, pod: &Pod, slot: &Symbol) -> bool {
    pod.reservations.contains(slot) || (pod.reservations.len() < MOST_PER_POD && !is_refused(cluster_state, pod))
}

fn steer(pod: &Pod, slot: &Symbol) -> Step {
    let has_tolerations = !(pod.shape.filter.tolerations.is_empty() && pod.reservations.is_empty());
    Step::SteerPod { pod: pod.key.clone(), uid: pod.uid.clone(), slot: slot.clone(), has_tolerations }
}

/// Whether the pod's replacement can be steered: it would get its toleration at once, and would wait for that rather
/// than preempt other pods or go to another zone.
pub(crate) fn can_follow(cluster_state: &ClusterState<'_>, pod: &Pod) -> bool {
    let may_leave_zone =
        |spread: &Spread| spread.topology_key != well_known::HOSTNAME && (!spread.hard || spread.honours_taints);
    (pod.shape.never_preempts || pod.shape.priority <= cluster_state.snapshot.pods.lowest_priority())
        && pod.options.scale_up_delay.max(cluster_state.settings.new_pod_scale_up_delay).is_zero()
        && !pod.shape.spreads.iter().any(may_leave_zone)
        && !is_refused(cluster_state, pod)
}

/// Whether a draining node, whose drain may count on reserved room, has a pod that cannot be steered.
fn is_in_the_way(cluster_state: &ClusterState<'_>) -> bool {
    let mut pods = cluster_state
        .not_at_rest()
        .map(|(_, own)| own)
        .filter(|state_node| state_node.is_draining())
        .flat_map(|state_node| state_node.pods.iter());
    pods.any(|pod| blockers::holds_node(pod, cluster_state.now) && !can_follow(cluster_state, pod))
}

fn are_alike(one: &Pod, other: &Pod) -> bool {
    let (a, b) = (&one.shape, &other.shape);
    a == b
        || (&a.requests, &a.filter, &a.spreads, &a.anti_affinity, &a.host_ports, &a.device_claims)
            == (&b.requests, &b.filter, &b.spreads, &b.anti_affinity, &b.host_ports, &b.device_claims)
}

/// The nodes that have a vacancy for a pod of an unneeded or draining node.
fn awaiting_evictions(cluster_state: &ClusterState<'_>, vacancies: &mut Vacancies) -> FxHashSet<NodeId> {
    let mut node_ids = FxHashSet::default();
    for state_node in cluster_state
        .not_at_rest()
        .map(|(_, own)| own)
        .filter(|state_node| state_node.node.unneeded_since().is_some() || state_node.is_draining())
    {
        state_node.pods.iter().for_each(|pod| {
            node_ids.extend(vacancies.of(pod).into_iter().flat_map(|node_ids| node_ids.iter().copied()))
        });
    }
    node_ids
}

impl Steering {
    /// `assignments` are the pending pods that have a place in a slot, each with that slot. `unserved` says
    /// whether other pods are waiting for machines that are not ordered yet.
    pub fn plan<'a>(
        cluster_state: &ClusterState<'a>,
        slots: &[Slot<'_>],
        assignments: &[(&'a Pod, usize)],
        (batch, unserved): (&Batch, bool),
        vacancies: &mut Vacancies,
        builder: &mut PlanBuilder,
    ) -> Self {
        let mut steering = Self::default();
        if cluster_state.mode == PlanMode::Preview || slots.is_empty() {
            return steering;
        }

        // If all pods are alike to the scheduler, or there is only one node, steering is not worth the writes.
        let differs = |is_same: fn(&(&Pod, usize), &(&Pod, usize)) -> bool| {
            assignments.windows(2).any(|pair| !is_same(&pair[0], &pair[1]))
        };
        let mut is_awaited = vec![false; slots.len()];
        // Replicas that are meant for different spot offerings would all take the first node that is Ready.
        let is_diversified = slots.iter().any(|slot| cluster_state.pools[slot.pool].diversifies());
        let is_mixed = (unserved && batch.expects_more)
            || ((is_diversified || differs(|(a, _), (b, _)| are_alike(a, b))) && differs(|a, b| a.1 == b.1));
        if cluster_state.settings.steering
            && !(slots.iter().any(|slot| slot.is_for_swap) && is_in_the_way(cluster_state))
        {
            let may_enter = |(pod, slot): &&(&Pod, usize)| {
                pod.reservations.len() < MOST_PER_POD || pod.reservations.contains(slots[*slot].name())
            };
            for assignment @ &(_, slot) in assignments.iter().filter(|(_, slot)| is_mixed || slots[*slot].is_for_swap) {
                is_awaited[slot] = is_awaited[slot] || may_enter(&assignment);
            }
            let awaiting = awaiting_evictions(cluster_state, vacancies);
            is_awaited.iter_mut().zip(slots).for_each(|(is_awaited, slot)| {
                *is_awaited |= slot.node_id.is_some_and(|node_id| awaiting.contains(&node_id))
            });
            // Open a node to all pods if one of its pods cannot get the toleration. The other nodes stay reserved.
            let shut_out = assignments.iter().filter(|(pod, slot)| {
                is_refused(cluster_state, pod) && !pod.reservations.contains(slots[*slot].name())
            });
            shut_out.for_each(|(_, slot)| is_awaited[*slot] = false);
        }

        let has_spread = |(pod, _): &(&Pod, usize)| !(pod.shape.spreads.is_empty() && pod.shape.affinity.is_empty());
        let is_incomplete = unserved || slots.iter().any(|slot| slot.is_out(cluster_state));
        let is_any_reserved = is_awaited.contains(&true);
        let wait = if is_any_reserved && is_incomplete && assignments.iter().any(has_spread) {
            WAIT_FOR_NODES
        } else {
            WAIT_FOR_PODS
        };
        for (slot, is_awaited) in slots.iter().zip(&mut is_awaited) {
            let Some((node_id, state_node)) = slot.node_id.map(|node_id| (node_id, &cluster_state.nodes[node_id]))
            else {
                continue;
            };
            let wait = if slot.is_for_swap { WAIT_FOR_DRAINS } else { wait };
            // A deadline can move earlier, but never later.
            let stored = state_node.node.state.as_ref().and_then(|state| state.reserved_until);
            let until = stored
                .into_iter()
                .chain((state_node.has_arrived || !state_node.is_arriving()).then(|| builder.now + wait))
                .min();
            *is_awaited &= until.is_none_or(|until| !builder.reached(until)) && !state_node.must_stay_open;
            let claim = Reservation {
                slot: slot.name().clone(),
                // The taint would keep DaemonSet pods out, so until they are bound the node is cordoned instead.
                is_reserved: *is_awaited && !state_node.awaits_daemons,
                until: until.filter(|_| *is_awaited || slot.is_for_swap),
            };
            steering.reservations.insert(node_id, claim);
        }
        let mut unsteered = Vec::from_iter(assignments.iter().filter(|(pod, slot)| {
            let name = || slots[*slot].name();
            // A toleration is final, so while the packing may change, it is added only once the node is Ready.
            let is_ready = slots[*slot].node_id.is_some_and(|node_id| cluster_state.nodes[node_id].node.ready);
            is_awaited[*slot]
                && (is_ready || !batch.expects_more)
                && reservation(cluster_state, pod) != Some(name())
                && !pod.reservations.contains(name())
                && pod.reservations.len() < MOST_PER_POD
        }));
        unsteered.sort_by_key(|(_, slot)| (slots[*slot].is_out(cluster_state), slots[*slot].node_id.is_none(), *slot));
        steering
            .steps
            .extend(unsteered.into_iter().take(PODS_PER_PLAN).map(|(pod, slot)| steer(pod, slots[*slot].name())));
        steering
    }

    /// Reserves a running node for one pod, for as long as each plan asks for that.
    pub fn reserve_for(&mut self, pod: &Pod, node_id: NodeId, slot: &Symbol) {
        self.reservations.insert(node_id, Reservation { slot: slot.clone(), is_reserved: true, until: None });
        if !pod.reservations.contains(slot) {
            // A pod takes one write at a time.
            self.steps.retain(|step| !matches!(step, Step::SteerPod { pod: key, .. } if *key == pod.key));
            self.steps.insert(0, steer(pod, slot));
        }
    }

    /// Call this last, so that these writes come after the plan's other actions.
    pub fn steer_pods(self, builder: &mut PlanBuilder) {
        for step in self.steps {
            builder.act(step, Reason::new(Code::Steered, "that node is reserved for it"), Vec::new());
        }
    }
}
