//! Starts operations on nodes. Every disruption reason goes through the same checks and the same node disruption
//! budget.

use std::collections::BTreeMap;

use model::{Code, Kind, ObjectRef, Operation, OperationSpec, OperationType, Phase, Pod, Reason};
use scheduling::NodeId;

use crate::{
    disruption::budget::{BudgetClass, NodeDisruptionBudget},
    eviction::{affinity, blockers, pdb::PdbTracker, policy::DrainPolicy},
    plan::{
        builder::PlanBuilder, disruption_reason::DisruptionReason, event::Event, mode::PlanMode, output::Removal,
        phases,
    },
    simulation::{
        cluster::SchedulingSimulation,
        relocation::{Move, Spreads},
    },
    state::{cluster::ClusterState, limits::ScaleUpLimits, node::StateNode, pool::PoolState},
};

/// The state that every disruption is checked against, including the effects of the disruptions planned so far.
pub(crate) struct DisruptionController<'f, 'a> {
    pub cluster_state: &'f ClusterState<'a>,
    pub simulation: SchedulingSimulation<'a>,
    pub pdbs: PdbTracker<'a>,
    pub node_budget: NodeDisruptionBudget,
    /// The usable nodes, in the order that they had on first use.
    pub usable: std::cell::OnceCell<Vec<NodeId>>,
}

#[derive(Clone)]
pub(crate) struct DisruptionCommand {
    pub node_id: NodeId,
    /// The node's group.
    pub pool: usize,
    pub kind: OperationType,
    pub cause: Reason,
    /// Whether a replacement is bought before the drain.
    pub surge: bool,
    /// Whether the operation is in progress and has already bought its replacement.
    pub has_surged: bool,
    pub roll: Option<String>,
}

impl DisruptionCommand {
    pub fn new(node_id: NodeId, pool: usize, kind: OperationType, cause: Reason) -> Self {
        Self { node_id, pool, kind, cause, surge: false, has_surged: false, roll: None }
    }
}

/// Why an operation does not start.
pub(crate) enum Refusal {
    /// The operation must wait its turn.
    Deferred(Reason),
    /// Something about this node blocks the operation. Carries the PDB if a PDB is the cause.
    Blocked(Reason, Option<ObjectRef>),
}

impl Refusal {
    pub fn reason(self) -> Reason {
        match self {
            Refusal::Deferred(reason) | Refusal::Blocked(reason, _) => reason,
        }
    }
}

impl From<Reason> for Refusal {
    fn from(obstacle: Reason) -> Self {
        Refusal::Blocked(obstacle, None)
    }
}

impl<'f, 'a> DisruptionController<'f, 'a> {
    fn drain_policy(&self, command: &DisruptionCommand) -> DrainPolicy {
        DrainPolicy::new(&self.cluster_state.pools[command.pool], command.kind, command.cause.code)
    }

