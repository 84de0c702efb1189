//! Stages of every layout, against a plain loop.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Memory, Program};
use crate::dtype::DType;
use crate::graph::row_major;
use crate::ir::{Op, Ty};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Axis, Fold, Operand, Per, Plan, Sink, Stage};
use crate::reducer::{ArgExtremum, FloatSum, Reducer};

fn run(stage: Stage, buffers: &mut [Memory]) {
    Program::new(&Plan { stages: vec![stage], ..Plan::default() }).run(buffers, &[]).unwrap();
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

    let access = |buffer, dtype, offset, strides: &[i64]| Access::new(buffer, dtype, offset, strides.into());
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

/// A table `x` of small whole numbers, whose sums are exact; keys `k` for its rows; and the result of `program` on them.
fn on_table(program: &str, [rows, columns]: [usize; 2]) -> (Vec<Vec<f64>>, Vec<usize>, Vec<f64>) {
    let (device, mut seed) = (crate::Device::cpu(), 3);
    let x: Vec<f32> = (0..rows * columns).map(|_| (random(&mut seed) % 9) as f32 - 4.0).collect();
    let keys: Vec<i32> = (0..rows).map(|_| (random(&mut seed) % 7) as i32).collect();
    let text = format!("x = flat.reshape(len(k), -1); return float64({program})");
    let program: crate::Program = text.parse().unwrap();
    let (flat, k) = (device.tensor(&x[..]).unwrap(), device.tensor(&keys[..]).unwrap());
    let found = program.bind("flat", &flat).bind("k", &k).eval().unwrap().to_vec().unwrap();
    let table = x.chunks(columns).map(|row| row.iter().map(|&it| it.into()).collect()).collect();
    (table, keys.into_iter().map(|key| key as usize).collect(), found)
}

fn grid([rows, columns]: [usize; 2], value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    (0..rows * columns).map(|at| value(at / columns, at % columns)).collect()
}

#[test]
fn short_axes_and_formulas_of_rows_match_a_plain_loop() {
    for shape @ [rows, columns] in [[9001, 3], [5003, 8], [701, 40], [35, 1100]] {
        let (x, _, found) = on_table("x.T @ x", [rows, columns.min(8)]);
        assert_eq!(found, grid([columns.min(8); 2], |i, j| x.iter().map(|row| row[i] * row[j]).sum()));
        let (x, _, found) = on_table("x @ x[2]", shape);
        assert_eq!(found, grid([rows, 1], |i, _| x[i].iter().zip(&x[2]).map(|(a, b)| a * b).sum()));
        let (x, k, found) = on_table("x[k] * (60 // (k + 1))[:, None] + x", shape);
        assert_eq!(found, grid(shape, |i, j| x[k[i]][j] * (60 / (k[i] + 1)) as f64 + x[i][j]));
        let (x, k, found) = on_table("sum(x, axis=0, by=k * k % 7, size=7)", shape);
        assert_eq!(
            found,
            grid([7, columns], |key, j| (0..rows).filter(|&i| k[i] * k[i] % 7 == key).map(|i| x[i][j]).sum())
        );
    }
}

/// Fields that are all used, some with gaps, and up to the array's last element; and rows that end inside a square.
#[test]
fn columns_that_are_loaded_abreast_match_a_plain_loop() {
    for shape @ [rows, columns] in [[4096, 7], [5003, 8], [2049, 9], [1101, 12], [70, 37]] {
        for picked in [vec![0, 1, 2, 3, 4], vec![1, 3, 6], (2..columns).collect()] {
            let terms: Vec<String> = picked.iter().map(|at| format!("x[:, {at}] * {}", at + 1)).collect();
            let (x, _, found) = on_table(&terms.join(" + "), shape);
            assert_eq!(found, grid([rows, 1], |i, _| picked.iter().map(|&j| x[i][j] * (j + 1) as f64).sum()));
        }
        let (x, _, found) = on_table("argmax(x, axis=1)", shape);
        let first_best = |row: &[f64]| (0..columns).rev().max_by_key(|&j| row[j] as i32).unwrap() as f64;
        assert_eq!(found, grid([rows, 1], |i, _| first_best(&x[i])));
    }
}

#[test]
fn records_of_any_type_are_loaded_abreast() {
    let (device, rows) = (crate::Device::cpu(), 3001);
    for (dtype, width) in [(DType::F64, 3), (DType::I64, 6), (DType::I32, 5), (DType::F64, 11)] {
        let [x] = device.eval([device.tensor((0..rows * width).collect::<Vec<i32>>()).unwrap().astype(dtype)]).unwrap();
        let text = format!("_x = x.reshape(-1, {width}); int64(_x[:, -3] + 2 * _x[:, -2] + 4 * _x[:, -1])");
        let found = text.parse::<crate::Program>().unwrap().bind("x", &x).eval().unwrap().to_vec::<i64>().unwrap();
        assert!(found.into_iter().eq((1..=rows).map(|row| i64::from(7 * row * width - 11))), "{dtype} in {width}");
    }
}

#[test]
fn shifted_copies_of_a_formula_match_a_plain_loop() {
    for shape @ [rows, columns] in [[9, 70], [7, 1031], [6, 5000]] {
        let (x, _, found) = on_table("sum(sliding_window_view(x * x + x, (5, 4)), axis=(2, 3))", shape);
        let window = |i: usize, j: usize| x[i..i + 5].iter().flat_map(|row| &row[j..j + 4]).map(|x| x * x + x).sum();
        assert_eq!(found, grid([rows - 4, columns - 3], window));
    }
}

#[test]
fn rows_that_share_a_key_match_a_plain_loop() {
    // The last table is too large for the cache.
    for (shape @ [rows, columns], size) in [([701, 8], 7), ([301, 43], 7), ([9, 2100], 7), ([301, 19], 9000)] {
        let by = format!("axis=0, by=k * k, size={size}, where=(k * k < {size})[:, None]");
        let (x, k, found) =
            on_table(&format!("stack([nan_to_num(mean(float64(x), {by})), max(x, initial=-9, {by})])"), shape);
        let of_key =
            |key: usize, j: usize| (0..rows).filter(|&i| k[i] * k[i] == key).map(|i| x[i][j]).collect::<Vec<_>>();
        let expected = |row: usize, j: usize| match if row % size < 49 { of_key(row % size, j) } else { Vec::new() } {
            own if row < size => own.iter().sum::<f64>() / own.len().max(1) as f64,
            own => own.into_iter().fold(-9.0, f64::max),
        };
        assert!(found == grid([2 * size, columns], expected), "{shape:?}");
    }
}

#[test]
fn formulas_of_results_match_a_plain_loop() {
    for shape in [[901, 5], [130, 70], [3, 9001]] {
        let text =
            "(lambda d: (d > 2) * (max(d, axis=1) * 3 - sum(x, axis=1))[:, None])(x - 2 * min(x, axis=1)[:, None] - 4)";
        let (x, _, found) = on_table(text, shape);
        let of_row = |row: &Vec<f64>| {
            let [least, most] = [f64::min, f64::max].map(|op| row.iter().copied().reduce(op).unwrap());
            let (shift, sum) = (2.0 * least + 4.0, row.iter().sum::<f64>());
            row.iter().map(|x| f64::from(x - shift > 2.0) * ((most - shift) * 3.0 - sum)).collect::<Vec<_>>()
        };
        assert_eq!(found, x.iter().flat_map(of_row).collect::<Vec<_>>());
    }
}

#[test]
fn a_search_that_ends_early_finds_the_first() {
    const LENGTH: usize = 3 << 20;
    let programs = ["argmax(x)", "argmax(x == 255)", "any(x > 7)", "all(x < 7)", "argmax(x.reshape(2, -1), axis=1)[1]"];
    let programs = programs.map(|text| format!("int64({text})").parse::<crate::Program>().unwrap());
    for places in [&[0, 9][..], &[16384, 40000], &[LENGTH / 2 - 1, LENGTH / 2, LENGTH - 1], &[LENGTH - 1], &[]] {
        let mut x = vec![0u8; LENGTH];
        places.iter().for_each(|&at| x[at] = 255);
        let first = |from: usize| places.iter().find(|&&at| at >= from).map_or(0, |at| (at - from) as i64);
        let found = programs.each_ref().map(|program| program.bind("x", &x).eval().unwrap().item::<i64>().unwrap());
        assert_eq!(
            found,
            [first(0), first(0), i64::from(!places.is_empty()), i64::from(places.is_empty()), first(LENGTH / 2)]
        );
    }
}

#[test]
fn loops_over_elements_and_shrinking_stencils_match_plain_ones() {
    let text = "for i in range(70, 0, -1):\n    x[2 * i - 2] += x[2 * i]\nreturn x";
    let mut x: Vec<i32> = (0..150).collect();
    let found = text.parse::<crate::Program>().unwrap().bind("x", crate::Device::cpu().tensor(&x[..]).unwrap()).eval();
    (1..=70).rev().for_each(|i| x[2 * i - 2] += x[2 * i]);
    assert_eq!(found.unwrap().to_vec::<i32>().unwrap(), x);

    let text = "for _ in range(11):\n    x = x[2:] - 2 * x[1:-1] + x[:-2] * x[2:]\nreturn x";
    let found = text.parse::<crate::Program>().unwrap().bind("x", &x).eval().unwrap().to_vec::<i32>().unwrap();
    let step = |x: &[i32]| x[2].wrapping_sub(x[1].wrapping_mul(2)).wrapping_add(x[0].wrapping_mul(x[2]));
    assert_eq!(found, (0..11).fold(x, |x, _| x.windows(3).map(step).collect()));
}
