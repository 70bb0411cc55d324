//! Workers as separate processes, against the same devices read locally.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use metafusion_testkit::{
    LIVE, MODERN, assert_same, demo, mdts_in, osts_in, sparse_copy, unpacked,
};

use crate::{Outcome, outcome_of, program, start, succeeded};

pub const TOKEN: &str = "a token for the tests alone";

pub struct Worker {
    process: Child,
    pub address: String,
}

impl Worker {
    pub fn new(option: &str, device: &Path, more: &[&str]) -> Self {
        let mut command =
            with_token(&["worker", "--listen", "127.0.0.1:0", "--threads", "1", option]);
        Self::of(start(command.arg(device).args(more)))
    }

    pub fn of(mut process: Child) -> Self {
        let mut line = String::new();
        BufReader::new(process.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let address = line.trim().strip_prefix("metafusion: listening on ").expect(&line).into();
        Self { process, address }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn with_token(arguments: &[&str]) -> Command {
    let mut command = program(arguments);
    command.env("METAFUSION_TOKEN", TOKEN).env_remove("METAFUSION_TLS_CA");
    command
}

fn ask(workers: &[&Worker], words: &[&str]) -> Outcome {
    let addresses: Vec<_> = workers.iter().map(|it| &*it.address).collect();
    outcome_of(with_token(words).args(["--workers", &addresses.join(",")]), "")
}

#[track_caller]
fn assert_fails(outcome: &Outcome, message: &str) {
    assert!(outcome.status == 1 && outcome.stderr.contains(message), "{}", outcome.stderr);
}

/// A worker for each device.
struct Site {
    mdts: Vec<PathBuf>,
    osts: Vec<PathBuf>,
    workers: Vec<Worker>,
}

impl Site {
    fn new(folder: &Path) -> Self {
        let (mdts, osts) = (mdts_in(folder), osts_in(folder));
        let devices =
            mdts.iter().map(|it| ("--mdt", it)).chain(osts.iter().map(|it| ("--ost", it)));
        Self {
            workers: devices.map(|(option, it)| Worker::new(option, it, &[])).collect(),
            mdts,
            osts,
        }
    }

    fn ask(&self, words: &[&str]) -> Outcome {
        ask(&Vec::from_iter(&self.workers), words)
    }

    fn local(&self, words: &[&str]) -> Outcome {
        outcome_of(program(words).arg("--mdt").args(&self.mdts).arg("--ost").args(&self.osts), "")
    }

    #[track_caller]
    fn compare(&self, words: &[&str]) {
        let words = [words, &["--format", "ndjson"]].concat();
        let [remote, local] = [self.ask(&words), self.local(&words)].map(succeeded);
        assert!(!local.is_empty(), "{words:?}");
        assert_same(&words.join(" "), remote.lines().collect(), local.lines().collect());
    }
}

#[test]
fn every_table_gives_the_local_answer() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let site = Site::new(&folder);
    for table in
        "files inodes links layouts objects dirstripe xattrs changelog ost_objects".split(' ')
    {
        site.compare(&["-c", &format!("SELECT * FROM {table}")]);
    }
    let grouped = "SELECT uid % 7, count(*), sum(size), dd_quantile(mtime, 0.5) FROM files WHERE size > 0 GROUP BY 1";
    for sql in [
        grouped,
        "SELECT count(*) FROM inodes",
        "SELECT path, size FROM files WHERE path LIKE '/layouts/%' AND user_name(uid) = 'root'",
        "SELECT path, size FROM files WHERE fid IN ('[0x200000403:0x4a10:0x0]', '[0x200000007:0x1:0x0]')",
        "SELECT count(*) FROM objects JOIN inodes USING (fid) WHERE nlink < (SELECT max(nlink) FROM inodes)",
    ] {
        site.compare(&["-c", sql]);
    }
    let plan = succeeded(site.ask(&["-c", &format!("EXPLAIN FORMAT INDENT {grouped}")]));
    assert!(
        plan.contains("workers=3, filters=[size > Int64(0)], on_workers=[AggregateExec"),
        "{plan}"
    );
}

#[test]
fn workers_do_the_functions_too() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let site = Site::new(&folder);
    let du = succeeded(site.ask(&["du", "-d", "2", "--sql"]));
    let orphans = succeeded(site.ask(&["find", "-nouser", "-name", "*a*", "--sql"]));
    for (sql, sent) in [
        (&*du, "on_workers=[AggregateExec"),
        (&*orphans, "user_name(uid) IS NULL, name LIKE Utf8(\"%a%\")], on_workers"),
        (
            "SELECT user_name(uid), group_name(gid), count(*) FROM files GROUP BY 1, 2",
            "on_workers=[AggregateExec",
        ),
        (
            "SELECT date_trunc('day', mtime), upper(type), count(*) FROM files GROUP BY 1, 2",
            "on_workers=[AggregateExec",
        ),
        (
            "SELECT tag, count(*) FROM (SELECT unnest(match_tags(struct(path AS path, name AS name, type AS type, size AS size, mode AS mode), 'hpc')) AS tag FROM files) GROUP BY 1",
            "on_workers=[AggregateExec",
        ),
        (
            "SELECT uid, sum(size) FROM (SELECT uid, size FROM files UNION ALL SELECT 0, 5) GROUP BY 1",
            "on_workers=[AggregateExec",
        ),
        ("SELECT path FROM files ORDER BY size DESC, path LIMIT 7", "on_workers=[SortExec"),
    ] {
        site.compare(&["-c", sql]);
        let plan = succeeded(site.ask(&["-c", &format!("EXPLAIN FORMAT INDENT {sql}")]));
        assert!(plan.contains(sent), "{plan}");
    }
    let in_tokyo =
        "SELECT max(to_unixtime(CAST(mtime AS DATE) || ' 00:00:00')) FROM files WHERE path = '/'";
    site.compare(&["-c", "SET datafusion.execution.time_zone = '+09:00'", "-c", in_tokyo]);
}

#[test]
fn paths_and_fids_are_looked_up_on_workers() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let site = Site::new(&folder);
    let wrong = "SELECT count(*) AS n FROM files WHERE NOT coalesce(
        lustre_path2fid(path) = fid AND array_has(lustre_fid2path(fid), path), false)";
    assert_eq!(succeeded(site.ask(&["--format", "csv", "-c", wrong])), "n\n0\n");
    for sql in [
        "SELECT fid, lustre_fid2path(fid) FROM inodes",
        "SELECT lustre_fid2path('[0x9999999999:0x1:0x0]'), lustre_path2fid(NULL), lustre_path2fid('')",
        "SELECT path, lustre_path2fid(path || '/') AS a, lustre_path2fid(path || '/none') AS b,
                lustre_path2fid(path || '/..') AS c FROM files WHERE type = 'dir' OR size = 1",
    ] {
        site.compare(&["-c", sql]);
    }
    assert_fails(&site.ask(&["-c", "SELECT lustre_fid2path('x')"]), "malformed FID");
    let without = crate::run(&["-c", "SELECT lustre_path2fid('/')"]);
    assert_fails(&without, "the source has no MDTs, so name the devices");
}

