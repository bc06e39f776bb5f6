//! The Deleting phase: makes a last check, deletes the machine, and then deletes the Node.

use std::time::Duration;

use model::{Code, Machine, MachineState, NodeCheck, Phase, PodPhase, ProviderFault, Reason, well_known};

use crate::{
    disruption::execute::context::OperationContext,
    eviction::blockers,
    plan::{builder::PlanBuilder, step::Step},
};

/// How long another controller's delay-deletion annotation is honoured.
const LONGEST_DELAY: Duration = Duration::from_mins(2);

pub(crate) fn advance(context: &OperationContext<'_, '_>, builder: &mut PlanBuilder) {
    let OperationContext { operation, pool, .. } = *context;
    if !operation.is_stored() || pool.view.is_some_and(|view| view.busy) {
        return;
    }
    let Some(group) = pool.settled_group() else {
        // The deletion may have succeeded, so the node stays out of service until the deadline.
        if (pool.view.is_some() || pool.unmanaged_reason.is_some()) && builder.is_overdue(operation) {
            let reason = Reason::new(Code::ProviderUnavailable, "the provider did not answer");
            context.abort(Phase::Failed, reason, builder);
        }
        return;
    };
    match group.machines.iter().find(|machine| Some(&machine.id) == operation.spec.machine.as_ref()) {
        // Never repeat a deletion that was accepted: some providers would delete a second machine.
        Some(machine) if machine.state != MachineState::Deleting && operation.status.code != Code::MachineDeleting => {
            delete_machine(context, machine, builder)
        }
        Some(_) => {
            let reason = Reason::new(Code::MachineDeleting, "the provider is deleting the machine");
            match builder.is_overdue(operation) {
                true => context.abort(Phase::Failed, reason, builder),
                false => builder.wait(operation, reason),
            }
        }
        None => delete_node(context, builder),
    }
}

fn delete_node(context: &OperationContext<'_, '_>, builder: &mut PlanBuilder) {
    let operation = context.operation;
    let Some(node) = context.state_node().map(|state_node| state_node.node).filter(|node| !node.meta.deleting) else {
        return match operation.is_replacement() && !operation.spec.surge {
            true => context.enter(Phase::Restoring, builder),
            false => context.succeed("the machine is deleted", builder),
        };
    };
    // One list without the machine proves nothing. The deletion must have been seen, or the node must be NotReady.
    if operation.status.code == Code::MachineDeleting || !node.ready {
        let step = Step::DeleteNode { node: node.name.clone(), uid: node.meta.uid.clone() };
        builder.act(step, Reason::new(operation.spec.cause, "its machine is gone"), Vec::new());
    } else if builder.is_overdue(operation) {
        let reason = Reason::new(Code::NoMachine, "the provider no longer lists its machine, yet it is still Ready");
        context.abort(Phase::Failed, reason, builder);
    }
}

fn delete_machine(context: &OperationContext<'_, '_>, machine: &Machine, builder: &mut PlanBuilder) {
    let OperationContext { cluster_state, operation, pool, .. } = *context;
    if !context.may_proceed(builder) {
        return;
    }
    let refusal = pool.refusal_of(operation);
    if builder.is_overdue(operation) || refusal.is_some_and(|error| error.fault != ProviderFault::Retry) {
        let reason = refusal.map_or(Reason::new(Code::DrainStalled, "the machine was not deleted in time"), |error| {
            Reason::new(error.fault.code(), &error.message)
        });
        return context.abort(Phase::Failed, reason, builder);
    }
    let claimant = machine.provider_id.as_ref().and_then(|id| cluster_state.nodes.index.first_with(id));
    if claimant.is_some() && claimant != context.node_id {
        return context.abort(
            Phase::Cancelled,
            Reason::new(Code::NodeChanged, "the machine has registered a new node"),
            builder,
        );
    }
    // An order sets an absolute size, so a machine that is deleted at the same time would be bought back.
    if pool.ordering().is_some() {
        return;
    }
    if context.state_node().is_some_and(|state_node| state_node.node.deletion_delayed)
        && !builder.reached(operation.status.since + LONGEST_DELAY)
    {
        return builder
            .wait(operation, Reason::new(Code::DeletionDelayed, "a delay-deletion annotation asks for time"));
    }
    let cause = Reason::new(operation.spec.cause, &operation.spec.message);
    let read = match (&operation.spec.node, &machine.provider_id) {
        (Some(node), _) => Some(Step::CheckNode { operation: operation.name.clone(), node: node.clone() }),
        (None, Some(id)) if !matches!(machine.state, MachineState::Failed(_)) => {
            Some(Step::CheckMachine { operation: operation.name.clone(), provider_id: id.clone() })
        }
        (None, _) => None,
    };
    // Finding a machine's node needs a list of all nodes, so each plan checks only one machine.
    let lists_nodes = |step: &Step| matches!(step, Step::CheckMachine { .. });
    if read.as_ref().is_some_and(lists_nodes) && builder.plan.actions.iter().any(|action| lists_nodes(&action.step)) {
        return;
    }
    if let Some(read) = read {
        let Some(check) = context.checked(read, builder) else { return };
        if let Some(objection) = objection(context, check, builder) {
            return context.abort(Phase::Cancelled, objection, builder);
        }
    }
    let (pool, operation, machine) = (pool.key.clone(), operation.name.clone(), machine.id.clone());
    builder.act(Step::DeleteMachine { pool, operation, machine }, cause, Vec::new());
}

/// Why the fresh read from the API server forbids a deletion that the cache allowed.
fn objection(context: &OperationContext<'_, '_>, check: &NodeCheck, builder: &mut PlanBuilder) -> Option<Reason> {
    let (now, is_up) = (builder.now, check.node.as_ref().is_none_or(|node| node.ready));
    let forced =
        context.drain_policy.force_after.is_some() && context.operation.status.force_at.is_some_and(|time| time <= now);
    let is_off = !is_up && context.state_node().is_some_and(|state_node| state_node.is_switched_off());
    let in_the_way = check.pods.iter().filter(|_| !is_off).find(|pod| {
        let is_running = pod.phase != PodPhase::Finished && pod.stops_by.is_none();
        // Even after a forced drain, every pod must at least be terminating.
        let holds = blockers::holds_node(pod, now) && (is_running || !forced);
        holds
            || (is_running
                && (is_up || context.drain_policy.disruption_reason.is_scale_down())
                && blockers::protection(pod, builder).is_some())
    });
    if let Some(pod) = in_the_way {
        return Some(Reason::new(Code::LateArrival, format!("{} is on the node after all", pod.key)));
    }
    let node = check.node.as_ref()?;
    if Some(&node.meta.uid) != context.operation.spec.node_uid.as_ref() || !node.has_taint(well_known::REMOVING_TAINT) {
        return Some(Reason::new(Code::NodeChanged, "the machine's node was recreated, or has lost its removal taint"));
    }
    blockers::marked(node, context.drain_policy.disruption_reason, now)
}
