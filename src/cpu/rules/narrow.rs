//! Formulas of bools and of 8- and 16-bit integers, computed in lanes as narrow as their elements.
//!
//! A register holds such an element in 32 bits, so a map of them would spend most of its time widening and narrowing. Where
//! a stored or reduced formula reads only elements of one narrow size, it is written again in [`Op::InLanesOf`], whose vectors hold two
//! or four times as many. Sums and products keep just their low bits there, so an operation that needs its operands' whole
//! values takes only those that are known to fit.

use rustc_hash::FxHashMap;

use super::{Pattern, Rule, Table, add};
use crate::cpu::kernel::{Kernel, kernel, lanewise};
use crate::cpu::lane::Lane;
use crate::dtype::DType::{self, I8, I16, U8, U16};
use crate::ir::{Ir, Op, Ty, Val};

/// What a leaf of a formula is.
#[derive(Clone, Copy)]
pub enum Source {
    /// Elements in memory. As a `U32`, the same leaf stands for them as they lie there.
    Load(DType),
    Number,
    Other,
}

/// The bytes of one lane of `value`.
pub fn lane_bytes(ir: &Ir, value: Val, source: impl Fn(usize) -> Source) -> usize {
    let node = ir.node(value);
    match node.op {
        Op::InLanesOf(_, &Op::Narrow(dtype)) | Op::InLanesOf(dtype, _) => dtype.size(),
        Op::Input(leaf) if let (Ty::U32, Source::Load(dtype)) = (node.ty, source(leaf as usize)) => dtype.size(),
        _ => node.ty.bytes(),
    }
}

/// `value` in lanes of the size of `stored`; or if it needs wider ones, in those.
pub fn narrowed(ir: &mut Ir, value: Val, stored: DType, source: impl Fn(usize) -> Source) -> Val {
    if stored.size() > 2 {
        return value;
    } else if stored.is_float() {
        return sign_changed(ir, value, stored, &source).unwrap_or(value);
    }
    match low_bits(ir, value, stored.size(), source) {
        Some((lanes, low)) if lanes.unsigned.size() == stored.size() => low.value,
        Some((mut lanes, low)) => lanes.apply(U16, &Op::Narrow(U8), &[low]),
        None => value,
    }
}

/// The bits of `value`, if it only changes the sign of half floats of the type that is `stored`.
fn sign_changed(ir: &mut Ir, value: Val, stored: DType, source: &impl Fn(usize) -> Source) -> Option<Val> {
    let node = Some(ir.node(value))
        .filter(|node| node.op != Op::Narrow(stored))
        .unwrap_or_else(|| ir.node(ir.node(value).args()[0]));
    let (op, mask) = match node.op {
        Op::Abs => (&Op::And, 0x7fff),
        Op::Neg => (&Op::Xor, 0x8000),
        _ => return None,
    };
    let Op::Input(leaf) = ir.node(node.args()[0]).op else { return None };
    matches!(source(leaf as usize), Source::Load(dtype) if dtype == stored).then(|| {
        let mut lanes = Lanes { unsigned: U16, signed: I16, ir };
        let args = [Low::wrapped(lanes.ir.input(leaf as usize, Ty::U32)), lanes.constant(mask)];
        lanes.apply(U16, op, &args)
    })
}

/// `value` in narrow lanes, with their type, if they hold all of it.
pub fn exactly(ir: &mut Ir, value: Val, source: impl Fn(usize) -> Source) -> Option<(Val, DType)> {
    let (lanes, low) = low_bits(ir, value, 1, source)?;
    Some((low.value, lanes.holding(&[low])?))
}

/// `value` in lanes of the size of its loads, or of `least` bytes if that is more.
fn low_bits(ir: &mut Ir, value: Val, least: usize, source: impl Fn(usize) -> Source) -> Option<(Lanes<'_>, Low)> {
    Some(ir.ty(value)).filter(|ty| matches!(ty, Ty::I32 | Ty::Bool))?;
    let loads = ir
        .inputs(&[value])
        .into_iter()
        .filter_map(|leaf| if let Source::Load(it) = source(leaf) { Some(it.size()) } else { None });
    let (unsigned, signed) = if loads.fold(least, usize::max) == 1 { (U8, I8) } else { (U16, I16) };
    let (mut lanes, mut made) = (Lanes { unsigned, signed, ir }, FxHashMap::default());
    for old in lanes.ir.reachable(&[value]) {
        let args: Vec<Low> = lanes.ir.node(old).args().iter().map(|arg| made[arg]).collect();
        made.insert(old, lanes.remake(old, &args, &source)?);
    }
    Some((lanes, made[&value]))
}

/// The low bits of a value, and whether they are all of it when read without a sign, and with one.
#[derive(Clone, Copy)]
struct Low {
    value: Val,
    fits_unsigned: bool,
    fits_signed: bool,
}

impl Low {
    fn wrapped(value: Val) -> Low {
        Low { value, fits_unsigned: false, fits_signed: false }
    }

