//! What each subcommand does. Results go to standard output, and all else to standard error.

mod args;
mod array;
mod bench;
mod call;
mod check;
mod eval;
mod files;
mod info;
mod inline;
mod input;
mod nudge;
mod pattern;
mod print;
mod random;
mod tune;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Parser;
use fusefold::{Device, Dialect, Program, Target};

use self::args::{Arguments, Bench, Command, ProgramArgs, Run, Settings};
use self::call::Resident;
use self::input::{Inputs, Need};
use self::print::Style;

pub fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("FUSEFOLD_LOG", "fusefold=warn"))
        .format(|out, record| {
            writeln!(out, "{}: {}", record.level().as_str().to_lowercase().replace("warn", "warning"), record.args())
        })
        .init();
    let style = if json { Style::Json } else { Style::Text };
    let outcome = match command {
        Command::Eval(arguments) => eval::run(&arguments, style),
        Command::Emit { given, dialect, settings } => emit(&given, dialect, &settings, style),
        Command::Explain(run) => explain(&run, style),
        Command::Bench(arguments) => bench(&arguments, style),
        Command::Tune(arguments) => tune::run(arguments, style),
        Command::Info { file } => info::run(&file, style),
        Command::Devices => devices(style),
    };
    let Err(error) = outcome.or_else(unless_reader_left) else { return ExitCode::SUCCESS };
    eprintln!("error: {}", format!("{error:#}").trim_start_matches("error: "));
    ExitCode::FAILURE
}

/// A reader that has seen enough, such as `head`, is no failure.
fn unless_reader_left(error: anyhow::Error) -> Result<()> {
    let left = error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if left { Ok(()) } else { Err(error) }
}

impl Run {
    fn cpu(&self) -> Device {
        call::configured(&Device::cpu(), &self.settings)
    }

    fn open(&self, program: &Program, inputs: &Inputs) -> Result<Device> {
        call::open(self.device.as_deref(), program, inputs, &self.settings)
    }
}

fn emit(given: &ProgramArgs, dialect: Dialect, settings: &Settings, style: Style) -> Result<()> {
    let (program, inputs) = input::load(given, Need::Shapes)?;
    let target = Target::from(dialect).float32(settings.modes.float32).reproducible(settings.modes.reproducible);
    let specs = inputs.iter().map(|(name, input)| (name, call::spec(input)));
    print::report(&program.emit(target, specs, settings.schedule())?, style)
}

fn explain(run: &Run, style: Style) -> Result<()> {
    let (program, inputs) = input::load(&run.given, Need::Shapes)?;
    print::report(&call::explain(&program, &inputs, &run.open(&program, &inputs)?)?, style)
}

fn bench(&Bench { ref run, tune, check }: &Bench, style: Style) -> Result<()> {
    let (program, inputs) = input::load(&run.given, Need::Values)?;
    let device = run.open(&program, &inputs)?;
    let resident = Resident::new(&inputs, &device)?;
    if tune {
        let tuning = device.tune(&resident.call(&program))?;
        log::info!("{tuning}");
    }
    let (timing, outputs) = bench::measure(&program, &resident, &device)?;
    if check {
        // An input that the program updates has been updated many times by now.
        let updates = outputs.iter().any(|(name, _)| inputs.contains_key(name));
        let fetched = |inputs: &Inputs, device: &Device| check::fetch(&call::evaluate(&program, inputs, device)?);
        let outputs = if updates { fetched(&inputs, &device)? } else { check::fetch(&outputs)? };
        check::agree(&outputs, &inputs, |inputs| fetched(inputs, &run.cpu()))?;
    }
    print::report(&timing, style)
}

fn devices(style: Style) -> Result<()> {
    let mut devices = Device::list();
    devices.sort_by_key(|info| (!info.kind.is_gpu()).then_some(info.kind));
    if style == Style::Json {
        return print::json(&devices);
    }
    let rows = devices.iter().map(|info| {
        let memory = info.memory_bytes.map_or("-".into(), |bytes| ByteSize(bytes).to_string());
        format!("{}\t{}\t{memory}\t{}\t{}", info.name, info.kind, info.description, info.driver)
    });
    print::table("DEVICE\tKIND\tMEMORY\tHARDWARE\tDRIVER", rows)
}
