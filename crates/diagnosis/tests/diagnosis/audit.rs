//! `audit`.

use std::collections::BTreeSet;

use model::Code::{self, *};
use poolwright_diagnosis::{AUDIT_CODES, Finding, Severity, audit};
use serde_json::{Value, json};

use crate::specs::*;

fn found(code: Code, objects: &[Value]) -> Vec<Finding> {
    audit(&cluster_report(objects), NOW).findings.into_iter().filter(|finding| finding.code == code).collect()
}

/// A code, objects that produce it, and overrides that turn them into a near miss.
type Case = (Code, Vec<Value>, Vec<Value>);

fn of_workloads() -> Vec<Case> {
    let bare = object("v1", "Pod", "one", web(1)["spec"]["template"]["spec"].clone());
    let scratch = |medium: &str| web(2).pod("volumes", json!([{"name": "tmp", "emptyDir": {"medium": medium}}]));
    let defaults = object(
        "v1",
        "LimitRange",
        "l",
        json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 1, "memory": "1Gi"}}]}),
    );
    let system = |object: Value| object.set("metadata/namespace", json!("kube-system"));
    let marked = web(1).set("metadata/annotations", json!({SAFE_TO_EVICT: "false"}));
    vec![
        (NoRequests, vec![web(1).requesting(json!({"cpu": 1}))], vec![defaults]),
        (
            GangDoesNotFit,
            vec![
                web(5).set("spec/template/metadata/labels/kueue.x-k8s.io~1pod-group-name", json!("g")),
                pool("a", "a", 0, 1),
            ],
            vec![pool("a", "a", 0, 2)],
        ),
        (
            NoRequests,
            vec![web(1).requesting(json!({}))],
            vec![web(1).pod("containers/0/resources", json!({"limits": {"cpu": 1, "memory": "1Gi"}}))],
        ),
        (BarePod, vec![bare.clone()], vec![bare.set("metadata/annotations", json!({SAFE_TO_EVICT: "true"}))]),
        (LocalStorage, vec![scratch("")], vec![scratch("Memory")]),
        (SystemPodWithoutPdb, vec![system(web(1))], vec![system(budget("b", "maxUnavailable", json!(1)))]),
        (
            ToleratesEverything,
            vec![web(1).pod("tolerations", json!([{"operator": "Exists"}]))],
            vec![web(1).pod("tolerations", json!([{"operator": "Exists", "effect": "NoExecute"}]))],
        ),
        (
            AnnotationNotOnTemplate,
            vec![marked.clone()],
            vec![marked.set("spec/template/metadata/annotations", json!({SAFE_TO_EVICT: "false"}))],
        ),
        (
            SuspiciousQuantity,
            vec![web(1).requesting(json!({"memory": "400m"}))],
            vec![web(1).requesting(json!({"memory": "400M", "cpu": "400m"}))],
        ),
        (SuspiciousQuantity, vec![web(1).requesting(json!({"cpu": 500}))], vec![web(1).requesting(json!({"cpu": 50}))]),
    ]
}

