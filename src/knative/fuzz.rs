//! The fuzz target for Revisions, `resolv.conf` and the headers that Knative gives a meaning.

use std::num::NonZeroU32;

use http::Request;

use super::config::searched_domain;
use super::filter::Activator;
use super::revision::Revision;
use crate::proxy::Filter;
use crate::routing::Table;

/// Each line is tried as all three.
pub fn texts(input: &[u8]) {
    let mut head = Request::new(()).into_parts().0;
    for line in String::from_utf8_lossy(input).lines() {
        drop(serde_json::from_str(line).map(|it: Revision| it.view(NonZeroU32::MIN)));
        assert!(searched_domain(line).is_none_or(|domain| !domain.contains(' ')));
        let header = |(name, value): (&str, &str)| name.parse().ok().zip(value.parse().ok());
        head.headers
            .extend::<Option<(http::HeaderName, _)>>(line.split_once(": ").and_then(header));
    }
    let activator = Activator { domain: "test".to_owned(), ..Activator::default() };
    activator.answer(&head.headers, false);
    assert!(activator.find(&head.headers, b"shop", &Table::default()).is_none());
    activator.rewrite(&mut head);
    assert!(!head.headers.contains_key("knative-serving-revision"));
}
