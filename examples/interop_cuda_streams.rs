//! Works as a guest of another framework: on its streams, in its memory and inside its CUDA graphs. Each part checks
//! itself, and the last prints what a call costs.
//!
//! `cargo run --release --example interop_cuda_streams`

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fusefold::cudarc::driver::{CudaContext, CudaGraph, CudaSlice, CudaStream, DevicePtr, result, sys};
use fusefold::{Call, DType, Device, Error, ForeignArray, Program, Spec, Tensor};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Long enough for a sum to need scratch, and short enough for sums of small integers to be exact.
const LEN: usize = 1 << 20;

/// The framework's side: a stream, and arrays on it.
struct Framework(Arc<CudaStream>);

impl Framework {
    fn context() -> Outcome<Arc<CudaContext>> {
        let context = CudaContext::new(0)?;
        // SAFETY: each slice is used on one stream only. cudarc's events would get into the graphs.
        unsafe { context.disable_event_tracking() };
        Ok(context)
    }

    fn new() -> Outcome<Framework> {
        Ok(Framework(Framework::context()?.new_stream()?))
    }

    fn array(&self, values: &[f32]) -> Outcome<Arc<CudaSlice<f32>>> {
        let array = Arc::new(self.0.clone_htod(values)?);
        self.0.synchronize()?;
        Ok(array)
    }

    fn read(&self, array: &CudaSlice<f32>) -> Outcome<Vec<f32>> {
        let values = self.0.clone_dtoh(array)?;
        self.0.synchronize()?;
        Ok(values)
    }

    fn guest(&self, device: &Device) -> Outcome<Device> {
        // SAFETY: the stream is of the primary context, and outlives each use of the handle.
        Ok(unsafe { device.on_cuda_stream(self.0.cu_stream()) }?)
    }

    fn capture(&self, work: impl FnOnce() -> Outcome) -> Outcome<CudaGraph> {
        self.0.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let worked = work();
        let graph = self.0.end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        worked?;
        Ok(graph?.ok_or("nothing was captured")?)
    }
}

/// The elements of `array` from last to first, as a framework would lend them.
fn backwards(array: &CudaSlice<f32>) -> ForeignArray {
    let last = array.device_ptr(array.stream()).0 + 4 * (array.len() as u64 - 1);
    ForeignArray::new(last, DType::F32, &[array.len()], &[-1])
}

fn view(guest: &Device, array: ForeignArray) -> Outcome<Tensor> {
    // SAFETY: each array lives until its stream has been waited for, or is held by its owner.
    Ok(unsafe { guest.tensors_from_foreign(&[array]) }?.remove(0))
}

fn check(holds: bool, what: &str) -> Outcome {
    if holds { Ok(()) } else { Err(what.into()) }
}

fn total() -> Outcome<Call<'static>> {
    Ok("sum(x, keepdims=True)".parse::<Program>()?.call())
}

fn the_current_context_stays() -> Outcome {
    let other = CudaContext::new_non_primary(0, 0)?;
    for theirs in [other.cu_ctx(), std::ptr::null_mut()] {
        // SAFETY: the context is alive. A null one leaves this thread with none, once the stack is empty.
        unsafe { (0..3).try_for_each(|_| result::ctx::set_current(theirs)) }?;
        let stays = |step: &str| check(result::ctx::get_current()?.unwrap_or_default() == theirs, step);
        let device = Device::open("cuda")?;
        stays("opening")?;
        let x = device.tensor(vec![1.0f32; 4 * LEN])?;
        stays("uploading")?;
        check(x.sum().item::<f32>()? == 4.0 * LEN as f32 && x.to_vec::<f32>()?[LEN] == 1.0, "the values")?;
        stays("evaluating and reading")?;
        drop(x);
        device.trim();
        stays("freeing")?;
        drop(device);
        stays("closing")?;
    }
    Ok(())
}

fn streams_run_side_by_side(device: &Device) -> Outcome {
    let frameworks = [Framework::new()?, Framework::new()?, Framework(Framework::context()?.default_stream())];
    let mut arrays = Vec::new();
    for (framework, value) in frameworks.iter().zip([1.0, 2.0, 3.0]) {
        let mut values = vec![value; LEN];
        values[LEN - 1] = 0.0;
        arrays.push((framework.array(&values)?, framework.array(&[0.0; 2])?));
    }
    let (program, plans) = ("out[0] = sum(x); out[1] += x[0] + 1".parse::<Program>()?, device.counters().plans);
    for _ in 0..200 {
        for (framework, (x, out)) in frameworks.iter().zip(&arrays) {
            let guest = framework.guest(device)?;
            let x = view(&guest, backwards(x).read_only())?;
            program.bind("x", x).bind("out", view(&guest, backwards(out))?).eval()?;
        }
    }
    for ((framework, (_, out)), value) in frameworks.iter().zip(&arrays).zip([1.0, 2.0, 3.0]) {
        check(framework.read(out)? == [200.0, value * (LEN - 1) as f32], "the sums")?;
    }
    check(device.counters().plans == plans + 1, "one plan serves all")?;
    let constant = view(&frameworks[0].guest(device)?, backwards(&arrays[0].1).read_only())?;
    check(constant.assign(0).eval().is_err(), "a read-only array is not written")
}

