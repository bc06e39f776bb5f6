//! Everything that is known about a cluster at one moment.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use crate::{
    Autoscaler, Controller, DisruptionBudgets, GroupView, Key, Kind, Labels, Meta, NodeCheck, Object, ObjectRef,
    Observation, Operation, Pool, Rule, Shape, Storage, Symbol,
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub pools: BTreeMap<Symbol, Pool>,
    pub autoscaler: Option<Autoscaler>,
    pub operations: BTreeMap<Symbol, Operation>,
    /// Emergency stops, and the reason given for each.
    pub pauses: BTreeMap<Symbol, String>,
    pub rules: BTreeMap<Symbol, Rule>,
    pub nodes: crate::Nodes,
    pub pods: crate::Pods,
    pub namespaces: BTreeMap<Symbol, Labels>,
    pub controllers: BTreeMap<ObjectRef, Controller>,
    /// The few controllers that run a program which would work against Poolwright.
    pub conflicting: BTreeMap<ObjectRef, crate::ConflictingController>,
    /// By controller: when the running operator last saw it created or scaled. Losing this only brings a saving forward.
    pub scaled: BTreeMap<ObjectRef, crate::Time>,
    pub daemon_sets: BTreeMap<Key, Shape>,
    pub budgets: DisruptionBudgets,
    pub storage: Storage,
    pub devices: crate::Devices,
    pub pod_groups: BTreeMap<ObjectRef, crate::PodGroup>,
    pub provisioning_requests: BTreeMap<Key, crate::ProvisioningRequest>,
    pub pod_templates: BTreeMap<Key, crate::Pod>,
    /// The objects that could not be parsed, each with its error and, for a pod, its node.
    pub unreadable: BTreeMap<ObjectRef, (String, Option<Symbol>)>,
    /// Kinds whose objects may be missing or out of date.
    pub incomplete: BTreeSet<Kind>,
    /// Controller kinds that the input omits entirely, so a missing controller is assumed to exist.
    pub assumed_controllers: BTreeSet<Kind>,
    /// By pool, or for a flexible pool's groups by `OfferingRef::key`. Read-only commands have no groups, and use the
    /// nodes instead.
    pub groups: BTreeMap<Symbol, GroupView>,
    /// The offerings of flexible pools where no provider is asked.
    pub catalogue: Option<std::sync::Arc<crate::Catalogue>>,
    /// Pods whose eviction has been sent and that the cache does not yet show terminating.
    pub evicting: BTreeSet<Key>,
    /// By pending pod: a reservation that has been sent and that the cache does not show yet.
    pub reserving: rustc_hash::FxHashMap<Key, Symbol>,
    /// New pending pods are still appearing, and the engine starts no launch until they pause.
    pub pods_are_arriving: bool,
    /// By namespace: when the API server last refused a reservation there.
    pub reservations_refused: BTreeMap<Symbol, crate::Time>,
    /// By namespace: until when no deletion cost is written there, because the API server refused one.
    pub costs_refused: BTreeMap<Symbol, crate::Time>,
    pub api_server_version: Option<Symbol>,
    pub cluster_autoscaler_status: Option<crate::ClusterAutoscalerStatus>,
    pub overload: Option<crate::Overload>,
    /// The NodePool CRD is being deleted. That deletes the pools, but nobody has asked to delete their nodes.
    pub uninstalling: bool,
    /// By node: why the last write to it failed.
    pub unwritable: BTreeMap<Symbol, String>,
    /// By operation: the latest read of its node from the API server.
    pub checks: BTreeMap<Symbol, NodeCheck>,
    /// By operation: its node's recent events.
    pub events: BTreeMap<Symbol, Vec<Observation>>,
}

fn put<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: V) -> bool {
    match map.entry(key) {
        Entry::Occupied(entry) if *entry.get() == value => false,
        entry => {
            entry.insert_entry(value);
            true
        }
    }
}

