//! Every function of the language, in one table with a file for each family. The DSL's methods, the lookup of names and
//! the binder's rules are each generated from it.
//!
//! An entry reads `Variant name(required; optional; keyword only) "other names" => rule`. Each entry under `methods` is
//! also a method of `Expr` and `Tensor`. Only `bind::rules` expands the rules, so their names are looked up there.
//!
//! A last optional parameter called `rest` takes any further positional arguments, as a tuple. A `name` that starts
//! with `_` cannot be called. A plain name is found bare, as a method, and in `numpy`, `scipy.special` and their like.
//! A name with a prefix is found only there, and before a plain one:
//!
//! | name | is written | first argument |
//! |---|---|---|
//! | `"scipy.signal.lfilter"` | in that module | |
//! | `"builtins.max"` | bare | |
//! | `"ndarray.fill"`, `"list.append"` | as a method | the array or the list |
//! | `"ufunc.reduce"` | `add.reduce(...)` | the function |
//! | `".T"` | as an attribute | the array |
//!
//! A rule may give a tuple. One that is called for its effect gives `None`, and is listed in [`Function::updates`].

pub(crate) mod arrays;
pub(crate) mod elementwise;
pub(crate) mod indexing;
pub(crate) mod joins;
pub(crate) mod keyed;
pub(crate) mod numerics;
pub(crate) mod ordered;
pub(crate) mod products;
pub(crate) mod python;
pub(crate) mod reductions;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

/// Calls `$then!` with the `methods` and the `others` of every family.
macro_rules! functions {
    ($then:ident) => {
        $crate::tree::table::gather! { $then [elementwise reductions ordered products numerics arrays indexing joins keyed python] }
    };
}
pub(crate) use functions;

/// Has the next family add its entries to those so far. Each family calls this again.
macro_rules! gather {
    ($then:ident [$family:ident $($later:ident)*] $($so_far:tt)*) => {
        $crate::tree::table::$family::$family! { $then [$($later)*] $($so_far)* }
    };
    ($then:ident [] $(methods { $($methods:tt)* } others { $($others:tt)* })+) => {
        $then! { methods { $($($methods)*)+ } others { $($($others)*)+ } }
    };
}
pub(crate) use gather;

/// A function's parameters, in order.
pub struct Parameters {
    pub names: &'static [&'static str],
    /// How many of the first must be given.
    pub required: usize,
    /// How many of the first may be given by position.
    pub positional: usize,
}

macro_rules! define {
    ($($section:ident { $(
        $(#[$doc:meta])*
        $variant:ident $name:ident($($required:ident),* $(; $($optional:ident),* $(; $($keyword:ident),+)?)?)
        $($alias:literal)* => $rule:expr;
    )+ })+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($($variant,)+)+
        }

        impl Function {
            /// Every function with each of its spellings.
            const SPELLINGS: &[(&str, Function)] =
                &[$($((stringify!($name), Function::$variant), $(($alias, Function::$variant),)*)+)+];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Function::$variant => stringify!($name).trim_matches('_'),)+)+
                }
            }

            pub fn parameters(self) -> Parameters {
                match self {
                    $($(Function::$variant => Parameters {
                        names: &[
                            $(stringify!($required),)*
                            $($(stringify!($optional),)* $($(stringify!($keyword),)+)?)?
                        ],
                        required: <[&str]>::len(&[$(stringify!($required)),*]),
                        positional: <[&str]>::len(&[$(stringify!($required),)* $($(stringify!($optional),)*)?]),
                    },)+)+
                }
            }
        }
    };
}
functions!(define);

impl Function {
    /// The names that a program may call. Those that start with `_` stand for syntax, and are left out.
    pub fn spellings() -> impl Iterator<Item = (&'static str, Function)> {
        let public = Function::SPELLINGS.iter().filter(|(name, _)| !name.starts_with('_'));
        // Rust reserves the word `where`, so that entry's own name ends in `_`.
        public.map(|&(name, function)| (if function == Function::Where { function.name() } else { name }, function))
    }

    pub fn named(name: &str) -> Option<Function> {
        static BY_NAME: LazyLock<FxHashMap<&str, Function>> = LazyLock::new(|| Function::spellings().collect());
        BY_NAME.get(name).copied()
    }

    /// The function called `name` after the first of `prefixes` that has one.
    pub fn within(prefixes: &[&str], name: &str) -> Option<Function> {
        prefixes.iter().find_map(|prefix| Function::named(&[prefix, name].concat()))
    }

    /// The operator that stands for this function, and how tightly it binds.
    pub fn operator(self) -> Option<(&'static str, u8)> {
        use Function::*;
        Some(match self {
            Equal => ("==", 1),
            NotEqual => ("!=", 1),
            Less => ("<", 1),
            LessEqual => ("<=", 1),
            Greater => (">", 1),
            GreaterEqual => (">=", 1),
            BitwiseOr => ("|", 2),
            BitwiseXor => ("^", 3),
            BitwiseAnd => ("&", 4),
            LeftShift => ("<<", 5),
            RightShift => (">>", 5),
            Add => ("+", 6),
            Subtract => ("-", 6),
            Multiply => ("*", 7),
            Matmul => ("@", 7),
            Divide => ("/", 7),
            FloorDivide => ("//", 7),
            Remainder => ("%", 7),
            Negative => ("-", 8),
            Positive => ("+", 8),
            Invert => ("~", 8),
            Power => ("**", 9),
            _ => return None,
        })
    }

    /// How a message names it: by its operator, if it has one.
    pub fn symbol(self) -> &'static str {
        self.operator().map_or(self.name(), |(symbol, _)| symbol)
    }

    /// Whether the result may share its first argument's memory.
    pub fn is_view(self) -> bool {
        use Function::*;
        matches!(self, Subscript | Reshape | ReshapeMethod | Ravel | Flat | ExpandDims | Squeeze | Real | Imag)
            || matches!(self, Transpose | TransposeMethod | Swapaxes | Moveaxis | Rollaxis | MatrixTranspose)
            || matches!(self, Flip | Fliplr | Flipud | Rot90 | Asarray | Ascontiguousarray)
            || matches!(self, Atleast1d | Atleast2d | Atleast3d)
    }

    /// Whether it is called for its effect, which is to change its first array in place.
    pub fn updates(self) -> bool {
        use Function::*;
        matches!(self, FillDiagonal | Fill | Copyto | Put | PutAlongAxis | Putmask | Place | UfuncAt)
            || matches!(self, SortInPlace | PartitionInPlace)
    }

    /// Whether it is written with square brackets, as `mgrid[:3, :4]` is.
    pub fn is_subscripted(self) -> bool {
        use Function::*;
        matches!(self, Mgrid | Ogrid | IndexTuple | JoinRows | JoinColumns)
    }
}
