//! Exported WGSL, run by the example page in headless Chromium, against the CPU device.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use fusefold::{DType, Device, Dialect, HostArray, Program, Schedule, Spec};

use crate::common::{decode, encode, skip};
use crate::reference::Array;

/// Programs of one input `x`.
const PROGRAMS: [(&str, DType, &[usize]); 10] = [
    ("lo = min(x); mu = mean(x); sd = std(x); at = argmax(x); n = count_nonzero(x > 0.5)", DType::F32, &[300_007]),
    ("p = softmax(x, axis=1); columns = sum(x, axis=0)", DType::F32, &[5, 300]),
    ("x[1:] = x[:-1] * 2", DType::F32, &[150]),
    ("a = sum(x, axis=0); b = x[:, 1:] + 200", DType::U8, &[301, 3]),
    ("a = x * 3; b = max(x, axis=1)", DType::F16, &[7, 33]),
    (
        "a = (x - 50) // 7 + x % 5 + (x << 33) + abs(-x) ** (x & 3) + (-x >> (x & 3)); b = float32(x)",
        DType::I64,
        &[100],
    ),
    (
        "a = sin(x) + cos(x) + tan(x) + tanh(x) + erf(x) + arctan2(x, 2); b = log1p(x) + expm1(x) + (x + 1) ** x; \
         c = hypot(x, 2) + sqrt(x) + log2(x + 1) + x % 0.25 + x // 0.25; d = cbrt(x) + log10(x + 1) + arcsin(x) + \
         arccos(x) + sinh(x) + cosh(x) + arcsinh(x) + arccosh(x + 1) + arctanh(x); e = int64(x * 1e12)",
        DType::F32,
        &[97],
    ),
    ("a = histogram(x, 50)[0]; b = max(x, by=int32(x * 128), size=97); c = x[int32(x * 99)]", DType::F32, &[5003]),
    ("a = cumsum(x); b = max(sliding_window_view(x, 40), axis=-1)", DType::F32, &[9001]),
    ("a = median(x); b = topk(x[:300], 5)[1]", DType::F32, &[9001]),
];

/// What the page fills an input with.
fn sample(dtype: DType, shape: &[usize]) -> Array {
    let scale = if dtype.is_float() { 128.0 } else { 1.0 };
    Array::new(dtype, shape, (0..shape.iter().product()).map(|at: usize| (at % 97) as f64 / scale))
}

/// Serves `files` on a free port of this machine for as long as the tests run, and gives the port.
fn serve(files: HashMap<String, (&'static str, String)>) -> u16 {
    let (listener, files) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(files));
    let port = listener.local_addr().unwrap().port();
    let answer = move |mut stream: TcpStream| -> Option<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let (kind, body) = files.get(request.first()?.split([' ', '?']).nth(1)?)?;
        write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok()
    };
    // A browser opens connections that it never uses, so each needs a thread.
    thread::spawn(move || {
        for (stream, answer) in listener.incoming().flatten().zip(std::iter::repeat(answer)) {
            thread::spawn(move || answer(stream));
        }
    });
    port
}

/// The lines that the page at `url` writes to the console before it is done.
fn console(url: &str) -> std::io::Result<Vec<String>> {
    const FLAGS: &str = "--headless --enable-unsafe-webgpu --use-webgpu-adapter=swiftshader --enable-logging=stderr \
        --no-first-run --disable-quic --disable-background-networking --disable-component-update --disable-sync";
    let profile = tempfile::tempdir()?;
    let mut command = Command::new("chromium");
    command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
    // Chromium will not start as root with its sandbox.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata()?) == 0 {
        command.arg("--no-sandbox");
    }
    let mut browser = command.arg(url).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let (log, (sender, receiver)) = (BufReader::new(browser.stderr.take().unwrap()), mpsc::channel());
    thread::spawn(move || log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let mut lines = Vec::new();
    while let Ok(entry) = receiver.recv_timeout(Duration::from_secs(120)) {
        let Some(line) = entry.contains(":CONSOLE").then(|| entry.split('"').nth(1)).flatten() else { continue };
        lines.push(line.to_owned());
        if line == "done" || line.starts_with("failed") {
            break;
        }
    }
    browser.kill()?;
    browser.wait()?;
    Ok(lines)
}

#[test]
fn the_example_page_gets_the_right_values() {
    let mut files = HashMap::from([
        ("/".into(), ("text/html", include_str!("../../examples/webgpu/index.html").into())),
        ("/run.js".into(), ("text/javascript", include_str!("../../examples/webgpu/run.js").into())),
    ]);
    let (cpu, mut query, mut expected) = (Device::cpu(), String::new(), Vec::new());
    for (at, (text, dtype, shape)) in PROGRAMS.into_iter().enumerate() {
        let program: Program = text.parse().unwrap();
        let export = program.emit(Dialect::Wgsl, [("x", Spec::new(dtype, shape))], Schedule::default()).unwrap();
        files.insert(format!("/{at}.json"), ("application/json", serde_json::to_string(&export).unwrap()));
        query += &format!("plan={at}.json&");
        let x = cpu.tensor(HostArray::from_bytes(&encode(&sample(dtype, shape)), Spec::new(dtype, shape))).unwrap();
        let outputs = program.bind("x", &x).eval().unwrap();
        expected.extend(outputs.iter().map(|(name, tensor)| (name.to_owned(), decode(tensor).unwrap())));
    }
    let lines = match console(&format!("http://127.0.0.1:{}/?{query}", serve(files))) {
        Ok(lines) => lines,
        Err(why) => return skip("chromium", format!("cannot run chromium: {why}")),
    };

    assert_eq!(lines.last().map(String::as_str), Some("done"), "{lines:#?}");
    let shown: Vec<_> = lines.iter().filter_map(|line| line.split_once(" = ")).collect();
    assert!(shown.iter().map(|output| output.0).eq(expected.iter().map(|output| &output.0)), "{lines:#?}");
    for ((name, values), (_, want)) in shown.into_iter().zip(&expected) {
        let values: Vec<f64> = values.trim_end_matches(" ...").split(' ').map(|value| value.parse().unwrap()).collect();
        assert_eq!(values.len(), want.len().min(200), "{name}");
        for (at, (value, want)) in values.into_iter().zip(want).enumerate() {
            assert!((value - want).abs() <= 2e-6 * want.abs(), "{name}[{at}] is {value}, not {want}");
        }
    }
}
