//! Puts the user's own words into exported source, for its readers. A kernel that fusefold runs never comes here.

use super::Export;
use crate::kernel::{Lowered, Stmt};
use crate::layout::tuple;

/// The most characters of a name that go into an identifier.
const LONGEST_NAME: usize = 32;

/// A comment that gives the program, and the arrays that it takes and makes.
pub fn header(program: &str, export: &Export) -> String {
    let inputs = export.inputs.iter().map(|it| format!("Input {}: {}, in buffer {}.", it.name, it.dtype, it.buffer));
    let outputs = export
        .outputs
        .iter()
        .map(|it| format!("Output {}: {} of shape {}, in buffer {}.", it.name, it.dtype, tuple(&it.shape), it.buffer));
    let lines = program.lines().map(|line| format!("    {line}")).chain([String::new()]).chain(inputs).chain(outputs);
    // A backslash or a trigraph would carry a comment on, and WGSL ends one at several characters besides a newline.
    let safe = |letter: char| if letter.is_ascii_graphic() && !matches!(letter, '\\' | '?') { letter } else { ' ' };
    let comment =
        |line: String| format!("// {}", line.chars().map(safe).collect::<String>()).trim_end().to_owned() + "\n";
    lines.map(comment).collect::<String>() + "\n"
}

/// The letters and digits of a name. It is never a whole identifier, so it cannot be a compiler's keyword or macro.
fn stem(name: &str) -> String {
    let words: Vec<&str> = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
    words.join("_").chars().take(LONGEST_NAME).collect()
}

/// Names each binding, its parameters and what is loaded from it after the array that it always holds, if there is one.
pub fn name_bindings(lowered: &mut Lowered, export: &Export) {
    let inputs = export.inputs.iter().map(|it| (it.buffer, "in", stem(&it.name)));
    let outputs = export.outputs.iter().map(|it| (it.buffer, "out", stem(&it.name)));
    let arrays: Vec<_> = inputs.chain(outputs).filter(|it| !it.2.is_empty()).collect();
    let mut bound: Vec<Vec<Vec<Vec<usize>>>> = lowered
        .modules
        .iter()
        .map(|module| module.iter().map(|it| vec![Vec::new(); it.bindings.len()]).collect())
        .collect();
    for launch in &lowered.launches {
        let each = bound[launch.module][launch.kernel].iter_mut().zip(&launch.bindings);
        each.for_each(|(buffers, (buffer, _))| buffers.push(*buffer));
    }
    for (kernel, bound) in lowered.modules.iter_mut().flatten().zip(bound.into_iter().flatten()) {
        for (at, buffers) in bound.into_iter().enumerate() {
            let holds = |array: &&(usize, _, _)| !buffers.is_empty() && buffers.iter().all(|&it| it == array.0);
            let Some((_, role, stem)) = arrays.iter().find(holds) else { continue };
            let old = std::mem::replace(&mut kernel.bindings[at].hint, format!("{role}_{stem}")) + "_";
            for &name in &kernel.parameters {
                let hint = &mut kernel.names[name].hint;
                *hint = hint.strip_prefix(&old).map_or(hint.clone(), |rest| format!("{role}_{stem}_{rest}"));
            }
            loaded(&kernel.body, at).into_iter().for_each(|name| kernel.names[name].hint = format!("{stem}_value"));
        }
    }
}

/// The names that are loaded from a binding.
fn loaded(body: &[Stmt], from: usize) -> Vec<usize> {
    let names = |stmt: &Stmt| match stmt {
        Stmt::Load { words, binding, .. } if *binding == from => words.clone(),
        Stmt::For { body, .. } => loaded(body, from),
        Stmt::If { then, otherwise, .. } => [loaded(then, from), loaded(otherwise, from)].concat(),
        _ => Vec::new(),
    };
    body.iter().flat_map(names).collect()
}
