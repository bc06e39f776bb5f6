//! Divides each node's price among its pods, by what they request. The rest is idle.

use model::{CapacityType, Kind, Node, Pod, PodRole, Resources, Symbol, well_known};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::context::Context;

/// What a unit of each resource is worth, relative to a core. A core costs about as much as 7.5Gi in the large clouds.
const WEIGHTS: [(&str, f64); 2] = [("cpu", 1e-3), ("memory", 1.0 / (7.5 * (1u64 << 30) as f64))];
const GPU_WEIGHT: f64 = 30.0;

/// All amounts are per hour.
#[derive(Default)]
pub struct Shares {
    /// Of the nodes that have a price.
    pub total: f64,
    pub idle: f64,
    /// A part of the namespaces' shares.
    pub daemon_sets: f64,
    pub nodes: Vec<NodeCost>,
    /// Each list starts with its largest share.
    pub pools: Vec<Share>,
    pub namespaces: Vec<Share>,
    pub workloads: Vec<Share>,
    /// By label key. Pods without the label have the empty name.
    pub labels: Vec<(String, Vec<Share>)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeCost {
    pub node: Symbol,
    pub pool: Option<Symbol>,
    pub r#type: Option<Symbol>,
    pub zone: Option<Symbol>,
    pub capacity_type: CapacityType,
    pub hourly: Option<f64>,
    pub idle: Option<f64>,
    pub daemon_sets: Option<f64>,
}

#[derive(Clone, Default)]
pub struct Share {
    pub name: String,
    /// `None` if none of its nodes has a price.
    pub hourly: Option<f64>,
    /// For a pool.
    pub idle: f64,
    /// A pool's nodes, or else pods.
    pub members: usize,
    pub unpriced: usize,
}

impl Share {
    fn add(&mut self, hourly: Option<f64>) {
        self.hourly = hourly.map(|own| own + self.hourly.unwrap_or(0.0)).or(self.hourly);
        (self.members, self.unpriced) = (self.members + 1, self.unpriced + usize::from(hourly.is_none()));
    }
}

fn ranked<K>(shares: FxHashMap<K, Share>, name: impl Fn(K) -> String) -> Vec<Share> {
    let mut all = Vec::from_iter(shares.into_iter().map(|(key, share)| Share { name: name(key), ..share }));
    all.sort_by(|a, b| b.hourly.unwrap_or(-1.0).total_cmp(&a.hourly.unwrap_or(-1.0)).then_with(|| a.name.cmp(&b.name)));
    all
}

/// By resource: the fraction of the node's price that one unit stands for.
fn rates<'n>(node: &'n Node, requested: &Resources) -> Vec<(&'n str, f64)> {
    let gpus = node.allocatable.iter().filter(|(name, _)| name.ends_with("/gpu")).map(|(name, _)| (name, GPU_WEIGHT));
    let weights = Vec::from_iter(
        WEIGHTS.into_iter().chain(gpus).map(|(name, weight)| (name, weight * node.allocatable.get(name).max(0) as f64)),
    );
    let whole: f64 = weights.iter().map(|(_, weight)| weight).sum();
    // A dump can show more requested than the node has.
    let units = |name: &str| node.allocatable.get(name).max(requested.get(name)) as f64;
    weights
        .into_iter()
        .filter(|(_, weight)| *weight > 0.0)
        .map(|(name, weight)| (name, weight / whole / units(name)))
        .collect()
}

/// The fractions of the node's price that its other resources stand for, and that one claimed device does.
fn device_rate(context: &Context<'_>, node: &Node) -> (f64, f64) {
    let devices = &context.snapshot.devices;
    let sets = || devices.on(&node.name).iter().map(|pool| &pool.set).filter(|set| set.has_gpus());
    let has_plugin = node.allocatable.iter().any(|(name, amount)| name.ends_with("/gpu") && amount > 0);
    if has_plugin || sets().all(|set| set.devices.is_empty()) {
        return (1.0, 0.0);
    }
    // The partitions of one GPU share a counter set.
    let whole = sets().flat_map(|set| &set.devices).filter(|own| own.consumes_counters.is_empty()).count();
    let gpus = (whole + sets().map(|set| set.shared_counters.len()).sum::<usize>()).max(1) as f64;
    let others: f64 = WEIGHTS.iter().map(|(name, weight)| weight * node.allocatable.get(name).max(0) as f64).sum();
    let claimed: i64 = context.snapshot.pods.on(&node.name).iter().map(|pod| devices.least_for(&pod.shape)).sum();
    let share = gpus * GPU_WEIGHT / (gpus * GPU_WEIGHT + others);
    (1.0 - share, share / gpus.max(claimed as f64))
}

