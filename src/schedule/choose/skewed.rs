//! Whether to give rows that are not aligned tiles that are: see [`Skew`].

use super::Chooser;
use super::spans::{SHORT, alignment};
use crate::plan::Access;
use crate::plan::AxisRole::{Kept, Reduced};
use crate::reducer::Order;
use crate::schedule::Skew;
use crate::schedule::traffic::Flow;

impl Chooser<'_> {
    /// Whether a thread holds a run of one row, and nothing depends on where that begins. A sum would round by it, and
    /// equal rows would then give unequal results.
    fn may_skew(&self, last: usize) -> bool {
        let (stage, traffic) = (self.stage, &self.traffic);
        let is_plain = traffic.stencil.is_empty()
            && traffic.line.is_none()
            && traffic.sliding.is_none()
            && traffic.repeating.is_none_or(|axis| axis == last)
            && stage.row_length().is_none()
            && !(traffic.clash || traffic.pairs || self.is_crossed());
        let is_unseen = stage.count(Kept) == 1 || stage.folds.iter().all(|fold| fold.reducer.order() == Order::Free);
        let is_along_rows = stage.axes[last].is_reduced() || stage.axes(Reduced).next().is_none();
        is_plain && is_unseen && is_along_rows && self.axes[last].piece > SHORT
    }

    /// Skews the tiles if that aligns more than it upsets, and gives the width of the spans then.
    pub(super) fn skew(&mut self, width: u64) -> Option<u64> {
        let last = self.axes.len().checked_sub(1).filter(|&last| self.may_skew(last))?;
        let is_contiguous = |access: &&Access| access.strides[last] == 1 && access.spread.is_none();
        let leader = self.traffic.major(Flow::Out).chain(self.traffic.major(Flow::In)).find(is_contiguous)?;
        let skew = Skew { offset: leader.offset, strides: leader.strides.clone() };
        // The ends of a row are stored element by element, and in a typed buffer all the rest is then word by word.
        let words = self.traffic.major(Flow::Out).map(|to| 4 / to.dtype.size() as u64);
        let width = words.filter(|_| !self.limits.untyped_buffers).fold(width, u64::min);

        let is_aligned = |access: &Access| alignment(access, last) >= width;
        let gain = |access: &Access| i64::from(is_aligned(&skew.relative(access))) - i64::from(is_aligned(access));
        let loads: i64 = self.stage.loads().filter(is_contiguous).map(gain).sum();
        let stores: i64 = self.traffic.major(Flow::Out).filter(is_contiguous).map(gain).sum();
        let fills = self.traffic.major(Flow::Out).all(|to| is_aligned(&skew.relative(to)));
        // A load can be shifted into place, and a store cannot.
        (width > 1 && fills && loads + 2 * stores > 0).then(|| {
            self.skew = Some(skew);
            width
        })
    }

    /// Whether a thread's items along `axis` would lie in rows that begin elsewhere in their spans.
    pub(super) fn upsets_skew(&self, axis: usize) -> bool {
        let (last, tile) = (self.axes.len() - 1, self.axes[axis]);
        let apart = |skew: &Skew| skew.strides[axis].wrapping_mul((tile.lanes * tile.span).into());
        axis != last && self.skew.as_ref().is_some_and(|skew| apart(skew) % i64::from(self.axes[last].span) != 0)
    }
}
