//! A week of daily load cycles over 18 pools, with consolidation and with Cluster Autoscaler's way of choosing.
//! `docs/performance.md` has the results.

use std::error::Error;

use objects::{Inventory, Notes};
use poolwright_simulator::{Options, Outcome, simulate};
use serde_json::{Value, json};

const TYPES: [&str; 6] =
    ["POP2-HC-2C-4G", "POP2-HC-8C-16G", "POP2-4C-16G", "POP2-16C-64G", "POP2-HM-2C-16G", "POP2-HM-8C-64G"];

fn own(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Forty workloads of mixed sizes, each at a third of its peak by night. Three in ten spread over zones.
fn manifests(seed: u64) -> Vec<Value> {
    let (mut rng, mut objects, mut events) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
    for (node_type, zone) in TYPES.iter().flat_map(|node_type| ["a", "b", "c"].map(|zone| (node_type, zone))) {
        let spec = json!({"nodeType": node_type, "zone": zone, "autoscaling": true, "maxSize": 1000});
        objects.push(own("NodePool", &format!("{}-{zone}", node_type.to_lowercase()), spec));
    }
    for at in 0..40 {
        let name = format!("app-{at}");
        let (cpu, peak) = ([100, 250, 250, 500, 500, 1000, 1500, 2000, 3000][rng.usize(..9)], 3 << rng.u32(..5));
        let memory = cpu * [1, 2, 4, 4, 8, 8, 16, 24][rng.usize(..8)] / 2;
        let (metadata, selector) = (json!({"name": name}), json!({"matchLabels": {"app": name}}));
        let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        let mut pod = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
        if at % 10 < 3 {
            pod["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
        }
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        objects.extend([
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": peak / 3, "selector": selector, "template": template}}),
            json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": {"scaleTargetRef": target, "maxReplicas": peak, "targetCPUUtilizationPercentage": 70}}),
        ]);
        let high = cpu * peak * 7 / 10;
        let daily = json!({"low": format!("{}m", high / 3), "high": format!("{high}m"), "peak": format!("{}:{:02}", 12 + at % 4, at)});
        events.push(json!({"at": "0s", "load": {"workload": format!("deployment/{name}"), "daily": daily}}));
    }
    objects.push(own("Scenario", "week", json!({"duration": "168h", "events": events})));
    objects
}

fn week(seed: u64, settings: Value) -> Result<Outcome, Box<dyn Error>> {
    let items = [manifests(seed), vec![own("Autoscaler", "default", settings)]].concat();
    let text = json!({"kind": "List", "items": items}).to_string();
    let (mut inventory, notes) = (Inventory::new("default").detailed(), &mut Notes::default());
    objects::read_bytes("week", text.into(), notes, &mut |document, notes| inventory.add(document, notes))?;
    let (description, scenario) = inventory.describe(notes)?;
    Ok(simulate(description, &scenario, Options::default(), &mut |_| {})?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut missed = false;
    for seed in 1..=3 {
        let plain = week(seed, json!({"expander": "least-waste"}))?;
        let consolidated = week(seed, json!({"consolidation": true}))?;
        for (name, outcome) in [("least-waste", &plain), ("consolidation", &consolidated)] {
            println!(
                "seed {seed}, {name}: {:.0} EUR, {} pod-seconds pending; {:?}",
                outcome.cost, outcome.pending_pod_seconds, outcome.totals
            );
        }
        missed |= consolidated.cost > plain.cost * 0.85 || consolidated.pending_pod_seconds > plain.pending_pod_seconds;
    }
    if missed { Err("a target is missed".into()) } else { Ok(()) }
}
