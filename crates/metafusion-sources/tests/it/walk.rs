use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use metafusion_sources::{Scope, Walk};
use metafusion_testkit::{assert_same, percent_encode};
use rustix::fs::{CWD, Mode, OFlags, mkdirat, mkfifoat, openat};

use crate::{read, read_within, type_name};

const COLUMNS: &str = "path type fid nlink uid gid size blocks mtime target";

/// What GNU find sees.
fn find(top: &Path, options: &[&str]) -> Vec<Vec<String>> {
    let output = Command::new("find")
        .arg(top)
        .args(options)
        .args(["-printf", r"/%P\0%y\0%i\0%n\0%U\0%G\0%s\0%b\0%Ts\0%l\0"])
        .output()
        .unwrap();
    let values: Vec<_> = output
        .stdout
        .split(|&byte| byte == 0)
        .map(|it| percent_encode(it).replace("%20", " "))
        .collect();
    let row = |values: &[String]| [&values[..1], &[type_name(&values[1])], &values[2..]].concat();
    values.chunks_exact(10).map(row).collect()
}

#[test]
fn a_walk_of_usr_equals_find() {
    let (rows, _) =
        read_within(&Walk::new("/usr/share").one_file_system(true), COLUMNS, Scope::default())
            .unwrap();
    assert!(rows.len() > 100);
    assert_same("/usr/share", rows, find("/usr/share".as_ref(), &["-xdev"]));
}

fn odd_tree() -> tempfile::TempDir {
    let tree = tempfile::tempdir().unwrap();
    let top = tree.path();
    for name in [&b"caf\xE9"[..], br"caf\xE9", b"new\nline", b"a -- b", b"\"q\"", b"wide"] {
        std::fs::create_dir(top.join(OsStr::from_bytes(name))).unwrap();
        std::fs::write(top.join(OsStr::from_bytes(name)).join(OsStr::from_bytes(name)), name)
            .unwrap();
    }
    (0..3000).for_each(|number| {
        std::fs::hard_link(top.join("wide/wide"), top.join(format!("wide/{number}"))).unwrap()
    });
    symlink("..", top.join("up")).unwrap();
    symlink(OsStr::from_bytes(b"\xFF"), top.join("dangling")).unwrap();
    mkfifoat(CWD, top.join("pipe"), Mode::RWXU).unwrap();
    // A path of 12,000 bytes, with a sibling waiting at each level.
    let mut level = openat(CWD, top, OFlags::DIRECTORY, Mode::empty()).unwrap();
    for _ in 0..120 {
        ["s".into(), "d".repeat(99)]
            .iter()
            .for_each(|name| mkdirat(&level, name, Mode::RWXU).unwrap());
        level = openat(&level, "d".repeat(99), OFlags::DIRECTORY, Mode::empty()).unwrap();
    }
    tree
}

#[test]
fn a_walk_of_odd_names_equals_find() {
    let tree = odd_tree();
    let expected = find(tree.path(), &[]);
    assert!(expected.iter().any(|row| row[0].len() > 10_000));
    let without_stat = expected.iter().map(|row| row[..2].to_vec()).collect();
    assert_same("names", read(&Walk::new(tree.path()), "path type"), without_stat);
    assert_same("all", read(&Walk::new(tree.path()), COLUMNS), expected);
}

#[test]
fn a_scope_keeps_the_walk_to_what_can_match() {
    let tree = odd_tree();
    let scope = Scope::new(["/wide/7".into()].into(), [r"/caf\xE".into()].into());
    let (rows, _) = read_within(&Walk::new(tree.path()), "path", scope).unwrap();
    assert_eq!(rows.concat(), ["/", "/caf%E9", "/caf%E9/caf%E9", "/wide/7"]);
}

#[test]
fn entries_that_vanish_do_no_harm() {
    let tree = odd_tree();
    std::thread::scope(|threads| {
        let remover = threads.spawn(|| {
            Command::new("find").arg(tree.path()).args(["-mindepth", "1", "-delete"]).status()
        });
        while !remover.is_finished() {
            assert_eq!(read(&Walk::new(tree.path()), "path size target")[0][0], "/");
        }
    });
}
