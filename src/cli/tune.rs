//! Tunes one program, or profiles a device.

use anyhow::Result;
use bytesize::ByteSize;
use fusefold::{Device, TuneOptions, Tuning};

use super::args::{ProgramArgs, Tune};
use super::call::{self, Resident};
use super::input::{self, Need};
use super::print::{self, Style};

pub fn run(tune: Tune, style: Style) -> Result<()> {
    let Tune { program, inputs, device, modes, budget, exhaustive } = tune;
    let (options, settings) = (TuneOptions { budget, exhaustive }, modes.into());
    let work = program.map(|program| input::load(&ProgramArgs { program, inputs }, Need::Values)).transpose()?;
    let device = match (&work, device) {
        (Some((program, inputs)), name) => call::open(name.as_deref(), program, inputs, &settings)?,
        (None, name) => call::configured(&name.as_deref().map_or_else(Device::best, Device::open)?, &settings),
    };
    match work {
        Some((program, inputs)) => {
            print::report(&device.tune_with(&Resident::new(&inputs, &device)?.call(&program), &options)?, style)?;
        }
        None if style == Style::Json => print::json(&profile(&device, &options)?)?,
        None => summarise(&profile(&device, &options)?)?,
    }
    device.profile_path().filter(|path| path.exists()).inspect(|path| eprintln!("Profile: {}", path.display()));
    Ok(())
}

fn profile(device: &Device, options: &TuneOptions) -> Result<Vec<Tuning>> {
    let bar = print::progress()?;
    let tunings = device.tune_all(options, |done, all, program| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
        bar.set_message(program.to_owned());
    });
    bar.finish_and_clear();
    let (tunings, all) = (tunings?, bar.length().unwrap_or_default());
    if (tunings.len() as u64) < all {
        log::warn!("only {} of {all} cases were tuned; --budget gives more time", tunings.len());
    }
    Ok(tunings)
}

fn summarise(tunings: &[Tuning]) -> Result<()> {
    let stages = tunings.iter().flat_map(|tuning| tuning.stages.iter().map(move |stage| (stage, tuning.limit_gb_s)));
    let rows = stages.map(|(stage, limit)| {
        let (size, speed, gain) = (ByteSize(stage.bytes), stage.gb_s(), stage.default_us / stage.tuned_us);
        let share = limit.map_or("-".into(), |limit| format!("{:.0}%", 100.0 * speed / limit));
        let times = format!("{:.1}\t{:.1}", stage.default_us, stage.tuned_us);
        format!("{}\t{size}\t{times}\t{gain:.2}x\t{speed:.1}\t{share}", stage.description)
    });
    print::table("STAGE\tSIZE\tDEFAULT us\tTUNED us\tGAIN\tGB/s\tOF LIMIT", rows)
}
