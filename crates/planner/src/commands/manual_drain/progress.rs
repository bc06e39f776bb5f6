//! Cordons the nodes, and then drains them one at a time.

use std::{collections::BTreeSet, time::Duration};

use model::{Code, DrainMark, Node, Pod, PodPhase, Reason, Snapshot, Symbol, Time};

use crate::{
    commands::manual_drain::{forecast, options::Options},
    eviction::{
        affinity,
        evictor::{EvictOptions, Evictor, attached_volumes, waiting_for_volumes},
        pdb::PdbTracker,
        surge,
    },
    plan::{
        builder::PlanBuilder,
        output::Plan,
        step::{NodePatch, Step},
    },
};

/// Time for the scheduler to see the cordons.
const SETTLE: Duration = Duration::from_secs(1);
/// An unready replica that is older than this counts as broken, and is not waited for.
const BROKEN_AFTER: Duration = Duration::from_mins(5);
/// How long a node's drain annotation lasts unless it is renewed. Renewal at half time leaves slack for clock skew.
const MARK_LASTS: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Cordoning,
    /// The node that is being drained, and what the drain waits for.
    Draining(Symbol, Reason),
    /// A pod has appeared that the options do not allow to be removed.
    Blocked(Symbol, Reason),
    Finishing,
    /// All nodes are drained, or an abandoned drain has been undone.
    Done,
}

pub struct Drain {
    /// The nodes, in the order in which they are drained.
    nodes: Vec<Symbol>,
    options: Options,
    cordoned_at: Option<Time>,
    /// The nodes that the API server has confirmed to be empty.
    drained: BTreeSet<Symbol>,
    abandoned: bool,
    pub progress: Progress,
}

fn patch(node: &Node, cordoned: Option<bool>, mark: Option<DrainMark>, why: &str, builder: &mut PlanBuilder) {
    let patch = NodePatch { cordoned, drain_mark: Some(mark), ..NodePatch::of(node) };
    builder.act(Step::PatchNode(Box::new(patch)), Reason::new(Code::Requested, why), Vec::new());
}

impl Drain {
    pub fn new(nodes: Vec<Symbol>, options: Options) -> Self {
        Self {
            nodes,
            options,
            cordoned_at: None,
            drained: BTreeSet::new(),
            abandoned: false,
            progress: Progress::Cordoning,
        }
    }

    /// From now on, the drain removes its own cordons and returns the pods that it released to their ReplicaSets.
    pub fn abandon(&mut self) {
        (self.abandoned, self.progress) = (true, Progress::Finishing);
    }

    pub fn drained(&self) -> &BTreeSet<Symbol> {
        &self.drained
    }

    pub fn plan(&mut self, snapshot: &Snapshot, now: Time) -> Plan {
        let mut builder = PlanBuilder::new(snapshot, now);
        // A node that is deleted meanwhile needs no draining.
        let nodes: Vec<&Node> = self.nodes.iter().filter_map(|name| snapshot.nodes.get(name)).collect();
        let next = nodes.iter().find(|node| !self.drained.contains(&node.name));
        self.progress = match next.filter(|_| !self.abandoned) {
            None => self.finish(snapshot, &nodes, &mut builder),
            Some(_) if !self.cordon(&nodes, &mut builder) => Progress::Cordoning,
            Some(node) => self.empty(snapshot, node, &mut builder),
        };
        builder.finish()
    }

    /// Returns whether all the nodes have been cordoned for long enough.
    fn cordon(&mut self, nodes: &[&Node], builder: &mut PlanBuilder) -> bool {
        let (until, mut are_marked) = ((builder.now + MARK_LASTS).whole_seconds(), true);
        for node in nodes {
            let mark = |own_cordon| Some(DrainMark { version: DrainMark::VERSION, own_cordon, until });
            match node.manual_drain(builder.now) {
                Some(old) if builder.reached(old.until - MARK_LASTS / 2) => {
                    patch(node, None, mark(old.own_cordon), "still at work", builder)
                }
                Some(_) => {}
                None if node.cordoned => patch(node, None, mark(false), "it is cordoned already", builder),
                None => patch(node, Some(true), mark(true), "cordoned", builder),
            }
            are_marked &= node.manual_drain(builder.now).is_some();
        }
        self.cordoned_at.take_if(|_| !are_marked);
        are_marked && {
            let since = *self.cordoned_at.get_or_insert(builder.now);
            builder.reached(since + SETTLE)
        }
    }