    fn truth(value: Val) -> Low {
        Low { value, fits_unsigned: true, fits_signed: true }
    }

    fn element(value: Val, dtype: DType) -> Low {
        Low { value, fits_unsigned: matches!(dtype, U8 | U16), fits_signed: matches!(dtype, I8 | I16) }
    }

    /// A value that fits wherever all of `others` do.
    fn among(value: Val, others: &[Low]) -> Low {
        Low {
            value,
            fits_unsigned: others.iter().all(|it| it.fits_unsigned),
            fits_signed: others.iter().all(|it| it.fits_signed),
        }
    }
}

struct Lanes<'a> {
    ir: &'a mut Ir,
    unsigned: DType,
    signed: DType,
}

impl Lanes<'_> {
    fn apply(&mut self, dtype: DType, op: &'static Op, args: &[Low]) -> Val {
        self.ir.make(Op::InLanesOf(dtype, op), Ty::U32, &args.iter().map(|arg| arg.value).collect::<Vec<_>>())
    }

    fn wrapping(&mut self, op: &'static Op, args: &[Low]) -> Low {
        Low::wrapped(self.apply(self.unsigned, op, args))
    }

    /// The type that holds all of these.
    fn holding(&self, args: &[Low]) -> Option<DType> {
        let all = Low::among(args[0].value, args);
        all.fits_unsigned.then_some(self.unsigned).or(all.fits_signed.then_some(self.signed))
    }

    fn cut(&mut self, wide: Val) -> Low {
        let wide = self.ir.cast(wide, Ty::I32);
        self.wrapping(&Op::Cast, &[Low::wrapped(wide)])
    }

    fn constant(&mut self, number: i128) -> Low {
        let (wide, count) = (self.ir.int(Ty::I32, number), 1 << (8 * self.unsigned.size()));
        Low {
            fits_unsigned: (0..count).contains(&number),
            fits_signed: (-count / 2..count / 2).contains(&number),
            ..self.cut(wide)
        }
    }

    fn is_nonzero(&mut self, value: Low) -> Low {
        let zero = self.constant(0);
        Low::truth(self.apply(self.unsigned, &Op::Ne, &[value, zero]))
    }

    fn quotient(&mut self, dividend: Low, divisor: i128) -> Option<Low> {
        let dtype = self.holding(&[dividend]).filter(|dtype| (2..1 << (8 * dtype.size())).contains(&divisor))?;
        let divisor = Low::wrapped(self.ir.int(Ty::U32, divisor));
        Some(Low { value: self.apply(dtype, &Op::FloorDiv, &[dividend, divisor]), ..dividend })
    }

    fn remake(&mut self, old: Val, args: &[Low], source: impl Fn(usize) -> Source) -> Option<Low> {
        let node = Some(self.ir.node(old)).filter(|node| {
            matches!((node.ty, node.op), (Ty::I32 | Ty::Bool, _) | (Ty::U32, Op::Cast | Op::Const(_)))
        })?;
        let known = node.args().last().and_then(|&last| self.ir.as_constant(last)).map(|last| last.to_int());
        let size = self.unsigned.size();
        let own = |ops: &'static [Op]| ops.iter().find(|&&op| op == node.op);
        Some(match node.op {
            Op::Const(_) => self.constant(self.ir.as_constant(old)?.to_int()),
            Op::Input(leaf) => match source(leaf as usize) {
                Source::Load(dtype) if dtype.size() == size => {
                    let elements = Low::element(self.ir.input(leaf as usize, Ty::U32), dtype);
                    if dtype == DType::Bool { self.is_nonzero(elements) } else { elements }
                }
                Source::Number if node.ty == Ty::Bool => Low::truth(self.cut(old).value),
                Source::Number => self.cut(old),
                Source::Load(_) | Source::Other => return None,
            },
            Op::Narrow(dtype) if dtype.size() == size => Low::element(args[0].value, dtype),
            Op::Cast if node.ty == Ty::Bool => self.holding(args).map(|_| self.is_nonzero(args[0]))?,
            Op::Cast => args[0],
            Op::Not | Op::Neg => {
                let (op, first) = if node.op == Op::Neg {
                    (&Op::Sub, 0)
                } else {
                    (&Op::Xor, if node.ty == Ty::Bool { 1 } else { -1 })
                };
                let args = [self.constant(first), args[0]];
                let result = self.wrapping(op, &args);
                if node.op == Op::Neg { result } else { Low::among(result.value, &args) }
            }
            Op::Abs if args[0].fits_unsigned => args[0],
            Op::Max if args[0].fits_unsigned && known.is_some_and(|bound| bound <= 0) => args[0],
            Op::Abs if args[0].fits_signed => Low::element(self.apply(self.signed, &Op::Abs, args), self.unsigned),
            _ if let Some(op) = own(&[Op::Add, Op::Sub, Op::Mul]) => self.wrapping(op, args),
            _ if let Some(op) = own(&[Op::And, Op::Or, Op::Xor]) => Low::among(self.wrapping(op, args).value, args),
            _ if let Some(op) = own(&[Op::Min, Op::Max]) => Low::among(self.apply(self.holding(args)?, op, args), args),
            _ if let Some(op) = own(&[Op::Lt, Op::Le]) => {
                // Read without a sign, as a shift's count is, values that fit are in the order of their low bits.
                let (holding, is_unsigned) = (self.holding(args)?, self.ir.ty(node.args()[0]) == Ty::U32);
                Low::truth(self.apply(if is_unsigned { self.unsigned } else { holding }, op, args))
            }
            _ if let Some(op) = own(&[Op::Eq, Op::Ne]) => {
                Low::truth(self.holding(args).map(|_| self.wrapping(op, args))?.value)
            }
            Op::Select => Low::among(self.wrapping(&Op::Select, args).value, &args[1..]),
            Op::Shl if let Some(count) = known => {
                let factor = self.constant(1 << (count & 31));
                self.wrapping(&Op::Mul, &[args[0], factor])
            }
            Op::Shl => self.wrapping(&Op::Shl, args),
            Op::Shr if let Some(count) = known => self.quotient(args[0], 1 << (count & 31))?,
            Op::Shr => Low { value: self.apply(self.holding(&args[..1])?, &Op::Shr, args), ..args[0] },
            Op::FloorDiv => self.quotient(args[0], known?)?,
            Op::Mod => {
                let quotient = self.quotient(args[0], known?)?;
                let multiple = self.wrapping(&Op::Mul, &[quotient, args[1]]);
                Low::among(self.wrapping(&Op::Sub, &[args[0], multiple]).value, &args[1..])
            }
            // Any other keeps the formula in wide lanes, where it has a rule.
            _ => return None,
        })
    }
}

