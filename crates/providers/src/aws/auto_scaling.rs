//! The Auto Scaling groups that fixed pools adopt. An EKS managed node group is resized through its own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use model::{
    Capability, Effect, Group, Machine, MachineState, ProviderTemplate, Quantity, Symbol, Taint, Time, well_known,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Aws,
    api::{Service, number},
    instances::provider_id,
};
use crate::{
    errors::{Outcome, creation_failure},
    support::{items, lock, now, text},
};

const LIST_LASTS: Duration = Duration::from_secs(2);
/// How far back a failed launch counts, where this process has not resized the group.
const FAILURE_COUNTS: Duration = Duration::from_mins(2);
const TEMPLATE_TAGS: &str = "k8s.io/cluster-autoscaler/node-template/";

/// An entry of DescribeAutoScalingGroups.
#[derive(Clone)]
pub(super) struct ScalingGroup(Value);

#[derive(Default)]
pub(super) struct ScalingGroups {
    all: tokio::sync::Mutex<Option<(Instant, Arc<Vec<ScalingGroup>>)>>,
    /// By group: when its size was last raised.
    raised: std::sync::Mutex<BTreeMap<String, Time>>,
}

/// Reads `NoSchedule` as tags write it, and `NO_SCHEDULE` as EKS does.
fn effect(written: &str) -> Option<Effect> {
    let all = [Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute];
    all.into_iter().find(|own| format!("{own:?}").eq_ignore_ascii_case(&written.replace('_', "")))
}

impl ScalingGroup {
    pub fn name(&self) -> &str {
        text(&self.0["AutoScalingGroupName"])
    }

    fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        items(&self.0["Tags"]).map(|tag| (text(&tag["Key"]), text(&tag["Value"])))
    }

    pub fn node_group(&self) -> Option<&str> {
        self.tags().find(|(key, _)| *key == "eks:nodegroup-name").map(|(_, name)| name)
    }

    fn suspends(&self, process: &str) -> bool {
        items(&self.0["SuspendedProcesses"]).any(|own| own["ProcessName"] == process)
    }

    /// Instances on standby or in a warm pool do not count towards the desired capacity.
    pub fn machines(&self) -> impl Iterator<Item = Machine> {
        items(&self.0["Instances"]).filter_map(|own| {
            let state = match text(&own["LifecycleState"]).split(':').next()? {
                "Pending" => MachineState::Creating,
                "Terminating" | "Terminated" | "Detaching" | "Detached" => MachineState::Deleting,
                "Standby" | "EnteringStandby" | "Warmed" => return None,
                _ => MachineState::Running,
            };
            let id = own["InstanceId"].as_str()?;
            Some(Machine::new(id, &provider_id(text(&own["AvailabilityZone"]), id), state, None))
        })
    }

    /// Adds what the group's tags tell Cluster Autoscaler about its nodes.
    fn complete(&self, template: &mut ProviderTemplate) {
        for (kind, key, value) in self.tags().filter_map(|(key, value)| {
            key.strip_prefix(TEMPLATE_TAGS)?.split_once('/').map(|(kind, key)| (kind, key, value))
        }) {
            match (kind, value.rsplit_once(':'), value.parse::<Quantity>()) {
                ("label", ..) => template.labels.insert(key, value),
                ("taint", Some((value, own)), _) => {
                    template.taints.extend(effect(own).map(|own| Taint::new(key, value, own)))
                }
                ("resources", _, Ok(amount)) => {
                    template.capacity.set(key, if key == "cpu" { amount.millis() } else { amount.units() })
                }
                _ => {}
            }
        }
        if let [zone] = Vec::from_iter(items(&self.0["AvailabilityZones"]))[..] {
            template.labels.insert(well_known::ZONE, text(zone));
        }
    }
}

impl Aws {
    /// Only groups that are tagged as this cluster's.
    pub(super) async fn scaling_groups(&self, fresh: bool) -> Outcome<Arc<Vec<ScalingGroup>>> {
        self.cluster().await?;
        let mut all = self.scaling_groups.all.lock().await;
        if let Some((_, known)) = all.as_ref().filter(|(at, _)| !fresh && at.elapsed() < LIST_LASTS) {
            return Ok(known.clone());
        }
        let keys =
            ["kubernetes.io/cluster", "k8s.io/cluster-autoscaler"].map(|prefix| format!("{prefix}/{}", self.name));
        let input = json!({"Filters": [{"Name": "tag-key", "Values": keys}], "MaxRecords": 100});
        let read = |own: &Value| {
            Some(ScalingGroup(own.clone())).filter(|own| own.tags().any(|(key, _)| keys.iter().any(|own| own == key)))
        };
        let listed = self
            .api
            .pages((Service::AutoScaling, "DescribeAutoScalingGroups"), input, "AutoScalingGroups", read)
            .await?;
        Ok(all.insert((Instant::now(), listed.into())).1.clone())
    }

    pub(super) async fn scaling_group(&self, name: &str, fresh: bool) -> Outcome<Option<ScalingGroup>> {
        let all = self.scaling_groups(fresh).await?;
        Ok(all.iter().find(|own| own.name() == name || own.node_group() == Some(name)).cloned())
    }

