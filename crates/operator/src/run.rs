//! The operator's main loop.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use engine::{Engine, Input, Notice, Output, Reply};
use model::{Kind, Time, printable};
use objects::Translator;
use providers::{Providers, virtual_cloud::VirtualCloud};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    Connection,
    api::{Api, Failure},
    events,
    health::Health,
    log,
    watch::{self, Sighting},
    writes,
};

/// Watches wait when this many objects are queued, which bounds the memory of a list.
const QUEUE: usize = 1000;
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

pub struct Options {
    pub dry_run: bool,
    /// Where to serve health.
    pub listen: Option<SocketAddr>,
}

fn now() -> Time {
    SystemTime::now().into()
}

struct Operator {
    api: Api,
    providers: Providers,
    engine: Engine,
    translator: Translator,
    requests: JoinSet<Input>,
    /// `None` in a dry run.
    events: Option<mpsc::Sender<Notice>>,
    /// Kinds whose watch has failed and not recovered.
    lost: BTreeSet<Kind>,
}

/// Runs until it is dropped, which is safe at any moment.
pub async fn run(connection: Connection, options: Options) -> Result<()> {
    let Connection { api, server, virtual_cloud } = connection;
    for &kind in Kind::ALL.iter().filter(|kind| kind.is_ours()) {
        match api.pages(kind, None).next().await {
            Err(Failure { status: Some(404), .. }) => {
                bail!("the {kind} CRD is not installed; run `poolwright crds | kubectl apply --server-side -f -`")
            }
            Err(failure) => bail!("cannot list {} at {server}: {failure}", kind.plural()),
            Ok(_) => {}
        }
    }
    let (mut tasks, health) = (JoinSet::new(), Health::new());
    if let Some(address) = options.listen {
        let listener =
            tokio::net::TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("serving health on http://{}", listener.local_addr()?);
        let router = health.clone().router();
        tasks.spawn(async move { drop(axum::serve(listener, router).await) });
    }
    let (sightings_out, mut sightings) = mpsc::channel(QUEUE);
    for kind in engine::watched_kinds() {
        tasks.spawn(watch::watch(api.clone(), kind, sightings_out.clone()));
    }
    let events = (!options.dry_run).then(|| {
        let (events, recording) = events::recorder(api.clone());
        tasks.spawn(recording);
        events
    });
    let mut operator = Operator {
        api,
        providers: Providers { virtual_cloud: virtual_cloud.map(VirtualCloud::new).transpose()? },
        engine: Engine::new(options.dry_run),
        translator: Translator::default(),
        requests: JoinSet::new(),
        events,
        lost: BTreeSet::new(),
    };

    let mut seen = Vec::new();
    loop {
        let was_synced = operator.engine.is_synced();
        let sleep = operator.engine.next_wake().map_or(LONGEST_SLEEP, |wake| wake.since(now()).min(LONGEST_SLEEP));
        tokio::select! {
            _ = sightings.recv_many(&mut seen, QUEUE) => {
                seen.drain(..).for_each(|(kind, sighting)| operator.observe(kind, sighting));
            }
            Some(reply) = operator.requests.join_next() => {
                operator.engine.handle(reply.context("a request crashed")?, now());
            }
            Some(ended) = tasks.join_next() => bail!("a background task ended: {ended:?}"),
            () = tokio::time::sleep(sleep) => {}
        }
        let snapshot = operator.engine.snapshot();
        if operator.engine.is_synced() {
            health.report(snapshot.incomplete.clone());
            if !was_synced {
                tracing::info!(
                    "watching {server}: {} pools, {} nodes, {} pods",
                    snapshot.pools.len(),
                    snapshot.nodes.len(),
                    snapshot.pods.len()
                );
            }
        } else {
            health.report(engine::watched_kinds().collect());
        }
        for output in operator.engine.poll(now()) {
            operator.dispatch(output);
        }
    }
}

impl Operator {
    fn observe(&mut self, kind: Kind, sighting: Sighting) {
        let changed =
            |changes: Vec<_>| changes.into_iter().map(|(id, object)| Input::Changed(id, object)).collect::<Vec<_>>();
        let inputs = match sighting {
            Sighting::ListStarted => {
                self.translator.forget(kind);
                vec![Input::ListStarted(kind)]
            }
            Sighting::Present(json) => changed(self.translator.apply(kind, json.get())),
            Sighting::Deleted(json) => {
                changed(objects::identify(kind, json.get()).map_or(Vec::new(), |id| self.translator.delete(id)))
            }
            Sighting::ListFinished => {
                changed(self.translator.daemon_sets()).into_iter().chain([Input::ListFinished(kind)]).collect()
            }
            Sighting::Lost(failure) => {
                // When the API server is away every watch fails, and once is enough to say so.
                if self.lost.insert(kind) && (self.lost.len() == 1 || failure.status == Some(403)) {
                    tracing::warn!(
                        "cannot watch {}, so no node is removed for now: {}",
                        kind.plural(),
                        printable(&failure.message)
                    );
                }
                vec![Input::WatchLost(kind)]
            }
            Sighting::Resumed => {
                if self.lost.remove(&kind) && self.lost.is_empty() {
                    tracing::info!("watching again");
                }
                vec![Input::WatchResumed(kind)]
            }
        };
        for input in inputs {
            if let Input::Changed(id, Some(model::Object::Unreadable { problem, .. })) = &input {
                tracing::warn!("{}", printable(&format!("{id} could not be read: {problem}")));
            }
            self.engine.handle(input, now());
        }
    }

    fn dispatch(&mut self, output: Output) {
        match output {
            Output::Api(id, step) => {
                let api = self.api.clone();
                self.requests.spawn(async move { Input::Reply(id, writes::perform(&api, step).await) });
            }
            Output::Provider(id, group, call) => {
                let providers = self.providers.clone();
                self.requests.spawn(async move {
                    Input::Reply(
                        id,
                        providers.call(&group, call).await.map_or_else(Reply::ProviderFailed, Reply::Group),
                    )
                });
            }
            Output::Notice(notice) => match &self.events {
                Some(events) => drop(events.try_send(notice)),
                None => tracing::info!(
                    "{}",
                    printable(&format!("dry run, {} on {}: {}", notice.reason, notice.object, notice.message))
                ),
            },
            Output::Did(action) => log::did(&action, self.events.is_none()),
            Output::Failed(action, why) => log::failed(&action, &why),
        }
    }
}
