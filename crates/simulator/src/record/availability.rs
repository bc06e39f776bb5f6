//! For how long each workload was short of replicas, and why; and for how long pods waited.

use std::{collections::BTreeMap, time::Duration};

use model::{Kind, PodFault, Time, format_duration};

use crate::{
    Rank, WorkloadOutcome,
    controllers::METRICS_PERIOD,
    outcome::{Revision, RolloutOutcome},
    world::{
        World,
        app::AppId,
        pods::{PodId, SimPod},
    },
};

/// Why a replica is missing. Where there are several reasons, the last of these counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Starting,
    Ordered,
    Refused,
    NoNode,
    NeverReady,
    CrashLoop,
    ImagePull,
    NodeDown,
}

impl Cause {
    /// Its code, and its words.
    fn spelt(self) -> (&'static str, &'static str) {
        match self {
            Cause::Starting => ("starting", "pods are starting"),
            Cause::Ordered => ("waiting-for-turn", "its controller waits for other pods first"),
            Cause::Refused => ("refused", "admission refuses its pods"),
            Cause::NoNode => ("no-node", "pods wait for a node"),
            Cause::NeverReady => ("not-ready", "pods do not turn Ready"),
            Cause::CrashLoop => ("crash-loop", "pods keep crashing"),
            Cause::ImagePull => ("image-pull", "an image cannot be pulled"),
            Cause::NodeDown => ("node-down", "pods are on nodes that are down"),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Availability {
    since: Time,
    pub desired: u32,
    pub available: u32,
    cause: Option<Cause>,
    /// The fewest available, and when. It is not kept while the workload first comes up.
    lowest: Option<(u32, Time)>,
    /// Since the last sample.
    pub dip: u32,
    peak: u32,
    down: Duration,
    overloaded: Duration,
    short: BTreeMap<Cause, Duration>,
    /// When the shortage that the timeline tells of began.
    told: Option<Time>,
    longest_wait: Duration,
}

impl Availability {
    pub fn new(now: Time) -> Self {
        Self { since: now, ..Self::default() }
    }

    /// Of a workload that has had its time to come up.
    pub fn established(now: Time) -> Self {
        Self { lowest: Some((u32::MAX, now)), dip: u32::MAX, ..Self::new(now) }
    }

    /// When the workload is deleted.
    pub fn end(&mut self, now: Time) {
        self.add_up(now);
        (self.available, self.lowest) = (0, self.lowest.filter(|(lowest, _)| *lowest == 0).or(Some((0, now))));
    }

    fn add_up(&mut self, now: Time) {
        let elapsed = now.since(std::mem::replace(&mut self.since, now));
        if let Some(cause) = self.cause.filter(|_| !elapsed.is_zero()) {
            *self.short.entry(cause).or_default() += elapsed;
            self.down += elapsed * u32::from(self.available == 0);
        }
    }
}

impl World {
    fn why_unavailable(&self, pod: &SimPod) -> Option<Cause> {
        match pod.template.behaviour.fault.filter(|_| pod.due == Time::NEVER) {
            _ if pod.place.is_none() => Some(Cause::NoNode),
            _ if !self.is_tended(pod) => Some(Cause::NodeDown),
            _ if self.is_available(pod) => None,
            Some(PodFault::ImagePull) => Some(Cause::ImagePull),
            Some(PodFault::CrashLoop) => Some(Cause::CrashLoop),
            Some(PodFault::NeverReady) => Some(Cause::NeverReady),
            None => Some(Cause::Starting),
        }
    }

    /// A pod on a node that is down is not available, though the API says so for a while.
    pub fn observe(&mut self, id: AppId) {
        let Some(app) = self.apps.get(id).filter(|app| app.serves()) else { return };
        let (mut available, mut cause, now) = (0, None, self.now);
        for pod in self
            .pods_under(id)
            .filter(|pod| pod.is_active() || (app.id.kind == Kind::StatefulSet && !self.is_tended(pod)))
        {
            let why = self.why_unavailable(pod);
            (available, cause) = (available + u32::from(why.is_none()), cause.max(why));
        }
        let is_refused = app.children.iter().chain([&id]).any(|&member| self.apps[member].refusal.is_some());
        let (desired, object) = (app.replicas(), app.id.clone());
        let cause =
            (available < desired).then(|| cause.max(is_refused.then_some(Cause::Refused)).unwrap_or(Cause::Ordered));
        let record = &mut self.apps[id].availability;
        record.add_up(now);
        let goes_down = available == 0 && record.available > 0 && desired > 0;
        (record.desired, record.available, record.cause) = (desired, available, cause);
        (record.peak, record.dip) = (record.peak.max(desired), record.dip.min(available));
        if record.lowest.map_or(available >= desired, |(lowest, _)| available < lowest) {
            record.lowest = Some((available, now));
        }
        let (rank, code, message) = match (cause, record.told) {
            (Some(cause), _) if goes_down => {
                (Rank::Problem, "workload-down", format!("it is down: {}", cause.spelt().1))
            }
            (Some(cause), None) if cause > Cause::Ordered => (
                Rank::Major,
                "workload-short",
                format!("it has {available} of {desired} replicas: {}", cause.spelt().1),
            ),
            (None, Some(since)) => (
                Rank::Major,
                "workload-whole",
                format!(
                    "it has all {desired} again, after {}",
                    format_duration(now.since(since).max(Duration::from_secs(1)))
                ),
            ),
            _ => return,
        };
        record.told = cause.map(|_| record.told.unwrap_or(now));
        self.note(rank, code, &object, message);
    }

    pub fn note_loads(&mut self) {
        for id in Vec::from_iter(self.apps.iter().filter(|(_, app)| !app.loads.is_empty()).map(|(id, _)| id)) {
            self.take_census(id);
            let cores = self.apps[id].census.as_ref().and_then(|census| census.cores);
            if cores.is_some_and(|cores| self.load(id, &self.controllers.cpu).is_some_and(|load| load > cores + 1e-6)) {
                self.apps[id].availability.overloaded += METRICS_PERIOD;
            }
        }
    }

    /// When it stops waiting for a node, or the simulation ends.
    pub fn note_wait(&mut self, id: PodId) {
        let SimPod { pod, app, pending_since, .. } = &self.pods[id];
        let (wait, record) = (self.now.since(self.record.start.max(*pending_since)), &mut self.record);
        if wait.is_zero() || pod.gated {
            return;
        }
        record.waited += wait;
        if record.longest_wait.as_ref().is_none_or(|(longest, _)| *longest < wait) {
            record.longest_wait = Some((wait, pod.key.clone()));
        }
        if let Some(root) = app.map(|app| self.root(app)) {
            let longest = &mut self.apps[root].availability.longest_wait;
            *longest = wait.max(*longest);
        }
    }

    /// When the workload is deleted, or the simulation ends.
    pub fn close_record(&mut self, id: AppId) {
        if self.apps[id].parent.is_some() {
            return;
        }
        let waiting = self.pods_under(id).filter(|pod| pod.place.is_none() && !pod.pod.gated);
        let longest_wait = waiting.map(|pod| self.now.since(self.record.start.max(pod.pending_since))).max();
        let (app, start) = (&self.apps[id], self.record.start);
        let (mut record, rollout) = (app.availability.clone(), &app.rollout);
        record.add_up(self.now);
        let (min_available, lowest_at) = record.lowest.unwrap_or((record.available, self.now));
        let sets = app.children.iter().filter(|_| app.id.kind == Kind::Deployment);
        let mut verticals =
            self.controllers.vertical.values().filter(|vertical| vertical.spec.target.as_ref() == Some(&app.id));
        let is_recorded = rollout.completed.is_none_or(|end| end > start || rollout.is_update);
        let outcome = WorkloadOutcome {
            workload: app.id.to_string(),
            serves: app.serves(),
            replicas: app.replicas(),
            peak_replicas: record.peak,
            available: record.available,
            min_available,
            min_available_at_seconds: lowest_at.since(start).as_secs(),
            short_seconds: record.short.values().sum::<Duration>().as_secs(),
            down_seconds: record.down.as_secs(),
            overloaded_seconds: record.overloaded.as_secs(),
            causes: record.short.iter().map(|(cause, time)| (cause.spelt().0, time.as_secs())).collect(),
            longest_pending_seconds: record.longest_wait.max(longest_wait.unwrap_or_default()).as_secs(),
            rollout: (matches!(app.id.kind, Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet) && is_recorded)
                .then(|| RolloutOutcome {
                    is_update: rollout.is_update,
                    seconds: rollout.completed.map(|end| end.since(rollout.began).as_secs()),
                    deadline_exceeded: rollout.is_overdue,
                }),
            revisions: sets
                .map(|&set| Revision {
                    revision: self.apps[set].spec.revision,
                    replicas: self.apps[set].replicas(),
                    available: self.counts(set).available,
                })
                .collect(),
            recommended: verticals.next().map(|vertical| vertical.recommended.iter().cloned().collect()),
        };
        self.record.closed.push(outcome);
    }
}
