//! The cluster state: every pool and node, which pool each node belongs to, and whether disruption is halted.

use std::cell::{Cell, OnceCell};

use model::{
    Capability, CapacityType, Code, Expander, Kind, Money, ObjectRef, Operation, OperationType, Pod, Reason, Resources,
    Settings, Sizing, Snapshot, Symbol, Time,
};

use crate::{
    bin_packing::solutions::Solutions,
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::{
        cache::NodeCache,
        conflicts::Conflicts,
        flexible::{concentration, groups, shortages},
        history::RemovalHistory,
        learned,
        local_data::LocalData,
        mass_failure,
        node::{NodePhase, StateNode},
        pool::PoolState,
        pool_config,
        rate_limit::ScaleUpRateLimit,
        rollouts::Rollouts,
        state_nodes::StateNodes,
    },
};

pub(crate) fn settings_of(snapshot: &Snapshot) -> Settings {
    let mut settings = snapshot.settings().cloned().unwrap_or_default();
    // Flexible pools overlap by design, so their priority counts without being asked for.
    if snapshot.flexible_pools().any(|(_, spec, _)| spec.priority != 0)
        && !settings.expanders.contains(&Expander::Priority)
    {
        settings.expanders.insert(0, Expander::Priority);
    }
    let specs = || snapshot.pools.values().filter_map(|pool| pool.spec.as_ref().ok());
    settings.consolidation |= specs().any(|spec| spec.karpenter.is_some()) && specs().all(|spec| spec.is_inferred());
    // AWS gives its prices in dollars. Unless the user has written a price, there is no other.
    let has_own_prices = !settings.node_types.is_empty() || specs().any(|spec| spec.hourly_price.is_some());
    if !has_own_prices && specs().any(|spec| spec.provider == Some(model::Provider::Aws)) {
        settings.currency = "USD".into();
    }
    settings
}

/// How long the scheduler gets to bind a pod after preempting other pods for it.
const BINDING_WAIT: std::time::Duration = std::time::Duration::from_mins(2);

pub(crate) struct ClusterState<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub mode: PlanMode,
    pub now: Time,
    /// The NodePools with a valid spec, sorted by name, followed by the groups of the flexible ones.
    pub pools: Vec<PoolState<'a>>,
    node_pools: usize,
    /// Every node, sorted by name.
    pub nodes: StateNodes<'a>,
    pub solutions: Option<&'a Solutions>,
    not_at_rest: Vec<usize>,
    pub conflicts: Conflicts<'a>,
    pub history: RemovalHistory<'a>,
    pub rate_limit: ScaleUpRateLimit,
    /// Why all disruption is halted.
    pub halt: Option<Reason>,
    totals: OnceCell<Totals>,
    local_data: OnceCell<LocalData>,
    rollouts: OnceCell<Rollouts>,
    cost_per_pod: OnceCell<f64>,
    load_changed: OnceCell<Option<Time>>,
    /// The first time at which a saving that this plan put off, because the load is changing, becomes worth it.
    pub next_saving: Cell<Option<Time>>,
}

/// Sums over all machines. A machine counts from its order until its deletion is confirmed.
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

impl<'a> ClusterState<'a> {
    /// With `seeks_savings`, the state also has what is needed to look for better nodes for running pods.
    pub fn new(
        snapshot: &'a Snapshot,
        settings: &'a Settings,
        mode: PlanMode,
        seeks_savings: bool,
        builder: &mut PlanBuilder,
    ) -> Self {
        Self::with_cache(snapshot, settings, mode, seeks_savings, None, builder)
    }

