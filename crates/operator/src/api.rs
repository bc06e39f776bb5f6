//! Requests to the API server, as raw JSON, so that one object that cannot be decoded fails no list.

use std::{fmt, sync::Arc, time::Duration};

use futures::AsyncBufRead;
use http::{Method, Request, header::CONTENT_TYPE};
use model::{Kind, ObjectRef};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::throttle::{Lane, Rate, Throttle};

const DEADLINE: Duration = Duration::from_secs(30);
const PAGE: usize = 500;
/// How often a page is asked for again after a 429. The throttle sees to the pause.
const THROTTLED_TRIES: u32 = 5;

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
    lane: Lane,
}

fn root(kind: Kind) -> String {
    let version = kind.api_version();
    format!("/{}/{version}", if version.contains('/') { "apis" } else { "api" })
}

pub(crate) fn collection(kind: Kind) -> String {
    format!("{}/{}", root(kind), kind.plural())
}

pub(crate) fn path(id: &ObjectRef) -> String {
    let namespace = if id.kind.is_namespaced() { format!("/namespaces/{}", id.key.namespace) } else { String::new() };
    format!("{}{namespace}/{}/{}", root(id.kind), id.kind.plural(), id.key.name)
}

pub(crate) fn query(path: &str, pairs: &[(&str, &str)]) -> String {
    let pairs = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

async fn in_time<T>(call: impl Future<Output = Result<T, kube::Error>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(DEADLINE, call)
        .await
        .map_err(|_| Failure::unanswered("the API server did not answer in time"))??)
}

impl Api {
    pub fn new(client: kube::Client, rate: Rate) -> Self {
        let throttle = Throttle::new(rate);
        Self { client: throttle.wrap(client), throttle, lane: Lane::Urgent }
    }

    pub fn in_lane(&self, lane: Lane) -> Self {
        Self { lane, ..self.clone() }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn get(&self, path: &str) -> Result<String, Failure> {
        let request = Request::get(path).extension(self.lane).body(Vec::new());
        in_time(self.client.request_text(request.map_err(Failure::unanswered)?)).await
    }

    /// A PATCH with a list for a body is a JSON patch, and with a mapping a merge patch.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<String, Failure> {
        let content_type = match body {
            _ if method != Method::PATCH => "application/json",
            Value::Array(_) => "application/json-patch+json",
            _ => "application/merge-patch+json",
        };

        let request = Request::builder()
            .method(method)
            .extension(self.lane)
            .uri(query(path, &[("fieldManager", "poolwright")]))
            .header(CONTENT_TYPE, content_type);
        in_time(self.client.request_text(request.body(body.to_string().into_bytes()).map_err(Failure::unanswered)?))
            .await
    }

    pub async fn list(&self, kind: Kind, fields: Option<&str>, each: impl FnMut(&str)) -> Result<(), Failure> {
        self.pages(kind, fields).for_each(each).await
    }

    pub fn pages(&self, kind: Kind, fields: Option<&str>) -> Pages {
        Pages {
            api: self.clone(),
            kind,
            fields: fields.unwrap_or_default().into(),
            labels: String::new(),
            namespace: None,
            next: Some(String::new()),
            version: String::new(),
        }
    }

    /// One JSON event a line, until the server ends it after `timeout`.
    pub async fn watch(
        &self,
        kind: Kind,
        version: &str,
        timeout: Duration,
    ) -> Result<impl AsyncBufRead + use<>, Failure> {
        let seconds = timeout.as_secs().to_string();
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ];
        in_time(self.client.request_stream(
            Request::get(query(&collection(kind), &options)).body(Vec::new()).map_err(Failure::unanswered)?,
        ))
        .await
    }
}

pub(crate) struct Pages {
    api: Api,
    kind: Kind,
    fields: String,
    pub labels: String,
    pub namespace: Option<model::Symbol>,
    next: Option<String>,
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
        let Some(next) = self.next.take() else { return Ok(None) };
        let within = |namespace| format!("{}/namespaces/{namespace}/{}", root(self.kind), self.kind.plural());
        let path = query(
            &self.namespace.as_ref().map_or_else(|| collection(self.kind), within),
            &[
                ("limit", &PAGE.to_string()),
                ("continue", &next),
                ("fieldSelector", &self.fields),
                ("labelSelector", &self.labels),
            ],
        );
        let mut answer = self.api.get(&path).await;
        for _ in 0..THROTTLED_TRIES {
            if matches!(answer, Err(Failure { status: Some(429), .. })) {
                answer = self.api.get(&path).await;
            }
        }
        let Page { metadata, items } = serde_json::from_str(&answer?)
            .map_err(|error| Failure::unanswered(format!("the answer is no list: {error}")))?;
        (self.next, self.version) =
            (Some(metadata.r#continue).filter(|next| !next.is_empty()), metadata.resource_version);
        Ok(Some(items.unwrap_or_default()))
    }
}
