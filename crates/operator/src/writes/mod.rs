//! The engine's steps as API requests. Every write carries the UID or version that it was decided on.

mod reads;

use std::time::Duration;

use engine::{ApiError, ApiFault, NodePatch, Reply, Step};
use kube::api::{DeleteParams, Patch, Preconditions};
use model::{Autoscaler, Gate, Key, Kind, Meta, Operation, Symbol, well_known};
use objects::Translator;
pub(crate) use reads::events_of;
use serde_json::{Value, json};

use crate::api::{Api, Collection, Failure, json_patch};

pub(crate) async fn perform(api: &Api, step: Step) -> Reply {
    attempt(api, step).await.unwrap_or_else(|Failure { status, message }| {
        let fault = match status {
            Some(404 | 409) => ApiFault::Outdated,
            Some(429) => ApiFault::Postponed,
            Some(400..500) if status != Some(408) => ApiFault::Refused,
            _ => ApiFault::Unknown,
        };
        Reply::ApiFailed(ApiError { fault, message })
    })
}

fn pods<'a>(api: &'a Api, pod: &Key) -> Collection<'a> {
    api.kind(Kind::Pod, Some(&pod.namespace))
}

/// Deletes only the object with this UID, and not a newer one of the same name.
fn deletion(uid: &str, grace: Option<Duration>) -> DeleteParams {
    DeleteParams {
        preconditions: Some(Preconditions { uid: Some(uid.into()), resource_version: None }),
        grace_period_seconds: grace.map(|grace| grace.as_secs().try_into().unwrap_or(u32::MAX)),
        ..DeleteParams::default()
    }
}

fn stored(kind: Kind, json: &str) -> Result<Reply, Failure> {
    let (id, object) =
        Translator::standalone(kind, json).ok_or_else(|| Failure::unanswered(format!("the answer is not a {kind}")))?;
    Ok(Reply::Stored(id, object))
}

async fn attempt(api: &Api, step: Step) -> Result<Reply, Failure> {
    match step {
        Step::StartOperation(operation) => start(api, &operation).await,
        Step::UpdateOperation(operation) => {
            write_status(api, Kind::NodeOperation, &operation.name, &operation.meta, json!(operation.status)).await
        }
        Step::WritePoolStatus { pool, meta, status } => {
            write_status(api, Kind::NodePool, &pool, &meta, json!(status)).await
        }
        Step::WriteAutoscalerStatus { meta, status } => {
            write_status(api, Kind::Autoscaler, &Autoscaler::NAME.into(), &meta, json!(status)).await
        }
        Step::AnswerRequest { request, meta, conditions } => {
            let kind = Kind::ProvisioningRequest;
            let patch = json!({"metadata": {"resourceVersion": meta.version.to_string()}, "status": {"conditions": conditions}});
            stored(
                kind,
                &api.kind(kind, Some(&request.namespace)).patch_status(&request.name, Patch::Merge(patch)).await?,
            )
        }
        Step::WriteRuleStatus { rule, meta, status } => {
            write_status(api, Kind::NodeReadinessRule, &rule, &meta, json!(status)).await
        }
        Step::SetFinalizers { object, meta, finalizers } => {
            let patch = json!({"metadata": {"resourceVersion": meta.version.to_string(), "finalizers": finalizers}});
            let objects = api.kind(object.kind, Some(&object.key.namespace));
            stored(object.kind, &objects.patch(&object.key.name, Patch::Merge(patch)).await?)
        }
        Step::ForgetOperation { name, meta } => delete(api, Kind::NodeOperation, &name, &meta.uid).await,
        Step::DeleteNode { node, uid } => delete(api, Kind::Node, &node, &uid).await,
        Step::PatchNode(patch) => {
            stored(Kind::Node, &api.kind(Kind::Node, None).patch(&patch.node, Patch::Merge(node_patch(&patch))).await?)
        }
        Step::CheckNode { node, .. } => reads::check(api, &node).await,
        Step::ReadEvents { node, .. } => Ok(Reply::Events(events_of(api, &node).await)),
        Step::CheckMachine { provider_id, .. } => reads::find_node(api, &provider_id).await,
        Step::Evict { pod, uid, grace } => {
            pods(api, &pod).evict(&pod.name, deletion(&uid, Some(grace))).await.map(|_| Reply::Done)
        }
        Step::DeletePod { pod, uid, grace } => {
            pods(api, &pod).delete(&pod.name, &deletion(&uid, Some(grace))).await.map(|_| Reply::Done)
        }
        Step::ReleasePod { pod, uid, release } => {
            mark_pod(api, pod, &uid, None, Some(json!(release).to_string())).await
        }
        Step::RestorePod { pod, uid, hash } => mark_pod(api, pod, &uid, Some(hash), None).await,
        Step::SteerPod { pod, uid, slot, has_tolerations } => {
            let toleration =
                json!({"key": well_known::RESERVED_TAINT, "operator": "Equal", "value": slot, "effect": "NoSchedule"});
            let addition = match has_tolerations {
                true => json!({"op": "add", "path": "/spec/tolerations/-", "value": toleration}),
                // Should it have some after all, the API server refuses to lose them.
                false => json!({"op": "add", "path": "/spec/tolerations", "value": [toleration]}),
            };
            let patch = json!([{"op": "replace", "path": "/metadata/uid", "value": uid}, addition]);
            pods(api, &pod).patch(&pod.name, json_patch(patch)?).await.map(|_| Reply::Done)
        }
        // A server-side apply that is not forced fails if someone else owns the annotation, and removes only our own.
        Step::SetDeletionCost { pod, uid, cost } => {
            let mut applied = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod.name, "uid": uid}});
            if let Some(cost) = cost.map(|cost| cost.to_string()) {
                applied["metadata"]["annotations"] =
                    json!({well_known::DELETION_COST: cost, well_known::OWN_DELETION_COST: cost});
            }
            pods(api, &pod).patch(&pod.name, Patch::Apply(applied)).await.map(|_| Reply::Done)
        }
        Step::ConfigureGroup { .. }
        | Step::ResizeGroup { .. }
        | Step::DeleteGroup { .. }
        | Step::DeleteMachine { .. }
        | Step::RebootMachine { .. } => Err(Failure { status: Some(400), message: "this step is a provider's".into() }),
    }
}

