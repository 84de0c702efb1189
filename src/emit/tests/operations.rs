//! Every operation on every type, against its definition in `ir::eval`.

use super::{Rig, blank, declare};
use crate::driver::Abilities;
use crate::dtype::DType;
use crate::emit::Dialect;
use crate::ir::accuracy::{Subnormals, agrees, is_subnormal, show};
use crate::ir::{Formula, Ir, Op, Scalar, Ty, Val, samples};
use crate::kernel::{Kernel, Stmt};
use crate::limits::Limits;

fn types(limits: &Limits) -> impl Iterator<Item = Ty> {
    Ty::ALL.into_iter().filter(|&ty| ty != Ty::F64 || limits.float64)
}

/// Formulas of three operands of type `ty`: each operation alone, and the combinations that a table treats apart.
pub fn formulas(ty: Ty, limits: &Limits) -> Formula {
    let mut ir = Ir::default();
    let [a, b, c] = [0, 1, 2].map(|number| ir.input(number, ty));
    // These take a type or a third operand of their own, and follow.
    let plain = Op::all(ty).into_iter().filter(|op| !matches!(op, Op::Cast | Op::Bitcast) && op.arity() < 3);
    let mut roots: Vec<Val> = plain.map(|op| ir.apply(op, &[a, b][..op.arity()])).collect();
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
        // Some of these share a branch to their rare paths, and one needs another.
        let remainders = [[b, c], [c, a]].map(|args| ir.apply(Op::Mod, &args));
        roots.extend(remainders.into_iter().chain([ir.apply(Op::Mod, &[a, remainders[0]])]));
        let (equal, nan) = (ir.eq(a, b), ir.is_nan(b));
        roots.push(ir.or(equal, nan));
    } else if ty != Ty::Bool {
        let with_constants =
            [Op::Shl, Op::Shr, Op::FloorDiv, Op::Mod].into_iter().flat_map(|op| [0, 37, -7, 8].map(|it| (op, it)));
        roots.extend(with_constants.map(|(op, number)| ir.with(op, a, number)));
        // Two dividends share this divisor's reciprocal.
        let other = ir.not(b);
        roots.extend(
            [Op::FloorDiv, Op::Mod].into_iter().flat_map(|op| [[a, other], [b, other]].map(|args| ir.apply(op, &args))),
        );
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

/// A line for each root of `formula` that the device gets wrong.
fn faults(rig: &Rig, ty: Ty, formula: &Formula, triples: &[[Scalar; 3]]) -> Vec<String> {
    let subnormals = if rig.dialect == Dialect::Wgsl { Subnormals::MayFlush } else { Subnormals::Kept };
    faults_of(|kernel, groups, buffers| rig.run(kernel, groups, buffers), subnormals, ty, formula, triples)
}

/// The same, for whatever can `run` a kernel in some groups.
pub fn faults_of(
    run: impl Fn(&Kernel, u32, &mut [Vec<u8>]),
    subnormals: Subnormals,
    ty: Ty,
    formula: &Formula,
    triples: &[[Scalar; 3]],
) -> Vec<String> {
    let count = formula.roots.len();
    let operands = triples.iter().flatten().flat_map(|value| value.bits.to_le_bytes().into_iter().take(ty.bytes()));
    let mut buffers = [operands.collect(), vec![0; 8 * count * triples.len()]];
    run(&kernel(ty, formula), triples.len() as u32 / 64, &mut buffers);

    let every_node = formula.with_every_root();
    let mut wrong = vec![Vec::new(); count];
    let results: Vec<u64> = bytemuck::pod_collect_to_vec(&buffers[1]);
    for (&operands, results) in triples.iter().zip(results.chunks(count)) {
        let values = every_node.evaluate(|number| operands[number]);
        // Whether a node needs a subnormal, which the device may have flushed.
        let mut unsure = Vec::with_capacity(values.len());
        for node in &formula.nodes {
            let is_unsure = |arg: &Val| unsure[arg.index()] || is_subnormal(values[arg.index()]);
            unsure.push(subnormals == Subnormals::MayFlush && node.args().iter().any(is_unsure));
        }
        for (at, root) in formula.roots.iter().map(|root| root.index()).enumerate().filter(|it| !unsure[it.1]) {
            let (op, expected) = (formula.nodes[root].op, values[root]);
            let found = Scalar { bits: results[at], ..expected };
            if !agrees(op, operands, found, expected, subnormals) {
                let [a, b, c, found, expected] = [operands[0], operands[1], operands[2], found, expected].map(show);
                wrong[at].push(format!("{ty:?} root {at}, {op:?} of {a}, {b}, {c}: {found}, not {expected}"));
            }
        }
    }
    let report = |cases: &Vec<String>| Some(format!("{} (and {} more)", cases.last()?, cases.len() - 1));
    wrong.iter().filter_map(report).collect()
}

fn check(name: &str, abilities: Abilities) {
    let Some(rig) = Rig::open(name, abilities) else { return };
    let of_type = |ty| faults(&rig, ty, &formulas(ty, &rig.limits), &samples::triples(ty, 4000));
    let faults: Vec<String> = types(&rig.limits).flat_map(of_type).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn mean_the_same_on_cuda() {
    check("cuda", Abilities::All);
}

#[test]
fn mean_the_same_on_opencl() {
    check("opencl", Abilities::All);
}

#[test]
fn mean_the_same_on_wgpu() {
    check("wgpu", Abilities::All);
}

#[test]
fn mean_the_same_in_standard_wgsl() {
    check("wgpu", Abilities::WebGpuDefaults);
}

/// A software device's `fma` may round twice, so these are the cases that hold either way.
#[test]
fn quotients_keep_their_special_values_where_wgsl_may_trust_fma() {
    let Some(mut rig) = Rig::open("wgpu", Abilities::All) else { return };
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
    for ty in Ty::ALL {
        let source = crate::emit::source(&[kernel(ty, &formulas(ty, &Limits::CUDA))], Dialect::Cuda, &Limits::CUDA);
        let source = source.unwrap();
        [75, 90].into_iter().for_each(|architecture| super::compile_for_cuda(&source, architecture));
    }
}
