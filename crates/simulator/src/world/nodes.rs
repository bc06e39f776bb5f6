//! Nodes and their kubelets: registering, starting, falling silent and coming back.

use std::{sync::Arc, time::Duration};

use model::{
    ConditionStatus, Effect, Kind, Node, NodeCondition, ObjectRef, Resources, Symbol, Taint, TaintKey, Time,
    well_known::{NOT_READY_TAINT, UNREACHABLE_TAINT},
};
use scheduling::{Host, HostId};

use super::{Event, World, cloud::OutageId, pods::PodId};

/// How long the node controller waits for a heartbeat.
const MONITOR_GRACE: Duration = Duration::from_secs(50);

pub(crate) struct SimNode {
    pub node: Node,
    pub pool: Option<Symbol>,
    pub pods: Vec<PodId>,
    pub exists: bool,
    /// Whether its kubelet and its pods run, whatever the API says.
    pub is_up: bool,
    pub down_since: Time,
    /// Each with whether a reboot ends it.
    pub outages: Vec<(OutageId, bool)>,
    pub is_rebooting: bool,
    /// Its machine is being deleted.
    pub is_off: bool,
    /// What its agents have yet to do.
    pub startup: Option<Startup>,
}

pub(crate) struct Startup {
    pub devices: Resources,
    pub taints: Vec<TaintKey>,
    pub never_ends: bool,
}

impl World {
    pub fn add_node(
        &mut self,
        mut node: Node,
        pool: Option<Symbol>,
        volume_limits: Vec<(Symbol, u32)>,
        startup: Option<Startup>,
    ) -> HostId {
        node.meta.version = self.next_serial();
        let host = self.scheduler.cluster.add_host(Arc::new(Host { volume_limits, ..Host::default() }));
        self.scheduler.hosts.push(host);
        self.node_ids.insert(node.name.clone(), host);
        self.journal.push(ObjectRef::cluster_scoped(Kind::CSINode, &node.name));
        let (pods, outages, is_rebooting, is_off) = Default::default();
        self.nodes.push(SimNode {
            node,
            pool,
            pods,
            exists: true,
            is_up: true,
            down_since: self.now,
            outages,
            is_rebooting,
            is_off,
            startup,
        });
        self.node_changed(host);
        host
    }

    /// Stores the change, and tells the scheduler and the controllers if it concerns them.
    pub fn node_changed(&mut self, host: HostId) {
        self.nodes[host].node.meta.version = self.next_serial();
        let (SimNode { node, pods, .. }, cluster) = (&self.nodes[host], &mut self.scheduler.cluster);
        self.journal.push(ObjectRef::cluster_scoped(Kind::Node, &node.name));
        let old = cluster.host(host);
        if (&old.name, &old.labels, &old.taints, old.cordoned, &old.allocatable)
            == (&node.name, &node.labels, &node.taints, node.cordoned, &node.allocatable)
        {
            return;
        }
        let Node { name, labels, taints, cordoned, allocatable, .. } = node.clone();
        let new = Host { name, labels, taints, cordoned, allocatable, volume_limits: old.volume_limits.clone() };
        let placed = || pods.iter().filter_map(|&pod| self.pods[pod].place.as_ref());
        placed().for_each(|(_, occupant)| cluster.unplace(occupant, host));
        cluster.replace_host(host, Arc::new(new));
        placed().for_each(|(_, occupant)| cluster.place(occupant, host));
        self.scheduler.has_news = true;
        pods.clone().into_iter().for_each(|pod| self.time_toleration(pod));
        self.controllers.daemon_sets.clone().into_iter().for_each(|daemon_set| self.wake(daemon_set));
    }

    pub fn set_condition(&mut self, host: HostId, kind: &Symbol, status: ConditionStatus) {
        let (SimNode { node, exists, is_up, .. }, since) = (&mut self.nodes[host], self.now.whole_seconds());
        if !*exists || node.condition(kind).is_some_and(|known| known.status == status) {
            return;
        }
        // A heartbeat that is never missed need not be simulated.
        let heartbeat = if *is_up { Time::NEVER } else { since };
        node.conditions.retain(|known| known.kind != *kind);
        node.conditions.push(NodeCondition {
            kind: kind.clone(),
            status,
            since,
            heartbeat,
            ..NodeCondition::default()
        });
        if kind == "Ready" {
            (node.ready, node.ready_changed) = (status == ConditionStatus::True, since);
        }
        self.node_changed(host);
    }

