//! `wakegate-load run`: load on any URL.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::{ArgGroup, value_parser};
use http::{HeaderName, HeaderValue, Method, Uri};

use crate::generator::{self, Generator, Load, Profile, Protocol, Route, Sender, Stage};
use crate::report::{Check, Report, Reporting};
use crate::wakegate::State;
use crate::{output, units, wait};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("load").required(true))]
pub struct Options {
    /// An http:// URL
    #[arg(value_parser = generator::http_url)]
    url: Uri,
    /// Requests a second: `500`, a ramp `0..500`, or stages `0..500:10s,500:1m`
    #[arg(short, long, group = "load", value_name = "STAGES", value_delimiter = ',')]
    rate: Vec<Stage>,
    /// Requests in flight, each sent when another ends; ramps and stages as for --rate
    #[arg(short, long, group = "load", value_name = "STAGES", value_delimiter = ',')]
    concurrency: Vec<Stage>,
    /// The length of each stage that gives none
    #[arg(short, long, value_name = "D", default_value = "10s", value_parser = units::duration)]
    duration: Duration,
    /// What to speak to the URL
    #[arg(long, default_value = "http")]
    protocol: Protocol,
    /// The most connections to use [default: 1024 or the concurrency for http, 1 for h2c]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_535))]
    connections: Option<u32>,
    /// When a request counts as failed, from its scheduled send to its body's end
    #[arg(long, value_name = "D", default_value = "30s", value_parser = units::duration)]
    timeout: Duration,
    /// The requests' method
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    /// A request header; `Host` also sets the authority of h2c
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The requests' body, or @FILE
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// wakegate's admin port, such as http://127.0.0.1:9090, for the plot of replicas
    #[arg(long, value_name = "URL", value_parser = generator::http_url)]
    admin: Option<Uri>,
    /// Plot the replicas of this Activation only
    #[arg(long, value_name = "NAMESPACE/NAME", requires = "admin")]
    activation: Option<String>,
    #[command(flatten)]
    reporting: Reporting,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("a header looks like `Name: value`")?;
    Ok((name.parse()?, value.trim().parse()?))
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let (load, callers) = if options.rate.is_empty() {
        let profile = Profile::new(&options.concurrency, options.duration)?;
        let callers = profile.callers()?;
        (Load::Concurrency(profile), callers)
    } else {
        (Load::Rate(Profile::new(&options.rate, options.duration)?), 0)
    };
    let route = Route { url: options.url.clone(), protocol: options.protocol };
    let connections = options.connections.unwrap_or(options.protocol.usual_connections(callers));
    let request = route.request(options.method.clone(), &options.headers, options.body()?)?;
    let state_url = options.state_url()?;
    let replicas = async |url| State::fetch(url).await?.replicas(options.activation.as_deref());
    if let Some(url) = &state_url {
        replicas(url).await.context("--admin")?;
    }

    let interrupt = wait::interrupt()?;
    let sender = Sender::new(&route, connections);
    let generator = Generator::new(sender, options.timeout, move |_| request.clone());
    let progress = output::progress_bar(load.duration().as_millis() as u64);
    let interrupted = tokio::select! {
        result = generator.drive(&load, std::future::pending()) => result.map(|()| false)?,
        () = interrupt => true,
        never = generator.show_progress(&progress) => match never {},
        never = generator.count_replicas(async || replicas(state_url.as_ref()?).await.ok()) => {
            match never {}
        }
    };
    drop(progress);

    let title = format!("{} {}", options.method, options.url);
    let mut report = Report::new(title, format!("{load}, over {}", options.protocol), &generator);
    let succeeded = report.summary.succeeded;
    if interrupted {
        report.checks.push(Check::new("the run is complete", false, "interrupted"));
    } else if succeeded == 0 {
        report.checks.push(Check::new("some request succeeds", false, "none did"));
    }
    options.reporting.publish(report)
}

impl Options {
    fn body(&self) -> Result<Bytes> {
        let body = self.body.clone().unwrap_or_default();
        Ok(match body.strip_prefix('@') {
            Some(path) => {
                std::fs::read(path).with_context(|| format!("cannot read {path}"))?.into()
            }
            None => body.into(),
        })
    }

    fn state_url(&self) -> Result<Option<Uri>> {
        let authority = self.admin.as_ref().and_then(Uri::authority);
        Ok(authority.map(|authority| format!("http://{authority}/state").parse()).transpose()?)
    }
}
