//! Every pod, with indexes that follow each change, so that a plan reads only the pods that it needs.

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    hash::Hash,
    sync::{Arc, LazyLock, OnceLock},
};

use rustc_hash::FxHashMap;

use crate::{Key, Operator, Owner, Pod, PodPhase, PodRole, Resources, Selector, Shape, Symbol, Time};

/// The pods on one node that have not finished.
#[derive(Clone, Debug, Default)]
pub struct NodePods {
    /// Sorted by namespace and name.
    pods: Vec<Arc<Pod>>,

    attached: Vec<Arc<Pod>>,
    /// For each DaemonSet pod: its namespace, and the name of its owner.
    daemons: Vec<Key>,

    pub requests: Resources,
    pub daemon_requests: Resources,
    pub stopping: u32,
}

fn take<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool) {
    if let Some(at) = list.iter().rposition(is_it) {
        list.swap_remove(at);
    }
}

impl NodePods {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Pod> + Clone {
        self.pods.iter().map(Arc::as_ref)
    }

    pub fn without_daemons(&self) -> usize {
        self.pods.len() - self.daemons.len()
    }

    /// The pods that hold more of the node than its CPU, memory and storage: host ports, volumes or devices.
    pub fn with_attachments(&self) -> impl Iterator<Item = &Pod> {
        self.attached.iter().map(Arc::as_ref)
    }

    pub fn has_pod_of(&self, daemon_set: &Key) -> bool {
        self.daemons.contains(daemon_set)
    }

    fn count(&mut self, pod: &Arc<Pod>, by: i32) {
        let list = |list: &mut Vec<Arc<Pod>>| match by {
            1 => list.push(pod.clone()),
            _ => take(list, |known| Arc::ptr_eq(known, pod)),
        };
        match self.pods.binary_search_by(|known| known.key.cmp(&pod.key)) {
            Ok(at) => drop(self.pods.remove(at)),
            Err(at) => self.pods.insert(at, pod.clone()),
        }
        self.requests.add(&pod.shape.requests, by.into());
        self.stopping = self.stopping.saturating_add_signed(by * i32::from(pod.stops_by.is_some()));
        if pod.may_hold_volumes_or_devices() || !pod.shape.host_ports.is_empty() {
            list(&mut self.attached);
        }
        if pod.role == PodRole::Daemon {
            self.daemon_requests.add(&pod.shape.requests, by.into());

            let owner =
                Key::new(&pod.key.namespace, &pod.owner.as_ref().map(|own| own.name.clone()).unwrap_or_default());
            match by {
                1 => self.daemons.push(owner),
                _ => take(&mut self.daemons, |known| *known == owner),
            }
        }
    }
}

/// Each list's order depends only on the sequence of changes, so it is deterministic.
#[derive(Clone, Debug)]
struct Index<K, V>(FxHashMap<K, Vec<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Eq, V: Clone> Index<K, V> {
    fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    /// Adds (`by` is 1) or removes the value. Returns whether that added or removed the key.
    fn count(&mut self, key: K, value: &V, by: i32, same: fn(&V, &V) -> bool) -> bool {
        match self.0.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert(vec![value.clone()])),
            Entry::Occupied(mut entry) => {
                match by {
                    1 => entry.get_mut().push(value.clone()),
                    _ => take(entry.get_mut(), |known| same(known, value)),
                }
                if !entry.get().is_empty() {
                    return false;
                }
                entry.remove();
            }
        }
        true
    }
}

pub(crate) type Label = (Symbol, Symbol);

/// For each `In` requirement, the labels of which a matching pod must have one.
pub(crate) fn insisted(selector: &Selector) -> impl Iterator<Item = Vec<Label>> {
    selector.0.iter().filter(|requirement| requirement.operator == Operator::In).map(|requirement| {
        let mut labels =
            Vec::from_iter(requirement.values.iter().map(|value| (requirement.key.clone(), value.clone())));
        labels.sort();
        labels.dedup();
        labels
    })
}

