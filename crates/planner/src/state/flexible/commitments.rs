//! Capacity that is paid for already, and how much of it is unused.

use model::{Commitment, Committed};

use crate::state::{node::NodePhase, pool::PoolState, state_nodes::StateNodes};

/// Each commitment, with the nodes or the hourly amount that it still covers.
#[derive(Clone, Default)]
pub(crate) struct Commitments<'a>(Vec<(&'a Commitment, i64)>);

fn cost(commitment: &Commitment, group: &PoolState<'_>) -> Option<i64> {
    group.offering.as_ref().filter(|own| commitment.covers(&own.node_type, &own.zone, own.capacity_type))?;
    match commitment.amount {
        Committed::Nodes(_) => Some(1),
        Committed::Hourly(_) => Some(group.template.price?.0.max(1)),
    }
}

impl<'a> Commitments<'a> {
    /// What is left after the pool's machines. The oldest nodes are the ones that count as covered.
    pub fn left(pools: &[PoolState<'a>], at: usize, state_nodes: &mut StateNodes<'a>) -> Self {
        let whole = |own: &'a Commitment| match own.amount {
            Committed::Nodes(count) => (own, count.into()),
            Committed::Hourly(amount) => (own, amount.0),
        };
        let mut left = Self(pools[at].flexible().iter().flat_map(|own| &own.committed).map(whole).collect());
        if left.0.is_empty() {
            return left;
        }
        let mut node_ids = pools[at].node_ids.clone();
        node_ids.retain(|&own| state_nodes[own].phase != NodePhase::Leaving && !state_nodes[own].machine_is_gone);
        node_ids.sort_by_key(|&own| state_nodes[own].node.meta.created);
        for node_id in node_ids {
            state_nodes[node_id].is_committed = state_nodes[node_id].pool.is_some_and(|own| left.take(&pools[own]));
        }
        for group in pools[at].groups.iter().map(|&own| &pools[own]) {
            (0..group.expected).for_each(|_| _ = left.take(group));
        }
        left
    }

    pub fn unused(&self) -> impl Iterator<Item = &'a Commitment> {
        self.0.iter().filter(|(_, left)| *left > 0).map(|(commitment, _)| *commitment)
    }

    fn position(&self, group: &PoolState<'_>) -> Option<(usize, i64)> {
        let costs = self.0.iter().enumerate().filter_map(|(at, (own, _))| Some((at, cost(own, group)?)));
        // A reservation for one type is of no use to the others, so it goes before an hourly amount.
        costs.filter(|(at, cost)| *cost <= self.0[*at].1).min_by_key(|(_, cost)| *cost)
    }

    pub fn covers(&self, group: &PoolState<'_>) -> bool {
        self.position(group).is_some()
    }

    /// Counts one more machine of the group, and returns whether it is covered.
    pub fn take(&mut self, group: &PoolState<'_>) -> bool {
        self.position(group).map(|(at, cost)| self.0[at].1 -= cost).is_some()
    }
}
