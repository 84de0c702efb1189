//! Shards, streaming and MPI, against the same program on the whole arrays.

mod families;

use std::ops::Range;

use fusefold::{Call, DType, Device, HostArray, OpenOptions, Outputs, Partial, Program, Shard, Spec};

use crate::common::{decode, device, on_every_device};
use crate::reproducible::cancelling;

on_every_device!(streaming_stays_under_the_cap, shards_on_two_devices_have_the_bits_of_one);

const SUMMARY: &str = "lo = min(x); mu = mean(x); sd = std(x); at = argmax(x)";
const COLUMNS: usize = 7;

fn uniform(count: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(5);
    (0..count).map(|_| rng.f32()).collect()
}

/// A call with these rows of `data` as `x`.
fn call<'a>(text: &str, data: &'a [f32], rows: Range<usize>) -> Call<'a> {
    let x =
        HostArray::from(&data[rows.start * COLUMNS..rows.end * COLUMNS]).with_spec(Spec::f32([rows.len(), COLUMNS]));
    text.parse::<Program>().unwrap().bind("x", x).bind("w", &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0])
}

fn assert_close(got: &Outputs, expected: &Outputs) {
    for ((name, got), (_, expected)) in got.iter().zip(expected.iter()) {
        assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()), "{name}");
        assert_near(&decode(got).unwrap(), &decode(expected).unwrap(), name);
    }
}

/// The tolerance is relative to the largest element, as others may have cancelled.
fn assert_near(got: &[f64], expected: &[f64], name: &str) {
    assert_eq!(got.len(), expected.len(), "{name}");
    let slack = 2e-6 * expected.iter().filter(|it| it.is_finite()).fold(1.0, |most, it| it.abs().max(most));
    for (got, expected) in got.iter().zip(expected) {
        let is_near = got == expected || (got - expected).abs() <= slack || got.is_nan() && expected.is_nan();
        assert!(is_near, "{name} has {got} for {expected}");
    }
}

fn capped(target: &str, bytes: usize) -> Device {
    let options =
        OpenOptions { memory_cap: Some(bytes as u64), webgpu_defaults: target == "webgpu", ..OpenOptions::default() };
    Device::open_with(if target == "webgpu" { "wgpu" } else { target }, &options).unwrap()
}

#[test]
fn shards_give_what_the_whole_does() {
    let data = uniform(40 * COLUMNS);
    for (text, passes) in [
        (SUMMARY, 1),
        ("a = var(x * w, axis=0); b = argmin(x, axis=0); c = any(x > 0.99, axis=0); d = norm(x)", 1),
        ("mean(abs(x - mean(x))) + logsumexp(x)", 2),
        ("max(sum(x, axis=1)) + sum(x[3:-5, 1:] * arange(32)[:, None]) + sum(w)", 1),
        ("_d = x[2:] - x[:-2]; a = sum(_d * _d); b = argmax(_d.T)", 1),
    ] {
        let shard = |rows: Range<usize>| {
            call(text, &data, rows.start.saturating_sub(1)..40.min(rows.end + 1)).shard(["x"], rows, 40).halo(1)
        };
        let shards = [0..1, 1..1, 23..40, 1..23].map(shard);
        assert_eq!(shards[0].passes().unwrap(), passes, "{text}");
        let expected = call(text, &data, 0..40).eval().unwrap();
        Shard::eval_all(&shards).unwrap().iter().for_each(|outputs| assert_close(outputs, &expected));
    }
}

/// Each shard's running peak stays under the maximum, so nearly all of its sums cancel when they are moved up to that.
#[test]
fn what_cancels_within_a_shard_fails_the_check() {
    let (rows, text) = (1 << 17, "sum((x - max(x)) * exp(x - max(x)))");
    let data: Vec<f32> =
        (0..2 * rows * COLUMNS).map(|at| if at % (rows * COLUMNS) < 20_000 { 0.999 } else { 1.0 }).collect();
    let exact: f64 = data.iter().map(|&it| f64::from(it) - 1.0).map(|gap| gap * gap.exp()).sum();
    let shards = [0..rows, rows..2 * rows].map(|own| call(text, &data, own.clone()).shard(["x"], own, 2 * rows));
    let got: f32 = Shard::eval_all(&shards).unwrap()[0].item().unwrap();
    assert!((f64::from(got) / exact - 1.0).abs() < 1e-6, "{got} for {exact}");
}

