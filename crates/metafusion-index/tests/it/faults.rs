use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use futures::stream::BoxStream;
use metafusion_index::{Error, Refresh, Settings, Source, Store};
use metafusion_testkit::{demo, demo_truth, unpacked};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::Fixture;
use crate::model::Model;

/// A bucket that fails every write after a number of them, as if the writer had died there. The
/// first that fails is carried out all the same.
#[derive(Debug, Default)]
struct Failing {
    inner: InMemory,
    writes_left: AtomicI64,
}

impl std::fmt::Display for Failing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("failing")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Failing {
    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (left, failure) = (
            self.writes_left.fetch_sub(1, SeqCst),
            object_store::Error::Generic { store: "test", source: "503".into() },
        );
        match left {
            1.. => self.inner.put_opts(path, bytes, options).await,
            0 => self.inner.put_opts(path, bytes, options).await.and(Err(failure)),
            _ => Err(failure),
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_at_any_write_leaves_a_whole_version() {
    let (mut fixture, mut model, bucket) =
        (Fixture::new(128), Model::new(1, 100), Arc::new(Failing::default()));
    fixture.location = "mock://bucket/store".into();
    fixture.ctx.register_object_store(&"mock://bucket".parse().unwrap(), bucket.clone());
    fixture.store = Store::open(&fixture.ctx, &fixture.location).unwrap();
    for writes in 0.. {
        bucket.writes_left.store(writes, SeqCst);
        assert!(fixture.store.create(fixture.export(&model), Settings::default()).await.is_err());
        if fixture.store.version(None).await.is_ok() {
            break;
        }
    }
    fixture.check(&model).await;
    let old = model.clone();
    model.churn("/a", 5);
    fixture.export(&model);
    for writes in 0.. {
        bucket.writes_left.store(writes, SeqCst);
        assert!(fixture.store.refresh(Refresh::default().scan_pattern("/a")).await.is_err());
        if fixture.store.version(None).await.unwrap().number == 1 {
            assert!(writes > 3);
            break;
        }
        fixture.check(&old).await;
    }
    fixture.check(&model).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_writers_one_wins() {
    let (fixture, mut model) = (Fixture::new(128), Model::new(2, 300));
    fixture.create(&model).await;
    model.churn("/a", 20);
    fixture.export(&model);
    let (first, second) = tokio::join!(
        fixture.store.refresh(Refresh::default()),
        fixture.store.refresh(Refresh::default())
    );
    assert!(matches!(
        (first, second),
        (Ok(_), Err(Error::Conflict { .. })) | (Err(Error::Conflict { .. }), Ok(_))
    ));
    fixture.check(&model).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_or_missing_source_replaces_nothing_unasked() {
    let fixture = Fixture::new(128);
    let root = fixture.path("mount");
    ["a/f", "b/f"].iter().for_each(|it| {
        fs::create_dir_all(root.join(it).parent().unwrap())
            .and_then(|()| fs::write(root.join(it), ""))
            .unwrap()
    });
    fixture
        .store
        .create(Source::Dir { path: root.clone(), one_file_system: false }, Settings::default())
        .await
        .unwrap();
    fs::remove_dir_all(root.join("a")).unwrap();
    assert_eq!(
        fixture.store.refresh(Refresh::default().scan_pattern("/a")).await.unwrap().rows(),
        3
    );
    fs::remove_dir_all(&root).unwrap();
    assert!(fixture.store.refresh(Refresh::default().allow_empty(true)).await.is_err());
    fs::create_dir_all(root.join("b")).unwrap();
    for request in [Refresh::default(), Refresh::default().scan_pattern("/b/*")] {
        assert!(matches!(fixture.store.refresh(request).await, Err(Error::EmptySource { .. })));
    }
    assert_eq!(
        fixture.store.refresh(Refresh::default().allow_empty(true)).await.unwrap().rows(),
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn skipped_records_are_not_taken_as_deleted() {
    let (fixture, mut model) = (Fixture::new(128), Model::new(3, 100));
    fixture.create(&model).await;
    model.create("/é/zz".into());
    let Source::Listing { location, layout, .. } = fixture.export(&model) else { unreachable!() };
    fs::write(&location, model.listing().replacen("\nf,", "\n?,", 3)).unwrap();
    let source = Source::Listing { location, layout, skip_bad_records: true };
    assert_eq!(
        fixture.store.refresh(Refresh::default().source(source)).await.unwrap().unreadable,
        3
    );
    fixture.check(&model).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreadable_gufi_database_keeps_its_rows() {
    let Some(index) = unpacked("gufi/index.tar.xz") else { return };
    let fixture = Fixture::new(128);
    assert!(
        std::process::Command::new("cp")
            .arg("-r")
            .arg(index)
            .arg(fixture.path("index"))
            .status()
            .unwrap()
            .success()
    );
    let source = Source::Gufi { path: fixture.path("index"), skip_bad_records: false };
    let rows = fixture.store.create(source, Settings::default()).await.unwrap().rows();
    let sql = "SELECT regexp_replace(path, '/[^/]*$', '') FROM snapshot_files($store) WHERE type = 'file' GROUP BY 1 ORDER BY count(*) DESC";
    let fullest = fixture.rows(sql).await.remove(0).remove(0);
    fs::write(fixture.path(&format!("index{fullest}/db.db")), "not a database").unwrap();
    let version = fixture.store.refresh(Refresh::default()).await.unwrap();
    assert_eq!((version.rows(), version.unreadable), (rows, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreadable_inode_keeps_its_row() {
    let fixture = Fixture::new(256);
    fs::copy(demo(), fixture.path("mdt")).unwrap();
    fixture
        .store
        .create(
            Source::Mdt { devices: vec![fixture.path("mdt")], osts: Vec::new() },
            Settings::default(),
        )
        .await
        .unwrap();
    // Each copy of this name is in an inode's link attribute or in a directory's entry.
    let name = fixture.rows("SELECT name FROM snapshot_files($store) WHERE type = 'file' AND nlink = 1 ORDER BY length(name) = 16 DESC, name LIMIT 1").await;
    let mut image = fs::read(fixture.path("mdt")).unwrap();
    let copies: Vec<_> =
        (0..image.len()).filter(|&at| image[at..].starts_with(name[0][0].as_bytes())).collect();
    let inode = copies
        .iter()
        .map(|at| at - at % 1024)
        .find(|&start| image[start + 1] >> 4 == 0o10)
        .unwrap();
    image[inode + 1] |= 0xF0;
    fs::write(fixture.path("mdt"), image).unwrap();
    let version = fixture.store.refresh(Refresh::default()).await.unwrap();
    assert_eq!((version.rows() as usize, version.unreadable), (demo_truth().len(), 1));
}
