//! The Rebooting and Recovering phases. The node stays out of service until it has proven healthy.

use model::{Code, OperationStatus, Phase, ProviderFault, Reason, Request};

use super::{Case, entering};
use crate::{Step, draft::Draft, fleet::Member, heal, motive::Motive};

pub(super) fn advance(case: &Case<'_, '_>, member: &Member<'_>, draft: &mut Draft) {
    match case.operation.status.phase {
        _ if !case.operation.is_stored() => {}
        Phase::Rebooting => reboot(case, member, draft),
        _ => recover(case, member, draft),
    }
}

fn has_booted(case: &Case<'_, '_>, member: &Member<'_>) -> bool {
    let node = member.node;
    match case.operation.spec.boot_id.as_ref().zip(node.boot_id.as_ref()) {
        Some((before, now)) => before != now,
        None => node.ready_changed >= case.operation.spec.started.whole_seconds(),
    }
}

fn reboot(case: &Case<'_, '_>, member: &Member<'_>, draft: &mut Draft) {
    let Case { operation, pool, terms, .. } = *case;
    let (node, token) = (member.node, &operation.meta.uid);
    let accepted = member.machine.is_some_and(|machine| machine.last_reboot.as_ref() == Some(token));
    if accepted || (operation.spec.boot_id.is_some() && has_booted(case, member)) {
        let (policy, mut status) = (&pool.spec.healing, entering(Phase::Recovering, case.fleet.settings, draft));
        if terms.motive == Motive::Repair {
            status.deadline = Some(operation.status.since + policy.replace_after.saturating_sub(policy.reboot_after));
        }
        return draft.update(operation, status, Vec::new());
    }
    if pool.view.is_some_and(|view| view.busy) || !case.may_proceed(draft) {
        return;
    }
    let refusal = pool.refusal_of(operation).filter(|error| error.fault != ProviderFault::Retry);
    if refusal.is_some() || draft.is_overdue(operation) {
        let late = Reason::new(Code::ProviderUnavailable, "the reboot was not accepted in time");
        return case.give_back(
            Phase::Failed,
            refusal.map_or(late, |error| Reason::new(error.fault.code(), &error.message)),
            draft,
        );
    }
    // The node must say first that it has had its reboot, so that no crash can give it a second.
    let is_recorded = match terms.motive {
        Motive::Repair => node.rebooted_at().is_some(),
        _ => node.request != Some(Request::Reboot),
    };
    if let Some(machine) = member.machine.filter(|_| is_recorded) {
        // A node that was down has not been drained, and may have come back before the watch says so.
        let read = Step::CheckNode { operation: operation.name.clone(), node: node.name.clone() };
        let Some(check) = case.checked(read, draft) else { return };
        if check.node.as_ref().is_some_and(|node| node.ready)
            && check.pods.iter().any(|pod| crate::blockers::holds_node(pod, draft.now))
        {
            return case.give_back(Phase::Cancelled, Reason::new(Code::Recovered, "it is Ready, and has pods"), draft);
        }
        let (pool, machine, token) = (pool.name().clone(), machine.id.clone(), token.clone());
        let step = Step::RebootMachine { pool, operation: operation.name.clone(), machine, token };
        draft.act(step, Reason::new(operation.spec.cause, &operation.spec.message), Vec::new());
    }
}

fn recover(case: &Case<'_, '_>, member: &Member<'_>, draft: &mut Draft) {
    let operation = case.operation;
    let is_back = has_booted(case, member) || case.terms.motive == Motive::Repair;
    let gate = member.verdicts.iter().find(|verdict| verdict.holds_back(member.node));
    let proven =
        heal::proven_at(member, &case.pool.spec.healing, operation.status.since).filter(|_| is_back && gate.is_none());
    // A clock that runs ahead on the node must not keep it out of service for ever.
    let latest = operation.status.deadline.map(|deadline| deadline + case.pool.spec.healing.healthy_after);
    match proven.map(|proven| proven.min(latest.unwrap_or(proven))) {
        Some(time) if draft.reached(time) => case.succeed("it has proven healthy", draft),
        Some(_) => draft.wait(operation, Reason::new(Code::ProvingHealth, "it must stay healthy for healthyAfter")),
        None if draft.is_overdue(operation) => {
            let sickness = member.sickness.as_ref().map(|(sickness, _)| sickness.message.clone());
            let lack = sickness.or(gate.map(|gate| gate.lack())).unwrap_or("it has not restarted".into());
            case.give_back(Phase::Failed, Reason::new(Code::StillUnhealthy, format!("after the reboot {lack}")), draft);
        }
        None => {
            let OperationStatus { code, message, .. } = entering(Phase::Recovering, case.fleet.settings, draft);
            draft.wait(operation, Reason::new(code, message));
        }
    }
}
