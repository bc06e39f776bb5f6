//! A sandbox, and an operator that can be killed.

use std::{
    fs::{self, File},
    time::{Duration, Instant},
};

use objects::Notes;
use sandbox::{Options, Process, Sandbox};
use serde_json::{Value, json};

use crate::command::{Outcome, command, run};

const DEADLINE: Duration = Duration::from_mins(2);
const API: &str = "/apis/poolwright.dev/v1alpha1";

/// Waits for a condition, asking often enough to catch a passing state.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + DEADLINE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// A PATCH with a list for a body is a JSON patch, and with a mapping a merge patch.
pub async fn request(client: &kube::Client, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
    let content_type = match (method, body) {
        ("PATCH", Value::Array(_)) => "application/json-patch+json",
        ("PATCH", _) => "application/merge-patch+json",
        _ => "application/json",
    };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    client
        .request(
            axum::http::Request::builder()
                .method(method)
                .uri(path)
                .header("content-type", content_type)
                .body(body)
                .unwrap(),
        )
        .await
}

fn path(collection: &str) -> String {
    let root = match collection.split('/').next().unwrap() {
        "nodepools" | "autoscalers" | "nodeoperations" => API,
        "nodes" => "/api/v1",
        "deployments" => "/apis/apps/v1/namespaces/default",
        "volumeattachments" => "/apis/storage.k8s.io/v1",
        "customresourcedefinitions" => "/apis/apiextensions.k8s.io/v1",
        _ => "/api/v1/namespaces/default",
    };
    format!("{root}/{collection}")
}

pub fn pool(name: &str, spec: Value) -> Value {
    let mut all = json!({
        "provider": "virtual", "nodeType": "POP2-4C-16G", "zone": "fr-par-1", "autoscaling": true, "maxSize": 9,
        "providerOptions": {"bootTime": "500ms"},
    });
    all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "NodePool", "metadata": {"name": name}, "spec": all})
}

/// Short waits, unless `spec` says otherwise.
pub fn settings(spec: Value) -> Value {
    let mut all = json!({"scaleDownUnneededTime": "2s", "scaleDownDelayAfterAdd": "2s", "drainDelayAfterTaint": "1s"});
    all.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "Autoscaler", "metadata": {"name": "default"}, "spec": all})
}

pub fn deployment(name: &str, replicas: u32, limits: Value) -> Value {
    let template = json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "app", "resources": {"limits": limits}}]},
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    })
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub fn is_serving(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub struct Cluster {
    operator: Option<Process>,
    pub sandbox: Sandbox,
    pub client: kube::Client,
}

impl Cluster {
    pub async fn start() -> Self {
        let sandbox = Sandbox::start(&Options::default()).await.unwrap();
        Self { operator: None, client: sandbox.control_plane.client(), sandbox }
    }

    pub async fn with_operator(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut cluster = Self::start().await;
        cluster.apply(objects).await;
        cluster.start_operator(&[]);
        cluster
    }

    pub fn start_operator(&mut self, arguments: &[&str]) {
        let mut command = command(&["run", "--verbose", "--kubeconfig"]);
        let log =
            File::options().create(true).append(true).open(self.sandbox.directory().join("operator.log")).unwrap();
        command.arg(self.sandbox.kubeconfig()).args(arguments).stderr(log);
        assert!(self.operator.replace(Process::spawn(command).unwrap()).is_none());
    }

    /// With SIGKILL.
    pub fn kill_operator(&mut self) {
        assert!(self.operator.take().unwrap().exited().is_none(), "it had stopped by itself");
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.sandbox.directory().join("operator.log")).unwrap_or_default()
    }

    pub fn run(&self, arguments: &[&str], input: &str) -> Outcome {
        run(&[arguments, &["--kubeconfig", self.sandbox.kubeconfig().to_str().unwrap()]].concat(), input)
    }

    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        self.sandbox.apply(objects.into_iter().collect()).await.unwrap();
    }

    pub async fn apply_example(&self, name: &str) {
        let (text, mut objects) = (crate::command::read(&format!("examples/incidents/{name}.yaml")), Vec::new());
        objects::read_bytes(name, text.into(), &mut Notes::default(), &mut |document, _| {
            document.to_value().map(|object| objects.push(object))
        })
        .unwrap();
        self.apply(objects).await;
    }

    pub async fn send(&self, method: &str, resource: &str, body: Value) -> kube::Result<Value> {
        request(&self.client, method, &path(resource), &body).await
    }

    pub async fn patch(&self, resource: &str, patch: Value) {
        self.send("PATCH", resource, patch).await.unwrap();
    }

    pub async fn get(&self, resource: &str) -> Value {
        self.send("GET", resource, Value::Null).await.unwrap()
    }

    pub async fn list(&self, collection: &str) -> Vec<Value> {
        self.get(collection).await["items"].as_array().unwrap().clone()
    }

    pub async fn scale(&self, deployment: &str, replicas: u32) {
        self.patch(&format!("deployments/{deployment}"), json!({"spec": {"replicas": replicas}})).await;
    }

    /// Waits until there are this many pods and all are Ready.
    pub async fn serving(&self, count: usize) -> Vec<Value> {
        let holds = |pods: Vec<Value>| pods.len() == count && pods.iter().all(is_serving);
        eventually(&format!("{count} pods are Ready"), async || holds(self.list("pods").await)).await;
        self.list("pods").await
    }

    /// Waits until there are this many nodes and machines, and no operation is open.
    pub async fn settled_at(&self, count: usize) {
        let is_open = |operation: &Value| {
            !["Succeeded", "Failed", "Cancelled"].contains(&text(&operation["status"]["phase"]).as_str())
        };
        eventually(&format!("the cluster settles at {count} nodes"), async || {
            self.list("nodes").await.len() == count
                && self.sandbox.statistics().machines.values().sum::<u32>() as usize == count
                && !self.list("nodeoperations").await.iter().any(is_open)
        })
        .await;
    }

    /// Each as `node key`.
    pub async fn our_taints(&self) -> Vec<String> {
        let nodes = self.list("nodes").await;
        let taints = nodes.iter().flat_map(|node| {
            node["spec"]["taints"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|taint| format!("{} {}", text(&node["metadata"]["name"]), text(&taint["key"])))
        });
        taints.filter(|taint| taint.contains("poolwright.dev/")).collect()
    }

    /// Waits for an event, and returns its message.
    pub async fn event(&self, reason: &str) -> String {
        let path = format!("events?fieldSelector=reason={reason}");
        eventually(&format!("there is a {reason} event"), async || !self.list(&path).await.is_empty()).await;
        text(&self.list(&path).await[0]["message"])
    }

    /// Waits until a pool's condition has this reason, and returns its message.
    pub async fn condition(&self, pool: &str, kind: &str, reason: &str) -> String {
        let find = async || {
            let pool = self.get(&format!("nodepools/{pool}")).await;
            pool["status"]["conditions"]
                .as_array()?
                .iter()
                .find(|found| found["type"] == kind && found["reason"] == reason)
                .cloned()
        };
        eventually(&format!("{kind} of {pool} is {reason}"), async || find().await.is_some()).await;
        text(&find().await.unwrap()["message"])
    }

    pub fn machines_created(&self) -> u32 {
        self.sandbox.statistics().created.values().sum()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the operator's log:\n{}", self.log());
        }
    }
}
