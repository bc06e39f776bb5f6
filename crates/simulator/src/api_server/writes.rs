//! Performs the engine's API steps on the store, each with the precondition that the real request carries.

use engine::{ApiError, ApiFault, NodePatch, Reply, Step};
use model::{Autoscaler, DeletionCost, Key, Kind, Meta, ObjectRef, Release, Shape, Symbol, well_known::TEMPLATE_HASH};

use crate::{
    api_server::reads::object,
    store::{pods::PodId, state::Store},
};

fn api_error(fault: ApiFault, message: impl Into<String>) -> ApiError {
    ApiError { fault, message: message.into() }
}

fn outdated() -> ApiError {
    api_error(ApiFault::Outdated, "it has changed or gone")
}

pub(crate) fn perform(store: &mut Store, step: Step) -> Reply {
    attempt(store, step).unwrap_or_else(Reply::ApiFailed)
}

fn attempt(store: &mut Store, step: Step) -> Result<Reply, ApiError> {
    let own = ObjectRef::cluster_scoped;
    let written = match step {
        Step::StartOperation(mut operation) => {
            let id = own(Kind::NodeOperation, &operation.name);
            if !store.stored.operations.contains_key(&operation.name) {
                operation.meta = store.new_meta();
                store.note_operation(&operation);
                store.stored.operations.insert(operation.name.clone(), *operation);
            }
            id
        }
        Step::UpdateOperation(operation) => {
            let id = write(store, own(Kind::NodeOperation, &operation.name), &operation.meta)?;
            store.note_operation_end(&operation);
            store.stored.operations.entry(operation.name.clone()).and_modify(|known| known.status = operation.status);
            id
        }
        Step::WritePoolStatus { pool, meta, status } => {
            let id = write(store, own(Kind::NodePool, &pool), &meta)?;
            store.stored.pools.entry(pool).and_modify(|known| known.status = *status);
            id
        }
        Step::WriteAutoscalerStatus { meta, status } => {
            let id = write(store, own(Kind::Autoscaler, &Autoscaler::NAME.into()), &meta)?;
            store.stored.autoscaler.iter_mut().for_each(|known| known.status = status.clone());
            id
        }
        Step::AnswerRequest { request, meta, conditions } => {
            let id = write(store, ObjectRef { kind: Kind::ProvisioningRequest, key: request.clone() }, &meta)?;
            store.stored.provisioning_requests.entry(request).and_modify(|known| known.conditions = conditions);
            id
        }
        Step::WriteRuleStatus { rule, meta, status } => {
            let id = write(store, own(Kind::NodeReadinessRule, &rule), &meta)?;
            store.stored.rules.entry(rule).and_modify(|known| known.status = *status);
            id
        }
        Step::SetFinalizers { object, meta, finalizers } => {
            let id = write(store, object, &meta)?;
            store.meta_mut(&id).into_iter().for_each(|known| known.finalizers.clone_from(&finalizers));
            let reply = reply_with(store, id.clone());
            if meta.deleting && finalizers.is_empty() {
                store.stored.remove(&id);
            }
            return reply;
        }
        Step::PatchNode(patch) => patch_node(store, &patch)?,
        other => return attempt_without_object(store, other),
    };
    reply_with(store, written)
}

