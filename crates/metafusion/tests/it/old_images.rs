//! Images written by Lustre 1.8 to 2.10, against what `ls -Rni` printed on a client.

use std::path::Path;

use metafusion_testkit::{Row, assert_same, mdts_in, unpacked};

use crate::support::{FILES, Session, pick};

/// Reads the output of `ls -Rni --time-style=+%s`, run in `top`.
fn read_listing(file: &Path, top: &str) -> Vec<Row> {
    let (mut directory, mut rows) = (String::new(), Vec::new());
    for line in std::fs::read_to_string(file).unwrap().lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [heading] => directory = format!("{top}{}", &heading[1..heading.len() - 1]),
            [ino, mode, nlink, uid, gid, size, mtime, name, ref link @ ..] => {
                let permissions =
                    mode[1..10].bytes().fold(0, |bits, flag| bits << 1 | u32::from(flag != b'-'));
                let kind = [("-", 0o100_000), ("d", 0o040_000), ("l", 0o120_000)]
                    .iter()
                    .find(|it| mode.starts_with(it.0));
                let (path, mode) =
                    (format!("{directory}/{name}"), (kind.unwrap().1 | permissions).to_string());
                let names = "path client_ino mode nlink uid gid size mtime target"
                    .split(' ')
                    .map(String::from);
                let values =
                    [&path, ino, &mode, nlink, uid, gid, size, mtime, link.last().unwrap_or(&"")];
                rows.push(names.zip(values.map(String::from)).collect());
            }
            _ => {}
        }
    }
    rows
}

fn check(version: &str, listings: &[(&str, &str)]) {
    let Some(folder) = unpacked(&format!("lustre-old/lustre-{version}.tar.bz2")) else { return };
    let session = Session::new(&mdts_in(&folder), 2);
    let all = session.named_rows(FILES);
    for (listing, top) in listings {
        let listed = read_listing(&folder.join(listing), top);
        let is_below = |file: &&Row| {
            file["path"].strip_prefix(&format!("{top}/")).is_some_and(|it| !it.is_empty())
        };
        let (regular, others): (Vec<_>, Vec<_>) =
            all.iter().filter(is_below).partition(|file| file["type"] == "file");
        let columns = "path client_ino mode nlink uid gid target";
        assert_same(version, pick(all.iter().filter(is_below), columns), pick(&listed, columns));

        let true_files = session.named_rows(&FILES.replace("$mdts", "$mdts, osts := $osts"));
        let columns = "path size mtime";
        assert_same(
            version,
            pick(true_files.iter().filter(is_below), columns),
            pick(&listed, columns),
        );

        let is_regular = |row: &&Row| row["mode"].parse::<u32>().unwrap() >> 12 == 0o10;
        assert_same(
            version,
            pick(others, columns),
            pick(listed.iter().filter(|row| !is_regular(row)), columns),
        );
        assert!(
            regular.iter().all(|file| file["size"].is_empty() && file["size_source"] == "unknown")
        );
        let same_time = |file: &Row| {
            listed.iter().any(|row| row["path"] == file["path"] && row["mtime"] == file["mtime"])
        };
        assert!(
            regular.iter().filter(|file| !same_time(file)).count()
                <= usize::from(version == "2.10")
        );
    }
    let round_trip = "SELECT fid, path, lustre_path2fid(path, $mdts), lustre_fid2path(fid, $mdts)[1] FROM lustre_files($mdts)";
    for row in session.rows(round_trip) {
        assert_eq!(row[..2], row[2..]);
    }
    let names =
        "SELECT fid, name FROM lustre_links($mdts, skip_no_fid := false, skip_no_linkea := false)";
    assert_same(
        version,
        session.rows(names),
        pick(all.iter().filter(|file| file["path"] != "/"), "fid name"),
    );
    let directories = "SELECT DISTINCT dir_fid FROM lustre_dirstripe($mdts)";
    assert_same(
        version,
        session.rows(directories),
        pick(all.iter().filter(|file| file["type"] == "dir"), "fid"),
    );

    let missing = "SELECT ost_fid FROM lustre_objects($mdts, false, false) EXCEPT
                   SELECT ost_fid FROM lustre_ost_objects($osts) WHERE NOT is_unused OR size = 0";
    assert_eq!(session.column(missing), [""; 0]);

    let projects = session.column("SELECT DISTINCT projid FROM lustre_files($mdts) ORDER BY 1");
    assert_eq!(projects, if version == "2.10" { &["0", "1000"][..] } else { &[""] });
}

#[test]
fn lustre_2_10_with_remote_and_striped_directories() {
    check("2.10", &[("list", "/remote_dir"), ("list2", "/striped_dir_old")]);
}

#[test]
fn lustre_2_7_with_an_unflagged_orphan() {
    check("2.7", &[("list", "")]);
}

#[test]
fn lustre_2_4_with_small_inodes() {
    check("2.4", &[("list", "")]);
}

#[test]
fn lustre_2_1_with_a_root_that_has_no_fid() {
    check("2.1", &[("list", "")]);
}

#[test]
fn lustre_1_8_with_no_link_attributes() {
    check("1.8-upgraded", &[("list", "")]);
}
