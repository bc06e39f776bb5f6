//! The operator's main loop.

use std::{net::SocketAddr, time::Instant};

use anyhow::{Result, bail};
use engine::{Engine, Output};
use model::{Kind, printable};
use providers::{Providers, virtual_cloud::VirtualCloud};

use crate::{
    Connection,
    api::Failure,
    driver::Driver,
    events,
    health::{self, Health},
    log,
    metrics::Metrics,
};

pub struct Options {
    pub dry_run: bool,
    /// Where to serve health and metrics.
    pub listen: Option<SocketAddr>,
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
    let providers = Providers { virtual_cloud: virtual_cloud.map(VirtualCloud::new).transpose()? };
    let mut driver = Driver::start(api.clone(), providers, Engine::new(options.dry_run));
    let (health, (mut metrics, exposition)) = (Health::new(), Metrics::new());
    if let Some(address) = options.listen {
        driver.tasks.spawn(health::serve(address, health.clone().router().merge(exposition)).await?);
    }
    let events = (!options.dry_run).then(|| {
        let (events, recording) = events::recorder(api);
        driver.tasks.spawn(recording);
        events
    });
    loop {
        let was_synced = driver.engine.is_synced();
        driver.listen().await?;
        let snapshot = driver.engine.snapshot();
        if driver.engine.is_synced() {
            health.report(snapshot.incomplete.clone());
            if !was_synced {
                let (pools, nodes, pods) = (snapshot.pools.len(), snapshot.nodes.len(), snapshot.pods.len());
                tracing::info!("watching {server}: {pools} pools, {nodes} nodes, {pods} pods");
            }
        } else {
            health.report(Kind::ALL.iter().copied().collect());
        }

        let started = Instant::now();
        let news = driver.act();
        if let Some(gauges) = driver.engine.take_gauges() {
            metrics.planned(&gauges, started.elapsed());
        }
        for output in news {
            match (output, &events) {
                (Output::Notice(notice), Some(events)) => drop(events.try_send(notice)),
                (Output::Notice(notice), None) => {
                    let line = format!("dry run, {} on {}: {}", notice.reason, notice.object, notice.message);
                    tracing::info!("{}", printable(&line));
                }
                (Output::Did(action), None) => log::did(&action, true),
                (Output::Did(action), Some(_)) => {
                    log::did(&action, false);
                    metrics.did(&action);
                }
                (Output::Failed(action, why), _) => {
                    log::failed(&action, &why.message);
                    metrics.failed(&action);
                }
                (Output::Api(..) | Output::Provider(..), _) => {}
            }
        }
    }
}
