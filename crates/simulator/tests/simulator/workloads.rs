//! The workload controllers, and quotas.

use super::*;

fn roomy() -> Value {
    pool("a", json!({"size": 3}))
}

fn rolled(workload: Value, events: &[(&str, &str, Value)]) -> WorkloadOutcome {
    let name = format!("{}/web", workload["kind"].as_str().unwrap());
    let events =
        events.iter().map(|(at, what, more)| json!({"at": at, *what: with(json!({"workload": name}), more.clone())}));
    run(&[roomy(), workload], json!({"duration": "1h", "events": Value::from_iter(events)})).of("web").clone()
}

fn took(outcome: &WorkloadOutcome) -> Option<u64> {
    outcome.rollout.as_ref().unwrap().seconds
}

#[test]
fn min_ready_seconds_pace_a_rollout_and_recreate_has_a_gap() {
    let one_by_one = json!({"replicas": 3, "minReadySeconds": 30, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
    let outcome = rolled(workload("Deployment", "web", "100m", one_by_one, json!({})), &[("1m", "rollout", json!({}))]);
    assert_eq!((took(&outcome), outcome.min_available), (Some(3 * (10 + 30)), 3));
    let recreated =
        workload("Deployment", "web", "100m", json!({"replicas": 3, "strategy": {"type": "Recreate"}}), json!({}));
    assert_eq!(rolled(recreated, &[("1m", "rollout", json!({}))]).down_seconds, 5 + 10);
}

#[test]
fn the_progress_deadline_marks_and_rolls_nothing_back() {
    let outcome = rolled(web(4, "100m", json!({})), &[("1m", "rollout", json!({"fault": "CrashLoop"}))]);
    assert!(outcome.rollout.unwrap().deadline_exceeded);
    assert_eq!(
        Vec::from_iter(outcome.revisions.iter().map(|set| (set.revision, set.replicas, set.available))),
        [(1, 3, 3), (2, 2, 0)]
    );
    assert_eq!(outcome.causes["crash-loop"], 3600 - 70);
}

#[test]
fn only_a_change_of_template_makes_a_revision() {
    let mut changed = web(5, "100m", json!({}));
    changed["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "A", "value": "b"}]);
    for (applied, revisions) in [(web(5, "100m", json!({})), 1), (changed, 2), (web(5, "200m", json!({})), 2)] {
        let outcome = run(
            &[roomy(), web(2, "100m", json!({}))],
            json!({"events": [{"at": "1m", "apply": {"objects": [applied]}}]}),
        );
        assert_eq!((outcome.of("web").revisions.len(), outcome.of("web").available), (revisions, 5));
    }
}

#[test]
fn a_stateful_set_goes_one_by_one_and_stays_stuck_after_an_undo() {
    let set = |more: Value| workload("StatefulSet", "web", "100m", with(json!({"replicas": 3}), more), json!({}));
    let outcome = rolled(set(json!({})), &[("1m", "rollout", json!({}))]);
    assert_eq!((took(&outcome), outcome.min_available), (Some(3 * (5 + 10)), 2));
    assert_eq!(
        took(&rolled(
            set(json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}})),
            &[("1m", "rollout", json!({}))]
        )),
        Some(15)
    );
    let undone = [("1m", "rollout", json!({"fault": "ImagePull"})), ("5m", "undo", json!({}))];
    assert_eq!(rolled(set(json!({})), &undone).available, 2);
    assert_eq!(took(&rolled(set(json!({"podManagementPolicy": "Parallel"})), &undone)), Some(15));
    assert_eq!(rolled(set(json!({})), &[("1m", "scale", json!({"replicas": 6}))]).short_seconds, 30);
}

#[test]
fn a_daemon_set_follows_the_nodes_and_rolls_within_its_limit() {
    let agent = |limits: Value| {
        workload("DaemonSet", "web", "100m", json!({"updateStrategy": {"rollingUpdate": limits}}), json!({}))
    };
    for (limits, seconds) in
        [(json!({}), 45), (json!({"maxUnavailable": 2}), 30), (json!({"maxSurge": 1, "maxUnavailable": 0}), 30)]
    {
        assert_eq!(took(&rolled(agent(limits), &[("1m", "rollout", json!({}))])), Some(seconds));
    }
    let tainted = pool("b", json!({"size": 1, "taints": [{"key": "k", "effect": "NoSchedule"}]}));
    let events = json!([{"at": "1m", "pool": {"name": "a", "set": {"size": 4}}}]);
    assert_eq!(run(&[roomy(), tainted, agent(json!({}))], json!({"events": events})).pods_by_node(), [1, 1, 1, 1, 0]);
}

