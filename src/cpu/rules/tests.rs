//! Every operation has a rule, and each rule's kernel agrees with the definitions in `ir`.

use pulp::Arch;

use super::{Pattern, Rule, rules_for};
use crate::cpu::kernel::{Call, GROUP, Register};
use crate::cpu::lane::from_f16;
use crate::ir::accuracy::{Subnormals, agrees, show};
use crate::ir::{Ir, Op, Scalar, Ty, eval, samples};

/// Each operation, with its operands' types and its result's. The assembler makes no instruction for the rest, which leave
/// their operand's bits as they are.
fn operations() -> Vec<(Op, Vec<Ty>, Ty)> {
    let mut all = Vec::new();
    for (ty, op) in Ty::ALL.into_iter().flat_map(|ty| Op::all(ty).into_iter().map(move |op| (ty, op))) {
        let operands = if op == Op::Select { vec![Ty::Bool, ty, ty] } else { vec![ty; op.arity()] };
        let keeps_bits =
            |to: &Ty| *to == ty || *to != Ty::Bool && !to.is_float() && !ty.is_float() && to.bytes() == ty.bytes();
        match op {
            Op::Opaque | Op::Bitcast => {}
            Op::Cast => all.extend(Ty::ALL.into_iter().filter(|to| !keeps_bits(to)).map(|to| (op, vec![ty], to))),
            _ => {
                let mut ir = Ir::default();
                let args: Vec<_> = operands.iter().enumerate().map(|(at, &ty)| ir.input(at, ty)).collect();
                let result = ir.apply(op, &args);
                all.push((op, operands, ir.ty(result)));
            }
        }
    }
    all
}

/// The rule that computes just this operation.
fn rule(op: Op, operands: &[Ty], ty: Ty) -> Option<&'static Rule> {
    let is_alone = |rule: &&Rule| match &rule.pattern {
        Pattern::Node(_, args) => {
            args.iter().enumerate().all(|(at, arg)| matches!(*arg, Pattern::Operand(it) if it == at))
        }
        Pattern::Operand(_) => false,
    };
    rules_for(op, ty).iter().filter(is_alone).find(|rule| rule.operands == operands)
}

#[test]
fn every_operation_has_a_vectorised_rule() {
    let missing: Vec<_> =
        operations().into_iter().filter(|(op, operands, ty)| rule(*op, operands, *ty).is_none()).collect();
    assert_eq!(missing, []);
}

/// The bytes of some lanes, aligned as a register's are.
fn lanes(values: impl Iterator<Item = Scalar>) -> Vec<u64> {
    let bytes: Vec<u8> = values.flat_map(|value| value.bits.to_le_bytes().into_iter().take(value.ty.bytes())).collect();
    bytemuck::pod_collect_to_vec(&bytes)
}

fn check(op: Op, ty: Ty, rows: &[[Scalar; 3]]) {
    let types: Vec<Ty> = rows[0][..op.arity()].iter().map(|value| value.ty).collect();
    let columns: Vec<_> = (0..op.arity()).map(|at| lanes(rows.iter().map(|row| row[at]))).collect();
    let register =
        |at: usize| Register { own: &mut [], view: Some(bytemuck::cast_slice(&columns[at])), size: types[at].bytes() };
    let registers: Vec<_> = (0..op.arity()).map(register).collect();
    let mut out = vec![0u64; rows.len() * ty.bytes() / 8];
    let call =
        &mut Call { out: bytemuck::cast_slice_mut(&mut out), registers: &registers, args: &[0, 1, 2][..op.arity()] };
    (rule(op, &types, ty).unwrap().kernel)(Arch::new(), call);
    for (&row, bytes) in rows.iter().zip(bytemuck::cast_slice::<_, u8>(&out).chunks(ty.bytes())) {
        let found = Scalar { ty, bits: bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)) };
        let expected = eval(op, ty, &row[..op.arity()]);
        assert!(
            agrees(op, row, found, expected, Subnormals::Kept),
            "{op:?} of {types:?} {:?} is {}, not {}",
            row.map(show),
            show(found),
            show(expected)
        );
    }
}

#[test]
fn kernels_match_the_definitions() {
    let samples = Ty::ALL.map(|ty| samples::triples(ty, 1000));
    for (op, operands, ty) in operations() {
        let mut rows = samples[operands[operands.len() - 1] as usize].clone();
        for row in &mut rows {
            row[0] = row[0].cast(operands[0]);
            row[2].bits &= if op == Op::Funnel { 31 } else { u64::MAX };
        }
        check(op, ty, &rows);
    }
}

#[test]
fn a_divisor_that_all_lanes_share_gives_the_same() {
    for ty in [Ty::I32, Ty::U32, Ty::I64, Ty::U64] {
        let (special, samples) = (samples::special(ty), samples::triples(ty, 200));
        let random = || samples.iter().rev().map(|triple| triple[0]);
        for divisor in special.iter().copied().chain(random().take(100)) {
            let multiples =
                [-3, -1, 1, 5].into_iter().flat_map(|times| [-1, 0, 1].map(|more| times * divisor.to_int() + more));
            let dividends = special.iter().copied().chain(multiples.map(|it| Scalar::int(ty, it))).chain(random());
            let rows: Vec<_> = dividends.take(2 * GROUP).map(|dividend| [dividend, divisor, divisor]).collect();
            [Op::FloorDiv, Op::Mod].into_iter().for_each(|op| check(op, ty, &rows));
        }
    }
}

#[test]
fn float16_widens_as_the_half_crate_does() {
    for bits in 0..=u16::MAX {
        let exact = half::f16::from_bits(bits).to_f32();
        assert!(from_f16(bits).to_bits() == exact.to_bits() || exact.is_nan() && from_f16(bits).is_nan());
    }
}
