//! A snapshot and a clock, with each step of a plan carried out on the snapshot at once.
//! Nothing else happens by itself: a test says when machines join and pods come and go.

use std::{collections::BTreeMap, time::Duration};

use model::*;
use objects::Translator;
use poolwright_planner::{Event, Plan, PlanMode, Step};
use serde_json::{Value, json};

pub const START: Time = Time(1_800_000_000_000);

pub struct Scene {
    pub snapshot: Snapshot,
    pub now: Time,
    /// By pool: how the provider answers an order.
    pub refusals: BTreeMap<&'static str, ProviderFault>,
    /// The pool of each machine ever made.
    pub bought: Vec<String>,
    pub deleted: Vec<String>,
    pub evicted: Vec<String>,
    /// Pods that were deleted without regard to their PDBs.
    pub forced: Vec<String>,
    pub rebooted: Vec<String>,
    pub events: Vec<Event>,
    /// Pods that the API server has and the cache does not.
    pub uncached: Vec<Pod>,
    pub uncached_nodes: Vec<Node>,
    planner: std::rc::Rc<std::cell::RefCell<poolwright_planner::Planner>>,
    specs: BTreeMap<Symbol, GroupSpec>,
}

/// A pod that is written back when it is dropped.
pub struct PodEdit<'s>(Pod, &'s mut Snapshot);

impl<'s> PodEdit<'s> {
    fn new(snapshot: &'s mut Snapshot, key: &Key) -> Self {
        Self(snapshot.pods.get(key).unwrap().clone(), snapshot)
    }
}

impl std::ops::Deref for PodEdit<'_> {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.0
    }
}

impl std::ops::DerefMut for PodEdit<'_> {
    fn deref_mut(&mut self) -> &mut Pod {
        &mut self.0
    }
}

impl Drop for PodEdit<'_> {
    fn drop(&mut self) {
        self.1.pods.insert(self.0.clone());
    }
}

pub fn key(name: &str) -> Key {
    Key::new(&"default".into(), &name.into())
}