fn of_budgets_and_autoscalers() -> Vec<Case> {
    let (least, free) = (|amount: Value| budget("b", "minAvailable", amount), web(1).set("spec/replicas", Value::Null));
    let vertical = |mode: &str, resource: &str| {
        let policies = json!({"containerPolicies": [{"containerName": "*", "controlledResources": [resource]}]});
        object(
            "autoscaling.k8s.io/v1",
            "VerticalPodAutoscaler",
            "v",
            json!({"targetRef": hpa(1, 1)["spec"]["scaleTargetRef"], "updatePolicy": {"updateMode": mode}, "resourcePolicy": policies}),
        )
    };
    let job = workload("Job", "web", 3).set("apiVersion", json!("batch/v1")).set("spec/parallelism", json!(3));
    let with_sidecar = |resources: Value| {
        free.clone()
            .pod("initContainers", json!([{"name": "proxy", "restartPolicy": "Always", "resources": resources}]))
    };
    vec![
        (PdbBlocksAll, vec![web(3), least(json!(3))], vec![least(json!(2))]),
        (PdbBlocksAll, vec![web(3), least(json!("70%"))], vec![web(4)]),
        (
            PdbBlocksAll,
            vec![web(3), budget("b", "maxUnavailable", json!("0%"))],
            vec![budget("b", "maxUnavailable", json!("1%"))],
        ),
        (PdbBlocksAll, vec![job.clone(), budget("b", "maxUnavailable", json!(1))], vec![least(json!(2))]),
        (PdbBlocksAll, vec![job, least(json!("10%"))], vec![least(json!(0))]),
        (PdbBlocksAll, vec![web(5), hpa(2, 9), least(json!(2))], vec![hpa(3, 9)]),
        (PdbBlocksAll, vec![free.clone(), least(json!(2))], vec![hpa(3, 9)]),
        (
            PdbOverlap,
            vec![web(3), least(json!(1)), budget("c", "maxUnavailable", json!(1))],
            vec![least(json!(1)).set("spec/selector", selector("other"))],
        ),
        (PdbSelectsNothing, vec![workload("Deployment", "api", 2), least(json!(1))], vec![web(0)]),
        (NoPdb, vec![web(2)], vec![least(json!(1))]),
        (NoPdb, vec![web(2)], vec![web(1)]),
        (
            HpaWithoutRequests,
            vec![with_sidecar(json!({})), hpa(1, 5)],
            vec![with_sidecar(json!({"limits": {"cpu": 1}}))],
        ),
        (HpaReplicasConflict, vec![web(2), hpa(2, 5)], vec![free.clone()]),
        (HpaVpaConflict, vec![free.clone(), hpa(1, 5), vertical("Auto", "cpu")], vec![vertical("Auto", "memory")]),
        (HpaVpaConflict, vec![free.clone(), hpa(1, 5), vertical("Auto", "cpu")], vec![vertical("Off", "cpu")]),
        (HpaExceedsCapacity, vec![pool("a", "a", 0, 2), free.clone(), hpa(1, 9)], vec![hpa(1, 8)]),
        (
            HpaExceedsCapacity,
            vec![pool("a", "a", 0, 9), settings(json!({"limits": {"maxCpu": 8}})), free, hpa(1, 9)],
            vec![settings(json!({}))],
        ),
    ]
}

