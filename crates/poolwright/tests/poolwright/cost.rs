//! `poolwright cost`.

use serde_json::{Value, json};

use crate::{
    command::{Outcome, run},
    dumps::*,
    live::specs::deployment,
};

const BY_TYPE: &str = "type,hourly USD\nm5.xlarge,0.2\nm5.2xlarge,0.4\n";

fn with(line: &str, prices: &str, objects: &[Value]) -> Outcome {
    let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
    std::fs::write(&file, prices).unwrap();
    run(
        &[&Vec::from_iter(line.split(' '))[..], &["-f", "-", "--prices", file.path().to_str().unwrap()]].concat(),
        &list(objects),
    )
}

fn sum(rows: &Value) -> f64 {
    rows.as_array().unwrap().iter().map(|row| row["hourly"].as_f64().unwrap()).sum()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|at| format!("n-{at}")).collect()
}

fn nodes(count: usize) -> Vec<Value> {
    names(count).iter().map(|name| node(name, "web", 1, 0)).collect()
}

fn manifest(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[test]
fn claimed_gpus_count_as_gpus() {
    let dra = |kind: &str, id: &str, spec: Value| stored("resource.k8s.io/v1", kind, id, spec);
    let devices = [0, 1, 2, 3].map(|at| json!({"name": format!("gpu-{at}")}));
    let pool = json!({"name": "n-0", "generation": 1, "resourceSliceCount": 1});
    let request = json!({"name": "gpus", "exactly": {"deviceClassName": "gpu", "count": 3}});
    let claims = json!({"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "three"}]});
    let mut objects = [nodes(1), running("Deployment", "ml/train", 1, &claims, &names(1))].concat();
    objects.extend([
        dra("DeviceClass", "gpu", json!({})),
        dra(
            "ResourceSlice",
            "n-0",
            json!({"driver": "gpu.example.com", "nodeName": "n-0", "pool": pool, "devices": devices}),
        ),
        dra("ResourceClaimTemplate", "ml/three", json!({"spec": {"devices": {"requests": [request]}}})),
    ]);
    let hourly = with("cost -o json", BY_TYPE, &objects).json()["hourly"].take();
    // One GPU of 30 cores is idle, and about six cores' worth of CPU and memory.
    let idle = hourly["idle"].as_f64().unwrap() / hourly["total"].as_f64().unwrap();
    assert!((idle - 36.0 / 126.0).abs() < 0.01, "{idle}");
}

#[test]
fn a_node_that_is_counted_as_saved_is_not_also_blocked() {
    let mut objects = [nodes(3), running("Deployment", "shop/web", 1500, &json!({}), &names(3))].concat();
    objects[2]["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}]);
    let answer = with("cost -o json", BY_TYPE, &objects).json();
    assert!(answer["savings"][0]["nodesRemoved"].as_u64() > Some(0), "{answer}");
    assert!(!answer["savings"].to_string().contains("not-ready"), "{answer}");
}

#[test]
fn the_promised_saving_is_what_a_simulation_reaches_and_the_shares_add_up() {
    let mut misses = Vec::new();
    for seed in 1..=20 {
        let mut cluster = generated(seed);
        let cost = with("cost -o json --by label:app", BY_TYPE, &cluster).json();
        let [total, idle, promised] = ["total", "idle", "saving"].map(|field| cost["hourly"][field].as_f64().unwrap());
        let of_pods = [&cost["namespaces"], &cost["workloads"], &cost["labels"]["app"]].map(|rows| sum(rows) + idle);
        assert!(
            of_pods.into_iter().chain([sum(&cost["nodes"]), sum(&cost["pools"])]).all(|own| (own - total).abs() < 1e-9),
            "{seed}"
        );
        assert!(promised > 0.0 && (sum(&cost["savings"]) - promised).abs() < 1e-9, "{seed}");

        // Another seed and another step than those that `cost` uses.
        cluster.push(manifest("Autoscaler", "default", json!({"consolidation": true})));
        let hourly = with("simulate --duration 8h --seed 7 -o json", BY_TYPE, &cluster).json()["hourlyCost"].take();
        let reached = hourly["start"].as_f64().unwrap() - hourly["end"].as_f64().unwrap();
        println!("seed {seed}: of {total:.2}, promised {promised:.2} and reached {reached:.2}");
        misses.extend(((promised - reached).abs() > 0.05 * reached + 1e-9).then_some((seed, promised, reached)));
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn with_a_catalogue_each_step_adds_to_the_last_and_the_flexible_pool_then_reaches_their_sum() {
    let cluster = [nodes(8), running("Deployment", "shop/web", 3000, &json!({}), &names(6))].concat();
    let cost = with("cost -o json", &catalogue(), &cluster).json();
    let steps =
        Vec::from_iter(cost["savings"].as_array().unwrap().iter().map(|own| json!([own["code"], own["hourly"]])));
    assert_eq!(json!(steps), json!([["spot", 0.57], ["remove", 0.4], ["cheaper-types", 0.24]]));
    let requirements = json!([
        {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["eu-west-1a"]},
        {"key": "poolwright.dev/capacity-type", "operator": "In", "values": ["spot", "on-demand"]},
    ]);
    let pool = manifest("NodePool", "web", json!({"autoscaling": true, "maxSize": 100, "requirements": requirements}));
    let flexible = [cluster, vec![pool, manifest("Autoscaler", "default", json!({"consolidation": true}))]].concat();
    let end =
        with("simulate --duration 8h -o json", &catalogue(), &flexible).json()["hourlyCost"]["end"].as_f64().unwrap();
    assert!((1.6 - end - sum(&cost["savings"])).abs() < 0.05 * (1.6 - end), "{end}");
}

#[test]
fn pending_pods_change_no_saving_and_a_blocker_is_named() {
    let pinned =
        [running("Deployment", "shop/db", 100, &json!({}), &names(2)), vec![budget("shop/db", "minAvailable", 2)]]
            .concat();
    let cluster = [nodes(3), pinned].concat();
    let with_pending = [cluster.clone(), vec![deployment("batch", 5, json!({"cpu": 3}))]].concat();
    let [before, after] = [&cluster, &with_pending].map(|objects| with("cost -o json", BY_TYPE, objects).json());
    assert_eq!(before["savings"], after["savings"]);
    assert_eq!(
        (&after["pending"], &before["savings"][0]["hourly"]),
        (&json!({"pods": 5, "nodes": 2, "hourly": 0.4}), &json!(0.2))
    );
    assert_eq!(before["savings"][0]["obstacles"][0]["object"], "PodDisruptionBudget/shop/db");
    assert!(with("cost", BY_TYPE, &cluster).stdout.starts_with("You could save 146.00 USD a month (33%).\n"));
    assert!(
        with("cost", BY_TYPE, &nodes(3)).stdout.starts_with("What you could save is not known without all the pods.")
    );
}

#[test]
fn a_spot_node_has_a_spot_price_or_none_and_a_row_may_name_a_pool_of_several_zones() {
    let mut cluster = [nodes(1), vec![node("n-1", "cheap", 1, 0), node("n-2", "cheap", 1, 1)]].concat();
    cluster[1..]
        .iter_mut()
        .for_each(|node| node["metadata"]["labels"]["eks.amazonaws.com/capacityType"] = json!("SPOT"));
    cluster.extend(running("Deployment", "batch/jobs", 3000, &json!({}), &names(3)[1..]));
    let prices = |list: &str| {
        let cost = with("cost -o json", list, &cluster).json();
        (
            Value::from_iter(cost["nodes"].as_array().unwrap().iter().map(|node| node["hourly"].clone())),
            cost["unpriced"].clone(),
        )
    };
    assert_eq!(prices(&catalogue()).0, json!([0.2, 0.08, 0.08]));
    assert_eq!(prices(&format!("{BY_TYPE}cheap,0.05\n")).0, json!([0.2, 0.05, 0.05]));
    let unpriced = json!({"nodes": ["n-1", "n-2"], "namespaces": ["batch"], "workloads": ["Deployment/batch/jobs"]});
    assert_eq!(prices(BY_TYPE), (json!([0.2, null, null]), unpriced));
    let simulated = with("simulate --duration 1m -o json", &catalogue(), &cluster).json();
    assert_eq!(simulated["hourlyCost"]["start"], 0.36);
    assert!(run(&["cost", "-o", "json", "-f", "-"], &list(&cluster)).json()["hourly"]["total"].is_null());
}

#[test]
fn no_name_becomes_a_formula_or_markup() {
    let hostile = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1+1", "\t=1+1", "a;=1+1", "<img src=x>"].map(String::from);
    let mut cluster = Vec::from_iter(hostile.iter().map(|name| node(name, name, 1, 0)));
    cluster.extend(running("Deployment", "=cmd/web", 100, &json!({}), &hostile));
    let text = with("cost -o csv", BY_TYPE, &cluster).stdout;
    let rows = Vec::from_iter(csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap));
    assert!(rows.iter().flatten().all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])), "{text}");
    assert!(
        rows.iter().filter(|row| &row[0] == "node").count() == hostile.len() && text.contains("\"a;'=1+1\""),
        "{text}"
    );
    let html = with("cost -o html", BY_TYPE, &cluster).stdout;
    assert!(html.contains("&lt;img src=x&gt;") && !html.contains("<img"));
}

/// The standard output on one line.
fn said(line: &str, input: &str) -> String {
    Vec::from_iter(run(&Vec::from_iter(line.split(' ')), input).stdout.split_whitespace()).join(" ")
}

#[test]
fn nodes_for_headroom_commitments_and_minimum_sizes_are_named_as_such() {
    let own = |kind: &str, name: &str, spec: Value| {
        json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
            .to_string()
    };
    let room = json!({"cpu": 16, "memory": "4Gi", "podSize": {"cpu": 4, "memory": "1Gi"}, "nodeSelector": {"example.com/profile": "memory"}, "tolerates": ["example.com/profile"]});
    let headroom = own("Autoscaler", "default", json!({"headroom": [room]}));
    let plan = said("plan -f examples/incidents -f -", &headroom);
    assert!(
        plan.contains("1 pending pod, and headroom") && plan.contains("because of the headroom on memory"),
        "{plan}"
    );
    let cost = said("cost -f examples/incidents -f -", &headroom);
    assert!(cost.contains("need 1 more node") && cost.contains("would also add 2 nodes"), "{cost}");

    let any = json!([{"key": "poolwright.dev/capacity-type", "operator": "In", "values": ["spot", "on-demand"]}]);
    let spec =
        json!({"autoscaling": true, "maxSize": 50, "requirements": any, "committed": [{"hourlyAmount": "4.50"}]});
    let line = "plan -f - -f examples/flexible/shop.yaml --prices examples/flexible/catalogue.csv";
    let plan = said(line, &own("NodePool", "general", spec));
    assert!(plan.contains("because of the commitments of general"), "{plan}");
}

#[test]
fn a_simulated_node_without_a_type_label_has_its_pools_price() {
    let outcome = run(&["simulate", "-f", "crates/poolwright/tests/dump.yaml", "--duration", "1m", "-o", "json"], "");
    assert_eq!(outcome.report()["hourlyCost"]["unpricedNodes"], 0);
}
