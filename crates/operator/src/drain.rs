//! `poolwright drain` on a live cluster.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use engine::{Action, Engine, Output, Step};
use model::Symbol;
use planner::by_hand::{Drain, Progress};
use providers::Providers;

use crate::{Connection, driver::Driver};

/// How long giving the nodes back may take.
const UNDO_DEADLINE: Duration = Duration::from_secs(30);
/// A write that fails this often will not succeed. An eviction is different: its budget may recover.
const MOST_FAILURES: u32 = 5;

pub enum DrainNews<'a> {
    Did(&'a Action),
    Failed(&'a Action, &'a str),
    Progress(&'a Progress),
    Drained(&'a Symbol),
}

pub enum DrainEnd {
    Drained,
    /// Why, and whether its cordons have been lifted.
    Abandoned {
        why: String,
        undone: bool,
    },
}

struct Session<F> {
    driver: Driver,
    tell: F,
    progress: Progress,
    drained: Vec<Symbol>,
    failures: u32,
}

/// Drains until it is done or `stop` gives a reason not to. Then it lifts its own cordons.
pub async fn drain(
    connection: &Connection,
    drain: Drain,
    stop: impl Future<Output = String>,
    tell: impl FnMut(DrainNews<'_>),
) -> DrainEnd {
    let driver = Driver::start(connection.api.clone(), Providers::default(), Engine::for_drain(drain));
    let mut session = Session { driver, tell, progress: Progress::Cordoning, drained: Vec::new(), failures: 0 };
    let why = tokio::select! {
        why = pin!(stop) => why,
        outcome = session.finish() => match outcome {
            Ok(()) => return DrainEnd::Drained,
            Err(error) => error.to_string(),
        },
    };
    session.driver.engine.abandon_drain();
    session.failures = 0;
    // Nothing is written before everything has been listed.
    let undone = !session.driver.engine.is_synced()
        || matches!(tokio::time::timeout(UNDO_DEADLINE, session.finish()).await, Ok(Ok(())));
    DrainEnd::Abandoned { why, undone }
}

impl<F: FnMut(DrainNews<'_>)> Session<F> {
    async fn finish(&mut self) -> Result<()> {
        loop {
            self.driver.listen().await?;
            for output in self.driver.act() {
                match &output {
                    Output::Did(action) => {
                        self.failures = 0;
                        (self.tell)(DrainNews::Did(action));
                    }
                    Output::Failed(action, why) => {
                        let is_refusal =
                            matches!(action.step, Step::Evict { .. }) && !why.contains("is forbidden: User");
                        self.failures += u32::from(!is_refusal);
                        anyhow::ensure!(
                            self.failures < MOST_FAILURES,
                            "could not {}: {why}",
                            crate::describe(&action.step).2
                        );
                        (self.tell)(DrainNews::Failed(action, why));
                    }
                    _ => {}
                }
            }
            let Some(drain) = self.driver.engine.drain() else { return Ok(()) };
            for node in drain.drained() {
                if !self.drained.contains(node) {
                    self.drained.push(node.clone());
                    (self.tell)(DrainNews::Drained(node));
                }
            }
            if drain.progress != self.progress {
                self.progress.clone_from(&drain.progress);
                (self.tell)(DrainNews::Progress(&self.progress));
            }
            match &self.progress {
                Progress::Blocked(node, reason) => anyhow::bail!("{node} cannot be drained: {reason}"),
                Progress::Done if self.driver.engine.is_idle() => return Ok(()),
                _ => {}
            }
        }
    }
}
