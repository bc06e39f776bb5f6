//! Searches for a cheap packing.
//!
//! Nodes are filled one by one, each starting with the hardest item left. Then a few wasteful nodes at a time are
//! emptied and packed again, and the result is kept unless it costs more. The search has a fixed seed and is limited by
//! work rather than time, so it is deterministic. A few items are also packed exactly.

use fastrand::Rng;
use microlp::{ComparisonOp, OptimizationDirection, Problem};

pub(crate) const DIMENSIONS: usize = 6;

pub(crate) type Size = [i64; DIMENSIONS];

/// How many items are considered for one node.
const CANDIDATES: usize = 72;
const REPACKINGS_PER_NODE: usize = 40;
/// Repacking stops after examining this many items.
const WORK: usize = 6_000_000;

#[derive(Clone, PartialEq)]
pub(crate) struct BinType {
    pub room: Size,
    /// Must be above zero.
    pub price: i64,
    /// The bins are bought already. They are filled first, and their price only shows how well they are used.
    pub is_paid: bool,
    pub most: u32,
    /// How many nodes of this type exist already. Among bin types with equal room and price, the smallest grows.
    pub size: u32,
}

/// A number of identical items. Callers list the hardest to place first.
#[derive(Clone, PartialEq)]
pub(crate) struct Item {
    pub size: Size,
    pub count: u32,
    /// By bin type: whether the item may use that type. One item must fit an empty node of each allowed type.
    pub allowed: Vec<bool>,
    pub most_per_node: u32,
    /// The items that cannot share a node with this item. Conflicts are listed on both sides.
    pub conflicts: Vec<usize>,
}

#[derive(Clone, Default)]
pub(crate) struct Bin {
    pub bin_type: usize,
    /// Each item's index and count.
    pub items: Vec<(usize, u32)>,
    worth: f64,
}

impl Bin {
    pub fn new(bin_type: usize, items: Vec<(usize, u32)>) -> Self {
        Self { bin_type, items, worth: 0.0 }
    }
}

struct Solver<'p> {
    bin_types: &'p [BinType],
    items: &'p [Item],
    /// The bin types, grouped by equal room and price.
    families: Vec<Vec<usize>>,
    /// By item.
    worths: Vec<f64>,
    /// By item: the first item of the same size.
    twins: Vec<usize>,
    /// By such an item: the step of filling at which its gain was last worked out, and that gain if the item fitted.
    gains: Vec<(usize, Option<f64>)>,
    step: usize,
    left: Vec<u32>,
    /// By item: how much the current attempt favours the item.
    leanings: Vec<f64>,
    /// By bin type: how many bins are in use.
    used: Vec<u32>,
    balances: bool,
    rng: Rng,
    work: usize,
}

/// Items whose allowed bin types have all run out are left out. With `balances`, equal bin types grow evenly.
pub(crate) fn pack(bin_types: &[BinType], items: &[Item], balances: bool) -> Vec<Bin> {
    let mut families: Vec<Vec<usize>> = Vec::new();
    for (at, bin_type) in bin_types.iter().enumerate() {
        let is_alike = |family: &&mut Vec<usize>| {
            let first = &bin_types[family[0]];
            (first.room, first.price, first.is_paid) == (bin_type.room, bin_type.price, bin_type.is_paid)
        };
        match families.iter_mut().find(is_alike) {
            Some(family) => family.push(at),
            None => families.push(vec![at]),
        }
    }
    let mut first_of_size = rustc_hash::FxHashMap::default();
    let mut search = Solver {
        twins: items.iter().enumerate().map(|(at, item)| *first_of_size.entry(item.size).or_insert(at)).collect(),
        gains: vec![(0, None); items.len()],
        step: 0,
        bin_types,
        items,
        families,
        worths: worths(bin_types, items),
        left: items.iter().map(|item| item.count).collect(),
        leanings: vec![1.0; items.len()],
        used: vec![0; bin_types.len()],
        balances,
        rng: Rng::with_seed(0),
        work: 0,
    };
    let (mut bins, _) = search.build((0..items.len()).collect(), 0.0);
    search.work = 0;
    let fewest = search.fewest_bins(&bins);
    let may_improve = |bins: &[Bin]| {
        fewest.is_none_or(|fewest| bins.iter().filter(|bin| !bin_types[bin.bin_type].is_paid).count() > fewest)
    };
    for _ in 0..REPACKINGS_PER_NODE * bins.len() {
        if search.work >= WORK || !may_improve(&bins) {
            break;
        }
        search.repack(&mut bins);
    }
    let cost = |bins: &[Bin]| bins.iter().map(|bin| bin_types[bin.bin_type].price).fold(0, i64::saturating_add);
    let exact = (!balances && may_improve(&bins)).then(|| super::exact::pack(bin_types, items)).flatten();
    exact.filter(|exact| cost(exact) < cost(&bins)).unwrap_or(bins)
}

