//! Pod groups and ProvisioningRequests, and the fields of newer Kubernetes versions.

use model::Code;
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

fn group(name: &str, least: u32) -> Value {
    object("scheduling.k8s.io/v1beta1", "PodGroup", name)
        .spec(json!({"schedulingPolicy": {"gang": {"minCount": least}}}))
}

fn members(name: &str, count: usize) -> Vec<Value> {
    replicas(name, count, 3.0).map(|pod| pod.spec(json!({"schedulingGroup": {"podGroupName": name}}))).collect()
}

/// The nodes that a pool of at most five would add, and why other pods get none.
fn bought(objects: &[Vec<Value>]) -> (u32, Vec<(String, Code)>) {
    let plan = Scene::new([pool("p", 4.0).spec(json!({"maxSize": 5}))].into_iter().chain(objects.concat())).preview();
    let refused = plan.unplaceable.iter().map(|(pods, why)| (pods[0].name.split('-').next().unwrap().into(), why.code));
    (plan.launches.iter().map(|launch| launch.nodes).sum(), refused.collect())
}

#[test]
fn a_gang_is_bought_for_whole_or_not_at_all() {
    let refused = |name: &str, code| vec![(name.to_string(), code)];
    assert_eq!(bought(&[vec![group("a", 5)], members("a", 5)]), (5, vec![]));
    assert_eq!(bought(&[vec![group("a", 6)], members("a", 6)]), (0, refused("a", Code::GangDoesNotFit)));
    assert_eq!(bought(&[vec![group("a", 4)], members("a", 6)]), (5, refused("a", Code::PoolAtMaximum)));
    assert_eq!(bought(&[vec![group("a", 4)], members("a", 3)]), (0, refused("a", Code::GangIncomplete)));
    assert_eq!(bought(&[members("a", 3)]), (0, refused("a", Code::GangIncomplete)));
    let placed = group("a", 2).spec(json!({"schedulingConstraints": {"topology": [{"key": "rack"}]}}));
    assert_eq!(bought(&[vec![placed], members("a", 2)]), (0, refused("a", Code::NotModelled)));
    let three = [vec![group("a", 3), group("b", 3), group("c", 2)], members("a", 3), members("b", 3), members("c", 2)];
    assert_eq!(bought(&three), (5, refused("b", Code::GangDoesNotFit)));
    let large = (0..9).map(|at| format!("a{at}")).map(|name| [vec![group(&name, 6)], members(&name, 6)].concat());
    assert_eq!(bought(&Vec::from_iter(large.chain([vec![group("z", 2)], members("z", 2)]))).0, 2);
}

fn of_kueue(pod: Value, total: &str) -> Value {
    pod.with(json!({"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": "a"}}}))
        .annotated("kueue.x-k8s.io/pod-group-total-count", total)
}

fn finished(pod: Value) -> Value {
    pod.with(json!({"status": {"phase": "Succeeded"}}))
}

#[test]
fn kueues_group_counts_as_a_whole_while_it_is_created_bound_or_deleted() {
    let added = |total: &str, pending: usize, first: Option<Value>| {
        let mut scene = Scene::new([pool("p", 4.0).spec(json!({"maxSize": 5}))]).with_nodes("p", 1);
        let pods = replicas("a", pending, 3.0).chain(first).map(|pod| of_kueue(pod, total));
        scene.add(pods).preview().launches.iter().map(|launch| launch.nodes).sum::<u32>()
    };
    let first = || running("first", 3.0, "p-1");
    assert_eq!([added("5", 5, None), added("6", 5, None)], [4, 0]);
    assert_eq!([added("5", 4, Some(first())), added("6", 5, Some(first()))], [4, 0]);
    assert_eq!(added("6", 5, Some(finished(first()))), 4);
    let in_turn = of_kueue(pod("a-0", 3.0), "3").annotated("kueue.x-k8s.io/pod-group-fast-admission", "true");
    assert_eq!(bought(&[vec![in_turn]]), (1, vec![]));
}

#[test]
fn nothing_is_bought_for_the_last_pods_of_a_deleted_job() {
    let pods = replicas("a", 3, 3.0)
        .map(|pod| pod.annotated("scheduling.k8s.io/group-name", "a").with(owned_by("batch/v1", "Job", "a")));
    let mut scene = Scene::new([pool("p", 4.0), object("batch/v1", "Job", "a")].into_iter().chain(pods));
    assert_eq!(scene.preview().adds(), "p+3");
    scene.snapshot.controllers.clear();
    assert_eq!(scene.preview().leaves(), [Code::GangIncomplete; 3]);
}

