//! The parts that every search for a swap shares: trying a swap in the simulation, and ordering its new nodes.

use std::collections::BTreeMap;

use model::{Code, Expander, Money, NodeAssignment, Operation, OperationType, Pod, Reason, Resources, some_of};
use scheduling::NodeId;

use crate::{
    disruption::{
        controller::{DisruptionCommand, DisruptionController},
        methods::scale_down::{
            candidates::Candidate,
            limits::{ScaleDownLimits, delay},
            worth::Effort,
        },
    },
    eviction::blockers,
    plan::{builder::PlanBuilder, mode::PlanMode},
    provisioning::{launch, request::ScaleUpRequest},
    simulation::relocation::Spreads,
    state::{cluster::ClusterState, node::StateNode, pool},
};

/// A candidate whose pods fit on no other node.
pub(crate) struct SwapCandidate<'a> {
    pub candidate: Candidate<'a>,
    pub effort: Effort,
    /// Why the node stays.
    pub reason: Reason,
    /// Whether the node's unneeded timer runs.
    pub is_unneeded: bool,
}

pub(crate) struct Swap {
    /// The new nodes: the pool of each, and the pods that are steered to it.
    pub new: Vec<(usize, NodeAssignment)>,
    /// The old nodes, as positions in `swap_candidates`.
    pub group: Vec<usize>,
}

impl Swap {
    pub fn unsteered(pool: usize, group: Vec<usize>) -> Self {
        Self { new: vec![(pool, NodeAssignment { nodes: 1, pods: Default::default() })], group }
    }

    fn is_steered(&self) -> bool {
        self.new.iter().any(|(_, assignment)| !assignment.pods.is_empty())
    }
}

pub(crate) struct SwapSearch<'s, 'f, 'a> {
    pub cluster_state: &'f ClusterState<'a>,
    pub controller: &'s mut DisruptionController<'f, 'a>,
    pub down_limits: &'s mut ScaleDownLimits,
    pub swap_candidates: &'s mut [SwapCandidate<'a>],
    /// By swap candidate: the requests of its pods. `None` if the node cannot be swapped, or is already in a swap.
    pub loads: Vec<Option<Resources>>,
    /// The usable nodes that stay. `free_capacity` is the sum of their free resources.
    pub staying_nodes: Vec<NodeId>,
    pub free_capacity: Resources,
}

