//! The Draining phase: getting pods and volumes off a node.

use std::time::Duration;

use model::{
    ClaimState, Code, Key, OperationStatus, Phase, Pod, PodRole, Reason, SafeToEvict, Snapshot, Time, counted,
};
use scheduling::HostId;

use super::{Removal, waiting_for_provider};
use crate::{
    Notice, Step,
    budgets::{Budgets, is_going},
    draft::Draft,
    fleet::Member,
    scale_down::{self, blockers},
    world::World,
};

/// Returns the pods that the drain has yet to evict.
pub(super) fn advance<'a>(
    removal: &Removal<'_, 'a>,
    host: HostId,
    world: &mut World<'a>,
    budgets: &mut Budgets<'a>,
    destinations: &[HostId],
    draft: &mut Draft,
) -> Vec<&'a Pod> {
    let Removal { fleet, operation, .. } = *removal;
    let (member, now) = (&fleet.members[host], draft.now);
    let holding = member.pods.iter().copied().filter(|pod| blockers::holds_node(pod, now));
    let (stopping, mut to_evict): (Vec<&Pod>, Vec<&Pod>) = holding.partition(|pod| is_going(fleet.snapshot, pod));

    // What held when the drain began must still hold: pods arrive, and the room for them goes.
    let moves = |pod: &Pod| blockers::needs_new_place(fleet, pod, now);
    let stuck =
        world.relocate(host, moves, destinations, |_| true, scale_down::is_for_cost(operation.spec.cause)).err();
    if !removal.may_proceed(draft) {
        return to_evict;
    }
    let tainted_at = member
        .node
        .state
        .as_ref()
        .and_then(|state| state.removing_since)
        .filter(|since| *since >= operation.spec.started);
    let settled_at = tainted_at.map(|since| since + fleet.settings.drain_delay_after_taint);
    let unmovable = to_evict.iter().find(|pod| {
        pod.safe_to_evict == Some(SafeToEvict::OnCompletion) || settled_at.is_some_and(|time| pod.created > time)
    });
    let objection = blockers::of_node(fleet, budgets, member, draft)
        .or_else(|| {
            unmovable.map(|pod| Reason::new(Code::LateArrival, format!("{} arrived after the drain began", pod.key)))
        })
        .or_else(|| stuck.map(|stuck| stuck.reason()));
    if let Some(objection) = objection {
        removal.give_back(Phase::Cancelled, objection, draft);
        return Vec::new();
    }
    let Some(settled_at) = settled_at.filter(|time| draft.reached(*time)) else {
        if tainted_at.is_none() && draft.is_overdue(operation) {
            removal.give_back(Phase::Failed, Reason::new(Code::DrainStalled, "the node could not be tainted"), draft);
        }
        return to_evict;
    };

    let volumes = attached_volumes(fleet.snapshot, member);
    let (daemons_stopping, daemons): (Vec<&Pod>, Vec<&Pod>) =
        daemons_to_stop(removal, member, budgets, settled_at).partition(|pod| is_going(fleet.snapshot, pod));
    let steps_left = (2 * (to_evict.len() + daemons.len()) + stopping.len() + daemons_stopping.len() + volumes) as u32;
    let progressed = operation.status.steps_left.is_none_or(|before| steps_left < before);
    // A pod within its grace period is making progress, however long that is.
    let grace_ends = stopping.iter().chain(&daemons_stopping).filter_map(|pod| pod.stops_by).max();
    let stalls_at = |progress: Option<Time>| progress.map(|time| time + fleet.settings.max_drain_stall);
    let deadline = if progressed { stalls_at(Some(now)) } else { operation.status.deadline }.max(stalls_at(grace_ends));
    let overdue = deadline.is_none_or(|deadline| draft.reached(deadline));
    for time in stopping.iter().filter_map(|pod| blockers::given_up_at(pod)) {
        draft.reached(time);
    }

    let mut refusal = None;
    let broken_before =
        Time(operation.spec.started.0.saturating_sub(fleet.settings.max_drain_stall.as_millis() as i64));
    let evicting = to_evict.len();
    to_evict.sort_by_key(|pod| pod.shape.priority);
    to_evict.retain(|pod| match budgets.spend(pod, broken_before) {
        Ok(()) if !overdue => {
            evict(removal, pod, draft);
            false
        }
        result => {
            refusal = refusal.take().or(result.err());
            true
        }
    });
    let waiting = if evicting + stopping.len() > 0 {
        let pods = counted(evicting + stopping.len(), "pod");
        refusal
            .filter(|_| stopping.is_empty() && to_evict.len() == evicting)
            .unwrap_or(Reason::new(Code::WaitingForPods, format!("waiting for {pods} to stop")))
    } else if volumes > 0 {
        Reason::new(Code::WaitingForVolumes, format!("waiting for {} to detach", counted(volumes, "volume")))
    } else if !overdue && daemons.len() + daemons_stopping.len() > 0 {
        // They go last, since the storage driver among them is what unmounts the volumes.
        daemons.iter().for_each(|pod| evict(removal, pod, draft));
        Reason::new(Code::WaitingForPods, "waiting for DaemonSet pods to stop")
    } else {
        draft.update(
            operation,
            draft.status(Phase::Deleting, waiting_for_provider(), Some(now + fleet.settings.max_node_provision_time)),
            Vec::new(),
        );
        return to_evict;
    };
    if overdue {
        removal.give_back(
            Phase::Failed,
            Reason::new(Code::DrainStalled, format!("no progress: {}", waiting.message)),
            draft,
        );
    } else {
        let steps_left = Some(operation.status.steps_left.map_or(steps_left, |before| before.min(steps_left)));
        let status = OperationStatus {
            code: waiting.code,
            message: waiting.message,
            deadline,
            steps_left,
            ..operation.status.clone()
        };
        draft.update(operation, status, Vec::new());
    }
    to_evict
}

