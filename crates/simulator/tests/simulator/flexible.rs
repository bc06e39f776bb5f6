//! Flexible pools on the example's catalogue: what they buy, and how they ride out stock-outs and reclaims.

use std::collections::BTreeSet;

use model::CapacityType::{OnDemand, Spot};
use poolwright_simulator::MappedNode;

use crate::*;

fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": format!("poolwright.dev/{key}"), "operator": operator, "values": values})
}

/// Spot and on-demand machines of up to 4 cores.
fn flexible(spec: Value) -> Value {
    let requirements =
        [requirement("capacity-type", "In", &["spot", "on-demand"]), requirement("instance-cpu", "Lt", &["5"])];
    object(
        "poolwright.dev/v1alpha1",
        "NodePool",
        "p",
        with(json!({"autoscaling": true, "maxSize": 200, "requirements": requirements}), spec),
    )
}

fn settings(spec: Value) -> Value {
    object("poolwright.dev/v1alpha1", "Autoscaler", "default", spec)
}

fn run_seed(objects: &[Value], duration: &str, events: Value, seed: u64) -> Outcome {
    let logs = object("apps/v1", "DaemonSet", "logs", json!({"template": template("logs", "100m", json!({}))}));
    let (mut description, scenario) =
        describe(&[objects, &[logs]].concat(), json!({"duration": duration, "events": events}));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/flexible/catalogue.csv");
    let notes = &mut Notes::default();
    objects::read_prices(path.as_ref(), notes)
        .unwrap()
        .lay_over(&mut description.snapshot, Some("USD"), notes)
        .unwrap();
    simulate(description, &scenario, Options { seed, maps_nodes: true }, &mut |_| {}).unwrap()
}

fn run(objects: &[Value], duration: &str, events: Value) -> Outcome {
    run_seed(objects, duration, events, 1)
}

/// The nodes at this second, with the number of pods on each.
fn nodes_at(outcome: &Outcome, second: u64) -> Vec<(&MappedNode, usize)> {
    let map = outcome.node_map.as_ref().unwrap();
    let (_, uses) = map.frames.iter().rfind(|(at, _)| *at <= second).unwrap();
    uses.iter().map(|own| (&map.nodes[own.0], own.4)).collect()
}

fn cores(node: &MappedNode) -> u32 {
    match node.node_type.as_ref().unwrap().split('.').nth(1).unwrap() {
        "large" => 2,
        "xlarge" => 4,
        size => 4 * size.trim_end_matches("xlarge").parse::<u32>().unwrap(),
    }
}

fn cores_at(outcome: &Outcome, second: u64, counts: impl Fn(&MappedNode) -> bool) -> u32 {
    nodes_at(outcome, second).into_iter().filter(|(node, _)| counts(node)).map(|(node, _)| cores(node)).sum()
}

fn scale(at: &str, replicas: u32) -> Value {
    json!({"at": at, "scale": {"workload": "deployment/web", "replicas": replicas}})
}

const END: u64 = u64::MAX;

#[test]
fn no_workload_of_three_replicas_goes_down_when_a_quarter_of_the_spot_nodes_is_reclaimed() {
    for seed in 1..=12 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut objects =
            vec![flexible(json!({"requirements": [requirement("capacity-type", "In", &["spot", "on-demand"])]}))];
        for at in 0..rng.u32(8..40) {
            let (name, cpu) = (format!("app{at}"), format!("{}m", rng.u32(1..25) * 100));
            let kind = if rng.u8(..5) == 0 { "StatefulSet" } else { "Deployment" };
            let spec = json!({"replicas": rng.choice([1, 3, 3, 3, 4, 6, 12]), "podManagementPolicy": (kind == "StatefulSet").then_some("Parallel")});
            let spread = json!({
                "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {"app": name}},
            });
            let pod = if at % 3 == 0 { json!({"topologySpreadConstraints": [spread]}) } else { json!({}) };
            objects.push(workload(kind, &name, &cpu, spec, pod));
            objects.extend(rng.bool().then(|| budget(&name, json!({"maxUnavailable": 1}))));
        }
        let outcome = run_seed(&objects, "30m", json!([{"at": "5m", "reclaim": {"count": "25%"}}]), seed);
        let down = outcome.workloads.iter().filter(|own| own.replicas >= 3 && own.down_seconds > 0);
        assert_eq!(Vec::from_iter(down.map(|own| (&own.workload, own.down_seconds))), [], "seed {seed}");
        assert!(outcome.totals.evictions > 0 && outcome.last.pending_pods == 0, "seed {seed}");
    }
}

