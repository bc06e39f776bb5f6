//! What passes between the engine and whoever drives it.

use model::{Group, GroupSpec, Kind, Node, Object, ObjectRef, Observation, Pod, Provider, ProviderError, Symbol};
use planner::{Action, Notice, Step};
use serde::{Deserialize, Serialize};

pub type RequestId = u64;

#[derive(Debug)]
pub enum Input {
    /// From a list or a watch. `None` is a deletion.
    Changed(ObjectRef, Option<Object>),
    /// Objects of the kind that are not seen again before `ListFinished` are gone.
    ListStarted(Kind),
    ListFinished(Kind),
    WatchLost(Kind),
    WatchResumed(Kind),
    /// Every request must get exactly one, within a deadline.
    Reply(RequestId, Reply),
}

#[derive(Debug)]
pub enum Reply {
    Done,
    /// The object as the API server now has it.
    Stored(ObjectRef, Object),
    Checked {
        node: Option<Box<Node>>,
        pods: Vec<Pod>,
    },
    /// Oldest first. Events that cannot be read hold up nothing, so that is said in one of them.
    Events(Vec<Observation>),
    ApiFailed(ApiError),
    /// The group after the call; `None` if there is no such group.
    Group(Option<Group>),
    ProviderFailed(ProviderError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiFault {
    /// The object has changed or gone since the decision.
    Outdated,
    /// It certainly had no effect.
    Refused,
    /// Likewise, but it may be allowed later: a 429.
    Postponed,
    /// It may have had its effect.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub fault: ApiFault,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRef {
    pub provider: Provider,
    pub name: Symbol,
}

/// Each is safe to repeat, and is answered with the group as it then is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GroupCall {
    Read,
    /// Creates the group, empty, if it does not exist.
    Configure(Box<GroupSpec>),
    /// Does nothing unless the target is `from`. Never deletes a machine.
    Resize {
        from: u32,
        to: u32,
    },
    /// Lowers the target by one, unless the machine is gone or going already.
    DeleteMachine(Symbol),
    /// Restarts the machine, or switches it on, unless its `last_reboot` is the token.
    Reboot {
        machine: Symbol,
        token: String,
    },
}

#[derive(Debug)]
pub enum Output {
    /// A step for the Kubernetes API. Never one of those that concern a group.
    Api(RequestId, Step),
    Provider(RequestId, GroupRef, GroupCall),
    Notice(Notice),
    /// For the log: an action has succeeded, or in a dry run would have been taken.
    Did(Action),
    /// For the log: it will be tried again if it is still wanted.
    Failed(Action, ApiError),
}
