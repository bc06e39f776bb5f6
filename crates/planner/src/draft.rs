//! A plan being put together.

use std::collections::BTreeMap;

use model::{
    Kind, Meta, Operation, OperationSpec, OperationStatus, OperationType, Phase, Pool, Reason, Snapshot, Symbol, Time,
};

use crate::{Action, Notice, Plan, Step, history};

pub(crate) struct Draft {
    pub plan: Plan,
    pub now: Time,
    /// By pool: the number of its last operation.
    sequences: BTreeMap<Symbol, u64>,
}

impl Draft {
    pub fn new(snapshot: &Snapshot, now: Time) -> Self {
        let mut sequences = BTreeMap::new();
        let unreadable = snapshot.unreadable.keys().filter(|id| id.kind == Kind::NodeOperation).map(|id| &id.key.name);
        for (pool, number) in snapshot.operations.keys().chain(unreadable).filter_map(|name| history::split_name(name))
        {
            let last = sequences.entry(pool.into()).or_default();
            *last = number.max(*last);
        }
        Self { plan: Plan::default(), now, sequences }
    }

    /// Whether the time has come. If not, the plan asks to be made again then.
    pub fn reached(&mut self, time: Time) -> bool {
        if time > self.now {
            self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    pub fn act(&mut self, step: Step, reason: Reason, notices: Vec<Notice>) {
        self.plan.actions.push(Action { step, reason, notices });
    }

    /// The parts that every operation has.
    pub fn spec(&self, kind: OperationType, pool: &Pool, reason: &Reason) -> OperationSpec {
        OperationSpec {
            r#type: kind,
            pool: pool.name.clone(),
            pool_generation: pool.meta.generation,
            cause: reason.code,
            message: reason.message.clone(),
            started: self.now,
            from: None,
            to: None,
            pods: Vec::new(),
            node: None,
            node_uid: None,
            machine: None,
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
        }
    }

    /// Names are numbered by pool, so a second attempt at the same decision collides with the first.
    pub fn start(&mut self, spec: OperationSpec, status: OperationStatus, notices: Vec<Notice>) {
        let number = self.sequences.entry(spec.pool.clone()).or_default();
        *number = number.wrapping_add(1);
        let (name, reason) = (format!("{}-{number:04}", spec.pool).into(), Reason::new(spec.cause, &spec.message));
        self.act(
            Step::StartOperation(Box::new(Operation { name, meta: Meta::default(), spec, status })),
            reason,
            notices,
        );
    }

    pub fn update(&mut self, operation: &Operation, status: OperationStatus, notices: Vec<Notice>) {
        if status != operation.status {
            let reason = Reason::new(status.code, &status.message);
            self.act(Step::UpdateOperation(Box::new(Operation { status, ..operation.clone() })), reason, notices);
        }
    }

    pub fn end(&mut self, operation: &Operation, phase: Phase, reason: Reason, notices: Vec<Notice>) {
        self.update(operation, self.status(phase, reason, None), notices);
    }

    /// Records what an operation waits for, within its phase and its deadline.
    pub fn wait(&mut self, operation: &Operation, reason: Reason) {
        let status = OperationStatus { code: reason.code, message: reason.message, ..operation.status.clone() };
        self.update(operation, status, Vec::new());
    }

    pub fn is_overdue(&mut self, operation: &Operation) -> bool {
        operation.status.deadline.is_none_or(|deadline| self.reached(deadline))
    }

    pub fn finish(mut self) -> Plan {
        self.plan.kept.sort_by(|a, b| a.0.cmp(&b.0));
        self.plan
    }
}
