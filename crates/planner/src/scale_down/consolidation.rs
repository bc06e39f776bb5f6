//! Replacing nodes whose pods fit nowhere else by one that is cheaper, or of a preferred pool.
//!
//! This only buys the new node, and keeps the old ones' timers running meanwhile. Once it is usable, their pods fit
//! elsewhere and they go as any unneeded node does, under the same checks.

use std::collections::BTreeMap;

use model::{Code, Expander, Money, Operation, OperationType, Pod, Reason, Resources, Sizing, Symbol, some_of};
use scheduling::HostId;

use super::{Floors, candidates::Candidate, delay};
use crate::{
    Pace, blockers,
    disruption::{Disruptor, Intent},
    draft::Draft,
    fleet::{Fleet, Member, Standing},
    launch,
    scale_up::{Order, Room},
};

/// The most nodes that one node replaces, and how many are considered for that.
const LARGEST_GROUP: usize = 8;
const COMPANIONS: usize = 30;
/// How many swaps one plan checks against the placement rules.
const TRIALS: usize = 300;

/// A candidate whose pods fit on no other node.
pub(super) struct Stranded<'a> {
    pub candidate: Candidate<'a>,
    /// Why it stays.
    pub reason: Reason,
    /// Whether its timer runs.
    pub is_unneeded: bool,
}

struct Swap {
    pool: usize,
    /// Positions among the stranded.
    group: Vec<usize>,
    saving: Money,
}

fn has_volumes<'p>(fleet: &Fleet<'_>, mut pods: impl Iterator<Item = &'p Pod>) -> Option<Reason> {
    let pod = pods.find(|pod| !pod.claims.is_empty()).filter(|_| !fleet.settings.moves_pods_with_volumes)?;
    Some(Reason::new(Code::HasVolumes, format!("{} has a volume, and movePodsWithVolumes is off", pod.key)))
}

fn is_worth_it(fleet: &Fleet<'_>, saving: Money, evictions: usize) -> bool {
    saving > Money(0) && saving >= fleet.settings.min_saving_per_eviction * evictions as i64
}

/// Why a node that is well used is not removed, even if its pods fit elsewhere. One without a price is worth removing.
pub(super) fn objection<'p>(
    fleet: &Fleet<'_>,
    member: &Member<'_>,
    pods: impl Iterator<Item = &'p Pod> + Clone,
) -> Option<Reason> {
    has_volumes(fleet, pods.clone()).or_else(|| {
        let evictions = pods.count();
        let price = member.price.filter(|price| !is_worth_it(fleet, *price, evictions))?;
        let message =
            format!("{price} an hour for {} is below minSavingPerEviction", model::counted(evictions, "eviction"));
        Some(Reason::new(Code::SavingTooSmall, message))
    })
}

struct Search<'s, 'f, 'a> {
    fleet: &'f Fleet<'a>,
    disruptor: &'s mut Disruptor<'f, 'a>,
    floors: &'s mut Floors,
    stranded: &'s mut [Stranded<'a>],
    /// By stranded node: what its pods request, while it may still be replaced.
    loads: Vec<Option<Resources>>,
    /// The usable nodes that stay, and what is free on them.
    holes: Vec<HostId>,
    room_in_holes: Resources,
    trials: usize,
}

pub(super) fn plan<'a>(
    disruptor: &mut Disruptor<'_, 'a>,
    floors: &mut Floors,
    stranded: &mut [Stranded<'a>],
    draft: &mut Draft,
) {
    let fleet = disruptor.fleet;
    let loads = stranded.iter().map(|Stranded { candidate, .. }| {
        let (member, mut load) = (&fleet.members[candidate.host], Resources::default());
        let moving = candidate.pods.iter().filter(|pod| blockers::needs_new_place(fleet, pod, draft.now));
        moving.for_each(|pod| load.add(&pod.shape.requests, 1));
        let may_move = member.standing == Standing::Usable
            && member.price.is_some()
            && !disruptor.world.promised[candidate.host]
            && has_volumes(fleet, candidate.pods.iter().copied()).is_none()
            && candidate.pods.iter().all(|pod| pod.safe_to_evict != Some(model::SafeToEvict::OnCompletion));
        may_move.then_some(load)
    });
    let loads = loads.collect();
    let (mut holes, mut room_in_holes) = (disruptor.world.usable(fleet), Resources::default());
    holes.retain(|&host| fleet.members[host].operation.is_none());
    holes.iter().for_each(|&host| room_in_holes.add(disruptor.world.cluster.free(host), 1));
    let mut search = Search { fleet, disruptor, floors, stranded, loads, holes, room_in_holes, trials: 0 };
    search.await_new_nodes();
    if !draft.plan.launches.is_empty() || fleet.history.swapped_in_vain {
        return;
    }
    let (most, mut swaps) = (search.most_nodes(), Vec::<Swap>::new());
    for first in 0..search.stranded.len() {
        if search.trials >= TRIALS || swaps.iter().map(|swap| swap.group.len()).sum::<usize>() >= most {
            break;
        }
        swaps.extend(search.options(first).into_iter().find(|swap| search.try_swap(swap)));
    }
    search.order(swaps, draft);
}

