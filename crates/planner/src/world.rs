//! The cluster as it will be once what is under way has happened, for trying placements in.

use std::sync::Arc;

use model::{Key, Pod, PodRole, Shape, Taint, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Cluster, Host, HostId, Occupant};

use crate::{
    fleet::{Fleet, Member, PoolView, Standing},
    marks,
};

/// A member's index in the fleet is also its host's ID.
pub(crate) struct World<'a> {
    pub cluster: Cluster<'a>,
    /// By member: its pods that take up room.
    pub residents: Vec<Vec<(&'a Pod, Occupant)>>,
    /// By member: whether the plan counts on it for a pod that is not there yet.
    pub promised: Vec<bool>,
    /// By shape: where in the destinations its last pod went, and so where to look first.
    hints: FxHashMap<&'a Shape, usize>,
}

pub(crate) struct Stuck<'a> {
    pub pod: &'a Pod,
    /// It would fit if its zone spread were allowed to suffer.
    pub by_spread: bool,
}

fn host(member: &Member<'_>, pool: Option<&PoolView<'_>>, fleet: &Fleet<'_>) -> Host {
    let mut host = Host::of(member.node, fleet.snapshot);
    host.taints.retain(|taint| taint.key != well_known::REMOVING_TAINT);
    let Some(pool) = pool else { return host };
    if pool.hands_off.is_none() {
        marks::apply_pool(member.node, pool, &mut host.labels, &mut host.taints);
    }
    if member.is_arriving() {
        let template = pool.template.base();
        let labels = std::mem::replace(&mut host.labels, template.labels.clone());
        host.labels.overlay(&labels);
        host.taints.retain(|taint: &Taint| template.taints.iter().any(|kept| kept.is(taint)));
        for (name, amount) in template.allocatable.iter().filter(|(name, _)| member.node.allocatable.get(name) == 0) {
            host.allocatable.set(name, amount);
        }
    }
    host
}

impl<'a> World<'a> {
    pub fn new(fleet: &Fleet<'a>) -> Self {
        let snapshot = fleet.snapshot;
        let mut cluster = Cluster::new(snapshot);
        let pending = || snapshot.pods.values().filter(|pod| pod.is_pending() && !fleet.is_expendable(pod));
        // The scheduler preempts expendable pods to make room, unless a pod that may need the room forbids it.
        let expendables_yield =
            !snapshot.pods.values().any(|pod| pod.shape.never_preempts && !fleet.is_expendable(pod));

        let mut residents = Vec::with_capacity(fleet.members.len());
        for member in &fleet.members {
            let id = cluster.add_host(Arc::new(host(member, fleet.pool_of(member), fleet)));
            let pods = member
                .pods
                .iter()
                .filter(|pod| !(expendables_yield && pod.role == PodRole::Ordinary && fleet.is_expendable(pod)));
            let own: Vec<_> = pods.map(|pod| (*pod, cluster.occupant(pod))).collect();
            own.iter().for_each(|(_, occupant)| cluster.place(occupant, id));
            residents.push(own);

            let daemons: Vec<Key> = (member.pods.iter().filter(|pod| pod.role == PodRole::Daemon))
                .filter_map(|pod| Some(pod.controller()?.key))
                .collect();
            for (key, shape) in &snapshot.daemon_sets {
                if !daemons.contains(key) && cluster.host(id).admits(&shape.filter) {
                    let daemon = cluster.occupant_of(shape);
                    cluster.place(&daemon, id);
                }
            }
        }
        let mut promised = vec![false; fleet.members.len()];
        for pod in pending() {
            if let Some(&id) = pod.nominated_node.as_ref().and_then(|node| fleet.member_index.get(node)) {
                let occupant = cluster.occupant(pod);
                cluster.place(&occupant, id);
                promised[id] = true;
            }
        }
        Self { cluster, residents, promised, hints: FxHashMap::default() }
    }

    /// Usable nodes: those that are wanted before those marked as unneeded, and the fullest first.
    pub fn usable(&self, fleet: &Fleet<'a>) -> Vec<HostId> {
        let mut usable: Vec<HostId> =
            (0..fleet.members.len()).filter(|&id| fleet.members[id].standing == Standing::Usable).collect();
        usable.sort_by_key(|&id| (fleet.members[id].node.unneeded_since().is_some(), self.cluster.free(id).cpu));
        usable
    }

    /// Moves the chosen pods off `source`, all or none. `open` says which of the destinations will take them.
    ///
    /// The source stays a topology domain, as it does for the scheduler throughout a drain. With `keep_spread`, no
    /// pod leaves its zone beyond its spread's skew, even a soft one.
    pub fn relocate(
        &mut self,
        source: HostId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[HostId],
        open: impl Fn(HostId) -> bool,
        keep_spread: bool,
    ) -> Result<(), Stuck<'a>> {
        let cluster = &mut self.cluster;
        let mut moving: Vec<_> = self.residents[source].iter().filter(|(pod, _)| chosen(pod)).collect();
        moving.sort_by_key(|(pod, _)| {
            std::cmp::Reverse((pod.shape.affinity.is_empty(), pod.shape.requests.cpu, pod.shape.requests.memory))
        });
        moving.iter().for_each(|(_, occupant)| cluster.unplace(occupant, source));

        let mut moved: Vec<(Occupant, HostId)> = Vec::with_capacity(moving.len());
        for (pod, original) in &moving {
            let occupant = &if pod.claims.is_empty() { original.clone() } else { cluster.replacement(pod) };
            let hint = self.hints.entry(&pod.shape).or_default();
            let start = (*hint).min(destinations.len());
            let mut order = (start..destinations.len())
                .chain(0..start)
                .filter(|&at| destinations[at] != source && open(destinations[at]));
            let own_zone = [source];
            let probe = cluster.probe(occupant).balanced_against(if keep_spread { &own_zone } else { &[] });
            if let Some(at) = order.clone().find(|&at| probe.fits(destinations[at])) {
                cluster.place(occupant, destinations[at]);
                moved.push((occupant.clone(), destinations[at]));
                *hint = at;
                continue;
            }
            let probe = cluster.probe(occupant);
            let by_spread =
                keep_spread && !pod.shape.spreads.is_empty() && order.any(|at| probe.fits(destinations[at]));
            moved.iter().for_each(|(occupant, host)| cluster.unplace(occupant, *host));
            moving.iter().for_each(|(_, occupant)| cluster.place(occupant, source));
            return Err(Stuck { pod, by_spread });
        }
        moved.into_iter().for_each(|(_, host)| self.promised[host] = true);
        Ok(())
    }

    /// Hints are positions in one list of destinations.
    pub fn forget_hints(&mut self) {
        self.hints.clear();
    }
}

impl Stuck<'_> {
    pub fn reason(&self) -> model::Reason {
        let pod = &self.pod.key;
        match self.by_spread {
            true => {
                model::Reason::new(model::Code::ZoneSpread, format!("moving {pod} would skew its spread over zones"))
            }
            false => model::Reason::new(model::Code::NoPlaceToMovePods, format!("{pod} fits on no other node")),
        }
    }
}
