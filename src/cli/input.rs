//! From `PROGRAM INPUT...` to a program and the values of its names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fusefold::files::{ArrayFile, Format};
use fusefold::{DType, Number, Program};
use indexmap::IndexMap;

use super::args::ProgramArgs;
use super::array::{self, Array};
use super::pattern::Pattern;
use super::{files, inline, random};

/// More than the parser accepts, so that a file is cut short only where it is refused anyway.
const PROGRAM_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub enum Input {
    Number(Number),
    Array(Array),
}

pub type Inputs = IndexMap<String, Input>;

pub fn arrays(inputs: &Inputs) -> impl Iterator<Item = &Array> {
    inputs.values().filter_map(|input| if let Input::Array(array) = input { Some(array) } else { None })
}

/// What a command needs of the inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Values,
    /// Random data is not generated.
    Shapes,
}

pub fn load(given: &ProgramArgs, need: Need) -> Result<(Program, Inputs)> {
    let (program, inputs, patterns) = load_with_patterns(given, need)?;
    if let Some(Pattern { name, .. }) = patterns.first() {
        bail!("input `{name}` is a pattern, which only `eval` takes: name one key");
    }
    Ok((program, inputs))
}

/// The program, the inputs that have one value, and those that have many.
pub fn load_with_patterns(given: &ProgramArgs, need: Need) -> Result<(Program, Inputs, Vec<Pattern>)> {
    let program: Program = match given.program.strip_prefix('@') {
        Some(path) => read_program(path).with_context(|| format!("cannot read {path}"))?.parse()?,
        None => given.program.parse()?,
    };
    let used = program.inputs();
    let (mut inputs, mut patterns, mut archives, mut named) = (Inputs::new(), Vec::new(), Vec::new(), Vec::new());
    for argument in &given.inputs {
        match assignment(argument, &used)? {
            Some((name, _)) if named.contains(&name) => bail!("the input `{name}` is given twice"),
            Some((name, _)) if !used.contains(&name) => log::warn!("the program has no input `{name}`"),
            Some((name, text)) => {
                match value(name, text, need).with_context(|| format!("input `{name}`"))? {
                    Value::One(input) => _ = inputs.insert(name.into(), input),
                    Value::Many(pattern) => patterns.push(*pattern),
                }
                named.push(name);
            }
            None => archives.push((argument, archive(argument)?)),
        }
    }
    for name in used.into_iter().filter(|name| !named.contains(name)) {
        let holders: Vec<_> = archives.iter().filter(|(_, file)| file.keys().iter().any(|key| key == name)).collect();
        match holders[..] {
            [] => {}
            [(_, file)] => _ = inputs.insert(name.into(), Input::Array(file.get(name)?)),
            [(one, _), (other, _), ..] => bail!("both {one} and {other} hold `{name}`; choose with {name}=FILE:{name}"),
        }
    }
    if !archives.is_empty() && patterns.is_empty() && lacks_input(&program, &inputs) {
        archives.iter().for_each(|(_, file)| log::warn!("an input is not in {file:?}"));
    }
    Ok((program, inputs, patterns))
}

/// Splits `NAME=VALUE`, unless it is the name of an archive, such as `lr=0.1.npz`.
fn assignment<'a>(argument: &'a str, used: &[&str]) -> Result<Option<(&'a str, &'a str)>> {
    let Some((name, text)) = argument.split_once('=').filter(|(name, _)| is_name(name)) else { return Ok(None) };
    if !is_archive(argument) || !Path::new(argument).exists() {
        return Ok(Some((name, text)));
    }
    ensure!(
        !(used.contains(&name) && Path::new(text).exists()),
        "both {argument} and {text} are files: write ./{argument} for the first, or {name}=./{text} for the second"
    );
    Ok(None)
}

fn lacks_input(program: &Program, inputs: &Inputs) -> bool {
    let failure = super::call::explain(program, inputs, &fusefold::Device::cpu()).err();
    matches!(failure, Some(fusefold::Error::Program(diagnostic)) if diagnostic.kind() == fusefold::Mistake::Name)
}

