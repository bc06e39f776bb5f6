//! What is bought for pods with device claims, and what keeps such a pod off a device.

use model::Code;
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

const DRA: &str = "resource.k8s.io/v1";
const DRIVER: &str = "gpu.example.com";

fn class() -> Value {
    object(DRA, "DeviceClass", "gpu")
}

fn claim(count: u32) -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}]}})
}

fn template(claim: Value) -> Value {
    object(DRA, "ResourceClaimTemplate", "gpu").spec(json!({"spec": claim}))
}

fn user(name: &str) -> Value {
    pod(name, 0.1).spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}))
}

fn slice(node: &str, devices: Value) -> Value {
    let pool = json!({"name": node, "resourceSliceCount": 1});
    object(DRA, "ResourceSlice", node)
        .spec(json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}))
}

fn gpu_pool() -> Value {
    pool("p", 4.0).spec(json!({"resourceSlices": [{"driver": DRIVER, "devices": [{"name": "gpu-0"}]}]}))
}

/// How many nodes a preview adds, and why the first pod that gets none does not.
fn outcome(scene: &Scene) -> (u32, Option<Code>) {
    let plan = scene.preview();
    (plan.launches.iter().map(|launch| launch.nodes).sum(), plan.unplaceable.first().map(|(_, why)| why.code))
}

/// Why the one pending pod does not fit the one node.
fn refusal(scene: &Scene) -> Option<Code> {
    scheduling::judge(&scene.snapshot, &[])[0].1.refusals.first().map(|(why, _)| why.code)
}

#[test]
fn no_node_is_bought_until_the_pods_claim_has_been_created() {
    let untried = user("a").with(json!({"status": {"conditions": []}}));
    let mut scene = Scene::new([gpu_pool(), class(), template(claim(1)), untried.clone()]);
    assert_eq!(outcome(&scene), (0, Some(Code::DeviceClaimMissing)));
    assert!(!scene.wait("20s").told("NotTriggerScaleUp") && scene.wait("20s").told("NotTriggerScaleUp"));
    let made = json!({"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "a-gpu"}]}});
    scene.add([untried.with(made), object(DRA, "ResourceClaim", "a-gpu").spec(claim(1))]);
    assert_eq!(outcome(&scene), (1, None));
}

#[test]
fn a_device_taint_rule_keeps_claims_off_the_devices_that_it_selects() {
    let with_rule = |selector: Value, effect: &str| {
        let spec = json!({"deviceSelector": selector, "taint": {"key": "broken", "effect": effect}});
        let own = [class(), template(claim(1)), user("a"), slice("p-1", json!([{"name": "gpu-0"}]))];
        let rule = object(DRA, "DeviceTaintRule", "r").spec(spec);
        outcome(Scene::new([gpu_pool(), rule]).with_nodes("p", 1).add(own))
    };
    assert_eq!(with_rule(json!({"pool": "p-1"}), "NoExecute"), (1, None));
    assert_eq!(with_rule(json!({"driver": DRIVER}), "NoSchedule"), (0, Some(Code::DevicesTaken)));
    for (selector, effect) in
        [(json!({"pool": "p-1"}), "None"), (json!({"device": "gpu-1"}), "NoSchedule"), (Value::Null, "NoSchedule")]
    {
        assert_eq!(with_rule(selector, effect), (0, None));
    }
}

#[test]
fn only_an_older_scheduler_loses_the_counters_of_a_partition_that_it_turns_down() {
    let on = |version: &str| {
        let cost = json!([{"counterSet": "card", "counters": {"slices": {"value": "1"}}}]);
        let partitions = [("a", "x"), ("b", "y"), ("c", "x")].map(
            |(name, side)| json!({"name": name, "attributes": {"side": {"string": side}}, "consumesCounters": cost}),
        );
        let counters = json!({"sharedCounters": [{"name": "card", "counters": {"slices": {"value": "2"}}}]});
        let pair = claim(2).with(json!({"devices": {"constraints": [{"matchAttribute": "gpu.example.com/side"}]}}));
        let mut scene = Scene::new([pool("p", 4.0), class(), template(pair), user("a")]).with_nodes("p", 1);
        scene.add([slice("p-1", json!(partitions)).spec(counters)]).snapshot.api_server_version = Some(version.into());
        refusal(&scene)
    };
    assert_eq!([on("1.35.2"), on("1.36.3")], [Some(Code::DevicesTaken), None]);
}

#[test]
fn a_shared_claim_takes_at_most_256_pods() {
    let shared = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}]});
    let users = replicas("a", 300, 1.0).map(|pod| pod.spec(shared.clone()));
    let everywhere = slice("all", json!([{"name": "gpu-0"}])).spec(json!({"nodeName": null, "allNodes": true}));
    let own = [pool("p", 4.0), class(), everywhere, object(DRA, "ResourceClaim", "shared").spec(claim(1))];
    assert_eq!(outcome(&Scene::new(own.into_iter().chain(users))), (64, Some(Code::DevicesTaken)));
}

