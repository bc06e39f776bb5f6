//! Gangs that wait for room, and the pods that stand in for a ProvisioningRequest's.

use std::{collections::BTreeMap, time::Duration};

use model::{
    Code, ConflictingController, Gang, Key, Kind, Owner, Pod, ProvisioningClass, ProvisioningRequest, Reason, Snapshot,
    Time, Unmodelled,
};

use crate::{
    plan::{builder::PlanBuilder, mode::PlanMode},
    state::cluster::ClusterState,
};

/// How long room is kept for the pods of a provisioned request, as under Cluster Autoscaler.
pub(crate) const BOOKING: Duration = Duration::from_mins(10);

pub(crate) struct WaitingGang<'a> {
    pub gang: Gang,
    pub request: Option<&'a ProvisioningRequest>,
    /// Each stands for a number of pods that the request announces, and that do not exist yet.
    pub stand_ins: Vec<(Pod, usize)>,
    /// How many pods must find a place.
    pub missing: usize,
    /// Why nothing is bought for the gang, whatever room there is.
    pub obstacle: Option<Reason>,
    priority: i32,
    since: Time,
}

impl WaitingGang<'_> {
    pub fn may_buy(&self) -> bool {
        self.request.is_none_or(|request| request.class != Some(ProvisioningClass::CheckCapacity))
    }
}

/// How many of the gang's pods must run together, if that is known.
fn least(snapshot: &Snapshot, gang: &Gang) -> Option<u32> {
    let Some(id) = gang.object() else { return gang.size };
    match id {
        id if id.kind == Kind::ProvisioningRequest => {
            snapshot.provisioning_requests.get(&id.key).map(ProvisioningRequest::pods)
        }
        id => snapshot.pod_groups.get(&id).map(|group| group.least),
    }
}

/// The pod's gang, unless its pods may run one by one.
pub(crate) fn gang_of<'p>(snapshot: &Snapshot, pod: &'p Pod) -> Option<&'p Gang> {
    pod.shape.gang.as_ref().filter(|gang| least(snapshot, gang).is_none_or(|least| least > 1))
}

/// The requests that Poolwright answers. Cluster Autoscaler answers them where it runs.
pub(crate) fn open_requests<'a>(
    cluster_state: &ClusterState<'a>,
) -> impl Iterator<Item = (&'a Key, &'a ProvisioningRequest)> + use<'a> {
    let is_ours = cluster_state.mode == PlanMode::Preview
        || (!cluster_state.conflicts.runs(ConflictingController::ClusterAutoscaler)
            && cluster_state.node_pools().any(|(_, pool)| pool.unmanaged_reason.is_none()));
    cluster_state.snapshot.provisioning_requests.iter().filter(move |(_, request)| {
        let has_ended = ["Failed", "BookingExpired", "CapacityRevoked"].iter().any(|own| request.since(own).is_some());
        is_ours && request.class.is_some() && !has_ended && !request.meta.deleting
    })
}

fn stand_ins(
    snapshot: &Snapshot,
    gang: &Gang,
    request: &ProvisioningRequest,
    members: &[&Pod],
) -> Result<Vec<(Pod, usize)>, Reason> {
    let (mut sets, mut strangers) = (Vec::new(), 0);
    for (name, count) in &request.pod_sets {
        let template = snapshot.pod_templates.get(&Key::new(&gang.key.namespace, name));
        let missing = || Reason::new(Code::GangIncomplete, format!("the PodTemplate {name} of {gang} does not exist"));
        let template = template.ok_or_else(missing)?;
        if let Some(why @ Unmodelled::ResourceClaims) = snapshot.unmodelled(&template.shape) {
            return Err(Reason::new(Code::NotModelled, format!("the PodTemplate {name} of {gang}: {why}")));
        }
        let shape = model::PodShape { gang: Some(gang.clone()), ..model::PodShape::clone(&template.shape) };
        // An ephemeral volume has no claim yet.
        let exists = |name: &&model::Symbol| snapshot.storage.claims.contains_key(&Key::new(&gang.key.namespace, name));
        let pod = Pod {
            claims: template.claims.iter().filter(exists).cloned().collect(),
            key: ProvisioningRequest::stand_in(&gang.key, name),
            owner: Some(Owner { kind: Some(Kind::ProvisioningRequest), name: gang.key.name.clone() }),
            created: request.meta.created,
            shape: model::Shape::new(shape),
            ..Pod::default()
        };
        sets.push((pod, (*count as usize).min(model::supported::PODS as usize)));
    }
    // A pod that exists takes the place of a stand-in, of its own size if there is one.
    for member in members {
        match sets.iter_mut().find(|(pod, count)| *count > 0 && pod.shape.requests == member.shape.requests) {
            Some((_, count)) => *count -= 1,
            None => strangers += 1,
        }
    }
    for (_, count) in &mut sets {
        (*count, strangers) = (count.saturating_sub(strangers), strangers.saturating_sub(*count));
    }
    Ok(sets)
}