fn read_program(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(PROGRAM_BYTES).read_to_end(&mut bytes)?;
    // A byte-order mark may say that it is UTF-16, as Windows PowerShell writes.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !text.contains('\0'),
        "it is binary, or UTF-16 or UTF-32 text that is not marked as UTF-16: save it as UTF-8"
    );
    Ok(text.into())
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter == '_' || letter.is_alphanumeric())
}

fn is_archive(path: &str) -> bool {
    Format::of(path).is_some_and(|format| format != Format::Npy)
}

fn archive(argument: &str) -> Result<ArrayFile> {
    ensure!(
        is_archive(argument) && files::split_key(argument).1.is_none(),
        "an input needs a name, as in x={argument}, unless it is a whole .npz or .safetensors file"
    );
    files::open(Path::new(argument))
}

enum Value {
    One(Input),
    Many(Box<Pattern>),
}

fn value(name: &str, text: &str, need: Need) -> Result<Value> {
    if let Some(number) = number(text) {
        return Ok(Value::One(Input::Number(number)));
    }
    let typed = text.split_once(':').and_then(|(dtype, rest)| Some((dtype_called(dtype)?, rest)));
    Ok(Value::One(Input::Array(match typed {
        Some((dtype, rest)) => of_type(name, dtype, rest, need)?,
        None if text.starts_with('[') => inline::parse(text, None)?,
        None if !text.contains('.') || text.contains('@') && Format::of(files::split_key(text).0).is_none() => bail!(
            "`{text}` is not a file (.npy, .npz, .safetensors), a number, values or TYPE:SHAPE; the types are {}",
            DType::ALL.map(short_name).join(", ")
        ),
        None => {
            let (path, key) = files::split_key(text);
            let file = files::open(path)?;
            match key {
                Some(key) if Pattern::is_one(key, &file) => {
                    return Ok(Value::Many(Pattern::new(name, file, key)?.into()));
                }
                Some(key) => file.get(key)?,
                None if file.keys().len() > 1 => bail!("choose an array, as FILE:KEY, of {file:?}"),
                None => file.only()?,
            }
        }
    })))
}

/// The array that `text`, which followed `TYPE:`, describes.
fn of_type(name: &str, dtype: DType, text: &str, need: Need) -> Result<Array> {
    if text.starts_with('[') {
        return inline::parse(text, Some(dtype));
    }
    if let Some((shape, path)) = text.split_once('@') {
        return files::raw(Path::new(path), dtype, &extents(shape)?);
    }
    let (shape, bound) = text.split_once('%').map_or((text, None), |(shape, bound)| (shape, Some(bound)));
    let bound = bound
        .map(|bound| bound.parse().with_context(|| format!("`{bound}` is not a bound, such as 50")))
        .transpose()?;
    bound.map_or(Ok(()), |bound| random::check_bound(dtype, bound))?;
    let shape: Option<Vec<usize>> = extents(shape)?.into_iter().collect();
    let shape = shape.context("only the shape of a raw file may have -1, as in f32:-1x3@dump.bin")?;
    match need {
        Need::Values => random::array(name, dtype, &shape, bound),
        Need::Shapes => array::zeros(dtype, &shape),
    }
}

fn number(text: &str) -> Option<Number> {
    let truth = text.to_lowercase().parse().map(Number::Bool).ok();
    truth.or(text.parse().map(Number::Int).ok()).or(text.parse().map(Number::Float).ok())
}

/// `None` stands for -1.
fn extents(text: &str) -> Result<Vec<Option<usize>>> {
    let extents = text.split_terminator('x').map(|extent| (extent != "-1").then(|| extent.parse()).transpose());
    extents.collect::<Result<_, _>>().with_context(|| format!("`{text}` is not a shape, such as 4096x512"))
}

fn short_name(dtype: DType) -> String {
    dtype.name().replace("float", "f").replace("uint", "u").replace("int", "i").replace("complex", "c")
}

fn dtype_called(name: &str) -> Option<DType> {
    DType::ALL.into_iter().find(|&dtype| name == dtype.name() || name == short_name(dtype))
}
