//! The form in which a summary is kept: a header, the encoded summary, and a checksum.

use crate::{Domain, Error, Kind, Result, Spec, Summary, TimeUnit};

const MAGIC: [u8; 4] = *b"MFQS";
const VERSION: u8 = 1;

/// The domains, by their codes.
fn domains(reference: i64) -> [Domain; 7] {
    use TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
    let [s, ms, us, ns] =
        [Second, Millisecond, Microsecond, Nanosecond].map(|unit| Domain::Time { unit, reference });
    [Domain::Signed, Domain::Unsigned, Domain::Float, s, ms, us, ns]
}

fn code_of<T: PartialEq>(all: &[T], one: &T) -> u8 {
    all.iter().position(|it| it == one).expect("each has a code") as u8
}

/// Appends a summary in the form that [`load`] reads, in this release and every later one.
pub fn store(spec: &Spec, summary: &mut Summary, out: &mut Vec<u8>) {
    let start = out.len();
    let reference = if let Domain::Time { reference, .. } = spec.domain { reference } else { 0 };
    out.extend(MAGIC);
    out.extend([
        VERSION,
        code_of(&Kind::ALL, &spec.kind),
        code_of(&domains(reference), &spec.domain),
    ]);
    out.extend(spec.accuracy.to_le_bytes());
    out.extend(reference.to_le_bytes());
    summary.encode(spec, out);
    out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
}

/// Reads what [`store`] wrote.
pub fn load(bytes: &[u8]) -> Result<(Spec, Summary)> {
    let short = || Error::damaged("it is cut short");
    let rest = bytes
        .strip_prefix(&MAGIC)
        .ok_or_else(|| Error::damaged("it does not start as metafusion's sketches do"))?;
    let (&[version, kind, domain], rest) = rest.split_first_chunk().ok_or_else(short)?;
    let (&accuracy, rest) = rest.split_first_chunk().ok_or_else(short)?;
    let (&reference, rest) = rest.split_first_chunk().ok_or_else(short)?;
    let (encoded, checksum) = rest.split_last_chunk().ok_or_else(short)?;
    if crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes() != *checksum {
        return Err(Error::damaged("its checksum is wrong"));
    }
    if version != VERSION {
        return Err(Error::Newer(version));
    }
    let domains = domains(i64::from_le_bytes(reference));
    let known = Kind::ALL.get(usize::from(kind)).zip(domains.get(usize::from(domain)));
    let (&kind, &domain) = known.ok_or_else(|| Error::damaged("its kind or type is unknown"))?;
    let spec =
        Spec::new(kind, Some(f64::from_le_bytes(accuracy)), domain).map_err(Error::damaged)?;
    let mut summary = Summary::default();
    summary.merge_encoded(&spec, encoded)?;
    Ok((spec, summary))
}
