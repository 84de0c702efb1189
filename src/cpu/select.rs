//! The word at a rank, and the least words, of a row in the cache. A vectorised pass sifts out the few that may matter.

use bytemuck::Pod;

use super::network::Network;
use super::sift::sift;

/// The words in a sample, and how many places either side of the expected one its bracket reaches.
const SAMPLE: usize = 24;
const MARGIN: usize = 3;
/// Among so few words, a sample costs more than it saves.
const FEW: usize = 96;
/// Up to so many words are placed by counting, and so many of them at a time.
pub const MOST_COUNTED: usize = 32;
pub const COUNTED: usize = 16;

pub trait Word: Pod + Ord + Default + Into<u64> {
    const MAX: Self;
}

impl Word for u32 {
    const MAX: Self = u32::MAX;
}

impl Word for u64 {
    const MAX: Self = u64::MAX;
}

/// Room to sort in.
#[derive(Default)]
pub struct Sorter<T: Word> {
    minima: Vec<T>,
    positions: Vec<u64>,
    network: Network,
}

impl<T: Word> Sorter<T> {
    /// The positions of the `count` least words, in the order of a stable sort.
    #[inline(always)]
    pub fn least(&mut self, words: &[T], count: usize) -> impl Iterator<Item = usize> {
        // So many groups have a word that is no more than `bound`, and so no larger word is wanted.
        let (groups, minima, mut bound) = ((2 * count).next_multiple_of(COUNTED), &mut self.minima, T::MAX);
        if 2 * groups <= words.len() {
            minima.clear();
            minima.extend(&words[..groups]);
            for words in words[groups..].chunks(groups) {
                minima.iter_mut().zip(words).for_each(|(least, &word)| *least = word.min(*least));
            }
            bound = if groups <= MOST_COUNTED {
                let mut places = [u32::MAX; MOST_COUNTED];
                count_places(minima, &mut places);
                minima[places.iter().position(|&place| place as usize == count - 1).expect("each place has a word")]
            } else {
                *minima.select_nth_unstable(count - 1).1
            };
        }
        self.positions.clear();
        sift(words, |word| word < bound, |at, _| self.positions.push(at as u64));
        self.sort(words);
        let ties = (0..words.len()).filter(move |&at| words[at] == bound);
        self.positions.iter().map(|&at| at as usize).chain(ties).take(count)
    }

    /// Sorts the positions stably by their words: each is sorted below as many leading bits of its word as fit.
    #[inline(always)]
    fn sort(&mut self, words: &[T]) {
        let bits = words.len().next_power_of_two().ilog2();
        let (mask, word) = ((1 << bits) - 1, |at: u64| -> u64 { words[at as usize].into() });
        let (mut least, mut most) = (0, T::MAX.into());
        if most >> (Network::BITS - bits) != 0 {
            (least, most) = self.positions.iter().fold((most, 0), |(a, b), &at| (word(at).min(a), word(at).max(b)));
        }
        let dropped = (u64::BITS - most.saturating_sub(least).leading_zeros()).saturating_sub(Network::BITS - bits);
        self.positions.iter_mut().for_each(|at| *at |= (word(*at) - least) >> dropped << bits);
        self.network.sort(&mut self.positions);
        if dropped > 0 {
            for tied in self.positions.chunk_by_mut(|a, b| a >> bits == b >> bits).filter(|tied| tied.len() > 1) {
                tied.sort_unstable_by_key(|&placed| (word(placed & mask), placed));
            }
        }
        self.positions.iter_mut().for_each(|placed| *placed &= mask);
    }
}

/// Sets `places` to where a stable sort would put each of `words`, by counting those before it. They come in whole
/// multiples of [`COUNTED`].
#[inline(always)]
pub fn count_places<T: Word>(words: &[T], places: &mut [u32]) {
    debug_assert!(words.len().is_multiple_of(COUNTED) && words.len() <= places.len());
    let runs = words.as_chunks::<COUNTED>().0.iter().zip(places.as_chunks_mut::<COUNTED>().0);
    for (number, (&own, places)) in runs.enumerate() {
        let mut counts = [0; COUNTED];
        for (at, &other) in words.iter().enumerate() {
            let ahead = at as i32 - (number * COUNTED) as i32;
            for lane in 0..COUNTED {
                counts[lane] += u32::from((other < own[lane]) | (other == own[lane]) & (ahead < lane as i32));
            }
            // Or else the compiler takes many others at once, for one lane.
            std::hint::black_box(());
        }
        *places = counts;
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
    fn wide_words_that_differ_in_their_last_bits_are_sorted() {
        let (mut rng, mut sorter) = (fastrand::Rng::with_seed(6), Sorter::default());
        let scales = [vec![0], vec![5, 1 << 50], vec![0, 1 << 63, u64::MAX - 9]];
        for (length, scales) in [1, 30, 64, 777].into_iter().flat_map(|it| scales.iter().map(move |of| (it, of))) {
            let words: Vec<u64> = (0..length).map(|_| rng.choice(scales).unwrap() + rng.u64(..10)).collect();
            let mut order: Vec<usize> = (0..length).collect();
            order.sort_by_key(|&at| words[at]);
            for count in [length.div_ceil(9), length] {
                assert_eq!(sorter.least(&words, count).collect::<Vec<_>>(), order[..count]);
            }
        }
    }

    #[test]
    fn counting_gives_the_places_of_a_stable_sort() {
        let mut rng = fastrand::Rng::with_seed(7);
        for (length, values) in [16, 32, 48, 64].into_iter().flat_map(|it| [1, 5, u64::MAX].map(|of| (it, of))) {
            let words: Vec<u64> = (0..length).map(|_| rng.u64(..values).wrapping_sub(1)).collect();
            let (mut order, mut places): (Vec<usize>, _) = ((0..length).collect(), vec![0; length]);
            order.sort_by_key(|&at| words[at]);
            count_places(&words, &mut places);
            assert!(order.iter().zip(0..).all(|(&at, place)| places[at] == place), "{words:?}");
        }
    }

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
