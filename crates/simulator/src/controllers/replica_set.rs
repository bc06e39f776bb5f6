//! ReplicaSets and ReplicationControllers, and the order in which they give up pods.

use std::cmp::Reverse;

use model::{PodPhase, Time};
use rustc_hash::FxHashMap;

use crate::world::{World, app::AppId, pods::SimPod};

impl World {
    pub(super) fn sync_replica_set(&mut self, id: AppId) {
        let (wanted, active) = (self.apps[id].replicas(), self.counts(id).active);
        self.add_replicas(id, wanted.saturating_sub(active));
        if active > wanted {
            self.shed_replicas(id, active - wanted);
        }
    }

    pub(super) fn add_replicas(&mut self, id: AppId, count: u32) {
        self.apps[id].refusal.take_if(|_| count == 0);
        for _ in 0..count {
            let template = self.stamp(id);
            let pod = self.draft_pod(id, template, None);
            if !self.create_pod(pod) {
                return;
            }
        }
    }

    /// Those that serve least go first, then the cheap by their annotation, the crowded on their node, and the young.
    pub(super) fn shed_replicas(&mut self, id: AppId, count: u32) {
        let mut relatives: FxHashMap<_, u32> = FxHashMap::default();
        for pod in self.pods_under(self.root(id)).filter(|pod| pod.is_active()) {
            *relatives.entry(pod.host()).or_default() += 1;
        }
        // Ages are compared by their power of two, and then the choice is as good as random.
        let age = |since: Time| self.now.since(since).as_nanos().checked_ilog2();
        let rank = |pod: &SimPod| {
            let serves = (pod.place.is_some(), pod.pod.phase == PodPhase::Running, pod.pod.ready);
            let since = if pod.pod.ready { pod.ready_since } else { pod.pod.created };
            (
                serves,
                pod.pod.deletion_cost,
                Reverse(relatives[&pod.host()]),
                age(since),
                model::stable_hash([pod.pod.key.name.as_str()]),
            )
        };
        let mut pods = self.apps[id].pods.clone();
        pods.retain(|&pod| self.pods[pod].is_active());
        pods.sort_by_cached_key(|&pod| rank(&self.pods[pod]));
        pods.into_iter().take(count as usize).for_each(|pod| self.delete_pod(pod, None));
    }

    /// It is made once, and nothing makes it again.
    pub(super) fn sync_bare_pod(&mut self, id: AppId) {
        let app = &self.apps[id];
        if app.replicas() == 0 && app.pods.is_empty() {
            self.remove_app(id);
        } else if app.replicas() > 0 {
            let (name, template) = (app.id.key.name.clone(), self.stamp(id));
            let pod = self.draft_pod(id, template, Some(name));
            if !self.pod_ids.contains_key(&pod.pod.key) {
                self.create_pod(pod);
            }
            self.set_replicas(id, 0);
        }
    }
}
