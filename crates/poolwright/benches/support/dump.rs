//! A dump of a large cluster, indented as kubectl writes it.

use std::io::{BufWriter, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const REPLICAS: usize = 50;
const TIME: &str = "2026-07-30T12:00:00Z";

fn stored(api_version: &str, kind: &str, name: &str, spec: Value, status: Value) -> Value {
    let metadata =
        json!({"name": name, "namespace": "default", "uid": format!("{name:0>36}"), "creationTimestamp": TIME});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status})
}

fn conditions(kinds: &[&str], status: &str) -> Value {
    kinds.iter().map(|kind| json!({"type": kind, "status": status, "lastTransitionTime": TIME})).collect()
}

fn pool(zone: usize) -> Value {
    let spec = json!({"nodeType": "POP2-8C-32G", "zone": format!("z{zone}"), "autoscaling": true, "maxSize": 2000});
    stored("poolwright.dev/v1alpha1", "NodePool", &format!("p{zone}"), spec, json!({}))
}

fn node(at: usize) -> Value {
    let status =
        json!({"allocatable": {"cpu": 8, "memory": "30Gi", "pods": 110}, "conditions": conditions(&["Ready"], "True")});
    let mut node = stored("v1", "Node", &format!("node-{at}"), json!({}), status);
    node["metadata"]["labels"] = json!({"poolwright.dev/pool": format!("p{}", at % 3), "topology.kubernetes.io/zone": format!("z{}", at % 3), "kubernetes.io/hostname": format!("node-{at}")});
    node
}

fn owned(mut object: Value, kind: &str, name: &str) -> Value {
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]);
    object
}

/// A third of the apps have a zone spread or pod anti-affinity. One in 150 fits nowhere, and one in 150 crashes.
fn application(at: usize, nodes: usize) -> Vec<Value> {
    let (name, labels) = (format!("app-{at}"), json!({"app": format!("app-{at}")}));
    let (selector, set, is_pending, crashes) =
        (json!({"matchLabels": labels}), format!("{name}-1"), at % 150 == 7, at % 150 == 8);
    let env =
        Value::from_iter((0..12).map(|at| json!({"name": format!("SETTING_{at}"), "value": "some-configured-value"})));
    let requests =
        json!({"cpu": if is_pending { "20".into() } else { format!("{}m", 100 + at % 5 * 50) }, "memory": "512Mi"});
    let mut spec = json!({"containers": [{"name": "main", "image": "example.com/app:1", "env": env, "resources": {"requests": requests}}]});
    match at % 6 {
        0 => {
            spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}])
        }
        3 => {
            spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}])
        }
        _ => {}
    }
    let (workload, counts) = (
        json!({"replicas": REPLICAS, "selector": selector, "template": {"metadata": {"labels": labels}, "spec": spec}}),
        json!({"replicas": REPLICAS, "updatedReplicas": REPLICAS}),
    );
    let scaling =
        json!({"scaleTargetRef": {"kind": "Deployment", "name": name}, "minReplicas": 10, "maxReplicas": 100});
    let mut objects = vec![
        stored("apps/v1", "Deployment", &name, workload.clone(), counts.clone()),
        owned(stored("apps/v1", "ReplicaSet", &set, workload, counts), "Deployment", &name),
        stored(
            "policy/v1",
            "PodDisruptionBudget",
            &name,
            json!({"selector": selector, "maxUnavailable": 5}),
            json!({"expectedPods": REPLICAS, "disruptionsAllowed": 5}),
        ),
        stored("autoscaling/v2", "HorizontalPodAutoscaler", &name, scaling, json!({})),
    ];
    let state = if crashes {
        json!({"waiting": {"reason": "CrashLoopBackOff"}})
    } else {
        json!({"running": {"startedAt": TIME}})
    };
    let ready = conditions(
        &["Initialized", "Ready", "ContainersReady", "PodScheduled"],
        if crashes { "False" } else { "True" },
    );
    let status = json!({"phase": "Running", "conditions": ready, "containerStatuses": [{"name": "main", "ready": !crashes, "state": state}]});
    objects.extend((0..REPLICAS).map(|replica| {
        let mut pod = stored(
            "v1",
            "Pod",
            &format!("{set}-{replica}"),
            spec.clone(),
            if is_pending { json!({}) } else { status.clone() },
        );
        (pod["metadata"]["labels"], pod["spec"]["nodeName"]) =
            (labels.clone(), json!((!is_pending).then(|| format!("node-{}", (at * REPLICAS + replica) % nodes))));
        owned(pod, "ReplicaSet", &set)
    }));
    objects
}

fn daemon_set(name: &'static str, nodes: usize) -> impl Iterator<Item = Value> {
    let (labels, requests) = (json!({"app": name}), json!({"cpu": "50m", "memory": "128Mi"}));
    let container = json!({"name": "main", "image": "example.com/agent:1", "resources": {"requests": requests}});
    let spec = json!({"containers": [container], "tolerations": [{"operator": "Exists"}]});
    let set = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    let counts = json!({"desiredNumberScheduled": nodes, "updatedNumberScheduled": nodes, "numberAvailable": nodes});
    let pods = (0..nodes).map(move |at| {
        let status = json!({"phase": "Running", "conditions": conditions(&["Ready", "PodScheduled"], "True")});
        let mut pod = stored("v1", "Pod", &format!("{name}-{at}"), spec.clone(), status);
        (pod["metadata"]["labels"], pod["spec"]["nodeName"]) = (labels.clone(), json!(format!("node-{at}")));
        owned(pod, "DaemonSet", name)
    });
    pods.chain([stored("apps/v1", "DaemonSet", name, set, counts)])
}

/// Each node has 30 pods of Deployments, and two of DaemonSets.
pub fn write(nodes: usize) -> Result<NamedTempFile> {
    let (file, applications) =
        (NamedTempFile::new()?, (0..nodes * 30 / REPLICAS).flat_map(|at| application(at, nodes)));
    let daemons = ["logs", "network"].into_iter().flat_map(|name| daemon_set(name, nodes));
    let mut out = BufWriter::new(file.reopen()?);
    out.write_all(br#"{"apiVersion": "v1", "kind": "List", "items": ["#)?;
    for (at, item) in (0..3).map(pool).chain((0..nodes).map(node)).chain(applications).chain(daemons).enumerate() {
        let mut text = Vec::new();
        let indented = serde_json::ser::PrettyFormatter::with_indent(b"    ");
        item.serialize(&mut serde_json::Serializer::with_formatter(&mut text, indented))?;
        write!(
            out,
            "{}\n        {}",
            if at == 0 { "" } else { "," },
            String::from_utf8(text)?.replace('\n', "\n        ")
        )?;
    }
    out.write_all(b"]}")?;
    out.flush()?;
    Ok(file)
}
