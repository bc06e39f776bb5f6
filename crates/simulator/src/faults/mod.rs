//! The operator under faults of its own: crashes, stale and reordered watches, lost replies and provider errors.
//!
//! `FAULT_SEEDS=1-10000` chooses the seeds, and `FAULT_LOG=1` prints every request of each.

mod checker;
mod flexible;
mod generator;
mod injected_bugs;
mod link;
mod mess;
mod outcomes;

use std::time::Duration;

use model::{Kind, NodeChoice, ObjectRef, Operation, ScenarioEvent, Time};

use crate::{
    cluster::SimulatedCluster,
    faults::{
        checker::{Checker, Rule, Violation, require},
        flexible::Market,
        generator::{Meddling, STORM},
        injected_bugs::Bug,
        link::Link,
        mess::Mess,
    },
    run::build,
    scenario::events::play,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub(crate) const START: Time = Time(1_800_000_000_000);
/// The operator has settled once it has written nothing for this long, which is longer than any launch backoff.
pub(crate) const QUIET: Duration = Duration::from_mins(40);
const PATIENCE: Duration = Duration::from_hours(10);
/// How long the operator's timers are followed after it has settled. At most `MOST_RELAPSES` of them may add a node.
const AFTERMATH: Duration = Duration::from_hours(20);
const MOST_RELAPSES: u32 = 4;
const BLACKOUT: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clusters {
    Tidy,
    Messy,
    /// Messy, with flexible pools and reclaims.
    Flexible,
}

struct Trial {
    cluster: SimulatedCluster,
    link: Link,
    checker: Checker,
}

impl Trial {
    fn until(&mut self, end: Time) -> Result<(), Violation> {
        while self.cluster.store.now < end {
            self.link.watch(&mut self.cluster);
            let next = self.link.next(self.cluster.store.now).min(self.cluster.store.next_timer()).min(end);
            self.cluster.advance(next);
            self.link.act(&mut self.cluster, &mut self.checker)?;
        }
        Ok(())
    }

    /// Under constant load, timers that expire hours later must not start the same launches again and again.
    fn stay_at_rest(&mut self) -> Result<(), Violation> {
        let (end, mut relapses) = (self.cluster.store.now + AFTERMATH, 0);
        let expires = self
            .cluster
            .store
            .stored
            .pools
            .values()
            .flat_map(|pool| &pool.spec)
            .any(|spec| spec.max_node_age.is_some());
        let next =
            |trial: &Self| planner::plan(trial.link.snapshot(), trial.cluster.store.now, planner::PlanMode::Live).wake;
        while let Some(wake) = next(self).filter(|wake| *wake < end && !expires) {
            let (bought, last_write) = (self.cluster.store.totals.nodes_added, self.checker.last_write.0);
            self.link.sleep(self.cluster.store.now, wake);
            self.until(wake + Duration::from_mins(1))?;
            if self.checker.last_write.0 > last_write {
                self.settle()?;
            }
            relapses += u32::from(self.cluster.store.totals.nodes_added > bought);
            require(relapses <= MOST_RELAPSES, Rule::ItSettles, &self.cluster, || "it keeps buying again".into())?;
        }
        Ok(())
    }

    fn fail_every_node(&mut self) -> Result<(), Violation> {
        let failure = ScenarioEvent::FailNodes { nodes: NodeChoice::default(), lasts: None, reboot_cures: false };
        self.link.log(self.cluster.store.now, || "BLACKOUT".into());
        let _ = play(&mut self.cluster, &failure);
        self.checker.outcomes.disturbed = self.cluster.store.now;
        self.until(self.cluster.store.now + BLACKOUT)?;
        self.checker.outcomes.after_blackout(&self.cluster)
    }

    /// A Job may end at any moment, and the operator gets a minute to notice.
    fn is_busy(&self) -> bool {
        self.cluster.store.now < self.checker.pod_count.1 + Duration::from_mins(1)
            || self.cluster.store.now < self.checker.last_write.0 + QUIET
            || self.cluster.store.stored.operations.values().any(Operation::is_open)
    }

    /// Node expiry never ends, and other work may fill its pauses. So check that it has paused, and then turn it off.
    fn end_expiry(&mut self) -> Result<bool, Violation> {
        let (pools, mut ended) = (Vec::from_iter(self.cluster.store.stored.pools.keys().cloned()), false);
        for name in pools {
            let version = self.cluster.store.next_serial();
            let pool = self.cluster.store.stored.pools.get_mut(&name).unwrap();
            if pool.spec.as_mut().ok().and_then(|spec| spec.max_node_age.take()).is_some() {
                (pool.meta.version, pool.meta.generation) = (version, pool.meta.generation + 1);
                self.cluster.store.journal.push(ObjectRef::cluster_scoped(Kind::NodePool, &name));
                let last_rest =
                    self.checker.expiry.get(&name).map(|(last, rested)| match *last + QUIET < self.cluster.store.now {
                        true => self.cluster.store.now,
                        false => *rested,
                    });
                let rests = last_rest.is_none_or(|time| self.cluster.store.now < time + PATIENCE / 2);
                require(rests, Rule::ItSettles, &self.cluster, || format!("the expiry of {name} never rests"))?;
                (self.checker.last_write.0, ended) = (self.cluster.store.now, true);
            }
        }
        Ok(ended)
    }

    fn wait_for_quiet(&mut self) -> Result<(), Violation> {
        let deadline = self.cluster.store.now + PATIENCE;
        while self.is_busy() && self.cluster.store.now < deadline {
            self.until(self.cluster.store.now + Duration::from_mins(5))?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Violation> {
        self.wait_for_quiet()?;
        if self.is_busy() && self.end_expiry()? {
            self.wait_for_quiet()?;
        }
        for pod in self.link.snapshot().pods.values().filter(|pod| !pod.ready) {
            self.link.log(self.cluster.store.now, || {
                format!("NOT READY {} on {:?}: {:?}", pod.key, pod.node, pod.shape.spreads)
            });
        }
        self.link.log(self.cluster.store.now, || {
            let plan = planner::plan(self.link.snapshot(), self.cluster.store.now, planner::PlanMode::Live);
            let kept = plan.kept.iter().map(|(node, why)| {
                let pods = Vec::from_iter(self.link.snapshot().pods.on(node).iter().map(|pod| &pod.key.name));
                format!("\n  {node} {pods:?}: {why}")
            });
            format!(
                "{:?}, wake at {:?}{}",
                plan.unplaceable,
                plan.wake.map(|time| time.to_string()),
                String::from_iter(kept)
            )
        });
        let quiet_since = self.checker.last_write.0;
        match self.checker.is_clean(&self.cluster, self.link.snapshot()) {
            // Report a leak first, because it is often why the operator does not settle.
            Err(leak) if leak.0 == Rule::NothingLeaks => Err(leak),
            clean => {
                self.checker.has_settled(&self.cluster, self.cluster.store.now.since(quiet_since) >= QUIET).and(clean)
            }
        }
    }
}

pub(crate) fn trial(seed: u64, clusters: Clusters, bug: Option<Bug>) -> Result<Checker, Violation> {
    let mut mess = (clusters != Clusters::Tidy).then(|| Mess::new(seed));
    let market = (clusters == Clusters::Flexible).then(|| Market::new(seed));
    let (description, scenario) = generator::random_cluster(seed, mess.as_mut(), market);
    let (start, mut meddling) = (START, Meddling::new(seed, mess.is_some()));
    let mut cluster = build(description, &scenario, start, seed);
    cluster.scheduler.leaves_pending = outcomes::is_refused;
    let mut trial = Trial { link: Link::new(seed, bug, start), checker: Checker::new(start), cluster };
    trial.checker.outcomes.quirks = mess.map(|mess| mess.quirks).unwrap_or_default();
    trial.link.log(start, || format!("{:?}", trial.checker.outcomes.quirks));
    for event in &scenario.events {
        trial.until(start + event.value.0)?;
        trial.link.log(trial.cluster.store.now, || format!("EVENT {}", generator::describe(&event.value.1)));
        // Ignore the error for an event whose node does not exist at that time.
        let _ = play(&mut trial.cluster, &event.value.1);
        trial.checker.outcomes.note_new_pools(&trial.cluster);
        let meddled = meddling.act(&mut trial.cluster, &mut trial.checker);
        trial.link.log(trial.cluster.store.now, || format!("MEDDLING {meddled}"));
        trial.checker.outcomes.disturbed = trial.cluster.store.now;
    }
    trial.until(start + STORM)?;
    trial.link.calm();
    meddling.stop(&mut trial.cluster, &mut trial.checker);
    for event in &scenario.events {
        if let ScenarioEvent::Rollout { workload, fault: Some(_), .. } = &event.value.1 {
            let _ = play(
                &mut trial.cluster,
                &ScenarioEvent::Rollout { workload: workload.clone(), image: None, fault: None },
            );
        }
    }
    (trial.checker.last_write.0, trial.checker.outcomes.disturbed) = (trial.cluster.store.now, trial.cluster.store.now);
    trial.settle()?;
    trial.stay_at_rest()?;
    trial.checker.outcomes.at_rest(&trial.cluster)?;
    if trial.checker.outcomes.quirks.blackout {
        trial.fail_every_node()?;
    }
    Ok(trial.checker)
}

/// Both seeds have headroom. The first can set and clear a node's timer for ever, and the second can relaunch a node
/// that was just removed.
#[test]
fn the_seeds_that_never_settled_do() {
    for seed in [2377, 4807] {
        assert!(trial(seed, Clusters::Tidy, None).is_ok(), "{seed}");
    }
}

#[test]
fn the_messy_seeds_that_once_broke_a_rule_pass() {
    for (seed, fault) in [
        (6558, "a roll gave up, because it tried a leader on a node without room for its follower"),
        (7407, "each swap removed one node, and gave back five that it had bought"),
        (7919, "a node was still Ready when its provider first answered without its machine, and stayed for ever"),
        (8056, "no plan was made when a failure was forgotten"),
        (8552, "another pod took the room of replicas that must share a node, and a roll never ended"),
        (8565, "a list that was older than two operations made the operator forget them"),
        (10907, "headroom bought back each empty node that scale-down removed"),
        (12573, "expiry never rested, because its surges were all cancelled"),
        (15678, "a roll without a surge evicted the same pods every 45 minutes"),
        (19073, "an edit of providerGroup carried out a size that was waiting for its confirmation"),
        (22279, "a machine was lost before its provider had listed it, and its Node stayed for ever"),
        (23785, "a taint that a person set on two nodes, half an hour apart, was learned as the pool's"),
        (28920, "nodes of a group that was let go were taken to have lost their machines"),
        (30053, "a request for a failed node ended and restarted a mass failure in a loop"),
        (30440, "an undeclared taint was never learned, because the pool had one node at a time"),
        (35135, "a node that was ordered before the zone was edited taught the pool its old zone"),
        (40442, "a pod that is not modelled was bound to a node after its drain began, and was evicted"),
        (43681, "a drain's pods preempted another workload's, and a node was bought back for those"),
        (46505, "two nodes passed an unneeded timer back and forth"),
        (48787, "a list that was older than a launch's last write made the operator place its order again"),
    ] {
        assert_eq!(trial(seed, Clusters::Messy, None).err().map(|violation| violation.0), None, "{fault}");
    }
}

#[test]
fn no_fault_makes_the_operator_unsafe() {
    try_seeds(Clusters::Messy, 200, &["reboot", "forced deletion", "Replace", "Remove", "pod steered", "for headroom"]);
}

#[test]
fn no_fault_makes_flexible_pools_unsafe() {
    try_seeds(
        Clusters::Flexible,
        22,
        &["for interrupted", "machine reclaimed", "fallback", "group deleted", "for consolidated"],
    );
}

/// Tries the first `count` seeds. `expected` is what they must have seen, beside crashes and purchases.
fn try_seeds(clusters: Clusters, count: usize, expected: &[&str]) {
    let seeds = std::env::var("FAULT_SEEDS").unwrap_or(format!("1-{count}"));
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let (seeds, threads) =
        (first.parse::<u64>().unwrap()..=last.parse().unwrap(), std::thread::available_parallelism().unwrap().get());
    let results: Vec<_> = std::thread::scope(|scope| {
        let share = |at: usize| seeds.clone().skip(at).step_by(threads);
        let guarded = |seed: u64| {
            let result = std::panic::catch_unwind(|| trial(seed, clusters, None).map(|checker| checker.seen));
            // A long run shows its failures as it goes.
            if let Ok(Err(violation)) = &result {
                eprintln!("seed {seed} breaks {:?}", violation.0);
            }
            result.map_err(|_| seed)
        };
        let workers = Vec::from_iter(
            (0..threads).map(|at| scope.spawn(move || Vec::from_iter(share(at).map(|seed| (seed, guarded(seed)))))),
        );
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let (mut seen, mut failures) = (std::collections::BTreeMap::<String, u64>::new(), Vec::new());
    for (seed, result) in results {
        match result {
            Ok(Ok(own)) => own.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count),
            Ok(Err(violation)) => failures.push(format!("seed {seed}: {violation:?}")),
            Err(_) => failures.push(format!("seed {seed}: it panicked")),
        }
    }
    println!("{seen:#?}");
    assert!(
        failures.is_empty(),
        "{} failed; FAULT_SEEDS=N FAULT_LOG=1 replays one:\n{}",
        failures.len(),
        failures.join("\n")
    );
    // A run in which nothing happened would prove nothing.
    for &what in ["crash", "lost reply", "machine bought", "machine deleted"].iter().chain(expected) {
        assert!(seeds.clone().count() < count || seen.get(what) > Some(&10), "{what}");
    }
}

/// Rare cases: a roll in a pool above its maximum; two nodes that could each be removed, with or without headroom;
/// expendable pods under a PDB; a request for a node whose repair counts against the node disruption budget; and a
/// repair that continues at its drain's deadline.
#[test]
fn the_rarest_cases_are_safe() {
    for seed in [585, 631, 1598, 1628, 1663, 2484, 2491, 2632, 3375, 3407, 4066, 4265, 5578, 6850] {
        assert!(trial(seed, Clusters::Tidy, None).is_ok(), "seed {seed}");
    }
}
