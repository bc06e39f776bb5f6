//! What `why` says: its chains of causes, its fixes and its wording.

use std::time::Duration;

use model::{Code::*, Key, Kind, ObjectRef};
use poolwright_diagnosis::{Finding, Prospect, Severity, why};
use serde_json::{Value, json};

use crate::specs::*;

/// `subject` is like `node/a-1`, or empty.
pub fn ask(subject: &str, objects: &[Value]) -> Vec<Finding> {
    let subject = subject.split_once('/').map(|(kind, name)| {
        let kind: Kind = kind.parse().unwrap();
        ObjectRef { kind, key: Key::new(&if kind.is_namespaced() { "default" } else { "" }.into(), &name.into()) }
    });
    why(&cluster_report(&with(&[listing()], objects)), subject.as_ref(), NOW).unwrap().findings
}

pub fn pending(workload: Value) -> Value {
    pod_of(&workload, "new", None)
}

/// One pool at its maximum of one node, which is full.
pub fn full() -> Vec<Value> {
    vec![pool("a", "a", 0, 1), node("a-1", "a"), pod_of(&web(1).requesting(json!({"cpu": 4})), "old", Some("a-1"))]
}

pub fn operation(kind: &str, spec: Value, phase: &str, code: &str) -> Value {
    let own = json!({"type": kind, "pool": "a", "poolGeneration": 0, "cause": "pending-pods", "message": "", "started": ago("1m")});
    let spec = spec.as_object().unwrap().iter().fold(own, |all, (key, value)| all.set(key, value.clone()));
    stored(
        object("poolwright.dev/v1alpha1", "NodeOperation", "a-0001", spec),
        json!({"phase": phase, "since": ago("1m"), "code": code, "message": code}),
    )
}

pub fn launch(phase: &str, code: &str) -> Value {
    operation("Launch", json!({"from": 1, "to": 2}), phase, code)
}

pub fn replica_set(revision: u32, replicas: u32, made: u32) -> Value {
    let set = stored(workload("ReplicaSet", "web", replicas), json!({"replicas": made}))
        .set("metadata/name", json!(format!("web-{revision}")));
    owned(set, "Deployment", "web")
        .set("metadata/annotations", json!({"deployment.kubernetes.io/revision": revision.to_string()}))
}

pub fn new_pod(container: Value) -> Value {
    let status = json!({"phase": "Running", "containerStatuses": [container.set("name", json!("main")).set("image", json!("app:2"))]});
    owned(pod_of(&web(1), "new", Some("a-1")), "ReplicaSet", "web-2").set("status", status)
}

/// A rollout in which the old pod is Ready, and the new pod is healthy unless `more` overrides it.
pub fn rolling(more: &[Value]) -> Vec<Value> {
    let deployment = stored(web(1), json!({"replicas": 2, "updatedReplicas": 1}));
    with(
        &[
            node("a-1", "a"),
            deployment,
            replica_set(1, 1, 1),
            replica_set(2, 1, 1),
            pod_of(&web(1), "old", Some("a-1")),
            well(),
        ],
        more,
    )
}

pub fn well() -> Value {
    owned(pod_of(&web(1), "new", Some("a-1")), "ReplicaSet", "web-2")
}

