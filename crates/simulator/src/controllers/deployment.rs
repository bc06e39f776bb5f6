//! Deployments: rolling updates, recreation, and scaling in proportion in the middle of either.

use std::cmp::Reverse;

use model::{Controller, Key, Kind, ObjectRef, Owner, Strategy, Time, Workload, well_known::TEMPLATE_HASH};

use super::revisions::Standing;
use crate::{
    Rank,
    world::{
        World,
        app::{AppId, same_template},
    },
};

impl World {
    /// Finds the ReplicaSet that has the Deployment's template, and takes on those that come from a dump.
    pub fn adopt_replica_sets(&mut self, id: AppId) {
        let app = &self.apps[id];
        if app.id.kind != Kind::Deployment {
            return;
        }
        let same = app
            .children
            .iter()
            .copied()
            .filter(|&set| same_template(&self.apps[set].spec.template, &app.spec.template));
        let (current, sizes) = (same.max_by_key(|&set| self.apps[set].spec.revision), self.sizes(id));
        for set in app.children.clone() {
            if self.apps[set].sized_for == (0, 0) {
                self.apps[set].sized_for = sizes;
            }
        }
        let app = &mut self.apps[id];
        app.rollout.current = current;
        app.rollout.is_update |= current.is_none() && !app.children.is_empty();
    }

    /// Its replicas, without and with the surge.
    fn sizes(&self, id: AppId) -> (u32, u32) {
        let (app, replicas) = (&self.apps[id], self.apps[id].replicas());
        (replicas, replicas.saturating_add(app.spec.fenceposts(replicas).0))
    }

    fn total_size(&self, sets: &[AppId]) -> u32 {
        sets.iter().map(|&set| self.apps[set].replicas()).sum()
    }

    fn old_sets(&self, id: AppId) -> Vec<AppId> {
        let app = &self.apps[id];
        app.children.iter().copied().filter(|&set| Some(set) != app.rollout.current).collect()
    }

    pub(super) fn sync_deployment(&mut self, id: AppId) {
        let newest = self.old_sets(id).into_iter().map(|set| self.apps[set].spec.revision).max().unwrap_or(0);
        if let Some(current) = self.apps[id].rollout.current {
            let (min_ready, spec) = (self.apps[id].spec.min_ready, &mut self.apps[current].spec);
            (spec.revision, spec.min_ready) = (spec.revision.max(newest + 1), min_ready);
        }
        let app = &self.apps[id];
        let is_rescaled = |&set: &AppId| self.apps[set].replicas() > 0 && self.apps[set].sized_for.0 != app.replicas();
        match app.spec.strategy {
            _ if app.spec.paused || app.children.iter().any(is_rescaled) => self.scale_sets(id),
            Strategy::Rolling { .. } => self.roll(id, newest + 1),
            _ => self.recreate(id, newest + 1),
        }
        let (app, mut standing) = (&self.apps[id], Standing::default());
        for &set in &app.children {
            let counts = self.counts(set);
            *if Some(set) == app.rollout.current { &mut standing.updated } else { &mut standing.old } += counts.active;
            (standing.ready, standing.available) =
                (standing.ready + counts.ready, standing.available + counts.available);
        }
        self.follow_rollout(id, app.replicas(), standing);
        if self.apps[id].rollout.completed.is_some() {
            self.forget_old_revisions(id);
        }
    }

    fn resize_set(&mut self, id: AppId, set: AppId, replicas: u32) {
        let (sizes, before) = (self.sizes(id), self.apps[set].replicas());
        if std::mem::replace(&mut self.apps[set].sized_for, sizes) != sizes {
            self.wake(id);
        }
        if before == replicas {
            return;
        }
        self.set_replicas(set, replicas);
        self.sync_replica_set(set);
        if self.apps[id].rollout.is_update && self.apps[id].rollout.completed.is_none() {
            let message = format!("revision {} goes from {before} to {replicas}", self.apps[set].spec.revision);
            self.note(Rank::Detail, "rollout-step", &self.apps[id].id.clone(), message);
        }
    }