    /// Without a cache, no node is marked as being at rest.
    pub fn with_cache(
        snapshot: &'a Snapshot,
        settings: &'a Settings,
        mode: PlanMode,
        seeks_savings: bool,
        cache: Option<(&'a mut NodeCache, &'a Solutions)>,
        builder: &mut PlanBuilder,
    ) -> Self {
        let configs = pool_config::list(snapshot, settings, mode, builder).into_iter().enumerate();
        let mut pools = Vec::from_iter(configs.map(|(at, config)| PoolState::new(config, at)));
        let (node_pools, (cache, solutions)) = (pools.len(), cache.unzip());
        groups::add_those_in_use(&mut pools, snapshot, settings);
        pools[..node_pools].iter_mut().for_each(|pool| pool.follow_schedule(builder));
        let mut state_nodes = StateNodes::survey((snapshot, settings, mode), (&mut pools, node_pools), cache, builder);
        learned::complete_templates(&mut pools, 0, &state_nodes, snapshot, settings, builder.now);
        for at in 0..pools.len() {
            PoolState::count_machines_of(&mut pools, at, snapshot, &state_nodes, settings, builder);
            pools[at].find_gone_machines(&mut state_nodes, settings, builder);
        }
        for at in 0..node_pools {
            PoolState::take_stock(&mut pools, at, snapshot, &mut state_nodes, settings, mode, builder);
        }
        if seeks_savings
            || snapshot.operations.values().any(|own| own.is_open() && own.spec.cause == Code::SpotConcentration)
        {
            concentration::mark(&mut state_nodes, &pools, snapshot);
        }
        let not_at_rest = Vec::from_iter((0..state_nodes.len()).filter(|&at| state_nodes.unless_at_rest(at).is_some()));
        let history = RemovalHistory::of(snapshot, settings, builder);
        let failing = mass_failure::failing_places(&state_nodes, &pools, builder);
        let failing_zones = Vec::from_iter(failing.keys().flatten().copied());
        let halt = halt(snapshot, settings).or_else(|| failing.into_values().next_back());
        let mut cluster_state = Self {
            snapshot,
            node_pools,
            settings,
            mode,
            now: builder.now,
            pools,
            nodes: state_nodes,
            solutions,

            not_at_rest,
            conflicts: Conflicts::of(snapshot, builder),
            rate_limit: ScaleUpRateLimit::of(snapshot, settings, mode, builder),
            history,
            halt,
            totals: OnceCell::new(),
            local_data: OnceCell::new(),
            rollouts: OnceCell::new(),
            cost_per_pod: OnceCell::new(),
            load_changed: OnceCell::new(),
            next_saving: Cell::new(None),
        };
        cluster_state.add_shortlisted_groups(seeks_savings, builder);
        PoolState::inherit(&mut cluster_state.pools, builder);
        // New machines in these groups would probably fail too, so the groups are tried last.
        for pool in cluster_state.pools.iter_mut().filter(|pool| !pool.is_flexible()) {
            if pool.group.is_some_and(|group| group.sold_out)
                || pool.spec.zone.as_ref().is_some_and(|zone| failing_zones.contains(&zone))
                || (pool.parent.is_none() && shortages::was_reclaimed(pool, snapshot, builder))
            {
                pool.failures.last = Some(builder.now);
            }
        }
        cluster_state
    }

    /// The NodePools, each with its position.
    pub fn node_pools(&self) -> impl Iterator<Item = (usize, &PoolState<'a>)> + Clone {
        self.pools[..self.node_pools].iter().enumerate()
    }

    /// Whatever has one kind of machine: the fixed pools, and the groups of the flexible ones.
    pub fn groups(&self) -> impl Iterator<Item = (usize, &PoolState<'a>)> + Clone {
        self.pools.iter().enumerate().filter(|(_, pool)| !pool.is_flexible())
    }

