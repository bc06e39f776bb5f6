//! A server of Cluster Autoscaler's provider protocol, with the group `p`. Messages are encoded manually, sharing no
//! code with the client. The template is a Node as the real API server serialises it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Request, Uri},
    response::IntoResponse,
};
use http_body::Frame;
use model::{Group, MachineState};
use providers::{GrpcSettings, Settings};
use sandbox::Cloud;
use serde_json::json;
use tonic::{
    Status,
    transport::{Server, ServerTlsConfig, server::TcpIncoming},
};

use super::{
    faults::{Fault, Faults},
    *,
};

fn varint(number: u64) -> Vec<u8> {
    if number < 128 { vec![number as u8] } else { [vec![number as u8 | 128], varint(number >> 7)].concat() }
}

pub fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

pub fn bytes(tag: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(value.as_ref().len() as u64), value.as_ref()].concat()
}

/// The first field with the tag: its number, or its length and its bytes.
pub fn field(mut message: &[u8], tag: u64) -> (u64, &[u8]) {
    fn take(message: &mut &[u8]) -> u64 {
        let (digits, rest) = message.split_at(message.iter().position(|byte| *byte < 128).unwrap() + 1);
        *message = rest;
        digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 127))
    }
    loop {
        let (key, value) = (take(&mut message), take(&mut message));
        let (content, rest) = message.split_at(if key & 7 == 2 { value as usize } else { 0 });
        if key >> 3 == tag {
            return (value, content);
        }
        message = rest;
    }
}

struct State {
    cloud: Cloud,
    faults: Faults,
    template: Vec<u8>,
    /// The group as of the last Refresh. Real servers answer from such a cache too.
    cached: Group,
    deleted_names: Vec<String>,
    manner: Manner,
    /// The part of the target that has no machines.
    unfilled: u32,
    /// `unfilled` as of the last Refresh, and as the list of machines still shows it.
    cached_unfilled: u32,
    listed_unfilled: u32,
    increases: u32,
    is_refreshing: bool,
    reads_during_refresh: u32,
}

/// Which real server's quirks to imitate.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Plain,
    /// Out of stock. Lists placeholders, which outlast their order. Deleting one placeholder withdraws them all.
    Aws,
    /// Out of stock. Accepts a decrease, and does nothing.
    Azure,
    /// Times out waiting for its cloud, which carries out the increase anyway.
    Impatient,
}

pub struct GrpcServer {
    pub address: String,
    pub faults: Faults,
    /// No increase is carried out while this is held.
    pub gate: Arc<tokio::sync::Mutex<()>>,
    /// The same server, on a Unix socket.
    pub socket: String,
    state: Arc<Mutex<State>>,
}

