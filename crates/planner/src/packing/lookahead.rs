//! Rounds a small scale-up up to a larger node while the cluster grows steadily.
//!
//! A small node is the cheapest choice for each pod that arrives alone. But a cluster of small nodes is expensive,
//! because each node pays for its own DaemonSets and system reserve, and strands its own leftover room.

use std::{collections::BTreeSet, time::Duration};

use model::{Code, Expander, Money, Phase, Resources};
use scheduling::NodeId;

use crate::{
    packing::packer::{Packer, Rules},
    state::{cluster::ClusterState, pool::PoolState, template::dominant_share},
};

/// Growth is steady if nodes were bought in this many spans of the period.
const SPANS: usize = 3;
const SPAN: Duration = Duration::from_mins(10);
const PERIOD: Duration = Duration::from_hours(2);

/// The hourly price of the growth that is expected soon: half of what was bought in the last `PERIOD`.
fn expected_growth(cluster_state: &ClusterState<'_>) -> Option<Money> {
    let (mut spans, mut bought) = (BTreeSet::new(), Money(0));
    for (pool, launch) in
        cluster_state.groups().flat_map(|(_, pool)| pool.launches.iter().map(move |launch| (pool, launch)))
    {
        let age = cluster_state.now.since(launch.spec.started);
        if launch.spec.cause == Code::PendingPods && launch.status.phase == Phase::Succeeded && age < PERIOD {
            spans.insert(age.as_secs() / SPAN.as_secs());
            bought = bought + pool.template.price.unwrap_or_default() * launch.count().into();
        }
    }
    (spans.len() >= SPANS).then_some(Money(bought.0 / 2))
}

/// Whether two pools differ only in node size, as far as most pods are concerned.
fn are_kin(one: &PoolState<'_>, other: &PoolState<'_>) -> bool {
    let (own, others) = (one.template.base(), other.template.base());
    own.taints == others.taints
        && one.spec.priority == other.spec.priority
        && (&own.allocatable.extended, &own.devices) == (&others.allocatable.extended, &others.devices)
}

/// The CPU and memory requests of the pods on this pool, and on pools that differ only in node size.
fn mix(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>) -> Resources {
    let mut mix = Resources::default();
    for state_node in cluster_state
        .groups()
        .filter(|(_, other)| are_kin(pool, other))
        .flat_map(|(_, kin)| cluster_state.nodes_of(kin))
    {
        mix.add(&state_node.pods.requests, 1);
        mix.add(&state_node.pods.daemon_requests, -1);
    }
    Resources { cpu: mix.cpu.max(1), memory: mix.memory.max(1), ..Resources::default() }
}

/// The pool whose node takes the pods of `node_id` at the lowest price, after subtracting the value of the free room.
fn best_pool(
    cluster_state: &ClusterState<'_>,
    packer: &Packer<'_, '_>,
    node_id: NodeId,
    own: usize,
    growth: Money,
) -> Option<usize> {
    let (view, mut load) = (&cluster_state.pools[own], Resources::default());
    let node_pods = Vec::from_iter(
        packer.log.iter().filter(|(_, at)| *at == node_id).map(|(pod_group, _)| &packer.pod_groups[*pod_group]),
    );
    node_pods.iter().for_each(|pod_group| load.add(&pod_group.shape().requests, 1));
    let is_open = |&(at, pool): &(usize, &PoolState<'_>)| {
        let may_use = |pod_group| packer.may_use(pod_group, at, Rules { retry: false, balanced: true });
        at == own
            || (are_kin(view, pool)
                && pool.spec.zone == view.spec.zone
                && packer.can_buy(at)
                && node_pods.iter().copied().all(may_use))
    };
    let priced = cluster_state.pools.iter().enumerate().filter(is_open);
    let offers = Vec::from_iter(priced.filter_map(|(at, pool)| Some((at, pool.template.price?, pool.template.room()))));
    let mix = (offers.len() > 1).then(|| mix(cluster_state, view))?;
    let cost_of_mix =
        offers.iter().map(|(_, price, room)| price.as_f64() * dominant_share(&mix, room)).reduce(f64::min)?;
    let dearest = view.template.price? + growth;
    let costs = offers.into_iter().filter(|(_, price, room)| *price <= dearest && room.covers(&load)).map(
        |(at, price, mut room)| {
            room.add(&load, -1);
            let worth_left = (cost_of_mix / dominant_share(&mix, &room)).min(growth.as_f64());
            (at, price.as_f64() - worth_left)
        },
    );
    costs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

/// Adds a larger node beside the first node bought in each zone, and returns whether it added any. Repacking then drops
/// the small nodes.
pub(crate) fn add_larger_nodes(cluster_state: &ClusterState<'_>, packer: &mut Packer<'_, '_>) -> bool {
    let (pools, bought) = (&cluster_state.pools, Vec::from_iter(packer.bought()));
    if bought.is_empty() || !cluster_state.settings.expanders.contains(&Expander::Cheapest) {
        return false;
    }
    let spent: Money = bought.iter().filter_map(|(_, pool)| pools[*pool].template.price).sum();
    let Some(growth) = expected_growth(cluster_state).filter(|growth| spent < *growth) else { return false };
    let (mut zones, mut has_added) = (BTreeSet::new(), false);
    for (node_id, pool) in bought.into_iter().filter(|(_, pool)| zones.insert(&pools[*pool].spec.zone)) {
        let best = best_pool(cluster_state, packer, node_id, pool, growth);
        let larger = best.filter(|best| pools[*best].template.price > pools[pool].template.price);
        has_added |= larger.and_then(|larger| packer.buy_one(larger)).is_some();
    }
    has_added
}
