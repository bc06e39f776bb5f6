//! A provider of one group whose machines run real kubelets. It speaks the sandbox cloud's protocol.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, body::Bytes, http::Uri, routing::post};
use model::{Group, GroupCall, GroupSpec, Machine, MachineState, Symbol, well_known};
use providers::virtual_cloud::{Answer, Endpoint, Request};
use sandbox::ControlPlane;
use tonic::{
    Status,
    transport::{Server, server::TcpIncoming},
};

use crate::live::{
    cluster::now,
    providers::grpc_server::{self, bytes, field, number},
};

pub const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kubelets");

#[derive(Default)]
struct Rack {
    work: PathBuf,
    kubelet: PathBuf,
    kubeconfig: PathBuf,
    spec: Option<GroupSpec>,
    group: Group,
    made: u32,
    running: BTreeMap<Symbol, Child>,
}

pub struct Provider(Arc<Mutex<Rack>>);

impl Provider {
    pub async fn serve(work: &Path, control_plane: &mut ControlPlane) -> Self {
        let (kubelet, kubeconfig) = (control_plane.tools().path("kubelet"), control_plane.kubeconfig());
        let rack = Arc::new(Mutex::new(Rack { work: work.into(), kubelet, kubeconfig, ..Rack::default() }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        control_plane.announce(&Endpoint { address: listener.local_addr().unwrap(), token: "none".into() }).unwrap();
        let served = rack.clone();
        let handler = async move |Json(request): Json<Request>| {
            Json(tokio::task::spawn_blocking(move || served.lock().unwrap().call(request)).await.unwrap())
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(handler))).into_future());
        Self(rack)
    }

    /// Starts the group with one machine, and serves it over Cluster Autoscaler's protocol. Returns the address.
    pub fn serve_grpc(&self, group: &'static str, host: std::net::Ipv4Addr) -> String {
        let labels = serde_json::json!({well_known::POOL_LABEL: group, well_known::ZONE: "fr-par-1"});
        let mut rack = self.0.lock().unwrap();
        rack.spec =
            Some(GroupSpec { labels: serde_json::from_value(labels).unwrap(), ..crate::live::providers::group_spec() });
        rack.add(&group.into());
        let served = self.0.clone();
        let handler = async move |uri: Uri, body: Bytes| {
            let work = move || served.lock().unwrap().answer(group, uri.path().rsplit('/').next().unwrap(), &body[5..]);
            grpc_server::respond(tokio::task::spawn_blocking(work).await.unwrap())
        };
        let incoming = TcpIncoming::bind((host, 0).into()).unwrap();
        let address = incoming.local_addr().unwrap().to_string();
        tokio::spawn(
            Server::builder().add_routes(Router::new().fallback(handler).into()).serve_with_incoming(incoming),
        );
        address
    }

    pub fn machines(&self) -> Vec<String> {
        self.0.lock().unwrap().running.keys().map(Symbol::to_string).collect()
    }

    pub fn kill_kubelet(&self, name: &str) {
        assert!(self.0.lock().unwrap().script(name).arg("kill-kubelet").status().unwrap().success());
    }
}

impl Rack {
    fn script(&self, name: &str) -> Command {
        let spec = self.spec.as_ref().unwrap();
        let labels =
            [well_known::POOL_LABEL, well_known::ZONE].map(|key| format!("{key}={}", spec.labels.get(key).unwrap()));
        let taints = Vec::from_iter(spec.gates.iter().map(ToString::to_string));
        let mut script = Command::new(format!("{SCRIPTS}/machine.sh"));
        script.envs([("WORK", &self.work), ("KUBELET", &self.kubelet), ("KUBECONFIG_FILE", &self.kubeconfig)]).envs([
            ("NAME", name),
            ("INDEX", name.rsplit('-').next().unwrap()),
            ("LABELS", &labels.join(",")),
            ("TAINTS", &taints.join(",")),
            ("PROVIDER_ID", &format!("rack://{name}")),
        ]);
        script
    }

    fn power_on(&mut self, name: &Symbol) {
        self.running.insert(name.clone(), self.script(name).spawn().unwrap());
    }

    /// Returns whether the machine was on.
    fn power_off(&mut self, name: &Symbol) -> bool {
        let Some(mut machine) = self.running.remove(name) else { return false };
        crate::live::cluster::signal(machine.id(), "TERM");
        machine.wait().is_ok()
    }

    fn call(&mut self, Request { group, call }: Request) -> Answer {
        match call {
            GroupCall::Configure(spec) => (self.group.revision, self.spec) = (spec.revision.clone(), Some(*spec)),
            GroupCall::Resize { from, to, .. } if from == self.group.target => {
                (from..to).for_each(|_| self.add(&group))
            }
            GroupCall::DeleteMachine { machine: id, .. } if self.power_off(&id) => {
                self.group.machines.retain(|machine| machine.id != id)
            }
            GroupCall::Reboot { machine: id, token } => {
                let machine = self.group.machines_mut().find(|machine| machine.id == id).unwrap();
                if machine.last_reboot.replace(token.clone()) != Some(token) && self.power_off(&id) {
                    self.power_on(&id);
                }
            }
            _ => {}
        }
        self.group.target = self.group.machines.len() as u32;
        Ok(self.spec.is_some().then(|| self.group.clone()))
    }

    fn answer(&mut self, group: &str, method: &str, question: &[u8]) -> Result<Vec<u8>, Status> {
        let instance = |name: &Symbol| bytes(1, [bytes(1, format!("rack://{name}")), bytes(2, number(1, 1))].concat());
        match method {
            "Refresh" => {}
            "NodeGroups" => return Ok(bytes(1, [bytes(1, group), number(3, 9)].concat())),
            "NodeGroupTargetSize" => return Ok(number(1, self.running.len() as u64)),
            "NodeGroupNodes" => return Ok(self.running.keys().flat_map(instance).collect()),
            "NodeGroupIncreaseSize" => (0..field(question, 1).0).for_each(|_| self.add(&group.into())),
            "NodeGroupDeleteNodes" => {
                _ = self.power_off(
                    &String::from_utf8_lossy(field(field(question, 1).1, 1).1).trim_start_matches("rack://").into(),
                )
            }
            _ => return Err(Status::unimplemented(method)),
        }
        Ok(Vec::new())
    }

    fn add(&mut self, group: &Symbol) {
        self.made += 1;
        let id = Symbol::from(format!("{group}-{}", self.made));
        self.power_on(&id);
        let machine = Machine::new(&id, &format!("rack://{id}"), MachineState::Running, now());
        self.group
            .machines
            .push(Machine { machine_spec: self.spec.as_ref().unwrap().machine_spec.clone(), ..machine }.into());
    }
}
