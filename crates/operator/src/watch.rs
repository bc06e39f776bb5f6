//! Lists and watches one kind for ever, and says when the watch cannot be trusted.

use std::{pin::pin, time::Duration};

use engine::Input;
use futures::{AsyncBufReadExt, StreamExt};
use model::Kind;
use objects::Translator;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc::Sender;

use crate::api::{Api, Failure, decode};

/// The server ends each watch after this long. A watch that lasts longer is dead, even if its connection looks healthy.
const WATCH_LASTS: Duration = Duration::from_mins(2);
const WATCH_OVERDUE: Duration = Duration::from_secs(15);
/// The server accepts a watch first, and only then says that it cannot resume from that version.
const ERROR_COMES_WITHIN: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub(crate) enum WatchEvent {
    ListStarted,
    Present(Box<RawValue>),
    Deleted(Box<RawValue>),
    ListFinished,
    Lost(Failure),
    Resumed,
    Uninstalling(bool),
    Autoscaler(Option<model::ClusterAutoscalerStatus>),
    ApiServerVersion(model::Symbol),
    ProviderChanged,
}

impl WatchEvent {
    /// What the event means for a cache of the kind.
    pub fn into_inputs(self, kind: Kind, translator: &mut Translator) -> Vec<Input> {
        let changed =
            |changes: Vec<_>| Vec::from_iter(changes.into_iter().map(|(id, object)| Input::Changed(id, object)));
        match self {
            Self::ListStarted => {
                translator.forget(kind);
                vec![Input::ListStarted(kind)]
            }
            Self::Present(json) => changed(translator.apply(kind, json.get())),
            Self::Deleted(json) => {
                changed(objects::identify(kind, json.get()).map_or(Vec::new(), |id| translator.delete(id)))
            }
            Self::ListFinished => {
                changed(translator.daemon_sets()).into_iter().chain([Input::ListFinished(kind)]).collect()
            }
            Self::Lost(_) => vec![Input::WatchLost(kind)],
            Self::Resumed => vec![Input::WatchResumed(kind)],
            Self::Uninstalling(is) => vec![Input::Uninstalling(is)],
            Self::ProviderChanged => vec![Input::ProviderChanged],
            Self::Autoscaler(status) => vec![Input::ClusterAutoscalerStatusRead(status)],
            Self::ApiServerVersion(version) => vec![Input::ApiServerVersion(version)],
        }
    }
}

struct Watcher {
    api: Api,
    kind: Kind,
    fields: Option<&'static str>,
    out: Sender<(Kind, WatchEvent)>,
    /// The resource version to resume from. `None` means that the kind must be listed first.
    version: Option<String>,
    retry: Duration,
}

pub(crate) async fn watch(api: Api, kind: Kind, out: Sender<(Kind, WatchEvent)>) {
    watch_some(api, kind, crate::api::fields_of(kind), out).await
}

/// `fields` is a field selector.
pub(crate) async fn watch_some(api: Api, kind: Kind, fields: Option<&'static str>, out: Sender<(Kind, WatchEvent)>) {
    let mut watcher = Watcher { api, kind, fields, out, version: None, retry: FIRST_RETRY };
    while !watcher.out.is_closed() {
        if let Err(failure) = watcher.follow().await {
            watcher.version.take_if(|_| needs_list(&failure, watcher.retry) || failure.status == Some(404));
            // An API that the cluster does not have is rarely installed later.
            if failure.status == Some(404) && kind.is_optional() {
                watcher.retry = LONGEST_RETRY;
            }
            watcher.tell(WatchEvent::Lost(failure)).await;
            watcher.retry = (watcher.retry * 2).min(LONGEST_RETRY);
        }
        tokio::time::sleep(watcher.retry).await;
    }
}

fn needs_list(failure: &Failure, retry: Duration) -> bool {
    match failure.status {
        // The version is too old, or one that the server has not reached.
        Some(410 | 504) => true,
        // After a long outage etcd may have been restored, and a watch from a version that it has not reached is
        // silent.
        None | Some(500..) => retry == LONGEST_RETRY,
        Some(_) => false,
    }
}

