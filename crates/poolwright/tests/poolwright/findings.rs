//! `audit`, `why` and `rightsize` on files.

use std::collections::BTreeMap;

use axum::{Json, Router, extract::RawQuery, http::HeaderMap, routing::get};
use serde_json::{Value, json};

use crate::command::{command, finish, run};

const CARELESS: &str = "
# A comment.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: a-container-with-a-rather-long-name, resources: {requests: {cpu: 500, memory: 400m}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}
";

fn audit(flags: &[&str]) -> crate::command::Outcome {
    run(&[&["audit", "-f", "-"], flags].concat(), CARELESS)
}

#[test]
fn the_example_is_clean_at_warning_and_nothing_in_it_is_stuck() {
    let outcome = run(&["audit", "-f", "examples/incidents", "--fail-on", "warning"], "");
    assert_eq!(outcome.status, 0, "{}", outcome.stdout);
    assert!(run(&["why", "-f", "examples/incidents"], "").stdout.starts_with("Nothing is stuck"));
}

#[test]
fn the_threshold_and_the_ignored_codes_set_the_exit_status() {
    let status = |flags: &str| audit(&Vec::from_iter(flags.split_whitespace())).status;
    let lines = [
        "",
        "--fail-on never",
        "--ignore pdb-blocks-all",
        "--ignore pdb-blocks-all --fail-on warning",
        "--ignore pdb-block-all",
    ];
    assert_eq!(lines.map(status), [1, 0, 0, 1, 2]);
}

#[test]
fn sarif_gives_the_file_and_the_line() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("my app.yaml");
    std::fs::write(&file, CARELESS.replace('\n', "\r\n")).unwrap();
    let sarif = run(&["audit", "-o", "sarif", "--fail-on", "never", "-f", file.to_str().unwrap()], "").json();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    let places = Value::from_iter(results.iter().map(|result| {
        json!([result["ruleId"], result["level"], result["locations"][0]["physicalLocation"]["region"]["startLine"]])
    }));
    assert_eq!(places, json!([["pdb-blocks-all", "error", 13], ["suspicious-quantity", "warning", 3]]));
    assert!(
        results[0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
            .as_str()
            .unwrap()
            .ends_with("/my%20app.yaml")
    );
}

#[test]
fn text_fits_80_columns_and_its_commands_can_still_be_pasted() {
    let text = audit(&[]).stdout;
    assert!(text.lines().all(|line| line.len() <= 80) && !text.contains('\u{1b}'), "{text}");
    let pasted = &text[text.find("kubectl patch deployment").unwrap()..text.find("\nFindings").unwrap()];
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("kubectl() {{ printf %s \"$6\"; }}; {pasted}")]);
    let patch = finish(shell, "").json();
    assert!(pasted.lines().count() > 2);
    assert_eq!(
        patch["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"],
        json!({"cpu": "500m", "memory": "400Mi"})
    );
}

#[test]
fn names_cannot_drive_the_terminal() {
    let pool = "apiVersion: poolwright.dev/v1alpha1\nkind: NodePool\nmetadata: {name: p}\nspec: {nodeType: POP2-4C-16G, size: 1}\n---";
    let node = "---\napiVersion: v1\nkind: Node\nmetadata: {name: one, labels: {topology.kubernetes.io/zone: web}}";
    let input = format!("{pool}{CARELESS}{node}").replace("web}", r#""x\e[2J\u202e"}"#);
    for question in ["audit", "why", "status"] {
        let outcome = run(&[question, "-f", "-"], &input);
        let all = outcome.stdout + &outcome.stderr;
        assert!(all.contains(r"x\u{1b}[2J") && !all.contains(['\u{1b}', '\u{202e}']), "{all}");
    }
}

#[test]
fn why_says_how_to_name_an_object() {
    for (subject, expected) in [
        ("web", "like deployment/web"),
        ("deploy/wbe", "did you mean web?"),
        ("deploymnet/web", "did you mean Deployment?"),
        ("README.md", "-f README.md"),
        ("node/n", "there is no Node/n"),
    ] {
        let outcome = run(&["why", subject, "-f", "-"], CARELESS);
        assert!(outcome.status == 2 && outcome.stderr.contains(expected), "{}", outcome.stderr);
    }
}

#[test]
fn a_snapshot_of_version_1_opens_and_a_later_one_is_refused() {
    let stored = |version: u32| {
        format!(
            r#"{{"apiVersion":"poolwright.dev/v1alpha1","kind":"SnapshotInfo","metadata":{{"name":"snapshot"}},"spec":{{"version":{version},"takenAt":"2026-07-30T12:00:00Z","listing":true,"denied":{{"Job":["a"]}}}}}}{{"apiVersion":"v1","kind":"Namespace","metadata":{{"name":"a"}}}}"#
        )
    };
    assert_eq!(run(&["status", "-f", "-", "-o", "json"], &stored(1)).json()["time"], "2026-07-30T12:00:00Z");
    assert_eq!(run(&["why", "-f", "-", "-o", "json"], &stored(1)).json()["unseen"][0], "jobs may be listed only in a");
    assert!(run(&["plan", "-f", "-"], &stored(2)).stderr.contains("from a later Poolwright"));
}

#[tokio::test]
async fn rightsize_reads_a_range_from_prometheus() {
    let answer = async |headers: HeaderMap, RawQuery(query): RawQuery| {
        let query = BTreeMap::from_iter(form_urlencoded::parse(query.unwrap().as_bytes()).into_owned());
        assert!(headers["authorization"] == "Bearer token" && query["query"].contains(r#"namespace="default""#));
        let amount = if query["query"].contains("cpu") { "0.1" } else { "104857600" };
        let values = ["start", "end"].map(|at| json!([query[at].parse::<u64>().unwrap(), amount]));
        Json(
            json!({"status": "success", "data": {"result": [{"metric": {"pod": "incident-api-6c9f-abcde", "container": "api"}, "values": values}]}}),
        )
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, Router::new().route("/api/v1/query_range", get(answer))).await });
    let ask = async |url: &str| {
        let mut command = command(&["rightsize", "-f", "examples/incidents", "-o", "json", "--prometheus", url]);
        command.env("PROMETHEUS_TOKEN", "token").env("NO_PROXY", "127.0.0.1");
        tokio::task::spawn_blocking(|| finish(command, "")).await.unwrap()
    };
    let advice = ask(&url).await.json();
    assert_eq!(
        json!([
            advice["recommendations"][0]["recommended"],
            advice["recommendations"][1]["recommended"],
            advice["historySeconds"]
        ]),
        json!(["115m", "115Mi", 604_800])
    );
    assert!(ask(&format!("{url}/elsewhere")).await.stderr.contains("is not Prometheus's"));
}
