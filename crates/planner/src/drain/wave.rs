//! How many pods consolidation may have on the move at once.
//!
//! A plan shows that they all fit, but the scheduler chooses for itself, and in a full cluster a small pod can take the
//! only room for a large one. So the largest go first, and only so many together that each has room however they land.

use std::cmp::Reverse;

use model::{Code, Key, Phase, Pod, Reason, Resources};
use rustc_hash::FxHashSet;

use crate::{
    blockers,
    budgets::is_going,
    disruption::Disruptor,
    fleet::{Fleet, Member},
    motive::evicts_to_save,
};

/// The pods that must wait.
#[derive(Default)]
pub(super) struct Wave<'a>(FxHashSet<&'a Key>);

/// Whether its controller has yet to make the pod that takes its place.
fn lacks_replacement(fleet: &Fleet<'_>, pod: &Pod) -> bool {
    let snapshot = fleet.snapshot;
    let wanted =
        pod.controller().and_then(|id| snapshot.controllers.get(&id)).map_or(0, |controller| controller.replicas);
    let siblings = pod.owner.iter().flat_map(|owner| snapshot.pods.of_owner(&pod.key.namespace, owner));
    siblings.filter(|sibling| !is_going(snapshot, sibling)).count() < wanted as usize
}

impl<'a> Wave<'a> {
    /// Before any drain's pods have been given a place.
    pub fn next(disruptor: &mut Disruptor<'_, 'a>) -> Self {
        let Disruptor { fleet, world, budgets, .. } = disruptor;
        let is_emptied = |member: &&Member<'a>| {
            let since = member.node.state.as_ref().and_then(|state| state.removing_since);
            since.is_some_and(|since| since + fleet.settings.drain_delay_after_taint <= fleet.now)
                && member
                    .operation
                    .is_some_and(|drain| drain.status.phase == Phase::Draining && evicts_to_save(drain.spec.cause))
        };
        let members = fleet.members.iter().filter(|_| fleet.settings.consolidation).filter(is_emptied);
        let pods = members.flat_map(|member| member.pods.iter()).filter(|pod| blockers::holds_node(pod, fleet.now));
        let (mut waiting, mut moving): (Vec<&Pod>, Vec<&Pod>) =
            pods.partition(|pod| blockers::needs_new_place(fleet, pod, fleet.now));
        if waiting.is_empty() {
            return Self::default();
        }
        moving.retain(|pod| is_going(fleet.snapshot, pod) && lacks_replacement(fleet, pod));
        let untried = |pod: &&Pod| !pod.unschedulable && !pod.gated && pod.shape.unmodelled.is_none();
        let on_their_way = moving.len() + fleet.snapshot.pods.pending().filter(untried).count();

        let mut largest = Resources { pods: 1, ..Resources::default() };
        for (name, amount) in waiting.iter().chain(&moving).flat_map(|pod| pod.shape.requests.iter()) {
            largest.set(name, largest.get(name).max(amount));
        }
        let (usable, mut size, mut seen) = (world.usable(fleet), waiting.len() + on_their_way, FxHashSet::default());
        for pod in waiting.iter().chain(&moving).filter(|pod| seen.insert(&pod.shape)) {
            let occupant = world.cluster.replacement(pod);
            let probe = world.cluster.probe(&occupant);
            let fitting = Vec::from_iter(usable.iter().rev().copied().filter(|&host| probe.fits(host)).take(size));
            // It takes this many other pods to fill all the nodes that it fits on.
            let arrivals = |&host: &usize| {
                let copies = largest.iter().map(|(name, amount)| world.cluster.free(host).get(name) / amount).min();
                copies
                    .filter(|_| pod.shape.anti_affinity.is_empty() && pod.shape.host_ports.is_empty())
                    .unwrap_or(1)
                    .max(1) as usize
            };
            size = size.min(fitting.iter().map(arrivals).fold(0, usize::saturating_add).max(1));
        }
        waiting.sort_by_key(|pod| Reverse(pod.shape.requests.bulk()));
        // One that must wait anyway takes no other's turn.
        let broken_before = fleet.now - fleet.settings.max_drain_stall;
        waiting
            .retain(|pod| budgets.is_spent(pod).or_else(|| budgets.awaits_replacements(pod, broken_before)).is_none());
        Self(waiting.into_iter().skip(size.saturating_sub(on_their_way)).map(|pod| &pod.key).collect())
    }

    pub fn objection(&self, pod: &Pod) -> Option<Reason> {
        self.0
            .contains(&pod.key)
            .then(|| Reason::new(Code::WaitingForScheduler, "room is tight, so its pods move a few at a time"))
    }
}
