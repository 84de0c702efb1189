//! What surrounds a kernel's statements: its parameters, buffers and shared arrays, as the templates see them.

use super::names::Names;
use super::table::Table;
use super::text::comment;
use crate::dtype::DType;
use crate::ir::Ty;
use crate::kernel::{Atomic, Kernel, Memory, SharedArray, Stmt};

pub struct Frame<'a> {
    pub kernel: &'a Kernel,
    /// The lines of the header comment.
    pub summary: Vec<String>,
    /// The name of the parameter block's type.
    pub block: String,
    /// The name of the block itself, in a dialect that has globals.
    pub uniform: String,
    pub parameters: Vec<Variable>,
    /// The 32-bit words that follow the last parameter.
    pub padding: usize,
    pub buffers: Vec<UsedBinding>,
    pub shared: Vec<UsedShared>,
    pub lane: String,
    pub group: String,
    pub shuffles: bool,
    pub body: String,
}

pub struct Variable {
    pub name: String,
    pub ty: String,
}

/// A binding, and how the kernel uses it.
#[derive(Debug)]
pub struct UsedBinding {
    pub name: String,
    pub dtype: DType,
    pub word: Ty,
    pub writable: bool,
    pub coherent: bool,
    /// The words of the widest load or store.
    pub widest: usize,
    /// The words of the narrowest store.
    pub narrowest_store: Option<usize>,
    /// Whether threads may write one word at the same time.
    pub contended: bool,
    /// Whether atomics update pairs of its words.
    pub has_wide_atomics: bool,
}

/// A shared array, and how the kernel uses it.
#[derive(Debug)]
pub struct UsedShared {
    pub name: String,
    pub ty: String,
    pub len: u32,
    /// Whether threads may write one word at the same time.
    pub contended: bool,
}

impl<'a> Frame<'a> {
    /// The frame of `kernel`, as yet with no body.
    pub fn new(kernel: &'a Kernel, table: &dyn Table, names: &mut Names) -> Frame<'a> {
        let [lane, group] = [Kernel::LANE, Kernel::GROUP].map(|name| names.claim(&kernel.names[name].hint));
        let prefix = if table.has_globals() { format!("{}_", kernel.entry) } else { String::new() };
        let mut global = |hint: &str| names.claim(&format!("{prefix}{hint}"));
        let buffers = kernel.bindings.iter().map(|binding| UsedBinding {
            name: global(&binding.hint),
            dtype: binding.dtype,
            word: binding.word(),
            writable: binding.writable,
            coherent: binding.coherent,
            widest: 1,
            narrowest_store: None,
            has_wide_atomics: false,
            contended: false,
        });
        let buffers = buffers.collect();
        let variable = |name, ty| Variable { name, ty: table.type_name(ty, 1) };
        let shared = |&SharedArray { ref hint, ty, len }| UsedShared {
            name: global(hint),
            ty: table.type_name(ty, 1),
            len,
            contended: false,
        };
        let shared = kernel.shared.iter().map(shared).collect();

        let mut fields = Names::new(table.prelude());
        let declared = || kernel.parameters.iter().map(|&name| &kernel.names[name]);
        let (offsets, size) = kernel.parameter_layout();
        let end = offsets.iter().zip(declared()).next_back().map_or(0, |(offset, last)| offset + last.ty.bytes());
        let mut frame = Frame {
            kernel,
            summary: kernel.summary.iter().flat_map(|sentence| comment(sentence)).collect(),
            block: names.claim(&format!("{}_parameters", kernel.entry)),
            uniform: names.claim(&format!("{}_uniform", kernel.entry)),
            parameters: declared().map(|field| variable(fields.claim(&field.hint), field.ty)).collect(),
            padding: (size - end) / 4,
            buffers,
            shared,
            lane,
            group,
            shuffles: false,
            body: String::new(),
        };
        frame.survey(&kernel.body);
        frame
    }

    fn survey(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Load { binding, words, .. } => {
                    let buffer = &mut self.buffers[*binding];
                    buffer.widest = buffer.widest.max(words.len());
                }
                Stmt::Store { binding, words, .. } => {
                    let buffer = &mut self.buffers[*binding];
                    buffer.widest = buffer.widest.max(words.len());
                    buffer.narrowest_store = Some(buffer.narrowest_store.unwrap_or(usize::MAX).min(words.len()));
                }
                Stmt::Atomic { op: Atomic::WideAdd, memory: Memory::Binding(binding), .. } => {
                    self.buffers[*binding].has_wide_atomics = true
                }
                Stmt::StorePart { binding, .. } | Stmt::Atomic { memory: Memory::Binding(binding), .. } => {
                    self.buffers[*binding].contended = true
                }
                Stmt::Atomic { memory: Memory::Shared(array), .. } => self.shared[*array].contended = true,
                Stmt::Shuffle { .. } => self.shuffles = true,
                Stmt::For { body, .. } => self.survey(body),
                Stmt::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|body| self.survey(body)),
                _ => {}
            }
        }
    }
}
