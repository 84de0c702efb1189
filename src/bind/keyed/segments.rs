//! `reduceat`: the reduction of each of some segments of an axis, which may overlap and be of any lengths.
//!
//! It is a segment tree. Each level holds the results of whole blocks of the level below, and a segment takes from each
//! level only the elements at its two ends that fill no block. So the data is read about once, and the work for a segment
//! follows the logarithm of the axis.

use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::grids::index_type;
use crate::bind::indexing::{Item, Outside, at_axis};
use crate::bind::promotion::{is_integer, range};
use crate::bind::rules::formula;
use crate::bind::ufuncs::ufunc;
use crate::bind::value::{Callable, Value};
use crate::diagnostic::Checked;
use crate::dtype::DType;
use crate::layout::Index;
use crate::tree::Function;

/// A block has two to this power of elements.
const BLOCK_BITS: u32 = 3;
/// The blocks of the data itself are longer if need be, so that the first level has about this many for each segment.
const BLOCKS_PER_SEGMENT: u64 = 4;

/// A reduction along one axis.
struct Along {
    function: Function,
    axis: usize,
    /// Its `dtype` argument.
    dtype: Value,
}

impl Binder<'_> {
    /// The reduction of `value` along the axis after `along`'s own.
    fn of_blocks(&mut self, along: &Along, value: &Value) -> Checked<Value> {
        let (function, axis) = (Value::Callable(Callable::Table(along.function)), Value::size(along.axis as u64 + 1));
        Ok(formula!(self, UfuncReduce(function, value, axis, (along.dtype))))
    }

    /// The value that `function` changes nothing by.
    fn identity(&mut self, function: Function, dtype: DType) -> Checked<Value> {
        use Function::*;
        let is_exact = is_integer(dtype) || dtype == DType::Bool;
        let number = match function {
            Multiply | LogicalAnd => Value::int(1),
            BitwiseAnd if is_exact => Value::int(if *range(dtype).start() < 0 { -1 } else { *range(dtype).end() }),
            Minimum | Fmin if is_exact => Value::int(*range(dtype).end()),
            Maximum | Fmax if is_exact => Value::int(*range(dtype).start()),
            Minimum => self.constant(f64::INFINITY),
            Maximum | Logaddexp => self.constant(f64::NEG_INFINITY),
            Fmin | Fmax => self.constant(f64::NAN),
            _ => Value::int(0),
        };
        self.cast(&number, dtype)
    }

    /// For each segment, the elements of `level` from `start` to `end`, padded to `length` along a new axis.
    fn piece(&mut self, along: &Along, level: &Value, [start, end]: [&Value; 2], length: u64) -> Checked<Value> {
        let (rank, steps) = (self.rank(level)?, self.positions(length, self.own_type(start)?, 1)?);
        let places = formula!(self, Add(ExpandDims(start, 1), steps));
        let is_inside = formula!(self, Less(places, ExpandDims(end, 1)));
        let is_inside = self.view(&is_inside, |layout| layout.regrouped(&[along.axis, along.axis + 1], rank + 1))?;
        let elements = self.advanced(level, &at_axis(along.axis, Item::Integers(places)), Outside::Clip)?;
        Ok(formula!(self, Where(is_inside, elements, (self.identity(along.function, self.own_type(level)?)?))))
    }

    pub(in crate::bind) fn ufunc_reduceat(&mut self, args: &Args) -> Checked<Value> {
        let (array, function) = (self.data(&args[1])?, ufunc(args)?);
        let along = Along { function, axis: self.axis(args, &array, 0)?, dtype: args.or_none("dtype") };
        let (mut shape, axis) = (self.shape_of(&array)?, along.axis);
        let alone = self.along(&array, &[axis + 1], Index::NewAxis).and_then(|alone| self.of_blocks(&along, &alone))?;
        let mut level = self.as_type(&array, Some(self.own_type(&alone)?))?;

        let (starts, count) = self.vector(&args[2], "the indices of `reduceat`")?;
        let starts =
            if count == 0 { self.cast(&starts, DType::I64)? } else { self.inside(&starts, shape[axis], "reduceat")? };
        if count == 0 || shape[axis] == 0 {
            return self.advanced(&level, &at_axis(axis, Item::Integers(starts)), Outside::Raise);
        }
        let dtype = index_type(2 * shape[axis] + (1 << BLOCK_BITS));
        let (mut low, last) = (self.cast(&starts, dtype)?, self.cast(&Value::sizes([shape[axis]]), dtype)?);
        let ends = self.sliced(&low, &[Index::from(1..)]).and_then(|later| self.joined(&[later, last], 0))?;
        // A segment that would end at or before its start is that one element.
        let mut high = formula!(self, Maximum(ends, Add(low, 1)));

        let mut bits = (shape[axis] / count / BLOCKS_PER_SEGMENT).max(1).ilog2().max(BLOCK_BITS);
        // The pieces of one length are merged element by element, so that one reduction takes them all.
        let mut pieces: Vec<(u32, Value)> = Vec::new();
        loop {
            let (shift, length) = (Value::size(bits), 1u64 << bits);
            let first = formula!(self, RightShift(Add(low, (Value::size(length - 1))), shift));
            let (last, inner) =
                (formula!(self, RightShift(high, shift)), formula!(self, Minimum(LeftShift(first, shift), high)));
            let outer = formula!(self, Maximum(LeftShift(last, shift), inner));
            for ends in [[&low, &inner], [&outer, &high]] {
                let piece = self.piece(&along, &level, ends, length)?;
                match pieces.last_mut().filter(|earlier| earlier.0 == bits) {
                    Some(earlier) => earlier.1 = self.call(function, &[&earlier.1, &piece])?,
                    None => pieces.push((bits, piece)),
                }
            }
            shape[axis] >>= bits;
            if shape[axis] == 0 {
                break;
            }
            let whole = self.along(&level, &[axis], Index::from(..(shape[axis] << bits) as i64))?;
            let blocks = Value::sizes([&shape[..=axis], &[length], &shape[axis + 1..]].concat());
            level =
                self.call(Function::Reshape, &[&whole, &blocks]).and_then(|blocks| self.of_blocks(&along, &blocks))?;
            (low, high, bits) = (formula!(self, Minimum(first, last)), last, BLOCK_BITS);
        }
        let totals = pieces.iter().map(|(_, piece)| self.of_blocks(&along, piece)).collect::<Checked<Vec<_>>>()?;
        self.reduced_in_turn(function, totals[0].clone(), &totals[1..])
    }
}
