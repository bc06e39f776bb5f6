//! Carries a removal through: taint, evict, wait for volumes, check again, delete. Any doubt gives the node back.

mod deletion;
mod eviction;

use model::{Code, Operation, Phase, Reason, Sizing};
use scheduling::HostId;

use crate::{
    Pace,
    budgets::Budgets,
    draft::Draft,
    fleet::{Fleet, Member, PoolView},
    marks, scale_down,
    world::World,
};

pub(crate) fn waiting_for_scheduler() -> Reason {
    Reason::new(Code::WaitingForScheduler, "letting the scheduler and load balancers see the taint")
}

pub(crate) fn waiting_for_provider() -> Reason {
    Reason::new(Code::WaitingForProvider, "deleting the machine")
}

/// One open removal, and what it concerns.
struct Removal<'f, 'a> {
    fleet: &'f Fleet<'a>,
    operation: &'a Operation,
    pool: &'f PoolView<'a>,
    /// The node, if it is still the one that the removal began with.
    host: Option<HostId>,
}

pub(crate) fn advance<'a>(
    fleet: &Fleet<'a>,
    world: &mut World<'a>,
    budgets: &mut Budgets<'a>,
    needed_again: &[HostId],
    draft: &mut Draft,
) {
    let mut open: Vec<&Operation> =
        fleet.snapshot.operations.values().filter(|operation| operation.is_open() && !operation.is_launch()).collect();
    open.sort_by_key(|operation| operation.spec.started);
    let destinations = if open.is_empty() { Vec::new() } else { world.usable(fleet) };
    let (actions, mut draining) = (draft.plan.actions.len(), Vec::new());
    for operation in open {
        let Some(pool) = fleet.pool(&operation.spec.pool) else {
            // The machine may be going, and there is no asking any more. Its node stays out of use meanwhile.
            let has_node = operation.spec.node.as_ref().is_some_and(|node| fleet.member_index.contains_key(node));
            let may_be_going = operation.status.phase == Phase::Deleting && has_node && !draft.is_overdue(operation);
            if operation.is_stored() && !may_be_going {
                draft.end(operation, Phase::Cancelled, fleet.why_no_pool(&operation.spec.pool), Vec::new());
            }
            continue;
        };
        let named = operation.spec.node.as_ref().and_then(|node| fleet.member_index.get(node)).copied();
        let host =
            named.filter(|&host| fleet.members[host].removal.is_some_and(|removal| removal.name == operation.name));
        let removal = Removal { fleet, operation, pool, host };
        match (operation.status.phase, host) {
            (Phase::Deleting, _) => deletion::advance(&removal, draft),
            (_, None) => {
                removal.give_back(Phase::Cancelled, Reason::new(Code::NodeReplaced, "the node is gone"), draft)
            }
            (_, Some(host)) if needed_again.contains(&host) => {
                removal.give_back(
                    Phase::Cancelled,
                    Reason::new(Code::NeededForPods, "pending pods need it after all"),
                    draft,
                );
            }
            (_, Some(host)) => draining.extend(eviction::advance(&removal, host, world, budgets, &destinations, draft)),
        }
    }
    // The pods that these drains have yet to evict come before any new drain's.
    draining.into_iter().for_each(|pod| budgets.reserve(pod));
    // A preview counts on the drains under way, but cannot know their next step without a provider.
    if fleet.pace == Pace::Preview {
        draft.plan.actions.truncate(actions);
    }
}

impl<'a> Removal<'_, 'a> {
    fn member(&self) -> Option<&Member<'a>> {
        self.host.map(|host| &self.fleet.members[host])
    }

    /// Ending the operation is all it takes: a node's marks follow from the open operations.
    fn give_back(&self, phase: Phase, reason: Reason, draft: &mut Draft) {
        let event = Reason::new(reason.code, format!("Scale-down given up: {}", reason.message));
        let notice = match self.member() {
            Some(member) => marks::notice(member.node, "ScaleDownFailed", &event),
            None if self.operation.spec.node.is_some() => self.pool.notice("ScaleDownFailed", &event),
            None => self.pool.notice("DeleteUnregisteredFailed", &event),
        };
        if self.operation.is_stored() {
            draft.end(self.operation, phase, reason, vec![notice.warning()]);
        }
    }

    /// Whether the removal may take its next step. If not, it has been ended or left to wait.
    fn may_proceed(&self, draft: &mut Draft) -> bool {
        let veto = self
            .member()
            .map_or_else(|| self.pool.removal_veto(self.fleet.pace), |member| scale_down::veto(self.fleet, member));
        let Some(objection) = self.fleet.halt.clone().or(veto).or_else(|| self.no_longer_wanted()) else {
            return self.operation.is_stored();
        };
        if !matches!(objection.code, Code::IncompleteView | Code::ProviderUnavailable) {
            self.give_back(Phase::Cancelled, objection, draft);
        } else if self.pool.view.is_some() && draft.is_overdue(self.operation) {
            self.give_back(Phase::Failed, objection, draft);
        }
        false
    }

    /// The settings may have changed since the removal began.
    fn no_longer_wanted(&self) -> Option<Reason> {
        let (cause, pool) = (self.operation.spec.cause, self.pool);
        let for_cost = scale_down::is_for_cost(cause);
        let member = self.member()?;
        let unwanted = if cause == Code::NeverUsable {
            return None;
        } else if for_cost && (self.fleet.settings.scale_down_disabled || pool.spec.sizing == Sizing::Fixed) {
            (Code::ScaleDownDisabled, "scale-down has been turned off")
        } else if pool.staying() < pool.bounds().0 {
            (Code::PoolAtMinimum, "the pool needs it to keep its size")
        } else if !member.node.ready && cause == Code::Underutilized && self.operation.status.phase == Phase::Draining {
            (Code::NotReady, "it stopped being Ready, so its pods cannot be stopped")
        } else {
            return None;
        };
        Some(Reason::new(unwanted.0, unwanted.1))
    }
}
