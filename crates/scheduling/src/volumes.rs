//! The volume filters: binding, zones, single-pod claims and attach limits.

use std::{borrow::Cow, rc::Rc};

use model::{
    AccessModes, Claim, ClaimState, CsiVolume, Key, Labels, NodeSelector, NodeSelectorTerm, PodShape, Requirement,
    Selector, Storage, StorageClass, Symbol, Volume, well_known,
};
use rustc_hash::FxHashMap;

use crate::{FilterFailure, NodeId, NodeInfo};

/// A pod's claims, resolved once.
#[derive(Debug, Default)]
pub(crate) struct Needs {
    obstacle: Option<FilterFailure>,
    /// Claims and their volumes.
    bound: Vec<(Symbol, Symbol)>,
    /// Claims that bind once the pod has a node, smallest first.
    waiting: Vec<Key>,
    /// Ephemeral claims, which are deleted with the pod and recreated for its replacement.
    remade: Vec<Key>,
    single_pod: Vec<Key>,
    attached: Vec<CsiVolume>,
}

/// Where a waiting claim would bind because of a simulated placement.
struct Assumed {
    users: u32,
    volume: Option<Symbol>,
    zone: Option<Symbol>,
}

pub(crate) struct VolumeBinder<'a> {
    pub storage: Cow<'a, Storage>,
    /// By class: volumes that a waiting claim might take, smallest first.
    spare: FxHashMap<Symbol, Vec<Symbol>>,
    /// By node name: the attached volumes, whether or not a pod uses them.
    attachments: FxHashMap<Symbol, Vec<CsiVolume>>,
    /// By node: how many of its pods use each volume.
    attached: FxHashMap<NodeId, FxHashMap<CsiVolume, u32>>,
    single_pod_users: FxHashMap<Key, u32>,
    assumed: FxHashMap<Key, Assumed>,
}

/// Volumes that predate node affinity give their zone and region in labels.
fn zone_labels_match(volume: &Labels, node: &Labels) -> bool {
    use well_known::{LEGACY_REGION, LEGACY_ZONE, REGION, ZONE};
    let keys = [(ZONE, ZONE), (REGION, REGION), (LEGACY_ZONE, ZONE), (LEGACY_REGION, REGION)];
    keys.iter().all(|(key, _)| node.get(key).is_none())
        || keys.iter().all(|(key, successor)| {
            let Some(places) = volume.get(key) else { return true };
            let own = node.get(key).or_else(|| node.get(successor));
            places.split("__").any(|place| place.trim().is_empty() || own.is_some_and(|own| own == place.trim()))
        })
}

fn reaches(volume: &Volume, node_info: &NodeInfo) -> bool {
    volume.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(None, &node_info.labels))
}

impl<'a> VolumeBinder<'a> {
    pub fn new(storage: Cow<'a, Storage>) -> Self {
        let mut spare: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (name, volume) in storage.volumes.iter().filter(|(_, volume)| volume.available) {
            if let Some(class) = &volume.class {
                spare.entry(class.clone()).or_default().push(name.clone());
            }
        }
        spare.values_mut().for_each(|volumes| volumes.sort_by_key(|name| storage.volumes[name].size));
        let mut attachments: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for attachment in storage.attachments.values() {
            let volume = attachment.volume.as_ref().and_then(|name| storage.volumes.get(name)?.csi.as_ref());
            attachments.entry(attachment.node.clone()).or_default().extend(volume.cloned());
        }
        let (single_pod_users, assumed) = Default::default();
        Self { storage, spare, attachments, attached: FxHashMap::default(), single_pod_users, assumed }
    }

    fn class(&self, claim: &Claim) -> Option<&StorageClass> {
        self.storage.classes.get(claim.class.as_ref()?)
    }

    pub fn needs(&self, shape: &PodShape, claims: &[Symbol], replaced: bool) -> Option<Rc<Needs>> {
        if claims.is_empty() && shape.disks.is_empty() {
            return None;
        }
        let mut needs = Needs::default();
        needs.attached.extend(shape.disks.iter().filter_map(|disk| disk.csi.clone()));
        for name in claims {
            if let Err(obstacle) = self.resolve(Key::new(&shape.namespace, name), replaced, &mut needs) {
                needs.obstacle.get_or_insert(obstacle);
            }
        }
        needs.waiting.sort_by_key(|key| self.storage.claims[key].size);
        Some(Rc::new(needs))
    }

