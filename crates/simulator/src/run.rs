//! One simulation, from the warm-up to the outcome.

use std::time::Duration;

use engine::Engine;
use model::{
    Description, Expectation, LoadCurve, ObjectRef, Placed, PodPhase, Scenario, ScenarioEvent, Snapshot, Symbol, Time,
    format_duration, some_of,
};
use planner::manual_drain::{self, Drain, Progress};

use crate::{
    client::Client,
    cluster::SimulatedCluster,
    error::ScenarioError,
    outcome::{BudgetOutcome, DrainOutcome, Final, HourlyCost, Outcome, PoolOutcome, Rank},
    recorder::series::Sampler,
    scenario::{
        check,
        events::{choose_nodes, node_names, play, set_load},
        manifests::apply,
    },
};

/// 2026-01-05, a Monday.
pub(crate) const DEFAULT_START: Time = Time(1_767_571_200_000);
const WARM_UP: Duration = Duration::from_mins(30);
const AFTERMATH: Duration = Duration::from_hours(1);
/// The number of operator turns that the default step aims for. A long run takes longer steps, because each turn plans
/// the whole cluster.
const TURNS: u32 = 2880;
const LONGEST_STEP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub seed: u64,
    pub maps_nodes: bool,
}

struct ManualDrain {
    client: Client,
    nodes: Vec<Symbol>,
    began: Time,
    deadline: Time,
    /// The last thing that the drain waited for.
    wait: String,
}

pub(crate) struct Run {
    pub cluster: SimulatedCluster,
    operator: Client,
    drains: Vec<ManualDrain>,
    drained: Vec<DrainOutcome>,
}

/// The simulated scheduler allocates every claim afresh, and keeps those of templates to itself.
fn add_device_fixtures(devices: &mut model::Devices, snapshot: &Snapshot) {
    let given = &snapshot.devices;
    let made = std::collections::BTreeSet::from_iter(
        snapshot
            .pods
            .values()
            .flat_map(|pod| pod.made_claims.iter().map(|name| model::Key::new(&pod.key.namespace, name))),
    );
    let shared = given.claims.iter().filter(|(key, _)| !made.contains(key));
    devices
        .claims
        .extend(shared.map(|(key, claim)| (key.clone(), model::ResourceClaim { allocation: None, ..claim.clone() })));
    devices.classes.extend(given.classes.clone());
    devices.taint_rules.extend(given.taint_rules.clone());
    devices.templates.extend(given.templates.clone());
    for (name, slice) in given.slices().iter().filter(|(_, slice)| slice.node.is_none()) {
        devices.set_slice(name, Some(slice.clone()));
    }
}

/// Builds the described cluster. Its controllers have not run yet.
pub(crate) fn build(description: Description, scenario: &Scenario, now: Time, seed: u64) -> SimulatedCluster {
    let mut fixtures = Snapshot::default();
    for Description { snapshot, workloads, .. } in
        Vec::from_iter(check::descriptions(&description, scenario)).into_iter().rev()
    {
        let (storage, more) = (&mut fixtures.storage, snapshot.storage.clone());
        storage.claims.extend(more.claims);
        storage.volumes.extend(more.volumes);
        storage.classes.extend(more.classes);
        storage.drivers.extend(more.drivers);
        storage.capacities.extend(more.capacities);
        fixtures.namespaces.extend(snapshot.namespaces.clone());
        add_device_fixtures(&mut fixtures.devices, snapshot);
        for name in workloads.keys().map(|id| &id.key.namespace) {
            fixtures.namespaces.entry(name.clone()).or_default().insert("kubernetes.io/metadata.name", name.clone());
        }
    }
    let mut cluster = SimulatedCluster::new(fixtures, now, seed);
    cluster.store.machine_behaviours = scenario.machines.iter().map(|given| given.value.clone()).collect();
    cluster.store.pod_behaviours = scenario.workloads.iter().map(|given| given.value.clone()).collect();
    cluster.cloud.catalogue.clone_from(&description.snapshot.catalogue);
    apply(&mut cluster, description);
    cluster
}

