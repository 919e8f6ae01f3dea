//! Direct responses, given for a service that has no pod: to health checks, and to browsers.

use std::time::Duration;

use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, REFRESH, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method, Response};

use super::local_reply::{LocalReply, ReplyFormat};
use super::response_body::ResponseBody;
use crate::clock;
use crate::model::NoWakeAnswer;
use crate::pool::Service;

pub const WAITING_PAGE: &str = include_str!("waiting.html");

#[derive(Clone, Copy)]
pub enum DirectResponse {
    NoWake(NoWakeAnswer),
    /// After the request has waited this long.
    WaitingPage(Duration),
}

impl DirectResponse {
    pub fn waiting_page(head: &Parts, service: &Service) -> Option<Self> {
        service.policy().waiting_page.filter(|_| is_navigation(head)).map(Self::WaitingPage)
    }

    pub fn after(self) -> Duration {
        match self {
            Self::NoWake(_) => Duration::ZERO,
            Self::WaitingPage(after) => after,
        }
    }

    pub fn respond(self, service: &Service, page: &str) -> Response<ResponseBody> {
        let mut response = match self {
            Self::NoWake(NoWakeAnswer::Reset) => return ResponseBody::reset(),
            Self::NoWake(NoWakeAnswer::Status(status)) => {
                let mut response = Response::new(ResponseBody::text(String::new()));
                *response.status_mut() = status;
                response
            }
            Self::WaitingPage(_) => waiting_page(service, page),
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

/// Whether a person is looking at the page. Any other caller is better served by waiting.
fn is_navigation(head: &Parts) -> bool {
    let starts_with = |name, prefix: &str| {
        head.headers.get(name).is_some_and(|it| it.as_bytes().starts_with(prefix.as_bytes()))
    };
    head.method == Method::GET
        && match head.headers.get("sec-fetch-mode") {
            Some(mode) => mode == "navigate",
            // Browsers send that header only over HTTPS and to localhost.
            None => starts_with(ACCEPT, "text/html") && starts_with(USER_AGENT, "Mozilla/"),
        }
}

/// The waiting page. It holds two numbers and the names of a group's workloads, and nothing from
/// the request.
fn waiting_page(service: &Service, page: &str) -> Response<ResponseBody> {
    let (began, expected) = service.counters.starts.progress();
    let elapsed = began.map(|began| clock::now() - began).unwrap_or_default();
    // A `Name` has no character that means something in HTML.
    let item = |(name, is_up): &(_, bool)| {
        format!(r#"<li class="{}">{name}</li>"#, if *is_up { "up" } else { "starting" })
    };
    let members: String = service.group().iter().flat_map(|it| &it.workloads).map(item).collect();
    let page = page
        .replace("{{members}}", &members)
        .replace("{{elapsed_ms}}", &elapsed.as_millis().to_string())
        .replace("{{expected_ms}}", &expected.unwrap_or_default().as_millis().to_string());
    LocalReply::Waking.count(service);
    let mut response =
        LocalReply::Waking.respond(ReplyFormat::Http).map(|_| ResponseBody::text(page));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    response.headers_mut().insert(REFRESH, 2.into());
    response
}
