//! Every shortcut must give the rows of the plain plan. The plain plan here is DataFusion's own,
//! over copies of the tables in memory.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::datasource::MemTable;
use fastrand::Rng;
use metafusion::Table;
use metafusion_testkit::{MODERN, assert_same, demo, mdts_in, unpacked};

use crate::support::Session;

struct Comparison {
    plain: Session,
    pushed: Vec<Session>,
}

impl Comparison {
    fn new(mdts: &[PathBuf], options: &str) -> Self {
        Self::of_tables(&Table::ALL, mdts, options)
    }

    fn of_tables(tables: &[Table], mdts: &[PathBuf], options: &str) -> Self {
        let (plain, pushed) =
            (Session::new(mdts, 1), [1, 2, 7].map(|threads| Session::new(mdts, threads)));
        for table in tables {
            let (name, options) = (table.name(), if *table == Table::Files { "" } else { options });
            let whole = format!("SELECT * FROM lustre_{name}($mdts{options})");
            let copy =
                MemTable::try_new(table.schema(), vec![plain.batches(&whole).unwrap()]).unwrap();
            plain.ctx.register_table(name, Arc::new(copy)).unwrap();
            pushed
                .iter()
                .for_each(|session| drop(session.rows(&format!("CREATE VIEW {name} AS {whole}"))));
        }
        Self { plain, pushed: pushed.into() }
    }

    /// Gives how many rows there were.
    fn check(&self, sql: &str) -> usize {
        let expected = self.plain.rows(sql);
        self.pushed
            .iter()
            .for_each(|session| assert_same(sql, session.rows(sql), expected.clone()));
        expected.len()
    }
}

/// The demo, and real images: whole, in part, and old.
fn file_systems() -> Vec<Vec<PathBuf>> {
    let real =
        [MODERN[1], "lustre-old/lustre-2.1.tar.bz2", "lustre-old/lustre-1.8-upgraded.tar.bz2"];
    std::iter::once(vec![demo()])
        .chain(real.iter().filter_map(|it| Some(mdts_in(&unpacked(it)?))))
        .collect()
}

/// Draws filters from values that the table has.
struct Filters<'a> {
    rng: Rng,
    columns: Vec<(&'a str, Vec<String>)>,
}

impl<'a> Filters<'a> {
    fn new(plain: &Session, table: &str, columns: &[&'a str], seed: u64) -> Self {
        let values = |&column: &&'a str| {
            (
                column,
                plain.column(&format!(
                    "SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL ORDER BY 1"
                )),
            )
        };
        Self {
            rng: Rng::with_seed(seed),
            columns: columns.iter().map(values).filter(|it| !it.1.is_empty()).collect(),
        }
    }

    fn draw(&mut self, depth: u32) -> String {
        let which = self.rng.usize(..self.columns.len());
        let (column, values) = &self.columns[which];
        let is_number = values[0].parse::<u64>().is_ok();
        let mut rng = self.rng.fork();
        let mut raw = || {
            if rng.u32(..20) == 0 && !is_number {
                "garbage"
            } else {
                &values[rng.usize(..values.len())]
            }
        };
        let quote = |text: &str| {
            if is_number { text.into() } else { format!("'{}'", text.replace('\'', "''")) }
        };
        match self.rng.u32(..if depth == 0 { 5 } else { 9 }) {
            0 | 1 => format!("{column} = {}", quote(raw())),
            2 => {
                let list: Vec<_> =
                    (0..[2, 5, 40, 400][self.rng.usize(..4)]).map(|_| quote(raw())).collect();
                format!("{column} IN ({})", list.join(", "))
            }
            3 | 4 if is_number => {
                format!("{column} {} {}", ["<", "<=", ">", ">="][self.rng.usize(..4)], raw())
            }
            3 | 4 => {
                let text = raw();
                let prefix =
                    &text[..text.floor_char_boundary(self.rng.usize(..=text.len().min(40)))];
                match self.rng.bool() {
                    true => format!("starts_with({column}, {})", quote(prefix)),
                    false => format!(
                        "{column} LIKE {}",
                        quote(&format!("{}%", prefix.replace('\\', "\\\\")))
                    ),
                }
            }
            5 => format!("NOT ({})", self.draw(depth - 1)),
            6 => format!("({} AND {})", self.draw(depth - 1), self.draw(depth - 1)),
            _ => format!("({} OR {})", self.draw(depth - 1), self.draw(depth - 1)),
        }
    }
}

