//! No machine that holds the only copy of data is deleted unless a person asked for that node.

use model::{Code, MachineState, Request, well_known::DISPOSABLE_ANNOTATION};
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

fn volume_on(key: &str, value: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    object("v1", "PersistentVolume", "disk").with(json!({
        "spec": {
            "storageClassName": "local", "claimRef": {"namespace": "default", "name": "data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        },
        "status": {"phase": "Bound"},
    }))
}

fn with_data(pool: Value) -> Scene {
    Scene::new([pool, volume_on(HOST, "p-1")]).with_nodes("p", 1)
}

#[test]
fn a_volume_that_is_tied_to_the_node_keeps_it_until_it_is_marked_disposable() {
    let (plain, local) = (volume_on(HOST, "p-1"), json!({"local": {"path": "/mnt"}}));
    let class = object("storage.k8s.io/v1", "StorageClass", "local");
    let released = |policy: &str| {
        plain.clone().with(json!({"spec": {"persistentVolumeReclaimPolicy": policy}, "status": {"phase": "Released"}}))
    };
    for (objects, stays) in [
        (vec![plain.clone(), class.clone()], true),
        (vec![volume_on("topology.example.com/node", "id-7")], true),
        (vec![volume_on("example.com/machine", "p-1")], true),
        (vec![volume_on("disks", "nvme").spec(local)], true),
        (vec![volume_on("disks", "nvme")], true),
        (vec![volume_on("example.com/location", "north")], false),
        (vec![released("Retain")], true),
        (vec![released("Delete")], false),
        (vec![volume_on(ZONE, "a")], false),
        (vec![volume_on(HOST, "p-2")], false),
        (vec![plain.clone().with(json!({"spec": {"claimRef": null}, "status": {"phase": "Available"}}))], false),
        (vec![plain.clone().annotated(DISPOSABLE_ANNOTATION, "true")], false),
        (vec![plain.clone(), class.annotated(DISPOSABLE_ANNOTATION, "true")], false),
    ] {
        let mut scene = Scene::new([pool("p", 4.0)]).with_nodes("p", 1);
        scene.node("p-1").labels.insert("example.com/location", "north");
        for (key, value) in [("topology.example.com/node", "id-7"), ("example.com/machine", "p-1"), ("disks", "nvme")] {
            scene.node("p-1").labels.insert(key, value);
        }
        assert_eq!(scene.add(objects.clone()).wait("1h").deleted.is_empty(), stays, "{objects:?}");
    }
    let mut scene = with_data(pool("p", 4.0));
    assert_eq!(scene.preview().keeps("p-1"), Code::LocalData);
    scene.node("p-1").disposable_data = true;
    assert_eq!(scene.wait("11m").deleted, ["p-1"]);
}

#[test]
fn storage_with_replicas_on_the_nodes_keeps_those_that_may_have_the_last() {
    for (driver, replicas, app, is_ready, stays) in [
        ("io.openebs.csi-mayastor", "3", "io-engine", true, true),
        ("driver.longhorn.io", "3", "longhorn-manager", true, false),
        ("driver.longhorn.io", "3", "longhorn-manager", false, true),
        ("driver.longhorn.io", "1", "other", true, true),
        ("ebs.csi.aws.com", "1", "io-engine", true, false),
    ] {
        let csi = json!({"driver": driver, "volumeHandle": "disk", "volumeAttributes": {"numberOfReplicas": replicas}});
        let volume = volume_on(HOST, "p-1").spec(json!({"nodeAffinity": null, "csi": csi}));
        let claim =
            object("v1", "PersistentVolumeClaim", "data").annotated("volume.kubernetes.io/selected-node", "p-1");
        let agent = running("agent", 0.1, "p-1").with(owned_by("apps/v1", "DaemonSet", "agent"));
        let agent = agent.with(json!({"metadata": {"labels": {"app": app}}}));
        let mut scene = Scene::new([pool("p", 4.0), volume, claim, agent]).with_nodes("p", 1);
        scene.settle().set_ready("p-1", is_ready).play("1h");
        assert_eq!(scene.deleted.is_empty(), stays, "{driver} {replicas} {is_ready}");
    }
}

#[test]
fn only_a_request_for_the_node_deletes_it_and_a_reboot_is_allowed() {
    let forcing = json!({"maxTerminationGracePeriod": "1m", "upgradePolicy": {"onBlocked": "Force"}});
    let pool = || fixed("p", 1).spec(forcing.clone()).spec(json!({"autohealing": true, "deletionPolicy": "Delete"}));
    let causes: [&dyn Fn(&mut Scene); 4] = [
        &|scene| _ = scene.add([pool().spec(json!({"maxNodeAge": "1h"}))]),
        &|scene| _ = scene.add([pool().spec(json!({"size": 0})).annotated("poolwright.dev/confirm-size", "0")]),
        &|scene| scene.pool("p").meta.deleting = true,
        &|scene| scene.set_ready("p-1", false).machine("p", 0).state = MachineState::Stopped,
    ];
    for (at, cause) in causes.iter().enumerate() {
        let mut scene = with_data(pool());
        cause(scene.settle());
        scene.play("90m");
        assert_eq!((scene.deleted.len(), scene.rebooted.len()), (0, usize::from(at == 3)), "{at}");
        assert_eq!(scene.live().keeps("p-1"), Code::LocalData, "{at}");
        scene.node("p-1").request = Some(Request::Delete);
        scene.play("2m");
        assert_eq!(scene.deleted, ["p-1"], "{at}");
    }
}

#[test]
fn a_machine_whose_node_was_deleted_stays_while_a_local_volume_has_no_node() {
    let mut scene = Scene::new([fixed("p", 3), volume_on(HOST, "p-1")]).with_nodes("p", 3);
    scene.settle().snapshot.nodes.remove(&"p-1".into());
    assert!(scene.wait("2h").deleted.is_empty());
    assert_eq!(scene.condition("p", "NeedsAttention"), "True MachinesUnmatched");
    assert_eq!(scene.add([volume_on(HOST, "p-2")]).wait("1m").deleted, ["p-1"]);
}

fn forget_creation_times(scene: &mut Scene) -> &mut Scene {
    scene.group("p").machines_mut().for_each(|machine| machine.created = None);
    scene
}

#[test]
fn a_launch_writes_off_only_its_own_machines_where_the_provider_gives_no_creation_times() {
    let mut scene = Scene::new([pool("p", 4.0).spec(json!({"minSize": 5}))]).with_nodes("p", 5);
    forget_creation_times(&mut scene).add(one_on_each(5, 3.0)).add([pod("late", 3.0)]).settle();
    forget_creation_times(&mut scene).wait("10m").delete_pod("late").snapshot.nodes.remove(&"p-1".into());
    assert_eq!(scene.wait("6m").deleted, ["p-6"]);
}

#[test]
fn machines_without_creation_times_or_matching_ids_are_never_deleted() {
    let mut scene = Scene::new([pool("p", 4.0)]).with_nodes("p", 5);
    let misname = |node: &mut model::Node| {
        node.provider_id = model::ProviderId::normalise(&format!("other://{}", node.name));
        node.labels.retain(|key, _| key != model::well_known::POOL_LABEL);
    };
    scene.snapshot.nodes.values_mut().for_each(misname);
    forget_creation_times(&mut scene).add(one_on_each(5, 3.0)).add([pod("late", 3.0)]).settle();
    forget_creation_times(&mut scene).join(misname).bind_pods();
    assert_eq!((scene.wait("5h").bought.len(), scene.deleted.len()), (6, 0));
}
