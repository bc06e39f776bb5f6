//! Adds new nodes and fills them, and drops or exchanges them again.

use rustc_hash::FxHashSet;
use scheduling::NodeId;

use crate::packing::packer::{Choice, Load, Origin, Packer, Rules, UpcomingNode};

impl Packer<'_, '_> {
    /// Fills a new node.
    ///
    /// A zone spread lets one pod at a time into a zone, which would make the smallest node look best. With
    /// `run_ahead`, the node takes its zone's whole share at once. Repacking later checks the result by the real rule.
    fn fill(&mut self, node_id: NodeId, pool: usize, rules: Rules, run_ahead: bool) {
        self.repeat_while_useful(|packer, at| {
            let pod_group = &packer.pod_groups[at];
            if pod_group.left() == 0
                || !packer.cluster.free(node_id).covers(&pod_group.shape().requests)
                || !packer.may_use(pod_group, pool, rules)
            {
                return;
            }
            let zone_samples = packer.zone_samples(at, Some(rules));
            let zones: FxHashSet<_> = zone_samples
                .iter()
                .map(|&node_id| packer.cluster.node_info(node_id).labels.get(model::well_known::ZONE))
                .collect();
            let pod_group = &packer.pod_groups[at];
            let runs_ahead = run_ahead && !zones.is_empty() && pod_group.only_spreads_over_zones();
            let share = if runs_ahead { pod_group.left().div_ceil(zones.len()) } else { 0 };
            for taken in 0..pod_group.left() {
                let filter_state =
                    packer.cluster.pre_filter(&packer.pod_groups[at].pod_info).balanced_against(&zone_samples);
                let fits =
                    filter_state.fits(node_id) || ((1..share).contains(&taken) && filter_state.has_room(node_id));
                if !fits || (rules.balanced && packer.would_concentrate(at, node_id)) {
                    break;
                }
                packer.place(at, node_id);
            }
        });
    }

    pub fn buy_one(&mut self, pool: usize) -> Option<NodeId> {
        self.can_buy(pool).then(|| {
            let node_id = self.open(pool);
            self.room.add(pool, 1);
            self.upcoming.push(UpcomingNode { node_id, pool, origin: Origin::Bought });
            node_id
        })
    }

    /// Adds one node if its pods are worth at least `least`, and adds those pods to `load`.
    fn add_node(&mut self, pool: usize, rules: Rules, run_ahead: bool, least: f64, load: &mut Load) -> bool {
        if !self.can_buy(pool) {
            return false;
        }
        let (mark, node_id) = (self.mark(), self.open(pool));
        self.fill(node_id, pool, rules, run_ahead);
        let value: f64 = self.log[mark..].iter().map(|(pod_group, _)| self.pod_groups[*pod_group].value).sum();
        if self.mark() == mark || value < least {
            self.undo_to(mark);
            self.close(pool, node_id);
            return false;
        }
        self.room.add(pool, 1);
        self.upcoming.push(UpcomingNode { node_id, pool, origin: Origin::Bought });
        load.nodes += 1;
        self.weigh(mark, load);
        true
    }

    fn weigh(&self, mark: usize, load: &mut Load) {
        for pod_group in self.log[mark..].iter().map(|(pod_group, _)| &self.pod_groups[*pod_group]) {
            load.requests.add(&pod_group.shape().requests, 1);
            (load.pods, load.value) = (load.pods + 1, load.value + pod_group.value);
        }
    }

    /// A new node raises a spread's minimum count, which lets more pods onto the earlier nodes.
    fn top_up(&mut self, rules: Rules, load: &mut Load) {
        if self.pod_groups.iter().any(|pod_group| pod_group.left() > 0 && !pod_group.shape().spreads.is_empty()) {
            let mark = self.mark();
            self.absorb(Some(rules));
            self.weigh(mark, load);
        }
    }

