use std::path::Path;

use metafusion_sources::{Gufi, Scope};
use metafusion_testkit::{assert_same, read_tsv, shared, unpacked};
use rusqlite::{Connection, params};

use crate::{error, pick, read, read_within, type_name};

const COLUMNS: &str = "path type fid mode nlink uid gid size blocks atime mtime ctime target";

fn truth() -> Option<Vec<Vec<String>>> {
    let mut truth = read_tsv(&shared("gufi/truth.tsv")?);
    truth.retain(|row| !matches!(row["path"].as_str(), "tree/scratch/fifo" | "tree/scratch/db.db"));
    for row in &mut truth {
        let more = [
            ("path", format!("/{}", row["path"])),
            ("type", type_name(&row["type"])),
            ("fid", row["inode"].clone()),
            ("target", row["linkname"].clone()),
        ];
        row.extend(more.map(|(name, value)| (name.into(), value)));
    }
    Some(pick(&truth, COLUMNS))
}

#[test]
fn real_indexes_and_traces_equal_lstat() {
    let indexes = ["gufi/index.tar.xz", "gufi/index-rolled-up.tar.xz"].map(unpacked);
    for location in
        indexes.into_iter().chain(["gufi/trace", "gufi/trace-pipe"].map(shared)).flatten()
    {
        assert_same(
            location.to_str().unwrap(),
            read(&Gufi::new(&location), COLUMNS),
            truth().unwrap(),
        );
    }
}

#[test]
fn a_trace_of_many_chunks_keeps_names_with_newlines_whole() {
    let (Some(trace), Some(truth)) = (shared("gufi/trace-pipe"), truth()) else { return };
    let folder = tempfile::tempdir().unwrap();
    for thread in ["trace.0", "trace.1"] {
        std::fs::write(folder.path().join(thread), std::fs::read(&trace).unwrap().repeat(100))
            .unwrap();
    }
    assert_same(
        "rows",
        read(&Gufi::new(folder.path().join("trace")), COLUMNS),
        vec![truth; 200].concat(),
    );
}

#[test]
fn an_old_trace_has_no_lengths() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let record = |path: &str, kind: &str, mode: u32| {
        format!("{path}|{kind}|-1|{mode}|1|7|8|9|4096|0|1|2|3|to||0|0|0|0|0|||0|\n")
    };
    let text =
        [record("2024", "d", 16877), "2024/external|e|\n".into(), record("2024/it's", "l", 41471)]
            .concat();
    std::fs::write(&file, &text).unwrap();
    let expected = [
        ["/2024", "dir", "18446744073709551615", ""],
        ["/2024/it's", "link", "18446744073709551615", "to"],
    ];
    assert_eq!(read(&Gufi::new(file.path()), "path type fid target"), expected);
    std::fs::write(&file, text.clone() + &record("home/a", "f", 33188)).unwrap();
    assert_eq!(read(&Gufi::new(file.path()), "device"), [["/2024/"], ["/2024/"], ["/home/"]]);
    // As when the top was typed with a slash, or after `./`.
    std::fs::write(&file, text.replace("2024", "./2024/")).unwrap();
    assert_eq!(read(&Gufi::new(file.path()), "path type fid target"), expected);
    std::fs::write(&file, text + &record("2024/a|b", "f", 33188)).unwrap();
    assert!(error(&Gufi::new(file.path())).contains("line 4"));
}

/// Writes a database with SQLite itself, in the schema of GUFI 0.5.1.
fn write_database(folder: &Path, page_size: u32, names: &[String]) {
    std::fs::create_dir_all(folder).unwrap();
    let db = Connection::open(folder.join("db.db")).unwrap();
    let columns = "id INTEGER PRIMARY KEY, name TEXT, type TEXT, inode INT64, mode INT64, nlink INT64, uid INT64, gid INT64, \
                   size INT64, blksize INT64, blocks INT64, atime INT64, mtime INT64, ctime INT64, linkname TEXT, xattrs TEXT";
    db.execute_batch(&format!(
        "PRAGMA page_size = {page_size}; BEGIN; CREATE TABLE entries({columns}); CREATE TABLE summary({columns}, rectype INT64);
         INSERT INTO summary(name, type, mode, size, rectype) VALUES ('user', 'd', 16877, 1, 1), ('own', 'd', 16877, 4096, 0);"
    ))
    .unwrap();
    for (number, name) in (0i64..).zip(names) {
        let sql = "INSERT INTO entries(name, type, inode, mode, size, mtime) VALUES (?, 'f', ?, 33188, ?, ?)";
        db.execute(sql, params![name.replace('\'', "''"), -number, 1i64 << (number % 63), -number])
            .unwrap();
    }
    db.execute_batch("DELETE FROM entries WHERE id % 7 = 0; COMMIT").unwrap();
}

