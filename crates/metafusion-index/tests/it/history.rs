use std::fs;

use metafusion_index::{Error, Expire, Store};

use crate::Fixture;
use crate::model::Model;

const POINTER: &str = "store/_delta_log/_last_checkpoint";

/// The version and the size that a `_last_checkpoint` gives.
fn checkpoint_in(pointer: &std::path::Path) -> [u64; 2] {
    let pointer: serde_json::Value = serde_json::from_slice(&fs::read(pointer).unwrap()).unwrap();
    ["version", "size"].map(|field| pointer[field].as_u64().unwrap())
}

/// A store of three versions, and the model of each.
async fn three_versions() -> (Fixture, Vec<Model>) {
    let (fixture, mut models) = (Fixture::new(64), vec![Model::new(1, 400)]);
    fixture.create(&models[0]).await;
    for scope in ["/a", "/é"] {
        let mut model = models[models.len() - 1].clone();
        model.churn(scope, 30);
        fixture.refresh(&model, &[scope]).await;
        models.push(model);
    }
    (fixture, models)
}

#[tokio::test(flavor = "multi_thread")]
async fn expire_keeps_what_a_restored_version_needs() {
    let (fixture, models) = three_versions().await;
    assert_eq!(fixture.store.restore(0).await.unwrap().number, 3);
    let long_ago = Expire { keep: 1, before: Some(chrono::DateTime::UNIX_EPOCH) };
    assert!(fixture.store.expire(long_ago).await.unwrap().versions.is_empty());
    let expired = fixture.store.expire(Expire { keep: 0, before: None }).await.unwrap();
    assert!(expired.versions == [0, 1, 2] && expired.files > 0);
    fixture.check(&models[0]).await;
    let error = fixture.store.files(Some(1)).await.unwrap_err();
    assert!(matches!(error, Error::NoVersion { newest: 3, .. }), "{error}");
    fixture.refresh(&models[2], &[]).await;
    fixture.check(&models[2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expire_that_was_cut_short_leaves_no_stale_pointer() {
    let (fixture, _) = three_versions().await;
    let expire = async |keep| fixture.store.expire(Expire { keep, before: None }).await.unwrap();
    expire(2).await;
    let before =
        Vec::from_iter(fixture.files_in("_delta_log").into_iter().map(|it| (fs::read(&it), it)));
    expire(1).await;
    let whole = checkpoint_in(&fixture.path(POINTER));
    before.into_iter().for_each(|(bytes, path)| fs::write(path, bytes.unwrap()).unwrap());
    assert_eq!(expire(1).await.versions, [1]);
    assert_eq!((whole[0], checkpoint_in(&fixture.path(POINTER))), (2, whole));
}

#[tokio::test(flavor = "multi_thread")]
async fn backups_copy_only_what_is_new_and_only_onto_their_own() {
    let (fixture, mut models) = three_versions().await;
    let location = fixture.path("backup").to_str().unwrap().to_owned();
    let first = fixture.store.backup(&location).await.unwrap();
    assert_eq!((first.versions, fixture.store.backup(&location).await.unwrap().files), (3, 0));
    for _ in 0..2 {
        models[2].churn("/a0/d1", 1);
        fixture.refresh(&models[2], &["/a0/d1"]).await;
    }
    fixture.store.expire(Expire { keep: 1, before: None }).await.unwrap();
    let second = fixture.store.backup(&location).await.unwrap();
    assert!(second.versions == 1 && second.files < first.files / 4);
    let backup = Store::open(&fixture.ctx, &location).unwrap();
    for (version, number) in backup.versions().await.unwrap().iter().zip([0, 1, 2, 4]) {
        assert_eq!(backup.verify(Some(version.number)).await.unwrap().number, number);
    }
    // As after a backup that was killed just before its end. Other engines start from this file.
    let pointer = fixture.path("backup/_delta_log/_last_checkpoint");
    fs::remove_file(&pointer).unwrap();
    fixture.store.backup(&location).await.unwrap();
    assert_eq!(checkpoint_in(&pointer), checkpoint_in(&fixture.path(POINTER)));
    let (other, _) = three_versions().await;
    assert!(other.store.backup(&location).await.unwrap_err().to_string().contains("is not from"));
    assert!(matches!(
        other.store.backup(fixture.folder.path().to_str().unwrap()).await,
        Err(Error::NotEmpty { .. })
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_is_named_and_a_whole_refresh_mends_it() {
    let (fixture, mut model) = (Fixture::new(64), Model::new(2, 400));
    fixture.create(&model).await;
    for folder in ["files", "_aggregates", "_tree"] {
        fixture.store.expire(Expire { keep: 1, before: None }).await.unwrap();
        let file = fixture.files_in(folder).remove(0);
        let mut bytes = fs::read(&file).unwrap();
        bytes[20] ^= 1;
        fs::write(&file, bytes).unwrap();
        let backup =
            fixture.store.backup(fixture.path(folder).to_str().unwrap()).await.unwrap_err();
        for error in [fixture.store.verify(None).await.unwrap_err(), backup] {
            assert!(
                error.to_string().contains(file.file_name().unwrap().to_str().unwrap()),
                "{error}"
            );
        }
        model.churn("/a", 1);
        fixture.refresh(&model, &[]).await;
        fixture.check(&model).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_aggregates_and_foreign_formats_are_named() {
    let (fixture, _) = three_versions().await;
    let commit = fixture.path("store/_delta_log/00000000000000000002.json");
    let good = fs::read_to_string(&commit).unwrap();
    for (from, to, complaint) in [
        (r#""max_depth":4"#, r#""max_depth":1"#, "are not those of its rows"),
        (r#"{"remove""#, r#"{"ignored""#, "disagree"),
        ("dataChange", "\"", "00000000000000000002.json is damaged"),
        (r#""format":1"#, r#""format":7"#, "it has format 7"),
        (r#""metafusion":"#, r#""spark":"#, "another program"),
    ] {
        fs::write(&commit, good.replace(from, to)).unwrap();
        let error = fixture.store.verify(None).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
