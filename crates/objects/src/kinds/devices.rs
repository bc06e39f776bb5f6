//! The kinds of dynamic resource allocation.

use std::{collections::BTreeMap, sync::Arc};

use model::{
    Allocation, Alternative, Attribute, ClaimSpec, Counter, CounterSet, DeviceConstraint, DeviceId, DeviceSet, Effect,
    Interned, Symbol, Taint,
};

use super::{
    meta::Metadata,
    non_empty,
    pod_spec::{Present, Toleration},
    selector::NodeSelector,
};
use crate::problem::{Problem, ensure};

wire! {
    struct DeviceClass {
        metadata: Metadata,
        spec: ClassSpec,
    }
    struct ClassSpec {
        selectors: Vec<Selector>,
        extended_resource_name: Symbol,
    }
    struct Selector {
        cel: Cel,
    }
    struct Cel {
        expression: Symbol,
    }
    struct ResourceSlice {
        spec: SliceSpec,
    }
    struct SliceSpec {
        driver: Symbol,
        pool: Pool,
        node_name: Symbol,
        node_selector: Option<NodeSelector>,
        devices: Vec<Device>,
        shared_counters: Vec<CounterSet>,
    }
    struct Pool {
        name: Symbol,
        generation: i64,
        resource_slice_count: usize,
    }
    struct Device {
        name: Symbol,
        // v1beta1 has the other fields in here.
        basic: Option<Box<Device>>,
        attributes: BTreeMap<Symbol, Value>,
        capacity: BTreeMap<Symbol, Counter>,
        consumes_counters: Vec<Consumption>,
        node_allocatable_resources: Option<Present>,
        allow_multiple_allocations: bool,
        taints: Vec<DeviceTaint>,
        node_name: Symbol,
        node_selector: Option<NodeSelector>,
    }
    struct Consumption {
        counter_set: Symbol,
        counters: BTreeMap<Symbol, Counter>,
        compatibility_groups: Vec<Symbol>,
    }
    struct Value {
        int: Option<i64>,
        bool: Option<bool>,
        string: Option<Symbol>,
        version: Option<Symbol>,
    }
    struct DeviceTaint {
        key: Symbol,
        value: Symbol,
        effect: String,
    }
    struct DeviceTaintRule {
        spec: RuleSpec,
    }
    struct RuleSpec {
        device_selector: Option<RuleSelector>,
        taint: DeviceTaint,
    }
    struct RuleSelector {
        driver: Option<Symbol>,
        pool: Option<Symbol>,
        device: Option<Symbol>,
    }
    struct ResourceClaim {
        metadata: Metadata,
        spec: Spec,
        status: ClaimStatus,
    }
    struct ResourceClaimTemplate {
        spec: TemplateSpec,
    }
    struct TemplateSpec {
        spec: Spec,
    }
    struct Spec {
        devices: Wanted,
    }
    struct Wanted {
        requests: Vec<Request>,
        constraints: Vec<Constraint>,
    }
    struct Request {
        name: Symbol,
        exactly: Option<Box<Request>>,
        first_available: Vec<Request>,
        device_class_name: Symbol,
        selectors: Vec<Selector>,
        allocation_mode: String,
        count: u32,
        admin_access: bool,
        tolerations: Vec<Toleration>,
        capacity: Option<Present>,
        derived_attributes: Vec<Present>,
    }
    struct Constraint {
        requests: Vec<Symbol>,
        match_attribute: Symbol,
        distinct_attribute: Symbol,
    }
    struct ClaimStatus {
        allocation: Option<Allocated>,
    }
    struct Allocated {
        devices: Results,
        node_selector: Option<NodeSelector>,
    }
    struct Results {
        results: Vec<Given>,
    }
    struct Given {
        driver: Symbol,
        pool: Symbol,
        device: Symbol,
        admin_access: bool,
    }
}

fn expressions(selectors: &[Selector]) -> Vec<Symbol> {
    selectors.iter().map(|selector| selector.cel.expression.clone()).collect()
}

impl DeviceClass {
    pub fn into_model(self) -> model::DeviceClass {
        model::DeviceClass {
            selectors: expressions(&self.spec.selectors),
            resource: non_empty(&self.spec.extended_resource_name),
            created: self.metadata.creation_timestamp.unwrap_or_default(),
        }
    }
}

impl DeviceTaint {
    /// `None` for an effect that keeps no claim off.
    fn to_model(&self) -> Option<Taint> {
        Some(Taint::new(&self.key, &self.value, Effect::parse(&self.effect)?))
    }
}

impl DeviceTaintRule {
    pub fn into_model(self) -> model::DeviceTaintRule {
        let taint = self.spec.taint.to_model().filter(|_| self.spec.device_selector.is_some());
        let RuleSelector { driver, pool, device } = self.spec.device_selector.unwrap_or_default();
        model::DeviceTaintRule { driver, pool, device, taint }
    }
}

