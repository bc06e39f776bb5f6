//! Chooses among all pools at once, by solving a bin-packing problem for the pods that have no room.
//!
//! The solver sees sizes, pools and which pods cannot share a node. Rules that span nodes are settled beforehand, by
//! assigning each such pod a zone. The real scheduling rules are checked when the answer is applied, which catches
//! anything that the solver overlooks.

use std::collections::BTreeMap;

use model::{Expander, Resources, Symbol, well_known::HOSTNAME};
use scheduling::NodeId;

use crate::{
    bin_packing::solver::{self, Bin, BinType, Item, Size},
    packing::packer::{Packer, Rules, Share},
    state::cluster::ClusterState,
};

const RULES: Rules = Rules { retry: false, balanced: true };

pub(crate) struct Packing {
    /// The nodes to buy. In each bin, `bin_type` is a pool and the items are pod groups.
    nodes: Vec<Bin>,
    /// The pods of the booting nodes, and pods that fit on other nodes once the new nodes have raised a spread's
    /// minimum count.
    elsewhere: Vec<Share>,
}

/// A pool that may grow, and one new node that represents all its new nodes. Or one node that is ordered already.
struct Sample {
    pool: usize,
    node_id: NodeId,
    is_ordered: bool,
}

/// The name under which a node's DRA devices count as one resource, whatever their kind.
const CLAIMED: &str = "(claimed devices)";

fn size(resources: &Resources, claimed: i64, devices: &[Symbol]) -> Size {
    let device =
        |at: usize| devices.get(at).map_or(0, |name| if name == CLAIMED { claimed } else { resources.get(name) });
    [resources.cpu, resources.memory, resources.pods, resources.storage, device(0), device(1)]
        .map(|amount| amount.max(0))
}

