//! Checks that the names in a scenario exist before it runs, and lists the assumptions that the simulation makes.

use std::collections::BTreeSet;

use model::{
    Autoscaler, Description, Expectation, Key, Kind, NodeChoice, ObjectRef, Placed, Scenario, ScenarioEvent, Symbol,
    likely, some_of,
};

use crate::{error::ScenarioError, store::pods::MAX_PODS};

const SCALABLE: [Kind; 4] = [Kind::Deployment, Kind::StatefulSet, Kind::ReplicaSet, Kind::ReplicationController];
const REVISED: [Kind; 3] = [Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet];

/// The objects that a scenario can name, except the pods of a dump.
pub(crate) fn objects_of(description: &Description) -> Vec<ObjectRef> {
    let Description { snapshot, workloads, horizontal, vertical, quotas, .. } = description;
    let of =
        |kind: Kind, keys: Vec<&Key>| Vec::from_iter(keys.into_iter().map(|key| ObjectRef { kind, key: key.clone() }));
    let stored =
        [Kind::NodePool, Kind::Autoscaler, Kind::NodeReadinessRule, Kind::Pause, Kind::PodDisruptionBudget, Kind::Node];
    [
        workloads.keys().cloned().collect(),
        of(Kind::HorizontalPodAutoscaler, horizontal.keys().collect()),
        of(Kind::VerticalPodAutoscaler, vertical.keys().collect()),
        of(Kind::ResourceQuota, quotas.keys().collect()),
        stored.into_iter().flat_map(|kind| snapshot.ids(kind)).collect(),
    ]
    .concat()
}

/// The initial description, and each description that an event applies later.
pub(crate) fn descriptions<'d>(
    first: &'d Description,
    scenario: &'d Scenario,
) -> impl Iterator<Item = &'d Description> + Clone {
    let later = scenario
        .events
        .iter()
        .filter_map(|event| if let ScenarioEvent::Apply(later) = &event.value.1 { Some(&**later) } else { None });
    [first].into_iter().chain(later)
}

#[derive(Default)]
struct Names {
    objects: BTreeSet<ObjectRef>,
    zones: BTreeSet<Symbol>,
    node_types: BTreeSet<Symbol>,
}

fn suggestion<'n>(written: &str, known: impl Iterator<Item = &'n str> + Clone) -> String {
    match (likely(written, known.clone()), Vec::from_iter(known)) {
        (Some(meant), _) => format!("did you mean {meant}?"),
        (None, known) if known.is_empty() => "it has none".into(),
        (None, known) => format!("it has {}", some_of(&known, 8)),
    }
}

impl Names {
    fn add(&mut self, description: &Description) {
        let snapshot = &description.snapshot;
        self.objects.extend(objects_of(description).into_iter().chain(description.observed.keys().cloned()));
        let foreign = snapshot.pools.values().filter_map(|pool| pool.spec.as_ref().ok()?.foreign_pool.as_ref());
        self.objects.extend(foreign.map(|name| ObjectRef::cluster_scoped(Kind::NodePool, name)));
        let offers = snapshot.catalogue.iter().flat_map(|catalogue| catalogue.offers());
        self.zones.extend(offers.clone().map(|offer| offer.offering.zone.clone()));
        let fixed = snapshot.pools.values().filter_map(|pool| pool.spec.as_ref().ok()?.machine_spec.node_type.as_ref());
        let of_nodes = snapshot.nodes.values().filter_map(|node| node.node_type());
        self.node_types.extend(offers.map(|offer| &offer.machine_type.name).chain(fixed).chain(of_nodes).cloned());
        let of_pools = snapshot.pools.values().filter_map(|pool| pool.spec.as_ref().ok()?.zone.as_ref());
        self.zones.extend(of_pools.chain(snapshot.nodes.values().filter_map(|node| node.zone())).cloned());
    }

    fn object(&self, id: &ObjectRef, kinds: &[Kind]) -> Result<(), String> {
        if !kinds.is_empty() && !kinds.contains(&id.kind) {
            return Err(format!("that does not work on a {}; name one of {}", id.kind, some_of(kinds, 5)));
        }
        if self.objects.contains(id) {
            return Ok(());
        }
        let namesake = self
            .objects
            .iter()
            .find(|known| known.key.name == id.key.name && (known.kind == id.kind || REVISED.contains(&known.kind)));
        let names = self.objects.iter().filter(|known| known.kind == id.kind).map(|known| known.key.name.as_str());
        let fix = namesake.map_or_else(|| suggestion(&id.key.name, names), |meant| format!("did you mean {meant}?"));
        Err(format!("the input has no {id}; {fix}"))
    }