#[test]
fn a_finished_pod_has_used_its_part_of_a_booking() {
    let template = object("v1", "PodTemplate", "worker").with(json!({"template": {"spec": pod("x", 3.0)["spec"]}}));
    let request = object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "job").spec(json!({
        "provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        "podSets": [{"podTemplateRef": {"name": "worker"}, "count": 2}]
    }));
    let mut scene = Scene::new([pool("p", 4.0), template, request]).with_nodes("p", 2);
    let member = |name: &str, node: &str| {
        running(name, 3.0, node).annotated("autoscaling.x-k8s.io/consume-provisioning-request", "job")
    };
    scene.settle().add([finished(member("a", "p-1")), running("other", 3.0, "p-1")]);
    assert_eq!(scene.settle().group("p").target, 2);
    scene.add([member("b", "p-2")]).settle();
    assert!(scene.snapshot.provisioning_requests[&key("job")].since("BookingExpired").is_some());
}

#[test]
fn a_gang_that_does_not_fit_gets_one_event() {
    let pool = pool("p", 4.0).spec(json!({"maxSize": 5}));
    let events = Scene::new([pool, group("a", 6)].into_iter().chain(members("a", 6))).live().events;
    assert_eq!(events.iter().filter(|event| event.message.contains("gang-does-not-fit")).count(), 1);
}

#[test]
fn no_member_of_a_gang_is_evicted_for_cost() {
    let kept = |least: u32| {
        let pods = one_on_each(2, 0.5)
            .map(|own| own.with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}})));
        let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g").spec(json!({"minMember": least}));
        let mut scene = Scene::new([pool("p", 4.0), group]).with_nodes("p", 2);
        scene.add(pods).preview().kept.iter().filter(|(_, why)| why.code == Code::GangMember).count()
    };
    assert_eq!([kept(2), kept(1)], [2, 0]);
}

