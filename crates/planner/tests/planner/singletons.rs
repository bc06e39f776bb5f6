//! Moving the only replica of a Deployment without a gap.

use model::{Code, Phase, well_known};
use serde_json::{Value, json};

use crate::{scale_down::pair, scene::*, specs::*};

fn replica(name: &str, node: &str) -> Value {
    running(name, 0.1, node).with(json!({"metadata": {"labels": {well_known::TEMPLATE_HASH: "abc"}}}))
}

fn deployment() -> Value {
    object("apps/v1", "Deployment", "web").annotated(well_known::SURGE_ANNOTATION, "true")
}

fn alone(objects: impl IntoIterator<Item = Value>) -> Scene {
    let set = object("apps/v1", "ReplicaSet", "web").with(owned_by("apps/v1", "Deployment", "web"));
    let mut scene = pair(replica("web-1", "p-1"));
    scene.add([set, deployment()]).add(objects);
    scene
}

#[test]
fn the_replacement_is_ready_before_the_pod_is_evicted() {
    let mut scene = alone([min_available("web", 1)]);
    assert!(scene.preview().removals[0].outages.is_empty());
    assert!(scene.wait("10m5s").pod("web-1").released.is_some());
    scene.add([replica("web-2", "p-2")]).pod("web-2").ready = false;
    assert!(scene.wait("1m").evicted.is_empty());
    scene.pod("web-2").ready = true;
    assert_eq!(scene.settle().evicted, ["web-1"]);
}

#[test]
fn without_the_annotation_the_gap_is_reported() {
    assert_eq!(alone([object("apps/v1", "Deployment", "web")]).preview().removals[0].outages, [key("web-1")]);
}

#[test]
fn a_replacement_that_never_turns_ready_gives_the_pod_back_to_its_replica_set() {
    let mut scene = alone([]);
    assert_eq!(scene.wait("16m").removals(), [(Phase::Failed, Code::DrainStalled)]);
    assert!(scene.evicted.is_empty() && scene.pod("web-1").released.is_none());
}

#[test]
fn it_is_refused_for_recreate_and_for_a_volume_of_one_node() {
    let claim = |mode: &str| {
        let mounting = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
        let claim = object("v1", "PersistentVolumeClaim", "data").spec(json!({"accessModes": [mode]}));
        vec![replica("web-1", "p-1").spec(mounting), claim]
    };
    let recreating = vec![deployment().spec(json!({"strategy": {"type": "Recreate"}}))];
    for (objects, is_refused) in [(recreating, true), (claim("ReadWriteOnce"), true), (claim("ReadWriteMany"), false)] {
        assert_eq!(alone(objects).preview().keeps("p-1") == Code::SurgeRefused, is_refused);
    }
}
