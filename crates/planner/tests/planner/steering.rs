//! Reserving new nodes for the pods that they were bought for.

use model::well_known::RESERVED_TAINT;
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

/// Each of two nodes is for a large pod and a small one. The machines are on order.
fn ordered(more: impl IntoIterator<Item = Value>) -> Scene {
    let objects = [pool("p", 4.0).spec(json!({"hourlyPrice": "1"}))].into_iter().chain(replicas("large", 2, 3.0));
    let mut scene = Scene::new(objects.chain(replicas("small", 2, 1.0)).chain(more));
    scene.settle();
    scene
}

fn expected_by(scene: &mut Scene, node: &str) -> Vec<String> {
    let taints = scene.node(node).taints.clone();
    scene
        .snapshot
        .pods
        .pending()
        .filter(|pod| pod.is_expected_by(&taints))
        .map(|pod| pod.key.name.to_string())
        .collect()
}

#[test]
fn each_node_awaits_its_own_pods_and_opens_once_they_are_bound() {
    let mut scene = ordered([]);
    assert_eq!(scene.join(|_| {}).tainted(RESERVED_TAINT), ["p-1", "p-2"]);
    let (first, second) = (expected_by(&mut scene, "p-1"), expected_by(&mut scene, "p-2"));
    assert_eq!([&first, &second], [&["large-0", "small-0"], &["large-1", "small-1"]]);
    first.iter().for_each(|pod| scene.pod(pod).node = Some("p-1".into()));
    assert!(!scene.settle().tainted(RESERVED_TAINT).contains(&"p-1"));
    second.iter().for_each(|pod| scene.pod(pod).node = Some("p-2".into()));
    assert!(scene.settle().tainted(RESERVED_TAINT).is_empty() && scene.bought.len() == 2);
}

#[test]
fn the_wait_is_counted_from_when_the_node_is_usable_and_is_not_repeated() {
    let mut scene = ordered([]);
    assert_eq!(scene.join(|node| node.ready = false).wait("1m").tainted(RESERVED_TAINT).len(), 2);
    assert_eq!(scene.set_ready("p-1", true).wait("19s").tainted(RESERVED_TAINT).len(), 2);
    assert!(!scene.wait("1s").tainted(RESERVED_TAINT).contains(&"p-1"));
    assert!(scene.set_ready("p-2", true).settle().tainted(RESERVED_TAINT).is_empty() && scene.bought.len() == 2);
}

#[test]
fn a_node_with_spread_pods_waits_for_the_others_but_not_for_ever() {
    let waiting = || {
        let mut scene = ordered(replicas("large", 2, 3.0).map(|pod| pod.spec(spread("large", "DoNotSchedule"))));
        scene.join(|node| node.ready = false).set_ready("p-1", true).wait("1m");
        assert_eq!(scene.tainted(RESERVED_TAINT).len(), 2);
        scene
    };
    assert!(!waiting().wait("4m").tainted(RESERVED_TAINT).contains(&"p-1"));
    assert!(waiting().set_ready("p-2", true).wait("20s").tainted(RESERVED_TAINT).is_empty());
}

#[test]
fn nothing_is_reserved_where_it_is_off_needless_or_in_the_way() {
    let one_shape = replicas("small", 2, 1.0).map(|pod| pod.with(json!({"status": {"phase": "Succeeded"}})));
    for more in [
        vec![settings(json!({"steering": false}))],
        vec![settings(json!({"expander": "least-waste"}))],
        one_shape.collect(),
    ] {
        let mut scene = ordered(more);
        assert!(scene.join(|_| {}).tainted(RESERVED_TAINT).is_empty() && scene.bought.len() == 2);
        assert!(scene.snapshot.pods.values().all(|pod| pod.reservations.is_empty()));
    }
}

#[test]
fn one_failed_machine_leaves_the_other_nodes_reserved() {
    let objects =
        ["p", "q"].map(|name| pool(name, 4.0).spec(json!({"hourlyPrice": if name == "p" { "1" } else { "2" }})));
    let mut scene = Scene::new(objects.into_iter().chain(replicas("large", 3, 3.0)).chain(replicas("small", 3, 1.0)));
    let failure = model::ProviderError::new(model::ProviderFault::OutOfStock, "no");
    scene.settle().machine("p", 2).state = model::MachineState::Failed(failure);
    scene.wait("1s").join(|_| {});
    assert_eq!(scene.bought, ["p", "p", "p", "q"]);
    for node in ["p-1", "p-2", "q-1"] {
        assert_eq!(expected_by(&mut scene, node).len(), 2, "{node}");
    }
}

#[test]
fn a_group_registers_its_nodes_reserved_only_during_a_launch() {
    let mut scene = ordered([]);
    assert!(scene.group("p").revision.ends_with("-reserved"));
    scene.join(|node| assert!(node.has_taint(RESERVED_TAINT))).play("1m");
    assert!(!scene.group("p").revision.ends_with("-reserved") && scene.tainted(RESERVED_TAINT).is_empty());
    assert_eq!(scene.status("p").registration_metadata.gates, []);
}

#[test]
fn a_refused_toleration_opens_only_the_nodes_that_wait_for_that_namespace() {
    for (namespace, reserved) in [("default", 0), ("another", 2)] {
        let mut scene = ordered([]);
        scene.edit_pods(|pod| pod.reservations = Box::default());
        scene.snapshot.reservations_refused.insert(namespace.into(), scene.now);
        assert_eq!(scene.join(|_| {}).tainted(RESERVED_TAINT).len(), reserved, "{namespace}");
    }
}

#[test]
fn a_reservation_ends_with_whatever_it_rests_on() {
    let endings: [fn(&mut Scene); 4] = [
        |scene| scene.snapshot.operations.clear(),
        |scene| scene.snapshot.pods = Default::default(),
        |scene| scene.snapshot.pools.clear(),
        |scene| _ = scene.add([settings(json!({"steering": false}))]),
    ];
    for (at, end) in endings.iter().enumerate() {
        let mut scene = ordered([]);
        assert_eq!(scene.join(|_| {}).tainted(RESERVED_TAINT).len(), 2);
        end(&mut scene);
        assert!(scene.settle().tainted(RESERVED_TAINT).is_empty(), "{at}");
    }
}