/// `None` if there is nothing to choose, or the expanders do not choose by price. The `booting` nodes, each with its
/// pool, cost nothing more.
pub(crate) fn solve(
    cluster_state: &ClusterState<'_>,
    packer: &mut Packer<'_, '_>,
    booting: &[(NodeId, usize)],
) -> Option<Packing> {
    let expanders = &cluster_state.settings.expanders;
    let is_ranked = expanders.first() == Some(&Expander::Priority);
    // Pods with a pod affinity are placed later, after the pods that they follow.
    let wanted = |at: &usize| packer.pod_groups[*at].left() > 0 && packer.pod_groups[*at].shape().affinity.is_empty();
    let pod_groups = Vec::from_iter((0..packer.pod_groups.len()).filter(wanted));
    let is_useful = |pool: &usize| {
        !cluster_state.pools[*pool].stands_by
            && packer.can_buy(*pool)
            && pod_groups.iter().any(|&at| packer.may_use(&packer.pod_groups[at], *pool, RULES))
    };
    let pools = Vec::from_iter((0..cluster_state.pools.len()).filter(is_useful));
    let pods: usize = pod_groups.iter().map(|&at| packer.pod_groups[at].left()).sum();
    if expanders.get(usize::from(is_ranked)) != Some(&Expander::Cheapest)
        || pods < 2
        || pools.len() * pod_groups.len() < 2
    {
        return None;
    }
    let all_pools = pools.iter().copied().chain(booting.iter().map(|(_, pool)| *pool));
    let prices: Vec<i64> =
        all_pools.map(|pool| Some(cluster_state.pools[pool].template.weight?.0.max(1))).collect::<Option<_>>()?;

    let asked = pod_groups.iter().flat_map(|&at| &packer.pod_groups[at].shape().requests.extended);
    let mut devices = Vec::from_iter(asked.map(|(name, _)| name.clone()));
    let claimed = |at: usize| cluster_state.snapshot.devices.least_for(packer.pod_groups[at].shape());
    let claimed = Vec::from_iter(pod_groups.iter().map(|&at| claimed(at)));
    devices.extend(claimed.iter().any(|count| *count > 0).then(|| CLAIMED.into()));
    devices.sort();
    devices.dedup();
    let mut samples =
        Vec::from_iter(pools.iter().map(|&pool| Sample { pool, node_id: packer.open(pool), is_ordered: false }));
    samples.extend(booting.iter().map(|&(node_id, pool)| Sample { pool, node_id, is_ordered: true }));
    // Devices that every node can reach do not decide how many pods a node holds.
    let offered = |packer: &Packer<'_, '_>, sample: &Sample| match cluster_state.snapshot.devices.shared() {
        [] => {
            packer
                .cluster
                .node_info(sample.node_id)
                .allocatable
                .extended
                .iter()
                .filter(|(name, _)| cluster_state.snapshot.devices.class_serving(name).is_some())
                .map(|(_, count)| *count)
                .sum::<i64>()
                + crate::state::devices::count(&packer.cluster.node_info(sample.node_id).devices)
        }
        _ => i64::from(i32::MAX),
    };
    let mut bin_types = Vec::from_iter(samples.iter().zip(prices).map(|(sample, price)| BinType {
        room: size(packer.cluster.free(sample.node_id), offered(packer, sample), &devices),
        price,
        is_paid: sample.is_ordered,
        most: if sample.is_ordered { 1 } else { packer.room.most(sample.pool) },
        size: packer.room.group_size(sample.pool),
    }));
    let (whole, mark) = (describe(packer, &pod_groups, &samples, (&devices, &claimed)), packer.mark());
    let (mut items, mut group_of, mut elsewhere) = (Vec::new(), Vec::new(), Vec::new());
    for (item, &pod_group) in whole.iter().zip(&pod_groups) {
        for (mut allowed, count) in apportion(packer, pod_group, item, &samples, &mut elsewhere) {
            let rank = |sample: &Sample| if is_ranked { cluster_state.pools[sample.pool].spec.priority } else { 0 };
            let best =
                samples.iter().zip(&allowed).filter(|(_, allowed)| **allowed).map(|(sample, _)| rank(sample)).max();
            allowed
                .iter_mut()
                .zip(&samples)
                .for_each(|(allowed, sample)| *allowed &= sample.is_ordered || Some(rank(sample)) == best);
            items.push(Item { allowed, count, conflicts: item.conflicts.clone(), ..*item });
            group_of.push(pod_group);
        }
    }
    packer.undo_to(mark);
    samples[..pools.len()].iter().for_each(|sample| packer.close(sample.pool, sample.node_id));
    let items_of = |pod_group: &usize| {
        group_of.partition_point(|own| own < pod_group)..group_of.partition_point(|own| own <= pod_group)
    };
    items.iter_mut().for_each(|item| item.conflicts = item.conflicts.iter().flat_map(items_of).collect());

    let balances = cluster_state.settings.balance_similar_node_groups;
    let pack = |bin_types: &[BinType]| match cluster_state.solutions {
        Some(known) => known.pack(bin_types, &items, balances),
        None => solver::pack(bin_types, &items, balances),
    };
    let mut nodes = pack(&bin_types);
    // A flexible pool's maxSize counts nodes of all sizes. Where it binds, a price on each node makes them fewer.
    let exceeds = |(owner, pool): (usize, &crate::state::pool::PoolState<'_>)| {
        let own = nodes
            .iter()
            .map(|node| &samples[node.bin_type])
            .filter(|own| !own.is_ordered && pool.groups.contains(&own.pool));
        pool.is_flexible() && own.count() as u32 > pool.bounds().1.saturating_sub(packer.room.size(owner))
    };
    if cluster_state.node_pools().any(exceeds) {
        let dearest = bin_types.iter().map(|own| own.price).max().unwrap_or(0);
        bin_types.iter_mut().for_each(|own| own.price = own.price.saturating_add(dearest));
        nodes = pack(&bin_types);
    }
    nodes.retain_mut(|node| {
        let Sample { pool, node_id, is_ordered } = samples[node.bin_type];
        node.bin_type = pool;
        node.items.iter_mut().for_each(|(item, _)| *item = group_of[*item]);
        let shares = node.items.iter().map(|&(pod_group, pods)| Share { pod_group, node_id, pods: pods as usize });
        elsewhere.extend(shares.filter(|_| is_ordered));
        !is_ordered
    });
    Some(Packing { nodes, elsewhere })
}