fn of_room() -> Vec<Case> {
    let two_zones = |max: u32| vec![pool("a", "a", 1, max), pool("b", "b", 1, max)];
    let spreading = |replicas: u32, when: &str| web(replicas).pod("topologySpreadConstraints", spread(when));
    let class = |mode: &str| json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "disk"}, "provisioner": "a.b/c", "volumeBindingMode": mode});
    let claims =
        json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"]}}]);
    let database = workload("StatefulSet", "web", 3).set("spec/volumeClaimTemplates", claims);
    let strict = web(4).set("spec/strategy", json!({"rollingUpdate": {"maxUnavailable": 0}}));
    vec![
        (RolloutDeadlock, vec![pool("a", "a", 0, 3), apart(web(3))], vec![pool("a", "a", 0, 4)]),
        (RolloutDeadlock, vec![pool("a", "a", 0, 1), strict], vec![web(4)]),
        (RolloutDeadlock, vec![node("a-1", "a"), apart(web(1))], vec![node("a-2", "a")]),
        (
            PodFitsNoPool,
            vec![pool("a", "a", 0, 3), web(1).requesting(json!({"cpu": 4})), workload("DaemonSet", "logs", 0)],
            vec![web(1).requesting(json!({"cpu": 3}))],
        ),
        (
            PodFitsNoPool,
            vec![pool("a", "a", 0, 3), web(1).pod("nodeSelector", json!({ZONE: "b"}))],
            vec![pool("b", "b", 0, 1)],
        ),
        (ZoneLoss, vec![pool("a", "a", 1, 3), spreading(2, "ScheduleAnyway")], two_zones(3)),
        (ZoneLoss, with(&two_zones(1), &[spreading(6, "ScheduleAnyway")]), vec![spreading(4, "ScheduleAnyway")]),
        (
            ZoneLoss,
            with(&two_zones(3), &[spreading(4, "DoNotSchedule")]),
            vec![spreading(4, "DoNotSchedule").pod("topologySpreadConstraints/0/nodeTaintsPolicy", json!("Honor"))],
        ),
        (
            ZoneLoss,
            with(
                &two_zones(3),
                &[
                    class("WaitForFirstConsumer"),
                    database.clone().pod("topologySpreadConstraints", spread("DoNotSchedule")),
                ],
            ),
            vec![pool("c", "c", 1, 3)],
        ),
        (ZonalVolumeTrap, with(&volume_in("b"), &[pool("a", "a", 0, 3), mounting(web(1))]), vec![pool("b", "b", 0, 3)]),
        (
            ZonalVolumeTrap,
            with(&with(&volume_in("b"), &two_zones(3)), &[mounting(spreading(2, "DoNotSchedule"))]),
            vec![mounting(spreading(2, "ScheduleAnyway"))],
        ),
        (
            ZonalVolumeTrap,
            with(
                &two_zones(3),
                &[class("Immediate"), database.clone().pod("topologySpreadConstraints", spread("DoNotSchedule"))],
            ),
            vec![class("WaitForFirstConsumer")],
        ),
        (StatefulOnAutoscaledPool, vec![pool("a", "a", 0, 3), database.clone()], vec![pool("a", "a", 3, 3)]),
        (
            StatefulOnAutoscaledPool,
            vec![pool("a", "a", 0, 3), database.clone()],
            vec![database.set("spec/template/metadata/annotations", json!({SAFE_TO_EVICT: "false"}))],
        ),
    ]
}

