//! Which nodes are worth trying to remove, and in what order.

use std::collections::{BTreeMap, VecDeque};

use model::{Code, Pod, PodRole, Reason, Resources, ScaleDownPolicy, Sizing, Symbol, counted, well_known};
use scheduling::NodeId;

use crate::{
    disruption::methods::scale_down::worth::Effort,
    eviction::{blockers, pdb::PdbTracker, policy::DrainPolicy},
    plan::builder::PlanBuilder,
    state::{
        cluster::{ClusterState, surplus},
        node::{NodePhase, StateNode},
        pool::PoolState,
    },
};

const CLAIMED_GPUS: &str = "GPU capacity";

#[derive(Clone)]
pub(crate) struct Candidate<'a> {
    pub node_id: NodeId,
    pub pool: usize,
    /// The pods that would be evicted or waited for.
    pub pods: Vec<&'a Pod>,
    /// Lower goes first: the utilisation, or with consolidation the evictions for the price.
    effort: f64,
    /// Whether a workload would be down while the node's pods move.
    has_outage: bool,
    /// Why the node may be removed to save money, or why not. Either way, it may be removed if its pool is too large.
    pub saving: Result<Reason, Reason>,
}

impl Candidate<'_> {
    pub fn is_empty(&self) -> bool {
        self.saving.as_ref().is_ok_and(|cause| cause.code == Code::Empty)
    }
}

pub(crate) fn assess<'a>(
    cluster_state: &ClusterState<'a>,
    pdbs: &PdbTracker<'a>,
    node_id: NodeId,
    builder: &mut PlanBuilder,
) -> Result<Candidate<'a>, Reason> {
    let state_node = &cluster_state.nodes[node_id];
    match &state_node.phase {
        NodePhase::Leaving if state_node.notice.is_some() => {
            return Err(Reason::new(Code::Interrupted, "its machine is being reclaimed"));
        }
        NodePhase::OutOfService
            if !state_node.concentrated.is_empty()
                || state_node.operation.is_some_and(|own| own.spec.cause == Code::SpotConcentration) =>
        {
            return Err(Reason::new(Code::SpotConcentration, "some of its pods are moving to another offering"));
        }
        NodePhase::Leaving => return Err(Reason::new(Code::Leaving, "it is being removed already")),
        NodePhase::OutOfService if state_node.operation.is_some_and(|drain| !drain.is_reboot()) => {
            return Err(Reason::new(Code::PoolTaint, "it is being drained for a taint of its pool"));
        }
        NodePhase::OutOfService => return Err(Reason::new(Code::WaitingForReboot, "it is being rebooted")),
        _ if state_node.operation.is_some() || builder.claimed.contains(&state_node.node.name) => {
            return Err(Reason::new(Code::Leaving, "it is being replaced"));
        }
        NodePhase::Arriving(reason) => return Err(reason.clone()),
        _ => blockers::veto(cluster_state, state_node, DrainPolicy::FOR_COST).map_or(Ok(()), Err)?,
    }
    let (at, pool) = state_node
        .pool
        .map(|at| (at, &cluster_state.pools[at]))
        .ok_or_else(|| Reason::new(Code::NotInAPool, "it belongs to no pool"))?;
    let now = builder.now;
    let holding = || state_node.pods.iter().filter(|pod| blockers::holds_node(pod, now));
    let staying = holding().filter(|pod| !cluster_state.snapshot.is_terminating(pod));
    if state_node.pods.stopping > 0 {
        state_node.pods.iter().filter_map(blockers::given_up_at).for_each(|time| _ = builder.reached(time));
    }
    let (resource, utilisation) = utilisation(cluster_state, state_node, now);
    let saving = saving(cluster_state, state_node, pool, staying.clone(), resource, utilisation);
    let must_go =
        matches!(state_node.phase, NodePhase::NeverUsable(_)) || surplus(cluster_state, pool, pool.staying()).is_some();
    if !must_go {
        saving.clone()?;
    }
    // Pods cannot be stopped on a NotReady node, and its machine is not known to be off.
    if !state_node.node.ready && holding().next().is_some() {
        return Err(Reason::new(Code::NotReady, "it is not Ready, and pods may still be running on it"));
    }
    let pods: Vec<&Pod> = staying.collect();
    // Karpenter protects a workload only by its PDB.
    let is_careful = !cluster_state.is_karpenters(state_node);
    let outage = pods.iter().filter(|_| is_careful).find_map(|pod| {
        blockers::outage(cluster_state, pdbs, pod)
            .or_else(|| pdbs.is_only_ready(pod).filter(|_| !cluster_state.is_expendable(pod)))
    });
    let failed_lately = |builder: &mut PlanBuilder| {
        cluster_state.history.recent_failure(&state_node.machine?.id, Code::Underutilized, builder)
    };
    let obstacle = blockers::of_node(cluster_state, pdbs, state_node, DrainPolicy::FOR_COST, builder)
        .or_else(|| {
            pods.iter().find_map(|pod| pdbs.blocks(pod).or_else(|| pdbs.is_last_ready(pod).filter(|_| is_careful)))
        })
        .or_else(|| {
            let expendable = pods.iter().copied().filter(|pod| cluster_state.is_expendable(pod));
            pdbs.cannot_spare(expendable, "expendable pods, and no room is kept for them")
        })
        .or_else(|| cluster_state.halt.clone())
        .or_else(|| outage.clone().filter(|_| !must_go))
        .or_else(|| failed_lately(builder))
        .or_else(|| {
            pods.iter().filter(|_| !must_go && is_careful).find_map(|pod| rollout(cluster_state, pod, builder))
        });
    let has_outage = outage.is_some();
    let saving = saving.and_then(|cause| outage.map_or(Ok(cause), Err));
    let price = state_node.price.filter(|price| cluster_state.settings.consolidation && price.0 > 0);
    let effort = price.map_or(utilisation, |price| pods.len() as f64 / price.as_f64());
    obstacle.map_or(Ok(Candidate { node_id, pool: at, pods, effort, has_outage, saving }), Err)
}

