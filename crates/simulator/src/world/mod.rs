//! What is true in the simulated cluster, and the passing of time in it.

mod agenda;
mod api;
pub(crate) mod app;
pub(crate) mod cloud;
pub(crate) mod load;
mod manifests;
pub(crate) mod nodes;
pub(crate) mod pods;
mod preemption;
mod scheduler;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use model::{Behaviour, Key, Kind, MachineBehaviour, Meta, Object, ObjectRef, Snapshot, Symbol, Time};
use rustc_hash::FxHashMap;
use scheduling::HostId;
use slotmap::SlotMap;

pub(crate) use self::agenda::Event;
use self::{
    agenda::Agenda,
    app::{App, AppId},
    cloud::Cloud,
    nodes::SimNode,
    pods::{PodId, SimPod},
    scheduler::Scheduler,
};
use crate::{
    controllers::{self, Controllers},
    record::Record,
};

pub(crate) struct World {
    pub now: Time,
    pub rng: fastrand::Rng,
    agenda: Agenda,
    /// Numbers every write, and so gives UIDs and resource versions.
    serial: u64,
    /// Poolwright's own resources.
    pub stored: Snapshot,
    /// By host. One that is deleted keeps its place.
    pub nodes: Vec<SimNode>,
    pub node_ids: BTreeMap<Symbol, HostId>,
    pub pods: SlotMap<PodId, SimPod>,
    pub pod_ids: FxHashMap<Key, PodId>,
    pub apps: SlotMap<AppId, App>,
    pub app_ids: BTreeMap<ObjectRef, AppId>,
    /// The workloads whose controller has something to look at.
    queue: VecDeque<AppId>,
    pub controllers: Controllers,
    pub scheduler: Scheduler,
    pub cloud: Cloud,
    pub machine_behaviours: Vec<MachineBehaviour>,
    pub pod_behaviours: Vec<(Option<ObjectRef>, Behaviour)>,
    /// What has changed, for the watches to take.
    pub journal: Vec<ObjectRef>,
    pub record: Record,
}

