//! The deadline that a gRPC or Connect caller has given its call.
//!
//! It travels as the time that is left, so a request that has waited has to tell its pod less.

use std::time::Duration;

use http::{HeaderMap, HeaderName};

use crate::model::Moment;

const GRPC: HeaderName = HeaderName::from_static("grpc-timeout");
const CONNECT: HeaderName = HeaderName::from_static("connect-timeout-ms");
/// gRPC's units in nanoseconds, the finest first.
const UNITS: [(char, u128); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];
const MAX_GRPC_COUNT: u128 = 99_999_999;

/// Reads the request's deadline. `Moment::NEVER` if the request has none that can be read.
pub fn read(headers: &HeaderMap, arrived: Moment) -> Moment {
    let text = |name| headers.get(name)?.to_str().ok();
    let connect = || text(CONNECT)?.parse().ok().map(Duration::from_millis);
    let timeout = text(GRPC).and_then(parse_grpc).or_else(connect);
    timeout.map_or(Moment::NEVER, |timeout| arrived + timeout)
}

/// Replaces the timeout that the request has.
pub fn write(headers: &mut HeaderMap, left: Duration) {
    let mut counts = UNITS.into_iter().map(|(unit, nanos)| (left.as_nanos() / nanos, unit));
    let (count, unit) =
        counts.find(|(count, _)| *count <= MAX_GRPC_COUNT).unwrap_or((MAX_GRPC_COUNT, 'H'));
    for (name, text) in [(GRPC, format!("{count}{unit}")), (CONNECT, left.as_millis().to_string())]
    {
        if let (Some(value), Ok(text)) = (headers.get_mut(name), text.try_into()) {
            *value = text;
        }
    }
}

fn parse_grpc(text: &str) -> Option<Duration> {
    let (count, nanos) = UNITS.iter().find_map(|it| Some((text.strip_suffix(it.0)?, it.1)))?;
    let nanos = u128::from(count.parse::<u64>().ok()?) * nanos;
    nanos.try_into().ok().map(Duration::from_nanos)
}
