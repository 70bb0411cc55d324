//! A walk of a mounted directory.

use std::ffi::CStr;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use metafusion_schema::{FileColumn, FileId, FileKind, FileRow};
use rustix::fs::{AtFlags, FileType, Stat, fstat, readlinkat, statat};
use rustix::io::Errno;

use crate::tree::{Directory, Entries, Output, Traversal, Visitor, open_top};
use crate::{DEVICE_COLUMN, Error, Reading, Request, Result, Source, is_from_stat};

/// Everything under a directory. It follows no symbolic link and opens no file.
#[derive(Clone, Debug)]
pub struct Walk {
    top: PathBuf,
    one_file_system: bool,
}

impl Walk {
    /// The tree whose root, `/`, is the directory `top`.
    pub fn new(top: impl Into<PathBuf>) -> Self {
        Self { top: top.into(), one_file_system: false }
    }

    /// Whether to list mount points without going into them. The default is to go in.
    #[must_use]
    pub fn one_file_system(self, one_file_system: bool) -> Self {
        Self { one_file_system, ..self }
    }
}

impl fmt::Display for Walk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "walk={}", self.top.display())
    }
}

impl Source for Walk {
    fn own_columns(&self) -> Vec<String> {
        vec![DEVICE_COLUMN.into()]
    }

    fn knows(&self, column: metafusion_schema::FileColumn) -> bool {
        crate::is_from_stat(column)
    }

    fn can_prune(&self) -> bool {
        true
    }

    fn start(&self, request: Request) -> Result<Arc<dyn Reading>> {
        use FileColumn::{Name, Path, RawPath, Target, Type};
        let top = open_top(&self.top)?;
        let device = fstat(&top).map_err(|cause| Error::io(self.top.display(), cause))?.st_dev;
        let needs_stat = |&position: &usize| {
            FileColumn::ALL.get(position).is_none_or(|&it| {
                Stats::knows(it) && !matches!(it, Path | Name | RawPath | Type | Target)
            })
        };
        let visitor = Stats {
            needs_stat: request.projection.positions().iter().any(needs_stat),
            needs_target: request.projection.has(Target),
            only_device: self.one_file_system.then_some(device),
            device_text: (device, device.to_string()),
        };
        Ok(Traversal::start(&self.top, top, request, visitor))
    }
}

#[derive(Clone)]
struct Stats {
    needs_stat: bool,
    needs_target: bool,
    only_device: Option<u64>,
    /// The last device seen, which nearly every entry shares.
    device_text: (u64, String),
}

impl Visitor for Stats {
    fn knows(column: FileColumn) -> bool {
        is_from_stat(column)
    }

    fn visit(&mut self, directory: &Directory, entries: &Entries, out: &mut Output) {
        if entries.are_first && directory.path == b"/" {
            let row = FileRow { directory: b"/", kind: Some(FileKind::Dir), ..FileRow::default() };
            self.add(row, fstat(directory.fd()).ok().as_ref(), out);
        }
        for (name, kind) in entries.iter() {
            match self.visit_entry(directory, name, kind, out) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(cause) => out.report(&directory.path, std::io::Error::from(cause)),
            }
        }
    }
}

impl Stats {
    #[inline]
    fn visit_entry(
        &mut self,
        directory: &Directory,
        name: &CStr,
        kind: FileType,
        out: &mut Output,
    ) -> Result<(), Errno> {
        let (is_wanted, is_below_wanted) = out.wants(directory, name.to_bytes());
        let decides_descent = kind == FileType::Unknown
            || (kind == FileType::Directory && self.only_device.is_some());
        let needs_stat =
            (is_wanted && self.needs_stat) || (decides_descent && (is_wanted || is_below_wanted));
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        // In a directory that may be listed but not searched, a name is all there is.
        let (stat, mut outcome) =
            match needs_stat.then(|| statat(directory.fd(), name, flags)).transpose() {
                Err(Errno::NOENT) => return Ok(()),
                Err(cause) => (None, Err(cause)),
                Ok(stat) => (stat, Ok(())),
            };
        let kind =
            FileKind::from_mode(stat.as_ref().map_or(kind.as_raw_mode(), |stat| stat.st_mode));
        let is_here = self
            .only_device
            .is_none_or(|device| stat.as_ref().is_some_and(|stat| stat.st_dev == device));
        if kind == Some(FileKind::Dir) && is_below_wanted && is_here {
            out.descend(directory, name.to_bytes(), None);
        }
        if is_wanted {
            let wants_target = self.needs_target && kind == Some(FileKind::Link);
            let target =
                wants_target.then(|| readlinkat(directory.fd(), name, Vec::new())).transpose();
            outcome = outcome.and(target.as_ref().map(drop).map_err(|&cause| cause));
            let target = target.ok().flatten();
            let target = target.as_deref().map(CStr::to_bytes);
            self.add(
                FileRow {
                    directory: &directory.path,
                    name: name.to_bytes(),
                    kind,
                    target,
                    ..FileRow::default()
                },
                stat.as_ref(),
                out,
            );
        }
        outcome
    }

    #[inline]
    #[allow(clippy::unnecessary_cast, reason = "the types of these fields vary with the processor")]
    fn add(&mut self, row: FileRow, stat: Option<&Stat>, out: &mut Output) {
        let Some(stat) = stat else { return out.rows.push(&row) };
        if stat.st_dev != self.device_text.0 {
            self.device_text = (stat.st_dev, stat.st_dev.to_string());
        }
        let time = |seconds: i64, nanoseconds: i64| {
            seconds.checked_mul(1_000_000)?.checked_add(nanoseconds / 1000)
        };
        out.rows.push(&FileRow {
            fid: Some(FileId::Number(stat.st_ino)),
            mode: Some(stat.st_mode.into()),
            nlink: Some(stat.st_nlink as i64),
            uid: Some(stat.st_uid.into()),
            gid: Some(stat.st_gid.into()),
            size: Some(stat.st_size),
            blocks: Some(stat.st_blocks as i64),
            atime: time(stat.st_atime, stat.st_atime_nsec as i64),
            mtime: time(stat.st_mtime, stat.st_mtime_nsec as i64),
            ctime: time(stat.st_ctime, stat.st_ctime_nsec as i64),
            own: &[Some(self.device_text.1.as_bytes())],
            ..row
        });
    }
}
