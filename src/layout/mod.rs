//! Shapes and signed strides, and the arithmetic of views. It knows nothing of expressions or memory.

mod index;

use std::fmt::Display;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::diagnostic::{Checked, mistake};

pub use index::Index;

pub type Shape = SmallVec<[u64; 4]>;
pub type Strides = SmallVec<[i64; 4]>;

/// The most axes of an array.
pub const MAX_RANK: usize = 32;
/// The most elements of an array, which keeps every count of bytes inside 64 bits.
pub const MAX_SIZE: u64 = 1 << 56;

/// `items` as Python prints a tuple.
pub fn tuple(items: &[impl Display]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

/// The strides of a row-major array.
pub fn row_major(shape: &[u64]) -> Strides {
    let mut strides: Strides = smallvec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis] as i64);
    }
    strides
}

/// Refuses a shape past the limits. As in NumPy, an empty axis does not excuse the others.
pub fn check_shape(shape: &[u64]) -> Checked<()> {
    if shape.len() > MAX_RANK {
        return Err(mistake!(Limit, "an array has at most {MAX_RANK} axes, and this one has {}", shape.len()));
    }
    if shape.iter().fold(1, |size: u64, &extent| size.saturating_mul(extent.max(1))) > MAX_SIZE {
        return Err(mistake!(Limit, "an array has at most 2^56 elements, and shape {} has more", tuple(shape)));
    }
    Ok(())
}

/// The shape that both broadcast to.
pub fn broadcast(a: &[u64], b: &[u64]) -> Checked<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return Err(mistake!(Shape, "shapes {} and {} do not broadcast together", tuple(a), tuple(b)));
        }
    }
    check_shape(&shape)?;
    Ok(shape)
}

/// Each of `axes` counted from the front, for an array of this rank. None may repeat.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Checked<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let at = position(axis, rank as u64)
            .ok_or_else(|| mistake!(Shape, "axis {axis} is out of bounds for an array of rank {rank}"))?;
        if resolved.contains(&(at as usize)) {
            return Err(mistake!(Shape, "axis {at} is repeated in {}", tuple(axes)));
        }
        resolved.push(at as usize);
    }
    Ok(resolved)
}

/// `index` counted from the front, if it is among `extent` places.
pub fn position(index: i64, extent: u64) -> Option<i64> {
    let at = if index < 0 { index + extent as i64 } else { index };
    (0..extent as i64).contains(&at).then_some(at)
}

/// The first position and the number of positions that a range takes from an axis.
pub fn clamp_range(start: Option<i64>, stop: Option<i64>, step: i64, extent: u64) -> Checked<(i64, u64)> {
    let extent = extent as i64;
    let (from, to) = match step {
        0 => return Err(mistake!(Shape, "a slice's step cannot be zero")),
        1.. => (0, extent),
        _ => (extent - 1, -1),
    };
    let clamp = |at: i64| if at < 0 { at + extent } else { at }.clamp(from.min(to), from.max(to));
    let (first, end) = (start.map_or(from, clamp), stop.map_or(to, clamp));
    Ok((first, (((end - first) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs())))
}

/// Where an array's elements lie: point `p` is element `offset + p . strides` of some memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: i64,
}

impl Layout {
    /// Row-major, from the start.
    pub fn contiguous(shape: &[u64]) -> Layout {
        Layout { shape: shape.into(), strides: row_major(shape), offset: 0 }
    }

    /// Refuses a layout from outside that the other methods could not work with.
    pub fn check(&self) -> Checked<()> {
        check_shape(&self.shape)?;
        let (shape, strides) = (&self.shape, &self.strides);
        if strides.len() != shape.len() {
            return Err(mistake!(Shape, "shape {} cannot have strides {}", tuple(shape), tuple(strides)));
        }
        if self.span().is_some_and(|span| span.start < 0 || span.end > MAX_SIZE.into()) {
            let (shape, strides, offset) = (tuple(shape), tuple(strides), self.offset);
            return Err(mistake!(Shape, "shape {shape}, strides {strides} and offset {offset} leave the buffer"));
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The extent and stride of each axis that has more than one position.
    fn moving_axes(&self) -> impl DoubleEndedIterator<Item = (u64, i64)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(extent, _)| extent > 1)
    }

