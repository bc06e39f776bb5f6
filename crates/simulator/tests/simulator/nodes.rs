//! Nodes that fail, machines that are slow or scarce, and the bill.

use super::*;

fn failure(pools: &[Value], pod: Value, event: Value) -> Outcome {
    run(&[pools, &[web(8, "400m", pod)]].concat(), json!({"events": [with(json!({"at": "0s"}), event)]}))
}

#[test]
fn pods_leave_a_dead_node_when_their_toleration_ends() {
    let (pools, fails) = ([pool("a", json!({"size": 2}))], json!({"failNode": {}}));
    let outcome = failure(&pools, json!({}), fails.clone());
    assert_eq!((outcome.times("node-not-ready"), outcome.times("taint-eviction")), (vec![50], vec![350]));
    assert_eq!(
        (outcome.of("web").causes["node-down"], outcome.of("web").min_available, outcome.of("web").available),
        (350, 4, 8)
    );
    let bears = |seconds: Option<u32>| json!({"tolerations": [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]});
    assert_eq!(failure(&pools, bears(Some(20)), fails.clone()).times("taint-eviction"), [70]);
    assert_eq!(failure(&pools, bears(None), fails).of("web").available, 4);
    let brief = failure(&pools, json!({}), json!({"failNode": {"for": "2m"}}));
    assert_eq!((brief.times("taint-eviction").len(), brief.of("web").short_seconds), (0, 130));
}

#[test]
fn most_of_a_small_zone_failing_evicts_nothing_and_a_whole_zone_does() {
    let pools = [pool("a", json!({"size": 4})), pool("b", json!({"size": 1}))];
    assert!(
        failure(&pools, json!({}), json!({"failNode": {"zone": "a", "count": 3}})).times("taint-eviction").is_empty()
    );
    assert_eq!(failure(&pools, json!({}), json!({"loseZone": {"zone": "a"}})).of("web").available, 8);
}

#[test]
fn the_operator_reboots_a_dead_node_and_then_replaces_it() {
    let pools = [pool("a", json!({"size": 2, "autohealing": true}))];
    for (cures, added) in [(true, 0), (false, 1)] {
        let outcome = failure(&pools, json!({}), json!({"failNode": {"rebootCures": cures}}));
        assert_eq!(
            (outcome.times("unhealthy")[0], outcome.totals.nodes_added, outcome.last.pools[0].nodes),
            (50 + 900, added, 2)
        );
    }
}

#[test]
fn a_stock_out_fails_over_and_the_bill_counts_from_the_order() {
    let priced = |name: &str, price: &str| pool(name, json!({"autoscaling": true, "maxSize": 3, "hourlyPrice": price}));
    let events = json!([{"at": "0s", "stockOut": {"pool": "a"}}, {"at": "30m", "scale": {"workload": "deployment/web", "replicas": 1}}]);
    let scenario = json!({"duration": "1h", "machines": [{"bootTime": "4m", "startupTime": "1m"}], "events": events});
    let outcome = run(&[priced("a", "1"), priced("b", "2"), web(0, "1", json!({}))], scenario);
    assert_eq!(
        (outcome.last.pools[0].nodes, outcome.last.pools[1].nodes, outcome.longest_pending_seconds / 5),
        (0, 1, 60)
    );
    assert!((outcome.cost - 1.0).abs() < 0.001 && outcome.said("out-of-stock").contains("out of stock"));
}

#[test]
fn a_condition_that_flips_closes_a_continuous_gate() {
    let spec = json!({
        "enforcementMode": "continuous", "nodeSelector": {},
        "conditions": [{"type": "Net", "requiredStatus": "True"}], "taint": {"key": "readiness.k8s.io/net", "effect": "NoSchedule"},
    });
    let flip = |at: &str, status: &str| json!({"at": at, "condition": {"type": "Net", "status": status}});
    let events = json!([flip("1m", "False"), {"at": "2m", "scale": {"workload": "deployment/web", "replicas": 1}}, flip("9m", "True")]);
    let objects = [
        pool("a", json!({"size": 1})),
        object("readiness.node.x-k8s.io/v1alpha1", "NodeReadinessRule", "net", spec),
        web(0, "1", json!({})),
    ];
    assert_eq!(run(&objects, json!({"events": events})).longest_pending_seconds, 420);
}

#[test]
fn a_pool_follows_its_schedule_in_local_time() {
    let entry =
        |start: &str, size: Value| with(json!({"start": start, "duration": "4h", "timeZone": "Europe/Paris"}), size);
    let schedule = [entry("08:00", json!({"minSize": 3})), entry("10:00", json!({"maxSize": 0}))];
    let own = pool("a", json!({"autoscaling": true, "minSize": 1, "maxSize": 5, "sizeSchedule": schedule}));
    let size = |hours: &str| run(std::slice::from_ref(&own), json!({"duration": hours})).last.pools[0].nodes;
    assert_eq!(["6h55m", "7h5m", "10h55m", "11h10m", "13h5m"].map(size), [1, 3, 3, 0, 1]);
}
