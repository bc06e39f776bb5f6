//! Reconciles each node's labels, taints and state annotation. These follow from the node's pool and the open
//! operations, so a label or taint whose cause is gone is removed even after a crash. Only labels and taints that
//! Poolwright set are changed.

use std::{collections::BTreeSet, time::Duration};

use model::{
    Code, ConflictingController, Effect, Kind, MachineSpec, NodeState, Phase, Reason, Request, Symbol, Taint, Time,
    well_known,
};
use rustc_hash::FxHashMap;
use scheduling::NodeId;

use crate::{
    disruption::budget::NodeDisruptionBudget,
    eviction::pdb::managed_budget,
    plan::{builder::PlanBuilder, disruption_reason::DisruptionReason, event::Event, mode::PlanMode, step::NodePatch},
    provisioning::steering::{Reservation, Steering},
    reconcile::{
        gates::GateResults,
        node_update::{NodeUpdate, take_budget_for_taint},
    },
    state::{
        cluster::ClusterState,
        node::{StateNode, proven_at},
        node_config::{OWN_TAINTS, apply_pool, is_as_wanted, runs_outside_its_group, victims},
        pool::PoolState,
        undeclared_taints,
    },
};

/// A node stays Ready for a while after its machine is lost, so it must stay Ready this long to prove that it has one.
const READY_IS_PROOF_AFTER: Duration = Duration::from_mins(3);

/// The fingerprint of the spec that a new node was made from. Empty if it was ordered before the pool's zone changed.
fn fingerprint(state_node: &StateNode<'_>, pool: &PoolState<'_>) -> String {
    let zones = state_node.node.labels.get(well_known::ZONE).zip(pool.spec.zone.as_ref());
    let was_ordered_before_an_edit =
        pool.launches.iter().any(|launch| launch.is_open() && launch.spec.pool_generation < pool.pool.meta.generation);
    let is_of_old_zone = was_ordered_before_an_edit && zones.is_some_and(|(own, wanted)| own != wanted);
    if is_of_old_zone { String::new() } else { pool.spec.fingerprint.clone() }
}

