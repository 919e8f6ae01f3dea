//! The fuzz target for the values of flags. Each line is tried as every kind of value.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use super::{knative_flags, logging, proxy_flags, serve_flags};
use crate::ctl::flags as ctl_flags;
use crate::kubernetes::{DomainRule, InstallName};
use crate::model::{HostPattern, Name, Timeout};

pub fn flags(input: &[u8]) {
    for line in String::from_utf8_lossy(input).lines() {
        round_trips::<Timeout>(line);
        round_trips::<HostPattern>(line);
        round_trips::<Name>(line);
        round_trips::<InstallName>(line);
        drop((line.parse::<DomainRule>(), logging::filter(line), ctl_flags::workload(line)));
        drop((proxy_flags::network(line), proxy_flags::collector(line), proxy_flags::ratio(line)));
        drop(knative_flags::with_port(line));
        assert!(serve_flags::port_range(line).ok().is_none_or(|ports| *ports.start() > 0));

        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        assert_eq!(ctl_flags::command_first(words.clone()).len(), words.len());
    }
}

fn round_trips<T: FromStr<Err: Debug> + Display>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        value.to_string().parse::<T>().expect("a value is shown in a form that is refused");
    }
}
