//! What kernels report: a flag that lets a later stage run, which otherwise returns at once; and a fault in the data.

use indexmap::IndexSet;

use super::writer::{Bound, Parameter, Unrolling, Writer};
use super::{Atomic, Kernel, Memory, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::reducer::pairwise;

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

/// Writes `body` for the group's number; or where few groups are launched, for each of the numbers that they stand for.
pub fn as_each_group<'a>(w: &mut Writer<'a>, body: impl FnOnce(&mut Writer<'a>, Val)) {
    let own = w.ir().input(Kernel::GROUP, Ty::U32);
    let Some(launched) = w.setup.tiling.launched else { return body(w, own) };
    let range = (own, w.parameter(Parameter::Groups, Ty::U32), w.size(launched.into()));
    w.repeat("number", range, Unrolling::Never, |w, group| {
        body(w, group);
        if !w.kernel.shared.is_empty() {
            w.release_shared();
        }
    });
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
        let (count, more) = (w.binding(Bound::Fallbacks), w.parameter(Parameter::FirstUnderFlag, Ty::U32));
        w.send(Atomic::Add, Memory::Binding(count), index, more);
    });
}

/// Reports fault number `fault` if any of `checks` has failed. Each is whether it has, and the value to report.
pub fn report(w: &mut Writer<'_>, fault: u32, checks: Vec<(Val, Val)>) {
    let ir = w.ir();
    let checks = IndexSet::<_>::from_iter(checks).into_iter().collect();
    let (failed, value) = pairwise(checks, |a: (Val, Val), b| (ir.or(a.0, b.0), ir.select(a.0, a.1, b.1)));
    w.when(failed, |w| {
        let (binding, zero, one) = (w.binding(Bound::Faults), w.uint(0), w.uint(1));
        let earlier = w.update(Atomic::Add, Memory::Binding(binding), zero, one);
        let is_first = w.ir().eq(earlier, zero);
        w.when(is_first, |w| {
            let number = w.uint(fault + 1);
            for (word, at) in std::iter::once(number).chain(w.words(value)).zip(1..) {
                let index = w.uint(at);
                w.push(Stmt::Store { binding, index, words: vec![word] });
            }
        });
    });
}