/// Lets an index by label also find a namespace's pods. No real label has an empty key.
pub fn namespace_label(namespace: &Symbol) -> (Symbol, Symbol) {
    (crate::symbol!("").clone(), namespace.clone())
}

/// The fields beside the pod are copies, by which a spread or a PDB counts its pods without reading them.
#[derive(Clone, Debug)]
pub struct Replica {
    pub pod: Arc<Pod>,
    node: Option<Symbol>,
    pub is_terminating: bool,
    pub is_ready: bool,
    pub is_released: bool,
}

/// A finished pod is in no index but `finished_by_gang`.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    all: FxHashMap<Key, Arc<Pod>>,
    /// Made on first use after a change. The operator's plans never need it.
    sorted: OnceLock<Vec<Arc<Pod>>>,
    /// Each with its layout key, which every plan of a scale-up needs.
    pending: BTreeMap<Key, (Arc<Pod>, Symbol)>,
    pending_daemons: BTreeMap<Key, Arc<Pod>>,
    released: BTreeMap<Key, Arc<Pod>>,
    nominated: BTreeMap<Key, Arc<Pod>>,
    /// How many pending pods, other than DaemonSet and static pods, have each filter.
    pending_filters: FxHashMap<crate::Interned<crate::NodeFilter>, u32>,
    in_gangs: u32,
    finished_by_gang: Index<crate::Gang, Arc<Pod>>,
    with_our_costs: u32,
    by_node: FxHashMap<Symbol, NodePods>,
    by_owner: Index<(Symbol, Owner), Replica>,
    by_shape: Index<Shape, Replica>,
    shapes_by_label: Index<Label, Shape>,
    /// Shapes with anti-affinity, by a namespace and a label that the term requires.
    repellers: Index<(Option<Symbol>, Option<Label>), Shape>,
    /// How many pods of each priority are on nodes.
    priorities: BTreeMap<i32, u32>,
    containers: u64,
    last_daemon_created: Time,
    crowded_nodes: BTreeSet<Symbol>,
    /// How many shapes have a spread that honours taints.
    honouring_taints: u32,
    bindings: crate::BindingLog,
}

impl PartialEq for Pods {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

impl Pods {
    pub fn get(&self, key: &Key) -> Option<&Pod> {
        self.all.get(key).map(Arc::as_ref)
    }

    pub fn contains_key(&self, key: &Key) -> bool {
        self.all.contains_key(key)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The number of containers in the pods that have not finished.
    pub fn containers(&self) -> u64 {
        self.containers
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.values().map(|pod| &pod.key)
    }

    /// Sorted by namespace and name.
    pub fn values(&self) -> impl Iterator<Item = &Pod> + Clone {
        let sort = || {
            let mut all = Vec::from_iter(&self.all);
            all.sort_unstable_by_key(|(key, _)| *key);
            all.into_iter().map(|(_, pod)| pod.clone()).collect()
        };
        self.sorted.get_or_init(sort).iter().map(Arc::as_ref)
    }

    pub fn pending(&self) -> impl ExactSizeIterator<Item = &Pod> + Clone {
        self.pending_with_layout_keys().map(|(pod, _)| pod)
    }

    pub fn pending_with_layout_keys(&self) -> impl ExactSizeIterator<Item = (&Pod, &Symbol)> + Clone {
        self.pending.values().map(|(pod, layout_key)| (&**pod, layout_key))
    }

    pub fn pending_daemons(&self) -> impl Iterator<Item = &Pod> {
        self.pending_daemons.values().map(Arc::as_ref)
    }

    /// The pending pods that have a nominated node.
    pub fn nominated(&self) -> impl Iterator<Item = &Pod> {
        self.nominated.values().map(Arc::as_ref)
    }

    /// The node filters of the ordinary pending pods, in no particular order.
    pub fn pending_filters(&self) -> impl Iterator<Item = &crate::NodeFilter> {
        self.pending_filters.keys().map(|filter| &**filter)
    }

    pub fn have_gangs(&self) -> bool {
        self.in_gangs > 0
    }

    /// The gang's pods that have run and finished, in no particular order.
    pub fn finished_of(&self, gang: &crate::Gang) -> impl Iterator<Item = &Pod> + use<'_> {
        self.finished_by_gang.get(gang).iter().map(Arc::as_ref)
    }

