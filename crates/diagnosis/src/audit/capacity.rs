//! Finds pods that the pools cannot hold: a workload's own pods, a rollout's surge pod, or an HPA's `maxReplicas`.

use model::{Code, Kind, Strategy, counted, some_of};
use scheduling::{FilterFailure, NodeInfo};
use serde_json::json;

use super::{capacity_simulation::CapacitySimulation, zones};
use crate::{
    Finding, Fix, Remedy, Severity, context::Context, finding::error_if, fix::patch_spec, workload_info::WorkloadInfo,
};

/// If this many more replicas fit, the HPA is assumed to have enough capacity.
const MOST_REPLICAS_TRIED: u32 = 20_000;

pub(super) fn check(context: &Context<'_>) -> Vec<Finding> {
    if !context.sees_room() {
        return Vec::new();
    }
    let (mut simulation, layout) = CapacitySimulation::settled(context);
    let mut findings = zones::check(context, &layout, &simulation.zones());
    let placed = rustc_hash::FxHashSet::from_iter(layout.places.iter().map(|(pod, _)| &pod.key));
    for info in context
        .workloads
        .values()
        .filter(|info| !info.is_per_node() && context.snapshot.unmodelled(&info.pod().shape).is_none())
    {
        if let Some(finding) = fits_no_pool(context, &mut simulation, info) {
            findings.push(finding);
            continue;
        }
        findings.extend(gang_does_not_fit(context, info));
        let homeless = info.running().filter(|pod| pod.is_pending() && !placed.contains(&pod.key)).count() as u32;
        findings.extend(deadlock(context, &mut simulation, info).filter(|_| homeless == 0));
        findings.extend(exceeds_capacity(context, &mut simulation, info, homeless));
    }
    findings
}

/// The end of a sentence that says how much scale-up was assumed.
fn at_ceilings(context: &Context<'_>) -> &'static str {
    if context.has_node_pools() {
        "even with every pool at its maximum size"
    } else {
        "on the current nodes, and no autoscaler was found that would add more"
    }
}

fn fits_no_pool<'a>(
    context: &Context<'a>,
    simulation: &mut CapacitySimulation<'_, 'a>,
    info: &WorkloadInfo<'a>,
) -> Option<Finding> {
    // Other checks cover volumes, pod affinity and topology spread.
    let shape = model::PodShape {
        affinity: Vec::new(),
        anti_affinity: Vec::new(),
        spreads: Vec::new(),
        ..(*info.pod().shape).clone()
    };
    let pod = model::Pod { shape: model::Shape::new(shape), ..Default::default() };
    let runs = info.running().any(|own| {
        own.node.is_some() && own.shape.requests == pod.shape.requests && own.shape.filter == pod.shape.filter
    });
    if (runs && !context.has_node_pools())
        || info.replicas() == 0
        || context.summary.node_groups.iter().any(|pool| !pool.is_known)
    {
        return None;
    }
    let mut refusals: Vec<(String, Vec<&model::Symbol>)> = Vec::new();
    for (at, pool) in context.summary.node_groups.iter().enumerate() {
        let reason = match simulation.failure_on_new_node(&pod, at)? {
            FilterFailure::Resource(name) => format!(
                "the pod requests {} {name}, which is more than a new node has free",
                pod.shape.requests.shown(&name)
            ),
            missing @ (FilterFailure::DeviceClaimMissing(_) | FilterFailure::DeviceClassMissing(_)) => {
                let fix = Fix::advice("Correct the name, or create what is missing");
                let severity = error_if(context.has_node_pools());
                return Some(Finding::new(Code::PodFitsNoPool, severity, &info.id, missing.to_string(), fix));
            }
            // Its pods share a claim, which already has the devices of one node.
            FilterFailure::DevicesElsewhere(_) => return None,
            other => other.to_string(),
        };
        match refusals.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, pools)) if pools.contains(&&pool.name) => {}
            Some((_, pools)) => pools.push(&pool.name),
            None => refusals.push((reason, vec![&pool.name])),
        }
    }
    let mut unpooled = context.nodes.iter().zip(&context.summary.nodes).filter(|(_, summary)| summary.pool.is_none());
    if refusals.is_empty()
        || unpooled.any(|(node, _)| {
            node.allocatable.covers(&pod.shape.requests)
                && NodeInfo::of(node, context.snapshot).admits(&pod.shape.filter)
        })
    {
        return None;
    }
    let message = if runs {
        "its pods run now, but would not fit on a new node of any pool"
    } else {
        "its pods do not fit on the nodes of any pool"
    };
    let finding = Finding::new(
        Code::PodFitsNoPool,
        error_if(context.has_node_pools()),
        &info.id,
        message,
        Fix::advice("Add a pool that fits the pods, or change their requests, node selector or tolerations"),
    );
    Some(finding.showing(refusals.into_iter().map(|(reason, pools)| format!("pool {}: {reason}", some_of(&pools, 4)))))
}

