//! Reads that are asked for ahead and taken in order.
//!
//! While the bytes are in the page cache, each is read as it is taken, into a buffer that stays in
//! the core's own cache. From the first miss on they run in the background, several at once.
//! The exception is a long sequential read through the page cache: the kernel's own read-ahead
//! keeps the disk as busy, for half the work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use crate::disk::Disk;
use crate::{Buffer, Error, Result};

enum State {
    NotStarted,
    Running(Receiver<Result<Buffer>>),
    Done(Buffer),
}

struct Request<T> {
    disk: Arc<Disk>,
    offset: u64,
    len: usize,
    is_read_ahead: bool,
    state: State,
    tag: T,
}

pub(crate) struct ReadQueue<T> {
    requests: VecDeque<Request<T>>,
    spare: Vec<Buffer>,
    current: Buffer,
    in_background: bool,
    /// Whether a read has had to wait since [`Self::take_waited`].
    waited: bool,
}

impl<T> Default for ReadQueue<T> {
    fn default() -> Self {
        Self {
            requests: VecDeque::new(),
            spare: Vec::new(),
            current: Buffer::default(),
            in_background: false,
            waited: false,
        }
    }
}

impl<T> ReadQueue<T> {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Whether reads run in the background, so that it pays to ask for many ahead.
    pub fn is_in_background(&self) -> bool {
        self.in_background
    }

    /// Whether a read has waited for a disk since the last call.
    pub fn take_waited(&mut self) -> bool {
        std::mem::take(&mut self.waited) || self.in_background
    }

    /// `is_streaming` says that the next request will start where this one ends.
    pub fn push(&mut self, disk: &Arc<Disk>, offset: u64, len: usize, is_streaming: bool, tag: T) {
        let mut state = State::NotStarted;
        let is_read_ahead = is_streaming && disk.reads_ahead();
        self.in_background &= !is_read_ahead;
        if self.in_background {
            let mut buffer = take_spare(&mut self.spare, len);
            self.in_background = !disk.read_cached(&mut buffer, offset);
            state = match self.in_background {
                true => State::Running(disk.read_in_background(buffer, offset)),
                false => State::Done(buffer),
            };
        }
        self.requests.push_back(Request {
            disk: Arc::clone(disk),
            offset,
            len,
            is_read_ahead,
            state,
            tag,
        });
    }

    /// The oldest request's tag and bytes.
    pub fn pop(&mut self) -> Option<(T, Result<&[u8]>)> {
        let Request { disk, offset, len, is_read_ahead, state, tag } = self.requests.pop_front()?;
        let outcome = match state {
            State::NotStarted => self.read_now(&disk, offset, len, is_read_ahead),
            State::Running(answer) => answer
                .recv()
                .unwrap_or(Err(Error::Cancelled))
                .map(|buffer| self.make_current(buffer)),
            State::Done(buffer) => {
                self.make_current(buffer);
                Ok(())
            }
        };
        Some((tag, outcome.map(|()| &*self.current)))
    }

    /// The bytes that were popped last.
    pub fn current(&self) -> &[u8] {
        &self.current
    }

    fn make_current(&mut self, buffer: Buffer) {
        self.spare.push(std::mem::replace(&mut self.current, buffer));
    }

    fn read_now(
        &mut self,
        disk: &Disk,
        offset: u64,
        len: usize,
        is_read_ahead: bool,
    ) -> Result<()> {
        self.current.reset(len);
        if disk.read_cached(&mut self.current, offset) {
            return Ok(());
        }
        (self.waited, self.in_background) = (true, !is_read_ahead);
        for request in self.requests.iter_mut().filter(|_| !is_read_ahead) {
            if matches!(request.state, State::NotStarted) {
                let buffer = take_spare(&mut self.spare, request.len);
                request.state =
                    State::Running(request.disk.read_in_background(buffer, request.offset));
            }
        }
        disk.read(&mut self.current, offset)
    }
}

fn take_spare(spare: &mut Vec<Buffer>, len: usize) -> Buffer {
    let mut buffer = spare.pop().unwrap_or_default();
    buffer.reset(len);
    buffer
}
