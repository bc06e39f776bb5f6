//! Cluster API's MachineDeployments. A group's name is `namespace/name`.

mod deployment;
mod resources;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use model::{Capability, Group, GroupRef, Machine, ProviderError, ProviderFault, Symbol, Time};
use serde_json::{Value, json};
use tokio::{sync::OnceCell, task::JoinSet, time::Instant};

use self::{deployment::Deployment, resources::is_deleting};
use crate::{
    contract::Provider,
    errors::{Outcome, refused, try_again},
    support::lock,
};

const API_GROUP: &str = "cluster.x-k8s.io";
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
const OUR_MARK: &str = "poolwright";
/// An annotation on the MachineDeployment, written when `replicas` is lowered: the UID of the Machine to delete.
const DECREMENTED_FOR: &str = "poolwright.dev/decremented-for";
/// How long a read is cached at most, in case a watch has gone silent.
const READ_LASTS: Duration = Duration::from_mins(5);

pub(crate) struct ClusterApi {
    client: Client,
    workload: Option<Client>,
    /// The namespace and name of the workload cluster, once they have been read from a node's annotations.
    own_cluster: OnceCell<(String, String)>,
    version: OnceCell<&'static str>,
    /// A count of the changes in each namespace. A cached group is read again only when the count changes.
    changes: Mutex<BTreeMap<String, Watches>>,
    groups: Mutex<BTreeMap<Symbol, (u64, Instant, Group)>>,
}

type Watches = (Arc<AtomicU64>, JoinSet<()>);

fn failure(error: kube::Error) -> ProviderError {
    match error {
        kube::Error::Api(status) => {
            let fault = match status.code {
                404 => ProviderFault::Gone,
                400 | 401 | 403 | 422 => {
                    crate::errors::fault_in(&status.message).unwrap_or(ProviderFault::Misconfigured)
                }
                _ => ProviderFault::Retry,
            };
            ProviderError::new(fault, status.message)
        }
        other => {
            try_again(format!("the management cluster did not answer: {}", anyhow::Error::from(other).root_cause()))
        }
    }
}

