//! The operator's process and its network, both unreliable.

use std::{collections::BTreeMap, time::Duration};

use engine::{ApiError, ApiFault, Engine, Input, Output, Reply, Step};
use fastrand::Rng;
use model::{
    Effect, GroupCall, Kind, Object, Overload, ProviderError, ProviderFault, ProviderId, Snapshot, Taint, Time,
    well_known,
};

use crate::{
    api_server::reads::object,
    client::{listing, serve},
    cluster::SimulatedCluster,
    components::cloud::SimGroup,
    faults::{
        checker::{self, Checker, Rule, Violation},
        injected_bugs::{Bug, Tampering},
        mess::{LASTING_TAINT, Quirks},
    },
};

/// In milliseconds. A request that is not answered by then has had its effect or never will.
const SLOWEST_REQUEST: u64 = 8000;
const STALEST_WATCH: u64 = 60_000;
/// More than this in a cluster of a few dozen nodes is a loop.
const MOST_REQUESTS_A_MINUTE: u32 = 1500;

enum Message {
    ToEngine(Input),
    /// A request, with the `life` of the operator process that sent it.
    Request(Output, u32),
}

pub(crate) struct Link {
    rng: Rng,
    /// The chance of each fault, in thousandths. It differs by seed, and drops to 0 when the faults end.
    risk: u32,
    engine: Option<Engine>,
    life: u32,
    starts: Time,
    messages: BTreeMap<(Time, u64), Message>,
    sent: u64,
    /// When the current minute began, and the number of requests in it.
    minute: (Time, u32),
    /// By kind: when its last watch event is delivered. Events of one watch stay in order, but not relative to other
    /// watches or to replies.
    watched_until: BTreeMap<Kind, Time>,
    overloaded_until: Time,
    tampering: Tampering,
    logs: bool,
}

/// Changes an input to imitate a provider that omits information or reports it wrongly.
fn distort(quirks: &Quirks, input: &mut Input) {
    let is_misnamed = |name: &str| quirks.wrong_ids.as_ref().is_some_and(|pool| name.starts_with(pool));
    match input {
        Input::Reply(_, Reply::Group(Some(group))) => {
            for machine in group.machines_mut() {
                machine.created.take_if(|_| quirks.no_creation_times);
                if is_misnamed(&machine.id) {
                    machine.provider_id = ProviderId::normalise(&format!("other://{}", machine.id));
                }
            }
        }
        Input::Changed(_, Some(Object::Node(node))) | Input::Reply(_, Reply::Stored(_, Object::Node(node)))
            if is_misnamed(&node.name) =>
        {
            node.labels.retain(|key, _| key != well_known::POOL_LABEL)
        }
        _ => {}
    }
}

/// Imitates a provider that adds a taint of its own to the requested ones.
fn add_lasting_taint(quirks: &Quirks, request: &mut Output) {
    if let Output::Provider(_, _, GroupCall::Configure(spec)) = request
        && quirks.tainted.as_deref() == spec.labels.get(well_known::POOL_LABEL).map(|pool| pool.as_str())
    {
        spec.taints.push(Taint::new(LASTING_TAINT, "", Effect::NoSchedule));
    }
}

impl Link {
    pub fn new(seed: u64, bug: Option<Bug>, now: Time) -> Self {
        let (mut rng, logs) = (Rng::with_seed(seed ^ 0x5eed), std::env::var_os("FAULT_LOG").is_some());
        let (engine, life, messages, sent, watched_until) = Default::default();
        Self {
            risk: rng.u32(5..80),
            rng,
            engine,
            life,
            starts: now,
            messages,
            sent,
            minute: (now, 0),
            watched_until,
            overloaded_until: now,
            tampering: Tampering::new(bug),
            logs,
        }
    }

    pub fn calm(&mut self) {
        self.risk = 0;
    }

