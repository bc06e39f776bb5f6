//! Which nodes to remove, and why the others stay.

mod allowance;
pub(crate) mod blockers;
mod candidates;
mod strays;

use std::collections::BTreeSet;

pub(crate) use allowance::Allowance;
pub(crate) use candidates::veto;
use model::{Code, Operation, OperationSpec, OperationType, Phase, Reason, Symbol};
use scheduling::HostId;
pub(crate) use strays::{timed_out_before, unmatched, was_ordered_by};

use self::candidates::Candidate;
use crate::{
    Pace, Removal,
    budgets::Budgets,
    draft::Draft,
    fleet::{Fleet, Member, PoolView, Standing, Totals},
    world::World,
};

/// Returns the members that are unneeded: their timers run, and new pods avoid them.
pub(crate) fn plan<'a>(
    fleet: &Fleet<'a>,
    world: &mut World<'a>,
    budgets: &mut Budgets<'a>,
    allowance: &mut Allowance,
    draft: &mut Draft,
) -> BTreeSet<HostId> {
    strays::clean_up(fleet, draft);
    let mut unneeded = BTreeSet::new();
    let mut keep = |draft: &mut Draft, host: HostId, reason: Reason, timer_runs: bool| {
        let node = fleet.members[host].node;
        // These pass in moments, often through a drain of our own, and should not cost a node its timer.
        let passing = matches!(
            reason.code,
            Code::IncompleteView | Code::ProviderUnavailable | Code::PdbBlocks | Code::LastReadyReplica
        );
        if timer_runs || (passing && node.unneeded_since().is_some()) {
            unneeded.insert(host);
        }
        draft.plan.kept.push((node.name.clone(), reason));
    };

    let mut candidates = Vec::new();
    for host in 0..fleet.members.len() {
        match candidates::assess(fleet, budgets, host, draft) {
            Ok(candidate) => candidates.push(candidate),
            Err(reason) => keep(draft, host, reason, false),
        }
    }
    let candidates = candidates::in_order(fleet, candidates);

    // Pods move to the nodes least likely to go.
    let mut closed = vec![false; fleet.members.len()];
    candidates.iter().for_each(|candidate| closed[candidate.host] = true);
    let others = world.usable(fleet).into_iter().filter(|&host| !closed[host]);
    let last_to_go = candidates
        .iter()
        .rev()
        .map(|candidate| candidate.host)
        .filter(|&host| fleet.members[host].standing == Standing::Usable);
    let destinations: Vec<HostId> = others.chain(last_to_go).collect();
    closed.fill(false);
    world.forget_hints();

    let (mut floors, mut started) = (Floors::new(fleet), Vec::new());
    for candidate in candidates {
        let (host, member, pool) = (candidate.host, &fleet.members[candidate.host], &fleet.pools[candidate.pool]);
        let proof = floors.cause(fleet, &candidate).and_then(|cause| {
            if world.promised[host] {
                return Err(Reason::new(Code::NeededForPods, "pods that are pending or moving will need it"));
            }
            let now = draft.now;
            let moves = |pod: &model::Pod| blockers::needs_new_place(fleet, pod, now);
            let moved = world.relocate(host, moves, &destinations, |other| !closed[other], is_for_cost(cause.code));
            moved.map(|()| cause).map_err(|stuck| stuck.reason())
        });
        let cause = match proof {
            Ok(cause) => cause,
            Err(reason) => {
                keep(draft, host, reason, false);
                continue;
            }
        };
        closed[host] = true;
        floors.remove(member, candidate.pool);
        match delay(fleet, budgets, allowance, &candidate, cause.code, draft) {
            Some(reason) => keep(draft, host, reason, is_for_cost(cause.code)),
            None => {
                started.extend(is_for_cost(cause.code).then_some(host));
                allowance.take(member, cause.code);
                candidate.pods.iter().for_each(|pod| budgets.reserve(pod));
                start_drain(fleet, budgets, pool, &candidate, cause, draft);
            }
        }
    }
    // Should the operation not get stored, the node's timer is still there.
    unneeded.extend(started);
    unneeded
}

/// As opposed to a removal that the user ordered, or of a node that never worked.
pub(crate) fn is_for_cost(cause: Code) -> bool {
    matches!(cause, Code::Empty | Code::Underutilized | Code::Unready)
}

/// What is left of each pool and of the cluster as removals are planned.
struct Floors {
    staying: Vec<u32>,
    totals: Totals,
}

