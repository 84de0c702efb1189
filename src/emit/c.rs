//! The table for CUDA C and OpenCL C, which differ in little but their intrinsics.

use askama::Template;

use super::frame::{Frame, UsedBinding};
use super::prelude::Prelude;
use super::routines::Signature;
use super::table::{Action, COMPONENTS, Mutability, Site, Spelling, Table, Words, name, number, stored_words};
use crate::dtype::DType;
use crate::ir::library::{Mode, Path};
use crate::ir::{Math, Op, Scalar, Ty};
use crate::kernel::{Atomic, Kernel};
use crate::limits::Limits;

const SHARED_PRELUDE: &str = include_str!("../../templates/c/prelude.h");
const CUDA_INLINE: &str = "static __device__ __forceinline__";
const OPENCL_INLINE: &str = "static inline";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compiler {
    Cuda,
    NvidiaOpenCl,
    OtherOpenCl,
}

pub struct C {
    compiler: Compiler,
    prelude: Prelude,
}

impl C {
    pub fn cuda() -> C {
        let files = [include_str!("../../templates/cuda/prelude.cu"), SHARED_PRELUDE];
        let placeholders = &[("$fn", CUDA_INLINE), ("$ARCH", "__CUDA_ARCH__"), ("$asm", "asm")];
        C { compiler: Compiler::Cuda, prelude: Prelude::new(&files, &["ptx"], placeholders) }
    }

    pub fn opencl(limits: &Limits) -> C {
        let files = [SHARED_PRELUDE, include_str!("../../templates/opencl/prelude.cl")];
        let placeholders = &[("$fn", OPENCL_INLINE), ("$ARCH", "NV_ARCH"), ("$asm", "__asm__")];
        let (compiler, flags): (_, &[_]) =
            if limits.subgroup > 1 { (Compiler::NvidiaOpenCl, &["ptx"]) } else { (Compiler::OtherOpenCl, &[]) };
        C { compiler, prelude: Prelude::new(&files, flags, placeholders) }
    }

    fn is_cuda(&self) -> bool {
        self.compiler == Compiler::Cuda
    }

    /// Whether the compiler is NVIDIA's, and takes inline PTX.
    fn takes_ptx(&self) -> bool {
        self.compiler != Compiler::OtherOpenCl
    }

    fn pick<T>(&self, cuda: T, opencl: T) -> T {
        if self.is_cuda() { cuda } else { opencl }
    }

    fn bitcast(&self, from: Ty, to: Ty, operand: &str) -> String {
        let function = match (from, to) {
            _ if !from.is_float() && !to.is_float() => return format!("({}){operand}", name(to)),
            _ if !self.is_cuda() => &format!("as_{}", self.element_name(to)),
            (Ty::F32, Ty::I32) => "__float_as_int",
            (Ty::F32, _) => "__float_as_uint",
            (Ty::I32, _) => "__int_as_float",
            (Ty::U32, _) => "__uint_as_float",
            (Ty::F64, Ty::I64) => "__double_as_longlong",
            (Ty::F64, _) => "(u64)__double_as_longlong",
            _ => "__longlong_as_double",
        };
        format!("{function}({operand})")
    }

