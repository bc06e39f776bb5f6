//! Which claims hold which devices, as pods are placed and taken off.

use std::borrow::Cow;

use model::{Allocation, Alternative, ClaimSource, ClaimSpec, Devices, Interned, Key, PodShape, Resources, Symbol};
use rustc_hash::FxHashMap;

use super::allocator::{self, Taken};
use crate::{FilterFailure, NodeId, NodeInfo};

/// The most entries in a claim's `reservedFor`.
const MOST_USERS: u32 = 256;

#[derive(Debug)]
enum Holder {
    /// A claim that exists. Its pod may be the only one that uses it.
    Claim(Key),
    /// A claim that comes and goes with the pod.
    Pod,
    /// The same, but only on a node that has no device plugin for this extended resource.
    Resource(Symbol),
}

/// A pod's claims, resolved once.
#[derive(Debug, Default)]
pub(crate) struct DeviceNeeds {
    pub obstacle: Option<FilterFailure>,
    claims: Vec<(Holder, Interned<ClaimSpec>)>,
}

struct Held {
    users: u32,
    allocation: Allocation,
}

pub(crate) struct DeviceLedger<'a> {
    pub devices: Cow<'a, Devices>,
    /// Before 1.36, the scheduler does not give back the counters of a partition that it turns down.
    pub loses_counters: bool,
    taken: Taken,
    held: FxHashMap<Key, Held>,
    /// The allocations of claims that have no name. Those for one spec on one node are interchangeable.
    unnamed: FxHashMap<(NodeId, Interned<ClaimSpec>), Vec<Allocation>>,
    /// The allocations that claims have lost because their pods were taken off, in case those are put back.
    lifted: FxHashMap<(NodeId, Key), Allocation>,
}

fn spec_for(class: &Symbol, count: i64) -> Interned<ClaimSpec> {
    let wanted = Alternative {
        class: class.clone(),
        count: Some(count.try_into().unwrap_or(u32::MAX)),
        ..Alternative::default()
    };
    Interned::new(ClaimSpec { requests: vec![vec![wanted]], ..ClaimSpec::default() })
}

impl DeviceNeeds {
    /// Whether an otherwise equal pod could not use these needs.
    pub fn are_particular(&self, shape: &PodShape) -> bool {
        let is_own = |key: &Key| !shape.device_claims.contains(&ClaimSource::Shared(key.name.clone()));
        self.claims.iter().any(|(holder, _)| matches!(holder, Holder::Claim(key) if is_own(key)))
    }

    fn on<'n>(&'n self, node: &NodeInfo) -> impl Iterator<Item = &'n (Holder, Interned<ClaimSpec>)> {
        self.claims
            .iter()
            .filter(|(holder, _)| !matches!(holder, Holder::Resource(name) if node.allocatable.get(name) > 0))
    }
}

impl<'a> DeviceLedger<'a> {
    pub fn new(devices: Cow<'a, Devices>) -> Self {
        let (taken, held, unnamed, lifted) = Default::default();
        let mut ledger = Self { devices, loses_counters: true, taken, held, unnamed, lifted };
        let allocated =
            ledger.devices.claims.iter().filter_map(|(key, claim)| Some((key.clone(), claim.allocation.clone()?)));
        for (key, allocation) in Vec::from_iter(allocated) {
            ledger.charge(&allocation, 1);
            ledger.held.insert(key, Held { users: 0, allocation });
        }
        ledger
    }

    /// Call this once the bound pods are placed. A claim that none of them uses keeps its devices.
    pub fn keep_unused_claims(&mut self) {
        self.held.values_mut().for_each(|held| held.users = held.users.max(1));
    }

    fn charge(&mut self, allocation: &Allocation, by: i32) {
        for device in &allocation.devices {
            let holders = self.taken.entry(device.clone()).or_default();
            *holders = holders.saturating_add_signed(by);
            if *holders == 0 {
                self.taken.remove(device);
            }
        }
    }

    /// The node's allocatable resources, with those that a class serves from its devices.
    pub fn allocatable(&self, node: &NodeInfo) -> Resources {
        let mut all = node.allocatable.clone();
        for (class, own) in
            self.devices.classes.iter().filter(|_| !(node.devices.is_empty() && self.devices.shared().is_empty()))
        {
            let wanted = Alternative { class: class.clone(), ..Alternative::default() };
            let pools = node.devices.iter().chain(self.devices.shared());
            let count: usize = pools
                .map(|pool| allocator::selected(&self.devices, &wanted, &pool.set).map_or(0, |own| own.len()))
                .sum();
            for name in
                own.resource.as_deref().into_iter().chain([&*format!("deviceclass.resource.kubernetes.io/{class}")])
            {
                if all.get(name) == 0 {
                    all.set(name, count as i64);
                }
            }
        }
        all
    }

