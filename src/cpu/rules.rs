//! The instruction set: each rule is a small formula and the kernel that computes it in one loop.
//!
//! A fused rule rounds exactly as its operations do one by one, and only saves their trips through memory. Every
//! operation has a rule, but for those that leave their operand's bits as they are.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::kernel::{Kernel, kernel};
use super::lane::*;
use super::math;
use crate::dtype::DType;
use crate::ir::library::low_word;
use crate::ir::{Math, Op, Ty};

pub enum Pattern {
    /// The kernel's operand with this number.
    Operand(usize),
    Node(Op, Vec<Pattern>),
}

pub struct Rule {
    pub pattern: Pattern,
    pub operands: &'static [Ty],
    pub kernel: Kernel,
}

/// The rules for a node.
pub fn rules_for(op: Op, ty: Ty) -> &'static [Rule] {
    static RULES: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        for family in [single_operations, casts, packing, routines, fused, shifts, merges, narrow::rules] {
            family(&mut table);
        }
        table
    });
    RULES.get(&(op, ty)).map_or(&[], Vec::as_slice)
}

type Table = FxHashMap<(Op, Ty), Vec<Rule>>;

fn add(table: &mut Table, ty: Ty, rule: Rule) {
    let Pattern::Node(op, _) = rule.pattern else { unreachable!("a rule computes something") };
    table.entry((op, ty)).or_default().push(rule);
}

macro_rules! op {
    (Exp) => {
        Op::Math(Math::Exp)
    };
    (Exp2Flush) => {
        Op::Math(Math::Exp2Flush)
    };
    ($op:ident) => {
        Op::$op
    };
}

macro_rules! pattern {
    ($operand:ident) => { Pattern::Operand($operand) };
    ($op:ident($($arg:ident $(($($inner:tt)+))?),+)) => {
        Pattern::Node(op!($op), vec![$(pattern!($arg $(($($inner)+))?)),+])
    };
}

macro_rules! formula {
    ($operand:ident) => { $operand };
    ($op:ident($first:ident $(($($nested:tt)+))? $(, $arg:ident $(($($inner:tt)+))?)*)) => {
        formula!($first $(($($nested)+))?).$op($(formula!($arg $(($($inner)+))?)),*)
    };
}

/// Adds rules for each of some types, which the rules call `T`. A rule is a formula of `Op`s, or `[op] => body`. An
/// operand with no type is a `T`.
macro_rules! rules {
    ($table:ident, $($lane:ty),+ => $rules:tt) => { $({ type T = $lane; rules!(@each $table $rules); })+ };
    (@each $table:ident { $(|$($arg:ident $(: $lane:ty)?),+| -> $out:ty: $op:tt $(($($args:tt)+))? $(=> $body:expr)?;)+ }) => {
        $(rules!(@one $table [$($arg: rules!(@type $($lane)?)),+] $out, $op $(($($args)+))? $(=> $body)?);)+
    };
    (@type) => { T };
    (@type $lane:ty) => { $lane };
    (@one $table:ident [$($arg:ident: $lane:ty),+] $out:ty, [$op:expr] => $body:expr) => {
        rules!(@add $table [$($arg: $lane),+] $out, Pattern::Node($op, vec![$(pattern!($arg)),+]), $body)
    };
    (@one $table:ident [$($arg:ident: $lane:ty),+] $out:ty, $($formula:tt)+) => {
        rules!(@add $table [$($arg: $lane),+] $out, pattern!($($formula)+), formula!($($formula)+))
    };
    (@add $table:ident [$($arg:ident: $lane:ty),+] $out:ty, $pattern:expr, $body:expr) => {{
        let kernel = kernel!(|$($arg: $lane),+| -> $out { $body });
        let [$($arg),+] = std::array::from_fn(|number| number);
        add($table, <$out>::TY, Rule { pattern: $pattern, operands: &[$(<$lane>::TY),+], kernel })
    }};
}

pub mod narrow;