async fn start(api: &Api, operation: &Operation) -> Result<Reply, Failure> {
    let kind = Kind::NodeOperation;
    let object = json!({
        "apiVersion": kind.api_version(), "kind": kind.name(),
        "metadata": {"name": operation.name, "labels": {well_known::POOL_LABEL: operation.spec.pool}},
        "spec": operation.spec, "status": operation.status,
    });
    let answer = match api.kind(kind, None).create(&object).await {
        // An earlier attempt went through. Whatever was stored under the name is the truth.
        Err(Failure { status: Some(409), .. }) => {
            api.kind(kind, None).get(&operation.name).await.map_err(Failure::unanswered)?
        }
        answer => answer?,
    };
    stored(kind, &answer)
}

async fn write_status(api: &Api, kind: Kind, name: &Symbol, meta: &Meta, status: Value) -> Result<Reply, Failure> {
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": meta.version.to_string()},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let (objects, patch) = (api.kind(kind, None), json_patch(patch)?);
    let answer = match kind {
        Kind::NodeOperation => objects.patch(name, patch).await,
        _ => objects.patch_status(name, patch).await,
    };
    stored(kind, &answer?)
}

async fn delete(api: &Api, kind: Kind, name: &Symbol, uid: &str) -> Result<Reply, Failure> {
    api.kind(kind, None).delete(name, &deletion(uid, None)).await?;
    Ok(Reply::Done)
}

/// The label and the annotation change in one write, so a pod is never without both.
async fn mark_pod(
    api: &Api,
    pod: Key,
    uid: &str,
    hash: Option<Symbol>,
    release: Option<String>,
) -> Result<Reply, Failure> {
    let patch = json!({"metadata": {
        "uid": uid,
        "labels": {well_known::TEMPLATE_HASH: hash},
        "annotations": {well_known::RELEASED_ANNOTATION: release},
    }});
    pods(api, &pod).patch(&pod.name, Patch::Merge(patch)).await.map(|_| Reply::Done)
}

fn node_patch(patch: &NodePatch) -> Value {
    let labels: serde_json::Map<String, Value> =
        patch.labels.iter().map(|(key, value)| (key.to_string(), json!(value))).collect();
    let ours = [
        (
            well_known::STATE_ANNOTATION,
            patch
                .state
                .as_ref()
                .map(|state| json!(json!(state).to_string()))
                .or(patch.forgets_state.then_some(Value::Null)),
        ),
        (well_known::GATES_ANNOTATION, patch.gates.as_ref().map(|gates| json!(Gate::annotation(gates)))),
        (well_known::REQUEST_ANNOTATION, patch.request_done.then_some(Value::Null)),
        (well_known::DRAIN_ANNOTATION, patch.drain_mark.map(|mark| json!(mark.map(|mark| json!(mark).to_string())))),
    ];
    let completions = patch.completions().map(|(rule, id)| {
        (format!("{}{id}", well_known::BOOTSTRAP_PREFIX), json!(json!({"rule-name": rule}).to_string()))
    });
    let annotations: serde_json::Map<String, Value> =
        ours.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).chain(completions).collect();
    let version = patch.meta.version.to_string();
    let mut body = json!({"metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations}});
    if let Some(taints) = &patch.taints {
        body["spec"]["taints"] = json!(taints);
    }
    if let Some(cordoned) = patch.cordoned {
        body["spec"]["unschedulable"] = json!(cordoned.then_some(true));
    }
    body
}
