//! Catches every signal that can be passed on.
//!
//! A handler does not survive `exec`, so the child starts with the default for each of them, even
//! for one that the supervisor's own parent ignored.

use std::io;
use std::mem::ManuallyDrop;

use rustix::process::{Signal, getpid};
use rustix_libc_wrappers::process::SignalExt;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};
use tokio::net::UnixStream;

/// Signals that cannot be caught, and faults of this process: after a handler, it would retry the
/// faulty instruction for ever.
const UNCAUGHT: [Signal; 6] =
    [Signal::KILL, Signal::STOP, Signal::ILL, Signal::FPE, Signal::SEGV, Signal::BUS];
const TERMINAL_SIGNALS: [Signal; 4] = [Signal::INT, Signal::QUIT, Signal::TSTP, Signal::WINCH];
const STOP_REQUESTS: [Signal; 4] = [Signal::TERM, Signal::INT, Signal::QUIT, Signal::HUP];

/// The signal handlers. Never dropped: with the socket closed, a handler's write would raise PIPE,
/// and so would that signal's own handler, for ever.
pub struct Signals(ManuallyDrop<SignalDelivery<UnixStream, WithOrigin>>);

#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// It came from a terminal, which signals a whole process group.
    pub reached_our_group: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let numbers = (1..=Signal::rt_max().as_raw())
            .filter(|&number| Signal::from_raw(number).is_some_and(|it| !UNCAUGHT.contains(&it)));
        SignalDelivery::with_pipe(reader, writer.into_std()?, WithOrigin::default(), numbers)
            .map(|delivery| Self(ManuallyDrop::new(delivery)))
    }

    /// Ends when a signal may have arrived, CHLD included.
    pub async fn arrival(&self) {
        let wake_ups = self.0.get_read();
        wake_ups.readable().await.ok();
        while wake_ups.try_read(&mut [0; 64]).is_ok_and(|count| count > 0) {}
    }

    /// The signals that have arrived and are meant for the child.
    pub fn take(&mut self) -> Vec<Caught> {
        let mut caught: Vec<_> = self.0.pending().filter_map(Caught::for_child).collect();
        // Their order is lost, and a child that stays stopped is the worse mistake.
        caught.sort_by_key(|it| it.signal == Signal::CONT);
        caught
    }
}

impl Caught {
    fn for_child(origin: Origin) -> Option<Self> {
        let signal = Signal::from_raw(origin.signal)?;
        // Such as the PIPE for a log line that nobody reads.
        let is_own = origin.process.is_some_and(|sender| sender.pid == getpid().as_raw_pid());
        let reached_our_group = origin.cause == Cause::Kernel && TERMINAL_SIGNALS.contains(&signal);
        (signal != Signal::CHILD && !is_own).then_some(Self { signal, reached_our_group })
    }

    pub fn is_stop_request(&self) -> bool {
        STOP_REQUESTS.contains(&self.signal)
    }
}
