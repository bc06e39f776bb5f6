//! Performs the engine's calls on groups of machines, with a module for each provider.

mod cluster_api;
mod contract;
mod external_grpc;
mod scaleway;
pub mod virtual_cloud;

use std::{sync::Arc, time::Duration};

use engine::{GroupCall, GroupRef};
pub use external_grpc::GrpcSettings;
use model::{Group, ProviderError, ProviderFault, Symbol};
pub use scaleway::ScalewaySettings;

use crate::{
    cluster_api::ClusterApi,
    contract::Guarded,
    external_grpc::ExternalGrpc,
    scaleway::Scaleway,
    virtual_cloud::{Endpoint, VirtualCloud},
};

pub(crate) type Outcome<T = ()> = Result<T, ProviderError>;

#[derive(Clone)]
pub struct Settings {
    /// For each read and each change.
    pub deadline: Duration,
    /// The cluster whose nodes these are.
    pub cluster: Option<kube::Client>,
    /// The one that holds the MachineDeployments, if it is another.
    pub management: Option<kube::Client>,
    /// Only a sandbox has one.
    pub virtual_cloud: Option<Endpoint>,
    pub grpc: Option<GrpcSettings>,
    pub scaleway: ScalewaySettings,
}

impl Default for Settings {
    fn default() -> Self {
        let (cluster, management, virtual_cloud, grpc, scaleway) = Default::default();
        Self { deadline: Duration::from_secs(15), cluster, management, virtual_cloud, grpc, scaleway }
    }
}

/// One that is not set up is the error that its pools get.
#[derive(Clone)]
pub struct Providers {
    scaleway: Arc<Outcome<Guarded<Scaleway>>>,
    cluster_api: Arc<Outcome<Guarded<ClusterApi>>>,
    external_grpc: Arc<Outcome<Guarded<ExternalGrpc>>>,
    virtual_cloud: Arc<Outcome<Guarded<VirtualCloud>>>,
}

macro_rules! dispatch {
    ($providers:expr, $which:expr, $($call:tt)*) => {
        match $which {
            model::Provider::Scaleway => usable(&$providers.scaleway)?.$($call)*.await,
            model::Provider::ClusterApi => usable(&$providers.cluster_api)?.$($call)*.await,
            model::Provider::ExternalGrpc => usable(&$providers.external_grpc)?.$($call)*.await,
            model::Provider::Virtual => usable(&$providers.virtual_cloud)?.$($call)*.await,
        }
    };
}

fn usable<P>(provider: &Outcome<P>) -> Outcome<&P> {
    provider.as_ref().map_err(Clone::clone)
}

impl Providers {
    /// It fails only for what was given and is wrong. Nothing is called yet.
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        fn guard<P>(provider: Outcome<P>, settings: &Settings) -> Arc<Outcome<Guarded<P>>> {
            Arc::new(provider.map(|provider| Guarded::new(provider, settings.deadline)))
        }
        let grpc = settings.grpc.as_ref().map(|grpc| ExternalGrpc::new(grpc, settings)).transpose()?;
        let cloud = settings.virtual_cloud.clone().map(VirtualCloud::new).transpose()?;
        let management = settings.management.clone().or(settings.cluster.clone());
        Ok(Self {
            scaleway: guard(Scaleway::new(settings), settings),
            cluster_api: guard(
                management
                    .map(|client| ClusterApi::new(client, settings.cluster.clone()))
                    .ok_or(refused("there is no management cluster")),
                settings,
            ),
            external_grpc: guard(grpc.ok_or(refused("give --externalgrpc-address")), settings),
            virtual_cloud: guard(
                cloud.ok_or(refused("the virtual provider works only in `poolwright sandbox`")),
                settings,
            ),
        })
    }

    pub fn none() -> Self {
        fn absent<P>() -> Arc<Outcome<P>> {
            Arc::new(Err(refused("no provider is set up")))
        }
        Self { scaleway: absent(), cluster_api: absent(), external_grpc: absent(), virtual_cloud: absent() }
    }

    pub async fn call(&self, group: &GroupRef, call: GroupCall) -> Outcome<Option<Group>> {
        dispatch!(self, group.provider, call(group, call))
    }

    /// The names of the groups that pools could adopt.
    pub async fn groups(&self, provider: model::Provider) -> Outcome<Vec<Symbol>> {
        dispatch!(self, provider, groups())
    }

    /// The Kapsule cluster and its pools, as `scw` would print them.
    pub async fn kapsule(&self) -> Outcome<Vec<serde_json::Value>> {
        let scaleway = usable(&self.scaleway)?;
        scaleway.in_time(scaleway.provider.export()).await
    }
}

fn refused(message: impl Into<String>) -> ProviderError {
    ProviderError::new(ProviderFault::Misconfigured, message)
}

fn try_again(message: impl Into<String>) -> ProviderError {
    ProviderError::new(ProviderFault::Retry, message)
}

/// For providers that give the cause of a failure only in words.
fn fault_in(message: &str) -> Option<ProviderFault> {
    let words = message.to_lowercase().replace(['_', '-', ' '], "");
    let has = |hints: &[&str]| hints.iter().any(|hint| words.contains(hint));
    if has(&["ratelimit", "requestlimit", "throttl", "toomanyrequests"]) {
        Some(ProviderFault::Retry)
    } else if has(&["quota", "limitexceeded"]) {
        Some(ProviderFault::Quota)
    } else {
        has(&["stock", "shortage", "capacity", "resourceunavailable", "poolexhausted"])
            .then_some(ProviderFault::OutOfStock)
    }
}

/// Why a machine could not be made.
fn creation_failure(message: &str) -> ProviderError {
    let fault = fault_in(message).filter(|fault| *fault != ProviderFault::Retry);
    ProviderError::new(fault.unwrap_or(ProviderFault::Misconfigured), message)
}

fn now() -> model::Time {
    std::time::SystemTime::now().into()
}

/// No lock here is held across anything that could leave its value half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// An HTTP client with the same TLS backend as the Kubernetes client's.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but the alternative needs CMake to build")]
pub fn http_client() -> reqwest::ClientBuilder {
    // An error means that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}