pub(crate) fn reconcile(
    cluster_state: &ClusterState<'_>,
    unneeded: &BTreeSet<NodeId>,
    steering: &Steering,
    making_room: &FxHashMap<NodeId, Time>,
    node_budget: &mut NodeDisruptionBudget,
    builder: &mut PlanBuilder,
) -> GateResults {
    let mut gate_results = GateResults::new(cluster_state);
    let mut node_ids = Vec::from_iter(cluster_state.not_at_rest().map(|(node_id, _)| node_id));
    match cluster_state.snapshot.rules.is_empty() {
        true => node_ids.extend(unneeded.iter().chain(making_room.keys()).chain(steering.reservations.keys())),
        false => node_ids = (0..cluster_state.nodes.len()).collect(),
    }
    node_ids.sort_unstable();
    node_ids.dedup();
    for (node_id, state_node) in node_ids.into_iter().map(|node_id| (node_id, &cluster_state.nodes[node_id])) {
        let is_left_alone = || {
            !unneeded.contains(&node_id)
                && !making_room.contains_key(&node_id)
                && !steering.reservations.get(&node_id).is_some_and(|reservation| reservation.is_reserved)
        };
        if state_node.is_at_rest && state_node.rule_evaluations.is_empty() && is_left_alone() {
            continue;
        }
        let node = state_node.node;
        let pool = cluster_state.pool_of(state_node).filter(|pool| pool.unmanaged_reason.is_none());
        let has_our_taint = || OWN_TAINTS.iter().any(|key| node.has_taint(key));
        // A preview does not touch a node that is being removed.
        let is_managed = (pool.is_some() || node.state.is_some() || has_our_taint())
            && !node.state_unreadable
            && !(cluster_state.mode == PlanMode::Preview && node.has_taint(well_known::REMOVING_TAINT));
        let (has_gates, is_as_wanted) = (
            !state_node.rule_evaluations.is_empty() || !node.gates.is_empty(),
            pool.is_some_and(|pool| is_as_wanted(state_node, pool)) && is_left_alone(),
        );
        // A debug build takes the slow path too, to check the fast path.
        if !has_gates && !state_node.is_reserved() && (!is_managed || (is_as_wanted && !cfg!(debug_assertions))) {
            continue;
        }
        let actions = builder.plan.actions.len();
        let state = node.state.clone().unwrap_or_else(|| NodeState {
            version: NodeState::VERSION,
            fingerprint: pool.map(|pool| fingerprint(state_node, pool)).unwrap_or_default(),
            ..NodeState::default()
        });
        let mut update =
            NodeUpdate { labels: node.labels.clone(), taints: node.taints.clone(), state, patch: NodePatch::of(node) };
        if let Some(pool) = pool.filter(|_| is_managed) {
            update.follow_pool(cluster_state, node_id, pool, node_budget, builder);
            take_over_taints(cluster_state, state_node, &mut update.taints, builder);
        }
        if cluster_state.mode == PlanMode::Live {
            update.follow_reservation(steering.reservations.get(&node_id).filter(|_| is_managed));
        }
        if is_managed && cluster_state.mode == PlanMode::Live {
            // Until the provider has answered, a machine that is being deleted looks like any other.
            let in_doubt = node.has_taint(well_known::REMOVING_TAINT) && pool.is_some_and(|pool| pool.view.is_none());
            let is_taken = state_node.is_taken() && state_node.operation.is_some_and(|operation| operation.is_stored());
            update.follow_removal(
                state_node,
                pool,
                is_taken || state_node.machine_is_deleting() || in_doubt,
                unneeded.contains(&node_id),
                builder,
            );
            update.state.daemons_until = state_node.daemons_until.or(making_room.get(&node_id).copied());
            update.follow_lifecycle(cluster_state, state_node, pool, builder);
            // Until the provider has answered, its notice is not seen.
            let unseen = update.state.interrupted_at.filter(|_| pool.is_some_and(|pool| pool.view.is_none()));
            update.state.interrupted_at = state_node.interrupted_at.or(unseen);
            update.state.interruption_is_certain = match state_node.notice {
                Some(notice) => notice.is_certain || update.state.interruption_is_certain,
                None => update.state.interruption_is_certain && unseen.is_some(),
            };
            update.state.machine_gone_since =
                state_node.machine_is_gone.then(|| update.state.machine_gone_since.unwrap_or(builder.now));
            update.patch.state = (node.state.as_ref() != Some(&update.state)).then(|| update.state.clone());
        }
        if !cluster_state.conflicts.runs(ConflictingController::ReadinessController) {
            update.follow_rules(cluster_state, node_id, &mut gate_results, node_budget, builder);
        }
        update.write(state_node, builder);
        debug_assert!(
            has_gates || !is_as_wanted || builder.plan.actions.len() == actions,
            "{} is not as wanted",
            node.name
        );
        if let (Some(taint), Some(pool)) = (state_node.undeclared_taints.first(), pool) {
            builder.plan.events.push(pool.event("UndeclaredTaint", &undeclared_taints::warning(taint)).warning());
        }
    }
    gate_results
}

impl NodeUpdate {
    fn follow_pool(
        &mut self,
        cluster_state: &ClusterState<'_>,
        node_id: NodeId,
        pool: &PoolState<'_>,
        node_budget: &mut NodeDisruptionBudget,
        builder: &mut PlanBuilder,
    ) {
        let state_node = &cluster_state.nodes[node_id];
        let node = state_node.node;
        apply_pool(node, pool, &mut self.labels, &mut self.taints);
        let is_new = |taint: &Taint| state_node.missing_taints.iter().any(|missing| missing.is(taint));
        // A drain already counts against the node disruption budget. Without a drain, the taint evicts only DaemonSet
        // pods.
        let is_drained = state_node.operation.is_some_and(|drain| drain.spec.cause == Code::PoolTaint);
        let needs_share = !is_drained && state_node.missing_taints.iter().any(|taint| victims(taint, state_node) > 0);
        let must_wait = state_node.needs_drain_for_taint() || builder.untainted.contains(&node.name);
        if must_wait || (needs_share && take_budget_for_taint(cluster_state, node_id, node_budget, builder).is_err()) {
            let withheld: Vec<Taint> = self.taints.extract_if(.., |taint| is_new(taint)).collect();
            self.taints.extend(node.taints.iter().filter(|old| withheld.iter().any(|taint| taint.is(old))).cloned());
        }
        self.state.labels = pool.spec.labels.iter().map(|(key, _)| key.clone()).collect();
        self.state.taints = pool
            .spec
            .taints
            .iter()
            .filter(|taint| self.taints.iter().any(|set| set.is(taint)))
            .map(Taint::id)
            .collect();
        if state_node.has_arrived && !std::mem::replace(&mut self.state.arrived, true) {
            self.state.undeclared_taints = state_node.undeclared_taints.iter().map(|taint| taint.id()).collect();
        }
        let told = state_node
            .machine
            .map(|machine| &machine.machine_spec)
            .filter(|machine_spec| **machine_spec != MachineSpec::default());
        self.state.machine_spec = told.cloned().or(self.state.machine_spec.take());
        self.state.group = state_node.machine.map(|_| pool.group_name.clone()).or(self.state.group.take());
        let is_unlisted = self.state.group.is_none() && runs_outside_its_group(state_node, pool);
        self.state.unlisted_since = is_unlisted.then(|| self.state.unlisted_since.unwrap_or(builder.now));
        if self.state.unlisted_since.take_if(|since| builder.reached(*since + READY_IS_PROOF_AFTER)).is_some() {
            self.state.group = Some(Symbol::default());
        }
    }

