//! `poolwright simulate`.

mod files;
mod show;

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use model::{Expectation, NodeChoice, ObjectRef, Placed, Scenario, ScenarioEvent, Symbol, counted};
use objects::{Inventory, Notes};
use serde_json::json;
use simulator::{Options, Outcome};

use crate::{
    input::{self, Input},
    terminal::{self, Format},
};

/// Events from flags happen after this long, so that the charts show the state before them.
const LEAD: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How long to simulate, like 30m or 24h [default: the Scenario's, or until an hour after the last event]
    #[arg(long, value_name = "DURATION", value_parser = super::positive_duration)]
    duration: Option<Duration>,
    /// The seed for scheduler tie-breaks, generated names and boot times. The same seed gives the same output
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Also write charts and a node map to this self-contained HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also write the expectations to this JUnit XML file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Run the scenario again with these files in place of the -f files, and show both runs. Repeatable
    #[arg(long, value_name = "PATH", num_args = 1..)]
    compare: Vec<PathBuf>,
    /// Lose this zone permanently. Repeatable
    #[arg(long, value_name = "ZONE", help_heading = "Events, with or without a Scenario")]
    lose_zone: Vec<String>,
    /// Drain this node, and expect that to finish. Repeatable
    #[arg(long, value_name = "NODE", value_parser = super::node_name, help_heading = "Events, with or without a Scenario")]
    drain: Vec<String>,
    /// Roll out a new revision, and expect that to finish. Repeatable
    #[arg(long, value_name = "KIND/NAME", help_heading = "Events, with or without a Scenario")]
    rollout: Vec<String>,
    /// Scale a workload. Repeatable
    #[arg(long, value_name = "KIND/NAME=N", help_heading = "Events, with or without a Scenario")]
    scale: Vec<String>,
}

impl Arguments {
    /// Adds what the flags ask for.
    fn extend(&self, scenario: &mut Scenario, namespace: &Symbol, notes: &mut Notes) -> Result<()> {
        if let Some(duration) = self.duration {
            ensure!(duration <= Scenario::LONGEST, "--duration: write at most a year");
            scenario.duration = Some(duration);
            let late = scenario.events.extract_if(.., |event| event.value.0 > duration).count();
            if late > 0 {
                notes.warn(format!("--duration leaves out {}", counted(late, "later event")));
            }
        }
        let object = |flag: &str, text: &str| ObjectRef::parse(text, namespace).map_err(|why| anyhow!("{flag}: {why}"));
        let mut asked = Vec::new();
        asked.extend(
            self.lose_zone
                .iter()
                .map(|zone| ("--lose-zone", ScenarioEvent::LoseZone { zone: zone.as_str().into(), lasts: None }, None)),
        );
        for node in &self.drain {
            let nodes = NodeChoice { node: Some(node.as_str().into()), ..NodeChoice::default() };
            let is_first = self.drain[0] == *node;
            asked.push((
                "--drain",
                ScenarioEvent::Drain { nodes, timeout: ScenarioEvent::DRAIN_TIMEOUT },
                is_first.then_some(Expectation::DrainsComplete),
            ));
        }
        for text in &self.rollout {
            let workload = object("--rollout", text)?;
            let completes = Expectation::RolloutCompletes(workload.clone(), None);
            asked.push(("--rollout", ScenarioEvent::Rollout { workload, image: None, fault: None }, Some(completes)));
        }
        for text in &self.scale {
            let parts = text.rsplit_once('=').and_then(|(workload, replicas)| Some((workload, replicas.parse().ok()?)));
            let (workload, replicas) =
                parts.ok_or_else(|| anyhow!("--scale: {text:?} has no count; write it like deployment/web=10"))?;
            asked.push(("--scale", ScenarioEvent::Scale(object("--scale", workload)?, replicas), None));
        }
        let at = scenario.duration.map_or(LEAD, |duration| LEAD.min(Duration::from_secs(duration.as_secs() / 10)));
        for (flag, scenario_event, expectation) in asked {
            scenario.events.push(Placed { place: flag.into(), value: (at, scenario_event) });
            scenario.expectations.extend(expectation.map(|value| Placed { place: flag.into(), value }));
        }
        scenario.events.sort_by_key(|event| event.value.0);
        Ok(())
    }

