//! How many more pods each application can spare, counted across every drain at once.

use std::cell::OnceCell;

use model::{
    Code, DisruptionBudget, Key, Kind, ObjectRef, Owner, Pod, PodPhase, Reason, Shape, Snapshot, Symbol, Time,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::singleton;

struct Tally<'a> {
    key: &'a Key,
    budget: &'a DisruptionBudget,
    expected: u32,
    healthy: u32,
    desired: u32,
    allowed: u32,
    /// What is left of `allowed` after the evictions of this plan and of the drains under way.
    unspent: u32,
}

#[derive(Default)]
struct Replicas {
    ready: u32,
    stopping: u32,
    /// When each pod that is not Ready was created.
    unready: Vec<Time>,
}

pub(crate) struct Budgets<'a> {
    snapshot: &'a Snapshot,
    tallies: Vec<Tally<'a>>,
    covering: FxHashMap<&'a Shape, Vec<usize>>,
    replicas: OnceCell<FxHashMap<(&'a Symbol, &'a Owner), Replicas>>,
    /// By workload: how many Ready pods this plan evicts.
    evicted: FxHashMap<(&'a Symbol, &'a Owner), u32>,
}

/// The API server's tally can lag an eviction, so we keep our own.
pub(crate) fn is_going(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.stops_by.is_some() || snapshot.evicting.contains(&pod.key)
}

/// A Job has no service to keep up, and a released pod is no longer its ReplicaSet's.
fn workload(pod: &Pod) -> Option<(&Symbol, &Owner)> {
    pod.owner
        .as_ref()
        .filter(|owner| owner.kind != Some(Kind::Job) && pod.released.is_none())
        .map(|owner| (&pod.key.namespace, owner))
}

/// How many replicas a workload without a budget may be short of.
fn at_once(replicas: u32) -> u32 {
    (replicas / 4).max(1)
}

