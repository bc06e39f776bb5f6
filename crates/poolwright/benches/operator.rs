//! The operator on a real API server with 2,500 nodes and 75,000 pods: its requests while nothing changes, and its
//! memory when it must list everything again. An argument sets the nodes. `docs/performance.md` has the results.

#[path = "../tests/poolwright/live/metered.rs"]
mod metered;
mod support;

use std::{
    fs::{self, File},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use sandbox::{ControlPlane, Options, Process};
use serde_json::{Value, json};

const PODS_ON_A_NODE: usize = 30;
/// Long enough for every watch to end and be resumed.
const QUIET: Duration = Duration::from_secs(150);

async fn create(client: &kube::Client, path: &str, objects: impl Iterator<Item = Value>) -> Result<()> {
    let post = async |object: Value| {
        let request = axum::http::Request::post(path).header("content-type", "application/json");
        client.request_text(request.body(object.to_string().into_bytes())?).await?;
        anyhow::Ok(())
    };
    stream::iter(objects).map(post).buffer_unordered(24).try_collect().await
}

async fn fill(client: &kube::Client, nodes: usize) -> Result<()> {
    let status = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
    create(
        client,
        "/api/v1/nodes",
        (0..nodes).map(|at| json!({"metadata": {"name": format!("node-{at}")}, "status": status})),
    )
    .await?;
    let env =
        Value::from_iter((0..12).map(|at| json!({"name": format!("SETTING_{at}"), "value": "some-configured-value"})));
    let container = json!({"name": "main", "image": "app", "env": env, "resources": {"requests": {"cpu": "100m"}}});
    let pod = |at: usize| {
        json!({
            "metadata": {"name": format!("pod-{at}"), "labels": {"app": format!("app-{}", at % 1500)}},
            "spec": {"nodeName": format!("node-{}", at / PODS_ON_A_NODE), "containers": [container]},
        })
    };
    create(client, "/api/v1/namespaces/default/pods", (0..nodes * PODS_ON_A_NODE).map(pod)).await
}

async fn logged(log: &std::path::Path, line: &str) -> Result<()> {
    let deadline = Instant::now() + Duration::from_mins(5);
    while !fs::read_to_string(log)?.contains(line) {
        ensure!(Instant::now() < deadline, "the operator never said {line:?}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let nodes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(2500);
    let options = Options { without_scheduler: true, controllers: Some("serviceaccount".into()), ..Options::default() };
    let mut control_plane = ControlPlane::start(&options).await?;
    sandbox::install_crds(&control_plane.client()).await?;
    let kubeconfig = metered::enrol(&control_plane, "workload-low").await?;
    fill(&control_plane.client(), nodes).await?;

    // The Lease outlasts the restart, so that the list is merged into the same cache.
    let (mut command, log) =
        (Command::new(env!("CARGO_BIN_EXE_poolwright")), control_plane.directory().join("operator.log"));
    command.args(["run", "--lease-duration=5m", "--kubeconfig"]).arg(kubeconfig).stderr(File::create(&log)?);
    let (started, operator) = (Instant::now(), Process::spawn(command)?);
    logged(&log, &format!("{} pods", nodes * PODS_ON_A_NODE)).await?;
    println!("everything is listed after {:.1} s", started.elapsed().as_secs_f64());

    let served = async |control_plane: &ControlPlane| {
        let count = |sort| metered::count(control_plane, "dispatched", sort);
        futures::future::try_join_all(["list", "write", "lease", "watch", "get"].map(count)).await
    };
    let before = served(&control_plane).await?;
    tokio::time::sleep(QUIET).await;
    let during = Vec::from_iter(served(&control_plane).await?.iter().zip(before).map(|(after, before)| after - before));
    println!("in {QUIET:?} of quiet, lists, writes, renewals, watches and gets: {during:?}");
    ensure!(during[..2] == [0, 0] && during[2] > 0 && during[3] > 0, "it is not quiet");

    let first = support::peak_memory(operator.id())?;
    create(&control_plane.client(), "/api/v1/namespaces", [json!({"metadata": {"name": "newer"}})].into_iter()).await?;
    control_plane.stop_api_server();
    control_plane.start_api_server().await?;
    logged(&log, "watching again").await?;
    let (second, pages) = (support::peak_memory(operator.id())?, served(&control_plane).await?[0]);
    println!("peak memory: {first:.1} MiB, and {second:.1} MiB after listing {pages} pages again");
    ensure!(pages as usize >= nodes * PODS_ON_A_NODE / 500, "the pods were not listed again");
    ensure!(second < first * 1.5, "the list took too much memory");
    Ok(())
}