fn an_owner_is_held_until_the_work_is_done(device: &Device) -> Outcome {
    static OPEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn gate(_: *mut std::ffi::c_void) {
        let start = Instant::now();
        while !OPEN.load(Ordering::Relaxed) && start.elapsed() < Duration::from_secs(2) {
            std::thread::yield_now();
        }
    }
    let framework = Framework::new()?;
    let (guest, x) = (framework.guest(device)?, framework.array(&vec![1.0; LEN])?);
    let run = |owner: Arc<()>| view(&guest, backwards(&x).owner(owner)).and_then(|x| Ok(x.sum().eval()?));
    run(Arc::new(()))?.item::<f32>()?;
    // SAFETY: the function calls nothing of CUDA's.
    unsafe { result::stream::launch_host_function(framework.0.cu_stream(), gate, std::ptr::null_mut()) }?;
    let owner = Arc::new(());
    let (watched, sum) = (Arc::downgrade(&owner), run(owner)?);
    let held = watched.strong_count() > 0;
    OPEN.store(true, Ordering::Relaxed);
    check(held, "it is held behind the gate")?;
    check(sum.item::<f32>()? == LEN as f32 && watched.strong_count() == 0, "it is dropped by the read")
}

fn is_released(owner: &Weak<()>, device: &Device) -> Outcome<bool> {
    // CUDA tells of a destroyed graph from a thread of its own.
    for _ in 0..200 {
        device.wait()?;
        if owner.strong_count() == 0 {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(false)
}

fn a_graph_replays(device: &Device) -> Outcome {
    let framework = Framework::new()?;
    let (guest, steps) = (framework.guest(device)?, framework.array(&[0.0])?);
    let (owner, x) = (Arc::new(()), guest.tensor(vec![1.0f32; LEN])?);
    let step = "steps += 1; total = sum(x * steps); spread = sum(abs(x - max(x * steps)))".parse::<Program>()?;
    let lent = view(&guest, backwards(&steps).owner(owner.clone()))?;
    let step = step.bind("x", x).bind("steps", lent).prepare()?;
    step.eval()?;
    let mut outputs = None;
    let graph = framework.capture(|| {
        step.eval()?;
        outputs = Some(step.eval()?);
        let refusals = [
            guest.wait(),
            outputs.as_ref().ok_or("no outputs")?[1].item::<f32>().map(drop),
            guest.tensor(&[1.0f32]).map(drop),
            guest.tune(&step).map(drop),
        ];
        check(refusals.iter().all(|refusal| matches!(refusal, Err(Error::Unsupported(_)))), "the host is refused")
    })?;
    let (outputs, watched) = (outputs.ok_or("no outputs")?, Arc::downgrade(&owner));
    // The graph now holds the only references to its input, scratch and owner.
    drop((step, owner));
    let [total, spread] = [outputs.get("total")?.clone(), outputs.get("spread")?.clone()];
    drop(outputs);
    for steps in [3.0, 5.0, 7.0] {
        let bystander = guest.tensor(vec![9.0f32; LEN])?;
        let sums = [bystander.sum().eval()?, bystander.sum().eval()?];
        graph.launch()?;
        let got = [total.item::<f32>()?, spread.item()?, sums[0].item()?, sums[1].item()?];
        check(got == [steps, steps - 1.0, 9.0, 9.0].map(|each| each * LEN as f32), &format!("{got:?} at {steps}"))?;
        guest.trim();
    }
    check(watched.strong_count() > 0, "the graph holds the owner")?;
    drop(graph);
    check(is_released(&watched, &guest)?, "the owner goes with the graph")
}

fn a_first_call_is_captured() -> Outcome {
    let framework = Framework::new()?;
    let (x, out) = (framework.array(&vec![2.0; LEN])?, framework.array(&[0.0])?);
    let mut kept = None;
    let graph = framework.capture(|| {
        let guest = framework.guest(&Device::open("cuda")?)?;
        let call = total()?.bind("x", view(&guest, backwards(&x))?);
        check(call.output_specs()?[0].shape == [1], "the output's shape")?;
        call.output("result", &view(&guest, backwards(&out))?).eval()?;
        kept = Some(guest);
        Ok(())
    })?;
    drop(kept);
    graph.launch()?;
    check(framework.read(&out)? == [2.0 * LEN as f32], "the sum")
}

fn freeing_spares_a_capture() -> Outcome {
    let (framework, doomed) = (Framework::new()?, Device::open("cuda")?);
    let (guest, out) = (framework.guest(&Device::open("cuda")?)?, framework.array(&[0.0])?);
    let (garbage, lent) = (doomed.zeros(Spec::f32([LEN]))?.sum().eval()?, view(&guest, backwards(&out))?);
    let graph = framework.capture(|| {
        lent.assign(&lent + 1).eval()?;
        drop((garbage, doomed));
        Ok(lent.assign(&lent + 1).eval().map(drop)?)
    })?;
    graph.launch()?;
    check(framework.read(&out)? == [2.0], "the count")
}

fn a_device_may_close_under_running_work() -> Outcome {
    let framework = Framework::new()?;
    let (x, out) = (framework.array(&vec![1.0; LEN / 4])?, framework.array(&[0.0])?);
    let guest = framework.guest(&Device::open("cuda")?)?;
    let pairs = "out[0] = max(sin(x[:, None] * x - 1)) + 1".parse::<Program>()?;
    pairs.bind("x", view(&guest, backwards(&x))?).bind("out", view(&guest, backwards(&out))?).eval()?;
    drop(guest);
    check(framework.read(&out)? == [1.0], "the result")
}

fn long_rows_fit_a_cluster(device: &Device) -> Outcome {
    let limits = device.limits().ok_or("no limits")?;
    println!("clusters of {}, watchdog: {}", limits.cluster, limits.watchdog);
    let x = device.zeros(Spec::f32([256, 1 << 17]))?;
    check(x.softmax().axis(1).max().item::<f32>()? == 0.5f32.powi(17), "the softmax")
}

fn costs(device: &Device) -> Outcome {
    let framework = Framework::new()?;
    let (x, out, call) = (framework.array(&[1.0; 1000])?, framework.array(&[0.0])?, total()?);
    let time = |what: &str, run: &dyn Fn() -> Outcome| {
        run()?;
        let start = Instant::now();
        (0..5000).try_for_each(|_| run())?;
        framework.0.synchronize()?;
        println!("{:5.2} us a call, {what}", start.elapsed().as_secs_f64() * 1e6 / 5000.0);
        Outcome::Ok(())
    };
    let borrowing = |own: fn(ForeignArray) -> ForeignArray| {
        let guest = framework.guest(device)?;
        let (x, out) = (view(&guest, own(backwards(&x)))?, view(&guest, own(backwards(&out)))?);
        Ok(call.clone().bind("x", x).output("result", &out).eval().map(drop)?)
    };
    time("naming the stream and borrowing both arrays", &|| borrowing(|array| array))?;
    time("the same with owners", &|| borrowing(|array| array.owner(Arc::new(()))))?;
    let kept = call.clone().bind("x", device.tensor(&[1.0f32; 1000])?);
    time("kept, on the device's own stream", &|| Ok(kept.eval().map(drop)?))?;
    // SAFETY: a thread may have no context.
    unsafe { result::ctx::set_current(std::ptr::null_mut()) }?;
    time("the same from a thread with no context", &|| Ok(kept.eval().map(drop)?))
}

fn main() -> Outcome {
    let device = Device::open("cuda")?;
    let parts: [(&str, &dyn Fn() -> Outcome); 9] = [
        ("the current context stays", &the_current_context_stays),
        ("streams run side by side", &|| streams_run_side_by_side(&device)),
        ("an owner is held until the work is done", &|| an_owner_is_held_until_the_work_is_done(&device)),
        ("long rows fit a cluster", &|| long_rows_fit_a_cluster(&device)),
        ("costs", &|| costs(&device)),
        ("a graph replays", &|| a_graph_replays(&device)),
        ("a first call is captured", &a_first_call_is_captured),
        ("freeing spares a capture", &freeing_spares_a_capture),
        ("a device may close under running work", &a_device_may_close_under_running_work),
    ];
    let mut failures = 0;
    for (name, part) in parts {
        match part() {
            Ok(()) => println!("ok      {name}"),
            Err(error) => {
                println!("FAILED  {name}: {error}");
                failures += 1;
            }
        }
    }
    check(failures == 0, "some parts failed")
}
