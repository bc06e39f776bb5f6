//! Choosing all pools at once: the pods that have no room become a packing problem, and its answer becomes nodes.
//!
//! The solver sees sizes, pools and which pods cannot share a node. Rules that span nodes are settled beforehand, by
//! giving each such pod its zone. Whatever it overlooks, the real rules catch when the answer is carried out.

use std::collections::BTreeMap;

use model::{Expander, Resources, Symbol, well_known::HOSTNAME};
use scheduling::HostId;

use super::{
    packer::{Packer, Rules, Share},
    solver::{self, Bin, Item, Offer, Size},
};
use crate::fleet::Fleet;

const RULES: Rules = Rules { retry: false, balanced: true };

pub(super) struct Packing {
    /// Each with its pool as the offer, and with batches as its items.
    nodes: Vec<Bin>,
    /// Pods that the new nodes let onto others, by raising a spread's floor.
    elsewhere: Vec<Share>,
}

/// A pool that may grow, and a new node of it that stands for them all.
struct Sample {
    pool: usize,
    host: HostId,
}

fn size(resources: &Resources, devices: &[Symbol]) -> Size {
    let device = |at: usize| devices.get(at).map_or(0, |name| resources.get(name));
    [resources.cpu, resources.memory, resources.pods, resources.storage, device(0), device(1)]
        .map(|amount| amount.max(0))
}

/// `None` where there is nothing to choose, or the choice is not by price.
pub(super) fn solve(fleet: &Fleet<'_>, packer: &mut Packer<'_, '_>) -> Option<Packing> {
    let expanders = &fleet.settings.expanders;
    let is_ranked = expanders.first() == Some(&Expander::Priority);
    // Pods that follow others are left to be placed after them.
    let wanted = |at: &usize| packer.batches[*at].left() > 0 && packer.batches[*at].shape().affinity.is_empty();
    let batches = Vec::from_iter((0..packer.batches.len()).filter(wanted));
    let is_useful = |pool: &usize| {
        packer.can_buy(*pool) && batches.iter().any(|&at| packer.may_use(&packer.batches[at], *pool, RULES))
    };
    let pools = Vec::from_iter((0..fleet.pools.len()).filter(is_useful));
    let pods: usize = batches.iter().map(|&at| packer.batches[at].left()).sum();
    if expanders.get(usize::from(is_ranked)) != Some(&Expander::Cheapest) || pods < 2 || pools.len() * batches.len() < 2
    {
        return None;
    }
    let prices: Vec<i64> =
        pools.iter().map(|&pool| Some(fleet.pools[pool].template.price?.0.max(1))).collect::<Option<_>>()?;

    let asked = batches.iter().flat_map(|&at| &packer.batches[at].shape().requests.extended);
    let mut devices = Vec::from_iter(asked.map(|(name, _)| name.clone()));
    devices.sort();
    devices.dedup();
    let samples = Vec::from_iter(pools.iter().map(|&pool| Sample { pool, host: packer.open(pool) }));
    let offers = Vec::from_iter(samples.iter().zip(prices).map(|(sample, price)| Offer {
        room: size(packer.cluster.free(sample.host), &devices),
        price,
        most: packer.room.most(sample.pool),
        size: packer.room.size(sample.pool),
    }));
    let (whole, mark) = (describe(packer, &batches, &samples, &devices), packer.mark());
    let (mut items, mut batch_of, mut elsewhere) = (Vec::new(), Vec::new(), Vec::new());
    for (item, &batch) in whole.iter().zip(&batches) {
        for (mut allowed, count) in apportion(packer, batch, item, &samples, &mut elsewhere) {
            let rank = |sample: &Sample| if is_ranked { fleet.pools[sample.pool].spec.priority } else { 0 };
            let best =
                samples.iter().zip(&allowed).filter(|(_, allowed)| **allowed).map(|(sample, _)| rank(sample)).max();
            allowed.iter_mut().zip(&samples).for_each(|(allowed, sample)| *allowed &= Some(rank(sample)) == best);
            items.push(Item { allowed, count, conflicts: item.conflicts.clone(), ..*item });
            batch_of.push(batch);
        }
    }
    packer.undo_to(mark);
    samples.iter().for_each(|sample| packer.close(sample.pool, sample.host));
    let items_of =
        |batch: &usize| batch_of.partition_point(|own| own < batch)..batch_of.partition_point(|own| own <= batch);
    items.iter_mut().for_each(|item| item.conflicts = item.conflicts.iter().flat_map(items_of).collect());

    let mut nodes = solver::pack(&offers, &items, fleet.settings.balance_similar_node_groups);
    for node in &mut nodes {
        node.offer = pools[node.offer];
        node.items.iter_mut().for_each(|(item, _)| *item = batch_of[*item]);
    }
    Some(Packing { nodes, elsewhere })
}

