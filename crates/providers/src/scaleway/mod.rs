//! Kapsule pools. A group is the Kapsule pool of that name plus the pools created to replace it. One of them is
//! current.

mod api;
mod catalogue;
mod credentials;
mod labels_and_taints;
mod listing;
mod offerings;
mod pools;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node as ClusterNode;
use kube::{ResourceExt, api::ListParams};
use model::{Capability, Group, GroupRef, GroupSpec, Machine, ProviderTemplate, Symbol, Time, well_known};
use objects::kapsule::{CLUSTER_LABEL, POOL_ID_LABEL, POOL_NAME_LABEL, Pool};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use self::{
    api::Api,
    catalogue::Catalogue,
    listing::{Listing, Node},
    pools::{UserData, Wanted},
};
use crate::{
    contract::{Order, Provider},
    errors::{Outcome, creation_failure, refused, try_again},
    support::lock,
};

pub use credentials::ScalewaySettings;
/// All groups share one listing of the cluster.
const LISTING_LASTS: Duration = Duration::from_secs(3);
/// How many not-ready nodes are checked for a stopped server.
const POWER_CHECKS: usize = 5;

struct Place {
    /// The path of the region.
    root: String,
    cluster: String,
}

pub(crate) struct Scaleway {
    api: Api,
    catalogue: Catalogue,
    given: (Option<String>, Option<String>),
    cluster: Option<kube::Client>,
    place: OnceCell<Place>,
    listing: Mutex<Option<Arc<Listing>>>,
    /// User data by pool ID. A pool's user data cannot change, so it is cached.
    user_data: std::sync::Mutex<BTreeMap<String, UserData>>,
    /// The last spec that each group was configured with.
    specs: std::sync::Mutex<BTreeMap<Symbol, Arc<GroupSpec>>>,
}

/// A group's pools, judged against what its NodePool asks.
struct Family<'l> {
    wanted: Wanted<'l>,
    spec: Option<Arc<GroupSpec>>,
    /// Each pool, with its raw JSON and how it differs from the `providerOptions`.
    pools: Vec<(&'l Pool, &'l Value, Option<String>)>,
    /// The index of the pool that gets new machines.
    current: usize,
    is_met: bool,
}

/// Checks that a name or ID is safe to put in a URL.
fn plain(text: &str) -> Outcome<&str> {
    let is_plain =
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain { Ok(text) } else { Err(refused(format!("{text:?} is not one of Scaleway's names or IDs"))) }
}

impl Scaleway {
    pub fn new(settings: &ScalewaySettings, cluster: Option<kube::Client>) -> Outcome<Self> {
        let credentials = settings.credentials()?;
        Ok(Self {
            given: (credentials.region.clone(), settings.cluster_id.clone()),
            api: Api::new(credentials)?,
            catalogue: Catalogue::default(),
            cluster,
            place: OnceCell::new(),
            listing: Mutex::default(),
            user_data: Default::default(),
            specs: Default::default(),
        })
    }

    /// Trusts the nodes' labels over the settings: acting on the wrong cluster would delete someone else's machines.
    async fn locate(&self) -> Outcome<Place> {
        let mut labels = BTreeMap::new();
        if let Some(cluster) = self.cluster.clone() {
            let one = ListParams::default().labels(CLUSTER_LABEL).limit(1);
            let found = kube::Api::<ClusterNode>::all(cluster).list_metadata(&one).await;
            let found = found.map_err(|error| try_again(format!("cannot list nodes: {error}")))?;
            labels.extend(found.iter().flat_map(|node| node.labels().clone()));
        }
        let ((region, given), labelled) = (self.given.clone(), labels.remove(CLUSTER_LABEL));
        // Terraform writes an ID as region/ID.
        let (region, given) = match given.as_ref().and_then(|id| id.split_once('/')) {
            Some((region, id)) => (Some(region.into()), Some(id.into())),
            None => (region, given),
        };
        if let Some((given, labelled)) =
            given.as_ref().zip(labelled.as_ref()).filter(|(given, labelled)| given != labelled)
        {
            return Err(refused(format!("the nodes are those of Kapsule cluster {labelled}, not of {given}")));
        }
        let id = labelled
            .or(given)
            .ok_or(refused("no node says which Kapsule cluster this is; give --scaleway-cluster-id"))?;
        let region = labels.remove(well_known::REGION).or(region).ok_or(refused("set SCW_DEFAULT_REGION"))?;
        let root = format!("/k8s/v1/regions/{}", plain(&region)?);
        Ok(Place { cluster: format!("{root}/clusters/{}", plain(&id)?), root })
    }