#[test]
fn every_command_gives_the_local_answer_from_live_devices() {
    let Some(folder) = unpacked(LIVE) else { return };
    let (site, scratch) = (Site::new(&folder), tempfile::tempdir().unwrap());
    site.compare(&["aggregate"]);
    let ages = ["remote.csv", "local.csv"].map(|it| scratch.path().join(it).display().to_string());
    let words = ages.each_ref().map(|it| ["aggregate", "--age-bands", "9,999", "--ages", it]);
    assert_eq!(succeeded(site.ask(&words[0])), succeeded(site.local(&words[1])));
    let [remote, local] = ages.map(|it| std::fs::read_to_string(it).unwrap());
    assert!(remote == local && remote.lines().count() > 10);
    site.compare(&["du", "-d", "2"]);
    site.compare(&[
        "find",
        "-name",
        "deep",
        "-prune",
        "-o",
        "-size",
        "+1k",
        "-printf",
        r"%p %s %LF\n",
    ]);
    let [store, page] =
        ["store", "page.html"].map(|it| scratch.path().join(it).display().to_string());
    for top in ["/", "/links"] {
        let totals = [Site::ask, Site::local].map(|run| {
            succeeded(run(&site, &["report", top, "-o", &page]));
            let page = std::fs::read_to_string(&page).unwrap();
            page.rsplit_once(r#""totals":{"#).unwrap().1.split('}').next().unwrap().to_owned()
        });
        assert_eq!(totals[0], totals[1]);
    }
    succeeded(site.ask(&["snapshot", "create", &store]));
    succeeded(site.local(&["snapshot", "refresh", &store]));
    succeeded(site.ask(&["snapshot", "refresh", &store, "--scan-pattern", "/links"]));
    for versions in [["0", "1"], ["1", "2"]] {
        assert_eq!(
            succeeded(crate::run(&[
                "diff",
                &store,
                versions[0],
                versions[1],
                "--format",
                "ndjson"
            ])),
            ""
        );
    }
}

#[test]
fn a_refresh_follows_the_changelogs_of_workers() {
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name).display().to_string();
    let (store, link) = (path("store"), scratch.path().join("devices"));
    // The workers open their devices for each query, so they see each generation in turn.
    let mut site = None;
    for archive in [MODERN[0], MODERN[1], LIVE] {
        let Some(folder) = unpacked(archive) else { return };
        let _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(folder, &link).unwrap();
        let Some(site) = &site else {
            succeeded(site.insert(Site::new(&link)).ask(&["snapshot", "create", &store]));
            continue;
        };
        let refresh = site.ask(&["snapshot", "refresh", &store, "--changelog", "--format", "csv"]);
        assert_eq!(refresh.stderr, "");
        assert!(succeeded(refresh).contains(",changelog,"));
        let rows = ["-c", "SELECT * FROM files", "--format", "ndjson"];
        let stored = crate::run(&[&rows[..], &["--snapshot", &store]].concat());
        let [stored, local] = [stored, site.local(&rows)].map(succeeded);
        assert_same(archive, stored.lines().collect(), local.lines().collect());
    }
}

