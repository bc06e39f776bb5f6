//! Works out which launch made a machine that has no node. A failed launch may write off only its own machines.

use std::time::Duration;

use model::{Code, Group, Machine, MachineState, Operation, Phase, PodRole, Reason, Symbol, Time};
use rustc_hash::FxHashSet;

use crate::state::{history::BREAKER, node::StateNode, pool::PoolState, state_nodes::StateNodes};

/// How far the provider's clock may be from ours.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_mins(1);

fn digest(machine: &Machine) -> String {
    format!("{:08x}", model::stable_hash([machine.id.as_str()]) as u32)
}

/// Digests of the group's machines that have no creation time. A new launch stores them to recognise its own machines.
pub(crate) fn earlier_machines(group: &Group) -> String {
    let mut digests =
        Vec::from_iter(group.machines.iter().filter(|machine| machine.created.is_none()).map(|own| digest(own)));
    digests.sort();
    digests.concat()
}

fn was_there_before(machine: &Machine, launch: &Operation) -> bool {
    let (digests, _) = launch.spec.earlier_machines.as_deref().unwrap_or_default().as_bytes().as_chunks::<8>();
    let own = digest(machine);
    digests.binary_search_by(|known| known.as_slice().cmp(own.as_bytes())).is_ok()
}

pub(crate) fn was_ordered_by(machine: &Machine, launch: &Operation) -> bool {
    match machine.created {
        _ if machine.token.is_some() => machine.token.as_ref() == Some(&launch.meta.uid),
        Some(created) => {
            created + CLOCK_SKEW >= launch.spec.started
                && (launch.is_open() || created <= launch.status.since + CLOCK_SKEW)
        }
        None if launch.is_open() => !was_there_before(machine, launch),
        None => launch.status.machines.contains(&machine.id),
    }
}

impl<'a> PoolState<'a> {
    fn launch_of(&self, machine: &Machine) -> Option<&'a Operation> {
        self.launches.iter().copied().rfind(|launch| was_ordered_by(machine, launch))
    }

    /// Only the latest launch counts, because some providers reuse the ID of a machine that was never created.
    fn is_latest_launch_of(&self, machine: &Machine, launch: &Operation) -> bool {
        self.launch_of(machine).is_some_and(|own| own.name == launch.name)
    }

    /// When the machine was ordered. `None` if it has no creation time and matches no launch.
    pub fn ordered_at(&self, machine: &Machine) -> Option<Time> {
        machine.created.or_else(|| Some(self.launch_of(machine)?.spec.started))
    }

    /// The machines that a failed launch records as its own. Empty if more machines match than the launch ordered.
    pub fn machines_of(&self, launch: &Operation) -> Vec<Symbol> {
        let is_own = |machine: &&&Machine| machine.created.is_none() && self.is_latest_launch_of(machine, launch);
        let own = Vec::from_iter(
            self.booting.iter().chain(&self.unregistered).filter(is_own).map(|machine| machine.id.clone()),
        );
        let is_certain = launch.spec.earlier_machines.is_some() && own.len() <= launch.count() as usize;
        own.into_iter().filter(|_| is_certain).take(Operation::MAX_MACHINES).collect()
    }

    /// Stops the pool from growing while unregistered machines pile up. They cannot be deleted while some node matches
    /// no machine, so if they run no pod, every retry would only add to them.
    pub fn stop_if_machines_pile_up(&mut self, all: &StateNodes<'a>) {
        let since_the_last_success =
            self.launches.iter().rev().take_while(|launch| launch.status.phase != Phase::Succeeded);
        let timed_out = since_the_last_success.filter(|launch| {
            launch.status.code == Code::NeverJoined && launch.spec.pool_generation == self.pool.meta.generation
        });
        if timed_out.count() < BREAKER {
            return;
        }
        let may_be_one = |state_node: &&StateNode<'a>| {
            state_node.machine.is_none() && state_node.pods.iter().any(|pod| pod.role == PodRole::Ordinary)
        };
        let running = self.unregistered.iter().filter(|machine| machine.state == MachineState::Running).count();
        let idle = running.saturating_sub(all.iter().filter(may_be_one).count());
        if idle >= BREAKER {
            let message = format!(
                "{idle} of its machines match no node and run no pod, so the pool buys no more \
                 until they are deleted or the pool is edited"
            );
            self.failures.backoff = Some(Reason::new(Code::MachinesUnmatched, message));
        }
    }

    /// The unregistered machines whose launch has timed out.
    pub fn find_timed_out(&self) -> FxHashSet<&'a Symbol> {
        let launches =
            self.launches.iter().filter(|launch| matches!(launch.status.code, Code::NeverJoined | Code::NeverUsable));
        let (mut machines, mut ordered) = (FxHashSet::default(), 0);
        for launch in launches {
            let is_own = |machine: &&&Machine| match machine.created {
                Some(_) => was_ordered_by(machine, launch),
                None => self.is_latest_launch_of(machine, launch),
            };
            let own = Vec::from_iter(self.unregistered.iter().filter(is_own));
            ordered += if own.is_empty() { 0 } else { launch.count() as usize };
            machines.extend(own.into_iter().map(|machine| &machine.id));
        }
        if machines.len() <= ordered { machines } else { FxHashSet::default() }
    }
}
