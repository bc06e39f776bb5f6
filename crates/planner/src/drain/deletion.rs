//! The Deleting phase: the last check, the machine, and then the Node.

use std::time::Duration;

use model::{Code, Machine, MachineState, NodeCheck, Phase, ProviderFault, Reason, SafeToEvict, Time, well_known};

use super::Removal;
use crate::{Step, draft::Draft, scale_down::blockers};

/// How old a read from the API server may be when the machine is deleted on the strength of it.
const CHECK_LASTS: Duration = Duration::from_secs(10);
/// How long another controller's delay-deletion annotation is honoured.
const LONGEST_DELAY: Duration = Duration::from_mins(2);

pub(super) fn advance(removal: &Removal<'_, '_>, draft: &mut Draft) {
    let Removal { operation, pool, .. } = *removal;
    if !operation.is_stored() || pool.view.is_some_and(|view| view.busy) {
        return;
    }
    let Some(group) = pool.settled_group() else {
        // The call may have gone through, so the node stays out of use for as long as it can.
        if (pool.view.is_some() || pool.hands_off.is_some()) && draft.is_overdue(operation) {
            let reason = Reason::new(Code::ProviderUnavailable, "the provider did not answer");
            removal.give_back(Phase::Failed, reason, draft);
        }
        return;
    };
    match group.machines.iter().find(|machine| Some(&machine.id) == operation.spec.machine.as_ref()) {
        Some(machine) if machine.state != MachineState::Deleting => delete_machine(removal, machine, draft),
        Some(_) => {
            let reason = Reason::new(Code::MachineDeleting, "the provider is deleting the machine");
            match draft.is_overdue(operation) {
                true => removal.give_back(Phase::Failed, reason, draft),
                false => draft.wait(operation, reason),
            }
        }
        None => delete_node(removal, draft),
    }
}

fn delete_node(removal: &Removal<'_, '_>, draft: &mut Draft) {
    let operation = removal.operation;
    let Some(node) = removal.member().map(|member| member.node).filter(|node| !node.meta.deleting) else {
        return draft.end(operation, Phase::Succeeded, Reason::new(Code::Done, "the machine is deleted"), Vec::new());
    };
    // Being absent from one list proves nothing: the deletion must have been seen, or the kubelet have fallen silent.
    if operation.status.code == Code::MachineDeleting || !node.ready {
        let step = Step::DeleteNode { node: node.name.clone(), uid: node.meta.uid.clone() };
        draft.act(step, Reason::new(operation.spec.cause, "its machine is gone"), Vec::new());
    } else if draft.is_overdue(operation) {
        let reason = Reason::new(Code::NoMachine, "the provider no longer lists its machine, yet it is still Ready");
        removal.give_back(Phase::Failed, reason, draft);
    }
}

fn delete_machine(removal: &Removal<'_, '_>, machine: &Machine, draft: &mut Draft) {
    let Removal { fleet, operation, pool, .. } = *removal;
    if !removal.may_proceed(draft) {
        return;
    }
    let refusal =
        pool.view.and_then(|view| view.refusal.as_ref()).filter(|(asker, _)| asker.as_ref() == Some(&operation.name));
    let refusal = refusal.map(|(_, error)| error);
    if draft.is_overdue(operation) || refusal.is_some_and(|error| error.fault != ProviderFault::Retry) {
        let reason = refusal.map_or(Reason::new(Code::DrainStalled, "the machine was not deleted in time"), |error| {
            Reason::new(error.fault.code(), &error.message)
        });
        return removal.give_back(Phase::Failed, reason, draft);
    }
    let claimant = fleet
        .members
        .iter()
        .position(|member| member.node.provider_id.is_some() && member.node.provider_id == machine.provider_id);
    if claimant.is_some() && claimant != removal.host {
        return removal.give_back(
            Phase::Cancelled,
            Reason::new(Code::NodeReplaced, "the machine has registered a new node"),
            draft,
        );
    }
    // An order is an absolute size, so a deletion beside it would be bought back.
    if pool.ordering().is_some() {
        return;
    }
    if removal.member().is_some_and(|member| member.node.deletion_delayed)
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
    if let Some(read) = read {
        let fresh = |check: &&NodeCheck| check.at >= operation.status.since && draft.now.since(check.at) < CHECK_LASTS;
        let Some(check) = fleet.snapshot.checks.get(&operation.name).filter(fresh) else {
            return draft.act(read, cause, Vec::new());
        };
        if let Some(objection) = objection(removal, check, draft.now) {
            return removal.give_back(Phase::Cancelled, objection, draft);
        }
    }
    let (pool, operation, machine) = (pool.name().clone(), operation.name.clone(), machine.id.clone());
    draft.act(Step::DeleteMachine { pool, operation, machine }, cause, Vec::new());
}

/// What the API server knows that the cache did not.
fn objection(removal: &Removal<'_, '_>, check: &NodeCheck, now: Time) -> Option<Reason> {
    let protected = |pod: &model::Pod| {
        pod.safe_to_evict == Some(SafeToEvict::No) && pod.phase != model::PodPhase::Finished && pod.stops_by.is_none()
    };
    if let Some(pod) = check.pods.iter().find(|pod| blockers::holds_node(pod, now) || protected(pod)) {
        return Some(Reason::new(Code::LateArrival, format!("{} is on the node after all", pod.key)));
    }
    let node = check.node.as_ref()?;
    if Some(&node.meta.uid) != removal.operation.spec.node_uid.as_ref() || !node.has_taint(well_known::REMOVING_TAINT) {
        return Some(Reason::new(Code::NodeReplaced, "the machine's node is not a tainted one that was drained"));
    }
    node.scale_down_disabled.then(|| Reason::new(Code::ScaleDownDisabledAnnotation, "it is marked scale-down-disabled"))
}
