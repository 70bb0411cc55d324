//! Changelogs on real devices, against what `lfs changelog` printed.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use metafusion::schema::text::unescape;
use metafusion_testkit::{LIVE, MODERN, assert_same, demo, mdts_in, sparse_copy, unpacked};

use crate::support::{Session, list};

const RECORDS: &str = "SELECT * EXCEPT (mdt_index, device) FROM lustre_changelog";

fn records(session: &Session, source: PathBuf, filter: &str) -> Vec<Vec<String>> {
    session.rows(&format!("{RECORDS}({}) WHERE {filter} ORDER BY index", list(&[source])))
}

/// What `lfs changelog` prints, but for the extra flags.
const LINE: &str =
    "concat(index, ' ', type, ' ', to_char(time, '%H:%M:%S%.9f %Y.%m.%d'), ' 0x', to_hex(flags),
    ' t=', coalesce(fid, '[0:0x0:0x0]'), ' j=' || jobid, ' u=' || uid || ':' || gid, ' nid=' || nid,
    ' m=' || open_mode, ' x=' || xattr, ' p=' || parent_fid, ' ' || name,
    ' s=' || source_fid || ' sp=' || source_parent_fid || ' ' || source_name)";

/// The words of a changelog, without the types' numbers and the extra flags.
fn words(text: &[u8]) -> Vec<String> {
    let words = text
        .split(u8::is_ascii_whitespace)
        .filter(|it| !it.is_empty() && !it.starts_with(b"ef=0x"));
    let bare = |word: &[u8]| match word {
        [b'0'..=b'2', b'0'..=b'9', name @ ..]
            if name.len() > 2 && name.iter().all(u8::is_ascii_uppercase) =>
        {
            name.escape_ascii().to_string()
        }
        _ => word.escape_ascii().to_string(),
    };
    words.map(bare).collect()
}

#[test]
fn the_device_and_the_text_equal_lfs_changelog() {
    for folder in [MODERN[0], MODERN[1], LIVE].into_iter().filter_map(unpacked) {
        for (index, mdt) in mdts_in(&folder).into_iter().enumerate() {
            let (text, session) = (
                folder.join(format!("changelog-mdt{index}.txt")),
                Session::new(std::slice::from_ref(&mdt), 2),
            );
            let lines = session
                .column(&format!("SELECT {LINE} FROM lustre_changelog($mdts) ORDER BY index"));
            let (ours, theirs) =
                (words(&unescape(&lines.join("\n"))), words(&std::fs::read(&text).unwrap()));
            assert_eq!(ours.iter().zip(&theirs).find(|(a, b)| a != b), None);
            assert_eq!(ours.len(), theirs.len());
            assert_same("text", records(&session, text, "true"), records(&session, mdt, "true"));
        }
    }
}

#[test]
fn a_filter_on_the_index_gives_the_same_records() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let session = Session::new(&[], 2);
    for filter in [
        "index > 36600",
        "index BETWEEN 30000 AND 30001",
        "index IN (5, 27318, 35005)",
        "index < 0",
    ] {
        let [device, text] =
            ["mdt0", "changelog-mdt0.txt"].map(|it| records(&session, folder.join(it), filter));
        assert_same(filter, device, text);
    }
    assert_eq!(records(&session, demo(), "true").len(), 0);
}

/// Where the record with this index starts, found by its length, slot and type before it.
fn offset_of(image: &Path, index: u64) -> u64 {
    let bytes = std::fs::read(image).unwrap();
    let found = memchr::memmem::find_iter(&bytes, b"\0\0\x66\x10");
    let mut places = found.filter(|&at| bytes[at + 16..][..8] == index.to_le_bytes());
    // The journal, which holds old copies, is earlier on the device.
    places.by_ref().last().unwrap() as u64 - 8
}

