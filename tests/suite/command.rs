//! The command, run as a user runs it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder to work in, which also holds the cache.
struct Shell(TempDir);

impl Shell {
    fn new() -> Shell {
        Shell(tempfile::tempdir().unwrap())
    }

    /// The status, output and errors of `fusefold SUBCOMMAND PROGRAM REST`, where `rest` is split at spaces.
    fn run(&self, subcommand: &str, program: &str, rest: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fusefold"));
        command.current_dir(&self.0).env("FUSEFOLD_CACHE_DIR", self.0.path().join("cache"));
        command.arg(subcommand).args(Some(program).filter(|text| !text.is_empty())).args(rest.split_whitespace());
        let done = command.output().unwrap();
        (done.status.code().unwrap(), String::from_utf8(done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap())
    }

    fn eval(&self, program: &str, rest: &str) -> String {
        let (status, out, errors) = self.run("eval", program, rest);
        assert_eq!(status, 0, "{errors}");
        out
    }

    fn json(&self, subcommand: &str, program: &str, rest: &str) -> Value {
        let (status, out, errors) = self.run(subcommand, program, &format!("{rest} --json"));
        assert_eq!(status, 0, "{errors}");
        serde_json::from_str(&out).unwrap()
    }

    /// Asserts that `eval` fails with an error that has all these words, and leaves no file.
    fn refuses(&self, program: &str, rest: &str, words: &[&str]) {
        let files = || fs::read_dir(&self.0).unwrap().count();
        let before = files();
        let (status, out, errors) = self.run("eval", program, rest);
        assert_eq!((status, &*out, files()), (1, "", before), "{rest}: {errors}");
        assert!(words.iter().all(|word| errors.contains(word)), "{rest}: {errors}");
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }
}

/// A .npy file as its specification lays it out.
fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{:117}\n", format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

#[test]
fn results_print_for_a_person() {
    let shell = Shell::new();
    assert_eq!(shell.eval("-sum(x) * a", "x=f32:[0.1] a=-1"), "result: float32 = 0.1\n");
    assert_eq!(
        shell.eval("big = x[0] > 1; y = x * 5; h = float16(0.1 * x[0, 0])", "x=[[1,2],[3,4]]"),
        "big: bool[2] = [False, True]\ny: int64[2, 2] =\n[[ 5, 10],\n [15, 20]]\nh: float16 = 0.1\n"
    );
    assert_eq!(shell.eval("arange(1000)", ""), "result: int64[1000] =\n[  0,   1,   2, ..., 997, 998, 999]\n");
}

#[test]
fn json_spells_out_what_it_has_no_numbers_for() {
    let values = json!([["NaN", "Infinity"], ["-Infinity", 0.5]]);
    assert_eq!(
        Shell::new().json("eval", "x * 1", &format!("x=f32:{values}")),
        json!({"result": {"dtype": "float32", "shape": [2, 2], "values": values}})
    );
}

#[test]
fn random_inputs_are_in_range_and_depend_on_the_name_alone() {
    let shell = Shell::new();
    for (dtype, end) in [("f16", 1.0), ("bf16", 1.0), ("f32", 1.0), ("f64", 1.0), ("u8", 100.0), ("i64", 100.0)] {
        let program = "lo = min(x); hi = max(x); mu = mean(float64(x)); same = mean(x == y)";
        let found = shell.json("eval", program, &format!("x={dtype}:101x99 y={dtype}:101x99"));
        let [lo, hi, mu, same] = ["lo", "hi", "mu", "same"].map(|name| found[name]["values"].as_f64().unwrap());
        assert!(lo >= 0.0 && hi < end && hi > 0.98 * end && (mu / end - 0.5).abs() < 0.02 && same < 0.02, "{found}");
        assert_eq!(shell.json("eval", program, &format!("y={dtype}:101x99 x={dtype}:101x99")), found);
    }
}

#[test]
fn npy_is_read_in_any_order() {
    let shell = Shell::new();
    shell.write("a:b.npy", &npy(">i2", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]));
    assert_eq!(shell.json("eval", "x + 0", "x=a:b.npy")["result"]["values"], json!([[1, 2, 3], [4, 5, 256]]));
}