#[test]
fn streaming_joins_outputs_that_keep_the_rows() {
    let data = uniform(1000 * COLUMNS);
    for text in ["x - mean(x, axis=0)", "a = sum(x * w, axis=1); b = (x[1:] - x[:-1]).T; c = max(x)", "2 * x"] {
        let call = call(text, &data, 0..1000);
        assert_close(&call.stream(&[capped("cpu", 16 << 10), Device::cpu()]).unwrap(), &call.eval().unwrap());
    }
    let by_columns =
        HostArray::from(&data).with_spec(Spec::strided(DType::F32, [COLUMNS, 1000], [1, COLUMNS as isize], 0));
    let call =
        "argmax(x) + sum(x * y, axis=1)".parse::<Program>().unwrap().bind("x", by_columns).bind("y", &data[..1000]);
    assert_close(&call.stream(&[capped("cpu", 16 << 10)]).unwrap(), &call.eval().unwrap());
}

fn streaming_stays_under_the_cap(target: &str) {
    let Some(_) = device(target) else { return };
    let data = uniform(100_000 * COLUMNS);
    let (call, device) = (call(SUMMARY, &data, 0..100_000), capped(target, 4 * data.len() / 10));
    assert_close(&call.stream(std::slice::from_ref(&device)).unwrap(), &call.eval().unwrap());
    assert!(device.counters().peak_bytes <= 4 * data.len() as u64 / 10);
    assert!(device.counters().plans <= 4, "chunks of one size share their code: {:?}", device.counters());
}

fn shards_on_two_devices_have_the_bits_of_one(target: &str) {
    let Some(device) = device(target) else { return };
    let (data, text) = (cancelling(300 * COLUMNS, 20, 3), "s = sum(x); v = var(x, axis=0)");
    let bytes = |outputs: &Outputs| outputs.iter().map(|(_, tensor)| tensor.to_bytes().unwrap()).collect::<Vec<_>>();
    let on = |device: &Device, rows: Range<usize>| call(text, &data, rows).on(&device.with_reproducible(true));
    let shards = [(&device, 0..111), (&Device::cpu(), 111..300)]
        .map(|(device, rows)| on(device, rows.clone()).shard(["x"], rows, 300));
    let expected = bytes(&on(&Device::cpu(), 0..300).eval().unwrap());
    Shard::eval_all(&shards).unwrap().iter().for_each(|outputs| assert_eq!(bytes(outputs), expected));
}

#[track_caller]
fn refused<T>(result: fusefold::Result<T>, words: &str) {
    let Err(why) = result.map_err(|error| error.to_string()) else { panic!("nothing said {words:?}") };
    assert!(why.contains(words), "{why}");
}

#[test]
fn states_that_do_not_fit_are_errors() {
    let data = uniform(10 * COLUMNS);
    let shard = |text, rows: Range<usize>, total| call(text, &data, rows.clone()).shard(["x"], rows, total);
    let first = shard("sum(x)", 0..4, 10);
    let own = first.partial(&[]).unwrap();
    let with = |other: Shard| first.merge(&[own.clone(), other.partial(&[]).unwrap()]);
    refused(with(shard("max(x)", 4..10, 10)), "another program");
    refused(with(shard("sum(x)", 4..10, 11)), "another program");
    refused(with(shard("sum(x)", 3..10, 10)), "row 3 is in two");
    refused(first.finish(&[with(shard("sum(x)", 5..10, 10)).unwrap()]), "row 4 of 10 is missing");
    refused(first.finish(&[]), "has 1 passes");
    refused(call("sum(x)", &data, 0..3).shard(["x"], 0..4, 10).passes(), "holds rows 0..4");
    refused(shard("sum(x[1:] - x[:-1])", 0..4, 10).passes(), "halo of 1");
    refused(shard("sum(x * x[::-1])", 0..4, 10).passes(), "reverses");
    refused(shard("sum(x[:, None] * x[None, :])", 0..4, 10).passes(), "pairs every row");

    let bytes = own.to_bytes();
    assert_eq!((bytes.len(), Partial::from_bytes(&bytes).unwrap()), (36 + 16 + 4, own));
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        refused(Partial::from_bytes(&damaged), "damaged");
        refused(Partial::from_bytes(&bytes[..at]), "damaged");
    }
}

