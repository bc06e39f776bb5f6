//! Kubernetes events. They are best effort, and never hold up a decision.

use engine::Notice;
use http::Method;

use serde_json::json;
use tokio::sync::mpsc::{self, Sender};

use crate::api::Api;

/// Beyond this many waiting, events are dropped.
const QUEUE: usize = 1000;
const LONGEST_MESSAGE: usize = 1024;

pub(crate) fn recorder(api: Api) -> (Sender<Notice>, impl Future<Output = ()>) {
    let (sender, mut notices) = mpsc::channel::<Notice>(QUEUE);
    let task = async move {
        while let Some(Notice { object, uid, reason, warning, message }) = notices.recv().await {
            let namespace = if object.kind.is_namespaced() { object.key.namespace.as_str() } else { "default" };
            let now = crate::now().whole_seconds();
            // Alerts that were written for the upstream readiness controller match on these.
            let action = [("TaintAdded", "AddTaint"), ("TaintRemoved", "RemoveTaint"), ("TaintAdopted", "AdoptTaint")]
                .into_iter()
                .find_map(|(known, action)| (known == reason).then_some(action));
            let component = if action.is_some() { "node-readiness-controller" } else { "poolwright" };
            let event = json!({
                "metadata": {"generateName": "poolwright-"},
                "involvedObject": {
                    "apiVersion": object.kind.api_version(), "kind": object.kind.name(),
                    "namespace": object.key.namespace, "name": object.key.name, "uid": uid,
                },
                "type": if warning { "Warning" } else { "Normal" },
                "reason": reason,
                "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
                "action": action,
                "source": {"component": component}, "reportingComponent": component,
                "count": 1, "firstTimestamp": now, "lastTimestamp": now,
            });
            if let Err(failure) =
                api.send(Method::POST, &format!("/api/v1/namespaces/{namespace}/events"), &event).await
            {
                tracing::debug!("the event {reason} on {object} was lost: {failure}");
            }
        }
    };
    (sender, task)
}
