//! Moves a node's pods to other nodes in the scheduling simulation, as a drain would.

use std::cmp::Reverse;

use model::{Pod, Resources, Sizing, well_known};
use scheduling::{Cluster, NodeId, PodInfo};

use crate::{
    eviction::affinity,
    simulation::{cluster::SchedulingSimulation, headroom::PlaceholderPods},
    state::{cluster::ClusterState, limits::ScaleUpLimits, template::dominant_share},
};

/// How topology spread constraints apply to moving pods. The source node stays a domain until its Node is deleted.
#[derive(Clone, Copy)]
pub(crate) enum Spreads<'r, 'a> {
    /// No pod leaves its zone if that would exceed the `maxSkew` of a spread, even a `ScheduleAnyway` spread.
    Kept,
    /// Like `Required`, but no workload may be left with all its replicas on one spot offering.
    OtherOffering,
    /// Only the spreads that the scheduler enforces apply.
    Required,
    /// Like `Required`, but the given number of a workload's pods may use room that opens once the source is deleted.
    AfterDeletion(&'r dyn Fn(&'a Pod) -> u32),
}

pub(crate) struct Move<'a> {
    pub pod: &'a Pod,
    pub node_id: NodeId,
    before: PodInfo,
    after: PodInfo,
}

pub(crate) struct Stuck<'a> {
    pub pod: &'a Pod,
    /// Whether the pod would fit if its zone spread were allowed to get worse.
    pub by_spread: bool,
    /// Whether the pod would fit beside all its siblings on one spot offering.
    pub by_offering: bool,
    /// What keeps the pod off every node.
    obstacle: Option<scheduling::FilterFailure>,
}

impl<'a> SchedulingSimulation<'a> {
    /// Moves the chosen pods off `source`, all or none. After a move, `source` accepts no more pods.
    pub fn relocate(
        &mut self,
        source: NodeId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[NodeId],
        spreads: Spreads<'_, 'a>,
    ) -> Result<Vec<Move<'a>>, Stuck<'a>> {
        let was_draining = self.set_draining(source, true);
        let moved = match self.relocate_in_order(source, &chosen, destinations, spreads, false) {
            // Other pods may have taken the room that this pod's affinity or spread needs. The scheduler would have put
            // them on the emptiest nodes, so retry in that order.
            Err(stuck) if !stuck.pod.shape.affinity.is_empty() || matches!(spreads, Spreads::AfterDeletion(_)) => {
                let mut emptiest = destinations.to_vec();
                // Prefer nodes with room for the pod and all that must run beside it. A node with much memory but little
                // CPU free looks empty, yet would take only the first of them.
                let (is_together, mut together) = (affinity::together_with(self.pods, stuck.pod), Resources::default());
                let beside = self.bound_pods(source).iter().filter(|(other, _)| is_together(other));
                beside.for_each(|(other, _)| together.add(&other.shape.requests, 1));
                emptiest.sort_by_key(|&node_id| {
                    let free = self.cluster.free(node_id);
                    Reverse((!stuck.pod.shape.affinity.is_empty() && free.covers(&together), free.bulk()))
                });
                let hints = std::mem::take(&mut self.hints);
                let moved = self.relocate_in_order(source, &chosen, &emptiest, spreads, true);
                self.hints = hints;
                moved
            }
            moved => moved,
        };
        moved.inspect_err(|_| _ = self.set_draining(source, was_draining))
    }

