//! Computes the plan's cost, and writes the statuses of the pools and the Autoscaler.

use model::{
    Activity, AutoscalerStatus, Capability, Code, Condition, Kind, ObjectRef, Overload, Pool, PoolStatus, Reason,
    RollStatus, Sizing, counted,
};

use crate::{
    plan::{builder::PlanBuilder, event::Event, mode::PlanMode, output::Cost, step::Step},
    reconcile::{cluster_size, offerings},
    state::{
        cluster::{self, ClusterState, invalid_settings},
        node::{NodePhase, StateNode},
        node_config,
        pool::PoolState,
        template, undeclared_taints, unregistered,
    },
};

pub(crate) fn report(cluster_state: &ClusterState<'_>, builder: &mut PlanBuilder) {
    builder.plan.cost = cost(cluster_state, builder);
    builder.plan.size_warning = cluster_size::warning(cluster_state, builder);
    if cluster_state.mode == PlanMode::Preview {
        let unconfirmed = cluster_state.node_pools().filter_map(|(_, pool)| Some((pool, pool.withheld_edit()?)));
        for (pool, why) in unconfirmed {
            cluster_state.nodes_of(pool).for_each(|state_node| builder.keep(&state_node.node.name, why.clone()));
        }
        return;
    }
    let is_unusable = |state_node: &&StateNode<'_>| {
        matches!(state_node.phase, NodePhase::NeverUsable(_) | NodePhase::Unready | NodePhase::OutOfService)
    };
    for pool in
        cluster_state.not_at_rest().map(|(_, own)| own).filter(is_unusable).filter_map(|own| cluster_state.pool_of(own))
    {
        *builder.plan.gauges.unusable_nodes.entry(pool.name().clone()).or_default() += 1;
    }
    for pool in cluster_state.snapshot.pools.values() {
        let status = match cluster_state.pool(&pool.name) {
            Some(view) => pool_status(cluster_state, view, builder),
            None => Some(invalid_status(cluster_state, pool, builder)),
        };
        if let Some(status) = status.filter(|status| *status != pool.status) {
            let step =
                Step::WritePoolStatus { pool: pool.name.clone(), meta: pool.meta.clone(), status: Box::new(status) };
            builder.act(step, Reason::new(Code::Reconciled, "its status has changed"), Vec::new());
        }
    }
    report_cluster(cluster_state, builder);
}

fn cost(cluster_state: &ClusterState<'_>, builder: &PlanBuilder) -> Cost {
    let (totals, plan) = (cluster_state.totals(), &builder.plan);
    let added = plan.launches.iter().filter_map(|launch| Some(launch.hourly_price? * launch.nodes.into()));
    let leaving = cluster_state
        .not_at_rest()
        .map(|(_, own)| own)
        .filter(|state_node| state_node.phase == NodePhase::Leaving)
        .map(|state_node| state_node.price);
    let removed =
        leaving.chain(plan.removals.iter().map(|removal| removal.hourly_price)).flatten().map(|price| price * -1);
    let repriced = plan.replacements.iter().filter_map(|old| Some(old.new_price? + old.hourly_price? * -1));
    let unpriced_launches: u32 =
        plan.launches.iter().filter(|launch| launch.hourly_price.is_none()).map(|launch| launch.nodes).sum();
    Cost {
        before: totals.cost,
        after: totals.cost + added.chain(removed).chain(repriced).sum(),
        currency: cluster_state.settings.currency.clone(),
        unpriced_nodes: totals.unpriced + unpriced_launches,
    }
}

fn healthy(message: impl Into<String>) -> Reason {
    Reason::new(Code::Healthy, message)
}

/// Keeps the rest of the status, so that the pool continues where it was once its spec is fixed.
fn invalid_status(cluster_state: &ClusterState<'_>, pool: &Pool, builder: &mut PlanBuilder) -> PoolStatus {
    let reason = cluster_state.why_no_pool(&pool.name);
    let object = ObjectRef::cluster_scoped(Kind::NodePool, &pool.name);
    builder.plan.events.push(Event::new(object, &pool.meta.uid, "InvalidSpec", &reason).warning());
    let conditions = [("Ready", false), ("Stalled", true)]
        .map(|(kind, holds)| Condition::new(kind, holds, &reason, &pool.status.conditions, builder.now))
        .into();
    PoolStatus {
        observed_generation: pool.meta.generation,
        conditions,
        state: reason.code.to_string(),
        ..pool.status.clone()
    }
}

