//! The pending pods that may cause a scale-up, in groups of pods that the scheduler cannot tell apart.

use std::{borrow::Cow, rc::Rc};

use model::{Code, Key, Pod, PodRole, Reason, Shape, Symbol, Time, Unmodelled, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Cluster, PodInfo};

use crate::{
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::{cluster::ClusterState, stranded_pods},
};

/// How long the scheduler gets to say whether it will preempt for a pod.
const SCHEDULER_WAIT: std::time::Duration = std::time::Duration::from_secs(30);
/// How long a non-default scheduler gets to use a node that has room for its pod.
pub(crate) const OTHER_SCHEDULER_WAIT: std::time::Duration = std::time::Duration::from_mins(10);
/// How long a pod's ResourceClaim may take to be created before an event says so.
const CLAIM_WAIT: std::time::Duration = std::time::Duration::from_secs(30);
const DECLINED_FOR: std::time::Duration = std::time::Duration::from_hours(6);

pub(crate) struct PodEquivalenceGroup<'a> {
    pub pod_info: PodInfo,
    pub pods: Vec<&'a Pod>,
    /// How many of `pods`, counted from the start, have a place.
    pub placed: usize,
    /// How many pods are set aside for the slots that are waiting for them.
    pub withheld: usize,
    pub oldest: Time,
    /// By pool: whether one of these pods fits on an empty new node, ignoring spreads and pod affinity.
    pub hostable: Rc<[bool]>,
    /// Groups with the same number have room on the same nodes. `None` if the pods need more than resources.
    pub size_class: Option<usize>,
    /// Whether any of the pods tolerates a reservation.
    pub has_reservations: bool,
    layout_key: Option<&'a Symbol>,
    /// The cost of one of these pods on the pool where it is cheapest.
    pub value: f64,
    /// The position of the first node that may still have room for these pods.
    pub cursor: usize,
}

impl<'a> PodEquivalenceGroup<'a> {
    pub fn new(pod: &'a Pod, count: usize, cluster: &mut Cluster<'a>) -> Self {
        // An empty `Rc` would be one more allocation for each group in each plan.
        thread_local!(static UNKNOWN: Rc<[bool]> = Rc::default());
        let ((placed, withheld, value, cursor), hostable) = (Default::default(), UNKNOWN.with(Rc::clone));
        Self {
            pod_info: if pod.node.is_some() { cluster.replacement(pod) } else { cluster.pod_info(pod) },
            pods: vec![pod; count],
            placed,
            withheld,
            oldest: pod.created,
            hostable,
            size_class: None,
            has_reservations: false,
            layout_key: None,
            value,
            cursor,
        }
    }

    pub fn shape(&self) -> &'a Shape {
        &self.pods[0].shape
    }

    pub fn layout_key(&self) -> Cow<'a, Symbol> {
        self.layout_key.map_or_else(|| Cow::Owned(self.pods[0].layout_key()), Cow::Borrowed)
    }

    /// Whether the pods are on dead or interrupted nodes, and stand in for the replacements that they will need.
    pub fn is_stranded(&self) -> bool {
        self.pods[0].node.is_some()
    }

    pub fn left(&self) -> usize {
        self.pods.len() - self.placed - self.withheld
    }

    /// Whether placing another pod can open a place for these pods.
    pub fn follows_others(&self) -> bool {
        !(self.shape().affinity.is_empty() && self.shape().spreads.is_empty())
    }

    pub fn spreads_over_zones(&self) -> bool {
        self.shape().spreads.iter().any(|spread| spread.topology_key != well_known::HOSTNAME)
    }

    /// Whether a zone spread is the only rule that ties these pods to other pods.
    pub fn only_spreads_over_zones(&self) -> bool {
        let shape = self.shape();
        self.spreads_over_zones()
            && shape.affinity.is_empty()
            && shape.anti_affinity.is_empty()
            && shape.spreads.iter().all(|spread| !spread.hard || spread.topology_key != well_known::HOSTNAME)
    }
}

