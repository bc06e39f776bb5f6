//! Jobs and CronJobs. One that has ended is forgotten at once.

use model::{Concurrency, Key, Kind, ObjectRef, Owner, Time, Workload};

use crate::{
    Rank,
    world::{Event, World, app::AppId},
};

impl World {
    pub(super) fn sync_job(&mut self, id: AppId) {
        let (app, active) = (&self.apps[id], self.counts(id).active);
        let (batch, object) = (&app.spec.batch, app.id.clone());
        let left = batch
            .completions
            .map_or(if batch.succeeded > 0 { 0 } else { u32::MAX }, |all| all.saturating_sub(batch.succeeded));
        let deadline = batch.deadline.map_or(Time::NEVER, |deadline| app.spec.created + deadline);
        let took = model::format_duration(self.now.since(app.spec.created));
        let end = match left {
            // A dump keeps Jobs that ended long ago.
            _ if app.replicas() == 0 && !app.spec.paused && active == 0 => None,
            0 if active == 0 => Some((Rank::Major, "job-complete", format!("it is complete after {took}"))),
            _ if app.failures > batch.backoff_limit => {
                Some((Rank::Problem, "job-failed", "it has failed: too many of its pods were cut short".into()))
            }
            _ if deadline <= self.now && !app.spec.paused => {
                Some((Rank::Problem, "job-failed", "it has failed: its activeDeadlineSeconds are over".into()))
            }
            _ if app.spec.paused => return self.shed_replicas(id, active),
            _ => {
                let (missing, batch_size) = (batch.parallelism.min(left).saturating_sub(active), batch.parallelism);
                if missing > 0 && deadline != Time::NEVER {
                    self.at(deadline, Event::Sync(id));
                }
                let surplus = active.saturating_sub(batch_size);
                return if surplus > 0 { self.shed_replicas(id, surplus) } else { self.add_replicas(id, missing) };
            }
        };
        end.into_iter().for_each(|(rank, code, message)| self.note(rank, code, &object, message));
        self.remove_app(id);
    }

    pub(super) fn sync_cron_job(&mut self, id: AppId) {
        let (now, app) = (self.now, &self.apps[id]);
        let Some((cron, concurrency)) = app.spec.cron.clone() else { return };
        if let Some(due) = app.next_run {
            // A run that is missed is made up for as soon as it may be, once.
            if now < due || app.spec.paused || (concurrency == Concurrency::Forbid && !app.children.is_empty()) {
                return;
            }
            let (Key { namespace, name }, mut spec) = (app.id.key.clone(), app.spec.clone());
            if concurrency == Concurrency::Replace {
                app.children.clone().into_iter().for_each(|job| self.remove_app(job));
            }
            let job =
                ObjectRef { kind: Kind::Job, key: Key::new(&namespace, &format!("{name}-{}", due.0 / 60_000).into()) };
            spec.controller.replicas = spec.batch.parallelism;
            let owner = Some(Owner { kind: Some(Kind::CronJob), name });
            if !self.app_ids.contains_key(&job) {
                self.note(Rank::Major, "job-started", &job, "its CronJob starts it".into());
                self.add_app(job, Workload { created: now, owner, cron: None, ..spec }, Some(id));
            }
        }
        let next = cron.next(now).unwrap_or(Time::NEVER);
        self.apps[id].next_run = Some(next);
        self.at(next, Event::Sync(id));
    }
}
