//! The Draining phase after an interruption notice. It never gives up, since the machine goes either way.
//!
//! A pod is evicted once another node has room for it, and shortly before the deadline at the latest. A workload whose
//! Ready replicas are all on such nodes goes first, so that its new pod gets whatever room is free.

use std::time::Duration;

use model::{Code, OperationStatus, Phase, Pod, Reason, SafeToEvict, Time};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::NodeId;

use crate::{
    disruption::{
        execute::{context::OperationContext, drain},
        methods::interruption::veto,
    },
    eviction::{
        blockers,
        evictor::{EvictOptions, Evictor, attached_volumes, stays_to_the_end, waiting_for_volumes},
        pdb::PdbTracker,
        surge,
    },
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason},
    state::{cluster::ClusterState, flexible::concentration::workload, interruption::Notice, node::NodePhase},
};

/// A pod is evicted its grace period before the deadline, even without room, but no earlier than this.
const LAST_CALL: Duration = Duration::from_secs(30);
/// This long before a certain deadline, the pods that PDBs still hold are deleted, so that their controllers replace
/// them now and not minutes after the machine is gone.
const FORCE_BEFORE: Duration = Duration::from_secs(5);

/// What all drains after notices share.
#[derive(Default)]
pub(crate) struct Evacuation<'a> {
    /// The pods that a usable node has room for.
    with_room: FxHashSet<&'a model::Key>,
    /// One pod of each workload that has no replica elsewhere, and none on its way.
    first: FxHashSet<&'a model::Key>,
    /// Whether such a workload still waits for a node.
    is_tight: bool,
}

impl<'a> Evacuation<'a> {
    pub fn new(cluster_state: &ClusterState<'a>, with_room: &[&'a Pod]) -> Self {
        let (snapshot, mut workloads) = (cluster_state.snapshot, FxHashMap::default());
        let mut evacuation = Self { with_room: with_room.iter().map(|pod| &pod.key).collect(), ..Self::default() };
        let zone = |pod: &Pod| snapshot.nodes.get(pod.node.as_ref()?)?.zone();
        let mut usable = FxHashMap::<_, u32>::default();
        for state_node in cluster_state.nodes.iter().filter(|own| own.phase == NodePhase::Usable) {
            *usable.entry(state_node.node.zone()).or_default() += 1;
        }
        // A spread sends the new pod to the zone that the old one left, so leave the zone where room is likeliest.
        let prospect = |pod: &Pod| usable.get(&zone(pod)).filter(|_| !pod.shape.spreads.is_empty());
        for pod in
            cluster_state.nodes.iter().flat_map(|own| cluster_state.interrupted_pods(own)).filter(|pod| pod.ready)
        {
            let first = workload(pod).map(|own| workloads.entry(own).or_insert(pod));
            first.filter(|first| prospect(first) < prospect(pod)).into_iter().for_each(|first| *first = pod);
        }
        for ((namespace, owner), pod) in workloads {
            let siblings = || snapshot.pods.of_owner(namespace, owner);
            let is_safe =
                |own: &Pod| own.node.is_some() && !cluster_state.is_interrupted(own) && !snapshot.is_terminating(own);
            if siblings().any(is_safe) {
                continue;
            }
            let is_whole = siblings().all(|own| own.ready && !snapshot.is_terminating(own));
            let has_several = siblings().nth(1).is_some();
            if is_whole && (has_several || surge::surge(snapshot, pod).is_some_and(|surge| surge.is_ok())) {
                evacuation.first.insert(&pod.key);
            }
            evacuation.is_tight |= has_several;
        }
        evacuation
    }
}

/// Why the pod is not evicted yet.
fn objection<'a>(
    context: &OperationContext<'_, 'a>,
    evacuation: &Evacuation<'a>,
    notice: Notice,
    pod: &Pod,
    builder: &mut PlanBuilder,
) -> Option<Reason> {
    let (cluster_state, started) = (context.cluster_state, context.operation.spec.started);
    let unfinished = (pod.safe_to_evict == Some(SafeToEvict::OnCompletion)
        || (pod.owner.is_none() && pod.released.is_none()))
    .then(|| Reason::new(Code::WaitingForCompletion, format!("{} runs as long as it can", pod.key)));
    let kept = blockers::protection(pod, builder)
        .or(unfinished)
        .or_else(|| blockers::would_fail_its_job(cluster_state.snapshot, pod));
    let last_call =
        notice.deadline - (pod.options.grace + FORCE_BEFORE).min(LAST_CALL).min(notice.deadline.since(started) / 2);
    if builder.reached(last_call) {
        return kept.filter(|_| !notice.is_certain);
    }
    let must_yield = evacuation.is_tight && !builder.reached(started + notice.deadline.since(started) / 2);
    let goes = evacuation.first.contains(&pod.key)
        || pod.released.is_some()
        || (!must_yield && (evacuation.with_room.contains(&pod.key) || !pod.ready));
    kept.or((!goes).then(|| Reason::new(Code::WaitingForNewNode, "its pods need a new node first")))
}