    fn pool(&self, name: Option<&Symbol>) -> Result<(), String> {
        name.map_or(Ok(()), |name| self.object(&ObjectRef::cluster_scoped(Kind::NodePool, name), &[]))
    }

    fn zone(&self, name: Option<&Symbol>) -> Result<(), String> {
        let unknown = name.filter(|name| !self.zones.contains(*name));
        unknown.map_or(Ok(()), |name| {
            Err(format!("the input has no zone {name}; {}", suggestion(name, self.zones.iter().map(Symbol::as_str))))
        })
    }

    fn choice(&self, choice: &NodeChoice) -> Result<(), String> {
        let count = if choice.count == Some(0) { Err("its count is 0; write 1 or more".into()) } else { Ok(()) };
        if let Some(name) = choice
            .node_type
            .as_ref()
            .filter(|name| !self.node_types.iter().any(|own| model::catalogue::same_type(own, name)))
        {
            return Err(format!(
                "the input has no node type {name}; {}",
                suggestion(name, self.node_types.iter().map(Symbol::as_str))
            ));
        }
        self.pool(choice.pool.as_ref()).and(self.zone(choice.zone.as_ref())).and(count)
    }

    fn scenario_event(&mut self, scenario_event: &ScenarioEvent) -> Result<(), String> {
        match scenario_event {
            ScenarioEvent::Apply(description) => {
                self.add(description);
                sizes(description)
            }
            ScenarioEvent::Delete(ids) if ids.iter().any(|id| id.kind == Kind::Node) => {
                Err("a node cannot be deleted; use drain or failNode".into())
            }
            ScenarioEvent::Delete(ids) => match &ids[..] {
                [only] if only.kind != Kind::Pod => self.object(only, &[]),
                _ => Ok(()),
            },
            ScenarioEvent::Scale(_, replicas) if *replicas as usize > MAX_PODS => {
                Err("the simulator holds at most 500,000 pods".into())
            }
            ScenarioEvent::Load { workload, .. } | ScenarioEvent::Scale(workload, _) => {
                self.object(workload, &SCALABLE)
            }
            ScenarioEvent::Rollout { workload, .. } | ScenarioEvent::Undo(workload, _) => {
                self.object(workload, &REVISED)
            }
            ScenarioEvent::SetPaused(workload, _) => self.object(workload, &[Kind::Deployment]),
            ScenarioEvent::LoseZone { zone, .. } => self.zone(Some(zone)),
            ScenarioEvent::Drain { nodes, .. }
            | ScenarioEvent::FailNodes { nodes, .. }
            | ScenarioEvent::Reclaim { nodes, .. }
            | ScenarioEvent::MovePrices { offerings: nodes, .. }
            | ScenarioEvent::StockOut { pools: nodes, .. }
            | ScenarioEvent::Condition { nodes, .. } => self.choice(nodes),
        }
    }

    fn expectation(&self, expectation: &Expectation) -> Result<(), String> {
        match expectation {
            Expectation::MinAvailable(workload, _) => self.object(workload, &SCALABLE),
            Expectation::MaxPendingTime(Some(workload), _) => self.object(workload, &[]),
            Expectation::RolloutCompletes(workload, _) => self.object(workload, &REVISED),
            Expectation::PoolRollCompletes(pool) => self.pool(Some(pool)),
            _ => Ok(()),
        }
    }
}

fn sizes(description: &Description) -> Result<(), String> {
    let large = description.workloads.iter().find(|(_, workload)| workload.controller.replicas as usize > MAX_PODS);
    large.map_or(Ok(()), |(id, _)| Err(format!("{id} has more than the 500,000 pods that the simulator holds")))
}

fn each<T>(items: &[Placed<T>], mut check: impl FnMut(&T) -> Result<(), String>) -> Result<(), ScenarioError> {
    items
        .iter()
        .try_for_each(|item| check(&item.value).map_err(|message| ScenarioError { place: item.place.clone(), message }))
}

