//! The word at a rank, and the least words, of a row in the cache. A vectorised pass sifts out the few that may matter.

use bytemuck::Pod;

use super::sift::sift;

/// The words in a sample, and how many places either side of the expected one its bracket reaches.
const SAMPLE: usize = 24;
const MARGIN: usize = 3;
/// Among so few words, a sample costs more than it saves.
const FEW: usize = 96;

pub trait Word: Pod + Ord + Default {
    const MAX: Self;
    /// A word above its position, so that they sort stably.
    type Placed: Copy + Ord + Default + Into<u128>;

    fn placed(self, position: usize) -> Self::Placed;
}

macro_rules! words {
    ($($word:ty => $placed:ty),+) => {$(
        impl Word for $word {
            const MAX: Self = <$word>::MAX;
            type Placed = $placed;

            fn placed(self, position: usize) -> $placed {
                <$placed>::from(self) << 32 | position as $placed
            }
        }
    )+};
}
words!(u32 => u64, u64 => u128);

/// Room to sort in.
#[derive(Default)]
pub struct Sorter<T: Word> {
    minima: Vec<T>,
    placed: Vec<T::Placed>,
}

impl<T: Word> Sorter<T> {
    /// The positions of the `count` least words, in the order of a stable sort.
    #[inline(always)]
    pub fn least(&mut self, words: &[T], count: usize) -> impl Iterator<Item = usize> {
        // So many groups have a word that is no more than `bound`, and so no larger word is wanted.
        let (groups, minima, mut bound) = ((2 * count).next_multiple_of(16), &mut self.minima, T::MAX);
        if 2 * groups <= words.len() {
            minima.clear();
            minima.extend(&words[..groups]);
            for words in words[groups..].chunks(groups) {
                minima.iter_mut().zip(words).for_each(|(least, &word)| *least = word.min(*least));
            }
            bound = *minima.select_nth_unstable(count - 1).1;
        }
        self.placed.clear();
        sift(words, |word| word < bound, |at, word| self.placed.push(word.placed(at)));
        self.placed.sort_unstable();
        let ties = (0..words.len()).filter(move |&at| words[at] == bound);
        self.placed.iter().map(|&placed| placed.into() as u32 as usize).chain(ties).take(count)
    }
}

/// The word that a sort would put at `rank`, by Floyd and Rivest's selection: two words of a small sample very likely
/// bracket it, and the same is then done to the words between them. It needs room for the words twice.
#[inline(always)]
pub fn select<T: Word>(words: &[T], mut rank: usize, [mut left, mut kept]: [&mut [T]; 2]) -> T {
    let mut count = words.len();
    loop {
        let from = if count == words.len() { words } else { &left[..count] };
        let (mut below, mut inside) = (0, count);
        if count > FEW {
            let (low, high) = bracket(from, rank);
            below = from.iter().map(|&word| u32::from(word < low)).sum::<u32>() as usize;
            if rank < below {
                (inside, below) = (keep(from, |word| word < low, kept), 0);
            } else {
                inside = keep(from, |word| (low <= word) & (word <= high), kept);
                if rank >= below + inside {
                    (below, inside) = (below + inside, keep(from, |word| high < word, kept));
                } else if low == high {
                    return low;
                }
            }
        }
        // Ties, or data that defeats the sample, are left to a way that takes linear time on any.
        if 4 * inside > 3 * count {
            kept[..count].copy_from_slice(from);
            return *kept[..count].select_nth_unstable(rank).1;
        }
        (rank, count) = (rank - below, inside);
        std::mem::swap(&mut left, &mut kept);
    }
}

fn bracket<T: Word>(words: &[T], rank: usize) -> (T, T) {
    // Steps of the golden ratio fall evenly, and in time with no period of the data.
    let place = |at: usize| (u64::from((at as u32 + 1).wrapping_mul(0x9e37_79b9)) * words.len() as u64) >> 32;
    let mut sample: [T; SAMPLE] = std::array::from_fn(|at| words[place(at) as usize]);
    sample.sort_unstable();
    let expected = rank * (SAMPLE + 1) / words.len();
    let low = expected.checked_sub(MARGIN + 1).map_or(T::default(), |at| sample[at]);
    (low, sample.get(expected + MARGIN).copied().unwrap_or(T::MAX))
}

/// Copies the words that pass `test` to the start of `kept`, and counts them.
#[inline(always)]
fn keep<T: Word>(words: &[T], test: impl Fn(T) -> bool, kept: &mut [T]) -> usize {
    let mut count = 0;
    sift(words, test, |_, word| {
        kept[count] = word;
        count += 1;
    });
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_a_sort_does() {
        let (mut rng, mut sorter) = (fastrand::Rng::with_seed(5), Sorter::default());
        for (length, values) in [1, 97, 500, 4099].into_iter().flat_map(|it| [1, 2, 9, u32::MAX].map(|of| (it, of))) {
            let random: Vec<u32> = (0..length).map(|_| rng.u32(..values).wrapping_sub(1)).collect();
            let mut sorted = random.clone();
            sorted.sort_unstable();
            let mut order: Vec<usize> = (0..length).collect();
            order.sort_by_key(|&at| random[at]);
            for count in [1, 7, 40, length].map(|count| count.min(length)) {
                assert_eq!(sorter.least(&random, count).collect::<Vec<_>>(), order[..count]);
            }
            for rank in (0..40).map(|_| rng.usize(..length)).chain([0, length - 1]) {
                assert_eq!(
                    [&random, &sorted].map(|words| select(words, rank, [&mut vec![0; length], &mut vec![0; length]])),
                    [sorted[rank]; 2]
                );
            }
        }
    }
}
