//! Any text either parses and binds, or gives an error that can be shown.

#![no_main]

use fusefold::{DType, Dialect, Program, Schedule, Spec};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = read(text) {
        assert!(!error.to_string().is_empty());
    }
});

fn read(text: &str) -> fusefold::Result<()> {
    let program: Program = text.parse()?;
    let again: Program = program.to_string().parse().expect("a printed program parses");
    assert_eq!((program.inputs(), program.outputs()), (again.inputs(), again.outputs()));

    let arrays =
        [Spec::f32([6, 6]), Spec::f64([6]), Spec::i32([6, 1]), Spec::u8([2, 6, 6]), Spec::new(DType::C64, [6])];
    let specs = [&arrays[..], &[Spec::number(2.5), Spec::number(2)]].concat();
    let spec = |name: &str| specs[usize::from(name.as_bytes()[0]) % specs.len()].clone();
    program.emit(Dialect::Cuda, program.inputs().into_iter().map(|name| (name, spec(name))), Schedule::default())?;
    Ok(())
}
