//! The part of `plan` that is about money.

use std::collections::BTreeMap;

use model::{Code, Money, counted, some_of};
use planner::{Obstacle, Plan, Savings};
use serde_json::{Value, json};

use super::entries;
use crate::terminal::Page;

pub const HOURS_A_MONTH: i64 = 730;

/// How far the cost is above the lower bound, as a fraction of that bound.
pub fn gap(plan: &Plan, savings: &Savings) -> Option<f64> {
    savings.lower_bound.filter(|bound| bound.0 > 0).map(|bound| plan.cost.after.as_f64() / bound.as_f64() - 1.0)
}

pub fn document(plan: &Plan, savings: &Savings, hours: i64) -> Value {
    let (cost, over) = (&plan.cost, |hourly: Money| (hourly * hours).as_f64());
    json!({
        "before": over(cost.before), "after": over(cost.after), "lowerBound": savings.lower_bound.map(over),
        "withConsolidation": savings.with_consolidation.map(over),
        "currency": cost.currency, "unpricedNodes": cost.unpriced_nodes,
    })
}

fn monthly(hourly: Money) -> f64 {
    (hourly * HOURS_A_MONTH).as_f64()
}

pub fn obstacle_document(obstacle: &Obstacle) -> Value {
    json!({
        "code": obstacle.reason.code, "message": obstacle.reason.message,
        "object": obstacle.object.as_ref().map(ToString::to_string), "nodes": obstacle.nodes,
        "monthlyCost": monthly(obstacle.cost), "unusedMonthlyCost": monthly(obstacle.unused),
    })
}

/// The words that go before the names of the pools or nodes.
fn cause_of(code: Code) -> String {
    match code {
        Code::BelowMinimum | Code::PoolAtMinimum => "the minSize of".into(),
        Code::BelowSize | Code::AtSize => "the fixed size of".into(),
        Code::Headroom => "the headroom on".into(),
        other => format!("{other} on"),
    }
}

/// The main reason why the plan costs more than the bound.
fn excuse(plan: &Plan, savings: &Savings, bound: Money) -> String {
    let (excess, after) = (plan.cost.after + bound * -1, plan.cost.after);
    let by_consolidation = savings.with_consolidation.map_or(Money(0), |lower| after + lower * -1);
    let of_launches = plan.launches.iter().flat_map(|launch| {
        let cause = match launch.reason.code {
            code @ (Code::BelowMinimum | Code::BelowSize) => Some(cause_of(code)),
            _ => launch.is_committed.then(|| "the commitments of".into()),
        };
        let others = launch.nodes.saturating_sub(launch.for_headroom);
        let parts = [(cause, others), (Some(cause_of(Code::Headroom)), launch.for_headroom)];
        parts.into_iter().filter(|(_, nodes)| *nodes > 0).filter_map(|(cause, nodes)| {
            Some((cause?, launch.hourly_price.unwrap_or_default() * nodes.into(), &launch.pool))
        })
    });
    let of_nodes = savings.obstacles.iter().map(|own| {
        (cause_of(own.reason.code), own.unused, own.object.as_ref().map_or(&own.nodes[0], |id| &id.key.name))
    });
    let mut by_cause = BTreeMap::<String, (Money, Vec<_>)>::new();
    for (cause, worth, name) in of_launches.chain(of_nodes) {
        let (sum, names) = by_cause.entry(cause).or_default();
        *sum = *sum + worth;
        names.extend((!names.contains(&name)).then_some(name));
    }
    let mut causes = Vec::from_iter(
        by_cause.into_iter().map(|(cause, (worth, names))| (worth, format!("of {cause} {}", some_of(&names, 3)))),
    );
    causes.push((by_consolidation, "consolidation is off".into()));
    let main = causes.into_iter().max_by_key(|(worth, _)| *worth).filter(|(worth, _)| *worth * 3 >= excess);
    match main {
        _ if excess * 20 < bound => String::new(),
        Some((_, cause)) => format!(", above all because {cause}"),
        None => ", because nodes come whole and pods do not fill them exactly".into(),
    }
}

pub fn show(page: &mut Page, plan: &Plan, savings: &Savings, nodes: usize) {
    let (cost, currency) = (&plan.cost, &plan.cost.currency);
    if !savings.obstacles.is_empty() {
        page.heading("In the way of saving more");
        entries(
            page,
            savings.obstacles.iter().map(|obstacle| {
                let what = obstacle.object.as_ref().map_or(obstacle.reason.code.to_string(), ToString::to_string);
                let amount = match obstacle.cost {
                    Money(0) => String::new(),
                    cost => format!(
                        ": {:.2} {currency} a month, {:.2} of it unused",
                        monthly(cost),
                        monthly(obstacle.unused)
                    ),
                };
                (
                    format!("{what} keeps {}{amount}", counted(obstacle.nodes.len(), "node")),
                    format!("{}: {}", obstacle.nodes[0], obstacle.reason),
                )
            }),
        );
    }
    let unpriced = counted(cost.unpriced_nodes as usize, "node");
    if cost.unpriced_nodes > 0 && cost.before == Money(0) && cost.after == Money(0) {
        page.heading(&format!("Cost: unknown, as there is no price for {unpriced}."));
    } else {
        let (hourly, by_month) = ([cost.before, cost.after].map(Money::as_f64), [cost.before, cost.after].map(monthly));
        page.heading(&format!(
            "Cost: {:.3} -> {:.3} {currency} an hour ({:.2} -> {:.2} a month)",
            hourly[0], hourly[1], by_month[0], by_month[1]
        ));
        if cost.unpriced_nodes > 0 {
            page.paragraph(0, &format!("That leaves out {unpriced} without a price."));
        }
    }
    if cost.unpriced_nodes > 0 {
        let added: usize = plan.launches.iter().map(|launch| launch.nodes as usize).sum();
        page.paragraph(
            0,
            &format!("Nodes: {nodes} -> {}. Give prices with --prices.", nodes + added - plan.removals.len()),
        );
    }
    if let Some(lower) = savings.with_consolidation.filter(|lower| *lower < cost.after) {
        page.paragraph(0, &format!("With `consolidation: true`, {:.2} a month after its first round.", monthly(lower)));
    }
    if let Some((bound, gap)) = savings.lower_bound.zip(gap(plan, savings)) {
        page.paragraph(
            0,
            &format!(
                "Perfectly packed, these pods would cost at least {:.2} a month. This plan costs {:.0}% more{}.",
                monthly(bound),
                gap.max(0.0) * 100.0,
                excuse(plan, savings, bound)
            ),
        );
    }
}
