//! Learns from existing nodes what a pool's next node will be like.

use std::cell::LazyCell;

use model::{
    Labels, Learned, PodRole, PoolSpec, Resources, Settings, Snapshot, Symbol, Time,
    node_labels::{names_a_region, names_a_zone, names_hardware},
    well_known,
};

use crate::state::{
    node::{NodePhase, StateNode},
    pool::PoolState,
    siblings::{LABELS_SETTLE, Siblings},
    state_nodes::StateNodes,
    template::NodeTemplate,
};

/// How many of a pool's nodes are asked for the free space on their disks.
pub(crate) const CAPACITY_SAMPLES: usize = 8;

/// Corrects the template of each pool from `first` on with what its nodes show, or else with what other nodes show.
pub(crate) fn complete_templates<'a>(
    pools: &mut [PoolState<'a>],
    first: usize,
    all: &StateNodes<'a>,
    snapshot: &Snapshot,
    settings: &Settings,
    now: Time,
) {
    let typical = Vec::from_iter(pools[first..].iter_mut().map(|pool| pool.learn(all, snapshot, settings, now)));
    let specs = Vec::from_iter(pools.iter().map(|pool| (pool.written, pool.spec.provider_group.clone())));
    let siblings = LazyCell::new(|| Siblings::of(all, &specs, now));
    for (at, typical) in (first..).zip(typical) {
        let alike = pools.iter().filter(|other| pools[at].learned.is_none() && pools[at].is_built_like(other));
        let remembered = || pools[at].learned_type(&pools[at].offering.as_ref()?.node_type).cloned();
        // A driver may select its nodes by a pool's labels, so another pool's devices are not borrowed.
        let of_type = remembered().map(|own| own.resource_slices);
        let borrowed = alike.filter_map(|other| other.learned.clone()).next().or_else(remembered);
        let PoolState { config, learned, .. } = &mut pools[at];
        let (spec, template) = (&*config.spec, &mut config.template);
        match learned {
            Some(learned) => template.follow_own_nodes(spec, learned),
            None => template.follow_siblings(spec, &siblings, borrowed, snapshot),
        }
        let seen = learned.as_ref().map(|own| &own.resource_slices).or(of_type.as_ref());
        if let Some(seen) = seen.filter(|own| !own.is_empty()) {
            template.base.devices = super::devices::expected(seen, &template.group_spec.resource_slices);
        }
        template.base.labels.add_kubelet_aliases();

        let mut late = Labels::default();
        let is_young = |state_node: &&StateNode<'_>| now < state_node.node.meta.created + LABELS_SETTLE;
        if !snapshot.daemon_sets.is_empty() && (learned.is_none() || typical.iter().any(is_young)) {
            late = siblings.settled_in(at, now).filter(|_| learned.is_some()).unwrap_or_else(|| {
                let (mut labels, have_type) =
                    (siblings.settled.clone(), siblings.have_type(spec.machine_spec.node_type.as_ref()));
                labels.retain(|key, _| have_type || !names_hardware(key));
                labels
            });
        }
        template.late_labels = late;
        let samples = typical.iter().rev().take(CAPACITY_SAMPLES).map(|state_node| &state_node.node.labels);
        template.base.volume_capacity = snapshot.storage.capacity_of_new_node(&template.base.labels, samples);
    }
}

impl<'a> PoolState<'a> {
    /// Whether the node was made from the pool's current spec.
    pub fn is_current(&self, state_node: &StateNode<'_>) -> bool {
        let node = state_node.node;
        (state_node.is_at_rest && !self.is_flexible())
            || (state_node.spec_drift.is_none()
                && node.allocatable.cpu > 0
                && node.state.as_ref().is_none_or(|state| state.fingerprint == self.spec.fingerprint))
    }

