//! The library's routines as kernels.

use bytemuck::{Pod, cast_slice};
use pulp::Arch;

use super::kernel::{Call, Kernel, lanewise};
use crate::ir::library::table::{signed, unsigned, visit_all};
use crate::ir::library::{Arithmetic, Double, Kind, PinnedDouble, PinnedSingle, Routine, Sign, Single, Visitor, Word};
use crate::ir::{Op, Ty};

/// An arithmetic whose words are lanes.
trait OfLanes: Arithmetic<Flag = bool, Word: Pod> {}

impl<A: Arithmetic<Flag = bool, Word: Pod>> OfLanes for A {}

/// The kernel for each operation that has a routine, and each type that it takes.
pub fn kernels() -> impl Iterator<Item = (Op, Ty, Kernel)> {
    let mut kernels = Kernels(Vec::new());
    visit_all(&mut kernels);
    kernels.divisions::<Single>();
    kernels.divisions::<Double>();
    kernels.0.into_iter()
}

struct Kernels(Vec<(Op, Ty, Kernel)>);

impl Kernels {
    fn add<R: Routine, A: OfLanes>(&mut self, op: Option<Op>) {
        self.0.extend(op.map(|op| (op, R::ROW.takes.ty(A::FORMAT), apply::<R, A> as Kernel)));
    }

    fn divisions<A: OfLanes>(&mut self) {
        let [as_signed, as_unsigned] = [Sign::Signed, Sign::Unsigned].map(|sign| Kind::Integer(sign).ty(A::FORMAT));
        let quotient: Kernel = divide::<unsigned::FloorDiv, unsigned::Reciprocal, unsigned::FloorDivBy, A>;
        self.0.extend([
            (Op::Div, as_unsigned, quotient),
            (Op::FloorDiv, as_unsigned, quotient),
            (Op::Mod, as_unsigned, divide::<unsigned::Mod, unsigned::Reciprocal, unsigned::ModBy, A>),
            (Op::FloorDiv, as_signed, divide::<signed::FloorDiv, signed::Reciprocal, signed::FloorDivBy, A>),
            (Op::Mod, as_signed, divide::<signed::Mod, signed::Reciprocal, signed::ModBy, A>),
        ]);
    }
}

impl Visitor for Kernels {
    // The conditions are constants, so that no kernel is compiled in vain.
    fn visit<R: Routine>(&mut self) {
        if const { matches!((R::ROW.op, R::ROW.takes), (None, _) | (Some(Op::FloorDiv | Op::Mod), Kind::Integer(_))) } {
            return;
        }
        self.add::<R, Single>(R::ROW.op);
        self.add::<R, Double>(R::ROW.op);
        if const { matches!(R::ROW.takes, Kind::Float) } {
            self.add::<R, PinnedSingle>(R::ROW.op.and_then(Op::pinned));
            self.add::<R, PinnedDouble>(R::ROW.op.and_then(Op::pinned));
        }
    }
}

fn apply<R: Routine, A: OfLanes>(arch: Arch, call: &mut Call<'_>) {
    macro_rules! apply {
        ($($arg:ident),+ => $args:expr) => {
            lanewise!(arch, call, |$($arg: A::Word),+| -> A::Word { R::usual::<A>($args).0 }
                unless { const { R::HAS_RARE_PATH } && R::is_rare::<A>($args).is_some_and(|rare| rare.0) }
                => { if const { R::HAS_RARE_PATH } { R::rare::<A>($args).0 } else { $args[0].0 } })
        };
    }
    if const { R::ROW.operands.len() == 1 } {
        apply!(a => [Word::<A>(a); 3]);
    } else {
        apply!(a, b => [Word::<A>(a), Word(b), Word(b)]);
    }
}

/// An integer division. Where all the lanes have one positive divisor, it is `By` with that one's `Reciprocal`.
fn divide<General: Routine, Reciprocal: Routine, By: Routine, A: OfLanes>(arch: Arch, call: &mut Call<'_>) {
    let bytes = call.registers[call.args[1]].bytes();
    let (size, used) = (size_of::<A::Word>(), call.out.len());
    // Only a uniform register is shorter than the result.
    let is_shared = used > 0 && (bytes.len() < used || bytes[size..used] == bytes[..used - size]);
    let shared = is_shared.then(|| Word::<A>(cast_slice(bytes)[0]));
    let Some(divisor) = shared.filter(|&divisor| By::is_rare([divisor; 3]).is_none_or(|rare| !rare.0)) else {
        return apply::<General, A>(arch, call);
    };
    let reciprocal = Reciprocal::usual([divisor; 3]);
    lanewise!(arch, call, |a: A::Word| -> A::Word { By::usual([Word(a), divisor, reciprocal]).0 });
}