#[derive(Default)]
pub(crate) struct Demand<'a> {
    pub pod_groups: Vec<PodEquivalenceGroup<'a>>,
    /// Expendable pods use leftover capacity, and never cause a scale-up.
    pub expendable: Vec<PodEquivalenceGroup<'a>>,
    /// When the last pending pod was created, whether or not it counts.
    pub newest: Time,
}

/// The gangs that wait for room, each with the reason if its pods do not count in this plan.
#[derive(Default)]
pub(crate) struct Gangs<'a> {
    pub waiting: &'a [crate::state::gangs::WaitingGang<'a>],
    pub refusals: Vec<Option<Reason>>,
}

/// Returns the pod's group.
pub(super) fn add<'g, 'a>(
    pod_groups: &'g mut Vec<PodEquivalenceGroup<'a>>,
    group_of: &mut FxHashMap<&'a Shape, usize>,
    pod: &'a Pod,
    cluster: &mut Cluster<'a>,
) -> &'g mut PodEquivalenceGroup<'a> {
    let at = if cluster.is_typical(pod) {
        *group_of.entry(&pod.shape).or_insert(pod_groups.len())
    } else {
        pod_groups.len()
    };
    if at == pod_groups.len() {
        pod_groups.push(PodEquivalenceGroup::new(pod, 0, cluster));
    }
    let pod_group = &mut pod_groups[at];
    pod_group.pods.push(pod);
    pod_group.oldest = pod_group.oldest.min(pod.created);
    pod_group.has_reservations |= !pod.reservations.is_empty();
    pod_group
}

/// Until when a non-default scheduler's pod causes no scale-up, because a node that it fitted was removed as unneeded.
/// The scheduler must have refused the pod for a reason of its own, like a queue's quota. Older pods wait longer.
fn declined_until(cluster_state: &ClusterState<'_>, pod: &Pod) -> Option<Time> {
    let removals = cluster_state.snapshot.operations.values().filter(|removal| {
        matches!(removal.spec.cause, Code::Empty | Code::Underutilized | Code::Consolidated)
            && removal.deletes()
            && removal.spec.started >= pod.created + OTHER_SCHEDULER_WAIT
            && cluster_state.pool(&removal.spec.pool).is_some_and(|pool| {
                pool.is_flexible()
                    || (pool.template.base().admits(&pod.shape.filter)
                        && pool.template.room().covers(&pod.shape.requests))
            })
    });
    let removed = removals.map(|removal| removal.spec.started).max()?;
    Some(removed + (removed.since(pod.created) * 3).max(DECLINED_FOR))
}

