//! Work that threads share, and add to as they go.

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

pub struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// The newest is taken first, which keeps a walk's backlog small.
    items: Vec<T>,
    /// How many threads hold a [`Turn`], and so may add more.
    busy: usize,
    is_cancelled: bool,
}

/// The right to add to the queue. Others wait, and do not end, until it is dropped.
pub struct Turn<'a, T>(&'a Queue<T>);

impl<T> Queue<T> {
    pub fn new(items: Vec<T>) -> Self {
        Self {
            state: Mutex::new(State { items, busy: 0, is_cancelled: false }),
            changed: Condvar::new(),
        }
    }

    /// The next item, or `None` once all work is done.
    pub fn take(&self) -> Result<Option<(T, Turn<'_, T>)>> {
        let mut state = self.state.lock();
        loop {
            if state.is_cancelled {
                return Err(Error::Cancelled);
            } else if let Some(item) = state.items.pop() {
                state.busy += 1;
                return Ok(Some((item, Turn(self))));
            } else if state.busy == 0 {
                return Ok(None);
            }
            self.changed.wait(&mut state);
        }
    }

    pub fn cancel(&self) {
        self.state.lock().is_cancelled = true;
        self.changed.notify_all();
    }
}

impl<T> Turn<'_, T> {
    pub fn add(&self, items: impl IntoIterator<Item = T>) {
        self.0.state.lock().items.extend(items);
        self.0.changed.notify_all();
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.busy -= 1;
        if state.busy == 0 {
            self.0.changed.notify_all();
        }
    }
}
