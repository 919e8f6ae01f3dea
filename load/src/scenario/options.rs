//! The scenarios' commands and flags, and the workload that each one needs.

use std::time::Duration;

use clap::value_parser;

use super::cluster;
use crate::generator::Protocol;
use crate::report::Reporting;
use crate::units;
use crate::wakegate::Binary;

/// An idle period longer than any scenario, so that the workload stays awake.
const NO_SLEEP: Duration = Duration::from_secs(3600);

#[derive(clap::Subcommand)]
pub enum Scenario {
    /// Time single requests to a sleeping workload: scheduling, app start and wakegate's share
    ColdStart {
        /// How many cold starts to measure
        #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u32).range(1..=100))]
        starts: u32,
        #[command(flatten)]
        settings: Settings,
    },
    /// Send many requests at once to a sleeping workload
    Burst {
        /// How many requests to send
        #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u32).range(1..=50_000))]
        requests: u32,
        #[command(flatten)]
        settings: Settings,
    },
    /// Replace every replica under load
    Rollout(Steady),
    /// Go down to one replica under load, or from one to zero between waves of load
    ScaleDown(Steady),
    /// Kill a replica under load
    PodKill(Steady),
}

/// A scenario that changes the workload under a steady load.
#[derive(clap::Args)]
pub struct Steady {
    /// Requests a second
    #[arg(short, long, value_name = "N", default_value = "100", value_parser = value_parser!(u32).range(1..=10_000))]
    pub rate: u32,
    /// How long the load runs before the change and after it, once each pod has had a request
    #[arg(long, value_name = "D", default_value = "2s", value_parser = units::duration)]
    pub margin: Duration,
    /// How many replicas there are at first [default: 3; locally there is one]
    #[arg(long, value_name = "N", requires = "context", value_parser = value_parser!(u32).range(1..=100))]
    replicas: Option<u32>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub struct Settings {
    /// wakegate's limit of requests on one replica
    #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u32).range(1..))]
    pub limit: u32,
    /// How long the backend takes over each request
    #[arg(long, value_name = "D", default_value = "20ms", value_parser = units::duration_or_zero)]
    pub work: Duration,
    /// How long the backend takes to begin listening
    #[arg(long, value_name = "D", default_value = "500ms", value_parser = units::duration_or_zero)]
    start_delay: Duration,
    /// How long the backend goes on accepting after SIGTERM, in rollout and scale-down
    #[arg(long, value_name = "D", default_value = "2s", value_parser = units::duration_or_zero)]
    drain: Duration,
    /// When the workload sleeps, in the scenarios that let it
    #[arg(long, value_name = "D", default_value = "2s", value_parser = units::duration)]
    pub idle_after: Duration,
    /// What to speak to wakegate
    #[arg(long, default_value = "http")]
    pub protocol: Protocol,
    /// The limit on each request, and on each wait for the workload
    #[arg(long, value_name = "D", default_value = "2m", value_parser = units::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub wakegate: Binary,
    #[command(flatten)]
    pub cluster: cluster::Options,
    #[command(flatten)]
    pub reporting: Reporting,
}

/// What a platform has to set up.
pub struct Workload {
    pub replicas: u32,
    pub limit: u32,
    pub queue_size: u32,
    pub idle_after: Duration,
    /// The arguments of `wakegate-load`, but for where it listens and records.
    pub backend_arguments: Vec<String>,
}

impl Scenario {
    pub fn title(&self) -> &'static str {
        match self {
            Self::ColdStart { .. } => "Cold start",
            Self::Burst { .. } => "Burst at zero",
            Self::Rollout(_) => "Rollout",
            Self::ScaleDown(_) => "Scale-down",
            Self::PodKill(_) => "Pod kill",
        }
    }

    pub fn settings(&self) -> &Settings {
        match self {
            Self::ColdStart { settings, .. } | Self::Burst { settings, .. } => settings,
            Self::Rollout(steady) | Self::ScaleDown(steady) | Self::PodKill(steady) => {
                &steady.settings
            }
        }
    }

    /// How many replicas there are when the load begins.
    pub fn replicas(&self) -> u32 {
        match self {
            Self::ColdStart { .. } | Self::Burst { .. } => 0,
            Self::Rollout(steady) | Self::ScaleDown(steady) | Self::PodKill(steady) => {
                steady.replicas.unwrap_or(if steady.settings.cluster.is_named() { 3 } else { 1 })
            }
        }
    }

    pub fn workload(&self) -> Workload {
        let (settings, replicas) = (self.settings(), self.replicas());
        let drains = matches!(self, Self::Rollout(_) | Self::ScaleDown(_));
        let sleeps =
            matches!((self, replicas), (Self::ColdStart { .. }, _) | (Self::ScaleDown(_), 1));
        let flag = |name, duration: Duration| format!("--{name}={}us", duration.as_micros());
        Workload {
            replicas,
            limit: settings.limit,
            queue_size: crate::generator::MAX_IN_FLIGHT,
            idle_after: if sleeps { settings.idle_after } else { NO_SLEEP },
            backend_arguments: vec![
                "backend".to_owned(),
                flag("work", settings.work),
                flag("start-delay", settings.start_delay),
                flag("drain", if drains { settings.drain } else { Duration::ZERO }),
            ],
        }
    }
}
