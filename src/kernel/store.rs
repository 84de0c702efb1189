//! A thread's stores, as the widest aligned vectors that its points fill.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::Stmt;
use super::memory::{Place, Point, Windows};
use super::writer::{Bound, Writer};
use crate::dtype::DType;
use crate::ir::{Op, Ty, Val};
use crate::reducer::{Element, pairwise};

/// Elements of `size` bytes by their distances, as aligned runs of up to `widest`, each with the distance of its first.
fn in_vectors<T>(mut left: BTreeMap<i64, T>, widest: i64, size: i64) -> Vec<(i64, Vec<T>)> {
    let next = || {
        let first = *left.keys().next()?;
        let fits = |&count: &i64| {
            first % count == 0 && count * size >= 4 && (first..first + count).all(|at| left.contains_key(&at))
        };
        let count = (0..=widest.ilog2()).rev().map(|bits| 1 << bits).find(fits).unwrap_or(1);
        Some((first, (first..first + count).filter_map(|at| left.remove(&at)).collect()))
    };
    std::iter::from_fn(next).collect()
}

impl Writer<'_> {
    /// Stores each point's values side by side where it is valid, `beyond` elements past the route's own.
    pub fn store(
        &mut self,
        route: usize,
        place: &Place,
        beyond: Val,
        values: impl IntoIterator<Item = (Point, Element)>,
    ) {
        let mut windows: Windows<(Val, Val)> = IndexMap::new();
        let mut overlaps = false;
        for (point, Element { args, valid }) in values {
            let (far, first) = self.locate(route, point.into_iter());
            let window = windows.entry((far, None)).or_default();
            for (distance, value) in (first..).zip(args) {
                // A point past the end of one row lies where one of the next does. At most one of the two is valid.
                let other = window.get(&distance).copied();
                let either = |(other, is_other)| (self.ir().select(valid, value, other), self.ir().or(valid, is_other));
                window.insert(distance, other.map_or((value, valid), either));
                overlaps |= other.is_some();
            }
        }
        let (granule, region) =
            (self.setup.routes[route].granule, &self.setup.regions[self.setup.routes[route].region]);
        let size = region.dtype.size() as i64;
        let aligned = self.kernel.ir.as_constant(beyond).is_some();
        let widest = if aligned { granule.min(region.widest as i64 / size).max(1) } else { 1 };
        let vectors: Vec<_> = windows.into_iter().map(|(far, all)| (far, in_vectors(all, widest, size))).collect();
        // A typed buffer takes all its stores in the width of the narrowest. So a vector at the end of a row is stored
        // whole too, if no other thread can have a share in it.
        let patches = !self.setup.limits.untyped_buffers
            && !overlaps
            && self.setup.tiling.skew.is_none()
            && vectors.iter().flat_map(|it| &it.1).all(|(_, elements)| elements.len() as i64 == widest)
            && self.setup.routes.iter().filter(|other| other.region == self.setup.routes[route].region).count() == 1;
        for (far, vectors) in vectors {
            let address = self.address(route, place, &far);
            let address = self.ir().add(address, beyond);
            for (first, elements) in vectors {
                let (values, valids): (Vec<Val>, Vec<Val>) = elements.iter().copied().unzip();
                // Within a row, what lies between two points of the space is in it.
                let ends = if overlaps { valids.clone() } else { vec![valids[0], valids[valids.len() - 1]] };
                let all = pairwise(ends, |a, b| self.ir().and(a, b));
                let in_part = |w: &mut Self| match valids.iter().any(|&valid| valid != valids[0]) {
                    false => {}
                    true if patches => w.patch_vector(route, address, first, &elements),
                    true => (first..).zip(&elements).for_each(|(at, &(value, valid))| {
                        w.when(valid, |w| w.store_vector(route, address, at, &[value]))
                    }),
                };
                self.branch(all, |w| w.store_vector(route, address, first, &values), in_part);
            }
        }
    }

    /// The binding of the vector of `values` at `distance`, its number there, and its words.
    fn vector(&mut self, route: usize, address: Val, distance: i64, values: &[Val]) -> (usize, Val, Vec<Val>) {
        let route = &self.setup.routes[route];
        let (binding, dtype) = (self.binding(Bound::Region(route.region)), route.access.dtype);
        let index = self.vector_index(route, address, distance, values.len() as i64);
        (binding, index, values.chunks((4 / dtype.size()).max(1)).map(|values| self.pack(dtype, values)).collect())
    }

    /// Stores one element, or whole words of them.
    fn store_vector(&mut self, route: usize, address: Val, distance: i64, values: &[Val]) {
        let (binding, index, words) = self.vector(route, address, distance, values);
        self.push(match values.len() * self.setup.routes[route].access.dtype.size() < 4 {
            true => Stmt::StorePart { binding, index, bits: words[0] },
            false => Stmt::Store { binding, index, words },
        });
    }

    /// Stores a vector that has a valid element, with what was there in place of the others.
    fn patch_vector(&mut self, route: usize, address: Val, distance: i64, elements: &[(Val, Val)]) {
        let (values, valids): (Vec<Val>, Vec<Val>) = elements.iter().copied().unzip();
        let any = pairwise(valids.clone(), |a, b| self.ir().or(a, b));
        self.when(any, |w| {
            let (binding, index, new) = w.vector(route, address, distance, &values);
            let (ty, packed) = (w.kernel.ir.ty(new[0]), values.len() / new.len());
            let (names, old): (Vec<_>, Vec<_>) = new.iter().map(|_| w.name("old", ty)).unzip();
            w.push(Stmt::Load { words: names, binding, index });
            let ir = w.ir();
            let patched = |((old, new), valids): ((Val, Val), &[Val])| {
                let ones = u32::MAX >> (32 - 32 / packed);
                valids.iter().enumerate().fold(old, |word, (at, &valid)| {
                    let mut changed = new;
                    if packed > 1 {
                        let mask = ones << (at * 32 / packed);
                        let (own, others) = (ir.with(Op::And, new, mask), ir.with(Op::And, word, !mask));
                        changed = ir.or(own, others);
                    }
                    ir.select(valid, changed, word)
                })
            };
            let words = old.into_iter().zip(new).zip(valids.chunks(packed)).map(patched).collect();
            w.push(Stmt::Store { binding, index, words });
        });
    }

    fn pack(&mut self, dtype: DType, values: &[Val]) -> Val {
        let (ir, bits) = (self.ir(), 8 * dtype.size() as u32);
        match dtype {
            _ if bits >= 32 => values[0],
            DType::F16 | DType::BF16 => ir.apply(Op::PackHalves(dtype), &[values[0], values[values.len() - 1]]),
            _ => values.iter().zip(0..).fold(ir.int(Ty::U32, 0), |word, (&value, at)| {
                let value = ir.cast(value, Ty::U32);
                let value = if dtype == DType::Bool { value } else { ir.with(Op::And, value, (1u32 << bits) - 1) };
                let value = ir.with(Op::Shl, value, at * bits);
                ir.or(word, value)
            }),
        }
    }
}
