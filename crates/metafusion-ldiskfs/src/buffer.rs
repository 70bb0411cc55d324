use std::ops::{Deref, DerefMut};

/// Direct reads need this alignment of address, offset and length on every common device.
pub(crate) const ALIGNMENT: usize = 4096;

/// Bytes at an address that suits direct reads.
#[derive(Debug, Default)]
pub struct Buffer {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl Buffer {
    /// A buffer of `len` zeros.
    pub fn new(len: usize) -> Self {
        let storage = vec![0; len + ALIGNMENT];
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { storage, start, len }
    }

    /// Sets the length, and leaves the contents unspecified.
    pub fn reset(&mut self, len: usize) {
        if self.start + len > self.storage.len() {
            *self = Self::new(len.next_power_of_two());
        }
        self.len = len;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.start..self.start + self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..self.start + self.len]
    }
}
