//! A sandbox, and an operator that can be killed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::Path,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Node;
use sandbox::{Options, Process, Sandbox};
use serde_json::{Value, json};

pub use super::specs::*;
use crate::command::{Outcome, command, documents, finish, run};

const DEADLINE: Duration = Duration::from_mins(2);
const API: &str = "/apis/poolwright.dev/v1alpha1";

pub fn now() -> model::Time {
    std::time::SystemTime::now().into()
}

/// Whether the tests run on a version of Kubernetes before 1.`minor`.
pub fn is_before(minor: u32) -> bool {
    model::minor_version(&sandbox::Options::default().version().unwrap()) < Some(minor)
}

/// A kubelet version that the API server accepts, like v1.34.4 for 4.
pub fn kubelet_version(patch: u32) -> String {
    format!("v1.{}.{patch}", model::minor_version(&sandbox::Options::default().version().unwrap()).unwrap())
}

/// The same as a pool's `version`.
pub fn version(patch: u32) -> String {
    kubelet_version(patch).split_off(1)
}

/// Waits for a condition, polling often enough to catch a short-lived state.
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
    if collection.starts_with('/') {
        return collection.into();
    }
    let root = match collection.split(['/', '?']).next().unwrap() {
        "nodepools" | "autoscalers" | "nodeoperations" | "pauses" => API,
        "nodereadinessrules" => "/apis/readiness.node.x-k8s.io/v1alpha1",
        "poddisruptionbudgets" => "/apis/policy/v1/namespaces/default",
        "nodes" => "/api/v1",
        "deployments" | "replicasets" => "/apis/apps/v1/namespaces/default",
        "volumeattachments" => "/apis/storage.k8s.io/v1",
        "customresourcedefinitions" => "/apis/apiextensions.k8s.io/v1",
        _ => "/api/v1/namespaces/default",
    };
    format!("{root}/{collection}")
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub fn is_serving(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// Waits until the process that writes the log shows this line among its metrics.
pub async fn shows_metric(log: impl Fn() -> String, line: &str) {
    let http = providers::http_client().no_proxy().build().unwrap();
    eventually(line, async || {
        let log = log();
        let Some((_, rest)) = log.rsplit_once("serving health and metrics on ") else { return false };
        let answer = http.get(format!("{}/metrics", rest.lines().next().unwrap())).send().await;
        answer.unwrap().text().await.unwrap().lines().any(|shown| shown == line)
    })
    .await;
}

pub fn signal(process: u32, name: &str) {
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success()
    );
}

