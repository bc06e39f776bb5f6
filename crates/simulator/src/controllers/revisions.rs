//! Revisions, undo and the progress of a rollout, for Deployments, StatefulSets and DaemonSets.

use model::{Kind, PodTemplate, Time};

use crate::{
    Rank,
    world::{
        Event, World,
        app::{AppId, same_template},
    },
};

pub(crate) struct Rollout {
    /// When the template last changed, or the workload was made.
    pub began: Time,
    pub completed: Option<Time>,
    /// A Deployment's `Progressing` condition says `ProgressDeadlineExceeded`.
    pub is_overdue: bool,
    /// Whether the template has ever changed.
    pub is_update: bool,
    last_progress: Time,
    standing: Standing,
    /// A Deployment's ReplicaSet with its present template.
    pub current: Option<AppId>,
    /// The earlier revisions of a StatefulSet or a DaemonSet, oldest first.
    pub history: Vec<(u64, PodTemplate)>,
    /// The revision that a StatefulSet last had on all its pods.
    pub settled: u64,
}

/// How many pods of a workload are in each state.
#[derive(Clone, Copy, Default)]
pub(super) struct Standing {
    pub updated: u32,
    pub old: u32,
    pub ready: u32,
    pub available: u32,
}

impl Rollout {
    pub fn new(now: Time) -> Self {
        let (completed, is_overdue, is_update, standing, current, history, settled) = Default::default();
        Self { began: now, completed, is_overdue, is_update, last_progress: now, standing, current, history, settled }
    }
}

impl World {
    /// Only a change to the template makes a revision.
    pub fn set_template(&mut self, id: AppId, template: PodTemplate) {
        let (now, app) = (self.now, &mut self.apps[id]);
        if !same_template(&app.spec.template, &template) {
            let (before, spec, rollout) =
                (std::mem::replace(&mut app.spec.template, template), &mut app.spec, &mut app.rollout);
            (rollout.began, rollout.last_progress, rollout.completed, rollout.is_overdue, rollout.is_update) =
                (now, now, None, false, true);
            if matches!(app.id.kind, Kind::StatefulSet | Kind::DaemonSet) {
                rollout.history.push((spec.revision, before));
                // Going back to a template renumbers its revision, so pods that still have it are up to date.
                let same = rollout.history.extract_if(.., |(_, known)| same_template(known, &spec.template)).next();
                spec.revision += 1;
                if same.as_ref().is_some_and(|(old, _)| *old == rollout.settled) {
                    rollout.settled = spec.revision;
                }
                for &pod in app.pods.iter().filter(|_| same.is_some()) {
                    let revision = &mut self.pods[pod].revision;
                    *revision =
                        if same.as_ref().is_some_and(|(old, _)| old == revision) { spec.revision } else { *revision };
                }
            }
            (app.stamp, app.rollout.current) = (None, None);
        }
        self.adopt_replica_sets(id);
        self.app_changed(id);
    }

    pub fn set_paused(&mut self, id: AppId, paused: bool) {
        // The time that it was paused does not count against its deadline.
        (self.apps[id].spec.paused, self.apps[id].rollout.last_progress) = (paused, self.now);
        self.app_changed(id);
    }

    /// As `kubectl rollout undo`. Returns the revision that it goes back to.
    pub fn undo(&mut self, id: AppId, to: Option<u64>) -> Result<u64, String> {
        let app = &self.apps[id];
        if app.spec.paused {
            return Err(format!("{} is paused, and cannot be rolled back; resume it first", app.id));
        }
        let sets = app.children.iter().map(|&set| (self.apps[set].spec.revision, &self.apps[set].spec.template));
        let own = (app.id.kind != Kind::Deployment).then_some((app.spec.revision, &app.spec.template));
        let mut known = Vec::from_iter(
            sets.chain(app.rollout.history.iter().map(|(revision, template)| (*revision, template))).chain(own),
        );
        known.sort_by_key(|(revision, _)| *revision);
        let found = match to {
            Some(to) => known.iter().find(|(revision, _)| *revision == to),
            None => known.iter().rev().nth(1),
        };
        let Some(&(revision, template)) = found else {
            let revisions = model::some_of(&Vec::from_iter(known.iter().map(|(revision, _)| revision)), 12);
            return Err(format!("{} has no such revision to go back to by then; it has {revisions}", app.id));
        };
        self.set_template(id, template.clone());
        Ok(revision)
    }

    /// It is complete once `wanted` pods are up to date and available, and there are no others.
    pub(super) fn follow_rollout(&mut self, id: AppId, wanted: u32, now: Standing) {
        let (time, app) = (self.now, &mut self.apps[id]);
        let (before, rollout) = (std::mem::replace(&mut app.rollout.standing, now), &mut app.rollout);
        let has_progressed = now.updated > before.updated
            || now.old < before.old
            || now.ready > before.ready
            || now.available > before.available;
        let is_complete = now.updated == wanted && now.old == 0 && now.available >= wanted;
        if has_progressed || is_complete {
            (rollout.last_progress, rollout.is_overdue) = (time, false);
        }
        if rollout.completed.is_some() || (app.spec.paused && !is_complete) {
            return;
        }
        let (object, took, deadline) = (
            app.id.clone(),
            crate::spelt(time.since(rollout.began).as_secs()),
            rollout.last_progress + app.spec.progress_deadline,
        );
        if is_complete {
            (rollout.completed, rollout.settled) = (Some(time), app.spec.revision);
            if rollout.is_update {
                self.note(Rank::Major, "rollout-complete", &object, format!("its rollout is complete after {took}"));
            }
        } else if object.kind == Kind::Deployment && !rollout.is_overdue {
            rollout.is_overdue = deadline <= time;
            if deadline <= time {
                let message = "its rollout is marked ProgressDeadlineExceeded, and is not rolled back";
                self.note(Rank::Problem, "progress-deadline-exceeded", &object, message.into());
            } else if rollout.last_progress == time {
                self.at(deadline, Event::Sync(id));
            }
        }
    }
}
