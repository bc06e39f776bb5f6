//! Tells each ReplicaSet which pods to delete first when it scales in, so that whole nodes empty without evictions.
//!
//! Left alone, a ReplicaSet thins out all its nodes evenly. With these deletion costs, every ReplicaSet gives up the
//! newest nodes first. A cost follows from facts that do not change, so nearly every pod is written to only once.

use std::collections::{BTreeMap, BTreeSet};

use model::{Code, DeletionCost, Kind, Node, ObjectRef, Owner, Pod, PodShape, Reason, Symbol, well_known};

use crate::{
    plan::{
        builder::PlanBuilder,
        step::{Action, Step},
    },
    state::{cluster::ClusterState, node::StateNode},
};

/// The most writes that one plan asks for.
const MOST_WRITES: usize = 1000;
/// The cost of the pods that stay longest. All costs are positive, so a pod that has none yet goes first, and so
/// does one that a user marks with a negative cost just before a scale-in.
const HIGHEST: i32 = 2_000_000_000;

/// Higher for older nodes. The nodes of one scale-up are shuffled, so that each workload's pods are spread over the
/// whole order.
fn rank(node: &Node) -> i32 {
    const SPAN_MILLIS: i64 = 5 * 60 * 1000;
    const PLACES: i64 = 128;
    let place = (model::stable_hash([node.name.as_str()]).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57) as i64;
    (i64::from(HIGHEST) - 1 - node.meta.created.0.max(0) / SPAN_MILLIS * PLACES - place).max(1) as i32
}

/// Without a spread, pods go in the order of their nodes. One pod of a second node stays to the end, so that a scale-in
/// never leaves all replicas on one node.
fn by_node(pods: &[(&Pod, &Node)]) -> Vec<i32> {
    let mut costs = Vec::from_iter(pods.iter().map(|(_, node)| rank(node)));
    let second = pods.iter().position(|(_, node)| node.name != pods[0].1.name);
    if let Some(second) = second.filter(|second| *second > 1) {
        (costs[0], costs[second]) = (HIGHEST, HIGHEST);
    }
    costs
}

/// Numbers the pods within each domain of the spread. The highest numbers go first, so the domains shrink in turn. A pod
/// keeps its number as long as the numbers of its domain have no gap.
fn by_turn(pods: &[(&Pod, &Node)], key: &Symbol) -> Vec<i32> {
    let (mut domains, mut costs) = (BTreeMap::<_, Vec<usize>>::new(), vec![0; pods.len()]);
    pods.iter().enumerate().for_each(|(at, (_, node))| domains.entry(node.labels.value(key)).or_default().push(at));
    for mut members in domains.into_values() {
        let mut free = BTreeSet::from_iter((0..members.len() as i32).map(|turn| HIGHEST - turn));
        members.retain(|&at| {
            costs[at] = pods[at].0.deletion_cost.value();
            !free.remove(&costs[at])
        });
        members.into_iter().zip(free.into_iter().rev()).for_each(|(at, cost)| costs[at] = cost);
    }
    costs
}

enum Order<'a> {
    ByNode,
    /// The domains of this label take turns.
    InTurn(&'a Symbol),
}

impl<'a> Order<'a> {
    /// `None` if the ReplicaSet's own order is to apply.
    fn of(shape: &'a PodShape) -> Option<Self> {
        let apart = shape.preferences.pods.iter().filter(|(weight, _)| *weight < 0).map(|(_, term)| &term.topology_key);
        let keys = BTreeSet::from_iter(shape.spreads.iter().map(|spread| &spread.topology_key).chain(apart));
        match Vec::from_iter(keys)[..] {
            [] => Some(Order::ByNode),
            // A ReplicaSet already evens out its nodes, and no single order is known to keep two spreads.
            [key] if key != well_known::HOSTNAME => Some(Order::InTurn(key)),
            _ => None,
        }
    }
}

pub(crate) fn plan(cluster_state: &ClusterState<'_>, builder: &mut PlanBuilder) {
    let (snapshot, settings) = (cluster_state.snapshot, cluster_state.settings);
    let is_on = settings.consolidation && settings.sets_pod_deletion_cost && !settings.scale_down_disabled;
    if !is_on && !snapshot.pods.have_our_deletion_costs() {
        return;
    }
    let may_add = cluster_state.halt.is_none() && snapshot.overload.is_none();
    let may_go = |state_node: &StateNode<'_>| {
        cluster_state.pool_of(state_node).is_some_and(|pool| pool.unmanaged_reason.is_none())
    };
    let state_node = |pod: &Pod| Some(&cluster_state.nodes[*cluster_state.nodes.index.get(pod.node.as_ref()?)?]);
    let is_refused =
        |id: &ObjectRef| snapshot.costs_refused.get(&id.key.namespace).is_some_and(|until| builder.now < *until);
    let (mut removals, mut additions) = (Vec::new(), Vec::new());
    for id in snapshot.controllers.keys().filter(|id| id.kind == Kind::ReplicaSet && !is_refused(id)) {
        let owner = Owner { kind: Some(id.kind), name: id.key.name.clone() };
        let all = || snapshot.pods.of_owner(&id.key.namespace, &owner).filter(|pod| !snapshot.is_terminating(pod));
        let Some(first) = all().next() else { continue };
        let is_wanted = is_on && !all().any(|pod| matches!(pod.deletion_cost, DeletionCost::Foreign(_)));
        let Some(order) = is_wanted.then(|| Order::of(&first.shape)).flatten() else {
            let own = all().filter(|pod| matches!(pod.deletion_cost, DeletionCost::Own(_)));
            removals.extend(own.take(MOST_WRITES - removals.len()).map(|pod| set_cost(pod, None)));
            continue;
        };
        let is_due = may_add && additions.len() < MOST_WRITES && cluster_state.rollouts().until(first).is_none();
        if is_due && all().nth(1).is_some() && all().filter_map(state_node).any(may_go) {
            let mut pods = Vec::from_iter(all().filter_map(|pod| Some((pod, state_node(pod)?.node))));
            pods.sort_by_cached_key(|(pod, node)| (std::cmp::Reverse(rank(node)), &node.name, pod.created, &pod.key));
            let costs = match order {
                Order::ByNode => by_node(&pods),
                Order::InTurn(key) => by_turn(&pods, key),
            };
            let changes =
                pods.iter().zip(costs).filter(|((pod, _), cost)| pod.deletion_cost != DeletionCost::Own(*cost));
            additions.extend(changes.map(|((pod, _), cost)| set_cost(pod, Some(cost))));
        }
    }
    // Our costs outrank a user's, so their removal is the more urgent.
    builder.plan.background = removals.into_iter().chain(additions).collect();
}

pub(crate) fn set_cost(pod: &Pod, cost: Option<i32>) -> Action {
    let why = if cost.is_some() { "so that a scale-in empties whole nodes" } else { "remove its deletion cost" };
    let step = Step::SetDeletionCost { pod: pod.key.clone(), uid: pod.uid.clone(), cost };
    Action { step, reason: Reason::new(Code::DeletionOrder, why), events: Vec::new() }
}
