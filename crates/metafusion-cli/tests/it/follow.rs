//! Continuous ingest, through kills and changes of the rules.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use crate::{program, run, start, succeeded};

/// Adds a listing of 100 files, of which 10 are logs, that has been still for long.
fn arrive(folder: &Path, number: usize) {
    let line = |at| format!("1,/d{number}/f{at}.{}\n", if at < 10 { "log" } else { "dat" });
    let hidden = folder.join(".part");
    fs::write(&hidden, (0..100).map(line).collect::<String>()).unwrap();
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number as u64);
    File::open(&hidden).unwrap().set_modified(time).unwrap();
    fs::rename(hidden, folder.join(format!("{number}.csv"))).unwrap();
}

#[track_caller]
fn wait_for(store: &str, rows: usize, tagged: usize) {
    let sql = "SELECT count(*) AS a, count(*) FILTER (WHERE array_has(tags, 't')) AS b FROM files";
    let (deadline, expected) =
        (Instant::now() + Duration::from_secs(120), format!("a,b\n{rows},{tagged}\n"));
    loop {
        let found = succeeded(run(&["--snapshot", store, "--format", "csv", "-c", sql]));
        if found == expected || Instant::now() > deadline {
            return assert_eq!(found, expected);
        }
    }
}

#[test]
fn no_row_is_lost_or_doubled() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["in", "store", "rules.toml", "other.toml"].map(|it| folder.path().join(it));
    let [listings, store, rules, other] = paths.each_ref().map(|it| it.to_str().unwrap());
    fs::create_dir(listings).unwrap();
    fs::write(rules, "[[rule]]\ntag = 't'\nglob = '*.log'").unwrap();
    arrive(&paths[0], 0);
    succeeded(run(&[
        "snapshot",
        "create",
        store,
        "--rules",
        rules,
        "--listing",
        listings,
        "--layout",
        "size,path",
    ]));
    let follow = || {
        start(&mut program(&[
            "snapshot",
            "refresh",
            store,
            "--follow",
            "--interval",
            "0.05",
            "--format=csv",
            "--rules",
            rules,
        ]))
    };
    for number in 1..10 {
        arrive(&paths[0], number);
        let mut follower = follow();
        std::thread::sleep(Duration::from_millis(25 * number as u64));
        follower.kill().unwrap();
        follower.wait().unwrap();
    }
    let mut follower = follow();
    arrive(&paths[0], 10);
    wait_for(store, 1100, 110);

    fs::write(other, "[[rule]]\ntag = 't'\nregex = '('").unwrap();
    fs::rename(other, rules).unwrap();
    let mut messages = BufReader::new(follower.stderr.take().unwrap()).lines().map(Result::unwrap);
    let warning = messages.find(|it| it.contains("the old rules stay in force")).unwrap();
    assert!(warning.contains("tag 't': bad regex"), "{warning}");
    arrive(&paths[0], 11);
    wait_for(store, 1200, 120);

    fs::write(other, "[[rule]]\ntag = 't'\nglob = '*.dat'").unwrap();
    succeeded(run(&["snapshot", "rules", store, other]));
    arrive(&paths[0], 12);
    wait_for(store, 1300, 1170);
    follower.kill().unwrap();
    let printed = String::from_utf8(follower.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(printed.lines().filter(|it| it.starts_with("version,")).count(), 1, "{printed}");
    succeeded(run(&["snapshot", "verify", store, "--all"]));
}
