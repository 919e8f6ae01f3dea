//! Scenarios: a workload of sample backends behind wakegate, a load, a change, and an audit.

mod audit;
mod cluster;
mod local;
mod options;
mod platform;
mod run_id;
pub mod scale;
mod script;

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use self::audit::{Audit, ColdStart};
pub use self::cluster::{CleanOptions, clean};
use self::cluster::{Deployed, Namespace};
use self::local::Local;
pub use self::options::Scenario;
use self::run_id::RunId;
use crate::report::Section;
use crate::wait;

/// What a scenario adds to the report of its load.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    run_id: RunId,
    audit: Audit,
    #[serde(skip_serializing_if = "Option::is_none")]
    cold_starts: Option<Vec<ColdStart>>,
}

impl Findings {
    pub fn sections(&self) -> impl Iterator<Item = Section> {
        self.cold_starts
            .as_deref()
            .map(ColdStart::section)
            .into_iter()
            .chain([self.audit.section()])
    }
}

pub async fn run(scenario: Scenario) -> Result<ExitCode> {
    let (run, settings, workload) = (RunId::random(), scenario.settings(), scenario.workload());
    let Some(environment) = settings.cluster.environment() else {
        let playing = async {
            let local = Local::start(&settings.wakegate, &run, &workload, settings.timeout).await?;
            script::play(&scenario, &run, &local).await
        };
        return settings.reporting.publish(wait::unless_interrupted(playing).await?);
    };

    let namespace = Namespace::connect(environment.context, &settings.cluster.access).await?;
    eprintln!("Run {run} creates {} in {namespace}.", run.object_name());
    let playing = async {
        let deployed =
            Deployed::create(&namespace, &environment, &run, &workload, settings.timeout).await?;
        script::play(&scenario, &run, &deployed).await
    };
    let played = wait::unless_interrupted(playing).await;
    let status = played.and_then(|report| settings.reporting.publish(report));
    clean_up_after(status, &run, namespace.remove(&run)).await
}

/// Cleans up after a run. Neither one's failure hides the other's.
async fn clean_up_after(
    status: Result<ExitCode>,
    run: &RunId,
    removal: impl Future<Output = Result<usize>>,
) -> Result<ExitCode> {
    let removed = wait::unless_interrupted(removal).await;
    if let (Err(error), Err(_)) = (&status, &removed) {
        eprintln!("wakegate-load: {error:#}");
    }
    removed.with_context(|| format!("objects may be left, for `wakegate-load clean {run}`"))?;
    status
}
