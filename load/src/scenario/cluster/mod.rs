//! Scenarios on a cluster, which is only ever the one that `--context` names.

mod deployed;
mod logs;
mod manifests;
mod namespace;
mod owned;

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use http::Uri;

pub use self::deployed::Deployed;
pub use self::manifests::Kind;
pub use self::namespace::{Namespace, Write, call};
use super::run_id::RunId;
use crate::generator;

#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "On a cluster")]
pub struct Options {
    /// Run on the cluster of this kubeconfig context; without it the run is local
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    #[arg(requires_all = ["url", "image"], conflicts_with = "wakegate")]
    context: Option<String>,
    #[command(flatten)]
    pub access: Access,
    /// wakegate's shared port, as this machine reaches it
    #[arg(long, requires = "context", value_parser = generator::http_url)]
    url: Option<Uri>,
    /// An image whose entrypoint is wakegate-load
    #[arg(long, requires = "context", value_parser = NonEmpty::new())]
    image: Option<String>,
    /// The domain of the run's host name, which need not resolve
    #[arg(long, requires = "context", default_value = "wakegate.test")]
    domain: String,
}

#[derive(clap::Args)]
pub struct Access {
    /// The file that holds the context [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE", requires = "context")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of the run's objects [default: the context's]
    #[arg(short, long, requires = "context", value_parser = namespace::name)]
    namespace: Option<String>,
}

impl Access {
    pub fn through(kubeconfig: Option<PathBuf>) -> Self {
        Self { kubeconfig, namespace: None }
    }
}

/// The flags of a run on a cluster, all present.
pub struct Environment<'a> {
    pub context: &'a str,
    url: &'a Uri,
    image: &'a str,
    domain: &'a str,
}

impl Options {
    pub fn is_named(&self) -> bool {
        self.context.is_some()
    }

    pub fn environment(&self) -> Option<Environment<'_>> {
        Some(Environment {
            context: self.context.as_ref()?,
            url: self.url.as_ref()?,
            image: self.image.as_ref()?,
            domain: &self.domain,
        })
    }
}

impl Environment<'_> {
    fn host(&self, run: &RunId) -> String {
        format!("{}.{}", run.object_name(), self.domain)
    }
}

#[derive(clap::Args)]
pub struct CleanOptions {
    /// The id that the scenario printed when it began
    run_id: RunId,
    /// The kubeconfig context of the cluster
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    context: String,
    #[command(flatten)]
    access: Access,
}

pub async fn clean(options: CleanOptions) -> Result<()> {
    let namespace = Namespace::connect(&options.context, &options.access).await?;
    let deleted = namespace.remove(&options.run_id).await?;
    eprintln!("Deleted {deleted} objects of run {} in {namespace}.", options.run_id);
    match namespace.remove_namespaces(&options.run_id).await? {
        0 => {}
        deleted => eprintln!("Deleted {deleted} namespaces of its own."),
    }
    Ok(())
}