    fn current_set(&mut self, id: AppId, revision: u64) -> AppId {
        if let Some(current) = self.apps[id].rollout.current {
            return current;
        }
        let (hash, app) = (self.suffix(10), &self.apps[id]);
        let (Key { namespace, name }, mut template) = (&app.id.key, app.spec.template.clone());
        template.pod.shape = template.pod.shape.relabelled(TEMPLATE_HASH, &hash.as_str().into());
        let spec = Workload {
            created: Time::default(),
            controller: Controller {
                deployment: Some(name.clone()),
                pinned: app.spec.controller.pinned,
                ..Controller::default()
            },
            owner: Some(Owner { kind: Some(Kind::Deployment), name: name.clone() }),
            template,
            revision,
            ..app.spec.clone()
        };
        let set = self.add_app(
            ObjectRef { kind: Kind::ReplicaSet, key: Key::new(namespace, &format!("{name}-{hash}").into()) },
            spec,
            Some(id),
        );
        *self.apps[id].rollout.current.insert(set)
    }

    fn recreate(&mut self, id: AppId, revision: u64) {
        let old = self.old_sets(id);
        old.iter().for_each(|&set| self.resize_set(id, set, 0));
        if old.iter().all(|&set| self.apps[set].pods.is_empty()) {
            let current = self.current_set(id, revision);
            self.resize_set(id, current, self.apps[id].replicas());
        }
    }

    fn roll(&mut self, id: AppId, revision: u64) {
        let (current, old, (replicas, most)) = (self.current_set(id, revision), self.old_sets(id), self.sizes(id));
        let size = self.apps[current].replicas();
        let total = size + self.total_size(&old);
        let wanted = replicas.min(size + most.saturating_sub(total));
        if wanted != size {
            return self.resize_set(id, current, wanted);
        }
        let least_available = replicas - self.apps[id].spec.fenceposts(replicas).1;
        // The new pods that are not available yet may never be, so they free no old one.
        let unproven = size.saturating_sub(self.counts(current).available);
        let mut spare = total.saturating_sub(least_available + unproven);
        if spare == 0 || total == size {
            return;
        }
        for &set in &old {
            let size = self.apps[set].replicas();
            let broken = size.saturating_sub(self.counts(set).available).min(spare);
            spare -= broken;
            self.resize_set(id, set, size - broken);
        }
        let available: u32 = self.apps[id].children.iter().map(|&set| self.counts(set).available).sum();
        let mut spare = available.saturating_sub(least_available);
        for set in old {
            let size = self.apps[set].replicas();
            self.resize_set(id, set, size - size.min(spare));
            spare -= size.min(spare);
        }
    }

    fn scale_sets(&mut self, id: AppId) {
        let (app, (replicas, most)) = (&self.apps[id], self.sizes(id));
        let mut active = Vec::from_iter(app.children.iter().copied().filter(|&set| self.apps[set].replicas() > 0));
        if active.len() <= 1 {
            let only = active.first().copied().or(app.rollout.current).or(app.children.last().copied());
            return only.into_iter().for_each(|set| self.resize_set(id, set, replicas));
        }
        let is_saturated = |&set: &AppId| {
            [self.apps[set].replicas(), self.apps[set].sized_for.0, self.counts(set).available] == [replicas; 3]
        };
        if app.rollout.current.as_ref().is_some_and(is_saturated) {
            return self.old_sets(id).into_iter().for_each(|set| self.resize_set(id, set, 0));
        }
        if app.spec.strategy == Strategy::Recreate {
            return active.into_iter().for_each(|set| self.resize_set(id, set, self.apps[set].replicas()));
        }
        let most = if replicas == 0 { 0 } else { i64::from(most) };
        let mut left = most - i64::from(self.total_size(&active));
        // The largest first. Of equals, the newer grows first and the older shrinks first.
        if left > 0 {
            active.reverse();
        }
        active.sort_by_key(|&set| Reverse(self.apps[set].replicas()));
        let mut sizes = Vec::from_iter(active.iter().map(|&set| {
            let (size, before) = (i64::from(self.apps[set].replicas()), f64::from(self.apps[set].sized_for.1.max(1)));
            let fair = (size as f64 * most as f64 / before).round() as i64 - size;
            let share = match left {
                0 => 0,
                1.. => fair.min(left),
                _ => fair.max(left),
            };
            left -= share;
            size + share
        }));
        sizes[0] += left;
        active.into_iter().zip(sizes).for_each(|(set, size)| self.resize_set(id, set, size.try_into().unwrap_or(0)));
    }

    fn forget_old_revisions(&mut self, id: AppId) {
        let mut old = self.old_sets(id);
        old.sort_by_key(|&set| Reverse(self.apps[set].spec.revision));
        for set in old.into_iter().skip(self.apps[id].spec.history_limit as usize) {
            if self.apps[set].replicas() == 0 && self.pods_under(set).next().is_none() {
                self.remove_app(set);
            }
        }
    }
}
