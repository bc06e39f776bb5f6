//! Decides which machines to buy: for pools below their size, for pods that have no room, and for headroom.

use std::collections::BTreeMap;

use model::{Code, Expander, ObjectRef, Phase, Pod, Reason, Resources};
use rustc_hash::FxHashMap;
use scheduling::NodeId;

use crate::{
    packing::{
        demand::{self, OTHER_SCHEDULER_WAIT, PodEquivalenceGroup},
        explain, layout, lookahead,
        optimize::{buy_cheapest, buy_greedily},
        packer::{Packer, Rules, Share},
        soft_spread, spot_shares,
    },
    plan::builder::PlanBuilder,
    provisioning::{
        batch::Batch, first_choices, repacking::repack_booting_machines, request::ScaleUpRequest, steering::Steering,
    },
    simulation::{cluster::SchedulingSimulation, headroom::PlaceholderPods, vacancies},
    state::{
        cluster::ClusterState,
        node::NodePhase,
        slots::{self, Slot},
    },
};

pub(crate) struct ScaleUpResult<'a> {
    /// By pool.
    pub orders: Vec<ScaleUpRequest<'a>>,
    /// Draining nodes that pending pods need after all.
    pub needed_again: Vec<NodeId>,
    pub steering: Steering,
    /// Pods on dead or interrupted nodes that a usable node has room for.
    pub stranded_with_room: Vec<&'a Pod>,
    /// By controller: how many of its pending pods will fit on a usable node once a drained node is deleted.
    pub awaiting_deletion: BTreeMap<ObjectRef, u32>,
}

fn has_hard_spread(pod: &Pod) -> bool {
    pod.shape.spreads.iter().any(|spread| spread.hard)
}

/// Until it is deleted, a drained node is an empty spread domain, which keeps its former pods pending. Scale-up ignores
/// these nodes, so that it buys nothing for such pods.
fn drained_domains(cluster_state: &ClusterState<'_>, pod_groups: &[PodEquivalenceGroup<'_>]) -> Vec<NodeId> {
    let spread = pod_groups.iter().map(|pod_group| pod_group.pods[0]).filter(|pod| has_hard_spread(pod));
    let workloads =
        std::cell::LazyCell::new(|| Vec::from_iter(spread.filter_map(|pod| Some(pod.controller()?.to_string()))));
    let had_them = |&node_id: &NodeId| {
        let state_node = &cluster_state.nodes[node_id];
        let had = |drain: &model::Operation| workloads.iter().any(|own| drain.spec.workloads.contains_key(own));
        state_node.notice.is_some() || (state_node.phase == NodePhase::Leaving && state_node.operation.is_some_and(had))
    };
    cluster_state.not_at_rest().map(|(node_id, _)| node_id).filter(had_them).collect()
}

/// A non-default scheduler may leave a pod pending for its own reasons, so its pod keeps a node only for a while.
fn keeps_its_node(cluster_state: &ClusterState<'_>, pod: &Pod, node_id: NodeId, builder: &mut PlanBuilder) -> bool {
    let offered = || pod.created.max(cluster_state.nodes[node_id].node.ready_changed);
    pod.shape.unmodelled.is_none() || pod.uid.is_empty() || !builder.reached(offered() + OTHER_SCHEDULER_WAIT)
}

