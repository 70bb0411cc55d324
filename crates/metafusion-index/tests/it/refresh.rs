use std::fs;
use std::os::unix::fs::MetadataExt;

use fastrand::Rng;
use metafusion_index::{Refresh, Settings, Source};
use metafusion_testkit::{assert_same, demo, demo_truth};

use crate::Fixture;
use crate::model::{Model, TOPS};

#[tokio::test(flavor = "multi_thread")]
async fn random_changes_then_a_refresh_equal_the_truth() {
    let (fixture, mut model) = (Fixture::new(32), Model::new(1, 1200));
    fixture.create(&model).await;
    fixture.check(&model).await;
    for round in 0..12 {
        let top = model.random.choice(TOPS).unwrap();
        let (scope, changes) =
            (format!("{top}/d{}", model.random.u8(..8)), 1 << model.random.u8(..9));
        model.churn(&scope, changes);
        match round {
            5 => fixture.refresh(&model, &[]).await,
            7 => fixture.refresh(&model, &["/*/d?/*", "/nothing"]).await,
            _ => fixture.refresh(&model, &[&scope]).await,
        };
        fixture.check(&model).await;
    }
    model.names.retain(|path, _| !path.starts_with("/a/"));
    fixture.refresh(&model, &["/a"]).await;
    fixture.check(&model).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn random_changes_to_a_directory_then_a_refresh_equal_a_walk() {
    let (fixture, mut random) = (Fixture::new(64), Rng::with_seed(2));
    let (root, mut files) = (fixture.path("tree"), Vec::<std::path::PathBuf>::new());
    let folders = ["in/x", "in/y", "out"].map(|name| root.join(name));
    folders.iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let source = Source::Dir { path: root.clone(), one_file_system: false };
    for round in 0..8 {
        // A file that came and went, or came and changed, would have left no trace of the way.
        let mut moved_in = Vec::new();
        for _ in 0..60 {
            let new = folders[random.usize(..if round == 0 { 3 } else { 2 })]
                .join(random.u32(..).to_string());
            let old = random
                .choice(0..files.len())
                .map(|at| (at, files[at].starts_with(root.join("in"))));
            let is_settled =
                |at: usize| !moved_in.contains(&fs::metadata(&files[at]).unwrap().ino());
            match (random.u8(..6), old.filter(|it| is_settled(it.0))) {
                (0, Some((at, true))) => fs::remove_file(files.swap_remove(at)).unwrap(),
                (1, Some((at, true))) => {
                    fs::write(&files[at], vec![1; random.usize(..5000)]).unwrap()
                }
                // A file that moves in from outside must leave no name behind.
                (2, Some((at, _))) => {
                    fs::rename(files.swap_remove(at), &new).unwrap();
                    moved_in.push(fs::metadata(&new).unwrap().ino());
                }
                (3, Some((at, _))) => fs::hard_link(&files[at], &new).unwrap(),
                _ => fs::write(&new, "new").unwrap(),
            }
            files.extend(new.exists().then_some(new));
        }
        match round {
            0 => fixture.store.create(source.clone(), Settings::default()).await.unwrap(),
            _ => fixture.store.refresh(Refresh::default().scan_pattern("/in/*")).await.unwrap(),
        };
        let rows =
            |from: &str| format!("SELECT * FROM {from} WHERE type = 'file' OR path LIKE '/in/%'");
        let walked = fixture.rows(&rows(&format!("walk_files('{}')", root.display()))).await;
        assert_same("rows", fixture.rows(&rows("snapshot_files($store)")).await, walked);
        fixture.store.verify(None).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_matches_is_replaced_and_only_its_files_are_written() {
    let (fixture, mut model) = (Fixture::new(128), Model::new(3, 2000));
    fixture.create(&model).await;
    let files = fixture.files_in("files").len();
    fixture.refresh(&model, &["/a"]).await;
    fixture.refresh(&model, &[]).await;
    assert_eq!(fixture.files_in("files").len(), files, "nothing has changed");

    model.create("/a/d1/new".into());
    let mut later = model.clone();
    later.create("/a/d2/unseen".into());
    let version = fixture.refresh(&later, &["/a/d1/*"]).await;
    fixture.check(&model).await;
    assert_eq!(
        (fixture.files_in("files").len(), version.scan_patterns),
        (files + 1, vec!["/a/d1/*".into()])
    );
    fixture.refresh(&later, &[]).await;
    assert_eq!(fixture.files_in("files").len(), files + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partial_export_brings_other_names_up_to_date() {
    let (fixture, mut model) = (Fixture::new(128), Model::new(4, 0));
    model.create("/a/first".into());
    model.names.insert("/b/second".into(), 0);
    fixture.create(&model).await;
    model.inodes[0].size = 77;
    let location = fixture.path("part.csv").to_str().unwrap().to_owned();
    fs::write(&location, model.listing().lines().next().unwrap()).unwrap();
    let part =
        Source::Listing { location, layout: crate::model::LAYOUT.into(), skip_bad_records: false };
    fixture
        .store
        .refresh(Refresh::default().source(part.clone()).scan_pattern("/b"))
        .await
        .unwrap();
    fixture.check(&model).await;
    let missed = fixture
        .store
        .refresh(Refresh::default().source(part).scan_pattern("/tmp/b"))
        .await
        .unwrap();
    assert!(missed.notices[0].contains("no path matches"));
    fixture.assert_needs_source().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn many_small_refreshes_leave_few_files() {
    let (fixture, mut model) = (Fixture::new(64), Model::new(5, 50));
    fixture.create(&model).await;
    for hour in 0..105 {
        (0..6).for_each(|at| model.create(format!("/log/{hour:03}/{at}")));
        // All but one file of an earlier hour go.
        model.names.retain(|path, _| {
            !path.starts_with(&format!("/log/{:03}/", hour - 9)) || path.ends_with('0')
        });
        fixture.refresh(&model, &[&format!("/log/{{{hour:03},{:03}}}", hour - 9)]).await;
    }
    fixture.check(&model).await;
    fixture.store.expire(metafusion_index::Expire { keep: 1, before: None }).await.unwrap();
    assert!(
        fixture.files_in("files").len() <= model.names.len() / 4,
        "{}",
        fixture.files_in("files").len()
    );
    assert!(fixture.files_in("_tree").len() <= 5);
    fixture.check(&model).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_mdt_is_kept_with_its_own_columns_and_refreshed_in_part() {
    let fixture = Fixture::new(256);
    fixture
        .store
        .create(Source::Mdt { devices: vec![demo()], osts: Vec::new() }, Settings::default())
        .await
        .unwrap();
    let files = fixture.files_in("files").len();
    let version = fixture.store.refresh(Refresh::default().scan_pattern("/*/*")).await.unwrap();
    assert_eq!(
        (version.rows() as usize, fixture.files_in("files").len()),
        (demo_truth().len(), files)
    );
    let live = fixture.rows(&format!("SELECT * FROM lustre_files('{}')", demo().display())).await;
    assert_same("rows", fixture.rows("SELECT * FROM snapshot_files($store)").await, live);
    fixture.store.verify(None).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn among_many_owners_a_refresh_finds_those_that_changed() {
    let (fixture, mut model) = (Fixture::new(256), Model::new(3, 1500));
    model.inodes.iter_mut().for_each(|inode| inode.uid = model.random.u32(..1000));
    fixture.create(&model).await;
    for top in TOPS {
        let scope = format!("{top}/d1");
        model.churn(&scope, 20);
        // Some owners lose their last file, and some get their first.
        let within = model.names.iter().filter(|it| it.0.starts_with(&format!("{scope}/")));
        within
            .step_by(3)
            .for_each(|(_, &inode)| model.inodes[inode].uid = model.random.u32(..2000));
        fixture.refresh(&model, &[&scope]).await;
        fixture.check(&model).await;
    }
}
