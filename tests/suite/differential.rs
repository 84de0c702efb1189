//! Random programs, shapes, views, types, schedules and device limits, against the reference.
//!
//! `FUSEFOLD_TEST_SEEDS=100..5000` runs those seeds in place of the usual few. Given one seed and `--nocapture`,
//! the test shows its case before it runs it.

use fastrand::Rng;
use fusefold::DType::{self, *};
use fusefold::Schedule;

use crate::common::{self, Case, Verdict, assert_right, device, on_every_device, tiny, uniform};
use crate::reference::Array;

const NAMES: [&str; 6] = ["x", "y", "z", "p", "q", "r"];
const INDICES: [&str; 4] = ["i", "j", "k", "m"];
const EXTENTS: [usize; 16] = [1, 2, 3, 4, 5, 7, 8, 16, 17, 31, 48, 64, 100, 257, 1024, 5003];
const MOST_ELEMENTS: usize = 12_000;

on_every_device!(random_programs);

/// Seeds whose stages keep many large results, under tiny limits.
const CROWDED: [u64; 3] = [111_274, 111_370, 111_751];

/// A seed whose kernels bind two parts of one buffer, under tiny limits; and one that an older PoCL vectorises wrongly.
const FOR_OPENCL: [u64; 2] = [1_120_004, 1_502_063];

const FOR_THE_SIMULATOR: [u64; 9] = [
    CROWDED[0], CROWDED[1], CROWDED[2],
    1053,      // An array is updated in place and reduced, in a tile that passes the end of the kept axes.
    1_501_690, // Sums of exponentials are stored by another stage than their peak, under tiny limits.
    1_502_294, // The same.
    1_804_013, // A tile reaches past the end of each row, into a next row that the same thread stores.
    2_000_723, // A quotient's divisor is the sum of one negative zero.
    2_005_409, // A `logsumexp` goes across a scan.
];

/// Seeds whose epilogues load a block of results once, beside a larger block of points.
const HOISTED: [u64; 2] = [305_791, 373_331];

fn seeds(target: &str) -> Vec<u64> {
    // A driver takes far longer to compile a program than anything takes to run it.
    let (usual, known): (_, &[u64]) = match target {
        "cpu" => (0..150, &HOISTED),
        "opencl" => (150..158, &FOR_OPENCL),
        "wgpu" => (170..182, &CROWDED),
        "simulator" => (230..270, &FOR_THE_SIMULATOR),
        _ => (200..212, &[]),
    };
    let chosen = common::seeds(usual.clone());
    chosen.clone().chain(known.iter().copied().filter(|_| chosen == usual)).collect()
}

fn random_programs(target: &str) {
    let Some(plain) = device(target) else { return };
    let cramped = plain.limits().map(|limits| plain.with_limits(&tiny(limits)));
    let float64 = plain.limits().is_none_or(|limits| limits.float64);
    let (mut outputs, mut decided) = (0, 0);
    let (seeds, known) = (seeds(target), [&CROWDED[..], &HOISTED].concat());
    assert_right(seeds.iter().map(|&seed| {
        let mut rng = Rng::with_seed(seed);
        let case = Author { is_indexed: seed % 3 == 0, is_ordered: seed % 5 > 2 && !known.contains(&seed), ..Author::new(rng.fork(), float64) }.case();
        outputs += case.expected.len();
        decided += case.expected.iter().filter(|(_, array)| array.cells.iter().any(|cell| cell.slack.is_finite())).count();
        let (device, schedule) = match (rng.u8(..4), &cramped) {
            (0, Some(cramped)) => (cramped, Schedule::default()),
            (0 | 1, _) => (&plain, Schedule::default()),
            _ => (&plain, schedule(&mut rng)),
        };
        if seeds.len() == 1 {
            eprintln!("{}", case.command(device, schedule));
        }
        judged(&case, || case.run(device, schedule), format_args!(
            "FUSEFOLD_TEST_SEEDS={seed}..{} cargo test --features opencl,simulator --test suite random_programs::{target}{}",
            seed + 1,
            if std::ptr::eq(device, &plain) { "" } else { "  # with tiny limits" }
        ))
    }));
    assert!(outputs < 20 || 10 * decided >= 8 * outputs, "the reference decided only {decided} of {outputs} outputs");
}

