//! Moves the only replica of a Deployment without downtime.
//!
//! The pod is *released*: it loses its `pod-template-hash` label, so its ReplicaSet disowns it and starts another pod,
//! while Services still send traffic to it. The Deployment's spec is never changed, and the only state is an annotation
//! on the pod.

use model::{
    AccessModes, Code, Controller, Key, Kind, ObjectRef, Operation, Pod, Reason, Release, Snapshot, Symbol, well_known,
};

use crate::plan::{builder::PlanBuilder, step::Step};

fn controller(kind: Kind, pod: &Pod, name: &Symbol) -> ObjectRef {
    ObjectRef { kind, key: Key::new(&pod.key.namespace, name) }
}

/// The pod's ReplicaSet, and its Deployment.
fn controllers<'a>(snapshot: &'a Snapshot, pod: &Pod) -> (Option<&'a Controller>, Option<&'a Controller>) {
    let own = pod.controller().and_then(|id| snapshot.controllers.get(&id));
    let name = own.and_then(|own| own.deployment.as_ref());
    (own, name.and_then(|name| snapshot.controllers.get(&controller(Kind::Deployment, pod, name))))
}

/// The value of `poolwright.dev/surge-before-eviction` on the pod or its controller.
pub(crate) fn asks_to_surge(snapshot: &Snapshot, pod: &Pod) -> Option<bool> {
    let (own, deployment) = controllers(snapshot, pod);
    pod.surges.or(deployment.or(own).and_then(|controller| controller.surges))
}

/// How to start a second pod beside this pod, or why two cannot run at once.
pub(crate) fn release(snapshot: &Snapshot, pod: &Pod) -> Result<Release, String> {
    let is_exclusive = |name: &&Symbol| {
        snapshot.storage.claims.get(&Key::new(&pod.key.namespace, name)).is_none_or(|claim| {
            let shared = [AccessModes::MANY_NODES, AccessModes::READ_ONLY_MANY];
            !claim.ephemeral && !shared.iter().any(|mode| claim.modes.includes(*mode))
        })
    };
    let ((_, deployment), asks) = (controllers(snapshot, pod), asks_to_surge(snapshot, pod));
    let Some(((deployment, hash), owner)) =
        deployment.zip(pod.shape.labels.get(well_known::TEMPLATE_HASH)).zip(pod.owner.as_ref())
    else {
        let is_unseen = pod.deployment_by_name().is_some();
        return Err(if is_unseen {
            "its ReplicaSet or Deployment is not known"
        } else {
            "it belongs to no Deployment"
        }
        .into());
    };
    Err(match pod.claims.iter().find(is_exclusive) {
        _ if deployment.recreates => "its Deployment's strategy is Recreate".into(),
        _ if deployment.never_surges && asks != Some(true) => "its Deployment's maxSurge is 0".into(),
        Some(claim) => format!("its claim {claim} is ReadWriteOnce"),
        None if snapshot.devices.pinning_claim(&pod.shape).is_some() => {
            "its ResourceClaim ties both to one node".into()
        }
        None if !pod.shape.disks.is_empty() => "it mounts a disk".into(),
        None if pod.needs_to_be_beside(pod) => "its pod affinity keeps its replicas on one node".into(),
        None => return Ok(Release { version: Release::VERSION, replica_set: owner.name.clone(), hash: hash.clone() }),
    })
}

/// For a workload's only Ready replica: how to release the pod, or why its request to surge cannot be met. `None` if
/// the pod is simply evicted.
pub(crate) fn surge(snapshot: &Snapshot, pod: &Pod) -> Option<Result<Release, String>> {
    controllers(snapshot, pod).0.filter(|own| own.replicas == 1 && pod.ready && pod.released.is_none())?;
    if asks_to_surge(snapshot, pod) == Some(true) {
        let refusal = |why| format!("asks for {}, but {why}, so two cannot run at once", well_known::SURGE_ANNOTATION);
        return Some(release(snapshot, pod).map_err(refusal));
    }
    release_unasked(snapshot, pod).ok().map(Ok)
}