    async fn place(&self) -> Outcome<&Place> {
        self.place.get_or_try_init(|| self.locate()).await
    }

    async fn path(&self, collection: &str, id: &str, end: &str) -> Outcome<String> {
        Ok(format!("{}/{collection}/{}{end}", self.place().await?.root, plain(id)?))
    }

    async fn is_switched_off(&self, node: &Node) -> Option<()> {
        let (zone, server) = node.provider_id.as_ref()?.strip_prefix("scaleway://instance/")?.split_once('/')?;
        let found =
            self.api.get(&format!("/instance/v1/zones/{}/servers/{}", plain(zone).ok()?, plain(server).ok()?)).await;
        matches!(found.ok()?["server"]["state"].as_str()?, "stopped" | "stopped in place").then_some(())
    }

    async fn listing(&self, fresh: bool) -> Outcome<Arc<Listing>> {
        let mut cached = self.listing.lock().await;
        if let Some(listing) = cached.take().filter(|listing| !fresh && listing.at.elapsed() < LISTING_LASTS) {
            return Ok(cached.insert(listing).clone());
        }
        let path = &self.place().await?.cluster;
        let list = async |field: &str| {
            self.api.list(&format!("{path}/{field}?order_by=created_at_asc&page_size"), field).await
        };
        let (cluster, pools, nodes) = futures::try_join!(self.api.get(path), list("pools"), list("nodes"))?;
        let mut pools: Vec<(Pool, Value)> =
            pools.into_values().map(|pool| Ok((api::read(pool.clone())?, pool))).collect::<Outcome<_>>()?;
        let mut nodes: Vec<Node> = nodes.into_values().map(api::read).collect::<Outcome<_>>()?;
        pools.retain(|(pool, _)| pool.status != "deleted");
        pools.sort_by_key(|(pool, _)| pool.created_at);
        nodes.retain(|node| node.status != "deleted");
        nodes.sort_by_key(|node| node.created_at);
        let mut stopped = Vec::new();
        for node in nodes.iter().filter(|node| node.status == "not_ready").take(POWER_CHECKS) {
            stopped.extend(self.is_switched_off(node).await.map(|()| node.id.clone()));
        }
        Ok(cached.insert(Arc::new(Listing { at: Instant::now(), cluster, pools, nodes, stopped })).clone())
    }

    async fn user_data(&self, pool: &Pool) -> Outcome<UserData> {
        if let Some(known) = lock(&self.user_data).get(&pool.id) {
            return Ok(known.clone());
        }
        let (path, mut all) = (self.path("pools", &pool.id, "/user-data").await?, UserData::new());
        for entry in self.api.get(&path).await?["user_data"].as_array().into_iter().flatten() {
            let key = plain(entry["key"].as_str().unwrap_or_default())?;
            all.insert(key.into(), api::read(self.api.get(&format!("{path}/{key}")).await?["content"].take())?);
        }
        lock(&self.user_data).insert(pool.id.clone(), all.clone());
        Ok(all)
    }

