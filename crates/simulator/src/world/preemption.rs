//! Making room for a pod by deleting pods of a lower priority.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{Key, Time};
use scheduling::{HostId, Occupant};

use super::{World, pods::PodId, scheduler::turn};

struct Candidate {
    host: HostId,
    victims: Vec<PodId>,
    /// How many of them break a disruption budget.
    breaches: usize,
}

impl World {
    /// Returns whether room is being made.
    pub(super) fn preempt_for(&mut self, id: PodId) -> bool {
        let (pod, own_turn) = (&self.pods[id], turn(&self.pods[id]));
        let priority = pod.pod.shape.priority;
        if pod.pod.shape.never_preempts || priority <= self.scheduler.lowest_priority {
            return false;
        }
        let is_making_room =
            |victim: &PodId| !self.pods[*victim].is_active() && self.pods[*victim].pod.shape.priority < priority;
        if self.scheduler.nominees.get(&own_turn).is_some_and(|(_, host)| {
            self.scheduler.cluster.host(*host).admits(&pod.pod.shape.filter)
                && self.nodes[*host].pods.iter().any(is_making_room)
        }) {
            return true;
        }
        let (occupant, mut hosts) = (
            self.scheduler.cluster.occupant(&pod.pod),
            pod.pinned.map_or_else(|| self.scheduler.hosts.clone(), |host| vec![host]),
        );
        let (offset, enough) = (self.rng.u32(..=hosts.len() as u32) as usize, (hosts.len() / 10).max(100));
        hosts.rotate_left(offset);
        let candidates = Vec::from_iter(
            hosts.into_iter().filter_map(|host| self.victims_on(host, priority, &occupant)).take(enough),
        );
        let Some(Candidate { host, victims, .. }) = candidates.into_iter().min_by_key(|candidate| self.harm(candidate))
        else {
            if self.scheduler.nominees.remove(&own_turn).is_some() {
                self.pods[id].pod.nominated_node = None;
                self.pod_changed(id);
            }
            return false;
        };
        self.scheduler.nominees.insert(own_turn, (id, host));
        self.pods[id].pod.nominated_node = Some(self.nodes[host].node.name.clone());
        self.pod_changed(id);
        for victim in victims {
            self.note_preemption(victim, id);
            self.delete_pod(victim, None);
        }
        true
    }

    /// Takes off every pod of a lower priority, and then spares as many as it can.
    fn victims_on(&mut self, host: HostId, priority: i32, occupant: &Occupant) -> Option<Candidate> {
        let mut lower = self.nodes[host].pods.clone();
        lower.retain(|&other| self.pods[other].pod.shape.priority < priority);
        lower.sort_by_key(|&other| (Reverse(self.pods[other].pod.shape.priority), self.pods[other].started));
        let mut left: BTreeMap<Key, i64> = BTreeMap::new();
        let mut breaches = |other: PodId| {
            let spent = self.pods[other].budgets.iter().filter(|key| {
                let allowed =
                    || self.budget_status(key).and_then(|(budget, _)| budget.disruptions_allowed).unwrap_or(0);
                let left = left.entry((*key).clone()).or_insert_with(|| allowed().into());
                *left -= 1;
                *left < 0
            });
            spent.count() > 0
        };
        let mut lower = Vec::from_iter(
            lower.into_iter().filter_map(|other| Some((breaches(other), other, self.pods[other].place.clone()?.1))),
        );
        lower.sort_by_key(|(breaches, ..)| !breaches);
        let cluster = &mut self.scheduler.cluster;
        lower.iter().for_each(|(.., placed)| cluster.unplace(placed, host));
        let helps = !lower.is_empty() && cluster.probe(occupant).fits(host);
        lower.retain(|(.., placed)| {
            cluster.place(placed, host);
            let must_go = helps && !cluster.probe(occupant).fits(host);
            if must_go {
                cluster.unplace(placed, host);
            }
            must_go
        });
        lower.iter().for_each(|(.., placed)| cluster.place(placed, host));
        let breaches = lower.iter().filter(|(breaches, ..)| *breaches).count();
        helps.then(|| Candidate { host, victims: lower.into_iter().map(|(_, victim, _)| victim).collect(), breaches })
    }

    fn harm(&self, candidate: &Candidate) -> (usize, Option<i32>, i64, usize, Reverse<Option<Time>>) {
        let victims = || candidate.victims.iter().map(|&victim| &self.pods[victim]);
        let highest = victims().map(|victim| victim.pod.shape.priority).max();
        let sum = victims().map(|victim| i64::from(victim.pod.shape.priority) - i64::from(i32::MIN)).sum();
        let earliest =
            victims().filter(|victim| Some(victim.pod.shape.priority) == highest).map(|victim| victim.started).min();
        (candidate.breaches, highest, sum, candidate.victims.len(), Reverse(earliest))
    }
}