pub struct Cluster {
    operator: Option<Process>,
    pub sandbox: Sandbox,
    pub client: kube::Client,
    /// Environment variables for the operator and the commands.
    pub variables: BTreeMap<String, String>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(&Options::default()).await
    }

    pub async fn start_with(options: &Options) -> Self {
        let sandbox = Sandbox::start(options).await.unwrap();
        Self { operator: None, variables: BTreeMap::new(), client: sandbox.control_plane.client(), sandbox }
    }

    pub async fn with_operator(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut cluster = Self::start().await;
        cluster.apply(objects).await;
        cluster.start_operator(&[]);
        cluster
    }

    /// Pool `p` with one replica of `web` on each node.
    pub async fn serving_on(nodes: u32, spec: Value) -> Self {
        let mut cluster = Self::start().await;
        cluster.apply([fixed("p", nodes, spec), settings(json!({}))]).await;
        cluster.start_operator(&["--listen", "127.0.0.1:0"]);
        cluster.usable("p", nodes).await;
        cluster.tainted("node.kubernetes.io/not-ready", &[]).await;
        let mut web = spread("web", nodes);
        web["spec"]["template"]["metadata"]["annotations"] = json!({"sandbox.poolwright.dev/stop-time": "1s"});
        cluster.apply([web]).await;
        let hosts =
            BTreeSet::from_iter(cluster.serving(nodes as usize).await.iter().map(|pod| text(&pod["spec"]["nodeName"])));
        assert_eq!(hosts.len(), nodes as usize);
        cluster
    }

    /// Creates a PDB, and waits until the disruption controller has counted its pods.
    pub async fn protect(&self, app: &str, pods: u32) {
        self.apply([min_available(app, pods)]).await;
        eventually("the budget is counted", async || {
            let budget = self.get(&format!("poddisruptionbudgets/{app}")).await;
            budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
        })
        .await;
    }

    /// Starts the operator without leader election, so that a restart need not wait for a killed operator's Lease.
    pub fn start_operator(&mut self, arguments: &[&str]) {
        let operator = self.spawn_operator(
            "operator",
            &self.sandbox.kubeconfig(),
            &[&["--leader-elect=false"], arguments].concat(),
        );
        assert!(self.operator.replace(operator).is_none());
    }

    pub fn spawn_operator(&self, log: &str, kubeconfig: &Path, arguments: &[&str]) -> Process {
        let mut command = command(&["run", "--verbose", "--kubeconfig"]);
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.sandbox.directory().join(format!("{log}.log")))
            .unwrap();
        command.arg(kubeconfig).args(arguments).envs(self.variables.clone()).stderr(log);
        Process::spawn(command).unwrap()
    }

    pub fn log_of(&self, operator: &str) -> String {
        fs::read_to_string(self.sandbox.directory().join(format!("{operator}.log"))).unwrap_or_default()
    }

    /// Kills the operator with SIGKILL.
    pub fn kill_operator(&mut self) {
        assert!(self.operator.take().unwrap().exited().is_none(), "it had stopped by itself");
    }

    pub fn log(&self) -> String {
        self.log_of("operator")
    }

    pub fn run(&self, arguments: &[&str], input: &str) -> Outcome {
        run(&[arguments, &["--kubeconfig", self.sandbox.kubeconfig().to_str().unwrap()]].concat(), input)
    }

    /// Runs a command on another thread, because it may wait on the sandbox, which runs on the test's own thread.
    pub async fn command(&self, line: &str) -> Outcome {
        let line = format!("{line} --kubeconfig {}", self.sandbox.kubeconfig().display());
        let mut command = command(&Vec::from_iter(line.split(' ')));
        command.envs(self.variables.clone());
        let running = tokio::task::spawn_blocking(move || finish(command, ""));
        tokio::time::timeout(DEADLINE, running).await.unwrap().unwrap()
    }

    /// Runs a command that must succeed, and returns its output.
    pub async fn succeeds(&self, line: &str) -> String {
        let outcome = self.command(line).await;
        assert_eq!(outcome.status, 0, "{line}: {}{}", outcome.stdout, outcome.stderr);
        outcome.stdout + &outcome.stderr
    }

    /// Runs a line as a user would paste it.
    pub async fn shell(&self, line: &str) {
        let kubectl = self
            .sandbox
            .control_plane
            .tools()
            .kubectl_directory()
            .map_or(String::new(), |directory| format!("{}:", directory.display()));
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", line])
            .env("KUBECONFIG", self.sandbox.kubeconfig())
            .env("HOME", self.sandbox.directory())
            .env("PATH", kubectl + &std::env::var("PATH").unwrap());
        let outcome = tokio::task::spawn_blocking(move || finish(shell, "")).await.unwrap();
        assert_eq!(outcome.status, 0, "{line}: {}", outcome.stderr);
    }

    /// Waits until the operator, started with `--listen`, shows this line among its metrics.
    pub async fn metric(&self, line: &str) {
        shows_metric(|| self.log(), line).await;
    }

    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        self.sandbox.apply(objects.into_iter().collect()).await.unwrap();
    }

    pub async fn apply_example(&self, name: &str) {
        self.apply(documents(&crate::command::read(&format!("examples/incidents/{name}.yaml")))).await;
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

    /// Poolwright's taints, each as `node key`.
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

    pub async fn nodes_where(&self, holds: impl Fn(&Value) -> bool) -> Vec<String> {
        self.list("nodes").await.iter().filter(|node| holds(node)).map(|node| text(&node["metadata"]["name"])).collect()
    }

    /// Waits until just these nodes have a taint with the key.
    pub async fn tainted(&self, key: &str, nodes: &[&str]) {
        let has =
            |node: &Value| node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key);
        eventually(&format!("{nodes:?} have {key}"), async || self.nodes_where(has).await == nodes).await;
    }

    pub async fn annotate(&self, resource: &str, key: &str, value: Option<&str>) {
        self.patch(resource, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    pub async fn stop_kubelet(&self, node: &str, how: &str) {
        self.annotate(&format!("nodes/{node}"), "sandbox.poolwright.dev/stopped", Some(how)).await;
    }

    pub async fn report(&self, node: &str, condition: &str, status: &str) {
        let now = now();
        let condition =
            json!({"type": condition, "status": status, "lastHeartbeatTime": now, "lastTransitionTime": now});
        let (nodes, patch) =
            (kube::Api::<Node>::all(self.client.clone()), json!({"status": {"conditions": [condition]}}));
        nodes.patch_status(node, &Default::default(), &kube::api::Patch::Strategic(patch)).await.unwrap();
    }

    /// Waits until there is an operation of the type in the phase, and returns it.
    pub async fn operation(&self, kind: &str, phase: &str) -> Value {
        let mut found = None;
        eventually(&format!("a {kind} is {phase}"), async || {
            let mut operations = self.list("nodeoperations").await.into_iter();
            found = operations
                .rfind(|operation| operation["spec"]["type"] == kind && operation["status"]["phase"] == phase);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// Kills the operator in the phase, once `is_under_way` holds, and starts another.
    pub async fn crash_in(&mut self, kind: &str, phase: &str, mut is_under_way: impl AsyncFnMut(&Self) -> bool) {
        let name = text(&self.operation(kind, phase).await["metadata"]["name"]);
        eventually(&format!("{phase} is under way"), async || is_under_way(self).await).await;
        self.kill_operator();
        assert_eq!(self.get(&format!("nodeoperations/{name}")).await["status"]["phase"], phase, "the kill came late");
        self.start_operator(&[]);
    }

    pub async fn is_evicting(&self) -> bool {
        self.list("pods").await.iter().any(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
    }

    /// Waits until the pool has just this many nodes, all usable, and nothing left to roll.
    pub async fn usable(&self, pool: &str, count: u32) {
        eventually(&format!("{pool} has {count} usable nodes"), async || {
            let pool = self.get(&format!("nodepools/{pool}")).await;
            let status = &pool["status"];
            let is_current = status["observedGeneration"] == pool["metadata"]["generation"] && status["roll"].is_null();
            is_current && ["usable", "nodes", "target"].iter().all(|field| status[field] == count)
        })
        .await;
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
