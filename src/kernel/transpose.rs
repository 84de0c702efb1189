//! Stores of a thread's neighbours that cannot be vectors, as the rows are not aligned.
//!
//! Stored as they are, each lane would write to a sector of its own every time. So as many lanes as a thread has
//! neighbours first transpose their values by shuffles, and neighbouring lanes then store neighbouring elements.

use indexmap::IndexMap;

use super::memory::{Place, Point};
use super::writer::Writer;
use crate::ir::{Op, Ty, Val};
use crate::reducer::Element;
use crate::schedule::VECTOR_BYTES;

/// From so many narrow stores in a row, the shuffles cost less than the gaps.
const FEWEST_STORES: i64 = 4;

impl Writer<'_> {
    /// The axis along which the stores of a route are better transposed, if there is one.
    fn scattered_axis(&self, route: usize) -> Option<usize> {
        let (setup, route) = (self.setup, &self.setup.routes[route]);
        let axis = route.access.strides.iter().position(|&stride| stride == 1)?;
        let (span, granule) = (setup.tiling.axes[axis].span, route.granule);
        let is_narrow = i64::from(span) >= FEWEST_STORES * granule
            && (granule as u64 * route.access.dtype.size() as u64) < VECTOR_BYTES;
        let has_team =
            span.is_power_of_two() && span <= setup.limits.subgroup && !setup.axis_bits(axis) & (span - 1) == 0;
        // In an array that is updated, each element stays with the thread that has read it.
        (is_narrow && has_team && setup.stage.loads().all(|load| load.buffer != route.access.buffer)).then_some(axis)
    }

    /// Stores the values of each of a thread's points. All lanes must be here.
    pub fn store_points(&mut self, route: usize, place: &Place, values: Vec<(Point, Element)>) {
        let beyond = self.uint(0);
        let Some(axis) = self.scattered_axis(route) else { return self.store(route, place, beyond, values) };
        let (span, lane, mut runs) = (self.setup.tiling.axes[axis].span, self.lane(), IndexMap::<_, Vec<_>>::new());
        for (mut point, element) in values {
            point[axis] -= point[axis] % i64::from(span);
            // With a stride of 1, a point has one value.
            runs.entry(point).or_default().push(element.args[0]);
        }
        let (mut place, member, mut entries) = (place.clone(), self.ir().with(Op::And, lane, span - 1), Vec::new());
        let back = self.ir().with(Op::Mul, member, span - 1);
        place.start[axis] = self.ir().sub(place.start[axis], back);
        for (mut point, run) in runs {
            for value in self.transposed(run) {
                entries.push((point.clone(), Element { args: vec![value], valid: self.inside(&place, &point) }));
                point[axis] += i64::from(span);
            }
        }
        self.store(route, &place, beyond, entries);
    }

    /// Value `j` of lane `i` in a team becomes value `i` of lane `j`.
    fn transposed(&mut self, mut values: Vec<Val>) -> Vec<Val> {
        for bit in (0..values.len().ilog2()).map(|at| 1 << at) {
            let (lane, mask) = (self.lane(), self.uint(bit as u32));
            let own = self.ir().apply(Op::And, &[lane, mask]);
            let is_upper = self.ir().cast(own, Ty::Bool);
            for (low, high) in (0..values.len()).filter(|at| at & bit == 0).map(|at| (at, at | bit)) {
                let sent = self.ir().select(is_upper, values[low], values[high]);
                let (got, ir) = (self.shuffled(&[sent], mask)[0], self.ir());
                (values[low], values[high]) =
                    (ir.select(is_upper, got, values[low]), ir.select(is_upper, values[high], got));
            }
        }
        values
    }
}
