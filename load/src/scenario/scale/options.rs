//! The flags of `scale`.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::value_parser;

use crate::output::Output;
use crate::{units, wakegate};

#[derive(clap::Args)]
pub struct Options {
    /// The kubeconfig context of a disposable cluster that has the Activation CRD
    #[arg(long, value_name = "NAME", value_parser = NonEmpty::new())]
    pub context: String,
    /// The file that holds the context [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The first of a row of this machine's addresses: one for each endpoint, and four more
    #[arg(long, value_name = "IP")]
    pub addresses: Ipv4Addr,
    #[command(flatten)]
    pub wakegate: wakegate::Binary,

    /// The numbers of Activations to measure at, rising
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "500,5000")]
    #[arg(value_parser = value_parser!(u32).range(3..=100_000))]
    pub activations: Vec<u32>,
    /// The endpoints of each
    #[arg(long, value_name = "N", default_value = "10")]
    #[arg(value_parser = value_parser!(u32).range(1..=100))]
    pub endpoints: u32,
    /// Slice changes a second, during churn
    #[arg(long, value_name = "N", default_value = "200")]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub changes: u32,
    /// Requests a second, wherever there is steady load
    #[arg(long, value_name = "N", default_value = "500")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub rate: u32,
    /// How long idleness, quiet load and churn each last
    #[arg(long, value_name = "D", default_value = "20s", value_parser = units::duration)]
    pub window: Duration,
    /// Pods, and as many Services with a slice each, that no Activation names; 0 skips this part
    #[arg(long, value_name = "N", default_value = "20000")]
    #[arg(value_parser = value_parser!(u32).range(..=100_000))]
    pub unrelated: u32,
    /// Services to wake at once; 0 skips this part
    #[arg(long, value_name = "N", default_value = "100")]
    #[arg(value_parser = value_parser!(u32).range(..=1_000))]
    pub wakes: u32,
    /// Fronts to call through a rolling restart; 0 skips this part
    #[arg(long, value_name = "N", default_value = "1000")]
    #[arg(value_parser = value_parser!(u32).range(..=10_000))]
    pub fronts: u32,
    /// The bound on each step and each request
    #[arg(long, value_name = "D", default_value = "10m", value_parser = units::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

impl Options {
    pub fn check(&self) -> Result<()> {
        ensure!(self.activations.is_sorted_by(|a, b| a < b), "--activations must rise");
        let first = self.addresses;
        ensure!(
            !(first.is_loopback() || first.is_link_local() || first.is_unspecified())
                && first.octets()[0] < 224,
            "--addresses: the API server refuses {first} in a slice; name an ordinary address"
        );
        Ok(())
    }

    /// Those of the endpoints come first, then those of wakegate's replicas.
    pub fn address(&self, index: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.addresses.to_bits() + index)
    }
}