    /// Stops an operator that has nothing to do before `until`, which saves simulating its polling.
    pub fn sleep(&mut self, now: Time, until: Time) {
        self.crash(now);
        self.starts = until.max(self.starts);
    }

    pub fn snapshot(&self) -> &Snapshot {
        self.engine.as_ref().unwrap().snapshot()
    }

    pub fn log(&self, now: Time, line: impl FnOnce() -> String) {
        if self.logs {
            println!("{now} {}", line());
        }
    }

    fn happens(&mut self, rarity: u32) -> bool {
        self.rng.u32(..1000 * rarity) < self.risk
    }

    fn delay(&mut self, longest: u64) -> Duration {
        let longest = if self.happens(1) { longest } else { self.risk.into() };
        Duration::from_millis(self.rng.u64(..=longest))
    }

    fn post(&mut self, time: Time, message: Message) {
        self.sent += 1;
        self.messages.insert((time, self.sent), message);
    }

    fn post_watched(&mut self, kind: Kind, input: Input, now: Time) {
        let (delay, until) = (self.delay(STALEST_WATCH), self.watched_until.entry(kind).or_default());
        *until = (*until).max(now + delay);
        let time = *until;
        self.post(time, Message::ToEngine(input));
    }

    fn list(&mut self, cluster: &SimulatedCluster, only: Option<Kind>) {
        let mut kind = Kind::Node;
        for input in Vec::from_iter(self.engine.iter().flat_map(|engine| listing(engine, cluster))) {
            kind = if let Input::ListStarted(next) = input { next } else { kind };
            if only.is_none_or(|only| only == kind) {
                self.post_watched(kind, input, cluster.store.now);
            }
        }
    }

    pub fn watch(&mut self, cluster: &mut SimulatedCluster) {
        // The news of a notice may be lost. The operator then finds the notice when it next reads the group.
        if std::mem::take(&mut cluster.cloud.has_news) && !self.happens(1) {
            self.post(cluster.store.now, Message::ToEngine(Input::ProviderChanged));
        }
        let mut changes = std::mem::take(&mut cluster.store.journal);
        changes.sort();
        changes.dedup();
        changes.retain(|id| self.engine.is_some() && Kind::WATCHED.contains(&id.kind));
        for id in changes {
            match self.happens(10) {
                // The watch breaks, and misses this change until it has listed again.
                true => {
                    self.post_watched(id.kind, Input::WatchLost(id.kind), cluster.store.now);
                    self.list(cluster, Some(id.kind));
                }
                false => self.post_watched(
                    id.kind,
                    Input::Changed(id.clone(), object(&cluster.store, &id)),
                    cluster.store.now,
                ),
            }
        }
    }

    pub fn next(&self, now: Time) -> Time {
        let own = self.engine.as_ref().map_or(Some(self.starts), Engine::next_wake);
        own.into_iter().chain(self.messages.keys().next().map(|(time, _)| *time)).min().unwrap_or(Time::NEVER).max(now)
    }