    fn follow_reservation(&mut self, reservation: Option<&Reservation>) {
        self.state.slot = reservation.map(|reservation| reservation.slot.clone()).or(self.state.slot.take());
        self.state.reserved_until = reservation.and_then(|reservation| reservation.until);
        self.switch(
            (well_known::RESERVED_TAINT, reservation.map_or("", |reservation| &reservation.slot), Effect::NoSchedule),
            reservation.is_some_and(|reservation| reservation.is_reserved),
        );
    }

    /// Updates the timers, taint, cordon and request annotation that repairs, rolls and requests use.
    fn follow_lifecycle<'a>(
        &mut self,
        cluster_state: &ClusterState<'a>,
        state_node: &StateNode<'a>,
        pool: Option<&PoolState<'a>>,
        builder: &mut PlanBuilder,
    ) {
        let node = state_node.node;
        (self.state.unhealthy_since, self.state.rebooted_at) =
            pool.map_or((None, None), |pool| timers(state_node, pool, builder));
        self.patch.request_done = node.request == Some(Request::Reboot)
            && state_node.operation.is_some_and(|reboot| reboot.is_stored() && reboot.status.phase == Phase::Rebooting);

        let is_next = |pool: &&PoolState<'a>| {
            !state_node.on_hold
                && (pool.pool.meta.deleting || (state_node.drift.is_some() && pool.roll_is_under_way(cluster_state)))
        };
        let pool = pool
            .filter(is_next)
            .filter(|_| cluster_state.halt.as_ref().is_none_or(|halt| halt.code == Code::IncompleteView));
        let is_retiring = pool.is_some_and(|pool| pool.is_retiring());
        let is_avoided = (pool.is_some() && !is_retiring) || state_node.needs_drain_for_taint();
        self.switch((well_known::OUTDATED_TAINT, "", Effect::PreferNoSchedule), is_avoided);
        let is_ours = self.state.cordoned && node.cordoned;
        // Database and storage operators move their pods when they see a cordon, but ignore our taint.
        let is_watched = |drain: &model::Operation| {
            let mut pods =
                state_node.pods.iter().filter(|pod| state_node.evicts(pod, DisruptionReason::of(drain.spec.cause)));
            is_ours || pods.any(|pod| managed_budget(cluster_state.snapshot, pod).is_some())
        };
        let cordons = is_retiring
            || state_node.awaits_daemons
            || self.state.daemons_until.is_some()
            || (self.state.removing_since.is_some() && state_node.operation.is_some_and(is_watched));
        self.state.cordoned = cordons && (is_ours || !node.cordoned);
        // A `poolwright drain` that has begun meanwhile takes the cordon over.
        let changes = self.state.cordoned != is_ours && !state_node.manually_drained;
        self.patch.cordoned = changes.then_some(self.state.cordoned);
    }

    fn follow_removal(
        &mut self,
        state_node: &StateNode<'_>,
        pool: Option<&PoolState<'_>>,
        removing: bool,
        unneeded: bool,
        builder: &PlanBuilder,
    ) {
        let node = state_node.node;
        // If someone removed the taint, the delay after tainting starts again before the drain continues.
        let since = self.state.removing_since.filter(|since| {
            node.has_taint(well_known::REMOVING_TAINT)
                && state_node.operation.is_none_or(|operation| *since >= operation.spec.started)
        });
        self.state.removing_since = removing.then(|| since.unwrap_or(builder.now));
        self.state.unneeded_since = unneeded.then(|| self.state.unneeded_since.unwrap_or(builder.now));
        self.switch((well_known::REMOVING_TAINT, "", Effect::NoSchedule), removing);
        self.switch((well_known::UNNEEDED_TAINT, "", Effect::PreferNoSchedule), unneeded);
        let key = model::symbol!(well_known::EXCLUDE_FROM_LOAD_BALANCERS).clone();
        if pool.is_some_and(|pool| pool.spec.labels.value(&key).is_some()) {
            return;
        }
        let owned_for_removal =
            node.state.as_ref().is_some_and(|state| state.labels.contains(&key) && state.removing_since.is_some());
        if owned_for_removal {
            self.labels.retain(|known, _| *known != key);
            self.state.labels.retain(|known| *known != key);
        }
        if removing && self.labels.value(&key).is_none() {
            self.labels.insert(key.clone(), "true");
            self.state.labels.push(key);
        }
    }
}