macro_rules! lanes {
    ($($lane:ty),+) => { $(impl Lane for $lane { const TY: Ty = Ty::U32; })+ };
}
lanes!(u8, i8, u16, i16);

pub(super) fn rules(table: &mut Table) {
    macro_rules! of_size {
        ($unsigned:ident $u:ty, $signed:ident $i:ty, $double:ty, $whole:ty) => {
            rules!(table, $u => {
                |a: i32| -> T: [Op::InLanesOf($unsigned, &Op::Cast)] => a as T;
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Add)] => a.wrapping_add(b);
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Sub)] => a.wrapping_sub(b);
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Mul)] => a.wrapping_mul(b);
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Shl)] => u32::from(a).wrapping_shl(b.into()) as T;
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::And)] => a & b;
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Or)] => a | b;
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Xor)] => a ^ b;
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Eq)] => T::from(a == b);
                |a, b| -> T: [Op::InLanesOf($unsigned, &Op::Ne)] => T::from(a != b);
                |c, a, b| -> T: [Op::InLanesOf($unsigned, &Op::Select)] => std::hint::select_unpredictable(c != 0, a, b);
            });
            rules!(table, $i => { |a| -> T: [Op::InLanesOf($signed, &Op::Abs)] => a.wrapping_abs(); });
            of_size!($unsigned $u, $u, $double, $whole);
            of_size!($signed $i, $u, $double, $whole);
        };
        ($dtype:ident $lane:ty, $u:ty, $double:ty, $whole:ty) => {
            rules!(table, $lane => {
                |a, b| -> T: [Op::InLanesOf($dtype, &Op::Lt)] => T::from(a < b);
                |a, b| -> T: [Op::InLanesOf($dtype, &Op::Le)] => T::from(a <= b);
                |a, b| -> T: [Op::InLanesOf($dtype, &Op::Shr)] => i32::from(a).wrapping_shr(b as u32) as T;
                |a, b| -> T: [Op::InLanesOf($dtype, &Op::Min)] => if a < b { a } else { b };
                |a, b| -> T: [Op::InLanesOf($dtype, &Op::Max)] => if a > b { a } else { b };
            });
            // The divisor is a wide constant. A reciprocal of twice the dividend's bits, rounded up, needs no correction.
            let kernel: Kernel = |arch, call| {
                let divisor: u32 = bytemuck::cast_slice(call.registers[call.args[1]].bytes())[0];
                let reciprocal = <$double>::MAX / divisor as $double + 1;
                lanewise!(arch, call, |a: $lane| -> $lane {{
                    let negative = <$lane>::from(i32::from(a) < 0).wrapping_neg();
                    (((a ^ negative) as $u as $whole * reciprocal as $whole) >> <$double>::BITS) as $lane ^ negative
                }});
            };
            let pattern = Pattern::Node(Op::InLanesOf($dtype, &Op::FloorDiv), vec![Pattern::Operand(0), Pattern::Operand(1)]);
            add(table, Ty::U32, Rule { pattern, operands: &[Ty::U32; 2], kernel });
        };
    }
    of_size!(U8 u8, I8 i8, u16, u32);
    of_size!(U16 u16, I16 i16, u32, u64);
    rules!(table, u16 => { |a| -> u8: [Op::InLanesOf(U16, &Op::Narrow(U8))] => a as u8; });
}
