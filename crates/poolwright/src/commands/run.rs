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
    /// Serve /healthz and /readyz here, like 127.0.0.1:8085 or :8085
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Log every write, not only the decisions
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    cluster: Cluster,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let full = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    full.parse().map_err(|_| "write an IP address and a port, like 127.0.0.1:8085")
}

pub fn run(arguments: &Arguments) -> Result<()> {
    super::start_logging(arguments.verbose);
    let operate = async {
        let connection = Connection::open(&arguments.cluster.target()).await?;
        operator::run(connection, Options { dry_run: arguments.dry_run, listen: arguments.listen }).await
    };
    super::runtime()?.block_on(async {
        tokio::select! {
            result = operate => result,
            result = super::interrupted() => result,
        }
    })
}
