//! The filters, for one pod against any number of nodes.

use fixedbitset::FixedBitSet;
use model::{PodShape, well_known};

use crate::{
    Cluster, HostId, Misfit, Occupant,
    topology::{Rules, SpreadRule, TallyId},
    volumes::Needs,
};

/// The work that is the same for every node. It borrows the cluster, so it cannot go stale.
pub struct Probe<'c> {
    cluster: &'c Cluster<'c>,
    shape: &'c PodShape,
    volumes: Option<&'c Needs>,
    /// It has no ports and no volumes.
    is_plain: bool,
    admitted: &'c FixedBitSet,
    rules: &'c Rules,
    repelled_by: &'c [TallyId],
    /// Each spread that applies, and the count that its skew is measured from.
    floors: Vec<(&'c SpreadRule, u32)>,
}

impl Cluster<'_> {
    pub fn probe<'c>(&'c mut self, occupant: &'c Occupant) -> Probe<'c> {
        self.topology.prepare(occupant.class);
        self.admit(occupant.class);
        let topology = &self.topology;
        let (shape, rules) = (topology.shape(occupant.class), topology.rules(occupant.class));
        let hard = rules.spreads.iter().filter(|rule| rule.spread.hard);
        Probe {
            cluster: self,
            shape,
            volumes: occupant.volumes.as_deref(),
            is_plain: shape.host_ports.is_empty() && occupant.volumes.is_none(),
            admitted: &self.admitted[&shape.filter].hosts,
            rules,
            repelled_by: topology.repelled_by(occupant.class),
            floors: hard.map(|rule| (rule, topology.floor(rule))).collect(),
        }
    }
}

impl Probe<'_> {
    /// Also holds every spread wider than a node, soft or hard, to its skew against these hosts' domains.
    /// The hosts may be absent: this is how zones that have no node yet, or are about to lose one, come to count.
    pub fn balanced_against(mut self, hosts: &[HostId]) -> Self {
        for rule in self.rules.spreads.iter().filter(|rule| rule.spread.topology_key != well_known::HOSTNAME) {
            if let Some(floor) = hosts.iter().filter_map(|&host| self.cluster.topology.count_at(rule.tally, host)).min()
            {
                self.floors.push((rule, floor));
            }
        }
        self
    }

    #[inline]
    pub fn fits(&self, host: HostId) -> bool {
        self.has_room(host) && self.check_neighbours(host, |_| true).is_ok()
    }

    /// Whether the rules that span several nodes allow it there, however full the node is.
    pub fn suits_domains(&self, host: HostId) -> bool {
        self.check_neighbours(host, |tally| self.cluster.topology.label(tally) != well_known::HOSTNAME).is_ok()
    }

    /// Whether a port, a disk or an anti-affinity keeps it off. No further pod can change that.
    pub fn clashes(&self, host: HostId) -> bool {
        self.check_ports(host).is_err() || self.check_disks(host).is_err() || self.repeller(host, |_| true).is_some()
    }

    /// Whether it fits, leaving spread and pod affinity aside.
    #[inline]
    pub fn has_room(&self, host: HostId) -> bool {
        self.cluster.hosts[host].free.covers(&self.shape.requests)
            && self.admitted.contains(host)
            && (self.is_plain || (self.check_ports(host).is_ok() && self.check_volumes(host).is_ok()))
    }

    /// What keeps it off every node, if anything does.
    pub fn obstacle(&self) -> Option<Misfit> {
        self.cluster.ledger.obstacle(self.volumes?)
    }

    /// The first filter that refuses it.
    pub fn misfit(&self, id: HostId) -> Option<Misfit> {
        let state = &self.cluster.hosts[id];
        let (host, filter) = (&state.host, &self.shape.filter);
        self.obstacle()
            .or_else(|| host.cordon_repels(filter).then_some(Misfit::Cordoned))
            .or_else(|| filter.untolerated(&host.taints).cloned().map(Misfit::Taint))
            .or_else(|| {
                (!self.admitted.contains(id)).then(|| Misfit::NodeSelector(filter.unmet(&host.labels).cloned()))
            })
            .or_else(|| self.check_ports(id).err())
            .or_else(|| state.free.shortages(&self.shape.requests).next().map(|name| Misfit::Resource(name.into())))
            .or_else(|| self.check_volumes(id).err())
            .or_else(|| {
                self.check_neighbours(id, |_| true)
                    .err()
                    .map(|(misfit, tally)| misfit(self.cluster.topology.label(tally).clone()))
            })
    }

    fn check_ports(&self, host: HostId) -> Result<(), Misfit> {
        let taken = &self.cluster.hosts[host].ports;
        let conflict = self.shape.host_ports.iter().find(|port| taken.iter().any(|other| port.conflicts_with(other)));
        conflict.map_or(Ok(()), |port| Err(Misfit::HostPort(port.port)))
    }

    fn check_disks(&self, host: HostId) -> Result<(), Misfit> {
        let state = &self.cluster.hosts[host];
        for disk in &self.shape.disks {
            if state.disks.iter().any(|other| other.id == disk.id && !(other.shareable && disk.shareable)) {
                return Err(Misfit::Disk(disk.id.clone()));
            }
        }
        Ok(())
    }

    fn check_volumes(&self, host: HostId) -> Result<(), Misfit> {
        self.check_disks(host)?;
        self.volumes.map_or(Ok(()), |needs| self.cluster.ledger.check(needs, host, &self.cluster.hosts[host].host))
    }

    fn repeller(&self, host: HostId, applies: impl Fn(TallyId) -> bool) -> Option<TallyId> {
        let mut repellers = self.rules.anti_affinity.iter().chain(self.repelled_by).copied();
        repellers
            .find(|&tally| self.cluster.topology.count_at(tally, host).is_some_and(|count| count > 0) && applies(tally))
    }

    fn check_neighbours(&self, host: HostId, applies: impl Fn(TallyId) -> bool) -> Result<(), Refusal> {
        let topology = &self.cluster.topology;
        for (rule, floor) in &self.floors {
            let allowed = match topology.count_at(rule.tally, host) {
                Some(count) => (count + rule.own_weight).saturating_sub(*floor) <= rule.spread.max_skew,
                None => !rule.spread.hard,
            };
            if !allowed && applies(rule.tally) {
                return Err((Misfit::Spread, rule.tally));
            }
        }
        // The first of a set of pods that attract each other may go wherever the labels exist.
        let affinity = &self.rules.affinity;
        let first = self.rules.matches_own_affinity && affinity.iter().all(|&tally| topology.is_empty(tally));
        if let Some(&tally) = affinity
            .iter()
            .find(|&&tally| !topology.count_at(tally, host).is_some_and(|count| first || count > 0) && applies(tally))
        {
            return Err((Misfit::Affinity, tally));
        }
        self.repeller(host, applies).map_or(Ok(()), |tally| Err((Misfit::AntiAffinity, tally)))
    }
}

/// A misfit that is only spelt out when someone asks why.
type Refusal = (fn(model::Symbol) -> Misfit, TallyId);