#[cfg(feature = "mpi")]
mod mpi {
    use std::path::Path;
    use std::process::Command;

    use fusefold::mpi::traits::Communicator;

    use super::*;

    /// What `program` prints on this many ranks, which talk through shared memory.
    fn mpirun(ranks: usize, program: &Path, arguments: &[&str]) -> String {
        let mut command = Command::new("mpirun");
        command.args([
            "--allow-run-as-root",
            "--oversubscribe",
            "--timeout",
            "120",
            "--mca",
            "pml",
            "ob1",
            "--mca",
            "btl",
            "self,vader",
        ]);
        let done = command.args(["-n", &ranks.to_string()]).arg(program).args(arguments).output().unwrap();
        let [out, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(done.status.success(), "{out}{errors}");
        out
    }

    #[test]
    fn the_mesh_example_prints_the_same_on_any_ranks() {
        let example = Path::new(env!("CARGO_BIN_EXE_fusefold")).with_file_name("examples").join("mesh_mpi");
        assert!(example.exists(), "build it first: cargo build --features mpi --example mesh_mpi");
        // Eleven planes make uneven slabs, and four leave the third rank with none.
        for planes in ["11", "4"] {
            let [one, two, three] = [1, 2, 3].map(|ranks| mpirun(ranks, &example, &["cpu", planes]));
            assert!(one.contains("divergence = 0."), "{one}");
            assert_eq!([&two, &three], [&one; 2]);
        }
    }

    #[test]
    fn ranks_all_get_the_answer_or_all_an_error() {
        let out = mpirun(3, &std::env::current_exe().unwrap(), &["--ignored", "--exact", "scale::mpi::one_rank"]);
        assert_eq!(out.matches("1 passed").count(), 3, "{out}");
    }

    #[test]
    #[ignore = "run under mpirun by another test"]
    fn one_rank() {
        let universe = fusefold::mpi::initialize().unwrap();
        let (world, data) = (universe.world(), uniform(9 * COLUMNS));
        let (rank, odd) = (world.rank() as usize, world.rank() == 1);
        let eval = |text, total| {
            call(text, &data, 3 * rank..3 * rank + 3).shard(["x"], 3 * rank..3 * rank + 3, total).eval_mpi(&world)
        };
        refused(eval(if odd { "mean(abs(x - mean(x)))" } else { "sum(x)" }, 9), "another program");
        refused(eval("sum(x)", if odd { 10 } else { 9 }), "other shapes");
        refused(eval(if odd { "sum(y)" } else { "sum(x)" }, 9), "rank 1");
        refused(eval("sum(x)", 10), "row 9 of 10 is missing");
        assert_close(&eval(SUMMARY, 9).unwrap(), &call(SUMMARY, &data, 0..9).eval().unwrap());

        // The ranks own their rows out of order.
        let (data, parts) = (families::Data::new(), [500..families::ROWS, 0..70, 70..500]);
        for &(text, halo) in &families::PROGRAMS[..6] {
            let program = text.parse().unwrap();
            let shards = parts.clone().map(|rows| data.shard(&program, rows, halo));
            assert_close(&shards[rank].eval_mpi(&world).unwrap(), &Shard::eval_all(&shards).unwrap()[rank]);
        }
        // A fault that only one rank meets, as it makes its part of the output.
        let program = "t[where(arange(600) == 499, 40, k)]".parse().unwrap();
        refused(
            data.shard(&program, parts[rank].clone(), 0).eval_mpi(&world),
            if rank == 2 { "index 40" } else { "rank 2" },
        );
    }
}
