//! The Deleting phase: the last check, the machine, and then the Node.

use std::time::Duration;

use model::{Code, Machine, MachineState, NodeCheck, Phase, PodPhase, ProviderFault, Reason, well_known};

use super::Case;
use crate::{Step, blockers, draft::Draft};

/// How long another controller's delay-deletion annotation is honoured.
const LONGEST_DELAY: Duration = Duration::from_mins(2);

pub(super) fn advance(case: &Case<'_, '_>, draft: &mut Draft) {
    let Case { operation, pool, .. } = *case;
    if !operation.is_stored() || pool.view.is_some_and(|view| view.busy) {
        return;
    }
    let Some(group) = pool.settled_group() else {
        // The call may have gone through, so the node stays out of use for as long as it can.
        if (pool.view.is_some() || pool.hands_off.is_some()) && draft.is_overdue(operation) {
            let reason = Reason::new(Code::ProviderUnavailable, "the provider did not answer");
            case.give_back(Phase::Failed, reason, draft);
        }
        return;
    };
    match group.machines.iter().find(|machine| Some(&machine.id) == operation.spec.machine.as_ref()) {
        // A deletion that was accepted once is never sent again: some providers would take another machine for it.
        Some(machine) if machine.state != MachineState::Deleting && operation.status.code != Code::MachineDeleting => {
            delete_machine(case, machine, draft)
        }
        Some(_) => {
            let reason = Reason::new(Code::MachineDeleting, "the provider is deleting the machine");
            match draft.is_overdue(operation) {
                true => case.give_back(Phase::Failed, reason, draft),
                false => draft.wait(operation, reason),
            }
        }
        None => delete_node(case, draft),
    }
}

fn delete_node(case: &Case<'_, '_>, draft: &mut Draft) {
    let operation = case.operation;
    let Some(node) = case.member().map(|member| member.node).filter(|node| !node.meta.deleting) else {
        return match operation.is_replacement() && !operation.spec.surge {
            true => case.enter(Phase::Restoring, draft),
            false => case.succeed("the machine is deleted", draft),
        };
    };
    // Being absent from one list proves nothing: the deletion must have been seen, or the kubelet have fallen silent.
    if operation.status.code == Code::MachineDeleting || !node.ready {
        let step = Step::DeleteNode { node: node.name.clone(), uid: node.meta.uid.clone() };
        draft.act(step, Reason::new(operation.spec.cause, "its machine is gone"), Vec::new());
    } else if draft.is_overdue(operation) {
        let reason = Reason::new(Code::NoMachine, "the provider no longer lists its machine, yet it is still Ready");
        case.give_back(Phase::Failed, reason, draft);
    }
}

fn delete_machine(case: &Case<'_, '_>, machine: &Machine, draft: &mut Draft) {
    let Case { fleet, operation, pool, .. } = *case;
    if !case.may_proceed(draft) {
        return;
    }
    let refusal = pool.refusal_of(operation);
    if draft.is_overdue(operation) || refusal.is_some_and(|error| error.fault != ProviderFault::Retry) {
        let reason = refusal.map_or(Reason::new(Code::DrainStalled, "the machine was not deleted in time"), |error| {
            Reason::new(error.fault.code(), &error.message)
        });
        return case.give_back(Phase::Failed, reason, draft);
    }
    let claimant = fleet
        .members
        .iter()
        .position(|member| member.node.provider_id.is_some() && member.node.provider_id == machine.provider_id);
    if claimant.is_some() && claimant != case.host {
        return case.give_back(
            Phase::Cancelled,
            Reason::new(Code::NodeChanged, "the machine has registered a new node"),
            draft,
        );
    }
    // An order is an absolute size, so a deletion beside it would be bought back.
    if pool.ordering().is_some() {
        return;
    }
    if case.member().is_some_and(|member| member.node.deletion_delayed)
        && !draft.reached(operation.status.since + LONGEST_DELAY)
    {
        return draft.wait(operation, Reason::new(Code::DeletionDelayed, "a delay-deletion annotation asks for time"));
    }
    let cause = Reason::new(operation.spec.cause, &operation.spec.message);
    let read = match (&operation.spec.node, &machine.provider_id) {
        (Some(node), _) => Some(Step::CheckNode { operation: operation.name.clone(), node: node.clone() }),
        (None, Some(id)) if !matches!(machine.state, MachineState::Failed(_)) => {
            Some(Step::CheckMachine { operation: operation.name.clone(), provider_id: id.clone() })
        }
        (None, _) => None,
    };
    // Finding a machine's node takes a list of all nodes, so machines take turns.
    let lists_nodes = |step: &Step| matches!(step, Step::CheckMachine { .. });
    if read.as_ref().is_some_and(lists_nodes) && draft.plan.actions.iter().any(|action| lists_nodes(&action.step)) {
        return;
    }
    if let Some(read) = read {
        let Some(check) = case.checked(read, draft) else { return };
        if let Some(objection) = objection(case, check, draft) {
            return case.give_back(Phase::Cancelled, objection, draft);
        }
    }
    let (pool, operation, machine) = (pool.name().clone(), operation.name.clone(), machine.id.clone());
    draft.act(Step::DeleteMachine { pool, operation, machine }, cause, Vec::new());
}

/// What the API server knows that the cache did not.
fn objection(case: &Case<'_, '_>, check: &NodeCheck, draft: &mut Draft) -> Option<Reason> {
    let (now, is_up) = (draft.now, check.node.as_ref().is_none_or(|node| node.ready));
    let forced = case.terms.patience.is_some() && case.operation.status.force_at.is_some_and(|time| time <= now);
    let is_off = !is_up && case.member().is_some_and(|member| member.is_switched_off());
    let in_the_way = check.pods.iter().filter(|_| !is_off).find(|pod| {
        let is_running = pod.phase != PodPhase::Finished && pod.stops_by.is_none();
        // Even after a forced drain, every pod must at least have been told to stop.
        let holds = blockers::holds_node(pod, now) && (is_running || !forced);
        holds
            || (is_running
                && (is_up || case.terms.motive.is_scale_down())
                && blockers::protection(pod, draft).is_some())
    });
    if let Some(pod) = in_the_way {
        return Some(Reason::new(Code::LateArrival, format!("{} is on the node after all", pod.key)));
    }
    let node = check.node.as_ref()?;
    if Some(&node.meta.uid) != case.operation.spec.node_uid.as_ref() || !node.has_taint(well_known::REMOVING_TAINT) {
        return Some(Reason::new(Code::NodeChanged, "the machine's node is not a tainted one that was drained"));
    }
    blockers::marked(node, case.terms.motive, now)
}