    fn simulate(&self, (inventory, mut notes): (Inventory, Notes)) -> Result<(Outcome, Notes)> {
        let namespace = inventory.namespace().clone();
        let (mut description, mut scenario) = inventory.describe(&mut notes)?;
        self.input.source.origin.prices.lay_over(&mut description.snapshot, &mut notes)?;
        self.extend(&mut scenario, &namespace, &mut notes)?;
        let is_empty = description.workloads.is_empty()
            && description.snapshot.pools.is_empty()
            && description.snapshot.pods.is_empty();
        ensure!(!is_empty, "the input has no pool, node or workload; give the cluster with another -f, or add --live");
        if description.snapshot.pools.is_empty() {
            notes.warn("the input has no NodePool and no node, so no pod can run");
        }
        objects::check_currency(&description.snapshot)?;
        super::plan::note_catalogue(&description.snapshot, &mut notes);
        let mut progress = Progress::new();
        let options = Options { seed: self.seed, maps_nodes: self.report.is_some() };
        let outcome = simulator::simulate(description, &scenario, options, &mut |share| progress.show(share));
        progress.clear();
        let mut outcome = outcome?;
        notes.assumed.extend(std::mem::take(&mut outcome.assumed));
        input::report(&notes);
        Ok((outcome, notes))
    }
}

/// The progress line. A terminal gets one line that is rewritten, and a log gets a new line every 5 seconds.
struct Progress {
    is_terminal: bool,
    next: Instant,
    is_shown: bool,
}

impl Progress {
    fn new() -> Self {
        let is_terminal = std::io::stderr().is_terminal();
        Self {
            is_terminal,
            next: Instant::now() + Duration::from_secs(if is_terminal { 1 } else { 5 }),
            is_shown: false,
        }
    }

    fn show(&mut self, share: f64) {
        if Instant::now() >= self.next {
            let (pause, end) = if self.is_terminal { (200, '\r') } else { (5000, '\n') };
            (self.next, self.is_shown) = (Instant::now() + Duration::from_millis(pause), true);
            let _ = write!(std::io::stderr(), "simulating: {:3.0}%{end}", share * 100.0);
        }
    }

    fn clear(self) {
        if self.is_terminal && self.is_shown {
            let _ = write!(std::io::stderr(), "{:16}\r", "");
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (source, detailed) = (arguments.input.source()?, |namespace: &str| Inventory::new(namespace).detailed());
    [&arguments.report, &arguments.junit].into_iter().flatten().try_for_each(|path| files::check(path))?;
    let first = source.origin.gather(&source.origin.files, detailed)?;
    let mut second =
        (!arguments.compare.is_empty()).then(|| source.origin.gather(&arguments.compare, detailed)).transpose()?;
    second.iter_mut().for_each(|(inventory, _)| inventory.take_scenario_of(&first.0));
    if let Some((_, notes)) = &mut second {
        let lacking =
            Vec::from_iter(first.1.read.keys().filter(|kind| **kind != "Scenario" && !notes.read.contains_key(*kind)));
        if !lacking.is_empty() {
            let kinds = model::some_of(&lacking, 6);
            notes.warn(format!(
                "the files of --compare have no {kinds}, unlike those of -f; only the Scenario is taken over"
            ));
        }
    }
    let (outcome, notes) = arguments.simulate(first)?;
    if arguments.junit.is_some() && outcome.expectations.is_empty() {
        terminal::note("warning: there is no expectation, so --junit holds no test; add `expect` to a Scenario");
    }
    let compared = second
        .map(|second| arguments.simulate(second).map_err(|error| error.context("under --compare")))
        .transpose()?;
    let mut runs = vec![("-f", &outcome)];
    runs.extend(compared.iter().map(|(outcome, _)| ("--compare", outcome)));
    match source.output {
        Format::Text => show::page(&runs).print()?,
        Format::Json => {
            let document = |outcome: &Outcome, notes: &Notes| {
                let mut document = json!(outcome);
                document["input"] = json!(notes);
                document
            };
            let mut whole = document(&outcome, &notes);
            compared.iter().for_each(|(outcome, notes)| whole["compared"] = document(outcome, notes));
            terminal::print_json(&whole)?;
        }
    }
    arguments.report.iter().try_for_each(|path| files::write(path, &files::report(&runs)))?;
    arguments.junit.iter().try_for_each(|path| files::write(path, &files::junit(&runs)))?;
    match runs.iter().flat_map(|(_, outcome)| &outcome.expectations).filter(|judgement| !judgement.met).count() {
        0 => Ok(()),
        failed => Err(crate::failure::blocked(format!(
            "{} not met",
            counted(failed, "expectation") + if failed == 1 { " is" } else { " are" }
        ))),
    }
}