    /// Returns the nodes that it learned from.
    fn learn<'s>(
        &mut self,
        all: &'s StateNodes<'a>,
        snapshot: &Snapshot,
        settings: &Settings,
        now: Time,
    ) -> Vec<&'s StateNode<'a>> {
        // Nodes of one kind may differ in their devices.
        let node_ids = match snapshot.devices.slices().is_empty() {
            true => Vec::from_iter(self.samples.iter().map(|sample| sample.node_id)),
            false => self.node_ids.clone(),
        };
        let own = node_ids.into_iter().filter(|_| !self.is_flexible()).map(|at| &all[at]);
        let typical = Vec::from_iter(own.filter(|own| own.phase == NodePhase::Usable && self.is_current(own)));
        let stored = self
            .pool
            .status
            .learned
            .clone()
            .filter(|learned| learned.fingerprint == self.spec.fingerprint && self.flexible().is_none());
        let is_new =
            |state_node: &&StateNode<'a>| now < state_node.node.meta.created + settings.max_node_provision_time;
        // A newly joined node shows how many devices the next node will have. An older node may have lost some.
        let expected = stored.as_ref().map_or(&self.template.declared, |stored| &stored.allocatable);
        let expected = Some(expected).filter(|_| !typical.iter().any(is_new));
        let mut learned = learn_from_nodes(&self.spec, &typical, expected, snapshot);
        if let Some(learned) = &mut learned {
            let known = stored.as_ref().or_else(|| self.learned_type(&self.offering.as_ref()?.node_type));
            let nodes = Vec::from_iter(typical.iter().map(|state_node| state_node.node));
            // A node whose slices never come is usable only after the first half of this time.
            let new_since = now - settings.max_node_provision_time * 2;
            learned.resource_slices =
                super::devices::learn(&nodes, known.map(|own| &own.resource_slices[..]), new_since, snapshot);
        }
        self.learned = learned.or(stored);
        typical
    }

    /// Whether the two pools' kubelets have the same machine and the same settings, and so reserve the same.
    fn is_built_like(&self, other: &PoolState<'_>) -> bool {
        let (own, others) = (&self.spec, &other.spec);
        own.machine_spec.node_type.is_some()
            && (&own.machine_spec, own.provider, &own.provider_options)
                == (&others.machine_spec, others.provider, &others.provider_options)
            && self.template.declared == other.template.declared
    }
}

impl NodeTemplate {
    fn set_allocatable(&mut self, spec: &PoolSpec, learned: &Learned) {
        // A declared amount may be lower than what real nodes have, but never higher.
        for (name, real) in learned.allocatable.iter() {
            let declared = Some(spec.allocatable.get(name)).filter(|own| *own > 0);
            self.base.allocatable.set(name, declared.map_or(real, |own| own.min(real)));
        }
        self.base.volume_limits = learned.volume_limits.clone().into_iter().collect();
    }

    fn follow_own_nodes(&mut self, spec: &PoolSpec, learned: &Learned) {
        self.set_allocatable(spec, learned);
        self.base.labels.overlay(&learned.labels);
        self.base.labels.overlay(&spec.labels);
        (self.capacity, self.is_exhaustive) = (learned.capacity.clone(), true);
    }

    fn follow_siblings(
        &mut self,
        spec: &PoolSpec,
        siblings: &Siblings<'_>,
        alike: Option<Learned>,
        snapshot: &Snapshot,
    ) {
        if let Some(mut alike) = alike {
            // A device plugin may select its nodes by a pool's labels.
            alike.allocatable.extended.clear();
            self.set_allocatable(spec, &alike);
            alike.capacity.extended = std::mem::take(&mut self.capacity.extended);
            self.capacity = alike.capacity;
        }
        let mut labels = Labels::default();
        if let Some(zone) = &spec.zone {
            model::node_labels::region_of(zone)
                .into_iter()
                .for_each(|region| labels.insert(well_known::REGION, region));
            // CSI drivers label nodes with a zone key of their own, which their volumes then select.
            let storage = &snapshot.storage;
            let selectors = (storage.volumes.values().filter_map(|volume| volume.node_affinity.as_ref()))
                .chain(storage.classes.values().filter_map(|class| class.allowed_topologies.as_ref()));
            for key in selectors.flat_map(|selector| selector.keys()).filter(|key| key.ends_with("/zone")) {
                labels.insert(key.clone(), zone.clone());
            }
        }
        labels.overlay(&siblings.expected_labels(&self.base.labels));
        siblings.group_keys.iter().for_each(|key| labels.insert(*key, spec.provider_group.clone()));
        labels.retain(|key, _| self.base.labels.value(key).is_none());
        self.base.labels.overlay(&labels);
        self.group_spec.expected_labels = Some(labels);
    }

