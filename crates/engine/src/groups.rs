//! The state of each pool's provider group. Providers cannot be watched, so they are polled.
//!
//! A group has one call under way at a time, so an old answer can never overwrite a newer one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use model::{
    Code, Group, GroupCall, GroupRef, LATEST_INCREASE, MachineSpec, MachineState, Operation, Phase, SkewPolicy,
    Snapshot, Symbol, Time,
};
use planner::Step;

use crate::{Output, Reply, RequestId};

const READ_WHEN_IDLE: Duration = Duration::from_secs(10);
const READ_WHEN_ACTIVE: Duration = Duration::from_secs(1);
const READ_OFFERINGS: Duration = Duration::from_mins(1);

/// When the launch's machines were first requested. An earlier launch that ended without an answer may have requested
/// them already.
pub(crate) fn first_asked(launch: &Operation, snapshot: &Snapshot, now: Time) -> Time {
    let in_doubt = snapshot.operations.values().filter(|earlier| {
        earlier.is_launch()
            && (&earlier.spec.pool, earlier.group()) == (&launch.spec.pool, launch.group())
            && (earlier.status.phase == Phase::Cancelled || earlier.status.code == Code::ProviderUnavailable)
            && earlier.spec.to > launch.spec.from
            && now < earlier.spec.started + LATEST_INCREASE
    });
    in_doubt.map(|earlier| earlier.spec.started).fold(launch.status.since, Time::min)
}

/// Whether nothing has changed but that new machines are running. A plan waits for their nodes, not for that.
fn has_only_booted(mut old: Group, new: &Group) -> bool {
    for (old, new) in old.machines.iter_mut().zip(&new.machines) {
        if (&old.state, &new.state) == (&MachineState::Creating, &MachineState::Running) {
            Arc::make_mut(old).state = MachineState::Running;
        }
    }
    old == *new
}

struct GroupPoller {
    group: GroupRef,
    /// This reads a flexible pool's offerings, and no group.
    reads_offerings: bool,
    /// The provider has had news since the call under way began.
    is_outdated: bool,
    generation: i64,
    call: Option<RequestId>,
    /// A change had to wait for the call under way.
    wanted: bool,
    answered: Option<Time>,
    interval: Duration,
}

impl GroupPoller {
    fn next_read(&self) -> Option<Time> {
        self.call.is_none().then(|| self.answered.map_or(Time(0), |answered| answered + self.interval))
    }
}

#[derive(Default)]
pub(crate) struct Groups {
    pollers: BTreeMap<Symbol, GroupPoller>,
}

impl Groups {
    pub fn follow_pools(&mut self, snapshot: &mut Snapshot, now: Time) {
        let skew = SkewPolicy::of(snapshot);
        let (mut groups, mut in_use) = (Vec::new(), snapshot.offerings_in_use());
        let open = Vec::from_iter(snapshot.operations.values().filter(|operation| operation.is_open()));
        for pool in snapshot.pools.values() {
            let Some((spec, provider)) = pool.spec.as_ref().ok().and_then(|spec| Some((spec, spec.provider?))) else {
                continue;
            };
            let own = GroupRef {
                provider,
                name: snapshot.group_of(pool, spec).clone(),
                zone: spec.zone.clone(),
                capacity_type: None,
                machine_spec: MachineSpec { version: skew.version_of(pool, snapshot).0, ..spec.machine_spec.clone() },
                options: spec.provider_options.clone(),
            };
            let interval = |group: Option<&Symbol>| match open
                .iter()
                .any(|own| own.spec.pool == pool.name && own.group() == group)
            {
                true => READ_WHEN_ACTIVE,
                false => READ_WHEN_IDLE,
            };
            for offering in in_use.remove(&pool.name).unwrap_or_default().into_values() {
                let machine_spec =
                    MachineSpec { node_type: Some(offering.node_type.clone()), ..own.machine_spec.clone() };
                let zone = Some(offering.zone.clone()).filter(|zone| !zone.is_empty());
                let capacity_type = Some(offering.capacity_type);
                let group = GroupRef { name: offering.group.clone(), zone, capacity_type, machine_spec, ..own.clone() };
                groups.push((
                    offering.key(&pool.name),
                    group,
                    pool.meta.generation,
                    interval(Some(&offering.group)),
                    false,
                ));
            }
            let has_offerings =
                snapshot.groups.get(&pool.name).is_some_and(|view| view.catalogue.is_some() && view.error.is_none());
            let interval = if has_offerings {
                READ_OFFERINGS
            } else if spec.flexible.is_some() {
                READ_WHEN_IDLE
            } else {
                interval(None)
            };
            groups.push((pool.name.clone(), own, pool.meta.generation, interval, spec.flexible.is_some()));
        }
        let mut pollers = BTreeMap::new();
        for (name, group, generation, interval, reads_offerings) in groups {
            let name = &name;
            let is_same = |poller: &GroupPoller| {
                (poller.group.provider, &poller.group.name, poller.reads_offerings)
                    == (group.provider, &group.name, reads_offerings)
            };
            let mut poller = self.pollers.remove(name).filter(is_same).unwrap_or_else(|| {
                snapshot.groups.remove(name);
                GroupPoller {
                    group: group.clone(),
                    generation,
                    reads_offerings,
                    is_outdated: false,
                    call: None,
                    wanted: false,
                    answered: None,
                    interval: READ_WHEN_IDLE,
                }
            });
            poller.answered.take_if(|_| poller.group != group);
            poller.group = group;
            // An edit of the pool may fix a configuration that the provider refused.
            if let Some(view) = snapshot
                .groups
                .get_mut(name)
                .filter(|_| std::mem::replace(&mut poller.generation, generation) != generation)
            {
                view.refusal.take_if(|(operation, _)| operation.is_none());
            }
            poller.interval = interval;
            poller.answered = poller.answered.map(|answered| answered.min(now));
            pollers.insert(name.clone(), poller);
        }
        snapshot.groups.retain(|name, _| pollers.contains_key(name));
        self.pollers = pollers;
    }

