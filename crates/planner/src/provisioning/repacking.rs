//! Changes which pods the booting machines are for, when that saves a purchase, and stores the change with a launch.

use std::time::Duration;

use model::{Code, Operation, OperationStatus, Repacking};
use rustc_hash::FxHashSet;
use scheduling::NodeId;

use crate::{
    packing::{layout, packer::Packer, rearrange::rearrange},
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::{
        cluster::ClusterState,
        slots::{Slot, reservation},
    },
};

/// The search is not exact, so it could find a better packing again and again while nothing is ordered.
const BETWEEN_REPACKINGS: Duration = Duration::from_secs(5);
/// The most machines that one repacking changes, which bounds the search and the size of the launch.
const MOST_MACHINES: usize = 60;

/// Returns whether the packing has changed. Nothing may be ordered then, until the change is stored.
pub(crate) fn repack_booting_machines(
    cluster_state: &ClusterState<'_>,
    packer: &mut Packer<'_, '_>,
    start: usize,
    (slots, slot_nodes): (&[Slot<'_>], &[NodeId]),
    builder: &mut PlanBuilder,
) -> bool {
    let launches = || cluster_state.launches();
    let is_open =
        |launch: &&&Operation| launch.is_open() && launch.is_stored() && launch.spec.cause == Code::PendingPods;
    let last_change = launches().filter_map(|launch| Some(launch.status.repacking.as_ref()?.at)).max();
    let is_due = cluster_state.mode == PlanMode::Live
        && cluster_state.settings.steering
        && packer.bought().next().is_some()
        // The replacement of a reclaimed node has no time to lose.
        && cluster_state.not_at_rest().all(|(_, own)| own.notice.is_none())
        && last_change.is_none_or(|at| builder.now >= at + BETWEEN_REPACKINGS);
    let Some(holder) = launches().filter(|_| is_due).filter(is_open).max_by_key(|launch| launch.spec.started) else {
        return false;
    };
    // A toleration cannot be taken back, so a machine's pods are final once one of them is steered.
    let pending = cluster_state.snapshot.pods.pending();
    let steered = FxHashSet::from_iter(pending.filter_map(|pod| reservation(cluster_state, pod)));
    let is_free = |(slot, _): &(&Slot<'_>, &NodeId)| {
        !slot.is_for_swap && slot.is_out(cluster_state) && !steered.contains(slot.name())
    };
    let free = Vec::from_iter(slots.iter().zip(slot_nodes).filter(is_free).take(MOST_MACHINES));
    let booting = Vec::from_iter(free.iter().map(|(slot, node_id)| (**node_id, slot.pool)));
    if booting.is_empty() || !rearrange(cluster_state, packer, start, &booting) {
        return false;
    }
    let machines = free.into_iter().map(|(slot, node_id)| (slot.name().clone(), layout::pods_on(packer, *node_id)));
    let unchanged = holder.status.repacking.iter().flat_map(|earlier| earlier.machines.clone());
    let unchanged = unchanged.filter(|(name, _)| slots.iter().any(|slot| slot.name() == name));
    let repacking = Some(Repacking { at: builder.now, machines: unchanged.chain(machines).collect() });
    builder.update(holder, OperationStatus { repacking, ..holder.status.clone() }, Vec::new());
    true
}