/// A rollout moves the pod anyway, and changes which nodes are needed.
fn rollout(cluster_state: &ClusterState<'_>, pod: &Pod, builder: &mut PlanBuilder) -> Option<Reason> {
    let until = cluster_state.rollouts().until(pod)?;
    let message = || format!("{} belongs to a workload that is rolling out", pod.key);
    (!builder.reached(until)).then(|| Reason::new(Code::RolloutUnderWay, message()))
}

fn threshold(settings: &model::Settings, resource: &str) -> f64 {
    match resource {
        well_known::GPU | CLAIMED_GPUS => settings.scale_down_gpu_utilization_threshold,
        _ => settings.scale_down_utilization_threshold,
    }
}

/// Whether a usable node is too full to be removed to save money, and no pod on it is stopping.
pub(crate) fn is_well_used(cluster_state: &ClusterState<'_>, state_node: &StateNode<'_>) -> bool {
    state_node.pods.stopping == 0 && !cluster_state.consolidates(state_node) && {
        let (resource, utilisation) = utilisation(cluster_state, state_node, cluster_state.now);
        utilisation > threshold(cluster_state.settings, resource)
    }
}

fn saving<'p>(
    cluster_state: &ClusterState<'_>,
    state_node: &StateNode<'_>,
    pool: &PoolState<'_>,
    pods: impl Iterator<Item = &'p Pod> + Clone,
    resource: &str,
    utilisation: f64,
) -> Result<Reason, Reason> {
    let settings = cluster_state.settings;
    let threshold = threshold(settings, resource);
    let requested = || format!("{:.0}% of its {resource} is requested", utilisation * 100.0);
    if pool.spec.sizing == Sizing::Fixed {
        Err(Reason::new(
            Code::AtSize,
            format!("autoscaling is off, and the pool is held at {}", counted(pool.bounds().1 as usize, "node")),
        ))
    } else if settings.scale_down_disabled {
        Err(Reason::new(Code::ScaleDownDisabled, "scaleDownDisabled is on"))
    } else if pool.spec.scale_down_policy == ScaleDownPolicy::Never {
        Err(Reason::new(Code::ScaleDownDisabled, "its pool never removes a node to save money"))
    } else if pool.spec.scale_down_policy == ScaleDownPolicy::WhenEmpty && pods.clone().next().is_some() {
        Err(Reason::new(Code::ScaleDownDisabled, "its pool removes only empty nodes"))
    } else if state_node.drift.is_none() && pool.surged > 0 && state_node.node.unneeded_since().is_none() {
        Err(Reason::new(Code::NeededForPods, "it may be the replacement of a node that has yet to be drained"))
    } else if state_node.phase == NodePhase::Unready {
        Ok(Reason::new(Code::EmptyUnready, "it is not Ready, and no pod needs it"))
    } else if state_node.is_committed {
        Err(Reason::new(Code::Committed, "it is paid for whether or not it runs"))
    } else if utilisation > threshold && !cluster_state.consolidates(state_node) {
        Err(Reason::new(Code::Utilized, requested()))
    } else if pods.clone().next().is_none() {
        Ok(Reason::new(Code::Empty, "no pod needs it"))
    } else if utilisation > threshold {
        let fits = || Ok(Reason::new(Code::Consolidated, format!("{}, but its pods fit elsewhere", requested())));
        consolidation_objection(cluster_state, state_node, pods).map_or_else(fits, Err)
    } else {
        Ok(Reason::new(Code::Underutilized, format!("{}, and its pods fit elsewhere", requested())))
    }
}