    /// Like `relocate`, but leaves the simulation as it was.
    pub fn try_relocate(
        &mut self,
        source: NodeId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[NodeId],
        spreads: Spreads<'_, 'a>,
    ) -> Result<(), Stuck<'a>> {
        let before = (std::mem::take(&mut self.hints), self.promised.clone(), self.vacancies.clone());
        let fits = self.relocate(source, chosen, destinations, spreads).map(|moves| self.move_back(source, moves));
        (self.hints, self.promised, self.vacancies) = before;
        fits
    }

    /// With `groups_first`, pods that must share a node move before the others, as they do in a drain.
    fn relocate_in_order(
        &mut self,
        source: NodeId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[NodeId],
        spreads: Spreads<'_, 'a>,
        groups_first: bool,
    ) -> Result<Vec<Move<'a>>, Stuck<'a>> {
        let mut moving: Vec<_> = self.bound_pods(source).iter().filter(|(pod, _)| chosen(pod)).cloned().collect();
        let mut grouped = Vec::new();
        for (pod, _) in moving.iter().filter(|_| groups_first) {
            let leaders = affinity::leaders(self.pods, pod);
            grouped.extend(leaders.iter().flat_map(|leader| [&leader.key, &pod.key]));
            grouped.extend(pod.needs_to_be_beside(pod).then_some(&pod.key));
        }
        moving.sort_by_cached_key(|(pod, _)| {
            let depth = Reverse(affinity::leaders(self.pods, pod).len());
            Reverse((
                !PlaceholderPods::is(pod),
                grouped.contains(&&pod.key),
                pod.shape.affinity.is_empty(),
                depth,
                pod.shape.requests.bulk(),
            ))
        });
        // Under a hard spread, pods that have not left yet keep the source domain's count up for the first to move.
        let wave = |pod: &'a Pod| match spreads {
            Spreads::AfterDeletion(most) if pod.shape.spreads.iter().any(|spread| spread.hard) => Some(most(pod)),
            _ => None,
        };
        let (mut staying, leaving): (Vec<_>, Vec<_>) = moving.iter().partition(|(pod, _)| wave(pod).is_some());
        leaving.iter().for_each(|(_, pod_info)| self.cluster.unplace(pod_info, source));
        let (mut moved, mut steered, mut old_hints, mut deferred) =
            (Vec::<Move<'a>>::with_capacity(moving.len()), Vec::new(), Vec::new(), Vec::<&Pod>::new());
        let keep_spread = matches!(spreads, Spreads::Kept);
        for (pod, original) in &moving {
            let pod_info = &if pod.claims.is_empty() && pod.made_claims.is_empty() {
                original.clone()
            } else {
                self.cluster.replacement(pod)
            };
            old_hints.push((&pod.shape, self.hints.get(&pod.shape).copied().unwrap_or(0)));
            let mut lift = |cluster: &mut Cluster<'a>, count: u32| {
                let own = staying.extract_if(.., |(other, _)| other.owner == pod.owner).take(count as usize);
                own.for_each(|(_, pod_info)| cluster.unplace(pod_info, source));
            };
            let of_workload =
                |pods: &mut dyn Iterator<Item = &Pod>| pods.filter(|other| other.owner == pod.owner).count() as u32;
            if let Some(size) = wave(pod).map(|size| size.max(1))
                && of_workload(&mut moved.iter().filter(|step| wave(step.pod).is_some()).map(|step| step.pod)) % size
                    == 0
            {
                lift(&mut self.cluster, size);
            }
            let forbidden = match spreads {
                Spreads::OtherOffering => self.spot_offering(source),
                Spreads::Kept => self
                    .offering_of_siblings(pod, source, &moving, &moved)
                    .filter(|own| Some(*own) != self.spot_offering(source)),
                _ => None,
            };
            let others = forbidden.map(|_| {
                Vec::from_iter(destinations.iter().copied().filter(|&own| self.spot_offering(own) != forbidden))
            });
            let mut found =
                self.find_place(pod, pod_info, source, others.as_deref().unwrap_or(destinations), keep_spread);
            if found.is_none() && wave(pod).is_some_and(|most| of_workload(&mut deferred.iter().copied()) < most) {
                lift(&mut self.cluster, u32::MAX);
                self.cluster.set_present(source, false);
                found = self.find_place(pod, pod_info, source, destinations, false);
                self.cluster.set_present(source, true);
                deferred.push(pod);
            }
            if let Some((node_id, is_vacancy)) = found {
                self.cluster.place(pod_info, node_id);
                steered.extend(is_vacancy.then_some((*pod, node_id)));
                moved.push(Move { pod, node_id, before: original.clone(), after: pod_info.clone() });
                continue;
            }
            let (filter_state, closed) = (self.cluster.pre_filter(pod_info), &self.closed);
            let is_open = |&node_id: &NodeId| {
                node_id != source && closed.get(node_id) != Some(&true) && filter_state.fits(node_id)
            };
            let by_spread = keep_spread
                && !pod.shape.spreads.is_empty()
                && others.as_deref().unwrap_or(destinations).iter().any(is_open);
            let by_offering = forbidden.is_some() && !by_spread && destinations.iter().any(is_open);
            let obstacle = filter_state.obstacle().filter(|_| !pod.shape.device_claims.is_empty());
            moved.iter().for_each(|step| self.cluster.unplace(&step.after, step.node_id));
            staying.iter().for_each(|(_, pod_info)| self.cluster.unplace(pod_info, source));
            moving.iter().for_each(|(_, pod_info)| self.cluster.place(pod_info, source));
            steered.into_iter().for_each(|(pod, node_id)| {
                self.vacancies.of(pod).into_iter().for_each(|node_ids| node_ids.push(node_id))
            });
            // A failed attempt must not affect the next attempt.
            self.hints.extend(old_hints.into_iter().rev());
            return Err(Stuck { pod, by_spread, by_offering, obstacle });
        }
        self.bound_pods(source).retain(|(pod, _)| !chosen(pod));
        let state_nodes = self.closed.len();
        for step in moved.iter().filter(|step| step.node_id < state_nodes) {
            self.promised[step.node_id] = true;
            self.add_bound_pod(step.node_id, step.pod, step.after.clone());
        }
        self.closed[source] = true;
        Ok(moved)
    }

    /// A node for the pod, and whether the pod took one of the vacancies.
    fn find_place(
        &mut self,
        pod: &'a Pod,
        pod_info: &PodInfo,
        source: NodeId,
        destinations: &[NodeId],
        keep_spread: bool,
    ) -> Option<(NodeId, bool)> {
        let (cluster, closed) = (&mut self.cluster, &self.closed);
        let hint = self.hints.entry(&pod.shape).or_default();
        let start = (*hint).min(destinations.len());
        let own_zone = [source];
        let filter_state = cluster.pre_filter(pod_info).balanced_against(if keep_spread { &own_zone } else { &[] });
        let is_open =
            |node_id: NodeId| node_id != source && closed.get(node_id) != Some(&true) && filter_state.fits(node_id);
        let vacancy = self.vacancies.of(pod).and_then(|node_ids| {
            Some(
                node_ids
                    .remove(node_ids.iter().position(|node_id| destinations.contains(node_id) && is_open(*node_id))?),
            )
        });
        if let Some(node_id) = vacancy {
            return Some((node_id, true));
        }
        // The placement that justified a swap must be found again even if the destinations are reordered, so compare
        // all.
        let looks_at = if self.vacancies.node_ids.is_empty() { 1 } else { usize::MAX };
        let order = (start..destinations.len()).chain(0..start);
        let fitting = Vec::from_iter(order.filter(|&at| is_open(destinations[at])).take(looks_at));
        *hint = fitting.into_iter().min_by_key(|&at| {
            let (id, node_info) = (destinations[at], cluster.node_info(destinations[at]));
            let is_unneeded = node_info.taints.iter().any(|taint| taint.key == well_known::UNNEEDED_TAINT);
            (self.vacancies.node_ids.contains(&id), is_unneeded, cluster.free(id).bulk(), &node_info.name)
        })?;
        Some((destinations[*hint], false))
    }

    pub fn move_back(&mut self, source: NodeId, moves: Vec<Move<'a>>) {
        for Move { pod, node_id, before, after } in moves {
            self.cluster.unplace(&after, node_id);
            self.cluster.place(&before, source);
            self.remove_bound_pod(node_id, pod);
            self.bound_pods(source).push((pod, before));
        }
        self.closed[source] = false;
        self.set_draining(source, false);
    }

    /// Like `relocate`, but pods that fit no destination may go to upcoming nodes, or to nodes that a pool could add.
    pub fn relocate_or_grow(
        &mut self,
        cluster_state: &ClusterState<'a>,
        source: NodeId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[NodeId],
        spreads: Spreads<'_, 'a>,
    ) -> Result<Vec<Move<'a>>, Stuck<'a>> {
        let before = self.upcoming.len();
        // Each round adds a node that takes at least one more pod.
        let mut rounds = self.bound_pods(source).len();
        loop {
            self.forget_hints();
            let all =
                Vec::from_iter(destinations.iter().copied().chain(self.upcoming.iter().map(|(node_id, _)| *node_id)));
            match self.relocate(source, &chosen, &all, spreads) {
                Err(stuck) if rounds > 0 && self.add_node_for(cluster_state, stuck.pod, source, spreads) => rounds -= 1,
                moved => return moved.inspect_err(|_| self.truncate_upcoming(before)),
            }
        }
    }

    /// Adds a node from the cheapest pool that may grow and whose new node fits the pod and the pods it must run
    /// beside.
    fn add_node_for(
        &mut self,
        cluster_state: &ClusterState<'a>,
        pod: &Pod,
        source: NodeId,
        spreads: Spreads<'_, 'a>,
    ) -> bool {
        let spreads = if matches!(spreads, Spreads::OtherOffering) { spreads } else { Spreads::Required };
        let room = ScaleUpLimits::after(cluster_state, &self.added);
        let may_grow = |&at: &usize| {
            cluster_state.pools[at].spec.sizing != Sizing::Fixed
                && room.can_add(at)
                && !cluster_state.pools[at].failures.tripped
                && room.keeps_spot_shares(at)
        };
        let mut pools = Vec::from_iter(cluster_state.groups().map(|(at, _)| at).filter(may_grow));
        // A flexible pool has machines of every size, and the smallest would take this one pod and no other.
        let (own, mut load) = (&cluster_state.nodes[source], pod.shape.requests.clone());
        if own.concentrated.is_empty() {
            load = own.pods.requests.clone();
            load.add(&own.pods.daemon_requests, -1);
        }
        pools.sort_by_cached_key(|&at| {
            let group = &cluster_state.pools[at];
            let nodes =
                if group.parent.is_some() { dominant_share(&load, &group.template.room()).max(1.0) } else { 1.0 };
            let is_avoided = group.parent.is_some() && group.failures.last.is_some();
            (
                group.is_special,
                is_avoided,
                group.template.weight.map_or(i64::MAX, |price| (price.0 as f64 * nodes.ceil()) as i64),
            )
        });
        let goes_too = affinity::together_with(self.pods, pod);
        pools.into_iter().any(|pool| {
            let (before, node_id, was_closed) =
                (self.upcoming.len(), self.add_node(cluster_state, pool), self.closed[source]);
            let trial = self.relocate(source, &goes_too, &[node_id], spreads);
            let fits = trial.map(|moves| self.move_back(source, moves)).is_ok();
            self.closed[source] = was_closed;
            if !fits {
                self.truncate_upcoming(before);
            }
            fits
        })
    }
}

impl Stuck<'_> {
    pub fn reason(&self) -> model::Reason {
        let pod = &self.pod.key;
        if let Some(obstacle) = &self.obstacle {
            return model::Reason::new(obstacle.code(), format!("{pod} is not moved: {obstacle}"));
        }
        match self.by_spread {
            _ if PlaceholderPods::is(self.pod) => {
                model::Reason::new(model::Code::Headroom, "its room is part of the headroom")
            }
            _ if self.by_offering => model::Reason::new(
                model::Code::SpotConcentration,
                format!("moving {pod} would put all its replicas on one spot offering"),
            ),
            true => {
                model::Reason::new(model::Code::ZoneSpread, format!("moving {pod} would skew its spread over zones"))
            }
            false => {
                let which = if self.pod.shape.affinity.is_empty() { "" } else { " that its pod affinity allows" };
                model::Reason::new(model::Code::NoPlaceToMovePods, format!("{pod} fits on no other node{which}"))
            }
        }
    }
}