pub fn decode(object: &Value) -> (ObjectRef, Object) {
    let kind = Kind::find(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
    let (id, decoded) = Translator::standalone(kind, &object.to_string()).unwrap();
    assert!(!matches!(decoded, Object::Unreadable { .. }), "{decoded:?}");
    (id, decoded)
}

impl Scene {
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let (refusals, bought, deleted, evicted, events, uncached, uncached_nodes, specs) = Default::default();
        let mut scene = Self {
            snapshot: Snapshot::default(),
            now: START,
            refusals,
            bought,
            deleted,
            evicted,
            forced: Vec::new(),
            rebooted: Vec::new(),
            events,
            uncached,
            uncached_nodes,
            specs,
            planner: Default::default(),
        };
        scene.snapshot.assumed_controllers.insert(Kind::ReplicaSet);
        scene.add(objects);
        scene
    }

    pub fn add(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        for mut object in objects {
            if object["metadata"]["creationTimestamp"].is_null() {
                object["metadata"]["creationTimestamp"] = json!(self.now);
            }
            let (id, mut decoded) = decode(&object);
            if let Object::Pool(pool) = &mut decoded {
                self.snapshot.groups.entry(pool.name.clone()).or_default();
                if let Some(known) = self.snapshot.pools.get(&pool.name) {
                    (pool.status, pool.meta.generation) = (known.status.clone(), known.meta.generation + 1);
                    pool.meta.finalizers.clone_from(&known.meta.finalizers);
                }
            }
            if let (Object::Rule(rule), Some(known)) = (&mut decoded, self.snapshot.rules.get(&id.key.name)) {
                rule.meta = known.meta.clone();
            }
            self.snapshot.insert(&id, decoded);
        }
        self
    }

    pub fn machine(&mut self, pool: &str, at: usize) -> &mut Machine {
        self.group(pool).machines_mut().nth(at).unwrap()
    }

    pub fn group(&mut self, pool: &str) -> &mut Group {
        self.snapshot.groups.get_mut(&pool.into()).unwrap().group.get_or_insert_default()
    }

    fn make_machine(&mut self, pool: &str, created: Time) -> Symbol {
        let id = Symbol::from(format!("{pool}-{}", self.bought.iter().filter(|made| *made == pool).count() + 1));
        self.bought.push(pool.into());
        let machine_spec = self.snapshot.pools[&pool.into()].spec.clone().unwrap().machine_spec;
        let group = self.group(pool);
        group.machines.push(Machine { machine_spec, ..Machine::new(&id, &id, MachineState::Running, created) }.into());
        group.target += 1;
        id
    }

    /// Gives the pool nodes that have been there for a day, named `pool-1` and so on.
    pub fn with_nodes(mut self, pool: &str, count: usize) -> Self {
        let created = Time(START.0 - 86_400_000);
        let spec = self.snapshot.pools[&pool.into()].spec.clone().unwrap();
        for _ in 0..count {
            let name = self.make_machine(pool, created);
            let mut labels = spec.labels.clone();
            labels.insert(well_known::POOL_LABEL, pool);
            labels.insert(well_known::ZONE, spec.zone.clone().unwrap());
            self.register(
                &name,
                labels,
                spec.taints.clone(),
                Resources { pods: 110, ..spec.allocatable.clone() },
                created,
            );
        }
        self
    }

    fn register(
        &mut self,
        name: &Symbol,
        mut labels: Labels,
        taints: Vec<Taint>,
        allocatable: Resources,
        created: Time,
    ) {
        labels.insert(well_known::HOSTNAME, name.clone());
        let meta = Meta { uid: name.to_string(), created, ..Meta::default() };
        let (provider_id, capacity) = (ProviderId::normalise(name), allocatable.clone());
        let node = Node {
            name: name.clone(),
            meta,
            provider_id,
            labels,
            taints,
            allocatable,
            capacity,
            ready: true,
            ready_changed: created,
            ..Node::default()
        };
        self.snapshot.nodes.insert(name.clone(), node);
    }

    /// Every machine that has no node registers one, in turn, NotReady and tainted. Then each turns Ready, as `alter`
    /// leaves it.
    pub fn join(&mut self, alter: impl Fn(&mut Node)) -> &mut Self {
        let mut starting = Vec::new();
        for (pool, view) in self.snapshot.groups.clone() {
            for machine in view.group.iter().flat_map(|group| &group.machines) {
                if !self.snapshot.nodes.contains_key(&machine.id) && !matches!(machine.state, MachineState::Failed(_)) {
                    let spec = self.specs[&pool].clone();
                    self.register(
                        &machine.id,
                        spec.labels,
                        [spec.taints, spec.startup_taints, spec.gates].concat(),
                        spec.allocatable,
                        self.now,
                    );
                    let node = self.node(&machine.id);
                    alter(node);
                    node.taints.push(Taint::new(well_known::NOT_READY_TAINT, "", Effect::NoSchedule));
                    starting.push((machine.id.clone(), std::mem::take(&mut node.ready)));
                    self.settle();
                }
            }
        }
        for (name, ready) in starting {
            let node = self.node(&name);
            node.taints.retain(|taint| taint.key != well_known::NOT_READY_TAINT);
            node.ready = ready;
            self.settle();
        }
        self.settle()
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        self.snapshot.nodes.get_mut(&name.into()).unwrap()
    }

    pub fn pod(&mut self, name: &str) -> PodEdit<'_> {
        PodEdit::new(&mut self.snapshot, &key(name))
    }

    pub fn edit_pods(&mut self, edit: impl Fn(&mut Pod)) {
        for key in Vec::from_iter(self.snapshot.pods.keys().cloned()) {
            edit(&mut PodEdit::new(&mut self.snapshot, &key));
        }
    }

    pub fn pool(&mut self, name: &str) -> &mut Pool {
        self.snapshot.pools.get_mut(&name.into()).unwrap()
    }

    pub fn rule(&mut self, name: &str) -> &mut Rule {
        self.snapshot.rules.get_mut(&name.into()).unwrap()
    }

    pub fn set_ready(&mut self, node: &str, ready: bool) -> &mut Self {
        (self.node(node).ready, self.node(node).ready_changed) = (ready, self.now);
        self.edit_pods(|pod| {
            if pod.node.as_deref() == Some(node) {
                pod.ready = ready;
            }
        });
        self
    }

    pub fn report(&mut self, node: &str, condition: &str, holds: bool) -> &mut Self {
        let (now, status) = (self.now, if holds { ConditionStatus::True } else { ConditionStatus::False });
        let conditions = &mut self.node(node).conditions;
        conditions.retain(|known| known.kind != condition);
        conditions.push(NodeCondition {
            kind: condition.into(),
            status,
            since: now,
            heartbeat: now,
            ..Default::default()
        });
        self
    }

    /// The nodes that have a taint with this key.
    pub fn tainted(&self, key: &str) -> Vec<&str> {
        self.snapshot.nodes.values().filter(|node| node.has_taint(key)).map(|node| node.name.as_str()).collect()
    }

    pub fn delete_pod(&mut self, name: &str) -> &mut Self {
        self.snapshot.pods.remove(&key(name)).unwrap();
        self
    }

    pub fn status(&self, pool: &str) -> &PoolStatus {
        &self.snapshot.pools[&pool.into()].status
    }

    /// The status and reason of one of the pool's conditions.
    pub fn condition(&self, pool: &str, kind: &str) -> String {
        let condition = self.status(pool).conditions.iter().find(|condition| condition.r#type == kind).unwrap();
        format!("{} {}", condition.status, condition.reason)
    }

    pub fn taints(&mut self, node: &str) -> Vec<String> {
        self.node(node).taints.iter().map(ToString::to_string).collect()
    }

    /// The phase and code of each removal, oldest first.
    pub fn removals(&self) -> Vec<(Phase, Code)> {
        let mut removals: Vec<_> =
            self.snapshot.operations.values().filter(|operation| !operation.is_launch()).collect();
        removals.sort_by_key(|removal| removal.spec.started);
        removals.iter().map(|removal| (removal.status.phase, removal.status.code)).collect()
    }

    pub fn told(&self, reason: &str) -> bool {
        self.events.iter().any(|event| event.reason == reason)
    }

    /// Also checks that the planner's cache, which has seen every earlier plan, changes nothing.
    pub fn live(&self) -> Plan {
        let cold = poolwright_planner::plan(&self.snapshot, self.now, PlanMode::Live);
        let mut cached = self.planner.borrow_mut().plan(&self.snapshot, self.now);
        assert!(cached.kept.iter().all(|own| cold.kept.contains(own)), "{:?} and {:?}", cached.kept, cold.kept);
        cached.kept = cold.kept.clone();
        assert_eq!(cached, cold);
        cold
    }

    pub fn preview(&self) -> Plan {
        poolwright_planner::plan(
            &Snapshot { groups: BTreeMap::new(), ..self.snapshot.clone() },
            self.now,
            PlanMode::Preview,
        )
    }

    /// Plans and acts until there is nothing to do.
    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..60 {
            let plan = self.live();
            self.events.extend(plan.events);
            for group in self.snapshot.groups.values_mut().filter_map(|view| view.group.as_mut()) {
                group.machines.retain(|machine| machine.state != MachineState::Deleting);
            }
            if plan.actions.is_empty() {
                return self;
            }
            let node_lists = plan.actions.iter().filter(|action| matches!(action.step, Step::CheckMachine { .. }));
            assert!(node_lists.count() <= 1, "all nodes are listed several times at once");
            for action in plan.actions {
                self.events.extend(action.events);
                self.perform(action.step);
            }
        }
        panic!("the planner does not settle: {:#?}", self.live().actions);
    }

    /// Lets time pass, planning only when a plan has asked for it.
    pub fn wait(&mut self, duration: &str) -> &mut Self {
        let end = self.now + parse_duration(duration).unwrap();
        while let Some(wake) = self.settle().live().wake.filter(|wake| *wake <= end) {
            self.now = wake;
        }
        self.now = end;
        assert_eq!(self.live().actions, [], "a plan forgot to ask to be woken");
        self
    }

    pub fn perform(&mut self, step: Step) {
        let snapshot = &mut self.snapshot;
        match step {
            Step::StartOperation(mut operation) => {
                operation.meta.uid = operation.name.to_string();
                assert!(snapshot.operations.insert(operation.name.clone(), *operation).is_none());
            }
            Step::UpdateOperation(operation) => drop(snapshot.operations.insert(operation.name.clone(), *operation)),
            Step::ForgetOperation { name, .. } => drop(snapshot.operations.remove(&name)),
            Step::WritePoolStatus { pool, status, .. } => snapshot.pools.get_mut(&pool).unwrap().status = *status,
            Step::WriteAutoscalerStatus { status, .. } => snapshot.autoscaler.as_mut().unwrap().status = status,
            Step::PatchNode(patch) => {
                snapshot.nodes.get_mut(&patch.node).into_iter().for_each(|node| patch.apply(node))
            }
            Step::Evict { pod, grace, .. } => {
                PodEdit::new(snapshot, &pod).stops_by = Some(self.now + grace);
                self.evicted.push(pod.name.to_string());
            }
            Step::DeletePod { pod, grace, .. } => {
                PodEdit::new(snapshot, &pod).stops_by = Some(self.now + grace);
                self.forced.push(pod.name.to_string());
            }
            Step::ReleasePod { pod, release, .. } => PodEdit::new(snapshot, &pod).released = Some(release.into()),
            Step::RestorePod { pod, .. } => PodEdit::new(snapshot, &pod).released = None,
            Step::SteerPod { pod, slot, .. } => {
                let mut pod = PodEdit::new(snapshot, &pod);
                pod.reservations = pod.reservations.iter().cloned().chain([slot]).collect();
            }
            Step::SetDeletionCost { pod, cost, .. } => {
                PodEdit::new(snapshot, &pod).deletion_cost = cost.map_or(DeletionCost::Unset, DeletionCost::Own)
            }
            Step::AnswerRequest { request, conditions, .. } => {
                snapshot.provisioning_requests.get_mut(&request).unwrap().conditions = conditions
            }
            Step::WriteRuleStatus { rule, status, .. } => snapshot.rules.get_mut(&rule).unwrap().status = *status,
            Step::SetFinalizers { object, meta, finalizers } => match object.kind {
                _ if meta.deleting && finalizers.is_empty() => drop(snapshot.remove(&object)),
                Kind::NodePool => snapshot.pools.get_mut(&object.key.name).unwrap().meta.finalizers = finalizers,
                _ => snapshot.rules.get_mut(&object.key.name).unwrap().meta.finalizers = finalizers,
            },
            Step::ReadEvents { operation, .. } => drop(snapshot.events.insert(operation, Vec::new())),
            Step::RebootMachine { pool, machine, token, .. } => {
                self.group(&pool).machines_mut().find(|known| known.id == machine).unwrap().last_reboot = Some(token);
                self.rebooted.push(machine.to_string());
            }
            Step::CheckMachine { operation, provider_id } => {
                let node =
                    self.uncached_nodes.iter().find(|node| node.provider_id.as_ref() == Some(&provider_id)).cloned();
                snapshot.checks.insert(operation, NodeCheck { at: self.now, node, pods: Vec::new() });
            }
            Step::CheckNode { operation, node } => {
                let pods = snapshot
                    .pods
                    .values()
                    .chain(&self.uncached)
                    .filter(|pod| pod.node.as_ref() == Some(&node))
                    .cloned()
                    .collect();
                snapshot
                    .checks
                    .insert(operation, NodeCheck { at: self.now, node: snapshot.nodes.get(&node).cloned(), pods });
            }
            Step::DeleteNode { node, .. } => drop(snapshot.nodes.remove(&node)),
            Step::DeleteGroup { pool } => snapshot.groups.get_mut(&pool).unwrap().group = None,
            Step::ConfigureGroup { pool, spec } => {
                self.group(&pool).revision.clone_from(&spec.revision);
                self.specs.insert(pool, *spec);
            }
            Step::ResizeGroup { pool, operation, from, to } => {
                assert_eq!(self.group(&pool).target, from);
                match self.refusals.get(pool.as_str()) {
                    Some(&fault) => snapshot_refusal(&mut self.snapshot, &pool, operation, fault),
                    None => {
                        (from..to).for_each(|_| drop(self.make_machine(&pool, self.now)));
                        self.group(&pool).target = to;
                    }
                }
            }
            Step::DeleteMachine { pool, machine, .. } => {
                let group = self.group(&pool);
                group.machines_mut().find(|known| known.id == machine).unwrap().state = MachineState::Deleting;
                group.target -= 1;
                self.deleted.push(machine.to_string());
            }
        }
    }
}

