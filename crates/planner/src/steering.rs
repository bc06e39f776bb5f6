//! Makes the scheduler follow a packing. Left alone it spreads the small pods, and strands the large.
//!
//! A new node gets a taint with its slot as the value, and the pods meant for it get the toleration. The scheduler
//! still binds every pod, and on any node that it finds room on.

use std::time::Duration;

use model::{Code, Effect, Pod, Reason, Symbol, Taint, Time, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Host, HostId};

use crate::{
    Pace, Step,
    draft::Draft,
    fleet::{Fleet, Member},
    scale_up::{Slot, reservation},
};

/// How long a usable node waits for its pods. The scheduler's longest backoff is half of that.
const WAIT_FOR_PODS: Duration = Duration::from_secs(20);
/// And for the other nodes of the packing, without which a spread keeps some of its pods pending.
const WAIT_FOR_NODES: Duration = Duration::from_mins(2);
/// How long nothing is steered once the API server has refused a toleration, as an admission policy may.
const AFTER_REFUSAL: Duration = Duration::from_mins(10);
/// A toleration cannot be taken off a pod again.
const MOST_PER_POD: usize = 4;
/// They share the executor with more urgent requests.
const PODS_PER_PLAN: usize = 48;

/// What a new node is to be marked with.
pub(crate) struct Claim {
    pub slot: Symbol,
    pub is_reserved: bool,
    pub until: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Steering {
    pub claims: FxHashMap<HostId, Claim>,
    steps: Vec<Step>,
}

pub(crate) fn reserved_taint(slot: &str) -> Taint {
    Taint::new(well_known::RESERVED_TAINT, slot, Effect::NoSchedule)
}

/// Whether the reservation alone would keep off a DaemonSet, which the node may need to become usable.
fn holds_up_arrival(fleet: &Fleet<'_>, member: &Member<'_>) -> bool {
    let (mut host, reserved) = (Host::of(member.node, fleet.snapshot), reserved_taint(""));
    host.taints.retain(|taint| !taint.is(&reserved));
    let mut daemons = fleet.snapshot.daemon_sets.values();
    member.is_arriving() && daemons.any(|shape| host.admits(&shape.filter) && !shape.filter.tolerates(&reserved))
}

impl Steering {
    /// `tenants` are the pending pods that have a place in a slot.
    pub fn plan<'a>(fleet: &Fleet<'a>, slots: &[Slot<'_>], tenants: &[(&'a Pod, usize)], draft: &mut Draft) -> Self {
        let mut steering = Self::default();
        if fleet.pace == Pace::Preview || slots.is_empty() {
            return steering;
        }
        let is_allowed = fleet.settings.steering
            && fleet.snapshot.reservation_refused.is_none_or(|time| draft.reached(time + AFTER_REFUSAL));
        // With one shape, or one node, no order of binding strands a pod.
        let differs = |is_same: fn(&(&Pod, usize), &(&Pod, usize)) -> bool| {
            tenants.windows(2).any(|pair| !is_same(&pair[0], &pair[1]))
        };
        let mut is_awaited = vec![false; slots.len()];
        if is_allowed && differs(|a, b| a.0.shape == b.0.shape) && differs(|a, b| a.1 == b.1) {
            tenants.iter().for_each(|(_, slot)| is_awaited[*slot] = true);
        }
        let is_out = |slot: &Slot<'_>| slot.member.is_none_or(|host| fleet.members[host].is_arriving());
        let has_spreads =
            tenants.iter().any(|(pod, _)| !(pod.shape.spreads.is_empty() && pod.shape.affinity.is_empty()));
        let wait = if has_spreads && slots.iter().any(is_out) { WAIT_FOR_NODES } else { WAIT_FOR_PODS };
        for (slot, is_awaited) in slots.iter().zip(&mut is_awaited) {
            let Some((host, member)) = slot.member.map(|host| (host, &fleet.members[host])) else { continue };
            // A deadline only ever comes nearer.
            let stored = member.node.state.as_ref().and_then(|state| state.reserved_until);
            let until = stored.into_iter().chain((!member.is_arriving()).then(|| draft.now + wait)).min();
            *is_awaited =
                *is_awaited && until.is_none_or(|until| !draft.reached(until)) && !holds_up_arrival(fleet, member);
            let claim =
                Claim { slot: slot.name.clone(), is_reserved: *is_awaited, until: until.filter(|_| *is_awaited) };
            steering.claims.insert(host, claim);
        }
        let mut unsteered = Vec::from_iter(tenants.iter().filter(|(pod, slot)| {
            let name = &slots[*slot].name;
            is_awaited[*slot]
                && reservation(fleet, pod) != Some(name)
                && !pod.reservations.contains(name)
                && pod.reservations.len() < MOST_PER_POD
        }));
        unsteered.sort_by_key(|(_, slot)| (slots[*slot].member.is_none(), *slot));
        steering.steps.extend(unsteered.into_iter().take(PODS_PER_PLAN).map(|(pod, slot)| Step::SteerPod {
            pod: pod.key.clone(),
            uid: pod.uid.clone(),
            slot: slots[*slot].name.clone(),
            has_tolerations: !(pod.shape.filter.tolerations.is_empty() && pod.reservations.is_empty()),
        }));
        steering
    }

    /// After the plan's other actions.
    pub fn steer_pods(self, draft: &mut Draft) {
        for step in self.steps {
            draft.act(step, Reason::new(Code::Steered, "that node was bought for it"), Vec::new());
        }
    }
}
