//! Helpers that build objects, and turn them into a cluster report.

use model::{ClusterReport, Time};
use objects::{Inventory, Notes};
use serde_json::{Value, json};

pub const NOW: Time = Time(1_800_000_000_000);
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

pub fn ago(duration: &str) -> Time {
    NOW - model::parse_duration(duration).unwrap()
}

pub trait Edit: Sized {
    /// Sets the value at a path with slashes, in which `~1` is a slash.
    fn set(self, path: &str, value: Value) -> Value;

    fn pod(self, path: &str, value: Value) -> Value {
        self.set(&format!("spec/template/spec/{path}"), value)
    }

    fn requesting(self, requests: Value) -> Value {
        self.pod("containers/0/resources/requests", requests)
    }
}

impl Edit for Value {
    fn set(mut self, path: &str, value: Value) -> Value {
        *path.split('/').fold(&mut self, |inner, key| match key.parse::<usize>() {
            Ok(at) => &mut inner[at],
            Err(_) => &mut inner[key.replace("~1", "/")],
        }) = value;
        self
    }
}

pub fn cluster_report(objects: &[Value]) -> ClusterReport {
    let (mut inventory, mut notes) = (Inventory::new("default").reporting(), Notes::default());
    let text = json!({"kind": "List", "items": objects}).to_string();
    objects::read_bytes("test", text.into(), &mut notes, &mut |document, notes| inventory.add(document, notes))
        .unwrap();
    inventory.report(&mut notes).unwrap()
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn stored(object: Value, status: Value) -> Value {
    object.set("metadata/uid", json!("1")).set("metadata/creationTimestamp", json!(ago("1h"))).set("status", status)
}

/// Marks the other objects as a full listing of a cluster.
pub fn listing() -> Value {
    object(
        "poolwright.dev/v1alpha1",
        "SnapshotInfo",
        "snapshot",
        json!({"version": 1, "takenAt": NOW, "listing": true}),
    )
}

/// A pool of nodes with 4 CPUs.
pub fn pool(name: &str, zone: &str, min: u32, max: u32) -> Value {
    let allocatable = json!({"cpu": 4, "memory": "16Gi"});
    let spec = json!({"zone": zone, "autoscaling": true, "minSize": min, "maxSize": max, "allocatable": allocatable, "hourlyPrice": "1"});
    object("poolwright.dev/v1alpha1", "NodePool", name, spec)
}

pub fn settings(spec: Value) -> Value {
    object("poolwright.dev/v1alpha1", "Autoscaler", "default", spec)
}

pub fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": ago("5m")})
}

/// A node whose pool is the part of `name` before the dash.
pub fn node(name: &str, zone: &str) -> Value {
    let labels = json!({"poolwright.dev/pool": name.split('-').next(), ZONE: zone, "kubernetes.io/hostname": name, "kubernetes.io/arch": "amd64"});
    let status = json!({"allocatable": {"cpu": 4, "memory": "16Gi", "pods": 110}, "conditions": [condition("Ready", "True", "", "")]});
    stored(object("v1", "Node", name, json!({})), status).set("metadata/labels", labels)
}

pub fn selector(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

/// A workload whose pods request one CPU.
pub fn workload(kind: &str, name: &str, replicas: u32) -> Value {
    let container = json!({"name": "main", "image": "app:1", "resources": {"requests": {"cpu": 1, "memory": "1Gi"}}});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    object("apps/v1", kind, name, json!({"replicas": replicas, "selector": selector(name), "template": template}))
}

pub fn web(replicas: u32) -> Value {
    workload("Deployment", "web", replicas)
}

pub fn owned(object: Value, kind: &str, name: &str) -> Value {
    object.set(
        "metadata/ownerReferences",
        json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]),
    )
}

/// A stored pod of the workload's template, owned by the ReplicaSet `web-1`. The pod is Ready if it has a node.
pub fn pod_of(workload: &Value, name: &str, node: Option<&str>) -> Value {
    let (template, ready) = (&workload["spec"]["template"], condition("Ready", "True", "", ""));
    let status = match node {
        Some(_) => json!({"phase": "Running", "conditions": [ready]}),
        None => {
            json!({"phase": "Pending", "conditions": [condition("PodScheduled", "False", "Unschedulable", "0/1 nodes are available")]})
        }
    };
    let pod = object("v1", "Pod", name, template["spec"].clone())
        .set("metadata/labels", template["metadata"]["labels"].clone());
    owned(stored(pod, status).set("spec/nodeName", json!(node)), "ReplicaSet", "web-1")
}

pub fn budget(name: &str, field: &str, amount: Value) -> Value {
    object("policy/v1", "PodDisruptionBudget", name, json!({"selector": selector("web"), field: amount}))
}

pub fn hpa(min: u32, max: u32) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "web",
        json!({"scaleTargetRef": target, "minReplicas": min, "maxReplicas": max}),
    )
}

pub fn spread(when: &str) -> Value {
    json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": when, "labelSelector": selector("web")}])
}

pub fn apart(workload: Value) -> Value {
    let term = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector("web")}]);
    workload.pod("affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution", term)
}

pub fn taint() -> Value {
    json!([{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}])
}

/// The claim `data`, bound to a volume in the zone.
pub fn volume_in(zone: &str) -> [Value; 2] {
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
    let claim =
        object("v1", "PersistentVolumeClaim", "data", json!({"volumeName": "disk", "accessModes": ["ReadWriteOnce"]}));
    [
        stored(claim, json!({"phase": "Bound"})),
        object("v1", "PersistentVolume", "disk", json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}})),
    ]
}

pub fn mounting(workload: Value) -> Value {
    workload.pod("volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
}

/// A pool with one GPU on each node, and a ResourceClaim or a template for it. Both are named `gpu`.
pub fn gpus(kind: &str) -> Vec<Value> {
    let slices = json!([{"driver": "gpu.example.com", "devices": [{"name": "gpu-0"}]}]);
    let claim = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}});
    let spec = if kind == "ResourceClaim" { claim } else { json!({"spec": claim}) };
    vec![
        pool("gpu", "a", 0, 3).set("spec/resourceSlices", slices),
        object("resource.k8s.io/v1", "DeviceClass", "gpu", json!({})),
        object("resource.k8s.io/v1", kind, "gpu", spec),
    ]
}

pub fn claiming(workload: Value, field: &str) -> Value {
    workload.pod("resourceClaims", json!([{"name": "gpu", field: "gpu"}]))
}

pub fn rule(name: &str, effect: &str) -> Value {
    let (conditions, taint) = (
        json!([{"type": "Network", "requiredStatus": "True"}]),
        json!({"key": "readiness.k8s.io/network", "effect": effect}),
    );
    let spec = json!({"enforcementMode": "continuous", "nodeSelector": {}, "conditions": conditions, "taint": taint});
    object("readiness.node.x-k8s.io/v1alpha1", "NodeReadinessRule", name, spec)
}

/// Of two objects with the same name, the later one wins.
pub fn with(base: &[Value], more: &[Value]) -> Vec<Value> {
    [base, more].concat()
}
