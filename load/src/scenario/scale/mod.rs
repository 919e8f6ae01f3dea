//! `wakegate-load scale`: what thousands of Activations cost, against a real API server.
//!
//! The objects are real, the pods are not: slices are written by hand and name listeners of this
//! process. Everything is created in namespaces of the run's own, which are deleted at the end.

mod api_proxy;
mod churn;
mod fake_pods;
mod figures;
mod growth;
mod objects;
mod options;
mod replica;
mod restart;
mod testbed;
mod wakes;

use std::process::ExitCode;

use anyhow::Result;

use self::figures::Results;
use self::growth::Growth;
pub use self::options::Options;
use self::testbed::Testbed;
use super::cluster::{Access, Namespace};
use super::run_id::RunId;
use crate::wait;

pub async fn run(options: Options) -> Result<ExitCode> {
    options.check()?;
    let run = RunId::random();
    let cluster =
        Namespace::connect(&options.context, &Access::through(options.kubeconfig.clone())).await?;
    eprintln!(
        "Run {run} creates namespaces {}-* in context {}.",
        run.object_name(),
        options.context
    );
    let status = wait::unless_interrupted(measure(&options, &run, &cluster)).await;
    super::clean_up_after(status, &run, cluster.remove_namespaces(&run)).await
}

async fn measure(options: &Options, run: &RunId, cluster: &Namespace) -> Result<ExitCode> {
    let mut results = Results::new(&options.output);
    let testbed = Testbed::open(options, run, cluster, "hosts").await?;
    let mut growth = Growth::new(&testbed);
    for &size in &options.activations {
        growth.grow_to(size, &mut results).await?;
    }
    if options.unrelated > 0 {
        growth.add_unrelated(&mut results).await?;
    }
    if options.wakes > 0 {
        results.add(wakes::measure(&testbed, growth.replica()?).await?)?;
    }
    growth.stop().await?;
    drop(growth);
    drop(testbed);
    if options.fronts > 0 {
        let testbed = Testbed::open(options, run, cluster, "fronts").await?;
        results.add(restart::measure(&testbed).await?)?;
    }
    results.finish()
}