    pub fn act(&mut self, cluster: &mut SimulatedCluster, checker: &mut Checker) -> Result<(), Violation> {
        let now = cluster.store.now;
        checker.look(cluster);
        if self.engine.is_none() && self.starts <= now {
            // As on AWS and Hetzner, where a group is only its machines' tags and what the operator remembers.
            let has_machines = |own: &SimGroup| !own.virtual_group.group.machines.is_empty();
            cluster.cloud.groups.retain(|_, own| own.offering.is_none() || has_machines(own));
            let engine = self.engine.insert(Engine::new(false));
            if checker.outcomes.quirks.tells_its_version {
                engine.handle(Input::ApiServerVersion("v1.35.3".into()), now);
            }
            self.list(cluster, None);
        }
        while let Some(first) = self.messages.first_entry().filter(|first| first.key().0 <= now) {
            match first.remove() {
                Message::ToEngine(mut input) => {
                    distort(&checker.outcomes.quirks, &mut input);
                    let input = self.tampering.incoming(input);
                    self.engine.iter_mut().zip(input).for_each(|(engine, input)| engine.handle(input, now));
                }
                Message::Request(mut request, life) => {
                    add_lasting_taint(&checker.outcomes.quirks, &mut request);
                    self.deliver(request, life, cluster, checker)?
                }
            }
        }
        if self.happens(5) {
            self.overloaded_until = now + Duration::from_secs(self.rng.u64(30..300));
        }
        let overload = (now < self.overloaded_until).then_some(Overload::Shedding);
        self.engine.iter_mut().for_each(|engine| engine.handle(Input::Overloaded(overload), now));
        for output in self.engine.as_mut().map_or(Vec::new(), |engine| engine.poll(now)) {
            match self.tampering.outgoing(output) {
                Output::Event(event) => checker.hear(&event),
                Output::Did(action) => self.log(now, || format!("    did {}", action.reason)),
                Output::Failed(..) => {}
                request => {
                    if now.since(self.minute.0) >= Duration::from_mins(1) {
                        self.minute = (now, 0);
                    }
                    self.minute.1 += 1;
                    if self.minute.1 > MOST_REQUESTS_A_MINUTE {
                        return Err(Violation(
                            Rule::ItSettles,
                            format!("it loops: {}", checker::describe_request(&request)),
                        ));
                    }
                    let time = now + self.delay(SLOWEST_REQUEST);
                    self.post(time, Message::Request(request, self.life));
                }
            }
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        request: Output,
        life: u32,
        cluster: &mut SimulatedCluster,
        checker: &mut Checker,
    ) -> Result<(), Violation> {
        let (loss, is_read) = match &request {
            Output::Provider(id, _, call) => (
                Input::Reply(*id, Reply::ProviderFailed(ProviderError::new(ProviderFault::Retry, "no answer"))),
                *call == GroupCall::Read,
            ),
            Output::Offerings(id, _) => {
                (Input::Reply(*id, Reply::ProviderFailed(ProviderError::new(ProviderFault::Retry, "no answer"))), true)
            }
            Output::Api(id, step) => {
                let is_read =
                    matches!(step, Step::CheckNode { .. } | Step::CheckMachine { .. } | Step::ReadEvents { .. });
                (
                    Input::Reply(
                        *id,
                        Reply::ApiFailed(ApiError { fault: ApiFault::Unknown, message: "no answer".into() }),
                    ),
                    is_read,
                )
            }
            _ => return Ok(()),
        };
        let mut reply = None;
        if !self.happens(if is_read { 10 } else { 2 }) {
            if !is_read {
                self.log(cluster.store.now, || checker::describe_request(&request));
            }
            let repeated = self.tampering.repeat(&request);
            for request in [request].into_iter().chain(repeated) {
                let before = checker.before(cluster, &request);
                let answer = serve(cluster, request);
                checker.after(cluster, before, answer.as_ref(), is_read)?;
                reply = reply.or(answer);
            }
            cluster.settle();
        }
        if life != self.life {
            return Ok(());
        }
        if !is_read && self.happens(2) {
            checker.count("crash");
            self.crash(cluster.store.now);
            return Ok(());
        }
        if !is_read && self.happens(1) {
            checker.count("lost reply");
            self.log(cluster.store.now, || "    its reply is lost".into());
            reply = None;
        }
        let time = cluster.store.now + self.delay(SLOWEST_REQUEST);
        self.post(time, Message::ToEngine(reply.unwrap_or(loss)));
        Ok(())
    }

    /// Requests in flight still arrive. The Lease keeps the next process waiting until they have.
    fn crash(&mut self, now: Time) {
        self.log(now, || "CRASH".into());
        self.messages.retain(|_, message| matches!(message, Message::Request(..)));
        self.watched_until.clear();
        (self.engine, self.life) = (None, self.life + 1);
        self.starts = now + Duration::from_millis(SLOWEST_REQUEST + self.rng.u64(1..20_000));
    }
}
