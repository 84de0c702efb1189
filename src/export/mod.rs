//! A program's kernels and the plan for launching them: all it takes to run it with no fusefold.

mod labels;

use std::fmt;

use serde::Serialize;

use crate::bind::Options;
use crate::dsl::{Program, Spec};
use crate::dtype::DType;
use crate::emit::{self, Dialect};
use crate::error::Result;
use crate::graph::OutputValue;
use crate::ir::Scalar;
use crate::kernel::{self, Kernel, Launch};
use crate::limits::Limits;
use crate::plan::{self, Role};
use crate::schedule::{self, Schedule};

/// What [`Program::emit`] writes for. A [`Dialect`] alone stands for any device of that dialect.
#[derive(Clone, Debug)]
pub struct Target {
    dialect: Dialect,
    limits: Limits,
    options: Options,
}

impl From<Dialect> for Target {
    fn from(dialect: Dialect) -> Target {
        Target { dialect, limits: dialect.limits(), options: Options::default() }
    }
}

impl Target {
    /// For a device with these limits, in place of [`Dialect::limits`].
    #[must_use]
    pub fn limits(self, limits: Limits) -> Target {
        Target { limits, ..self }
    }

    /// Whether only `float64` data makes a `float64` result.
    #[must_use]
    pub fn float32(self, float32: bool) -> Target {
        Target { options: Options { float32, ..self.options }, ..self }
    }

    /// Whether sums have the same bits on every device and schedule.
    #[must_use]
    pub fn reproducible(self, reproducible: bool) -> Target {
        Target { options: Options { reproducible, ..self.options }, ..self }
    }
}

/// Source and a launch plan. It displays as the source, and serialises as `fusefold emit --json` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Export {
    /// The version of this layout, now 1. New fields do not change it.
    pub format: u32,
    /// The language of the source.
    pub dialect: Dialect,
    /// Every kernel, as one module.
    pub source: String,
    /// What to tell the compiler.
    pub options: Vec<String>,
    /// The buffers to make.
    pub buffers: Vec<ExportBuffer>,
    /// Where the arrays go before the first launch. Numbers are already in the launches' parameters.
    pub inputs: Vec<ExportInput>,
    /// In order. Each starts once the one before has finished.
    pub launches: Vec<ExportLaunch>,
    /// Where the results are after the last launch.
    pub outputs: Vec<ExportOutput>,
    /// How the kernels report a fault in the data, if they can find one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<ExportFaults>,
}

/// The record of an [`Export`]'s faults, such as an index out of range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportFaults {
    /// The buffer of four 32-bit words. If the second is not zero after the last launch, the outputs are void: it is the
    /// number of a message, from 1, and the last two words are the low and high bits of the value in that. Zero the
    /// buffer again before another run.
    pub buffer: usize,
    /// What each fault means, with `<value>` for the value.
    pub messages: Vec<String>,
}

/// A buffer of an [`Export`]. It starts 16-byte aligned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportBuffer {
    /// Its least size, a multiple of 16.
    pub bytes: u64,
    /// Whether it must hold zeros before the first run. Only that of [`Export::faults`] ever needs them again.
    pub zeroed: bool,
}

/// An array that an [`Export`] takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportInput {
    /// Its name in the program.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// A place in [`Export::buffers`]. It lies there as its [`Spec`] says.
    pub buffer: usize,
}

/// One launch of a kernel of an [`Export`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportLaunch {
    /// The kernel's name in the source.
    pub entry: String,
    /// The number of groups, along one dimension.
    pub groups: u32,
    /// The threads in a group.
    pub local_size: u32,
    /// The kernel's first arguments; in WGSL, the first bindings of group 0.
    pub bindings: Vec<ExportBinding>,
    /// The bytes of its last argument; in WGSL, of a uniform buffer at the next binding.
    pub parameters: Vec<u8>,
}

/// The part of a buffer that a kernel of an [`Export`] sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportBinding {
    /// A place in [`Export::buffers`].
    pub buffer: usize,
    /// Its first byte.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
    /// Whether the kernel may write it.
    pub writable: bool,
}

