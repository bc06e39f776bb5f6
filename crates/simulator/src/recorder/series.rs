//! Samples at even intervals, for charts and for the node map.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{Code, Money, ObjectRef, Symbol, well_known};

use crate::{
    outcome::{MappedNode, NodeMap, NodeUse, Series, WorkloadOutcome, WorkloadSeries},
    recorder::recording::Recorder,
    store::{nodes::SimNode, state::Store, workloads::WorkloadId},
};

const CHARTED_WORKLOADS: usize = 8;
/// The most nodes that the map holds over all its frames. A larger cluster skips frames.
const MAP_CELLS: usize = 150_000;

#[derive(Default)]
pub(crate) struct Sampler {
    series: Series,
    /// Kept only for a report.
    pub map: Option<NodeMap>,
    /// The workloads that the scenario names, and then the others, largest first.
    followed: Vec<Followed>,
    named: usize,
    /// By node ID: the node's index in the map.
    mapped: BTreeMap<usize, usize>,
}

/// Any workload may turn out to be worth a chart, so only its changes are kept.
struct Followed {
    id: ObjectRef,
    /// The workload as it was last found. It may be deleted and created again.
    found: Option<WorkloadId>,
    /// From this sample on: the desired and the available replicas.
    changes: Vec<(usize, (u32, u32))>,
    load: BTreeMap<Symbol, Vec<f64>>,
}

/// Appends one count to each line. A line that begins late is padded with zeros first.
fn extend(lines: &mut BTreeMap<Symbol, Vec<u32>>, counts: BTreeMap<Symbol, u32>, before: usize) {
    counts.keys().for_each(|name| lines.entry(name.clone()).or_default().resize(before, 0));
    lines.iter_mut().for_each(|(name, line)| line.push(counts.get(name).copied().unwrap_or(0)));
}

impl Sampler {
    pub const SAMPLES: u32 = 360;

    pub fn new(store: &Store, mut charted: Vec<ObjectRef>, maps_nodes: bool) -> Self {
        let (named, is_named) = (charted.len(), rustc_hash::FxHashSet::from_iter(charted.clone()));
        let mut others = Vec::from_iter(
            store
                .workloads_by_ref
                .values()
                .map(|&id| &store.workloads[id])
                .filter(|workload| workload.serves() && !is_named.contains(&workload.id)),
        );
        others.sort_by_key(|workload| Reverse(workload.replicas()));
        charted.extend(others.into_iter().map(|workload| workload.id.clone()));
        let followed = charted
            .into_iter()
            .map(|id| Followed { id, found: None, changes: Vec::new(), load: BTreeMap::new() })
            .collect();
        Self { map: maps_nodes.then(NodeMap::default), followed, named, ..Self::default() }
    }

    /// Charts the workloads that the scenario names, those that suffered, and the largest. The worst hit comes first.
    pub fn finish(self, outcomes: &[WorkloadOutcome]) -> Series {
        let harm = outcomes
            .iter()
            .map(|own| (&own.workload, Reverse((own.down_seconds, own.overloaded_seconds, own.short_seconds))));
        let (harm, samples) = (BTreeMap::from_iter(harm), self.series.seconds.len());
        let ranked = self.followed.into_iter().enumerate();
        let mut ranked = Vec::from_iter(
            ranked.map(|(at, own)| (at >= self.named, harm.get(&own.id.to_string()).copied().unwrap_or_default(), own)),
        );
        ranked.sort_by_key(|(is_unnamed, harm, _)| (*is_unnamed, *harm));
        ranked.truncate(CHARTED_WORKLOADS);
        ranked.sort_by_key(|(_, harm, _)| *harm);
        let workloads = ranked.into_iter().map(|(.., Followed { id, changes, load, .. })| {
            let at = |sample: usize| changes[changes.partition_point(|(from, _)| *from <= sample) - 1].1;
            let (desired, available) = (0..samples).map(at).unzip();
            WorkloadSeries { workload: id.to_string(), desired, available, load }
        });
        Series { workloads: workloads.collect(), ..self.series }
    }

