//! The Activation resource: its schema, and the parser that checks it.

mod parse;
mod spec;
mod status;

pub use parse::{StoredActivation, ValidSpec};
pub use spec::*;
pub use status::*;