    /// The pods that up to `most` new nodes of the pool would take. The trial is undone afterwards.
    pub fn try_pool(&mut self, pool: usize, most: u32, rules: Rules, run_ahead: bool) -> Load {
        let (mark, upcoming, mut load) = (self.mark(), self.upcoming.len(), Load::default());
        let cursors: Vec<usize> =
            self.pod_groups.iter().filter(|_| most > 1).map(|pod_group| pod_group.cursor).collect();
        while self.add_node(pool, rules, run_ahead, 0.0, &mut load) && load.nodes < most {
            self.top_up(rules, &mut load);
        }
        self.pod_groups.iter_mut().zip(cursors).for_each(|(pod_group, cursor)| pod_group.cursor = cursor);
        self.undo_to(mark);
        for UpcomingNode { node_id, .. } in self.upcoming.split_off(upcoming) {
            self.close(pool, node_id);
            self.room.add(pool, -1);
        }
        load
    }

    /// Buys nodes, each from the smallest of the chosen pools. Returns whether it bought any.
    pub fn buy(&mut self, choice: &Choice, rules: Rules, run_ahead: bool) -> bool {
        let (mut pools, mut load) = (choice.pools.clone(), Load::default());
        while load.nodes < choice.most_nodes {
            pools.sort_by_key(|&pool| (self.room.size(pool), pool));
            if !pools.iter().any(|&pool| self.add_node(pool, rules, run_ahead, choice.least_value, &mut load)) {
                break;
            }
            self.top_up(rules, &mut load);
        }
        load.nodes > 0
    }

    /// Drops the bought nodes that have no pods, and returns whether there were any.
    pub fn return_empty_nodes(&mut self) -> bool {
        let used: FxHashSet<NodeId> = self.nodes_used().collect();
        let empty: Vec<UpcomingNode> = self
            .upcoming
            .extract_if(.., |upcoming| upcoming.origin == Origin::Bought && !used.contains(&upcoming.node_id))
            .collect();
        for &UpcomingNode { node_id, pool, .. } in &empty {
            self.close(pool, node_id);
            self.room.add(pool, -1);
        }
        !empty.is_empty()
    }

    /// Makes the nodes bought so far final, and returns whether there were any.
    pub fn keep_bought(&mut self) -> bool {
        let bought = self.upcoming.iter_mut().filter(|upcoming| upcoming.origin == Origin::Bought);
        bought.map(|upcoming| upcoming.origin = Origin::Kept).count() > 0
    }

    /// Moves a new node's pods to a new node of another pool, all or none.
    pub fn exchange(&mut self, old: NodeId, pool: usize) -> bool {
        let Some(at) = self.upcoming.iter().position(|own| own.node_id == old) else { return false };
        let before = self.upcoming[at];
        self.room.add(before.pool, -1);
        let (may_grow, new) = (self.can_buy(pool), self.open(pool));
        let entries = Vec::from_iter((0..self.log.len()).filter(|&entry| self.log[entry].1 == old));
        let fits = may_grow
            && entries.iter().all(|&entry| {
                let pod_info = &self.pod_groups[self.log[entry].0].pod_info;
                self.cluster.unplace(pod_info, old);
                let fits = self.cluster.pre_filter(pod_info).has_room(new);
                self.cluster.place(pod_info, new);
                self.log[entry].1 = new;
                fits
            });
        let (kept, dropped) = match fits {
            true => (UpcomingNode { node_id: new, pool, ..before }, (before.pool, old)),
            false => (before, (pool, new)),
        };
        for (pod_group, node_id) in self.log.iter_mut().filter(|(_, node_id)| *node_id == dropped.1) {
            self.cluster.unplace(&self.pod_groups[*pod_group].pod_info, *node_id);
            self.cluster.place(&self.pod_groups[*pod_group].pod_info, kept.node_id);
            *node_id = kept.node_id;
        }
        self.close(dropped.0, dropped.1);
        self.room.add(kept.pool, 1);
        self.upcoming[at] = kept;
        fits
    }

    /// Drops a new node. Its pods have no place again.
    pub fn give_back(&mut self, node_id: NodeId) {
        for (pod_group, _) in self.log.extract_if(.., |(_, own)| *own == node_id) {
            self.cluster.unplace(&self.pod_groups[pod_group].pod_info, node_id);
            self.pod_groups[pod_group].placed -= 1;
        }
        self.upcoming.iter_mut().filter(|own| own.node_id == node_id).for_each(|own| own.origin = Origin::Bought);
        self.return_empty_nodes();
        self.restart_from(self.mark());
    }
}
