//! A packing, stored with its launches, so that later plans need not find it again.
//!
//! A launch's layout gives each of its machines a *slot*. A new node claims one, and the pods meant for it tolerate it.

use std::{collections::BTreeMap, time::Duration};

use model::{Code, Filling, Operation, Phase, Pod, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::HostId;

use super::{
    demand::Batch,
    packer::{Packer, Share},
};
use crate::fleet::{Fleet, Member, PoolView};

/// How long after a launch has ended its nodes may still be claiming slots, or be reserved.
const LINGER: Duration = Duration::from_mins(5);

pub(crate) struct Slot<'a> {
    pub name: Symbol,
    pub pool: usize,
    /// `None` until its machine has a node.
    pub member: Option<HostId>,
    /// Whether its pods have yet to be evicted from the nodes that it replaces.
    pub is_for_swap: bool,
    pods: &'a BTreeMap<Symbol, u32>,
}

/// What a layout knows a pod by. Pods of one kind are nearly always of one shape.
fn kind_of(pod: &Pod) -> Symbol {
    let shape = &pod.shape;
    let labels = || {
        format!(
            "{:08x}",
            model::stable_hash(shape.labels.iter().flat_map(|(key, value)| [key.as_str(), value.as_str()])) as u32
        )
    };
    let owner = pod.owner.as_ref().map_or_else(labels, |owner| owner.name.to_string());
    format!("{}/{owner} {}m {}Mi", shape.namespace, shape.requests.cpu, shape.requests.memory >> 20).into()
}

impl Slot<'_> {
    pub fn is_out(&self, fleet: &Fleet<'_>) -> bool {
        self.member.is_none_or(|host| fleet.members[host].is_arriving())
    }
}

/// The slots whose nodes are not open to all pods yet.
pub(crate) fn survey<'a>(fleet: &Fleet<'a>) -> Vec<Slot<'a>> {
    (0..fleet.pools.len()).flat_map(|pool| of_pool(fleet, pool)).collect()
}

fn of_pool<'a>(fleet: &Fleet<'a>, pool: usize) -> Vec<Slot<'a>> {
    let view: &PoolView<'a> = &fleet.pools[pool];
    let stands = |launch: &&Operation| {
        let lingers = launch.status.phase == Phase::Succeeded && fleet.now.since(launch.status.since) < LINGER;
        !launch.spec.layout.is_empty() && (launch.is_open() || lingers)
    };
    let launches = Vec::from_iter(view.launches.iter().copied().filter(stands));
    let Some(since) = launches.first().map(|oldest| oldest.spec.started.whole_seconds()) else { return Vec::new() };
    let mut slots = Vec::from_iter(launches.iter().flat_map(|launch| {
        let id = model::stable_hash([launch.name.to_string(), launch.spec.started.whole_seconds().to_string()]) as u32;
        let machines = launch.spec.layout.iter().flat_map(|filling| (0..filling.nodes).map(|_| &filling.pods));
        let machines = machines.take(launch.count() as usize).enumerate();
        machines.map(move |(at, pods)| Slot {
            name: format!("{id:08x}-{at}").into(),
            pool,
            member: None,
            is_for_swap: launch.spec.cause == Code::Consolidated,
            pods,
        })
    }));

    let is_closed = |member: &Member<'_>| member.is_arriving() || member.is_reserved() || member.node.state.is_none();
    let mut new =
        Vec::from_iter(view.members.iter().copied().filter(|&host| fleet.members[host].node.meta.created >= since));
    new.sort_by_key(|&host| (!fleet.members[host].has_arrived, fleet.members[host].node.meta.created));
    let mut open: FxHashMap<Symbol, usize> =
        slots.iter().enumerate().map(|(at, slot)| (slot.name.clone(), at)).collect();
    // Two nodes can come to claim one slot, and then the later claims anew.
    new.retain(|&host| {
        let member = &fleet.members[host];
        let claimed = member.node.state.as_ref().and_then(|state| open.remove(state.slot.as_ref()?));
        claimed.map(|at| slots[at].member = Some(host)).is_none() && is_closed(member)
    });
    // Machines are alike, so those still out are put down to the newest launches.
    let unclaimed = Vec::from_iter((0..slots.len()).filter(|&at| slots[at].member.is_none()));
    let (stale, awaited) = unclaimed.split_at(unclaimed.len().saturating_sub(new.len() + view.expected as usize));
    awaited.iter().zip(new).for_each(|(&at, host)| slots[at].member = Some(host));
    let is_live = |(at, slot): &(usize, Slot<'_>)| {
        slot.member.map_or(stale.binary_search(at).is_err(), |host| slot.is_for_swap || is_closed(&fleet.members[host]))
    };
    slots.into_iter().enumerate().filter(is_live).map(|(_, slot)| slot).collect()
}

