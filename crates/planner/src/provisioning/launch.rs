//! Launches: records each order, places it with the provider, and checks the result.

use std::collections::BTreeMap;

use model::{
    Code, MachineState, Operation, OperationSpec, OperationStatus, OperationType, Phase, PodRole, ProviderFault,
    Reason, Sizing, Symbol, counted,
};

use crate::{
    plan::{builder::PlanBuilder, event::Event, mode::PlanMode, output::Launch, phases::ORDER_DEADLINE, step::Step},
    provisioning::{request::ScaleUpRequest, scale_up::ScaleUpResult},
    simulation::cluster::SchedulingSimulation,
    state::{
        cluster::ClusterState,
        history::is_part_of_load,
        launch_ownership::{earlier_machines, was_ordered_by},
        node::NodePhase,
        pool::{PoolState, may_order},
    },
};

const PODS_TOLD: usize = 50;

pub(crate) fn advance(
    cluster_state: &ClusterState<'_>,
    simulation: &SchedulingSimulation<'_>,
    scale_up_result: &ScaleUpResult<'_>,
    builder: &mut PlanBuilder,
) {
    let mut wanted = Vec::new();
    for (pool, order) in cluster_state.pools.iter().zip(&scale_up_result.orders) {
        let actions = builder.plan.actions.len();
        let is_live = cluster_state.mode == PlanMode::Live && pool.unmanaged_reason.is_none() && !pool.is_flexible();
        if is_live && !(order.nodes == 0 && crate::provisioning::idle_groups::delete(cluster_state, pool, builder)) {
            configure_group(cluster_state, pool, builder);
            follow_launches(cluster_state, simulation, pool, builder);
            // This can wait for a quiet moment, and must never hold up an order.
            if order.nodes == 0 && pool.ordering().is_none() && builder.plan.actions.len() == actions {
                mark_joined(cluster_state, pool, builder);
            }
        }
        // If a pool is changing, its order waits rather than going to a worse pool. The next plan repeats the order.
        let ready =
            cluster_state.mode == PlanMode::Preview || (may_order(pool) && builder.plan.actions.len() == actions);
        wanted.push(if ready { order.nodes } else { 0 });
    }
    for (at, allowed) in cluster_state
        .rate_limit
        .share(&wanted, &cluster_state.pools)
        .into_iter()
        .enumerate()
        .filter(|(_, allowed)| *allowed > 0)
    {
        order(cluster_state, &cluster_state.pools[at], &scale_up_result.orders[at].first(allowed), builder);
    }
    let open = cluster_state
        .snapshot
        .operations
        .values()
        .filter(|launch| launch.is_launch() && launch.is_open() && launch.is_stored());
    for launch in open.filter(|_| cluster_state.mode == PlanMode::Live) {
        let objection = match cluster_state.group_of(launch) {
            Some(group) => cluster_state.pools[group].unmanaged_reason.clone(),
            None if cluster_state.pool(&launch.spec.pool).is_some() => {
                Some(Reason::new(Code::GroupChanged, "its group is no longer the pool's"))
            }
            None => Some(cluster_state.why_no_pool(&launch.spec.pool)),
        };
        if let Some(objection) = objection {
            builder.end(launch, Phase::Cancelled, objection, Vec::new());
        }
    }
}

fn configure_group(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>, builder: &mut PlanBuilder) {
    let spec = &pool.template.group_spec;
    let answered = pool.view.is_some_and(|view| view.error.is_none());
    // Create a group only after the status records it as new. Otherwise, after a restart, it would look adopted.
    // A flexible pool's group is created only once the status lists it, so that a crash cannot leave it behind.
    let is_wanted = pool.offering.is_none()
        || (pool.stored_offering().is_some()
            && ((pool.offer.is_some() && (pool.group.is_some() || pool.ordering().is_some()))
                || is_missed(cluster_state, pool)));
    if answered && is_wanted && pool.size_is_recorded() && !pool.is_configured() {
        let reason = Reason::new(Code::Reconciled, "new machines should match the pool's spec");
        builder.act(Step::ConfigureGroup { pool: pool.key.clone(), spec: Box::new(spec.clone()) }, reason, Vec::new());
    }
}

/// Whether the group no longer exists, while an operation or a node waits to hear that its machine is gone. A group of
/// tagged machines ends with its last machine if the operator restarts. Only an empty group can give that answer.
fn is_missed(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>) -> bool {
    let mut operations = cluster_state.snapshot.operations.values();
    pool.group.is_none()
        && pool.catalogue.is_some()
        && (operations.any(|own| own.is_open() && pool.is_subject_of(own))
            || cluster_state.not_at_rest_in(pool).any(|own| !own.node.ready))
}

