//! Pods: creating and deleting them, and the timers that their kubelet and their tolerations set.

use std::{rc::Rc, time::Duration};

use model::{Effect, Key, Kind, Owner, Pod, PodPhase, PodRole, PodTemplate, Symbol, Time};
use scheduling::{NodeId, PodInfo};

use crate::store::{
    state::Store,
    timers::Timer,
    workloads::{SimWorkload, WorkloadId},
};

const START_TIME: Duration = Duration::from_secs(10);
const STOP_TIME: Duration = Duration::from_secs(5);
const RUN_TIME: Duration = Duration::from_mins(10);
/// Several times what Kubernetes supports.
pub(crate) const MAX_PODS: usize = 500_000;

slotmap::new_key_type! { pub(crate) struct PodId; }

pub(crate) struct SimPod {
    pub pod: Pod,
    pub serial: u64,
    pub workload: Option<WorkloadId>,
    pub template: Rc<PodTemplate>,
    /// The workload's revision when the pod was created.
    pub revision: u64,
    /// The pod's ordinal in a StatefulSet.
    pub ordinal: u64,
    /// The only node that the pod may run on.
    pub pinned: Option<NodeId>,
    /// The pod's node, and the pod as the scheduler counts it there.
    pub place: Option<(NodeId, PodInfo)>,
    /// When the kubelet is next due to start, finish or remove the pod.
    pub due: Time,
    pub pending_since: Time,
    pub started: Time,
    pub ready_since: Time,
    /// When the pod stops tolerating its node's taints.
    pub evict_at: Option<Time>,
    pub budgets: Rc<[Key]>,
}

impl SimPod {
    pub fn new(pod: Pod, workload: Option<WorkloadId>, template: Rc<PodTemplate>) -> Self {
        let (started, ready_since) = (pod.created, pod.created);
        let (serial, revision, ordinal, pinned, place, evict_at, budgets) = Default::default();
        Self {
            pod,
            serial,
            workload,
            template,
            revision,
            ordinal,
            pinned,
            place,
            due: Time::NEVER,
            pending_since: started,
            started,
            ready_since,
            evict_at,
            budgets,
        }
    }

    pub fn is_active(&self) -> bool {
        self.pod.stops_by.is_none()
    }

    pub fn node_id(&self) -> Option<NodeId> {
        self.place.as_ref().map(|(node_id, _)| *node_id)
    }
}

impl Store {
    /// A random suffix, in the characters that Kubernetes uses for generated names.
    pub fn suffix(&mut self, length: usize) -> String {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        (0..length).map(|_| char::from(LETTERS[self.rng.u32(..LETTERS.len() as u32) as usize])).collect()
    }

    /// The workload's next pod, for its controller to finish and pass to `create_pod`.
    pub fn new_pod(&mut self, id: WorkloadId, template: Rc<PodTemplate>, name: Option<Symbol>) -> SimPod {
        let (owner, mut pod) = (self.workloads[id].id.clone(), template.pod.clone());
        pod.key = Key::new(&owner.key.namespace, name.as_ref().unwrap_or(&owner.key.name));
        while name.is_none() && (pod.key == owner.key || self.pods_by_key.contains_key(&pod.key)) {
            pod.key.name = format!("{}-{}", owner.key.name, self.suffix(5)).into();
        }
        if owner.kind != Kind::Pod && pod.owner.is_none() {
            pod.owner = Some(Owner { kind: Some(owner.kind), name: owner.key.name });
        }
        if owner.kind == Kind::DaemonSet {
            pod.role = PodRole::Daemon;
        }
        (pod.created, pod.phase, pod.ready) = (self.now.whole_seconds(), PodPhase::Pending, false);
        SimPod { revision: self.workloads[id].spec.revision, ..SimPod::new(pod, Some(id), template) }
    }

    /// Returns whether admission accepts the pod.
    pub fn create_pod(&mut self, mut new: SimPod) -> bool {
        let crowded = (self.pods.len() >= MAX_PODS).then(|| "the simulator holds at most 500,000 pods".into());
        let refusal = crowded.or_else(|| self.quota_refusal(&new));
        if let Some(workload) = new.workload {
            self.note_refusal(workload, refusal.as_ref());
            self.workloads[workload].refusal.clone_from(&refusal);
        }
        if refusal.is_some() {
            return false;
        }
        for (volume, claim) in new.template.clone().ephemeral_claims.iter() {
            let name = format!("{}-{volume}", new.pod.key.name);
            self.give_claim(&mut new.pod, name, claim);
        }
        self.add_pod(new);
        true
    }

    pub fn give_claim(&mut self, pod: &mut Pod, name: String, claim: &model::Claim) {
        let key = Key::new(&pod.key.namespace, &name.into());
        self.changed(Kind::PersistentVolumeClaim, &key);
        pod.claims.push(key.name.clone());
        self.placements.add_claim(key, claim.clone());
    }

