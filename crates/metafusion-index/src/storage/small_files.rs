//! Reads a small Parquet file in one request. Its footer, the columns that a filter tests and the
//! others would take one each, in turn.

use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Storage;

const MAX_BYTES: u64 = 128 << 10;

type Reader = Box<dyn AsyncFileReader + Send>;

impl Storage {
    pub fn parquet_readers(&self) -> Arc<dyn ParquetFileReaderFactory> {
        Arc::new(Readers(DefaultParquetFileReaderFactory::new(Arc::clone(&self.objects))))
    }
}

#[derive(Debug)]
struct Readers(DefaultParquetFileReaderFactory);

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Reader> {
        let unread = Some(file.object_meta.size).filter(|&bytes| bytes <= MAX_BYTES);
        let reader = self.0.create_reader(partition, file, footer_bytes, metrics)?;
        Ok(if unread.is_some() { Box::new(SmallFile { reader, unread }) } else { reader })
    }
}

struct SmallFile {
    reader: Reader,
    /// Its length, until it is in memory.
    unread: Option<u64>,
}

impl SmallFile {
    async fn in_memory(&mut self) -> Result<&mut Reader> {
        if let Some(len) = self.unread.take() {
            self.reader = Box::new(Cursor::new(self.reader.get_bytes(0..len).await?));
        }
        Ok(&mut self.reader)
    }
}

impl AsyncFileReader for SmallFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async { self.in_memory().await?.get_bytes(range).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async move { self.in_memory().await?.get_metadata(options).await }.boxed()
    }
}
