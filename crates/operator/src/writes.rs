//! The engine's steps as API requests. Every write carries the UID or version that it was decided on.

use engine::{ApiError, ApiFault, NodePatch, Reply, Step};
use http::Method;
use model::{Autoscaler, Kind, Meta, Object, ObjectRef, Operation, ProviderId, Symbol, well_known};
use objects::Translator;
use serde_json::{Value, json};

use crate::api::{Api, Failure, collection, path};

pub(crate) async fn perform(api: &Api, step: Step) -> Reply {
    attempt(api, step).await.unwrap_or_else(|Failure { status, message }| {
        let fault = match status {
            Some(404 | 409) => ApiFault::Outdated,
            Some(400..500) if status != Some(408) => ApiFault::Refused,
            _ => ApiFault::Unknown,
        };
        Reply::ApiFailed(ApiError { fault, message })
    })
}

fn path_of(kind: Kind, name: &Symbol) -> String {
    path(&ObjectRef::cluster_scoped(kind, name))
}

fn stored(kind: Kind, json: &str) -> Result<Reply, Failure> {
    let (id, object) =
        Translator::standalone(kind, json).ok_or_else(|| Failure::unanswered(format!("the answer is no {kind}")))?;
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
        Step::ForgetOperation { name, meta } => delete(api, Kind::NodeOperation, &name, &meta.uid).await,
        Step::DeleteNode { node, uid } => delete(api, Kind::Node, &node, &uid).await,
        Step::PatchNode(patch) => {
            stored(Kind::Node, &api.send(Method::PATCH, &path_of(Kind::Node, &patch.node), &node_patch(&patch)).await?)
        }
        Step::CheckNode { node, .. } => check(api, &node).await,
        Step::CheckMachine { provider_id, .. } => find_node(api, &provider_id).await,
        Step::Evict { pod, uid, grace } => {
            let eviction = json!({
                "apiVersion": "policy/v1", "kind": "Eviction",
                "metadata": {"name": pod.name, "namespace": pod.namespace},
                "deleteOptions": {"preconditions": {"uid": uid}, "gracePeriodSeconds": grace.as_secs()},
            });
            api.send(Method::POST, &format!("{}/eviction", path(&ObjectRef { kind: Kind::Pod, key: pod })), &eviction)
                .await?;
            Ok(Reply::Done)
        }
        Step::ConfigureGroup { .. } | Step::ResizeGroup { .. } | Step::DeleteMachine { .. } => {
            Err(Failure { status: Some(400), message: "this step is a provider's".into() })
        }
    }
}

async fn start(api: &Api, operation: &Operation) -> Result<Reply, Failure> {
    let kind = Kind::NodeOperation;
    let object = json!({
        "apiVersion": kind.api_version(), "kind": kind.name(),
        "metadata": {"name": operation.name, "labels": {well_known::POOL_LABEL: operation.spec.pool}},
        "spec": operation.spec, "status": operation.status,
    });
    let answer = match api.send(Method::POST, &collection(kind), &object).await {
        // An earlier attempt went through. Whatever was stored under the name is the truth.
        Err(Failure { status: Some(409), .. }) => {
            api.get(&path_of(kind, &operation.name)).await.map_err(Failure::unanswered)?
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
    let subresource = if kind == Kind::NodeOperation { "" } else { "/status" };
    stored(kind, &api.send(Method::PATCH, &(path_of(kind, name) + subresource), &patch).await?)
}

async fn delete(api: &Api, kind: Kind, name: &Symbol, uid: &str) -> Result<Reply, Failure> {
    api.send(Method::DELETE, &path_of(kind, name), &json!({"preconditions": {"uid": uid}})).await?;
    Ok(Reply::Done)
}

fn node_patch(patch: &NodePatch) -> Value {
    let labels: serde_json::Map<String, Value> =
        patch.labels.iter().map(|(key, value)| (key.to_string(), json!(value))).collect();
    let mut body = json!({"metadata": {
        "resourceVersion": patch.meta.version.to_string(),
        "labels": labels,
        "annotations": {well_known::STATE_ANNOTATION: json!(patch.state).to_string()},
    }});
    if let Some(taints) = &patch.taints {
        body["spec"] = json!({"taints": taints});
    }
    body
}

async fn find_node(api: &Api, id: &ProviderId) -> Result<Reply, Failure> {
    let mut found = Ok(None);
    let examine = |json: &str| match Translator::standalone(Kind::Node, json) {
        Some((_, Object::Node(node))) if node.provider_id.as_ref() == Some(id) => found = Ok(Some(node)),
        Some((_, Object::Node(_))) => {}
        _ => found = Err(Failure::unanswered("a node could not be read")),
    };
    api.list(Kind::Node, None, examine).await?;
    Ok(Reply::Checked { node: found?, pods: Vec::new() })
}

/// Anything that cannot be read fails the check.
async fn check(api: &Api, name: &Symbol) -> Result<Reply, Failure> {
    let unreadable = || Failure::unanswered(format!("node {name} or one of its pods could not be read"));
    let node = match api.get(&path_of(Kind::Node, name)).await {
        Err(Failure { status: Some(404), .. }) => None,
        answer => match Translator::standalone(Kind::Node, &answer?) {
            Some((_, Object::Node(node))) => Some(node),
            _ => return Err(unreadable()),
        },
    };
    let mut listed = Vec::new();
    api.list(Kind::Pod, Some(&format!("spec.nodeName={name}")), |json| {
        listed.push(Translator::standalone(Kind::Pod, json))
    })
    .await?;
    let pods = listed
        .into_iter()
        .map(|listed| if let Some((_, Object::Pod(pod))) = listed { Ok(*pod) } else { Err(unreadable()) });
    Ok(Reply::Checked { node, pods: pods.collect::<Result<_, _>>()? })
}