#[test]
fn random_programs_in_streams() {
    let (devices, seeds) = (["cpu", "simulator"].map(device), common::seeds(300..380));
    let verdict = |seed: u64| {
        let mut rng = Rng::with_seed(seed);
        let (is_indexed, is_ordered) = (seed.is_multiple_of(3), seed % 5 > 2);
        let case = Author { is_indexed, is_ordered, ..Author::new(rng.fork(), true) }.case();
        let device = devices[usize::from(seed.is_multiple_of(4))].as_ref().filter(|_| !case.text.starts_with("u "))?;
        let run = || case.stream(device, 2 + seed as usize % 7);
        Some(judged(&case, run, format_args!("FUSEFOLD_TEST_SEEDS={seed}..{}", seed + 1)))
    };
    let mut ran = 0;
    assert_right(seeds.clone().filter_map(verdict).inspect(|verdict| ran += usize::from(*verdict == Verdict::Right)));
    assert!(4 * (ran + 1) > seeds.count(), "only {ran} programs could be divided");
}

/// The verdict of `run`, to which a panic is wrong too. A wrong one says how to `repeat` it.
fn judged(case: &Case, run: impl FnOnce() -> Verdict, repeat: impl std::fmt::Display) -> Verdict {
    let verdict = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    match verdict.unwrap_or_else(|_| Verdict::Wrong(format!("panicked: {}", case.text))) {
        Verdict::Wrong(why) => Verdict::Wrong(format!("{why}\n    {repeat}")),
        verdict => verdict,
    }
}

fn schedule(rng: &mut Rng) -> Schedule {
    let mut pin = |values: &[u32]| rng.choice(values).copied().filter(|_| rng.bool());
    let mut schedule = Schedule::default();
    schedule.vector_width = pin(&[1, 2, 4, 8, 16]);
    schedule.local_size = pin(&[1, 8, 32, 64, 256]);
    schedule.groups = pin(&[1, 2, 3, 17, 200]);
    schedule.items = pin(&[1, 2, 4]);
    schedule.lanes = pin(&[1, 4, 32]).filter(|&lanes| schedule.local_size.is_none_or(|size| lanes <= size));
    schedule.one_launch = pin(&[1, 2]).map(|launches| launches == 1);
    schedule
}

