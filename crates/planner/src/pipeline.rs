//! Builds one plan from start to finish. Earlier calls take precedence over later calls.

use std::time::Duration;

use model::{Operation, Settings, Snapshot, Symbol, Time};
use scheduling::ClusterCache;

use crate::{
    bin_packing::solutions::Solutions,
    disruption::{
        budget::NodeDisruptionBudget,
        controller::DisruptionController,
        execute::operations,
        methods::{
            daemon_room, gone_machines, interruption, manual, pool_taints, repair, replica_room, roll,
            scale_down::{deletion_order, removal},
            spot_concentration,
        },
    },
    eviction::{pdb::PdbTracker, surge},
    plan::{builder::PlanBuilder, mode::PlanMode, output::Plan},
    provisioning::{launch, scale_up, stranded},
    reconcile::{nodes, prune, rule_status, status},
    simulation::{cluster::SchedulingSimulation, headroom},
    state::{
        cache::NodeCache,
        cluster::{ClusterState, settings_of},
    },
};

/// Makes live plans one after another, and caches what it finds out about nodes and pods. Its plans equal those of the functions
/// of the same names, except that `Plan::kept` may leave out nodes that are simply well used.
#[derive(Default)]
pub struct Planner {
    nodes: NodeCache,
    cluster: ClusterCache,
    solutions: Solutions,
}

impl Planner {
    pub fn plan(&mut self, snapshot: &Snapshot, now: Time) -> Plan {
        plan_with(snapshot, &settings_of(snapshot), now, PlanMode::Live, true, Some(self))
    }

    pub fn follow_up(&mut self, snapshot: &Snapshot, now: Time) -> Plan {
        plan_with(snapshot, &settings_of(snapshot), now, PlanMode::Live, false, Some(self))
    }
}

pub fn plan(snapshot: &Snapshot, now: Time, mode: PlanMode) -> Plan {
    plan_with(snapshot, &settings_of(snapshot), now, mode, true, None)
}

/// A live plan that skips the search for savings, which is most of a plan's work. Unneeded nodes keep their timers.
pub fn follow_up(snapshot: &Snapshot, now: Time) -> Plan {
    plan_with(snapshot, &settings_of(snapshot), now, PlanMode::Live, false, None)
}

/// A preview that skips the search for savings.
pub fn growth(snapshot: &Snapshot, now: Time) -> Plan {
    plan_with(snapshot, &settings_of(snapshot), now, PlanMode::Preview, false, None)
}

pub(crate) fn plan_with(
    snapshot: &Snapshot,
    settings: &Settings,
    now: Time,
    mode: PlanMode,
    seeks_savings: bool,
    planner: Option<&mut Planner>,
) -> Plan {
    let mut builder = PlanBuilder::new(snapshot, now);
    let (cache, mut cluster_cache) = planner.map(|own| ((&mut own.nodes, &own.solutions), &mut own.cluster)).unzip();
    let cluster_state = ClusterState::with_cache(snapshot, settings, mode, seeks_savings, cache, &mut builder);
    let placeholders = headroom::placeholder_pods(&cluster_state, &mut builder);
    let waiting_gangs = crate::state::gangs::waiting(&cluster_state, &mut builder);
    let gangs = crate::provisioning::gangs::admit(&cluster_state, &waiting_gangs, &mut builder);
    let mut simulation = match &mut cluster_cache {
        Some(cache) => SchedulingSimulation::with_cache(&cluster_state, cache),
        None => SchedulingSimulation::new(&cluster_state),
    };

    // Pending pods get free capacity first, then the pods of nodes that are already draining.
    let mut scale_up_result = scale_up::plan(&cluster_state, &mut simulation, &placeholders, &gangs, &mut builder);
    launch::advance(&cluster_state, &simulation, &scale_up_result, &mut builder);
    let may_order = builder.plan.actions.is_empty();
    stranded::replace_stranded(&cluster_state, &scale_up_result.stranded_with_room, &mut builder);
    gone_machines::collect(&cluster_state, &mut builder);
    let mut controller = DisruptionController {
        cluster_state: &cluster_state,
        simulation,
        pdbs: PdbTracker::new(snapshot),
        node_budget: NodeDisruptionBudget::new(&cluster_state, now),
        usable: Default::default(),
    };
    operations::advance(&mut controller, &scale_up_result, may_order, &mut builder);

    // These methods share the node disruption budget, so the most important goes first.
    interruption::plan(&mut controller, &mut builder);
    replica_room::plan(&mut controller, &mut scale_up_result.steering, &mut builder);
    repair::plan(&mut controller, &mut builder);
    manual::requests(&mut controller, &mut builder);
    manual::deleted_pools(&mut controller, &mut builder);
    if mode == PlanMode::Live {
        roll::plan(&mut controller, &mut builder);
    }
    pool_taints::plan(&mut controller, &mut builder);
    if seeks_savings {
        spot_concentration::plan(&mut controller, &mut builder);
    }
    let making_room = daemon_room::plan(&mut controller, &mut builder);

    let unneeded = removal::plan(&mut controller, &placeholders, seeks_savings, &mut builder);
    manual::lowered_sizes(&mut controller, &mut builder);
    // A preview shows the end state, where a node that scale-down removes is not also replaced.
    if mode == PlanMode::Preview {
        roll::plan(&mut controller, &mut builder);
    }

    let gate_results = nodes::reconcile(
        &cluster_state,
        &unneeded,
        &scale_up_result.steering,
        &making_room,
        &mut controller.node_budget,
        &mut builder,
    );
    rule_status::report(&cluster_state, &gate_results, &mut builder);
    if mode == PlanMode::Live {
        let needs_its_replacement = |node: &Symbol| {
            let state_node = cluster_state.nodes.index.get(node).map(|&at| &cluster_state.nodes[at]);
            state_node.is_some_and(|state_node| state_node.is_draining() || !state_node.node.ready)
        };
        surge::restore_abandoned(snapshot, |node| !needs_its_replacement(node), &mut builder);
    }
    if mode == PlanMode::Live && seeks_savings {
        deletion_order::plan(&cluster_state, &mut builder);
    }
    status::report(&cluster_state, &mut builder);
    prune::prune(snapshot, &cluster_state.history, &mut builder);
    scale_up_result.steering.steer_pods(&mut builder);
    builder.plan.scan_interval = (settings.scale_down_unneeded_time / 10).min(Duration::from_mins(1));
    builder.plan.is_busy = builder.is_waiting()
        || snapshot.pods.pending().len() > 0
        || !waiting_gangs.is_empty()
        || snapshot.operations.values().any(Operation::is_open);
    if let Some(cache) = cluster_cache {
        cache.keep(controller.simulation.cluster);
    }
    builder.finish()
}