impl<'a> Budgets<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let budgets: Vec<_> = snapshot.budgets.iter().collect();
        let mut covering: FxHashMap<&Shape, Vec<usize>> = FxHashMap::default();
        // For each budget: the pods expected, the healthy ones, and the evictions that the cache does not show yet.
        let (mut counts, mut scaled) = (vec![(0, 0, 0); budgets.len()], FxHashSet::default());
        for pod in snapshot.pods.values().filter(|pod| !budgets.is_empty() && pod.phase != PodPhase::Finished) {
            let own = covering.entry(&pod.shape).or_insert_with(|| {
                let first = budgets.partition_point(|(key, _)| key.namespace < pod.key.namespace);
                let near = (first..budgets.len()).take_while(|&at| budgets[at].0.namespace == pod.key.namespace);
                near.filter(|&at| {
                    budgets[at].1.selector.as_ref().is_some_and(|selector| selector.matches(&pod.shape.labels))
                })
                .collect()
            });
            for &at in own.iter() {
                // As the disruption controller does, expect every replica of each controller.
                let scale =
                    pod.controller().filter(|id| id.kind != Kind::Job && budgets[at].1.desired_healthy.is_none());
                counts[at].0 += match scale.and_then(|id| snapshot.controllers.get_key_value(&id)) {
                    Some((id, controller)) => {
                        if scaled.insert((at, id)) {
                            controller.replicas.min(1 << 20)
                        } else {
                            0
                        }
                    }
                    None => u32::from(pod.stops_by.is_none()),
                };
                counts[at].1 += u32::from(pod.ready && !is_going(snapshot, pod));
                counts[at].2 += u32::from(snapshot.evicting.contains(&pod.key));
            }
        }
        let tallies = budgets.into_iter().zip(counts).map(|((key, budget), (pods, healthy, unseen))| {
            let from_spec = || match (budget.min_available, budget.max_unavailable) {
                (Some(available), _) => available.of(pods),
                (_, Some(unavailable)) => pods.saturating_sub(unavailable.of(pods)),
                // The disruption controller allows nothing under a budget that states no number.
                (None, None) => pods,
            };
            let desired = budget.desired_healthy.unwrap_or_else(from_spec);
            let reported = budget.disruptions_allowed.map_or(u32::MAX, |allowed| allowed.saturating_sub(unseen));
            let allowed = healthy.saturating_sub(desired).min(reported);
            Tally {
                key,
                budget,
                expected: budget.expected_pods.unwrap_or(pods),
                healthy,
                desired,
                allowed,
                unspent: allowed,
            }
        });
        Self {
            snapshot,
            tallies: tallies.collect(),
            covering,
            replicas: OnceCell::new(),
            evicted: FxHashMap::default(),
        }
    }

    fn covering(&self, pod: &Pod) -> &[usize] {
        self.covering.get(&pod.shape).map_or(&[], Vec::as_slice)
    }

    pub fn is_covered(&self, pod: &Pod) -> bool {
        !self.covering(pod).is_empty()
    }

    /// The budget that evicting the pod would draw on, by the Eviction API's rules.
    fn charged(&self, pod: &Pod) -> Result<Option<usize>, Reason> {
        match *self.covering(pod) {
            _ if pod.phase == PodPhase::Pending => Ok(None),
            [] => Ok(None),
            [at] => {
                let Tally { budget, healthy, desired, .. } = &self.tallies[at];
                let free = !pod.ready && (budget.always_allows_unready || (healthy >= desired && *desired > 0));
                Ok((!free).then_some(at))
            }
            [a, b, ..] => {
                let (a, b) = (&self.tallies[a].key.name, &self.tallies[b].key.name);
                Err(Reason::new(
                    Code::PdbOverlap,
                    format!("{} is under two disruption budgets, {a} and {b}, so it cannot be evicted", pod.key),
                ))
            }
        }
    }

    /// A pod whose replacement comes first needs nothing from a budget that is met now.
    fn is_spared(&self, pod: &Pod, tally: &Tally<'_>) -> bool {
        tally.healthy >= tally.desired && self.surges(pod)
    }

    fn surges(&self, pod: &Pod) -> bool {
        singleton::surge(self.snapshot, pod).is_some_and(|surge| surge.is_ok())
    }

    /// The first of the budgets that cover the pod.
    pub fn of(&self, pod: &Pod) -> Option<ObjectRef> {
        let key = self.tallies[*self.covering(pod).first()?].key.clone();
        Some(ObjectRef { kind: Kind::PodDisruptionBudget, key })
    }

    /// Why its budget would refuse it even with every replica healthy.
    pub fn always_blocks(&self, pod: &Pod) -> Option<Reason> {
        let tally = match self.charged(pod) {
            Ok(at) => &self.tallies[at?],
            Err(overlap) => return Some(overlap),
        };
        let Tally { key, desired, expected, .. } = tally;
        (tally.allowed == 0 && desired >= expected && !self.is_spared(pod, tally)).then(|| {
            let why = match expected {
                0 => "cannot count its pods".into(),
                _ => format!("wants {desired} of {}", model::counted(*expected as usize, "pod")),
            };
            Reason::new(Code::PdbBlocks, format!("the disruption budget {key} {why}, so it never allows an eviction"))
        })
    }

    fn refusal(&self, pod: &Pod, left: fn(&Tally<'_>) -> u32) -> Option<Reason> {
        match self.charged(pod) {
            Ok(at) => at
                .map(|at| &self.tallies[at])
                .filter(|tally| left(tally) == 0 && !self.is_spared(pod, tally))
                .map(|tally| {
                    Reason::new(Code::PdbBlocks, format!("the disruption budget {} allows no eviction", tally.key))
                }),
            Err(overlap) => Some(overlap),
        }
    }

    /// Why its budget would refuse it, were it the only eviction.
    pub fn blocks(&self, pod: &Pod) -> Option<Reason> {
        self.refusal(pod, |tally| tally.allowed)
    }

    /// Why its budget would refuse it after the other evictions.
    pub fn is_spent(&self, pod: &Pod) -> Option<Reason> {
        self.refusal(pod, |tally| tally.unspent)
    }

    /// Sets aside the pod's share of its budget.
    pub fn reserve(&mut self, pod: &Pod) {
        if let Ok(Some(at)) = self.charged(pod) {
            self.tallies[at].unspent = self.tallies[at].unspent.saturating_sub(1);
        }
    }

    fn all_replicas(&self) -> &FxHashMap<(&'a Symbol, &'a Owner), Replicas> {
        self.replicas.get_or_init(|| {
            let mut all: FxHashMap<_, Replicas> = FxHashMap::default();
            for pod in self.snapshot.pods.values().filter(|pod| pod.phase != PodPhase::Finished) {
                let Some(replicas) = workload(pod).map(|workload| all.entry(workload).or_default()) else { continue };
                match (is_going(self.snapshot, pod), pod.ready) {
                    (true, _) => replicas.stopping += 1,
                    (false, true) => replicas.ready += 1,
                    (false, false) => replicas.unready.push(pod.created),
                }
            }
            all
        })
    }

    /// How many Ready pods a controller has.
    pub fn ready(&self, id: &ObjectRef) -> u32 {
        let owner = Owner { kind: Some(id.kind), name: id.key.name.clone() };
        let all: &FxHashMap<(&Symbol, &Owner), Replicas> = self.all_replicas();
        all.get(&(&id.key.namespace, &owner)).map_or(0, |replicas| replicas.ready)
    }

    fn replicas(&self, pod: &'a Pod) -> Option<(u32, &Replicas)> {
        let replicas = self.all_replicas().get(&workload(pod)?)?;
        let wanted =
            pod.controller().and_then(|id| self.snapshot.controllers.get(&id)).map(|controller| controller.replicas);
        Some((wanted.unwrap_or(replicas.ready + replicas.stopping + replicas.unready.len() as u32), replicas))
    }

    /// Whether its workload is down while it moves.
    pub fn is_singleton(&self, pod: &'a Pod) -> bool {
        pod.ready && self.replicas(pod).is_some_and(|(wanted, _)| wanted == 1) && !self.surges(pod)
    }

    /// Why a pod without a budget could not be evicted however long a drain waited.
    pub fn is_last_ready(&self, pod: &'a Pod) -> Option<Reason> {
        let (wanted, replicas) = self.replicas(pod).filter(|_| pod.ready && !self.is_covered(pod))?;
        let existing = replicas.ready + replicas.stopping + replicas.unready.len() as u32;
        let message = match wanted {
            0 | 1 => return None,
            _ if replicas.ready <= 1 => format!("{} is the only Ready one of {wanted} replicas", pod.key),
            _ if wanted.saturating_sub(existing) >= at_once(wanted) => {
                format!("{} is one of only {existing} of {wanted} replicas", pod.key)
            }
            _ => return None,
        };
        Some(Reason::new(Code::LastReadyReplica, message))
    }

    /// Takes one eviction from the pod's budget, or says why not now.
    ///
    /// A workload without a budget gets the one that a rolling update would give it: a quarter of its replicas, or
    /// one, and never the last Ready one. Pods that have not been Ready since `broken_before` are not waited for.
    /// Without that time, only PDBs count.
    pub fn spend(&mut self, pod: &'a Pod, broken_before: Option<Time>) -> Result<(), Reason> {
        self.is_spent(pod).map_or(Ok(()), Err)?;
        self.reserve(pod);
        let uncovered = workload(pod).filter(|_| pod.ready && !self.is_covered(pod));
        let Some((workload, broken_before)) = uncovered.zip(broken_before) else { return Ok(()) };
        if let Some((wanted, replicas)) = self.replicas(pod) {
            let ready = replicas.ready.saturating_sub(self.evicted.get(&workload).copied().unwrap_or(0));
            let broken = replicas.unready.iter().filter(|created| **created < broken_before).count() as u32;
            if wanted > 1 && (ready <= 1 || wanted.saturating_sub(ready + broken) >= at_once(wanted)) {
                let message = format!("more replicas of {}/{} must be Ready first", workload.0, workload.1.name);
                return Err(Reason::new(Code::WaitingForReplacements, message));
            }
        }
        *self.evicted.entry(workload).or_default() += 1;
        Ok(())
    }
}