/// The pod's own label, or else its namespace's or its node's.
fn label_of<'a>(context: &Context<'a>, pod: &'a Pod, node: &'a Node, key: &Symbol) -> Option<&'a Symbol> {
    let of_namespace = || context.snapshot.namespaces.get(&pod.key.namespace)?.value(key);
    pod.shape.labels.value(key).or_else(of_namespace).or_else(|| node.labels.value(key)).filter(|own| !own.is_empty())
}

pub(super) fn divide(context: &Context<'_>, labels: &[String]) -> Shares {
    let (mut shares, keys) = (Shares::default(), Vec::from_iter(labels.iter().map(|key| Symbol::from(key.as_str()))));
    let mut pools = FxHashMap::<_, Share>::default();
    let (mut namespaces, mut workloads) = (FxHashMap::<_, Share>::default(), FxHashMap::<_, Share>::default());
    let mut by_label = vec![FxHashMap::<_, Share>::default(); keys.len()];
    for (&node, summary) in context.nodes.iter().zip(&context.summary.nodes).filter(|(node, _)| !node.is_virtual()) {
        let (price, pods) = (summary.price.map(model::Money::as_f64), context.snapshot.pods.on(&node.name));
        let (rates, mut used, mut daemons) = (rates(node, &pods.requests), 0.0, 0.0);
        let (scale, per_device) = device_rate(context, node);
        for pod in pods.iter() {
            let part: f64 = rates.iter().map(|(name, rate)| rate * pod.shape.requests.get(name) as f64).sum();
            let part = part * scale + per_device * context.snapshot.devices.least_for(&pod.shape) as f64;
            let hourly = price.map(|price| price * part);
            used += part;
            daemons += if pod.role == PodRole::Daemon { part } else { 0.0 };
            let workload = context.workload_of_pod(&pod.key).map(|info| &info.id).filter(|id| id.kind != Kind::Pod);
            workloads.entry(workload.map_or((Kind::Pod, &pod.key), |id| (id.kind, &id.key))).or_default().add(hourly);
            namespaces.entry(&pod.key.namespace).or_default().add(hourly);
            for (key, values) in keys.iter().zip(&mut by_label) {
                values.entry(label_of(context, pod, node, key)).or_default().add(hourly);
            }
        }
        let (idle, daemon_sets) =
            (price.map(|price| price * (1.0 - used).max(0.0)), price.map(|price| price * daemons));
        let pool = summary.pool.map(|at| &context.summary.pools[at].name).or(node.labels.get(well_known::POOL_LABEL));
        let of_pool = pools.entry(pool).or_default();
        of_pool.add(price);
        of_pool.idle += idle.unwrap_or(0.0);
        shares.total += price.unwrap_or(0.0);
        shares.idle += idle.unwrap_or(0.0);
        shares.daemon_sets += daemon_sets.unwrap_or(0.0);
        shares.nodes.push(NodeCost {
            node: node.name.clone(),
            pool: pool.cloned(),
            r#type: node.node_type().cloned(),
            zone: node.zone().cloned(),
            capacity_type: CapacityType::of(&node.labels),
            hourly: price,
            idle,
            daemon_sets,
        });
    }
    let or_empty = |name: Option<&Symbol>| name.map_or(String::new(), Symbol::to_string);
    Shares {
        pools: ranked(pools, or_empty),
        namespaces: ranked(namespaces, Symbol::to_string),
        workloads: ranked(workloads, |(kind, key)| format!("{kind}/{key}")),
        labels: labels.iter().cloned().zip(by_label.into_iter().map(|values| ranked(values, or_empty))).collect(),
        ..shares
    }
}
