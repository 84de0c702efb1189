//! The table for WGSL.
//!
//! Its compilers assume that no float is NaN or infinite, and rearrange arithmetic as they please. So floats are
//! classified by their bits, and their arithmetic has [guards](super::guards).

use askama::Template;

use super::frame::{Frame, UsedBinding, UsedShared};
use super::guards::{Guards, hiding, is_zero};
use super::prelude::{Prelude, needed_by};
use super::routines::Signature;
use super::table::{Action, COMPONENTS, Mutability, Site, Spelling, Table, Words, name, number, stored_words};
use super::text::words;
use crate::dtype::DType;
use crate::ir::library::Mode;
use crate::ir::{Ir, Math, Op, Scalar, Ty, Val};
use crate::kernel::Atomic;
use crate::limits::Limits;

const PRELUDE: [&str; 3] = [
    include_str!("../../templates/wgsl/pairs.wgsl"),
    include_str!("../../templates/wgsl/integers.wgsl"),
    include_str!("../../templates/wgsl/floats.wgsl"),
];

pub struct Wgsl {
    /// Whether 64-bit integers are pairs of `u32`, low word first.
    pairs: bool,
    /// Whether the compiler may regroup any sum, as Metal's and Direct3D's do. Only NVIDIA's is known not to.
    regroups: bool,
    mode: Mode,
    prelude: Prelude,
}

impl Wgsl {
    pub fn new(limits: &Limits) -> Wgsl {
        let pairs = !limits.int64;
        let flags = [("pairs", pairs), ("fused", limits.fused_multiply_add), ("as_written", limits.floats_as_written)];
        let flags: Vec<&str> = flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect();
        let mode = if limits.fused_multiply_add { Mode::Fused } else { Mode::Unfused };
        Wgsl { pairs, regroups: !limits.floats_as_written, mode, prelude: Prelude::new(&PRELUDE, &flags, &[]) }
    }

    fn is_pair(&self, ty: Ty) -> bool {
        self.pairs && matches!(ty, Ty::I64 | Ty::U64)
    }

    fn cast(&self, from: Ty, to: Ty) -> String {
        match (from, to) {
            (Ty::F32 | Ty::F64, Ty::Bool) => "magnitude_$T($a) != 0".into(),
            // A compiler would turn a product with this into a choice, and lose `0 * inf`.
            (Ty::Bool, Ty::F32 | Ty::F64) => "opaque_$R(select($R(0), $R(1), $a))".into(),
            _ if self.is_pair(from) || self.is_pair(to) => match (from, to) {
                (Ty::F32, _) | (_, Ty::F32) | (Ty::I32, _) => "$R_from_$T($a)",
                (Ty::Bool | Ty::U32, _) => "vec2(u32($a), 0u)",
                (_, Ty::Bool) => "any($a != vec2(0u))",
                (_, Ty::I32 | Ty::U32) => "$R($a.x)",
                _ => "$a",
            }
            .into(),
            (_, Ty::Bool) => "$a != 0".into(),
            // WGSL's conversion stops at the last float under the top of the range.
            _ if from.is_float() && !to.is_float() => {
                let top = Scalar::float(to, f64::INFINITY);
                let (limit, top) = (self.literal(top.cast(from)), self.literal(top));
                format!("select(select($R($a), {top}, $a >= {limit}), $R(0), is_nan_$T($a))")
            }
            // Widening takes its sign from the source.
            (Ty::I32, Ty::U64) => "u64(i64($a))".into(),
            (Ty::U32, Ty::I64) => "i64(u64($a))".into(),
            _ => "$R($a)".into(),
        }
    }

    /// The cast of a packed byte to a float. NVIDIA's compiler converts what a dot product picked far sooner than a
    /// field of bits.
    fn byte_as_float(&self, site: &Site) -> Option<Spelling> {
        let operand = site.ir.node(site.args[0]);
        let (dot, at) = match operand.op {
            Op::Unpack(DType::U8, at) => ("dot4U8Packed", at),
            Op::Unpack(DType::I8, at) => ("dot4I8Packed", at),
            _ => return None,
        };
        let pattern = format!("f32(i32({dot}($a, {:#x}u)))", 1u32 << (8 * at));
        (!self.regroups && site.to == Ty::F32).then(|| site.spell_on(&pattern, operand.args()))
    }

