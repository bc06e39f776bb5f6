//! Pools, machines and nodes, matched up and judged once for all the duties.

mod members;
mod pools;
mod size;
mod template;

use std::collections::BTreeMap;

pub(crate) use members::{Member, Standing};
use model::{
    Code, Kind, Machine, Money, OperationType, Pod, Reason, Resources, Settings, Snapshot, Symbol, Time, well_known,
};
pub(crate) use pools::{PoolView, deletes_nodes};
use rustc_hash::FxHashMap;
pub(crate) use template::offer;

use crate::{Pace, draft::Draft, history::RemovalHistory, pacing::Pacing, readiness, rivals::Rivals};

/// More than this many nodes, and a third of a zone or of the cluster, failing together have a shared cause.
const MASS_FAILURE_NODES: usize = 3;

pub(crate) struct Fleet<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub pace: Pace,
    pub now: Time,
    /// Those with a valid spec, by name.
    pub pools: Vec<PoolView<'a>>,
    /// Every node, by name.
    pub members: Vec<Member<'a>>,
    pub member_index: FxHashMap<&'a Symbol, usize>,
    pub rivals: Rivals<'a>,
    pub history: RemovalHistory<'a>,
    pub pacing: Pacing,
    /// Why nothing may be destroyed.
    pub halt: Option<Reason>,
    totals: std::cell::OnceCell<Totals>,
}

/// Every machine from its order until its deletion is confirmed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub nodes: u32,
    pub cpu: i64,
    pub memory: i64,
    pub cost: Money,
    pub unpriced: u32,
}

impl Totals {
    pub fn add(&mut self, capacity: &Resources, price: Option<Money>, count: i32) {
        self.nodes = self.nodes.saturating_add_signed(count);
        self.cpu = self.cpu.saturating_add(capacity.cpu.saturating_mul(count.into()));
        self.memory = self.memory.saturating_add(capacity.memory.saturating_mul(count.into()));
        match price {
            Some(price) => self.cost = self.cost + price * count.into(),
            None => self.unpriced = self.unpriced.saturating_add_signed(count),
        }
    }
}

impl<'a> Fleet<'a> {
    pub fn survey(snapshot: &'a Snapshot, settings: &'a Settings, pace: Pace, draft: &mut Draft) -> Self {
        let mut pools = pools::list(snapshot, settings, pace);
        let mut members: Vec<Member<'a>> =
            snapshot.nodes.values().map(|node| Member::new(node, snapshot.pods.on(&node.name))).collect();
        let member_index: FxHashMap<_, _> =
            members.iter().enumerate().map(|(at, member)| (&member.node.name, at)).collect();

        for operation in snapshot.operations.values().filter(|operation| operation.is_open()) {
            if let Some(&at) = operation.spec.node.as_ref().and_then(|node| member_index.get(node))
                && operation.spec.node_uid.as_ref() == Some(&members[at].node.meta.uid)
            {
                members[at].operation = Some(operation);
            }
        }
        assign(&mut members, &mut pools, pace);
        pools.iter_mut().for_each(|pool| pool.follow_schedule(draft));
        for member in &mut members {
            member.verdicts = readiness::judge(snapshot, member.node, draft);
            member.judge(member.pool.map(|pool| &pools[pool]), settings, draft);
        }
        for pool in &mut pools {
            pool.take_stock(snapshot, &members, settings, pace, draft);
        }
        let history = RemovalHistory::of(snapshot, settings, draft.now);
        let failing = failing_places(&members);
        let has_failed = |pool: &PoolView<'_>| {
            pool.group.is_some_and(|group| group.sold_out)
                || pool.spec.zone.as_ref().is_some_and(|zone| failing.contains_key(&Some(zone)))
        };
        // New machines there would probably fail too, so they are the last resort.
        for pool in pools.iter_mut().filter(|pool| has_failed(pool)) {
            pool.failures.last = Some(draft.now);
        }
        let halt = halt(snapshot, settings).or_else(|| failing.into_values().next_back());
        Self {
            snapshot,
            settings,
            pace,
            now: draft.now,
            pools,
            members,
            member_index,
            rivals: Rivals::of(snapshot, draft),
            pacing: Pacing::of(snapshot, settings, pace, draft),
            history,
            halt,
            totals: Default::default(),
        }
    }

    pub fn pool_index(&self, name: &Symbol) -> Option<usize> {
        self.pools.binary_search_by(|pool| pool.name().cmp(name)).ok()
    }

    pub fn pool(&self, name: &Symbol) -> Option<&PoolView<'a>> {
        self.pool_index(name).map(|at| &self.pools[at])
    }

    pub fn members_of<'f>(&'f self, pool: &'f PoolView<'a>) -> impl Iterator<Item = &'f Member<'a>> + Clone {
        pool.members.iter().map(|&at| &self.members[at])
    }

    pub fn pool_of(&self, member: &Member<'a>) -> Option<&PoolView<'a>> {
        member.pool.map(|pool| &self.pools[pool])
    }

    /// Why a pool by this name is not among `pools`.
    pub fn why_no_pool(&self, name: &Symbol) -> Reason {
        match self.snapshot.pools.get(name).map(|pool| &pool.spec) {
            Some(Err(problem)) => Reason::new(Code::InvalidSpec, format!("pool {name} is set aside: {problem}")),
            _ => Reason::new(Code::PoolDeleted, format!("there is no pool {name}")),
        }
    }

    /// Why no such operation may go on. Many nodes failing together does not stop the reboot of one that is down,
    /// nor what a user has asked for it by name.
    pub fn halt_of(&self, kind: OperationType, cause: Code, member: &Member<'_>) -> Option<Reason> {
        let is_exempt = (kind == OperationType::Reboot || cause == Code::Requested) && !member.node.ready;
        self.halt.clone().filter(|halt| !(is_exempt && halt.code == Code::MassFailure))
    }

    pub fn is_expendable(&self, pod: &Pod) -> bool {
        pod.shape.priority < self.settings.expendable_pods_priority_cutoff
    }

    pub fn has_expendables(&self) -> bool {
        self.snapshot.pods.lowest_priority() < self.settings.expendable_pods_priority_cutoff
    }

    pub fn totals(&self) -> Totals {
        self.totals.get_or_init(|| self.count_totals()).clone()
    }

    fn count_totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.members.iter().for_each(|member| totals.add(&member.node.capacity, member.price, 1));
        for pool in &self.pools {
            totals.add(&pool.template.capacity, pool.template.price, pool.without_node as i32);
        }
        for invalid in self.snapshot.pools.values().filter(|pool| pool.spec.is_err()) {
            totals.add(&Resources::default(), None, invalid.status.target.saturating_sub(invalid.status.nodes) as i32);
        }
        totals
    }
}

