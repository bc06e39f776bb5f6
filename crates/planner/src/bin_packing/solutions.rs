//! The solver's latest answers. While an order or a swap waits, each plan asks the same question again.

use std::{cell::RefCell, collections::VecDeque};

use crate::bin_packing::solver::{self, Bin, BinType, Item};

const MOST_SOLUTIONS: usize = 32;
/// The most items in all the older problems together, which bounds the memory.
const MOST_ITEMS: usize = 10_000;

struct Solution {
    bin_types: Vec<BinType>,
    items: Vec<Item>,
    balances: bool,
    bins: Vec<Bin>,
}

/// The most recently used comes first.
#[derive(Default)]
pub(crate) struct Solutions(RefCell<VecDeque<Solution>>);

impl Solutions {
    /// The same as [`solver::pack`].
    pub fn pack(&self, bin_types: &[BinType], items: &[Item], balances: bool) -> Vec<Bin> {
        let mut all = self.0.borrow_mut();
        let is_it = |own: &Solution| own.balances == balances && own.items == items && own.bin_types == bin_types;
        let solution = all.iter().position(is_it).and_then(|at| all.remove(at)).unwrap_or_else(|| Solution {
            bin_types: bin_types.to_vec(),
            items: items.to_vec(),
            balances,
            bins: solver::pack(bin_types, items, balances),
        });
        while all.len() >= MOST_SOLUTIONS || all.iter().map(|own| own.items.len()).sum::<usize>() > MOST_ITEMS {
            all.pop_back();
        }
        let bins = solution.bins.clone();
        all.push_front(solution);
        bins
    }
}
