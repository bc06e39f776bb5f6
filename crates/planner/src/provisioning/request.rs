//! A request for more nodes of one pool, and how much of it the rate limit allows now.

use model::{NodeAssignment, Pod, Symbol};

use crate::state::{pool::PoolState, rate_limit::ScaleUpRateLimit};

#[derive(Clone, Default)]
pub(crate) struct ScaleUpRequest<'a> {
    pub nodes: u32,
    /// The pods that the new nodes are for.
    pub pods: Vec<&'a Pod>,
    pub layout: Vec<NodeAssignment>,
    /// The nodes that the new nodes replace.
    pub swaps: Vec<Symbol>,
    /// How many of the nodes are for headroom.
    pub for_headroom: u32,
    /// The most that any of the new nodes must hold.
    pub load: model::Resources,
    /// The launch that ran out of stock, and whose machines these are.
    pub follows: Option<Symbol>,
}

impl<'a> ScaleUpRequest<'a> {
    /// The same request, cut down to its first `nodes` machines.
    pub(crate) fn first(&self, nodes: u32) -> ScaleUpRequest<'a> {
        let mut left = nodes;
        let layout = self.layout.iter().map_while(|assignment| {
            let nodes = assignment.nodes.min(left);
            left -= nodes;
            (nodes > 0).then(|| NodeAssignment { nodes, pods: assignment.pods.clone() })
        });
        let for_headroom = self.for_headroom.saturating_sub(self.nodes.saturating_sub(nodes));
        ScaleUpRequest { nodes, for_headroom, layout: layout.collect(), ..self.clone() }
    }
}

impl ScaleUpRateLimit {
    /// How many of each pool's wanted machines may be ordered now. The pools take turns, smallest first, so that zones
    /// stay balanced and a small order does not wait for a large order.
    pub fn share(&self, wanted: &[u32], pools: &[PoolState<'_>]) -> Vec<u32> {
        if wanted.iter().copied().map(u64::from).sum::<u64>() <= self.left.into() {
            return wanted.into();
        }
        let mut turns = Vec::from_iter((0..wanted.len()).filter(|&at| wanted[at] > 0));
        turns.sort_by_key(|&at| pools[at].target);
        let (mut given, mut left) = (vec![0; wanted.len()], self.left);
        while left > 0 && !turns.is_empty() {
            let each = (left / turns.len() as u32).max(1);
            for &at in &turns {
                let more = each.min(wanted[at] - given[at]).min(left);
                (given[at], left) = (given[at] + more, left - more);
            }
            turns.retain(|&at| given[at] < wanted[at]);
        }
        given
    }
}
