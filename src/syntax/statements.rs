//! The nodes of each statement of the grammar, and of the expressions that define a function.

use super::builder::{Builder, Span};
use super::{Built, Refusal};
use crate::diagnostic::mistake;
use crate::tree::{Function, Kind, Literal, NodeId, Procedure};

/// The most parameters of a function, as each keyword is looked for among them.
const MAX_PARAMETERS: usize = 255;

/// One item between the brackets of a `def`.
pub enum Formal<'a> {
    /// A name, and its default.
    Named(&'a str, Option<NodeId>),
    /// `*rest`, or `*` alone.
    Rest(Option<&'a str>),
    /// `/`.
    EndOfPositional,
}

/// What follows the first `for` of a comprehension.
pub enum Clause {
    For(NodeId, NodeId),
    If(NodeId),
}

/// Whether an assignment can make an output.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Listed,
    Unlisted,
}

impl<'a> Builder<'a> {
    pub fn block(&mut self, body: impl IntoIterator<Item = NodeId>, span: Span) -> Built<NodeId> {
        match body.into_iter().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            ref body => self.push(Kind::Block, body.iter().copied(), span),
        }
    }

    /// `a = b = value`, or with no targets, a bare expression.
    pub fn assign(&mut self, targets: Vec<NodeId>, value: NodeId, span: Span) -> Built<NodeId> {
        let kind = &self.nodes[value].kind;
        if targets.is_empty() {
            let is_docstring = matches!(kind, Kind::String(_) | Kind::Invalid(_));
            return if is_docstring { self.block([], span) } else { self.push(Kind::Discard, [value], span) };
        }
        let listing =
            if matches!(kind, Kind::String(_) | Kind::Define(_)) { Listing::Unlisted } else { Listing::Listed };
        let mut body = vec![value];
        for target in targets {
            body.push(self.store(target, value, listing, span.end)?);
        }
        self.block(body, span)
    }

    /// As in Python, `u[i] += v` reads `u[i]`, updates that, and stores it back.
    pub fn update(&mut self, target: NodeId, op: Function, value: NodeId, span: Span) -> Built<NodeId> {
        if matches!(self.nodes[target].kind, Kind::Tuple | Kind::List) {
            return Err(self.not_a_target(target));
        }
        let updated = self.push(Kind::Update(op), [target, value], span.clone())?;
        self.store(target, updated, Listing::Listed, span.end)
    }

    /// Stores `value` at `target`, for a statement whose text stops at `end`. Targets nest no deeper than brackets do.
    fn store(&mut self, target: NodeId, value: NodeId, listing: Listing, end: usize) -> Built<NodeId> {
        let (node, span) = (self.nodes[target].clone(), self.spans[target].start..end);
        match node.kind {
            Kind::Variable(name) => {
                self.check_not_generator(value)?;
                let assignment = self.push(Kind::Assign(name), [value], span)?;
                self.unlisted.extend((listing == Listing::Unlisted).then_some(assignment));
                Ok(assignment)
            }
            Kind::Call(Function::Subscript) => self.push(Kind::Store, [node.args[0], node.args[1], value], span),
            Kind::Attribute(name) if matches!(&*name, "real" | "imag") => {
                let all = self.literal(Literal::Ellipsis, span.clone())?;
                self.push(Kind::Store, [target, all, value], span)
            }
            Kind::Tuple | Kind::List => {
                let is_starred = |&item: &NodeId| self.nodes[item].kind == Kind::Starred;
                let starred = node.args.iter().position(is_starred);
                let mut args = vec![value, self.number(node.args.len(), span.clone())?];
                args.extend(starred.map(|at| self.number(at, span.clone())).transpose()?);
                let mut body = vec![self.call(Function::Unpack, args, span.clone())?];
                for (at, &item) in node.args.iter().enumerate() {
                    let item = if Some(at) == starred { self.nodes[item].args[0] } else { item };
                    let at = self.number(at, span.clone())?;
                    let value = self.call(Function::Subscript, [body[0], at], self.spans[item].clone())?;
                    body.push(self.store(item, value, listing, end)?);
                }
                self.block(body, span)
            }
            _ => Err(self.not_a_target(target)),
        }
    }

    /// A generator's items are all made at once, which is right only where they are all taken at once.
    fn check_not_generator(&self, node: NodeId) -> Built<()> {
        if self.nodes[node].kind != Kind::Call(Function::Iter) {
            return Ok(());
        }
        let error =
            mistake!(Syntax, "a generator cannot be kept or looped over").with_hint("make it a list, with `[ ]`");
        Err(Refusal(error, self.spans[node].clone()))
    }

    fn not_a_target(&self, node: NodeId) -> Refusal {
        Refusal(mistake!(Syntax, "only a name or a subscript can be assigned to"), self.spans[node].clone())
    }

    /// Gives `name` a value without making it an output.
    fn introduce(&mut self, name: &'a str, value: NodeId, span: Span) -> Built<NodeId> {
        let target = self.variable(name, span.clone())?;
        self.store(target, value, Listing::Unlisted, span.end)
    }

    pub fn delete(&mut self, names: Vec<&'a str>, span: Span) -> Built<NodeId> {
        let none = self.literal(Literal::None, span.clone())?;
        let body = names.into_iter().map(|name| self.introduce(name, none, span.clone())).collect::<Built<Vec<_>>>()?;
        self.block(body, span)
    }

    /// Each arm is a condition and a body.
    pub fn branch(
        &mut self,
        arms: impl IntoIterator<Item = (NodeId, NodeId)>,
        otherwise: Option<NodeId>,
        span: Span,
    ) -> Built<NodeId> {
        let otherwise = self.block(otherwise, span.clone())?;
        self.push(Kind::If, arms.into_iter().flat_map(<[NodeId; 2]>::from).chain([otherwise]), span)
    }

    pub fn assert(&mut self, condition: NodeId, span: Span) -> Built<NodeId> {
        let holds = self.block([], span.clone())?;
        let fails = self.push(Kind::Invalid("an assertion of the program fails"), [], span.clone())?;
        self.branch([(condition, holds)], Some(fails), span)
    }

    pub fn for_loop(&mut self, target: NodeId, items: NodeId, body: NodeId, span: Span) -> Built<NodeId> {
        self.check_not_generator(items)?;
        let item = self.push(Kind::Item, [], span.clone())?;
        let assignment = self.store(target, item, Listing::Unlisted, span.end)?;
        let body = self.block([assignment, body], span.clone())?;
        self.push(Kind::For, [items, item, body], span)
    }

    /// `return`.
    pub fn give_back(&mut self, value: Option<NodeId>, span: Span) -> Built<NodeId> {
        let value = value.map_or_else(|| self.literal(Literal::None, span.clone()), Ok)?;
        self.push(Kind::Return, [value], span)
    }

    /// A decorator that only compiles a function leaves its meaning as it is.
    pub fn decorator(&self, decorator: NodeId) -> Built<()> {
        let node = &self.nodes[decorator];
        let name = match &if node.kind == Kind::Invoke { &self.nodes[node.args[0]] } else { node }.kind {
            &Kind::Variable(name) | &Kind::Callee(name) => self.names[name],
            Kind::Attribute(name) | Kind::Method(name) => name,
            _ => "",
        };
        if matches!(name, "jit" | "njit" | "staticmethod") {
            return Ok(());
        }
        let error = mistake!(Syntax, "the only decorators are `jit`, `njit` and `staticmethod`");
        Err(Refusal(error, self.spans[decorator].clone()))
    }

    pub fn define(&mut self, name: &'a str, formals: Vec<Formal<'a>>, body: NodeId, span: Span) -> Built<NodeId> {
        let function = self.procedure(name, formals, body, span.clone())?;
        self.introduce(name, function, span)
    }

    pub fn lambda(&mut self, formals: Vec<Formal<'a>>, value: NodeId, span: Span) -> Built<NodeId> {
        let body = self.give_back(Some(value), span.clone())?;
        self.procedure("lambda", formals, body, span)
    }

    fn procedure(&mut self, name: &str, formals: Vec<Formal<'a>>, body: NodeId, span: Span) -> Built<NodeId> {
        let refuse = |error| Err(Refusal(error, span.clone()));
        if formals.len() > MAX_PARAMETERS {
            return refuse(mistake!(Limit, "a function has at most {MAX_PARAMETERS} parameters"));
        }
        let (mut procedure, mut defaults) = (Procedure { name: name.into(), body, ..Procedure::default() }, Vec::new());
        let mut positional = None;
        for formal in formals {
            let at = procedure.parameters.len();
            let (name, default) = match formal {
                Formal::Named(name, default) => (name, default),
                Formal::Rest(name) if positional.replace(at).is_none() => {
                    let Some(name) = name else { continue };
                    procedure.rest = Some(at);
                    (name, None)
                }
                Formal::Rest(_) => return refuse(mistake!(Syntax, "`*` can be among the parameters only once")),
                Formal::EndOfPositional => continue,
            };
            let variable = self.name(name);
            if procedure.parameters.contains(&variable) {
                return refuse(mistake!(Syntax, "the parameter `{name}` is repeated"));
            }
            procedure.parameters.push(variable);
            procedure.defaults.extend(default.map(|_| at));
            defaults.extend(default);
        }
        procedure.positional = positional.unwrap_or(procedure.parameters.len());
        self.procedures.push(procedure);
        self.push(Kind::Define(self.procedures.len() - 1), defaults, span)
    }

    /// As in Python, a comprehension is a function that is called at once, so that its variables are its own.
    pub fn comprehension(
        &mut self,
        item: NodeId,
        target: NodeId,
        items: NodeId,
        clauses: Vec<Clause>,
        span: Span,
    ) -> Built<NodeId> {
        const ITEMS: &str = "<items>";
        const LIST: &str = "<list>";
        let span = || span.clone();
        let (empty, list) = (self.push(Kind::List, [], span())?, self.variable(LIST, span())?);
        let mut body = self.call(Function::Append, [list, item], span())?;
        for clause in [Clause::For(target, self.variable(ITEMS, span())?)].into_iter().chain(clauses).rev() {
            body = match clause {
                Clause::For(target, items) => self.for_loop(target, items, body, span())?,
                Clause::If(condition) => self.branch([(condition, body)], None, span())?,
            };
        }
        let body = [self.introduce(LIST, empty, span())?, body, self.give_back(Some(list), span())?];
        let body = self.block(body, span())?;
        let function = self.procedure("comprehension", vec![Formal::Named(ITEMS, None)], body, span())?;
        self.push(Kind::Invoke, [function, items], span())
    }

    /// `import a.b as c` gives `c` the module `a.b`, and `import a.b` gives `a` the module `a`.
    pub fn import(&mut self, modules: Vec<(Vec<&'a str>, Option<&'a str>)>, span: Span) -> Built<NodeId> {
        let mut body = Vec::new();
        for (path, alias) in modules {
            let module = if alias.is_some() { path.join(".") } else { path[0].into() };
            let module = self.push(Kind::Module(module.into()), [], span.clone())?;
            body.push(self.introduce(alias.unwrap_or(path[0]), module, span.clone())?);
        }
        self.block(body, span)
    }

    pub fn import_from(&mut self, module: String, names: Vec<(&'a str, Option<&'a str>)>, span: Span) -> Built<NodeId> {
        let mut body = vec![self.push(Kind::Module(module.into()), [], span.clone())?];
        for (name, alias) in names {
            let member = self.push(Kind::Attribute(name.into()), [body[0]], span.clone())?;
            body.push(self.introduce(alias.unwrap_or(name), member, span.clone())?);
        }
        self.block(body, span)
    }
}
