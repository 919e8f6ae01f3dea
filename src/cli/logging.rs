//! Where logs go and what they look like.

use std::backtrace::Backtrace;
use std::collections::HashMap;
use std::fmt::Debug;
use std::io::{self, IsTerminal};
use std::panic::PanicHookInfo;

use clap::{Args, ValueEnum};
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::stderr::{self, QueuedStderr};

#[derive(Args, Clone)]
pub struct LogFlags {
    /// What to log: a level, or a list such as `warn,wakegate=debug` or `info,[{service=team-a/shop}]=debug`
    #[arg(long, env = "WAKEGATE_LOG_LEVEL", value_name = "FILTER", value_parser = filter)]
    #[arg(default_value = "info")]
    log_level: LogFilter,

    /// How to write each line
    #[arg(long, env = "WAKEGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A level for each module, and a higher one for the services that are followed.
///
/// `EnvFilter` can do this too, but then every request pays for a check at each of h2's callsites.
#[derive(Clone)]
pub(super) struct LogFilter {
    targets: Targets,
    services: HashMap<String, LevelFilter>,
}

pub(super) fn filter(text: &str) -> Result<LogFilter, String> {
    let level = |word: &str| {
        let bad = |_| format!("{word:?} is not one of off, error, warn, info, debug, trace");
        word.parse::<LevelFilter>().map_err(bad)
    };
    let (mut parts, mut services) = (Vec::new(), HashMap::new());
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        if let Some(rest) = part.strip_prefix("[{service=") {
            let bad = || format!("{part:?} is not like [{{service=NAMESPACE/NAME}}]=LEVEL");
            let (id, word) =
                rest.split_once("}]=").filter(|it| it.0.contains('/')).ok_or_else(bad)?;
            services.insert(id.trim_matches([' ', '"']).to_owned(), level(word)?);
            continue;
        }
        // A lone word would be taken for a module, so a misspelt level would silence the log.
        if !part.contains('=') {
            level(part)?;
        }
        parts.push(part);
    }
    let text = if parts.is_empty() { "info".to_owned() } else { parts.join(",") };
    let mut targets: Targets = text.parse().map_err(|error| format!("{error}"))?;
    if !targets.iter().any(|(target, _)| target == "kube_client") {
        // Its errors are logged again by whoever made the call, with what failed and why.
        targets = targets.with_target("kube_client", LevelFilter::OFF);
    }
    Ok(LogFilter { targets, services })
}

impl LogFilter {
    /// Whether a callsite is on, given what the module's level says. Ours are all on while a
    /// service is followed, and our spans only then.
    fn is_on(&self, callsite: &Metadata, by_module: bool) -> bool {
        let is_ours = callsite.target().starts_with("wakegate");
        if is_ours && !self.services.is_empty() {
            true
        } else {
            by_module && !(is_ours && callsite.is_span())
        }
    }

    /// The level of the followed service that the field `service` names, if it does.
    fn level_of(&self, fields: impl RecordFields) -> Option<LevelFilter> {
        let mut level = None;
        fields.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "service" {
                level = self.services.get(&format!("{value:?}")).copied();
            }
        });
        level
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogFilter {
    fn register_callsite(&self, callsite: &'static Metadata<'static>) -> Interest {
        let by_module = Layer::<S>::register_callsite(&self.targets, callsite).is_always();
        if self.is_on(callsite, by_module) { Interest::always() } else { Interest::never() }
    }

    fn enabled(&self, callsite: &Metadata, context: Context<S>) -> bool {
        self.is_on(callsite, self.targets.enabled(callsite, context))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        // Our spans, and our most detailed events, are at the level debug.
        let followed = (!self.services.is_empty()).then_some(LevelFilter::DEBUG);
        Layer::<S>::max_level_hint(&self.targets).max(followed)
    }

    fn on_new_span(&self, fields: &Attributes, id: &Id, context: Context<S>) {
        if let Some((level, span)) = self.level_of(fields).zip(context.span(id)) {
            span.extensions_mut().insert(level);
        }
    }

    fn event_enabled(&self, event: &Event, context: Context<S>) -> bool {
        let callsite = event.metadata();
        if !self.is_on(callsite, false) || self.targets.enabled(callsite, context.clone()) {
            return true;
        }
        let of_span = || context.event_scope(event)?.find_map(|it| it.extensions().get().copied());
        self.level_of(event).or_else(of_span).is_some_and(|level| level >= *callsite.level())
    }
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