    /// The pattern of an operation on 64-bit integers that are pairs, if it is not that for other integers.
    fn of_pairs(site: &Site) -> Option<String> {
        Some(match site.op {
            Op::Bitcast => "$a".into(),
            Op::Eq => "all($a == $b)".into(),
            Op::Ne => "any($a != $b)".into(),
            Op::Le => "!lt_$T($b, $a)".into(),
            Op::Abs if site.from.is_signed_int() => site.helper(),
            Op::Lt | Op::Min | Op::Max => site.helper(),
            Op::Neg | Op::Add | Op::Sub | Op::Mul => site.helper().replace("$T", "u64"),
            Op::Shl => format!("shl_u64($a, {})", site.count("$b.x")),
            Op::Shr => format!("shr_$T($a, {})", site.count("$b.x")),
            _ => return None,
        })
    }

    /// How many words an element of the buffer's array has. A store must cover whole elements, since writing one
    /// component of a vector may write the others too.
    fn element_width(buffer: &UsedBinding) -> usize {
        if buffer.contended { 1 } else { buffer.narrowest_store.unwrap_or(buffer.widest) }
    }

    fn element_type(&self, buffer: &UsedBinding) -> String {
        match buffer {
            UsedBinding { has_wide_atomics: true, .. } => "atomic<u64>".into(),
            UsedBinding { contended: true, .. } => "atomic<u32>".into(),
            _ => self.type_name(buffer.word, Self::element_width(buffer)),
        }
    }

    /// The patterns of the elements that make up vector number `$a`, which is at least one element wide.
    fn elements(buffer: &UsedBinding, width: usize) -> Vec<String> {
        let (name, count) = (&buffer.name, width / Self::element_width(buffer));
        let element = |at| if count == 1 { format!("{name}[$a]") } else { format!("{name}[$a * {count}u + {at}u]") };
        (0..count).map(element).collect()
    }
}

/// `Min` or `Max`, together with up to two levels of the same below it that nothing else uses, so that one test for NaN serves them all.
fn extremum(site: &Site) -> Spelling {
    let below = |level: &Vec<Val>| {
        let operands = |&value: &Val| {
            let node = site.ir.node(value);
            (node.op == site.op && site.users[value.index()] == 1).then(|| node.args().to_vec())
        };
        level.iter().map(operands).collect::<Option<Vec<_>>>().map(|operands| operands.concat())
    };
    let levels: Vec<Vec<Val>> = std::iter::successors(Some(site.args.to_vec()), below).take(6).collect();
    // The tree's lowest levels hold most of the work, so they should go in threes.
    let leaves = &levels[if levels.len().is_multiple_of(3) { 2 } else { levels.len().min(2) - 1 }];
    if leaves.len() == 2 {
        // A compiler would take a negative zero for the other.
        return site.spell(&hiding(&site.helper(), |at| {
            site.constant(at).is_some_and(|it| it.bits != 0 && it.to_float() == 0.0)
        }));
    }
    let slots = ["$a", "$b", "$c", "$d", "$e", "$f", "$g", "$h"][..leaves.len()].join(", ");
    site.spell_on(&format!("{}{}_$T({slots})", if site.op == Op::Min { "min" } else { "max" }, leaves.len()), leaves)
}

/// `a == b || isnan(a)`, with which `argmin` and `argmax` find their element. Together they need fewer tests for NaN.
fn nan_or_equal(site: &Site) -> Option<Spelling> {
    let node = |op| site.args.iter().map(|&arg| site.ir.node(arg)).find(|node| node.op == op);
    let (equal, a) = (node(Op::Eq)?, node(Op::IsNan)?.args()[0]);
    let b = equal.args()[1 - equal.args().iter().position(|&arg| arg == a)?];
    Some(site.spell_on(&format!("nan_or_eq_{}($a, $b)", name(site.ir.ty(a))), &[a, b]))
}

/// The helper that rounds a site's operands to half floats. It has less to do where they cannot be signalling NaNs.
fn packing(site: &Site, dtype: DType) -> String {
    let is_quiet =
        site.args.iter().all(|&arg| matches!(site.ir.node(arg).op, Op::Add | Op::Sub | Op::Mul | Op::Fma | Op::Div));
    if dtype == DType::BF16 && is_quiet { "pack_computed_bfloat16".into() } else { format!("pack_{dtype}") }
}