fn split(group: &GroupRef) -> Outcome<(&str, &str)> {
    let (namespace, name) = group.name.split_once('/').unwrap_or(("default", &group.name));
    let is_name = |part: &str| {
        part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    (is_name(namespace) && is_name(name))
        .then_some((namespace, name))
        .ok_or(refused("write providerGroup as namespace/name"))
}

impl ClusterApi {
    pub fn new(client: Client, workload: Option<Client>) -> Self {
        Self {
            client,
            workload,
            own_cluster: OnceCell::new(),
            version: OnceCell::new(),
            changes: Mutex::default(),
            groups: Mutex::default(),
        }
    }

    /// A management cluster serves many clusters. A machine bought for another one would be deleted for never joining.
    async fn is_ours(&self, deployment: &DynamicObject) -> Outcome<bool> {
        if let Some(workload) = self.workload.clone().filter(|_| !self.own_cluster.initialized()) {
            let nodes =
                Api::<Node>::all(workload).list_metadata(&ListParams::default().limit(5)).await.map_err(failure)?;
            let named = nodes.iter().find_map(|node| {
                let annotation = |key: &str| node.annotations().get(key).cloned();
                annotation("cluster.x-k8s.io/cluster-namespace").zip(annotation(CLUSTER_LABEL))
            });
            named.into_iter().for_each(|named| drop(self.own_cluster.set(named)));
        }
        Ok(self.own_cluster.get().is_none_or(|(namespace, name)| {
            deployment.namespace().as_ref() == Some(namespace) && deployment.data["spec"]["clusterName"] == **name
        }))
    }

    async fn resource(&self, kind: &str) -> Outcome<ApiResource> {
        let discover = async {
            let groups = self.client.list_api_groups().await.map_err(failure)?.groups;
            let served = groups.iter().filter(|group| group.name == API_GROUP).flat_map(|group| &group.versions);
            let known = VERSIONS.into_iter().find(|version| served.clone().any(|served| served.version == *version));
            known.ok_or(refused("the management cluster serves neither v1beta2 nor v1beta1 of Cluster API"))
        };
        Ok(ApiResource::from_gvk(&GroupVersionKind::gvk(
            API_GROUP,
            self.version.get_or_try_init(|| discover).await?,
            kind,
        )))
    }

    async fn api(&self, namespace: &str, kind: &str) -> Outcome<Api<DynamicObject>> {
        Ok(Api::namespaced_with(self.client.clone(), namespace, &self.resource(kind).await?))
    }

    async fn changes(&self, namespace: &str) -> Outcome<u64> {
        let mut apis = Vec::new();
        for kind in ["MachineDeployment", "Machine", "MachineHealthCheck"] {
            apis.push(self.api(namespace, kind).await?);
        }
        let mut all = lock(&self.changes);
        let (count, _) = all.entry(namespace.into()).or_insert_with(|| {
            let (count, mut watches) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
            for (api, count) in apis.into_iter().map(|api| (api, count.clone())) {
                // An error counts too, so that a broken watch only means more reads.
                let events = watcher(api, watcher::Config::default()).default_backoff();
                watches.spawn(events.for_each(move |_| std::future::ready(_ = count.fetch_add(1, Ordering::Relaxed))));
            }
            (count, watches)
        });
        Ok(count.load(Ordering::Relaxed))
    }

    async fn deployment(&self, group: &GroupRef) -> Outcome<Deployment> {
        let (namespace, name) = split(group)?;
        let object = self.api(namespace, "MachineDeployment").await?.get(name).await.map_err(failure)?;
        if !self.is_ours(&object).await? {
            return Err(refused("the MachineDeployment belongs to another cluster"));
        }
        let selector =
            object.data["status"]["selector"].as_str().map_or(format!("{DEPLOYMENT_LABEL}={name}"), String::from);
        let listed = self
            .api(namespace, "Machine")
            .await?
            .list(&ListParams::default().labels(&selector))
            .await
            .map_err(failure)?;
        if listed.metadata.continue_.as_ref().is_some_and(|rest| !rest.is_empty()) {
            return Err(try_again("the list of Machines is incomplete"));
        }
        let is_own =
            |machine: &DynamicObject| machine.labels().get(DEPLOYMENT_LABEL).is_some_and(|label| label == name);
        Ok(Deployment { object, machines: listed.into_iter().filter(is_own).collect() })
    }

    /// The status of the infrastructure machine template, if it can be read.
    async fn infrastructure(&self, deployment: &DynamicObject) -> Option<Value> {
        let reference = &deployment.data["spec"]["template"]["spec"]["infrastructureRef"];
        let group = reference["apiGroup"].as_str().or(reference["apiVersion"].as_str())?.split('/').next()?;
        let (resource, _) =
            kube::discovery::group(&self.client, group).await.ok()?.recommended_kind(reference["kind"].as_str()?)?;
        let templates = Api::<DynamicObject>::namespaced_with(self.client.clone(), &deployment.namespace()?, &resource);
        templates.get(reference["name"].as_str()?).await.ok()?.data.get("status").cloned()
    }

    async fn patch(&self, kind: &str, object: &DynamicObject, patch: Value) -> Outcome {
        let api = self.api(&object.namespace().unwrap_or_default(), kind).await?;
        let params = PatchParams { field_manager: Some("poolwright".into()), ..PatchParams::default() };
        api.patch(&object.name_any(), &params, &Patch::Merge(patch)).await.map(drop).map_err(failure)
    }

    /// Sets `replicas`. Fails if the MachineDeployment has changed since it was read.
    async fn scale(&self, Deployment { object, .. }: &Deployment, replicas: u32, victim: Option<String>) -> Outcome {
        if resources::is_paused(object) {
            return Err(refused("the MachineDeployment is paused"));
        }
        let metadata = json!({"resourceVersion": object.resource_version(), "annotations": {DECREMENTED_FOR: victim}});
        self.patch("MachineDeployment", object, json!({"metadata": metadata, "spec": {"replicas": replicas}})).await
    }

    async fn mark(&self, machine: &DynamicObject, mark: Option<&str>) -> Outcome {
        self.patch("Machine", machine, json!({"metadata": {"uid": machine.uid(), "annotations": {DELETE_FIRST: mark}}}))
            .await
    }

    /// A delete annotation left by an unfinished deletion would make Cluster API delete that Machine next.
    async fn clear_stale_marks(&self, deployment: &mut Deployment, victim: Option<&Symbol>) -> Outcome {
        let owed = deployment.owed().map(ResourceExt::name_any);
        for machine in deployment.machines.iter_mut().filter(|machine| !is_deleting(machine)) {
            let is_wanted =
                machine.metadata.name == owed || machine.metadata.name.as_deref() == victim.map(Symbol::as_str);
            if !is_wanted && machine.annotations().get(DELETE_FIRST).is_some_and(|mark| mark == OUR_MARK) {
                self.mark(machine, None).await?;
                machine.annotations_mut().remove(DELETE_FIRST);
            }
        }
        Ok(())
    }
}

impl Provider for ClusterApi {
    async fn read(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>> {
        let namespace = split(group)?.0;
        let changes = self.changes(namespace).await?;
        lock(&self.groups).retain(|name, (then, at, _)| {
            *name != group.name || (!fresh && *then == changes && at.elapsed() < READ_LASTS)
        });
        if let Some((.., known)) = lock(&self.groups).get(&group.name) {
            return Ok(Some(known.clone()));
        }
        let deployment = self.deployment(group).await?;
        let checks = match self
            .api(namespace, "MachineHealthCheck")
            .await?
            .list(&ListParams::default())
            .await
            .map_err(failure)
        {
            Err(error) if error.fault == ProviderFault::Gone => Vec::new(),
            listed => listed?.items,
        };
        let infrastructure = self.infrastructure(&deployment.object).await.unwrap_or_default();
        let found = Group {
            target: deployment.target(),
            machines: deployment.machines.iter().map(|own| resources::machine(own).into()).collect(),
            lacks: vec![Capability::Reboot, Capability::RegistrationTaints, Capability::ChangeMachineSpec],
            provider_template: resources::provider_template(&deployment.object, &infrastructure),
            cannot_delete: deployment.cannot_delete(),
            failure: deployment.failure(crate::support::now()),
            suggested_bounds: resources::bounds(&deployment.object),
            conflicts: resources::conflicts(&deployment.object, &checks),
            ..Group::default()
        };
        lock(&self.groups).insert(group.name.clone(), (changes, Instant::now(), found.clone()));
        Ok(Some(found))
    }

    async fn resize(
        &self,
        group: &GroupRef,
        crate::contract::Order { from, to, .. }: crate::contract::Order<'_>,
    ) -> Outcome {
        let mut deployment = self.deployment(group).await?;
        if deployment.target() != from || (to < from && (to as usize) < deployment.live().count()) {
            return Ok(());
        }
        self.clear_stale_marks(&mut deployment, None).await?;
        if to < from {
            deployment.check_decrement(None)?;
        }
        self.scale(&deployment, to, None).await
    }

    /// Annotates the Machine, lowers `replicas`, and deletes the Machine by UID, so that no other Machine can be
    /// deleted.
    async fn delete(&self, group: &GroupRef, machine: &Machine, _: Option<&Symbol>, _: Time) -> Outcome {
        let mut deployment = self.deployment(group).await?;
        self.clear_stale_marks(&mut deployment, Some(&machine.id)).await?;
        let Some(victim) = deployment.live().find(|live| machine.id == *live.name_any()) else { return Ok(()) };
        if deployment.owed().is_none_or(|owed| owed.metadata.uid != victim.metadata.uid) {
            deployment.check_decrement(Some(victim))?;
            self.mark(victim, Some(OUR_MARK)).await?;
            let lowered = deployment.replicas().saturating_sub(1);
            if let Err(error) = self.scale(&deployment, lowered, victim.uid()).await {
                if error.fault != ProviderFault::Retry {
                    self.mark(victim, None).await?;
                }
                return Err(error);
            }
        }
        let same = DeleteParams {
            preconditions: Some(Preconditions { uid: victim.uid(), resource_version: None }),
            ..DeleteParams::default()
        };
        self.api(split(group)?.0, "Machine").await?.delete(&machine.id, &same).await.map(drop).map_err(failure)
    }

    async fn groups(&self) -> Outcome<Vec<Symbol>> {
        let all = Api::<DynamicObject>::all_with(self.client.clone(), &self.resource("MachineDeployment").await?);
        let mut names = Vec::new();
        for found in all.list(&ListParams::default()).await.map_err(failure)? {
            if self.is_ours(&found).await? {
                names.push(format!("{}/{}", found.namespace().unwrap_or_default(), found.name_any()).into());
            }
        }
        Ok(names)
    }
}
