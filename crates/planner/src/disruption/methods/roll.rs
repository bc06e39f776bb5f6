//! Rolls: replaces a pool's outdated and expired nodes, or moves all its pods to another pool.

use model::{Blocked, Capability, Code, Kind, ObjectRef, OperationType, Reason, RollStatus, Sizing, counted};

use crate::{
    disruption::controller::{DisruptionCommand, DisruptionController, Refusal},
    eviction::policy,
    plan::{builder::PlanBuilder, mode::PlanMode, output::RollBlocker},
    state::{cluster::ClusterState, node::NodePhase, pool::PoolState},
};

/// A node that cannot be drained, the reason, and the PDB if a PDB is the cause.
type BlockedNode = (usize, Reason, Option<ObjectRef>);

pub(crate) fn plan(controller: &mut DisruptionController<'_, '_>, builder: &mut PlanBuilder) {
    let cluster_state = controller.cluster_state;
    for (at, pool) in cluster_state.node_pools() {
        let Some(roll) = &pool.roll else { continue };
        let mut surge_budget = SurgeBudget::new(cluster_state, pool, roll);
        let stop = pool.roll_stop().or_else(|| pool.removal_veto(cluster_state.mode));
        let hold = stop.clone().or_else(|| hold(cluster_state, pool, roll));
        let (mut obstacles, mut wait) = (Vec::<BlockedNode>::new(), None);

        for command in candidates(controller, at, roll, builder) {
            let node_id = command.node_id;
            let outcome = match &stop {
                Some(stop) => Err(Refusal::Deferred(stop.clone())),
                None => controller.examine(&command, builder).and_then(|()| match &hold {
                    Some(hold) => Err(Refusal::Deferred(hold.clone())),
                    None => surge_budget.fill(controller, command, builder),
                }),
            };
            let Err(refusal) = outcome else { continue };
            match &refusal {
                Refusal::Deferred(reason) => drop(wait.get_or_insert(reason.clone())),
                Refusal::Blocked(reason, pdb) => obstacles.push((node_id, reason.clone(), pdb.clone())),
            }
            builder.keep(&cluster_state.nodes[node_id].node.name, refusal.reason());
        }

        let left = format!("{} to go", counted(roll.remaining as usize, "node"));
        let progress =
            match (stop, surge_budget.running(), wait.or(obstacles.first().map(|(_, reason, _)| reason.clone()))) {
                (Some(reason), ..) | (None, 0, Some(reason)) => {
                    Reason::new(reason.code, format!("{left}; {}", reason.message))
                }
                _ if !roll.proven => Reason::new(Code::Canary, format!("{left}; the canary is not done yet")),
                _ => Reason::new(Code::Replacement, left),
            };
        builder.report(pool.name()).rolling = Some(progress);
        report_blocker(cluster_state, pool, roll, &obstacles, builder);
    }
}

/// The nodes to replace, oldest first. Unneeded nodes come later, and nodes that only a forced drain can empty last.
fn candidates(
    controller: &DisruptionController<'_, '_>,
    at: usize,
    roll: &RollStatus,
    builder: &PlanBuilder,
) -> Vec<DisruptionCommand> {
    let (cluster_state, pool) = (controller.cluster_state, &controller.cluster_state.pools[at]);
    let kind = if pool.successor().is_some() { OperationType::Remove } else { OperationType::Replace };
    let commands = pool.node_ids.iter().filter_map(|&node_id| {
        let state_node = cluster_state.nodes.unless_at_rest(node_id)?;
        let cause = state_node
            .drift
            .clone()
            .filter(|_| state_node.is_settled() && !builder.claimed.contains(&state_node.node.name))?;
        Some(DisruptionCommand {
            roll: Some(roll.id.clone()),
            ..DisruptionCommand::new(node_id, state_node.pool?, kind, cause)
        })
    });
    let mut commands: Vec<DisruptionCommand> = commands.collect();
    commands.sort_by_cached_key(|command| {
        let node = cluster_state.nodes[command.node_id].node;
        let is_blocked = pool.spec.upgrade.forces && controller.refusal_by_pdb(command, builder).is_err();
        (is_blocked, node.unneeded_since().is_some(), node.meta.created)
    });
    commands
}

