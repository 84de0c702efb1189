//! Where the elements of an array lie in the flat source that it reads.

use super::{Strides, row_major};

/// Point `p` is element `offset + p . strides`.
///
/// Axes of extent 1 have stride 0 and leading zero strides are dropped, so equal placements compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub offset: i64,
    strides: Strides,
    /// For the base of a gather, how much further on the elements lie.
    pub spread: Option<Spread>,
}

/// What is known of a displacement that is computed at each point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    pub low: i64,
    pub high: i64,
    /// The bits that a displacement may have set, from the lowest up. So its alignment shows.
    pub bits: i64,
}

impl Spread {
    /// Any of `count` places from 0.
    pub fn over(count: u64) -> Spread {
        Spread { low: 0, high: count.max(1) as i64 - 1, bits: -1 }
    }

    /// With a number from `low` to `high` times `stride` added.
    pub fn widened(self, (low, high): (i64, i64), stride: i64) -> Spread {
        let (a, b) = (low.saturating_mul(stride), high.saturating_mul(stride));
        let bits = self.bits | stride | stride.wrapping_neg();
        Spread { low: self.low.saturating_add(a.min(b)), high: self.high.saturating_add(a.max(b)), bits }
    }

    pub fn length(self) -> u64 {
        self.high.abs_diff(self.low)
    }
}

impl Placement {
    pub fn new(offset: i64, shape: &[u64], strides: &[i64]) -> Placement {
        let used = shape.iter().zip(strides).map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
        Placement { offset, strides: used.skip_while(|&stride| stride == 0).collect(), spread: None }
    }

    /// Row-major, from the start.
    pub fn contiguous(shape: &[u64]) -> Placement {
        Placement::new(0, shape, &row_major(shape))
    }

    /// The one whose element is the point's position along `axis`.
    pub fn along(axis: usize, shape: &[u64]) -> Placement {
        Placement::new(0, shape, &(0..shape.len()).map(|at| i64::from(at == axis)).collect::<Strides>())
    }

    pub fn with_spread(self, spread: Option<Spread>) -> Placement {
        Placement { spread, ..self }
    }

    /// A bit for each axis that it moves along, counted from the last.
    pub fn moving_axes(&self) -> u64 {
        self.strides.iter().fold(0, |bits, &stride| bits << 1 | u64::from(stride != 0))
    }

    /// One stride for each axis of an array of this rank.
    pub fn strides(&self, rank: usize) -> Strides {
        std::iter::repeat_n(0, rank - self.strides.len()).chain(self.strides.iter().copied()).collect()
    }
}
