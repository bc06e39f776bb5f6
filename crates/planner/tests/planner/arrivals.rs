//! Launches, from the order to a usable node, including cases that other autoscalers have got wrong.

use model::{Code, Effect, MachineState, Phase, ProviderError, ProviderFault, ProviderId, Taint};
use serde_json::json;

use crate::{scene::*, specs::*};

#[test]
fn machines_on_order_count_towards_the_cap() {
    let full = (1..=5).map(|at| running(&format!("old-{at}"), 4.0, &format!("p-{at}")));
    let mut scene =
        Scene::new([pool("p", 4.0), pool("q", 4.0), settings(json!({"limits": {"maxNodes": 23}}))]).with_nodes("p", 5);
    assert_eq!(scene.add(full).add(replicas("web", 18, 4.0)).settle().bought.len(), 23);
    assert_eq!(scene.add(replicas("more", 5, 4.0)).wait("5m").bought.len(), 23);
    assert!(scene.told("TriggeredScaleUp") && scene.told("ScaledUpGroup") && scene.told("MaxNodesTotalReached"));

    // After a restart, one provider answers before the other.
    scene.snapshot.groups.remove(&"p".into());
    assert_eq!(scene.settle().bought.len(), 23);
}

#[test]
fn a_node_is_arriving_until_its_gpu_appears_even_if_ready_flickers() {
    let gpus = pool("gpu", 8.0).spec(json!({"allocatable": {"nvidia.com/gpu": 1}}));
    let mut scene = Scene::new([gpus, asking("train", json!({"nvidia.com/gpu": 1}))]);
    scene.settle().join(|node| node.allocatable.extended.clear()).wait("45s");
    scene.node("gpu-1").ready = false;
    scene.wait("15s").node("gpu-1").ready = true;
    assert_eq!(scene.wait("30s").status("gpu").arriving, 1);
    scene.node("gpu-1").allocatable.set("nvidia.com/gpu", 1);
    assert_eq!((scene.wait("30m").status("gpu").usable, scene.bought.len()), (1, 1));
}

#[test]
fn a_machine_on_order_hides_no_unusable_node_from_the_metrics() {
    let mut scene = Scene::new([pool("p", 4.0), running("old", 4.0, "p-1")]).with_nodes("p", 2);
    scene.settle().set_ready("p-2", false).add([pod("web", 4.0)]).settle();
    assert_eq!((scene.status("p").arriving, scene.live().gauges.unusable_nodes[&"p".into()]), (1, 1));
}

#[test]
fn a_startup_taint_causes_no_second_launch_and_is_never_put_back() {
    let taint = json!([{"key": "cni", "effect": "NoSchedule"}]);
    let mut scene = Scene::new([pool("p", 4.0).spec(json!({"startupTaints": taint})), pod("web", 1.0)]);
    assert_eq!(scene.settle().join(|_| {}).wait("10m").taints("p-1"), ["cni:NoSchedule"]);
    scene.node("p-1").taints.clear();
    assert!(scene.wait("30m").taints("p-1").is_empty());
    assert_eq!((scene.bought.len(), scene.told("UndeclaredTaint")), (1, false));
}

#[test]
fn an_undeclared_startup_taint_is_waited_for_and_pointed_out() {
    let mut scene = Scene::new([pool("p", 4.0), pod("web", 1.0)]);
    scene.settle().join(|node| node.taints.push(Taint::new("cni", "", Effect::NoSchedule))).wait("30s");
    assert_eq!(scene.condition("p", "NeedsAttention"), "True UndeclaredTaint");
    scene.node("p-1").taints.clear();
    assert_eq!(scene.wait("30m").bought.len(), 1);
    assert!(scene.told("UndeclaredTaint"));
}

#[test]
fn a_generous_estimate_wastes_one_launch_and_the_lesson_outlasts_the_node() {
    let generous = pool("p", 4.0).spec(json!({"allocatable": {"memory": "9100M"}}));
    let mut scene = Scene::new([generous, asking("big", json!({"memory": 9_037_933_121_u64}))]);
    scene.settle().join(|node| (node.allocatable.memory, node.ready) = (8_739_468 * 1024, false)).wait("30s");
    scene.node("p-1").ready = true;
    scene.wait("4h");
    assert_eq!((scene.bought.len(), scene.snapshot.nodes.len(), scene.live().leaves()), (1, 0, vec![Code::TooLarge]));
    assert_eq!(scene.add([pod("small", 1.0)]).settle().bought.len(), 2);
}

#[test]
fn launches_that_help_no_pod_trip_a_breaker() {
    let mut scene = Scene::new([pool("p", 4.0), settings(json!({"scaleDownDisabled": true})), pod("web", 1.0)]);
    for _ in 0..10 {
        // A taint of this kind describes a node's state, so it is never learned.
        let surprise = Taint::new("status-taint.cluster-autoscaler.kubernetes.io/surprise", "", Effect::NoSchedule);
        scene.settle().join(|node| node.taints.push(surprise.clone())).wait("10m");
    }
    assert_eq!((scene.bought.len(), scene.live().leaves()), (3, vec![Code::HelpedNoPod]));
    assert_eq!(scene.condition("p", "CanGrow"), "False HelpedNoPod");
}

