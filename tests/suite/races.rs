//! The OpenCL kernels under oclgrind, which simulates every thread and reports races and accesses out of bounds.
#![cfg(all(feature = "cli", feature = "opencl"))]

use std::process::Command;

use crate::common::skip;

/// A program of each shape of kernel, and its other arguments.
const CASES: &[(&str, &str)] = &[
    ("lo = min(x); sd = std(x); at = argmax(x)", "x=f32:5003 --groups 3"),
    ("sum(x[:, 1:], axis=1)", "x=f32:37x131"),
    ("mean(x, axis=0)", "x=f64:301x35 --groups 4"),
    ("max(x, axis=1)", "x=i16:5x67x3"),
    ("softmax(x, axis=1)", "x=f16:7x333"),
    ("rows = sum(x, axis=1); columns = sum(x, axis=0)", "x=f32:70x260"),
    ("x * x.T", "x=f32:70x70"),
    ("argmin(sum((p[:, None, :] - c[None, :, :]) ** 2, axis=2), axis=1)", "p=f32:300x3 c=f32:70x3"),
    ("x[1:-1] = x[:-2] + x[2:]", "x=u8:1001"),
    ("x += 0.5 * y; r = sum(x * x)", "x=f32:3001 y=f32:3001"),
    ("a = mean(t[i], axis=1); b = h[i]", "t=f32:50x33 h=u8:51 i=i32:70x3%50"),
    ("a = roll(x, 3, 1) + pad(x, 2, 'reflect')[4:, :-4]; b = concatenate([h, h[1:], h])", "x=f32:19x37 h=f16:5"),
    ("x[:] = roll(x, 1) + x[i]", "x=f32:1001 i=i32:1001%1001"),
    ("a = std(v, by=k, size=1000); b = histogram(v, 1000, (0, 1))[0]", "v=f32:4201 k=i32:4201%1000 --groups 2"),
    ("max(v, by=k, size=20000)", "v=f32:1001 k=i32:1001%20000 --groups 2"),
    ("sum(v, axis=0, by=k, size=2000)", "v=f32:201x10 k=i32:201%40 --groups 2"),
    ("sum(v[i], axis=0, by=k, size=2000)", "v=f32:40x10 i=i32:1201%40 k=i32:1201%40 --groups 2"),
    ("prod(v, by=k, size=20000)", "v=f32:301 k=i32:301%40 --groups 2"),
    ("a = cumsum(x, axis=1); b = linear_scan(0.5, x[::-1], axis=0)", "x=f32:70x37"),
    ("_p = cumsum(x); max(maximum.accumulate(_p) - _p)", "x=f32:5003"),
    ("max(sliding_window_view(x, 70), axis=-1)", "x=i16:501"),
    ("a = median(x, axis=1); b = median(x, axis=0)", "x=f32:5x131"),
    ("quantile(x, 0.3, method='lower')", "x=u8:4201"),
    ("topk(x, 5)", "x=f32:1201"),
];

/// Programs whose indices and keys are far out of range.
const FAULTY: &[(&str, &str)] = &[
    ("a = sum(t[i * 99991 - 5]); b = h[-i * 77]", "t=f32:50x33 h=u8:51 i=i32:70%50"),
    ("a = std(v, by=k * k - 9, size=5000); b = prod(v, by=-k, size=5000)", "v=f32:901 k=i32:901%1000 --groups 2"),
];

#[test]
fn oclgrind_finds_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    for case @ (program, arguments) in CASES.iter().chain(FAULTY) {
        let mut command = Command::new("oclgrind");
        command.args(["--data-races", "--inst-counts", "--log"]).arg(&log).env("FUSEFOLD_CACHE_DIR", folder.path());
        // Its compiler crashes when two threads use it at once.
        command.env("RAYON_NUM_THREADS", "1");
        command.args([env!("CARGO_BIN_EXE_fusefold"), "eval", program, "--device", "opencl", "--local-size", "32"]);
        let run = match command.args(arguments.split(' ')).output() {
            Ok(run) => run,
            Err(why) => return skip("oclgrind", format!("cannot run oclgrind: {why}")),
        };
        let errors = String::from_utf8_lossy(&run.stderr);
        assert!(
            if FAULTY.contains(case) { errors.contains(" is out of ") } else { run.status.success() },
            "{program}: {errors}"
        );
        assert!(String::from_utf8_lossy(&run.stdout).contains("Instructions executed"), "{program} was not simulated");
        // It exits with 0 whatever it finds.
        assert_eq!(std::fs::read_to_string(&log).unwrap(), "", "{program}");
    }
}