pub fn crashing(message: &str) -> Value {
    new_pod(
        json!({"restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 1, "message": message}}}),
    )
}

#[test]
fn a_chain_goes_from_the_rollout_to_the_pool() {
    let objects = [
        pool("a", "a", 0, 1),
        pod_of(&apart(web(1)), "old", Some("a-1")),
        owned(pending(apart(web(1))), "ReplicaSet", "web-2"),
    ];
    let [finding] = &ask("", &rolling(&objects))[..] else { panic!() };
    assert_eq!((finding.code, finding.prospect, finding.fix.is_checked), (PoolAtMaximum, Some(Prospect::Never), true));
    let steps = ["rollout of revision 2", "maxUnavailable is 0", "1 pod is pending", "must not share"];
    assert!(
        finding.chain.len() == 4 && finding.chain.iter().zip(steps).all(|(step, part)| step.contains(part)),
        "{:?}",
        finding.chain
    );
    assert_eq!(
        finding.fix.commands[0].to_string(),
        r#"kubectl patch nodepools.poolwright.dev/a --type merge -p '{"spec":{"maxSize":2}}'"#
    );
}

#[test]
fn pods_of_several_workloads_that_share_a_cause_are_one_finding_with_a_fix_for_all() {
    let findings = ask("", &with(&full(), &[workload("Deployment", "api", 5), workload("Deployment", "jobs", 4)]));
    let [finding] = &findings[..] else { panic!("{findings:#?}") };
    assert!(finding.affects.len() == 10 && finding.fix.commands[0].to_string().contains(r#"{"maxSize":4}"#));
    assert!(
        finding
            .evidence
            .iter()
            .any(|line| line == "the nearest miss is node a-1: it has 0 cpu free, and the pod requests 1")
    );
}

#[test]
fn a_fix_that_would_not_work_is_not_offered_as_checked() {
    let pools = [pool("a", "a", 0, 3), pool("b", "a", 0, 3).set("spec/taints", taint())];
    let finding = ask("", &with(&pools, &[web(1).requesting(json!({"cpu": 9, "memory": "99Gi"}))])).remove(0);
    assert_eq!((finding.code, finding.fix.is_checked), (TooLarge, false));
    let misspelt = [
        pool("a", "a", 0, 3).set("spec/labels/disk", json!("ssd-fast")),
        web(1).pod("nodeSelector", json!({"disk": "sdd-fast"})),
    ];
    let fix = ask("", &misspelt).remove(0).fix;
    assert!(fix.is_checked && fix.commands[0].to_string().contains(r#"{"disk":"ssd-fast"}"#));
}

#[test]
fn a_request_says_why_it_waits_or_has_failed() {
    let template = object("v1", "PodTemplate", "worker", json!({})).set("template", web(1)["spec"]["template"].clone());
    let request = |count: u32, conditions: Value| {
        let sets = json!([{"podTemplateRef": {"name": "worker"}, "count": count}]);
        let spec =
            json!({"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io", "podSets": sets});
        stored(object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "job", spec), json!({"conditions": conditions}))
    };
    let codes = |subject: &str, request: Value| {
        let findings = ask(subject, &[pool("a", "a", 0, 1), template.clone(), request]);
        Vec::from_iter(findings.iter().filter(|own| own.object.kind == Kind::ProvisioningRequest).map(|own| own.code))
    };
    for subject in ["provisioningrequest/job", ""] {
        assert_eq!(codes(subject, request(4, json!([]))), []);
        assert_eq!(codes(subject, request(5, json!([]))), [GangDoesNotFit]);
        let failed = json!([condition("Failed", "True", "FailedToCreatePods", "no template")]);
        assert_eq!(codes(subject, request(4, failed)), [GangIncomplete]);
    }
}

#[test]
fn a_claim_that_was_never_made_points_to_the_quota() {
    let pod = pending(claiming(web(1), "resourceClaimTemplateName")).set("status/conditions", json!([]));
    let findings = ask("pod/new", &with(&gpus("ResourceClaimTemplate"), &[pod]));
    assert_eq!(findings[0].code, DeviceClaimMissing);
    assert!(findings[0].fix.advice.contains("ResourceQuota"), "{}", findings[0].fix.advice);
}

#[test]
fn a_wait_is_told_from_a_dead_end() {
    let finding =
        ask("", &with(&full(), &[pending(web(1)), pool("a", "a", 0, 3), launch("Arriving", "arriving")])).remove(0);
    assert_eq!((finding.severity, finding.prospect), (Severity::Info, Some(Prospect::Wait(Duration::from_mins(2)))));
}

#[test]
fn an_undo_names_the_revision_that_serves_and_warns_of_migrations() {
    let newest = owned(crashing(""), "ReplicaSet", "web-3");
    let fix = ask("deployment/web", &rolling(&[replica_set(2, 0, 0), replica_set(3, 1, 1), newest])).remove(0).fix;
    assert_eq!(fix.commands[0].to_string(), "kubectl rollout undo deployment/web -n default --to-revision=1");
    assert!(fix.advice.contains("no database migration"));
}

#[test]
fn a_budget_names_the_pods_that_are_not_ready() {
    let spent = stored(budget("b", "maxUnavailable", json!(1)), json!({"desiredHealthy": 1, "expectedPods": 1}));
    let mut findings = ask("node/a-1", &rolling(&[spent, crashing("")]));
    // The cluster has no other node, which is a second finding.
    findings.retain(|finding| finding.code != NoPlaceToMovePods);
    let finding = findings.remove(0);
    assert!(
        finding.code == CrashLoop && finding.chain.iter().any(|step| step.ends_with("while these are not Ready: new")),
        "{finding:#?}"
    );
}

#[test]
fn a_healthy_cluster_has_no_finding_and_a_part_of_one_no_all_clear() {
    assert_eq!(ask("", &rolling(&[])), []);
    for part in [
        vec![pod_of(&web(1), "old", Some("a-1"))],
        vec![node("a-1", "a")],
        vec![pending(web(1))],
        vec![stored(web(1), json!({"replicas": 1}))],
    ] {
        let findings = why(&cluster_report(&part), None, NOW).unwrap().findings;
        assert!(
            !findings.is_empty()
                && findings
                    .iter()
                    .all(|finding| (finding.code, finding.severity) == (IncompleteView, Severity::Warning)),
            "{findings:#?}"
        );
    }
}

#[test]
fn a_paused_rollout_is_resumed_before_it_is_undone() {
    let paused = stored(web(1), json!({"replicas": 2, "updatedReplicas": 1})).set("spec/paused", json!(true));
    let fix = ask("deployment/web", &rolling(&[paused, crashing("")])).remove(0).fix;
    assert_eq!(Vec::from_iter(fix.commands.iter().map(|command| command.words[2].as_str())), ["resume", "undo"]);
}

#[test]
fn the_stuck_pod_of_an_ordered_stateful_set_is_deleted_after_the_patch() {
    let set = stored(workload("StatefulSet", "web", 1), json!({"replicas": 1}))
        .pod("containers/0/resources/limits", json!({"memory": "1Gi"}));
    let pod = owned(crashing(""), "StatefulSet", "web")
        .set("status/containerStatuses/0/lastState/terminated/reason", json!("OOMKilled"));
    for (policy, verbs) in [("OrderedReady", &["patch", "delete"][..]), ("Parallel", &["patch"])] {
        let set = set.clone().set("spec/podManagementPolicy", json!(policy));
        let fix = ask("statefulset/web", &[node("a-1", "a"), set, pod.clone()]).remove(0).fix;
        assert_eq!(Vec::from_iter(fix.commands.iter().map(|command| command.words[1].as_str())), verbs);
    }
}

#[test]
fn a_failed_job_is_found_and_one_near_its_end_lacks_no_pods() {
    let job = |status: Value| {
        stored(workload("Job", "web", 1), status).set("apiVersion", json!("batch/v1")).set("spec/parallelism", json!(3))
    };
    let pod = owned(well(), "Job", "web").set("metadata/ownerReferences/0/apiVersion", json!("batch/v1"));
    assert_eq!(ask("", &[node("a-1", "a"), job(json!({"active": 1})), pod.clone()]), []);
    let failed = job(json!({"conditions": [condition("Failed", "True", "BackoffLimitExceeded", "")]}));
    let objects = [node("a-1", "a"), failed, pod.set("status", json!({"phase": "Failed"}))];
    for subject in ["", "job/web", "pod/new"] {
        assert_eq!(Vec::from_iter(ask(subject, &objects).iter().map(|finding| finding.code)), [JobFailed], "{subject}");
    }
}

#[test]
fn a_label_that_nothing_has_is_the_root_even_if_a_taint_comes_next() {
    let reserved = pool("a", "a", 0, 3).set("spec/labels/team", json!("batch")).set("spec/taints", taint());
    assert_eq!(ask("", &[reserved, web(1).pod("nodeSelector", json!({"team": "bacth"}))])[0].code, NodeSelector);
}

#[test]
fn a_pool_answers_for_the_pods_that_wait_for_it_and_headroom_for_itself() {
    assert_eq!(ask("nodepool/a", &with(&full(), &[pending(web(1))]))[0].code, PoolAtMaximum);
    assert_eq!(ask("nodepool/a", &full()), []);
    assert_eq!(ask("", &with(&full(), &[settings(json!({"headroom": [{"cpu": 1}]}))]))[0].code, PoolAtMaximum);
}

#[test]
fn a_request_that_waits_is_named_and_a_hold_that_ends_is_no_dead_end() {
    let marked = |annotations: Value| {
        let own = node("a-1", "a").set("metadata/annotations", annotations);
        let blocking = stored(budget("b", "minAvailable", json!(1)), json!({"desiredHealthy": 1, "expectedPods": 1}));
        let objects = [pool("a", "a", 0, 3), own, replica_set(1, 1, 1), pod_of(&web(1), "old", Some("a-1")), blocking];
        ask("node/a-1", &objects)
    };
    let requested = marked(json!({"poolwright.dev/request": "replace"})).remove(0);
    assert!(requested.chain[0].contains("request for the node is waiting"), "{requested:?}");
    let held = marked(json!({"poolwright.dev/hold-until": "2999-01-01T00:00:00Z"}));
    assert_eq!(held.iter().find(|finding| finding.code == Held).map(|finding| finding.prospect), Some(None));
}

#[test]
fn a_paced_pool_is_said_to_be_so_with_the_whole_wait() {
    let status = json!({"conditions": [condition("CanGrow", "False", "ScaleUpPaced", "it grows by 2 a minute")]});
    let objects = [stored(pool("a", "a", 9, 9), status), settings(json!({"limits": {"maxNodesPerMinute": 2}}))];
    let finding = ask("", &objects).remove(0);
    assert_eq!((finding.code, finding.prospect), (ScaleUpPaced, Some(Prospect::Wait(Duration::from_mins(5 + 3)))));

    let mut objects = objects.to_vec();
    objects[0]["spec"]["mode"] = json!("ScaleUpOnly");
    let overview = poolwright_diagnosis::overview(&cluster_report(&objects).description.snapshot, NOW);
    assert_eq!(overview.pools[0].notes, ["its mode is ScaleUpOnly", "it grows by 2 a minute"]);
}