pub(crate) fn latest_time(snapshot: &Snapshot) -> Option<Time> {
    let heartbeats = snapshot
        .nodes
        .values()
        .flat_map(|node| node.conditions.iter().map(|condition| condition.heartbeat).chain([node.meta.created]));
    let others =
        snapshot.pods.values().map(|pod| pod.created).chain(snapshot.pools.values().map(|pool| pool.meta.created));
    heartbeats.chain(others).max().filter(|latest| *latest > Time::default())
}

fn named_workloads(scenario: &Scenario) -> Vec<ObjectRef> {
    let of_events = scenario.events.iter().filter_map(|event| match &event.value.1 {
        ScenarioEvent::Load { workload, .. }
        | ScenarioEvent::Scale(workload, _)
        | ScenarioEvent::Rollout { workload, .. } => Some(workload),
        _ => None,
    });
    let expected = scenario.expectations.iter().filter_map(|expectation| {
        if let Expectation::MinAvailable(workload, _) = &expectation.value { Some(workload) } else { None }
    });
    let mut seen = std::collections::BTreeSet::new();
    expected.chain(of_events).filter(|id| id.kind != model::Kind::DaemonSet && seen.insert(*id)).cloned().collect()
}

/// `progress` is called with the fraction of the simulated time that has passed.
pub fn simulate(
    description: Description,
    scenario: &Scenario,
    options: Options,
    progress: &mut dyn FnMut(f64),
) -> Result<Outcome, ScenarioError> {
    check::check(&description, scenario)?;
    let assumed = check::assumptions(&description, scenario);
    let duration =
        scenario.duration.unwrap_or(scenario.events.last().map(|last| last.value.0).unwrap_or_default() + AFTERMATH);
    let is_running = description.snapshot.pods.values().any(|pod| pod.node.is_some());
    let warm_up =
        scenario.warm_up.unwrap_or(if is_running || (scenario.events.is_empty() && scenario.name.is_none()) {
            Duration::ZERO
        } else {
            WARM_UP
        });
    let step = scenario.step.unwrap_or(Duration::from_secs((duration / TURNS).as_secs().max(1)).min(LONGEST_STEP));
    let start = scenario
        .start
        .or(latest_time(&description.snapshot).map(|latest| latest + warm_up))
        .unwrap_or(DEFAULT_START)
        .whole_seconds();
    let mut cluster = build(description, scenario, start - warm_up, options.seed);
    cluster.cloud.boots_in_step = !warm_up.is_zero();
    // The cluster warms up with the replicas and the load that it starts with. Errors are ignored here, because they
    // are reported when the event is played.
    for event in scenario.events.iter().filter(|event| event.value.0.is_zero()) {
        match &event.value.1 {
            ScenarioEvent::Load { curve: LoadCurve::Ramp { over, .. }, .. } if !over.is_zero() => {}
            ScenarioEvent::Load { workload, metric, curve } => {
                drop(set_load(&mut cluster.store, workload, metric, curve.clone(), start))
            }
            scale @ ScenarioEvent::Scale(..) if !warm_up.is_zero() => drop(play(&mut cluster, scale)),
            _ => {}
        }
    }
    cluster.settle();
    cluster.store.journal.clear();
    let mut run = Run::new(Client::new(Engine::new(false), &cluster, step), cluster);
    if !warm_up.is_zero() {
        run.until(start);
        run.cluster.start_recording();
        run.cluster.cloud.boots_in_step = false;
    }
    let (hourly_at_start, mut sampler) = (
        run.cluster.cloud.hourly_cost,
        Sampler::new(&run.cluster.store, named_workloads(scenario), options.maps_nodes),
    );
    let (samples, mut events) = (
        Sampler::SAMPLES.min(duration.as_secs().max(1).try_into().unwrap_or(u32::MAX)),
        scenario.events.iter().peekable(),
    );
    for sample in 0..=samples {
        let time = start + duration * sample / samples;
        while let Some(Placed { place, value: (at, scenario_event) }) =
            events.next_if(|event| start + event.value.0 <= time)
        {
            run.until(start + *at);
            run.play(scenario_event).map_err(|message| ScenarioError { place: place.clone(), message })?;
        }
        run.until(time);
        sampler.sample(&run.cluster.store, &mut run.cluster.recorder, run.cluster.cloud.hourly_cost);
        progress(f64::from(sample) / f64::from(samples));
    }
    let mut outcome = Outcome {
        scenario: scenario.name.clone(),
        seed: options.seed,
        start,
        seconds: duration.as_secs(),
        warm_up_seconds: warm_up.as_secs(),
        step_seconds: step.as_secs(),
        node_map: sampler.map.take(),
        assumed,
        ..run.finish()
    };
    outcome.series = sampler.finish(&outcome.workloads);
    outcome.hourly_cost.start = hourly_at_start.as_f64();
    outcome.expectations = scenario.expectations.iter().map(|expectation| outcome.judge(&expectation.value)).collect();
    outcome.passed = outcome.expectations.iter().all(|judgement| judgement.met);
    Ok(outcome)
}