impl World {
    /// An empty cluster. `fixtures` has all the namespaces and the storage that it will ever have.
    pub fn new(fixtures: Snapshot, now: Time, seed: u64) -> Self {
        let mut world = Self {
            now,
            rng: fastrand::Rng::with_seed(seed),
            agenda: Agenda::default(),
            serial: 0,
            scheduler: Scheduler::new(fixtures.namespaces.clone(), fixtures.storage),
            stored: Snapshot { namespaces: fixtures.namespaces, ..Snapshot::default() },
            nodes: Vec::new(),
            node_ids: BTreeMap::new(),
            pods: SlotMap::default(),
            pod_ids: FxHashMap::default(),
            apps: SlotMap::default(),
            app_ids: BTreeMap::new(),
            queue: VecDeque::new(),
            controllers: Controllers::default(),
            cloud: Cloud::default(),
            machine_behaviours: Vec::new(),
            pod_behaviours: Vec::new(),
            journal: Vec::new(),
            record: Record::new(now),
        };
        world.after(controllers::METRICS_PERIOD, Event::Metrics);
        world
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn new_meta(&mut self) -> Meta {
        let version = self.next_serial();
        Meta {
            uid: format!("{version:x}"),
            version,
            generation: 1,
            created: self.now.whole_seconds(),
            ..Meta::default()
        }
    }

    pub fn changed(&mut self, kind: Kind, key: &Key) {
        self.journal.push(ObjectRef { kind, key: key.clone() });
    }

    pub fn at(&mut self, time: Time, event: Event) {
        self.agenda.add(time.max(self.now), event);
    }

    /// Kubernetes keeps its times to the second, and things that happen together are cheaper to simulate.
    pub fn after(&mut self, delay: Duration, event: Event) {
        self.at((self.now + delay + Duration::from_millis(999)).whole_seconds(), event);
    }

    pub fn next_event(&self) -> Time {
        self.agenda.next()
    }

    /// To a time that is not after the next event.
    pub fn advance(&mut self, now: Time) {
        self.record.bill(self.cloud.hourly_cost, now);
        self.now = now;
        while let Some(event) = self.agenda.take_due(now) {
            self.happen(event);
        }
        self.settle();
    }

    fn happen(&mut self, event: Event) {
        match event {
            Event::PodStarts(pod) => self.start_pod(pod),
            Event::PodCompletes(pod) => self.complete_pod(pod),
            Event::PodStops(pod) => self.stop_pod(pod),
            Event::TolerationEnds(pod) => self.end_toleration(pod),
            Event::Sync(app) => self.wake(app),
            Event::Metrics => self.read_metrics(),
            Event::MachineBoots(group, machine) => self.boot_machine(&group, &machine),
            Event::MachineGoes(group, machine) => self.forget_machine(&group, &machine),
            Event::NodeStarts(host) => self.start_node(host),
            Event::NodeReports(host, kind, status) => self.set_condition(host, &kind, status),
            Event::NodeMissed(host) => self.miss_node(host),
            Event::NodeRebooted(host) => self.finish_reboot(host),
            Event::NodeCollected(host) => self.remove_node(host),
            Event::TaintUnreachable => self.taint_unreachable_nodes(),
            Event::OutageEnds(outage) => self.end_outage(outage),
        }
    }

    /// Has its controller look at it, if it still exists.
    pub fn wake(&mut self, id: AppId) {
        if self.apps.get_mut(id).is_some_and(|app| !std::mem::replace(&mut app.is_queued, true)) {
            self.queue.push_back(id);
        }
    }

    /// Lets the controllers and the scheduler work, which takes them no time, until they have nothing to do.
    pub fn settle(&mut self) {
        let mut seen = Vec::new();
        loop {
            while let Some(id) = self.queue.pop_front() {
                let Some(app) = self.apps.get_mut(id) else { continue };
                app.is_queued = false;
                seen.push(app.parent.unwrap_or(id));
                self.sync(id);
            }
            self.schedule();
            if self.queue.is_empty() && !self.scheduler.has_work() {
                break;
            }
        }
        seen.sort();
        seen.dedup();
        seen.into_iter().for_each(|id| self.observe(id));
        self.record.note_peaks(
            self.pods.len(),
            self.scheduler.pending(),
            self.cloud.machines(),
            self.cloud.hourly_cost,
        );
    }

    /// As the API server has it.
    pub fn object(&self, id: &ObjectRef) -> Option<Object> {
        let (key, name, stored, storage) = (&id.key, &id.key.name, &self.stored, self.scheduler.cluster.storage());
        Some(match id.kind {
            Kind::Pod => Object::Pod(Box::new(self.pods[*self.pod_ids.get(key)?].pod.clone())),
            Kind::Node => Object::Node(Box::new(self.nodes[*self.node_ids.get(name)?].node.clone())),
            Kind::NodePool => Object::Pool(Box::new(stored.pools.get(name)?.clone())),
            Kind::Autoscaler => Object::Autoscaler(Box::new(stored.autoscaler.clone()?)),
            Kind::NodeOperation => Object::Operation(Box::new(stored.operations.get(name)?.clone())),
            Kind::NodeReadinessRule => Object::Rule(Box::new(stored.rules.get(name)?.clone())),
            Kind::Pause => Object::Pause(stored.pauses.get(name)?.clone()),
            Kind::Namespace => Object::Namespace(stored.namespaces.get(name)?.clone()),
            Kind::PodDisruptionBudget => Object::Budget(self.budget_status(key)?.0),
            Kind::PersistentVolumeClaim => Object::Claim(storage.claims.get(key)?.clone()),
            Kind::PersistentVolume => Object::Volume(storage.volumes.get(name)?.clone()),
            Kind::StorageClass => Object::StorageClass(storage.classes.get(name)?.clone()),
            Kind::CSINode => Object::VolumeLimits(
                Some(self.scheduler.cluster.host(*self.node_ids.get(name)?).volume_limits.clone())
                    .filter(|limits| !limits.is_empty())?,
            ),
            Kind::CSIDriver => Object::Driver(*storage.drivers.get(name)?),
            Kind::CSIStorageCapacity => Object::StorageCapacity(storage.capacities.get(key)?.clone()),
            Kind::DaemonSet => Object::DaemonSet(self.apps[*self.app_ids.get(id)?].spec.template.pod.shape.clone()),
            _ => Object::Controller(self.apps[*self.app_ids.get(id)?].spec.controller.clone()),
        })
    }

    pub fn list(&self, kind: Kind) -> Vec<ObjectRef> {
        fn names<V>(map: &BTreeMap<Symbol, V>) -> Vec<Key> {
            map.keys().map(|name| Key::new(&Symbol::default(), name)).collect()
        }
        let storage = self.scheduler.cluster.storage();
        let keys = match kind {
            Kind::Pod => self.pods.values().map(|pod| pod.pod.key.clone()).collect(),
            Kind::Node | Kind::CSINode => names(&self.node_ids),
            Kind::PodDisruptionBudget => self.controllers.budgets.keys().cloned().collect(),
            Kind::PersistentVolumeClaim => storage.claims.keys().cloned().collect(),
            Kind::PersistentVolume => names(&storage.volumes),
            Kind::StorageClass => names(&storage.classes),
            Kind::CSIDriver => names(&storage.drivers),
            Kind::CSIStorageCapacity => storage.capacities.keys().cloned().collect(),
            _ => self.app_ids.keys().filter(|id| id.kind == kind).map(|id| id.key.clone()).collect(),
        };
        keys.into_iter().map(|key| ObjectRef { kind, key }).chain(self.stored.ids(kind)).collect()
    }
}
