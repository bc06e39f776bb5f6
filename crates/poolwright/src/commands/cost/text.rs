//! The cost in sentences, and as the terminal shows it.

use diagnosis::{CostReport, Method, Saving};
use model::{counted, some_of};
use serde_json::json;

use super::{
    monthly,
    tables::{Table, amount, percent},
};
use crate::terminal::Page;

const ROWS_SHOWN: usize = 8;
const OBSTACLES_SHOWN: usize = 3;

fn a_month(report: &CostReport, hourly: f64) -> String {
    format!("{} {} a month", amount(monthly(hourly)), report.currency)
}

pub fn headline(report: &CostReport) -> String {
    let (total, saving) = (report.shares.total, report.savings.iter().map(|own| own.hourly.as_f64()).sum::<f64>());
    let fewer = report.savings.iter().map(|own| own.nodes_removed.saturating_sub(own.nodes_added)).max().unwrap_or(0);
    match report.method {
        Method::None => format!("What you could save is {}.", report.savings[0].message.replacen("Not", "not", 1)),
        _ if report.shares.nodes.iter().all(|node| node.hourly.is_none()) => {
            format!(
                "You could run {} fewer. No node has a price, so give --prices to see what that saves.",
                counted(fewer, "node")
            )
        }
        _ => format!("You could save {} ({}).", a_month(report, saving), percent(saving, total)),
    }
}

/// The step's name, what it saves, and what it takes.
pub fn step(report: &CostReport, saving: &Saving) -> (String, Vec<String>) {
    let name = json!(saving.step).as_str().unwrap_or_default().to_string();
    let mut lines = vec![format!("{}.", saving.message)];
    if saving.nodes_removed > 0 {
        let added = if saving.nodes_added > 0 { format!(" and {} added", saving.nodes_added) } else { String::new() };
        let base = if saving.step == diagnosis::Step::Remove {
            "It takes"
        } else {
            "With the steps that it builds on, it takes"
        };
        lines.push(format!(
            "{base} {}, with {} removed{added}.",
            counted(saving.evictions, "eviction"),
            counted(saving.nodes_removed, "node")
        ));
    }
    lines.extend(saving.obstacles.iter().take(OBSTACLES_SHOWN).map(|obstacle| {
        let unused = Some(obstacle.unused.as_f64()).filter(|unused| *unused > 0.0);
        let worth = unused.map_or(String::new(), |unused| format!(", with {} idle", a_month(report, unused)));
        format!(
            "Blocked on {}{worth}. {}: {}",
            counted(obstacle.nodes.len(), "node"),
            obstacle.nodes[0],
            obstacle.reason
        )
    }));
    let more = saving.obstacles.len().saturating_sub(OBSTACLES_SHOWN);
    lines.extend((more > 0).then(|| format!("-o json lists {} more.", counted(more, "obstacle"))));
    match saving.hourly.as_f64() {
        0.0 => (name, lines),
        hourly => (format!("{name}: {}", a_month(report, hourly)), lines),
    }
}

/// The total, and everything that it or the savings leave out.
pub fn summary(report: &CostReport) -> Vec<String> {
    let (shares, pending) = (&report.shares, &report.pending);
    let unpriced = Vec::from_iter(shares.nodes.iter().filter(|node| node.hourly.is_none()).map(|node| &node.node));
    let mut lines = Vec::from_iter((unpriced.len() < shares.nodes.len()).then(|| {
        format!(
            "The cluster costs {}. Of that, {} is idle, and DaemonSets take {}.",
            a_month(report, shares.total),
            percent(shares.idle, shares.total),
            percent(shares.daemon_sets, shares.total)
        )
    }));
    if !unpriced.is_empty() {
        lines.push(format!(
            "Left out for want of a price: {} ({}). Give prices with --prices.",
            counted(unpriced.len(), "node"),
            some_of(&unpriced, 5)
        ));
    }
    if pending.nodes > 0 {
        let price =
            pending.hourly.map_or(String::new(), |hourly| format!(", for {}", a_month(report, hourly.as_f64())));
        lines.push(format!(
            "Apart from all this, the pending pods need {}{price}.",
            counted(pending.nodes as usize, "more node")
        ));
    }
    if pending.nodes_for_size > 0 {
        let nodes = counted(pending.nodes_for_size as usize, "node");
        lines.push(format!("Pools that are below their size would also add {nodes}; `plan` gives the whole cost."));
    }
    if report.method == Method::FirstRound {
        lines.push("The cluster is too large to simulate here, so the savings are those of one round. `simulate` shows how far further rounds go.".into());
    }
    lines.extend(report.unseen.iter().map(|text| format!("Not known: {text}.")));
    lines
}

pub fn page(report: &CostReport, tables: &[Table], is_whole: bool) -> Page {
    let mut page = Page::default();
    page.heading(&headline(report));
    for saving in report.savings.iter().filter(|_| report.method != Method::None) {
        let (title, lines) = step(report, saving);
        match &lines[..] {
            [only] if saving.hourly.0 == 0 => page.item("  ", &format!("{title}: {only}")),
            _ => {
                page.paragraph(2, &title);
                lines.iter().for_each(|line| page.paragraph(4, line));
            }
        }
    }
    for (at, line) in summary(report).iter().enumerate() {
        if at == 0 { page.heading(line) } else { page.paragraph(0, line) }
    }
    for table in tables.iter().filter(|table| !table.rows.is_empty()) {
        let shown = if is_whole { table.rows.len() } else { table.rows.len().min(ROWS_SHOWN) };
        let rows = table.rows[..shown].iter().chain(&table.idle).map(|row| row.cells(report).into());
        let header =
            table.header(report).map(|cell| if cell.starts_with("label:") { cell } else { cell.to_uppercase() });
        page.heading(&format!("By {}", table.dimension));
        page.table(&Vec::from_iter([header.into()].into_iter().chain(rows)));
        if shown < table.rows.len() {
            page.paragraph(
                2,
                &format!("and {} more; --by {} lists them all", table.rows.len() - shown, table.dimension),
            );
        }
    }
    page
}