#[test]
fn the_newest_class_serves_an_extended_resource() {
    let class = |name: &str, year: u32| {
        let created = json!({"metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")}});
        object(DRA, "DeviceClass", name).spec(json!({"extendedResourceName": "example.com/gpu"})).with(created)
    };
    let scene = Scene::new([class("a100", 2023), class("h100", 2024), class("l4", 2024)]);
    assert_eq!(scene.snapshot.devices.class_serving(&"example.com/gpu".into()).unwrap(), "h100");
}

#[test]
fn newer_fields_of_devices_and_claims_are_not_misread() {
    let judged = |device: Value, claim: Value| {
        let devices = json!([json!({"name": "gpu-0"}).with(device)]);
        let mut scene = Scene::new([pool("p", 4.0), class(), template(claim), user("a")]).with_nodes("p", 1);
        refusal(scene.add([slice("p-1", devices)]))
    };
    let list = json!({"attributes": {"links": {"ints": [1, 2]}}});
    let matching = claim(1).with(json!({"devices": {"constraints": [{"matchAttribute": "gpu.example.com/links"}]}}));
    let mut derived = claim(1);
    derived["devices"]["requests"][0]["exactly"]["derivedAttributes"] = json!([{"name": "own"}]);
    let unmodelled = [
        (json!({"nodeAllocatableResources": {"cpu": {}}}), claim(1)),
        (json!({"consumesCounters": [{"counterSet": "card", "compatibilityGroups": ["mig"]}]}), claim(1)),
        (list.clone(), matching),
        (json!({}), derived),
    ];
    assert_eq!(unmodelled.map(|(device, claim)| judged(device, claim)), [Some(Code::NotModelled); 4]);
    assert_eq!(judged(list, claim(1)), None);
}

fn request() -> [Value; 2] {
    let sets = json!([{"podTemplateRef": {"name": "worker"}, "count": 1}]);
    let spec = json!({"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io", "podSets": sets});
    [
        object("v1", "PodTemplate", "worker").with(json!({"template": {"spec": user("x")["spec"]}})),
        object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "job").spec(spec),
    ]
}

#[test]
fn a_request_for_devices_gets_no_node_while_no_class_is_known() {
    let mut scene = Scene::new(request().into_iter().chain([pool("p", 4.0)]));
    let request = &scene.settle().wait("5m").snapshot.provisioning_requests[&key("job")];
    assert!(request.conditions.iter().any(|own| own.message.contains("no DeviceClass is known")), "{request:?}");
    assert_eq!((request.since("Provisioned"), scene.bought.len()), (None, 0));
}

#[test]
fn a_request_waits_for_a_slow_driver() {
    let busy = running("busy", 3.95, "p-1");
    let own = [pool("p", 4.0), class(), template(claim(1)), slice("p-1", json!([{"name": "gpu-0"}])), busy];
    let mut scene = Scene::new(own).with_nodes("p", 1);
    scene.settle().add(request()).settle().join(|_| {}).wait("7m");
    assert_eq!((scene.group("p").target, scene.status("p").arriving), (2, 1));
    scene.add([slice("p-2", json!([{"name": "gpu-0"}]))]).settle();
    assert!(scene.snapshot.provisioning_requests[&key("job")].since("Provisioned").is_some());
}