/// `None` while the provider has yet to give its first answer.
fn pool_status<'a>(
    cluster_state: &ClusterState<'a>,
    pool: &PoolState<'a>,
    builder: &mut PlanBuilder,
) -> Option<PoolStatus> {
    if (pool.view.is_none() || !pool.groups_answered) && pool.unmanaged_reason.is_none() {
        return None;
    }
    let unusual = Vec::from_iter(cluster_state.not_at_rest_in(pool));
    let state_nodes = || unusual.iter().copied();
    let count =
        |phase: fn(&NodePhase) -> bool| state_nodes().filter(|state_node| phase(&state_node.phase)).count() as u32;
    let groups = || cluster_state.groups_of(pool).filter(|own| own.view.is_some());
    let alarm = groups().find_map(|own| unregistered::unmatched(cluster_state, own, builder.now).1);
    let unmatched = unregistered::unmatched(cluster_state, pool, builder.now).0;
    builder.plan.events.extend(alarm.iter().map(|alarm| pool.event("MachinesUnmatched", alarm).warning()));

    let observed = pool.unmanaged_reason.as_ref().filter(|reason| reason.code == Code::PoolObserveOnly);
    let broken = pool
        .unmanaged_reason
        .as_ref()
        .filter(|_| observed.is_none())
        .or(pool.outage.as_ref())
        .or(pool.exclusion.as_ref());
    let working = observed.cloned().unwrap_or_else(|| healthy(size_policy(pool)));
    let growth = pool
        .unmanaged_reason
        .clone()
        .or(pool.outage.clone())
        .or(pool.exclusion.clone())
        .or(pool.failures.backoff.clone())
        .or_else(|| {
            let paced = cluster_state.rate_limit.pause.clone();
            if pool.target < pool.bounds().0 { paced.or_else(|| no_room(pool)) } else { no_room(pool).or(paced) }
        });
    let report = builder.reports.remove(pool.name()).unwrap_or_default();

    let unconfirmed = pool.withheld_edit();
    builder.plan.events.extend(unconfirmed.iter().map(|why| {
        let event = if why.code == Code::SizeUnconfirmed { "SizeUnconfirmed" } else { "EditWithheld" };
        pool.event(event, why).warning()
    }));
    let halted = pool.roll_stop().filter(|stop| stop.code == Code::RollHalted);
    builder.plan.events.extend(halted.iter().map(|why| pool.event("RollHalted", why).warning()));
    let rival =
        if pool.unmanaged_reason.is_some() { pool.provider_conflict() } else { cluster_state.conflicts.warning(pool) };
    builder.plan.events.extend(rival.iter().map(|why| pool.event("RivalController", why).warning()));
    let unmet =
        groups().find_map(|own| own.group?.unmet.as_ref()).map(|why| Reason::new(Code::ProviderUnsupported, why));
    let of_a_group = groups().filter(|own| own.offering.is_some() && broken.is_none()).find_map(|own| {
        let why = own.unmanaged_reason.as_ref().or(own.outage.as_ref()).filter(|_| observed.is_none())?;
        Some(Reason::new(why.code, format!("group {}: {}", own.group_name, why.message)))
    });
    let is_broken =
        |state_node: &&StateNode<'_>| state_node.unhealthy.is_some() && state_node.phase != NodePhase::Leaving;
    let broken_nodes = Vec::from_iter(state_nodes().filter(is_broken));
    let unhealthy = broken_nodes.first().map(|first| {
        let message = format!("node {} is unhealthy, and autohealing is off", first.node.name);
        Reason::new(Code::Unhealthy, message)
    });
    let warning = alarm
        .or(rival)
        .or(unmet)
        .or(of_a_group)
        .or(unconfirmed)
        .or(halted)
        .or(report.attention)
        .or(report.overdue.clone())
        .or_else(|| unhealthy.clone().filter(|_| !pool.heals()))
        .or_else(|| warning(cluster_state, pool, builder));
    let outdated =
        state_nodes().find(|state_node| state_node.drift.as_ref().is_some_and(|drift| drift.code == Code::Outdated));
    // Remember the machine spec from before a roll until the next roll starts.
    let is_new = |_: &_| {
        pool.pool.status.roll.as_ref().map(|roll| &roll.id) != pool.roll.as_ref().map(|roll| &roll.id)
            || pool.pool.status.previous.is_none()
    };
    // The roll has its own stops, and a halt of the whole cluster is one more.
    let is_rolling = pool.is_rolling() && report.rolling.as_ref().is_none_or(|why| why.code != Code::Paused);
    let stopped = pool.roll_stop().filter(|_| pool.roll.is_some());
    let facts = [
        broken.map(|why| why.code.to_string()),
        (!broken_nodes.is_empty()).then(|| format!("{} unhealthy", broken_nodes.len())),
        cluster_state.halt.as_ref().filter(|halt| halt.code != Code::IncompleteView).map(|halt| halt.code.to_string()),
        stopped.map(|stop| stop.code.to_string()).or_else(|| match &report.overdue {
            Some(why) => Some(format!("roll blocked: {}", why.code)),
            None => is_rolling.then(|| "rolling".into()),
        }),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    let state = match warning.as_ref().or(observed) {
        _ if !facts.is_empty() => facts,
        other => other.map_or(Code::Healthy, |why| why.code).to_string(),
    };
    let unhealed = unhealthy.filter(|_| !pool.heals());
    let conditions = [
        ("Ready", broken.is_none(), broken.cloned().unwrap_or(working)),
        ("CanGrow", growth.is_none(), growth.unwrap_or_else(|| healthy(""))),
        ("NeedsAttention", warning.is_some(), warning.unwrap_or_else(|| healthy(""))),
        ("Healing", report.healing.is_some(), report.healing.or(unhealed).unwrap_or_else(|| healthy(""))),
        ("Rolling", is_rolling, report.rolling.unwrap_or_else(|| healthy(""))),
        ("RollBlocked", report.overdue.is_some(), report.overdue.unwrap_or_else(|| healthy(""))),
    ];
    let previous = &pool.pool.status;
    let is_in_doubt = (pool.group.is_none() && pool.outage.is_some() && !pool.is_flexible())
        || pool.unmanaged_reason.as_ref().is_some_and(|reason| reason.code == Code::GroupChanged);
    let ordered = cluster_state.groups_of(pool).filter(|own| own.offering.is_none() || own.without_node > 0);
    let ordered = ordered.map(|own| own.template.price.map(|price| price * own.without_node.into())).sum();
    let prices = cluster_state.samples_of(pool).map(|(own, nodes)| own.price.map(|price| price * nodes.into()));
    Some(PoolStatus {
        observed_generation: pool.pool.meta.generation,
        target: if is_in_doubt { previous.target } else { pool.target },
        nodes: pool.node_ids.len() as u32,
        usable: pool.node_ids.len() as u32 - count(|phase| *phase != NodePhase::Usable),
        arriving: count(|phase| matches!(phase, NodePhase::Arriving(_))) + pool.expected,
        leaving: count(|phase| *phase == NodePhase::Leaving),
        state,
        hourly_cost: prices.chain([ordered]).sum(),
        conditions: conditions
            .iter()
            .map(|(kind, holds, reason)| Condition::new(kind, *holds, reason, &previous.conditions, builder.now))
            .collect(),
        desired_size: pool.desired_size.clone(),
        learned: pool.learned.clone(),
        offerings: if is_in_doubt {
            previous.offerings.clone()
        } else {
            offerings::in_use(cluster_state, pool, builder)
        },
        learned_types: offerings::learned_types(cluster_state, pool),
        undeclared_taints: pool.undeclared_taints.clone(),
        version: pool.template.group_spec.machine_spec.version.clone(),
        api_server_version: cluster_state.snapshot.api_server_version.clone().or(previous.api_server_version.clone()),
        expiry_round: pool.expiry_round,
        provider_template: template::provider_template(pool.pool, pool.written, cluster_state.snapshot).cloned(),
        provider_lacks: groups()
            .find_map(|own| own.group)
            .map_or(&previous.provider_lacks, |group| &group.lacks)
            .clone(),
        registration_metadata: if pool.unmanaged_reason.is_none() {
            node_config::registration_metadata(cluster_state, pool)
        } else {
            Default::default()
        },
        unmatched,
        roll: pool.roll.clone().map(|roll| RollStatus { blocked: report.blocked, ..roll }),
        previous: outdated
            .filter(is_new)
            .filter(|state_node| state_node.spec_drift.is_some() || !pool.is_flexible())
            .map(|own| model::MachineSpec {
                node_type: own.machine_spec().node_type.filter(|_| !pool.is_flexible()),
                ..own.machine_spec()
            })
            .or(previous.previous.clone()),
    })
}

fn size_policy(pool: &PoolState<'_>) -> String {
    let (least, most) = pool.bounds();
    if let Some(successor) = pool.successor() {
        return format!("to be emptied into {successor}, and then kept empty");
    }
    match (pool.sizing, pool.spec.size) {
        (Sizing::Autoscaled { min, .. }, _) => format!("autoscaling from {min} to {most} nodes"),
        (Sizing::Fixed, Some(size)) if size != least => {
            format!("held at {} until spec.size is next changed", counted(least as usize, "node"))
        }
        (Sizing::Fixed, _) => format!("held at {}", counted(least as usize, "node")),
    }
}

fn no_room(pool: &PoolState<'_>) -> Option<Reason> {
    let smallest = if pool.is_flexible() {
        model::Resources { cpu: 1000, memory: 1 << 30, ..Default::default() }
    } else {
        pool.template.capacity.clone()
    };
    let full = pool.broken_limit(&pool.capacity, &smallest);
    match pool.sizing {
        Sizing::Fixed => Some(Reason::new(Code::PoolNotAutoscaled, "autoscaling is off")),
        Sizing::Autoscaled { max, .. } if pool.target >= max => {
            Some(Reason::new(Code::PoolAtMaximum, format!("at its maxSize of {max}")))
        }
        _ if full.is_some() => full.map(|(name, _)| Reason::new(Code::PoolLimit, format!("at its limit for {name}"))),
        _ if !pool.template.is_known() && !pool.is_flexible() => {
            Some(Reason::new(Code::NodeShapeUnknown, "the size of its nodes is not known; set spec.allocatable"))
        }
        _ if pool.failures.tripped => Some(Reason::new(Code::HelpedNoPod, "its last launches helped no pod")),
        Sizing::Autoscaled { .. } => None,
    }
}

fn warning(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>, builder: &PlanBuilder) -> Option<Reason> {
    let learned = pool.undeclared_taints.iter().flat_map(|learned| &learned.taints);
    let mut undeclared = learned
        .chain(cluster_state.not_at_rest_in(pool).flat_map(|state_node| state_node.undeclared_taints.iter().copied()));
    // A new node may register before the provider's list has its machine.
    let is_unmatched = |state_node: &&StateNode<'_>| {
        (pool.group.is_some() || pool.is_flexible())
            && state_node.machine.is_none()
            && state_node.is_settled()
            && state_node.node.ready
            && pool.expected == 0
    };
    let unmatched = cluster_state.not_at_rest_in(pool).find(is_unmatched).map(|state_node| {
        let message = format!("node {} matches no machine of its group, so it is never removed", state_node.node.name);
        Reason::new(Code::NoMachine, message)
    });
    let too_large = pool.unmanaged_reason.is_none()
        && pool.leaving == 0
        && cluster::surplus(cluster_state, pool, pool.staying()).is_some();
    let stuck = || {
        let (node, reason) = builder.plan.kept.iter().find(|(node, _)| {
            cluster_state
                .pool_of(&cluster_state.nodes[cluster_state.nodes.index.by_name[node]])
                .is_some_and(|own| own.name() == pool.name())
        })?;
        Some(Reason::new(
            reason.code,
            format!("it cannot shrink to {}; node {node} stays because {}", pool.bounds().1, reason.message),
        ))
    };
    let shrinking = builder.plan.removals.iter().any(|removal| removal.pool == *pool.name());
    let found = builder.plan.cautions.iter().filter(|(name, _)| name == pool.name()).map(|(_, why)| why);
    let cautions = Vec::from_iter(pool.spec.cautions.iter().chain(found).cloned());
    let offered = template::provider_template(pool.pool, pool.written, cluster_state.snapshot)
        .map_or(&[][..], |provider_template| &provider_template.taints);
    let late = pool.template.group_spec.gates.iter().find(|gate| !offered.iter().any(|taint| taint.is(gate)));
    let race = late.filter(|_| pool.lacks(Capability::RegistrationTaints)).map(|taint| {
        let message = format!(
            "its provider cannot register a node with the taint {taint}, so a pod can land before it is added; \
                 have the kubelet set it with --register-with-taints, and list it in startupTaints"
        );
        Reason::new(Code::GateRace, message)
    });
    (too_large && !shrinking)
        .then(stuck)
        .flatten()
        .or_else(|| builder.plan.undersized.iter().find(|(name, _)| name == pool.name()).map(|(_, why)| why.clone()))
        .or_else(|| undeclared.next().map(undeclared_taints::warning))
        .or(unmatched)
        .or_else(|| pool.cannot_delete())
        .or(race)
        .or_else(|| (!cautions.is_empty()).then(|| Reason::new(Code::InactiveFields, cautions.join("; "))))
}