#[test]
fn a_wave_of_reclaims_is_no_mass_failure_and_waits_for_no_budget() {
    let objects = [flexible(json!({})), settings(json!({"disruptionBudget": 1})), web(20, "1500m", json!({}))];
    let outcome = run(&objects, "8m", json!([{"at": "1m", "reclaim": {}}]));
    let (before, after) = (nodes_at(&outcome, 30), nodes_at(&outcome, END));
    assert!(before.len() >= 10 && before.iter().all(|(node, _)| node.capacity_type == Spot));
    assert!(outcome.times("mass-failure").is_empty() && outcome.of("web").available == 20);
    let offering = |node: &MappedNode| (node.node_type.clone(), node.zone.clone(), node.capacity_type);
    assert!(after.iter().all(|(new, _)| before.iter().all(|(old, _)| offering(old) != offering(new))));
    assert!(outcome.totals.nodes_added as usize <= before.len() + 2, "{:#?}", outcome.timeline);
}

#[test]
fn a_fixed_pool_at_its_maximum_replaces_a_reclaimed_node_within_the_notice() {
    for sizing in [json!({"size": 3}), json!({"autoscaling": true, "minSize": 3, "maxSize": 3})] {
        let events = json!([{"at": "1m", "reclaim": {"node": "a-1", "notice": "3m"}}]);
        let outcome =
            crate::run(&[pool("a", sizing), web(3, "3", json!({}))], json!({"duration": "20m", "events": events}));
        assert_eq!((outcome.totals.nodes_added, outcome.last.pools[0].nodes), (1, 3), "{:#?}", outcome.timeline);
        assert!(outcome.of("web").short_seconds <= 30, "{:#?}", outcome.timeline);
    }
}

#[test]
fn on_demand_stands_in_while_spot_is_out_and_is_given_back() {
    let events = json!([{"at": "1m", "stockOut": {"capacityType": "spot", "for": "30m"}}, scale("2m", 8)]);
    let outcome = run(&[flexible(json!({})), web(0, "1500m", json!({}))], "3h", events);
    assert!(outcome.longest_pending_seconds < 180, "{:#?}", outcome.timeline);
    assert!(nodes_at(&outcome, 1200).iter().all(|(node, _)| node.capacity_type == OnDemand));
    assert!(nodes_at(&outcome, END).iter().all(|(node, _)| node.capacity_type == Spot), "{:#?}", outcome.timeline);
    assert_eq!(outcome.of("web").available, 8);
}

#[test]
fn limits_hold_in_a_burst() {
    let objects = [flexible(json!({"limits": {"cpu": 22}})), web(0, "900m", json!({}))];
    let outcome = run(&objects, "1h", json!([scale("1m", 10), scale("70s", 30), scale("80s", 100)]));
    assert_eq!((0..3600).step_by(10).map(|second| cores_at(&outcome, second, |_| true)).max(), Some(22));
}

#[test]
fn spot_shares_hold_as_the_pool_grows_and_shrinks() {
    let objects = [flexible(json!({"spot": {"maxShare": "60%", "maxSharePerType": "25%"}})), web(0, "900m", json!({}))];
    let outcome = run(&objects, "4h", json!([scale("1m", 30), scale("10m", 80), scale("1h", 40)]));
    for (second, slack) in [(500, 0), (3000, 0), (END, 4)] {
        let (all, spot) =
            (cores_at(&outcome, second, |_| true), cores_at(&outcome, second, |own| own.capacity_type == Spot));
        assert!(spot * 100 <= all * 60 + slack * 100 && spot * 100 >= all * 35, "{spot} of {all} at {second}");
        for (node, _) in nodes_at(&outcome, second) {
            let alike = cores_at(&outcome, second, |own| own.capacity_type == Spot && own.node_type == node.node_type);
            assert!(alike * 100 <= all * 25 + slack * 100, "{alike} of {all} at {second}");
        }
    }
}

