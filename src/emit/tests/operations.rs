//! Every operation on every type, against its definition in `ir::eval`.

use super::{Rig, blank, declare, samples};
use crate::dtype::DType;
use crate::emit::Dialect;
use crate::ir::{Formula, Ir, Math, Op, Scalar, Ty, Val};
use crate::kernel::{Kernel, Stmt};
use crate::limits::Limits;

const TYPES: [Ty; 7] = [Ty::Bool, Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64];
const HALVES: [DType; 2] = [DType::F16, DType::BF16];

fn types(limits: &Limits) -> impl Iterator<Item = Ty> {
    TYPES.into_iter().filter(|&ty| ty != Ty::F64 || limits.float64)
}

fn operations(ty: Ty) -> Vec<Op> {
    use crate::ir::{Math::*, Op::*};
    let numeric = [Neg, Abs, Add, Sub, Mul, FloorDiv, Mod, Pow, Min, Max, Eq, Ne, Lt, Le];
    let library = [
        Exp, Exp2, Exp2Flush, Rsqrt, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh,
        Asinh, Acosh, Atanh, Cbrt, Erf,
    ];
    let floating = [Opaque, IsNan, IsFinite, Floor, Ceil, Trunc, Round, Sqrt, Div, AddError, Atan2, Hypot];
    let mut all = match ty {
        Ty::Bool => vec![Not, And, Or, Xor, Eq, Ne],
        Ty::F32 | Ty::F64 => [&numeric[..], &floating, &library.map(Op::Math)].concat(),
        _ => [&numeric[..], &[Not, And, Or, Xor, Shl, Shr]].concat(),
    };
    for dtype in DType::REAL.into_iter().filter(|dtype| dtype.size() < 4) {
        all.extend((Ty::of(dtype) == ty && ty != Ty::Bool).then_some(Narrow(dtype)));
        all.extend((0..4 / dtype.size() as u8).filter(|_| ty == Ty::U32).map(|at| Unpack(dtype, at)));
    }
    all.extend(HALVES.map(PackHalves).into_iter().filter(|_| ty == Ty::F32));
    all
}

/// Formulas of three operands of type `ty`: each operation alone, and the combinations that a table treats apart.
fn formulas(ty: Ty, limits: &Limits) -> Formula {
    let mut ir = Ir::default();
    let [a, b, c] = [0, 1, 2].map(|number| ir.input(number, ty));
    let mut roots: Vec<Val> = operations(ty).into_iter().map(|op| ir.apply(op, &[a, b][..op.arity()])).collect();
    if ty == Ty::U32 {
        let unpacked = roots.iter().filter(|&&root| matches!(ir.node(root).op, Op::Unpack(..)));
        for element in unpacked.copied().collect::<Vec<_>>() {
            roots.push(ir.cast(element, Ty::F32));
        }
        let count = ir.with(Op::And, c, 31);
        roots.push(ir.apply(Op::Funnel, &[a, b, count]));
    }
    for to in types(limits) {
        roots.push(ir.cast(a, to));
        roots.extend((to.dtype().size() == ty.dtype().size()).then(|| ir.bitcast(a, to)));
    }
    let condition = ir.cast(c, Ty::Bool);
    roots.extend(samples::special(ty).into_iter().map(|constant| {
        let constant = ir.constant(constant);
        ir.select(condition, constant, b)
    }));
    if ty.is_float() {
        let (product, sum, [zero, one]) = (ir.mul(a, b), ir.add(a, b), [0, 1].map(|value| ir.int(ty, value)));
        let (negative, doubled, negated) = (ir.lt(b, zero), ir.add(a, a), ir.neg(c));
        let mask = ir.cast(negative, ty);
        roots.extend([ir.add(product, c), ir.sub(sum, a), ir.sub(a, a), ir.mul(a, zero), ir.mul(mask, a)]);
        roots.extend([ir.fma(mask, one, doubled), ir.fma(a, mask, b), ir.with(Op::Div, a, 7), ir.div(c, b)]);
        for op in [Op::Min, Op::Max] {
            let pairs = [ir.apply(op, &[a, b]), ir.apply(op, &[c, one])];
            let others = [ir.apply(op, &[b, negated]), ir.apply(op, &[sum, zero])];
            let fours = [ir.apply(op, &pairs), ir.apply(op, &others)];
            roots.extend([fours[0], ir.apply(op, &fours)]);
        }
        let (equal, nan) = (ir.eq(a, b), ir.is_nan(b));
        roots.push(ir.or(equal, nan));
    } else if ty != Ty::Bool {
        let with_constants = [Op::Shl, Op::Shr, Op::FloorDiv, Op::Mod].into_iter().flat_map(|op| [(op, 0), (op, 37)]);
        roots.extend(with_constants.map(|(op, number)| ir.with(op, a, number)));
        let divisor = ir.with(Op::Or, b, 1);
        roots.extend((!ty.is_signed_int()).then(|| ir.div(a, divisor)));
    }
    ir.extract(&roots)
}

