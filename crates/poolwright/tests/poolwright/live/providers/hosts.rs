//! The machines behind the stand-ins for clouds that have no groups. Each is a sandbox group of one.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use model::{Effect, MachineState, Taint};

use super::*;

#[derive(Clone)]
pub struct Host {
    pub id: String,
    pub node_type: String,
    pub zone: String,
    pub is_spot: bool,
    pub image: String,
    pub tags: BTreeMap<String, String>,
    pub created: Time,
    pub started: Instant,
    /// When it was deleted, and why.
    pub ended: Option<(Instant, &'static str)>,
}

impl Host {
    pub fn new(id: String, node_type: &str, zone: &str) -> Self {
        let (node_type, zone, (is_spot, image, tags, ended)) = (node_type.into(), zone.into(), Default::default());
        Self { id, node_type, zone, is_spot, image, tags, created: now(), started: Instant::now(), ended }
    }

    pub fn node(&self) -> String {
        format!("{}-1", self.id)
    }
}

/// What a kubelet was told in its user data.
#[derive(Default)]
pub struct Registration {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub version: Option<String>,
}

impl Registration {
    /// Reads the values of `--node-labels` and `--register-with-taints`.
    pub fn of_flags(labels: &str, taints: &str) -> Self {
        let mut own = Self::default();
        labels
            .split(',')
            .filter_map(|pair| pair.split_once('='))
            .for_each(|(key, value)| own.labels.insert(key, value));
        for (pair, effect) in taints.split(',').filter_map(|taint| taint.rsplit_once(':')) {
            let ((key, value), effect) =
                (pair.split_once('=').unwrap(), serde_json::from_value::<Effect>(effect.into()).unwrap());
            own.taints.push(Taint::new(key, value, effect));
        }
        // A real kubelet would exit.
        assert!(
            own.labels.iter().all(|(key, _)| !key.contains("kubernetes.io/") || key.contains("node.kubernetes.io/")),
            "{labels}"
        );
        own
    }
}

#[derive(Default)]
pub struct Hosts {
    /// Without it, no node ever joins.
    pub cloud: Option<Cloud>,
    pub all: Vec<Host>,
    /// The offerings that have run out, as `spot m5.large`, `on-demand cx23` or the like.
    pub sold_out: Vec<String>,
    /// The most machines that may run at once.
    pub stock: Option<usize>,
}

impl Hosts {
    pub fn of(cluster: &Cluster) -> Self {
        Self { cloud: Some(cluster.sandbox.cloud()), ..Self::default() }
    }

    pub fn live(&self) -> impl Iterator<Item = &Host> {
        self.all.iter().filter(|host| host.ended.is_none())
    }

    pub fn find(&mut self, id: &str) -> Option<&mut Host> {
        self.all.iter_mut().find(|host| host.id == id)
    }

    pub fn has_stock(&self, host: &Host) -> bool {
        let offering = format!("{} {}", if host.is_spot { "spot" } else { "on-demand" }, host.node_type);
        !self.sold_out.contains(&offering) && self.stock.is_none_or(|most| self.live().count() < most)
    }

    pub fn start(&mut self, host: Host, provider_id: String, cores: i64, registration: Registration) {
        if let Some(cloud) = &self.cloud {
            let Registration { mut labels, taints, version } = registration;
            [(well_known::ZONE, &*host.zone), (well_known::OS, "linux"), (well_known::ARCH, "amd64")]
                .into_iter()
                .for_each(|(key, value)| labels.insert(key, value));
            let size = Resources { cpu: cores * 1000, memory: cores << 32, pods: 58, ..Resources::default() };
            let machine_spec = MachineSpec {
                node_type: Some(host.node_type.as_str().into()),
                version: version.map(Into::into),
                ..MachineSpec::default()
            };
            cloud.set_provider_id(&host.node(), provider_id);
            let own = Machines(cloud, &host.id);
            own.configure(GroupSpec {
                labels,
                gates: taints,
                capacity: size.clone(),
                allocatable: size,
                machine_spec,
                ..group_spec()
            });
            own.grow(1).unwrap();
        }
        self.all.push(host);
    }

    pub fn end(&mut self, id: &str, why: &'static str) {
        let Some(host) = self.find(id).filter(|host| host.ended.is_none()) else { return };
        host.ended = Some((Instant::now(), why));
        let node = host.node();
        self.cloud
            .iter()
            .filter(|cloud| cloud.statistics().created.contains_key(id))
            .for_each(|cloud| Machines(cloud, id).delete(&node));
    }

    pub fn reboot(&self, id: &str) {
        let call = GroupCall::Reboot { machine: format!("{id}-1").into(), token: format!("{:?}", Instant::now()) };
        self.cloud.iter().for_each(|cloud| drop(Machines(cloud, id).call(call.clone()).unwrap()));
    }

    /// `None` once a deleted machine is gone. Each change shows only after `delay`.
    pub fn state(&self, host: &Host, delay: Duration) -> Option<MachineState> {
        match host.ended.map(|(at, _)| at.elapsed()).filter(|ago| *ago >= delay) {
            Some(ago) => (ago < delay + Duration::from_millis(300)).then_some(MachineState::Deleting),
            None if host.started.elapsed() < Duration::from_millis(300) => Some(MachineState::Creating),
            None => Some(MachineState::Running),
        }
    }
}