fn is_computed_integer(ir: &Ir, value: Val) -> bool {
    let node = ir.node(value);
    !node.ty.is_float() && node.ty != Ty::Bool && !matches!(node.op, Op::Input(_) | Op::Unpack(..))
}

/// The pattern for element number `at` of the `u32` pattern `word`.
fn unpack(dtype: DType, word: &str, at: u8) -> String {
    let bits = 8 * dtype.size();
    let first = bits * usize::from(at);
    match dtype {
        DType::Bool => format!("({word} & {:#x}u) != 0", 0xff_u32 << first),
        DType::F16 => format!("unpack_halves({word}).{}", COMPONENTS[usize::from(at)]),
        DType::BF16 if at == 0 => format!("bitcast<f32>({word} << 16u)"),
        DType::BF16 => format!("bitcast<f32>({word} & 0xffff0000u)"),
        DType::I8 | DType::I16 => format!("extractBits(i32({word}), {first}u, {bits}u)"),
        _ => format!("i32(extractBits({word}, {first}u, {bits}u))"),
    }
}

impl Table for Wgsl {
    fn prelude(&self) -> &Prelude {
        &self.prelude
    }

    fn type_name(&self, ty: Ty, width: usize) -> String {
        match width {
            _ if self.is_pair(ty) => format!("vec{}<u32>", 2 * width),
            1 => name(ty).into(),
            _ => format!("vec{width}<{}>", name(ty)),
        }
    }

    fn literal(&self, value: Scalar) -> String {
        let Scalar { ty, bits } = value;
        let suffix = match ty {
            _ if self.is_pair(ty) => {
                let [low, high] = [bits, bits >> 32].map(|word| self.literal(Scalar::int(Ty::U32, word.into())));
                return format!("vec2({low}, {high})");
            }
            Ty::Bool => "",
            Ty::I32 => "i",
            Ty::U32 => "u",
            Ty::I64 => "li",
            Ty::U64 => "lu",
            Ty::F32 => "f",
            Ty::F64 => "lf",
        };
        number(value, suffix)
    }

