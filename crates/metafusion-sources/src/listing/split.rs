//! Cuts a record into the texts of its columns.

use memchr::{memchr, memchr2, memmem, memrchr};

use super::layout::{Column, Kind, Layout, TimeForm};
use super::values::starts_with_date;

/// A column's text, as it stands in the record.
#[derive(Clone, Copy, Default)]
pub struct Piece<'a> {
    pub text: &'a [u8],
    /// Whether it was quoted, and holds doubled quotes.
    pub has_doubled_quotes: bool,
}

/// Why a record could not be cut. The pieces so far say where.
#[derive(Clone, Copy)]
pub enum Misfit {
    /// It ended, or the text after the last piece is missing.
    TooFew,
    TooMany,
    Quote,
    /// It lacks its NUL, so its last value may be cut short.
    Unended,
}

/// The length of the whole CSV records at the start of `bytes`. Only quotes need a look.
pub fn whole_csv_records(bytes: &[u8], separator: u8, terminator: u8) -> usize {
    // A quote between a separator and an ordinary byte can only open a value. So a look can start
    // at one near the end.
    let opens = |&at: &usize| {
        at > 0
            && bytes[at - 1] == separator
            && ![separator, terminator, b'\r', b'"'].contains(&bytes[at + 1])
    };
    let anchor = memchr::memrchr_iter(b'"', &bytes[..bytes.len().saturating_sub(4096)]).find(opens);
    let from = |start| whole_records_from(start, bytes, separator, terminator);
    anchor.map(from).filter(|&len| len > 0).unwrap_or_else(|| from(0))
}

/// The same, or 0 if no record ends after `outside`, which is not within quotes.
fn whole_records_from(mut outside: usize, bytes: &[u8], separator: u8, terminator: u8) -> usize {
    let mut whole = 0;
    loop {
        let mut quotes = memchr::memchr_iter(b'"', &bytes[outside..]).map(|at| outside + at);
        let opening =
            quotes.find(|&at| at == 0 || [separator, terminator].contains(&bytes[at - 1]));
        whole = memrchr(terminator, &bytes[outside..opening.unwrap_or(bytes.len())])
            .map_or(whole, |at| outside + at + 1);
        match opening.and_then(|at| Some(at + 1 + closing_quote(&bytes[at + 1..])?.0)) {
            Some(closing) => outside = closing + 1,
            None => return whole,
        }
    }
}

/// The position of the quote that closes a value, and whether doubled ones come before it.
#[inline]
fn closing_quote(value: &[u8]) -> Option<(usize, bool)> {
    let (mut from, mut has_doubled) = (0, false);
    loop {
        let at = from + memchr(b'"', &value[from..])?;
        if value.get(at + 1) != Some(&b'"') {
            return Some((at, has_doubled));
        }
        (from, has_doubled) = (at + 2, true);
    }
}

/// Cuts the CSV record at the start of `bytes` into `count` pieces, and gives its length.
#[inline(always)]
pub fn split_csv<'a>(
    bytes: &'a [u8],
    count: usize,
    separator: u8,
    terminator: u8,
    pieces: &mut Vec<Piece<'a>>,
) -> Result<usize, Misfit> {
    let mut rest = bytes;
    loop {
        let mut piece = Piece::default();
        if let [b'"', value @ ..] = rest {
            let (end, has_doubled_quotes) = closing_quote(value).ok_or(Misfit::Quote)?;
            (piece, rest) = (Piece { text: &value[..end], has_doubled_quotes }, &value[end + 1..]);
            rest = rest.strip_prefix(b"\r").unwrap_or(rest);
        } else {
            (piece.text, rest) = rest.split_at(find_either(separator, terminator, rest));
            if rest.first() != Some(&separator) {
                piece.text = piece.text.strip_suffix(b"\r").unwrap_or(piece.text);
            }
        }
        match rest.split_first() {
            // A spreadsheet may pad every row with empty columns.
            Some((&byte, after))
                if byte == separator && (pieces.len() < count || piece.text.is_empty()) =>
            {
                rest = after
            }
            Some((&byte, _)) if byte != separator && byte != terminator => {
                return Err(Misfit::Quote);
            }
            _ if pieces.len() >= count && !piece.text.is_empty() => return Err(Misfit::TooMany),
            end => {
                pieces.extend((pieces.len() < count).then_some(piece));
                let len = bytes.len() - end.map_or(0, |(_, after)| after.len());
                return if pieces.len() < count { Err(Misfit::TooFew) } else { Ok(len) };
            }
        }
        if pieces.len() < count {
            pieces.push(piece);
        }
    }
}