#[test]
fn replicas_are_on_two_spot_offerings_unless_that_is_turned_off() {
    for (diversify, offerings) in [(true, 2), (false, 1)] {
        let outcome =
            run(&[flexible(json!({"spot": {"diversify": diversify}})), web(3, "500m", json!({}))], "2h", json!([]));
        let used = nodes_at(&outcome, END).into_iter().filter(|(_, pods)| *pods > 1);
        assert_eq!(BTreeSet::from_iter(used.map(|(node, _)| (&node.node_type, &node.zone))).len(), offerings);
        assert_eq!((outcome.totals.evictions, outcome.totals.nodes_added), (0, 0));
    }
}

#[test]
fn committed_capacity_is_used_first_and_kept() {
    let committed = json!([{"nodeType": "m1.xlarge", "zone": "us-east-1b", "nodes": 2}]);
    let objects = [
        flexible(json!({"committed": committed})),
        settings(json!({"consolidation": true})),
        web(12, "1800m", json!({})),
    ];
    let outcome = run(&objects, "3h", json!([]));
    let on_demand = nodes_at(&outcome, END).into_iter().filter(|(node, _)| node.capacity_type == OnDemand);
    let shown =
        on_demand.map(|(node, _)| format!("{} {}", node.node_type.as_ref().unwrap(), node.zone.as_ref().unwrap()));
    assert_eq!(Vec::from_iter(shown), ["m1.xlarge us-east-1b"; 2]);
}

#[test]
fn nodes_that_no_longer_meet_the_requirements_are_rolled_under_the_pdb() {
    let edit = json!({"requirements": [requirement("instance-category", "In", &["r"])]});
    let objects = [flexible(json!({})), web(8, "1500m", json!({})), budget("web", json!({"maxUnavailable": 1}))];
    let outcome = run(&objects, "3h", json!([{"at": "5m", "pool": {"name": "p", "set": edit}}]));
    let is_new =
        |node: &MappedNode| node.capacity_type == OnDemand && node.node_type.as_ref().unwrap().starts_with("r1.");
    assert!(nodes_at(&outcome, END).iter().all(|(node, _)| is_new(node)), "{:#?}", outcome.timeline);
    assert_eq!((outcome.of("web").min_available, outcome.of("web").available), (7, 8));
}

#[test]
fn consolidation_leaves_a_type_whose_price_has_risen() {
    let objects = [flexible(json!({})), settings(json!({"consolidation": true})), web(8, "1800m", json!({}))];
    let outcome = run(&objects, "4h", json!([{"at": "5m", "price": {"nodeType": "c1.xlarge", "factor": 2.5}}]));
    let is_dear = |node: &MappedNode| node.capacity_type == Spot && node.node_type.as_deref() == Some("c1.xlarge");
    assert!(cores_at(&outcome, 60, is_dear) > 0);
    assert_eq!((cores_at(&outcome, END, is_dear), outcome.of("web").available), (0, 8), "{:#?}", outcome.timeline);
}

#[test]
fn full_nodes_move_to_spot_once_their_pool_is_edited_to_accept_it() {
    let on_demand = flexible(json!({"requirements": [requirement("instance-cpu", "Lt", &["5"])]}));
    let web = workload("Deployment", "web", "1500m", json!({"replicas": 8}), json!({}));
    let edit = json!([{"at": "30m", "apply": {"objects": [flexible(json!({}))]}}]);
    let outcome = run(&[on_demand, web], "3h", edit);
    let on_spot = |second| nodes_at(&outcome, second).iter().filter(|(node, _)| node.capacity_type == Spot).count();
    assert!(on_spot(1700) == 0 && on_spot(3 * 3600) > 0, "{:?}", outcome.timeline);
}
