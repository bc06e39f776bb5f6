//! NoExecute taints: how fast unreachable nodes get theirs, and when pods stop tolerating one.

use std::{collections::BTreeMap, time::Duration};

use model::{Effect, Symbol, Taint, Time, well_known::UNREACHABLE_TAINT};
use scheduling::HostId;

use crate::world::{Event, World, pods::PodId};

/// Between two nodes of one zone.
const PACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Unreachable {
    waiting: Vec<HostId>,
    /// By zone.
    last_tainted: BTreeMap<Option<Symbol>, Time>,
}

impl World {
    pub fn queue_for_taint(&mut self, host: HostId) {
        self.controllers.unreachable.waiting.push(host);
        if self.controllers.unreachable.waiting.len() == 1 {
            self.after(Duration::ZERO, Event::TaintUnreachable);
        }
    }

    /// Where much of a zone is down the fault may be the network's, so it slows down, or in a small zone stops.
    /// A zone that is down altogether is emptied at the usual pace, unless every zone is.
    pub fn taint_unreachable_nodes(&mut self) {
        let mut zones: BTreeMap<Option<Symbol>, (u32, u32)> = BTreeMap::new();
        for node in self.scheduler.hosts.iter().map(|&host| &self.nodes[host].node) {
            let (down, all) = zones.entry(node.zone().cloned()).or_default();
            (*down, *all) = (*down + u32::from(!node.ready), *all + 1);
        }
        let is_all_down = zones.values().all(|(down, all)| down == all);
        for host in self.scheduler.hosts.clone().into_iter().filter(|_| is_all_down) {
            let is_eviction = |taint: &mut Taint| taint.key == UNREACHABLE_TAINT && taint.effect == Effect::NoExecute;
            if self.nodes[host].node.taints.extract_if(.., is_eviction).count() > 0 {
                self.controllers.unreachable.waiting.push(host);
                self.node_changed(host);
            }
        }
        for host in std::mem::take(&mut self.controllers.unreachable.waiting) {
            let (node, taint) = (&self.nodes[host], Taint::new(UNREACHABLE_TAINT, "", Effect::NoExecute));
            if !node.exists || node.node.ready || node.node.taints.iter().any(|known| known.is(&taint)) {
                continue;
            }
            let zone = node.node.zone().cloned();
            let pace = match zones[&zone] {
                _ if is_all_down => None,
                (down, all) if down < all && down > 2 && down * 100 >= all * 55 => (all > 50).then_some(PACE * 10),
                _ => Some(PACE),
            };
            let Unreachable { waiting, last_tainted } = &mut self.controllers.unreachable;
            if pace.is_none_or(|pace| last_tainted.get(&zone).is_some_and(|last| self.now < *last + pace)) {
                waiting.push(host);
                continue;
            }
            last_tainted.insert(zone, self.now);
            self.nodes[host].node.taints.push(taint);
            self.node_changed(host);
        }
        if !self.controllers.unreachable.waiting.is_empty() {
            self.after(PACE, Event::TaintUnreachable);
        }
    }

    /// Starts or stops the pod's countdown, by its node's taints. One that runs is not started afresh.
    pub fn time_toleration(&mut self, id: PodId) {
        let pod = &self.pods[id];
        let taints = pod.host().into_iter().flat_map(|host| &self.nodes[host].node.taints);
        let patience = taints.filter(|taint| taint.effect == Effect::NoExecute).filter_map(|taint| {
            let toleration = pod.pod.shape.filter.tolerations.iter().find(|toleration| toleration.tolerates(taint));
            toleration.map_or(Some(0), |toleration| toleration.seconds)
        });
        let end = patience
            .min()
            .filter(|_| pod.pod.role != model::PodRole::Mirror)
            .map(|seconds| self.now + Duration::from_secs(seconds.into()));
        let end = end.map(|end| end.min(pod.evict_at.unwrap_or(end)));
        if let Some(end) = end.filter(|end| pod.evict_at != Some(*end)) {
            self.at(end, Event::TolerationEnds(id));
        }
        self.pods[id].evict_at = end;
    }

    pub fn end_toleration(&mut self, id: PodId) {
        if self.pods.get(id).is_some_and(|pod| pod.is_active() && pod.evict_at.is_some_and(|end| end <= self.now)) {
            self.note_taint_eviction(id);
            self.delete_pod(id, None);
        }
    }
}
