//! Requests to the API server, as raw JSON, so that one object that cannot be decoded fails no list.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::AsyncBufRead;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, EvictParams, GetParams, ListParams, Patch, PatchParams, PostParams,
        WatchParams,
    },
    core::{Request, request},
};
use model::{Kind, Symbol};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::throttle::{LONGEST_RETRY_AFTER, Priority, Rate, Throttle};

const DEADLINE: Duration = Duration::from_secs(30);
const FIELD_MANAGER: &str = "poolwright";
pub(crate) const POOL_CRD: &str = "nodepools.poolwright.dev";
const PAGE: u32 = 500;
/// How often a page is requested again. After that, the list starts again from its first page.
const PAGE_RETRIES: u32 = 5;
const PAGE_RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Failure {
    /// `None` if no answer came.
    pub status: Option<u16>,
    pub message: String,
}

impl Failure {
    pub fn unanswered(message: impl fmt::Display) -> Self {
        Self { status: None, message: message.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { status: Some(status.code), message: status.message },
            other => Self::unanswered(anyhow::Error::from(other).root_cause()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Api {
    client: kube::Client,
    pub throttle: Arc<Throttle>,
    priority: Priority,
    /// The API version that `discover` has found for a kind. All clones share it.
    versions: Arc<Mutex<BTreeMap<Kind, &'static str>>>,
}

/// A request that kube has built.
type Built = Result<http::Request<Vec<u8>>, request::Error>;

pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Failure> {
    serde_json::from_str(json).map_err(Failure::unanswered)
}

/// A refusal that asks for a pause is reported after it, so that nobody repeats the request sooner.
async fn in_time<T>(call: impl Future<Output = Result<T, kube::Error>>, heeds_advice: bool) -> Result<T, Failure> {
    let answer = tokio::time::timeout(DEADLINE, call)
        .await
        .map_err(|_| Failure::unanswered("the API server did not answer in time"))?;
    if let Err(kube::Error::Api(status)) = &answer
        && let Some(details) = &status.details
        && heeds_advice
    {
        tokio::time::sleep(Duration::from_secs(details.retry_after_seconds.into()).min(LONGEST_RETRY_AFTER)).await;
    }
    Ok(answer?)
}

impl Api {
    pub fn new(client: kube::Client, rate: Rate) -> Self {
        let throttle = Throttle::new(rate);
        Self { client: throttle.wrap(client), throttle, priority: Priority::Urgent, versions: Arc::default() }
    }

    pub fn with_priority(&self, priority: Priority) -> Self {
        Self { priority, ..self.clone() }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    fn versions(&self) -> MutexGuard<'_, BTreeMap<Kind, &'static str>> {
        self.versions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Finds the version in which the server has an optional kind, for all later requests. Returns false only if the
    /// server says that it has none.
    pub async fn discover(&self, kind: Kind) -> bool {
        if !kind.is_optional() || !kind.api_version().contains('/') {
            return true;
        }
        for api_version in [kind.api_version()].into_iter().chain(kind.older_api_versions().iter().copied()) {
            match in_time(self.client.list_api_group_resources(api_version), false).await {
                Ok(group) if group.resources.iter().any(|own| own.name == kind.plural()) => {
                    self.versions().insert(kind, api_version);
                    return true;
                }
                Ok(_) | Err(Failure { status: Some(404), .. }) => {}
                Err(_) => return true,
            }
        }
        false
    }

    /// The objects of a kind: in one namespace, or else in the whole cluster.
    pub fn kind(&self, kind: Kind, namespace: Option<&str>) -> Collection<'_> {
        let api_version = self.versions().get(&kind).copied().unwrap_or(kind.api_version());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: kind.name().into(),
            plural: kind.plural().into(),
        };
        self.resource(&resource, namespace.filter(|_| kind.is_namespaced()))
    }

    pub fn resource(&self, resource: &ApiResource, namespace: Option<&str>) -> Collection<'_> {
        Collection { api: self, request: Request::new(DynamicObject::url_path(resource, namespace)) }
    }

    pub fn typed<K: Resource<DynamicType = ()>>(&self, namespace: Option<&str>) -> Collection<'_> {
        self.resource(&ApiResource::erase::<K>(&()), namespace)
    }

    pub async fn crd(&self, name: &str) -> Result<Value, Failure> {
        decode(&self.typed::<CustomResourceDefinition>(None).get(name).await?)
    }

    pub async fn version(&self) -> Result<Symbol, Failure> {
        let answer: Value = decode(&self.get_path("/version").await?)?;
        Ok(answer["gitVersion"].as_str().unwrap_or_default().into())
    }

    /// Reads a path that is not a resource, such as `/metrics`.
    pub async fn get_path(&self, path: &str) -> Result<String, Failure> {
        self.get(http::Request::get(path).body(Vec::new()).map_err(request::Error::BuildRequest)).await
    }

    fn prioritised(&self, request: Built) -> Result<http::Request<Vec<u8>>, Failure> {
        let mut request = request.map_err(Failure::unanswered)?;
        request.extensions_mut().insert(self.priority);
        Ok(request)
    }

    async fn get(&self, request: Built) -> Result<String, Failure> {
        self.read(self.client.request_text(self.prioritised(request)?)).await
    }

    async fn read<T>(&self, call: impl Future<Output = Result<T, kube::Error>>) -> Result<T, Failure> {
        let can_wait = self.priority != Priority::Lease;
        if can_wait {
            self.throttle.await_end_of_pause().await;
        }
        in_time(call, can_wait).await
    }

    async fn write(&self, request: Built) -> Result<String, Failure> {
        in_time(self.client.request_text(self.prioritised(request)?), self.priority != Priority::Lease).await
    }

    pub async fn list(&self, kind: Kind, fields: Option<&str>, each: impl FnMut(&str)) -> Result<(), Failure> {
        self.pages(kind, fields).for_each(each).await
    }

    pub fn pages(&self, kind: Kind, fields: Option<&str>) -> Pages {
        let params = ListParams { field_selector: fields.map(Into::into), ..ListParams::default().limit(PAGE) };
        Pages { api: self.clone(), kind, params, namespace: None, is_finished: false, version: String::new() }
    }

    /// One JSON event a line, until the server ends it after `timeout`.
    pub async fn watch(
        &self,
        (kind, fields): (Kind, Option<&str>),
        version: &str,
        timeout: Duration,
    ) -> Result<impl AsyncBufRead + use<>, Failure> {
        let params = WatchParams {
            field_selector: fields.map(Into::into),
            ..WatchParams::default().timeout(timeout.as_secs() as u32)
        };
        let request = self.kind(kind, None).request.watch(&params, version).map_err(Failure::unanswered)?;
        self.read(self.client.request_stream(request)).await
    }
}

/// The verbs on one resource. Each returns the API server's answer as JSON.
pub(crate) struct Collection<'a> {
    api: &'a Api,
    request: Request,
}

/// Of all events, only warnings are worth their load.
pub(crate) fn fields_of(kind: Kind) -> Option<&'static str> {
    (kind == Kind::Event).then_some("type=Warning")
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

fn encode(object: &impl Serialize) -> Result<Vec<u8>, Failure> {
    serde_json::to_vec(object).map_err(Failure::unanswered)
}

impl Collection<'_> {
    pub async fn get(&self, name: &str) -> Result<String, Failure> {
        self.api.get(self.request.get(name, &GetParams::default())).await
    }

