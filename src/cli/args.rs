//! The command line's grammar and help.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use fusefold::{Dialect, Schedule};

const EXAMPLES: &str = "\
Examples:
  fusefold eval 'lo = min(x); hi = max(x); sd = std(x)' x=data.npy
  fusefold eval 'sum(x * y) / (norm(x) * norm(y))' x=f32:1000000 y=f32:1000000
  fusefold eval 'softmax(a * x, axis=1)' 'x=[[1,2],[3,4]]' a=0.5 --json
  fusefold eval 'rms(w, axis=1)' w=model.safetensors:lm_head.weight --out rows.npy
  fusefold eval 'lo = min(w); hi = max(w)' 'w=model.safetensors:*.weight'
  fusefold eval 'mean(x, by=k, size=5)' x=f32:1000000 k=i32:1000000%5
  fusefold info model.safetensors
  fusefold explain 'mean(((x - mean(x)) / std(x)) ** 4)' x=f32:1000000
  fusefold emit 'sum(x * y)' x=f32:1000000 y=f32:1000000 --dialect wgsl
  fusefold bench 'argmax(x, axis=0)' x=f16:4096x4096 --check
  fusefold tune 'sum(x, axis=1)' x=f32:4096x4096";

const INPUTS: &str = "\
The program's inputs:
  x=data.npy                 a NumPy array
  x=data.npz:KEY             one array of an archive, or of a .safetensors file
  x=data.npz:layer*.w        with eval, each array whose key fits, in turn; * is any text, and ? one character
  data.npz                   each array of an archive, or of a .safetensors file, under its own name
  a=0.5                      a number
  x=[[1,2],[3,4]]            values as JSON; x=f32:[1,2] gives them a type
  x=f32:4096x512             seeded random data: floats in [0, 1), integers in [0, 100)
  k=i32:1000000%50           seeded random integers in [0, 50)
  x=f32:-1x512@dump.bin      a raw little-endian file; one extent may be -1
Types: bool, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64, c64, c128";

const DEVICE: &str = "cuda, opencl, wgpu or cpu, optionally with :N [default: the best GPU that can run it, else cpu]";
const PROGRAM: &str = "NumPy text, such as 'sqrt(sum(x * x))', or @FILE";

/// Runs NumPy-style reductions as fused kernels on CUDA, OpenCL, wgpu or the CPU
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// Print JSON
    #[arg(long, global = true, display_order = 50)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program, and print or save its outputs
    #[command(after_help = EXAMPLES)]
    Eval(Eval),

    /// Print a program's kernels, with no device needed; --json adds how to launch them
    Emit {
        #[command(flatten)]
        given: ProgramArgs,

        /// The language of the kernels
        #[arg(long, value_parser = dialect())]
        dialect: Dialect,

        #[command(flatten)]
        settings: Settings,
    },

    /// Show how a program would run, and why
    Explain(Run),

    /// Time a program, with its inputs already on the device
    Bench(Bench),

    /// Find a program's fastest schedule or, with no program, profile the device; later runs use what is found
    Tune(Tune),

    /// List the arrays of a file, with their types and shapes
    Info {
        /// A .npy, .npz or .safetensors file
        file: PathBuf,
    },

    /// List the devices, best first
    Devices,
}

/// A program and its inputs.
#[derive(Args)]
pub struct ProgramArgs {
    #[arg(allow_hyphen_values = true, value_parser = program, help = PROGRAM)]
    pub program: String,

    #[arg(value_name = "INPUT", help = INPUTS)]
    pub inputs: Vec<String>,
}

/// A program and its inputs, for a device.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub given: ProgramArgs,

    #[arg(long, short, help = DEVICE)]
    pub device: Option<String>,

    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    pub run: Run,

    /// Save the outputs as .npz, .npy or .safetensors instead of printing them
    #[arg(long, short, value_name = "FILE")]
    pub out: Option<PathBuf>,

    /// Use no more of the device's memory than this, as in 2GiB; larger inputs go through in chunks
    #[arg(long, value_name = "SIZE")]
    pub memory_cap: Option<bytesize::ByteSize>,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub run: Run,

    /// Tune the program first, and keep the result in the device's profile
    #[arg(long)]
    pub tune: bool,

    /// Fail unless the outputs agree with the CPU device's
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct Tune {
    #[arg(allow_hyphen_values = true, value_parser = program, help = PROGRAM)]
    pub program: Option<String>,

    #[arg(value_name = "INPUT", help = INPUTS)]
    pub inputs: Vec<String>,

    #[arg(long, short, help = DEVICE)]
    pub device: Option<String>,

    #[command(flatten)]
    pub modes: Modes,

    /// When to start no more candidates [default: 2 for a program, 50 for a device]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub budget: Option<Duration>,

    /// Go on even when a candidate is as fast as memory allows
    #[arg(long)]
    pub exhaustive: bool,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Modes {
    /// Make a result float64 only where the data is float64, for devices without that type
    #[arg(long)]
    pub float32: bool,

    /// Give the same bits on every device and under every schedule
    #[arg(long)]
    pub reproducible: bool,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Settings {
    #[command(flatten)]
    pub modes: Modes,

    /// The neighbouring elements that a thread loads at once
    #[arg(long, value_name = "N", help_heading = "Schedule")]
    vector_width: Option<u32>,

    /// The threads in a group
    #[arg(long, value_name = "N", help_heading = "Schedule")]
    local_size: Option<u32>,

    /// The groups that share a reduction
    #[arg(long, value_name = "N", help_heading = "Schedule")]
    groups: Option<u32>,

    /// The vectors that a thread has in flight
    #[arg(long, value_name = "N", help_heading = "Schedule")]
    items: Option<u32>,

    /// How many of a group's threads lie along the contiguous axis
    #[arg(long, value_name = "N", help_heading = "Schedule")]
    lanes: Option<u32>,

    /// Finish a reduction in its first kernel, or in a second
    #[arg(long, value_name = "1|2", help_heading = "Schedule", value_parser = clap::value_parser!(u8).range(1..=2))]
    launches: Option<u8>,
}

impl From<Modes> for Settings {
    fn from(modes: Modes) -> Settings {
        Settings { modes, ..Settings::default() }
    }
}

impl Settings {
    pub fn schedule(&self) -> Schedule {
        let mut schedule = Schedule::default();
        schedule.vector_width = self.vector_width;
        schedule.local_size = self.local_size;
        schedule.groups = self.groups;
        schedule.items = self.items;
        schedule.lanes = self.lanes;
        schedule.one_launch = self.launches.map(|launches| launches == 1);
        schedule
    }
}

/// A program may start with a minus, so a misspelt option would be taken for one.
fn program(text: &str) -> Result<String, &'static str> {
    let is_option = text.starts_with("--") && text.chars().all(|letter| letter == '-' || letter.is_ascii_lowercase());
    if is_option { Err("there is no such option") } else { Ok(text.into()) }
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn dialect() -> impl TypedValueParser<Value = Dialect> {
    PossibleValuesParser::new(["cuda", "opencl", "wgsl"]).try_map(|name| serde_json::from_value(name.into()))
}
