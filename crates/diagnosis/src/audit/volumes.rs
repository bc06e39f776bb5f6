//! Zonal volumes that conflict with a topology spread or with the pools' zones, and stateful pods on autoscaled pools.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    ClaimState, Code, Key, Kind, Mode, NodeSelector, Operator, Pod, SafeToEvict, Sizing, Symbol, some_of,
    well_known::SAFE_TO_EVICT,
};
use scheduling::NodeInfo;
use serde_json::json;

use crate::{
    Finding, Fix, Remedy, Severity,
    context::{Context, zone_of},
    finding::{error_if, warning_if},
    workload_info::WorkloadInfo,
};

type Zones<'a> = BTreeSet<&'a Symbol>;

pub(super) fn check(context: &Context<'_>) -> Vec<Finding> {
    let with_volumes =
        context.workloads.values().filter(|info| info.serves() && info.running().any(|pod| !pod.claims.is_empty()));
    let checks = [trap, evictable, shares_one_disk];
    with_volumes.flat_map(|info| checks.iter().filter_map(move |check| check(context, info))).collect()
}

pub(crate) fn recreate(info: &WorkloadInfo<'_>) -> Fix {
    let strategy = json!({"strategy": {"type": "Recreate", "rollingUpdate": null}});
    Fix::new(
        "Set the strategy to Recreate, which stops the old pod first. The workload is down in between",
        [crate::fix::patch_spec(Remedy::Recreate, &info.id, strategy)],
    )
}

/// A Deployment's new pod may land on another node, where its ReadWriteOnce volume cannot be attached yet.
fn shares_one_disk<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let (workload, storage) = (info.workload.filter(|_| info.id.kind == Kind::Deployment)?, &context.snapshot.storage);
    let pod = &workload.template.pod;
    let claim = pod.claims.iter().find(|name| {
        storage.claims.get(&Key::new(&pod.key.namespace, name)).is_some_and(|claim| {
            // A local volume keeps both pods on its node, where they can share it.
            let is_local = match &claim.state {
                ClaimState::Bound(volume) => storage.volumes.get(volume).is_some_and(|volume| volume.is_local),
                _ => claim
                    .class
                    .as_ref()
                    .and_then(|class| storage.classes.get(class))
                    .is_some_and(|class| class.is_local),
            };
            let stays = is_local || pod.shape.filter.pins_to_one_node() || pod.needs_to_be_beside(pod);
            claim.modes == model::AccessModes::ONE_POD
                || (claim.modes == model::AccessModes::ONE_NODE && !stays && storage.is_attached(claim))
        })
    })?;
    let starts_first = matches!(workload.strategy, model::Strategy::Rolling { .. }) && workload.fenceposts(1).1 == 0;
    let (message, fix) = match info.replicas() {
        1 if starts_first => (
            format!(
                "a rollout starts the new pod before the old one stops, and hangs if the new pod cannot attach the volume of claim {claim}, which only one node can have"
            ),
            recreate(info),
        ),
        2.. => (
            format!(
                "its replicas share the claim {claim}, which only one node can have, so those on other nodes never start"
            ),
            Fix::advice("Run a StatefulSet, which gives each replica its own claim, or use a ReadWriteMany volume"),
        ),
        _ => return None,
    };
    Some(Finding::new(Code::RolloutDeadlock, Severity::Warning, &info.id, message, fix))
}

fn zones_of(selector: &NodeSelector) -> Option<Zones<'_>> {
    let terms = selector
        .0
        .iter()
        .map(|term| term.labels.0.iter().find(|own| own.key.ends_with("/zone") && own.operator == Operator::In));
    Some(terms.collect::<Option<Vec<_>>>()?.into_iter().flat_map(|own| &own.values).collect())
}

/// The pod's first claim whose volume is, or will be, confined to some zones, and those zones.
fn confinement<'a>(context: &Context<'a>, pod: &'a Pod) -> Option<(&'a Symbol, Zones<'a>)> {
    let storage = &context.snapshot.storage;
    pod.claims.iter().find_map(|name| {
        let claim = storage.claims.get(&Key::new(&pod.key.namespace, name))?;
        let zones = match &claim.state {
            ClaimState::Bound(volume) | ClaimState::Binding(volume) => {
                let volume = storage.volumes.get(volume)?;
                volume
                    .node_affinity
                    .as_ref()
                    .and_then(zones_of)
                    .or_else(|| Some([zone_of(&volume.labels).filter(|zone| !zone.contains("__"))?].into()))
            }
            _ => zones_of(storage.classes.get(claim.class.as_ref()?)?.allowed_topologies.as_ref()?),
        };
        Some((name, zones?))
    })
}

/// The zones in which a pool, or a node outside the pools, admits the pod.
fn havens<'c>(context: &'c Context<'_>, pod: &Pod) -> Zones<'c> {
    let pools = context
        .summary
        .node_groups
        .iter()
        .filter(|pool| pool.bounds.1 > 0 && pool.new_node.node_info.admits(&pod.shape.filter))
        .map(|pool| &pool.new_node.node_info.labels);
    let nodes = context
        .nodes
        .iter()
        .zip(&context.summary.nodes)
        .filter(|(node, own)| own.pool.is_none() && NodeInfo::of(node, context.snapshot).admits(&pod.shape.filter));
    pools.chain(nodes.map(|(node, _)| &node.labels)).filter_map(zone_of).collect()
}