impl Device {
    fn into_model(mut self, of_slice: Option<&NodeSelector>) -> model::Device {
        let (name, own) = (self.name.clone(), self.basic.take().map_or(self, |basic| *basic));
        let attribute = |(key, Value { int, bool, string, version })| (key, Attribute { int, bool, string, version });
        let has_groups = own.consumes_counters.iter().any(|own| !own.compatibility_groups.is_empty());
        let consumption = |Consumption { counter_set, counters, .. }| model::Consumption { counter_set, counters };
        let by_name = non_empty(&own.node_name).map(|node| model::NodeSelector::of_name(&node));
        model::Device {
            name,
            attributes: own.attributes.into_iter().map(attribute).collect(),
            capacity: own.capacity,
            consumes_counters: own.consumes_counters.into_iter().map(consumption).collect(),
            unmodelled: (own.node_allocatable_resources.map(|_| "nodeAllocatableResources"))
                .or(has_groups.then_some("compatibilityGroups")),
            allow_multiple_allocations: own.allow_multiple_allocations,
            taints: own.taints.iter().filter_map(DeviceTaint::to_model).collect(),
            reach: by_name.or(own.node_selector.as_ref().or(of_slice).map(NodeSelector::to_model)),
        }
    }
}

impl ResourceSlice {
    pub fn into_model(self) -> Result<model::ResourceSlice, Problem> {
        let SliceSpec { driver, pool, node_name, node_selector, devices, shared_counters } = self.spec;
        ensure(!driver.is_empty(), "spec.driver", "missing; name the driver, like gpu.example.com")?;
        ensure(!pool.name.is_empty(), "spec.pool.name", "missing; a node's own pool is usually named after the node")?;
        let devices = devices.into_iter().map(|device| device.into_model(node_selector.as_ref())).collect();
        Ok(model::ResourceSlice {
            pool: pool.name,
            generation: pool.generation,
            count: pool.resource_slice_count.max(1),
            node: non_empty(&node_name),
            set: Arc::new(DeviceSet { driver, devices, shared_counters, ..DeviceSet::default() }),
        })
    }
}

impl Request {
    fn to_model(&self, name: Symbol, spec: &mut ClaimSpec) -> Result<Alternative, Problem> {
        ensure(
            !self.device_class_name.is_empty(),
            "deviceClassName",
            "missing; name a DeviceClass under `exactly` or `firstAvailable`",
        )?;
        match self.allocation_mode.as_str() {
            _ if self.capacity.is_some() => spec.unmodelled = Some("a request for part of a device's capacity"),
            _ if !self.derived_attributes.is_empty() => spec.unmodelled = Some("derivedAttributes"),
            "" | "ExactCount" | "All" => {}
            _ => spec.unmodelled = Some("its allocationMode"),
        }
        Ok(Alternative {
            name,
            class: self.device_class_name.clone(),
            selectors: expressions(&self.selectors),
            count: (self.allocation_mode != "All").then_some(self.count.max(1)),
            is_admin: self.admin_access,
            tolerations: self.tolerations.iter().map(Toleration::to_model).collect(),
        })
    }
}

impl Spec {
    pub fn to_model(&self) -> Result<Interned<ClaimSpec>, Problem> {
        let mut spec = ClaimSpec::default();
        for (at, request) in self.devices.requests.iter().enumerate() {
            // v1beta1 has no `exactly`.
            let alternatives = match &request.first_available[..] {
                [] => vec![(request.name.clone(), request.exactly.as_deref().unwrap_or(request))],
                listed => listed.iter().map(|own| (format!("{}/{}", request.name, own.name).into(), own)).collect(),
            };
            let alternatives: Result<_, _> =
                alternatives.into_iter().map(|(name, own)| own.to_model(name, &mut spec)).collect();
            spec.requests.push(alternatives.map_err(|problem| problem.within(&format!("devices.requests.{at}")))?);
        }
        for Constraint { requests, match_attribute, distinct_attribute } in &self.devices.constraints {
            match non_empty(match_attribute).or(non_empty(distinct_attribute)) {
                Some(attribute) => spec.constraints.push(DeviceConstraint {
                    requests: requests.clone(),
                    attribute,
                    is_distinct: match_attribute.is_empty(),
                }),
                None => spec.unmodelled = Some("a constraint of an unknown kind"),
            }
        }
        Ok(Interned::new(spec))
    }
}

impl ResourceClaim {
    pub fn into_model(self) -> Result<model::ResourceClaim, Problem> {
        let allocation = self.status.allocation.map(|Allocated { devices, node_selector }| {
            let taken = devices.results.into_iter().filter(|given| !given.admin_access);
            Allocation {
                devices: taken
                    .map(|Given { driver, pool, device, .. }| DeviceId { driver, pool, name: device })
                    .collect(),
                nodes: node_selector.iter().map(NodeSelector::to_model).collect(),
            }
        });
        let spec = self.spec.to_model().map_err(|problem| problem.within("spec"))?;
        Ok(model::ResourceClaim { spec, allocation, is_deleting: self.metadata.deletion_timestamp.is_some() })
    }
}