/// A result of an [`Export`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportOutput {
    /// Its name in the program.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its extents.
    pub shape: Vec<usize>,
    /// A place in [`Export::buffers`]. It lies there row-major from the start, or as its [`Spec`] says if it is an input
    /// that the program updates.
    pub buffer: usize,
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl Program {
    /// The kernels for inputs like `specs`, and how to launch them. It needs no device.
    ///
    /// ```
    /// use fusefold::{Dialect, Expr, Program, Schedule, Spec};
    ///
    /// let l1 = Program::from(Expr::input("v").abs().sum());
    /// let export = l1.emit(Dialect::Wgsl, [("v", Spec::f32([1 << 20]))], Schedule::default().local_size(128))?;
    /// assert!(export.source.contains("@workgroup_size(128)"));
    /// assert_eq!(export.launches[0].entry, "prod");
    /// # Ok::<(), fusefold::Error>(())
    /// ```
    pub fn emit(
        &self,
        target: impl Into<Target>,
        specs: impl IntoIterator<Item = (impl AsRef<str>, Spec)>,
        schedule: Schedule,
    ) -> Result<Export> {
        let Target { dialect, limits, options } = target.into();
        limits.check()?;
        let lacks_float64 = !limits.float64 || dialect == Dialect::Wgsl && !limits.int64;
        let (graph, numbers, names) = self.graph(specs, Options { lacks_float64, ..options })?;
        let plan = plan::plan(&graph, &schedule::capacity(&limits, &schedule))?;
        let mut lowered = kernel::lower(&plan, &vec![schedule; plan.stages.len()], &limits)?;
        // The stages share one module here, so their entry points need different names.
        if lowered.modules.len() > 1 {
            for (module, stage) in lowered.modules.iter_mut().zip(1..) {
                module.iter_mut().for_each(|kernel| kernel.entry = format!("stage{stage}_{}", kernel.entry));
            }
        }

        let buffer = |buffer: &plan::Buffer| ExportBuffer {
            bytes: buffer.bytes,
            zeroed: matches!(buffer.role, Role::Counters | Role::Fallbacks | Role::Faults),
        };
        let inputs = names.iter().cloned().enumerate();
        let inputs = inputs.map(|(buffer, (name, dtype))| ExportInput { name, dtype, buffer });
        let outputs = graph.outputs.iter().enumerate().map(|(number, output)| {
            let buffer = match output.value {
                OutputValue::New(_) | OutputValue::Interleaved(..) => {
                    lowered.buffers.iter().position(|buffer| buffer.role == Role::Output(number))
                }
                OutputValue::Updated(input) => {
                    names.iter().position(|(name, _)| self.tree.inputs[input].as_deref() == Some(name))
                }
            };
            let buffer = buffer.expect("the plan has a buffer for each input and each new output");
            let shape = output.shape.iter().map(|&extent| extent as usize).collect();
            ExportOutput { name: output.name.clone(), dtype: output.dtype, shape, buffer }
        });
        let launch = |launch: &Launch| describe(launch, &lowered.modules[launch.module][launch.kernel], &numbers);
        let faults =
            |buffer| ExportFaults { buffer, messages: graph.faults.values().map(|it| it.message().into()).collect() };
        let mut export = Export {
            format: 1,
            dialect,
            source: String::new(),
            options: dialect.options().iter().map(|&option| option.into()).collect(),
            buffers: lowered.buffers.iter().map(buffer).collect(),
            inputs: inputs.collect(),
            launches: lowered.launches.iter().map(launch).collect(),
            outputs: outputs.collect(),
            faults: lowered.buffers.iter().position(|buffer| buffer.role == Role::Faults).map(faults),
        };
        labels::name_bindings(&mut lowered, &export);
        let kernels = emit::source(&lowered.modules.concat(), dialect, &limits)?;
        export.source = labels::header(&self.to_string(), &export) + &kernels;
        Ok(export)
    }
}

