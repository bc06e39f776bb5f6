//! Autohealing: one reboot, and then a replacement.

use model::{Capability, Code, OperationType, Phase, Reason, Time};

use crate::{
    disruption::controller::{DisruptionCommand, DisruptionController, Refusal},
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::{cluster::ClusterState, history::BREAKER, node::StateNode, pool::PoolState},
};

pub(crate) fn plan(controller: &mut DisruptionController<'_, '_>, builder: &mut PlanBuilder) {
    let cluster_state = controller.cluster_state;
    let mut unhealthy_nodes: Vec<(Time, usize, usize, &Reason)> = Vec::new();
    for (at, pool) in cluster_state.groups().filter(|(_, pool)| pool.heals()) {
        for &node_id in &pool.node_ids {
            let Some(state_node) = cluster_state.nodes.unless_at_rest(node_id) else { continue };
            if let Some(repair) = state_node.operation.filter(|repair| repair.spec.cause == Code::Unhealthy) {
                let message =
                    format!("node {} is {:?}: {}", state_node.node.name, repair.status.phase, repair.status.message);
                builder.report(pool.name()).healing.get_or_insert(Reason::new(repair.status.code, message));
            } else if let Some((unhealthy, since)) = state_node.unhealthy.as_ref().filter(|_| state_node.is_settled()) {
                let stored =
                    state_node.node.unhealthy_since().or((cluster_state.mode == PlanMode::Preview).then_some(*since));
                unhealthy_nodes.extend(stored.map(|since| (since, node_id, at, unhealthy)));
            }
        }
    }
    unhealthy_nodes.sort_by_key(|(since, node_id, ..)| (*since, *node_id));
    for (since, node_id, pool, unhealthy) in unhealthy_nodes {
        let cause = Reason::new(Code::Unhealthy, format!("{} since {}", unhealthy.message, since.whole_seconds()));
        if let Err(wait) = repair_node(
            controller,
            DisruptionCommand::new(node_id, pool, OperationType::Replace, cause),
            since,
            builder,
        ) {
            let node = &cluster_state.nodes[node_id].node.name;
            let message = format!("node {node} is unhealthy: {}", wait.message);
            builder.report(cluster_state.pools[pool].name()).healing.get_or_insert(Reason::new(wait.code, message));
            builder.keep(node, wait);
        }
    }
}

fn repair_node(
    controller: &mut DisruptionController<'_, '_>,
    replacement: DisruptionCommand,
    since: Time,
    builder: &mut PlanBuilder,
) -> Result<(), Reason> {
    let cluster_state = controller.cluster_state;
    let (state_node, pool) = (&cluster_state.nodes[replacement.node_id], &cluster_state.pools[replacement.pool]);
    let (node, policy) = (state_node.node, &pool.spec.healing);
    let until = |time: Time, step: &str, builder: &mut PlanBuilder| match builder.reached(time) {
        true => Ok(()),
        false => Err(Reason::new(Code::Unhealthy, format!("it will be {step} at {}", time.whole_seconds()))),
    };

    let mut earlier =
        cluster_state.history.repairs.iter().filter(|repair| repair.spec.node_uid.as_ref() == Some(&node.meta.uid));
    let tried = node.rebooted_at().is_some() || earlier.any(|repair| repair.is_reboot());
    if !tried && policy.reboot_after < policy.replace_after && !pool.lacks(Capability::Reboot) {
        until(since + policy.reboot_after, "rebooted", builder)?;
        await_first_reboot(controller, since)?;
        match controller.attempt(DisruptionCommand { kind: OperationType::Reboot, ..replacement.clone() }, builder) {
            Ok(_) => return Ok(()),
            // A node that cannot be drained for a reboot may become drainable once its replacement has added room.
            Err(Refusal::Blocked(reason, _)) if !builder.reached(since + policy.replace_after) => return Err(reason),
            Err(Refusal::Blocked(..)) => {}
            Err(Refusal::Deferred(reason)) => return Err(reason),
        }
    }
    // A late reboot still gets its full time to work before the node is replaced.
    let after_reboot = node.rebooted_at().map(|at| at + policy.replace_after.saturating_sub(policy.reboot_after));
    until(after_reboot.unwrap_or_default().max(since + policy.replace_after), "replaced", builder)?;
    check_breaker(cluster_state, pool, state_node)?;
    controller.replace(replacement, builder).map_err(Refusal::reason)
}

/// During a mass failure, one node is rebooted alone. The others follow only if that reboot fixed the first.
fn await_first_reboot(controller: &DisruptionController<'_, '_>, since: Time) -> Result<(), Reason> {
    let cluster_state = controller.cluster_state;
    let Some(failure) = cluster_state.halt.as_ref().filter(|halt| halt.code == Code::MassFailure) else {
        return Ok(());
    };
    let last = cluster_state.history.repairs.iter().rfind(|repair| repair.is_reboot() && repair.spec.started >= since);
    let started_one = cluster_state.mode == PlanMode::Preview && controller.node_budget.repairs() > 0;
    match !started_one
        && last.map_or(controller.node_budget.repairs() == 0, |last| last.status.phase == Phase::Succeeded)
    {
        true => Ok(()),
        false => {
            let message = format!("{}, so repair stops until a reboot has fixed one of them", failure.message);
            Err(Reason::new(Code::MassFailure, message))
        }
    }
}

/// Stops replacing nodes when the replacements become unhealthy too, because the machines are then not the cause.
fn check_breaker(
    cluster_state: &ClusterState<'_>,
    pool: &PoolState<'_>,
    state_node: &StateNode<'_>,
) -> Result<(), Reason> {
    let replaced = cluster_state.history.repairs.iter().filter(|repair| {
        repair.is_replacement()
            && repair.status.phase == Phase::Succeeded
            && repair.spec.pool == *pool.name()
            && repair.spec.pool_generation == pool.pool.meta.generation
            && repair.spec.started.whole_seconds() <= state_node.node.meta.created
    });
    match replaced.count() >= BREAKER {
        true => Err(Reason::new(
            Code::Flapping,
            "new nodes keep becoming unhealthy too, so repair waits for an edit of the pool",
        )),
        false => Ok(()),
    }
}
