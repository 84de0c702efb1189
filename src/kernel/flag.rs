//! A stage that waits on a flag: its kernels return at once while that is down.

use super::writer::{Bound, Parameter, Writer};
use super::{Kernel, Stmt};
use crate::ir::{Op, Ty};

/// Writes `body`, to run only if the stage has no flag or it is raised. The flag is bound read-only, so WGSL knows that
/// all lanes agree, and allows barriers in the body.
pub fn under_flag<'a>(w: &mut Writer<'a>, body: impl FnOnce(&mut Writer<'a>)) {
    let Some(flag) = w.setup.stage.flag else { return body(w) };
    w.comment("This is needed only if an earlier kernel raised the flag.");
    let index = w.size(flag.element);
    let raised = w.load_word("raised", Bound::Flag, index);
    let raised = w.ir().with(Op::Ne, raised, 0);
    w.when(raised, body);
}

/// Has one thread add to the count of raised flags. Only the first launch under a flag adds anything.
pub fn count_flag(w: &mut Writer<'_>) {
    if w.setup.stage.flag.is_none() {
        return;
    }
    let (lane, group, index) = (w.lane(), w.ir().input(Kernel::GROUP, Ty::U32), w.uint(0));
    let thread = w.ir().or(lane, group);
    let first = w.ir().eq(thread, index);
    w.when(first, |w| {
        let (count, more) =
            (w.load_word("count", Bound::Status, index), w.parameter(Parameter::FirstUnderFlag, Ty::U32));
        let (binding, words) = (w.binding(Bound::Status), vec![w.ir().add(count, more)]);
        w.push(Stmt::Store { binding, index, words });
    });
}