    /// A pod whose `nodeName` does not exist stays pending.
    pub fn add_pod(&mut self, mut new: SimPod) {
        (new.serial, new.pending_since) = (self.next_serial(), self.now);
        new.pod.uid = format!("{:x}", new.serial);
        let named = new.pod.node.take().map(|name| self.nodes_by_name.get(&name).copied());
        new.pod.gated |= named == Some(None);
        let (key, workload) = (new.pod.key.clone(), new.workload);
        self.charge_quota(&new, 1);
        let id = self.pods.insert(new);
        self.pods_by_key.insert(key, id);
        self.pods[id].pinned.into_iter().for_each(|node_id| self.nodes[node_id].pinned.push(id));
        workload.into_iter().for_each(|workload| self.workloads[workload].pods.push(id));
        self.join_budgets(id);
        match named.flatten() {
            Some(node_id) => self.bind(id, node_id),
            None => self.scheduling_queue.enqueue(id, &self.pods[id]),
        }
        self.pod_changed(id);
    }

    pub fn pod_changed(&mut self, id: PodId) {
        self.scheduling_queue.set_refusal(&self.pods[id], None);
        let &SimPod { ref pod, workload, ref budgets, pinned, .. } = &self.pods[id];
        self.journal.push(pod.reference());
        self.journal
            .extend(budgets.iter().map(|key| model::ObjectRef { kind: Kind::PodDisruptionBudget, key: key.clone() }));
        if let Some(workload) = workload {
            let root = self.root(workload);
            self.workloads[root].counts = None;
            self.metrics_changed(root);
            self.wake_for(workload, pinned);
            self.wake_for(root, pinned);
        }
    }

    /// Whether the pod is bound to a node whose kubelet is running.
    pub fn has_kubelet(&self, pod: &SimPod) -> bool {
        pod.node_id().is_some_and(|node_id| self.nodes[node_id].is_up)
    }

    /// Restarts the timer for the pod's next step: starting, completing or stopping.
    pub fn set_kubelet_timer(&mut self, id: PodId) {
        let SimPod { pod, template, .. } = &self.pods[id];
        let behaviour = &template.behaviour;
        let (delay, timer) = match pod.stops_by {
            Some(end) => (behaviour.stop_time.unwrap_or(STOP_TIME).min(end.since(self.now)), Timer::PodStops(id)),
            None if !pod.ready => (behaviour.start_time.unwrap_or(START_TIME), Timer::PodStarts(id)),
            None if template.runs_to_completion => {
                (behaviour.run_time.unwrap_or(RUN_TIME).max(Duration::from_secs(1)), Timer::PodCompletes(id))
            }
            None => return,
        };
        self.pods[id].due = self.now + delay;
        self.after(delay, timer);
    }

    /// Starts the pod's termination. A pod without a node is removed at once.
    pub fn delete_pod(&mut self, id: PodId, grace: Option<Duration>) {
        let pod = &self.pods[id];
        let stops_by = self.now + grace.unwrap_or(pod.pod.options.grace);
        if pod.place.is_none() {
            return self.remove_pod(id);
        }
        if pod.pod.stops_by.is_none_or(|earlier| stops_by < earlier) {
            self.count_failure(id);
            self.pods[id].pod.stops_by = Some(stops_by);
            self.recount(id);
            self.set_kubelet_timer(id);
            self.pod_changed(id);
        }
    }

    /// A Job counts every pod that is terminated early as a failure.
    fn count_failure(&mut self, id: PodId) {
        let pod = &self.pods[id];
        if let Some(workload) =
            pod.workload.filter(|_| pod.is_active() && pod.place.is_some() && pod.pod.phase != PodPhase::Finished)
        {
            let SimWorkload { id, spec, failures, .. } = &mut self.workloads[workload];
            if id.kind == Kind::Job && !spec.paused && !spec.controller.ignores_evictions {
                (*failures, spec.controller.retries) = (*failures + 1, spec.controller.retries.saturating_sub(1));
                self.journal.push(id.clone());
            }
        }
    }

    pub fn remove_pod(&mut self, id: PodId) {
        self.count_failure(id);
        self.pod_changed(id);
        self.unbind(id);
        self.leave_budgets(id);
        let Some(gone) = self.pods.remove(id) else { return };
        self.pods_by_key.remove(&gone.pod.key);
        gone.pinned.into_iter().for_each(|node_id| self.nodes[node_id].pinned.retain(|known| *known != id));
        self.charge_quota(&gone, -1);
        if let Some(workload) = gone.workload.map(|workload| &mut self.workloads[workload]) {
            [&mut workload.pods, &mut workload.released].into_iter().for_each(|pods| pods.retain(|known| *known != id));
        }
    }

    /// Starts or cancels the pod's toleration countdown, according to its node's taints. A running countdown is not
    /// restarted.
    pub fn set_toleration_timer(&mut self, id: PodId) {
        let pod = &self.pods[id];
        let taints = pod.node_id().into_iter().flat_map(|node_id| &self.nodes[node_id].node.taints);
        let patience = taints.filter(|taint| taint.effect == Effect::NoExecute).filter_map(|taint| {
            let toleration = pod.pod.shape.filter.tolerations.iter().find(|toleration| toleration.tolerates(taint));
            toleration.map_or(Some(0), |toleration| toleration.seconds)
        });
        let end = patience
            .min()
            .filter(|_| pod.pod.role != model::PodRole::Mirror)
            .map(|seconds| self.now + Duration::from_secs(seconds.into()));
        let end = end.map(|end| end.min(pod.evict_at.unwrap_or(end)));
        if let Some(end) = end.filter(|end| pod.evict_at != Some(*end)) {
            self.at(end, Timer::TolerationEnds(id));
        }
        self.pods[id].evict_at = end;
    }
}