    /// The language's own name for a type, from which those of vectors and intrinsics are made.
    fn element_name(&self, ty: Ty) -> &'static str {
        match ty {
            Ty::Bool => "bool",
            Ty::I32 => "int",
            Ty::U32 => "uint",
            Ty::I64 => self.pick("longlong", "long"),
            Ty::U64 => self.pick("ulonglong", "ulong"),
            Ty::F32 => "float",
            Ty::F64 => "double",
        }
    }

    fn cast(&self, site: &Site) -> Spelling {
        let (from, to, operand) = (site.from, site.to, site.ir.node(site.args[0]));
        match operand.op {
            Op::Unpack(dtype, at) if self.takes_ptx() && from == Ty::I32 && to == Ty::F32 => {
                site.spell_on(&format!("unpack_{dtype}_as_f32($a, {at})"), operand.args())
            }
            _ if to == Ty::Bool => site.spell("$a != 0"),
            _ if self.takes_ptx() && from == Ty::Bool && to.is_float() => site.spell("$a ? 1 : hidden_zero_$R()"),
            // NVIDIA's conversions saturate, but only some of them take NaN to 0.
            _ if from.is_float() && !to.is_float() => {
                let integer = self.element_name(to);
                let cuda = format!("__{}2{}_rz", self.element_name(from), integer.replace("longlong", "ll"));
                site.spell(&format!("isnan($a) ? 0 : {}($a)", self.pick(cuda, format!("convert_{integer}_sat"))))
            }
            _ => site.spell("($R)$a"),
        }
    }

    /// `Exp2` of a product with a constant, as a quicker power of 4. That is not exact at whole exponents, so it is kept
    /// to the constants, such as `log2(e)`, whose digits are too many to give them.
    fn power_of_four(&self, site: &Site) -> Option<Spelling> {
        let product = Some(site.ir.node(site.args[0]))
            .filter(|node| self.takes_ptx() && node.op == Op::Mul && node.ty == Ty::F32)?;
        let factor = site.ir.as_constant(product.args()[1]).filter(|factor| factor.bits & 0xfff != 0)?;
        let half = self.literal(Scalar::float(Ty::F32, factor.to_float() / 2.0));
        Some(site.spell_on(&format!("exp4_f32($a * {half})"), &product.args()[..1]))
    }

    /// A function of floats: the language's own where that is as right as the library's, and takes fewer instructions.
    ///
    /// OpenCL allows its own up to 16 ulp, so only NVIDIA's are trusted, which are those of CUDA.
    fn function_of_floats(&self, site: &Site) -> String {
        use Math::*;
        match (site.op, site.from) {
            (Op::Math(Exp | Exp2 | Exp2Flush), Ty::F32) if self.takes_ptx() => site.helper(),
            (Op::Math(Exp2Flush), Ty::F32) => site.call("exp2"),
            (Op::Math(Exp | Exp2), Ty::F32) | (Op::Math(Rsqrt), _) => site.builtin(),
            (Op::Math(Exp), Ty::F64) if self.is_cuda() => site.builtin(),
            _ if !self.takes_ptx() => site.helper(),
            (
                Op::Math(Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Cbrt | Erf | Erfc) | Op::Pow,
                _,
            )
            | (Op::Math(Sin | Cos | Tanh), Ty::F64) => site.builtin(),
            _ => site.helper(),
        }
    }

    fn pointer_type(&self, buffer: &UsedBinding, element: &str) -> String {
        let constant = if buffer.writable { "" } else { "const " };
        let volatile = if buffer.coherent && !self.is_cuda() { "volatile " } else { "" };
        format!("{}{constant}{volatile}{element}*", self.pick("", "__global "))
    }

    /// `buffer` as a pointer to `element`s. It is declared as one to its widest vectors.
    fn pointer(&self, buffer: &UsedBinding, element: &str) -> String {
        if element == self.type_name(buffer.word, buffer.widest) {
            return buffer.name.clone();
        }
        format!("(({}){})", self.pointer_type(buffer, element), buffer.name)
    }

    /// `restrict` would let a compiler move loads above the kernel's wait for the one before it.
    fn argument(&self, buffer: &UsedBinding, kernel: &Kernel) -> String {
        let restrict = if buffer.coherent || kernel.waits { "" } else { self.pick(" __restrict__", " restrict") };
        format!("{}{restrict} {}", self.pointer_type(buffer, &self.type_name(buffer.word, buffer.widest)), buffer.name)
    }
}

/// A choice of floats that shows no zero to NVIDIA's compilers, as they lose its sign in many ways: they take
/// `x < 0 ? x : 0` for a minimum, and drop the `fabs` of `c ? -0.0 : 2`.
fn hiding_zeros(site: &Site) -> String {
    let [then, otherwise] = [(1, "$b"), (2, "$c")].map(|(at, slot)| match site.constant(at) {
        Some(constant) if constant.bits == 0 => "hidden_zero_$R()",
        Some(constant) if constant.to_float() == 0.0 => "-hidden_zero_$R()",
        _ => slot,
    });
    format!("$a ? {then} : {otherwise}")
}

impl Table for C {
    fn prelude(&self) -> &Prelude {
        &self.prelude
    }

    fn type_name(&self, ty: Ty, width: usize) -> String {
        if width == 1 { name(ty).into() } else { format!("{}{width}", self.element_name(ty)) }
    }

    fn literal(&self, value: Scalar) -> String {
        let suffix = match value.ty {
            Ty::Bool | Ty::I32 | Ty::F64 => "",
            Ty::U32 => "u",
            Ty::I64 => self.pick("LL", "L"),
            Ty::U64 => self.pick("ULL", "UL"),
            Ty::F32 => "f",
        };
        number(value, suffix)
    }

