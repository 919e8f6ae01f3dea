//! Moves large bodies from a pod's socket to a caller's inside the kernel, through pipes.
//!
//! hyper still frames the response, so it has to count the bytes. It gets a placeholder of the same
//! length, and where it writes that, the caller's socket sends the pipe's content instead.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size};

use super::limits::BUFFER_BYTES;
use crate::budget::{Account, Charge, Resource};

/// Below this, a copy is cheaper than a pipe.
pub const MIN_BYTES: u64 = 32 * 1024;
/// The most pipes of one worker. The kernel limits the size of all of a user's pipes together.
const MAX_PIPES: usize = 32;
/// The most pipes of one caller, so that a slow one cannot take them all.
const MAX_PIPES_PER_CALLER: usize = 4;

/// The bytes that stand for a pipe's content. They are known by their address alone, and as nothing
/// reads them they take up no memory.
static PLACEHOLDER: LazyLock<Box<[u8]>> = LazyLock::new(|| vec![0; BUFFER_BYTES].into());

pub fn is_placeholder(bytes: &[u8]) -> bool {
    PLACEHOLDER.as_ptr_range().contains(&bytes.as_ptr())
}

/// A pipe's two descriptors, and the charge for them.
type Ends = (PipeReader, PipeWriter, Charge);

/// One worker's empty pipes.
#[derive(Default)]
pub struct Pipes {
    spare: RefCell<Vec<Ends>>,
}

/// A pipe in use. It goes back to the spare ones only if it is empty.
pub struct Pipe {
    ends: Option<Ends>,
    content: usize,
    home: Rc<Pipes>,
}

/// The pipes whose placeholders a socket has yet to be given, oldest first.
#[derive(Default)]
pub struct Backlog(VecDeque<Pipe>);

impl Pipes {
    /// Takes an empty pipe. If there is none to be had, the body is copied.
    pub fn take(self: &Rc<Self>, account: &Arc<Account>) -> Option<Pipe> {
        let spare = self.spare.borrow_mut().pop();
        let may_open = self.in_use() < MAX_PIPES;
        let ends = spare.or_else(|| {
            let (reader, writer) = may_open.then(open_pipe)?.ok()?;
            Some((reader, writer, account.charge(Resource::Descriptors, 2)))
        })?;
        Some(Pipe { ends: Some(ends), content: 0, home: self.clone() })
    }

    pub fn close_spare(&self) {
        self.spare.borrow_mut().clear();
    }

    pub fn are_closed(self: &Rc<Self>) -> bool {
        self.in_use() == 0 && self.spare.borrow().is_empty()
    }

    fn in_use(self: &Rc<Self>) -> usize {
        Rc::strong_count(self) - 1
    }
}

impl Pipe {
    /// Takes up to `max` bytes. As the pipe is empty, only the socket can make this wait.
    pub fn fill(&mut self, socket: BorrowedFd<'_>, max: u64) -> io::Result<usize> {
        let (_, writer, _) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        self.content = splice(socket, writer.as_fd(), max.min(BUFFER_BYTES as u64) as usize)?;
        Ok(self.content)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.home.spare.borrow_mut().extend(self.ends.take_if(|_| self.content == 0));
    }
}

impl Backlog {
    pub fn has_room(&self) -> bool {
        self.0.len() < MAX_PIPES_PER_CALLER
    }

    /// Fails if hyper has copied a placeholder, so that its zeros are never sent for data.
    pub fn check(&self, unwritten: &[IoSlice<'_>]) -> io::Result<()> {
        let is_intact = self.0.is_empty() || unwritten.iter().any(|part| is_placeholder(part));
        is_intact.then_some(()).ok_or_else(|| io::Error::other("a placeholder was copied"))
    }

    /// Returns the placeholder for the pipe's content.
    pub fn push(&mut self, pipe: Pipe) -> Bytes {
        let placeholder = Bytes::from_static(&PLACEHOLDER[..pipe.content]);
        self.0.push_back(pipe);
        placeholder
    }

    /// Sends what `placeholder` stands for, or the first part of it.
    pub fn send(&mut self, placeholder: &[u8], socket: BorrowedFd<'_>) -> io::Result<usize> {
        let oldest = self.0.front_mut().filter(|pipe| pipe.content == placeholder.len());
        let Some(Pipe { ends: Some((reader, ..)), content, .. }) = oldest else {
            return Err(io::Error::other("a placeholder does not match its pipe"));
        };
        let sent = splice(reader.as_fd(), socket, *content)?;
        *content -= sent;
        self.0.pop_front_if(|pipe| pipe.content == 0);
        Ok(sent)
    }
}

fn open_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    fcntl_setpipe_size(&writer, BUFFER_BYTES)?;
    Ok((reader, writer))
}

fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, max: usize) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, max, SpliceFlags::NONBLOCK)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budgets;

    #[test]
    fn a_copy_of_a_placeholder_is_never_written() {
        let mut pipe = Rc::<Pipes>::default().take(&Budgets::new(9, 9).open_account()).unwrap();
        pipe.content = 3;
        let mut backlog = Backlog::default();
        let placeholder = backlog.push(pipe);
        assert!(backlog.check(&[IoSlice::new(b"head"), IoSlice::new(&placeholder)]).is_ok());
        assert!(backlog.check(&[IoSlice::new(&[b"head", &placeholder[..]].concat())]).is_err());
    }
}