fn single_operations(table: &mut Table) {
    rules!(table, Flag, i32, u32, i64, u64, f32, f64 => {
        |a, b| -> Flag: Eq(a, b);
        |a, b| -> Flag: Ne(a, b);
        |c: Flag, a, b| -> T: Select(c, a, b);
    });
    rules!(table, i32, u32, i64, u64, f32, f64 => {
        |a| -> T: Neg(a);
        |a| -> T: Abs(a);
        |a, b| -> T: Add(a, b);
        |a, b| -> T: Sub(a, b);
        |a, b| -> T: Mul(a, b);
        |a, b| -> T: Min(a, b);
        |a, b| -> T: Max(a, b);
        |a, b| -> Flag: Lt(a, b);
        |a, b| -> Flag: Le(a, b);
    });
    rules!(table, Flag, i32, u32, i64, u64 => {
        |a| -> T: Not(a);
        |a, b| -> T: And(a, b);
        |a, b| -> T: Or(a, b);
        |a, b| -> T: Xor(a, b);
    });
    rules!(table, i32, u32, i64, u64 => {
        |a, b| -> T: Shl(a, b);
        |a, b| -> T: Shr(a, b);
    });
    rules!(table, f32, f64 => {
        |a| -> Flag: IsNan(a);
        |a| -> Flag: IsFinite(a);
        |a| -> T: Floor(a);
        |a| -> T: Ceil(a);
        |a| -> T: Trunc(a);
        |a| -> T: Round(a);
        |a, b| -> T: [Op::QuickDiv] => a.Div(b);
        |a, b, c| -> T: Fma(a, b, c);
    });
}

/// A cast between integers of one size needs no instruction, and so has no rule.
fn casts(table: &mut Table) {
    rules!(table, i32, u32, i64, u64, f32, f64 => {
        |a| -> Flag: [Op::Cast] => a.Ne(T::default());
    });
    rules!(table, i64, u64, f32, f64 => {
        |a: Flag| -> T: [Op::Cast] => a.0 as i32 as T;
        |a: i32| -> T: [Op::Cast] => a as T;
        |a: u32| -> T: [Op::Cast] => a as T;
    });
    rules!(table, i64, u64 => {
        |a: f32| -> T: [Op::Cast] => to_64_bits(a.into(), T::MIN.into(), T::MAX.into()) as T;
        |a: f64| -> T: [Op::Cast] => to_64_bits(a, T::MIN.into(), T::MAX.into()) as T;
        |a| -> i32: [Op::Cast] => a as i32;
        |a| -> u32: [Op::Cast] => a as u32;
        |a| -> f32: [Op::Cast] => a as f32;
        |a| -> f64: [Op::Cast] => a as f64;
    });
    rules!(table, i32, u32 => {
        |a: f64| -> T: [Op::Cast] => low_word(truncated(a, T::MIN.into(), T::MAX.into())) as T;
    });
    macro_rules! from_single {
        ($($lane:ty),+) => {$(
            let kernel = kernel!(|a: f32| -> $lane { small_whole(a).max(<$lane>::MIN as i32) as $lane }
                unless { !is_small(a) } => { low_word(truncated(a.into(), <$lane>::MIN.into(), <$lane>::MAX.into())) as $lane });
            add(table, <$lane>::TY, Rule { pattern: Pattern::Node(Op::Cast, vec![Pattern::Operand(0)]), operands: &[Ty::F32], kernel });
        )+};
    }
    from_single!(i32, u32);
    rules!(table, f32 => {
        |a| -> f64: [Op::Cast] => a as f64;
        |a: f64| -> T: [Op::Cast] => a as T;
        |a| -> T: [Op::Narrow(DType::F16)] => from_f16(to_f16(a));
        |a| -> T: [Op::Narrow(DType::BF16)] => from_bf16(to_bf16(a));
    });
    rules!(table, i32 => {
        |a| -> T: [Op::Narrow(DType::I8)] => a as i8 as T;
        |a| -> T: [Op::Narrow(DType::U8)] => a as u8 as T;
        |a| -> T: [Op::Narrow(DType::I16)] => a as i16 as T;
        |a| -> T: [Op::Narrow(DType::U16)] => a as u16 as T;
    });
}