fn spot_and_on_demand() -> Scene {
    let pools = [("spot", 50), ("steady", 40)].into_iter().flat_map(|(kind, priority)| {
        ["a", "b", "c"]
            .map(|zone| pool(&format!("{kind}-{zone}"), 4.0).spec(json!({"zone": zone, "priority": priority})))
    });
    Scene::new(pools.chain([settings(json!({"expander": "priority", "maxNodeProvisionTime": "5m"})), pod("web", 1.0)]))
}

#[test]
fn a_stock_out_or_quota_error_fails_over_at_once() {
    let mut scene = spot_and_on_demand();
    scene.refusals = [
        ("spot-a", ProviderFault::OutOfStock),
        ("spot-b", ProviderFault::Quota),
        ("spot-c", ProviderFault::OutOfStock),
    ]
    .into();
    assert_eq!(scene.settle().bought, ["steady-a"]);
    assert_eq!(scene.condition("spot-b", "CanGrow"), "False PoolBackedOff");
    assert!(scene.told("FailedToScaleUpGroup"));
}

#[test]
fn pools_that_time_out_are_not_retried_before_the_untried_ones() {
    let mut scene = spot_and_on_demand();
    assert_eq!(scene.wait("16m").bought, ["spot-a", "spot-b", "spot-c", "steady-a"]);
    assert_eq!(scene.deleted, ["spot-a-1", "spot-b-1", "spot-c-1"]);
    assert!(scene.told("ScaleUpTimedOut") && scene.told("DeleteUnregistered"));

    // New demand gives the preferred pools another chance.
    scene.join(|_| {}).add([running("web", 1.0, "steady-a-1")]).wait("5m").add([pod("later", 4.0)]);
    assert_eq!(scene.settle().bought[4], "spot-a");
}

#[test]
fn backoff_doubles_to_a_ceiling_and_an_edit_clears_it() {
    let mut scene = Scene::new([pool("p", 4.0), pod("web", 1.0)]);
    scene.refusals.insert("p", ProviderFault::OutOfStock);
    let attempts =
        scene.wait("100m").snapshot.operations.values().map(|launch| launch.spec.started.since(START).as_secs() / 60);
    assert_eq!(attempts.collect::<Vec<_>>(), [0, 5, 15, 35, 65, 95]);
    scene.refusals.clear();
    assert_eq!(scene.add([pool("p", 4.0)]).settle().bought, ["p"]);
}

#[test]
fn a_machine_that_fails_after_the_order_is_deleted_and_another_pool_tried() {
    let mut scene = Scene::new([pool("a", 4.0), pool("b", 4.0), pod("web", 1.0)]);
    scene.settle().machine("a", 0).state =
        MachineState::Failed(ProviderError::new(ProviderFault::OutOfStock, "none left"));
    assert_eq!(scene.settle().bought, ["a", "b"]);
    assert_eq!((scene.deleted.clone(), scene.group("a").target), (vec!["a-1".into()], 0));
}

#[test]
fn an_order_that_is_never_filled_is_withdrawn() {
    let mut scene = Scene::new([pool("a", 4.0), pool("b", 4.0), pod("web", 1.0)]);
    scene.settle().group("a").machines.clear();
    assert_eq!(scene.wait("14m").bought, ["a"]);
    assert_eq!((scene.wait("1m").bought.len(), scene.group("a").target), (2, 0));
}

#[test]
fn a_node_that_never_turns_ready_is_removed_and_its_pool_backs_off() {
    let mut scene = Scene::new([pool("p", 4.0), pod("web", 1.0)]);
    scene.settle().join(|node| node.ready = false).wait("16m");
    assert_eq!(scene.snapshot.operations[&"p-0001".into()].status.code, Code::NeverUsable);
    assert_eq!((scene.deleted.len(), scene.bought.len(), scene.live().leaves()), (1, 1, vec![Code::PoolBackedOff]));
}

#[test]
fn machines_whose_ids_match_no_node_are_never_deleted() {
    for id in ["", "other://spelling"] {
        let mut scene = Scene::new([pool("p", 4.0).spec(json!({"minSize": 5}))]).with_nodes("p", 5);
        for node in scene.snapshot.nodes.values_mut() {
            node.provider_id = ProviderId::normalise(&id.replace("spelling", &node.name));
            node.labels.retain(|key, _| key != "poolwright.dev/pool");
        }
        assert!(scene.wait("5h").deleted.is_empty());
        assert_eq!(
            (scene.bought.len(), scene.condition("p", "NeedsAttention").as_str()),
            (5, "True MachinesUnmatched")
        );
    }
}

#[test]
fn a_machine_that_joined_under_another_id_is_not_taken_for_one_that_never_joined() {
    let mut scene = Scene::new([pool("p", 4.0), pod("web", 1.0)]);
    scene.settle().join(|node| node.provider_id = ProviderId::normalise("other://spelling"));
    assert!(scene.wait("5h").deleted.is_empty());
    assert!(scene.told("MachinesUnmatched"));
}