    pub async fn list(&self, params: &ListParams) -> Result<String, Failure> {
        self.api.get(self.request.list(params)).await
    }

    pub async fn create(&self, object: &impl Serialize) -> Result<String, Failure> {
        self.api.write(self.request.create(&post_params(), encode(object)?)).await
    }

    pub async fn replace(&self, name: &str, object: &impl Serialize) -> Result<String, Failure> {
        self.api.write(self.request.replace(name, &post_params(), encode(object)?)).await
    }

    pub async fn replace_status(&self, name: &str, object: &impl Serialize) -> Result<String, Failure> {
        self.api.write(self.request.replace_subresource("status", name, &post_params(), encode(object)?)).await
    }

    pub async fn patch(&self, name: &str, patch: Patch<Value>) -> Result<String, Failure> {
        self.api.write(self.request.patch(name, &PatchParams::apply(FIELD_MANAGER), &patch)).await
    }

    pub async fn patch_status(&self, name: &str, patch: Patch<Value>) -> Result<String, Failure> {
        self.api.write(self.request.patch_subresource("status", name, &PatchParams::apply(FIELD_MANAGER), &patch)).await
    }

    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Result<String, Failure> {
        self.api.write(self.request.delete(name, params)).await
    }

    /// Does not wait for a `Retry-After`, because a refused eviction has its own backoff.
    pub async fn evict(&self, name: &str, params: DeleteParams) -> Result<String, Failure> {
        let params = EvictParams { delete_options: Some(params), post_options: post_params() };
        in_time(self.api.client.request_text(self.api.prioritised(self.request.evict(name, &params))?), false).await
    }
}

pub(crate) fn json_patch(operations: Value) -> Result<Patch<Value>, Failure> {
    serde_json::from_value(operations).map(Patch::Json).map_err(Failure::unanswered)
}

pub(crate) struct Pages {
    api: Api,
    kind: Kind,
    pub params: ListParams,
    pub namespace: Option<Symbol>,
    is_finished: bool,
    /// The resource version to watch from, once a page has been read.
    pub version: String,
}

impl Pages {
    pub async fn for_each(mut self, mut each: impl FnMut(&str)) -> Result<(), Failure> {
        while let Some(page) = self.next().await? {
            page.iter().for_each(|item| each(item.get()));
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Failure> {
        #[derive(Deserialize)]
        struct Page {
            metadata: Position,
            items: Option<Vec<Box<RawValue>>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Position {
            resource_version: String,
            r#continue: String,
        }
        if self.is_finished {
            return Ok(None);
        }
        let collection = self.api.kind(self.kind, self.namespace.as_deref());
        let mut answer = collection.list(&self.params).await;
        for _ in 0..PAGE_RETRIES {
            match answer {
                Err(Failure { status: Some(429), .. }) => {}
                Err(Failure { status: None | Some(500..), .. }) if self.params.continue_token.is_some() => {
                    tokio::time::sleep(PAGE_RETRY_PAUSE).await
                }
                _ => break,
            }
            answer = collection.list(&self.params).await;
        }
        let Page { metadata, items } = serde_json::from_str(&answer?)
            .map_err(|error| Failure::unanswered(format!("the answer is not a list: {error}")))?;
        (self.is_finished, self.version) = (metadata.r#continue.is_empty(), metadata.resource_version);
        self.params.continue_token = Some(metadata.r#continue);
        Ok(Some(items.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_reported_after_the_pause_that_it_asks_for() {
        for (asked, heeds_advice, waited) in [(7, true, 7), (7, false, 0), (0, true, 0), (u32::MAX, true, 60)] {
            let status = serde_json::from_value(json!({"code": 429, "details": {"retryAfterSeconds": asked}})).unwrap();
            let start = tokio::time::Instant::now();
            let failure = in_time::<()>(async { Err(kube::Error::Api(status)) }, heeds_advice).await.unwrap_err();
            assert_eq!((failure.status, start.elapsed().as_secs()), (Some(429), waited));
        }
    }
}
