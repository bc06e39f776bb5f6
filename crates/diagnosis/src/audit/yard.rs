//! The cluster with every pod placed, in which pools can grow up to their ceilings and every step can be undone.

use std::sync::Arc;

use model::{Effect, Mode, Money, Pod, Shape, Symbol, Taint, well_known};
use rustc_hash::FxHashMap;
use scheduling::{Cluster, Host, HostId, Occupant};

use crate::case::{Case, zone_of};

/// For a pool of another autoscaler, whose ceiling is not known.
const UNKNOWN_CEILING: u32 = 5000;

enum Step {
    Placed(Occupant, HostId),
    Added(usize, HostId),
}

pub(super) struct Yard<'c, 'a> {
    case: &'c Case<'a>,
    pub cluster: Cluster<'a>,
    /// The nodes that exist.
    hosts: Vec<HostId>,
    /// By pool: its absent hosts, its DaemonSet pods, and how many nodes it has.
    spares: Vec<Vec<HostId>>,
    daemons: Vec<Vec<Occupant>>,
    sizes: Vec<u32>,
    lost: Option<&'c Symbol>,
    /// By shape: no host before this one has room.
    cursors: FxHashMap<Shape, usize>,
    log: Vec<Step>,
    made: usize,
}

/// How the pending pods were given nodes, so that another yard can do the same.
#[derive(Default)]
pub(super) struct Layout<'a> {
    /// The pool of each added node.
    added: Vec<usize>,
    /// Each with the position of its node among all.
    pub places: Vec<(&'a Pod, usize)>,
}

fn cut_off(mut host: Host, lost: Option<&Symbol>) -> Host {
    host.taints.retain(|taint| taint.key != well_known::RESERVED_TAINT);
    if lost.is_some() && zone_of(&host.labels) == lost {
        host.taints.push(Taint::new(well_known::UNREACHABLE_TAINT, "", Effect::NoSchedule));
        host.allocatable = Default::default();
    }
    host
}

impl<'c, 'a> Yard<'c, 'a> {
    /// The nodes of a lost zone take no pod, and still count as its domains.
    fn new(case: &'c Case<'a>, lost: Option<&'c Symbol>) -> Self {
        let (snapshot, pools) = (case.snapshot, &case.outlook.pools);
        let mut cluster = Cluster::of(snapshot, |_, node| cut_off(Host::of(node, snapshot), lost));
        let daemons = pools
            .iter()
            .map(|pool| pool.new_node.residents.iter().map(|shape| cluster.occupant_of(shape)).collect())
            .collect();
        let (spares, sizes) =
            (vec![Vec::new(); pools.len()], pools.iter().map(|pool| pool.nodes.len() as u32).collect());
        let (cursors, log, made) = Default::default();
        Self { case, cluster, hosts: (0..case.nodes.len()).collect(), spares, daemons, sizes, lost, cursors, log, made }
    }

    /// With the nodes that the planner would add, and the pending pods on them.
    pub fn settled(case: &'c Case<'a>) -> (Self, Layout<'a>) {
        let (mut yard, mut layout) = (Self::new(case, None), Layout::default());
        for launch in &planner::growth(case.snapshot, case.now).launches {
            let pool = case.outlook.pools.iter().position(|pool| pool.name == launch.pool);
            pool.into_iter()
                .for_each(|pool| (0..launch.nodes.min(yard.room_in(pool))).for_each(|_| _ = yard.add(pool)));
        }
        let mut pending =
            Vec::from_iter(case.snapshot.pods.pending().filter(|pod| pod.role == model::PodRole::Ordinary));
        pending.sort_by_key(|pod| (!pod.shape.affinity.is_empty(), std::cmp::Reverse(pod.shape.requests.bulk())));
        for pod in pending {
            let host = yard.place_balanced(pod).or_else(|| yard.place(pod, true));
            layout
                .places
                .extend(host.and_then(|host| Some((pod, yard.hosts.iter().rposition(|known| *known == host)?))));
        }
        layout.added = yard
            .log
            .drain(..)
            .filter_map(|step| if let Step::Added(pool, _) = step { Some(pool) } else { None })
            .collect();
        (yard, layout)
    }

    /// Returns the pods that were in the zone too. They are on no node.
    pub fn without_zone(case: &'c Case<'a>, layout: &Layout<'a>, zone: &'c Symbol) -> (Self, Vec<&'a Pod>) {
        let (mut yard, mut displaced) = (Self::new(case, Some(zone)), Vec::new());
        layout.added.iter().for_each(|&pool| _ = yard.add(pool));
        for &(pod, at) in &layout.places {
            let (occupant, host) = (yard.cluster.occupant(pod), yard.hosts[at]);
            if yard.zone(host) == Some(zone) { displaced.push(pod) } else { yard.cluster.place(&occupant, host) }
        }
        for (host, node) in case.nodes.iter().enumerate().filter(|(_, node)| node.zone() == Some(zone)) {
            for pod in case.snapshot.pods.on(&node.name).iter() {
                let occupant = yard.cluster.occupant(pod);
                yard.cluster.unplace(&occupant, host);
                displaced.extend(pod.stops_by.is_none().then_some(pod));
            }
        }
        yard.hosts.retain(|&host| zone_of(&yard.cluster.host(host).labels) != Some(zone));
        (yard, displaced)
    }

    pub fn zone(&self, host: HostId) -> Option<&Symbol> {
        zone_of(&self.cluster.host(host).labels)
    }

    pub fn zones(&self) -> std::collections::BTreeSet<Symbol> {
        self.hosts.iter().filter_map(|&host| self.zone(host).cloned()).collect()
    }

