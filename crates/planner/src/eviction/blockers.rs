//! Finds what blocks a node's disruption: the node itself, or one of its pods.

use std::time::Duration;

use model::{Code, Kind, Pod, PodPhase, PodRole, Reason, SafeToEvict, Snapshot, Time, well_known};

use crate::{
    eviction::{affinity::moves_with_its_siblings, pdb::PdbTracker, policy::DrainPolicy, surge},
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason, mode::PlanMode},
    state::{cluster::ClusterState, node::StateNode, node_config},
};

/// A pod that is still there this long after its grace period is stuck, and is not waited for.
const STUCK_AFTER: Duration = Duration::from_secs(30);
/// A kube-system pod that is younger than this may just have been moved by another removal.
const SYSTEM_POD_SETTLES: Duration = Duration::from_hours(1);
/// A roll's drain waits for a Job's pod until the pod is this old.
const JOB_WAIT: Duration = Duration::from_hours(1);

/// When a drain stops waiting for a terminating pod.
pub(crate) fn given_up_at(pod: &Pod) -> Option<Time> {
    pod.stops_by.map(|stops_by| stops_by + pod.options.grace + STUCK_AFTER)
}

/// Whether the pod must be gone before its node is removed.
pub(crate) fn holds_node(pod: &Pod, now: Time) -> bool {
    pod.role == PodRole::Ordinary && pod.phase != PodPhase::Finished && given_up_at(pod).is_none_or(|time| now < time)
}

pub(crate) fn needs_new_place(cluster_state: &ClusterState<'_>, pod: &Pod, now: Time) -> bool {
    holds_node(pod, now)
        && !cluster_state.snapshot.is_terminating(pod)
        && !cluster_state.is_expendable(pod)
        && pod.released.is_none()
        && pod.safe_to_evict != Some(SafeToEvict::OnCompletion)
}

/// Why the node may not be disrupted, whatever pods it has.
pub(crate) fn veto(
    cluster_state: &ClusterState<'_>,
    state_node: &StateNode<'_>,
    drain_policy: DrainPolicy,
) -> Option<Reason> {
    let node = state_node.node;
    let Some(pool) = cluster_state.pool_of(state_node) else {
        let named = node.labels.get(well_known::POOL_LABEL).map(|name| cluster_state.why_no_pool(name));
        let message = match () {
            () if node.is_control_plane() => "it is a control-plane node",
            () if node.is_virtual() => "it is a virtual node, and no machine",
            () => "it belongs to no pool",
        };
        return Some(named.unwrap_or_else(|| Reason::new(Code::NotInAPool, message)));
    };
    let unmatched = || {
        (cluster_state.mode == PlanMode::Live && state_node.machine.is_none())
            .then(|| Reason::new(Code::NoMachine, "its providerID matches no machine of the group"))
    };
    let of_deletion = || {
        // Local data may be deleted only if a user has requested the disruption of this very node.
        let data = (drain_policy.disruption_reason != DisruptionReason::Request)
            .then(|| local_data(cluster_state, node))
            .flatten();
        data.or_else(|| pool.cannot_delete())
    };
    marked(node, drain_policy.disruption_reason, cluster_state.now)
        .or_else(|| pool.removal_veto(cluster_state.mode))
        .or_else(unmatched)
        .or_else(|| drain_policy.deletes.then(of_deletion)?)
}

pub(crate) fn local_data(cluster_state: &ClusterState<'_>, node: &model::Node) -> Option<Reason> {
    let (volume, mark) = (cluster_state.local_data().on(node)?, well_known::DISPOSABLE_ANNOTATION);
    let message = format!(
        "it holds the data of the local PersistentVolume {volume}; if that may be lost, \
         annotate the node, the volume or its StorageClass {mark}=true"
    );
    Some(Reason::new(Code::LocalData, message))
}

