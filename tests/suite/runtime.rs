//! What a call costs: plans, compiles and memory, from one thread and from many.

use fusefold::{Call, Counters, Device, Error, Expr, OpenOptions, Outputs, Program, Spec, Tensor};
use rayon::prelude::*;

use crate::api::refused;
use crate::common::{device, on_every_device, skip};

on_every_device!(
    a_repeated_call_does_no_new_work,
    calls_with_no_wait_between_them_keep_their_order_and_numbers,
    new_lengths_take_a_handful_of_compiles,
    eight_threads_share_a_device,
    many_calls_leak_nothing,
    exhausted_memory_leaves_the_device_usable,
    a_forked_child_computes_or_is_refused
);

fn open(target: &str, options: OpenOptions) -> Option<Device> {
    let options = OpenOptions { webgpu_defaults: target == "webgpu", ..options };
    Device::open_with(&target.replace("webgpu", "wgpu"), &options).map_err(|error| skip(target, error)).ok()
}

fn work(device: &Device) -> [u64; 3] {
    let Counters { plans, compiles, allocations, .. } = device.counters();
    [plans, compiles, allocations]
}

#[test]
fn the_handles_are_send_and_sync() {
    fn shared<T: Send + Sync>() {}
    shared::<(Device, Tensor, Program, Expr, Call<'static>, Outputs, Error)>();
}

fn a_repeated_call_does_no_new_work(target: &str) {
    let Some(device) = device(target) else { return };
    let text = "sum(a * x)";
    let mut kept = text.parse::<Program>().unwrap().call();
    let mut before = None;
    for round in 1..6 {
        let (a, expected) = (f64::from(round), 100_000.0 * (round * round) as f32);
        let x = device.tensor(vec![round as f32; 100_000]).unwrap();
        assert_eq!((a * &x).sum().item::<f32>().unwrap(), expected);
        let parsed = text.parse::<Program>().unwrap().bind("x", &x).bind("a", a);
        assert_eq!(parsed.eval().unwrap().item::<f32>().unwrap(), expected);
        kept.set("x", &x).unwrap();
        kept.set("a", a).unwrap();
        assert_eq!(kept.eval().unwrap().item::<f32>().unwrap(), expected);
        // The kept call holds one round's tensor while the next is made, so two rounds fill the pool.
        if round >= 2 {
            assert_eq!(work(&device), *before.get_or_insert(work(&device)));
        }
    }
    assert_eq!(device.counters().plans, 2);
}

fn calls_with_no_wait_between_them_keep_their_order_and_numbers(target: &str) {
    let Some(device) = device(target) else { return };
    let (step, state) = ("h += 2 * h + a + max(x)".parse::<Program>().unwrap(), device.tensor(&[0u32; 3]).unwrap());
    let (mut x, mut expected) = (device.tensor(&[0u32; 9000]).unwrap(), 0u32);
    for round in 0..300u32 {
        if round % 50 == 0 {
            x = device.tensor(&[round; 9000]).unwrap();
        }
        step.bind("h", &state).bind("a", round / 7).bind("x", &x).eval().unwrap();
        expected = expected.wrapping_mul(3).wrapping_add(round / 7 + round / 50 * 50);
    }
    assert_eq!(state.to_vec::<u32>().unwrap(), [expected; 3]);
}

fn new_lengths_take_a_handful_of_compiles(target: &str) {
    let Some(device) = device(target) else { return };
    let ones = vec![1.0f32; 2000];
    for len in (1000..=2000).step_by(7) {
        assert_eq!(device.tensor(&ones[..len]).unwrap().sum().item::<f32>().unwrap(), len as f32);
    }
    assert!(device.counters().compiles <= 6, "{:?}", device.counters());
}

fn eight_threads_share_a_device(target: &str) {
    let Some(device) = device(target) else { return };
    let tally = device.zeros(Spec::f32([64])).unwrap();
    let step: Program = "x *= a; total = sum(x); tally += 1".parse().unwrap();
    let run = |thread: u16| {
        for round in 1..=20u16 {
            let x = device.tensor(vec![f32::from(thread); 50_000]).unwrap();
            let outputs = step.bind("x", &x).bind("a", f32::from(round)).bind("tally", &tally).eval().unwrap();
            assert_eq!(outputs.get("total").unwrap().item::<f32>().unwrap(), 50_000.0 * f32::from(thread * round));
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|thread| drop(scope.spawn(move || run(thread)))));
    assert_eq!(tally.to_vec::<f32>().unwrap(), [160.0; 64]);
}

#[test]
fn rayon_tasks_and_a_plain_thread_update_one_cpu_tensor() {
    let x = Device::cpu().zeros(Spec::f32([1 << 20])).unwrap();
    let step: Program = "x += 1".parse().unwrap();
    let update = move |x: &Tensor| {
        step.bind("x", x).eval().unwrap();
        let all = x.to_vec::<f32>().unwrap();
        assert_eq!(all[0], all[all.len() - 1]);
    };
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        std::thread::scope(|scope| {
            scope.spawn(|| (0..4).for_each(|_| update(&x)));
            (0..12).into_par_iter().for_each(|_| update(&x));
        });
        done.send(x.min().item::<f32>().unwrap())
    });
    assert_eq!(finished.recv_timeout(std::time::Duration::from_secs(300)), Ok(16.0));
}

