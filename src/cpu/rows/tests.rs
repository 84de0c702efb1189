//! The row kernels against plain loops, with each set of instructions.

use super::*;
use crate::cpu::kernel::Register;
use crate::ir::{Scalar, eval};

/// Each set of instructions that this processor has.
fn arches() -> Vec<Arch> {
    let mut all = vec![Arch::Scalar, Arch::new()];
    #[cfg(target_arch = "x86_64")]
    all.extend(pulp::x86::V3::try_new().map(Arch::V3));
    all
}

/// The results for two rows of `columns` lanes, the last of which ends where its operands do.
fn run(kernel: RowKernel, arch: Arch, operands: &[&[Scalar]], columns: usize, ty: Ty) -> [Scalar; 2] {
    let size = operands[0][0].ty.bytes();
    let bytes =
        |lanes: &[Scalar]| lanes.iter().flat_map(|it| it.bits.to_le_bytes()[..size].to_vec()).collect::<Vec<_>>();
    let words: Vec<Vec<u64>> = operands.iter().map(|lanes| bytemuck::pod_collect_to_vec(&bytes(lanes))).collect();
    let registers: Vec<_> =
        words.iter().map(|it| Register { own: &mut [], view: Some(cast_slice(it)), size }).collect();
    let mut out = [0u64; 2];
    let mut call = Call { out: cast_slice_mut(&mut out), registers: &registers, args: &[0, 1][..operands.len()] };
    kernel(arch, &mut call, Rows { count: 2, columns, pitch: columns });
    if ty.bytes() == 4 { [out[0] & 0xffff_ffff, out[0] >> 32] } else { out }.map(|bits| Scalar { ty, bits })
}

#[test]
fn kernels_match_a_plain_loop_with_every_set_of_instructions() {
    let mut rng = fastrand::Rng::with_seed(5);
    let types = [Ty::I32, Ty::U32, Ty::I64, Ty::U64, Ty::F32, Ty::F64];
    for (ty, columns) in types.into_iter().flat_map(|ty| [1, 3, 16, 31, 129, 1100, 9001].map(|columns| (ty, columns))) {
        let mut lanes: Vec<Scalar> = (0..2 * columns).map(|_| Scalar::int(ty, rng.i128(-30..30))).collect();
        lanes[rng.usize(..columns)] = Scalar::float(ty, if ty.is_float() { f64::NAN } else { 31.0 });
        let same =
            |a: Scalar, b: Scalar| a.to_float() == b.to_float() || a.to_float().is_nan() && b.to_float().is_nan();
        let plain = |op, lanes: &[Scalar]| lanes.iter().copied().reduce(|a, b| eval(op, ty, &[a, b])).unwrap();
        for (arch, op) in arches().into_iter().flat_map(|arch| [Op::Add, Op::Min, Op::Max].map(|op| (arch, op))) {
            let results = run(repeating(op, ty).unwrap(), arch, &[&lanes], columns, ty);
            for (at, row) in lanes.chunks(columns).enumerate() {
                assert!(same(results[at], plain(op, row)), "{op:?} of {columns} {ty:?} with {arch:?}");
                if op != Op::Add {
                    let found = run(position(ty), arch, &[&lanes, &results], columns, Ty::U32)[at].bits;
                    let is_result = |&lane: &Scalar| lane == results[at] || ty.is_float() && same(lane, results[at]);
                    assert_eq!(Some(found as usize), row.iter().position(is_result), "{ty:?} with {arch:?}");
                } else if let Some([dot, _]) = dots(ty) {
                    let squares: Vec<_> = row.iter().map(|&lane| eval(Op::Mul, ty, &[lane, lane])).collect();
                    assert!(same(run(dot, arch, &[&lanes, &lanes], columns, ty)[at], plain(op, &squares)));
                }
            }
        }
    }
}

#[test]
fn products_with_a_vector_match_a_plain_loop() {
    let (mut rng, count) = (fastrand::Rng::with_seed(6), 11);
    for (arch, columns) in
        arches().into_iter().flat_map(|arch| (1..=136).chain([256, 257, 600]).map(move |it| (arch, it)))
    {
        let [matrix, vector] =
            [count * columns, columns].map(|len| (0..len).map(|_| rng.i8(-9..9).into()).collect::<Vec<f32>>());
        let registers = [&matrix, &vector].map(|it| Register { own: &mut [], view: Some(cast_slice(it)), size: 4 });
        let mut out = vec![0f32; count];
        let mut call = Call { out: cast_slice_mut(&mut out), registers: &registers, args: &[0, 1] };
        dots(Ty::F32).unwrap()[1](arch, &mut call, Rows { count, columns, pitch: columns });
        let plain = matrix.chunks(columns).map(|row| row.iter().zip(&vector).map(|(a, b)| a * b).sum::<f32>());
        assert_eq!(out, plain.collect::<Vec<_>>(), "{columns} columns with {arch:?}");
    }
}

#[test]
fn the_longest_sum_is_accurate() {
    for (arch, value) in arches().into_iter().flat_map(|arch| [0.1f32, 0.7, 1.0 / 3.0].map(|value| (arch, value))) {
        let lanes = vec![Scalar::float(Ty::F32, value.into()); 2 * Shortcut::LONGEST];
        let sum = run(repeating(Op::Add, Ty::F32).unwrap(), arch, &[&lanes], Shortcut::LONGEST, Ty::F32)[0];
        let error = sum.to_float() / (f64::from(value) * Shortcut::LONGEST as f64) - 1.0;
        assert!(error.abs() < 5e-7, "{error} with {arch:?}");
    }
    // Each small value is lost if it is added to the large one by itself.
    let mut lanes = vec![Scalar::float(Ty::F32, 0.0); 2 * Shortcut::LONGEST];
    let places =
        [1, 2, 4, 8, 16, 32, 64].into_iter().chain((1..8).map(|at| at * 128)).chain((1..9).map(|at| at * 1024));
    places.for_each(|at| lanes[at] = Scalar::float(Ty::F32, 2f64.powi(-24)));
    lanes[0] = Scalar::float(Ty::F32, 1.0);
    for arch in arches() {
        let sum = run(repeating(Op::Add, Ty::F32).unwrap(), arch, &[&lanes], Shortcut::LONGEST, Ty::F32)[0];
        assert!((sum.to_float() - 1.0 - 22.0 * 2f64.powi(-24)).abs() < 1e-6, "{sum:?} with {arch:?}");
    }
}