/// Why evicting the pod could fail its Job, which counts each evicted pod as a failure. Assumes that all the Job's pods
/// may be evicted at once, and leaves the Job one retry for failures of its own.
pub(crate) fn would_fail_its_job(snapshot: &Snapshot, pod: &Pod) -> Option<Reason> {
    let owner = pod.owner.as_ref().filter(|owner| owner.kind == Some(Kind::Job) && pod.safe_to_evict.is_none())?;
    let why = match snapshot.controllers.get(&pod.controller()?) {
        Some(job) if job.ignores_evictions => return None,
        Some(job) => {
            let mut bound = snapshot.pods.of_owner(&pod.key.namespace, owner).filter(|own| own.node.is_some());
            bound.nth(job.retries.saturating_sub(1) as usize).map(|_| "could fail for good if it were evicted")?
        }
        None if snapshot.assumed_controllers.contains(&Kind::Job) => "is not in the input, and may have no retry left",
        None => return None,
    };
    Some(Reason::new(Code::JobWouldFail, format!("{} belongs to the Job {}, which {why}", pod.key, owner.name)))
}

/// Until when a roll's drain waits for a Job's pod that was created after the roll began. Such a pod does not keep the
/// drain from starting, or a stream of Jobs could block the roll for ever. The drain's taint keeps later pods off.
pub(crate) fn job_awaited_until(
    cluster_state: &ClusterState<'_>,
    state_node: &StateNode<'_>,
    pod: &Pod,
    drain_policy: DrainPolicy,
) -> Option<Time> {
    let roll = cluster_state
        .pool_of(state_node)?
        .roll
        .as_ref()
        .filter(|_| drain_policy.disruption_reason == DisruptionReason::Roll)?;
    (pod.created > roll.since).then(|| pod.created + JOB_WAIT)
}

/// Why moving the pod would take its workload down, which no saving is worth.
pub(crate) fn outage<'a>(cluster_state: &ClusterState<'a>, pdbs: &PdbTracker<'a>, pod: &'a Pod) -> Option<Reason> {
    if !pod.ready || pod.safe_to_evict.is_some() || pod.role != PodRole::Ordinary || cluster_state.is_expendable(pod) {
        return None;
    }
    if pdbs.is_singleton(pod) {
        let why = surge::release_unasked(cluster_state.snapshot, pod).err().unwrap_or_default();
        let message = format!("{} is the only replica, and a second cannot be started first because {why}", pod.key);
        return Some(Reason::new(Code::Singleton, message));
    }
    moves_with_its_siblings(cluster_state.snapshot, pod).then(|| {
        Reason::new(
            Code::PodAffinity,
            format!("{} must share a node with all its replicas, so all would stop at once", pod.key),
        )
    })
}

/// Why the node's own annotations forbid the disruption.
pub(crate) fn marked(node: &model::Node, disruption_reason: DisruptionReason, now: Time) -> Option<Reason> {
    if let Some(until) = node.held_until.filter(|_| node.is_held(now)) {
        let end = if until == Time::NEVER { "it is released".into() } else { until.to_string() };
        return Some(Reason::new(Code::Held, format!("it is held until {end}")));
    }
    let is_planned = !matches!(
        disruption_reason,
        DisruptionReason::Repair | DisruptionReason::Request | DisruptionReason::Interruption
    );
    let marks = [
        (
            node.scale_down_disabled && disruption_reason.is_scale_down(),
            Code::ScaleDownDisabledAnnotation,
            "it is marked scale-down-disabled",
        ),
        (node.do_not_disrupt && is_planned, Code::DoNotDisrupt, "it is marked karpenter.sh/do-not-disrupt"),
        (node.manual_drain(now).is_some(), Code::BeingDrained, "`poolwright drain` is draining it"),
        (
            node.state_unreadable,
            Code::StateUnreadable,
            "its poolwright.dev/state annotation cannot be read; remove that, or upgrade",
        ),
    ];
    marks.into_iter().find(|(holds, ..)| *holds).map(|(_, code, message)| Reason::new(code, message))
}

/// The annotation that protects a pod from eviction for any reason.
pub(crate) fn protection(pod: &Pod, builder: &mut PlanBuilder) -> Option<Reason> {
    (pod.safe_to_evict == Some(SafeToEvict::No))
        .then(|| Reason::new(Code::NotSafeToEvict, format!("{} is marked safe-to-evict: \"false\"", pod.key)))
        .or_else(|| do_not_disrupt(pod, builder))
}

