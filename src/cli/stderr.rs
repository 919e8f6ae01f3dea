//! Writes to the standard error stream through a queue, so that nothing waits for its reader.
//!
//! Lines that find the queue full are dropped and counted.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::metrics::PROCESS;

const MAX_QUEUED_LINES: usize = 4096;
/// How long the last lines get before the process exits.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);
static QUEUE: LazyLock<SyncSender<Vec<u8>>> = LazyLock::new(|| {
    let (queue, lines) = sync_channel::<Vec<u8>>(MAX_QUEUED_LINES);
    // Without the thread, the queue is closed and every line counts as dropped.
    let _ = thread::Builder::new().name("log".to_owned()).spawn(|| {
        for line in lines {
            if io::stderr().write_all(&line).is_err() {
                PROCESS.log_lines_dropped.add_one();
            }
            UNWRITTEN.fetch_sub(1, SeqCst);
        }
    });
    queue
});

/// Takes each write as one line, and never blocks or fails.
pub struct QueuedStderr;

impl Write for QueuedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn push(line: impl Into<Vec<u8>>) {
    UNWRITTEN.fetch_add(1, SeqCst);
    if QUEUE.try_send(line.into()).is_err() {
        UNWRITTEN.fetch_sub(1, SeqCst);
        PROCESS.log_lines_dropped.add_one();
    }
}

/// Waits until the queue is empty, for at most [`FLUSH_TIMEOUT`].
pub fn flush() {
    let began = Instant::now();
    while UNWRITTEN.load(SeqCst) > 0 && began.elapsed() < FLUSH_TIMEOUT {
        thread::sleep(Duration::from_millis(1));
    }
}