/// Why the roll starts on no further node for now.
fn hold<'a>(cluster_state: &ClusterState<'a>, pool: &PoolState<'a>, roll: &RollStatus) -> Option<Reason> {
    let is_recorded = pool.pool.status.roll.as_ref().is_some_and(|stored| stored.id == roll.id);
    let changing = || Some(Reason::new(Code::WaitingForProvider, "the pool's size is changing"));
    if cluster_state.mode == PlanMode::Live && !(is_recorded && pool.expiry_round == pool.pool.status.expiry_round) {
        return changing();
    }
    // A provider says whether it can make such machines only after it has been given the spec.
    let is_unsent = pool.group.is_some_and(|group| group.revision != pool.template.group_spec.revision);
    if cluster_state.mode == PlanMode::Live && is_unsent && pool.outage.is_none() {
        return Some(Reason::new(Code::WaitingForProvider, "the provider is being given the pool's spec"));
    }
    if let Some(name) = pool.successor() {
        return successor_lack(cluster_state, name).map(|lack| Reason::new(Code::WaitingForNewPool, lack));
    }
    let is_stuck = |group: &&PoolState<'a>| {
        group.lacks(Capability::ChangeMachineSpec)
            && group.exclusion.is_none()
            && cluster_state
                .nodes_of(group)
                .any(|own| own.drift.as_ref().is_some_and(|drift| drift.code == Code::Outdated))
    };
    if let Some(pool) = cluster_state.groups_of(pool).find(is_stuck) {
        let cannot =
            "its provider cannot change what a group's machines are like; make a new pool and run `pool replace`";
        let message = pool.group.and_then(|group| group.unmet.as_deref()).unwrap_or(cannot);
        return Some(Reason::new(Code::ProviderUnsupported, message));
    }
    let broken = cluster_state.nodes_of(pool).find(|state_node| {
        let is_gated = state_node.phase == NodePhase::Usable
            && state_node.rule_evaluations.iter().any(|evaluation| evaluation.holds_back(state_node.node));
        state_node.drift.is_none()
            && !state_node.on_hold
            && (state_node.has_failed() || is_gated || matches!(state_node.phase, NodePhase::NeverUsable(_)))
    });
    if let Some(state_node) = broken {
        return Some(Reason::new(
            Code::ReplacementUnusable,
            format!("the up-to-date node {} is not usable", state_node.node.name),
        ));
    }
    // Providers do not say which launch made a machine, so a canary can be judged only if no other launch is open.
    let is_crowded = !roll.proven && pool.launches.iter().any(|launch| launch.is_open());
    let is_too_large = pool.staying() > pool.bounds().1 && !pool.roll_takes_surplus(cluster_state);
    (cluster_state.mode == PlanMode::Live && (is_crowded || is_too_large)).then(changing)?
}

/// Why the successor pool cannot take over yet.
fn successor_lack(cluster_state: &ClusterState<'_>, name: &model::Symbol) -> Option<String> {
    let Some(successor) = cluster_state.pool(name) else { return Some(cluster_state.why_no_pool(name).message) };
    let usable =
        cluster_state.nodes_of(successor).filter(|state_node| state_node.phase == NodePhase::Usable).count() as u32;
    let wanted = successor.bounds().0.max(1);
    if successor.is_retiring() {
        Some(format!("pool {name} is itself being emptied"))
    } else {
        (usable < wanted && cluster_state.mode == PlanMode::Live)
            .then(|| format!("pool {name} has {usable} of {} usable", counted(wanted as usize, "node")))
    }
}

/// How many more nodes the pool's `upgradePolicy` lets a roll take.
struct SurgeBudget {
    surging: u32,
    down: u32,
    max_surge: u32,
    max_unavailable: u32,
    /// How many nodes the pool has above its size.
    spare: u32,
    proven: bool,
}