    async fn family<'l>(&self, group: &'l GroupRef, listing: &'l Listing) -> Outcome<Family<'l>> {
        let wanted = Wanted {
            group,
            options: serde_json::from_str(&group.options).map_err(|_| refused("the providerOptions are not valid"))?,
        };
        let (mut pools, mut suitable, name) = (Vec::new(), None, wanted.successor_name());
        for (pool, stored) in listing.pools.iter().filter(|(pool, _)| pool.group() == group.name.as_str()) {
            let user_data = if wanted.options.user_data.is_some() { Some(self.user_data(pool).await?) } else { None };
            // A pool that was created for this exact spec is never created again, even if Kapsule stored other values.
            if pool.status != "deleting" && (pool.name == name || wanted.is_met_by(pool, user_data.as_ref())) {
                suitable = Some(pools.len());
            }
            pools.push((pool, stored, wanted.drift_from(pool, user_data.as_ref()).filter(|_| pool.name != name)));
        }
        Ok(Family {
            wanted,
            spec: lock(&self.specs).get(&group.name).cloned(),
            current: suitable.unwrap_or(pools.len().saturating_sub(1)),
            is_met: suitable.is_some(),
            pools,
        })
    }

    async fn provider_template(&self, pool: &Pool) -> Outcome<ProviderTemplate> {
        let listed = self.catalogue.provider_template(&self.api, plain(&pool.zone)?, &pool.node_type).await;
        let (mut provider_template, (labels, taints)) = (
            listed.unwrap_or_else(|| ProviderTemplate {
                node_type: pool.machine_spec().node_type,
                ..ProviderTemplate::default()
            }),
            pool.node_marks(),
        );
        provider_template.labels.overlay(&labels);
        Ok(ProviderTemplate { taints, ..provider_template })
    }

    /// The cluster and its pools, as the API sends them.
    pub async fn export(&self) -> Outcome<Vec<Value>> {
        let listing = self.listing(true).await?;
        Ok([&listing.cluster].into_iter().chain(listing.pools.iter().map(|(_, stored)| stored)).cloned().collect())
    }
}

impl Family<'_> {
    /// Why the Kapsule pool that the NodePool asks for cannot be created.
    fn obstacle(&self, listing: &Listing) -> Option<String> {
        let version = self.wanted.obstacle(listing.cluster["version"].as_str().unwrap_or_default());
        version.or_else(|| self.name_in_use()).filter(|_| !self.is_met)
    }

    /// A replacement pool has a new name and ID, so pods that select nodes by those labels could not move to it.
    fn name_in_use(&self) -> Option<String> {
        let (spec, (current, ..)) = self.spec.as_ref().zip(self.pools.get(self.current))?;
        let declared = [POOL_NAME_LABEL, POOL_ID_LABEL].into_iter().find(|key| spec.labels.get(key).is_some());
        let (key, cause, way_out) = match spec.selected_labels.first() {
            Some(key) => {
                let ours = spec.labels.get(well_known::POOL_LABEL).unwrap_or(&self.wanted.group.name);
                let way_out = format!("have them select {}={ours} instead", well_known::POOL_LABEL);
                (key.as_str(), "pods or DaemonSets select nodes by", way_out)
            }
            None => (declared?, "spec.labels has", "remove it there".into()),
        };
        Some(format!(
            "this change needs a new Kapsule pool in place of {}, but {cause} {key}, which would differ on its nodes; {way_out}",
            current.name
        ))
    }

    /// Only pools that Poolwright created are deleted, and Kapsule needs a cluster to keep one pool.
    fn is_removable(&self, listing: &Listing) -> bool {
        let (name, mut all) = (&self.wanted.group.name, listing.pools.iter().map(|(pool, _)| pool));
        self.pools.iter().all(|(pool, ..)| pool.tags.contains(&Pool::tag_of(name)) && !pool.autoscaling)
            && all.any(|other| other.group() != name.as_str() && other.status != "deleting")
    }

    fn unmet_marks(&self, listing: &Listing) -> Option<String> {
        let (spec, (current, ..)) = self.spec.as_ref().zip(self.pools.get(self.current))?;
        labels_and_taints::unmet(spec, current, listing.has_nodes(current))
    }
}