/// The operations on packed elements. The CPU's own loads and stores need none of them.
fn packing(table: &mut Table) {
    macro_rules! unpack {
        ($($dtype:ident $ty:ty: [$($at:literal)+] => $element:expr;)+) => {$($(
            rules!(table, u32 => { |a| -> $ty: [Op::Unpack(DType::$dtype, $at)] => $element(a >> (8 * DType::$dtype.size() * $at)); });
        )+)+};
    }
    unpack! {
        Bool Flag: [0 1 2 3] => |bits: u32| (bits & 0xff).Ne(0);
        I8 i32: [0 1 2 3] => |bits| bits as i8 as i32;
        U8 i32: [0 1 2 3] => |bits| bits as u8 as i32;
        I16 i32: [0 1] => |bits| bits as i16 as i32;
        U16 i32: [0 1] => |bits| bits as u16 as i32;
        F16 f32: [0 1] => |bits| from_f16(bits as u16);
        BF16 f32: [0 1] => |bits| from_bf16(bits as u16);
    }
    rules!(table, f32 => {
        |a, b| -> u32: [Op::PackHalves(DType::F16)] => u32::from(to_f16(a)) | u32::from(to_f16(b)) << 16;
        |a, b| -> u32: [Op::PackHalves(DType::BF16)] => u32::from(to_bf16(a)) | u32::from(to_bf16(b)) << 16;
    });
    rules!(table, u32 => {
        |a, b, c| -> T: [Op::Funnel] => a.Shr(c) | (b << 1).Shl(!c);
    });
}

fn routines(table: &mut Table) {
    for (op, ty, kernel) in math::kernels() {
        const OPERANDS: [[Ty; 2]; 6] =
            [[Ty::I32; 2], [Ty::U32; 2], [Ty::I64; 2], [Ty::U64; 2], [Ty::F32; 2], [Ty::F64; 2]];
        let operands = &OPERANDS.iter().find(|types| types[0] == ty).expect("a routine takes numbers")[..op.arity()];
        add(
            table,
            ty,
            Rule { pattern: Pattern::Node(op, (0..op.arity()).map(Pattern::Operand).collect()), operands, kernel },
        );
    }
}