impl<'a> SwapSearch<'_, '_, 'a> {
    pub fn state_node(&self, at: usize) -> &StateNode<'a> {
        &self.cluster_state.nodes[self.swap_candidates[at].candidate.node_id]
    }

    pub fn price(&self, group: &[usize]) -> Money {
        let weight = |state_node: &StateNode<'a>| {
            let group = self.cluster_state.pool_of(state_node).filter(|group| group.is_spot());
            group.map_or(state_node.price, |group| group.template.weight)
        };
        group.iter().filter_map(|&at| weight(self.state_node(at))).sum()
    }

    pub fn is_worth_it(&self, group: &[usize], saving: Money) -> bool {
        let effort = group.iter().map(|&at| self.swap_candidates[at].effort).fold(Effort::default(), Effort::plus);
        effort.objection(self.cluster_state, saving).is_none()
    }

    /// A round of swaps covers no more nodes than may be drained at once, so that few machines are paid for twice.
    pub fn most_nodes(&self) -> usize {
        match self.cluster_state.mode {
            PlanMode::Preview => usize::MAX,
            PlanMode::Live => {
                self.cluster_state.settings.disruption_budget.of(self.cluster_state.real_nodes()).max(1) as usize
            }
        }
    }

    fn keep(&mut self, at: usize, reason: Reason) {
        (self.swap_candidates[at].reason, self.swap_candidates[at].is_unneeded, self.loads[at]) = (reason, true, None);
    }

    /// Starts no swap while the previous round's launches are open, and keeps the old nodes' timers running.
    pub fn await_new_nodes(&mut self) {
        let cluster_state = self.cluster_state;
        let is_swap = |launch: &&Operation| launch.is_open() && launch.spec.cause == Code::Consolidated;
        if !cluster_state.pools.iter().any(|pool| pool.launches.iter().any(is_swap)) {
            return;
        }

        for at in 0..self.swap_candidates.len() {
            if self.state_node(at).node.unneeded_since().is_some() {
                self.keep(at, Reason::new(Code::WaitingForNewNode, "its replacement is on its way"));
            }
        }
        self.loads.fill(None);
    }

    /// The pool's priority if `priority` is the first expander, and otherwise 0.
    pub fn preference(&self, pool: usize) -> i32 {
        let is_ranked = self.cluster_state.settings.expanders.first() == Some(&Expander::Priority);
        if is_ranked { self.cluster_state.pools[pool].spec.priority } else { 0 }
    }

    /// Without steering, the new node must fit every pod of a group, so that wherever the scheduler puts some pods, the
    /// others still have room. If only one node is replaced, its pods fill the new node largest first, as in the drain,
    /// and the rest may go elsewhere.
    pub fn try_swap(&mut self, swap: &Swap) -> bool {
        let (cluster_state, simulation, mut down_limits) =
            (self.cluster_state, &mut self.controller.simulation, self.down_limits.clone());
        let (upcoming, vacancies, mut new) = (simulation.upcoming.len(), simulation.vacancies.clone(), Vec::new());
        for (pool, assignment) in swap.new.iter().flat_map(|own| (0..own.1.nodes).map(move |_| own)) {
            let node_id = simulation.add_node(cluster_state, *pool);
            simulation.vacancies.add(node_id, &assignment.pods);
            down_limits.expose(&cluster_state.pools[*pool], 1);
            new.push(node_id);
        }
        let mut after = down_limits.clone();
        swap.group.iter().for_each(|&at| after.remove(cluster_state, &self.swap_candidates[at].candidate));
        let promised = simulation.promised.clone();
        simulation.forget_hints();
        let is_other =
            |node_id: &NodeId| swap.group.iter().all(|&at| self.swap_candidates[at].candidate.node_id != *node_id);
        let staying_nodes = self.staying_nodes.iter().copied().filter(is_other);
        let destinations = match swap.group.len() {
            _ if swap.is_steered() => staying_nodes.chain(new).collect(),
            1 => new.into_iter().chain(staying_nodes).collect(),
            _ => new,
        };
        let mut moved: Vec<(NodeId, _)> = Vec::new();
        for candidate in swap.group.iter().map(|&at| &self.swap_candidates[at].candidate) {
            let moves = |pod: &Pod| blockers::needs_new_place(cluster_state, pod, cluster_state.now);
            let allowed = down_limits
                .cause(cluster_state, candidate)
                .ok()
                .filter(|_| !simulation.promised[candidate.node_id] && after.keeps_spot_shares());
            let Some(moves) =
                allowed.and_then(|_| simulation.relocate(candidate.node_id, moves, &destinations, Spreads::Kept).ok())
            else {
                moved.into_iter().for_each(|(node_id, moves)| simulation.move_back(node_id, moves));
                simulation.truncate_upcoming(upcoming);
                (simulation.vacancies, simulation.promised) = (vacancies, promised);
                return false;
            };
            down_limits.remove(cluster_state, candidate);
            moved.push((candidate.node_id, moves));
        }
        *self.down_limits = down_limits;
        swap.group.iter().for_each(|&at| self.loads[at] = None);
        true
    }

    fn command(&self, at: usize, swap: &Swap) -> DisruptionCommand {
        let Candidate { node_id, pool, .. } = self.swap_candidates[at].candidate;
        let why = if self.preference(swap.new[0].0) > self.preference(pool) { "are preferred" } else { "cost less" };
        let name = |group: &crate::state::pool::PoolState<'_>| {
            group.offering.as_ref().map_or_else(|| group.name().to_string(), ToString::to_string)
        };
        let mut pools = Vec::from_iter(swap.new.iter().map(|(pool, _)| name(&self.cluster_state.pools[*pool])));
        pools.dedup();
        let message = format!("new nodes of {} {why}, and would take its pods", some_of(&pools, 3));
        DisruptionCommand::new(node_id, pool, OperationType::Remove, Reason::new(Code::Consolidated, message))
    }

    /// Why the swap's machines are not bought yet. Nothing is bought for a drain that could not start.
    fn wait(&self, swap: &Swap, builder: &mut PlanBuilder) -> Option<Reason> {
        let cluster_state = self.cluster_state;
        let own = swap.group.iter().find_map(|&at| {
            delay(cluster_state, &self.swap_candidates[at].candidate, Code::Consolidated, builder)
                .or_else(|| self.controller.delay(&self.command(at, swap), builder))
        });
        let is_steady = builder.plan.removals.is_empty()
            && builder.plan.replacements.is_empty()
            && !cluster_state.snapshot.operations.values().any(Operation::is_open)
            && swap.new.iter().all(|(pool, _)| pool::may_order(&cluster_state.pools[*pool]));
        own.or_else(|| {
            (!is_steady && cluster_state.mode == PlanMode::Live)
                .then(|| Reason::new(Code::WaitingForProvider, "other nodes are being added or removed first"))
        })
    }

    pub fn order(&mut self, swaps: Vec<Swap>, builder: &mut PlanBuilder) {
        let (cluster_state, mut orders) = (self.cluster_state, BTreeMap::<usize, ScaleUpRequest<'_>>::new());
        let (mut covered, mut is_steered) = (0, None);
        for swap in swaps {
            let is_next = || Reason::new(Code::BudgetExhausted, "other nodes are swapped first");
            // One round does not mix steered and unsteered swaps: an unreserved node would attract the steered pods.
            let is_unlike =
                cluster_state.mode == PlanMode::Live && is_steered.is_some_and(|others| others != swap.is_steered());
            let wait = self.wait(&swap, builder).or_else(|| (covered >= self.most_nodes() || is_unlike).then(is_next));
            is_steered = is_steered.or(wait.is_none().then(|| swap.is_steered()));
            covered += if wait.is_none() { swap.group.len() } else { 0 };
            for &at in &swap.group {
                let command = self.command(at, &swap);
                let reason = wait.as_ref().map_or(command.cause.clone(), |wait| {
                    Reason::new(wait.code, format!("{}; {}", command.cause.message, wait.message))
                });
                self.keep(at, reason);
                if wait.is_none() && cluster_state.mode == PlanMode::Preview {
                    self.controller.start(command, builder);
                }
            }
            for (pool, assignment) in swap.new.into_iter().filter(|_| wait.is_none()) {
                let order = orders.entry(pool).or_default();
                order.nodes += assignment.nodes;
                order.layout.extend((!assignment.pods.is_empty()).then_some(assignment));
                let names = swap
                    .group
                    .iter()
                    .map(|&at| &cluster_state.nodes[self.swap_candidates[at].candidate.node_id].node.name);
                order.swaps.extend(Vec::from_iter(names.filter(|name| !order.swaps.contains(name)).cloned()));
            }
        }
        for (pool, order) in orders {
            let reason = Reason::new(Code::Consolidated, format!("to take the place of {}", some_of(&order.swaps, 3)));
            launch::start(cluster_state, &cluster_state.pools[pool], &order, reason, Vec::new(), builder);
        }
    }
}
