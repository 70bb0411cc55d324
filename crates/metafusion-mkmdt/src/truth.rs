//! `truth.tsv`: what was written, one row for each path.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::ext2::InodeSpec;
use crate::target::Object;
use crate::{Error, Result};

/// What an MDT can know of a file's data.
#[derive(Clone)]
pub struct Knowledge {
    pub size: Option<u64>,
    pub blocks: Option<u64>,
    pub size_source: &'static str,
    /// Distinct and ascending.
    pub osts: Vec<u32>,
}

impl Knowledge {
    pub fn exact(size: u64, blocks: u64) -> Self {
        Self { size: Some(size), blocks: Some(blocks), size_source: "exact", osts: Vec::new() }
    }
}

pub struct Truth {
    path: PathBuf,
    out: BufWriter<Box<dyn Write>>,
}

impl Truth {
    pub fn create(path: &Path, is_wanted: bool) -> Result<Self> {
        let failed = |cause| Error::File { path: path.into(), cause };
        let out: Box<dyn Write> = match is_wanted {
            true => Box::new(File::create(path).map_err(failed)?),
            false => Box::new(io::sink()),
        };
        let mut out = BufWriter::new(out);
        let header = "path fid type mode nlink uid gid projid size blocks atime mtime ctime mdt size_source osts";
        writeln!(out, "{}", header.replace(' ', "\t")).map_err(failed)?;
        Ok(Self { path: path.into(), out })
    }

    /// An empty `path` is the root. Paths are percent-encoded, and what is unknown is left empty.
    pub fn add(
        &mut self,
        path: &[u8],
        object: Object,
        spec: &InodeSpec,
        data: &Knowledge,
    ) -> Result<()> {
        let mut write = || {
            for &byte in if path.is_empty() { b"/" } else { path } {
                match byte {
                    0x21..=0x7E if byte != b'%' => self.out.write_all(&[byte])?,
                    _ => write!(self.out, "%{byte:02X}")?,
                }
            }
            let kind = match object.mode >> 12 {
                0o04 => "dir",
                0o12 => "link",
                0o01 => "fifo",
                _ => "file",
            };
            let known = |value: Option<u64>| value.map(|it| it.to_string()).unwrap_or_default();
            let osts: Vec<_> = data.osts.iter().map(u32::to_string).collect();
            let InodeSpec { nlink, uid, gid, projid, atime, mtime, ctime, .. } = spec;
            write!(
                self.out,
                "\t{}\t{kind}\t{}\t{nlink}\t{uid}\t{gid}\t{projid}",
                object.fid, object.mode
            )?;
            write!(
                self.out,
                "\t{}\t{}\t{atime}\t{mtime}\t{ctime}",
                known(data.size),
                known(data.blocks)
            )?;
            writeln!(self.out, "\t{}\t{}\t{}", object.mdt, data.size_source, osts.join(","))
        };
        write().map_err(|cause| Error::File { path: self.path.clone(), cause })
    }

    pub fn finish(mut self) -> Result<()> {
        self.out.flush().map_err(|cause| Error::File { path: self.path, cause })
    }
}
