//! The cluster as it will be once what is under way has happened, for trying placements in.

use model::{Pod, PodRole, Pods, Shape, Sizing, Taint, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Cluster, Host, HostId, Occupant};

use crate::{
    fleet::{Fleet, Member, PoolView, Standing},
    headroom::Spare,
    marks,
    scale_up::{Room, Vacancies},
};

/// A member's index in the fleet is also its host's ID.
pub(crate) struct World<'a> {
    pub cluster: Cluster<'a>,
    /// By member: its pods that take up room, once they have been needed.
    residents: Vec<Option<Vec<(&'a Pod, Occupant)>>>,
    /// Pods below this priority take up none.
    least_priority: i32,
    pods: &'a Pods,
    /// By member: whether the plan counts on it for a pod that is not there yet.
    pub promised: Vec<bool>,
    /// By member: whether its pods have been moved off, so that it takes none.
    pub closed: Vec<bool>,
    /// The hosts that are on their way or would be bought, each with its pool.
    pub coming: Vec<(HostId, usize)>,
    /// By pool: how many of those are not ordered yet.
    pub added: Vec<u32>,
    /// Where pods that move are steered to.
    pub vacancies: Vacancies,
    /// By shape: where in the destinations its last pod went, and so where to look first.
    hints: FxHashMap<&'a Shape, usize>,
}

pub(crate) struct Move<'a> {
    pub pod: &'a Pod,
    pub host: HostId,
    before: Occupant,
    after: Occupant,
}

pub(crate) struct Stuck<'a> {
    pub pod: &'a Pod,
    /// It would fit if its zone spread were allowed to suffer.
    pub by_spread: bool,
}

