//! One module for each command.

pub mod fit;
pub mod plan;
pub mod run;
pub mod sandbox;

use std::{io::IsTerminal, time::SystemTime};

use anyhow::Result;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub fn crds() -> Result<()> {
    crate::terminal::print(&objects::crd::to_yaml(&objects::crd::definitions())?)
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?)
}

fn now() -> model::Time {
    SystemTime::now().into()
}

fn start_logging(verbose: bool) {
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(colour).with_target(false);
    let ours = Targets::new().with_target("poolwright", if verbose { Level::DEBUG } else { Level::INFO });
    tracing_subscriber::registry().with(format).with(ours).init();
}

/// Ends on Ctrl-C, and where there are signals on SIGTERM and SIGHUP too.
async fn interrupted() -> Result<()> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        tokio::select! {
            result = tokio::signal::ctrl_c() => result?,
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
    }
    #[cfg(not(unix))]
    tokio::signal::ctrl_c().await?;
    Ok(())
}
