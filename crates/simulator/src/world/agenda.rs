//! What is going to happen. Events of one time keep the order in which they were added.

use std::collections::{BTreeMap, VecDeque};

use model::{ConditionStatus, Symbol, Time};
use scheduling::HostId;

use super::{app::AppId, cloud::OutageId, pods::PodId};

/// None is ever taken back. Each checks, when its time comes, that it still applies.
pub(crate) enum Event {
    PodStarts(PodId),
    PodCompletes(PodId),
    PodStops(PodId),
    TolerationEnds(PodId),
    Sync(AppId),
    Metrics,
    /// With the group and the machine.
    MachineBoots(Symbol, Symbol),
    MachineGoes(Symbol, Symbol),
    NodeStarts(HostId),
    NodeReports(HostId, Symbol, ConditionStatus),
    NodeMissed(HostId),
    NodeRebooted(HostId),
    NodeCollected(HostId),
    TaintUnreachable,
    OutageEnds(OutageId),
}

#[derive(Default)]
pub(super) struct Agenda(BTreeMap<Time, VecDeque<Event>>);

impl Agenda {
    pub fn add(&mut self, time: Time, event: Event) {
        self.0.entry(time).or_default().push_back(event);
    }

    pub fn next(&self) -> Time {
        self.0.keys().next().copied().unwrap_or(Time::NEVER)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Event> {
        let mut first = self.0.first_entry().filter(|first| *first.key() <= now)?;
        let event = first.get_mut().pop_front();
        if first.get().is_empty() {
            first.remove();
        }
        event
    }
}
