//! Images written by Lustre 2.17, against what a client and `lfs` saw.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use metafusion_testkit::{MODERN, Row, assert_same, mdts_in, read_tsv, unpacked};

use crate::support::{FILES, Session, pick};

fn each_generation(test: impl Fn(&Path, &Session)) {
    for folder in MODERN.iter().filter_map(|archive| unpacked(archive)) {
        test(&folder, &Session::new(&mdts_in(&folder), 3));
    }
}

fn by<'a>(key: &str, rows: &'a [Row]) -> HashMap<&'a str, &'a Row> {
    rows.iter().map(|row| (row[key].as_str(), row)).collect()
}

#[test]
fn files_are_what_the_client_saw() {
    each_generation(|folder, session| {
        let (files, truth) = (session.named_rows(FILES), read_tsv(&folder.join("truth.tsv")));
        let columns = "path fid type mode nlink uid gid projid mdt";
        assert_same("files", pick(&files, columns), pick(&truth, columns));

        let (truth, mut wrong_lazy_sizes) = (by("path", &truth), Vec::new());
        for file in &files {
            let (path, client) = (&file["path"], truth[file["path"].as_str()]);
            match file["size_source"].as_str() {
                "exact" => {
                    assert_eq!(pick([file], "path size blocks"), pick([client], "path size blocks"))
                }
                "lazy" if file["size"] != client["size"] => wrong_lazy_sizes.push(path.as_str()),
                "lazy" => assert_eq!(file["blocks"], "", "{path}"),
                _ => assert_eq!([&file["size"], &file["blocks"]], ["", ""], "{path}"),
            }
            // A client shows the later of the MDT's time and the objects'.
            for time in ["atime", "mtime", "ctime"] {
                let [ours, theirs] = [file, client].map(|row| row[time].parse::<i64>().unwrap());
                let has_objects = file["osts"].len() > "[]".len();
                assert!(ours == theirs || (has_objects && ours < theirs), "{time} of {path}");
            }
        }
        assert_same(
            "wrong lazy sizes",
            wrong_lazy_sizes,
            vec!["/layouts/swap-a", "/layouts/swap-b"],
        );

        // NULL must not be an easy way out.
        let som = read_tsv(&folder.join("som.tsv"));
        let som = by("fid", &som);
        for file in files.iter().filter(|file| file["size"].is_empty()) {
            let flags = som.get(file["fid"].as_str()).map(|som| som["flags"].as_str());
            let expected = if flags == Some("2") { "stale" } else { "unknown" };
            assert!(
                matches!(flags, None | Some("0" | "2")) && !file["osts"].is_empty(),
                "{file:?}"
            );
            assert_eq!(file["size_source"], expected);
        }
    });
}

#[test]
fn lustres_own_columns_are_what_the_client_saw() {
    each_generation(|folder, session| {
        let files = session.named_rows(
            "SELECT fid, client_ino AS ino, CAST(btime AS BIGINT) / 1000000 AS btime, target,
                    coalesce(rdev_major, 0) AS rdev_major, coalesce(rdev_minor, 0) AS rdev_minor,
                    (flags >> 29) & 1 AS projinherit
             FROM lustre_files($mdts) WHERE is_primary",
        );
        let columns = "fid ino btime rdev_major rdev_minor projinherit target";
        assert_same(
            "stat",
            pick(&files, columns),
            pick(&read_tsv(&folder.join("stat-extra.tsv")), columns),
        );

        let som = "SELECT fid, som_size, som_blocks, som_flags FROM lustre_files($mdts)
                   WHERE is_primary AND som_flags IS NOT NULL";
        assert_same(
            "som",
            session.rows(som),
            pick(&read_tsv(&folder.join("som.tsv")), "fid size blocks flags"),
        );

        let hsm =
            "SELECT substr(path, 2), array_to_string(array_sort(hsm_state), ' '), hsm_archive_id
                   FROM lustre_files($mdts) WHERE hsm_state IS NOT NULL";
        let recorded = std::fs::read_to_string(folder.join("hsm_state.txt")).unwrap();
        let recorded = recorded.lines().map(|line| {
            let (line, archive) = line.split_once(", archive_id:").unwrap_or((line, ""));
            let mut flags: Vec<_> = line.split(' ').skip(2).collect();
            flags.sort_unstable();
            vec![line.split(':').next().unwrap().into(), flags.join(" "), archive.into()]
        });
        assert_same("hsm", session.rows(hsm), recorded.collect());
    });
}

#[test]
fn the_first_name_in_byte_order_is_primary() {
    each_generation(|_, session| {
        let first = "SELECT min(coalesce(raw_path, CAST(path AS BYTEA))) FROM lustre_files($mdts) GROUP BY fid";
        let primary = "SELECT coalesce(raw_path, CAST(path AS BYTEA)) FROM lustre_files($mdts) WHERE is_primary";
        assert_same("primary", session.rows(primary), session.rows(first));
    });
}

