//! A request in the form in which it goes to a pod.

use std::rc::Rc;

use bytes::Bytes;
use http::{Response, request};

use super::login::Login;
use crate::budget::Charge;
use crate::model::Moment;
use crate::proxy::header_case::HeaderCase;
use crate::proxy::request_body::RequestBody;

/// A request that is ready to be sent, as often as it takes.
pub struct UpstreamRequest {
    /// As the caller sent it, but for the headers that a proxy changes.
    pub head: request::Parts,
    pub body: Option<RequestBody>,
    pub raw_head: Option<RawHead>,
    pub upgrade: Option<Upgrade>,
    pub came_over_tls: bool,
    /// With one, it goes on a connection that is its caller's alone.
    pub login: Option<Rc<Login>>,
    /// On the account of its service, which also pays for connections to its pods.
    pub memory: Charge,
}

/// What an HTTP/1 caller wrote, where the parsed head differs.
#[derive(Default)]
pub struct RawHead {
    pub names: HeaderCase,
    /// The path and query, if they had to be percent-encoded to be parsed.
    pub target: Option<Bytes>,
}

/// What carries the caller's bytes once the pod has switched protocols.
#[derive(Clone, Copy, PartialEq)]
pub enum Upgrade {
    /// Its whole HTTP/1 connection.
    Connection,
    /// The bodies of its HTTP/2 stream.
    Stream,
}

/// Which idle connections a request may go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Reuse {
    Any,
    /// Only one that the pod is unlikely to close just now: the request cannot be repeated.
    Recent,
    None,
}

/// Takes a response such as `103 Early Hints`, which another follows.
pub type OnInterim<'a> = &'a dyn Fn(Response<()>);

/// One try of a request.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub request: &'a UpstreamRequest,
    pub reuse: Reuse,
    pub now: Moment,
    pub on_interim: OnInterim<'a>,
}
