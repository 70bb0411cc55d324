//! Reads that are asked for ahead and taken in order.
//!
//! While the bytes are in the page cache, each is read as it is taken, into a buffer that stays in
//! the core's own cache. From the first miss on they run in the background, several at once.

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
    state: State,
    tag: T,
}

pub(crate) struct ReadQueue<T> {
    requests: VecDeque<Request<T>>,
    spare: Vec<Buffer>,
    current: Buffer,
    cold: bool,
}

impl<T> Default for ReadQueue<T> {
    fn default() -> Self {
        Self { requests: VecDeque::new(), spare: Vec::new(), current: Buffer::default(), cold: false }
    }
}

impl<T> ReadQueue<T> {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Whether the last bytes came from the page cache.
    pub fn is_warm(&self) -> bool {
        !self.cold
    }

    pub fn push(&mut self, disk: &Arc<Disk>, offset: u64, len: usize, tag: T) {
        let mut state = State::NotStarted;
        if self.cold {
            let mut buffer = take_spare(&mut self.spare, len);
            self.cold = !disk.read_cached(&mut buffer, offset);
            state = match self.cold {
                true => State::Running(disk.read_in_background(buffer, offset)),
                false => State::Done(buffer),
            };
        }
        self.requests.push_back(Request { disk: Arc::clone(disk), offset, len, state, tag });
    }

    /// The oldest request's tag and bytes.
    pub fn pop(&mut self) -> Option<(T, Result<&[u8]>)> {
        let Request { disk, offset, len, state, tag } = self.requests.pop_front()?;
        let outcome = match state {
            State::NotStarted => self.read_now(&disk, offset, len),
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

    fn make_current(&mut self, buffer: Buffer) {
        self.spare.push(std::mem::replace(&mut self.current, buffer));
    }

    fn read_now(&mut self, disk: &Disk, offset: u64, len: usize) -> Result<()> {
        self.current.reset(len);
        if disk.read_cached(&mut self.current, offset) {
            return Ok(());
        }
        self.cold = true;
        for request in &mut self.requests {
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
