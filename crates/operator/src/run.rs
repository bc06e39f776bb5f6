//! The operator's main loop.

use std::{
    net::SocketAddr,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use engine::{Engine, Input, Output};
use model::{Kind, counted, printable};
use providers::Providers;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    Connection,
    api::{Api, Failure, POOL_CRD},
    conflicts,
    driver::Driver,
    events,
    health::{self, Health},
    lease::{Election, Fence},
    log,
    metrics::Metrics,
};

/// How long in-flight requests get to finish at shutdown.
const SHUTDOWN: Duration = Duration::from_secs(10);

pub struct Options {
    pub dry_run: bool,
    /// Where to serve health and metrics.
    pub listen: Option<SocketAddr>,
    /// `None` turns leader election off.
    pub lease_duration: Option<Duration>,
    pub providers: providers::Settings,
}

struct Operator {
    api: Api,
    server: String,
    options: Options,
    health: Health,
    metrics: Metrics,
}

/// Runs the operator until `stop`. The process is also safe to kill at any moment.
pub async fn run(connection: Connection, options: Options, stop: impl Future<Output = ()>) -> Result<()> {
    let (Connection { api, server, .. }, mut stop) = (connection, pin!(stop));
    // Report bad provider settings now, not when this replica becomes the leader.
    Providers::new(&options.providers)?;
    tokio::select! {
        checked = check_crds(&api, &server) => checked?,
        () = &mut stop => return Ok(()),
    }
    let (health, (metrics, exposition), mut serving) =
        (Health::new(), Metrics::new(api.throttle.requests.clone()), JoinSet::new());
    if let Some(address) = options.listen {
        serving.spawn(health::serve(address, health.clone().router().merge(exposition)).await?);
    }
    let election = options.lease_duration.filter(|_| !options.dry_run).map(|duration| Election::new(&api, duration));
    let (mut operator, mut is_first) = (Operator { api, server, options, health, metrics }, true);
    loop {
        let fence = tokio::select! {
            fence = operator.await_turn(election.as_ref(), std::mem::take(&mut is_first)) => fence?,
            () = &mut stop => return Ok(()),
        };
        let mut renewal = JoinSet::new();
        election.iter().for_each(|election| drop(renewal.spawn(election.clone().keep(fence.clone()))));
        // Each term as leader starts with empty state, because another leader may have acted in between.
        let (providers, engine) = (Providers::new(&operator.options.providers)?, Engine::new(operator.options.dry_run));
        let mut driver = Driver::start(operator.api.clone(), providers, engine);
        (driver.fence, driver.calls) = (fence, Some(operator.metrics.calls.clone()));
        tokio::select! {
            ended = operator.lead(&mut driver) => ended?,
            () = &mut stop => {
                tracing::info!("stopping");
                let is_quiet = tokio::time::timeout(SHUTDOWN, driver.finish_requests()).await.is_ok();
                renewal.shutdown().await;
                if let Some(election) = election.filter(|_| is_quiet) {
                    election.resign().await;
                }
                return Ok(());
            }
        }
        tracing::warn!("no longer leading: the Lease could not be renewed in time");
    }
}

async fn check_crds(api: &Api, server: &str) -> Result<()> {
    for &kind in Kind::WATCHED.iter().filter(|kind| kind.is_ours()) {
        match api.pages(kind, None).next().await {
            Err(Failure { status: Some(404), .. }) => {
                bail!("the {kind} CRD is not installed; run `poolwright crds | kubectl apply --server-side -f -`")
            }
            Err(failure) => bail!("cannot list {} at {server}: {failure}", kind.plural()),
            Ok(_) => {}
        }
    }
    check_schemas(api, server).await
}

/// The API server silently drops fields that an older CRD lacks, and the planner relies on what it has stored.
async fn check_schemas(api: &Api, server: &str) -> Result<()> {
    let schema = "/spec/versions/0/schema/openAPIV3Schema";
    for (kind, name) in [("NodePool", POOL_CRD), ("NodeOperation", "nodeoperations.poolwright.dev")] {
        let installed = match api.crd(name).await {
            Ok(installed) => installed,
            Err(Failure { status: Some(403), .. }) => continue,
            Err(failure) => bail!("cannot read the CRD {name} at {server}: {failure}"),
        };
        let wanted = objects::crd::definitions().into_iter().find(|own| own["metadata"]["name"] == name);
        if let Some(field) = wanted.and_then(|own| missing_field(own.pointer(schema)?, installed.pointer(schema)?)) {
            bail!(
                "the {kind} CRD is older than this release, and lacks {field}; \
                 run `poolwright crds | kubectl apply --server-side --force-conflicts -f -`"
            );
        }
    }
    Ok(())
}