pub(crate) fn plan<'a>(
    cluster_state: &ClusterState<'a>,
    simulation: &mut SchedulingSimulation<'a>,
    placeholders: &'a [PlaceholderPods],
    gangs: &demand::Gangs<'a>,
    builder: &mut PlanBuilder,
) -> ScaleUpResult<'a> {
    let demand = demand::gather(cluster_state, &mut simulation.cluster, gangs, builder);
    // In a full cluster few nodes have room for even the smallest pod.
    let pending = || demand.pod_groups.iter().chain(&demand.expendable).map(|pod_group| pod_group.shape());
    let requests = pending().chain(placeholders.iter().map(|own| &own.pod.shape)).map(|shape| &shape.requests);
    let least = requests.map(|own| (own.cpu, own.memory)).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
    let usable = least.map_or(Vec::new(), |(cpu, memory)| {
        simulation.usable_with(cluster_state, &Resources { cpu, memory, pods: 1, ..Resources::default() })
    });
    let running = if demand.expendable.is_empty() { Vec::new() } else { simulation.expendables().collect() };
    let drained = drained_domains(cluster_state, &demand.pod_groups);
    drained.iter().for_each(|&node_id| simulation.cluster.set_present(node_id, false));
    let mut packer = Packer::new(cluster_state, &mut simulation.cluster, demand.pod_groups, usable);

    cluster_state.rate_limit.pause.iter().for_each(|why| packer.room.pause(why));
    let slots = slots::open_slots(cluster_state);
    let slot_nodes = follow_earlier_orders(cluster_state, &mut packer, &slots);
    let needed_again = reclaim_draining_nodes(cluster_state, &mut packer);
    let (batch, mut is_repacked) = (Batch::of(cluster_state, demand.newest, builder), false);
    let followed = first_choices::fall_back(cluster_state, &mut packer);
    if !batch.is_open {
        first_choices::use_commitments(cluster_state, &mut packer);
    }
    let start = packer.mark();
    if batch.is_open {
        packer.restart_from(start);
        packer.absorb(Some(Rules { retry: false, balanced: true }));
    } else {
        buy_cheapest(cluster_state, &mut packer, start);
        is_repacked = batch.expects_more
            && repack_booting_machines(cluster_state, &mut packer, start, (&slots, &slot_nodes), builder);
        if !is_repacked && lookahead::add_larger_nodes(cluster_state, &mut packer) {
            buy_greedily(cluster_state, &mut packer, start);
        }
    }
    let waits = |pod_group: &PodEquivalenceGroup<'_>| batch.is_open && pod_group.left() > 0;
    let unserved = packer.for_pods().next().is_some() || packer.pod_groups.iter().any(waits);

    soft_spread::return_nodes_that_would_stay_empty(&mut packer);
    spot_shares::keep_within_caps(cluster_state, &mut packer);
    if !batch.is_open {
        first_choices::reach_minimums(cluster_state, &mut packer);
    }
    let keeps_layouts = cluster_state.settings.expanders.contains(&Expander::Cheapest);
    let layouts = layout::layouts(&packer, cluster_state.pools.len());
    let mut orders =
        Vec::from_iter(packer.orders().into_iter().zip(layouts).map(|((nodes, pods), layout)| ScaleUpRequest {
            nodes,
            pods,
            layout: if keeps_layouts { layout } else { Vec::new() },
            ..ScaleUpRequest::default()
        }));
    followed.into_iter().for_each(|(at, launch)| orders[at].follows = Some(launch.name.clone()));
    for (node_id, at) in packer.new_nodes().filter(|(_, at)| cluster_state.pools[*at].parent.is_some()) {
        let most = &mut orders[at].load;
        packer.load_of(node_id).iter().for_each(|(name, amount)| most.set(name, most.get(name).max(amount)));
    }
    let assignments =
        if slots.is_empty() { Vec::new() } else { layout::assignments(cluster_state, &packer, &slots, &slot_nodes) };
    simulation.vacancies = vacancies::vacancies(cluster_state, &slots, &assignments);
    let steering =
        Steering::plan(cluster_state, &slots, &assignments, (&batch, unserved), &mut simulation.vacancies, builder);
    let (mut stranded_with_room, mut awaiting_deletion) = (Vec::new(), BTreeMap::new());
    for (pod, node_id) in
        Vec::from_iter(packer.placements().filter(|(_, node_id)| *node_id < cluster_state.nodes.len()))
    {
        if !keeps_its_node(cluster_state, pod, node_id, builder) {
            let pod_info = packer.cluster.pod_info(pod);
            packer.cluster.unplace(&pod_info, node_id);
            continue;
        }
        simulation.promised[node_id] = true;
        match (cluster_state.nodes[node_id].phase == NodePhase::Usable).then(|| pod.controller()).flatten() {
            Some(_) if pod.node.is_some() => stranded_with_room.push(pod),
            Some(id) if !drained.is_empty() && has_hard_spread(pod) && pod.unschedulable => {
                *awaiting_deletion.entry(id).or_default() += 1
            }
            _ => {}
        }
    }
    // While some of a swap's new nodes are still on order or arriving, the others are not removed or used for other
    // pods.
    let swapping = || slots.iter().filter(|slot| slot.is_for_swap);
    if swapping().any(|slot| slot.is_out(cluster_state)) {
        swapping()
            .filter_map(|slot| slot.node_id)
            .for_each(|node_id| (simulation.promised[node_id], simulation.closed[node_id]) = (true, true));
    }
    explain::unplaced(cluster_state, &mut packer, batch.is_open, builder);
    builder.plan.placed_pods =
        packer.pod_groups.iter().filter(|pod_group| !pod_group.is_stranded()).map(|pod_group| pod_group.placed).sum();
    packer.try_expendable(demand.expendable, &running, builder);
    if !placeholders.is_empty() && cluster_state.rate_limit.pause.is_none() && !batch.is_open {
        buy_headroom(cluster_state, &mut packer, placeholders, builder);
        for (order, &nodes) in orders.iter_mut().zip(&packer.room.added) {
            (order.for_headroom, order.nodes) = (nodes.saturating_sub(order.nodes), nodes);
        }
    }
    if is_repacked {
        orders.iter_mut().for_each(|order| order.nodes = 0);
    }
    (simulation.upcoming, simulation.added) = (packer.upcoming().collect(), packer.room.added.clone());
    drained.iter().for_each(|&node_id| simulation.cluster.set_present(node_id, true));
    ScaleUpResult { orders, needed_again, steering, stranded_with_room, awaiting_deletion }
}

