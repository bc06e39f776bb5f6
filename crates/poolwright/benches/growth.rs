//! Whole plans of 500 and of 5,000 nodes, each size in a process of its own. With the argument `cache`: plans of 5,000
//! nodes after one change, with the planner's cache and without. `docs/performance.md` has the results.

mod support;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use model::{Group, GroupView, Kind, Machine, MachineState, Snapshot, Time};
use objects::Translator;
use planner::{PlanMode, Planner, Step};
use serde_json::{Value, json};

/// The same allocator as in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const REPLICAS: usize = 50;
/// The sizes take turns, since a shared machine's speed drifts.
const ROUNDS: usize = 7;
const RUNS: usize = 11;
const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";

fn add(snapshot: &mut Snapshot, kind: Kind, name: &str, mut object: Value) -> Result<()> {
    let metadata = &mut object["metadata"];
    (metadata["name"], metadata["uid"]) = (json!(name), json!(format!("{name:0>36}")));
    metadata["namespace"] = json!(if kind.is_namespaced() { "default" } else { "" });
    let (id, object) = Translator::standalone(kind, &object.to_string()).context("it has no name")?;
    snapshot.insert(&id, object);
    Ok(())
}

/// A sixth spread over zones, and a sixth keep their replicas on different nodes.
fn pod(app: usize, cpu: usize, node: Option<usize>) -> Value {
    let (name, requests) =
        (format!("app-{app}"), json!({"cpu": format!("{cpu}m"), "memory": format!("{}Mi", cpu * 2)}));
    let selector = json!({"matchLabels": {"app": name}});
    let mut spec = json!({"nodeName": node.map(|at| format!("node-{at}")), "containers": [{"name": "main", "resources": {"requests": requests}}]});
    match app % 6 {
        0 => {
            spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}])
        }
        1 => {
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"topologyKey": HOST, "labelSelector": selector}])
        }
        _ => {}
    }
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "controller": true});
    let status =
        node.map_or(json!({}), |_| json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
    json!({"metadata": {"labels": {"app": name}, "ownerReferences": [owner]}, "spec": spec, "status": status})
}

/// Thirty pods and two DaemonSets' make each node 85% full, with a PDB for every fifty. With `has_work`, a fifth of the nodes are underused,
/// and one large pod for every hundred nodes is pending.
fn cluster(nodes: usize, has_work: bool) -> Result<Snapshot> {
    let (mut snapshot, room) = (Snapshot::default(), json!({"cpu": 8, "memory": "32Gi", "pods": 110}));
    for zone in 0..3 {
        let name = format!("zone-{zone}");
        let spec = json!({"provider": "virtual", "zone": name, "autoscaling": true, "maxSize": 5000, "allocatable": room, "hourlyPrice": "0.3"});
        add(&mut snapshot, Kind::NodePool, &name, json!({"spec": spec}))?;
        let mut machines = Vec::new();
        for host in (zone..nodes).step_by(3).map(|at| format!("node-{at}")) {
            let (id, labels) =
                (format!("virtual://{host}"), json!({ZONE: name, HOST: host, "poolwright.dev/pool": name}));
            let status =
                json!({"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
            add(
                &mut snapshot,
                Kind::Node,
                &host,
                json!({"metadata": {"labels": labels}, "spec": {"providerID": id}, "status": status}),
            )?;
            machines.push(Machine::new(&host, &id, MachineState::Running, Time(0)).into());
        }
        let group = Group { target: machines.len() as u32, machines, ..Group::default() };
        snapshot.groups.insert(name.into(), GroupView { group: Some(group), ..GroupView::default() });
    }
    let apps = nodes * 30 / REPLICAS;
    for app in 0..=apps {
        let name = format!("app-{app}");
        add(&mut snapshot, Kind::ReplicaSet, &name, json!({"spec": {"replicas": REPLICAS}}))?;
        let spec = json!({"maxUnavailable": 10, "selector": {"matchLabels": {"app": name}}});
        let status = json!({"disruptionsAllowed": 10, "desiredHealthy": REPLICAS - 10, "expectedPods": REPLICAS});
        add(&mut snapshot, Kind::PodDisruptionBudget, &name, json!({"spec": spec, "status": status}))?;
    }
    for at in 0..nodes * 30 {
        let (app, node) = (at / REPLICAS, at % nodes);
        let cpu = if has_work && node < nodes / 5 { 60 } else { 210 } + app % 7 * 5;
        add(&mut snapshot, Kind::Pod, &format!("app-{app}-{at}"), pod(app, cpu, Some(node)))?;
    }
    for name in ["logs", "network"] {
        let requests = json!({"cpu": "25m", "memory": "64Mi"});
        let spec = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
        add(&mut snapshot, Kind::DaemonSet, name, json!({"spec": {"template": {"spec": spec}}}))?;
        for node in 0..nodes {
            let mut own = pod(0, 0, Some(node));
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "controller": true});
            (own["metadata"], own["spec"]) = (json!({"ownerReferences": [owner]}), spec.clone());
            own["spec"]["nodeName"] = json!(format!("node-{node}"));
            add(&mut snapshot, Kind::Pod, &format!("{name}-{node}"), own)?;
        }
    }
    let pending = if has_work { nodes / 100 } else { 0 };
    (0..pending).try_for_each(|at| add(&mut snapshot, Kind::Pod, &format!("large-{at}"), pod(apps, 7000, None)))?;
    ensure!(snapshot.unreadable.is_empty(), "{:?}", snapshot.unreadable.first_key_value());
    Ok(snapshot)
}

