//! Tests with a driver that fails on demand: whichever step fails, the call gives an error and the next one is right.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::{Device, OpenOptions};
use crate::driver::{self, Binaries, DeviceInfo, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging};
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
}

impl Faulty {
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
        self.step(Error::OutOfMemory { bytes })?;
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
}

fn fail_each_step(name: &str) {
    let Ok(real) = driver::open(name, false, false) else { return eprintln!("skipped: no {name}") };
    let folder = tempfile::tempdir().unwrap();
    let options = OpenOptions { cache_dir: Some(folder.path().into()), ..OpenOptions::default() };
    let program: Program = "sum(abs(x - max(x)))".parse().unwrap();
    let values: Vec<f32> = (0..20_000).map(|at| (at % 2) as f32).collect();
    let total = |device: &Device| {
        program.bind("x", &device.tensor(&values)?).schedule(Schedule::default().groups(4)).eval()?.item::<f32>()
    };
    for steps in 0.. {
        // A failed allocation is tried again once, so two failures are needed to show it.
        let faulty = Arc::new(Faulty { real: real.clone(), fuse: steps.into(), failures: 2, local_size: u32::MAX });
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
    let Ok(real) = driver::open("opencl", false, false) else { return eprintln!("skipped: no opencl") };
    let strict = Faulty { real, fuse: i64::MAX.into(), failures: 0, local_size: 8 };
    let device = Device::new(Arc::new(strict), &OpenOptions::default());
    let x = device.tensor(vec![0.5f32; 20_000]).unwrap();
    let total: Program = "sum(x)".parse().unwrap();
    assert_eq!(total.bind("x", &x).eval().unwrap().item::<f32>().unwrap(), 10_000.0);
    let pinned = total.bind("x", &x).schedule(Schedule::default().local_size(64)).eval();
    assert!(matches!(pinned, Err(Error::Schedule(_))));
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