impl Floors {
    fn new(fleet: &Fleet<'_>) -> Self {
        // Machines that have not joined, and may never, do not count towards a floor.
        let present = |pool: &PoolView<'_>| {
            pool.members.iter().filter(|&&at| fleet.members[at].standing != Standing::Leaving).count() as u32
        };
        let mut totals = Totals::default();
        for member in fleet.members.iter().filter(|member| member.standing != Standing::Leaving) {
            totals.add(&member.node.capacity, None, 1);
        }
        Self { staying: fleet.pools.iter().map(|pool| pool.staying().min(present(pool))).collect(), totals }
    }

    fn cause(&self, fleet: &Fleet<'_>, candidate: &Candidate<'_>) -> Result<Reason, Reason> {
        let (member, pool, staying) =
            (&fleet.members[candidate.host], &fleet.pools[candidate.pool], self.staying[candidate.pool]);
        if let Standing::NeverUsable(reason) = &member.standing {
            return Ok(reason.clone());
        }
        if let Some(surplus) = candidates::surplus(fleet, pool, staying) {
            return Ok(surplus);
        }
        let cause = candidate.saving.clone()?;
        let (least, limits, capacity) = (pool.bounds().0, &fleet.settings.limits, &member.node.capacity);
        if staying <= least {
            return Err(Reason::new(Code::PoolAtMinimum, format!("the pool is at its minSize of {least}")));
        }
        for (field, min, left) in [
            ("minCpu", limits.min_cpu, self.totals.cpu - capacity.cpu),
            ("minMemory", limits.min_memory, self.totals.memory - capacity.memory),
        ] {
            if min.is_some_and(|min| left < min) {
                return Err(Reason::new(Code::ClusterLimit, format!("the cluster would fall below limits.{field}")));
            }
        }
        Ok(cause)
    }

    fn remove(&mut self, member: &Member<'_>, pool: usize) {
        self.staying[pool] = self.staying[pool].saturating_sub(1);
        self.totals.add(&member.node.capacity, None, -1);
    }
}

/// Why a node that can go does not go yet.
fn delay(
    fleet: &Fleet<'_>,
    budgets: &Budgets<'_>,
    allowance: &Allowance,
    candidate: &Candidate<'_>,
    cause: Code,
    draft: &mut Draft,
) -> Option<Reason> {
    let (member, settings, history) = (&fleet.members[candidate.host], fleet.settings, &fleet.history);
    if let Some(pod) = candidate.pods.iter().find(|pod| pod.safe_to_evict == Some(model::SafeToEvict::OnCompletion)) {
        return Some(Reason::new(
            Code::WaitingForCompletion,
            format!("{} may not be evicted, and has not finished", pod.key),
        ));
    }
    if fleet.pace == Pace::Preview {
        return None;
    }
    let mut until = |time: Option<model::Time>, code: Code, text: &str| {
        time.filter(|time| !draft.reached(*time))
            .map(|time| Reason::new(code, format!("{text}, until {}", time.whole_seconds())))
    };
    if is_for_cost(cause) {
        let wait =
            if cause == Code::Unready { settings.scale_down_unready_time } else { settings.scale_down_unneeded_time };
        let Some(since) = member.node.unneeded_since() else {
            return Some(Reason::new(Code::NotUnneededLongEnough, "it has just become unneeded"));
        };
        let since = if cause == Code::Unready { since.max(member.node.ready_changed) } else { since };
        let waiting = until(Some(since + wait), Code::NotUnneededLongEnough, "it is unneeded, and must stay so")
            .or_else(|| until(history.quiet_until, Code::RecentScaleUp, "nodes were added lately, so none is removed"))
            .or_else(|| {
                until(
                    history.flapping_until.filter(|_| cause == Code::Underutilized),
                    Code::Flapping,
                    "drains keep being undone, so none is started",
                )
            });
        if waiting.is_some() {
            return waiting;
        }
    }
    let pool = &fleet.pools[candidate.pool];
    // A launch must be failed before the node that failed it goes, or it would count as a success.
    let unjudged = cause == Code::NeverUsable
        && pool
            .launches
            .iter()
            .any(|launch| launch.is_open() && launch.spec.started.whole_seconds() <= member.node.meta.created);
    let changing = || {
        (!pool.size_is_recorded() || pool.ordering().is_some() || unjudged)
            .then(|| Reason::new(Code::WaitingForProvider, "the pool's size is changing"))
    };
    changing()
        .or_else(|| allowance.refusal(member, cause))
        .or_else(|| candidate.pods.iter().find_map(|pod| budgets.is_spent(pod)))
}

fn start_drain<'a>(
    fleet: &Fleet<'a>,
    budgets: &Budgets<'a>,
    pool: &PoolView<'a>,
    candidate: &Candidate<'a>,
    reason: Reason,
    draft: &mut Draft,
) {
    let member = &fleet.members[candidate.host];
    let spec = OperationSpec {
        pods: candidate.pods.iter().take(Operation::MAX_PODS).map(|pod| pod.key.to_string()).collect(),
        node: Some(member.node.name.clone()),
        node_uid: Some(member.node.meta.uid.clone()),
        machine: member.machine.map(|machine| Symbol::clone(&machine.id)),
        ..draft.spec(OperationType::Remove, pool.pool, &reason)
    };
    let deadline = draft.now + fleet.settings.drain_delay_after_taint + fleet.settings.max_drain_stall;
    let status = draft.status(Phase::Draining, crate::drain::waiting_for_scheduler(), Some(deadline));
    let event = Reason::new(reason.code, format!("Scale-down: removing node {}: {}", member.node.name, reason.message));
    let on_pool = pool.notice(if candidate.pods.is_empty() { "ScaleDownEmpty" } else { "ScaleDown" }, &event);
    draft.start(spec, status, vec![crate::marks::notice(member.node, "ScaleDown", &event), on_pool]);
    draft.plan.removals.push(Removal {
        node: member.node.name.clone(),
        pool: pool.name().clone(),
        hourly_price: member.price,
        reason,
        evictions: candidate.pods.len(),
        outages: candidate.pods.iter().filter(|pod| budgets.is_singleton(pod)).map(|pod| pod.key.clone()).collect(),
    });
}