/// The slot that the pod was last given.
pub(crate) fn reservation<'a>(fleet: &Fleet<'a>, pod: &'a Pod) -> Option<&'a Symbol> {
    fleet.snapshot.reserving.get(&pod.key).or(pod.reservations.last())
}

/// What the slots are still waiting for, with positions among the slots as hosts. It withholds those pods.
pub(super) fn shares<'a>(fleet: &Fleet<'a>, slots: &[Slot<'_>], batches: &mut [Batch<'a>]) -> Vec<Share> {
    if slots.is_empty() {
        return Vec::new();
    }
    let positions: FxHashMap<&Symbol, usize> = slots.iter().enumerate().map(|(at, slot)| (&slot.name, at)).collect();
    let mut wanted = Vec::from_iter(
        slots.iter().map(|slot| FxHashMap::from_iter(slot.pods.iter().map(|(kind, pods)| (kind, *pods as usize)))),
    );
    let mut served = |slot: usize, kind: &Symbol| {
        wanted[slot].get_mut(kind).into_iter().for_each(|pods| *pods = pods.saturating_sub(1))
    };
    for (at, host) in slots.iter().enumerate().filter_map(|(at, slot)| Some((at, slot.member?))) {
        fleet.members[host].pods.iter().for_each(|pod| served(at, &kind_of(pod)));
    }
    let (mut shares, mut by_kind) = (Vec::new(), FxHashMap::<Symbol, Vec<usize>>::default());
    for (at, batch) in batches.iter_mut().enumerate() {
        let kind = kind_of(batch.pods[0]);
        for &slot in batch.pods.iter().filter_map(|pod| positions.get(reservation(fleet, pod)?)) {
            served(slot, &kind);
            shares.push(Share { batch: at, host: slot, pods: 1 });
            batch.withheld += 1;
        }
        by_kind.entry(kind).or_default().push(at);
    }
    for (at, slot) in slots.iter().enumerate() {
        for kind in slot.pods.keys() {
            let mut missing = wanted[at][kind];
            for &batch in by_kind.get(kind).into_iter().flatten() {
                let pods = missing.min(batches[batch].left());
                if pods > 0 && batches[batch].hostable[slot.pool] {
                    shares.push(Share { batch, host: at, pods });
                    (batches[batch].withheld, missing) = (batches[batch].withheld + pods, missing - pods);
                }
            }
        }
    }
    shares
}