    pub fn have_our_deletion_costs(&self) -> bool {
        self.with_our_costs > 0
    }

    pub fn released(&self) -> impl Iterator<Item = &Pod> {
        self.released.values().map(Arc::as_ref)
    }

    pub fn on(&self, node: &Symbol) -> &NodePods {
        static NONE: LazyLock<NodePods> = LazyLock::new(NodePods::default);
        self.by_node.get(node).unwrap_or(&NONE)
    }

    /// In no particular order. The same goes for `of_shape`.
    pub fn of_owner(&self, namespace: &Symbol, owner: &Owner) -> impl Iterator<Item = &Pod> + use<'_> {
        self.replicas_of_owner(namespace, owner).iter().map(|own| &*own.pod)
    }

    pub fn replicas_of_owner(&self, namespace: &Symbol, owner: &Owner) -> &[Replica] {
        self.by_owner.get(&(namespace.clone(), owner.clone()))
    }

    pub fn replicas_of_shape(&self, shape: &Shape) -> &[Replica] {
        self.by_shape.get(shape)
    }

    pub fn of_shape(&self, shape: &Shape) -> impl Iterator<Item = &Pod> + use<'_> {
        self.by_shape.get(shape).iter().map(|own| &*own.pod)
    }

    /// The node of each bound pod of the shape that is terminating, or that is not.
    pub fn nodes_of_shape(&self, shape: &Shape, terminating: bool) -> impl Iterator<Item = &Symbol> + use<'_> {
        self.by_shape.get(shape).iter().filter(move |own| own.is_terminating == terminating).flat_map(|own| &own.node)
    }

    /// In no particular order.
    pub fn shapes(&self) -> impl ExactSizeIterator<Item = &Shape> {
        self.by_shape.0.keys()
    }

    /// In no particular order. `None` stands for every namespace.
    pub fn shapes_matching(&self, namespaces: Option<&[Symbol]>, selector: &Selector) -> Vec<&Shape> {
        let within = namespaces.map(|names| Vec::from_iter(BTreeSet::from_iter(names.iter().map(namespace_label))));
        let count =
            |labels: &Vec<Label>| labels.iter().map(|label| self.shapes_by_label.get(label).len()).sum::<usize>();
        let mut shapes: Vec<&Shape> = match insisted(selector).chain(within).min_by_key(count) {
            Some(labels) => labels.iter().flat_map(|label| self.shapes_by_label.get(label)).collect(),
            None => self.shapes().collect(),
        };
        shapes.retain(|shape| {
            namespaces.is_none_or(|own| own.contains(&shape.namespace)) && selector.matches(&shape.labels)
        });
        shapes
    }

    /// The shapes whose anti-affinity may select `shape`. The result can contain duplicates.
    pub fn repellers_of(&self, shape: &Shape) -> Vec<&Shape> {
        let labels = shape.labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
        let keys =
            labels.chain([None]).flat_map(|label| [(Some(shape.namespace.clone()), label.clone()), (None, label)]);
        keys.flat_map(|key| self.repellers.get(&key)).collect()
    }

    /// When a DaemonSet last created a pod.
    pub fn last_daemon_created(&self) -> Time {
        self.last_daemon_created
    }

    pub fn bindings(&self) -> &crate::BindingLog {
        &self.bindings
    }

    /// Whether any pod has a spread that honours taints.
    pub fn honour_taints(&self) -> bool {
        self.honouring_taints > 0
    }

    /// The nodes that have more pods than Kubernetes supports.
    pub fn crowded_nodes(&self) -> impl Iterator<Item = &Symbol> {
        self.crowded_nodes.iter()
    }

    /// The lowest priority of any bound pod.
    pub fn lowest_priority(&self) -> i32 {
        self.priorities.keys().next().copied().unwrap_or(i32::MAX)
    }

    /// Returns whether anything changed.
    pub fn insert(&mut self, pod: Pod) -> bool {
        if self.get(&pod.key) == Some(&pod) {
            return false;
        }
        if pod.role == PodRole::Daemon {
            self.last_daemon_created = self.last_daemon_created.max(pod.created);
        }
        let pod = Arc::new(pod);
        let old = self.all.insert(pod.key.clone(), pod.clone());
        self.sorted.take();
        self.bindings.record(old.as_deref(), Some(&pod));
        old.iter().for_each(|old| self.count(old, -1));
        self.count(&pod, 1);
        true
    }

    pub fn remove(&mut self, key: &Key) -> Option<Pod> {
        let pod = self.all.remove(key)?;
        self.sorted.take();
        self.bindings.record(Some(&pod), None);
        self.count(&pod, -1);
        Some(Arc::unwrap_or_clone(pod))
    }

    fn count(&mut self, pod: &Arc<Pod>, by: i32) {
        if pod.phase == PodPhase::Finished {
            if let Some(gang) = pod.shape.gang.as_ref().filter(|_| pod.node.is_some()) {
                self.finished_by_gang.count(gang.clone(), pod, by, Arc::ptr_eq);
            }
            return;
        }
        self.containers = self.containers.saturating_add_signed(i64::from(by) * i64::from(pod.containers));
        let add = |count: &mut u32, applies: bool| *count = count.saturating_add_signed(by * i32::from(applies));
        add(&mut self.in_gangs, pod.shape.gang.is_some());
        add(&mut self.with_our_costs, matches!(pod.deletion_cost, crate::DeletionCost::Own(_)));
        if pod.is_pending() && pod.role == PodRole::Ordinary {
            let count = self.pending_filters.entry(pod.shape.filter.clone()).or_default();
            add(count, true);
            if *count == 0 {
                self.pending_filters.remove(&pod.shape.filter);
            }
        }
        match by {
            _ if !pod.is_pending() => {}
            1 => drop(self.pending.insert(pod.key.clone(), (pod.clone(), pod.layout_key()))),
            _ => drop(self.pending.remove(&pod.key)),
        }
        let is_nominated = pod.is_pending() && pod.nominated_node.is_some();
        for (map, _) in [
            (&mut self.pending_daemons, pod.is_pending() && pod.role == PodRole::Daemon),
            (&mut self.released, pod.released.is_some()),
            (&mut self.nominated, is_nominated),
        ]
        .into_iter()
        .filter(|(_, belongs)| *belongs)
        {
            drop(if by == 1 { map.insert(pod.key.clone(), pod.clone()) } else { map.remove(&pod.key) });
        }
        if let Some(node) = &pod.node {
            let tenants = self.by_node.entry(node.clone()).or_default();
            tenants.count(pod, by);
            match (tenants.pods.len() as u64).checked_sub(crate::supported::PODS_ON_A_NODE) {
                Some(0) => _ = self.crowded_nodes.remove(node),
                Some(1) => _ = self.crowded_nodes.insert(node.clone()),
                _ => {}
            }
            if tenants.pods.is_empty() {
                self.by_node.remove(node);
            }
            let count = self.priorities.entry(pod.shape.priority).or_default();
            *count = count.saturating_add_signed(by);
            if *count == 0 {
                self.priorities.remove(&pod.shape.priority);
            }
        }
        let replica = Replica {
            pod: pod.clone(),
            node: pod.node.clone(),
            is_terminating: pod.stops_by.is_some(),
            is_ready: pod.ready,
            is_released: pod.released.is_some(),
        };
        let is_same = |a: &Replica, b: &Replica| Arc::ptr_eq(&a.pod, &b.pod);
        if let Some(owner) = &pod.owner {
            self.by_owner.count((pod.key.namespace.clone(), owner.clone()), &replica, by, is_same);
        }
        if self.by_shape.count(pod.shape.clone(), &replica, by, is_same) {
            self.count_shape(&pod.shape, by);
        }
    }

    fn count_shape(&mut self, shape: &Shape, by: i32) {
        let honours_taints = shape.spreads.iter().any(|spread| spread.honours_taints);
        self.honouring_taints = self.honouring_taints.saturating_add_signed(by * i32::from(honours_taints));
        for (key, value) in shape.labels.iter() {
            self.shapes_by_label.count((key.clone(), value.clone()), shape, by, Shape::eq);
        }
        self.shapes_by_label.count(namespace_label(&shape.namespace), shape, by, Shape::eq);
        for (term, selector) in shape.anti_affinity.iter().filter_map(|term| Some((term, term.selector.as_ref()?))) {
            let namespace =
                term.namespaces.first().filter(|_| term.namespaces.len() == 1 && term.namespace_selector.is_none());
            let labels = insisted(selector).next().map_or(vec![None], |labels| labels.into_iter().map(Some).collect());
            labels
                .into_iter()
                .for_each(|label| _ = self.repellers.count((namespace.cloned(), label), shape, by, Shape::eq));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AffinityTerm, Labels, PodShape};

    fn random_pod(rng: &mut fastrand::Rng) -> Pod {
        let (app, mut labels) = (rng.u8(..4), Labels::default());
        labels.insert("app", app.to_string());
        let term = AffinityTerm {
            selector: Some(if app == 1 { Selector::default() } else { Selector::matching(&labels) }),
            namespaces: Vec::new(),
            namespace_selector: None,
            topology_key: "zone".into(),
        };
        let requests = Resources { cpu: i64::from(app) + 1, ..Resources::default() };
        let anti_affinity = Vec::from_iter((app < 2).then_some(term));
        Pod {
            key: Key::new(&"ns".into(), &rng.u8(..20).to_string().into()),
            shape: Shape::new(PodShape {
                labels,
                requests,
                anti_affinity,
                priority: app.into(),
                ..PodShape::default()
            }),
            node: rng.bool().then(|| rng.u8(..3).to_string().into()),
            owner: Some(Owner { kind: None, name: app.to_string().into() }),
            phase: [PodPhase::Running, PodPhase::Running, PodPhase::Finished][rng.usize(..3)],
            stops_by: rng.bool().then_some(Time(1)),
            containers: rng.u16(1..4),
            ..Pod::default()
        }
    }

    #[test]
    fn the_indexes_say_what_a_scan_says_after_any_changes() {
        let (mut rng, mut pods) = (fastrand::Rng::with_seed(1), Pods::default());
        for _ in 0..3000 {
            let pod = random_pod(&mut rng);
            drop(if rng.u8(..3) == 0 { pods.remove(&pod.key) } else { pods.insert(pod.clone()).then(|| pod.clone()) });
            let live = || pods.values().filter(|known| known.phase != PodPhase::Finished);
            assert!(pods.pending().eq(live().filter(|known| known.is_pending())));
            assert_eq!(pods.containers(), live().map(|known| u64::from(known.containers)).sum::<u64>());
            let on_node = live().filter(|known| known.node.as_deref() == Some("0"));
            let tenants = pods.on(&"0".into());
            assert!(tenants.iter().eq(on_node.clone()));
            assert_eq!(tenants.requests.cpu, on_node.clone().map(|known| known.shape.requests.cpu).sum::<i64>());
            assert_eq!(tenants.stopping as usize, on_node.filter(|known| known.stops_by.is_some()).count());
            let bound = live().filter(|known| known.node.is_some());
            assert_eq!(pods.lowest_priority(), bound.map(|known| known.shape.priority).min().unwrap_or(i32::MAX));
            let siblings = live().filter(|known| known.shape == pod.shape).count();
            assert_eq!(pods.of_shape(&pod.shape).count(), siblings);
            assert_eq!(pods.of_owner(&pod.key.namespace, pod.owner.as_ref().unwrap()).count(), siblings);
            assert_eq!(pods.shapes_matching(None, &Selector::matching(&pod.shape.labels)).len(), siblings.min(1));
            let repels = |shape: &&Shape| {
                shape.anti_affinity.iter().any(|term| term.selector.as_ref().unwrap().matches(&pod.shape.labels))
            };
            assert_eq!(pods.repellers_of(&pod.shape).len(), pods.shapes().filter(repels).count());
        }
    }
}
