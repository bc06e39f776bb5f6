//! EC2 instances for an EKS cluster. A pool with `providerOptions` launches its own, and a pool without adopts an Auto
//! Scaling group.

mod api;
mod auto_scaling;
mod cluster;
mod fleet;
mod instance_types;
mod instances;
mod interruptions;
mod launch_template;
pub(crate) mod offerings;
mod prices;
mod rate_limits;
mod selectors;
mod setup;
mod user_data;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use model::{Group, GroupRef, GroupSpec, Machine, MachineState, Symbol, TaggedGroup, Time};
use objects::crd::AwsOptions;
use serde_json::{Value, json};
pub use setup::{AwsSetup, aws_queue};

use self::{
    api::{Api, Service},
    auto_scaling::{ScalingGroup, ScalingGroups},
    cluster::EksCluster,
    instance_types::InstanceType,
    selectors::{Image, Network},
};
use crate::{
    cached::Cached,
    contract::{Order, Provider, Tags},
    errors::{Outcome, refused, try_again},
    tagged::{self, Tagged, TaggedGroups},
};

/// A digest of the options that chose the instance's image.
const IMAGE_TAG: &str = "poolwright.dev/image";

#[derive(Clone, Default)]
pub struct AwsSettings {
    pub cluster_name: Option<String>,
    /// Default: from the standard chain.
    pub region: Option<String>,
    pub interruption_queue: Option<String>,
    /// One address for every service.
    pub endpoint: Option<String>,
    /// An access key and its secret, in place of the standard chain. They need `region`.
    pub keys: Option<(String, String)>,
}

pub(crate) struct Aws {
    api: Arc<Api>,
    /// The EKS cluster's name.
    name: String,
    client: Option<kube::Client>,
    groups: TaggedGroups,
    scaling_groups: ScalingGroups,
    queue: Option<String>,
    queue_url: tokio::sync::OnceCell<String>,
    notices: Mutex<interruptions::Notices>,
    /// By group: the launch template that is known to exist.
    templates: Mutex<BTreeMap<Symbol, String>>,
    /// The client tokens of the fleets that were filled.
    fleets: Mutex<VecDeque<String>>,
    cluster: Cached<EksCluster>,
    types: Cached<BTreeMap<Symbol, InstanceType>>,
    on_demand: Cached<prices::OnDemand>,
    spot: Cached<prices::Spot>,
    networks: Cached<Network>,
    images: Cached<Vec<Image>>,
    parameters: Cached<String>,
    details: Cached<Value>,
}

fn options_of(group: &GroupRef) -> Outcome<AwsOptions> {
    serde_json::from_str(&group.options).map_err(|_| refused("the providerOptions are not valid"))
}

fn image_digest(group: &GroupRef) -> String {
    tagged::digest(&group.options, |field| ["imageVersion", "images"].contains(&field))
}

impl Aws {
    pub fn new(settings: &AwsSettings, client: Option<kube::Client>) -> Outcome<Self> {
        let name = settings.cluster_name.clone().ok_or(refused("give --aws-cluster-name"))?;
        let (groups, scaling_groups, queue_url, notices, templates, fleets) = Default::default();
        let minutes = Duration::from_mins;
        Ok(Self {
            api: Api::new(settings)?.into(),
            name,
            client,
            groups,
            scaling_groups,
            queue: settings.interruption_queue.clone(),
            queue_url,
            notices,
            templates,
            fleets,
            cluster: Cached::new(minutes(5)),
            types: Cached::new(minutes(12 * 60)),
            on_demand: Cached::new(minutes(12 * 60)),
            spot: Cached::new(minutes(30)),
            networks: Cached::new(minutes(1)),
            images: Cached::new(minutes(5)),
            parameters: Cached::new(minutes(5)),
            details: Cached::new(Duration::from_secs(15)),
        })
    }

    async fn cluster(&self) -> Outcome<Arc<EksCluster>> {
        let (api, name, client) = (self.api.clone(), self.name.clone(), self.client.clone());
        self.cluster.get("", async move { cluster::fetch(&api, &name, client).await }).await
    }

    async fn types(&self) -> Outcome<Arc<BTreeMap<Symbol, InstanceType>>> {
        let api = self.api.clone();
        self.types.get("", async move { instance_types::fetch(&api).await }).await
    }

