//! Stages of every layout, and every kernel, against the definitions in `ir`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::lane::{from_f16, to_bf16, to_f16};
use super::{Memory, Program};
use crate::dtype::DType;
use crate::graph::row_major;
use crate::ir::{Math, Op, Scalar, Ty, eval};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Axis, Fold, Operand, Per, Plan, Sink, Stage};
use crate::reducer::{ArgExtremum, FloatSum, Reducer};

fn run(stage: Stage, buffers: &mut [Memory]) {
    Program::new(&Plan { stages: vec![stage], ..Plan::default() }).run(buffers, &[]);
}

fn random(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*state ^ *state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

/// For each point of `shape` in row-major order, `offset + point . strides`.
fn places(shape: &[u64], offset: i64, strides: &[i64]) -> Vec<usize> {
    let along = |places: Vec<i64>, (&extent, &stride): (&u64, &i64)| {
        places.iter().flat_map(|place| (0..extent as i64).map(move |at| place + at * stride)).collect()
    };
    shape.iter().zip(strides).fold(vec![offset], along).into_iter().map(|place| place as usize).collect()
}

/// Checks the sums and argmaxes of a view, and a map of it: doubled, or if `resident`, less its sums.
fn check_layout(shape: &[u64], reduced: &[bool], offset: i64, strides: &[i64], resident: bool) {
    let only = |wanted: bool| {
        let shape: Vec<u64> =
            shape.iter().zip(reduced).map(|(&extent, &is)| if is == wanted { extent } else { 1 }).collect();
        row_major(&shape)
            .iter()
            .zip(reduced)
            .map(|(&stride, &is)| if is == wanted { stride } else { 0 })
            .collect::<Vec<_>>()
    };
    let (read, kept, index) =
        (places(shape, offset, strides), places(shape, 0, &only(false)), places(shape, 0, &only(true)));
    let mut seed = 1;
    let data: Vec<f32> = (0..=*read.iter().max().unwrap()).map(|_| (random(&mut seed) % 19) as f32 - 9.0).collect();
    let results = kept.last().unwrap() + 1;
    let (mut sums, mut best) = (vec![0f32; results], vec![(f32::MIN, 0u32); results]);
    for ((&read, &kept), &index) in read.iter().zip(&kept).zip(&index) {
        sums[kept] += data[read];
        if data[read] > best[kept].0 {
            best[kept] = (data[read], index as u32);
        }
    }
    let mapped =
        read.iter().zip(&kept).map(|(&read, &kept)| data[read] + if resident { -sums[kept] } else { data[read] });

    let access = |buffer, dtype, offset, strides: &[i64]| Access { buffer, dtype, offset, strides: strides.into() };
    let mut stage = Stage { resident, ..Stage::default() };
    stage.axes = shape
        .iter()
        .zip(reduced)
        .map(|(&extent, &reduced)| Axis { extent, role: if reduced { Reduced } else { Kept } })
        .collect();
    stage.operands = vec![
        Operand::Load(access(0, DType::F32, offset, strides)),
        Operand::Index { offset: 0, strides: only(true).into() },
        Operand::Result { fold: 0, field: 0 },
        Operand::Result { fold: 1, field: 0 },
    ];
    let [x, at, sum, argmax] =
        [(0, Ty::F32), (1, Ty::U32), (2, Ty::F32), (3, Ty::U32)].map(|(n, ty)| stage.ir.input(n, ty));
    let map = if resident { stage.ir.sub(x, sum) } else { stage.ir.add(x, x) };
    stage.folds = vec![
        Fold { reducer: Reducer::new(FloatSum::of(Ty::F32, read.len() as u64)), args: vec![x], phase: 0 },
        Fold {
            reducer: Reducer::new(ArgExtremum { op: Op::Max, value: Ty::F32, index: Ty::U32 }),
            args: vec![x, at],
            phase: 0,
        },
    ];
    stage.sinks = vec![
        Sink::store(sum, access(1, DType::F32, 0, &only(false)), Per::Row),
        Sink::store(argmax, access(2, DType::U32, 0, &only(false)), Per::Row),
        Sink::store(map, access(3, DType::F32, 0, &row_major(shape)), Per::Point),
    ];
    let mut got = (vec![0f32; results], vec![0u32; results], vec![0f32; read.len()]);
    let outputs =
        [cast_slice_mut(&mut got.0), cast_slice_mut(&mut got.1), cast_slice_mut(&mut got.2)].map(Memory::Write);
    run(stage, &mut [Memory::Read(cast_slice(&data))].into_iter().chain(outputs).collect::<Vec<_>>());
    let expected = (sums.clone(), best.iter().map(|best| best.1).collect(), mapped.collect());
    assert!(got == expected, "{shape:?}, reduced {reduced:?}, strides {strides:?}, resident {resident}");
}

#[test]
fn random_layouts_match_a_plain_loop() {
    let mut seed = 7;
    let mut pick = |count: usize| random(&mut seed) as usize % count;
    for round in 0..300 {
        let mut shape: Vec<u64> = (0..=pick(4)).map(|_| [2, 3, 5, 16, 17, 50, 64, 130, 700, 9001][pick(10)]).collect();
        while shape.iter().product::<u64>() > 30_000 {
            shape.remove(pick(shape.len()));
        }
        let mut reduced: Vec<bool> = shape.iter().map(|_| pick(2) == 0).collect();
        reduced[pick(shape.len())] = true;
        let (mut strides, mut offset, mut pitch) = (vec![0; shape.len()], pick(3) as i64, 1);
        let first = [0, 0, pick(shape.len())][pick(3)];
        for axis in (0..shape.len()).rev().map(|axis| (axis + first) % shape.len()) {
            strides[axis] = pitch * [1, 1, 1, 1, 1, 2, 3, -1, 0][pick(9)];
            offset -= strides[axis].min(0) * (shape[axis] as i64 - 1);
            pitch = pitch.max(strides[axis].abs() * shape[axis] as i64 + [0, 0, 3][pick(3)]);
        }
        check_layout(&shape, &reduced, offset, &strides, round % 2 == 0);
    }
}

#[test]
fn work_shared_among_threads_matches_a_plain_loop() {
    for reduced in [[true, true], [true, false], [false, true]] {
        check_layout(&[601, 703], &reduced, 0, &[704, 1], false);
    }
    check_layout(&[601, 703], &[false, true], 0, &[703, 1], true);
}

/// `op` of columns of bit patterns.
fn apply(op: Op, from: Ty, to: Ty, columns: &[Vec<u64>]) -> Vec<u64> {
    let count = columns[0].len();
    let access = |buffer, ty: Ty| Access {
        buffer,
        dtype: ty.dtype(),
        offset: 0,
        strides: [8 / ty.dtype().size() as i64][..].into(),
    };
    let mut stage = Stage { axes: vec![Axis { extent: count as u64, role: Kept }], ..Stage::default() };
    stage.operands = (0..columns.len()).map(|at| Operand::Load(access(at, from))).collect();
    let args: Vec<_> = (0..columns.len()).map(|at| stage.ir.input(at, from)).collect();
    stage.sinks = vec![Sink::store(stage.ir.make(op, to, &args), access(columns.len(), to), Per::Point)];
    let mut out = vec![0u64; count];
    let inputs = columns.iter().map(|column| Memory::Read(cast_slice(column)));
    run(stage, &mut inputs.chain([Memory::Write(cast_slice_mut(&mut out))]).collect::<Vec<_>>());
    out
}

const AWKWARD: [f64; 18] = [
    -0.7,
    -5e9 - 0.5,
    9.3e18,
    2e19,
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.5,
    -7.0,
    33.0,
    1e-40,
    1e-310,
    3e9,
    -1e19,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

#[test]
fn kernels_match_the_definitions() {
    use Op::*;
    let types = [Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64];
    for ty in types {
        let values = AWKWARD.map(|value| Scalar::float(ty, value).bits);
        let columns = [values.repeat(values.len()), values.iter().flat_map(|&value| [value; AWKWARD.len()]).collect()];
        let own: &[Op] =
            if ty.is_float() { &[Floor, Ceil, Trunc, Round, Sqrt, Div] } else { &[Not, And, Or, Xor, Shl, Shr] };
        let same = [Neg, Abs, Add, Sub, Mul, Min, Max, FloorDiv, Mod].iter().chain(own).map(|&op| (op, ty));
        for (op, to) in same.chain([Eq, Ne, Lt, Le, Cast].map(|op| (op, Ty::Bool))).chain(types.map(|to| (Cast, to))) {
            for (at, bits) in apply(op, ty, to, &columns[..op.arity()]).into_iter().enumerate() {
                let args = columns.each_ref().map(|column| Scalar { ty, bits: column[at] });
                let (got, expected) = (Scalar { ty: to, bits }, eval(op, to, &args[..op.arity()]));
                let alike = [got, expected]
                    .map(Scalar::to_float)
                    .iter()
                    .all(|x| x.is_nan() || *x == 0.0 && matches!(op, Min | Max));
                assert!(got == expected || alike, "{op:?} of {args:?} gave {got:?}, not {expected:?}");
            }
        }
    }
}

#[test]
fn functions_are_within_four_ulp() {
    use Math::*;
    let mut seed = 3;
    for (ty, epsilon, least) in [(Ty::F32, f32::EPSILON.into(), 1.5e-45), (Ty::F64, f64::EPSILON, 5e-324)] {
        let mut values: Vec<u64> = AWKWARD.map(|value| Scalar::float(ty, value).bits).into();
        for scale in [1e-6, 1.0, 3.0, 20.0, 110.0, 1100.0, 1e6] {
            values.extend(
                (0..400).map(|_| Scalar::float(ty, random(&mut seed) as i64 as f64 / 2f64.powi(63) * scale).bits),
            );
        }
        values.extend((0..1000).map(|_| random(&mut seed) >> (64 - 8 * ty.bytes())));
        for function in [Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Tanh, Sinh, Cosh, Erf] {
            for (&bits, got) in values.iter().zip(apply(Op::Math(function), ty, ty, std::slice::from_ref(&values))) {
                let (x, got) = (Scalar { ty, bits }, Scalar { ty, bits: got });
                let expected = eval(Op::Math(function), ty, &[x]);
                let [x, a, b] = [x, got, expected].map(Scalar::to_float);
                let close = b != 0.0 && b.is_finite() && (a - b).abs() <= 2.0 * epsilon * b.abs() + least;
                assert!(
                    got == expected || a.is_nan() && b.is_nan() || close,
                    "{function:?}({x:e}) gave {a:e}, not {b:e}"
                );
            }
        }
    }
}

#[test]
fn powers_have_the_special_cases_of_c() {
    let values = AWKWARD.map(|value| Scalar::float(Ty::F32, value).bits);
    let columns = [values.repeat(values.len()), values.iter().flat_map(|&value| [value; AWKWARD.len()]).collect()];
    for (at, got) in apply(Op::Pow, Ty::F32, Ty::F32, &columns).into_iter().enumerate() {
        let [x, y, got] = [columns[0][at], columns[1][at], got].map(|bits| f32::from_bits(bits as u32));
        let expected = libm::pow(x.into(), y.into()) as f32;
        assert!(got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan(), "{x} ** {y} gave {got}");
    }
}

#[test]
fn half_conversions_match_the_library() {
    for bits in 0..=u16::MAX {
        let exact = half::f16::from_bits(bits).to_f32();
        assert!(from_f16(bits).to_bits() == exact.to_bits() || exact.is_nan() && from_f16(bits).is_nan());
        let near = [0, 0xfff, 0x1000, 0x1001].map(|extra| exact.to_bits().wrapping_add(extra));
        let ties = [0x7fff, 0x8000, 0x8001].map(|low| u32::from(bits) << 16 | low);
        for value in near.into_iter().chain(ties).map(f32::from_bits).filter(|value| !value.is_nan()) {
            assert_eq!(to_f16(value), half::f16::from_f32(value).to_bits(), "{value:e}");
            assert_eq!(to_bf16(value), half::bf16::from_f32(value).to_bits(), "{value:e}");
        }
    }
}