fn of_pools_and_rules() -> Vec<Case> {
    let (open, other) = (pool("a", "a", 0, 3), |path: &str, value: Value| pool("b", "b", 0, 3).set(path, value));
    let reserved = other("spec/taints", taint()).set("spec/labels", json!({"dedicated": "batch"}));
    let (tolerant, arm) =
        (web(1).pod("tolerations", taint()), other("spec/labels", json!({"kubernetes.io/arch": "arm64"})));
    let (gpus, aged) = (other("spec/allocatable/nvidia.com~1gpu", json!(1)), |age: &str| {
        node("a-1", "a").set("metadata/creationTimestamp", json!(ago(age)))
    });
    let cordoned = node("a-1", "a").set("spec/unschedulable", json!(true));
    let sized = |size: u32| other("spec/autoscaling", json!(false)).set("spec/size", json!(size));
    let reporter = workload("DaemonSet", "agent", 0)
        .pod("containers/0/env", json!([{"name": "CONDITION_TYPE", "value": "Network"}]));
    vec![
        (TaintWithoutLabel, vec![open.clone(), other("spec/taints", taint())], vec![reserved.clone()]),
        (
            LabelWithoutTaint,
            vec![open.clone(), other("spec/labels", json!({"dedicated": "batch"}))],
            vec![reserved.clone()],
        ),
        (
            TolerationWithoutSelector,
            vec![open.clone(), reserved, tolerant.clone()],
            vec![tolerant.pod("nodeSelector", json!({"dedicated": "batch"}))],
        ),
        (PoolUnbounded, vec![pool("a", "a", 0, 1000)], vec![settings(json!({"limits": {"maxNodes": 50}}))]),
        (PoolUnbounded, vec![open.clone().set("spec/maxSize", Value::Null)], vec![open.clone()]),
        (ShortNodeAge, vec![other("spec/maxNodeAge", json!("1m"))], vec![other("spec/maxNodeAge", json!("1h"))]),
        (
            VersionSkew,
            vec![other("spec/version", json!("1.35.0")).set("status/apiServerVersion", json!("v1.34.3"))],
            vec![other("spec/version", json!("1.34.9")).set("status/apiServerVersion", json!("v1.34.3"))],
        ),
        (
            GroupChanged,
            vec![other("status", json!({"target": 2, "heldSize": {"group": "old"}}))],
            vec![other("spec/providerGroup", json!("old"))],
        ),
        (SuspiciousSize, vec![sized(501)], vec![sized(500)]),
        (
            SuspiciousSize,
            vec![sized(3000)],
            vec![sized(3000).set("metadata/annotations/poolwright.dev~1confirm-size", json!("3000"))],
        ),
        (SuspiciousSize, vec![node("a-1", "a"), pool("a", "a", 52, 99)], vec![pool("a", "a", 51, 99)]),
        (
            SuspiciousSize,
            vec![stored(sized(300), json!({"nodes": 30}))],
            vec![stored(sized(300), json!({"nodes": 31}))],
        ),
        (GpuPoolUngated, vec![gpus], vec![rule("r", "NoSchedule")]),
        (
            SmallRootVolume,
            vec![other("spec/rootVolume/size", json!("19G"))],
            vec![other("spec/rootVolume/size", json!("20G"))],
        ),
        (
            SimilarPoolsUnbalanced,
            vec![open.clone(), pool("b", "b", 0, 3)],
            vec![settings(json!({"balanceSimilarNodeGroups": true}))],
        ),
        (
            MixedArchitectures,
            vec![open.clone(), arm.clone(), web(1)],
            vec![web(1).pod("nodeSelector", json!({"kubernetes.io/arch": "amd64"}))],
        ),
        (MixedArchitectures, vec![open, arm.clone()], vec![arm.set("spec/taints", taint())]),
        (OldNode, vec![aged("721h")], vec![aged("719h")]),
        (
            ForgottenCordon,
            vec![cordoned.clone()],
            vec![cordoned.set("metadata/annotations", json!({"poolwright.dev/hold-until": "2999-01-01T00:00:00Z"}))],
        ),
        (ReadinessRuleRisk, vec![rule("r", "NoExecute")], vec![rule("r", "NoSchedule")]),
        (
            ReadinessRuleRisk,
            vec![rule("r", "NoSchedule"), rule("s", "NoSchedule")],
            vec![rule("s", "NoSchedule").set("spec/taint/key", json!("readiness.k8s.io/other"))],
        ),
        (
            ReadinessRuleRisk,
            vec![rule("r", "NoSchedule"), reporter.clone()],
            vec![reporter.pod("tolerations", json!([{"operator": "Exists"}]))],
        ),
        (IncompleteView, vec![node("a-1", "a")], vec![listing()]),
    ]
}

