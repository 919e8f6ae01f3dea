//! `wakegate-init`: a small supervisor inside a pod.
//!
//! It orders the start and end of containers as kubexit does, and announces its pod to wakegate.
//! Only the first argument can be a flag, so the child's arguments are never taken for ours.

mod announce;
mod birth;
mod child;
mod config;
mod files;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod graveyard;
mod http;
mod log;
mod signals;
mod supervisor;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use self::config::{Announcement, BadConfig, Config};
use self::log::{fail, log};

const HELP: &str = include_str!("help.txt");
const VERSION: &str = concat!("wakegate-init ", env!("CARGO_PKG_VERSION"), "\n");
const BAD_CONFIGURATION: u8 = 2;

/// Runs the `wakegate-init` command with the arguments of this process.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    dispatch(&arguments).unwrap_or_else(|error| {
        log(error);
        BAD_CONFIGURATION.into()
    })
}

fn dispatch(arguments: &[OsString]) -> Result<ExitCode, BadConfig> {
    let flag = arguments.first().and_then(|first| first.to_str()).filter(|it| it.starts_with('-'));
    let Some(flag) = flag else { return supervise(arguments) };
    match (flag, &arguments[1..]) {
        ("--", command) => supervise(command),
        ("--help" | "-h", _) => Ok(print(HELP)),
        ("--version" | "-V", _) => Ok(print(VERSION)),
        ("--install", [directory]) if !directory.is_empty() => Ok(install(directory.as_ref())),
        ("--install", _) => Err(BadConfig::Usage("--install takes one directory".into())),
        (announce::FLAG, []) => Ok(block_on(announce::run(Announcement::required()?))),
        (announce::FLAG, _) => Err(BadConfig::Usage(format!("{flag} takes no arguments"))),
        _ => Err(BadConfig::Usage(format!("{flag} is not a flag"))),
    }
}

fn supervise(command: &[OsString]) -> Result<ExitCode, BadConfig> {
    Ok(block_on(supervisor::run(Config::read(command)?)))
}

fn print(text: &str) -> ExitCode {
    std::io::stdout().write_all(text.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn install(directory: &Path) -> ExitCode {
    let copy = || {
        let program = std::fs::File::open(files::own_program()?)?;
        files::TempFile::new(directory, program, 0o755)?.persist(&directory.join("wakegate-init"))
    };
    match copy() {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => fail(format_args!("cannot install into {}: {error}", directory.display())),
    }
}

fn block_on(work: impl Future<Output = ExitCode>) -> ExitCode {
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let status = runtime.block_on(work);
            // A name lookup cannot be cancelled, and must not hold up the exit.
            runtime.shutdown_background();
            status
        }
        Err(error) => fail(format_args!("cannot start: {error}")),
    }
}