#[test]
fn complex_arrays_are_typed_read_printed_and_saved() {
    let shell = Shell::new();
    shell.write("z.npy", &npy(">c8", "False", "(1,)", &[1.5f32, -2.0].map(f32::to_be_bytes).concat()));
    assert_eq!(shell.eval("z + w", "z=z.npy w=c64:[[0,1],[1,2]]"), "result: complex64[2] = [1.5-1.0j, 2.5+0.0j]\n");
    for file in ["out.npz", "out.safetensors"] {
        shell.eval("w = z * 1j", &format!("z=z.npy --out {file}"));
        let saved = json!({"dtype": "complex64", "shape": [1], "values": [[2.0, 1.5]]});
        assert_eq!(shell.json("eval", "w", file)["result"], saved);
    }
    assert_eq!(shell.eval("all((z.imag > 0) & (abs(z) < 1.42))", "z=c128:999"), "result: bool = True\n");
    shell.refuses("z", "z=c128:3 --out wide.safetensors", &["complex128"]);
    shell.refuses("z", "z=c64:[1,2,3]", &["pair"]);
}

#[test]
fn every_format_gives_back_what_was_saved() {
    let shell = Shell::new();
    let program = "a = x.T * 2; b = x > 1; c = sum(float16(x)); d = x[:0]";
    let direct = shell.eval(program, "x=[[1,2,3],[4,5,6]]");
    for file in ["out.npz", "out.safetensors"] {
        assert_eq!(shell.eval(program, &format!("x=[[1,2,3],[4,5,6]] --out {file}")), "");
        assert_eq!(shell.eval("a = a; b = b; c = c; d = other", &format!("{file} other={file}:d")), direct);
    }
    shell.eval("bfloat16(x)", "x=[1.5] --out half.safetensors");
    assert_eq!(shell.eval("w + w", "w=half.safetensors"), "result: bfloat16[1] = [3.0]\n");
}

#[test]
fn an_update_leaves_the_input_file_alone_and_an_output_may_replace_it() {
    let shell = Shell::new();
    shell.eval("x * 1", "x=u8:[1,2] --out x.npy");
    let saved = shell.read("x.npy");
    assert_eq!(shell.eval("x += 1", "x=x.npy"), "x: uint8[2] = [2, 3]\n");
    assert_eq!(shell.read("x.npy"), saved);
    shell.eval("x += 1", "x=x.npy --out x.npy");
    assert!(shell.read("x.npy").ends_with(&[2, 3]));
}

#[test]
fn bad_files_are_named() {
    let shell = Shell::new();
    for file in ["good.npz", "good.safetensors"] {
        shell.eval("first = x + 1; second = x + 2", &format!("x=f32:100 --out {file}"));
        shell.refuses("sum(x)", &format!("x={file}:third"), &[file, "third", "first, second"]);
        shell.refuses("sum(x)", &format!("x={file}"), &[file, "first, second"]);
        shell.refuses("sum(third)", file, &["third", "first, second"]);
        shell.write(&format!("cut.{file}"), &shell.read(file)[..500]);
        shell.refuses("sum(x)", &format!("x=cut.{file}:first"), &["cut.good"]);
    }
    let mut flipped = shell.read("good.npz");
    flipped[300] ^= 1;
    shell.write("flipped.npz", &flipped);
    shell.refuses("sum(first)", "flipped.npz", &["flipped.npz", "checksum"]);
    for (bytes, cause) in [
        (npy("<f4", "False", "(1000,)", &[0; 40]), "truncated"),
        (npy("<f4", "False", "(4611686018427387904, 8)", &[]), "too large"),
        (npy("<U2", "False", "(1,)", &[0; 8]), "U2"),
        (b"1,2,3\n".to_vec(), "format"),
        (Vec::new(), "format"),
    ] {
        shell.write("bad.npy", &bytes);
        shell.refuses("sum(x)", "x=bad.npy --out out.npz", &["bad.npy", cause]);
    }
    shell.refuses("sum(x)", "x=absent.npy", &["absent.npy"]);
    shell.refuses("sum(x)", "x=table.csv", &["table.csv", ".npy"]);
    shell.refuses("@absent.txt", "", &["absent.txt"]);
}

#[test]
fn an_output_appears_whole_or_not_at_all() {
    let shell = Shell::new();
    shell.write("old.npz", b"old");
    shell.refuses("a = x + 1; b = bfloat16(x)", "x=f32:9 --out old.npz", &["old.npz", "`b`", "bfloat16"]);
    assert_eq!(shell.read("old.npz"), b"old");
    shell.refuses("a = x + 1; b = x + 2", "x=f32:9 --out two.npy", &["two.npy", ".npz"]);
    shell.refuses("x + 1", "x=f32:9 --out nowhere/x.npy", &["nowhere"]);
}

