//! `wakegate-init` with real children, a graveyard on disk, and fakes of the servers that it calls.

mod announcing;
mod birth;
mod command_line;
mod deaths;
mod races;
mod restarts;
mod server;
mod signals;
pub mod support;
mod tombstones;
