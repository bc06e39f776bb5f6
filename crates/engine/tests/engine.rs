//! The engine under late, lost and reordered messages. Each test sends the messages itself.
#![cfg(test)]

use std::time::Duration;

use model::{Group, GroupCall, Kind, Object, ObjectRef, Operation, Time};
use objects::Translator;
use poolwright_engine::{ApiError, ApiFault, Engine, Input, Output, Reply, RequestId, Step};
use serde_json::{Value, json};

struct Rig {
    engine: Engine,
    now: Time,
    group: Group,
    /// The outputs that the rig has not answered. It answers routine requests at once.
    open: Vec<Output>,
}

fn changed(kind: Kind, name: &str, version: u64, mut object: Value) -> Input {
    let namespace = if kind.is_namespaced() { "default" } else { "" };
    object["metadata"] =
        json!({"name": name, "namespace": namespace, "uid": name, "resourceVersion": version.to_string()});
    let (id, object) = Translator::standalone(kind, &object.to_string()).unwrap();
    Input::Changed(id, Some(object))
}

fn pool(version: u64, max: u32) -> Input {
    changed(
        Kind::NodePool,
        "p",
        version,
        json!({"spec": {"provider": "virtual", "nodeType": "PRO2-XS", "autoscaling": true, "maxSize": max}}),
    )
}

fn pod(name: &str) -> Input {
    changed(Kind::Pod, name, 1, json!({"spec": {"containers": [{"resources": {"requests": {"cpu": 3}}}]}}))
}

fn id(kind: Kind, name: &str) -> ObjectRef {
    ObjectRef::cluster_scoped(kind, &name.into())
}

impl Rig {
    fn unsynced(dry_run: bool) -> Self {
        Self { engine: Engine::new(dry_run), now: Time(1_800_000_000_000), group: Group::default(), open: Vec::new() }
    }

    fn new(dry_run: bool) -> Self {
        let mut rig = Self::unsynced(dry_run);
        rig.send(Kind::WATCHED.iter().copied().flat_map(|kind| [Input::ListStarted(kind), Input::ListFinished(kind)]))
            .send([pool(1, 9)])
            .run(1);
        rig.open.clear();
        rig
    }

    fn send(&mut self, inputs: impl IntoIterator<Item = Input>) -> &mut Self {
        inputs.into_iter().for_each(|input| self.engine.handle(input, self.now));
        self
    }

    fn run(&mut self, seconds: u64) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(wake) = self.engine.next_wake().filter(|wake| *wake <= end) {
            self.now = self.now.max(wake);
            for output in self.engine.poll(self.now) {
                self.answer(output);
            }
        }
        self.now = end;
        self
    }

    fn answer(&mut self, output: Output) {
        let (request, reply) = match output {
            Output::Provider(request, _, GroupCall::Read) => (request, Reply::Group(Some(self.group.clone().into()))),
            Output::Provider(request, _, GroupCall::Configure(spec)) => {
                self.group.revision = spec.revision;
                (request, Reply::Group(Some(self.group.clone().into())))
            }
            Output::Api(request, Step::WritePoolStatus { pool, status, .. }) => {
                let mut stored = self.engine.snapshot().pools[&pool].clone();
                (stored.status, stored.meta.version) = (*status, stored.meta.version + 1);
                (request, Reply::Stored(id(Kind::NodePool, &pool), Object::Pool(Box::new(stored))))
            }
            other => return self.open.push(other),
        };
        self.send([Input::Reply(request, reply)]);
    }

    fn starts(&self) -> Vec<(RequestId, Operation)> {
        let starts = self.open.iter().filter_map(|output| {
            if let Output::Api(request, Step::StartOperation(operation)) = output {
                Some((*request, (**operation).clone()))
            } else {
                None
            }
        });
        starts.collect()
    }

    fn resizes(&self) -> usize {
        self.open.iter().filter(|output| matches!(output, Output::Provider(_, _, GroupCall::Resize { .. }))).count()
    }

    fn confirm(&mut self, (request, mut operation): (RequestId, Operation)) -> &mut Self {
        (operation.meta.uid, operation.meta.version) = ("stored".into(), 50);
        self.send([Input::Reply(
            request,
            Reply::Stored(id(Kind::NodeOperation, &operation.name), Object::Operation(Box::new(operation))),
        )])
    }
}

