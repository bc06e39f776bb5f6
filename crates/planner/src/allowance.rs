//! The one disruption budget: how many more nodes may be disrupted, in the cluster and in each pool, and when.

use model::{Activity, Code, Operation, Phase, Reason, Time};

use crate::{
    draft::Draft,
    fleet::{Fleet, Member},
    marks,
    motive::Motive,
};

/// How a node uses the budget.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// It waits only for other repairs. Planned drains make way for it.
    Repair,
    Planned,
}

impl Use {
    pub fn of(motive: Motive) -> Option<Use> {
        match motive {
            Motive::Dud => None,
            Motive::Repair => Some(Use::Repair),
            _ => Some(Use::Planned),
        }
    }

    /// A repair whose drain is stuck holds up no other.
    fn of_operation(operation: &Operation, now: Time) -> Option<Use> {
        let status = &operation.status;
        let stuck = status.phase == Phase::Draining && status.deadline.is_some_and(|deadline| deadline <= now);
        Use::of(Motive::of(operation.spec.cause)).map(|own| if stuck { Use::Planned } else { own })
    }

    /// Of a node that no operation is open on.
    fn of_node(fleet: &Fleet<'_>, member: &Member<'_>) -> Option<Use> {
        let node = member.node;
        if node.rebooted_at().is_some() && !member.held && fleet.pool_of(member).is_some_and(|pool| pool.heals()) {
            return Some(Use::Repair);
        }
        let evicted = marks::is_evicting_by_taint(member) || node.gates.iter().any(|gate| gate.evicted);
        (evicted || member.drained_by_hand).then_some(Use::Planned)
    }
}

#[derive(Clone, Copy, Default)]
struct Share {
    limit: u32,
    repairs: u32,
    planned: u32,
    /// The part of `repairs` that has an operation open.
    operating: u32,
}

impl Share {
    fn count(&mut self, kind: Use, change: i32) {
        let counter = if kind == Use::Repair { &mut self.repairs } else { &mut self.planned };
        *counter = counter.saturating_add_signed(change);
    }

    fn is_full(&self, kind: Use) -> bool {
        self.repairs + if kind == Use::Repair { 0 } else { self.planned } >= self.limit
    }

    fn is_overdrawn_by_repairs(&self) -> bool {
        self.repairs > 0 && self.repairs + self.planned > self.limit
    }
}

pub(crate) struct Allowance {
    cluster: Share,
    pools: Vec<Share>,
    /// By member: how it uses the budget without an operation, or by one that this plan starts.
    uses: Vec<Option<Use>>,
}

impl Allowance {
    pub fn new(fleet: &Fleet<'_>, now: Time) -> Self {
        let share = |limit: u32| Share { limit, ..Share::default() };
        let pools = fleet.pools.iter().map(|pool| {
            share(pool.spec.disruption_budget.map_or(u32::MAX, |budget| budget.of(pool.members.len() as u32)))
        });
        let mut allowance = Self {
            cluster: share(fleet.settings.disruption_budget.of(fleet.members.len() as u32)),
            pools: pools.collect(),
            uses: vec![None; fleet.members.len()],
        };
        // An operation counts until its replacement is usable, which can be long after its node has gone.
        let open = fleet.snapshot.operations.values().filter(|operation| operation.is_open() && !operation.is_launch());
        for operation in open {
            if let Some(kind) = Use::of_operation(operation, now) {
                allowance.count(fleet.pool_index(&operation.spec.pool), kind, 1);
                allowance.count_operation(fleet.pool_index(&operation.spec.pool), kind);
            }
        }
        for (host, member) in fleet.members.iter().enumerate().filter(|(_, member)| member.operation.is_none()) {
            allowance.take(fleet, host, Use::of_node(fleet, member));
        }
        allowance
    }

    fn count(&mut self, pool: Option<usize>, kind: Use, change: i32) {
        self.cluster.count(kind, change);
        pool.into_iter().for_each(|pool| self.pools[pool].count(kind, change));
    }

    pub fn count_operation(&mut self, pool: Option<usize>, kind: Use) {
        let shares = [Some(&mut self.cluster), pool.map(|pool| &mut self.pools[pool])];
        shares.into_iter().flatten().for_each(|share| share.operating += u32::from(kind == Use::Repair));
    }

    /// A repair that counted as stuck takes its share back when this plan ends its drain.
    pub fn resume(&mut self, fleet: &Fleet<'_>, operation: &Operation, now: Time) {
        if Motive::of(operation.spec.cause) == Motive::Repair && Use::of_operation(operation, now) == Some(Use::Planned)
        {
            let pool = fleet.pool_index(&operation.spec.pool);
            self.count(pool, Use::Planned, -1);
            self.count(pool, Use::Repair, 1);
            self.count_operation(pool, Use::Repair);
        }
    }

    pub fn repairs(&self) -> u32 {
        self.cluster.repairs
    }

    /// Why the node may not be disrupted now.
    pub fn refusal(
        &self,
        fleet: &Fleet<'_>,
        host: usize,
        kind: Option<Use>,
        activity: Option<Activity>,
        draft: &mut Draft,
    ) -> Option<Reason> {
        let (member, now) = (&fleet.members[host], draft.now);
        let schedules = [Some(&fleet.settings.schedule), fleet.pool_of(member).map(|pool| &pool.spec.schedule)];
        if let Some((reason, until)) = schedules.into_iter().find_map(|schedule| schedule?.closed(activity?, now)) {
            draft.reached(until);
            return Some(reason);
        }
        // What can wait for a window can wait for the API server, which a drain would only load further.
        if let Some(overload) = activity.and(fleet.snapshot.overload) {
            return Some(overload.reason());
        }
        // A node that has a share goes on with it, unless more hold one than there are, as a stuck repair allows.
        let is_full = |share: &Share| match (kind, self.uses[host]) {
            (Some(Use::Repair), Some(Use::Repair)) => share.operating >= share.limit,
            (Some(Use::Planned), Some(_)) => share.repairs + share.planned > share.limit,
            (None, _) => false,
            (Some(kind), _) => share.is_full(kind),
        };
        let whose = match member.pool {
            _ if is_full(&self.cluster) => "cluster",
            Some(pool) if is_full(&self.pools[pool]) => "pool",
            _ => return None,
        };
        Some(Reason::new(Code::BudgetExhausted, format!("the {whose}'s disruptionBudget is in use")))
    }

    pub fn take(&mut self, fleet: &Fleet<'_>, host: usize, kind: Option<Use>) {
        let (Some(kind), pool) = (kind, fleet.members[host].pool) else { return };
        if let Some(before) = self.uses[host].replace(kind) {
            self.count(pool, before, -1);
        }
        self.count(pool, kind, 1);
    }

    /// Whether a planned operation must give its share back because repairs have taken it. If so, it is given.
    pub fn yields(&mut self, fleet: &Fleet<'_>, operation: &Operation) -> bool {
        let pool = fleet.pool_index(&operation.spec.pool);
        let yields = Use::of(Motive::of(operation.spec.cause)) == Some(Use::Planned)
            && matches!(operation.status.phase, Phase::Surging | Phase::Draining)
            && (self.cluster.is_overdrawn_by_repairs()
                || pool.is_some_and(|at| self.pools[at].is_overdrawn_by_repairs()));
        if yields {
            self.count(pool, Use::Planned, -1);
        }
        yields
    }
}