    /// `made` has the claims that were made for the pod: one for each of its entries, then one for its extended
    /// resources. A name is empty where there is none.
    pub fn needs(&self, shape: &PodShape, made: &[Symbol]) -> Option<DeviceNeeds> {
        if !self.devices.are_asked_by(shape) {
            return None;
        }
        let (mut needs, devices) = (DeviceNeeds::default(), &*self.devices);
        let made = |at: usize| devices.claims.get_key_value(&Key::new(&shape.namespace, made.get(at)?));
        for (at, source) in shape.device_claims.iter().enumerate() {
            let (ClaimSource::Shared(name) | ClaimSource::Template(name)) = source;
            let key = Key::new(&shape.namespace, name);
            let found = match (source, made(at)) {
                (ClaimSource::Shared(_), _) => {
                    let claim = devices.claims.get(&key);
                    if claim.is_some_and(|claim| claim.is_deleting) {
                        needs.obstacle.get_or_insert(FilterFailure::DeviceClaimMissing(name.clone()));
                    }
                    claim.map(|claim| (Holder::Claim(key), claim.spec.clone()))
                }
                (_, Some((key, claim))) if claim.allocation.is_some() => {
                    Some((Holder::Claim(key.clone()), claim.spec.clone()))
                }
                (_, Some((_, claim))) => Some((Holder::Pod, claim.spec.clone())),
                (_, None) => devices.templates.get(&key).map(|spec| (Holder::Pod, spec.clone())),
            };
            match found {
                Some(found) => needs.claims.push(found),
                None => _ = needs.obstacle.get_or_insert(FilterFailure::DeviceClaimMissing(name.clone())),
            }
        }
        match made(shape.device_claims.len()).filter(|(_, claim)| claim.allocation.is_some()) {
            Some((key, claim)) => needs.claims.push((Holder::Claim(key.clone()), claim.spec.clone())),
            None => needs.claims.extend(shape.requests.extended.iter().filter_map(|(name, count)| {
                Some((Holder::Resource(name.clone()), spec_for(devices.class_serving(name)?, *count)))
            })),
        }
        Some(needs)
    }

    /// Why the claim can be judged on none of these nodes. One selector that fails on any of them stops the scheduler
    /// from placing the pod at all.
    pub fn obstacle<'n>(&self, spec: &ClaimSpec, nodes: impl Iterator<Item = &'n NodeInfo>) -> Option<FilterFailure> {
        if let Some(what) = spec.unmodelled.or_else(|| allocator::unpredictable(spec)) {
            return Some(FilterFailure::DevicesNotModelled(format!("its claim has {what}").into()));
        }
        let wanted = || spec.requests.iter().flatten();
        if let Some(own) = wanted().find(|own| !self.devices.classes.contains_key(&own.class)) {
            return Some(FilterFailure::DeviceClassMissing(own.class.clone()));
        }
        let mut pools = nodes
            .flat_map(|node| &node.devices)
            .map(|pool| &*pool.set)
            .chain(self.devices.shared().iter().map(|pool| &*pool.set));
        pools.find_map(|set| wanted().find_map(|own| allocator::selected(&self.devices, own, set).err()))
    }

    pub fn unallocated<'n>(&self, needs: &'n DeviceNeeds) -> impl Iterator<Item = &'n Interned<ClaimSpec>> {
        needs.claims.iter().filter(|(holder, _)| !self.is_held(holder)).map(|(_, spec)| spec)
    }

    fn is_held(&self, holder: &Holder) -> bool {
        matches!(holder, Holder::Claim(key) if self.held.contains_key(key))
    }

    /// The allocations that the pod's claims without one would get.
    pub fn check(&self, needs: &DeviceNeeds, node: &NodeInfo) -> Result<Vec<Allocation>, FilterFailure> {
        needs.obstacle.clone().map_or(Ok(()), Err)?;
        for (holder, _) in needs.on(node) {
            let Holder::Claim(key) = holder else { continue };
            let Some(held) = self.held.get(key) else { continue };
            if held.users >= MOST_USERS {
                return Err(FilterFailure::DeviceClaimFull(key.name.clone()));
            }
            if !held.allocation.nodes.iter().all(|own| own.matches(Some(&node.name), &node.labels)) {
                return Err(FilterFailure::DevicesElsewhere(key.name.clone()));
            }
        }
        self.allocate(needs, node)
    }

    fn allocate(&self, needs: &DeviceNeeds, node: &NodeInfo) -> Result<Vec<Allocation>, FilterFailure> {
        let open = Vec::from_iter(needs.on(node).filter(|(holder, _)| !self.is_held(holder)).map(|(_, spec)| &**spec));
        if open.is_empty() {
            Ok(Vec::new())
        } else {
            allocator::allocate(&self.devices, &self.taken, node, &open, self.loses_counters)
        }
    }

    /// A claim that finds no devices takes none.
    pub fn reserve(&mut self, needs: &DeviceNeeds, id: NodeId, node: &NodeInfo) {
        for (holder, _) in needs.on(node) {
            if let Holder::Claim(key) = holder
                && !self.held.contains_key(key)
                && let Some(allocation) = self.lifted.remove(&(id, key.clone()))
                && allocation.devices.iter().all(|device| !self.taken.contains_key(device))
            {
                self.charge(&allocation, 1);
                self.held.insert(key.clone(), Held { users: 0, allocation });
            }
        }
        let mut allocations = self.allocate(needs, node).unwrap_or_default().into_iter();
        for (holder, spec) in needs.on(node) {
            let allocation = if self.is_held(holder) { None } else { allocations.next() }.unwrap_or_default();
            self.charge(&allocation, 1);
            match holder {
                Holder::Claim(key) => self.held.entry(key.clone()).or_insert(Held { users: 0, allocation }).users += 1,
                _ => self.unnamed.entry((id, spec.clone())).or_default().push(allocation),
            }
        }
    }

    pub fn release(&mut self, needs: &DeviceNeeds, id: NodeId, node: &NodeInfo) {
        for (holder, spec) in needs.on(node) {
            let Holder::Claim(key) = holder else {
                let allocation = self.unnamed.get_mut(&(id, spec.clone())).and_then(Vec::pop);
                allocation.iter().for_each(|allocation| self.charge(allocation, -1));
                continue;
            };
            let is_last = self.held.get_mut(key).is_some_and(|held| {
                held.users = held.users.saturating_sub(1);
                held.users == 0
            });
            if let Some(Held { allocation, .. }) = is_last.then(|| self.held.remove(key)).flatten() {
                self.charge(&allocation, -1);
                self.lifted.insert((id, key.clone()), allocation);
            }
        }
    }
}
