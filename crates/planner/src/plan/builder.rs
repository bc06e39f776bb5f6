//! Collects the actions, events and reasons of a plan while the plan is being made.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    Blocked, Code, Kind, Meta, ObjectRef, Operation, OperationSpec, OperationStatus, OperationType, Phase, Pool,
    Reason, Snapshot, Symbol, Time,
};

use crate::plan::{
    event::Event,
    output::Plan,
    step::{Action, Step},
};

/// The findings that the disruption methods add to a pool's status.
#[derive(Default)]
pub(crate) struct Report {
    pub healing: Option<Reason>,
    pub rolling: Option<Reason>,
    pub blocked: Option<Blocked>,
    /// Why the roll is blocked, once it has been blocked for longer than its deadline.
    pub overdue: Option<Reason>,
    pub attention: Option<Reason>,
}

pub(crate) struct PlanBuilder {
    pub plan: Plan,
    pub now: Time,
    /// The nodes on which this plan starts an operation.
    pub claimed: BTreeSet<Symbol>,
    /// The nodes that do not get their pool's new NoExecute taints, because a PDB protects their DaemonSet pods.
    pub untainted: BTreeSet<Symbol>,
    /// By pool.
    pub reports: BTreeMap<Symbol, Report>,
    /// By node: why a disruption other than scale-down has not started. Replaces scale-down's reason in `Plan::kept`.
    waits: BTreeMap<Symbol, Reason>,
    /// By pool: the number of its last operation.
    sequences: BTreeMap<Symbol, u64>,
}

impl PlanBuilder {
    pub fn new(snapshot: &Snapshot, now: Time) -> Self {
        let mut sequences = BTreeMap::<&str, u64>::new();
        let unreadable = snapshot.unreadable.keys().filter(|id| id.kind == Kind::NodeOperation).map(|id| &id.key.name);
        for (pool, number) in snapshot.operations.keys().chain(unreadable).filter_map(|name| split_name(name)) {
            let last = sequences.entry(pool).or_default();
            *last = number.max(*last);
        }
        let sequences = sequences.into_iter().map(|(pool, last)| (pool.into(), last)).collect();
        let (plan, claimed, untainted, reports, waits) = Default::default();
        Self { plan, now, claimed, untainted, reports, waits, sequences }
    }

    pub fn report(&mut self, pool: &Symbol) -> &mut Report {
        self.reports.entry(pool.clone()).or_default()
    }

    /// The first reason given for a node is the one shown.
    pub fn keep(&mut self, node: &Symbol, reason: Reason) {
        self.waits.entry(node.clone()).or_insert(reason);
    }

    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    /// Adds or removes a finalizer, unless the object is already in the wanted state.
    pub fn set_finalizer(&mut self, object: ObjectRef, meta: &Meta, finalizer: &str, wanted: bool) {
        let present = meta.finalizers.iter().any(|known| known == finalizer);
        // The API server takes no new finalizer on an object that is being deleted.
        if present == wanted || (wanted && meta.deleting) {
            return;
        }
        let others = meta.finalizers.iter().filter(|known| *known != finalizer).cloned();
        let finalizers = others.chain(wanted.then(|| finalizer.into())).collect();
        let reason = Reason::new(Code::Reconciled, format!("{} {finalizer}", if wanted { "add" } else { "remove" }));
        self.act(Step::SetFinalizers { object, meta: meta.clone(), finalizers }, reason, Vec::new());
    }

    /// Whether `time` has come. If not, the plan asks to be run again at that time.
    pub fn reached(&mut self, time: Time) -> bool {
        if time > self.now {
            self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    pub fn act(&mut self, step: Step, reason: Reason, events: Vec<Event>) {
        self.plan.actions.push(Action { step, reason, events });
    }

    /// An operation spec with only the fields that every type of operation has.
    pub fn spec(&self, kind: OperationType, pool: &Pool, reason: &Reason) -> OperationSpec {
        OperationSpec {
            r#type: kind,
            pool: pool.name.clone(),
            pool_generation: pool.meta.generation,
            cause: reason.code,
            message: reason.message.clone(),
            started: self.now,
            offering: None,
            alternatives: Vec::new(),
            follows: None,
            from: None,
            to: None,
            pods: Vec::new(),
            layout: Vec::new(),
            earlier_machines: None,
            load: None,
            node: None,
            node_uid: None,
            machine: None,
            workloads: BTreeMap::new(),
            replaces: Vec::new(),
            swaps: Vec::new(),
            surge: false,
            roll: None,
            boot_id: None,
        }
    }

    pub fn status(&self, phase: Phase, reason: Reason, deadline: Option<Time>) -> OperationStatus {
        OperationStatus {
            phase,
            since: self.now,
            code: reason.code,
            message: reason.message,
            deadline,
            steps_left: None,
            force_at: None,
            evidence: None,
            repacking: None,
            machines: Vec::new(),
        }
    }

    /// Starts an operation. Names are numbered per pool, so repeating a decision gives a name conflict, not a
    /// duplicate.
    pub fn start(&mut self, spec: OperationSpec, status: OperationStatus, events: Vec<Event>) {
        let number = self.sequences.entry(spec.pool.clone()).or_default();
        *number = number.wrapping_add(1);
        let (name, reason) = (format!("{}-{number:04}", spec.pool).into(), Reason::new(spec.cause, &spec.message));
        self.act(
            Step::StartOperation(Box::new(Operation { name, meta: Meta::default(), spec, status })),
            reason,
            events,
        );
    }

    pub fn update(&mut self, operation: &Operation, mut status: OperationStatus, events: Vec<Event>) {
        status.evidence = status.evidence.or_else(|| operation.status.evidence.clone());
        status.repacking = status.repacking.or_else(|| operation.status.repacking.clone());
        if status != operation.status {
            let reason = Reason::new(status.code, &status.message);
            self.act(Step::UpdateOperation(Box::new(Operation { status, ..operation.clone() })), reason, events);
        }
    }

    pub fn end(&mut self, operation: &Operation, phase: Phase, reason: Reason, events: Vec<Event>) {
        self.update(operation, self.status(phase, reason, None), events);
    }

    /// Records what an operation is waiting for, without changing its phase or deadline.
    pub fn wait(&mut self, operation: &Operation, reason: Reason) {
        let status = OperationStatus { code: reason.code, message: reason.message, ..operation.status.clone() };
        self.update(operation, status, Vec::new());
    }

    pub fn is_overdue(&mut self, operation: &Operation) -> bool {
        operation.status.deadline.is_none_or(|deadline| self.reached(deadline))
    }

    pub fn finish(mut self) -> Plan {
        self.plan.kept.retain(|(node, _)| !self.claimed.contains(node));
        for (node, reason) in &mut self.plan.kept {
            self.waits.remove(node).into_iter().for_each(|wait| *reason = wait);
        }
        self.plan.kept.sort_by(|a, b| a.0.cmp(&b.0));
        self.plan
    }
}

pub(crate) fn split_name(name: &str) -> Option<(&str, u64)> {
    let (pool, number) = name.rsplit_once('-')?;
    Some((pool, number.parse().ok()?))
}
