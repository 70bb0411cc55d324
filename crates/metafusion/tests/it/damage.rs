//! Copies of the demo with something broken.

use std::os::unix::fs::FileExt;

use metafusion::{Error, Part};
use metafusion_testkit::{assert_same, demo, demo_truth};
use tempfile::NamedTempFile;

use crate::support::{FILES, Session, pick};

const LINK_MAGIC: [u8; 4] = 0x11EA_F1DF_u32.to_le_bytes();
const LOV_V1_MAGIC: [u8; 4] = 0x0BD1_0BD0_u32.to_le_bytes();
const INDEX_MAGIC: [u8; 8] = 0xB_EDAB_B1ED_u64.to_le_bytes();

struct Copy {
    file: NamedTempFile,
    bytes: Vec<u8>,
    session: Session,
}

impl Copy {
    fn new() -> Self {
        let (file, bytes) = (NamedTempFile::new().unwrap(), std::fs::read(demo()).unwrap());
        std::fs::write(&file, &bytes).unwrap();
        Self { session: Session::new(&[file.path().into()], 2), file, bytes }
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.file.as_file().write_all_at(bytes, offset as u64).unwrap();
    }

    /// The number and offset of the inode of the first file that passes `filter`.
    fn inode(&self, filter: &str) -> (u32, usize) {
        let sql =
            format!("SELECT ino FROM lustre_files($mdts) WHERE {filter} ORDER BY path LIMIT 1");
        let number: u32 = self.session.column(&sql)[0].parse().unwrap();
        let word =
            |at: usize| u32::from_le_bytes(*self.bytes[at..].first_chunk().unwrap()) as usize;
        let (per_group, index) = (word(1024 + 0x28), number as usize - 1);
        (number, word(4096 + 32 * (index / per_group) + 8) * 4096 + 1024 * (index % per_group))
    }

    fn find(&self, from: usize, pattern: &[u8]) -> usize {
        from + self.bytes[from..].windows(pattern.len()).position(|it| it == pattern).unwrap()
    }
}

const PLAIN_FILE: &str = "nlink = 1 AND comp_count = 1 AND pools = [] AND cardinality(osts) = 1";

#[test]
fn the_demo_equals_its_truth() {
    let mut files = Session::new(&[demo()], 2).named_rows(FILES);
    files
        .iter_mut()
        .for_each(|row| drop(row.insert("osts".into(), row["osts"].replace(['[', ']', ' '], ""))));
    let columns = "path fid type mode nlink uid gid projid size blocks atime mtime ctime mdt size_source osts";
    assert_same("demo", pick(&files, columns), pick(&demo_truth(), columns));
}