fn do_not_disrupt(pod: &Pod, builder: &mut PlanBuilder) -> Option<Reason> {
    pod.options.undisturbed_until.filter(|until| *until == Time::NEVER || !builder.reached(*until))?;
    Some(Reason::new(Code::DoNotDisrupt, format!("{} is marked {}", pod.key, well_known::DO_NOT_DISRUPT)))
}

/// Why the node's pods may not be evicted. Does not check how many evictions their PDBs allow now.
pub(crate) fn of_node<'a>(
    cluster_state: &ClusterState<'a>,
    pdbs: &PdbTracker<'a>,
    state_node: &StateNode<'a>,
    drain_policy: DrainPolicy,
    builder: &mut PlanBuilder,
) -> Option<Reason> {
    let unreadable =
        cluster_state.snapshot.unreadable.iter().find(|(_, (_, node))| node.as_ref() == Some(&state_node.node.name));
    if let Some((id, (problem, _))) = unreadable {
        return Some(Reason::new(Code::IncompleteView, format!("{id} could not be read: {problem}")));
    }
    // On a NotReady node, the drain itself waits for protected pods, and the other pods are already lost.
    if !state_node.node.ready
        && matches!(
            drain_policy.disruption_reason,
            DisruptionReason::Repair | DisruptionReason::Request | DisruptionReason::PoolDeletion
        )
    {
        return None;
    }
    let mut staying = state_node.pods.iter().filter(|pod| {
        !cluster_state.snapshot.is_terminating(pod) && state_node.evicts(pod, drain_policy.disruption_reason)
    });
    staying.find_map(|pod| of_pod(cluster_state, pdbs, state_node, pod, drain_policy, builder))
}

/// The same for one pod of the node.
pub(crate) fn of_pod<'a>(
    cluster_state: &ClusterState<'a>,
    pdbs: &PdbTracker<'a>,
    state_node: &StateNode<'a>,
    pod: &'a Pod,
    drain_policy: DrainPolicy,
    builder: &mut PlanBuilder,
) -> Option<Reason> {
    if cluster_state.is_karpenters(state_node) {
        return do_not_disrupt(pod, builder);
    }
    let job = would_fail_its_job(cluster_state.snapshot, pod).filter(|_| {
        drain_policy.force_after.is_none()
            && job_awaited_until(cluster_state, state_node, pod, drain_policy).is_none_or(|end| builder.reached(end))
    });
    protection(pod, builder).or(job).or_else(|| comes_back_to_taint(state_node, pod, drain_policy)).or_else(|| {
        let is_expendable = cluster_state.is_expendable(pod) && pod.shape.gang.is_none();
        let movable = pod.role != PodRole::Ordinary || pod.released.is_some() || is_expendable;
        if movable || drain_policy.force_after.is_some() {
            return None;
        }
        let for_savings = || of_scale_down(cluster_state, pdbs, pod, builder);
        let found = drain_policy.disruption_reason.is_scale_down().then(for_savings).flatten();
        let (code, why) = found.or_else(|| of_any_drain(cluster_state, pdbs, pod, drain_policy))?;
        Some(Reason::new(code, format!("{} {why}", pod.key)))
    })
}

/// The scheduler ignores `tolerationSeconds`, so it would put the pod back on a tainted node. The taint would then
/// delete the pod without regard to its PDB.
fn comes_back_to_taint(state_node: &StateNode<'_>, pod: &Pod, drain_policy: DrainPolicy) -> Option<Reason> {
    let is_evicted = drain_policy.disruption_reason == DisruptionReason::Taint && pod.role == PodRole::Ordinary;
    (is_evicted
        && !state_node.missing_taints.is_empty()
        && pod.shape.filter.untolerated(&state_node.missing_taints).is_none())
    .then(|| {
        let why =
            "tolerates the taint only for its tolerationSeconds, so it would come back and be deleted again and again";
        Reason::new(Code::NoPlaceToMovePods, format!("{} {why}", pod.key))
    })
}

