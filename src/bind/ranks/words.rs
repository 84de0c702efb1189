//! Values as unsigned words that sort as they do, with NaN last. A word is made for every element, so it is kept cheap.

use crate::bind::Binder;
use crate::bind::promotion::{is_narrow, range};
use crate::dtype::DType;
use crate::graph::{Leaf, Source};
use crate::ir::{ArrayOp, Format, Ir, Op, Ty, Val};

/// The words of the values of one type. They have as many bits as it has.
#[derive(Clone, Copy)]
pub struct Coding(DType);

impl Coding {
    /// For values that `dtype` holds exactly.
    pub fn exact(dtype: DType) -> Coding {
        Coding(dtype)
    }

    pub fn bits(self) -> u32 {
        if self.0 == DType::Bool { 1 } else { 8 * self.0.size() as u32 }
    }

    /// The highest word.
    pub fn top(self, ir: &mut Ir) -> Val {
        ir.int(Ty::of(self.0).unsigned(), (1i128 << self.bits()) - 1)
    }

    /// A word that gives its value back. So `-0.0` is below `0.0`, and NaNs differ among themselves.
    pub fn word(self, ir: &mut Ir, value: Val) -> Val {
        if !self.0.is_float() {
            let raised = if is_narrow(self.0) { ir.with(Op::Sub, value, *range(self.0).start()) } else { value };
            return if self.0.size() < 4 { ir.cast(raised, Ty::U32) } else { ir.sortable(raised) };
        }
        let (format, bits) = (self.format(), self.encoding(ir, value));
        let signed = ir.cast(bits, format.signed);
        let sign = ir.with(Op::Shr, signed, format.width() - 1);
        let sign = ir.cast(sign, format.bits);
        let flips = ir.with(Op::Or, sign, format.sign_bit());
        let rising = ir.apply(Op::Xor, &[bits, flips]);
        // The NaNs with a sign lie below `-inf`, and wrap round to the top.
        let word = ir.with(Op::Sub, rising, self.below_numbers());
        ir.with(Op::Shr, word, self.spare())
    }

    /// The value of a [`word`](Coding::word).
    pub fn value(self, ir: &mut Ir, word: Val) -> Val {
        let ty = Ty::of(self.0);
        if !self.0.is_float() {
            let raised = if self.0.size() < 4 { ir.cast(word, ty) } else { ir.unsorted(word, ty) };
            return if is_narrow(self.0) { ir.with(Op::Add, raised, *range(self.0).start()) } else { raised };
        }
        let word = ir.with(Op::Shl, word, self.spare());
        let rising = ir.with(Op::Add, word, self.below_numbers());
        let value = ir.unsorted(rising, ty);
        if self.spare() == 0 {
            return value;
        }
        let bits = ir.bitcast(value, Ty::U32);
        ir.apply(Op::Unpack(self.0, 1), &[bits])
    }

    /// A word that is one for all the values that a stable sort leaves in their order: both zeros, and every NaN.
    pub fn tying_word(self, ir: &mut Ir, value: Val) -> Val {
        if !self.0.is_float() {
            return self.word(ir, value);
        }
        let (format, bits) = (self.format(), self.encoding(ir, value));
        let signed = ir.cast(bits, format.signed);
        let (is_negative, negative) = (ir.with(Op::Le, signed, self.infinity() - format.sign_bit()), ir.neg(bits));
        let raised = ir.with(Op::Or, bits, format.sign_bit());
        let positive = ir.with(Op::Min, raised, format.sign_bit() + self.infinity() + (1 << self.spare()));
        let word = ir.select(is_negative, negative, positive);
        ir.with(Op::Shr, word, self.spare())
    }

    fn format(self) -> Format {
        Format::of(Ty::of(self.0))
    }

    /// A float's own bits, at the high end of a register.
    fn encoding(self, ir: &mut Ir, value: Val) -> Val {
        if self.0 != DType::F16 {
            return ir.bitcast(value, self.format().bits);
        }
        let zero = ir.int(Ty::F32, 0);
        ir.apply(Op::PackHalves(self.0), &[zero, value])
    }

    /// How many low bits of that register it leaves unused.
    fn spare(self) -> u32 {
        self.format().width() - self.bits()
    }

    fn infinity(self) -> i128 {
        if self.0 == DType::F16 { 0x7c00 << 16 } else { self.format().infinity() }
    }

    /// The encoding of `-inf` with its bits flipped.
    fn below_numbers(self) -> i128 {
        self.format().sign_bit() - self.infinity() - (1 << self.spare())
    }
}

impl Binder<'_> {
    /// The coding of `val`. A formula of half floats is not rounded, and ranks as the float32 that comparisons see.
    pub(super) fn coding(&self, val: Val, dtype: DType) -> Coding {
        if !(dtype.is_float() && is_narrow(dtype)) {
            return Coding(dtype);
        }
        let (mut seen, mut waiting) = (rustc_hash::FxHashSet::default(), vec![val]);
        while let Some(next) = waiting.pop() {
            let node = self.graph.ir.node(next);
            let read = self.graph.leaf_at(&node).and_then(Leaf::read).map(|read| &self.graph.sources[read.0]);
            let chosen_from = match (node.op, read) {
                (_, Some(&Source::Input(buffer))) if self.graph.buffers[buffer].dtype == dtype => &[],
                (Op::Narrow(to), _) if to == dtype => &[],
                (Op::Abs | Op::Neg | Op::Min | Op::Max, _) => node.args(),
                (Op::Select, _) => &node.args()[1..],
                (Op::Array(ArrayOp::Gather), _) => &node.args()[..1],
                _ => return Coding(DType::F32),
            };
            waiting.extend(chosen_from.iter().filter(|&&arg| seen.insert(arg)));
        }
        Coding(dtype)
    }
}