/// An item for each batch, with the batches that it conflicts with.
fn describe(packer: &mut Packer<'_, '_>, batches: &[usize], samples: &[Sample], devices: &[Symbol]) -> Vec<Item> {
    let mut items = Vec::from_iter(batches.iter().map(|&at| {
        let (batch, shape) = (&packer.batches[at], packer.batches[at].shape());
        let usable = Vec::from_iter(samples.iter().map(|sample| packer.may_use(batch, sample.pool, RULES)));
        let probe = packer.cluster.probe(&batch.occupant);
        let per_node = shape.spreads.iter().filter(|spread| spread.hard && spread.topology_key == HOSTNAME);
        Item {
            size: size(&shape.requests, devices),
            count: batch.left() as u32,
            allowed: samples.iter().zip(usable).map(|(sample, usable)| usable && !probe.clashes(sample.host)).collect(),
            most_per_node: per_node.map(|spread| spread.max_skew.max(1)).fold(u32::MAX, u32::min),
            conflicts: Vec::new(),
        }
    }));
    let Packer { cluster, batches: all, .. } = packer;
    let is_particular = |position: &usize| {
        let shape = all[batches[*position]].shape();
        !(shape.anti_affinity.is_empty() && shape.host_ports.is_empty() && shape.disks.is_empty())
    };
    for own in (0..batches.len()).filter(is_particular) {
        let Some(offer) = items[own].allowed.iter().position(|allowed| *allowed) else { continue };
        let (occupant, host) = (&all[batches[own]].occupant, samples[offer].host);
        cluster.place(occupant, host);
        for other in 0..batches.len() {
            if !cluster.probe(&all[batches[other]].occupant).clashes(host) {
                continue;
            } else if other == own {
                items[own].most_per_node = 1;
            } else {
                items[own].conflicts.push(batches[other]);
                items[other].conflicts.push(batches[own]);
            }
        }
        cluster.unplace(occupant, host);
    }
    items
}

/// Divides a batch among the zones, or whatever else its rules span: the offers of each, and its number of pods.
/// The pods stay on the samples, where the next batch's rules can see them.
fn apportion(
    packer: &mut Packer<'_, '_>,
    at: usize,
    item: &Item,
    samples: &[Sample],
    elsewhere: &mut Vec<Share>,
) -> Vec<(Vec<bool>, u32)> {
    let shape = packer.batches[at].shape();
    let keys = shape
        .spreads
        .iter()
        .map(|spread| &spread.topology_key)
        .chain(shape.anti_affinity.iter().map(|term| &term.topology_key));
    let keys = Vec::from_iter(keys.filter(|key| *key != HOSTNAME));
    if keys.is_empty() {
        return vec![(item.allowed.clone(), item.count)];
    }
    let mut places: BTreeMap<Vec<Option<Symbol>>, (HostId, Vec<bool>, u32)> = BTreeMap::new();
    for (offer, sample) in samples.iter().enumerate().filter(|(offer, _)| item.allowed[*offer]) {
        let domains = keys.iter().map(|key| packer.cluster.host(sample.host).labels.value(key).cloned()).collect();
        places.entry(domains).or_insert_with(|| (sample.host, vec![false; samples.len()], 0)).1[offer] = true;
    }
    let (offered, mut roomy) = (Vec::from_iter(places.values().map(|place| place.0)), packer.hosts(true));
    for _ in 0..item.count {
        let probe = packer.cluster.probe(&packer.batches[at].occupant).balanced_against(&offered);
        roomy.retain(|&host| probe.has_room(host));
        let host = if let Some(&host) = roomy.iter().find(|&&host| probe.fits(host)) {
            elsewhere.push(Share { batch: at, host, pods: 1 });
            host
        } else if let Some(place) =
            places.values_mut().filter(|place| probe.suits_domains(place.0)).min_by_key(|place| place.2)
        {
            place.2 += 1;
            place.0
        } else {
            break;
        };
        packer.place(at, host);
    }
    places.into_values().filter(|place| place.2 > 0).map(|(_, allowed, count)| (allowed, count)).collect()
}

impl Packing {
    /// Buys its nodes as far as the limits allow, and places its pods as far as the rules do.
    pub fn carry_out(&self, packer: &mut Packer<'_, '_>) {
        let mut shares = self.elsewhere.clone();
        for node in &self.nodes {
            if let Some(host) = packer.buy_one(node.offer) {
                shares.extend(node.items.iter().map(|&(batch, pods)| Share { batch, host, pods: pods as usize }));
            }
        }
        packer.follow(&shares);
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }
}