/// The scarcest resource, and the share of it that pods request. A node with GPUs is judged by them alone.
fn utilisation(cluster_state: &ClusterState<'_>, state_node: &StateNode<'_>, now: model::Time) -> (&'static str, f64) {
    let (mut used, mut room) = (Resources::default(), state_node.node.allocatable.clone());
    let ignores_daemons = cluster_state.settings.ignore_daemon_sets_utilization;
    if state_node.pods.stopping > 0 || cluster_state.has_expendables() {
        for pod in state_node.pods.iter().filter(|pod| blockers::given_up_at(pod).is_none_or(|time| now < time)) {
            match pod.role {
                PodRole::Daemon if ignores_daemons => room.add(&pod.shape.requests, -1),
                _ if cluster_state.is_expendable(pod) => {}
                _ => used.add(&pod.shape.requests, 1),
            }
        }
    } else {
        used.add(&state_node.pods.requests, 1);
        used.add(&state_node.pods.daemon_requests, -i64::from(ignores_daemons));
        room.add(&state_node.pods.daemon_requests, -i64::from(ignores_daemons));
    }
    let share = |resource: &'static str| (resource, used.get(resource) as f64 / room.get(resource).max(1) as f64);
    if room.get(well_known::GPU) > 0 {
        return share(well_known::GPU);
    }
    let (cpu, memory, devices) = (share("cpu"), share("memory"), &cluster_state.snapshot.devices);
    let scarcest = if memory.1 > cpu.1 { memory } else { cpu };
    let pools = devices.on(&state_node.node.name);
    if pools.is_empty() {
        return scarcest;
    }
    let claimed: i64 = state_node.pods.with_attachments().map(|pod| devices.least_for(&pod.shape)).sum();
    let claimed = claimed as f64 / crate::state::devices::count(pools).max(1) as f64;
    match pools.iter().any(|pool| pool.set.has_gpus()) {
        true => (CLAIMED_GPUS, claimed),
        false if claimed > scarcest.1 => ("device capacity", claimed),
        false => scarcest,
    }
}

/// Whether the node was bought for the pods of an unneeded node that still exists.
fn awaits_moved_pods(cluster_state: &ClusterState<'_>, candidate: &Candidate<'_>) -> bool {
    let created = cluster_state.nodes[candidate.node_id].node.meta.created;
    let is_unneeded =
        |node: &Symbol| cluster_state.snapshot.nodes.get(node).is_some_and(|node| node.unneeded_since().is_some());
    cluster_state.pools[candidate.pool].launches.iter().any(|launch| {
        launch.spec.started.whole_seconds() <= created
            && (launch.is_open() || created <= launch.status.since)
            && launch.spec.swaps.iter().any(is_unneeded)
    })
}