#[test]
fn large_tables_and_long_rows_read_as_sqlite_wrote_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    let names: Vec<_> = (0..5000)
        .map(|number| {
            format!("{number}'{}", "n".repeat([0, 30, 490, 9000][rng.usize(..4)] + rng.usize(..20)))
        })
        .collect();
    let kept = (0i64..).zip(&names).filter(|(number, _)| (number + 1) % 7 != 0);
    let row = |(number, name): (i64, _)| {
        [
            format!("/{name}"),
            (-number).cast_unsigned().to_string(),
            (1i64 << (number % 63)).to_string(),
            (-number).to_string(),
        ]
        .into()
    };
    let expected: Vec<Vec<String>> =
        kept.map(row).chain([["/", "", "4096", ""].map(String::from).into()]).collect();
    for page_size in [512, 4096, 65536] {
        let folder = tempfile::tempdir().unwrap();
        write_database(folder.path(), page_size, &names);
        assert_same(
            "rows",
            read(&Gufi::new(folder.path()), "path fid size mtime"),
            expected.clone(),
        );
    }
}

#[test]
fn each_index_in_a_folder_is_a_device_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["", "home", "home/a", "scratch"] {
        write_database(&folder.path().join(name), 4096, &[]);
    }
    // GUFI leaves such a database above an index.
    Connection::open(folder.path().join("db.db"))
        .unwrap()
        .execute_batch("DELETE FROM summary")
        .unwrap();
    assert_eq!(
        read(&Gufi::new(folder.path()), "path device"),
        [["/home", "/home/"], ["/home/a", "/home/"], ["/scratch", "/scratch/"]]
    );
}

#[test]
fn a_damaged_database_is_named_and_a_prefix_never_opens_it() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["", "good", "junk", "short", "missing", "journal"] {
        write_database(&folder.path().join(name), 4096, &["f".into()]);
    }
    let database = |name: &str| folder.path().join(name).join("db.db");
    std::fs::write(database("junk"), "junk").unwrap();
    std::fs::File::options().write(true).open(database("short")).unwrap().set_len(5000).unwrap();
    std::fs::remove_file(database("missing")).unwrap();
    std::fs::write(folder.path().join("journal/db.db-journal"), b"\xD9\xD5").unwrap();

    let source = Gufi::new(folder.path());
    let (rows, report) = read_within(&source, "path", Scope::default()).unwrap();
    assert_eq!(rows.concat(), ["/", "/f", "/good", "/good/f"]);
    let named: Vec<_> = report
        .unreadable
        .iter()
        .map(|it| it.to_string().split(':').next().unwrap().to_owned())
        .collect();
    assert_eq!(
        named,
        ["journal", "junk", "missing", "short"].map(|name| database(name).display().to_string())
    );

    let (rows, report) =
        read_within(&source, "path", Scope::new([].into(), ["/good/".into()].into())).unwrap();
    assert!(rows.concat().contains(&"/good/f".into()) && report.unreadable.is_empty());
}

#[test]
fn damage_that_leaves_a_database_readable_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db.db");
    let report = || read_within(&Gufi::new(folder.path()), "path", Scope::default()).unwrap().1;
    write_database(folder.path(), 4096, &["f".into()]);
    write_database(&folder.path().join("below"), 4096, &[]);
    let mut bytes = std::fs::read(&path).unwrap();
    for sql in [
        "DELETE FROM summary",
        "UPDATE entries SET size = 'abc'",
        "UPDATE entries SET name = 'a/b'",
    ] {
        Connection::open(&path).unwrap().execute_batch(sql).unwrap();
        assert_eq!(report().unreadable_count, 1, "{sql}");
        std::fs::write(&path, &bytes).unwrap();
    }
    // The count of cells on the page of `entries`.
    bytes[4096 + 4] = 0;
    std::fs::write(&path, bytes).unwrap();
    assert_eq!(report().unreadable_count, 1);
    std::fs::remove_file(&path).unwrap();
    assert!(format!("{:?}", report().notices).contains("has no db.db"));
}

#[test]
fn random_damage_to_a_database_never_panics() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    write_database(
        folder.path(),
        512,
        &(0..100).map(|number| "n".repeat(1 + 9 * number)).collect::<Vec<_>>(),
    );
    let (path, mut reported) = (folder.path().join("db.db"), 0);
    let sound = std::fs::read(&path).unwrap();
    for _ in 0..400 {
        let mut bytes = sound.clone();
        for span in [24, 24, 24, 512, 512] {
            bytes[512 * rng.usize(..sound.len() / 512) + rng.usize(..span)] = rng.u8(..);
        }
        std::fs::write(&path, bytes).unwrap();
        reported += read_within(&Gufi::new(folder.path()), COLUMNS, Scope::default())
            .unwrap()
            .1
            .unreadable_count;
    }
    assert!(reported > 100);
}
