//! StatefulSets: named pods with claims of their own, made, removed and updated in order.

use std::collections::BTreeMap;

use model::{Key, Strategy, Symbol};

use super::revisions::Standing;
use crate::world::{World, app::AppId, pods::PodId};

impl World {
    pub(super) fn sync_stateful_set(&mut self, id: AppId) {
        self.step_stateful_set(id);
        let app = &self.apps[id];
        let (counts, from) =
            (self.counts(id), u64::from(app.spec.identity.first_ordinal) + u64::from(app.spec.identity.partition));
        let pods = app.pods.iter().map(|&pod| &self.pods[pod]);
        let old = pods.filter(|pod| pod.is_active() && pod.revision != app.spec.revision && pod.ordinal >= from).count()
            as u32;
        let (settled, is_partitioned) = (app.rollout.settled, app.spec.identity.partition > 0 && app.rollout.is_update);
        let standing = Standing { updated: counts.active - old, old, ready: counts.ready, available: counts.available };
        self.follow_rollout(id, app.replicas(), standing);
        if is_partitioned {
            self.apps[id].rollout.settled = settled;
        }
    }

    fn step_stateful_set(&mut self, id: AppId) {
        let spec = &self.apps[id].spec;
        let (first, is_ordered) = (u64::from(spec.identity.first_ordinal), !spec.identity.is_parallel);
        let (wanted, updated_from) =
            (first..first + u64::from(spec.controller.replicas), first + u64::from(spec.identity.partition));
        let (revision, rolls) = (spec.revision, spec.strategy != Strategy::OnDelete);
        let pods: BTreeMap<u64, PodId> = self.apps[id].pods.iter().map(|&pod| (self.pods[pod].ordinal, pod)).collect();
        self.apps[id].refusal.take_if(|_| wanted.clone().all(|ordinal| pods.contains_key(&ordinal)));
        for ordinal in wanted.clone() {
            let may_go_on = match pods.get(&ordinal) {
                Some(&pod) => !is_ordered || self.is_available(&self.pods[pod]),
                None => self.create_member(id, ordinal, rolls && ordinal < updated_from) && !is_ordered,
            };
            if !may_go_on {
                return;
            }
        }
        let surplus = pods.iter().filter(|(ordinal, _)| !wanted.contains(ordinal)).map(|(_, &pod)| pod);
        let first_unready = surplus.clone().find(|&pod| !self.pods[pod].pod.ready);
        for pod in surplus.rev() {
            if !is_ordered || self.is_available(&self.pods[pod]) || first_unready.is_none_or(|first| first == pod) {
                self.delete_pod(pod, None);
            }
            if is_ordered {
                return;
            }
        }
        // From the highest down, one at a time. A pod that never turns Ready stops it, even after an undo.
        for ordinal in (updated_from..wanted.end).rev().filter(|_| rolls) {
            let Some(&pod) = pods.get(&ordinal) else { return };
            if self.pods[pod].revision != revision {
                return self.delete_pod(pod, None);
            }
            if !self.is_available(&self.pods[pod]) {
                return;
            }
        }
    }

    fn create_member(&mut self, id: AppId, ordinal: u64, is_held_back: bool) -> bool {
        let app = &self.apps[id];
        let name = Symbol::from(format!("{}-{ordinal}", app.id.key.name));
        if self.pod_ids.contains_key(&Key::new(&app.id.key.namespace, &name)) {
            self.after(std::time::Duration::from_secs(10), crate::world::Event::Sync(id));
            return false;
        }
        let earlier =
            app.rollout.history.iter().find(|(revision, _)| is_held_back && *revision == app.rollout.settled).cloned();
        let (revision, template) = match earlier {
            Some((revision, template)) => (revision, self.admit(id, template)),
            None => (app.spec.revision, self.stamp(id)),
        };
        let mut new = self.draft_pod(id, template, Some(name.clone()));
        (new.revision, new.ordinal) = (revision, ordinal);
        let labelled = new.pod.shape.relabelled("statefulset.kubernetes.io/pod-name", &name);
        let indexed = labelled.relabelled("apps.kubernetes.io/pod-index", &ordinal.to_string().into());
        new.pod.shape = indexed.relabelled("controller-revision-hash", &revision.to_string().into());
        for (volume, claim) in self.apps[id].spec.identity.claims.clone() {
            self.give_claim(&mut new.pod, format!("{volume}-{name}"), &claim);
        }
        // A set that is known only by its pods has its claims already.
        if self.apps[id].spec.identity.claims.is_empty() {
            let (claims, suffix) = (self.scheduler.cluster.storage().claims.keys(), format!("-{name}"));
            let own = claims.filter(|claim| claim.namespace == new.pod.key.namespace && claim.name.ends_with(&suffix));
            new.pod.claims.extend(own.filter(|_| new.template.digest == 0).map(|claim| claim.name.clone()));
        }
        self.create_pod(new)
    }
}