fn host(member: &Member<'_>, pool: Option<&PoolView<'_>>, fleet: &Fleet<'_>) -> Host {
    let mut host = Host::of(member.node, fleet.snapshot);
    host.taints.retain(|taint| taint.key != well_known::REMOVING_TAINT && taint.key != well_known::RESERVED_TAINT);
    for verdict in member.verdicts.iter().filter(|verdict| verdict.is_enforced()) {
        host.taints.retain(|taint| !taint.is(&verdict.spec.taint));
    }
    host.taints.extend(
        member.verdicts.iter().filter(|verdict| verdict.wants_taint()).map(|verdict| verdict.spec.taint.clone()),
    );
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

fn takes_room(pod: &Pod, least_priority: i32) -> bool {
    pod.role != PodRole::Ordinary || pod.shape.priority >= least_priority
}

impl<'a> World<'a> {
    pub fn new(fleet: &Fleet<'a>) -> Self {
        let snapshot = fleet.snapshot;
        let mut cluster =
            Cluster::of(snapshot, |id, _| host(&fleet.members[id], fleet.pool_of(&fleet.members[id]), fleet));
        let pending = || snapshot.pods.pending().filter(|pod| !fleet.is_expendable(pod));
        // The scheduler preempts expendable pods to make room, unless a pod that may need the room forbids it.
        let cutoff = fleet.settings.expendable_pods_priority_cutoff;
        let expendables_yield = fleet.has_expendables()
            && !snapshot.pods.shapes().any(|shape| shape.never_preempts && shape.priority >= cutoff);
        let least_priority = if expendables_yield { cutoff } else { i32::MIN };
        for (id, member) in fleet.members.iter().enumerate() {
            if expendables_yield {
                for pod in member.pods.iter().filter(|pod| !takes_room(pod, least_priority)) {
                    let occupant = cluster.occupant(pod);
                    cluster.unplace(&occupant, id);
                }
            }
            for (key, shape) in &snapshot.daemon_sets {
                if !member.pods.has_pod_of(key) && cluster.host(id).admits(&shape.filter) {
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
        let (closed, added) = (vec![false; fleet.members.len()], vec![0; fleet.pools.len()]);
        let (residents, pods) = (vec![None; fleet.members.len()], &snapshot.pods);
        Self {
            cluster,
            residents,
            least_priority,
            pods,
            promised,
            closed,
            coming: Vec::new(),
            added,
            vacancies: Vacancies::default(),
            hints: FxHashMap::default(),
        }
    }

    /// The pods that it leaves out because the scheduler would preempt them, each with its host.
    pub fn expendables(&self) -> impl Iterator<Item = (&'a Pod, HostId)> {
        let pods = (0..self.closed.len())
            .flat_map(|host| self.pods.on(&self.cluster.host(host).name).iter().map(move |pod| (pod, host)));
        pods.filter(|(pod, _)| !takes_room(pod, self.least_priority))
    }

    pub fn residents(&mut self, host: HostId) -> &mut Vec<(&'a Pod, Occupant)> {
        self.residents[host].get_or_insert_with(|| {
            let pods = self.pods.on(&self.cluster.host(host).name).iter();
            pods.filter(|pod| takes_room(pod, self.least_priority))
                .map(|pod| (pod, self.cluster.occupant(pod)))
                .collect()
        })
    }

    /// Usable nodes: those that are wanted before those that are unneeded or outdated, and the fullest first.
    pub fn usable(&self, fleet: &Fleet<'a>) -> Vec<HostId> {
        self.usable_with(fleet, &model::Resources::default())
    }

    pub fn usable_with(&self, fleet: &Fleet<'a>, room: &model::Resources) -> Vec<HostId> {
        let mut usable: Vec<HostId> = (0..fleet.members.len())
            .filter(|&id| {
                self.cluster.free(id).covers(room) && fleet.members[id].standing == Standing::Usable && !self.closed[id]
            })
            .collect();
        let is_unwanted = |member: &Member<'_>| member.node.unneeded_since().is_some() || member.drift.is_some();
        usable.sort_by_cached_key(|&id| (is_unwanted(&fleet.members[id]), self.cluster.free(id).cpu));
        usable
    }

    /// Has the spare pods take the room that is left, and a little more than is bought for, so that nothing flaps.
    pub fn keep_spare(&mut self, fleet: &Fleet<'a>, spare: &'a [Spare]) {
        let usable = if spare.is_empty() { Vec::new() } else { self.usable(fleet) };
        let (spare, usable) = Spare::in_order(spare, usable, &self.cluster);
        let margins = spare.iter().map(|spare| (&spare.pod, spare.count / 10));
        for (pod, mut left) in spare.iter().map(|spare| (&spare.pod, spare.count)).chain(margins) {
            let occupant = self.cluster.occupant(pod);
            for &host in &usable {
                while left > 0 && self.cluster.probe(&occupant).fits(host) {
                    self.cluster.place(&occupant, host);
                    self.residents(host).push((pod, occupant.clone()));
                    left -= 1;
                }
            }
        }
    }

    /// Moves the chosen pods off `source`, all or none.  It takes no pod from then on.
    ///
    /// The source stays a topology domain, as it does for the scheduler throughout a drain. With `keep_spread`, no
    /// pod leaves its zone beyond its spread's skew, even a soft one.
    pub fn relocate(
        &mut self,
        source: HostId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[HostId],
        keep_spread: bool,
    ) -> Result<Vec<Move<'a>>, Stuck<'a>> {
        let mut moving: Vec<_> = self.residents(source).iter().filter(|(pod, _)| chosen(pod)).cloned().collect();
        let (cluster, closed) = (&mut self.cluster, &self.closed);
        moving.sort_by_key(|(pod, _)| {
            std::cmp::Reverse((!Spare::is(pod), pod.shape.affinity.is_empty(), pod.shape.requests.bulk()))
        });
        moving.iter().for_each(|(_, occupant)| cluster.unplace(occupant, source));

        let (mut moved, mut steered, mut old_hints) =
            (Vec::<Move<'a>>::with_capacity(moving.len()), Vec::new(), Vec::new());
        for (pod, original) in &moving {
            let occupant = &if pod.claims.is_empty() { original.clone() } else { cluster.replacement(pod) };
            let hint = self.hints.entry(&pod.shape).or_default();
            let start = (*hint).min(destinations.len());
            let mut order = (start..destinations.len())
                .chain(0..start)
                .filter(|&at| destinations[at] != source && closed.get(destinations[at]) != Some(&true));
            let own_zone = [source];
            let probe = cluster.probe(occupant).balanced_against(if keep_spread { &own_zone } else { &[] });
            let is_open = |host: &HostId| {
                *host != source && closed.get(*host) != Some(&true) && destinations.contains(host) && probe.fits(*host)
            };
            let vacancy = self.vacancies.of(pod).and_then(|hosts| Some(hosts.remove(hosts.iter().position(is_open)?)));
            steered.extend(vacancy.map(|host| (*pod, host)));
            let fitting = order.clone().filter(|&at| probe.fits(destinations[at]));
            // What a swap was bought on must be found again, in whatever order the destinations then are.
            let looks_at = if self.vacancies.hosts.is_empty() { 1 } else { usize::MAX };
            let fitting: Vec<usize> = fitting.take(if vacancy.is_some() { 0 } else { looks_at }).collect();
            let tightest = fitting.into_iter().min_by_key(|&at| {
                let (id, host) = (destinations[at], cluster.host(destinations[at]));
                let is_unneeded = host.taints.iter().any(|taint| taint.key == well_known::UNNEEDED_TAINT);
                (self.vacancies.hosts.contains(&id), is_unneeded, cluster.free(id).bulk(), &host.name)
            });
            old_hints.push((&pod.shape, std::mem::replace(hint, tightest.unwrap_or(start))));
            if let Some(host) = vacancy.or(tightest.map(|at| destinations[at])) {
                cluster.place(occupant, host);
                moved.push(Move { pod, host, before: original.clone(), after: occupant.clone() });
                continue;
            }
            let probe = cluster.probe(occupant);
            let by_spread =
                keep_spread && !pod.shape.spreads.is_empty() && order.any(|at| probe.fits(destinations[at]));
            moved.iter().for_each(|step| cluster.unplace(&step.after, step.host));
            moving.iter().for_each(|(_, occupant)| cluster.place(occupant, source));
            steered
                .into_iter()
                .for_each(|(pod, host)| self.vacancies.of(pod).into_iter().for_each(|hosts| hosts.push(host)));
            // An attempt that fails must not change how the next one goes.
            self.hints.extend(old_hints.into_iter().rev());
            return Err(Stuck { pod, by_spread });
        }
        self.residents(source).retain(|(pod, _)| !chosen(pod));
        let members = self.closed.len();
        for step in moved.iter().filter(|step| step.host < members) {
            self.promised[step.host] = true;
            self.residents(step.host).push((step.pod, step.after.clone()));
        }
        self.closed[source] = true;
        Ok(moved)
    }

    pub fn move_back(&mut self, source: HostId, moves: Vec<Move<'a>>) {
        for Move { pod, host, before, after } in moves {
            self.cluster.unplace(&after, host);
            self.cluster.place(&before, source);
            if let Some(Some(pods)) = self.residents.get_mut(host) {
                pods.iter().rposition(|(other, _)| std::ptr::eq(*other, pod)).map(|at| pods.remove(at));
            }
            self.residents(source).push((pod, before));
        }
        self.closed[source] = false;
    }

    /// Adds a node that the pool would buy.
    pub fn add_node(&mut self, fleet: &Fleet<'a>, pool: usize) -> HostId {
        // Numbered apart from those of the scale-up.
        let template = &fleet.pools[pool].template;
        let host = self.cluster.add_host(template.host(usize::MAX - self.coming.len()));
        for shape in &template.residents {
            let daemon = self.cluster.occupant_of(shape);
            self.cluster.place(&daemon, host);
        }
        self.coming.push((host, pool));
        self.added[pool] += 1;
        host
    }

    /// Takes back the added nodes beyond the first `count`. Move their pods back first.
    pub fn keep_coming(&mut self, fleet: &Fleet<'a>, count: usize) {
        for (host, pool) in self.coming.split_off(count) {
            for shape in &fleet.pools[pool].template.residents {
                let daemon = self.cluster.occupant_of(shape);
                self.cluster.unplace(&daemon, host);
            }
            self.cluster.set_present(host, false);
            self.added[pool] -= 1;
        }
    }

    /// As `relocate`, and what fits no destination may go to nodes that are on their way or that a pool could add.
    pub fn relocate_or_grow(
        &mut self,
        fleet: &Fleet<'a>,
        source: HostId,
        chosen: impl Fn(&Pod) -> bool,
        destinations: &[HostId],
    ) -> Result<Vec<Move<'a>>, Stuck<'a>> {
        let before = self.coming.len();
        // Each round adds a node that takes at least one more pod.
        for _ in 0..self.residents(source).len() {
            self.forget_hints();
            let all: Vec<HostId> =
                destinations.iter().copied().chain(self.coming.iter().map(|(host, _)| *host)).collect();
            match self.relocate(source, &chosen, &all, false) {
                Ok(moves) => return Ok(moves),
                Err(stuck) if self.add_node_for(fleet, stuck.pod, source) => {}
                Err(_) => break,
            }
        }
        let all: Vec<HostId> = destinations.iter().copied().chain(self.coming.iter().map(|(host, _)| *host)).collect();
        self.relocate(source, &chosen, &all, false).inspect_err(|_| self.keep_coming(fleet, before))
    }

    /// From the cheapest pool that may grow and whose new node would take the pod.
    fn add_node_for(&mut self, fleet: &Fleet<'a>, pod: &Pod, source: HostId) -> bool {
        let room = Room::after(fleet, &self.added);
        let may_grow = |&at: &usize| fleet.pools[at].spec.sizing != Sizing::Fixed && room.can_add(at);
        let mut pools: Vec<usize> = (0..fleet.pools.len()).filter(may_grow).collect();
        pools.sort_by_key(|&at| fleet.pools[at].template.price.map_or(i64::MAX, |price| price.0));
        pools.into_iter().any(|pool| {
            let (before, host, was_closed) = (self.coming.len(), self.add_node(fleet, pool), self.closed[source]);
            let trial = self.relocate(source, |other| other.key == pod.key, &[host], false);
            let fits = trial.map(|moves| self.move_back(source, moves)).is_ok();
            self.closed[source] = was_closed;
            if !fits {
                self.keep_coming(fleet, before);
            }
            fits
        })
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
            _ if Spare::is(self.pod) => model::Reason::new(model::Code::Headroom, "its room is part of the headroom"),
            true => {
                model::Reason::new(model::Code::ZoneSpread, format!("moving {pod} would skew its spread over zones"))
            }
            false => model::Reason::new(model::Code::NoPlaceToMovePods, format!("{pod} fits on no other node")),
        }
    }
}
