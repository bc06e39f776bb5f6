//! `report-condition`.

use std::{
    fs::{self, File},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use axum::{Router, http::StatusCode, routing::get};
use sandbox::Process;
use serde_json::{Value, json};

use super::cluster::*;
use crate::command::{command, run};

async fn stored(cluster: &Cluster, kind: &str) -> Value {
    let node = cluster.get("nodes/n").await;
    node["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|found| found["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

async fn turns(cluster: &Cluster, kind: &str, status: &str, reason: &str) {
    eventually(reason, async || {
        let condition = stored(cluster, kind).await;
        condition["status"] == status && condition["reason"] == reason
    })
    .await;
}

#[tokio::test]
async fn it_follows_an_endpoint_a_port_and_a_file_and_writes_only_what_changes() {
    let cluster = Cluster::start().await;
    cluster.send("POST", "nodes", json!({"metadata": {"name": "n"}})).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, code) = (listener.local_addr().unwrap().to_string(), Arc::new(AtomicU16::new(503)));
    let answer = code.clone();
    let handler = async move || (StatusCode::from_u16(answer.load(Ordering::SeqCst)).unwrap(), "warming \x1b[2Jup");
    let server = tokio::spawn(axum::serve(listener, Router::new().route("/", get(handler))).into_future());

    let (log, flag) = (cluster.sandbox.directory().join("reporter.log"), cluster.sandbox.directory().join("flag"));
    let reporter = |arguments: &[&str], listen: &str| {
        let mut reporter = command(&["report-condition"]);
        reporter.args(arguments).env("KUBECONFIG", cluster.sandbox.kubeconfig());
        reporter.stderr(File::options().create(true).append(true).open(&log).unwrap()).envs([
            ("NODE_NAME", "n"),
            ("CONDITION_TYPE", "Http"),
            ("CHECK_ENDPOINT", &format!("http://{address}/")),
            ("CHECK_INTERVAL", "100ms"),
            ("METRICS_BIND_ADDRESS", listen),
        ]);
        Process::spawn(reporter).unwrap()
    };
    let _reporters = [
        reporter(&[], "127.0.0.1:0"),
        reporter(&["--condition", "Tcp", "--tcp", &address], "0"),
        reporter(&["--condition", "File", "--file", flag.to_str().unwrap(), "--heartbeat", "1s"], "0"),
    ];
    turns(&cluster, "Http", "False", "EndpointNotReady").await;
    assert!(text(&stored(&cluster, "Http").await["message"]).ends_with(r"warming \u{1b}[2Jup"));
    turns(&cluster, "Tcp", "True", "PortOpen").await;
    turns(&cluster, "File", "False", "FileMissing").await;

    code.store(200, Ordering::SeqCst);
    fs::write(&flag, "").unwrap();
    turns(&cluster, "Http", "True", "EndpointOK").await;
    turns(&cluster, "File", "True", "FilePresent").await;
    let (http, file) = (stored(&cluster, "Http").await, stored(&cluster, "File").await);
    eventually("a heartbeat is written", async || stored(&cluster, "File").await != file).await;
    assert_eq!(stored(&cluster, "File").await["lastTransitionTime"], file["lastTransitionTime"]);
    assert_eq!(stored(&cluster, "Http").await, http);
    let writes = r#"node_readiness_reporter_condition_writes_total{result="success"} 2"#;
    shows_metric(|| fs::read_to_string(&log).unwrap(), writes).await;

    server.abort();
    turns(&cluster, "Http", "False", "EndpointConnectionError").await;
    turns(&cluster, "Tcp", "False", "PortClosed").await;
}

#[test]
fn unusable_arguments_are_refused_before_any_cluster_is_looked_for() {
    for (arguments, expected) in [
        ("--condition c", "nothing to check"),
        ("--condition Ready --file x", "the kubelet's own"),
        ("--condition c --http localhost:9099", "no http or https URL"),
        ("--condition c --tcp 9099", "no host and port"),
        ("--condition c --file x --interval 0", "more than 0"),
    ] {
        let outcome = run(&Vec::from_iter(format!("report-condition --node n {arguments}").split(' ')), "");
        assert!(outcome.status == 2 && outcome.stderr.contains(expected), "{}", outcome.stderr);
    }
}