#[test]
fn bad_arguments_are_explained() {
    let shell = Shell::new();
    for (rest, word) in [
        ("x=[[1,2],[3]]", "length"),
        ("x=u8:[300]", "uint8"),
        ("x=f31:4", "f32"),
        ("x=f32:4y4", "shape"),
        ("x=f32:99999999999x99999999999", "too large"),
        ("x=f32:4000000x4000000", "cannot allocate"),
        ("x=1 x=2", "twice"),
        ("x.npy", "name"),
        ("x=1 --device tpu", "opencl"),
    ] {
        shell.refuses("sum(x)", rest, &[word]);
    }
    for (subcommand, rest) in
        [("eval", ""), ("emit", "x"), ("eval", "x --launches 3"), ("eval", "x --typo"), ("tune", "--typo")]
    {
        assert_eq!(shell.run(subcommand, "", rest).0, 2, "{subcommand} {rest}");
    }
}

#[test]
fn emit_and_explain_need_no_data() {
    let shell = Shell::new();
    for (dialect, word) in [("cuda", "__global__"), ("opencl", "__kernel"), ("wgsl", "@workgroup_size(32")] {
        let (status, source, errors) =
            shell.run("emit", "sum(x)", &format!("x=f32:10000000 --dialect {dialect} --local-size 32"));
        assert!(status == 0 && source.contains(word), "{errors}{source}");
    }
    assert_eq!(shell.json("explain", "mean(abs(x - mean(x)))", "x=f32:100000000000 --device cpu")["passes"], 2);
}

#[test]
fn bench_times_and_checks_each_device() {
    let shell = Shell::new();
    let devices = shell.json("devices", "", "");
    let names: Vec<_> = devices.as_array().unwrap().iter().map(|device| device["name"].as_str().unwrap()).collect();
    assert!(names.iter().any(|name| name.starts_with("cpu")));
    for name in names {
        let timing = shell.json("bench", "x *= 2; s = sum(x)", &format!("x=f32:1000 --check --device {name}"));
        assert_eq!(timing["bytes"], 8004);
        assert!(["first_ms", "median_us", "queued_us"].iter().all(|key| timing[key].as_f64().unwrap() > 0.0));
    }
}

#[test]
fn a_damaged_profile_gives_a_warning_and_is_kept() {
    let shell = Shell::new();
    let tuning = shell.json("tune", "sum(x)", "x=f32:1000 --device cpu");
    assert_eq!(tuning["stages"][0]["candidates"][0]["fate"], "chosen");
    let files = fs::read_dir(shell.0.path().join("cache/profiles")).unwrap().map(|file| file.unwrap().path());
    let profile = files.into_iter().find(|path| path.extension().unwrap() == "json").unwrap();
    fs::write(&profile, "{ cut").unwrap();
    for subcommand in ["eval", "tune"] {
        let (status, _, errors) = shell.run(subcommand, "sum(x)", "x=f32:1000 --device cpu");
        assert!(status == 0 && errors.contains("warn") && errors.contains("damaged"), "{errors}");
    }
    assert_eq!(fs::read(profile).unwrap(), b"{ cut");
}

#[test]
fn the_examples_in_the_help_that_need_no_files_run() {
    let shell = Shell::new();
    let help = shell.run("--help", "", "").1;
    let examples = help.lines().filter_map(|line| line.trim().strip_prefix("fusefold eval '")?.split_once("' "));
    let runnable: Vec<_> = examples.filter(|(_, rest)| !rest.contains(".np") && !rest.contains(".safe")).collect();
    assert!(runnable.len() >= 2);
    for (program, rest) in runnable {
        assert!(shell.eval(program, &rest.replace('\'', "")).contains("result"));
    }
}

#[test]
fn typed_half_floats_round_to_the_nearest() {
    let near_ties = Shell::new().eval("a = float32(x[0]); b = float32(y[0])", "x=bf16:[7.015626] y=f16:[1.00048829]");
    assert_eq!(near_ties, "a: float32 = 7.03125\nb: float32 = 1.0009766\n");
}

#[test]
fn json_gives_each_float_exactly() {
    let shell = Shell::new();
    let found = shell.json("eval", "a = +a; b = +b; c = +c", "a=bf16:[8192,0.1] b=f16:[65504,0.1] c=f32:[3e10,0.1]");
    let expected = [[8192.0, 0.10009765625], [65504.0, 0.0999755859375], [30000001024.0, 0.10000000149011612]];
    assert_eq!(["a", "b", "c"].map(|name| found[name]["values"].clone()), expected.map(|values| json!(values)));
}

