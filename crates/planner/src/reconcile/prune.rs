//! Deletes old finished NodeOperations.

use std::collections::BTreeMap;

use model::{Code, Operation, Reason, Snapshot, Symbol};

use crate::{
    plan::{builder::PlanBuilder, step::Step},
    state::history::{BREAKER, RemovalHistory},
};

const KEPT_OPERATIONS: usize = 100;
const WARNS_FOR: std::time::Duration = std::time::Duration::from_mins(30);

/// A flexible pool has many launches at once, and these say which offerings and workloads to leave alone.
fn is_a_warning(operation: &Operation) -> bool {
    operation.group().is_some()
        && (operation.status.phase == model::Phase::Failed
            || matches!(operation.spec.cause, Code::Interrupted | Code::SpotConcentration))
}

/// Keeps the newest finished operations, and the few older operations that a decision still depends on.
pub(crate) fn prune(snapshot: &Snapshot, history: &RemovalHistory<'_>, builder: &mut PlanBuilder) {
    let mut finished: Vec<&Operation> = snapshot.operations.values().filter(|operation| !operation.is_open()).collect();
    finished.sort_by_key(|operation| std::cmp::Reverse(operation.status.since));
    let mut seen: BTreeMap<(&Symbol, bool), usize> = BTreeMap::new();
    for (age, operation) in finished.into_iter().enumerate() {
        // Keep enough operations of each pool to continue its numbering and to reach the longest backoff.
        let newer = seen.entry((&operation.spec.pool, operation.is_launch())).or_default();
        *newer += 1;
        let is_awaited = |name: &Symbol| snapshot.operations.get(name).is_some_and(Operation::is_open);
        let needed = (*newer <= BREAKER + 1 && snapshot.pools.contains_key(&operation.spec.pool))
            || operation.spec.replaces.iter().any(is_awaited)
            || (is_a_warning(operation)
                && age < 4 * KEPT_OPERATIONS
                && builder.now < operation.status.since + WARNS_FOR);
        if age >= KEPT_OPERATIONS && !needed && !history.limits_retries(operation) {
            let step = Step::ForgetOperation { name: operation.name.clone(), meta: operation.meta.clone() };
            builder.act(step, Reason::new(Code::Reconciled, "the history is full"), Vec::new());
        }
    }
}
