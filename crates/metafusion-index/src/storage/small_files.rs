//! Reads a small Parquet file in one request. Its footer, the columns that a filter tests and the
//! others would take one each, in turn.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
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
        let len = file.object_meta.size;
        let reader = self.0.create_reader(partition, file, footer_bytes, metrics)?;
        Ok(if len <= MAX_BYTES { Box::new(SmallFile { reader, len, bytes: None }) } else { reader })
    }
}

struct SmallFile {
    reader: Reader,
    len: u64,
    bytes: Option<Bytes>,
}

impl SmallFile {
    async fn bytes(&mut self) -> Result<&Bytes> {
        let bytes = match self.bytes.take() {
            Some(bytes) => bytes,
            None => {
                // For a local file, this is one turn on another thread, and `get_bytes` is two.
                let whole = std::iter::once(0..self.len).collect();
                self.reader.get_byte_ranges(whole).await?.pop().unwrap_or_default()
            }
        };
        Ok(self.bytes.insert(bytes))
    }
}

impl AsyncFileReader for SmallFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let bytes = self.bytes().await?;
            let part = bytes.get(range.start as usize..range.end as usize);
            let outside = || ParquetError::EOF("a column lies outside its file".into());
            Ok(bytes.slice_ref(part.ok_or_else(outside)?))
        }
        .boxed()
    }

    /// A store's files have no page index.
    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async { Ok(ParquetMetaDataReader::new().parse_and_finish(self.bytes().await?)?.into()) }
            .boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_range_from_a_damaged_footer_is_an_error() {
        let reader = Box::new(std::io::Cursor::new(b"PAR1"));
        let mut file = SmallFile { reader, len: 4, bytes: None };
        assert_eq!(file.get_bytes(1..3).await.unwrap(), "AR");
        assert!(file.get_bytes(1..1 << 50).await.is_err());
    }
}
