//! Tracks how many more evictions each PDB and workload allows, across all drains.

use std::{cell::RefCell, rc::Rc};

use model::{
    Code, DisruptionBudget, Key, Kind, ObjectRef, Owner, Pod, PodPhase, Reason, Replica, Shape, Snapshot, Symbol, Time,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::eviction::surge;

#[derive(Clone, Copy)]
struct PdbStatus<'a> {
    key: &'a Key,
    budget: &'a DisruptionBudget,
    expected: u32,
    healthy: u32,
    desired: u32,
    allowed: u32,
}

#[derive(Default)]
struct Replicas {
    ready: u32,
    stopping: u32,
    /// When each pod that is not Ready was created.
    unready: Vec<Time>,
}

/// Counts the pods of each PDB and workload on first use.
pub(crate) struct PdbTracker<'a> {
    /// Whether another tool does the drain, and so starts no second pod for an only replica.
    pub never_surges: bool,
    snapshot: &'a Snapshot,
    statuses: RefCell<FxHashMap<&'a Key, PdbStatus<'a>>>,
    /// By shape: the first two PDBs that select such pods.
    covering: RefCell<FxHashMap<Shape, [Option<&'a Key>; 2]>>,
    replicas: RefCell<FxHashMap<(Symbol, Owner), Rc<Replicas>>>,
    /// By PDB: the evictions reserved by this plan and by the drains in progress.
    reserved: FxHashMap<&'a Key, u32>,
    /// By workload: how many Ready pods this plan evicts.
    evicted: FxHashMap<(&'a Symbol, &'a Owner), u32>,
}

/// The pod's PDB if another operator manages it, and the name of that operator.
pub(crate) fn managed_budget<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<(&'a Key, &'a Symbol)> {
    let keys = snapshot.budgets.covering(&pod.shape);
    keys.into_iter().find_map(|key| Some((key, snapshot.budgets[key].operator.as_ref()?)))
}

/// The workload whose availability the pod counts for. A Job serves no traffic, and a released pod has left its
/// ReplicaSet.
fn workload(pod: &Pod) -> Option<(&Symbol, &Owner)> {
    pod.owner
        .as_ref()
        .filter(|owner| owner.kind != Some(Kind::Job) && pod.released.is_none())
        .map(|owner| (&pod.key.namespace, owner))
}

/// How many replicas a workload without a PDB may be missing at once.
fn at_once(replicas: u32) -> u32 {
    (replicas / 4).max(1)
}

impl<'a> PdbStatus<'a> {
    fn is_managed(&self) -> bool {
        self.budget.operator.is_some()
    }

    fn count(snapshot: &'a Snapshot, key: &'a Key) -> Self {
        let budget = &snapshot.budgets[key];
        let shapes = budget
            .selector
            .iter()
            .flat_map(|selector| snapshot.pods.shapes_matching(Some(std::slice::from_ref(&key.namespace)), selector));
        let own = shapes.flat_map(|shape| snapshot.pods.replicas_of_shape(shape));
        // `unseen` counts the evictions that the cache does not show yet.
        let (mut pods, mut healthy, mut unseen, mut scaled) = (0_u32, 0_u32, 0, FxHashSet::default());
        for Replica { pod, is_terminating, is_ready, .. } in own {
            // Like Kubernetes' disruption controller, expect every replica of each controller.
            let scale =
                budget.desired_healthy.is_none().then(|| pod.controller()).flatten().filter(|id| id.kind != Kind::Job);
            pods = pods.saturating_add(match scale.and_then(|id| snapshot.controllers.get_key_value(&id)) {
                Some((id, controller)) => u32::from(scaled.insert(id)) * controller.replicas.min(1 << 20),
                None => u32::from(!is_terminating),
            });
            let is_evicted = snapshot.evicting.contains(&pod.key);
            healthy += u32::from(*is_ready && !is_terminating && !is_evicted);
            unseen += u32::from(is_evicted);
        }
        let desired = budget.desired_healthy.unwrap_or_else(|| match (budget.min_available, budget.max_unavailable) {
            (Some(available), _) => available.of(pods),
            (_, Some(unavailable)) => pods.saturating_sub(unavailable.of(pods)),
            // Kubernetes allows no eviction under a PDB that has neither `minAvailable` nor `maxUnavailable`.
            (None, None) => pods,
        });
        let reported = budget.disruptions_allowed.map_or(u32::MAX, |allowed| allowed.saturating_sub(unseen));
        let allowed = healthy.saturating_sub(desired).min(reported);
        Self { key, budget, expected: budget.expected_pods.unwrap_or(pods), healthy, desired, allowed }
    }
}

