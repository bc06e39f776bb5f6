//! Marks that show whether something has changed, without comparing it.

use std::sync::atomic::{AtomicU64, Ordering};

/// A value gets a new stamp whenever it may have changed. No stamp is given twice, so equal stamps mean equal values,
/// even in different copies of a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp(u64);

impl Stamp {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}
