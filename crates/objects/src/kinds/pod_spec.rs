//! A pod's spec, and the shape that the scheduler sees in it.

use model::{
    CsiVolume, Disk, Effect, Interned, Labels, NodeFilter, Operator, PodShape, Requirement, Resources, Selector, Shape,
    Spread, Symbol, Unmodelled,
};
use serde::Deserialize;

use super::{
    non_empty,
    requests::{ResourceList, ResourceRequirements},
    selector::{LabelSelector, NodeSelector, NodeSelectorTerm},
    storage::{AWS_DRIVER, AwsDisk, Claim, GCE_DRIVER, GceDisk},
};
use crate::problem::{Problem, ensure};

wire! {
    struct PodSpec {
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: ResourceRequirements,
        overhead: ResourceList,
        node_name: Symbol,
        node_selector: Labels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<SpreadConstraint>,
        volumes: Vec<Volume>,
        host_network: bool,
        restart_policy: Symbol,
        priority: Option<i32>,
        priority_class_name: Symbol,
        preemption_policy: String,
        runtime_class_name: Symbol,
        scheduler_name: Symbol,
        scheduling_gates: Vec<Present>,
        resource_claims: Vec<DeviceClaim>,
        scheduling_group: super::gang::SchedulingGroup,
        workload_ref: Option<Box<super::gang::WorkloadReference>>,
        host_users: Option<bool>,
        termination_grace_period_seconds: Option<i64>,
    }
    struct Present {}
    struct DeviceClaim {
        name: Symbol,
        resource_claim_name: Symbol,
        resource_claim_template_name: Symbol,
    }
    struct RestartRule {
        action: String,
    }
    struct Container {
        name: String,
        image: Symbol,
        resources: ResourceRequirements,
        restart_policy: String,
        restart_policy_rules: Vec<RestartRule>,
        ports: Vec<Port>,
        volume_mounts: Vec<VolumeMount>,
    }
    struct VolumeMount {
        bind_mount_options: Vec<Symbol>,
    }
    struct Port {
        container_port: u16,
        host_port: u16,
        #[serde(rename = "hostIP")]
        host_ip: Symbol,
        protocol: Symbol,
    }
    struct Affinity {
        node_affinity: NodeAffinity,
        pod_affinity: PodAffinity,
        pod_anti_affinity: PodAffinity,
    }
    struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<NodePreference>,
    }
    struct NodePreference {
        weight: i32,
        preference: NodeSelectorTerm,
    }
    struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<AffinityTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PodPreference>,
    }
    struct PodPreference {
        weight: i32,
        pod_affinity_term: AffinityTerm,
    }
    struct AffinityTerm {
        label_selector: Option<LabelSelector>,
        namespaces: Vec<Symbol>,
        namespace_selector: Option<LabelSelector>,
        topology_key: Symbol,
        match_label_keys: Vec<Symbol>,
        mismatch_label_keys: Vec<Symbol>,
    }
    struct Toleration {
        key: Symbol,
        operator: TolerationOperator,
        value: Symbol,
        effect: TolerationEffect,
        toleration_seconds: Option<i64>,
    }
    struct SpreadConstraint {
        max_skew: u32,
        topology_key: Symbol,
        when_unsatisfiable: Option<WhenUnsatisfiable>,
        label_selector: Option<LabelSelector>,
        min_domains: Option<u32>,
        node_affinity_policy: Option<Inclusion>,
        node_taints_policy: Option<Inclusion>,
        match_label_keys: Vec<Symbol>,
    }
    struct Volume {
        name: Symbol,
        persistent_volume_claim: Option<ClaimSource>,
        ephemeral: Option<Ephemeral>,
        host_path: Option<Present>,
        empty_dir: Option<EmptyDir>,
        gce_persistent_disk: Option<GceDisk>,
        aws_elastic_block_store: Option<AwsDisk>,
        iscsi: Option<Iscsi>,
        rbd: Option<Rbd>,
    }
    struct ClaimSource {
        claim_name: Symbol,
    }
    struct Ephemeral {
        volume_claim_template: Claim,
    }
    struct EmptyDir {
        medium: String,
    }
    struct Iscsi {
        iqn: String,
        read_only: bool,
    }
    struct Rbd {
        monitors: Vec<String>,
        pool: Option<String>,
        image: String,
        read_only: bool,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
    Gt,
    Lt,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum TolerationEffect {
    #[default]
    #[serde(rename = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum Inclusion {
    Honor,
    Ignore,
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Toleration {
    pub fn of(key: &str, effect: TolerationEffect) -> Self {
        Self {
            key: key.into(),
            operator: TolerationOperator::Exists,
            value: Symbol::default(),
            effect,
            toleration_seconds: None,
        }
    }

    /// Reservation tolerations would give each pod its own shape, and mean nothing once the node is released.
    fn is_reservation(&self) -> bool {
        self.key == model::well_known::RESERVED_TAINT && matches!(self.operator, TolerationOperator::Equal)
    }

    pub(super) fn to_model(&self) -> model::Toleration {
        let value = (self.operator != TolerationOperator::Exists).then(|| self.value.clone());
        // An API server that does not support these operators refuses the pod.
        let ordering = match self.operator {
            TolerationOperator::Gt => Some(std::cmp::Ordering::Greater),
            TolerationOperator::Lt => Some(std::cmp::Ordering::Less),
            _ => None,
        };
        let effect = match self.effect {
            TolerationEffect::Any => None,
            TolerationEffect::NoSchedule => Some(Effect::NoSchedule),
            TolerationEffect::PreferNoSchedule => Some(Effect::PreferNoSchedule),
            TolerationEffect::NoExecute => Some(Effect::NoExecute),
        };
        let seconds = self.toleration_seconds.map(|seconds| seconds.clamp(0, u32::MAX.into()) as u32);
        model::Toleration { key: non_empty(&self.key), value, effect, seconds, ordering }
    }
}

/// Narrows a selector by the pod's own values of `keys`.
fn narrow(selector: &mut Option<Selector>, keys: &[Symbol], operator: Operator, labels: &Labels) {
    let Some(selector) = selector else { return };
    for (key, value) in labels.iter().filter(|(key, _)| keys.contains(key)) {
        let requirement = Requirement { operator, ..Requirement::equals(key, value) };
        if !selector.0.contains(&requirement) {
            selector.0.push(requirement);
        }
    }
}

impl AffinityTerm {
    /// The API server merges the label keys into the selector once, so a stored pod has them already.
    fn to_model(&self, namespace: &Symbol, labels: &Labels, stored: bool) -> model::AffinityTerm {
        let mut selector = self.label_selector.as_ref().map(LabelSelector::to_model);
        if !stored {
            narrow(&mut selector, &self.match_label_keys, Operator::In, labels);
            narrow(&mut selector, &self.mismatch_label_keys, Operator::NotIn, labels);
        }
        let own_namespace = self.namespaces.is_empty() && self.namespace_selector.is_none();
        model::AffinityTerm {
            selector,
            namespaces: if own_namespace { vec![namespace.clone()] } else { self.namespaces.clone() },
            namespace_selector: self.namespace_selector.as_ref().map(LabelSelector::to_model),
            topology_key: self.topology_key.clone(),
        }
    }
}

impl SpreadConstraint {
    fn to_model(&self, labels: &Labels) -> Spread {
        let mut selector = self.label_selector.as_ref().map(LabelSelector::to_model);
        narrow(&mut selector, &self.match_label_keys, Operator::In, labels);
        Spread {
            selector,
            topology_key: self.topology_key.clone(),
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            hard: self.when_unsatisfiable == Some(WhenUnsatisfiable::DoNotSchedule),
            honours_node_affinity: self.node_affinity_policy != Some(Inclusion::Ignore),
            honours_taints: self.node_taints_policy == Some(Inclusion::Honor),
        }
    }
}

impl Volume {
    fn disks(&self) -> Vec<Disk> {
        let disk = |id: String, shareable: bool, csi: Option<(&str, &Symbol)>| Disk {
            id: id.into(),
            shareable,
            csi: csi.map(|(driver, handle)| CsiVolume { driver: driver.into(), handle: handle.clone() }),
        };
        let gce = self
            .gce_persistent_disk
            .iter()
            .map(|gce| disk(format!("gce:{}", gce.pd_name), gce.read_only, Some((GCE_DRIVER, &gce.pd_name))));
        let aws = self
            .aws_elastic_block_store
            .iter()
            .map(|aws| disk(format!("aws:{}", aws.volume_id), false, Some((AWS_DRIVER, &aws.volume_id))));
        let iscsi = self.iscsi.iter().map(|iscsi| disk(format!("iscsi:{}", iscsi.iqn), iscsi.read_only, None));
        let rbd = self.rbd.iter().flat_map(|rbd| {
            let pool = rbd.pool.as_deref().unwrap_or("rbd");
            rbd.monitors
                .iter()
                .map(move |monitor| disk(format!("rbd:{monitor}/{pool}/{}", rbd.image), rbd.read_only, None))
        });
        gce.chain(aws).chain(iscsi).chain(rbd).collect()
    }
}

impl PodSpec {
    pub fn reservations(&self) -> Box<[Symbol]> {
        let own = self.tolerations.iter().filter(|own| self.node_name.is_empty() && own.is_reservation());
        own.map(|own| own.value.clone()).collect()
    }

    /// The containers that run side by side.
    pub fn running(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }

    fn host_ports(&self) -> Vec<model::HostPort> {
        let ports = self.running().flat_map(|container| &container.ports).map(|port| model::HostPort {
            address: non_empty(&port.host_ip).filter(|address| address != "0.0.0.0"),
            protocol: non_empty(&port.protocol).unwrap_or_else(|| "TCP".into()),
            port: if self.host_network && port.host_port == 0 { port.container_port } else { port.host_port },
        });
        ports.filter(|port| port.port != 0).collect()
    }

    /// What the scheduler would look for in a node's `declaredFeatures`.
    fn node_feature(&self) -> Option<&'static str> {
        let containers = || self.containers.iter().chain(&self.init_containers);
        let has_options = containers().flat_map(|own| &own.volume_mounts).any(|own| !own.bind_mount_options.is_empty());
        let mut rules = containers().flat_map(|own| &own.restart_policy_rules);
        let restarts_all = rules.any(|rule| rule.action == "RestartAllContainers");
        let shares_network = self.host_network && self.host_users == Some(false);
        restarts_all
            .then_some("RestartAllContainersOnContainerExits")
            .or(shares_network.then_some("UserNamespacesHostNetworkSupport"))
            .or(has_options.then_some("VolumeBindMountOptions"))
    }

    pub fn shape(
        &self,
        namespace: &Symbol,
        labels: &Labels,
        requests: Resources,
        gang: Option<model::Gang>,
        stored: bool,
    ) -> Shape {
        // GKE's profile is kube-scheduler with different scoring, and GKE sets that scheduler name on every pod.
        let is_default = |name: &Symbol| name == "default-scheduler" || name == "gke.io/optimize-utilization-scheduler";
        let other_scheduler = non_empty(&self.scheduler_name).filter(|name| !is_default(name));
        let required =
            |rule: &PodAffinity| rule.required.iter().map(|term| term.to_model(namespace, labels, stored)).collect();
        Shape::new(PodShape {
            namespace: namespace.clone(),
            labels: labels.clone(),
            requests,
            filter: Interned::new(NodeFilter {
                selector: Selector::matching(&self.node_selector),
                affinity: self.affinity.node_affinity.required.as_ref().map(NodeSelector::to_model),
                tolerations: self
                    .tolerations
                    .iter()
                    .filter(|own| !own.is_reservation())
                    .map(Toleration::to_model)
                    .collect(),
            }),
            host_ports: self.host_ports(),
            affinity: required(&self.affinity.pod_affinity),
            anti_affinity: required(&self.affinity.pod_anti_affinity),
            spreads: self.topology_spread_constraints.iter().map(|spread| spread.to_model(labels)).collect(),
            disks: self.volumes.iter().flat_map(Volume::disks).collect(),
            priority: self.priority.unwrap_or(0),
            never_preempts: self.preemption_policy == "Never",
            device_claims: Vec::from_iter(self.resource_claims.iter().map(|own| {
                match non_empty(&own.resource_claim_name) {
                    Some(name) => model::ClaimSource::Shared(name),
                    None => model::ClaimSource::Template(own.resource_claim_template_name.clone()),
                }
            })),
            gang,
            unmodelled: other_scheduler.map(Unmodelled::Scheduler).or(self.node_feature().map(Unmodelled::NodeFeature)),
            preferences: self.preferences(namespace, labels, stored),
        })
    }

    fn preferences(&self, namespace: &Symbol, labels: &Labels, stored: bool) -> model::Preferences {
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = &self.affinity;
        let nodes = node_affinity.preferred.iter().map(|NodePreference { weight, preference }| {
            ((*weight).clamp(1, 100), NodeSelector { node_selector_terms: vec![preference.clone()] }.to_model())
        });
        let pods = [(1, pod_affinity), (-1, pod_anti_affinity)].into_iter().flat_map(|(sign, rule)| {
            rule.preferred.iter().map(move |wish| {
                (sign * wish.weight.clamp(1, 100), wish.pod_affinity_term.to_model(namespace, labels, stored))
            })
        });
        let silent = |resource: &str| {
            let lacks = |asked: &ResourceRequirements| !asked.requests.keys().any(|name| name == resource);
            self.containers.iter().filter(|container| lacks(&container.resources) && lacks(&self.resources)).count()
                as i64
        };
        model::Preferences {
            nodes: nodes.collect(),
            pods: pods.collect(),
            assumed_cpu: silent("cpu") * 100,
            assumed_memory: silent("memory") * (200 << 20),
        }
    }

    /// Refuses what the API server would refuse and what would otherwise give a wrong answer.
    pub fn validate(&self) -> Result<(), Problem> {
        ensure(
            !self.containers.is_empty(),
            "containers",
            "missing; a pod needs at least one container, so check the spelling and indentation",
        )?;
        for (field, containers) in [("containers", &self.containers), ("initContainers", &self.init_containers)] {
            for (at, container) in containers.iter().enumerate() {
                container.resources.validate().map_err(|problem| problem.within(&format!("{field}.{at}.resources")))?;
            }
        }
        self.resources.validate().map_err(|problem| problem.within("resources"))?;
        let no_key = "missing; name a node label, like topology.kubernetes.io/zone";
        for (at, spread) in self.topology_spread_constraints.iter().enumerate() {
            let path = |field: &str| format!("topologySpreadConstraints.{at}.{field}");
            ensure(spread.max_skew > 0, &path("maxSkew"), "write 1 or more")?;
            ensure(!spread.topology_key.is_empty(), &path("topologyKey"), no_key)?;
            ensure(
                spread.when_unsatisfiable.is_some(),
                &path("whenUnsatisfiable"),
                "missing; write DoNotSchedule or ScheduleAnyway",
            )?;
        }
        for (field, rule) in
            [("podAffinity", &self.affinity.pod_affinity), ("podAntiAffinity", &self.affinity.pod_anti_affinity)]
        {
            for (at, term) in rule.required.iter().enumerate() {
                let path = format!("affinity.{field}.requiredDuringSchedulingIgnoredDuringExecution.{at}.topologyKey");
                ensure(!term.topology_key.is_empty(), &path, no_key)?;
            }
        }
        for (at, toleration) in self.tolerations.iter().enumerate() {
            let exists = toleration.operator == TolerationOperator::Exists;
            ensure(
                exists || !toleration.key.is_empty(),
                &format!("tolerations.{at}.key"),
                "missing; add a key, or `operator: Exists` to tolerate every taint",
            )?;
            ensure(
                !exists || toleration.value.is_empty(),
                &format!("tolerations.{at}.value"),
                "`operator: Exists` takes no value; remove it or use Equal",
            )?;
        }
        Ok(())
    }
}