#[test]
fn a_damaged_log_is_an_error_and_a_filter_on_the_index_passes_it_by() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let scratch = tempfile::tempdir().unwrap();
    let image = sparse_copy(&folder.join("mdt1"), scratch.path());
    let (session, start) = (Session::new(std::slice::from_ref(&image), 2), offset_of(&image, 100));
    let file = std::fs::File::options().read(true).write(true).open(&image).unwrap();
    let mut sound = [0; 4096];
    file.read_exact_at(&mut sound, start).unwrap();
    let len = usize::from(u16::from_le_bytes([sound[0], sound[1]]));
    let faults = [
        (0, vec![0xFF; 4]),
        (4, vec![1; 4]),
        (8, vec![0; 4]),
        (16, vec![0xFF; 2]),
        (24, vec![0; 8]),
        (24, 90_u64.to_le_bytes().into()),
        (24, 110_u64.to_le_bytes().into()),
        (24, vec![0x7F; 8]),
        (0, vec![0; len]),
    ];
    for (at, junk) in faults {
        file.write_all_at(&junk, start + at).unwrap();
        let error = session.error("SELECT count(*) FROM lustre_changelog($mdts)");
        assert!(error.contains("mdt1: damaged changelog: "), "{error}");
        assert_eq!(
            session.column(
                "SELECT count(*) FROM lustre_changelog($mdts) WHERE index BETWEEN 1900 AND 1999"
            ),
            ["100"]
        );
        file.write_all_at(&sound, start).unwrap();
    }
}

#[test]
fn records_that_an_old_server_wrote_out_of_order_are_read() {
    let Some(folder) = unpacked(MODERN[1]) else { return };
    let scratch = tempfile::tempdir().unwrap();
    let image = sparse_copy(&folder.join("mdt1"), scratch.path());
    let file = std::fs::File::options().write(true).open(&image).unwrap();
    let [first, second] = [1300, 1900].map(|index| offset_of(&image, index));
    for (start, index) in [(first, 1900_u64), (second, 1300)] {
        file.write_all_at(&index.to_le_bytes(), start + 24).unwrap();
    }
    let session = Session::new(std::slice::from_ref(&image), 2);
    for (low, high) in [(1200, 1999), (1850, 1950), (1250, 1350)] {
        let sql = format!(
            "SELECT index FROM lustre_changelog($mdts) WHERE index BETWEEN {low} AND {high} ORDER BY 1"
        );
        assert_eq!(session.column(&sql), Vec::from_iter((low..=high).map(|it| it.to_string())));
    }
}

#[test]
fn saved_text_reads_as_users_save_it() {
    const TEXT: &str = "1 02MKDIR 15:15:21.977666834 2018.01.09 0x0 t=[0x200000402:0x1:0x0] p=[0x200000007:0x1:0x0] my pics\n\
                        2 11CLOSE 15:15:36.000000001 2018.01.09 0x42 t=[0x200000402:0x2:0x0] j=cp.500 ef=0xf u=500:600 nid=10.1.1.7@tcp\n";
    let (file, session) = (tempfile::NamedTempFile::new().unwrap(), Session::new(&[], 1));
    let sql = format!(
        "SELECT index, name, jobid, gid FROM lustre_changelog({})",
        list(&[file.path().into()])
    );
    for text in [
        TEXT.into(),
        TEXT.trim().into(),
        TEXT.replace("\n2", "\n 2"),
        format!("\u{FEFF}{}", TEXT.replace('\n', "\r\n\r\n")),
        format!("$ lfs changelog\n{TEXT}"),
    ] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(session.rows(&sql), [["1", "my pics", "", ""], ["2", "", "cp.500", "600"]]);
    }
    std::fs::write(&file, &TEXT[..TEXT.find("ics").unwrap()]).unwrap();
    assert!(session.error(&sql).contains("line 1: the line has no end"));
    for (text, line) in [
        (TEXT.replacen(" p=[0x200000007:0x1:0x0] my pics", "", 1), 1),
        (TEXT.replace("15:15:36", "25:15:36"), 2),
        ("size,path\n".into(), 1),
        (format!("{TEXT}junk\n"), 2),
    ] {
        std::fs::write(&file, text).unwrap();
        assert!(
            session.error(&sql).contains(&format!("line {line}: expected an MDT, or a record"))
        );
    }
}
