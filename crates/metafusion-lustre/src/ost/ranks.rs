//! The position of each of some 16-bit ids among them, with no sort and no search.

/// Which of 64 ids are there, and how many smaller ones.
#[derive(Clone, Copy, Default)]
struct Word {
    present: u64,
    before: u32,
}

pub struct Ranks {
    first_word: usize,
    words: Vec<Word>,
    pub len: usize,
}

impl Ranks {
    /// An id that comes more than once is left out.
    pub fn of(ids: impl Iterator<Item = u16>) -> Self {
        let (mut seen, mut repeated) = ([0_u64; 1 << 10], [0_u64; 1 << 10]);
        for id in ids {
            let (word, bit) = (usize::from(id >> 6), 1 << (id & 63));
            repeated[word] |= seen[word] & bit;
            seen[word] |= bit;
        }
        let first_word = seen.iter().position(|&it| it != 0).unwrap_or(0);
        let (end, mut len) = (seen.iter().rposition(|&it| it != 0).map_or(0, |at| at + 1), 0);
        let words = (first_word..end).map(|at| {
            let word = Word { present: seen[at] & !repeated[at], before: len };
            len += word.present.count_ones();
            word
        });
        Self { first_word, words: words.collect(), len: len as usize }
    }

    #[inline]
    pub fn get(&self, id: u16) -> Option<usize> {
        let word = self.words.get(usize::from(id >> 6).wrapping_sub(self.first_word))?;
        let bit = 1 << (id & 63);
        (word.present & bit != 0)
            .then(|| (word.before + (word.present & (bit - 1)).count_ones()) as usize)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }
}
