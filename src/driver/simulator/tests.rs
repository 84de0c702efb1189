//! Small kernels that are sound, and the same with one thing wrong, which must be reported.

use super::registers::{Operation, Register};
use super::*;
use crate::dtype::DType;
use crate::ir::{Ir, Op, Scalar, Val, eval, samples};
use crate::kernel::{Atomic, Binding, Declared, Memory as Words, SharedArray, Stmt};

const LANES: u32 = 8;
const GROUPS: u32 = 4;
const WORDS: usize = 64;

/// The kernel's bindings.
const INPUT: usize = 0;
const OUTPUT: usize = 1;
const COHERENT: usize = 2;
const BYTES: usize = 3;

/// Writes a kernel with those bindings, and a shared word for each lane.
struct Sketch {
    kernel: Kernel,
    lane: Val,
    group: Val,
}

impl Sketch {
    fn new() -> Sketch {
        let binding = |at| Binding {
            hint: "data".into(),
            dtype: if at == BYTES { DType::U8 } else { DType::U32 },
            writable: at != INPUT,
            coherent: at == COHERENT,
        };
        let mut kernel = Kernel {
            local_size: LANES,
            cluster: 1,
            bindings: [INPUT, OUTPUT, COHERENT, BYTES].map(binding).into(),
            shared: vec![SharedArray { hint: "words".into(), ty: Ty::U32, len: LANES }],
            names: vec![Declared { hint: "thread".into(), ty: Ty::U32 }; 2],
            ..Kernel::default()
        };
        let [lane, group] = [Kernel::LANE, Kernel::GROUP].map(|name| kernel.ir.input(name, Ty::U32));
        Sketch { kernel, lane, group }
    }

    fn number(&mut self, number: u32) -> Val {
        self.kernel.ir.int(Ty::U32, number)
    }

    fn with(&mut self, op: Op, value: Val, number: u32) -> Val {
        self.kernel.ir.with(op, value, number)
    }

    fn thread(&mut self) -> Val {
        let first = self.with(Op::Mul, self.group, LANES);
        self.kernel.ir.add(first, self.lane)
    }

    fn push(&mut self, stmt: impl IntoIterator<Item = Stmt>) {
        self.kernel.body.extend(stmt);
    }

    fn define(&mut self, make: impl FnOnce(usize) -> Stmt) -> Val {
        let name = self.kernel.names.len();
        self.kernel.names.push(Declared { hint: "value".into(), ty: Ty::U32 });
        self.push([make(name)]);
        self.kernel.ir.input(name, Ty::U32)
    }

    fn load(&mut self, binding: usize, index: Val) -> Val {
        self.define(|name| Stmt::Load { words: vec![name], binding, index })
    }

    fn store(&mut self, binding: usize, index: Val, value: Val) {
        self.push([Stmt::Store { binding, index, words: vec![value] }]);
    }

    fn output(&mut self, value: Val) {
        let thread = self.thread();
        self.store(OUTPUT, thread, value);
    }

    fn share(&mut self, index: Val, value: Val) {
        self.push([Stmt::SharedStore { array: 0, index, value }]);
    }

    fn fetch(&mut self, index: Val, peer: Option<Val>) -> Val {
        self.define(|name| Stmt::SharedLoad { name, array: 0, index, peer })
    }

    fn atomic(&mut self, op: Atomic, memory: Words, index: u32, value: Val) -> Val {
        let index = self.number(index);
        self.define(|name| Stmt::Atomic { old: Some(name), op, memory, index, value })
    }

    /// Has the threads where `value` is `number` do what `write` writes.
    fn when(&mut self, value: Val, number: u32, write: impl FnOnce(&mut Sketch)) {
        let (condition, start) = (self.with(Op::Eq, value, number), self.kernel.body.len());
        write(self);
        let then = self.kernel.body.split_off(start);
        self.push([Stmt::If { condition, then, otherwise: Vec::new() }]);
    }
}