/// A node belongs to the pool whose group has its machine. Failing that, its labels say.
fn assign<'a>(members: &mut [Member<'a>], pools: &mut [PoolView<'a>], pace: Pace) {
    let mut machines: FxHashMap<_, (usize, &'a Machine)> =
        FxHashMap::with_capacity_and_hasher(members.len(), Default::default());
    for (at, pool) in pools.iter().enumerate().filter(|(_, pool)| !pool.is_duplicate()) {
        for machine in pool.group.iter().flat_map(|group| &group.machines) {
            machines.extend(machine.provider_id.as_ref().map(|id| (id, (at, machine))));
        }
    }
    // Two nodes with one ID: neither can be trusted to be the machine.
    let mut claims: FxHashMap<_, u32> = FxHashMap::with_capacity_and_hasher(members.len(), Default::default());
    members
        .iter()
        .filter_map(|member| member.node.provider_id.as_ref())
        .for_each(|id| *claims.entry(id).or_default() += 1);

    for (at, member) in members.iter_mut().enumerate() {
        let node = member.node;
        let matched = node.provider_id.as_ref().filter(|id| claims[id] == 1).and_then(|id| machines.get(id));
        let by_label =
            || pools.binary_search_by(|pool| Some(pool.name()).cmp(&node.labels.get(well_known::POOL_LABEL))).ok();
        let by_group = || {
            let group = node.foreign_pool.as_ref().filter(|_| pace == Pace::Preview)?;
            pools.iter().position(|pool| pool.spec.provider_group == *group)
        };
        member.machine = matched.map(|(_, machine)| *machine);
        member.pool = matched.map(|(pool, _)| *pool).or_else(by_label).or_else(by_group);
        if let Some(pool) = member.pool {
            pools[pool].members.push(at);
        }
    }
}

pub(crate) fn invalid_settings(snapshot: &Snapshot) -> Option<Reason> {
    let problem = snapshot.autoscaler.as_ref()?.settings.as_ref().err()?;
    Some(Reason::new(Code::InvalidSpec, format!("the Autoscaler is invalid: {problem}")))
}

fn halt(snapshot: &Snapshot, settings: &Settings) -> Option<Reason> {
    let stopped = || {
        let why = snapshot.pauses.values().next()?;
        let colon = if why.is_empty() { "" } else { ": " };
        Some(Reason::new(Code::Paused, format!("disruption is paused until `poolwright resume`{colon}{why}")))
    };
    let paused = || settings.paused.then(|| Reason::new(Code::Paused, "the Autoscaler is paused")).or_else(stopped);
    let incomplete = || {
        let kind = snapshot.incomplete.first()?;
        Some(Reason::new(Code::IncompleteView, format!("the list of {} may be out of date", kind.plural())))
    };
    // An unreadable pod with a known node holds only that node.
    let unreadable = || {
        let (id, (problem, _)) =
            snapshot.unreadable.iter().find(|(id, (_, node))| id.kind != Kind::Pod || node.is_none())?;
        Some(Reason::new(Code::IncompleteView, format!("{id} could not be read: {problem}")))
    };
    invalid_settings(snapshot).or_else(paused).or_else(incomplete).or_else(unreadable)
}

/// The zones in which nodes are failing together. `None` is the whole cluster.
fn failing_places<'a>(members: &[Member<'a>]) -> BTreeMap<Option<&'a Symbol>, Reason> {
    if members.iter().filter(|member| member.has_failed()).count() <= MASS_FAILURE_NODES {
        return BTreeMap::new();
    }
    let mut counts: BTreeMap<Option<&Symbol>, (usize, usize)> = BTreeMap::new();
    for member in members {
        for place in [None].into_iter().chain(member.node.zone().map(Some)) {
            let (failed, all) = counts.entry(place).or_default();
            *failed += usize::from(member.has_failed());
            *all += 1;
        }
    }
    counts.retain(|_, (failed, all)| *failed > MASS_FAILURE_NODES && *failed * 3 >= *all);
    let described = counts.into_iter().map(|(zone, (failed, all))| {
        let place = zone.map_or("the cluster".into(), |zone| format!("zone {zone}"));
        (zone, Reason::new(Code::MassFailure, format!("{failed} of {all} nodes in {place} are unhealthy")))
    });
    described.collect()
}