    fn finish(&self, snapshot: &Snapshot, nodes: &[&Node], builder: &mut PlanBuilder) -> Progress {
        surge::restore_abandoned(snapshot, |node| self.nodes.contains(node), builder);
        for node in nodes.iter().filter(|node| node.drain_mark.is_some()) {
            match self.abandoned && node.manual_drain(builder.now).is_some_and(|mark| mark.own_cordon) {
                true => patch(node, Some(false), None, "uncordoned", builder),
                false => patch(node, None, None, "it stays cordoned", builder),
            }
        }
        if builder.plan.actions.is_empty() { Progress::Done } else { Progress::Finishing }
    }

    fn must_go(&self, snapshot: &Snapshot, pod: &Pod, builder: &mut PlanBuilder) -> bool {
        let is_skipped =
            pod.stops_by.zip(self.options.skip_wait_after).is_some_and(|(end, wait)| builder.reached(end + wait));
        // Evicting a pod that was put straight back on the node would never end.
        let has_returned =
            self.cordoned_at.is_some_and(|since| pod.created + SETTLE > since) && forecast::returns(snapshot, pod);
        self.options.takes(pod) && pod.phase != PodPhase::Finished && !is_skipped && !has_returned
    }

    fn empty(&mut self, snapshot: &Snapshot, node: &Node, builder: &mut PlanBuilder) -> Progress {
        let (options, name) = (&self.options, &node.name);
        let on_node = snapshot.pods.on(name).iter();
        let (going, staying): (Vec<&Pod>, Vec<&Pod>) = on_node.partition(|pod| self.must_go(snapshot, pod, builder));
        let mut pods = Evictor::of(snapshot, going.into_iter());
        if let Some(objection) =
            pods.running.iter().find_map(|pod| forecast::unpermitted(snapshot, pod, options, builder))
        {
            return Progress::Blocked(name.clone(), objection.reason);
        }
        let broken_before = (!options.skip_checks).then_some(builder.now - BROKEN_AFTER);
        let evict_options = EvictOptions {
            reason: Reason::new(Code::Requested, "its node is being drained"),
            event: None,
            grace: &|pod| options.grace.unwrap_or(pod.options.grace),
            deletes: options.disable_eviction,
            broken_before: &|pod| broken_before.filter(|_| !affinity::moves_with_its_siblings(snapshot, pod)),
            keeps_one_ready: false,
            surges: !options.skip_checks,
        };
        // Plan again soon, because time alone can turn an unready replica into a broken one that is not waited for.
        builder.reached(builder.now + Duration::from_secs(5));
        let waiting =
            pods.advance(snapshot, &mut PdbTracker::new(snapshot), &evict_options, |_, _| None, builder).or_else(
                || waiting_for_volumes(attached_volumes(snapshot, name, staying.into_iter())).filter(|_| node.ready),
            );
        if let Some(waiting) = waiting {
            return Progress::Draining(name.clone(), waiting);
        }

        let checking = Reason::new(Code::WaitingForPods, "checking that it is empty");
        let check = snapshot.checks.get(name).filter(|check| builder.now.since(check.at) < SETTLE * 5);
        match check.map(|check| check.pods.iter().any(|pod| self.must_go(snapshot, pod, builder))) {
            None => builder.act(
                Step::CheckNode { operation: name.clone(), node: name.clone() },
                checking.clone(),
                Vec::new(),
            ),
            Some(true) => {}
            Some(false) => {
                self.drained.insert(name.clone());
                builder.plan.wake = Some(builder.now);
            }
        }
        Progress::Draining(name.clone(), checking)
    }
}