/// The output of a kernel, whose buffers start as zeros.
fn run_on(limits: Limits, seed: u64, write: impl FnOnce(&mut Sketch)) -> Result<Vec<u32>> {
    let (simulator, mut sketch) = (Simulator::new(limits, seed), Sketch::new());
    write(&mut sketch);
    let memory = [(); 4].map(|()| simulator.host.allocate(4 * WORDS as u64).unwrap());
    let (kernel, bindings) = (Arc::new(sketch.kernel) as Handle, [0, 1, 2, 3].map(|at| (at, 0..memory[at].bytes)));
    let dispatch = Dispatch { id: 0, kernel: &kernel, groups: GROUPS, bindings: &bindings, parameters: &[0; 16] };
    simulator.launch(&[dispatch], &memory.each_ref())?;
    Ok(bytemuck::cast_slice(Host::reading(&memory[OUTPUT]).get()).into())
}

fn run(write: impl FnOnce(&mut Sketch)) -> Vec<u32> {
    run_on(H200, 0, write).unwrap()
}

/// In whatever order the groups run.
#[track_caller]
fn assert_reports(expected: &str, write: impl Fn(&mut Sketch)) {
    for seed in 0..4 {
        let report = run_on(H200, seed, &write).unwrap_err().to_string();
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn shared_memory_needs_a_barrier_between_a_write_and_another_lanes_access() {
    let swap_twice = |[before_read, before_write]: [bool; 2]| {
        move |s: &mut Sketch| {
            let partner = s.with(Op::Xor, s.lane, 1);
            s.share(s.lane, s.lane);
            s.push(before_read.then_some(Stmt::Barrier));
            let theirs = s.fetch(partner, None);
            s.push(before_write.then_some(Stmt::Barrier));
            s.share(s.lane, theirs);
            s.output(theirs);
        }
    };
    assert_eq!(run(swap_twice([true, true]))[..4], [1, 0, 3, 2]);
    assert_reports("a race on shared `words[1]`: Write by lane 1", swap_twice([false, true]));
    assert_reports("a race on shared `words[0]`: Read by lane 1", swap_twice([true, false]));
    assert_reports("a race on shared", |s| s.share(s.group, s.lane));
    // The lane that writes was the last to read, but not the only one.
    assert_reports("a race on shared", |s| {
        s.share(s.lane, s.lane);
        s.push([Stmt::Barrier]);
        let word = s.fetch(s.group, None);
        s.when(s.lane, LANES - 1, |s| s.share(s.group, word));
    });
}

#[test]
fn atomics_race_only_with_other_accesses() {
    let total = |op, [before, after]: [bool; 2]| {
        move |s: &mut Sketch| {
            let (zero, value) = (s.number(0), s.with(Op::Add, s.lane, 1));
            s.when(s.lane, 0, |s| s.share(zero, zero));
            s.push(before.then_some(Stmt::Barrier));
            s.atomic(op, Words::Shared(0), 0, value);
            s.push(after.then_some(Stmt::Barrier));
            let total = s.fetch(zero, None);
            s.when(s.lane, 0, |s| _ = s.atomic(Atomic::Add, Words::Binding(OUTPUT), 0, total));
        }
    };
    for (op, expected) in [(Atomic::Add, 36), (Atomic::Max, 8), (Atomic::Or, 15), (Atomic::Xor, 8)] {
        assert_eq!(run(total(op, [true, true]))[0], GROUPS * expected, "{op:?}");
    }
    let claims: Vec<u32> = (0..8).map(|seed| run_on(H200, seed, total(Atomic::Claim, [true; 2])).unwrap()[0]).collect();
    assert!(claims.iter().all(|sum| (GROUPS..=GROUPS * LANES).contains(sum)) && claims[1..] != claims[..7]);
    assert_reports("and Atomic by", total(Atomic::Add, [false, true]));
    assert_reports("and Read by", total(Atomic::Add, [true, false]));
}

#[test]
fn shared_memory_starts_with_nothing_in_it() {
    assert_reports("never written: Read", |s| _ = s.fetch(s.lane, None));
    assert_reports("never written: Atomic", |s| _ = s.atomic(Atomic::Add, Words::Shared(0), 0, s.lane));
}

#[test]
fn accesses_stay_in_bounds() {
    let past = |s: &mut Sketch, len: u32| s.with(Op::Add, s.lane, len - LANES + 1);
    assert_reports("out of bounds: Read by lane 7", |s| {
        let index = past(s, WORDS as u32);
        s.load(INPUT, index);
    });
    assert_reports("`data[16]`, which has 16", |s| {
        let index = past(s, WORDS as u32 / 4);
        s.push([Stmt::Store { binding: OUTPUT, index, words: vec![index; 4] }]);
    });
    assert_reports("`words[8]`, which has 8", |s| {
        let index = past(s, LANES);
        s.share(index, index);
    });
    assert_reports("out of bounds: Atomic", |s| _ = s.atomic(Atomic::Or, Words::Binding(OUTPUT), u32::MAX, s.lane));
    assert_reports("read-only", |s| s.store(INPUT, s.lane, s.lane));
    assert_reports("no rank 1", |s| {
        let peer = s.number(1);
        s.fetch(s.lane, Some(peer));
    });
}

#[test]
fn barriers_and_shuffles_need_every_lane() {
    let shuffle = |s: &mut Sketch, mask| {
        let (value, mask) = (s.lane, s.number(mask));
        let theirs = s.define(|name| Stmt::Shuffle { name, value, mask });
        s.output(theirs);
    };
    assert_eq!(run(|s| s.when(s.group, 0, |s| shuffle(s, 6)))[..4], [6, 7, 4, 5]);
    assert_reports("reaches a shuffle", |s| s.when(s.lane, 3, |s| shuffle(s, 1)));
    assert_reports("a shuffle by 8, among 8 lanes", |s| shuffle(s, LANES));
    assert!(run_on(Limits { subgroup: 4, ..H200 }, 0, |s| shuffle(s, 4)).is_err());
    assert_reports("reaches a barrier", |s| {
        let (start, end, body) = (s.lane, s.number(LANES), vec![Stmt::Barrier]);
        let step = s.number(1);
        s.define(|counter| Stmt::For { counter, start, end, step, rolled: true, body });
    });
    assert_reports("a cluster's barrier", |s| {
        s.kernel.cluster = 2;
        s.when(s.group, 1, |s| s.push([Stmt::ClusterBarrier]));
    });
}

#[test]
fn a_cluster_waits_before_it_reads_and_before_it_ends() {
    let exchange = |before: Stmt, after: Stmt| {
        move |s: &mut Sketch| {
            s.kernel.cluster = 2;
            s.share(s.lane, s.group);
            let rank = s.with(Op::And, s.group, 1);
            let peer = s.with(Op::Xor, rank, 1);
            s.push([before.clone()]);
            let theirs = s.fetch(s.lane, Some(peer));
            s.push([after.clone()]);
            s.output(theirs);
        }
    };
    let output = run(exchange(Stmt::ClusterBarrier, Stmt::ClusterBarrier));
    assert_eq!([0, 8, 16, 24].map(|thread| output[thread]), [1, 0, 3, 2]);
    assert_reports("a race on shared `words[0]`", exchange(Stmt::Barrier, Stmt::ClusterBarrier));
    assert_reports("may end while another reads it", exchange(Stmt::ClusterBarrier, Stmt::Barrier));
}

#[test]
fn groups_are_ordered_by_a_fence_and_an_atomic_on_each_side() {
    // Each thread leaves a word, and the last group to take a ticket reads them all.
    let hand_over = |missing: usize| {
        move |s: &mut Sketch| {
            let unless = |at, stmt| (at != missing).then_some(stmt);
            let (thread, zero, one) = (s.thread(), s.number(0), s.number(1));
            s.store(COHERENT, thread, thread);
            s.push([unless(0, Stmt::Fence), unless(1, Stmt::Barrier)].into_iter().flatten());
            s.when(s.lane, 0, |s| {
                let ticket = s.atomic(Atomic::Add, Words::Binding(COHERENT), WORDS as u32 - 1, one);
                s.share(zero, ticket);
                s.push(unless(2, Stmt::Fence));
            });
            s.push([Stmt::Barrier]);
            let ticket = s.fetch(zero, None);
            s.when(ticket, GROUPS - 1, |s| {
                for first in (0..GROUPS * LANES).step_by(LANES as usize) {
                    let index = s.with(Op::Add, s.lane, first);
                    let word = s.load(COHERENT, index);
                    s.store(OUTPUT, index, word);
                }
            });
        }
    };
    assert!(run(hand_over(3))[..32].iter().copied().eq(0..32));
    (0..3).for_each(|missing| assert_reports("a race on byte", hand_over(missing)));
    assert!(run_on(Limits::CUDA, 0, hand_over(3)).unwrap_err().to_string().contains("fences"));
}

#[test]
fn a_load_may_race_with_a_store_only_if_it_is_dropped() {
    let update = |binding, reach: u32| {
        move |s: &mut Sketch| {
            let thread = s.thread();
            let indices = [thread, s.with(Op::Xor, thread, reach)];
            let [own, other] = indices.map(|index| s.load(binding, index));
            s.push([Stmt::Barrier]);
            s.store(binding, thread, thread);
            [own, other]
        }
    };
    let outputting = |binding, reach, at: usize| {
        move |s: &mut Sketch| {
            let loaded = update(binding, reach)(s)[at];
            let index = s.thread();
            s.push([Stmt::StorePart { binding: BYTES, index, bits: loaded }]);
        }
    };
    assert!(run(outputting(OUTPUT, 1, 0))[..32].iter().copied().eq(0..32));
    // A barrier orders only coherent bindings, and only in a group.
    assert_reports("a race on byte", outputting(OUTPUT, 1, 1));
    run(outputting(COHERENT, 1, 1));
    assert_reports("a race on byte", outputting(COHERENT, LANES, 1));
    assert_reports("a race on byte 0", |s| s.store(OUTPUT, s.lane, s.group));
    assert_reports("a race on byte 0", |s| s.push([Stmt::StorePart { binding: BYTES, index: s.lane, bits: s.group }]));
}

#[test]
fn a_reading_ends_when_its_variable_is_assigned() {
    assert_reports("after its variable was assigned", |s| {
        let (var, lane) = (s.kernel.names.len(), s.lane);
        s.define(|name| Stmt::Var(name, lane));
        let old = s.define(|name| Stmt::Read { name, var });
        let new = s.with(Op::Add, old, 1);
        s.push([Stmt::Assign(vec![(var, new)])]);
        s.output(new);
    });
}

#[test]
fn limits_are_kept() {
    let count = |s: &mut Sketch| {
        let (start, end, step) = (s.number(0), s.number(100), s.number(1));
        s.define(|counter| Stmt::For { counter, start, end, step, rolled: true, body: Vec::new() });
    };
    assert!(run_on(Limits { iterations: 100, ..H200 }, 0, count).is_ok());
    for (limits, what) in [
        (Limits { iterations: 99, ..H200 }, "iterations"),
        (Limits { groups: GROUPS - 1, ..H200 }, "groups"),
        (Limits { local_size: LANES / 2, ..H200 }, "threads in a group"),
        (Limits { shared_bytes: LANES, ..H200 }, "shared memory"),
        (Limits { bindings: 3, ..H200 }, "bindings"),
        (Limits { binding_bytes: 128, ..H200 }, "a binding's size"),
    ] {
        assert!(run_on(limits, 0, count).unwrap_err().to_string().contains(&format!("the limit on {what}")), "{what}");
    }
}

#[test]
fn quick_loops_agree_with_the_definitions() {
    for from in Ty::ALL {
        let (special, mut ir) = (samples::special(from), Ir::default());
        let pairs = || special.iter().step_by(3).flat_map(|&a| special.iter().step_by(2).map(move |&b| [a, b, a]));
        let is_library = |op: &Op| matches!(op, Op::Math(_) | Op::Pinned(_) | Op::Pow | Op::Select | Op::Bitcast);
        for op in Op::all(from).into_iter().filter(|op| !is_library(op)) {
            let args: Vec<Val> = (0..op.arity()).map(|at| ir.input(at, from)).collect();
            let values =
                if op == Op::Cast { Ty::ALL.map(|to| ir.cast(args[0], to)).into() } else { vec![ir.apply(op, &args)] };
            for node in values.into_iter().map(|value| ir.node(value)).filter(|node| node.op == op) {
                let operands = [0, 1, 2].map(|at| Register::varying(pairs().map(|args| args[at].bits).collect()));
                let (mut got, active) = (vec![0; pairs().count()], &Vec::from_iter(0..pairs().count()));
                Operation { node, types: [from; 3], operands: operands.each_ref(), active }.apply(&mut got, true);
                for (args, bits) in pairs().zip(got) {
                    let (got, want) = (Scalar { ty: node.ty, bits }, eval(op, node.ty, &args[..op.arity()]));
                    assert!(got == want || got.to_float().is_nan() && want.to_float().is_nan(), "{op:?} of {args:?}");
                }
            }
        }
    }
}
