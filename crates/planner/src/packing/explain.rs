//! Explains why no pool grows for a pending pod.

use model::{Code, Reason, Resources};
use rustc_hash::FxHashMap;
use scheduling::FilterFailure;

use crate::{
    packing::packer::Packer,
    plan::{builder::PlanBuilder, event::Event},
    state::{cluster::ClusterState, flexible::offers, pool::PoolState},
};

/// Events on more pods of one group would say nothing new, and would load the API server.
const EVENTS_PER_GROUP: usize = 20;
/// The same for all the pods that only wait for the next minute's machines, of which there may be thousands of groups.
const PACED_EVENTS: usize = 100;
const POOLS_NAMED: usize = 5;
const OFFERINGS_TRIED: usize = 12;

pub(super) fn no_scale_up(pod: &model::Pod, why: &Reason) -> Event {
    let reason = Reason::new(why.code, format!("pod didn't trigger scale-up: {}", why.message));
    Event::new(pod.reference(), &pod.uid, "NotTriggerScaleUp", &reason)
}

/// With `is_batching`, nothing has been bought because the pods are waiting for more pods.
pub(crate) fn unplaced(
    cluster_state: &ClusterState<'_>,
    packer: &mut Packer<'_, '_>,
    is_batching: bool,
    builder: &mut PlanBuilder,
) {
    // Just after a start, a provider has not been asked yet. That is worth no event on every pod.
    let awaits_offerings = cluster_state.node_pools().any(|(_, pool)| {
        pool.is_flexible() && pool.catalogue.is_none() && pool.view.is_none() && pool.unmanaged_reason.is_none()
    });
    let (mut by_size, mut paced_events) = (FxHashMap::<usize, Reason>::default(), 0);
    for at in 0..packer.pod_groups.len() {
        if packer.pod_groups[at].left() == 0 || packer.pod_groups[at].is_stranded() {
            continue;
        }
        let pod_group = &packer.pod_groups[at];
        if is_batching && (0..cluster_state.pools.len()).any(|pool| pod_group.hostable[pool] && packer.can_buy(pool)) {
            let pods = pod_group.pods[pod_group.placed..].iter().map(|pod| pod.key.clone()).collect();
            let reason = Reason::new(Code::ScaleUpDelayed, "more pods are arriving, and are packed together with it");
            builder.plan.unplaceable.push((pods, reason));
            continue;
        }
        let is_independent = |_: &usize| packer.cluster.pre_filter(&pod_group.pod_info).ignores_other_pods();
        let reason = match pod_group.size_class.filter(is_independent) {
            Some(class) => by_size.entry(class).or_insert_with(|| of_group(cluster_state, packer, at)).clone(),
            None => of_group(cluster_state, packer, at),
        };
        let pod_group = &packer.pod_groups[at];
        let pods = &pod_group.pods[pod_group.placed..];
        let is_paced = reason.code == Code::ScaleUpPaced;
        if !awaits_offerings && (!is_paced || paced_events < PACED_EVENTS) {
            let told = pods.iter().filter(|pod| pod.unschedulable).take(EVENTS_PER_GROUP);
            let told = told.inspect(|_| paced_events += usize::from(is_paced));
            builder.plan.events.extend(told.map(|pod| no_scale_up(pod, &reason)));
        }
        builder.plan.unplaceable.push((pods.iter().map(|pod| pod.key.clone()).collect(), reason));
    }
    for (at, pool) in cluster_state.node_pools() {
        let (size, least) = (packer.room.size(at), pool.bounds().0);
        let misfit = pool.exclusion.clone().filter(|why| why.code != Code::OfferingsUnknown);
        let unknown = pool.exclusion.iter().filter(|_| misfit.is_none());
        builder.plan.cautions.extend(unknown.map(|why| (pool.name().clone(), why.message.clone())));
        builder.plan.misfits.extend(misfit.map(|why| (pool.name().clone(), why)));
        builder.plan.cautions.extend(offers::unusable_commitment(pool).map(|why| (pool.name().clone(), why)));
        let why_not = packer.room.why_pool_cannot_grow(at);
        if let Some(why) = why_not
            .clone()
            .filter(|why| size < least && pool.unmanaged_reason.is_none() && why.code != Code::ScaleUpPaced)
        {
            let message = format!("it has {size} of {}: {}", model::counted(least as usize, "node"), why.message);
            builder.plan.undersized.push((pool.name().clone(), Reason::new(why.code, message)));
        }
        if let Some(limit) = why_not.filter(|reason| reason.code == Code::AutoscalerLimit)
            && (size < least
                || packer
                    .pod_groups
                    .iter()
                    .any(|pod_group| pod_group.left() > 0 && pool.groups.iter().any(|&at| pod_group.hostable[at])))
        {
            builder.plan.events.push(pool.event("MaxNodesTotalReached", &limit).warning());
        }
    }
}

pub(crate) fn of_group(cluster_state: &ClusterState<'_>, packer: &mut Packer<'_, '_>, at: usize) -> Reason {
    packer.obstacle(at).map_or_else(|| by_pool(cluster_state, packer, at), |obstacle| obstacle.reason())
}