impl State {
    fn answer(&mut self, method: &str, question: &[u8]) -> Result<Vec<u8>, Status> {
        let machines = Machines(&self.cloud, "p");
        let instance = |machine: &model::Machine| {
            let state = match machine.state {
                MachineState::Creating => 2,
                // As on some real servers, a machine that is being deleted still shows as running.
                _ => 1,
            };
            bytes(
                1,
                [bytes(1, format!("virtual://{}", machine.id)), bytes(2, [number(1, state), bytes(2, "")].concat())]
                    .concat(),
            )
        };
        let placeholder = |at: u32| {
            let error =
                [bytes(1, "placeholder-cannot-be-fulfilled"), bytes(2, "AWS cannot provision any more"), number(3, 1)];
            let status = [number(1, 2), bytes(2, error.concat())].concat();
            bytes(1, [bytes(1, format!("aws:///fr-par-1/i-placeholder-p-{at}")), bytes(2, status)].concat())
        };
        let deletes_placeholder = || String::from_utf8_lossy(question).contains("i-placeholder");
        match method {
            "Refresh" => (self.cached, self.cached_unfilled) = (machines.read(), self.unfilled),
            "NodeGroups" => return Ok(bytes(1, [bytes(1, "p"), number(3, 50)].concat())),
            "NodeGroupTargetSize" => return Ok(number(1, (self.cached.target + self.cached_unfilled).into())),
            "NodeGroupNodes" if !self.faults.cuts_list() => {
                let placeholders = (0..self.listed_unfilled).flat_map(placeholder);
                return Ok(self
                    .cached
                    .machines
                    .iter()
                    .map(AsRef::as_ref)
                    .flat_map(instance)
                    .chain(placeholders)
                    .collect());
            }
            "NodeGroupIncreaseSize" if self.manner == Manner::Impatient => {
                return Err(Status::unknown("timeout while waiting for operation operation-1 to complete"));
            }
            "NodeGroupIncreaseSize" if self.manner != Manner::Plain => {
                self.unfilled += field(question, 1).0 as u32;
                self.listed_unfilled = if self.manner == Manner::Aws { self.unfilled } else { 0 };
            }
            "NodeGroupDeleteNodes" if deletes_placeholder() => self.unfilled = 0,
            "NodeGroupDecreaseTargetSize" if self.manner == Manner::Azure => {}
            "NodeGroupNodes" => {}
            "NodeGroupTemplateNodeInfo" => return Ok(self.template.clone()),
            "PricingNodePrice" => {
                let [start, end] = [4, 5].map(|tag| field(field(question, tag).1, 1).0);
                return Ok([&[1 << 3 | 1][..], &((end - start) as f64 / 3600.0 * 0.25).to_le_bytes()].concat());
            }
            "NodeGroupIncreaseSize" => drop(
                machines
                    .grow(field(question, 1).0 as u32)
                    .map_err(|_| Status::unknown("InsufficientInstanceCapacity"))?,
            ),
            "NodeGroupDecreaseTargetSize" => return Err(Status::unknown("attempt to delete existing nodes")),
            "NodeGroupDeleteNodes" => {
                let [id, name] =
                    [1, 2].map(|tag| String::from_utf8(field(field(question, 1).1, tag).1.into()).unwrap());
                assert!(!self.deleted_names.contains(&name), "{name} was deleted twice");
                machines.delete(id.trim_start_matches("virtual://"));
                self.deleted_names.push(name);
            }
            _ => return Err(Status::unimplemented(method)),
        }
        Ok(Vec::new())
    }
}

async fn carry_out(
    state: Arc<Mutex<State>>,
    gate: Arc<tokio::sync::Mutex<()>>,
    method: String,
    body: Bytes,
) -> Result<Vec<u8>, Status> {
    match method.as_str() {
        "NodeGroupIncreaseSize" => {
            state.lock().unwrap().increases += 1;
            drop(gate.lock().await);
        }
        // Listing a cloud takes time, and no lock is held for it.
        "Refresh" => {
            state.lock().unwrap().is_refreshing = true;
            tokio::time::sleep(Duration::from_millis(10)).await;
            state.lock().unwrap().is_refreshing = false;
        }
        _ => {
            let mut state = state.lock().unwrap();
            state.reads_during_refresh += u32::from(state.is_refreshing);
        }
    }
    state.lock().unwrap().answer(&method, &body[5..])
}

async fn template(cluster: &Cluster) -> Vec<u8> {
    let size = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
    let node = json!({
        "metadata": {"name": "template-1", "labels": {"kubernetes.io/hostname": "template-1", "topology.kubernetes.io/zone": "fr-par-1"}},
        "spec": {"taints": [{"key": "spot", "effect": "PreferNoSchedule"}]},
        "status": {"capacity": size, "allocatable": size},
    });
    let request = Request::post("/api/v1/nodes?dryRun=All").header("accept", "application/vnd.kubernetes.protobuf");
    let request =
        request.header("content-type", "application/json").body(node.to_string().into_bytes().into()).unwrap();
    let wrapped = cluster.client.send(request).await.unwrap().into_body().collect_bytes().await.unwrap();
    field(&wrapped[4..], 2).1.into()
}