#[test]
fn damage_on_the_worker_of_an_ost_turns_a_refresh_into_a_scan() {
    let (Some(first), Some(second)) = (unpacked(MODERN[0]), unpacked(MODERN[1])) else { return };
    let scratch = tempfile::tempdir().unwrap();
    let [store, devices] = ["store", "devices"].map(|it| scratch.path().join(it));
    let store = store.to_str().unwrap();
    let put_in_place = |folder: &Path| {
        std::fs::create_dir_all(&devices).unwrap();
        for image in [mdts_in(folder), osts_in(folder)].concat() {
            let _ = std::fs::remove_file(devices.join(image.file_name().unwrap()));
            sparse_copy(&image, &devices);
        }
    };
    put_in_place(&first);
    let site = Site::new(&devices);
    succeeded(site.ask(&["snapshot", "create", store]));
    put_in_place(&second);
    let image = std::fs::File::options().write(true).open(&site.osts[0]).unwrap();
    for (at, inode) in (0..).zip(std::fs::read(&site.osts[0]).unwrap().chunks(512)) {
        let is_object = u16::from_le_bytes([inode[0], inode[1]]) & 0o170_777 == 0o100_666;
        if is_object && inode[160..164] == 0xEA02_0000_u32.to_le_bytes() {
            // No type of file has these bits.
            image.write_all_at(&[0xF1], 512 * at + 1).unwrap();
        }
    }
    let said = site.ask(&["snapshot", "refresh", store, "--changelog"]).stderr;
    assert!(said.contains("could not be read; scanning everything"), "{said}");
}

#[test]
fn a_failover_pair_counts_once() {
    let scratch = tempfile::tempdir().unwrap();
    let pair =
        [demo(), sparse_copy(&demo(), scratch.path())].map(|it| Worker::new("--mdt", &it, &[]));
    let words = ["--format", "csv", "-c", "SELECT count(*) AS n FROM files"];
    assert_eq!(
        succeeded(ask(&[&pair[0], &pair[1]], &words)),
        format!("n\n{}\n", metafusion_testkit::demo_truth().len())
    );
}

#[test]
fn what_is_unsafe_is_refused() {
    let open = ["worker", "--listen", "0.0.0.0:0", "--mdt", "testdata/demo.mdt"];
    assert_fails(&outcome_of(&mut with_token(&open), ""), "it needs TLS");
    assert_fails(
        &outcome_of(program(&open).env_remove("METAFUSION_TOKEN"), ""),
        "METAFUSION_TOKEN must hold",
    );
    let worker = Worker::new("--mdt", &demo(), &["--max-scans", "1"]);
    let mut stranger = with_token(&["--workers", &worker.address, "-c", "SELECT 1"]);
    let outcome = outcome_of(stranger.env("METAFUSION_TOKEN", "another token, just as long"), "");
    assert_fails(&outcome, &format!("worker {}: the token is wrong", worker.address));
    // Each scan gives its room back, even one that is stopped early.
    let queries = ["-c", "SELECT path FROM files LIMIT 1"].repeat(5);
    succeeded(ask(&[&worker], &queries));
    // The look-ups of a query share one room, which a prepared statement does not keep.
    let worker = Worker::new("--mdt", &demo(), &["--max-scans", "2"]);
    let both = "SELECT count(lustre_path2fid(path)), count(lustre_fid2path(fid)) FROM files";
    let script = ["a", "b"].map(|it| format!("PREPARE {it} AS {both}; EXECUTE {it};")).concat();
    succeeded(ask(&[&worker], &["-c", &script]));
}

