//! What a flexible pool buys before the packing is chosen by price, and after it.

use model::{Operation, Symbol};
use rustc_hash::FxHashMap;

use crate::{
    packing::packer::{Packer, Rules, Share},
    state::cluster::ClusterState,
};

const RULES: Rules = Rules { retry: false, balanced: true };

/// Orders the machines that a stock-out left unmade from their launch's next alternative, for the same pods. Returns by
/// group the launch that its order follows.
pub(crate) fn fall_back<'a>(
    cluster_state: &ClusterState<'a>,
    packer: &mut Packer<'_, 'a>,
) -> FxHashMap<usize, &'a Operation> {
    let (mut followed, mut by_kind) = (FxHashMap::default(), FxHashMap::<Symbol, Vec<usize>>::default());
    for &(launch, next) in cluster_state.node_pools().flat_map(|(_, pool)| &pool.fallbacks) {
        if by_kind.is_empty() {
            packer
                .pod_groups
                .iter()
                .enumerate()
                .for_each(|(at, own)| by_kind.entry(own.layout_key().into_owned()).or_default().push(at));
        }
        let made = cluster_state
            .group_of(launch)
            .map(|at| &cluster_state.pools[at])
            .map_or(0, |own| own.expected + own.node_ids.len() as u32);
        let missing = launch.spec.to.unwrap_or(0).saturating_sub(made).min(launch.count());
        let machines = launch.spec.layout.iter().flat_map(|own| (0..own.nodes).map(|_| &own.pods));
        let (mut shares, mark) = (Vec::new(), packer.mark());
        for pods in machines.take(missing as usize).filter(|_| !followed.contains_key(&next)) {
            let Some(node_id) = packer.buy_one(next) else { break };
            let own = pods
                .iter()
                .flat_map(|(kind, pods)| by_kind.get(kind).into_iter().flatten().map(move |at| (*at, *pods as usize)));
            shares.extend(own.map(|(pod_group, pods)| Share { pod_group, node_id, pods }));
        }
        packer.follow(&shares);
        packer.return_empty_nodes();
        if packer.keep_bought() && packer.mark() > mark {
            followed.insert(next, launch);
        }
    }
    followed
}

/// Fills the capacity that is paid for already.
pub(crate) fn use_commitments<'a>(cluster_state: &ClusterState<'a>, packer: &mut Packer<'_, 'a>) {
    let pools = &cluster_state.pools;
    for (_, pool) in cluster_state.node_pools().filter(|(_, pool)| pool.commitments.unused().next().is_some()) {
        let mut left = pool.commitments.clone();
        pool.groups.iter().for_each(|&at| (0..packer.room.added[at]).for_each(|_| _ = left.take(&pools[at])));
        packer.absorb(Some(RULES));
        while !packer.is_done() {
            let covered = pool.groups.iter().copied().filter(|&at| left.covers(&pools[at]));
            let loads = covered.map(|at| (at, packer.try_pool(at, 1, RULES, false))).filter(|(_, load)| load.nodes > 0);
            let costs =
                loads.map(|(at, load)| (at, pools[at].template.price.map_or(1.0, |price| price.as_f64()) / load.value));
            let Some((best, _)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { break };
            left.take(&pools[best]);
            packer.buy(
                &crate::packing::packer::Choice { pools: vec![best], most_nodes: 1, least_value: 0.0 },
                RULES,
                false,
            );
        }
        packer.keep_bought();
    }
}

/// Brings each flexible pool up to its minimum with its cheapest machines, spread over the zones.
pub(crate) fn reach_minimums(cluster_state: &ClusterState<'_>, packer: &mut Packer<'_, '_>) {
    let pools = &cluster_state.pools;
    for (owner, pool) in cluster_state.node_pools().filter(|(_, pool)| pool.is_flexible()) {
        while packer.room.size(owner) < pool.bounds().0 {
            let mut in_zone = FxHashMap::<_, u32>::default();
            pool.groups
                .iter()
                .for_each(|&at| *in_zone.entry(&pools[at].spec.zone).or_default() += packer.room.group_size(at));
            let open = pool.groups.iter().copied().filter(|&at| {
                packer.room.can_add(at) && packer.room.keeps_spot_shares(at) && !pools[at].failures.tripped
            });
            let best = open.min_by_key(|&at| {
                let group = &pools[at];
                (
                    group.failures.last.is_some(),
                    group.is_special,
                    in_zone[&group.spec.zone],
                    group.template.weight.map_or(i64::MAX, |own| own.0),
                )
            });
            if !best.is_some_and(|best| packer.add_required_node(best)) {
                break;
            }
        }
    }
}
