//! Where logs go and what they look like.

use std::backtrace::Backtrace;
use std::io::{self, IsTerminal};
use std::panic::PanicHookInfo;

use clap::{Args, ValueEnum};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::stderr::{self, QueuedStderr};

#[derive(Args, Clone)]
pub struct LogFlags {
    /// What to log: a level, or a list such as `warn,wakegate=debug`
    #[arg(long, env = "WAKEGATE_LOG_LEVEL", value_name = "FILTER", value_parser = filter)]
    #[arg(default_value = "info")]
    log_level: Targets,

    /// How to write each line
    #[arg(long, env = "WAKEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A lone word would be taken for a module's name, so a misspelt level would silence the log.
pub(super) fn filter(text: &str) -> Result<Targets, String> {
    let parts: Vec<_> = text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    let text = if parts.is_empty() { "info".to_owned() } else { parts.join(",") };
    for word in parts.iter().filter(|part| !part.contains('=')) {
        word.parse::<LevelFilter>()
            .map_err(|_| format!("{word:?} is not one of off, error, warn, info, debug, trace"))?;
    }
    let targets: Targets = text.parse().map_err(|error| format!("{error}"))?;
    // Its errors are logged again by whoever made the call, with what failed and why.
    let names_client = targets.iter().any(|(target, _)| target == "kube_client");
    Ok(if names_client { targets } else { targets.with_target("kube_client", LevelFilter::OFF) })
}

impl LogFlags {
    pub fn start(&self) {
        let lines = fmt::layer().with_writer(|| QueuedStderr).log_internal_errors(false);
        let in_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let lines = match self.log_format {
            Format::Text => lines.with_target(false).with_ansi(in_colour).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // A program that embeds this one may have a subscriber of its own.
        if tracing_subscriber::registry()
            .with(lines)
            .with(self.log_level.clone())
            .try_init()
            .is_ok()
        {
            let report = |panic: &PanicHookInfo| {
                stderr::push(format!("{panic}\n{}\n", Backtrace::capture()))
            };
            std::panic::set_hook(Box::new(report));
        }
    }
}
