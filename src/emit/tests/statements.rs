//! Where the printer puts values, and what each statement does.

use super::{Rig, blank, declare};
use crate::driver::Abilities;
use crate::dtype::DType;
use crate::emit::{Dialect, source};
use crate::ir::{Op, Ty};
use crate::kernel::{Atomic, Kernel, Memory, SharedArray, Stmt};
use crate::limits::Limits;

const DEVICES: [(&str, Abilities); 4] = [
    ("cuda", Abilities::All),
    ("opencl", Abilities::All),
    ("wgpu", Abilities::All),
    ("wgpu", Abilities::WebGpuDefaults),
];

/// Each lane steps `(a, b)` to `(b, a + b + 3 * lane)` four times, and the even lanes store `7 * a` as a byte.
fn recurrence() -> Kernel {
    let mut kernel = blank(32, &[DType::U32, DType::U8]);
    let hints = ["loop", "loop", "a", "b", "i"];
    let [(var_a, _), (var_b, _), (read_a, a), (read_b, b), (counter, _)] =
        hints.map(|hint| declare(&mut kernel, hint, Ty::U32));
    let (last, result) = declare(&mut kernel, "last", Ty::U32);
    let ir = &mut kernel.ir;
    let (lane, [zero, one, four]) = (ir.input(Kernel::LANE, Ty::U32), [0, 1, 4].map(|value| ir.int(Ty::U32, value)));
    let (sum, invariant, odd) = (ir.add(a, b), ir.with(Op::Mul, lane, 3), ir.and(lane, one));
    let body = vec![
        Stmt::Read { name: read_a, var: var_a },
        Stmt::Read { name: read_b, var: var_b },
        Stmt::Assign(vec![(var_a, b), (var_b, ir.add(sum, invariant))]),
    ];
    let then = vec![Stmt::StorePart { binding: 1, index: lane, bits: ir.with(Op::Mul, result, 7) }];
    kernel.body = vec![
        Stmt::Var(var_a, zero),
        Stmt::Var(var_b, one),
        Stmt::Comment("Four steps.".into()),
        Stmt::For { counter, start: zero, end: four, step: one, rolled: true, body },
        Stmt::Read { name: last, var: var_a },
        Stmt::If { condition: ir.eq(odd, zero), then, otherwise: Vec::new() },
    ];
    kernel
}

#[test]
fn invariants_leave_loops_and_branches_keep_their_work() {
    let source = source(&[recurrence()], Dialect::Cuda, &Limits::CUDA).unwrap();
    let expected = "
    u32 loop_1 = 0u;
    u32 loop_2 = 1u;

    // Four steps.
    const u32 v1 = lane * 3u;
    #pragma unroll 1
    for (u32 i = 0u; i < 4u; i++) {
        const u32 v2 = loop_1 + loop_2 + v1;
        loop_1 = loop_2;
        loop_2 = v2;
    }
    if ((lane & 1u) == 0u) {
        ((unsigned char*)data_1)[lane] = (unsigned char)(loop_1 * 7u);
    }
}
";
    assert!(source.ends_with(expected), "{source}");
    assert!(!source.contains("__device__"), "it needs no helper:\n{source}");
}

#[test]
fn assignments_are_simultaneous_and_partial_stores_keep_their_neighbours() {
    let stepped = |lane: u32| (0..4).fold((0, 1), |(a, b), _| (b, a + b + 3 * lane)).0;
    let expected: Vec<u8> = (0..32).map(|lane| if lane % 2 == 0 { (7 * stepped(lane)) as u8 } else { 0xa5 }).collect();
    for rig in DEVICES.into_iter().filter_map(|(name, abilities)| Rig::open(name, abilities)) {
        let mut buffers = [vec![0; 16], vec![0xa5; 32]];
        rig.run(&recurrence(), 1, &mut buffers);
        assert_eq!(buffers[1], expected, "{:?}", rig.dialect);
    }
}

