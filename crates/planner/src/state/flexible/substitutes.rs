//! The offerings that can stand in for one that cannot be bought.

use model::{CapacityType, Code, NodeFilter, Offer, OfferingRef, Operation, Resources};
use rustc_hash::FxHashSet;

use crate::state::{
    cluster::ClusterState,
    flexible::{
        offers::{Choice, Offers},
        shortages::Standing,
    },
    pool::PoolState,
};

const MOST_ALTERNATIVES: usize = 5;
/// How soon after a stock-out its launch's alternatives are tried. Later, the pods are simply packed anew.
const FALLS_BACK_WITHIN: std::time::Duration = std::time::Duration::from_mins(1);

/// The other offerings that admit the same pods, in order of preference: those in the same zone, then the open ones.
fn ranked<'o, 'a>(
    offers: &'o Offers<'a>,
    group: &PoolState<'_>,
    filters: &FxHashSet<&NodeFilter>,
    load: Option<&Resources>,
    keeps_devices: bool,
) -> Vec<&'o Choice<'a>> {
    let Some(own) = &group.offering else { return Vec::new() };
    let suits = |choice: &&Choice<'a>| {
        choice.standing != Standing::Blocked
            && load.is_none_or(|load| choice.room.covers(load))
            && (!choice.is_special || group.is_special)
            && !choice.offer.is(own)
            && (!keeps_devices
                || group.devices_of_type(&choice.offer.machine_type.name) == group.devices_of_type(&own.node_type))
            && filters.iter().all(|filter| offers.admits(filter, choice.offer))
    };
    let mut ranked = Vec::from_iter(offers.choices.iter().filter(suits));
    // Only an on-demand machine is sure to keep the spot shares.
    if group.flexible().is_some_and(|flexible| flexible.spot.is_capped() && flexible.accepts(CapacityType::OnDemand)) {
        ranked.retain(|choice| choice.offer.offering.capacity_type == CapacityType::OnDemand);
    }
    ranked.sort_by_key(|choice| (choice.offer.offering.zone != own.zone, choice.standing));
    ranked
}

/// The offerings to try if the group is out of stock. Each holds `load` in the same zone, and the last is on-demand if
/// the pool allows that.
pub(crate) fn alternatives(
    cluster_state: &ClusterState<'_>,
    group: &PoolState<'_>,
    pods: &[&model::Pod],
    load: &Resources,
) -> Vec<OfferingRef> {
    let Some(own) = group.offering.as_ref().filter(|_| !pods.is_empty()) else { return Vec::new() };
    let (pool, filters) = (cluster_state.node_pool(group), pods.iter().map(|pod| &*pod.shape.filter).collect());
    let mut ranked = ranked(
        &pool.offers,
        group,
        &filters,
        Some(load),
        pods.iter().any(|pod| cluster_state.snapshot.devices.are_asked_by(&pod.shape)),
    );
    ranked.retain(|choice| choice.offer.offering.zone == own.zone);
    let on_demand = ranked.iter().position(|choice| choice.offer.offering.capacity_type == CapacityType::OnDemand);
    if let Some(at) = on_demand.filter(|at| *at >= MOST_ALTERNATIVES) {
        ranked.swap(at, MOST_ALTERNATIVES - 1);
    }
    ranked.into_iter().take(MOST_ALTERNATIVES).map(|choice| choice.offer.reference(&pool.group_name)).collect()
}

/// Each launch that has just run out and that no other launch follows yet, with the alternative to order from.
pub(crate) fn fallbacks<'a>(cluster_state: &ClusterState<'a>, pool: &PoolState<'a>) -> Vec<(&'a Operation, Offer<'a>)> {
    let is_due = |launch: &&Operation| {
        launch.ran_out()
            && cluster_state.now < launch.status.since + FALLS_BACK_WITHIN
            && !pool.launches.iter().any(|other| other.spec.follows.as_ref() == Some(&launch.name))
    };
    let next = |launch: &'a Operation| {
        let choices = &pool.offers.choices;
        let open = |wanted| choices.iter().find(|choice| choice.standing == Standing::Open && choice.offer.is(wanted));
        Some((launch, launch.spec.alternatives.iter().find_map(open)?.offer))
    };
    pool.launches.iter().copied().filter(is_due).filter_map(next).collect()
}

/// The offering that replaces the group's nodes, unless the group can replace them itself.
pub(crate) fn for_replacement<'a>(cluster_state: &ClusterState<'a>, group: &PoolState<'a>) -> Option<Offer<'a>> {
    let (pool, nodes) = (cluster_state.node_pool(group), cluster_state.not_at_rest_in(group));
    let may_be_replaced =
        nodes.clone().any(|own| own.drift.is_some() || own.unhealthy.is_some() || own.node.request.is_some())
            || cluster_state
                .snapshot
                .operations
                .values()
                .any(|own| own.is_open() && own.is_replacement() && group.is_subject_of(own));
    let is_closed = group.exclusion.is_some()
        || group
            .offer
            .is_some_and(|offer| pool.shortages.standing(offer) == Standing::Blocked || pool.shortages.avoids(offer))
        || nodes.clone().any(|own| own.drift.as_ref().is_some_and(|drift| drift.code == Code::AboveSpotShare));
    if !(may_be_replaced && is_closed) {
        return None;
    }
    let nodes = cluster_state.nodes_of(group);
    let mut pods = nodes.clone().flat_map(|own| own.pods.with_attachments());
    let keeps_devices = pods.any(|pod| cluster_state.snapshot.devices.are_asked_by(&pod.shape));
    let (mut load, mut filters) =
        (if group.node_ids.is_empty() { group.template.room() } else { Resources::default() }, FxHashSet::default());
    for pods in nodes.map(|own| own.pods) {
        let mut requests = pods.requests.clone();
        requests.add(&pods.daemon_requests, -1);
        requests.iter().for_each(|(name, amount)| load.set(name, load.get(name).max(amount)));
        filters.extend(pods.iter().filter(|pod| pod.role == model::PodRole::Ordinary).map(|pod| &*pod.shape.filter));
    }
    let offers = &pool.offers;
    // If no machine holds a whole node's pods, the largest is taken, and the drain buys room for the rest.
    let largest = |filters: &FxHashSet<&NodeFilter>| {
        let all = ranked(offers, group, filters, None, keeps_devices);
        let place = |choice: &Choice<'a>| (choice.offer.offering.zone.clone(), choice.standing);
        let first = place(all.first()?);
        all.into_iter().filter(|own| place(own) == first).min_by_key(|own| -own.room.bulk().min(load.bulk()))
    };
    let whole = ranked(offers, group, &filters, Some(&load), keeps_devices).first().copied();
    whole.or_else(|| largest(&filters)).or_else(|| largest(&FxHashSet::default())).map(|choice| choice.offer)
}