/// The times for the node's state annotation: since when the node is unhealthy, and when a repair rebooted it.
pub(crate) fn timers(
    state_node: &StateNode<'_>,
    pool: &PoolState<'_>,
    builder: &mut PlanBuilder,
) -> (Option<Time>, Option<Time>) {
    let node = state_node.node;
    let repair =
        state_node.operation.filter(|operation| DisruptionReason::of(operation.spec.cause) == DisruptionReason::Repair);
    let rebooting = repair.filter(|repair| matches!(repair.status.phase, Phase::Rebooting | Phase::Recovering));
    let rebooted_at = node.rebooted_at().or(rebooting.map(|reboot| reboot.status.since));
    if !pool.heals() {
        return (None, None);
    }
    if let Some((_, since)) = state_node.unhealthy.as_ref().filter(|_| state_node.has_failed()) {
        return (node.unhealthy_since().or(Some(builder.now.min(*since))), rebooted_at);
    }
    // Before a repair, a moment of health resets the timer. Once a repair has begun, the node must stay healthy for
    // `healthyAfter`.
    let began = rebooted_at.or(repair.map(|repair| repair.spec.started));
    match began.map(|began| proven_at(state_node, &pool.spec.healing, began)) {
        Some(proven) if rebooting.is_some() || !proven.is_some_and(|time| builder.reached(time)) => {
            (node.unhealthy_since(), rebooted_at)
        }
        _ => (None, None),
    }
}

const AUTOSCALER_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"];

/// Removes the taints that a stopped Cluster Autoscaler left. Poolwright then decides anew whether to remove the node.
pub(crate) fn take_over_taints(
    cluster_state: &ClusterState<'_>,
    state_node: &StateNode<'_>,
    taints: &mut Vec<Taint>,
    builder: &mut PlanBuilder,
) {
    let is_unseen = cluster_state.snapshot.incomplete.contains(&Kind::Deployment);
    if cluster_state.conflicts.runs(ConflictingController::ClusterAutoscaler)
        || is_unseen
        || state_node.machine.is_none()
        || state_node.machine_is_deleting()
    {
        return;
    }
    // An undetected Cluster Autoscaler may still be draining the node. The taint's value is when the drain began.
    let is_left = |taint: &mut Taint| {
        let since = Time(taint.value.parse::<i64>().unwrap_or(0).saturating_mul(1000));
        AUTOSCALER_TAINTS.contains(&taint.key.as_str())
            && builder.reached(since + cluster_state.settings.max_node_provision_time)
    };
    if taints.extract_if(.., is_left).count() > 0 {
        let cordon = if state_node.node.cordoned {
            "; the node stays cordoned, as someone else may have cordoned it"
        } else {
            ""
        };
        let why = Reason::new(Code::TakenOver, format!("removing the taint that Cluster Autoscaler left{cordon}"));
        builder.plan.events.push(Event::on_node(state_node.node, "TakenOver", &why));
    }
}