#[test]
fn a_dead_worker_is_named_and_no_snapshot_is_made() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let (mut site, scratch) = (Site::new(&folder), tempfile::tempdir().unwrap());
    let store = scratch.path().join("store");
    let missing = ask(&[&site.workers[0]], &["-c", "SELECT count(*) FROM files"]);
    assert_fails(&missing, "missing alpha-MDT0001");
    let retired = ["--retired-mdts", "1,2", "-c", "SELECT count(*) FROM files WHERE path = '/'"];
    succeeded(ask(&[&site.workers[0]], &retired));
    let dead = site.workers.last_mut().unwrap();
    dead.process.kill().and_then(|()| dead.process.wait()).unwrap();
    let message = format!("worker {}: ", dead.address);
    assert_fails(&site.ask(&["snapshot", "create", store.to_str().unwrap()]), &message);
    assert!(!store.exists());
}

#[test]
fn sources_on_shared_storage_are_divided() {
    let Some(index) = unpacked("gufi/index-rolled-up.tar.xz") else { return };
    let scratch = tempfile::tempdir().unwrap();
    let path = |name: &str| scratch.path().join(name).display().to_string();
    // Every other inode has two names, far apart, in a listing of three chunks.
    let line = |at: u32| {
        let (inode, nlink) = if at.is_multiple_of(2) { (at % 30_000, 2) } else { (at, 1) };
        format!("{inode},{nlink},{inode},/d{}/a-long-name-of-a-file-{at}\n", at % 7)
    };
    std::fs::write(path("list"), (0..60_000).map(line).collect::<String>()).unwrap();
    let listing = ["--listing", &path("list"), "--layout", "inode,nlink,size,path"];
    succeeded(crate::run(
        &[&["snapshot", "create", &path("store"), "--rules", "hpc"], &listing[..]].concat(),
    ));
    let workers = [(); 2].map(|()| Worker::new("--root", scratch.path(), &[]));
    let (workers, index) = (Vec::from_iter(&workers), index.display().to_string());
    let indexers = [(); 3].map(|()| Worker::new("--root", index.as_ref(), &[]));
    let indexers = Vec::from_iter(&indexers);
    for (workers, source) in [
        (&workers, &listing[..]),
        (&workers, &["--snapshot", &path("store")]),
        (&indexers, &["--gufi", &index]),
    ] {
        for words in [
            &["-c", "SELECT path, is_primary FROM files"][..],
            &["-c", "SELECT count(*), sum(size) FROM files"],
            &[
                "-c",
                "SELECT size % 3, count(*) FROM files WHERE is_primary AND path < '/d4' GROUP BY 1",
            ],
            &["aggregate"],
        ] {
            let words = [words, source, &["--format", "csv"]].concat();
            let [remote, local] = [ask(workers, &words), crate::run(&words)].map(succeeded);
            assert_same(&words.join(" "), remote.lines().collect(), local.lines().collect());
        }
    }
    let few = "SELECT count(*) AS n FROM (SELECT path FROM files WHERE is_primary LIMIT 44000)";
    let few = ask(&workers, &[&["--format", "csv", "-c", few][..], &listing].concat());
    assert_eq!(succeeded(few), "n\n44000\n");
    let sum = ["-c", "EXPLAIN FORMAT INDENT SELECT sum(size) FROM files WHERE is_primary"];
    let plan = succeeded(ask(&workers, &[&sum[..], &listing].concat()));
    assert!(plan.contains("on_workers=[AggregateExec"), "{plan}");
    std::os::unix::fs::symlink(&index, path("store/files/link")).unwrap();
    assert_fails(
        &ask(&workers, &["--snapshot", &path("store"), "-c", "SELECT * FROM files"]),
        "no symbolic link",
    );
    std::fs::create_dir(path("drop")).unwrap();
    std::os::unix::fs::symlink(
        metafusion_testkit::repository().join("README.md"),
        path("drop/link"),
    )
    .unwrap();
    for outside in ["README.md".into(), path("drop"), path("*/../../x")] {
        let outcome = ask(
            &workers,
            &["--listing", &outside, "--layout", "size,path", "-c", "SELECT * FROM files"],
        );
        assert_fails(&outcome, "it is not below a root of this worker");
    }
}
