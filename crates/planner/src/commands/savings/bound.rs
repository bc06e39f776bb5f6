//! A lower bound on the cluster's cost: the cheapest nodes if pods and nodes could be split, and pods ignored each
//! other.

use std::collections::BTreeMap;

use microlp::{ComparisonOp, OptimizationDirection, Problem};
use model::{Key, Money, NodeFilter, PodPhase, PodRole, Resources};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::NodeInfo;

use crate::{
    plan::output::Plan,
    state::{cluster::ClusterState, devices},
};

/// Pods are grouped by the nodes they can use. Pods beyond this many groups count as fitting anywhere, which keeps the
/// linear programme small.
const MOST_GROUPS: usize = 16;

/// Stands for the devices of DRA. No real resource has such a name.
const DEVICES: &str = "(devices)";

fn with_devices(mut resources: Resources, count: i64) -> Resources {
    if count > 0 {
        resources.set(DEVICES, count);
    }
    resources
}

struct NodeSupply {
    /// Offerings with the same room and price are one supply, with a node for each.
    node_infos: Vec<NodeInfo>,
    room: Resources,
    price: Money,
    most: f64,
}

/// The nodes that the pools can add, and the existing nodes that match no pool's template. `None` if a pool has no
/// price.
fn supplies(cluster_state: &ClusterState<'_>) -> Option<Vec<NodeSupply>> {
    let mut supplies = Vec::<NodeSupply>::new();
    for (_, group) in cluster_state.groups().filter(|(_, group)| group.template.is_known()) {
        let (room, price, node_info) = (group.template.room(), group.template.price?, group.template.base().clone());
        let room = with_devices(room, devices::count(&node_info.devices));
        match supplies.iter_mut().find(|own| (&own.room, own.price) == (&room, price)) {
            Some(own) => own.node_infos.push(node_info),
            None => supplies.push(NodeSupply { node_infos: vec![node_info], room, price, most: f64::INFINITY }),
        }
    }
    let mut others = BTreeMap::<_, NodeSupply>::new();
    for state_node in cluster_state.nodes.iter() {
        let mut room = state_node.node.allocatable.clone();
        if state_node.pool.is_none()
            || cluster_state.pool_of(state_node).is_some_and(|pool| !state_node.is_of_type(pool))
        {
            room.add(&state_node.pods.daemon_requests, -1);
            let (node_info, price) =
                (NodeInfo::of(state_node.node, cluster_state.snapshot), state_node.price.unwrap_or_default());
            let room = with_devices(room, devices::count(&node_info.devices));
            let key = (price, room.get(DEVICES), room.cpu, room.memory, state_node.node.is_control_plane());
            others.entry(key).or_insert(NodeSupply { node_infos: vec![node_info], room, price, most: 0.0 }).most += 1.0;
        }
    }
    Some(supplies.into_iter().chain(others.into_values()).collect())
}

pub(crate) fn lower_bound(cluster_state: &ClusterState<'_>, plan: &Plan) -> Option<Money> {
    let supplies = supplies(cluster_state)?;
    let homeless: FxHashSet<&Key> = plan.unplaceable.iter().flat_map(|(pods, _)| pods).collect();
    let (mut positions, mut sizes) = (FxHashMap::default(), Vec::<(&NodeFilter, Resources, i64)>::new());
    let known = &cluster_state.snapshot.devices;
    // A device that several nodes reach needs no room on any.
    let are_local = known.slices().values().all(|slice| slice.node.is_some());
    for pod in cluster_state.snapshot.pods.values() {
        let stays = pod.phase != PodPhase::Finished && pod.stops_by.is_none() && !homeless.contains(&pod.key);
        if stays && pod.role == PodRole::Ordinary && !cluster_state.is_expendable(pod) {
            let shape = &pod.shape;
            let claimed = if are_local && !shape.device_claims.is_empty() { known.least_for(shape) } else { 0 };
            let at = *positions.entry((&shape.filter, &shape.requests, claimed)).or_insert(sizes.len());
            sizes.extend(
                (at == sizes.len()).then(|| (&*shape.filter, with_devices(shape.requests.clone(), claimed), 0)),
            );
            sizes[at].2 += 1;
        }
    }
    let mut groups = BTreeMap::<Vec<bool>, Resources>::new();
    for (filter, requests, count) in sizes {
        let mut allowed = Vec::from_iter(
            supplies
                .iter()
                .map(|supply| supply.room.covers(&requests) && supply.node_infos.iter().any(|own| own.admits(filter))),
        );
        // A pod that is tied to its current node matches no supply, but still needs capacity.
        if !allowed.contains(&true) || (groups.len() >= MOST_GROUPS && !groups.contains_key(&allowed)) {
            allowed.fill(true);
        }
        groups.entry(allowed).or_default().add(&requests, count);
    }

    let mut problem = Problem::new(OptimizationDirection::Minimize);
    let nodes =
        Vec::from_iter(supplies.iter().map(|supply| problem.add_var(supply.price.as_f64(), (0.0, supply.most))));
    // By supply and resource: the fractions of nodes that the groups take.
    let mut taken = BTreeMap::<_, Vec<_>>::new();
    for (allowed, (resource, amount)) in
        groups.iter().flat_map(|(allowed, load)| load.iter().map(move |own| (allowed, own)))
    {
        let mut terms = Vec::new();
        for (at, supply) in
            supplies.iter().enumerate().filter(|(at, supply)| allowed[*at] && supply.room.get(resource) > 0)
        {
            let share = problem.add_var(0.0, (0.0, f64::INFINITY));
            terms.push((share, supply.room.get(resource) as f64 / amount as f64));
            taken.entry((at, resource)).or_default().push((share, 1.0));
        }
        if !terms.is_empty() {
            problem.add_constraint(terms, ComparisonOp::Ge, 1.0);
        }
    }
    for ((at, _), mut terms) in taken {
        terms.insert(0, (nodes[at], -1.0));
        problem.add_constraint(terms, ComparisonOp::Le, 0.0);
    }
    Some(Money((problem.solve().ok()?.into_solution().ok()?.objective() * 1e6) as i64))
}