/// The cost of each item if items could be split freely. The dual of that linear programme prices each resource.
fn worths(bin_types: &[BinType], items: &[Item]) -> Vec<f64> {
    let scale: [f64; DIMENSIONS] =
        std::array::from_fn(|at| bin_types.iter().map(|bin_type| bin_type.room[at]).fold(1, i64::max) as f64);
    let dearest = bin_types.iter().map(|bin_type| bin_type.price).fold(1, i64::max) as f64;
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let prices: [_; DIMENSIONS] = std::array::from_fn(|at| {
        let demand = items.iter().map(|item| item.size[at] as f64 * f64::from(item.count)).sum::<f64>();
        problem.add_var(demand / scale[at], (0.0, 1.0))
    });
    for bin_type in bin_types {
        let terms = Vec::from_iter((0..DIMENSIONS).map(|at| (prices[at], bin_type.room[at].max(0) as f64 / scale[at])));
        problem.add_constraint(terms, ComparisonOp::Le, bin_type.price as f64 / dearest);
    }
    let solution = problem.solve().ok().and_then(|outcome| outcome.into_solution().ok());
    let prices = prices.map(|price| solution.as_ref().map_or(0.0, |solution| solution[price]) * dearest);
    let worth = |item: &Item| {
        let alone = bin_types.iter().zip(&item.allowed).filter(|(_, allowed)| **allowed).map(|(bin_type, _)| {
            let shares = (0..DIMENSIONS).map(|at| item.size[at] as f64 / bin_type.room[at].max(1) as f64);
            bin_type.price as f64 * shares.fold(0.0, f64::max)
        });
        // A resource that is in surplus has no price, but an item must have some worth.
        let shared: f64 = (0..DIMENSIONS).map(|at| prices[at] * item.size[at] as f64 / scale[at]).sum();
        0.9 * shared + 0.1 * alone.reduce(f64::min).unwrap_or(0.0)
    };
    items.iter().map(worth).collect()
}

fn copies_within(size: &Size, free: &Size) -> u32 {
    let each = size.iter().zip(free).filter(|(size, _)| **size > 0).map(|(size, free)| free / size);
    each.fold(u32::MAX.into(), i64::min).max(0) as u32
}

/// By how much an item lowers the sum of the squares of a node's free shares. `None` if it does not fit.
fn gain(size: &Size, free: &Size, scale: &[f64; DIMENSIONS]) -> Option<f64> {
    let each = || size.iter().zip(free);
    let gains = each().zip(scale).map(|((size, free), scale)| *size as f64 * (2 * free - size) as f64 * scale);
    each().all(|(size, free)| size <= free).then(|| gains.sum())
}

