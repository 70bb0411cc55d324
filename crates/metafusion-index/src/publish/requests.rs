//! Packs records and deletions into the bodies of requests.

use datafusion::arrow::array::RecordBatch;
use serde_json::json;

use super::records::{Index, subject};
use crate::compare::keys;

/// Globus takes 10 MB, which may mean 10,000,000 bytes.
const MAX_BODY_BYTES: usize = 9_900_000;
/// What comes before and after the items of an ingest, and of a deletion.
const FRAMES: [[&str; 2]; 2] =
    [[r#"{"ingest_type":"GMetaList","ingest_data":{"gmeta":["#, "]}}"], [r#"{"subjects":["#, "]}"]];
/// Globus documents no limit on the subjects of a deletion, so this is a cautious one.
const MAX_ITEMS: [u64; 2] = [u64::MAX, 10_000];

#[derive(Default)]
pub struct Request {
    pub is_deletion: bool,
    pub count: u64,
    pub body: Vec<u8>,
}

pub struct Packer {
    index: Index,
    visible_to: Vec<String>,
    /// The ingest and the deletion that are being filled.
    open: [Request; 2],
    full: Vec<Request>,
}

impl Packer {
    pub fn new(index: Index, visible_to: Vec<String>) -> Self {
        Self { index, visible_to, open: Default::default(), full: Vec::new() }
    }

    /// Adds the rows that are gone and those that are new, and gives the requests that are full.
    pub fn add(&mut self, [gone, new]: &[RecordBatch; 2]) -> Vec<Request> {
        keys(gone).iter().flatten().for_each(|key| self.push(true, &json!(subject(key))));
        for (at, key) in keys(new).iter().flatten().enumerate() {
            let content = self.index.content(new, at);
            self.push(false, &json!({"subject": subject(key), "visible_to": self.visible_to, "content": content}));
        }
        std::mem::take(&mut self.full)
    }

    pub fn finish(&mut self) -> Vec<Request> {
        [true, false].into_iter().for_each(|is_deletion| self.close(is_deletion));
        std::mem::take(&mut self.full)
    }

    fn push(&mut self, is_deletion: bool, item: &serde_json::Value) {
        let (kind, item) = (usize::from(is_deletion), item.to_string());
        if self.open[kind].body.len() + item.len() > MAX_BODY_BYTES
            || self.open[kind].count == MAX_ITEMS[kind]
        {
            self.close(is_deletion);
        }
        let request = &mut self.open[kind];
        request
            .body
            .extend_from_slice(if request.count == 0 { FRAMES[kind][0] } else { "," }.as_bytes());
        request.body.extend_from_slice(item.as_bytes());
        request.count += 1;
    }

    fn close(&mut self, is_deletion: bool) {
        let kind = usize::from(is_deletion);
        let mut request = std::mem::take(&mut self.open[kind]);
        request.body.extend_from_slice(FRAMES[kind][1].as_bytes());
        self.full.extend((request.count > 0).then_some(Request { is_deletion, ..request }));
    }
}