/// Has the provider mark the machines that have a node. The mark outlives the cluster's own records.
fn mark_joined(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>, builder: &mut PlanBuilder) {
    let machines =
        cluster_state.not_at_rest_in(pool).filter(|own| !own.machine_is_deleting()).filter_map(|own| own.machine);
    let joined = Vec::from_iter(machines.filter(|own| own.joined == Some(false)).map(|own| own.id.clone()));
    if !joined.is_empty() && pool.is_configured() && pool.settled_group().is_some() {
        let reason = Reason::new(Code::Reconciled, format!("{} joined", counted(joined.len(), "machine")));
        let spec = Box::new(model::GroupSpec { joined, ..pool.template.group_spec.clone() });
        builder.act(Step::ConfigureGroup { pool: pool.key.clone(), spec }, reason, Vec::new());
    }
}

fn order(
    cluster_state: &ClusterState<'_>,
    pool: &PoolState<'_>,
    order: &ScaleUpRequest<'_>,
    builder: &mut PlanBuilder,
) {
    let least = pool.bounds().0;
    let replaces: Vec<_> =
        pool.pending_replacements.iter().take(order.nodes as usize).map(|&name| name.clone()).collect();
    let is_for_headroom = order.for_headroom > 0 && order.for_headroom >= order.nodes;
    let mut reason = match (order.pods.len(), pool.sizing) {
        _ if is_for_headroom => Reason::new(Code::Headroom, "for headroom"),
        (0, _) if replaces.is_empty() && cluster_state.node_pool(pool).interrupted > 0 => {
            Reason::new(Code::Interrupted, "to replace nodes that are being reclaimed")
        }
        (count, _) if order.pods.iter().any(|pod| cluster_state.is_interrupted(pod)) => {
            Reason::new(Code::Interrupted, format!("for {} of nodes that are being reclaimed", counted(count, "pod")))
        }
        (0, _) if !replaces.is_empty() => {
            Reason::new(Code::Replacement, format!("to replace {}", counted(replaces.len(), "node")))
        }
        (0, Sizing::Autoscaled { min, .. }) if min == least => {
            Reason::new(Code::BelowMinimum, format!("to reach its minSize of {min}"))
        }
        (0, _) => Reason::new(Code::BelowSize, format!("to reach its size of {least}")),
        (count, _) if order.pods.iter().all(|pod| pod.node.is_some()) => {
            Reason::new(Code::PendingPods, format!("for {} on nodes that are not Ready", counted(count, "pod")))
        }
        (count, _) => Reason::new(Code::PendingPods, format!("for {}", counted(count, "pending pod"))),
    };
    if order.for_headroom > 0 && !is_for_headroom {
        reason.message += ", and headroom";
    }
    start(cluster_state, pool, order, reason, replaces, builder);
}

/// The controllers of the pods, and how many of the pods each has.
fn workloads(pods: &[&model::Pod]) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    pods.iter().filter_map(|pod| pod.controller()).for_each(|id| *counts.entry(id).or_default() += 1);
    counts.into_iter().take(Operation::MAX_WORKLOADS).map(|(id, count)| (id.to_string(), count)).collect()
}

pub(crate) fn start(
    cluster_state: &ClusterState<'_>,
    pool: &PoolState<'_>,
    order: &ScaleUpRequest<'_>,
    reason: Reason,
    replaces: Vec<Symbol>,
    builder: &mut PlanBuilder,
) {
    let (nodes, pods) = (order.nodes, &order.pods);
    let (from, to, most) = (pool.target, pool.target + nodes, pool.bounds().1);
    let sample = pods.iter().take(Operation::MAX_PODS).map(|pod| pod.key.to_string()).collect();
    let depends_on_load = match reason.code {
        Code::PendingPods => pods.iter().any(|pod| is_part_of_load(cluster_state.snapshot, pod)),
        code => matches!(code, Code::Headroom | Code::Consolidated),
    };
    let spec = OperationSpec {
        offering: pool.offering.clone(),
        alternatives: crate::state::flexible::substitutes::alternatives(cluster_state, pool, pods, &order.load),
        follows: order.follows.clone(),
        from: Some(from),
        to: Some(to),
        pods: sample,
        layout: order.layout.clone(),
        workloads: workloads(pods),
        earlier_machines: pool.group.map(earlier_machines),
        load: depends_on_load.then(|| cluster_state.history.load().into()),
        swaps: order.swaps.iter().take(Operation::MAX_REPLACES).cloned().collect(),
        replaces,
        ..builder.spec(OperationType::Launch, pool.pool, &reason)
    };
    let status = builder.status(
        Phase::Ordering,
        Reason::new(Code::WaitingForProvider, "placing the order"),
        Some(builder.now + ORDER_DEADLINE),
    );
    let earlier = builder.plan.launches.iter().filter(|own| own.pool == *pool.name()).map(|own| own.nodes);
    let from = cluster_state.node_pool(pool).target + earlier.sum::<u32>();
    let to = from + nodes;
    let event =
        Reason::new(reason.code, format!("pod triggered scale-up: [{{{} {from}->{to} (max: {most})}}]", pool.name()));
    let events =
        pods.iter().take(PODS_TOLD).map(|pod| Event::new(pod.reference(), &pod.uid, "TriggeredScaleUp", &event));
    builder.start(spec, status, events.collect());
    let (node_type, zone) = (pool.spec.machine_spec.node_type.clone(), pool.spec.zone.clone());
    builder.plan.launches.push(Launch {
        pool: pool.name().clone(),
        from,
        nodes,
        node_type,
        zone,
        capacity_type: pool
            .offering
            .as_ref()
            .map_or_else(|| model::CapacityType::of(&pool.template.base().labels), |own| own.capacity_type),
        capacity: pool.template.capacity.clone(),
        hourly_price: pool.template.price,
        for_headroom: order.for_headroom,
        is_committed: cluster_state.node_pool(pool).commitments.covers(pool),
        reason,
    });
}

