//! The flags that every long-running command takes.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};

use clap::builder::FalseyValueParser;
use clap::{Args, ValueEnum};
use http::Uri;
use ipnet::IpNet;

use super::logging::LogFlags;
use crate::app::{self, Capacity};
use crate::model::Timeout;
use crate::proxy;
use crate::telemetry;

/// The values of `--batching`, which stays accepted so that existing command lines still work.
#[derive(Clone, ValueEnum)]
enum Batching {
    Auto,
    Off,
}

#[derive(Args)]
pub struct ProxyFlags {
    /// Where to take requests [default: 127.0.0.1:8080 for `local`, :8080 for `serve`]
    #[arg(long, env = "WAKEGATE_LISTEN", value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,

    /// Where to serve /healthz, /readyz, /metrics and /state [default: :9090; for `local`, 127.0.0.1:9090 or else a free port]
    #[arg(long, env = "WAKEGATE_ADMIN", value_name = "ADDRESS", value_parser = address)]
    pub admin: Option<SocketAddr>,

    /// Threads that serve requests [default: one per core]
    #[arg(long, env = "WAKEGATE_WORKERS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,

    /// Has no effect
    #[arg(long, env = "WAKEGATE_BATCHING", value_name = "MODE", default_value = "auto")]
    batching: Batching,

    /// How long open work may take after SIGTERM; `0` for at once, `never` for no bound
    #[arg(long, env = "WAKEGATE_SHUTDOWN_GRACE", value_name = "DURATION", default_value = "30s")]
    shutdown_grace: Timeout,

    /// Believe forwarding headers only from these networks [default: from anyone]
    #[arg(long, env = "WAKEGATE_TRUSTED_PROXIES", value_name = "CIDR")]
    #[arg(value_delimiter = ',', value_parser = network)]
    trusted_proxies: Option<Vec<IpNet>>,

    /// How long a caller may take to send a request's headers, or `never`
    #[arg(long, env = "WAKEGATE_HEADER_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = header_timeout)]
    header_timeout: Timeout,

    /// The memory to stay within, such as 512Mi [default: the container's limit]
    #[arg(long, env = "WAKEGATE_MAX_MEMORY", value_name = "SIZE", value_parser = memory)]
    max_memory: Option<NonZeroU64>,

    /// The most connections from callers [default: as the file limit allows]
    #[arg(long, env = "WAKEGATE_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<NonZeroU32>,

    /// The most requests that wait, over all services [default: 9/10 of --max-connections, or 2/3 of the file limit]
    #[arg(long, env = "WAKEGATE_MAX_HELD_REQUESTS", value_name = "N")]
    max_held_requests: Option<NonZeroU32>,

    /// The most memory that waiting requests may take up
    #[arg(long, env = "WAKEGATE_MAX_HELD_BYTES", value_name = "SIZE", default_value = "512Mi")]
    #[arg(value_parser = size)]
    max_held_bytes: NonZeroU64,

    /// An HTML file to show in place of the built-in waiting page
    #[arg(long, env = "WAKEGATE_WAITING_PAGE", value_name = "FILE", value_parser = page)]
    waiting_page: Option<String>,

    /// Write a line of JSON to standard output for each request
    #[arg(long, env = "WAKEGATE_ACCESS_LOG", value_parser = FalseyValueParser::new())]
    access_log: bool,

    /// Send spans to this collector, as OTLP over HTTP
    #[arg(long, env = "WAKEGATE_OTLP_ENDPOINT", value_name = "URL", value_parser = collector)]
    otlp_endpoint: Option<Uri>,

    /// The share of requests without a traceparent that start a trace, from 0 to 1
    #[arg(long, env = "WAKEGATE_TRACE_SAMPLE", value_name = "RATIO", value_parser = ratio, default_value = "0")]
    trace_sample: f64,

    #[command(flatten)]
    pub log: LogFlags,
}

impl ProxyFlags {
    pub fn resolve(self, default_address: IpAddr) -> app::Settings {
        let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        app::Settings {
            listen: vec![(self.listen.unwrap_or((default_address, 8080).into()), "--listen")],
            tls: None,
            admin: self.admin.unwrap_or((default_address, 9090).into()),
            workers: self.workers.and_then(|n| NonZeroUsize::new(n.into())).unwrap_or_else(cores),
            shutdown_grace: self.shutdown_grace,
            header_timeout: self.header_timeout,
            trusted_proxies: self.trusted_proxies,
            waiting_page: self.waiting_page.unwrap_or_else(|| proxy::WAITING_PAGE.to_owned()),
            telemetry: telemetry::Settings {
                access_log: self.access_log,
                otlp_endpoint: self.otlp_endpoint,
                trace_sample: self.trace_sample,
            },
            capacity: Capacity {
                memory: self.max_memory,
                connections: self.max_connections,
                held_requests: self.max_held_requests,
                held_bytes: self.max_held_bytes,
            },
        }
    }
}

/// The wildcard address: `::`, which takes IPv4 too, if the machine has IPv6.
pub fn wildcard_address() -> IpAddr {
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)) {
        Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
        Err(_) => Ipv4Addr::UNSPECIFIED.into(),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = match text.trim().strip_prefix(':') {
        Some(port) => port.parse().ok().map(|port| (wildcard_address(), port).into()),
        None => text.trim().to_socket_addrs().ok().and_then(Iterator::min),
    };
    found.ok_or("write it like 127.0.0.1:8080, [::1]:8080 or :8080")
}

fn header_timeout(text: &str) -> Result<Timeout, String> {
    match text.parse::<Timeout>().map_err(|error| error.to_string())? {
        Timeout::After(limit) if limit.is_zero() => {
            Err("no request could meet it; write `never` for no limit".to_owned())
        }
        timeout => Ok(timeout),
    }
}

pub(super) fn size(text: &str) -> Result<NonZeroU64, &'static str> {
    if text.trim().ends_with('m') {
        return Err("to Kubernetes, m is a thousandth of a byte; write Mi or M");
    }
    let bytes = parse_size::parse_size(text.trim()).ok().and_then(NonZeroU64::new);
    bytes.ok_or("write a size above zero, like 512Mi, 1.5G or 1000000")
}

fn memory(text: &str) -> Result<NonZeroU64, &'static str> {
    Some(size(text)?).filter(|it| it.get() >= 32 << 20).ok_or("wakegate needs at least 32Mi")
}

pub(super) fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = |_| text.trim().parse::<IpAddr>().map(IpNet::from);
    text.trim().parse().or_else(single).map_err(|_| "write it like 10.0.0.0/8 or 10.1.2.3")
}

/// Reads the waiting page, which must be UTF-8 because it is served as that.
fn page(path: &str) -> Result<String, String> {
    const MAX_BYTES: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read it: {error}"))? as u64 {
        0 => return Err("it is empty".to_owned()),
        1..=MAX_BYTES => {}
        _ => return Err("it is larger than 1 MiB".to_owned()),
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    Ok(text
        .ok_or("it is not UTF-8; save it in that encoding")?
        .trim_start_matches('\u{feff}')
        .to_owned())
}

pub(super) fn collector(text: &str) -> Result<Uri, &'static str> {
    let url = text.trim().parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"));
    url.ok_or("write it like http://collector:4318; TLS is not supported")
}

pub(super) fn ratio(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or("write a number from 0 to 1")
}
