//! Reads the part of the language that the tests use, computing as it goes. It panics on anything else.

use std::collections::HashMap;

use fusefold::DType;

use super::Array;
use super::elementwise::{apply, cast};
use super::indexed::{grouped, moved, selected};
use super::ordered::{lined, ranked};
use super::reduce::{Over, reduce};

/// Binary operators, loosest first. `**` binds tighter than the unary ones.
const LEVELS: [&[&str]; 6] =
    [&["<", "<=", ">", ">=", "==", "!="], &["|"], &["^"], &["&"], &["+", "-"], &["*", "/", "//", "%"]];

/// The outputs of `program`, in order.
pub fn evaluate(program: &str, inputs: &[(&str, Array)]) -> Vec<(String, Array)> {
    read(program, inputs).0
}

/// Whether any step of `program` gives an array of `float64`.
pub fn meets_float64(program: &str, inputs: &[(&str, Array)]) -> bool {
    read(program, inputs).1
}

fn read(program: &str, inputs: &[(&str, Array)]) -> (Vec<(String, Array)>, bool) {
    let constants = [("inf", f64::INFINITY), ("nan", f64::NAN)].map(|(name, x)| (name, Array::number(DType::F64, x)));
    let names = constants.into_iter().chain(inputs.to_vec()).collect();
    let mut reader = Reader { tokens: Vec::new(), names, met_float64: false };
    let mut outputs = Vec::new();
    for statement in program.split(';') {
        reader.tokens = tokens(statement);
        let (name, value) = reader.statement();
        assert!(reader.tokens.is_empty(), "cannot read `{statement}`");
        reader.names.insert(name, value);
        match name {
            "result" => outputs = vec![name],
            _ if name.starts_with('_') || outputs.contains(&name) => {}
            _ => outputs.push(name),
        }
    }
    let outputs = outputs.into_iter().map(|name| (name.to_owned(), reader.names[name].clone().stored()));
    (outputs.collect(), reader.met_float64)
}

/// The tokens, last first.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let numeric = first.is_ascii_digit();
        let word = |letter: char| letter.is_alphanumeric() || letter == '_' || numeric && letter == '.';
        let pairs = ["**", "//", "<=", ">=", "==", "!=", "+=", "-=", "*="];
        let len = match text.find(|letter| !word(letter)).unwrap_or(text.len()) {
            0 => 1 + usize::from(pairs.iter().any(|pair| text.starts_with(pair))),
            len => len,
        };
        tokens.extend((!first.is_whitespace()).then_some(&text[..len]));
        text = &text[len..];
    }
    tokens.into_iter().rev().collect()
}

struct Reader<'a> {
    tokens: Vec<&'a str>,
    names: HashMap<&'a str, Array>,
    met_float64: bool,
}