    async fn network(&self, options: &AwsOptions) -> Outcome<Arc<Network>> {
        let (api, key, options) =
            (self.api.clone(), json!([options.subnets, options.security_groups]).to_string(), options.clone());
        self.networks.get(&key, async move { selectors::network(&api, &options).await }).await
    }

    async fn images(&self, options: &AwsOptions) -> Outcome<Arc<Vec<Image>>> {
        let (api, terms) = (self.api.clone(), options.images.clone());
        self.images.get(&json!(terms).to_string(), async move { selectors::images(&api, &terms).await }).await
    }

    /// The image that a new machine of this type gets.
    async fn image(&self, group: &GroupRef, options: &AwsOptions, instance_type: &InstanceType) -> Outcome<String> {
        if !options.images.is_empty() {
            let newest = self
                .images(options)
                .await?
                .iter()
                .find(|own| own.is_arm == instance_type.is_arm)
                .map(|own| own.id.clone());
            return newest.ok_or_else(|| {
                refused(format!("providerOptions.images selects none that runs on {}", instance_type.name))
            });
        }
        let cluster = self.cluster().await?;
        let version = group.machine_spec.version.as_deref().unwrap_or(&cluster.version).trim_start_matches('v');
        let (api, name) = (self.api.clone(), selectors::published(options, instance_type, version));
        let id = self.parameters.get(&name.clone(), async move { selectors::parameter(&api, &name).await }).await?;
        Ok(id.to_string())
    }

    /// An image is outdated only once the user has named another. A newly published one changes no option. Returns the
    /// machines that have the named image already, and whose tag does not say so yet.
    async fn compare_images(
        &self,
        group: &GroupRef,
        options: &AwsOptions,
        machines: &mut [Tagged],
    ) -> Outcome<Vec<Symbol>> {
        let is_pinned = !options.images.is_empty() || options.image_version.as_ref().is_some_and(|own| own != "latest");
        let (types, digest, mut current) = (self.types().await?, image_digest(group), Vec::new());
        for own in machines.iter_mut().filter(|own| is_pinned && own.tags.get(IMAGE_TAG) != Some(&digest)) {
            let Some(instance_type) = own.machine.machine_spec.node_type.as_ref().and_then(|name| types.get(name))
            else {
                continue;
            };
            match self.image(group, options, instance_type).await {
                Ok(wanted) if wanted == own.image => current.push(own.machine.id.clone()),
                Ok(wanted) => own.machine.outdated = Some(format!("its image is {}, not {wanted}", own.image)),
                // An image that does not exist replaces no node. `configure` reports it.
                Err(_) => {}
            }
        }
        Ok(current)
    }

    async fn tag(&self, ids: &[Symbol], key: &str, value: &str) -> Outcome {
        for ids in ids.chunks(500) {
            self.api
                .call(Service::Ec2, "CreateTags", json!({"ResourceId": ids, "Tag": [{"Key": key, "Value": value}]}))
                .await?;
        }
        Ok(())
    }

