use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// Direct reads need this alignment of address, offset and length on every common device.
pub(crate) const ALIGNMENT: usize = 4096;
/// A direct read into one huge page reaches the disk as one piece, not as 512.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug)]
enum Storage {
    Heap(Vec<u8>),
    Huge(MmapMut),
}

/// Bytes that are read. Those of [`Buffer::new`] are at an address that suits direct reads.
#[derive(Debug)]
pub struct Buffer {
    storage: Storage,
    start: usize,
    len: usize,
}

impl Buffer {
    /// A buffer of `len` zeros.
    pub fn new(len: usize) -> Self {
        if len >= HUGE_PAGE
            && let Ok(pages) = MmapMut::map_anon(len + HUGE_PAGE)
        {
            // Without huge pages it is only slower.
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            let start = pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            return Self { storage: Storage::Huge(pages), start, len };
        }
        let bytes = vec![0; len + ALIGNMENT];
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { storage: Storage::Heap(bytes), start, len }
    }

    /// For a block that is kept. Aligned, it would take twice the memory.
    pub(crate) fn unaligned(len: usize) -> Self {
        Self { storage: Storage::Heap(vec![0; len]), start: 0, len }
    }

    /// Sets the length, and leaves the contents unspecified.
    pub fn reset(&mut self, len: usize) {
        if self.start + len > self.all().len() {
            *self = Self::new(len.next_power_of_two());
        }
        self.len = len;
    }

    #[inline]
    fn all(&self) -> &[u8] {
        match &self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Huge(pages) => pages,
        }
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { storage: Storage::Heap(Vec::new()), start: 0, len: 0 }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.all()[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.storage {
            Storage::Heap(bytes) => bytes,
            Storage::Huge(pages) => pages,
        };
        &mut all[self.start..][..self.len]
    }
}
