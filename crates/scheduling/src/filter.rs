//! The filters, for one pod against any number of nodes.

use fixedbitset::FixedBitSet;
use model::{PodShape, well_known};

use crate::{
    Cluster, FilterFailure, NodeId, PodInfo,
    topology::{Rules, SpreadRule, TallyId},
    volumes::Needs,
};

/// A pod's precomputed filter state, which is the same for every node. The borrow of the cluster keeps it from going
/// stale.
pub struct FilterState<'c> {
    cluster: &'c Cluster<'c>,
    shape: &'c PodShape,
    volumes: Option<&'c Needs>,
    devices: Option<&'c crate::devices::ledger::DeviceNeeds>,
    is_plain: bool,
    admitted: &'c FixedBitSet,
    rules: &'c Rules,
    repelled_by: &'c [TallyId],
    /// Each spread that applies, and the count that its skew is measured from.
    floors: Vec<(&'c SpreadRule, u32)>,
}

impl Cluster<'_> {
    /// Whether the pod has no host ports, volumes or devices.
    pub fn needs_only_resources(&self, pod_info: &PodInfo) -> bool {
        pod_info.volumes.is_none()
            && pod_info.devices.is_none()
            && self.topology.shape(pod_info.class).host_ports.is_empty()
    }

    pub fn pre_filter<'c>(&'c mut self, pod_info: &'c PodInfo) -> FilterState<'c> {
        self.topology.prepare(pod_info.class);
        let admitted = self.admit(pod_info.class);
        let topology = &self.topology;
        let (shape, rules) = (topology.shape(pod_info.class), topology.rules(pod_info.class));
        let hard = rules.spreads.iter().filter(|rule| rule.spread.hard);
        FilterState {
            cluster: self,
            shape,
            volumes: pod_info.volumes.as_deref(),
            is_plain: self.needs_only_resources(pod_info),
            devices: pod_info.devices.as_deref(),
            admitted: &self.admitted[admitted].nodes,
            rules,
            repelled_by: topology.repelled_by(pod_info.class),
            floors: hard.map(|rule| (rule, topology.floor(rule))).collect(),
        }
    }
}