    /// How many more nodes its own bounds and the cluster's limits allow, the latter as 0 or plenty.
    fn room_in(&self, at: usize) -> u32 {
        let (outlook, pool) = (&self.case.outlook, &self.case.outlook.pools[at]);
        let (spec, limits) = (self.case.spec(pool), &outlook.settings.limits);
        let ceiling = match spec.is_inferred() {
            true => self.case.other_autoscaler().map_or(0, |_| UNKNOWN_CEILING),
            false => {
                if let model::Sizing::Autoscaled { max, .. } = spec.sizing {
                    max
                } else {
                    pool.bounds.1
                }
            }
        };
        let sizes = || {
            outlook
                .pools
                .iter()
                .zip(&self.sizes)
                .enumerate()
                .map(|(own, (pool, size))| (pool, i64::from(*size) + i64::from(own == at)))
        };
        let total = |of: fn(&planner::PoolOutlook) -> i64| {
            sizes().map(|(pool, size)| of(pool).saturating_mul(size)).fold(0, i64::saturating_add)
        };
        let unpooled = || outlook.nodes.iter().filter(|node| node.pool.is_none()).count() as i64;
        let is_limited = limits.max_nodes.is_some_and(|most| total(|_| 1) + unpooled() > most.into())
            || limits.max_cpu.is_some_and(|most| total(|pool| pool.capacity.cpu) > most)
            || limits.max_memory.is_some_and(|most| total(|pool| pool.capacity.memory) > most)
            || limits.max_hourly_cost.is_some_and(|most| Money(total(|pool| pool.price.unwrap_or_default().0)) > most);
        let is_lost = self.lost.is_some() && zone_of(&pool.new_node.host.labels) == self.lost;
        if is_limited
            || is_lost
            || !pool.is_known
            || spec.mode == Mode::Observe && self.case.other_autoscaler().is_none()
        {
            0
        } else {
            ceiling.saturating_sub(self.sizes[at])
        }
    }

    /// An absent host of the pool.
    fn spare(&mut self, pool: usize) -> HostId {
        if self.spares[pool].is_empty() {
            let mut host = Host::clone(&self.case.outlook.pools[pool].new_node.host);
            self.made += 1;
            host.name = format!("{}##{}", host.name, self.made).into();
            host.labels.insert(well_known::HOSTNAME, host.name.clone());
            let host = self.cluster.add_host(Arc::new(cut_off(host, self.lost)));
            self.cluster.set_present(host, false);
            self.spares[pool].push(host);
        }
        self.spares[pool][self.spares[pool].len() - 1]
    }

    fn add(&mut self, pool: usize) -> HostId {
        let host = self.spare(pool);
        self.spares[pool].pop();
        self.cluster.set_present(host, true);
        self.daemons[pool].iter().for_each(|daemon| self.cluster.place(daemon, host));
        self.sizes[pool] += 1;
        self.hosts.push(host);
        self.log.push(Step::Added(pool, host));
        host
    }

    pub fn mark(&self) -> usize {
        self.log.len()
    }

    pub fn undo_to(&mut self, mark: usize) {
        for step in self.log.drain(mark..).rev() {
            match step {
                Step::Placed(occupant, host) => self.cluster.unplace(&occupant, host),
                Step::Added(pool, host) => {
                    self.daemons[pool].iter().for_each(|daemon| self.cluster.unplace(daemon, host));
                    self.cluster.set_present(host, false);
                    self.spares[pool].push(host);
                    self.sizes[pool] -= 1;
                    self.hosts.pop();
                }
            }
        }
    }

    /// After an undo, room may be anywhere again.
    pub fn forget_cursors(&mut self) {
        self.cursors.clear();
    }

    /// Why a new node of the pool would not take the pod, whatever the pool's ceiling.
    pub fn misfit_on_new(&mut self, pod: &Pod, pool: usize) -> Option<scheduling::Misfit> {
        let (mark, occupant, host) = (self.mark(), self.cluster.replacement(pod), self.add(pool));
        let misfit = self.cluster.probe(&occupant).misfit(host);
        self.undo_to(mark);
        misfit
    }

    fn first_fit(&mut self, pod: &Pod, balanced_against: &[HostId]) -> Option<HostId> {
        let occupant = self.cluster.replacement(pod);
        let (probe, mut none) = (self.cluster.probe(&occupant).balanced_against(balanced_against), 0);
        let cursor = if pod.claims.is_empty() { self.cursors.entry(pod.shape.clone()).or_default() } else { &mut none };
        *cursor += self.hosts.iter().skip(*cursor).take_while(|&&host| !probe.has_room(host)).count();
        let host = self.hosts.iter().skip(*cursor).copied().find(|&host| probe.fits(host))?;
        self.cluster.place(&occupant, host);
        self.log.push(Step::Placed(occupant, host));
        Some(host)
    }

    /// As the planner does, it holds a spread to every zone that has a node for the pod.
    fn place_balanced(&mut self, pod: &Pod) -> Option<HostId> {
        let filter = Some(&pod.shape.filter).filter(|_| !pod.shape.spreads.is_empty())?;
        let mut samples = Vec::from_iter(
            (0..self.sizes.len())
                .filter(|&pool| self.sizes[pool] > 0 && self.case.outlook.pools[pool].new_node.host.admits(filter)),
        );
        samples.iter_mut().for_each(|pool| *pool = self.spare(*pool));
        self.first_fit(pod, &samples)
    }

    /// Places a pod like this one, on a new node if it must and may.
    pub fn place(&mut self, pod: &Pod, may_grow: bool) -> Option<HostId> {
        self.first_fit(pod, &[]).or_else(|| {
            let pool = (0..self.sizes.len())
                .find(|&pool| may_grow && self.room_in(pool) > 0 && self.misfit_on_new(pod, pool).is_none())?;
            self.add(pool);
            self.first_fit(pod, &[])
        })
    }
}