    /// Whether the elements are row-major with no gaps, from any offset.
    pub fn is_contiguous(&self) -> bool {
        self.size() == 0 || self.moving_axes().eq(Layout::contiguous(&self.shape).moving_axes())
    }

    /// From the lowest element to just past the highest; none if the array is empty.
    pub fn span(&self) -> Option<Range<i128>> {
        let offset = i128::from(self.offset);
        let reaches = self.moving_axes().map(|(extent, stride)| i128::from(extent - 1) * i128::from(stride));
        let span = reaches.fold(offset..offset + 1, |span, reach| span.start + reach.min(0)..span.end + reach.max(0));
        (!self.shape.contains(&0)).then_some(span)
    }

    /// Whether two points may be the same element, as in a broadcast view.
    pub fn may_repeat(&self) -> bool {
        let mut axes: Vec<_> = self.moving_axes().map(|(extent, stride)| (stride.unsigned_abs(), extent)).collect();
        axes.sort_unstable();
        let reach =
            |reach: u64, &(stride, extent): &(u64, u64)| (stride > reach).then(|| reach + stride * (extent - 1));
        self.size() > 0 && axes.iter().try_fold(0, reach).is_none()
    }

    /// Whether the two may have an element in common. Beside their spans, it applies the GCD test of dependence.
    pub fn may_meet(&self, other: &Layout) -> bool {
        fn gcd(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { gcd(b, a % b) }
        }
        let pitch = self.moving_axes().chain(other.moving_axes()).fold(0, |all, (_, it)| gcd(all, it.unsigned_abs()));
        self.span().zip(other.span()).is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
            && self.offset.abs_diff(other.offset).is_multiple_of(pitch)
    }

    /// For complex elements, where each one's real part (0) or imaginary part (1) lies, counted in parts.
    pub fn part(&self, part: i64) -> Layout {
        let strides = self.strides.iter().map(|stride| stride.wrapping_mul(2)).collect();
        Layout { shape: self.shape.clone(), strides, offset: self.offset.wrapping_mul(2).wrapping_add(part) }
    }

    /// The same for both parts, as a last axis.
    pub fn with_parts(&self) -> Layout {
        let mut parts = self.part(0);
        parts.push(2, 1);
        parts
    }

    /// The inverse of [`Layout::part`].
    pub fn whole(&self) -> Layout {
        let strides = self.strides.iter().map(|stride| stride / 2).collect();
        Layout { shape: self.shape.clone(), strides, offset: self.offset / 2 }
    }

    fn push(&mut self, extent: u64, stride: i64) {
        self.shape.push(extent);
        self.strides.push(stride);
    }

    /// NumPy's basic indexing.
    pub fn slice(&self, items: &[Index]) -> Checked<Layout> {
        let rank = self.shape.len();
        let used = items.iter().filter(|item| matches!(item, Index::At(_) | Index::Range { .. })).count();
        if used > rank {
            return Err(mistake!(Index, "{used} indices are too many for an array of shape {}", tuple(&self.shape)));
        }
        let rest = match items.iter().filter(|&&item| item == Index::Ellipsis).count() {
            0 => Some(&Index::Ellipsis),
            1 => None,
            _ => return Err(mistake!(Index, "a subscript can have only one `...`")),
        };
        let (mut view, mut axis) = (Layout { offset: self.offset, ..Layout::default() }, 0);
        for &item in items.iter().chain(rest) {
            // Wrapping only touches strides that never matter: those of an empty array, or of an axis of extent 1.
            let (first, axes) = match item {
                Index::NewAxis => {
                    view.push(1, 0);
                    continue;
                }
                Index::Ellipsis => {
                    (axis..axis + rank - used).for_each(|at| view.push(self.shape[at], self.strides[at]));
                    axis += rank - used;
                    continue;
                }
                Index::At(index) => {
                    let extent = self.shape[axis];
                    let outside =
                        || mistake!(Index, "index {index} is out of bounds for axis {axis} of extent {extent}");
                    (position(index, extent).ok_or_else(outside)?, None)
                }
                Index::Range { start, stop, step } => {
                    let (first, count) = clamp_range(start, stop, step, self.shape[axis])?;
                    (first, Some((count, self.strides[axis].wrapping_mul(if count > 1 { step } else { 1 }))))
                }
            };
            view.offset = view.offset.wrapping_add(first.wrapping_mul(self.strides[axis]));
            if let Some((extent, stride)) = axes {
                view.push(extent, stride);
            }
            axis += 1;
        }
        check_shape(&view.shape)?;
        if view.size() == 0 {
            view.offset = self.offset;
        }
        Ok(view)
    }

