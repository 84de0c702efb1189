//! A tree from Rust as text that parses to a program with the same meaning.
//!
//! A value is written where it is used, unless it is used twice, an update comes between, or brackets would nest too
//! deep. Then it gets a statement of its own.

use std::fmt::Write;

use crate::tree::{Function, Kind, Literal, Node, NodeId, Number, Tree};

/// How tightly text binds, around the operators' own precedences.
const SEQUENCE: u8 = 0;
const ARGUMENT: u8 = 1;
const UNARY: u8 = 8;
const ATOM: u8 = 10;

const MAX_DEPTH: usize = 32;

#[derive(Clone, Default)]
struct Text {
    text: String,
    precedence: u8,
    /// How many times the text has been copied into another, which also bounds its brackets.
    depth: usize,
}

impl Text {
    fn new(text: String, precedence: u8) -> Text {
        Text { text, precedence, depth: 0 }
    }

    /// In parentheses, unless it binds at least this tightly.
    fn binding(self, precedence: u8) -> Text {
        if self.precedence >= precedence { self } else { Text::new("(".into(), ATOM).then(self, ")") }
    }

    fn then(mut self, inner: Text, suffix: &str) -> Text {
        self.text.extend([&inner.text, suffix]);
        Text { depth: self.depth.max(inner.depth + 1), ..self }
    }

    fn list(mut self, items: Vec<Text>, separator: &str, end: &str) -> Text {
        for (at, item) in items.into_iter().enumerate() {
            self.text += if at > 0 { separator } else { "" };
            self = self.then(item.binding(ARGUMENT), "");
        }
        self.text += end;
        self
    }

    fn subscript(self, mut index: Text) -> Text {
        index.text.truncate(index.text.trim_end_matches(',').len());
        let mut array = self.binding(ATOM);
        array.text.push('[');
        array.then(index, "]")
    }
}

/// `number` gives the value of each unnamed input that is a number.
pub fn print(tree: &Tree, number: impl Fn(usize) -> Option<Number>) -> String {
    let names = || tree.inputs.iter().chain(tree.outputs.iter().map(|output| &output.0)).flatten();
    let fresh = |mut prefix: String| {
        let is_numbered =
            |name: &str, prefix: &str| name.strip_prefix(prefix).is_some_and(|at| at.parse::<u64>().is_ok());
        while names().any(|name| is_numbered(name, &prefix)) {
            prefix.push('_');
        }
        (0..).map(move |at| format!("{prefix}{at}"))
    };
    let (mut temporaries, mut tensors) = (fresh("_".into()), fresh("t".into()));
    let (needs_name, shadows) = needs_names(tree);
    let (mut lines, mut texts) = (String::new(), Vec::<Text>::new());
    let mut name = |lines: &mut String, value: Text| {
        let name = temporaries.next().unwrap_or_default();
        let _ = writeln!(lines, "{name} = {}", value.text);
        Text::new(name, ATOM)
    };
    for (at, node) in tree.nodes.iter().enumerate() {
        let reusable = |arg: NodeId| needs_name[arg] || !is_nameable(&tree.nodes[arg]);
        let take = |&arg: &NodeId| if reusable(arg) { texts[arg].clone() } else { std::mem::take(&mut texts[arg]) };
        let mut args: Vec<Text> = node.args.iter().map(take).collect();
        let text = match &node.kind {
            Kind::Input(input) => match (&tree.inputs[*input], number(*input)) {
                (Some(input), _) if shadows => name(&mut lines, Text::new(input.to_string(), ATOM)),
                (Some(input), _) => Text::new(input.to_string(), ATOM),
                (None, Some(number)) => literal(Literal::Number(number)),
                (None, None) => Text::new(tensors.next().unwrap_or_default(), ATOM),
            },
            Kind::Update(function) => {
                let target = name(&mut lines, args.remove(0));
                let _ = writeln!(lines, "{} {}= {}", target.text, function.symbol(), args[0].text);
                target
            }
            Kind::Store => {
                let array = args.remove(0);
                let array = if super::is_name(&array.text) { array } else { name(&mut lines, array) };
                let _ = writeln!(lines, "{} = {}", array.clone().subscript(args.remove(0)).text, args[0].text);
                array
            }
            Kind::Block => {
                let value = args.pop().unwrap_or_default();
                args.iter().for_each(|effect| lines.extend([&effect.text, "\n"]));
                value
            }
            kind => expression(kind, args),
        };
        let named = is_nameable(node) && (needs_name[at] || text.depth > MAX_DEPTH);
        texts.push(if named { name(&mut lines, text) } else { text });
    }
    let output = |(at, (name, node)): (usize, &(Option<_>, NodeId))| match name {
        None if tree.outputs.len() == 1 => texts[*node].text.clone(),
        _ => format!("{} = {}", tree.output_name(at), texts[*node].text),
    };
    lines + &tree.outputs.iter().enumerate().map(output).collect::<Vec<_>>().join("\n")
}