fn attempt_without_object(store: &mut Store, step: Step) -> Result<Reply, ApiError> {
    match step {
        Step::ForgetOperation { name, meta } => {
            store.stored.operations.get(&name).filter(|known| known.meta.uid == meta.uid).ok_or_else(outdated)?;
            store.stored.operations.remove(&name);
            store.journal.push(ObjectRef::cluster_scoped(Kind::NodeOperation, &name));
        }
        Step::DeleteNode { node, uid } => store.remove_node(
            *store
                .nodes_by_name
                .get(&node)
                .filter(|node_id| store.nodes[**node_id].node.meta.uid == uid)
                .ok_or_else(outdated)?,
        ),
        Step::Evict { pod, uid, grace } => store
            .evict(pod_with(store, &pod, &uid)?, Some(grace))
            .map_err(|(fault, message)| api_error(fault, message))?,
        Step::DeletePod { pod, uid, grace } => {
            store.delete_pod(pod_with(store, &pod, &uid)?, Some(grace));
            store.totals.evictions += 1;
        }
        Step::ReleasePod { pod, uid, release } => mark_pod(store, pod_with(store, &pod, &uid)?, None, Some(release)),
        Step::RestorePod { pod, uid, hash } => mark_pod(store, pod_with(store, &pod, &uid)?, Some(hash), None),
        Step::SteerPod { pod, uid, slot, .. } => {
            let id = pod_with(store, &pod, &uid)?;
            let pod = &mut store.pods[id].pod;
            if pod.is_pending() {
                pod.reservations = pod.reservations.iter().cloned().chain([slot]).collect();
                store.scheduling_queue.has_news = true;
                store.pod_changed(id);
            }
        }
        Step::SetDeletionCost { pod, uid, cost } => {
            let id = pod_with(store, &pod, &uid)?;
            if matches!(store.pods[id].pod.deletion_cost, DeletionCost::Foreign(_)) {
                return Err(outdated());
            }
            store.pods[id].pod.deletion_cost = cost.map_or(DeletionCost::Unset, DeletionCost::Own);
            store.pod_changed(id);
        }
        Step::CheckNode { node, .. } => {
            let found = store.nodes_by_name.get(&node).map(|&node_id| &store.nodes[node_id]);
            let pods = found.iter().flat_map(|found| &found.pods).map(|&pod| store.pods[pod].pod.clone()).collect();
            return Ok(Reply::Checked { node: found.map(|found| Box::new(found.node.clone())), pods });
        }
        Step::CheckMachine { provider_id, .. } => {
            let mut nodes = store.nodes_by_name.values().map(|&node_id| &store.nodes[node_id].node);
            let node = nodes.find(|node| node.provider_id.as_ref() == Some(&provider_id));
            return Ok(Reply::Checked { node: node.cloned().map(Box::new), pods: Vec::new() });
        }
        Step::ReadEvents { .. } => return Ok(Reply::Events(Vec::new())),
        _ => return Err(api_error(ApiFault::Refused, "this step is a provider's")),
    }
    Ok(Reply::Done)
}

fn reply_with(store: &mut Store, id: ObjectRef) -> Result<Reply, ApiError> {
    let object = object(store, &id).ok_or_else(outdated)?;
    store.journal.push(id.clone());
    Ok(Reply::Stored(id, object))
}

/// Gives the object its next resource version, unless it has changed since the engine read it.
fn write(store: &mut Store, id: ObjectRef, seen: &Meta) -> Result<ObjectRef, ApiError> {
    let next = store.next_serial();
    store.meta_mut(&id).filter(|meta| meta.version == seen.version).ok_or_else(outdated)?.version = next;
    Ok(id)
}

fn patch_node(store: &mut Store, patch: &NodePatch) -> Result<ObjectRef, ApiError> {
    let is_current = |node_id: &&usize| store.nodes[**node_id].node.meta.version == patch.meta.version;
    let node_id = *store.nodes_by_name.get(&patch.node).filter(is_current).ok_or_else(outdated)?;
    patch.apply(&mut store.nodes[node_id].node);
    store.node_changed(node_id);
    Ok(ObjectRef::cluster_scoped(Kind::Node, &patch.node))
}

fn pod_with(store: &Store, key: &Key, uid: &str) -> Result<PodId, ApiError> {
    store.pods_by_key.get(key).copied().filter(|&id| store.pods[id].pod.uid == uid).ok_or_else(outdated)
}

/// Releases or restores a pod. A ReplicaSet disowns a pod that loses its template hash label, and adopts it again when
/// the label is back.
fn mark_pod(store: &mut Store, id: PodId, hash: Option<Symbol>, release: Option<Release>) {
    store.leave_budgets(id);
    let pod = &mut store.pods[id];
    let mut shape = (*pod.pod.shape).clone();
    shape.labels.retain(|key, _| key != TEMPLATE_HASH);
    hash.into_iter().for_each(|hash| shape.labels.insert(TEMPLATE_HASH, hash));
    if let Some(workload) = pod.workload.map(|workload| &mut store.workloads[workload]) {
        [&mut workload.pods, &mut workload.released].into_iter().for_each(|pods| pods.retain(|known| *known != id));
        if release.is_some() { &mut workload.released } else { &mut workload.pods }.push(id);
        pod.pod.owner = release
            .is_none()
            .then(|| model::Owner { kind: Some(workload.id.kind), name: workload.id.key.name.clone() });
    }
    (pod.pod.shape, pod.pod.released) = (Shape::new(shape), release.map(Box::new));
    store.recount(id);
    store.join_budgets(id);
    store.pod_changed(id);
}
