//! Lists and watches objects, and caches those that belong to a wanted Service.

mod store;
mod watcher;

pub use store::{LookupId, Store};
pub use watcher::{Event, Watched, Watcher, deliver, list_where, pages, watch_changes};