/// Each thread loads three operands, and stores the bits of each root as a `U64`.
fn kernel(ty: Ty, formula: &Formula) -> Kernel {
    let stored = if ty == Ty::Bool { Ty::U32 } else { ty };
    let mut kernel = blank(64, &[stored.dtype(), DType::U64]);
    let [lane, group] = [Kernel::LANE, Kernel::GROUP].map(|name| kernel.ir.input(name, Ty::U32));
    let first = kernel.ir.with(Op::Mul, group, 64);
    let thread = kernel.ir.add(first, lane);
    let index = |ir: &mut Ir, count: usize, at: usize| {
        let first = ir.with(Op::Mul, thread, count as u32);
        ir.with(Op::Add, first, at as u32)
    };
    let operands = [0, 1, 2].map(|at| {
        let (name, operand) = declare(&mut kernel, "operand", stored);
        kernel.body.push(Stmt::Load { words: vec![name], binding: 0, index: index(&mut kernel.ir, 3, at) });
        kernel.ir.cast(operand, ty)
    });
    let ir = &mut kernel.ir;
    for (at, root) in ir.inline(formula, |_, number, _| operands[number]).into_iter().enumerate() {
        let bits = match ir.ty(root) {
            Ty::Bool => root,
            ty => ir.bitcast(root, if ty.bytes() == 4 { Ty::U32 } else { Ty::U64 }),
        };
        let words = vec![ir.cast(bits, Ty::U64)];
        kernel.body.push(Stmt::Store { binding: 1, index: index(ir, formula.roots.len(), at), words });
    }
    kernel
}

/// The most that `op` may be out, in units of the last place.
fn tolerance(op: Op, [a, b, _]: [f64; 3], expected: Scalar) -> f64 {
    let value = expected.to_float();
    match op {
        Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush) => 4.0 + 2.0 * a.abs().min(800.0),
        Op::Math(_) | Op::Pow | Op::Atan2 | Op::Hypot => 4.0,
        Op::Div if value.mul_add(b, -a) == 0.0 && a.abs() > 1e-28 => 0.0,
        Op::Sqrt if value.mul_add(value, -a) == 0.0 && a.abs() > 1e-28 => 0.0,
        Op::Div | Op::Sqrt => 2.0,
        Op::FloorDiv if value.abs() > 1e6 => 2.0,
        _ => 0.0,
    }
}

fn agrees(op: Op, operands: [Scalar; 3], found: Scalar, expected: Scalar, flushes: bool) -> bool {
    let is_subnormal = |value: &Scalar| match value.ty {
        Ty::F32 => (value.to_float() as f32).is_subnormal(),
        _ => value.to_float().is_subnormal(),
    };
    let (x, y) = (found.to_float(), expected.to_float());
    match op {
        _ if found == expected || x.is_nan() && y.is_nan() => true,
        _ if flushes && operands.iter().any(is_subnormal) => true,
        _ if x == 0.0 && is_subnormal(&expected) => flushes || op == Op::Math(Math::Exp2Flush),
        Op::PackHalves(dtype) => (0..2).all(|at| {
            let [found, expected] =
                [found, expected].map(|word| crate::ir::eval(Op::Unpack(dtype, at), Ty::F32, &[word]));
            agrees(Op::Narrow(dtype), operands, found, expected, flushes)
        }),
        Op::Min | Op::Max if expected.ty.is_float() => x == y,
        _ if !expected.ty.is_float() || x.is_nan() || y.is_nan() => false,
        _ => found.bits.abs_diff(expected.bits) as f64 <= tolerance(op, operands.map(Scalar::to_float), expected),
    }
}

