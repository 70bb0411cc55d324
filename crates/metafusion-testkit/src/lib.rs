//! Finds the images that tests read, and their recorded answers.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The archives of cleanly unmounted file systems written by current Lustre.
pub const MODERN: [&str; 2] =
    ["lustre-modern/generation-1.tar.xz", "lustre-modern/generation-2.tar.xz"];

/// The same file system, stopped dead while it was mounted.
pub const LIVE: &str = "lustre-modern/live.tar.xz";

/// The top of the repository.
pub fn repository() -> &'static Path {
    // A target directory that clones share may hold this crate as built in another.
    static CRATE: LazyLock<PathBuf> = LazyLock::new(|| {
        std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()).into()
    });
    CRATE.ancestors().nth(2).expect("the crate is two levels down")
}

/// The demo MDT.
pub fn demo() -> PathBuf {
    repository().join("testdata/demo.mdt")
}

/// What was written to the demo MDT.
pub fn demo_truth() -> Vec<Row> {
    read_tsv(&repository().join("testdata/demo-truth.tsv"))
}

/// A file or folder of the real data, which is kept beside the repository. If that is absent,
/// this says so and gives `None`, except in CI, where it panics.
pub fn shared(name: &str) -> Option<PathBuf> {
    let path = repository().join("../shared/data").join(name);
    if path.exists() {
        return Some(path);
    }
    skip(&format!("../shared/data/{name} is absent"))
}

/// Says why a test cannot run, and gives `None`. In CI, every test must run, so it panics.
pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{reason}, and CI needs it");
    // Not `eprintln!`, which the test harness hides for a test that passes.
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
    None
}

/// The folder that an archive of the real data unpacks to. Tests must not change it.
pub fn unpacked(archive: &str) -> Option<PathBuf> {
    let source = shared(archive)?;
    let program = std::env::current_exe().expect("the test's own path");
    let cache = program.ancestors().nth(2).expect("a folder in the build").join("unpacked");
    let size = source.metadata().expect("the archive's size").len();
    let folder = cache.join(format!("{}-{size}", archive.replace('/', "-")));
    if !folder.exists() {
        std::fs::create_dir_all(&cache).expect("a place to unpack");
        let partial = tempfile::tempdir_in(&cache).expect("a place to unpack");
        let status =
            Command::new("tar").arg("-xSf").arg(&source).arg("-C").arg(partial.path()).status();
        assert!(status.is_ok_and(|status| status.success()), "tar could not unpack {archive}");
        // Another test may have got there first.
        let _ = std::fs::rename(partial.path(), &folder);
    }
    Some(folder)
}

/// The MDTs in a folder, by index.
pub fn mdts_in(folder: &Path) -> Vec<PathBuf> {
    let names = ["mdt", "mdt0", "mdt1", "mdt2", "mdt3"];
    names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

/// The OSTs in a folder, by index.
pub fn osts_in(folder: &Path) -> Vec<PathBuf> {
    let names = ["ost", "ost0", "ost1", "ost2", "ost3"];
    names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
}

/// A copy of an image in `folder`, which keeps its holes.
pub fn sparse_copy(image: &Path, folder: &Path) -> PathBuf {
    let copy = folder.join(image.file_name().expect("a file"));
    let status = Command::new("cp").arg("--sparse=always").args([image, &copy]).status();
    assert!(status.is_ok_and(|status| status.success()), "cannot copy {}", image.display());
    copy
}

/// One row of a table, by column name.
pub type Row = HashMap<String, String>;

/// Reads tab-separated values under a header.
pub fn read_tsv(path: &Path) -> Vec<Row> {
    let text =
        std::fs::read_to_string(path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    let mut lines = text.lines().map(|line| line.split('\t').map(String::from));
    let header: Vec<_> = lines.next().expect("a header").collect();
    lines.map(|values| header.iter().cloned().zip(values).collect()).collect()
}

/// Bytes as the recorded answers write them: `%` and all but printable ASCII become `%XX`.
pub fn percent_encode(bytes: &[u8]) -> String {
    let encode = |&byte: &u8| match byte {
        0x21..=0x7E if byte != b'%' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    bytes.iter().map(encode).collect()
}

/// Asserts that two lists hold the same items, in any order, and shows the first few that differ.
#[track_caller]
pub fn assert_same<T: Ord + std::fmt::Debug>(what: &str, mut actual: Vec<T>, mut expected: Vec<T>) {
    actual.sort();
    expected.sort();
    let only_in = |these: &[T], those: &[T]| {
        let missing = these.iter().filter(|item| those.binary_search(item).is_err());
        missing.take(5).map(|item| format!("\n  {item:?}")).collect::<String>()
    };
    assert!(
        actual == expected,
        "{what}: {} rows, expected {}\nunexpected:{}\nmissing:{}",
        actual.len(),
        expected.len(),
        only_in(&actual, &expected),
        only_in(&expected, &actual),
    );
}
