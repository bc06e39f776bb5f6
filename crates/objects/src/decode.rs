//! One object's JSON, reduced to what Poolwright keeps of it.

use model::{Kind, Meta, Object, ObjectRef, Symbol};
use serde::Deserialize;

use crate::{
    crd,
    kinds::{
        devices, gang,
        meta::{Bare, Metadata},
        node::Node,
        non_empty,
        pod::Pod,
        policy::{Budget, LimitRange, PriorityClass, RuntimeClass},
        requests::ResourceRequirements,
        storage::{Attachment, Capacity, Claim, CsiNode, Driver, StorageClass, Volume},
        workload::{Workload, conflicting_controller_in},
    },
    problem::{Problem, parse},
};

/// A decoded object. Every variant but `Object` needs other objects before it can become a model object.
pub(crate) enum Decoded {
    Object(Object),
    /// Not yet admitted by an API server.
    PodManifest(Box<Pod>),
    ClaimManifest(Box<Claim>),
    Workload(Box<Workload>),
    PodTemplate(Box<Pod>),
    StorageClass(Box<StorageClass>),
    Defaults(ResourceRequirements),
    RuntimeClass(RuntimeClass),
    PriorityClass(PriorityClass),
}

pub(crate) fn decode(kind: Kind, json: &str, namespace: &Symbol) -> Result<(ObjectRef, Decoded), Problem> {
    // Pods and nodes are nearly all of a dump, so they are parsed only once. Other kinds parse their metadata
    // separately.
    if kind == Kind::Pod {
        let mut pod: Pod = parse(json)?;
        let id = pod.metadata.id(kind, namespace)?;
        pod.unpin_daemon();
        if pod.metadata.is_stored() {
            let object = Object::Pod(Box::new(pod.to_model(&id.key)));
            return Ok((id, Decoded::Object(object)));
        }
        pod.spec.validate().map_err(|problem| problem.within("spec"))?;
        return Ok((id, Decoded::PodManifest(Box::new(pod))));
    }
    if kind == Kind::Node {
        let node: Node = parse(json)?;
        let id = node.metadata.id(kind, namespace)?;
        let object = Object::Node(Box::new(node.into_model(&id.key.name)));
        return Ok((id, Decoded::Object(object)));
    }
    let metadata = parse::<Bare>(json)?.metadata;
    let id = metadata.id(kind, namespace)?;
    let decoded = decode_rest(&id, metadata, json)?;
    Ok((id, decoded))
}