impl Provider for Scaleway {
    async fn read(&self, group: &GroupRef, fresh: bool) -> Outcome<Option<Group>> {
        let listing = self.listing(fresh).await?;
        let family = self.family(group, &listing).await?;
        let Some(&(current, ..)) = family.pools.get(family.current) else {
            // A second NodePool must not take over part of another's group.
            return match listing.pools.iter().find(|(pool, _)| group.name == *pool.name || group.name == *pool.id) {
                Some((pool, _)) => {
                    Err(refused(format!("that Kapsule pool belongs to the group {}; use that name", pool.group())))
                }
                None => Ok(None),
            };
        };
        let (obstacle, zone, mut provider_template) =
            (family.obstacle(&listing), plain(&current.zone)?, self.provider_template(current).await?);
        // New nodes keep the current type, so the node template applies whichever type the NodePool names.
        provider_template.node_type.take_if(|_| obstacle.is_some());
        let machines = family.pools.iter().flat_map(|(pool, _, outdated)| {
            listing.nodes_of(pool).map(|node| Machine {
                machine_spec: pool.machine_spec(),
                outdated: outdated.clone(),
                ..Machine::new(
                    &node.id,
                    node.provider_id.as_deref().unwrap_or_default(),
                    node.state(&listing),
                    node.created_at,
                )
            })
        });
        let trouble =
            current.error_message.as_deref().filter(|message| current.status == "warning" && !message.is_empty());
        Ok(Some(Group {
            target: family.pools.iter().fold(0, |sum: u32, (pool, ..)| sum.saturating_add(pool.size)),
            machines: machines.map(Into::into).collect(),
            lacks: obstacle.iter().map(|_| Capability::ChangeMachineSpec).collect(),
            unmet: obstacle.or_else(|| family.unmet_marks(&listing)),
            provider_template: Some(provider_template),
            cannot_delete: listing.hold(&group.name),
            sold_out: self.catalogue.is_sold_out(&self.api, zone, &current.node_type).await,
            failure: trouble.map(creation_failure),
            is_removable: family.is_removable(&listing),
            conflicts: family
                .pools
                .iter()
                .filter(|(pool, ..)| pool.size > 0 || pool.id == current.id)
                .flat_map(|(pool, ..)| pools::conflicts(pool))
                .collect(),
            ..Group::default()
        }))
    }

    async fn configure(&self, group: &GroupRef, spec: &GroupSpec) -> Outcome {
        lock(&self.specs).insert(group.name.clone(), spec.clone().into());
        let listing = self.listing(false).await?;
        let family = self.family(group, &listing).await?;
        for (at, (pool, ..)) in family.pools.iter().enumerate().filter(|(_, (pool, ..))| pool.status != "deleting") {
            let is_spent = family.is_met && at != family.current && !listing.has_nodes(pool);
            // Deleting a pool deletes its nodes, so only delete an empty pool that Poolwright created.
            if is_spent && pool.tags.contains(&Pool::tag_of(&group.name)) && !pool.autoscaling {
                self.api.send(Method::DELETE, &self.path("pools", &pool.id, "").await?, None).await?;
            }
            let tags = labels_and_taints::tags(spec, pool, listing.has_nodes(pool));
            if tags != pool.tags && !is_spent {
                self.api
                    .send(Method::PATCH, &self.path("pools", &pool.id, "").await?, Some(&json!({"tags": tags})))
                    .await?;
            }
            for (end, body) in family.wanted.updates(spec, pool).into_iter().filter(|_| !is_spent) {
                let is_for_new_nodes = end.is_empty() && at != family.current;
                if !is_for_new_nodes {
                    let method = if end.is_empty() { Method::PATCH } else { Method::PUT };
                    self.api.send(method, &self.path("pools", &pool.id, end).await?, Some(&body)).await?;
                }
            }
        }
        let old = match (family.pools.get(family.current), family.obstacle(&listing)) {
            (None, Some(unmet)) => return Err(refused(unmet)),
            (Some(_), unmet) if family.is_met || unmet.is_some() => return Ok(()),
            (Some(&(pool, stored, _)), _) => Some((pool, stored, self.user_data(pool).await?)),
            (None, None) if group.machine_spec.node_type.is_some() && group.zone.is_some() => None,
            (None, None) => {
                return Err(refused("there is no such Kapsule pool; to have it made, give nodeType and zone"));
            }
        };
        let path = format!("{}/pools", self.place().await?.cluster);
        self.api.send(Method::POST, &path, Some(&family.wanted.creation(spec, old))).await.map(drop)
    }