impl Run {
    pub fn new(operator: Client, cluster: SimulatedCluster) -> Self {
        Self { cluster, operator, drains: Vec::new(), drained: Vec::new() }
    }

    pub fn until(&mut self, end: Time) {
        loop {
            let (changes, now) = (std::mem::take(&mut self.cluster.store.journal), self.cluster.store.now);
            // Most scenarios measure the time to the first launch, so the operator acts at once instead of at its next
            // step.
            if std::mem::take(&mut self.cluster.scheduler.has_refused)
                && self.cluster.cloud.machines() <= self.cluster.store.nodes_by_name.len()
            {
                self.operator.hurry(now);
            }
            if std::mem::take(&mut self.cluster.cloud.has_news) {
                self.operator.engine.handle(engine::Input::ProviderChanged, now);
            }
            // A notice is too short for steps of half a minute.
            self.operator.is_hurried = now < self.cluster.cloud.last_deadline;
            let mut clients = Vec::from_iter(
                [&mut self.operator].into_iter().chain(self.drains.iter_mut().map(|drain| &mut drain.client)),
            );
            clients.iter_mut().for_each(|client| client.hear_of(&changes));
            let due = clients.iter().map(|client| client.due(now)).fold(self.cluster.store.next_timer(), Time::min);
            if now >= end && due > now {
                return;
            }
            match clients.into_iter().find(|client| client.due(now) <= now && self.cluster.store.next_timer() > now) {
                Some(client) => client.act(&mut self.cluster),
                None => self.cluster.advance(due.min(end).max(now)),
            }
            self.follow_drains();
        }
    }

    fn play(&mut self, scenario_event: &ScenarioEvent) -> Result<(), String> {
        play(&mut self.cluster, scenario_event)?;
        if let ScenarioEvent::Drain { nodes, timeout } = scenario_event {
            let (nodes, now) =
                (node_names(&self.cluster.store, &choose_nodes(&self.cluster.store, nodes)?), self.cluster.store.now);
            let options = manual_drain::Options {
                force: true,
                ignore_daemon_sets: true,
                delete_empty_dirs: true,
                skip_checks: true,
                ..Default::default()
            };
            let client = Client::new(
                Engine::for_drain(Drain::new(nodes.clone(), options)),
                &self.cluster,
                Duration::from_secs(1),
            );
            self.drains.push(ManualDrain {
                client,
                nodes,
                began: now,
                deadline: now + *timeout,
                wait: "it has only begun".into(),
            });
        }
        self.cluster.settle();
        Ok(())
    }

