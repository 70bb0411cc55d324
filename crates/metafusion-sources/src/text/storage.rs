//! Where text files come from, and their decompression.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use flate2::read::MultiGzDecoder;

/// Listings shrink 5 to 30 times. Past a first stretch, far more than that is a bomb.
const MAX_RATIO: u64 = 250;
const FREE_BYTES: u64 = 64 << 20;

/// Finds and opens files. Both may block.
pub trait Storage: Send + Sync + 'static {
    /// The files that `location` stands for: itself, those in a folder, or those that match a glob.
    fn list(&self, location: &str) -> io::Result<Vec<String>>;

    /// The bytes of one file.
    fn open(&self, name: &str) -> io::Result<Box<dyn Read + Send>>;
}

/// The local file system. `-` is standard input.
#[derive(Clone, Copy, Debug, Default)]
pub struct LocalStorage;

impl LocalStorage {
    /// Whether a file found in a folder is a marker or hidden, and no part of an export.
    pub fn is_aside(name: &str) -> bool {
        name.starts_with(['.', '_'])
    }
}

impl Storage for LocalStorage {
    fn list(&self, location: &str) -> io::Result<Vec<String>> {
        let mut files = Vec::new();
        match Path::new(location).metadata() {
            _ if location == "-" => files.push(location.into()),
            Ok(_) => add_files(Path::new(location), &mut files)?,
            Err(_) if location.contains(['*', '?', '[']) => {
                for path in glob::glob(location).map_err(io::Error::other)? {
                    add_files(&path.map_err(io::Error::other)?, &mut files)?;
                }
            }
            Err(cause) => return Err(cause),
        }
        files.sort();
        files.dedup();
        Ok(files)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        static HAS_READ_INPUT: AtomicBool = AtomicBool::new(false);
        match name {
            "-" if HAS_READ_INPUT.swap(true, Relaxed) => {
                Err(io::Error::other("standard input can be read only once"))
            }
            "-" => Ok(Box::new(io::stdin())),
            _ => Ok(Box::new(File::open(name)?)),
        }
    }
}

fn add_files(path: &Path, files: &mut Vec<String>) -> io::Result<()> {
    if !path.is_dir() {
        let name = path
            .to_str()
            .ok_or_else(|| io::Error::other(format!("the name {path:?} is not UTF-8")))?;
        files.push(name.into());
        return Ok(());
    }
    for entry in path.read_dir()? {
        let entry = entry?;
        // A link to a folder could lead in a circle, or to the same files again.
        let is_linked_folder = entry.file_type()?.is_symlink() && entry.path().is_dir();
        if !is_linked_folder && !LocalStorage::is_aside(&entry.file_name().to_string_lossy()) {
            add_files(&entry.path(), files)?;
        }
    }
    Ok(())
}

/// The contents of a file that is plain, gzip or zstd.
pub fn decompressed(mut file: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic)?;
    let (file, packed) = (Cursor::new(magic.clone()).chain(file), Arc::new(AtomicU64::new(0)));
    let inner: Box<dyn Read + Send> = match magic[..] {
        [0x1F, 0x8B, ..] => Box::new(MultiGzDecoder::new(Counted(file, Arc::clone(&packed)))),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            Box::new(zstd::Decoder::new(Counted(file, Arc::clone(&packed)))?)
        }
        _ => return Ok(Box::new(file)),
    };
    Ok(Box::new(Guarded { inner, packed, unpacked: 0 }))
}

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| _ = self.1.fetch_add(len as u64, Relaxed))
    }
}

struct Guarded {
    inner: Box<dyn Read + Send>,
    packed: Arc<AtomicU64>,
    unpacked: u64,
}

impl Read for Guarded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.unpacked += len as u64;
        if self.unpacked > FREE_BYTES.max(MAX_RATIO * self.packed.load(Relaxed)) {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_RATIO} times its size, like a decompression bomb; if it is sound, unpack it first"
            )));
        }
        Ok(len)
    }
}
