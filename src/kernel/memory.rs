//! Loads a thread's points from memory, in the widest vectors that alignment allows.
//!
//! The elements that a thread needs of one stream lie in *windows*: runs at constant distances from an address known at
//! run time. A window is loaded as aligned vectors, and shifted into place where its own alignment is not known. So
//! stepped, reversed, unaligned and overlapping views, tiny axes and gathered rows all take the same path. A load that
//! could leave its binding is clamped, and what it gives is masked later.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::Stmt;
use super::setup::Route;
use super::writer::{Bound, Parameter, Writer};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::{self, Kept, Reduced};
use crate::schedule::SECTOR_BYTES;

/// Coordinates, counted from a thread's first point.
pub type Point = SmallVec<[i64; 4]>;

/// Where a thread is.
#[derive(Clone)]
pub struct Place {
    /// Its first point, as a `U32` for each axis.
    pub start: Vec<Val>,
    /// For each axis, whether its points may lie past the end.
    pub masked: Vec<bool>,
}

/// An operand at a point.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wanted {
    operand: usize,
    /// The point that stands for all that have the same base.
    point: Point,
    /// For a gather, a `U32`.
    displacement: Option<Val>,
}

/// A window's steps along the axes whose strides are parameters, and its displacement.
type Window = (Point, Option<Val>);

/// A vector of a window.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Vector {
    route: usize,
    window: Window,
    /// The distance that its run starts from, the elements in each of the run's vectors, and its number among them.
    place: [i64; 3],
}

/// For each window, what is at each constant distance.
pub type Windows<T> = IndexMap<Window, BTreeMap<i64, T>>;