#[test]
fn layouts_and_objects_are_what_getstripe_shows() {
    let words = |bits: &str, names: &[(u32, &str)]| {
        let bits: u32 = bits.parse().unwrap();
        let set: Vec<_> =
            names.iter().filter(|(bit, _)| bits & bit != 0).map(|&(_, name)| name).collect();
        if set.is_empty() { "0".into() } else { set.join(",") }
    };
    each_generation(|folder, session| {
        let mut layouts = session.named_rows(
            "SELECT l.*, extent_start AS start, extent_end AS \"end\", mirror_count, o.osts, objects
             FROM lustre_layouts($mdts) l
             JOIN lustre_files($mdts) f ON f.fid = l.fid AND is_primary AND type = 'file'
             LEFT JOIN (SELECT fid, comp_index,
                               string_agg(CAST(ost_idx AS TEXT), ',' ORDER BY stripe_index) AS osts,
                               string_agg(ost_fid, ',' ORDER BY stripe_index) AS objects
                        FROM lustre_objects($mdts) GROUP BY 1, 2) o
                    ON o.fid = l.fid AND o.comp_index = l.comp_index",
        );
        for row in &mut layouts {
            let flags = [
                (0x10, "init"),
                (1, "stale"),
                (6, "prefer"),
                (0x40, "extension"),
                (0x80, "parity"),
            ];
            let patterns = [
                (1, "raid0"),
                (4, "parity"),
                (0x100, "mdt"),
                (0x200, "overstriped"),
                (1 << 31, "released"),
            ];
            row.insert("comp_flags".into(), words(&row["comp_flags"], &flags));
            row.insert("pattern".into(), words(&row["pattern"], &patterns));
            row.insert("end".into(), row["end"].replace(&u64::MAX.to_string(), "EOF"));
            row.insert("stripe_count".into(), row["stripe_count"].replace("65535", "-1"));
            assert!(
                row["osts"].is_empty()
                    || row["osts"].split(',').next() == Some(&row["stripe_offset"])
            );
        }
        let columns = "fid mirror_count comp_id mirror_id comp_flags start end pattern stripe_count \
                       stripe_size extension_size pool osts objects";
        assert_same(
            "layouts",
            pick(&layouts, columns),
            pick(&read_tsv(&folder.join("layouts.tsv")), columns),
        );

        let other_form = "SELECT count(*) FROM lustre_objects($mdts)
                          WHERE ost_fid <> '[0x' || to_hex(ost_oi_seq) || ':0x' || to_hex(ost_oi_id) || ':0x0]'";
        assert_eq!(session.column(other_form), ["0"]);
    });
}

#[test]
fn directory_stripes_are_what_getdirstripe_shows() {
    each_generation(|folder, session| {
        let recorded = std::fs::read_to_string(folder.join("getdirstripe.yaml")).unwrap();
        let mut expected = Vec::new();
        for document in recorded.split("--- # ").skip(1) {
            let values = |key: &'static str| {
                document.lines().filter_map(move |line| Some(line.split_once(key)?.1.trim()))
            };
            for (index, (mdt, shard)) in values("l_mdt_idx:").zip(values("l_fid:")).enumerate() {
                let [master, count, offset] =
                    ["lmv_fid:", "lmv_stripe_count:", "lmv_stripe_offset:"]
                        .map(|key| values(key).next().unwrap());
                expected.push(vec![
                    format!("[{master}]"),
                    format!("[{shard}]"),
                    index.to_string(),
                    count.into(),
                    offset.into(),
                    mdt.into(),
                ]);
            }
        }
        assert!(expected.len() > 30);
        let shards = "SELECT dir_fid, parent_fid, stripe_index, stripe_count, master_mdt_index, right(parent_device, 1)
                      FROM lustre_dirstripe($mdts) WHERE dir_fid <> parent_fid";
        assert_same("shards", session.rows(shards), expected);

        let truth = read_tsv(&folder.join("truth.tsv"));
        let own = "SELECT dir_fid, master_mdt_index FROM lustre_dirstripe($mdts) WHERE dir_fid = parent_fid";
        assert_same(
            "directories",
            session.rows(own),
            pick(truth.iter().filter(|row| row["type"] == "dir"), "fid mdt"),
        );
    });
}

#[test]
fn links_are_the_names_in_each_directory() {
    each_generation(|folder, session| {
        let truth = read_tsv(&folder.join("truth.tsv"));
        let by_path = by("path", &truth);
        let expected = truth.iter().filter(|row| row["path"] != "/").map(|row| {
            let (parent, name) = row["path"].rsplit_once('/').unwrap();
            vec![
                by_path[if parent.is_empty() { "/" } else { parent }]["fid"].clone(),
                name.into(),
                row["fid"].clone(),
            ]
        });
        let links = session.named_rows(
            "SELECT dir_fid, name AS path, fid FROM lustre_links($mdts) LEFT JOIN lustre_dirstripe($mdts) USING (parent_fid)",
        );
        assert_same("links", pick(&links, "dir_fid path fid"), expected.collect());
    });
}