fn evict(removal: &Removal<'_, '_>, pod: &Pod, draft: &mut Draft) {
    let reason = Reason::new(removal.operation.spec.cause, "deleting pod for node scale down");
    let notice = Notice::new(pod.reference(), &pod.uid, "ScaleDown", &reason);
    // A grace period of zero would delete the pod without waiting for it to stop.
    let grace = pod.grace.min(removal.fleet.settings.max_graceful_termination).max(Duration::from_secs(1));
    draft.act(Step::Evict { pod: pod.key.clone(), uid: pod.uid.clone(), grace }, reason, vec![notice]);
}

/// DaemonSet pods are stopped on a node that had other pods, so that agents can flush what those left. It is best
/// effort: one that its controller puts back, or that a budget protects, is left.
fn daemons_to_stop<'a>(
    removal: &Removal<'_, 'a>,
    member: &Member<'a>,
    budgets: &Budgets<'a>,
    settled_at: Time,
) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let by_default = !removal.operation.spec.pods.is_empty();
    let chosen = member.pods.iter().copied().filter(|pod| {
        let stoppable = member.node.ready
            && pod.created < settled_at.whole_seconds()
            && (pod.stops_by.is_some() || budgets.blocks(pod).is_none());
        pod.role == PodRole::Daemon && pod.evict_daemon.unwrap_or(by_default) && stoppable
    });
    chosen.collect::<Vec<_>>().into_iter()
}

/// Volumes that must detach before the machine goes. Those of pods that stay to the end never will.
fn attached_volumes(snapshot: &Snapshot, member: &Member<'_>) -> usize {
    let claims = member
        .pods
        .iter()
        .filter(|pod| pod.role != PodRole::Ordinary)
        .flat_map(|pod| pod.claims.iter().map(|claim| Key::new(&pod.key.namespace, claim)));
    let staying: Vec<&ClaimState> =
        claims.filter_map(|claim| snapshot.storage.claims.get(&claim)).map(|claim| &claim.state).collect();
    let attachments = snapshot.storage.attachments.values().filter(|attachment| attachment.node == member.node.name);
    attachments
        .filter(|attachment| {
            attachment.volume.clone().is_none_or(|volume| !staying.contains(&&ClaimState::Bound(volume)))
        })
        .count()
}