/// Returns the pods that the drain has yet to evict.
pub(crate) fn advance<'a>(
    context: &OperationContext<'_, 'a>,
    node_id: NodeId,
    evacuation: &Evacuation<'a>,
    pdbs: &mut PdbTracker<'a>,
    builder: &mut PlanBuilder,
) -> Vec<&'a Pod> {
    let OperationContext { cluster_state, operation, pool, drain_policy, .. } = *context;
    let (snapshot, state_node, now) = (cluster_state.snapshot, &cluster_state.nodes[node_id], builder.now);
    let node = state_node.node;
    // Until the provider has answered, its notice is not seen.
    if !operation.is_stored() || (pool.view.is_none() && pool.unmanaged_reason.is_none()) {
        return Vec::new();
    }
    let (Some(notice), None) = (state_node.notice, veto(cluster_state, state_node)) else {
        let lapsed = || Reason::new(Code::Withdrawn, "its machine was not reclaimed after all");
        context.abort(Phase::Cancelled, veto(cluster_state, state_node).unwrap_or_else(lapsed), builder);
        return Vec::new();
    };
    if state_node.machine_is_deleting()
        || (state_node.machine.is_none() && pool.settled_group().is_some() && !node.ready)
    {
        let is_kept = blockers::marked(node, DisruptionReason::Interruption, now)
            .or_else(|| blockers::local_data(cluster_state, node));
        match is_kept {
            Some(why) => context.succeed(&format!("its machine is gone; the node stays, as {}", why.message), builder),
            None => context.enter(Phase::Deleting, builder),
        }
        return Vec::new();
    }
    let force_at = notice.is_certain.then(|| notice.deadline - FORCE_BEFORE).or(operation.status.force_at);
    let mut pods = Evictor::of(snapshot, state_node.pods.iter().filter(|pod| blockers::holds_node(pod, now)));
    let tainted_at = node.state.as_ref().and_then(|state| state.removing_since);
    let delay = cluster_state.settings.drain_delay_after_taint.min(notice.deadline.since(operation.spec.started) / 4);
    let is_settled = tainted_at.is_some_and(|since| builder.reached(since + delay));
    force_at.into_iter().for_each(|time| drain::announce(context, state_node, time, builder));
    let forced = operation.status.force_at.is_some_and(|time| builder.reached(time));
    let evict_options = EvictOptions {
        reason: match forced {
            true => Reason::new(Code::Forced, "deleting pod: its node's machine is being reclaimed"),
            false => Reason::new(Code::Interrupted, "its node's machine is about to be reclaimed"),
        },
        event: Some(if forced { "ForcedDeletion" } else { "Evicted" }),
        grace: &|pod| {
            if notice.is_certain { pod.options.grace.min(notice.deadline.since(now)) } else { pod.options.grace }
                .max(Duration::from_secs(1))
        },
        deletes: forced,
        // There is no time to move a workload by quarters. Only its last Ready replica is kept.
        broken_before: &|_| Some(Time::NEVER),
        keeps_one_ready: true,
        surges: true,
    };
    let waiting = match is_settled {
        true => pods.advance(
            snapshot,
            pdbs,
            &evict_options,
            |pod, builder| objection(context, evacuation, notice, pod, builder),
            builder,
        ),
        false => Some(Reason::new(Code::WaitingForScheduler, "letting the scheduler and load balancers see the taint")),
    };
    let waiting = waiting
        .or_else(|| {
            waiting_for_volumes(attached_volumes(
                snapshot,
                &node.name,
                state_node.pods.iter().filter(|pod| stays_to_the_end(pod)),
            ))
        })
        .or_else(|| cluster_state.halt_of(operation.spec.r#type, Code::Interrupted, state_node))
        .or_else(|| blockers::veto(cluster_state, state_node, drain_policy))
        .or_else(|| {
            let mut running = state_node.pods.iter().filter(|pod| pod.stops_by.is_none());
            running.find_map(|pod| blockers::protection(pod, builder))
        })
        .or_else(|| {
            (!notice.may_delete)
                .then(|| Reason::new(Code::WaitingForProvider, "waiting for the provider to take the machine"))
        });
    match waiting {
        // A group that loses a machine by itself would buy another, so the machine is deleted if there is time.
        None => context.enter(Phase::Deleting, builder),
        Some(Reason { code, message }) => {
            builder.update(
                operation,
                OperationStatus { code, message, force_at, ..operation.status.clone() },
                Vec::new(),
            );
        }
    }
    pods.running
}