    /// EKS's description of a managed node group, or else the group's launch template.
    async fn details(&self, own: &ScalingGroup) -> Outcome<Arc<Value>> {
        let (api, mixed) =
            (self.api.clone(), &own.0["MixedInstancesPolicy"]["LaunchTemplate"]["LaunchTemplateSpecification"]);
        let template = if mixed.is_object() { mixed.clone() } else { own.0["LaunchTemplate"].clone() };
        let path = own.node_group().map(|name| format!("/clusters/{}/node-groups/{name}", self.name));
        let fetch = async move {
            if let Some(path) = path {
                return Ok(api.call(Service::Eks, "DescribeNodegroup", path.into()).await?["nodegroup"].take());
            }
            let Some(id) = template["LaunchTemplateId"].as_str() else { return Ok(Value::Null) };
            let input = json!({"LaunchTemplateId": id, "LaunchTemplateVersion": [template["Version"].as_str().unwrap_or("$Default")]});
            let answer = api.call(Service::Ec2, "DescribeLaunchTemplateVersions", input).await?;
            Ok(json!({"instanceTypes": [answer["launchTemplateVersionSet"][0]["launchTemplateData"]["instanceType"]]}))
        };
        self.details.get(own.name(), fetch).await
    }

    /// A launch that fails shows only among the group's activities.
    async fn launch_failure(&self, own: &ScalingGroup, since: Time) -> Outcome<Option<model::ProviderError>> {
        let input = json!({"AutoScalingGroupName": own.name(), "MaxRecords": 1});
        let answer = self.api.call(Service::AutoScaling, "DescribeScalingActivities", input).await?;
        let last = &answer["DescribeScalingActivitiesResult"]["Activities"][0];

        let has_failed = last["StatusCode"] == "Failed" && number::<Time>(&last["StartTime"]) >= Some(since);
        Ok(has_failed.then(|| creation_failure(text(&last["StatusMessage"]))))
    }

    pub(super) async fn read_scaling_group(&self, own: &ScalingGroup) -> Outcome<Group> {
        let (details, size) = (self.details(own).await?, |field: &str| number::<u32>(&own.0[field]).unwrap_or(0));
        // A group of several types is modelled as its first.
        let overrides = &own.0["MixedInstancesPolicy"]["LaunchTemplate"]["Overrides"];
        let names =
            [&overrides[0]["InstanceType"], &details["instanceTypes"][0], &own.0["Instances"][0]["InstanceType"]];
        let node_type = Symbol::from(names.into_iter().find_map(Value::as_str).unwrap_or_default());
        let disk = details["diskSize"].as_i64().map(|gibibytes| gibibytes.saturating_mul(1 << 30));
        let zone = text(&own.0["AvailabilityZones"][0]).into();
        let is_spot = details["capacityType"] == "SPOT";
        let capacity_type = if is_spot { model::CapacityType::Spot } else { model::CapacityType::OnDemand };
        let mut template =
            self.template((&node_type, &zone, capacity_type), &Default::default(), disk).await?.unwrap_or_default();
        // Only the nodes that Poolwright launches get its own labels and Karpenter's.
        template.labels.retain(|key, _| key.contains("kubernetes.io/") && key != well_known::ZONE);
        if let Some(name) = own.node_group() {
            template.labels.insert("eks.amazonaws.com/nodegroup", name);
            template.labels.insert(well_known::EKS_CAPACITY_TYPE, if is_spot { "SPOT" } else { "ON_DEMAND" });
        }
        details["labels"]
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| template.labels.insert(key.as_str(), text(value)));
        let taint =
            |own: &Value| Some(Taint::new(own["key"].as_str()?, text(&own["value"]), effect(text(&own["effect"]))?));
        template.taints.extend(items(&details["taints"]).filter_map(taint));
        own.complete(&mut template);
        let name = own.name();
        let cannot_delete = if details["status"] == "UPDATING" {
            Some("EKS is updating the node group; its nodes are left alone until that ends".into())
        } else {
            (items(&own.0["AvailabilityZones"]).count() > 1 && !own.suspends("AZRebalance")).then(|| {
                format!(
                    "after a removal, AZRebalance could terminate another node of the group undrained; run `aws autoscaling \
                     suspend-processes --scaling-processes AZRebalance --auto-scaling-group-name {}`",
                    model::shell_word(name)
                )
            })
        };
        let group = Group {
            target: size("DesiredCapacity"),
            machines: own.machines().map(Into::into).collect(),
            lacks: vec![Capability::RegistrationTaints, Capability::ChangeMachineSpec],
            provider_template: Some(template),
            limits: Some((size("MinSize"), size("MaxSize"))),
            cannot_delete,
            ..Group::default()
        };
        let since = lock(&self.scaling_groups.raised).get(name).copied().unwrap_or(now() - FAILURE_COUNTS);
        let is_short = (group.live_machines().count() as u32) < group.target;
        Ok(Group { failure: if is_short { self.launch_failure(own, since).await? } else { None }, ..group })
    }

    pub(super) async fn set_capacity(&self, own: &ScalingGroup, (from, to): (u32, u32)) -> Outcome {
        // AWS chooses which instances to terminate if the group has more than its size.
        if to < from && self.launch_failure(own, Time::default()).await?.is_none() {
            return Err(crate::errors::try_again(
                "the group may still launch the ordered instances, so its size is not lowered",
            ));
        }
        lock(&self.scaling_groups.raised).insert(own.name().into(), now().whole_seconds());
        let input = json!({"AutoScalingGroupName": own.name(), "DesiredCapacity": to, "HonorCooldown": false});
        self.api.call(Service::AutoScaling, "SetDesiredCapacity", input).await?;
        Ok(())
    }
}
