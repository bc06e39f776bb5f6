//! Repairs, including the repair storms that other autoscalers have caused.

use model::{Capability, Code, MachineState, Phase, ProviderId, Time};
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

fn healing(name: &str, size: u32) -> Value {
    fixed(name, size).spec(json!({"autohealing": true}))
}

/// `p-1` has just stopped being Ready.
fn ailing(nodes: usize, spec: Value) -> Scene {
    let mut scene = Scene::new([healing("p", nodes as u32).spec(spec)]).with_nodes("p", nodes);
    scene.settle().set_ready("p-1", false);
    scene
}

#[test]
fn a_dead_node_is_rebooted_once_at_fifteen_minutes_and_replaced_at_thirty_by_a_machine_that_comes_first() {
    let mut scene = ailing(3, json!({}));
    assert!(scene.report("p-1", "DiskPressure", true).wait("14m59s").rebooted.is_empty());
    assert_eq!(scene.condition("p", "Healing"), "True Unhealthy");
    assert_eq!(scene.wait("1s").rebooted, ["p-1"]);
    assert_eq!(scene.wait("14m59s").bought.len(), 3);
    assert_eq!((scene.wait("10m").bought.len(), scene.deleted.len()), (4, 0));
    assert_eq!(scene.join(|_| {}).wait("1m").deleted, ["p-1"]);
    assert_eq!(scene.removals(), [(Phase::Failed, Code::StillUnhealthy), (Phase::Succeeded, Code::Done)]);
    assert_eq!((scene.wait("2h").rebooted.len(), scene.bought.len(), scene.status("p").usable), (1, 4, 3));

    let evidence = scene.snapshot.operations.values().find_map(|operation| operation.status.evidence.as_ref());
    assert_eq!(evidence.unwrap().conditions[0].what, "DiskPressure=True");
}

#[test]
fn nothing_is_repaired_without_autohealing_or_in_a_pool_that_is_not_managed() {
    for spec in [json!({"autohealing": false}), json!({"mode": "ScaleUpOnly"}), json!({"mode": "Observe"})] {
        assert_eq!(ailing(3, spec.clone()).wait("3h").removals(), [], "{spec}");
    }
}

#[test]
fn a_node_that_the_reboot_cures_is_kept_and_one_that_relapses_gets_no_second() {
    let mut scene = ailing(3, json!({}));
    scene.wait("16m").set_ready("p-1", true).wait("119s");
    assert_eq!(scene.removals(), [(Phase::Recovering, Code::ProvingHealth)]);
    assert_eq!(scene.wait("3h").removals(), [(Phase::Succeeded, Code::Done)]);
    assert!(scene.taints("p-1").is_empty() && scene.node("p-1").rebooted_at().is_none());

    let mut scene = ailing(3, json!({}));
    scene.wait("16m").set_ready("p-1", true).wait("1m").set_ready("p-1", false).play("15m");
    assert_eq!((scene.rebooted.len(), scene.deleted.len()), (1, 1));
}

#[test]
fn a_node_that_recovers_while_its_replacement_boots_is_kept_and_the_pool_returns_to_its_size() {
    let mut scene = ailing(3, json!({}));
    scene.add(one_on_each(3, 1.0)).wait("31m").set_ready("p-1", true).play("30m");
    assert!(scene.removals().contains(&(Phase::Cancelled, Code::Recovered)));
    assert_eq!((&scene.deleted[..], scene.evicted.len()), (&["p-4".to_string()][..], 0));
}

#[test]
fn the_times_and_further_conditions_are_the_pools_own() {
    let conditions = json!([{"type": "KernelDeadlock", "status": "True"}]);
    let policy = json!({"healingPolicy": {"rebootAfter": "1m", "replaceAfter": "5m", "conditions": conditions}});
    let mut scene = ailing(3, policy);
    scene.add(one_on_each(3, 1.0)).set_ready("p-1", true).report("p-1", "KernelDeadlock", false).play("10m");
    assert_eq!(scene.removals(), []);
    // The node is Ready, so its pods are moved before the reboot.
    scene.report("p-1", "KernelDeadlock", true).play("2m");
    assert_eq!((scene.evicted.len(), scene.rebooted.len(), scene.deleted.len()), (1, 1, 0));
    scene.play("5m");
    assert_eq!(scene.deleted, ["p-1"]);
}

#[test]
fn a_provider_that_cannot_reboot_goes_straight_to_the_replacement() {
    let mut scene = ailing(3, json!({}));
    scene.group("p").lacks = vec![Capability::Reboot];
    scene.play("31m");
    assert_eq!((scene.rebooted.len(), scene.deleted.len()), (0, 1));
}

#[test]
fn a_machine_under_repair_uses_the_budget_until_it_has_proven_healthy() {
    let mut scene = ailing(10, json!({"disruptionBudget": 2}));
    scene.add([settings(json!({"disruptionBudget": "100%"}))]).set_ready("p-2", false).wait("1m");
    assert_eq!(scene.set_ready("p-3", false).wait("16m").rebooted, ["p-1", "p-2"]);
    assert_eq!(scene.live().keeps("p-3"), Code::BudgetExhausted);
    assert_eq!(scene.set_ready("p-1", true).wait("119s").rebooted.len(), 2);
    assert_eq!(scene.wait("1s").rebooted.len(), 3);
}

