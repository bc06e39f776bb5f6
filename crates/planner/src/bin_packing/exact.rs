//! The cheapest packing of a few items, by trying every way to fill a bin. One wrong node weighs most in a small order.

use crate::bin_packing::solver::{Bin, BinType, DIMENSIONS, Item};

/// The most pairs of a set of items and a subset of it. Sixteen pods of four kinds have about 50,000.
const MOST_PAIRS: usize = 60_000;

/// A set of items is a number whose digits are their counts.
struct Sets<'p> {
    items: &'p [Item],
    /// By item: the value of its digit.
    places: Vec<usize>,
}

impl Sets<'_> {
    fn counts(&self, set: usize) -> impl Iterator<Item = (usize, u32)> + Clone {
        let digits =
            self.places.iter().zip(self.items).map(move |(place, item)| set / place % (item.count as usize + 1));
        digits.enumerate().filter(|(_, count)| *count > 0).map(|(at, count)| (at, count as u32))
    }

    /// The first of `choices` that holds the set.
    fn holder(&self, set: usize, bin_types: &[BinType], choices: &[usize]) -> Option<usize> {
        let counts = Vec::from_iter(self.counts(set));
        let clashes = |&(at, count): &(usize, u32)| {
            let item = &self.items[at];
            count > item.most_per_node || counts.iter().any(|(other, _)| *other != at && item.conflicts.contains(other))
        };
        let load: [i64; DIMENSIONS] = std::array::from_fn(|dimension| {
            let each = counts.iter().map(|&(at, count)| self.items[at].size[dimension].saturating_mul(count.into()));
            each.fold(0, i64::saturating_add)
        });
        let holds = |choice: &usize| {
            load.iter().zip(bin_types[*choice].room).all(|(load, room)| *load <= room)
                && counts.iter().all(|(at, _)| self.items[*at].allowed[*choice])
        };
        (!counts.iter().any(clashes)).then(|| choices.iter().copied().find(holds))?
    }

    /// The subsets that have at least one of the set's first item.
    fn subsets(&self, set: usize, subsets: &mut Vec<usize>) {
        subsets.clear();
        for (at, count) in self.counts(set) {
            let (before, place) = (subsets.len(), self.places[at]);
            for copies in 1..=count as usize {
                subsets.extend((before == 0).then_some(copies * place));
                (0..before).for_each(|earlier| subsets.push(subsets[earlier] + copies * place));
            }
        }
    }
}

/// `None` if there are too many items, a bin is paid for already, or the best packing needs more bins than there are.
pub(crate) fn pack(bin_types: &[BinType], items: &[Item]) -> Option<Vec<Bin>> {
    let pairs = items.iter().map(|item| item.count as usize).map(|count| (count + 1).saturating_mul(count + 2) / 2);
    if pairs.fold(1, usize::saturating_mul) > MOST_PAIRS || bin_types.iter().any(|own| own.is_paid) {
        return None;
    }
    let mut all = 1;
    let places = items.iter().map(|item| {
        let place = all;
        all *= item.count as usize + 1;
        place
    });
    let sets = Sets { items, places: places.collect() };
    let mut choices = Vec::from_iter((0..bin_types.len()).filter(|&at| bin_types[at].most > 0));
    choices.sort_by_key(|&at| (bin_types[at].price, bin_types[at].size));
    let holders = Vec::from_iter((0..all).map(|set| sets.holder(set, bin_types, &choices)));

    // By set: its least cost, the bins that this takes, and the contents and the type of one of them.
    let (mut best, mut subsets) = (vec![(0_i64, 0, 0, 0)], Vec::new());
    for set in 1..all {
        sets.subsets(set, &mut subsets);
        let options = subsets.iter().filter_map(|&part| {
            let (holder, (cost, bins, ..)) = (holders[part]?, best[set - part]);
            Some((cost.saturating_add(bin_types[holder].price), bins + 1, part, holder))
        });
        best.push(options.min()?);
    }
    let (mut bins, mut left) = (Vec::new(), all - 1);
    while left > 0 {
        let (.., part, bin_type) = best[left];
        bins.push(Bin::new(bin_type, sets.counts(part).collect()));
        left -= part;
    }
    let used = |bin_type: usize| bins.iter().filter(|bin| bin.bin_type == bin_type).count() as u32;
    bins.iter().all(|bin| used(bin.bin_type) <= bin_types[bin.bin_type].most).then_some(bins)
}