impl<'a> Reader<'a> {
    fn peek(&self, ahead: usize) -> &'a str {
        self.tokens.iter().rev().nth(ahead).copied().unwrap_or_default()
    }

    fn next(&mut self) -> &'a str {
        self.tokens.pop().unwrap()
    }

    fn eat(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    /// Items with commas between them, up to `close`.
    fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self));
            self.eat(",");
        }
        items
    }

    fn statement(&mut self) -> (&'a str, Array) {
        if !["=", "+=", "-=", "*="].contains(&self.peek(1)) {
            return ("result", self.binary(0));
        }
        let (name, operator, value) = (self.next(), self.next(), self.binary(0));
        if operator == "=" {
            return (name, value);
        }
        let old = self.names[name].clone();
        (name, cast(&apply(&operator[..1], &[old.clone(), value]).unwrap(), old.dtype))
    }

    fn binary(&mut self, level: usize) -> Array {
        let Some(operators) = LEVELS.get(level) else { return self.unary() };
        let mut value = self.binary(level + 1);
        while operators.contains(&self.peek(0)) {
            value = apply(self.next(), &[value, self.binary(level + 1)]).unwrap();
        }
        self.met_float64 |= value.dtype == DType::F64 && !value.weak;
        value
    }

    fn unary(&mut self) -> Array {
        for (operator, name) in [("-", "negative"), ("~", "invert")] {
            if self.eat(operator) {
                return apply(name, &[self.unary()]).unwrap();
            }
        }
        let mut value = self.atom();
        loop {
            value = match self.peek(0) {
                "[" => self.index(&value),
                "." => self.method(value),
                "**" => return apply(self.next(), &[value, self.unary()]).unwrap(),
                _ => return value,
            }
        }
    }

    fn atom(&mut self) -> Array {
        match self.next() {
            "(" => self.list(")", |reader| reader.binary(0)).remove(0),
            "[" => {
                let items = self.list("]", |reader| reader.binary(0).cells[0].value);
                Array::new(DType::F64, &[items.len()], items)
            }
            name if self.peek(1) == "accumulate" => {
                self.tokens.truncate(self.tokens.len() - 3);
                self.call(&format!("{name}.accumulate"))
            }
            name if self.eat("(") => self.call(name),
            name if self.names.contains_key(name) => self.names[name].clone(),
            number => {
                let dtype = if number.parse::<i64>().is_ok() { DType::I64 } else { DType::F64 };
                Array::number(dtype, number.parse().unwrap_or_else(|_| panic!("unknown name `{number}`")))
            }
        }
    }

    fn integer(&mut self) -> isize {
        self.unary().cells[0].value as isize
    }

    fn call(&mut self, name: &str) -> Array {
        let (mut args, mut axes, mut keepdims, mut ddof) = (Vec::new(), None, false, 0.0);
        let (mut arrays, mut method) = (HashMap::new(), "linear");
        self.list(")", |reader| {
            if reader.peek(1) != "=" {
                return args.push(reader.binary(0));
            }
            match (reader.next(), reader.next()).0 {
                "axis" if reader.eat("(") => axes = Some(reader.list(")", Self::integer)),
                "axis" => axes = Some(vec![reader.integer()]),
                "keepdims" => keepdims = reader.next() == "True",
                "method" => method = [(); 3].map(|()| reader.next())[1],
                "ddof" => ddof = reader.integer() as f64,
                keyword @ ("where" | "by" | "size") => drop(arrays.insert(keyword, reader.binary(0))),
                keyword => panic!("unknown keyword `{keyword}`"),
            }
        });
        let rank = args[usize::from(name == "linear_scan")].shape.len() as isize;
        let reduced =
            |axis: &isize| axes.as_ref().is_none_or(|axes| axes.contains(axis) || axes.contains(&(axis - rank)));
        let over = Over { axes: (0..rank).filter(reduced).map(|axis| axis as usize).collect(), keepdims };
        if name == "arange" {
            let len = args[0].cells[0].value as usize;
            return Array::new(DType::I64, &[len], (0..len).map(|at| at as f64));
        }
        if !arrays.is_empty() {
            let keys = arrays.get("by").map(|keys| (keys, arrays["size"].cells[0].value as usize));
            return grouped(name, &args[0], &over, arrays.get("where"), keys);
        }
        // Of a pair of results, one is chosen at once.
        let name =
            &[name, &if name == "topk" { [(); 3].map(|()| self.next()).concat() } else { String::new() }].concat();
        (DType::REAL.into_iter().find(|dtype| dtype.name() == name).map(|dtype| cast(&args[0], dtype)))
            .or_else(|| lined(name, &args, axes.as_ref().and(over.axes.first().copied())))
            .or_else(|| reduce(name, &args[0], &over, ddof))
            .or_else(|| moved(name, &args, *over.axes.first()?))
            .or_else(|| ranked(name, &args, &over, method))
            .or_else(|| apply(name, &args))
            .unwrap_or_else(|| panic!("unknown function `{name}`"))
    }

    fn method(&mut self, array: Array) -> Array {
        match (self.next(), self.next()).1 {
            "T" => array.transposed(&(0..array.shape.len()).rev().collect::<Vec<_>>()),
            "transpose" if self.eat("(") => array.transposed(&self.list(")", |reader| reader.integer() as usize)),
            "reshape" if self.eat("(") => {
                let extents = self.list(")", Self::integer);
                let rest = array.cells.len() / extents.iter().product::<isize>().unsigned_abs().max(1);
                Array { shape: extents.iter().map(|&extent| extent.try_into().unwrap_or(rest)).collect(), ..array }
            }
            name => panic!("unknown method `{name}`"),
        }
    }

    fn index(&mut self, array: &Array) -> Array {
        let mut axes = array.shape.iter().copied().zip(array.strides());
        let (mut offset, mut view) = (0, Vec::new());
        self.eat("[");
        if self.peek(0) == "(" {
            return selected(array, &self.list("]", |reader| reader.binary(0))[0]);
        }
        self.list("]", |reader| {
            if reader.eat("None") {
                return view.push((1, 0));
            }
            let (extent, stride) = axes.next().map(|(extent, stride)| (extent as isize, stride)).unwrap();
            let bound = |reader: &mut Self| (![":", ",", "]"].contains(&reader.peek(0))).then(|| reader.integer());
            let from_end = |at: isize| if at < 0 { at + extent } else { at };
            let start = bound(reader).map(from_end);
            if !reader.eat(":") {
                return offset += start.unwrap() * stride;
            }
            let stop = bound(reader).map(from_end);
            let step = if reader.eat(":") { bound(reader).unwrap_or(1) } else { 1 };
            let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
            let (first, last) = if step > 0 { (low, high) } else { (high, low) };
            let (start, stop) = (start.unwrap_or(first).clamp(low, high), stop.unwrap_or(last).clamp(low, high));
            offset += start * stride;
            view.push((
                (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs()),
                stride * step,
            ));
        });
        let (shape, strides): (Vec<_>, Vec<_>) = view.into_iter().chain(axes).unzip();
        array.gather(offset, &shape, &strides)
    }
}
