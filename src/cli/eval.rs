//! Runs a program once, or once for each match of a pattern, and prints or saves what it gives.

use anyhow::{Result, ensure};
use fusefold::files::Draft;
use fusefold::{Device, OpenOptions, Outputs, Program, Tensor};
use indexmap::{IndexMap, IndexSet};

use super::args::Eval;
use super::input::{self, Input, Inputs, Need};
use super::pattern::{Blanks, Pattern};
use super::print::{self, Style};
use super::{call, files};

/// The most elements of an output whose values a table shows.
const CELL_ELEMENTS: usize = 6;

pub fn run(eval: &Eval, style: Style) -> Result<()> {
    // Tried before the work, so that a wrong name fails at once.
    eval.out.as_deref().map(files::draft).transpose()?;
    let (program, inputs, patterns) = input::load_with_patterns(&eval.run.given, Need::Values)?;
    let mut evaluator = Evaluator { eval, program, device: None };
    let draft =
        if patterns.is_empty() { evaluator.once(&inputs, style) } else { evaluator.each(&inputs, &patterns, style) };
    // The output may replace an input, which Windows allows only once nothing maps it.
    drop((evaluator, inputs, patterns));
    Ok(draft?.map_or(Ok(()), Draft::commit)?)
}

struct Evaluator<'a> {
    eval: &'a Eval,
    program: Program,
    /// The one that ran last.
    device: Option<Device>,
}

/// What the program gave for one match of the patterns.
struct Row {
    /// The type and shape of the first pattern's array.
    input: String,
    /// A table's text for each output.
    cells: IndexMap<String, String>,
    /// On the CPU, and only if they are to be saved or printed whole.
    outputs: Vec<(String, Tensor)>,
}

impl Evaluator<'_> {
    fn choose(&self, inputs: &Inputs) -> Result<Device> {
        let (Eval { run, memory_cap, .. }, program) = (self.eval, &self.program);
        let still_serves =
            |last: &&Device| run.device.is_some() || last.info().kind.is_gpu() && call::can_run(last, program, inputs);
        if let Some(last) = self.device.as_ref().filter(still_serves) {
            return Ok(last.clone());
        }
        let on_cpu = run.device.is_none() && call::cpu_is_sooner(&call::explain(program, inputs, &run.cpu())?, inputs);
        let mut device = if on_cpu { run.cpu() } else { run.open(program, inputs)? };
        if let Some(cap) = memory_cap {
            let options = OpenOptions { memory_cap: Some(cap.as_u64()), ..OpenOptions::default() };
            device = call::configured(&Device::open_with(&device.info().name, &options)?, &run.settings);
        }
        log::info!("running on {device}");
        Ok(device)
    }

    fn evaluate(&mut self, inputs: &Inputs) -> Result<Outputs> {
        let device = self.device.insert(self.choose(inputs)?);
        call::evaluate(&self.program, inputs, device)
    }

    /// A filled draft of `--out`, if that was given.
    fn save<'a>(&self, tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<Option<Draft>> {
        self.eval.out.as_deref().map(|path| Ok(files::draft(path)?.fill(tensors)?)).transpose()
    }

    fn once(&mut self, inputs: &Inputs, style: Style) -> Result<Option<Draft>> {
        let outputs = self.evaluate(inputs)?;
        let draft = self.save(outputs.iter())?;
        let printed = match (style, &draft) {
            (Style::Json, _) => print::json(&print::exact(outputs.iter())?),
            (Style::Text, None) => print::text(format!("{outputs}")),
            (Style::Text, Some(_)) => Ok(()),
        };
        printed.or_else(super::unless_reader_left).map(|()| draft)
    }

    fn row(&mut self, inputs: &Inputs, patterns: &[Pattern], blanks: &Blanks, style: Style) -> Result<Row> {
        let (mut inputs, mut input) = (inputs.clone(), None);
        for pattern in patterns {
            let array = pattern.array(blanks)?;
            input.get_or_insert_with(|| format!("{}\t{:?}", array.spec().dtype(), array.spec().shape()));
            inputs.insert(pattern.name.clone(), Input::Array(array));
        }
        let outputs = self.evaluate(&inputs)?;
        let cell = |tensor: &Tensor| match tensor.shape() {
            [] | [..=CELL_ELEMENTS] => tensor.to_string(),
            shape => format!("{}{shape:?}", tensor.dtype()),
        };
        let kept = outputs.iter().filter(|_| style == Style::Json || self.eval.out.is_some());
        let kept = kept.map(|(name, tensor)| Ok((name.into(), tensor.to_device(&Device::cpu())?)));
        let cells = outputs.iter().map(|(name, tensor)| (name.into(), cell(tensor))).collect();
        Ok(Row { input: input.unwrap_or_default(), cells, outputs: kept.collect::<Result<_>>()? })
    }

    /// A match that fails is reported, and the others still run.
    fn each(&mut self, inputs: &Inputs, patterns: &[Pattern], style: Style) -> Result<Option<Draft>> {
        let (keys, bar) = (&patterns[0].keys, print::progress()?);
        bar.set_length(keys.len() as u64);
        let (mut rows, mut failures) = (IndexMap::new(), Vec::new());
        for (blanks, key) in keys {
            bar.set_message(key.escape_debug().to_string());
            match self.row(inputs, patterns, blanks, style) {
                Ok(row) => _ = rows.insert(&**key, row),
                Err(error) => failures.push(error.context(key.escape_debug().to_string())),
            }
            bar.inc(1);
        }
        bar.finish_and_clear();
        let printed = match style {
            Style::Json => print_json(&rows),
            Style::Text if self.eval.out.is_none() && !rows.is_empty() => print_table(&rows),
            Style::Text => Ok(()),
        };
        printed.or_else(super::unless_reader_left)?;
        // One mistake in the program would be repeated for every key, so only the first is shown in full.
        for (at, failure) in failures.iter().map(|failure| format!("{failure:#}")).enumerate() {
            log::error!("{}", if at == 0 { &failure } else { failure.lines().next().unwrap_or_default() });
        }
        ensure!(failures.is_empty(), "the program failed on {} of {} arrays", failures.len(), keys.len());
        let named = rows.iter().flat_map(|(key, Row { outputs, .. })| {
            let name = move |output| if outputs.len() == 1 { key.to_string() } else { format!("{key}.{output}") };
            outputs.iter().map(move |(output, tensor)| (name(output), tensor))
        });
        self.save(named.collect::<Vec<_>>().iter().map(|(name, tensor)| (&**name, *tensor)))
    }
}

fn print_json(rows: &IndexMap<&str, Row>) -> Result<()> {
    let exact =
        rows.iter().map(|(key, row)| Ok((key, print::exact(row.outputs.iter().map(|(name, it)| (&**name, it)))?)));
    print::json(&exact.collect::<Result<IndexMap<_, _>>>()?)
}

fn print_table(rows: &IndexMap<&str, Row>) -> Result<()> {
    let names: IndexSet<&str> = rows.values().flat_map(|row| row.cells.keys()).map(String::as_str).collect();
    let line = |(key, row): (&&str, &Row)| {
        let cells: Vec<_> = names.iter().map(|&name| row.cells.get(name).map_or("-", String::as_str)).collect();
        format!("{}\t{}\t{}", key.escape_debug(), row.input, cells.join("\t"))
    };
    print::table(
        &format!("KEY\tTYPE\tSHAPE\t{}", Vec::from_iter(names.iter().copied()).join("\t")),
        rows.iter().map(line),
    )
}
