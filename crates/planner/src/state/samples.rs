//! Samples: a few nodes that stand for all, so that a pool's sums and its next node are worked out from those alone.
//!
//! A node that is not at rest is a sample of its own. Of each kind of node at rest, the samples are those that a plan
//! would pick out from all of them: the first and the last by name, the oldest, and the newest.

use rustc_hash::FxHashMap;
use scheduling::NodeId;

use crate::state::{cache::Rest, learned::CAPACITY_SAMPLES, siblings::PER_GROUP};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sample {
    pub node_id: NodeId,
    /// How many nodes it stands for, itself included.
    pub nodes: u32,
}

/// `rests` has an entry for each node. The samples are in the order of the nodes.
pub(crate) fn choose<'r>(rests: impl Iterator<Item = Option<&'r Rest>>) -> Vec<Sample> {
    let (mut samples, mut by_kind) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
    for (node_id, rest) in rests.enumerate() {
        match rest {
            Some(rest) => by_kind.entry(&rest.kind).or_default().push((rest.created, node_id)),
            None => samples.push(Sample { node_id, nodes: 1 }),
        }
    }
    for nodes in by_kind.into_values() {
        let mut oldest = Vec::with_capacity(PER_GROUP + 1);
        for node in &nodes {
            if oldest.get(PER_GROUP - 1).is_none_or(|last| node < *last) {
                oldest.insert(oldest.partition_point(|other| *other < node), node);
                oldest.truncate(PER_GROUP);
            }
        }
        let by_name = nodes.first().into_iter().chain(nodes.iter().rev().take(CAPACITY_SAMPLES));
        let mut chosen = Vec::from_iter(by_name.chain(oldest).chain(nodes.iter().max()).map(|(_, node_id)| *node_id));
        chosen.sort_unstable();
        chosen.dedup();
        let mut others = (nodes.len() - chosen.len()) as u32;
        samples.extend(chosen.into_iter().map(|node_id| Sample { node_id, nodes: 1 + std::mem::take(&mut others) }));
    }
    samples.sort_unstable();
    samples
}
