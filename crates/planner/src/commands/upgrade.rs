//! Forecasts a roll of each node: everything that would block it, and what it would take down.
//!
//! A NodePool's nodes are judged by the roll's own checks. A pool that is only inferred is upgraded by its platform,
//! which adds a node and drains an old one through the Eviction API.

use std::collections::BTreeMap;

use model::{Code, IntOrPercent, Key, OperationType, Pod, PodRole, Reason, Sizing, Snapshot, Symbol, Time};

use crate::{
    disruption::{
        budget::NodeDisruptionBudget,
        controller::{DisruptionCommand, DisruptionController, Refusal},
    },
    eviction::{blockers, pdb::PdbTracker, policy::DrainPolicy},
    plan::{builder::PlanBuilder, mode::PlanMode},
    provisioning::scale_up,
    simulation::cluster::SchedulingSimulation,
    state::{
        cluster::{ClusterState, settings_of},
        node::NodePhase,
        pool::PoolState,
    },
};

#[derive(Default)]
pub struct PoolForecast {
    pub name: Symbol,
    /// Why no node of the pool would be replaced.
    pub stop: Option<Reason>,
    pub nodes: Vec<NodeForecast>,
    /// How many nodes are replaced at once, and how many of those get their new node first.
    pub at_once: u32,
    pub surge: u32,
}

#[derive(Default)]
pub struct NodeForecast {
    /// The position in the snapshot's nodes.
    pub node: usize,
    /// Each with its pod, unless it is about the node.
    pub blockers: Vec<(Option<Key>, Reason)>,
    /// The protections that the upgrade would ignore.
    pub overridden: Vec<(Option<Key>, Reason)>,
    /// The pods that can go only once another operator acts.
    pub awaited: Vec<(Key, Reason)>,
    /// Pods whose workload is down while they move.
    pub outages: Vec<Key>,
    /// How many times the drain waits for evicted pods to be Ready again.
    pub rounds: u32,
}

impl NodeForecast {
    fn has_local_data(&self) -> bool {
        self.blockers.iter().chain(&self.overridden).any(|(_, why)| why.code == Code::LocalData)
    }
}

/// `is_due` says by a node's position whether it needs replacing.
pub fn forecast_upgrade(snapshot: &Snapshot, is_due: &[bool], now: Time) -> Vec<PoolForecast> {
    let (settings, mut builder) = (settings_of(snapshot), PlanBuilder::new(snapshot, now));
    let cluster_state = ClusterState::new(snapshot, &settings, PlanMode::Preview, true, &mut builder);
    let mut simulation = SchedulingSimulation::new(&cluster_state);
    scale_up::plan(&cluster_state, &mut simulation, &[], &Default::default(), &mut builder);
    let mut controller = DisruptionController {
        cluster_state: &cluster_state,
        simulation,
        pdbs: PdbTracker::new(snapshot),
        node_budget: NodeDisruptionBudget::new(&cluster_state, now),
        usable: Default::default(),
    };
    let pools = cluster_state.node_pools().map(|(_, pool)| of_pool(&mut controller, pool, is_due, &mut builder));
    pools.filter(|pool| !pool.nodes.is_empty()).collect()
}