impl Solver<'_> {
    fn price(&self, bin: &Bin) -> f64 {
        self.bin_types[bin.bin_type].price as f64
    }

    /// If all bins that can be bought are equal: a lower bound on how many, and so on the cost.
    fn fewest_bins(&self, bins: &[Bin]) -> Option<usize> {
        let mut unpaid = self.families.iter().map(|family| &self.bin_types[family[0]]).filter(|own| !own.is_paid);
        let room = unpaid.next().filter(|_| unpaid.next().is_none())?.room;
        let mut counts = vec![0; self.items.len()];
        bins.iter().flat_map(|bin| &bin.items).for_each(|&(item, count)| counts[item] += count);
        let packed = || self.items.iter().zip(&counts).filter(|(_, count)| **count > 0);
        let smallest: Size = std::array::from_fn(|at| packed().map(|(item, _)| item.size[at]).min().unwrap_or(0));
        let paid = || self.bin_types.iter().filter(|own| own.is_paid);
        let in_paid = paid().map(|own| copies_within(&smallest, &own.room).saturating_mul(own.most));
        let left = in_paid.fold(counts.iter().sum::<u32>(), u32::saturating_sub);
        let by_size = left.div_ceil(copies_within(&smallest, &room).max(1));
        let apart = packed().map(|(item, count)| count.div_ceil(item.most_per_node)).max().unwrap_or(0);
        Some(by_size.max(paid().map(|own| own.most).fold(apart, u32::saturating_sub)) as usize)
    }

    /// Packs the remaining items of `active`, and returns whether all of them were packed.
    fn build(&mut self, mut active: Vec<usize>, noise: f64) -> (Vec<Bin>, bool) {
        let (mut bins, mut is_whole) = (Vec::new(), true);
        while let Some(&hardest) = active.first() {
            let seed = if self.rng.f64() < noise { active[self.rng.usize(..active.len())] } else { hardest };
            let Some(bin) = self.best_bin(seed, &active, noise) else {
                (self.left[seed], is_whole) = (0, false);
                active.retain(|&item| item != seed);
                continue;
            };
            // If plenty of each item is left, repeat a good node instead of searching again.
            let plenty = bin.items.iter().map(|&(item, count)| self.left[item] / count / 2).fold(u32::MAX, u32::min);
            for _ in 0..plenty
                .clamp(1, if self.balances { 1 } else { self.bin_types[bin.bin_type].most - self.used[bin.bin_type] })
            {
                bin.items.iter().for_each(|&(item, count)| self.left[item] -= count);
                self.used[bin.bin_type] += 1;
                bins.push(bin.clone());
            }
            active.retain(|&item| self.left[item] > 0);
        }
        (bins, is_whole)
    }

    /// Of the nodes that contain `seed`, the node whose items are worth the most for its price.
    fn best_bin(&mut self, seed: usize, active: &[usize], noise: f64) -> Option<Bin> {
        let stride = active.len().div_ceil(CANDIDATES);
        let candidates = Vec::from_iter(active.iter().copied().skip(self.rng.usize(..stride)).step_by(stride));
        let mut best: Option<((bool, f64), Bin)> = None;
        for family in 0..self.families.len() {
            let is_open = |bin_type: &&usize| {
                self.items[seed].allowed[**bin_type] && self.used[**bin_type] < self.bin_types[**bin_type].most
            };
            let open = self.families[family].iter().filter(is_open).copied();
            let bin_type = match noise > 0.0 && !self.balances {
                true => open.min_by_key(|_| self.rng.u8(..)),
                false => open.min_by_key(|&bin_type| self.bin_types[bin_type].size + self.used[bin_type]),
            };
            let Some(bin) = bin_type.map(|bin_type| self.fill(bin_type, seed, &candidates)) else { continue };
            let merit = bin.worth / self.price(&bin) * (1.0 + noise * noise * self.rng.f64());
            let merit = (self.bin_types[bin.bin_type].is_paid, merit);
            if best.as_ref().is_none_or(|(known, _)| merit > *known) {
                best = Some((merit, bin));
            }
        }
        best.map(|(_, bin)| bin)
    }

    /// Adds whichever item leaves the least and the most even room, until none fits.
    fn fill(&mut self, bin_type: usize, seed: usize, candidates: &[usize]) -> Bin {
        let (items, mut free) = (self.items, self.bin_types[bin_type].room);
        let scale = free.map(|room| 1.0 / (room.max(1) as f64).powi(2));
        let most_copies = |at: usize| (at, self.left[at].min(items[at].most_per_node));
        let mut open = vec![most_copies(seed)];
        open.extend(
            candidates.iter().filter(|&&at| at != seed && items[at].allowed[bin_type]).map(|&at| most_copies(at)),
        );
        let (mut bin, mut next) = (Bin { bin_type, ..Bin::default() }, Some(0));
        while let Some(position) = next {
            let (at, may) = open[position];
            let count = (copies_within(&items[at].size, &free) / 3).clamp(1, may);
            free.iter_mut().zip(items[at].size).for_each(|(free, size)| *free -= size * i64::from(count));
            open[position].1 -= count;
            bin.worth += self.worths[at] * f64::from(count);
            match bin.items.iter_mut().find(|(known, _)| *known == at) {
                Some((_, known)) => *known += count,
                None => bin.items.push((at, count)),
            }
            self.work += open.len();
            self.step += 1;
            let (mut kept, mut best) = (0, None::<(usize, f64)>);
            for position in 0..open.len() {
                let (other, may) = open[position];
                let known = &mut self.gains[self.twins[other]];
                if known.0 != self.step {
                    *known = (self.step, gain(&items[other].size, &free, &scale));
                }
                let Some(gain) = known.1.filter(|_| may > 0 && !items[at].conflicts.contains(&other)) else { continue };
                let gain = self.leanings[other] * gain;
                if best.is_none_or(|(_, most)| gain > most) {
                    best = Some((kept, gain));
                }
                open[kept] = (other, may);
                kept += 1;
            }
            open.truncate(kept);
            next = best.map(|(position, _)| position);
        }
        bin
    }

    fn repack(&mut self, bins: &mut Vec<Bin>) {
        let mut old: Vec<Bin> = Vec::new();
        for turn in 0..self.rng.usize(1..=5).min(bins.len()) {
            let drawn = Vec::from_iter((0..if turn % 2 == 0 { 4 } else { 1 }).map(|_| self.rng.usize(..bins.len())));
            let yield_of = |at: &usize| bins[*at].worth / self.price(&bins[*at]);
            let worst = drawn.into_iter().min_by(|a, b| yield_of(a).total_cmp(&yield_of(b)));
            old.extend(worst.map(|at| bins.swap_remove(at)));
        }
        let mut active = Vec::new();
        for bin in &old {
            self.used[bin.bin_type] -= 1;
            for &(item, count) in &bin.items {
                active.extend((self.left[item] == 0).then_some(item));
                self.left[item] += count;
                self.leanings[item] = 0.4 + self.rng.f64();
            }
        }
        active.sort_unstable();
        let noise = self.rng.f64().powi(2) * 0.9;
        let (new, is_whole) = self.build(active, noise);
        let cost = |bins: &[Bin]| {
            let bin_types = bins.iter().map(|bin| &self.bin_types[bin.bin_type]);
            bin_types.filter(|own| !own.is_paid).map(|own| own.price).fold(0, i64::saturating_add)
        };
        // At equal cost, prefer to concentrate the waste in few nodes, which a later attempt may then eliminate.
        // Room in a paid bin is of no use to such an attempt, so those are filled in preference.
        let bonus = |bin: &Bin| if self.bin_types[bin.bin_type].is_paid { 2.0 * bin.worth } else { 0.0 };
        let tightness =
            |bins: &[Bin]| bins.iter().map(|bin| bin.worth.powi(2) / self.price(bin) + bonus(bin)).sum::<f64>();
        if is_whole && (cost(&new), tightness(&old)) <= (cost(&old), tightness(&new)) {
            bins.extend(new);
        } else {
            new.iter().for_each(|bin| self.used[bin.bin_type] -= 1);
            old.iter().for_each(|bin| self.used[bin.bin_type] += 1);
            bins.extend(old);
        }
    }
}