/// Writes a program over one shape.
struct Author {
    rng: Rng,
    shape: Vec<usize>,
    dtypes: Vec<DType>,
    float64: bool,
    /// Whether it also gathers, wraps, masks and groups.
    is_indexed: bool,
    /// Whether it also scans, slides windows and takes ranks.
    is_ordered: bool,
    inputs: Vec<(&'static str, Array)>,
    /// Expressions with the whole shape, for use again.
    whole: Vec<String>,
}

impl Author {
    fn new(mut rng: Rng, float64: bool) -> Author {
        let mut shape = Vec::new();
        for _ in 0..rng.usize(1..=4) {
            let room = MOST_ELEMENTS / shape.iter().product::<usize>();
            shape.push(EXTENTS[rng.usize(..EXTENTS.partition_point(|&extent| extent <= room))]);
        }
        rng.shuffle(&mut shape);
        let dtypes = match rng.u8(..4) {
            0 | 1 => vec![F32],
            2 => vec![F32, F16, BF16, U8, I16],
            _ => DType::REAL[1..].iter().copied().filter(|&dtype| float64 || dtype != F64).collect(),
        };
        Author {
            rng,
            shape,
            dtypes,
            float64,
            is_indexed: false,
            is_ordered: false,
            inputs: Vec::new(),
            whole: Vec::new(),
        }
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())].clone()
    }

    fn case(mut self) -> Case {
        let mut statements = Vec::new();
        if self.rng.u8(..6) == 0 {
            let dtype = self.pick(&[F32, F32, F16]);
            self.inputs.push(("u", uniform(dtype, &self.shape, (-1.0, 1.0), self.rng.u64(..))));
            self.whole.extend(["u".into(), "u[::-1]".into()]);
            statements.push(format!("u {} {}", self.pick(&["+=", "*="]), self.expression(1)));
        }
        for name in &["a", "b", "c"][..self.rng.usize(1..=3)] {
            let value = match self.rng.u8(..8) {
                _ if self.is_indexed && self.rng.bool() => self.grouped(),
                _ if self.is_ordered && self.rng.bool() => self.ranked_or_windowed(),
                0 | 1 => self.expression(3),
                2 => format!("{}({})", self.pick(&["max", "sum", "argmin"]), self.reduction(2, false)),
                3 => format!("{}({}, axis={})", self.pick(&["argmax", "argmin"]), self.expression(1), self.axis()),
                4 => format!("{}({}{})", self.pick(&["any", "all", "count_nonzero"]), self.condition(1), self.axes()),
                _ => self.reduction(2, false),
            };
            statements.push(format!("{name} = {value}"));
        }
        Case::new(&statements.join("; "), self.inputs)
    }

    fn axis(&mut self) -> isize {
        self.rng.isize(-(self.shape.len() as isize)..self.shape.len() as isize)
    }

    fn axes(&mut self) -> String {
        let chosen = (0..self.shape.len()).filter(|_| self.rng.bool());
        let axes: String = chosen.map(|axis| format!("{axis},")).collect();
        if axes.is_empty() { axes } else { format!(", axis=({axes})") }
    }

    /// `value` as a float that the device has.
    fn float(&mut self, value: String) -> String {
        if self.dtypes == [F32] || self.float64 && self.rng.bool() { value } else { format!("float32({value})") }
    }

    fn reduction(&mut self, depth: u32, keepdims: bool) -> String {
        let mut value = self.expression(depth);
        let name = self.pick(&["sum", "sum", "max", "min", "mean", "var", "std", "rms", "logsumexp", "nanmean"]);
        if !["sum", "max", "min"].contains(&name) {
            value = if ["rms", "logsumexp"].contains(&name) { format!("float32({value})") } else { self.float(value) };
        }
        format!(
            "{name}({value}{}{})",
            self.axes(),
            if keepdims || self.rng.u8(..5) == 0 { ", keepdims=True" } else { "" }
        )
    }

    /// An expression with the whole shape.
    fn expression(&mut self, depth: u32) -> String {
        if depth == 0 || self.rng.u8(..6) == 0 {
            return self.input(false);
        }
        let a = self.expression(depth - 1);
        let text = match self.rng.u8(..12) {
            _ if self.is_indexed && self.rng.u8(..3) == 0 => self.moved(a),
            _ if self.is_ordered && self.rng.u8(..3) == 0 => self.scanned(a),
            0..=4 => format!("({a} {} {})", self.pick(&["+", "-", "*"]), self.operand(depth - 1)),
            5 => format!("{}({a}, {})", self.pick(&["minimum", "maximum"]), self.operand(depth - 1)),
            6 => format!("where({}, {a}, {})", self.condition(depth - 1), self.operand(depth - 1)),
            7 => format!("{}({a})", self.pick(&["abs", "square", "-", "floor", "sign"])),
            8 if !self.float64 => format!("({} / float32({}))", self.float(a), self.operand(0)),
            8 => format!("({} / {})", self.float(a), self.operand(0)),
            9 => format!("({a} ** {})", self.rng.u8(2..=3)),
            10 => format!("{}(float32({a}), axis={})", self.pick(&["softmax", "log_softmax"]), self.axis()),
            _ => format!("{}({})", self.pick(&["exp", "tanh", "sin", "arctan", "sqrt", "log1p"]), self.float(a)),
        };
        self.whole.push(text.clone());
        text
    }

    /// A new input of integers in this range, if a name is left for it.
    fn integers(&mut self, shape: &[usize], (low, high): (f64, f64)) -> Option<&'static str> {
        let name = INDICES.into_iter().find(|name| self.inputs.iter().all(|input| input.0 != *name))?;
        let dtype = if low == 0.0 && high <= 256.0 && self.rng.bool() { U8 } else { self.pick(&[I32, I64]) };
        self.inputs.push((name, uniform(dtype, shape, (low, high), self.rng.u64(..))));
        Some(name)
    }

    /// The elements of `value` in other places.
    fn moved(&mut self, value: String) -> String {
        let axis = self.rng.usize(..self.shape.len());
        let (extent, kind) = (self.shape[axis], self.rng.u8(..5));
        let indices = (kind < 2).then(|| self.integers(&[extent], (-f64::from(kind) * extent as f64, extent as f64)));
        match (kind, indices.flatten()) {
            (_, Some(indices)) => format!("take({value}, {indices}, axis={axis})"),
            (2, _) => format!("repeat({value}, 3, axis={axis})[{}{extent}:-{extent}]", ":, ".repeat(axis)),
            (3, _) => {
                let slices: Vec<&str> = (0..self.shape.len()).map(|_| self.pick(&["2:", "1:-1", ":-2"])).collect();
                format!("pad({value}, 1)[{}]", slices.join(", "))
            }
            _ => format!("roll({value}, {}, axis={axis})", self.rng.i32(-9..9)),
        }
    }

    /// A reduction of a selection, under `where`, or by key.
    fn grouped(&mut self) -> String {
        let (value, shape) = (format!("float32({})", self.expression(2)), self.shape.clone());
        let (name, axis) = (self.pick(&["sum", "mean", "std", "nanmean"]), self.rng.usize(..shape.len()));
        let (along, extents) =
            if self.rng.bool() { (format!(", axis={axis}"), &shape[axis..=axis]) } else { (String::new(), &shape[..]) };
        let size = self
            .pick(&[1, 2, 5, 40, 1000])
            .min(20 * MOST_ELEMENTS * extents.iter().product::<usize>() / shape.iter().product::<usize>());
        let Some(mask) = self.integers(&shape, (0.0, 4.0)) else { return format!("{name}({value}{along})") };
        let (kind, only) = (self.rng.u8(..5), format!(", where={mask} > 0"));
        match (kind, (kind > 1).then(|| self.integers(extents, (0.0, size as f64))).flatten()) {
            (0, _) if shape.iter().product::<usize>() > 50 => format!("{name}({value}[({mask} > 0)])"),
            (_, None) => format!("{name}({value}{along}{only})"),
            (_, Some(keys)) => {
                let name = self.pick(&[name, name, "max", "argmin", "logsumexp"]);
                format!("{name}({value}{along}, by={keys}, size={size}{})", if kind == 2 { &only } else { "" })
            }
        }
    }

    fn scanned(&mut self, value: String) -> String {
        let axis = self.rng.usize(..self.shape.len());
        let flip = if self.rng.u8(..4) == 0 { format!("[{}::-1]", ":, ".repeat(axis)) } else { String::new() };
        let start = match self.rng.u8(..8) {
            0..=2 => format!("cumsum({value}"),
            3 => format!("linear_scan({}, float32({value})", self.pick(&["0.5", "-0.875"])),
            // Integers that wrap show any two elements that change places.
            4 => format!("(linear_scan(3, int32({value} > 1){flip}, axis={axis}) % 7"),
            _ => format!("{}.accumulate({value}", self.pick(&["maximum", "minimum", "fmax"])),
        };
        if start.starts_with('(') { format!("{start}){flip}") } else { format!("{start}{flip}, axis={axis}){flip}") }
    }

    fn ranked_or_windowed(&mut self) -> String {
        let (value, axis) = (self.expression(2), self.rng.usize(..self.shape.len()));
        let (extent, before) = (self.shape[axis], ":, ".repeat(axis));
        let few = self.pick(&[1, 2, 3, 9, 17, 40, 70]).min(extent);
        match self.rng.u8(..10) {
            0 | 1 => format!("{}(float32({value}){})", self.pick(&["median", "nanmedian"]), self.axes()),
            2 => {
                let (q, method) = (self.pick(&[0.0, 0.125, 0.3, 1.0]), self.pick(&["linear", "lower", "nearest"]));
                format!(
                    "{}(float32({value}), {q:?}{}, method='{method}')",
                    self.pick(&["quantile", "nanquantile"]),
                    self.axes()
                )
            }
            3 => format!("topk({value}, {few}, axis={axis})[{}]", self.rng.u8(..2)),
            4 => {
                let ranks = self.pick(&[format!(":{few}"), format!("-{few}:"), (extent / 3).to_string()]);
                format!("{}({value}, axis={axis})[{before}{ranks}]", self.pick(&["sort", "argsort"]))
            }
            _ => {
                let (name, step) =
                    (self.pick(&["sum", "max", "min", "argmax", "mean", "var"]), self.pick(&[1, 1, 1, 2, 5]));
                let value = if ["mean", "var"].contains(&name) { format!("float32({value})") } else { value };
                // The reference copies every window, and a variance goes over them several times.
                let few = if name == "var" { few.min(17) } else { few };
                format!("{name}(sliding_window_view({value}, {few}, axis={axis})[{before}::{step}], axis=-1)")
            }
        }
    }

    /// An expression that broadcasts to the whole shape.
    fn operand(&mut self, depth: u32) -> String {
        match self.rng.u8(..6) {
            0 => self.rng.u8(1..5).to_string(),
            1 => self.input(true),
            2 | 3 => self.reduction(depth.min(1), true),
            _ => self.expression(depth),
        }
    }

    fn condition(&mut self, depth: u32) -> String {
        format!("({} {} {})", self.expression(depth), self.pick(&["<", ">=", "!="]), self.operand(0))
    }

    /// A view of a new input, or something that has been used before.
    fn input(&mut self, broadcast: bool) -> String {
        let name = NAMES
            .get(self.inputs.iter().filter(|input| !INDICES.contains(&input.0)).count())
            .filter(|_| self.whole.is_empty() || broadcast || self.rng.bool());
        let Some(&name) = name else { return self.pick(&self.whole.clone()) };
        let (mut stored, mut slices) = (Vec::new(), Vec::new());
        let sliced = self.rng.u8(..3) == 0;
        for extent in self.shape.clone() {
            let extent = if broadcast && self.rng.bool() { 1 } else { extent };
            let views =
                [(extent, ":"), (extent + 1, "1:"), (extent + 5, "3:-2"), (extent, "::-1"), (2 * extent, "::2")];
            let (len, slice) = if sliced { self.pick(&views) } else { views[0] };
            stored.push(len);
            slices.push(slice);
        }
        let mut text = name.to_owned();
        if stored.len() > 1 && self.rng.u8(..5) == 0 {
            let mut order: Vec<_> = (0..stored.len()).collect();
            self.rng.shuffle(&mut order);
            let viewed = stored.clone();
            order.iter().zip(viewed).for_each(|(&axis, extent)| stored[axis] = extent);
            text += &format!(".transpose({})", order.iter().map(usize::to_string).collect::<Vec<_>>().join(", "));
        }
        if sliced {
            text += &format!("[{}]", slices.join(", "));
        }
        let array = self.data(&stored);
        self.inputs.push((name, array));
        self.whole.extend((!broadcast).then(|| text.clone()));
        text
    }

    fn data(&mut self, shape: &[usize]) -> Array {
        let dtype = self.pick(&self.dtypes.clone());
        let range = match dtype {
            U8 | U16 | U32 | U64 => (0.0, 12.0),
            _ if dtype.is_float() => self.pick(&[(0.0, 1.0), (-2.0, 2.0), (20.0, 21.0)]),
            _ => (-9.0, 9.0),
        };
        let mut array = uniform(dtype, shape, range, self.rng.u64(..));
        if dtype.is_float() && self.rng.u8(..8) == 0 {
            let at = self.rng.usize(..array.cells.len());
            array.cells[at].value = self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0]);
        }
        array
    }
}