#[test]
fn a_damaged_inode_is_passed_over_and_named() {
    type Damage = (&'static [u8], usize, &'static [u8], &'static str);
    let damages: [Damage; 7] = [
        (&[], 0, &[0, 0], "no file type"),
        (&[], 128, &[0xFF, 0xFF], "extra fields"),
        (&[], 160, b"junk", "wrong magic"),
        (&[], 160, &[0; 4], "no FID attribute"),
        (&[], 172, &[0xFF; 4], "outside its space"),
        (&LINK_MAGIC, 4, &[0xFF; 4], "trusted.link"),
        (&LOV_V1_MAGIC, 28, &[0xF0, 0xFF], "trusted.lov"),
    ];
    for (anchor, offset, junk, cause) in damages {
        let copy = Copy::new();
        let (number, start) = copy.inode(PLAIN_FILE);
        copy.write(if anchor.is_empty() { start } else { copy.find(start, anchor) } + offset, junk);

        // A caller who does not ask for reports must not take the answer for whole.
        let error = copy.session.batches("SELECT sum(size) FROM lustre_files($mdts)").unwrap_err();
        let Some(Error::Incomplete(raised)) = metafusion::cause(&error) else { panic!("{error}") };

        let monitor = metafusion::monitor(&copy.session.ctx);
        assert_eq!(copy.session.named_rows(FILES).len(), demo_truth().len() - 1);
        let report = monitor.take_report();
        assert_eq!(
            (report.unreadable_count, &report.unreadable[0].part),
            (1, &Part::Inode(number))
        );
        assert!(report.unreadable[0].cause.contains(cause), "{report}");
        assert_eq!(report, **raised);
    }
}

#[test]
fn a_cycle_of_parents_is_in_no_path() {
    let copy = Copy::new();
    let (_, start) = copy.inode("path = '/odd/links'");
    let fid = copy.session.column("SELECT lustre_path2fid('/odd/links', $mdts)").remove(0);
    let fid = metafusion::Fid::parse(fid.as_bytes()).unwrap();
    copy.write(
        copy.find(start, &LINK_MAGIC) + 26,
        &[&fid.seq.to_be_bytes()[..], &fid.oid.to_be_bytes()].concat(),
    );

    let monitor = metafusion::monitor(&copy.session.ctx);
    let expected = demo_truth()
        .into_iter()
        .filter(|row| !row["path"].starts_with("/odd/links"))
        .collect::<Vec<_>>();
    assert_same("paths", pick(&copy.session.named_rows(FILES), "path"), pick(&expected, "path"));
    assert!(monitor.take_report().unreadable.iter().any(|inode| inode.cause.contains("cycle")));
}

#[test]
fn lookups_survive_an_object_index_that_is_unreadable_or_stale() {
    let (unreadable, stale) = (Copy::new(), Copy::new());
    for (block, bytes) in stale.bytes.chunks(4096).enumerate() {
        if bytes.starts_with(&INDEX_MAGIC) {
            unreadable.write(block * 4096, b"junk");
        } else if bytes.starts_with(&[0x76, 0x19])
            && bytes[4..28] == [0; 24]
            && bytes[28..32] == [0, 0, 0, 2]
        {
            // As after a restore from backup, each FID points to another inode.
            (1..usize::from(bytes[2]))
                .for_each(|row| stale.write(block * 4096 + 4 + 24 * row + 16, &[0, 0, 0, 20]));
        }
    }
    let truth = demo_truth();
    let file =
        truth.iter().find(|row| row["path"].starts_with("/home/") && row["nlink"] == "1").unwrap();
    for copy in [unreadable, stale] {
        let sql = format!("SELECT path FROM lustre_files($mdts) WHERE fid = '{}'", file["fid"]);
        assert_eq!(copy.session.column(&sql), [file["path"].as_str()]);
        assert!(copy.session.count(&sql, "inodes_read") > 900, "it must have scanned");
        assert_eq!(
            copy.session.column(&format!("SELECT lustre_fid2path('{}', $mdts)[1]", file["fid"])),
            [file["path"].as_str()]
        );
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    for (offset, bytes, expected) in [
        (1024 + 0x61, &[0xC6][..], "unsupported ext4 feature: inline_data"),
        (1024 + 0x63, &[0x01], "unknown incompatible flag 0x1000000"),
        (1024 + 0x28, &[0; 4], "damaged superblock"),
        (1024 + 0x38, &[0; 2], "no ext4 superblock"),
        (1024 + 0x78, b"data\0", "plain ext4"),
        (1024 + 0x7D, b"OST", "it is an OST"),
        (4096 + 32 + 0x1C, &[0x10], "descriptor of block group 1: wrong checksum"),
    ] {
        let copy = Copy::new();
        copy.write(offset, bytes);
        let error = copy.session.error("SELECT count(*) FROM lustre_inodes($mdts)");
        assert!(
            error.contains(expected) && error.contains(copy.file.path().to_str().unwrap()),
            "{error}"
        );
    }
}

#[test]
fn inodes_that_a_bitmap_has_lost_are_reported() {
    let copy = Copy::new();
    let (number, _) = copy.inode(PLAIN_FILE);
    let bitmap = u32::from_le_bytes(*copy.bytes[4096 + 4..].first_chunk().unwrap()) as usize;
    copy.write(bitmap * 4096 + (number as usize - 1) / 8, &[0]);
    let error = copy.session.batches("SELECT count(*) FROM lustre_inodes($mdts)").unwrap_err();
    assert!(error.to_string().contains("bitmap lacks inodes"), "{error}");
}

#[test]
fn a_path_to_an_inode_that_lost_its_attributes_gets_no_fid() {
    let copy = Copy::new();
    let (number, start) = copy.inode(PLAIN_FILE);
    let path =
        copy.session.column(&format!("SELECT path FROM lustre_files($mdts) WHERE ino = {number}"));
    copy.write(start + 160, &[0; 4]);
    let sql = format!("SELECT lustre_path2fid('{}', $mdts)", path[0]);
    let error = copy.session.batches(&sql).unwrap_err();
    assert!(error.to_string().contains("no FID attribute"), "{error}");
}

#[test]
fn a_blank_inode_is_damage_on_a_copy_of_a_mounted_device_too() {
    const NEEDS_RECOVERY: u8 = 0x4;
    let (copy, sql) = (Copy::new(), "SELECT count(*) FROM lustre_files($mdts)");
    copy.write(copy.inode(PLAIN_FILE).1, &[0; 1024]);
    copy.write(1024 + 0x60, &[copy.bytes[1024 + 0x60] | NEEDS_RECOVERY]);
    copy.session.column("SET metafusion.journal = false");
    assert!(copy.session.error(sql).contains("no file type"));
}