/// Like `release`, for an only replica that has not asked to surge.
pub(crate) fn release_unasked(snapshot: &Snapshot, pod: &Pod) -> Result<Release, String> {
    if asks_to_surge(snapshot, pod) == Some(false) {
        return Err(format!("it is marked {}: \"false\"", well_known::SURGE_ANNOTATION));
    }
    let allows_none = |key: &&Key| snapshot.budgets[*key].max_unavailable.is_some_and(|most| most.of(1) == 0);
    // Kubernetes' documentation recommends `maxUnavailable: 0` to forbid all voluntary disruption.
    if let Some(budget) = snapshot.budgets.covering(&pod.shape).into_iter().find(allows_none) {
        return Err(format!("the PDB {budget} has maxUnavailable: 0"));
    }
    // A quota or a placement rule may allow only one replica. A roll must still be able to move that replica.
    let found_no_node = |drain: &Operation| {
        drain.status.code == Code::NoRoomToSurge && drain.status.message == no_room_to_surge(pod).message
    };
    let release = release(snapshot, pod)?;
    match snapshot.operations.values().any(found_no_node) {
        true => Err("the last attempt found no node for it".into()),
        false => Ok(release),
    }
}

pub(crate) fn no_room_to_surge(pod: &Pod) -> Reason {
    Reason::new(Code::NoRoomToSurge, format!("no second pod could be started beside {}", pod.key))
}

/// The pods that a released pod's ReplicaSet has started in its place, and that are bound to another node.
pub(crate) fn successors<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> impl Iterator<Item = &'a Pod> {
    let owner = pod
        .released
        .iter()
        .map(|release| model::Owner { kind: Some(Kind::ReplicaSet), name: release.replica_set.clone() });
    let siblings = owner.flat_map(|owner| snapshot.pods.of_owner(&pod.key.namespace, &owner));
    siblings.filter(|other| {
        other.released.is_none() && other.node.is_some() && other.node != pod.node && !snapshot.is_terminating(other)
    })
}

/// Whether a released pod is no longer needed.
pub(crate) fn is_replaced(snapshot: &Snapshot, pod: &Pod, release: &Release) -> bool {
    let id = controller(Kind::ReplicaSet, pod, &release.replica_set);
    let unwanted = snapshot.controllers.get(&id).is_none_or(|set| set.replicas == 0);
    (unwanted && !snapshot.incomplete.contains(&Kind::ReplicaSet)) || successors(snapshot, pod).any(|other| other.ready)
}

/// Returns the released pods on nodes whose drain is over to their ReplicaSets, which then delete whichever pod is less
/// ready. The result is whether there were any such pods.
pub(crate) fn restore_abandoned(
    snapshot: &Snapshot,
    is_over: impl Fn(&Symbol) -> bool,
    builder: &mut PlanBuilder,
) -> bool {
    let actions = builder.plan.actions.len();
    for (pod, release) in snapshot.pods.released().filter_map(|pod| Some((pod, pod.released.as_ref()?))) {
        if snapshot.is_terminating(pod) || !pod.node.as_ref().is_some_and(&is_over) {
            continue;
        }
        let is_orphan = !snapshot.controllers.contains_key(&controller(Kind::ReplicaSet, pod, &release.replica_set))
            && !snapshot.incomplete.contains(&Kind::ReplicaSet);
        let (key, uid) = (pod.key.clone(), pod.uid.clone());
        let (step, why) = match is_orphan {
            true => (Step::Evict { pod: key, uid, grace: pod.options.grace }, "its ReplicaSet is gone"),
            false => (Step::RestorePod { pod: key, uid, hash: release.hash.clone() }, "its drain is over"),
        };
        builder.act(step, Reason::new(Code::Reconciled, why), Vec::new());
    }
    builder.plan.actions.len() > actions
}
