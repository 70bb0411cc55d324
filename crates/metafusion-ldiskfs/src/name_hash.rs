//! The "half MD4" hash that orders the names of an indexed directory.

const DEFAULT_SEED: [u32; 4] = [0x6745_2301, 0xEFCD_AB89, 0x98BA_DCFE, 0x1032_5476];
/// This value marks the end of a directory, so no name may have it.
const END_OF_DIRECTORY: u32 = 0xFFFF_FFFE;

pub(crate) fn half_md4(name: &[u8], seed: [u32; 4], unsigned: bool) -> u32 {
    let mut state = if seed == [0; 4] { DEFAULT_SEED } else { seed };
    for start in (0..name.len()).step_by(32) {
        let words = pack(&name[start..], unsigned);
        let mut mixed = state;
        round(&mut mixed, &words, [0, 1, 2, 3, 4, 5, 6, 7], [3, 7, 11, 19], 0, |x, y, z| {
            x & y | !x & z
        });
        round(
            &mut mixed,
            &words,
            [1, 3, 5, 7, 0, 2, 4, 6],
            [3, 5, 9, 13],
            0x5A82_7999,
            |x, y, z| x & y | x & z | y & z,
        );
        round(
            &mut mixed,
            &words,
            [3, 7, 2, 6, 1, 5, 0, 4],
            [3, 9, 11, 15],
            0x6ED9_EBA1,
            |x, y, z| x ^ y ^ z,
        );
        state = std::array::from_fn(|i| state[i].wrapping_add(mixed[i]));
    }
    (state[1] & !1).min(END_OF_DIRECTORY - 2)
}

/// The next 32 bytes as words, padded with the length that remains.
fn pack(rest: &[u8], unsigned: bool) -> [u32; 8] {
    let padding = u32::from_le_bytes([rest.len() as u8; 4]);
    let widen = |byte: u8| match unsigned {
        true => u32::from(byte),
        false => i32::from(byte.cast_signed()).cast_unsigned(),
    };
    let mut words = [padding; 8];
    for (word, bytes) in words.iter_mut().zip(rest.chunks(4)) {
        *word = bytes.iter().fold(padding, |word, &byte| (word << 8).wrapping_add(widen(byte)));
    }
    words
}

fn round(
    state: &mut [u32; 4],
    words: &[u32; 8],
    order: [usize; 8],
    shifts: [u32; 4],
    constant: u32,
    mix: impl Fn(u32, u32, u32) -> u32,
) {
    for (step, word) in order.into_iter().enumerate() {
        let [a, b, c, d] = *state;
        let sum = a.wrapping_add(mix(b, c, d)).wrapping_add(words[word]).wrapping_add(constant);
        *state = [d, sum.rotate_left(shifts[step % 4]), b, c];
    }
}
