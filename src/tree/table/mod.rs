//! Every function of the language, in one table with a file for each family. The parser, the DSL and the binder are each
//! generated from it.
//!
//! An entry reads `Variant name(required; optional; keyword only) "other names" => rule`. Each entry under `methods` is
//! also a method of `Expr` and `Tensor`. Only `bind::rules` expands the rules, so the names in them are looked up there.

pub(crate) mod arrays;
pub(crate) mod elementwise;
pub(crate) mod products;
pub(crate) mod reductions;

/// Calls `$then!` with the `methods` and the `others` of every family.
macro_rules! functions {
    ($then:ident) => {
        $crate::tree::table::gather! { $then [elementwise reductions products arrays] }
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
        $variant:ident $name:ident($($required:ident),+ $(; $($optional:ident),* $(; $($keyword:ident),+)?)?)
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
                    $($(Function::$variant => stringify!($name).trim_end_matches('_'),)+)+
                }
            }

            pub fn parameters(self) -> Parameters {
                match self {
                    $($(Function::$variant => Parameters {
                        names: &[
                            $(stringify!($required),)+
                            $($(stringify!($optional),)* $($(stringify!($keyword),)+)?)?
                        ],
                        required: [$(stringify!($required)),+].len(),
                        positional: [$(stringify!($required),)+ $($(stringify!($optional),)*)?].len(),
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
        public.map(|&(name, function)| (name.trim_end_matches('_'), function))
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
        matches!(self, Subscript | Transpose | Swapaxes | Reshape | Ravel | ExpandDims | Squeeze | Flip | Asarray)
    }
}