    /// Records the most pending pods and the fewest available replicas since the last sample, so that no spike is lost.
    pub fn sample(&mut self, store: &Store, recorder: &mut Recorder, hourly_cost: Money) {
        let (before, series) = (self.series.seconds.len(), &mut self.series);
        series.seconds.push(store.now.since(store.timeline.start).as_secs());
        series.pending_pods.push(std::mem::replace(&mut recorder.most_pending, store.scheduling_queue.pending()));
        series.hourly_cost.push(hourly_cost.as_f64());
        let (mut by_pool, mut by_zone) = (BTreeMap::new(), BTreeMap::new());
        let mut by_place: rustc_hash::FxHashMap<_, u32> = Default::default();
        store
            .node_ids
            .iter()
            .map(|&node_id| &store.nodes[node_id])
            .for_each(|node| *by_place.entry((&node.pool, node.node.zone())).or_default() += 1);
        for ((pool, zone), count) in by_place {
            *by_pool.entry(pool.clone().unwrap_or("no pool".into())).or_default() += count;
            *by_zone.entry(zone.cloned().unwrap_or("no zone".into())).or_default() += count;
        }
        extend(&mut series.nodes_by_pool, by_pool, before);
        extend(&mut series.nodes_by_zone, by_zone, before);
        for lines in &mut self.followed {
            let id = lines.found.filter(|&id| store.workloads.contains_key(id));
            let id = id.or_else(|| store.workloads_by_ref.get(&lines.id).copied());
            lines.found = id;
            for (metric, load) in id.iter().flat_map(|&id| &store.workloads[id].loads) {
                let line = lines.load.entry(metric.clone()).or_default();
                line.resize(before, 0.0);
                line.push((load.at(store.now) * 1000.0).round() / 1000.0);
            }
            lines.load.values_mut().for_each(|line| line.resize(before + 1, 0.0));
            let record = id.map(|id| recorder.availability.entry(id).or_default());
            let counts = record.map_or((0, 0), |record| {
                let dip = std::mem::replace(&mut record.dip, record.available);
                (record.desired, if before == 0 { record.available } else { dip.min(record.available) })
            });
            lines
                .changes
                .extend(lines.changes.last().is_none_or(|(_, last)| *last != counts).then_some((before, counts)));
        }
        if before.is_multiple_of(store.node_ids.len() * Self::SAMPLES as usize / MAP_CELLS + 1) {
            self.draw_map(store);
        }
    }

    fn draw_map(&mut self, store: &Store) {
        let Some(map) = &mut self.map else { return };
        let uses = store.node_ids.iter().map(|&node_id| {
            let (SimNode { node, pool, pods, .. }, free) = (&store.nodes[node_id], store.placements.free(node_id));
            let at = *self.mapped.entry(node_id).or_insert_with(|| {
                map.nodes.push(MappedNode {
                    name: node.name.clone(),
                    pool: pool.clone(),
                    zone: node.zone().cloned(),
                    node_type: node.node_type().cloned(),
                    capacity_type: model::CapacityType::of(&node.labels),
                });
                map.nodes.len() - 1
            });
            let percent = |free: i64, all: i64| 100 - (free as f64 * 100.0 / all.max(1) as f64).round() as i64;
            NodeUse(
                at,
                node_code(&store.nodes[node_id]),
                percent(free.cpu, node.allocatable.cpu),
                percent(free.memory, node.allocatable.memory),
                pods.len(),
            )
        });
        let frame = (store.now.since(store.timeline.start).as_secs(), uses.collect());
        map.frames.push(frame);
    }
}

fn node_code(sim: &SimNode) -> Code {
    match &sim.node {
        node if sim.is_off || node.has_taint(well_known::REMOVING_TAINT) => Code::Leaving,
        _ if !sim.is_up => Code::NotReady,
        _ if sim.startup.is_some() => Code::Arriving,
        node if !node.gates.is_empty() => Code::Gated,
        node if node.cordoned => Code::Cordoned,
        _ => Code::Healthy,
    }
}
