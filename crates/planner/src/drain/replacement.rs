//! The phases in which an operation waits for its new machine: Surging before the drain, or Restoring after it.

use model::{Code, Phase, Reason};

use super::Case;
use crate::{draft::Draft, fleet::Member, motive::Motive};

pub(super) fn surge(case: &Case<'_, '_>, member: &Member<'_>, draft: &mut Draft) {
    if !case.may_proceed(draft) || !has_replacement(case, draft) {
        return;
    }
    match case.terms.motive == Motive::Repair && member.sickness.is_none() {
        true => draft.wait(case.operation, Reason::new(Code::ProvingHealth, "it may have recovered")),
        false => case.enter(Phase::Draining, draft),
    }
}

pub(super) fn restore(case: &Case<'_, '_>, draft: &mut Draft) {
    if let Some(hands_off) = case.pool.hands_off.clone() {
        case.give_back(Phase::Cancelled, hands_off, draft);
    } else if case.pool.view.is_some() && has_replacement(case, draft) {
        case.succeed("its replacement is usable", draft);
    }
}

/// Whether the new node is usable. If it never will be, the operation is ended.
fn has_replacement(case: &Case<'_, '_>, draft: &mut Draft) -> bool {
    let Case { fleet, operation, pool, .. } = *case;
    let members = fleet.members_of(pool);
    let Some(launch) = pool.launch_for(operation) else {
        // A pool that is full without this node has its replacement already.
        let is_full = members.filter(|member| member.is_settled()).count() as u32 >= pool.bounds().1;
        if !is_full && draft.is_overdue(operation) {
            let unordered = Reason::new(Code::WaitingForProvider, "no machine could be ordered");
            let reason = pool.outage.clone().or(pool.failures.backoff.clone()).unwrap_or(unordered);
            case.give_back(Phase::Failed, reason, draft);
        }
        return is_full;
    };
    if launch.is_open() {
        return false;
    }
    // A launch that helped no pod has usable nodes all the same.
    if launch.status.phase == Phase::Failed && launch.status.code != Code::HelpedNoPod {
        case.give_back(Phase::Failed, Reason::new(launch.status.code, &launch.status.message), draft);
        return false;
    }
    let is_current = pool.roll.as_ref().is_some_and(|roll| Some(&roll.id) == operation.spec.roll.as_ref());
    let mut new = members
        .filter(|member| member.node.meta.created >= launch.spec.started.whole_seconds() && member.operation.is_none());
    if !is_current || new.clone().any(|member| member.difference.is_none()) {
        return true;
    }
    let Some((node, difference)) = new.find_map(|member| Some((&member.node.name, member.difference.as_ref()?))) else {
        return true;
    };
    let message = format!("the new node {node} is outdated too: {difference}");
    case.give_back(Phase::Failed, Reason::new(Code::ReplacementOutdated, message), draft);
    false
}