/// The coscheduling label means nothing in a cluster that does not use the plug-in.
fn needs_its_object(snapshot: &Snapshot, gang: &Gang) -> bool {
    gang.kind == Some(Kind::PodGroup) || snapshot.pod_groups.keys().any(|id| Some(id.kind) == gang.kind)
}

/// Those with a booking come first, then those of the highest priority, then the oldest.
pub(crate) fn waiting<'a>(cluster_state: &ClusterState<'a>, builder: &mut PlanBuilder) -> Vec<WaitingGang<'a>> {
    let snapshot = cluster_state.snapshot;
    let mut all = BTreeMap::<Gang, (Option<&ProvisioningRequest>, Vec<&Pod>)>::new();
    let pending = snapshot.pods.pending().take_while(|_| snapshot.pods.have_gangs());
    for gang in pending.filter(|pod| !pod.gated).filter_map(|pod| pod.shape.gang.as_ref()) {
        all.entry(gang.clone()).or_default();
    }
    for (key, request) in open_requests(cluster_state) {
        if request.since("Provisioned").is_none_or(|since| !builder.reached(since + BOOKING)) {
            all.insert(
                Gang { kind: Some(Kind::ProvisioningRequest), key: key.clone(), size: None },
                (Some(request), Vec::new()),
            );
        }
    }
    for shape in (!all.is_empty()).then(|| snapshot.pods.shapes()).into_iter().flatten() {
        if let Some((_, members)) = shape.gang.as_ref().and_then(|gang| all.get_mut(gang)) {
            members.extend(snapshot.pods.of_shape(shape).filter(|pod| pod.stops_by.is_none() && !pod.gated));
        }
    }
    let mut waiting = Vec::new();
    for (gang, (request, mut members)) in all {
        // These have had their room. A scheduler that knows PodGroups does not count them.
        if request.is_some() || gang.size.is_some() {
            members.extend(snapshot.pods.finished_of(&gang));
        }
        members.sort_by_key(|pod| &pod.key);
        let (bound, least) = (members.iter().filter(|pod| pod.node.is_some()).count(), least(snapshot, &gang));
        let group = gang.object().and_then(|id| snapshot.pod_groups.get(&id));
        // Once a request has ended, or some pods of a gang of unknown size run, the rest are bought for one by one.
        let least = match (least, request) {
            (Some(least), _) if group.is_some() || request.is_some() => least as usize,
            // The scheduler binds such pods one by one, so a bound pod does not show that the gang has started.
            (Some(size), _) if gang.size.is_some() => members.len().max(size as usize),
            _ if bound == 0 => members.len(),
            _ => 0,
        };
        let announced = request.map_or(Ok(Vec::new()), |request| stand_ins(snapshot, &gang, request, &members));
        let incomplete = |why: String| Some(Reason::new(Code::GangIncomplete, why));
        let pending = members.iter().find(|pod| pod.is_pending() && gang.kind.is_none());
        let missing_controller = pending.and_then(|pod| snapshot.missing_controller(pod));
        let obstacle = match group.and_then(|group| group.unmodelled) {
            Some(field) => {
                Some(Reason::new(Code::NotModelled, format!("{gang} has the field {field}, which is not modelled")))
            }
            None if group.is_none() && needs_its_object(snapshot, &gang) => {
                incomplete(format!("{gang} does not exist"))
            }
            // The pods are being deleted one by one, and the last few must not pass for a small gang.
            None if let Some(id) = missing_controller => {
                incomplete(format!("{gang} belongs to {id}, which does not exist"))
            }
            None if request.is_none() && members.len() < least => {
                incomplete(format!("{gang} needs {least} pods, and has only {} so far", members.len()))
            }
            None => announced.clone().err(),
        };
        let stand_ins = announced.unwrap_or_default();
        let pods = || members.iter().copied().chain(stand_ins.iter().map(|(pod, _)| pod));
        let (priority, since) = (
            pods().map(|pod| pod.shape.priority).max().unwrap_or(0),
            pods().map(|pod| pod.created).min().unwrap_or_default(),
        );
        // The simulation has these on their nominated nodes.
        let has_place = |pod: &&&Pod| pod.node.is_none() && cluster_state.awaits_preemption_until(pod).is_some();
        let bound = bound + members.iter().filter(has_place).count();
        if least > bound || obstacle.is_some() || request.is_some() {
            waiting.push(WaitingGang {
                gang,
                request,
                stand_ins,
                missing: least.saturating_sub(bound),
                obstacle,
                priority,
                since,
            });
        }
    }
    waiting.sort_by_key(|own| {
        (
            own.request.and_then(|request| request.since("Provisioned")).is_none(),
            std::cmp::Reverse(own.priority),
            own.since,
        )
    });
    waiting
}