    fn permuted(&self, order: impl IntoIterator<Item = usize>) -> Layout {
        let (shape, strides) = order.into_iter().map(|axis| (self.shape[axis], self.strides[axis])).unzip();
        Layout { shape, strides, offset: self.offset }
    }

    /// The axes in the opposite order: `.T`.
    pub fn reversed(&self) -> Layout {
        self.permuted((0..self.shape.len()).rev())
    }

    /// The axes in this order.
    pub fn transpose(&self, axes: &[i64]) -> Checked<Layout> {
        if axes.len() != self.shape.len() {
            return Err(mistake!(Shape, "axes {} do not match an array of shape {}", tuple(axes), tuple(&self.shape)));
        }
        Ok(self.permuted(resolve_axes(axes, axes.len())?))
    }

    pub fn swapaxes(&self, a: i64, b: i64) -> Checked<Layout> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        order.swap(resolve_axes(&[a], self.shape.len())?[0], resolve_axes(&[b], self.shape.len())?[0]);
        Ok(self.permuted(order))
    }

    /// The layout of this rank in which each axis is at its place in `places`. Axes with one place become their
    /// diagonal, and a place with none has extent 1.
    pub fn regrouped(&self, places: &[usize], rank: usize) -> Checked<Layout> {
        let axes = |place| (0..places.len()).filter(move |&axis| places[axis] == place);
        let shape: Shape = (0..rank).map(|place| axes(place).map(|axis| self.shape[axis]).min().unwrap_or(1)).collect();
        check_shape(&shape)?;
        let stride = |place| axes(place).fold(0, |stride: i64, axis| stride.wrapping_add(self.strides[axis]));
        Ok(Layout { shape, strides: (0..rank).map(stride).collect(), offset: self.offset })
    }

    /// With each axis of `from` at its place in `to`, and the others in their order.
    pub fn moveaxis(&self, from: &[i64], to: &[i64]) -> Checked<Layout> {
        let rank = self.shape.len();
        if from.len() != to.len() {
            return Err(mistake!(Shape, "axes {} cannot be moved to {}", tuple(from), tuple(to)));
        }
        let (from, to) = (resolve_axes(from, rank)?, resolve_axes(to, rank)?);
        let mut others = (0..rank).filter(|axis| !from.contains(axis));
        let axis_at = |place| to.iter().position(|&to| to == place).map(|at| from[at]).or_else(|| others.next());
        Ok(self.permuted((0..rank).filter_map(axis_at)))
    }

    /// The diagonal of two axes that starts `offset` along the second, or its negative along the first. It goes last.
    pub fn diagonal(&self, offset: i64, plane: [i64; 2]) -> Checked<Layout> {
        let corner = [Index::Ellipsis, Index::from((-offset).max(0)..), Index::from(offset.max(0)..)];
        let (matrices, rank) = (self.moveaxis(&plane, &[-2, -1])?.slice(&corner)?, self.shape.len() - 1);
        matrices.regrouped(&(0..rank).chain([rank - 1]).collect::<Vec<_>>(), rank)
    }

    pub fn broadcast_to(&self, shape: &[u64]) -> Checked<Layout> {
        check_shape(shape)?;
        if broadcast(&self.shape, shape).ok().as_deref() != Some(shape) {
            return Err(mistake!(Shape, "shape {} does not broadcast to {}", tuple(&self.shape), tuple(shape)));
        }
        let own = self.shape.iter().zip(&self.strides).map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, shape.len() - self.shape.len()).chain(own).collect();
        Ok(Layout { shape: shape.into(), strides, offset: self.offset })
    }

    /// `wanted`, with its `-1` worked out, as a shape of this size.
    pub fn resolve_shape(&self, wanted: &[i64]) -> Checked<Shape> {
        let mut shape: Shape = wanted.iter().map(|extent| extent.unsigned_abs()).collect();
        check_shape(&shape)?;
        let known: u64 = shape.iter().product();
        if let Some(at) = wanted.iter().position(|&extent| extent == -1).filter(|_| known > 0) {
            shape[at] = self.size() / known;
        }
        let negative = wanted.iter().filter(|&&extent| extent < 0).count();
        let open = usize::from(known > 0 && wanted.contains(&-1));
        if negative > open || shape.iter().product::<u64>() != self.size() {
            return Err(mistake!(Shape, "shape {} cannot be reshaped to {}", tuple(&self.shape), tuple(wanted)));
        }
        Ok(shape)
    }

    /// The same elements in row-major order with another shape; none if strides cannot say that, and it takes a copy.
    pub fn reshape(&self, wanted: &[i64]) -> Checked<Option<Layout>> {
        let shape = self.resolve_shape(wanted)?;
        let mut view = Layout { offset: self.offset, ..Layout::contiguous(&shape) };
        if self.size() == 0 {
            return Ok(Some(view));
        }
        // From the innermost axis: the run of evenly spaced elements that the new axes are being cut from.
        let (mut old, mut left, mut stride) = (self.moving_axes().rev(), 1, 1);
        for axis in (0..shape.len()).rev() {
            while left % shape[axis] != 0 {
                let Some((extent, next)) = old.next().filter(|&(_, next)| left == 1 || next == stride * left as i64)
                else {
                    return Ok(None);
                };
                stride = if left == 1 { next } else { stride };
                left *= extent;
            }
            view.strides[axis] = stride;
            stride *= shape[axis] as i64;
            left /= shape[axis];
        }
        Ok(Some(view))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::s;

    fn elements(layout: &Layout) -> Vec<i64> {
        layout.shape.iter().zip(&layout.strides).fold(vec![layout.offset], |starts, (&extent, &stride)| {
            starts.iter().flat_map(|start| (0..extent as i64).map(move |at| start + at * stride)).collect()
        })
    }

    #[test]
    fn slices_are_pythons() {
        let five = |items: [Index; 1]| elements(&Layout::contiguous(&[5]).slice(&items).unwrap());
        assert_eq!(five(s![1..-1]), [1, 2, 3]);
        assert_eq!(five(s![..;-2]), [4, 2, 0]);
        assert_eq!(five(s![3..-9;-1]), [3, 2, 1, 0]);
        assert_eq!(five(s![-9..9;i64::MAX]), [0]);
        assert_eq!(five(s![..;i64::MIN]), [4]);
        assert!(five(s![3..1]).is_empty());
    }

    /// Whenever strides can express a reshape, it is a view, and then it has the same elements in the same order.
    #[test]
    fn reshapes_copy_only_where_they_must() {
        let base = Layout::contiguous(&[4, 6, 2]);
        let sliced = [s![.., .., ..], s![..;2, .., ..], s![.., ..;2, ..], s![..;-1, ..;-1, ..;-1], s![.., 1..5, 0]];
        let views = sliced.map(|items| base.slice(&items).unwrap());
        for view in views.iter().cloned().chain([base.reversed(), base.broadcast_to(&[2, 4, 6, 2]).unwrap()]) {
            for wanted in [&[-1][..], &[2, -1], &[-1, 2], &[2, 2, -1], &[4, 1, -1, 2], &[-1, 4]] {
                let (shape, flat) = (view.resolve_shape(wanted).unwrap(), elements(&view));
                let strides =
                    row_major(&shape).iter().map(|&at| flat.get(at as usize).map_or(0, |to| to - flat[0])).collect();
                let possible = elements(&Layout { shape, strides, offset: view.offset }) == flat;
                let reshaped = view.reshape(wanted).unwrap();
                assert_eq!(reshaped.as_ref().map(elements), possible.then_some(flat), "{view:?} to {wanted:?}");
            }
        }
    }
}
