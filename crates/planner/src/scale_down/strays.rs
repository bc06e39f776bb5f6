//! Machines without a node. A failed match is no proof of death, so deleting one takes more than that.

use std::time::Duration;

use model::{
    Code, Machine, MachineState, Operation, OperationSpec, OperationType, Phase, Reason, Time, Unmatched, some_of,
};

use crate::{
    Pace,
    draft::Draft,
    fleet::{Fleet, Member, PoolView},
};

/// How far the provider's clock may be from ours.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

pub(crate) fn was_ordered_by(machine: &Machine, launch: &Operation) -> bool {
    machine.created + CLOCK_SKEW >= launch.spec.started
        && (launch.is_open() || machine.created <= launch.status.since + CLOCK_SKEW)
}

pub(crate) fn timed_out_before(pool: &PoolView<'_>, machine: &Machine) -> bool {
    let timed_out = |launch: &&Operation| matches!(launch.status.code, Code::NeverJoined | Code::NeverUsable);
    pool.launches.iter().copied().filter(timed_out).any(|launch| was_ordered_by(machine, launch))
}

/// Whether there is positive evidence that the machine never worked.
fn is_known_failure(pool: &PoolView<'_>, machine: &Machine) -> bool {
    matches!(machine.state, MachineState::Failed(_)) || timed_out_before(pool, machine)
}

/// A node that might be one of the pool's machines under another ID.
fn suspect<'f, 'a>(fleet: &'f Fleet<'a>, pool: &PoolView<'a>) -> Option<&'f Member<'a>> {
    let running = pool.strays.iter().filter(|machine| !matches!(machine.state, MachineState::Failed(_)));
    let earliest = running.map(|machine| machine.created).min()?;
    fleet.members.iter().filter(|member| member.machine.is_none() && member.operation.is_none()).find(|member| {
        match fleet.pool_of(member) {
            Some(own) => own.name() == pool.name(),
            None => {
                let node = member.node;
                node.meta.created + CLOCK_SKEW >= earliest
                    && member.is_of_type(pool)
                    && node.zone().zip(pool.spec.zone.as_ref()).is_none_or(|(own, wanted)| own == wanted)
            }
        }
    })
}

/// The strays that no launch accounts for, and why none may be deleted, if that is so.
pub(crate) fn unmatched(fleet: &Fleet<'_>, pool: &PoolView<'_>, now: Time) -> (Option<Unmatched>, Option<Reason>) {
    let stored = pool.pool.status.unmatched.as_ref();
    if pool.group.is_none() {
        return (stored.cloned(), None);
    }
    let joined = pool.members.iter().filter(|&&at| fleet.members[at].machine.is_some()).count();
    let unknown: Vec<&str> = pool
        .strays
        .iter()
        .filter(|machine| !is_known_failure(pool, machine))
        .map(|machine| machine.id.as_str())
        .collect();
    let digest = format!("{:016x}", model::stable_hash(unknown.iter().copied()));
    let since = stored.filter(|stored| stored.digest == digest).map_or(now.whole_seconds(), |stored| stored.since);
    let strays = some_of(&pool.strays.iter().map(|machine| &machine.id).collect::<Vec<_>>(), 3);
    let alarm = match suspect(fleet, pool) {
        Some(member) => Some(format!(
            "no node matches machine {strays}, and node {} matches no machine; check their providerIDs",
            member.node.name
        )),
        None if !unknown.is_empty() && unknown.len() >= joined => Some(format!(
            "no node matches machine {strays}, which is half of the group or more; \
             restart their kubelets, or delete them at the provider"
        )),
        None => None,
    };
    let alarm = alarm.map(|message| Reason::new(Code::MachinesUnmatched, format!("{message}. None is deleted")));
    ((!unknown.is_empty()).then_some(Unmatched { digest, since }), alarm)
}

pub(super) fn clean_up(fleet: &Fleet<'_>, draft: &mut Draft) {
    let patience = fleet.settings.max_node_provision_time;
    for pool in fleet
        .pools
        .iter()
        .filter(|pool| !pool.strays.is_empty() && pool.removal_veto(Pace::Live).is_none() && fleet.halt.is_none())
    {
        let (unmatched, alarm) = unmatched(fleet, pool, draft.now);
        let has_suspect = suspect(fleet, pool).is_some();
        for machine in &pool.strays {
            let reason = match &machine.state {
                // Its launch is failed first, so that the backoff outlives the evidence.
                _ if !timed_out_before(pool, machine)
                    && pool.launches.iter().any(|launch| launch.is_open() && was_ordered_by(machine, launch)) =>
                {
                    continue;
                }
                MachineState::Failed(error) => {
                    Reason::new(error.fault.code(), format!("machine {} failed: {error}", machine.id))
                }
                _ if is_known_failure(pool, machine) && !has_suspect => {
                    Reason::new(Code::NeverJoined, format!("machine {} never joined", machine.id))
                }
                _ if alarm.is_none()
                    && unmatched.as_ref().is_some_and(|unmatched| draft.reached(unmatched.since + patience)) =>
                {
                    Reason::new(Code::NodeLost, format!("machine {} has no node", machine.id))
                }
                _ => continue,
            };
            if fleet.history.recent_failure(&machine.id, reason.code, draft).is_none() {
                let spec = OperationSpec {
                    machine: Some(machine.id.clone()),
                    ..draft.spec(OperationType::Remove, pool.pool, &reason)
                };
                let status = crate::drain::entering(Phase::Deleting, fleet.settings, draft);
                draft.start(spec, status, vec![pool.notice("DeleteUnregistered", &reason)]);
            }
        }
    }
}
