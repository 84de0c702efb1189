//! Registers, and the loop that applies one formula to every lane of some.

use bytemuck::Pod;
use pulp::{Arch, Simd, WithSimd};

/// Lanes are computed in groups of this many. Those past the end of the data hold anything at all.
pub const GROUP: usize = 64;

/// The lanes past the end of a block that a register with a halo has.
pub const HALO: usize = GROUP;

/// A register whose lanes are all equal has up to this many, which stand for all.
pub const UNIFORM: usize = 4 * GROUP;

/// The lanes in one turn of the loop of a kernel with this many operands. The compiler vectorises a long turn more surely,
/// but the processor fetches many operands ahead better if it is asked for one cache line of each in turn.
pub const fn step(operands: usize) -> usize {
    if operands < 4 { GROUP } else { 16 }
}

/// A place among a machine's registers.
pub type Reg = usize;

/// One value for each lane of a block.
pub struct Register<'a> {
    pub own: &'a mut [u8],
    /// Memory that is read in place of `own`.
    pub view: Option<&'a [u8]>,
    /// The bytes of one lane.
    pub size: usize,
}

impl Register<'_> {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.view.unwrap_or(self.own)
    }

    /// The bits of one lane, of 4 or 8 bytes.
    #[inline(always)]
    pub fn lane(&self, lane: usize) -> u64 {
        match self.size {
            4 => u32::from_le_bytes(self.bytes().as_chunks().0[lane]).into(),
            _ => u64::from_le_bytes(self.bytes().as_chunks().0[lane]),
        }
    }

    #[inline(always)]
    pub fn steps<T: Pod, const STEP: usize>(&self) -> &[[T; STEP]] {
        bytemuck::cast_slice(self.bytes()).as_chunks().0
    }
}

/// What a kernel works on.
pub struct Call<'a> {
    pub out: &'a mut [u8],
    pub registers: &'a [Register<'a>],
    pub args: &'a [Reg],
}

/// Fills `Call::out`, with the widest instructions of the processor.
pub type Kernel = fn(Arch, &mut Call<'_>);

/// Runs `work`, an `#[inline(always)]` closure, compiled for the instructions of `arch`. Given to `dispatch` directly, it
/// would be called through a shim that is not inlined, and so compiled for none of them.
#[inline(always)]
pub fn vectorized(arch: Arch, work: impl FnMut()) {
    struct Closure<F>(F);
    impl<F: FnMut()> WithSimd for Closure<F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(mut self, _: S) {
            (self.0)();
        }
    }
    arch.dispatch(Closure(work));
}

/// The [`Kernel`] that computes a formula of typed lanes.
macro_rules! kernel {
    ($($formula:tt)+) => {
        (|arch, call| $crate::cpu::kernel::lanewise!(arch, call, $($formula)+)) as $crate::cpu::kernel::Kernel
    };
}
pub(super) use kernel;

/// Fills the result of a [`Call`] with a formula of typed lanes.
///
/// The formula may be followed by `unless { test } => { other formula }`. That one is computed only for the steps in which
/// a lane passes the test.
macro_rules! lanewise {
    ($arch:expr, $call:ident, |$($arg:ident: $lane:ty),+| -> $out:ty { $body:expr } $(unless { $is_rare:expr } => { $rare:expr })?) => {
        $crate::cpu::kernel::vectorized(
            $arch,
            #[inline(always)]
            move || {
                const STEP: usize = $crate::cpu::kernel::step([$(stringify!($arg)),+].len());
                let [$($arg,)+ ..] = *$call.args else { unreachable!("a kernel has its own number of operands") };
                $(let $arg = $call.registers[$arg].steps::<$lane, STEP>();)+
                let out = bytemuck::cast_slice_mut::<u8, [$out; STEP]>($call.out);
                // Within a run every operand advances alike, so the loop has one counter and no checks.
                let (run, mut start) = (out.len()$(.min($arg.len()))+.max(1), 0);
                for out in out.chunks_mut(run) {
                    $(let $arg = &$arg.get(start..start + out.len()).unwrap_or($arg)[..out.len()];)+
                    for at in 0..out.len() {
                        $(let $arg = &$arg[at];)+
                        // A local cannot overlap the operands, so the compiler vectorises without checking.
                        let mut step = [<$out as bytemuck::Zeroable>::zeroed(); STEP];
                        $crate::cpu::kernel::lanewise!(@step step [$($arg)+] $body $(, $is_rare, $rare)?);
                        out[at] = step;
                        // Or else the compiler may vectorise across steps, with gathers.
                        std::hint::black_box(());
                    }
                    start += run;
                }
            },
        )
    };
    (@step $step:ident $args:tt $body:expr) => {
        $crate::cpu::kernel::lanewise!(@each lane $args $step[lane] = $body)
    };
    (@step $step:ident $args:tt $body:expr, $is_rare:expr, $rare:expr) => {
        let mut any_rare = 0u32;
        $crate::cpu::kernel::lanewise!(@each lane $args $step[lane] = $body);
        $crate::cpu::kernel::lanewise!(@each lane $args any_rare |= u32::from($is_rare));
        if any_rare != 0 {
            $crate::cpu::kernel::lanewise!(@each lane $args $step[lane] = std::hint::select_unpredictable($is_rare, $rare, $step[lane]));
        }
    };
    // A `while` is several times faster than an iterator in an unoptimised build.
    (@each $lane:ident [$($arg:ident)+] $work:expr) => {{
        let mut $lane = 0;
        while $lane < STEP {
            $(let $arg = $arg[$lane];)+
            $work;
            $lane += 1;
        }
    }};
}
pub(super) use lanewise;

/// Evaluates `$body` with `$word` as the unsigned type of `$size` bytes.
macro_rules! sized {
    ($size:expr, $word:ident => $body:expr) => {
        sized!($size, $word => $body, 1 u8, 2 u16, 4 u32, 8 u64)
    };
    ($size:expr, $word:ident => $body:expr, $($bytes:literal $unsigned:ty),+) => {
        match $size {
            $($bytes => {
                type $word = $unsigned;
                $body
            })+
            _ => unreachable!("no element has this size"),
        }
    };
}
pub(super) use sized;
