//! Places pods on the nodes that exist, or that are already counted on.

use model::{Code, Pod, Reason};
use rustc_hash::FxHashSet;
use scheduling::NodeId;

use crate::{
    packing::{
        demand::PodEquivalenceGroup,
        packer::{Packer, Rules, Share},
    },
    plan::builder::PlanBuilder,
};

impl<'a> Packer<'_, 'a> {
    /// The spot offering on which the group's next pod would leave all its workload's replicas.
    fn forbidden(&self, pod_group: usize) -> Option<usize> {
        let placed = self.log.iter().rev().map(|&(own, node_id)| (own, move || self.spot_offering(node_id)));
        self.diversity.forbidden(pod_group, &self.pod_groups, placed)
    }

    pub(super) fn would_concentrate(&self, pod_group: usize, node_id: NodeId) -> bool {
        self.forbidden(pod_group).is_some_and(|offering| self.spot_offering(node_id) == Some(offering))
    }

    /// A sample node for each pool that has room for the pod group, or that could add a node for it.
    pub(super) fn zone_samples(&mut self, at: usize, rules: Option<Rules>) -> Vec<NodeId> {
        let pod_group = &self.pod_groups[at];
        let Some(rules) = rules.filter(|rules| rules.balanced && pod_group.spreads_over_zones()) else {
            return Vec::new();
        };
        let mut offered = vec![false; self.samples.len()];
        for (pool, &place) in self.places.iter().enumerate() {
            offered[place] = offered[place] || (self.may_use(pod_group, pool, rules) && self.can_buy(pool));
        }
        let filter_state = self.cluster.pre_filter(&pod_group.pod_info);
        let all = self.cluster_state.groups().all(|(pool, _)| offered[self.places[pool]]);
        for upcoming in self.upcoming.iter().take_while(|_| !all) {
            let place = self.places[upcoming.pool];
            offered[place] = offered[place] || filter_state.has_room(upcoming.node_id);
        }
        self.samples.iter().zip(offered).filter(|(_, offered)| *offered).map(|(sample, _)| *sample).collect()
    }

    /// Places the pods as a packing says, except pods that the scheduling rules would not allow there in any order.
    pub fn follow(&mut self, shares: &[Share]) {
        let start = self.mark();
        for &Share { pod_group, node_id, pods } in shares {
            for _ in 0..pods.min(self.pod_groups[pod_group].left()) {
                let filter_state = self.cluster.pre_filter(&self.pod_groups[pod_group].pod_info);
                if filter_state.has_room(node_id)
                    && !filter_state.clashes(node_id)
                    && !self.would_concentrate(pod_group, node_id)
                {
                    self.place(pod_group, node_id);
                }
            }
        }
        let end = self.mark();
        let mut doubtful = Vec::from_iter((start..end).filter(|&at| self.pod_groups[self.log[at].0].follows_others()));
        if doubtful.is_empty() {
            return;
        }
        // Check spread and affinity by placing all other pods first, then testing whether each pod still fits.
        self.absorb(Some(Rules { retry: true, balanced: true }));
        doubtful.retain(|&at| {
            let (pod_info, node_id) = (&self.pod_groups[self.log[at].0].pod_info, self.log[at].1);
            self.cluster.unplace(pod_info, node_id);
            let fits = self.cluster.pre_filter(pod_info).fits(node_id);
            if fits {
                self.cluster.place(pod_info, node_id);
            }
            !fits
        });
        self.restart_from(end);
        for at in doubtful.into_iter().rev() {
            self.pod_groups[self.log.swap_remove(at).0].placed -= 1;
        }
    }

    /// Places the pods that fit on the usable nodes. With `rules`, also uses the upcoming nodes.
    pub fn absorb(&mut self, rules: Option<Rules>) {
        if self.is_done() {
            return;
        }
        let node_ids = self.node_ids(rules.is_some());
        // By size class: how many of the nodes are known to lack room. Room only shrinks meanwhile.
        let mut full = vec![0; self.pod_groups.len()];
        self.repeat_while_useful(|packer, at| {
            let pod_group = &mut packer.pod_groups[at];
            if let Some(class) = pod_group.size_class.filter(|_| pod_group.left() > 0) {
                if full[class] < node_ids.len() {
                    let filter_state = packer.cluster.pre_filter(&pod_group.pod_info);
                    full[class] +=
                        node_ids[full[class]..].iter().take_while(|&&own| !filter_state.has_room(own)).count();
                }
                pod_group.cursor = pod_group.cursor.max(full[class]);
            }
            while packer.pod_groups[at].left() > 0 && packer.pod_groups[at].cursor < node_ids.len() {
                let forbidden = rules.filter(|rules| rules.balanced).and_then(|_| packer.forbidden(at));
                let closed = FxHashSet::from_iter(
                    forbidden.iter().flat_map(|_| &node_ids).filter(|&&own| packer.spot_offering(own) == forbidden),
                );
                let zone_samples = packer.zone_samples(at, rules);
                let pod_group = &mut packer.pod_groups[at];
                let filter_state = packer.cluster.pre_filter(&pod_group.pod_info).balanced_against(&zone_samples);
                pod_group.cursor +=
                    node_ids[pod_group.cursor..].iter().take_while(|&&node_id| !filter_state.has_room(node_id)).count();
                let Some(&node_id) = node_ids[pod_group.cursor..]
                    .iter()
                    .find(|&node_id| filter_state.fits(*node_id) && !closed.contains(node_id))
                else {
                    break;
                };
                packer.place(at, node_id);
            }
        });
    }

    /// Repeats while pods get placed, because one placement can allow another through affinity or a shared spread.
    pub(super) fn repeat_while_useful(&mut self, mut place_group: impl FnMut(&mut Self, usize)) {
        let follows = |pod_group: &PodEquivalenceGroup<'_>| pod_group.left() > 0 && pod_group.follows_others();
        let mut first_pass = true;
        loop {
            let before = self.log.len();
            for at in 0..self.pod_groups.len() {
                if first_pass || follows(&self.pod_groups[at]) {
                    place_group(self, at);
                }
            }
            if self.log.len() == before || !self.pod_groups.iter().any(follows) {
                return;
            }
            first_pass = false;
        }
    }

    /// Returns whether the node took any pod.
    pub fn fill_existing(&mut self, node_id: NodeId) -> bool {
        let before = self.log.len();
        for at in 0..self.pod_groups.len() {
            while self.pod_groups[at].left() > 0 && self.cluster.pre_filter(&self.pod_groups[at].pod_info).fits(node_id)
            {
                self.place(at, node_id);
            }
        }
        self.log.len() > before
    }

    /// Reports the expendable pending pods that do not fit beside the other pods and the `running` expendable pods.
    /// Their placements are undone afterwards.
    pub fn try_expendable(
        &mut self,
        expendable: Vec<PodEquivalenceGroup<'a>>,
        running: &[(&Pod, NodeId)],
        builder: &mut PlanBuilder,
    ) {
        let running = Vec::from_iter(running.iter().map(|(pod, node_id)| (self.cluster.pod_info(pod), *node_id)));
        running.iter().for_each(|(pod_info, node_id)| self.cluster.place(pod_info, *node_id));
        (self.pod_groups, self.log) = (expendable, Vec::new());
        self.absorb(Some(Rules { retry: true, balanced: false }));
        builder.plan.placed_pods += self.log.len();
        let left: Vec<_> = self
            .pod_groups
            .iter()
            .flat_map(|pod_group| &pod_group.pods[pod_group.placed..])
            .map(|pod| pod.key.clone())
            .collect();
        if !left.is_empty() {
            let message = "its priority is below expendablePodsPriorityCutoff, so no node is added for it";
            builder.plan.unplaceable.push((left, Reason::new(Code::Expendable, message)));
        }
        self.undo_to(0);
        running.iter().for_each(|(pod_info, node_id)| self.cluster.unplace(pod_info, *node_id));
    }
}