/// A line for each root of `formula` that the device gets wrong.
fn faults(rig: &Rig, ty: Ty, formula: &Formula, triples: &[[Scalar; 3]]) -> Vec<String> {
    let count = formula.roots.len();
    let operands = triples.iter().flatten().flat_map(|value| value.bits.to_le_bytes().into_iter().take(ty.bytes()));
    let mut buffers = [operands.collect(), vec![0; 8 * count * triples.len()]];
    rig.run(&kernel(ty, formula), triples.len() as u32 / 64, &mut buffers);

    let mut wrong = vec![Vec::new(); count];
    let results: Vec<u64> = bytemuck::pod_collect_to_vec(&buffers[1]);
    for (&operands, results) in triples.iter().zip(results.chunks(count)) {
        for (at, expected) in formula.evaluate(|number| operands[number]).into_iter().enumerate() {
            let (op, found) = (formula.nodes[formula.roots[at].index()].op, Scalar { bits: results[at], ..expected });
            if !agrees(op, operands, found, expected, rig.dialect == Dialect::Wgsl) {
                let [a, b, c, found, expected] = [operands[0], operands[1], operands[2], found, expected].map(show);
                wrong[at].push(format!("{ty:?} root {at}, {op:?} of {a}, {b}, {c}: {found}, not {expected}"));
            }
        }
    }
    let report = |cases: &Vec<String>| Some(format!("{} (and {} more)", cases.last()?, cases.len() - 1));
    wrong.iter().filter_map(report).collect()
}

fn check(name: &str, webgpu_defaults: bool) {
    let Some(rig) = Rig::open(name, webgpu_defaults) else { return };
    let of_type = |ty| faults(&rig, ty, &formulas(ty, &rig.limits), &samples::triples(ty));
    let faults: Vec<String> = types(&rig.limits).flat_map(of_type).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn show(value: Scalar) -> String {
    if value.ty.is_float() { format!("{:?}", value.to_float()) } else { value.to_int().to_string() }
}

#[test]
fn mean_the_same_on_cuda() {
    check("cuda", false);
}

#[test]
fn mean_the_same_on_opencl() {
    check("opencl", false);
}

#[test]
fn mean_the_same_on_wgpu() {
    check("wgpu", false);
}

#[test]
fn mean_the_same_in_standard_wgsl() {
    check("wgpu", true);
}

/// A software device's `fma` may round twice, so these are the cases that hold either way.
#[test]
fn quotients_keep_their_special_values_where_wgsl_may_trust_fma() {
    let Some(mut rig) = Rig::open("wgpu", false) else { return };
    (rig.limits.fused_multiply_add, rig.limits.floats_as_written) = (true, true);
    for ty in types(&rig.limits).filter(|ty| ty.is_float()) {
        let mut ir = Ir::default();
        let [a, b] = [0, 1].map(|number| ir.input(number, ty));
        let roots = [ir.div(a, b), ir.apply(Op::Sqrt, &[a])];
        let values =
            [0.0, -0.0, 0.25, -4.0, 16.0, f64::INFINITY, -f64::INFINITY, f64::NAN].map(|x| Scalar::float(ty, x));
        let triples: Vec<_> = values.iter().flat_map(|&a| values.map(|b| [a, b, a])).collect();
        assert_eq!(faults(&rig, ty, &ir.extract(&roots), &triples), [""; 0]);
    }
}

#[test]
#[cfg(feature = "cuda")]
fn compile_for_cuda() {
    for ty in TYPES {
        let source = crate::emit::source(&[kernel(ty, &formulas(ty, &Limits::CUDA))], Dialect::Cuda, &Limits::CUDA);
        let source = source.unwrap();
        [75, 90].into_iter().for_each(|architecture| super::compile_for_cuda(&source, architecture));
    }
}
