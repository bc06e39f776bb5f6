//! The sandbox's cloud. Its machines live in the sandbox's process, so they outlast the operator.

use std::net::SocketAddr;

use engine::GroupCall;
use model::{Group, ProviderError, ProviderFault, Symbol};
use serde::{Deserialize, Serialize};

/// The name of the extension by which a sandbox's kubeconfig says where its cloud is.
pub const KUBECONFIG_EXTENSION: &str = "poolwright.dev/sandbox";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub token: String,
}

/// Posted to `/` as JSON. The answer is an [`Answer`].
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub group: Symbol,
    pub call: GroupCall,
}

pub type Answer = Result<Option<Group>, ProviderError>;

#[derive(Clone)]
pub struct VirtualCloud {
    endpoint: Endpoint,
    client: reqwest::Client,
}

impl VirtualCloud {
    pub fn new(endpoint: Endpoint) -> Result<Self, ProviderError> {
        let misconfigured = |message: String| ProviderError::new(ProviderFault::Misconfigured, message);
        if !endpoint.address.ip().is_loopback() {
            return Err(misconfigured(format!("a sandbox's cloud listens on loopback, not on {}", endpoint.address)));
        }
        let client = crate::http_client().no_proxy().tls_certs_only([]).timeout(crate::DEADLINE).build();
        Ok(Self { endpoint, client: client.map_err(|error| misconfigured(error.to_string()))? })
    }

    pub(crate) async fn call(&self, group: &Symbol, call: GroupCall) -> Answer {
        let request = self.client.post(format!("http://{}/", self.endpoint.address)).bearer_auth(&self.endpoint.token);
        let answer = async {
            request.json(&Request { group: group.clone(), call }).send().await?.error_for_status()?.json().await
        };
        answer.await.map_err(|error: reqwest::Error| {
            ProviderError::new(
                ProviderFault::Retry,
                format!("the sandbox's cloud did not answer: {}", error.without_url()),
            )
        })?
    }
}