/// The order of removal: broken nodes, then empty nodes, then nodes whose unneeded timer is running. Within each tier,
/// the zone with the most nodes goes first. A node that must wait for a pod to finish comes late, so that it delays no
/// other node, and a node whose drain causes an outage comes last. The `untimed` nodes count as having no timer.
pub(crate) fn in_order<'c, 'a>(
    cluster_state: &ClusterState<'a>,
    candidates: &'c [Candidate<'a>],
    untimed: &[NodeId],
) -> Vec<&'c Candidate<'a>> {
    let mut candidates = Vec::from_iter(candidates);
    let tier = |candidate: &Candidate<'_>| {
        let state_node = &cluster_state.nodes[candidate.node_id];
        let waits = candidate.pods.iter().any(|pod| pod.safe_to_evict == Some(model::SafeToEvict::OnCompletion));
        // While a roll is stopped, its outdated nodes are kept. Otherwise they go before the up-to-date nodes.
        let is_kept = state_node.drift.is_some() != cluster_state.pools[candidate.pool].is_rolling();
        (
            candidate.has_outage,
            waits,
            state_node.phase == NodePhase::Usable,
            is_kept,
            !candidate.pods.is_empty() || awaits_moved_pods(cluster_state, candidate),
            state_node.node.unneeded_since().is_none() || untimed.contains(&candidate.node_id),
            !candidate.pods.is_empty(),
        )
    };
    candidates.sort_by(|a, b| tier(a).cmp(&tier(b)).then(a.effort.total_cmp(&b.effort)));
    let count = candidates.len();
    let mut zones: BTreeMap<Option<&Symbol>, (usize, VecDeque<&Candidate<'a>>)> = BTreeMap::new();
    let samples = cluster_state.nodes.samples();
    for (state_node, nodes) in samples.filter(|(own, _)| own.pool.is_some() && own.phase != NodePhase::Leaving) {
        zones.entry(state_node.node.zone()).or_default().0 += nodes as usize;
    }
    for candidate in candidates {
        zones.entry(cluster_state.nodes[candidate.node_id].node.zone()).or_default().1.push_back(candidate);
    }
    let next = || {
        let rank = |(nodes, queue): &(usize, VecDeque<&Candidate<'_>>)| {
            queue.front().map(|first| (tier(first), std::cmp::Reverse(*nodes), first.effort.to_bits()))
        };
        let (nodes, queue) = zones.values_mut().filter(|zone| !zone.1.is_empty()).min_by_key(|zone| rank(zone))?;
        *nodes = nodes.saturating_sub(1);
        queue.pop_front()
    };
    std::iter::from_fn(next).take(count).collect()
}

pub(crate) fn has_volumes<'p>(
    cluster_state: &ClusterState<'_>,
    mut pods: impl Iterator<Item = &'p Pod>,
) -> Option<Reason> {
    let pod = pods.find(|pod| !pod.claims.is_empty()).filter(|_| !cluster_state.settings.moves_pods_with_volumes)?;
    Some(Reason::new(Code::HasVolumes, format!("{} has a volume, and movePodsWithVolumes is off", pod.key)))
}

/// Why a well-used node is not removed even if its pods fit elsewhere. A node without a price is worth removing.
pub(crate) fn consolidation_objection<'p>(
    cluster_state: &ClusterState<'_>,
    state_node: &StateNode<'_>,
    pods: impl Iterator<Item = &'p Pod> + Clone,
) -> Option<Reason> {
    has_volumes(cluster_state, pods.clone()).filter(|_| !cluster_state.is_karpenters(state_node)).or_else(|| {
        // The pods of a node whose successor has been bought must move, or the purchase is wasted.
        let mut launches = cluster_state.launches();
        let (price, effort) = (state_node.price?, Effort::of(cluster_state, pods));
        let objection = effort.objection(cluster_state, price)?;
        (!launches.any(|launch| launch.spec.swaps.contains(&state_node.node.name)))
            .then(|| objection.reason(price, effort))
    })
}
