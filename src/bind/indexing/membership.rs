//! `isin`: few values are compared with each element, and many are hashed.
//!
//! Hashing takes rounds. Each keeps one value for each slot of a table, and leaves the rest to the next, so what is left
//! falls with its square. A table holds only members, so it finds nothing falsely; that none is left over is checked.

use crate::bind::Binder;
use crate::bind::args::Args;
use crate::bind::rules::formula;
use crate::bind::value::{Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::{Ir, Op, Ty, Val};
use crate::layout::Index;
use crate::tree::Function;

/// With no more elements or values than this, or no more pairs than the next, comparing them all is quicker.
const FEW: u64 = 64;
const FEW_PAIRS: u64 = 1 << 24;
/// With tables at most half full and of at least this size, the chance that a value outlasts the rounds is under 1e-11.
const ROUNDS: u32 = 5;
const LEAST_SLOTS: u64 = 1 << 12;
const MOST_SLOTS: u64 = 1 << 30;

/// The finaliser of MurmurHash3, in which each bit of a `U32` affects every other.
fn mixed(ir: &mut Ir, word: Val) -> Val {
    [(16, 0x85eb_ca6b_u32), (13, 0xc2b2_ae35), (16, 1)].into_iter().fold(word, |word, (shift, factor)| {
        let high = ir.with(Op::Shr, word, shift);
        let folded = ir.apply(Op::Xor, &[word, high]);
        ir.with(Op::Mul, folded, factor)
    })
}

/// A `U32` that is the same for equal numbers, and unrelated to that of another round.
fn hash(ir: &mut Ir, number: Val, round: u32) -> Val {
    let ty = ir.ty(number);
    // The two zeros are equal.
    let number = if ty.is_float() { ir.with(Op::Add, number, 0) } else { number };
    let bits = ir.bitcast(number, if ty.bytes() == 8 { Ty::U64 } else { Ty::U32 });
    let seed = ir.int(Ty::U32, (round + 1).wrapping_mul(0x9e37_79b9));
    (0..ty.bytes() as u32 / 4).fold(seed, |hash, word| {
        let word = ir.with(Op::Shr, bits, 32 * word);
        let word = ir.cast(word, Ty::U32);
        let sum = ir.add(hash, word);
        mixed(ir, sum)
    })
}

impl Binder<'_> {
    pub(in crate::bind) fn isin(&mut self, args: &Args) -> Checked<Value> {
        let (elements, values) = (self.as_type(&args[0], None)?, formula!(self, Ravel((args[1]))));
        let [count, length] = [&elements, &values].map(|it| Ok(self.shape_of(&it.whole())?.iter().product::<u64>()));
        let ((count, length), own) = ((count?, length?), [self.own_type(&elements)?, self.own_type(&values)?]);
        let is_few = count.min(length) <= FEW || count.saturating_mul(length) <= FEW_PAIRS;
        let found = if is_few || length > MOST_SLOTS / 2 || own.iter().any(|dtype| dtype.is_complex()) {
            let column = self.sliced(&elements, &[Index::Ellipsis, Index::NewAxis])?;
            formula!(self, Any(Equal(column, values), (Value::int(-1))))
        } else {
            // In this type equal numbers stay equal, and the values stay apart.
            let common = self.common_type(&[elements.clone(), values.clone()])?;
            let dtype = match (own.iter().any(|dtype| dtype.is_float()), common.size()) {
                (true, 8) => DType::F64,
                (true, _) => DType::F32,
                (false, 8) => DType::U64,
                (false, _) => DType::U32,
            };
            self.hashed_among(&elements, &values, dtype)?
        };
        Ok(if self.flag(args, "invert")? == Some(true) { formula!(self, LogicalNot(found)) } else { found })
    }

    /// Whether each of `elements` is among the vector `values`, where both are hashed as a `dtype`.
    fn hashed_among(&mut self, elements: &Value, values: &Value, dtype: DType) -> Checked<Value> {
        let values = if values.selection().is_some() { self.by_rank(values)? } else { values.clone() };
        let length = self.shape_of(&values)?[0];
        if length == 0 {
            return Ok(formula!(self, ZerosLike(elements, (Value::dtype(DType::Bool)))));
        }
        let slots = (2 * length).next_power_of_two().max(LEAST_SLOTS);
        let positions = self.call(Function::Arange, &[&Value::size(length)])?;
        let (positions, mask) = (self.cast(&positions, DType::I32)?, self.cast(&Value::size(slots - 1), DType::U32)?);
        // NaN equals nothing, so it needs no slot.
        let (mut is_left, mut found) = (formula!(self, Equal(values, values)), self.constant(false));
        for round in 0..ROUNDS {
            let [own, other] = [&values, elements].map(|numbers| {
                let hashed = self.within(numbers, |it, numbers| {
                    let term = it.term_as(numbers, dtype)?;
                    let val = hash(&mut it.graph.ir, term.val, round);
                    Ok(it.computed(Term { val, dtype: DType::U32, ..term }))
                })?;
                Ok(formula!(self, BitwiseAnd(hashed, mask)))
            });
            let (own, other): (Value, Value) = (own?, other?);
            let given = [
                ("by", own.clone()),
                ("size", Value::size(slots)),
                ("where", is_left.clone()),
                ("initial", Value::int(0)),
            ];
            let given = [(None, positions.clone())].into_iter().chain(given.map(|(name, value)| (Some(name), value)));
            let table = formula!(self, Take(values, (self.call_with(Function::Max, given.collect())?)));
            is_left = formula!(self, LogicalAnd(is_left, NotEqual(Take(table, own), values)));
            found = formula!(self, LogicalOr(found, Equal(Take(table, other), elements)));
        }
        let has_all = formula!(self, LogicalNot(Any(is_left)));
        self.require(&has_all, &found, &|| mistake!(Limit, "too many of the values of `isin` have the same hashes"))
    }
}
