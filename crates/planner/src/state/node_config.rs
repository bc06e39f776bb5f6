//! The labels and taints that a pool gives its nodes, and Poolwright's own taints.

use model::{Effect, Labels, MachineSpec, Node, PodRole, RegistrationMetadata, Taint, well_known};

use crate::state::{
    cluster::ClusterState,
    node::{NodePhase, StateNode},
    pool::PoolState,
};

pub(crate) const OWN_TAINTS: [&str; 4] =
    [well_known::RESERVED_TAINT, well_known::REMOVING_TAINT, well_known::UNNEEDED_TAINT, well_known::OUTDATED_TAINT];

pub(crate) fn removing_taint() -> Taint {
    Taint::new(well_known::REMOVING_TAINT, "", Effect::NoSchedule)
}

pub(crate) fn reserved_taint(slot: &str) -> Taint {
    Taint::new(well_known::RESERVED_TAINT, slot, Effect::NoSchedule)
}

pub(crate) fn set_taint(taints: &mut Vec<Taint>, taint: &Taint) {
    match taints.iter_mut().find(|known| known.is(taint)) {
        Some(known) => known.value = taint.value.clone(),
        None => taints.push(taint.clone()),
    }
}

/// Applies the pool's labels and taints, and removes any that the pool set earlier and no longer has.
pub(crate) fn apply_pool(node: &Node, pool: &PoolState<'_>, labels: &mut Labels, taints: &mut Vec<Taint>) {
    let born = &pool.pool.status.registration_metadata;
    let (own_labels, own_taints) =
        node.state.as_ref().map_or((&born.labels, &born.taints), |state| (&state.labels, &state.taints));
    labels.retain(|key, _| !own_labels.contains(key) || pool.labels.value(key).is_some());
    taints.retain(|taint| !own_taints.contains(&taint.id()) || pool.spec.taints.iter().any(|kept| kept.is(taint)));
    labels.overlay(&pool.labels);
    pool.spec.taints.iter().for_each(|taint| set_taint(taints, taint));
}

/// The labels and taints that new nodes may have registered with. `apply_pool` may remove these from a node that has no
/// state annotation yet, and the provider may remove them from the group.
pub(crate) fn registration_metadata(cluster_state: &ClusterState<'_>, pool: &PoolState<'_>) -> RegistrationMetadata {
    let unseen = pool.without_node > 0 || cluster_state.not_at_rest_in(pool).any(|own| own.node.state.is_none());
    let unsent = cluster_state.groups_of(pool).any(|own| own.group.is_some() && !own.is_configured());
    let mut update =
        if unseen || unsent { pool.pool.status.registration_metadata.clone() } else { RegistrationMetadata::default() };
    fn add<T: PartialEq>(known: &mut Vec<T>, new: impl Iterator<Item = T>) {
        new.for_each(|item| known.extend((!known.contains(&item)).then_some(item)));
    }
    add(&mut update.labels, pool.spec.labels.iter().map(|(key, _)| key.clone()));
    add(&mut update.taints, pool.spec.taints.iter().map(Taint::id));
    add(&mut update.startup_taints, pool.spec.startup_taints.iter().map(Taint::id));
    let in_use = cluster_state.groups_of(pool).filter(|own| own.offering.is_none() || own.view.is_some());
    let gates = in_use.flat_map(|own| &own.template.group_spec.gates);
    add(&mut update.gates, gates.filter(|taint| taint.key != well_known::RESERVED_TAINT).map(Taint::id));
    update
}

/// How many of the node's pods the taint would evict.
pub(crate) fn victims(taint: &Taint, state_node: &StateNode<'_>) -> usize {
    let pods = state_node.pods.iter().filter(|_| taint.effect == Effect::NoExecute);
    pods.filter(|pod| pod.role != PodRole::Mirror && !pod.shape.filter.tolerates(taint)).count()
}

/// Whether a taint that Poolwright set for the pool is evicting pods from the node.
pub(crate) fn is_evicting_by_taint(state_node: &StateNode<'_>) -> bool {
    let node = state_node.node;
    node.state.as_ref().is_some_and(|state| {
        node.taints.iter().any(|taint| state.taints.contains(&taint.id()) && victims(taint, state_node) > 0)
    })
}

/// Whether the node has just its pool's labels and taints, and nothing is in progress.
pub(crate) fn is_as_wanted(state_node: &StateNode<'_>, pool: &PoolState<'_>) -> bool {
    let (node, spec) = (state_node.node, &pool.spec);
    let Some(state) = &node.state else { return false };
    state.timers().into_iter().chain([state_node.interrupted_at]).all(|timer| timer.is_none())
        && state.arrived
        && !state.cordoned
        && state_node.phase == NodePhase::Usable
        && state_node.operation.is_none()
        && state_node.unhealthy.is_none()
        && state_node.drift.is_none()
        && !pool.pool.meta.deleting
        && node.taints == spec.taints
        && state.taints.iter().cloned().eq(spec.taints.iter().map(Taint::id))
        && state.labels.iter().eq(spec.labels.iter().map(|(key, _)| key))
        && pool.labels.iter().all(|(key, value)| node.labels.value(key) == Some(value))
        && (state_node.machine.is_none() || state.group.as_ref() == Some(&pool.group_name))
        && (state.group.is_some() || !runs_outside_its_group(state_node, pool))
        && state_node.machine.is_none_or(|machine| {
            machine.machine_spec == MachineSpec::default() || Some(&machine.machine_spec) == state.machine_spec.as_ref()
        })
}

/// A Ready node has a machine somewhere. If its pool's group lacks that machine, the lack is no sign that it is gone.
pub(crate) fn runs_outside_its_group(state_node: &StateNode<'_>, pool: &PoolState<'_>) -> bool {
    state_node.machine.is_none() && state_node.node.ready && state_node.has_arrived && pool.group.is_some()
}