    /// Adds the DaemonSet and static pods. `sample` is one of the pool's nodes.
    pub fn add_daemon_pods(&mut self, sample: Option<&StateNode<'_>>, snapshot: &Snapshot) {
        let mut node_info = (*self.node_info(0)).clone();
        let labels = std::mem::replace(&mut node_info.labels, self.late_labels.clone());
        node_info.labels.overlay(&labels);
        let admitted = snapshot.daemon_sets.values().filter(|shape| node_info.admits(&shape.filter));
        let mut daemon_pods = Vec::from_iter(admitted.cloned());
        let without_daemon_set =
            sample.iter().flat_map(|state_node| state_node.pods.iter()).filter(|pod| match pod.role {
                PodRole::Ordinary => false,
                PodRole::Mirror => true,
                PodRole::Daemon => {
                    pod.stops_by.is_none()
                        && pod.controller().is_none_or(|owner| !snapshot.daemon_sets.contains_key(&owner.key))
                }
            });
        daemon_pods.extend(without_daemon_set.map(|pod| pod.shape.clone()));
        self.daemon_pods = daemon_pods;
    }

    /// Caps the template at the node's size, which is known at registration, long before the node is usable.
    pub fn promise_at_most(&mut self, node: &model::Node) {
        for (name, amount) in node.allocatable.iter() {
            let amount = if is_device(name) { amount.max(node.capacity.get(name)) } else { amount };
            self.base.allocatable.set(name, self.base.allocatable.get(name).min(amount));
        }
    }
}

/// Whether an extended resource is a device. Huge pages are extended resources too, but cannot fail.
fn is_device(resource: &str) -> bool {
    resource.contains('/')
}

/// Whether a volume is tied to this node by a label that no other node has.
fn pins_a_volume(node: &model::Node, key: &Symbol, value: &Symbol, snapshot: &Snapshot) -> bool {
    let affinities = snapshot.storage.volumes.values().filter_map(|volume| volume.node_affinity.as_ref());
    !(names_a_zone(key) || names_a_region(key) || names_hardware(key) || value == "true")
        && affinities.flat_map(|affinity| affinity.keys()).any(|own| own == key)
        && snapshot.nodes.values().all(|other| other.name == node.name || other.labels.value(key) != Some(value))
}

/// The labels and resources that all `nodes` share. A device gets the highest count on any node or in `expected`.
fn learn_from_nodes(
    spec: &PoolSpec,
    nodes: &[&StateNode<'_>],
    expected: Option<&Resources>,
    snapshot: &Snapshot,
) -> Option<Learned> {
    let (first, rest) = nodes.split_first()?;
    let node = first.node;
    let ours = |key: &Symbol| {
        key.starts_with(well_known::PREFIX)
            || key == well_known::EXCLUDE_FROM_LOAD_BALANCERS
            || spec.labels.value(key).is_some()
            || node.state.as_ref().is_some_and(|state| state.labels.contains(key))
    };
    let mut labels = node.labels.clone();
    labels.retain(|key, value| {
        rest.iter().all(|other| other.node.labels.value(key) == Some(value))
            && !ours(key)
            && !(rest.is_empty() && (node.is_identified_by(key, value) || pins_a_volume(node, key, value, snapshot)))
            && key != well_known::HOSTNAME
    });
    let least = |of: fn(&model::Node) -> &Resources| {
        let (mut least, others) = (
            Resources::default(),
            Vec::from_iter(rest.iter().map(|other| of(other.node)).filter(|own| *own != of(node))),
        );
        of(node).iter().for_each(|(name, amount)| {
            least.set(name, others.iter().map(|other| other.get(name)).fold(amount, i64::min))
        });
        let seen = nodes.iter().flat_map(|state_node| [&state_node.node.capacity, &state_node.node.allocatable]);
        for (name, amount) in seen.chain(expected).flat_map(|own| &own.extended).filter(|(name, _)| is_device(name)) {
            least.set(name, least.get(name).max(*amount));
        }
        least
    };
    Some(Learned {
        fingerprint: spec.fingerprint.clone(),
        resource_slices: Vec::new(),
        allocatable: least(|node| &node.allocatable),
        capacity: least(|node| &node.capacity),
        labels,
        volume_limits: nodes
            .iter()
            .filter(|_| !snapshot.storage.limits.is_empty())
            .filter_map(|state_node| snapshot.storage.limits.get(&state_node.node.name))
            .flatten()
            .cloned()
            .collect(),
    })
}
