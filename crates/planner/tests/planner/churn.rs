//! Savings with few evictions: the order of scale-ins, rollouts, and load that is still changing.

use std::time::Duration;

use model::{Code, DeletionCost};
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

fn replica_set(name: &str, replicas: usize) -> Value {
    object("apps/v1", "ReplicaSet", name).spec(json!({"replicas": replicas}))
}

/// `web` has three pods on each node. The nodes, from the oldest, are a-1, b-1, a-2 and b-2.
fn spread_out(pod: Value) -> Scene {
    let pools = ["a", "b"].map(|zone| pool(zone, 4.0).spec(json!({"zone": zone})));
    let mut scene = Scene::new(pools).with_nodes("a", 2).with_nodes("b", 2);
    scene.add([settings(json!({"consolidation": true})), replica_set("web", 12)]);
    for (node, age) in [("a-1", "9h"), ("b-1", "8h"), ("a-2", "7h"), ("b-2", "6h")] {
        scene.node(node).meta.created = ago(age);
        scene.add((0..3).map(|at| running(&format!("web-{}{at}", node.replace('-', "")), 1.2, node).spec(pod.clone())));
    }
    scene
}

/// Carries out the background writes, and returns how many there were.
fn annotate(scene: &mut Scene) -> usize {
    let actions = scene.live().background;
    actions.into_iter().map(|action| scene.perform(action.step)).count()
}

/// The nodes of the pods that a scale-in to `replicas` would keep.
fn survivors(scene: &Scene, replicas: usize) -> String {
    let mut pods = Vec::from_iter(scene.snapshot.pods.values());
    pods.sort_by_key(|pod| -pod.deletion_cost.value());
    let mut nodes = Vec::from_iter(pods[..replicas].iter().filter_map(|pod| pod.node.as_deref()));
    nodes.sort_unstable();
    nodes.join(" ")
}

#[test]
fn a_scale_in_gives_up_the_newest_nodes_but_keeps_two_and_each_pod_is_written_once() {
    let mut scene = spread_out(json!({}));
    assert_eq!([annotate(&mut scene), annotate(&mut scene)], [12, 0]);
    assert_eq!([survivors(&scene, 6), survivors(&scene, 2)], ["a-1 a-1 a-1 b-1 b-1 b-1", "a-1 b-1"]);
    scene.delete_pod("web-b20").add([running("web-new", 0.1, "a-2")]);
    assert_eq!(annotate(&mut scene), 1);
}

#[test]
fn a_spread_over_zones_shrinks_evenly_and_other_spreads_are_left_to_the_replica_set() {
    let mut scene = spread_out(spread("web", "ScheduleAnyway"));
    annotate(&mut scene);
    assert_eq!([survivors(&scene, 4), survivors(&scene, 8)], ["a-1 a-1 b-1 b-1", "a-1 a-1 a-1 a-2 b-1 b-1 b-1 b-2"]);
    scene.delete_pod("web-a10").add([running("web-new", 0.1, "a-2").spec(spread("web", "ScheduleAnyway"))]);
    assert_eq!(annotate(&mut scene), 1);

    let mut over_nodes = spread("web", "DoNotSchedule");
    over_nodes["topologySpreadConstraints"][0]["topologyKey"] = json!(HOST);
    assert_eq!(annotate(&mut spread_out(over_nodes)), 0);
}

#[test]
fn our_costs_are_removed_for_a_users_cost_and_when_they_are_switched_off() {
    let changes: [fn(&mut Scene); 3] = [
        |scene| scene.pod("web-b20").deletion_cost = DeletionCost::Foreign(5),
        |scene| _ = scene.add([settings(json!({}))]),
        |scene| {
            _ = scene
                .add([settings(json!({"consolidation": true, "consolidationPolicy": {"setPodDeletionCost": false}}))])
        },
    ];
    for (change, left) in changes.into_iter().zip([5, 0, 0]) {
        let mut scene = spread_out(json!({}));
        annotate(&mut scene);
        change(&mut scene);
        annotate(&mut scene);
        let sum: i64 = scene.snapshot.pods.values().map(|pod| i64::from(pod.deletion_cost.value())).sum();
        assert_eq!((sum, annotate(&mut scene)), (left, 0));
    }
}

#[test]
fn a_rollout_keeps_its_nodes_until_it_ends_or_stalls() {
    let of_web = |name: &str| replica_set(name, 2).with(owned_by("apps/v1", "Deployment", "web"));
    let mut scene = Scene::new([pool("p", 4.0), of_web("old"), of_web("new")]).with_nodes("p", 2);
    scene.add(
        [("old-1", "p-1"), ("old-2", "p-2"), ("new-1", "p-1"), ("new-2", "p-2")]
            .map(|(pod, node)| running(pod, 0.5, node)),
    );
    assert_eq!(scene.wait("9m").live().keeps("p-1"), Code::RolloutUnderWay);
    assert_eq!(scene.wait("1m").tainted(model::well_known::UNNEEDED_TAINT).len(), 1);
    scene.add([running("old-3", 0.1, "p-1")]);
    assert_eq!(scene.live().keeps("p-2"), Code::RolloutUnderWay);
    scene.edit_pods(|pod| pod.created = if pod.key.name == "old-3" { pod.created } else { ago("1h") });
    assert_ne!(scene.live().keeps("p-2"), Code::RolloutUnderWay);
}

#[test]
fn a_saving_of_many_evictions_waits_until_its_workload_has_kept_its_size() {
    let pods = (0..12).map(|at| running(&format!("web-{at}"), 0.8, &format!("p-{}", at % 4 + 1)));
    let mut scene = Scene::new([pool("p", 4.0).spec(json!({"hourlyPrice": "1"}))]).with_nodes("p", 4);
    scene.add([settings(json!({"consolidation": true})), replica_set("web", 12)]).add(pods);
    assert_eq!(scene.preview().removes().len(), 1);
    scene.snapshot.scaled.insert(decode(&replica_set("web", 12)).0, scene.now);
    scene.now = scene.now + Duration::from_mins(55);
    assert_eq!(scene.live().keeps("p-1"), Code::LoadChanging);
    // The next plan is due at the moment when the wait ends.
    scene.now = model::Time(scene.live().wake.unwrap().0 - 1);
    assert_eq!(scene.live().keeps("p-1"), Code::LoadChanging);
    assert_eq!(scene.wait("1ms").tainted(model::well_known::UNNEEDED_TAINT).len(), 1);
}

#[test]
fn a_hostname_spread_that_honours_taints_does_not_count_the_draining_node() {
    let left = |policy: &str| {
        let mut rule = spread("web", "DoNotSchedule");
        let constraint = &mut rule["topologySpreadConstraints"][0];
        (constraint["topologyKey"], constraint["nodeTaintsPolicy"]) = (json!(HOST), json!(policy));
        let mut scene = Scene::new([pool("p", 4.0).spec(json!({"minSize": 2}))]).with_nodes("p", 3);
        scene.add(one_on_each(3, 0.5).map(|own| if own["kind"] == "Pod" { own.spec(rule.clone()) } else { own }));
        scene.play("30m");
        (scene.snapshot.nodes.len(), scene.bought.len(), scene.snapshot.pods.pending().len())
    };
    assert_eq!([left("Honor"), left("Ignore")], [(2, 3, 0), (3, 3, 0)]);
}
