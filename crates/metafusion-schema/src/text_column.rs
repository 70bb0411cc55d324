use arrow_array::{BinaryArray, StringArray};
use arrow_buffer::{Buffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::ArrowError;

use crate::text::escape;

/// Collects names as bytes, and gives a column of their [text](crate::text).
///
/// Nearly all names are their own text, so that is checked once for the whole column.
#[derive(Debug)]
pub struct TextColumn {
    bytes: Vec<u8>,
    /// They wrap past 2 GiB, which is refused at the end.
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl TextColumn {
    /// A column with room for `rows` values of `width` bytes.
    pub fn with_capacity(rows: usize, width: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self {
            bytes: Vec::with_capacity(rows * width),
            offsets,
            nulls: NullBufferBuilder::new(rows),
        }
    }

    /// Adds a value.
    #[inline(always)]
    pub fn push(&mut self, value: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(value));
    }

    /// Adds the value that `write` appends.
    #[inline(always)]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.offsets.push(self.bytes.len() as i32);
        self.nulls.append_non_null();
    }

    /// Adds a value or a NULL.
    #[inline(always)]
    pub fn push_option(&mut self, value: Option<&[u8]>) {
        match value {
            Some(value) => self.push(value),
            None => self.push_null(),
        }
    }

    /// Adds a NULL.
    #[inline(always)]
    pub fn push_null(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
        self.nulls.append_null();
    }

    /// The values as text.
    pub fn finish(self) -> Result<StringArray, ArrowError> {
        let raw = self.into_binary()?;
        Ok(as_own_text(&raw).unwrap_or_else(|| raw.iter().map(|name| name.map(escape)).collect()))
    }

    /// The bytes of each value that is not its own text, and NULL for the others.
    pub fn finish_raw(self) -> Result<BinaryArray, ArrowError> {
        let rows = self.offsets.len() - 1;
        let raw = self.into_binary()?;
        if as_own_text(&raw).is_some() {
            return Ok(BinaryArray::new_null(rows));
        }
        Ok(raw.iter().map(|name| name.filter(|name| escape(name).len() != name.len())).collect())
    }

    fn into_binary(mut self) -> Result<BinaryArray, ArrowError> {
        // Escaping can make the text four times as long.
        if self.bytes.len() > i32::MAX as usize / 4 {
            return Err(ArrowError::OffsetOverflowError(self.bytes.len()));
        }
        let offsets = OffsetBuffer::new(self.offsets.into());
        BinaryArray::try_new(offsets, Buffer::from_vec(self.bytes), self.nulls.finish())
    }
}

/// A column of texts that we make, and that so need no escapes. `write` puts one at the start of
/// `ROOM` bytes and gives its length. An empty one is NULL.
///
/// # Panics
/// If a text is not UTF-8.
#[inline(always)]
pub fn short_texts<T, const ROOM: usize>(
    values: impl ExactSizeIterator<Item = T>,
    write: impl Fn(T, &mut [u8; ROOM]) -> usize,
) -> StringArray {
    let (mut bytes, mut offsets) = (vec![0; ROOM * values.len()], vec![0; values.len() + 1]);
    let (mut end, mut has_nulls) = (0, false);
    for (value, offset) in values.zip(&mut offsets[1..]) {
        let len = bytes[end..].first_chunk_mut().map_or(0, |room| write(value, room));
        has_nulls |= len == 0;
        end += len;
        *offset = end as i32;
    }
    bytes.truncate(end);
    let nulls = has_nulls.then(|| offsets.windows(2).map(|ends| ends[0] != ends[1]).collect());
    StringArray::new(OffsetBuffer::new(offsets.into()), Buffer::from_vec(bytes), nulls)
}

/// A column of fixed words, each given by its position in `words`.
///
/// # Panics
/// If a word is longer than eight bytes.
#[inline]
pub fn words<const N: usize>(
    words: &[&str; N],
    picks: impl ExactSizeIterator<Item = usize>,
) -> StringArray {
    // A copy of constant length is a single move.
    let padded = words.map(|word| {
        let mut bytes = [0; 8];
        bytes[..word.len()].copy_from_slice(word.as_bytes());
        (bytes, word.len())
    });
    short_texts(picks, |pick, room| {
        *room = padded[pick].0;
        padded[pick].1
    })
}

fn as_own_text(raw: &BinaryArray) -> Option<StringArray> {
    let has_backslash = raw.value_data().iter().fold(false, |found, &byte| found | (byte == b'\\'));
    if has_backslash { None } else { StringArray::try_from_binary(raw.clone()).ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_of_one_character_in_two_rows_are_escaped() {
        let column = || {
            let mut column = TextColumn::with_capacity(0, 0);
            [Some(&b"a\xc3"[..]), Some(b"\xa9"), None, Some(b"b")]
                .into_iter()
                .for_each(|name| column.push_option(name));
            column
        };
        let text = [Some(r"a\xC3"), Some(r"\xA9"), None, Some("b")];
        assert_eq!(column().finish().unwrap(), StringArray::from_iter(text));
        let raw = [Some(&b"a\xc3"[..]), Some(b"\xa9"), None, None];
        assert_eq!(column().finish_raw().unwrap(), BinaryArray::from_iter(raw));
    }
}