    /// The pods that a drain of the node would have to evict. A reboot drains only a Ready node.
    pub fn evictions(&self, command: &DisruptionCommand, builder: &PlanBuilder) -> Vec<&'a Pod> {
        let state_node = &self.cluster_state.nodes[command.node_id];
        let drains = state_node.node.ready || command.kind != OperationType::Reboot;
        let pods = state_node.pods.iter().filter(|pod| drains && blockers::holds_node(pod, builder.now));
        let disruption_reason = DisruptionReason::of(command.cause.code);
        pods.filter(|pod| !self.cluster_state.snapshot.is_terminating(pod) && state_node.evicts(pod, disruption_reason))
            .collect()
    }

    /// The node's pods whose eviction a PDB would not allow now.
    pub fn pdb_refusals(
        &self,
        command: &DisruptionCommand,
        builder: &PlanBuilder,
    ) -> impl Iterator<Item = (&'a Pod, Reason)> + use<'_, 'a, 'f> {
        let pods = self.evictions(command, builder);
        (0..pods.len()).filter_map(move |at| {
            let pod = pods[at];
            let group = pods.iter().copied().filter(|other| other.owner == pod.owner);
            let is_grouped = || affinity::moves_with_its_siblings(self.cluster_state.snapshot, pod);
            let reason = self.pdbs.blocks(pod).or_else(|| match is_grouped() && group.clone().count() > 1 {
                true => self.pdbs.cannot_spare(group, "pods, and they must all move at once"),
                false => self.pdbs.is_last_ready(pod),
            })?;
            Some((pod, reason))
        })
    }

    pub fn refusal_by_pdb(&self, command: &DisruptionCommand, builder: &PlanBuilder) -> Result<(), Refusal> {
        let first = self.pdb_refusals(command, builder).next();
        first.map_or(Ok(()), |(pod, reason)| Err(Refusal::Blocked(reason, self.pdbs.of(pod))))
    }

    /// Whether the node's pods are likely to find room only on a new node like this node.
    pub fn needs_like_node(&self, command: &DisruptionCommand, builder: &PlanBuilder) -> bool {
        let follows =
            |pod: &Pod| pod.shape.affinity.iter().any(|term| term.topology_key == model::well_known::HOSTNAME);
        let pods = self.evictions(command, builder);
        // No room is kept for expendable pods. If the first replacement stays pending, the PDB refuses the next
        // eviction.
        let expendable = pods.iter().copied().filter(|pod| self.cluster_state.is_expendable(pod));
        self.pdbs.cannot_spare(expendable, "").is_some()
            || pods.into_iter().any(|pod| self.cluster_state.snapshot.unmodelled(&pod.shape).is_some() || follows(pod))
    }

    /// A pod whose placement is not modelled is known to have room only if a node like its current node is added first.
    pub fn unproven_room(&self, command: &DisruptionCommand, builder: &PlanBuilder) -> Option<Reason> {
        let is_planned = matches!(
            DisruptionReason::of(command.cause.code),
            DisruptionReason::Roll | DisruptionReason::Taint | DisruptionReason::PoolDeletion
        );
        let pods = self.evictions(command, builder).into_iter().filter(|pod| pod.safe_to_evict.is_none());
        let mut pods = pods.filter(|_| is_planned && !command.surge && self.drain_policy(command).needs_room());
        pods.find_map(|pod| {
            let message = format!(
                "{} is not known to fit elsewhere: {}",
                pod.key,
                self.cluster_state.snapshot.unmodelled(&pod.shape)?
            );
            Some(Reason::new(Code::NotModelled, message))
        })
    }

    /// Whether a drain of the node could finish. Does not check where the pods would go.
    pub fn examine(&self, command: &DisruptionCommand, builder: &mut PlanBuilder) -> Result<(), Refusal> {
        let (cluster_state, drain_policy) = (self.cluster_state, self.drain_policy(command));
        let state_node = &cluster_state.nodes[command.node_id];
        blockers::veto(cluster_state, state_node, drain_policy)
            .or_else(|| blockers::of_node(cluster_state, &self.pdbs, state_node, drain_policy, builder))
            .map_or(Ok(()), Err)?;
        // A repair buys its new machine even if the drain must then wait.
        let may_wait =
            drain_policy.disruption_reason == DisruptionReason::Repair && command.kind == OperationType::Replace;
        if drain_policy.force_after.is_none() && !may_wait && !state_node.is_switched_off() {
            self.refusal_by_pdb(command, builder)?;
        }
        let failure = state_node
            .machine
            .and_then(|machine| cluster_state.history.recent_failure(&machine.id, command.cause.code, builder));
        Ok(failure.map_or(Ok(()), Err)?)
    }

    /// Why the operation must wait before it starts.
    pub fn delay(&self, command: &DisruptionCommand, builder: &mut PlanBuilder) -> Option<Reason> {
        let (cluster_state, drain_policy, pool) =
            (self.cluster_state, self.drain_policy(command), &self.cluster_state.pools[command.pool]);
        let halt = cluster_state.halt_of(command.kind, command.cause.code, &cluster_state.nodes[command.node_id]);
        if halt.is_some() || cluster_state.mode == PlanMode::Preview {
            return halt;
        }
        // The provider would refuse the deletion, so the drain would be wasted.
        let (least, going) = (pool.provider_limits().0, builder.plan.removals.iter().chain(&builder.plan.replacements));
        let left = pool
            .target
            .saturating_sub(pool.leaving)
            .saturating_sub(going.filter(|other| other.pool == *pool.name()).count() as u32);
        if least > 0 && left <= least && !command.surge && drain_policy.deletes {
            return Some(Reason::new(Code::ProviderLimit, format!("its provider keeps the group at {least} or more")));
        }
        let is_spent = |pod: &&'a Pod| self.pdbs.blocks(pod).is_none().then(|| self.pdbs.is_spent(pod))?;
        (!pool.size_is_recorded() || pool.ordering().is_some())
            .then(|| Reason::new(Code::WaitingForProvider, "the pool's size is changing"))
            .or_else(|| {
                self.node_budget.refusal(
                    cluster_state,
                    command.node_id,
                    BudgetClass::of(drain_policy.disruption_reason),
                    drain_policy.disruption_reason.activity(),
                    builder,
                )
            })
            .or_else(|| self.evictions(command, builder).iter().filter(|_| !command.surge).find_map(is_spent))
    }

    /// The nodes that the pods may move to. Pods of a pool that is being emptied must leave the pool.
    fn destinations(&self, pool: usize) -> Vec<NodeId> {
        let (cluster_state, mut usable) =
            (self.cluster_state, self.usable.get_or_init(|| self.simulation.usable(self.cluster_state)).clone());
        usable.retain(|&node_id| {
            let is_leaving = |own: &StateNode<'_>| {
                let pool = &cluster_state.pools[pool];
                own.operation.is_some() || (own.node_pool == Some(pool.owner) && pool.is_retiring())
            };
            !self.simulation.closed[node_id] && !cluster_state.nodes.unless_at_rest(node_id).is_some_and(is_leaving)
        });
        usable
    }

    /// Moves the node's pods in the scheduling simulation.
    pub fn find_room(&mut self, command: &DisruptionCommand, builder: &PlanBuilder) -> Result<Vec<Move<'a>>, Reason> {
        let (cluster_state, node_id, now) = (self.cluster_state, command.node_id, builder.now);
        let drain_policy = self.drain_policy(command);
        let moves = |pod: &Pod| {
            blockers::needs_new_place(cluster_state, pod, now)
                && cluster_state.nodes[node_id].evicts(pod, drain_policy.disruption_reason)
                && affinity::moving_leader(cluster_state.snapshot, pod).is_none()
        };
        let has_pods = cluster_state.nodes[node_id].pods.iter().any(moves) || self.simulation.promised[node_id];
        let (mut destinations, upcoming) =
            (if has_pods { self.destinations(command.pool) } else { Vec::new() }, self.simulation.upcoming.len());
        // No replacement is bought if the pool is at its maximum even without this node.
        let pool = cluster_state.node_pool(&cluster_state.pools[command.pool]);
        let others = pool.node_ids.iter().filter(|&&other| other != node_id && cluster_state.nodes[other].is_settled());
        if command.surge && (others.count() as u32) < pool.bounds().1 {
            destinations
                .insert(0, self.simulation.add_node(cluster_state, cluster_state.replacement_group(command.pool)));
            self.simulation.forget_hints();
        }
        // A roll buys nothing beyond its replacements unless it may surge.
        let is_roll_in_place =
            drain_policy.disruption_reason == DisruptionReason::Roll && command.kind == OperationType::Replace;
        let in_place = drain_policy.disruption_reason.is_scale_down()
            || (is_roll_in_place && !command.surge && !command.has_surged);
        let most_missing = |pod: &'a Pod| self.pdbs.most_missing(pod);
        let spreads = match drain_policy.disruption_reason {
            DisruptionReason::Cost => Spreads::Kept,
            _ if command.cause.code == Code::SpotConcentration => Spreads::OtherOffering,
            _ if drain_policy.deletes && !drain_policy.disruption_reason.is_scale_down() => {
                Spreads::AfterDeletion(&most_missing)
            }
            _ => Spreads::Required,
        };
        let moved = match in_place {
            true => self.simulation.relocate(node_id, moves, &destinations, spreads),
            false => self.simulation.relocate_or_grow(cluster_state, node_id, moves, &destinations, spreads),
        };
        let is_down = !cluster_state.nodes[node_id].node.ready && !in_place && !is_roll_in_place;
        match moved {
            Err(stuck) if drain_policy.needs_room() && !is_down => {
                self.simulation.truncate_upcoming(upcoming);
                Err(stuck.reason())
            }
            moved => {
                self.simulation.closed[node_id] = true;
                Ok(moved.unwrap_or_default())
            }
        }
    }

    /// Whether the pool could buy the replacement. For a surge, the limits must allow one extra machine.
    pub fn check_purchase(&self, command: &DisruptionCommand) -> Result<(), Refusal> {
        if command.kind != OperationType::Replace {
            return Ok(());
        }
        let room = ScaleUpLimits::after(self.cluster_state, &self.simulation.added);
        let group = self.cluster_state.replacement_group(command.pool);
        room.veto(group).map_or(Ok(()), |veto| Err(Refusal::Deferred(veto)))?;
        let limit = room.limit(group).filter(|_| command.surge);
        Ok(limit.map_or(Ok(()), |limit| {
            Err(Reason::new(limit.code, format!("no machine can be added first: {}", limit.message)))
        })?)
    }

    /// Runs every check, and starts the operation if all pass.
    pub fn attempt(&mut self, command: DisruptionCommand, builder: &mut PlanBuilder) -> Result<Vec<Move<'a>>, Refusal> {
        self.examine(&command, builder)?;
        self.unproven_room(&command, builder).map_or(Ok(()), Err)?;
        self.delay(&command, builder).map_or(Ok(()), |reason| Err(Refusal::Deferred(reason)))?;
        self.check_purchase(&command)?;
        let moves = self.find_room(&command, builder)?;
        self.start(command, builder);
        Ok(moves)
    }

    /// Replaces a node. Buys the new machine first, unless a limit leaves no room for one more.
    pub fn replace(&mut self, command: DisruptionCommand, builder: &mut PlanBuilder) -> Result<(), Refusal> {
        let group = self.cluster_state.replacement_group(command.pool);
        let surge = ScaleUpLimits::after(self.cluster_state, &self.simulation.added).limit(group).is_none();
        self.attempt(DisruptionCommand { surge, ..command }, builder).map(drop)
    }

    /// The controllers of the pods, and how many Ready pods each has.
    fn workloads(&self, pods: &[&'a Pod]) -> BTreeMap<String, u32> {
        let controllers = pods.iter().filter_map(|pod| pod.controller().filter(|id| pod.ready && id.kind != Kind::Job));
        controllers.take(Operation::MAX_WORKLOADS).map(|id| (id.to_string(), self.pdbs.ready(&id))).collect()
    }

    pub fn start(&mut self, command: DisruptionCommand, builder: &mut PlanBuilder) {
        let (cluster_state, disruption_reason, pods) =
            (self.cluster_state, self.drain_policy(&command).disruption_reason, self.evictions(&command, builder));
        let (state_node, pool) = (&cluster_state.nodes[command.node_id], &cluster_state.pools[command.pool]);
        let (node, DisruptionCommand { kind, cause, surge, roll, .. }) = (state_node.node, command.clone());
        self.node_budget.take(cluster_state, command.node_id, BudgetClass::of(disruption_reason));
        BudgetClass::of(disruption_reason)
            .into_iter()
            .for_each(|kind| self.node_budget.count_operation(state_node.node_pool, kind));
        pods.iter().filter(|_| !surge).for_each(|pod| self.pdbs.reserve(pod));
        builder.claimed.insert(node.name.clone());

        let spec = OperationSpec {
            pods: pods.iter().take(Operation::MAX_PODS).map(|pod| pod.key.to_string()).collect(),
            offering: pool.offering.clone(),
            node: Some(node.name.clone()),
            node_uid: Some(node.meta.uid.clone()),
            machine: state_node.machine.map(|machine| machine.id.clone()),
            workloads: self.workloads(&pods),
            load: matches!(
                disruption_reason,
                DisruptionReason::Cost | DisruptionReason::Shrink | DisruptionReason::Roll
            )
            .then(|| cluster_state.history.load().into()),
            surge,
            roll,
            boot_id: node.boot_id.clone().filter(|_| kind == OperationType::Reboot),
            ..builder.spec(kind, pool.pool, &cause)
        };
        let phase = match kind {
            _ if surge => Phase::Surging,
            OperationType::Reboot if !node.ready => Phase::Rebooting,
            _ => Phase::Draining,
        };
        let status = phases::entering(phase, cluster_state.settings, builder);
        builder.start(spec, status, announcements(&command, node, pool, pods.is_empty()));

        let outages = pods.iter().filter(|pod| self.pdbs.is_singleton(pod)).map(|pod| pod.key.clone());
        let removal = Removal {
            node: node.name.clone(),
            pool: pool.name().clone(),
            hourly_price: state_node.price,
            new_price: cluster_state.pools[cluster_state.replacement_group(command.pool)].template.price,
            reason: cause,
            evictions: pods.len(),
            outages: outages.collect(),
        };
        match kind {
            OperationType::Replace => builder.plan.replacements.push(removal),
            OperationType::Reboot => builder.plan.reboots.push(removal),
            OperationType::Drain => builder.plan.drains.push(removal),
            _ => builder.plan.removals.push(removal),
        }
    }
}

fn announcements(command: &DisruptionCommand, node: &model::Node, pool: &PoolState<'_>, is_empty: bool) -> Vec<Event> {
    let (event, doing) = match command.kind {
        OperationType::Replace => ("Replacing", "Replacing"),
        OperationType::Reboot => ("Rebooting", "Rebooting"),
        OperationType::Drain => ("Draining", "Draining"),
        _ if DisruptionReason::of(command.cause.code).is_scale_down() => ("ScaleDown", "Scale-down: removing"),
        _ => ("Removing", "Removing"),
    };
    let why = Reason::new(command.cause.code, format!("{doing} node {}: {}", node.name, command.cause.message));
    let on_pool = if event == "ScaleDown" && is_empty { "ScaleDownEmpty" } else { event };
    vec![Event::on_node(node, event, &why), pool.event(on_pool, &why)]
}

pub(crate) fn is_free(state_node: &StateNode<'_>, builder: &PlanBuilder) -> bool {
    state_node.operation.is_none()
        && !state_node.machine_is_deleting()
        && !builder.claimed.contains(&state_node.node.name)
}
