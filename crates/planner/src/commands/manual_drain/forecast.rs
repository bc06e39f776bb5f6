//! Forecasts whether a drain could finish, and where each pod would go.

use std::cmp::Reverse;

use model::{Code, Effect, Key, Pod, PodRole, Reason, Snapshot, Symbol, Taint, Time, well_known};

use crate::{
    commands::manual_drain::options::Options,
    eviction::{blockers, pdb::PdbTracker, surge},
    plan::{builder::PlanBuilder, mode::PlanMode},
    provisioning::scale_up,
    simulation::{cluster::SchedulingSimulation, relocation::Spreads},
    state::cluster::{ClusterState, settings_of},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Node(Symbol),
    /// An upcoming node of this pool, or a node that the pool would add.
    NewNode(Symbol),
    /// The pod's replacement would stay pending.
    Nowhere,
    /// Nothing recreates the pod.
    Deleted,
    /// The pod's constraints are not modelled.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Relocation {
    pub pod: Key,
    pub from: Symbol,
    pub to: Destination,
    /// Whether the pod is its workload's only replica, so the workload is down while the pod moves.
    pub outage: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Objection {
    pub pod: Key,
    pub reason: Reason,
    /// The flag that overrides the objection.
    pub flag: &'static str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forecast {
    pub relocations: Vec<Relocation>,
    pub objections: Vec<Objection>,
    /// How many pods stay: DaemonSet pods, static pods, and pods that the selector does not match.
    pub staying: usize,
}

const SKIP_CHECKS: &str = "--skip-checks";

fn objection(pod: &Pod, code: Code, why: &str, flag: &'static str) -> Objection {
    Objection { pod: pod.key.clone(), reason: Reason::new(code, format!("{} {why}", pod.key)), flag }
}

/// Whether the pod's replacement could land on a cordoned node.
pub(crate) fn returns(snapshot: &Snapshot, pod: &Pod) -> bool {
    let is_pinned =
        pod.controller().and_then(|id| snapshot.controllers.get(&id)).is_some_and(|controller| controller.pinned);
    pod.owner.is_some()
        && (is_pinned || !pod.repels_its_replacement())
        && (is_pinned
            || pod.shape.filter.tolerates(&Taint::new(well_known::UNSCHEDULABLE_TAINT, "", Effect::NoSchedule)))
}

/// An objection that no flag has overridden: the pod or its data would be lost, or the pod is protected.
pub(crate) fn unpermitted(
    snapshot: &Snapshot,
    pod: &Pod,
    options: &Options,
    builder: &mut PlanBuilder,
) -> Option<Objection> {
    if pod.owner.is_none() && pod.released.is_none() && !options.force {
        return Some(objection(pod, Code::BarePod, "has no controller to recreate it", "--force"));
    }
    if pod.empty_dir && !options.delete_empty_dirs {
        return Some(objection(pod, Code::LocalStorage, "would lose its emptyDir data", "--delete-emptydir-data"));
    }
    let protection = blockers::protection(pod, builder)
        .or_else(|| blockers::would_fail_its_job(snapshot, pod))
        .map(|reason| Objection { pod: pod.key.clone(), reason, flag: SKIP_CHECKS });
    let refusal = || Some(objection(pod, Code::SurgeRefused, &surge::surge(snapshot, pod)?.err()?, SKIP_CHECKS));
    protection.or_else(refusal).filter(|_| !options.skip_checks)
}

pub fn forecast(snapshot: &Snapshot, nodes: &[Symbol], options: &Options, now: Time) -> Forecast {
    let (settings, mut builder) = (settings_of(snapshot), PlanBuilder::new(snapshot, now));
    let cluster_state = ClusterState::new(snapshot, &settings, PlanMode::Preview, true, &mut builder);
    let (mut simulation, pdbs) = (SchedulingSimulation::new(&cluster_state), PdbTracker::new(snapshot));
    let node_ids: Vec<usize> = nodes.iter().filter_map(|node| cluster_state.nodes.index.get(node).copied()).collect();
    node_ids.iter().for_each(|&node_id| simulation.closed[node_id] = true);
    scale_up::plan(&cluster_state, &mut simulation, &[], &Default::default(), &mut builder);

    let mut forecast = Forecast::default();
    for node_id in node_ids {
        let state_node = &cluster_state.nodes[node_id];
        let mut pods: Vec<&Pod> = state_node.pods.iter().filter(|pod| !snapshot.is_terminating(pod)).collect();
        pods.sort_by_key(|pod| {
            Reverse((pod.shape.affinity.is_empty(), pod.shape.requests.cpu, pod.shape.requests.memory))
        });
        for pod in pods {
            if !options.takes(pod) {
                forecast.staying += 1;
                let is_selected = options.pod_selector.matches(&pod.shape.labels);
                if pod.role == PodRole::Daemon && is_selected && !options.ignore_daemon_sets {
                    forecast.objections.push(objection(
                        pod,
                        Code::DaemonSetPod,
                        "belongs to a DaemonSet",
                        "--ignore-daemonsets",
                    ));
                }
                continue;
            }
            let mut to = destination(&cluster_state, &mut simulation, node_id, pod);
            // A pool that is only inferred from its nodes may have no autoscaler, so nobody may add that node.
            let is_unscaled = |name| {
                cluster_state.pool(name).is_some_and(|pool| pool.spec.is_inferred() && pool.spec.karpenter.is_none())
            };
            let no_place = match &to {
                Destination::NewNode(pool) if is_unscaled(pool) => {
                    let why = format!("fits on no other node; add a node to {pool} first, since no NodePool would");
                    to = Destination::Nowhere;
                    why
                }
                _ => "fits on no other node, nor on one that a pool could add".into(),
            };
            let checked = |objection: Option<Objection>| objection.filter(|_| !options.skip_checks);
            let budget =
                pdbs.always_blocks(pod).or_else(|| pdbs.is_last_ready(pod)).filter(|_| !options.disable_eviction);
            let budget = budget.map(|reason| Objection { pod: pod.key.clone(), reason, flag: SKIP_CHECKS });
            let place = match to {
                _ if returns(snapshot, pod) && pod.safe_to_evict != Some(model::SafeToEvict::Yes) => {
                    Some((Code::ToleratesRemoval, "ignores the cordon, so it could come straight back"))
                }
                Destination::Nowhere => Some((Code::NoPlaceToMovePods, no_place.as_str())),
                _ => None,
            };
            forecast.objections.extend(unpermitted(snapshot, pod, options, &mut builder));
            forecast.objections.extend(checked(budget));
            forecast.objections.extend(checked(place.map(|(code, why)| objection(pod, code, why, SKIP_CHECKS))));
            let (from, outage) = (state_node.node.name.clone(), pdbs.is_singleton(pod));
            forecast.relocations.push(Relocation { pod: pod.key.clone(), from, to, outage });
        }
    }
    forecast
}

fn destination<'a>(
    cluster_state: &ClusterState<'a>,
    simulation: &mut SchedulingSimulation<'a>,
    node_id: usize,
    pod: &'a Pod,
) -> Destination {
    if pod.owner.is_none() || pod.released.is_some() {
        return Destination::Deleted;
    }
    // The scheduler prefers the emptiest node.
    let mut usable = simulation.usable(cluster_state);
    usable.sort_by_key(|&other| {
        Reverse(simulation.cluster.free(other).cpu * 1000 / simulation.cluster.node_info(other).allocatable.cpu.max(1))
    });
    let Ok(moves) =
        simulation.relocate_or_grow(cluster_state, node_id, |other| other.key == pod.key, &usable, Spreads::Required)
    else {
        return Destination::Nowhere;
    };
    // An expendable pod takes no room in the simulation, so the simulation does not move it.
    let Some(step) = moves.first().filter(|_| cluster_state.snapshot.unmodelled(&pod.shape).is_none()) else {
        return Destination::Unknown;
    };
    match simulation.upcoming.iter().find(|(upcoming, _)| *upcoming == step.node_id) {
        Some((_, pool)) => Destination::NewNode(cluster_state.pools[*pool].name().clone()),
        None => Destination::Node(simulation.cluster.node_info(step.node_id).name.clone()),
    }
}
