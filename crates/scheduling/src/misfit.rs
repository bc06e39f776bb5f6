//! Why a pod does not fit a node.

use std::fmt;

use model::{Code, Reason, Requirement, Symbol, Taint};

/// In the order in which the filters run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    ClaimMissing(Symbol),
    ClaimUnbound(Symbol),
    ClaimInUse(Symbol),
    Cordoned,
    Taint(Taint),
    /// The first requirement that the node does not meet, if there is one to name.
    NodeSelector(Option<Requirement>),
    HostPort(u16),
    Resource(Symbol),
    Disk(Symbol),
    VolumeLimit(Symbol),
    VolumeElsewhere(Symbol),
    VolumeUnavailable(Symbol),
    Spread(Symbol),
    Affinity(Symbol),
    AntiAffinity(Symbol),
}

impl Misfit {
    pub fn code(&self) -> Code {
        match self {
            Misfit::ClaimMissing(_) => Code::ClaimMissing,
            Misfit::ClaimUnbound(_) => Code::ClaimUnbound,
            Misfit::ClaimInUse(_) => Code::ClaimInUse,
            Misfit::Cordoned => Code::Cordoned,
            Misfit::Taint(_) => Code::UntoleratedTaint,
            Misfit::NodeSelector(_) => Code::NodeSelector,
            Misfit::HostPort(_) => Code::HostPortTaken,
            Misfit::Resource(_) => Code::InsufficientResources,
            Misfit::Disk(_) => Code::DiskConflict,
            Misfit::VolumeLimit(_) => Code::VolumeLimit,
            Misfit::VolumeElsewhere(_) => Code::VolumeElsewhere,
            Misfit::VolumeUnavailable(_) => Code::VolumeUnavailable,
            Misfit::Spread(_) => Code::TopologySpread,
            Misfit::Affinity(_) => Code::PodAffinity,
            Misfit::AntiAffinity(_) => Code::PodAntiAffinity,
        }
    }

    /// How many of the filters a node that gives it has passed, roughly.
    pub fn nearness(&self) -> u8 {
        match self {
            Misfit::ClaimMissing(_)
            | Misfit::ClaimUnbound(_)
            | Misfit::ClaimInUse(_)
            | Misfit::Cordoned
            | Misfit::Taint(_) => 0,
            Misfit::NodeSelector(_) => 1,
            Misfit::HostPort(_) | Misfit::VolumeElsewhere(_) | Misfit::VolumeUnavailable(_) => 2,
            Misfit::Resource(_) | Misfit::Disk(_) | Misfit::VolumeLimit(_) => 3,
            Misfit::Spread(_) | Misfit::Affinity(_) | Misfit::AntiAffinity(_) => 4,
        }
    }

    pub fn reason(&self) -> Reason {
        Reason::new(self.code(), self.to_string())
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Misfit::ClaimMissing(claim) => write!(f, "claim {claim} or its volume is missing or being deleted"),
            Misfit::ClaimUnbound(claim) => write!(f, "claim {claim} is not bound"),
            Misfit::ClaimInUse(claim) => write!(f, "claim {claim} is ReadWriteOncePod and in use"),
            Misfit::Cordoned => f.write_str("the node is cordoned"),
            Misfit::Taint(taint) => write!(f, "the taint {taint} is not tolerated"),
            Misfit::NodeSelector(Some(unmet)) => write!(f, "the pod asks for a node with {unmet}"),
            Misfit::NodeSelector(None) => f.write_str("no term of the node affinity matches"),
            Misfit::HostPort(port) => write!(f, "host port {port} is taken"),
            Misfit::Resource(name) if name == "pods" => f.write_str("no pod slot is free"),
            Misfit::Resource(name) => write!(f, "not enough {name} is free"),
            Misfit::Disk(disk) => write!(f, "disk {disk} is in use on the node"),
            Misfit::VolumeLimit(driver) => write!(f, "no more volumes of {driver} can be attached"),
            Misfit::VolumeElsewhere(claim) => write!(f, "the volume of claim {claim} is in another zone or node"),
            Misfit::VolumeUnavailable(claim) => write!(f, "no volume can be found or made there for claim {claim}"),
            Misfit::Spread(key) => write!(f, "the spread over {key} does not allow it"),
            Misfit::Affinity(key) => write!(f, "no pod that it must share a {key} with is there"),
            Misfit::AntiAffinity(key) => write!(f, "a pod that must not share a {key} with it is there"),
        }
    }
}