impl Writer<'_> {
    /// Whether `point` is inside the space, along the axes of one kind.
    pub fn valid(&mut self, place: &Place, point: &Point, role: AxisRole) -> Val {
        let setup = self.setup;
        let may_be_outside = |&axis: &usize| place.masked[axis] && !setup.is_always_inside(axis, point[axis]);
        setup.stage.axes(role).filter(may_be_outside).fold(self.ir().bool(true), |valid, axis| {
            let span = i64::from(setup.tiling.axes[axis].span);
            let at = if setup.overhangs(axis, span as u64) { point[axis] } else { point[axis] / span * span };
            let extent = self.parameter(Parameter::Extent(axis), Ty::U32);
            let ir = self.ir();
            let at = ir.with(Op::Add, place.start[axis], at);
            let inside = ir.lt(at, extent);
            ir.and(valid, inside)
        })
    }

    pub fn inside(&mut self, place: &Place, point: &Point) -> Val {
        let (kept, reduced) = (self.valid(place, point, Kept), self.valid(place, point, Reduced));
        self.ir().and(kept, reduced)
    }

    /// `offset + place . strides`, with strides as constants where `near`.
    pub fn affine(&mut self, offset: Val, place: &[Val], strides: &[i64], near: impl Fn(usize) -> bool) -> Val {
        let ty = self.kernel.ir.ty(offset);
        (0..strides.len()).fold(offset, |sum, axis| {
            if self.kernel.ir.as_constant(place[axis]).is_some_and(|at| at.bits == 0) {
                return sum;
            }
            let stride = match near(axis) {
                true => self.ir().int(ty, strides[axis]),
                false => self.parameter(Parameter::Stride(axis, strides[axis]), ty),
            };
            let (may_be_negative, ir) = (self.setup.is_skewed(axis), self.ir());
            let at = if may_be_negative && ty.bytes() > 4 { ir.cast(place[axis], Ty::I32) } else { place[axis] };
            let at = ir.cast(at, ty);
            let step = ir.mul(at, stride);
            ir.add(sum, step)
        })
    }

    /// The window of `point` on a route, and its distance there.
    pub fn locate(&self, route: usize, point: impl Iterator<Item = i64>) -> (Point, i64) {
        let (route, mut far) = (&self.setup.routes[route], Point::new());
        let mut distance = route.residue;
        for ((at, &near), stride) in point.zip(&route.near).zip(&route.access.strides) {
            far.push(if near { 0 } else { at });
            distance += if near { at * stride } else { 0 };
        }
        (far, distance)
    }

    /// The element that a window's distances count from: a multiple of the route's granule.
    pub fn address(&mut self, route: usize, place: &Place, (far, displacement): &Window) -> Val {
        let (offset, route) = (self.parameter(Parameter::Offset(route), Ty::U32), &self.setup.routes[route]);
        let first = self.affine(offset, &place.start, &route.access.strides, |axis| route.near[axis]);
        let steps: Vec<Val> = far.iter().map(|&steps| self.ir().int(Ty::U32, steps)).collect();
        let base = self.affine(first, &steps, &route.access.strides, |axis| route.near[axis]);
        displacement.map_or(base, |displacement| self.ir().add(base, displacement))
    }

    /// The number of the vector of `elements` at `distance`, a multiple of that, from the vector that holds `address`.
    pub fn vector_index(&mut self, route: &Route, address: Val, distance: i64, elements: i64) -> Val {
        // A window that reaches backwards may start before its binding, and so may that of a padded view or a skew.
        let backwards = route.access.spread.is_some()
            || self.setup.tiling.skew.is_some()
            || route.access.strides.iter().chain(route.members.iter().flat_map(|it| &it.steps)).any(|&by| by < 0);
        let ir = self.ir();
        let address = ir.cast(address, if backwards { Ty::I32 } else { Ty::U32 });
        let first = ir.with(Op::Shr, address, elements.ilog2());
        let first = ir.cast(first, Ty::U32);
        ir.with(Op::Add, first, distance / elements)
    }

    pub fn wanted(&self, operand: usize, point: &Point, displacement: Option<Val>) -> Wanted {
        let strides = self.setup.stage.operands[operand].strides().into_iter().flatten();
        let point = point.iter().zip(strides).map(|(&at, &stride)| if stride == 0 { 0 } else { at }).collect();
        Wanted { operand, point, displacement }
    }

    /// Loads those of `operands` that are no gathers at these points.
    pub fn fetch(&mut self, place: &Place, operands: &[usize], points: &[Point]) {
        let is_strided =
            |&&operand: &&usize| self.setup.stage.operands[operand].load().is_some_and(|it| it.spread.is_none());
        let each = |&operand: &usize| points.iter().map(move |point| (operand, point));
        let wanted =
            operands.iter().filter(is_strided).flat_map(each).map(|(operand, point)| self.wanted(operand, point, None));
        self.load(place, &wanted.collect::<Vec<_>>());
    }

    /// Loads each element, unless it is known already.
    pub fn load(&mut self, place: &Place, elements: &[Wanted]) {
        let setup = self.setup;
        for (at, route) in setup.routes.iter().enumerate() {
            let mut windows: Windows<Vec<&Wanted>> = IndexMap::new();
            for member in &route.members {
                for key in
                    elements.iter().filter(|key| key.operand == member.operand && !self.known.loads.contains_key(key))
                {
                    let (far, distance) = self.locate(at, key.point.iter().zip(&member.steps).map(|(at, by)| at + by));
                    let window = windows.entry((far, key.displacement)).or_default();
                    window.entry(distance + member.elements).or_default().push(key);
                }
            }
            let outside = route.access.spread.is_some()
                || place.masked.iter().zip(&route.access.strides).any(|(&masked, &stride)| masked && stride != 0);
            for (window, wanted) in windows {
                let address = (&window, self.address(at, place, &window));
                let distances: Vec<i64> = wanted.keys().copied().collect();
                for run in distances.chunk_by(|a, b| (b - a) * (route.access.dtype.size() as i64) < 16) {
                    let points = run.iter().flat_map(|distance| &wanted[distance]).map(|key| &key.point);
                    let values = match outside && setup.regions[route.region].written {
                        true => self.load_if_inside(at, address, run, place, points),
                        false => self.load_run(at, address, run, outside),
                    };
                    for (distance, value) in run.iter().zip(values) {
                        self.known.loads.extend(wanted[distance].iter().map(|&key| (key.clone(), value)));
                    }
                }
            }
        }
    }

    /// Loads, before a loop along the axes with one role, what its points use and does not move along those.
    pub fn fetch_unmoving(&mut self, place: &Place, role: AxisRole, points: &[Point]) {
        let stage = self.setup.stage;
        let mut operands = stage.ir.inputs(&stage.visits().concat());
        operands.retain(|&operand| {
            stage.operands[operand].strides().is_some_and(|by| stage.axes(role).all(|axis| by[axis] == 0))
        });
        self.fetch(place, &operands, points);
    }

    /// Asks the cache for these points of the arrays that are only read, and move along every axis.
    pub fn prefetch(&mut self, place: &Place, points: &[Point]) {
        let setup = self.setup;
        for (at, route) in setup.routes.iter().enumerate() {
            let access = &route.access;
            if setup.regions[route.region].written || access.spread.is_some() || access.strides.contains(&0) {
                continue;
            }
            let (size, mut sectors) = (access.dtype.size() as i64, IndexMap::new());
            for (far, distance) in points.iter().map(|point| self.locate(at, point.iter().copied())) {
                sectors.entry((far, (distance * size).div_euclid(SECTOR_BYTES as i64))).or_insert(distance);
            }
            let binding = self.binding(Bound::Region(route.region));
            let last = self.parameter(Parameter::Last(route.region, size.max(4) as u64), Ty::U32);
            for ((far, _), distance) in sectors {
                let address = self.address(at, place, &(far, None));
                let index = self.vector_index(route, address, distance, (4 / size).max(1));
                let index = self.ir().min(index, last);
                self.push(Stmt::Prefetch { binding, index });
            }
        }
    }

    /// As `load_run`, but only if one of `points` is inside the space. A clamped load of an array that is being updated
    /// would race with the thread that owns the element.
    fn load_if_inside<'p>(
        &mut self,
        route: usize,
        address: (&Window, Val),
        run: &[i64],
        place: &Place,
        points: impl Iterator<Item = &'p Point>,
    ) -> Vec<Val> {
        let inside = points.fold(self.ir().bool(false), |any, point| {
            let inside = self.inside(place, point);
            self.ir().or(any, inside)
        });
        let ty = Ty::of(self.setup.routes[route].access.dtype);
        self.load_if(inside, (ty, run.len()), |writer| writer.load_run(route, address, run, true))
    }

    /// The `count` values that `load` gives where `condition` holds, and elsewhere zeros.
    fn load_if(
        &mut self,
        condition: Val,
        (ty, count): (Ty, usize),
        load: impl FnOnce(&mut Self) -> Vec<Val>,
    ) -> Vec<Val> {
        let zeros = vec![self.ir().int(ty, 0); count];
        let carried = self.carry_values("x", &zeros);
        self.when(condition, |writer| {
            let values = load(writer);
            writer.assign(&carried, &[values]);
        });
        self.current(&carried).concat()
    }

    /// The elements at the rising distances `run` from the `address` of a window.
    fn load_run(&mut self, at: usize, (window, address): (&Window, Val), run: &[i64], outside: bool) -> Vec<Val> {
        let (route, (low, high)) = (&self.setup.routes[at], (run[0], run[run.len() - 1]));
        let (region, dtype) = (&self.setup.regions[route.region], route.access.dtype);
        let (size, packed) = (dtype.size() as i64, (4 / dtype.size() as i64).max(1));
        let mut bytes =
            ((((high - low + 1) * size) as u64).next_power_of_two().min(region.widest) as i64).max(packed * size);
        // Two or three narrower loads that need no shift cost less than two wide ones that do.
        let aligned = route.granule * size;
        // But each load of a gather looks up a line for every lane, so it takes a second only if it must.
        let is_scattered = route.access.spread.is_some() && (high - low + 1) * size == 12;
        if !is_scattered
            && (4..bytes).contains(&aligned)
            && (2 * aligned == bytes || (high - low + 1) * size <= 3 * aligned)
        {
            bytes = aligned;
        }
        let elements = bytes / size;
        let known = route.granule.min(elements);
        let start = low - low.rem_euclid(known);
        let vectors = ((high - start + 1 + elements - known) as u64).div_ceil(elements as u64) as i64;
        let shifted = self.ir().with(Op::Add, address, start.rem_euclid(elements));

        let binding = self.binding(Bound::Region(route.region));
        let (word, mut words) = (self.kernel.bindings[binding].word(), Vec::new());
        for vector in 0..vectors {
            let key = Vector { route: at, window: window.clone(), place: [start, elements, vector] };
            if let Some(known) = self.known.vectors.get(&key) {
                words.extend(known);
                continue;
            }
            let mut index =
                self.vector_index(route, shifted, start - start.rem_euclid(elements) + vector * elements, elements);
            if outside || (known < elements && vector > 0 && vector == vectors - 1) {
                let last = self.parameter(Parameter::Last(route.region, bytes as u64), Ty::U32);
                index = self.ir().min(index, last);
            }
            let load = |w: &mut Self| {
                let (names, values): (Vec<_>, Vec<_>) = (0..elements / packed).map(|_| w.name("x", word)).unzip();
                w.push(Stmt::Load { words: names, binding, index });
                values
            };
            words.extend(if is_scattered && known < elements && vector > 0 {
                let within = self.ir().with(Op::And, shifted, elements - 1);
                let first_to_reach = self.uint((vector * elements - (high - start)).max(0));
                let reaches = self.ir().le(first_to_reach, within);
                self.load_if(reaches, (word, (elements / packed) as usize), load)
            } else {
                let loaded = load(self);
                self.known.vectors.insert(key, loaded.clone());
                loaded
            });
        }

        let ir = self.ir();
        for bit in (known.max(packed).ilog2()..elements.ilog2()).rev() {
            let set = ir.with(Op::And, shifted, 1 << bit);
            let (set, by) = (ir.with(Op::Ne, set, 0), (1 << bit) / packed as usize);
            words = (0..words.len())
                .map(|at| ir.select(set, *words.get(at + by).unwrap_or(&words[at]), words[at]))
                .collect();
        }
        if known < packed {
            let within = ir.with(Op::And, shifted, packed - 1);
            let bits = ir.with(Op::Mul, within, 8 * size);

            let funnel = |at: usize| ir.apply(Op::Funnel, &[words[at], *words.get(at + 1).unwrap_or(&words[at]), bits]);
            words = (0..words.len()).map(funnel).collect();
        }
        let element = |distance: &i64| {
            let (word, part) = (words[((distance - start) / packed) as usize], (distance - start) % packed);
            if packed == 1 { word } else { ir.apply(Op::Unpack(dtype, part as u8), &[word]) }
        };
        run.iter().map(element).collect()
    }
}