    /// The Auto Scaling group of a pool that has no options.
    async fn adopted(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<ScalingGroup>> {
        if group.capacity_type.is_some() {
            return Ok(None);
        }
        let (name, cluster) = (&group.name, &self.name);
        match (self.scaling_group(name, fresh).await?, options_of(group)?.launches()) {
            (None, false) => Err(refused(format!(
                "cluster {cluster} has no node group or Auto Scaling group {name}; correct providerGroup, or give providerOptions to launch machines"
            ))),
            (Some(_), true) => Err(refused(format!(
                "{name} is an Auto Scaling group; remove the providerOptions to adopt it, or choose another providerGroup"
            ))),
            (found, _) => Ok(found),
        }
    }

    async fn read_launched(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>> {
        let (options, mut machines) = (options_of(group)?, self.groups.machines(self, &group.name, fresh).await?);
        self.compare_images(group, &options, &mut machines).await?;
        let Some(found) = self.groups.group::<Self>(group, machines) else { return Ok(None) };
        let (name, zone) =
            (group.machine_spec.node_type.clone().unwrap_or_default(), group.zone.clone().unwrap_or_default());
        let offering = (&name, &zone, fleet::capacity_type(group, &options));
        let mut provider_template = self.template(offering, &options, group.machine_spec.root_volume_bytes).await?;
        // Only a flexible pool's nodes get the labels that describe their type.
        let is_given = |key: &Symbol| group.capacity_type.is_some() || key.contains("kubernetes.io/");
        provider_template.iter_mut().for_each(|own| own.labels.retain(|key, _| is_given(key)));
        Ok(Some(Group { provider_template, ..found }))
    }
}

impl Provider for Aws {
    async fn read(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>> {
        let mut found = match self.adopted(group, fresh && !options_of(group)?.launches()).await? {
            Some(adopted) => Some(self.read_scaling_group(&adopted).await?),
            None => self.read_launched(group, fresh).await?,
        };
        for machine in found.iter_mut().flat_map(Group::machines_mut) {
            self.add_notice(machine);
            machine.last_reboot = self.groups.last_reboot(&machine.id);
        }
        Ok(found)
    }

    async fn configure(&self, group: &GroupRef, spec: &GroupSpec) -> Outcome {
        let options = options_of(group)?;
        if !options.launches() {
            return Ok(());
        }
        self.tag(&spec.joined, tagged::JOINED, "true").await?;
        spec.joined.iter().for_each(|id| self.groups.joined(id));
        // A mistake in the options shows now, and not at the next launch.
        self.prepare(group, &options, &tagged::Purchase::trial(spec)).await?;
        // Otherwise the next image that the selector finds would outdate them.
        let current =
            self.compare_images(group, &options, &mut self.groups.machines(self, &group.name, false).await?).await?;
        self.tag(&current, IMAGE_TAG, &image_digest(group)).await?;
        self.groups.configure(group, spec);
        Ok(())
    }

    async fn resize(&self, group: &GroupRef, order: Order<'_>) -> Outcome {
        match self.adopted(group, false).await? {
            Some(adopted) => self.set_capacity(&adopted, (order.from, order.to)).await,
            None => {
                self.launch(group, &options_of(group)?, self.groups.purchase::<Self>(&self.name, group, &order)?).await
            }
        }
    }

    async fn delete_group(&self, group: &GroupRef) -> Outcome {
        self.delete_templates(group, "").await?;
        self.groups.forget(group);
        Ok(())
    }

    async fn offerings(&self, pool: &GroupRef) -> Outcome<model::Catalogue> {
        self.catalogue(pool).await
    }

    async fn delete(&self, group: &GroupRef, machine: &Machine, _: Option<&Symbol>, _: Time) -> Outcome {
        if self.adopted(group, false).await?.is_some() {
            let input = json!({"InstanceId": machine.id, "ShouldDecrementDesiredCapacity": true});
            return Ok(self
                .api
                .call(Service::AutoScaling, "TerminateInstanceInAutoScalingGroup", input)
                .await
                .map(drop)?);
        }
        let terminate = async {
            match self.api.call(Service::Ec2, "TerminateInstances", json!({"InstanceId": [machine.id]})).await {
                // EC2 may not know an instance yet that it has just launched.
                Err(failure) if failure.code == "InvalidInstanceID.NotFound" => {
                    Err(try_again(format!("EC2 does not know {} yet", machine.id)))
                }
                answer => Ok(answer.map(drop)?),
            }
        };
        self.groups.delete(machine, terminate).await
    }

    async fn reboot(&self, _: &GroupRef, machine: &Machine, token: &str) -> Outcome {
        let action = if machine.state == MachineState::Stopped { "StartInstances" } else { "RebootInstances" };
        let call =
            async { Ok(self.api.call(Service::Ec2, action, json!({"InstanceId": [machine.id]})).await.map(drop)?) };
        self.groups.reboot(machine, token, call).await
    }

    async fn groups(&self) -> Outcome<Vec<Symbol>> {
        Ok(self.scaling_groups(true).await?.iter().map(|own| own.node_group().unwrap_or(own.name()).into()).collect())
    }

    async fn tagged_groups(&self) -> Outcome<Vec<TaggedGroup>> {
        Ok(self.groups.found(self, model::Provider::Aws).await?.into_iter().map(|(group, _)| group).collect())
    }

    async fn membership(&self, group: &GroupRef, pool: &str) -> Outcome<Tags> {
        let mut tags = tagged::membership::<Self>(&self.name, group, pool);
        tags.insert(IMAGE_TAG.into(), image_digest(group));
        Ok(tags)
    }

    async fn retag(&self, machine: &str, removed: &str, added: &Tags) -> Outcome<String> {
        self.change_tags(machine, removed, added).await
    }
}
