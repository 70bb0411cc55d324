//! Rows as Parquet, and remainders as Arrow streams.

use std::cell::RefCell;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchReader};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::arrow::{ArrowWriter, ProjectionMask};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use datafusion::parquet::schema::types::ColumnPath;
use metafusion::extension::Remainder;
use zstd::bulk::Decompressor;
use zstd::zstd_safe::get_frame_content_size;

use crate::Result;
use crate::tags::TAGS;

const GROUP_ROWS: usize = 1 << 15;
const MIN_COMPRESSED_ROWS: usize = 128;
/// A smaller file takes a block of the disk all the same.
const MIN_COMPRESSED_BYTES: usize = 4 << 10;
const COMPRESSED: &str = "arrows.zst";
/// The columns whose values seldom repeat. Differences serve them better than a dictionary.
const VARIED: [&str; 15] = [
    "path",
    "name",
    "raw_path",
    "fid",
    "size",
    "blocks",
    "atime",
    "mtime",
    "ctime",
    "btime",
    "ino",
    "client_ino",
    "som_size",
    "etag",
    "target",
];
/// Those of them whose differences leave nothing to compress.
const DENSE: [&str; 3] = ["size", "som_size", "ino"];

fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_max_row_group_row_count(Some(GROUP_ROWS))
        .set_data_page_row_count_limit(GROUP_ROWS)
        .set_write_batch_size(8192)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        // Paths differ only after their first 64 bytes, which is all that is kept by default.
        .set_statistics_truncate_length(Some(512))
}

fn encode(
    rows: &RecordBatch,
    mut properties: WriterPropertiesBuilder,
) -> Result<(Vec<u8>, ParquetMetaData)> {
    // Setting up zstd costs more than writing a column that is short, or is a few short values.
    let gains = |name: &str, column: &ArrayRef| {
        let (known, text) = (column.len() - column.null_count(), column.as_string_opt::<i32>());
        let is_long_text = text.is_some_and(|it| it.value_data().len() > 16 * known);
        known >= MIN_COMPRESSED_ROWS
            && !DENSE.contains(&name)
            && (VARIED.contains(&name) || is_long_text)
    };
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if gains(field.name(), column) {
            let (path, zstd) = (field.name().as_str().into(), ZstdLevel::default());
            properties = properties.set_column_compression(path, Compression::ZSTD(zstd));
        }
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut bytes = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut bytes, rows.schema(), options)?;
    writer.write(rows)?;
    let footer = writer.close()?;
    Ok((bytes, footer))
}

/// The same rows always give the same bytes.
pub fn encode_files(rows: &RecordBatch) -> Result<(Vec<u8>, ParquetMetaData)> {
    // Only version 1 compresses the shape of lists, which is most of a column of tags.
    let mut properties = properties().set_writer_version(WriterVersion::PARQUET_1_0);
    for field in rows.schema_ref().fields() {
        let encoding = match field.data_type() {
            DataType::Boolean => Encoding::RLE,
            _ if !VARIED.contains(&field.name().as_str()) => continue,
            DataType::Utf8 | DataType::Binary => Encoding::DELTA_BYTE_ARRAY,
            _ => Encoding::DELTA_BINARY_PACKED,
        };
        properties = properties
            .set_column_dictionary_enabled(field.name().as_str().into(), false)
            .set_column_encoding(field.name().as_str().into(), encoding);
    }
    // No filter gains from their bounds, and comparing texts is slow.
    for name in ["name", "size_source", "target", "raw_path"] {
        properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
    }
    // The column is small, so it costs little to squeeze it hard.
    let tags = ColumnPath::new([TAGS, "list", "item"].map(String::from).into());
    properties = properties.set_column_compression(tags, Compression::ZSTD(ZstdLevel::try_new(9)?));
    if rows["fid"].null_count() < rows.num_rows() {
        properties = properties
            .set_column_bloom_filter_fpp("fid".into(), 0.05)
            .set_column_bloom_filter_max_ndv("fid".into(), rows.num_rows().min(GROUP_ROWS) as u64);
    }
    encode(rows, properties)
}

pub fn encode_aggregates(rows: &RecordBatch) -> Result<Vec<u8>> {
    Ok(encode(rows, properties().set_dictionary_enabled(false))?.0)
}

/// The columns with the names that are `wanted`.
pub fn decode_parquet(bytes: Bytes, wanted: impl Fn(&str) -> bool) -> Result<RecordBatch> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
    let fields = builder.schema().fields().iter().enumerate();
    let mask = ProjectionMask::roots(
        builder.parquet_schema(),
        fields.filter(|it| wanted(it.1.name())).map(|it| it.0),
    );
    let reader = builder.with_projection(mask).with_batch_size(usize::MAX).build()?;
    let schema = reader.schema();
    Ok(concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?)
}

/// The end of its file's name, and its bytes. They are compressed as one, as its columns of times
/// are much alike.
pub fn encode_remainder(Remainder(cells): &Remainder) -> Result<(&'static str, Vec<u8>)> {
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), cells.schema_ref(), options)?;
    writer.write(cells)?;
    Ok(match writer.into_inner()? {
        bytes if bytes.len() < MIN_COMPRESSED_BYTES => ("arrows", bytes),
        bytes => (COMPRESSED, zstd::bulk::compress(&bytes, 1).map_err(ArrowError::from)?),
    })
}

pub fn decode_remainder(name: &str, bytes: Bytes) -> Result<Remainder> {
    let mut bytes = match name.ends_with(COMPRESSED) {
        true => Buffer::from_vec(decompressed(&bytes).map_err(ArrowError::from)?),
        false => bytes.into(),
    };
    let cells = StreamDecoder::new().decode(&mut bytes)?;
    Ok(Remainder(cells.ok_or_else(|| ArrowError::IpcError("it has no rows".into()))?))
}

fn decompressed(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    thread_local! {
        /// It takes longer to set up than most remainders take.
        static ZSTD: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let (len, mut plain) = (get_frame_content_size(bytes).ok().flatten().unwrap_or(0), Vec::new());
    plain.try_reserve_exact(len as usize)?;
    ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(bytes, &mut plain)).map(|_| plain)
}
