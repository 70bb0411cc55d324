//! Inputs on which other tools have given wrong answers. Odd names are in `find`, open files and
//! cycles in the library's tests, and moves and repeated changes in those of stores.

use std::fmt::Write;
use std::fs::File;

use metafusion_testkit::{MODERN, mdts_in, read_tsv, unpacked};

use crate::tree::{output_in, records};
use crate::{program, run, run_with_input};

fn csv_rows(text: &[u8]) -> Vec<String> {
    str::from_utf8(text).unwrap().lines().skip(1).map(String::from).collect()
}

#[test]
fn a_linked_file_counts_once_in_all_and_in_either_directory() {
    let listing = "f,7,2,1073741824,/a/f\nf,7,2,1073741824,/b/f\n";
    let on_listing = |job, words: &[&str]| {
        let arguments =
            [job, "--listing", "-", "--layout", "type,inode,nlink,size,path", "--format", "csv"];
        run_with_input(&[&arguments, words].concat(), listing).stdout
    };
    assert_eq!(on_listing("find", &[]).lines().count(), 2);
    for start in ["/", "/a", "/b"] {
        assert_eq!(
            csv_rows(on_listing("du", &[start, "-d", "0"]).as_bytes()),
            [format!("1073741824,1,0,{start}")]
        );
    }
}

#[test]
fn a_sparse_file_has_two_sizes() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sparse"), [1; 4096]).unwrap();
    File::options()
        .write(true)
        .open(folder.path().join("sparse"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    let du = |words: &[&str]| {
        csv_rows(
            &output_in(
                folder.path(),
                program(&["du", "--dir", ".", "sparse", "--format", "csv"]).args(words),
            )
            .stdout,
        )
    };
    assert_eq!(
        [du(&[]), du(&["--apparent"])],
        [["4096,1,0,./sparse"], ["1099511627776,1,0,./sparse"]]
    );
}

#[test]
fn huge_numbers_far_times_and_long_paths_are_kept() {
    let long = "/d".repeat(3000);
    let listing = format!(
        "11054398539339071178,-5,/a\n11054398539339071179,0,/b\n3,2147483648,/c\n4,13569465600,{long}\n"
    );
    let find = |words: &str| {
        let arguments = vec!["find", "--listing", "-", "--layout", "inode,mtime,path"];
        let mut lines: Vec<_> =
            run_with_input(&[arguments, words.split(' ').collect()].concat(), &listing)
                .stdout
                .lines()
                .map(String::from)
                .collect();
        lines.sort();
        lines
    };
    assert_eq!(find(r"-inum 11054398539339071178 -printf %i,%Ts\n"), ["11054398539339071178,-5"]);
    assert_eq!(find("! -newermt @0"), ["/a", "/b"]);
    assert_eq!(find("-newermt @2147483647"), ["/c", &long]);
    assert_eq!(find("-newermt 2399-12-30 -mtime -1"), [long]);
}

#[test]
fn an_unknown_size_is_not_zero() {
    let unknown: Vec<_> =
        metafusion_testkit::demo_truth().into_iter().filter(|row| row["size"].is_empty()).collect();
    let empty = run(&["find", "--mdt", "testdata/demo.mdt", "--fids", "-size", "0"]).stdout;
    assert!(!empty.is_empty() && unknown.iter().all(|row| !empty.contains(&row["fid"])));
    let inodes: std::collections::HashSet<_> = unknown.iter().map(|row| &row["fid"]).collect();
    let total = run(&["du", "--mdt", "testdata/demo.mdt", "-d", "0", "--format", "csv"]).stdout;
    assert!(total.ends_with(&format!(",{},/\n", inodes.len())), "{total}");
}

#[test]
fn lustres_odd_files_are_found_as_they_are() {
    let Some(folder) = unpacked(MODERN[0]) else { return };
    let (mdts, truth) = (mdts_in(&folder), read_tsv(&folder.join("truth.tsv")));
    let find = |words: &str| {
        records(&output_in(&folder, program(&["find", "--mdt"]).args(&mdts).args(words.split(' '))))
    };
    // More names than a link attribute holds, and a striped directory.
    for top in ["/links/overflow", "/big/striped"] {
        let expected =
            truth.iter().filter(|row| format!("{}/", row["path"]).starts_with(&format!("{top}/")));
        let found = find(&format!("{top} -print0"));
        assert!(found.len() == expected.count() && found.iter().all(|it| !it.contains("[0x")));
    }
    // A component that is not instantiated is on no OST.
    let layouts = read_tsv(&folder.join("layouts.tsv"));
    for ost in ["0", "1", "2", "3", "100"] {
        let on_it = layouts
            .iter()
            .filter(|row| !row["objects"].is_empty() && row["osts"].split(',').any(|it| it == ost));
        let expected: std::collections::BTreeSet<_> =
            on_it.map(|row| format!("{}\\n", row["fid"])).collect();
        metafusion_testkit::assert_same(
            ost,
            find(&format!("--fids --ost {ost}")),
            expected.into_iter().collect(),
        );
    }
    let short = program(&["find", "--mdt"]).args(&mdts[..2]).output().unwrap();
    assert!(
        short.stdout.is_empty()
            && String::from_utf8_lossy(&short.stderr).contains("missing alpha-MDT0002")
    );
}

#[test]
fn a_layout_in_an_inode_of_its_own_has_every_object() {
    let found =
        run(&["find", "--mdt", "testdata/demo.mdt", "--stripe-count", "2000", "--fids"]).stdout;
    let sql = format!("SELECT count(*) FROM objects WHERE fid = '{}'", found.trim());
    assert_eq!(
        csv_rows(
            run(&["--mdt", "testdata/demo.mdt", "--format", "csv", "-c", &sql]).stdout.as_bytes()
        ),
        ["2000"]
    );
}

/// The benchmark does this with 5 million, under 512 MiB.
#[test]
fn more_subdirectories_than_fit_in_memory_are_sorted() {
    let (mut listing, file) = (String::new(), tempfile::NamedTempFile::new().unwrap());
    (0..300_000).for_each(|at| {
        writeln!(listing, "d,{at},/top/a-directory-with-a-long-name-{at:09}").unwrap()
    });
    std::fs::write(&file, listing).unwrap();
    let source =
        ["du", "--listing", file.path().to_str().unwrap(), "--layout", "type,size,path", "-d", "2"];
    let outcome =
        run(&[&source[..], &["--memory-limit", "32M", "--threads", "2", "--format", "csv"]]
            .concat());
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    let sizes: Vec<u64> = csv_rows(outcome.stdout.as_bytes())
        .iter()
        .map(|it| it.split(',').next().unwrap().parse().unwrap())
        .collect();
    assert!(sizes.len() == 300_002 && sizes.iter().rev().is_sorted());
}
