//! The whole I/O surface of the reader.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use crate::buffer::{ALIGNMENT, Buffer};
use crate::{Error, Result};

/// Bytes that many threads can read at once.
pub trait Device: Send + Sync + 'static {
    /// The length in bytes.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset`.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Fills `buffer` only if that needs no wait for a disk, and says whether it did.
    fn read_cached_at(&self, _buffer: &mut [u8], _offset: u64) -> bool {
        false
    }

    /// Whether the device notices sequential reads, and fetches what follows by itself.
    fn reads_ahead(&self) -> bool {
        false
    }

    /// Whether reads come from the cache that the mounted file system itself works in.
    fn is_ahead_of_journal(&self) -> bool {
        false
    }

    /// Whether each read crosses a network.
    fn is_remote(&self) -> bool {
        false
    }
}

/// Whether reads pass through the page cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum IoMode {
    /// Direct for a block device, so that a scan leaves a live server's cache alone. Buffered for
    /// an image file.
    #[default]
    Auto,
    /// Around the page cache.
    Direct,
    /// Through the page cache.
    Buffered,
}

/// A block device or an image file, opened read-only.
#[derive(Debug)]
pub struct FileDevice {
    file: File,
    size: u64,
    direct: bool,
}

impl FileDevice {
    /// Opens `path` for reading.
    pub fn open(path: &Path, mode: IoMode) -> Result<Self> {
        // Checked first, because opening a pipe would wait for a writer.
        let kind = path.metadata().map_err(Error::Open)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(Error::NotADevice);
        }
        let direct = match mode {
            IoMode::Auto => kind.is_block_device(),
            IoMode::Direct => true,
            IoMode::Buffered => false,
        };
        let mut file = File::open(path).map_err(Error::Open)?;
        if direct {
            platform::bypass_cache(&file).map_err(Error::Open)?;
        }
        let size = file.seek(SeekFrom::End(0)).map_err(Error::Open)?;
        Ok(Self { file, size, direct })
    }

    /// A direct read of the aligned range around `buffer`.
    fn read_unaligned(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let skip = (offset % ALIGNMENT as u64) as usize;
        let end = skip + buffer.len();
        let mut aligned = Buffer::new(end.next_multiple_of(ALIGNMENT));
        // The range may pass the end of the device, so a short read can be enough.
        if self.file.read_at(&mut aligned, offset - skip as u64)? < end {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        buffer.copy_from_slice(&aligned[skip..end]);
        Ok(())
    }
}

impl Device for FileDevice {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let low_bits = buffer.as_ptr().addr() | buffer.len() | offset as usize;
        if self.direct && !low_bits.is_multiple_of(ALIGNMENT) {
            return self.read_unaligned(buffer, offset);
        }
        self.file.read_exact_at(buffer, offset)
    }

    fn read_cached_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        !self.direct && platform::read_cached(&self.file, buffer, offset)
    }

    fn reads_ahead(&self) -> bool {
        !self.direct
    }

    fn is_ahead_of_journal(&self) -> bool {
        !self.direct && platform::is_mounted_here(&self.file)
    }
}

#[cfg(target_os = "linux")]
mod platform {
    use std::fs::File;
    use std::io::{self, IoSliceMut};
    use std::os::unix::fs::{FileExt, MetadataExt};
    use std::path::Path;

    use rustix::fs::{OFlags, fcntl_setfl, major, minor};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    pub fn bypass_cache(file: &File) -> io::Result<()> {
        fcntl_setfl(file, OFlags::DIRECT)
            .map_err(|cause| io::Error::other(format!("it does not allow direct reads: {cause}")))
    }

    /// Lustre's mount hides the device's number from the mount table, but not from sysfs.
    pub fn is_mounted_here(file: &File) -> bool {
        let number = file.metadata().map_or(0, |it| it.rdev());
        let link =
            std::fs::read_link(format!("/sys/dev/block/{}:{}", major(number), minor(number)));
        link.ok().as_deref().and_then(Path::file_name).is_some_and(|name| {
            ["/sys/fs/ldiskfs", "/sys/fs/ext4"].iter().any(|it| Path::new(it).join(name).exists())
        })
    }

    pub fn read_cached(file: &File, buffer: &mut [u8], offset: u64) -> bool {
        let wanted = buffer.len();
        match preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
            Ok(read) => read == wanted,
            // tmpfs cannot tell, and holds everything in memory.
            Err(Errno::OPNOTSUPP) => file.read_exact_at(buffer, offset).is_ok(),
            Err(_) => false,
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::fs::File;
    use std::io;

    pub fn bypass_cache(_: &File) -> io::Result<()> {
        Err(io::Error::other("direct reads need Linux"))
    }

    pub fn is_mounted_here(_: &File) -> bool {
        false
    }

    pub fn read_cached(_: &File, _: &mut [u8], _: u64) -> bool {
        false
    }
}
