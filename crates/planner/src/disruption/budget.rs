//! The node disruption budget: how many more nodes may be disrupted, in the cluster and in each pool, and when.

use model::{Activity, Code, Effect, Operation, Phase, Reason, Time};

use crate::{
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason},
    state::{cluster::ClusterState, node::StateNode, node_config, pool::PoolState},
};

/// How a node uses the budget.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BudgetClass {
    /// A repair waits only for other repairs. Planned drains yield to it.
    Repair,
    Planned,
}

impl BudgetClass {
    pub fn of(disruption_reason: DisruptionReason) -> Option<BudgetClass> {
        match disruption_reason {
            DisruptionReason::FailedLaunch => None,
            DisruptionReason::Repair | DisruptionReason::Interruption => Some(BudgetClass::Repair),
            _ => Some(BudgetClass::Planned),
        }
    }

    /// A repair whose drain is stuck counts as planned, so that it blocks no other repair.
    fn of_operation(operation: &Operation, now: Time) -> Option<BudgetClass> {
        let status = &operation.status;
        let stuck = status.phase == Phase::Draining && status.deadline.is_some_and(|deadline| deadline <= now);
        BudgetClass::of(DisruptionReason::of(operation.spec.cause))
            .map(|own| if stuck { BudgetClass::Planned } else { own })
    }

    /// How a node without an open operation uses the budget.
    fn of_node(cluster_state: &ClusterState<'_>, state_node: &StateNode<'_>) -> Option<BudgetClass> {
        let node = state_node.node;

        if node.rebooted_at().is_some()
            && !state_node.on_hold
            && cluster_state.pool_of(state_node).is_some_and(|pool| pool.heals())
        {
            return Some(BudgetClass::Repair);
        }
        let evicted = node_config::is_evicting_by_taint(state_node) || node.gates.iter().any(|gate| gate.evicted);
        let makes_room = node.state.as_ref().is_some_and(|state| state.arrived && state.daemons_until.is_some());
        (evicted || makes_room || state_node.manually_drained).then_some(BudgetClass::Planned)
    }
}

#[derive(Clone, Copy, Default)]
struct BudgetUsage {
    limit: u32,
    repairs: u32,
    planned: u32,
    /// The part of `repairs` that has an open operation.
    operating: u32,
}

impl BudgetUsage {
    fn count(&mut self, kind: BudgetClass, change: i32) {
        let counter = if kind == BudgetClass::Repair { &mut self.repairs } else { &mut self.planned };
        *counter = counter.saturating_add_signed(change);
    }

    fn is_full(&self, kind: BudgetClass) -> bool {
        self.repairs + if kind == BudgetClass::Repair { 0 } else { self.planned } >= self.limit
    }

    fn is_overdrawn_by_repairs(&self) -> bool {
        self.repairs > 0 && self.repairs + self.planned > self.limit
    }
}

pub(crate) struct NodeDisruptionBudget {
    cluster: BudgetUsage,
    pools: Vec<BudgetUsage>,
    /// By node: how the node uses the budget, either without an operation or through an operation that this plan
    /// starts.
    uses: Vec<Option<BudgetClass>>,
}

impl NodeDisruptionBudget {
    pub fn new(cluster_state: &ClusterState<'_>, now: Time) -> Self {
        let usage = |limit: u32| BudgetUsage { limit, ..BudgetUsage::default() };
        let pools = cluster_state.node_pools().map(|(_, pool)| {
            usage(pool.spec.disruption_budget.map_or(u32::MAX, |budget| budget.of(pool.node_ids.len() as u32)))
        });
        let mut node_budget = Self {
            cluster: usage(cluster_state.settings.disruption_budget.of(cluster_state.real_nodes())),
            pools: pools.collect(),
            uses: vec![None; cluster_state.nodes.len()],
        };
        // An operation counts until its replacement is usable, which can be long after its node has gone.
        let open = cluster_state
            .snapshot
            .operations
            .values()
            .filter(|operation| operation.is_open() && !operation.is_launch());
        for operation in open {
            if let Some(kind) = BudgetClass::of_operation(operation, now) {
                node_budget.count(cluster_state.pool_index(&operation.spec.pool), kind, 1);
                node_budget.count_operation(cluster_state.pool_index(&operation.spec.pool), kind);
            }
        }
        // A pool's taint may be evicting the pods of a node that is otherwise at rest.
        let evicts = |pool: &PoolState<'_>| pool.spec.taints.iter().any(|taint| taint.effect == Effect::NoExecute);
        let tainted = cluster_state.node_pools().filter(|(_, pool)| evicts(pool)).flat_map(|(_, pool)| &pool.node_ids);
        let tainted =
            tainted.map(|&node_id| (node_id, &cluster_state.nodes[node_id])).filter(|(_, own)| own.is_at_rest);
        for (node_id, state_node) in
            cluster_state.not_at_rest().chain(tainted).filter(|(_, own)| own.operation.is_none())
        {
            node_budget.take(cluster_state, node_id, BudgetClass::of_node(cluster_state, state_node));
        }
        node_budget
    }

