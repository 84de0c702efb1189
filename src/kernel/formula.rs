//! Writes out the stage's formulas at each of a thread's points.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::memory::{Place, Point, Wanted};
use super::writer::{Parameter, Writer};
use crate::ir::{ArrayOp, Node, Op, Ty, Val};
use crate::plan::AxisRole::{self};
use crate::plan::Operand;
use crate::reducer::{Element, Tile};

/// For each of a thread's kept points, for each fold, its results: none until its phase is over.
pub type Results = Vec<Vec<Vec<Val>>>;

/// A thread's points: each kept one with each reduced one.
pub struct Grid {
    pub kept: Vec<Point>,
    pub reduced: Vec<Point>,
}

impl Grid {
    pub fn at(&self, kept: usize, reduced: usize) -> Point {
        self.kept[kept].iter().zip(&self.reduced[reduced]).map(|(a, b)| a + b).collect()
    }

    /// With the kept point changing slowest.
    pub fn points(&self) -> Vec<Point> {
        (0..self.kept.len())
            .flat_map(|kept| (0..self.reduced.len()).map(move |reduced| self.at(kept, reduced)))
            .collect()
    }
}

impl Writer<'_> {
    /// The values of `roots` at each of `grid.points()`.
    pub fn evaluate(&mut self, roots: &[Val], place: &Place, grid: &Grid, results: &Results) -> Vec<Vec<Val>> {
        if roots.is_empty() {
            return vec![Vec::new(); grid.kept.len() * grid.reduced.len()];
        }
        let (stage, points) = (self.setup.stage, grid.points());
        self.fetch(place, &stage.ir.inputs(roots), &points);
        let (order, mut values) = (stage.ir.reachable(roots), FxHashMap::<Val, Vec<Val>>::default());
        for &value in &order {
            let node = stage.ir.node(value);
            let each = match node.op {
                Op::Input(operand) if stage.operands[operand as usize].load().is_some_and(|it| it.spread.is_some()) => {
                    continue;
                }
                Op::Input(operand) => {
                    let leaf = |(at, point): (usize, &Point)| {
                        self.operand((operand as usize, node.ty), place, point, results.get(at / grid.reduced.len()))
                    };
                    points.iter().enumerate().map(leaf).collect()
                }
                Op::Array(ArrayOp::Gather) => {
                    let alike = order.iter().map(|&other| stage.ir.node(other));
                    let alike = alike.filter(|other| other.op == node.op && other.args()[1] == node.args()[1]);
                    self.gather(node, alike.collect(), place, &points, &values[&node.args()[1]])
                }
                Op::Array(ArrayOp::Pair) => continue,
                Op::Array(ArrayOp::Along(number, result)) => {
                    let (axis, operands) = (stage.axis_of(node.args()[0]), stage.ir.items(node.args()[1]));
                    let operands =
                        (0..points.len()).map(|at| operands.iter().map(|it| values[it][at]).collect()).collect();
                    self.along(number, axis, &points, operands)
                        .iter()
                        .map(|results| results[usize::from(result)])
                        .collect()
                }
                Op::Shr if let Some(firsts) = self.sharing_high_bits(node, &points) => firsts
                    .into_iter()
                    .map(|at| self.ir().apply(Op::Shr, &[0, 1].map(|arg| values[&node.args()[arg]][at])))
                    .collect(),
                op => {
                    let at = |at: usize| {
                        let args: SmallVec<[Val; 3]> = node.args().iter().map(|arg| values[arg][at]).collect();
                        self.ir().make(op, node.ty, &args)
                    };
                    (0..points.len()).map(at).collect()
                }
            };
            values.insert(value, each);
        }
        (0..points.len()).map(|at| roots.iter().map(|root| values[root][at]).collect()).collect()
    }

    /// Where a shift of a position drops all that a span adds to it: for each point, the first of its span. They then
    /// share whatever follows from it, such as what is gathered for their block.
    fn sharing_high_bits(&self, shift: Node, points: &[Point]) -> Option<Vec<usize>> {
        let (stage, tiling) = (self.setup.stage, self.setup.tiling);
        let Operand::Index { offset, strides } = stage.operand_of(shift.args()[0])? else { return None };
        let (bits, axis) =
            (stage.ir.as_constant(shift.args()[1])?.bits, strides.iter().position(|&stride| stride == 1)?);
        let span = i64::from(tiling.axes[axis].span);
        let is_aligned = offset % span == 0
            && strides.iter().filter(|&&stride| stride % span != 0).count() == 1
            && !self.setup.is_skewed(axis);
        let first = |point: &Point| {
            let mut first = point.clone();
            first[axis] -= first[axis] % span;
            points.iter().position(|other| *other == first)
        };
        (is_aligned && (1i64 << bits.min(31)) % span == 0).then(|| points.iter().map(first).collect())?
    }

    /// An operand at a point, whose row has these `results`.
    fn operand(
        &mut self,
        (operand, ty): (usize, Ty),
        place: &Place,
        point: &Point,
        results: Option<&Vec<Vec<Val>>>,
    ) -> Val {
        match &self.setup.stage.operands[operand] {
            Operand::Load(_) => self.known.loads[&self.wanted(operand, point, None)],
            Operand::Number(number) => {
                let value = self.parameter(Parameter::Number(*number), if ty == Ty::Bool { Ty::U32 } else { ty });
                self.ir().cast(value, ty)
            }
            Operand::Size(size) => self.parameter(Parameter::Size(*size), ty),
            Operand::Result { fold, field } => results.expect("an earlier phase gave them")[*fold][*field],
            Operand::Index { strides, .. } => {
                let (first, near) =
                    (self.parameter(Parameter::Index(operand), ty), |axis: usize| strides[axis].abs() <= 1);
                let first = self.affine(first, &place.start, strides, near);
                let steps: Vec<Val> = point.iter().map(|&at| self.ir().int(Ty::U32, at)).collect();
                self.affine(first, &steps, strides, near)
            }
        }
    }

    /// A gather at each point. All those that are `alike` in their displacements are loaded with it, as they may share
    /// its vectors.
    fn gather(&mut self, gather: Node, alike: Vec<Node>, place: &Place, points: &[Point], by: &[Val]) -> Vec<Val> {
        let by: Vec<Val> = by.iter().map(|&displacement| self.ir().cast(displacement, Ty::U32)).collect();
        let elements = |gather: &Node| -> Vec<Wanted> {
            let Op::Input(base) = self.setup.stage.ir.node(gather.args()[0]).op else {
                unreachable!("a base is a leaf")
            };
            points.iter().zip(&by).map(|(point, &by)| self.wanted(base as usize, point, Some(by))).collect()
        };
        let (own, all) = (elements(&gather), alike.iter().flat_map(elements).collect::<Vec<_>>());
        self.load(place, &all);
        own.iter().map(|element| self.known.loads[element]).collect()
    }

    /// The tile of these points, each with its arguments, masked along the axes of one kind.
    pub fn tile(&mut self, place: &Place, role: AxisRole, points: Vec<(Point, &[Val])>) -> Tile {
        let indices =
            self.setup.stage.operands.iter().filter(|operand| operand.load().is_none()).filter_map(Operand::strides);
        let rises = |strides: &crate::graph::Strides| {
            points.is_sorted_by_key(|(point, _)| point.iter().zip(strides).map(|(at, by)| at * by).sum::<i64>())
        };
        let ascending = indices.into_iter().all(rises);
        let element =
            |(point, args): (Point, &[Val])| Element { args: args.to_vec(), valid: self.valid(place, &point, role) };
        Tile { elements: points.into_iter().map(element).collect(), ascending }
    }
}
