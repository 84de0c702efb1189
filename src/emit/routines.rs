//! The library's routines as helper functions, each traced and then printed as a kernel's values are.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::print;
use super::table::{Table, name};
use super::text::comment;
use crate::ir::library::{self, Entry, Field, Kind, Loop, Mode, Path, Trace};
use crate::ir::{Ty, Val};
use crate::kernel::{Declared, Stmt};

/// One path of a routine, at one width.
#[derive(Clone, Copy)]
pub struct Helper {
    entry: &'static Entry,
    /// The mode that it needs, or else it takes the dialect's.
    mode: Option<Mode>,
    path: Path,
}

static HELPERS: LazyLock<FxHashMap<String, Helper>> = LazyLock::new(|| {
    let mut helpers = FxHashMap::default();
    for entry in library::entries() {
        for mode in [None, (entry.row.takes == Kind::Float).then_some(Mode::Pinned)] {
            let paths = if entry.has_rare_path { &[Path::Usual, Path::Test, Path::Rare][..] } else { &[Path::Usual] };
            helpers
                .extend(paths.iter().map(|&path| Helper { entry, mode, path }).map(|helper| (helper.name(), helper)));
        }
    }
    helpers
});

/// A function's name and the types that it takes and gives.
pub struct Signature {
    pub name: String,
    pub operands: Vec<String>,
    pub takes: Ty,
    pub gives: Ty,
    /// A rare path should be compiled once, and not at each call.
    pub path: Path,
}

/// What a helper computes, for the printer.
pub struct Body<'a> {
    pub trace: &'a Trace,
    /// The trace's leaves, and then the variables of its loops.
    pub declared: Vec<Declared>,
    pub operands: usize,
    pub statements: Vec<Stmt>,
    pub result: Val,
}

impl Helper {
    /// The helper with this name, and that name.
    pub fn named(name: &str) -> Option<(&'static str, Helper)> {
        HELPERS.get_key_value(name).map(|(name, helper)| (name.as_str(), *helper))
    }

    fn name(self) -> String {
        let prefix = if self.mode == Some(Mode::Pinned) { "pinned_" } else { "" };
        let suffix = if self.entry.has_rare_path { suffix(self.path) } else { "" };
        format!("{prefix}{}{suffix}_{}", self.entry.row.name, name(self.entry.ty))
    }

    pub fn source(self, table: &dyn Table) -> String {
        let (mut trace, result) = (self.entry.trace)(self.mode.unwrap_or(table.mode()), self.path);
        let mut declared: Vec<_> = trace.leaves.iter().map(|&(hint, ty)| Declared { hint: hint.into(), ty }).collect();
        let loops = std::mem::take(&mut trace.loops);
        let statements = loops.iter().flat_map(|it| loop_statements(it, &mut trace, &mut declared)).collect();
        let body = Body { trace: &trace, declared, operands: self.entry.row.operands.len(), statements, result };
        let (operands, text) = print::helper(&body, table);
        let signature = Signature {
            name: self.name(),
            operands,
            takes: self.entry.ty,
            gives: trace.ir.ty(result),
            path: self.path,
        };
        format!("{}\n{} {{\n{text}}}", self.summary().join("\n"), table.function(&signature))
    }

    fn summary(self) -> Vec<String> {
        let [usual, test, rare] = [Path::Usual, Path::Test, Path::Rare].map(|path| Helper { path, ..self }.name());
        let summary = self.entry.row.summary.replace('`', "");
        let pinned = if self.mode == Some(Mode::Pinned) { "It has the same bits on every device." } else { "" };
        comment(&match self.path {
            Path::Usual if self.entry.has_rare_path => {
                format!("{summary} {pinned} It is right only where {test} is false.")
            }
            Path::Usual => format!("{summary} {pinned}"),
            Path::Test => format!("Whether the operands need {rare} in place of {usual}."),
            Path::Rare => format!("Takes the place of {usual} where {test} is true."),
        })
    }
}

fn suffix(path: Path) -> &'static str {
    match path {
        Path::Usual => "_usual",
        Path::Test => "_is_rare",
        Path::Rare => "_rare",
    }
}

/// If `pattern` calls a routine that has a rare path, the same call of one of its paths.
pub fn call_of_path(pattern: &str, path: Path) -> Option<String> {
    let (function, args) = pattern.split_once('(')?;
    let (stem, ty) = function.rsplit_once('_')?;
    let function = format!("{stem}{}_{ty}", suffix(path));
    HELPERS.contains_key(&function).then(|| format!("{function}({args}"))
}

fn loop_statements(Loop { times, fields }: &Loop, trace: &mut Trace, declared: &mut Vec<Declared>) -> Vec<Stmt> {
    let first = declared.len();
    for field in fields {
        declared.push(declared[field.current].clone());
    }
    let counter = declared.len();
    declared.push(Declared { hint: "i".into(), ty: Ty::U32 });
    let each =
        |statement: fn(usize, &Field) -> Stmt| (first..).zip(fields).map(move |(var, field)| statement(var, field));
    let assign = Stmt::Assign((first..).zip(fields).map(|(var, field)| (var, field.next)).collect());
    let body = each(|var, field| Stmt::Read { name: field.current, var }).chain([assign]).collect();
    let [start, end, step] = [0, *times, 1].map(|count| trace.ir.int(Ty::U32, count));
    each(|var, field| Stmt::Var(var, field.first))
        .chain([Stmt::For { counter, start, end, step, rolled: true, body }])
        .chain(each(|var, field| Stmt::Read { name: field.last, var }))
        .collect()
}
