//! What a flexible pool would buy from a catalogue, and why it would buy nothing.

use std::collections::BTreeMap;

use fastrand::Rng;
use model::{CapacityType, Catalogue, Code, MachineType, Money, Offering, Resources};
use poolwright_planner::Plan;
use serde_json::{Value, json};

use crate::{scene::*, specs::*};

/// In zones a and b. Spot costs a third.
fn machine_type(name: &str, cpu: i64, gib: i64, price: i64) -> MachineType {
    let size = Resources { cpu: cpu * 1000, memory: gib << 30, pods: 110, ..Resources::default() };
    let architecture = if name.contains("g.") { "arm64" } else { "amd64" };
    let labels = objects::machine_types::platform(architecture, None);
    let offerings = ["a", "b"].into_iter().flat_map(|zone| {
        [(CapacityType::OnDemand, price), (CapacityType::Spot, price / 3)].map(|(capacity_type, price)| Offering {
            zone: zone.into(),
            capacity_type,
            hourly_price: Some(Money(price * 1000)),
            ..Offering::default()
        })
    });
    MachineType {
        offerings: offerings.collect(),
        ..objects::machine_types::describe(name, size.clone(), size, &labels)
    }
}

fn usual_types() -> Vec<MachineType> {
    vec![
        machine_type("t3.large", 2, 8, 30),
        machine_type("m7g.large", 2, 8, 60),
        machine_type("m5.large", 2, 8, 90),
        machine_type("c5.xlarge", 4, 8, 150),
        machine_type("r5.2xlarge", 8, 64, 480),
        machine_type("m5.metal", 96, 384, 4500),
    ]
}

fn flexible(name: &str, requirements: &[(&str, &str, &[&str])]) -> Value {
    let each =
        requirements.iter().map(|(key, operator, values)| json!({"key": key, "operator": operator, "values": values}));
    object("poolwright.dev/v1alpha1", "NodePool", name)
        .spec(json!({"autoscaling": true, "maxSize": 100, "requirements": Value::from_iter(each)}))
}

fn plan_with(types: Vec<MachineType>, objects: impl IntoIterator<Item = Value>) -> Plan {
    let mut scene = Scene::new(objects);
    scene.snapshot.catalogue = Some(Catalogue { types, ..Catalogue::default() }.into());
    scene.preview()
}

fn bought(objects: impl IntoIterator<Item = Value>) -> String {
    let launches = plan_with(usual_types(), objects).launches.into_iter();
    let shown = launches
        .map(|own| format!("{}: {} {} {}", own.pool, own.nodes, own.capacity_type.name(), own.node_type.unwrap()));
    Vec::from_iter(shown).join(", ")
}

const ANY_CAPACITY: (&str, &str, &[&str]) = ("poolwright.dev/capacity-type", "In", &["spot", "on-demand"]);

#[test]
fn spot_arm_burstable_and_metal_are_bought_only_when_asked_for_or_needed() {
    let for_one = |requirements, cpu| bought([flexible("p", requirements), pod("web-1", cpu)]);
    assert_eq!(for_one(&[], 1.0), "p: 1 on-demand m5.large");
    assert_eq!(for_one(&[ANY_CAPACITY], 1.0), "p: 1 spot m5.large");
    assert_eq!(for_one(&[("kubernetes.io/arch", "Exists", &[])], 1.0), "p: 1 on-demand m7g.large");
    assert_eq!(for_one(&[("poolwright.dev/instance-category", "In", &["t", "m"])], 1.0), "p: 1 on-demand t3.large");
    let four = [("poolwright.dev/instance-cpu", "Gte", &["4"][..]), ("poolwright.dev/instance-cpu", "Lte", &["4"])];
    assert_eq!(bought([flexible("p", &four), pod("web-1", 1.0)]), "p: 1 on-demand c5.xlarge");
    assert_eq!(for_one(&[], 20.0), "p: 1 on-demand m5.metal");
}