fn fused(table: &mut Table) {
    // The trees in which reducers combine a tile.
    rules!(table, i32, i64, f32, f64 => {
        |a, b, c, d| -> T: Add(Add(a, b), Add(c, d));
        |a, b, c, d| -> T: Min(Min(a, b), Min(c, d));
        |a, b, c, d| -> T: Max(Max(a, b), Max(c, d));
        |a, b, c, d, e, f, g, h| -> T: Add(Add(Add(a, b), Add(c, d)), Add(Add(e, f), Add(g, h)));
        |a, b, c, d, e, f, g, h| -> T: Min(Min(Min(a, b), Min(c, d)), Min(Min(e, f), Min(g, h)));
        |a, b, c, d, e, f, g, h| -> T: Max(Max(Max(a, b), Max(c, d)), Max(Max(e, f), Max(g, h)));
        |a, b, c| -> T: Add(Add(a, b), c);
        |a, b, p: Flag| -> Flag: And(Lt(a, b), p);
        |a, b, p: Flag| -> Flag: And(Le(a, b), p);
        // A range, and a masked product.
        |a, low, high| -> Flag: And(Le(low, a), Lt(a, high));
        |p: Flag, a, b, c| -> T: Select(p, Mul(a, b), c);
    });
    rules!(table, u32, u64 => {
        |a, b, c, d| -> T: Min(Min(a, b), Min(c, d));
        |a, b, c, d| -> T: Max(Max(a, b), Max(c, d));
        // Sortable words, and the bounds of keys and indices.
        |a, b, c| -> T: Xor(a, Or(b, c));
        |a, b, c, d| -> T: Sub(Xor(a, Or(b, c)), d);
        |p: Flag, a, b, c| -> T: Select(p, Neg(a), Min(Or(a, b), c));
        |a, b, c, d| -> T: Select(Lt(a, b), c, d);
        |a, b, p: Flag| -> Flag: And(Lt(a, b), p);
        |a, b, p: Flag| -> Flag: And(Lt(a, b), Not(p));
    });
    rules!(table, i32, u32 => {
        |a, b, c| -> T: Add(Mul(a, b), c);
        |a, b, c| -> T: Min(Max(a, b), c);
    });
    rules!(table, f32, f64 => {
        |a, b, c| -> T: Fma(c, c, Fma(b, b, Mul(a, a)));
        |a, b, c, d| -> T: Fma(d, d, Fma(c, c, Fma(b, b, Mul(a, a))));
        |a, b, c, d, e, f, g, h| -> T: Fma(g, h, Fma(e, f, Fma(c, d, Mul(a, b))));
        |a, b, c, d, e| -> T: Fma(a, b, Fma(c, d, e));
        |a, b, c, d| -> T: Fma(c, d, Mul(a, b));
        |a, b, c, d| -> T: Add(Add(Abs(a), Abs(b)), Add(Abs(c), Abs(d)));
        |a, b, c, d| -> T: Max(Max(Abs(a), Abs(b)), Max(Abs(c), Abs(d)));
        |a, b, c| -> T: Min(Min(a, b), c);
        |a, b, c| -> T: Max(Max(a, b), c);
        // The place of an extremum.
        |a, best, i: u32, j: u32| -> u32: Select(Or(Eq(a, best), IsNan(a)), i, j);
        |a, best, i: u32, k: u32, j: u32| -> u32: Select(Or(Eq(a, best), IsNan(a)), Add(i, k), j);
        |a, b, best, i: u32, k: u32, l: u32, j: u32| -> u32:
            Select(Or(Eq(a, best), IsNan(a)), Add(i, k), Select(Or(Eq(b, best), IsNan(b)), Add(i, l), j));
        // Neighbouring operations of a formula.
        |a, b, c| -> T: Add(Sub(a, b), c);
        |a, b, c| -> T: Add(Mul(a, b), c);
        |a, b, c, d| -> T: Add(Mul(a, b), Mul(c, d));
        |a, b, c, d| -> T: Sub(Mul(a, b), Mul(c, d));
        |a, b, c| -> T: Sub(Add(a, b), c);
        |a, b, c| -> T: Sub(Sub(a, b), c);
        |a, b, c, d, e| -> T: Sub(Sub(Sub(Sub(a, b), c), d), e);
        |a, b, c| -> T: Sub(Mul(a, b), c);
        |a, b, c| -> T: Sub(c, Mul(a, b));
        |a, b, c| -> T: Mul(Add(a, b), c);
        |a, b, c| -> T: Mul(Sub(a, b), c);
        |a, b, c| -> T: Mul(Mul(a, b), c);
        |a, b, c| -> T: Div(Sub(a, b), c);
        |a, b| -> T: Mul(Neg(a), b);
        |a, b| -> T: Exp(Sub(a, b));
        |a, b, c| -> T: Mul(Exp(Sub(a, b)), c);
        |a, b, c| -> T: Div(Exp(Sub(a, b)), c);
        |a, b, c| -> T: Min(Max(a, b), c);
        |a, b, c, d| -> T: Add(Mul(Mul(a, b), c), d);
        |a, b, c| -> T: Exp2Flush(Mul(Sub(a, b), c));
        |a, b| -> T: Exp2Flush(Mul(a, b));
        |a, b| -> T: Abs(Sub(a, b));
        |a, b, c, p: Flag| -> Flag: And(Le(Abs(Sub(a, b)), c), p);
        |a, b| -> T: Mul(Sub(a, b), Sub(a, b));
        |a, b, c| -> T: Add(Mul(Sub(a, b), Sub(a, b)), c);
        |a, b, c| -> T: Fma(Sub(a, b), Sub(a, b), c);
        |a, b, c, d| -> T: Select(Lt(a, b), c, d);
        |a, b, c, d| -> T: Select(Le(a, b), c, d);
        |i: u32, j: u32, a, b| -> T: Select(Lt(i, j), a, b);
        |a, b, c| -> T: Select(IsNan(a), b, c);
        |a| -> Flag: Not(IsNan(a));
        |a, b, c| -> T: Select(IsFinite(a), b, c);
    });
}