    fn resolve(&self, key: Key, replaced: bool, needs: &mut Needs) -> Result<(), FilterFailure> {
        let missing = || FilterFailure::ClaimMissing(key.name.clone());
        let claim = self.storage.claims.get(&key).ok_or_else(missing)?;
        let volume = match &claim.state {
            ClaimState::Bound(name) | ClaimState::Binding(name) => self.storage.volumes.get(name),
            _ => None,
        };
        let future_volume =
            || Some(CsiVolume { driver: self.class(claim)?.driver.clone()?, handle: format!("claim {key}").into() });
        let attached = volume.map_or_else(future_volume, |volume| volume.csi.clone());
        needs.attached.extend(attached.filter(|attached| !needs.attached.contains(attached)));
        if claim.modes.includes(AccessModes::ONE_POD) {
            needs.single_pod.push(key.clone());
        }
        match &claim.state {
            _ if replaced && claim.ephemeral && self.class(claim).is_some_and(|class| class.driver.is_some()) => {
                needs.remade.push(key)
            }
            ClaimState::Bound(name) if volume.is_some() => needs.bound.push((key.name.clone(), name.clone())),
            ClaimState::Bound(_) | ClaimState::Unusable => return Err(missing()),
            ClaimState::Unbound if self.class(claim).is_some_and(|class| class.waits_for_consumer) => {
                needs.waiting.push(key);
            }
            ClaimState::Unbound | ClaimState::Binding(_) => return Err(FilterFailure::ClaimUnbound(key.name)),
            ClaimState::AssumedBindable => {}
        }
        Ok(())
    }

    pub fn obstacle(&self, needs: &Needs) -> Option<FilterFailure> {
        let in_use = needs.single_pod.iter().find(|key| self.single_pod_users.get(key).is_some_and(|users| *users > 0));
        needs.obstacle.clone().or_else(|| in_use.map(|key| FilterFailure::ClaimInUse(key.name.clone())))
    }

    pub fn check(&self, needs: &Needs, id: NodeId, node_info: &NodeInfo) -> Result<(), FilterFailure> {
        self.obstacle(needs).map_or(Ok(()), Err)?;
        let is_missing = |driver: &&Symbol| {
            self.storage.drivers.get(*driver).is_some_and(|own| own.is_required)
                && !node_info.awaits_drivers
                && node_info.volume_limits.iter().all(|(own, _)| own != *driver)
        };
        if let Some(driver) = needs.attached.iter().map(|volume| &volume.driver).find(is_missing) {
            return Err(FilterFailure::DriverMissing(driver.clone()));
        }
        let none = FxHashMap::default();
        let attached = self.attached.get(&id).unwrap_or(&none);
        // The scheduler counts an attachment that no pod there uses even if it is this pod's own volume.
        let lingering =
            self.attachments.get(&node_info.name).into_iter().flatten().filter(|volume| !attached.contains_key(volume));
        let present = attached.keys().chain(lingering);
        for (driver, limit) in &node_info.volume_limits {
            let new = needs
                .attached
                .iter()
                .filter(|volume| volume.driver == *driver && !attached.contains_key(volume))
                .count();
            if new > 0 && new + present.clone().filter(|volume| volume.driver == *driver).count() > *limit as usize {
                return Err(FilterFailure::VolumeLimit(driver.clone()));
            }
        }
        for (claim, volume) in &needs.bound {
            let volume = &self.storage.volumes[volume];
            if !reaches(volume, node_info) || !zone_labels_match(&volume.labels, &node_info.labels) {
                return Err(FilterFailure::VolumeElsewhere(claim.clone()));
            }
        }
        if let Some(key) = needs.remade.iter().find(|key| !self.can_provision(&self.storage.claims[key], node_info)) {
            return Err(FilterFailure::VolumeUnavailable(key.name.clone()));
        }
        let mut taken = Vec::new();
        for key in &needs.waiting {
            let volume = self.bind(key, node_info, &taken)?;
            taken.extend(volume);
        }
        Ok(())
    }

    /// The existing volume that a waiting claim would bind to on this node, or `None` if a volume would be provisioned.
    fn bind(&self, key: &Key, node_info: &NodeInfo, taken: &[Symbol]) -> Result<Option<Symbol>, FilterFailure> {
        let claim = &self.storage.claims[key];
        let elsewhere = || FilterFailure::VolumeElsewhere(key.name.clone());
        if let Some(assumed) = self.assumed.get(key) {
            let near = match &assumed.volume {
                Some(volume) => reaches(&self.storage.volumes[volume], node_info),
                // A shared file system is not tied to the zone of its first pod, as a disk is.
                None if claim.modes.includes(AccessModes::MANY_NODES) => self.can_provision(claim, node_info),
                None => assumed.zone.as_ref() == node_info.labels.get(well_known::ZONE),
            };
            return if near { Ok(assumed.volume.clone()) } else { Err(elsewhere()) };
        }
        match &claim.selected_node {
            Some(node) if *node != node_info.name => return Err(elsewhere()),
            Some(_) => {}
            None => {
                if let Some(volume) = self.spare_volume(key, claim, node_info, taken) {
                    return Ok(Some(volume.clone()));
                }
            }
        }
        if self.can_provision(claim, node_info) {
            Ok(None)
        } else {
            Err(FilterFailure::VolumeUnavailable(key.name.clone()))
        }
    }

