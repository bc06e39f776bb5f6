//! PodDisruptionBudgets: their status, and the Eviction API that enforces them.

use std::{rc::Rc, time::Duration};

use engine::ApiFault;
use model::{DisruptionBudget, IntOrPercent, Key, Kind, PodPhase, Shape};
use rustc_hash::FxHashMap;

use crate::store::{pods::PodId, state::Store};

#[derive(Default)]
pub(crate) struct PdbIndex {
    all: model::DisruptionBudgets,
    /// By PDB.
    pods: FxHashMap<Key, Vec<PodId>>,
    covering: FxHashMap<Shape, Rc<[Key]>>,
}

impl PdbIndex {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.all.keys()
    }
}

impl Store {
    /// `None` deletes a PDB. Returns whether any of the PDBs existed before.
    pub fn set_budgets(&mut self, changes: impl ExactSizeIterator<Item = (Key, Option<DisruptionBudget>)>) -> bool {
        let (pods, mut existed) = (Vec::from_iter(self.pods.keys().filter(|_| changes.len() > 0)), false);
        for (key, budget) in changes {
            self.changed(Kind::PodDisruptionBudget, &key);
            let budgets = &mut self.pdbs;
            existed |= budgets.all.remove(&key).is_some();
            budgets.all.extend(budget.map(|budget| (key, budget)));
            budgets.covering.clear();
            budgets.pods.clear();
        }

        pods.into_iter().for_each(|pod| self.join_budgets(pod));
        existed
    }

    pub fn join_budgets(&mut self, id: PodId) {
        let (pod, PdbIndex { all, pods, covering }) = (&mut self.pods[id], &mut self.pdbs);
        let shape = &pod.pod.shape;
        let own = || all.covering(shape).into_iter().cloned().collect();
        pod.budgets = covering.entry(shape.clone()).or_insert_with(own).clone();
        pod.budgets.iter().for_each(|key| pods.entry(key.clone()).or_default().push(id));
    }

    pub fn leave_budgets(&mut self, id: PodId) {
        for key in self.pods[id].budgets.iter() {
            self.pdbs.pods.get_mut(key).into_iter().for_each(|pods| pods.retain(|known| *known != id));
        }
    }

    /// The PDB with its status, and how many of its pods are healthy.
    pub fn budget_status(&self, key: &Key) -> Option<(DisruptionBudget, u32)> {
        let (budget, own) = (self.pdbs.all.get(key)?, self.pdbs.pods.get(key).map_or(&[][..], Vec::as_slice));
        let pods = || own.iter().map(|&pod| &self.pods[pod]);
        let healthy = pods().filter(|pod| pod.pod.ready && pod.is_active()).count() as u32;
        // A pod without a controller is skipped. A controller that cannot be scaled makes the count fail.
        let scale = || {
            let mut owners =
                Vec::from_iter(pods().filter(|pod| pod.pod.owner.is_some()).filter_map(|pod| pod.workload));
            owners.dedup();
            owners.iter_mut().for_each(|id| *id = self.root(*id));
            owners.sort();
            owners.dedup();
            owners
                .into_iter()
                .map(|id| self.workloads[id].serves().then(|| self.workloads[id].replicas()))
                .sum::<Option<u32>>()
        };
        let counted = match (budget.max_unavailable, budget.min_available) {
            (Some(unavailable), _) => scale().map(|all| (all, all.saturating_sub(unavailable.of(all)))),
            (_, Some(IntOrPercent::Count(available))) => Some((own.len() as u32, available)),
            (_, Some(share)) => scale().map(|all| (all, share.of(all))),
            (None, None) => None,
        };
        let (expected, desired) = counted.unwrap_or_default();
        let allowed = if expected == 0 { 0 } else { healthy.saturating_sub(desired) };
        let [expected_pods, desired_healthy, disruptions_allowed] = [expected, desired, allowed].map(Some);
        Some((DisruptionBudget { expected_pods, desired_healthy, disruptions_allowed, ..budget.clone() }, healthy))
    }

    pub fn evict(&mut self, id: PodId, grace: Option<Duration>) -> Result<(), (ApiFault, String)> {
        let pod = &self.pods[id];
        match &*pod.budgets {
            _ if pod.pod.phase == PodPhase::Pending || !pod.is_active() => {}
            [] => {}
            [key] => {
                let allows = |(budget, healthy): (DisruptionBudget, u32)| {
                    let is_met = budget.desired_healthy.is_some_and(|desired| desired > 0 && healthy >= desired);
                    budget.disruptions_allowed > Some(0) || (!pod.pod.ready && (budget.always_allows_unready || is_met))
                };
                if !self.budget_status(key).is_none_or(allows) {
                    return Err((ApiFault::Postponed, format!("the PDB {key} allows no eviction")));
                }
            }
            _ => return Err((ApiFault::Unknown, "the pod is under more than one disruption budget".into())),
        }
        self.totals.evictions += u64::from(pod.is_active() && pod.pod.role == model::PodRole::Ordinary);
        self.delete_pod(id, grace);
        Ok(())
    }
}
