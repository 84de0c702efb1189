//! Holds a costly value in the output's memory, from a row's last fold to the visit that stores it.
//!
//! Registers have one block of a row, so a softmax would compute each exponential for the sum, and again for the quotient.

use std::borrow::Cow;

use super::block::Block;
use crate::ir::{Op, Val};
use crate::plan::AxisRole::Reduced;
use crate::plan::{Access, Action, Operand, Per, Sink, Stage};

/// The stage whose sinks load such a value, if it has one; and the sink with which its last phase is to store that.
pub fn holding(stage: &Stage, block: Block) -> (Cow<'_, Stage>, Option<Sink>) {
    let Some((value, to)) = shared(stage, block) else { return (Cow::Borrowed(stage), None) };
    let mut stage = stage.clone();
    let held = stage.ir.input(stage.operands.len(), stage.ir.ty(value));
    stage.operands.push(Operand::Load(to.clone()));
    for sink in stage.sinks.iter_mut().filter(|sink| sink.per == Per::Point) {
        sink.values =
            stage.ir.rebuild(&sink.values, |ir, old, args| if old == value { held } else { ir.remake(old, args) });
    }
    (Cow::Owned(stage), Some(Sink { action: Action::Store(to), values: vec![value], per: Per::Point }))
}

/// The last costly value of the last two visits to a long row, and a store of the last that can hold it whole.
fn shared(stage: &Stage, block: Block) -> Option<(Val, Access)> {
    (stage.resident && block.count(&stage.axes, Reduced) > 1).then_some(())?;
    let visits = stage.visits();
    let [.., folded, sunk] = &visits[..] else { return None };
    let (folded, moves) = (stage.ir.reachable(folded), stage.movement());
    let is_shared = |value: &Val| {
        matches!(stage.ir.node(*value).op, Op::Math(_) | Op::Pow)
            && stage.axes(Reduced).all(|axis| moves[value.index()] >> axis & 1 == 1)
            && folded.binary_search(value).is_ok()
    };
    let value = stage.ir.reachable(sunk).into_iter().rfind(is_shared)?;
    let has_room = |to: &&Access| {
        to.dtype == stage.ir.ty(value).dtype()
            && block.is_dense(&to.strides)
            && stage.loads().all(|load| load.buffer != to.buffer)
    };
    let stores = stage.sinks(Per::Point).filter(|(_, sink)| matches!(sink.action, Action::Store(_)));
    Some((value, stores.flat_map(|(_, sink)| sink.targets()).find(has_room)?.clone()))
}
