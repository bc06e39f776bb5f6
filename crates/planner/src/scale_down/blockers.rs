//! Pods that keep their node.

use std::time::Duration;

use model::{Code, Kind, Pod, PodPhase, PodRole, Reason, SafeToEvict, Time};

use crate::{
    budgets::{Budgets, is_going},
    draft::Draft,
    fleet::{Fleet, Member},
    marks,
};

/// A pod that is still there this long after its grace period is stuck, and is not waited for.
const STUCK_AFTER: Duration = Duration::from_secs(30);
/// A young kube-system pod may have been moved by a removal only just now.
const SYSTEM_POD_SETTLES: Duration = Duration::from_hours(1);

/// When a terminating pod stops holding its node.
pub(crate) fn given_up_at(pod: &Pod) -> Option<Time> {
    pod.stops_by.map(|stops_by| stops_by + pod.grace + STUCK_AFTER)
}

/// Whether the pod must be gone before its node is.
pub(crate) fn holds_node(pod: &Pod, now: Time) -> bool {
    pod.role == PodRole::Ordinary && pod.phase != PodPhase::Finished && given_up_at(pod).is_none_or(|time| now < time)
}

pub(crate) fn needs_new_place(fleet: &Fleet<'_>, pod: &Pod, now: Time) -> bool {
    holds_node(pod, now)
        && !is_going(fleet.snapshot, pod)
        && !fleet.is_expendable(pod)
        && pod.safe_to_evict != Some(SafeToEvict::OnCompletion)
}

/// Why the node's pods may not be evicted, leaving aside how many their budgets allow just now.
pub(crate) fn of_node<'a>(
    fleet: &Fleet<'a>,
    budgets: &Budgets<'a>,
    member: &Member<'a>,
    draft: &mut Draft,
) -> Option<Reason> {
    let unreadable = fleet.snapshot.unreadable.iter().find(|(_, (_, node))| node.as_ref() == Some(&member.node.name));
    if let Some((id, (problem, _))) = unreadable {
        return Some(Reason::new(Code::IncompleteView, format!("{id} could not be read: {problem}")));
    }
    let mut staying = member.pods.iter().filter(|pod| !is_going(fleet.snapshot, pod));
    staying.find_map(|pod| {
        of_pod(fleet, budgets, pod, draft).map(|(code, why)| Reason::new(code, format!("{} {why}", pod.key)))
    })
}

fn of_pod<'a>(fleet: &Fleet<'a>, budgets: &Budgets<'a>, pod: &'a Pod, draft: &mut Draft) -> Option<(Code, String)> {
    let (settings, snapshot) = (fleet.settings, fleet.snapshot);
    if pod.safe_to_evict == Some(SafeToEvict::No) {
        return Some((Code::NotSafeToEvict, "is marked safe-to-evict: \"false\"".into()));
    }
    if pod.role != PodRole::Ordinary || fleet.is_expendable(pod) || pod.safe_to_evict == Some(SafeToEvict::OnCompletion)
    {
        return None;
    }
    if let Some(unmodelled) = &pod.shape.unmodelled {
        return Some((Code::NotModelled, format!("is not moved: {unmodelled}")));
    }
    let built_in = pod
        .controller()
        .filter(|id| matches!(id.kind, Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job));
    if let Some(id) = &built_in {
        match snapshot.controllers.get(id) {
            None if !snapshot.assumed_controllers.contains(&id.kind) => {
                return Some((Code::ControllerNotFound, format!("belongs to {id}, which does not exist")));
            }
            Some(found)
                if matches!(id.kind, Kind::ReplicaSet | Kind::ReplicationController)
                    && found.replicas < settings.min_replica_count =>
            {
                return Some((Code::MinReplicas, "has fewer replicas than minReplicaCount".into()));
            }
            _ => {}
        }
    }
    if pod.safe_to_evict == Some(SafeToEvict::Yes) {
        return None;
    }
    if pod.owner.is_none() {
        Some((Code::BarePod, "has no controller to recreate it".into()))
    } else if built_in.is_none() && settings.skip_nodes_with_custom_controller_pods {
        Some((Code::CustomController, "has a controller that is not one of Kubernetes' own".into()))
    } else if settings.skip_nodes_with_system_pods
        && pod.key.namespace == "kube-system"
        && !budgets.is_covered(pod)
        && !draft.reached(pod.created + SYSTEM_POD_SETTLES)
    {
        Some((Code::SystemPod, "is a system pod under an hour old, with no disruption budget".into()))
    } else if let Some(volume) = pod.local_volume.as_ref().filter(|_| settings.skip_nodes_with_local_storage) {
        Some((Code::LocalStorage, format!("keeps data on the node, in its volume {volume}")))
    } else if settings.protect_singletons && budgets.is_singleton(pod) {
        Some((Code::Singleton, "is the only replica, and protectSingletons is on".into()))
    } else if pod.shape.filter.tolerates(&marks::removing_taint()) {
        Some((Code::ToleratesRemoval, "tolerates every taint, so it could come straight back".into()))
    } else {
        None
    }
}