/// Most values are short, so the first 16 bytes are searched without a call.
#[inline(always)]
fn find_either(a: u8, b: u8, bytes: &[u8]) -> usize {
    const ONES: u128 = u128::MAX / 255;
    let Some(&start) = bytes.first_chunk() else {
        return memchr2(a, b, bytes).unwrap_or(bytes.len());
    };
    let matches = |byte: u8| {
        let zeroed = u128::from_le_bytes(start) ^ (ONES * u128::from(byte));
        zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
    };
    match matches(a) | matches(b) {
        0 => memchr2(a, b, &bytes[16..]).map_or(bytes.len(), |at| at + 16),
        found => found.trailing_zeros() as usize / 8,
    }
}

/// Cuts a line that follows a template.
#[inline]
pub fn split_line<'a>(
    line: &'a [u8],
    layout: &Layout,
    pieces: &mut Vec<Piece<'a>>,
) -> Result<(), Misfit> {
    let unpadded = |text: &'a [u8]| &text[text.iter().take_while(|&&byte| byte == b' ').count()..];
    let starts_with_text =
        matches!(layout.columns[0].kind, Kind::Text(_)) && layout.prefix.is_empty();
    let mut rest =
        strip_literal(if starts_with_text { line } else { unpadded(line) }, &layout.prefix)
            .ok_or(Misfit::TooFew)?;
    for (index, column) in layout.columns.iter().enumerate() {
        if layout.is_padded {
            rest = unpadded(rest);
        }
        let end = match column.separator[..] {
            _ if index + 1 == layout.columns.len() => {
                rest.strip_suffix(&column.separator[..]).map(<[u8]>::len)
            }
            [b' ', ..] => Some(words_len(rest, column)),
            [byte] => memchr(byte, rest),
            _ => memmem::find(rest, &column.separator),
        };
        let text = &rest[..end.unwrap_or(rest.len())];
        pieces.push(Piece { text, has_doubled_quotes: false });
        rest = end
            .and_then(|end| strip_literal(&rest[end..], &column.separator))
            .ok_or(Misfit::TooFew)?;
    }
    Ok(())
}

/// A space in `literal` stands for one or more.
#[inline]
fn strip_literal<'a>(mut text: &'a [u8], literal: &[u8]) -> Option<&'a [u8]> {
    let mut previous = 0;
    for &byte in literal {
        if byte != b' ' || previous != b' ' {
            text = text.strip_prefix(&[byte])?;
        }
        while byte == b' '
            && let [b' ', rest @ ..] = text
        {
            text = rest;
        }
        previous = byte;
    }
    Some(text)
}

/// The length of a value that a space ends. Some kinds have spaces of their own.
#[inline]
fn words_len(text: &[u8], column: &Column) -> usize {
    let word_end = |from: usize| {
        let start = from + text[from..].iter().take_while(|&&byte| byte == b' ').count();
        start + find_either(b' ', b' ', &text[start..])
    };
    let first = word_end(0);
    let next_is = |from: usize, test: &dyn Fn(&[u8]) -> bool| {
        test(text[from..word_end(from)].trim_ascii_start())
    };
    match &column.kind {
        Kind::HumanSize if next_is(first, &|unit| unit.len() <= 3 && unit.ends_with(b"B")) => {
            word_end(first)
        }
        Kind::Time(_, TimeForm::Pattern(pattern)) => {
            (1..pattern.split_whitespace().count()).fold(first, |end, _| word_end(end))
        }
        Kind::Time(_, TimeForm::Auto)
            if first == 10
                && starts_with_date(text)
                && next_is(first, &|time| time.get(2) == Some(&b':')) =>
        {
            let second = word_end(first);
            let is_offset = |word: &[u8]| {
                matches!(
                    word,
                    [b'+' | b'-', b'0' | b'1', _, _, _] | [b'+' | b'-', _, _, b':', _, _]
                )
            };
            if next_is(second, &is_offset) { word_end(second) } else { second }
        }
        _ => first,
    }
}