fn of_pool<'a>(
    controller: &mut DisruptionController<'_, 'a>,
    pool: &PoolState<'a>,
    is_due: &[bool],
    builder: &mut PlanBuilder,
) -> PoolForecast {
    let (cluster_state, spec, size) = (controller.cluster_state, &pool.spec, pool.node_ids.len() as u32);
    controller.pdbs.never_surges = spec.is_inferred();
    let (max_surge, max_unavailable) = match spec.is_inferred() {
        true if spec.karpenter.is_some() => {
            (spec.disruption_budget.unwrap_or(IntOrPercent::Percent(10)).of(size).max(1), 0)
        }
        true => (1, 0),
        false => pool.roll_widths(size),
    };
    let budgets = [
        spec.disruption_budget.map(|own| own.of(size)),
        Some(controller.node_budget.usage().1).filter(|_| !spec.is_inferred()),
    ];
    let at_once = budgets.into_iter().flatten().fold(max_surge.saturating_add(max_unavailable), u32::min);
    let no_budget =
        (at_once == 0).then(|| Reason::new(Code::BudgetExhausted, "a disruptionBudget of 0 lets no node go"));
    let halt = cluster_state.halt.clone().filter(|halt| halt.code != Code::IncompleteView && !spec.is_inferred());
    let paused = pool.roll_stop().filter(|stop| stop.code == Code::RollPaused);
    let mut forecast = PoolForecast {
        name: pool.name().clone(),
        stop: pool.removal_veto(PlanMode::Preview).or(paused).or(halt).or(no_budget),
        at_once: at_once.max(1),
        ..PoolForecast::default()
    };
    let mut node_ids = pool.node_ids.clone();
    node_ids.retain(|&at| is_due[at] && cluster_state.nodes[at].phase != NodePhase::Leaving);
    node_ids.sort_by_key(|&at| cluster_state.nodes[at].node.meta.created);
    let mut is_proven = false;
    for node_id in node_ids {
        let Some(group) = cluster_state.nodes[node_id].pool else { continue };
        let command = DisruptionCommand::new(node_id, group, OperationType::Replace, Reason::new(Code::Outdated, ""));
        let mut node = of_pods(controller, &command, builder);
        // The canary always gets its new node first. After it, the roll tries the other way if the first is blocked.
        let surges = !is_proven || max_surge > 0 || controller.needs_like_node(&command, builder);
        let may_switch = is_proven
            && if surges { max_unavailable > 0 } else { spec.sizing != Sizing::Fixed && pool.target < pool.bounds().1 };
        let mut attempt = |surge| try_room(controller, &DisruptionCommand { surge, ..command.clone() }, builder);
        match attempt(surges).or_else(|first| if may_switch { attempt(!surges).map_err(|_| first) } else { Err(first) })
        {
            Ok(added) => forecast.surge = forecast.surge.max(added),
            // A pod that is tied to its node's data has no other place, and that is no second cause.
            Err(_) if forecast.stop.is_some() || node.has_local_data() => {}
            Err(reason) => {
                let pods = cluster_state.nodes[node_id].pods.iter();
                let pod = pods.map(|pod| &pod.key).find(|key| reason.message.starts_with(&format!("{key} ")));
                node.blockers.push((pod.cloned(), reason));
            }
        }
        is_proven |= node.blockers.is_empty();
        forecast.nodes.push(node);
    }
    forecast.surge = forecast.surge.max(max_surge.min(forecast.at_once).min(forecast.nodes.len() as u32));
    forecast
}

/// Returns how many nodes would be added for the node's pods.
fn try_room(
    controller: &mut DisruptionController<'_, '_>,
    command: &DisruptionCommand,
    builder: &PlanBuilder,
) -> Result<u32, Reason> {
    controller.unproven_room(command, builder).map_or(Ok(()), Err)?;
    controller.check_purchase(command).map_err(Refusal::reason)?;
    let upcoming = controller.simulation.upcoming.len();
    let moves = controller.find_room(command, builder)?;
    let added = controller.simulation.upcoming.len() - upcoming;
    // By the next node's turn, an equivalent node will have taken this one's place.
    controller.simulation.move_back(command.node_id, moves);
    controller.simulation.truncate_upcoming(upcoming);
    Ok(added as u32)
}