    fn operation(&self, site: &Site) -> Spelling {
        let (float, signed) = (site.from.is_float(), site.from.is_signed_int());
        let reused =
            site.divisor.is_some_and(|divisor| divisor.is_shared || site.constant(site.args.len() - 1).is_some());
        site.spell(&match site.op {
            Op::Const(_) | Op::Input(_) | Op::Array(_) | Op::InLanesOf(..) => {
                unreachable!("a kernel has no such operation")
            }
            Op::Cast => return self.cast(site),
            Op::Bitcast => self.bitcast(site.from, site.to, "$a"),
            Op::Select if self.takes_ptx() && site.to.is_float() => hiding_zeros(site),
            Op::Select => "$a ? $b : $c".into(),
            Op::Unpack(DType::Bool, at) => format!("($a & {:#x}u) != 0", 0xff_u32 << (8 * at)),
            Op::Unpack(dtype, at) => format!("unpack_{dtype}($a, {at})"),
            Op::PackHalves(dtype) => format!("pack_{dtype}($a, $b)"),
            Op::Narrow(dtype) if dtype.is_float() => format!("unpack_{dtype}(pack_{dtype}($a, 0.0f), 0)"),
            Op::Narrow(dtype) => format!("unpack_{dtype}((u32)$a, 0)"),
            Op::Funnel => self.pick("__funnelshift_r($a, $b, $c)", "(u32)(upsample($b, $a) >> $c)").into(),

            Op::Math(Math::Exp2) if let Some(spelling) = self.power_of_four(site) => return spelling,
            Op::Math(_) | Op::Pow | Op::Atan2 | Op::Hypot if float => self.function_of_floats(site),
            Op::Min | Op::Max | Op::FloorDiv | Op::Mod if float => site.helper(),
            // OpenCL's own division of floats may miss a representable quotient.
            Op::Div if float && (reused || site.from == Ty::F32 && !self.is_cuda()) => site.helper(),
            Op::Div if float => site.operator().into(),
            Op::QuickDiv if self.takes_ptx() => site.helper(),
            Op::QuickDiv => "$a / $b".into(),
            Op::Abs if float => site.call("fabs"),
            Op::Round => site.call("rint"),
            Op::IsNan => site.call("isnan"),
            Op::IsFinite => site.call("isfinite"),

            Op::Div | Op::FloorDiv | Op::Mod => return site.integer_division(site.operator()),
            Op::MulHigh => site.call(self.pick(if site.from == Ty::U32 { "__umulhi" } else { "__umul64hi" }, "mul_hi")),
            Op::And if site.from == Ty::Bool => "$a && $b".into(),
            Op::Or if site.from == Ty::Bool => "$a || $b".into(),
            // Signed overflow is undefined in C.
            Op::Neg | Op::Abs | Op::Add | Op::Sub | Op::Mul | Op::Shl if signed => site.helper(),
            Op::Shl => format!("$a << {}", site.count("$b")),
            Op::Shr => format!("$a >> {}", site.count("$b")),

            Op::Abs | Op::Opaque => "$a".into(),
            Op::Floor | Op::Ceil | Op::Trunc | Op::Sqrt | Op::Fma | Op::Min | Op::Max => site.builtin(),
            Op::Math(_) | Op::Pinned(_) | Op::Pow | Op::Atan2 | Op::Hypot | Op::AddError | Op::Reciprocal => {
                site.helper()
            }
            Op::Neg | Op::Not | Op::Add | Op::Sub | Op::Mul | Op::And | Op::Or | Op::Xor => site.operator().into(),
            Op::Eq | Op::Ne | Op::Lt | Op::Le => site.operator().into(),
        })
    }

    fn mode(&self) -> Mode {
        Mode::Fused
    }

    fn function(&self, signature: &Signature) -> String {
        let qualifiers = match signature.path {
            Path::Usual | Path::Test => self.pick(CUDA_INLINE, OPENCL_INLINE),
            Path::Rare => self.pick("static __device__ __noinline__", "static"),
        };
        let operands: Vec<String> =
            signature.operands.iter().map(|it| format!("{} {it}", name(signature.takes))).collect();
        format!("{qualifiers} {} {}({})", name(signature.gives), signature.name, operands.join(", "))
    }

    fn declare(&self, mutability: Mutability, ty: &str, name: &str, value: &str) -> String {
        format!("{}{ty} {name} = {value}", if mutability == Mutability::Constant { "const " } else { "" })
    }

    fn load(&self, buffer: &UsedBinding, width: usize) -> String {
        let element = format!("{}[$a]", self.pointer(buffer, &self.type_name(buffer.word, width)));
        if buffer.coherent && self.is_cuda() { format!("__ldcg(&{element})") } else { element }
    }

    fn word(&self, _: Ty, vector: &str, at: usize) -> String {
        format!("{vector}.{}", COMPONENTS[at])
    }

