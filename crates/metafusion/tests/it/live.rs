//! OSTs, journals and extended attributes of real images, against what a client saw.

use std::path::{Path, PathBuf};
use std::process::Command;

use metafusion_testkit::{
    LIVE, MODERN, assert_same, mdts_in, osts_in, read_tsv, sparse_copy, unpacked,
};

use crate::support::{FILES, Session, list, pick};

fn each_image(test: impl Fn(&Path, &Session)) {
    for folder in [MODERN[0], MODERN[1], LIVE].into_iter().filter_map(unpacked) {
        test(&folder, &Session::new(&mdts_in(&folder), 3));
    }
}

fn files_with(osts: &str) -> String {
    FILES.replace("$mdts", &format!("$mdts, osts := {osts}"))
}

#[test]
fn with_osts_every_column_is_what_the_client_saw() {
    each_image(|folder, session| {
        let (files, truth) =
            (session.named_rows(&files_with("$osts")), read_tsv(&folder.join("truth.tsv")));
        let columns = "path fid type mode nlink uid gid projid size blocks atime mtime ctime mdt";
        assert_same("files", pick(&files, columns), pick(&truth, columns));
        assert!(files.iter().all(|file| file["size_source"] == "exact"));

        // Few objects are looked up by name, and filters see what they give.
        for file in truth.iter().filter(|row| row["path"].starts_with("/layouts/")) {
            let sql = format!("{} WHERE fid = '{}'", files_with("$osts"), file["fid"]);
            assert_eq!(pick(&session.named_rows(&sql), columns), pick([file], columns));
        }
        let file = truth.iter().find(|row| row["path"].ends_with("/old-then-written")).unwrap();
        let sql = format!(
            "SELECT path FROM lustre_files($mdts, $osts) WHERE mtime = to_timestamp({}) AND size = {}",
            file["mtime"], file["size"]
        );
        assert!(session.column(&sql).contains(&file["path"]));
    });
}

#[test]
fn a_query_for_one_file_does_not_scan_the_osts() {
    let Some(folder) = unpacked(MODERN[0]) else { return };
    let session = Session::new(&mdts_in(&folder), 2);
    let read = |osts, filter| {
        session
            .count(&format!("SELECT size FROM lustre_files($mdts, {osts}) {filter}"), "bytes_read")
    };
    let extra = |filter| read("$osts", filter) - read("NULL", filter);
    assert!(extra("WHERE path = '/sizes/written'") * 10 < extra(""));
}

#[test]
fn without_an_ost_its_files_have_what_the_mdt_knows() {
    let Some(folder) = unpacked(MODERN[0]) else { return };
    let session = Session::new(&mdts_in(&folder), 2);
    let monitor = metafusion::monitor(&session.ctx);
    let rows = |osts: &str, filter: &str| {
        session.rows(&format!(
            "SELECT path, size, blocks, size_source FROM lustre_files($mdts, {osts}) WHERE {filter}"
        ))
    };
    let (some, on_it) = (list(&osts_in(&folder)[1..]), "array_has(osts, 0) AND mirror_count = 1");
    assert_same("on it", rows(&some, on_it), rows("NULL", on_it));
    assert_same(
        "elsewhere",
        rows(&some, "NOT array_has(osts, 0)"),
        rows("$osts", "NOT array_has(osts, 0)"),
    );
    assert!(monitor.take_report().notices.concat().starts_with("alpha-OST0000 was not given"));
    assert!(
        session
            .error("SELECT * FROM lustre_files($mdts, $mdts)")
            .contains("not an OST: it is an MDT")
    );
}

#[test]
fn objects_that_are_missing_or_orphaned_can_be_found() {
    let Some(folder) = unpacked(MODERN[0]) else { return };
    let scratch = tempfile::tempdir().unwrap();
    let session = Session::new(&mdts_in(&folder), 2);
    let object = "SELECT ost_idx, to_hex(ost_oi_seq), ost_oi_id % 32, to_hex(ost_oi_id), ost_fid
                  FROM lustre_objects($mdts) WHERE fid = lustre_path2fid('/sizes/written', $mdts)";
    let [ost, sequence, folder_number, name, fid] = &session.rows(object)[0][..] else { panic!() };
    let (mut osts, ost) = (osts_in(&folder), ost.parse::<usize>().unwrap());
    osts[ost] = sparse_copy(&osts[ost], scratch.path());
    let removal = format!("rm O/{sequence}/d{folder_number}/{name}");
    assert!(Command::new("/sbin/debugfs").args(["-wR", &removal]).arg(&osts[ost]).output().is_ok());

    let missing =
        "SELECT ost_fid FROM lustre_objects($mdts) EXCEPT SELECT ost_fid FROM lustre_ost_objects";
    assert_eq!(session.column(&format!("{missing}($osts)")), [""; 0]);
    assert_eq!(session.column(&format!("{missing}({})", list(&osts))), [fid.as_str()]);
    let sources = format!(
        "SELECT path, size_source FROM lustre_files($mdts, {}) WHERE size_source <> 'exact'",
        list(&osts)
    );
    assert_eq!(session.rows(&sources), [["/sizes/written", "lazy"]]);

    // Without MDT 1, the objects of its files have no owner.
    let orphans = |mdts: &[PathBuf]| {
        session.column(&format!(
            "SELECT ost_fid FROM lustre_ost_objects($osts) WHERE NOT is_unused
             EXCEPT SELECT ost_fid FROM lustre_objects({})",
            list(mdts)
        ))
    };
    assert_eq!(orphans(&mdts_in(&folder)), [""; 0]);
    let written = format!(
        "SELECT ost_fid FROM lustre_objects({}) JOIN lustre_ost_objects($osts) USING (ost_fid) WHERE NOT is_unused",
        list(&[folder.join("mdt1")])
    );
    assert_same(
        "orphans",
        orphans(&[folder.join("mdt0"), folder.join("mdt2")]),
        session.column(&written),
    );
    let parents =
        "SELECT count(*) > 1000 FROM lustre_objects($mdts) o JOIN lustre_ost_objects($osts) s
                   ON o.ost_fid = s.ost_fid AND o.fid = s.parent_fid";
    assert_eq!(session.column(parents), ["true"]);
}

