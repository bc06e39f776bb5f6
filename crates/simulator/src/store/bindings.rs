//! The queue of pending pods, and the binding of a pod to a node.

use std::{cmp::Reverse, collections::BTreeMap};

use model::Kind;
use scheduling::NodeId;

use crate::store::{
    pods::{PodId, SimPod},
    state::Store,
};

pub(crate) type Turn = (Reverse<i32>, u64);

/// What the scheduler needs to know to pass over an unschedulable pod without reading it.
#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    /// The scheduler's number for the pod's filter and requests.
    pub size: usize,
    pub follows_others: bool,
}

/// The pods that have no node.
pub(crate) struct SchedulingQueue {
    /// Any change to a pod clears its refusal.
    pub queue: BTreeMap<Turn, (PodId, Option<Refusal>)>,
    pub untried: Vec<(Turn, PodId)>,
    /// Something has changed that may make an unschedulable pod fit.
    pub has_news: bool,
    /// The pods for which others are being preempted, each with its nominated node.
    pub nominees: BTreeMap<Turn, (PodId, NodeId)>,
    /// The lowest priority of any pod that has been bound.
    pub lowest_priority: i32,
}

pub(crate) fn turn(pod: &SimPod) -> Turn {
    (Reverse(pod.pod.shape.priority), pod.serial)
}

impl SchedulingQueue {
    pub fn new() -> Self {
        let (queue, untried, has_news, nominees) = Default::default();
        Self { queue, untried, has_news, nominees, lowest_priority: i32::MAX }
    }

    pub fn pending(&self) -> usize {
        self.queue.len()
    }

    pub fn has_work(&self) -> bool {
        !self.untried.is_empty() || (self.has_news && !self.queue.is_empty())
    }

    pub fn enqueue(&mut self, id: PodId, pod: &SimPod) {
        self.queue.insert(turn(pod), (id, None));
        self.untried.push((turn(pod), id));
    }

    pub fn set_refusal(&mut self, pod: &SimPod, refusal: Option<Refusal>) {
        if let Some((_, own)) = pod.place.is_none().then(|| self.queue.get_mut(&turn(pod))).flatten() {
            *own = refusal;
        }
    }
}

impl Store {
    pub fn bind(&mut self, id: PodId, node_id: NodeId) {
        self.leave_queue(id);
        let (pod, cluster) = (&mut self.pods[id], &mut self.placements);
        let unbound = cluster.pod_info(&pod.pod);
        let provisioned = cluster.provision(&unbound, node_id);
        let pod_info = if provisioned.is_empty() { unbound } else { cluster.pod_info(&pod.pod) };
        cluster.place(&pod_info, node_id);
        (pod.place, pod.pod.reservations) = (Some((node_id, pod_info)), Box::default());
        (pod.pod.node, pod.pod.nominated_node, pod.pod.unschedulable) =
            (Some(self.nodes[node_id].node.name.clone()), None, false);
        self.scheduling_queue.lowest_priority = self.scheduling_queue.lowest_priority.min(pod.pod.shape.priority);
        self.nodes[node_id].pods.push(id);
        for (claim, volume) in provisioned {
            self.journal.push(model::ObjectRef::cluster_scoped(Kind::PersistentVolume, &volume));
            self.changed(Kind::PersistentVolumeClaim, &claim);
        }
        self.set_kubelet_timer(id);
        self.set_toleration_timer(id);
        self.pod_changed(id);
    }

    fn leave_queue(&mut self, id: PodId) {
        let turn = turn(&self.pods[id]);
        self.scheduling_queue.has_news |= self.scheduling_queue.nominees.remove(&turn).is_some();
        if self.scheduling_queue.queue.remove(&turn).is_some() {
            self.note_wait(id);
        }
    }

    pub fn unbind(&mut self, id: PodId) {
        self.leave_queue(id);
        if let Some((node_id, pod_info)) = self.pods[id].place.take() {
            self.placements.unplace(&pod_info, node_id);
            self.nodes[node_id].pods.retain(|known| *known != id);
            self.scheduling_queue.has_news = true;
        }
    }

    /// Updates the scheduler's view of a bound pod, after its labels change or it starts terminating.
    pub fn recount(&mut self, id: PodId) {
        let (SimPod { pod, place, .. }, cluster) = (&mut self.pods[id], &mut self.placements);
        if let Some((node_id, pod_info)) = place {
            cluster.unplace(pod_info, *node_id);
            *pod_info = cluster.pod_info(pod);
            cluster.place(pod_info, *node_id);
            self.scheduling_queue.has_news |= !pod.shape.spreads.is_empty();
        }
    }
}
