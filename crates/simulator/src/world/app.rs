//! Workloads of every kind, with what their controllers remember.

use std::rc::Rc;

use model::{
    Container, Kind, ObjectRef, PodShape, PodTemplate, Quantity, Resources, Shape, Symbol, Time, Workload,
    well_known::TEMPLATE_HASH,
};

use super::{
    World,
    load::{Census, Load},
    pods::{PodId, SimPod},
};
use crate::{controllers::Rollout, record::Availability};

slotmap::new_key_type! { pub(crate) struct AppId; }

pub(crate) struct App {
    pub id: ObjectRef,
    pub spec: Workload,
    /// A ReplicaSet's Deployment, or a Job's CronJob.
    pub parent: Option<AppId>,
    /// Oldest first.
    pub children: Vec<AppId>,
    pub pods: Vec<PodId>,
    /// Pods that a drain has taken from it, and that still serve.
    pub released: Vec<PodId>,
    pub is_queued: bool,
    /// Its next pod, with what admission does to it.
    pub stamp: Option<Rc<PodTemplate>>,
    /// The containers that real pods have beyond the template's.
    pub injected: Vec<Container>,
    /// What a VPA gives the main container.
    pub recommended: Vec<(Symbol, Quantity)>,
    /// Why its last pod could not be made.
    pub refusal: Option<String>,
    /// Of a Deployment's ReplicaSet: the Deployment's replicas, without and with the surge, when it was last scaled.
    pub sized_for: (u32, u32),
    pub rollout: Rollout,
    /// Of a Job.
    pub failures: u32,
    /// Of a CronJob.
    pub next_run: Option<Time>,
    pub loads: Vec<(Symbol, Load)>,
    pub census: Option<Census>,
    pub availability: Availability,
}

/// Of the pods that are not terminating.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Counts {
    pub active: u32,
    pub ready: u32,
    pub available: u32,
}

impl App {
    pub fn replicas(&self) -> u32 {
        self.spec.controller.replicas
    }

    /// Whether it is meant to keep a number of replicas up.
    pub fn serves(&self) -> bool {
        let kinds = [Kind::Deployment, Kind::ReplicaSet, Kind::ReplicationController, Kind::StatefulSet];
        self.parent.is_none() && kinds.contains(&self.id.kind)
    }
}

/// Whether a change from one to the other would make no new revision.
pub(crate) fn same_template(a: &PodTemplate, b: &PodTemplate) -> bool {
    let unhashed = |template: &PodTemplate| template.pod.shape.relabelled(TEMPLATE_HASH, &Symbol::default());
    (a.digest, &a.containers, a.behaviour.fault, &a.pod.claims)
        == (b.digest, &b.containers, b.behaviour.fault, &b.pod.claims)
        && unhashed(a) == unhashed(b)
}

impl World {
    pub fn add_app(&mut self, id: ObjectRef, mut spec: Workload, parent: Option<AppId>) -> AppId {
        if spec.created == Time::default() {
            spec.created = self.now;
        }
        spec.revision = spec.revision.max(1);
        // Nothing here plays another controller, so none is reported as running.
        spec.controller.rival = None;
        let failures = spec.batch.failed;
        let app = self.apps.insert(App {
            id: id.clone(),
            spec,
            parent,
            children: Vec::new(),
            pods: Vec::new(),
            released: Vec::new(),
            is_queued: false,
            stamp: None,
            injected: Vec::new(),
            recommended: Vec::new(),
            refusal: None,
            sized_for: (0, 0),
            rollout: Rollout::new(self.now),
            failures,
            next_run: None,
            loads: Vec::new(),
            census: None,
            availability: Availability::new(self.now),
        });
        parent.into_iter().for_each(|parent| self.apps[parent].children.push(app));
        if id.kind == Kind::DaemonSet {
            self.controllers.daemon_sets.push(app);
        }
        self.app_ids.insert(id, app);
        self.app_changed(app);
        app
    }

    pub fn app_changed(&mut self, id: AppId) {
        if self.apps[id].id.kind != Kind::Pod {
            self.journal.push(self.apps[id].id.clone());
        }
        self.wake(id);
    }