pub(crate) fn gather<'a>(
    cluster_state: &ClusterState<'a>,
    cluster: &mut Cluster<'a>,
    gangs: &Gangs<'a>,
    builder: &mut PlanBuilder,
) -> Demand<'a> {
    let mut demand = Demand::default();
    let mut group_of: FxHashMap<&Shape, usize> = FxHashMap::default();
    let mut excluded: Vec<(Vec<Key>, Reason)> = Vec::new();

    let refusals = gangs.waiting.iter().zip(&gangs.refusals);
    let refusals = FxHashMap::from_iter(refusals.filter_map(|(own, why)| Some((&own.gang, why.as_ref()?))));
    for (pod, count) in gangs.waiting.iter().flat_map(|own| &own.stand_ins).filter(|(_, count)| *count > 0) {
        match pod.shape.gang.as_ref().and_then(|gang| refusals.get(gang)) {
            Some(&why) => excluded.push((vec![pod.key.clone()], why.clone())),
            None => demand.pod_groups.push(PodEquivalenceGroup::new(pod, *count, cluster)),
        }
    }
    let pending = cluster_state.snapshot.pods.pending_with_layout_keys();
    group_of.reserve(pending.len().min(cluster_state.snapshot.pods.shapes().len()));
    demand.pod_groups.reserve(group_of.capacity());
    for (pod, layout_key) in pending.filter(|(pod, _)| pod.role == PodRole::Ordinary) {
        demand.newest = demand.newest.max(pod.created);
        let of_gang = || refusals.get(pod.shape.gang.as_ref()?).map(|why| (why.code, why.message.as_str()));
        if let Some((code, message)) = exclusion(cluster_state, pod, builder).or_else(of_gang) {
            // Every pod lacks its claim for a moment.
            let is_stuck = code == Code::GangDoesNotFit
                || (code == Code::DeviceClaimMissing && builder.reached(pod.created + CLAIM_WAIT));
            // One pod speaks for all that have the same reason.
            if is_stuck && !excluded.iter().any(|(_, reason)| reason.message == message) {
                builder.plan.events.push(super::explain::no_scale_up(pod, &Reason::new(code, message)));
            }
            match excluded.iter_mut().find(|(_, reason)| reason.message == message) {
                Some((pods, _)) => pods.push(pod.key.clone()),
                None => excluded.push((vec![pod.key.clone()], Reason::new(code, message))),
            }
            continue;
        }
        let pod_groups = if cluster_state.is_expendable(pod) { &mut demand.expendable } else { &mut demand.pod_groups };
        add(pod_groups, &mut group_of, pod, cluster).layout_key.get_or_insert(layout_key);
    }
    builder.plan.unplaceable.extend(excluded);
    group_of.clear();
    let interrupted =
        cluster_state.not_at_rest().flat_map(|(_, state_node)| cluster_state.interrupted_pods(state_node));
    for pod in stranded_pods::stranded_pods(cluster_state, builder).into_iter().chain(interrupted) {
        add(&mut demand.pod_groups, &mut group_of, pod, cluster);
    }
    demand
}

fn exclusion(cluster_state: &ClusterState<'_>, pod: &Pod, builder: &mut PlanBuilder) -> Option<(Code, &'static str)> {
    if pod.gated {
        return Some((Code::SchedulingGated, "it has a scheduling gate"));
    }
    if cluster_state.awaits_preemption_until(pod).is_some_and(|until| !builder.reached(until)) {
        return Some((Code::WaitingForPreemption, "the scheduler is preempting other pods for it"));
    }
    if cluster_state.snapshot.unmodelled(&pod.shape) == Some(&Unmodelled::ResourceClaims) {
        return Some((Code::NotModelled, "it uses DRA resource claims, and no DeviceClass is known"));
    }
    // The scheduler does not try such a pod. A quota on devices refuses the claim, and not the pod.
    if !pod.unschedulable && !pod.uid.is_empty() && pod.lacks_a_claim() {
        return Some((
            Code::DeviceClaimMissing,
            "its ResourceClaim has not been created; check its template and the quota",
        ));
    }
    if pod.shape.unmodelled.is_some() && declined_until(cluster_state, pod).is_some_and(|until| !builder.reached(until))
    {
        return Some((
            Code::NotModelled,
            "its scheduling is not modelled, and it was left pending beside a node with room",
        ));
    }
    if cluster_state.mode == PlanMode::Preview {
        return None;
    }
    if pod.shape.unmodelled.is_some() && !pod.unschedulable {
        return Some((
            Code::NotModelled,
            "its scheduling is not modelled, and its scheduler has not reported it unschedulable",
        ));
    }
    let delay = pod.options.scale_up_delay.max(cluster_state.settings.new_pod_scale_up_delay);
    if !delay.is_zero() && !builder.reached(pod.created + delay) {
        return Some((Code::ScaleUpDelayed, "it is younger than its scale-up delay"));
    }
    let may_preempt = !pod.unschedulable
        && !pod.shape.never_preempts
        && pod.shape.priority > cluster_state.snapshot.pods.lowest_priority();
    (may_preempt && !builder.reached(pod.created + SCHEDULER_WAIT))
        .then_some((Code::WaitingForPreemption, "the scheduler may yet preempt other pods for it"))
}
