//! `du` against GNU du.

use std::path::Path;
use std::process::Command;

use metafusion::schema::text::unescape;
use metafusion_testkit::assert_same;
use serde_json::Value;

use crate::tree::{grow, output_in, records};
use crate::{program, run};

/// Rows as `du -0` prints them.
fn ours(folder: &Path, words: &[&str], column: &str) -> Vec<String> {
    let output = output_in(folder, program(&["du", "--format", "json"]).args(words));
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let row = |row: &Value| {
        format!("{}\\t{}\\x00", row[column], unescape(row["path"].as_str().unwrap()).escape_ascii())
    };
    rows.iter().map(row).collect()
}

#[test]
fn the_numbers_are_those_of_gnu_du() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    grow(folder, &mut fastrand::Rng::with_seed(2));
    output_in(folder, &mut program(&["snapshot", "create", "store", "--dir", "tree"]));
    let gnu = |words: &[&str]| {
        records(&output_in(folder, Command::new("du").args(["-0", "-B1"]).args(words)))
    };
    for source in [&["--dir", "tree"][..], &["--snapshot", "store", "--mount", "tree"]] {
        for start in ["tree", "tree/sub", "tree/sub/deep", "tree/void"] {
            let words = [source, &[start, "-d", "0"]].concat();
            assert_eq!(ours(folder, &words, "allocated_bytes"), gnu(&["-s", start]));
            assert_eq!(ours(folder, &words, "inodes"), gnu(&["-s", "--inodes", start]));
            // Newer versions of du leave out the lengths of directories.
            let sizes =
                output_in(folder, Command::new("find").args([start, "-printf", r"%i %s\n"])).stdout;
            let sizes: std::collections::HashSet<_> =
                str::from_utf8(&sizes).unwrap().lines().collect();
            let total: u64 =
                sizes.iter().map(|it| it.split_once(' ').unwrap().1.parse::<u64>().unwrap()).sum();
            assert_eq!(
                ours(folder, &[&words[..], &["--apparent"]].concat(), "apparent_bytes"),
                [format!("{total}\\t{start}\\x00")]
            );
        }
    }
    // Which name of an inode counts depends on the order of a walk.
    output_in(folder, Command::new("find").args(["tree", "-type", "f", "-links", "+1", "-delete"]));
    for (start, depth) in [("tree", "2"), ("tree", "99"), ("tree/sub", "1")] {
        assert_same(
            start,
            ours(folder, &["--dir", "tree", start, "-d", depth], "allocated_bytes"),
            gnu(&["-d", depth, start]),
        );
    }
}

#[test]
fn the_index_answers_where_it_has_the_same_numbers() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    grow(folder, &mut fastrand::Rng::with_seed(3));
    output_in(folder, &mut program(&["snapshot", "create", "store", "--dir", "tree"]));
    let du = |words: &str| {
        records(&output_in(
            folder,
            program(&["du", "--format", "csv", "--mount", "/"]).args(words.split(' ')),
        ))
    };
    let uses_index = |words: &str| {
        du(&format!("--snapshot store --sql {words}")).concat().contains("FROM aggregates")
    };
    let same = |words: &str| {
        assert!(uses_index(words), "{words}");
        assert_eq!(du(&format!("--snapshot store {words}")), du(&format!("--dir tree {words}")));
    };
    ["-d 4", "-d 2 --apparent", "-d 3 --files-only"].into_iter().for_each(same);
    assert!(!uses_index("-d 5") && !uses_index("/sub") && !uses_index("--by user"));
    output_in(folder, Command::new("find").args(["tree", "-type", "f", "-links", "+1", "-delete"]));
    output_in(folder, &mut program(&["snapshot", "refresh", "store", "--scan-pattern", "/*"]));
    same("/sub -d 2");
}

#[test]
fn an_mdt_gives_apparent_sizes_and_says_so() {
    let outcome = run(&["du", "--mdt", "testdata/demo.mdt", "/home", "--by", "user"]);
    assert!(
        outcome.stderr.contains("apparent sizes") && outcome.stdout.contains("apparent_bytes"),
        "{}",
        outcome.stderr
    );
    assert!(
        outcome.stdout.contains("iB |") && outcome.stdout.contains(" root |"),
        "{}",
        outcome.stdout
    );
}
