//! Where a thread is: from the numbers of its group and its lane to coordinates. It divides once for each tile.

use super::Kernel;
use super::memory::Place;
use super::writer::{Parameter, Writer};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::{self, Kept};

impl Writer<'_> {
    /// The first point of the space.
    pub fn origin(&mut self) -> Place {
        let rank = self.setup.stage.axes.len();
        Place { start: vec![self.uint(0); rank], masked: vec![false; rank] }
    }

    /// How many tiles the axes of one kind have.
    pub fn tiles(&mut self, role: AxisRole) -> Val {
        let setup = self.setup;
        setup.stage.axes(role).filter(|&axis| !setup.is_single(axis)).fold(self.uint(1), |product, axis| {
            let tiles = self.parameter(Parameter::Tiles(axis), Ty::U32);
            self.ir().mul(product, tiles)
        })
    }

    fn divide(&mut self, number: Val, by: Val) -> (Val, Val) {
        let ir = self.ir();
        let quotient = ir.div(number, by);
        let whole = ir.mul(quotient, by);
        (quotient, ir.sub(number, whole))
    }

    /// The group's kept tile, or its band of them, and its number among those that share it. Neighbouring groups
    /// read neighbouring memory.
    pub fn tile_and_split(&mut self, mut group: Val) -> (Val, Val) {
        let setup = self.setup;
        if setup.tiling.sections > 1 {
            let (sections, section) =
                (self.uint(setup.tiling.sections), self.ir().with(Op::Mod, group, setup.tiling.sections));
            (group, self.section) = (self.divide(group, sections).0, Some(self.named("section", section)));
        }
        let (group, zero, tiles) =
            (self.ir().with(Op::Shr, group, setup.tiling.cluster.ilog2()), self.uint(0), self.tiles(Kept));
        let innermost = (0..setup.stage.axes.len()).rev().find(|&axis| !setup.is_single(axis));
        let (tile, split) = match innermost.map(|axis| setup.stage.axes[axis].is_reduced()) {
            _ if setup.tiling.splits == 1 => (group, zero),
            _ if self.kernel.ir.as_constant(tiles).is_some() => (zero, group),
            innermost if innermost == Some(true) || setup.tiling.bands > 0 => {
                let splits = self.parameter(Parameter::Splits, Ty::U32);
                self.divide(group, splits)
            }
            _ => {
                let (split, tile) = self.divide(group, tiles);
                (tile, split)
            }
        };
        (self.named("kept_tile", tile), self.named("split", split))
    }

    /// Moves `place` to tile number `tile` of the axes of one kind, and says whether that tile is all inside the space.
    pub fn enter(&mut self, place: &mut Place, role: AxisRole, mut tile: Val) -> Val {
        let (setup, lane, group) = (self.setup, self.lane(), self.ir().input(Kernel::GROUP, Ty::U32));
        let rank = self.ir().with(Op::And, group, setup.tiling.cluster - 1);
        let rank = self.ir().with(Op::Mul, rank, setup.tiling.local_size());
        let (thread, mut inside) = (self.ir().add(rank, lane), self.ir().bool(true));
        let outermost = setup.stage.axes(role).find(|&axis| !setup.is_single(axis));
        for axis in setup.stage.axes(role).rev() {
            let (shape, along) = (setup.tiling.axes[axis], self.gather_bits(thread, setup.axis_bits(axis)));
            let number = match axis {
                _ if setup.is_single(axis) => self.uint(0),
                _ if Some(axis) == outermost => tile,
                _ => {
                    let tiles = self.parameter(Parameter::Tiles(axis), Ty::U32);
                    let number;
                    (tile, number) = self.divide(tile, tiles);
                    number
                }
            };
            let ir = self.ir();
            let (corner, own) = (ir.with(Op::Mul, number, shape.size()), ir.with(Op::Mul, along, shape.span));
            let (start, end) = (ir.add(corner, own), ir.with(Op::Add, corner, shape.size()));

            place.start[axis] = if setup.is_skewed(axis) { start } else { self.named(format!("i{axis}"), start) };
            place.masked[axis] = setup.overhangs(axis, shape.size());
            if place.masked[axis] {
                let extent = self.parameter(Parameter::Extent(axis), Ty::U32);
                let fits = self.ir().le(end, extent);
                inside = self.ir().and(inside, fits);
            }
            if setup.is_skewed(axis) {
                let is_later = self.ir().with(Op::Ne, number, 0);
                inside = self.ir().and(inside, is_later);
            }
        }
        if let Some(skew) = setup.tiling.skew.as_ref().filter(|it| setup.stage.axes[it.strides.len() - 1].role == role)
        {
            let (last, offset) = (skew.strides.len() - 1, self.parameter(Parameter::Skew, Ty::U32));
            let row = self.affine(offset, &place.start[..last], &skew.strides[..last], |axis| skew.strides[axis] == 0);
            let early = self.ir().with(Op::And, row, setup.tiling.axes[last].slack);
            let start = self.ir().sub(place.start[last], early);
            place.start[last] = self.named(format!("i{last}"), start);
        }
        inside
    }
}