#[test]
fn jobs_run_to_their_completions_and_cron_jobs_by_their_policy() {
    let job = json!({"parallelism": 2, "completions": 5, "template": template("j", "100m", json!({"restartPolicy": "Never"}))});
    let events = json!([{"at": "1m", "apply": {"objects": [object("batch/v1", "Job", "j", job)]}}]);
    let outcome = run(&[roomy()], json!({"workloads": [{"runTime": "50s"}], "events": events}));
    assert_eq!((outcome.times("job-complete"), outcome.peak.pods), (vec![60 + 3 * 60], 2));
    for (policy, started, completed) in [("Allow", 4, 3), ("Forbid", 3, 2), ("Replace", 4, 0)] {
        let spec = json!({"schedule": "*/15 3 * * *", "timeZone": "Europe/Paris", "concurrencyPolicy": policy, "jobTemplate": {"spec": {"template": template("c", "100m", json!({}))}}});
        let scenario = json!({"start": "2026-01-05T01:59:00Z", "duration": "55m", "workloads": [{"runTime": "20m"}]});
        let outcome = run(&[roomy(), object("batch/v1", "CronJob", "c", spec)], scenario);
        assert_eq!(
            (outcome.times("job-started")[0], outcome.times("job-started").len(), outcome.times("job-complete").len()),
            (60, started, completed),
            "{policy}"
        );
    }
}

#[test]
fn a_quota_refuses_pods_until_it_goes() {
    let quota = |hard: Value| object("v1", "ResourceQuota", "q", json!({"hard": hard}));
    let events = json!([{"at": "10m", "delete": {"object": "quota/q"}}]);
    for (hard, lowest, why) in [
        (json!({"requests.cpu": "250m"}), 2, "allows 250m of requests.cpu"),
        (json!({"pods": 3}), 3, "allows 3 of pods"),
        (json!({"limits.memory": "1Gi"}), 0, "needs limits.memory"),
    ] {
        let outcome = run(&[roomy(), quota(hard), web(4, "100m", json!({}))], json!({"events": events}));
        assert_eq!(
            (outcome.of("web").min_available, outcome.of("web").causes["refused"], outcome.of("web").available),
            (lowest, 600, 4)
        );
        assert!(outcome.said("pods-refused").contains(why));
    }
}

#[test]
fn an_unready_pod_is_evicted_as_the_budget_s_policy_says() {
    let events = json!([{"at": "1m", "rollout": {"workload": "deployment/web", "fault": "NeverReady"}}, {"at": "5m", "drain": {"pool": "a"}}]);
    let broken =
        workload("Deployment", "web", "100m", json!({"replicas": 2, "strategy": {"type": "Recreate"}}), json!({}));
    for (policy, drained) in [("IfHealthyBudget", false), ("AlwaysAllow", true)] {
        let guard = budget("web", json!({"minAvailable": 1, "unhealthyPodEvictionPolicy": policy}));
        assert_eq!(run(&[roomy(), broken.clone(), guard], json!({"events": events})).drains[0].complete, drained);
    }
}

#[test]
fn a_deleted_workload_has_nothing_available_and_a_warm_up_is_no_rollout() {
    let objects = [pool("a", json!({"size": 1})), web(4, "100m", json!({}))];
    let workload = "deployment/web";
    let expect =
        json!([{"minAvailable": {"workload": workload, "replicas": 2}}, {"rolloutCompletes": {"workload": workload}}]);
    let events = json!([{"at": "1m", "delete": {"object": workload}}]);
    let outcome = run(&objects, json!({"events": events, "expect": expect}));
    let said = Vec::from_iter(outcome.expectations.iter().map(|judgement| (judgement.met, judgement.message.as_str())));
    assert_eq!(said, [(false, "it has 0 at its lowest, at 1m"), (false, "there is none")]);
}

#[test]
fn a_dead_node_holds_up_no_daemon_set() {
    for limits in [json!({"maxSurge": 1, "maxUnavailable": 0}), json!({"maxUnavailable": 2})] {
        let agent =
            workload("DaemonSet", "agent", "100m", json!({"updateStrategy": {"rollingUpdate": limits}}), json!({}));
        let events =
            json!([{"at": "0s", "failNode": {"count": 1}}, {"at": "2m", "rollout": {"workload": "daemonset/agent"}}]);
        let outcome = run(&[pool("a", json!({"size": 4})), agent], json!({"duration": "10m", "events": events}));
        assert_eq!(outcome.times("rollout-complete").len(), 1, "{limits}");
    }
}

#[test]
fn a_suspended_job_has_no_deadline_and_a_dump_s_failures_count() {
    let job = |spec: Value| {
        object(
            "batch/v1",
            "Job",
            "j",
            with(json!({"template": template("j", "1", json!({"restartPolicy": "Never"}))}), spec),
        )
    };
    let fails = |job: Value| {
        !run(&[pool("a", json!({"size": 1})), job], json!({"duration": "1h", "warmUp": "0s"}))
            .times("job-failed")
            .is_empty()
    };
    assert!(fails(job(json!({"activeDeadlineSeconds": 60}))));
    assert!(!fails(job(json!({"activeDeadlineSeconds": 60, "suspend": true}))));
    assert!(fails(with(job(json!({"backoffLimit": 2})), json!({"status": {"failed": 3}}))));
}
