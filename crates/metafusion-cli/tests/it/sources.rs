//! Listings, walks and buckets, through the program.

use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::s3::S3;
use crate::{outcome_of, program, run, run_with_input};

#[test]
fn hard_links_count_once_even_when_their_sort_spills() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut out = std::io::BufWriter::new(file.as_file());
    for inode in 0..40_000 {
        // As text, \xE9 would sort before "z". The same number on another device is another inode.
        for (device, directory) in [("a", &b"\xE9"[..]), ("a", b"z"), ("b", b"\xE9")] {
            out.write_all(
                &[
                    format!("{device} {inode} 10 /").as_bytes(),
                    directory,
                    format!("/{device}{inode:0>200}\n").as_bytes(),
                ]
                .concat(),
            )
            .unwrap();
        }
    }
    drop(out);
    let sql = "SELECT device, left(path, 2) AS start, sum(size) AS bytes FROM files WHERE is_primary GROUP BY 1, 2 ORDER BY 1";
    let source =
        ["--listing", file.path().to_str().unwrap(), "--layout", "{device} {inode} {size} {path}"];
    let outcome = run(&[
        &source[..],
        &["--memory-limit", "48M", "--threads", "2", "--format", "csv", "-c", sql],
    ]
    .concat());
    assert_eq!(
        outcome.stdout, "device,start,bytes\na,/z,400000\nb,/\\,400000\n",
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_filter_does_not_change_which_link_is_primary() {
    let tree = tempfile::tempdir().unwrap();
    ["a", "b"].iter().for_each(|name| std::fs::create_dir(tree.path().join(name)).unwrap());
    std::fs::write(tree.path().join("b/f"), "12345").unwrap();
    std::fs::hard_link(tree.path().join("b/f"), tree.path().join("a/f")).unwrap();
    let sql = "SELECT path, is_primary FROM files WHERE path LIKE '/b/%'; SELECT sum(size) AS n FROM files WHERE is_primary AND type = 'file'";
    assert_eq!(
        run(&["--dir", tree.path().to_str().unwrap(), "--format", "csv", "-c", sql]).stdout,
        "path,is_primary\n/b/f,false\nn\n5\n"
    );
}

#[test]
fn standard_input_is_read_once() {
    let sql = "SELECT sum(size) AS n FROM files";
    let outcome = run_with_input(
        &["--listing", "-", "--layout", "size,path", "--format", "csv", "-c", sql, "-c", sql],
        "1,/a\n2,/b\n",
    );
    assert_eq!((outcome.status, outcome.stdout.as_str()), (1, "n\n3\n"));
    assert!(outcome.stderr.contains("only once"));
    assert_eq!(run(&["--listing", "-", "--layout", "size,path"]).status, 2);
}

#[test]
fn skipped_records_are_counted_and_are_no_failure() {
    let sql = "SELECT path FROM listing_files('-', 'size,path', skip_bad_records := true)";
    let outcome = run_with_input(&["--format", "csv", "-c", sql], "1,/a\nx,/b\n");
    assert_eq!((outcome.status, outcome.stdout.as_str()), (0, "path\n/a\n"));
    assert!(outcome.stderr.contains("skipped 1 bad record;"));
}

#[test]
fn a_directory_that_cannot_be_read_is_named() {
    let tree = tempfile::tempdir().unwrap();
    let (closed, copy) = (tree.path().join("closed"), tree.path().join("program"));
    std::fs::create_dir(&closed).unwrap();
    for (path, mode) in [(tree.path(), 0o755), (&closed, 0)] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }
    let mut command = program(&[]);
    // Root reads everything. Another user needs the program in a place that it can reach.
    if closed.metadata().unwrap().uid() == 0 {
        assert!(
            Command::new("cp").arg(command.get_program()).arg(&copy).status().unwrap().success()
        );
        command = Command::new(&copy);
        command.uid(65534).current_dir("/");
    }
    let sql = "SELECT path FROM files WHERE type = 'dir' ORDER BY 1";
    let outcome = outcome_of(
        command.args(["--dir", tree.path().to_str().unwrap(), "--format", "csv", "-c", sql]),
        "",
    );
    assert_eq!((outcome.status, outcome.stdout.as_str()), (1, "path\n/\n/closed\n"));
    assert!(
        outcome.stderr.contains(&format!("{}/: Permission denied", closed.display())),
        "{}",
        outcome.stderr
    );
    std::fs::set_permissions(closed, PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn buckets_are_listed_and_listings_are_read_from_them() {
    let Some(s3) = S3::start() else { return };
    s3.put("tests", b"");
    s3.put("tests/many/[1-2300]", b"abc");
    s3.put("tests/odd/a%20b%2Bc%25d%22%C3%A9", b"12345");
    let large: String = (0..700_000).map(|size| format!("{size},/dir/file\n")).collect();
    assert!(large.len() > 8 << 20);
    s3.put("tests/lists/1.csv", large.as_bytes());
    s3.put("tests/lists/2.csv", b"size,path\n1,/last");
    for (sql, expected) in [
        (
            "SELECT count(*) AS n, sum(size) AS bytes FROM bucket_files('s3://tests/many') WHERE type = 'file'",
            "n,bytes\n2300,6900\n",
        ),
        (
            "SELECT path, size FROM bucket_files('s3://tests') WHERE path LIKE '/odd/a%'",
            "path,size\n\"/odd/a b+c%d\"\"é\",5\n",
        ),
        (
            "SELECT path, mtime < now() AS past FROM bucket_files('s3://tests/many/') WHERE path = '/7'",
            "path,past\n/7,true\n",
        ),
        (
            "SELECT count(*) AS n, sum(size) AS bytes FROM listing_files('s3://tests/lists', 'size,path')",
            "n,bytes\n700001,244999650001\n",
        ),
        ("SELECT path FROM listing_files('s3://tests/lists/2*', 'size,path')", "path\n/last\n"),
    ] {
        let outcome = s3.query(sql);
        assert_eq!(outcome.stdout, expected, "{sql}: {}", outcome.stderr);
    }
    let pruned = s3
        .query(
            "EXPLAIN ANALYZE SELECT path FROM bucket_files('s3://tests') WHERE path LIKE '/odd/%'",
        )
        .stdout;
    assert!(pruned.contains("only_under=/odd/, metrics=[output_rows=1,"), "{pruned}");
    let missing = s3.query("SELECT * FROM bucket_files('s3://absent')");
    assert!(
        missing.status == 1
            && missing.stderr.contains("s3://absent")
            && !missing.stderr.contains("dummy-secret")
    );
}

#[test]
fn a_listing_that_is_empty_or_ends_lines_in_cr_is_not_read_in_silence() {
    let arguments = ["--listing", "-", "--layout", "{size} {path}", "-c", "SELECT * FROM files"];
    let (empty, old) = (run_with_input(&arguments, ""), run_with_input(&arguments, "1 /a\r2 /b\r"));
    assert!(empty.status == 0 && empty.stderr.contains("is empty"), "{}", empty.stderr);
    assert!(old.status == 1 && old.stderr.contains("CR alone"), "{}", old.stderr);
}

#[test]
fn a_bad_record_is_no_title_and_a_title_does_not_hide_crlf() {
    let paths = |layout, text| {
        let sql = "SELECT path FROM files";
        run_with_input(&["--listing", "-", "--layout", layout, "--format", "csv", "-c", sql], text)
    };
    assert!(paths("uid,size,path", "5,/lost\n1,7,/a\n").stderr.contains("line 1"));
    assert!(paths("{uid} {size} {path}", "5 /lost\n1 7 /a\n").stderr.contains("line 1"));
    assert!(paths(r"{size} {path}\0", "1 /a\x002 /cu").stderr.contains("cut off"));
    assert_eq!(paths("{size} {path}", "Nightly\n1 /a\r\n").stdout, "path\n/a\n");
    assert_eq!(
        paths("robinhood", "file, 1, ada, lab, big, synchro, /a, b\n").stdout,
        "path\n\"/a, b\"\n"
    );
    assert_eq!(paths("robinhood", "file, 1, ada, lab, big, /a, b\n").stdout, "path\n\"/a, b\"\n");
}