#[test]
fn one_machine_that_lost_its_node_is_deleted_only_after_a_full_wait() {
    let mut scene = Scene::new([pool("p", 4.0).spec(json!({"minSize": 3}))]).with_nodes("p", 3);
    scene.settle().snapshot.nodes.remove(&"p-2".into());
    assert!(scene.wait("14m").deleted.is_empty());
    assert_eq!(scene.wait("1m").deleted, ["p-2"]);
    assert_eq!(scene.group("p").target, 3);
}

#[test]
fn an_order_whose_reply_was_lost_is_not_placed_again() {
    let mut scene = Scene::new([pool("p", 4.0), pod("web", 1.0)]);
    let launch = scene.settle().snapshot.operations.get_mut(&"p-0001".into()).unwrap();
    launch.status.phase = Phase::Ordering;
    assert_eq!(scene.settle().bought, ["p"]);
    assert_eq!(scene.snapshot.operations[&"p-0001".into()].status.phase, Phase::Arriving);
}

#[test]
fn a_launch_fails_before_its_machines_are_written_off_whatever_the_clocks_say() {
    let mut scene = Scene::new([pool("a", 4.0), pool("b", 4.0), pod("web", 1.0)]);
    scene.settle().machine("a", 0).created = Some(ago("20s"));
    assert_eq!(scene.wait("16m").bought, ["a", "b"]);
}

#[test]
fn a_launch_has_its_deadline_even_if_the_provider_never_answers_again() {
    let mut scene =
        Scene::new([pool("a", 4.0), pool("b", 4.0), settings(json!({"limits": {"maxNodes": 2}})), pod("web-1", 3.0)]);
    let down = Some(ProviderError::new(ProviderFault::Retry, "down"));
    scene.settle().snapshot.groups.insert("a".into(), model::GroupView { error: down, ..Default::default() });
    assert_eq!(scene.wait("14m").bought, ["a"]);
    // The machine may exist, so it still counts towards the cap.
    assert_eq!(scene.wait("1m").add([pod("web-2", 3.0)]).settle().bought, ["a", "b"]);
}

#[test]
fn a_stuck_node_does_not_fail_later_launches() {
    let mut scene = Scene::new([pool("p", 4.0).spec(json!({"mode": "ScaleUpOnly"})), pod("web", 1.0)]);
    scene.settle().join(|node| node.ready = false).wait("21m").join(|_| {});
    assert_eq!(scene.snapshot.operations[&"p-0002".into()].status.phase, Phase::Succeeded);
}

#[test]
fn a_node_that_pods_work_on_is_not_removed_for_lacking_a_device() {
    let gpus = pool("gpu", 4.0).spec(json!({"minSize": 1, "allocatable": {"nvidia.com/gpu": 1}}));
    let mut scene = Scene::new([gpus]);
    scene.settle().join(|node| node.allocatable.extended.clear()).add([running("web", 3.0, "gpu-1")]);
    assert!(scene.wait("1h").removals().is_empty());
}

#[test]
fn a_machine_whose_node_only_the_api_server_knows_is_not_deleted() {
    let mut scene = Scene::new([pool("p", 4.0), pod("web", 1.0)]);
    scene.uncached_nodes.push(model::Node { provider_id: ProviderId::normalise("p-1"), ..Default::default() });
    assert_eq!(scene.wait("16m").removals(), [(Phase::Cancelled, Code::NodeChanged)]);
    assert!(scene.deleted.is_empty());
}

#[test]
fn machines_that_never_joined_are_checked_in_turn_and_all_deleted() {
    let mut scene = Scene::new([pool("p", 4.0), pod("a", 3.0), pod("b", 3.0), pod("c", 3.0)]);
    assert_eq!(scene.wait("16m").deleted, ["p-1", "p-2", "p-3"]);
}

#[test]
fn a_configuration_whose_reply_was_lost_does_not_stop_the_pool() {
    let mut scene = Scene::new([pool("p", 4.0)]);
    scene.settle().snapshot.groups.get_mut(&"p".into()).unwrap().refusal =
        Some((None, ProviderError::new(ProviderFault::Retry, "timeout")));
    assert_eq!(scene.add([pod("web", 1.0)]).settle().bought, ["p"]);
}

#[test]
fn a_taint_taken_out_of_the_spec_while_a_machine_boots_comes_off_its_node() {
    let mut scene =
        Scene::new([pool("p", 4.0).spec(json!({"minSize": 1, "taints": [{"key": "old", "effect": "NoSchedule"}]}))]);
    scene.settle().add([pool("p", 4.0).spec(json!({"minSize": 1}))]).settle();
    assert!(scene.join(|node| node.taints.push(Taint::new("old", "", Effect::NoSchedule))).taints("p-1").is_empty());
}

#[test]
fn a_new_order_does_not_turn_a_lost_machine_into_a_minority() {
    let mut scene = Scene::new([pool("p", 4.0)]).with_nodes("p", 1);
    scene.snapshot.nodes = Default::default();
    assert_eq!(scene.wait("1h").add(replicas("web", 3, 4.0)).wait("1m").bought.len(), 4);
    assert!(scene.deleted.is_empty());
}