fn decode_rest(id: &ObjectRef, metadata: Metadata, json: &str) -> Result<Decoded, Problem> {
    let name = &id.key.name;
    Ok(Decoded::Object(match id.kind {
        Kind::NodePool => crd::pool::decode(name, &metadata, json)?,
        Kind::NodeReadinessRule => crd::rule::decode(name, &metadata, json)?,
        Kind::Pause => crd::decode_pause(json)?,
        Kind::Autoscaler => crd::autoscaler::decode(name, metadata.meta(), json)?,
        Kind::NodeOperation => crd::decode_operation(name, metadata.meta(), json)?,
        Kind::Namespace => Object::Namespace(namespace_labels(name, metadata.labels)),
        Kind::PodDisruptionBudget => Object::Budget(parse::<Budget>(json)?.to_model()?),
        Kind::PersistentVolumeClaim if metadata.is_stored() => Object::Claim(parse::<Claim>(json)?.to_model()),
        Kind::PersistentVolumeClaim => return parse(json).map(Decoded::ClaimManifest),
        Kind::PersistentVolume => Object::Volume(parse::<Volume>(json)?.into_model()),
        Kind::StorageClass => return parse(json).map(Decoded::StorageClass),
        Kind::CSINode => Object::VolumeLimits(parse::<CsiNode>(json)?.into_model()),
        Kind::CSIDriver => {
            let spec = parse::<Driver>(json)?.spec;
            Object::Driver(model::CsiDriver {
                publishes_capacity: spec.storage_capacity,
                is_required: spec.prevent_pod_scheduling_if_missing,
            })
        }
        Kind::DeviceClass => Object::DeviceClass(parse::<devices::DeviceClass>(json)?.into_model()),
        Kind::DeviceTaintRule => Object::DeviceTaintRule(parse::<devices::DeviceTaintRule>(json)?.into_model()),
        Kind::ResourceSlice => Object::ResourceSlice(parse::<devices::ResourceSlice>(json)?.into_model()?),
        Kind::ResourceClaim => Object::ResourceClaim(parse::<devices::ResourceClaim>(json)?.into_model()?),
        Kind::ResourceClaimTemplate => {
            let spec = parse::<devices::ResourceClaimTemplate>(json)?.spec.spec.to_model();
            Object::ResourceClaimTemplate(spec.map_err(|problem| problem.within("spec.spec"))?)
        }
        Kind::PodGroup | Kind::CoschedulingGroup => Object::PodGroup(parse::<gang::PodGroup>(json)?.into_model()),
        Kind::ProvisioningRequest => {
            Object::ProvisioningRequest(parse::<gang::ProvisioningRequest>(json)?.into_model().into())
        }
        Kind::PodTemplate => return Ok(Decoded::PodTemplate(parse::<gang::PodTemplate>(json)?.template.into())),
        Kind::CSIStorageCapacity => Object::StorageCapacity(parse::<Capacity>(json)?.into_model()),
        Kind::VolumeAttachment => Object::Attachment(parse::<Attachment>(json)?.into_model()),
        Kind::LimitRange => return Ok(Decoded::Defaults(parse::<LimitRange>(json)?.defaults())),
        Kind::RuntimeClass => return parse(json).map(Decoded::RuntimeClass),
        Kind::PriorityClass => return parse(json).map(Decoded::PriorityClass),
        _ => {
            let mut workload: Box<Workload> = parse(json)?;
            workload.conflicting = matches!(id.kind, Kind::Deployment | Kind::StatefulSet)
                .then(|| conflicting_controller_in(json))
                .flatten();
            if !metadata.is_stored() {
                workload.validate()?;
            }
            return Ok(Decoded::Workload(workload));
        }
    }))
}

pub(crate) fn namespace_labels(name: &Symbol, mut labels: model::Labels) -> model::Labels {
    labels.insert("kubernetes.io/metadata.name", name.clone());
    labels
}

/// The stand-in for a live object that could not be decoded. Poolwright's own resources are frozen and keep their
/// status.
pub(crate) fn unreadable(id: &ObjectRef, json: &str, problem: &Problem) -> Object {
    #[derive(Deserialize)]
    struct Placed {
        spec: Placement,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Placement {
        node_name: Symbol,
    }
    let meta = || parse::<Bare>(json).map_or(Meta::default(), |bare| bare.metadata.meta());
    let problem = problem.to_string();
    match id.kind {
        Kind::NodePool => crd::pool::set_aside(&id.key.name, meta(), json, problem),
        Kind::NodeReadinessRule => crd::rule::set_aside(&id.key.name, meta(), json, problem),
        Kind::Autoscaler if id.key.name == model::Autoscaler::NAME => crd::autoscaler::set_aside(meta(), json, problem),
        _ => {
            let node = parse::<Placed>(json).ok().and_then(|placed| non_empty(&placed.spec.node_name));
            Object::Unreadable { problem, node: node.filter(|_| id.kind == Kind::Pod) }
        }
    }
}

#[derive(Deserialize)]
struct Named {
    metadata: Name,
}

#[derive(Deserialize)]
struct Name {
    name: Symbol,
    #[serde(default)]
    namespace: Symbol,
}

pub(crate) fn name_of(json: &str) -> Option<Symbol> {
    serde_json::from_str::<Named>(json).ok().map(|named| named.metadata.name)
}

/// A live object's identity, whatever is wrong with the rest of it.
pub fn identify(kind: Kind, json: &str) -> Option<ObjectRef> {
    let Name { name, namespace } = serde_json::from_str::<Named>(json).ok()?.metadata;
    Some(ObjectRef { kind, key: model::Key { namespace, name } })
}