fn describe(launch: &Launch, kernel: &Kernel, numbers: &[Scalar]) -> ExportLaunch {
    let mut parameters = launch.parameters.clone();
    launch.fill(&mut parameters, numbers);
    let bindings = launch.bindings.iter().zip(&kernel.bindings).map(|((buffer, range), binding)| ExportBinding {
        buffer: *buffer,
        offset: range.start,
        bytes: range.end - range.start,
        writable: binding.writable,
    });
    let (entry, local_size) = (kernel.entry.clone(), kernel.local_size);
    ExportLaunch { entry, groups: launch.groups, local_size, bindings: bindings.collect(), parameters }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn emit(text: &str, target: impl Into<Target>, shape: &[usize]) -> Result<Export> {
        text.parse::<Program>()?.emit(target, [("x", Spec::f32(shape)), ("a", Spec::number(0.3))], Schedule::default())
    }

    #[test]
    fn a_plan_names_what_its_source_and_buffers_hold() {
        let text = "spread = mean(abs(x - mean(x))); x *= a; nothing = x[:0]";
        for dialect in [Dialect::Cuda, Dialect::OpenCl, Dialect::Wgsl] {
            let export = emit(text, dialect, &[1000, 1001]).unwrap();
            for launch in &export.launches {
                assert_eq!(export.source.matches(&format!(" {}(", launch.entry)).count(), 1, "{}", launch.entry);
                assert!(
                    launch.bindings.iter().all(|part| part.offset + part.bytes <= export.buffers[part.buffer].bytes)
                );
            }
            let mut words = export.launches.iter().flat_map(|launch| launch.parameters.chunks(4));
            assert!(words.any(|word| word == 0.3f32.to_le_bytes()));
            let [spread, x, nothing] = &export.outputs[..] else { panic!("{:?}", export.outputs) };
            assert_eq!(
                (&*spread.name, x.buffer, &nothing.shape[..]),
                ("spread", export.inputs[0].buffer, &[0, 1001][..])
            );
        }
    }

    #[test]
    fn source_has_the_users_words_only_where_they_are_harmless() {
        let text =
            "# Why??/\n# C:\\\n# one\u{2028}two\u{b}three\nNULL = sum(M_PI * __x); fn = max(M_PI); größe = M_PI[0]";
        for dialect in [Dialect::Cuda, Dialect::OpenCl, Dialect::Wgsl] {
            let specs = ["M_PI", "__x"].map(|name| (name, Spec::f32([99])));
            let source = text.parse::<Program>().unwrap().emit(dialect, specs, Schedule::default()).unwrap().source;
            assert!(
                source.starts_with("//     # Why  /\n//     # C:\n//     # one two three\n//     NULL = sum(M_PI"),
                "{source}"
            );
            assert!(source.is_ascii() && source.contains("// Output fn: float32 of shape (), in buffer"), "{source}");
            let code: String = source.lines().filter(|line| !line.starts_with("//")).collect::<Vec<_>>().join(" ");
            let words: Vec<&str> = code.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').collect();
            assert!(["NULL", "M_PI", "__x"].iter().all(|name| !words.contains(name)), "{source}");
            for name in ["in_M_PI", "in_x", "x_value", "out_NULL", "out_fn", "out_gr_e"] {
                assert!(words.iter().any(|word| word.ends_with(name)), "{name} is not in {source}");
            }
        }
    }

    #[test]
    fn the_web_refuses_float64_unless_it_is_avoided() {
        assert!(
            matches!(emit("mean(x > a)", Dialect::Wgsl, &[9]), Err(Error::Unsupported(why)) if why.contains("float64"))
        );
        let export = emit("mean(x > a)", Target::from(Dialect::Wgsl).float32(true), &[9]).unwrap();
        assert_eq!(export.outputs[0].dtype, DType::F32);
    }

    #[test]
    fn impossible_limits_are_refused() {
        let web = || Limits::WEBGPU;
        for limits in [
            Limits { local_size: 0, ..web() },
            Limits { subgroup: 3, ..web() },
            Limits { groups: 0, ..web() },
            Limits { binding_bytes: 1, ..web() },
            Limits { bindings: 0, ..web() },
            Limits { parameter_bytes: 0, ..web() },
        ] {
            let target = Target::from(Dialect::Wgsl).limits(limits.clone());
            assert!(emit("sum(x)", target, &[1 << 20]).is_err(), "{limits:?}");
        }
    }
}