/// How close a pool with this reason came to helping the pod. Higher is closer.
fn nearness(code: Code) -> u8 {
    match code {
        Code::InvalidSpec | Code::NodeSelector => 0,
        Code::UntoleratedTaint => 1,
        Code::NodeShapeUnknown | Code::TooLarge | Code::HostPortTaken | Code::NoSuchDevice => 2,
        Code::ResourceUndeclared
        | Code::NoOffering
        | Code::ExcludedByRequirement
        | Code::VolumeElsewhere
        | Code::VolumeUnavailable
        | Code::VolumeLimit
        | Code::DevicesTaken
        | Code::DevicesElsewhere
        | Code::DiskConflict => 3,
        Code::TopologySpread | Code::PodAffinity | Code::PodAntiAffinity => 4,
        Code::PoolNotAutoscaled | Code::PoolObserveOnly | Code::NoProvider => 5,
        Code::OfferingsUnknown => 6,
        _ => 7,
    }
}

/// The code comes from the pool that came closest, and the message has every pool's reason.
pub(crate) fn by_pool(cluster_state: &ClusterState<'_>, packer: &mut Packer<'_, '_>, pod_group: usize) -> Reason {
    let mut reasons: Vec<(Reason, Vec<&str>)> = Vec::new();
    let invalid = cluster_state.snapshot.pools.values().filter(|pool| pool.spec.is_err());
    let invalid = invalid.map(|pool| (&pool.name, Reason::new(Code::InvalidSpec, "its spec is invalid")));
    let valid = cluster_state.node_pools().map(|(at, pool)| match pool.is_flexible() {
        true => (pool.name(), of_flexible_pool(cluster_state, pool, packer, pod_group)),
        false => (pool.name(), of_pool(pool, packer, pod_group, at)),
    });
    for (name, reason) in valid.chain(invalid) {
        match reasons.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, pools)) => pools.push(name),
            None => reasons.push((reason, vec![name])),
        }
    }
    reasons.sort_by_key(|(reason, _)| std::cmp::Reverse(nearness(reason.code)));
    let Some((nearest, _)) = reasons.first() else {
        return Reason::new(Code::NoPools, "there is no NodePool to grow; add one to the input");
    };
    let parts =
        reasons.iter().map(|(reason, pools)| format!("{}: {}", model::some_of(pools, POOLS_NAMED), reason.message));
    Reason::new(nearest.code, parts.collect::<Vec<_>>().join("; "))
}

/// The reason of the offering that came closest.
fn of_flexible_pool<'a>(
    cluster_state: &ClusterState<'a>,
    pool: &PoolState<'a>,
    packer: &mut Packer<'_, '_>,
    pod_group: usize,
) -> Reason {
    let (pools, own) = (&cluster_state.pools, &packer.pod_groups[pod_group]);
    let mut groups =
        Vec::from_iter(pool.groups.iter().copied().filter(|&at| own.hostable[at] && pools[at].exclusion.is_none()));
    if let Some(reason) =
        crate::packing::explain_offerings::uncertainty(pool, own.shape()).filter(|_| groups.is_empty())
    {
        return reason;
    }
    if groups.is_empty() {
        if let Some(reason) = crate::packing::explain_offerings::why_none(pool, own.shape()) {
            return reason;
        }
        groups.extend(pool.groups.iter().filter(|&&at| pools[at].template.room().covers(&own.shape().requests)));
    }
    groups.sort_by_key(|&at| pools[at].template.weight);
    let reasons = groups.into_iter().take(OFFERINGS_TRIED).map(|at| of_pool(&pools[at], packer, pod_group, at));
    let nearest = reasons.min_by_key(|reason| std::cmp::Reverse(nearness(reason.code)));
    nearest.unwrap_or_else(|| Reason::new(Code::TooLarge, "no offering has room for the pod beside the DaemonSets"))
}

fn of_pool(pool: &PoolState<'_>, packer: &mut Packer<'_, '_>, pod_group: usize, at: usize) -> Reason {
    match packer.failure_on_new_node(pod_group, at) {
        Some((FilterFailure::Resource(_), _)) | None if !pool.template.is_known() => {
            Reason::new(Code::NodeShapeUnknown, "the size of its nodes is not known; set spec.allocatable")
        }
        Some((FilterFailure::Resource(name), free)) => {
            too_large(pool, &name, &packer.pod_groups[pod_group].shape().requests, &free)
        }
        Some((FilterFailure::NoSuchDevice(class), _)) if !pool.template.is_exhaustive || pool.learned.is_none() => {
            Reason::new(
                Code::NoSuchDevice,
                format!(
                    "it declares no device that matches the request of class {class}; if its nodes have one, add that to spec.resourceSlices"
                ),
            )
        }
        Some((FilterFailure::DevicesTaken, _)) => Reason::new(
            Code::DevicesTaken,
            "a new node has too few matching devices, or they do not meet the claim's constraints",
        ),
        Some((failure, _)) => failure.reason(),
        None => (packer.room.why_not(at)).unwrap_or_else(|| {
            Reason::new(
                Code::HelpedNoPod,
                "its last launches helped no pod, so it is not tried again until it is edited or three hours pass",
            )
        }),
    }
}

fn too_large(pool: &PoolState<'_>, resource: &str, requests: &Resources, free: &Resources) -> Reason {
    let wanted = requests.shown(resource);
    match pool.template.base().allocatable.get(resource) {
        0 if pool.template.is_exhaustive => Reason::new(Code::TooLarge, format!("its nodes have no {resource}")),
        0 => Reason::new(Code::ResourceUndeclared, format!("it declares no {resource}; add that to spec.allocatable")),
        _ => Reason::new(
            Code::TooLarge,
            format!("the pod asks for {wanted} {resource} and a new node has {} free", free.shown(resource)),
        ),
    }
}