impl FilterState<'_> {
    /// Also enforces the skew of every spread wider than a node, soft or hard, against these nodes' domains. The nodes
    /// may be absent, so that zones count even if they have no node yet or are about to lose one.
    pub fn balanced_against(mut self, nodes: &[NodeId]) -> Self {
        for rule in self.rules.spreads.iter().filter(|rule| rule.spread.topology_key != well_known::HOSTNAME) {
            if let Some(floor) =
                nodes.iter().filter_map(|&node_id| self.cluster.topology.count_at(rule.tally, node_id)).min()
            {
                self.floors.push((rule, floor));
            }
        }
        self
    }

    #[inline]
    pub fn fits(&self, node_id: NodeId) -> bool {
        self.has_room(node_id) && self.check_neighbours(node_id, |_| true).is_ok()
    }

    /// Whether no spread, affinity or anti-affinity applies to the pod, be it its own or another pod's.
    pub fn ignores_other_pods(&self) -> bool {
        let Rules { spreads, affinity, anti_affinity, .. } = self.rules;
        spreads.is_empty() && affinity.is_empty() && anti_affinity.is_empty() && self.repelled_by.is_empty()
    }

    /// Whether the rules that span several nodes allow the pod on this node, however full the node is.
    pub fn suits_domains(&self, node_id: NodeId) -> bool {
        self.check_neighbours(node_id, |tally| self.cluster.topology.label(tally) != well_known::HOSTNAME).is_ok()
    }

    /// Whether a host port, a disk or an anti-affinity keeps the pod off the node. Placing more pods cannot change
    /// that.
    pub fn clashes(&self, node_id: NodeId) -> bool {
        self.check_ports(node_id).is_err()
            || self.check_disks(node_id).is_err()
            || self.repeller(node_id, |_| true).is_some()
    }

    /// Whether the pod fits, ignoring topology spread and pod affinity.
    #[inline]
    pub fn has_room(&self, node_id: NodeId) -> bool {
        self.cluster.nodes[node_id].free.covers(&self.shape.requests)
            && self.admitted.contains(node_id)
            && (self.is_plain
                || (self.check_ports(node_id).is_ok()
                    && self.check_volumes(node_id).is_ok()
                    && self.check_devices(node_id).is_ok()))
    }

    /// The failure that keeps the pod off every node, if there is one.
    pub fn obstacle(&self) -> Option<FilterFailure> {
        self.volumes.and_then(|needs| self.cluster.ledger.obstacle(needs)).or_else(|| self.devices?.obstacle.clone())
    }

    /// The first filter that rejects the pod on this node. The selector comes before the taints, since tolerating a taint
    /// does not help on a node that the pod does not select.
    pub fn failure(&self, id: NodeId) -> Option<FilterFailure> {
        let state = &self.cluster.nodes[id];
        let (node_info, filter) = (&state.node_info, &self.shape.filter);
        self.obstacle()
            .or_else(|| {
                let is_selected = self.admitted.contains(id) || filter.selects(&node_info.name, &node_info.labels);
                (!is_selected).then(|| FilterFailure::NodeSelector(filter.unmet(&node_info.labels).cloned()))
            })
            .or_else(|| node_info.cordon_repels(filter).then_some(FilterFailure::Cordoned))
            .or_else(|| filter.untolerated(&node_info.taints).cloned().map(FilterFailure::Taint))
            .or_else(|| (!self.admitted.contains(id)).then_some(FilterFailure::NodeSelector(None)))
            .or_else(|| self.check_ports(id).err())
            // More CPU would not help a node that has no such device.
            .or_else(|| self.check_devices(id).err().filter(|own| matches!(own, FilterFailure::NoSuchDevice(_))))
            .or_else(|| {
                state.free.shortages(&self.shape.requests).next().map(|name| FilterFailure::Resource(name.into()))
            })
            .or_else(|| self.check_volumes(id).err())
            .or_else(|| self.check_devices(id).err())
            .or_else(|| {
                self.check_neighbours(id, |_| true)
                    .err()
                    .map(|(failure, tally)| failure(self.cluster.topology.label(tally).clone()))
            })
    }

    fn check_ports(&self, node_id: NodeId) -> Result<(), FilterFailure> {
        let taken = &self.cluster.nodes[node_id].ports;
        let conflict = self.shape.host_ports.iter().find(|port| taken.iter().any(|other| port.conflicts_with(other)));
        conflict.map_or(Ok(()), |port| Err(FilterFailure::HostPort(port.port)))
    }

    fn check_disks(&self, node_id: NodeId) -> Result<(), FilterFailure> {
        let state = &self.cluster.nodes[node_id];
        for disk in &self.shape.disks {
            if state.disks.iter().any(|other| other.id == disk.id && !(other.shareable && disk.shareable)) {
                return Err(FilterFailure::Disk(disk.id.clone()));
            }
        }
        Ok(())
    }

    fn check_volumes(&self, node_id: NodeId) -> Result<(), FilterFailure> {
        self.check_disks(node_id)?;
        self.volumes
            .map_or(Ok(()), |needs| self.cluster.ledger.check(needs, node_id, &self.cluster.nodes[node_id].node_info))
    }

    fn check_devices(&self, node_id: NodeId) -> Result<(), FilterFailure> {
        self.devices
            .map_or(Ok(()), |needs| self.cluster.devices.check(needs, &self.cluster.nodes[node_id].node_info).map(drop))
    }

    fn repeller(&self, node_id: NodeId, applies: impl Fn(TallyId) -> bool) -> Option<TallyId> {
        let mut repellers = self.rules.anti_affinity.iter().chain(self.repelled_by).copied();
        repellers.find(|&tally| {
            self.cluster.topology.count_at(tally, node_id).is_some_and(|count| count > 0) && applies(tally)
        })
    }

    fn check_neighbours(&self, node_id: NodeId, applies: impl Fn(TallyId) -> bool) -> Result<(), Refusal> {
        let topology = &self.cluster.topology;
        for (rule, floor) in &self.floors {
            let allowed = match topology.count_at(rule.tally, node_id) {
                Some(count) => (count + rule.own_weight).saturating_sub(*floor) <= rule.spread.max_skew,
                None => !rule.spread.hard,
            };
            if !allowed && applies(rule.tally) {
                return Err((FilterFailure::Spread, rule.tally));
            }
        }
        // The first of a group of pods with affinity for each other may go on any node that has the topology labels.
        let affinity = &self.rules.affinity;
        let first = self.rules.matches_own_affinity && affinity.iter().all(|&tally| topology.is_empty(tally));
        if let Some(&tally) = affinity.iter().find(|&&tally| {
            !topology.count_at(tally, node_id).is_some_and(|count| first || count > 0) && applies(tally)
        }) {
            return Err((FilterFailure::Affinity, tally));
        }
        self.repeller(node_id, applies).map_or(Ok(()), |tally| Err((FilterFailure::AntiAffinity, tally)))
    }
}

/// A filter failure that is only built when a caller asks for the reason.
type Refusal = (fn(model::Symbol) -> FilterFailure, TallyId);