#[test]
fn a_request_books_its_nodes_for_ten_minutes() {
    let template = object("v1", "PodTemplate", "worker").with(json!({"template": {"spec": pod("x", 3.0)["spec"]}}));
    let sets = json!([{"podTemplateRef": {"name": "worker"}, "count": 2}]);
    let request = |name: &str, class: &str| {
        object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", name)
            .spec(json!({"provisioningClassName": class, "podSets": sets}))
    };
    let requests = [
        request("job", "best-effort-atomic-scale-up.autoscaling.x-k8s.io"),
        request("other", "queued-provisioning.gke.io"),
    ];
    let timers = settings(json!({"scaleDownUnneededTime": "1m", "scaleDownDelayAfterAdd": "1m"}));
    let mut scene = Scene::new([pool("p", 4.0), template, timers].into_iter().chain(requests));
    let holding = |scene: &Scene, name: &str| {
        let conditions = scene.snapshot.provisioning_requests[&key(name)].conditions.iter();
        Vec::from_iter(conditions.filter(|own| own.status == "True").map(|own| own.r#type.as_str())).join(" ")
    };
    assert_eq!((scene.settle().group("p").target, holding(&scene, "job")), (2, "Accepted".into()));
    scene.join(|_| {}).wait("9m");
    assert_eq!((scene.removals(), holding(&scene, "job")), (vec![], "Accepted Provisioned".into()));
    scene.wait("10m");
    assert_eq!([holding(&scene, "job"), holding(&scene, "other")], ["Accepted Provisioned BookingExpired", ""]);
    assert_eq!(scene.group("p").target, 0);
}

#[test]
fn a_request_that_cannot_be_met_fails_in_the_end() {
    let fails = |spec: Value, wait: &str| {
        let template = object("v1", "PodTemplate", "worker").with(json!({"template": {"spec": pod("x", 9.0)["spec"]}}));
        let request = object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "job")
            .spec(json!({"podSets": [{"podTemplateRef": {"name": "worker"}, "count": 2}]}))
            .spec(json!({"provisioningClassName": "check-capacity.autoscaling.x-k8s.io"}))
            .spec(spec);
        let mut scene = Scene::new([pool("p", 4.0), template, request]);
        let now = scene.now;
        scene.snapshot.provisioning_requests.values_mut().for_each(|own| own.meta.created = now);
        scene.settle().wait(wait);
        scene.snapshot.provisioning_requests[&key("job")].since("Failed").is_some()
    };
    let once = json!({"parameters": {"noRetry": "true"}});
    assert_eq!([fails(json!({}), "1h"), fails(json!({}), "169h"), fails(once, "1s")], [false, true, true]);
}

#[test]
fn fields_of_newer_versions_are_not_misread() {
    let grows = |toleration: Value| {
        let tainted = pool("p", 4.0).spec(json!({"taints": [{"key": "sla", "value": "950", "effect": "NoSchedule"}]}));
        !Scene::new([tainted, pod("a", 1.0).spec(json!({"tolerations": [toleration]}))]).preview().launches.is_empty()
    };
    let bounds = [("Gt", "900"), ("Gt", "950"), ("Lt", "1000"), ("Lt", "950")];
    assert_eq!(
        bounds.map(|(operator, value)| grows(json!({"key": "sla", "operator": operator, "value": value}))),
        [true, false, true, false]
    );

    let shape = |own: Value| match decode(&own).1 {
        model::Object::Pod(pod) => pod.shape,
        other => panic!("{other:?}"),
    };
    let shrinking = pod("a", 1.0)
        .spec(json!({"resources": {"requests": {"cpu": 2}}}))
        .with(json!({"status": {"resources": {"requests": {"cpu": 3}}}}));
    assert_eq!(shape(shrinking).requests.cpu, 3000);
    assert!(shape(pod("a", 1.0).spec(json!({"hostNetwork": true, "hostUsers": false}))).unmodelled.is_some());

    let mounts = json!([{"name": "main", "volumeMounts": [{"name": "v", "bindMountOptions": ["noexec"]}]}]);
    assert!(shape(pod("a", 1.0).spec(json!({"containers": mounts}))).unmodelled.is_some());

    let refusal = |is_required: bool| {
        let driver = object("storage.k8s.io/v1", "CSIDriver", "disk")
            .spec(json!({"preventPodSchedulingIfMissing": is_required}));
        let volume =
            object("v1", "PersistentVolume", "v").spec(json!({"csi": {"driver": "disk", "volumeHandle": "v"}}));
        let claim = object("v1", "PersistentVolumeClaim", "c")
            .spec(json!({"volumeName": "v"}))
            .annotated("pv.kubernetes.io/bind-completed", "yes")
            .with(json!({"status": {"phase": "Bound"}}));
        let user = pod("a", 1.0).spec(json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}));
        let scene = Scene::new([pool("p", 4.0), driver, volume, claim, user]).with_nodes("p", 1);
        scheduling::judge(&scene.snapshot, &[])[0].1.refusals.first().map(|(why, _)| why.code)
    };
    assert_eq!([refusal(true), refusal(false)], [Some(Code::DriverMissing), None]);
}

#[test]
fn a_pod_whose_group_is_not_modelled_is_not_evicted_for_cost() {
    let kept = |spec: Value| {
        let pods = one_on_each(2, 0.5).map(|own| own.spec(json!({"schedulingGroup": {"podGroupName": "g"}})));
        let mut scene = Scene::new([pool("p", 4.0), group("g", 1).spec(spec)]).with_nodes("p", 2);
        scene.add(pods).preview().kept.iter().filter(|(_, why)| why.code == Code::NotModelled).count()
    };
    let rack = json!({"schedulingConstraints": {"topology": [{"key": "rack"}]}});
    assert_eq!([json!({}), rack, json!({"parentCompositePodGroupName": "all"})].map(kept), [0, 2, 2]);
}

#[test]
fn volcanos_pods_that_wait_for_the_rest_of_their_gang_count() {
    let bought = |group: &str, most: u32| {
        let pods = replicas("a", 4, 3.0).zip(["Schedulable", "Schedulable", "Unschedulable", "Undetermined"]);
        let pods = pods.map(|(pod, reason)| {
            pod.spec(json!({"schedulerName": "volcano"})).annotated("scheduling.k8s.io/group-name", group).with(
                json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}}),
            )
        });
        let mut scene = Scene::new([pool("p", 4.0).spec(json!({"maxSize": most}))]).with_nodes("p", 2);
        scene.add(pods).settle().group("p").target - 2
    };
    assert_eq!([bought("job", 9), bought("job", 3), bought("podgroup-1", 3)], [2, 0, 1]);
}
