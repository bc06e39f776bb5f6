//! The control loop as a state machine: watch events and replies go in, requests come out.
//!
//! The driver owns the clock and the network. It calls [`Engine::handle`] for every input, and [`Engine::poll`]
//! afterwards and at [`Engine::next_wake`].

mod background;
mod cache;
mod dry_run;
mod executor;
mod groups;
mod message;

use std::{collections::BTreeSet, time::Duration};

pub use cache::Cache;
pub use message::{ApiError, ApiFault, Input, Output, Reply, RequestId};
use model::{DeletionCost, Kind, Object, ObjectRef, Operation, Snapshot, Symbol, Time};
pub use planner::{Action, Event, Gauges, NodePatch, Step};
use planner::{Planner, manual_drain::Drain};

use crate::{background::Background, dry_run::DryRun, executor::Executor, groups::Groups};

/// Changes that come this close together share a plan.
const PLAN_GAP: Duration = Duration::from_millis(25);
/// Controllers create replicas a few at a time. Planning waits until no new pending pod has appeared for this long, so
/// that the replicas are packed together.
const BATCH_LULL: Duration = Duration::from_millis(150);
/// The longest that planning waits for that lull.
const BATCH_LIMIT: Duration = Duration::from_secs(2);
/// The longest time between plans. This is a safety net, and nothing should depend on it.
const REPLAN: Duration = Duration::from_mins(5);
const EVENTS_PER_PLAN: usize = 100;

/// The kinds that a manual drain watches once it has begun.
const DRAIN_KINDS: [Kind; 9] = [
    Kind::Node,
    Kind::Pod,
    Kind::PodDisruptionBudget,
    Kind::Deployment,
    Kind::ReplicaSet,
    Kind::ReplicationController,
    Kind::StatefulSet,
    Kind::PersistentVolumeClaim,
    Kind::VolumeAttachment,
];

/// When next to look for nodes to scale down, which is the only part of a plan that reads the whole cluster.
#[derive(Default)]
struct ScaleDownScan {
    not_before: Time,
    /// The time that the last scan requested for the next scan. Any change brings it forward to `not_before`.
    wanted: Time,
}

impl ScaleDownScan {
    fn due(&self) -> Time {
        self.wanted.max(self.not_before)
    }
}

pub struct Engine {
    cache: Cache,
    planner: Planner,
    groups: Groups,
    executor: Executor,
    background: Background,
    /// In a dry run, the state that would have been written.
    dry_run: Option<DryRun>,
    /// Set for `poolwright drain`, whose planner runs instead of the operator's.
    drain: Option<Drain>,
    gauges: Option<Gauges>,
    /// The events of the last plan that have been sent.
    announced: BTreeSet<Event>,
    changed: bool,
    /// A node has changed. Its readiness taints and its reservation must not wait for the lull in new pending pods.
    urgent: bool,
    /// Whether a change to a bound pod, or to its controller, should trigger a plan.
    is_busy: bool,
    scan: ScaleDownScan,
    planned: Time,
    wake: Time,
    /// When the first and the latest pod of a burst of new pending pods were seen.
    batch: Option<(Time, Time)>,
    outbox: Vec<Output>,
}

impl Engine {
    pub fn new(is_dry_run: bool) -> Self {
        Self {
            cache: Cache::new(Kind::WATCHED),
            planner: Planner::default(),
            groups: Groups::default(),
            executor: Executor::default(),
            background: Background::default(),
            dry_run: is_dry_run.then(DryRun::default),
            drain: None,
            gauges: None,
            announced: BTreeSet::new(),
            changed: true,
            urgent: false,
            is_busy: true,
            scan: ScaleDownScan::default(),
            planned: Time(0),
            wake: Time(0),
            batch: None,
            outbox: Vec::new(),
        }
    }

    pub fn for_drain(drain: Drain) -> Self {
        Self { cache: Cache::new(&DRAIN_KINDS), drain: Some(drain), ..Self::new(false) }
    }

