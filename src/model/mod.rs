//! Plain types that every other module shares. Nothing here does I/O or reads a clock.

mod announcing;
mod balance;
mod duration;
mod endpoint;
mod fault;
mod group;
mod host;
mod load;
mod names;
mod no_wake;
mod path;
mod pod_tls;
mod probe;
mod route_match;
mod sample;
mod savings;
mod scale;
mod sorted_map;
mod spec;
mod text;
mod time;
mod traffic;

pub use announcing::{AUDIENCE, TOKEN_DIRECTORY, TOKEN_FILE};
pub use balance::{Affinity, Balance, CookieName, EjectionMode, StableHash, Zone};
pub use duration::{HumanDuration, Timeout};
pub use endpoint::{Condition, EndpointId, EndpointReport, EndpointState, Location, PodRef};
pub use fault::{Fault, Reason};
pub use group::{GroupMembers, Membership, Role};
pub use host::HostPattern;
pub use load::{Autoscale, LoadTarget, Rate};
pub use names::{Name, PortName, ServiceId};
pub use no_wake::{NoWake, NoWakeAnswer};
pub use path::{
    BypassMode, BypassPolicy, InPlace, Listing, ObservedPath, PathStatus, Steering, TrafficPath,
    Transition,
};
pub use pod_tls::{CaBundle, PodTls};
pub use probe::{Check, HttpCheck, Probe, ProbePlan, Scheme};
pub use route_match::{HostRule, NormalPath, RouteMatch};
pub use sample::{RequestSample, RequestSamples};
pub use savings::Resources;
pub use scale::{Phase, Raise, ScalePolicy, ScaledBy, WorkloadRef};
pub use sorted_map::SortedMap;
pub use spec::{
    Commands, OpenConnections, Policy, Port, ProbeMode, ProbePolicy, Protocol, ServiceSpec, WakeOn,
};
pub use text::{fnv1a, printable};
pub use time::{Backoff, Moment};
pub use traffic::{Allowance, CountedPod, TrafficSample, shows_quiet};