    fn operation(&self, site: &Site) -> Spelling {
        let (float, signed) = (site.from.is_float(), site.from.is_signed_int());
        let guards = Guards { site, regroups: self.regroups };
        let count = if site.from == Ty::U32 { "$b" } else { "u32($b)" };
        site.spell(&match site.op {
            Op::Const(_) | Op::Input(_) | Op::Array(_) | Op::InLanesOf(..) => {
                unreachable!("a kernel has no such operation")
            }
            _ if self.is_pair(site.from)
                && let Some(pattern) = Wgsl::of_pairs(site) =>
            {
                pattern
            }
            // A compiler may find that a computed integer is zero, and then lose `0 * inf` and `0 / 0`.
            Op::Cast if site.to.is_float() && is_computed_integer(site.ir, site.args[0]) => {
                format!("opaque_$R({})", self.cast(site.from, site.to))
            }
            Op::Cast if let Some(spelling) = self.byte_as_float(site) => return spelling,
            Op::Cast => self.cast(site.from, site.to),
            Op::Bitcast if float && site.to.is_signed_int() => "bitcast<$R>(bits_$T($a))".into(),
            Op::Bitcast if float => "bits_$T($a)".into(),
            Op::Bitcast if site.to.is_float() && !signed => "from_bits_$R($a)".into(),
            Op::Bitcast => "bitcast<$R>($a)".into(),
            Op::Select if site.to.is_float() => guards.choice("select($c, $b, $a)"),
            Op::Select => "select($c, $b, $a)".into(),
            Op::Unpack(dtype, at) => unpack(dtype, "$a", at),
            Op::PackHalves(dtype) => format!("{}($a, $b)", packing(site, dtype)),
            Op::Narrow(dtype) if dtype.is_float() => unpack(dtype, &format!("{}($a, 0.0)", packing(site, dtype)), 0),
            Op::Narrow(dtype) => unpack(dtype, "u32($a)", 0),

            Op::Add | Op::Sub | Op::Mul if float => guards.arithmetic(),
            Op::Neg if float => guards.negation(),
            Op::Abs if float => guards.around(&site.builtin(), 0..1, |_| false),
            Op::Div if float => guards.around(&site.helper(), 0..2, |at| at == 0 && is_zero(site.ir, site.args[0])),
            Op::QuickDiv => "$a / $b".into(),
            // Split in two, `a * x + b * x` could become `(a + b) * x`, which differs for an infinite `x`.
            Op::Fma if self.regroups && site.constant(2).is_none_or(|addend| addend.to_float() == 0.0) => {
                guards.around("fma($a, $b, opaque_$T($c))", 0..2, |_| false)
            }
            Op::Fma => guards.around(&site.builtin(), 0..2, |_| false),
            Op::Min | Op::Max if float => return extremum(site),
            Op::Ne if float => "!eq_$T($a, $b)".into(),
            Op::Eq | Op::Lt | Op::Le | Op::FloorDiv | Op::Mod if float => site.helper(),
            Op::Trunc | Op::Round if site.from == Ty::F64 => site.helper(),
            Op::Math(Math::Exp2 | Math::Exp2Flush) if site.from == Ty::F32 => site.call("exp2"),

            Op::Div | Op::FloorDiv | Op::Mod if self.is_pair(site.from) => {
                return site.integer_division(&site.helper());
            }
            Op::Div | Op::FloorDiv | Op::Mod => return site.integer_division(site.operator()),
            Op::Or if let Some(spelling) = nan_or_equal(site) => return spelling,
            // Mesa 22 gets the comparison of a widened integer with a constant wrong.
            Op::Eq | Op::Ne | Op::Lt | Op::Le if self.regroups && site.from.bytes() == 8 => {
                hiding(site.operator(), |at| site.constant(at).is_some())
            }
            Op::Abs if !float && !signed => "$a".into(),
            Op::Neg if !float && !signed => "0 - $a".into(),
            Op::Shl => format!("$a << {}", site.count(count)),
            Op::Shr => format!("$a >> {}", site.count(count)),

            Op::Abs | Op::Floor | Op::Ceil | Op::Trunc | Op::Round | Op::Min | Op::Max => site.builtin(),
            Op::Opaque | Op::IsNan | Op::IsFinite | Op::Sqrt | Op::Funnel | Op::MulHigh => site.helper(),
            Op::Math(_) | Op::Pinned(_) | Op::Pow | Op::Atan2 | Op::Hypot | Op::AddError | Op::Reciprocal => {
                site.helper()
            }
            Op::Neg | Op::Not | Op::Add | Op::Sub | Op::Mul | Op::And | Op::Or | Op::Xor => site.operator().into(),
            Op::Eq | Op::Ne | Op::Lt | Op::Le => site.operator().into(),
        })
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn function(&self, signature: &Signature) -> String {
        let [takes, gives] = [signature.takes, signature.gives].map(|ty| self.type_name(ty, 1));
        let operands: Vec<String> = signature.operands.iter().map(|operand| format!("{operand}: {takes}")).collect();
        format!("fn {}({}) -> {gives}", signature.name, operands.join(", "))
    }

    fn declare(&self, mutability: Mutability, _: &str, name: &str, value: &str) -> String {
        format!("{} {name} = {value}", if mutability == Mutability::Constant { "let" } else { "var" })
    }

    fn load(&self, buffer: &UsedBinding, width: usize) -> String {
        let (name, element) = (&buffer.name, Self::element_width(buffer));
        let parts: Vec<String> = if width < element {
            // The components are 32-bit ones where words are pairs.
            let (share, components) = (element / width, if self.is_pair(buffer.word) { 2 * width } else { width });
            let component = |at| match components {
                1 => format!("{name}[$a / {share}u][$a % {share}u]"),
                _ => format!("{name}[$a / {share}u][$a % {share}u * {components}u + {at}u]"),
            };
            (0..components).map(component).collect()
        } else {
            let read = |element| if buffer.contended { format!("atomicLoad(&{element})") } else { element };
            Self::elements(buffer, width).into_iter().map(read).collect()
        };
        match &parts[..] {
            [whole] => whole.clone(),
            _ => format!("{}({})", self.type_name(buffer.word, width), parts.join(", ")),
        }
    }

    fn word(&self, ty: Ty, vector: &str, at: usize) -> String {
        format!("{vector}.{}", if self.is_pair(ty) { ["xy", "zw"][at] } else { COMPONENTS[at] })
    }

    fn store(&self, buffer: &UsedBinding, width: usize) -> String {
        let each = Self::element_width(buffer);
        let store = |(at, element): (usize, String)| {
            let words = stored_words(at * each..(at + 1) * each);
            match each {
                _ if buffer.contended => format!("atomicStore(&{element}, {words})"),
                1 => format!("{element} = {words}"),
                _ => format!("{element} = {}({words})", self.type_name(buffer.word, each)),
            }
        };
        Self::elements(buffer, width).into_iter().enumerate().map(store).collect::<Vec<_>>().join("\n")
    }

    fn action(&self, action: Action) -> Option<String> {
        Some(match action {
            Action::StorePart(UsedBinding { name, dtype, .. }) => {
                let (share, bits) = (4 / dtype.size(), 8 * dtype.size());
                let (word, place) = (format!("&{name}[$a / {share}u]"), format!("$a % {share}u * {bits}u, {bits}u"));
                format!(
                    "atomicAnd({word}, insertBits(~0u, 0u, {place}))\natomicOr({word}, insertBits(0u, $b, {place}))"
                )
            }
            Action::Atomic(op, Words::Bound(UsedBinding { name, .. }) | Words::Shared(UsedShared { name, .. })) => {
                match op {
                    Atomic::Claim => format!("atomicCompareExchangeWeak(&{name}[$a], 0u, $b).old_value"),
                    Atomic::Peek => format!("atomicLoad(&{name}[$a])"),
                    Atomic::WideAdd => format!("atomicAdd(&{name}[$a / 2u], $b)"),
                    _ => format!("atomic{op:?}(&{name}[$a], $b)"),
                }
            }
            Action::Discard => "_ = $a".into(),
            Action::SharedLoad(array) if array.contended => format!("atomicLoad(&{}[$a])", array.name),
            Action::SharedStore(array) if array.contended => format!("atomicStore(&{}[$a], $b)", array.name),
            Action::SharedLoad(array) => format!("{}[$a]", array.name),
            Action::SharedStore(array) => format!("{}[$a] = $b", array.name),
            Action::Shuffle(Ty::Bool) => "subgroupShuffleXor(u32($a), $b) != 0".into(),
            Action::Shuffle(ty) if ty.bytes() == 8 && !self.pairs => format!("shuffle_{}($a, $b)", name(ty)),
            Action::Shuffle(_) => "subgroupShuffleXor($a, $b)".into(),
            Action::Barrier { buffers: false } => "workgroupBarrier()".into(),
            Action::Barrier { buffers: true } => "storageBarrier()\nworkgroupBarrier()".into(),
            Action::PeerLoad | Action::ClusterBarrier | Action::Fence | Action::KeepRolled | Action::Prefetch(_) => {
                return None;
            }
        })
    }

    fn has_globals(&self) -> bool {
        true
    }

    fn kernel(&self, frame: &Frame) -> askama::Result<String> {
        let elements = frame.buffers.iter().map(|buffer| self.element_type(buffer)).collect();
        let hides = words(&needed_by(self, &frame.body)).any(|word| word == "hidden_zero");
        WgslKernel { frame, elements, hides }.render()
    }

    fn module(&self, helpers: &str, kernels: &str) -> askama::Result<String> {
        let is_literal = |word: &str| word.strip_suffix("lf").is_some_and(|digits| digits.ends_with(char::is_numeric));
        let float64 = words(helpers).chain(words(kernels)).any(|word| word == "f64" || is_literal(word));
        WgslModule { helpers, kernels, float64 }.render()
    }
}

#[derive(Template)]
#[template(path = "wgsl/kernel.wgsl", escape = "none")]
struct WgslKernel<'a> {
    frame: &'a Frame<'a>,
    /// The element type of each buffer.
    elements: Vec<String>,
    /// Whether the kernel needs the zero that is known only at run time.
    hides: bool,
}

#[derive(Template)]
#[template(path = "wgsl/module.wgsl", escape = "none")]
struct WgslModule<'a> {
    helpers: &'a str,
    kernels: &'a str,
    float64: bool,
}