#[test]
fn the_live_image_is_left_as_it_was_and_its_orphans_are_in_no_list() {
    let Some(folder) = unpacked(LIVE) else { return };
    let scratch = tempfile::tempdir().unwrap();
    let mdts: Vec<_> = mdts_in(&folder).iter().map(|it| sparse_copy(it, scratch.path())).collect();
    let session = Session::new(&mdts, 2);
    let orphans = std::fs::read_to_string(folder.join("orphans.txt")).unwrap();
    assert_eq!(orphans.lines().count(), 2);
    for orphan in orphans.lines() {
        for table in ["files", "inodes", "links", "layouts", "objects", "xattrs"] {
            let sql = format!("SELECT fid FROM lustre_{table}($mdts)");
            assert!(!session.column(&sql).iter().any(|fid| fid == orphan), "{table}");
        }
        assert_eq!(session.column(&format!("SELECT lustre_fid2path('{orphan}', $mdts)")), [""]);
        let kept =
            format!("SELECT nlink FROM lustre_inodes($mdts, false, false) WHERE fid = '{orphan}'");
        assert_eq!(session.rows(&kept).len(), 1);
    }
    for (copy, original) in mdts.iter().zip(mdts_in(&folder)) {
        assert!(Command::new("cmp").args([copy, &original]).status().unwrap().success());
    }

    let (count, monitor) =
        ("SELECT count(*) FROM lustre_files($mdts)", metafusion::monitor(&session.ctx));
    let replayed = session.column(count);
    assert_eq!(monitor.take_report().notices, [""; 0]);
    session.rows("SET metafusion.journal = false");
    assert_ne!(session.column(count), replayed);
    assert_eq!(
        monitor.take_report().notices.iter().filter(|it| it.contains("journal is ignored")).count(),
        3
    );
}

#[test]
fn extended_attributes_are_what_the_client_saw() {
    each_image(|folder, session| {
        let listed = "fid IN (SELECT fid FROM lustre_files($mdts))";
        let ours = session.named_rows(&format!(
            "SELECT fid, name AS path, encode(value, 'hex') AS value, text, home FROM lustre_xattrs($mdts) WHERE {listed}"
        ));
        let mut truth = read_tsv(&folder.join("xattrs.tsv"));
        truth.iter_mut().for_each(|row| _ = row.insert("path".into(), row["name"].clone()));
        let shown = || ours.iter().filter(|row| row["path"] != "trusted.som");
        assert_same("names", pick(shown(), "fid path"), pick(&truth, "fid path"));
        // The client rewrites these.
        let is_raw = |row: &&metafusion_testkit::Row| {
            !["trusted.lov", "trusted.lmv", "system.posix"]
                .iter()
                .any(|it| row["path"].starts_with(it))
        };
        let columns = "fid path value";
        assert_same(
            "values",
            pick(shown().filter(is_raw), columns),
            pick(truth.iter().filter(is_raw), columns),
        );
        for home in ["inode", "block", "ea_inode"] {
            assert!(ours.iter().any(|row| row["home"] == home));
        }
        let texts =
            |name: &str| pick(ours.iter().filter(|row| row["path"] == name), "text").concat();
        assert!(texts("user.job").iter().any(|it| it == "op.0"));
        let acl = "user::rw-,user:1001:rw-,group::r--,group:70001:r--,mask::rw-,other::r--";
        assert!(texts("system.posix_acl_access").iter().any(|it| it == acl));
        assert!(texts("trusted.lma").iter().all(String::is_empty));
        assert!(
            session
                .explain(
                    "SELECT * FROM lustre_xattrs($mdts) WHERE fid = '[0x200000403:0x4b00:0x0]'"
                )
                .contains("fid_lookup")
        );
    });
}
