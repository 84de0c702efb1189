//! Boxes of a stage's space, and the order in which their blocks are visited.

use std::ops::Range;

use smallvec::SmallVec;

use super::block::Block;
use super::code::Pass;
use crate::plan::AxisRole::{self};
use crate::plan::{Access, Axis};

/// The coordinates of a block's first point.
pub type Corner = SmallVec<[u64; 4]>;

/// `offset + corner . strides`. Indices wrap.
#[inline]
pub fn place(offset: i64, strides: &[i64], corner: &[u64]) -> i64 {
    strides.iter().zip(corner).fold(offset, |sum, (&stride, &at)| sum.wrapping_add(stride.wrapping_mul(at as i64)))
}

/// The points from `start` up to `end`. It starts where a block does.
#[derive(Clone)]
pub struct Region<'a> {
    axes: &'a [Axis],
    steps: Corner,
    pub start: Corner,
    end: Corner,
    /// How many times the whole space was halved to give it.
    pub cuts: u32,
}

impl<'a> Region<'a> {
    pub fn whole(axes: &'a [Axis], block: Block) -> Region<'a> {
        Region {
            axes,
            steps: (0..axes.len()).map(|axis| block.step(axis)).collect(),
            start: axes.iter().map(|_| 0).collect(),
            end: axes.iter().map(|axis| axis.extent).collect(),
            cuts: 0,
        }
    }

    /// The same points, cut only where `block`s start too.
    pub fn in_steps_of(mut self, block: Block) -> Region<'a> {
        for (axis, step) in self.steps.iter_mut().enumerate() {
            *step = (1..).map(|times| times * *step).find(|both| both % block.step(axis) == 0).unwrap_or(*step);
        }
        self
    }

    /// The same points, in the blocks of `pass`.
    pub fn of<'b>(&self, pass: &'b Pass) -> Region<'b> {
        Region { start: self.start.clone(), end: self.end.clone(), ..Region::whole(&pass.axes, pass.block) }
    }

    /// Moves to the next block along the reduced axes, or along the kept ones. After the last, it moves back to the
    /// first and gives false.
    #[inline]
    pub fn advance(&self, corner: &mut [u64], role: AxisRole) -> bool {
        for (at, axis) in self.axes.iter().enumerate().rev() {
            if axis.role == role {
                corner[at] += self.steps[at];
                if corner[at] < self.end[at] {
                    return true;
                }
                corner[at] = self.start[at];
            }
        }
        false
    }

    pub fn first_block(&self) -> Region<'a> {
        let ends = self.start.iter().zip(&self.steps).zip(&self.end);
        Region { end: ends.map(|((start, step), &end)| end.min(start + step)).collect(), ..self.clone() }
    }

    /// Moves back to the first block of a row.
    pub fn rewind(&self, corner: &mut [u64]) {
        (0..self.axes.len()).filter(|&at| self.axes[at].is_reduced()).for_each(|at| corner[at] = self.start[at]);
    }

    pub fn points(&self) -> f64 {
        self.start.iter().zip(&self.end).map(|(start, end)| (end - start) as f64).product()
    }

    /// The points for each result.
    pub fn row(&self) -> f64 {
        let reduced = (0..self.axes.len()).filter(|&axis| self.axes[axis].is_reduced());
        reduced.map(|axis| (self.end[axis] - self.start[axis]) as f64).product()
    }

    /// The region cut in two across `axis`, if it has more than one block there. Where it has many, the first half has
    /// a multiple of `tile`.
    pub fn halves(&self, axis: usize, tile: u64) -> Option<[Region<'a>; 2]> {
        let blocks = (self.end[axis] - self.start[axis]).div_ceil(self.steps[axis]);
        let half = if blocks >= 4 * tile { (blocks / 2).next_multiple_of(tile) } else { blocks / 2 };
        let [mut first, mut second] = [(); 2].map(|()| Region { cuts: self.cuts + 1, ..self.clone() });
        first.end[axis] = self.start[axis] + half * self.steps[axis];
        second.start[axis] = first.end[axis];
        (half > 0).then_some([first, second])
    }

    /// The bytes from the lowest element that `access` touches here to the highest.
    pub fn span(&self, access: &Access) -> Range<usize> {
        let extreme = |highest: bool| {
            let pick =
                |axis: usize| if (access.strides[axis] > 0) == highest { self.end[axis] - 1 } else { self.start[axis] };
            place(access.offset, &access.strides, &(0..self.axes.len()).map(pick).collect::<Corner>()) as usize
        };
        extreme(false) * access.dtype.size()..(extreme(true) + 1) * access.dtype.size()
    }
}
