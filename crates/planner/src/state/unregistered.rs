//! Unregistered machines, which have no node. A providerID that matches no node does not prove that a machine is dead.

use model::{Code, Machine, MachineState, Reason, Time, Unmatched, some_of};

use crate::state::{cluster::ClusterState, launch_ownership::CLOCK_SKEW, node::StateNode, pool::PoolState};

/// Whether there is positive evidence that the machine never worked.
pub(crate) fn is_known_failure(pool: &PoolState<'_>, machine: &Machine) -> bool {
    machine.joined != Some(true)
        && (matches!(machine.state, MachineState::Failed(_)) || pool.timed_out.contains(&machine.id))
}

/// A node that might be one of the pool's machines under another ID.
pub(crate) fn suspect<'f, 'a>(cluster_state: &'f ClusterState<'a>, pool: &PoolState<'_>) -> Option<&'f StateNode<'a>> {
    let running = pool.unregistered.iter().filter(|machine| !matches!(machine.state, MachineState::Failed(_)));
    let earliest = running.map(|machine| pool.ordered_at(machine).unwrap_or_default()).min()?;
    // Until one of its machines has matched a node, the pool's own type and zone may be wrong too.
    let has_matched = pool.samples.iter().any(|sample| cluster_state.nodes[sample.node_id].machine.is_some());
    cluster_state
        .not_at_rest()
        .map(|(_, own)| own)
        .filter(|state_node| state_node.machine.is_none() && state_node.operation.is_none())
        .find(|state_node| match cluster_state.pool_of(state_node) {
            Some(own) => own.name() == pool.name(),
            None => {
                let node = state_node.node;
                let is_in_zone = node.zone().zip(pool.spec.zone.as_ref()).is_none_or(|(own, wanted)| own == wanted);
                node.meta.created + CLOCK_SKEW >= earliest
                    && (!has_matched || (state_node.is_of_type(pool) && is_in_zone))
            }
        })
}

/// The unregistered machines that no failed launch explains, and the reason if none may be deleted.
pub(crate) fn unmatched(
    cluster_state: &ClusterState<'_>,
    pool: &PoolState<'_>,
    now: Time,
) -> (Option<Unmatched>, Option<Reason>) {
    let stored = if pool.offering.is_some() {
        pool.stored_offering().and_then(|own| own.unmatched.as_ref())
    } else {
        pool.pool.status.unmatched.as_ref()
    };
    if pool.group.is_none() {
        return (stored.cloned(), None);
    }
    let joined = pool.node_ids.len() - cluster_state.not_at_rest_in(pool).filter(|own| own.machine.is_none()).count();
    let unknown: Vec<&str> = pool
        .unregistered
        .iter()
        .filter(|machine| !is_known_failure(pool, machine))
        .map(|machine| machine.id.as_str())
        .collect();
    let digest = format!("{:016x}", model::stable_hash(unknown.iter().copied()));
    let since = stored.filter(|stored| stored.digest == digest).map_or(now.whole_seconds(), |stored| stored.since);
    let unregistered = some_of(&pool.unregistered.iter().map(|machine| &machine.id).collect::<Vec<_>>(), 3);
    let has_mark = |joined: bool| pool.unregistered.iter().filter(move |machine| machine.joined == Some(joined));
    let lost = Vec::from_iter(has_mark(true).map(|machine| &machine.id));
    let alarm = match suspect(cluster_state, pool) {
        Some(state_node) => Some(format!(
            "no node matches machine {unregistered}, and node {} matches no machine; check their providerIDs",
            state_node.node.name
        )),
        None if !lost.is_empty() => Some(format!(
            "machine {} had joined, and has no node now; restart its kubelet, or delete it at the provider",
            some_of(&lost, 3)
        )),
        None if !unknown.is_empty() && unknown.len() >= joined && has_mark(false).next().is_none() => Some(format!(
            "no node matches machine {unregistered}, which is half of the group or more; \
             restart their kubelets, or delete them at the provider"
        )),
        None => unknown.first().and_then(|machine| {
            let volume = cluster_state.local_data().without_node.as_ref()?;
            Some(format!("no node matches machine {machine}, and it may hold the data of the local volume {volume}"))
        }),
    };
    let alarm = alarm.map(|message| Reason::new(Code::MachinesUnmatched, format!("{message}. None is deleted")));
    ((!unknown.is_empty()).then_some(Unmatched { digest, since }), alarm)
}