#[test]
fn pods_select_on_the_labels_of_poolwright_karpenter_and_eks() {
    for (selector, expected) in [
        (json!({"poolwright.dev/instance-family": "c5"}), "spot c5.xlarge"),
        (json!({"karpenter.k8s.aws/instance-category": "r"}), "spot r5.2xlarge"),
        (json!({"karpenter.sh/capacity-type": "on-demand"}), "on-demand m5.large"),
        (json!({"eks.amazonaws.com/capacityType": "ON_DEMAND"}), "on-demand m5.large"),
        (json!({"karpenter.sh/nodepool": "p"}), "spot m5.large"),
    ] {
        let pod = pod("web-1", 1.0).spec(json!({"nodeSelector": selector}));
        assert_eq!(bought([flexible("p", &[ANY_CAPACITY]), pod]), format!("p: 1 {expected}"));
    }
}

#[test]
fn the_pool_of_the_highest_priority_is_filled_to_its_limit_first() {
    let first = flexible("first", &[]).spec(json!({"priority": 10, "limits": {"cpu": 4}}));
    let pools = [flexible("cheap", &[ANY_CAPACITY]), first];
    let pods = ["a-1", "b-1"].map(|name| pod(name, 3.5));
    assert_eq!(bought(pools.into_iter().chain(pods)), "cheap: 1 spot c5.xlarge, first: 1 on-demand c5.xlarge");
}

#[test]
fn a_pod_that_gets_no_node_is_told_the_requirement_or_the_limit() {
    let small = flexible("p", &[("poolwright.dev/instance-cpu", "Lt", &["5"])]);
    for (pool, cpu, expected) in [
        (
            small,
            6.0,
            "r5.2xlarge in a would hold the pod, but does not meet the requirement poolwright.dev/instance-cpu",
        ),
        (flexible("p", &[]).spec(json!({"limits": {"cpu": 4}})), 6.0, "its limit of 4 cpu"),
        (flexible("p", &[]), 200.0, "the largest offering has 96 free"),
    ] {
        let plan = plan_with(usual_types(), [pool, pod("web-1", cpu)]);
        assert!(plan.launches.is_empty() && plan.unplaceable[0].1.message.contains(expected), "{:?}", plan.unplaceable);
    }
}

#[test]
fn requirements_that_match_nothing_name_the_one_at_fault_and_buy_nothing() {
    let (family, cpu) = ("poolwright.dev/instance-family", "poolwright.dev/instance-cpu");
    for (requirements, expected) in [
        (
            &[(cpu, "Gt", &["1"][..]), (family, "In", &["m55"])][..],
            "no offering meets the requirement poolwright.dev/instance-family",
        ),
        (&[(family, "In", &["c5"]), (cpu, "Gt", &["4"])], "also meets the requirement poolwright.dev/instance-cpu"),
        (&[("karpenter.k8s.aws/instance-cpu-manufacturer", "NotIn", &["amd"])], "no offering has the label of"),
        (&[(family, "In", &["m7g"])], "also meets the default requirement kubernetes.io/arch"),
    ] {
        let plan =
            plan_with(usual_types(), [flexible("p", requirements).spec(json!({"minSize": 1})), pod("web-1", 1.0)]);
        let reason = &plan.misfits[0].1;
        assert!(
            plan.launches.is_empty() && reason.code == Code::NoOffering && reason.message.contains(expected),
            "{reason}"
        );
    }
}

#[test]
fn no_requirement_is_blamed_when_nothing_is_offered() {
    let mut types = usual_types();
    types.iter_mut().for_each(|own| own.offerings.clear());
    for requirements in [&[][..], &[("poolwright.dev/instance-cpu", "Lt", &["16"][..])]] {
        let plan = plan_with(types.clone(), [flexible("p", requirements), pod("web-1", 1.0)]);
        let reason = &plan.misfits[0].1;
        assert_eq!(
            (reason.code, reason.message.as_str()),
            (Code::NoOffering, "no machine type is offered in any zone")
        );
    }
}

#[test]
fn a_commitment_that_covers_no_offering_is_named() {
    for (node_type, cautions) in [("m5.large", 0), ("m5.larg", 1), ("m7g.large", 1)] {
        let pool = flexible("p", &[]).spec(json!({"committed": [{"nodeType": node_type, "nodes": 1}]}));
        assert_eq!(plan_with(usual_types(), [pool]).cautions.len(), cautions, "{node_type}");
    }
}