fn report_cluster(cluster_state: &ClusterState<'_>, builder: &mut PlanBuilder) {
    let gauges = &mut builder.plan.gauges;
    (gauges.halt, gauges.conflicts) =
        (cluster_state.halt.as_ref().map(|halt| halt.code), cluster_state.conflicts.running.iter().copied().collect());
    for (pods, reason) in &builder.plan.unplaceable {
        *gauges.unplaceable.entry(reason.code).or_default() += pods.len();
    }
    (gauges.placed_pods, gauges.is_near_limits) = (builder.plan.placed_pods, builder.plan.size_warning.is_some());
    if let Some(halt) = cluster_state.halt.as_ref().filter(|halt| halt.code == Code::MassFailure) {
        let event = Reason::new(halt.code, format!("no node is removed or replaced: {}", halt.message));
        builder
            .plan
            .events
            .extend(cluster_state.node_pools().map(|(_, pool)| pool.event("ClusterUnhealthy", &event).warning()));
    }
    let (overload, size_warning) =
        (cluster_state.snapshot.overload.map(Overload::reason), builder.plan.size_warning.clone());
    let warnings = [
        ("HeadroomShort", &builder.plan.headroom_short),
        ("ApiOverloaded", &overload),
        ("NearClusterLimits", &size_warning),
    ];
    // These warnings are logged and recorded under the Autoscaler's name, even if that object does not exist.
    let uid = cluster_state.snapshot.autoscaler.as_ref().map_or("", |autoscaler| &autoscaler.meta.uid);
    builder.plan.events.extend(warnings.into_iter().filter_map(|(event, why)| {
        let (why, id) = (why.as_ref()?, ObjectRef::cluster_scoped(Kind::Autoscaler, &model::Autoscaler::NAME.into()));
        Some(Event::new(id, uid, event, why).warning())
    }));
    let Some(autoscaler) = &cluster_state.snapshot.autoscaler else { return };
    let refusal = cluster_state.halt.clone().or(overload);
    let (totals, invalid, previous) =
        (cluster_state.totals(), invalid_settings(cluster_state.snapshot), &autoscaler.status.conditions);
    let valid = healthy("");
    let closed = [Activity::Roll, Activity::ScaleDown, Activity::Taint].into_iter().find_map(|activity| {
        let (reason, until) = cluster_state.settings.schedule.closed(activity, builder.now)?;
        builder.reached(until);
        Some(format!("{activity:?} waits, as {}", reason.message))
    });
    let conflicts = model::some_of(&builder.plan.gauges.conflicts, 3);
    let company = if conflicts.is_empty() {
        healthy("")
    } else {
        Reason::new(Code::RivalController, format!("also running: {conflicts}"))
    };
    let status = AutoscalerStatus {
        observed_generation: autoscaler.meta.generation,
        nodes: totals.nodes,
        hourly_cost: totals.cost,
        conditions: vec![
            Condition::new("Ready", invalid.is_none(), &invalid.unwrap_or(valid), previous, builder.now),
            Condition::new(
                "CanDisrupt",
                refusal.is_none(),
                &refusal.unwrap_or_else(|| healthy(closed.unwrap_or_default())),
                previous,
                builder.now,
            ),
            Condition::new("Alone", conflicts.is_empty(), &company, previous, builder.now),
            Condition::new(
                "WithinLimits",
                size_warning.is_none(),
                &size_warning.unwrap_or_else(|| healthy("")),
                previous,
                builder.now,
            ),
        ],
    };
    if status != autoscaler.status {
        let step = Step::WriteAutoscalerStatus { meta: autoscaler.meta.clone(), status };
        builder.act(step, Reason::new(Code::Reconciled, "its status has changed"), Vec::new());
    }
}
