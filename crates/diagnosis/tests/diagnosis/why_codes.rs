//! For each code of `why`, objects that produce it and a near miss that does not.

use model::Code::{self, *};
use serde_json::{Value, json};

use crate::{
    specs::*,
    why::{ask, crashing, full, launch, new_pod, operation, pending, replica_set, rolling, well},
};

/// A subject, a code, objects that produce the code, and overrides that turn them into a near miss.
type Case = (&'static str, Code, Vec<Value>, Vec<Value>);

fn in_state(state: Value) -> Value {
    node("a-2", "a").set("metadata/annotations", json!({"poolwright.dev/state": state.to_string()}))
}

fn reserved_until(time_ago: &str) -> Value {
    let taint = json!({"key": "poolwright.dev/reserved", "value": "slot", "effect": "NoSchedule"});
    in_state(json!({"version": 1, "arrived": true, "reservedUntil": ago(time_ago)})).set("spec/taints", json!([taint]))
}

fn awaiting_daemons_until(time_ago: &str) -> Value {
    in_state(json!({"version": 1, "cordoned": true, "daemonsUntil": ago(time_ago)}))
        .set("spec/unschedulable", json!(true))
}

fn of_pending_pods() -> Vec<Case> {
    let (roomy, plain) = (pool("a", "a", 0, 3), pending(web(1)));
    let on = |more: &[Value]| with(&full(), more);
    let fixed = roomy.clone().set("spec/autoscaling", json!(false)).set("spec/size", json!(1));
    let (empty, unbound) = (
        node("a-1", "a"),
        stored(
            object("v1", "PersistentVolumeClaim", "data", json!({"storageClassName": "fast"})),
            json!({"phase": "Pending"}),
        ),
    );
    let spreading = web(1).pod("topologySpreadConstraints", spread("DoNotSchedule"));
    let filler = pod_of(&workload("Deployment", "filler", 1).requesting(json!({"cpu": 4})), "filler", Some("x-1"));
    let near = json!([{"topologyKey": ZONE, "labelSelector": selector("cache")}]);
    let near = web(1).pod("affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution", near);
    let cases = vec![
        (
            TooLarge,
            vec![roomy.clone(), pending(web(1).requesting(json!({"cpu": 5})))],
            vec![pending(web(1).requesting(json!({"cpu": 4})))],
        ),
        (
            NodeSelector,
            vec![roomy.clone(), pending(web(1).pod("nodeSelector", json!({"disk": "ssd"})))],
            vec![roomy.clone().set("spec/labels/disk", json!("ssd"))],
        ),
        (
            UntoleratedTaint,
            vec![roomy.clone().set("spec/taints", taint()), plain.clone()],
            vec![pending(web(1).pod("tolerations", taint()))],
        ),
        (PoolAtMaximum, on(std::slice::from_ref(&plain)), vec![roomy.clone()]),
        (PoolNotAutoscaled, on(&[plain.clone(), fixed]), vec![roomy.clone()]),
        (
            AutoscalerLimit,
            on(&[plain.clone(), roomy.clone(), settings(json!({"limits": {"maxNodes": 1}}))]),
            vec![settings(json!({}))],
        ),
        (
            OutOfStock,
            on(&[plain.clone(), stored(roomy.clone(), json!({})), launch("Failed", "out-of-stock")]),
            vec![pool("b", "b", 0, 1)],
        ),
        (
            Arriving,
            on(&[plain.clone(), roomy.clone(), launch("Arriving", "arriving")]),
            vec![pod_of(&web(1), "new", Some("a-1"))],
        ),
        (
            OperatorAbsent,
            on(&[plain.clone(), stored(roomy.clone(), json!({})).set("metadata/generation", json!(1))]),
            vec![launch("Arriving", "arriving")],
        ),
        (InsufficientResources, with(&full()[1..], std::slice::from_ref(&plain)), vec![node("a-2", "a")]),
        (
            VolumeElsewhere,
            with(&volume_in("b"), &[roomy.clone(), pending(mounting(web(1)))]),
            vec![pool("b", "b", 0, 1)],
        ),
        (ClaimUnbound, vec![roomy.clone(), unbound, pending(mounting(web(1)))], volume_in("a").into()),
        (ClaimMissing, vec![roomy.clone(), pending(mounting(web(1)))], volume_in("a").into()),
        (
            TopologySpread,
            vec![
                roomy.clone(),
                empty.clone(),
                node("x-1", "x"),
                filler,
                pod_of(&spreading, "old", Some("a-1")),
                pending(spreading),
            ],
            vec![pool("x", "x", 0, 2)],
        ),
        (
            PodAntiAffinity,
            vec![empty.clone(), pod_of(&apart(web(1)), "old", Some("a-1")), pending(apart(web(1)))],
            vec![node("a-2", "a")],
        ),
        (
            PodAffinity,
            vec![roomy.clone(), empty.clone(), pending(near)],
            vec![pod_of(&workload("Deployment", "cache", 1), "cache", Some("a-1"))],
        ),
        (
            SchedulingGated,
            vec![roomy, pending(web(1).pod("schedulingGates", json!([{"name": "queue"}])))],
            vec![plain.clone()],
        ),
        (
            Gated,
            vec![
                rule("r", "NoSchedule"),
                empty.clone().set("spec/taints", json!([rule("r", "NoSchedule")["spec"]["taint"]])),
                plain.clone(),
            ],
            vec![node("a-2", "a").set(
                "status/conditions",
                json!([condition("Ready", "True", "", ""), condition("Network", "True", "", "")]),
            )],
        ),
        (Cordoned, vec![empty.clone().set("spec/unschedulable", json!(true)), plain.clone()], vec![node("a-2", "a")]),
        (ReservationOverdue, vec![reserved_until("2m"), plain.clone()], vec![reserved_until("30s")]),
        (ReservationOverdue, vec![awaiting_daemons_until("2m"), plain.clone()], vec![awaiting_daemons_until("30s")]),
        (
            WaitingForScheduler,
            vec![empty.clone(), plain.clone().set("status/conditions", json!([]))],
            vec![pod_of(&web(1), "new", Some("a-1"))],
        ),
        (
            NotModelled,
            vec![empty, plain.clone().set("status/conditions", json!([])).set("spec/schedulerName", json!("other"))],
            vec![plain],
        ),
    ];
    cases.into_iter().map(|(code, objects, change)| ("pod/new", code, objects, change)).collect()
}

fn of_rollouts() -> Vec<Case> {
    let deployment = |status: Value| stored(web(1), status);
    let waiting = |reason: &str| new_pod(json!({"state": {"waiting": {"reason": reason}}}));
    let unready = new_pod(json!({"state": {"running": {}}}));
    let refused = |message: &str| {
        replica_set(2, 2, 1)
            .set("status/conditions", json!([condition("ReplicaFailure", "True", "FailedCreate", message)]))
    };
    let stalled = |reason: &str| {
        deployment(json!({"replicas": 1, "conditions": [condition("Progressing", "False", reason, "")]}))
    };
    let slow = |available: u32| {
        deployment(json!({"readyReplicas": 2, "availableReplicas": available})).set("spec/minReadySeconds", json!(90))
    };
    let restarted = |state: Value| {
        new_pod(json!({"restartCount": 4, "state": state, "lastState": {"terminated": {"exitCode": 137}}}))
    };
    let stopping = |since: &str| well().set("metadata/deletionTimestamp", json!(ago(since)));
    let surging = [pod_of(&apart(web(1)), "old", Some("a-1")), owned(pending(apart(web(1))), "ReplicaSet", "web-2")];
    let cases = vec![
        (NoReplicaSet, rolling(&[stalled("ReplicaSetCreateError")]), rolling(&[])),
        (ResourceQuota, rolling(&[refused("exceeded quota: q")]), vec![refused("denied by a policy")]),
        (AdmissionRefused, rolling(&[refused("denied by a policy")]), vec![replica_set(2, 1, 1)]),
        (PodsMissing, rolling(&[replica_set(2, 2, 1)]), vec![replica_set(2, 2, 2)]),
        (RolloutPaused, rolling(&[deployment(json!({"replicas": 2})).set("spec/paused", json!(true))]), rolling(&[])),
        (NoRoomToSurge, rolling(&surging), vec![node("a-2", "a")]),
        (ImagePull, rolling(&[waiting("ImagePullBackOff")]), vec![waiting("ContainerCreating")]),
        (ContainerConfig, rolling(&[waiting("CreateContainerConfigError")]), vec![well()]),
        (CrashLoop, rolling(&[crashing("")]), vec![crashing("exec /app: exec format error")]),
        (WrongArchitecture, rolling(&[crashing("exec /app: exec format error")]), vec![crashing("")]),
        (
            WrongArchitecture,
            rolling(&[
                node("b-1", "a").set("metadata/labels/kubernetes.io~1arch", json!("arm64")),
                crashing("").set("spec/nodeName", json!("b-1")),
            ]),
            vec![node("b-1", "a")],
        ),
        (
            PodNotReady,
            rolling(std::slice::from_ref(&unready)),
            vec![unready.clone().set("metadata/creationTimestamp", json!(ago("20s")))],
        ),
        (PodStarting, rolling(&[unready.set("metadata/creationTimestamp", json!(ago("20s")))]), vec![well()]),
        (CrashLoop, rolling(&[restarted(json!({"terminated": {"exitCode": 0}}))]), vec![well()]),
        (
            CrashLoop,
            rolling(&[restarted(json!({"running": {"startedAt": ago("1m")}}))]),
            vec![restarted(json!({"running": {"startedAt": ago("1h")}}))],
        ),
        (StuckTerminating, rolling(&[stopping("10m")]), vec![stopping("1m")]),
        (MinReadySeconds, rolling(&[slow(1)]), vec![slow(2)]),
        (DeadlineExceeded, rolling(&[stalled("ProgressDeadlineExceeded")]), vec![crashing("")]),
    ];
    cases.into_iter().map(|(code, objects, change)| ("deployment/web", code, objects, change)).collect()
}

fn of_autoscalers() -> Vec<Case> {
    let saying = |conditions: Value| stored(hpa(2, 6), json!({"conditions": conditions}));
    let at = |replicas: u32, percent: u32| {
        stored(
            hpa(2, 6),
            json!({"currentReplicas": replicas, "currentMetrics": [{"resource": {"name": "cpu", "current": {"averageUtilization": percent}}}]}),
        )
    };
    let inactive = |reason: &str, message: &str| saying(json!([condition("ScalingActive", "False", reason, message)]));
    let held =
        |kind: &str, reason: &str| at(4, 20).set("status/conditions", json!([condition(kind, "True", reason, "")]));
    let cases = vec![
        (
            NoMetricsApi,
            inactive(
                "FailedGetResourceMetric",
                "the server could not find the requested resource (get pods.metrics.k8s.io)",
            ),
            at(3, 80),
        ),
        (NoMetrics, inactive("FailedGetResourceMetric", "no metrics returned"), at(3, 80)),
        (HpaInactive, inactive("ScalingDisabled", ""), at(3, 80)),
        (ControllerNotFound, saying(json!([condition("AbleToScale", "False", "FailedGetScale", "")])), at(3, 80)),
        (HpaWithoutRequests, web(3).requesting(json!({})), web(3)),
        (HpaWithinTolerance, at(3, 87), at(3, 90)),
        (HpaWithinTolerance, at(3, 88), at(3, 89)),
        (
            HpaWithinTolerance,
            at(3, 110).set("spec/behavior/scaleUp/tolerance", json!("500m")),
            at(3, 110).set("spec/behavior/scaleDown/tolerance", json!(0.5)),
        ),
        (HpaBelowTarget, at(3, 60), at(3, 50)),
        (HpaAtMaximum, at(6, 120), at(5, 120)),
        (HpaAtMinimum, at(2, 10), at(3, 10)),
        (HpaStabilizing, held("AbleToScale", "ScaleDownStabilized"), held("AbleToScale", "ReadyForNewScale")),
        (HpaHeldByPolicy, held("ScalingLimited", "ScaleDownLimit"), at(4, 20)),
        (HpaHeldByPolicy, at(3, 160).set("spec/behavior/scaleUp/selectPolicy", json!("Disabled")), at(3, 160)),
        (HpaScaling, at(3, 160), at(3, 80)),
        (PoolAtMaximum, pool("a", "a", 0, 0), pool("a", "a", 0, 1)),
    ];
    cases
        .into_iter()
        .map(|(code, object, change)| ("hpa/web", code, vec![web(3), at(3, 80), object], vec![change]))
        .collect()
}

fn of_nodes_pools_and_budgets() -> Vec<Case> {
    let (own, resident) = (node("a-1", "a"), pod_of(&web(1), "old", Some("a-1")));
    let base = |more: &[Value]| {
        with(&[pool("a", "a", 0, 3), own.clone(), node("a-2", "a"), replica_set(1, 1, 1), resident.clone()], more)
    };
    let down = own.clone().set("status/conditions/0/status", json!("Unknown"));
    let healing = pool("a", "a", 0, 3).set("spec/autohealing", json!(true));
    let stopping = resident.clone().set("metadata/deletionTimestamp", json!(ago("10m")));
    let attachment = object(
        "storage.k8s.io/v1",
        "VolumeAttachment",
        "v",
        json!({"nodeName": "a-2", "source": {"persistentVolumeName": "disk"}}),
    );
    let spent = |field: &str, amount: u32| {
        stored(budget("b", field, json!(amount)), json!({"desiredHealthy": 1, "expectedPods": 1}))
    };
    let roll = |halted: Value| {
        stored(
            pool("a", "a", 0, 3),
            json!({"roll": {"id": "1", "since": ago("1h"), "remaining": 2, "proven": false, "halted": halted}}),
        )
    };
    let with_pressure = |status: &str| {
        own.clone().set(
            "status/conditions",
            json!([condition("Ready", "True", "", ""), condition("DiskPressure", status, "", "")]),
        )
    };
    vec![
        ("node/a-1", BarePod, base(&[resident.clone().set("metadata/ownerReferences", json!([]))]), base(&[])),
        (
            "node/a-1",
            LocalStorage,
            base(&[resident.clone().set("spec/volumes", json!([{"name": "tmp", "emptyDir": {}}]))]),
            base(&[]),
        ),
        (
            "node/a-1",
            NotSafeToEvict,
            base(&[resident.clone().set("metadata/annotations", json!({SAFE_TO_EVICT: "false"}))]),
            base(&[]),
        ),
        ("node/a-1", Finalizer, base(&[stopping.clone().set("metadata/finalizers", json!(["a.b/c"]))]), vec![stopping]),
        (
            "node/a-2",
            WaitingForVolumes,
            base(std::slice::from_ref(&attachment)),
            vec![attachment.set("spec/nodeName", json!("a-1"))],
        ),
        (
            "node/a-1",
            PdbBlocksAll,
            base(&[stored(web(1), json!({"replicas": 1})), spent("minAvailable", 1)]),
            vec![spent("maxUnavailable", 1).set("status/disruptionsAllowed", json!(1))],
        ),
        (
            "node/a-1",
            Utilized,
            base(&[resident.clone().set("spec/containers/0/resources/requests/cpu", json!(3))]),
            base(&[]),
        ),
        ("node/a-2", PoolAtMinimum, base(&[pool("a", "a", 2, 3)]), base(&[])),
        ("node/a-2", NotUnneededLongEnough, base(&[]), vec![pool("a", "a", 2, 3)]),
        ("node/a-2", Paused, base(&[settings(json!({"paused": true}))]), vec![settings(json!({}))]),
        ("node/a-1", NodePressure, base(&[with_pressure("True")]), vec![with_pressure("False")]),
        ("node/a-1", Cordoned, base(&[own.clone().set("spec/unschedulable", json!(true))]), base(&[])),
        ("node/a-1", NotReady, base(std::slice::from_ref(&down)), base(&[])),
        (
            "node/a-1",
            Held,
            base(&[
                healing.clone(),
                down.clone()
                    .set("status/conditions/0/lastTransitionTime", json!(ago("20m")))
                    .set("metadata/annotations", json!({"poolwright.dev/hold-until": "2999-01-01T00:00:00Z"})),
            ]),
            vec![down],
        ),
        (
            "node/a-2",
            MachineDeleting,
            base(&[operation("Remove", json!({"node": "a-2", "nodeUid": "1"}), "Deleting", "machine-deleting")]),
            vec![launch("Succeeded", "done")],
        ),
        (
            "pool/a",
            AutoscalerLimit,
            base(&[pool("a", "a", 3, 3), settings(json!({"limits": {"maxNodes": 2}}))]),
            vec![pool("a", "a", 2, 3)],
        ),
        (
            "pool/a",
            QuotaExceeded,
            base(&[stored(pool("a", "a", 3, 3), json!({})), launch("Failed", "quota-exceeded")]),
            vec![launch("Succeeded", "done")],
        ),
        (
            "pool/a",
            RollHalted,
            base(&[roll(json!({"code": "moved-pods-not-ready", "message": "no"}))]),
            vec![roll(Value::Null)],
        ),
        (
            "pdb/b",
            CrashLoop,
            rolling(&[spent("maxUnavailable", 1), crashing("")]),
            vec![spent("maxUnavailable", 1).set("status/disruptionsAllowed", json!(1))],
        ),
    ]
}

#[test]
fn every_cause_has_a_case_and_a_near_miss() {
    let mut wrong = Vec::new();
    for (subject, code, objects, change) in
        [of_pending_pods(), of_rollouts(), of_autoscalers(), of_nodes_pools_and_budgets()].concat()
    {
        let codes = |objects: &[Value]| Vec::from_iter(ask(subject, objects).iter().map(|finding| finding.code));
        let (has, misses) = (codes(&objects), codes(&with(&objects, &change)));
        wrong.extend(
            (!has.contains(&code) || misses.contains(&code))
                .then(|| format!("{subject}, {code}: {has:?}, and in the near miss {misses:?}")),
        );
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