    /// Has each condition that a rule asks for, and that the node lacks, reported in its time.
    pub fn await_conditions(&mut self, host: HostId, rule: Option<&Symbol>) {
        let (node, behaviour) = (&self.nodes[host].node, self.machine_behaviour(self.nodes[host].pool.as_ref()));
        let rules = self.stored.rules.values().filter(|own| rule.is_none_or(|name| own.name == *name));
        let wanted = rules.filter_map(|rule| rule.spec.as_ref().ok()).flat_map(|spec| &spec.conditions);
        let lacking = wanted.filter(|wanted| wanted.r#type != "Ready" && node.condition(&wanted.r#type).is_none());
        for wanted in Vec::from_iter(lacking.cloned()) {
            let given = behaviour.conditions.iter().find(|(kind, _)| *kind == wanted.r#type).map(|(_, delay)| *delay);
            let delay = given.or(behaviour.startup_time).unwrap_or(super::cloud::STARTUP_TIME);
            self.after(delay, Event::NodeReports(host, wanted.r#type, wanted.required_status));
        }
    }

    pub(super) fn start_node(&mut self, host: HostId) {
        let SimNode { node, startup, exists, is_up, .. } = &mut self.nodes[host];
        if !(*exists && *is_up) || startup.as_ref().is_some_and(|startup| startup.never_ends) {
            return;
        }
        if let Some(Startup { devices, taints, .. }) = startup.take() {
            [&mut node.allocatable, &mut node.capacity].into_iter().for_each(|resources| resources.add(&devices, 1));
            node.taints.retain(|taint| !taints.contains(&taint.id()));
        }
        node.taints.retain(|taint| taint.key != NOT_READY_TAINT && taint.key != UNREACHABLE_TAINT);
        node.conditions.iter_mut().for_each(|condition| condition.heartbeat = Time::NEVER);
        self.set_condition(host, &"Ready".into(), ConditionStatus::True);
        self.node_changed(host);
    }

    /// Follows a change to its outages, or to its machine's power.
    pub fn update_power(&mut self, host: HostId) {
        let node = &mut self.nodes[host];
        let is_up = node.outages.is_empty() && !node.is_rebooting && !node.is_off;
        if !node.exists || std::mem::replace(&mut node.is_up, is_up) == is_up {
            return;
        }
        node.down_since = self.now;
        match is_up {
            true => self.start_node(host),
            false => self.after(MONITOR_GRACE, Event::NodeMissed(host)),
        }
        for pod in self.nodes[host].pods.clone() {
            if is_up {
                self.tend(pod);
            }
            self.pod_changed(pod);
        }
    }

    pub(super) fn miss_node(&mut self, host: HostId) {
        let SimNode { node, exists: true, is_up: false, down_since, .. } = &mut self.nodes[host] else { return };
        if self.now < *down_since + MONITOR_GRACE {
            return;
        }
        node.conditions.iter_mut().for_each(|condition| condition.heartbeat = condition.heartbeat.min(*down_since));
        node.taints.retain(|taint| taint.key != NOT_READY_TAINT);
        if !node.has_taint(UNREACHABLE_TAINT) {
            node.taints.push(Taint::new(UNREACHABLE_TAINT, "", Effect::NoSchedule));
        }
        self.note_missed(host);
        self.set_condition(host, &"Ready".into(), ConditionStatus::Unknown);
        self.node_changed(host);
        self.mark_pods_unready(host);
        self.queue_for_taint(host);
    }

    fn mark_pods_unready(&mut self, host: HostId) {
        for pod in self.nodes[host].pods.clone() {
            self.pods[pod].pod.ready = false;
            self.pod_changed(pod);
        }
    }

    pub(super) fn finish_reboot(&mut self, host: HostId) {
        let (boot_id, node) = (self.next_serial().to_string(), &mut self.nodes[host]);
        node.is_rebooting = false;
        node.outages.retain(|(_, reboot_cures)| !reboot_cures);
        if node.exists && node.outages.is_empty() {
            node.node.boot_id = Some(boot_id.into());
            self.mark_pods_unready(host);
            self.update_power(host);
        }
    }

    /// Its pods go with it.
    pub fn remove_node(&mut self, host: HostId) {
        if !std::mem::take(&mut self.nodes[host].exists) {
            return;
        }
        self.nodes[host].pods.clone().into_iter().for_each(|pod| self.remove_pod(pod));
        self.scheduler.cluster.set_present(host, false);
        self.scheduler.hosts.retain(|known| *known != host);
        self.scheduler.nominees.retain(|_, (_, known)| *known != host);
        self.scheduler.has_news = true;
        let name = self.nodes[host].node.name.clone();
        self.node_ids.remove(&name);
        self.journal.extend([Kind::Node, Kind::CSINode].map(|kind| ObjectRef::cluster_scoped(kind, &name)));
        self.controllers.daemon_sets.clone().into_iter().for_each(|daemon_set| self.wake(daemon_set));
    }
}
