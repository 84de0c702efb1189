//! Sorts numbers of up to 61 bits with Batcher's bitonic network, in vector code with no branch on the data.
//!
//! They are compared as the bits of positive floats, as every processor has a vector minimum and maximum of those. Places
//! run down the lanes, so that the near pairs, which are compared most often, are in the same lane of two vectors.

const LANES: usize = 8;
/// The standard library sorts fewer numbers than this as quickly.
const FEWEST: usize = 48;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Vector([f64; LANES]);

/// Room to sort in.
#[derive(Default)]
pub struct Network {
    vectors: Vec<Vector>,
}

impl Network {
    /// With the next bit set, such a number is a normal float.
    pub const BITS: u32 = 61;

    #[inline(always)]
    pub fn sort(&mut self, numbers: &mut [u64]) {
        if numbers.len() < FEWEST {
            return numbers.sort_unstable();
        }
        let rows = numbers.len().div_ceil(LANES).next_power_of_two();
        self.vectors.clear();
        self.vectors.resize(rows, Vector([f64::INFINITY; LANES]));
        let vectors = &mut self.vectors[..];
        for (vector, numbers) in vectors.iter_mut().zip(numbers.chunks(LANES)) {
            for (lane, &number) in vector.0.iter_mut().zip(numbers) {
                *lane = f64::from_bits(number | 1 << Self::BITS);
            }
        }
        for level in 0..rows.ilog2() {
            for run in vectors.chunks_exact_mut(2 << level) {
                let (low, high) = run.split_at_mut(1 << level);
                order(low.iter_mut().zip(high.iter_mut().rev()));
            }
            halve(vectors, level);
        }
        mirror::<1, 1>(vectors);
        halve(vectors, rows.ilog2());
        mirror::<3, 2>(vectors);
        within::<1>(vectors);
        halve(vectors, rows.ilog2());
        mirror::<7, 4>(vectors);
        within::<2>(vectors);
        within::<1>(vectors);
        halve(vectors, rows.ilog2());
        for (numbers, lane) in numbers.chunks_mut(rows).zip(0..LANES) {
            for (number, vector) in numbers.iter_mut().zip(&*vectors) {
                *number = vector.0[lane].to_bits() ^ 1 << Self::BITS;
            }
        }
    }
}

/// Each lane of `own` against lane `^ FLIP` of `other`: the greater where the lane's number has `BIT`, and else the lesser.
#[inline(always)]
fn meet<const FLIP: usize, const BIT: usize>(own: Vector, other: Vector) -> Vector {
    let mut met = own;
    for lane in 0..LANES {
        let (lesser, greater) = ordered(own.0[lane], other.0[lane ^ FLIP]);
        met.0[lane] = if lane & BIT == 0 { lesser } else { greater };
    }
    met
}

/// The lesser and the greater. The standard library's would spend instructions on NaN.
#[inline(always)]
fn ordered(a: f64, b: f64) -> (f64, f64) {
    let lesser = if a < b { a } else { b };
    // With a second choice between the two, the compiler would store only the lanes that change, which is slow.
    (lesser, f64::from_bits(a.to_bits() ^ b.to_bits() ^ lesser.to_bits()))
}

/// Leaves the lesser of each lane in the first of each pair.
#[inline(always)]
fn order<'a>(pairs: impl Iterator<Item = (&'a mut Vector, &'a mut Vector)>) {
    for (low, high) in pairs {
        let (mut least, mut most) = (*low, *high);
        for lane in 0..LANES {
            (least.0[lane], most.0[lane]) = ordered(low.0[lane], high.0[lane]);
        }
        (*low, *high) = (least, most);
        // Or else the compiler takes many vectors at once, by gathers.
        std::hint::black_box(());
    }
}

/// Sorts each run of `2^levels` places down a lane, given that it rises and then falls, or is a rotation of such a run.
#[inline(always)]
fn halve(vectors: &mut [Vector], levels: u32) {
    for level in (0..levels).rev() {
        for run in vectors.chunks_exact_mut(2 << level) {
            let (low, high) = run.split_at_mut(1 << level);
            order(low.iter_mut().zip(high));
        }
    }
}

/// The first step in merging two sorted runs of `BIT` lanes each: every place meets its mirror image.
#[inline(always)]
fn mirror<const FLIP: usize, const BIT: usize>(vectors: &mut [Vector]) {
    let (low, high) = vectors.split_at_mut(vectors.len() / 2);
    for (low, high) in low.iter_mut().zip(high.iter_mut().rev()) {
        (*low, *high) = (meet::<FLIP, BIT>(*low, *high), meet::<FLIP, BIT>(*high, *low));
        std::hint::black_box(());
    }
}

/// A later step, between places that are `BIT` lanes apart.
#[inline(always)]
fn within<const BIT: usize>(vectors: &mut [Vector]) {
    for vector in vectors {
        *vector = meet::<BIT, BIT>(*vector, *vector);
        std::hint::black_box(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sorts() {
        let (mut rng, mut network) = (fastrand::Rng::with_seed(8), Network::default());
        for length in (0..140).chain([255, 256, 257, 1000, 5003]) {
            for values in [2, 50, 1 << Network::BITS] {
                let mut numbers: Vec<u64> = (0..length).map(|_| rng.u64(..values)).collect();
                numbers.iter_mut().step_by(9).for_each(|number| *number = (1 << Network::BITS) - 1);
                let mut expected = numbers.clone();
                expected.sort_unstable();
                network.sort(&mut numbers);
                assert_eq!(numbers, expected);
            }
        }
    }
}