/// `FUSEFOLD_CALLS=1000000` makes it a long run.
fn many_calls_leak_nothing(target: &str) {
    let Some(device) = device(target) else { return };
    let calls: u32 = std::env::var("FUSEFOLD_CALLS").map_or(1500, |calls| calls.parse().unwrap());
    let x = device.tensor(&[1.0f32, 2.0, 3.0]).unwrap();
    let call = |a: u32| (f64::from(a) * &x).max().eval().unwrap();
    call(0);
    let before = device.counters();
    (0..calls).for_each(|a| drop(call(a)));
    assert_eq!(call(5).item::<f32>().unwrap(), 15.0);
    assert_eq!(device.counters(), before);
    drop(x);
    device.trim();
    assert_eq!(device.counters().held_bytes, 0);
}

fn exhausted_memory_leaves_the_device_usable(target: &str) {
    let Some(capped) = open(target, OpenOptions { memory_cap: Some(1 << 20), ..Default::default() }) else { return };
    let x = capped.tensor(vec![1.0f32; 150_000].as_slice()).unwrap();
    assert!(matches!((&x + 1).eval(), Err(Error::OutOfMemory { .. })));
    assert_eq!(x.sum().item::<f32>().unwrap(), 150_000.0);
    assert!(capped.counters().peak_bytes <= 1 << 20);

    // No driver can give this much, so it is refused without being tried for.
    let Some(device) = device(target) else { return };
    assert!(matches!(device.zeros(Spec::f32([1 << 54])), Err(Error::OutOfMemory { .. })));
    assert_eq!(device.zeros(Spec::u8([3])).unwrap().to_vec::<u8>().unwrap(), [0; 3]);
}

#[test]
fn outputs_past_the_hosts_memory_are_refused_by_name() {
    let device = Device::open("cpu").unwrap();
    // Each of these could be granted alone, until it is touched.
    let len = device.memory_bytes().unwrap() / 5;
    let program: Program = "least = min(x); D = broadcast_to(x, (n,)) + 1; E = D * 2".parse().unwrap();
    let call = program.bind("x", &[1.0f32]).bind("n", len).on(&device);
    assert!(matches!(call.eval(), Err(Error::OutOfMemory { .. })));
    refused(call.eval(), &format!("the output `E`, float32 ({len},)"));
    refused(call.eval(), "`_E`");
}

#[test]
fn an_array_past_wgpus_largest_buffer_is_told_the_limit() {
    let Some(device) = device("webgpu") else { return };
    refused(device.zeros(Spec::u8([(256 << 20) + 1])), "limit of 256.0 MiB for one buffer");
    refused(device.zeros(Spec::u8([1 << 30])), "Call::stream");
}

/// Only the forking thread lives on in a child, so this runs in a process where no other test may hold a lock.
fn a_forked_child_computes_or_is_refused(target: &str) {
    #[cfg(unix)]
    if std::env::var_os("FUSEFOLD_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        alone.args(["--exact", std::thread::current().name().unwrap()]).env("FUSEFOLD_TEST_ALONE", "1");
        let done = alone.output().unwrap();
        let said = String::from_utf8_lossy(&done.stdout);
        assert!(done.status.success() && said.contains("1 passed"), "{said}");
    } else if let Some(device) = device(target) {
        let total = |device: &Device| device.tensor(vec![1.0f32; 1 << 22])?.sum().item::<f32>();
        assert_eq!([total(&device).unwrap(), total(&Device::cpu()).unwrap()], [4_194_304.0; 2]);
        let in_child = || {
            let refused = |outcome| matches!(outcome, Err(Error::Unavailable(why)) if why.contains("forked"));
            let on_cpu = Device::best().and_then(|best| total(&best)).is_ok_and(|sum| sum == 4_194_304.0);
            on_cpu
                && (["cpu", "simulator"].contains(&target)
                    || refused(total(&device).map(drop)) && refused(device.wait()))
        };
        let mut status = -1;
        // SAFETY: the child ends without returning, and by a signal if it hangs.
        unsafe {
            if libc::fork() == 0 {
                libc::alarm(60);
                libc::_exit((!in_child()).into());
            }
            libc::wait(&mut status);
        }
        assert_eq!(status, 0);
    }
}

/// Else that thread could be the one to unload the driver, while the process ends.
#[test]
fn a_wgpu_device_outlives_the_thread_that_polls_for_a_read() {
    use std::sync::{Arc, Mutex, mpsc};
    use std::task::{Context, Wake, Waker};

    struct Slow(Mutex<mpsc::Sender<&'static str>>);
    impl Wake for Slow {
        fn wake(self: Arc<Self>) {
            let sender = self.0.lock().unwrap();
            sender.send("woken").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
            sender.send("finished").unwrap();
        }
    }
    let Some(device) = device("wgpu") else { return };
    let (sender, events) = mpsc::channel();
    let waker = Waker::from(Arc::new(Slow(sender.into())));
    let x = device.tensor(vec![1.0f32; 1 << 20]).unwrap();
    loop {
        let mut read = std::pin::pin!(x.to_vec_async::<f32>());
        if read.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            assert_eq!(events.recv(), Ok("woken"));
            break;
        }
        // It was done before it was polled.
        while events.recv_timeout(std::time::Duration::from_millis(300)).is_ok() {}
    }
    drop((x, device));
    assert_eq!(events.try_recv(), Ok("finished"));
}
