//! Refreshes by the changelogs of real MDTs.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use metafusion_index::{Operation, Refresh, Settings, Source, Version};
use metafusion_testkit::{
    LIVE, MODERN, assert_same, demo, mdts_in, osts_in, sparse_copy, unpacked,
};

use crate::Fixture;

/// Makes `devices` name the images of an archive, and gives them as a source.
fn mount(fixture: &Fixture, archive: &str) -> Option<Source> {
    let (folder, link) = (unpacked(archive)?, fixture.path("devices"));
    let _ = std::fs::remove_file(&link);
    std::os::unix::fs::symlink(folder, &link).unwrap();
    Some(Source::Mdt { devices: mdts_in(&link), osts: osts_in(&link) })
}

async fn by_changelog(fixture: &Fixture) -> Version {
    fixture.store.refresh(Refresh::default().changelog(true)).await.unwrap()
}

async fn assert_fresh(fixture: &Fixture) {
    let rows = "SELECT * FROM snapshot_files($store)";
    let followed = fixture.rows(rows).await;
    fixture.store.verify(None).await.unwrap();
    let (fresh, source) = (Fixture::new(2048), fixture.store.version(None).await.unwrap().source);
    fresh.store.create(source, Settings::default()).await.unwrap();
    assert_same("rows", followed, fresh.rows(rows).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_generation_follows_from_the_one_before() {
    let fixture = Fixture::new(256);
    let Some(source) = mount(&fixture, MODERN[0]) else { return };
    let first = fixture.store.create(source, Settings::default()).await.unwrap();
    assert_eq!(by_changelog(&fixture).await.number, 0);
    for archive in [MODERN[1], LIVE] {
        mount(&fixture, archive);
        let version = by_changelog(&fixture).await;
        assert_eq!((version.operation, &*version.notices), (Operation::Changelog, &[][..]));
        assert!(version.marks[0].index > first.marks[0].index);
        assert_fresh(&fixture).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn records_applied_twice_do_no_harm() {
    let fixture = Fixture::new(256);
    let Some(source) = mount(&fixture, MODERN[0]) else { return };
    fixture.store.create(source, Settings::default()).await.unwrap();
    // This scan sees part of the later changes, and keeps the old marks.
    mount(&fixture, MODERN[1]);
    let partial = Refresh::default().scan_pattern("/tree/user[0-3]").scan_pattern("/dne");
    fixture.store.refresh(partial).await.unwrap();
    assert_eq!(by_changelog(&fixture).await.operation, Operation::Changelog);
    assert_fresh(&fixture).await;
}

type Fault<'a> = &'a dyn Fn(&Path);

/// Changes each copy of what starts with a record's type, in an image.
fn patch(image: &Path, kind: u32, change: impl Fn(&[u8]) -> Option<(usize, Vec<u8>)>) {
    let (bytes, file) =
        (std::fs::read(image).unwrap(), std::fs::File::options().write(true).open(image).unwrap());
    for at in memchr::memmem::find_iter(&bytes, &kind.to_le_bytes()).map(|at| at - 8) {
        if let Some((offset, new)) = change(&bytes[at..]) {
            file.write_all_at(&new, (at + offset) as u64).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gap_is_named_and_everything_is_scanned() {
    const HEADER: u32 = 0x1064_5539;
    const USER: u32 = 0x1067_0000;
    // The type that has a mask, user 1, and the mask.
    let masked = [USER + 2, 0, 1, 0, 0, 0, 0xFF_FEBF].map(u32::to_le_bytes).concat();
    let clear = |image: &Path| {
        // It is no catalogue, and has more records than the one user.
        let holds_changes = |log: &[u8]| log[36] & 4 != 0 && log[24..26] != [2, 0];
        patch(image, HEADER, |log| holds_changes(log).then(|| (89, vec![0; 8000])));
    };
    let faults: [(Fault, &str); 3] = [
        (&clear, "of alpha-MDT0001 was cleared before it was read"),
        (
            &|image| patch(image, USER, |_| Some((16, vec![99]))),
            "alpha-MDT0001 is off, or has been",
        ),
        (&|image| patch(image, USER, |_| Some((8, masked.clone()))), "masks UNLNK, RENME"),
    ];
    let fixture = Fixture::new(2048);
    let Some(source) = mount(&fixture, MODERN[0]) else { return };
    fixture.store.create(source, Settings::default()).await.unwrap();
    let Some(Source::Mdt { mut devices, osts }) = mount(&fixture, MODERN[1]) else { return };
    let sound: PathBuf = devices[1].clone();
    for (fault, notice) in faults {
        devices[1] = sparse_copy(&sound, fixture.folder.path());
        fault(&devices[1]);
        let source = Source::Mdt { devices: devices.clone(), osts: osts.clone() };
        let version =
            fixture.store.refresh(Refresh::default().source(source).changelog(true)).await.unwrap();
        assert_eq!((version.operation, version.rows()), (Operation::Refresh, 7667), "{notice}");
        assert!(version.notices.concat().contains(notice), "{:?}", version.notices);
        fixture.store.restore(0).await.unwrap();
    }
    by_changelog(&fixture).await;
    mount(&fixture, MODERN[0]);
    assert!(
        by_changelog(&fixture).await.notices.concat().contains("ends before the last scan's mark")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_records_of_a_retired_mdt_are_a_gap() {
    let fixture = Fixture::new(2048);
    let Some(source) = mount(&fixture, MODERN[0]) else { return };
    fixture.store.create(source.clone(), Settings::default()).await.unwrap();
    let Source::Mdt { mut devices, osts } = source else { unreachable!() };
    devices.pop();
    fixture.ctx.sql("SET metafusion.retired_mdts = '2'").await.unwrap();
    let refresh = Refresh::default().source(Source::Mdt { devices, osts }).changelog(true);
    let version = fixture.store.refresh(refresh).await.unwrap();
    assert_eq!(version.operation, Operation::Refresh);
    assert!(version.notices.concat().contains("alpha-MDT0002 has been removed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changelog_that_is_off_means_a_scan() {
    let (fixture, source) =
        (Fixture::new(2048), Source::Mdt { devices: vec![demo()], osts: Vec::new() });
    fixture.store.create(source, Settings::default()).await.unwrap();
    let notice = "the changelog of demo-MDT0000 is off, or has been since the last scan; scanning everything";
    assert_eq!(by_changelog(&fixture).await.notices, [notice]);
}
