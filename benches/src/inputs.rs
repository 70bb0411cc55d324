//! Makes random inputs for the sources.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::Result;

const FILES_PER_DIRECTORY: u64 = 20;

/// Calls `visit` with about `count` paths, each directory before what it holds, and with whether
/// the path is a directory's.
fn tree(count: u64, mut visit: impl FnMut(&Path, bool) -> Result<()>) -> Result<()> {
    let name =
        || -> String { (0..fastrand::usize(6..20)).map(|_| fastrand::lowercase()).collect() };
    let mut directory = PathBuf::new();
    for _ in 0..count / (FILES_PER_DIRECTORY + 1) {
        // The deeper it is, the likelier it goes up.
        while directory.iter().count() > fastrand::usize(2..10) {
            directory.pop();
        }
        directory.push(name());
        visit(&directory, true)?;
        for _ in 0..fastrand::u64(..=2 * FILES_PER_DIRECTORY) {
            visit(&directory.join(name() + ".dat"), false)?;
        }
    }
    Ok(())
}

/// Prints a listing in the `icicle` layout.
pub fn listing(rows: u64) -> Result<()> {
    let (mut out, mut owner) = (BufWriter::new(std::io::stdout().lock()), 0);
    tree(rows, |path, is_directory| {
        if is_directory {
            owner = fastrand::u32(1000..1500);
        }
        write_row(&mut out, is_directory, owner, path.display())
    })?;
    Ok(out.flush()?)
}

/// Prints a listing of files in the homes of 2,000 users, in directories three levels down.
pub fn homes(rows: u64, directories: u64, is_scattered: bool) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for row in 0..rows {
        let directory =
            if is_scattered { fastrand::u64(..directories) } else { row * directories / rows };
        let owner = 1000 + (directory * 2000 / directories) as u32;
        let (group, run) = (owner / 10, fastrand::u8(..4));
        let path =
            format_args!("group{group}/user{owner}/project{directory}/run{run}/out{row}.dat");
        write_row(&mut out, false, owner, path)?;
    }
    Ok(out.flush()?)
}

fn write_row(
    out: &mut impl Write,
    is_directory: bool,
    owner: u32,
    path: impl Display,
) -> Result<()> {
    let (kind, mode) = if is_directory { ('d', 0o40755) } else { ('f', 0o100644) };
    let size = fastrand::u64(..) >> fastrand::u32(30..64);
    let changed = fastrand::u32(1_500_000_000..1_700_000_000);
    let (read, group) = (changed + fastrand::u32(..1 << 24), owner / 10);
    Ok(writeln!(
        out,
        "{kind},{mode},{owner},{group},{size},{read},{changed},{changed},\"/{path}\""
    )?)
}

/// Makes empty files under `root`, which must be new.
pub fn directory(files: u64, root: &Path) -> Result<()> {
    fs::create_dir(root)?;
    tree(files, |path, is_directory| match is_directory {
        true => Ok(fs::create_dir_all(root.join(path))?),
        false => Ok(File::create(root.join(path)).map(drop)?),
    })
}