    fn follow_drains(&mut self) {
        let (cluster, drained) = (&mut self.cluster, &mut self.drained);
        self.drains.retain_mut(|ManualDrain { client, nodes, began, deadline, wait }| {
            let Some(progress) = client.engine.drain().map(|drain| drain.progress.clone()) else { return false };
            let (object, took) = (format!("Node/{}", some_of(nodes, 3)), || {
                format_duration(cluster.store.now.since(*began).max(Duration::from_secs(1)))
            });
            let is_abandoned = *deadline == Time::NEVER;
            let (complete, code, message) = match progress {
                Progress::Done if is_abandoned => return false,
                Progress::Done => (true, "drained", format!("it is drained after {}", took())),
                _ if *deadline <= cluster.store.now => {
                    (false, "drain-stalled", format!("the drain is given up after {}: {wait}", took()))
                }
                Progress::Draining(_, reason) | Progress::Blocked(_, reason) => {
                    *wait = reason.to_string();
                    return true;
                }
                _ => return true,
            };
            cluster.store.note(if complete { Rank::Major } else { Rank::Problem }, code, &object, message.clone());
            drained.push(DrainOutcome { nodes: nodes.clone(), complete, message });
            *deadline = Time::NEVER;
            client.engine.abandon_drain();
            !complete
        });
    }

    fn finish(self) -> Outcome {
        let Run { mut cluster, drains, mut drained, .. } = self;
        let unfinished = drains.into_iter().filter(|drain| drain.deadline != Time::NEVER);
        drained.extend(unfinished.map(|drain| DrainOutcome {
            nodes: drain.nodes,
            complete: false,
            message: format!("it is not done at the end: {}", drain.wait),
        }));
        let pending =
            Vec::from_iter(cluster.store.pods.iter().filter(|(_, pod)| pod.place.is_none()).map(|(id, _)| id));
        pending.iter().for_each(|&pod| cluster.store.note_wait(pod));
        let nodes = || {
            cluster
                .store
                .nodes_by_name
                .values()
                .map(|&node_id| &cluster.store.nodes[node_id])
                .filter(|node| !node.is_off)
        };
        let pools = cluster.store.stored.pools.values().map(|pool| PoolOutcome {
            name: pool.name.clone(),
            foreign_pool: pool.spec.as_ref().ok().and_then(|spec| spec.foreign_pool.clone()),
            nodes: nodes().filter(|node| node.pool.as_ref() == Some(&pool.name)).count(),
            outdated: pool.status.roll.as_ref().map_or(0, |roll| roll.remaining.max(1)),
        });
        let budgets = cluster.store.pdbs.keys().filter_map(|key| {
            let (budget, current_healthy) = cluster.store.budget_status(key)?;
            let (expected_pods, desired_healthy, disruptions_allowed) =
                (budget.expected_pods?, budget.desired_healthy?, budget.disruptions_allowed?);
            Some(BudgetOutcome {
                budget: key.to_string(),
                expected_pods,
                current_healthy,
                desired_healthy,
                disruptions_allowed,
            })
        });
        let running_pods = cluster
            .store
            .pods
            .values()
            .filter(|pod| pod.pod.phase == PodPhase::Running && pod.is_active() && cluster.store.has_kubelet(pod))
            .count();
        let last =
            Final { running_pods, pending_pods: pending.len(), pools: pools.collect(), budgets: budgets.collect() };
        let (settings, record) = (cluster.store.stored.settings().cloned().unwrap_or_default(), &cluster.recorder);
        let (workloads, waits) = (record.workload_outcomes(&cluster.store), cluster.store.waits);
        Outcome {
            cost: record.cost().as_f64(),
            hourly_cost: HourlyCost {
                start: 0.0,
                peak: record.peak_hourly_cost.as_f64(),
                end: cluster.cloud.hourly_cost.as_f64(),
                currency: settings.currency,
                unpriced_nodes: cluster.cloud.unpriced,
            },
            last,
            peak: record.peak.clone(),
            totals: cluster.store.totals,
            pending_pod_seconds: waits.total.as_secs(),
            longest_pending_seconds: waits.longest.as_ref().map_or(0, |(wait, _)| wait.as_secs()),
            longest_pending_pod: waits.longest.map(|(_, pod)| pod.to_string()),
            workloads,
            drains: drained,
            timeline: cluster.store.timeline.entries,
            timeline_omitted: cluster.store.timeline.omitted,
            ..Outcome::default()
        }
    }
}
