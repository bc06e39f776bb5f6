//! HorizontalPodAutoscalers: from metrics to a recommendation, and from that to a change of replicas.

use std::collections::BTreeMap;

use model::{HorizontalAutoscaler, Key, Kind, ObjectRef, Time};

use crate::{
    components::controllers::hpa::{
        limits::Memory,
        metrics::{Proposal, propose},
    },
    outcome::Rank,
    store::{load::Sleep, state::Store, workloads::WorkloadId},
};

pub(crate) struct HpaState {
    pub spec: HorizontalAutoscaler,
    target: Option<WorkloadId>,
    memory: Memory,
    /// The last reported reason why the HPA cannot scale.
    complaint: Option<String>,
    /// Another HPA has the same target, which stops both.
    is_shared: bool,
}

#[derive(Default)]
pub(crate) struct HpaController {
    /// Sorted by key.
    autoscalers: Vec<(Key, HpaState)>,
    /// For each of those: while this lasts, a sync would only repeat the last recommendation. Most HPAs are asleep, and
    /// this list is all that is read of them.
    sleeps: Vec<Option<Sleep>>,
    last_sync: Time,
}

impl HpaController {
    pub fn sync(&mut self, store: &mut Store) {
        for ((key, autoscaler), sleep) in self.autoscalers.iter_mut().zip(&mut self.sleeps) {
            if sleep.as_ref().is_some_and(|sleep| store.is_asleep(sleep)) {
                debug_assert!(autoscaler.target.is_some_and(|id| stays(store, id, autoscaler, 1.0)));
                continue;
            }
            sleep.iter().for_each(|_| autoscaler.memory.repeat(self.last_sync));
            *sleep = sync_horizontal(store, key, autoscaler);
        }
        self.last_sync = store.now;
    }

    fn wake_all(&mut self) {
        for ((_, autoscaler), _) in self.autoscalers.iter_mut().zip(self.sleeps.drain(..)).filter(|own| own.1.is_some())
        {
            autoscaler.memory.repeat(self.last_sync);
        }
    }

    /// Call `find_shared_targets` afterwards.
    pub fn set_horizontal(&mut self, key: Key, spec: HorizontalAutoscaler) {
        self.wake_all();
        let position = self.autoscalers.binary_search_by(|(own, _)| own.cmp(&key));
        let memory = position.map(|at| self.autoscalers.remove(at).1.memory).unwrap_or_default();
        let autoscaler = HpaState { spec, target: None, memory, complaint: None, is_shared: false };
        self.autoscalers.insert(position.unwrap_or_else(|at| at), (key, autoscaler));
    }

    /// Returns whether the HPA existed.
    pub fn remove_horizontal(&mut self, key: &Key) -> bool {
        self.wake_all();
        let was_there = self.autoscalers.extract_if(.., |(own, _)| own == key).count() > 0;
        self.find_shared_targets();
        was_there
    }

    pub fn find_shared_targets(&mut self) {
        self.wake_all();
        let mut counts = BTreeMap::<_, u32>::new();
        self.autoscalers.iter().for_each(|(_, own)| *counts.entry(own.spec.target.clone()).or_default() += 1);
        self.autoscalers.iter_mut().for_each(|(_, own)| own.is_shared = counts[&own.spec.target] > 1);
        self.sleeps = vec![None; self.autoscalers.len()];
    }
}

/// Whether a sync would do nothing if every load were `factor` times as high.
fn stays(store: &Store, id: WorkloadId, HpaState { spec, complaint, .. }: &HpaState, factor: f64) -> bool {
    let current = store.workloads[id].replicas();
    let is_news = |replicas: u32| replicas > spec.max && complaint.is_none();
    matches!(propose(store, id, spec, current, factor), Ok(Some(Proposal { replicas, .. }))
        if replicas.clamp(spec.min, spec.max) == current && !is_news(replicas))
}

/// Once all replicas are measured, the proposal never falls as a load rises, so it is enough to try both ends of a range.
fn sleep(store: &Store, id: WorkloadId, autoscaler: &HpaState) -> Option<Sleep> {
    let cohorts = &store.workloads[id].counts.as_ref()?.cohorts;
    let is_settled = cohorts.iter().all(|own| own.pending + own.missing + own.idle == 0)
        && cohorts.iter().map(|own| own.measured).sum::<u32>() == store.workloads[id].replicas();
    let holds =
        |share: &f64| is_settled && [1.0 + share, 1.0 - share].iter().all(|own| stays(store, id, autoscaler, *own));
    let share = [0.04, 0.01, 0.003].into_iter().find(holds)?;
    store.sleep(id, |_, load| load * share)
}

/// Returns the HPA's sleep, if it may have one.
fn sync_horizontal(store: &mut Store, key: &Key, autoscaler: &mut HpaState) -> Option<Sleep> {
    let HpaState { spec, target, memory, complaint, is_shared } = autoscaler;
    *target = target.filter(|&id| store.workloads.contains_key(id)).or_else(|| store.scalable(spec.target.as_ref()));
    // A workload that somebody has scaled to zero is left alone.
    let id = target.filter(|&id| store.workloads[id].replicas() > 0 || spec.min == 0)?;
    let (current, own) =
        (store.workloads[id].replicas(), || ObjectRef { kind: Kind::HorizontalPodAutoscaler, key: key.clone() });
    memory.begin(current, store.now);
    let mut cause = None;
    let desired = if (spec.min..=spec.max).contains(&current) {
        store.count_objects(id);
        let proposal = if *is_shared {
            Err("another HPA has the same target".into())
        } else {
            propose(store, id, spec, current, 1.0)
        };
        let proposal = match proposal {
            Ok(proposal) => proposal?,
            Err(why) if complaint.as_ref() == Some(&why) => return None,
            Err(why) => {
                store.note(Rank::Problem, "hpa-blind", &own(), format!("it cannot scale: {}", complaint.insert(why)));
                return None;
            }
        };
        let desired = memory.limit(spec, current, proposal.replicas, store.now);
        if complaint.is_none() && proposal.replicas > spec.max && current == spec.max {
            let message = format!("{proposal}, and it is at its maximum of {}", spec.max);
            store.note(Rank::Problem, "hpa-at-maximum", &own(), complaint.insert(message).clone());
        }
        complaint.take_if(|_| desired < spec.max);
        if [proposal.replicas.clamp(spec.min, spec.max), desired] == [current; 2] {
            return sleep(store, id, autoscaler);
        }
        cause = Some(proposal);
        desired
    } else {
        current.clamp(spec.min, spec.max)
    };
    if desired != current {
        memory.scaled(current, desired, store.now);
        store.set_replicas(id, desired);
        let why = || cause.map_or("to be within its bounds".into(), |cause| format!("as {cause}"));
        store.note_scaling(id, current, why);
    }
    None
}