    fn spare_volume(&self, key: &Key, claim: &Claim, node_info: &NodeInfo, taken: &[Symbol]) -> Option<&Symbol> {
        let spare = self.spare.get(claim.class.as_ref()?)?.iter().map(|name| (name, &self.storage.volumes[name]));
        let mut suitable = spare.filter(|(name, volume)| {
            volume.available
                && volume.size >= claim.size
                && (volume.block, &volume.attributes_class) == (claim.block, &claim.attributes_class)
                && !taken.contains(name)
        });
        if let Some((name, reserved)) = suitable.clone().find(|(_, volume)| volume.claimed_by.as_ref() == Some(key)) {
            return reaches(reserved, node_info).then_some(name);
        }
        let found = suitable.find(|(name, volume)| {
            volume.claimed_by.is_none()
                && volume.modes.includes(claim.modes)
                && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && reaches(volume, node_info)
                && !self.assumed.values().any(|assumed| assumed.volume.as_ref() == Some(name))
        });
        found.map(|(name, _)| name)
    }

    fn can_provision(&self, claim: &Claim, node_info: &NodeInfo) -> bool {
        let Some(class) = self.class(claim) else { return false };
        let Some(driver) = &class.driver else { return false };
        let has_capacity = || {
            let mut expected = node_info.volume_capacity.iter();
            expected.any(|(class, largest)| Some(class) == claim.class.as_ref() && *largest >= claim.size)
                || self.storage.capacities.values().any(|capacity| {
                    Some(&capacity.class) == claim.class.as_ref()
                        && capacity.largest_volume.is_some_and(|largest| largest >= claim.size)
                        && capacity.nodes.as_ref().is_some_and(|nodes| nodes.matches(&node_info.labels))
                })
        };
        class.allowed_topologies.as_ref().is_none_or(|allowed| allowed.matches(None, &node_info.labels))
            && (self.storage.drivers.get(driver).is_none_or(|own| !own.publishes_capacity) || has_capacity())
    }

    pub fn mount(&mut self, needs: &Needs, id: NodeId, node_info: &NodeInfo) {
        needs
            .attached
            .iter()
            .for_each(|volume| *self.attached.entry(id).or_default().entry(volume.clone()).or_default() += 1);
        needs.single_pod.iter().for_each(|key| *self.single_pod_users.entry(key.clone()).or_default() += 1);
        for key in &needs.waiting {
            let (volume, zone) =
                (self.bind(key, node_info, &[]).ok().flatten(), node_info.labels.get(well_known::ZONE).cloned());
            self.assumed.entry(key.clone()).or_insert(Assumed { users: 0, volume, zone }).users += 1;
        }
    }

    /// Binds the waiting claims as the scheduler and the provisioner would. Returns each claim with its volume.
    pub fn provision(&mut self, needs: &Needs, node_info: &NodeInfo) -> Vec<(Key, Symbol)> {
        let mut bound = Vec::new();
        for key in &needs.waiting {
            let Ok(spare) = self.bind(key, node_info, &[]) else { continue };
            let claim = self.storage.claims[key].clone();
            let name = spare.unwrap_or_else(|| format!("pvc-{}-{}", key.namespace, key.name).into());
            let driver = self.class(&claim).and_then(|class| class.driver.clone());
            let is_local = self.class(&claim).is_some_and(|class| class.is_local);
            let storage = self.storage.to_mut();
            let volume = storage.volumes.entry(name.clone()).or_insert_with(|| {
                let zone =
                    node_info.labels.get(well_known::ZONE).filter(|_| !claim.modes.includes(AccessModes::MANY_NODES));
                let mut labels = Labels::default();
                zone.into_iter().for_each(|zone| labels.insert(well_known::ZONE, zone.clone()));
                let Claim { class, size, modes, block, attributes_class, .. } = claim.clone();
                let csi = driver.map(|driver| CsiVolume { driver, handle: name.clone() });
                let (claimed_by, available, disposable) = Default::default();
                let node_affinity = node_info.labels.get(well_known::HOSTNAME).filter(|_| is_local).map(|hostname| {
                    let labels = Selector(vec![Requirement::equals(&well_known::HOSTNAME.into(), hostname)]);
                    NodeSelector(vec![NodeSelectorTerm { labels, name: Vec::new() }])
                });
                Volume {
                    labels,
                    node_affinity,
                    csi,
                    class,
                    size,
                    modes,
                    block,
                    attributes_class,
                    claimed_by,
                    available,
                    is_local,
                    disposable,
                }
            });
            (volume.available, volume.claimed_by) = (false, Some(key.clone()));
            storage.claims.insert(key.clone(), Claim { state: ClaimState::Bound(name.clone()), ..claim });
            bound.push((key.clone(), name));
        }
        bound
    }

    pub fn unmount(&mut self, needs: &Needs, id: NodeId) {
        fn release<K: std::hash::Hash + Eq, V>(map: &mut FxHashMap<K, V>, key: &K, users: impl Fn(&mut V) -> &mut u32) {
            if let Some(users) = map.get_mut(key).map(users) {
                *users -= 1;
                if *users == 0 {
                    map.remove(key);
                }
            }
        }
        needs.attached.iter().for_each(|volume| release(self.attached.entry(id).or_default(), volume, |users| users));
        needs.single_pod.iter().for_each(|key| release(&mut self.single_pod_users, key, |users| users));
        needs.waiting.iter().for_each(|key| release(&mut self.assumed, key, |assumed| &mut assumed.users));
    }
}