fn snapshot_refusal(snapshot: &mut Snapshot, pool: &Symbol, operation: Option<Symbol>, fault: ProviderFault) {
    snapshot.groups.get_mut(pool).unwrap().refusal = Some((operation, ProviderError::new(fault, "no")));
}

pub fn ago(duration: &str) -> Time {
    Time(START.0 - parse_duration(duration).map(|duration: Duration| duration.as_millis()).unwrap() as i64)
}

pub trait Outcome {
    /// Like `a+2 b+1`.
    fn adds(&self) -> String;
    fn removes(&self) -> Vec<&str>;
    fn keeps(&self, node: &str) -> Code;
    /// The code of each pod that stays pending.
    fn leaves(&self) -> Vec<Code>;
}

impl Outcome for Plan {
    fn adds(&self) -> String {
        self.launches.iter().map(|launch| format!("{}+{}", launch.pool, launch.nodes)).collect::<Vec<_>>().join(" ")
    }

    fn removes(&self) -> Vec<&str> {
        self.removals.iter().map(|removal| removal.node.as_str()).collect()
    }

    fn keeps(&self, node: &str) -> Code {
        self.kept.iter().find(|(kept, _)| kept == node).unwrap_or_else(|| panic!("{node} is removed")).1.code
    }

    fn leaves(&self) -> Vec<Code> {
        self.unplaceable.iter().flat_map(|(pods, reason)| pods.iter().map(|_| reason.code)).collect()
    }
}