    pub fn read_again(&mut self) {
        for poller in self.pollers.values_mut().filter(|poller| !poller.reads_offerings) {
            (poller.answered, poller.is_outdated) = (None, poller.call.is_some());
        }
    }

    pub fn next_read(&self) -> Option<Time> {
        self.pollers.values().filter_map(GroupPoller::next_read).min()
    }

    pub fn read_due(&mut self, now: Time, mut next_id: impl FnMut() -> RequestId, outbox: &mut Vec<Output>) {
        for poller in self.pollers.values_mut().filter(|poller| poller.next_read().is_some_and(|due| due <= now)) {
            let id = *poller.call.insert(next_id());
            outbox.push(match poller.reads_offerings {
                true => Output::Offerings(id, poller.group.clone()),
                false => Output::Provider(id, poller.group.clone(), GroupCall::Read),
            });
        }
    }

    /// The request for a change, unless the group is busy.
    pub fn change(&mut self, pool: &Symbol, id: RequestId, call: GroupCall, snapshot: &mut Snapshot) -> Option<Output> {
        let poller = self.pollers.get_mut(pool)?;
        if poller.call.is_some() {
            poller.wanted = true;
            return None;
        }
        poller.call = Some(id);
        snapshot.groups.entry(pool.clone()).or_default().busy = true;
        Some(Output::Provider(id, poller.group.clone(), call))
    }

    pub fn pool_of(&self, id: RequestId) -> Option<&Symbol> {
        self.pollers.iter().find(|(_, poller)| poller.call == Some(id)).map(|(pool, _)| pool)
    }

    /// Takes the group out of the reply. `step` is the requested change, or `None` for a read. Returns whether to plan
    /// again.
    pub fn reply(
        &mut self,
        id: RequestId,
        reply: &mut Reply,
        step: Option<&Step>,
        snapshot: &mut Snapshot,
        now: Time,
    ) -> bool {
        let Some((pool, poller)) = self.pollers.iter_mut().find(|(_, poller)| poller.call == Some(id)) else {
            return false;
        };
        let mut changed = !snapshot.groups.contains_key(pool);
        let view = snapshot.groups.entry(pool.clone()).or_default();
        // The group is set aside, because it is too large to copy for a comparison.
        let mut known = view.group.take();
        let before = view.clone();
        (poller.call, poller.answered, view.busy) =
            (None, (!std::mem::take(&mut poller.is_outdated)).then_some(now), false);
        match (reply, step) {
            (Reply::Offerings(catalogue), _) => (view.catalogue, view.error) = (Some(catalogue.clone()), None),
            (Reply::Group(group), _) => {
                let group = group.take().map(|group| *group);
                // An equal group is not taken, so that the planner's cache still shares the machines.
                if known != group {
                    changed |= known.take().zip(group.as_ref()).is_none_or(|(old, new)| !has_only_booted(old, new));
                    known = group;
                }
                view.error = None;
                view.refusal.take_if(|_| step.is_some());
            }
            (Reply::ProviderFailed(error), None) => view.error = Some(error.clone()),
            (Reply::ProviderFailed(error), Some(step)) => {
                match step {
                    Step::ResizeGroup { operation: Some(operation), .. }
                    | Step::DeleteMachine { operation, .. }
                    | Step::RebootMachine { operation, .. } => {
                        view.refusal = Some((Some(operation.clone()), error.clone()));
                    }
                    Step::ConfigureGroup { .. } => view.refusal = Some((None, error.clone())),
                    _ => {}
                }
                // A failed change may have happened in whole or in part. The group stays busy until it is read again.
                (view.busy, poller.answered) = (true, None);
            }
            _ => {}
        }
        changed |= before != *view;
        view.group = known;
        std::mem::take(&mut poller.wanted) || changed
    }
}