#[test]
fn nothing_is_decided_before_every_kind_is_listed() {
    let mut rig = Rig::unsynced(false);
    let list = |kind| [Input::ListStarted(kind), Input::ListFinished(kind)];
    rig.send(Kind::WATCHED.iter().copied().filter(|kind| *kind != Kind::Node).flat_map(list))
        .send([pool(1, 9), pod("a")]);
    assert!(rig.engine.poll(rig.now).is_empty() && rig.engine.next_wake().is_none());
    assert_eq!(rig.send(list(Kind::Node)).run(1).starts().len(), 1);
}

#[test]
fn pods_that_arrive_together_share_one_order() {
    let mut rig = Rig::new(false);
    for name in ["a", "b", "c"] {
        rig.now = rig.now + Duration::from_millis(100);
        rig.send([pod(name)]).run(0);
    }
    let starts = rig.run(1).starts();
    assert_eq!((starts.len(), starts[0].1.count()), (1, 3));
}

#[test]
fn an_order_is_stored_before_it_is_placed_and_a_lost_reply_repeats_the_same_one() {
    let mut rig = Rig::new(false);
    let (request, first) = rig.send([pod("a")]).run(5).starts().remove(0);
    assert_eq!((rig.starts().len(), rig.resizes()), (1, 0));

    let lost = ApiError { fault: ApiFault::Unknown, message: "timeout".into() };
    let starts = rig.send([Input::Reply(request, Reply::ApiFailed(lost)), pod("b")]).run(5).starts();
    assert_eq!((starts.len(), &starts[1].1, rig.resizes()), (2, &first, 0));
    assert_eq!(rig.confirm(starts[1].clone()).run(5).resizes(), 1);
}

#[test]
fn a_list_that_began_before_our_write_does_not_erase_it() {
    let mut rig = Rig::new(false);
    let start = rig.send([pod("a")]).run(1).starts().remove(0);
    rig.send([Input::ListStarted(Kind::NodeOperation)]).confirm(start).send([Input::ListFinished(Kind::NodeOperation)]);
    assert_eq!((rig.run(5).starts().len(), rig.engine.snapshot().operations.len()), (1, 1));
}

#[test]
fn a_late_watch_event_does_not_undo_a_newer_write_but_a_list_may() {
    let mut rig = Rig::new(false);
    let max = |rig: &Rig| rig.engine.snapshot().pools[&"p".into()].spec.clone().unwrap().sizing;
    let before = max(&rig);
    assert_eq!(max(rig.send([pool(1, 3)])), before);
    assert_ne!(
        max(rig.send([Input::ListStarted(Kind::NodePool), pool(1, 3), Input::ListFinished(Kind::NodePool)])),
        before
    );
}

#[test]
fn a_deletion_is_never_lost_whether_watched_or_missed() {
    let mut rig = Rig::new(false);
    let Input::Changed(first, _) = pod("a") else { panic!() };
    rig.send([pod("a"), pod("b"), pod("c"), Input::Changed(first, None)]);
    assert_eq!(rig.engine.snapshot().pods.len(), 2);

    // The list is merged into the cache as it arrives: there is never a second copy, nor a gap.
    rig.send([Input::WatchLost(Kind::Pod), Input::ListStarted(Kind::Pod), pod("c")]);
    assert_eq!((rig.engine.snapshot().pods.len(), rig.engine.snapshot().incomplete.len()), (2, 1));
    rig.send([Input::ListFinished(Kind::Pod)]);
    assert_eq!((rig.engine.snapshot().pods.len(), rig.engine.snapshot().incomplete.len()), (1, 0));
}

