//! A cluster's DRA objects, with the slices gathered into the pools of each node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use crate::{
    ClaimSource, ClaimSpec, DeviceClass, DevicePool, DeviceSet, Interned, Key, NodeSelector, PodShape, ResourceClaim,
    ResourceSlice, Symbol,
};

/// A driver, and its name for the pool.
type PoolId = (Symbol, Symbol);

#[derive(Clone, Debug, Default)]
pub struct Devices {
    pub classes: BTreeMap<Symbol, DeviceClass>,
    pub taint_rules: BTreeMap<Symbol, crate::DeviceTaintRule>,
    pub templates: BTreeMap<Key, Interned<ClaimSpec>>,
    pub claims: BTreeMap<Key, ResourceClaim>,
    slices: BTreeMap<Symbol, ResourceSlice>,
    members: BTreeMap<PoolId, BTreeSet<Symbol>>,
    /// By node. The pools that are no single node's own are under `None`.
    pools: FxHashMap<Option<Symbol>, Vec<DevicePool>>,
}

impl Devices {
    pub fn slices(&self) -> &BTreeMap<Symbol, ResourceSlice> {
        &self.slices
    }

    /// Sorted by driver and name.
    pub fn on(&self, node: &Symbol) -> &[DevicePool] {
        if self.pools.is_empty() {
            return &[];
        }
        self.pools.get(&Some(node.clone())).map_or(&[], Vec::as_slice)
    }

    /// The pools that several nodes can reach.
    pub fn shared(&self) -> &[DevicePool] {
        self.pools.get(&None).map_or(&[], Vec::as_slice)
    }

    /// `None` removes the slice. Returns whether anything changed.
    pub fn set_slice(&mut self, name: &Symbol, slice: Option<ResourceSlice>) -> bool {
        if self.slices.get(name) == slice.as_ref() {
            return false;
        }
        let id_of = |own: &ResourceSlice| (own.set.driver.clone(), own.pool.clone());
        let touched = BTreeSet::from_iter(self.slices.get(name).into_iter().chain(&slice).map(id_of));
        for id in &touched {
            if let Some((node, _)) = self.gather(id) {
                let own = self.pools.entry(node.clone()).or_default();
                own.retain(|pool| (&pool.set.driver, &pool.name) != (&id.0, &id.1));
                own.is_empty().then(|| self.pools.remove(&node));
            }
            self.members.get_mut(id).map(|names| names.remove(name));
        }
        self.slices.remove(name);
        if let Some(slice) = slice {
            self.members.entry(id_of(&slice)).or_default().insert(name.clone());
            self.slices.insert(name.clone(), slice);
        }
        for id in &touched {
            let Some((node, pool)) = self.gather(id) else {
                self.members.remove(id);
                continue;
            };
            let own = self.pools.entry(node).or_default();
            own.insert(own.partition_point(|other| (&other.set.driver, &other.name) < (&id.0, &id.1)), pool);
        }
        true
    }

    /// The pool's newest generation, and its node if it has just one.
    fn gather(&self, id: &PoolId) -> Option<(Option<Symbol>, DevicePool)> {
        let mut slices = Vec::from_iter(self.members.get(id)?.iter().map(|name| &self.slices[name]));
        let newest = slices.iter().map(|slice| slice.generation).max()?;
        slices.retain(|slice| slice.generation == newest);
        let node = slices[0].node.clone().filter(|node| slices.iter().all(|own| own.node.as_ref() == Some(node)));
        let mut set = slices[0].set.clone();
        if slices.len() > 1 {
            let mut whole = DeviceSet { driver: id.0.clone(), ..DeviceSet::default() };
            for slice in &slices {
                let reach = slice.node.as_ref().filter(|_| node.is_none()).map(NodeSelector::of_name);
                let placed =
                    |own: &crate::Device| crate::Device { reach: reach.clone().or(own.reach.clone()), ..own.clone() };
                whole.devices.extend(slice.set.devices.iter().map(placed));
                whole.shared_counters.extend(slice.set.shared_counters.iter().cloned());
            }
            set = Arc::new(whole);
        }
        let names = BTreeSet::from_iter(set.devices.iter().map(|device| &device.name)).len();
        let is_complete = slices.len() == slices[0].count && names == set.devices.len();
        Some((node, DevicePool { name: id.1.clone(), set, is_complete }))
    }

    /// The class that serves an extended resource on the nodes that have no device plugin for it: the newest that
    /// names it, and of those the first by name.
    pub fn class_serving(&self, resource: &Symbol) -> Option<&Symbol> {
        let implied = resource.strip_prefix("deviceclass.resource.kubernetes.io/");
        let serves = |(name, class): &(&Symbol, &DeviceClass)| {
            class.resource.as_ref() == Some(resource) || implied == Some(name.as_str())
        };
        self.classes
            .iter()
            .filter(serves)
            .min_by_key(|(_, class)| std::cmp::Reverse(class.created))
            .map(|(name, _)| name)
    }

    pub fn are_asked_by(&self, shape: &PodShape) -> bool {
        let mut resources = shape.requests.extended.iter();
        !self.classes.is_empty()
            && (!shape.device_claims.is_empty() || resources.any(|(name, _)| self.class_serving(name).is_some()))
    }

    pub fn spec_of(&self, namespace: &Symbol, source: &ClaimSource) -> Option<&Interned<ClaimSpec>> {
        match source {
            ClaimSource::Template(name) => self.templates.get(&Key::new(namespace, name)),
            ClaimSource::Shared(name) => self.claims.get(&Key::new(namespace, name)).map(|claim| &claim.spec),
        }
    }

    /// The fewest devices that one such pod takes for itself.
    pub fn least_for(&self, shape: &PodShape) -> i64 {
        let own = shape.device_claims.iter().filter(|source| matches!(source, ClaimSource::Template(_)));
        let claimed = own.filter_map(|source| self.spec_of(&shape.namespace, source));
        let served = shape.requests.extended.iter().filter(|(name, _)| self.class_serving(name).is_some());
        claimed.map(|spec| i64::from(spec.least_devices())).chain(served.map(|(_, count)| *count)).sum()
    }

    /// A shared claim of the pod that only some nodes can use. It stays allocated until its last pod has stopped.
    pub fn pinning_claim<'s>(&self, shape: &'s PodShape) -> Option<&'s Symbol> {
        shape.device_claims.iter().find_map(|source| {
            let ClaimSource::Shared(name) = source else { return None };
            let allocation = self.claims.get(&Key::new(&shape.namespace, name))?.allocation.as_ref();
            allocation.is_none_or(|own| !own.nodes.is_empty()).then_some(name)
        })
    }
}