/// The median milliseconds of a live plan and of a preview, and the peak memory in MiB.
fn measure(nodes: usize) -> Result<[f64; 3]> {
    let (snapshot, now) = (cluster(nodes, true)?, Time(1_800_000_000_000));
    let preview = planner::plan(&snapshot, now, PlanMode::Preview);
    let added: u32 = preview.launches.iter().map(|launch| launch.nodes).sum();
    ensure!(
        added as usize == nodes / 100 && preview.removals.len() >= nodes / 10,
        "it adds {added} and removes {}",
        preview.removals.len()
    );
    eprintln!("{nodes} nodes: add {added}, remove {}", preview.removals.len());
    drop(preview);
    let [live, preview] = [PlanMode::Live, PlanMode::Preview].map(|pace| {
        let mut times = [0; RUNS].map(|_| {
            let started = Instant::now();
            std::hint::black_box(planner::plan(&snapshot, now, pace));
            started.elapsed()
        });
        times.sort();
        times[RUNS / 2].as_secs_f64() * 1000.0
    });
    Ok([live, preview, support::peak_memory("self")?])
}

/// In a cluster with nothing to add or remove, one node's labels change before each plan.
fn measure_cache() -> Result<()> {
    let (mut snapshot, now, mut planner) = (cluster(5000, false)?, Time(1_800_000_000_000), Planner::default());
    for action in planner.plan(&snapshot, now).actions {
        if let Step::PatchNode(patch) = action.step {
            patch.apply(snapshot.nodes.get_mut(&patch.node).context("the node is missing")?);
        }
    }
    planner.plan(&snapshot, now);
    let mut times: [Vec<Duration>; 4] = Default::default();
    for at in 0..ROUNDS * RUNS * times.len() {
        let node = snapshot.nodes.get_mut(&format!("node-{at}").into()).context("the node is missing")?;
        node.labels.insert("example.com/checked", "true");
        let (kind, started) = (at / RUNS % times.len(), Instant::now());
        std::hint::black_box(match kind {
            0 => planner::plan(&snapshot, now, PlanMode::Live),
            1 => planner.plan(&snapshot, now),
            2 => planner::follow_up(&snapshot, now),
            _ => planner.follow_up(&snapshot, now),
        });
        times[kind].push(started.elapsed());
    }
    ensure!(planner.follow_up(&snapshot, now) == planner::follow_up(&snapshot, now), "the cache changes the plan");
    let [cold, cached, cold_follow_up, cached_follow_up] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    });
    println!("with the search for savings: {cold:.1} ms cold, {cached:.1} ms cached");
    println!("without it: {cold_follow_up:.1} ms cold, {cached_follow_up:.1} ms cached");
    ensure!(
        cached <= cold / 10.0 && cached_follow_up <= cold_follow_up / 10.0,
        "the cache saves less than nine tenths"
    );
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "cache") {
        return measure_cache();
    }
    if let Some(nodes) = std::env::args().find_map(|argument| argument.parse().ok()) {
        println!("{}", json!(measure(nodes)?));
        return Ok(());
    }
    let of_size = |nodes: &str| {
        let output =
            Command::new(std::env::current_exe()?).arg(nodes).stderr(std::process::Stdio::inherit()).output()?;
        anyhow::Ok(serde_json::from_slice::<[f64; 3]>(&output.stdout)?)
    };
    let rounds = (0..ROUNDS).map(|_| Ok([of_size("500")?, of_size("5000")?])).collect::<Result<Vec<_>>>()?;
    let [small, large] = [0, 1].map(|size| {
        [0, 1, 2].map(|figure| {
            let mut values = Vec::from_iter(rounds.iter().map(|round| round[size][figure]));
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        })
    });
    for (at, what) in ["a live plan, ms", "a preview, ms", "peak memory, MiB"].into_iter().enumerate() {
        println!("{what}: {:.1} and {:.1}, or {:.1} times", small[at], large[at], large[at] / small[at]);
    }
    ensure!(large[0].max(large[1]) < 250.0, "a plan takes 250 ms or more");
    ensure!(
        small.iter().zip(large).all(|(small, large)| large <= small * 12.5),
        "the cost grows faster than the cluster"
    );
    Ok(())
}