    /// With everything that it owns.
    pub fn remove_app(&mut self, id: AppId) {
        self.apps[id].children.clone().into_iter().for_each(|child| self.remove_app(child));
        self.apps[id].availability.end(self.now);
        self.close_record(id);
        for pod in [self.apps[id].pods.clone(), self.apps[id].released.clone()].concat() {
            self.pods[pod].app = None;
            self.delete_pod(pod, None);
        }
        self.app_changed(id);
        let Some(app) = self.apps.remove(id) else { return };
        self.app_ids.remove(&app.id);
        self.controllers.daemon_sets.retain(|known| *known != id);
        if let Some(parent) = app.parent {
            self.apps[parent].children.retain(|child| *child != id);
            self.wake(parent);
        }
    }

    pub fn set_replicas(&mut self, id: AppId, replicas: u32) {
        self.apps[id].spec.controller.replicas = replicas;
        self.app_changed(id);
    }

    /// The workload that a user would name.
    pub fn root(&self, id: AppId) -> AppId {
        self.apps[id].parent.unwrap_or(id)
    }

    /// Its own pods and its children's, released ones included.
    pub fn pods_under(&self, id: AppId) -> impl Iterator<Item = &SimPod> + Clone {
        let family = self.apps[id].children.iter().copied().chain([id]).map(|member| &self.apps[member]);
        family.flat_map(|member| member.pods.iter().chain(&member.released)).map(|&pod| &self.pods[pod])
    }

    pub fn is_available(&self, pod: &SimPod) -> bool {
        let min_ready = pod.app.map(|app| self.apps[app].spec.min_ready).unwrap_or_default();
        pod.pod.ready && pod.is_active() && pod.ready_since + min_ready <= self.now
    }

    pub fn counts(&self, id: AppId) -> Counts {
        let active = self.apps[id].pods.iter().map(|&pod| &self.pods[pod]).filter(|pod| pod.is_active());
        active.fold(Counts::default(), |counts, pod| Counts {
            active: counts.active + 1,
            ready: counts.ready + u32::from(pod.pod.ready),
            available: counts.available + u32::from(self.is_available(pod)),
        })
    }

    pub fn stamp(&mut self, id: AppId) -> Rc<PodTemplate> {
        let stamp = self.apps[id].stamp.clone().unwrap_or_else(|| self.admit(id, self.apps[id].spec.template.clone()));
        self.apps[id].stamp.insert(stamp).clone()
    }

    /// Gives the template its injected containers, its recommended requests and the scenario's timing.
    pub fn admit(&self, id: AppId, mut template: PodTemplate) -> Rc<PodTemplate> {
        let root = &self.apps[self.root(id)];
        let mut requests = template.pod.shape.requests.clone();
        let injected = root.injected.iter().filter(|new| template.containers.iter().all(|own| own.name != new.name));
        for container in Vec::from_iter(injected.cloned()) {
            requests.add(&container.requests.clone().into(), 1);
            template.containers.push(container);
        }
        if let Some(main) = template.containers.first_mut() {
            requests.add(&Resources::from(main.requests.clone()), -1);
            for (resource, amount) in &root.recommended {
                // A limit keeps its ratio to the request.
                let before = main.requests.insert(resource.clone(), *amount).filter(|before| before.millis() > 0);
                if let Some((limit, before)) = main.limits.get_mut(resource).zip(before) {
                    *limit = Quantity::from_millis((limit.as_f64() / before.as_f64() * amount.millis() as f64) as i64);
                }
            }
            requests.add(&main.requests.clone().into(), 1);
        }
        template.pod.shape = Shape::new(PodShape { requests, ..(*template.pod.shape).clone() });
        let given = self
            .pod_behaviours
            .iter()
            .filter(|(workload, _)| workload.as_ref().is_none_or(|workload| *workload == root.id));
        template.behaviour = given.rfold(template.behaviour.clone(), |later, (_, behaviour)| behaviour.or(&later));
        Rc::new(template)
    }

    pub fn forget_stamps(&mut self, id: AppId) {
        for member in self.apps[id].children.clone().into_iter().chain([id]) {
            self.apps[member].stamp = None;
        }
    }
}
