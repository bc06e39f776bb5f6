//! Decides whether pending pods wait for more pods before machines are bought for them.
//!
//! Each order is packed tightly only if it has pods of many sizes. The first order is placed at once. While its machines
//! boot, further pods are gathered, and the longer they keep coming, the longer each batch is.

use std::{collections::BTreeSet, time::Duration};

use model::{Code, Expander, Operation, Phase, Time};

use crate::{
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::cluster::ClusterState,
};

/// A batch ends once no pod has been created for this long.
const LULL: Duration = Duration::from_secs(5);
/// The second batch may last for `LULL`, the third for twice as long, and so on up to this.
const LONGEST: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Batch {
    /// No machine is bought for pending pods yet.
    pub is_open: bool,
    /// More pods are likely to come, so the packing of the booting machines may still change.
    pub expects_more: bool,
}

impl Batch {
    /// `newest` is when the last pending pod was created.
    pub fn of(cluster_state: &ClusterState<'_>, newest: Time, builder: &mut PlanBuilder) -> Self {
        let own = Self::while_machines_boot(cluster_state, newest, builder);
        Self { is_open: own.is_open || cluster_state.snapshot.pods_are_arriving, ..own }
    }

    fn while_machines_boot(cluster_state: &ClusterState<'_>, newest: Time, builder: &mut PlanBuilder) -> Self {
        let launches = || cluster_state.launches();
        let is_booting = |launch: &&&Operation| launch.is_open() && launch.spec.cause == Code::PendingPods;
        let orders = BTreeSet::from_iter(launches().filter(is_booting).map(|launch| launch.spec.started));
        let is_wanted =
            cluster_state.mode == PlanMode::Live && cluster_state.settings.expanders.contains(&Expander::Cheapest);
        let Some((&first, &last)) = orders.first().zip(orders.last()).filter(|_| is_wanted) else {
            return Self::default();
        };

        // Pods whose machines have failed have waited enough.
        let has_failed = launches().any(|launch| launch.status.phase == Phase::Failed && launch.status.since >= last);
        let end = (last + (last.since(first) + LULL).min(LONGEST)).min(newest + LULL);
        Self {
            is_open: newest > last
                && !has_failed
                && cluster_state.not_at_rest().all(|(_, own)| own.notice.is_none())
                && !builder.reached(end),
            expects_more: newest > first && !builder.reached(newest.min(last + LONGEST) + LULL * 2),
        }
    }
}