fn check_filters(comparison: &Comparison, cases: usize, with_files: bool) {
    let mut with_rows = 0;
    for (table, output, keys) in [
        ("inodes", "fid, ino, size, device", &["fid", "ino", "device", "uid"][..]),
        ("links", "*", &["fid", "parent_fid", "name", "device"]),
        ("layouts", "fid, comp_id, pool", &["fid", "pool", "stripe_count"]),
        ("objects", "fid, ost_idx, stripe_index", &["fid", "ost_idx"]),
        ("dirstripe", "*", &["dir_fid", "parent_fid", "source"]),
        (
            "files",
            "path, size, nlink, is_primary",
            &["path", "fid", "parent_fid", "ino", "nlink", "type"],
        ),
    ] {
        for (seed, columns) in
            (0..).zip(keys.chunks(1).chain([keys])).filter(|_| with_files || table != "files")
        {
            let mut filters = Filters::new(&comparison.plain, table, columns, seed);
            for _ in 0..if filters.columns.is_empty() { 0 } else { cases } {
                with_rows += comparison
                    .check(&format!("SELECT {output} FROM {table} WHERE {}", filters.draw(2)))
                    .min(1);
            }
        }
    }
    assert!(with_rows >= 4 * cases, "the filters hardly match");
}

#[test]
fn filters_give_the_rows_of_the_plain_scan() {
    for mdts in file_systems() {
        check_filters(&Comparison::new(&mdts, ""), 4, true);
    }
}

#[test]
fn filters_give_the_same_rows_when_nothing_is_skipped() {
    for mdts in file_systems() {
        check_filters(
            &Comparison::new(&mdts, ", skip_no_fid := false, skip_no_linkea => false"),
            2,
            false,
        );
    }
}

#[test]
fn every_directory_and_subtree_can_be_read_by_itself() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let comparison = Comparison::new(&mdts_in(&folder), "");
    let tricky = "SELECT path, fid FROM files WHERE type = 'dir' AND path ~ '^/(dne|links|names)(/[a-z0-9-]+)?$'";
    for row in comparison.plain.rows(tricky) {
        let (path, fid) = (&row[0], &row[1]);
        assert!(
            comparison.check(&format!(
                "SELECT path, is_primary FROM files WHERE path = '{path}' OR path LIKE '{path}/%'"
            )) > 0
        );
        comparison.check(&format!("SELECT * FROM links WHERE parent_fid = '{fid}'"));
    }
}

const JOINS: [&str; 12] = [
    "SELECT i.fid, i.size, l.name FROM inodes i KIND JOIN links l ON i.fid = l.fid",
    "SELECT i.fid, l.pool, l.comp_id FROM inodes i KIND JOIN layouts l ON i.fid = l.fid AND l.stripe_count > 1",
    "SELECT l.name, o.ost_idx FROM (SELECT * FROM objects WHERE ost_idx = 1) o KIND JOIN links l USING (fid)",
    "SELECT l.fid, l.comp_id, o.stripe_index FROM layouts l KIND JOIN objects o ON l.fid = o.fid AND l.comp_index = o.comp_index",
    "SELECT i.uid, d.parent_fid FROM dirstripe d KIND JOIN inodes i ON i.fid = d.dir_fid",
    "SELECT i.ino, l.comp_id, o.ost_idx FROM inodes i KIND JOIN layouts l ON i.fid = l.fid KIND JOIN objects o ON o.fid = l.fid AND o.stripe_index = 0",
    "SELECT i.fid FROM inodes i KIND JOIN objects o ON i.fid = o.fid WHERE o.ost_idx IS NULL OR i.nlink > 1",
    "SELECT a.name, b.name FROM (SELECT * FROM links WHERE length(name) < 20) a KIND JOIN links b ON a.fid = b.fid AND a.name < b.name",
    "SELECT fid FROM inodes i WHERE EXISTS (SELECT 1 FROM objects o WHERE o.fid = i.fid AND ost_idx = 2)",
    "SELECT fid FROM inodes WHERE fid NOT IN (SELECT fid FROM layouts WHERE pool IS NOT NULL)",
    "SELECT fid FROM links l WHERE NOT EXISTS (SELECT 1 FROM inodes i WHERE i.fid = l.fid AND i.uid = 0)",
    "SELECT f.path, i.nlink, f.nlink FROM files f KIND JOIN inodes i ON f.fid = i.fid AND i.type = 'dir'",
];

const ENTRY_COUNTS: &str = "
    SELECT d.dir_fid, count(*) FROM links l JOIN dirstripe d ON l.parent_fid = d.parent_fid
    JOIN inodes i ON i.fid = d.dir_fid WHERE i.type = 'dir' GROUP BY d.dir_fid";

#[test]
fn joins_on_fid_are_one_scan_with_the_rows_of_the_plain_join() {
    for mdts in file_systems().into_iter().take(2) {
        let comparison = Comparison::new(&mdts, "");
        let scans = |sql: &str| comparison.pushed[1].explain(sql).matches("DataSourceExec").count();
        for join in JOINS {
            for kind in
                &["INNER", "LEFT", "RIGHT", "FULL"][..if join.contains("KIND") { 4 } else { 1 }]
            {
                let sql = join.replace("KIND", kind);
                assert!(comparison.check(&sql) > 0, "{sql}");
                assert_eq!(scans(&sql), 1, "{sql}");
            }
        }
        assert!(comparison.check(ENTRY_COUNTS) > 0);
        assert_eq!(scans(ENTRY_COUNTS), 2);
    }
}

