//! Formulas seen through a view. Only their reads change, whether the view is strided or computed from data.

use rustc_hash::FxHashMap;

use super::{Graph, Leaf, Placement, Source, SourceId, Spread, Strides};
use crate::ir::{ArrayOp, Op, Scalar, Ty, Val};

/// Where the points of a view lie along one axis of an array: at `start + point . steps`, and then `shift` further.
#[derive(Clone, Debug)]
pub struct Coordinate {
    pub start: i64,
    /// One for each axis of the view.
    pub steps: Strides,
    pub shift: Option<Shift>,
}

/// An integer formula over the view's shape, with the least and the most that it is where no check fails.
#[derive(Clone, Copy, Debug)]
pub struct Shift {
    pub value: Val,
    pub range: (i64, i64),
}

impl Coordinate {
    /// The same as the position along `axis`, of a view with this many axes.
    pub fn along(axis: usize, rank: usize) -> Coordinate {
        Coordinate { start: 0, steps: (0..rank).map(|at| i64::from(at == axis)).collect(), shift: None }
    }

    /// The formula `value`, on an axis of this extent.
    pub fn computed(value: Val, extent: u64, rank: usize) -> Coordinate {
        let shift = Shift { value, range: (0, extent.max(1) as i64 - 1) };
        Coordinate { start: 0, steps: Strides::from_elem(0, rank), shift: Some(shift) }
    }
}

impl Spread {
    /// The type of its displacements.
    fn ty(self) -> Ty {
        if i32::try_from(self.low).and(i32::try_from(self.high)).is_ok() { Ty::I32 } else { Ty::I64 }
    }
}

impl Graph {
    /// A number that follows from sizes.
    pub fn size(&mut self, ty: Ty, size: impl Into<i128>) -> Val {
        self.leaf(Leaf::Size(Scalar::int(ty, size.into())), ty)
    }

    /// The `ty` that lies `displacement` past `base`, which has a spread.
    pub fn gather(&mut self, source: SourceId, base: Placement, displacement: Val, ty: Ty) -> Val {
        let width = base.spread.unwrap_or_default().ty();
        let args = [self.leaf(Leaf::Read(source, base), width), self.ir.cast(displacement, width)];
        self.ir.make(Op::Array(ArrayOp::Gather), ty, &args)
    }

    /// `values` with the placement of every read changed by `moved`.
    pub fn remap(&mut self, values: &[Val], mut moved: impl FnMut(&Placement) -> Placement) -> Vec<Val> {
        let formula = self.ir.extract(values);
        self.ir.inline(&formula, |ir, number, ty| {
            let leaf = match &self.leaves[number] {
                Leaf::Read(source, placement) => Leaf::Read(*source, moved(placement).with_spread(placement.spread)),
                number => number.clone(),
            };
            ir.input(self.leaves.insert_full(leaf).0, ty)
        })
    }

    /// `values`, which have an axis for each of `coordinates`, at those coordinates for each point of `shape`.
    ///
    /// A coordinate outside its axis reads nothing outside memory, but the formulas' own checks may fail there. So it
    /// should be one that a check has refused.
    pub fn reindex(&mut self, values: &[Val], coordinates: &[Coordinate], shape: &[u64]) -> Vec<Val> {
        let mut made: FxHashMap<Val, Val> = FxHashMap::default();
        for value in self.ir.reachable(values) {
            let node = self.ir.node(value);
            let (read, further) = match (node.op, node.args()) {
                (Op::Array(ArrayOp::Gather), &[base, displacement]) => (self.ir.node(base), Some(made[&displacement])),
                _ => (node, None),
            };
            let new = match self.leaf_at(&read).and_then(Leaf::read).map(|(source, read)| (source, read.clone())) {
                Some((source, read)) if read.spread.is_some() == further.is_some() => {
                    self.read_at((source, &read, node.ty), further, coordinates, shape)
                }
                _ => self.ir.remake(value, &node.args().iter().map(|arg| made[arg]).collect::<Vec<_>>()),
            };
            made.insert(value, new);
        }
        values.iter().map(|value| made[value]).collect()
    }

    /// One read of [`Graph::reindex`]. If it is a gather already, `further` is its displacement.
    fn read_at(
        &mut self,
        (source, read, ty): (SourceId, &Placement, Ty),
        further: Option<Val>,
        coordinates: &[Coordinate],
        shape: &[u64],
    ) -> Val {
        let strides = read.strides(coordinates.len());
        let moving = || coordinates.iter().zip(strides.iter().copied()).filter(|&(_, stride)| stride != 0);
        let weighted = |part: &dyn Fn(&Coordinate) -> i64| {
            moving().fold(0, |sum: i64, (coordinate, stride)| sum.wrapping_add(part(coordinate).wrapping_mul(stride)))
        };
        let steps: Strides = (0..shape.len()).map(|axis| weighted(&|it| it.steps[axis])).collect();
        let base = Placement::new(read.offset.wrapping_add(weighted(&|it| it.start)), shape, &steps);

        let shifts = || moving().filter_map(|(coordinate, stride)| Some((coordinate.shift?, stride)));
        let spread = shifts().fold(read.spread.unwrap_or_default(), |all, (it, stride)| all.widened(it.range, stride));
        let is_position = self.sources.get_index(source) == Some(&Source::Index);
        let width = if is_position { ty } else { spread.ty() };
        let mut displacement = further.map(|further| self.ir.cast(further, width));
        for (shift, stride) in shifts() {
            let stride = if stride.abs() == 1 { self.ir.int(width, stride) } else { self.size(width, stride) };
            let shift = self.ir.cast(shift.value, width);
            let term = self.ir.mul(shift, stride);
            displacement = Some(displacement.map_or(term, |sum| self.ir.add(sum, term)));
        }
        match displacement {
            None => self.leaf(Leaf::Read(source, base), ty),
            Some(displacement) if is_position => {
                let first = self.leaf(Leaf::Read(source, base), ty);
                self.ir.add(first, displacement)
            }
            Some(displacement) => self.gather(source, base.with_spread(Some(spread)), displacement, ty),
        }
    }
}
