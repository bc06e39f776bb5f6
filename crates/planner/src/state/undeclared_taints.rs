//! Learns the taints that a pool's new nodes keep although nothing declares them. Otherwise the pool would keep buying
//! nodes that the pending pods cannot use.

use std::time::Duration;

use model::{Code, Reason, Taint, UndeclaredTaints};

use crate::{
    plan::builder::PlanBuilder,
    state::{node::StateNode, pool::PoolState},
};

/// How long the taints are remembered if no node has them. The pool is then retried, in case the provider dropped them.
const REMEMBERED: Duration = Duration::from_hours(24);

/// A taint that was added to a node later says nothing about the next node.
fn kept_since_arrival<'a>(state_node: &StateNode<'a>) -> impl Iterator<Item = &'a Taint> + use<'a> {
    let node = state_node.node;
    let recorded = node.state.as_ref().map_or(&[][..], |state| &state.undeclared_taints);
    let arriving_with = state_node.undeclared_taints.clone();
    node.taints.iter().filter(move |taint| recorded.contains(&taint.id()) || arriving_with.contains(taint))
}

/// Learns a taint only if the two newest nodes have it, so that a taint set on single nodes cannot stop a pool.
pub(crate) fn learn(
    pool: &PoolState<'_>,
    state_nodes: &[&StateNode<'_>],
    builder: &mut PlanBuilder,
) -> Option<UndeclaredTaints> {
    let (stored, generation) = (pool.pool.status.undeclared_taints.as_ref(), pool.pool.meta.generation);
    let arrived = state_nodes.iter().filter(|state_node| state_node.has_arrived);
    let newest = arrived.clone().max_by_key(|state_node| state_node.node.meta.created);
    // A pool that has one node at a time never has two witnesses, so an earlier useless launch counts as one.
    let mut failed = pool.launches.iter().rev().take_while(|launch| launch.status.phase != model::Phase::Succeeded);
    let was_useless = failed.any(|launch| {
        (launch.status.code, launch.spec.pool_generation) == (Code::HelpedNoPod, generation)
            && newest.is_some_and(|newest| launch.status.since < newest.node.meta.created)
    });
    let is_confirmed = |taint: &&Taint| {
        let has_it = |state_node: &&&StateNode<'_>| kept_since_arrival(state_node).any(|own| own.is(taint));
        let created = |state_node: &&StateNode<'_>| state_node.node.meta.created;
        let last_without = arrived.clone().filter(|state_node| !has_it(state_node)).map(created).max();
        let witnesses = state_nodes.iter().filter(has_it).filter(|own| Some(created(own)) >= last_without);
        !pool.spec.taints.iter().any(|declared| declared.is(taint))
            && (stored.is_some_and(|stored| stored.taints.iter().any(|known| known.is(taint)))
                || witnesses.count() + usize::from(was_useless) > 1)
    };
    let seen = newest.into_iter().flat_map(|state_node| kept_since_arrival(state_node)).filter(is_confirmed);
    let taints = Vec::from_iter(seen.map(|taint| Taint { time_added: None, ..taint.clone() }));
    let created = newest.map(|state_node| state_node.node.meta.created);
    match created.filter(|_| !taints.is_empty()) {
        Some(created) => {
            Some(UndeclaredTaints { taints, since: stored.map_or(created, |old| old.since.max(created)), generation })
        }
        None => stored
            .filter(|old| created < Some(old.since) && old.generation == generation)
            .filter(|old| !builder.reached(old.since + REMEMBERED))
            .cloned(),
    }
}

pub(crate) fn warning(taint: &Taint) -> Reason {
    let message =
        format!("new nodes have the taint {taint}; add it to startupTaints if it is temporary, or else to taints");
    Reason::new(Code::UndeclaredTaint, message)
}