/// NumPy's shifts, which allow for a count past the width.
fn shifts(table: &mut Table) {
    macro_rules! shifts {
        ($($signed:ty, $unsigned:ty;)+) => {$(
            rules!(table, $signed, $unsigned => {
                |a, b, count: $unsigned, most: $unsigned, zero| -> T: Select(Le(count, most), Shl(a, b), zero);
            });
            rules!(table, $unsigned => { |a, b, most, zero| -> T: Select(Le(b, most), Shr(a, b), zero); });
            rules!(table, $signed => {
                |a, b, count: $unsigned, most: $unsigned, last| -> T: Shr(a, Select(Le(count, most), b, last));
            });
        )+};
    }
    shifts!(i32, u32; i64, u64;);
}

/// The long formulas of the reducers that guard against overflow.
fn merges(table: &mut Table) {
    rules!(table, f32, f64 => {
        // A recurrence. A match does not go back to try the first product's factors in the other order.
        |a, y, zero, unit| -> T: Select(IsNan(Mul(a, y)), Mul(Select(IsNan(a), zero, unit), y), Mul(a, y));
        |a, y, zero, unit| -> T: Select(IsNan(Mul(y, a)), Mul(Select(IsNan(a), zero, unit), y), Mul(a, y));
        |a, y, b| -> T: Add(Select(IsNan(Mul(a, y)), y, Mul(a, y)), b);
        |a, y, b| -> T: Add(Select(IsNan(Mul(y, a)), y, Mul(a, y)), b);
        |a, b, y, huge| -> T: Select(And(Not(IsNan(b)), And(Lt(huge, Abs(a)), IsNan(Add(y, b)))), y, Add(y, b));
        // A product.
        |a, least, lift| -> T: Select(Lt(Abs(a), least), Mul(Abs(a), lift), Abs(a));
        |a, least, e: i32, k: i32| -> i32: Select(Lt(Abs(a), least), Sub(e, k), e);
        |a, zero, size, b, c| -> T: Select(And(IsFinite(a), Lt(zero, size)), Select(Lt(a, zero), b, c), a);
        |a, b, one, product| -> T: Fma(a, Sub(b, one), Sub(a, product));
        // The square of a complex number's size.
        |a, b, inf| -> T: Select(Or(Eq(Abs(a), inf), Eq(Abs(b), inf)), inf, Fma(a, a, Mul(b, b)));
        |a, b, inf| -> T: Select(Or(Eq(Abs(b), inf), Eq(Abs(a), inf)), inf, Fma(a, a, Mul(b, b)));
        // A norm.
        |a, b, c, d, s| -> T:
            Fma(Mul(d, s), Mul(d, s), Fma(Mul(c, s), Mul(c, s), Fma(Mul(b, s), Mul(b, s), Mul(Mul(a, s), Mul(a, s)))));
    });
    // The fields of floats.
    rules!(table, u32, u64 => { |a, b, c| -> T: Or(And(a, b), c); });
    rules!(table, i32, i64 => {
        |a, b, c| -> T: Sub(a, And(Sub(a, b), c));
        |a, b, c| -> T: Shr(Sub(a, b), c);
    });
    rules!(table, i64 => { |a, b, c| -> i32: Cast(Shr(Sub(a, b), c)); });
}

#[cfg(test)]
mod tests;