#[test]
fn a_shared_failure_gets_one_reboot_and_nothing_is_destroyed_until_that_has_helped() {
    let storm = || {
        let mut scene = ailing(100, json!({}));
        (2..=60).for_each(|at| _ = scene.set_ready(&format!("p-{at}"), false));
        scene
    };
    let mut scene = storm();
    assert_eq!((scene.wait("2h").rebooted.len(), scene.deleted.len(), scene.bought.len()), (1, 0, 100));
    assert_eq!(scene.condition("p", "Healing"), "True MassFailure");
    assert!(scene.told("ClusterUnhealthy"));
    scene.node("p-2").request = Some(model::Request::Delete);
    scene.node("p-99").request = Some(model::Request::Delete);
    assert_eq!(scene.wait("1m").deleted, ["p-2"]);

    let mut scene = storm();
    scene.wait("16m").set_ready("p-1", true).wait("3m");
    assert_eq!((scene.rebooted.len(), scene.deleted.len()), (11, 0));
}

#[test]
fn pods_of_a_failed_zone_get_capacity_in_another() {
    let zone = |name: &str, price: &str| {
        pool(name, 4.0).spec(json!({"zone": name, "autohealing": true, "hourlyPrice": price, "minSize": 4}))
    };
    let mut scene = Scene::new([zone("a", "1"), zone("b", "2")]).with_nodes("a", 4).with_nodes("b", 9);
    scene.add((1..=9).map(|at| running(&format!("web-{at}"), 3.0, &format!("b-{at}")))).settle();
    (1..=4).for_each(|at| _ = scene.set_ready(&format!("a-{at}"), false));
    assert_eq!(scene.wait("5m").add(replicas("moved", 4, 3.0)).live().adds(), "b+4");
    scene.play("2h");
    assert!(scene.deleted.is_empty());
}

#[test]
fn machines_that_match_no_node_are_not_taken_for_dead() {
    let mut scene = ailing(5, json!({}));
    scene.snapshot.nodes.values_mut().for_each(|node| node.provider_id = ProviderId::normalise(""));
    assert_eq!((scene.wait("3h").rebooted.len(), scene.deleted.len(), scene.bought.len()), (0, 0, 5));
    assert_eq!(scene.condition("p", "NeedsAttention"), "True MachinesUnmatched");
}

#[test]
fn a_hold_keeps_a_node_untouched_until_it_ends() {
    let mut scene = ailing(3, json!({}));
    scene.node("p-1").held_until = Some(START + std::time::Duration::from_hours(2));
    assert_eq!(scene.wait("119m").live().keeps("p-1"), Code::Held);
    assert_eq!((scene.removals().len(), scene.wait("1m").rebooted.len()), (0, 1));

    // A hold also cancels a replacement that has begun.
    scene.wait("16m").node("p-1").held_until = Some(Time::NEVER);
    scene.play("1h");
    assert_eq!(scene.removals()[1], (Phase::Cancelled, Code::Held));
    assert!(!scene.deleted.contains(&"p-1".into()));
}

/// The new machine is usable, and the dead node's pod may not be evicted.
fn stuck(spec: Value) -> Scene {
    let mut scene = ailing(3, spec);
    scene.add([running("db-1", 1.0, "p-1"), min_available("db", 1)]).set_ready("p-1", false).play("31m");
    assert_eq!(scene.removals()[1], (Phase::Draining, Code::PdbBlocks));
    scene
}

#[test]
fn a_dead_node_whose_budget_blocks_is_deleted_only_once_the_provider_says_that_it_is_off() {
    let mut scene = stuck(json!({}));
    assert!(scene.wait("2h").deleted.is_empty() && scene.told("RepairBlocked"));
    scene.machine("p", 0).state = MachineState::Stopped;
    assert_eq!(scene.settle().deleted, ["p-1"]);
}

#[test]
fn a_deadline_bounds_that_wait_and_is_announced_first() {
    let mut scene = stuck(json!({"maxTerminationGracePeriod": "10m"}));
    assert!(scene.told("DeadlineSet") && scene.wait("8m").forced.is_empty());
    assert_eq!((scene.wait("3m").forced.len(), scene.deleted.len()), (1, 1));
}

#[test]
fn a_stuck_repair_holds_up_no_other() {
    let mut scene = stuck(json!({}));
    scene.set_ready("p-2", false).play("35m");
    assert_eq!(scene.deleted, ["p-2"]);
}

#[test]
fn replacements_that_fall_sick_in_their_turn_trip_a_breaker() {
    let mut scene = ailing(3, json!({"healingPolicy": {"rebootAfter": "1h", "replaceAfter": "1m"}}));
    for new in 4..=6 {
        scene.play("3m");
        scene.set_ready(&format!("p-{new}"), false);
    }
    scene.play("10m");
    assert_eq!((scene.deleted.len(), scene.condition("p", "Healing")), (3, "True Flapping".into()));
}

#[test]
fn a_preview_shows_the_next_step_of_a_repair() {
    let mut scene = ailing(3, json!({}));
    scene.now = scene.now + std::time::Duration::from_mins(20);
    assert_eq!(scene.preview().reboots[0].node, "p-1");
}

#[test]
fn a_node_that_recovers_just_before_its_deadline_is_not_forced() {
    let mut scene = stuck(json!({"maxTerminationGracePeriod": "10m"}));
    scene.wait("8m").set_ready("p-1", true).wait("5m");
    assert_eq!((scene.forced.len(), scene.removals()[1]), (0, (Phase::Cancelled, Code::Recovered)));
}
