//! Packs records and deletions into the bodies of requests.

use std::ops::Range;

use datafusion::arrow::array::RecordBatch;

use super::records::{Index, subject, write_json, write_member};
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

/// Deletions and records, as JSON.
pub struct Items {
    bytes: Vec<u8>,
    /// Where each is, and whether it is a deletion.
    places: Vec<(Range<usize>, bool)>,
}

impl Items {
    /// Those of the rows that are gone, and of those that are new.
    pub fn new(index: Index, visible_to: &[String], [gone, new]: &[RecordBatch; 2]) -> Self {
        let (mut bytes, mut places) = (Vec::new(), Vec::new());
        for key in keys(gone).iter().flatten() {
            let start = bytes.len();
            write_json(&mut bytes, subject(key));
            places.push((start..bytes.len(), true));
        }
        for (at, key) in keys(new).iter().flatten().enumerate() {
            let start = bytes.len();
            bytes.push(b'{');
            write_member(&mut bytes, "subject", subject(key));
            write_member(&mut bytes, "visible_to", visible_to);
            bytes.extend(br#""content":"#);
            index.write_content(new, at, &mut bytes);
            bytes.push(b'}');
            places.push((start..bytes.len(), false));
        }
        Self { bytes, places }
    }
}

#[derive(Default)]
pub struct Packer {
    /// The ingest and the deletion that are being filled.
    open: [Request; 2],
    full: Vec<Request>,
}

impl Packer {
    /// Gives the requests that are now full.
    pub fn add(&mut self, Items { bytes, places }: Items) -> Vec<Request> {
        places.into_iter().for_each(|(place, is_deletion)| self.push(is_deletion, &bytes[place]));
        std::mem::take(&mut self.full)
    }

    pub fn finish(&mut self) -> Vec<Request> {
        [true, false].into_iter().for_each(|is_deletion| self.close(is_deletion));
        std::mem::take(&mut self.full)
    }

    fn push(&mut self, is_deletion: bool, item: &[u8]) {
        let kind = usize::from(is_deletion);
        if self.open[kind].body.len() + item.len() > MAX_BODY_BYTES
            || self.open[kind].count == MAX_ITEMS[kind]
        {
            self.close(is_deletion);
        }
        let request = &mut self.open[kind];
        request
            .body
            .extend_from_slice(if request.count == 0 { FRAMES[kind][0] } else { "," }.as_bytes());
        request.body.extend_from_slice(item);
        request.count += 1;
    }

    fn close(&mut self, is_deletion: bool) {
        let kind = usize::from(is_deletion);
        let mut request = std::mem::take(&mut self.open[kind]);
        request.body.extend_from_slice(FRAMES[kind][1].as_bytes());
        self.full.extend((request.count > 0).then_some(Request { is_deletion, ..request }));
    }
}
