//! The planner's cache changes no plan. `Scene::live` checks that in every other test too.

use model::{Effect, MachineState, Taint, Time, well_known::HOSTNAME};
use poolwright_planner::{Planner, follow_up};
use serde_json::json;

use crate::{scene::*, specs::*};

fn busy_cluster() -> Scene {
    let pods = (1..=4).map(|at| running(&format!("web-{at}"), 3.0, &format!("p-{at}")));
    let mut scene = Scene::new(pods.chain([pool("p", 4.0)])).with_nodes("p", 4);
    scene.settle();
    scene
}

#[test]
fn nodes_at_rest_are_passed_over() {
    let scene = busy_cluster();
    assert_eq!((scene.live().kept.len(), Planner::default().plan(&scene.snapshot, scene.now).kept.len()), (4, 0));
}

#[test]
fn a_cached_plan_follows_every_kind_of_change_to_a_node_at_rest() {
    let changes: [fn(&mut Scene); 14] = [
        |scene| _ = scene.set_ready("p-2", false),
        |scene| scene.node("p-2").request = Some(model::Request::Replace),
        |scene| scene.node("p-2").provider_id = scene.node("p-1").provider_id.clone(),
        |scene| scene.node("p-2").taints.push(Taint::new(model::well_known::UNNEEDED_TAINT, "", Effect::NoSchedule)),
        |scene| scene.node("p-2").allocatable.cpu = 3500,
        |scene| drop(scene.snapshot.nodes.remove(&"p-1".into())),
        |scene| scene.machine("p", 1).state = MachineState::Deleting,
        |scene| scene.machine("p", 1).outdated = Some("its image is old".into()),
        |scene| scene.machine("p", 1).interrupted_at = Some(Time(START.0 + 60_000)),
        |scene| scene.machine("p", 1).machine_spec.root_volume_bytes = Some(1),
        |scene| _ = scene.add([pool("p", 4.0).spec(json!({"labels": {"team": "shop"}}))]),
        |scene| _ = scene.add([pool("p", 4.0).spec(json!({"maxNodeAge": "12h"}))]),
        |scene| _ = scene.add([daemon_set("logs", 0.5), pod("small", 0.8)]),
        |scene| _ = scene.add([rule("network")]),
    ];
    for (at, change) in changes.into_iter().enumerate() {
        let (mut scene, mut planner) = (busy_cluster(), Planner::default());
        let before = planner.follow_up(&scene.snapshot, scene.now);
        change(&mut scene);
        let after = planner.follow_up(&scene.snapshot, scene.now);
        assert_ne!(after, before, "change {at}");
        assert_eq!(after, follow_up(&scene.snapshot, scene.now), "change {at}");
        scene.settle();
        assert_eq!(planner.follow_up(&scene.snapshot, scene.now), follow_up(&scene.snapshot, scene.now), "change {at}");
    }
}

/// A pod of one of eight workloads, whose rules refer to each other.
fn random_pod(rng: &mut fastrand::Rng, serial: usize, node: Option<&str>) -> serde_json::Value {
    let (app, cpu) = (rng.usize(..8), [0.3, 0.6, 2.5][rng.usize(..3)]);
    let (name, own) = (format!("app{app}-{serial}"), format!("app{app}"));
    let rules = match app {
        0 => spread(&own, "DoNotSchedule"),
        1 => spread(&own, "ScheduleAnyway"),
        2 => affinity("podAntiAffinity", &own, HOSTNAME),
        3 => affinity("podAntiAffinity", "app4", HOSTNAME),
        5 => affinity("podAffinity", "app6", ZONE),
        7 => json!({"containers": [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]}),
        _ => json!({}),
    };
    node.map_or_else(|| pod(&name, cpu), |node| running(&name, cpu, node)).spec(rules)
}

#[test]
fn a_cached_plan_equals_a_cold_one_while_pods_and_nodes_come_and_go() {
    let (mut bought, mut evicted) = (0, 0);
    for seed in 1..=8 {
        let (mut rng, zones) = (fastrand::Rng::with_seed(seed), ["a", "b"]);
        let pools = zones.map(|zone| pool(zone, 4.0).spec(json!({"zone": zone, "hourlyPrice": "0.2"})));
        // There are more nodes of each kind than samples.
        let mut scene = Scene::new(pools).with_nodes("a", 16).with_nodes("b", 16);
        scene.add([settings(json!({"scaleDownUnneededTime": "1m", "scaleDownDelayAfterAdd": "10s"}))]);
        for (at, node) in Vec::from_iter(scene.snapshot.nodes.keys().cloned()).iter().enumerate() {
            scene.add([0, 1, 2].map(|own| random_pod(&mut rng, 1000 + 3 * at + own, Some(node))));
        }
        for step in 0..60 {
            let node = rng.choice(Vec::from_iter(scene.snapshot.nodes.keys().cloned())).unwrap();
            let name = rng.choice(Vec::from_iter(scene.snapshot.pods.keys().map(|key| key.name.clone()))).unwrap();
            match rng.usize(..10) {
                0 | 1 => _ = scene.add([0, 100, 200, 300].map(|own| random_pod(&mut rng, step + own, None))),
                2 => _ = scene.add([random_pod(&mut rng, step, Some(&node))]),
                3 => _ = scene.delete_pod(&name),
                4 => scene.pod(&name).stops_by = Some(scene.now),
                5 => _ = scene.pod(&name).node.get_or_insert(node),
                6 => scene.node(&node).labels.insert(ZONE, zones[rng.usize(..2)]),
                7 => scene.node(&node).cordoned ^= true,
                8 => _ = scene.join(|_| {}),
                _ => _ = scene.snapshot.nodes.remove(&node),
            }
            // Each of its plans is made with the cache and without.
            scene.now = scene.now + std::time::Duration::from_secs(10);
            scene.settle();
        }
        (bought, evicted) = (bought + scene.bought.len() - 32, evicted + scene.evicted.len());
    }
    assert!(bought > 8 && evicted > 8, "{bought} nodes are bought, and {evicted} pods are evicted");
}
