//! The control loop as a state machine: watch events and replies go in, requests come out.
//!
//! Whoever drives it owns the clock and the network. It calls [`Engine::handle`] for everything that happens, and
//! [`Engine::poll`] afterwards and at [`Engine::next_wake`].

mod cache;
mod executor;
mod groups;
mod message;
mod rehearsal;

use std::{collections::BTreeSet, time::Duration};

pub use message::{ApiError, ApiFault, GroupCall, GroupRef, Input, Output, Reply, RequestId};
use model::{Kind, Object, Snapshot, Time};
use planner::Pace;
pub use planner::{Action, NodePatch, Notice, Step};

use crate::{cache::Cache, executor::Executor, groups::Groups, rehearsal::Rehearsal};

/// Changes that come this close together share a plan.
const PLAN_GAP: Duration = Duration::from_millis(25);
/// Controllers create replicas a few at a time. Planning waits for a lull this long, so that they are packed together,
const BATCH_LULL: Duration = Duration::from_millis(150);
/// but no longer than this.
const BATCH_LIMIT: Duration = Duration::from_secs(2);
/// A safety net: nothing should depend on it.
const REPLAN: Duration = Duration::from_mins(1);
const NOTICES_PER_PLAN: usize = 100;

/// Deployments matter only through their ReplicaSets.
pub fn watched_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| *kind != Kind::Deployment)
}

pub struct Engine {
    cache: Cache,
    groups: Groups,
    executor: Executor,
    /// In a dry run, what would have been written.
    rehearsal: Option<Rehearsal>,
    /// The notices of the last plan that have been sent.
    announced: BTreeSet<Notice>,
    changed: bool,
    planned: Time,
    wake: Time,
    /// When the first and the latest of a run of new pending pods were seen.
    batch: Option<(Time, Time)>,
    outbox: Vec<Output>,
}

impl Engine {
    pub fn new(dry_run: bool) -> Self {
        Self {
            cache: Cache::new(),
            groups: Groups::default(),
            executor: Executor::default(),
            rehearsal: dry_run.then(Rehearsal::default),
            announced: BTreeSet::new(),
            changed: true,
            planned: Time(0),
            wake: Time(0),
            batch: None,
            outbox: Vec::new(),
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.cache.snapshot
    }

    /// Whether every kind has been listed. Nothing is decided before.
    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        self.changed |= match input {
            Input::Changed(id, Some(mut object)) => {
                if let Object::Pod(pod) = &object
                    && pod.is_pending()
                    && !self.snapshot().pods.contains_key(&pod.key)
                    && self.is_synced()
                {
                    self.batch = Some((self.batch.map_or(now, |(first, _)| first), now));
                }
                self.rehearsal.iter().for_each(|rehearsal| rehearsal.overlay(&mut object));
                self.cache.observe(&id, object)
            }
            Input::Changed(id, None) => self.cache.forget(&id),
            Input::ListStarted(kind) => self.cache.start_list(kind),
            Input::ListFinished(kind) => self.cache.finish_list(kind),
            Input::WatchLost(kind) => self.cache.snapshot.incomplete.insert(kind),
            Input::WatchResumed(kind) => self.cache.snapshot.incomplete.remove(&kind),
            Input::Reply(id, mut reply) => {
                self.rehearsal
                    .iter()
                    .for_each(|rehearsal| rehearsal.overlay_reply(self.groups.pool_of(id), &mut reply));
                let viewed = self.groups.reply(id, &reply, self.executor.step(id), &mut self.cache.snapshot, now);
                self.executor.reply(id, reply, &mut self.cache, now, &mut self.outbox) | viewed
            }
        };
    }

    fn plan_due(&self) -> Time {
        let due = if self.changed {
            self.planned + PLAN_GAP
        } else {
            self.wake.min(self.executor.next_retry(self.planned).unwrap_or(self.wake))
        };
        self.batch.map_or(due, |(first, latest)| (latest + BATCH_LULL).min(first + BATCH_LIMIT))
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.is_synced().then(|| self.groups.next_read().map_or(self.plan_due(), |read| read.min(self.plan_due())))
    }

    pub fn poll(&mut self, now: Time) -> Vec<Output> {
        if self.is_synced() {
            // A clock that was set back must not stop the loop.
            if now >= self.plan_due() || now < self.planned {
                self.plan(now);
            }
            self.groups.read_due(now, || self.executor.next_id(), &mut self.outbox);
        }
        std::mem::take(&mut self.outbox)
    }

    fn plan(&mut self, now: Time) {
        let snapshot = &mut self.cache.snapshot;
        self.groups.follow_pools(snapshot, now);
        snapshot.checks.retain(|name, _| snapshot.operations.get(name).is_some_and(|removal| removal.is_open()));
        let plan = planner::plan(snapshot, now, Pace::Live);
        (self.planned, self.batch) = (now, None);
        self.wake = plan.wake.map_or(now + REPLAN, |wake| wake.min(now + REPLAN));

        self.changed = match &mut self.rehearsal {
            Some(rehearsal) => rehearsal.pretend(plan.actions, snapshot, &mut self.outbox),
            None => {
                self.executor.execute(plan.actions, snapshot, &mut self.groups, now, &mut self.outbox);
                false
            }
        };
        let (old, new): (Vec<_>, Vec<_>) = plan.notices.into_iter().partition(|notice| self.announced.contains(notice));
        self.announced = old.into_iter().collect();
        for notice in new.into_iter().take(NOTICES_PER_PLAN) {
            if self.announced.insert(notice.clone()) {
                self.outbox.push(Output::Notice(notice));
            }
        }
    }
}
