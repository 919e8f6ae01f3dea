//! Lists and watches objects, and caches those that belong to a wanted Service.

mod event;
mod list;
mod paging;
mod reflector;
mod store;
mod watcher;

pub use event::Event;
pub use list::{Decode, first_value};
pub use paging::{Watched, list_where, next_page};
pub use reflector::Reflector;
pub use store::{LookupId, Store};
pub use watcher::{ABSENT_RETRY, Watcher, deliver, watch_changes};