fn fail(pool: &PoolState<'_>, launch: &Operation, event: &'static str, reason: Reason, builder: &mut PlanBuilder) {
    let notice = pool.event(event, &reason).warning();
    let status = OperationStatus { machines: pool.machines_of(launch), ..builder.status(Phase::Failed, reason, None) };
    builder.update(launch, status, vec![notice]);
}

fn follow_launches(
    cluster_state: &ClusterState<'_>,
    simulation: &SchedulingSimulation<'_>,
    pool: &PoolState<'_>,
    builder: &mut PlanBuilder,
) {
    if let Some(launch) = pool.ordering() {
        if launch.is_stored() {
            place_order(cluster_state, pool, launch, builder);
        }
        return;
    }

    let arriving: Vec<&Operation> =
        pool.launches.iter().copied().filter(|launch| launch.status.phase == Phase::Arriving).collect();
    let Some(oldest) = arriving.first() else { return withdraw_unfilled(cluster_state, pool, builder) };
    let Some(group) = pool.group else {
        for launch in arriving {
            if let Some(outage) = pool.outage.clone().filter(|_| builder.is_overdue(launch)) {
                fail(pool, launch, "ScaleUpTimedOut", outage, builder);
            }
        }
        return;
    };
    let unusable = cluster_state.not_at_rest_in(pool).filter(|state_node| {
        matches!(state_node.phase, NodePhase::Arriving(_) | NodePhase::NeverUsable(_))
            && state_node.node.meta.created >= oldest.spec.started.whole_seconds()
    });
    let ours = || {
        pool.unregistered
            .iter()
            .filter(|machine| was_ordered_by(machine, oldest) && !pool.timed_out.contains(&machine.id))
    };
    let failure =
        ours().find_map(|machine| if let MachineState::Failed(error) = &machine.state { Some(error) } else { None });
    let failure = failure.or(group.failure.as_ref().filter(|_| (group.live_machines().count() as u32) < group.target));

    // Providers do not say which launch made a machine. Assume that the missing machines belong to the newest launches.
    let mut outstanding = pool.expected + unusable.clone().count() as u32 + ours().count() as u32;
    for (age, launch) in arriving.iter().rev().enumerate() {
        if let Some(error) = failure.filter(|_| age == 0) {
            fail(pool, launch, "ScaleUpFailed", Reason::new(error.fault.code(), &error.message), builder);
        } else if outstanding == 0 {
            judge(cluster_state, simulation, pool, launch, builder);
        } else if builder.is_overdue(launch)
            || (launch.name == oldest.name && failure.is_none() && ours().next().is_some())
        {
            let time = model::format_duration(cluster_state.settings.max_node_provision_time);
            let late = counted(outstanding.min(launch.count()) as usize, "machine");
            let reason = match unusable.clone().next().filter(|_| group.target as usize <= pool.node_ids.len()) {
                Some(state_node) => Reason::new(
                    Code::NeverUsable,
                    format!("node {} did not become usable within {time}", state_node.node.name),
                ),
                None => Reason::new(Code::NeverJoined, format!("{late} did not join within {time}")),
            };
            fail(pool, launch, "ScaleUpTimedOut", reason, builder);
        }
        outstanding = outstanding.saturating_sub(launch.count());
    }
}