fn of_pods<'a>(
    controller: &DisruptionController<'_, 'a>,
    command: &DisruptionCommand,
    builder: &mut PlanBuilder,
) -> NodeForecast {
    let (cluster_state, pdbs) = (controller.cluster_state, &controller.pdbs);
    let (state_node, pool) = (&cluster_state.nodes[command.node_id], &cluster_state.pools[command.pool]);
    let policy = DrainPolicy::new(pool, command.kind, command.cause.code);
    let (is_foreign, is_karpenters) = (pool.spec.is_inferred(), cluster_state.is_karpenters(state_node));
    let mut forecast = NodeForecast { node: command.node_id, ..NodeForecast::default() };
    let is_heeded = |why: &Reason| !is_foreign || (is_karpenters && why.code == Code::DoNotDisrupt);
    let marked = blockers::marked(state_node.node, policy.disruption_reason, builder.now).filter(is_heeded);
    forecast.blockers.extend(marked.map(|why| (None, why)));
    let of_data = if is_karpenters { &mut forecast.overridden } else { &mut forecast.blockers };
    of_data.extend(blockers::local_data(cluster_state, state_node.node).map(|why| (None, why)));

    let is_forced = policy.force_after.is_some() || pool.spec.karpenter_forces;
    for pod in state_node.pods.iter() {
        let key = Some(pod.key.clone());
        if cluster_state.snapshot.is_terminating(pod) {
            // kubectl's drain waits for such a pod for ever.
            let is_stuck =
                pod.role == PodRole::Ordinary && blockers::given_up_at(pod).is_some_and(|at| at < builder.now);
            let why = Reason::new(Code::StuckTerminating, format!("{} does not finish terminating", pod.key));
            forecast.blockers.extend((is_stuck && is_foreign && !is_karpenters).then_some((key, why)));
            continue;
        }
        // Other workloads mostly mount the host to read its logs or its sockets.
        let is_stateful = pod.controller().is_some_and(|id| id.kind == model::Kind::StatefulSet);
        if let Some(volume) = pod.options.local_volume.as_ref().filter(|_| is_stateful && !pod.empty_dir) {
            let why = format!("{} keeps data on the node, in its hostPath volume {volume}", pod.key);
            forecast.overridden.push((key.clone(), Reason::new(Code::LocalStorage, why)));
        }
        let why = blockers::of_pod(cluster_state, pdbs, state_node, pod, policy, builder);
        // kubectl's drain refuses a pod without a controller whatever its annotations say, and Karpenter deletes it.
        let is_bare = is_foreign && pod.owner.is_none() && blockers::holds_node(pod, builder.now);
        let bare = is_bare.then(|| Reason::new(Code::BarePod, format!("{} has no controller to recreate it", pod.key)));
        match (why, bare) {
            (Some(why), _) if is_heeded(&why) && !pool.spec.karpenter_forces => forecast.blockers.push((key, why)),
            (_, Some(bare)) if !is_karpenters => forecast.blockers.push((key, bare)),
            (_, Some(why)) | (Some(why), _) if why.code != Code::SurgeRefused => forecast.overridden.push((key, why)),
            _ => {}
        }
    }
    for pod in controller.evictions(command, builder).into_iter().filter(|pod| pdbs.blocks(pod).is_none()) {
        forecast.awaited.extend(pdbs.awaits_operator(pod).map(|why| (pod.key.clone(), why)));
    }
    for (pod, why) in controller.pdb_refusals(command, builder).filter(|_| !state_node.is_switched_off()) {
        match why.code {
            Code::LastReadyReplica if is_foreign => forecast.outages.push(pod.key.clone()),
            _ if is_forced => forecast.overridden.push((Some(pod.key.clone()), why)),
            _ => forecast.blockers.push((Some(pod.key.clone()), why)),
        }
    }
    let mut workloads = BTreeMap::<_, Vec<&'a Pod>>::new();
    for pod in controller.evictions(command, builder) {
        workloads.entry((&pod.key.namespace, &pod.owner)).or_default().push(pod);
    }
    for pods in workloads.into_values() {
        let (first, ready) = (pods[0], pods.iter().filter(|pod| pod.ready).count() as u32);
        // Without a PDB, a platform's drain evicts all of a node's pods at once.
        let is_unpaced = is_foreign && !pdbs.is_covered(first);
        let takes_all = is_unpaced
            && ready > 0
            && first.controller().is_some_and(|id| id.kind != model::Kind::Job && pdbs.ready(&id) == ready);
        let is_blocked =
            forecast.blockers.iter().any(|(pod, why)| pod.as_ref() == Some(&first.key) && why.code == Code::PdbBlocks);
        forecast.outages.extend(((takes_all || pdbs.is_singleton(first)) && !is_blocked).then(|| first.key.clone()));
        let rounds = if is_unpaced { 1 } else { (pods.len() as u32).div_ceil(pdbs.most_missing(first).max(1)) };
        forecast.rounds = forecast.rounds.max(rounds);
    }
    forecast
}