impl Watcher {
    async fn tell(&self, watch_event: WatchEvent) {
        // Sending fails only when the operator is stopping.
        let _ = self.out.send((self.kind, watch_event)).await;
    }

    /// Deleting the NodePool CRD deletes every pool, which must not be mistaken for a request to delete their nodes.
    async fn present(&self, object: Box<RawValue>) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Pool {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            deletion_timestamp: Option<String>,
        }
        if self.kind == Kind::NodePool && decode::<Pool>(object.get())?.metadata.deletion_timestamp.is_some() {
            let is_going = match self.api.crd(crate::api::POOL_CRD).await {
                Err(Failure { status: Some(404), .. }) => true,
                answer => answer?["metadata"]["deletionTimestamp"].is_string(),
            };
            self.tell(WatchEvent::Uninstalling(is_going)).await;
        }
        self.tell(WatchEvent::Present(object)).await;
        Ok(())
    }

    async fn list(&self) -> Result<String, Failure> {
        let mut pages = self.api.pages(self.kind, self.fields);
        self.tell(WatchEvent::ListStarted).await;
        while let Some(page) = pages.next().await? {
            for item in page {
                self.present(item).await?;
            }
        }
        self.tell(WatchEvent::ListFinished).await;
        Ok(pages.version)
    }

    async fn follow(&mut self) -> Result<(), Failure> {
        let is_listed = self.version.is_none();
        let version = match self.version.clone() {
            Some(version) => version,
            // Each attempt to list would mark the cache as incomplete, and so halt disruption for a moment.
            None if !self.api.discover(self.kind).await => {
                return Err(Failure {
                    status: Some(404),
                    message: format!("the server has no {}", self.kind.plural()),
                });
            }
            None => self.list().await?,
        };
        let mut lines =
            pin!(self.api.watch((self.kind, self.fields), self.version.insert(version), WATCH_LASTS).await?.lines());
        let started = tokio::time::Instant::now();
        if !is_listed && let Ok(line) = tokio::time::timeout(ERROR_COMES_WITHIN, lines.next()).await {
            let Some(line) = line else { return Ok(()) };
            self.deliver(&line.map_err(Failure::unanswered)?).await?;
        }
        self.tell(WatchEvent::Resumed).await;
        loop {
            let line = tokio::time::timeout_at(started + WATCH_LASTS + WATCH_OVERDUE, lines.next()).await;
            match line.map_err(|_| Failure::unanswered("the watch has stalled"))? {
                Some(line) => self.deliver(&line.map_err(Failure::unanswered)?).await?,
                None => break,
            }
        }
        self.retry = FIRST_RETRY;
        Ok(())
    }

    async fn deliver(&mut self, line: &str) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Event {
            r#type: String,
            object: Box<RawValue>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Body {
            metadata: Position,
            code: u16,
            message: String,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Position {
            resource_version: String,
        }
        let garbled = |error| Failure::unanswered(format!("the watch sent something that is not an event: {error}"));
        let Event { r#type, object } = serde_json::from_str(line).map_err(garbled)?;
        let Body { metadata, code, message } = serde_json::from_str(object.get()).map_err(garbled)?;
        match r#type.as_str() {
            "ERROR" => return Err(Failure { status: Some(code), message }),
            "ADDED" | "MODIFIED" => self.present(object).await?,
            "DELETED" => self.tell(WatchEvent::Deleted(object)).await,
            _ => {}
        }
        (self.version, self.retry) =
            (Some(metadata.resource_version).filter(|version| !version.is_empty()), FIRST_RETRY);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refused_version_or_a_long_absence_costs_a_new_list() {
        let after = |retry| {
            [Some(410), None, Some(503), Some(429), Some(403)]
                .map(|status| needs_list(&Failure { status, message: String::new() }, retry))
        };
        assert_eq!(after(FIRST_RETRY), [true, false, false, false, false]);
        assert_eq!(after(LONGEST_RETRY), [true, true, true, false, false]);
    }
}