impl<'a> Search<'_, '_, 'a> {
    fn member(&self, at: usize) -> &Member<'a> {
        &self.fleet.members[self.stranded[at].candidate.host]
    }

    /// A round buys for no more nodes than may be drained at once, so that few machines are paid for twice.
    fn most_nodes(&self) -> usize {
        match self.fleet.pace {
            Pace::Preview => usize::MAX,
            Pace::Live => self.fleet.settings.disruption_budget.of(self.fleet.members.len() as u32).max(1) as usize,
        }
    }

    fn keep(&mut self, at: usize, reason: Reason) {
        (self.stranded[at].reason, self.stranded[at].is_unneeded, self.loads[at]) = (reason, true, None);
    }

    /// One round at a time.
    fn await_new_nodes(&mut self) {
        let fleet = self.fleet;
        let is_swap = |launch: &&Operation| launch.is_open() && launch.spec.cause == Code::Consolidated;
        if !fleet.pools.iter().any(|pool| pool.launches.iter().any(is_swap)) {
            return;
        }

        for at in 0..self.stranded.len() {
            if self.member(at).node.unneeded_since().is_some() {
                self.keep(at, Reason::new(Code::WaitingForNewNode, "its replacement is on its way"));
            }
        }
        self.loads.fill(None);
    }

    /// Only where the expanders put priorities before prices.
    fn preference(&self, pool: usize) -> i32 {
        let is_ranked = self.fleet.settings.expanders.first() == Some(&Expander::Priority);
        if is_ranked { self.fleet.pools[pool].spec.priority } else { 0 }
    }

    /// For each pool, the groups around `first` that its new node has room for. The best first.
    fn options(&self, first: usize) -> Vec<Swap> {
        let (fleet, Some(own_load)) = (self.fleet, &self.loads[first]) else { return Vec::new() };
        let (room, zone) = (Room::after(fleet, &self.disruptor.world.added), self.member(first).node.zone());
        let near = (first + 1..self.stranded.len())
            .filter(|&at| self.loads[at].is_some() && self.member(at).node.zone() == zone);
        let near = Vec::from_iter(near.take(COMPANIONS));
        let rank = |at: usize| self.preference(self.stranded[at].candidate.pool);
        let groups = fleet.pools.iter().enumerate().filter_map(|(pool, view)| {
            let is_open = view.spec.sizing != Sizing::Fixed
                && view.template.is_known()
                && view.failures.last != Some(fleet.now)
                && !view.failures.tripped
                && room.can_add(pool)
                && self.preference(pool) >= rank(first);
            let (price, mut free) = (view.template.price.filter(|_| is_open)?, view.template.room());
            let mut with_holes = free.clone();
            with_holes.add(&self.room_in_holes, 1);
            with_holes.covers(own_load).then(|| free.add(own_load, -1))?;
            let mut group = vec![first];
            for (at, load) in near.iter().filter_map(|&at| Some((at, self.loads[at].as_ref()?))) {
                if group.len() < LARGEST_GROUP && rank(at) <= self.preference(pool) && free.covers(load) {
                    free.add(load, -1);
                    group.push(at);
                }
            }
            Some((pool, price, group))
        });
        // A smaller group may pass where the whole breaks a rule.
        let parts = groups
            .flat_map(|(pool, price, group)| (1..=group.len()).map(move |size| (pool, price, group[..size].to_vec())));
        let swaps = parts.filter_map(|(pool, price, group)| {
            let saving = group.iter().filter_map(|&at| self.member(at).price).sum::<Money>() + price * -1;
            let evictions = group.iter().map(|&at| self.stranded[at].candidate.pods.len()).sum();
            let is_better = self.preference(pool) > rank(first) || is_worth_it(fleet, saving, evictions);
            is_better.then_some(Swap { pool, group, saving })
        });
        let mut swaps = Vec::from_iter(swaps);
        swaps.sort_by_key(|swap| {
            let stays_in_zone = fleet.pools[swap.pool].spec.zone.as_ref() == zone;
            std::cmp::Reverse((self.preference(swap.pool), swap.saving, stays_in_zone))
        });
        swaps
    }

    /// The new node must take every pod of a group by itself. Then, wherever the scheduler puts some, the others still
    /// have room. A single node's pods fill it from the largest down, as in the drain, and the rest may go elsewhere.
    fn try_swap(&mut self, swap: &Swap) -> bool {
        self.trials += 1;
        let (fleet, world, mut floors) = (self.fleet, &mut self.disruptor.world, self.floors.clone());
        let (coming, new) = (world.coming.len(), world.add_node(fleet, swap.pool));
        world.forget_hints();
        let destinations = [&[new][..], if swap.group.len() == 1 { &self.holes[..] } else { &[] }].concat();
        let mut moved: Vec<(HostId, _)> = Vec::new();
        for candidate in swap.group.iter().map(|&at| &self.stranded[at].candidate) {
            let moves = |pod: &Pod| blockers::needs_new_place(fleet, pod, fleet.now);
            let allowed = floors.cause(fleet, candidate).ok().filter(|_| !world.promised[candidate.host]);
            let Some(moves) = allowed.and_then(|_| world.relocate(candidate.host, moves, &destinations, true).ok())
            else {
                moved.into_iter().for_each(|(host, moves)| world.move_back(host, moves));
                world.keep_coming(fleet, coming);
                return false;
            };
            floors.remove(&fleet.members[candidate.host], candidate.pool);
            moved.push((candidate.host, moves));
        }
        *self.floors = floors;
        swap.group.iter().for_each(|&at| self.loads[at] = None);
        true
    }

    fn intent(&self, at: usize, swap: &Swap) -> Intent {
        let Candidate { host, pool, .. } = self.stranded[at].candidate;
        let why = if self.preference(swap.pool) > self.preference(pool) { "is preferred" } else { "costs less" };
        let message = format!("a node of {} {why}, and would take its pods", self.fleet.pools[swap.pool].name());
        Intent::new(host, pool, OperationType::Remove, Reason::new(Code::Consolidated, message))
    }

    /// Why its machine is not bought yet. Nothing is bought for a drain that could not start.
    fn wait(&self, swap: &Swap, draft: &mut Draft) -> Option<Reason> {
        let (fleet, pool) = (self.fleet, &self.fleet.pools[swap.pool]);
        let own = swap.group.iter().find_map(|&at| {
            delay(fleet, &self.stranded[at].candidate, Code::Consolidated, draft)
                .or_else(|| self.disruptor.delay(&self.intent(at, swap), draft))
        });
        let is_steady = draft.plan.removals.is_empty()
            && draft.plan.replacements.is_empty()
            && !fleet.snapshot.operations.values().any(Operation::is_open)
            && launch::may_order(pool);
        own.or_else(|| {
            (!is_steady && fleet.pace == Pace::Live)
                .then(|| Reason::new(Code::WaitingForProvider, "other nodes are being added or removed first"))
        })
    }

    fn order(&mut self, swaps: Vec<Swap>, draft: &mut Draft) {
        let (fleet, mut orders) = (self.fleet, BTreeMap::<usize, (u32, Vec<&Symbol>)>::new());
        for swap in swaps {
            let wait = self.wait(&swap, draft);
            for &at in &swap.group {
                let intent = self.intent(at, &swap);
                let reason = wait.as_ref().map_or(intent.cause.clone(), |wait| {
                    Reason::new(wait.code, format!("{}; {}", intent.cause.message, wait.message))
                });
                self.keep(at, reason);
                if wait.is_none() && fleet.pace == Pace::Preview {
                    self.disruptor.start(intent, draft);
                }
            }
            if wait.is_none() {
                let (nodes, old) = orders.entry(swap.pool).or_default();
                *nodes += 1;
                old.extend(swap.group.iter().map(|&at| &fleet.members[self.stranded[at].candidate.host].node.name));
            }
        }
        for (pool, (nodes, old)) in orders {
            let reason = Reason::new(Code::Consolidated, format!("to take the place of {}", some_of(&old, 3)));
            launch::start(&fleet.pools[pool], &Order { nodes, ..Order::default() }, reason, Vec::new(), draft);
        }
    }
}
