//! Tests with a driver that fails on demand: whichever step fails, the call gives an error and the next one is right.
//! It also stands in for CUDA's streams and captures.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use super::{Device, OpenOptions, Tensor};
use crate::driver::{
    self, Abilities, Accept, Binaries, DeviceInfo, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging,
};
use crate::kernel::Kernel;
use crate::{Dialect, Error, Limits, Program, Result, Schedule};

struct Faulty {
    real: Arc<dyn Driver>,
    /// The steps that succeed before the first failure.
    fuse: AtomicI64,
    /// How many fail from then on.
    failures: i64,
    /// The largest group that its compiler accepts.
    local_size: u32,
    /// What it claims of its queue. A capture of 0 is none.
    stream: u64,
    capture: AtomicU64,
}

impl Faulty {
    /// One that does not fail yet.
    fn open(name: &str) -> Option<Faulty> {
        driver::present(name, driver::open(name, Accept::Any, Abilities::All)).map(Faulty::new)
    }

    fn new(real: Arc<dyn Driver>) -> Faulty {
        Faulty { real, fuse: i64::MAX.into(), failures: 0, local_size: u32::MAX, stream: 0, capture: 0.into() }
    }

    fn step(&self, error: Error) -> Result<()> {
        if (1 - self.failures..=0).contains(&self.fuse.fetch_sub(1, Ordering::Relaxed)) { Err(error) } else { Ok(()) }
    }

    fn transfer(&self) -> Result<&dyn Driver> {
        self.step(Error::DeviceLost("injected".into())).map(|()| &*self.real)
    }

    fn kernels(&self) -> &dyn Gpu {
        self.real.gpu().unwrap()
    }
}

impl Driver for Faulty {
    fn info(&self) -> &DeviceInfo {
        self.real.info()
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        self.real.gpu().map(|_| self as &dyn Gpu)
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        self.step(Error::out_of_memory(bytes))?;
        self.real.allocate(bytes)
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        self.transfer()?.write(to, data)
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        self.transfer()?.zero(memory)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        self.transfer()?.read(reads)
    }

    fn wait(&self) -> Result<()> {
        self.transfer()?.wait()
    }

    fn stream(&self) -> u64 {
        self.stream
    }

    fn capture(&self) -> Result<Option<u64>> {
        Ok(Some(self.capture.load(Ordering::Relaxed)).filter(|&id| id != 0))
    }
}

impl Gpu for Faulty {
    fn dialect(&self) -> Dialect {
        self.kernels().dialect()
    }

    fn limits(&self) -> &Limits {
        self.kernels().limits()
    }

    fn compile(&self, source: &str, kernels: &[Kernel], binaries: &dyn Binaries) -> Result<Vec<Handle>> {
        if kernels.iter().any(|kernel| kernel.local_size > self.local_size) {
            return Err(Error::Schedule("injected".into()));
        }
        let spoilt = self.step(Error::Compile { log: String::new() }).is_err();
        self.kernels().compile(&format!("{source}{}", if spoilt { "\ninjected!" } else { "" }), kernels, binaries)
    }

    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        dispatches.chunks(1).try_for_each(|one| self.transfer().and_then(|_| self.kernels().launch(one, memory)))
    }

    fn staging(&self) -> Result<Staging> {
        self.kernels().staging()
    }

    fn send(&self, through: &mut Staging, to: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        self.transfer().and_then(|_| self.kernels().send(through, to, offset, data))
    }
}

fn fail_each_step(name: &str) {
    let Some(Faulty { real, .. }) = Faulty::open(name) else { return };
    let folder = tempfile::tempdir().unwrap();
    let options = OpenOptions { cache_dir: Some(folder.path().into()), ..OpenOptions::default() };
    let program: Program = "sum(abs(x - max(x)))".parse().unwrap();
    let values: Vec<f32> = (0..20_000).map(|at| (at % 2) as f32).collect();
    let total = |device: &Device| {
        program.bind("x", &device.tensor(&values)?).schedule(Schedule::default().groups(4)).eval()?.item::<f32>()
    };
    for steps in 0.. {
        // A failed allocation is tried again once, so two failures are needed to show it.
        let faulty = Arc::new(Faulty { fuse: steps.into(), failures: 2, ..Faulty::new(real.clone()) });
        let device = Device::new(faulty.clone(), &options);
        match total(&device) {
            Ok(sum) => return assert!(sum == 10_000.0 && steps > 3 && faulty.fuse.load(Ordering::Relaxed) == 0),
            Err(Error::Compile { log }) => assert!(log.contains("injected"), "{log}"),
            Err(error) => assert!(matches!(error, Error::OutOfMemory { .. } | Error::DeviceLost(_)), "{error}"),
        }
        faulty.fuse.store(i64::MAX, Ordering::Relaxed);
        assert_eq!(total(&device).unwrap(), 10_000.0, "after a failure at step {steps}");
        device.trim();
        assert_eq!(device.counters().held_bytes, 0, "after a failure at step {steps}");
    }
}