fn place_order(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>, launch: &Operation, builder: &mut PlanBuilder) {
    let (from, to) = (launch.spec.from.unwrap_or(0), launch.spec.to.unwrap_or(0));
    let Some(view) = pool.view.filter(|view| !view.busy) else { return };
    let refusal = pool.refusal_of(launch);
    let (group, token) = (pool.settled_group(), &launch.meta.uid);
    let overdue = builder.is_overdue(launch);
    // A group of tagged machines is missing while the provider lists none of them, and must still get the same token.
    let is_unprepared = pool.group.is_none()
        || (pool.offering.is_some() && !(pool.is_configured() && pool.stored_offering().is_some()));

    if group.is_some_and(|group| group.target >= to || (from < to && group.made_for(token) >= to - from)) {
        let placed = Reason::new(
            launch.spec.cause,
            format!("Scale-up: group {} size set to {to} instead of {from}, {}", pool.key, launch.spec.message),
        );
        let waiting = Reason::new(Code::Arriving, format!("waiting for {}", counted(launch.count() as usize, "node")));
        // The launch times out before its machines do, so that the pool is backed off before they are deleted.
        let status = builder.status(
            Phase::Arriving,
            waiting,
            Some(launch.spec.started + cluster_state.settings.max_node_provision_time),
        );
        builder.update(launch, status, vec![pool.event("ScaledUpGroup", &placed)]);
    } else if let Some(error) = refusal
        .or(if is_unprepared { pool.provider_error() } else { view.error.as_ref() })
        .filter(|error| overdue || error.fault != ProviderFault::Retry)
    {
        fail(pool, launch, "FailedToScaleUpGroup", Reason::new(error.fault.code(), &error.message), builder);
    } else if view.error.is_some() {
        // The order may have succeeded. Only the provider can say, so wait for its answer.
    } else if is_unprepared && !overdue {
        // The group is being made.
    } else if group.is_some_and(|group| group.awaits((from, to), token)) && !overdue {
        let step = Step::ResizeGroup { pool: pool.key.clone(), operation: Some(launch.name.clone()), from, to };
        builder.act(step, Reason::new(launch.spec.cause, &launch.spec.message), Vec::new());
    } else {
        let reason = Reason::new(Code::Superseded, "the order is out of date, so it is planned afresh");
        builder.end(launch, Phase::Cancelled, reason, Vec::new());
    }
}

/// Once all of a launch's nodes have arrived, checks that they fit the pods as predicted.
fn judge(
    cluster_state: &ClusterState<'_>,
    simulation: &SchedulingSimulation<'_>,
    pool: &PoolState<'_>,
    launch: &Operation,
    builder: &mut PlanBuilder,
) {
    let pod = |name: &String| {
        let (namespace, name) = name.split_once('/')?;
        cluster_state.snapshot.pods.get(&model::Key::new(&namespace.into(), &name.into()))
    };
    let still_pending = launch.spec.pods.iter().filter_map(pod).find(|pod| pod.is_pending());
    // Nodes from later launches say nothing about this launch.
    let is_new = |&at: &usize| {
        cluster_state.nodes.created(at) >= launch.spec.started.whole_seconds() && cluster_state.nodes[at].has_arrived
    };
    let mut new_nodes = Vec::from_iter(pool.node_ids.iter().copied().filter(is_new));
    new_nodes.sort_by_key(|&at| cluster_state.nodes.created(at));
    new_nodes.truncate(launch.count() as usize);
    let idle = |&at: &usize| {
        !simulation.promised[at] && cluster_state.nodes[at].pods.iter().all(|pod| pod.role != PodRole::Ordinary)
    };
    match still_pending.filter(|_| !new_nodes.is_empty() && new_nodes.iter().all(idle)) {
        Some(pod) => {
            let reason = Reason::new(
                Code::HelpedNoPod,
                format!("the new nodes are not as predicted: {} fits none of them", pod.key),
            );
            fail(pool, launch, "ScaleUpFailed", reason, builder);
        }
        None => builder.end(launch, Phase::Succeeded, Reason::new(Code::Done, "its nodes are usable"), Vec::new()),
    }
}

/// Withdraws the part of a failed order for which the provider never made a machine.
fn withdraw_unfilled(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>, builder: &mut PlanBuilder) {
    let (Some(group), Some(last)) = (pool.settled_group(), pool.launches.last()) else { return };
    if last.status.phase != Phase::Failed {
        return;
    }
    let machines = group.live_machines().count() as u32;
    let to = machines.max(group.target.saturating_sub(last.count()));
    // If the provider's list lacks one of the pool's nodes, the list is incomplete and proves nothing.
    let complete = cluster_state.not_at_rest_in(pool).all(|own| own.machine.is_some());
    if to < group.target && group.target <= last.spec.to.unwrap_or(0) && complete && cluster_state.halt.is_none() {
        let step = Step::ResizeGroup { pool: pool.key.clone(), operation: None, from: group.target, to };
        builder.act(step, Reason::new(last.status.code, "withdrawing an order that was never filled"), Vec::new());
    }
}
