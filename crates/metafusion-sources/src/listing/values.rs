//! The values of single columns.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};
use metafusion_schema::FileKind;

use super::layout::{Escape, Layout, TimeForm};
use crate::text::{parse_signed, parse_unsigned};

pub const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// The years 1 to 9999. Anything else is in another unit, or no time at all.
pub const PLAUSIBLE: std::ops::Range<i64> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;

/// A count. Spreadsheets and pandas may have added `.0`.
#[inline(always)]
pub fn parse_count(text: &[u8]) -> Option<i64> {
    let number = parse_unsigned(text).or_else(|| {
        let (whole, fraction) = text.split_at(text.iter().position(|&byte| byte == b'.')?);
        // Three zeros could be a separator of thousands.
        parse_unsigned(whole).filter(|_| matches!(fraction, b".0" | b".00"))
    });
    number?.try_into().ok()
}

#[inline]
pub fn parse_kind(text: &[u8]) -> Option<FileKind> {
    let word = |words: &[&str]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    Some(match text {
        [b'f' | b'F' | b'-'] => FileKind::File,
        [b'd' | b'D'] => FileKind::Dir,
        [b'l' | b'L'] => FileKind::Link,
        b"p" => FileKind::Fifo,
        b"s" => FileKind::Sock,
        b"b" => FileKind::Blk,
        b"c" => FileKind::Chr,
        _ if word(&["file", "regular file", "regular empty file"]) => FileKind::File,
        _ if word(&["dir", "directory"]) => FileKind::Dir,
        _ if word(&["link", "symlink", "symbolic link"]) => FileKind::Link,
        _ if word(&["fifo"]) => FileKind::Fifo,
        _ if word(&["sock", "socket"]) => FileKind::Sock,
        _ if word(&["blk", "block special file"]) => FileKind::Blk,
        _ if word(&["chr", "character special file"]) => FileKind::Chr,
        _ => return None,
    })
}

/// All of `st_mode`: a number, or as in `-rwsr-xr-x`.
#[inline(always)]
pub fn parse_mode(text: &[u8], radix: u32) -> Option<u32> {
    let mode = match text {
        [kind @ (b'-' | b'a'..=b'z'), flags @ ..] if matches!(flags.len(), 9 | 10) => {
            let mut mode = parse_kind(&[*kind])?.mode_bits();
            for (at, (&flag, letter)) in flags.iter().zip(b"rwxrwxrwx").enumerate() {
                let (bit, special) =
                    (0o400 >> at, if at % 3 == 2 { 0o4000 >> (at / 3) } else { 0 });
                mode |= match flag {
                    b'-' => 0,
                    _ if flag == *letter => bit,
                    b's' | b't' if special != 0 => bit | special,
                    b'S' | b'T' if special != 0 => special,
                    _ => return None,
                };
            }
            mode
        }
        _ if radix == 10 => parse_count(text)?.try_into().ok()?,
        _ => parse_radix(text, radix)?,
    };
    FileKind::from_mode(mode).map(|_| mode)
}

pub fn parse_radix(text: &[u8], radix: u32) -> Option<u32> {
    text.iter().try_fold(0u32, |sum, &byte| {
        sum.checked_mul(radix)?.checked_add(char::from(byte).to_digit(radix)?)
    })
}

