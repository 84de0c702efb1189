//! Writes out the stage's formulas at each of a thread's points.

use rustc_hash::FxHashMap;

use super::memory::{Place, Point};
use super::writer::{Parameter, Writer};
use crate::ir::{Op, Ty, Val};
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
        let stage = self.setup.stage;
        let (formula, points) = (stage.ir.extract(roots), grid.points());
        let operands = formula.nodes.iter().filter_map(|node| match node.op {
            Op::Input(operand) => Some((operand as usize, node.ty)),
            _ => None,
        });
        let operands: Vec<(usize, Ty)> = operands.collect();
        self.fetch(place, &operands.iter().map(|operand| operand.0).collect::<Vec<_>>(), &points);
        let mut values = Vec::new();
        for (at, point) in points.iter().enumerate() {
            let leaf = |&(operand, ty): &(usize, Ty)| {
                let value = match &stage.operands[operand] {
                    Operand::Load(_) => self.loaded[&self.load_key(operand, point)],
                    Operand::Number(number) => {
                        let value =
                            self.parameter(Parameter::Number(*number), if ty == Ty::Bool { Ty::U32 } else { ty });
                        self.ir().cast(value, ty)
                    }
                    Operand::Size(size) => self.parameter(Parameter::Size(*size), ty),
                    Operand::Result { fold, field } => results[at / grid.reduced.len()][*fold][*field],
                    Operand::Index { strides, .. } => {
                        let (first, near) =
                            (self.parameter(Parameter::Index(operand), ty), |axis: usize| strides[axis].abs() <= 1);
                        let first = self.affine(first, &place.start, strides, near);
                        let steps: Vec<Val> = point.iter().map(|&at| self.ir().int(Ty::U32, at)).collect();
                        self.affine(first, &steps, strides, near)
                    }
                };
                (operand, value)
            };
            let leaves: FxHashMap<usize, Val> = operands.iter().map(leaf).collect();
            values.extend(self.ir().inline(&formula, |_, operand, _| leaves[&operand]));
        }
        values.chunks(roots.len()).map(<[Val]>::to_vec).collect()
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