pub(crate) fn check(description: &Description, scenario: &Scenario) -> Result<(), ScenarioError> {
    let mut names = Names::default();
    names.add(description);
    sizes(description).map_err(|message| ScenarioError { place: "the input".into(), message })?;
    each(&scenario.events, |(at, scenario_event)| match scenario.duration.filter(|duration| at > duration) {
        Some(duration) => {
            Err(format!("it comes after the end, at {}; raise the duration", model::format_duration(duration)))
        }
        None => names.scenario_event(scenario_event),
    })?;
    each(&scenario.machines, |machines| names.pool(machines.pool.as_ref()))?;
    each(&scenario.workloads, |(workload, _)| {
        workload.as_ref().map_or(Ok(()), |workload| names.object(workload, &[]))
    })?;
    each(&scenario.expectations, |expectation| names.expectation(expectation))
}

pub(crate) fn assumptions(description: &Description, scenario: &Scenario) -> Vec<String> {
    let loads = Vec::from_iter(scenario.events.iter().filter_map(|event| match &event.value.1 {
        ScenarioEvent::Load { workload, metric, .. } => Some((workload, metric)),
        _ => None,
    }));
    let loads = BTreeSet::from_iter(loads);
    let all = descriptions(description, scenario);
    let metrics = all.clone().flat_map(|known| &known.horizontal).flat_map(|(key, autoscaler)| {
        let unloaded = autoscaler
            .metrics
            .iter()
            .filter(|metric| autoscaler.target.as_ref().is_none_or(|target| !loads.contains(&(target, &metric.name))));
        unloaded.map(move |metric| format!("{} of {key}", metric.name))
    });
    let (metrics, snapshot) = (Vec::from_iter(metrics), &description.snapshot);
    let completes = all
        .clone()
        .flat_map(|known| known.workloads.values())
        .any(|workload| workload.template.runs_to_completion && workload.template.behaviour.run_time.is_none());
    let is_timed = scenario.workloads.iter().any(|given| given.value.1.run_time.is_some());
    let exists = |id: &ObjectRef| all.clone().any(|known| known.workloads.contains_key(id));
    let autoscalers = || all.clone().flat_map(|known| &known.horizontal);
    let aimless = autoscalers()
        .filter_map(|(key, own)| own.target.as_ref().filter(|id| !exists(id)).map(|id| format!("{key} scales {id}")));
    let aimless = Vec::from_iter(aimless);
    let is_read = |(workload, metric): &&(&ObjectRef, &Symbol)| {
        ["cpu", "memory"].contains(&metric.as_str())
            || autoscalers().any(|(_, own)| {
                own.target.as_ref() == Some(*workload) && own.metrics.iter().any(|read| read.name == **metric)
            })
    };
    let unread = Vec::from_iter(
        loads.iter().filter(|load| !is_read(load)).map(|(workload, metric)| format!("{metric} of {workload}")),
    );
    let shapes = || snapshot.pods.shapes().chain(description.workloads.values().map(|own| &own.template.pod.shape));
    let assumed = [
        (
            !aimless.is_empty(),
            format!("an HPA does nothing if its target is not in the input: {}", some_of(&aimless, 3)),
        ),
        (
            !unread.is_empty(),
            format!("a load that no HPA reads has no effect; check its name: {}", some_of(&unread, 3)),
        ),
        (
            !metrics.is_empty(),
            format!("HPA metrics that have no load event cause no scaling: {}", some_of(&metrics, 3)),
        ),
        (
            !loads.is_empty() && description.observed.is_empty(),
            "no webhook injects a container without requests, which would stop an HPA".into(),
        ),
        (completes && !is_timed, "pods that run to completion take 10m".into()),
        (
            snapshot.operations.values().any(|operation| operation.is_open()),
            "operations in progress are dropped and planned again".into(),
        ),
        (
            shapes().any(|shape| snapshot.unmodelled(shape).is_some()),
            "pods whose scheduling is not modelled are placed like any other".into(),
        ),
        (
            description.quotas.values().flat_map(|hard| hard.keys()).any(|entry| entry.contains("resource.k8s.io")),
            "ResourceQuotas do not limit device claims".into(),
        ),
        (
            shapes().any(|shape| shape.gang.is_some()),
            "machines are bought for whole gangs, but their pods are bound one by one".into(),
        ),
        (
            snapshot.autoscaler.as_ref().is_some_and(|Autoscaler { settings, .. }| settings.is_err()),
            "the Autoscaler stays invalid".into(),
        ),
    ];
    assumed.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text).collect()
}
