//! `poolwright run`.

use std::net::SocketAddr;

use anyhow::Result;
use operator::{Connection, Options};

use crate::input::Cluster;

#[derive(clap::Args)]
pub struct Arguments {
    /// Log what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Serve /metrics, /healthz and /readyz here, like 127.0.0.1:8085 or :8085
    #[arg(long, value_name = "ADDR", value_parser = super::address)]
    listen: Option<SocketAddr>,
    /// Log every write, not only the decisions
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    super::start_logging(arguments.verbose);
    let operate = async {
        let connection = Connection::open(&arguments.cluster.target()).await?;
        operator::run(connection, Options { dry_run: arguments.dry_run, listen: arguments.listen }).await
    };
    super::until_interrupted(operate)
}