impl<'a> PdbTracker<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (statuses, covering, replicas, reserved, evicted) = Default::default();
        Self { snapshot, statuses, covering, replicas, reserved, evicted, never_surges: false }
    }

    fn covering(&self, pod: &Pod) -> [Option<&'a Key>; 2] {
        if self.snapshot.budgets.is_empty() {
            return [None; 2];
        }
        *self.covering.borrow_mut().entry(pod.shape.clone()).or_insert_with(|| {
            let keys = self.snapshot.budgets.covering(&pod.shape);
            [0, 1].map(|at| keys.get(at).copied())
        })
    }

    pub fn is_covered(&self, pod: &Pod) -> bool {
        self.covering(pod)[0].is_some()
    }

    /// The PDB that the pod's eviction would count against, by the Eviction API's rules.
    fn charged(&self, pod: &Pod) -> Result<Option<PdbStatus<'a>>, Reason> {
        match self.covering(pod) {
            _ if pod.phase == PodPhase::Pending => Ok(None),
            [None, _] => Ok(None),
            [Some(key), None] => {
                let pdb_status =
                    *self.statuses.borrow_mut().entry(key).or_insert_with(|| PdbStatus::count(self.snapshot, key));
                let is_met = pdb_status.healthy >= pdb_status.desired && pdb_status.desired > 0;
                Ok((pod.ready || !(pdb_status.budget.always_allows_unready || is_met)).then_some(pdb_status))
            }
            [Some(Key { name: a, .. }), Some(Key { name: b, .. })] => Err(Reason::new(
                Code::PdbOverlap,
                format!("{} is under two disruption budgets, {a} and {b}, so it cannot be evicted", pod.key),
            )),
        }
    }

    /// A pod whose replacement starts first needs no allowed disruption, as long as its PDB is met now.
    fn is_spared(&self, pod: &Pod, pdb_status: &PdbStatus<'_>) -> bool {
        pdb_status.healthy >= pdb_status.desired && self.surges(pod)
    }

    fn surges(&self, pod: &Pod) -> bool {
        !self.never_surges && surge::surge(self.snapshot, pod).is_some_and(|surge| surge.is_ok())
    }

    /// The first PDB that covers the pod.
    pub fn of(&self, pod: &Pod) -> Option<ObjectRef> {
        let key = self.covering(pod)[0]?.clone();
        Some(ObjectRef { kind: Kind::PodDisruptionBudget, key })
    }

    /// Why the pod's PDB would refuse the eviction even with every replica healthy.
    pub fn always_blocks(&self, pod: &Pod) -> Option<Reason> {
        let pdb_status = match self.charged(pod) {
            Ok(pdb_status) => &pdb_status?,
            Err(overlap) => return Some(overlap),
        };
        let PdbStatus { key, desired, expected, .. } = pdb_status;
        (pdb_status.allowed == 0 && desired >= expected && !pdb_status.is_managed() && !self.is_spared(pod, pdb_status))
            .then(|| {
                let why = match expected {
                    0 => "cannot count its pods".into(),
                    _ => format!("requires {desired} of its {} to stay up", model::counted(*expected as usize, "pod")),
                };
                Reason::new(Code::PdbBlocks, format!("the PDB {key} {why}, so it never allows an eviction"))
            })
    }

    fn refusal(&self, pod: &Pod, left: impl Fn(&PdbStatus<'a>) -> u32) -> Option<Reason> {
        match self.charged(pod) {
            Ok(pdb_status) => {
                pdb_status.filter(|pdb_status| left(pdb_status) == 0 && !self.is_spared(pod, pdb_status)).map(
                    |pdb_status| Reason::new(Code::PdbBlocks, format!("the PDB {} allows no eviction", pdb_status.key)),
                )
            }
            Err(overlap) => Some(overlap),
        }
    }

    /// Why the pod's PDB would refuse even this one eviction. A PDB that an operator manages may open on request.
    pub fn blocks(&self, pod: &Pod) -> Option<Reason> {
        self.refusal(pod, |pdb_status| {
            pdb_status.allowed.max((pdb_status.is_managed() && pdb_status.healthy >= pdb_status.desired).into())
        })
    }

    /// Why the eviction would go through only if an operator opens the pod's PDB.
    pub fn awaits_operator(&self, pod: &Pod) -> Option<Reason> {
        let PdbStatus { key, budget, .. } = self.charged(pod).ok()?.filter(|pdb_status| pdb_status.allowed == 0)?;
        let message = format!("the PDB {key} allows no eviction until {} changes it", budget.operator.as_ref()?);
        Some(Reason::new(Code::PdbBlocks, message))
    }

    /// How many pods of this pod's workload may be missing at once, when all are healthy to begin with.
    pub fn most_missing(&self, pod: &'a Pod) -> u32 {
        match self.charged(pod) {
            Ok(Some(pdb_status)) => pdb_status.expected.saturating_sub(pdb_status.desired),
            _ => self.replicas(pod).map_or(0, |(wanted, _)| at_once(wanted)),
        }
    }

    /// Why the pod's PDB would refuse the eviction after the evictions that are already reserved.
    pub fn is_spent(&self, pod: &Pod) -> Option<Reason> {
        // Some operators react to the eviction request itself, so request one eviction at a time even if the PDB allows
        // none. The API server still enforces the PDB.
        let allowed = |pdb_status: &PdbStatus<'a>| pdb_status.allowed.max(pdb_status.is_managed().into());
        self.refusal(pod, |pdb_status| {
            allowed(pdb_status).saturating_sub(self.reserved.get(pdb_status.key).copied().unwrap_or(0))
        })
    }

    /// Why these pods cannot all be evicted if none of them comes back.
    pub fn cannot_spare<'p>(&self, pods: impl Iterator<Item = &'p Pod>, why: &str) -> Option<Reason> {
        let mut counts = FxHashMap::<&Key, u32>::default();
        let PdbStatus { key, allowed, .. } = pods.filter_map(|pod| self.charged(pod).ok()?).find(|pdb_status| {
            let count = counts.entry(pdb_status.key).or_default();
            *count += 1;
            *count > pdb_status.allowed
        })?;
        let message = format!("the PDB {key} can spare {allowed} of its {why}");
        Some(Reason::new(Code::PdbBlocks, message))
    }

    /// Reserves one eviction from the pod's PDB.
    pub fn reserve(&mut self, pod: &Pod) {
        if let Ok(Some(pdb_status)) = self.charged(pod) {
            *self.reserved.entry(pdb_status.key).or_default() += 1;
        }
    }

    fn replicas_of(&self, namespace: &Symbol, owner: &Owner) -> Rc<Replicas> {
        let count = || {
            let mut replicas = Replicas::default();
            let all = self.snapshot.pods.replicas_of_owner(namespace, owner).iter();
            for Replica { pod, is_terminating, is_ready, .. } in
                all.filter(|own| !own.is_released && owner.kind != Some(Kind::Job))
            {
                match (*is_terminating || self.snapshot.evicting.contains(&pod.key), is_ready) {
                    (true, _) => replicas.stopping += 1,
                    (false, true) => replicas.ready += 1,
                    (false, false) => replicas.unready.push(pod.created),
                }
            }
            Rc::new(replicas)
        };
        self.replicas.borrow_mut().entry((namespace.clone(), owner.clone())).or_insert_with(count).clone()
    }

    /// How many Ready pods a controller has.
    pub fn ready(&self, id: &ObjectRef) -> u32 {
        self.replicas_of(&id.key.namespace, &Owner { kind: Some(id.kind), name: id.key.name.clone() }).ready
    }

    fn replicas(&self, pod: &'a Pod) -> Option<(u32, Rc<Replicas>)> {
        let replicas = workload(pod).map(|(namespace, owner)| self.replicas_of(namespace, owner))?;
        let wanted =
            pod.controller().and_then(|id| self.snapshot.controllers.get(&id)).map(|controller| controller.replicas);
        Some((wanted.unwrap_or(replicas.ready + replicas.stopping + replicas.unready.len() as u32), replicas))
    }

    /// Whether the pod's workload is down while the pod moves.
    pub fn is_singleton(&self, pod: &'a Pod) -> bool {
        pod.ready && self.replicas(pod).is_some_and(|(wanted, _)| wanted == 1) && !self.surges(pod)
    }

    /// Why a pod without a PDB could not be evicted, however long a drain waited.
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

    /// Why evicting the pod, after this plan's other evictions, would leave none of several replicas Ready. A loose PDB
    /// would allow that.
    pub fn is_only_ready(&self, pod: &'a Pod) -> Option<Reason> {
        let (workload, (wanted, replicas)) = (workload(pod).filter(|_| pod.ready)?, self.replicas(pod)?);
        (wanted > 1 && replicas.ready <= 1 + self.evicted.get(&workload).copied().unwrap_or(0)).then(|| {
            Reason::new(Code::LastReadyReplica, format!("{} is the only Ready one of {wanted} replicas", pod.key))
        })
    }

    /// Takes one eviction from the pod's PDB, or says why the pod must wait.
    ///
    /// A workload without a PDB gets the limit of a rolling update: a quarter of its replicas but at least one, and
    /// never the last Ready replica. Unready pods that were created before `broken_before` are not waited for. Without
    /// that time, only PDBs count. With `keeps_one`, the last Ready replica stays whatever its PDB allows.
    pub fn spend(&mut self, pod: &'a Pod, broken_before: Option<Time>, keeps_one: bool) -> Result<(), Reason> {
        self.is_spent(pod).map_or(Ok(()), Err)?;
        self.reserve(pod);
        if let Some(broken_before) = broken_before {
            let last = || self.is_only_ready(pod).filter(|_| keeps_one);
            self.awaits_replacements(pod, broken_before).or_else(last).map_or(Ok(()), Err)?;
        }
        workload(pod).filter(|_| pod.ready).into_iter().for_each(|own| *self.evicted.entry(own).or_default() += 1);
        Ok(())
    }

    fn uncovered(&self, pod: &'a Pod) -> Option<(&'a Symbol, &'a Owner)> {
        workload(pod).filter(|_| pod.ready && !self.is_covered(pod))
    }

    /// Why a workload without a PDB cannot spare the pod yet.
    pub fn awaits_replacements(&self, pod: &'a Pod, broken_before: Time) -> Option<Reason> {
        let (workload, (wanted, replicas)) = (self.uncovered(pod)?, self.replicas(pod)?);
        let ready = replicas.ready.saturating_sub(self.evicted.get(&workload).copied().unwrap_or(0));
        let broken = replicas.unready.iter().filter(|created| **created < broken_before).count() as u32;
        (wanted > 1 && (ready <= 1 || wanted.saturating_sub(ready + broken) >= at_once(wanted))).then(|| {
            let message = format!("more replicas of {}/{} must be Ready first", workload.0, workload.1.name);
            Reason::new(Code::WaitingForNewPods, message)
        })
    }
}