#[test]
fn every_code_has_a_case_and_a_near_miss() {
    let (cases, mut wrong) =
        ([of_workloads(), of_budgets_and_autoscalers(), of_room(), of_pools_and_rules()].concat(), Vec::new());
    for (at, (code, objects, change)) in cases.iter().enumerate() {
        let (has, misses) = (found(*code, objects), found(*code, &with(objects, change)));
        wrong.extend(
            (has.is_empty() || !misses.is_empty())
                .then(|| format!("case {at}, {code}: {} found, and in the near miss {misses:#?}", has.len())),
        );
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    // Only a live cluster can hold an invalid pool.
    assert_eq!(BTreeSet::from_iter(cases.iter().map(|case| case.0).chain([InvalidSpec])), BTreeSet::from(AUDIT_CODES));
}

#[test]
fn a_lost_zone_is_judged_at_the_floors_and_at_the_ceilings() {
    let loss = |max: u32| {
        let objects = [
            pool("a", "a", 1, max),
            pool("b", "b", 1, max),
            web(6).pod("topologySpreadConstraints", spread("ScheduleAnyway")),
        ];
        found(ZoneLoss, &objects).pop().unwrap()
    };
    let (bounded, roomy) = (loss(1), loss(2));
    assert_eq!((bounded.severity, roomy.severity), (Severity::Warning, Severity::Info));
    assert!(
        bounded.message.contains("2 of 6 replicas would stay pending")
            && roomy.message.contains("2 of 6 replicas would wait for new nodes")
    );
    assert!(roomy.evidence[0].contains("load balancers, gateways"));
}

#[test]
fn fixes_name_what_was_meant() {
    let fix = |code: Code, objects: &[Value]| found(code, objects)[0].fix.commands[0].to_string();
    assert!(
        fix(SuspiciousQuantity, &[web(1).requesting(json!({"memory": "400m"}))])
            .contains(r#"{"requests":{"memory":"400Mi"}}"#)
    );
    let reporter = workload("DaemonSet", "cni", 1).pod("containers/0/args", json!(["Network"]));
    let tolerant =
        reporter.clone().pod("tolerations", json!([{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]));
    assert!(fix(ReadinessRuleRisk, &[rule("r", "NoSchedule"), reporter]).contains(r#"/tolerations""#));
    assert!(fix(ReadinessRuleRisk, &[rule("r", "NoSchedule"), tolerant]).contains("/tolerations/-"));
    assert!(
        fix(HpaExceedsCapacity, &[listing(), pool("a", "a", 0, 2), web(1), hpa(1, 99)])
            .ends_with(r#"{"maxReplicas":8}}'"#)
    );
    assert!(
        fix(PdbBlocksAll, &[web(1), budget("it's", "minAvailable", json!(1))])
            .starts_with(r"kubectl patch 'poddisruptionbudget/it'\''s' -n default")
    );
}

#[test]
fn an_annotation_silences_a_code_on_an_object_its_template_or_its_namespace() {
    let ignoring = |codes: &str| json!({"poolwright.dev/ignore": codes});
    let namespace =
        |codes: &str| object("v1", "Namespace", "default", json!({})).set("metadata/annotations", ignoring(codes));
    for silencer in [
        web(2).set("metadata/annotations", ignoring("bare-pod, no-pdb")),
        web(2).set("spec/template/metadata/annotations", ignoring("all")),
        namespace("no-pdb"),
    ] {
        let report = audit(&cluster_report(&[web(2), silencer]), NOW);
        assert_eq!((report.findings, report.ignored), (vec![], 1));
    }
    assert_eq!(found(NoPdb, &[web(2), namespace("no-requests")]).len(), 1);
}

#[test]
fn what_was_not_seen_is_said_and_not_judged() {
    let manifests = audit(&cluster_report(&[apart(web(3)), hpa(1, 999)]), NOW);
    assert!(manifests.unseen.iter().any(|text| text.contains("capacity, rollouts and zones are not checked")));
    let denied = listing().set("spec/denied", json!({"PodDisruptionBudget": [], "Pod": ["other"]}));
    let report = audit(&cluster_report(&[denied, stored(web(3), json!({"replicas": 3})), node("a-1", "a")]), NOW);
    assert_eq!(
        Vec::from_iter(report.findings.iter().map(|finding| (finding.code, finding.severity))),
        [(IncompleteView, Severity::Warning)]
    );
    assert!(report.findings[0].message.contains("pods may be listed only in other"));
}

#[test]
fn pods_that_share_an_allocated_claim_need_no_new_node() {
    let on_node = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-1"]}]}]});
    let results = json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "gpu-1", "device": "gpu-0"}]);
    let mut objects = with(&gpus("ResourceClaim"), &[node("gpu-1", "a"), claiming(web(2), "resourceClaimName")]);
    objects[2]["status"] = json!({"allocation": {"nodeSelector": on_node, "devices": {"results": results}}});
    assert!(found(PodFitsNoPool, &objects).is_empty());
    let too_large = claiming(web(2), "resourceClaimName").requesting(json!({"cpu": 9}));
    assert_eq!(found(PodFitsNoPool, &with(&objects, &[too_large])).len(), 1);
}
