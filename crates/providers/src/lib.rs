//! Performs the engine's calls on groups of machines, with a module for each provider.

pub mod virtual_cloud;

use std::time::Duration;

use engine::{GroupCall, GroupRef};
use model::{Group, Provider, ProviderError, ProviderFault};

use crate::virtual_cloud::VirtualCloud;

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Providers {
    /// Only a sandbox has one.
    pub virtual_cloud: Option<VirtualCloud>,
}

impl Providers {
    pub async fn call(&self, group: &GroupRef, call: GroupCall) -> Result<Option<Group>, ProviderError> {
        let refuse = |message: String| Err(ProviderError::new(ProviderFault::Misconfigured, message));
        match (group.provider, &self.virtual_cloud) {
            (Provider::Virtual, Some(cloud)) => cloud.call(&group.name, call).await,
            (Provider::Virtual, None) => refuse("the virtual provider works only in `poolwright sandbox`".into()),
            (other, _) => refuse(format!("this version has no {other} provider; only virtual is available")),
        }
    }
}

/// An HTTP client with the same TLS backend as the Kubernetes client's.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but the alternative needs CMake to build")]
pub fn http_client() -> reqwest::ClientBuilder {
    // An error means that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}
