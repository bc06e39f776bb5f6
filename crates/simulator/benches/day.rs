//! A day under a daily load cycle, in clusters of three sizes. `docs/performance.md` has the results.
//!
//! An argument picks one cluster by its number of nodes.

use std::{error::Error, time::Instant};

use objects::{Inventory, Notes};
use poolwright_simulator::{Options, simulate};
use serde_json::{Value, json};

// The same allocator as the binary uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const REPLICAS: usize = 50;

/// 30 pods and two DaemonSets' fill a node. Every workload has an HPA and a PDB, and a third have a zone spread or anti-affinity.
fn manifests(workloads: usize) -> Vec<Value> {
    let own = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let mut objects = Vec::from_iter(["a", "b", "c"].map(|zone| {
        own("NodePool", zone, json!({"nodeType": "POP2-8C-32G", "zone": zone, "autoscaling": true, "maxSize": 2000}))
    }));
    objects.extend(["logs", "network"].map(|name| {
        let pod = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": "25m", "memory": "64Mi"}}}]});
        let spec = json!({"selector": {"matchLabels": {"agent": name}}, "template": {"metadata": {"labels": {"agent": name}}, "spec": pod}});
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec})
    }));
    let mut events = Vec::new();
    for at in 0..workloads {
        let name = format!("app-{at}");
        let (metadata, selector) = (json!({"name": name}), json!({"matchLabels": {"app": name}}));
        let mut pod =
            json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": "260m", "memory": "512Mi"}}}]});
        match at % 6 {
            0 => {
                pod["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}])
            }
            1 => {
                pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                    json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}])
            }
            _ => {}
        }
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        objects.extend([
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": REPLICAS / 2, "selector": selector, "template": template}}),
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": {"maxUnavailable": "20%", "selector": selector}}),
            json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": {"scaleTargetRef": target, "maxReplicas": REPLICAS, "targetCPUUtilizationPercentage": 70}}),
        ]);
        let daily = json!({"low": "3500m", "high": "10500m", "peak": format!("{}:{:02}", 12 + at % 4, at * 7 % 60)});
        events.push(json!({"at": "0s", "load": {"workload": format!("deployment/{name}"), "daily": daily}}));
    }
    objects.push(own("Scenario", "day", json!({"duration": "24h", "events": events})));
    objects
}

/// The peak resident memory of this process, in MiB.
fn peak_memory() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?
            .trim_end_matches("kB")
            .trim()
            .parse::<usize>()
            .ok()?
            / 1024,
    )
}

fn main() -> Result<(), Box<dyn Error>> {
    let (chosen, mut missed) = (std::env::args().find_map(|argument| argument.parse::<usize>().ok()), false);
    let mut times = Vec::new();
    for nodes in chosen.map_or(vec![100, 250, 2500], |nodes| vec![nodes]) {
        let limit = (nodes as f64 * 0.024).max(2.0);
        let text = json!({"kind": "List", "items": manifests(nodes * 30 / REPLICAS)}).to_string();
        let (began, mut inventory, notes) =
            (Instant::now(), Inventory::new("default").detailed(), &mut Notes::default());
        objects::read_bytes("day", text.into(), notes, &mut |document, notes| inventory.add(document, notes))?;
        let (description, scenario) = inventory.describe(notes)?;
        let outcome = simulate(description, &scenario, Options::default(), &mut |_| {})?;
        let (seconds, memory, peak) = (began.elapsed().as_secs_f64(), peak_memory().unwrap_or(0), &outcome.peak);
        println!(
            "{} nodes and {} pods at the peak: {seconds:.2} s, {memory} MiB; {:?}",
            peak.nodes, peak.pods, outcome.totals
        );
        if peak.nodes < nodes || peak.pods < nodes * 30 || outcome.totals.nodes_removed == 0 {
            return Err("the cluster did not follow the load".into());
        }
        missed |= seconds > limit || memory > 1024;
        times.push(seconds);
    }
    if let [_, small, large] = times[..] {
        println!("ten times the nodes and pods take {:.1} times as long", large / small);
        missed |= large > 12.0 * small;
    }
    if missed { Err("a target is missed".into()) } else { Ok(()) }
}