/// `1.500 KiB`, and whether that is rounded. `KB` is 1,024 bytes too, as in dwalk.
pub fn parse_human_size(text: &[u8]) -> Option<(i64, bool)> {
    let text = str::from_utf8(text).ok()?;
    let (number, unit) =
        text.split_at(text.find(|it: char| it.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.strip_suffix("iB").or(unit.strip_suffix('B')).unwrap_or(unit);
    let power =
        ["", "K", "M", "G", "T", "P", "E"].iter().position(|it| it.eq_ignore_ascii_case(unit))?;
    let bytes = (number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)).round();
    (0.0..9e18).contains(&bytes).then_some((bytes as i64, power > 0))
}

/// Writes a Lustre FID as the other tables do, with brackets and in lower case.
pub fn write_fid(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let bare = text.strip_prefix(b"[").map_or(Some(text), |rest| rest.strip_suffix(b"]"))?;
    let is_hex = |part: &[u8]| matches!(part, [b'0', b'x', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_hexdigit));
    let mut parts = bare.split(|&byte| byte == b':');
    (parts.clone().count() == 3 && parts.all(is_hex)).then(|| {
        out.push(b'[');
        out.extend(bare.iter().map(u8::to_ascii_lowercase));
        out.push(b']');
    })
}

/// Microseconds since 1970.
#[inline(always)]
pub fn parse_time(text: &[u8], form: &TimeForm, layout: &Layout) -> Option<i64> {
    let time = match form {
        TimeForm::Auto if let Some(seconds) = parse_signed(text) => seconds.checked_mul(SECOND)?,
        _ => parse_other_time(text, form, layout)?,
    };
    PLAUSIBLE.contains(&time).then_some(time)
}

#[inline(never)]
fn parse_other_time(text: &[u8], form: &TimeForm, layout: &Layout) -> Option<i64> {
    const DAYS_TO_1970: i64 = 719_163;
    match form {
        TimeForm::Auto if starts_with_date(text) => parse_date_time(text, layout),
        TimeForm::Auto => {
            let (whole, fraction) = text.split_at(text.iter().position(|&byte| byte == b'.')?);
            let (fraction, []) = take_fraction(fraction)? else { return None };
            // GNU find writes the seconds rounded down, and then the fraction, even before 1970.
            parse_signed(whole)?.checked_mul(SECOND)?.checked_add(fraction)
        }
        TimeForm::Ticks(nanoseconds) => (i128::from(parse_signed(text)?)
            * i128::from(*nanoseconds))
        .div_euclid(1000)
        .try_into()
        .ok(),
        TimeForm::AgeInDays => (i64::from(layout.today?.num_days_from_ce()) - DAYS_TO_1970)
            .checked_sub(parse_signed(text)?)?
            .checked_mul(DAY),
        TimeForm::DayNumber => parse_signed(text)?.checked_sub(DAYS_TO_1970)?.checked_mul(DAY),
        TimeForm::Pattern(pattern) => {
            let text = str::from_utf8(text).ok()?;
            if pattern.ends_with('z') {
                return DateTime::parse_from_str(text, pattern)
                    .ok()
                    .map(|time| time.timestamp_micros());
            }
            let midnight = |_| NaiveDate::parse_from_str(text, pattern).map(NaiveDateTime::from);
            in_zone(NaiveDateTime::parse_from_str(text, pattern).or_else(midnight).ok()?, layout)
        }
    }
}

#[inline]
pub fn starts_with_date(text: &[u8]) -> bool {
    matches!(text, [b'0'..=b'9', _, _, _, b'-' | b'/', _, _, b'-' | b'/', _, _, ..])
}

/// `2026-01-15`, and perhaps a time of day, a fraction and an offset.
fn parse_date_time(text: &[u8], layout: &Layout) -> Option<i64> {
    let number =
        |text: &[u8], at: usize, len: usize| Some(parse_unsigned(text.get(at..at + len)?)? as u32);
    let date = NaiveDate::from_ymd_opt(
        number(text, 0, 4)?.cast_signed(),
        number(text, 5, 2)?,
        number(text, 8, 2)?,
    )?;
    let (time, rest) = match &text[10..] {
        [b' ' | b'T' | b'+', _, _, b':', _, _, b':', ..] => (
            NaiveTime::from_hms_opt(
                number(text, 11, 2)?,
                number(text, 14, 2)?,
                number(text, 17, 2)?,
            )?,
            &text[19..],
        ),
        [b' ' | b'T', _, _, b':', ..] => {
            (NaiveTime::from_hms_opt(number(text, 11, 2)?, number(text, 14, 2)?, 0)?, &text[16..])
        }
        [] => (NaiveTime::MIN, &text[10..]),
        _ => return None,
    };
    let (local, (fraction, rest)) = (
        date.and_time(time),
        if rest.starts_with(b".") { take_fraction(rest)? } else { (0, rest) },
    );
    let minutes_east = match rest.trim_ascii_start() {
        [] => return Some(in_zone(local, layout)? + fraction),
        b"Z" | b"UTC" => 0,
        offset @ ([b'+' | b'-', _, _, _, _] | [b'+' | b'-', _, _, b':', _, _]) => {
            let minutes =
                i64::from(60 * number(offset, 1, 2)? + number(offset, offset.len() - 2, 2)?);
            if offset[0] == b'-' { -minutes } else { minutes }
        }
        _ => return None,
    };
    Some(local.and_utc().timestamp_micros() + fraction - minutes_east * 60 * SECOND)
}

/// A time that the end of summer time makes ambiguous is taken as the earlier.
fn in_zone(local: NaiveDateTime, layout: &Layout) -> Option<i64> {
    match layout.zone {
        Some(zone) => Some(zone.from_local_datetime(&local).earliest()?.timestamp_micros()),
        None => Some(local.and_utc().timestamp_micros()),
    }
}

/// The microseconds in `.4335820000`, and what follows its digits.
fn take_fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    let (digits, rest) =
        text[1..].split_at(text[1..].iter().take_while(|byte| byte.is_ascii_digit()).count());
    let kept = &digits[..digits.len().min(6)];
    Some((parse_signed(kept)? * 10i64.pow(6 - kept.len() as u32), rest))
}

impl Escape {
    /// Whether `text` can hold anything to decode.
    #[inline(always)]
    pub fn occurs_in(self, text: &[u8]) -> bool {
        match self {
            Self::None => false,
            Self::Percent => memchr::memchr(b'%', text).is_some(),
            Self::Url => memchr::memchr2(b'%', b'+', text).is_some(),
            Self::Backslash => memchr::memchr(b'\\', text).is_some(),
        }
    }

    /// Decodes `bytes[start..]` in place, once. An unknown backslash escape stays as it is.
    pub fn decode(self, bytes: &mut Vec<u8>, start: usize) -> Option<()> {
        let (mut read, mut written) = (start, start);
        while read < bytes.len() {
            let (byte, len) = match (self, &bytes[read..]) {
                (Self::Percent | Self::Url, [b'%', rest @ ..]) => {
                    (parse_radix(rest.get(..2)?, 16)? as u8, 3)
                }
                (Self::Url, [b'+', ..]) => (b' ', 1),
                (Self::Backslash, [b'\\', b'n', ..]) => (b'\n', 2),
                (Self::Backslash, [b'\\', b'\\', ..]) => (b'\\', 2),
                (_, rest) => (rest[0], 1),
            };
            bytes[written] = byte;
            (read, written) = (read + len, written + 1);
        }
        bytes.truncate(written);
        Some(())
    }
}
