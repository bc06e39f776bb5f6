//! Autohealing: one reboot, and then a replacement.

use model::{Ability, Code, HealingPolicy, OperationType, Phase, Reason, Time};

use crate::{
    Pace,
    disruption::{Disruptor, Hindrance, Intent},
    draft::Draft,
    fleet::{Fleet, Member, PoolView},
    history::BREAKER,
    motive::Motive,
};

/// When a node that is healthy now will have been so for long enough, counting from `earliest` at the soonest.
pub(crate) fn proven_at(member: &Member<'_>, policy: &HealingPolicy, earliest: Time) -> Option<Time> {
    let node = member.node;
    let changes = policy.symptoms.iter().filter_map(|symptom| Some(node.condition(&symptom.r#type)?.since));
    let since = changes.chain([node.ready_changed]).fold(earliest, Time::max);
    (member.sickness.is_none() && node.ready).then(|| since + policy.healthy_after)
}

/// What the node's state should say: since when it is unhealthy, and when it was rebooted for that.
pub(crate) fn timers(member: &Member<'_>, pool: &PoolView<'_>, draft: &mut Draft) -> (Option<Time>, Option<Time>) {
    let node = member.node;
    let repair = member.operation.filter(|operation| Motive::of(operation.spec.cause) == Motive::Repair);
    let rebooting = repair.filter(|repair| matches!(repair.status.phase, Phase::Rebooting | Phase::Recovering));
    let rebooted_at = node.rebooted_at().or(rebooting.map(|reboot| reboot.status.since));
    if !pool.heals() {
        return (None, None);
    }
    if let Some((_, since)) = member.sickness.as_ref().filter(|_| member.has_failed()) {
        return (node.unhealthy_since().or(Some(draft.now.min(*since))), rebooted_at);
    }
    // Before a repair, a moment of health resets the timer. After one has begun, the node has to prove itself.
    let began = rebooted_at.or(repair.map(|repair| repair.spec.started));
    match began.map(|began| proven_at(member, &pool.spec.healing, began)) {
        Some(proven) if rebooting.is_some() || !proven.is_some_and(|time| draft.reached(time)) => {
            (node.unhealthy_since(), rebooted_at)
        }
        _ => (None, None),
    }
}

pub(crate) fn plan(disruptor: &mut Disruptor<'_, '_>, draft: &mut Draft) {
    let fleet = disruptor.fleet;
    let mut patients: Vec<(Time, usize, usize, &Reason)> = Vec::new();
    for (at, pool) in fleet.pools.iter().enumerate().filter(|(_, pool)| pool.heals()) {
        for &host in &pool.members {
            let member = &fleet.members[host];
            if let Some(repair) = member.operation.filter(|repair| repair.spec.cause == Code::Unhealthy) {
                let message =
                    format!("node {} is {:?}: {}", member.node.name, repair.status.phase, repair.status.message);
                draft.report(pool.name()).healing.get_or_insert(Reason::new(repair.status.code, message));
            } else if let Some((sickness, since)) = member.sickness.as_ref().filter(|_| member.is_settled()) {
                let stored = member.node.unhealthy_since().or((fleet.pace == Pace::Preview).then_some(*since));
                patients.extend(stored.map(|since| (since, host, at, sickness)));
            }
        }
    }
    patients.sort_by_key(|(since, host, ..)| (*since, *host));
    for (since, host, pool, sickness) in patients {
        let cause = Reason::new(Code::Unhealthy, format!("{} since {}", sickness.message, since.whole_seconds()));
        if let Err(wait) = treat(disruptor, Intent::new(host, pool, OperationType::Replace, cause), since, draft) {
            let node = &fleet.members[host].node.name;
            let message = format!("node {node} is unhealthy: {}", wait.message);
            draft.report(fleet.pools[pool].name()).healing.get_or_insert(Reason::new(wait.code, message));
            draft.keep(node, wait);
        }
    }
}

fn treat(disruptor: &mut Disruptor<'_, '_>, replacement: Intent, since: Time, draft: &mut Draft) -> Result<(), Reason> {
    let fleet = disruptor.fleet;
    let (member, pool) = (&fleet.members[replacement.host], &fleet.pools[replacement.pool]);
    let (node, policy) = (member.node, &pool.spec.healing);
    let until = |time: Time, step: &str, draft: &mut Draft| match draft.reached(time) {
        true => Ok(()),
        false => Err(Reason::new(Code::Unhealthy, format!("it will be {step} at {}", time.whole_seconds()))),
    };

    let mut earlier =
        fleet.history.repairs.iter().filter(|repair| repair.spec.node_uid.as_ref() == Some(&node.meta.uid));
    let tried = node.rebooted_at().is_some() || earlier.any(|repair| repair.is_reboot());
    if !tried && policy.reboot_after < policy.replace_after && !pool.lacks(Ability::Reboot) {
        until(since + policy.reboot_after, "rebooted", draft)?;
        await_probe(disruptor, since)?;
        match disruptor.attempt(Intent { kind: OperationType::Reboot, ..replacement.clone() }, draft) {
            Ok(_) => return Ok(()),
            // A node that cannot be drained for a reboot may still be, once its replacement has made room.
            Err(Hindrance::Obstacle(reason, _)) if !draft.reached(since + policy.replace_after) => return Err(reason),
            Err(Hindrance::Obstacle(..)) => {}
            Err(Hindrance::Wait(reason)) => return Err(reason),
        }
    }
    // A reboot that came late still gets its time.
    let after_reboot = node.rebooted_at().map(|at| at + policy.replace_after.saturating_sub(policy.reboot_after));
    until(after_reboot.unwrap_or_default().max(since + policy.replace_after), "replaced", draft)?;
    check_breaker(fleet, pool, member)?;
    disruptor.replace(replacement, draft).map_err(Hindrance::reason)
}

/// While many nodes fail together, one is rebooted alone, and the others follow only if that has cured it.
fn await_probe(disruptor: &Disruptor<'_, '_>, since: Time) -> Result<(), Reason> {
    let fleet = disruptor.fleet;
    let Some(failure) = fleet.halt.as_ref().filter(|halt| halt.code == Code::MassFailure) else { return Ok(()) };
    let last = fleet.history.repairs.iter().rfind(|repair| repair.is_reboot() && repair.spec.started >= since);
    let started_one = fleet.pace == Pace::Preview && disruptor.allowance.repairs() > 0;
    match !started_one && last.map_or(disruptor.allowance.repairs() == 0, |last| last.status.phase == Phase::Succeeded)
    {
        true => Ok(()),
        false => {
            let message = format!("{}, so repair stops until a reboot has cured one", failure.message);
            Err(Reason::new(Code::MassFailure, message))
        }
    }
}

/// When replacements fall sick in their turn, the fault is not the machines'.
fn check_breaker(fleet: &Fleet<'_>, pool: &PoolView<'_>, member: &Member<'_>) -> Result<(), Reason> {
    let replaced = fleet.history.repairs.iter().filter(|repair| {
        repair.is_replacement()
            && repair.status.phase == Phase::Succeeded
            && repair.spec.pool == *pool.name()
            && repair.spec.pool_generation == pool.pool.meta.generation
            && repair.spec.started.whole_seconds() <= member.node.meta.created
    });
    match replaced.count() >= BREAKER {
        true => {
            Err(Reason::new(Code::Flapping, "new nodes keep falling sick too, so it waits for an edit of the pool"))
        }
        false => Ok(()),
    }
}
