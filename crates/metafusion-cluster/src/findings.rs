//! What a scan has to say besides its rows, as it travels.

use datafusion::error::Result;
use metafusion::{Part, Report, Unreadable};
use serde::{Deserialize, Serialize};

use crate::error::refused;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Part")]
enum SentPart {
    Inode(u32),
    Directory(String),
}

#[derive(Serialize, Deserialize)]
struct SentUnreadable(String, #[serde(with = "SentPart")] Part, String);

type Sent = (u64, Vec<SentUnreadable>, u64, Vec<String>);

pub fn encode(
    Report { unreadable_count, unreadable, skipped_records, notices }: Report,
) -> Vec<u8> {
    let unreadable =
        unreadable.into_iter().map(|it| SentUnreadable(it.source.to_string(), it.part, it.cause));
    let sent: Sent = (unreadable_count, unreadable.collect(), skipped_records, notices);
    serde_json::to_vec(&sent).expect("it is plain data")
}

pub fn decode(bytes: &[u8], worker: &str) -> Result<Report> {
    let (unreadable_count, unreadable, skipped_records, notices): Sent =
        serde_json::from_slice(bytes).map_err(refused)?;
    let unreadable = unreadable.into_iter().map(|it| Unreadable {
        source: it.0.into(),
        part: it.1,
        cause: format!("{} (worker {worker})", it.2),
    });
    Ok(Report { unreadable_count, unreadable: unreadable.collect(), skipped_records, notices })
}