fn can_go_stale(rules: &BTreeMap<Symbol, Rule>, kind: &Symbol) -> bool {
    let mut specs = rules.values().filter_map(|rule| rule.spec.as_ref().ok());
    specs.any(|spec| spec.stale_after.is_some() && spec.conditions.iter().any(|wanted| wanted.r#type == *kind))
}

impl Snapshot {
    /// The pod's controller, if it is of a built-in kind and known not to exist.
    pub fn missing_controller(&self, pod: &crate::Pod) -> Option<ObjectRef> {
        pod.built_in_controller()
            .filter(|id| !self.controllers.contains_key(id) && !self.assumed_controllers.contains(&id.kind))
    }

    /// Whether the pod has been told to stop. That includes our own evictions that the watch has not shown yet.
    pub fn is_terminating(&self, pod: &crate::Pod) -> bool {
        pod.stops_by.is_some() || self.evicting.contains(&pod.key)
    }

    /// What the scheduling model cannot see about such a pod.
    pub fn unmodelled<'s>(&self, shape: &'s crate::PodShape) -> Option<&'s crate::Unmodelled> {
        let is_blind = !shape.device_claims.is_empty() && self.devices.classes.is_empty();
        let group = shape.gang.as_ref().and_then(|gang| self.pod_groups.get(&gang.object()?));
        let of_group = group.and_then(|group| group.unmodelled).map(|_| &crate::Unmodelled::PodGroup);
        if is_blind { Some(&crate::Unmodelled::ResourceClaims) } else { shape.unmodelled.as_ref().or(of_group) }
    }

    /// The Autoscaler's settings, if there is a valid Autoscaler.
    pub fn settings(&self) -> Option<&crate::Settings> {
        self.autoscaler.as_ref()?.settings.as_ref().ok()
    }

    /// The pool's provider group. A change of `providerGroup` takes effect only once the old group has no machines.
    pub fn group_of<'a>(&self, pool: &'a Pool, spec: &'a crate::PoolSpec) -> &'a Symbol {
        let old = pool.status.desired_size.as_ref().map(|held| &held.group);
        old.filter(|old| **old != spec.provider_group && self.has_machines(pool)).unwrap_or(&spec.provider_group)
    }

    /// Whether the pool has machines, according to its status and its open operations.
    pub fn has_machines(&self, pool: &Pool) -> bool {
        let is_own = |operation: &Operation| operation.spec.pool == pool.name && operation.is_open();
        pool.status.target > 0 || pool.status.nodes > 0 || self.operations.values().any(is_own)
    }

    /// Returns whether anything changed that a plan could depend on. A heartbeat counts only for a
    /// condition that a rule lets go stale.
    pub fn insert(&mut self, id: &ObjectRef, object: Object) -> bool {
        let (key, name) = (id.key.clone(), id.key.name.clone());
        let was_unreadable = self.unreadable.remove(id).is_some();
        let storage = &mut self.storage;
        let changed = match object {
            Object::Pool(pool) => put(&mut self.pools, name, *pool),
            Object::Autoscaler(autoscaler) => self.autoscaler.replace(*autoscaler) != self.autoscaler,
            Object::Operation(operation) => put(&mut self.operations, name, *operation),
            Object::Pause(reason) => put(&mut self.pauses, name, reason),
            Object::Rule(rule) => put(&mut self.rules, name, *rule),
            Object::Node(node) => {
                if let Some(known) = self.nodes.get_mut_unstamped(&name) {
                    known.meta.version = node.meta.version;
                    for (known, new) in known.conditions.iter_mut().zip(&node.conditions) {
                        if !can_go_stale(&self.rules, &new.kind) {
                            known.heartbeat = new.heartbeat;
                        }
                    }
                }
                self.nodes.insert(name, *node)
            }
            Object::Pod(pod) => self.pods.insert(*pod),
            Object::Namespace(labels) => put(&mut self.namespaces, name, labels),
            Object::Controller(controller) => {
                self.conflicting.remove(id);
                self.conflicting.extend(controller.conflicting.map(|own| (id.clone(), own)));
                put(&mut self.controllers, id.clone(), controller)
            }
            Object::DaemonSet(shape) => put(&mut self.daemon_sets, key, shape),
            Object::Budget(budget) => self.budgets.set(key, budget),
            Object::Claim(claim) => put(&mut storage.claims, key, claim),
            Object::Volume(volume) => put(&mut storage.volumes, name, volume),
            Object::StorageClass(class) => put(&mut storage.classes, name, class),
            Object::VolumeLimits(limits) => put(&mut storage.limits, name, limits),
            Object::Driver(driver) => put(&mut storage.drivers, name, driver),
            Object::DeviceClass(class) => put(&mut self.devices.classes, name, class),
            Object::DeviceTaintRule(rule) => put(&mut self.devices.taint_rules, name, rule),
            Object::ResourceSlice(slice) => self.devices.set_slice(&name, Some(slice)),
            Object::ResourceClaimTemplate(spec) => put(&mut self.devices.templates, key, spec),
            Object::ResourceClaim(claim) => put(&mut self.devices.claims, key, claim),
            Object::PodGroup(group) => put(&mut self.pod_groups, id.clone(), group),
            Object::ProvisioningRequest(request) => put(&mut self.provisioning_requests, key, *request),
            Object::PodTemplate(pod) => put(&mut self.pod_templates, key, *pod),
            Object::StorageCapacity(capacity) => put(&mut storage.capacities, key, capacity),
            Object::Attachment(attachment) => put(&mut storage.attachments, name, attachment),
            // The last readable version stays: an object that cannot be read is not gone.
            Object::Unreadable { problem, node } => put(&mut self.unreadable, id.clone(), (problem, node)),
        };
        changed || was_unreadable
    }

    /// Returns whether the object existed.
    pub fn remove(&mut self, id: &ObjectRef) -> bool {
        let (key, name) = (&id.key, &id.key.name);
        let storage = &mut self.storage;
        let removed = match id.kind {
            Kind::NodePool => self.pools.remove(name).is_some(),
            Kind::Autoscaler => name == Autoscaler::NAME && self.autoscaler.take().is_some(),
            Kind::NodeOperation => self.operations.remove(name).is_some(),
            Kind::Pause => self.pauses.remove(name).is_some(),
            Kind::NodeReadinessRule => self.rules.remove(name).is_some(),
            Kind::Node => self.nodes.remove(name).is_some(),
            Kind::Pod => self.pods.remove(key).is_some(),
            Kind::Namespace => self.namespaces.remove(name).is_some(),
            Kind::Deployment | Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
                self.conflicting.remove(id);
                self.controllers.remove(id).is_some()
            }
            Kind::DaemonSet => self.daemon_sets.remove(key).is_some(),
            Kind::PodDisruptionBudget => self.budgets.remove(key).is_some(),
            Kind::PersistentVolumeClaim => storage.claims.remove(key).is_some(),
            Kind::PersistentVolume => storage.volumes.remove(name).is_some(),
            Kind::StorageClass => storage.classes.remove(name).is_some(),
            Kind::CSINode => storage.limits.remove(name).is_some(),
            Kind::CSIDriver => storage.drivers.remove(name).is_some(),
            Kind::CSIStorageCapacity => storage.capacities.remove(key).is_some(),
            Kind::VolumeAttachment => storage.attachments.remove(name).is_some(),
            Kind::DeviceClass => self.devices.classes.remove(name).is_some(),
            Kind::DeviceTaintRule => self.devices.taint_rules.remove(name).is_some(),
            Kind::ResourceSlice => self.devices.set_slice(name, None),
            Kind::ResourceClaimTemplate => self.devices.templates.remove(key).is_some(),
            Kind::ResourceClaim => self.devices.claims.remove(key).is_some(),
            Kind::PodGroup | Kind::CoschedulingGroup => self.pod_groups.remove(id).is_some(),
            Kind::ProvisioningRequest => self.provisioning_requests.remove(key).is_some(),
            Kind::PodTemplate => self.pod_templates.remove(key).is_some(),
            _ => false,
        };
        self.unreadable.remove(id).is_some() || removed
    }

    /// Every object of a kind, readable or not.
    pub fn ids(&self, kind: Kind) -> Vec<ObjectRef> {
        fn names<V>(map: &BTreeMap<Symbol, V>) -> Vec<Key> {
            map.keys().map(|name| Key::new(&Symbol::default(), name)).collect()
        }
        fn keys<V>(map: &BTreeMap<Key, V>) -> Vec<Key> {
            map.keys().cloned().collect()
        }
        let storage = &self.storage;
        let readable = match kind {
            Kind::NodePool => names(&self.pools),
            Kind::Autoscaler => {
                self.autoscaler.iter().map(|_| Key::new(&Symbol::default(), &Autoscaler::NAME.into())).collect()
            }
            Kind::NodeOperation => names(&self.operations),
            Kind::Pause => names(&self.pauses),
            Kind::NodeReadinessRule => names(&self.rules),
            Kind::Node => self.nodes.keys().map(|name| Key::new(&Symbol::default(), name)).collect(),
            Kind::Pod => self.pods.keys().cloned().collect(),
            Kind::Namespace => names(&self.namespaces),
            Kind::Deployment | Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
                self.controllers.keys().filter(|id| id.kind == kind).map(|id| id.key.clone()).collect()
            }
            Kind::DaemonSet => keys(&self.daemon_sets),
            Kind::PodDisruptionBudget => keys(&self.budgets),
            Kind::PersistentVolumeClaim => keys(&storage.claims),
            Kind::PersistentVolume => names(&storage.volumes),
            Kind::StorageClass => names(&storage.classes),
            Kind::CSINode => names(&storage.limits),
            Kind::CSIDriver => names(&storage.drivers),
            Kind::CSIStorageCapacity => keys(&storage.capacities),
            Kind::VolumeAttachment => names(&storage.attachments),
            Kind::DeviceClass => names(&self.devices.classes),
            Kind::DeviceTaintRule => names(&self.devices.taint_rules),
            Kind::ResourceSlice => names(self.devices.slices()),
            Kind::ResourceClaimTemplate => keys(&self.devices.templates),
            Kind::ResourceClaim => keys(&self.devices.claims),
            Kind::PodGroup | Kind::CoschedulingGroup => {
                self.pod_groups.keys().filter(|id| id.kind == kind).map(|id| id.key.clone()).collect()
            }
            Kind::ProvisioningRequest => keys(&self.provisioning_requests),
            Kind::PodTemplate => keys(&self.pod_templates),
            _ => Vec::new(),
        };
        let unreadable = self.unreadable.keys().filter(|id| id.kind == kind).cloned();
        readable.into_iter().map(|key| ObjectRef { kind, key }).chain(unreadable).collect()
    }

    /// An object of an [optional kind](Kind::is_optional).
    pub fn optional(&self, id: &ObjectRef) -> Option<Object> {
        let (key, devices) = (&id.key, &self.devices);
        Some(match id.kind {
            Kind::DeviceClass => Object::DeviceClass(devices.classes.get(&key.name)?.clone()),
            Kind::DeviceTaintRule => Object::DeviceTaintRule(devices.taint_rules.get(&key.name)?.clone()),
            Kind::ResourceSlice => Object::ResourceSlice(devices.slices().get(&key.name)?.clone()),
            Kind::ResourceClaimTemplate => Object::ResourceClaimTemplate(devices.templates.get(key)?.clone()),
            Kind::ResourceClaim => Object::ResourceClaim(devices.claims.get(key)?.clone()),
            Kind::ProvisioningRequest => {
                Object::ProvisioningRequest(self.provisioning_requests.get(key)?.clone().into())
            }
            Kind::PodTemplate => Object::PodTemplate(self.pod_templates.get(key)?.clone().into()),
            _ => Object::PodGroup(self.pod_groups.get(id)?.clone()),
        })
    }

    /// Only the kinds that Poolwright writes keep their metadata.
    pub fn meta(&self, id: &ObjectRef) -> Option<&Meta> {
        let name = &id.key.name;
        match id.kind {
            Kind::NodePool => self.pools.get(name).map(|pool| &pool.meta),
            Kind::Autoscaler => self.autoscaler.as_ref().map(|autoscaler| &autoscaler.meta),
            Kind::NodeOperation => self.operations.get(name).map(|operation| &operation.meta),
            Kind::NodeReadinessRule => self.rules.get(name).map(|rule| &rule.meta),
            Kind::Node => self.nodes.get(name).map(|node| &node.meta),
            Kind::ProvisioningRequest => self.provisioning_requests.get(&id.key).map(|request| &request.meta),
            _ => None,
        }
    }
}