    /// The kinds to list and watch.
    pub fn kinds(&self) -> &'static [Kind] {
        if self.drain.is_some() { &DRAIN_KINDS } else { Kind::WATCHED }
    }

    pub fn drain(&self) -> Option<&Drain> {
        self.drain.as_ref()
    }

    pub fn abandon_drain(&mut self) {
        self.drain.iter_mut().for_each(Drain::abandon);
        (self.changed, self.batch) = (true, None);
    }

    /// Whether the last plan saw the result of every request.
    pub fn is_idle(&self) -> bool {
        !self.changed && self.executor.is_idle(self.planned)
    }

    /// The gauges of the last plan, if there has been a plan since the last call.
    pub fn take_gauges(&mut self) -> Option<Gauges> {
        self.gauges.take()
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.cache.snapshot
    }

    /// Whether the request is low priority, so that it may wait behind others.
    pub fn can_wait(&self, id: RequestId) -> bool {
        self.executor.can_wait(id) || self.background.has(id)
    }

    /// Whether every kind has been listed. Nothing is decided before that.
    pub fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        let is_of_node = match &input {
            Input::Changed(id, _) => id.kind == Kind::Node,
            Input::Reply(id, _) => matches!(self.executor.step(*id), Some(Step::PatchNode(_))),
            _ => false,
        };
        let is_routine = self.is_routine(&input);
        let has_notice = match &input {
            Input::Changed(_, Some(Object::Node(node))) => node.notice().is_some(),
            Input::Reply(_, Reply::Group(Some(group))) => {
                group.machines.iter().any(|machine| machine.interrupted_at.is_some())
            }
            _ => false,
        };
        let is_pruned = matches!(&input, Input::Changed(id, None) if id.kind == Kind::NodeOperation && self.snapshot().operations.get(&id.key.name).is_some_and(|gone| !gone.is_open()));
        // A new spec can change which nodes are unneeded, and how often to scan for them.
        if let Input::Changed(id @ ObjectRef { kind: Kind::NodePool | Kind::Autoscaler, .. }, new) = &input
            && self.snapshot().meta(id).map(|meta| meta.generation)
                != new.as_ref().and_then(Object::meta).map(|meta| meta.generation)
        {
            self.scan = ScaleDownScan::default();
        }
        // Our deletion costs would outrank the user's, so they are removed at once.
        if let Input::Changed(_, Some(Object::Pod(new))) = &input
            && let DeletionCost::Foreign(_) = new.deletion_cost
            && let Some(DeletionCost::Own(_)) = self.snapshot().pods.get(&new.key).map(|known| known.deletion_cost)
        {
            self.scan = ScaleDownScan::default();
        }
        let changed = match input {
            Input::Changed(id, Some(mut object)) => {
                if let Object::Pod(pod) = &object
                    && pod.is_pending()
                    && !self.snapshot().pods.contains_key(&pod.key)
                    && self.is_synced()
                {
                    self.batch = Some((self.batch.map_or(now, |(first, _)| first), now));
                }
                if let Object::Controller(new) = &object
                    && self.snapshot().controllers.get(&id).is_none_or(|known| known.replicas != new.replicas)
                    && self.is_synced()
                {
                    self.cache.snapshot.scaled.insert(id.clone(), now);
                }
                self.dry_run.iter().for_each(|dry_run| dry_run.overlay(&mut object));
                self.cache.apply(Input::Changed(id, Some(object)))
            }
            Input::Reply(id, reply) if self.background.has(id) => {
                return self.background.reply(id, reply, &mut self.cache.snapshot, now, &mut self.outbox);
            }
            Input::Reply(id, mut reply) => {
                self.dry_run.iter().for_each(|dry_run| dry_run.overlay_reply(self.groups.pool_of(id), &mut reply));
                let viewed = self.groups.reply(id, &mut reply, self.executor.step(id), &mut self.cache.snapshot, now);
                self.executor.reply(id, reply, &mut self.cache, now, &mut self.outbox) | viewed
            }
            Input::ProviderChanged => return self.groups.read_again(),
            input => self.cache.apply(input),
        };
        self.changed |= changed && !is_pruned && (self.is_busy || !is_routine);
        if changed {
            self.scan.wanted = Time(0);
        }
        if changed && has_notice {
            self.batch = None;
        }
        let is_steered = |launch: &Operation| launch.is_open() && !launch.spec.layout.is_empty();
        self.urgent |= changed
            && is_of_node
            && (!self.snapshot().rules.is_empty() || self.snapshot().operations.values().any(is_steered));
    }

    /// Whether the input is a change that, while nothing is in progress, can only make a node more or less needed.
    fn is_routine(&self, input: &Input) -> bool {
        let Input::Changed(id, object) = input else { return false };
        match (id.kind, object) {
            (Kind::Pod, Some(Object::Pod(pod))) => pod.node.is_some() && pod.released.is_none(),
            (Kind::Pod, None) | (Kind::ReplicaSet | Kind::Job | Kind::PodDisruptionBudget, _) => true,
            (_, Some(Object::Controller(new))) => {
                self.snapshot().controllers.get(id).is_some_and(|known| known.conflicting == new.conflicting)
            }
            _ => false,
        }
    }

    fn batch_end(&self) -> Option<Time> {
        self.batch.map(|(first, latest)| (latest + BATCH_LULL).min(first + BATCH_LIMIT))
    }

    fn plan_due(&self) -> Time {
        let due = if self.changed {
            self.planned + PLAN_GAP
        } else {
            let scan = if self.drain.is_some() { Time::NEVER } else { self.scan.due().max(self.planned + PLAN_GAP) };
            self.wake.min(scan).min(self.executor.next_retry(self.planned).unwrap_or(self.wake))
        };
        self.batch_end().map_or(due, |end| if self.urgent { end.min(due) } else { end })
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
            self.background.send(|| self.executor.next_id(), &mut self.outbox);
        }
        self.flush(now)
    }

    /// The requests that can go out without a new plan.
    pub fn flush(&mut self, now: Time) -> Vec<Output> {
        self.executor.send_queued(&mut self.cache.snapshot, &mut self.groups, now, &mut self.outbox);
        std::mem::take(&mut self.outbox)
    }

    fn plan(&mut self, now: Time) {
        let is_batching = self.batch_end().is_some_and(|end| self.planned <= now && now < end);
        let snapshot = &mut self.cache.snapshot;
        snapshot.pods_are_arriving = is_batching;
        self.groups.follow_pools(snapshot, now);
        let mut plan = match &mut self.drain {
            Some(drain) => drain.plan(snapshot, now),
            None => {
                let is_open = |name: &Symbol| snapshot.operations.get(name).is_some_and(Operation::is_open);
                snapshot.checks.retain(|name, _| is_open(name));
                snapshot.events.retain(|name, _| is_open(name));
                // A dry run starts nothing, so it needs a full plan every time for its actions to stay the same.
                if now < self.scan.due() && self.planned <= now && self.dry_run.is_none() {
                    self.planner.follow_up(snapshot, now)
                } else {
                    let mut plan = self.planner.plan(snapshot, now);
                    self.background.queue = plan.background.drain(..).filter(|_| self.dry_run.is_none()).collect();
                    self.scan = ScaleDownScan {
                        not_before: now + plan.scan_interval,
                        wanted: plan.wake.unwrap_or(Time::NEVER).min(now + REPLAN),
                    };
                    plan
                }
            }
        };
        snapshot.pods_are_arriving = false;
        if is_batching {
            plan.actions.retain(|action| !matches!(&action.step, Step::StartOperation(started) if started.is_launch()));
        } else {
            self.batch = None;
        }
        (self.planned, self.urgent, self.gauges) = (now, false, Some(plan.gauges));
        self.is_busy = plan.is_busy || !plan.actions.is_empty() || self.drain.is_some();
        self.wake = plan.wake.map_or(now + REPLAN, |wake| wake.min(now + REPLAN));

        self.changed = match &mut self.dry_run {
            Some(dry_run) => dry_run.pretend(plan.actions, snapshot, &mut self.outbox),
            None => {
                self.executor.execute(plan.actions, snapshot, &mut self.groups, now, &mut self.outbox);
                false
            }
        };
        let (old, new): (Vec<_>, Vec<_>) = plan.events.into_iter().partition(|event| self.announced.contains(event));
        self.announced = old.into_iter().collect();
        for event in new.into_iter().take(EVENTS_PER_PLAN) {
            if self.announced.insert(event.clone()) {
                self.outbox.push(Output::Event(event));
            }
        }
    }
}
