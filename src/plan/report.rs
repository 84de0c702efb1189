//! A plan in figures and words: for `explain`, for the header of a kernel, and in full for the log.

use std::fmt;

use rustc_hash::FxHashMap;

use super::{Access, Action, Axis, BufferId, Operand, Per, Plan, Role, Stage};
use crate::ir::{Op, Scalar, Val};

impl Plan {
    /// The plan with this stage alone, and all the buffers.
    pub fn only(&self, stage: usize) -> Plan {
        Plan { buffers: self.buffers.clone(), stages: vec![self.stages[stage].clone()] }
    }

    /// The stages that run on ordinary data, where no flag is raised.
    pub fn usual(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(|stage| stage.flag.is_none())
    }

    /// How many times the largest input is read; the most, among several that are as large. A sliver is no pass.
    pub fn passes(&self) -> usize {
        let mut inputs: FxHashMap<BufferId, (u64, u64)> = FxHashMap::default();
        for (buffer, bytes) in self.usual().flat_map(|stage| self.reads(stage)) {
            if matches!(self.buffers[buffer].role, Role::Input(_)) {
                let (largest, total) = inputs.entry(buffer).or_default();
                (*largest, *total) = (bytes.max(*largest), total.saturating_add(bytes));
            }
        }
        inputs.into_values().max().map_or(0, |(largest, total)| (total - largest / 8).div_ceil(largest.max(1)) as usize)
    }

    /// The bytes that all stages read and write, counting an element once in each stage.
    pub fn bytes_moved(&self) -> u64 {
        let written = self.usual().flat_map(|stage| stage.targets().map(|to| stage.footprint(to)));
        let read = self.usual().flat_map(|stage| self.reads(stage).into_values());
        read.chain(written).fold(0, u64::saturating_add)
    }

    /// The bytes that a stage reads of each buffer. Shifted views of one array overlap, so its size bounds them.
    fn reads(&self, stage: &Stage) -> FxHashMap<BufferId, u64> {
        let mut reads: FxHashMap<BufferId, u64> = FxHashMap::default();
        for load in stage.loads() {
            let bytes = reads.entry(load.buffer).or_default();
            *bytes = bytes.saturating_add(stage.footprint(load)).min(self.buffers[load.buffer].bytes);
        }
        reads
    }
}

impl Stage {
    /// What the stage computes, with no sizes in it.
    pub fn work(&self) -> String {
        let sinks = self.sinks(Per::Point).map(|(_, sink)| sink.action.to_string());
        let line = self.line().map(|line| if line.scans { "scan" } else { "select" });
        line.into_iter()
            .chain(self.folds.iter().map(|fold| fold.reducer.name()))
            .map(String::from)
            .chain(sinks)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The work and the space, such as `sum, max over 4096 kept x 512 reduced`.
    pub fn describe(&self) -> String {
        let axis = |axis: &Axis| format!("{} {}", axis.extent, axis.role);
        match self.axes.iter().map(axis).collect::<Vec<_>>().join(" x ") {
            space if space.is_empty() => format!("{} of one element", self.work()),
            space => format!("{} over {space}", self.work()),
        }
    }
}

impl fmt::Display for super::AxisRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Reduced { "reduced" } else { "kept" })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Store(_) => f.write_str("map"),
            Action::Fold(outflow) => f.write_str(outflow.reducer.name()),
            Action::FoldByKey(outflow, _) => write!(f, "{} by key", outflow.reducer.name()),
            Action::Append(..) => f.write_str("append"),
            Action::Check(_) => f.write_str("check"),
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} buffer{}[{} + point . {:?}", self.dtype, self.buffer, self.offset, self.strides)?;
        self.spread.iter().try_for_each(|spread| write!(f, " + {}..={}", spread.low, spread.high))?;
        f.write_str("]")
    }
}

/// The whole stage, a line for each value, fold and sink.
impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |values: &[Val]| values.iter().map(|value| format!("v{}", value.index())).collect::<Vec<_>>().join(", ");
        writeln!(f, "{}{}", self.describe(), if self.resident { ", resident" } else { "" })?;
        self.flag.iter().try_for_each(|flag| writeln!(f, "  if buffer{}[{}] != 0", flag.buffer, flag.element))?;
        for value in self.ir.reachable(&self.roots().copied().collect::<Vec<_>>()) {
            let node = self.ir.node(value);
            write!(f, "  {}: {} = ", list(&[value]), node.ty.dtype())?;
            match (node.op, self.operand_of(value)) {
                (_, Some(Operand::Load(access))) => writeln!(f, "{access}"),
                (_, Some(operand)) => writeln!(f, "{operand:?}"),
                (Op::Const(bits), _) => writeln!(f, "{}", Scalar { ty: node.ty, bits }.to_float()),
                (op, _) => writeln!(f, "{op:?}({})", list(node.args())),
            }?;
        }
        for (number, fold) in self.folds.iter().enumerate() {
            writeln!(f, "  fold {number}, in phase {}: {}({})", fold.phase, fold.reducer.name(), list(&fold.args))?;
        }
        for sink in &self.sinks {
            let what = &sink.action;
            let targets: Vec<String> = sink.targets().iter().map(ToString::to_string).collect();
            writeln!(f, "  for each {:?}: {what}({}) to {}", sink.per, list(&sink.values), targets.join(", "))?;
        }
        Ok(())
    }
}