/// Places pods on existing nodes, and in the slots that are waiting for them. Returns the node of each slot.
pub(super) fn follow_earlier_orders<'a>(
    cluster_state: &ClusterState<'a>,
    packer: &mut Packer<'_, 'a>,
    slots: &[Slot<'_>],
) -> Vec<NodeId> {
    let shares = layout::shares(cluster_state, slots, &mut packer.pod_groups);
    let state_nodes = slots::slot_node_ids(slots);
    let reserved = Vec::from_iter(packer.usable.extract_if(.., |node_id| state_nodes.contains(node_id)));
    // The scheduler binds any pod that fits on a usable node, whatever the layout says.
    packer.absorb(None);
    packer.usable.extend(reserved);
    packer.add_upcoming_nodes();

    let mut awaited = vec![Vec::new(); cluster_state.pools.len()];
    packer
        .upcoming()
        .filter(|(node_id, _)| *node_id >= cluster_state.nodes.len())
        .for_each(|(node_id, pool)| awaited[pool].push(node_id));
    let mut awaited = Vec::from_iter(awaited.into_iter().map(Vec::into_iter));
    // Slots without a node never outnumber the expected machines.
    let node_ids = Vec::from_iter(slots.iter().map_while(|slot| slot.node_id.or_else(|| awaited[slot.pool].next())));
    packer.pod_groups.iter_mut().for_each(|pod_group| pod_group.withheld = 0);
    packer.follow(&Vec::from_iter(
        shares.iter().filter_map(|share| Some(Share { node_id: *node_ids.get(share.node_id)?, ..*share })),
    ));
    node_ids
}

/// The placeholder pods are taken off again afterwards, so that they block no repair or roll.
fn buy_headroom<'a>(
    cluster_state: &ClusterState<'a>,
    packer: &mut Packer<'_, 'a>,
    placeholders: &'a [PlaceholderPods],
    builder: &mut PlanBuilder,
) {
    let pod_groups = placeholders
        .iter()
        .map(|placeholders| PodEquivalenceGroup::new(&placeholders.pod, placeholders.count, packer.cluster))
        .collect();
    packer.go_on_with(pod_groups);
    let group_of = FxHashMap::from_iter(
        packer.pod_groups.iter().enumerate().map(|(at, pod_group)| (std::ptr::from_ref(pod_group.pods[0]), at)),
    );
    let (in_order, node_ids) = PlaceholderPods::in_order(placeholders, packer.usable.clone(), packer.cluster);
    for at in in_order.into_iter().map(|placeholders| group_of[&std::ptr::from_ref(&placeholders.pod)]) {
        for &node_id in &node_ids {
            while packer.pod_groups[at].left() > 0
                && packer.cluster.pre_filter(&packer.pod_groups[at].pod_info).fits(node_id)
            {
                packer.place(at, node_id);
            }
        }
    }
    buy_greedily(cluster_state, packer, packer.mark());
    spot_shares::keep_within_caps(cluster_state, packer);
    // Do not report a zone-loss placeholder that no pool of its zone could ever fit.
    let is_short = |pod_group: &PodEquivalenceGroup<'_>| {
        pod_group.left() > 0
            && (pod_group.hostable.contains(&true) || !PlaceholderPods::is_for_a_zone(pod_group.pods[0]))
    };
    if let Some(at) = packer.pod_groups.iter().position(is_short) {
        let why = explain::by_pool(cluster_state, packer, at);

        builder.plan.headroom_short =
            Some(Reason::new(why.code, format!("some of the headroom cannot be provided; {}", why.message)));
    }
    packer.undo_to(0);
}

/// Keeping a node that is being drained to save money is better than buying another.
fn reclaim_draining_nodes(cluster_state: &ClusterState<'_>, packer: &mut Packer<'_, '_>) -> Vec<NodeId> {
    let for_cost = |node_id: &NodeId| {
        cluster_state.nodes[*node_id].operation.is_some_and(|removal| {
            removal.status.phase == Phase::Draining
                && matches!(removal.spec.cause, Code::Empty | Code::Underutilized | Code::Consolidated)
        })
    };
    let draining: Vec<NodeId> = cluster_state.not_at_rest().map(|(node_id, _)| node_id).filter(for_cost).collect();
    if draining.is_empty() {
        return draining;
    }
    let start = packer.mark();
    packer.absorb(Some(Rules { retry: true, balanced: false }));
    let needed: Vec<NodeId> = draining.into_iter().filter(|&node_id| packer.fill_existing(node_id)).collect();
    packer.usable.extend(&needed);
    packer.restart_from(start);
    packer.absorb(None);
    needed
}