pub fn respond(answer: Result<Vec<u8>, Status>) -> axum::response::Response {
    let message = match answer {
        Ok(message) => [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat(),
        Err(status) => return status.into_http::<Body>(),
    };
    let fine = HeaderMap::from_iter([("grpc-status".parse().unwrap(), "0".parse().unwrap())]);
    let frames = [Frame::data(Bytes::from(message)), Frame::trailers(fine)].map(Ok::<_, Status>);
    ([("content-type", "application/grpc")], Body::new(http_body_util::StreamBody::new(futures::stream::iter(frames))))
        .into_response()
}

impl GrpcServer {
    /// Up to Cluster Autoscaler 1.34 the template has tag 1, and from 1.35 tag 2.
    pub async fn serve(cluster: &Cluster, template_tag: u64, tls: Option<ServerTlsConfig>) -> Self {
        let (cloud, faults) = (cluster.sandbox.cloud(), Faults::default());
        Machines(&cloud, "p").configure(group_spec());
        let template = bytes(template_tag, template(cluster).await);
        let state = State {
            cloud,
            faults: faults.clone(),
            template,
            cached: Group::default(),
            deleted_names: Vec::new(),
            manner: Manner::Plain,
            unfilled: 0,
            cached_unfilled: 0,
            listed_unfilled: 0,
            increases: 0,
            is_refreshing: false,
            reads_during_refresh: 0,
        };
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let path = cluster.sandbox.directory().join("provider.sock");
        let server = Self {
            address: incoming.local_addr().unwrap().to_string(),
            faults,
            gate: Arc::default(),
            socket: format!("unix://{}", path.display()),
            state: Arc::new(Mutex::new(state)),
        };
        let (state, faults, gate) = (server.state.clone(), server.faults.clone(), server.gate.clone());
        let handler = async move |uri: Uri, body: Bytes| {
            let method = uri
                .path()
                .trim_start_matches("/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/")
                .to_string();
            let is_change = method.contains("crease") || method.contains("Delete");
            // As in Cluster Autoscaler's example server, a call goes on though its caller has gone.
            let work = async move { tokio::spawn(carry_out(state, gate, method, body)).await.unwrap() };
            let answer = faults.on(is_change, work).await;
            let refusal = |fault| {
                if fault == Fault::RateLimit {
                    Status::unknown("Throttling: Rate exceeded")
                } else {
                    Status::unavailable("reset")
                }
            };
            respond(answer.map_err(refusal).flatten())
        };
        let mut builder = tls.into_iter().fold(Server::builder(), |builder, tls| builder.tls_config(tls).unwrap());
        let router = Router::new().fallback(handler);
        tokio::spawn(builder.add_routes(router.clone().into()).serve_with_incoming(incoming));
        let socket = tokio::net::UnixListener::bind(path).unwrap();
        let incoming = futures::stream::poll_fn(move |context| {
            socket.poll_accept(context).map(|accepted| Some(accepted.map(|(stream, _)| stream)))
        });
        tokio::spawn(Server::builder().add_routes(router.into()).serve_with_incoming(incoming));
        server
    }

    pub fn settings(&self) -> Settings {
        Settings {
            grpc: Some(GrpcSettings { address: self.address.clone(), ..GrpcSettings::default() }),
            ..Settings::default()
        }
    }

    pub fn behave(&self, manner: Manner) {
        self.state.lock().unwrap().manner = manner;
    }

    /// How many increases the server has been asked for.
    pub fn increases(&self) -> u32 {
        self.state.lock().unwrap().increases
    }

    pub fn reads_during_refresh(&self) -> u32 {
        self.state.lock().unwrap().reads_during_refresh
    }

    pub fn deleted_names(&self) -> Vec<String> {
        self.state.lock().unwrap().deleted_names.clone()
    }
}