/// Whether it is a computed value, and not a name already or a piece of syntax.
fn is_nameable(node: &Node) -> bool {
    matches!(node.kind, Kind::Call(_) | Kind::Reduce(_) | Kind::Scan(_) | Kind::Invoke)
}

/// For each node, whether it is used twice or after an update; and whether an output has an input's name.
fn needs_names(tree: &Tree) -> (Vec<bool>, bool) {
    let is_effect = |node: &Node| matches!(node.kind, Kind::Update(_) | Kind::Store | Kind::Block);
    let (mut uses, mut updates_after_use) = (vec![0usize; tree.nodes.len()], vec![0; tree.nodes.len()]);
    tree.outputs.iter().for_each(|&(_, node)| uses[node] += 1);
    let (mut needs, mut updates) = (vec![false; tree.nodes.len()], 0);
    for (at, node) in tree.nodes.iter().enumerate().rev() {
        needs[at] = uses[at] > 1 || updates_after_use[at] != updates;
        updates += usize::from(is_effect(node));
        // A piece of syntax is written out wherever it is used, and its operands with it.
        let repeats = needs[at] && !is_nameable(node) && !is_effect(node);
        for &arg in &node.args {
            uses[arg] += 1 + usize::from(repeats);
            updates_after_use[arg] = updates;
        }
    }
    let inputs: rustc_hash::FxHashSet<_> = tree.inputs.iter().flatten().collect();
    (needs, tree.outputs.iter().filter_map(|output| output.0.as_ref()).any(|name| inputs.contains(name)))
}

fn literal(literal: Literal) -> Text {
    let text = match literal {
        Literal::Number(number) => number.to_string(),
        Literal::DType(dtype) => format!("np.{dtype}"),
        Literal::None => "None".into(),
        Literal::Ellipsis => "...".into(),
    };
    let precedence = if text.starts_with('-') { UNARY } else { ATOM };
    Text::new(text, precedence)
}

fn expression(kind: &Kind, mut args: Vec<Text>) -> Text {
    let open = |text: &str, precedence| Text::new(text.into(), precedence);
    match kind {
        Kind::Literal(value) => literal(*value),
        Kind::String(text) => open(&format!("{text:?}"), ATOM),
        Kind::Module(name) => open(if &**name == "numpy" { "np" } else { name }, ATOM),
        Kind::Attribute(name) | Kind::Method(name) => {
            // The dot of `1.real` would be the number's.
            let tightness = ATOM + u8::from(args[0].text.starts_with(|first: char| first.is_ascii_digit()));
            let mut object = args.remove(0).binding(tightness);
            object.text.extend([".", name]);
            object
        }
        Kind::Invoke => {
            let mut callee = args.remove(0);
            callee.text.push('(');
            callee.list(args, ", ", ")")
        }
        Kind::Tuple if args.is_empty() => open("()", ATOM),
        Kind::Tuple if args.len() == 1 => open("", SEQUENCE).list(args, "", ","),
        Kind::Tuple => open("", SEQUENCE).list(args, ", ", ""),
        Kind::List => open("[", ATOM).list(args, ", ", "]"),
        Kind::Slice => {
            args.iter_mut().filter(|bound| bound.text == "None").for_each(|bound| bound.text.clear());
            args.truncate(if args[2].text.is_empty() { 2 } else { 3 });
            open("", ARGUMENT).list(args, ":", "")
        }
        Kind::Keyword(name) => open(&format!("{name}="), ARGUMENT).list(args, "", ""),
        Kind::Call(Function::Subscript) if args.len() == 2 => args.remove(0).subscript(args.remove(0)),
        Kind::Call(function) => match function.operator() {
            Some((symbol, UNARY)) if args.len() == 1 => open(symbol, UNARY).then(args.remove(0).binding(UNARY), ""),
            Some((symbol, precedence)) if args.len() == 2 && precedence != UNARY => {
                let (left, right) = match function {
                    Function::Power => (ATOM, UNARY),
                    _ if precedence == ARGUMENT => (precedence + 1, precedence + 1),
                    _ => (precedence, precedence + 1),
                };
                let mut text = Text { precedence, ..args.remove(0).binding(left) };
                text.text.extend([" ", symbol, " "]);
                text.then(args.remove(0).binding(right), "")
            }
            _ => open(&format!("{}(", function.name()), ATOM).list(args, ", ", ")"),
        },
        Kind::Scan(_) => open("scan(", ATOM).list(args, ", ", ")"),
        Kind::Reduce(_) => open("reduce(", ATOM).list(args, ", ", ")"),
        _ => open("<invalid>", ATOM),
    }
}