impl SurgeBudget {
    fn new<'a>(cluster_state: &ClusterState<'a>, pool: &PoolState<'a>, roll: &RollStatus) -> Self {
        let open = pool.open_roll_operations(cluster_state.snapshot);
        let surging = open.clone().filter(|operation| operation.spec.surge).count() as u32;
        let (max_surge, max_unavailable) = pool.roll_widths(pool.target.saturating_sub(pool.surged));
        Self {
            surging,
            down: open.count() as u32 - surging,
            max_surge,
            max_unavailable,
            spare: pool.staying().saturating_sub(pool.bounds().1),
            proven: roll.proven,
        }
    }

    fn running(&self) -> u32 {
        self.surging + self.down
    }

    fn fill(
        &mut self,
        controller: &mut DisruptionController<'_, '_>,
        command: DisruptionCommand,
        builder: &mut PlanBuilder,
    ) -> Result<(), Refusal> {
        let (cluster_state, node_id) = (controller.cluster_state, command.node_id);
        let (pool, replaces) =
            (cluster_state.node_pool(&cluster_state.pools[command.pool]), command.kind == OperationType::Replace);
        let is_full = self.running() >= self.max_surge.saturating_add(self.max_unavailable);
        if is_full || (!self.proven && self.running() > 0) {
            let message =
                if self.proven { "the upgradePolicy allows no more at once" } else { "the canary goes first" };
            return Err(Refusal::Deferred(Reason::new(Code::WaitingForTurn, message)));
        }
        let upcoming = controller.simulation.upcoming.len();
        let may_surge = !self.proven || self.surging < self.max_surge || self.spare > 0;
        let surge = replaces && (may_surge || controller.needs_like_node(&command, builder));
        // If the first way is blocked, try the other. An autoscaled pool below its maximum may surge anyway, and a
        // blocked surge may go ahead without the new node if `maxUnavailable` allows.
        let may_switch = replaces
            && self.proven
            && match surge {
                true => self.down < self.max_unavailable,
                false => pool.spec.sizing != Sizing::Fixed && pool.target + self.surging < pool.bounds().1,
            };
        let (surge, moves) = match controller.attempt(DisruptionCommand { surge, ..command.clone() }, builder) {
            Ok(moves) => (surge, moves),
            Err(first @ Refusal::Blocked(..)) if may_switch => (
                !surge,
                controller.attempt(DisruptionCommand { surge: !surge, ..command }, builder).map_err(|_| first)?,
            ),
            Err(Refusal::Blocked(reason, _)) if replaces && !surge && reason.code == Code::NoPlaceToMovePods => {
                let message = format!("{}; set upgradePolicy.maxSurge to buy its replacement first", reason.message);
                return Err(Reason::new(reason.code, message).into());
            }
            Err(refusal) => return Err(refusal),
        };
        match cluster_state.mode {
            PlanMode::Live if surge => (self.surging, self.spare) = (self.surging + 1, self.spare.saturating_sub(1)),
            PlanMode::Live => self.down += 1,
            // By the next node's turn, this node will have been replaced by an equivalent node.
            PlanMode::Preview if replaces => {
                controller.simulation.move_back(node_id, moves);
                controller.simulation.truncate_upcoming(upcoming);
                self.proven = true;
            }
            PlanMode::Preview => {}
        }
        Ok(())
    }
}

/// Times one blocked node for as long as it stays blocked, and reports the blocker once the deadline has passed.
fn report_blocker(
    cluster_state: &ClusterState<'_>,
    pool: &PoolState<'_>,
    roll: &RollStatus,
    obstacles: &[BlockedNode],
    builder: &mut PlanBuilder,
) {
    let name = |node_id: usize| &cluster_state.nodes[node_id].node.name;
    let timed = roll.blocked.as_ref().and_then(|blocked| {
        Some((obstacles.iter().find(|(node_id, ..)| *name(*node_id) == blocked.node)?, blocked.since))
    });
    let Some(((node_id, reason, pdb), since)) =
        timed.or(obstacles.first().map(|first| (first, builder.now.whole_seconds())))
    else {
        return;
    };
    let node = name(*node_id);
    builder.report(pool.name()).blocked = Some(Blocked { node: node.clone(), since });
    if builder.reached(since + policy::roll_deadline(pool)) {
        let overdue =
            Reason::new(reason.code, format!("node {node} cannot be drained since {since}: {}", reason.message));
        builder.plan.events.push(pool.event("RollBlocked", &overdue).warning());
        builder.report(pool.name()).overdue = Some(overdue);
        let blocker = pdb.clone().unwrap_or_else(|| ObjectRef::cluster_scoped(Kind::Node, node));
        builder.plan.gauges.blocked_rolls.push(RollBlocker { pool: pool.name().clone(), code: reason.code, blocker });
    }
}
