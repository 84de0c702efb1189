//! What to say of a name that has no value. A hint that is followed must keep the program's meaning.

use super::names::OPEN_MODULES;
use crate::diagnostic::{Diagnostic, mistake};
use crate::dtype::DType;
use crate::tree::{Function, Origins};

/// Whether `written` is `name` with a slip of the fingers: the wrong case, or a letter doubled, dropped from within or
/// exchanged with the next. Names that differ in other ways, such as `erfc` and `erf`, are often two functions.
fn is_slip(written: &str, name: &str) -> bool {
    let letters = |text: &str| text.to_ascii_lowercase().replace('_', "").into_bytes();
    let (written, name) = (letters(written), letters(name));
    let same = written.iter().zip(&name).take_while(|(a, b)| a == b).count();
    match (&written[same..], &name[same..]) {
        ([], []) => true,
        ([a, b, left @ ..], [c, d, right @ ..]) if (a, b) == (d, c) && left == right => true,
        ([extra, left @ ..], right) if left == right => same > 0 && *extra == name[same - 1],
        (left, [_, right @ ..]) => left == right && same > 0 && !right.is_empty() && name.len() > 3,
        _ => false,
    }
}

pub fn unknown_function(name: &str) -> Diagnostic {
    let error = mistake!(Name, "the function `{name}` is not supported");
    error.clone().with_hint(match name {
        "print" => "the last line, if it is a bare expression, is the result",
        "load" | "loadtxt" | "genfromtxt" | "fromfile" | "rand" | "randn" => "give the data as an input",
        "relu" => "write `maximum(x, 0)`",
        "rsqrt" => "write `1 / sqrt(x)`",
        "sigmoid" => "write `expit(x)`",
        "clamp" => "write `clip(x, low, high)`",
        "unsqueeze" => "write `expand_dims(x, axis)`",
        "ln" => "write `log(x)`",
        // SciPy's exponential integral, which is no slip for `expm1`.
        "exp1" => return error,
        _ if name.len() > 64 => return error,
        _ => {
            let names = Function::spellings().map(|(spelling, _)| spelling.trim_start_matches("builtins."));
            let meant = names.chain(DType::ALL.map(DType::name)).find(|other| *other != name && is_slip(name, other));
            return meant.map_or(error.clone(), |meant| error.with_hint(format!("did you mean `{meant}`?")));
        }
    })
}

/// For a dotted name that is called.
pub fn unknown_member(path: &str) -> Diagnostic {
    let error = mistake!(Name, "`{path}` is not supported");
    match path.rsplit_once('.') {
        Some((module, name)) if OPEN_MODULES.contains(&module) => unknown_function(name),
        _ if path.starts_with("numpy.random.") => error.with_hint("give the data as an input"),
        _ if path.starts_with("numpy.") || path.starts_with("scipy.") => error,
        _ => error.with_hint("a program can use `numpy`, `scipy` and `math`"),
    }
}

/// For a method of an array of `dtype` that code from PyTorch would mean another thing by.
pub fn foreign_method(name: &str, dtype: DType) -> Option<&'static str> {
    match name {
        "float" => Some("`x.float()` is `x.astype(float32)`"),
        "int" => Some("`x.int()` is `x.astype(int32)`"),
        "split" => Some("`x.split(size)` is `split(x, len(x) // size)`, where that divides"),
        "where" if dtype.is_float() => Some("`x.where(condition, y)` is `where(condition, x, y)`"),
        _ => None,
    }
}

pub fn unknown_attribute(name: &str) -> Diagnostic {
    if Function::within(&["ndarray.", ""], name).is_some() {
        return mistake!(Name, "`{name}` is a method, not a value").with_hint(format!("call it: `x.{name}()`"));
    }
    let known = Function::spellings().filter_map(|(spelling, _)| spelling.strip_prefix('.'));
    mistake!(Name, "the attribute `{name}` is not supported").suggesting(name, known)
}

/// For an input that was given no value.
pub fn unbound(name: &str, origins: &Origins) -> Diagnostic {
    let error = mistake!(Name, "no value was given for `{name}`");
    let Origins::Text(text, _) = origins else { return error };
    match name {
        "e" => error.with_hint("Euler's number is `np.e`"),
        "true" | "false" | "none" => error.with_hint("Python writes `True`, `False` and `None`"),
        "xp" | "onp" | "jnp" | "cp" => error.with_hint(format!("if it is NumPy, write `import numpy as {name}` first")),
        "sc" | "sp" | "la" | "LA" if text.contains(&format!("{name}.")) => {
            error.with_hint("if it is a module, import it")
        }
        "torch" | "jax" | "cupy" | "tf" | "pd" => error.with_hint("a program can use `numpy`, `scipy` and `math`"),
        _ => {
            let error = match Function::named(name) {
                Some(_) => {
                    error.with_hint(format!("the function is called as `{name}(...)`, and passed as `np.{name}`"))
                }
                None => error,
            };
            let words = text.split(|next: char| !next.is_alphanumeric() && next != '_');
            error.suggesting(name, words.chain(["pi", "inf", "nan"]).chain(DType::ALL.map(DType::name)))
        }
    }
}