#[test]
fn a_heartbeat_wakes_no_plan_and_a_quiet_cluster_is_not_written_to() {
    let mut rig = Rig::new(false);
    let node = |version| changed(Kind::Node, "n", version, json!({}));
    let wake = rig.send([node(1)]).run(1).engine.next_wake();
    assert_eq!(rig.send([node(2)]).engine.next_wake(), wake);
    assert_eq!(rig.engine.snapshot().nodes[&"n".into()].meta.version, 2);
    assert!(rig.run(3600).open.is_empty());
}

#[test]
fn a_refused_write_is_retried_ever_more_slowly() {
    let mut rig = Rig::new(false);
    rig.send([pod("a")]).run(1);
    for _ in 0..60 {
        let (request, _) = rig.starts().pop().unwrap();
        rig.send([Input::Reply(
            request,
            Reply::ApiFailed(ApiError { fault: ApiFault::Refused, message: "forbidden".into() }),
        )])
        .run(1);
    }
    assert_eq!(rig.starts().len(), 8);
}

#[test]
fn a_dry_run_reports_each_intention_once_and_asks_for_nothing() {
    let mut rig = Rig::new(true);
    rig.send([pod("a")]).run(600);
    assert!(
        matches!(&rig.open[..], [Output::Did(action)] if matches!(action.step, Step::StartOperation(_))),
        "{:?}",
        rig.open
    );
    assert!(rig.group.revision.is_empty());
}

#[test]
fn a_gate_does_not_wait_for_a_batch_of_pods_and_the_order_still_does() {
    let spec = json!({
        "enforcementMode": "continuous", "nodeSelector": {}, "conditions": [{"type": "c", "requiredStatus": "True"}],
        "taint": {"key": "readiness.k8s.io/k", "effect": "NoSchedule"},
    });
    let mut rig = Rig::new(false);
    rig.send([changed(Kind::NodeReadinessRule, "r", 1, json!({"spec": spec}))]).run(1);
    rig.send([pod("a"), changed(Kind::Node, "n", 1, json!({}))]).run(0);
    assert!(rig.open.iter().any(|output| matches!(output, Output::Api(_, Step::PatchNode(_)))));
    assert_eq!((rig.starts().len(), rig.run(1).starts().len()), (0, 1));
}

#[test]
fn an_irrelevant_pod_update_wakes_no_plan() {
    let mut rig = Rig::new(false);
    let running = |version, restarts: u32| {
        let status = json!({"phase": "Running", "containerStatuses": [{"name": "main", "restartCount": restarts}]});
        changed(
            Kind::Pod,
            "a",
            version,
            json!({"spec": {"nodeName": "n", "containers": [{"name": "main"}]}, "status": status}),
        )
    };
    let wake = rig.send([changed(Kind::Node, "n", 1, json!({})), running(1, 0)]).run(120).engine.next_wake();
    assert_eq!(rig.send([running(2, 1)]).engine.next_wake(), wake);
}

#[test]
fn adopting_many_nodes_leaves_room_for_an_order() {
    let mut rig = Rig::new(false);
    for at in 0..100 {
        let (name, id) = (format!("n{at}"), format!("virtual://n{at}"));
        rig.group.machines.push(model::Machine::new(&name, &id, model::MachineState::Running, Time(0)).into());
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        rig.send([changed(Kind::Node, &name, 1, json!({"spec": {"providerID": id}, "status": status}))]);
    }
    rig.group.target = 100;
    let (order, _) = rig.send([pool(9, 200)]).run(30).send([pod("a")]).run(1).starts().remove(0);
    let can_wait =
        |output: &&Output| matches!(output, Output::Api(request, Step::PatchNode(_)) if rig.engine.can_wait(*request));
    assert_eq!((rig.open.iter().filter(can_wait).count(), rig.engine.can_wait(order)), (32, false));
}