    async fn resize(&self, group: &GroupRef, Order { from, to, .. }: Order<'_>) -> Outcome {
        let listing = self.listing(false).await?;
        let family = self.family(group, &listing).await?;
        let is_due = family.pools.iter().map(|(pool, ..)| u64::from(pool.size)).sum::<u64>() == u64::from(from);
        let &(pool, ..) =
            family.pools.get(family.current).filter(|_| is_due).ok_or(try_again("the pool has just changed"))?;
        if to > from && pool.status == "deleting" {
            return Err(try_again("the Kapsule pool is being deleted, and is made anew once it is gone"));
        }
        if to > from && !family.is_met && family.obstacle(&listing).is_none() {
            return Err(try_again("the pool for the new machines is not made yet"));
        }
        // Kapsule picks which nodes to delete when the size is lowered, so only lower it by nodes that do not exist.
        if to < from && (pool.status == "scaling" || listing.unfilled(pool) < from - to) {
            return Err(try_again("Kapsule may still create the ordered nodes, so the size is not lowered"));
        }
        let size = pool.size.saturating_add(to) - from;
        self.api
            .send(Method::PATCH, &self.path("pools", &pool.id, "").await?, Some(&json!({"size": size})))
            .await
            .map(drop)
    }

    async fn delete(&self, group: &GroupRef, machine: &Machine, _: Option<&Symbol>, _: Time) -> Outcome {
        if let Some(hold) = self.listing(false).await?.hold(&group.name) {
            return Err(try_again(hold));
        }
        self.api.send(Method::DELETE, &self.path("nodes", &machine.id, "").await?, None).await.map(drop)
    }

    async fn reboot(&self, group: &GroupRef, machine: &Machine, _: &str) -> Outcome {
        let listing = self.listing(false).await?;
        if let Some(hold) = listing.hold(&group.name) {
            return Err(try_again(hold));
        }
        match listing.nodes.iter().find(|node| machine.id == *node.id).map(|node| node.status.as_str()) {
            Some("rebooting") => return Ok(()),
            Some("locked") => return Err(refused("Scaleway has locked the node; ask its support why")),
            _ => {}
        }
        self.api
            .send(Method::POST, &self.path("nodes", &machine.id, "/reboot").await?, Some(&json!({})))
            .await
            .map(drop)
    }

    async fn delete_group(&self, group: &GroupRef) -> Outcome {
        let listing = self.listing(false).await?;
        let family = self.family(group, &listing).await?;
        // Deleting a pool deletes its nodes.
        for (pool, ..) in family.pools.iter().filter(|(pool, ..)| pool.status != "deleting" && !listing.has_nodes(pool))
        {
            self.api.send(Method::DELETE, &self.path("pools", &pool.id, "").await?, None).await?;
        }
        Ok(())
    }

    async fn offerings(&self, _: &GroupRef) -> Outcome<model::Catalogue> {
        self.all_offerings().await
    }

    async fn groups(&self) -> Outcome<Vec<Symbol>> {
        let names: std::collections::BTreeSet<Symbol> =
            self.listing(true).await?.pools.iter().map(|(pool, _)| pool.group().into()).collect();
        Ok(names.into_iter().collect())
    }
}