#[test]
fn groups_shrink_until_the_compiler_accepts_them() {
    let Some(faulty) = Faulty::open("opencl") else { return };
    let device = Device::new(Arc::new(Faulty { local_size: 8, ..faulty }), &OpenOptions::default());
    let x = device.tensor(vec![0.5f32; 20_000]).unwrap();
    let total: Program = "sum(x)".parse().unwrap();
    assert_eq!(total.bind("x", &x).eval().unwrap().item::<f32>().unwrap(), 10_000.0);
    let pinned = total.bind("x", &x).schedule(Schedule::default().local_size(64)).eval();
    assert!(matches!(pinned, Err(Error::Schedule(_))));
}

/// A call that needs scratch.
fn sum(device: &Device, x: &Tensor) -> Result<Tensor> {
    let call = "sum(x)".parse::<Program>()?.bind("x", x).on(device).schedule(Schedule::default().groups(4));
    Ok(call.eval()?[0].clone())
}

/// The buffers that `work` had to allocate.
fn allocations<T>(device: &Device, work: impl FnOnce() -> T) -> u64 {
    let before = device.counters().allocations;
    work();
    device.counters().allocations - before
}

#[test]
fn streams_share_kernels_but_no_memory() {
    let Some(Faulty { real, .. }) = Faulty::open("wgpu") else { return };
    let device = Device::new(Arc::new(Faulty::new(real.clone())), &OpenOptions::default());
    let on = |stream| {
        let driver = Arc::new(Faulty { stream, ..Faulty::new(real.clone()) });
        device.with(|handle| handle.runtime = Arc::new(handle.runtime.sibling(driver)))
    };
    let total = |stream| {
        let x = on(stream).tensor(vec![0.5f32; 20_000]).unwrap();
        assert_eq!(sum(&on(stream), &x).unwrap().item::<f32>().unwrap(), 10_000.0);
    };
    let made = [0, 1, 0, 1].map(|stream| allocations(&device, || total(stream)));
    assert!(made[0] >= 3 && made == [made[0], made[0], 0, 0], "{made:?}");
    assert_eq!(device.counters().plans, 1);
    let foreign = sum(&on(1), &device.tensor(&[1.0f32]).unwrap()).unwrap_err();
    assert!(foreign.to_string().contains("two streams"), "{foreign}");
}

#[test]
fn what_a_graph_uses_is_never_given_to_other_work() {
    let Some(faulty) = Faulty::open("wgpu").map(Arc::new) else { return };
    let device = Device::new(faulty.clone(), &OpenOptions::default());
    let input = || device.tensor(vec![0.5f32; 20_000]).unwrap();
    let x = input();
    let mut made = Vec::new();
    for capture in [0, 0, 1, 1, 2, 0] {
        faulty.capture.store(capture, Ordering::Relaxed);
        made.push(allocations(&device, || sum(&device, &x).unwrap()));
    }
    // Calls of one capture run in order, so they may share.
    assert!(made[0] >= 2 && made == [made[0], 0, made[0], 0, made[0], 0], "{made:?}");
    drop(x);
    assert_eq!(allocations(&device, input), 1);
}

/// `open` gives a driver that stores its binaries.
#[cfg(any(feature = "cuda", feature = "opencl"))]
fn damage_the_disk_cache(open: impl Fn() -> Option<Arc<dyn Driver>>) {
    let folder = tempfile::tempdir().unwrap();
    let options = OpenOptions { cache_dir: Some(folder.path().into()), ..OpenOptions::default() };
    let hits = || {
        let device = Device::new(open()?, &options);
        assert_eq!(device.tensor(&[1.0f32, 2.0]).unwrap().sum().item::<f32>().unwrap(), 3.0);
        Some(device.counters().disk_hits)
    };
    let Some(first) = hits() else { return };
    assert_eq!([first, hits().unwrap()], [0, 1]);
    let list = |folder: std::path::PathBuf| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for file in list(folder.path().join("kernels")).flat_map(list) {
        std::fs::File::options().write(true).open(file).unwrap().set_len(100).unwrap();
    }
    assert_eq!([hits(), hits()], [Some(0), Some(1)]);
}

#[cfg(feature = "cuda")]
#[test]
fn a_second_cuda_device_finds_the_disk_cache() {
    damage_the_disk_cache(|| Faulty::open("cuda").map(|faulty| faulty.real));
}

#[cfg(feature = "opencl")]
#[test]
fn a_second_opencl_device_finds_the_disk_cache() {
    damage_the_disk_cache(|| {
        let queue = driver::present("opencl", Device::open("opencl"))?.opencl_queue().unwrap().clone();
        let mut driver = driver::opencl::OpenCl::on_queue(queue, "opencl".into()).unwrap();
        driver.stores_binaries = true;
        Some(Arc::new(driver))
    });
}

macro_rules! drivers {
    ($($name:ident)+) => {$(
        #[test]
        fn $name() {
            fail_each_step(stringify!($name));
        }
    )+};
}
drivers!(cpu cuda opencl wgpu);
