//! A stand-in for Scaleway's API, with one Kapsule cluster. `scaleway.rs` drives it with the official SDK too.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use model::{GroupCall, GroupSpec, Machine, MachineSpec, MachineState, well_known};
use objects::kapsule::Pool;
use providers::{ScalewaySettings, Settings};
use sandbox::Cloud;
use serde_json::{Value, json};

use super::{
    faults::{Fault, Faults},
    *,
};
use crate::live::cluster::version;

pub const CLUSTER: &str = "11111111-1111-4111-8111-111111111111";
pub const KEY: &str = "22222222-2222-4222-8222-222222222222";
const TIME: &str = "2026-07-30T12:00:00Z";

type Reply = Result<Value, (StatusCode, Value)>;

pub struct State {
    cloud: Cloud,
    faults: Faults,
    pub version: &'static str,
    pub availability: &'static str,
    pub largest_page: usize,
    pub pools: Vec<Value>,
    made: usize,
    rebooted: Vec<String>,
    /// The method, path, query and body of each request.
    pub requests: Vec<(Method, String, BTreeMap<String, String>, Value)>,
}

pub struct Kapsule {
    pub state: Arc<Mutex<State>>,
    pub faults: Faults,
    url: String,
}

impl Kapsule {
    pub async fn serve(cluster: &Cluster) -> Self {
        let (faults, (pools, made, rebooted, requests)) = (Faults::default(), Default::default());
        let state = State {
            cloud: cluster.sandbox.cloud(),
            faults: faults.clone(),
            version: version(13).leak(),
            availability: "available",
            largest_page: 100,
            pools,
            made,
            rebooted,
            requests,
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self {
            state: Arc::new(Mutex::new(state)),
            faults,
            url: format!("http://{}", listener.local_addr().unwrap()),
        };
        let (state, faults) = (server.state.clone(), server.faults.clone());
        let handler = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| -> Response {
            let given = headers.get("x-auth-token").map_or("", |key| key.to_str().unwrap());
            if given != KEY {
                // The real API never echoes the key. This checks that an echoed key would not reach a log.
                let denial = json!({"type": "denied_authentication", "message": format!("{given} is denied")});
                return (StatusCode::UNAUTHORIZED, Json(denial)).into_response();
            }
            let is_instances = uri.path().starts_with("/instance");
            match faults
                .on(method != Method::GET, async move { state.lock().unwrap().answer(method, &uri, &body) })
                .await
            {
                Ok(Ok(mut body)) if is_instances => {
                    let total = body.as_object_mut().unwrap().remove("total_count").unwrap();
                    ([("x-total-count", total.to_string())], Json(body)).into_response()
                }
                Ok(Ok(body)) => Json(body).into_response(),
                Ok(Err((status, body))) => (status, Json(body)).into_response(),
                Err(Fault::RateLimit) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
                Err(_) => (StatusCode::BAD_GATEWAY, "<html>").into_response(),
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        server
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        let all = [
            ("SCW_API_URL", self.url.as_str()),
            ("SCW_SECRET_KEY", KEY),
            ("SCW_DEFAULT_REGION", "fr-par"),
            ("SCW_CLUSTER_ID", CLUSTER),
        ];
        all.map(|(name, value)| (name.into(), value.into())).into()
    }

    pub fn settings(&self) -> Settings {
        Settings {
            scaleway: ScalewaySettings { cluster_id: Some(CLUSTER.into()), variables: self.variables() },
            ..Settings::default()
        }
    }
}

fn not_found(resource: &str, id: &str) -> (StatusCode, Value) {
    (
        StatusCode::NOT_FOUND,
        json!({"type": "not_found", "message": "resource is not found", "resource": resource, "resource_id": id}),
    )
}

fn invalid(argument: &str) -> (StatusCode, Value) {
    let details = json!([{"argument_name": argument, "reason": "constraint", "help_message": ""}]);
    (
        StatusCode::BAD_REQUEST,
        json!({"type": "invalid_arguments", "message": "invalid argument(s)", "details": details}),
    )
}

fn page<T: Clone>(all: &[T], query: &BTreeMap<String, String>, largest: usize) -> Vec<T> {
    let number = |name: &str| query.get(name).map(|text| text.parse::<usize>().unwrap());
    let size = number("page_size").or(number("per_page")).unwrap_or(50).min(largest);
    all.chunks(size).nth(number("page").unwrap_or(1) - 1).unwrap_or_default().into()
}

fn set(pool: &mut Value, body: &Value, allowed: &[&str]) -> Result<(), (StatusCode, Value)> {
    for (field, value) in body.as_object().unwrap() {
        if pool.get(field).is_none() || !(allowed.is_empty() || allowed.contains(&field.as_str())) {
            return Err(invalid(field));
        }
        pool[field] = value.clone();
    }
    Ok(())
}

impl State {
    pub fn create(&mut self, body: &Value) -> Reply {
        let mut pool = json!({
            "id": format!("33333333-3333-4333-8333-{:012}", self.made), "cluster_id": CLUSTER, "region": "fr-par",
            "created_at": format!("2026-07-30T12:{:02}:00Z", self.made), "updated_at": TIME, "status": "ready", "version": self.version,
            "name": "", "node_type": "", "zone": "fr-par-1", "autoscaling": false, "autohealing": false, "size": 0, "min_size": 0, "max_size": 1,
            "container_runtime": "containerd", "tags": [], "placement_group_id": null, "kubelet_args": {},
            "upgrade_policy": {"max_unavailable": 1, "max_surge": 0}, "root_volume_type": "sbs_5k", "root_volume_size": 20_000_000_000_u64,
            "public_ip_disabled": false, "security_group_id": "default", "private_network_id": null, "user_data": {},
            "labels": {}, "taints": [], "startup_taints": [], "error_message": null, "max_termination_grace_period": "900s",
        });
        set(&mut pool, body, &[])?;
        if self.pools.iter().any(|other| other["name"] == pool["name"]) {
            return Err(invalid("name"));
        }
        pool["node_type"] = json!(text(&pool["node_type"]).to_lowercase().replace('-', "_"));
        self.made += 1;
        self.pools.push(pool.clone());
        self.reconcile(self.pools.len() - 1, pool["size"].as_u64())
    }

    fn reconcile(&mut self, at: usize, size: Option<u64>) -> Reply {
        let pool: Pool = serde_json::from_value(self.pools[at].clone()).unwrap();
        let (machines, mut labels) = (Machines(&self.cloud, &pool.name), model::Labels::from(pool.labels.clone()));
        labels.insert(well_known::ZONE, pool.zone.as_str());
        // Kapsule adds tags of its own to each server's, and makes labels and taints of them all.
        let (mut taints, own) = (pool.taints(), [format!("kapsule={CLUSTER}"), format!("pool-name={}", pool.name)]);
        for tag in pool.tags.iter().chain(&own) {
            let named = format!("k8s.scaleway.com/{}", tag.trim_start_matches("taint="))
                .replace("k8s.scaleway.com/noprefix=", "");
            match named.split_once('=') {
                Some(_) if tag.starts_with("taint=") => taints.push(named.parse().unwrap()),
                Some((key, value)) if !key.contains(' ') => labels.insert(key, value),
                _ => {}
            }
        }
        let machine_spec = MachineSpec { placement_group: None, ..pool.machine_spec() };
        machines.configure(GroupSpec { labels, taints, gates: pool.startup_taints(), machine_spec, ..group_spec() });
        let Some(size) = size.map(|size| size as u32) else { return Ok(self.shown(at)) };
        // Lowering the size deletes whichever nodes Kapsule chooses.
        machines.read().live_machines().skip(size as usize).for_each(|machine| machines.delete(&machine.id));
        let sold_out =
            json!({"type": "out_of_stock", "message": "resource is out of stock", "resource": pool.node_type});
        machines.grow(size - machines.read().target).map_err(|_| (StatusCode::CONFLICT, sold_out))?;
        Ok(self.shown(at))
    }

    fn shown(&self, at: usize) -> Value {
        let mut pool = self.pools[at].clone();
        pool["size"] = json!(Machines(&self.cloud, &text(&pool["name"])).read().target);
        pool.as_object_mut().unwrap().remove("user_data");
        pool
    }

    fn nodes(&self) -> Vec<(String, Value)> {
        let node = |pool: &Value, machine: Machine| {
            let status = match machine.state {
                MachineState::Creating => "creating",
                MachineState::Deleting => "deleting",
                _ if pool["status"] == "upgrading" => "upgrading",
                _ if self.rebooted.contains(&machine.id.to_string()) => "rebooting",
                _ => "ready",
            };
            json!({
                "id": machine.id, "name": machine.id, "pool_id": pool["id"], "cluster_id": CLUSTER, "region": "fr-par", "status": status,
                "provider_id": if status == "creating" { String::new() } else { format!("virtual://{}", machine.id) },
                "created_at": machine.created, "updated_at": TIME, "error_message": "", "conditions": {}, "public_ip_v4": "", "public_ip_v6": null,
            })
        };
        let of_pool = |pool: &Value| {
            let name = text(&pool["name"]);
            Vec::from_iter(
                Machines(&self.cloud, &name)
                    .read()
                    .machines
                    .into_iter()
                    .map(|machine| (name.clone(), node(pool, std::sync::Arc::unwrap_or_clone(machine)))),
            )
        };
        self.pools.iter().flat_map(of_pool).collect()
    }

    fn answer(&mut self, method: Method, uri: &Uri, body: &str) -> Reply {
        let pairs = uri.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
        let query: BTreeMap<String, String> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let body: Value = body.parse().unwrap_or(json!({}));
        self.requests.push((method.clone(), uri.path().into(), query.clone(), body.clone()));
        let path =
            uri.path().trim_start_matches("/k8s/v1/regions/fr-par").trim_start_matches("/instance/v1/zones/fr-par-1");
        match (method.as_str(), &Vec::from_iter(path.split('/'))[1..]) {
            ("GET", ["clusters", CLUSTER]) => {
                let config =
                    json!({"scale_down_unneeded_time": "7m", "expander": "least_waste", "estimator": "binpacking"});
                Ok(
                    json!({"id": CLUSTER, "name": "main", "status": "ready", "region": "fr-par", "version": self.version, "autoscaler_config": config}),
                )
            }
            ("GET", ["clusters", CLUSTER, "pools"]) => {
                let all = Vec::from_iter((0..self.pools.len()).map(|at| self.shown(at)));
                Ok(json!({"total_count": all.len(), "pools": page(&all, &query, self.largest_page)}))
            }
            ("POST", ["clusters", CLUSTER, "pools"]) => self.create(&body),
            ("GET", ["clusters", CLUSTER, "nodes"]) => {
                let all = Vec::from_iter(self.nodes().into_iter().map(|(_, node)| node));
                Ok(
                    json!({"total_count": all.len(), "nodes": page(if self.faults.cuts_list() { &[] } else { &all }, &query, self.largest_page)}),
                )
            }
            (_, ["pools", id, rest @ ..]) => {
                let at = self.pools.iter().position(|pool| pool["id"] == *id).ok_or(not_found("k8s_pool", id))?;
                self.answer_on_pool(method.as_str(), at, rest, &body)
            }
            (_, ["nodes", id, rest @ ..]) => {
                let (pool, node) =
                    self.nodes().into_iter().find(|(_, node)| node["id"] == *id).ok_or(not_found("k8s_node", id))?;
                let machines = Machines(&self.cloud, &pool);
                match (method.as_str(), rest) {
                    ("DELETE", []) => machines.delete(id),
                    ("POST", ["reboot"]) => {
                        self.rebooted.push(id.to_string());
                        machines
                            .call(GroupCall::Reboot { machine: (*id).into(), token: self.rebooted.len().to_string() })
                            .unwrap();
                    }
                    _ => return Err(not_found("route", path)),
                }
                Ok(node)
            }
            ("GET", ["products", "servers", rest @ ..]) => {
                let types = [("DEV1-S", 2, 0.01), ("POP2-2C-8G", 2, 0.07), ("POP2-4C-16G", 4, 0.15)].map(|(name, cores, price)| {
                    let entry = json!({"ncpus": cores, "ram": (cores as u64) << 32, "arch": "x86_64", "gpu": 0, "hourly_price": price});
                    (name, if rest.is_empty() { entry } else { json!({"availability": self.availability}) })
                });
                Ok(
                    json!({"total_count": types.len(), "servers": Value::from_iter(page(&types, &query, self.largest_page))}),
                )
            }
            _ => Err(not_found("route", path)),
        }
    }

    fn answer_on_pool(&mut self, method: &str, at: usize, rest: &[&str], body: &Value) -> Reply {
        let (shown, pool) = (self.shown(at), &mut self.pools[at]);
        match (method, rest) {
            ("DELETE", []) => self.reconcile(at, Some(0)).inspect(|_| drop(self.pools.remove(at))),
            ("PATCH", []) => {
                set(pool, body, &["size", "autoscaling", "autohealing", "kubelet_args", "security_group_id", "tags"])?;
                self.reconcile(at, body["size"].as_u64())
            }
            ("PUT", [call @ ("set-labels" | "set-taints" | "set-startup-taints")]) => {
                set(pool, body, &[&call["set-".len()..].replace('-', "_")])?;
                self.reconcile(at, None)
            }
            ("GET", ["user-data"]) => Ok(
                json!({"user_data": Value::from_iter(pool["user_data"].as_object().unwrap().keys().map(|key| json!({"key": key})))}),
            ),
            ("GET", ["user-data", key]) => {
                Ok(json!({"name": key, "content_type": "text/plain", "content": pool["user_data"][key]}))
            }
            ("GET", []) => Ok(shown),
            _ => Err(not_found("route", &rest.join("/"))),
        }
    }
}