/// Each lane loads a vector of `ty` and stores it in the place of lane `LANE ^ 1`, by way of shared memory or a
/// shuffle. Its last word is loaded and stored once more by itself, so that both buffers have two widths.
fn exchange(ty: Ty, limits: &Limits) -> Kernel {
    let (mut kernel, width) = (blank(32, &[ty.dtype(); 2]), 16 / ty.bytes());
    kernel.shared.push(SharedArray { hint: "shared".into(), ty, len: 32 });
    let (names, mut words): (Vec<_>, Vec<_>) = (0..width).map(|_| declare(&mut kernel, "word", ty)).unzip();
    let [(single, alone), (received, theirs)] = ["single", "theirs"].map(|hint| declare(&mut kernel, hint, ty));
    let ir = &mut kernel.ir;
    let (lane, mask) = (ir.input(Kernel::LANE, Ty::U32), ir.int(Ty::U32, 1));
    let (partner, first) = (ir.apply(Op::Xor, &[lane, mask]), ir.with(Op::Mul, lane, width as u32));
    let last = ir.with(Op::Add, first, width as u32 - 1);
    words[width - 1] = ir.int(ty, 0);
    kernel.body = vec![
        Stmt::Load { words: names, binding: 0, index: partner },
        Stmt::Store { binding: 1, index: lane, words },
        Stmt::Load { words: vec![single], binding: 0, index: last },
    ];
    if limits.subgroup > 1 {
        kernel.body.push(Stmt::Shuffle { name: received, value: alone, mask });
    } else {
        let load = Stmt::SharedLoad { name: received, array: 0, index: partner, peer: None };
        kernel.body.extend([Stmt::SharedStore { array: 0, index: lane, value: alone }, Stmt::Barrier, load]);
    }
    kernel.body.push(Stmt::Store { binding: 1, index: last, words: vec![theirs] });
    kernel
}

#[test]
fn lanes_exchange_vectors_of_both_sizes() {
    let bytes = |vector: usize| (0..16).map(move |byte| (vector + byte) as u8 + 1);
    for rig in DEVICES.into_iter().filter_map(|(name, abilities)| Rig::open(name, abilities)) {
        for ty in [Ty::F32, Ty::I64] {
            let mut buffers = [(0..32).flat_map(bytes).collect(), vec![0; 512]];
            rig.run(&exchange(ty, &rig.limits), 1, &mut buffers);
            let expected: Vec<u8> = (0..32).flat_map(|lane| bytes(lane ^ 1)).collect();
            assert_eq!(buffers[1], expected, "{:?} {ty:?}", rig.dialect);
        }
    }
}

#[test]
#[cfg(feature = "cuda")]
fn clusters_tickets_and_prefetches_compile_for_cuda() {
    for ty in [Ty::U32, Ty::F64] {
        let mut kernel = Kernel { cluster: 2, occupancy: 2, ..exchange(ty, &Limits::CUDA) };
        kernel.bindings.iter_mut().for_each(|binding| binding.coherent = true);
        let [(ticket, rank), (name, value)] = [Ty::U32, ty].map(|ty| declare(&mut kernel, "value", ty));
        let index = kernel.ir.input(Kernel::LANE, Ty::U32);
        kernel.body.extend([
            Stmt::Prefetch { binding: 0, index },
            Stmt::Fence,
            Stmt::Atomic { old: Some(ticket), op: Atomic::Add, memory: Memory::Binding(1), index, value: index },
            Stmt::ClusterBarrier,
            Stmt::SharedLoad { name, array: 0, index, peer: Some(rank) },
            Stmt::Store { binding: 1, index, words: vec![value] },
        ]);
        let kernels = [kernel];
        super::compile_for_cuda(&source(&kernels, Dialect::Cuda, &Limits::CUDA).unwrap(), 90);
        assert!(source(&kernels, Dialect::Wgsl, &Limits::WEBGPU).is_err());
    }
}

#[test]
fn a_deep_formula_prints_in_short_lines() {
    let mut kernel = blank(32, &[DType::U32; 2]);
    let lane = kernel.ir.input(Kernel::LANE, Ty::U32);
    let chain = (0..20_000).fold(lane, |value, _| kernel.ir.sub(lane, value));
    kernel.body.push(Stmt::Store { binding: 1, index: lane, words: vec![chain] });
    let source = source(&[kernel], Dialect::Wgsl, &Limits::WEBGPU).unwrap();
    assert_eq!(source.matches("lane - ").count(), 20_000);
    assert!(source.lines().all(|line| line.len() <= 120));
}