    fn count(&mut self, pool: Option<usize>, kind: BudgetClass, change: i32) {
        self.cluster.count(kind, change);
        pool.into_iter().for_each(|pool| self.pools[pool].count(kind, change));
    }

    pub fn count_operation(&mut self, pool: Option<usize>, kind: BudgetClass) {
        let usages = [Some(&mut self.cluster), pool.map(|pool| &mut self.pools[pool])];
        usages.into_iter().flatten().for_each(|usage| usage.operating += u32::from(kind == BudgetClass::Repair));
    }

    /// Counts a stuck repair as a repair again when this plan finishes its drain.
    pub fn resume(&mut self, cluster_state: &ClusterState<'_>, operation: &Operation, now: Time) {
        if DisruptionReason::of(operation.spec.cause) == DisruptionReason::Repair
            && BudgetClass::of_operation(operation, now) == Some(BudgetClass::Planned)
        {
            let pool = cluster_state.pool_index(&operation.spec.pool);
            self.count(pool, BudgetClass::Planned, -1);
            self.count(pool, BudgetClass::Repair, 1);
            self.count_operation(pool, BudgetClass::Repair);
        }
    }

    /// How many nodes use the cluster's budget, and how many may.
    pub fn usage(&self) -> (u32, u32) {
        (self.cluster.repairs + self.cluster.planned, self.cluster.limit)
    }

    pub fn repairs(&self) -> u32 {
        self.cluster.repairs
    }

    /// Why the node may not be disrupted now.
    pub fn refusal(
        &self,
        cluster_state: &ClusterState<'_>,
        node_id: usize,
        kind: Option<BudgetClass>,
        activity: Option<Activity>,
        builder: &mut PlanBuilder,
    ) -> Option<Reason> {
        let (state_node, now) = (&cluster_state.nodes[node_id], builder.now);
        let schedules =
            [Some(&cluster_state.settings.schedule), cluster_state.pool_of(state_node).map(|pool| &pool.spec.schedule)];
        if let Some((reason, until)) = schedules.into_iter().find_map(|schedule| schedule?.closed(activity?, now)) {
            builder.reached(until);
            return Some(reason);
        }
        // A disruption that can wait for a maintenance window can also wait for an overloaded API server.
        if let Some(overload) = activity.and(cluster_state.snapshot.overload) {
            return Some(overload.reason());
        }
        // A node already counted against the budget may continue, unless the budget is exceeded. That can happen after
        // a stuck repair is recounted as planned.
        let is_full = |usage: &BudgetUsage| match (kind, self.uses[node_id]) {
            (Some(BudgetClass::Repair), Some(BudgetClass::Repair)) => usage.operating >= usage.limit,
            (Some(BudgetClass::Planned), Some(_)) => usage.repairs + usage.planned > usage.limit,
            (None, _) => false,
            (Some(kind), _) => usage.is_full(kind),
        };
        let whose = match state_node.node_pool {
            _ if is_full(&self.cluster) => "cluster",
            Some(pool) if is_full(&self.pools[pool]) => "pool",
            _ => return None,
        };
        Some(Reason::new(Code::BudgetExhausted, format!("the {whose}'s disruptionBudget is in use")))
    }

    pub fn take(&mut self, cluster_state: &ClusterState<'_>, node_id: usize, kind: Option<BudgetClass>) {
        let (Some(kind), pool) = (kind, cluster_state.nodes[node_id].node_pool) else { return };
        if let Some(before) = self.uses[node_id].replace(kind) {
            self.count(pool, before, -1);
        }
        self.count(pool, kind, 1);
    }

    /// Whether a planned operation must be aborted because repairs need its part of the budget. If so, frees that part.
    pub fn yields(&mut self, cluster_state: &ClusterState<'_>, operation: &Operation) -> bool {
        let pool = cluster_state.pool_index(&operation.spec.pool);
        let yields = BudgetClass::of(DisruptionReason::of(operation.spec.cause)) == Some(BudgetClass::Planned)
            && matches!(operation.status.phase, Phase::Surging | Phase::Draining)
            && (self.cluster.is_overdrawn_by_repairs()
                || pool.is_some_and(|at| self.pools[at].is_overdrawn_by_repairs()));
        if yields {
            self.count(pool, BudgetClass::Planned, -1);
        }
        yields
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_is_not_listed_is_held_to_the_budget_and_the_windows() {
        let disruption_reason = DisruptionReason::of(Code::Reconciled);
        assert!(BudgetClass::of(disruption_reason).is_some() && disruption_reason.activity().is_some());
    }
}
