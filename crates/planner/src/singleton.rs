//! Moves the only replica of a Deployment without a gap.
//!
//! The pod loses its `pod-template-hash` label, so its ReplicaSet lets go of it and starts another, while Services
//! still send to it. The Deployment's spec is never touched, and the pod's annotation is all the state there is.

use model::{AccessModes, Code, Key, Kind, ObjectRef, Pod, Reason, Release, Snapshot, Symbol, well_known};

use crate::{Step, budgets::is_going, draft::Draft};

fn controller(kind: Kind, pod: &Pod, name: &Symbol) -> ObjectRef {
    ObjectRef { kind, key: Key::new(&pod.key.namespace, name) }
}

/// For a Ready pod that is its workload's only one and has opted in: how to release it, or why that cannot be.
pub(crate) fn surge(snapshot: &Snapshot, pod: &Pod) -> Option<Result<Release, String>> {
    let id = pod.controller().filter(|_| pod.ready && pod.released.is_none())?;
    let own = snapshot.controllers.get(&id).filter(|own| own.replicas == 1)?;
    let deployment =
        own.deployment.as_ref().and_then(|name| snapshot.controllers.get(&controller(Kind::Deployment, pod, name)));
    if !(pod.surges || deployment.unwrap_or(own).surges) {
        return None;
    }
    let is_exclusive = |name: &&Symbol| {
        snapshot.storage.claims.get(&Key::new(&pod.key.namespace, name)).is_none_or(|claim| {
            let shared = [AccessModes::MANY_NODES, AccessModes::READ_ONLY_MANY];
            !claim.ephemeral && !shared.iter().any(|mode| claim.modes.includes(*mode))
        })
    };
    let why =
        match (deployment.zip(pod.shape.labels.get(well_known::TEMPLATE_HASH)), pod.claims.iter().find(is_exclusive)) {
            (None, _) => "it belongs to no Deployment".into(),
            (Some((deployment, _)), _) if deployment.recreates => "its Deployment's strategy is Recreate".into(),
            (_, Some(claim)) => format!("its claim {claim} is ReadWriteOnce"),
            (Some((_, hash)), None) => {
                return Some(Ok(Release { version: Release::VERSION, replica_set: id.key.name, hash: hash.clone() }));
            }
        };
    Some(Err(format!("asks for {}, but {why}, so two cannot run at once", well_known::SURGE_ANNOTATION)))
}

/// Whether nothing needs a released pod any more.
pub(crate) fn is_replaced(snapshot: &Snapshot, pod: &Pod, release: &Release) -> bool {
    let id = controller(Kind::ReplicaSet, pod, &release.replica_set);
    let owner = model::Owner { kind: Some(id.kind), name: id.key.name.clone() };
    let mut siblings = snapshot.pods.of_owner(&pod.key.namespace, &owner);
    let takes_over =
        |other: &Pod| other.ready && other.released.is_none() && other.node != pod.node && !is_going(snapshot, other);
    let unwanted = snapshot.controllers.get(&id).is_none_or(|set| set.replicas == 0);
    (unwanted && !snapshot.incomplete.contains(&Kind::ReplicaSet)) || siblings.any(takes_over)
}

/// Hands back the released pods on nodes whose drain is over. The ReplicaSet then deletes whichever pod is less ready.
/// Returns whether there are any.
pub(crate) fn restore_abandoned(snapshot: &Snapshot, is_over: impl Fn(&Symbol) -> bool, draft: &mut Draft) -> bool {
    let actions = draft.plan.actions.len();
    for (pod, release) in snapshot.pods.released().filter_map(|pod| Some((pod, pod.released.as_ref()?))) {
        if is_going(snapshot, pod) || !pod.node.as_ref().is_some_and(&is_over) {
            continue;
        }
        let is_orphan = !snapshot.controllers.contains_key(&controller(Kind::ReplicaSet, pod, &release.replica_set))
            && !snapshot.incomplete.contains(&Kind::ReplicaSet);
        let (key, uid) = (pod.key.clone(), pod.uid.clone());
        let (step, why) = match is_orphan {
            true => (Step::Evict { pod: key, uid, grace: pod.grace }, "its ReplicaSet is gone"),
            false => (Step::RestorePod { pod: key, uid, hash: release.hash.clone() }, "its drain is over"),
        };
        draft.act(step, Reason::new(Code::Reconciled, why), Vec::new());
    }
    draft.plan.actions.len() > actions
}