    pub fn groups_of<'f>(&'f self, pool: &'f PoolState<'f>) -> impl Iterator<Item = &'f PoolState<'a>> + Clone {
        pool.groups.iter().map(|&at| &self.pools[at])
    }

    pub fn node_pool(&self, group: &PoolState<'_>) -> &PoolState<'a> {
        &self.pools[group.owner]
    }

    pub fn group_of(&self, operation: &Operation) -> Option<usize> {
        let pool = self.pool(&operation.spec.pool)?;
        pool.groups.iter().copied().find(|&at| self.pools[at].is_subject_of(operation))
    }

    /// The group that buys the replacement of a node of this group.
    pub fn replacement_group(&self, at: usize) -> usize {
        self.pools[at].substitute.unwrap_or(at)
    }

    pub fn launches(&self) -> impl Iterator<Item = &&'a Operation> + Clone {
        self.node_pools().flat_map(|(_, pool)| &pool.launches)
    }

    /// The group itself, if a workload must not have all its replicas in it.
    pub fn spot_offering(&self, group: Option<usize>) -> Option<usize> {
        group.filter(|&at| self.pools[at].diversifies())
    }

    /// Whether a well-used node may be replaced to save money. An on-demand node returns to spot even without
    /// `consolidation`.
    pub fn consolidates(&self, state_node: &StateNode<'_>) -> bool {
        let may_be_spot = |group: &PoolState<'_>| {
            !group.is_spot() && group.flexible().is_some_and(|own| own.accepts(CapacityType::Spot))
        };
        self.settings.consolidation
            || self.is_karpenters(state_node)
            || state_node.pool.is_some_and(|at| may_be_spot(&self.pools[at]))
    }

    /// Whether Karpenter owns the node, so that a preview follows Karpenter's rules of eviction.
    pub fn is_karpenters(&self, state_node: &StateNode<'_>) -> bool {
        state_node.pool.is_some_and(|at| self.pools[at].spec.karpenter.is_some())
    }

    pub fn pool_index(&self, name: &Symbol) -> Option<usize> {
        self.pools[..self.node_pools].binary_search_by(|pool| pool.name().cmp(name)).ok()
    }

    pub fn pool(&self, name: &Symbol) -> Option<&PoolState<'a>> {
        self.pool_index(name).map(|at| &self.pools[at])
    }

    pub fn nodes_of<'f>(&'f self, pool: &'f PoolState<'f>) -> impl Iterator<Item = &'f StateNode<'a>> + Clone {
        pool.node_ids.iter().map(|&at| &self.nodes[at])
    }

    /// In a large cluster these are few, so a search for anything unusual starts here.
    pub fn not_at_rest(&self) -> impl Iterator<Item = (usize, &StateNode<'a>)> + Clone {
        self.not_at_rest.iter().map(|&node_id| (node_id, &self.nodes[node_id]))
    }

    pub fn not_at_rest_in<'f>(&'f self, pool: &'f PoolState<'f>) -> impl Iterator<Item = &'f StateNode<'a>> + Clone {
        self.nodes.not_at_rest(&pool.node_ids)
    }

    /// The pool's [samples](super::samples), each with the number of nodes that it stands for.
    pub fn samples_of<'f>(&'f self, pool: &'f PoolState<'f>) -> impl Iterator<Item = (&'f StateNode<'a>, u32)> + Clone {
        self.nodes.of_samples(&pool.samples)
    }

    /// The samples of the nodes that are machines.
    pub fn real_samples(&self) -> impl Iterator<Item = (&StateNode<'a>, u32)> {
        self.nodes.samples().filter(|(state_node, _)| !state_node.is_virtual())
    }

    pub fn real_nodes(&self) -> u32 {
        self.real_samples().map(|(_, nodes)| nodes).sum()
    }

    pub fn pool_of(&self, state_node: &StateNode<'_>) -> Option<&PoolState<'a>> {
        state_node.pool.map(|pool| &self.pools[pool])
    }

    /// Why a pool by this name is not among `pools`.
    pub fn why_no_pool(&self, name: &Symbol) -> Reason {
        match self.snapshot.pools.get(name).map(|pool| &pool.spec) {
            Some(Err(problem)) => Reason::new(Code::InvalidSpec, format!("pool {name} is set aside: {problem}")),
            _ => Reason::new(Code::PoolDeleted, format!("there is no pool {name}")),
        }
    }

    /// Why this operation is halted. If the node is not Ready, a mass failure halts neither a reboot nor an operation
    /// that a user has requested for that node. It never halts the drain after an interruption notice.
    pub fn halt_of(&self, kind: OperationType, cause: Code, state_node: &StateNode<'_>) -> Option<Reason> {
        let is_exempt = cause == Code::Interrupted
            || ((kind == OperationType::Reboot || cause == Code::Requested) && !state_node.node.ready);
        self.halt.clone().filter(|halt| !(is_exempt && halt.code == Code::MassFailure))
    }

    pub fn is_expendable(&self, pod: &Pod) -> bool {
        pod.shape.priority < self.settings.expendable_pods_priority_cutoff
    }

    pub fn has_expendables(&self) -> bool {
        self.snapshot.pods.lowest_priority() < self.settings.expendable_pods_priority_cutoff
    }

    pub fn local_data(&self) -> &LocalData {
        self.local_data.get_or_init(|| LocalData::of(self.snapshot, &self.pools))
    }

    pub fn rollouts(&self) -> &Rollouts {
        self.rollouts.get_or_init(|| Rollouts::of(self.snapshot, self.now))
    }

    /// Until when a pod with a nominated node waits for the preempted pods on that node to stop.
    pub fn awaits_preemption_until(&self, pod: &Pod) -> Option<Time> {
        let state_node = &self.nodes[*self.nodes.index.get(pod.nominated_node.as_ref()?)?];
        let longest = self.settings.max_node_provision_time;
        let victims =
            state_node.pods.iter().filter(|other| state_node.node.ready && other.shape.priority < pod.shape.priority);
        // From 1.35 the scheduler also nominates a node while it binds the pod, and clears that if the binding fails.
        let mut free = state_node.node.allocatable.clone();
        free.add(&state_node.pods.requests, -1);
        let minor = self.snapshot.api_server_version.as_deref().and_then(model::minor_version);
        if minor >= Some(35) && state_node.node.ready && free.covers(&pod.shape.requests) {
            return Some(self.now + BINDING_WAIT);
        }
        let ends = victims
            .filter_map(|victim| Some(victim.stops_by? - victim.options.grace + victim.options.grace.min(longest)));
        Some(ends.fold(pod.created, Time::max) + BINDING_WAIT).filter(|until| self.now < *until)
    }

    pub fn totals(&self) -> Totals {
        self.totals.get_or_init(|| self.count_totals()).clone()
    }

    /// The hourly cost of all machines, divided among the pods that are not a DaemonSet's.
    pub fn cost_per_pod(&self) -> f64 {
        *self.cost_per_pod.get_or_init(|| {
            let pods: usize = self.nodes.iter().map(|state_node| state_node.pods.without_daemons()).sum();
            self.totals().cost.as_f64() / pods.max(1) as f64
        })
    }

    /// Since when the workloads of nine in ten replicas have kept their size. A few restless ones do not count.
    pub fn load_changed(&self) -> Option<Time> {
        *self.load_changed.get_or_init(|| {
            let Snapshot { scaled, controllers, .. } = self.snapshot;
            let replicas = |id: &ObjectRef| controllers.get(id).map_or(0, |own| u64::from(own.replicas));
            let with_pods = scaled.iter().filter(|(id, _)| id.kind != Kind::Deployment);
            let mut changes = Vec::from_iter(with_pods.map(|(id, time)| (*time, replicas(id))));
            changes.sort_unstable();
            let all = controllers.iter().filter(|(id, _)| id.kind != Kind::Deployment);
            let (all, mut later) = (all.map(|(_, own)| u64::from(own.replicas)).sum::<u64>(), 0);
            changes.into_iter().rev().find_map(|(time, replicas)| {
                later += replicas;
                (later * 10 > all).then_some(time)
            })
        })
    }

    fn count_totals(&self) -> Totals {
        let mut totals = Totals::default();
        // Until the provider has listed the group, a node whose machine is gone may stand in for a machine on order.
        let is_listed = |state_node: &StateNode<'a>| self.pool_of(state_node).is_some_and(|pool| pool.group.is_some());
        let existing = self.real_samples().filter(|(own, _)| !(own.machine_is_gone && is_listed(own)));
        existing.for_each(|(own, nodes)| totals.add(&own.node.capacity, own.price, nodes as i32));
        for (_, pool) in self.groups() {
            totals.add(&pool.template.capacity, pool.template.price, pool.without_node as i32);
        }
        for invalid in self.snapshot.pools.values().filter(|pool| pool.spec.is_err()) {
            totals.add(&Resources::default(), None, invalid.status.target.saturating_sub(invalid.status.nodes) as i32);
        }
        totals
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
    // An unreadable pod whose node is known blocks only that node.
    let unreadable = || {
        let (id, (problem, _)) =
            snapshot.unreadable.iter().find(|(id, (_, node))| id.kind != Kind::Pod || node.is_none())?;
        Some(Reason::new(Code::IncompleteView, format!("{id} could not be read: {problem}")))
    };
    invalid_settings(snapshot).or_else(paused).or_else(incomplete).or_else(unreadable)
}

impl<'a> PoolState<'a> {
    /// Whether the roll is replacing nodes now, so that pods should avoid the outdated nodes.
    pub fn roll_is_under_way(&self, cluster_state: &ClusterState<'a>) -> bool {
        let began = self.roll.as_ref().is_some_and(|roll| roll.proven)
            || self.open_roll_operations(cluster_state.snapshot).next().is_some();
        began && self.is_rolling() && cluster_state.halt.as_ref().is_none_or(|halt| halt.code == Code::IncompleteView)
    }

    /// Whether the roll uses a node above the pool's size, left by a cancelled surge, as its next replacement.
    pub fn roll_takes_surplus(&self, cluster_state: &ClusterState<'a>) -> bool {
        self.is_rolling()
            && !self.was_lowered()
            && !self.lacks(Capability::ChangeMachineSpec)
            && cluster_state
                .nodes_of(self)
                .any(|state_node| state_node.phase == NodePhase::Usable && state_node.drift.is_none())
    }
}

/// Why a pool of `staying` nodes must shrink, if it must.
pub(crate) fn surplus(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>, staying: u32) -> Option<Reason> {
    let pool = cluster_state.node_pool(pool);
    let most = pool.bounds().1;
    match pool.spec.sizing {
        _ if staying <= most || pool.is_retiring() || pool.roll_takes_surplus(cluster_state) => None,
        Sizing::Fixed => Some(Reason::new(Code::AboveSize, format!("the pool is above its size of {most}"))),
        Sizing::Autoscaled { .. } if cluster_state.settings.scale_down_disabled => None,
        Sizing::Autoscaled { .. } => {
            Some(Reason::new(Code::AboveMaximum, format!("the pool is above its maxSize of {most}")))
        }
    }
}
