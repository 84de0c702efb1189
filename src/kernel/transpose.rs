//! Stores of a thread's neighbours that cannot be vectors, as the rows are not aligned.
//!
//! Stored as they are, each lane would write to a sector of its own every time. So as many lanes as a thread has
//! neighbours first transpose their values by shuffles, and neighbouring lanes then store neighbouring elements.

use indexmap::IndexMap;

use super::memory::{Place, Point};
use super::writer::Writer;
use crate::ir::{Op, Ty, Val};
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

    /// Stores a value at each of a thread's points. All lanes must be here.
    pub fn store_points(&mut self, route: usize, place: &Place, mut values: Vec<(Point, Val)>) {
        let mut place = place.clone();
        if let Some(axis) = self.scattered_axis(route) {
            let (span, lane, mut runs) = (self.setup.tiling.axes[axis].span, self.lane(), IndexMap::<_, Vec<_>>::new());
            for (mut point, value) in values.drain(..) {
                point[axis] -= point[axis] % i64::from(span);
                runs.entry(point).or_default().push(value);
            }
            for (mut point, run) in runs {
                for value in self.transposed(run) {
                    values.push((point.clone(), value));
                    point[axis] += i64::from(span);
                }
            }
            let member = self.ir().with(Op::And, lane, span - 1);
            let back = self.ir().with(Op::Mul, member, span - 1);
            place.start[axis] = self.ir().sub(place.start[axis], back);
        }
        let entry = |(point, value): (Point, Val)| (point.clone(), value, self.inside(&place, &point));
        let entries: Vec<_> = values.into_iter().map(entry).collect();
        let beyond = self.uint(0);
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
