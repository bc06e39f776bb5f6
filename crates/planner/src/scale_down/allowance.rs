//! The one disruption budget: how many more nodes may be disrupted, in the cluster and in each pool.

use model::{Code, Reason};

use crate::{
    fleet::{Fleet, Member},
    marks,
};

pub(crate) struct Allowance {
    cluster: u32,
    pools: Vec<u32>,
}

/// A node that never worked serves nobody, so taking it away disrupts nothing.
fn disrupts(cause: Code) -> bool {
    cause != Code::NeverUsable
}

impl Allowance {
    pub fn new(fleet: &Fleet<'_>) -> Self {
        let of_pools = fleet
            .pools
            .iter()
            .map(|pool| pool.spec.disruption_budget.map_or(u32::MAX, |budget| budget.of(pool.members.len() as u32)));
        let mut allowance = Self {
            cluster: fleet.settings.disruption_budget.of(fleet.members.len() as u32),
            pools: of_pools.collect(),
        };
        for member in &fleet.members {
            match member.removal {
                Some(removal) => allowance.take(member, removal.spec.cause),
                None if marks::is_evicting_by_taint(member) => allowance.take(member, Code::Reconciled),
                None => {}
            }
        }
        allowance
    }

    pub fn refusal(&self, member: &Member<'_>, cause: Code) -> Option<Reason> {
        let whose = match member.pool {
            _ if !disrupts(cause) => return None,
            _ if self.cluster == 0 => "cluster",
            Some(pool) if self.pools[pool] == 0 => "pool",
            _ => return None,
        };
        Some(Reason::new(Code::BudgetExhausted, format!("the {whose}'s disruptionBudget is in use")))
    }

    pub fn take(&mut self, member: &Member<'_>, cause: Code) {
        if disrupts(cause) {
            self.cluster = self.cluster.saturating_sub(1);
            if let Some(pool) = member.pool {
                self.pools[pool] = self.pools[pool].saturating_sub(1);
            }
        }
    }
}
