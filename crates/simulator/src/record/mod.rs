//! What is written down while the simulation runs.

mod availability;
mod series;
mod timeline;

use std::{collections::BTreeMap, time::Duration};

use model::{Key, Money, ObjectRef, Time};

pub(crate) use self::{availability::Availability, series::Sampler};
use crate::{
    Entry, WorkloadOutcome,
    outcome::{Peak, Totals},
    world::{World, cloud::OutageId},
};

#[derive(Default)]
pub(crate) struct Record {
    pub start: Time,
    billed: Time,
    /// In millionths of the currency, times milliseconds an hour.
    spent: i128,
    pub peak_hourly_cost: Money,
    pub peak: Peak,
    /// Since the last sample.
    most_pending: usize,
    pub totals: Totals,
    pub waited: Duration,
    pub longest_wait: Option<(Duration, Key)>,
    pub timeline: Vec<Entry>,
    pub omitted: usize,
    /// When each thing that is said only now and then was last said.
    said: BTreeMap<(String, ObjectRef), Time>,
    /// What to say when each ends.
    pub outages: BTreeMap<OutageId, (String, String)>,
    /// Of the workloads that are gone.
    pub closed: Vec<WorkloadOutcome>,
}

impl Record {
    pub fn new(now: Time) -> Self {
        Self { start: now, billed: now, ..Self::default() }
    }

    pub fn bill(&mut self, hourly: Money, now: Time) {
        self.spent += i128::from(hourly.0) * now.since(std::mem::replace(&mut self.billed, now)).as_millis() as i128;
    }

    pub fn cost(&self) -> Money {
        Money((self.spent / 3_600_000).try_into().unwrap_or(i64::MAX))
    }

    pub fn note_peaks(&mut self, pods: usize, pending: usize, nodes: usize, hourly_cost: Money) {
        let peak = &mut self.peak;
        (peak.pods, peak.pending_pods, peak.nodes) =
            (peak.pods.max(pods), peak.pending_pods.max(pending), peak.nodes.max(nodes));
        (self.peak_hourly_cost, self.most_pending) =
            (self.peak_hourly_cost.max(hourly_cost), self.most_pending.max(pending));
    }
}

impl World {
    /// Forgets the warm-up, bar what has gone wrong in it.
    pub fn start_recording(&mut self) {
        let mut timeline = std::mem::take(&mut self.record.timeline);
        timeline.retain(|entry| entry.rank == crate::Rank::Problem && !entry.code.starts_with("workload-"));
        for entry in &mut timeline {
            (entry.seconds, entry.message) = (0, format!("in the warm-up, {}", entry.message));
        }
        self.record = Record { timeline, ..Record::new(self.now) };
        for id in Vec::from_iter(self.apps.keys()) {
            self.apps[id].availability = Availability::established(self.now);
            self.observe(id);
        }
        self.settle();
    }
}