fn missing_field(wanted: &Value, installed: &Value) -> Option<String> {
    wanted["properties"].as_object()?.iter().find_map(|(name, own)| match installed["properties"].get(name) {
        Some(theirs) => missing_field(own, theirs).map(|inner| format!("{name}.{inner}")),
        None => Some(name.clone()),
    })
}

impl Operator {
    async fn await_turn(&mut self, election: Option<&Election>, is_first: bool) -> Result<Fence> {
        let Some(election) = election else { return Ok(Fence::default()) };
        self.metrics.stand_by();
        let standing = |look: Result<(), &Failure>| {
            self.health.report(look.err().map(|failure| format!("cannot read the Lease: {failure}")))
        };
        election.win(is_first, standing).await
    }

    /// Acts as the leader until the fence no longer holds.
    async fn lead(&mut self, driver: &mut Driver) -> Result<()> {
        let events = (!self.options.dry_run).then(|| {
            let (events, recording) = events::recorder(&self.api);
            driver.tasks.spawn(driver.fence.clone().guard(recording));
            events
        });
        while driver.fence.holds() {
            match futures::try_join!(conflicts::look(&self.api), self.api.version()) {
                Ok((watch_event, version)) => {
                    driver.engine.handle(Input::ApiServerVersion(version), crate::clock::now());
                    driver.engine.handle(Input::ClusterAutoscalerStatusRead(watch_event), crate::clock::now());
                    break;
                }
                Err(failure) => self.health.report(Some(format!(
                    "cannot look for Cluster Autoscaler or read the API server's version: {failure}"
                ))),
            }
            tokio::time::sleep(conflicts::RETRY).await;
        }
        driver.keep_looking(self.options.dry_run);
        while driver.fence.holds() {
            let was_synced = driver.engine.is_synced();
            driver.listen().await?;
            let (snapshot, is_synced) = (driver.engine.snapshot(), driver.engine.is_synced());
            let behind: Vec<Kind> =
                if is_synced { snapshot.incomplete.iter().copied().collect() } else { Kind::WATCHED.into() };
            self.metrics.lead(&behind);
            let behind = Vec::from_iter(behind.iter().map(|kind| kind.plural()));
            self.health.report((!behind.is_empty()).then(|| format!("not watching {}", behind.join(", "))));
            if is_synced && !was_synced {
                let (pools, nodes, pods) = (snapshot.pools.len(), snapshot.nodes.len(), snapshot.pods.len());
                let (pools, nodes, pods) = (counted(pools, "pool"), counted(nodes, "node"), counted(pods, "pod"));
                tracing::info!("watching {}: {pools}, {nodes}, {pods}", self.server);
            }
            if let Some(strays) = is_synced.then(|| driver.strays.take(snapshot)).flatten() {
                self.metrics.found(&strays);
            }
            let started = Instant::now();
            let news = driver.act();
            if let Some(gauges) = driver.engine.take_gauges() {
                self.metrics.planned(&gauges, driver.engine.snapshot(), started.elapsed());
            }
            for output in news {
                match (output, &events) {
                    (Output::Event(notice), Some(events)) => {
                        log::warned(&notice);
                        drop(events.send(notice));
                    }
                    (Output::Event(notice), None) => {
                        let line = format!("dry run, {} on {}: {}", notice.reason, notice.object, notice.message);
                        tracing::info!("{}", printable(&line));
                    }
                    (Output::Did(action), None) => log::did(&action, true),
                    (Output::Did(action), Some(_)) => {
                        log::did(&action, false);
                        self.metrics.did(&action);
                    }
                    (Output::Failed(action, why), _) => {
                        log::failed(&action, &why.message);
                        self.metrics.failed(&action);
                    }
                    (Output::Api(..) | Output::Provider(..) | Output::Offerings(..), _) => {}
                }
            }
        }
        Ok(())
    }
}