    fn store(&self, buffer: &UsedBinding, width: usize) -> String {
        let (ty, words) = (self.type_name(buffer.word, width), stored_words(0..width));
        let value =
            if width == 1 { words } else { self.pick(format!("make_{ty}({words})"), format!("({ty})({words})")) };
        format!("{}[$a] = {value}", self.pointer(buffer, &ty))
    }

    fn action(&self, action: Action) -> Option<String> {
        Some(match action {
            Action::StorePart(buffer) => {
                let part = if buffer.dtype.size() == 1 { "unsigned char" } else { "unsigned short" };
                format!("{}[$a] = ({part})$b", self.pointer(buffer, part))
            }
            Action::Atomic(op, words) => {
                let words = match words {
                    Words::Bound(buffer) => self.pointer(buffer, "u32"),
                    Words::Shared(array) => array.name.clone(),
                };
                match op {
                    Atomic::Claim => format!("{}(&{words}[$a], 0u, $b)", self.pick("atomicCAS", "atomic_cmpxchg")),
                    Atomic::Peek if self.takes_ptx() => {
                        format!("*({}volatile u32*)&{words}[$a]", self.pick("", "__global "))
                    }
                    // OpenCL 1.2 has no atomic load.
                    Atomic::Peek => "0u".into(),
                    Atomic::WideAdd => {
                        format!(
                            "{}&{words}[$a], $b)",
                            self.pick("atomicAdd((u64*)", "atom_add((volatile __global u64*)")
                        )
                    }
                    _ if self.is_cuda() => format!("atomic{op:?}(&{words}[$a], $b)"),
                    _ => format!("atomic_{}(&{words}[$a], $b)", format!("{op:?}").to_lowercase()),
                }
            }
            Action::Discard => "$a".into(),
            Action::SharedLoad(array) => format!("{}[$a]", array.name),
            Action::SharedStore(array) => format!("{}[$a] = $b", array.name),
            Action::Shuffle(_) if self.is_cuda() => "__shfl_xor_sync(0xffffffffu, $a, $b)".into(),
            Action::Shuffle(ty) if self.takes_ptx() => format!("shuffle_{}($a, $b)", name(ty)),
            Action::PeerLoad if self.is_cuda() => "load_from_peer(&$a, $b)".into(),
            Action::ClusterBarrier if self.is_cuda() => "cluster_barrier()".into(),
            Action::Prefetch(buffer) if self.is_cuda() => {
                format!("prefetch_word(&{}[$a])", self.pointer(buffer, name(buffer.word)))
            }
            Action::Shuffle(_) | Action::PeerLoad | Action::ClusterBarrier | Action::Prefetch(_) => return None,
            Action::Barrier { .. } if self.is_cuda() => "__syncthreads()".into(),
            Action::Barrier { buffers: false } => "barrier(CLK_LOCAL_MEM_FENCE)".into(),
            Action::Barrier { buffers: true } => "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)".into(),
            Action::Fence => self.pick("__threadfence()", "device_fence()").into(),
            Action::KeepRolled => "#pragma unroll 1".into(),
        })
    }

    fn has_globals(&self) -> bool {
        false
    }

    fn kernel(&self, frame: &Frame) -> askama::Result<String> {
        let arguments: Vec<String> = frame.buffers.iter().map(|buffer| self.argument(buffer, frame.kernel)).collect();
        if self.is_cuda() {
            CudaKernel { frame, arguments }.render()
        } else {
            OpenClKernel { frame, arguments }.render()
        }
    }

    fn module(&self, helpers: &str, kernels: &str) -> askama::Result<String> {
        if self.is_cuda() {
            CudaModule { helpers, kernels }.render()
        } else {
            OpenClModule { helpers, kernels }.render()
        }
    }
}

#[derive(Template)]
#[template(path = "cuda/kernel.cu", escape = "none")]
struct CudaKernel<'a> {
    frame: &'a Frame<'a>,
    arguments: Vec<String>,
}

#[derive(Template)]
#[template(path = "opencl/kernel.cl", escape = "none")]
struct OpenClKernel<'a> {
    frame: &'a Frame<'a>,
    arguments: Vec<String>,
}

#[derive(Template)]
#[template(path = "cuda/module.cu", escape = "none")]
struct CudaModule<'a> {
    helpers: &'a str,
    kernels: &'a str,
}

#[derive(Template)]
#[template(path = "opencl/module.cl", escape = "none")]
struct OpenClModule<'a> {
    helpers: &'a str,
    kernels: &'a str,
}