/// A solver item for each pod group, with the pod groups that it conflicts with.
fn describe(
    packer: &mut Packer<'_, '_>,
    pod_groups: &[usize],
    samples: &[Sample],
    (devices, claimed): (&[Symbol], &[i64]),
) -> Vec<Item> {
    let has_spot = samples.iter().any(|sample| packer.spot_offering(sample.node_id).is_some());
    let mut items = Vec::from_iter(pod_groups.iter().zip(claimed).map(|(&at, &claimed)| {
        let by_diversity = if has_spot { packer.diversity.most_per_node(at) } else { u32::MAX };
        let (pod_group, shape) = (&packer.pod_groups[at], packer.pod_groups[at].shape());
        let usable = Vec::from_iter(
            samples.iter().map(|sample| sample.is_ordered || packer.may_use(pod_group, sample.pool, RULES)),
        );
        let filter_state = packer.cluster.pre_filter(&pod_group.pod_info);
        let per_node = shape.spreads.iter().filter(|spread| spread.hard && spread.topology_key == HOSTNAME);
        Item {
            size: size(&shape.requests, claimed, devices),
            count: pod_group.left() as u32,
            allowed: samples
                .iter()
                .zip(usable)
                .map(|(sample, usable)| {
                    usable
                        && (!sample.is_ordered || filter_state.has_room(sample.node_id))
                        && !filter_state.clashes(sample.node_id)
                })
                .collect(),
            most_per_node: per_node.map(|spread| spread.max_skew.max(1)).fold(by_diversity, u32::min),
            conflicts: Vec::new(),
        }
    }));
    let Packer { cluster, pod_groups: all, .. } = packer;
    let is_particular = |position: &usize| {
        let shape = all[pod_groups[*position]].shape();
        !(shape.anti_affinity.is_empty() && shape.host_ports.is_empty() && shape.disks.is_empty())
    };
    for own in (0..pod_groups.len()).filter(is_particular) {
        let Some(bin_type) = items[own].allowed.iter().position(|allowed| *allowed) else { continue };
        let (pod_info, node_id) = (&all[pod_groups[own]].pod_info, samples[bin_type].node_id);
        cluster.place(pod_info, node_id);
        for other in 0..pod_groups.len() {
            if !cluster.pre_filter(&all[pod_groups[other]].pod_info).clashes(node_id) {
                continue;
            } else if other == own {
                items[own].most_per_node = 1;
            } else {
                items[own].conflicts.push(pod_groups[other]);
                items[other].conflicts.push(pod_groups[own]);
            }
        }
        cluster.unplace(pod_info, node_id);
    }
    items
}

/// Divides a pod group among the zones, or other topology domains, that its rules span. Returns each domain's allowed
/// bin types and number of pods. The pods stay on the sample nodes, where the next group's rules can see them.
fn apportion(
    packer: &mut Packer<'_, '_>,
    at: usize,
    item: &Item,
    samples: &[Sample],
    elsewhere: &mut Vec<Share>,
) -> Vec<(Vec<bool>, u32)> {
    let shape = packer.pod_groups[at].shape();
    let keys = shape
        .spreads
        .iter()
        .map(|spread| &spread.topology_key)
        .chain(shape.anti_affinity.iter().map(|term| &term.topology_key));
    let keys = Vec::from_iter(keys.filter(|key| *key != HOSTNAME));
    if keys.is_empty() {
        return vec![(item.allowed.clone(), item.count)];
    }
    let mut places: BTreeMap<Vec<Option<Symbol>>, (NodeId, Vec<bool>, u32)> = BTreeMap::new();
    for (bin_type, sample) in samples.iter().enumerate().filter(|(bin_type, _)| item.allowed[*bin_type]) {
        let domains =
            keys.iter().map(|key| packer.cluster.node_info(sample.node_id).labels.value(key).cloned()).collect();
        places.entry(domains).or_insert_with(|| (sample.node_id, vec![false; samples.len()], 0)).1[bin_type] = true;
    }
    let (offered, mut roomy) = (Vec::from_iter(places.values().map(|place| place.0)), packer.node_ids(true));
    for _ in 0..item.count {
        let filter_state = packer.cluster.pre_filter(&packer.pod_groups[at].pod_info).balanced_against(&offered);
        roomy.retain(|&node_id| filter_state.has_room(node_id));
        let node_id = if let Some(&node_id) = roomy.iter().find(|&&node_id| filter_state.fits(node_id)) {
            elsewhere.push(Share { pod_group: at, node_id, pods: 1 });
            node_id
        } else if let Some(place) =
            places.values_mut().filter(|place| filter_state.suits_domains(place.0)).min_by_key(|place| place.2)
        {
            place.2 += 1;
            place.0
        } else {
            break;
        };
        packer.place(at, node_id);
    }
    places.into_values().filter(|place| place.2 > 0).map(|(_, allowed, count)| (allowed, count)).collect()
}

impl Packing {
    /// Buys the packing's nodes as far as the limits allow, and places its pods as far as the scheduling rules allow.
    pub fn carry_out(&self, packer: &mut Packer<'_, '_>) {
        let mut shares = self.elsewhere.clone();
        for node in &self.nodes {
            if let Some(node_id) = packer.buy_one(node.bin_type) {
                shares.extend(node.items.iter().map(|&(pod_group, pods)| Share {
                    pod_group,
                    node_id,
                    pods: pods as usize,
                }));
            }
        }
        packer.follow(&shares);
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}