/// By pool: what its new nodes are to hold, as far as a launch has room to say.
pub(super) fn layouts(packer: &Packer<'_, '_>, pools: usize) -> Vec<Vec<Filling>> {
    let mut loads: FxHashMap<HostId, (usize, BTreeMap<usize, u32>)> =
        packer.new_nodes().map(|(host, pool)| (host, (pool, BTreeMap::new()))).collect();
    for (batch, host) in &packer.log {
        loads.get_mut(host).into_iter().for_each(|(_, load)| *load.entry(*batch).or_default() += 1);
    }
    let mut alike = BTreeMap::<_, u32>::new();
    loads.into_values().filter(|(_, load)| !load.is_empty()).for_each(|load| *alike.entry(load).or_default() += 1);
    let (mut layouts, mut bytes, mut kinds) = (vec![Vec::new(); pools], vec![0; pools], FxHashMap::default());
    for ((pool, load), nodes) in alike {
        let mut pods = BTreeMap::new();
        for (batch, count) in load {
            let kind: &Symbol = kinds.entry(batch).or_insert_with(|| kind_of(packer.batches[batch].pods[0]));
            *pods.entry(kind.clone()).or_default() += count;
            bytes[pool] += kind.len() + 30;
        }
        layouts[pool].extend((bytes[pool] <= Operation::MAX_LAYOUT_BYTES).then_some(Filling { nodes, pods }));
    }
    layouts
}

/// Each pod that has its place in a slot, and that slot. A pod keeps the one that it has, where it can.
pub(super) fn tenants<'a>(
    fleet: &Fleet<'a>,
    packer: &Packer<'_, 'a>,
    slots: &[Slot<'_>],
    hosts: &[HostId],
) -> Vec<(&'a Pod, usize)> {
    let slot_of: FxHashMap<HostId, usize> = hosts.iter().enumerate().map(|(at, host)| (*host, at)).collect();
    let mut places: BTreeMap<usize, BTreeMap<&Symbol, Vec<usize>>> = BTreeMap::new();
    for (batch, slot) in packer.log.iter().filter_map(|(batch, host)| Some((*batch, *slot_of.get(host)?))) {
        places.entry(batch).or_default().entry(&slots[slot].name).or_default().push(slot);
    }
    let mut tenants = Vec::new();
    for (batch, mut places) in places {
        let mut rest = packer.batches[batch].pods.clone();
        rest.retain(|&pod| {
            let own = reservation(fleet, pod).and_then(|slot| places.get_mut(slot)?.pop());
            own.map(|slot| tenants.push((pod, slot))).is_none()
        });
        tenants.extend(rest.into_iter().zip(places.into_values().flatten()));
    }
    tenants
}

/// By kind of pod: a node for each place that the slots of swaps still have for it.
pub(super) fn vacancies(fleet: &Fleet<'_>, slots: &[Slot<'_>], tenants: &[(&Pod, usize)]) -> Vacancies {
    let mut vacancies = Vacancies::default();
    for (at, slot, host) in
        slots.iter().enumerate().filter_map(|(at, slot)| Some((at, slot, slot.member.filter(|_| slot.is_for_swap)?)))
    {
        let mut places = slot.pods.clone();
        for pod in
            fleet.members[host].pods.iter().chain(tenants.iter().filter(|(_, own)| *own == at).map(|(pod, _)| *pod))
        {
            places.entry(kind_of(pod)).and_modify(|pods| *pods = pods.saturating_sub(1));
        }
        vacancies.add(host, &places);
    }
    vacancies
}

#[derive(Clone, Default)]
pub(crate) struct Vacancies {
    by_kind: FxHashMap<Symbol, Vec<HostId>>,
    pub hosts: FxHashSet<HostId>,
}

impl Vacancies {
    pub fn add(&mut self, host: HostId, places: &BTreeMap<Symbol, u32>) {
        for (kind, pods) in places.iter().filter(|(_, pods)| **pods > 0) {
            self.hosts.insert(host);
            self.by_kind.entry(kind.clone()).or_default().extend(std::iter::repeat_n(host, *pods as usize));
        }
    }

    pub fn of(&mut self, pod: &Pod) -> Option<&mut Vec<HostId>> {
        if self.hosts.is_empty() { None } else { self.by_kind.get_mut(&kind_of(pod)) }
    }
}

/// The nodes among the slots.
pub(super) fn members(slots: &[Slot<'_>]) -> FxHashSet<HostId> {
    slots.iter().filter_map(|slot| slot.member).collect()
}