#[test]
fn part_of_a_file_system_gives_the_plain_rows_too() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let comparison =
        Comparison::of_tables(&Table::ALL[..5], &[folder.join("mdt1"), folder.join("mdt2")], "");
    check_filters(&comparison, 3, false);
    for kind in ["INNER", "LEFT", "RIGHT", "FULL"] {
        comparison.check(&JOINS[4].replace("KIND", kind));
    }
    comparison.check(ENTRY_COUNTS);
}

#[test]
fn a_scan_gives_the_paths_of_its_own_fids() {
    let part = unpacked(MODERN[1]).map(|it| vec![it.join("mdt1"), it.join("mdt2")]);
    for mdts in file_systems().into_iter().chain(part) {
        let comparison = Comparison::of_tables(&Table::ALL[..6], &mdts, "");
        for sql in [
            "SELECT fid, lustre_fid2path(fid, $mdts) FROM inodes",
            "SELECT unnest(lustre_fid2path(fid, $mdts)) FROM inodes WHERE type = 'file'",
            "SELECT name, lustre_fid2path(fid, $mdts)[1], cardinality(lustre_fid2path(fid, $mdts)) FROM links",
            "SELECT name, lustre_fid2path(fid, $mdts) FROM xattrs",
            "SELECT name, lustre_fid2path(l.fid, $mdts) FROM inodes i JOIN links l USING (fid) WHERE nlink > 1",
        ] {
            comparison.check(sql);
            let plan = comparison.pushed[0].explain(sql);
            assert!(plan.contains("paths]"), "{plan}");
        }
        comparison.check("SELECT lustre_fid2path(parent_fid, $mdts) FROM links");
        comparison.check("SELECT lustre_fid2path(dir_fid, $mdts) FROM dirstripe");
        comparison.check(
            "SELECT * FROM (SELECT lustre_fid2path(fid, $mdts) AS p FROM inodes) WHERE cardinality(p) > 1",
        );
    }
}

#[test]
fn a_small_other_side_drives_lookups() {
    for mdts in file_systems().into_iter().take(2) {
        let comparison = Comparison::new(&mdts, "");
        let fids = comparison
            .plain
            .column("SELECT fid FROM inodes WHERE nlink = 1 ORDER BY md5(fid) LIMIT 200");
        let csv = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
        std::fs::write(&csv, format!("fid\n{}\n", fids.join("\n"))).unwrap();
        for session in comparison.pushed.iter().chain([&comparison.plain]) {
            session.rows(&format!(
                "CREATE EXTERNAL TABLE wanted STORED AS CSV LOCATION '{}'",
                csv.path().display()
            ));
        }
        for sql in [
            "SELECT i.fid, size FROM inodes i JOIN wanted w ON i.fid = w.fid",
            "SELECT name FROM wanted JOIN links USING (fid)",
            "SELECT path FROM files WHERE fid IN (SELECT fid FROM wanted)",
            "SELECT w.fid, size FROM wanted w LEFT JOIN inodes i ON i.fid = w.fid",
        ] {
            assert_eq!(comparison.check(sql), 200);
            comparison
                .pushed
                .iter()
                .for_each(|session| assert_eq!(session.count(sql, "inodes_read"), 200, "{sql}"));
        }
        comparison.check("SELECT i.fid, w.fid FROM inodes i LEFT JOIN wanted w ON i.fid = w.fid");
    }
}

#[test]
fn shortcuts_read_less() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let session = Session::new(&mdts_in(&folder), 2);
    let whole = session.count("SELECT uid FROM lustre_inodes($mdts)", "bytes_read");
    for (sql, fraction) in [
        ("SELECT uid FROM lustre_inodes($mdts) LIMIT 3".into(), 8),
        ("SELECT path FROM lustre_files($mdts) LIMIT 3".into(), 3),
        ("SELECT uid FROM lustre_inodes($mdts) WHERE ino BETWEEN 300 AND 310".into(), 20),
        ("SELECT path FROM lustre_files($mdts) WHERE path LIKE '/hsm/%'".into(), 10),
        ("SELECT name FROM lustre_links($mdts) WHERE parent_fid = lustre_path2fid('/hsm', $mdts)".into(), 20),
        (format!("SELECT uid FROM lustre_inodes($mdts) WHERE device = '{}'", folder.join("mdt1").display()), 3),
    ] {
        let bytes = session.count(&sql, "bytes_read");
        assert!(bytes > 0 && bytes < whole / fraction, "{sql} read {bytes} bytes of {whole}");
    }
}
