//! The scheduling cycle: the search for nodes that fit, and the choice among them.

use std::collections::{BTreeMap, BTreeSet};

use model::{Interned, Kind, NodeFilter, Pod, Resources, Shape, Symbol, well_known};
use rustc_hash::{FxHashMap, FxHashSet};
use scheduling::{NodeId, PodInfo};

use crate::{
    components::scheduler::preemption::preempt_for,
    store::{
        bindings::{Refusal, Turn},
        pods::PodId,
        state::Store,
    },
};

pub(crate) struct Scheduler {
    /// The index of the node at which the next search begins.
    cursor: usize,
    /// Whether a pod has been found unschedulable since this was last reset.
    pub has_refused: bool,
    /// Selects the pods that a custom scheduler leaves pending, even if they would fit.
    pub leaves_pending: fn(&model::Pod) -> bool,
    /// By shape: the same, tolerating every reservation.
    admitted_to_reserved: FxHashMap<Shape, Shape>,
    /// A number for each filter and requests for which there has been no room.
    sizes: FxHashMap<(Interned<NodeFilter>, Resources), usize>,
}

/// What one pass over the pending pods has found out. Nodes do not change during a pass, and only lose room.
#[derive(Default)]
struct Pass {
    /// The shapes that fit on no node that is open to all pods.
    refused: FxHashSet<Shape>,
    /// The same for any pod of these sizes.
    without_room: FxHashSet<usize>,
    /// By slot: the nodes that are reserved for it.
    reserved: Option<FxHashMap<Symbol, Vec<NodeId>>>,
}

impl Pass {
    fn reserved_for(&mut self, store: &Store, pod: &Pod) -> BTreeSet<NodeId> {
        if pod.reservations.is_empty() {
            return BTreeSet::new();
        }
        let reserved = self.reserved.get_or_insert_with(|| {
            let mut reserved = FxHashMap::<_, Vec<_>>::default();
            for &node_id in &store.node_ids {
                let taints = store.placements.node_info(node_id).taints.iter();
                for taint in taints.filter(|taint| taint.key == well_known::RESERVED_TAINT) {
                    reserved.entry(taint.value.clone()).or_default().push(node_id);
                }
            }
            reserved
        });
        pod.reservations.iter().filter_map(|slot| reserved.get(slot)).flatten().copied().collect()
    }
}

impl Scheduler {
    pub fn new() -> Self {
        Self {
            cursor: 0,
            has_refused: false,
            leaves_pending: |_| false,
            admitted_to_reserved: FxHashMap::default(),
            sizes: FxHashMap::default(),
        }
    }

    /// The shape's size, if this pass has found no room for it.
    fn size_without_room(&self, pass: &Pass, shape: &Shape) -> Option<usize> {
        let known = || self.sizes.get(&(shape.filter.clone(), shape.requests.clone())).copied();
        (!pass.without_room.is_empty()).then(known)?.filter(|size| pass.without_room.contains(size))
    }

    /// The nodes that fit the pod. In a large cluster the search stops once it has found a percentage of the nodes, and
    /// the next search resumes there.
    fn feasible(&mut self, store: &mut Store, pod_info: &PodInfo) -> Vec<NodeId> {
        let all = store.node_ids.len();
        let enough = (all * 50_usize.saturating_sub(all / 125).max(5) / 100).max(100);
        let (filter_state, mut found) = (store.placements.pre_filter(pod_info), Vec::with_capacity(enough));
        let (before, after) = store.node_ids.split_at(self.cursor.min(all));
        for (seen, &node_id) in
            after.iter().chain(before).enumerate().filter(|(_, node_id)| filter_state.fits(**node_id))
        {
            found.push(node_id);
            if found.len() == enough {
                self.cursor = (before.len() + seen + 1) % all;
                break;
            }
        }
        found
    }