fn of_any_drain<'a>(
    cluster_state: &ClusterState<'a>,
    pdbs: &PdbTracker<'a>,
    pod: &'a Pod,
    drain_policy: DrainPolicy,
) -> Option<(Code, String)> {
    let disruption_reason = drain_policy.disruption_reason;
    if let Some(Err(why)) = surge::surge(cluster_state.snapshot, pod) {
        return Some((Code::SurgeRefused, why));
    }
    match pod.safe_to_evict {
        // Scale-down handles such a pod separately, so that the node's unneeded timer keeps running.
        Some(SafeToEvict::OnCompletion) if !disruption_reason.is_scale_down() => {
            Some((Code::WaitingForCompletion, "may not be evicted, and has not finished".into()))
        }
        Some(_) => None,
        None if pod.owner.is_none() => Some((Code::BarePod, "has no controller to recreate it".into())),
        None => (cluster_state.settings.protect_singletons && pdbs.is_singleton(pod))
            .then(|| (Code::Singleton, "is the only replica, and protectSingletons is on".into())),
    }
}

/// The blockers that apply only to scale-down, where one node less is not worth the risk.
fn of_scale_down<'a>(
    cluster_state: &ClusterState<'a>,
    pdbs: &PdbTracker<'a>,
    pod: &'a Pod,
    builder: &mut PlanBuilder,
) -> Option<(Code, String)> {
    let (settings, snapshot) = (cluster_state.settings, cluster_state.snapshot);
    if pod.safe_to_evict == Some(SafeToEvict::OnCompletion) {
        return None;
    }
    if let Some(unmodelled) = snapshot.unmodelled(&pod.shape) {
        return Some((Code::NotModelled, format!("is not moved: {unmodelled}")));
    }
    if let Some(gang) = crate::state::gangs::gang_of(snapshot, pod).filter(|_| pod.safe_to_evict.is_none()) {
        return Some((Code::GangMember, format!("belongs to {gang}, which needs all its pods")));
    }
    if let Some(claim) = snapshot.devices.pinning_claim(&pod.shape).filter(|_| pod.safe_to_evict.is_none()) {
        return Some((
            Code::SharedClaim,
            format!("uses the ResourceClaim {claim}, which moves only once all its pods have stopped"),
        ));
    }
    if let Some(id) = snapshot.missing_controller(pod) {
        return Some((Code::ControllerNotFound, format!("belongs to {id}, which does not exist")));
    }
    let built_in = pod.built_in_controller();
    let replicated = built_in.as_ref().filter(|id| matches!(id.kind, Kind::ReplicaSet | Kind::ReplicationController));
    if replicated
        .and_then(|id| snapshot.controllers.get(id))
        .is_some_and(|own| own.replicas < settings.min_replica_count)
    {
        return Some((Code::MinReplicas, "has fewer replicas than minReplicaCount".into()));
    }
    if pod.safe_to_evict == Some(SafeToEvict::Yes) || pod.owner.is_none() {
        None
    } else if built_in.is_none() && settings.skip_nodes_with_custom_controller_pods {
        Some((Code::CustomController, "has a controller that is not one of Kubernetes' own".into()))
    } else if settings.skip_nodes_with_system_pods
        && pod.key.namespace == "kube-system"
        && !pdbs.is_covered(pod)
        && !builder.reached(pod.created + SYSTEM_POD_SETTLES)
    {
        Some((Code::SystemPod, "is a system pod under an hour old, with no disruption budget".into()))
    } else if let Some(volume) = pod.options.local_volume.as_ref().filter(|_| settings.skip_nodes_with_local_storage) {
        Some((Code::LocalStorage, format!("keeps data on the node, in its volume {volume}")))
    } else if pod.shape.filter.tolerates(&node_config::removing_taint()) && !pod.repels_its_replacement() {
        Some((Code::ToleratesRemoval, "tolerates every taint, so it could come straight back".into()))
    } else {
        None
    }
}