fn trap<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let (havens, storage) = (havens(context, info.pod()), &context.snapshot.storage);
    let confined = Vec::from_iter(info.running().filter_map(|pod| confinement(context, pod)));
    let found = |is_certain: bool, message: String, advice: &str| {
        Some(Finding::new(Code::ZonalVolumeTrap, error_if(is_certain), &info.id, message, Fix::advice(advice)))
    };
    let named = |zones: &Zones<'_>| some_of(&Vec::from_iter(zones), 3);
    if let Some((claim, zones)) = confined.iter().find(|(_, zones)| !havens.is_empty() && zones.is_disjoint(&havens)) {
        let message = format!(
            "the volume of claim {claim} can be used only in zone {}, but the pools that can run its pod are in {}",
            named(zones),
            named(&havens)
        );
        return found(true, message, "Add a pool in the volume's zone, or move the data to a new volume");
    }
    let spread = info
        .pod()
        .shape
        .spreads
        .iter()
        .find(|spread| spread.hard && spread.topology_key.ends_with("/zone"))
        .filter(|_| havens.len() > 1)?;
    let mut counts = BTreeMap::<_, u32>::from_iter(havens.iter().map(|zone| (*zone, 0)));
    confined
        .iter()
        .filter(|(_, zones)| zones.len() == 1)
        .flat_map(|(_, zones)| zones)
        .for_each(|zone| *counts.entry(zone).or_default() += 1);
    // Pods without a zonal volume can still even out the spread.
    let (fullest, most) = counts.iter().max_by_key(|(_, count)| **count)?;
    let needed: u32 = counts.values().map(|count| most.saturating_sub(spread.max_skew).saturating_sub(*count)).sum();
    if needed > info.running().count() as u32 - counts.values().sum::<u32>() {
        let message = format!(
            "{most} of its pods are tied to zone {fullest} by their volumes, which violates its DoNotSchedule \
             topology spread (maxSkew {}), so a pod that is recreated stays pending",
            spread.max_skew
        );
        return found(
            false,
            message,
            "Set the spread's whenUnsatisfiable to ScheduleAnyway, or move a volume to another zone",
        );
    }
    let binds_early = info
        .running()
        .flat_map(|pod| pod.claims.iter().filter_map(|name| storage.claims.get(&Key::new(&pod.key.namespace, name))))
        .find_map(|claim| {
            let name = claim.class.as_ref().filter(|_| {
                !matches!(claim.state, ClaimState::Bound(_)) && !claim.modes.includes(model::AccessModes::MANY_NODES)
            })?;
            storage.classes.get(name).filter(|class| !class.waits_for_consumer).map(|_| name)
        });
    let message = format!(
        "the StorageClass {} picks a volume's zone before the pod is scheduled, so the zone may violate the pod's \
         DoNotSchedule topology spread",
        binds_early.filter(|_| info.replicas() > spread.max_skew)?
    );
    found(false, message, "Use a StorageClass with volumeBindingMode: WaitForFirstConsumer")
}

fn evictable<'a>(context: &Context<'a>, info: &WorkloadInfo<'a>) -> Option<Finding> {
    let (pod, claims) = (info.pod(), &context.snapshot.storage.claims);
    let keeps_data = |own: &Pod| {
        own.claims.iter().any(|name| {
            claims
                .get(&Key::new(&own.key.namespace, name))
                .is_none_or(|claim| !claim.ephemeral && !claim.modes.includes(model::AccessModes::MANY_NODES))
        })
    };
    let is_decided = matches!(pod.safe_to_evict, Some(SafeToEvict::Yes | SafeToEvict::No))
        || pod.options.undisturbed_until.is_some();
    let is_on_its_node = |own: &Pod| {
        own.claims.iter().any(|name| match claims.get(&Key::new(&own.key.namespace, name)).map(|claim| &claim.state) {
            Some(model::ClaimState::Bound(volume)) => {
                context.snapshot.storage.volumes.get(volume).is_some_and(|volume| volume.is_local && !volume.disposable)
            }
            _ => false,
        })
    };
    let is_pinned = info.running().all(is_on_its_node)
        || info.is_bare()
        || (pod.options.local_volume.is_some() && context.summary.settings.skip_nodes_with_local_storage);
    if is_decided || is_pinned || context.summary.settings.scale_down_disabled || !info.running().any(keeps_data) {
        return None;
    }
    let budgets = context.budgets_of(info);
    let mut shrinking = context.declared_pools().filter(|(_, spec)| {
        spec.mode == Mode::Manage && matches!(spec.sizing, Sizing::Autoscaled { min, max } if min < max)
    });
    let (pool, _) = shrinking.find(|(pool, _)| pool.new_node.node_info.admits(&pod.shape.filter))?;
    if budgets.iter().any(|key| super::blocks_all(context, key, WorkloadInfo::replicas).is_some()) {
        return None;
    }
    let message = format!(
        "its pods keep data in a volume and may run on the autoscaled pool {}, so scale-down can evict them just \
         to remove a node",
        pool.name
    );
    let mark = info.annotate_template(Remedy::KeepFromEviction, json!({SAFE_TO_EVICT: "false"}));
    let severity = if info.id.kind == Kind::StatefulSet || info.replicas() == 1 {
        warning_if(budgets.is_empty() || info.replicas() == 1)
    } else {
        Severity::Info
    };
    Some(Finding::new(
        Code::StatefulOnAutoscaledPool,
        severity,
        &info.id,
        message,
        Fix::new("Run it on a fixed-size pool, or mark its pods as not safe to evict, which also blocks rolls", mark),
    ))
}