    /// One pass over the pods that may fit now.
    pub fn schedule(&mut self, store: &mut Store) {
        let waiting = &mut store.scheduling_queue;
        let mut untried = std::mem::take(&mut waiting.untried);
        untried.sort();
        let tries_all = std::mem::take(&mut waiting.has_news);
        let turns = if tries_all {
            Vec::from_iter(waiting.queue.iter().map(|(turn, (id, refusal))| (*turn, *id, *refusal)))
        } else {
            Vec::from_iter(untried.into_iter().map(|(turn, id)| (turn, id, None)))
        };
        // A nominated pod's capacity is reserved against every pod of equal or lower priority.
        let (mut nominated, mut pass) = (BTreeMap::<PodId, (PodInfo, NodeId)>::new(), Pass::default());
        let (mut has_bound, mut has_follower) = (false, false);
        for (turn, id, refusal) in turns {
            let cannot_preempt = turn.0.0 <= store.scheduling_queue.lowest_priority;
            if let Some(refusal) = refusal.filter(|own| cannot_preempt && pass.without_room.contains(&own.size)) {
                has_follower |= refusal.follows_others;
                continue;
            }
            let Some(pod) = store.pods.get(id).filter(|pod| pod.place.is_none() && !pod.pod.gated) else { continue };
            let is_typical = pod.pinned.is_none() && pod.pod.claims.is_empty() && pod.pod.nominated_node.is_none();
            let shape = &pod.pod.shape;
            let follows = !(shape.affinity.is_empty() && shape.spreads.is_empty());
            let is_hopeless = || cannot_preempt && self.size_without_room(&pass, shape).is_some();
            let is_refused = is_typical && (is_hopeless() || pass.refused.contains(shape));
            if !((is_refused && pod.pod.reservations.is_empty()) || (self.leaves_pending)(&pod.pod)) {
                reserve_for_nominees(store, turn, id, &mut nominated);
                if let Some(node_id) = self.choose_node(store, id, is_refused, &mut pass) {
                    store.bind(id, node_id);
                    has_bound = true;
                    continue;
                }
                if !is_refused && !preempt_for(store, id) && is_typical {
                    pass.refused.insert(store.pods[id].pod.shape.clone());
                }
            }
            has_follower |= follows;
            if !std::mem::replace(&mut store.pods[id].pod.unschedulable, true) {
                self.has_refused = true;
                store.pod_changed(id);
            }
            let pod = &store.pods[id];
            if is_typical && pod.pod.reservations.is_empty() && pod.pod.nominated_node.is_none() {
                let size = self.size_without_room(&pass, &pod.pod.shape);
                store.scheduling_queue.set_refusal(pod, size.map(|size| Refusal { size, follows_others: follows }));
            }
        }
        nominated.values().for_each(|(pod_info, node_id)| store.placements.unplace(pod_info, *node_id));
        // Binding one pod can make another pod schedulable.
        store.scheduling_queue.has_news |= has_bound && (has_follower || !tries_all);
    }
}

fn reserve_for_nominees(
    store: &mut Store,
    (priority, _): Turn,
    own: PodId,
    nominated: &mut BTreeMap<PodId, (PodInfo, NodeId)>,
) {
    let (cluster, nominees) = (&mut store.placements, &store.scheduling_queue.nominees);
    nominated.remove(&own).into_iter().for_each(|(pod_info, node_id)| cluster.unplace(&pod_info, node_id));
    for &(id, node_id) in
        nominees.range(..=(priority, u64::MAX)).map(|(_, nominee)| nominee).filter(|(id, _)| *id != own)
    {
        nominated.entry(id).or_insert_with(|| {
            let pod_info = cluster.pod_info(&store.pods[id].pod);
            cluster.place(&pod_info, node_id);
            (pod_info, node_id)
        });
    }
}

impl Scheduler {
    /// With `is_refused`, only the nodes that are reserved for the pod are tried.
    fn choose_node(&mut self, store: &mut Store, id: PodId, is_refused: bool, pass: &mut Pass) -> Option<NodeId> {
        let pod = &store.pods[id];
        let mut own = pass.reserved_for(store, &pod.pod);
        if is_refused && own.is_empty() {
            return None;
        }
        let pod_info = store.placements.pod_info(&pod.pod);
        let nominated = pod.pod.nominated_node.as_ref().and_then(|name| store.nodes_by_name.get(name)).copied();
        let first = pod.pinned.or(nominated).filter(|&node_id| store.placements.pre_filter(&pod_info).fits(node_id));
        if first.is_some() || pod.pinned.is_some() {
            return first;
        }
        let shape = pod.pod.shape.clone();
        let is_searched = !is_refused && self.size_without_room(pass, &shape).is_none();
        let mut node_ids = if is_searched { self.feasible(store, &pod_info) } else { Vec::new() };
        // A nominee's room comes and goes during a pass, and devices can stand in for an extended resource.
        if is_searched
            && node_ids.is_empty()
            && store.scheduling_queue.nominees.is_empty()
            && shape.requests.extended.is_empty()
        {
            let cluster = &store.placements;
            let has_room = |&node_id: &NodeId| {
                cluster.free(node_id).covers(&shape.requests) && cluster.node_info(node_id).admits(&shape.filter)
            };
            if !store.node_ids.iter().any(has_room) {
                let next = self.sizes.len();
                pass.without_room
                    .insert(*self.sizes.entry((shape.filter.clone(), shape.requests.clone())).or_insert(next));
            }
        }
        let pod = &store.pods[id];
        own.retain(|node_id| !node_ids.contains(node_id));
        if !own.is_empty() {
            let admitted =
                self.admitted_to_reserved.entry(shape).or_insert_with(|| pod.pod.admitted_to_reserved().shape);
            let expected = store.placements.pod_info(&Pod { shape: admitted.clone(), ..pod.pod.clone() });
            node_ids.extend(own.into_iter().filter(|&node_id| store.placements.pre_filter(&expected).fits(node_id)));
        }
        node_ids.first()?;
        let replicated = [Kind::ReplicaSet, Kind::ReplicationController, Kind::StatefulSet].map(Some);
        let is_replica = pod.pod.owner.as_ref().is_some_and(|owner| replicated.contains(&owner.kind));
        let scores = store.placements.scores(&pod_info, is_replica, &node_ids);
        let best = scores.iter().max()?;
        let mut tied = node_ids.iter().zip(&scores).filter(|(_, score)| *score == best);
        tied.nth(store.rng.u32(..tied.clone().count() as u32) as usize).map(|(node_id, _)| *node_id)
    }
}