#[test]
fn a_taint_alone_deletes_only_a_spot_machine() {
    for (key, is_spot, evicted, deleted) in [
        ("aws-node-termination-handler/spot-itn", true, 1, 1),
        ("aws-node-termination-handler/spot-itn", false, 1, 0),
        ("cloud.google.com/impending-node-termination", true, 1, 1),
        ("cloud.google.com/impending-node-termination", false, 0, 0),
    ] {
        let mut scene = Scene::new([fixed("p", 2)]).with_nodes("p", 2);
        scene.add(one_on_each(2, 1.0)).settle();
        let node = scene.node("p-1");
        node.labels.insert("karpenter.sh/capacity-type", if is_spot { "spot" } else { "on-demand" });
        node.taints.push(model::Taint::new(key, "", model::Effect::NoSchedule));
        scene.play("4m");
        assert_eq!((scene.evicted.len(), scene.deleted.len()), (evicted, deleted), "{key} {is_spot}");
    }
}

/// The millicores, the MiB and the replicas of each app.
type Apps = [(i64, i64, i64)];

/// Tries every node for the pods that are left, each at the price of the cheapest of all types that holds it.
fn optimum(types: &[MachineType], apps: &Apps, left: Vec<i64>, known: &mut BTreeMap<Vec<i64>, i64>) -> i64 {
    let Some(first) = left.iter().position(|count| *count > 0).filter(|_| !known.contains_key(&left)) else {
        return known.get(&left).copied().unwrap_or(0);
    };
    let costs = crate::cheapest::fillings(&Vec::from_iter(left.iter().map(|count| *count as u32)), first).into_iter();
    let costs = costs.filter_map(|counts| {
        let taken = || apps.iter().zip(&counts).map(|(app, count)| (app, i64::from(*count)));
        let (cpu, mib) = taken().fold((100, 0), |sum, (app, count)| (sum.0 + app.0 * count, sum.1 + app.1 * count));
        let holding = types.iter().filter(|own| own.allocatable.cpu >= cpu && own.allocatable.memory >= mib << 20);
        let price = holding.map(|own| own.offerings[0].hourly_price.unwrap().0).min()?;
        let rest = left.iter().zip(taken()).map(|(all, (_, count))| all - count).collect();
        Some(price + optimum(types, apps, rest, known))
    });
    let best = costs.min().unwrap();
    known.insert(left, best);
    best
}

#[test]
fn the_shortlist_loses_at_most_one_percent_against_the_exact_optimum() {
    let (mut paid, mut least, mut exact, mut worst) = (0, 0, 0, 1.0_f64);
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let types = Vec::from_iter((0..400).map(|at| {
            let cpu = [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64][rng.usize(..11)];
            let gib = cpu * [1, 2, 3, 4, 6, 8, 16][rng.usize(..7)];
            machine_type(&format!("m{at}.large"), cpu, gib, (cpu * 30 + gib * 4) * rng.i64(80..140) / 100)
        }));
        let apps = Vec::from_iter((0..2 + seed % 3).map(|_| {
            let cpu = rng.i64(2..60) * 100;
            (cpu, cpu << rng.u32(..4), rng.i64(1..=4))
        }));
        let pods = apps.iter().enumerate().flat_map(|(at, (cpu, mib, replicas))| {
            let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{mib}Mi")});
            (0..*replicas).map(move |number| asking(&format!("app{at}-{number}"), requests.clone()))
        });
        let best = optimum(&types, &apps, apps.iter().map(|app| app.2).collect(), &mut BTreeMap::new());
        let plan = plan_with(types, pods.chain([flexible("p", &[]), daemon_set("logs", 0.1)]));
        let cost = plan.cost.after.0;
        assert!(plan.unplaceable.is_empty() && cost >= best, "seed {seed}");

        (paid, least, exact, worst) =
            (paid + cost, least + best, exact + u32::from(cost == best), worst.max(cost as f64 / best as f64));
    }
    println!("{exact} of 200 are optimal; in all {:.4}, and at worst {worst:.4}", paid as f64 / least as f64);
    assert!(worst <= 1.01);
}