fn gang_does_not_fit(context: &Context<'_>, info: &WorkloadInfo<'_>) -> Option<Finding> {
    let pod = info.running().find(|pod| pod.is_pending() && pod.shape.gang.is_some() && context.has_node_pools())?;
    let mut refused = context.plan().unplaceable.iter().filter(|(_, why)| why.code == Code::GangDoesNotFit);
    let (_, why) = refused.find(|(pods, _)| pods.contains(&pod.key))?;
    let fix = Fix::advice("Raise the limit that is named, or make the gang smaller");
    Some(Finding::new(why.code, Severity::Warning, &info.id, &why.message, fix))
}

fn deadlock<'a>(
    context: &Context<'a>,
    simulation: &mut CapacitySimulation<'_, 'a>,
    info: &WorkloadInfo<'a>,
) -> Option<Finding> {
    let workload = info
        .workload
        .filter(|workload| info.id.kind == Kind::Deployment && matches!(workload.strategy, Strategy::Rolling { .. }))?;
    if info.replicas() == 0
        || workload.fenceposts(info.replicas()).1 > 0
        || info.running().count() > info.replicas() as usize
    {
        return None;
    }
    // Use a new template hash, because rules with `matchLabelKeys` tell the next revision from the current one.
    let pod = model::Pod {
        shape: info.pod().shape.relabelled(model::well_known::TEMPLATE_HASH, &"next".into()),
        ..info.pod().clone()
    };
    let claims = &context.snapshot.storage.claims;
    if pod.claims.iter().any(|name| !claims.contains_key(&model::Key::new(&pod.key.namespace, name))) {
        return None;
    }
    let mark = simulation.mark();
    let fits = simulation.place(&pod, true).is_some();
    simulation.undo_to(mark);
    let shape = &pod.shape;
    let rule = [
        (!shape.anti_affinity.is_empty(), "its anti-affinity"),
        (!shape.host_ports.is_empty(), "its host port"),
        (!pod.claims.is_empty(), "its volume"),
    ]
    .into_iter()
    .find(|(has, _)| *has);
    let message = format!(
        "a rolling update must start a new pod before it stops an old one, but {} leaves no node for the new pod {}",
        rule.map_or("the lack of free capacity", |(_, rule)| rule),
        at_ceilings(context)
    );
    let advice = format!(
        "Leave room for one more pod, or let one old pod stop first{}",
        if info.replicas() == 1 { ", which causes downtime" } else { "" }
    );
    let fix = Fix::new(
        advice,
        [patch_spec(Remedy::AllowUnavailable, &info.id, json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}))],
    );
    (!fits).then(|| Finding::new(Code::RolloutDeadlock, error_if(context.has_node_pools()), &info.id, message, fix))
}

fn exceeds_capacity<'a>(
    context: &Context<'a>,
    simulation: &mut CapacitySimulation<'_, 'a>,
    info: &WorkloadInfo<'a>,
    homeless: u32,
) -> Option<Finding> {
    let (id, autoscaler) = info.autoscaler.as_ref()?;
    let (present, pod) =
        (info.running().count() as u32 - homeless, model::Pod { claims: Vec::new(), ..info.pod().clone() });
    let (wanted, mark) = (autoscaler.max.saturating_sub(present).min(MOST_REPLICAS_TRIED), simulation.mark());
    let added = (0..wanted).take_while(|_| simulation.place(&pod, true).is_some()).count() as u32;
    simulation.undo_to(mark);
    simulation.forget_cursors();
    let message = format!(
        "its maxReplicas is {}, but there is room for only {} of {} beside the other pods, {}",
        autoscaler.max,
        counted((present + added) as usize, "replica"),
        info.id,
        at_ceilings(context)
    );
    let fix = Fix::new(
        "Raise a pool's maxSize, or lower maxReplicas",
        (context.sees_everything() && present + added >= autoscaler.min.max(1))
            .then(|| patch_spec(Remedy::LowerMaxReplicas, id, json!({"maxReplicas": present + added}))),
    );
    (added < wanted).then(|| Finding::new(Code::HpaExceedsCapacity, Severity::Warning, id, message, fix))
}