#[cfg(unix)]
#[test]
fn an_output_follows_links_and_keeps_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let shell = Shell::new();
    let path = |name: &str| shell.0.path().join(name);
    fs::create_dir(path("runs")).unwrap();
    symlink("first.npy", path("runs/latest.npy")).unwrap();
    symlink("runs/latest.npy", path("link.npy")).unwrap();
    shell.eval("x + 1", "x=u8:[1] --out link.npy");
    fs::set_permissions(path("runs/first.npy"), PermissionsExt::from_mode(0o600)).unwrap();
    shell.eval("x + 1", "x=link.npy --out link.npy");
    assert!(path("link.npy").is_symlink() && shell.read("runs/first.npy").ends_with(&[3]));
    assert_eq!(path("runs/first.npy").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fs::set_permissions(path("runs/first.npy"), PermissionsExt::from_mode(0o400)).unwrap();
    shell.refuses("x + 1", "x=u8:[1] --out link.npy", &["read-only"]);
    symlink("loop.npy", path("loop.npy")).unwrap();
    shell.refuses("x + 1", "x=u8:[1] --out loop.npy", &["not a regular file"]);
}

#[cfg(unix)]
#[test]
fn an_interrupted_output_leaves_no_file() {
    use std::io::Read;
    use std::os::unix::process::CommandExt;
    let folder = tempfile::tempdir().unwrap();
    let files = || fs::read_dir(&folder).unwrap().count();
    let mut command = Command::new(env!("CARGO_BIN_EXE_fusefold"));
    command.current_dir(&folder).args(["eval", "arange(1000000)", "--device", "cpu", "--json", "--out", "x.npy"]);
    let heed = || {
        // SAFETY: this may be called between a fork and an exec.
        [libc::SIGINT, libc::SIGHUP].into_iter().for_each(|signal| _ = unsafe { libc::signal(signal, libc::SIG_DFL) });
        Ok(())
    };
    // SAFETY: as above. The tests may have been started with these signals ignored.
    let mut child = unsafe { command.pre_exec(heed) }.stdout(std::process::Stdio::piped()).spawn().unwrap();
    // It prints once its draft is full, and then stalls on the pipe.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(files(), 1);
    // SAFETY: the process is our child, which has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert_eq!((child.wait().unwrap().code(), files()), (Some(130), 0));
}

#[test]
fn files_as_people_name_and_save_them_are_read() {
    let shell = Shell::new();
    shell.write("A.NPY", &npy("|u1", "False", "(2L, 1L)", &[3, 4]));
    shell.eval("w = x * 2", "x=A.NPY --out lr=0.1.NPZ");
    assert_eq!(shell.eval("sum(w) * lr", "lr=0.1.NPZ lr=2"), "result: uint64 = 28\n");
    shell.write("0.1.NPZ", &shell.read("lr=0.1.NPZ"));
    shell.refuses("sum(w) * lr", "lr=0.1.NPZ", &["./lr=0.1.NPZ", "lr=./0.1.NPZ"]);

    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for text in [utf16("\u{feff}# größte\r\nmax(x)\r\n"), b"# gr\xf6\xdfte\nmax(x)".to_vec()] {
        shell.write("program.py", &text);
        assert_eq!(shell.eval("@program.py", "x=A.NPY"), "result: uint8 = 4\n");
    }
    shell.write("program.py", &utf16("max(x)"));
    shell.refuses("@program.py", "x=A.NPY", &["program.py", "UTF-16"]);
}

#[test]
fn random_integers_take_a_bound() {
    let shell = Shell::new();
    for (input, least, most) in
        [("i32:100x99%50", 0, 49), ("u8:9999%256", 0, 255), ("i16:99%1", 0, 0), ("i64:99999%1000", 0, 999)]
    {
        let found = shell.json("eval", "lo = min(k); hi = max(k)", &format!("k={input}"));
        assert_eq!([&found["lo"]["values"], &found["hi"]["values"]], [least, most], "{input}");
    }
    for (input, cause) in [("f32:9%5", "integer"), ("i8:9%129", "128"), ("u8:9%0", "from 1"), ("u8:9%", "bound")] {
        shell.refuses("k + 1", &format!("k={input}"), &[cause]);
    }
}