#[test]
fn every_path_and_fid_lead_to_each_other() {
    each_generation(|folder, session| {
        let truth = pick(&read_tsv(&folder.join("truth.tsv")), "fid path");
        let paths = "SELECT fid, unnest(lustre_fid2path(fid, $mdts)) AS path FROM lustre_files($mdts) WHERE is_primary";
        assert_same("fid2path", pick(&session.named_rows(paths), "fid path"), truth.clone());
        let fids = format!("SELECT lustre_path2fid(path, $mdts) AS fid, path FROM ({paths})");
        assert_same("path2fid", pick(&session.named_rows(&fids), "fid path"), truth);

        let nothing = "SELECT lustre_path2fid(column1, $mdts) FROM (VALUES ('/.lustre'), ('/dne/none'), ('/hsm/lost/x'))";
        assert_eq!(session.column(nothing), ["", "", ""]);
    });
}

#[test]
fn an_mdt_that_is_called_retired_but_holds_files_is_missed() {
    let Some(folder) = unpacked(MODERN[0]) else { return };
    let session = Session::new(&["mdt0", "mdt1"].map(|name| folder.join(name)), 2);
    session.rows("SET metafusion.retired_mdts = '2'");
    let error = session.error("SELECT path FROM lustre_files($mdts)");
    assert!(error.contains("which is on none of the MDTs given"), "{error}");
}

#[test]
fn an_mdt_left_out_doubled_or_foreign_is_named() {
    let (Some(folder), Some(old), Some(older)) = (
        unpacked(MODERN[0]),
        unpacked("lustre-old/lustre-2.10.tar.bz2"),
        unpacked("lustre-old/lustre-2.7.tar.bz2"),
    ) else {
        return;
    };
    let [mdt0, mdt1, mdt2] = ["mdt0", "mdt1", "mdt2"].map(|name| folder.join(name));
    for (devices, expected) in [
        (vec![&mdt0, &mdt2], "missing alpha-MDT0001:"),
        (vec![&mdt1, &mdt2], "missing alpha-MDT0000:"),
        (vec![&mdt0], "missing alpha-MDT0001, alpha-MDT0002:"),
        (vec![&mdt0, &mdt1, &mdt2, &mdt1], "alpha-MDT0001 is given twice"),
        (vec![&mdt0, &old.join("mdt2"), &mdt2], "mdt2 (t32fs-MDT0001) is from another file system"),
        (
            vec![&older.join("mdt"), &old.join("mdt2")],
            "mdt2 (t32fs-MDT0001) is from another file system",
        ),
        (vec![&folder.join("ost0")], "ost0: not an MDT: it is an OST"),
    ] {
        let session = Session::new(&devices.into_iter().cloned().collect::<Vec<_>>(), 2);
        let error = session.error("SELECT path FROM lustre_files($mdts) LIMIT 1");
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn one_mdt_alone_gives_only_true_answers() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let (whole, alone) =
        (Session::new(&mdts_in(&folder), 2), Session::new(&[folder.join("mdt0")], 2));
    let monitor = metafusion::monitor(&alone.ctx);
    let paths = "SELECT fid, lustre_fid2path(fid, $mdts) FROM lustre_inodes($mdts) WHERE device LIKE '%mdt0'";
    let true_paths: BTreeMap<_, _> =
        whole.rows(paths).into_iter().map(|row| (row[0].clone(), row[1].clone())).collect();
    let (unknown, known): (Vec<_>, Vec<_>) =
        alone.rows(paths).into_iter().partition(|row| row[1].is_empty());
    assert!(known.iter().all(|row| true_paths[&row[0]] == row[1]));
    assert!(known.len() > 1000 && unknown.len() > 10, "{} and {}", known.len(), unknown.len());
    let report = monitor.take_report();
    assert!(
        report.unreadable.is_empty()
            && report.notices[0].starts_with("alpha-MDT0001 was not given"),
        "{report:?}"
    );

    let shards =
        "SELECT dir_fid, parent_fid, stripe_index, master_mdt_index FROM lustre_dirstripe($mdts)
                  WHERE parent_device LIKE '%mdt0'";
    assert_same("shards", alone.rows(shards), whole.rows(shards));
    assert_ne!(
        alone.column("SELECT count(*) FROM lustre_dirstripe($mdts) WHERE source = 'slave'"),
        ["0"]
    );
}

#[test]
fn a_fid_lookup_reads_a_few_dozen_blocks() {
    each_generation(|folder, session| {
        let truth = read_tsv(&folder.join("truth.tsv"));
        for file in truth.iter().filter(|row| row["nlink"] == "1").step_by(300) {
            let sql = format!("SELECT * FROM lustre_inodes($mdts) WHERE fid = '{}'", file["fid"]);
            let blocks = session.count(&sql, "bytes_read") / 4096;
            assert!((5..=48).contains(&blocks), "{blocks} blocks for {}", file["path"]);
        }
    });
}
