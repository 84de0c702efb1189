//! Numbers as unsigned words that sort as the numbers do, with NaN last. Radix selection and atomics work on those.

use super::{Format, Ir, Op, Ty, Val};

impl Ty {
    /// The unsigned type of the same size.
    pub fn unsigned(self) -> Ty {
        if self.bytes() == 8 { Ty::U64 } else { Ty::U32 }
    }

    fn top_bit(self) -> i128 {
        1 << (8 * self.bytes() - 1)
    }
}

impl Ir {
    /// The word of `value`. Every NaN has the highest, and `-0.0` has the one just below that of `0.0`.
    pub fn sortable(&mut self, value: Val) -> Val {
        let ty = self.ty(value);
        if !ty.is_float() {
            let bits = self.cast(value, ty.unsigned());
            return self.with(Op::Xor, bits, if ty.is_signed_int() { ty.top_bit() } else { 0 });
        }
        let (bits, signed) = (self.bitcast(value, ty.unsigned()), self.bitcast(value, Format::of(ty).signed));
        let sign = self.with(Op::Shr, signed, 8 * ty.bytes() as u32 - 1);
        let sign = self.cast(sign, ty.unsigned());
        let flips = self.with(Op::Or, sign, ty.top_bit());
        let (word, is_nan, highest) =
            (self.apply(Op::Xor, &[bits, flips]), self.is_nan(value), self.int(ty.unsigned(), -1));
        self.select(is_nan, highest, word)
    }

    /// The `ty` whose [`sortable`](Ir::sortable) word this is.
    pub fn unsorted(&mut self, word: Val, ty: Ty) -> Val {
        if !ty.is_float() {
            let bits = self.with(Op::Xor, word, if ty.is_signed_int() { ty.top_bit() } else { 0 });
            return self.cast(bits, ty);
        }
        let is_negative = self.with(Op::Lt, word, ty.top_bit());
        let (negative, positive) = (self.not(word), self.with(Op::Xor, word, ty.top_bit()));
        let bits = self.select(is_negative, negative, positive);
        self.bitcast(bits, ty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Scalar;

    #[test]
    fn words_rise_with_their_numbers_and_give_them_back() {
        let floats = [f64::NEG_INFINITY, -3e38, -1.0, -1e-40, -0.0, 0.0, 1e-40, 2.5, f64::INFINITY, -f64::NAN];
        for ty in [Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64] {
            let mut numbers = floats.map(|number| Scalar::float(ty, number)).to_vec();
            numbers.truncate(floats.len() - usize::from(!ty.is_float()));
            numbers.dedup();
            let mut ir = Ir::default();
            let word = |number: Scalar| {
                let value = ir.constant(number);
                let word = ir.sortable(value);
                let back = ir.unsorted(word, ty);
                let back = ir.as_constant(back).unwrap();
                assert!(back == number || back.to_float().is_nan() && number.to_float().is_nan());
                ir.as_constant(word).unwrap().bits
            };
            assert!(numbers.into_iter().map(word).collect::<Vec<_>>().is_sorted_by(|a, b| a < b), "{ty:?}");
        }
    }
}