#[test]
fn raw_files_take_a_type_and_shape() {
    let shell = Shell::new();
    shell.write("50%@home.bin", &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 0, 1]);
    for shape in ["2x3", "-1x3", "2x-1"] {
        let found = shell.json("eval", "x + 0", &format!("x=i16:{shape}@50%@home.bin"));
        assert_eq!(found["result"]["values"], json!([[1, 2, 3], [4, 5, 256]]));
    }
    for (shape, cause) in
        [("5", "12 bytes"), ("7", "takes 14"), ("-1x4", "multiple"), ("-1x0", "multiple"), ("-1x-1", "only one")]
    {
        shell.refuses("x + 0", &format!("x=i16:{shape}@50%@home.bin"), &["home.bin", cause]);
    }
    shell.eval("x + 0", "x=u8:4 --out x.npy");
    shell.refuses("x + 0", "x=u8:-1@x.npy", &["header"]);
    shell.refuses("x + 0", "x=u8:-1", &["raw file"]);
}

#[test]
fn info_lists_a_files_arrays() {
    let shell = Shell::new();
    for file in ["all.npz", "all.safetensors"] {
        shell.eval("w = x + 0; flag = any(x)", &format!("x=f32:512x4 --out {file}"));
        let table = "KEY   TYPE     SHAPE     SIZE\nw     float32  [512, 4]  8.0 KiB\nflag  bool     []        1 B\n";
        assert_eq!(shell.run("info", file, "").1, table);
        assert_eq!(shell.json("info", file, "")[0]["dtype"], "float32");
    }
    shell.write("z.npy", &npy("<c16", "False", "(1,)", &[0; 16]));
    let listed = shell.json("info", "z.npy", "");
    assert_eq!(
        [&listed[0]["key"], &listed[0]["stored_as"], &listed[0]["shape"]],
        [&json!(null), &json!("<c16"), &json!([1])]
    );
}

#[test]
fn a_pattern_runs_the_program_on_each_match() {
    let shell = Shell::new();
    shell.eval("a_w = x * 1; a_b = x[0] * 2; b_w = x * 3; b_b = x[1] * 4", "x=[[1,2],[3,4]] --out m.npz");
    assert_eq!(
        shell.eval("top = max(w) + k; rows = sum(w, axis=1); all = +w", "w=m.npz:*_w k=1"),
        "KEY  TYPE   SHAPE   top  rows     all\na_w  int64  [2, 2]  5    [3, 7]   int64[2, 2]\nb_w  int64  [2, 2]  13   [9, 21]  int64[2, 2]\n"
    );
    let paired = shell.json("eval", "sum(w + b)", "w=m.npz:?_w b=m.npz:?_b");
    assert_eq!([&paired["a_w"]["result"]["values"], &paired["b_w"]["result"]["values"]], [22, 86]);
    shell.eval("-w", "w=m.npz:b* --out some.safetensors");
    assert_eq!(shell.eval("sum(b_w) + sum(b_b)", "some.safetensors"), "result: int64 = -58\n");

    let (status, out, errors) = shell.run("eval", "sum(w, axis=1)", "w=m.npz:*");
    assert!(status == 1 && out.contains("[9, 21]") && errors.contains("b_b") && errors.contains("2 of 4"), "{errors}");
    shell.refuses("sum(w, axis=1)", "w=m.npz:* --out part.npz", &["2 of 4"]);
    shell.refuses("sum(w)", "w=m.npz:c*", &["`c*`", "a_w, a_b"]);
    assert!(shell.run("explain", "sum(w)", "w=m.npz:*").2.contains("only `eval`"));
}

#[test]
fn an_output_past_the_memory_is_refused_by_name() {
    let pairs = "D = abs(x[:, None] - x); nearest = min(D + (D == 0), axis=1)";
    Shell::new().refuses(pairs, "x=f32:4000000 --device cpu", &["`D`", "(4000000, 4000000)", "`_D`"]);
}

#[test]
fn an_integer_of_rank_0_is_a_bound_and_keeps_its_type() {
    let shell = Shell::new();
    shell.eval("x = +v; n = sum(v == 200)", "v=u8:[200,200,7] --out data.npz");
    assert_eq!(shell.eval("x[:n] * n", "data.npz"), "result: int64[2] = [400, 400]\n");
    assert_eq!(shell.eval("n += 1; rest = +x[n - 1:]", "data.npz"), "n: int64 = 3\nrest: uint8[1] = [7]\n");
}

crate::common::on_every_device!(a_fault_in_the_data_writes_no_file);
fn a_fault_in_the_data_writes_no_file(target: &str) {
    if target != "webgpu" && crate::common::device(target).is_some() {
        let (shell, rest) = (Shell::new(), format!("x=f32:9 i=[1,9] --device {target} --out out.npz"));
        fs::create_dir(shell.0.path().join("cache")).unwrap();
        shell.refuses("a = x[i]; b = sum(x)", &rest, &["index 9", "extent 9", "^^^^"]);
    }
}
