//! Why a pod does not fit a node.

use std::fmt;

use model::{Code, Reason, Requirement, Symbol, Taint};

/// In the order in which the filters run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterFailure {
    ClaimMissing(Symbol),
    ClaimUnbound(Symbol),
    ClaimInUse(Symbol),
    DeviceClaimMissing(Symbol),
    DeviceClassMissing(Symbol),
    DevicesNotModelled(Symbol),
    /// The first requirement that the node does not meet, if there is one to name.
    NodeSelector(Option<Requirement>),
    Cordoned,
    Taint(Taint),
    HostPort(u16),
    Resource(Symbol),
    Disk(Symbol),
    VolumeLimit(Symbol),
    VolumeElsewhere(Symbol),
    VolumeUnavailable(Symbol),
    DriverMissing(Symbol),
    /// The class of a request that no device of the node could meet.
    NoSuchDevice(Symbol),
    DevicesTaken,
    DevicesElsewhere(Symbol),
    DeviceClaimFull(Symbol),
    Spread(Symbol),
    Affinity(Symbol),
    AntiAffinity(Symbol),
}

impl FilterFailure {
    pub fn code(&self) -> Code {
        match self {
            FilterFailure::ClaimMissing(_) => Code::ClaimMissing,
            FilterFailure::ClaimUnbound(_) => Code::ClaimUnbound,
            FilterFailure::ClaimInUse(_) => Code::ClaimInUse,
            FilterFailure::DeviceClaimMissing(_) => Code::DeviceClaimMissing,
            FilterFailure::DeviceClassMissing(_) => Code::DeviceClassMissing,
            FilterFailure::DevicesNotModelled(_) => Code::NotModelled,
            FilterFailure::NoSuchDevice(_) => Code::NoSuchDevice,
            FilterFailure::DevicesTaken | FilterFailure::DeviceClaimFull(_) => Code::DevicesTaken,
            FilterFailure::DevicesElsewhere(_) => Code::DevicesElsewhere,
            FilterFailure::DriverMissing(_) => Code::DriverMissing,
            FilterFailure::Cordoned => Code::Cordoned,
            FilterFailure::Taint(_) => Code::UntoleratedTaint,
            FilterFailure::NodeSelector(_) => Code::NodeSelector,
            FilterFailure::HostPort(_) => Code::HostPortTaken,
            FilterFailure::Resource(_) => Code::InsufficientResources,
            FilterFailure::Disk(_) => Code::DiskConflict,
            FilterFailure::VolumeLimit(_) => Code::VolumeLimit,
            FilterFailure::VolumeElsewhere(_) => Code::VolumeElsewhere,
            FilterFailure::VolumeUnavailable(_) => Code::VolumeUnavailable,
            FilterFailure::Spread(_) => Code::TopologySpread,
            FilterFailure::Affinity(_) => Code::PodAffinity,
            FilterFailure::AntiAffinity(_) => Code::PodAntiAffinity,
        }
    }

    /// Roughly how many filters a node passed before this failure. Higher is a nearer miss.
    pub fn nearness(&self) -> u8 {
        match self {
            FilterFailure::ClaimMissing(_)
            | FilterFailure::ClaimUnbound(_)
            | FilterFailure::ClaimInUse(_)
            | FilterFailure::DeviceClaimMissing(_)
            | FilterFailure::DeviceClassMissing(_)
            | FilterFailure::NodeSelector(_) => 0,
            FilterFailure::NoSuchDevice(_)
            | FilterFailure::DevicesElsewhere(_)
            | FilterFailure::DeviceClaimFull(_)
            | FilterFailure::DriverMissing(_) => 2,
            FilterFailure::DevicesTaken | FilterFailure::DevicesNotModelled(_) => 4,
            FilterFailure::Cordoned | FilterFailure::Taint(_) => 1,
            FilterFailure::HostPort(_) | FilterFailure::VolumeElsewhere(_) | FilterFailure::VolumeUnavailable(_) => 2,
            FilterFailure::Resource(_) | FilterFailure::Disk(_) | FilterFailure::VolumeLimit(_) => 3,
            FilterFailure::Spread(_) | FilterFailure::Affinity(_) | FilterFailure::AntiAffinity(_) => 4,
        }
    }

    pub fn reason(&self) -> Reason {
        Reason::new(self.code(), self.to_string())
    }
}

impl fmt::Display for FilterFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FilterFailure::ClaimMissing(claim) => write!(f, "claim {claim} or its volume is missing or being deleted"),
            FilterFailure::ClaimUnbound(claim) => write!(f, "claim {claim} is not bound"),
            FilterFailure::ClaimInUse(claim) => write!(f, "claim {claim} is ReadWriteOncePod and in use"),
            FilterFailure::DeviceClaimMissing(name) => {
                write!(f, "the ResourceClaim or ResourceClaimTemplate {name} is missing or being deleted")
            }
            FilterFailure::DeviceClassMissing(class) => write!(f, "the DeviceClass {class} does not exist"),
            FilterFailure::DevicesNotModelled(why) => {
                write!(f, "the pod's devices cannot be worked out, because {why}")
            }
            FilterFailure::NoSuchDevice(class) => write!(f, "no device there matches the request of class {class}"),
            FilterFailure::DevicesTaken => {
                f.write_str("it has fewer free matching devices than the claim asks for, or they break its constraints")
            }
            FilterFailure::DevicesElsewhere(claim) => {
                write!(f, "the devices of the ResourceClaim {claim} are on another node")
            }
            FilterFailure::DeviceClaimFull(claim) => {
                write!(f, "the ResourceClaim {claim} has as many pods as it can take")
            }
            FilterFailure::DriverMissing(driver) => write!(f, "the CSI driver {driver} is not on the node"),
            FilterFailure::Cordoned => f.write_str("the node is cordoned"),
            FilterFailure::Taint(taint) => write!(f, "the taint {taint} is not tolerated"),
            FilterFailure::NodeSelector(Some(unmet)) => write!(f, "the pod asks for a node with {unmet}"),
            FilterFailure::NodeSelector(None) => f.write_str("no term of the node affinity matches"),
            FilterFailure::HostPort(port) => write!(f, "host port {port} is taken"),
            FilterFailure::Resource(name) if name == "pods" => f.write_str("no pod slot is free"),
            FilterFailure::Resource(name) => write!(f, "not enough {name} is free"),
            FilterFailure::Disk(disk) => write!(f, "disk {disk} is in use on the node"),
            FilterFailure::VolumeLimit(driver) => write!(f, "no more volumes of {driver} can be attached"),
            FilterFailure::VolumeElsewhere(claim) => {
                write!(f, "the volume of claim {claim} is in another zone or node")
            }
            FilterFailure::VolumeUnavailable(claim) => {
                write!(f, "no volume can be found or provisioned there for claim {claim}")
            }
            FilterFailure::Spread(key) => write!(f, "the topology spread over {key} would be violated"),
            FilterFailure::Affinity(key) => {
                write!(f, "pod affinity is not met: no matching pod runs in the same {key}")
            }
            FilterFailure::AntiAffinity(key) => {
                write!(f, "pod anti-affinity is violated: the pod must not share a {key} with a pod that runs there")
            }
        }
    }
}
